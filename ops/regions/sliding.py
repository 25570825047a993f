"""Region rules of the operators that slide a window: convolutions, pools and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from symshape.algebra import Dim, Truth, Values, eq, evaluate, maximum, prod, select, variables_of
from symshape.engine.ir import TensorType, Unknown
from symshape.ops.regions.computing import grouped
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Edge,
    Read,
    RegionContext,
    Span,
    except_along,
    leading,
    reshaped,
)
from symshape.ops.regions.registry import regions
from symshape.ops.window import Window

# Convolutions and pools. Their inputs are (batch, channels, *spatial), and may lack the batch.


class SamePadding(NamedTuple):
    """Where SAME padding puts the windows. With `pads_after`, an odd pad goes to the end.

    A stride larger than the kernel can leave some input elements unused. The specification then
    starts the first window at 0. Some runtimes start later, by half of the unused elements beyond
    the first `unskipped`. A region covers both placements.
    """

    pads_after: bool = True
    unskipped: int | None = None


_USUAL_PADDING = SamePadding()


def _window_read(
    op: RegionContext, axis: int, size: Dim, window: Window, same: SamePadding
) -> AxisRead:
    """What a window reads of one axis."""
    before, stride, reach = window.before, window.stride, window.reach
    if window.same:
        missing = (op.shape[axis] - 1) * stride + reach - size
        total = op.simplify(maximum(missing, 0))
        before = op.simplify((total if same.pads_after else total + 1) // 2)
        if same.unskipped is not None and not op.holds(stride <= reach + same.unskipped + 1):
            skipped = op.simplify(maximum(-missing - same.unskipped, 0) // 2)
            if skipped != 0:
                return Span(axis, -before, reach - 1 - before + skipped, stride)
    if reach == 1 and stride == 1 and before == 0 and window.after == 0:
        return axis
    overlaps = window.same or (op.holds(before < reach) and op.holds(window.after < reach))
    edge: Edge = "clip" if overlaps else "skip"
    return Span(axis, -before, reach - 1 - before, stride, 1, 1, window.dilation, edge)


def _spatial(x: TensorType, count: int, channels_last: bool) -> tuple[range, int]:
    """The spatial axes and the axis of the channels."""
    if channels_last:
        return range(x.rank - count - 1, x.rank - 1), x.rank - 1
    return range(x.rank - count, x.rank), x.rank - count - 1


@regions("pool")
def _pool(op: RegionContext, x: TensorType, axes: Sequence[Window]) -> Access:
    return pool(op, x, axes)


def pool(
    op: RegionContext,
    x: TensorType,
    windows: Sequence[Window],
    same: SamePadding = _USUAL_PADDING,
    channels_last: bool = False,
) -> Access:
    return Access([except_along(x, _windowed(op, x, windows, same, channels_last))])


def _windowed(
    op: RegionContext,
    x: TensorType,
    windows: Sequence[Window],
    same: SamePadding,
    channels_last: bool,
) -> dict[int, AxisRead]:
    axes, _ = _spatial(x, len(windows), channels_last)
    pairs = zip(axes, windows, strict=True)
    return {axis: _window_read(op, axis, x.shape[axis], window, same) for axis, window in pairs}


def with_indices(op: RegionContext, values: Access) -> list[Access]:
    """The accesses of a pool's values and of their indices, which count from the input's start."""
    return [values, values._replace(positional=range(op.rank))]


def _channel_groups(op: RegionContext, x: TensorType, axis: int, groups: int) -> AxisRead:
    if groups == 1:
        return None
    return grouped(axis, *(op.simplify(shape[axis] // groups) for shape in (op.shape, x.shape)))


@regions("conv")
def _conv(
    op: RegionContext,
    x: TensorType,
    weight: TensorType,
    axes: Sequence[Window],
    groups: int = 1,
    bias: object = None,
) -> Access:
    return conv(op, x, weight, axes, groups, bias)


def conv(
    op: RegionContext,
    x: TensorType,
    weight: TensorType,
    windows: Sequence[Window],
    groups: int = 1,
    bias: object = None,
    same: SamePadding = _USUAL_PADDING,
    channels_last: bool = False,
) -> Access:
    changes = _windowed(op, x, windows, same, channels_last)
    _, channels = _spatial(x, len(windows), channels_last)
    changes[channels] = _channel_groups(op, x, channels, groups)
    return Access([except_along(x, changes), leading(weight, channels), leading(bias, channels)])


def overlapping(op: RegionContext, axis: int, count: Dim, window: Window) -> Span:
    """Which of `count` windows add to an output, if window `j` starts at `j*stride - before`."""
    stride, before, reach = window.stride, window.before, window.reach
    last_reached = (count - 1) * stride + reach - before
    is_dense = op.holds(reach >= stride) and op.holds(op.shape[axis] <= last_reached)
    edge: Edge = "clip" if is_dense else "skip"
    return Span(axis, before + stride - reach, before, 1, stride, 1, window.dilation, edge)


def conv_transpose(
    op: RegionContext,
    x: TensorType,
    weight: TensorType,
    windows: Sequence[Window],
    groups: int = 1,
    bias: object = None,
) -> Access:
    """No window may be SAME."""
    axes, channels = _spatial(x, len(windows), False)
    changes = {channels: _channel_groups(op, x, channels, groups)}
    for axis, window in zip(axes, windows, strict=True):
        changes[axis] = overlapping(op, axis, x.shape[axis], window)
    filters = leading(weight, None, channels if groups == 1 else None)
    return Access([except_along(x, changes), filters, leading(bias, channels)])


def columns_to_image(op: RegionContext, x: TensorType, windows: Sequence[Window]) -> Access:
    """Adds up overlapping windows, of which `x` has one in each column."""
    first, taps = op.rank - len(windows), prod(window.kernel for window in windows)
    along = dict(enumerate(windows, first))
    counts = {i: op.simplify(w.slack(op.shape[i]) // w.stride + 1) for i, w in along.items()}
    grid = reshaped(x, [*op.shape[:first], taps, *counts.values()])
    spans = (overlapping(op, axis, counts[axis], window) for axis, window in along.items())
    return Access([Read(grid, [*range(first), None, *spans])], takes_sizes=True)


@regions("pool_to")
def _pool_to(op: RegionContext, x: TensorType, sizes: Sequence[Dim]) -> Access:
    return adaptive_pool(op, x, len(sizes))


def adaptive_pool(op: RegionContext, x: TensorType, count: int) -> Access:
    """Each of the last `count` axes is cut into as many windows as the output has positions."""
    changes: dict[int, AxisRead] = {}
    for axis in range(x.rank - count, x.rank):
        size, pooled = x.shape[axis], op.shape[axis]
        if pooled == 1:
            changes[axis] = None
        elif pooled != size:
            step, divisor = _ratio(op, size, pooled)
            changes[axis] = Span(axis, 0, step - 1, step, divisor)
    return Access([except_along(x, changes)], takes_sizes=True)


@regions("frames")
def frames(op: RegionContext, x: TensorType, axis: Dim, length: Dim, step: Dim) -> Access:
    """Windows along one axis, whose elements lie along new last axes."""
    if not x.rank:
        raise Unknown
    index = op.axis(axis, x.rank)
    return Access([except_along(x, {index: Span(index, 0, length - 1, step)})])


# Resizing

_SMALL_TERM = 64  # For a ratio of integers up to this size, float32 can misround only at a tie.
_SAMPLE_SIZE = 2**10 * 3**3 * 5**2 * 7
_RADII = {"linear": 1, "cubic": 2}


class Sampling(NamedTuple):
    """How a resize finds its samples, in the terms of ONNX's Resize.

    `kernel` is "linear", "cubic", or the rounding of a nearest neighbour. With `inverts`, the
    runtime multiplies by the inverse of the scale instead of dividing by the scale.
    """

    transform: str
    kernel: str
    antialias: bool = False
    inverts: bool = False


class Scale(NamedTuple):
    """What is given about one axis of a resize, beside the two sizes.

    Without a `factor`, and where `by_sizes` holds, the ratio of the sizes is used. `crop` is the
    part of the input that is resized, as shares of its size.
    """

    factor: float | None = None
    by_sizes: Truth = False
    crop: tuple[float, float] = (0.0, 1.0)


def resize(
    op: RegionContext, x: TensorType, sampling: Sampling, scales: dict[int, Scale]
) -> Access:
    changes: dict[int, AxisRead] = {}
    positional = []
    # This transformation moves each position on by a half, even along an axis whose size stays.
    rounds_down = sampling.kernel in ("floor", "round_prefer_floor")
    shifts = sampling.transform == "tf_half_pixel_for_nn" and not rounds_down
    for axis, scale in scales.items():
        size, resized = x.shape[axis], op.shape[axis]
        if shifts or resized != size or scale.factor not in (None, 1) or scale.crop != (0, 1):
            changes[axis], is_steady = _sampled(op, axis, size, sampling, scale)
            positional += [] if is_steady else [axis]
    return Access([except_along(x, changes)], positional=positional, takes_sizes=True)


def _ratio(op: RegionContext, size: Dim, resized: Dim) -> tuple[Dim, Dim]:
    """`size/resized` as a numerator and a denominator, which are constants if possible."""
    point: Values = dict.fromkeys(variables_of(size) | variables_of(resized), _SAMPLE_SIZE)
    a, b = evaluate(size, point), evaluate(resized, point)
    if a and b:
        guess = Fraction(a, b)
        if op.holds(eq(size * guess.denominator, resized * guess.numerator)):
            return guess.numerator, guess.denominator
    return size, op.simplify(maximum(resized, 1))


def _coordinate(
    op: RegionContext, size: Dim, resized: Dim, transform: str, scale: Scale
) -> tuple[Dim, Dim, Dim]:
    """`(step, offset, divisor)` such that output `i` lies at `(step*i + offset)/divisor`.

    The divisor is even.
    """
    gaps = op.simplify(maximum(resized - 1, 1))
    if transform == "align_corners":
        return 2 * (size - 1), 0, 2 * gaps
    if transform == "tf_crop_and_resize":
        start, end = map(Fraction, scale.crop)
        if end < start:
            raise Unknown
        whole = math.lcm(start.denominator, end.denominator)
        low, high = int(start * whole), int(end * whole)
        offset = select(resized > 1, 2 * low * gaps, low + high) * (size - 1)
        return 2 * (high - low) * (size - 1), op.simplify(offset), 2 * whole * gaps
    if scale.factor is None:
        p, q = _ratio(op, size, resized)
    else:
        q, p = scale.factor.as_integer_ratio()
        p, q = (op.simplify(select(scale.by_sizes, a, b)) for a, b in ((size, p), (resized, q)))
    offsets = {
        "asymmetric": 0,
        "tf_half_pixel_for_nn": p,
        "half_pixel": p - q,
        "half_pixel_symmetric": p - q + size * q - resized * p,
        "pytorch_half_pixel": select(eq(resized, 1), 0, p - q),
    }
    if transform not in offsets:
        raise Unknown
    return 2 * p, op.simplify(offsets[transform]), 2 * q


def _rounding_error(size: Dim, step: Dim, divisor: Dim, sampling: Sampling) -> Dim:
    """How far a runtime's float32 may move a coordinate across a tie, in units of `1/divisor`."""
    if sampling.transform in ("align_corners", "tf_crop_and_resize"):
        is_exact = sampling.transform == "align_corners" and not sampling.inverts
        return int(not is_exact) + divisor * size // 2**22
    if not (isinstance(step, int) and isinstance(divisor, int)):
        return 1 + divisor * size // 2**22
    ratio = Fraction(step, divisor)
    if max(ratio.numerator, ratio.denominator) > _SMALL_TERM:
        return 1 + divisor * size // 2**22
    stored = ratio if sampling.inverts else 1 / ratio
    error = Fraction(float(np.float32(stored))) - stored
    rounds_safely = sampling.inverts and sampling.kernel == "floor" and error > 0
    return int(error != 0 and not rounds_safely)


