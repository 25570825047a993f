"""Operators on images and signals: convolutions, pools, padding, resampling and FFTs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from symshape.algebra import Dim, ShapeError, Truth, all_of, any_of, eq, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import images, window
from symshape.ops.aten.adapters.pointwise import as_tensor
from symshape.ops.aten.decoding import (
    Ints,
    adapter,
    batched,
    each_rank,
    is_complex,
    listed,
    per_axis,
    to_complex,
    to_real,
    with_indices,
)
from symshape.ops.broadcast import require_sizes
from symshape.ops.images import image_to_columns, rescale, resize
from symshape.ops.operands import with_size
from symshape.ops.signal import TRANSFORMS, fourier_axes, frames
from symshape.ops.slicing import pad
from symshape.ops.values.bounds import chosen_from

# Convolutions and pools


def _windows(
    op: Context, kernel: Sequence[Dim], stride: Ints, padding: Ints | str, dilation: Ints
) -> list[window.Window]:
    count = len(kernel)
    pads = None if isinstance(padding, str) else per_axis(padding, count) * 2
    strides, dilations = per_axis(stride, count), per_axis(dilation, count)
    return window.windows(op, kernel, strides, dilations, pads, same=padding == "same")


def _require_nonempty(op: Context, sizes: Sequence[Dim], unless: Truth = False) -> None:
    """Require nonzero sizes. Most kernels do, even if padding would make the output nonempty."""
    for size in sizes:
        if not op.holds(size >= 1):
            op.require(any_of([unless, size >= 1]), "an axis of the input is empty")


def _convolution(transposes: bool) -> Callable[..., TensorType]:
    def convolve(
        op: Context,
        x: TensorType,
        weight: TensorType,
        bias: TensorType | None,
        *,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        groups: Dim,
        transposed: bool = transposes,
        output_padding: Ints = 0,
    ) -> TensorType:
        axes = _windows(op, weight.shape[2:], stride, padding, dilation)

        def apply(batch: TensorType) -> TensorType:
            if transposed:
                extra = per_axis(output_padding, len(axes))
                result = window.conv_transpose(op, batch, weight, axes, groups, extra)
            else:
                result = window.conv(op, batch, weight, axes, groups, bias)
            has_no_images = any_of([eq(size, 0) for size in batch.shape[:2]])
            _require_nonempty(op, batch.shape[2:], unless=has_no_images)
            has_channels = batch.shape[1] >= 1
            if op.assume(has_channels):
                return result
            # Without input channels, torch returns no output channels.
            return with_size(result, 1, select(has_channels, result.shape[1], 0))

        return batched(op, x, weight.rank, apply)

    return convolve


adapter("conv#d convolution _convolution _convolution_mode")(_convolution(False))
adapter("conv_transpose#d")(_convolution(True))


def sliding_pool(count: int) -> Callable[..., TensorType]:
    def apply(
        op: Context,
        x: TensorType,
        kernel: Ints,
        stride: Ints,
        padding: Ints,
        *,
        dilation: Ints = 1,
        ceil_mode: bool,
    ) -> TensorType:
        axes = _windows(op, per_axis(kernel, count), stride or kernel, padding, dilation)
        result = batched(op, x, count + 2, lambda batch: window.pool(op, batch, axes, ceil_mode))
        _require_nonempty(op, x.shape[-count - 1 :])
        return result

    return apply


def _pool_with_indices(count: int) -> Callable[..., list[TensorType]]:
    pool = sliding_pool(count)
    return lambda op, x, kernel, stride, padding, dilation, ceil_mode: with_indices(
        pool(op, x, kernel, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
    )


def _pooled_to(
    op: Context, x: TensorType, sizes: Sequence[Dim], nonempty: Sequence[Dim], unless: Truth = False
) -> TensorType:
    """`nonempty` are the input's sizes that the kernel requires to be at least 1."""
    require_sizes(op, sizes)
    _require_nonempty(op, nonempty, unless)
    return window.pool_to(op, x, sizes)


def _pool_to(count: int) -> Callable[..., TensorType]:
    def apply(op: Context, x: TensorType, *, output_size: Ints) -> TensorType:
        shape = op.ranked(x, count + 1, count + 2)
        return _pooled_to(op, x, per_axis(output_size, count), shape[1:])

    return apply


def _pool_to_with_indices(count: int) -> Callable[..., list[TensorType]]:
    return lambda op, x, *, output_size: with_indices(
        _pool_to(count)(op, x, output_size=output_size)
    )


def _fractional_pool(count: int) -> Callable[..., list[TensorType]]:
    def apply(op: Context, x: TensorType, kernel: Ints, output_size: Ints) -> list[TensorType]:
        result = _pool_to(count)(op, x, output_size=output_size)
        axes = zip(x.shape[-count:], per_axis(kernel, count), result.shape[-count:], strict=True)
        spare = 1 if count == 3 else 0  # The 3D kernel needs one more element.
        for size, width, pooled in axes:
            op.require(pooled + width - 1 + spare <= size, "the windows do not fit into the input")
        return with_indices(result)

    return apply


