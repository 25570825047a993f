"""Float arithmetic on sizes, kept step by step as the hardware does it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from ctypes import c_float
from typing import Any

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
    node,
)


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
    "fmin": min,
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
    return node(Real, "real", (value,)) if isinstance(value, Expr) else float(value)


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
    """One of `ROUNDINGS`."""
    if isinstance(value, Int):
        return value
    if isinstance(value, Expr):
        return value.args[0] if value.op == "real" else node(Int, rounding, (value,))
    if not math.isfinite(value):
        raise ShapeError(f"{value} has no integer value")
    return ROUNDINGS[rounding](value)


def compare(op: str, a: Scalar, b: Scalar) -> Truth:
    """One of `COMPARISONS`."""
    args: tuple[Any, Any] = (real(a), real(b))
    if isinstance(args[0], Real) or isinstance(args[1], Real):
        return node(Cond, op, args)
    return COMPARISONS[op](*args)


def select_real(condition: Truth, then: Scalar, otherwise: Scalar) -> Number:
    if isinstance(condition, bool) or then is otherwise:
        return real(otherwise if condition is False else then)
    return node(Real, "fselect", (condition, real(then), real(otherwise)))
