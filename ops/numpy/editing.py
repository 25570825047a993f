"""Assembling arrays from parts, writing into them, and working with sets and with flat indices."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim, ShapeError, ceildiv, eq, implies, minimum, prod, select
from symshape.algebra.expressions.operators import as_truth
from symshape.engine.handles.numpy_dispatch import TUPLE, VIEW, WRITES
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import gather as selection
from symshape.ops.broadcast import (
    broadcast_shapes,
    open_grid,
    pad_with_ones,
    require_broadcasts_to,
    require_sizes,
)
from symshape.ops.concat import concat
from symshape.ops.conversions import as_tensor, leaves, promote
from symshape.ops.linalg import embed_diagonal, lower_triangle
from symshape.ops.numpy.decoding import (
    Array,
    Arrays,
    Integer,
    Integers,
    Operand,
    Out,
    adapter,
    along,
    as_operand,
    flat,
    probe,
    promoted,
    table_row,
)
from symshape.ops.operands import with_size
from symshape.ops.reshape import move_axes, with_shape
from symshape.ops.values.ranges import value_range

# Assembling


@adapter()
def block(op: Context, arrays: object) -> TensorType:
    """The innermost lists are joined along the last axis, the next along the one before, ..."""
    depth, first = 0, arrays
    while isinstance(first, list) and first:
        depth, first = depth + 1, first[0]
    rank = max([depth, *(as_tensor(op, leaf).rank for leaf in leaves(arrays))])

    def assemble(part: object, levels: int) -> TensorType:
        if isinstance(part, tuple) or isinstance(part, list) != (levels > 0):
            raise ShapeError("the blocks must be in lists that are nested equally deep")
        if isinstance(part, list):
            return concat(op, promoted(op, [assemble(item, levels - 1) for item in part]), -levels)
        tensor = as_tensor(op, part)
        return with_shape(tensor, pad_with_ones(op, tensor.shape, rank))

    return assemble(arrays, depth)


@adapter()
def insert(
    op: Context, arr: Array, obj: Array, values: Array, axis: Integer | None = None
) -> TensorType:
    """At one position, all of `values` go in. At several, one slice goes in at each."""
    arr, index = along(op, arr, axis)
    size = arr.shape[index]
    if obj.dtype is None or obj.dtype.kind not in "iu":
        raise TypeError("on symbolic tensors, numpy.insert takes integer positions")
    count = prod(op.ranked(obj, 0, 1))
    if span := value_range(obj):
        fits = (span.low >= -size) & (span.high <= size)
        op.require_unless_empty(fits, obj.shape, f"a position is outside an axis of size {size}")
    values = TensorType(pad_with_ones(op, values.shape, arr.rank), values.dtype)
    if not obj.rank:
        values = move_axes(op, values, [0], [index])
    added = op.simplify(select(eq(count, 1), values.shape[index], count))
    require_broadcasts_to(op, values.shape, with_size(arr, index, added).shape)
    return with_size(arr, index, size + added)


@adapter()
def resize(op: Context, a: Array, new_shape: Integers) -> TensorType:
    require_sizes(op, new_shape)
    return TensorType(new_shape, a.dtype)


@adapter(tags=(VIEW,))
def rollaxis(op: Context, a: Array, axis: Integer, start: Integer = 0) -> TensorType:
    index, before = op.axis(axis, a.rank), op.constant(start)
    before = before if before == a.rank else op.axis(before, a.rank)
    return move_axes(op, a, [index], [before - 1 if index < before else before])


@adapter()
def diagflat(op: Context, v: Array, k: Integer = 0) -> TensorType:
    return embed_diagonal(op, flat(v), k)


@adapter()
def packbits(
    op: Context, a: Array, /, axis: Integer | None = None, bitorder: str = "big"
) -> TensorType:
    a, index = along(op, TensorType(a.dims, probe(np.packbits, a)), axis)
    return with_size(a, index, ceildiv(a.shape[index], 8))


@adapter()
def unpackbits(
    op: Context, a: Array, /, axis: Integer | None = None, *, bitorder: str = "big"
) -> TensorType:
    a, index = along(op, TensorType(a.dims, probe(np.unpackbits, a)), axis)
    return with_size(a, index, 8 * a.shape[index])


# Choosing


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

    return TensorType(shape, probe(sample, *choices))


@adapter()
def choose(
    op: Context, a: Array, choices: Arrays, out: Out = None, mode: str = "raise"
) -> TensorType:
    """Whether Python's scalars among the choices are weak differs between NumPy's versions."""
    shape = broadcast_shapes(op, a.shape, *(choice.shape for choice in choices))
    if mode == "raise" and (span := value_range(a)):
        fits = (span.low >= 0) & (span.high < len(choices))
        op.require_unless_empty(fits, shape, f"there are only {len(choices)} choices")
    dtype = promote(choices)
    arrays = [choice for choice in choices if choice.rank]
    return TensorType(shape, dtype if not arrays or promote(arrays) == dtype else None)


@adapter()
def compress(
    op: Context, condition: Array, a: Array, axis: Integer | None = None, out: Out = None
) -> TensorType:
    op.ranked(condition, 1)
    a, index = along(op, a, axis)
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
    op.require_unless_empty(a.size >= 1, ind.shape, "an empty array has nowhere to put a value")
    if mode == "raise" and (span := value_range(ind)):
        fits = (span.low >= -a.size) & (span.high < a.size)
        op.require_unless_empty(fits, [*ind.shape, *v.shape], "an index is out of range")
    return a.like()


@adapter(tags=(WRITES,))
def fill_diagonal(op: Context, a: Array, val: Array, wrap: bool = False) -> TensorType:
    op.require(a.rank >= 2, "a diagonal needs two axes")
    if a.rank > 2:
        op.same(a.shape)
    return a.like()


# Sets


def _distinct(op: Context, least: Dim, most: Dim, *dtypes: TensorType) -> TensorType:
    return TensorType([op.fresh("unique", op.simplify(least), op.simplify(most))], promote(dtypes))


@adapter()
def union1d(op: Context, ar1: Array, ar2: Array) -> TensorType:
    return _distinct(op, minimum(ar1.size + ar2.size, 1), ar1.size + ar2.size, ar1, ar2)


@adapter()
def intersect1d(op: Context, ar1: Array, ar2: Array) -> TensorType:
    return _distinct(op, 0, minimum(ar1.size, ar2.size), ar1, ar2)


@adapter()
def setdiff1d(op: Context, ar1: Array, ar2: Array, assume_unique: bool = False) -> TensorType:
    return _distinct(op, 0, ar1.size, ar1)


@adapter()
def setxor1d(op: Context, ar1: Array, ar2: Array, assume_unique: bool = False) -> TensorType:
    return _distinct(op, 0, ar1.size + ar2.size, ar1, ar2)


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
    span = value_range(indices)
    fits = (span.low >= 0) & (span.high < prod(shape)) if span else prod(shape) >= 1
    op.require_unless_empty(fits, indices.shape, "an index is outside the shape")
    return [indices.like(np.intp)] * len(shape)


@adapter()
def ravel_multi_index(
    op: Context, multi_index: Arrays, dims: Integers, mode: object = "raise", order: str = "C"
) -> TensorType:
    op.require(len(multi_index) == len(dims), "each axis needs one array of coordinates")
    return TensorType(broadcast_shapes(op, *(index.shape for index in multi_index)), np.intp)


@adapter()
def lexsort(op: Context, keys: Arrays, axis: Integer = -1) -> TensorType:
    shape = op.same_shape(key.shape for key in keys)
    op.axis(axis, max(len(shape), 1))
    return TensorType(shape, np.intp)


def _triangle_indices(upper: bool, op: Context, arr: Array, k: Integer = 0) -> list[TensorType]:
    rows, columns = op.ranked(arr, 2)
    count = lower_triangle(columns, rows, -k) if upper else lower_triangle(rows, columns, k)
    return [TensorType([count], np.intp)] * 2


table_row("tril_indices_from", _triangle_indices, False)
table_row("triu_indices_from", _triangle_indices, True)


@adapter(tags=(TUPLE,))
def diag_indices_from(op: Context, arr: Array) -> list[TensorType]:
    op.require(arr.rank >= 2, "a diagonal needs two axes")
    return [TensorType([op.same(arr.shape)], np.intp)] * arr.rank
