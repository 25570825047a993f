"""Measures the memory that a default onnxruntime session takes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from symshape.algebra import ShapeError
from symshape.api.symbol_engine import SymbolEngine
from symshape.frontends.onnx.verification.feeding import InputGenerator, data_patterns
from symshape.frontends.onnx.verification.running import Runtime


def measure_session(engine: SymbolEngine, path: Path, sizes: Mapping[str, int | float]) -> int:
    """How much a new process grows to load the file and serve three generated requests."""
    whole = {name: size for name, size in sizes.items() if isinstance(size, int)}
    others = {name: size for name, size in sizes.items() if name not in whole}
    generator = InputGenerator(engine, whole, others)
    sample, refusals = generator.samples()[0], []
    for pattern in data_patterns(sample):
        with Runtime() as runtime:
            growth = runtime.measure(path, generator.feeds(sample, pattern))
        if isinstance(growth, int):
            return growth
        refusals.append(growth)
    raise ShapeError(f"onnxruntime did not run the model, so nothing was measured: {refusals[0]}")
