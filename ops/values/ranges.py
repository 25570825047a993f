"""Following the lowest and highest element of large integer tensors.

The ends of a `ValueRange` may become constraints, so both must really occur in the tensor. Each
function here gives None if it cannot guarantee that. Those that only move elements also pass on
mere bounds, which `bounds.py` explains.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Real,
    eq,
    maximum,
    minimum,
    select,
)
from symshape.algebra.expressions.nodes import split_constant
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import Element, TensorType, ValueRange, are_ints, integers_of

ValueRanges: TypeAlias = tuple[ValueRange, ...] | None

_MAX_COLUMNS = 8  # Coordinates have one column for each axis, and ranks are rarely higher.
# The most formulas in a `min` or `max` for one end. More would slow the prover.
_MAX_CANDIDATES = 4


def _long_axes(shape: Sequence[Dim]) -> list[int]:
    """The axes, counted from the end, whose size may differ from 1."""
    return [
        axis for axis, size in enumerate(shape, -len(shape)) if isinstance(size, Expr) or size != 1
    ]


def ranges_of(tensor: TensorType) -> ValueRanges:
    """The ranges that a tensor carries, or those of its known elements."""
    if not tensor.values or tensor.dtype is None or tensor.dtype.kind not in "iu":
        return tensor.ranges if tensor.ranges and tensor.ranges[0].attained else None
    values = integers_of(tensor)
    if values is None:
        return None
    distinct = set(values)
    if len(distinct) == 1:
        return (ValueRange(values[0], values[0]),)
    axes = frozenset(_long_axes(tensor.shape))
    if are_ints(values):
        steps = {b - a for a, b in pairwise(values)}
        step = steps.pop() if len(axes) == 1 and len(steps) == 1 else None
        return (ValueRange(min(values), max(values), axes, step),)
    if len({split_constant(value)[0] for value in distinct}) > _MAX_CANDIDATES:
        return None
    return (ValueRange(minimum(*distinct), maximum(*distinct), axes),)


def merged(ranges: ValueRanges) -> ValueRange | None:
    """One range that covers the ranges of all columns."""
    if not ranges or len(ranges) == 1:
        return ranges[0] if ranges else None
    axes = frozenset({-1}).union(*(extremes.axes for extremes in ranges))
    low, high = minimum(*(s.low for s in ranges)), maximum(*(s.high for s in ranges))
    return ValueRange(low, high, axes, None, ranges[0].attained)


def outer_bounds(tensor: TensorType) -> ValueRanges:
    """The bounds of a tensor that has no attained range. They hold for any part of it."""
    if not tensor.ranges or tensor.ranges[0].attained or not (bounds := merged(tensor.ranges)):
        return None
    return (bounds,)


def value_range(tensor: TensorType) -> ValueRange | None:
    """The range of all of a tensor's elements, if it is known."""
    return merged(ranges_of(tensor))


def filled(element: Element) -> ValueRanges:
    """The ranges of a tensor filled with one element, which may be a constant float or bool."""
    if isinstance(element, Cond | Real) or element != element or _is_minus_zero(element):
        return None
    # This is the only range whose ends may be floats. No arithmetic is done on those.
    return (ValueRange._make((element, element, frozenset(), None, True)),)


def uniform(tensor: TensorType) -> int | float | None:
    """The constant that a tensor holds throughout, or None."""
    ends = tensor.values or [end for extremes in tensor.ranges or () for end in extremes[:2]]
    if len(set(ends)) != 1 or isinstance(fill := ends[0], Expr):
        return None
    return None if fill == 0 and any(map(_is_minus_zero, ends)) else fill


def _is_minus_zero(element: Element) -> bool:
    """Whether an element is -0.0. It compares equal to 0.0, so a range cannot represent it."""
    return isinstance(element, float) and element == 0 and math.copysign(1, element) < 0


