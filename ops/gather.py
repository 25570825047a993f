"""Reading and writing elements by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symshape.algebra import Dim, ShapeError, eq
from symshape.algebra.expressions.operators import where
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType, is_small
from symshape.ops.contents.spans import require_in_range, spans_of, whole_span

_MAX_CASES = 16  # a symbolic index into a longer table gives no formula


def require_indices(op: Context, indices: TensorType, size: Dim) -> None:
    """Each index lies in `[-size, size)`."""
    if indices.dtype is not None and indices.dtype.kind not in "iu":
        raise ShapeError(f"indices must be integers, not {indices.dtype}")
    require_in_range(op, whole_span(indices), indices.shape, size)


@rule
def gather(op: Context, tensor: TensorType, indices: TensorType, axis: int = 0) -> TensorType:
    """Replace one axis by the shape of the indices into it, as `numpy.take` does."""
    axis = op.axis(axis, tensor.rank)
    require_indices(op, indices, tensor.shape[axis])
    shape = [*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :]]
    table, positions = tensor.values, indices.values
    if table is not None and positions is not None and is_small(shape):
        if all(isinstance(position, int) for position in positions):
            if tensor.rank == 1:
                return TensorType(shape, tensor.dtype, [table[i] for i in positions])
            taken = tensor.elements.take(np.array(positions, int), axis)
            return TensorType(shape, tensor.dtype, taken.ravel().tolist())
        if tensor.rank == 1 and len(table) <= _MAX_CASES:
            return TensorType(shape, tensor.dtype, [_entry(table, i) for i in positions])
    return TensorType(shape, tensor.dtype)


def _entry(table: Sequence[Any], index: Dim) -> Any:
    entry = table[-1]
    for position in reversed(range(len(table) - 1)):
        entry = where(
            eq(index, position) | eq(index, position - len(table)), table[position], entry
        )
    return entry


@rule
def gather_elements(op: Context, tensor: TensorType, indices: TensorType, axis: int) -> TensorType:
    """Pick one element along `axis` for each index; the other axes may be cut short."""
    axis = op.axis(axis, op.same_rank([tensor, indices]))
    require_indices(op, indices, tensor.shape[axis])
    for other, (size, used) in enumerate(zip(tensor.shape, indices.shape, strict=True)):
        if other != axis:
            op.require(used <= size, f"the indices are longer than the data on axis {other}")
    return TensorType(indices.shape, tensor.dtype)


def coordinates_shape(
    op: Context, shape: Sequence[Dim], coordinates: TensorType, batch_axes: int = 0
) -> list[Dim]:
    """The shape of what coordinates, which lie along their last axis, select from `shape`."""
    op.require(coordinates.rank > batch_axes >= 0, "the coordinates need an axis after the batch")
    *points, width = coordinates.shape
    depth = batch_axes + op.constant(width)
    op.require(depth <= len(shape), f"{width} coordinates are too many for rank {len(shape)}")
    spans = spans_of(coordinates) or ()
    if len(spans) == depth - batch_axes:
        for span, size in zip(spans, shape[batch_axes:], strict=False):
            require_in_range(op, span, points, size)
    batch = op.same_shape([shape[:batch_axes], points[:batch_axes]])
    return [*batch, *points[batch_axes:], *shape[depth:]]


@rule
def gather_nd(
    op: Context, tensor: TensorType, coordinates: TensorType, batch_axes: int = 0
) -> TensorType:
    """Pick elements or slices by their coordinates."""
    return TensorType(coordinates_shape(op, tensor.shape, coordinates, batch_axes), tensor.dtype)


@rule
def scatter_nd(
    op: Context, tensor: TensorType, coordinates: TensorType, updates: TensorType
) -> TensorType:
    """Write elements or slices at their coordinates."""
    # The result's shape is the input's, even where the check must wait for an update.
    if coordinates.dims and isinstance(coordinates.dims[-1], int) and updates.dims is not None:
        op.same_shape([coordinates_shape(op, tensor.shape, coordinates), updates.shape])
    return tensor.like()


@rule
def scatter_elements(
    op: Context, tensor: TensorType, indices: TensorType, updates: TensorType, axis: int
) -> TensorType:
    """Write one element along `axis` for each index."""
    op.same_shape([gather_elements(op, tensor, indices, axis).shape, updates.shape])
    return tensor.like()


@rule
def one_hot(op: Context, indices: TensorType, depth: Dim, axis: int, dtype: Any) -> TensorType:
    """Insert an axis of size `depth`."""
    axis = op.axis(axis, indices.rank + 1)
    op.require(depth >= 1, "the depth must be positive")
    return TensorType([*indices.shape[:axis], depth, *indices.shape[axis:]], dtype)
