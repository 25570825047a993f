"""Region rules of the operators that only move elements: reshapes, slices, pads and gathers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate

from symshape.algebra import Dim, eq, exact_quotient
from symshape.engine.ir import TensorType, Unknown, as_dim
from symshape.engine.ir.types import from_front, integers_of
from symshape.ops.concat import stacked_parts
from symshape.ops.getitem import expand_index
from symshape.ops.regions.computing import broadcasting
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Edge,
    Read,
    RegionContext,
    Span,
    aligned,
    except_along,
    leading,
    rank_of,
    reshaped,
    transposed,
)
from symshape.ops.regions.registry import regions
from symshape.ops.slicing import normalise_slice
from symshape.ops.values.ranges import ranges_of, value_range

# Reshapes and repeats


@regions("reshape flatten as_matrix squeeze unsqueeze at_least")
def reshape(op: RegionContext, x: object) -> Access:
    """The same elements in the same order. Any other input only supplies sizes."""
    if not isinstance(x, TensorType) or x.dims is None:
        raise Unknown
    return reshaped(x, op.shape).access


@regions("broadcast_to expand")
def expand(op: RegionContext, x: object) -> Access:
    return broadcasting(op, [x])._replace(takes_sizes=True)


def shaped_like(access: Access, other: object) -> Access:
    """The same access, for an operator that takes its output's shape from another tensor."""
    return access._replace(unread=[other])


@regions("tile")
def tile(op: RegionContext, x: TensorType) -> Access:
    axes: list[AxisRead] = [
        axis if size in (1, op.shape[axis]) else Span(axis, edge="wrap")
        for axis, size in enumerate(x.shape, op.rank - x.rank)
    ]
    return Access([Read(x, axes)], takes_sizes=True)


def repeat(op: RegionContext, x: TensorType, count: Dim, axis: Dim) -> Access:
    """Each slice along an axis appears `count` times in a row."""
    if not op.holds(count >= 1):
        raise Unknown
    index = op.axis(axis, x.rank)
    return Access([except_along(x, {index: Span(index, divisor=count)})], takes_sizes=True)


@regions("depth_to_space")
def depth_to_space(
    op: RegionContext, x: TensorType, block: Dim, depth_first: bool = True
) -> Access:
    """With `depth_first`, the pixels of a block come from channels that are side by side."""
    *batch, _, height, width = x.shape
    depth, first = op.shape[-3], len(batch)
    channels = (depth, block, block) if depth_first else (block, block, depth)
    order = (0, 3, 1, 4, 2) if depth_first else (2, 3, 0, 4, 1)
    parts = reshaped(x, [*batch, *channels, height, width])
    return reshape(op, transposed(parts, [*range(first), *(first + axis for axis in order)]))


@regions("space_to_depth")
def space_to_depth(
    op: RegionContext, x: TensorType, block: Dim, depth_first: bool = True
) -> Access:
    """The reverse of `depth_to_space`."""
    *batch, depth, _, _ = x.shape
    (height, width), first = op.shape[-2:], len(batch)
    order = (0, 2, 4, 1, 3) if depth_first else (2, 4, 0, 1, 3)
    parts = reshaped(x, [*batch, depth, height, block, width, block])
    return reshape(op, transposed(parts, [*range(first), *(first + axis for axis in order)]))


# Slices, pads and joins


def _strided(op: RegionContext, axis: int, start: Dim, step: Dim) -> AxisRead:
    if not isinstance(step, int) and not op.holds(step >= 0):
        raise Unknown
    return axis if start == 0 and step == 1 else Span(axis, start, start, step)


@regions("slice_axes")
def slices(
    op: RegionContext,
    x: TensorType,
    axes: Sequence[Dim],
    indices: Sequence[slice],
    clamp_start: bool = False,
) -> Access:
    changes = {}
    for axis, index in zip(op.axes(axes, x.rank), indices, strict=True):
        start, step = index.start, 1 if index.step is None else index.step
        # A forward slice that starts past the end is empty, so its start needs no clamp.
        if start is None or not (op.holds(start >= 0) and op.holds(step >= 1)):
            start, _, step, _ = normalise_slice(op, index, x.shape[axis], clamp_start)
        changes[axis] = _strided(op, axis, op.simplify(start), step)
    return Access([except_along(x, changes)], takes_sizes=True)


