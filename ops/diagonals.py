"""Taking diagonals out of tensors, and laying vectors along them."""

from __future__ import annotations

from symshape.algebra import Dim, clamp, maximum, minimum
from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.engine.types import TensorType


@rule
def take_diagonal(
    op: Context, tensor: TensorType, offset: Dim = 0, rows: int = 0, columns: int = 1
) -> TensorType:
    """Replace two axes by a last one along their diagonal; a positive offset lies above it."""
    axes = op.axes([rows, columns], tensor.rank)
    height, width = (tensor.shape[axis] for axis in axes)
    length = maximum(minimum(height + minimum(offset, 0), width - maximum(offset, 0)), 0)
    others = [size for axis, size in enumerate(tensor.shape) if axis not in axes]
    return TensorType([*others, length], tensor.dtype)


@rule
def embed_diagonal(
    op: Context, tensor: TensorType, offset: Dim = 0, rows: int = -2, columns: int = -1
) -> TensorType:
    """The reverse: lay the last axis along a diagonal of two new axes."""
    op.require(tensor.rank >= 1, "a scalar has no axis to lay along a diagonal")
    *shape, length = tensor.shape
    for axis in sorted(op.axes([rows, columns], tensor.rank + 1)):
        shape.insert(axis, length + abs(offset))
    return TensorType(shape, tensor.dtype)


def lower_triangle(rows: Dim, columns: Dim, offset: Dim) -> Dim:
    """How many elements of a matrix lie on or below a diagonal."""

    def staircase(height: Dim) -> Dim:  # rows of 1, 2, ... elements, and none wider than the matrix
        rising = clamp(height, 0, columns)
        return rising * (rising + 1) // 2 + maximum(height - columns, 0) * columns

    return staircase(rows + offset) - staircase(offset)
