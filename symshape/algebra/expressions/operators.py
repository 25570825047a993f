"""Float arithmetic on sizes, kept step by step as the hardware does it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from ctypes import c_float

from symshape.algebra.errors import ShapeError
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Number,
    Real,
    Scalar,
    Truth,
    meant,
    node,
)

EXACT_IN_A_DOUBLE = 2**53  # a double holds every integer up to this magnitude


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except (OverflowError, ValueError):
        infinite = a == 0 or a > 0 or b == int(b)
        return math.copysign(math.inf, a if b % 2 == 1 else 1) if infinite else math.nan


ARITHMETIC: dict[str, Callable[..., float]] = {
    "real": float,
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": _divide,
    "fpow": _power,
    "fmin": min,  # as in Python, a NaN wins only as the first operand
    "fmax": max,
    "fabs": abs,
    "sqrt": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "float32": lambda x: c_float(x).value,
}
ROUNDINGS: dict[str, Callable[[float], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,  # half to even
}
COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "flt": operator.lt,
    "fle": operator.le,
    "feq": operator.eq,
}


def real(value: Scalar) -> Number:
    """Any integer or real as a double."""
    if isinstance(value, Real):
        return value
    if isinstance(value, Expr):
        return node(Real, "real", (value,))
    try:
        return float(value)
    except OverflowError:
        raise ShapeError("an integer is too large for a float") from None


def ratio(a: Dim, b: Dim) -> Number:
    """Python's `a / b` of integers, which rounds once, where a division of doubles may thrice."""
    if isinstance(a, Int) or isinstance(b, Int):
        return node(Real, "ratio", (a, b))
    quotient = integer_ratio(a, b)
    if quotient is None:
        raise ShapeError("a quotient is too large for a float")
    return quotient


def integer_ratio(a: int, b: int) -> float | None:
    """None if no double is that large. A divisor of 0 gives an infinity or NaN, as in `fdiv`."""
    try:
        return a / b if b else a * math.inf
    except OverflowError:
        return None


def arithmetic(op: str, *operands: Scalar) -> Number:
    """One of `ARITHMETIC`, in double precision."""
    args = tuple(map(real, operands))
    if not any(isinstance(arg, Real) for arg in args):
        return ARITHMETIC[op](*args)
    if op == "real" or (op in ("fmul", "fdiv", "fpow") and args[1] == 1.0):
        return args[0]
    if op == "fmul" and args[0] == 1.0:
        return args[1]
    if op == "float32" and isinstance(args[0], Real) and args[0].op == op:
        return args[0]
    return node(Real, op, args)


def float32(value: Scalar) -> Number:
    return arithmetic("float32", value)


def to_int(rounding: str, value: Scalar) -> Dim:
    """One of `ROUNDINGS`. Even `real(n)` stays a node: only a small enough `n` comes back."""
    if isinstance(value, Int | int):
        return value if isinstance(value, Int) else int(value)
    if isinstance(value, Expr):
        came_from_a_double = value.op == "real" and value.args[0].op in ROUNDINGS
        return value.args[0] if came_from_a_double else node(Int, rounding, (value,))
    if not math.isfinite(value):
        raise ShapeError(f"{value} has no integer value")
    return ROUNDINGS[rounding](value)


def compare(op: str, a: Scalar, b: Scalar) -> Truth:
    """One of `COMPARISONS`."""
    left, right = real(a), real(b)
    if isinstance(left, Real) or isinstance(right, Real):
        return node(Cond, op, (left, right))
    return COMPARISONS[op](left, right)


def select_real(condition: Truth, then: Scalar, otherwise: Scalar) -> Number:
    condition = meant(condition)
    if isinstance(condition, bool) or then is otherwise:
        return real(otherwise if condition is False else then)
    return node(Real, "fselect", (condition, real(then), real(otherwise)))
