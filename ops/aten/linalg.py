"""Decompositions and solvers, on batches of matrices."""

from __future__ import annotations

from typing import Any

from symshape.algebra import Dim, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.aten.decoding import Tensors, adapter
from symshape.ops.aten.dtypes import to_real
from symshape.ops.broadcast import broadcast_shapes


def _matrices(op: Context, x: TensorType) -> tuple[list[Dim], Dim, Dim]:
    op.require(x.rank >= 2, "a matrix needs two axes")
    *batch, rows, columns = x.shape
    return batch, rows, columns


@adapter("inverse linalg_inv cholesky linalg_cholesky cholesky_inverse matrix_exp")
@adapter("linalg_matrix_exp matrix_power linalg_matrix_power")
def square(op: Context, x: TensorType) -> TensorType:
    batch, rows, columns = _matrices(op, x)
    return TensorType([*batch, *[op.same([rows, columns], "rows and columns")] * 2], x.dtype)


@adapter("det linalg_det logdet")
def determinant(op: Context, x: TensorType) -> TensorType:
    return TensorType(square(op, x).shape[:-2], x.dtype)


@adapter("linalg_eigvalsh")
def eigenvalues(op: Context, x: TensorType) -> TensorType:
    return TensorType(square(op, x).shape[:-1], to_real(x.dtype))


adapter("linalg_inv_ex linalg_cholesky_ex")(
    lambda op, x: [square(op, x), determinant(op, x).like("int32")]
)
adapter("slogdet linalg_slogdet")(
    lambda op, x: [determinant(op, x), determinant(op, x).like(to_real(x.dtype))]
)
adapter("linalg_eigh")(lambda op, x: [eigenvalues(op, x), square(op, x)])


@adapter("linalg_pinv pinverse")
def pseudoinverse(op: Context, x: TensorType) -> TensorType:
    batch, rows, columns = _matrices(op, x)
    return TensorType([*batch, columns, rows], x.dtype)


@adapter("linalg_svd")
def svd(op: Context, x: TensorType, full: bool) -> Tensors:
    batch, rows, columns = _matrices(op, x)
    least = minimum(rows, columns)
    return [
        TensorType([*batch, rows, rows if full else least], x.dtype),
        TensorType([*batch, least], to_real(x.dtype)),
        TensorType([*batch, columns if full else least, columns], x.dtype),
    ]


adapter("linalg_svdvals")(lambda op, x: svd(op, x, False)[1])


@adapter("linalg_qr")
def qr(op: Context, x: TensorType, mode: str) -> Tensors:
    batch, rows, columns = _matrices(op, x)
    inner = rows if mode == "complete" else minimum(rows, columns)
    q = TensorType([0] if mode == "r" else [*batch, rows, inner], x.dtype)
    return [q, TensorType([*batch, inner, columns], x.dtype)]


@adapter("linalg_solve_triangular")
def solve_triangular(op: Context, a: TensorType, b: TensorType, *, left: Any) -> TensorType:
    *batch, _, size = square(op, a).shape
    others, rows, columns = _matrices(op, b)
    op.same([size, rows if left else columns], "the sizes of the system")
    return TensorType([*broadcast_shapes(op, batch, others), rows, columns], b.dtype)
