"""Python's operators on scalars of any kind: integers, reals and conditions, constant or not."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from symshape.algebra.expressions import conditions, integers, reals
from symshape.algebra.expressions.nodes import Cond, Real, Scalar, Truth


def is_real(value: object) -> bool:
    return isinstance(value, float | Real)


def is_truth(value: object) -> bool:
    return isinstance(value, bool | Cond)


def as_number(value: Any) -> Any:
    """A condition as 0 or 1; anything else as it is."""
    return integers.select(value, 1, 0) if is_truth(value) else value


def as_truth(value: Any) -> Truth:
    """Whether a scalar is not zero."""
    return value if is_truth(value) else conditions.negate(OPERATORS["eq"](value, 0))


def where(condition: Truth, then: Any, otherwise: Any) -> Scalar:
    if is_truth(then) and is_truth(otherwise):
        return conditions.choose(condition, then, otherwise)
    if is_real(then) or is_real(otherwise):
        return reals.select_real(condition, as_number(then), as_number(otherwise))
    return integers.select(condition, as_number(then), as_number(otherwise))


def _by_kind(on_integers: Callable[..., Any], on_reals: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        numbers = [as_number(operand) for operand in operands]
        return (on_reals if any(map(is_real, numbers)) else on_integers)(*numbers)

    return apply


def _real(op: str) -> Callable[..., Any]:
    return partial(reals.arithmetic, op)


def _floor_quotient(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a // b
    raise TypeError("// and % take integers; for floats, write floor(a / b)")


def _remainder(a: Any, b: Any) -> Any:
    return a - b * integers.floordiv(a, b)


def _power(base: Any, exponent: Any) -> Scalar:
    if isinstance(exponent, int) and exponent >= 0:
        return integers.power(base, exponent)
    if isinstance(exponent, int):
        return reals.arithmetic("fpow", base, exponent)
    raise TypeError(f"an integer's exponent must be a constant, not {exponent}; use a float base")


_less = _by_kind(operator.lt, partial(reals.compare, "flt"))
_at_most = _by_kind(operator.le, partial(reals.compare, "fle"))
_equal = _by_kind(conditions.eq, partial(reals.compare, "feq"))

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": _by_kind(operator.add, _real("fadd")),
    "sub": _by_kind(operator.sub, _real("fsub")),
    "mul": _by_kind(operator.mul, _real("fmul")),
    "truediv": _by_kind(_real("fdiv"), _real("fdiv")),
    "floordiv": _by_kind(integers.floordiv, _floor_quotient),
    "mod": _by_kind(_remainder, lambda a, b: a - b * _floor_quotient(a, b)),
    "pow": _by_kind(_power, _real("fpow")),
    "neg": _by_kind(operator.neg, lambda x: reals.arithmetic("fmul", -1.0, x)),
    "abs": _by_kind(abs, _real("fabs")),
    "min": _by_kind(integers.minimum, lambda *xs: reduce(_real("fmin"), xs)),
    "max": _by_kind(integers.maximum, lambda *xs: reduce(_real("fmax"), xs)),
    "broadcast": integers.broadcast,
    "sqrt": _by_kind(_real("sqrt"), _real("sqrt")),
    "float": _by_kind(reals.real, reals.real),
    "float32": _by_kind(reals.float32, reals.float32),
    **{name: _by_kind(lambda x: x, partial(reals.to_int, name)) for name in reals.ROUNDINGS},
    "lt": _less,
    "le": _at_most,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _at_most(b, a),
    "eq": _equal,
    "ne": lambda a, b: conditions.negate(_equal(a, b)),
    "and": lambda *parts: conditions.all_of(map(as_truth, parts)),
    "or": lambda *parts: conditions.any_of(map(as_truth, parts)),
    "xor": lambda a, b: conditions.choose(as_truth(a), conditions.negate(as_truth(b)), as_truth(b)),
    "not": lambda a: conditions.negate(as_truth(a)),
    "select": lambda condition, then, otherwise: where(as_truth(condition), then, otherwise),
}
