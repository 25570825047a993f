"""Operators whose output sizes depend on the data. Each gives a named, bounded variable."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim, Truth, maximum, minimum, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import Element, TensorType
from symshape.ops.operands import require_shape, with_size
from symshape.ops.values.arithmetic import convert
from symshape.ops.values.masks import count_unknown
from symshape.ops.values.spans import ramp, uniform


def count_true(op: Context, mask: TensorType, hint: str = "nonzero") -> Dim:
    """How many elements are not zero. One mask has one count, wherever it is used."""
    if mask.values is not None:
        return sum(select(_is_set(op, value), 1, 0) for value in mask.values)
    if (fill := uniform(mask)) is not None:
        return mask.size if fill else 0
    return count_unknown(op, mask, hint)


def _is_set(op: Context, element: Element) -> Truth:
    flag: Truth = convert(op, element, np.dtype(bool))
    return flag


@rule
def nonzero(op: Context, tensor: TensorType) -> TensorType:
    """The coordinates of the elements that are not zero, one row for each axis."""
    if tensor.dims is None:
        return TensorType([*op.unknown_dims(1), op.fresh("nonzero")], "int64")
    if tensor.rank and tensor.values and all(isinstance(v, int | float) for v in tensor.values):
        return TensorType.of(np.array(np.nonzero(tensor.elements), "int64"))
    if tensor.rank == 1 and uniform(tensor):  # This is how exporters write a range.
        return TensorType([1, tensor.size], "int64", spans=ramp(0, 1, tensor.size))
    return TensorType([tensor.rank, count_true(op, tensor)], "int64")


@rule
def compress(
    op: Context, tensor: TensorType, mask: TensorType, axis: Dim | None = None
) -> TensorType:
    """Keep the slices along an axis, or else the elements, that a vector of flags selects.

    Where the two differ in length, the rest of the longer one is dropped.
    """
    if axis is None:
        tensor = TensorType([tensor.size], tensor.dtype)
    index = op.axis(axis or 0, tensor.rank)
    size = tensor.shape[index]
    if mask.dims is None:
        return with_size(tensor, index, op.fresh("selected", 0, size))
    if mask.values is None and (fill := uniform(mask)) is not None:
        return with_size(tensor, index, minimum(size, mask.size) if fill else 0)
    if mask.values is None:
        return with_size(tensor, index, count_unknown(op, mask, "selected", first=size))
    kept = (select(_is_set(op, flag) & (size > i), 1, 0) for i, flag in enumerate(mask.values))
    return with_size(tensor, index, sum(kept))


@rule
def unique(op: Context, tensor: TensorType, axis: Dim | None = None) -> TensorType:
    """The distinct slices along an axis, or else the distinct elements."""
    if axis is None and tensor.dims is None:
        return TensorType([op.fresh("unique")], tensor.dtype)
    if axis is None:
        tensor = TensorType([tensor.size], tensor.dtype, tensor.values)
    index = op.axis(axis or 0, tensor.rank)
    size = tensor.shape[index]
    known = tensor.values and all(isinstance(v, int | float) and v == v for v in tensor.values)
    if tensor.rank == 1 and tensor.values and known:
        return with_size(tensor, index, len(set(tensor.values)))
    return with_size(tensor, index, op.fresh("unique", op.simplify(minimum(size, 1)), size))


@rule
def suppress_boxes(op: Context, boxes: TensorType, scores: TensorType, limit: Dim) -> TensorType:
    """Non-maximum suppression: (batch, class, box) for up to `limit` boxes of each class."""
    most = None
    if scores.dims is not None:
        batch, classes, count = op.ranked(scores, 3)
        require_shape(op, boxes, [batch, count, 4], "the boxes")
        most = op.simplify(batch * classes * minimum(count, maximum(limit, 0)))
    return TensorType([op.fresh("boxes", 0, most), 3], "int64")
