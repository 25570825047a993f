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
from symshape.engine.ir.types import DType, TensorType, element_array, integers_of
from symshape.ops.values.arithmetic import Unfollowed, compute, is_followed
from symshape.ops.values.floats import may_be_nan
from symshape.ops.values.masks import count_unknown, is_mask
from symshape.ops.values.overflow import integer_range, wrapped
from symshape.ops.values.ranges import value_range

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
    reduced = op.axes(range(tensor.rank) if axes is None else axes, tensor.rank)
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
    if tensor.values and _has_one_result(op, operator, tensor, prod(shape)):
        rows = element_array(tensor).transpose(kept + reduced).reshape(op.constant(prod(shape)), -1)
        with suppress(Unfollowed, LimitError):
            values = [compute(op, operator, row, result.dtype) for row in rows.tolist()]
            return TensorType(shape, result.dtype, values)
    if operator in ("min", "max") and not kept:
        top = _extreme(op, operator, tensor, result.dtype)
        return result if top is None else TensorType(shape, result.dtype, [top])
    return result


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
    filled = all_of(size >= 1 for size in tensor.shape)
    if start is not None:
        return select(filled, end, start)
    if isinstance(filled, Cond):
        op.retry_when_known([filled])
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
    """An operator such as softmax or sort, which keeps the shape and needs the axis to exist."""
    if isinstance(axis, int) and tensor.dims is not None:
        op.axis(axis, tensor.rank)
    return tensor.like(dtype)


@rule
def cumsum(op: Context, tensor: TensorType, axis: Dim) -> TensorType:
    """Running totals along an axis."""
    result = along_axis(op, tensor, axis)
    terms, dtype = integers_of(tensor), tensor.dtype
    if terms and tensor.rank == 1 and dtype is not None and dtype.kind == "i":
        totals = [wrapped(op, total, dtype) for total in accumulate(terms)]
        return TensorType(tensor.shape, dtype, totals)
    return result


@rule
def top_k(op: Context, tensor: TensorType, k: Dim, axis: int = -1) -> list[TensorType]:
    """The `k` extreme elements along an axis, and their indices."""
    axis = op.axis(axis, tensor.rank)
    size = tensor.shape[axis]
    op.require((k >= 0) & (k <= size), lambda: f"cannot take {k} of {size} elements")
    shape = [*tensor.shape[:axis], k, *tensor.shape[axis + 1 :]]
    return [TensorType(shape, tensor.dtype), TensorType(shape, "int64")]
