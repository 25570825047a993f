"""Matrix products, attention and distances."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from symshape.algebra import Dim, all_of, any_of, eq, ne, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops import matmul as rules
from symshape.ops.aten.adapters.pointwise import combine
from symshape.ops.aten.decoding import (
    Tensors,
    adapter,
    as_vector,
    at_least_single,
    chosen,
    is_float,
    promote_all,
    to_long,
)
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.layers import attention
from symshape.ops.matmul import einsum, matmul
from symshape.ops.operands import divided, require_broadcastable, require_shape, with_size
from symshape.ops.reduce import reduce
from symshape.ops.reshape import unsqueeze

# Matrix products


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
for _name, _ranks in {"addmm _addmm_activation": (2, 2), "baddbmm": (3, 3)}.items():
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
    operands, arrow, kept = equation.partition("->")
    if arrow and len(tensors) == 2 and "." not in operands:
        _require_promotable(op, operands.replace(" ", "").split(","), kept, tensors)
    # Torch contracts with a sum or a matrix product, depending on the sizes. Only the sum widens
    # integers, so their dtype is then unknown.
    certain = dtype == to_long(dtype) or set(operands) <= {*kept, ",", " "}
    return TensorType(shape, dtype if certain else None)


def _require_promotable(op: Context, terms: Sequence[str], kept: str, tensors: Tensors) -> None:
    """Bools, and operands of two dtypes, are taken only if no matrix product is needed."""
    a, b = tensors
    if a.dtype is None or b.dtype is None or (a.dtype == b.dtype and a.dtype != bool):
        return
    left, right = (
        dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, tensors, strict=True)
    )
    # An axis that only one operand has is summed first, which widens integers.
    if (left.keys() ^ right.keys()) - {*kept} and not (is_float(a.dtype) and is_float(b.dtype)):
        return
    for label in sorted(left.keys() & right.keys() - {*kept}):
        is_trivial = eq(left[label], 1) | eq(right[label], 1)
        op.require(is_trivial, f"there is no matrix product of {a.dtype} and {b.dtype}")


@adapter("linalg_multi_dot chain_matmul")
def multi_dot(op: Context, tensors: Tensors) -> TensorType:
    """Only the first and the last may be vectors. FLOPs are counted from left to right."""
    op.require(len(tensors) >= 2, "there must be at least two factors")
    for place, tensor in enumerate(tensors):
        op.ranked(tensor, *((1, 2) if place in (0, len(tensors) - 1) else (2,)))
    return functools.reduce(functools.partial(matmul, op), tensors)


@adapter("linalg_vander")
def vandermonde(op: Context, x: TensorType, *, N: Dim | None) -> TensorType:
    shape = as_vector(x).shape
    columns = shape[-1] if N is None else N
    op.require(columns >= 2, "there must be at least two columns")
    return TensorType([*shape, columns], to_long(x.dtype))


@adapter("addmv")
def add_product(
    op: Context, c: TensorType, a: TensorType, b: TensorType, *, beta: object
) -> TensorType:
    """For an empty matrix, torch returns `beta * c` without broadcasting it."""
    result = _added(_product(2, 1))(op, c, a, b)
    if beta == 0 or c.dims is None or op.holds(c.rank == 1 and eq(c.size, result.size)):
        return result
    if c.rank == 1:
        return TensorType([select(a.size >= 1, result.size, c.size)], result.dtype)
    return result if op.assume(a.size >= 1) or op.constant(a.size >= 1) else c.like()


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
    op.require(a.rank >= 1, "the inputs need an axis of features")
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
    """`offs` splits an operand of rank 2 into groups. One of rank 3 has a matrix for each group."""
    left, right = (TensorType(op.ranked(x, 2, 3)[-2:], x.dtype) for x in (a, b))
    dtype = chosen(out_dtype, a.dtype)
    if a.rank == b.rank == 3:
        return matmul(op, a, b, dtype)
    product = matmul(op, left, right, dtype)
    return TensorType([offs.size, *product.shape], dtype) if offs and a.rank == b.rank else product


# Attention and distances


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
    """Unlike the fused kernels, this accepts any rank and broadcasts the leading axes."""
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
    """The other results are for the backward pass, and each kernel pads them differently."""
    return [attention(op, query, key, value)[0], *[TensorType(None, None)] * (outputs - 1)]


@adapter("cdist _cdist_forward _euclidean_dist")
def cdist(op: Context, a: TensorType, b: TensorType) -> TensorType:
    op.require(a.rank >= 2 and b.rank >= 2, "both inputs need a rank of at least 2")
    op.same([a.shape[-1], b.shape[-1]], "the points' sizes")
    batch = broadcast_shapes(op, a.shape[:-2], b.shape[:-2])
    return TensorType([*batch, a.shape[-2], b.shape[-2]], a.dtype)


@adapter("pdist _pdist_forward")
def pdist(op: Context, x: TensorType) -> TensorType:
    points, _ = op.ranked(x, 2)
    return TensorType([points * (points - 1) // 2], x.dtype)
