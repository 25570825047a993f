"""The region rules of ONNX's operators. Each decodes its arguments and calls a shared family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from symshape.algebra import Dim, all_of, eq, maximum, minimum
from symshape.engine.ir import Graph, InferenceResult, Node, Op, TensorType, Unknown, Value
from symshape.engine.ir.context import BodyRun
from symshape.ops.onnx.decoding import (
    Attribute,
    Attributes,
    Input,
    Ints,
    at,
    ints,
    read_int,
    read_list,
    read_str,
    single_int,
)
from symshape.ops.onnx.images import read_windows
from symshape.ops.onnx.nodes import FunctionOp, OnnxOp
from symshape.ops.regions import computing, moving, sliding
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Edge,
    Intermediate,
    Read,
    RegionContext,
    Span,
    except_along,
    leading,
    transposed,
)
from symshape.ops.regions.registry import Dialect, NodeArguments, regions

standard = partial(regions, prefix="ai.onnx::")
microsoft = partial(regions, prefix="com.microsoft::")

_EDGES: dict[str, Edge] = {"edge": "edge", "reflect": "reflect", "wrap": "wrap"}


class _Onnx(Dialect):
    def rule_name(self, op: Op) -> str:
        return f"{op.domain}::{op.name}" if isinstance(op, OnnxOp) else ""

    def arguments(self, op: Op, inputs: Sequence[Value]) -> NodeArguments:
        assert isinstance(op, OnnxOp)
        return NodeArguments(inputs, {**op.attrs, "opset": op.opset, "outputs": op.outputs})

    def is_known(self, op: Op) -> bool:
        return isinstance(op, FunctionOp) or super().is_known(op)

    def inlined(self, op: Op, result: InferenceResult) -> tuple[BodyRun, Sequence[str]] | None:
        """A function is inlined, and so is an If whose condition is proven."""
        if len(result.runs) != 1 or result.runs[0].condition is not True:
            return None
        run = result.runs[0]
        if isinstance(op, FunctionOp):
            return run, [*run.body.inputs]
        if isinstance(op, OnnxOp) and self.rule_name(op) == "ai.onnx::If":
            return run, ["", *op.captured]
        return None

    def sources_of_indices(self, node: Node, graph: Graph) -> Sequence[str]:
        """The rows, columns and width of indices that are computed as `columns + rows*width`.

        That is how TorchScript exports `x[rows, columns]`, as in the masks of transformers.
        """
        indices = graph.values.get(node.inputs[-1])
        if not isinstance(indices, TensorType) or not indices.ranges:
            return ()
        total = graph.made_by(node.inputs[-1])
        if total is None or self.rule_name(total[0].op) != "ai.onnx::Add":
            return ()
        columns, scaled = total[0].inputs
        product = graph.made_by(scaled)
        if product is None or self.rule_name(product[0].op) != "ai.onnx::Mul":
            return ()
        rows, width = product[0].inputs
        return rows, columns, width


DIALECT = _Onnx()

# Elementwise operators, and those that make a tensor

standard("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Expm1 Floor GeGLU Gelu HardSigmoid HardSwish Identity
    IsInf IsNaN LeakyRelu Log Log1p Max Mean MemcpyFromHost MemcpyToHost Min Mish Mod Neg Not
    Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    StringConcat Sum SwiGLU Swish Tan Tanh ThresholdedRelu Where Affine ParametricSoftplus Scale
    ScaledTanh
""")(computing.elementwise)  # fmt: skip
microsoft("""
    BiasAdd BiasGelu FastGelu Gelu MulInteger QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid
    QLinearWhere QuickGelu
""")(computing.elementwise)  # fmt: skip
standard("CastLike")(computing.converted)
standard("Trilu")(microsoft("Trilu")(computing.triangle))
standard("Shape Size")(computing.shape_only)
standard("ConstantOfShape")(lambda op: computing.filled(op))
standard("Range")(microsoft("Range")(computing.positions))
standard("EyeLike")(lambda op, x: moving.shaped_like(computing.positions(op), x))
standard("RandomNormal RandomUniform Multinomial")(computing.random)
standard("RandomNormalLike RandomUniformLike")(computing.random_like)
standard("Bernoulli")(lambda op: computing.elementwise(op)._replace(is_random=True))
microsoft("BitmaskBiasDropout BitmaskDropout Sampling")(computing.random)
standard("DynamicQuantizeLinear")(lambda op: Access())


