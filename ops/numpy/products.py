"""Sums of products."""

from __future__ import annotations

import string
from collections.abc import Iterable
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, maximum, minimum, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import matmul as products
from symshape.ops import matmul as summation
from symshape.ops.conversions import promote
from symshape.ops.numpy.decoding import (
    Array,
    Integer,
    Out,
    adapter,
    as_arrays,
    as_integers,
    flat,
    probe,
    promoted,
)
from symshape.ops.numpy.promotion import elementwise_dtype
from symshape.ops.reshape import move_axes

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@adapter("tensordot", "linalg.tensordot")
def tensordot(op: Context, a: Array, b: Array, axes: object = 2) -> TensorType:
    if isinstance(axes, list | tuple):
        ours, theirs = (as_integers(op, named) for named in axes)
    else:
        (count,) = op.constants(as_integers(op, axes))
        ours, theirs = range(-count, 0), range(count)
    a, b = promoted(op, [a, b])
    return products.tensordot(op, a, b, ours, theirs)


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
    """Of vectors with three components; NumPy has deprecated those with two."""
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = probe(np.subtract, a, b)
    a = move_axes(op, TensorType(a.dims, dtype), [axisa], [-1])
    b = move_axes(op, TensorType(b.dims, dtype), [axisb], [-1])
    return move_axes(op, products.cross(op, a, b), [-1], [axisc])


def _subscripts(labels: Iterable[int | EllipsisType]) -> str:
    return "".join(
        "..." if isinstance(label, EllipsisType) else _LETTERS[label] for label in labels
    )


@adapter()
def einsum(
    op: Context,
    *operands: Any,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: str = "safe",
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
    result = summation.einsum(op, equation, tensors)
    inputs, arrow, output = equation.partition("->")
    named = sum(map(str.isalpha, inputs))
    if arrow and "..." not in output and named < sum(tensor.rank for tensor in tensors):
        raise ShapeError(f"the output of {equation!r} needs an ellipsis for the unnamed axes")
    return result


@adapter()
def convolve(op: Context, a: Array, v: Array, mode: str = "full") -> TensorType:
    m, n = (prod(op.ranked(x, 0, 1)) for x in (a, v))
    op.require((m >= 1) & (n >= 1), "a convolution's inputs cannot be empty")
    sizes = {"full": m + n - 1, "same": maximum(m, n), "valid": maximum(m, n) - minimum(m, n) + 1}
    if mode not in sizes:
        raise ShapeError(f"the mode is one of {', '.join(sizes)}, not {mode!r}")
    return TensorType([sizes[mode]], promote([a, v]))


@adapter()
def correlate(op: Context, a: Array, v: Array, mode: str = "valid") -> TensorType:
    op.require(a.rank == v.rank == 1, "correlate takes two vectors")
    return convolve(op, a, v, mode)
