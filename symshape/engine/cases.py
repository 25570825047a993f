"""Proofs and bounds that hold for all legal sizes, including those that the graph assumed away.

The graph's own formulas serve the *usual* sizes, which meet all its assumed cases. For each of them
there is an *edge case*: the specialization for the sizes that break it. An answer is given only if
all of these agree. A limit has no edge case, as its formulas would be too long to reason with.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from symshape.algebra import Cond, Expr, Facts, Int, Scalar, ShapeError, Truth, all_of, equal
from symshape.algebra.constraints.bounds import proven_range
from symshape.algebra.constraints.minimize import sharpened
from symshape.algebra.expressions.functions import is_linear
from symshape.algebra.expressions.intervals import INTEGERS, StridedInterval, union
from symshape.algebra.expressions.scalars import where
from symshape.engine.derived import DerivedValues
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.scope import ASSUMPTIONS, Requirement, facts_of
from symshape.engine.ir.types import Opaque, Ref, TensorType, Value, dims_in, kind_of, map_formulas
from symshape.engine.specialize import SpecializationKey, Specializer

# A value of the engine, whose formula may differ from case to case, or a formula that does not.
Subject: TypeAlias = "Ref | Value"


class Case:
    """Some of the legal sizes, with a graph whose formulas are right for them.

    `broken` holds the conditions that define an edge case.
    """

    def __init__(
        self,
        derived: DerivedValues,
        graph: Graph,
        requirements: Iterable[Requirement],
        broken: tuple[Cond, ...] = (),
        facts: Facts | None = None,
        is_usual: bool = False,
    ) -> None:
        self._derived, self.graph, self.broken = derived, graph, broken
        self._requirements, self._is_usual = requirements, is_usual
        if facts is not None:
            self.facts = facts

    @property
    def premises(self) -> list[Cond]:
        """What these sizes meet. Limits are left out, or every limit would count as proven."""
        return [*self.broken, *(r.condition for r in self._requirements if r.kind != "limit")]

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self.graph.ranges, self.premises)

    @cached_property
    def solved_facts(self) -> Facts:
        """The facts, with the constraints also in solved form, such as `h % 16 == 0`."""
        return sharpened(self.facts)

    def formula(self, subject: Subject) -> Value:
        """A subject's formula in this case, or an `Opaque` if it has none."""
        if not isinstance(subject, Ref):
            return subject
        if self._is_usual:
            return self._derived.formula(subject)
        if self.broken and self._derived.is_usual_only(subject):
            return Opaque("any")
        try:
            return self._derived.computed_from(self.graph.values, subject)
        except (LookupError, TypeError, ShapeError):  # Its rank is different here, or unknown.
            return Opaque("any")

    def interval(self, ref: Ref) -> StridedInterval | None:
        """The integers that a value may take in this case. None if it has no formula."""
        formula = self.formula(ref)
        if not isinstance(formula, Int | int):
            return None
        formula = self.facts.simplify(formula)
        is_related = isinstance(formula, Int) and self.facts.is_related(formula)
        facts = self.solved_facts if is_related else self.facts
        values = facts.range_of(formula)
        if isinstance(formula, Int) and values.step and (is_related or not is_linear(formula)):
            return proven_range(facts, formula)
        return values


class _Partition(NamedTuple):
    """How one revision of a graph splits into cases."""

    revision: int
    facts: Facts  # A rollback can replace them without changing the revision.
    assumed: list[Requirement]  # the cases and the limits
    cases: list[Requirement]
    usual: Case
    unassumed: Case  # all legal sizes, with only the facts from before the first case


