"""Making up data for a real run, such as lengths that add up to the size that they split."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import torch

from symshape.algebra import Cond, ShapeError, UndecidedError, Var, eq
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import MAX_ELEMENTS, TensorType
from symshape.frontends.tracing.examples import by_name, nearest
from symshape.frontends.tracing.running.run import Run
from symshape.frontends.tracing.running.subject import Subject

# A dtype, and a shape in which None stands for a size that the data decide.
Described: TypeAlias = tuple[str, tuple[int | None, ...]]
InputTypes: TypeAlias = Mapping[str, Described]
# Given an input's name and a tensor like it, gives the tensor to pass.
Fill: TypeAlias = Callable[[str, torch.Tensor], torch.Tensor]

_MAX_COUNTS = 4  # Each costs up to three real runs.


def fills(
    subject: Subject, run: Run, sizes: Mapping[str, int], inputs: InputTypes
) -> Iterator[tuple[Fill, bool]]:
    """Data to try, each with whether it is known to meet the trace's constraints."""
    conditions = _conditions_on_data(run)
    if not conditions:
        yield from ((constant(1), True), (constant(0), True))
    yield from _solved(subject, inputs)
    if conditions:
        yield from ((constant(1), False), (constant(0), False))
        for count in _counts(run, sizes, conditions):
            yield from ((fill, False) for fill in _selecting(count))
    yield _identity, not conditions


def has_data_sizes(run: Run) -> bool:
    return any(variable.role != "dim" for variable in run.path.builder.variables.values())


def constant(integer: int) -> Fill:
    """Floats are random, between 0 and 1."""

    def fill(name: str, like: torch.Tensor) -> torch.Tensor:
        if like.is_floating_point():
            return torch.rand(like.shape, device=like.device).to(like.dtype)
        return torch.full_like(like, integer)

    return fill


def _conditions_on_data(run: Run) -> list[Cond]:
    """What the trace demands of the data. A variable's own bounds always hold."""
    return [
        condition
        for condition, requirement in run.path.builder.requirements.items()
        if requirement.kind in ("constraint", "declared")
        and any(variable.role != "dim" for variable in condition.variables)
    ]


def _solved(subject: Subject, inputs: InputTypes) -> Iterator[tuple[Fill, bool]]:
    """Trace again at these sizes, with a dim for each element of the small integer inputs.

    What the code needs of those elements is then a constraint on dims, which the example meets.
    """
    builder = GraphBuilder(SymbolEngine(assumptions=["limit"]))
    elements: dict[str, list[Var]] = {}
    for name, (dtype, sizes) in inputs.items():
        shape = [size or 0 for size in sizes]
        if dtype.startswith(("int", "uint")) and 0 < math.prod(shape) <= MAX_ELEMENTS:
            most = None if dtype == "int64" else torch.iinfo(getattr(torch, dtype)).max
            names = (f"element_{len(elements)}_{i}" for i in range(math.prod(shape)))
            elements[name] = [builder.dim(element, 0, most) for element in names]
        builder.typed_input(name, TensorType(shape, dtype, elements.get(name)))
    if not elements:
        return
    run = Run(builder, {}, dict.fromkeys(builder.variables, 1))
    try:
        _trace_until_error(subject, run)
        example = run.path.example
    except (ShapeError, UndecidedError):  # No such data fit these sizes.
        return

    def fill(name: str, like: torch.Tensor) -> torch.Tensor:
        if name not in elements:
            return constant(1)(name, like)
        return like.new_tensor([example[element] for element in elements[name]]).view(like.shape)

    yield fill, not _conditions_on_data(run)


def _trace_until_error(subject: Subject, run: Run) -> None:
    """An error that is not about shapes ends the trace early, and the real run will show it."""
    try:
        subject.attempt(run)
    except (ShapeError, UndecidedError):
        raise
    except Exception:
        return


def _counts(run: Run, sizes: Mapping[str, int], conditions: list[Cond]) -> list[int]:
    """Legal values of the variables that the data decide, such as how many a mask selects."""
    variables = {v for c in conditions for v in c.variables if isinstance(v, Var)}
    decided = sorted((v for v in variables if v.role != "dim"), key=lambda v: v.serial)
    given = {run.path.dims[name]: size for name, size in sizes.items()}
    pins = [eq(dim, size) for dim, size in given.items()]
    point = nearest(run.path.builder.facts, given | dict.fromkeys(decided, 1), pins) or {}
    counts = [count for name, count in by_name(point).items() if name not in sizes and count > 0]
    return [*dict.fromkeys(counts)][:_MAX_COUNTS]


def _selecting(count: int) -> list[Fill]:
    """Data with this many elements that are not zero, that are distinct, or of this value."""

    def positions(like: torch.Tensor) -> torch.Tensor:
        return torch.arange(like.numel(), device=like.device).view(like.shape)

    return [
        lambda name, like: (positions(like) < count).to(like.dtype),
        lambda name, like: (positions(like) % count).to(like.dtype),
        lambda name, like: (
            torch.tensor(count, device=like.device).to(like.dtype).repeat(like.shape)
        ),
    ]


def _identity(name: str, like: torch.Tensor) -> torch.Tensor:
    """Matrices that have an inverse and a Cholesky factor."""
    if like.dim() < 2 or not (like.is_floating_point() or like.is_complex()):
        return constant(1)(name, like)
    eye = torch.eye(*like.shape[-2:], device=like.device)
    return eye.to(like.dtype).expand(like.shape).contiguous()