def _sampled(
    op: RegionContext, axis: int, size: Dim, sampling: Sampling, scale: Scale
) -> tuple[Span, bool]:
    """What a resize reads of one axis, and whether its rounding is the same at each offset.

    A neighbour whose weight is exactly zero is not read.
    """
    resized = op.shape[axis]
    step, offset, divisor = _coordinate(op, size, resized, sampling.transform, scale)
    if sampling.kernel in _RADII:
        unit = op.simplify(maximum(step, divisor)) if sampling.antialias else divisor
        radius = _RADII[sampling.kernel] * unit
        first, last = offset - radius + divisor, offset + radius - 1
    else:
        half = divisor // 2
        shifts = {"floor": 0, "ceil": divisor - 1, "round_prefer_floor": half - 1}
        first = last = offset + shifts.get(sampling.kernel, half)
    error = _rounding_error(size, step, divisor, sampling)
    first, last = op.simplify(first - error), op.simplify(last + error)
    overlaps = op.holds(last >= 0) and op.holds(step * (resized - 1) + first < divisor * size)
    span = Span(axis, first, last, step, divisor, edge="clip" if overlaps else "edge")
    return span, sampling.kernel in _RADII or _picks_one(span)


def _picks_one(span: Span) -> bool:
    """Whether each output has only one nearest neighbour, however the runtime rounds."""
    first, last, step, divisor, _ = span.formulas
    if first == last:
        return True
    if not (isinstance(first, int) and isinstance(last, int)):
        return False
    if not (isinstance(step, int) and isinstance(divisor, int)):
        return False
    lattice = math.gcd(step, divisor)
    return first // lattice == last // lattice


def grid_sample(x: TensorType, grid: TensorType) -> Access:
    """Each output reads its own point of the grid, which may lie anywhere in the image."""
    return Access([leading(x, 0, 1), leading(grid, 0, *range(2, x.rank))])
