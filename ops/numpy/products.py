"""Sums of products."""

from __future__ import annotations

import string
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, maximum, minimum, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import einsum as summation
from symshape.ops.broadcast import pad_with_ones
from symshape.ops.dtypes import promote
from symshape.ops.linalg import core_shapes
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
from symshape.ops.numpy.layout import moveaxis
from symshape.ops.numpy.ufuncs import axis_last

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@adapter("tensordot", "linalg.tensordot")
def tensordot(op: Context, a: Array, b: Array, axes: Any = 2) -> TensorType:
    if not isinstance(axes, list | tuple):
        (count,) = op.constants(as_integers(op, axes))
        axes = range(-count, 0), range(count)
    ours, theirs = (op.axes(as_integers(op, x), t.rank) for x, t in zip(axes, (a, b), strict=True))
    summed = op.same_shape([[a.shape[i] for i in ours], [b.shape[i] for i in theirs]])
    shape = [size for axis, size in enumerate(a.shape) if axis not in ours]
    shape += [size for axis, size in enumerate(b.shape) if axis not in theirs]
    if summed:
        op.count_flops(2, *summed, *shape)
    return TensorType(shape, promote([a, b]))


@adapter()
def dot(op: Context, a: Array, b: Array, out: Out = None) -> TensorType:
    return tensordot(op, a, b, (-1, -min(b.rank, 2)) if a.rank and b.rank else 0)


@adapter()
def inner(op: Context, a: Array, b: Array, /) -> TensorType:
    return tensordot(op, a, b, (-1, -1) if a.rank and b.rank else 0)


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
    ours, theirs = (pad_with_ones(op, x.shape, max(a.rank, b.rank)) for x in (a, b))
    return TensorType([m * n for m, n in zip(ours, theirs, strict=True)], promote([a, b]))


@adapter("cross", "linalg.cross")
def cross(op: Context, a: Array, b: Array, *, axis: Integer = -1) -> TensorType:
    """Of vectors with three components; NumPy has deprecated those with two."""
    (shape,) = core_shapes(op, "(3),(3)->(3)", [axis_last(op, x, axis).shape for x in (a, b)])
    return moveaxis(op, TensorType(shape, probe(np.subtract, a, b)), [-1], [axis])


def _subscripts(labels: Any) -> str:
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


@adapter()
def einsum(
    op: Context,
    *operands: Any,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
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
