"""Gathering and scattering elements by index, and selecting them by mask or by value."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symshape.algebra import Cond, Dim, ShapeError, Truth, Var, eq, maximum, minimum, select
from symshape.algebra.expressions.scalars import as_truth, where
from symshape.engine.ir import Tracking, is_on_dims
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import (
    Element,
    TensorType,
    ValueRange,
    are_ints,
    element_array,
    integers_of,
    is_empty,
    is_small,
)
from symshape.ops.operands import require_shape, with_size
from symshape.ops.slicing import take_range
from symshape.ops.values.arithmetic import Unfollowed, compute, convert, is_followed
from symshape.ops.values.bounds import chosen_from, note_lookup
from symshape.ops.values.masks import count_unknown
from symshape.ops.values.ranges import (
    outer_bounds,
    ramp,
    ranges_of,
    require_in_range,
    reshaped,
    uniform,
    value_range,
)

_MAX_CASES = 16  # A symbolic index gives a formula only in a table of up to this many elements.
_REDUCTIONS = ("add", "mul", "min", "max")


def require_indices(op: Context, indices: TensorType, size: Dim) -> None:
    """Require that each index lies in `[-size, size)`."""
    if indices.dtype is not None and indices.dtype.kind not in "iu":
        raise ShapeError(f"indices must be integers, not {indices.dtype}")
    note_lookup(indices, -size, size)
    extremes = value_range(indices)
    require_in_range(op, extremes, indices.shape, size)
    if extremes is None:
        _require_something_to_index(op, size, indices.shape)


def _require_something_to_index(op: Context, size: Dim, counts: Sequence[Dim]) -> None:
    """Require that the axis is not empty, unless there are no indices. `counts` is their shape."""
    if op.bounds(size)[0] >= 1:
        return
    if any(isinstance(n, Var) and n.role != "dim" for n in (size, *counts)):
        return  # The test `is_on_dims` below would fail, and this one is cheaper.
    fits = (size >= 1) | is_empty(counts)
    if not is_on_dims(fits):
        return
    if isinstance(size, int | Var):
        op.require(fits, "cannot index an axis of size 0")
    elif isinstance(fits, Cond) and not Tracking(op).in_subgraph:
        # For a computed size, updates check the condition, but it is not added to the facts: it
        # would slow every later proof.
        Tracking(op).check(fits)


def require_rows(op: Context, indices: TensorType, size: Dim) -> None:
    """As `require_indices`, but no index may be negative."""
    note_lookup(indices, 0, size)
    require_indices(op, indices, size)
    if (extremes := value_range(indices)) and not op.holds(extremes.low >= 0):
        op.require_unless_empty(extremes.low >= 0, indices.shape, "an index is negative")


@rule
def gather(op: Context, tensor: TensorType, indices: TensorType, axis: int = 0) -> TensorType:
    """Replace one axis by the shape of the indices into it, as `numpy.take` does."""
    axis = op.axis(axis, tensor.rank)
    require_indices(op, indices, tensor.shape[axis])
    shape = [*tensor.shape[:axis], *indices.shape, *tensor.shape[axis + 1 :]]
    table, positions = tensor.values, integers_of(indices)
    if table is not None and positions is not None and is_small(shape):
        if are_ints(positions):
            if tensor.rank == 1:
                return TensorType(shape, tensor.dtype, [table[i] for i in positions])
            taken = element_array(tensor).take(np.array(positions, int), axis)
            return TensorType(shape, tensor.dtype, taken.ravel().tolist())
        if tensor.rank == 1 and len(table) <= _MAX_CASES:
            return TensorType(shape, tensor.dtype, [_entry(table, i) for i in positions])
    if tensor.ranges and positions and len(positions) == 1:
        start = select(positions[0] < 0, positions[0] + tensor.shape[axis], positions[0])
        ranges = reshaped(take_range(tensor, axis, start, 1, 1), shape)
        return TensorType(shape, tensor.dtype, ranges=ranges)
    return TensorType(shape, tensor.dtype, ranges=chosen_from([tensor], indices))


def _entry(table: Sequence[Element], index: Dim) -> Element:
    """`table[index]` for a symbolic index, as a chain of conditionals."""
    entry = table[-1]
    for position in reversed(range(len(table) - 1)):
        entry = where(
            eq(index, position) | eq(index, position - len(table)), table[position], entry
        )
    return entry


@rule
def gather_elements(op: Context, tensor: TensorType, indices: TensorType, axis: int) -> TensorType:
    """Pick one element along `axis` for each index. On other axes the indices may be shorter."""
    axis = op.axis(axis, op.same_rank([tensor, indices]))
    require_indices(op, indices, tensor.shape[axis])
    for other, (size, used) in enumerate(zip(tensor.shape, indices.shape, strict=True)):
        if other != axis:
            op.require(used <= size, f"the indices are longer than the data on axis {other}")
    if tensor.rank == 1:
        return gather(op, tensor, indices)
    return _read(tensor, _positions_along(tensor, indices, axis), indices.shape)


def _constant_indices(tensor: TensorType, indices: TensorType) -> NDArray[np.intp] | None:
    """The indices as an array, if they are constants and the tensor's elements are known."""
    if not tensor.values or not indices.values:
        return None
    return element_array(indices).astype(np.intp) if are_ints(indices.values) else None


