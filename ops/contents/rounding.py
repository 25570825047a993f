"""Integers out of float arithmetic on sizes.

While sizes are small, most such arithmetic is exact, and `ceil(float32(n)/7)` is `(n + 6)//7`.
That is used under an assumption. The rest keeps its float formula, which rounds as a runtime does.
"""

from __future__ import annotations

from math import lcm
from typing import Any

from symshape.algebra import (
    Dim,
    Real,
    Scalar,
    Truth,
    ceildiv,
    floordiv,
    maximum,
    minimum,
    select,
    truncdiv,
)
from symshape.algebra.expressions.operators import OPERATORS
from symshape.algebra.expressions.polynomials import content, terms_of
from symshape.algebra.expressions.reals import to_int
from symshape.engine.ir.context import Context

_FLOAT32_INTEGERS, _FLOAT64_INTEGERS = 2**24, 2**53
_MAX_DIGITS = 64  # a factor with more of them leaves too few sizes exact
_DIVISIONS = {"floor": floordiv, "ceil": ceildiv, "trunc": truncdiv}


class _Inexact(Exception):
    pass


class _Fractions:
    """Reads reals as `numerator / 2**k`, and notes what must fit a mantissa for that to be so."""

    def __init__(self) -> None:
        self._limits: dict[Dim, int] = {}

    def fits(self, numerator: Dim, limit: int) -> None:
        self._limits[numerator] = min(limit, self._limits.get(numerator, limit))

    def granted(self, op: Context) -> bool:
        tightest_first = sorted(self._limits.items(), key=lambda item: item[1])
        return all(
            op.assume(n <= limit, "limit") and op.assume(n >= -limit, "limit")
            for n, limit in tightest_first
        )

    def read(self, value: Any) -> tuple[Dim, int]:
        if not isinstance(value, Real):
            if abs(value) > _FLOAT64_INTEGERS or value != value:
                raise _Inexact
            top, bottom = value.as_integer_ratio()
            if bottom > 1 and abs(top) > _MAX_DIGITS:
                raise _Inexact
            return top, bottom
        numerator, denominator = self._before_rounding(value)
        scale = content(terms_of(numerator)) or 1  # Powers of two go into the exponent.
        limit = _FLOAT32_INTEGERS if value.op == "float32" else _FLOAT64_INTEGERS
        self.fits(numerator // (scale & -scale), limit)
        return numerator, denominator

    def _before_rounding(self, value: Real) -> tuple[Dim, int]:
        match value.op, value.args:
            case "real", (integer,):
                return integer, 1
            case "float32", (inner,):
                return self.read(inner)
            case "fmul", (left, right):
                (a, p), (b, q) = self.read(left), self.read(right)
                return a * b, p * q
            case "fdiv", (left, float(right)) if _is_power_of_two(right):
                (a, p), (b, q) = self.read(left), self.read(1 / right)
                return a * b, p * q
            case "fadd" | "fsub" | "fmin" | "fmax" | "fselect", (*condition, left, right):
                a, b, denominator = self.read_both(left, right)
                if condition:
                    return select(condition[0], a, b), denominator
                results = {
                    "fadd": a + b,
                    "fsub": a - b,
                    "fmin": minimum(a, b),
                    "fmax": maximum(a, b),
                }
                return results[value.op], denominator
        raise _Inexact

    def read_both(self, left: Any, right: Any) -> tuple[Dim, Dim, int]:
        (a, p), (b, q) = self.read(left), self.read(right)
        denominator = lcm(p, q)
        return a * (denominator // p), b * (denominator // q), denominator


def _is_power_of_two(value: float) -> bool:
    return 0 < value < _FLOAT64_INTEGERS and all(n & (n - 1) == 0 for n in value.as_integer_ratio())


def round_to_int(op: Context, rounding: str, value: Scalar) -> Dim:
    """`floor`, `ceil`, `trunc` or `round` of a real."""
    if not isinstance(value, Real) or value.op == "real" or rounding not in _DIVISIONS:
        return to_int(rounding, value)
    fractions = _Fractions()
    inner = value.args[0] if value.op == "float32" else value
    divisor: Dim
    try:
        if inner.op == "fdiv":
            # p/q lies at least 1/q from any other integer, and rounding moves it by less than that.
            dividend, divisor, _ = fractions.read_both(*inner.args)
            fractions.fits(dividend, _FLOAT64_INTEGERS if inner is value else _FLOAT32_INTEGERS)
        else:
            dividend, divisor = fractions.read(value)
    except _Inexact:
        return to_int(rounding, value)
    if (op.holds(divisor < 0) or op.assume(divisor > 0)) and fractions.granted(op):
        quotient: Dim = op.simplify(_DIVISIONS[rounding](dividend, divisor))
        return quotient
    return to_int(rounding, value)


def compare_reals(op: Context, comparison: str, left: Scalar, right: Scalar) -> Truth:
    fractions = _Fractions()
    try:
        a, b, _ = fractions.read_both(left, right)
        operands = (a, b) if fractions.granted(op) else (left, right)
    except _Inexact:
        operands = (left, right)
    result: Truth = OPERATORS[comparison](*operands)
    return result
