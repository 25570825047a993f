"""The table of formula operators, and the constructors of the operators on floats.

Every node but a variable or a sum has a row in `FORMULA_OPERATORS`. Evaluation, substitution,
printing, the tree form and generated Python all read that row.

Float operations are never reassociated or merged, because each one rounds.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from ctypes import c_float
from typing import NamedTuple

from symshape.algebra.errors import ShapeError
from symshape.algebra.expressions.functions import broadcast, select
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Number,
    Real,
    Scalar,
    Truth,
    all_of,
    any_of,
    as_condition,
    floordiv,
    is_zero,
    maximum,
    minimum,
    ne,
    negate,
    node,
    nonnegative,
)

EXACT_IN_A_DOUBLE = 2**53  # a double holds every integer up to this magnitude

# Python's precedence levels, from the loosest to the tightest. A function call is an ATOM.
SELECT, OR, AND, NOT, COMPARE, ADD, DIVIDE, MULTIPLY, POWER, ATOM = range(10)


def real(value: Scalar) -> Number:
    """Convert an integer to a double. A double is returned as it is."""
    if isinstance(value, Real):
        return value
    if isinstance(value, Expr):
        return node(Real, "real", (value,))
    try:
        return float(value)
    except OverflowError:
        raise ShapeError("an integer is too large for a float") from None


def ratio(a: Dim, b: Dim) -> Number:
    """Python's `a / b` of integers. It rounds once; converting both first rounds 3 times."""
    if isinstance(a, Int) or isinstance(b, Int):
        return node(Real, "ratio", (a, b))
    try:
        return _ratio(a, b)
    except OverflowError:
        raise ShapeError("a quotient is too large for a float") from None


def arithmetic(op: str, *operands: Scalar) -> Number:
    """Apply one of the `ARITHMETIC` operators, in double precision."""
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
    """Apply one of the `ROUNDINGS`.

    `floor(real(n))` is not rewritten as `n`, since a large `n` changes when it becomes a double.
    """
    if isinstance(value, Int | int):
        return value if isinstance(value, Int) else int(value)
    if isinstance(value, Expr):
        came_from_a_double = value.op == "real" and value.ints[0].op in ROUNDINGS
        return value.ints[0] if came_from_a_double else node(Int, rounding, (value,))
    if not math.isfinite(value):
        raise ShapeError(f"{value} has no integer value")
    return int(ROUNDINGS[rounding](value))


def compare(op: str, a: Scalar, b: Scalar) -> Truth:
    """Apply one of the `COMPARISONS` of doubles."""
    left, right = real(a), real(b)
    if isinstance(left, Real) or isinstance(right, Real):
        return node(Cond, op, (left, right))
    return bool(COMPARISONS[op](left, right))


def select_real(condition: Truth, then: Scalar, otherwise: Scalar) -> Number:
    """`then if condition else otherwise`, as a double."""
    condition = as_condition(condition)
    if isinstance(condition, bool) or then is otherwise:
        return real(otherwise if condition is False else then)
    return node(Real, "fselect", (condition, real(then), real(otherwise)))


def _broadcast(*sizes: int) -> int:
    return max([size for size in sizes if size != 1], default=1)


def _select(condition: bool, then: int | float, otherwise: int | float) -> int | float:
    return then if condition else otherwise


# Python raises in the next four where IEEE 754 gives an infinity or NaN. Formulas follow IEEE 754.


def _ratio(a: int, b: int) -> float:
    return a / b if b else a * math.inf


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _sqrt(x: float) -> float:
    return math.sqrt(x) if x >= 0 else math.nan


def _power(a: float, b: float) -> float:
    try:
        return math.pow(a, b)
    except (OverflowError, ValueError):
        infinite = a >= 0 or b == int(b)
        return math.copysign(math.inf, a if b % 2 == 1 else 1) if infinite else math.nan


class OperatorDef(NamedTuple):
    """One formula operator. In the Python templates, `{0}`, `{1}` and `{2}` are the operands.

    Where `defined_if` is false the operator has no value, and `evaluate` raises. Evaluating a
    formula then gives None. Generated code gives 0 instead: it computes both sides of every
    branch, so it must not fail, and a constraint refuses any request that would use that 0.
    """

    constructor: Callable[..., Scalar]  # builds the node in normal form; call it by `construct`
    evaluate: Callable[..., int | float]  # computes the result from numbers
    sign: str  # printed between the operands, or as a function's name if `precedence` is ATOM
    precedence: int
    python: str  # the template for generated Python
    defined_if: str = ""  # a Python template; empty if the operator always has a value
    associative: bool = False  # it takes any number of operands, and `python` joins two of them
    tree_name: str = ""  # its name in the public tree form, if that differs


_IS_FINITE = "math.isfinite({0})"

