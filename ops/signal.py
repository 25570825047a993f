"""Fourier transforms, and cutting a signal into frames."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, eq, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.operands import with_size
from symshape.ops.window import Window, positions

# By the names that NumPy and torch share: `onesided` and `inverse`, as `fourier` takes them.
# An inverse that is not onesided has the shapes of the transform itself.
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
    """Transform several axes, of which only the last may be `onesided`.

    The axes are by default the last ones, one for each length, or else all. A length of -1 is that
    axis's size.
    """
    if axes is None:
        axes = range(-(tensor.rank if lengths is None else len(lengths)), 0)
    indices = [op.axis(axis, tensor.rank) for axis in axes]
    if lengths is not None and len(lengths) != len(indices):
        raise ShapeError(f"{len(lengths)} lengths do not go with {len(indices)} axes")
    op.require(bool(indices) or not onesided, "a real transform needs an axis")
    steps = []
    for position, index in enumerate(indices):
        length = None if lengths is None else lengths[position]
        if length is not None:
            length = op.simplify(select(eq(length, -1), tensor.shape[index], length))
        steps.append((index, length, onesided and position == len(indices) - 1))
    # The order matters if an axis is named twice: real numbers come first, or else last.
    for index, length, halved in steps if onesided and inverse else reversed(steps):
        tensor = fourier(op, tensor, index, length, halved, inverse)
    return tensor.like()


@rule
def frames(op: Context, tensor: TensorType, axis: Dim, length: Dim, step: Dim) -> TensorType:
    """Cut an axis into windows, `step` apart, whose elements lie along a new last axis."""
    index = op.axis(axis, tensor.rank)
    op.require((step >= 1) & (length >= 0), "the step must be positive, the length not negative")
    count = positions(op, tensor.shape[index], Window(length, step))
    return TensorType([*with_size(tensor, index, count).shape, length], tensor.dtype)
