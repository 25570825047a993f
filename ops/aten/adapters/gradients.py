"""Backward operators. A gradient has the same type as the tensor that it is taken for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, all_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.aten.adapters.pointwise import combine
from symshape.ops.aten.decoding import FLOAT32, Tensors, Weight, adapter
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.operands import require_shape

_MASKS = ("output_mask", "grad_input_mask")  # the arguments that say which gradients are wanted


def _wanted(tensors: Sequence[object], mask: Sequence[bool] | None = None) -> list[TensorType]:
    """A gradient for each tensor. One that `mask` excludes is unknown, since kernels differ."""
    return [
        tensor.like() if asked and isinstance(tensor, TensorType) else TensorType(None, None)
        for tensor, asked in zip(tensors, mask or [True] * len(tensors), strict=True)
    ]


def _gradients_of(names: str) -> Callable[..., TensorType | Tensors]:
    """An adapter that returns the gradients of the arguments with these schema names."""

    def apply(op: Context, /, **arguments: Sequence[bool]) -> TensorType | Tensors:
        mask = next((arguments[name] for name in _MASKS if name in arguments), None)
        gradients = _wanted([arguments[name] for name in names.split()], mask)
        return gradients if len(gradients) > 1 else gradients[0]

    return apply


for _names, _operators in {
    "self": """
        _adaptive_avg_pool#d avg_pool#d max_pool#d_with_indices max_pool2d adaptive_avg_pool3d
        adaptive_max_pool#d fractional_max_pool#d reflection_pad#d replication_pad#d glu nll_loss
        nll_loss2d binary_cross_entropy multi_margin_loss multilabel_margin_loss _pdist
    """,
    "output": "_masked_softmax",
    "data": "_segment_reduce",
    "log_probs": "_ctc_loss",
    "input grid": "_grid_sampler_2d_cpu_fallback",
    "input weight": "_fused_rms_norm",
    "input weight bias": "native_layer_norm",
    "saved_v saved_g": "_weight_norm_interface",
    "query key value": "_flash_attention _cudnn_attention",
}.items():
    adapter(" ".join(f"{name}_backward" for name in _operators.split()))(_gradients_of(_names))

# Pointwise operators: the gradient is broadcast and promoted with the input.

adapter("""
    softplus_backward softshrink_backward hardshrink_backward leaky_relu_backward hardtanh_backward
    hardswish_backward hardsigmoid_backward log_sigmoid_backward mish_backward
    rrelu_with_noise_backward
""")(lambda op, gradient, x: combine(op, "", [gradient, x]))  # fmt: skip
adapter("elu_backward")(
    lambda op, gradient, *, self_or_result: combine(op, "", [gradient, self_or_result])
)
adapter("_prelu_kernel_backward")(
    lambda op, gradient, x, weight: [combine(op, "", [gradient, x, weight])] * 2
)


@adapter("mse_loss_backward smooth_l1_loss_backward huber_loss_backward soft_margin_loss_backward")
def loss_backward(
    op: Context, gradient: TensorType, x: TensorType, target: TensorType
) -> TensorType:
    return TensorType(broadcast_shapes(op, gradient.shape, x.shape, target.shape), x.dtype)


@adapter("_softmax_backward_data _log_softmax_backward_data")
def softmax_backward(
    op: Context, gradient: TensorType, result: TensorType, *, input_dtype: object
) -> TensorType:
    """A softmax from half to single precision gives its gradient in half."""
    halved = result.dtype == FLOAT32 and input_dtype == "float16"
    return result.like("float16" if halved else None)


# Operators that take the input's sizes as an argument

adapter("select_backward slice_backward diagonal_backward unfold_backward")(
    lambda op, gradient, sizes: TensorType(sizes, gradient.dtype)
)
adapter("masked_scatter_backward")(
    lambda op, gradient, mask, sizes: TensorType(sizes, gradient.dtype)
)


@adapter("""
    upsample_nearest#d_backward _upsample_nearest_exact#d_backward upsample_linear1d_backward
    upsample_bilinear2d_backward upsample_bicubic2d_backward upsample_trilinear3d_backward
    _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward _upsample_lanczos2d_aa_backward
