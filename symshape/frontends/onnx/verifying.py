"""Comparing an engine's shapes with those that onnxruntime computes."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from symshape.algebra import Facts, ShapeError, Var, eq, evaluate
from symshape.engine.ir.types import TensorType, shape_text
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.program import Program, Shapes
from symshape.frontends.onnx.running import Feed, RealShapes, Runtime
from symshape.ops.control.sequences import OptionalType, SequenceType

RUNS = 4
_ATTEMPTS = 16  # at finding that many legal bindings
_CANDIDATES = 512  # sizes tried for one dim in one attempt


class Comparison(NamedTuple):
    """The outcome of one run. `failure` is onnxruntime's reason if it did not run."""

    sizes: dict[str, int]
    agreed: int = 0
    unknown: int = 0
    mismatches: tuple[str, ...] = ()
    failure: str = ""


def verify(path: Path, engine: SymbolEngine, given: Mapping[str, int]) -> Iterator[Comparison]:
    """Run the model at several legal sizes; the dims in `given` keep theirs."""
    graph, program = engine._graph, engine.compile()
    program(given)
    bindings = _legal_bindings(engine, program, given)
    types = {name: graph.values[name] for step in graph.steps for name in step[2]}
    names = [n for n, t in types.items() if isinstance(t, TensorType) and t.dtype is not None]
    with Runtime(path, tuple(names)) as runtime:
        for binding in bindings:
            feeds = {
                name: _feed(name, declared, dict(binding))
                for name, declared in graph.inputs.items()
                if isinstance(declared, TensorType | SequenceType | OptionalType)
            }
            real = runtime.run(feeds)
            if isinstance(real, str):
                yield Comparison(_named(binding), failure=real)
            else:
                yield _compare(program, binding, real, _sources(engine, names))


def _legal_bindings(
    engine: SymbolEngine, program: Program, given: Mapping[str, int]
) -> list[dict[Var, int]]:
    """The least sizes from 1 up, and then ever larger ones that differ from dim to dim."""
    graph, draw = engine._graph, random.Random(0)
    variables = [v for v in graph.variables.values() if isinstance(v, Var)]
    variables = [v for v in variables if v.role in ("dim", "value")]
    found: list[dict[Var, int]] = []
    for attempt in range(_ATTEMPTS):
        facts, binding = graph.facts.copy(), {}
        for variable in sorted(variables, key=lambda variable: variable.name not in given):
            size = given.get(variable.name)
            if size is None:
                steps = attempt % RUNS
                size = _size_near(facts, variable, draw.randint(2 * steps, 6 * steps))
            binding[variable] = size
            if facts.prove(eq(variable, size)) is None:
                facts.add(eq(variable, size))
        try:
            program(_request(binding))
        except ShapeError:
            continue
        if binding not in found:
            found.append(binding)
    if not found:
        raise ShapeError("found no legal sizes to run the model at; give some with --set")
    return found[:RUNS]


def _named(binding: dict[Var, int]) -> dict[str, int]:
    return {variable.name: size for variable, size in binding.items()}


def _request(binding: dict[Var, int]) -> dict[str, Any]:
    return {v.name: bool(size) if v.boolean else size for v, size in binding.items()}


def _size_near(facts: Facts, variable: Var, steps: int) -> int:
    """A size that may be legal, about so many legal ones above the least."""
    (low, high), (stride, remainder) = facts.bounds(variable), facts.congruence(variable)
    if not stride:
        return remainder
    if variable.boolean:
        return 1 - steps % 2
    least = int(min(max(low, 1), high))
    least += (remainder - least) % stride
    wanted = least + stride * (steps if stride < 8 else steps // 4)
    above = range(wanted, int(min(high + 1, wanted + stride * _CANDIDATES)), stride)
    below = range(wanted, int(max(low - 1, wanted - stride * _CANDIDATES)), -stride)
    return next((n for n in (*above, *below) if facts.prove(eq(variable, n)) is not False), least)


def _feed(name: str, declared: Any, known: dict[Any, Any]) -> Feed:
    if isinstance(declared, OptionalType):
        return _feed(name, declared.value, known)
    items = evaluate(declared.length, known) if isinstance(declared, SequenceType) else None
    dims, values = declared.runs[0][1:] if items is not None else (declared.dims, declared.values)
    if dims is None or declared.dtype is None:
        raise ShapeError(f"the model does not say what {name!r} is; give its shape with --input")
    shape = tuple([2 if size is None else evaluate(size, known) for size in dims])
    elements = values and tuple([evaluate(value, known) for value in values])
    return Feed(shape, np.dtype(declared.dtype), elements, items)


def _sources(engine: SymbolEngine, names: list[str]) -> list[str]:
    """The tensors whose shapes first show each size that the data decides."""
    first: dict[Var, str] = {}
    for name in names:
        for size in engine._graph.values[name].dims or ():
            if isinstance(size, Var) and size.role in ("data", "unknown"):
                first.setdefault(size, name)
    return list(dict.fromkeys(first.values()))


def _compare(
    program: Program, binding: dict[Var, int], real: RealShapes, sources: list[str]
) -> Comparison:
    """The sizes that the data decided are passed in, so that what follows from them is checked."""
    given = _request(binding)
    shapes = program(given)
    mismatches = _mismatches(shapes, real)
    if sources and not mismatches:
        try:
            shapes = program(given | {name: real[name] for name in sources})
            mismatches = _mismatches(shapes, real)
        except ShapeError as error:
            mismatches = [f"the sizes that the data gave are refused: {error}"]
    unknown = sum(shape is None or None in shape for shape in map(shapes.get, real))
    return Comparison(
        _named(binding), len(real) - unknown - len(mismatches), unknown, tuple(mismatches)
    )


def _mismatches(shapes: Shapes, real: RealShapes) -> list[str]:
    return [
        f"{name!r} is {shape_text(shape)}, but symshape says {shape_text(said)}"
        for name, shape in real.items()
        if (said := shapes.get(name)) is not None
        if len(said) != len(shape)
        or any(a not in (None, b) for a, b in zip(said, shape, strict=True))
    ]
