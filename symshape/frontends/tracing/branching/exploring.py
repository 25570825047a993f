"""`Exploration`: runs a piece of code once for each path through its branches."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple, Self

from attrs import evolve, frozen

from symshape.algebra import Cond, Facts, LimitError, ShapeError, UndecidedError, Var, negate
from symshape.algebra.solver import Solver
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import InferenceResult, Node, Retention, Value
from symshape.engine.ir.scope import RequirementKind
from symshape.frontends.tracing.examples import Point, nearest
from symshape.frontends.tracing.introspection.bytecode import is_raised_on_purpose
from symshape.frontends.tracing.introspection.sites import Site, site_of
from symshape.frontends.tracing.path import Branch
from symshape.frontends.tracing.recording import RecordedCall, Recording
from symshape.ops.control.precomputed import VariableOp

# All paths together may have this many nodes, or else this many times the first path's.
MAX_NODES, MAX_TIMES_FIRST = 20_000, 8
_NODES_PER_FAILED_SEARCH = 5000  # They take about as long as a search for sizes that gives up.


@frozen(eq=False)
class CodePath:
    """The sizes at which all of these branches' conditions hold, and what is known there."""

    branches: tuple[Branch, ...]
    facts: Facts
    example: Point | None
    site: Site  # of its error, or else of its last branch


class MadeVariable(NamedTuple):
    """A data-dependent variable, and an op that makes one like it."""

    variable: Var
    op: VariableOp


@frozen(eq=False)
class CompletedPath(CodePath):
    """A path on which the code ran to its end, with all that it added to the graph.

    Nodes are given by their positions in `nodes`.
    """

    nodes: Sequence[Node]
    results: Sequence[InferenceResult]
    constants: Mapping[str, Value]
    values: Mapping[str, Value]  # the constants and the nodes' outputs
    requirements: Mapping[int, Sequence[tuple[Cond, RequirementKind]]]
    variables: Mapping[int, Sequence[MadeVariable]]
    calls: Sequence[RecordedCall]
    result: object
    retention: Retention | None


class Side(NamedTuple):
    """Where a run should go: the branches to take first, and sizes that take them."""

    expected: tuple[Branch, ...]
    example: Point


