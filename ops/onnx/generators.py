"""Random tensors, and the window functions and transforms of signal processing."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.creation import full
from symshape.ops.onnx.caution import Caution, unknown_unless
from symshape.ops.onnx.decoding import Input, adapter, dtype_of, single_int
from symshape.ops.operands import require_shape, with_size
from symshape.ops.signal import fourier, frames


@adapter("RandomNormal RandomUniform")
def random(op: Context, *, shape: Sequence[int], dtype: int = 1) -> TensorType:
    return full(op, shape, dtype_of(dtype))


@adapter("Bernoulli RandomNormalLike RandomUniformLike")
def random_like(op: Context, x: TensorType, *, dtype: int = 0) -> TensorType:
    return x.like(dtype_of(dtype))


@adapter("EyeLike")
def eye_like(op: Context, x: TensorType, *, dtype: int = 0) -> TensorType:
    require_shape(op, x, [None, None], "the input")
    return x.like(dtype_of(dtype))


@adapter("Multinomial")
def multinomial(op: Context, x: TensorType, *, sample_size: int = 1, dtype: int = 6) -> TensorType:
    batch, classes = op.ranked(x, 2)
    op.require(classes >= 1, "the input needs at least one class to sample from")
    return full(op, [batch, sample_size], dtype_of(dtype))


@adapter("BlackmanWindow HammingWindow HannWindow")
def window_function(op: Context, size: TensorType, *, output_datatype: int = 1) -> TensorType:
    return full(op, [single_int(op, size)], dtype_of(output_datatype))


@adapter("MelWeightMatrix")
def mel_weights(
    op: Context, bins: TensorType, length: TensorType, *_: Input, output_datatype: int = 1
) -> TensorType:
    shape = [single_int(op, length) // 2 + 1, single_int(op, bins)]
    return full(op, shape, dtype_of(output_datatype))


def _require_real_or_complex(op: Context, signal: TensorType) -> None:
    op.require(signal.rank >= 2, "a signal needs a rank of at least 2")
    parts = signal.shape[-1]
    op.require((parts >= 1) & (parts <= 2), "the last axis must have size 1 (real) or 2 (complex)")


@adapter("DFT")
def dft(
    op: Context,
    x: TensorType,
    length: Input = None,
    axis: TensorType | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> TensorType:
    _require_real_or_complex(op, x)
    default = -2 if opset >= 20 else 1
    index = op.axis(default if axis is None else single_int(op, axis), x.rank)
    if index == x.rank - 1:
        raise ShapeError("cannot transform the last axis, which holds the real and imaginary parts")
    spectrum = fourier(
        op,
        x,
        index,
        single_int(op, length),
        bool(onesided),
        bool(inverse),
        allow_empty=length is None,
    )
    return with_size(spectrum, -1, 1 if onesided and inverse else 2)


@adapter("STFT")
def stft(
    op: Context,
    signal: TensorType,
    step: TensorType,
    window: Input = None,
    length: Input = None,
    *,
    onesided: int = 1,
    caution: Caution = Caution.NONE,
) -> TensorType:
    unknown_unless(window is None or len(window.dims or ()) == 1, caution)
    # Exporters leave out a real signal's last axis, and onnxruntime accepts that.
    batch, points, *parts = op.ranked(signal, 2, 3)
    if parts:
        _require_real_or_complex(op, signal)
    lengths = [*op.ranked(window, 1)] if window else []
    if length is not None:
        lengths.append(single_int(op, length))
    size = op.same(lengths or [points], "the lengths of window and frame")
    framed = frames(op, TensorType([batch, points], signal.dtype), 1, size, single_int(op, step))
    return TensorType([*fourier(op, framed, onesided=bool(onesided)).shape, 2], signal.dtype)
