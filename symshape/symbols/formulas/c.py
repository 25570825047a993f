"""One formula as one C99 expression over `int64_t` and `double` variables."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Container, Mapping
from functools import partial, reduce
from itertools import count
from typing import TypeAlias

from symshape.algebra import (
    Expr,
    LimitError,
    Scalar,
    ShapeError,
    Truth,
    parts_of,
    substitute,
)
from symshape.algebra.expressions.nodes import Sum
from symshape.symbols.formulas.overflow import INT64_MAX, Bounds, require_no_overflow
from symshape.symbols.formulas.tree import Formula, Term, nested_remainders, remainders_in, tree_of

Prover: TypeAlias = Callable[[Truth], bool]
# Of a division: whether the dividend is never negative, and the divisor's sign, or 0 if unknown.
Signs: TypeAlias = tuple[bool, int]

MAX_LENGTH = 1_000_000
# An expression of C99 cannot name a part, so `min` inside `min` doubles it. A longer operand than
# this gets a name in a statement expression, which GCC, Clang and NVCC have.
_MAX_REPEATED = 1_000
_INT_MAX = 2**31 - 1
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


def c_expression(value: Scalar, holds: Prover, bounds: Bounds) -> str:
    """In brackets unless it is one name or number, so that it can stand anywhere."""
    value = _with_nested_divisions(value, holds)
    source = _Writer(division_signs(value, holds), bounds.keys()).write(tree_of(value))
    require_no_overflow(tree_of(value), bounds)
    return source


def _with_nested_divisions(value: Scalar, holds: Prover) -> Scalar:
    """Spell `x//(k*n)` as `x//k//n` where that shows a remainder, `x//k % n`."""
    nested: dict[Expr, Scalar] = {}
    for part in parts_of([value]):
        if type(part) is Sum:
            for _, inner, outer, modulus in nested_remainders(part):
                if holds(modulus >= 0):
                    nested[outer] = inner // modulus
    respelled: Scalar = substitute(value, nested) if nested else value
    return respelled


def division_signs(value: Scalar, holds: Prover) -> dict[tuple[Term, ...], Signs]:
    """What is proven of each division's operands, by their trees."""
    signs: dict[tuple[Term, ...], Signs] = {}
    for part in parts_of([value]):
        divisions = [found[1:] for found in remainders_in(part)[0]] if type(part) is Sum else []
        for dividend, divisor in [part.args] if part.op == "floordiv" else divisions:
            # Where the divisor is 0 there is no result to get right.
            sign = 1 if holds(divisor >= 0) else -1 if holds(divisor <= 0) else 0
            # A remainder may be spelled from either end, as `x % 8` or as `7 - (7 - x) % 8`.
            for each in (dividend, divisor - 1 - dividend):
                signs[tree_of(each), tree_of(divisor)] = holds(each >= 0), sign
    return signs


class _Writer:
    """Writes each distinct part once, and repeats its text."""

    def __init__(self, signs: Mapping[tuple[Term, ...], Signs], variables: Container[str]) -> None:
        self._signs = signs
        self._unused_names = (name for i in count() if (name := f"part{i}") not in variables)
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
            divide = partial(_division, op, self._signs.get(args, (False, 0)))
            return self._applied("long long", divide, *operands)
        if op in _INFIX:
            return f"({f' {_INFIX[op]} '.join(operands)})"
        if op in _FOLDS:
            ctype = "double" if op in ("fmin", "fmax") else "long long"
            return reduce(partial(self._applied, ctype, _FOLDS[op].format), operands)
        return _TEMPLATES[op].format(*operands)

    def _applied(self, ctype: str, template: Callable[[str, str], str], a: str, b: str) -> str:
        """A binary operator, with names for its operands if it would repeat a long one."""
        source = template(a, b)
        if len(source) < len(a) + len(b) + _MAX_REPEATED:
            return source
        x, y = next(self._unused_names), next(self._unused_names)
        return f"(__extension__ ({{ const {ctype} {x} = {a}, {y} = {b}; {template(x, y)}; }}))"


def _division(op: str, signs: Signs, a: str, b: str) -> str:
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
    if abs(number) > INT64_MAX:
        raise ShapeError(f"the constant {number} does not fit int64_t")
    digits = f"{abs(number)}LL" if abs(number) > _INT_MAX else str(abs(number))
    return f"(-{digits})" if number < 0 else digits


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _RESERVED:
        raise ShapeError(f"{name!r} is no name in C; put another dim in its place with subs")
    return name
