"""Reductions, and other operators that run along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ShapeError, eq, maximum, ne
from symshape.engine.ir import Outputs
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops import reduce as rules
from symshape.ops.aten.adapters.pointwise import Policy, as_tensor, combine
from symshape.ops.aten.decoding import (
    BOOL,
    INT64,
    Ints,
    Tensors,
    adapter,
    as_vector,
    axes_of,
    chosen,
    listed,
    promote_all,
    result_type,
    to_float,
    to_long,
    to_real,
    with_indices,
)
from symshape.ops.broadcast import pad_with_ones, require_broadcasts_to
from symshape.ops.operands import with_size
from symshape.ops.slicing import slice_axes
from symshape.ops.values.bounds import positions_in
from symshape.ops.values.ranges import outer_bounds


def _reduction(
    policy: Policy = lambda dtype: dtype,
    operator: str = "",
    needs_element: bool = False,
    empty_means_all: bool = True,
) -> Callable[..., TensorType]:
    def apply(
        op: Context,
        x: TensorType,
        *,
        dim: Ints | None = None,
        keepdim: bool = False,
        dtype: DType | None = None,
    ) -> TensorType:
        everything = dim is None or (empty_means_all and not listed(dim))
        axes = None if dim is None or everything else axes_of(op, x, dim)
        x = as_tensor(op, x, chosen(dtype, policy(x.dtype)))
        return rules.reduce(op, x, axes, keepdim, operator, needs_element=needs_element)

    return apply


def _several(
    reduction: Callable[..., TensorType], results: Callable[[TensorType, TensorType], Outputs]
) -> Callable[..., Outputs]:
    """An adapter that builds its results from the input and the reduced tensor."""
    return lambda op, x, *, dim=None, keepdim=False: results(
        x, reduction(op, x, dim=dim, keepdim=keepdim)
    )


def _truth(dtype: DType | None) -> DType | None:
    return dtype if dtype is None or dtype == "uint8" else BOOL


_plain, _picking = _reduction(), _reduction(needs_element=True)

adapter("sum nansum")(_reduction(to_long, "add"))
adapter("prod")(_reduction(to_long, "mul"))
adapter("mean nanmean median nanmedian")(_plain)
adapter("logsumexp special_logsumexp")(_reduction(to_float))
adapter("var std")(_reduction(to_real))
adapter("amax max")(_reduction(operator="max", needs_element=True))
adapter("amin min")(_reduction(operator="min", needs_element=True))
adapter("hash_tensor")(_several(_picking, lambda x, reduced: reduced.like("uint64")))
adapter("count_nonzero")(_several(_plain, lambda x, reduced: reduced.like(INT64)))
adapter("any _is_any_true")(_reduction(_truth, empty_means_all=False))
adapter("all _is_all_true")(_reduction(_truth, empty_means_all=False))
adapter("aminmax")(_several(_picking, lambda x, reduced: [reduced, reduced]))
adapter("var_mean std_mean")(_several(_plain, lambda x, mean: [mean.like(to_real(x.dtype)), mean]))


@adapter("argmax argmin")
def arg_extreme(op: Context, x: TensorType, *, dim: int | None, keepdim: bool) -> TensorType:
    return rules.arg_extreme(op, x, None if dim is None else axes_of(op, x, dim), keepdim)


@adapter("max.dim min.dim median.dim nanmedian.dim mode")
def pick(op: Context, x: TensorType, *, dim: int, keepdim: bool) -> list[TensorType]:
    """One element along an axis, and its position."""
    position = arg_extreme(op, x, dim=dim, keepdim=keepdim)
    return [TensorType(position.shape, x.dtype, ranges=outer_bounds(x)), position]


@adapter("kthvalue")
def kthvalue(op: Context, x: TensorType, k: Dim, dim: int, keepdim: bool) -> list[TensorType]:
    size = _size_along(op, x, dim)
    op.require((k >= 1) & (k <= size), f"there is no element number {k} among {size}")
    return pick(op, x, dim=dim, keepdim=keepdim)


def _size_along(op: Context, x: TensorType, dim: int) -> Dim:
    shape = as_vector(x).shape
    return shape[op.axis(dim, len(shape))]


@adapter("norm linalg_norm linalg_vector_norm linalg_matrix_norm frobenius_norm linalg__powsum")
def norm(
    op: Context,
    x: TensorType,
    *,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> TensorType:
    return _plain(op, x, dim=dim, keepdim=keepdim, dtype=to_real(chosen(dtype, x.dtype)))


@adapter("quantile nanquantile")
def quantile(
    op: Context, x: TensorType, q: TensorType | float, dim: int | None, keepdim: bool
) -> TensorType:
    levels = q.shape if isinstance(q, TensorType) else ()
    return TensorType([*levels, *_picking(op, x, dim=dim, keepdim=keepdim).shape], x.dtype)


@adapter("trace")
def trace(op: Context, x: TensorType) -> TensorType:
    op.ranked(x, 2)
    return TensorType((), to_long(x.dtype))


adapter("dist")(lambda op, a, b: norm(op, combine(op, "", (a, b))))
adapter("cosine_similarity linalg_vecdot")(
    lambda op, a, b, *, dim: _plain(op, combine(op, "", (a, b)), dim=dim)
)
adapter("pairwise_distance")(
    lambda op, a, b, *, keepdim: norm(
        op, combine(op, "", (a, b), to_float), dim=-1, keepdim=keepdim
    )
)


@adapter("sum_to_size")
def sum_to_size(op: Context, x: TensorType, size: Sequence[Dim]) -> TensorType:
    require_broadcasts_to(op, size, x.shape)
    return TensorType(size, x.dtype if x.dtype == to_long(x.dtype) else None)


@adapter("""
    softmax log_softmax _softmax _log_softmax _safe_softmax special_softmax special_log_softmax
    logcumsumexp _logcumsumexp renorm
