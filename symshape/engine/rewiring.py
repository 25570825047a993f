"""Letting some nodes read other values, and inferring again only what depends on that.

The result is the graph that a full build of the new nodes would give. That is certain as long as
the facts stay the same at every node. So each affected node is inferred under the facts that were
known at its place, and must add no fact, neither before the change nor after it. If one does,
the caller builds the whole graph again.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

from symshape.algebra import Cond, Facts, ShapeError, Var
from symshape.engine.caches import BoundedCache
from symshape.engine.derived import DerivedValues
from symshape.engine.ir.context import InferenceResult, Memo, Node, Wiring, infer
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.rule_op import is_on_symbols
from symshape.engine.ir.scope import Range, Scope, facts_of, is_fact
from symshape.engine.ir.types import Value, dims_in

T = TypeVar("T")
_Premises: TypeAlias = tuple[tuple[tuple[Var, Range], ...], tuple[Cond, ...]]
FactsCache: TypeAlias = BoundedCache[_Premises, Facts]

# A node costs several times as much here as in a build, so a change that reaches more than this
# share of a large graph is left to a build.
_LARGEST_SHARE, _SMALL_GRAPH = 1 / 8, 64


class Rewiring(NamedTuple):
    """A change to a graph's nodes. The numbers are positions in the graph before the change."""

    edited: Mapping[int, Node]  # the nodes that read other values, as they are afterwards
    moved: Sequence[int]  # later nodes that those now need, in order
    outputs: list[str] | None

    @property
    def start(self) -> int:
        """The position of the first edited node. The moved nodes are put before it."""
        return min(self.edited, default=0)

    def applied(self, items: Sequence[T], replacements: Mapping[int, T]) -> list[T]:
        """A list with an item for each node, with some replaced and all in the new order."""
        result = list(items)
        for position, item in replacements.items():
            result[position] = item
        taken = [result.pop(position) for position in reversed(self.moved)]
        result[self.start : self.start] = reversed(taken)
        return result

    def new_position(self, position: int) -> int:
        """Where a node that is not itself moved ends up."""
        if position < self.start:
            return position
        return position + len(self.moved) - bisect_left(self.moved, position)


class _NeedsRebuild(Exception):
    """The change may affect nodes that do not read it."""


def rewired(
    derived: DerivedValues, change: Rewiring, cache: FactsCache
) -> tuple[Graph, set[str]] | None:
    """An edited copy of the graph and the values that differ. None if it must be rebuilt."""
    try:
        return _Reinference(derived, change, cache).run()
    except (_NeedsRebuild, ShapeError, IndexError):  # A build reports the error where it arises.
        return None


