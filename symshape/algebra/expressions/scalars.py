"""Python's operators on scalars of any kind: integers, floats and conditions, constant or not.

Each one converts its operands as Python would, and picks the formula operator for their kinds.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, TypeVar, overload

from symshape.algebra.errors import NotAnIntegerError
from symshape.algebra.expressions.functions import broadcast, select
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    FormComparison,
    Int,
    Number,
    Real,
    Scalar,
    Truth,
    all_of,
    any_of,
    as_condition,
    choose,
    eq,
    floordiv,
    maximum,
    minimum,
    negate,
    power,
)
from symshape.algebra.expressions.operators import (
    COMPARISONS,
    ROUNDINGS,
    arithmetic,
    compare,
    float32,
    ratio,
    real,
    select_real,
    to_int,
)

if TYPE_CHECKING:
    from typing_extensions import TypeIs

Outcome = TypeVar("Outcome")


def is_dim(value: object) -> TypeIs[Dim]:
    """Whether it is an integer, constant or not. A bool counts, as it does in Python."""
    return isinstance(value, (int, Int))


def is_real(value: object) -> bool:
    return isinstance(value, (float, Real))


def is_truth(value: object) -> TypeIs[Truth]:
    return isinstance(value, (bool, Cond, FormComparison))


def as_dim(value: object) -> Dim:
    """Check that a value is an integer, constant or not, and return it with that type."""
    if isinstance(value, (int, Int)):
        return value
    if hasattr(value, "__index__"):
        return operator.index(value)
    raise NotAnIntegerError(f"expected an integer, got {value!r}")


@overload
def as_number(value: Dim | Cond) -> Dim: ...
@overload
def as_number(value: Scalar) -> Dim | Number: ...
def as_number(value: Scalar) -> Scalar:
    """Convert a condition to 0 or 1. Anything else is returned as it is."""
    return select(value, 1, 0) if is_truth(value) else value


def as_truth(value: Scalar) -> Truth:
    """The condition that a scalar is not zero."""
    return as_condition(value) if is_truth(value) else negate(equal(value, 0))


@overload
def where(condition: Truth, then: Truth, otherwise: Truth) -> Truth: ...  # type: ignore[overload-overlap]
@overload
def where(condition: Truth, then: Dim, otherwise: Dim) -> Dim: ...
@overload
def where(condition: Truth, then: Scalar, otherwise: Scalar) -> Scalar: ...
def where(condition: Truth, then: Scalar, otherwise: Scalar) -> Scalar:
    """`then if condition else otherwise`, in the kind that holds both."""
    if is_truth(then) and is_truth(otherwise):
        return choose(condition, then, otherwise)
    a, b = as_number(then), as_number(otherwise)
    if isinstance(a, float | Real) or isinstance(b, float | Real):
        return select_real(condition, a, b)
    return select(condition, a, b)


def _by_kind(
    on_integers: Callable[..., Outcome], on_reals: Callable[..., Outcome]
) -> Callable[..., Outcome]:
    """An operator that calls `on_reals` if any operand is a float, and else `on_integers`."""

    def apply(*operands: Scalar) -> Outcome:
        for operand in operands:
            if type(operand) is not int and not isinstance(operand, Int):
                break
        else:  # the usual case
            return on_integers(*operands)
        numbers = [as_number(operand) for operand in operands]
        return (on_reals if any(map(is_real, numbers)) else on_integers)(*numbers)

    return apply


def _real(op: str) -> Callable[..., Number]:
    return partial(arithmetic, op)


def _floor_quotient(a: Scalar, b: Scalar) -> int | float:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a // b
    raise TypeError("// and % take integers; for floats, write floor(a / b)")


def _remainder(a: Dim, b: Dim) -> Dim:
    return a - b * floordiv(a, b)


def _power(base: Dim, exponent: Dim) -> Scalar:
    if isinstance(exponent, int) and exponent >= 0:
        return power(base, exponent)
    if isinstance(exponent, int):
        return arithmetic("fpow", base, exponent)
    raise TypeError(f"an integer's exponent must be a constant, not {exponent}; use a float base")


def _compare_mixed(op: str, a: Scalar, b: Scalar) -> Truth:
    """Python compares an integer with a float exactly, without rounding the integer first."""
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(COMPARISONS[op](a, b))
    if isinstance(a, Int) and isinstance(b, float) and math.isfinite(b):
        if op == "feq":
            return b.is_integer() and eq(a, int(b))
        return a < math.ceil(b) if op == "flt" else a <= math.floor(b)
    if isinstance(b, Int) and isinstance(a, float) and math.isfinite(a):
        return _compare_mixed(op, -b, -a)
    return compare(op, a, b)


less: Callable[[Scalar, Scalar], Truth] = _by_kind(operator.lt, partial(_compare_mixed, "flt"))
at_most: Callable[[Scalar, Scalar], Truth] = _by_kind(operator.le, partial(_compare_mixed, "fle"))
equal: Callable[[Scalar, Scalar], Truth] = _by_kind(eq, partial(_compare_mixed, "feq"))

OPERATORS: dict[str, Callable[..., Scalar]] = {
    "add": _by_kind(operator.add, _real("fadd")),
    "sub": _by_kind(operator.sub, _real("fsub")),
    "mul": _by_kind(operator.mul, _real("fmul")),
    "truediv": _by_kind(ratio, _real("fdiv")),
    "floordiv": _by_kind(floordiv, _floor_quotient),
    "mod": _by_kind(_remainder, lambda a, b: a - b * _floor_quotient(a, b)),
    "pow": _by_kind(_power, _real("fpow")),
    "neg": _by_kind(operator.neg, lambda x: arithmetic("fmul", -1.0, x)),
    "abs": _by_kind(abs, _real("fabs")),
    "min": _by_kind(minimum, lambda *xs: reduce(_real("fmin"), xs)),
    "max": _by_kind(maximum, lambda *xs: reduce(_real("fmax"), xs)),
    "broadcast": broadcast,
    "sqrt": _by_kind(_real("sqrt"), _real("sqrt")),
    "float": _by_kind(real, real),
    "float32": _by_kind(float32, float32),
    **{name: _by_kind(lambda x: x, partial(to_int, name)) for name in ROUNDINGS},
    "lt": less,
    "le": at_most,
    "gt": lambda a, b: less(b, a),
    "ge": lambda a, b: at_most(b, a),
    "eq": equal,
    "ne": lambda a, b: negate(equal(a, b)),
    "and": lambda *parts: all_of(map(as_truth, parts)),
    "or": lambda *parts: any_of(map(as_truth, parts)),
    "xor": lambda a, b: choose(as_truth(a), negate(as_truth(b)), as_truth(b)),
    "not": lambda a: negate(as_truth(a)),
    "select": lambda condition, then, otherwise: where(as_truth(condition), then, otherwise),
}
