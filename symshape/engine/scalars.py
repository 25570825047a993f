"""Operators on scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from symshape.algebra import LimitError, ShapeError
from symshape.algebra.expressions.scalars import OPERATORS

MAX_BITS = 100_000  # of a power or a shift; beyond that, Python itself takes seconds
DIVISIONS = ("floordiv", "mod", "truediv")

# The algebra has no general formula for these, so they are computed once their operands are known.
ON_INTEGERS: dict[str, Callable[[int, int], float]] = {
    "pow": operator.pow,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
}


class DivisionError(ShapeError, ZeroDivisionError):
    """A symbol is divided by zero."""

    __module__ = "symshape"


def divisor_in(name: str, operands: Sequence[object]) -> object:
    """What must not be zero for an operator to have a result, or 1. Raises if that is 0."""
    if name in DIVISIONS:
        divisor = operands[1]
    elif name == "pow" and isinstance(operands[1], int | float) and operands[1] < 0:
        divisor = operands[0]
    else:
        return 1
    if divisor == 0:
        raise DivisionError(f"{operands[0]} is divided by zero")
    return divisor


def on_constants(name: str, *operands: Any) -> Any:
    divisor_in(name, operands)
    if name not in ON_INTEGERS or not all(isinstance(x, int) for x in operands):
        return OPERATORS[name](*operands)
    a, b = operands
    if name.endswith("shift") and b < 0:
        raise ShapeError(f"cannot shift by {b} bits")
    bits = {"pow": (abs(a).bit_length() - 1) * max(b, 0), "lshift": b}.get(name, 0)
    if bits > MAX_BITS:
        raise LimitError(f"the result of {name}({a}, {b}) has over {MAX_BITS} bits")
    return ON_INTEGERS[name](a, b)
