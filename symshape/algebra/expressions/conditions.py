"""Conditions in normal form: one integer against 0, joined by `and` and `or`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from math import inf

from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.expressions.nodes import Cond, Dim, Int, Spelled, Sum, Truth, key_of, node
from symshape.algebra.expressions.polynomials import (
    content,
    linear_in,
    split_constant,
    with_constant,
)


def meant(value: object) -> Truth:
    """A value that was passed as a condition. `d != 1` is read as `ne(d, 1)`, with a warning."""
    if type(value) is not Spelled:
        return value if isinstance(value, Cond) else bool(value)
    a, b = value.operands
    sign, builder = ("!=", ne) if value else ("==", eq)
    warnings.warn(
        f"`{a} {sign} {b}` compares spellings inside a rule. It is taken for the condition "
        f"{builder.__name__}({a}, {b}), but `and`, `or`, `not` and `if` do not see that: "
        "build conditions with eq, ne, all_of and any_of from symshape.algebra",
        stacklevel=3,
    )
    return builder(a, b)


def nonnegative(value: Dim) -> Truth:
    """`value >= 0`, with coprime coefficients and a lone floor division solved for."""
    if not isinstance(value, Int):
        return bool(value >= 0)
    is_plain = value.op == "var" or (value.op == "sum" and value.depth == 1)
    if is_plain and (type(value) is not Sum or value.terms[0][1] in (1, -1)):
        return node(Cond, "ge", (value,))  # the usual case, with nothing to divide or solve
    terms, constant = split_constant(value)
    g = content(terms)
    if g > 1:
        value = with_constant(tuple([(m, c // g) for m, c in terms]), constant // g)
    divisions = [atom for monomial, _ in terms for atom in monomial if atom.op == "floordiv"]
    if len(divisions) == 1 and isinstance(divisions[0].args[1], int):
        x, d = divisions[0].args
        match linear_in(value, divisions[0]):
            case (1, rest):  # x//d >= -rest  iff  x >= -d*rest
                return nonnegative(x + d * rest)
            case (-1, rest):  # x//d <= rest  iff  x < d*(rest + 1)
                return nonnegative(d * rest + (d - 1) - x)
    return _compare("ge", value, nonnegative)


def is_zero(value: Dim) -> Truth:
    """`value == 0`, with coprime coefficients of which the first is positive."""
    if not isinstance(value, Int):
        return bool(value == 0)
    terms, constant = split_constant(value)
    g = content(terms) if terms[0][1] > 0 else -content(terms)
    if constant % g:
        return False
    if g != 1:
        value = with_constant(tuple([(m, c // g) for m, c in terms]), constant // g)
    return _compare("eq", value, is_zero)


def _compare(op: str, value: Dim, again: Callable[[Dim], Truth]) -> Truth:
    """A comparison of a choice between two constants is a choice between two truths."""
    terms, constant = split_constant(value)
    monomial, scale = terms[0]
    if monomial[0].op == "select" and len(terms) == len(monomial) == 1:
        condition, then, otherwise = monomial[0].args
        if isinstance(then, int) and isinstance(otherwise, int):
            return choose(
                condition, again(scale * then + constant), again(scale * otherwise + constant)
            )
    return node(Cond, op, (value,))


def eq(a: Dim, b: Dim) -> Truth:
    if type(a) is int and type(b) is int:
        return a == b
    return True if a is b else is_zero(a - b)


def ne(a: Dim, b: Dim) -> Truth:
    return a != b if type(a) is int and type(b) is int else negate(eq(a, b))


def negate(condition: Truth) -> Truth:
    if not isinstance(condition, Cond):
        condition = meant(condition)
        return negate(condition) if isinstance(condition, Cond) else not condition
    match condition.op:
        case "ge":
            return nonnegative(-1 - condition.args[0])
        case "eq":
            return node(Cond, "ne", condition.args)
        case "ne":
            return node(Cond, "eq", condition.args)
        case "and":
            return any_of(map(negate, condition.args))
        case "or":
            return all_of(map(negate, condition.args))
        case "not":
            inner: Cond = condition.args[0]
            return inner
    return node(Cond, "not", (condition,))


def all_of(conditions: Iterable[Truth]) -> Truth:
    return _join("and", conditions, absorbing=False)


def any_of(conditions: Iterable[Truth]) -> Truth:
    return _join("or", conditions, absorbing=True)


def _join(op: str, conditions: Iterable[Truth], absorbing: bool) -> Truth:
    parts: set[Cond] = set()
    for condition in conditions:
        if not isinstance(condition, Cond):
            condition = meant(condition)
        if not isinstance(condition, Cond):
            if condition is absorbing:
                return absorbing
        elif condition.op == op:
            parts.update(condition.args)
        else:
            parts.add(condition)
    if len(parts) < 2:
        return parts.pop() if parts else not absorbing
    return node(Cond, op, tuple(sorted(parts, key=key_of)))


def implies(premise: Truth, conclusion: Truth) -> Truth:
    return any_of((negate(premise), conclusion))


def choose(condition: Truth, then: Truth, otherwise: Truth) -> Truth:
    """`then if condition else otherwise`."""
    if then is otherwise:
        return then
    condition = meant(condition)
    return any_of((all_of((condition, then)), all_of((negate(condition), otherwise))))


def conjuncts(condition: Truth) -> tuple[Truth, ...]:
    if isinstance(condition, Cond) and condition.op == "and":
        return condition.args
    return () if condition is True else (condition,)


def membership(value: Dim, values: StridedInterval) -> Truth:
    """The condition that an integer is one of these."""
    low, high, step, remainder = values
    if not step:
        return eq(value, low)
    in_step = step == 1 or eq(value % step, remainder)
    return all_of((low == -inf or value >= low, high == inf or value <= high, in_step))
