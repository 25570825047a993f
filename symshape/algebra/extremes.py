"""The least and the greatest value of a formula while some of its variables run over their ranges.

The bounds are formulas in the other variables. The variables are eliminated one at a time, the
innermost first. For each, the formula is evaluated at a few points among which its extremes must
lie, so that the bounds are attained. Where no such points are known, interval arithmetic gives
bounds that may be wider.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import permutations
from math import inf
from typing import NamedTuple, TypeAlias

from symshape.algebra.errors import LimitError
from symshape.algebra.expressions.functions import ceildiv, clamp, cofactor, select, total
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Int,
    Sum,
    Truth,
    Var,
    linear_in,
    maximum,
    minimum,
    variables_of,
)
from symshape.algebra.expressions.printing import remainders
from symshape.algebra.expressions.walking import parts_of, substitute

Prover: TypeAlias = Callable[[Truth], bool]  # whether a condition is proven to hold
_Slope: TypeAlias = tuple[float, float]  # the least and the most that one step adds to a formula

_MAX_SPLITS = 16  # of one range into pieces; each piece adds points, and so length, to the bounds
_MAX_PERIOD = 16  # the most neighbouring points that are tried one by one
_ANY_SLOPE = -inf, inf


class Ends(NamedTuple):
    """Both ends of a range of integers. None stands for no bound."""

    low: Dim | None = None
    high: Dim | None = None


class Loop(NamedTuple):
    """A variable to eliminate. Its values leave `remainder` when they are divided by `step`."""

    variable: Var
    step: int = 1
    remainder: int = 0


def extremes(value: Dim, loops: Sequence[Loop], conditions: Iterable[Truth], holds: Prover) -> Ends:
    """Bounds that hold wherever the conditions do. The outermost loop comes first."""
    low: Dim | None = value
    high: Dim | None = value
    remaining = list(conditions)
    for loop in reversed(loops):
        ends, remaining = _solved_for(loop, remaining, holds)
        bounder = _Bounder(loop.variable, ends, holds)
        low = None if low is None else bounder.bounds(low).low
        high = None if high is None else bounder.bounds(high).high
    return Ends(low, high)


def _solved_for(loop: Loop, conditions: list[Truth], holds: Prover) -> tuple[Ends, list[Truth]]:
    """A variable's range, and the conditions on the others, as in Fourier-Motzkin elimination."""
    variable, step, remainder = loop
    lows: list[Dim] = []
    highs: list[Dim] = []
    others: list[Truth] = []
    for condition in conditions:
        if variable not in variables_of(condition):
            others.append(condition)
        elif isinstance(condition, Cond) and condition.op in ("ge", "eq"):
            (slack,) = condition.ints
            for side in (slack,) if condition.op == "ge" else (slack, -slack):
                factor = cofactor(side, variable)
                rest = side - factor * variable
                if variable in variables_of(factor) | variables_of(rest):
                    continue
                if holds(factor >= 1):
                    lows.append(ceildiv(-rest, factor))
                elif holds(factor <= -1):
                    highs.append(rest // -factor)
    lows = [low + (remainder - low) % step for low in lows]
    highs = [high - (high - remainder) % step for high in highs]
    others += [low <= high for low in lows for high in highs]
    return Ends(maximum(*lows) if lows else None, minimum(*highs) if highs else None), others


class _Bounder:
    """Bounds formulas while one variable runs over a range that is not empty."""

    def __init__(self, variable: Var, ends: Ends, holds: Prover) -> None:
        self._variable, self._ends, self._holds = variable, ends, holds
        self._splits_left = 0

    def _varies(self, value: object) -> bool:
        return self._variable in variables_of(value)

    def _at(self, value: Dim, point: Dim) -> Dim:
        return substitute(value, {self._variable: point})

    def bounds(self, value: Dim) -> Ends:
        if not isinstance(value, Int) or not self._varies(value):
            return Ends(value, value)
        try:
            return self._attained(value) or self._enclosing(value)
        except LimitError:
            return Ends()

    # Bounds that are attained

    def _attained(self, value: Int) -> Ends | None:
        (low, high), (least, most) = self._ends, self._slope(value)
        if least >= 0 or most <= 0:
            ends = [None if end is None else self._at(value, end) for end in (low, high)]
            first, last = ends if least >= 0 else reversed(ends)
            if first is not None and last is not None:
                return Ends(first, last)
            wide = self._enclosing(value)
            return Ends(wide.low if first is None else first, wide.high if last is None else last)
        if low is None or high is None or self._is_one_remainder(value):
            return None
        self._splits_left = _MAX_SPLITS
        points = self._points(value, low, high)
        if points is None and isinstance(span := high - low, int) and 0 <= span < _MAX_PERIOD:
            return _hull([self._at(value, low + step) for step in range(span + 1)])
        if points is None:
            return None
        inside = {p if p in (low, high) else clamp(p, low, high): None for p in points}
        return _hull([self._at(value, point) for point in inside])

    def _slope(self, value: Dim) -> _Slope:
        if not isinstance(value, Int) or not self._varies(value):
            return 0, 0
        if value is self._variable:
            return 1, 1
        if isinstance(value, Sum):
            atoms = filter(self._varies, value.args)
            slopes = [self._scaled(self._slope(atom), cofactor(value, atom)) for atom in atoms]
            return sum(least for least, _ in slopes), sum(most for _, most in slopes)
        if value.op == "floordiv" and self._is_divisor(divisor := value.dims[1]):
            least, most = self._slope(value.dims[0])
            if isinstance(divisor, int) and least > -inf and most < inf:
                return least // divisor, -(-most // divisor)
            return min(least, 0), max(most, 0)
        if value.op in ("min", "max") or (value.op == "select" and not self._varies(value.args[0])):
            leasts, mosts = zip(*map(self._slope, _options(value)), strict=True)
            return min(leasts), max(mosts)
        return _ANY_SLOPE

    def _scaled(self, slope: _Slope, factor: Dim) -> _Slope:
        least, most = slope
        if isinstance(factor, int):
            return min(least * factor, most * factor), max(least * factor, most * factor)
        if self._varies(factor):
            return _ANY_SLOPE
        least, most = -inf if least < 0 else 0, inf if most > 0 else 0
        if self._holds(factor >= 0):
            return least, most
        return (-most, -least) if self._holds(factor <= 0) else _ANY_SLOPE

    def _is_divisor(self, divisor: Dim) -> bool:
        """Whether it is fixed and positive. It may also be 0, where nothing has a value."""
        return not self._varies(divisor) and self._holds(divisor >= 0)

    def _points(self, value: Dim, low: Dim, high: Dim) -> list[Dim] | None:
        """Points among which both extremes lie. Some may be outside the range."""
        least, most = self._slope(value)
        period = self._period(value)
        if least >= 0 or most <= 0 or period == 1:
            return [low, high]
        for start, before, after in self._pieces(value):
            self._splits_left -= 1
            if self._splits_left < 0:
                return None
            left = self._points(before, low, high if start is None else minimum(high, start - 1))
            right = self._points(after, low if start is None else maximum(low, start), high)
            return None if left is None or right is None else [*left, *right]
        if teeth := self._teeth(value, low, high):
            return teeth
        if period is None or period > _MAX_PERIOD:
            return None
        # Each period adds the same amount, so the extremes are in the first or in the last.
        return [point for step in range(period) for point in (low + step, high - step)]

    def _period(self, value: Dim) -> int | None:
        """A number of steps that always adds the same amount to a formula, if one is known."""
        if not isinstance(value, Int) or not self._varies(value) or value is self._variable:
            return 1
        if isinstance(value, Sum):
            atoms = list(filter(self._varies, value.args))
            periods = [period for atom in atoms if (period := self._period(atom))]
            is_linear = not any(self._varies(cofactor(value, atom)) for atom in atoms)
            return math.lcm(*periods) if is_linear and len(periods) == len(atoms) else None
        if value.op == "floordiv" and isinstance(divisor := value.dims[1], int):
            period = self._period(value.dims[0])
            return period and period * divisor
        return None

    def _pieces(self, value: Dim) -> Iterator[tuple[Dim | None, Dim, Dim]]:
        """Ways to decide one choice: a point, the formula before it, and the formula from it on.

        The point is None if the choice does not depend on the variable.
        """
        atoms = (part for part in parts_of([value]) if isinstance(part, Int) and self._varies(part))
        for atom in atoms:
            for condition, *sides in _choices(atom):
                then, otherwise = (substitute(value, {atom: side}) for side in sides)
                if not self._varies(condition):
                    yield None, then, otherwise
                elif isinstance(condition, Cond) and condition.op == "ge":
                    factor, rest = self._linear(condition.ints[0])
                    if factor > 0:
                        yield ceildiv(-rest, factor), otherwise, then
                    elif factor < 0:
                        yield rest // -factor + 1, then, otherwise

    def _linear(self, value: Dim) -> tuple[int, Dim]:
        """`(k, rest)` with `value == k*variable + rest`. If there are none, `k` is 0."""
        factor, rest = linear_in(value, self._variable) or (0, value)
        return (0, value) if self._varies(rest) else (factor, rest)

    def _teeth(self, value: Dim, low: Dim, high: Dim) -> list[Dim]:
        """For a sawtooth such as `i - 3*(i//d)`: the ends, and those of the outer two teeth."""
        atoms = list(filter(self._varies, value.args)) if isinstance(value, Sum) else []
        steps = [atom for atom in atoms if atom is not self._variable]
        if len(steps) != 1 or steps[0].op != "floordiv":
            return []
        dividend, divisor = steps[0].dims
        factor, rest = self._linear(dividend)
        is_linear = not any(self._varies(cofactor(value, atom)) for atom in atoms)
        if abs(factor) != 1 or not is_linear or not self._is_divisor(divisor):
            return []
        offset = rest if factor == 1 else -rest - 1  # Teeth start at `(i + offset) % d == 0`.
        first = low + divisor - (low + offset) % divisor
        last = high - (high + offset) % divisor
        return [low, first - 1, first, last - 1, last, high]

    def _is_one_remainder(self, value: Int) -> bool:
        """Whether only `x % d` varies, and `x` skips no value. `_remainder` is then tight."""
        found, rest = remainders(value)
        if len(found) != 1 or self._varies(rest):
            return False
        ((scale, dividend, divisor),) = found
        is_dense = max(map(abs, self._slope(dividend))) <= 1
        return is_dense and not self._varies(scale) and self._is_divisor(divisor)

    # Interval arithmetic

    def _enclosing(self, value: Int) -> Ends:
        if value is self._variable:
            return self._ends
        if isinstance(value, Sum):
            return _sum(list(self._terms(value)))
        if value.op == "floordiv":
            return self._quotient(*map(self.bounds, value.dims))
        if value.op not in ("min", "max", "select", "broadcast"):
            return Ends()
        lows, highs = zip(*map(self.bounds, _options(value)), strict=True)
        low = _of_any(maximum, lows) if value.op == "max" else _of_all(minimum, lows)
        high = _of_any(minimum, highs) if value.op == "min" else _of_all(maximum, highs)
        return Ends(low, high)

    def _terms(self, value: Sum) -> Iterator[Ends]:
        found, rest = remainders(value)
        if found and all(self._holds(divisor >= 0) for _, _, divisor in found):
            for scale, dividend, divisor in found:
                yield self._product(self._remainder(dividend, divisor), self.bounds(scale))
            yield self.bounds(rest)
            return
        for atoms, scale in value.terms:
            product = Ends(scale, scale)
            for atom in atoms:
                product = self._product(product, self.bounds(atom))
            yield product

    def _remainder(self, dividend: Dim, divisor: Dim) -> Ends:
        low, high = self.bounds(dividend)
        if low is None or high is None or self._varies(divisor):
            return Ends(0, self.bounds(divisor - 1).high)
        unwrapped = low % divisor + high - low
        return Ends(select(unwrapped < divisor, low % divisor, 0), minimum(unwrapped, divisor - 1))

    def _product(self, a: Ends, b: Ends) -> Ends:
        for (factor, same), (low, high) in ((a, b), (b, a)):
            if factor is not None and factor == same:
                scaled = [None if end is None else factor * end for end in (low, high)]
                if self._holds(factor >= 0):
                    return Ends(*scaled)
                if self._holds(factor <= 0):
                    return Ends(*reversed(scaled))
        if a.low is None or b.low is None:
            return Ends()
        high = None if a.high is None or b.high is None else a.high * b.high
        if self._holds((a.low >= 0) & (b.low >= 0)):
            return Ends(a.low * b.low, high)
        corners = [x * y for x in a for y in b if x is not None and y is not None]
        return Ends() if high is None else _hull(corners)

    def _quotient(self, dividend: Ends, divisor: Ends) -> Ends:
        least, most = divisor
        if least is None or most is None:
            return Ends()
        if least != most and not self._holds((least >= 1) | (most <= -1)):
            return Ends()
        ends = [None if x is None else _hull([x // least, x // most]) for x in dividend]
        if self._holds(least >= 0):
            return Ends(ends[0] and ends[0].low, ends[1] and ends[1].high)
        corners = [corner for end in ends if end for corner in end if corner is not None]
        return _hull(corners) if all(ends) else Ends()


def _options(atom: Int) -> Sequence[Dim]:
    """The operands of which a `min`, a `max`, a `select` or a `broadcast` is one."""
    return atom.choice[1:] if atom.op == "select" else atom.dims


def _choices(atom: Int) -> Iterator[tuple[Truth, Dim, Dim]]:
    """Each way to write an atom as `then if condition else otherwise`, with simpler sides."""
    if atom.op == "select":
        yield atom.choice
    elif atom.op in ("min", "max"):
        combine = minimum if atom.op == "min" else maximum
        for a, b in permutations(atom.dims, 2):
            others = [x for x in atom.dims if x is not a and x is not b]
            yield a <= b if atom.op == "min" else a >= b, combine(a, *others), combine(b, *others)


def _hull(values: Sequence[Dim]) -> Ends:
    return Ends(minimum(*values), maximum(*values))


def _sum(terms: Sequence[Ends]) -> Ends:
    return Ends(*(_of_all(lambda *ends: total(ends), side) for side in zip(*terms, strict=True)))


def _of_all(combine: Callable[..., Dim], bounds: Sequence[Dim | None]) -> Dim | None:
    return None if None in bounds else combine(*bounds)


def _of_any(combine: Callable[..., Dim], bounds: Sequence[Dim | None]) -> Dim | None:
    known = [bound for bound in bounds if bound is not None]
    return combine(*known) if known else None
