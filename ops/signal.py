"""Fourier transforms, and cutting a signal into frames."""

from __future__ import annotations

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.operands import with_size
from symshape.ops.window import Window, positions


@rule
def fourier(
    op: Context,
    tensor: TensorType,
    axis: Dim = -1,
    length: Dim | None = None,
    onesided: bool = False,
    inverse: bool = False,
    allow_empty: bool = False,
) -> TensorType:
    """Transform `length` points along an axis. The spectrum of a `onesided` transform is halved."""
    index = op.axis(axis, tensor.rank)
    if length is None:
        size = tensor.shape[index]
        length = 2 * (size - 1) if onesided and inverse else size
    op.require(length >= (0 if allow_empty else 1), "a transform needs at least one point")
    return with_size(tensor, index, length // 2 + 1 if onesided and not inverse else length)


@rule
def frames(op: Context, tensor: TensorType, axis: Dim, length: Dim, step: Dim) -> TensorType:
    """Cut an axis into windows, `step` apart, whose elements lie along a new last axis."""
    index = op.axis(axis, tensor.rank)
    op.require((step >= 1) & (length >= 0), "the step must be positive, the length not negative")
    count = positions(op, tensor.shape[index], Window(length, step))
    return TensorType([*with_size(tensor, index, count).shape, length], tensor.dtype)