# fmt: off
FORMULA_OPERATORS = {
    # Integers
    "floordiv": OperatorDef(floordiv, operator.floordiv, "//", DIVIDE, "{0} // {1}", "{1}"),
    "min": OperatorDef(minimum, min, "min", ATOM, "{0} if {0} < {1} else {1}", associative=True),
    "max": OperatorDef(maximum, max, "max", ATOM, "{0} if {0} > {1} else {1}", associative=True),
    "broadcast": OperatorDef(broadcast, _broadcast, "broadcast", ATOM,
                             "{1} if {0} == 1 or {0} < {1} != 1 else {0}", associative=True),
    "select": OperatorDef(select, _select, " if ", SELECT, "{1} if {0} else {2}"),

    # Conditions. The first three compare one integer with 0.
    "ge": OperatorDef(nonnegative, lambda n: n >= 0, ">=", COMPARE, "{0} >= 0"),
    "eq": OperatorDef(is_zero, lambda n: n == 0, "==", COMPARE, "{0} == 0"),
    "ne": OperatorDef(lambda n: ne(n, 0), lambda n: n != 0, "!=", COMPARE, "{0} != 0"),
    "not": OperatorDef(negate, operator.not_, "not ", NOT, "not {0}"),
    "and": OperatorDef(lambda *parts: all_of(parts), lambda *parts: all(parts), " and ", AND,
                       "{0} and {1}", associative=True),
    "or": OperatorDef(lambda *parts: any_of(parts), lambda *parts: any(parts), " or ", OR,
                      "{0} or {1}", associative=True),

    # Floats. As in Python, fmin and fmax give NaN only if it is their first operand.
    "real": OperatorDef(arithmetic, float, "float", ATOM, "float({0})", tree_name="float"),
    "ratio": OperatorDef(ratio, _ratio, "/", DIVIDE, "{0} / {1} if {1} else {0} * math.inf",
                         tree_name="truediv"),
    "fadd": OperatorDef(arithmetic, operator.add, " + ", ADD, "{0} + {1}"),
    "fsub": OperatorDef(arithmetic, operator.sub, " - ", ADD, "{0} - {1}"),
    "fmul": OperatorDef(arithmetic, operator.mul, "*", DIVIDE, "{0} * {1}"),
    "fdiv": OperatorDef(arithmetic, _divide, "/", DIVIDE,
                        "{0} / {1} if {1} else {0} * math.copysign(math.inf, {1})"),
    "fpow": OperatorDef(arithmetic, _power, "**", POWER, "_power({0}, {1})"),
    "fmin": OperatorDef(arithmetic, min, "min", ATOM, "min({0}, {1})"),
    "fmax": OperatorDef(arithmetic, max, "max", ATOM, "max({0}, {1})"),
    "fabs": OperatorDef(arithmetic, abs, "abs", ATOM, "abs({0})"),
    "sqrt": OperatorDef(arithmetic, _sqrt, "sqrt", ATOM,
                        "math.sqrt({0}) if {0} >= 0 else math.nan"),
    "float32": OperatorDef(arithmetic, lambda x: c_float(x).value, "float32", ATOM,
                           "ctypes.c_float({0}).value"),
    "fselect": OperatorDef(select_real, _select, " if ", SELECT, "{1} if {0} else {2}",
                           tree_name="select"),

    # Comparisons of floats
    "flt": OperatorDef(compare, operator.lt, " < ", COMPARE, "{0} < {1}"),
    "fle": OperatorDef(compare, operator.le, " <= ", COMPARE, "{0} <= {1}"),
    "feq": OperatorDef(compare, operator.eq, " == ", COMPARE, "{0} == {1}"),

    # Floats to integers. `round` takes a half to the even side.
    "floor": OperatorDef(to_int, math.floor, "floor", ATOM, "math.floor({0})", _IS_FINITE),
    "ceil": OperatorDef(to_int, math.ceil, "ceil", ATOM, "math.ceil({0})", _IS_FINITE),
    "trunc": OperatorDef(to_int, math.trunc, "trunc", ATOM, "math.trunc({0})", _IS_FINITE),
    "round": OperatorDef(to_int, round, "round", ATOM, "round({0})", _IS_FINITE),
}
# fmt: on

# Each of these constructors serves a family of operators, and takes the operator's name first.
_FAMILIES = (arithmetic, compare, to_int)

# The evaluators of each family, by name.
ARITHMETIC, COMPARISONS, ROUNDINGS = (
    {op: row.evaluate for op, row in FORMULA_OPERATORS.items() if row.constructor is family}
    for family in _FAMILIES
)
ASSOCIATIVE = frozenset(op for op, row in FORMULA_OPERATORS.items() if row.associative)


def construct(op: str, *operands: Scalar) -> Scalar:
    """Apply an operator of the table to formulas or constants."""
    constructor = FORMULA_OPERATORS[op].constructor
    return constructor(op, *operands) if constructor in _FAMILIES else constructor(*operands)
