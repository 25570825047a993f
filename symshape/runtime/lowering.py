"""From formulas to a routine: solve for the variables, then evaluate each distinct part once."""

from __future__ import annotations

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
from symshape.algebra.polynomials import linear_in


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
