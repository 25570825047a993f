"""Evaluating and rebuilding expressions."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from symshape.algebra.expressions import functions, nodes, operators
from symshape.algebra.expressions.nodes import (
    Expr,
    Int,
    Polynomial,
    Scalar,
    Sum,
    from_terms,
    terms_of,
)
from symshape.algebra.expressions.scalars import Operator

# Numbers by variable, and by formula once it is evaluated. Each is of its key's kind.
Values: TypeAlias = "dict[Any, Any]"

BUILDERS: dict[str, Operator] = {
    "floordiv": nodes.floordiv,
    "min": nodes.minimum,
    "max": nodes.maximum,
    "broadcast": functions.broadcast,
    "select": functions.select,
    "fselect": operators.select_real,
    "ratio": operators.ratio,
    "ge": nodes.nonnegative,
    "eq": nodes.is_zero,
    "ne": lambda value: nodes.ne(value, 0),
    "not": nodes.negate,
    "and": lambda *parts: nodes.all_of(parts),
    "or": lambda *parts: nodes.any_of(parts),
    **{op: partial(operators.arithmetic, op) for op in operators.ARITHMETIC},
    **{op: partial(operators.to_int, op) for op in operators.ROUNDINGS},
    **{op: partial(operators.compare, op) for op in operators.COMPARISONS},
}
EVALUATORS: dict[str, Operator] = {
    "floordiv": lambda a, b: a // b if b else None,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: max([size for size in sizes if size != 1], default=1),
    "ge": lambda value: value >= 0,
    "eq": lambda value: value == 0,
    "ne": lambda value: value != 0,
    "not": lambda truth: not truth,
    **operators.ARITHMETIC,
    "real": lambda n: float(n) if abs(n) <= sys.float_info.max else None,
    "ratio": operators.integer_ratio,
    **operators.COMPARISONS,
    **{
        op: partial(lambda rounding, x: rounding(x) if math.isfinite(x) else None, rounding)
        for op, rounding in operators.ROUNDINGS.items()
    },
}


def rebuild(expr: Expr, args: Sequence[Scalar]) -> Any:
    """The same operation on other arguments, in normal form."""
    if all(map(operator.is_, args, expr.args)):
        return expr
    if isinstance(expr, Sum):
        replaced: Values = dict(zip(expr.args, args, strict=True))
        total: Polynomial = {}
        for monomial, scale in expr.terms:
            for part, c in terms_of(nodes.prod([replaced[atom] for atom in monomial])):
                total[part] = total.get(part, 0) + scale * c
        return from_terms(total.items())
    # Such a node sits in a branch that is never taken, or a constraint refuses it: any value does.
    if expr.op == "floordiv" and not isinstance(args[1], Expr) and args[1] == 0:
        return 0
    if isinstance(expr, Int) and isinstance(args[0], float) and not math.isfinite(args[0]):
        return 0
    return BUILDERS[expr.op](*args)


def substitute(value: object, replacements: Mapping[Any, object]) -> Any:
    """Replace variables or whole atoms, all at once."""
    done = dict(replacements)

    def visit(part: object) -> Any:
        if not isinstance(part, Expr):
            return part
        if part not in done:
            done[part] = rebuild(part, [visit(arg) for arg in part.args])
        return done[part]

    return visit(value)


def evaluate(value: object, known: Values) -> Any:
    """The value given those of the variables; None if it needs another, or divides by zero.

    Every part's result is added to `known`, which so serves as a cache for later calls.
    """
    if not isinstance(value, Expr):
        return value
    if value in known:
        return known[value]
    op = value.op
    if type(value) is Sum:
        result = 0
        for monomial, term in value.terms:
            for atom in monomial:
                factor = known.get(atom)
                if factor is None and (factor := evaluate(atom, known)) is None:
                    return None
                term *= factor
            result += term
    elif op == "var":
        return None
    elif op in ("select", "fselect"):
        taken = evaluate(value.args[0], known)
        if taken is None:
            return None
        result = evaluate(value.args[1 if taken else 2], known)
    elif op in ("and", "or"):
        # One part can settle it, even if another is undefined.
        settling = op == "or"
        result, is_defined = not settling, True
        for part in value.args:
            truth = evaluate(part, known)
            if truth is None:
                is_defined = False
            elif truth == settling:
                result, is_defined = settling, True
                break
        if not is_defined:
            return None
    else:
        operands = []
        for arg in value.args:
            operand = known.get(arg) if isinstance(arg, Expr) else arg
            if operand is None and (operand := evaluate(arg, known)) is None:
                return None
            operands.append(operand)
        result = EVALUATORS[op](*operands)
    if result is not None:
        known[value] = result
    return result


def parts_of(values: Iterable[object]) -> Iterator[Expr]:
    """Each distinct node of these values, arguments before what uses them."""
    found: dict[Expr, None] = {}
    _collect(values, found)
    return iter(found)


def _collect(values: Iterable[object], found: dict[Expr, None]) -> None:
    for value in values:
        if isinstance(value, Expr) and value not in found:
            if value.args:
                _collect(value.args, found)
            found[value] = None