class Cases:
    """Answers questions for all legal sizes. An edge case is built only when needed."""

    def __init__(self, derived: DerivedValues) -> None:
        self.graph, self.derived = derived.graph, derived
        self._last_split: _Partition | None = None
        self._specializer = Specializer(self.graph, self._edge_case)

    @property
    def _split(self) -> _Partition:
        graph, split = self.graph, self._last_split
        revision, facts = graph.constraints_revision, graph.scope.facts
        if split is None or split.revision != revision or split.facts is not facts:
            stated = list(graph.requirements.values())
            assumed = [each for each in stated if each.kind in ASSUMPTIONS]
            cases = [each for each in assumed if each.kind == "case"]
            without_limits = facts if len(cases) == len(assumed) else None
            usual = Case(self.derived, graph, stated, facts=without_limits, is_usual=True)
            unassumed = Case(self.derived, graph, [*takewhile(lambda r: r.kind != "case", stated)])
            split = self._last_split = _Partition(revision, facts, assumed, cases, usual, unassumed)
        return split

    @property
    def usual(self) -> Case:
        return self._split.usual

    @property
    def assumed(self) -> list[Cond]:
        """The cases and the limits."""
        return [each.condition for each in self._split.assumed]

    def __iter__(self) -> Iterator[Case]:
        yield self.usual
        yield from self.edge_cases()

    def edge_cases(self, is_wanted: Callable[[Truth], bool] = lambda _: True) -> Iterator[Case]:
        """The edge cases that have legal sizes. `is_wanted` filters them before they are built."""
        for key in SpecializationKey().edge_cases([each.condition for each in self._split.cases]):
            if is_wanted(all_of(key.conditions)):
                case = self._specializer.get(key)
                if isinstance(case, Case):
                    yield case

    def _edge_case(self, graph: Graph, key: SpecializationKey) -> Case:
        facts = graph.facts.rationed(sys.maxsize)  # The budget applied only to building it.
        return Case(self.derived, graph, [*graph.requirements.values()], key.conditions, facts)

    def depends_on_cases(self, subject: Subject) -> bool:
        """Whether a subject's formula may be wrong where an assumed case is broken."""
        cases = self._split.cases
        if not isinstance(subject, Ref) or not cases:
            return False
        sources = self.derived.sources(subject.name)
        is_early = all(self._precedes(name, cases[0].node) for name in sources)
        return not is_early or self.derived.is_usual_only(subject)

    def _precedes(self, name: str, node: int) -> bool:
        graph = self.graph
        index = graph.producer(name)
        if index is not None:
            return index < node
        declared = graph.inputs.get(name)
        return not isinstance(declared, TensorType) or declared.dims == dims_in(graph.values[name])

    # Answers

    def _others(
        self, subjects: Iterable[Subject], agrees: Callable[[Case], bool]
    ) -> Iterator[Case]:
        """The edge cases to ask. There are none if the answer holds without any assumed case."""
        split = self._split
        if split.cases and (
            any(map(self.depends_on_cases, subjects)) or not agrees(split.unassumed)
        ):
            yield from self.edge_cases()

    def prove(
        self, claim: Subject, prover: Callable[[Case, Truth], bool | None] | None = None
    ) -> bool | None:
        """The verdict on a condition, if all cases agree. `prover` gets what is left undecided."""

        def verdict_in(case: Case) -> bool | None:
            condition = case.formula(claim)
            if not isinstance(condition, Cond | bool):
                return None
            verdict = case.facts.prove(condition)
            return prover(case, condition) if verdict is None and prover else verdict

        usual = verdict_in(self.usual)
        if usual is None:
            return None
        others = self._others([claim], lambda case: verdict_in(case) is usual)
        return usual if all(verdict_in(case) is usual for case in others) else None

    def are_equal(self, first: Subject, second: Subject) -> bool:
        """Whether two scalars are proven equal in all cases."""

        def holds_in(case: Case) -> bool:
            a, b = case.formula(first), case.formula(second)
            if not isinstance(a, Expr | int | float) or not isinstance(b, Expr | int | float):
                return False
            return a is b or case.facts.holds(equal(a, b))

        return holds_in(self.usual) and all(map(holds_in, self._others([first, second], holds_in)))

    def simplified(self, formula: Scalar) -> Scalar:
        """The shortest form found that is right in all cases."""
        split = self._split
        short: Scalar = split.usual.facts.simplify(formula)
        if short is not formula and split.cases and not self.are_equal(formula, short):
            short = split.unassumed.facts.simplify(formula)
        return short

    def exact(self, ref: Ref) -> Value:
        """A scalar's formula for all legal sizes, piecewise if need be, or else an `Opaque`."""
        split = self._split
        usual = split.usual.formula(ref)
        if not isinstance(usual, Expr | int | float):
            return usual
        formula: Scalar = split.usual.facts.simplify(usual)
        if not split.cases:
            return formula
        if not self.depends_on_cases(ref):
            return map_formulas(split.unassumed.formula(ref), self.simplified)
        pieces = formula
        for case in self.edge_cases():
            here = case.formula(ref)
            if not isinstance(here, Expr | int | float):
                return Opaque(kind_of(usual))
            if here is not formula and not case.facts.holds(equal(here, formula)):
                if kind_of(here) == "float":
                    return Opaque("float")
                pieces = where(all_of(case.broken), case.facts.simplify(here), pieces)
        return pieces

    def interval(self, ref: Ref) -> StridedInterval:
        """The integers that a value may take in any case."""
        usual = self.usual.interval(ref)
        found = [usual]
        if usual is not None:
            others = self._others([ref], lambda case: case.interval(ref) == usual)
            found += (case.interval(ref) for case in others)
        known = [interval for interval in found if interval is not None]
        return union(known) if len(known) == len(found) else INTEGERS