def flip(op: RegionContext, x: TensorType, axes: Sequence[Dim]) -> Access:
    return slices(op, x, axes, [slice(None, None, -1)] * len(axes)) if x.rank else Access()


def roll(op: RegionContext, x: TensorType, shifts: Sequence[Dim], axes: Sequence[Dim]) -> Access:
    chosen = [op.axis(axis, x.rank) for axis in axes]
    if not chosen or len(chosen) != len(shifts) or len({*chosen}) < len(chosen):
        raise Unknown
    pairs = zip(chosen, shifts, strict=True)
    return Access([except_along(x, {i: Span(i, -n, -n, edge="wrap") for i, n in pairs})])


def pad(
    op: RegionContext,
    x: TensorType,
    axes: Iterable[Dim],
    amounts: Iterable[Dim],
    edge: Edge = "skip",
    fill: object = None,
) -> Access:
    """`amounts` are added before each of the `axes`. What is added after shows in the shape."""
    changes: dict[int, AxisRead] = {}
    for axis, before in zip(op.axes(axes, x.rank), amounts, strict=True):
        if before != 0 or op.shape[axis] != x.shape[axis]:
            changes[axis] = Span(axis, -before, -before, edge=edge)
    return Access([except_along(x, changes), Read(fill)], takes_sizes=True)


@regions("pad")
def _pad_with_constant(
    op: RegionContext,
    x: TensorType,
    amounts: Sequence[tuple[Dim, Dim]],
    axes: Sequence[Dim] | None = None,
    copies_edge: bool = False,
    fill: object = None,
) -> Access:
    if copies_edge:  # The shape rule is not told which elements are copied.
        raise Unknown
    chosen = range(x.rank) if axes is None else axes
    return pad(op, x, chosen, [before for before, _ in amounts], fill=fill)


@regions("concat")
def concat(op: RegionContext, tensors: Sequence[TensorType], axis: Dim = 0) -> Access:
    index = op.axis(axis, tensors[0].rank)
    starts = accumulate((x.shape[index] for x in tensors), initial=0)
    reads = [
        except_along(x, {index: Span(index, -start, -start, edge="skip")})
        for x, start in zip(tensors, starts, strict=False)
    ]
    return Access(reads, is_concat=True)


@regions("stack")
def stack(op: RegionContext, tensors: Sequence[TensorType], axis: Dim = 0) -> Access:
    index = op.axis(axis, op.rank)
    parts = [reshaped(x, [*x.shape[:index], 1, *x.shape[index:]]) for x in tensors]
    return concat(op, parts, index)


def stack_in(op: RegionContext, tensors: Sequence[TensorType], direction: str) -> Access:
    """As hstack, vstack or dstack."""
    parts, axis = stacked_parts(op, tensors, direction)
    return concat(op, [reshaped(x, y.shape) for x, y in zip(tensors, parts, strict=True)], axis)


def split(op: RegionContext, x: TensorType, axis: Dim = 0) -> list[Access]:
    """The outputs are consecutive parts of one axis."""
    index = op.axis(axis, x.rank)
    sizes = [op.shape_of(part)[index] for part in range(len(op.outputs))]
    if not op.holds(sum(sizes) <= x.shape[index]):  # Cuts that go backwards make parts overlap.
        raise Unknown
    starts = accumulate(sizes[:-1], initial=0)
    reads = (except_along(x, {index: _strided(op, index, start, 1)}) for start in starts)
    return [Access([read], takes_sizes=True) for read in reads]


regions("split")(lambda op, x, sizes, axis=0: split(op, x, axis))
regions("split_evenly")(lambda op, x, count, axis=0: split(op, x, axis))


def unstack(op: RegionContext, x: TensorType, axis: Dim = 0) -> list[Access]:
    return [take(op, x, position, axis) for position in range(len(op.outputs))]


