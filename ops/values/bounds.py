"""Bounds on the elements of integer tensors, which the data may or may not reach.

Such bounds are a `ValueRange` that is not `attained`. They never become constraints. They start at
operators that return positions, such as `argmax`, and at the inputs when `analysis/lookups.py` runs
the rules again. Other rules only pass them on, so an ordinary build hardly pays for them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from symshape.algebra import Dim, maximum, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType, ValueRange
from symshape.ops.values.overflow import integer_range
from symshape.ops.values.ranges import ValueRanges, merged, outer_bounds, value_range


def between(low: Dim, high: Dim) -> tuple[ValueRange]:
    return (ValueRange(low, high, attained=False),)


def positions_in(size: Dim, result: TensorType) -> TensorType:
    """`result`, whose elements are positions on an axis of this size."""
    return TensorType(result.dims, result.dtype, ranges=between(0, size - 1))


def coordinates_in(shape: Sequence[Dim], result: TensorType) -> TensorType:
    """`result`, whose last axis holds the coordinates of elements of a tensor of this shape."""
    columns = tuple(between(0, size - 1)[0] for size in shape)
    return TensorType(result.dims, result.dtype, ranges=columns or None)


def bounds_of(tensor: TensorType) -> ValueRange | None:
    """Bounds on a tensor's elements, whether or not they are attained."""
    if tensor.dtype is None or tensor.dtype.kind not in "biu":
        return None
    if tensor.dtype.kind == "b":
        return between(0, 1)[0]
    return value_range(tensor) or merged(tensor.ranges)


def _operand_bounds(tensors: Sequence[TensorType]) -> list[ValueRange] | None:
    """The bounds of each tensor, if all have some and one has nothing more exact."""
    if not any(map(outer_bounds, tensors)):
        return None
    found = [bounds for bounds in map(bounds_of, tensors) if bounds]
    return found if len(found) == len(tensors) else None


def _hull(ends: Iterable[Dim]) -> tuple[ValueRange]:
    distinct = [*dict.fromkeys(ends)]
    return between(minimum(*distinct), maximum(*distinct))


def chosen_from(tensors: Sequence[TensorType], *by: TensorType) -> ValueRanges:
    """The bounds of a tensor whose elements come from these tensors, as those in `by` decide."""
    if not any(map(outer_bounds, (*tensors, *by))):
        return None
    found = [bounds for bounds in map(bounds_of, tensors) if bounds]
    if len(found) < len(tensors):
        return None
    return between(minimum(*(b.low for b in found)), maximum(*(b.high for b in found)))


def within_dtype(op: Context, bounds: ValueRanges, dtype: DType | None) -> ValueRanges:
    """The bounds, unless an element may wrap around. Sizes are taken to fit in 32 bits."""
    if bounds is None or dtype is None or dtype.kind not in "iu":
        return None
    least, most = integer_range(dtype)
    conditions = [c for each in bounds for c in (each.low >= least, each.high <= most)]
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return None if any(condition is False for condition in conditions) else bounds
    return bounds if all(map(op.holds, conditions)) else None


def converted(op: Context, tensor: TensorType, dtype: DType) -> ValueRanges:
    """The bounds after a cast."""
    return within_dtype(op, chosen_from([tensor]), dtype)


def summed(op: Context, tensor: TensorType, fewest: Dim, most: Dim) -> ValueRanges:
    """The bounds on a sum of `fewest` to `most` of a tensor's elements."""
    if (found := _operand_bounds([tensor])) is None:
        return None
    low, high = found[0][:2]
    sums = between(minimum(low * fewest, low * most), maximum(high * fewest, high * most))
    return within_dtype(op, sums, tensor.dtype)


def computed(
    op: Context, operator: str, tensors: Sequence[TensorType], dtype: DType
) -> ValueRanges:
    """The bounds on the result of an elementwise operator, by interval arithmetic."""
    if operator == "select":
        return within_dtype(op, chosen_from(tensors[1:], tensors[0]), dtype)
    match _operand_bounds(tensors):
        case [a]:
            return within_dtype(op, _of_unary(operator, a), dtype)
        case [a, b]:
            return within_dtype(op, _of_binary(op, operator, a, b), dtype)
    return None


def _of_unary(operator: str, a: ValueRange) -> ValueRanges:
    if operator == "neg":
        return between(-a.high, -a.low)
    if operator == "abs":
        return between(maximum(a.low, -a.high, 0), maximum(-a.low, a.high))
    return between(-1, 1) if operator == "sign" else None


def _of_binary(op: Context, operator: str, a: ValueRange, b: ValueRange) -> ValueRanges:
    if operator == "add":
        return between(a.low + b.low, a.high + b.high)
    if operator == "sub":
        return between(a.low - b.high, a.high - b.low)
    if operator == "mul":
        return _hull(x * y for x in a[:2] for y in b[:2])
    if operator in ("min", "max"):
        pick = minimum if operator == "min" else maximum
        return between(pick(a.low, b.low), pick(a.high, b.high))
    # A divisor of 0 is an error of its own, so it is left out.
    if not op.holds(b.low >= 0):
        return None
    if operator == "and":
        return between(0, b.high)
    if operator == "mod":
        return between(0, b.high - 1)
    if not op.holds(a.low >= 0) and operator != "floordiv":
        return None
    if operator in ("fmod", "fmod_in_double"):
        return between(0, minimum(a.high, b.high - 1))
    if operator in ("floordiv", "div", "truncdiv"):
        return _hull(x // op.simplify(maximum(y, 1)) for x in a[:2] for y in b[:2])
    return None


class Lookup(NamedTuple):
    """Indices within `bounds`, if those are known, that must lie in `[first, size)`.

    No index is read if one of `counts` is 0.
    """

    bounds: ValueRange | None
    first: Dim
    size: Dim
    counts: Sequence[Dim]


_lookups: ContextVar[list[Lookup] | None] = ContextVar("lookups", default=None)


@contextmanager
def collecting_lookups() -> Iterator[list[Lookup]]:
    """A list that receives each lookup of the rules that run meanwhile."""
    found: list[Lookup] = []
    token = _lookups.set(found)
    try:
        yield found
    finally:
        _lookups.reset(token)


def note_lookup(indices: TensorType, first: Dim, size: Dim, others: Sequence[Dim] = ()) -> None:
    """Say that each index must lie in `[first, size)`, unless one of the `others` is 0."""
    if (found := _lookups.get()) is not None:
        bounds = bounds_of(indices)
        if bounds or indices.values is None:
            found.append(Lookup(bounds, first, size, [*(indices.dims or ()), *others]))
