"""Operators that work element by element."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.engine.types import Dims, DType, TensorType, is_small
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.elements import FOLLOWED, Unfollowed, compute, convert, is_followed
from symshape.ops.spans import Spans, combined, spans_of, whole_span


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
    if result.dtype.kind != "i":
        return result
    return TensorType(shape, dtype, spans=_fitting(op, _spans(op, operator, tensors), result.dtype))


def _spread(tensor: TensorType, shape: Dims) -> Iterable[Any]:
    if tensor.shape == shape and tensor.values is not None:
        return tensor.values
    spread: list[Any] = np.broadcast_to(tensor.elements, shape).ravel().tolist()  # type: ignore[arg-type]
    return spread


def _spans(op: Context, operator: str, tensors: Sequence[TensorType]) -> Spans:
    if operator == "neg":
        return combined(op, "sub", TensorType((), tensors[0].dtype, (0,)), tensors[0])
    if len(tensors) != 2:
        return None
    if (
        operator in ("div", "truncdiv")
        and (span := whole_span(tensors[0]))
        and op.holds(span.low >= 0)
    ):
        operator = "floordiv"
    return combined(op, operator, *tensors)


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
    if result.dtype.kind == "i":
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
