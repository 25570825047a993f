"""Elementwise operators, reductions and matrix products."""

from __future__ import annotations

from functools import partial
from typing import TypeAlias

from symshape.algebra import ShapeError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, Unknown
from symshape.ops.broadcast import require_broadcasts_to
from symshape.ops.creation import scalar
from symshape.ops.elementwise import cast, clip, elementwise
from symshape.ops.matmul import einsum, gemm, matmul
from symshape.ops.onnx.caution import Caution, has_irregular_axes
from symshape.ops.onnx.decoding import (
    Input,
    Ints,
    adapter,
    dtype_named,
    dtype_of,
    ints,
    single,
    single_int,
)
from symshape.ops.operands import require_broadcastable, require_shape
from symshape.ops.reduce import along_axis, arg_extreme, cumsum, reduce, top_k
from symshape.ops.reshape import with_shape
from symshape.ops.values.floats import interval, may_tie_as_zeros

Bound: TypeAlias = TensorType | float | None  # Clip takes inputs, or attributes before opset 11.

# These tables map each ONNX operator to the operation in `ops/values/arithmetic.py` that computes
# its elements, or to "" if its elements are not tracked.
_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "And": "and", "Or": "or", "Xor": "xor",
}  # fmt: skip
_VARIADIC = {"Sum": "add", "Min": "min", "Max": "max", "Mean": ""}
_OTHERS = {
    "Neg": "neg", "Abs": "abs", "Sqrt": "sqrt", "Reciprocal": "reciprocal", "Not": "not",
    "Floor": "floor", "Ceil": "ceil", "Round": "round", "Sign": "sign",
    "BitShift": "", "BitwiseAnd": "", "BitwiseOr": "", "BitwiseXor": "",
    "StringConcat": "",
}  # fmt: skip
_COMPARISONS = {
    "Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge",
}  # fmt: skip
_REDUCTIONS = {
    "ReduceSum": "add_in_double", "ReduceProd": "mul_in_double", "ReduceMin": "min",
    "ReduceMax": "max", "ReduceMean": "", "ReduceL1": "", "ReduceL2": "", "ReduceLogSum": "",
    "ReduceLogSumExp": "", "ReduceSumSquare": "",
}  # fmt: skip


def _register_elementwise(name: str, operator: str, since: int) -> None:
    dtype = "bool" if name in _COMPARISONS else None

    @adapter(name, since)
    def apply(op: Context, *tensors: TensorType) -> TensorType:
        shared = op.same_dtype(tensors)
        return elementwise(op, operator, tensors, dtype or shared)


def _reduction(
    operator: str,
    op: Context,
    data: TensorType,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    caution: Caution = Caution.NONE,
) -> TensorType:
    chosen = ints(op, axes) or (() if noop_with_empty_axes else None)
    if caution >= Caution.SIZES_AND_CHECKS and has_irregular_axes(data, chosen):
        raise Unknown
    if keepdims and chosen and not all(isinstance(axis, int) for axis in chosen):
        op.retry_when_known(axis for axis in chosen if not isinstance(axis, int))
        return TensorType(op.unknown_dims(data.rank, "the axes are not constant"), data.dtype)
    return reduce(op, data, chosen, bool(keepdims), operator)


# The versions before opsets 7 and 8 broadcast differently. They are at the end of this file.
for _since, _table in ((7, _BINARY | _COMPARISONS), (8, _VARIADIC), (0, _OTHERS)):
    for _name, _operator in _table.items():
        _register_elementwise(_name, _operator, _since)
for _name, _operator in _REDUCTIONS.items():
    adapter(_name)(partial(_reduction, _operator))


@adapter(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh Elu Erf Exp Expm1 Gelu HardSigmoid "
    "HardSwish LeakyRelu Log Log1p Mish Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish Tan "
    "Tanh ThresholdedRelu LRN MeanVarianceNormalization "
    "Affine ImageScaler ParametricSoftplus Scale ScaledTanh"
)
def unary(op: Context, x: TensorType) -> TensorType:
    return x.like()


@adapter("IsInf IsNaN RegexFullMatch")
def predicate(op: Context, x: TensorType) -> TensorType:
    return x.like("bool")


