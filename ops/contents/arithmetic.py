"""Arithmetic on single elements, as a runtime does it in their dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from symshape.algebra import Dim, Expr, Int, Real, ShapeError, ne, select, truncdiv, variables_of
from symshape.algebra.expressions.operators import OPERATORS, as_number, as_truth, is_real
from symshape.algebra.expressions.reals import ROUNDINGS, float32, real
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType
from symshape.ops.contents.rounding import compare_reals, round_to_int

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
DIVISIONS: dict[str, Callable[[Any, Any], Any]] = {
    "div": truncdiv,
    "truncdiv": truncdiv,
    "floordiv": OPERATORS["floordiv"],
    "mod": OPERATORS["mod"],
    "fmod": lambda a, b: a - b * truncdiv(a, b),
}
_DIRECT = {"add", "sub", "mul", "neg", "abs", "min", "max", "sqrt", "truediv"}
_LOGICAL = {"and", "or", "xor", "not", "select"}
FOLLOWED = {
    *_COMPARISONS,
    *DIVISIONS,
    *_DIRECT,
    *_LOGICAL,
    *ROUNDINGS,
    "pow",
    "sign",
    "reciprocal",
}


class Unfollowed(Exception):
    """We cannot say what a runtime computes here."""


def is_followed(dtype: DType | None) -> bool:
    """Whether elements of this dtype are followed through arithmetic."""
    return dtype is not None and (dtype.kind in "biu" or dtype.str[1:] in ("f4", "f8"))


def compute(op: Context, operator: str, operands: tuple[Any, ...], dtype: DType) -> Any:
    """One of `FOLLOWED`, with a result of `dtype`."""
    floats = any(map(is_real, operands))
    if operator in _COMPARISONS:
        symbolic = any(isinstance(operand, Real) for operand in operands)
        return (
            compare_reals(op, operator, *operands) if symbolic else OPERATORS[operator](*operands)
        )
    if operator in _LOGICAL:
        if operator != "select" and dtype.kind != "b":
            raise Unfollowed
        return OPERATORS[operator](*operands)
    if operator in ROUNDINGS:
        if not floats or (isinstance(operands[0], float) and not np.isfinite(operands[0])):
            return operands[0]
        return real(round_to_int(op, operator, operands[0]))
    if operator in _DIRECT:
        unary = len(operands) == 1 and operator not in ("add", "mul")
        result = OPERATORS[operator](*operands) if unary else reduce(OPERATORS[operator], operands)
    elif operator == "reciprocal" or (operator == "div" and floats):
        result = OPERATORS["truediv"](*(1.0, *operands)[-2:])
    elif operator == "pow":
        result = _power(*operands)
    elif floats:
        raise Unfollowed
    elif operator == "sign":
        result = select(operands[0] >= 1, 1, select(operands[0] >= 0, 0, -1))
    else:
        dividend, divisor = map(as_number, operands)
        op.require(ne(divisor, 0), "an integer is divided by zero")
        result = DIVISIONS[operator](dividend, divisor)
    return convert(op, result, dtype, overflow_is_undefined=True)


def _power(base: Any, exponent: Any) -> Any:
    """Only what every `pow` gives alike: libraries round other powers in their own ways."""
    if exponent == 0.5:
        return OPERATORS["sqrt"](base)
    if isinstance(base, float) and exponent in range(64) and base in range(1024):
        exact = int(base) ** int(exponent)
        if exact <= 2**24:
            return exact
    if isinstance(exponent, Expr) or exponent not in range(3 if is_real(base) else 64):
        raise Unfollowed
    return reduce(OPERATORS["mul"], [base] * int(exponent), 1)


def convert(op: Context, value: Any, dtype: DType, overflow_is_undefined: bool = False) -> Any:
    """A cast."""
    if dtype.kind == "b":
        return compare_reals(op, "ne", value, 0.0) if isinstance(value, Real) else as_truth(value)
    value = as_number(value)
    if dtype.kind == "f":
        return float32(value) if dtype.itemsize == 4 else real(value)
    if is_real(value):
        if isinstance(value, float) and not abs(value) < 2.0 ** (8 * dtype.itemsize - 1):
            raise Unfollowed
        value = round_to_int(op, "trunc", value)
    return _wrap(op, value, dtype, overflow_is_undefined)


def _wrap(op: Context, value: Dim, dtype: DType, overflow_is_undefined: bool) -> Dim:
    count = 1 << 8 * dtype.itemsize
    low = -count // 2 if dtype.kind == "i" else 0
    if isinstance(value, Int):
        if dtype.str[1:] == "i8":  # No size that fits in memory comes near.
            return value
        fits = op.assume if dtype.str[1:] == "i4" else op.holds
        if fits(value >= low) and fits(value < low + count):
            return value
        on_contents = any(variable.role != "dim" for variable in variables_of(value))
        if overflow_is_undefined and on_contents and dtype.str[1:] == "i4":
            return value
    elif not isinstance(value, int):
        raise ShapeError(f"{value!r} is no integer")
    return (value - low) % count + low
