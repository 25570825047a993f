"""Boxes with formulas as their ends, and how a box of an output maps to a box of an input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from symshape.algebra import (
    Dim,
    Expr,
    Facts,
    Int,
    Scalar,
    Truth,
    all_of,
    any_of,
    eq,
    exact_quotient,
    maximum,
    minimum,
    select,
)
from symshape.algebra.expressions.nodes import split_constant
from symshape.analysis.regions.accesses import OperandRead
from symshape.engine.ir import Dims, new_tuple
from symshape.ops.regions.reads import Span

# One end of an interval, as a dict from `base` to `offset`. Each `base + offset` is a candidate: a
# start is their maximum, and a stop their minimum. So `{n: -2, 0: 0}` is the start `max(n - 2, 0)`.
# Each layer of a model shifts an end and clamps it. In this form that takes no algebra, and the
# formula does not grow.
Bound: TypeAlias = dict[Dim, int]
_START, _STOP = 1, -1  # The tightest start is the greatest, and the tightest stop the least.

_Formula = TypeVar("_Formula", Dim, Truth)

_MAX_TAPS = 32  # A dilated window with more taps counts as dense.


class Interval(NamedTuple):
    starts: Bound
    stops: Bound

    @staticmethod
    def of(start: Dim, stop: Dim) -> Interval:
        return Interval(_bound(start, _START), _bound(stop, _STOP))

    @property
    def start(self) -> Dim:
        return maximum(*candidates(self.starts))

    @property
    def stop(self) -> Dim:
        return minimum(*candidates(self.stops))


class Factors(NamedTuple):
    """An axis that a reshape has merged from several, outermost first, with an interval of each.

    This lets a box survive being flattened and unflattened, as around a linear layer.
    """

    sizes: tuple[Dim, ...]
    intervals: tuple[Interval | None, ...]


Extent: TypeAlias = Interval | Factors | None  # None is the whole axis.


class Box(NamedTuple):
    """A part of a tensor, which is empty unless `condition` holds."""

    extents: tuple[Extent, ...]
    condition: Truth = True


def whole(shape: Dims | None, condition: Truth = True) -> Box:
    return Box((None,) * len(shape or ()), condition)


def candidates(bound: Bound) -> list[Dim]:
    return [base + offset if offset else base for base, offset in bound.items()]


def _tighten(bound: Bound, value: Dim, sign: int) -> None:
    offset = split_constant(value)[1]
    base = 0 if isinstance(value, int) else value - offset if offset else value
    if base not in bound or sign * offset > sign * bound[base]:
        bound[base] = offset


def _bound(value: Dim, sign: int) -> Bound:
    bound: Bound = {}
    is_extreme = isinstance(value, Int) and value.op == ("max" if sign == _START else "min")
    for candidate in value.dims if isinstance(value, Int) and is_extreme else [value]:
        _tighten(bound, candidate, sign)
    return bound


def quotient(facts: Facts, dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend/divisor`, if it is proven to be an integer."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    if dividend is divisor:
        return 1
    if divisor == 0:
        return None
    if (found := exact_quotient(dividend, divisor)) is not None:
        return found
    if isinstance(divisor, int):
        is_multiple = facts.congruence(dividend)[0] % divisor == 0
        is_multiple = is_multiple and facts.holds(eq(dividend % divisor, 0))
        return facts.simplify(dividend // divisor) if is_multiple else None
    return 1 if isinstance(dividend, Int) and facts.holds(eq(dividend, divisor)) else None


class Boxes:
    """Arithmetic on boxes under some facts. A result is never too small."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._cheap: dict[Expr, bool] = {}
        self._ends: dict[Dim, Bound] = {}
        self._quotients: dict[tuple[Dim, Dim], Dim | None] = {}

    def simplify(self, formula: _Formula) -> _Formula:
        return self.facts.simplify(formula) if self._is_cheap_to_prove(formula) else formula

    def holds(self, condition: Truth) -> bool:
        return self._is_cheap_to_prove(condition) and self.facts.holds(condition)

    def _is_cheap_to_prove(self, formula: Scalar) -> bool:
        """False if it divides by a formula. The prover is slow on those, and seldom helps."""
        if not isinstance(formula, Expr):
            return True
        if formula not in self._cheap:
            is_hard = formula.op == "floordiv" and isinstance(formula.args[1], Expr)
            self._cheap[formula] = not is_hard and all(map(self._is_cheap_to_prove, formula.args))
        return self._cheap[formula]

    # Reading through a node

    def read(self, box: Box, shape: Dims, operand: OperandRead, by_taps: bool) -> Box:
        """The box of an operand that this box of an output with this shape reads.

        With `by_taps`, the ends of a dilated window are exact, at the price of longer formulas.
        """
        if operand.axes is None or operand.shape is None:
            return whole(operand.shape, box.condition)
        own, condition = box
        extents: list[Extent] = []
        for entry, size in zip(operand.axes, operand.shape, strict=True):
            if not isinstance(entry, Span):
                extents.append(None if entry is None else own[entry])
                continue
            axis = entry.axis
            wanted = _FIRST if axis is None else own[axis]
            if not isinstance(wanted, Interval):
                wanted = self.interval(wanted, shape[axis or 0])
            has_gaps = entry.dilation != 1 and (by_taps or _is_constant(wanted, size))
            found, is_read = (self._taps if has_gaps else self._span)(wanted, entry, size)
            if is_read is not True:
                condition = all_of([condition, is_read])
            is_whole = found.starts == _FIRST.starts and found.stops == self._end(size)
            extents.append(None if is_whole else found)
        return new_tuple(Box, (tuple(extents), condition))

    def interval(self, extent: Extent, size: Dim) -> Interval:
        """The least interval that holds an extent."""
        if extent is None:
            return Interval(_FIRST.starts, self._end(size))
        if isinstance(extent, Interval):
            return extent
        first: Dim = 0
        last: Dim = 0
        for count, part in zip(*extent, strict=True):
            start, stop = (0, count) if part is None else (part.start, part.stop)
            first, last = first * count + start, last * count + stop - 1
        return Interval.of(self.simplify(first), self.simplify(last + 1))

    def _end(self, size: Dim) -> Bound:
        if size not in self._ends:
            _tighten(self._ends.setdefault(size, {}), size, _STOP)
        return self._ends[size]

    def _span(self, wanted: Interval, span: Span, size: Dim) -> tuple[Interval, Truth]:
        """What the output positions `wanted` read, and the condition that they read anything."""
        reached = self._reach(wanted, span, size)
        if span.edge == "clip":
            return self._clamped(reached, size), True
        if span.edge == "skip":
            return self._clamped(reached, size), self._overlaps(reached, size, span)
        start, stop = _unpadded(reached.start, reached.stop - 1, size, span.edge)
        return Interval.of(self.simplify(start), self.simplify(stop)), True

    def _reach(self, wanted: Interval, span: Span, size: Dim) -> Interval:
        """What a span covers of an axis that is imagined to have no ends."""
        _, first, last, step, divisor, block, _, _ = span
        if isinstance(step, int) and step < 0:  # Count the output's positions backwards.
            wanted, step = Interval.of(1 - wanted.stop, 1 - wanted.start), -step
        if type(first) is int and type(last) is int and (step, divisor, block) == (1, 1, 1):
            shifted = {base: offset + first for base, offset in wanted.starts.items()}
            stops = {base: offset + last for base, offset in wanted.stops.items()}
            return new_tuple(Interval, (shifted, stops))
        lows = [0] if first is None else [
            (step * x + first) // divisor * block for x in candidates(wanted.starts)
        ]  # fmt: skip
        highs = [size] if last is None else [
            ((step * (x - 1) + last) // divisor + 1) * block for x in candidates(wanted.stops)
        ]  # fmt: skip
        return Interval(self._tightest(lows, _START), self._tightest(highs, _STOP))

    def _tightest(self, values: Sequence[Dim], sign: int) -> Bound:
        bound: Bound = {}
        for candidate in values:
            _tighten(bound, self.simplify(candidate), sign)
        return bound

    def _clamped(self, interval: Interval, size: Dim) -> Interval:
        starts = self._with_candidate(interval.starts, _FIRST.starts, _START)
        return new_tuple(
            Interval, (starts, self._with_candidate(interval.stops, self._end(size), _STOP))
        )

    def _with_candidate(self, bound: Bound, single: Bound, sign: int) -> Bound:
        """A bound with one more candidate, and without those that this makes redundant."""
        ((base, offset),) = single.items()
        if base in bound:
            return bound if sign * bound[base] >= sign * offset else {**bound, base: offset}
        if self._is_as_tight(bound, single, sign):
            return bound
        kept = {b: o for b, o in bound.items() if not self._is_as_tight(single, {b: o}, sign)}
        return kept | single

    def _is_as_tight(self, bound: Bound, other: Bound, sign: int) -> bool:
        """Whether each candidate of `other` is proven to be no tighter than one of `bound`."""
        for base, offset in other.items():
            if base in bound and sign * bound[base] >= sign * offset:
                continue
            rivals = (
                b + o for b, o in bound.items() if b is not base and self._is_cheap_to_prove(b)
            )
            gaps = (
                sign * (rival - base - offset) for rival in rivals if self._is_cheap_to_prove(base)
            )
            if not any(self.facts.holds(gap >= 0) for gap in gaps):
                return False
        return True

    def _overlaps(self, reached: Interval, size: Dim, span: Span) -> Truth:
        """The condition that an interval has an element inside its axis."""
        parts = [stop >= 1 for stop in candidates(reached.stops)]
        parts += [start < size for start in candidates(reached.starts)]
        if span.divisor != 1:  # A stride may step over the interval.
            parts.append(reached.start < reached.stop)
        verdicts = {
            part: self.facts.prove(part) if self._is_cheap_to_prove(part) else None
            for part in parts
        }
        if False in verdicts.values():
            return False
        return all_of(part for part, verdict in verdicts.items() if verdict is None)

    def _taps(self, wanted: Interval, span: Span, size: Dim) -> tuple[Interval, Truth]:
        """As `_span`, but an end that falls between two taps of a dilated window moves inwards."""
        _, first, last, step, divisor, _, dilation, _ = span
        reach = None if first is None or last is None else last - first + divisor
        if not (isinstance(reach, int) and isinstance(dilation, int)) or last is None:
            return self._span(wanted, span, size)
        if reach > _MAX_TAPS * dilation:
            return self._span(wanted, span, size)
        found = Box((None,), False)
        for back in range(0, reach, dilation):
            tap = last - back
            if divisor == 1:  # Only the outputs whose tap is inside the axis count.
                start = maximum(wanted.start, -(tap // step))
                stop = minimum(wanted.stop, (size - 1 - tap) // step + 1)
                part = Interval.of(step * start + tap, step * (stop - 1) + tap + 1)
            else:
                single = Span(0, tap + divisor - 1, tap, step, divisor)
                part = self._clamped(self._reach(wanted, single, size), size)
                start, stop = part.start, part.stop
            found = self.hull(found, Box((part,), self.simplify(start < stop)), (size,))
        return self.interval(found.extents[0], size), found.condition

    # Joining

    def hull(self, a: Box, b: Box, shape: Dims | None) -> Box:
        """The least box that holds both."""
        if a.condition is False or a is b:
            return b
        if b.condition is False:
            return a
        if a.condition is b.condition:
            joined = [*a.extents]
            for axis, other in enumerate(b.extents):
                if other is not joined[axis] and shape:
                    joined[axis] = self._join(joined[axis], other, shape[axis])
            return new_tuple(Box, (tuple(joined), a.condition))
        extents = [
            x
            if x is y
            else self._join(self._only_where(a[1], x, n), self._only_where(b[1], y, n), n)
            for x, y, n in zip(a.extents, b.extents, shape or (), strict=True)
        ]
        return Box(tuple(extents), self.simplify(any_of([a.condition, b.condition])))

    def _only_where(self, condition: Truth, extent: Extent, size: Dim) -> Extent:
        """The extent where the condition holds, and elsewhere one that adds nothing to a hull."""
        if condition is True:
            return extent
        found, simplify = self.interval(extent, size), self.simplify
        start, stop = select(condition, found.start, size), select(condition, found.stop, 0)
        return Interval.of(simplify(start), simplify(stop))

    def _join(self, a: Extent, b: Extent, size: Dim) -> Extent:
        if a is None or b is None:
            return None
        if isinstance(a, Interval) and isinstance(b, Interval):
            return self._join_intervals(a, b)
        if isinstance(a, Factors) and isinstance(b, Factors) and a.sizes == b.sizes:
            parts = map(self._join_intervals, a.intervals, b.intervals)
            return _factors(a.sizes, [*parts])
        return self._join_intervals(self.interval(a, size), self.interval(b, size))

    def _join_intervals(self, a: Interval | None, b: Interval | None) -> Interval | None:
        if a is None or b is None:
            return None
        starts = self._looser(a.starts, b.starts, _START)
        return new_tuple(Interval, (starts, self._looser(a.stops, b.stops, _STOP)))

    def _looser(self, a: Bound, b: Bound, sign: int) -> Bound:
        if a.keys() == b.keys():  # Residual connections give this, so it is tried without proofs.
            gaps = [sign * (offset - b[base]) for base, offset in a.items()]
            if min(gaps) >= 0:
                return b
            if max(gaps) <= 0:
                return a
        if self._is_as_tight(a, b, sign):
            return b
        if self._is_as_tight(b, a, sign):
            return a
        # The candidates that both have are factored out, so that formulas stay short.
        shared = dict(a.items() & b.items())
        tightest, loosest = (maximum, minimum) if sign == _START else (minimum, maximum)
        ends = (candidates(dict(x.items() - shared.items())) for x in (a, b))
        _tighten(shared, self.simplify(loosest(*(tightest(*end) for end in ends))), sign)
        return shared

    # Reshapes

    def reshaped(self, box: Box, shape: Dims, source: Dims) -> Box:
        """The box of a tensor of shape `source` that holds a box of its reshaped form."""
        if not any(box.extents) or 0 in shape:
            return whole(source, box.condition)
        factors: list[tuple[Dim, Interval | None]] = []
        for size, extent in zip(shape, box.extents, strict=True):
            if isinstance(extent, Factors):
                factors += zip(*extent, strict=True)
            elif size != 1:
                factors.append((size, extent))
        extents: list[Extent] = []
        outermost = next((axis for axis, size in enumerate(source) if size != 1), 0)
        for axis in reversed(range(len(source))):
            taken = factors[:] if axis == outermost else self._take(factors, source[axis])
            extents.append(_factors([size for size, _ in taken], [part for _, part in taken]))
        return Box(tuple(extents[::-1]), box.condition)

    def _take(
        self, factors: list[tuple[Dim, Interval | None]], size: Dim
    ) -> list[tuple[Dim, Interval | None]]:
        """Remove the innermost factors whose sizes multiply to `size`, and return them."""
        taken: list[tuple[Dim, Interval | None]] = []
        while size != 1 and factors:
            count, part = factors.pop()
            if (rest := self._quotient(size, count)) is not None:
                taken.append((count, part))
                size = rest
            elif (rest := self._quotient(count, size)) is not None or not factors:
                divisor = self.simplify(maximum(size, 1))
                rows, columns = self._divided(part, divisor)
                factors.append((count // divisor if rest is None else rest, rows))
                taken.append((size, columns))
                break
            else:  # The two shapes have no common boundary here, so this factor joins the next.
                outer, above = factors.pop()
                merged = _factors([outer, count], [above, part])
                factors.append((outer * count, merged and self.interval(merged, outer * count)))
        return taken[::-1]

    def _quotient(self, dividend: Dim, divisor: Dim) -> Dim | None:
        if (dividend, divisor) not in self._quotients:
            self._quotients[dividend, divisor] = quotient(self.facts, dividend, divisor)
        return self._quotients[dividend, divisor]

    def _divided(
        self, part: Interval | None, width: Dim
    ) -> tuple[Interval | None, Interval | None]:
        """The rows and the columns that an interval touches, if its axis is cut into rows."""
        if part is None:
            return None, None
        start, stop = map(self.simplify, _unpadded(part.start, part.stop - 1, width, "wrap"))
        columns = None if start == 0 and stop == width else Interval.of(start, stop)
        return self._reach(part, Span(0, divisor=width), 0), columns


_FIRST = Interval({0: 0}, {0: 1})


def _is_constant(interval: Interval, size: Dim) -> bool:
    return isinstance(size, int) and interval.starts.keys() == interval.stops.keys() == {0}


def _factors(sizes: Sequence[Dim], intervals: Sequence[Interval | None]) -> Extent:
    if not any(intervals):
        return None
    return intervals[0] if len(sizes) == 1 else Factors(tuple(sizes), tuple(intervals))


def _unpadded(first: Dim, last: Dim, size: Dim, edge: str) -> tuple[Dim, Dim]:
    """The start and stop of what the positions `first` to `last` copy from a padded axis."""
    top = size - 1
    if edge == "edge":
        return maximum(minimum(first, top), 0), minimum(maximum(last + 1, 1), size)
    if edge == "wrap":
        period = maximum(size, 1)
        is_one_turn = eq(first // period, last // period)
        return select(is_one_turn, first % period, 0), select(is_one_turn, last % period + 1, size)
    # Position `i` before the axis copies `left - i`, and after the axis `right - i`.
    left, right = (0, 2 * top) if edge == "reflect" else (-1, 2 * top + 1)
    start = maximum(minimum(first, right - last), left - last, 0)
    stop = minimum(maximum(last, left - first), right - first, top) + 1
    is_once = (left - first <= top) & (right - last >= 0)
    return select(is_once, start, 0), select(is_once, stop, size)
