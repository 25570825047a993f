"""`Formula`: an expression as plain data, whose operators are fixed for good.

The algebra's own nodes are in a normal form that suits the prover and may change.
"""

from __future__ import annotations

import weakref
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import Dim, Expr, RealVar, Scalar, Var
from symshape.algebra.expressions.nodes import Sum
from symshape.algebra.expressions.polynomials import terms_of
from symshape.algebra.expressions.printing import remainders

Term: TypeAlias = "Formula | int | float"

_RENAMED = {"real": "float", "fselect": "select", "ratio": "truediv"}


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


def _terms(value: Dim) -> list[tuple[int, list[Term]]]:
    """A polynomial as coefficients with their factors, the constant last."""
    found, rest = remainders(value)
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
