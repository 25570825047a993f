"""`Schedule`: how to solve for the variables from given sizes, and in which order to compute."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    RealVar,
    Scalar,
    Var,
    Variable,
    as_dim,
    evaluate,
    parts_of,
    prod,
    terms_of,
    total,
    variables_of,
)
from symshape.algebra.expressions.nodes import Monomial, Sum, from_terms, linear_in
from symshape.algebra.expressions.polynomials import content, without
from symshape.algebra.expressions.walking import Values, rebuild

Reducible = TypeVar("Reducible")  # a formula, or a nested tuple of them


class Schedule:
    """What can be computed from some observed sizes, and in which order.

    The caller passes one number for each of `observed`; these are the `parameters`. `solved`
    defines other variables, each from the parameters and from those before it. A variable that is
    neither is *open*. A schedule checks nothing: its values are right only if the observations
    and the equalities that it was given can all hold.
    """

    def __init__(self, observed: Sequence[Scalar]) -> None:
        self.parameters: list[Variable] = []
        self.solved: dict[Expr, Scalar] = {}
        self.known: dict[Variable, None] = {}  # the parameters, then the solved variables
        # Each formula that is not itself a parameter, with its position and its parameter.
        self.equations: list[tuple[int, Dim, Var]] = []
        # A product of open variables may still be known, or be expressible in other open terms.
        self._rewrites: list[tuple[Monomial, Dim]] = []
        # The formulas that a parameter gives, although their variables are open.
        self._given_formulas: dict[object, Var] = {}
        self._unused: list[Dim] = []  # equations `x == 0` that could not be used yet
        for position, formula in enumerate(observed):
            if isinstance(formula, Var | RealVar) and formula not in self.known:
                parameter = formula
            else:
                parameter = Var(f"observed{position}")
                self.equations.append((position, as_dim(formula), parameter))
            self.parameters.append(parameter)
            self.known[parameter] = None
        self._solve([formula - parameter for _, formula, parameter in self.equations])
        for _, formula, parameter in self.equations:
            self.equate(formula, parameter)

    def learn(self, equalities: Iterable[Cond]) -> bool:
        """Solve with these equations too. Returns False if none has an open variable."""
        zeros = [e.ints[0] for e in equalities if not self.computes(e)]
        if zeros:
            self._solve(zeros)
        return bool(zeros)

    def equate(self, formula: Dim, parameter: Var) -> None:
        """Read a formula's value from a parameter, unless it can be computed already."""
        if not self.computes(self.reduced(formula)):
            self._given_formulas[formula] = parameter

    def _solve(self, zeros: Iterable[Dim]) -> None:
        """Gaussian elimination, with each product of atoms as one unknown."""
        waiting, self._unused = [*self._unused, *zeros], []
        while waiting := self._solve_singles(waiting):
            zero = waiting.pop(0)
            if not self._add_rewrite(self.reduced(zero)):
                self._unused.append(zero)
        for (atom, *others), _ in reversed(self._rewrites):
            is_open = not others and atom not in self.known
            if isinstance(atom, Var) and is_open and self.computes(value := self.reduced(atom)):
                self._assign(atom, value)

    def _solve_singles(self, zeros: list[Dim]) -> list[Dim]:
        """Solve each equation that is linear in its only open variable, and return the others."""
        count = -1
        while count != len(self.known):
            count = len(self.known)
            for zero in map(self.reduced, zeros):
                unknown, *others = variables_of(zero).difference(self.known) or [None]
                if others or not isinstance(unknown, Var):
                    continue
                linear = linear_in(zero, unknown)
                if linear and unknown not in variables_of(linear[1]):
                    self._assign(unknown, -linear[1] // linear[0])
            zeros = [zero for zero in zeros if not self.computes(zero)]
        return zeros

    def _add_rewrite(self, zero: Dim) -> bool:
        """Solve for one open term, as `past = observed - seq` or `n//4 = observed//4`."""
        terms = tuple(term for term in terms_of(zero) if not all(map(self.computes, term[0])))
        if not terms:
            return False
        divisor = content(terms)
        value = (from_terms(terms) - zero) // divisor
        for pivot, coefficient in sorted(terms, key=lambda term: len(term[0])):
            rest = from_terms((m, c // divisor) for m, c in terms if m != pivot)
            if abs(coefficient) == divisor and not set(parts_of([rest])).issuperset(pivot):
                self._rewrites.append((pivot, (value - rest) * (coefficient // divisor)))
                return True
        return False

    def _assign(self, variable: Var, formula: Dim) -> None:
        self.solved[variable] = formula
        self.known[variable] = None

    def define(self, formula: Dim) -> Var:
        """A new variable that stands for a formula, so that formulas built on it stay small."""
        variable = Var(f"defined{len(self.solved)}")
        self._assign(variable, formula)
        return variable

    def taking(self, parameters: Sequence[Variable], fixed: Mapping[Expr, Scalar]) -> Schedule:
        """A copy that takes these parameters, in this order. The others get the `fixed` values."""
        copied = copy.copy(self)
        copied.parameters, copied.solved = list(parameters), {**fixed, **self.solved}
        copied.known = dict(self.known)
        return copied

    def computes(self, value: object) -> bool:
        """Whether a value has no open variable."""
        return not isinstance(value, Expr) or self.known.keys() >= value.variables

    def reduced(self, value: Reducible) -> Reducible:
        """An equal formula, or a tuple of them, without open variables where that can be done."""
        if not (self._rewrites or self._given_formulas):
            return value
        if isinstance(value, tuple):
            return cast(Reducible, tuple(map(self.reduced, value)))
        if not isinstance(value, Expr) or self.computes(value):
            return value
        formula: Scalar = self._with_given_formulas(value) if self._given_formulas else value
        for pivot, replacement in self._rewrites:
            if not self.computes(formula):
                formula = _rewritten(formula, pivot, replacement, {})
        return cast(Reducible, formula)

    def _with_given_formulas(self, formula: Scalar) -> Scalar:
        if not isinstance(formula, Expr) or self.computes(formula):
            return formula
        if formula in self._given_formulas:
            return self._given_formulas[formula]
        return rebuild(formula, [self._with_given_formulas(arg) for arg in formula.args])

    def parts_for(self, values: Iterable[object], done: set[Expr]) -> Iterator[Expr]:
        """The parts to evaluate for these values, operands first. They are added to `done`."""
        # Definitions build on each other in chains as long as the graph, so this cannot recurse.
        stack: list[tuple[Expr | None, Iterator[object]]] = [(None, iter(values))]
        while stack:
            user, operands = stack[-1]
            for value in operands:
                if isinstance(value, Expr) and value not in done:
                    done.add(value)
                    own = (self.solved[value],) if value in self.solved else value.args
                    stack.append((value, iter(own)))
                    break
            else:
                stack.pop()
                if user is not None:
                    yield user

    def environment(self, numbers: Sequence[int | float]) -> Values:
        """The variables' values for these parameters. One that divides by zero gets None."""
        known: Values = dict(zip(self.parameters, numbers, strict=True))
        for target, formula in self.solved.items():
            known[target] = cast(int, evaluate(formula, known))
        return known


def _rewritten(value: Scalar, pivot: Monomial, by: Dim, done: dict[Expr, Scalar]) -> Scalar:
    """A formula with a product of atoms replaced, wherever it is a factor of a term."""
    if not isinstance(value, Expr) or not pivot[0].variables <= value.variables:
        return value
    if (value,) == pivot:
        return by
    if value not in done:
        result = rebuild(value, [_rewritten(arg, pivot, by, done) for arg in value.args])
        if isinstance(result, Sum) and len(pivot) > 1:
            result = total(c * _product(monomial, pivot, by) for monomial, c in result.terms)
        done[value] = result
    return done[value]


def _product(monomial: Monomial, pivot: Monomial, by: Dim) -> Dim:
    rest = without(monomial, pivot)
    return prod(monomial) if rest is None else by * _product(rest, pivot, by)
