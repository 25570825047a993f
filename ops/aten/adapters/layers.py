"""Normalisation, fused transformer layers, embedding bags, losses and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ceildiv, eq, maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.aten.adapters.indexing import require_positions
from symshape.ops.aten.adapters.pointwise import combine
from symshape.ops.aten.decoding import (
    FLOAT32,
    Tensors,
    Weight,
    adapter,
    at_least_single,
    is_float,
    promote_all,
    to_float,
    to_real,
)
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.layers import attention, channel_norm, layer_norm, recurrent, split_heads
from symshape.ops.operands import divided, require_broadcastable, require_shape, with_size
from symshape.ops.values.ranges import value_range

_NO_REDUCTION = 0

_PAGE = 4096  # bytes
_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}  # in the order of cuDNN's modes
_WORKSPACE = TensorType(None, "uint8")  # a buffer that the backend keeps for the backward pass


# Normalisation


def _statistic_dtype(x: TensorType, weights: Sequence[Weight], device: str) -> DType | None:
    """The dtype of the mean and variance. A CPU keeps half precision unless a weight is wider."""
    if device != "cpu":
        return at_least_single(x.dtype)
    return promote_all(tensor.dtype for tensor in (x, *weights) if tensor is not None)


@adapter("native_layer_norm")
def native_layer_norm(
    op: Context,
    x: TensorType,
    sizes: Sequence[Dim],
    weight: Weight,
    bias: Weight = None,
    *,
    device: str,
) -> list[TensorType]:
    op.same_shape([x.shape[-len(sizes) :], sizes])
    dtype = _statistic_dtype(x, (weight, bias), device)
    result, statistic = layer_norm(op, x, -len(sizes), [weight, bias], dtype)
    return [result, statistic, statistic]


@adapter("layer_norm rms_norm")
def plain_layer_norm(
    op: Context, x: TensorType, sizes: Sequence[Dim], weight: Weight
) -> TensorType:
    return native_layer_norm(op, x, sizes, weight, device="cpu")[0]


@adapter("_fused_rms_norm")
def fused_rms_norm(op: Context, x: TensorType, sizes: Sequence[Dim], weight: Weight) -> Tensors:
    result, statistic, _ = native_layer_norm(op, x, sizes, weight, device="cpu")
    return [result, statistic.like(at_least_single(x.dtype))]


@adapter("batch_norm instance_norm")
def batch_norm(
    op: Context, x: TensorType, weight: Weight, bias: Weight, mean: Weight
) -> TensorType:
    if x.rank == 1:  # Torch accepts an empty vector.
        op.require(eq(x.size, 0), "the input needs a batch and channels")
        return x.like()
    return channel_norm(op, x, [weight, bias, mean])


@adapter("""
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional
""")  # fmt: skip
def native_batch_norm(
    op: Context,
    x: TensorType,
    weight: Weight,
    bias: Weight,
    *,
    running_mean: TensorType | None = None,
    training: bool = False,
    device: str,
) -> list[TensorType]:
    """The result, two statistics of the batch, and the running ones if the variant has them."""
    op.require(x.rank >= 2, "the input needs a batch and channels")
    result = batch_norm(op, x, weight, bias, running_mean)
    channels = x.shape[1] if training or device != "cpu" else 0
    saved = TensorType([channels], _statistic_dtype(x, (weight, bias, running_mean), device))
    return [result, saved, saved, *([running_mean.like()] * 2 if running_mean else [])]


def _batch_norm_with_reserve(training: bool) -> Callable[..., Tensors]:
    """These variants give cuDNN's workspace too, after the statistics of the batch."""

    def apply(
        op: Context, x: TensorType, weight: Weight, bias: Weight, mean: Weight, *, device: str
    ) -> Tensors:
        results = native_batch_norm(
            op, x, weight, bias, running_mean=mean, training=training, device=device
        )
        reserve = TensorType([0] if device == "cpu" else None, "uint8")
        return [*results[:3], reserve, *results[3:]]

    return apply


adapter("_batch_norm_no_update")(_batch_norm_with_reserve(False))
adapter("_batch_norm_with_update _batch_norm_with_update_functional")(
    _batch_norm_with_reserve(True)
)


@adapter("group_norm")
def group_norm(op: Context, x: TensorType, groups: int, weight: Weight, bias: Weight) -> TensorType:
    result = channel_norm(op, x, [weight, bias])
    divided(op, x.shape[1], groups, "groups")
    return result


