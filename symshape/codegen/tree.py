"""`Formula`: an expression as plain data, whose operators are fixed for good.

The algebra's own nodes are in a normal form that suits the prover and may change.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from itertools import permutations
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import Dim, Expr, Int, RealVar, Scalar, Var
from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.nodes import Sum, exact_quotient, split_constant, terms_of
from symshape.algebra.expressions.printing import remainders
from symshape.pickling import stored_as

Term: TypeAlias = "Formula | int | float"

_RENAMED = {"real": "float", "fselect": "select", "ratio": "truediv"}


@stored_as("formula tree")
@frozen(cache_hash=True, repr=False)
class Formula:
    """One operator with its arguments, or a variable: `op` is then "var", and it has a `name`.

    Constants are plain ints, floats and bools. Formulas are immutable, equal if they are spelled
    alike, and suit `match`: `case Formula("floordiv", (x, 128))`.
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
        return _comparison(value.op, value.args[0])
    args = value.args
    if value.op in ("min", "max", "broadcast"):  # Constants last, as in a sum.
        args = tuple(sorted(args, key=lambda arg: isinstance(arg, int)))
    return Formula(_RENAMED.get(value.op, value.op), tuple(map(tree_of, args)))


def nested_remainders(value: Sum) -> Iterator[tuple[Dim, Int, Int, Dim]]:
    """Each `c*(x//k) - c*n*(x//(k*n))` in a sum, as `(c, x//k, x//(k*n), n)`.

    If n is positive, that is `c*(x//k % n)`.
    """
    for inner, outer in permutations([atom for atom in value.args if atom.op == "floordiv"], 2):
        modulus = exact_quotient(outer.args[1], inner.args[1])
        if modulus is not None and inner.args[0] is outer.args[0]:
            scale = exact_quotient(-cofactor(value, outer), modulus)
            if scale is not None:
                yield scale, inner, outer, modulus


def remainders_in(value: Dim) -> tuple[list[tuple[Dim, Dim, Dim]], Dim]:
    """As `remainders`, with the nested ones that need no fact."""
    found, rest = remainders(value)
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


def _comparison(op: str, difference: Expr) -> Term:
    """The algebra compares one integer with 0. Here each side gets its own terms."""
    flag, *others = difference.variables
    if isinstance(flag, Var) and flag.boolean and not others and op == "ge":
        if difference is flag - 1:
            return tree_of(flag)
        if difference is -flag:
            return Formula("not", (tree_of(flag),))
    terms = _terms(difference)  # type: ignore[arg-type]
    left = [_product(scale, factors) for scale, factors in terms if scale > 0]
    right = [_product(-scale, factors) for scale, factors in terms if scale < 0]
    return Formula(op, (_joined("add", left, 0), _joined("add", right, 0)))
