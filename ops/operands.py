"""Helpers for rules, above all checks on the shapes of weights, biases and masks.

An operand that is absent or has an unknown rank passes every check, so the result stays known.
"""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, shape_text
from symshape.ops.broadcast import require_broadcasts_to


def require_shape(
    op: Context, tensor: TensorType | None, shape: Sequence[Dim | None], what: str
) -> None:
    """Require that the operand has exactly this shape, in which None stands for any size."""
    if tensor is None or tensor.dims is None:
        return

    def mismatch() -> str:
        return f"{what} must be {shape_text(shape)}, but is {shape_text(tensor.dims)}"

    if tensor.rank != len(shape):
        raise ShapeError(mismatch())
    for size, wanted in zip(tensor.dims, shape, strict=True):
        if wanted is not None and size is not wanted:
            op.require(eq(size, wanted), mismatch)


def require_count(op: Context, tensor: TensorType | None, count: Dim, what: str) -> None:
    """Require that the operand has this many elements, in any shape."""
    if tensor is not None and tensor.dims is not None:
        size = tensor.size
        op.require(eq(size, count), lambda: f"{what} must have {count} elements, not {size}")


def require_broadcastable(op: Context, tensor: TensorType | None, shape: Sequence[Dim]) -> None:
    """Require that the operand broadcasts to this shape."""
    if tensor is not None and tensor.dims is not None:
        require_broadcasts_to(op, tensor.dims, shape)


def divided(op: Context, size: Dim, parts: Dim, what: str) -> Dim:
    """`size // parts`, where the division must be exact. `what` names the parts in errors."""
    op.require(parts >= 1, f"the number of {what} must be positive")
    op.require(eq(size % parts, 0), lambda: f"{size} does not divide into {parts} {what}")
    return op.simplify(size // parts)


def axes_or_all(op: Context, tensor: TensorType, axes: Sequence[Dim] | None) -> list[int]:
    """These axes of a tensor, counted from the front. None stands for all of them."""
    return op.axes(range(tensor.rank) if axes is None else axes, tensor.rank)


def with_size(tensor: TensorType, axis: int, size: Dim) -> TensorType:
    """A tensor of the same dtype and shape, except for the size of one axis."""
    shape = list(tensor.shape)
    shape[axis] = size
    return TensorType(shape, tensor.dtype)
