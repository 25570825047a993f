"""Indexing, gathering and scattering, and the operators whose sizes depend on the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from symshape.algebra import Cond, Dim, ShapeError, all_of, maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, Unknown, from_front
from symshape.ops import gather as rules
from symshape.ops.aten.decoding import BOOL, FLOAT32, FLOAT64, INT64, adapter, as_vector
from symshape.ops.broadcast import broadcast_shapes, repeat, require_broadcasts_to, require_sizes
from symshape.ops.creation import scalar
from symshape.ops.getitem import getitem, indexed_shape
from symshape.ops.linalg import diag, embed_diagonal, take_diagonal
from symshape.ops.operands import require_shape, with_size
from symshape.ops.reshape import flatten
from symshape.ops.signal import frames
from symshape.ops.slicing import slice_axes, take_range
from symshape.ops.values.bounds import chosen_from, coordinates_in, note_lookup, positions_in
from symshape.ops.values.ranges import outer_bounds, require_in_range, value_range


def indices_of(op: Context, tensor: TensorType) -> Sequence[Dim]:
    """The elements of a small tensor that holds positions."""
    if tensor.dtype is not None and tensor.dtype.kind not in "iu":
        raise ShapeError(f"positions must be integers, not {tensor.dtype}")
    return op.ints(tensor)


# Slices


@adapter("slice")
def slice_(
    op: Context, x: TensorType, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> TensorType:
    op.require(step >= 1, "a slice's step must be positive")
    return slice_axes(op, x, [dim], [slice(start, end, step)])


@adapter("select")
def select_(op: Context, x: TensorType, dim: int, index: Dim) -> TensorType:
    return rules.gather(op, x, scalar(index), dim)


@adapter("narrow")
def narrow(
    op: Context, x: TensorType, dim: int, start: Dim | TensorType, length: Dim
) -> TensorType:
    axis = op.axis(dim, x.rank)
    size = x.shape[axis]
    if isinstance(start, TensorType):
        op.require(length <= size, f"{length} elements do not fit size {size}")
        start = indices_of(op, start)[0]
    first = op.simplify(from_front(start, size))
    for condition in (first >= 0, length >= 0, first + length <= size):
        op.require(condition, f"{length} elements starting at {start} do not fit size {size}")
    return take_range(x, axis, first, 1, length)


def _written(view: Callable[..., TensorType]) -> Callable[..., TensorType]:
    def scatter(op: Context, x: TensorType, source: TensorType, *where: Dim | None) -> TensorType:
        require_shape(op, source, view(op, x.like(), *where).shape, "the source")
        return x.like()

    return scatter


adapter("slice_scatter")(_written(slice_))
adapter("select_scatter")(_written(select_))
adapter("diagonal_scatter")(_written(take_diagonal))
adapter("diagonal")(take_diagonal)
adapter("linalg_diagonal")(
    lambda op, x, *, offset, dim1, dim2: take_diagonal(op, x, offset, dim1, dim2)
)
adapter("diag_embed")(embed_diagonal)
adapter("diagflat")(lambda op, x, offset: embed_diagonal(op, flatten(op, x), offset))
adapter("diag")(diag)


@adapter("unfold")
def unfold(op: Context, x: TensorType, dim: int, size: Dim, step: Dim) -> TensorType:
    framed = frames(op, as_vector(x), dim, size, step)
    return framed if x.rank else TensorType([size], x.dtype)


# Indices


def _index(indices: Sequence[TensorType | None]) -> tuple[TensorType | slice, ...]:
    if any(index is not None and index.dtype is None for index in indices):
        raise Unknown
    masks = (i.like(BOOL) if i is not None and i.dtype == "uint8" else i for i in indices)
    return tuple(slice(None) if index is None else index for index in masks)


adapter("index _unsafe_index")(lambda op, x, indices: getitem(op, x, _index(indices)))
adapter("take")(lambda op, x, indices: rules.gather(op, flatten(op, x), indices))
adapter("as_strided_scatter embedding_renorm")(lambda op, x: x.like())


@adapter("_unsafe_masked_index")
def masked_index(
    op: Context, x: TensorType, mask: TensorType, indices: Sequence[TensorType | None]
) -> TensorType:
    """The indices are clamped into their axes, and an empty input gives only the fill value."""
    shape = [
        size if index is None else maximum(size, 1)
        for size, index in zip(x.shape, indices, strict=False)
    ]
    clamped = _index([index and positions_in(1, index) for index in indices])
    picked = indexed_shape(op, (*shape, *x.shape[len(shape) :]), clamped)
    return TensorType(broadcast_shapes(op, picked, mask.shape), x.dtype)


@adapter("_unsafe_masked_index_put_accumulate")
def masked_index_put(
    op: Context,
    x: TensorType,
    mask: TensorType,
    indices: Sequence[TensorType | None],
    values: TensorType,
) -> TensorType:
    with suppress(Unknown):
        if op.assume(x.size >= 1) or op.constant(x.size >= 1):
            written = TensorType(broadcast_shapes(op, values.shape, mask.shape), x.dtype)
            index_put(op, x, [index and positions_in(1, index) for index in indices], written)
    return x.like()


def require_positions(
    op: Context, index: TensorType, size: Dim, others: Sequence[Dim] = ()
) -> None:
    """Require each index to be in `[0, size)`. These operators do not accept negative indices.

    Nothing is required if one of the `others` is 0, since then no index is read.
    """
    note_lookup(index, 0, size, others)
    if index.dims is not None:
        span = value_range(index)
        fits = (span.low >= 0) & (span.high < size) if span else size >= 1
        if not op.holds(fits):
            message = f"an index must be at least 0, and below the size {size}"
            op.require_unless_empty(fits, [*index.shape, *others], message)


@adapter("embedding")
def embedding(op: Context, table: TensorType, indices: TensorType) -> TensorType:
    require_positions(op, indices, op.ranked(table, 2)[0])
    return rules.gather(op, table, indices)


@adapter("index_add index_copy index_reduce")
def write_slices(
    op: Context, x: TensorType, dim: int, index: TensorType, source: TensorType
) -> TensorType:
    with suppress(Unknown):
        picked = index_select(op, x.like(), dim, index)
        if x.rank and source.rank:
            require_shape(op, source, picked.shape, "the source")
    return x.like()


@adapter("index_fill")
def fill_slices(op: Context, x: TensorType, dim: int, index: TensorType) -> TensorType:
    with suppress(Unknown):
        shape = as_vector(x).shape
        size = shape[op.axis(dim, len(shape))]
        note_lookup(index, -size, size, shape)
        require_in_range(op, value_range(index), [*index.shape, *shape], size)
    return x.like()


@adapter("put")
def put(op: Context, x: TensorType, index: TensorType, source: TensorType) -> TensorType:
    with suppress(Unknown):
        op.same([index.size, source.size], "the numbers of indices and values")
        rules.require_indices(op, index, x.size)
    return x.like()


@adapter("index_put _unsafe_index_put _index_put_impl")
def index_put(
    op: Context, x: TensorType, indices: Sequence[TensorType | None], values: TensorType
) -> TensorType:
    """With a mask and a single value, any count fits, so no variable is made for it."""
    masked = any(i is not None and i.dtype in ("bool", "uint8") for i in indices)
    with suppress(Unknown):
        if not masked or values.size != 1:
            shape = indexed_shape(op, x.shape, _index(indices))
            require_broadcasts_to(op, values.shape, shape)
    return x.like()


@adapter("index_select")
def index_select(op: Context, x: TensorType, dim: int, index: TensorType) -> TensorType:
    op.ranked(index, 0, 1)
    if not x.rank:
        return x.like()
    axis = op.axis(dim, x.rank)
    require_positions(op, index, x.shape[axis], with_size(x, axis, 1).shape)
    checked = index if x.values else positions_in(x.shape[axis], index)
    return rules.gather(op, x, as_vector(checked), dim)


@adapter("gather")
def gather(op: Context, x: TensorType, dim: int, index: TensorType) -> TensorType:
    """Torch checks nothing if there are no indices."""
    with suppress(Unknown):
        sizes, used = as_vector(x).shape, as_vector(index).shape
        axis = op.axis(dim, len(sizes))
        pairs = (pair for other, pair in enumerate(zip(used, sizes, strict=False)) if other != axis)
        fits = len(used) == len(sizes) and all_of(count <= size for count, size in pairs)
        if not op.holds(fits):
            message = "the indices must have the input's rank, and be no longer on the other axes"
            op.require_unless_empty(fits, used, message)
        require_positions(op, index, sizes[axis])
    return TensorType(index.shape, x.dtype, ranges=chosen_from([x], index))


@adapter("scatter scatter_add scatter_reduce")
def scatter(op: Context, x: TensorType, dim: int, index: TensorType) -> TensorType:
    with suppress(Unknown):
        gather(op, x, dim, index)
    return x.like()


@adapter("take_along_dim")
def take_along_dim(op: Context, x: TensorType, index: TensorType, dim: int | None) -> TensorType:
    if dim is None:
        x, index, dim = flatten(op, x), flatten(op, index), 0
    axis = op.axis(dim, op.same_rank([x, index]))
    shape = broadcast_shapes(op, with_size(x, axis, 1).shape, index.shape)
    note_lookup(index, -x.shape[axis], x.shape[axis], shape)
    require_in_range(op, value_range(index), shape, x.shape[axis])
    return TensorType(shape, x.dtype, ranges=chosen_from([x], index))


@adapter("one_hot")
def one_hot(op: Context, x: TensorType, classes: Dim) -> TensorType:
    if classes == -1:
        span = value_range(x)
        op.require(x.size >= 1, "the number of classes cannot be inferred from an empty tensor")
        classes = span.high + 1 if span else op.fresh("classes", 1)
    require_positions(op, x, classes)
    return rules.one_hot(op, x, classes, -1, INT64)


def _positions(values: object, out_int32: bool) -> TensorType:
    shape = values.dims if isinstance(values, TensorType) else ()
    return TensorType(shape, "int32" if out_int32 else INT64)


@adapter("searchsorted")
def searchsorted(
    op: Context,
    sequence: TensorType,
    x: object,
    *,
    out_int32: bool,
    sorter: TensorType | None = None,
) -> TensorType:
    found = _positions(x, out_int32)
    if sequence.dims is None:
        return found
    op.require(sequence.rank >= 1, "the sorted sequence needs an axis")
    require_shape(op, sorter, sequence.shape, "the sorter")
    if sequence.rank > 1:
        require_shape(op, found, [*sequence.shape[:-1], None], "the values")
    return positions_in(sequence.shape[-1] + 1, found)


@adapter("bucketize")
def bucketize(op: Context, x: object, boundaries: TensorType, *, out_int32: bool) -> TensorType:
    require_shape(op, boundaries, [None], "the boundaries")
    return searchsorted(op, boundaries, x, out_int32=out_int32)


adapter("isin")(lambda op, x: _positions(x, False).like(BOOL))
adapter("histc")(lambda op, x, bins: TensorType([bins], x.dtype))


@adapter("multinomial")
def multinomial(op: Context, x: TensorType, count: Dim, replacement: bool) -> TensorType:
    classes = op.ranked(x, 1, 2)[-1]
    op.require(count >= 1, "at least one sample must be drawn")
    op.require(
        classes >= (1 if replacement else count), f"cannot draw {count} of {classes} classes"
    )
    return positions_in(classes, with_size(x, -1, count).like(INT64))


# Sizes that depend on the data


@adapter("nonzero argwhere")
def nonzero(op: Context, x: TensorType) -> TensorType:
    return coordinates_in(x.shape, TensorType([rules.count_true(op, x), x.rank], INT64))


adapter("nonzero_static")(lambda op, x, *, size: TensorType([size, x.rank], INT64))


@adapter("nonzero_numpy where.default")
def nonzero_by_axis(op: Context, x: TensorType) -> list[TensorType]:
    found = TensorType([rules.count_true(op, x)], INT64)
    return [positions_in(size, found) for size in as_vector(x).shape]


@adapter("masked_select")
def masked_select(op: Context, x: TensorType, mask: TensorType) -> TensorType:
    shape = broadcast_shapes(op, x.shape, mask.shape)
    spread = mask if shape == mask.shape else TensorType(shape, BOOL)
    return TensorType(
        [rules.count_true(op, spread, "selected")], x.dtype, ranges=chosen_from([x], mask)
    )


@adapter("_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive")
def unique(
    op: Context,
    x: TensorType,
    *,
    dim: int | None = None,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[TensorType]:
    """A result that was not requested is unknown, since it differs between devices."""
    distinct = rules.unique(op, TensorType(x.dims, x.dtype, ranges=outer_bounds(x)), dim)
    inverse = x.shape if dim is None else [x.shape[dim]]
    counts = [distinct.shape[dim or 0]]
    places = positions_in(counts[0], TensorType(inverse if return_inverse else None, INT64))
    return [distinct, places, TensorType(counts if return_counts else None, INT64)]


@adapter("bincount")
def bincount(op: Context, x: TensorType, weights: TensorType | None, least: Dim) -> TensorType:
    op.ranked(x, 1)
    require_sizes(op, [least])
    if span := value_range(x):
        op.require_unless_empty(
            span.low >= 0, x.shape, "bincount needs elements that are not negative"
        )
    size = op.fresh("bins")
    op.require(size >= least, kind="bound")
    if weights is None:
        return TensorType([size], INT64)
    filled = op.simplify(x.size >= 1)  # Without elements, the weights are ignored.
    if isinstance(filled, Cond):
        op.retry_when_known([filled])
        return TensorType([size], None)
    dtype = weights.dtype if weights.dtype in (None, FLOAT32) else FLOAT64
    return TensorType([size], dtype if filled else INT64)


@adapter("repeat_interleave.Tensor")
def repeat_indices(op: Context, counts: TensorType, *, output_size: Dim | None) -> TensorType:
    positions = positions_in(op.ranked(counts, 1)[0], counts)
    return repeat(op, positions, counts, 0, output_size)


@adapter("repeat_interleave")
def repeat_interleave(
    op: Context,
    x: TensorType,
    counts: TensorType | Dim,
    dim: int | None,
    *,
    output_size: Dim | None,
) -> TensorType:
    if not isinstance(counts, TensorType):
        require_sizes(op, [counts])
        counts = scalar(counts)
    return repeat(op, flatten(op, x) if dim is None else x, counts, dim or 0, output_size)


@adapter("histogram")
def histogram(op: Context, x: TensorType, bins: TensorType | Dim) -> list[TensorType]:
    """The counts and the edges."""
    count = op.ranked(bins, 1)[0] - 1 if isinstance(bins, TensorType) else bins
    op.require(count >= 1, "there must be at least one bin")
    return [TensorType([count], x.dtype), TensorType([count + 1], x.dtype)]


adapter("_histogramdd_from_bin_cts")(lambda op, x, bins: TensorType(bins, x.dtype))
adapter("_histogramdd_from_bin_tensors")(
    lambda op, x, edges: TensorType([each.size - 1 for each in edges], x.dtype)
)
adapter("_histogramdd_bin_edges")(
    lambda op, x, bins: [TensorType([count + 1], x.dtype) for count in bins]
)
