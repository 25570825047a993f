"""From formulas to a routine: solve for the variables, then evaluate each distinct part once."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Int,
    RealVar,
    Scalar,
    Var,
    Variable,
    evaluate,
    parts_of,
    prod,
    terms_of,
    variables_of,
)
from symshape.algebra.expressions.nodes import Monomial, Sum, from_terms, linear_in
from symshape.algebra.expressions.polynomials import content, without
from symshape.algebra.expressions.walking import Values, rebuild

Formula = TypeVar("Formula")

_ASSOCIATIVE = ("min", "max", "broadcast")


class Schedule:
    """What can be computed from some observed sizes, and in which order.

    The caller passes one number for each of `observed`; these are the `parameters`. `solved`
    defines other variables, each from the parameters and from those before it. A routine checks
    nothing: its values are right if the observations and the equalities can all hold.
    """

    def __init__(self, observed: Sequence[Scalar]) -> None:
        self.parameters: list[Variable] = []
        self.solved: dict[Expr, Scalar] = {}
        self.known: dict[Variable, None] = {}  # in the order in which they became so
        # Each formula that is not itself a parameter, with its position and its parameter.
        self.equations: list[tuple[int, Dim, Var]] = []
        # Where variables stay open, a term may still be known, or be given by other open terms.
        self._rewrites: list[tuple[Monomial, Dim]] = []
        self._wholes: dict[object, Var] = {}
        self._unused: list[Dim] = []
        for position, formula in enumerate(observed):
            if isinstance(formula, Var | RealVar) and formula not in self.known:
                parameter = formula
            else:
                parameter = Var(f"observed{position}")
                self.equations.append((position, cast(Dim, formula), parameter))
            self.parameters.append(parameter)
            self.known[parameter] = None
        self._solve([formula - parameter for _, formula, parameter in self.equations])
        for _, formula, parameter in self.equations:
            self.equate(formula, parameter)

    def learn(self, equalities: Iterable[Cond]) -> bool:
        """Use conditions of the form `x == 0`. False if they tell nothing new."""
        zeros = [e.args[0] for e in equalities if not self.computes(e)]
        if zeros:
            self._solve(zeros)
        return bool(zeros)

    def equate(self, formula: Dim, parameter: Var) -> None:
        """Let a formula as a whole have a parameter's value, if nothing else gives it one."""
        if not self.computes(self.reduced(formula)):
            self._wholes[formula] = parameter

    def _solve(self, zeros: list[Dim]) -> None:
        """Gaussian elimination, with each product of atoms as one unknown."""
        waiting, self._unused = [*self._unused, *zeros], []
        while waiting := self._solve_singles(waiting):
            zero = waiting.pop(0)
            if not self._add_rewrite(self.reduced(zero)):
                self._unused.append(zero)
        for (atom, *others), _ in reversed(self._rewrites):
            is_open = isinstance(atom, Var) and not others and atom not in self.known
            if is_open and self.computes(value := self.reduced(atom)):
                self._assign(cast(Var, atom), value)

    def _solve_singles(self, zeros: list[Dim]) -> list[Dim]:
        """Use each equation that is linear in its one open variable, and give those left."""
        count = -1
        while count != len(self.known):
            count = len(self.known)
            for zero in map(self.reduced, zeros):
                unknown, *others = variables_of(zero).difference(self.known) or [None]
                linear = linear_in(zero, unknown) if isinstance(unknown, Var) else None
                if linear and not others and unknown not in variables_of(linear[1]):
                    self._assign(cast(Var, unknown), -linear[1] // linear[0])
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
        """A variable for a formula, so that what is built on it stays small."""
        variable = Var(f"defined{len(self.solved)}")
        self._assign(variable, formula)
        return variable

    def taking(self, parameters: Sequence[Variable], fixed: Mapping[Expr, Scalar]) -> Schedule:
        """A copy that takes its parameters in this order, but for those that are `fixed`."""
        twin = copy.copy(self)
        twin.parameters, twin.solved = list(parameters), {**fixed, **self.solved}
        twin.known = dict(self.known)
        return twin

    def computes(self, value: object) -> bool:
        return not isinstance(value, Expr) or self.known.keys() >= value.variables

    def reduced(self, value: Formula) -> Formula:
        """An equal formula, or a tuple of them, without open variables where that can be done."""
        if not (self._rewrites or self._wholes):
            return value
        if isinstance(value, tuple):
            return cast(Formula, tuple(map(self.reduced, value)))
        if self.computes(value):
            return value
        formula: object = self._with_wholes(value) if self._wholes else value
        for pivot, replacement in self._rewrites:
            if not self.computes(formula):
                formula = _rewritten(formula, pivot, replacement, {})
        return cast(Formula, formula)

    def _with_wholes(self, formula: object) -> Scalar:
        if not isinstance(formula, Expr) or self.computes(formula):
            return cast(Scalar, formula)
        if formula in self._wholes:
            return self._wholes[formula]
        return cast(Scalar, rebuild(formula, [self._with_wholes(arg) for arg in formula.args]))

    def schedule(self, values: Iterable[object], done: set[Expr]) -> Iterator[Expr]:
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

    def environment(self, numbers: Sequence[float]) -> Values:
        """The variables' values, for `evaluate`."""
        known: Values = dict(zip(self.parameters, numbers, strict=True))
        for target, formula in self.solved.items():
            known[target] = evaluate(formula, known)
        return known


def _rewritten(value: object, pivot: Monomial, by: Dim, done: dict[Expr, Scalar]) -> Scalar:
    """A formula with a product of atoms replaced, wherever it is a factor of a term."""
    if not isinstance(value, Expr) or not pivot[0].variables <= value.variables:
        return cast(Scalar, value)
    if (value,) == pivot:
        return by
    if value not in done:
        result = rebuild(value, [_rewritten(arg, pivot, by, done) for arg in value.args])
        if isinstance(result, Sum) and len(pivot) > 1:
            result = sum(c * _product(monomial, pivot, by) for monomial, c in result.terms)
        done[value] = result
    return done[value]


def _product(monomial: tuple[Int, ...], pivot: Monomial, by: Dim) -> Dim:
    rest = without(monomial, pivot)
    return prod(monomial) if rest is None else by * _product(rest, pivot, by)


class Writer(ABC):
    """Collects the statements of one function body, in a language that a subclass spells.

    Every part is evaluated, taken branch or not, so none may fail: a division by zero, or the
    rounding of a float that is not finite, gives 0. Where that matters, a constraint refuses.
    """

    def __init__(self, routine: Schedule, parameters: Iterable[str]) -> None:
        self.lines: list[str] = []
        self.routine = routine
        self._names: dict[object, str] = dict(zip(routine.parameters, parameters, strict=True))
        self._done: set[Expr] = set(routine.parameters)
        self._last_folds: dict[str, Expr] = {}

    def operand(self, value: Scalar) -> str:
        """A name or a literal for a value that the routine computes, after what that takes."""
        if not isinstance(value, Expr):
            return self.literal(value)
        if value not in self._names:
            for part in self.routine.schedule((value,), self._done):
                if part in self.routine.solved:
                    self._names[part] = self.operand(self.routine.solved[part])
                else:
                    self._names[part] = f"t{len(self._names)}"
                    self.assign(self._names[part], part)
        return self._names[value]

    def operands(self, part: Expr) -> list[str]:
        """Those of a part. A long `min`, `max` or `broadcast` builds on the one before, if it can.

        A chain of n additions has a broadcast of each length, which would take n*n statements.
        """
        args = part.args
        if part.op in _ASSOCIATIVE and len(args) > 2:
            last, self._last_folds[part.op] = self._last_folds.get(part.op), part
            if last is not None and (covered := set(last.args)) < set(args):
                args = (last, *(arg for arg in args if arg not in covered))
        return [self.operand(arg) for arg in args]

    @abstractmethod
    def literal(self, number: float) -> str: ...

    @abstractmethod
    def assign(self, name: str, part: Expr) -> None:
        """Append the statements that evaluate one part, whose operands have names."""