@adapter("native_group_norm")
def native_group_norm(
    op: Context,
    x: TensorType,
    weight: Weight,
    bias: Weight,
    *,
    N: Dim,
    C: Dim,
    HxW: Dim,
    group: int,
    device: str,
) -> list[TensorType]:
    dtype = _statistic_dtype(x, (weight, bias), device) if device == "cpu" else x.dtype
    op.same([x.size, N * C * HxW], "the numbers of elements")
    group_norm(op, TensorType([N, C, HxW], x.dtype), group, weight, bias)
    return [x.like(), *[TensorType([N, group], dtype)] * 2]


adapter("_weight_norm prelu _prelu_kernel")(lambda op, x: x.like())
adapter("_weight_norm_interface")(lambda op, v, g: [v.like(), g.like(at_least_single(g.dtype))])


@adapter("glu")
def glu(op: Context, x: TensorType, dim: int) -> TensorType:
    axis = op.axis(dim, x.rank)
    return with_size(x, axis, divided(op, x.shape[axis], 2, "halves"))


# Fused layers


@adapter("_native_multi_head_attention")
def multi_head_attention(
    op: Context,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    features: Dim,
    heads: Dim,
    *,
    need_weights: bool = False,
    average_attn_weights: bool = True,
) -> Tensors:
    """What `nn.MultiheadAttention` calls in evaluation, for three inputs of one shape."""
    op.same_shape([query.shape, key.shape, value.shape])
    require_shape(op, query, [None, None, features], "the query")
    op.count_flops(2, 4, *query.shape, features)  # the projections of the inputs and the result
    _, scores = attention(op, *[split_heads(op, query, heads)] * 3)
    batch, _, *pairs = scores.shape
    weights = TensorType([batch, *pairs], query.dtype) if average_attn_weights else scores
    return [query.like(), weights if need_weights else TensorType(None, None)]


@adapter("_transformer_encoder_layer_fwd")
def encoder_layer(
    op: Context, x: TensorType, features: Dim, heads: Dim, *, ffn_weight_1: TensorType
) -> TensorType:
    """What `nn.TransformerEncoderLayer` calls in evaluation."""
    op.count_flops(2, 2, *x.shape, ffn_weight_1.shape[0])
    return multi_head_attention(op, x, x, x, features, heads)[0]


@adapter("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    op: Context,
    table: TensorType,
    indices: TensorType,
    offsets: TensorType,
    *,
    include_last_offset: bool,
) -> list[TensorType]:
    """The other results are for the backward pass, and their shapes depend on the kernel."""
    bags = op.ranked(offsets, 1)[0] - include_last_offset
    op.require(bags >= 0, "the last offset is missing")
    require_positions(op, indices, op.ranked(table, 2)[0], [bags, table.shape[1]])
    further = TensorType(None, promote_all([indices.dtype, offsets.dtype]))
    return [TensorType([bags, op.ranked(table, 2)[1]], table.dtype), *[further] * 3]


# Losses


def _reduced(losses: TensorType, reduction: int) -> TensorType:
    return losses if reduction == _NO_REDUCTION else TensorType((), losses.dtype)


@adapter("""
    mse_loss l1_loss smooth_l1_loss huber_loss kl_div soft_margin_loss
    binary_cross_entropy_with_logits poisson_nll_loss hinge_embedding_loss
""")  # fmt: skip
def pointwise_loss(op: Context, x: TensorType, target: TensorType, *, reduction: int) -> TensorType:
    losses = combine(op, "", [x, target])
    certain = x.dtype == target.dtype and is_float(x.dtype)  # Each loss promotes in its own way.
    return _reduced(losses if certain else TensorType(losses.shape, None), reduction)


@adapter("binary_cross_entropy")
def binary_loss(op: Context, x: TensorType, target: TensorType, *, reduction: int) -> TensorType:
    """The kernel pairs the elements without their axes of size 1, and keeps the input's shape."""
    if x.rank == target.rank:
        require_broadcastable(op, target, x.shape)
    return _reduced(x.like(), reduction)


@adapter("cosine_embedding_loss")
def cosine_loss(
    op: Context, a: TensorType, b: TensorType, target: TensorType, *, reduction: int
) -> TensorType:
    rank = len(op.ranked(target, 0, 1)) + 1
    pairs = combine(op, "", [TensorType(op.ranked(x, rank), x.dtype) for x in (a, b)], to_float)
    shape = broadcast_shapes(op, pairs.shape[:-1], target.shape)
    return _reduced(TensorType(shape, pairs.dtype), reduction)