def differences(op: RegionContext, x: TensorType, order: Dim, axis: Dim) -> Access:
    index = op.axis(axis, x.rank)
    return Access([except_along(x, {index: Span(index, 0, order)})])


# Indexing


def take(op: RegionContext, x: TensorType, position: Dim, axis: Dim) -> Access:
    """One position of an axis, which is dropped."""
    index = op.axis(axis, x.rank)
    at = op.simplify(from_front(position, x.shape[index]))
    return Access([Read(x, [*range(index), Span(None, at, at), *range(index, x.rank - 1)])])


def _looked_up(op: RegionContext, indices: TensorType, places: range) -> tuple[AxisRead, bool]:
    """What an index array reads of its axis, and whether that is all that its elements say.

    The array is broadcast to the output axes `places`. Exporters often index with a range, which
    is a slice in disguise.
    """
    extremes = value_range(indices)
    if extremes is None or not op.holds(extremes.low >= 0):
        return None, False
    if extremes.step is not None and len(extremes.axes) == 1:
        (axis,) = extremes.axes
        if op.holds(eq(indices.shape[axis], op.shape[places[axis]])):
            start = extremes.low if extremes.step > 0 else extremes.high
            return _strided(op, places[axis], start, extremes.step), True
    return Span(None, extremes.low, extremes.high), False


def _indexed(
    op: RegionContext,
    x: object,
    axes: Sequence[AxisRead | TensorType],
    places: range,
) -> Access:
    """Read `x` by `axes`, of which some are index arrays that make up the output axes `places`."""
    reads, unread, resolved = [], [], []
    for entry in axes:
        if isinstance(entry, TensorType):
            span, is_slice = _looked_up(op, entry, places)
            if is_slice:
                unread.append(entry)
            else:
                reads.append(aligned(entry, places))
            resolved.append(span)
        else:
            resolved.append(entry)
    return Access([Read(x, resolved), *reads], unread)


@regions("gather")
def gather(op: RegionContext, x: TensorType, indices: TensorType, axis: Dim = 0) -> Access:
    index = op.axis(axis, x.rank)
    if not indices.rank and indices.values:
        return take(op, x, as_dim(indices.values[0]), index)
    places = range(index, index + indices.rank)
    return _indexed(op, x, [*range(index), indices, *range(places.stop, op.rank)], places)


def gather_from_rows(
    op: RegionContext,
    x: TensorType,
    axis: Dim,
    rows: TensorType,
    columns: TensorType,
    width: TensorType,
) -> Access | None:
    """A gather at `columns + rows*width`, if it is proven to pick those columns of those rows."""
    index, extremes, known = op.axis(axis, x.rank), value_range(columns), integers_of(width)
    if not known or len(known) > 1 or extremes is None or value_range(rows) is None:
        return None
    count = exact_quotient(x.shape[index], length := op.simplify(known[0]))
    if count is None or not (op.holds(extremes.low >= 0) and op.holds(extremes.high < length)):
        return None
    places = range(index, index + op.rank - x.rank + 1)
    (row, is_range), (column, is_slice) = (_looked_up(op, i, places) for i in (rows, columns))
    if not (is_range and is_slice):
        return None
    table = reshaped(x, [*x.shape[:index], count, length, *x.shape[index + 1 :]])
    return Access([Read(table, [*range(index), row, column, *range(places.stop, op.rank)])])


@regions("gather_elements")
def gather_elements(op: RegionContext, x: TensorType, indices: TensorType, axis: Dim) -> Access:
    if x.rank != indices.rank or not x.rank:
        raise Unknown
    return Access([except_along(x, {op.axis(axis, x.rank): None}), except_along(indices, {})])


