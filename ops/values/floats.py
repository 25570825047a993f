"""Special cases of float arithmetic: infinities, NaN, -0.0 and float16."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from symshape.algebra import Dim, Expr, Int, Number, Real, Scalar, all_of, parts_of, select
from symshape.algebra.expressions.operators import (
    ROUNDINGS,
    arithmetic,
    compare,
    real,
    select_real,
    to_int,
)
from symshape.algebra.prover import real_bounds
from symshape.algebra.prover.real_bounds import FloatInterval
from symshape.engine.ir.context import Context
from symshape.ops.values.overflow import check_at_update
from symshape.ops.values.rounding import (
    FLOAT64_INTEGERS,
    assume_exact,
    is_exact_in,
    is_power_of_two,
    rounded_exactly,
    whole_number,
    with_sign_of,
)

_WIDEST_INTEGER = 2.0**64  # No element of an integer tensor exceeds this.
_MAX_INSPECTED = 200  # A formula with more parts is not analysed, and may have any value.


def interval(op: Context, value: Scalar) -> FloatInterval:
    """The interval of doubles in which an element lies."""
    if isinstance(value, int | float):
        return real_bounds.of_constant(float(value))
    # Cached, since each operation in a chain asks about all the earlier ones.
    return op.cached((interval, value), partial(_interval_of_formula, op, value))


def _interval_of_formula(op: Context, value: Expr) -> FloatInterval:
    if isinstance(value, Int):
        low, high = op.bounds(value)
        widest = math.inf if value.op in ROUNDINGS else _WIDEST_INTEGER
        return FloatInterval(
            float(min(max(low, -widest), widest)), float(max(min(high, widest), -widest))
        )
    if value.op == "var" or value.size > _MAX_INSPECTED:
        return real_bounds.DOUBLES
    if value.op == "fselect":
        return real_bounds.either(*(interval(op, choice) for choice in value.args[1:]))
    parts = [interval(op, operand) for operand in value.args]
    if value.op == "real":
        return parts[0]
    if len(parts) == 1:
        return real_bounds.of_unary(value.op, *parts)
    if value.op in ("fdiv", "ratio") and parts[1].has_zero:
        a, b = parts
        return FloatInterval(-math.inf, math.inf, a.nan or b.nan or a.has_zero or a.has_infinity)
    return real_bounds.of_binary("fdiv" if value.op == "ratio" else value.op, *parts)


def may_be_nan(op: Context, value: Scalar) -> bool:
    return interval(op, value).nan


def is_finite(op: Context, value: Scalar) -> bool:
    """Whether an element is proven to be neither infinite nor NaN."""
    values = interval(op, value)
    return not (values.nan or values.has_infinity)


def extreme(op: Context, operator: str, a: Scalar, b: Scalar) -> Number:
    """`min` or `max` of two floats, which is NaN if either is."""
    # `fmin` and `fmax` return their first operand if either is NaN, so the one that may be NaN goes
    # first.
    if not may_be_nan(op, b):
        return arithmetic(f"f{operator}", a, b)
    if not may_be_nan(op, a):
        return arithmetic(f"f{operator}", b, a)
    return select_real(compare("feq", b, b), arithmetic(f"f{operator}", a, b), b)


def may_tie_as_zeros(op: Context, a: Scalar, b: Scalar) -> bool:
    """Whether one may be 0.0 while the other is -0.0."""
    if a is b:
        return False
    return any(
        _may_be_minus_zero(op, one) and _may_be_plus_zero(op, other)
        for one, other in ((a, b), (b, a))
    )


def may_be_either_zero(op: Context, value: Scalar) -> bool:
    """Whether a value may be a zero of uncertain sign, from a `min` or `max` of 0.0 and -0.0."""
    if not isinstance(value, Real):
        return False
    extremes = (part for part in parts_of([value]) if part.op in ("fmin", "fmax"))
    ties = any(may_tie_as_zeros(op, *part.args) for part in extremes)
    return ties and interval(op, value).has_zero


def _may_be_plus_zero(op: Context, value: Scalar) -> bool:
    if isinstance(value, float) and _may_be_negative(op, value):
        return False
    return interval(op, value).has_zero


def _may_be_minus_zero(op: Context, value: Scalar) -> bool:
    if isinstance(value, int | Int) or not interval(op, value).has_zero:
        return False
    if isinstance(value, Real) and value.size <= _MAX_INSPECTED:
        if value.op == "real":
            return False
        if value.op in ("fadd", "fsub"):  # x - x is 0.0
            return _may_be_minus_zero(op, value.args[0])
    return _may_be_negative(op, value)


def rounded(op: Context, rounding: str, value: Number) -> Number:
    """One of `ROUNDINGS`, as a float. Infinities, NaN and the sign of a zero are kept."""
    if not isinstance(value, Real):
        return math.copysign(ROUNDINGS[rounding](value), value) if math.isfinite(value) else value
    if whole_number(value) is not None:
        return value
    integer = rounded_exactly(op, rounding, value)
    finite = integer is not None or _assume_finite(op, value)
    if integer is None:
        integer = to_int(rounding, value)
    signless = not _may_be_negative(op, value) or op.holds(integer >= 1)
    result = real(integer) if signless else with_sign_of(integer, value)
    if finite:
        return result
    # A larger double is a whole number already. NaN fails the comparison, and so is kept too.
    return select_real(compare("flt", arithmetic("fabs", value), FLOAT64_INTEGERS), result, value)


def _assume_finite(op: Context, value: Real) -> bool:
    """Try to make a value finite by assuming that the sizes in its divisors are not zero."""
    if is_finite(op, value):
        return True
    divisors = [part.args[1] for part in parts_of([value]) if part.op == "fdiv"]
    for part in parts_of(divisors):
        if part.op == "real" and op.holds(part.ints[0] >= 0):
            op.assume(part.ints[0] >= 1)
    return is_finite(op, value)


def _may_be_negative(op: Context, value: Scalar) -> bool:
    """Whether its sign bit may be set, as that of -0.0 is."""
    if isinstance(value, int | float):
        return math.copysign(1, value) < 0
    if isinstance(value, Int):
        return not op.holds(value >= 0)
    if value.op == "fabs" or interval(op, value).low > 0:
        return False
    if value.op in ("var", "fsub") or value.size > _MAX_INSPECTED:
        return True
    operands = value.args[1:] if value.op == "fselect" else value.args
    return any(_may_be_negative(op, operand) for operand in operands)


def constant_as_float(value: float, itemsize: int) -> float:
    """A constant, rounded to a float of `itemsize` bytes.

    An integer above 2**53 is converted directly, since going through a double would round it twice.
    """
    wide = isinstance(value, int) and FLOAT64_INTEGERS < abs(value) < 2**63
    with np.errstate(over="ignore"):
        return float(np.array(value if wide else float(value)).astype(f"f{itemsize}"))


# Float16 rounds ordinary sizes: 2049 becomes 2048. Assuming that a size is at most 2048 would also
# simplify other formulas, which should stay valid for larger sizes. So a cast keeps its exact
# formula, and only arithmetic that needs the limit assumes it.


_FLOAT16_INTEGERS = 2**11  # Float16 holds every integer up to this.
_FLOAT16_MAX = 65504
_FLOAT16_MIN_NORMAL = 2.0**-14


def integer_as_float16(op: Context, integer: Int) -> Number:
    """Cast an integer to float16: round it to a multiple of 2 above 2048, of 4 above 4096, etc."""
    check_at_update(op, integer, _FLOAT16_MAX)
    step: Dim = 32
    for finer in (16, 8, 4, 2, 1):
        step = select(op.simplify(abs(integer)) <= finer * _FLOAT16_INTEGERS, finer, step)
    if (step := op.simplify(step)) == 1:
        return real(integer)
    return real(step * to_int("round", arithmetic("fdiv", integer, step)))


def result_in_float16(op: Context, value: Number) -> Number | None:
    """The result of one operation on float16, if it may be assumed to need no rounding.

    Otherwise None: some runtimes round after each operation, and some compute in float32.
    """
    if not isinstance(value, Real):
        return value if constant_as_float(value, 2) == value else None
    if _only_moves_the_exponent(value):
        check_at_update(op, value, _FLOAT16_MAX)
        return value
    return as_float16(op, value)


def as_float16(op: Context, value: Real) -> Number | None:
    """A double's formula, if float16 may be assumed to hold it exactly. Otherwise None."""
    # Rounding a size to float16 does not change it if the size is at most 2048.
    quotients = [part.reals[0] for part in parts_of([value]) if part.op == "round"]
    dividends = [whole_number(q.args[0]) for q in quotients if q.op == "fdiv"]
    sizes = [n for n in dividends if n is not None]
    small = all_of((n <= _FLOAT16_INTEGERS) & (n >= -_FLOAT16_INTEGERS) for n in sizes)
    if op.prove(small) is False:
        return None
    short = op.given(small).simplify(value)
    if not isinstance(short, Real) or not is_exact_in(op, short, _FLOAT16_INTEGERS):
        return None
    return short if all(assume_exact(op, n, _FLOAT16_INTEGERS) for n in sizes) else None


def _only_moves_the_exponent(value: Real) -> bool:
    """Whether a value is a whole number multiplied or divided by a power of two."""
    if value.op not in ("fmul", "fdiv"):
        return False
    scaled, factor = value.args
    if value.op == "fmul" and isinstance(scaled, float):
        scaled, factor = factor, scaled
    if not isinstance(factor, float) or whole_number(scaled) is None:
        return False
    return is_power_of_two(factor) and _FLOAT16_MIN_NORMAL <= factor <= 1 / _FLOAT16_MIN_NORMAL
