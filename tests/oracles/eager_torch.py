"""Runs an exported program eagerly, node by node, and scores an engine against what it saw."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch.export.graph_signature import InputKind

import symshape as ss


def arguments(program: Any, inputs: tuple[Any, ...]) -> list[Any]:
    """The graph's arguments: weights and constants, and the user's inputs in their places."""
    stored, supplied = {**program.state_dict, **program.constants}, iter(inputs)
    return [
        next(supplied) if spec.kind == InputKind.USER_INPUT else stored.get(spec.target)
        for spec in program.graph_signature.input_specs
    ]


class _Recorder(torch.fx.Interpreter):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.seen: dict[str, tuple[tuple[int, ...], str]] = {}

    def run_node(self, node: Any) -> Any:
        result = super().run_node(node)
        if isinstance(result, torch.Tensor):
            self.seen[node.name] = tuple(result.shape), str(result.dtype).removeprefix("torch.")
        return result


def score(
    engine: ss.SymbolEngine, program: Any, inputs: tuple[Any, ...]
) -> tuple[Counter[str], list[str]]:
    """Counts of exact, unknown and wrong dims and dtypes, and a line for each that is not exact."""
    names = [
        spec.arg.name
        for spec in program.graph_signature.input_specs
        if spec.kind == InputKind.USER_INPUT
    ]
    tensors = {name: x for name, x in zip(names, inputs, strict=True) if torch.is_tensor(x)}
    request = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    recorder = _Recorder(program.graph_module)
    with torch.no_grad():
        recorder.run(*arguments(program, inputs))
    shapes = engine.compile()(request)
    counts: Counter[str] = Counter()
    misses = []
    for name, (shape, dtype) in recorder.seen.items():
        ours, our_dtype = shapes[name], engine.tensors[name].dtype
        if ours is not None and len(ours) != len(shape):
            verdicts = ["wrong"] * max(len(shape), 1)
        else:
            verdicts = list(map(_verdict, ours or [None] * len(shape), shape))
        on_dtype = _verdict(None if our_dtype is None else our_dtype.name, dtype)
        counts.update([*verdicts, f"{on_dtype} dtype"])
        if {*verdicts, on_dtype} != {"exact"}:
            misses.append(f"{name}: {our_dtype}{ours}, but eager gives {dtype}{shape}")
    return counts, misses


def _verdict(ours: Any, truth: Any) -> str:
    return "unknown" if ours is None else "exact" if ours == truth else "wrong"
