"""`AssumptionCases`: the legal sizes, split so that no answer rests on an assumed case.

The graph's own formulas and facts serve the sizes that meet its cases. For each case there is also
an extreme: the graph built again for the sizes that break it, unless none is legal. A limit has no
extreme, as formulas beyond it are too long to reason with, so answers may rest on limits.
"""

from __future__ import annotations

import math
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple, TypeAlias

from symshape.algebra import Cond, Expr, Facts, Int, ShapeError, Truth, all_of, select
from symshape.algebra.constraints.bounds import tightened
from symshape.algebra.constraints.minimize import sharpened
from symshape.algebra.expressions.functions import is_linear
from symshape.algebra.expressions.nodes import choose
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.derived.values import DerivedValues
from symshape.engine.ir import ASSUMPTIONS, Node, Opaque, Ref, Requirement, kind_of
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.replay import Extent, FollowingReplay, Pins
from symshape.engine.ir.rule_op import part_of
from symshape.engine.ir.types import TensorType, Value
from symshape.symbols import Symbol
from symshape.symbols.host import StridedInterval


class Case:
    """Some of the legal sizes, with a graph whose formulas are right for them, and what they meet.

    `broken` is what sets an extreme apart. `requirements` leave the limits out, and so do `facts`
    in the usual case, or every limit would be proven.
    """

    def __init__(
        self,
        cases: AssumptionCases,
        graph: Graph,
        requirements: Iterable[Requirement],
        broken: tuple[Cond, ...] = (),
        facts: Facts | None = None,
    ) -> None:
        self._cases, self.graph, self.broken = cases, graph, broken
        self._requirements = requirements
        if facts is not None:
            self.facts = facts

    @property
    def premises(self) -> list[Cond]:
        return [*self.broken, *(r.condition for r in self._requirements if r.kind != "limit")]

    @cached_property
    def facts(self) -> Facts:
        facts = self.graph.declared_facts()
        for condition in self.premises:
            facts.add(condition)
        return facts

    @cached_property
    def sharp_facts(self) -> Facts:
        """They also know what the constraints come to when solved, such as `h % 16 == 0`."""
        return sharpened(self.facts)

    def formula(self, subject: object) -> Value:
        """A symbol's or a `Ref`'s formula in this case. Anything else is the same in all."""
        ref = _ref_of(subject)
        if ref is None:
            return subject._formula() if isinstance(subject, Symbol) else subject
        if self.broken and self._cases.is_marked(ref):
            return Opaque("any")
        try:
            return part_of(self._cases.derived.computed_from(self._values(), ref.name), ref.path)
        except (LookupError, TypeError, ShapeError):  # Here the rank is another, or unknown.
            return Opaque("any")

    def _values(self) -> Mapping[str, Value]:
        return self.graph.values

    def progression(self, ref: Ref) -> StridedInterval | None:
        formula = self.facts.simplify(self.formula(ref))
        if not isinstance(formula, Int | int):
            return None
        is_related = isinstance(formula, Int) and self.facts.is_related(formula)
        facts = self.sharp_facts if is_related else self.facts
        node, remainder = facts.congruence(formula)
        if isinstance(formula, Int) and node and (is_related or not is_linear(formula)):
            return tightened(facts, formula)
        return *facts.bounds(formula), node, remainder


class _Beginning(Case):
    """All legal sizes, as the nodes before the first case know them. It needs no replay."""

    def _values(self) -> Mapping[str, Value]:
        return ChainMap(self.graph.values)  # So derived values are computed anew, without facts.


Prover: TypeAlias = Callable[[Case, Truth], bool | None]


