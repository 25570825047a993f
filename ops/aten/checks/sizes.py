"""The ranks and sizes that torch requires of arguments which do not decide the result's shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from symshape.algebra import Dim, all_of, eq, total
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.aten.adapters.signals import sliding_pool
from symshape.ops.aten.decoding import Ints, Weight, as_vector, axes_of, listed, precondition
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.operands import divided, require_broadcastable, require_count, require_shape

_MAX_CLASSES = 2**24  # `multinomial` counts them in float32.
_ANY = 64  # as the highest rank

# For the lowest and highest rank, the arguments that it holds for, as `operator.argument`.
_RANKS = {
    (0, 0): """
        linspace.start linspace.end logspace.start logspace.end index_fill.value fill.value
        narrow.start
    """,
    (0, 1): "index_fill.index prelu.weight quantile.q nanquantile.q",
    (1, _ANY): """
        native_batch_norm.running_var _native_batch_norm_legit.running_var
        _batch_norm_with_update.running_var
    """,
    (1, 2): "embedding_bag.indices ctc_loss.targets",
    (2, 2): "embedding_renorm.self",
    (2, 3): "adaptive_avg_pool1d.self",
    (3, 3): "conv1d.weight conv_transpose1d.weight",
    (4, 4): "conv2d.weight conv_transpose2d.weight",
    (5, 5): "conv3d.weight conv_transpose3d.weight",
    (2, _ANY): "tril.self triu.self renorm.self scaled_dot_product_attention.query",
    (3, _ANY): "channel_shuffle.self",
}


def _require_rank(
    name: str, low: int, high: int, op: Context, *, arguments: Mapping[str, object]
) -> None:
    if isinstance(tensor := arguments.get(name), TensorType) and not low <= tensor.rank <= high:
        wanted = low if low == high else f"at least {low}" if high == _ANY else f"{low} or {high}"
        op.require(False, f"`{name}` must have rank {wanted}, not {tensor.rank}")


for _ranks, _entries in _RANKS.items():
    for _entry in _entries.split():
        _operator, _name = _entry.split(".")
        precondition(_operator)(partial(_require_rank, _name, *_ranks))


def _require_filled(axes: slice, op: Context, *, x: TensorType) -> None:
    for size in x.shape[axes]:
        op.require(size >= 1, "an axis of the input is empty")


# The axes of the first argument that must not be empty.
for _operators, _axes in {
    "quantile nanquantile istft ctc_loss": slice(None),
    """
    upsample_nearest#d _upsample_nearest_exact#d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """: slice(1, 2),
    "grid_sampler grid_sampler_#d": slice(2, None),
    "im2col": slice(-3, None),
    "multi_margin_loss multilabel_margin_loss": slice(-1, None),
}.items():
    precondition(_operators)(partial(_require_filled, _axes))


# Pointwise operators and reductions


@precondition("allclose")
def broadcastable(op: Context, *, x: TensorType, other: TensorType) -> None:
    broadcast_shapes(op, x.shape, other.shape)


@precondition("is_nonzero")
def one_element(op: Context, *, x: TensorType) -> None:
    op.require(eq(x.size, 1), "only a tensor of one element is true or false")


@precondition("to _to_copy contiguous clone chalf empty_like zeros_like ones_like")
def memory_format(op: Context, *, x: TensorType, memory_format: str | None = None) -> None:
    if "channels_last" in str(memory_format):
        rank = 5 if "3d" in str(memory_format) else 4
        op.require(x.rank == rank, f"{memory_format} needs rank {rank}")


@precondition("matrix_H")
def matrix(op: Context, *, x: TensorType) -> None:
    op.ranked(x, 0, 2)


@precondition("linalg_norm linalg_vector_norm linalg_matrix_norm")
def norm_order(op: Context, *, x: TensorType, ord: object, dim: Ints | None) -> None:
    """An infinite or a negative order takes a maximum or a minimum, which needs an element."""
    axes = axes_of(op, x, dim) if dim else range(x.rank)
    if isinstance(ord, int | float) and (ord < 0 or ord == float("inf")) and len(axes) == 1:
        op.require(x.shape[axes[0]] >= 1, f"a norm of order {ord} needs an element")


