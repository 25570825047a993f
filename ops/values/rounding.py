"""Converting float arithmetic on sizes to integer formulas.

For small sizes most such arithmetic is exact, so that `ceil(float32(n)/7)` is `(n + 6)//7`. The
integer formula is used under the assumption that the sizes are small enough. Other arithmetic keeps
its float formula, which rounds as a runtime does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from math import inf, lcm

from symshape.algebra import (
    Dim,
    Int,
    Number,
    Real,
    Scalar,
    Truth,
    ceildiv,
    eq,
    floordiv,
    maximum,
    minimum,
    select,
    substitute,
    truncdiv,
    variables_of,
)
from symshape.algebra.expressions.nodes import terms_of
from symshape.algebra.expressions.operators import ROUNDINGS, arithmetic, real, select_real, to_int
from symshape.algebra.expressions.polynomials import content
from symshape.algebra.expressions.scalars import OPERATORS, as_truth
from symshape.engine.ir import Tracking
from symshape.engine.ir.context import Context
from symshape.ops.values.overflow import assume_within, stays_within

# Up to these, each type holds every integer.
FLOAT32_INTEGERS, FLOAT64_INTEGERS = 2**24, 2**53

_MAX_NUMERATOR = 64  # A fraction with a larger numerator would be exact for too few sizes.
# The largest denominator of the fraction that a float factor approximates. Audio sampling rates are
# below it.
_MAX_DENOMINATOR = 2**16
_DIVISIONS = {"floor": floordiv, "ceil": ceildiv, "trunc": truncdiv}

_ON_NUMERATORS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "fadd": operator.add, "fsub": operator.sub, "fmin": minimum, "fmax": maximum,
}  # fmt: skip


class _Inexact(Exception):
    """A real cannot be read as a fraction that its float type holds exactly."""


class _Fractions:
    """Reads reals as `numerator / 2**k`, and records the limits under which that is exact."""

    def __init__(self, op: Context) -> None:
        self.op = op
        self._limits: dict[Dim, int] = {}

    def fits(self, numerator: Dim, limit: int) -> None:
        """Record that a numerator's magnitude must be at most `limit`."""
        self._limits[numerator] = min(limit, self._limits.get(numerator, limit))

    def assume_limits(self) -> bool:
        """Try to assume all the recorded limits. Returns whether that was possible."""
        tightest_first = sorted(self._limits.items(), key=lambda item: item[1])
        return all(assume_exact(self.op, n, limit) for n, limit in tightest_first)

    def read(self, value: Scalar, limit: int = FLOAT64_INTEGERS) -> tuple[Dim, int]:
        """A value's numerator and denominator.

        `limit` is the largest exact integer of the type to which the value is rounded.
        """
        if isinstance(value, Int):  # an operand of `ratio`, or of a comparison
            self.fits(value, FLOAT64_INTEGERS)
            return value, 1
        if not isinstance(value, Real):
            assert isinstance(value, int | float)
            if not abs(value) <= FLOAT64_INTEGERS:
                raise _Inexact
            top, bottom = value.as_integer_ratio()
            if bottom > 1 and abs(top) > _MAX_NUMERATOR:
                raise _Inexact
            return top, bottom
        if value.op == "float32":
            return self.read(value.args[0], FLOAT32_INTEGERS)
        numerator, denominator = self._before_rounding(value, limit)
        self.fits(_odd_part(numerator), limit)
        return numerator, denominator

    def _before_rounding(self, value: Real, limit: int) -> tuple[Dim, int]:
        if (whole := whole_number(value)) is not None:
            return whole, 1
        match value.op, value.args:
            case "fdiv" | "ratio", (left, float(right) | int(right)) if is_power_of_two(right):
                a, p = self.read(left)
                top, bottom = right.as_integer_ratio()
                return a * bottom, p * top
            case "fmul" | "fdiv" | "ratio", _ if near := self.near_integer(value):
                # A smaller relative error is below half a unit in the last place, and so is rounded
                # away.
                if abs(near[1]) < Fraction(1, 2 * limit + 1):
                    return near[0], 1
            case "fmul", (left, right):
                (a, p), (b, q) = self.read(left), self.read(right)
                return a * b, p * q
            case "fadd" | "fsub" | "fmin" | "fmax" | "fselect", (*condition, left, right):
                a, b, denominator = self.read_both(left, right)
                if condition:
                    return select(value.conds[0], a, b), denominator
                return _ON_NUMERATORS[value.op](a, b), denominator
        raise _Inexact

    def read_both(self, left: Scalar, right: Scalar) -> tuple[Dim, Dim, int]:
        """The numerators of two values over a common denominator, and that denominator."""
        (a, p), (b, q) = self.read(left), self.read(right)
        denominator = lcm(p, q)
        return a * (denominator // p), b * (denominator // q), denominator

    def near_integer(self, value: Real) -> tuple[Dim, Fraction] | None:
        """The integer that an inexact product approximates, and the factor's relative error.

        For `600*n` times the float nearest to 1/300, the integer is `2*n`.
        """
        scaled, constant = value.args
        if value.op == "fmul" and isinstance(scaled, float):
            scaled, constant = constant, scaled
        if not isinstance(constant, int | float) or not 0 < constant < inf:
            return None
        factor = Fraction(constant) if value.op == "fmul" else 1 / Fraction(constant)
        meant = factor.limit_denominator(_MAX_DENOMINATOR)
        if not meant or (meant == factor and value.op == "fmul"):
            return None
        numerator, denominator = self.read(scaled)
        divisor, remainder = self.op.congruence(numerator)
        unit = (meant / denominator).denominator
        if divisor % unit or remainder % unit:
            return None
        return numerator // unit * (meant / denominator).numerator, factor / meant - 1


def _odd_part(numerator: Dim) -> Dim:
    """A numerator without its constant power of two, which a float keeps in its exponent."""
    scale = content(terms_of(numerator)) or 1
    return numerator if scale % 2 else numerator // (scale & -scale)


def is_power_of_two(value: float) -> bool:
    return 0 < value < FLOAT64_INTEGERS and all(n & (n - 1) == 0 for n in value.as_integer_ratio())


def assume_exact(op: Context, integer: Dim, limit: int) -> bool:
    """Try to assume that an integer's magnitude stays within what a float type holds exactly."""
    if not isinstance(integer, Int):
        return abs(integer) <= limit
    # A rounded double is exact as a double.
    if integer.op in ROUNDINGS and limit == FLOAT64_INTEGERS:
        return True
    # A request need not supply a data-dependent size, so its upper bound must fit too.
    ceilings = Tracking(op).ceilings
    if largest := {
        v: ceilings[v] for v in integer.variables if isinstance(v, Int) and v in ceilings
    }:
        at_most = substitute(integer, largest)
        on_dims = all(variable.role == "dim" for variable in variables_of(at_most))
        if on_dims and not assume_within(op, at_most, -limit, limit):
            return False
    return assume_within(op, integer, -limit, limit)


def fits_a_double(op: Context, integer: Dim) -> bool:
    """Whether an integer may be assumed to be exact as a double."""
    was_a_double = isinstance(integer, Int) and integer.op in ROUNDINGS
    return was_a_double or stays_within(op, integer, -FLOAT64_INTEGERS, FLOAT64_INTEGERS)


def whole_number(value: Scalar) -> Dim | None:
    """The integer formula of a real that is just a converted integer. Otherwise None."""
    if not isinstance(value, Real):
        return None
    if value.op == "fselect":  # as `with_sign_of` makes it
        condition, zero, other = value.args
        if not (isinstance(zero, Real) and zero.op == "fmul" and zero.args[1] == 0.0):
            return None
        whole = whole_number(other)
        return whole if whole is not None and condition is eq(whole, 0) else None
    return value.ints[0] if value.op == "real" else None


def with_sign_of(integer: Dim, source: Number) -> Number:
    """An integer as a real whose zero has the sign of a finite `source`: ceil(-0.5) is -0.0."""
    zero = arithmetic("fmul", source, 0.0)
    return select_real(eq(integer, 0), zero, real(integer))


def rounded_exactly(op: Context, rounding: str, value: Real) -> Dim | None:
    """`floor`, `ceil`, `trunc` or `round` of a real in integer arithmetic.

    None if no limit on the sizes makes the two equal.
    """
    if (whole := whole_number(value)) is not None:
        return whole if fits_a_double(op, whole) else None
    for reading in (_as_fraction, _as_quotient, _as_near_integer):
        fractions = _Fractions(op)
        try:
            dividend, divisor = reading(fractions, rounding, value)
        except _Inexact:
            continue
        if (op.holds(divisor < 0) or op.assume(divisor > 0)) and fractions.assume_limits():
            return op.simplify(_DIVISIONS.get(rounding, floordiv)(dividend, divisor))
        break
    return None


def _unrounded(value: Real) -> tuple[Real, int]:
    """The last operation, and the limit of the type to which its result is rounded."""
    if value.op == "float32":
        return value.reals[0], FLOAT32_INTEGERS
    return value, FLOAT64_INTEGERS


def _as_fraction(fractions: _Fractions, rounding: str, value: Real) -> tuple[Dim, Dim]:
    """A real that is an exact fraction, as a dividend and a divisor."""
    dividend, divisor = fractions.read(value)
    if rounding not in _DIVISIONS and divisor != 1:
        raise _Inexact
    return dividend, divisor


def _as_quotient(fractions: _Fractions, rounding: str, value: Real) -> tuple[Dim, Dim]:
    """A float quotient p/q of exact operands, as a dividend and a divisor.

    p/q is an integer or at least 1/q away from one. The rounding error is less than that, so the
    float quotient rounds to the same integer as the exact one.
    """
    inner, limit = _unrounded(value)
    if inner.op not in ("fdiv", "ratio") or rounding not in _DIVISIONS:
        raise _Inexact
    dividend, divisor, _ = fractions.read_both(*inner.args)
    fractions.fits(dividend, limit)
    return dividend, divisor


def _as_near_integer(fractions: _Fractions, rounding: str, value: Real) -> tuple[Dim, Dim]:
    """The integer to which a slightly inexact product rounds, if its error has the right sign."""
    inner, limit = _unrounded(value)
    near = fractions.near_integer(inner) if inner.op in ("fmul", "fdiv") else None
    if near is None or abs(near[1]) > Fraction(1, limit):
        raise _Inexact
    integer, error = near
    harmless = ("round", "floor", "trunc") if error > 0 else ("round", "ceil")
    if rounding not in harmless or not fractions.op.holds(integer >= 0):
        raise _Inexact
    fractions.fits(integer, limit // 8)  # Both errors together then stay below a quarter.
    return integer, 1


def round_to_int(op: Context, rounding: str, value: Scalar) -> Dim:
    """`floor`, `ceil`, `trunc` or `round` of a real that is taken to be finite."""
    exact = rounded_exactly(op, rounding, value) if isinstance(value, Real) else None
    return to_int(rounding, value) if exact is None else exact


def is_exact_in(op: Context, value: Real, limit: int) -> bool:
    """Whether a double may be assumed to need no rounding in a narrower type with this limit."""
    fractions = _Fractions(op)
    try:
        numerator, denominator = fractions.read(value)
    except _Inexact:
        return False
    fractions.fits(_odd_part(numerator), limit)
    # Such a type has few exponents too, which this stays well inside.
    fractions.fits(numerator, 16 * limit * denominator)
    return denominator <= limit and fractions.assume_limits()


def compare_reals(op: Context, comparison: str, left: Scalar, right: Scalar) -> Truth:
    """Compare two reals, in integer arithmetic if a limit on the sizes makes that exact."""
    fractions = _Fractions(op)
    try:
        a, b, _ = fractions.read_both(left, right)
        operands = (a, b) if fractions.assume_limits() else (left, right)
    except _Inexact:
        operands = (left, right)
    return as_truth(OPERATORS[comparison](*operands))