@adapter("cross_entropy_loss nll_loss nll_loss_nd nll_loss2d")
def class_loss(
    op: Context, x: TensorType, target: TensorType, *, reduction: int, ignore_index: Dim
) -> TensorType:
    """The target holds a class for each sample, or else each class's probability."""
    samples = [*x.shape[:1], *x.shape[2:]] if x.rank > 1 else []
    probabilities = target.rank == x.rank > 1 or (
        x.rank == 1 and target.dtype not in ("int64", "uint8")
    )
    if probabilities or x.rank > 1:
        op.same_shape([target.shape, x.shape if probabilities else samples])
    else:
        op.same([target.size, 1], "the numbers of labels and samples")
    if not probabilities and x.rank and (span := value_range(target)):
        classes = x.shape[min(x.rank - 1, 1)]
        for label in (span.low, span.high):
            fits = ((label >= 0) & (label < classes)) | eq(label, ignore_index)
            op.require_unless_empty(
                fits, target.shape, f"the label {label} is not one of {classes} classes"
            )
    dtype = promote_all([x.dtype, target.dtype]) if probabilities else x.dtype
    return _reduced(TensorType(samples, dtype), reduction)


adapter("nll_loss_forward nll_loss2d_forward")(
    lambda op, x, target, *, reduction, ignore_index: [
        class_loss(op, x, target, reduction=reduction, ignore_index=ignore_index),
        TensorType((), x.dtype),
    ]
)


@adapter("multi_margin_loss multilabel_margin_loss")
def margin_loss(op: Context, x: TensorType, *, reduction: int) -> TensorType:
    return _reduced(TensorType(op.ranked(x, 0, 1, 2)[:-1], x.dtype), reduction)


adapter("multilabel_margin_loss_forward")(
    lambda op, x, target, reduction: [margin_loss(op, x, reduction=reduction), target.like(x.dtype)]
)


@adapter("margin_ranking_loss")
def ranking_loss(
    op: Context, a: TensorType, b: TensorType, target: TensorType, *, reduction: int
) -> TensorType:
    return pointwise_loss(op, combine(op, "", [a, b]), target, reduction=reduction)


@adapter("triplet_margin_loss")
def triplet_loss(
    op: Context, anchor: TensorType, near: TensorType, far: TensorType, *, reduction: int
) -> TensorType:
    op.same_rank([anchor, near, far])
    vectors = combine(op, "", [anchor, near, far], to_float)
    return _reduced(TensorType(vectors.shape[:-1], to_real(vectors.dtype)), reduction)


@adapter("ctc_loss")
def reduced_ctc_loss(op: Context, x: TensorType, *, reduction: int) -> TensorType:
    return _reduced(TensorType(op.ranked(x, 2, 3)[1:-1], x.dtype), reduction)


@adapter("_ctc_loss")
def ctc_loss(op: Context, x: TensorType, *, target_lengths: Sequence[Dim] | TensorType) -> Tensors:
    """A loss for each sample, and the `log_alpha` table, which is sized for the longest target."""
    steps, batch, _ = op.ranked(x, 3)
    lengths = target_lengths.values if isinstance(target_lengths, TensorType) else target_lengths
    longest = op.fresh("longest") if lengths is None else maximum(0, *lengths)
    return [TensorType([batch], x.dtype), TensorType([batch, steps, 2 * longest + 1], x.dtype)]


# Recurrent layers


def count_layers(
    op: Context, rows: Dim, features: Dim, gates: int, states: Tensors, layers: int, directions: int
) -> Dim:
    """Count the FLOPs of recurrent layers on this many inputs, and return the outputs' width."""
    width, hidden = states[0].shape[-1], states[-1].shape[-1]
    projection = 0 if op.holds(eq(width, hidden)) else width  # An LSTM may project its output.
    for _ in range(layers):
        op.count_flops(2, rows, directions, hidden, gates * (features + width) + projection)
        features = directions * width
    return features


def _cell(op: Context, x: TensorType, hx: TensorType, w_ih: TensorType) -> TensorType:
    op.count_flops(2, *x.shape[:-1], w_ih.shape[0], x.shape[-1] + hx.shape[-1])
    return hx.like()


