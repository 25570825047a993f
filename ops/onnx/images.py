"""Convolutions, pools and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symshape.algebra import Dim, ShapeError, eq, implies
from symshape.engine.context import Context
from symshape.engine.types import TensorType
from symshape.ops.onnx.decoding import adapter, ints
from symshape.ops.resize import rescale, resize, resize_keeping_aspect
from symshape.ops.window import Window, conv, conv_transpose, pool, pool_to, windows

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_attributes(
    op: Context, attrs: dict[str, Any], kernel: Sequence[Dim] = ()
) -> list[Window]:
    auto_pad = attrs.get("auto_pad") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise ShapeError(f"auto_pad is {auto_pad!r}, not one of {', '.join(_AUTO_PADS)}")
    return windows(
        op,
        attrs.get("kernel_shape") or kernel,
        attrs.get("strides"),
        attrs.get("dilations"),
        attrs.get("pads") if auto_pad == "NOTSET" else None,
        same=auto_pad.startswith("SAME"),
    )


@adapter("Conv")
def conv_(
    op: Context, x: TensorType, w: TensorType, b: TensorType | None = None, **attrs: Any
) -> TensorType:
    return conv(op, x, w, window_attributes(op, attrs, w.shape[2:]), attrs.get("group", 1), b)


@adapter("ConvTranspose")
def conv_transpose_(
    op: Context, x: TensorType, w: TensorType, b: TensorType | None = None, **attrs: Any
) -> TensorType:
    axes = window_attributes(op, attrs, w.shape[2:])
    sizes = attrs.get("output_shape", ())[-len(axes) :] or None
    return conv_transpose(op, x, w, axes, attrs.get("group", 1), attrs.get("output_padding"), sizes)


@adapter("AveragePool LpPool MaxPool")
def pool_(op: Context, x: TensorType, **attrs: Any) -> list[TensorType]:
    # The specification's formula for VALID is the same in both rounding modes.
    ceil_mode = bool(attrs.get("ceil_mode")) and attrs.get("auto_pad") != "VALID"
    pooled = pool(op, x, window_attributes(op, attrs), ceil_mode, overhang=True)
    return [pooled, pooled.like("int64")]


@adapter("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(op: Context, x: TensorType) -> TensorType:
    return pool_to(op, x, [1] * (x.rank - 2))


@adapter("Upsample Resize")
def upsample(op: Context, x: TensorType, scales: Any) -> TensorType:
    return _by_scales(op, x, scales, None)


@adapter("Resize", since=11)
def resize_(
    op: Context,
    x: TensorType,
    roi: TensorType | None = None,
    scales: TensorType | None = None,
    sizes: TensorType | None = None,
    *,
    axes: tuple[int, ...] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> TensorType:
    if sizes is None or sizes.dims == (0,):
        if scales is None:
            raise ShapeError("one of scales and sizes must be given")
        return _by_scales(op, x, scales, axes)
    op.require(
        eq(sizes.size, len(axes) if axes else x.rank), "there must be one size for each axis"
    )
    if keep_aspect_ratio_policy != "stretch":
        within = keep_aspect_ratio_policy == "not_larger"
        return resize_keeping_aspect(op, x, ints(op, sizes), axes, within)
    result = resize(op, x, ints(op, sizes), axes)
    for before, after in zip(x.shape, result.shape, strict=True):
        if before != after:
            both = implies(before >= 1, after >= 1) & implies(after >= 1, before >= 1)
            op.require(both, "an axis is empty both before and after, or neither")
    return result


def _by_scales(op: Context, x: TensorType, scales: Any, axes: Sequence[int] | None) -> TensorType:
    factors = op.values(scales) if isinstance(scales, TensorType) else scales
    if factors is None:
        unknown = op.unknown_dims(len(axes) if axes else x.rank, "the scales are not known")
        return resize(op, x, unknown, axes)
    return rescale(op, x, factors, axes)
