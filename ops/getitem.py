"""NumPy's indexing: basic and advanced, in any mix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import (
    Dim,
    Expr,
    ShapeError,
    Truth,
    all_of,
    as_dim,
    eq,
    variables_of,
)
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.rule_op import SCALAR
from symshape.engine.ir.types import (
    Dims,
    TensorType,
    Value,
    from_front,
    integers_of,
    is_empty,
    is_small,
    shape_text,
)
from symshape.ops.broadcast import broadcast_shapes, require_broadcasts_to
from symshape.ops.conversions import as_integer, as_tensor, leaves
from symshape.ops.gather import coordinates_shape, count_true, gather
from symshape.ops.reshape import with_shape
from symshape.ops.slicing import normalise_slice, take_range
from symshape.ops.values.bounds import chosen_from, note_lookup
from symshape.ops.values.ranges import value_range

# One item of an index. Integers, bools and sequences are all converted to tensors.
IndexItem: TypeAlias = TensorType | slice | EllipsisType | None
_ConstantItem: TypeAlias = NDArray[np.integer | np.bool_] | slice | EllipsisType | None


class IndexingError(ShapeError, IndexError):
    """An index that does not fit its tensor."""

    __module__ = "symshape"


class _IndexResult(NamedTuple):
    """What an index selects. It is `advanced` if arrays in it add axes to the `shape`."""

    entries: list[tuple[int, IndexItem]]  # each with the first axis that it indexes
    shape: list[Dim]
    advanced: bool


def _entry(op: Context, item: object) -> IndexItem:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(*(p if p is None else as_integer(p, "a slice's bound") for p in parts))
    refusal = f"an index is an integer, slice, ..., None, or integer or bool array, not {item!r}"
    try:
        tensor = as_tensor(op, item)
    except TypeError:
        raise IndexingError(refusal) from None
    if not isinstance(item, TensorType) and tensor.size == 0 and tensor.dtype != bool:
        return TensorType(tensor.shape, "int64", ())
    if tensor.dtype is None or tensor.dtype.kind not in "biu":
        raise IndexingError(refusal)
    return tensor


def _is_mask(entry: IndexItem) -> bool:
    return isinstance(entry, TensorType) and entry.dtype == bool


def _axes_used(entry: IndexItem) -> int:
    if isinstance(entry, TensorType):
        return entry.rank if _is_mask(entry) else 1
    return int(isinstance(entry, slice))


def _placed(op: Context, index: object, rank: int) -> Iterator[tuple[int, IndexItem]]:
    """Each item of an index, with the first axis that it indexes.

    The implied full slices are inserted after the ellipsis, so the ellipsis itself takes no axis.
    """
    entries = [_entry(op, item) for item in (index if isinstance(index, tuple) else (index,))]
    if entries.count(...) > 1:
        raise IndexingError("an index can have only one ellipsis")
    spare = rank - sum(map(_axes_used, entries))
    if spare < 0:
        raise IndexingError(f"too many indices: {rank - spare} axes are indexed, of {rank}")
    gap = entries.index(...) + 1 if ... in entries else len(entries)
    entries[gap:gap] = [slice(None)] * spare
    axis = 0
    for entry in entries:
        yield axis, entry
        axis += _axes_used(entry)


def _require(op: Context, condition: Truth, message: str) -> None:
    """As `op.require`, but a condition that cannot hold raises `IndexingError`."""
    if op.prove(condition) is False:
        raise IndexingError(message)
    op.require(condition, message)


def require_within(op: Context, indices: TensorType, size: Dim, unless: Truth = False) -> None:
    """Require that the axis is not empty and that each index lies in `[-size, size)`."""
    _require(op, unless | (size >= 1), "cannot index an axis of size 0")
    note_lookup(indices, -size, size)
    ends: Sequence[Dim] = ()
    if (known := integers_of(indices)) and _has_formula(known):
        ends = list(dict.fromkeys(known))
    elif extremes := value_range(indices):
        ends = [extremes.low, extremes.high]
    for end in ends:
        fits = (end >= -size) & (end < size)
        _require(op, unless | fits, f"index {end} is out of range for an axis of size {size}")


def _require_mask_fits(op: Context, mask: TensorType, shape: Sequence[Dim]) -> None:
    for own, size in zip(mask.shape, shape, strict=False):
        # NumPy lets a mask's empty axis stand for an axis of any size.
        fits = eq(own, size) | eq(own, 0)
        _require(
            op,
            fits,
            f"a mask of shape {shape_text(mask.shape)} does not fit an axis of size {size}",
        )


def _select(op: Context, shape: Dims, index: object, counts: Sequence[Dim | None]) -> _IndexResult:
    entries = list(_placed(op, index, len(shape)))
    arrays = {i: (axis, e) for i, (axis, e) in enumerate(entries) if isinstance(e, TensorType)}
    shapes: list[Dims] = []
    for (axis, array), count in zip_longest(arrays.values(), counts):
        if _is_mask(array):
            _require_mask_fits(op, array, shape[axis:])
            shapes.append((count_true(op, array) if count is None else count,))
        else:
            shapes.append(array.shape)
    try:
        points = broadcast_shapes(op, *shapes)
    except ShapeError as error:
        raise IndexingError(f"the index arrays do not broadcast: {error}") from None
    nothing = is_empty(points)
    for axis, array in arrays.values():
        if not _is_mask(array):
            require_within(op, array, shape[axis], unless=array.rank > 0 and nothing)

    adjacent = arrays and max(arrays) - min(arrays) == len(arrays) - 1
    sizes = [] if adjacent else list(points)
    for position, (axis, entry) in enumerate(entries):
        if entry is None:
            sizes.append(1)
        elif isinstance(entry, slice):
            whole = entry == slice(None)
            sizes.append(shape[axis] if whole else normalise_slice(op, entry, shape[axis]).length)
        elif adjacent and position == min(arrays):
            sizes += points
    return _IndexResult(entries, [op.simplify(size) for size in sizes], bool(points))


def _ranks_known(*values: object) -> bool:
    return all(x.dims is not None for x in leaves(values) if isinstance(x, TensorType))


def _constant_index(entries: Sequence[tuple[int, IndexItem]]) -> tuple[_ConstantItem, ...] | None:
    """The index in the form that NumPy takes, if all of it is constant."""
    index: list[_ConstantItem] = []
    for _, entry in entries:
        if isinstance(entry, TensorType):
            if entry.values is None or _has_formula(entry.values):
                return None
            index.append(np.array(entry.elements, entry.dtype))
        elif isinstance(entry, slice) and _has_formula((entry.start, entry.stop, entry.step)):
            return None
        else:
            index.append(entry)
    return tuple(index)


def _has_formula(values: Sequence[object]) -> bool:
    return any(isinstance(value, Expr) for value in values)


@rule(tags=(SCALAR,))
def nonzero_count(op: Context, tensor: TensorType) -> Dim:
    """How many elements are not zero.

    Equal scalar operations are shared, so every use of one mask gets the same count.
    """
    if tensor.dims is None:
        return op.fresh("nonzero")
    roles = {variable.role for value in tensor.values or () for variable in variables_of(value)}
    if roles <= {"dim"}:
        return count_true(op, tensor)
    # The count becomes a variable, because a caller can update a variable but not a sum of unknown
    # elements.
    if roles <= {"dim", "value"}:
        op.retry_when_known(value for value in tensor.values or () if isinstance(value, Expr))
    return count_true(op, tensor.like())


@rule
def getitem(
    op: Context, tensor: TensorType, index: object, counts: Sequence[Dim | None] = ()
) -> TensorType:
    """`tensor[index]`.

    `counts` has an item for each integer or array in the index. It is the `nonzero_count` of a mask
    if the caller has computed that, and None otherwise.
    """
    if not _ranks_known(tensor, index):
        return TensorType(None, tensor.dtype)
    entries, shape, advanced = _select(op, tensor.shape, index, counts)
    elements = tensor.elements
    if elements is not None and is_small(shape) and (constant := _constant_index(entries)):
        return TensorType.of(np.array(elements[constant], object), tensor.dtype)
    if all(entry in (None, ..., slice(None)) for _, entry in entries):
        # Only axes of size 1 are added, so the elements are the same.
        return with_shape(tensor, shape)
    if advanced or (elements is None and tensor.ranges is None):
        arrays = [entry for _, entry in entries if isinstance(entry, TensorType)]
        return TensorType(shape, tensor.dtype, ranges=chosen_from([tensor], *arrays))
    for axis, entry in reversed(entries):
        if isinstance(entry, slice):
            start, _, step, length = normalise_slice(op, entry, tensor.shape[axis])
            tensor = take_range(tensor, axis, op.simplify(start), step, length)
        elif isinstance(entry, TensorType):
            tensor = gather(op, tensor, entry, axis)
    return with_shape(tensor, shape)


def _require_value_fits(op: Context, value: Sequence[Dim], selection: _IndexResult) -> None:
    entries, shape, advanced = selection
    mismatch = f"a value of shape {shape_text(value)} does not fit {shape_text(shape)}"
    extra = max(len(value) - len(shape), 0)
    # NumPy drops the value's extra leading axes of size 1, unless the index is a single mask or
    # selects a single element.
    all_arrays = all(isinstance(entry, TensorType) for _, entry in entries)
    if extra and all_arrays and (not advanced or (len(entries) == 1 and _is_mask(entries[0][1]))):
        raise ShapeError(mismatch)
    empty = advanced and is_empty(value[extra:])
    op.require(empty | all_of(eq(size, 1) for size in value[:extra]), mismatch)
    require_broadcasts_to(op, value[extra:], shape)


@rule
def indexed_shape(
    op: Context, shape: Dims, index: object, value: Dims = (), counts: Sequence[Dim | None] = ()
) -> Dims:
    """The shape that an index selects, to which a value of shape `value` must broadcast."""
    selection = _select(op, shape, index, counts)
    _require_value_fits(op, value, selection)
    return tuple(selection.shape)


@rule
def setitem(
    op: Context, tensor: TensorType, index: object, value: object, counts: Sequence[Dim | None] = ()
) -> TensorType:
    """The tensor after `tensor[index] = value`."""
    update = as_tensor(op, value)
    if _ranks_known(tensor, index, update):  # If not, the checks wait for an update.
        indexed_shape(op, tensor.shape, index, update.shape, counts)
    return tensor.like()


@rule
def slice_bounds(op: Context, index: slice, size: Dim) -> Dims:
    """A slice's start, stop, step and length on an axis of this size."""
    entry = _entry(op, index)
    if not isinstance(entry, slice):
        raise TypeError(f"expected a slice, not {index!r}")
    op.require(as_integer(size) >= 0, "a size cannot be negative")
    return tuple(map(op.simplify, normalise_slice(op, entry, as_integer(size))))