class Exploration:
    """Hands out the sides that are left to run, and keeps what each run found.

    In a `with` block, iterate over it, run the code for each side, and report that with `finish` or
    `discard`. Both undo the run's changes to the graph. Paths that differ least from the first come
    first, and then further values of a fixed size, smallest first. Those past the `limit` are
    skipped.
    """

    def __init__(self, builder: GraphBuilder, example: Point, limit: int) -> None:
        self.completed: list[CompletedPath] = []
        self.failed: list[CodePath] = []  # The code raises on these.
        self.skipped: list[CodePath] = []  # Nothing is known about these.
        self.errors: list[Exception] = []
        self._workspace, self._limit, self._example = workspace_of(builder.engine), limit, example
        self._waiting: list[tuple[float, int, Side, Facts]] = []  # a heap
        self._arrivals = count()
        self.runs = 0
        self.work = 0  # in nodes; the caller may add to it
        self._max_nodes = MAX_NODES

    def __enter__(self) -> Self:
        graph = self._workspace.graph
        self._mark = self._workspace.trail.mark()
        self._start, self._constants = len(graph.nodes), len(graph.constants)
        self._requirements, self._variables = len(graph.requirements), len(graph.made)
        return self

    def __exit__(self, *error: object) -> None:
        self._workspace.trail.release(self._mark)

    def __iter__(self) -> Iterator[Side]:
        yield Side((), self._example)
        while self._waiting:
            _, _, (expected, near), facts = heapq.heappop(self._waiting)
            last = expected[-1]
            is_spent = self.runs >= self._limit or self.work > self._max_nodes
            if is_spent or last.kind in ("value", "limit"):
                self.skipped.append(CodePath(expected, facts, None, last.site))
                continue
            try:
                example = _example_for(facts, near, last)
            except UndecidedError:
                self.work += _NODES_PER_FAILED_SEARCH
                self.skipped.append(CodePath(expected, facts, None, last.site))
                continue
            if example is not None:
                yield Side(expected, example)

    @property
    def known_paths(self) -> int:
        """How many paths have run or wait to."""
        return self.runs + len(self._waiting)

    @property
    def new_nodes(self) -> int:
        """How many nodes the latest run has added."""
        return len(self._workspace.graph.nodes) - self._start

    def discard(self) -> None:
        self.work += self.new_nodes
        self._workspace.trail.rollback(self._mark)

    def finish(
        self,
        side: Side,
        recording: Recording,
        result: object,
        error: Exception | None,
        calls: Sequence[RecordedCall],
    ) -> None:
        """Keep what the run of a side found, and queue the other sides of its new branches."""
        path, example = recording.path, side.example
        try:
            path.take_expected()
            example = path.example()
        except (ShapeError, UndecidedError) as problem:
            error = error or problem
        branches = (*path.branches, *side.expected[len(path.branches) :])
        for depth in range(len(side.expected), len(branches)):
            opposite = negate(branches[depth].condition)
            assert isinstance(opposite, Cond)
            other = evolve(branches[depth], condition=opposite)
            self._queue(Side((*branches[:depth], other), example))
        site = branches[-1].site if branches else Site("<built-in>", 0)
        if error is None:
            self.completed.append(self._completed(branches, example, site, calls, result))
        else:
            self.errors.append(error)
            last = branches[-1:]
            facts = last[0].facts_before.given(last[0].condition) if last else Facts()
            if _is_the_codes_own(error):
                self.failed.append(CodePath(branches, facts, None, site_of(error) or site))
            else:
                self.skipped.append(CodePath(branches, facts, None, site))
        if not self.runs:
            self._max_nodes = max(MAX_NODES, MAX_TIMES_FIRST * self.new_nodes)
        self.runs += 1
        self.discard()

    def _queue(self, side: Side) -> None:
        last = side.expected[-1]
        facts = last.facts_before.given_all([last.condition])
        if facts is not None:
            fixed = {v for b in side.expected if b.kind == "range" for v in b.condition.variables}
            least = sum(facts.bounds(dim)[0] for dim in side.example if dim in fixed)
            heapq.heappush(self._waiting, (least, next(self._arrivals), side, facts))

    def skip(self, path: CompletedPath) -> None:
        """Leave out a path whose result cannot be merged with the others."""
        self.completed.remove(path)
        self.skipped.append(path)

    def _completed(
        self,
        branches: tuple[Branch, ...],
        example: Point,
        site: Site,
        calls: Sequence[RecordedCall],
        result: object,
    ) -> CompletedPath:
        graph, start = self._workspace.graph, self._start
        nodes = graph.nodes[start:]
        constants = dict(islice(graph.constants.items(), self._constants, None))
        values = {name: graph.values[name] for node in nodes for name in node.outputs}
        requirements: dict[int, list[tuple[Cond, RequirementKind]]] = defaultdict(list)
        for condition, kind, index in islice(graph.requirements.values(), self._requirements, None):
            requirements[index - start].append((condition, kind))
        return CompletedPath(
            branches, graph.facts.copy(), example, site,
            nodes, graph.results[start:], constants, constants | values, requirements,
            self._made_variables(nodes),
            [evolve(call, nodes=[index - start for index in call.nodes]) for call in calls],
            result, graph.retention,
        )  # fmt: skip

    def _made_variables(self, nodes: Sequence[Node]) -> dict[int, list[MadeVariable]]:
        graph, found = self._workspace.graph, defaultdict(list)
        made = [*islice(graph.made.items(), self._variables, None)]
        positions = {node.title: position for position, node in enumerate(nodes)} if made else {}
        for (label, hint, role, is_flag, _), variable in made:
            # A node inside a subgraph has its label after that of the node around it.
            while label and label not in positions:
                label = label.rpartition("/")[0]
            low, high = graph.ranges[variable].low, graph.ceilings.get(variable)
            op = VariableOp(hint, role, is_flag, low, high)
            if variable.name in graph.variables:
                found[positions.get(label, 0)].append(MadeVariable(variable, op))
        return found


def _example_for(facts: Facts, near: Point, branch: Branch) -> Point | None:
    """Sizes that meet the facts, or None if there are none. Raises UndecidedError if unsure."""
    if branch.kind == "range":  # Small sizes are the more useful ones, and make short loops.
        near = near | {dim: 1 for dim in near if dim in branch.condition.variables}
    found = nearest(facts, near, [dim >= 1 for dim in near])
    if found is not None:
        return found
    least = Solver.from_facts(facts, near).minimize()
    return None if least is None else {dim: least[dim] for dim in near}


def _is_the_codes_own(error: Exception) -> bool:
    """Whether a real run would raise too. Any other error may come from the symbolic values."""
    if isinstance(error, UndecidedError | LimitError | TypeError | AttributeError):
        return False
    is_about_sizes = isinstance(error, ShapeError | LookupError | ZeroDivisionError)
    return is_about_sizes or is_raised_on_purpose(error)