def stretched(tensor: TensorType, shape: Sequence[Dim]) -> ValueRanges:
    """The ranges after a broadcast to `shape`. A range loses its step if its axis is repeated."""
    if (ranges := ranges_of(tensor)) is None:
        return outer_bounds(tensor)
    return tuple(
        extremes
        if all(tensor.shape[a] == shape[a] for a in extremes.axes)
        else extremes._replace(step=None)
        for extremes in ranges
    )


def ramp(first: Dim, step: int, count: Dim, axis: int = -1) -> ValueRanges:
    """The ranges of the arithmetic sequence `first`, `first + step`, ... along one axis."""
    last = first + step * (count - 1)
    return (ValueRange(*((first, last) if step > 0 else (last, first)), frozenset({axis}), step),)


def moved(tensor: TensorType, axes: Mapping[int, int]) -> ValueRanges:
    """The ranges after a transposition. `axes` maps old axes to new, counted from the end."""
    if (extremes := value_range(tensor)) is None:
        return outer_bounds(tensor)
    return (extremes._replace(axes=frozenset(axes[a] for a in extremes.axes if a in axes)),)


def shuffled(tensor: TensorType, across_axes: bool = False) -> ValueRanges:
    """The ranges after elements are reordered or repeated, each along its axes or across them."""
    if (extremes := value_range(tensor)) is None:
        return outer_bounds(tensor)
    axes = frozenset(_long_axes(tensor.shape)) if across_axes and extremes.axes else extremes.axes
    return (ValueRange(extremes.low, extremes.high, axes),)


def reshaped(tensor: TensorType, shape: Sequence[Dim]) -> ValueRanges:
    """The ranges after a reshape."""
    if tensor.ranges is None:
        return None
    before, after = _long_axes(tensor.shape), _long_axes(shape)
    if [tensor.shape[axis] for axis in before] == [shape[axis] for axis in after]:
        return moved(tensor, dict(zip(before, after, strict=True)))
    extremes = value_range(tensor)
    if extremes is None or not extremes.axes:
        return (extremes,) if extremes else outer_bounds(tensor)
    # The step is kept only if the tensor has a single axis longer than 1, both before and after.
    step = extremes.step if len(before) == 1 and len(after) == 1 else None
    return (ValueRange(extremes.low, extremes.high, frozenset(after), step),)


def sliced(tensor: TensorType, axis: int, start: Dim, step: Dim, count: Dim) -> ValueRanges:
    """The ranges after taking `count` positions along an axis."""
    if tensor.ranges is None and isinstance(count, int):
        return None
    extremes, axis = value_range(tensor), axis - tensor.rank
    columns = tensor.ranges or ()
    if len(columns) > 1 and axis == -1 and isinstance(start, int) and count == 1:
        return (columns[start],)
    if extremes is None or axis not in extremes.axes:
        return ranges_of(tensor) or (outer_bounds(tensor) if axis == -1 else tensor.ranges)
    if extremes.step is None or not isinstance(step, int):
        return shuffled(tensor) if count == tensor.shape[axis] else None
    first = extremes.low if extremes.step > 0 else extremes.high
    return ramp(first + extremes.step * start, extremes.step * step, count, axis)


def joined(tensors: Sequence[TensorType], axis: int) -> ValueRanges:
    """The ranges after a concatenation.

    Columns that are joined on the last axis, as coordinates are, each keep their own range.
    """
    if len(tensors) > _MAX_COLUMNS or tensors[0].dtype not in ("int32", "int64"):
        return None
    rank = tensors[0].rank
    are_columns = axis == rank - 1 and all(tensor.shape[-1] == 1 for tensor in tensors)
    if not (are_columns or any(tensor.ranges for tensor in tensors)):
        return None
    ranges = [extremes for extremes in map(value_range, tensors) if extremes]
    if len(ranges) < len(tensors):
        return None
    if are_columns:
        return tuple(extremes._replace(axes=extremes.axes - {-1}) for extremes in ranges)
    if len(set(ranges)) > _MAX_CANDIDATES:
        return None
    (low, high, *_), length = ranges[0], tensors[0].shape[axis]
    for tensor, part in zip(tensors[1:], ranges[1:], strict=True):
        # The ends of an empty part do not occur.
        is_first, is_empty = eq(length, 0), eq(tensor.shape[axis], 0)
        low = select(is_empty, low, select(is_first, part.low, minimum(low, part.low)))
        high = select(is_empty, high, select(is_first, part.high, maximum(high, part.high)))
        length += tensor.shape[axis]
    return (ValueRange(low, high, frozenset({axis - rank}).union(*(r.axes for r in ranges))),)