@standard("Add Sub Mul Div Pow And Or Xor Equal Less LessOrEqual Greater GreaterOrEqual")
def _binary(op: RegionContext, a: TensorType, *, axis: int | None = None) -> Access:
    """With the `axis` of the first opsets, the second input is not aligned at the end."""
    if axis is None:
        return computing.elementwise(op)
    return computing.first_elementwise(op, a)._replace(positional=range(op.rank))


@standard("PRelu")
def _parametric_relu(op: RegionContext, x: TensorType, *, opset: int) -> Access:
    return _binary(op, x, axis=None if opset >= 7 else 1)


def _is_training(flag: Input) -> bool:
    return flag is not None and flag.values != (False,)


@standard("Dropout")
def _dropout(op: RegionContext, x: TensorType, ratio: Input = None, mode: Input = None) -> Access:
    return computing.first_elementwise(op, x)._replace(is_random=_is_training(mode))


@microsoft("BiasDropout")
def _bias_dropout(op: RegionContext, *inputs: Input) -> Access:
    return computing.elementwise(op)._replace(is_random=_is_training(at(inputs, 4)))


@standard("QuantizeLinear DequantizeLinear")
@microsoft("QuantizeLinear DequantizeLinear")
def _quantise(
    op: RegionContext, x: TensorType, *scales: Input, axis: int = 1, block_size: int = 0
) -> Access:
    reads = [except_along(x, {})]
    for scale in scales:
        if scale is not None and scale.dims not in ((), (1,)):
            index = op.axis(axis, x.rank)
            blocks = {index: Span(index, divisor=block_size)}
            reads.append(except_along(scale, {**blocks}) if block_size else leading(scale, index))
    return Access(reads)


# Along axes

standard("""
    Transpose ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare GlobalAveragePool GlobalLpPool GlobalMaxPool
""")(computing.by_kept_axes)  # fmt: skip
microsoft("QLinearReduceMean QLinearGlobalAveragePool")(computing.by_kept_axes)
standard("LpNormalization TopK")(lambda op, x, *, axis=-1: computing.across(op, x, [axis]))
standard("MeanVarianceNormalization")(
    lambda op, x, *, axes=(0, 2, 3): computing.across(op, x, axes)
)


@standard("Softmax LogSoftmax Hardmax")
@microsoft("QLinearSoftmax")
def _softmax(op: RegionContext, x: TensorType, *, axis: int | None = None, opset: int) -> Access:
    """Before opset 13, all axes from `axis` on count as one."""
    if opset >= 13:
        return computing.across(op, x, [-1 if axis is None else axis])
    first = min(1, x.rank - 1) if axis is None else op.axis(axis, x.rank)
    return computing.across(op, x, range(first, x.rank))


@standard("CumSum CumProd")
def _running(
    op: RegionContext, x: TensorType, axis: TensorType, *, exclusive: int = 0, reverse: int = 0
) -> Access:
    return computing.running(op, x, op.ints(axis)[0], bool(exclusive), bool(reverse))


@microsoft("BiasSplitGelu SwiGLU")
def _gated(op: RegionContext, x: TensorType) -> Access:
    is_split = op.shape != x.shape
    return computing.halves(op, x) if is_split else computing.elementwise(op)


# Products

standard("MatMul MatMulInteger")(computing.matmul)
microsoft("MatMulInteger16")(computing.matmul)
standard("QLinearMatMul")(lambda op, a, scale, zero, b: computing.matmul(op, a, b))
standard("Einsum")(lambda op, *tensors, equation: computing.einsum(op, equation, tensors))
microsoft("MatMulNBits MatMulBnb4 MatMulPacked MatMulBlockQuantizedFp8Weight")(computing.rowwise)
microsoft("CDist")(lambda op, a, b: computing.gemm(op, a, b, transpose_b=True))
microsoft("GemmFastGelu")(lambda op, a, b, bias=None: computing.gemm(op, a, b, bias))
microsoft("MatMulIntegerToFloat")(lambda op, a, b, *rest: computing.gemm(op, a, b, at(rest, 4)))
# The scale of `a` comes from all of its elements.
microsoft("DynamicQuantizeMatMul")(lambda op, a, b: Access(computing.matmul(op, a, b).reads[1:]))


