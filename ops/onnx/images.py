"""Operators on images: convolutions, pooling, resampling and boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ShapeError, eq, implies, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import Element, TensorType
from symshape.ops.gather import suppress_boxes
from symshape.ops.images import (
    affine_grid,
    columns_to_image,
    depth_to_space,
    grid_sample,
    pool_regions,
    rescale,
    resize,
    resize_keeping_aspect,
    space_to_depth,
)
from symshape.ops.onnx.caution import Caution, unknown_unless, with_unknown_sizes
from symshape.ops.onnx.decoding import (
    Attribute,
    Attributes,
    Input,
    adapter,
    at,
    ints,
    microsoft,
    one_of,
    read_int,
    read_list,
    read_str,
    single_int,
)
from symshape.ops.operands import require_shape, with_size
from symshape.ops.window import Window, conv, conv_transpose, pool, pool_to, require_filled, windows

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")

_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


_BLOCKED = "com.microsoft.nchwc"


def read_windows(
    op: Context, attrs: Attributes, kernel: Sequence[Dim] = (), pads: Sequence[Dim] | None = None
) -> list[Window]:
    """The sliding window of each spatial axis. Attributes override `kernel` and `pads`."""
    auto_pad = one_of("auto_pad", read_str(attrs, "auto_pad") or "NOTSET", _AUTO_PADS)
    return windows(
        op,
        read_list(attrs, "kernel_shape", int) or kernel,
        read_list(attrs, "strides", int),
        read_list(attrs, "dilations", int),
        (read_list(attrs, "pads", int) or pads) if auto_pad == "NOTSET" else None,
        same=auto_pad.startswith("SAME"),
    )


def channels_first(x: TensorType) -> TensorType:
    """Turn (batch, *spatial, channels) into (batch, channels, *spatial)."""
    return TensorType([*x.shape[:1], *x.shape[1:][-1:], *x.shape[1:-1]], x.dtype)


def in_layout(
    x: TensorType, channels_last: int, apply: Callable[[TensorType], TensorType]
) -> TensorType:
    """Apply a rule for channels-first images to `x`, and keep the layout of `x` in the result."""
    if not channels_last:
        return apply(x)
    result = apply(channels_first(x))
    return TensorType([result.shape[0], *result.shape[2:], result.shape[1]], result.dtype)


@adapter("Conv")
def conv_(
    op: Context, x: TensorType, w: TensorType, b: Input = None, **attrs: Attribute
) -> TensorType:
    return convolve(op, x, w, b, attrs)


def convolve(op: Context, x: TensorType, w: TensorType, b: Input, attrs: Attributes) -> TensorType:
    """A convolution with the attributes of Conv, which its fused and quantised forms share."""
    return conv(op, x, w, read_windows(op, attrs, w.shape[2:]), read_int(attrs, "group", 1), b)


@adapter("ConvTranspose")
def conv_transpose_(
    op: Context,
    x: TensorType,
    w: TensorType,
    b: Input = None,
    *,
    caution: Caution = Caution.NONE,
    **attrs: Attribute,
) -> TensorType:
    return _conv_transpose(op, x, w, b, read_windows(op, attrs, w.shape[2:]), attrs, caution)


def _conv_transpose(
    op: Context,
    x: TensorType,
    w: TensorType,
    b: Input,
    axes: Sequence[Window],
    attrs: Attributes,
    caution: Caution,
) -> TensorType:
    sizes = read_list(attrs, "output_shape", int)[-len(axes) :] or None
    extras = read_list(attrs, "output_padding", int) or [0] * len(axes)
    result = conv_transpose(op, x, w, axes, read_int(attrs, "group", 1), extras, sizes)
    require_shape(op, b, result.shape[1:2], "the bias")
    spatial = zip(x.shape[2:], axes, extras, result.shape[2:], strict=False)
    for size, window, extra, wanted in spatial:
        if sizes or extra:
            op.require(size >= 1, "output_shape and output_padding cannot be used on an empty axis")
        if sizes:  # Pads only shrink the output, and output_padding adds less than one stride.
            reach = window.stride * size + window.reach - 1
            op.require(
                wanted <= reach, f"an axis of size {size} cannot give an output of size {wanted}"
            )
    # With SAME padding, onnxruntime's output is shorter if the kernel is shorter than the stride.
    is_same = read_str(attrs, "auto_pad").startswith("SAME")
    if caution and is_same and not all(op.holds(axis.kernel >= axis.stride) for axis in axes):
        return with_unknown_sizes(op, result, kept=2)
    return result


@adapter("DeformConv")
def deform_conv(
    op: Context,
    x: TensorType,
    w: TensorType,
    offsets: TensorType,
    b: Input = None,
    mask: Input = None,
    *,
    offset_group: int = 1,
    caution: Caution = Caution.NONE,
    **attrs: Attribute,
) -> TensorType:
    if caution >= Caution.SIZES_AND_CHECKS:
        # If the window does not fit, onnxruntime gives an empty output instead of failing.
        return with_unknown_sizes(
            op, TensorType([x.shape[0], *w.shape[:1], *x.shape[2:]], x.dtype), 2
        )
    result = convolve(op, x, w, b, attrs)
    batch, _, *sizes = result.shape
    points = offset_group * prod(w.shape[2:])
    require_shape(op, offsets, [batch, points * len(sizes), *sizes], "the offsets")
    require_shape(op, mask, [batch, points, *sizes], "the mask")
    return result


@adapter("AveragePool LpPool MaxPool")
def pool_(
    op: Context, x: TensorType, *, caution: Caution = Caution.NONE, **attrs: Attribute
) -> list[TensorType]:
    padding, ceil_mode = read_str(attrs, "auto_pad"), bool(read_int(attrs, "ceil_mode"))
    # The specification's formula for VALID is the same in both rounding modes.
    pooled = pool(op, x, read_windows(op, attrs), ceil_mode and padding != "VALID", overhang=True)
    if caution:  # onnxruntime applies `ceil_mode` under VALID, and ignores a dilation under SAME.
        is_dilated = max(read_list(attrs, "dilations", int), default=1) > 1
        if (padding == "VALID" and ceil_mode) or (padding.startswith("SAME") and is_dilated):
            pooled = with_unknown_sizes(op, pooled, kept=1)
    return [pooled, pooled.like("int64")]


@adapter("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(op: Context, x: TensorType) -> TensorType:
    require_filled(op, x)
    return pool_to(op, x, [1] * (x.rank - 2))


@adapter("MaxUnpool")
def max_unpool(
    op: Context, x: TensorType, indices: TensorType, shape: Input = None, **attrs: Attribute
) -> TensorType:
    require_shape(op, indices, x.shape, "the indices")
    axes = read_windows(op, attrs)
    if shape is not None and x.dims is None:
        return resize(op, x, ints(op, shape))
    spatial = zip(op.ranked(x, len(axes) + 2)[2:], axes, strict=True)
    sizes = [(n - 1) * w.stride + w.kernel - w.before - w.after for n, w in spatial]
    if shape is None:
        return resize(op, x, sizes, range(2, x.rank))
    result = resize(op, x, ints(op, shape))
    op.same_shape([x.shape[:2], result.shape[:2]])
    has_room = prod(result.shape[2:]) >= prod(sizes)
    op.require_unless_empty(
        has_room, x.shape[:2], "output_shape has fewer elements than the windows cover"
    )
    return result


@adapter("RoiAlign")
def roi_align(
    op: Context,
    x: TensorType,
    boxes: TensorType,
    images: TensorType,
    *,
    output_height: int = 1,
    output_width: int = 1,
) -> TensorType:
    result = pool_regions(op, x, boxes, [output_height, output_width])
    require_shape(op, boxes, [None, 4], "the boxes")
    require_shape(op, images, result.shape[:1], "batch_indices")
    return result


@adapter("MaxRoiPool")
def max_roi_pool(
    op: Context, x: TensorType, boxes: TensorType, *, pooled_shape: Sequence[int]
) -> TensorType:
    require_shape(op, boxes, [None, 5], "the boxes")
    return pool_regions(op, x, boxes, pooled_shape)


@adapter("NonMaxSuppression")
def non_max_suppression(
    op: Context,
    boxes: TensorType,
    scores: TensorType,
    limit: Input = None,
    *_: Input,
    caution: Caution = Caution.NONE,
) -> TensorType:
    unknown_unless(limit is None or limit.dims in ((), (1,)), caution)
    return suppress_boxes(op, boxes, scores, 0 if limit is None else single_int(op, limit))


@adapter("ImageDecoder")
def decode_image(op: Context, stream: TensorType, *, pixel_format: str = "RGB") -> TensorType:
    channels = _CHANNELS[one_of("pixel_format", pixel_format, _CHANNELS)]
    return TensorType([op.fresh("height"), op.fresh("width"), channels], "uint8")


@adapter("DepthToSpace")
def depth_to_space_(op: Context, x: TensorType, *, blocksize: int) -> TensorType:
    op.ranked(x, 4)
    return depth_to_space(op, x, blocksize)


@adapter("SpaceToDepth")
def space_to_depth_(op: Context, x: TensorType, *, blocksize: int) -> TensorType:
    op.ranked(x, 4)
    return space_to_depth(op, x, blocksize)


@adapter("Col2Im")
def col2im(
    op: Context, x: TensorType, image: TensorType, block: TensorType, **attrs: Attribute
) -> TensorType:
    return columns_to_image(op, x, ints(op, image), read_windows(op, attrs, ints(op, block)))


@adapter("GridSample")
@microsoft("GridSample")
def grid_sample_(op: Context, x: TensorType, grid: TensorType) -> TensorType:
    for size in x.dims[2:] if x.dims else ():
        op.require(size >= 1, "cannot sample from an empty image")
    return grid_sample(op, x, grid)


@adapter("AffineGrid")
def affine_grid_(op: Context, theta: TensorType, size: TensorType) -> TensorType:
    return affine_grid(op, theta, ints(op, size))


@adapter("CenterCropPad")
def center_crop_pad(
    op: Context,
    x: TensorType,
    shape: TensorType,
    *,
    axes: Sequence[int] | None = None,
    caution: Caution = Caution.NONE,
) -> TensorType:
    unknown_unless(shape.dims == (len(axes or x.dims or ()),), caution)
    return resize(op, x, ints(op, shape), axes)


@adapter("Upsample")
def upsample_image(
    op: Context, x: TensorType, *, height_scale: float, width_scale: float
) -> TensorType:
    op.ranked(x, 4)
    return rescale(op, x, [height_scale, width_scale], [2, 3])


@adapter("Upsample", since=7)
@adapter("Resize")
def upsample(op: Context, x: TensorType, scales: TensorType | Sequence[float]) -> TensorType:
    return _by_scales(op, x, scales, None)


@adapter("Resize", since=11)
def resize_(
    op: Context,
    x: TensorType,
    roi: Input = None,
    scales: Input = None,
    sizes: Input = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    coordinate_transformation_mode: str = "half_pixel",
    caution: Caution = Caution.NONE,
) -> TensorType:
    cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    keeps_aspect = keep_aspect_ratio_policy != "stretch"
    # onnxruntime ignores the roi. Under an aspect policy, it also ignores negative axes.
    if caution and (cropped or (keeps_aspect and min(axes or [0]) < 0)):
        return with_unknown_sizes(op, x)
    if sizes is None or sizes.dims == (0,):
        if scales is None:
            raise ShapeError("one of scales and sizes must be given")
        return _by_scales(op, x, scales, axes, roi if cropped else None)
    op.require(
        eq(sizes.size, len(axes) if axes else x.rank), "there must be one size for each axis"
    )
    if keeps_aspect:
        within = keep_aspect_ratio_policy == "not_larger"
        return resize_keeping_aspect(op, x, ints(op, sizes), axes, within)
    result = resize(op, x, ints(op, sizes), axes)
    for before, after in zip(x.shape, result.shape, strict=True):
        if before != after:
            both = implies(before >= 1, after >= 1) & implies(after >= 1, before >= 1)
            op.require(both, "cannot resize an axis from size 0 or to size 0")
    return result


def _by_scales(
    op: Context,
    x: TensorType,
    scales: TensorType | Sequence[float],
    axes: Sequence[int] | None,
    roi: Input = None,
) -> TensorType:
    factors = op.values(scales) if isinstance(scales, TensorType) else scales
    if factors is not None and roi is not None and roi.dims != (0,):
        factors = _within_region(op, factors, roi)
    if factors is None:
        unknown = op.unknown_dims(len(axes) if axes else x.rank, "the scales are not known")
        return resize(op, x, unknown, axes)
    return rescale(op, x, factors, axes)


def _within_region(
    op: Context, scales: Sequence[Element], roi: TensorType
) -> list[int | float] | None:
    """Convert scales of the region of interest into scales of the whole axes."""
    bounds = op.values(roi)
    if bounds is None:
        return None
    op.require(
        len(bounds) == 2 * len(scales), "the roi must have a start and an end for each scale"
    )
    ends = op.constants(bounds)
    starts, factors = ends[: len(scales)], op.constants(scales)
    return [s * (b - a) for s, a, b in zip(factors, starts, ends[len(scales) :], strict=True)]


# onnxruntime's fused convolutions, and its channels-last and blocked layouts


@microsoft("FusedConv")
def fused_conv(
    op: Context, x: TensorType, w: TensorType, *rest: Input, **attrs: Attribute
) -> TensorType:
    result = convolve(op, x, w, at(rest, 0), attrs)
    require_shape(op, at(rest, 1), result.shape, "the tensor to add")
    return result


@microsoft("NhwcConv")
def channels_last_conv(
    op: Context, x: TensorType, w: TensorType, b: Input = None, **attrs: Attribute
) -> TensorType:
    return in_layout(x, True, lambda image: convolve(op, image, channels_first(w), b, attrs))


@microsoft("NhwcFusedConv")
def channels_last_fused_conv(
    op: Context, x: TensorType, w: TensorType, *rest: Input, **attrs: Attribute
) -> TensorType:
    return in_layout(x, True, lambda image: convolve(op, image, w, at(rest, 0), attrs))


@microsoft("NhwcMaxPool")
def channels_last_pool(
    op: Context, x: TensorType, *, caution: Caution = Caution.NONE, **attrs: Attribute
) -> TensorType:
    return in_layout(x, True, lambda image: pool_(op, image, caution=caution, **attrs)[0])


@microsoft("MaxpoolWithMask")
def masked_pool(
    op: Context,
    x: TensorType,
    mask: TensorType,
    *,
    caution: Caution = Caution.NONE,
    **attrs: Attribute,
) -> TensorType:
    return pool_(op, x, caution=caution, **attrs)[0]


@microsoft("ConvTransposeWithDynamicPads")
def conv_transpose_with_pads(
    op: Context,
    x: TensorType,
    w: TensorType,
    *rest: Input,
    caution: Caution = Caution.NONE,
    **attrs: Attribute,
) -> TensorType:
    axes = read_windows(op, attrs, w.shape[2:], ints(op, at(rest, 0)))
    return _conv_transpose(op, x, w, None, axes, attrs, caution)


# The blocked layout pads the channels to a multiple of a block size that depends on the processor.
adapter("Conv", domain=_BLOCKED)(fused_conv)
adapter("AveragePool MaxPool", domain=_BLOCKED)(pool_)
adapter("GlobalAveragePool GlobalMaxPool", domain=_BLOCKED)(global_pool)
adapter("Upsample", domain=_BLOCKED)(upsample)


@adapter("ReorderInput", domain=_BLOCKED)
def to_blocks(op: Context, x: TensorType, *, channels_last: int = 0) -> TensorType:
    image = channels_first(x) if channels_last else x
    channels = op.ranked(image, 3, 4, 5)[1]
    if op.holds(eq(channels % 16, 0)):  # Every block size divides 16.
        return image.like()
    return with_size(image, 1, op.fresh("channels", channels, channels + 15))


@adapter("ReorderOutput", domain=_BLOCKED)
def from_blocks(op: Context, x: TensorType, *, channels: int, channels_last: int = 0) -> TensorType:
    batch, _, *sizes = op.ranked(x, 3, 4, 5)
    shape = [batch, *sizes, channels] if channels_last else [batch, channels, *sizes]
    return TensorType(shape, x.dtype)


@microsoft("CropAndResize")
def crop_and_resize(
    op: Context, x: TensorType, boxes: TensorType, images: TensorType, size: TensorType
) -> TensorType:
    result = pool_regions(op, x, boxes, ints(op, size))
    require_shape(op, images, result.shape[:1], "batch_indices")
    return result
