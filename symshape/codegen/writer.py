"""`FunctionWriter`: what the generators of straight-line code share, whatever the language."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import ClassVar

from symshape.algebra import Expr, Scalar
from symshape.algebra.expressions.nodes import Monomial, Sum
from symshape.algebra.expressions.operators import ASSOCIATIVE
from symshape.codegen.lowering import Schedule


class FunctionWriter(ABC):
    """Collects the statements of one function body. Each distinct part is computed once.

    A target language is a subclass that supplies `templates`, `literal` and `assign`.

    Both sides of every branch are computed, so no template may fail: where an operator has no
    value (see `OperatorDef`), its template must give 0.
    """

    # The source of each formula operator, with `{0}`, `{1}` and `{2}` for the operands. Sums are
    # written with two more, "add" and "mul". An associative operator's template joins two operands.
    templates: ClassVar[Mapping[str, str]]

    def __init__(self, schedule: Schedule, parameters: Iterable[str]) -> None:
        """`parameters` has the source that reads each of the schedule's parameters."""
        self.lines: list[str] = []
        self.schedule = schedule
        self._names: dict[object, str] = dict(zip(schedule.parameters, parameters, strict=True))
        self._done: set[Expr] = set(schedule.parameters)
        self._last_folds: dict[str, Expr] = {}

    @abstractmethod
    def literal(self, number: int | float) -> str:
        """The source of a constant, which may be a bool."""

    @abstractmethod
    def assign(self, name: str, part: Expr) -> None:
        """Append the statements that store one part, usually its `expression`, in a variable."""

    def operand(self, value: Scalar) -> str:
        """A variable or a literal for a value. Appends the statements that are still missing."""
        if not isinstance(value, Expr):
            return self.literal(value)
        if value not in self._names:
            for part in self.schedule.parts_for((value,), self._done):
                if part in self.schedule.solved:
                    self._names[part] = self.operand(self.schedule.solved[part])
                else:
                    self._names[part] = f"t{len(self._names)}"
                    self.assign(self._names[part], part)
        return self._names[value]

    def operands(self, part: Expr) -> list[str]:
        """A part's operands. A long `min`, `max` or `broadcast` reuses the last one if it can.

        A chain of n additions has a broadcast of each length, which would take n*n statements.
        """
        args = part.args
        if len(args) > 2 and part.op in ASSOCIATIVE:
            last, self._last_folds[part.op] = self._last_folds.get(part.op), part
            if last is not None and (covered := set(last.args)) < set(args):
                args = (last, *(arg for arg in args if arg not in covered))
        return [self.operand(arg) for arg in args]

    def expression(self, part: Expr) -> str:
        """The source of one part. Sums and associative operators nest their templates."""
        if isinstance(part, Sum):
            return self._fold("add", [self._product(monomial, c) for monomial, c in part.terms])
        if part.op in ASSOCIATIVE:
            return self._fold(part.op, self.operands(part))
        return self.templates[part.op].format(*self.operands(part))

    def _product(self, monomial: Monomial, coefficient: int) -> str:
        factors = [self.operand(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self.literal(coefficient))
        return self._fold("mul", factors)

    def _fold(self, op: str, operands: Iterable[str]) -> str:
        return reduce(self.templates[op].format, operands)
