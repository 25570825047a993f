"""Joining arrays and cutting them apart."""

from __future__ import annotations

from numpy.typing import DTypeLike

from symshape.algebra import UndecidedError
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


def _stack_in(
    direction: str,
    op: Context,
    tup: Arrays,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> TensorType:
    parts, axis = concat.stacked_parts(op, tup, direction)
    return concatenate(op, parts, axis, dtype=dtype, casting=casting)


for _direction in concat.DIRECTIONS:
    table_row(f"{_direction}stack", _stack_in, _direction)
table_row("column_stack", _stack_in, "column")


@adapter()
def append(op: Context, arr: Array, values: Array, axis: Integer | None = None) -> TensorType:
    return concatenate(op, [arr, values], axis)


def _split(
    evenly: bool, op: Context, ary: Array, indices_or_sections: object, axis: Integer = 0
) -> list[TensorType]:
    cuts = indices_or_sections
    if isinstance(cuts, list | tuple | range) or (isinstance(cuts, TensorType) and cuts.dims != ()):
        if isinstance(cuts, TensorType) and cuts.values is None:
            raise UndecidedError("the indices of a split must be a sequence of fixed length")
        positions = as_integers(op, cuts)
        if ary.dims is None:
            return [ary.like()] * (len(positions) + 1)
        return concat.split_at(op, ary, positions, axis)
    count = output_count(op, as_integer(cuts), "the number of sections")
    concat.require_part_count(count)
    if ary.dims is None:
        return [ary.like()] * count
    cut = concat.split_evenly if evenly else concat.balanced_pieces
    return cut(op, ary, count, op.axis(axis, ary.rank))


def _split_in(
    direction: str, op: Context, ary: Array, indices_or_sections: object
) -> list[TensorType]:
    axis = 0 if ary.dims is None else concat.axis_of_direction(op, ary, direction)
    return _split(True, op, ary, indices_or_sections, axis)


table_row("split", _split, True, tags=(LIST, VIEW))
table_row("array_split", _split, False, tags=(LIST, VIEW))
for _direction in concat.DIRECTIONS:
    table_row(f"{_direction}split", _split_in, _direction, tags=(LIST, VIEW))


@adapter(tags=(TUPLE, VIEW))
def unstack(op: Context, x: Array, /, *, axis: Integer = 0) -> list[TensorType]:
    return rows_of(op, x, axis)