@adapter("Relu")
def relu(op: Context, x: TensorType) -> TensorType:
    return x.like() if x.values is None else clip(op, x, scalar(0, x.dtype), None)


@adapter("Pow", since=7)
def power(op: Context, base: TensorType, exponent: TensorType) -> TensorType:
    return elementwise(op, "pow_in_double", [base, exponent], base.dtype)


@adapter("Mod")
def mod(op: Context, a: TensorType, b: TensorType, *, fmod: int = 0) -> TensorType:
    return elementwise(op, "fmod_in_double" if fmod else "mod", [a, b], op.same_dtype([a, b]))


@adapter("Where")
def where(op: Context, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    dtype = op.same_dtype([x, y])
    result = elementwise(op, "select", [condition, x, y], dtype)
    floats = result.values if dtype is not None and dtype.kind == "f" else None
    if not any(may_tie_as_zeros(op, value, 0.0) for value in floats or ()):
        return result
    # onnxruntime turns a chosen -0.0 into 0.0. Taking the Min of both marks the sign as unknown.
    unsigned = elementwise(op, "add", [result, scalar(0.0, dtype)], dtype)
    return elementwise(op, "min", [result, unsigned], dtype)


@adapter("Clip")
def clip_(op: Context, x: TensorType, min: Bound = None, max: Bound = None) -> TensorType:
    if x.values is None and x.ranges is None:
        return x.like()
    low, high = (b if b is None else scalar(single(op, b), x.dtype) for b in (min, max))
    result = clip(op, x, low, high)
    # Some runtimes replace an omitted bound by the largest finite float, and so clip infinities.
    is_open = (low is None or high is None) and x.dtype is not None and x.dtype.kind == "f"
    if is_open and any(interval(op, value).has_infinity for value in result.values or ()):
        return result.like()
    return result


@adapter("Cast")
def cast_by_name(op: Context, x: TensorType, *, to: str) -> TensorType:
    return cast(op, x, dtype_named(to))


@adapter("Cast", since=6)
def cast_(op: Context, x: TensorType, *, to: int) -> TensorType:
    if not to:
        raise ShapeError("the attribute 'to' does not name an element type")
    return cast(op, x, dtype_of(to))


@adapter("BitCast")
def bit_cast(op: Context, x: TensorType, *, to: int) -> TensorType:
    return TensorType(x.dims, dtype_of(to))


@adapter("CastLike")
def cast_like(op: Context, x: TensorType, target: TensorType) -> TensorType:
    return cast(op, x, target.dtype)


@adapter("ArgMax ArgMin")
def arg_extreme_(
    op: Context,
    data: TensorType,
    *,
    axis: int = 0,
    keepdims: int = 1,
    caution: Caution = Caution.NONE,
) -> TensorType:
    if caution >= Caution.SIZES_AND_CHECKS and has_irregular_axes(data, [axis]):
        raise Unknown
    return arg_extreme(op, data, [axis], bool(keepdims))


@adapter("Softmax LogSoftmax Hardmax")
def softmax(op: Context, x: TensorType, *, axis: int = -1) -> TensorType:
    return along_axis(op, x, axis)


@adapter("CumSum")
def cumsum_(
    op: Context, x: TensorType, axis: TensorType, *, exclusive: int = 0, reverse: int = 0
) -> TensorType:
    return cumsum(op, x, single_int(op, axis), bool(exclusive), bool(reverse))


@adapter("CumProd")
def cumprod(op: Context, x: TensorType, axis: TensorType) -> TensorType:
    return along_axis(op, x, single_int(op, axis))


@adapter("TopK")
def top_k_(op: Context, x: TensorType, k: TensorType | int, *, axis: int = -1) -> list[TensorType]:
    return top_k(op, x, single_int(op, k), axis)


@adapter("MatMul")
def matmul_(op: Context, a: TensorType, b: TensorType) -> TensorType:
    return matmul(op, a, b)


@adapter("Gemm")
def gemm_(
    op: Context,
    a: TensorType,
    b: TensorType,
    c: Input = None,
    *,
    transA: int = 0,
    transB: int = 0,
    caution: Caution = Caution.NONE,
) -> TensorType:
    if caution >= Caution.SIZES_AND_CHECKS and len(a.dims or ()) < 2:
        a = TensorType([op.fresh("size"), op.fresh("size")], a.dtype)  # onnxruntime takes a vector.
    return gemm(op, a, b, c, bool(transA), bool(transB))


@adapter("Gemm", since=29)
def gemm_of_any_rank(
    op: Context, a: TensorType, b: TensorType, c: Input = None, *, transA: int = 0, transB: int = 0
) -> TensorType:
    op.ranked(b, 2)
    product = matmul(op, transposed(a, transA), transposed(b, transB))
    require_broadcastable(op, c, product.shape)
    return product


def transposed(matrices: TensorType, wanted: int) -> TensorType:
    """Swap the last two axes if `wanted` is not 0. A vector is unchanged."""
    if not wanted:
        return matrices
    return TensorType([*matrices.shape[:-2], *reversed(matrices.shape[-2:])], matrices.dtype)


@adapter("GroupedMatMul")
def grouped_matmul(
    op: Context,
    x: TensorType,
    weights: TensorType,
    choices: TensorType,
    bias: Input = None,
    *,
    transB: int = 0,
) -> TensorType:
    groups, inner, columns = op.ranked(transposed(weights, transB), 3)
    rows, chosen = op.ranked(choices, 2)
    require_shape(op, x, [rows, inner], "the input")
    require_shape(op, bias, [groups, columns], "the bias")
    op.count_flops(2, rows, chosen, inner, columns)
    return TensorType([rows, chosen, columns], x.dtype)


@adapter("Det")
def determinant(op: Context, x: TensorType) -> TensorType:
    op.require(x.rank >= 2, "the input must be a matrix, or a batch of them")
    op.same(x.shape[-2:], "the numbers of rows and columns")
    return TensorType(x.shape[:-2], x.dtype)


@adapter("Einsum")
def einsum_(op: Context, *tensors: TensorType, equation: str) -> TensorType:
    return einsum(op, equation, tensors)


# The first opsets, from before ONNX took over NumPy's broadcasting


def _aligned(op: Context, a: TensorType, b: TensorType, axis: int | None) -> TensorType:
    """Reshape `b` so that its first axis lines up with `axis` of `a`.

    Without an axis, the last axes of the two line up.
    """
    if op.holds(eq(b.size, 1)):
        return with_shape(b, ())
    trailing = 0 if axis is None else a.rank - op.axis(axis, a.rank) - b.rank
    if trailing < 0:
        raise ShapeError(f"from axis {axis} on, the first input has fewer axes than the second")
    aligned = with_shape(b, [*b.shape, *[1] * trailing])
    require_broadcasts_to(op, aligned.shape, a.shape)
    return aligned


def _register_binary(name: str, operator: str) -> None:
    @adapter(name)
    def apply(
        op: Context, a: TensorType, b: TensorType, *, broadcast: int = 0, axis: int | None = None
    ) -> TensorType:
        """Up to opset 6, only the second input broadcasts, and only if `broadcast` is set."""
        dtype = "bool" if name in _COMPARISONS else op.same_dtype([a, b])
        if a.dims is None or b.dims is None:
            return a.like(dtype)
        if broadcast:
            b = _aligned(op, a, b, axis)
        else:
            op.same_shape([a.shape, b.shape])
        result = elementwise(op, operator, [a, b], dtype)
        return TensorType(a.shape, dtype, result.values)


def _register_variadic(name: str, operator: str) -> None:
    @adapter(name)
    def apply(op: Context, *tensors: TensorType) -> TensorType:
        """Up to opset 7, all inputs must have the same shape."""
        shape = op.same_shape([tensor.shape for tensor in tensors])
        result = elementwise(op, operator, tensors, op.same_dtype(tensors))
        return TensorType(shape, result.dtype, result.values)


for _name, _operator in (_BINARY | _COMPARISONS | {"Pow": "pow_in_double"}).items():
    _register_binary(_name, _operator)
for _name, _operator in _VARIADIC.items():
    _register_variadic(_name, _operator)
