"""Linear algebra: decompositions, solvers, norms and products."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable
from types import EllipsisType

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, eq, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import matmul as products
from symshape.ops.conversions import promote, weak_scalar
from symshape.ops.linalg import on_matrices
from symshape.ops.numpy import layout
from symshape.ops.numpy.decoding import (
    IS_NUMPY_1,
    Array,
    Arrays,
    Casting,
    Integer,
    Integers,
    NumpyFunction,
    Out,
    adapter,
    as_arrays,
    as_integers,
    elementwise_dtype,
    flat,
    probe_dtype,
    probe_dtypes,
    promoted,
    table_row,
    with_options,
)
from symshape.ops.operands import axes_or_all
from symshape.ops.reduce import reduce
from symshape.ops.reshape import move_axes
from symshape.symbols.numpy_dispatch import RECORD, TUPLE, VIEW

# For each function: the key under which `on_matrices` finds its shapes and, if it returns a named
# tuple, the name and the fields of that tuple.
_ON_MATRICES = {
    "cholesky": ("square", ""),
    "det": ("det", ""),
    "eigh": ("eig", "EighResult eigenvalues eigenvectors"),
    "eigvalsh": ("eigvals", ""),
    "inv": ("square", ""),
    "slogdet": ("slogdet", "SlogdetResult sign logabsdet"),
}


_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _by_signature(
    function: NumpyFunction, key: str, op: Context, a: Array, *args: object, **options: object
) -> list[TensorType]:
    dtypes = probe_dtypes(with_options(function, options), a, *args, sizes=[1, 1])
    shapes = on_matrices(op, key, a)
    return [TensorType(shape, dtypes[i] if dtypes else None) for i, shape in enumerate(shapes)]


for _name, (_key, _record) in _ON_MATRICES.items():
    _function = getattr(np.linalg, _name)
    table_row(f"linalg.{_name}", _by_signature, _function, _key, tags=(RECORD + _record,))


@adapter("linalg.pinv")
def pinv(op: Context, a: Array, *args: object, **options: object) -> TensorType:
    """For an empty matrix NumPy keeps the dtype, even an integer one."""
    (result,) = _by_signature(np.linalg.pinv, "pinv", op, a, *args, **options)
    is_empty = op.prove(eq(a.shape[-2], 0) | eq(a.shape[-1], 0))
    if is_empty is False or result.dtype == a.dtype:
        return result
    return TensorType(result.dims, a.dtype if is_empty else None)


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
    return TensorType(shape, probe_dtype(np.linalg.solve, a, b, sizes=[1, 1]))


@adapter("linalg.matrix_power")
def matrix_power(op: Context, a: Array, n: Integer) -> list[TensorType]:
    # A negative power is computed in floating point, so for other dtypes the sign of `n` matters.
    inverse = a.dtype is not None and a.dtype.char not in "fdFD" and op.constant(n < 0)
    return _by_signature(np.linalg.matrix_power, "square", op, a, -1 if inverse else 1)


@adapter("linalg.matrix_rank")
def matrix_rank(op: Context, A: Array, *args: object, **options: object) -> TensorType:
    if A.dims is None:
        return A.like(np.intp)
    probe_dtype(np.linalg.matrix_rank, A, sizes=[1] * min(A.rank, 2))
    return TensorType(A.shape[:-2], np.intp)


@adapter("linalg.lstsq", tags=(TUPLE,))
def lstsq(op: Context, a: Array, b: Array, rcond: object = None) -> list[TensorType]:
    """Gives the solution, the residuals, the rank and the singular values.

    The residuals are empty unless `a` has full rank, so their size depends on the data.
    """
    rows, columns = op.ranked(a, 2)
    own_rows, *systems = op.ranked(b, 1, 2)
    op.same([rows, own_rows], "the numbers of equations")
    residuals = op.fresh("residuals", 0, systems[0] if systems else 1)
    shapes = [[columns, *systems], [residuals], [], [minimum(rows, columns)]]
    dtypes = probe_dtypes(np.linalg.lstsq, a, b, sizes=[1, 1], rcond=None)
    return [TensorType(shape, dtypes[i] if dtypes else None) for i, shape in enumerate(shapes)]


@adapter("linalg.cond")
def condition_number(op: Context, x: Array, p: object = None) -> TensorType:
    (shape,) = on_matrices(op, "rank" if p in (None, 2, -2) else "det", x)
    op.require(minimum(*x.shape[-2:]) >= 1, "an empty matrix has no condition number")
    return TensorType(shape, probe_dtype(np.linalg.cond, x, sizes=[1, 1], p=p))


@adapter("linalg.norm")
def norm(
    op: Context, x: Array, ord: object = None, axis: Integers | None = None, keepdims: bool = False
) -> TensorType:
    axes = axes_or_all(op, x, axis)
    flattened = axis is None and ord is None
    rank = 1 if flattened else len(axes)
    dtype = probe_dtype(
        np.linalg.norm, x, sizes=[1] * rank, ord=weak_scalar(ord), axis=tuple(range(rank))
    )
    # These orders take a minimum along some axes, so those axes must not be empty.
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
    dtype = probe_dtype(np.linalg.norm, x, axis=0, ord=weak_scalar(ord))
    return reduce(op, x, axis, keepdims, dtype=dtype, needs_element=ord == -math.inf)


@adapter("linalg.diagonal", tags=(VIEW,))
def diagonal(op: Context, x: Array, /, *, offset: Integer = 0) -> TensorType:
    return layout.diagonal(op, x, offset, -2, -1)


@adapter("linalg.trace")
def trace(
    op: Context, x: Array, /, *, offset: Integer = 0, dtype: DTypeLike | None = None
) -> TensorType:
    return layout.trace(op, x, offset, -2, -1, dtype)


# Sums of products


@adapter("tensordot", "linalg.tensordot")
def tensordot(op: Context, a: Array, b: Array, axes: object = 2) -> TensorType:
    if isinstance(axes, list | tuple):
        a_axes, b_axes = (as_integers(op, named) for named in axes)
    else:
        (count,) = op.constants(as_integers(op, axes))
        a_axes, b_axes = range(-count, 0), range(count)
    a, b = promoted(op, [a, b])
    return products.tensordot(op, a, b, a_axes, b_axes)


@adapter()
def dot(op: Context, a: Array, b: Array, out: Out = None) -> TensorType:
    return tensordot(op, a, b, (-1, -min(b.rank, 2)) if a.rank and b.rank else 0)


@adapter()
def inner(op: Context, a: Array, b: Array, /) -> TensorType:
    return products.inner(op, *promoted(op, [a, b]))


@adapter()
def vdot(op: Context, a: Array, b: Array, /) -> TensorType:
    return tensordot(op, flat(a), flat(b), 1)


@adapter()
def outer(op: Context, a: Array, b: Array, out: Out = None) -> TensorType:
    return tensordot(op, flat(a), flat(b), 0)


@adapter("linalg.outer")
def vector_outer(op: Context, x1: Array, x2: Array, /) -> TensorType:
    return TensorType([*op.ranked(x1, 1), *op.ranked(x2, 1)], promote([x1, x2]))


@adapter()
def kron(op: Context, a: Array, b: Array) -> TensorType:
    dtype = elementwise_dtype(np.multiply, a, b)
    return products.kron(op, TensorType(a.dims, dtype), TensorType(b.dims, dtype))


@adapter("cross", "linalg.cross")
def cross(
    op: Context,
    a: Array,
    b: Array,
    axisa: Integer = -1,
    axisb: Integer = -1,
    axisc: Integer = -1,
    axis: Integer | None = None,
) -> TensorType:
    """Only vectors of three components are supported. NumPy has deprecated those of two."""
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = probe_dtype(np.subtract, a, b)
    a = move_axes(op, TensorType(a.dims, dtype), [axisa], [-1])
    b = move_axes(op, TensorType(b.dims, dtype), [axisb], [-1])
    return move_axes(op, products.cross(op, a, b), [-1], [axisc])


def _subscripts(labels: object) -> str:
    """Turn a list of integer labels and ellipses into a term of an einsum equation."""
    if not isinstance(labels, Iterable):
        raise TypeError(f"einsum expects a list of labels after each operand, not {labels!r}")
    return "".join(
        "..." if isinstance(label, EllipsisType) else _LETTERS[label] for label in labels
    )


@adapter()
def einsum(
    op: Context,
    *operands: object,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: Casting = "safe",
    optimize: object = False,
) -> TensorType:
    if operands and isinstance(operands[0], str):
        equation, arrays = operands[0], operands[1:]
    else:  # Operands alternate with lists of labels, and the output's labels may come last.
        paired = len(operands) // 2 * 2
        terms = ",".join(map(_subscripts, operands[1:paired:2]))
        equation = "->".join([terms, *map(_subscripts, operands[paired:])])
        arrays = operands[:paired:2]
    tensors = promoted(op, as_arrays(op, arrays), dtype, casting)
    result = products.einsum(op, equation, tensors)
    inputs, arrow, output = equation.partition("->")
    named = sum(map(str.isalpha, inputs))
    if arrow and "..." not in output and named < sum(tensor.rank for tensor in tensors):
        raise ShapeError(f"the output of {equation!r} needs an ellipsis for the unnamed axes")
    return result


@adapter("linalg.multi_dot")
def multi_dot(op: Context, arrays: Arrays, *, out: Out = None) -> TensorType:
    """FLOPs are counted from left to right, although NumPy may find a cheaper order."""
    if len(arrays) < 2:
        raise ShapeError("multi_dot takes at least two arrays")
    product = arrays[0]
    for position, factor in enumerate(arrays):
        if len(arrays) > 2:
            op.ranked(factor, *((1, 2) if position in (0, len(arrays) - 1) else (2,)))
        if position:
            product = dot(op, product, factor)
    return product