""")  # fmt: skip
def along(
    op: Context, x: TensorType, *, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> TensorType:
    if x.dims is not None:
        axes_of(op, x, dim)
    return x.like("float32" if half_to_float else dtype)


@adapter("cumsum")
def cumsum(op: Context, x: TensorType, dim: int, *, dtype: DType | None) -> TensorType:
    x = as_tensor(op, x, chosen(dtype, to_long(x.dtype)))
    return x if x.dims == () else rules.cumsum(op, x, dim)


adapter("cumprod")(
    lambda op, x, dim, *, dtype: along(op, x, dim=dim, dtype=chosen(dtype, to_long(x.dtype)))
)
adapter("fft_fftshift fft_ifftshift")(lambda op, x, dim: rules.reorder(op, x, dim))


@adapter("cummax cummin")
def running_extreme(op: Context, x: TensorType, dim: int) -> list[TensorType]:
    values = TensorType(x.shape, x.dtype, ranges=outer_bounds(x))
    return [values, positions_in(_size_along(op, x, dim), x.like(INT64))]


@adapter("argsort")
def argsort(op: Context, x: TensorType, *, dim: int) -> TensorType:
    return along(op, x, dim=dim, dtype=INT64) if x.dims == () else rules.argsort(op, x, dim)


@adapter("sort")
def sort(op: Context, x: TensorType, *, dim: int) -> list[TensorType]:
    return [x if x.dims == () else rules.reorder(op, x, [dim]), argsort(op, x, dim=dim)]


adapter("msort")(lambda op, x: sort(op, x, dim=0)[0])


@adapter("flip")
def flip(op: Context, x: TensorType, dims: Sequence[int]) -> TensorType:
    axes = axes_of(op, x, dims) if x.dims is not None else []
    if x.values is None and x.ranges is None:
        return x.like()
    return slice_axes(op, x, axes, [slice(None, None, -1)] * len(axes))


adapter("flipud")(lambda op, x: flip(op, x, [op.axis(0, x.rank)]))
adapter("fliplr")(lambda op, x: flip(op, x, [op.axis(1, x.rank)]))


@adapter("roll")
def roll(op: Context, x: TensorType, shifts: Ints, dims: Ints) -> TensorType:
    """Torch does not look at the axes of an empty tensor."""
    axes = listed(dims)
    op.require(len(listed(shifts)) == max(len(axes), 1), "there must be one shift for each axis")
    return x.like() if 0 in (x.dims or ()) else rules.reorder(op, x, axes or None)


@adapter("topk")
def topk(op: Context, x: TensorType, k: Dim, dim: int) -> list[TensorType]:
    return rules.top_k(op, x, k, dim) if x.rank else with_indices(x.like())


@adapter("segment_reduce")
def segment_reduce(
    op: Context, x: TensorType, *, lengths: TensorType | None, offsets: TensorType | None, axis: int
) -> TensorType:
    """The last axis of `lengths` or `offsets` lists the segments; the others are those of `x`."""
    index, segments = op.axis(axis, x.rank), offsets or lengths
    if segments is None:
        raise ShapeError("either lengths or offsets must be given")
    op.ranked(segments, index + 1)
    return with_size(x, index, segments.shape[-1] - (offsets is not None))


# Statistics and calculus


@adapter("cov corrcoef")
def covariance(
    op: Context,
    x: TensorType,
    *,
    fweights: TensorType | None = None,
    aweights: TensorType | None = None,
) -> TensorType:
    """A row of `x` is a variable. For a single one, the result has no axes."""
    variables, observations = pad_with_ones(op, x.shape, 2)
    for weights in filter(None, (fweights, aweights)):
        op.ranked(weights, 0, 1)
        op.same([weights.size, observations], "the numbers of weights and observations")
    is_single = not op.assume(ne(variables, 1)) and op.constant(eq(variables, 1))
    dtype = to_float(x.dtype) if aweights is None or aweights.dtype == x.dtype else None
    return TensorType([] if is_single else [variables, variables], dtype)


@adapter("cumulative_trapezoid")
def trapezoids(op: Context, y: TensorType, x: object = None, *, dim: int) -> TensorType:
    """The area of each interval. `x` is their width, or the sample points."""
    axis = op.axis(dim, y.rank)
    areas = with_size(y, axis, maximum(y.shape[axis] - 1, 0))
    if not isinstance(x, TensorType):
        return areas.like(to_float(y.dtype))
    if x.rank == 1:
        op.same([x.size, y.shape[axis]], "the numbers of points and values")
        return areas.like(to_float(promote_all([x.dtype, y.dtype])))
    points = TensorType(pad_with_ones(op, x.shape, max(x.rank, y.rank)), x.dtype)
    widths = with_size(points, axis, maximum(points.shape[axis] - 1, 0))
    return combine(op, "", [areas, widths], to_float)


@adapter("trapezoid trapz")
def trapezoid(op: Context, y: TensorType, x: object = None, *, dim: int) -> TensorType:
    """Over an empty axis, torch returns zeros like `y` without looking at `x`."""
    axis = op.axis(dim, y.rank)
    if not op.assume(y.shape[axis] >= 1) and op.constant(eq(y.shape[axis], 0)):
        return _plain(op, y.like(), dim=axis)
    return _plain(op, trapezoids(op, y, x, dim=axis), dim=axis)


@adapter("gradient")
def gradient(
    op: Context, x: TensorType, *, spacing: object = None, dim: Ints | None = None, edge_order: int
) -> Tensors:
    """A derivative along each axis. `spacing` may hold the coordinates along each."""
    axes = range(x.rank) if dim is None else op.axes(listed(dim), x.rank)
    op.require(edge_order in (1, 2), "`edge_order` must be 1 or 2")
    steps = spacing if isinstance(spacing, list) else [1] * len(axes)
    op.require(len(steps) == len(axes), "there must be a spacing for each axis")
    results = []
    for axis, step in zip(axes, steps, strict=True):
        op.require(x.shape[axis] > edge_order, "an axis is too short for this `edge_order`")
        if isinstance(step, TensorType):
            # The one inner difference of three coordinates is broadcast.
            (count,) = op.ranked(step, 1)
            op.require(eq(count, x.shape[axis]) | eq(count, 3), "each element needs a coordinate")
        results.append(x.like(to_float(result_type([x, step]))))
    return results
