"""Quantisation, and the operators that compute on quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import Dim, Expr, ShapeError, ceildiv, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, element_array
from symshape.ops.broadcast import broadcast_shapes, require_sizes
from symshape.ops.concat import concat
from symshape.ops.creation import scalar
from symshape.ops.matmul import gemm, matmul
from symshape.ops.onnx.caution import Caution, unknown_unless
from symshape.ops.onnx.decoding import (
    Attribute,
    Attributes,
    Input,
    adapter,
    at,
    dtype_of,
    microsoft,
    read_int,
    single_int,
)
from symshape.ops.onnx.images import convolve, in_layout, pool_
from symshape.ops.operands import require_broadcastable, require_count, require_shape, with_size
from symshape.ops.reduce import reduce
from symshape.ops.window import pool_to

_INTEGER_CODES = ("uint8", "int8", "uint16", "int16")


def _require_scales(
    op: Context, x: TensorType, scale: TensorType, zero: Input, axis: int, block: int
) -> None:
    """Require one scale for the whole tensor, for each position on `axis`, or for each block."""
    if x.dims is None or not scale.dims or (scale.dims == (1,) and not block):
        return
    axis = op.axis(axis, x.rank)
    require_count(op, zero, scale.size, "the zero point")
    if block:
        blocks = with_size(x, axis, ceildiv(x.shape[axis], block))
        require_shape(op, scale, blocks.shape, "the scale")
    else:
        fits = eq(scale.size, x.shape[axis]) | eq(scale.size, 1)
        op.require(fits, f"{scale.size} scales do not fit an axis of size {x.shape[axis]}")


def _constant_operands(
    x: TensorType, scale: TensorType, zero: Input
) -> tuple[NDArray[np.float64], NDArray[np.float32], NDArray[np.float64]] | None:
    """The elements of a small constant vector, its scales and its zero points, or else None.

    Quantisation tools also quantise constants that decide shapes, such as the scales of a Resize.
    """
    if x.values is None or x.rank > 1 or scale.dtype != "float32":
        return None
    parts = [x.values, scale.values, (0,) if zero is None else zero.values]
    if any(part is None or any(isinstance(value, Expr) for value in part) for part in parts):
        return None
    values, step, offset = (np.array(part, "float64").squeeze() for part in parts)
    if not {step.shape, offset.shape} <= {(), values.shape}:
        return None
    return values.reshape(element_array(x).shape), step.astype("float32"), offset


@adapter("QuantizeLinear")
@microsoft("QuantizeLinear")
def quantise(
    op: Context,
    x: TensorType,
    scale: TensorType,
    zero: Input = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> TensorType:
    _require_scales(op, x, scale, zero, axis, block_size)
    default = "uint8" if zero is None else zero.dtype
    result = TensorType(x.dims, dtype_of(output_dtype, default))
    operands = None if block_size else _constant_operands(x, scale, zero)
    if operands is None or x.dtype != "float32" or result.dtype not in _INTEGER_CODES:
        return result
    values, step, offset = operands
    with np.errstate(all="ignore"):
        codes = np.rint(values.astype("float32") / step) + offset
    limits = np.iinfo(result.dtype)
    if np.isnan(codes).any():
        return result
    return TensorType.of(codes.clip(limits.min, limits.max).astype(result.dtype))


@adapter("DequantizeLinear")
@microsoft("DequantizeLinear")
def dequantise(
    op: Context,
    x: TensorType,
    scale: TensorType,
    zero: Input = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> TensorType:
    _require_scales(op, x, scale, zero, axis, block_size)
    result = TensorType(x.dims, dtype_of(output_dtype, scale.dtype))
    operands = None if block_size else _constant_operands(x, scale, zero)
    if operands is None or result.dtype != "float32" or x.dtype not in (*_INTEGER_CODES, "int32"):
        return result
    codes, step, offset = operands
    with np.errstate(all="ignore"):
        return TensorType.of((codes - offset).astype("float32") * step)


@adapter("DynamicQuantizeLinear")
def quantise_dynamically(op: Context, x: TensorType) -> list[TensorType]:
    return [x.like("uint8"), scalar(None, "float32"), scalar(None, "uint8")]


@adapter("DequantizePacked")
def dequantise_packed(
    op: Context, x: TensorType, *, shape: Sequence[int], output_dtype: int = 1
) -> TensorType:
    require_sizes(op, shape)
    return TensorType(shape, dtype_of(output_dtype))


def _packed_words(count: Dim, word_bits: int, attrs: Attributes) -> Dim:
    """The number of words that `count` packed codes take."""
    if "bits" in attrs:
        return ceildiv(count * read_int(attrs, "bits"), word_bits)
    radix, group = read_int(attrs, "radix"), read_int(attrs, "group_size")
    if not (2 <= radix <= 256 and 1 <= group < 64):
        raise ShapeError("give either bits, or a radix from 2 to 256 and a group_size from 1 to 63")
    return ceildiv(ceildiv(count, group) * (radix**group - 1).bit_length(), word_bits)


@adapter("Pack")
def pack(
    op: Context, x: TensorType, *, axis: int = -1, output_type: int = 2, **attrs: Attribute
) -> TensorType:
    axis, words = op.axis(axis, x.rank), x.like(dtype_of(output_type))
    return with_size(words, axis, _packed_words(x.shape[axis], _word_bits(words), attrs))


@adapter("Unpack")
def unpack(
    op: Context, x: TensorType, count: TensorType, *, axis: int = -1, **attrs: Attribute
) -> TensorType:
    axis, codes = op.axis(axis, x.rank), single_int(op, count)
    require_sizes(op, [codes])
    if x.dtype is not None:
        words = _packed_words(codes, _word_bits(x), attrs)
        op.require(eq(x.shape[axis], words), f"{codes} codes take {words} words")
    return with_size(x, axis, codes).like("uint8")


def _word_bits(words: TensorType) -> int:
    return 32 if words.dtype == "uint32" else 8


@adapter("MatMulInteger")
def matmul_integer(op: Context, a: TensorType, b: TensorType, *_: Input) -> TensorType:
    return matmul(op, a, b, "int32")


@microsoft("MatMulInteger16")
def matmul_integer_16(op: Context, a: TensorType, b: TensorType) -> TensorType:
    return matmul(op, a, b, "uint32" if a.dtype == b.dtype == "uint16" else "int32")


def _untyped(tensor: TensorType) -> TensorType:
    """The tensor without its dtype, so that a rule does not compare it with other dtypes."""
    return TensorType(tensor.dims, None)


@adapter("QLinearMatMul")
def qlinear_matmul(op: Context, *inputs: TensorType) -> TensorType:
    a, _, _, b, _, _, _, zero = inputs
    return TensorType(matmul(op, a, _untyped(b)).shape, zero.dtype)


@microsoft("MatMulIntegerToFloat DynamicQuantizeMatMul")
def matmul_to_float(
    op: Context, a: TensorType, b: TensorType, scale: TensorType, *_: Input
) -> TensorType:
    return TensorType(matmul(op, a, _untyped(b)).shape, scale.dtype)


@microsoft("QGemm")
def qgemm(op: Context, *inputs: TensorType, transA: int = 0, transB: int = 0) -> TensorType:
    product = gemm(op, inputs[0], _untyped(inputs[3]), at(inputs, 6), bool(transA), bool(transB))
    zero = at(inputs, 8)
    return TensorType(product.shape, "float32" if zero is None else zero.dtype)


@microsoft("MatMulNBits")
def matmul_n_bits(
    op: Context,
    a: TensorType,
    weights: TensorType,
    scales: TensorType,
    *rest: Input,
    K: int,
    N: int,
    block_size: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> TensorType:
    """Each row of the weights is cut into blocks, with a scale and a zero point for each."""
    # Two kinds of weights are not checked: empty ones, which mean that there is no projection, and
    # prepacked ones, whose layout depends on the execution provider.
    is_plain = weights.dims is not None and op.holds(weights.size >= 1) and not weight_prepacked
    if is_plain and block_size >= 1:
        blocks, zero = ceildiv(K, block_size), at(rest, 0)
        require_count(op, weights, N * blocks * ceildiv(block_size * bits, 8), "B")
        require_count(op, scales, N * blocks, "scales")
        if zero is not None and zero.dtype is not None:
            each_row = ceildiv(blocks * bits, 8) if zero.dtype == "uint8" else blocks
            require_count(op, zero, N * each_row, "zero_points")
        if (groups := at(rest, 1)) is not None and groups.dims is not None:
            (length,) = op.ranked(groups, 1)
            fits = eq(length, K) | eq(length, blocks * block_size)
            op.require(fits, f"g_idx has {length} entries for {K} columns")
        require_shape(op, at(rest, 2), [N], "the bias")
    return matmul_packed(op, a, K=K, N=N)


@microsoft("MatMulNBitsQLoRA MatMulPacked")
def matmul_packed(op: Context, a: TensorType, *_: Input, K: int, N: int) -> TensorType:
    return matmul(op, a, TensorType([K, N], None))


@microsoft("MatMulNBitsMlp")
def gated_projection(op: Context, a: TensorType, *_: Input, K: int, N: int) -> list[TensorType]:
    return [with_size(matmul_packed(op, a, K=K, N=2 * N), -1, N), a.like()]


@microsoft("MatMulNBitsQkv")
def qkv_projection(
    op: Context, a: TensorType, *_: Input, K: int, Nq: int, Nkv: int
) -> list[TensorType]:
    return [*(matmul_packed(op, a, K=K, N=width) for width in (Nq, Nkv, Nkv)), a.like()]


@microsoft("MatMulBlockQuantizedFp8Weight")
def matmul_float8(op: Context, a: TensorType, b: TensorType, *_: Input) -> TensorType:
    return matmul(op, a, TensorType(op.ranked(b, 2)[::-1], None))


@microsoft("MatMulBlockQuantizedFp4Weight")
def matmul_float4(op: Context, a: TensorType, b: TensorType, *_: Input) -> TensorType:
    return matmul_float8(op, a, with_size(b, 1, 2 * op.ranked(b, 2)[1]))


@microsoft("QOrderedMatMul")
def ordered_matmul(
    op: Context, a: TensorType, scale: TensorType, b: TensorType, *_: Input
) -> TensorType:
    return matmul(op, a, b)


@microsoft("MatMulBnb4")
def matmul_bnb4(
    op: Context,
    a: TensorType,
    weights: TensorType,
    scales: TensorType,
    *,
    K: int,
    N: int,
    block_size: int,
    transB: int = 1,
) -> TensorType:
    op.require(block_size >= 1, "block_size must be positive")
    for operand, each in ((weights, 2), (scales, block_size)):
        if operand.dims is not None:
            op.require(
                operand.size >= ceildiv(K * N, each),
                "B and absmax are too small for a matrix of K by N",
            )
    return matmul(op, a, TensorType([K, N] if transB else [N, K], None))


@adapter("ConvInteger")
def conv_integer(
    op: Context,
    x: TensorType,
    w: TensorType,
    *_: Input,
    caution: Caution = Caution.NONE,
    **attrs: Attribute,
) -> TensorType:
    unknown_unless(all(op.holds(size >= 1) for size in w.shape[2:]), caution)
    return convolve(op, x, w, None, attrs).like("int32")


@adapter("QLinearConv")
@microsoft("QLinearConv")
def qlinear_conv(
    op: Context, *inputs: TensorType, caution: Caution = Caution.NONE, **attrs: Attribute
) -> TensorType:
    x, w, zero, bias = inputs[0], inputs[3], inputs[7], at(inputs, 8)
    unknown_unless(all(op.holds(size >= 1) for size in w.shape[2:]), caution)
    result = in_layout(
        x, read_int(attrs, "channels_last"), lambda t: convolve(op, t, w, bias, attrs)
    )
    return TensorType(result.shape, zero.dtype)


@microsoft("QLinearAveragePool")
def qlinear_pool(
    op: Context, x: TensorType, *_: Input, caution: Caution = Caution.NONE, **attrs: Attribute
) -> TensorType:
    return in_layout(
        x, read_int(attrs, "channels_last"), lambda t: pool_(op, t, caution=caution, **attrs)[0]
    )


@microsoft("QLinearGlobalAveragePool")
def qlinear_global_pool(
    op: Context, x: TensorType, *_: Input, channels_last: int = 0
) -> TensorType:
    return in_layout(x, channels_last, lambda t: pool_to(op, t, [1] * (t.rank - 2)))


@microsoft("QLinearAdd QLinearMul")
def qlinear_arithmetic(op: Context, *inputs: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(op, inputs[0].shape, inputs[3].shape), inputs[0].dtype)


@microsoft("MulInteger")
def mul_integer(op: Context, *inputs: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(op, inputs[0].shape, inputs[2].shape), "int32")


@microsoft("QLinearWhere")
def qlinear_where(op: Context, condition: TensorType, *inputs: TensorType) -> TensorType:
    shape = broadcast_shapes(op, condition.shape, inputs[0].shape, inputs[3].shape)
    return TensorType(shape, inputs[0].dtype)


@microsoft("QLinearConcat")
def qlinear_concat(op: Context, *inputs: TensorType, axis: int) -> TensorType:
    return concat(op, [tensor.like() for tensor in inputs[2::3]], axis)


@microsoft("QLinearReduceMean")
def qlinear_reduce_mean(
    op: Context, x: TensorType, *_: Input, axes: Sequence[int], keepdims: int
) -> TensorType:
    return reduce(op, x, axes or None, bool(keepdims))


@microsoft("GatherBlockQuantized")
def gather_block_quantised(
    op: Context,
    table: TensorType,
    indices: TensorType,
    scales: TensorType,
    zero: Input = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> TensorType:
    if table.dtype == "uint8":  # Each byte holds several elements of the last axis.
        op.require(bits in (2, 4, 8), f"bits is {bits}, not 2, 4 or 8")
        table = with_size(table, -1, table.shape[-1] * (8 // bits))
    axis = op.axis(quantize_axis, table.rank)
    may_be_float = table.dtype is None or table.dtype.name.startswith("float")
    op.require(block_size >= 1 or (may_be_float and not block_size), "block_size must be positive")
    # For float8 and float4, a block size of 0 is the whole axis, and scales may broadcast.
    blocks = with_size(table, axis, ceildiv(table.shape[axis], block_size) if block_size else 1)
    if may_be_float:
        wanted = [size if index == axis else None for index, size in enumerate(blocks.shape)]
        require_shape(op, scales, wanted, "the scales")
        require_broadcastable(op, scales, blocks.shape)
    else:
        require_shape(op, scales, blocks.shape, "the scales")
    if table.dtype == "uint8":  # The zero points of a row are packed too.
        blocks = with_size(blocks, axis, ceildiv(blocks.shape[axis] * bits, 8))
    if table.dtype is not None:
        require_shape(op, zero, blocks.shape, "the zero points")
    # An index that is out of range reads zeros, so the indices are not checked.
    axis = op.axis(gather_axis, table.rank)
    return TensorType([*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :]], scales.dtype)


@microsoft("GatherPacked")
def gather_packed(
    op: Context, table: TensorType, indices: TensorType, *, K: int, output_dtype: int = 16
) -> TensorType:
    return TensorType([*indices.shape, K], dtype_of(output_dtype))


@microsoft("QuantizeWithOrder")
def quantise_with_order(op: Context, x: TensorType, scale: TensorType) -> TensorType:
    return x.like("int8")


@microsoft("DequantizeWithOrder")
def dequantise_with_order(op: Context, x: TensorType, scale: TensorType, *, to: int) -> TensorType:
    return TensorType(x.dims, dtype_of(to))
