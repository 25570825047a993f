"""Sequences of tensors, whose length may be a formula, and values that may be absent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

from attrs import evolve, frozen

from symshape.algebra import (
    Dim,
    Expr,
    Role,
    ShapeError,
    Truth,
    clamp,
    eq,
    implies,
    minimum,
    select,
    variables_of,
)
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import (
    Composite,
    DType,
    Element,
    TensorType,
    Unknown,
    shape_text,
)
from symshape.ops.concat import concat, stack

MAX_RUNS = 1024  # past this, a sequence keeps only what all its items share
MAX_CHOICES = 16  # an item that may come from more runs has only what they share


class Run(NamedTuple):
    """Items in a row that are alike. A size is None where they may differ."""

    length: Dim
    dims: tuple[Dim | None, ...] | None
    values: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, tensor: TensorType) -> Run:
        return cls(1, tensor.dims, tensor.values)


@frozen
class SequenceType(Composite):
    """What is known about a sequence of tensors."""

    runs: tuple[Run, ...]
    dtype: DType | None

    @property
    def length(self) -> Dim:
        return sum(run.length for run in self.runs)

    def map(self, function: Callable[[Any], Any]) -> Self:
        return evolve(self, runs=tuple([Run(*function(tuple(run))) for run in self.runs]))

    def __repr__(self) -> str:
        runs = ", ".join(f"({run.length}) * {shape_text(run.dims)}" for run in self.runs)
        return f"sequence of {self.dtype}: {runs or 'empty'}"


@frozen
class OptionalType(Composite):
    """A tensor or a sequence that is there if the condition holds."""

    present: Truth
    value: Any

    def map(self, function: Callable[[Any], Any]) -> Self:
        return evolve(self, present=function(self.present), value=function(self.value))


def sequence_of(op: Context, runs: Iterable[Run], dtype: DType | None) -> SequenceType:
    """A sequence without empty runs, and with neighbours that are alike as one."""
    kept: list[Run] = []
    for run in runs:
        length = op.simplify(run.length)
        if length == 0:
            continue
        if kept and kept[-1][1:] == run[1:]:
            length = op.simplify(length + kept.pop().length)
        kept.append(Run(length, *run[1:]))
    return SequenceType(tuple(kept) if len(kept) <= MAX_RUNS else (blend(op, kept),), dtype)


def blend(op: Context, runs: Sequence[Run]) -> Run:
    """One run for all of these, with what they share."""

    def shared(first: Dim | None, *others: Dim | None) -> Dim | None:
        if first is None or None in others:
            return None
        return first if all(op.holds(eq(first, other)) for other in others) else None  # type: ignore[arg-type]

    length = sum(run.length for run in runs)
    shapes = {run.dims: None for run in runs if run.dims is not None}
    if len({*map(len, shapes)}) != 1 or any(run.dims is None for run in runs):
        return Run(length, None)
    values = runs[0].values if len({run[1:] for run in runs}) == 1 else None
    return Run(length, tuple(shared(*sizes) for sizes in zip(*shapes, strict=True)), values)


def construct(op: Context, tensors: Sequence[TensorType]) -> SequenceType:
    return sequence_of(op, map(Run.of, tensors), op.same_dtype(tensors))


def item_at(op: Context, sequence: SequenceType, index: Dim) -> TensorType:
    position = _position(op, index, sequence.length, sequence.length - 1)
    ends = accumulate(run.length for run in sequence.runs)
    choices = [
        (position < end, run)
        for run, end in zip(sequence.runs, ends, strict=True)
        if op.prove((position >= end - run.length) & (position < end)) is not False
    ]
    if not choices:
        raise ShapeError(f"a sequence of {sequence.length} has no position {index}")
    shared = blend(op, [run for _, run in choices])
    if shared.dims is None:
        if all(run.dims is not None for _, run in choices):
            op.retry_when_known(before for before, _ in choices if isinstance(before, Expr))
        return TensorType(None, sequence.dtype)
    sizes = [_chosen(choices, axis) if n is None else n for axis, n in enumerate(shared.dims)]
    shape = [op.fresh("size") if size is None else size for size in sizes]
    return TensorType(shape, sequence.dtype, shared.values)


def _chosen(choices: Sequence[tuple[Truth, Run]], axis: int) -> Dim | None:
    """One size of the first run whose condition holds, or else of the last."""
    sizes: list[Any] = [run.dims and run.dims[axis] for _, run in choices]
    if None in sizes or len(sizes) > MAX_CHOICES:
        return None
    chosen: Dim = sizes.pop()
    for (condition, _), size in reversed(list(zip(choices, sizes, strict=False))):
        chosen = select(condition, size, chosen)
    return chosen


def insert(
    op: Context, sequence: SequenceType, tensor: TensorType, index: Dim | None = None
) -> SequenceType:
    """With one more item: before the one at `index`, or at the end."""
    dtype = op.same_dtype([tensor, TensorType(None, sequence.dtype)])
    if index is None:
        return sequence_of(op, [*sequence.runs, Run.of(tensor)], dtype)
    before, after = _cut(sequence, _position(op, index, sequence.length, sequence.length))
    return sequence_of(op, [*before, Run.of(tensor), *after], dtype)


def erase(op: Context, sequence: SequenceType, index: Dim = -1) -> SequenceType:
    position = _position(op, index, sequence.length, sequence.length - 1)
    (before, _), (_, after) = _cut(sequence, position), _cut(sequence, position + 1)
    return sequence_of(op, [*before, *after], sequence.dtype)


def _position(op: Context, index: Dim, length: Dim, last: Dim) -> Dim:
    """An index counted from the front."""
    for bound in (index >= -length, index <= last):
        op.require(bound, f"a sequence of {length} has no position {index}")
    position: Dim = op.simplify(select(index < 0, index + length, index))
    return position


def _cut(sequence: SequenceType, position: Dim) -> tuple[list[Run], list[Run]]:
    before, after = [], []
    for run in sequence.runs:
        taken = clamp(position, 0, run.length)
        before.append(run._replace(length=taken))
        after.append(run._replace(length=run.length - taken))
        position -= run.length
    return before, after


def chunks(op: Context, tensor: TensorType, size: Dim, axis: int) -> SequenceType:
    """Cut one axis into parts of this size, of which the last may be shorter."""
    op.require(size >= 1, "the size of a part must be positive")
    axis = op.axis(axis, tensor.rank)
    head, total, tail = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    rest = op.simplify(total % size)
    runs = [Run(total // size, (*head, size, *tail)), Run(minimum(rest, 1), (*head, rest, *tail))]
    return sequence_of(op, runs, tensor.dtype)


def unstack(op: Context, tensor: TensorType, axis: int) -> SequenceType:
    """The slices along one axis, each without that axis."""
    shape = list(tensor.shape)
    length = shape.pop(op.axis(axis, tensor.rank))
    if tensor.values is not None and not shape:
        return sequence_of(op, [Run(1, (), (value,)) for value in tensor.values], tensor.dtype)
    return sequence_of(op, [Run(length, tuple(shape))], tensor.dtype)


def join(op: Context, sequence: SequenceType, axis: int, new_axis: bool = False) -> TensorType:
    """Concatenate the items, or stack them along a new axis."""
    op.require(sequence.length >= 1, "an empty sequence cannot be joined")
    runs = sequence_of(op, sequence.runs, sequence.dtype).runs
    if all(isinstance(run.length, int) and run.values is not None for run in runs) and op.holds(
        sequence.length <= MAX_RUNS
    ):
        tensors = [TensorType(run.dims, sequence.dtype, run.values) for run in runs]  # type: ignore[arg-type]
        items = [t for t, run in zip(tensors, runs, strict=True) for _ in range(run.length)]  # type: ignore[arg-type]
        return (stack if new_axis else concat)(op, items, axis)
    if any(run.dims is None for run in runs):
        return TensorType(None, sequence.dtype)
    shapes = [list(run.dims or ()) for run in runs]
    if len({*map(len, shapes)}) > 1:
        op.constants(run.length for run in runs)
        raise ShapeError(f"the items' ranks must agree: {', '.join(map(shape_text, shapes))}")
    axis = op.axis(axis, len(shapes[0]) + new_axis)
    for shape in shapes if new_axis else ():
        shape.insert(axis, 1)
    runs = tuple(Run(run.length, tuple(shape)) for run, shape in zip(runs, shapes, strict=True))
    sizes = [(_total if i == axis else _common)(op, runs, i) for i in range(len(shapes[0]))]
    return TensorType(sizes, sequence.dtype)


def _sizes_on(runs: Sequence[Run], axis: int) -> list[tuple[Dim, Dim]]:
    """The length of each run whose size on this axis is known, and that size."""
    pairs = ((run.length, run.dims[axis] if run.dims else None) for run in runs)
    return [(length, size) for length, size in pairs if size is not None]


def _total(op: Context, runs: Sequence[Run], axis: int) -> Dim:
    known = _sizes_on(runs, axis)
    # A run of at most one item, which is there just if it is not empty, counts as that item.
    total = sum(size if length == minimum(size, 1) else length * size for length, size in known)
    return total if len(known) == len(runs) else total + op.fresh("size")


def _common(op: Context, runs: Sequence[Run], axis: int) -> Dim:
    known = _sizes_on(runs, axis)
    common = next((size for length, size in known if op.holds(length >= 1)), None)
    if common is None:
        common = _chosen([(run.length >= 1, run) for run in runs], axis)
    if common is None:
        common = op.fresh("size")
    for length, size in known:
        agreement = implies(op.simplify(length >= 1), eq(size, common))
        op.require(agreement, f"the items' dims must agree, but are {common} and {size}")
    return common


def as_sequence(value: Any) -> SequenceType:
    if isinstance(value, SequenceType):
        return value
    if is_opaque(value):
        raise Unknown
    raise ShapeError(f"expected a sequence, got {value!r}")


def is_opaque(value: Any) -> bool:
    """Whether nothing is known about a value, not even that it is a tensor."""
    return isinstance(value, TensorType) and value.dims is None and value.dtype is None


def role_of(formulas: Iterable[Element]) -> Role:
    """For a size that these decide: "data" if tensor contents have a part in one, or may have."""
    for formula in formulas:
        if formula is None or any(variable.role == "data" for variable in variables_of(formula)):
            return "data"
    return "unknown"