def _numbered(tensor: TensorType) -> NDArray[np.intp]:
    """Each element's position in `values`."""
    elements = element_array(tensor)
    return np.arange(elements.size).reshape(elements.shape)


def _positions_along(tensor: TensorType, indices: TensorType, axis: int) -> list[int] | None:
    """The position in `tensor.values` that each index along `axis` refers to."""
    if (chosen := _constant_indices(tensor, indices)) is None:
        return None
    coordinates = np.indices(chosen.shape)
    coordinates[axis] = chosen
    positions: list[int] = _numbered(tensor)[tuple(coordinates)].ravel().tolist()
    return positions


def _positions_at(tensor: TensorType, coordinates: TensorType, batch_axes: int) -> list[int] | None:
    """The positions in `tensor.values` that the coordinates refer to."""
    if (chosen := _constant_indices(tensor, coordinates)) is None:
        return None
    batches = np.indices(chosen.shape[:-1])[:batch_axes]
    try:
        selected = _numbered(tensor)[(*batches, *np.moveaxis(chosen, -1, 0))]
    except IndexError as error:
        raise ShapeError(str(error)) from None
    positions: list[int] = selected.ravel().tolist()
    return positions


def _read(tensor: TensorType, positions: list[int] | None, shape: Sequence[Dim]) -> TensorType:
    if tensor.values is None or positions is None or not is_small(shape):
        return TensorType(shape, tensor.dtype, ranges=outer_bounds(tensor))
    return TensorType(shape, tensor.dtype, [tensor.values[position] for position in positions])


def _written(
    op: Context,
    tensor: TensorType,
    positions: list[int] | None,
    updates: TensorType,
    reduction: str,
) -> TensorType:
    """The tensor after a scatter. Updates replace elements, or `reduction` combines the two."""
    dtype = tensor.dtype
    if positions is None or tensor.values is None or updates.values is None or dtype is None:
        return tensor.like()
    # Updates to one position are applied in any order, so the result is known only for a reduction
    # of integers.
    if len(set(positions)) < len(positions) and (reduction == "none" or dtype.kind == "f"):
        return tensor.like()
    if reduction != "none" and not (reduction in _REDUCTIONS and is_followed(dtype)):
        return tensor.like()
    values = list(tensor.values)
    with suppress(Unfollowed):
        for position, update in zip(positions, updates.values, strict=True):
            pair = (values[position], update)
            values[position] = (
                update if reduction == "none" else compute(op, reduction, pair, dtype)
            )
        return TensorType(tensor.shape, dtype, values)
    return tensor.like()


def _column_ranges(coordinates: TensorType, width: int) -> Sequence[ValueRange]:
    """The lowest and highest index along each of the `width` axes that the coordinates address."""
    if not (values := coordinates.values):
        return ranges_of(coordinates) or ()
    points, dtype = coordinates.shape[:-1], coordinates.dtype
    columns = (TensorType(points, dtype, values[column::width]) for column in range(width))
    return [extremes for column in columns for extremes in ranges_of(column) or ()]


def coordinates_shape(
    op: Context, shape: Sequence[Dim], coordinates: TensorType, batch_axes: int = 0
) -> list[Dim]:
    """The shape that `coordinates` select from `shape`. Their last axis holds each point."""
    op.require(coordinates.rank > batch_axes >= 0, "the coordinates need an axis after the batch")
    *points, width = coordinates.shape
    depth = batch_axes + op.constant(width)
    op.require(depth <= len(shape), f"{width} coordinates are too many for rank {len(shape)}")
    ranges = _column_ranges(coordinates, depth - batch_axes)
    if len(ranges) == depth - batch_axes:
        for extremes, size in zip(ranges, shape[batch_axes:], strict=False):
            require_in_range(op, extremes, points, size)
    else:
        columns = coordinates.ranges if len(coordinates.ranges or ()) == width else None
        for column, size in enumerate(shape[batch_axes:depth]):
            bounds = (columns[column],) if columns else outer_bounds(coordinates)
            note_lookup(TensorType(points, coordinates.dtype, ranges=bounds), -size, size)
            _require_something_to_index(op, size, points)
    batch = op.same_shape([shape[:batch_axes], points[:batch_axes]])
    return [*batch, *points[batch_axes:], *shape[depth:]]


