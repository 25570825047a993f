"""Sets of integers given by an interval and a congruence, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from math import gcd, inf
from typing import NamedTuple, TypeAlias, cast

# An int, or else -inf or inf. Never mix the two in arithmetic: a huge int overflows a float.
Bound: TypeAlias = int | float


class StridedInterval(NamedTuple):
    """The integers from `low` to `high` that leave `remainder` when divided by `step`.

    Finite ends are members. A single integer has step 0 and is its own remainder. The result of
    an operation contains every result that members of the operands can give, and may contain more.
    """

    low: Bound
    high: Bound
    step: int = 1
    remainder: int = 0

    @property
    def first(self) -> int:
        """`low` as an integer. Read it only where it is known to be finite."""
        return cast(int, self.low)

    @property
    def last(self) -> int:
        """`high` as an integer. Read it only where it is known to be finite."""
        return cast(int, self.high)

    def has(self, value: int) -> bool:
        low, high, step, remainder = self
        return low <= value <= high and (step < 2 or value % step == remainder)

    def nearest(self, value: int) -> int:
        """The first member from `value` up, or else the last."""
        if self.step > 1:
            value += (self.remainder - value) % self.step
        return self.first if value < self.low else self.last if value > self.high else value

    def plus(self, other: StridedInterval, scale: int = 1) -> StridedInterval:
        """`self + scale*other`, for a scale that is not 0."""
        low, high, step, remainder = other
        if scale < 0:
            low, high = high, low
        low = -inf if type(low) is float or self.low == -inf else self.low + scale * low
        high = inf if type(high) is float or self.high == inf else self.high + scale * high
        step, remainder = gcd(self.step, scale * step), self.remainder + scale * remainder
        return from_fields((low, high, step, remainder % step if step else remainder))

    def times(self, other: StridedInterval) -> StridedInterval:
        (a, b, m, r), (c, d, n, s) = self, other
        step = gcd(m * n, m * s, n * r)  # (m*i + r)*(n*j + s) == m*n*i*j + m*s*i + n*r*j + r*s
        if a >= 0 and c >= 0:
            return spanning(a * c, _times(b, d), step, r * s)
        corners = _times(a, c), _times(a, d), _times(b, c), _times(b, d)
        return spanning(min(corners), max(corners), step, r * s)

    def over(self, divisor: StridedInterval) -> StridedInterval:
        """`self // divisor`, where dividing by zero gives 0."""
        low, high, step, remainder = self
        if divisor.step == 0 and (d := divisor.first) > 0:
            lattice = (step // d, remainder // d) if step % d == 0 else (1, 0)
            return spanning(_over(low, d), _over(high, d), *lattice)
        corners: list[Bound] = [0] if divisor.has(0) else []
        if divisor.high > 0:
            corners += [
                _over(x, d) for x in (low, high) for d in (max(divisor.low, 1), divisor.high)
            ]
        if divisor.low < 0:  # x//d == (-x)//(-d)
            ends = (max(-divisor.high, 1), -divisor.low)
            corners += [_over(-x, d) for x in (low, high) for d in ends]
        return spanning(min(corners), max(corners))

    def modulo(self, divisor: int) -> StridedInterval:
        """`self % divisor`, for a positive divisor."""
        return spanning(0, divisor - 1, gcd(self.step, divisor), self.remainder)

    def unscaled(self, scale: int) -> StridedInterval | None:
        """The integers `x` with `scale*x` in this set, if there are any."""
        if abs(scale) == 1:
            return self if scale == 1 else ZERO.plus(self, -1)
        multiples = self.meet(StridedInterval(-inf, inf, abs(scale)))
        if multiples is None:
            return None
        return (multiples if scale > 0 else ZERO.plus(multiples, -1)).over(single(abs(scale)))

    def meet(self, other: StridedInterval) -> StridedInterval | None:
        """The common members, if there are any."""
        (_, _, m, r), (_, _, n, s) = self, other
        if m == n == 1:
            low, high = max(self.low, other.low), min(self.high, other.high)
            return spanning(low, high) if low <= high else None
        if not m or not n:
            point, rest = (other, self) if m else (self, other)
            return point if rest.has(point.first) else None
        g = gcd(m, n)
        if (s - r) % g:
            return None
        if n > g:  # the Chinese remainder theorem
            r += m * ((s - r) // g * pow(m // g, -1, n // g))
        both = spanning(max(self.low, other.low), min(self.high, other.high), m * n // g, r)
        return both if both.low <= both.high else None


# The fields' own descriptors give the same result as the two properties, without a call.
for _typed, _field in (("first", "low"), ("last", "high")):
    setattr(StridedInterval, _typed, vars(StridedInterval)[_field])

# Twice as fast as the constructor, which is a Python function.
from_fields: partial[StridedInterval] = partial(tuple.__new__, StridedInterval)


def single(value: int) -> StridedInterval:
    return from_fields((value, value, 0, value))


def spanning(low: Bound, high: Bound, step: int = 1, remainder: int = 0) -> StridedInterval:
    """The set in normal form; `low > high` if it is empty."""
    if step == 0:
        return single(remainder)
    if step > 1:
        if low != -inf:
            low += (remainder - low) % step
        if high != inf:
            high -= (high - remainder) % step
    return from_fields((low, low, 0, low) if low == high else (low, high, step, remainder % step))


def union(parts: Iterable[StridedInterval]) -> StridedInterval:
    lows, highs, steps, remainders = zip(*parts, strict=True)
    step = gcd(*steps, *(remainder - remainders[0] for remainder in remainders))
    return spanning(min(lows), max(highs), step, remainders[0])


def _times(a: Bound, b: Bound) -> Bound:
    if type(a) is float or type(b) is float:
        return 0 if a == 0 or b == 0 else inf if (a > 0) == (b > 0) else -inf
    return a * b


def _over(x: Bound, d: Bound) -> Bound:
    """`x // d` for `d > 0`, or its limit if an operand is infinite."""
    if type(x) is float:
        return x
    return x // d if d != inf else 0 if x >= 0 else -1


ZERO = single(0)
INTEGERS = StridedInterval(-inf, inf)
NATURALS = StridedInterval(0, inf)
