"""Slicing and padding: operators that move the ends of an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symshape.algebra import Dim, ceildiv, eq, maximum, minimum, ne, select
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import Element, TensorType, element_array, from_front, is_small
from symshape.ops.operands import axes_or_all
from symshape.ops.values.ranges import sliced

# Exporters write "to the end" as the largest integer of either width.
_INT32_MAX = 2**31 - 1
_BEYOND_ANY_SIZE = 2**62  # no memory holds an axis this long


class Slice(NamedTuple):
    """A slice with its ends inside the axis, as `slice.indices` gives them, and its length."""

    start: Dim
    stop: Dim
    step: Dim
    length: Dim


def _position(op: Context, index: Dim, size: Dim) -> Dim:
    """An index counted from the front. A huge index becomes the position just past that end."""
    if type(index) is int and 0 <= index < _INT32_MAX:
        return index
    far = abs(index) if isinstance(index, int) else 0
    if far >= _BEYOND_ANY_SIZE or (far >= _INT32_MAX and op.assume(size < _INT32_MAX, "limit")):
        return size if index > 0 else -1
    return op.simplify(from_front(index, size))


def normalise_slice(op: Context, index: slice, size: Dim, clamp_start: bool = False) -> Slice:
    """A slice's bounds and length on an axis of this size.

    With `clamp_start`, a backward slice that starts before the axis starts at 0 instead.
    """
    step = 1 if index.step is None else op.simplify(index.step)
    op.require(ne(step, 0), "a slice's step cannot be zero")
    has_static_ends = type(index.start) is int and type(index.stop) is int
    if has_static_ends and type(size) is int and type(step) is int and step > 0:
        begin, end, _ = slice(index.start, index.stop).indices(size)
        return Slice(begin, end, step, max(ceildiv(end - begin, step), 0))
    start, stop = (i if i is None else _position(op, i, size) for i in (index.start, index.stop))
    forward = op.prove(step > 0)
    cases = []
    if forward is not False:
        firsts, ends = _present(0, start), _present(size, stop)
        length = _length(op, firsts, ends, step)
        clamped = minimum(maximum(*firsts), size), maximum(minimum(*ends), 0)
        cases.append(Slice(*clamped, step, length))
    if forward is not True:
        first = maximum(start, 0) if clamp_start and start is not None else start
        firsts, ends = _present(size - 1, first), _present(-1, stop)
        length = _length(op, ends, firsts, -step)
        clamped = maximum(minimum(*firsts), -1), minimum(maximum(*ends), size - 1)
        cases.append(Slice(*clamped, step, length))
    if len(cases) == 1:
        return cases[0]
    return Slice(*(select(step > 0, ahead, back) for ahead, back in zip(*cases, strict=True)))


def _present(*limits: Dim | None) -> list[Dim]:
    return [limit for limit in limits if limit is not None]


def _length(op: Context, lows: Sequence[Dim], highs: Sequence[Dim], stride: Dim) -> Dim:
    """The length of a slice from the greatest of `lows` up to the least of `highs`."""
    # min(highs) - max(lows) equals the least of all differences, which gives a shorter formula.
    extent = op.simplify(minimum(*(high - low for high in highs for low in lows)))
    return op.simplify(maximum(ceildiv(extent, stride), 0))


def take_range(tensor: TensorType, axis: int, start: Dim, step: Dim, count: Dim) -> TensorType:
    """Take `count` positions along one axis. The caller has checked that they lie inside it."""
    is_followed = tensor.values is not None
    if is_followed and isinstance(start, int) and isinstance(step, int) and isinstance(count, int):
        positions = [start + step * i for i in range(count)]
        if tensor.values and tensor.rank == 1:
            return TensorType([count], tensor.dtype, [tensor.values[i] for i in positions])
        return TensorType.of(element_array(tensor).take(positions, axis), tensor.dtype)
    shape = [*tensor.shape[:axis], count, *tensor.shape[axis + 1 :]]
    return TensorType(shape, tensor.dtype, ranges=sliced(tensor, axis, start, step, count))


@rule
def slice_axes(
    op: Context,
    tensor: TensorType,
    axes: Sequence[Dim],
    slices: Sequence[slice],
    clamp_start: bool = False,
) -> TensorType:
    """Apply one slice to each of these axes."""
    for axis, index in zip(op.axes(axes, tensor.rank), slices, strict=True):
        start, _, step, length = normalise_slice(op, index, tensor.shape[axis], clamp_start)
        followed = tensor.values is not None or tensor.ranges is not None
        tensor = take_range(tensor, axis, op.simplify(start) if followed else start, step, length)
    return tensor


# Padding, which crops if an amount is negative


@rule
def pad(
    op: Context,
    tensor: TensorType,
    amounts: Sequence[tuple[Dim, Dim]],
    axes: Sequence[Dim] | None = None,
    copies_edge: bool = False,
    fill: Element | None = None,
    reflects_once: bool = False,
) -> TensorType:
    """Add `(before, after)` to each of `axes`, by default to all.

    With `copies_edge`, a padded axis must not be empty. With `reflects_once`, each amount must be
    less than the size of its axis. If `fill` is given, the result's elements are followed.
    """
    chosen = axes_or_all(op, tensor, axes)
    op.require(len(amounts) == len(chosen), f"{len(amounts)} pairs of pads for {len(chosen)} axes")
    shape = list(tensor.shape)
    for axis, (before, after) in zip(chosen, amounts, strict=True):
        shape[axis] = size = shape[axis] + before + after
        op.require(size >= 0, f"the pads crop more than axis {axis} has")
        if copies_edge:
            op.require((tensor.shape[axis] >= 1) | eq(size, 0), "an empty axis has no edge to copy")
        if reflects_once:
            left = tensor.shape[axis] + minimum(before, 0) + minimum(after, 0)
            fits = (maximum(before, after) < left) | (maximum(before, after) <= 0)
            op.require(fits, f"axis {axis} is too short to reflect that far")
    result = TensorType(shape, tensor.dtype)
    if fill is None or axes is not None:
        return result
    return _with_elements(result, tensor, amounts, fill)


def _with_elements(
    result: TensorType, tensor: TensorType, amounts: Sequence[tuple[Dim, Dim]], fill: Element
) -> TensorType:
    grows = all(isinstance(amount, int) and amount >= 0 for pair in amounts for amount in pair)
    if not (tensor.values and amounts and grows and is_small(shape := result.shape)):
        return result
    padded = np.full(shape, fill, object)
    inside = (slice(a, a + size) for (a, _), size in zip(amounts, tensor.shape, strict=True))
    padded[tuple(inside)] = tensor.elements
    return TensorType.of(padded, tensor.dtype)