def compared(op: Context, operator: str, a: ValueRange, b: ValueRange) -> ValueRanges:
    """The ranges of a comparison, if it has the same result for all elements."""
    if operator in ("gt", "ge"):
        operator, a, b = {"gt": "lt", "ge": "le"}[operator], b, a
    if operator not in ("lt", "le"):
        return None
    margin = 1 if operator == "lt" else 0
    if op.holds(a.high + margin <= b.low):
        return filled(True)
    return filled(False) if op.holds(a.low + margin > b.high) else None


def combined(op: Context, operator: str, a: ValueRange, b: ValueRange) -> ValueRanges:
    """The ranges of the result of elementwise arithmetic."""
    # If the operands vary along different axes, every pair of their elements occurs, and so the
    # extremes are attained. Otherwise they may not be.
    if not a.axes.isdisjoint(b.axes):
        return _of_two_ramps(operator, a, b) if a.axes == b.axes else None
    if operator in ("div", "truncdiv") and op.holds(a.low >= 0):
        operator = "floordiv"
    axes = a.axes | b.axes
    if operator == "sub":
        operator, b = "add", ValueRange(-b.high, -b.low, b.axes, b.step and -b.step)
    if operator == "add":
        step = None if a.axes and b.axes else a.step or b.step
        return (ValueRange(a.low + b.low, a.high + b.high, axes, step),)
    if operator in ("min", "max"):
        pick = minimum if operator == "min" else maximum
        return (ValueRange(pick(a.low, b.low), pick(a.high, b.high), axes),)
    if operator == "mul" and not a.axes:
        a, b = b, a
    if b.axes or not op.holds(eq(b.low, b.high)):
        return None
    factor = b.low
    if operator == "mul":
        step = a.step * factor if a.step and isinstance(factor, int) and factor else None
        if op.holds(factor >= 0):
            return (ValueRange(a.low * factor, a.high * factor, axes, step),)
        if op.holds(factor <= 0):
            return (ValueRange(a.high * factor, a.low * factor, axes, step),)
    if operator == "floordiv" and op.holds(factor >= 1):
        return (ValueRange(a.low // factor, a.high // factor, axes),)
    if operator == "mod" and a.step in (1, -1) and a.low == 0 and op.holds(factor >= 1):
        return (ValueRange(0, minimum(a.high, factor - 1), axes),)
    return None


def _of_two_ramps(operator: str, a: ValueRange, b: ValueRange) -> ValueRanges:
    """The sum or difference of two arithmetic sequences along one axis is another."""
    if operator not in ("add", "sub") or a.step is None or b.step is None:
        return None
    sign = 1 if operator == "add" else -1
    ends_a, ends_b = (
        (r.low, r.high) if rises else (r.high, r.low)
        for r, rises in ((a, a.step > 0), (b, b.step > 0))
    )
    first, last = (x + sign * y for x, y in zip(ends_a, ends_b, strict=True))
    step = a.step + sign * b.step
    if step == 0:
        return filled(first)
    return (ValueRange(*((first, last) if step > 0 else (last, first)), a.axes, step),)


def require_in_range(
    op: Context, extremes: ValueRange | None, shape: Sequence[Dim], size: Dim
) -> None:
    """Require that indices with this range and shape lie in `[-size, size)`."""
    if extremes is None:
        return
    low, high = extremes.low, extremes.high
    fits = (low >= -size) & (high < size)
    if not op.holds(fits):
        op.require_unless_empty(
            fits, shape, lambda: f"indices from {low} to {high} exceed an axis of size {size}"
        )
