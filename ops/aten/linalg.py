"""Linear algebra: matrix products, attention, distances, decompositions and solvers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import all_of, any_of, eq, ne
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops import matmul as rules
from symshape.ops.aten.decoding import (
    INT32,
    INT64,
    Tensors,
    adapter,
    at_least_single,
    chosen,
    promote_all,
    to_complex,
    to_long,
    to_real,
)
from symshape.ops.aten.pointwise import Policy, combine, same
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.layers import attention
from symshape.ops.linalg import on_matrices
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
    # Torch contracts with a sum or a matrix product, depending on the sizes. Only the sum widens
    # integers, so their dtype is then unknown.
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


# Decompositions and solvers


def _results(op: Context, key: str, x: TensorType, *policies: Policy) -> list[TensorType]:
    """The results of `on_matrices` for `key`. Each policy derives one result's dtype from `x`."""
    pairs = zip(on_matrices(op, key, x), policies, strict=True)
    return [TensorType(shape, policy(x.dtype)) for shape, policy in pairs]


def _by_signature(key: str, *policies: Policy) -> Callable[..., TensorType | list[TensorType]]:
    def apply(op: Context, x: TensorType) -> TensorType | list[TensorType]:
        results = _results(op, key, x, *policies)
        return results if len(results) > 1 else results[0]

    return apply


def _pivots(dtype: DType | None) -> DType:
    return INT32


def _status(x: TensorType) -> TensorType:
    """The `_ex` variants give an error code for each matrix, where the others raise."""
    return TensorType(x.shape[:-2], INT32)


adapter("""
    inverse linalg_inv cholesky linalg_cholesky cholesky_inverse matrix_exp linalg_matrix_exp
    matrix_power linalg_matrix_power
""")(_by_signature("square", same))  # fmt: skip
adapter("det linalg_det logdet")(_by_signature("det", same))
adapter("slogdet linalg_slogdet")(_by_signature("slogdet", same, to_real))
adapter("linalg_eigvalsh")(_by_signature("eigvals", to_real))
adapter("linalg_eigh")(_by_signature("eig", to_real, same))
adapter("linalg_eigvals _linalg_eigvals")(_by_signature("eigvals", to_complex))
adapter("linalg_eig")(_by_signature("eig", to_complex, to_complex))
adapter("linalg_pinv pinverse")(_by_signature("pinv", same))
adapter("linalg_svdvals")(_by_signature("svdvals", to_real))
adapter("linalg_lu_factor")(_by_signature("lu_factor", same, _pivots))
adapter("linalg_matrix_rank")(_by_signature("rank", lambda dtype: INT64))
adapter("linalg_inv_ex linalg_cholesky_ex")(
    lambda op, x: [*_results(op, "square", x, same), _status(x)]
)
adapter("linalg_lu_factor_ex")(
    lambda op, x: [*_results(op, "lu_factor", x, same, _pivots), _status(x)]
)


def _absent(dtype: DType | None) -> TensorType:
    """The empty tensor that torch returns for a result that was not requested."""
    return TensorType([0], dtype)


@adapter("linalg_svd _linalg_svd")
def svd(op: Context, x: TensorType, full: bool, *, compute_uv: bool = True) -> list[TensorType]:
    u, s, vh = _results(op, "svd complete" if full else "svd reduced", x, same, to_real, same)
    return [u, s, vh] if compute_uv else [_absent(x.dtype), s, _absent(x.dtype)]


@adapter("_linalg_eigh")
def eigh(op: Context, x: TensorType, *, compute_v: bool) -> list[TensorType]:
    values, vectors = _results(op, "eig", x, to_real, same)
    return [values, vectors if compute_v else _absent(x.dtype)]


@adapter("linalg_qr")
def qr(op: Context, x: TensorType, mode: str) -> list[TensorType]:
    factors = [TensorType(shape, x.dtype) for shape in on_matrices(op, f"qr {mode}", x)]
    return [_absent(x.dtype), *factors] if mode == "r" else factors


@adapter("linalg_lu")
def lu(op: Context, x: TensorType, *, pivot: bool) -> list[TensorType]:
    permutation, lower, upper = _results(op, "lu", x, same, same, same)
    return [permutation if pivot else _absent(x.dtype), lower, upper]


def _with_factors(op: Context, x: TensorType, results: list[TensorType]) -> list[TensorType]:
    """The internal variants keep the LU factors for the backward pass."""
    return [*results, *_results(op, "lu_factor", x, same, _pivots)]


adapter("_linalg_det")(lambda op, x: _with_factors(op, x, _results(op, "det", x, same)))
adapter("_linalg_slogdet")(
    lambda op, x: _with_factors(op, x, _results(op, "slogdet", x, same, to_real))
)


@adapter("linalg_solve_triangular")
def solve_matrix(op: Context, a: TensorType, b: TensorType, *, left: bool) -> TensorType:
    (shape,) = on_matrices(op, "solve left" if left else "solve right", a, b)
    return TensorType(shape, b.dtype if a.dtype == b.dtype else None)


adapter("cholesky_solve")(lambda op, b, a: solve_matrix(op, a, b, left=True))


@adapter("linalg_solve")
def solve(op: Context, a: TensorType, b: TensorType, *, left: bool) -> TensorType:
    """`b` holds vectors if it has one axis, or exactly the shape of `a` without the last."""
    like_rows = b.rank == a.rank - 1 and all_of(map(eq, a.shape, b.shape))
    if b.rank > 1 and not op.constant(like_rows):
        return solve_matrix(op, a, b, left=left)
    op.require(left, "with left=False, the right-hand side must be a matrix")
    return TensorType(on_matrices(op, "solve vector", a, b)[0], b.dtype)


adapter("linalg_solve_ex")(lambda op, a, b, *, left: [solve(op, a, b, left=left), _status(a)])
adapter("_linalg_solve_ex")(
    lambda op, a, b, *, left: [*_with_factors(op, a, [solve(op, a, b, left=left)]), _status(a)]
)
