"""`numpy.linalg`: decompositions, solvers and norms."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from symshape.engine.handles.numpy_dispatch import RECORD, VIEW
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.conversions import weak_scalar
from symshape.ops.linalg import on_matrices
from symshape.ops.numpy import layout
from symshape.ops.numpy.decoding import (
    IS_NUMPY_1,
    Array,
    Integer,
    Integers,
    NumpyFunction,
    adapter,
    probe,
    probe_all,
    table_row,
)
from symshape.ops.reduce import reduce

# NumPy's name: the key of its signature, and the class and fields of its result
_ON_MATRICES = {
    "cholesky": ("square", ""),
    "det": ("det", ""),
    "eigh": ("eig", "EighResult eigenvalues eigenvectors"),
    "eigvalsh": ("eigvals", ""),
    "inv": ("square", ""),
    "pinv": ("pinv", ""),
    "slogdet": ("slogdet", "SlogdetResult sign logabsdet"),
}


def _by_signature(
    function: NumpyFunction, key: str, op: Context, a: Array, *args: object, **options: object
) -> list[TensorType]:
    dtypes = probe_all(function, a, *args, sizes=[1, 1], **options)
    shapes = on_matrices(op, key, a)
    return [TensorType(shape, dtypes[i] if dtypes else None) for i, shape in enumerate(shapes)]


for _name, (_key, _record) in _ON_MATRICES.items():
    _function = getattr(np.linalg, _name)
    table_row(f"linalg.{_name}", _by_signature, _function, _key, tags=(RECORD + _record,))


@adapter("linalg.eig", tags=(RECORD + "EigResult eigenvalues eigenvectors",))
def eig(op: Context, a: Array) -> list[TensorType]:
    """For a real matrix, the data decide whether the results are real or complex."""
    results = _by_signature(np.linalg.eig, "eig", op, a)
    is_complex = a.dtype is not None and a.dtype.kind == "c"
    return results if is_complex else [TensorType(result.shape, None) for result in results]


@adapter("linalg.eigvals")
def eigvals(op: Context, a: Array) -> TensorType:
    return eig(op, a)[0]


@adapter("linalg.qr", tags=(RECORD + "QRResult Q R",))
def qr(op: Context, a: Array, mode: str = "reduced") -> list[TensorType]:
    return _by_signature(np.linalg.qr, f"qr {mode}", op, a, mode)


@adapter("linalg.svd", tags=(RECORD + "SVDResult U S Vh",))
def svd(
    op: Context,
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> list[TensorType]:
    if hermitian:
        on_matrices(op, "square", a)
    key = "svd complete" if full_matrices else "svd reduced"
    return _by_signature(np.linalg.svd, key if compute_uv else "svdvals", op, a, True, compute_uv)


@adapter("linalg.svdvals")
def svdvals(op: Context, x: Array, /) -> list[TensorType]:
    return svd(op, x, compute_uv=False)


@adapter("linalg.solve")
def solve(op: Context, a: Array, b: Array) -> TensorType:
    holds_vectors = b.rank == (a.rank - 1 if IS_NUMPY_1 else 1)
    (shape,) = on_matrices(op, "solve vector" if holds_vectors else "solve left", a, b)
    return TensorType(shape, probe(np.linalg.solve, a, b, sizes=[1, 1]))


@adapter("linalg.matrix_power")
def matrix_power(op: Context, a: Array, n: Integer) -> list[TensorType]:
    # An inverse is in floating point, so the sign decides the dtype of other matrices.
    inverse = a.dtype is not None and a.dtype.char not in "fdFD" and op.constant(n < 0)
    return _by_signature(np.linalg.matrix_power, "square", op, a, -1 if inverse else 1)


@adapter("linalg.matrix_rank")
def matrix_rank(op: Context, A: Array, *args: object, **options: object) -> TensorType:
    if A.dims is None:
        return A.like(np.intp)
    probe(np.linalg.matrix_rank, A, sizes=[1] * min(A.rank, 2))
    return TensorType(A.shape[:-2], np.intp)


@adapter("linalg.norm")
def norm(
    op: Context, x: Array, ord: object = None, axis: Integers | None = None, keepdims: bool = False
) -> TensorType:
    axes = op.axes(range(x.rank) if axis is None else axis, x.rank)
    flattened = axis is None and ord is None
    rank = 1 if flattened else len(axes)
    dtype = probe(
        np.linalg.norm, x, sizes=[1] * rank, ord=weak_scalar(ord), axis=tuple(range(rank))
    )
    # These orders take the least of some numbers, so there must be one.
    least_along: dict[object, list[int]] = {
        -math.inf: axes[:1],
        -1: axes[1:],
        -2: axes if rank == 2 else [],
    }
    for index in least_along.get(ord, ()):
        op.require(x.shape[index] >= 1, f"a norm of order {ord} needs an element on axis {index}")
    return reduce(op, x, axes, keepdims, dtype=dtype)


@adapter("linalg.matrix_norm")
def matrix_norm(
    op: Context, x: Array, /, *, keepdims: bool = False, ord: object = "fro"
) -> TensorType:
    return norm(op, x, ord, [-2, -1], keepdims)


@adapter("linalg.vector_norm")
def vector_norm(
    op: Context,
    x: Array,
    /,
    *,
    axis: Integers | None = None,
    keepdims: bool = False,
    ord: object = 2,
) -> TensorType:
    dtype = probe(np.linalg.norm, x, axis=0, ord=weak_scalar(ord))
    return reduce(op, x, axis, keepdims, dtype=dtype, needs_element=ord == -math.inf)


@adapter("linalg.diagonal", tags=(VIEW,))
def diagonal(op: Context, x: Array, /, *, offset: Integer = 0) -> TensorType:
    return layout.diagonal(op, x, offset, -2, -1)


@adapter("linalg.trace")
def trace(
    op: Context, x: Array, /, *, offset: Integer = 0, dtype: DTypeLike | None = None
) -> TensorType:
    return layout.trace(op, x, offset, -2, -1, dtype)
