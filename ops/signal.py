"""Fourier transforms, and cutting a signal into frames."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, eq, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.operands import with_size
from symshape.ops.window import Window, positions

# The arguments `onesided` and `inverse` of `fourier`, for each transform of NumPy and torch. An
# inverse that is not onesided has the same shapes as the forward transform.
TRANSFORMS = {
    "fft": (False, False), "ifft": (False, False),
    "rfft": (True, False), "ihfft": (True, False),
    "irfft": (True, True), "hfft": (True, True),
}  # fmt: skip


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
def fourier_axes(
    op: Context,
    tensor: TensorType,
    axes: Sequence[Dim] | None = None,
    lengths: Sequence[Dim] | None = None,
    onesided: bool = False,
    inverse: bool = False,
) -> TensorType:
    """Transform several axes. `onesided` applies only to the last of them.

    By default the axes are the last `len(lengths)`, or all if there are no lengths. A length of -1
    stands for the size of its axis.
    """
    if axes is None:
        axes = range(-(tensor.rank if lengths is None else len(lengths)), 0)
    indices = [op.axis(axis, tensor.rank) for axis in axes]
    if lengths is not None and len(lengths) != len(indices):
        raise ShapeError(f"{len(lengths)} lengths were given for {len(indices)} axes")
    op.require(bool(indices) or not onesided, "a real transform needs an axis")
    steps = []
    for position, index in enumerate(indices):
        length = None if lengths is None else lengths[position]
        if length is not None:
            length = op.simplify(select(eq(length, -1), tensor.shape[index], length))
        steps.append((index, length, onesided and position == len(indices) - 1))
    # The order matters if an axis is named twice. The onesided axis is transformed first in a
    # forward transform, and last in an inverse.
    for index, length, halved in steps if onesided and inverse else reversed(steps):
        tensor = fourier(op, tensor, index, length, halved, inverse)
    return tensor.like()


@rule
def frames(op: Context, tensor: TensorType, axis: Dim, length: Dim, step: Dim) -> TensorType:
    """Cut an axis into windows, `step` apart, whose elements lie along a new last axis."""
    index = op.axis(axis, tensor.rank)
    op.require((step >= 1) & (length >= 0), "expected a step >= 1 and a length >= 0")
    count = positions(op, tensor.shape[index], Window(length, step))
    return TensorType([*with_size(tensor, index, count).shape, length], tensor.dtype)
