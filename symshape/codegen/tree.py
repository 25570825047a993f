"""`Formula`: the public tree form of a formula, as plain data with documented operators.

The algebra's own nodes stay private, since their normal form suits the prover and may change.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from itertools import permutations
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import Dim, Expr, Int, RealVar, Scalar, Truth, Var, parts_of, substitute
from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.nodes import Sum, exact_quotient, split_constant, terms_of
from symshape.algebra.expressions.operators import FORMULA_OPERATORS
from symshape.algebra.expressions.printing import printed_order, remainders
from symshape.pickling import stored_as

Term: TypeAlias = "Formula | int | float"
Prover: TypeAlias = Callable[[Truth], bool]  # whether a condition is proven to hold
# For a division: whether the dividend is never negative, and the divisor's sign (0 if unknown).
Signs: TypeAlias = tuple[bool, int]
UNKNOWN_SIGNS: Signs = False, 0


@stored_as("formula tree")
@frozen(cache_hash=True, repr=False)
class Formula:
    """One operator with its arguments, or a variable: `op` is then "var", and it has a `name`.

    Constants are plain ints, floats and bools. Formulas are immutable, are equal if they have the
    same form, and work with `match`: `case Formula("floordiv", (x, 128))`.
    """

    op: str
    args: tuple[Term, ...] = ()
    name: str | None = None

    def __repr__(self) -> str:
        if self.op == "var":
            return str(self.name)
        return f"{self.op}({', '.join(map(repr, self.args))})"


_trees: weakref.WeakKeyDictionary[Expr, Term] = weakref.WeakKeyDictionary()


def tree_of(value: Scalar) -> Term:
    if not isinstance(value, Expr):
        return value
    if value not in _trees:
        _trees[value] = _converted(value)
    return _trees[value]


def _converted(value: Expr) -> Term:
    if isinstance(value, Var | RealVar):
        return Formula("var", name=value.name)
    if isinstance(value, Sum):
        return _joined("add", [_product(scale, factors) for scale, factors in _terms(value)], 0)
    if value.op in ("ge", "eq", "ne"):
        return _comparison(value.op, value.ints[0])
    name = FORMULA_OPERATORS[value.op].tree_name or value.op
    return Formula(name, tuple(map(tree_of, printed_order(value))))


def nested_remainders(value: Sum) -> Iterator[tuple[Dim, Int, Int, Dim]]:
    """Each `c*(x//k) - c*n*(x//(k*n))` in a sum, as `(c, x//k, x//(k*n), n)`.

    If n is positive, that is `c*(x//k % n)`.
    """
    for inner, outer in permutations([atom for atom in value.args if atom.op == "floordiv"], 2):
        modulus = exact_quotient(outer.dims[1], inner.dims[1])
        if modulus is not None and inner.args[0] is outer.args[0]:
            scale = exact_quotient(-cofactor(value, outer), modulus)
            if scale is not None:
                yield scale, inner, outer, modulus


def with_nested_divisions(value: Scalar, holds: Prover) -> Scalar:
    """Write `x//(k*n)` as `x//k//n` where that lets a sum become the remainder `x//k % n`."""
    nested: dict[Expr, Scalar] = {}
    for part in parts_of([value]):
        if type(part) is Sum:
            for _, inner, outer, modulus in nested_remainders(part):
                if holds(modulus >= 0):
                    nested[outer] = inner // modulus
    return substitute(value, nested) if nested else value


def remainders_in(value: Dim) -> tuple[list[tuple[Dim, Dim, Dim]], Dim]:
    """Like `remainders`, and also finds the nested ones that hold without any fact."""
    found, rest = remainders(value, outermost_first=True)
    for scale, inner, _, modulus in nested_remainders(rest) if type(rest) is Sum else ():
        shorter = rest - scale * (inner % modulus)
        if len(split_constant(shorter)[0]) + 1 < len(split_constant(rest)[0]):
            found.append((scale, inner, modulus))
            rest = shorter
    return found, rest


def _terms(value: Dim) -> list[tuple[int, list[Term]]]:
    """A polynomial as coefficients with their factors, the constant last."""
    found, rest = remainders_in(value)
    terms: list[tuple[int, list[Term]]] = []
    for scale, dividend, divisor in found:
        mod = Formula("mod", (tree_of(dividend), tree_of(divisor)))
        terms += [(c, [*map(tree_of, monomial), mod]) for monomial, c in terms_of(scale)]
    terms += [(c, [*map(tree_of, monomial)]) for monomial, c in terms_of(rest) if c]
    return terms


def _product(scale: int, factors: list[Term]) -> Term:
    return _joined("mul", factors if scale == 1 else [scale, *factors], 1)


def _joined(op: str, parts: list[Term], neutral: int) -> Term:
    if len(parts) < 2:
        return parts[0] if parts else neutral
    return Formula(op, tuple(parts))


def _comparison(op: str, difference: Int) -> Term:
    """Turn `a - b >= 0` into `a >= b`: negative terms move to the right side."""
    flag, *others = difference.variables
    if isinstance(flag, Var) and flag.boolean and not others and op == "ge":
        if difference is flag - 1:
            return tree_of(flag)
        if difference is -flag:
            return Formula("not", (tree_of(flag),))
    terms = _terms(difference)
    left = [_product(scale, factors) for scale, factors in terms if scale > 0]
    right = [_product(-scale, factors) for scale, factors in terms if scale < 0]
    return Formula(op, (_joined("add", left, 0), _joined("add", right, 0)))


def division_signs(value: Scalar, holds: Prover) -> dict[tuple[Term, ...], Signs]:
    """The proven signs of each division, keyed by the trees of its two operands."""
    signs: dict[tuple[Term, ...], Signs] = {}
    for part in parts_of([value]):
        divisions = [found[1:] for found in remainders_in(part)[0]] if type(part) is Sum else []
        for dividend, divisor in [part.dims] if part.op == "floordiv" else divisions:
            # A divisor of 0 can be ignored, since the division then has no value.
            sign = 1 if holds(divisor >= 0) else -1 if holds(divisor <= 0) else 0
            # A remainder may be written from either end, as `x % 8` or as `7 - (7 - x) % 8`.
            for each in (dividend, divisor - 1 - dividend):
                signs[tree_of(each), tree_of(divisor)] = holds(each >= 0), sign
    return signs
