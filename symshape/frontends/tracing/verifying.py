"""Comparing a trace with runs of the real module."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

import torch
from torch import nn
from torch.overrides import BaseTorchFunctionMode

from symshape.algebra import Facts, ShapeError
from symshape.frontends.tracing.examples import Point, by_name, inputs_of, nearest, spelled
from symshape.frontends.tracing.patches import ONE_AT_A_TIME
from symshape.frontends.tracing.running.internals import uncompiled
from symshape.frontends.tracing.running.modules import Modules
from symshape.frontends.tracing.running.run import Output, Run, call, tensors_in
from symshape.frontends.tracing.running.state import as_if_exporting
from symshape.frontends.tracing.running.subject import Subject
from symshape.frontends.tracing.structures import map_result

# A dtype, and a shape in which None stands for a size that the data decide.
Described: TypeAlias = tuple[str, tuple[int | None, ...]]
Calls: TypeAlias = list[tuple[str, list[Described]]]

_RESULT = "the result"
_MAX_SAVED_ELEMENTS = 1 << 20  # of one parameter: saving a large model's would double its memory


def verify(subject: Subject, run: Run, facts: Facts, count: int) -> list[dict[str, int]]:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count is a number of runs, from 1 on, not {count!r}")
    builder, program = run.path.builder, run.path.builder.engine.compile()
    results: list[str] = []
    map_result(run.result, Output, lambda output: results.append(output.value))
    names = [(repr(visit.name), visit.outputs) for visit in run.visits]
    names.append((_RESULT, tuple(name for name in results if isinstance(name, str))))
    tried = list(itertools.islice(_spread(facts, run.path.example, count), count))
    for sizes in tried:
        shapes = program(**sizes)
        described = {
            name: (str(builder.values[name].dtype), shapes[name] or ())
            for name in (*inputs_of(builder), *(name for _, outputs in names for name in outputs))
        }
        traced = [(caller, [described[name] for name in outputs]) for caller, outputs in names]
        try:
            real = really(subject, {name: described[name] for name in inputs_of(builder)})
        except Exception as error:
            reason = f"the module raises {type(error).__name__}: {error}"
            raise ShapeError(f"the trace allows {spelled(sizes)}, but {reason}") from error
        if difference := _difference(traced, real):
            doubts = "".join(f"\n  {diagnostic}" for diagnostic in builder.engine.diagnostics)
            raise ShapeError(f"the trace is wrong at {spelled(sizes)}: {difference}{doubts}")
    return tried


def _spread(facts: Facts, example: Point, count: int) -> Iterator[dict[str, int]]:
    """The example, the least sizes that are not empty, and others with every remainder."""
    moved = (
        {dim: size + turn * (2 * index + 1) for index, (dim, size) in enumerate(example.items())}
        for turn in range(1, 2 * count)
    )
    seen: list[Point] = []
    for liked in (example, dict.fromkeys(example, 1), *moved):
        point = nearest(facts, liked)
        if point is not None and point not in seen:
            seen.append(point)
            yield by_name(point)


def really(subject: Subject, inputs: Mapping[str, Described]) -> Calls:
    """Integers are ones, which serve as tokens and as masks; or zeros, for a table of one row."""
    try:
        return _observed(subject, inputs, 1)
    except (IndexError, RuntimeError) as error:
        try:
            return _observed(subject, inputs, 0)
        except (IndexError, RuntimeError):
            raise error from None


def _observed(subject: Subject, inputs: Mapping[str, Described], integer: int) -> Calls:
    calls: Calls = []

    def left(name: str, module: nn.Module, output: object) -> None:
        calls.append((repr(name), [*map(_described, tensors_in(output))]))

    with ONE_AT_A_TIME, uncompiled():
        modules = Modules(subject.function)
        modules.snapshot.keep([subject.arguments.inputs, subject.arguments.options])
        is_meta = any(weight.is_meta for weight in modules.weights)
        device = torch.device("meta") if is_meta else modules.device

        def tensor(name: str) -> torch.Tensor:
            dtype, shape = getattr(torch, inputs[name][0]), inputs[name][1]
            if dtype.is_floating_point:
                return torch.rand(shape, device=device).to(dtype)
            return torch.full(shape, integer, dtype=dtype, device=device)

        with (
            _unchanged(modules),
            modules.watched(lambda name: None, left),
            subject.surroundings(),
            torch.no_grad(),
            as_if_exporting(lambda: None) if is_meta else nullcontext(),  # There are no data.
            BaseTorchFunctionMode(),  # Any mode turns off the fused paths that skip submodules.
        ):
            outputs: list[torch.Tensor] = []
            map_result(
                call(subject.function, subject.arguments, tensor), (torch.Tensor,), outputs.append
            )
    return [*calls, (_RESULT, [*map(_described, outputs)])]


@contextmanager
def _unchanged(modules: Modules) -> Iterator[None]:
    """Put back the random state, and what a run in training mode writes into buffers."""
    saved = [
        (weight, weight.data, weight.data.clone())
        for weight in modules.weights
        if not isinstance(weight, nn.Parameter) or weight.numel() <= _MAX_SAVED_ELEMENTS
    ]
    devices = [modules.device] if modules.device.type == "cuda" else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        for weight, data, contents in saved:
            weight.data = data
            if not (data.is_meta or torch.equal(data, contents)):
                data.copy_(contents)


def _described(tensor: torch.Tensor) -> Described:
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)


def _difference(traced: Calls, real: Calls) -> str | None:
    for (name, said), (other, seen) in zip(traced, real, strict=False):
        if name != other:
            return f"the module goes on to {other}, where the trace has {name}"
        if len(said) != len(seen) or not all(map(_agree, said, seen)):
            subject = {"''": "the module's output", _RESULT: _RESULT}.get(name, f"submodule {name}")
            return f"{subject} has {_listed(seen)}, where the trace has {_listed(said)}"
    return None


def _agree(said: Described, seen: Described) -> bool:
    if said[0] != seen[0] or len(said[1]) != len(seen[1]):
        return False
    return all(a in (None, b) for a, b in zip(said[1], seen[1], strict=True))


def _listed(tensors: list[Described]) -> str:
    return ", ".join(f"{dtype}{[*shape]}" for dtype, shape in tensors) or "no tensor"
