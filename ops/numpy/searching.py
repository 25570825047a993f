"""Picking, sorting and searching, and the functions whose sizes depend on the data."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim, ShapeError, any_of, eq, select
from symshape.engine.handles.numpy_dispatch import COUNTS, RECORD, TUPLE, WRITES
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import gather as selection
from symshape.ops.broadcast import broadcast_dims
from symshape.ops.conversions import as_tensor
from symshape.ops.elementwise import cast
from symshape.ops.getitem import IndexingError, getitem, require_within
from symshape.ops.numpy.decoding import (
    IS_NUMPY_1,
    Array,
    Integer,
    Integers,
    Operand,
    Out,
    adapter,
    along,
    flat,
    is_integral,
    output_count,
    table_row,
)
from symshape.ops.numpy.ufuncs import choose
from symshape.ops.operands import require_broadcastable, require_shape, with_size
from symshape.ops.reduce import along_axis


@adapter()
def take(
    op: Context,
    a: Array,
    indices: Array,
    axis: Integer | None = None,
    out: Out = None,
    mode: str = "raise",
) -> TensorType:
    a, index = along(op, a, axis)
    if mode not in ("raise", "wrap", "clip"):
        raise ShapeError(f"{mode!r} is no mode of numpy.take")
    if not is_integral(indices.dtype) and indices.size != 0:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    before, size, after = a.shape[:index], a.shape[index], a.shape[index + 1 :]
    # NumPy reads the indices once for each position before the axis.
    read = [*before, *indices.shape, *(() if mode == "raise" else after)]
    unread = any_of(eq(count, 0) for count in read)
    positions = cast(op, indices if mode == "raise" else indices.like(), np.intp)
    require_within(op, positions, size, unless=unread)
    if a.values and mode == "raise":
        return getitem(op, a, (*[slice(None)] * index, positions))
    return TensorType([*before, *indices.shape, *after], a.dtype)


@adapter()
def take_along_axis(
    op: Context, arr: Array, indices: Array, axis: Integer | None = -1
) -> TensorType:
    arr = flat(arr) if axis is None else arr
    index = op.axis(0 if axis is None else axis, op.same_rank([arr, indices]))
    if indices.dtype is None or indices.dtype.kind not in "iu":
        raise IndexingError(f"indices must be integers, not {indices.dtype}")
    pairs = enumerate(zip(arr.shape, indices.shape, strict=True))
    shape = [own if i == index else broadcast_dims(op, size, own) for i, (size, own) in pairs]
    require_within(op, indices, arr.shape[index], unless=any_of(eq(size, 0) for size in shape))
    return TensorType(shape, arr.dtype)


@adapter(tags=(WRITES,))
def put_along_axis(
    op: Context, arr: Array, indices: Array, values: Array, axis: Integer | None
) -> TensorType:
    require_broadcastable(op, values, take_along_axis(op, arr, indices, axis).shape)
    return arr.like()


@adapter()
def delete(op: Context, arr: Array, obj: object, axis: Integer | None = None) -> TensorType:
    arr, index = along(op, arr, axis)
    size = arr.shape[index]
    if not isinstance(obj, slice):
        obj = flat(as_tensor(op, obj)) if obj != [] else slice(0)
    gone = getitem(op, TensorType([size], np.intp), obj).size
    if isinstance(obj, TensorType) and obj.dtype != bool and gone != 1:  # An index may repeat.
        positions = obj.values and [select(i < 0, i + size, i) for i in obj.values]
        gone = _distinct_count(op, TensorType([gone], np.intp, positions))
    return with_size(arr, index, size - gone)


def _distinct_count(op: Context, vector: TensorType) -> Dim:
    if vector.values is None:
        return selection.unique(op, vector).size
    seen = vector.values
    return sum(select(any_of(eq(v, w) for w in seen[:i]), 0, 1) for i, v in enumerate(seen))


def _count(op: Context, array: TensorType, count: Dim | None) -> Dim:
    return selection.count_true(op, array) if count is None else count


@adapter(tags=(COUNTS, TUPLE))
def nonzero(op: Context, a: Array, *, count: Integer | None = None) -> list[TensorType]:
    rank = output_count(op, None if a.dims is None else a.rank, "the rank")
    op.require(rank >= 1, "a scalar has no coordinates; use numpy.atleast_1d")
    return [TensorType([_count(op, a, count)], np.intp)] * rank


@adapter(tags=(COUNTS,))
def flatnonzero(op: Context, a: Array, *, count: Integer | None = None) -> TensorType:
    return TensorType([_count(op, a, count)], np.intp)


@adapter(tags=(COUNTS,))
def argwhere(op: Context, a: Array, *, count: Integer | None = None) -> TensorType:
    return TensorType([_count(op, a, count), a.rank], np.intp)


@adapter()
def where(op: Context, condition: Array, x: Operand, y: Operand, /) -> TensorType:
    """With one argument it is `nonzero`, which the caller picks."""
    return choose(op, condition, x, y)


@adapter()
def unique(
    op: Context,
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Integer | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> list[TensorType]:
    values = selection.unique(op, ar, axis)
    index = 0 if axis is None else op.axis(axis, ar.rank)
    each = TensorType([values.shape[index]], np.intp)
    inverse = ar.like(np.intp) if axis is None else TensorType([ar.shape[index]], np.intp)
    if IS_NUMPY_1 and return_inverse:
        inverse = flat(inverse)
    optional = ((each, return_index), (inverse, return_inverse), (each, return_counts))
    return [values, *(part for part, wanted in optional if wanted)]


def _unique_parts(parts: tuple[bool, ...], op: Context, x: Array, /) -> list[TensorType]:
    return unique(op, x, *parts)


for _name, _record in (
    ("values", ""),
    ("counts", "UniqueCountsResult values counts"),
    ("inverse", "UniqueInverseResult values inverse_indices"),
    ("all", "UniqueAllResult values indices inverse_indices counts"),
):
    _parts = tuple(part in _record.split() for part in ("indices", "inverse_indices", "counts"))
    table_row(f"unique_{_name}", _unique_parts, _parts, tags=(RECORD + _record,))


@adapter()
def sort(
    op: Context,
    a: Array,
    axis: Integer | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> TensorType:
    return flat(a.like()) if axis is None else along_axis(op, a, axis)


@adapter()
def argsort(
    op: Context, a: Array, axis: Integer | None = -1, *args: object, **options: object
) -> TensorType:
    return sort(op, *along(op, a, axis)).like(np.intp)


@adapter()
def partition(
    op: Context, a: Array, kth: Integers, axis: Integer | None = -1, kind: str = "introselect"
) -> TensorType:
    result = sort(op, a, axis)
    size = result.shape[0 if axis is None else op.axis(axis, a.rank)]
    empty = any_of(eq(count, 0) for count in a.shape)
    for k in kth:
        op.require(empty | ((k >= -size) & (k < size)), f"kth is {k}, of {size} elements")
    return result


@adapter()
def argpartition(
    op: Context, a: Array, kth: Integers, axis: Integer | None = -1, kind: str = "introselect"
) -> TensorType:
    a, index = along(op, a, axis)
    return partition(op, a, kth, index).like(np.intp)


@adapter()
def searchsorted(
    op: Context, a: Array, v: Array, side: str = "left", sorter: Array | None = None
) -> TensorType:
    require_shape(op, sorter, op.ranked(a, 1), "the sorter")
    return v.like(np.intp)


@adapter()
def digitize(op: Context, x: Array, bins: Array, right: bool = False) -> TensorType:
    return searchsorted(op, bins, x)


@adapter()
def isin(
    op: Context, element: Array, test_elements: Array, *args: object, **options: object
) -> TensorType:
    return element.like(bool)


@adapter()
def bincount(
    op: Context, x: Array, /, weights: Array | None = None, minlength: Integer = 0
) -> TensorType:
    if not is_integral(x.dtype):
        raise TypeError(f"bincount takes integers, not {x.dtype}")
    require_shape(op, weights, op.ranked(x, 1), "the weights")
    op.require(minlength >= 0, "minlength cannot be negative")
    return TensorType([op.fresh("bins", minlength)], np.intp if weights is None else np.float64)
