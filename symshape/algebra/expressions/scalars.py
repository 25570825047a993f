"""Python's operators on scalars of any kind: integers, reals and conditions, constant or not."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from symshape.algebra.expressions import functions, nodes, operators
from symshape.algebra.expressions.nodes import Cond, Dim, Int, Real, Scalar, Spelled, Truth

# What an operator takes and gives depends on its name and on the kinds of its operands.
Operator: TypeAlias = Callable[..., Any]


def is_real(value: object) -> bool:
    return isinstance(value, float | Real)


def is_truth(value: object) -> bool:
    return isinstance(value, bool | Cond | Spelled)


def as_number(value: Any) -> Any:
    """A condition as 0 or 1; anything else as it is."""
    return functions.select(value, 1, 0) if is_truth(value) else value


def as_truth(value: Scalar) -> Truth:
    """Whether a scalar is not zero."""
    return nodes.meant(value) if is_truth(value) else nodes.negate(OPERATORS["eq"](value, 0))


def where(condition: Truth, then: Any, otherwise: Any) -> Scalar:
    if is_truth(then) and is_truth(otherwise):
        return nodes.choose(condition, then, otherwise)
    if is_real(then) or is_real(otherwise):
        return operators.select_real(condition, as_number(then), as_number(otherwise))
    return functions.select(condition, as_number(then), as_number(otherwise))


def _by_kind(on_integers: Operator, on_reals: Operator) -> Operator:
    def apply(*operands: Scalar) -> object:
        for operand in operands:
            if type(operand) is not int and not isinstance(operand, Int):
                break
        else:  # the usual case
            return on_integers(*operands)
        numbers = [as_number(operand) for operand in operands]
        return (on_reals if any(map(is_real, numbers)) else on_integers)(*numbers)

    return apply


def _real(op: str) -> Operator:
    return partial(operators.arithmetic, op)


def _floor_quotient(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a // b
    raise TypeError("// and % take integers; for floats, write floor(a / b)")


def _remainder(a: Dim, b: Dim) -> Dim:
    return a - b * nodes.floordiv(a, b)


def _power(base: Dim, exponent: Dim) -> Scalar:
    if isinstance(exponent, int) and exponent >= 0:
        return nodes.power(base, exponent)
    if isinstance(exponent, int):
        return operators.arithmetic("fpow", base, exponent)
    raise TypeError(f"an integer's exponent must be a constant, not {exponent}; use a float base")


def _compare_mixed(op: str, a: Scalar, b: Scalar) -> Truth:
    """Python compares an integer with a float exactly, without rounding the integer first."""
    if isinstance(a, int | float) and isinstance(b, int | float):
        return operators.COMPARISONS[op](a, b)
    if isinstance(a, Int) and isinstance(b, float) and math.isfinite(b):
        if op == "feq":
            return b.is_integer() and nodes.eq(a, int(b))
        return a < math.ceil(b) if op == "flt" else a <= math.floor(b)
    if isinstance(b, Int) and isinstance(a, float) and math.isfinite(a):
        return _compare_mixed(op, -b, -a)
    return operators.compare(op, a, b)


_less = _by_kind(operator.lt, partial(_compare_mixed, "flt"))
_at_most = _by_kind(operator.le, partial(_compare_mixed, "fle"))
_equal = _by_kind(nodes.eq, partial(_compare_mixed, "feq"))

OPERATORS: dict[str, Operator] = {
    "add": _by_kind(operator.add, _real("fadd")),
    "sub": _by_kind(operator.sub, _real("fsub")),
    "mul": _by_kind(operator.mul, _real("fmul")),
    "truediv": _by_kind(operators.ratio, _real("fdiv")),
    "floordiv": _by_kind(nodes.floordiv, _floor_quotient),
    "mod": _by_kind(_remainder, lambda a, b: a - b * _floor_quotient(a, b)),
    "pow": _by_kind(_power, _real("fpow")),
    "neg": _by_kind(operator.neg, lambda x: operators.arithmetic("fmul", -1.0, x)),
    "abs": _by_kind(abs, _real("fabs")),
    "min": _by_kind(nodes.minimum, lambda *xs: reduce(_real("fmin"), xs)),
    "max": _by_kind(nodes.maximum, lambda *xs: reduce(_real("fmax"), xs)),
    "broadcast": functions.broadcast,
    "sqrt": _by_kind(_real("sqrt"), _real("sqrt")),
    "float": _by_kind(operators.real, operators.real),
    "float32": _by_kind(operators.float32, operators.float32),
    **{
        name: _by_kind(lambda x: x, partial(operators.to_int, name)) for name in operators.ROUNDINGS
    },
    "lt": _less,
    "le": _at_most,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _at_most(b, a),
    "eq": _equal,
    "ne": lambda a, b: nodes.negate(_equal(a, b)),
    "and": lambda *parts: nodes.all_of(map(as_truth, parts)),
    "or": lambda *parts: nodes.any_of(map(as_truth, parts)),
    "xor": lambda a, b: nodes.choose(as_truth(a), nodes.negate(as_truth(b)), as_truth(b)),
    "not": lambda a: nodes.negate(as_truth(a)),
    "select": lambda condition, then, otherwise: where(as_truth(condition), then, otherwise),
}
