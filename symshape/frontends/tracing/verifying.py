"""Comparing a trace with runs of the real module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from symshape.algebra import Facts, ShapeError
from symshape.frontends.tracing.data import (
    Described,
    Fill,
    InputTypes,
    constant,
    fills,
    has_data_sizes,
)
from symshape.frontends.tracing.examples import Point, by_name, inputs_of, nearest, spelled
from symshape.frontends.tracing.patches import ONE_AT_A_TIME
from symshape.frontends.tracing.running.internals import (
    Args,
    Kwargs,
    is_all_true,
    tree_leaves,
    uncompiled,
)
from symshape.frontends.tracing.running.modules import Modules
from symshape.frontends.tracing.running.run import Output, Run, call, tensors_in
from symshape.frontends.tracing.running.state import as_if_exporting
from symshape.frontends.tracing.running.subject import Subject
from symshape.frontends.tracing.sites import TraceError
from symshape.frontends.tracing.structures import map_nested, map_result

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
    checked: list[dict[str, int]] = []
    obstacles: list[str] = []
    for sizes in _spread(facts, run.path.example, count):
        try:
            shapes = program(**sizes)
        except ShapeError as error:  # The constraints on data can rule out sizes too.
            obstacles.append(str(error))
            continue
        described = {
            name: (str(builder.values[name].dtype), shapes[name] or ())
            for name in (*inputs_of(builder), *(name for _, outputs in names for name in outputs))
        }
        traced = [(caller, [described[name] for name in outputs]) for caller, outputs in names]
        inputs = {name: described[name] for name in inputs_of(builder)}
        if obstacle := _compare(subject, run, sizes, inputs, traced):
            obstacles.append(f"at {spelled(sizes) or 'its sizes'}, {obstacle}")
        else:
            checked.append(sizes)
        if len(checked) == count:
            break
    if obstacles and not checked:
        raise TraceError(
            "nothing was checked, since none of the data that were made up suit the module"
            f"\n  {obstacles[0]}"
        )
    return checked


def _compare(
    subject: Subject, run: Run, sizes: dict[str, int], inputs: InputTypes, traced: Calls
) -> str | None:
    """None once a real run agrees with the trace, and else what the data ran into.

    Raises ShapeError only for a run whose data are known to meet the trace's constraints.
    """
    lacks_data = has_data_sizes(run) and any(w.is_meta for w in Modules(subject.function).weights)
    obstacles: list[str] = []
    faults: list[Exception] = []
    for fill, is_legal in fills(subject, run, sizes, inputs):
        watcher = _Watcher()
        try:
            real = _observed(subject, inputs, fill, watcher)
        except Exception as error:
            obstacles.append(_raises(error))
            if is_legal and not lacks_data and error is not watcher.refusal_of_data:
                faults.append(error)
            continue
        difference = _difference(traced, real)
        if difference is None:
            return None
        if is_legal:
            doubts = "".join(f"\n  {note}" for note in run.path.builder.engine.diagnostics)
            raise ShapeError(f"the trace is wrong at {spelled(sizes)}: {difference}{doubts}")
        obstacles.append(difference)
    for fault in faults[:1]:
        raise ShapeError(f"the trace allows {spelled(sizes)}, but {_raises(fault)}") from fault
    return obstacles[0]


def _raises(error: Exception) -> str:
    return f"the module raises {type(error).__name__}: {error}"


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    """Notes an error that the elements caused, such as a matrix that is singular.

    As any mode does, it also turns off the fused paths that skip submodules.
    """

    refusal_of_data: Exception | None = None

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Args = (),
        kwargs: Kwargs | None = None,
    ) -> object:
        if func is is_all_true:  # As in the trace, a distribution's checks on data pass.
            return torch.tensor(True)
        try:
            return func(*args, **(kwargs or {}))
        except Exception as error:
            if _runs_without_data(func, args, kwargs or {}):
                self.refusal_of_data = error
            raise


def _runs_without_data(func: Callable[..., object], args: Args, kwargs: Kwargs) -> bool:
    """Whether a call goes through on `meta`. Empty tensors have no elements to blame."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if not tensors or not all(tensor.numel() for tensor in tensors):
        return False

    def hollow(name: str, x: object) -> object:
        if not isinstance(x, torch.Tensor):
            return x
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    try:
        keywords = {name: map_nested(value, hollow) for name, value in kwargs.items()}
        func(*[map_nested(value, hollow) for value in args], **keywords)
    except Exception:
        return False
    return True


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


def really(subject: Subject, inputs: InputTypes) -> Calls:
    """Integers are ones, which serve as tokens and as masks; or zeros, for a table of one row."""
    try:
        return _observed(subject, inputs, constant(1), _Watcher())
    except (IndexError, RuntimeError) as error:
        try:
            return _observed(subject, inputs, constant(0), _Watcher())
        except (IndexError, RuntimeError):
            raise error from None


def _observed(subject: Subject, inputs: InputTypes, fill: Fill, watcher: _Watcher) -> Calls:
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
            if is_meta:
                return torch.empty(shape, dtype=dtype, device=device)
            return fill(name, torch.empty(shape, dtype=dtype, device=device))

        with (
            _unchanged(modules),
            modules.watched(lambda name: None, left),
            subject.surroundings(),
            torch.no_grad(),
            as_if_exporting(lambda: None) if is_meta else nullcontext(),  # There are no data.
            watcher,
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
