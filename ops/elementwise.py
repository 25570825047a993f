"""Operators that work element by element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import LimitError, ShapeError, eq, ne, prod
from symshape.algebra.expressions.scalars import is_real
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import (
    Dims,
    DType,
    Element,
    TensorType,
    element_array,
    is_small,
    shape_text,
)
from symshape.ops.broadcast import broadcast_shapes
from symshape.ops.values import bounds
from symshape.ops.values.arithmetic import (
    DIVISIONS,
    FOLLOWED,
    Unfollowed,
    compute,
    convert,
    is_followed,
)
from symshape.ops.values.floats import may_be_nan
from symshape.ops.values.masks import Derived, same_elements
from symshape.ops.values.overflow import fits
from symshape.ops.values.ranges import (
    ValueRanges,
    combined,
    compared,
    filled,
    merged,
    outer_bounds,
    ranges_of,
    stretched,
    uniform,
    value_range,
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
    if is_small(shape) and all(t.values is not None and is_followed(t.dtype) for t in tensors):
        rows = zip(*[_spread(tensor, shape) for tensor in tensors], strict=True)
        try:
            values = [compute(op, operator, row, result.dtype) for row in rows]
        except (Unfollowed, LimitError) as reason:
            return _without_elements(op, result, reason)
        return TensorType(shape, dtype, values)
    is_mask = result.dtype.kind == "b"
    ranges = _ranges(op, operator, tensors, shape, result.dtype)
    if ranges is None and result.dtype.kind in "iu":
        ranges = bounds.computed(op, operator, tensors, result.dtype)
    if ranges:
        result = TensorType(shape, dtype, ranges=ranges)
    return Derived(result, operator, tensors) if is_mask else result


def _without_elements(op: Context, result: TensorType, reason: Exception) -> TensorType:
    """The result without its elements. If a formula grew too long, a diagnostic says so."""
    if isinstance(reason, LimitError):
        op.note("limit", str(reason))
    return result


def _spread(tensor: TensorType, shape: Sequence[int]) -> Iterable[Element]:
    """A tensor's known elements after it is broadcast to `shape`."""
    if tensor.shape == shape and tensor.values is not None:
        return tensor.values
    if tensor.values is not None and len(tensor.values) == 1:
        return tensor.values * math.prod(shape)
    spread: list[Element] = np.broadcast_to(element_array(tensor), shape).ravel().tolist()
    return spread


def _ranges(
    op: Context, operator: str, tensors: Sequence[TensorType], shape: Dims, dtype: DType
) -> ValueRanges:
    """The ranges of an elementwise result that is too large to carry its elements."""
    for tensor in tensors[:1] if operator == "select" else tensors:
        if not (tensor.values or (tensor.ranges and tensor.ranges[0].attained)):
            return None
    fills = tuple(map(uniform, tensors))
    if operator == "select" and fills[0] is not None:
        return stretched(tensors[1 if fills[0] else 2], shape)
    known = [fill for fill in fills if fill is not None]
    if len(known) == len(fills) and operator not in DIVISIONS:
        with suppress(Unfollowed):
            return filled(compute(op, operator, known, dtype))
    if operator == "abs" and (span := value_range(tensors[0])) and op.holds(span.low >= 0):
        return ranges_of(tensors[0])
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


def _fitting(op: Context, ranges: ValueRanges, dtype: DType) -> ValueRanges:
    """The ranges, if no element wraps around in this dtype."""
    ends = (end for extremes in ranges or () for end in (extremes.low, extremes.high))
    return ranges if all(fits(op, end, dtype) for end in ends) else None


@rule
def cast(op: Context, tensor: TensorType, dtype: DTypeLike | None) -> TensorType:
    """Convert each element to another dtype."""
    result = TensorType(tensor.dims, dtype)
    if result.dtype is None or tensor.dtype is None:
        return result
    if result.dtype == tensor.dtype:
        return same_elements(tensor, tensor)
    if tensor.values is not None and is_followed(result.dtype):
        try:
            values = [convert(op, value, result.dtype) for value in tensor.values]
        except (Unfollowed, LimitError) as reason:
            return _without_elements(op, result, reason)
        return TensorType(tensor.dims, dtype, values)
    if outer_bounds(tensor):
        return TensorType(tensor.dims, dtype, ranges=bounds.converted(op, tensor, result.dtype))
    if (fill := uniform(tensor)) is not None and is_followed(result.dtype):
        with suppress(Unfollowed):
            return TensorType(tensor.dims, dtype, ranges=filled(convert(op, fill, result.dtype)))
    elif result.dtype.kind == "i" and tensor.dtype.kind in "iu":
        return TensorType(tensor.dims, dtype, ranges=_fitting(op, ranges_of(tensor), result.dtype))
    # A cast between bools and real numbers keeps which elements are zero, so it keeps a mask's
    # count.
    kinds = {result.dtype.kind, tensor.dtype.kind}
    return Derived(result, "cast", [tensor]) if "b" in kinds and kinds <= {*"biuf"} else result


@rule
def clip(
    op: Context, tensor: TensorType, low: TensorType | None, high: TensorType | None
) -> TensorType:
    """Limit the elements to at least `low`, and then to at most `high`."""
    limits = [value for bound in (low, high) if bound is not None for value in bound.values or ()]
    # Runtimes disagree on a bound that is NaN.
    if any(may_be_nan(op, value) for value in limits if is_real(value)):
        tensor = tensor.like()
    for operator, bound in (("max", low), ("min", high)):
        if bound is not None:
            tensor = elementwise(op, operator, [tensor, bound], tensor.dtype)
    return tensor


@rule
def addn(op: Context, tensors: Sequence[TensorType]) -> TensorType:
    """Add tensors of equal shapes. They do not broadcast, but `()` and `(1,)` count as equal."""
    if not isinstance(tensors, list | tuple) or not all(isinstance(t, TensorType) for t in tensors):
        raise TypeError("addn takes one list or tuple of tensors")
    if not tensors:
        raise ShapeError("addn needs at least one tensor")
    op.attrs["n"] = len(tensors)
    dtype = op.same_dtype(tensors)
    if dtype is not None and dtype.kind in "OSTUMm":
        raise ShapeError(f"addn takes numbers or bools, not {dtype}")
    # An input of unknown rank is checked at the update that gives its shape.
    known = {index: tensor.dims for index, tensor in enumerate(tensors) if tensor.dims is not None}
    if not known:
        return TensorType(None, dtype)
    leader = min(known)
    first = known[leader]
    for index, shape in known.items():
        mismatch = (
            f"input {index} is {shape_text(shape)}, but input {leader} is {shape_text(first)}"
        )
        ours, theirs = first or (1,), shape or (1,)
        op.require(len(ours) == len(theirs), mismatch)
        for a, b in zip(ours, theirs, strict=True):
            op.require(eq(a, b), mismatch)
    # The result has the rank of input 0. If that is unknown and there may be just one element, the
    # result could be `()` or `(1,)`.
    has_rank = leader == 0 or len(first) > 1 or op.holds(ne(prod(first), 1))
    return TensorType(first if has_rank else None, dtype)
