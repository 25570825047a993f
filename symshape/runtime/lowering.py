"""From formulas to a routine: solve for the variables, then evaluate each distinct part once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Int,
    RealVar,
    Scalar,
    Truth,
    Var,
    Variable,
    eq,
    evaluate,
    variables_of,
)
from symshape.algebra.expressions.polynomials import linear_in


class Routine:
    """What can be computed from some observed sizes, and in which order.

    The caller passes one number for each of `observed`; these are the `parameters`. `solved`
    defines the other variables from them, also through the `equalities` that legal sizes meet.
    `agreements` hold when the observations fit their formulas: `(position, condition)`.
    """

    def __init__(self, observed: Sequence[Scalar], equalities: Iterable[Cond] = ()) -> None:
        self.parameters: list[Variable] = []
        self.solved: dict[Expr, Scalar] = {}
        self.agreements: list[tuple[int, Truth]] = []
        self._known: set[Variable] = set()
        pending: list[tuple[Any, Var]] = []
        for position, formula in enumerate(observed):
            if isinstance(formula, Var | RealVar) and formula not in self._known:
                parameter = formula
            else:
                parameter = Var(f"observed{position}")
                pending.append((formula, parameter))
            self.parameters.append(parameter)
            self._known.add(parameter)
        differences = [formula - parameter for formula, parameter in pending]
        self._solve([*differences, *(equality.args[0] for equality in equalities)])
        for formula, parameter in pending:
            if self.computes(formula):
                self.agreements.append((self.parameters.index(parameter), eq(formula, parameter)))
            else:  # Its variables stay open, but the formula as a whole has a value.
                self.solved[formula] = parameter

    def _solve(self, zeros: list[Dim]) -> None:
        """Use each equation that is linear in its one open variable, until none is left."""
        progress = True
        while progress:
            progress = False
            for zero in zeros:
                unknowns = variables_of(zero) - self._known
                unknown = next(iter(unknowns)) if len(unknowns) == 1 else None
                if not isinstance(unknown, Int):
                    continue
                linear = linear_in(zero, unknown)
                if linear and unknown not in variables_of(linear[1]):
                    self.solved[unknown] = -linear[1] // linear[0]
                    self._known.add(unknown)
                    progress = True

    def define(self, formula: Dim) -> Var:
        """A variable for a formula, so that what is built on it stays small."""
        variable = Var(f"defined{len(self.solved)}")
        self.solved[variable] = formula
        self._known.add(variable)
        return variable

    def computes(self, value: object) -> bool:
        if not isinstance(value, Expr) or value.variables <= self._known or value in self.solved:
            return True
        return bool(value.args) and all(map(self.computes, value.args))

    def schedule(self, values: Iterable[object], done: set[Expr]) -> Iterator[Expr]:
        """The parts to evaluate for these values, operands first. They are added to `done`."""
        for value in values:
            if isinstance(value, Expr) and value not in done:
                done.add(value)
                operands = (self.solved[value],) if value in self.solved else value.args
                yield from self.schedule(operands, done)
                yield value

    def environment(self, numbers: Sequence[float]) -> dict[Any, Any]:
        """The variables' values, for `evaluate`."""
        known: dict[Any, Any] = dict(zip(self.parameters, numbers, strict=True))
        for target, formula in self.solved.items():
            known[target] = evaluate(formula, known)
        return known


class Writer(ABC):
    """Collects the statements of one function body, in a language that a subclass spells.

    Every part is evaluated, taken branch or not, so none may fail: a division by zero, or the
    rounding of a float that is not finite, gives 0. Where that matters, a constraint refuses.
    """

    def __init__(self, routine: Routine, parameters: Iterable[str]) -> None:
        self.lines: list[str] = []
        self.routine = routine
        self._names: dict[Expr, str] = dict(zip(routine.parameters, parameters, strict=True))
        self._done = set(self._names)

    def operand(self, value: Any) -> str:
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

    @abstractmethod
    def literal(self, number: float) -> str: ...

    @abstractmethod
    def assign(self, name: str, part: Expr) -> None:
        """Append the statements that evaluate one part, whose operands have names."""
