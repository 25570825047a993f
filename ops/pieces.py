"""Cutting an axis into pieces, where the sizes decide how many there are."""

from __future__ import annotations

from symshape.algebra import Dim, eq, minimum
from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.engine.types import TensorType
from symshape.ops.slicing import take_range


@rule
def leading_pieces(
    op: Context, tensor: TensorType, size: Dim, count: int, axis: int = 0
) -> list[TensorType]:
    """The first `count` pieces of this size, which must exist. An axis's last may be shorter."""
    axis = op.axis(axis, tensor.rank)
    total = tensor.shape[axis]
    op.require((size >= 1) | (eq(size, 0) & eq(total, 0)), "a piece needs a positive size")
    if count > 1:
        enough = (total > size * (count - 1)) | eq(size, 0)
        op.require(enough, f"an axis of size {total} has fewer than {count} pieces of {size}")
    lengths = [*[size] * (count - 1), op.simplify(minimum(size, total - size * (count - 1)))]
    return [take_range(tensor, axis, size * i, 1, lengths[i]) for i in range(count)]


@rule
def balanced_pieces(op: Context, tensor: TensorType, count: int, axis: int = 0) -> list[TensorType]:
    """`count` pieces whose sizes differ by at most one, the longer ones first."""
    op.require(count >= 1, "the number of pieces must be positive")
    axis = op.axis(axis, tensor.rank)
    head, total, tail = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    sizes = [(total + count - 1 - index) // count for index in range(count)]
    return [TensorType([*head, size, *tail], tensor.dtype) for size in sizes]
