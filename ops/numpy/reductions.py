"""Reductions, statistics and running totals."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Int, ShapeError, eq, implies, parts_of, select
from symshape.engine.ir import Opaque
from symshape.engine.ir.context import Context
from symshape.engine.ir.rule_op import CANDIDATES
from symshape.engine.ir.types import DType, TensorType, is_empty
from symshape.ops.broadcast import broadcast_to
from symshape.ops.concat import differences
from symshape.ops.conversions import as_tensor
from symshape.ops.elementwise import cast
from symshape.ops.numpy.decoding import (
    Array,
    Integer,
    Integers,
    NumpyFunction,
    Out,
    adapter,
    adapter_table,
    array_and_axis,
    as_operand,
    decide,
    is_integral,
    numpy_functions,
    probe_dtype,
    promoted,
    scalar_axes,
)
from symshape.ops.numpy.ufuncs import OPERATORS, isclose
from symshape.ops.operands import axes_or_all, require_broadcastable, with_size
from symshape.ops.reduce import along_axis, arg_extreme, cumsum, reduce
from symshape.ops.values.ranges import value_range

# Each reduction with the ufunc that it reduces with. NumPy's functions in the first table have a
# `dtype` parameter, and those in the second do not.
_TOTALS = {"sum": np.add, "nansum": np.add, "prod": np.multiply, "nanprod": np.multiply}
_EXTREMES = {
    "min": np.minimum, "amin": np.minimum, "nanmin": np.fmin, "all": np.logical_and,
    "max": np.maximum, "amax": np.maximum, "nanmax": np.fmax, "any": np.logical_or,
}  # fmt: skip


def _reduce_conditional_axes(
    op: Context,
    array: TensorType,
    axes: Opaque,
    keepdims: bool,
    dtype: DType | None,
    needs_element: bool = False,
) -> TensorType:
    """Reduce over axes that depend on the sizes, such as those that `broadcast_axes` returns.

    Each candidate is an axis with the condition under which it is reduced.
    """
    if not keepdims or any(axis >= array.rank for axis, _ in axes.candidates):
        return TensorType(None, dtype)
    shape = list(array.shape)
    for axis, chosen in axes.candidates:
        if needs_element:
            op.require(implies(chosen, shape[axis] >= 1), f"axis {axis} is empty")
        reduced = select(chosen, 1, shape[axis])
        # Undoing a broadcast gives back the size of one operand. Prefer that shorter formula.
        operands = (part for part in parts_of([reduced]) if isinstance(part, Int))
        shape[axis] = next((size for size in operands if op.holds(eq(size, reduced))), reduced)
    return TensorType(shape, dtype)


@adapter("ufunc.reduce")
def _reduce_ufunc(
    op: Context,
    ufunc: np.ufunc,
    array: Array,
    axis: object = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: object = None,
    where: Array | None = None,
) -> TensorType:
    if array.dims is None and axis is None and not keepdims:
        return TensorType((), probe_dtype(ufunc.reduce, array, dtype=dtype))
    if isinstance(axis, Opaque):
        require_broadcastable(op, where, array.shape)
        needs_element = ufunc.identity is None and initial is None
        result = probe_dtype(ufunc.reduce, array, dtype=dtype)
        return _reduce_conditional_axes(op, array, axis, keepdims, result, needs_element)
    axes = scalar_axes(op, array, axis)
    sample_rank = min(array.rank if axes is None else len(axes), 2) or 1
    # NumPy refuses to reduce several axes with a ufunc whose order matters, such as `subtract`. The
    # sample array gets two axes in that case, so that NumPy raises its error.
    result = probe_dtype(ufunc.reduce, array, sizes=[1] * sample_rank, axis=None, dtype=dtype)
    needs_element = ufunc.identity is None and initial is None
    masked = where is not None and (where.rank or where.values != (True,))
    if masked and needs_element:
        raise ShapeError(f"{ufunc.__name__} has no identity, so `where` needs `initial`")
    require_broadcastable(op, where, array.shape)
    is_tracked = initial is None and not masked and is_integral(array.dtype) and is_integral(result)
    operator = OPERATORS.get(ufunc.__name__, "") if is_tracked else ""
    if operator in ("and", "or") and result != np.dtype(bool):
        operator = ""
    return reduce(op, cast(op, array, result), axes, keepdims, operator, result, needs_element)


@adapter_table(_TOTALS, tags=(CANDIDATES,))
def _sum(
    ufunc: np.ufunc,
    op: Context,
    a: Array,
    axis: object = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    keepdims: bool = False,
    initial: object = None,
    where: Array | None = None,
) -> TensorType:
    return _reduce_ufunc(op, ufunc, a, axis, dtype, keepdims, initial, where)


@adapter_table(_EXTREMES, tags=(CANDIDATES,))
def _extreme(
    ufunc: np.ufunc,
    op: Context,
    a: Array,
    axis: object = None,
    out: Out = None,
    keepdims: bool = False,
    initial: object = None,
    where: Array | None = None,
) -> TensorType:
    return _reduce_ufunc(op, ufunc, a, axis, None, keepdims, initial, where)


@adapter_table(numpy_functions("mean nanmean"))
def _mean(
    function: NumpyFunction,
    op: Context,
    a: Array,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Array | None = None,
) -> TensorType:
    result = probe_dtype(function, a, dtype=dtype)
    if a.dims is None and axis is None and not keepdims:
        return TensorType((), result)
    require_broadcastable(op, where, a.shape)
    return reduce(op, a, axis, keepdims, dtype=result)


@adapter_table(numpy_functions("std var nanstd nanvar"))
def _variance(
    function: NumpyFunction,
    op: Context,
    a: Array,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
    ddof: object = 0,
    keepdims: bool = False,
    *,
    where: Array | None = None,
    mean: Array | None = None,
    correction: object = None,
) -> TensorType:
    if mean is not None:
        require_broadcastable(op, mean, a.shape)
    result = _mean(function, op, a, axis, dtype, None, keepdims, where=where)
    return result if mean is None or mean.dtype == a.dtype else TensorType(result.dims, None)


@adapter_table(numpy_functions("median nanmedian"))
def _median(
    function: NumpyFunction,
    op: Context,
    a: Array,
    axis: Integers | None = None,
    out: Out = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> TensorType:
    return reduce(op, a, axis, keepdims, dtype=probe_dtype(function, a))


@adapter_table(numpy_functions("quantile percentile"))
def _quantile(
    function: NumpyFunction,
    op: Context,
    a: Array,
    q: object,
    axis: Integers | None = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> TensorType:
    levels = as_operand(op, q)
    dtype = probe_dtype(function, a, levels, method=method)
    rest = reduce(op, a, axis, keepdims, needs_element=True).shape
    return TensorType([*as_tensor(op, levels).shape, *rest], dtype)


@adapter_table(numpy_functions("nanquantile nanpercentile"))
def _nan_quantile(
    function: NumpyFunction,
    op: Context,
    a: Array,
    q: object,
    axis: Integers | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> TensorType:
    """For an empty array NumPy returns `nanmean`, whose shape lacks the axes of `q`."""
    mean = _mean(np.nanmean, op, a, axis, keepdims=keepdims)
    levels = as_operand(op, q)
    shape = (*as_tensor(op, levels).shape, *mean.shape)
    dtype = probe_dtype(function, a, levels, method=method)
    if (shape, dtype) == (mean.shape, mean.dtype) or (empty := decide(op, eq(a.size, 0))):
        return mean
    if empty is None:
        return TensorType(shape if shape == mean.shape else None, None)
    return TensorType(shape, dtype)


@adapter("argmin", "argmax", "nanargmin", "nanargmax")
def _arg_extreme(
    op: Context, a: Array, axis: Integer | None = None, out: Out = None, *, keepdims: bool = False
) -> TensorType:
    return arg_extreme(op, a, scalar_axes(op, a, axis), keepdims)


@adapter_table(numpy_functions("cumsum cumprod nancumsum nancumprod"))
def _running_total(
    function: NumpyFunction,
    op: Context,
    a: Array,
    axis: Integer | None = None,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> TensorType:
    terms, index = array_and_axis(op, a, axis)
    total = probe_dtype(function, a, dtype=dtype)
    if function in (np.cumsum, np.nancumsum):
        return cumsum(op, cast(op, terms, total), index)
    return along_axis(op, terms, index, total)


@adapter_table({"cumulative_sum": np.cumsum, "cumulative_prod": np.cumprod})
def _cumulative(
    function: NumpyFunction,
    op: Context,
    x: Array,
    /,
    *,
    axis: Integer | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> TensorType:
    if axis is None and x.rank > 1:
        raise ShapeError(f"a tensor of rank {x.rank} needs an `axis`")
    totals, index = array_and_axis(op, _running_total(function, op, x, axis, dtype), axis)
    return with_size(totals, index, totals.shape[index] + (1 if include_initial else 0))


@adapter("ufunc.accumulate")
def accumulate(
    op: Context, ufunc: np.ufunc, array: Array, axis: Integer = 0, dtype: DTypeLike | None = None
) -> TensorType:
    return along_axis(op, array, axis, probe_dtype(ufunc.accumulate, array, dtype=dtype))


@adapter("ufunc.reduceat")
def reduceat(
    op: Context,
    ufunc: np.ufunc,
    array: Array,
    indices: Array,
    axis: Integer = 0,
    dtype: DTypeLike | None = None,
) -> TensorType:
    index, (count,) = op.axis(axis, array.rank), op.ranked(indices, 1)
    size, bounds = array.shape[index], value_range(indices)
    fits = (bounds.low >= 0) & (bounds.high < size) if bounds else size >= 1
    op.require_unless_empty(fits, [count], f"an index is outside an axis of size {size}")
    result = probe_dtype(ufunc.reduce, array, dtype=dtype)
    return TensorType(with_size(array, index, count).shape, result)


@adapter()
def ptp(
    op: Context, a: Array, axis: object = None, out: Out = None, keepdims: bool = False
) -> TensorType:
    return reduce(
        op, a, scalar_axes(op, a, axis), keepdims, dtype=probe_dtype(np.ptp, a), needs_element=True
    )


@adapter()
def count_nonzero(
    op: Context, a: Array, axis: object = None, *, keepdims: bool = False
) -> TensorType:
    return _reduce_ufunc(op, np.add, cast(op, a, bool), axis, np.intp, keepdims)


@adapter()
def average(
    op: Context,
    a: Array,
    axis: Integers | None = None,
    weights: Array | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> list[TensorType]:
    """With `returned`, the sums of the weights are a second result of the same shape."""
    if weights is None:
        result = _mean(np.mean, op, a, axis, keepdims=keepdims)
    else:
        result = _weighted_mean(op, a, axis, weights, keepdims)
    return [result, result] if returned else [result]


def _weighted_mean(
    op: Context, a: TensorType, axis: Integers | None, weights: TensorType, keepdims: bool
) -> TensorType:
    axes = axes_or_all(op, a, axis)
    weighted = a.shape if weights.rank == a.rank else [a.shape[i] for i in axes]
    op.same_shape([weights.shape, weighted])
    dtype = probe_dtype(lambda x, w: np.average(x, weights=w), a, weights)
    result = reduce(op, a, axis, keepdims, dtype=dtype)
    no_sums = weights.rank == a.rank and is_empty(result.shape)
    op.require(
        no_sums | (weights.size >= 1), "the weights cannot be empty, since they would sum to zero"
    )
    return result


@adapter()
def allclose(
    op: Context,
    a: Array,
    b: Array,
    rtol: object = 1e-05,
    atol: object = 1e-08,
    equal_nan: bool = False,
) -> TensorType:
    return reduce(op, isclose(op, a, b, rtol, atol))


@adapter("array_equal", "array_equiv")
def array_equal(op: Context, a1: Array, a2: Array, equal_nan: bool = False) -> TensorType:
    return TensorType((), bool)


@adapter()
def diff(
    op: Context,
    a: Array,
    n: Integer = 1,
    axis: Integer = -1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> TensorType:
    op.require(n >= 0, "the order of a difference cannot be negative")
    has_axis = -a.rank <= op.constant(axis) < a.rank
    op.require(has_axis or eq(n, 0), f"axis {axis} is out of range for rank {a.rank}")
    if op.holds(eq(n, 0)) or ((prepend or append) and op.constant(eq(n, 0))):
        return a
    index = op.axis(axis, a.rank)
    edge = with_size(a, index, 1).shape
    parts = [p if p.rank else broadcast_to(op, p, edge) for p in (prepend, a, append) if p]
    return differences(op, promoted(op, parts), n, index)