""")  # fmt: skip
def upsample_backward(
    op: Context, gradient: TensorType, sizes: Sequence[Dim], input_shape: Sequence[Dim]
) -> TensorType:
    require_shape(op, gradient, [*input_shape[:2], *sizes], "the gradient")
    return TensorType(input_shape, gradient.dtype)


@adapter("embedding_dense_backward _embedding_bag_backward _embedding_bag_dense_backward")
def embedding_backward(op: Context, gradient: TensorType, *, num_weights: Dim) -> TensorType:
    return TensorType([num_weights, gradient.shape[-1]], gradient.dtype)


adapter("_embedding_bag_per_sample_weights_backward")(
    lambda op, gradient, table, indices: indices.like(gradient.dtype)
)

# Layers


@adapter("""
    _scaled_dot_product_flash_attention_for_cpu_backward
    _scaled_dot_product_flash_attention_backward _scaled_dot_product_cudnn_attention_backward
""")  # fmt: skip
def attention_backward(
    op: Context, gradient: TensorType, query: TensorType, key: TensorType, value: TensorType
) -> list[TensorType]:
    """The scores are computed again, and each of the two products has two gradients."""
    op.count_flops(2, *query.shape[:-1], key.shape[-2], 3 * key.shape[-1] + 2 * value.shape[-1])
    return _wanted([query, key, value])


@adapter("""
    _scaled_dot_product_efficient_attention_backward
    _scaled_dot_product_fused_attention_overrideable_backward
""")  # fmt: skip
def biased_attention_backward(
    op: Context,
    gradient: TensorType,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    bias: Weight,
    *,
    grad_input_mask: Sequence[bool],
) -> Tensors:
    return _wanted([*attention_backward(op, gradient, query, key, value), bias], grad_input_mask)


@adapter("convolution_backward convolution_backward_overrideable")
def convolution_backward(
    op: Context,
    gradient: TensorType,
    x: TensorType,
    weight: TensorType,
    *,
    transposed: bool,
    output_mask: Sequence[bool],
) -> Tensors:
    """The gradients of the input and of the weight each cost as much as the convolution."""
    positions = (x if transposed else gradient).shape
    op.count_flops(2 * sum(output_mask[:2]), positions[0], *positions[2:], *weight.shape)
    return _wanted([x, weight, TensorType(gradient.shape[1:2], gradient.dtype)], output_mask)


@adapter("linear_backward")
def linear_backward(
    op: Context, x: TensorType, gradient: TensorType, weight: TensorType, mask: Sequence[bool]
) -> Tensors:
    return _wanted([x, weight, TensorType(weight.shape[:1], weight.dtype)], mask)


adapter("matmul_backward")(lambda op, gradient, a, b, mask: _wanted([a, b], mask))


@adapter("native_group_norm_backward native_batch_norm_backward batch_norm_backward")
def channel_norm_backward(
    op: Context, gradient: TensorType, x: TensorType, *, weight: Weight, output_mask: Sequence[bool]
) -> Tensors:
    """If the layer has a bias but no weight, no argument gives the dtype of the bias."""
    each_channel = weight or TensorType(x.shape[1:2], x.dtype if x.dtype == FLOAT32 else None)
    return _wanted([x, each_channel, each_channel], output_mask)


@adapter("grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sampler_backward(
    op: Context,
    gradient: TensorType,
    x: TensorType,
    grid: TensorType,
    *,
    output_mask: Sequence[bool],
) -> Tensors:
    """The grid's gradient is given whether or not it was asked for."""
    return _wanted([x, grid], [output_mask[0], True])


@adapter("_cdist_backward")
def cdist_backward(op: Context, gradient: TensorType, a: TensorType, b: TensorType) -> TensorType:
    """If the result or the vectors are empty, torch does not broadcast the batch of `a`."""
    shape = (*broadcast_shapes(op, a.shape[:-2], b.shape[:-2]), *a.shape[-2:])
    if shape == a.shape:
        return a.like()
    filled = all_of(size >= 1 for size in (*shape, b.shape[-2]))
    return TensorType(shape, a.dtype) if op.assume(filled) or op.constant(filled) else a.like()
