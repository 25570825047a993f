"""Joining tensors and cutting them apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from symshape.algebra import Dim, ShapeError, ceildiv, eq, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType, is_small
from symshape.ops.broadcast import require_sizes
from symshape.ops.contents.spans import joined
from symshape.ops.reshape import unsqueeze
from symshape.ops.slicing import take_range

MAX_PARTS = 100_000


@rule
def concat(op: Context, tensors: Sequence[TensorType], axis: int = 0) -> TensorType:
    """Join tensors along one axis; all their other dims agree."""
    axis = op.axis(axis, op.same_rank(tensors))
    columns = zip(*(tensor.shape for tensor in tensors), strict=True)
    shape = [sum(dims) if i == axis else op.same(dims) for i, dims in enumerate(columns)]
    dtype = op.same_dtype(tensors)
    if is_small(shape) and all(tensor.values is not None for tensor in tensors):
        return TensorType.of(np.concatenate([t.elements for t in tensors], axis), dtype)
    return TensorType(shape, dtype, spans=joined(tensors, axis))


@rule
def stack(op: Context, tensors: Sequence[TensorType], axis: int = 0) -> TensorType:
    """Join tensors of one shape along a new axis."""
    return concat(op, [unsqueeze(op, tensor, [axis]) for tensor in tensors], axis)


@rule
def split(op: Context, tensor: TensorType, sizes: Sequence[Dim], axis: int = 0) -> list[TensorType]:
    """Cut one axis into parts of these sizes, which add up to it."""
    axis = op.axis(axis, tensor.rank)
    require_sizes(op, sizes)
    total = tensor.shape[axis]
    op.require(eq(sum(sizes), total), f"parts of {list(sizes)} do not add up to {total}")
    starts = accumulate(sizes, initial=0)
    return [take_range(tensor, axis, a, 1, size) for a, size in zip(starts, sizes, strict=False)]


@rule
def split_evenly(
    op: Context, tensor: TensorType, count: int, axis: int = 0, short_last: bool = False
) -> list[TensorType]:
    """Cut one axis into equal parts. With `short_last`, they round up and the last has the rest."""
    if not 0 < count <= MAX_PARTS:
        raise ShapeError(f"the number of parts is from 1 to {MAX_PARTS}, not {count}")
    total = tensor.shape[op.axis(axis, tensor.rank)]
    if not short_last:
        op.require(eq(total % count, 0), f"{total} does not split into {count} equal parts")
    size = op.simplify(ceildiv(total, count))
    return split(op, tensor, [*[size] * (count - 1), total - size * (count - 1)], axis)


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
