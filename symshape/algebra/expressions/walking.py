"""Walks over formulas: evaluating them, substituting in them, and listing their parts."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar, cast, overload

from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Number,
    Polynomial,
    Real,
    Scalar,
    Sum,
    Truth,
    Var,
    Variable,
    from_terms,
    prod,
    terms_of,
)
from symshape.algebra.expressions.operators import FORMULA_OPERATORS, construct
from symshape.algebra.expressions.scalars import as_dim

# The number that each variable stands for. `evaluate` adds the formulas that it has computed.
Values: TypeAlias = dict[Expr, int | float]
# Dicts are invariant, so the narrower ones that callers start from must be listed.
_Known: TypeAlias = "Values | dict[Var, int] | dict[Variable, int | float]"
Part = TypeVar("Part", bound=Expr)

EVALUATORS = {op: row.evaluate for op, row in FORMULA_OPERATORS.items()}


@overload
def rebuild(expr: Int, args: Sequence[Scalar]) -> Dim: ...
@overload
def rebuild(expr: Cond, args: Sequence[Scalar]) -> Truth: ...
@overload
def rebuild(expr: Real, args: Sequence[Scalar]) -> Number: ...
@overload
def rebuild(expr: Expr, args: Sequence[Scalar]) -> Scalar: ...
def rebuild(expr: Expr, args: Sequence[Scalar]) -> Scalar:
    """The same operation on other arguments, in normal form."""
    if all(map(operator.is_, args, expr.args)):
        return expr
    if isinstance(expr, Sum):
        replaced = dict(zip(expr.args, map(as_dim, args), strict=True))
        total: Polynomial = {}
        for monomial, scale in expr.terms:
            for part, c in terms_of(prod([replaced[atom] for atom in monomial])):
                total[part] = total.get(part, 0) + scale * c
        return from_terms(total.items())
    # A division by 0, or the rounding of an infinity or NaN, has no value. Either it is in a
    # branch that is not taken or a constraint refuses these sizes, so 0 can stand for it.
    if expr.op == "floordiv" and not isinstance(args[1], Expr) and args[1] == 0:
        return 0
    if isinstance(expr, Int) and isinstance(args[0], float) and not math.isfinite(args[0]):
        return 0
    return construct(expr.op, *args)


@overload
def substitute(value: Truth, replacements: Mapping[Part, Scalar]) -> Truth: ...  # type: ignore[overload-overlap]
@overload
def substitute(value: Dim, replacements: Mapping[Part, Scalar]) -> Dim: ...
@overload
def substitute(value: Number, replacements: Mapping[Part, Scalar]) -> Number: ...
@overload
def substitute(value: Scalar, replacements: Mapping[Part, Scalar]) -> Scalar: ...
def substitute(value: Scalar, replacements: Mapping[Part, Scalar]) -> Scalar:
    """Replace variables or whole atoms, all at once."""
    if not isinstance(value, Expr):
        return value
    given, done = cast("Mapping[Expr, Scalar]", replacements), dict[Expr, Scalar]()
    # Parts without a replaced variable are skipped, unless listing those would take longer.
    is_few = len(given) < value.size
    affected = frozenset().union(*(key.variables for key in given)) if is_few else value.variables

    def visit(part: Scalar) -> Scalar:
        if not isinstance(part, Expr) or affected.isdisjoint(part.variables):
            return part
        if part in given:
            return given[part]
        if part not in done:
            done[part] = rebuild(part, [visit(arg) for arg in part.args])
        return done[part]

    return visit(value)


@overload
def evaluate(value: Truth, known: _Known) -> bool | None: ...
@overload
def evaluate(value: Dim, known: _Known) -> int | None: ...
@overload
def evaluate(value: Scalar | None, known: _Known) -> int | float | None: ...
def evaluate(value: Scalar | None, known: Values) -> int | float | None:  # type: ignore[misc]
    """The number that a formula gives. None if a variable is not known, or a part has no value.

    The result of every part is added to `known`, which makes it a cache for later calls.
    """
    if not isinstance(value, Expr):
        return value
    if value in known:
        return known[value]
    op = value.op
    result: int | float | None
    term: int | float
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
        # One operand can decide the result, even if another has no value.
        deciding = op == "or"
        result, is_defined = not deciding, True
        for part in value.args:
            truth = evaluate(part, known)
            if truth is None:
                is_defined = False
            elif truth == deciding:
                result, is_defined = deciding, True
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
        try:
            result = EVALUATORS[op](*operands)
        except (ArithmeticError, ValueError):
            return None
    if result is not None:
        known[value] = result
    return result


def parts_of(values: Iterable[object]) -> Iterator[Expr]:
    """Each distinct node of these values, with operands before the nodes that use them."""
    found: dict[Expr, None] = {}
    _collect(values, found)
    return iter(found)


def _collect(values: Iterable[object], found: dict[Expr, None]) -> None:
    for value in values:
        if isinstance(value, Expr) and value not in found:
            if value.args:
                _collect(value.args, found)
            found[value] = None
