"""Matrix products, attention and distances."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import all_of, any_of, eq, ne
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops import matmul as rules
from symshape.ops.aten.decoding import Tensors, adapter, chosen
from symshape.ops.aten.dtypes import at_least_single, promote_all, to_long
from symshape.ops.aten.pointwise import combine
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.layers import attention
from symshape.ops.matmul import einsum, matmul
from symshape.ops.operands import divided, require_broadcastable, require_shape, with_size
from symshape.ops.reduce import reduce
from symshape.ops.reshape import unsqueeze


def _swapped(x: TensorType) -> TensorType:
    return TensorType([*x.shape[:-2], *x.shape[-2:][::-1]], x.dtype)


def _product(*ranks: int) -> Callable[..., TensorType]:
    def multiply(
        op: Context, a: TensorType, b: TensorType, *, out_dtype: DType | None = None
    ) -> TensorType:
        op.same_shape([op.ranked(a, ranks[0])[:-2], op.ranked(b, ranks[1])[:-2]])
        return matmul(op, a, b, out_dtype)

    return multiply


def _added(multiply: Callable[..., TensorType]) -> Callable[..., TensorType]:
    def add(
        op: Context, c: TensorType, a: TensorType, b: TensorType, *, out_dtype: DType | None = None
    ) -> TensorType:
        product = multiply(op, a, b, out_dtype=out_dtype)
        require_broadcastable(op, c, product.shape)
        return product

    return add


def _summed_over_batch(op: Context, a: TensorType, b: TensorType, out_dtype: None) -> TensorType:
    product = _product(3, 3)(op, a, b)
    return TensorType(product.shape[1:], product.dtype)


for _name, _ranks in {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot vdot": (1, 1)}.items():
    adapter(_name)(_product(*_ranks))
for _name, _ranks in {
    "addmm _addmm_activation": (2, 2),
    "baddbmm": (3, 3),
    "addmv": (2, 1),
}.items():
    adapter(_name)(_added(_product(*_ranks)))
adapter("addbmm")(_added(_summed_over_batch))
adapter("matmul linalg_matmul")(lambda op, a, b: matmul(op, a, b))
adapter("_int_mm")(lambda op, a, b: matmul(op, a, b, "int32"))
adapter("_scaled_mm")(lambda op, a, b, *, out_dtype: matmul(op, a, b, chosen(out_dtype, a.dtype)))
adapter("einsum")(lambda op, equation, tensors: _einsum(op, equation, tensors))
adapter("outer ger")(lambda op, a, b: _einsum(op, "i,j->ij", [a, b]))


def _einsum(op: Context, equation: str, tensors: Tensors) -> TensorType:
    shape = einsum(op, equation, [TensorType(tensor.dims, None) for tensor in tensors]).shape
    dtype = promote_all(tensor.dtype for tensor in tensors)
    operands, _, kept = equation.partition("->")
    # A sum widens integers and a product of matrices does not; the sizes decide which is used.
    certain = dtype == to_long(dtype) or set(operands) <= {*kept, ",", " "}
    return TensorType(shape, dtype if certain else None)


@adapter("addr")
def add_outer(op: Context, c: TensorType, a: TensorType, b: TensorType) -> TensorType:
    product = _einsum(op, "i,j->ij", [a, b])
    require_broadcastable(op, c, product.shape)
    return TensorType(product.shape, promote_all([c.dtype, product.dtype]))


@adapter("linear")
def linear(op: Context, x: TensorType, weight: TensorType, bias: TensorType | None) -> TensorType:
    op.ranked(weight, 1, 2)
    product = matmul(op, x, _swapped(weight))
    require_broadcastable(op, bias, product.shape)
    return product


@adapter("bilinear")
def bilinear(op: Context, a: TensorType, b: TensorType, weight: TensorType) -> TensorType:
    require_shape(op, b, [*a.shape[:-1], None], "the second input")
    require_shape(op, weight, [None, a.shape[-1], b.shape[-1]], "the weight")
    return with_size(a, -1, weight.shape[0])


@adapter("_trilinear")
def trilinear(
    op: Context,
    a: TensorType,
    b: TensorType,
    c: TensorType,
    axes_a: Sequence[int],
    axes_b: Sequence[int],
    axes_c: Sequence[int],
    summed: Sequence[int],
) -> TensorType:
    """`bilinear` and its gradients: insert axes into each operand, multiply, and sum."""
    pairs = ((a, axes_a), (b, axes_b), (c, axes_c))
    product = combine(op, "", [unsqueeze(op, x.like(), axes) for x, axes in pairs])
    return reduce(op, product, summed)


@adapter("tensordot")
def tensordot(
    op: Context, a: TensorType, b: TensorType, axes_a: Sequence[int], axes_b: Sequence[int]
) -> TensorType:
    return rules.tensordot(op, a, b, axes_a, axes_b, broadcasts=True)


@adapter("inner")
def inner(op: Context, a: TensorType, b: TensorType) -> TensorType:
    return rules.inner(op, a, b) if a.rank and b.rank else combine(op, "", [a, b])


@adapter("kron")
def kron(op: Context, a: TensorType, b: TensorType) -> TensorType:
    dtype = promote_all([a.dtype, b.dtype])
    return rules.kron(op, TensorType(a.dims, dtype), TensorType(b.dims, dtype))


@adapter("cross linalg_cross")
def cross(op: Context, a: TensorType, b: TensorType, *, dim: int | None) -> TensorType:
    """Without `dim`, the vectors lie along the first axis on which `a` has size 3."""
    rank = op.same_rank([a, b])
    if dim is not None:
        return rules.cross(op, a, b, dim)
    fits = (
        all_of(ne(size, 3) for size in a.shape[:axis]) & eq(a.shape[axis], 3) & eq(b.shape[axis], 3)
        for axis in range(rank)
    )
    op.require(any_of(fits), "a cross product needs vectors with three components")
    return combine(op, "", [a, b])


@adapter("_grouped_mm")
@adapter("grouped_mm_fallback", "transformers")
def grouped_mm(
    op: Context,
    a: TensorType,
    b: TensorType,
    offs: TensorType | None,
    *,
    out_dtype: DType | None = None,
) -> TensorType:
    """`offs` cuts an operand of rank 2 into groups; one of rank 3 has a matrix for each."""
    left, right = (TensorType(op.ranked(x, 2, 3)[-2:], x.dtype) for x in (a, b))
    dtype = chosen(out_dtype, a.dtype)
    if a.rank == b.rank == 3:
        return matmul(op, a, b, dtype)
    product = matmul(op, left, right, dtype)
    return TensorType([offs.size, *product.shape], dtype) if offs and a.rank == b.rank else product


@adapter("scaled_dot_product_attention")
def scaled_dot_product_attention(
    op: Context,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    mask: TensorType | None,
    *,
    enable_gqa: bool,
) -> TensorType:
    """Unlike the fused kernels, it has any rank, and its leading axes broadcast."""
    if enable_gqa:
        heads = query.shape[op.axis(-3, query.rank)]
        for shared in (key, value):
            divided(op, heads, shared.shape[op.axis(-3, shared.rank)], "groups of heads")
        key, value = with_size(key, -3, heads), with_size(value, -3, heads)
    scores = matmul(op, query, _swapped(key))
    require_broadcastable(op, mask, scores.shape)
    return matmul(op, scores, value)


@adapter("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(op: Context, query: TensorType, key: TensorType, value: TensorType) -> Tensors:
    result, _ = attention(op, query, key, value)
    return [result, TensorType(query.shape[:-1], at_least_single(query.dtype))]


@adapter("""
    _scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention
    _scaled_dot_product_cudnn_attention _scaled_dot_product_fused_attention_overrideable
""")  # fmt: skip
def fused_attention(
    op: Context, query: TensorType, key: TensorType, value: TensorType, *, outputs: int
) -> Tensors:
    """The further results serve the backward pass, and are padded as each kernel likes."""
    return [attention(op, query, key, value)[0], *[TensorType(None, None)] * (outputs - 1)]


@adapter("cdist _cdist_forward _euclidean_dist")
def cdist(op: Context, a: TensorType, b: TensorType) -> TensorType:
    op.require(a.rank >= 2 and b.rank >= 2, "the points are the rows of matrices")
    op.same([a.shape[-1], b.shape[-1]], "the points' sizes")
    batch = broadcast_shapes(op, a.shape[:-2], b.shape[:-2])
    return TensorType([*batch, a.shape[-2], b.shape[-2]], a.dtype)


@adapter("pdist _pdist_forward")
def pdist(op: Context, x: TensorType) -> TensorType:
    points, _ = op.ranked(x, 2)
    return TensorType([points * (points - 1) // 2], x.dtype)
