"""Functions of integer formulas and conditions that are not Python operators."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from operator import index
from typing import TypeGuard

from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Int,
    Polynomial,
    Sum,
    Truth,
    all_of,
    any_of,
    as_condition,
    eq,
    floordiv,
    from_terms,
    maximum,
    minimum,
    ne,
    negate,
    node,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.polynomials import key_of, scaled, without

# A broadcast of this many sizes is not flattened into a larger one. A chain of n additions has a
# broadcast of each length; they share such blocks, and would otherwise hold n*n operands in all.
_BROADCAST_BLOCK = 32
# The atoms that equal one of their operands, depending on a condition.
PIECEWISE = frozenset(("min", "max", "broadcast", "select"))


def is_linear(value: Dim) -> bool:
    """Whether it is a constant, a variable, or a sum of multiples of variables."""
    if type(value) is Sum:
        return value.depth == 1 and len(value.terms[0][0]) == 1
    return not isinstance(value, Int) or value.op == "var"


def cofactor(value: Dim, atom: Int) -> Dim:
    """The `c` with `value == c*atom + rest`, where `atom` is a factor of no term of `rest`."""
    parts = ((without(monomial, (atom,)), c) for monomial, c in terms_of(value))
    return from_terms((monomial, c) for monomial, c in parts if monomial is not None)


def total(values: Iterable[Dim]) -> Dim:
    """The sum of many integers, without the node that `sum` would build for each partial sum."""
    coefficients: Polynomial = {(): 0}
    for value in values:
        if type(value) is int:
            coefficients[()] += value
            continue
        for monomial, c in terms_of(value):
            coefficients[monomial] = coefficients.get(monomial, 0) + c
    return from_terms(coefficients.items()) if len(coefficients) > 1 else coefficients[()]


def ceildiv(a: Dim, b: Dim) -> Dim:
    if type(b) is int and b > 0:
        return floordiv(a + (b - 1), b)
    return -floordiv(-a, b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """Division that rounds toward zero, as C's does."""
    down, up = floordiv(a, b), ceildiv(a, b)
    if down is up:
        return down
    if not isinstance(b, Int):
        return select(a >= 0, down, up) if b > 0 else select(a >= 0, up, down)
    return select(b >= 0, select(a >= 0, down, up), select(a >= 0, up, down))


def clamp(value: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(value, low), high)


def broadcast(*sizes: Dim) -> Dim:
    """The size that these broadcast to.

    To be defined everywhere, it is the largest size that is not 1, or else 1. Whether the sizes
    do broadcast is a separate condition.
    """
    formulas: set[Int] = set()
    constants = []
    for size in sizes:
        parts = size.dims if _is_broadcast(size) and len(size.args) < _BROADCAST_BLOCK else (size,)
        for part in parts:
            if isinstance(part, Int):
                formulas.add(part)
            elif part != 1:
                constants.append(index(part))
    for block in [formula for formula in formulas if formula.op == "broadcast"]:
        formulas = {formula for formula in formulas if not _broadcasts(block, formula)}
    args: list[Dim] = [max(constants)] if constants else []
    args += sorted(formulas, key=key_of)
    if len(args) > 1:
        return node(Int, "broadcast", tuple(args))
    return args[0] if args else 1


def _is_broadcast(size: Dim) -> TypeGuard[Int]:
    return isinstance(size, Int) and size.op == "broadcast"


def _broadcasts(block: Int, size: Int) -> bool:
    """Whether a size is an operand of this broadcast, or of one among its operands."""
    if not size.variables <= block.variables:
        return False
    return any(arg is size or (_is_broadcast(arg) and _broadcasts(arg, size)) for arg in block.dims)


def select(condition: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`."""
    if not isinstance(condition, Cond):
        truth = as_condition(condition)
        if isinstance(truth, Cond):
            return select(truth, then, otherwise)
        return then if truth else otherwise
    if then is otherwise or (not isinstance(then, Int) and then == otherwise):
        return then
    if condition.op == "ne":
        return select(node(Cond, "eq", condition.args), otherwise, then)
    if condition.op in ("ge", "eq"):
        gap, offset = split_constant(then - otherwise)
        tested, constant = split_constant(condition.ints[0])
        for sign in (1, -1) if len(gap) == len(tested) else ():
            if gap[0][1] * sign != tested[0][1] or scaled(gap, sign) != tested:
                continue
            # Here sign*(then - otherwise) == the tested value + excess.
            excess = sign * offset - constant
            if condition.op == "eq" and excess == 0:  # The branches are equal where it holds.
                return otherwise
            if condition.op == "ge" and excess in (0, 1):
                return maximum(then, otherwise) if sign > 0 else minimum(then, otherwise)
    return node(Int, "select", (condition, then, otherwise))


def implies(premise: Truth, conclusion: Truth) -> Truth:
    return any_of((negate(premise), conclusion))


def conjuncts(condition: Truth) -> tuple[Truth, ...]:
    if isinstance(condition, Cond) and condition.op == "and":
        return condition.conds
    return () if condition is True else (condition,)


def membership(value: Dim, values: StridedInterval) -> Truth:
    """The condition that an integer is a member of a set."""
    low, high, step, remainder = values.first, values.last, values.step, values.remainder
    if not step:
        return eq(value, low)
    in_step = step == 1 or eq(value % step, remainder)
    return all_of((low == -inf or value >= low, high == inf or value <= high, in_step))


def cases_of(atom: Int) -> Iterable[tuple[Truth, Dim]]:
    """Split an atom into cases: conditions that cover all sizes, each with the atom's value."""
    args = atom.dims
    if atom.op == "select":
        condition, then, otherwise = atom.choice
        return [(condition, then), (negate(condition), otherwise)]
    if atom.op == "floordiv":
        x, d = args
        remainder = x - d * atom
        return [
            (all_of((d > 0, remainder >= 0, remainder < d)), atom),
            (all_of((d < 0, remainder <= 0, remainder > d)), atom),
            (eq(d, 0), 0),  # The result is undefined, so any fixed value will do.
        ]
    return ((all_of(_prefers(atom.op, a, b) for b in args if b is not a), a) for a in args)


def _prefers(op: str, a: Dim, b: Dim) -> Truth:
    """The condition that `op(a, b)` is `a`."""
    if op == "broadcast":
        return any_of((eq(b, 1), all_of((ne(a, 1), a >= b))))
    return a <= b if op == "min" else a >= b
