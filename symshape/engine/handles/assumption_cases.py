"""`AssumptionCases`: the legal sizes, split so that no answer rests on an assumption.

The graph's own facts serve the sizes that meet its assumptions. Each size that it assumed not to be
zero gives one more case, which is the graph built again with that size empty, unless that fails.
An assumed limit of float32 or int32 gives no case, since formulas beyond it are too long to reason
with, but it is no premise either.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from attrs import evolve

from symshape.algebra import Cond, Facts, Int, ShapeError, negate
from symshape.algebra.expressions.operators import OPERATORS
from symshape.engine.handles.derived import DerivedValues
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.replay import Pins, Recipe
from symshape.engine.ir.rule_kernel import part_of
from symshape.engine.ir.steps import ASSUMPTIONS
from symshape.symbols import Pending, Ref, Symbol
from symshape.symbols.host import Progression


class Case(NamedTuple):
    """Some of the legal sizes, with a graph whose formulas and facts are right for them."""

    graph: Graph
    derived: DerivedValues
    facts: Facts
    broken: tuple[Cond, ...] = ()  # the opposite of the assumption that it does without

    @property
    def premises(self) -> list[Cond]:
        needs = self.graph.requirements.items()
        stated = [c for c, need in needs if need.kind != "limit"]
        return [*self.broken, *stated]

    def formula(self, subject: Any) -> Any:
        """A symbol's or a `Ref`'s formula in this case. Anything else is the same in all."""
        if isinstance(subject, Symbol):
            subject = subject._ref if subject._host else subject._formula()
        if not isinstance(subject, Ref):
            return subject
        try:
            return part_of(
                self.derived.computed_from(self.graph.values, subject.name), subject.path
            )
        except (IndexError, TypeError, ShapeError):  # Here the rank is another, or unknown.
            return Pending("any")


Prover: TypeAlias = Callable[[Case, Any], bool | None]


class AssumptionCases:
    """The usual case comes first. The others are built only if a question gets that far."""

    def __init__(self, graph: Graph, derived: DerivedValues) -> None:
        self._graph, self._derived = graph, derived
        self._version: Any = None
        self._assumed: list[Cond] = []
        self._facts = graph.facts
        self._extremes: list[Case] | None = None
        self._seen: tuple[int, object] = (0, None)  # how many values they know, and the last

    @property
    def usual(self) -> Case:
        self._refresh()
        return Case(self._graph, self._derived, self._facts)

    @property
    def assumed(self) -> list[Cond]:
        self._refresh()
        return self._assumed

    def _refresh(self) -> None:
        graph = self._graph
        version = (
            graph.facts,
            len(graph.requirements),
            len(graph.variables),
        )  # An undo replaces the facts.
        if version == self._version:
            return
        self._version, self._extremes, self._facts = version, None, graph.facts
        self._assumed = [c for c, need in graph.requirements.items() if need.kind in ASSUMPTIONS]
        if self._limits():
            self._facts = graph.declared_facts()
            for condition in Case(graph, self._derived, self._facts).premises:
                self._facts.add(condition)

    def __iter__(self) -> Iterator[Case]:
        yield self.usual
        if not self._assumed:
            return
        if self._extremes is None or self._was_undone():
            self._extremes = list(self._replayed())
        self._extremes = list(self._caught_up(self._extremes))
        self._seen = len(self._graph.values), next(reversed(self._graph.values.items()))
        yield from self._extremes

    def prove(self, claim: Any, prover: Prover | None = None) -> bool | None:
        """The verdict on a condition or a symbol for one, if all cases agree on it."""
        verdicts = set()
        for case in self:
            condition = case.formula(claim)
            if not isinstance(condition, Cond | bool):
                return None
            verdict = case.facts.prove(condition)
            verdicts.add(prover(case, condition) if verdict is None and prover else verdict)
            if None in verdicts or len(verdicts) > 1:
                return None
        return verdicts.pop()

    def are_equal(self, first: Any, second: Any) -> bool:
        """Whether two scalars, each a symbol or a formula, are proven equal in all cases."""
        for case in self:
            a, b = case.formula(first), case.formula(second)
            if Pending in (type(a), type(b)):
                return False
            if a is not b and not case.facts.holds(OPERATORS["eq"](a, b)):
                return False
        return True

    def simplified(self, formula: Any) -> Any:
        """The shortest spelling found that is right in all cases."""
        short = self.usual.facts.simplify(formula)
        if short is formula or not self._assumed or self.are_equal(formula, short):
            return short
        return self._graph.declared_facts().simplify(formula)

    def progression(self, ref: Ref) -> Progression:
        """The integers that a value may take in any case."""
        lows, highs, congruences = [], [], []
        for case in self:
            formula = case.facts.simplify(case.formula(ref))
            if not isinstance(formula, Int | int):
                return -math.inf, math.inf, 1, 0
            low, high = case.facts.bounds(formula)
            lows.append(low)
            highs.append(high)
            congruences.append(case.facts.congruence(formula))
        first = congruences[0][1]
        step = math.gcd(*(math.gcd(divisor, rest - first) for divisor, rest in congruences))
        return min(lows), max(highs), step, first % step if step else first

    def _limits(self) -> tuple[Cond, ...]:
        return tuple(c for c in self._assumed if self._graph.requirements[c].kind == "limit")

    def _replayed(self) -> Iterator[Case]:
        recipe = evolve(Recipe.of(self._graph), assuming=frozenset())
        limits = self._limits()
        for assumption in [condition for condition in self._assumed if condition not in limits]:
            broken: Any = negate(assumption)
            with suppress(ShapeError, IndexError):  # Then no such size is legal.
                graph = recipe.replay(Pins(conditions=(*limits, broken)))
                yield Case(graph, self._derived, graph.facts, (broken,))

    def _was_undone(self) -> bool:
        """Whether a failed step took back the last value that the cases have seen."""
        count, last = self._seen
        values = self._graph.values
        newest = islice(reversed(values.items()), max(len(values) - count, 0), None)
        return next(newest) != last

    def _caught_up(self, cases: Iterable[Case]) -> Iterator[Case]:
        graph = self._graph
        for case in cases:
            for name, declared in islice(graph.inputs.items(), len(case.graph.inputs), None):
                case.graph.add_input(name, declared)
            with suppress(ShapeError, IndexError):
                case.graph.extend(graph.steps[len(case.graph.steps) :])
                yield case
