"""Functions that read, write, insert or delete elements by index or by mask."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim, ShapeError, any_of, eq, implies, prod, select
from symshape.algebra.expressions.scalars import as_truth
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, from_front, integers_of, is_empty
from symshape.ops import gather as selection
from symshape.ops.broadcast import (
    broadcast_dims,
    broadcast_shapes,
    open_grid,
    pad_with_ones,
    require_broadcasts_to,
    require_sizes,
)
from symshape.ops.conversions import as_tensor, promote
from symshape.ops.elementwise import cast
from symshape.ops.getitem import IndexingError, getitem, require_within
from symshape.ops.linalg import lower_triangle
from symshape.ops.numpy import ufuncs
from symshape.ops.numpy.decoding import (
    Array,
    Arrays,
    Integer,
    Integers,
    Operand,
    Out,
    adapter,
    adapter_table,
    array_and_axis,
    as_operand,
    flat,
    is_integral,
    output_count,
    probe_dtype,
)
from symshape.ops.operands import require_broadcastable, with_size
from symshape.ops.reshape import move_axes
from symshape.ops.values.bounds import chosen_from, coordinates_in, positions_in
from symshape.ops.values.ranges import value_range
from symshape.symbols.numpy_dispatch import COUNTS, TUPLE, WRITES


@adapter()
def take(
    op: Context,
    a: Array,
    indices: Array,
    axis: Integer | None = None,
    out: Out = None,
    mode: str = "raise",
) -> TensorType:
    a, index = array_and_axis(op, a, axis)
    if mode not in ("raise", "wrap", "clip"):
        raise ShapeError(f"{mode!r} is not a mode of numpy.take")
    if not is_integral(indices.dtype) and indices.size != 0:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    before, size, after = a.shape[:index], a.shape[index], a.shape[index + 1 :]
    # NumPy reads the indices once for each position before the axis.
    read = [*before, *indices.shape, *(() if mode == "raise" else after)]
    unread = is_empty(read)
    inside = positions_in(size, indices)  # The other modes move each index into the axis.
    positions = cast(op, indices if mode == "raise" else inside, np.intp)
    require_within(op, positions, size, unless=unread)
    if a.values and mode == "raise":
        return getitem(op, a, (*[slice(None)] * index, positions))
    return TensorType(
        [*before, *indices.shape, *after], a.dtype, ranges=chosen_from([a], positions)
    )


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
    require_within(op, indices, arr.shape[index], unless=is_empty(shape))
    return TensorType(shape, arr.dtype)


@adapter(tags=(WRITES,))
def put_along_axis(
    op: Context, arr: Array, indices: Array, values: Array, axis: Integer | None
) -> TensorType:
    require_broadcastable(op, values, take_along_axis(op, arr, indices, axis).shape)
    return arr.like()


@adapter()
def delete(op: Context, arr: Array, obj: object, axis: Integer | None = None) -> TensorType:
    arr, index = array_and_axis(op, arr, axis)
    size = arr.shape[index]
    if not isinstance(obj, slice):
        obj = flat(as_tensor(op, obj)) if obj != [] else slice(0)
    deleted = getitem(op, TensorType([size], np.intp), obj).size
    if isinstance(obj, TensorType) and obj.dtype != bool and deleted != 1:  # An index may repeat.
        given = integers_of(obj)
        positions = given and [from_front(i, size) for i in given]
        deleted = _distinct_count(op, TensorType([deleted], np.intp, positions))
    return with_size(arr, index, size - deleted)


def _distinct_count(op: Context, vector: TensorType) -> Dim:
    values = integers_of(vector)
    if values is None:
        return selection.unique(op, vector).size
    return sum(select(any_of(eq(v, w) for w in values[:i]), 0, 1) for i, v in enumerate(values))


@adapter()
def insert(
    op: Context, arr: Array, obj: Array, values: Array, axis: Integer | None = None
) -> TensorType:
    """With one position, all of `values` is inserted there. With several, each gets one slice."""
    arr, index = array_and_axis(op, arr, axis)
    size = arr.shape[index]
    if obj.dtype is None or obj.dtype.kind not in "iu":
        raise TypeError("on symbolic tensors, numpy.insert takes integer positions")
    count = prod(op.ranked(obj, 0, 1))
    if bounds := value_range(obj):
        fits = (bounds.low >= -size) & (bounds.high <= size)
        op.require_unless_empty(fits, obj.shape, f"a position is outside an axis of size {size}")
    values = TensorType(pad_with_ones(op, values.shape, arr.rank), values.dtype)
    if not obj.rank:
        values = move_axes(op, values, [0], [index])
    added = op.simplify(select(eq(count, 1), values.shape[index], count))
    require_broadcasts_to(op, values.shape, with_size(arr, index, added).shape)
    return with_size(arr, index, size + added)


# Selecting


def _count(op: Context, array: TensorType, count: Dim | None) -> Dim:
    return selection.count_true(op, array) if count is None else count


@adapter(tags=(COUNTS, TUPLE))
def nonzero(op: Context, a: Array, *, count: Integer | None = None) -> list[TensorType]:
    rank = output_count(op, None if a.dims is None else a.rank, "the rank")
    op.require(rank >= 1, "a scalar has no coordinates; use numpy.atleast_1d")
    found = TensorType([_count(op, a, count)], np.intp)
    return [positions_in(size, found) for size in a.dims] if a.dims else [found] * rank


@adapter(tags=(COUNTS,))
def flatnonzero(op: Context, a: Array, *, count: Integer | None = None) -> TensorType:
    found = TensorType([_count(op, a, count)], np.intp)
    return found if a.dims is None else positions_in(a.size, found)


@adapter(tags=(COUNTS,))
def argwhere(op: Context, a: Array, *, count: Integer | None = None) -> TensorType:
    return coordinates_in(a.shape, TensorType([_count(op, a, count), a.rank], np.intp))


@adapter()
def where(op: Context, condition: Array, x: Operand, y: Operand, /) -> TensorType:
    """This is the form with three arguments. A call with one is dispatched to `nonzero`."""
    return ufuncs.choose(op, condition, x, y)


@adapter("select")
def select_(op: Context, condlist: Arrays, choicelist: object, default: Operand = 0) -> TensorType:
    if not isinstance(choicelist, list | tuple) or len(choicelist) != len(condlist) or not condlist:
        raise ShapeError("select takes a list of conditions, and a list with a choice for each")
    if any(condition.dtype not in (None, bool) for condition in condlist):
        raise TypeError("the conditions of numpy.select must be bools")
    choices = [*(as_operand(op, choice) for choice in choicelist), default]
    shape = broadcast_shapes(op, *(as_tensor(op, x).shape for x in (*condlist, *choices)))

    def sample(*samples: np.ndarray) -> object:
        return np.select([np.ones(1, bool)] * len(condlist), samples[:-1], samples[-1])

    return TensorType(shape, probe_dtype(sample, *choices))


@adapter()
def choose(
    op: Context, a: Array, choices: Arrays, out: Out = None, mode: str = "raise"
) -> TensorType:
    """NumPy's versions promote scalar choices differently.

    So the dtype is undetermined if the scalars would change it.
    """
    shape = broadcast_shapes(op, a.shape, *(choice.shape for choice in choices))
    if mode == "raise" and (bounds := value_range(a)):
        fits = (bounds.low >= 0) & (bounds.high < len(choices))
        op.require_unless_empty(fits, shape, f"there are only {len(choices)} choices")
    dtype = promote(choices)
    arrays = [choice for choice in choices if choice.rank]
    return TensorType(shape, dtype if not arrays or promote(arrays) == dtype else None)


@adapter()
def compress(
    op: Context, condition: Array, a: Array, axis: Integer | None = None, out: Out = None
) -> TensorType:
    op.ranked(condition, 1)
    a, index = array_and_axis(op, a, axis)
    kept = selection.count_true(op, condition)
    op.require(kept <= a.shape[index], "the condition selects more than the axis holds")
    for position, flag in enumerate(condition.values or ()):
        needed = implies(as_truth(flag), a.shape[index] > position)
        op.require(needed, f"the condition selects position {position}, beyond the axis")
    return with_size(a, index, kept)


@adapter()
def extract(op: Context, condition: Array, arr: Array) -> TensorType:
    return compress(op, flat(condition), arr)


# Writing


@adapter("putmask", "place", tags=(WRITES,))
def putmask(op: Context, a: Array, /, mask: Array, values: Array) -> TensorType:
    op.same([a.size, mask.size], "the sizes of the array and the mask")
    return a.like()


@adapter(tags=(WRITES,))
def put(op: Context, a: Array, ind: Array, v: Array, mode: str = "raise") -> TensorType:
    op.require_unless_empty(a.size >= 1, ind.shape, "cannot put a value into an empty array")
    if mode == "raise" and (bounds := value_range(ind)):
        fits = (bounds.low >= -a.size) & (bounds.high < a.size)
        op.require_unless_empty(fits, [*ind.shape, *v.shape], "an index is out of range")
    return a.like()


@adapter(tags=(WRITES,))
def fill_diagonal(op: Context, a: Array, val: Array, wrap: bool = False) -> TensorType:
    op.require(a.rank >= 2, "a diagonal needs two axes")
    if a.rank > 2:
        op.same(a.shape)
    return a.like()


# Indices


@adapter(tags=(TUPLE,))
def ix_(op: Context, *sequences: object) -> list[TensorType]:
    vectors = []
    for sequence in sequences:
        vector = as_tensor(op, sequence)
        op.ranked(vector, 1)
        if vector.dtype == bool or sequence == []:
            vector = TensorType([selection.count_true(op, vector)], np.intp)
        vectors.append(vector)
    return open_grid(vectors, "ij")


@adapter(tags=(TUPLE,))
def unravel_index(
    op: Context, indices: Array, shape: Integers, order: str = "C"
) -> list[TensorType]:
    require_sizes(op, shape)
    bounds = value_range(indices)
    fits = (bounds.low >= 0) & (bounds.high < prod(shape)) if bounds else prod(shape) >= 1
    op.require_unless_empty(fits, indices.shape, "an index is outside the shape")
    return [positions_in(size, indices.like(np.intp)) for size in shape]


@adapter()
def ravel_multi_index(
    op: Context, multi_index: Arrays, dims: Integers, mode: object = "raise", order: str = "C"
) -> TensorType:
    op.require(len(multi_index) == len(dims), "each axis needs one array of coordinates")
    return TensorType(broadcast_shapes(op, *(index.shape for index in multi_index)), np.intp)


@adapter_table({"tril_indices_from": False, "triu_indices_from": True})
def _triangle_indices(upper: bool, op: Context, arr: Array, k: Integer = 0) -> list[TensorType]:
    rows, columns = op.ranked(arr, 2)
    count = lower_triangle(columns, rows, -k) if upper else lower_triangle(rows, columns, k)
    return [TensorType([count], np.intp)] * 2


@adapter(tags=(TUPLE,))
def diag_indices_from(op: Context, arr: Array) -> list[TensorType]:
    op.require(arr.rank >= 2, "a diagonal needs two axes")
    return [TensorType([op.same(arr.shape)], np.intp)] * arr.rank