@precondition("renorm")
def slice_norms(op: Context, *, x: TensorType, p: object, dim: int) -> None:
    others = [size for axis, size in enumerate(x.shape) if axis != dim % x.rank]
    for size in others if p == float("inf") else ():
        op.require(size >= 1, "an infinite norm needs an element")


@precondition("segment_reduce")
def segments(op: Context, *, lengths: Weight, unsafe: bool) -> None:
    if lengths is not None and not unsafe:
        op.require(lengths.size >= 1, "there must be a segment")


@precondition("linalg_norm")
def vector_or_matrix_norm(op: Context, *, x: TensorType, ord: object, dim: Ints | None) -> None:
    count = len(listed(dim)) if dim is not None else x.rank if ord is not None else 1
    op.require(count in (1, 2), "a norm runs over one axis or two")
    if count == 2 and isinstance(ord, int | float):
        op.require(abs(ord) in (1, 2, float("inf")), f"a matrix has no norm of order {ord}")


# Indexing


@precondition("scatter scatter_add scatter_reduce")
def scattered_source(op: Context, *, index: TensorType, src: Weight = None) -> None:
    if src is not None:
        used, sizes = as_vector(index).shape, as_vector(src).shape
        fits = len(used) == len(sizes) and all_of(a <= b for a, b in zip(used, sizes, strict=True))
        if not op.holds(fits):
            op.require_unless_empty(fits, used, "the source must cover the indices")


@precondition("as_strided_scatter")
def strided_source(op: Context, *, src: TensorType, size: Sequence[Dim]) -> None:
    require_shape(op, src, size, "the source")


@precondition("bincount")
def bin_weights(op: Context, *, x: TensorType, weights: Weight) -> None:
    if weights is not None:
        fits = weights.rank == 1 and eq(weights.size, x.size)
        op.require_unless_empty(fits, x.shape, "there must be a weight for each element")


@precondition("embedding_bag _embedding_bag")
def sample_weights(op: Context, *, indices: TensorType, per_sample_weights: Weight) -> None:
    require_count(op, per_sample_weights, indices.size, "the weights")


@precondition("embedding_renorm")
def renormalised_rows(op: Context, *, x: TensorType, indices: TensorType) -> None:
    op.require_unless_empty(x.shape[0] >= 1, indices.shape, "the table has no rows")


@precondition("multinomial")
def classes(op: Context, *, x: TensorType) -> None:
    op.require(x.shape[-1] <= _MAX_CLASSES, f"there can be at most {_MAX_CLASSES} classes")


# Layers


@precondition("layer_norm native_layer_norm rms_norm")
def normalised_shape(
    op: Context, *, normalized_shape: Sequence[Dim], weight: Weight, bias: Weight = None
) -> None:
    require_shape(op, weight, normalized_shape, "the weight")
    require_shape(op, bias, normalized_shape, "the bias")


@precondition(
    "batch_norm instance_norm native_batch_norm _native_batch_norm_legit _batch_norm_with_update"
)
def running_variance(op: Context, *, x: TensorType, running_var: Weight = None) -> None:
    if x.rank > 1:
        require_count(op, running_var, x.shape[1], "the running variance")


@precondition("""
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _batch_norm_with_update
""")  # fmt: skip
def batch_statistics(op: Context, *, x: TensorType, training: bool = True) -> None:
    if training:
        _require_filled(slice(None), op, x=x)


@precondition("prelu")
def slopes(op: Context, *, x: TensorType, weight: TensorType) -> None:
    channels = x.shape[1] if x.rank > 1 else 1
    fits = eq(weight.size, 1) | eq(weight.size, channels)
    op.require(fits, "there must be one slope, or one for each channel")


@precondition("batch_norm instance_norm")
def channels(op: Context, *, x: TensorType, weight: Weight) -> None:
    if weight is not None:
        op.require(weight.size >= 1, "a layer with weights needs a channel")


