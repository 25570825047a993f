"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.aten.decoding import Ints, adapter, listed
from symshape.ops.aten.dtypes import is_complex, to_complex, to_real
from symshape.ops.operands import with_size
from symshape.ops.signal import TRANSFORMS, fourier_axes, frames


def _require_signals(op: Context, sizes: Sequence[Dim], device: str) -> None:
    """MKL, which torch uses on most CPUs, refuses an empty batch."""
    for size in sizes if device == "cpu" else ():
        op.require(size >= 1, "a transform on a CPU needs a tensor that is not empty")


def _transform(onesided: bool, inverse: bool) -> Callable[..., TensorType]:
    """Only the last axis is onesided. Its `inverse` gives real numbers."""

    def apply(
        op: Context, x: TensorType, lengths: Ints | None, dim: Ints | None, *, device: str = "cpu"
    ) -> TensorType:
        axes = None if dim is None else op.axes(listed(dim), x.rank)
        sizes = None if lengths is None else listed(lengths)
        x = fourier_axes(op, x, axes, sizes, onesided, inverse)
        _require_signals(op, x.shape, device)
        dtype = to_complex(x.dtype)
        return TensorType(x.shape, to_real(dtype) if onesided and inverse else dtype)

    return apply


for _name, _kind in TRANSFORMS.items():
    adapter(f"fft_{_name} fft_{_name}2 fft_{_name}n")(_transform(*_kind))


@adapter("_fft_c2c")
def complex_to_complex(op: Context, x: TensorType, *, device: str = "cpu") -> TensorType:
    _require_signals(op, x.shape, device)
    return x.like()


@adapter("_fft_r2c")
def real_to_complex(
    op: Context, x: TensorType, dim: Ints, *, onesided: bool, device: str = "cpu"
) -> TensorType:
    return _transform(onesided, False)(op, x, None, dim, device=device)


@adapter("_fft_c2r")
def complex_to_real(
    op: Context, x: TensorType, dim: Sequence[int], *, last_dim_size: Dim, device: str = "cpu"
) -> TensorType:
    _require_signals(op, x.shape, device)
    return with_size(x, dim[-1], last_dim_size).like(to_real(x.dtype))


def _padding(size: Dim, center: bool) -> Dim:
    """Centred frames have half a window added at each end."""
    return size // 2 * 2 if center else 0


@adapter("stft")
def stft(
    op: Context,
    x: TensorType,
    size: Dim,
    hop: Dim | None,
    *,
    window: TensorType | None,
    center: bool = False,
    onesided: bool | None,
    return_complex: bool | None,
    device: str = "cpu",
) -> TensorType:
    *batch, length = op.ranked(x, 1, 2)
    _require_signals(op, batch, device)
    signal = TensorType([length + _padding(size, center)], x.dtype)
    count, _ = frames(op, signal, 0, size, size // 4 if hop is None else hop).shape
    whole = is_complex(x.dtype) or (window is not None and is_complex(window.dtype))
    bins = size // 2 + 1 if (not whole if onesided is None else onesided) else size
    dtype = (
        to_complex(x.dtype) if window is None or to_real(window.dtype) == to_real(x.dtype) else None
    )
    if whole if return_complex is None else return_complex:
        return TensorType([*batch, bins, count], dtype)
    return TensorType([*batch, bins, count, 2], to_real(dtype))


@adapter("istft")
def istft(
    op: Context,
    x: TensorType,
    size: Dim,
    hop: Dim | None,
    *,
    center: bool,
    length: Dim | None,
    return_complex: bool,
) -> TensorType:
    *batch, _, count = op.ranked(x, 2, 3)
    if length is None:
        length = size + (size // 4 if hop is None else hop) * (count - 1) - _padding(size, center)
    return TensorType([*batch, length], x.dtype if return_complex else to_real(x.dtype))
