"""Joining tensors along an axis, and cutting one axis into parts.

The cuts differ in what is given: each part's size (`split`), the positions (`split_at`), the number
of parts (`split_evenly`, `balanced_pieces`), or one size for all (`leading_pieces`).
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from symshape.algebra import Dim, ShapeError, ceildiv, eq, maximum, minimum
from symshape.algebra.expressions.functions import total as total_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType, element_array, integers_of, is_small
from symshape.ops.broadcast import require_sizes
from symshape.ops.operands import with_size
from symshape.ops.reshape import at_least, unsqueeze, with_shape
from symshape.ops.slicing import slice_axes, take_range
from symshape.ops.values.bounds import chosen_from
from symshape.ops.values.overflow import wrapped
from symshape.ops.values.ranges import joined

# Each part is an output, so a count from a damaged file could exhaust the memory.
MAX_PARTS = 100_000

# For vstack, hstack and dstack, and for vsplit, hsplit and dsplit: the axis and the least rank.
DIRECTIONS = {"v": (0, 2), "h": (1, 1), "d": (2, 3)}


@rule
def concat(op: Context, tensors: Sequence[TensorType], axis: int = 0) -> TensorType:
    """Join tensors along one axis; all their other dims agree."""
    axis = op.axis(axis, op.same_rank(tensors))
    columns = zip(*(tensor.shape for tensor in tensors), strict=True)
    shape = [total_of(dims) if i == axis else op.same(dims) for i, dims in enumerate(columns)]
    dtype = op.same_dtype(tensors)
    parts = [tensor.values for tensor in tensors if tensor.values is not None]
    if len(parts) == len(tensors) and is_small(shape):
        if axis == 0:
            return TensorType(shape, dtype, chain.from_iterable(parts))
        return TensorType.of(np.concatenate([element_array(t) for t in tensors], axis), dtype)
    return TensorType(shape, dtype, ranges=joined(tensors, axis) or chosen_from(tensors))


@rule
def stack(op: Context, tensors: Sequence[TensorType], axis: int = 0) -> TensorType:
    """Join tensors of one shape along a new axis."""
    return concat(op, [unsqueeze(op, tensor, [axis]) for tensor in tensors], axis)


def stacked_parts(
    op: Context, tensors: Sequence[TensorType], direction: str
) -> tuple[list[TensorType], int]:
    """The tensors to concatenate, and the axis, for one of `DIRECTIONS` or for "column"."""
    if direction == "column":
        return [t if t.rank > 1 else with_shape(t, [t.size, 1]) for t in tensors], 1
    op.require(len(tensors) > 0, "there is nothing to stack")
    parts = [at_least(op, tensor, DIRECTIONS[direction][1]) for tensor in tensors]
    return parts, axis_of_direction(op, parts[0], direction)


def axis_of_direction(op: Context, tensor: TensorType, direction: str) -> int:
    """The axis for one of `DIRECTIONS`. A vector's only axis counts as horizontal."""
    axis, rank = DIRECTIONS[direction]
    op.require(tensor.rank >= rank, f"{direction}split needs at least {rank} axes")
    return min(axis, tensor.rank - 1)


def differences(op: Context, parts: Sequence[TensorType], order: Dim, axis: Dim) -> TensorType:
    """As `numpy.diff` of this order, applied to the concatenation of `parts`."""
    op.require(order >= 0, "the order of a difference cannot be negative")
    index = op.axis(axis, op.same_rank(parts))
    whole = concat(op, [part.like() for part in parts], index)
    result = with_size(whole, index, maximum(whole.shape[index] - order, 0))
    dtype = whole.dtype
    if order == 1 and whole.rank == 1 and dtype is not None and dtype.kind == "i":
        # Elements are followed here, since models compute the lengths of packed sequences as the
        # differences of their offsets.
        values = integers_of(concat(op, parts, index))
        if values is not None:
            steps = [wrapped(op, after - before, dtype) for before, after in pairwise(values)]
            return TensorType(result.shape, dtype, steps)
    return result


def require_part_count(count: int) -> None:
    if not 0 < count <= MAX_PARTS:
        raise ShapeError(f"the number of parts must be from 1 to {MAX_PARTS}, not {count}")


@rule
def split_at(
    op: Context, tensor: TensorType, positions: Sequence[Dim], axis: Dim = 0
) -> list[TensorType]:
    """Cut one axis at these positions, which are clamped like the ends of a slice."""
    ends = pairwise([None, *positions, None])
    return [slice_axes(op, tensor, [axis], [slice(start, stop)]) for start, stop in ends]


@rule
def split(op: Context, tensor: TensorType, sizes: Sequence[Dim], axis: int = 0) -> list[TensorType]:
    """Cut one axis into parts of these sizes, which add up to it."""
    axis = op.axis(axis, tensor.rank)
    require_sizes(op, sizes)
    total = tensor.shape[axis]
    op.require(eq(sum(sizes), total), lambda: f"parts of {list(sizes)} do not add up to {total}")
    starts = accumulate(sizes, initial=0)
    return [take_range(tensor, axis, a, 1, size) for a, size in zip(starts, sizes, strict=False)]


@rule
def split_evenly(
    op: Context, tensor: TensorType, count: int, axis: int = 0, short_last: bool = False
) -> list[TensorType]:
    """Cut one axis into `count` equal parts.

    With `short_last`, the size of a part is rounded up, and the last part takes what remains.
    """
    require_part_count(count)
    total = tensor.shape[op.axis(axis, tensor.rank)]
    if not short_last:
        op.require(eq(total % count, 0), lambda: f"{total} does not split into {count} equal parts")
    size = op.simplify(ceildiv(total, count))
    return split(op, tensor, [*[size] * (count - 1), total - size * (count - 1)], axis)


@rule
def leading_pieces(
    op: Context, tensor: TensorType, size: Dim, count: int, axis: int = 0
) -> list[TensorType]:
    """The first `count` pieces of this size along an axis.

    All must exist, but the last may be shorter if the axis ends there.
    """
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
    require_part_count(count)
    axis = op.axis(axis, tensor.rank)
    total = tensor.shape[axis]
    sizes = [(total + count - 1 - index) // count for index in range(count)]
    return [with_size(tensor, axis, size) for size in sizes]
