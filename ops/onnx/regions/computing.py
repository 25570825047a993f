"""Region rules of ONNX's elementwise operators, reductions, products and normalisations."""

from __future__ import annotations

from symshape.engine.ir import TensorType
from symshape.ops.onnx.decoding import (
    Attribute,
    Input,
    at,
    read_int,
)
from symshape.ops.onnx.regions.dialect import microsoft, standard
from symshape.ops.regions import computing, moving
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Intermediate,
    RegionContext,
    Span,
    except_along,
    leading,
    transposed,
)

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
