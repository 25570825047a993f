"""Sparse tensors in the CSR and COO layouts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symshape.algebra import Dim, Expr, Real, ShapeError, prod
from symshape.engine.ir import SparseType
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import Dims, TensorType, shape_text
from symshape.ops.broadcast import require_broadcasts_to, require_sizes

makes = rule(tags=("makes sparse",))
reads = rule(tags=("reads sparse",))
computes = rule(tags=("computes sparse",))


def _sparse(value: object, layout: str = "") -> SparseType:
    if not isinstance(value, SparseType) or layout not in ("", value.layout):
        raise TypeError(f"expected a {layout.upper() or 'sparse'} tensor, not {value!r}")
    return value


def _dense(value: object) -> TensorType:
    if not isinstance(value, TensorType):
        raise TypeError(f"expected a dense tensor, not {value!r}")
    return value


def _matrix(value: SparseType) -> Dims:
    if len(value.dims) != 2:
        raise ShapeError(f"expected a sparse matrix, got {shape_text(value.dims)}")
    return value.dims


def _index(op: Context, tensor: TensorType, shape: Sequence[Dim]) -> TensorType:
    """Require an integer tensor of this shape. One of unknown rank is checked at update."""
    dtype = _dense(tensor).dtype
    if dtype is not None and dtype.kind not in "iu":
        raise ShapeError(f"indices are integers, not {dtype}")
    return _shaped(op, tensor, shape)


def _shaped(op: Context, tensor: TensorType, shape: Sequence[Dim]) -> TensorType:
    if _dense(tensor).dims is not None:
        op.same_shape([shape, tensor.shape])
    return TensorType(shape, tensor.dtype)


def _count(op: Context, values: TensorType, pattern: Sequence[Dim]) -> Dim:
    """The number of stored entries, which cannot exceed the positions in `pattern`."""
    if _dense(values).dims is None or not values.rank:
        raise ShapeError("the values of a sparse tensor need a known rank of at least 1")
    op.require(values.shape[0] <= prod(pattern), "more entries are stored than fit the shape")
    return values.shape[0]


@makes
def make_csr(
    op: Context, indptr: TensorType, indices: TensorType, values: TensorType, shape: Sequence[Dim]
) -> SparseType:
    """A CSR tensor from its parts."""
    if len(shape) < 2:
        raise ShapeError(f"a CSR tensor has at least 2 dims, not {shape_text(shape)}")
    require_sizes(op, shape)
    nnz = _count(op, values, shape[:2])
    pattern = _index(op, indptr, [shape[0] + 1]), _index(op, indices, [nnz])
    return SparseType("csr", (*pattern, _shaped(op, values, [nnz, *shape[2:]])), tuple(shape))


@makes
def make_coo(
    op: Context, indices: TensorType, values: TensorType, shape: Sequence[Dim]
) -> SparseType:
    """A COO tensor from its parts."""
    require_sizes(op, shape)
    nnz = _count(op, values, shape)
    parts = _index(op, indices, [nnz, len(shape)]), _shaped(op, values, [nnz])
    return SparseType("coo", parts, tuple(shape))


@reads
def sparse_indptr(op: Context, matrix: SparseType) -> TensorType:
    return _sparse(matrix, "csr").parts[0]


@reads
def sparse_indices(op: Context, tensor: SparseType) -> TensorType:
    return _sparse(tensor).parts[-2]


@reads
def sparse_values(op: Context, tensor: SparseType) -> TensorType:
    return _sparse(tensor).parts[-1]


@reads
def sparse_shape(op: Context, tensor: SparseType) -> Dims:
    return _sparse(tensor).dims


@computes
def sparse_to_dense(op: Context, tensor: SparseType) -> TensorType:
    return TensorType(_sparse(tensor).dims, tensor.dtype)


@computes
def sparse_matmul(
    op: Context,
    matrix: SparseType,
    dense: TensorType,
    adjoint: bool = False,
    adjoint_dense: bool = False,
) -> TensorType:
    """A sparse matrix times a dense matrix or vector; each may be transposed first."""
    rows, inner = _matrix(_sparse(matrix))[:: -1 if op.constant(adjoint) else 1]
    dtype = op.same_dtype([matrix.parts[-1], _dense(dense)])
    first, *columns = op.ranked(dense, 1, 2)[:: -1 if op.constant(adjoint_dense) else 1]
    op.same([inner, first], "the inner dims")
    op.count_flops(2, matrix.nnz, *columns)
    return TensorType([rows, *columns], dtype)


@computes
def dense_sparse_matmul(op: Context, dense: TensorType, matrix: SparseType) -> TensorType:
    """A dense matrix or vector times a sparse matrix."""
    transposed = sparse_matmul(op, matrix, dense, adjoint=True, adjoint_dense=True)
    return TensorType(transposed.shape[::-1], transposed.dtype)


@computes
def csr_mv(op: Context, matrix: SparseType, vector: TensorType) -> TensorType:
    """A CSR matrix times a column, `(columns, 1)`."""
    op.same([op.ranked(_dense(vector), 2)[1], 1], "a vector's width and 1")
    return sparse_matmul(op, _sparse(matrix, "csr"), vector)


@computes
def csr_reduce_sum(op: Context, tensor: SparseType, axis: int = 1) -> TensorType:
    """The sums of the rows, with the axis kept."""
    rows, _, *rest = _sparse(tensor, "csr").dims
    if op.axis(axis, len(tensor.dims)) != 1:
        raise ShapeError(f"a CSR tensor is summed over axis 1, not {axis}")
    return TensorType([rows, 1, *rest], tensor.dtype)


def _scaled(
    op: Context, tensor: SparseType, dense: TensorType | Expr | complex | np.number
) -> SparseType:
    """A CSR tensor multiplied or divided by a dense tensor or a number. Its pattern stays."""
    *pattern, values = _sparse(tensor, "csr").parts
    if isinstance(dense, Expr):  # A symbol promotes as the Python number that it holds.
        dense = 1.0 if isinstance(dense, Real) else 1
    if not isinstance(dense, int | float | complex | np.number):
        op.same_dtype([values, _dense(dense)])
        if dense.dims is not None:
            require_broadcasts_to(op, dense.shape, tensor.dims)
    elif values.dtype is not None:
        values = values.like(np.result_type(values.dtype, dense))
    return SparseType("csr", (*pattern, values.like()), tensor.dims)


for _name in ("csr_mul", "csr_div"):
    rule(_name, tags=("computes sparse",))(_scaled)


@computes
def csr_gather(op: Context, pattern: SparseType, dense: TensorType) -> TensorType:
    """A dense tensor's entries at the positions that a CSR tensor stores."""
    op.same_shape([_sparse(pattern, "csr").dims[:2], _dense(dense).shape[:2]])
    return TensorType([pattern.nnz, *dense.shape[2:]], dense.dtype)


