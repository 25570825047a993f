"""Joining tensors and cutting them apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from symshape.algebra import Dim, ShapeError, ceildiv, eq
from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.engine.types import TensorType, is_small
from symshape.ops.broadcast import require_sizes
from symshape.ops.reshape import unsqueeze
from symshape.ops.slicing import take_range
from symshape.ops.spans import joined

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
