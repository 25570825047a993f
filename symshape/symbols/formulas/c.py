"""One formula as one C99 expression over `int64_t` and `double` variables."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import TypeAlias

from symshape.algebra import LimitError, Scalar, ShapeError, Truth, parts_of
from symshape.symbols.formulas.tree import Formula, Term, tree_of

Prover: TypeAlias = Callable[[Truth], bool]
# Of a division: whether the dividend is never negative, and the divisor's sign, or 0 if unknown.
Signs: TypeAlias = tuple[bool, int]

MAX_LENGTH = 1_000_000  # An expression cannot name a part, so `min` inside `min` doubles it.
_INT_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1
_RESERVED = frozenset({
    "auto", "bool", "break", "case", "char", "const", "continue", "default", "do", "double", "else",
    "enum", "extern", "false", "float", "for", "goto", "if", "inline", "int", "long", "register",
    "restrict", "return", "short", "signed", "sizeof", "static", "struct", "switch", "true",
    "typedef", "union", "unsigned", "void", "volatile", "while",
    "ceil", "fabs", "floor", "nearbyint", "pow", "sqrt", "trunc", "INFINITY", "NAN",
})  # fmt: skip
_INFIX = {
    "add": "+", "mul": "*", "ge": ">=", "eq": "==", "ne": "!=", "and": "&&", "or": "||",
    "fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "flt": "<", "fle": "<=", "feq": "==",
}  # fmt: skip
_TEMPLATES = {
    "not": "(!{0})",
    "select": "({0} ? {1} : {2})",
    "float": "((double){0})",
    "float32": "((double)(float){0})",
    "truediv": "((double){0} / (double){1})",
    "fpow": "pow({0}, {1})",
    "fabs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "floor": "((long long)floor({0}))",
    "ceil": "((long long)ceil({0}))",
    "trunc": "((long long){0})",
    "round": "((long long)nearbyint({0}))",
}
_FOLDS = {
    "min": "({0} < {1} ? {0} : {1})",
    "max": "({0} > {1} ? {0} : {1})",
    "fmin": "({1} < {0} ? {1} : {0})",
    "fmax": "({1} > {0} ? {1} : {0})",
    "broadcast": "({0} == 1 || ({0} < {1} && {1} != 1) ? {1} : {0})",
}


def c_expression(value: Scalar, holds: Prover) -> str:
    """In brackets unless it is one name or number, so that it can stand anywhere."""
    return _Writer(division_signs(value, holds)).write(tree_of(value))


def division_signs(value: Scalar, holds: Prover) -> dict[tuple[Term, ...], Signs]:
    """What is proven of each division's operands, by their trees."""
    signs: dict[tuple[Term, ...], Signs] = {}
    for part in parts_of([value]):
        if part.op == "floordiv":
            dividend, divisor = part.args
            # Where the divisor is 0 there is no result to get right.
            sign = 1 if holds(divisor >= 0) else -1 if holds(divisor <= 0) else 0
            # A remainder may be spelled from either end, as `x % 8` or as `7 - (7 - x) % 8`.
            for each in (dividend, divisor - 1 - dividend):
                signs[tree_of(each), tree_of(divisor)] = holds(each >= 0), sign
    return signs


class _Writer:
    """Writes each distinct part once, and repeats its text."""

    def __init__(self, signs: Mapping[tuple[Term, ...], Signs]) -> None:
        self._signs = signs
        self._written: dict[int, str] = {}

    def write(self, term: Term) -> str:
        if not isinstance(term, Formula):
            return _literal(term)
        if id(term) not in self._written:
            source = self._written[id(term)] = self._operator(term)
            if len(source) > MAX_LENGTH:
                raise LimitError(
                    f"as one expression, this has over {MAX_LENGTH:,} characters; "
                    "engine.compile(symbol).to_c() names its parts"
                )
        return self._written[id(term)]

    def _operator(self, formula: Formula) -> str:
        op, args = formula.op, formula.args
        if op == "var":
            return _identifier(str(formula.name))
        if op in ("and", "or"):  # A test that guards a division must come before it.
            args = tuple(sorted(args, key=_divides_by_a_formula))
        operands = [self.write(arg) for arg in args]
        if op == "select":  # Two small constants would make the result an `int`, which overflows.
            operands[1] = re.sub(r"^(\(-)?(\d+)(\)?)$", r"\1\2LL\3", operands[1])
        if op in ("floordiv", "mod"):
            return _division(op, operands[0], operands[1], self._signs.get(args, (False, 0)))
        if op in _INFIX:
            return f"({f' {_INFIX[op]} '.join(operands)})"
        if op in _FOLDS:
            return reduce(_FOLDS[op].format, operands)
        return _TEMPLATES[op].format(*operands)


def _division(op: str, a: str, b: str, signs: Signs) -> str:
    """C rounds a quotient toward zero, and Python down."""
    is_natural, sign = signs
    if is_natural and sign > 0:
        return f"({a} {'/' if op == 'floordiv' else '%'} {b})"
    is_short = {1: f"{a} % {b} < 0", -1: f"{a} % {b} > 0"}.get(sign)
    is_short = is_short or f"{a} % {b} != 0 && ({a} < 0) != ({b} < 0)"
    if op == "floordiv":
        return f"({a} / {b} - ({is_short}))"
    return f"({a} % {b} + ({is_short} ? {b} : 0))"


def _divides_by_a_formula(term: Term) -> bool:
    if not isinstance(term, Formula):
        return False
    if term.op in ("floordiv", "mod") and isinstance(term.args[1], Formula):
        return True
    return any(map(_divides_by_a_formula, term.args))


def _literal(number: float) -> str:
    if isinstance(number, float):
        magnitude = "NAN" if math.isnan(number) else repr(abs(number)).replace("inf", "INFINITY")
        return f"(-{magnitude})" if math.copysign(1, number) < 0 else magnitude
    if abs(number) > _INT64_MAX:
        raise ShapeError(f"the constant {number} does not fit int64_t")
    digits = f"{abs(number)}LL" if abs(number) > _INT_MAX else str(abs(number))
    return f"(-{digits})" if number < 0 else digits


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _RESERVED:
        raise ShapeError(f"{name!r} is no name in C; put another dim in its place with subs")
    return name
