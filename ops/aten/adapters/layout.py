"""Operators that only move elements: views, joins and splits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ShapeError, ceildiv, eq, maximum, ne, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType, Unknown
from symshape.ops import broadcast, concat, reshape
from symshape.ops.aten.adapters.indexing import indices_of
from symshape.ops.aten.adapters.pointwise import as_tensor
from symshape.ops.aten.decoding import (
    Ints,
    Tensors,
    adapter,
    as_vector,
    axes_of,
    each_rank,
    listed,
    promote_all,
    to_complex,
    to_real,
)

# Views

adapter("view reshape _unsafe_view _reshape_alias _reshape_copy")(
    lambda op, x, size: reshape.reshape(op, x, size)
)
adapter("view_as reshape_as")(lambda op, x, other: reshape.reshape(op, x, other.shape))
adapter("flatten ravel")(reshape.flatten)
adapter("unsqueeze")(lambda op, x, dim: reshape.unsqueeze(op, x, [dim]))
adapter("permute numpy_T")(reshape.transpose)
adapter("tile")(broadcast.tile)
adapter("expand_as")(lambda op, x, other: broadcast.broadcast_to(op, x, other.shape))


@adapter("unflatten")
def unflatten(op: Context, x: TensorType, dim: int, sizes: Sequence[Dim]) -> TensorType:
    axis = op.axis(dim, x.rank)
    parts = reshape.reshape(op, TensorType([x.shape[axis]], x.dtype), sizes).shape
    return reshape.with_shape(x, [*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


@adapter("squeeze")
def squeeze(op: Context, x: TensorType, dim: Ints | None = None) -> TensorType:
    """Remove the axes of size 1. Like export, this assumes that a dynamic size is not 1."""
    named = range(x.rank) if dim is None else axes_of(op, x, dim)
    ones = [axis for axis in named if not op.assume(ne(x.shape[axis], 1))]
    return reshape.squeeze(op, x, [axis for axis in ones if op.constant(eq(x.shape[axis], 1))])


@adapter("transpose swapaxes swapdims")
def transpose(op: Context, x: TensorType, first: int, second: int) -> TensorType:
    swapped = reshape.swap_axes(op, as_vector(x), first, second)
    return swapped if x.rank else x


@adapter("movedim moveaxis")
def movedim(op: Context, x: TensorType, source: Ints, destination: Ints) -> TensorType:
    moved = reshape.move_axes(op, as_vector(x), listed(source), listed(destination))
    return moved if x.rank else x


adapter("mT mH adjoint")(lambda op, x: reshape.swap_axes(op, x, -2, -1) if x.rank else x)
adapter("rot90")(reshape.rot90)


@adapter("t matrix_H")
def transpose_matrix(op: Context, x: TensorType) -> TensorType:
    op.ranked(x, 0, 1, 2)
    return reshape.transpose(op, x)


@adapter("expand broadcast_to")
def expand(op: Context, x: TensorType, size: Sequence[Dim]) -> TensorType:
    kept = dict(enumerate(x.shape, len(size) - x.rank))
    shape = [kept.get(axis, -1) if wanted == -1 else wanted for axis, wanted in enumerate(size)]
    return broadcast.broadcast_to(op, x, shape)


adapter("broadcast_tensors")(broadcast.broadcast_together)


@adapter("meshgrid")
def meshgrid(
    op: Context, tensors: Sequence[TensorType], *, indexing: str = "ij"
) -> list[TensorType]:
    for tensor in tensors:
        op.ranked(tensor, 0, 1)
    return broadcast.broadcast_together(op, broadcast.open_grid(tensors, indexing))


@adapter("repeat")
def repeat(op: Context, x: TensorType, repeats: Sequence[Dim]) -> TensorType:
    op.require(len(repeats) >= x.rank, "there must be a repeat for each axis")
    return broadcast.tile(op, x, repeats)


def _at_least(rank: int) -> Callable[..., TensorType | list[TensorType]]:
    def apply(op: Context, x: TensorType | Sequence[TensorType]) -> TensorType | list[TensorType]:
        if isinstance(x, TensorType):
            return reshape.at_least(op, x, rank)
        return [reshape.at_least(op, tensor, rank) for tensor in x]

    return apply


each_rank("atleast_#d", _at_least)


@adapter("view.dtype")
def view_dtype(op: Context, x: TensorType, dtype: DType | None) -> TensorType:
    if x.dtype is None or dtype is None:
        raise Unknown
    if x.dtype.itemsize == dtype.itemsize:
        return x.like(dtype)
    if not x.rank:
        raise ShapeError("a tensor of rank 0 has no view with elements of another size")
    last = TensorType([x.shape[-1], x.dtype.itemsize], None)
    count, _ = reshape.reshape(op, last, [-1, dtype.itemsize]).shape
    return TensorType([*x.shape[:-1], count], dtype)


adapter("view_as_real")(lambda op, x: TensorType([*x.shape, 2], to_real(x.dtype)))


@adapter("view_as_complex")
def view_as_complex(op: Context, x: TensorType) -> TensorType:
    op.same_shape([x.shape[-1:], [2]])
    return TensorType(x.shape[:-1], to_complex(x.dtype))


# Joining and splitting


def _promoted(op: Context, tensors: Tensors) -> list[TensorType]:
    dtype = promote_all(tensor.dtype for tensor in tensors)
    return [as_tensor(op, tensor, dtype) for tensor in tensors]


@adapter("cat concat concatenate")
def cat(op: Context, tensors: Tensors, dim: int) -> TensorType:
    """Torch accepts an empty vector beside tensors of any rank. It only affects the dtype."""
    tensors = _promoted(op, tensors)
    if any(tensor.rank > 1 for tensor in tensors):
        for vector in (tensor for tensor in tensors if tensor.rank == 1):
            op.require(eq(vector.size, 0), "ranks must agree")
        tensors = [tensor for tensor in tensors if tensor.rank != 1]
    elif tensors and all(tensor.shape == (0,) for tensor in tensors):
        return tensors[0]
    return concat.concat(op, tensors, dim)


def _stacking(direction: str) -> Callable[..., TensorType]:
    return lambda op, tensors: cat(op, *concat.stacked_parts(op, tensors, direction))


adapter("stack")(lambda op, tensors, dim: concat.stack(op, _promoted(op, tensors), dim))
adapter("hstack")(_stacking("h"))
adapter("vstack row_stack")(_stacking("v"))
adapter("dstack")(_stacking("d"))
adapter("column_stack")(_stacking("column"))


@adapter("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def split(op: Context, x: TensorType, sizes: Ints, dim: int, *, outputs: int) -> list[TensorType]:
    if isinstance(sizes, Sequence):
        return concat.split(op, x, sizes, dim)
    return concat.leading_pieces(op, x, sizes, outputs, dim)


@adapter("chunk unsafe_chunk")
def chunk(op: Context, x: TensorType, chunks: int, dim: int, *, outputs: int) -> list[TensorType]:
    op.require(chunks >= 1, "the number of chunks must be positive")
    size = op.simplify(ceildiv(x.shape[op.axis(dim, x.rank)], chunks))
    return concat.leading_pieces(op, x, size, outputs, dim)


@adapter("unbind")
def unbind(op: Context, x: TensorType, dim: int, *, outputs: int) -> list[TensorType]:
    op.require(x.shape[op.axis(dim, x.rank)] >= outputs, f"there are fewer than {outputs} slices")
    return [
        reshape.squeeze(op, piece, [dim]) for piece in concat.leading_pieces(op, x, 1, outputs, dim)
    ]


@adapter("tensor_split")
def tensor_split(op: Context, x: TensorType, cuts: Ints | TensorType, dim: int) -> list[TensorType]:
    if isinstance(cuts, TensorType):
        cuts = indices_of(op, cuts) if op.ranked(cuts, 0, 1) else indices_of(op, cuts)[0]
    if isinstance(cuts, Sequence):
        return concat.split_at(op, x, cuts, dim)
    return concat.balanced_pieces(op, x, op.constant(cuts), dim)


def _splitting(direction: str) -> Callable[..., list[TensorType]]:
    def cut(op: Context, x: TensorType, cuts: Ints) -> list[TensorType]:
        axis = concat.axis_of_direction(op, x, direction)
        if isinstance(cuts, Sequence):
            return concat.split_at(op, x, cuts, axis)
        return concat.split_evenly(op, x, op.constant(cuts), axis)

    return cut


for _direction in concat.DIRECTIONS:
    adapter(f"{_direction}split")(_splitting(_direction))


@adapter("diff")
def diff(
    op: Context,
    x: TensorType,
    n: Dim,
    dim: int,
    before: TensorType | None,
    after: TensorType | None,
) -> TensorType:
    """If `n` is 0, torch ignores `before` and `after`."""
    parts = [part for part in (before, x, after) if part is not None]
    if len(parts) > 1 and op.constant(eq(n, 0)):
        parts = [x]
    return concat.differences(op, _promoted(op, parts), n, dim)


@adapter("block_diag")
def block_diag(op: Context, tensors: Tensors) -> TensorType:
    blocks = [reshape.at_least(op, tensor, 2) for tensor in _promoted(op, tensors)]
    sizes = zip(*(op.ranked(block, 2) for block in blocks), strict=True)
    return TensorType(map(sum, sizes), blocks[0].dtype)


@adapter("cartesian_prod")
def cartesian_prod(op: Context, tensors: Tensors) -> TensorType:
    rows = prod(op.ranked(tensor, 1)[0] for tensor in tensors)
    return TensorType([rows, len(tensors)] if len(tensors) > 1 else [rows], op.same_dtype(tensors))


@adapter("pad_sequence")
def pad_sequence(op: Context, tensors: Tensors, batch_first: bool) -> TensorType:
    leading = [maximum(*(tensor.shape[0] for tensor in tensors)), len(tensors)]
    shape = [*(leading[::-1] if batch_first else leading), *tensors[0].shape[1:]]
    return TensorType(shape, tensors[0].dtype)


@adapter("combinations")
def combinations(op: Context, x: TensorType, length: int, with_replacement: bool) -> TensorType:
    op.require(length >= 0, "a combination cannot have a negative length")
    choices = op.ranked(x, 1)[0] + (length - 1 if with_replacement else 0)
    count = prod(choices - taken for taken in range(length)) // math.factorial(length)
    return TensorType([count, length] if length else [0], x.dtype)


@adapter("_chunk_cat")
def chunk_cat(op: Context, tensors: Tensors, dim: int, chunks: int) -> TensorType:
    """Pad each tensor to a whole number of chunks along an axis, and join them chunk by chunk."""
    op.require(len(tensors) >= 1 and chunks >= 1, "there must be a tensor and a chunk")
    if dim < 0:
        op.same_rank(tensors)
    axis = op.axis(dim, min(tensor.rank for tensor in tensors))
    for tensor in tensors:
        op.require(tensor.size >= 1, "a tensor is empty")
    leading = op.same_shape(tensor.shape[:axis] for tensor in tensors)
    width = sum(ceildiv(t.shape[axis], chunks) * prod(t.shape[axis + 1 :]) for t in tensors)
    return TensorType([*leading, chunks, width], tensors[0].dtype)
