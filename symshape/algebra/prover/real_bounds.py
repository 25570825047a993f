"""Intervals of doubles. Rounding is monotone, so an operation's extremes lie at the corners."""

from __future__ import annotations

import sys
from math import inf, isfinite, isnan, nextafter
from typing import NamedTuple

from symshape.algebra.expressions.intervals import Bound, StridedInterval, spanning
from symshape.algebra.expressions.operators import (
    ARITHMETIC,
    COMPARISONS,
    EXACT_IN_A_DOUBLE,
    ROUNDINGS,
)

_LARGEST = sys.float_info.max


class FloatInterval(NamedTuple):
    """The doubles from `low` to `high`, infinite ends included, and perhaps NaN."""

    low: float
    high: float
    nan: bool = False

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def has_infinity(self) -> bool:
        return self.low == -inf or self.high == inf


DOUBLES = FloatInterval(-inf, inf, nan=True)


def of_constant(value: float) -> FloatInterval:
    return DOUBLES if isnan(value) else FloatInterval(value, value)


def of_integers(values: StridedInterval) -> FloatInterval:
    low, high = (float(min(max(end, -_LARGEST), _LARGEST)) for end in values[:2])
    return FloatInterval(low, high)


def either(a: FloatInterval, b: FloatInterval) -> FloatInterval:
    return FloatInterval(min(a.low, b.low), max(a.high, b.high), a.nan or b.nan)


def of_unary(op: str, x: FloatInterval) -> FloatInterval:
    if op == "fabs":
        return FloatInterval(max(x.low, -x.high, 0.0), max(-x.low, x.high), x.nan)
    if op == "sqrt":
        x = FloatInterval(max(x.low, 0.0), max(x.high, 0.0), x.nan or x.low < 0)
    return FloatInterval(ARITHMETIC[op](x.low), ARITHMETIC[op](x.high), x.nan)


def of_binary(op: str, a: FloatInterval, b: FloatInterval) -> FloatInterval:
    nan = a.nan or b.nan
    if op == "fpow":  # libm does not promise a monotone pow, so only the sign is known
        return FloatInterval(0.0, inf, nan) if a.low > 0 else DOUBLES
    if op in ("fmin", "fmax") and nan:
        return either(a, b)
    if op == "fdiv" and b.has_zero:
        return DOUBLES
    if op == "fmul":  # 0*inf need not lie at a corner
        nan = nan or (a.has_zero and b.has_infinity) or (b.has_zero and a.has_infinity)
        if a.low == a.high == 0 or b.low == b.high == 0:
            return FloatInterval(0.0, 0.0, nan)
    corners = [ARITHMETIC[op](x, y) for x in a[:2] for y in b[:2]]
    if any(map(isnan, corners)):
        if op not in ("fmul", "fdiv"):
            return DOUBLES
        return FloatInterval(0.0, inf, nan=True) if a.low >= 0 and b.low >= 0 else DOUBLES
    return FloatInterval(min(corners), max(corners), nan)


def over_size(a: FloatInterval, size: FloatInterval) -> FloatInterval:
    """`a / size` for an integer size. Its zero is never -0.0, so the quotient keeps its sign."""
    if a.low >= 0 and size.low == 0:
        return FloatInterval(0.0, inf, a.nan or a.has_zero or a.has_infinity)
    return of_binary("fdiv", a, size)


def of_ratio(a: StridedInterval, b: StridedInterval) -> FloatInterval:
    """`a / b` for integers. An end that is not exactly a double is first rounded outward."""
    quotient = over_size(_enclosing(a), _enclosing(b))
    return quotient._replace(nan=a.has(0) and b.has(0))


def _enclosing(values: StridedInterval) -> FloatInterval:
    low, high, _ = of_integers(values)
    return FloatInterval(
        low if abs(values.low) <= EXACT_IN_A_DOUBLE else nextafter(low, -inf),
        high if abs(values.high) <= EXACT_IN_A_DOUBLE else nextafter(high, inf),
    )


def rounded(op: str, x: FloatInterval) -> StridedInterval:
    """The range after rounding to an integer. NaN counts as 0, and an infinity as unbounded."""

    def end(value: float) -> Bound:
        return ROUNDINGS[op](value) if isfinite(value) else value

    low, high = end(min(x.low, _LARGEST)), end(max(x.high, -_LARGEST))
    return spanning(min(low, 0), max(high, 0)) if x.nan else spanning(low, high)


def compared(op: str, a: FloatInterval, b: FloatInterval) -> bool | None:
    holds = COMPARISONS[op]
    if op == "feq":
        never = a.high < b.low or b.high < a.low
        always = a.low == a.high == b.low == b.high
    else:
        never, always = not holds(a.low, b.high), bool(holds(a.high, b.low))
    return False if never else True if always and not (a.nan or b.nan) else None