@precondition("instance_norm")
def instances(op: Context, *, x: TensorType, weight: Weight) -> None:
    if weight is not None:
        op.require(x.shape[0] >= 1, "a layer with weights needs a sample")


@precondition("scaled_dot_product_attention")
def mask_rank(
    op: Context, *, query: TensorType, attn_mask: Weight, dropout_p: object, device: str
) -> None:
    """The CPU reads a mask's last two axes when it chooses a kernel for heads without dropout."""
    if device == "cpu" and query.rank == 4 and attn_mask is not None and dropout_p == 0:
        op.require_unless_empty(attn_mask.rank >= 2, query.shape, "the mask needs two axes")


@precondition("bilinear")
def bilinear_bias(op: Context, *, weight: TensorType, bias: Weight) -> None:
    require_shape(op, bias, weight.shape[:1], "the bias")
    for features in weight.shape[1:]:
        op.require(features >= 1, "each input needs a feature")


@precondition("conv#d conv_transpose#d")
def filters(op: Context, *, weight: TensorType) -> None:
    op.require(weight.shape[0] >= 1, "the weight is empty")


@precondition("conv_transpose#d")
def transposed_bias(op: Context, *, weight: TensorType, bias: Weight, groups: Dim) -> None:
    require_shape(op, bias, [weight.shape[1] * groups], "the bias")


@precondition("conv_transpose#d")
def output_padding(
    op: Context, *, x: TensorType, output_padding: Ints, stride: Ints, dilation: Ints
) -> None:
    columns = [listed(ints) for ints in (output_padding, stride, dilation)]
    for axis in range(max(map(len, columns))):
        extra, step, gap = (column[axis % len(column)] for column in columns)
        fits = (extra < step) | (extra < gap)
        op.require_unless_empty(
            fits, x.shape, "an output padding must be below the stride or the dilation"
        )


@precondition("avg_pool3d")
def unpadded_window(op: Context, *, x: TensorType, kernel_size: Ints) -> None:
    for size, width in zip(x.shape[-3:], [*listed(kernel_size)] * 3, strict=False):
        op.require(size >= width, "the window must fit the input without its padding")


@precondition("adaptive_avg_pool2d adaptive_avg_pool3d")
def adaptive_rank(op: Context, *, x: TensorType, output_size: Ints) -> None:
    """For a single output element, torch uses `mean`, which takes any rank."""
    sizes = listed(output_size)
    if len(sizes) > 1 and x.rank > len(sizes) + 2:
        op.require(all_of(eq(size, 1) for size in sizes), "the input has too many axes")


@precondition("max_unpool#d")
def pooled_positions(op: Context, *, x: TensorType, indices: TensorType) -> None:
    require_shape(op, indices, x.shape, "the indices")


@precondition("fractional_max_pool#d")
def random_samples(
    op: Context, *, x: TensorType, kernel_size: Ints, random_samples: TensorType
) -> None:
    count = len(listed(kernel_size))
    require_shape(op, random_samples, [None, x.shape[-count - 1], count], "the random samples")
    if x.rank == count + 2:
        op.require(random_samples.shape[0] >= x.shape[0], "each image needs its random samples")


@precondition("channel_shuffle")
def channel_groups(op: Context, *, x: TensorType, groups: Dim) -> None:
    divided(op, x.shape[1], groups, "groups")


