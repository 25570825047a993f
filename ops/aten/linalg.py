"""Decompositions and solvers, on batches of matrices."""

from __future__ import annotations

from collections.abc import Callable

from symshape.algebra import all_of, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.aten.decoding import adapter
from symshape.ops.aten.dtypes import INT32, INT64, to_complex, to_real
from symshape.ops.aten.pointwise import Policy, same
from symshape.ops.linalg import on_matrices


def _results(op: Context, key: str, x: TensorType, *policies: Policy) -> list[TensorType]:
    """The results of one of the signatures, each with the dtype that its policy makes of `x`'s."""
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
    """A result that was not asked for."""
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