class AssumptionCases:
    """The one place that knows what a value rests on, and that answers for all legal sizes.

    Iteration gives the usual case first. An extreme is built only if a question gets that far.
    """

    def __init__(self, graph: Graph, derived: DerivedValues) -> None:
        self._graph, self.derived = graph, derived
        self._marked: set[str] = set()
        self._replays = _Replays(graph)
        self._version: object = None
        self._refresh()

    def _refresh(self) -> None:
        graph = self._graph
        # An undo replaces the facts.
        version = graph.facts, len(graph.requirements), len(graph.variables)
        if version == self._version:
            return
        self._version = version
        stated = list(graph.requirements.values())
        self._assumed = [each for each in stated if each.kind in ASSUMPTIONS]
        self._cases = [each for each in self._assumed if each.kind == "case"]
        has_limits = len(self._cases) < len(self._assumed)
        self._usual = Case(self, graph, stated, facts=None if has_limits else graph.facts)
        self._beginning = _Beginning(self, graph, [*takewhile(lambda r: r.kind != "case", stated)])
        self._extremes: dict[Pins, tuple[object, Case]] = {}  # each with the moment that it is for

    @property
    def usual(self) -> Case:
        self._refresh()
        return self._usual

    @property
    def assumed(self) -> list[Cond]:
        """The cases and the limits."""
        self._refresh()
        return [each.condition for each in self._assumed]

    # What a value rests on

    def rests_on(self, subject: object) -> list[Cond]:
        """The cases outside which a symbol's or a `Ref`'s formula may be wrong."""
        self._refresh()
        ref = _ref_of(subject)
        if ref is None or not self._cases:
            return []
        if self.is_marked(ref) or not all(map(self._is_early, self.derived.sources(ref.name))):
            return [each.condition for each in self._cases]
        return []

    def _is_early(self, name: str) -> bool:
        graph = self._graph
        index = graph.producer(name)
        if index is not None:
            return index < self._cases[0].node
        declared = graph.inputs.get(name)
        return not isinstance(declared, TensorType) or declared.dims == graph.values[name].dims

    def marked(self, formula: Value) -> Ref:
        """A value for a formula that was worked out from the usual case alone."""
        name = self.derived.unused_name("formula")
        self.derived.values[name] = formula
        self._marked.add(name)
        return Ref(name)

    def is_marked(self, ref: Ref) -> bool:
        return bool(self._marked) and not self._marked.isdisjoint(self.derived.sources(ref.name))

    # Answers

    def _others(
        self, subjects: Iterable[object], settles: Callable[[Case], bool]
    ) -> Iterator[Case]:
        """The extremes, unless there are none or the beginning `settles` the question."""
        self._refresh()
        if self._cases and (any(map(self.rests_on, subjects)) or not settles(self._beginning)):
            yield from self.extremes()

    def prove(self, claim: object, prover: Prover | None = None) -> bool | None:
        """The verdict on a condition or a symbol for one, if all cases agree on it."""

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

    def are_equal(self, first: object, second: object) -> bool:
        """Whether two scalars, each a symbol or a formula, are proven equal in all cases."""

        def holds_in(case: Case) -> bool:
            a, b = case.formula(first), case.formula(second)
            if Opaque in (type(a), type(b)):
                return False
            return a is b or case.facts.holds(OPERATORS["eq"](a, b))

        return holds_in(self.usual) and all(map(holds_in, self._others([first, second], holds_in)))

    def simplified(self, formula: Value) -> Value:
        """The shortest spelling found that is right in all cases."""
        short = self.usual.facts.simplify(formula)
        if short is formula or not self._cases or self.are_equal(formula, short):
            return short
        return self._beginning.facts.simplify(formula)

    def exact(self, ref: Ref) -> Value:
        """A scalar's formula for all legal sizes, piece by piece if need be; or else a Pending."""
        usual = self.usual.formula(ref)
        formula = self.usual.facts.simplify(usual)
        if not self._cases or not isinstance(usual, Expr | int | float):
            return formula
        if not self.rests_on(ref):
            return self.simplified(self._beginning.formula(ref))
        pieces = formula
        for case in self.extremes():
            here = case.formula(ref)
            if not isinstance(here, Expr | int | float):
                return Opaque(kind_of(usual))
            if here is not formula and not case.facts.holds(OPERATORS["eq"](here, formula)):
                if kind_of(here) == "float":
                    return Opaque("float")
                pick = choose if kind_of(here) == "bool" else select
                pieces = pick(all_of(case.broken), case.facts.simplify(here), pieces)
        return pieces

    def progression(self, ref: Ref) -> StridedInterval:
        """The integers that a value may take in any case."""
        usual = self.usual.progression(ref)
        found = [usual]
        if usual is not None:
            others = self._others([ref], lambda case: case.progression(ref) == usual)
            found += (case.progression(ref) for case in others)
        known = [progression for progression in found if progression is not None]
        if len(known) < len(found):
            return -math.inf, math.inf, 1, 0
        lows, highs, nodes, remainders = zip(*known, strict=True)
        node = math.gcd(*nodes, *(remainder - remainders[0] for remainder in remainders))
        return min(lows), max(highs), node, remainders[0] % node if node else remainders[0]

    # The extremes

    def __iter__(self) -> Iterator[Case]:
        yield self.usual
        yield from self.extremes()

    def extremes(self, is_wanted: Callable[[Truth], bool] = lambda _: True) -> Iterator[Case]:
        """Those that have legal sizes. `is_wanted` sees what sets one apart, before its replay."""
        self._refresh()
        for pins in self._pins():
            if not is_wanted(all_of(pins.conditions)):
                continue
            graph = self._replays.caught_up(pins)
            if graph is None:
                continue
            moment = Extent.of(self._graph), graph.facts
            if pins not in self._extremes or self._extremes[pins][0] != moment:
                # The ration was for the replay. Each question gets the prover's usual effort.
                facts, stated = graph.facts.rationed(sys.maxsize), [*graph.requirements.values()]
                case = Case(self, graph, stated, pins.conditions, facts)
                self._extremes[pins] = moment, case
            yield self._extremes[pins][1]

    def _pins(self) -> list[Pins]:
        return Pins().extremes([each.condition for each in self._cases])

    def saved(self) -> Callable[[], None]:
        """For a scope. Calling the result returns to this moment, once the graph has."""
        self._refresh()
        return self._replays.saved(self._pins())


