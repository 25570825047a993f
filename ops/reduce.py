"""Reductions, and other operators that run along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Cond, Dim, LimitError, all_of, prod, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import DType, TensorType, ValueRange, element_array, integers_of
from symshape.ops.operands import axes_or_all, with_size
from symshape.ops.values.arithmetic import Unfollowed, compute, is_followed
from symshape.ops.values.bounds import chosen_from, positions_in, summed
from symshape.ops.values.floats import may_be_nan
from symshape.ops.values.masks import count_unknown, is_mask
from symshape.ops.values.overflow import fits, integer_range, wrapped
from symshape.ops.values.ranges import filled, outer_bounds, ramp, shuffled, uniform, value_range

_SUMS = ("add", "add_in_double")
_FOLDS = (*_SUMS, "mul", "mul_in_double", "min", "max", "and", "or")


@rule
def reduce(
    op: Context,
    tensor: TensorType,
    axes: Sequence[Dim] | None = None,
    keepdims: bool = False,
    operator: str = "",
    dtype: DTypeLike | None = None,
    needs_element: bool = False,
) -> TensorType:
    """Collapse `axes`, by default all. Integers are followed if `operator` is one of `_FOLDS`."""
    reduced = axes_or_all(op, tensor, axes)
    for axis in reduced if needs_element else ():
        op.require(
            tensor.shape[axis] >= 1, f"axis {axis} is empty, but this reduction needs an element"
        )
    kept = [axis for axis in range(tensor.rank) if axis not in reduced]
    shown = range(tensor.rank) if keepdims else kept
    shape = [1 if axis in reduced else tensor.shape[axis] for axis in shown]
    result = TensorType(shape, tensor.dtype if dtype is None else dtype)
    if operator in _SUMS and not kept and _counts_a_mask(op, tensor, result):
        count = wrapped(op, count_unknown(op, tensor, "value"), np.dtype(result.dtype))
        return TensorType(shape, result.dtype, [count])
    if operator not in _FOLDS or result.dtype is None or result.dtype != tensor.dtype:
        return result
    if outer_bounds(tensor):
        count = prod(tensor.shape[axis] for axis in reduced)
        picked = (
            outer_bounds(tensor) if operator in ("min", "max") and op.holds(count >= 1) else None
        )
        ranges = summed(op, tensor, count, count) if operator in _SUMS else picked
        return TensorType(shape, result.dtype, ranges=ranges)
    if tensor.values and _has_one_result(op, operator, tensor, prod(shape)):
        rows = element_array(tensor).transpose(kept + reduced).reshape(op.constant(prod(shape)), -1)
        with suppress(Unfollowed, LimitError):
            values = [compute(op, operator, row, result.dtype) for row in rows.tolist()]
            return TensorType(shape, result.dtype, values)
    if operator in ("min", "max") and not kept:
        top = _extreme(op, operator, tensor, result.dtype)
        return result if top is None else TensorType(shape, result.dtype, [top])
    return result


@rule
def arg_extreme(
    op: Context, tensor: TensorType, axes: Sequence[Dim] | None = None, keepdims: bool = False
) -> TensorType:
    """The position of the least or the greatest element along `axes`, which count as one."""
    result = reduce(op, tensor, axes, keepdims, dtype="int64", needs_element=True)
    reduced = axes_or_all(op, tensor, axes)
    return positions_in(prod(tensor.shape[axis] for axis in reduced), result)


def _extreme(op: Context, operator: str, tensor: TensorType, dtype: DType) -> Dim | None:
    """The least or the greatest of all the elements, if the sizes decide it."""
    start = None  # An empty reduction gives its initial value.
    if dtype.kind in "iu":
        low, high = integer_range(dtype)
        start = high if operator == "min" else low
        if any(op.holds(size <= 0) for size in tensor.shape):
            return start
    extremes = value_range(tensor)
    if not extremes:
        return None
    end = extremes.low if operator == "min" else extremes.high
    if all(op.assume(size >= 1) for size in tensor.shape):
        return end
    has_element = all_of(size >= 1 for size in tensor.shape)
    if start is not None:
        return select(has_element, end, start)
    if isinstance(has_element, Cond):
        op.retry_when_known([has_element])
    return None


def _counts_a_mask(op: Context, tensor: TensorType, total: TensorType) -> bool:
    """Whether summing the tensor counts the true elements of an unknown mask."""
    is_unknown = tensor.values is None and tensor.ranges is None
    return is_unknown and total.dtype in ("int32", "int64") and is_mask(op, tensor)


def _has_one_result(op: Context, operator: str, tensor: TensorType, rows: Dim) -> bool:
    """Whether all runtimes give the same elements.

    They combine elements in any order, which changes how floats round, and they disagree on `min`
    and `max` of NaN.
    """
    if tensor.dtype is None or tensor.values is None or not is_followed(tensor.dtype):
        return False
    if tensor.dtype.kind != "f":
        return True
    if operator in ("min", "max"):
        return not any(may_be_nan(op, value) for value in tensor.values)
    return bool(len(tensor.values) <= 2 * rows)


@rule
def along_axis(
    op: Context, tensor: TensorType, axis: Dim, dtype: DTypeLike | None = None
) -> TensorType:
    """An operator such as softmax, which keeps the shape and needs the axis to exist."""
    if isinstance(axis, int) and tensor.dims is not None:
        op.axis(axis, tensor.rank)
    return tensor.like(dtype)


@rule
def reorder(op: Context, tensor: TensorType, axes: Sequence[Dim] | None = None) -> TensorType:
    """An operator such as sort or roll, which permutes along `axes`, or else among all elements."""
    if tensor.dims is None:
        return tensor.like()
    for axis in axes or ():
        along_axis(op, tensor, axis)
    return TensorType(tensor.dims, tensor.dtype, ranges=shuffled(tensor, across_axes=axes is None))


@rule
def argsort(op: Context, tensor: TensorType, axis: Dim) -> TensorType:
    """The positions along an axis, in an order that the data decide."""
    if tensor.dims is None or not isinstance(axis, int):
        return tensor.like("int64")
    last = tensor.shape[op.axis(axis, tensor.rank)] - 1
    every = ValueRange(0, last, frozenset(range(-tensor.rank, 0)))
    return TensorType(tensor.shape, "int64", ranges=(every,))


@rule
def cumsum(
    op: Context, tensor: TensorType, axis: Dim, exclusive: bool = False, reverse: bool = False
) -> TensorType:
    """Running totals along an axis. An `exclusive` total leaves out its own element."""
    result, dtype = along_axis(op, tensor, axis), tensor.dtype
    if dtype is None or dtype.kind != "i" or tensor.dims is None or not isinstance(axis, int):
        return result
    terms, fewest = integers_of(tensor), 0 if exclusive else 1
    if terms and tensor.rank == 1:
        order = slice(None, None, -1 if reverse else 1)
        totals = [*accumulate(terms[order], initial=0)][fewest : fewest + len(terms)]
        return TensorType(
            tensor.shape, dtype, [wrapped(op, total, dtype) for total in totals[order]]
        )
    size, term = tensor.shape[axis], uniform(tensor)
    most = size - 1 + fewest
    if not isinstance(term, int):
        ranges = summed(op, tensor, fewest, most)
    elif term == 0:
        ranges = filled(0)
    elif fits(op, term * most, dtype):
        first, step = (term * most, -term) if reverse else (term * fewest, term)
        ranges = ramp(first, step, size, axis % tensor.rank - tensor.rank)
    else:
        ranges = None
    return TensorType(tensor.shape, dtype, ranges=ranges)


@rule
def top_k(op: Context, tensor: TensorType, k: Dim, axis: int = -1) -> list[TensorType]:
    """The `k` largest or smallest elements along an axis, and their indices."""
    axis = op.axis(axis, tensor.rank)
    size = tensor.shape[axis]
    op.require((k >= 0) & (k <= size), lambda: f"cannot take {k} of {size} elements")
    shape = with_size(tensor, axis, k).shape
    return [
        TensorType(shape, tensor.dtype, ranges=chosen_from([tensor])),
        positions_in(size, TensorType(shape, "int64")),
    ]
