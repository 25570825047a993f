"""`numpy.fft`."""

from __future__ import annotations

import numpy as np

from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.numpy.decoding import Array, Integer, Integers, Out, adapter, probe, table_row
from symshape.ops.numpy.layout import roll
from symshape.ops.signal import TRANSFORMS, fourier, fourier_axes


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
    return TensorType(fourier(op, a, axis, n, *TRANSFORMS[name]).shape, dtype)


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
    halved, from_half = TRANSFORMS[name]
    if a.dims is None and not (halved or default or s or axes) and a.dtype != probe(np.fft.fft, a):
        return TensorType(None, None)  # Without an axis to transform, a scalar would stay real.
    axes = default if axes is None else axes
    shape = fourier_axes(op, a, axes, s, halved, from_half).shape
    count = len(axes if axes is not None else s if s is not None else shape)
    sizes = [2] * min(count, 2)  # Each further axis does to the dtype what the second does.
    function = getattr(np.fft, f"{name}n")
    return TensorType(shape, probe(function, a, sizes=sizes, norm=norm))


for _name in TRANSFORMS:
    table_row(f"fft.{_name}", _transform, _name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    table_row(f"fft.{_name}2", _transform_axes, _name, (-2, -1))
    table_row(f"fft.{_name}n", _transform_axes, _name, None)


@adapter("fft.fftshift", "fft.ifftshift")
def shift(op: Context, x: Array, axes: Integers | None = None) -> TensorType:
    return roll(op, x, [0], axes)


def _frequencies(
    halved: bool, op: Context, n: Integer, d: object = 1.0, device: object = None
) -> TensorType:
    return fourier(op, TensorType([n], np.float64), onesided=halved)


table_row("fft.fftfreq", _frequencies, False)
table_row("fft.rfftfreq", _frequencies, True)