class _Scope(NamedTuple):
    """Where a scope began, and how to take each replay that has gone on since back there."""

    nodes: list[Node]  # the graph's own list, which is another once the graph is built anew
    extent: Extent
    pins: list[Pins]
    returns: dict[Pins, tuple[FollowingReplay, Callable[[], None]]]


class _Replays:
    """The extremes' graphs. They follow the graph as it grows, and as its scopes end."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._replays: dict[Pins, FollowingReplay] = {}
        self._scopes: list[_Scope] = []
        self._nodes = graph.nodes
        self._seen: list[tuple[int, object]] = [(0, None), (0, None)]  # see `_forget_if_undone`

    def caught_up(self, pins: Pins) -> Graph | None:
        self._forget_if_undone()
        for scope in self._scopes:
            is_from_before = scope.nodes is self._graph.nodes and pins in scope.pins
            if is_from_before and pins not in scope.returns:
                replay = self._advanced(pins, scope.extent)
                scope.returns[pins] = replay, replay.saved()
        return self._advanced(pins, Extent.of(self._graph)).graph

    def _advanced(self, pins: Pins, extent: Extent) -> FollowingReplay:
        if pins not in self._replays:
            self._replays[pins] = FollowingReplay(self._graph, pins, extent)
        self._replays[pins].advance(self._graph, extent)
        return self._replays[pins]

    def _forget_if_undone(self) -> None:
        """The graph has only grown if the last value and variable that were seen are in place."""
        graph = self._graph
        tables = graph.values.items(), graph.variables.items()
        has_grown = graph.nodes is self._nodes and all(
            next(islice(reversed(table), max(len(table) - count, 0), None), None) == last
            for table, (count, last) in zip(tables, self._seen, strict=True)
        )
        if not has_grown:
            self._replays, self._nodes = {}, graph.nodes
        self._seen = [(len(table), next(reversed(table), None)) for table in tables]

    def saved(self, pins: list[Pins]) -> Callable[[], None]:
        self._forget_if_undone()
        scope = _Scope(self._graph.nodes, Extent.of(self._graph), pins, {})
        self._scopes.append(scope)
        replays = {key: replay for key, replay in self._replays.items() if key in pins}
        seen = self._seen

        def restore() -> None:
            self._scopes.pop()
            for key, (replay, go_back) in scope.returns.items():
                go_back()
                replays[key] = replay
            self._replays, self._nodes, self._seen = replays, scope.nodes, seen

        return restore


def _ref_of(subject: object) -> Ref | None:
    if isinstance(subject, Symbol):
        return subject._ref if subject._host else None
    return subject if isinstance(subject, Ref) else None
