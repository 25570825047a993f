"""onnxruntime's fused normalisations, activations, matrix products and experts."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from symshape.algebra import Dim, Truth, all_of, ceildiv, eq, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.gather import gather, require_rows
from symshape.ops.layers import channel_norm, layer_norm
from symshape.ops.matmul import gemm, matmul
from symshape.ops.onnx.arithmetic import gemm_, transposed
from symshape.ops.onnx.decoding import (
    Attribute,
    Attributes,
    Input,
    at,
    dtype_of,
    microsoft,
    read_int,
    read_str,
    single_int,
)
from symshape.ops.operands import divided, require_broadcastable, require_shape, with_size
from symshape.ops.reshape import unsqueeze
from symshape.ops.signal import frames

_GATED = ("swiglu", "geglu")


@microsoft(
    "BiasAdd BiasSoftmax BranchwiseRMSNorm Gelu HyperConnectionPostMix "
    "Inverse LongformerAttention QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QOrderedGelu "
    "QOrderedLayerNormalization QOrderedLongformerAttention QuickGelu ScaledSiLU"
)
def like_first(op: Context, x: TensorType, *_: Input) -> TensorType:
    """The output has the shape and dtype of the first input."""
    return x.like()


@microsoft("GatedAdd")
def gated_add(
    op: Context, x: TensorType, y: TensorType, gate: TensorType, *rest: Input
) -> TensorType:
    if x.dims is not None:
        require_shape(op, y, x.shape, "Y")
        require_shape(op, gate, [*x.shape[:-1], None if any(rest) else 1], "the gate")
    return x.like()


@microsoft("GatedRMSNorm")
def gated_rms_norm(op: Context, x: TensorType, scale: TensorType, gate: TensorType) -> TensorType:
    if x.dims and scale.dims is not None:
        require_shape(op, gate, x.shape, "the gate")
        divided(op, x.shape[-1], scale.size, "elements of the scale")
    return x.like()


@microsoft("BiasGelu FastGelu")
def bias_gelu(op: Context, x: TensorType, bias: Input = None) -> TensorType:
    require_shape(op, bias, x.shape[-1:], "the bias")
    return x.like()


@microsoft("BiasSplitGelu")
def split_gelu(op: Context, x: TensorType, bias: TensorType) -> TensorType:
    return swiglu(op, bias_gelu(op, x, bias))


@microsoft("SwiGLU")
def swiglu(op: Context, gate: TensorType, up: Input = None) -> TensorType:
    if up is None:
        op.require(gate.rank >= 1, "the input needs an axis to split into halves")
        return with_size(gate, -1, divided(op, gate.shape[-1], 2, "halves"))
    require_shape(op, up, gate.shape, "up")
    return gate.like()


@microsoft("BiasDropout")
def bias_dropout(op: Context, x: TensorType, *_: Input) -> list[TensorType]:
    return [x.like(), x.like("bool")]


@microsoft("BitmaskBiasDropout BitmaskDropout")
def bitmask_dropout(op: Context, x: TensorType, *_: Input) -> list[TensorType]:
    return [x.like(), TensorType([ceildiv(x.size, 32)], "uint32")]


@microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_layer_normalization(
    op: Context, x: TensorType, skip: TensorType, *weights: Input
) -> list[TensorType]:
    *_, width = op.ranked(x, 2, 3)
    for weight in weights:
        require_shape(op, weight, [width], "a weight")
    if skip.dims is not None:  # The skip input is repeated over the batch.
        op.ranked(skip, *range(2, x.rank + 1))
        require_shape(op, skip, [*[None] * (skip.rank - 2), *x.shape[-2:]], "the skip input")
    result, statistic = layer_norm(op, x, statistic_dtype="float32")
    return [result, statistic, statistic, result]


def _embedded(op: Context, inputs: tuple[TensorType, ...], ids: Input) -> TensorType:
    """The sum of the embeddings of words, positions and segments. `ids` holds the position ids."""
    words, segments, word_table, position_table = inputs[:4]
    batch, tokens = op.ranked(words, 2)
    require_shape(op, segments, [batch, tokens], "segment_ids")
    require_shape(op, at(inputs, 7), [batch, tokens], "the mask")
    require_shape(op, ids, [None, tokens], "position_ids")
    require_broadcastable(op, ids, [batch, tokens])
    rows, width = op.ranked(position_table, 2)
    if ids is None:
        empty = False if op.assume(batch >= 1) else eq(batch, 0)
        op.require((tokens <= rows) | empty, f"the position table has only {rows} rows")
    else:
        require_rows(op, ids, rows)
    require_shape(op, word_table, [None, width], "the word table")
    for weight in inputs[5:7]:
        require_shape(op, weight, [width], "each of gamma and beta")
    require_shape(op, at(inputs, 4), [None, width], "the segment table")
    return gather(op, word_table, words)


@microsoft("EmbedLayerNormalization")
def embed_layer_normalization(op: Context, *inputs: TensorType) -> list[TensorType]:
    result = _embedded(op, inputs, at(inputs, 8))
    return [result, TensorType(result.shape[:1], "int32"), result]


@microsoft("QEmbedLayerNormalization")
def quantised_embed_layer_normalization(op: Context, *inputs: TensorType) -> list[TensorType]:
    result = _embedded(op, inputs, None)
    return [result.like("float32"), TensorType(result.shape[:1], "int32")]


@microsoft("GroupNorm SkipGroupNorm")
def group_norm(
    op: Context, x: TensorType, *rest: Input, groups: int, channels_last: int = 1
) -> list[TensorType]:
    axis = -1 if channels_last else 1
    result = channel_norm(op, x, rest[:2], axis)
    divided(op, x.shape[axis], groups, "groups")
    return [result, result]


@microsoft("EngramGate")
def engram_gate(op: Context, key: TensorType, *rest: Input) -> list[TensorType]:
    if key.dims is not None:
        batch, tokens, _, width = op.ranked(key, 4)
        require_shape(op, at(rest, 0), key.shape, "the query")
        require_shape(op, at(rest, 1), [batch, tokens, width], "the value")
    return [key.like(), key.like()]


@microsoft("HyperConnectionPreMix")
def mix_streams(
    op: Context, streams: TensorType, gates: TensorType, *, num_branches: int = 0
) -> TensorType:
    op.require(streams.rank >= (1 if num_branches else 2), "the streams have too few axes")
    if num_branches:
        return with_size(streams, -1, divided(op, streams.shape[-1], num_branches, "branches"))
    return TensorType([*streams.shape[:-2], streams.shape[-1]], streams.dtype)


@microsoft("HyperConnectionLowRankMix")
def mix_and_gate_streams(
    op: Context, streams: TensorType, weight: TensorType, *_: Input, num_branches: int
) -> list[TensorType]:
    mixed = mix_streams(op, streams, weight, num_branches=num_branches)
    return [mixed, with_size(streams, -1, num_branches), streams.like()]


@microsoft("FusedMatMul FusedMatMulActivation TransposeMatMul")
def fused_matmul(
    op: Context,
    a: TensorType,
    b: TensorType,
    *,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> TensorType:
    a, b = _batch_transposed(a, transBatchA), _batch_transposed(b, transBatchB)
    return matmul(op, transposed(a, transA), transposed(b, transB))


def _batch_transposed(x: TensorType, wanted: int) -> TensorType:
    """Move the first axis to just before the last, if `wanted` is not 0."""
    if not wanted or x.rank <= 2:
        return x
    return TensorType([*x.shape[1:-1], x.shape[0], x.shape[-1]], x.dtype)


microsoft("FusedGemm")(gemm_)


@microsoft("GemmFastGelu")
def matmul_gelu(op: Context, a: TensorType, b: TensorType, *bias: Input) -> TensorType:
    return bias_gelu(op, matmul(op, a, b), *bias)


@microsoft("GemmFloat8")
def gemm_float8(
    op: Context, *inputs: TensorType, transA: int = 0, transB: int = 0, dtype: int = 1
) -> TensorType:
    a, b = (TensorType(operand.dims, None) for operand in inputs[:2])
    return gemm(op, a, b, at(inputs, 2), bool(transA), bool(transB)).like(dtype_of(dtype))


@microsoft("CDist")
def distances(op: Context, a: TensorType, b: TensorType) -> TensorType:
    return gemm(op, a, b, transpose_b=True)


@microsoft("ExpandDims")
def expand_dims(op: Context, x: TensorType, axis: TensorType) -> TensorType:
    return unsqueeze(op, x, [single_int(op, axis)])


@microsoft("TorchEmbedding")
def embedding(op: Context, table: TensorType, indices: TensorType, *_: Input) -> TensorType:
    return gather(op, table, indices)


@microsoft("UnfoldTensor")
def unfold(op: Context, x: TensorType, *, size: int, dim: int = -1, step: int = 1) -> TensorType:
    return frames(op, x, dim, size, step)


# Mixtures of experts


@frozen
class _ExpertLayer:
    """One linear layer of all experts. With `bits` below 8, a byte holds several weights."""

    weights: Input
    bias: Input
    scales: Input = None
    zero_points: Input = None
    bits: int = 8

    def fits(self, experts: Dim, inputs: Dim, outputs: Dim, transposed: bool) -> Truth:
        """Whether the weights have these sizes.

        Old exporters declared the matrices `transposed`, which onnxruntime still accepts.
        """
        if self.weights is None or self.weights.dims is None:
            return True
        rows, columns = (inputs, outputs) if transposed else (outputs, inputs)
        count, height, width = self.weights.dims
        return all_of([eq(count, experts), eq(height, rows), eq(8 * width, self.bits * columns)])


def _require_layers(
    op: Context, hidden: Dim, experts: Dim, layers: Sequence[_ExpertLayer], attrs: Attributes
) -> None:
    """Check the shapes of the up projection, the down projection and the optional gate."""
    _, down, gate = layers
    for layer in layers:
        require_shape(op, layer.weights, [experts, None, None], "the weights of the experts")
    if down.weights is None or down.weights.dims is None:
        return
    op.require(hidden >= 1, "the input has no features")
    inner = op.simplify(8 * prod(down.weights.shape[1:]) // (down.bits * hidden))
    is_fused = read_str(attrs, "activation_type") in _GATED and gate.weights is None
    sizes = [(hidden, 2 * inner if is_fused else inner), (inner, hidden), (hidden, inner)]
    pairs = list(zip(layers, sizes, strict=True))
    plain, transposed = (
        all_of(layer.fits(experts, *size, swapped) for layer, size in pairs)
        for swapped in (False, True)
    )
    op.require(plain | transposed, f"the experts' weights do not fit a hidden size of {hidden}")
    block = read_int(attrs, "block_size")
    for layer, (inputs, outputs) in pairs:
        require_shape(op, layer.bias, [experts, outputs], "the bias of the experts")
        if layer.scales is not None and layer.scales.dims is not None:
            shape: list[Dim | None] = [experts, outputs]
            if layer.scales.rank > 2:  # Each block of a row has its own scale.
                shape.append(ceildiv(inputs, block) if block > 0 else None)
            require_shape(op, layer.scales, shape, "the experts' scales")
            *rows, last = layer.scales.shape
            packed = [*rows, ceildiv(last * layer.bits, 8)]
            require_shape(op, layer.zero_points, packed, "the experts' zero points")


def _mixture(
    op: Context,
    x: TensorType,
    router: TensorType,
    layers: Sequence[_ExpertLayer],
    attrs: Attributes,
) -> TensorType:
    *tokens, hidden = op.ranked(x, 2, 3)
    chosen = read_int(attrs, "k", 1)
    for layer in layers:
        if layer.weights is not None and layer.weights.dims is not None:
            op.count_flops(2, chosen, *tokens, prod(layer.weights.shape[1:]) * 8 // layer.bits)
    result = packed_experts(op, x, router)
    if router.dims is not None:
        experts = router.shape[1]
        op.require(experts >= chosen, f"cannot choose {chosen} of {experts} experts")
        # Other kinds of quantisation have different layouts, which are not checked.
        if read_str(attrs, "quant_type", "int") == "int":
            _require_layers(op, hidden, experts, layers, attrs)
    return result


@microsoft("MoE")
def mixture_of_experts(
    op: Context, x: TensorType, router: TensorType, *rest: Input, **attrs: Attribute
) -> TensorType:
    layers = [_ExpertLayer(at(rest, first), at(rest, first + 1)) for first in (0, 2, 4)]
    return _mixture(op, x, router, layers, attrs)


@microsoft("QMoE")
def quantised_experts(
    op: Context, x: TensorType, router: TensorType, *rest: Input, **attrs: Attribute
) -> TensorType:
    layers, default_bits = [], read_int(attrs, "expert_weight_bits", 4)
    for number, first in enumerate((0, 3, 6), 1):
        bits = read_int(attrs, f"fc{number}_expert_weight_bits") or default_bits
        op.require(bits >= 1, "a weight needs at least one bit")
        weights, scales, bias = (at(rest, first + offset) for offset in range(3))
        layers.append(_ExpertLayer(weights, bias, scales, at(rest, 8 + number), bits))
    require_shape(op, at(rest, 12), router.dims or [None, None], "router_weights")
    return _mixture(op, x, router, layers, attrs)


@microsoft("MoEPacked")
def packed_experts(op: Context, x: TensorType, router: TensorType, *_: Input) -> TensorType:
    require_shape(op, router, [prod(x.shape[:-1]), None], "router_probs")
    return x.like()


@microsoft("MoEGroupRouter")
def route_by_groups(op: Context, x: TensorType, bias: TensorType, *_: Input) -> list[TensorType]:
    scores = TensorType([prod(x.shape[:-1]), *op.ranked(bias, 1)], x.dtype)
    return [scores, scores.like("float32"), scores.like("float32")]


@microsoft("RouterGateUpProj")
def route_and_activate(
    op: Context, x: TensorType, weight: TensorType, *, router_size: int
) -> list[TensorType]:
    product = matmul(op, x, weight)
    halves = with_size(product, -1, product.shape[-1] - router_size)
    return [with_size(product, -1, router_size), swiglu(op, halves)]
