"""`record_all_paths`: one recording for both sides of every branch on a size."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from symshape.algebra import Cond, Expr, LimitError, Real, Scalar
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder, collector_paused
from symshape.engine.ir import Opaque, as_tensor_type
from symshape.frontends.tracing.branching.exploring import CompletedPath, Exploration, Side
from symshape.frontends.tracing.branching.merging import GraphMerger
from symshape.frontends.tracing.branching.statement_joins import Abandoned, StatementJoins
from symshape.frontends.tracing.examples import by_name, dims_of
from symshape.frontends.tracing.recording import OutputRef, Recording, new_builder
from symshape.frontends.tracing.structures import map_result, outline_of
from symshape.frontends.tracing.tracer import Tracer, record_once

MAX_PATHS = 64
# Most models have only a few paths. Their code is run as it is, without any joins.
_PATHS_WITHOUT_JOINS = 8
_LEAVES: tuple[type[OutputRef | int | float], ...] = (OutputRef, int, float)


def record_all_paths(tracer: Tracer, first: Recording) -> Recording:
    """Explore the paths around one that has been recorded, and merge them.

    A guard excludes each path that cannot be explored or merged.
    """
    if all(branch.kind == "limit" for branch in first.path.branches):
        return first
    with collector_paused():
        search = _PathSearch(tracer, first)
        return search.run(uses_joins=False) or search.run(uses_joins=True) or first


class _PathSearch:
    def __init__(self, tracer: Tracer, first: Recording) -> None:
        self._tracer, self._first, self._joins = tracer, first, StatementJoins()

    def run(self, uses_joins: bool) -> Recording | None:
        """None if no path runs to its end, or if it is worth starting again with joins."""
        builder = new_builder()
        self._tracer.declare_inputs(builder)
        sizes = by_name(self._first.path.example())
        example = {dim: sizes[name] for name, dim in dims_of(builder).items()}
        has_passed_checks, may_restart = False, not uses_joins
        with Exploration(builder, example, MAX_PATHS) as exploration:
            for side in exploration:
                if may_restart and exploration.known_paths >= _PATHS_WITHOUT_JOINS:
                    may_restart = False
                    met = [branch for path in exploration.completed for branch in path.branches]
                    if self._first.arrays is not None and self._joins.learn(met):
                        return None
                recording, error = self._record(builder, exploration, side, uses_joins)
                if not (exploration.runs or recording.path.branches or error):
                    return recording
                has_passed_checks |= recording.path.has_passed_checks
                exploration.finish(side, recording, recording.result, error, recording.calls)
        if not exploration.completed:
            return None
        merged = Recording(builder, {}, sizes)
        merged.path.has_passed_checks = has_passed_checks
        try:
            _merge(merged, exploration)
        except LimitError:  # The conditional formulas are too long.
            return self._first
        return merged

    def _record(
        self, builder: GraphBuilder, exploration: Exploration, side: Side, uses_joins: bool
    ) -> tuple[Recording, Exception | None]:
        """Run the code for one side, and again for as long as that changes which joins are made."""
        joins = self._joins
        while True:
            try:
                with joins.installed():
                    start = partial(self._start, builder, side)
                    recording, error = record_once(self._tracer, builder, start)
                exploration.work += recording.work_in_joins
                new = recording.path.branches[len(side.expected) :]
                if not (joins.is_spoiled or (uses_joins and joins.learn(new, error))):
                    return recording, error
            except Abandoned:
                pass
            exploration.discard()

    def _start(self, builder: GraphBuilder, side: Side) -> Recording:
        recording = self._joins.recording = Recording(builder, {}, {})
        recording.path.covers_all_sizes = True
        recording.path.follow(*side)
        return recording


def _merge(recording: Recording, exploration: Exploration) -> None:
    """Paths whose results differ from the first in more than their sizes are left out."""
    leaves = {path: _leaves(path.result) for path in exploration.completed}
    outlines = {
        path: (outline_of(path.result, _LEAVES), [_kind(recording, path, x) for x in own])
        for path, own in leaves.items()
    }
    first = exploration.completed[0]
    for path in leaves:
        if outlines[path] != outlines[first]:
            exploration.skip(path)
    paths = exploration.completed
    columns = [
        dict(zip(paths, row, strict=True)) for row in zip(*map(leaves.get, paths), strict=True)
    ]
    merger, remaining = GraphMerger(recording, exploration), iter(columns)
    merger.add_paths()

    def merged(leaf: object) -> object:
        column = next(remaining)
        if names := {path: x for path, x in column.items() if isinstance(x, str)}:
            recording.builder.output(name := merger.select(names))
            return OutputRef(name)
        numbers = {path: x for path, x in column.items() if not isinstance(x, str | Opaque)}
        formula = merger.formula(numbers) if numbers else column[first]
        return OutputRef(formula) if isinstance(formula, Expr | Opaque) else formula

    workspace_of(recording.builder.engine).graph.retain(first.retention)
    recording.result = map_result(first.result, _LEAVES, merged)
    recording.examples = [path.example for path in paths if path.example is not None]


def _leaves(result: object) -> list[str | Scalar | Opaque]:
    """The name of each tensor in a result, and each number."""
    found: list[OutputRef | int | float] = []
    map_result(result, _LEAVES, found.append)
    return [leaf.value if isinstance(leaf, OutputRef) else leaf for leaf in found]


def _kind(recording: Recording, path: CompletedPath, leaf: str | Scalar | Opaque) -> Hashable:
    """What one leaf of the result must have in common on all paths."""
    if isinstance(leaf, str):
        return str(as_tensor_type(path.values.get(leaf) or recording.type_of(leaf)).dtype)
    return isinstance(leaf, Opaque), isinstance(leaf, bool | Cond), isinstance(leaf, float | Real)
