"""Matrix products."""

from __future__ import annotations

from numpy.typing import DTypeLike

from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import broadcast_shapes, require_broadcasts_to


@rule
def matmul(op: Context, a: TensorType, b: TensorType, dtype: DTypeLike | None = None) -> TensorType:
    """As `numpy.matmul`: leading axes broadcast, and a vector counts as one row or column."""
    op.require(a.rank > 0 and b.rank > 0, "a scalar has no matrix product")
    inner = op.same([a.shape[-1], b.shape[-min(2, b.rank)]], "the inner dims")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    shape = [*broadcast_shapes(op, a.shape[:-2], b.shape[:-2]), *rows, *columns]
    op.count_flops(2, inner, *shape)
    return TensorType(shape, op.same_dtype([a, b]) if dtype is None else dtype)


@rule
def gemm(
    op: Context,
    a: TensorType,
    b: TensorType,
    addend: TensorType | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> TensorType:
    """The product of two matrices, plus something that broadcasts to it."""
    left, right = (
        TensorType(op.ranked(matrix, 2)[:: -1 if transposed else 1], matrix.dtype)
        for matrix, transposed in ((a, transpose_a), (b, transpose_b))
    )
    product = matmul(op, left, right)
    if addend is not None:
        require_broadcasts_to(op, addend.shape, product.shape)
    return product
