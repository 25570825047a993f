"""Formulas as Python source over the variables' own names."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.nodes import (
    Dim,
    Expr,
    Int,
    RealVar,
    Scalar,
    Sum,
    Var,
    exact_quotient,
    from_terms,
    sort_key,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.operators import (
    ADD,
    ATOM,
    COMPARE,
    COMPARISONS,
    DIVIDE,
    EXACT_IN_A_DOUBLE,
    FORMULA_OPERATORS,
    MULTIPLY,
    NOT,
    OR,
    POWER,
    SELECT,
)
from symshape.algebra.expressions.polynomials import common_factor

Printed: TypeAlias = tuple[str, int]  # the text, and the precedence of its outermost operator

_CONVERTING = ("float32", "sqrt")  # In Python these convert an integer to a double themselves.
_MAX_FACTORED_TERMS = 32  # factoring tries a division for each atom
_MAX_KEPT_LENGTH = 1000  # Longer text is not cached, or each level would hold a copy of it.
_LOOKS_LIKE_ARITHMETIC = re.compile(r"[-+*/%<>=]")


def text(value: object) -> str:
    """Source that Python evaluates to the same value, and that `parse` reads back."""
    return _print(value)[0] if isinstance(value, Expr | int | float) else repr(value)


def _operand(value: Scalar, precedence: int) -> str:
    return _bracket(_print(value), precedence)


def _bracket(printed: Printed, precedence: int) -> str:
    return printed[0] if printed[1] >= precedence else f"({printed[0]})"


def _print(value: Scalar) -> Printed:
    if not isinstance(value, Expr):
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value).replace("inf", "1e999").replace("nan", "1e999*0"), ADD
        return repr(value), ADD if value < 0 else ATOM
    printed: Printed | None = getattr(value, "printed", None)
    if printed is None:
        printed = _print_node(value)
        if len(printed[0]) <= _MAX_KEPT_LENGTH:
            value.printed = printed
    return printed


def _print_node(value: Expr) -> Printed:
    if isinstance(value, Var | RealVar):
        return value.name, SELECT if _LOOKS_LIKE_ARITHMETIC.search(value.name) else ATOM
    if isinstance(value, Sum):
        return _polynomial(value)
    op, args = value.op, value.args
    sign, level = FORMULA_OPERATORS[op].sign, FORMULA_OPERATORS[op].precedence
    match op:
        case "floordiv":
            return _division(value.dims[0], sign, value.dims[1])
        case "real":
            return _print(args[0])
        case "select" | "fselect":
            condition, then, otherwise = (_operand(arg, OR) for arg in args)
            return f"{then}{sign}{condition} else {otherwise}", level
        case "ge" | "eq" | "ne":
            return _comparison(op, value.ints[0])
        case "and" | "or":
            if (listed := _as_membership(value)) is not None:
                return listed
            return sign.join(_operand(arg, NOT) for arg in args), level
        case "not":
            return sign + _operand(args[0], NOT), level
    operands = [_print(arg) for arg in printed_order(value)]
    for position in _unconverted(value):
        operands[position] = f"1.0*{_bracket(operands[position], POWER)}", DIVIDE
    if level != ATOM:
        left = _bracket(operands[0], level + 1 if level in (POWER, COMPARE) else level)
        right = _bracket(operands[1], POWER + 1 if level > ADD else level + 1)
        return f"{left}{sign}{right}", level
    return f"{sign}({', '.join([source for source, _ in operands])})", ATOM


def printed_order(value: Expr) -> Sequence[Scalar]:
    """The operands, with the constant of a `min`, `max` or `broadcast` last, as it is in a sum."""
    if FORMULA_OPERATORS[value.op].associative:
        return sorted(value.args, key=lambda arg: isinstance(arg, int))
    return value.args


def _unconverted(value: Expr) -> list[int]:
    """Which operands need `1.0*` in front, because Python would not convert them to doubles."""
    args = value.args
    integers = [i for i, arg in enumerate(args) if isinstance(arg, Expr) and arg.op == "real"]
    if value.op in COMPARISONS:
        # Python compares without converting. Against a small constant the result is the same.
        is_small = [isinstance(arg, float) and abs(arg) < EXACT_IN_A_DOUBLE for arg in args]
        return [] if any(is_small) else integers
    return [0] if len(integers) == len(args) and value.op not in _CONVERTING else []


def _as_membership(junction: Expr) -> Printed | None:
    """`n == 1 or n == 128` as `n in (1, 128)`, and its negation with `not in`."""
    wanted, sign = ("eq", "in") if junction.op == "or" else ("ne", "not in")
    if any(part.op != wanted for part in junction.conds):
        return None
    tested = [split_constant(part.ints[0]) for part in junction.conds]
    if len({terms for terms, _ in tested}) > 1 or any(c < 0 for _, c in tested[0][0]):
        return None
    members = tuple(sorted(-constant for _, constant in tested))
    return f"{_operand(from_terms(tested[0][0]), ADD)} {sign} {members}", COMPARE


def _division(dividend: Dim, sign: str, divisor: Dim) -> Printed:
    return f"{_operand(dividend, MULTIPLY)}{sign}{_operand(divisor, POWER)}", DIVIDE


def remainders(value: Dim, outermost_first: bool = False) -> tuple[list[tuple[Dim, Dim, Dim]], Dim]:
    """Split off each `k*(x % d)` that makes the text shorter, as `(k, x, d)`; then the rest."""
    found = []
    atoms = value.args if isinstance(value, Sum) and len(value.args) > 1 else ()
    for atom in sorted(atoms, key=lambda atom: -atom.depth) if outermost_first else atoms:
        if atom.op != "floordiv":
            continue
        x, d = atom.dims
        scale = exact_quotient(-cofactor(value, atom), d)
        if scale is None or scale == 0:
            continue
        forms = [(scale, x, d)]
        if isinstance(d, int):  # x % d == d - 1 - (d - 1 - x) % d
            forms.append((-scale, d - 1 - x, d))
        rests = [(value - k * (y % d), (k, y, d)) for k, y, d in forms]
        rest, remainder = min(rests, key=_complexity)
        if len(split_constant(rest)[0]) + 1 < len(split_constant(value)[0]):
            value = rest
            found.append(remainder)
    return found, value


def _complexity(option: tuple[Dim, tuple[Dim, Dim, Dim]]) -> tuple[int, bool, bool]:
    rest, (_, dividend, _) = option
    terms, constant = split_constant(rest)
    return len(terms), split_constant(dividend)[1] != 0, constant != 0


def _signed_terms(value: Dim) -> tuple[list[Printed], list[Printed]]:
    """The terms that are added, and those that are subtracted."""
    found, value = remainders(value)
    added: list[Printed] = []
    subtracted: list[Printed] = []
    for k, x, d in found:
        negative = terms_of(k)[0][1] < 0
        scale = [] if k in (1, -1) else [_print(-k if negative else k)]
        (subtracted if negative else added).append(_product([*scale, _division(x, " % ", d)]))
    # Print `seq + 2*past`, since `2*past + seq` can be misread as twice a dim named `past + seq`.
    for monomial, c in sorted(terms_of(value), key=lambda term: (-len(term[0]), term[1] != 1)):
        factors = [_print(abs(c))] if abs(c) != 1 or not monomial else []
        factors += [_repeated(atom, len(list(run))) for atom, run in groupby(monomial)]
        (added if c > 0 else subtracted).append(_product(factors))
    return added, subtracted


def _repeated(atom: Int, count: int) -> Printed:
    return _print(atom) if count == 1 else (f"{_operand(atom, ATOM)}**{count}", POWER)


def _product(factors: list[Printed]) -> Printed:
    if len(factors) == 1:
        return factors[0]
    return "*".join(_bracket(factor, MULTIPLY) for factor in factors), MULTIPLY


def _sum(added: list[Printed], subtracted: list[Printed]) -> Printed:
    if len(added) <= 1 and not subtracted:
        return added[0] if added else ("0", ATOM)
    head = " + ".join(_bracket(term, DIVIDE) for term in added)
    if not added:
        head, subtracted = f"-{_bracket(subtracted[0], MULTIPLY)}", subtracted[1:]
    return " - ".join([head, *(_bracket(term, DIVIDE) for term in subtracted)]), ADD


def _polynomial(value: Sum) -> Printed:
    terms, constant = split_constant(value)
    (atom, *others), scale = terms[0]
    if len(terms) == 1 and not others and scale == 1 and atom.op == "floordiv":
        x, d = atom.dims
        if isinstance(d, int) and split_constant(x)[1]:  # (h + 1)//2 - 1 reads better as (h - 1)//2
            return _division(x + constant * d, "//", d)
    expanded = _sum(*_signed_terms(value))
    factors = _factors(value)
    if len(factors) < 2:
        return expanded
    factored = _product([_print(factor) for factor in factors])
    return factored if len(factored[0]) <= len(expanded[0]) else expanded


def _factors(value: Sum) -> list[Dim]:
    """`b*h*w + b*h + b*w + b` as `b`, `h + 1` and `w + 1`, as far as trial division finds."""
    if not 1 < len(value.terms) <= _MAX_FACTORED_TERMS or len(value.terms[0][0]) < 2:
        return [value]
    monomial, scale = common_factor(value.terms)
    divisors = [from_terms([(monomial, scale)]), *(cofactor(value, atom) for atom in value.args)]
    for divisor in divisors:
        quotient = None if divisor in (0, 1, -1) else exact_quotient(value, divisor)
        if isinstance(quotient, Int) and terms_of(divisor)[0][1] > 0:
            parts = (_factors(p) if isinstance(p, Sum) else [p] for p in (divisor, quotient))
            found = [factor for part in parts for factor in part]
            return sorted(found, key=lambda factor: (len(terms_of(factor)) > 1, sort_key(factor)))
    return [value]


def _comparison(op: str, value: Int) -> Printed:
    terms, constant = split_constant(value)
    flag = terms[0][0][0]
    if isinstance(flag, Var) and flag.boolean and op == "ge" and value in (flag - 1, -flag):
        return (flag.name, ATOM) if constant else (f"not {flag.name}", NOT)
    added, subtracted = _signed_terms(value)
    sign = FORMULA_OPERATORS[op].sign
    if op == "ge" and len(subtracted) > 1 and subtracted[-1][0] == "1":  # a >= b + 1
        sign, subtracted = ">", subtracted[:-1]
    # Swap the sides if the left is a constant, or if that puts a single term before a sum.
    if all(term[0].isdigit() for term in added) or (
        op != "ge" and len(subtracted) == 1 < len(added) and not subtracted[0][0].isdigit()
    ):
        added, subtracted, sign = subtracted, added, sign.replace(">", "<")
    if constant > 0 and not subtracted and len(added) > 1 and added[-1][0].isdigit():
        added, subtracted = added[:-1], [(f"-{added[-1][0]}", ADD)]  # a + 3 >= 0 as a >= -3
    left, right = (_bracket(_sum(side, []), ADD) for side in (added, subtracted))
    return f"{left} {sign} {right}", COMPARE


Expr.printer = text