@standard("Gemm")
@microsoft("FusedGemm GemmFloat8")
def _gemm(
    op: RegionContext,
    a: TensorType,
    b: TensorType,
    c: Input = None,
    *,
    transA: int = 0,
    transB: int = 0,
) -> Access:
    return computing.gemm(op, a, b, c, bool(transA), bool(transB))


@microsoft("QGemm")
def _quantised_gemm(
    op: RegionContext, *inputs: TensorType, transA: int = 0, transB: int = 0
) -> Access:
    return _gemm(op, inputs[0], inputs[3], at(inputs, 6), transA=transA, transB=transB)


@microsoft("FusedMatMul TransposeMatMul")
def _fused_matmul(op: RegionContext, a: TensorType, b: TensorType, **attrs: Attribute) -> Access:
    a, b = (
        transposed(x, [*range(1, x.rank - 1), 0, x.rank - 1])
        if read_int(attrs, name) and x.rank > 2
        else x
        for x, name in ((a, "transBatchA"), (b, "transBatchB"))
    )
    return _gemm(op, a, b, transA=read_int(attrs, "transA"), transB=read_int(attrs, "transB"))


# Normalisation


@standard("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(op: RegionContext, x: TensorType, *weights: Input, axis: int = -1) -> list[Access]:
    return computing.layer_norm(op, x, axis, weights)


@microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_layer_norm(
    op: RegionContext, x: TensorType, skip: TensorType, *weights: Input
) -> list[Access]:
    # A skip input with a smaller batch is repeated.
    repeated: dict[int, AxisRead] = {}
    if skip.rank == 3 and skip.shape[0] not in (1, x.shape[0]):
        repeated[0] = Span(0, edge="wrap")
    added = (
        except_along(skip, repeated) if repeated else computing.broadcasting(op, [skip]).reads[0]
    )
    total = Intermediate(x.shape, Access([except_along(x, {}), added]))
    return [*computing.layer_norm(op, total), total.access]


@standard("BatchNormalization")
def _batch_norm(
    op: RegionContext, x: TensorType, *weights: Input, outputs: int, training_mode: int = 0
) -> list[Access]:
    over = [0, *range(2, x.rank)] if training_mode or outputs > 1 else []
    return [computing.channel_norm(op, x, weights, over)]


@standard("InstanceNormalization GroupNormalization")
def _group_norm(
    op: RegionContext, x: TensorType, *weights: Input, num_groups: int | None = None
) -> Access:
    return computing.channel_norm(op, x, weights, range(2, x.rank), num_groups)


@microsoft("GroupNorm SkipGroupNorm")
def _fused_group_norm(
    op: RegionContext, x: TensorType, *rest: Input, groups: int, channels_last: int = 1
) -> list[Access]:
    axis, skip = x.rank - 1 if channels_last else 1, at(rest, 2)
    over = [other for other in range(1, x.rank) if other != axis]
    added = except_along(skip, {}) if skip and skip.rank == x.rank else leading(skip, 0, axis)
    total = Intermediate(x.shape, Access([except_along(x, {}), added]))
    return [computing.channel_norm(op, total, rest[:2], over, groups, axis), total.access]


@standard("LRN")
def _local_response_norm(op: RegionContext, x: TensorType, *, size: int) -> Access:
    return Access([except_along(x, {1: Span(1, -((size - 1) // 2), size // 2)})])


# Recurrence and attention


@standard("RNN GRU LSTM")
def _recurrent(
    op: RegionContext, x: TensorType, *rest: Input, direction: str = "forward", layout: int = 0
) -> list[Access]:
    batch = 0 if layout else 1
    states = [(at(rest, 3), 0), (at(rest, 4), batch), (at(rest, 5), batch)]
    every = computing.recurrent(x, (batch, 0 if layout else 2), 1 - batch, states, direction)
    last = computing.recurrent(x, (batch, batch), None, states)
    return [every, last, last]


def _cached(op: RegionContext, past: Input, new: TensorType) -> Intermediate:
    """The past tokens, if there are any, followed by the new ones."""
    parts = [new] if past is None else [past, new]
    batch, heads, _, size = new.shape
    tokens = sum(part.shape[2] for part in parts)
    return Intermediate([batch, heads, tokens, size], moving.concat(op, parts, 2))


def _attention(
    op: RegionContext,
    parts: Sequence[TensorType],
    heads: Sequence[int],
    pasts: Sequence[Input],
    masks: Sequence[Input],
    is_causal: bool,
) -> list[Access]:
    """The accesses of the result and of the two caches. `parts` are the query, key and value."""
    query, key, value = map(partial(computing.split_heads, op), parts, heads)
    caches = [_cached(op, past, new) for past, new in zip(pasts, (key, value), strict=True)]
    lookahead = caches[0].shape[2] - key.shape[2] if is_causal else None
    result = computing.attention(op, query, caches[0], caches[1], masks, lookahead)
    # Each cache reads only its own past and its new tokens.
    return [
        computing.merge_heads(op, result),
        *(cache.access._replace(unread=[*parts, *pasts, *masks]) for cache in caches),
    ]


@standard("Attention")
def _standard_attention(
    op: RegionContext,
    *inputs: TensorType,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    is_causal: int = 0,
) -> list[Access]:
    heads, pasts = [q_num_heads, kv_num_heads, kv_num_heads], [at(inputs, 4), at(inputs, 5)]
    lengths = at(inputs, 6)  # With these, the causal mask is aligned with each item's last key.
    is_aligned = bool(is_causal) and lengths is None
    result, *caches = _attention(op, inputs[:3], heads, pasts, [at(inputs, 3)], is_aligned)
    if lengths is not None:
        own = Intermediate(op.shape, result)
        result = Access([except_along(own, {}), leading(lengths, 0)], positional=[op.rank - 2])
    return [result, *caches]


def _item_mask(op: RegionContext, mask: Input) -> Input:
    """The mask, if it has a row for each item. One that packs several lengths gives None."""
    return mask if mask is not None and mask.shape[:1] == op.shape[:1] else None


@microsoft("MultiHeadAttention")
def _multi_head_attention(
    op: RegionContext, *inputs: TensorType, num_heads: int, unidirectional: int = 0
) -> list[Access]:
    mask, bias, *pasts = (at(inputs, index) for index in range(4, 8))
    if at(inputs, 2) is None or at(inputs, 8) is not None:  # packed inputs, or a shared buffer
        items = [*inputs[:3], _item_mask(op, mask), bias, *pasts] if len(inputs) < 10 else []
        return [computing.itemwise(op, *items)] if items else []
    result, *caches = _attention(op, inputs[:3], [num_heads] * 3, pasts, [bias], False)
    if unidirectional and inputs[0].shape[1] == inputs[1].shape[-2]:
        result = _attention(op, inputs[:3], [num_heads] * 3, pasts, [bias], True)[0]
    own = except_along(Intermediate(op.shape, result), {})
    masks = [leading(rows, 0, *[1] * (rows.rank == 3)) for rows in [_item_mask(op, mask)] if rows]
    return [Access([own, *masks], positional=[1] if unidirectional else []), *caches]


def _self_attention(
    op: RegionContext, x: TensorType, mask: Input, past: Input, bias: Input, attrs: Attributes
) -> list[Access]:
    """Attention with its projections fused in. The cache is (2, batch, heads, tokens, size)."""
    tokens = Span(1, None, 0) if read_int(attrs, "unidirectional") else None
    others = [leading(_item_mask(op, mask), 0), leading(past, None, 0), leading(bias, 0)]
    present = Access([leading(x, 1), leading(past, 0, 1, 2)], [mask, bias], positional=[3])
    return [Access([leading(x, 0, tokens), *others], positional=[1]), present]


microsoft("Attention")(
    lambda op, x, *rest, **attrs: _self_attention(
        op, x, at(rest, 2), at(rest, 3), at(rest, 4), attrs
    )
)
microsoft("QAttention")(
    lambda op, x, *rest, **attrs: _self_attention(op, x, at(rest, 4), at(rest, 7), None, attrs)
)


@microsoft("GroupQueryAttention")
def _group_query_attention(op: RegionContext, *inputs: TensorType, causal: int = 1) -> list[Access]:
    query, key, value, *pasts = (at(inputs, index) for index in range(5))
    seen = Span(1, None, 0) if causal else None
    items = [leading(at(inputs, index), 0) for index in (3, 4, 5, 9, 10)]
    tokens = [leading(query, 0, 1 if key else seen), leading(key, 0, seen), leading(value, 0, seen)]
    fresh = [leading(x, 0) for x in (query, key, value)]
    cache = Access([*fresh, *items], positional=[1, 2, 3])
    return [Access([*tokens, *items], positional=[1]), *[cache] * len(pasts)]


def _rotary(x: TensorType, positions: Input, tables: Sequence[TensorType]) -> Access:
    """Rotates pairs within a head. Without a position for each token, its index is its position."""
    tokens = x.rank - 2
    reads = [except_along(x, {x.rank - 1: None})]
    if positions is None:
        return Access([*reads, *(leading(table, 0, tokens) for table in tables)])
    if positions.rank == 2:
        return Access([*reads, leading(positions, 0, tokens)])
    return Access(reads, positional=[tokens])


standard("RotaryEmbedding")(lambda op, x, cos, sin, ids=None: _rotary(x, ids, [cos, sin]))
microsoft("RotaryEmbedding")(lambda op, x, ids: _rotary(x, ids, []))


@microsoft("EmbedLayerNormalization")
def _embed_layer_norm(op: RegionContext, *inputs: Input) -> list[Access]:
    mask, positions = at(inputs, 7), at(inputs, 8)
    ids = [inputs[0], inputs[1], positions]
    tokens = Access([leading(x, 0, 1) for x in ids], [mask], [] if positions else [1])
    return [tokens, Access([leading(mask, 0)], unread=inputs), tokens]


# Moving elements

standard("Reshape Flatten Squeeze Unsqueeze")(microsoft("ExpandDims")(moving.reshape))
standard("Expand")(moving.expand)
standard("Tile")(moving.tile)
standard("Concat")(lambda op, *tensors, axis=1: moving.concat(op, tensors, axis))
microsoft("QLinearConcat")(lambda op, *inputs, axis: moving.concat(op, inputs[2::3], axis))
standard("Split")(lambda op, x, *, axis=0: moving.split(op, x, axis))
microsoft("TorchEmbedding")(lambda op, table, indices: moving.gather(op, table, indices))
standard("GatherElements")(
    lambda op, x, indices, *, axis=0: moving.gather_elements(op, x, indices, axis)
)
standard("GatherND")(
    lambda op, x, indices, *, batch_dims=0: moving.gather_nd(op, x, indices, batch_dims)
)
standard("Scatter ScatterElements")(
    lambda op, x, *updates, axis=0: moving.scatter_elements(op, x, axis, *updates)
)
standard("ScatterND")(moving.scatter_nd)
standard("OneHot")(lambda op, indices, *, axis=-1: moving.one_hot(op, indices, axis))
standard("DepthToSpace")(
    lambda op, x, *, blocksize, mode="DCR": moving.depth_to_space(op, x, blocksize, mode == "CRD")
)
standard("SpaceToDepth")(
    lambda op, x, *, blocksize, mode="DCR": moving.space_to_depth(op, x, blocksize, mode == "CRD")
)


@standard("Gather")
def _gather(
    op: RegionContext, x: TensorType, indices: TensorType, *grid: TensorType, axis: int = 0
) -> Access:
    access = moving.gather_from_rows(op, x, axis, *grid) if grid else None
    if access is None:
        access = moving.gather(op, x, indices, axis)
        return access._replace(unread=[*access.unread, *grid])
    return access._replace(unread=[indices, *grid])


@microsoft("GatherBlockQuantized")
def _quantised_gather(
    op: RegionContext, table: TensorType, indices: TensorType, *, gather_axis: int = 0
) -> Access:
    first = op.axis(gather_axis, table.rank)
    return Access([Read(indices, range(first, first + indices.rank))])


@standard("Slice DynamicSlice")
def _slice(
    op: RegionContext,
    data: TensorType,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Input = None,
) -> Access:
    firsts = ints(op, starts)
    chosen, strides = ints(op, axes) or range(len(firsts)), ints(op, steps) or [1] * len(firsts)
    return moving.slices(op, data, chosen, [*map(slice, firsts, ints(op, ends), strides)], True)


@standard("Pad")
@microsoft("Pad")
def _pad(
    op: RegionContext,
    x: TensorType,
    pads: Ints = (),
    value: object = None,
    axes: Input = None,
    *,
    mode: str = "constant",
    paddings: Sequence[int] = (),
) -> Access:
    amounts = ints(op, pads) or paddings
    chosen, half = op.axes(ints(op, axes) or range(x.rank), x.rank), len(amounts) // 2
    if mode == "constant":
        return moving.pad(op, x, chosen, amounts[:half], fill=value)
    if not all(op.holds(amount >= 0) for amount in amounts):  # Negative pads crop first.
        crops = [op.simplify(minimum(amount, 0)) for amount in amounts]
        shape, starts = list(x.shape), dict[int, AxisRead]()
        for axis, before, after in zip(chosen, crops[:half], crops[half:], strict=True):
            shape[axis], starts[axis] = shape[axis] + before + after, Span(axis, -before, -before)
        x = Intermediate(shape, Access([except_along(x, starts)]))
    befores = [op.simplify(maximum(amount, 0)) for amount in amounts[:half]]
    return moving.pad(op, x, chosen, befores, _EDGES[mode])


# Windows


def _same_padding(attrs: Attributes, is_convolution: bool) -> sliding.SamePadding:
    """Where the padding comes out negative, onnxruntime crops, and rounds that by the operator."""
    is_lower = read_str(attrs, "auto_pad") == "SAME_LOWER"
    return sliding.SamePadding(not is_lower, unskipped=is_lower + is_convolution)


def _convolution(
    weight: int, bias: int | None = None, addend: int | None = None, channels_last: bool = False
) -> Callable[..., Access]:
    """The rule for a convolution whose operands are at these positions among the inputs."""

    def rule(op: RegionContext, *inputs: TensorType, **attrs: Attribute) -> Access:
        windows = read_windows(op, attrs, inputs[weight].shape[2:])
        own_bias, added = (None if i is None else at(inputs, i) for i in (bias, addend))
        is_last = channels_last or bool(read_int(attrs, "channels_last"))
        same = _same_padding(attrs, is_convolution=True)
        options = read_int(attrs, "group", 1), own_bias, same, is_last
        access = sliding.conv(op, inputs[0], inputs[weight], windows, *options)
        return access if added is None else computing.plus(op, access, added)

    return rule


standard("Conv")(_convolution(1, 2))
standard("ConvInteger")(_convolution(1))
standard("QLinearConv")(microsoft("QLinearConv")(_convolution(3, 8)))
microsoft("FusedConv")(_convolution(1, 2, 3))
microsoft("NhwcFusedConv")(_convolution(1, 2, 3, channels_last=True))


@microsoft("NhwcConv")
def _channels_last_conv(
    op: RegionContext, x: TensorType, w: TensorType, b: Input = None, **attrs: Attribute
) -> Access:
    weight = transposed(w, [0, w.rank - 1, *range(1, w.rank - 1)])
    return _convolution(1, 2, channels_last=True)(op, x, weight, b, **attrs)


@standard("ConvTranspose")
def _conv_transpose(
    op: RegionContext, x: TensorType, w: TensorType, b: Input = None, **attrs: Attribute
) -> Access:
    windows = read_windows(op, attrs, w.shape[2:])
    extras = read_list(attrs, "output_padding", int) or [0] * len(windows)
    for axis, (window, extra) in enumerate(zip(windows, extras, strict=True), 2):
        if window.same or "output_shape" in attrs:  # The pads then follow from the output's size.
            full = window.stride * (x.shape[axis] - 1) + extra + window.reach
            total = maximum(full - op.shape[axis], 0) + (
                read_str(attrs, "auto_pad") != "SAME_UPPER"
            )
            windows[axis - 2] = window._replace(before=op.simplify(total // 2), same=False)
    return sliding.conv_transpose(op, x, w, windows, read_int(attrs, "group", 1), b)


@standard("AveragePool LpPool MaxPool")
@microsoft("QLinearAveragePool")
def _pool(op: RegionContext, x: TensorType, **attrs: Attribute) -> list[Access]:
    """Where onnxruntime gives an axis another size than the specification, all of it is read."""
    is_last, windows = bool(read_int(attrs, "channels_last")), read_windows(op, attrs)
    values = sliding.pool(op, x, windows, _same_padding(attrs, is_convolution=False), is_last)
    rounds_up = read_str(attrs, "auto_pad") == "VALID" and read_int(attrs, "ceil_mode")
    axes = list(values.reads[0].axes or ())
    for axis, window in enumerate(windows, 1 if is_last else 2):
        if window.same and window.reach != window.kernel:
            case = "SAME padding with a dilation"
        elif rounds_up and not op.holds(eq(window.slack(x.shape[axis]) % window.stride, 0)):
            case = "VALID padding with ceil_mode"
        else:
            continue
        axes[axis] = None
        remark = f"onnxruntime and the specification disagree on {case}"
        values = Access([Read(x, axes)], remark=remark)
    return sliding.with_indices(op, values)


microsoft("NhwcMaxPool")(lambda op, x, **attrs: _pool(op, x, channels_last=1, **attrs))
microsoft("UnfoldTensor")(
    lambda op, x, *, size, dim=-1, step=1: sliding.frames(op, x, dim, size, step)
)


@standard("STFT")
def _stft(op: RegionContext, signal: TensorType, step: TensorType, *rest: Input) -> Access:
    window, length = at(rest, 0), at(rest, 1)
    size: Dim = window.shape[0] if window else op.ints(length)[0] if length else signal.shape[1]
    return Access([leading(signal, 0, Span(1, 0, size - 1, op.ints(step)[0]))])


@standard("DFT")
def _dft(
    op: RegionContext,
    x: TensorType,
    length: Input = None,
    axis: TensorType | int | None = None,
    *,
    opset: int,
) -> Access:
    given = single_int(op, axis)
    default = -2 if opset >= 20 else 1
    return computing.across(op, x, [default if given is None else given, -1])


def _floats(op: RegionContext, argument: object) -> list[float]:
    """The constant elements of an input or of an attribute. An absent or empty one has none."""
    if isinstance(argument, TensorType) and argument.dims != (0,):
        if argument.values is None:
            raise Unknown
        return [*map(float, op.constants(argument.values))]
    return [*map(float, argument)] if isinstance(argument, tuple) else []


@standard("Resize Upsample")
def _resize(op: RegionContext, x: TensorType, *rest: Input, **attrs: Attribute) -> Access:
    axes = op.axes(read_list(attrs, "axes", int) or range(x.rank), x.rank)
    kernel = read_str(attrs, "mode", "nearest").removeprefix("bi")
    if op.operator.name == "Upsample" or read_int(attrs, "opset") < 11:
        factors = _floats(op, at(rest, 0) or attrs.get("scales"))
        if not factors or (kernel == "nearest" and min(factors) < 1):
            raise Unknown  # These opsets do not say how to round when shrinking.
        transform, rounding, roi = "asymmetric", "floor", []
    else:
        sizes = at(rest, 2)
        factors = [] if sizes is not None and sizes.dims != (0,) else _floats(op, at(rest, 1))
        transform = read_str(attrs, "coordinate_transformation_mode", "half_pixel")
        rounding = read_str(attrs, "nearest_mode", "round_prefer_floor")
        roi = _floats(op, at(rest, 0)) if transform == "tf_crop_and_resize" else []
        if not factors and read_str(attrs, "keep_aspect_ratio_policy", "stretch") != "stretch":
            return Access([except_along(x, dict.fromkeys(axes))], positional=axes)
    # onnxruntime copies its input if no size changes, which a scale near 1 does to small sizes.
    is_copy = all_of(map(eq, x.shape, op.shape)) if 1 < max(factors, default=1) < 1.5 else False
    crops = zip(roi[: len(axes)], roi[len(axes) :], strict=True) if roi else [(0, 1)] * len(axes)
    given: Sequence[float | None] = factors
    columns = zip(axes, given or [None] * len(axes), crops, strict=True)
    scales = {axis: sliding.Scale(factor, is_copy, crop) for axis, factor, crop in columns}
    antialias = bool(read_int(attrs, "antialias"))
    sampling = sliding.Sampling(transform, rounding if kernel == "nearest" else kernel, antialias)
    return sliding.resize(op, x, sampling, scales)


@standard("GridSample")
@microsoft("GridSample")
def _grid_sample(op: RegionContext, x: TensorType, grid: TensorType) -> Access:
    return sliding.grid_sample(x, grid)
