"""Decompositions of matrices, and solvers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import all_of, eq, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.aten.adapters.pointwise import Policy, same
from symshape.ops.aten.decoding import (
    INT32,
    INT64,
    Tensors,
    adapter,
    to_complex,
    to_real,
)
from symshape.ops.linalg import on_matrices
from symshape.ops.operands import require_shape
from symshape.ops.reshape import move_axes, swap_axes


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
adapter("linalg_cond")(_by_signature("rank", to_real))
adapter("geqrf")(_by_signature("lu_factor", same, same))
adapter("linalg_ldl_factor")(lambda op, x: _results(op, "eig", x, _pivots, same)[::-1])
adapter("linalg_ldl_factor_ex")(
    lambda op, x: [*_results(op, "eig", x, _pivots, same)[::-1], _status(x)]
)
adapter("linalg_lu_factor_ex _lu_with_info")(
    lambda op, x: [*_results(op, "lu_factor", x, same, _pivots), _status(x)]
)


def _absent(dtype: DType | None) -> TensorType:
    """The empty tensor that torch returns for a result that was not requested."""
    return TensorType([0], dtype)


@adapter("linalg_svd _linalg_svd")
def svd(op: Context, x: TensorType, full: bool, *, compute_uv: bool = True) -> list[TensorType]:
    u, s, vh = _results(op, "svd complete" if full else "svd reduced", x, same, to_real, same)
    return [u, s, vh] if compute_uv else [_absent(x.dtype), s, _absent(x.dtype)]


@adapter("svd")
def transposed_svd(op: Context, x: TensorType, reduced: bool, compute_uv: bool) -> Tensors:
    """This older form returns V itself. Factors that were not requested are complete, and zero."""
    u, s, vh = svd(op, x, not (reduced and compute_uv))
    return [u, s, swap_axes(op, vh, -2, -1)]


@adapter("_linalg_eigh")
def eigh(op: Context, x: TensorType, *, compute_v: bool) -> list[TensorType]:
    values, vectors = _results(op, "eig", x, to_real, same)
    return [values, vectors if compute_v else _absent(x.dtype)]


@adapter("linalg_qr")
def qr(op: Context, x: TensorType, mode: str) -> list[TensorType]:
    factors = [TensorType(shape, x.dtype) for shape in on_matrices(op, f"qr {mode}", x)]
    return [_absent(x.dtype), *factors] if mode == "r" else factors


adapter("qr")(lambda op, x, reduced: qr(op, x, "reduced" if reduced else "complete"))


@adapter("lu_unpack")
def lu_unpack(op: Context, x: TensorType, *, unpack_data: bool, unpack_pivots: bool) -> Tensors:
    permutation, *factors = lu(op, x, pivot=unpack_pivots)
    return [permutation, *(factor if unpack_data else _absent(x.dtype) for factor in factors)]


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
adapter("linalg_lu_solve")(lambda op, lu, pivots, b, *, left: _solved(op, lu, pivots, b, left))
adapter("linalg_ldl_solve")(lambda op, ld, pivots, b: _solved(op, ld, pivots, b, True))
adapter("lu_solve")(lambda op, b, lu, pivots: _solved(op, lu, pivots, b, True))


def _solved(
    op: Context, factors: TensorType, pivots: TensorType, b: TensorType, left: bool
) -> TensorType:
    solution = solve_matrix(op, factors, b, left=left)
    require_shape(op, pivots, factors.shape[:-1], "the pivots")
    return solution


@adapter("triangular_solve")
def triangular_solve(op: Context, b: TensorType, a: TensorType) -> list[TensorType]:
    """The solution, and a copy of `a` for each system."""
    solution = solve_matrix(op, a, b, left=True)
    return [solution, TensorType([*solution.shape[:-2], *a.shape[-2:]], a.dtype)]


@adapter("linalg_lstsq")
def least_squares(op: Context, a: TensorType, b: TensorType) -> list[TensorType]:
    """The residuals, the rank and the singular values depend on the driver and the data."""
    op.require(
        a.rank >= 2 and a.rank - b.rank in (0, 1), "`b` must have the rank of `a`, or 1 less"
    )
    like_rows = b.rank == 1 or (b.rank < a.rank and all_of(map(eq, a.shape, b.shape)))
    if b.rank < a.rank:
        op.require(like_rows, "`b` must have a row for each of `a`")
    (shape,) = on_matrices(op, "lstsq vector" if b.rank < a.rank else "lstsq", a, b)
    dtypes = (to_real(a.dtype), INT64, to_real(a.dtype))
    return [TensorType(shape, a.dtype), *(TensorType(None, dtype) for dtype in dtypes)]


@adapter("linalg_tensorsolve")
def tensor_solve(
    op: Context, a: TensorType, b: TensorType, dims: Sequence[int] | None
) -> TensorType:
    """`dims` are moved to the end. The axes after the first `b.rank` are those of the solution."""
    moved = move_axes(op, a.like(), dims, range(-len(dims), 0)) if dims else a
    shape = moved.shape[b.rank :]
    op.same([a.size, prod(shape) ** 2], "the numbers of elements")
    op.same([b.size, prod(shape)], "the numbers of equations and unknowns")
    return TensorType(shape, a.dtype)


@adapter("linalg_tensorinv")
def tensor_inverse(op: Context, x: TensorType, count: int) -> TensorType:
    op.require(0 < count <= x.rank, "`ind` must be positive, and at most the rank")
    rows, columns = x.shape[:count], x.shape[count:]
    op.same([prod(rows), prod(columns)], "the numbers of rows and columns")
    return TensorType([*columns, *rows], x.dtype)


@adapter("linalg_householder_product orgqr")
def householder_product(op: Context, x: TensorType, scales: TensorType) -> TensorType:
    _require_reflectors(op, x, scales)
    op.require(x.shape[-2] >= x.shape[-1], "the matrix cannot be wider than it is tall")
    return x.like()


@adapter("ormqr")
def apply_reflectors(
    op: Context, x: TensorType, scales: TensorType, other: TensorType, left: bool
) -> TensorType:
    _require_reflectors(op, x, scales)
    rows = [x.shape[-2], None] if left else [None, x.shape[-2]]
    require_shape(op, other, [*x.shape[:-2], *rows], "the other matrix")
    return other.like()


def _require_reflectors(op: Context, x: TensorType, scales: TensorType) -> None:
    ((*batch, most),) = on_matrices(op, "svdvals", x)
    require_shape(op, scales, [*batch, None], "the scales")
    op.require(scales.shape[-1] <= most, "there are more scales than reflectors")