def _layers(gates: int) -> Callable[..., list[TensorType]]:
    def apply(
        op: Context,
        x: TensorType,
        hx: TensorType | Tensors,
        *,
        num_layers: int,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[TensorType]:
        """`hx` is the hidden state or, for an LSTM, a list of that and the cell state."""
        states = [hx] if isinstance(hx, TensorType) else hx
        directions = 2 if bidirectional else 1
        *leading, features = op.ranked(x, 3)
        steps, batch = leading[::-1] if batch_first else leading
        op.require(steps >= 1, "a recurrent layer needs at least one step")
        for state in states:
            require_shape(op, state, [num_layers * directions, batch, None], "an initial state")
        features = count_layers(op, steps * batch, features, gates, states, num_layers, directions)
        return [with_size(x, 2, features), *(state.like() for state in states)]

    return apply


for _name, _gates in _GATES.items():
    adapter(f"{_name}.input")(_layers(_gates))
adapter("lstm_cell")(lambda op, x, hx, w_ih: [_cell(op, x, hx[0], w_ih), hx[1].like()])
adapter("gru_cell rnn_tanh_cell rnn_relu_cell")(_cell)


@adapter("mkldnn_rnn_layer")
def cpu_lstm_layer(
    op: Context, x: TensorType, *, hx_: TensorType, cx_: TensorType, hidden_size: int, train: bool
) -> Tensors:
    """One direction of one layer."""
    recurrent(op, x, _GATES["lstm"], hidden_size)
    steps, batch, features = x.shape
    workspace = _WORKSPACE
    if train and x.dtype == FLOAT32 and isinstance(features, int):
        workspace = TensorType([_lstm_workspace(steps, batch, features, hidden_size)], "uint8")
    return [with_size(x, 2, hidden_size), hx_.like(), cx_.like(), workspace]


def _lstm_workspace(steps: Dim, batch: Dim, features: int, hidden: int) -> Dim:
    """The bytes in which oneDNN keeps the gates, the states and the states' gradients."""

    def row(floats: int) -> int:
        """It fills whole cache lines, and is never a multiple of 256 floats."""
        padded = -(-floats // 16) * 16
        return padded if padded % 256 else padded + 16

    each_step = [steps * row(4 * hidden), steps * row(hidden)]
    states = [
        2 * (steps + 1) * width for width in (*[row(max(features, hidden))] * 3, hidden, hidden)
    ]
    return sum(_PAGE * ceildiv(4 * batch * floats, _PAGE) for floats in (*each_step, *states))


@adapter("mkldnn_rnn_layer_backward")
def cpu_lstm_layer_backward(
    op: Context,
    x: TensorType,
    on_input: TensorType,
    on_state: TensorType,
    *,
    hx_: TensorType,
    cx_tmp: TensorType,
) -> Tensors:
    """The gradients are float32, and include two for biases even if the layer has none."""
    op.count_flops(4, *x.shape[:2], on_input.shape[0], on_input.shape[1] + on_state.shape[1])
    bias = TensorType(on_input.shape[:1], None)
    return [tensor.like(FLOAT32) for tensor in (x, on_input, on_state, bias, bias, hx_, cx_tmp)]


@adapter("_cudnn_rnn")
def cudnn_layers(
    op: Context,
    x: TensorType,
    *,
    hx: TensorType,
    cx: Weight,
    mode: int,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> Tensors:
    """The output and the last states, then a workspace and the weights in one buffer."""
    if x.rank == 2:  # a packed sequence
        output = with_size(x, 1, hx.shape[2] * (2 if bidirectional else 1))
    else:
        layers = _layers(list(_GATES.values())[mode])
        options = {"bidirectional": bidirectional, "batch_first": batch_first}
        output, *_ = layers(op, x, [hx, cx] if cx else hx, num_layers=num_layers, **options)
    cell = cx.like() if cx else TensorType([0], hx.dtype)
    return [output, hx.like(), cell, _WORKSPACE, TensorType(None, x.dtype)]


# A GPU's fused cell takes the gates after their matrix products, and returns them as a workspace.

adapter("_thnn_fused_lstm_cell")(
    lambda op, gates, hidden_gates, cell: [cell.like(), cell.like(), gates.like()]
)


@adapter("_thnn_fused_lstm_cell_backward_impl")
def fused_lstm_cell_backward(op: Context, *, cx: TensorType, workspace: TensorType) -> Tensors:
    return [workspace.like(), cx.like(), TensorType(workspace.shape[1:], workspace.dtype)]