def gather_nd(op: RegionContext, x: TensorType, indices: TensorType, batch_axes: int = 0) -> Access:
    """The last axis of the indices holds coordinates, which start after the batch axes."""
    count, places = op.constant(indices.shape[-1]), range(indices.rank - 1)
    columns: list[AxisRead] = [None] * count
    ranges = ranges_of(indices) or ()
    is_slice = len(ranges) == count
    for column, extremes in enumerate(ranges if is_slice else ()):
        inner = extremes._replace(axes=frozenset(axis + 1 for axis in extremes.axes if axis < -1))
        coordinate = TensorType(indices.shape[:-1], indices.dtype, ranges=(inner,))
        columns[column], is_range = _looked_up(op, coordinate, places)
        is_slice &= is_range
    read = Read(x, [*range(batch_axes), *columns, *range(len(places), op.rank)])
    return Access([read], [indices]) if is_slice else Access([read, leading(indices, *places)])


def scatter_elements(op: RegionContext, x: TensorType, axis: Dim, *updates: object) -> Access:
    """Overwrites some elements along one axis. On the other axes, the updates stay in place."""
    tensors = [update for update in updates if isinstance(update, TensorType)]
    if not x.rank or any(update.rank != x.rank for update in tensors):
        raise Unknown
    index = op.axis(axis, x.rank)
    spans: list[AxisRead] = [None if i == index else Span(i, edge="skip") for i in range(x.rank)]
    return Access([except_along(x, {}), *(Read(t, spans) for t in tensors)], positional=[index])


def scatter_nd(
    op: RegionContext, x: TensorType, indices: TensorType, updates: TensorType
) -> Access:
    """Overwrites the slices that the indices pick. Along the later axes, updates stay in place."""
    picked = op.constant(indices.shape[-1])
    reads = [except_along(x, {}), aligned(updates, range(picked, x.rank))]
    return Access(reads, positional=range(picked))


def one_hot(op: RegionContext, indices: TensorType, axis: Dim = -1) -> Access:
    added = op.axis(axis, op.rank)
    return Access([Read(indices, [i for i in range(op.rank) if i != added])], positional=[added])


@regions("getitem")
def getitem(op: RegionContext, x: TensorType, index: object) -> Access:
    """NumPy's indexing, without masks."""
    entries = expand_index(op, x.shape, index)
    arrays = [entry for entry in entries if isinstance(entry, TensorType)]
    if any(array.dtype == bool for array in arrays):
        raise Unknown
    # The axes of the index arrays go where those stand if they are adjacent, and else come first.
    picking = [i for i, entry in enumerate(entries) if not isinstance(entry, tuple | str | None)]
    is_adjacent = bool(picking) and picking[-1] - picking[0] == len(picking) - 1
    start = picking[0] if is_adjacent else 0
    places = range(start, start + max((array.rank for array in arrays), default=0))
    free = (axis for axis in range(op.rank) if axis not in places)
    axes: list[AxisRead | TensorType] = []
    for entry in entries:
        if entry is None:
            next(free)
        elif isinstance(entry, tuple):
            first, _, step, _ = map(as_dim, entry)
            axes.append(_strided(op, next(free), first, step))
        elif isinstance(entry, TensorType):
            axes.append(entry)
        elif not isinstance(entry, str):
            axes.append(Span(None, as_dim(entry), as_dim(entry)))
    return _indexed(op, x, axes, places)._replace(takes_sizes=not arrays)


@regions("setitem")
def setitem(op: RegionContext, x: TensorType, index: object, value: object) -> Access:
    """Reads the old element, and the value in place along each axis that is indexed wholly."""
    entries = expand_index(op, x.shape, index)
    if any(isinstance(entry, TensorType) for entry in entries):
        return Access([except_along(x, {})], positional=range(x.rank))
    axes, selected = iter(range(x.rank)), []
    for entry in entries:
        axis = None if entry is None else next(axes)
        if isinstance(entry, tuple) and axis is not None:
            is_whole = entry[2:] == (1, x.shape[axis])
            selected.append(axis if is_whole else None)
        elif entry is None:
            selected.append(None)
    partial = [axis for axis in range(x.rank) if axis not in selected]
    update = aligned(value, selected) if rank_of(value) else Read(value)
    return Access([except_along(x, {}), update], positional=partial)
