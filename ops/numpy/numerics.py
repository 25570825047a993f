"""Numerical routines: covariances, histograms, derivatives, integrals and polynomials."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError, any_of, eq, maximum, minimum
from symshape.engine.handles.numpy_dispatch import TUPLE
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import broadcast_shapes, require_sizes
from symshape.ops.conversions import as_integer, as_tensor, promote
from symshape.ops.linalg import on_matrices
from symshape.ops.numpy.decoding import (
    Array,
    Arrays,
    Integer,
    Integers,
    Operand,
    Out,
    adapter,
    probe,
    probe_all,
    settled,
)
from symshape.ops.numpy.products import dot
from symshape.ops.operands import require_shape, with_size
from symshape.ops.reduce import along_axis, reduce


@adapter("cov", "corrcoef")
def covariance(
    op: Context,
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Integer | None = None,
) -> TensorType:
    """A square with a row for each variable, but a scalar for a single one."""
    given = [m] if y is None else [m, y]
    tables = [(1, 1, *op.ranked(table, 0, 1, 2))[-2:] for table in given]
    if not rowvar:
        # NumPy's versions disagree on whether one row then holds variables or observations.
        if not all(settled(op, table.shape[0] >= 2) for table in given if table.rank == 2):
            return TensorType(None, None)
        tables = [s[::-1] if t.rank == 2 else s for s, t in zip(tables, given, strict=True)]
    dtype = promote([np.float64, *given])
    empty = settled(op, eq(tables[0][0], 0))
    if empty is None:
        return TensorType(None, dtype if dtype == np.float64 else None)
    if empty:
        return TensorType([0, 0], np.float64)
    op.same([observations for _, observations in tables], "the numbers of observations")
    variables = sum(count for count, _ in tables)
    shape = [] if op.constant(eq(variables, 1)) else [variables, variables]
    return TensorType(shape, dtype)


@adapter()
def histogram(
    op: Context,
    a: Array,
    bins: object = 10,
    range: object = None,
    density: bool | None = None,
    weights: Array | None = None,
) -> list[TensorType]:
    """`bins` is their number, their edges, or the name of a rule that reads the data."""
    require_shape(op, weights, a.shape, "the weights")
    edges = None if isinstance(bins, str) else as_tensor(op, bins)
    count: Dim
    if edges is not None and edges.rank:
        count, edge_dtype = maximum(op.ranked(edges, 1)[0] - 1, 0), edges.dtype
    else:
        count = op.fresh("bins", 1) if edges is None else as_integer(edges)
        op.require(count >= 1, "a histogram needs a bin")
        edge_dtype = probe(np.histogram_bin_edges, a, bins=1) if range is None else None
        edges = TensorType([count + 1], edge_dtype)
    count_dtype: DTypeLike | None = np.intp if weights is None else weights.dtype
    if density:
        count_dtype = np.float64 if weights is None else None
    return [TensorType([count], count_dtype), edges]


@adapter()
def gradient(
    op: Context, f: Array, *spacings: object, axis: Integers | None = None, edge_order: int = 1
) -> list[TensorType]:
    """A result for each axis."""
    axes = op.axes(range(f.rank) if axis is None else axis, f.rank)
    steps = [as_tensor(op, spacing) for spacing in spacings]
    if len(steps) == len(axes):
        for index, step in zip(axes, steps, strict=True):
            require_shape(op, step, [f.shape[index]] if step.rank else [], "the coordinates")
    elif len(steps) > 1 or any(step.rank for step in steps):
        raise TypeError("gradient takes one spacing for all axes, or one for each")
    for index in axes:
        op.require(f.shape[index] > edge_order, f"a gradient needs {edge_order + 1} elements")
    return [TensorType(f.shape, probe(np.gradient, f, sizes=[2]))] * len(axes)


@adapter("trapezoid", "trapz")
def trapezoid(
    op: Context, y: Array, x: Array | None = None, dx: Operand = 1.0, axis: Integer = -1
) -> TensorType:
    def intervals(points: TensorType, index: int) -> TensorType:
        return with_size(points, index, maximum(points.shape[index] - 1, 0))

    def area(heights: np.ndarray, widths: np.ndarray) -> object:
        return (widths * (heights + heights) / 2.0).sum()

    index = op.axis(axis, y.rank)
    if x is None:
        widths = as_tensor(op, dx).shape
    elif x.rank == 1:
        widths = intervals(x, 0).shape + (1,) * (y.rank - index - 1)
    else:
        widths = intervals(x, op.axis(axis, x.rank)).shape
    strips = TensorType(broadcast_shapes(op, intervals(y, index).shape, widths), None)
    return reduce(op, strips, [axis], dtype=probe(area, y, dx if x is None else x))


@adapter()
def interp(
    op: Context,
    x: Array,
    xp: Array,
    fp: Array,
    left: object = None,
    right: object = None,
    period: object = None,
) -> TensorType:
    (points,) = op.same_shape([op.ranked(xp, 1), fp.shape])
    is_excused = _interpolates_nothing() and eq(x.size, 0)
    op.require(any_of([is_excused, points >= 1]), "there are no points to interpolate between")
    return TensorType(x.dims, probe(np.interp, x, xp, fp))


@cache
def _interpolates_nothing() -> bool:
    """Whether this NumPy needs no points when it is asked for no values, as recent ones do."""
    try:
        np.interp([], [], [])
    except ValueError:
        return False
    return True


@adapter()
def ediff1d(
    op: Context, ary: Array, to_end: Array | None = None, to_begin: Array | None = None
) -> TensorType:
    added = sum(part.size for part in (to_end, to_begin) if part is not None)
    return TensorType([maximum(ary.size - 1, 0) + added], probe(np.ediff1d, ary))


@adapter()
def unwrap(op: Context, p: Array, discont: object = None, axis: Integer = -1) -> TensorType:
    return along_axis(op, TensorType(p.dims, probe(np.unwrap, p)), axis)


@adapter()
def polyval(op: Context, p: Array, x: Array) -> TensorType:
    """Without a coefficient, the result would keep the dtype of `x`."""
    (count,) = op.ranked(p, 1)
    dtype = probe(np.polyval, p, x)
    return TensorType(x.dims, dtype if dtype == x.dtype or op.holds(count >= 1) else None)


@adapter()
def vander(op: Context, x: Array, N: Integer | None = None, increasing: bool = False) -> TensorType:
    (rows,) = op.ranked(x, 1)
    shape = [rows, rows if N is None else N]
    require_sizes(op, shape)
    return TensorType(shape, probe(np.vander, x))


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


@adapter("linalg.lstsq", tags=(TUPLE,))
def lstsq(op: Context, a: Array, b: Array, rcond: object = None) -> list[TensorType]:
    """The solution, residuals only if the data have full rank, that rank, and singular values."""
    rows, columns = op.ranked(a, 2)
    own_rows, *systems = op.ranked(b, 1, 2)
    op.same([rows, own_rows], "the numbers of equations")
    residuals = op.fresh("residuals", 0, systems[0] if systems else 1)
    shapes = [[columns, *systems], [residuals], [], [minimum(rows, columns)]]
    dtypes = probe_all(np.linalg.lstsq, a, b, sizes=[1, 1], rcond=None)
    return [TensorType(shape, dtypes[i] if dtypes else None) for i, shape in enumerate(shapes)]


@adapter("linalg.cond")
def condition_number(op: Context, x: Array, p: object = None) -> TensorType:
    (shape,) = on_matrices(op, "rank" if p in (None, 2, -2) else "det", x)
    op.require(minimum(*x.shape[-2:]) >= 1, "an empty matrix has no condition number")
    return TensorType(shape, probe(np.linalg.cond, x, sizes=[1, 1], p=p))
