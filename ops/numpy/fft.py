"""`numpy.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np

from symshape.algebra import ShapeError, eq, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.numpy.decoding import Array, Integer, Integers, Out, adapter, probe, table_row
from symshape.ops.numpy.layout import roll
from symshape.ops.signal import fourier

# name: whether the spectrum is halved, and whether the input is that half
_TRANSFORMS = {
    "fft": (False, False), "ifft": (False, False),
    "rfft": (True, False), "ihfft": (True, False),
    "irfft": (True, True), "hfft": (True, True),
}  # fmt: skip


def _transform(
    name: str,
    op: Context,
    a: Array,
    n: Integer | None = None,
    axis: Integer = -1,
    norm: str | None = None,
    out: Out = None,
) -> TensorType:
    dtype = probe(getattr(np.fft, name), a, n=2, norm=norm)
    return TensorType(fourier(op, a, axis, n, *_TRANSFORMS[name]).shape, dtype)


def _transform_axes(
    name: str,
    default: tuple[int, ...] | None,
    op: Context,
    a: Array,
    s: Integers | None = None,
    axes: Integers | None = None,
    norm: str | None = None,
    out: Out = None,
) -> TensorType:
    """The last axis gets the transform of this name, the others a complex one."""
    halved, from_half = _TRANSFORMS[name]
    if a.dims is None and not (halved or default or s or axes) and a.dtype != probe(np.fft.fft, a):
        return TensorType(None, None)  # Without an axis to transform, a scalar would stay real.
    if axes is None:
        axes = default or range(-(a.rank if s is None else len(s)), 0)
    indices = [op.axis(axis, a.rank) for axis in axes]
    if s is not None and len(s) != len(indices):
        raise ShapeError(f"{len(s)} lengths do not go with {len(indices)} axes")
    op.require(bool(indices) or not halved, "a real transform needs an axis")
    steps = []
    for position, index in enumerate(indices):
        size = a.shape[index]
        length = None if s is None else op.simplify(select(eq(s[position], -1), size, s[position]))
        steps.append((name if position == len(indices) - 1 else "fft", length, index))
    for step, length, index in steps if from_half else reversed(steps):
        a = _transform(step, op, a, length, index, norm)
    return a


for _name in _TRANSFORMS:
    table_row(f"fft.{_name}", _transform, _name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    table_row(f"fft.{_name}2", _transform_axes, _name, (-2, -1))
    table_row(f"fft.{_name}n", _transform_axes, _name, None)


@adapter("fft.fftshift", "fft.ifftshift")
def shift(op: Context, x: Array, axes: Integers | None = None) -> TensorType:
    return roll(op, x, [0], axes)


def _frequencies(
    halved: bool, op: Context, n: Integer, d: Any = 1.0, device: Any = None
) -> TensorType:
    return fourier(op, TensorType([n], np.float64), onesided=halved)


table_row("fft.fftfreq", _frequencies, False)
table_row("fft.rfftfreq", _frequencies, True)