@rule
def expand_index(op: Context, shape: Dims, index: object) -> list[Value]:
    """The index with its implied slices, each slice as its bounds, and no negative integer.

    An ellipsis stays, as "...", only if nothing else separates two arrays.
    """
    entries = _select(op, shape, index, ()).entries
    arrays = {i for i, (_, entry) in enumerate(entries) if isinstance(entry, TensorType)}
    advanced = any(_is_mask(e) or e.rank for _, e in entries if isinstance(e, TensorType))
    expanded: list[Value] = []
    for position, (axis, entry) in enumerate(entries):
        if isinstance(entry, slice):
            expanded.append(slice_bounds(op, entry, shape[axis]))
        elif entry is ...:
            if advanced and {position - 1, position + 1} <= arrays:
                expanded.append("...")
        elif entry is not None and not entry.rank and entry.values and not _is_mask(entry):
            at = as_dim(entry.values[0])
            expanded.append(op.simplify(from_front(at, shape[axis])))
        else:
            expanded.append(entry)
    return expanded


@rule
def overwritten(op: Context, tensor: TensorType) -> TensorType:
    """A tensor after a write to one of its views."""
    return tensor.like()


@rule
def updates_shape(op: Context, shape: Dims, coordinates: Dims, batch_axes: int = 0) -> Dims:
    """The shape that a gather reads, or a scatter writes, at coordinates of this shape."""
    return tuple(coordinates_shape(op, shape, TensorType(coordinates, "int64"), batch_axes))
