"""onnxruntime's fused convolutions, and its channels-last and blocked layouts."""

from __future__ import annotations

from symshape.algebra import eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.images import pool_regions
from symshape.ops.onnx.decoding import Attribute, adapter, at, ints, microsoft
from symshape.ops.onnx.images import (
    channels_first,
    conv_,
    conv_transpose_,
    global_pool,
    in_layout,
    pool_,
    upsample,
)
from symshape.ops.operands import require_shape, with_size

_BLOCKED = "com.microsoft.nchwc"


@microsoft("FusedConv")
def fused_conv(op: Context, *inputs: TensorType, **attrs: Attribute) -> TensorType:
    result = conv_(op, *inputs[:3], **attrs)
    require_shape(op, at(inputs, 3), result.shape, "the tensor to add")
    return result


@microsoft("NhwcConv")
def channels_last_conv(
    op: Context, x: TensorType, w: TensorType, b: TensorType | None = None, **attrs: Attribute
) -> TensorType:
    return in_layout(x, True, lambda image: conv_(op, image, channels_first(w), b, **attrs))


@microsoft("NhwcFusedConv")
def channels_last_fused_conv(
    op: Context, x: TensorType, *rest: TensorType, **attrs: Attribute
) -> TensorType:
    return in_layout(x, True, lambda image: conv_(op, image, *rest[:2], **attrs))


@microsoft("NhwcMaxPool")
def channels_last_pool(op: Context, x: TensorType, **attrs: Attribute) -> TensorType:
    return in_layout(x, True, lambda image: pool_(op, image, **attrs)[0])


@microsoft("MaxpoolWithMask")
def masked_pool(op: Context, x: TensorType, mask: TensorType, **attrs: Attribute) -> TensorType:
    return pool_(op, x, **attrs)[0]


@microsoft("ConvTransposeWithDynamicPads")
def conv_transpose_with_pads(
    op: Context, x: TensorType, w: TensorType, *rest: TensorType | None, **attrs: Attribute
) -> TensorType:
    return conv_transpose_(op, x, w, pads=ints(op, at(rest, 0)), **attrs)


# The blocked layout pads channels to a multiple that depends on the processor.
adapter("Conv", domain=_BLOCKED)(fused_conv)
adapter("AveragePool MaxPool", domain=_BLOCKED)(pool_)
adapter("GlobalAveragePool GlobalMaxPool", domain=_BLOCKED)(global_pool)
adapter("Upsample", domain=_BLOCKED)(upsample)


@adapter("ReorderInput", domain=_BLOCKED)
def to_blocks(op: Context, x: TensorType, *, channels_last: int = 0) -> TensorType:
    image = channels_first(x) if channels_last else x
    channels = op.ranked(image, 3, 4, 5)[1]
    if op.holds(eq(channels % 16, 0)):  # No block is larger.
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
