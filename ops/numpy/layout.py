"""Functions that rearrange, repeat, pad, join or split arrays."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError, UndecidedError, maximum, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import broadcast, concat, linalg
from symshape.ops import reshape as reshaping
from symshape.ops import slicing as padding
from symshape.ops.conversions import as_integer, as_tensor, leaves
from symshape.ops.elementwise import cast
from symshape.ops.numpy.decoding import (
    Array,
    Arrays,
    Casting,
    Integer,
    Integers,
    Out,
    adapter,
    adapter_table,
    array_and_axis,
    as_integers,
    flat,
    is_integral,
    output_count,
    probe_dtype,
    promoted,
    rows_of,
    scalar_axes,
)
from symshape.ops.operands import axes_or_all
from symshape.ops.reduce import reorder
from symshape.ops.signal import frames
from symshape.ops.slicing import slice_axes
from symshape.symbols.numpy_dispatch import LIST, TUPLE, VIEW

view = adapter(tags=(VIEW,))

_PADS_FROM_EDGE = {
    "edge", "linear_ramp", "maximum", "mean", "median", "minimum", "reflect", "symmetric", "wrap",
}  # fmt: skip


@adapter()
def size(op: Context, a: Array, axis: Integers | None = None) -> Dim:
    if a.dims is None:
        return op.unknown_dims(1)[0]
    axes = axes_or_all(op, a, axis)
    return prod(a.shape[index] for index in axes)


@view
def reshape(
    op: Context,
    a: Array,
    /,
    shape: Integers | None = None,
    order: str = "C",
    *,
    newshape: Integers | None = None,
    copy: bool | None = None,
) -> TensorType:
    """Before NumPy 2.1, `shape` was called `newshape`."""
    shape = newshape if shape is None else shape
    if shape is None:
        raise TypeError("reshape needs a shape")
    target = [op.simplify(maximum(size, -1)) for size in shape]  # Any negative size means -1.
    return reshaping.reshape(op, a if order == "C" else a.like(), target)


@view
def ravel(op: Context, a: Array, order: str = "C") -> TensorType:
    return reshape(op, a, [-1], order)


@view
def transpose(op: Context, a: Array, axes: Integers | None = None) -> TensorType:
    return reshaping.transpose(op, a, axes)


@view
def swapaxes(op: Context, a: Array, axis1: Integer, axis2: Integer) -> TensorType:
    return reshaping.swap_axes(op, a, axis1, axis2)


@adapter("matrix_transpose", "linalg.matrix_transpose", tags=(VIEW,))
def matrix_transpose(op: Context, x: Array, /) -> TensorType:
    return swapaxes(op, x, -1, -2)


@view
def moveaxis(op: Context, a: Array, source: Integers, destination: Integers) -> TensorType:
    return reshaping.move_axes(op, a, source, destination)


@view
def rollaxis(op: Context, a: Array, axis: Integer, start: Integer = 0) -> TensorType:
    index, before = op.axis(axis, a.rank), op.constant(start)
    before = before if before == a.rank else op.axis(before, a.rank)
    return reshaping.move_axes(op, a, [index], [before - 1 if index < before else before])


@view
def squeeze(op: Context, a: Array, axis: object = None) -> TensorType:
    return reshaping.squeeze(op, a, scalar_axes(op, a, axis))


@view
def expand_dims(op: Context, a: Array, axis: Integers) -> TensorType:
    return reshaping.unsqueeze(op, a, axis)


@adapter_table({"atleast_1d": 1, "atleast_2d": 2, "atleast_3d": 3}, tags=(VIEW,))
def _all_at_least(rank: int, op: Context, *arrays: object) -> list[TensorType]:
    return [reshaping.at_least(op, as_tensor(op, array), rank) for array in arrays]


@view
def broadcast_to(op: Context, array: Array, shape: Integers, subok: bool = False) -> TensorType:
    if array.dims is None:
        broadcast.require_sizes(op, shape)
        return TensorType(shape, array.dtype)
    return broadcast.broadcast_to(op, array, shape)


@adapter(tags=(TUPLE,))
def broadcast_arrays(op: Context, *arrays: object, subok: bool = False) -> list[TensorType]:
    return broadcast.broadcast_together(op, [as_tensor(op, array) for array in arrays])


@adapter()
def broadcast_shapes(op: Context, *shapes: object) -> tuple[Dim, ...]:
    return broadcast.broadcast_shapes(op, *[as_integers(op, shape) for shape in shapes])


@view
def flip(op: Context, m: Array, axis: Integers | None = None) -> TensorType:
    axes = range(m.rank) if axis is None else axis
    return slice_axes(op, m, axes, [slice(None, None, -1)] * len(axes))


@view
def flipud(op: Context, m: Array) -> TensorType:
    return flip(op, m, [0])


@view
def fliplr(op: Context, m: Array) -> TensorType:
    return flip(op, m, [1])


@view
def rot90(op: Context, m: Array, k: Integer = 1, axes: Integers = (0, 1)) -> TensorType:
    return reshaping.rot90(op, m, k, axes)


@adapter()
def roll(op: Context, a: Array, shift: Integers, axis: Integers | None = None) -> TensorType:
    for index in axis or ():
        op.axis(index, a.rank)
    broadcast.broadcast_dims(op, len(shift), 1 if axis is None else len(axis))
    return reorder(op, a, axis)


@adapter()
def tile(op: Context, A: Array, reps: Integers) -> TensorType:
    return broadcast.tile(op, A, reps)


@adapter()
def resize(op: Context, a: Array, new_shape: Integers) -> TensorType:
    broadcast.require_sizes(op, new_shape)
    return TensorType(new_shape, a.dtype)


@adapter()
def repeat(op: Context, a: Array, repeats: Array, axis: Integer | None = None) -> TensorType:
    a, index = array_and_axis(op, a, axis)
    if not is_integral(repeats.dtype):
        raise TypeError(f"repeats must be integers, not {repeats.dtype}")
    return broadcast.repeat(op, a, cast(op, repeats, np.intp), index)


@adapter()
def pad(
    op: Context, array: Array, pad_width: object, mode: str = "constant", **options: object
) -> TensorType:
    if mode not in ("constant", "empty", *_PADS_FROM_EDGE):
        raise ShapeError(f"{mode!r} is not a mode of numpy.pad")
    pairs = pad_amounts(op, array, pad_width)
    return padding.pad(op, array, pairs, copies_edge=mode in _PADS_FROM_EDGE)


def pad_amounts(op: Context, array: TensorType, pad_width: object) -> list[tuple[Dim, Dim]]:
    """What `numpy.pad` adds before and after each axis."""
    if isinstance(pad_width, dict):
        named = {op.axis(axis, array.rank): width for axis, width in pad_width.items()}
        pad_width = [(*as_integers(op, named.get(axis, 0)),) * 2 for axis in range(array.rank)]
        pad_width = [widths[:2] for widths in pad_width]
    widths = as_tensor(op, pad_width)
    broadcast.require_sizes(op, [as_integer(width, "a pad") for width in op.ints(widths)])
    amounts = op.ints(broadcast.broadcast_to(op, widths, [array.rank, 2]))
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@adapter("lib.stride_tricks.sliding_window_view", tags=(VIEW,))
def sliding_window_view(
    op: Context,
    x: Array,
    window_shape: Integers,
    axis: Integers | None = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> TensorType:
    axes = [op.axis(index, x.rank) for index in (range(x.rank) if axis is None else axis)]
    if len(axes) != len(window_shape):
        raise ShapeError(f"{len(window_shape)} window sizes were given for {len(axes)} axes")
    for index, length in zip(axes, window_shape, strict=True):
        x = frames(op, x, index, length, 1)
    return x


@view
def diagonal(
    op: Context, a: Array, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1
) -> TensorType:
    return linalg.take_diagonal(op, a, offset, axis1, axis2)


@adapter()
def trace(
    op: Context,
    a: Array,
    offset: Integer = 0,
    axis1: Integer = 0,
    axis2: Integer = 1,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> TensorType:
    shape = diagonal(op, a, offset, axis1, axis2).shape[:-1]
    return TensorType(shape, probe_dtype(np.sum, a, dtype=dtype))


@view
def diag(op: Context, v: Array, k: Integer = 0) -> TensorType:
    return linalg.diag(op, v, k)


@adapter()
def diagflat(op: Context, v: Array, k: Integer = 0) -> TensorType:
    return linalg.embed_diagonal(op, flat(v), k)


@adapter("tril", "triu")
def triangle(op: Context, m: Array, k: Integer = 0) -> TensorType:
    op.require(m.rank >= 1, "the input needs at least one axis")
    return TensorType(m.shape * 2 if m.rank == 1 else m.shape, m.dtype)


# Joining and splitting


@adapter()
def concatenate(
    op: Context,
    arrays: Arrays,
    /,
    axis: Integer | None = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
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
    casting: Casting = "same_kind",
) -> TensorType:
    return concat.stack(op, promoted(op, arrays, dtype, casting), op.constant(axis))


@adapter_table({"hstack": "h", "vstack": "v", "dstack": "d", "column_stack": "column"})
def _stack_in(
    direction: str,
    op: Context,
    tup: Arrays,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> TensorType:
    parts, axis = concat.stacked_parts(op, tup, direction)
    return concatenate(op, parts, axis, dtype=dtype, casting=casting)


@adapter()
def append(op: Context, arr: Array, values: Array, axis: Integer | None = None) -> TensorType:
    return concatenate(op, [arr, values], axis)


@adapter()
def block(op: Context, arrays: object) -> TensorType:
    """The innermost lists are joined along the last axis, and each outer level one axis earlier."""
    depth, first = 0, arrays
    while isinstance(first, list) and first:
        depth, first = depth + 1, first[0]
    rank = max([depth, *(as_tensor(op, leaf).rank for leaf in leaves(arrays))])

    def assemble(part: object, levels: int) -> TensorType:
        if isinstance(part, tuple) or isinstance(part, list) != (levels > 0):
            raise ShapeError("the blocks must be in lists that are nested equally deep")
        if isinstance(part, list):
            return concat.concat(
                op, promoted(op, [assemble(item, levels - 1) for item in part]), -levels
            )
        tensor = as_tensor(op, part)
        return reshaping.with_shape(tensor, broadcast.pad_with_ones(op, tensor.shape, rank))

    return assemble(arrays, depth)


@adapter_table({"split": True, "array_split": False}, tags=(LIST, VIEW))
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


@adapter_table({"hsplit": "h", "vsplit": "v", "dsplit": "d"}, tags=(LIST, VIEW))
def _split_in(
    direction: str, op: Context, ary: Array, indices_or_sections: object
) -> list[TensorType]:
    axis = 0 if ary.dims is None else concat.axis_of_direction(op, ary, direction)
    return _split(True, op, ary, indices_or_sections, axis)


@adapter(tags=(TUPLE, VIEW))
def unstack(op: Context, x: Array, /, *, axis: Integer = 0) -> list[TensorType]:
    return rows_of(op, x, axis)