@rule
def gather_nd(
    op: Context, tensor: TensorType, coordinates: TensorType, batch_axes: int = 0
) -> TensorType:
    """Pick elements or slices by their coordinates."""
    shape = coordinates_shape(op, tensor.shape, coordinates, batch_axes)
    return _read(tensor, _positions_at(tensor, coordinates, batch_axes), shape)


@rule
def scatter_nd(
    op: Context,
    tensor: TensorType,
    coordinates: TensorType,
    updates: TensorType,
    reduction: str = "none",
) -> TensorType:
    """Write elements or slices at their coordinates."""
    # The result's shape is the input's, even where the check must wait for an update.
    if coordinates.dims and isinstance(coordinates.dims[-1], int) and updates.dims is not None:
        op.same_shape([coordinates_shape(op, tensor.shape, coordinates), updates.shape])
        return _written(op, tensor, _positions_at(tensor, coordinates, 0), updates, reduction)
    return tensor.like()


@rule
def scatter_elements(
    op: Context,
    tensor: TensorType,
    indices: TensorType,
    updates: TensorType,
    axis: int,
    reduction: str = "none",
) -> TensorType:
    """Write one element along `axis` for each index."""
    op.same_shape([gather_elements(op, tensor.like(), indices, axis).shape, updates.shape])
    return _written(op, tensor, _positions_along(tensor, indices, axis), updates, reduction)


@rule
def one_hot(
    op: Context, indices: TensorType, depth: Dim, axis: int, dtype: DTypeLike | None
) -> TensorType:
    """Insert an axis of size `depth`."""
    axis = op.axis(axis, indices.rank + 1)
    op.require(depth >= 1, "the depth must be positive")
    return TensorType([*indices.shape[:axis], depth, *indices.shape[axis:]], dtype)


# Selection by mask or by value. Each size that the data decide is a named variable with bounds.


def count_true(op: Context, mask: TensorType, hint: str = "nonzero") -> Dim:
    """How many elements are not zero. Every use of one mask gets the same count."""
    if mask.values is not None:
        return sum(select(_is_set(op, value), 1, 0) for value in mask.values)
    if (fill := uniform(mask)) is not None:
        return mask.size if fill else 0
    return count_unknown(op, mask, hint)


def _is_set(op: Context, element: Element) -> Truth:
    return as_truth(convert(op, element, np.dtype(bool)))


@rule
def nonzero(op: Context, tensor: TensorType) -> TensorType:
    """The coordinates of the elements that are not zero, one row for each axis."""
    if tensor.dims is None:
        return TensorType([*op.unknown_dims(1), op.fresh("nonzero")], "int64")
    if tensor.rank and tensor.values and all(isinstance(v, int | float) for v in tensor.values):
        return TensorType.of(np.array(np.nonzero(element_array(tensor)), "int64"))
    # Exporters write a range as NonZero of a vector of ones.
    if tensor.rank == 1 and uniform(tensor):
        return TensorType([1, tensor.size], "int64", ranges=ramp(0, 1, tensor.size))
    return TensorType([tensor.rank, count_true(op, tensor)], "int64")


@rule
def compress(
    op: Context, tensor: TensorType, mask: TensorType, axis: Dim | None = None
) -> TensorType:
    """Keep the slices along an axis that a vector of flags selects; without an axis, the elements.

    If the vector and the axis differ in length, the rest of the longer one is dropped.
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
    """The distinct slices along an axis; without an axis, the distinct elements."""
    if axis is None and tensor.dims is None:
        return TensorType([op.fresh("unique")], tensor.dtype)
    if axis is None:
        tensor = TensorType([tensor.size], tensor.dtype, tensor.values, outer_bounds(tensor))
    index = op.axis(axis or 0, tensor.rank)
    size = tensor.shape[index]
    known = tensor.values and all(isinstance(v, int | float) and v == v for v in tensor.values)
    if tensor.rank == 1 and tensor.values and known:
        return with_size(tensor, index, len(set(tensor.values)))
    result = with_size(tensor, index, op.fresh("unique", op.simplify(minimum(size, 1)), size))
    return TensorType(result.shape, result.dtype, ranges=outer_bounds(tensor))


@rule
def suppress_boxes(op: Context, boxes: TensorType, scores: TensorType, limit: Dim) -> TensorType:
    """Non-maximum suppression: (batch, class, box) for up to `limit` boxes of each class."""
    most = None
    if scores.dims is not None:
        batch, classes, count = op.ranked(scores, 3)
        require_shape(op, boxes, [batch, count, 4], "the boxes")
        most = op.simplify(batch * classes * minimum(count, maximum(limit, 0)))
    return TensorType([op.fresh("boxes", 0, most), 3], "int64")
