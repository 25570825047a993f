"""Evaluating and rebuilding expressions."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from symshape.algebra.expressions import conditions, integers, reals
from symshape.algebra.expressions.nodes import Expr, Int, Sum
from symshape.algebra.expressions.polynomials import Polynomial, from_terms, terms_of

BUILDERS: dict[str, Callable[..., Any]] = {
    "floordiv": integers.floordiv,
    "min": integers.minimum,
    "max": integers.maximum,
    "broadcast": integers.broadcast,
    "select": integers.select,
    "fselect": reals.select_real,
    "ge": conditions.nonnegative,
    "eq": conditions.is_zero,
    "ne": lambda value: conditions.ne(value, 0),
    "not": conditions.negate,
    "and": lambda *parts: conditions.all_of(parts),
    "or": lambda *parts: conditions.any_of(parts),
    **{op: partial(reals.arithmetic, op) for op in reals.ARITHMETIC},
    **{op: partial(reals.to_int, op) for op in reals.ROUNDINGS},
    **{op: partial(reals.compare, op) for op in reals.COMPARISONS},
}
EVALUATORS: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // b if b else None,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: max([size for size in sizes if size != 1], default=1),
    "ge": lambda value: value >= 0,
    "eq": lambda value: value == 0,
    "ne": lambda value: value != 0,
    "not": lambda truth: not truth,
    **reals.ARITHMETIC,
    "real": lambda n: float(n) if abs(n) <= sys.float_info.max else None,
    **reals.COMPARISONS,
    **{
        op: partial(lambda rounding, x: rounding(x) if math.isfinite(x) else None, rounding)
        for op, rounding in reals.ROUNDINGS.items()
    },
}


def rebuild(expr: Expr, args: Sequence[Any]) -> Any:
    """The same operation on other arguments, in normal form."""
    if all(new is old for new, old in zip(args, expr.args, strict=True)):
        return expr
    if isinstance(expr, Sum):
        replaced = dict(zip(expr.args, args, strict=True))
        total: Polynomial = {}
        for monomial, scale in expr.terms:
            for part, c in terms_of(integers.prod([replaced[atom] for atom in monomial])):
                total[part] = total.get(part, 0) + scale * c
        return from_terms(total.items())
    # Such a node sits in a branch that is never taken, or a constraint refuses it: any value does.
    if expr.op == "floordiv" and args[1] == 0:
        return 0
    if isinstance(expr, Int) and isinstance(args[0], float) and not math.isfinite(args[0]):
        return 0
    return BUILDERS[expr.op](*args)


def substitute(value: Any, replacements: Mapping[Any, Any]) -> Any:
    """Replace variables or whole atoms, all at once."""
    done = dict(replacements)

    def visit(part: Any) -> Any:
        if not isinstance(part, Expr):
            return part
        if part not in done:
            done[part] = rebuild(part, [visit(arg) for arg in part.args])
        return done[part]

    return visit(value)


def evaluate(value: Any, known: dict[Any, Any]) -> Any:
    """The value given those of the variables; None if it needs another, or divides by zero.

    Every part's result is added to `known`, which so serves as a cache for later calls.
    """
    if not isinstance(value, Expr):
        return value
    if value in known:
        return known[value]
    result: Any
    op = value.op
    if op == "var":
        return None
    if type(value) is Sum:
        result = 0
        for monomial, term in value.terms:
            for atom in monomial:
                factor = evaluate(atom, known)
                if factor is None:
                    return None
                term *= factor
            result += term
    elif op in ("select", "fselect"):
        taken = evaluate(value.args[0], known)
        result = None if taken is None else evaluate(value.args[1 if taken else 2], known)
    else:
        args = [evaluate(arg, known) for arg in value.args]
        if op in ("and", "or"):
            absorbing = op == "or"
            result = absorbing if absorbing in args else None if None in args else not absorbing
        else:
            result = None if None in args else EVALUATORS[op](*args)
    if result is not None:
        known[value] = result
    return result


def parts_of(values: Iterable[Any]) -> Iterator[Expr]:
    """Each distinct node of these values, arguments before what uses them."""
    seen: set[Expr] = set()

    def visit(part: Any) -> Iterator[Expr]:
        if isinstance(part, Expr) and part not in seen:
            seen.add(part)
            for arg in part.args:
                yield from visit(arg)
            yield part

    for value in values:
        yield from visit(value)
