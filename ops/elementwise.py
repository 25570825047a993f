"""Operators that work element by element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import Dims, DType, TensorType, is_small
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.contents.arithmetic import (
    DIVISIONS,
    FOLLOWED,
    Unfollowed,
    compute,
    convert,
    is_followed,
)
from symshape.ops.contents.spans import (
    Spans,
    combined,
    compared,
    filled,
    merged,
    spans_of,
    stretched,
    uniform,
)


@rule
def elementwise(
    op: Context, operator: str, tensors: Sequence[TensorType], dtype: DTypeLike | None
) -> TensorType:
    """Broadcast tensors together. Elements are followed if `operator` is one of `FOLLOWED`."""
    shape = broadcast_shapes(op, *[tensor.shape for tensor in tensors])
    result = TensorType(shape, dtype)
    if operator not in FOLLOWED or result.dtype is None or not is_followed(result.dtype):
        return result
    if all(t.values is not None and is_followed(t.dtype) for t in tensors) and is_small(shape):
        rows = zip(*[_spread(tensor, shape) for tensor in tensors], strict=True)
        try:
            values = [compute(op, operator, row, result.dtype) for row in rows]
        except Unfollowed:
            return result
        return TensorType(shape, dtype, values)
    return TensorType(shape, dtype, spans=_spans(op, operator, tensors, shape, result.dtype))


def _spread(tensor: TensorType, shape: Dims) -> Iterable[Any]:
    if tensor.shape == shape and tensor.values is not None:
        return tensor.values
    spread: list[Any] = np.broadcast_to(tensor.elements, shape).ravel().tolist()  # type: ignore[arg-type]
    return spread


def _spans(
    op: Context, operator: str, tensors: Sequence[TensorType], shape: Dims, dtype: DType
) -> Spans:
    if not any(tensor.spans or tensor.values for tensor in tensors):
        return None
    fills = tuple(map(uniform, tensors))
    if operator == "select" and fills[0] is not None:
        return stretched(tensors[1 if fills[0] else 2], shape)
    if None not in fills and operator not in DIVISIONS:
        with suppress(Unfollowed):
            return filled(compute(op, operator, fills, dtype))
    if operator == "neg":
        operator, tensors = "sub", [TensorType((), dtype, (0,)), *tensors]
    if len(tensors) != 2 or any(t.dtype is None or t.dtype.kind != "i" for t in tensors):
        return None
    a, b = (merged(stretched(tensor, shape)) for tensor in tensors)
    if a is None or b is None:
        return None
    if dtype.kind == "b":
        return compared(op, operator, a, b)
    return _fitting(op, combined(op, operator, a, b), dtype) if dtype.kind == "i" else None


def _fitting(op: Context, spans: Spans, dtype: DType) -> Spans:
    """The spans, if no element wraps around in this dtype."""
    if spans is None or dtype.str[1:] == "i8":
        return spans
    fits, limits = op.assume if dtype.str[1:] == "i4" else op.holds, np.iinfo(dtype)
    return (
        spans
        if all(fits(s.low >= limits.min) and fits(s.high <= limits.max) for s in spans)
        else None
    )


@rule
def cast(op: Context, tensor: TensorType, dtype: DTypeLike | None) -> TensorType:
    """Convert each element to another dtype."""
    result = TensorType(tensor.dims, dtype)
    if result.dtype is None or tensor.dtype is None:
        return result
    if result.dtype == tensor.dtype:
        return tensor
    if tensor.values is not None and is_followed(result.dtype):
        try:
            values = [convert(op, value, result.dtype) for value in tensor.values]
        except Unfollowed:
            return result
        return TensorType(tensor.dims, dtype, values)
    if (fill := uniform(tensor)) is not None and is_followed(result.dtype):
        with suppress(Unfollowed):
            return TensorType(tensor.dims, dtype, spans=filled(convert(op, fill, result.dtype)))
    elif result.dtype.kind == "i" and tensor.dtype.kind in "iu":
        return TensorType(tensor.dims, dtype, spans=_fitting(op, spans_of(tensor), result.dtype))
    return result


@rule
def clip(
    op: Context, tensor: TensorType, low: TensorType | None, high: TensorType | None
) -> TensorType:
    """Raise elements to `low`, then lower them to `high`."""
    for operator, bound in (("max", low), ("min", high)):
        if bound is not None:
            tensor = elementwise(op, operator, [tensor, bound], tensor.dtype)
    return tensor
