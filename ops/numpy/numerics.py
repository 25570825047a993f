"""Numerical routines: statistics, calculus, polynomials, bit packing and Fourier transforms."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError, any_of, ceildiv, eq, maximum, minimum, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import broadcast_shapes, require_sizes
from symshape.ops.conversions import as_integer, as_tensor, promote
from symshape.ops.numpy.decoding import (
    Array,
    Integer,
    Integers,
    Operand,
    Out,
    adapter,
    adapter_table,
    array_and_axis,
    decide,
    probe_dtype,
    table_row,
)
from symshape.ops.numpy.layout import roll
from symshape.ops.operands import axes_or_all, require_shape, with_size
from symshape.ops.reduce import along_axis, reduce
from symshape.ops.signal import TRANSFORMS, fourier, fourier_axes


@adapter("cov", "corrcoef")
def covariance(
    op: Context,
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Integer | None = None,
) -> TensorType:
    """The result is a square matrix with a row per variable, or a scalar for one variable."""
    given = [m] if y is None else [m, y]
    tables = [(1, 1, *op.ranked(table, 0, 1, 2))[-2:] for table in given]
    if not rowvar:
        # NumPy's versions disagree on whether an input with a single row is transposed.
        if not all(decide(op, table.shape[0] >= 2) for table in given if table.rank == 2):
            return TensorType(None, None)
        tables = [s[::-1] if t.rank == 2 else s for s, t in zip(tables, given, strict=True)]
    dtype = promote([np.float64, *given])
    empty = decide(op, eq(tables[0][0], 0))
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
    """`bins` is a count, an array of edges, or the name of a method that picks the count."""
    require_shape(op, weights, a.shape, "the weights")
    edges = None if isinstance(bins, str) else as_tensor(op, bins)
    count: Dim
    if edges is not None and edges.rank:
        count, edge_dtype = maximum(op.ranked(edges, 1)[0] - 1, 0), edges.dtype
    else:
        count = op.fresh("bins", 1) if edges is None else as_integer(edges)
        op.require(count >= 1, "a histogram needs at least one bin")
        edge_dtype = probe_dtype(np.histogram_bin_edges, a, bins=1) if range is None else None
        edges = TensorType([count + 1], edge_dtype)
    count_dtype: DTypeLike | None = np.intp if weights is None else weights.dtype
    if density:
        count_dtype = np.float64 if weights is None else None
    return [TensorType([count], count_dtype), edges]


@adapter()
def gradient(
    op: Context, f: Array, *spacings: object, axis: Integers | None = None, edge_order: int = 1
) -> list[TensorType]:
    """There is one result for each axis."""
    axes = axes_or_all(op, f, axis)
    steps = [as_tensor(op, spacing) for spacing in spacings]
    if len(steps) == len(axes):
        for index, step in zip(axes, steps, strict=True):
            require_shape(op, step, [f.shape[index]] if step.rank else [], "the coordinates")
    elif len(steps) > 1 or any(step.rank for step in steps):
        raise TypeError("gradient takes one spacing for all axes, or one for each")
    for index in axes:
        op.require(f.shape[index] > edge_order, f"a gradient needs {edge_order + 1} elements")
    return [TensorType(f.shape, probe_dtype(np.gradient, f, sizes=[2]))] * len(axes)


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
    return reduce(op, strips, [axis], dtype=probe_dtype(area, y, dx if x is None else x))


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
    needs_no_points = _interp_accepts_empty() and eq(x.size, 0)
    op.require(any_of([needs_no_points, points >= 1]), "there are no points to interpolate between")
    return TensorType(x.dims, probe_dtype(np.interp, x, xp, fp))


@cache
def _interp_accepts_empty() -> bool:
    """Whether the installed `np.interp` accepts an empty `xp` if `x` is empty. Old ones do not."""
    try:
        np.interp([], [], [])
    except ValueError:
        return False
    return True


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


@adapter()
def ediff1d(
    op: Context, ary: Array, to_end: Array | None = None, to_begin: Array | None = None
) -> TensorType:
    added = sum(part.size for part in (to_end, to_begin) if part is not None)
    return TensorType([maximum(ary.size - 1, 0) + added], probe_dtype(np.ediff1d, ary))


@adapter()
def unwrap(op: Context, p: Array, discont: object = None, axis: Integer = -1) -> TensorType:
    return along_axis(op, TensorType(p.dims, probe_dtype(np.unwrap, p)), axis)


@adapter()
def polyval(op: Context, p: Array, x: Array) -> TensorType:
    """If `p` is empty, the result keeps the dtype of `x`. So the dtype may depend on its size."""
    (count,) = op.ranked(p, 1)
    dtype = probe_dtype(np.polyval, p, x)
    return TensorType(x.dims, dtype if dtype == x.dtype or op.holds(count >= 1) else None)


@adapter()
def vander(op: Context, x: Array, N: Integer | None = None, increasing: bool = False) -> TensorType:
    (rows,) = op.ranked(x, 1)
    shape = [rows, rows if N is None else N]
    require_sizes(op, shape)
    return TensorType(shape, probe_dtype(np.vander, x))


# Bits


@adapter()
def packbits(
    op: Context, a: Array, /, axis: Integer | None = None, bitorder: str = "big"
) -> TensorType:
    a, index = array_and_axis(op, TensorType(a.dims, probe_dtype(np.packbits, a)), axis)
    return with_size(a, index, ceildiv(a.shape[index], 8))


@adapter()
def unpackbits(
    op: Context, a: Array, /, axis: Integer | None = None, *, bitorder: str = "big"
) -> TensorType:
    a, index = array_and_axis(op, TensorType(a.dims, probe_dtype(np.unpackbits, a)), axis)
    return with_size(a, index, 8 * a.shape[index])


# `numpy.fft`


@adapter_table({f"fft.{name}": name for name in TRANSFORMS})
def _transform(
    name: str,
    op: Context,
    a: Array,
    n: Integer | None = None,
    axis: Integer = -1,
    norm: str | None = None,
    out: Out = None,
) -> TensorType:
    dtype = probe_dtype(getattr(np.fft, name), a, n=2, norm=norm)
    return TensorType(fourier(op, a, axis, n, *TRANSFORMS[name]).shape, dtype)


def _transform_axes(
    name: str,
    default: tuple[int, ...] | None,
    op: Context,
    a: Array,
    s: Integers | None = None,
    axes: Integers | None = None,
    norm: str | None = None,
    out: Out = None,
) -> TensorType:
    """The last axis gets the named transform, and the other axes get a complex transform."""
    halved, from_half = TRANSFORMS[name]
    if (
        a.dims is None
        and not (halved or default or s or axes)
        and a.dtype != probe_dtype(np.fft.fft, a)
    ):
        # The dtype depends on the rank: a scalar has no axis to transform, and would stay real.
        return TensorType(None, None)
    axes = default if axes is None else axes
    shape = fourier_axes(op, a, axes, s, halved, from_half).shape
    count = len(axes if axes is not None else s if s is not None else shape)
    sizes = [2] * min(count, 2)  # More than two axes give the same dtype as two.
    function = getattr(np.fft, f"{name}n")
    return TensorType(shape, probe_dtype(function, a, sizes=sizes, norm=norm))


for _name in ("fft", "ifft", "rfft", "irfft"):
    table_row(f"fft.{_name}2", _transform_axes, _name, (-2, -1))
    table_row(f"fft.{_name}n", _transform_axes, _name, None)


@adapter("fft.fftshift", "fft.ifftshift")
def shift(op: Context, x: Array, axes: Integers | None = None) -> TensorType:
    return roll(op, x, [0], axes)


@adapter_table({"fft.fftfreq": False, "fft.rfftfreq": True})
def _frequencies(
    halved: bool, op: Context, n: Integer, d: object = 1.0, device: object = None
) -> TensorType:
    return fourier(op, TensorType([n], np.float64), onesided=halved)
