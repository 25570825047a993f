"""Reductions, and other operators that run along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from numpy.typing import DTypeLike

from symshape.algebra import Dim, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.contents.arithmetic import compute
from symshape.ops.contents.spans import whole_span

_FOLDS = ("add", "mul", "min", "max", "and", "or")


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
        op.require(tensor.shape[axis] >= 1, f"axis {axis} is empty, and this needs an element")
    kept = [axis for axis in range(tensor.rank) if axis not in reduced]
    shown = range(tensor.rank) if keepdims else kept
    shape = [1 if axis in reduced else tensor.shape[axis] for axis in shown]
    result = TensorType(shape, tensor.dtype if dtype is None else dtype)
    if operator not in _FOLDS or result.dtype is None or result.dtype != tensor.dtype:
        return result
    if tensor.values and (result.dtype.kind in "biu" or operator in ("min", "max")):
        elements: Any = tensor.elements
        rows = elements.transpose(kept + reduced).reshape(prod(shape), -1)
        values = [compute(op, operator, tuple(row), result.dtype) for row in rows.tolist()]
        return TensorType(shape, result.dtype, values)
    span = whole_span(tensor) if operator in ("min", "max") and not kept else None
    if span and all(op.assume(size >= 1) for size in tensor.shape):
        return TensorType(shape, result.dtype, [span.low if operator == "min" else span.high])
    return result


@rule
def along_axis(
    op: Context, tensor: TensorType, axis: Dim, dtype: DTypeLike | None = None
) -> TensorType:
    """Softmax, sorting and their like: the shape stays, and the axis must exist."""
    if isinstance(axis, int) and tensor.dims is not None:
        op.axis(axis, tensor.rank)
    return tensor.like(dtype)


@rule
def cumsum(op: Context, tensor: TensorType, axis: Dim) -> TensorType:
    """Running totals along an axis."""
    result = along_axis(op, tensor, axis)
    if tensor.values and tensor.rank == 1 and tensor.dtype == "int64":
        return TensorType(tensor.shape, tensor.dtype, accumulate(tensor.values))
    return result


@rule
def top_k(op: Context, tensor: TensorType, k: Dim, axis: int = -1) -> list[TensorType]:
    """The `k` extreme elements along an axis, and their indices."""
    axis = op.axis(axis, tensor.rank)
    op.require((k >= 0) & (k <= tensor.shape[axis]), f"k is {k}, of {tensor.shape[axis]} elements")
    shape = [*tensor.shape[:axis], k, *tensor.shape[axis + 1 :]]
    return [TensorType(shape, tensor.dtype), TensorType(shape, "int64")]