@computes
def expand_rows(op: Context, indptr: TensorType, nnz: Dim) -> TensorType:
    """CSR to COO: each entry's row, from `indptr`."""
    op.require(op.ranked(_dense(indptr), 1)[0] >= 1, "indptr cannot be empty")
    require_sizes(op, [nnz])
    return TensorType([nnz], _index(op, indptr, indptr.shape).dtype)


@computes
def compress_rows(op: Context, row_indices: TensorType, rows: Dim) -> TensorType:
    """COO to CSR: `indptr`, from each entry's row."""
    require_sizes(op, [rows])
    return TensorType([rows + 1], _index(op, row_indices, op.ranked(_dense(row_indices), 1)).dtype)


@computes
def csr_to_coo(op: Context, matrix: SparseType) -> SparseType:
    _, indices, values = _sparse(matrix, "csr").parts
    coordinates = TensorType([matrix.nnz, 2], indices.dtype)
    return SparseType("coo", (coordinates, values), _matrix(matrix))


@computes
def coo_to_csr(op: Context, matrix: SparseType) -> SparseType:
    indices, values = _sparse(matrix, "coo").parts
    columns = TensorType([matrix.nnz], indices.dtype)
    indptr = compress_rows(op, columns, _matrix(matrix)[0])
    return SparseType("csr", (indptr, columns, values.like()), matrix.dims)
