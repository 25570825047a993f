"""Joining tensors and cutting them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ceildiv, eq, maximum, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import concat as rules
from symshape.ops.aten.decoding import Ints, Tensors, adapter
from symshape.ops.aten.dtypes import promote_all
from symshape.ops.aten.pointwise import as_tensor
from symshape.ops.concat import balanced_pieces, leading_pieces
from symshape.ops.reshape import at_least, squeeze


def _promoted(op: Context, tensors: Tensors) -> list[TensorType]:
    dtype = promote_all(tensor.dtype for tensor in tensors)
    return [as_tensor(op, tensor, dtype) for tensor in tensors]


@adapter("cat concat concatenate")
def cat(op: Context, tensors: Tensors, dim: int) -> TensorType:
    """An empty vector goes with tensors of any rank, and counts only for the dtype."""
    tensors = _promoted(op, tensors)
    if any(tensor.rank > 1 for tensor in tensors):
        for vector in (tensor for tensor in tensors if tensor.rank == 1):
            op.require(eq(vector.size, 0), "ranks must agree")
        tensors = [tensor for tensor in tensors if tensor.rank != 1]
    elif tensors and all(tensor.shape == (0,) for tensor in tensors):
        return tensors[0]
    return rules.concat(op, tensors, dim)


def _stacking(direction: str) -> Callable[..., TensorType]:
    return lambda op, tensors: cat(op, *rules.stacked_parts(op, tensors, direction))


adapter("stack")(lambda op, tensors, dim: rules.stack(op, _promoted(op, tensors), dim))
adapter("hstack")(_stacking("h"))
adapter("vstack row_stack")(_stacking("v"))
adapter("dstack")(_stacking("d"))
adapter("column_stack")(_stacking("column"))


@adapter("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def split(op: Context, x: TensorType, sizes: Ints, dim: int, *, outputs: int) -> list[TensorType]:
    if isinstance(sizes, Sequence):
        return rules.split(op, x, sizes, dim)
    return leading_pieces(op, x, sizes, outputs, dim)


@adapter("chunk unsafe_chunk")
def chunk(op: Context, x: TensorType, chunks: int, dim: int, *, outputs: int) -> list[TensorType]:
    op.require(chunks >= 1, "the number of chunks must be positive")
    size = op.simplify(ceildiv(x.shape[op.axis(dim, x.rank)], chunks))
    return leading_pieces(op, x, size, outputs, dim)


@adapter("unbind")
def unbind(op: Context, x: TensorType, dim: int, *, outputs: int) -> list[TensorType]:
    op.require(x.shape[op.axis(dim, x.rank)] >= outputs, f"there are fewer than {outputs} slices")
    return [squeeze(op, piece, [dim]) for piece in leading_pieces(op, x, 1, outputs, dim)]


@adapter("tensor_split")
def tensor_split(op: Context, x: TensorType, cuts: Ints | TensorType, dim: int) -> list[TensorType]:
    if isinstance(cuts, TensorType):
        cuts = op.ints(cuts) if cuts.rank else op.ints(cuts)[0]
    if isinstance(cuts, Sequence):
        return rules.split_at(op, x, cuts, dim)
    return balanced_pieces(op, x, op.constant(cuts), dim)


def _splitting(direction: str) -> Callable[..., list[TensorType]]:
    def cut(op: Context, x: TensorType, cuts: Ints) -> list[TensorType]:
        axis = rules.axis_of_direction(op, x, direction)
        if isinstance(cuts, Sequence):
            return rules.split_at(op, x, cuts, axis)
        return rules.split_evenly(op, x, op.constant(cuts), axis)

    return cut


for _direction in rules.DIRECTIONS:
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
    """Of order 0, the tensors before and after are left out."""
    parts = [part for part in (before, x, after) if part is not None]
    if len(parts) > 1 and op.constant(eq(n, 0)):
        parts = [x]
    return rules.differences(op, _promoted(op, parts), n, dim)


@adapter("block_diag")
def block_diag(op: Context, tensors: Tensors) -> TensorType:
    blocks = [at_least(op, tensor, 2) for tensor in _promoted(op, tensors)]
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
