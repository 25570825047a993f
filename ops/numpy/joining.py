"""Joining arrays and cutting them apart."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, UndecidedError
from symshape.engine.handles.numpy_dispatch import LIST, TUPLE, VIEW
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import concat
from symshape.ops.conversions import as_integer
from symshape.ops.numpy.decoding import (
    Array,
    Arrays,
    Integer,
    Out,
    adapter,
    as_integers,
    flat,
    output_count,
    promoted,
    rows_of,
    table_row,
)
from symshape.ops.numpy.layout import at_least
from symshape.ops.operands import with_size
from symshape.ops.reshape import with_shape
from symshape.ops.slicing import slice_axes


@adapter()
def concatenate(
    op: Context,
    arrays: Arrays,
    /,
    axis: Integer | None = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> TensorType:
    parts = promoted(op, [*map(flat, arrays)] if axis is None else arrays, dtype, casting)
    return concat.concat(op, parts, 0 if axis is None else op.constant(axis))


@adapter()
def stack(
    op: Context,
    arrays: Arrays,
    axis: Integer = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> TensorType:
    return concat.stack(op, promoted(op, arrays, dtype, casting), op.constant(axis))


def _stack_along(axis: int, rank: int, op: Context, tup: Arrays, **options: Any) -> TensorType:
    parts = [at_least(rank, array) for array in tup]
    last = parts[0].rank - 1 if parts else 0
    return concatenate(op, parts, min(axis, last), **options)


table_row("vstack", _stack_along, 0, 2)
table_row("hstack", _stack_along, 1, 1)
table_row("dstack", _stack_along, 2, 3)


@adapter()
def column_stack(op: Context, tup: Arrays) -> TensorType:
    return concatenate(op, [a if a.rank > 1 else with_shape(a, [a.size, 1]) for a in tup], 1)


@adapter()
def append(op: Context, arr: Array, values: Array, axis: Integer | None = None) -> TensorType:
    return concatenate(op, [arr, values], axis)


def _split(
    evenly: bool, op: Context, ary: Array, indices_or_sections: Any, axis: Integer = 0
) -> list[TensorType]:
    cuts = indices_or_sections
    if isinstance(cuts, list | tuple | range) or (isinstance(cuts, TensorType) and cuts.dims != ()):
        if isinstance(cuts, TensorType) and cuts.values is None:
            raise UndecidedError("the indices of a split must be a sequence of fixed length")
        ends = pairwise([None, *as_integers(op, cuts), None])
        return [
            ary.like() if ary.dims is None else slice_axes(op, ary, [axis], [slice(*pair)])
            for pair in ends
        ]
    count = output_count(op, as_integer(cuts), "the number of sections")
    if not 0 < count <= concat.MAX_PARTS:
        raise ShapeError(f"the number of sections is from 1 to {concat.MAX_PARTS}, not {count}")
    if ary.dims is None:
        return [ary.like()] * count
    index = op.axis(axis, ary.rank)
    if evenly:
        return concat.split_evenly(op, ary, count, index)
    total = ary.shape[index]
    sizes = [(total + spare) // count for spare in reversed(range(count))]
    return [with_size(ary, index, size) for size in sizes]


def _split_along(
    axis: int, rank: int, op: Context, ary: Array, indices_or_sections: Any
) -> list[TensorType]:
    if ary.dims is not None:
        op.require(ary.rank >= rank, f"this split needs at least {rank} axes")
        axis = min(axis, ary.rank - 1)
    return _split(True, op, ary, indices_or_sections, axis)


table_row("split", _split, True, tags=(LIST, VIEW))
table_row("array_split", _split, False, tags=(LIST, VIEW))
table_row("vsplit", _split_along, 0, 2, tags=(LIST, VIEW))
table_row("hsplit", _split_along, 1, 1, tags=(LIST, VIEW))
table_row("dsplit", _split_along, 2, 3, tags=(LIST, VIEW))


@adapter(tags=(TUPLE, VIEW))
def unstack(op: Context, x: Array, /, *, axis: Integer = 0) -> list[TensorType]:
    return rows_of(op, x, axis)
