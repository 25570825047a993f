"""Tensors made from sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, Scalar, as_dim, ceildiv, maximum, ne
from symshape.algebra.expressions.operators import arithmetic
from symshape.algebra.expressions.scalars import is_real
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import MAX_ELEMENTS, Element, TensorType, is_small
from symshape.ops.broadcast import require_sizes
from symshape.ops.values.arithmetic import is_followed
from symshape.ops.values.ranges import filled, ramp
from symshape.ops.values.rounding import round_to_int


@rule
def full(
    op: Context, shape: Sequence[Dim], dtype: DTypeLike | None, fill: Element | None = None
) -> TensorType:
    """A tensor of this shape. If `fill` is given, it is every element, and has that dtype."""
    require_sizes(op, shape)
    shape = [op.simplify(size) for size in shape]
    if fill is None or dtype is None:
        return TensorType(shape, dtype)
    if is_small(shape):
        return TensorType(shape, dtype, [fill] * math.prod(shape))
    return TensorType(shape, dtype, ranges=filled(fill) if is_followed(np.dtype(dtype)) else None)


@rule
def arange(
    op: Context, start: Element, stop: Element, step: Element, dtype: DTypeLike | None
) -> TensorType:
    """From `start` up to but not including `stop`. Floats are counted in double precision."""
    if any(map(is_real, (start, stop, step))):
        op.require(step != 0, "the step cannot be zero")
        steps = arithmetic("fdiv", arithmetic("fsub", stop, start) if start != 0 else stop, step)
        return TensorType([maximum(round_to_int(op, "ceil", steps), 0)], dtype)
    start, stop, step = as_dim(start), as_dim(stop), as_dim(step)
    op.require(ne(step, 0), "the step cannot be zero")
    count = op.simplify(maximum(ceildiv(stop - start, step), 0))
    if dtype is None or np.dtype(dtype).kind not in "iu":
        return TensorType([count], dtype)
    if isinstance(count, int) and count <= MAX_ELEMENTS:
        return TensorType([count], dtype, [start + step * i for i in range(count)])
    # A range describes only a tensor that is not empty, so its count need not be clamped to 0.
    ranges = ramp(start, step, ceildiv(stop - start, step)) if isinstance(step, int) else None
    return TensorType([count], dtype, ranges=ranges)


@rule
def shape_tensor(op: Context, tensor: TensorType, axes: slice = slice(None)) -> TensorType:
    """A slice of a tensor's shape, as an int64 vector."""
    if tensor.dims is None:
        if tensor.open_rank is not None and axes.stop is None and not axes.start:
            return TensorType([tensor.open_rank], "int64")
        return TensorType(op.unknown_dims(1), "int64")
    sizes = tensor.shape[axes]
    return TensorType([len(sizes)], "int64", sizes)


def scalar(value: Scalar | None, dtype: DTypeLike | None = "int64") -> TensorType:
    """A tensor of rank 0, with its element if that is known."""
    return TensorType((), dtype, None if value is None else (value,))
