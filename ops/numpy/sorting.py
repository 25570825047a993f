"""Sorting, searching, counting and set operations."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, is_empty
from symshape.ops import gather as selection
from symshape.ops import reduce as rules
from symshape.ops.conversions import promote
from symshape.ops.numpy.decoding import (
    IS_NUMPY_1,
    Array,
    Arrays,
    Integer,
    Integers,
    adapter,
    array_and_axis,
    flat,
    is_integral,
    table_row,
)
from symshape.ops.operands import require_shape
from symshape.ops.values.bounds import positions_in
from symshape.symbols.numpy_dispatch import RECORD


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
    return rules.reorder(op, flat(a)) if axis is None else rules.reorder(op, a, [axis])


@adapter()
def argsort(
    op: Context, a: Array, axis: Integer | None = -1, *args: object, **options: object
) -> TensorType:
    return rules.argsort(op, *array_and_axis(op, a, axis))


@adapter()
def lexsort(op: Context, keys: Arrays, axis: Integer = -1) -> TensorType:
    shape = op.same_shape(key.shape for key in keys)
    index = op.axis(axis, max(len(shape), 1))
    return positions_in(shape[index] if shape else 1, TensorType(shape, np.intp))


@adapter()
def partition(
    op: Context, a: Array, kth: Integers, axis: Integer | None = -1, kind: str = "introselect"
) -> TensorType:
    result = sort(op, a, axis)
    size = result.shape[0 if axis is None else op.axis(axis, a.rank)]
    empty = is_empty(a.shape)
    for k in kth:
        op.require(empty | ((k >= -size) & (k < size)), f"kth is {k}, but the size is {size}")
    return result


@adapter()
def argpartition(
    op: Context, a: Array, kth: Integers, axis: Integer | None = -1, kind: str = "introselect"
) -> TensorType:
    a, index = array_and_axis(op, a, axis)
    return rules.argsort(op, partition(op, a, kth, index), index)


@adapter()
def searchsorted(
    op: Context, a: Array, v: Array, side: str = "left", sorter: Array | None = None
) -> TensorType:
    require_shape(op, sorter, op.ranked(a, 1), "the sorter")
    return positions_in(a.size + 1, v.like(np.intp))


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


# Sets


def _distinct(op: Context, least: Dim, most: Dim, *arrays: TensorType) -> TensorType:
    """A vector of distinct elements from these arrays, whose length depends on the data."""
    return TensorType([op.fresh("unique", op.simplify(least), op.simplify(most))], promote(arrays))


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