def _average_to(count: int, may_be_mean: bool) -> Callable[..., TensorType]:
    """For a 1-element output, torch's public functions use `mean`, which accepts any input."""

    def apply(op: Context, x: TensorType, *, output_size: Ints) -> TensorType:
        sizes = per_axis(output_size, count)
        is_mean = may_be_mean and all_of([eq(size, 1) for size in sizes])
        nonempty = x.shape[1:] if count == 3 else x.shape[-count:]
        return _pooled_to(op, x, sizes, nonempty, unless=is_mean)

    return apply


each_rank("avg_pool#d max_pool#d", sliding_pool)
each_rank("max_pool#d_with_indices", _pool_with_indices)
each_rank("adaptive_avg_pool#d", partial(_average_to, may_be_mean=True))
each_rank("_adaptive_avg_pool#d", partial(_average_to, may_be_mean=False))
each_rank("max_unpool#d", _pool_to)
each_rank("adaptive_max_pool#d", _pool_to_with_indices)
each_rank("fractional_max_pool#d", _fractional_pool)


# Padding and resampling


@adapter("pad")
def pad_(
    op: Context, x: TensorType, amounts: Sequence[Dim], mode: str = "constant", value: object = None
) -> TensorType:
    """The amounts come in pairs, starting with the last axis."""
    if len(amounts) % 2:
        raise ShapeError(f"pads must come in pairs, but got {list(amounts)}")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    axes = range(-1, -1 - len(pairs), -1)
    padded = pad(op, x, pairs, axes, copies_edge=mode != "constant")
    if mode in ("reflect", "circular"):
        for axis, pair in zip(axes, pairs, strict=True):
            for amount in pair:
                room = x.shape[axis] - (mode == "reflect")
                op.require(amount <= room, f"a pad of {amount} is more than mode {mode!r} can copy")
    if not x.ranges:
        return padded
    sources = [x, as_tensor(op, value or 0, x.dtype)] if mode == "constant" else [x]
    return TensorType(padded.shape, x.dtype, ranges=chosen_from(sources))


adapter("constant_pad_nd")(lambda op, x, amounts, value: pad_(op, x, amounts, value=value))
adapter("reflection_pad#d")(lambda op, x, amounts: pad_(op, x, amounts, "reflect"))
adapter("replication_pad#d")(lambda op, x, amounts: pad_(op, x, amounts, "replicate"))
adapter("_pad_circular")(lambda op, x, amounts: pad_(op, x, amounts, "circular"))


@adapter("""
    upsample_nearest#d _upsample_nearest_exact#d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    _upsample_lanczos2d_aa
""")  # fmt: skip
def upsample(
    op: Context, x: TensorType, sizes: Sequence[Dim] | None, *, scale_factors: Sequence[float] = ()
) -> TensorType:
    axes = range(2, x.rank)
    if sizes is None:
        result = rescale(op, x, scale_factors, axes, single_precision=False)
    else:
        result = resize(op, x, sizes, axes)
    for size in (*x.shape[2:], *result.shape[2:]):
        op.require(size >= 1, "an image cannot be resampled from or to size 0")
    return result


adapter("pixel_shuffle")(images.depth_to_space)
adapter("channel_shuffle native_channel_shuffle")(lambda op, x: x.like())
adapter("grid_sampler grid_sampler_2d grid_sampler_3d")(images.grid_sample)
adapter("affine_grid_generator")(images.affine_grid)


@adapter("pixel_unshuffle")
def pixel_unshuffle(op: Context, x: TensorType, factor: int, *, device: str = "cpu") -> TensorType:
    for size in x.shape if device == "cpu" and factor != 1 else ():
        op.require(size >= 1, "torch's CPU kernel leaves the shape of an empty input unchanged")
    return images.space_to_depth(op, x, factor)


@adapter("im2col")
def im2col(
    op: Context, x: TensorType, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> TensorType:
    axes = _windows(op, per_axis(kernel, 2), stride, padding, dilation)
    return batched(op, x, 4, lambda batch: image_to_columns(op, batch, axes))


@adapter("col2im")
def col2im(
    op: Context,
    x: TensorType,
    sizes: Ints,
    kernel: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
) -> TensorType:
    axes = _windows(op, per_axis(kernel, 2), stride, padding, dilation)
    return images.columns_to_image(op, x, per_axis(sizes, 2), axes)


# Fourier transforms


def _require_signals(op: Context, sizes: Sequence[Dim], device: str) -> None:
    """MKL, which torch uses on most CPUs, refuses an empty batch."""
    for size in sizes if device == "cpu" else ():
        op.require(size >= 1, "a transform on a CPU needs a tensor that is not empty")


def _transform(onesided: bool, inverse: bool) -> Callable[..., TensorType]:
    """An FFT. Only the last axis can be onesided, and its inverse then returns real numbers."""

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
    is_complex_input = is_complex(x.dtype) or (window is not None and is_complex(window.dtype))
    bins = size // 2 + 1 if (not is_complex_input if onesided is None else onesided) else size
    dtype = (
        to_complex(x.dtype) if window is None or to_real(window.dtype) == to_real(x.dtype) else None
    )
    if is_complex_input if return_complex is None else return_complex:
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
