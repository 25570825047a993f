"""Normalisation, recurrent and other layers of neural networks, and their training."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.layers import channel_norm, layer_norm, recurrent
from symshape.ops.onnx.decoding import Input, adapter, at, dtype_of, microsoft, one_of
from symshape.ops.operands import divided, require_shape
from symshape.ops.reduce import along_axis

_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_TRAINING = "ai.onnx.preview.training"


def _layer_norm(
    op: Context, x: TensorType, axis: int, weights: Sequence[Input], stash_type: int
) -> list[TensorType]:
    for size in x.shape[op.axis(axis, x.rank) :]:
        op.require(size >= 1, "an empty axis has no mean")
    return layer_norm(op, x, axis, weights, dtype_of(stash_type))


@adapter("LayerNormalization")
def layer_normalization(
    op: Context, x: TensorType, *weights: TensorType | None, axis: int = -1, stash_type: int = 1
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
    else:  # A vector has one channel. Without `spatial`, each feature has its own weight.
        for weight in weights:
            require_shape(op, weight, x.shape[1:] or [1], "a weight")
    return [x.like(), *[weights[-1].like()] * 4]


@adapter("InstanceNormalization")
def instance_normalization(op: Context, x: TensorType, *weights: TensorType) -> TensorType:
    return channel_norm(op, x, weights)


@adapter("GroupNormalization")
def group_normalization(
    op: Context, x: TensorType, *weights: TensorType, num_groups: int, opset: int
) -> TensorType:
    # Before version 21 the weights are specified for each group, but exporters wrote either form.
    result = channel_norm(op, x, weights if opset >= 21 else ())
    divided(op, x.shape[1], num_groups, "groups")
    return result


@adapter("LpNormalization LogCumSumExp")
def normalization_along_axis(op: Context, x: TensorType, *, axis: int = -1) -> TensorType:
    return along_axis(op, x, axis)


@adapter("PRelu", since=7)
def parametric_relu(op: Context, x: TensorType, slope: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(op, x.shape, slope.shape), x.dtype)


@adapter("GeGLU SwiGLU")
def gated_activation(op: Context, gate: TensorType, value: TensorType) -> TensorType:
    return TensorType(op.same_shape([gate.shape, value.shape]), op.same_dtype([gate, value]))


@adapter("Dropout")
def dropout(op: Context, x: TensorType, *_: TensorType | None, opset: int) -> list[TensorType]:
    return [x.like(), x.like("bool" if opset >= 10 else None)]


def _recurrent_layer(name: str, gates: int) -> None:
    @adapter(name)
    def apply(
        op: Context,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        *rest: TensorType | None,
        hidden_size: int | None = None,
        direction: str = "forward",
        layout: int = 0,
    ) -> list[TensorType]:
        hidden = hidden_size or op.ranked(r, 3)[2]
        ways = _DIRECTIONS[one_of("direction", direction, _DIRECTIONS)]
        states = [at(rest, 2), at(rest, 3)]
        every, last = recurrent(op, x, gates, hidden, ways, states, bool(layout))
        require_shape(op, w, [ways, gates * hidden, x.shape[2]], "W")
        require_shape(op, r, [ways, gates * hidden, hidden], "R")
        require_shape(op, at(rest, 0), [ways, 2 * gates * hidden], "B")
        require_shape(op, at(rest, 1), [x.shape[0 if layout else 1]], "sequence_lens")
        return [every, last, last]


for _name, _gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    _recurrent_layer(_name, _gates)


@microsoft("DynamicQuantizeLSTM")
def quantised_lstm(
    op: Context,
    x: TensorType,
    w: TensorType,
    r: TensorType,
    *rest: TensorType | None,
    hidden_size: int | None = None,
    direction: str = "forward",
) -> list[TensorType]:
    hidden = hidden_size or op.ranked(r, 3)[1]
    ways = _DIRECTIONS[one_of("direction", direction, _DIRECTIONS)]
    every, last = recurrent(op, x, 4, hidden, ways, rest[2:4])
    require_shape(op, w, [ways, x.shape[2], 4 * hidden], "W")
    require_shape(op, at(rest, 1), [x.shape[1]], "sequence_lens")
    return [every, last, last]


@adapter("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def classification_loss(
    op: Context,
    scores: TensorType,
    labels: TensorType,
    weights: TensorType | None = None,
    *,
    reduction: str = "mean",
) -> list[TensorType]:
    op.require(scores.rank >= 2, "the scores need a batch and classes")
    batch, classes, *rest = scores.shape
    require_shape(op, labels, [batch, *rest], "the labels")
    require_shape(op, weights, [classes], "the weights")
    each = one_of("reduction", reduction, ("none", "sum", "mean")) == "none"
    return [TensorType([batch, *rest] if each else [], scores.dtype), scores.like()]


@adapter("Adagrad Adam Momentum", domain=_TRAINING)
def optimiser(
    op: Context, rate: TensorType, count: TensorType, *tensors: TensorType, outputs: int
) -> list[TensorType]:
    """The inputs are the parameters, their gradients, then states; all but gradients come back."""
    parameters = len(tensors) - outputs
    if parameters < 1 or outputs % parameters:
        raise ShapeError(f"{len(tensors)} tensors cannot give {outputs} outputs")
    return [tensor.like() for tensor in (*tensors[:parameters], *tensors[2 * parameters :])]


@adapter("Gradient", domain=_TRAINING)
def gradient(op: Context, *tensors: TensorType) -> list[TensorType]:
    return [tensor.like() for tensor in tensors]