@precondition("pad")
def padded_axes(op: Context, *, x: TensorType, pad: Sequence[Dim], mode: str) -> None:
    """Except for a constant, padding takes images with channels and perhaps a batch."""
    if mode != "constant":
        count = len(pad) // 2
        op.require(1 <= count <= 3, f"mode {mode!r} pads one, two or three axes")
        op.ranked(x, count + 1, count + 2)
    if mode in ("reflect", "replicate"):
        _require_filled(slice(-len(pad) // 2 - 1, None), op, x=x)


@precondition("stft istft")
def window(op: Context, *, n_fft: Dim, win_length: Dim | None, window: Weight) -> None:
    length = n_fft if win_length is None else win_length
    op.require((length >= 1) & (length <= n_fft), "the window must fit the transform")
    require_shape(op, window, [length], "the window")


@precondition("istft")
def frequencies(
    op: Context, *, x: TensorType, n_fft: Dim, onesided: bool | None, result: TensorType
) -> None:
    halved, whole = eq(x.shape[-2], n_fft // 2 + 1), eq(x.shape[-2], n_fft)
    fits = halved | whole if onesided is None else halved if onesided else whole
    op.require(fits, f"a transform of {n_fft} points does not have {x.shape[-2]} frequencies")
    op.require(result.shape[-1] >= 1, "the frames are too few for a signal")


@precondition("_softmax_backward_data _log_softmax_backward_data")
def softmax_gradient(op: Context, *, x: TensorType, output: TensorType) -> None:
    require_shape(op, as_vector(x), as_vector(output).shape, "the gradient")


def _require_pooled(
    count: int,
    op: Context,
    *,
    x: TensorType,
    indices: TensorType,
    result: TensorType,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> None:
    """A pool's gradient `x` and its indices have the shape of the pool's output."""
    pool = sliding_pool(count)
    pooled = pool(op, result, kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
    op.same_shape([pooled.shape, x.shape, indices.shape])


for _count in (2, 3):
    precondition(f"max_pool{_count}d_with_indices_backward")(partial(_require_pooled, _count))


# Losses


@precondition("cross_entropy_loss nll_loss nll_loss_nd multi_margin_loss")
def class_weights(op: Context, *, x: TensorType, weight: Weight) -> None:
    require_shape(
        op, weight, [x.shape[min(x.rank - 1, 1)] if x.rank else 1], "the classes' weights"
    )


@precondition("nll_loss nll_loss_nd multi_margin_loss")
def one_label_each(op: Context, *, x: TensorType, target: TensorType) -> None:
    if x.rank <= 2:
        op.ranked(target, 0, 1)
        require_count(op, target, x.shape[0] if x.rank == 2 else 1, "the target")


@precondition("multilabel_margin_loss")
def labels(op: Context, *, x: TensorType, target: TensorType) -> None:
    require_shape(op, as_vector(target), as_vector(x).shape, "the target")


@precondition("soft_margin_loss")
def loss_target(op: Context, *, x: TensorType, target: TensorType) -> None:
    """The loss is computed in place, so a target must not make it larger."""
    require_broadcastable(op, target, x.shape)


@precondition("binary_cross_entropy")
def loss_weights(op: Context, *, x: TensorType, weight: Weight) -> None:
    require_broadcastable(op, weight, x.shape)


@precondition("binary_cross_entropy_with_logits")
def logits(
    op: Context, *, x: TensorType, target: TensorType, weight: Weight, pos_weight: Weight
) -> None:
    """The loss is computed in place, in tensors like the target and the input."""
    require_broadcastable(op, x, target.shape)
    require_broadcastable(op, weight, target.shape)
    if pos_weight is not None:
        require_broadcastable(op, target, x.shape)
        require_broadcastable(op, pos_weight, x.shape)


@precondition("ctc_loss")
def ctc_lengths(
    op: Context,
    *,
    x: TensorType,
    targets: TensorType,
    input_lengths: TensorType | Sequence[Dim],
    target_lengths: TensorType | Sequence[Dim],
) -> None:
    batch = x.shape[1] if x.rank == 3 else 1
    if targets.rank == 2:
        op.same([targets.shape[0], batch], "the batches of the input and the targets")
    elif x.rank == 3 and not isinstance(target_lengths, TensorType):
        op.same([targets.size, total(target_lengths)], "the targets and their total length")
    for lengths, most in ((input_lengths, x.shape[0]), (target_lengths, targets.shape[-1])):
        count = lengths.size if isinstance(lengths, TensorType) else len(lengths)
        op.require(eq(count, batch), "there must be a length for each sample")
        for length in () if isinstance(lengths, TensorType) else set(lengths):
            op.require(length <= most, f"a length of {length} exceeds the size {most}")
