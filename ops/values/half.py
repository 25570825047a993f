"""Sizes in float16, which rounds everyday sizes: 2049 becomes 2048.

A limit as low as 2048 would shorten other formulas that should hold beyond it. So a cast keeps its
exact formula, and only arithmetic that needs the limit assumes it.
"""

from __future__ import annotations

from symshape.algebra import Dim, Int, Number, Real, all_of, parts_of, select
from symshape.algebra.expressions.reals import arithmetic, real, to_int
from symshape.engine.ir.context import Context
from symshape.ops.values.floats import constant_as_float
from symshape.ops.values.overflow import check_at_update
from symshape.ops.values.rounding import assume_exact, is_exact_in, is_power_of_two, whole_number

_INTEGERS = 2**11  # up to here float16 holds every integer
_LARGEST = 65504
_SMALLEST_NORMAL = 2.0**-14


def integer_as_float16(op: Context, integer: Int) -> Number:
    """From 2048 on, it is rounded to a step that doubles whenever the size does."""
    check_at_update(op, integer, _LARGEST)
    step: Dim = 32
    for finer in (16, 8, 4, 2, 1):
        step = select(op.simplify(abs(integer)) <= finer * _INTEGERS, finer, step)
    if (step := op.simplify(step)) == 1:
        return real(integer)
    return real(step * to_int("round", arithmetic("fdiv", integer, step)))


def result_in_float16(op: Context, value: Number) -> Number | None:
    """The result of one operation on float16, if it may be assumed to need no rounding.

    Every other is unknown: some runtimes round each step, and some stay in float32.
    """
    if not isinstance(value, Real):
        return value if constant_as_float(value, 2) == value else None
    if _only_moves_the_exponent(value):
        check_at_update(op, value, _LARGEST)
        return value
    return as_float16(op, value)


def as_float16(op: Context, value: Real) -> Number | None:
    """A double that may be assumed to be a float16 too."""
    # A size that was rounded to float16 is itself again while it is small.
    quotients = [part.args[0] for part in parts_of([value]) if part.op == "round"]
    dividends = [whole_number(q.args[0]) for q in quotients if q.op == "fdiv"]
    sizes = [n for n in dividends if n is not None]
    small = all_of((n <= _INTEGERS) & (n >= -_INTEGERS) for n in sizes)
    if op.prove(small) is False:
        return None
    short: Number = op.scope.facts.given(small).simplify(value)
    if not isinstance(short, Real) or not is_exact_in(op, short, _INTEGERS):
        return None
    return short if all(assume_exact(op, n, _INTEGERS) for n in sizes) else None


def _only_moves_the_exponent(value: Real) -> bool:
    """Whether it is a whole number times or over a power of two."""
    if value.op not in ("fmul", "fdiv"):
        return False
    scaled, factor = value.args
    if value.op == "fmul" and isinstance(scaled, float):
        scaled, factor = factor, scaled
    if not isinstance(factor, float) or whole_number(scaled) is None:
        return False
    return is_power_of_two(factor) and _SMALLEST_NORMAL <= factor <= 1 / _SMALLEST_NORMAL
