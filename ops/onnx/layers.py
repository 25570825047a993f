"""Normalisation, recurrent and attention layers, losses and optimisers."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, Unknown
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.gather import require_rows
from symshape.ops.layers import (
    attention,
    channel_norm,
    extend_cache,
    layer_norm,
    merge_heads,
    recurrent,
    split_heads,
)
from symshape.ops.onnx.caution import Caution
from symshape.ops.onnx.decoding import Input, adapter, at, dtype_of, microsoft, one_of
from symshape.ops.operands import divided, require_broadcastable, require_shape, with_size
from symshape.ops.reduce import along_axis
from symshape.ops.values.ranges import value_range

_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_TRAINING = "ai.onnx.preview.training"


def _layer_norm(
    op: Context, x: TensorType, axis: int, weights: Sequence[Input], stash_type: int
) -> list[TensorType]:
    for size in x.shape[op.axis(axis, x.rank) :]:
        op.require(size >= 1, "cannot normalise over an empty axis")
    return layer_norm(op, x, axis, weights, dtype_of(stash_type))


@adapter("LayerNormalization")
def layer_normalization(
    op: Context, x: TensorType, *weights: Input, axis: int = -1, stash_type: int = 1
) -> list[TensorType]:
    result, statistic = _layer_norm(op, x, axis, weights, stash_type)
    return [result, statistic, statistic]


@adapter("RMSNormalization SimplifiedLayerNormalization")
def rms_normalization(
    op: Context, x: TensorType, weight: TensorType, *, axis: int = -1, stash_type: int = 1
) -> list[TensorType]:
    result, statistic = _layer_norm(op, x, axis, [weight], stash_type)
    return [result.like(weight.dtype), statistic]


@adapter("BatchNormalization")
def batch_normalization(
    op: Context, x: TensorType, *weights: TensorType, spatial: int = 1
) -> list[TensorType]:
    if spatial and x.rank > 1:
        channel_norm(op, x, weights)
    else:  # A vector counts as one channel. With spatial=0, each feature has its own weight.
        for weight in weights:
            require_shape(op, weight, x.shape[1:] or [1], "a weight")
    return [x.like(), *[weights[-1].like()] * 4]


@adapter("InstanceNormalization")
def instance_normalization(op: Context, x: TensorType, *weights: TensorType) -> TensorType:
    return channel_norm(op, x, weights)


@adapter("GroupNormalization")
def group_normalization(
    op: Context,
    x: TensorType,
    *weights: TensorType,
    num_groups: int,
    opset: int,
    caution: Caution = Caution.NONE,
) -> TensorType:
    if caution >= Caution.SIZES_AND_CHECKS:  # onnxruntime broadcasts weights of other lengths.
        return x.like()
    # Before opset 21 the specification has one weight per group, but some exporters wrote one per
    # channel. So the weights are checked only from opset 21.
    result = channel_norm(op, x, weights if opset >= 21 else ())
    divided(op, x.shape[1], num_groups, "groups")
    return result


@adapter("LpNormalization LogCumSumExp")
def normalization_along_axis(op: Context, x: TensorType, *, axis: int = -1) -> TensorType:
    return along_axis(op, x, axis)


@adapter("PRelu")
def parametric_relu_by_channel(op: Context, x: TensorType, slope: TensorType) -> TensorType:
    """Before opset 7 the schema does not say how the slope broadcasts, so it is not checked."""
    return x.like()


@adapter("PRelu", since=7)
def parametric_relu(op: Context, x: TensorType, slope: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(op, x.shape, slope.shape), x.dtype)


@adapter("GeGLU SwiGLU")
def gated_activation(op: Context, gate: TensorType, value: TensorType) -> TensorType:
    return TensorType(op.same_shape([gate.shape, value.shape]), op.same_dtype([gate, value]))


@adapter("Dropout")
def dropout(op: Context, x: TensorType, *_: Input, opset: int) -> list[TensorType]:
    return [x.like(), x.like("bool" if opset >= 10 else None)]


def _register_recurrent(name: str, gates: int) -> None:
    @adapter(name)
    def apply(
        op: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        *rest: Input,
        hidden_size: int | None = None,
        direction: str = "forward",
        layout: int = 0,
    ) -> list[TensorType]:
        hidden = hidden_size or op.ranked(r, 3)[2]
        directions = _DIRECTIONS[one_of("direction", direction, _DIRECTIONS)]
        states = [at(rest, 2), at(rest, 3)]
        all_steps, last = recurrent(op, x, gates, hidden, directions, states, bool(layout))
        require_shape(op, w, [directions, gates * hidden, x.shape[2]], "W")
        require_shape(op, r, [directions, gates * hidden, hidden], "R")
        require_shape(op, at(rest, 0), [directions, 2 * gates * hidden], "B")
        require_shape(op, at(rest, 1), [x.shape[0 if layout else 1]], "sequence_lens")
        return [all_steps, last, last]


for _name, _gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    _register_recurrent(_name, _gates)


@microsoft("DynamicQuantizeLSTM")
def quantised_lstm(
    op: Context,
    x: TensorType,
    w: TensorType,
    r: TensorType,
    *rest: Input,
    hidden_size: int | None = None,
    direction: str = "forward",
) -> list[TensorType]:
    hidden = hidden_size or op.ranked(r, 3)[1]
    directions = _DIRECTIONS[one_of("direction", direction, _DIRECTIONS)]
    all_steps, last = recurrent(op, x, 4, hidden, directions, rest[2:4])
    require_shape(op, w, [directions, x.shape[2], 4 * hidden], "W")
    require_shape(op, at(rest, 1), [x.shape[1]], "sequence_lens")
    return [all_steps, last, last]


# Attention, its position encodings and its caches


@adapter("Attention")
def attention_(
    op: Context,
    q: TensorType,
    k: TensorType,
    v: TensorType,
    mask: Input = None,
    past_key: Input = None,
    past_value: Input = None,
    lengths: Input = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[TensorType]:
    key = extend_cache(op, past_key, split_heads(op, k, kv_num_heads))
    value = extend_cache(op, past_value, split_heads(op, v, kv_num_heads))
    result, scores = attention(op, split_heads(op, q, q_num_heads), key, value)
    if mask is not None and mask.dims:  # A mask that is shorter than the keys is padded.
        covered, keys = mask.dims[-1], scores.shape[-1]
        op.require((covered <= keys) | eq(covered, 1), f"the mask is longer than the {keys} keys")
        require_broadcastable(op, with_size(mask, -1, 1), scores.shape)
    require_shape(op, lengths, q.shape[:1], "nonpad_kv_seqlen")
    if lengths is not None and (bounds := value_range(lengths)):
        fits = (bounds.low >= 0) & (bounds.high <= scores.shape[-1])
        op.require_unless_empty(
            fits, lengths.shape, "nonpad_kv_seqlen must be between 0 and the number of keys"
        )
    return [merge_heads(result) if q.rank == 3 else result, key, value, scores]


@adapter("FlexAttention", domain="ai.onnx.preview")
def flex_attention(op: Context, q: TensorType, k: TensorType, v: TensorType) -> TensorType:
    return attention(op, q, k, v)[0]


@adapter("RotaryEmbedding")
def rotary_embedding(
    op: Context,
    x: TensorType,
    cos: TensorType,
    sin: TensorType,
    positions: Input = None,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> TensorType:
    batch, _, tokens, size = split_heads(op, x, num_heads).shape
    rotated = rotary_embedding_dim or size
    op.require(rotated <= size, f"cannot rotate {rotated} elements of a head of {size}")
    rows: list[Dim | None] = [batch, tokens] if positions is None else [None]
    for cache in (cos, sin):
        require_shape(op, cache, [*rows, rotated // 2], "each cache")
    if cos.dims is not None:
        require_shape(op, sin, cos.shape, "sin_cache")
    if positions is not None and positions.dims is not None and cos.dims is not None:
        require_shape(op, positions, [batch, tokens], "position_ids")
        require_rows(op, positions, cos.shape[0])
    return x.like()


@adapter("TensorScatter")
def tensor_scatter(
    op: Context, cache: TensorType, update: TensorType, starts: Input = None, *, axis: int = -2
) -> TensorType:
    axis = op.axis(axis, cache.rank)
    if axis == 0:
        raise ShapeError("the sequence axis cannot be 0, which is the batch axis")
    shape = [None if i == axis else size for i, size in enumerate(cache.shape)]
    require_shape(op, update, shape, "the update")
    require_shape(op, starts, cache.shape[:1], "write_indices")
    if update.dims is not None:
        op.require(update.shape[axis] <= cache.shape[axis], "the update is longer than the cache")
    return cache.like()


# Training


@adapter("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def classification_loss(
    op: Context,
    scores: TensorType,
    labels: TensorType,
    weights: Input = None,
    *,
    reduction: str = "mean",
    caution: Caution = Caution.NONE,
) -> list[TensorType]:
    if caution >= Caution.SIZES_AND_CHECKS:  # onnxruntime accepts some labels that do not fit.
        raise Unknown
    op.require(scores.rank >= 2, "the scores need a batch axis and a class axis")
    batch, classes, *rest = scores.shape
    require_shape(op, labels, [batch, *rest], "the labels")
    require_shape(op, weights, [classes], "the weights")
    each = one_of("reduction", reduction, ("none", "sum", "mean")) == "none"
    return [TensorType([batch, *rest] if each else [], scores.dtype), scores.like()]


@adapter("Adagrad Adam Momentum", domain=_TRAINING)
def optimiser(
    op: Context, rate: TensorType, count: TensorType, *tensors: TensorType, outputs: int
) -> list[TensorType]:
    """`tensors` are the parameters, then their gradients, then the optimiser's states.

    The outputs are the new parameters and the new states.
    """
    parameters = len(tensors) - outputs
    if parameters < 1 or outputs % parameters:
        raise ShapeError(f"{len(tensors)} tensors cannot give {outputs} outputs")
    return [tensor.like() for tensor in (*tensors[:parameters], *tensors[2 * parameters :])]


@adapter("Gradient", domain=_TRAINING)
def gradient(op: Context, *tensors: TensorType) -> list[TensorType]:
    return [tensor.like() for tensor in tensors]