class _Reinference:
    """Follows one change through a copy of the graph, for as long as types differ."""

    def __init__(self, derived: DerivedValues, change: Rewiring, cache: FactsCache) -> None:
        self._derived, self._change, self._cache = derived, change, cache
        self._old, self._new = derived.graph, derived.graph.copy()
        self._results: dict[int, InferenceResult] = {}
        self._changed: set[str] = set()
        self._memo: Memo = {}  # The graph's own may hold results that rest on later facts.
        self._scope: Scope | None = None
        self._unlearned = [r for r in self._old.requirements.values() if is_fact(r)]
        self._budget = _SMALL_GRAPH + _LARGEST_SHARE * len(self._old.nodes)

    def run(self) -> tuple[Graph, set[str]]:
        old, new, change = self._old, self._new, self._change
        if old.conditionals:  # Their sides are chosen under the facts at the end of a build.
            raise _NeedsRebuild
        pending = set(change.edited)
        for position in change.moved:
            pending.update(self._visit(position, is_moved=True))
        seen = {*pending, *change.moved}
        queue = sorted(pending.difference(change.moved))
        while queue:
            for user in self._visit(heapq.heappop(queue), is_moved=False):
                if user not in seen:
                    seen.add(user)
                    heapq.heappush(queue, user)
        if old.lookups:
            self._check_producer_lookups(seen)

        new.nodes = change.applied(old.nodes, change.edited)
        new.results = change.applied(old.results, self._results)
        new.index = old.index.hand_over(new.nodes, change.edited, change.moved, change.start)
        new.renumber(change.new_position)
        new.outputs = change.outputs
        return new, self._changed

    def _visit(self, position: int, is_moved: bool) -> list[int]:
        """Bring a node's outputs up to date, and give the users of those that have changed."""
        old, new, derived = self._old, self._new, self._derived
        before = old.nodes[position]
        node = self._change.edited.get(position, before)
        if any(map(self._is_simplified_input, node.inputs)):
            raise _NeedsRebuild
        arguments = [new.values[name] for name in node.inputs]
        is_same = arguments == [old.values[name] for name in before.inputs]
        outputs: Sequence[Value] = [old.values[name] for name in before.outputs]
        if is_moved or not is_same:
            place = self._change.start if is_moved else position
            result = self._results[position] = self._infer(node, arguments, place)
            if len(result.outputs) < len(outputs):
                raise _NeedsRebuild
            outputs = result.outputs
        changed = [
            name
            for name, value in zip(before.outputs, outputs, strict=False)
            if name and value != old.values[name]
        ]
        # Arithmetic on other sizes may divide by zero elsewhere, which is a new constraint.
        is_arithmetic = is_on_symbols(node.op) or before.label in derived.makers
        if is_arithmetic and (changed or not is_same or before.label in derived.divisions):
            raise _NeedsRebuild
        for name in {*before.outputs} - {*node.outputs}:
            del new.values[name]
        new.values.update(pair for pair in zip(node.outputs, outputs, strict=False) if pair[0])
        self._changed.update(changed)
        return [user for name in changed for user in old.index.users(name)]

    def _is_simplified_input(self, name: str) -> bool:
        """Whether facts shortened an input's shape. In a build, it comes before all of them."""
        declared = dims_in(self._old.inputs.get(name))
        return declared is not None and declared != dims_in(self._old.values[name])

    def _infer(self, node: Node, arguments: Sequence[Value], position: int) -> InferenceResult:
        """Infer a node with the facts that were stated before this position."""
        graph = self._new
        self._budget -= 1
        if node.title in graph.with_effects or self._budget < 0:
            raise _NeedsRebuild
        result = self._memo.get((node.op, *arguments))
        if result is None:
            scope, effects = self._scope_at(position), graph.effects
            wiring = Wiring(node.inputs, _refuse)
            result = infer(scope, self._memo, node.op, arguments, node.title, wiring=wiring)
            is_first = any(graph.requirements[need].node >= position for need in result.needs)
            if graph.effects != effects or graph.conditionals or is_first:
                raise _NeedsRebuild
        return result

    def _scope_at(self, position: int) -> Scope:
        """What was known before a node. Each call must ask for a later node than the last."""
        count = bisect_left(self._unlearned, position, key=lambda stated: stated.node)
        learned = tuple([stated.condition for stated in self._unlearned[:count]])
        del self._unlearned[:count]
        if self._scope is None:
            facts = self._cache.get((tuple(self._old.ranges.items()), learned), _facts_from)
            self._scope = Scope(self._new, facts.copy())
            self._scope.remembered.update(self._old.scope.remembered)
        else:
            for condition in learned:
                self._scope.facts.add(condition)
        return self._scope

    def _check_producer_lookups(self, positions: Iterable[int]) -> None:
        """A rule may ask how its input was computed, so it can notice a change of equal types.

        It sees through the nodes whose results say what they `returned`.
        """
        graph, pending = self._old, list(positions)
        seen = set(pending)
        while pending:
            node = graph.nodes[position := pending.pop()]
            if node.title in graph.with_effects:
                raise _NeedsRebuild
            if self._results.get(position, graph.results[position]).returned is not None:
                users = {user for name in node.outputs for user in graph.index.users(name)}
                pending += users - seen
                seen |= users


def _facts_from(premises: _Premises) -> Facts:
    ranges, conditions = premises
    return facts_of(dict(ranges), conditions)


def _refuse(name: str) -> NoReturn:
    raise _NeedsRebuild
