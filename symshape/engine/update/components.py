"""`SplitState`: the values of an engine that holds many unrelated computations.

An update solves the whole of a graph, and a step that the current values break stops all reading.
So the default engine is cut into regions that share no variable, each with a state of its own.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import islice
from typing import Any

from symshape.algebra import Expr
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.steps import Requirement
from symshape.engine.ir.types import Value, variables_in
from symshape.engine.update.binding import Binding
from symshape.engine.update.state import Sources, State, _merged, _within


class _Region(State):
    """A copy of some connected steps. `keys` are its variables and the names of its values."""

    def __init__(self, whole: Graph) -> None:
        self.graph = Graph(whole.assuming)
        self.graph.scope, self.graph.made = whole.scope, whole.made
        self.keys: list[Any] = []
        super().__init__(self.graph)

    def add_variables(self, variables: Iterable[Any]) -> None:
        for variable in variables:
            name = variable.name
            while name in self.graph.variables:  # It was declared anew under the same name.
                name += "'"
            self.graph.variables[name] = variable

    def add_needs(self, needs: Iterable[Requirement], offset: int) -> None:
        self.graph.requirements.update(
            (n.condition, n._replace(step=n.step + offset)) for n in needs
        )

    def absorb(self, other: _Region) -> None:
        mine, theirs = self.graph, other.graph
        offset = len(mine.steps)
        self.keys += other.keys
        self.add_variables(theirs.variables.values())
        self.add_needs(theirs.requirements.values(), offset)
        mine.wanting_contents.update(index + offset for index in theirs.wanting_contents)
        mine.steps += theirs.steps
        mine.calls += theirs.calls
        for table in ("values", "inputs", "constants", "ranges", "awaited"):
            getattr(mine, table).update(getattr(theirs, table))
        for table in ("scalars", "shapes", "contents"):
            getattr(self._binding, table).update(getattr(other._binding, table))


class SplitState(State):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._regions: dict[Any, _Region] = {}
        self._steps = self._needs = self._forks = 0  # how many are sorted into regions

    def update(self, changes: Binding) -> None:
        self._catch_up()
        tables = ("scalars", "shapes", "contents")
        entries = [(table, *item) for table in tables for item in getattr(changes, table).items()]
        for _, key, _ in entries:  # Placing one may merge the regions of others.
            self._region(key)
        parts: dict[_Region, Binding] = {}
        for table, key, value in entries:
            getattr(parts.setdefault(self._regions[key], Binding()), table)[key] = value
        outcomes = [region.tried(part) for region, part in parts.items()]
        for region, outcome in zip(parts, outcomes, strict=True):
            region.keep(*outcome)

    @property
    def binding(self) -> Binding:
        regions = dict.fromkeys(self._regions.values())
        return reduce(_merged, (region.binding for region in regions), Binding())

    def saved(self) -> dict[str, Any]:
        return {"binding": self.binding}

    def restore(self, saved: dict[str, Any]) -> None:
        self._regions, self._steps, self._needs, self._forks = {}, 0, 0, 0
        self._adopt(saved["binding"])

    def _adopt(self, binding: Binding) -> None:
        self._catch_up()
        for table in ("scalars", "shapes", "contents"):
            for key, value in getattr(_within(binding, self._graph), table).items():
                getattr(self._region(key).binding, table)[key] = value

    def current(self, sources: Sources) -> tuple[Mapping[str, Value], dict[Any, Any]]:
        self._catch_up()
        keys = list(sources())
        for key in keys:  # Placing one may merge the regions of others.
            self._region(key)
        known: dict[Any, Any] = {}
        replayed: list[Any] = []
        for region in dict.fromkeys(map(self._regions.__getitem__, keys)):
            values, numbers = region.current(sources)
            known |= numbers
            if values is not region.graph.values:
                replayed.append(values)
        return ChainMap(*replayed, self._graph.values) if replayed else self._graph.values, known

    def _catch_up(self) -> None:
        whole = self._graph
        needs: dict[int, list[Requirement]] = {}
        for need in _newest(whole.requirements.values(), len(whole.requirements) - self._needs):
            needs.setdefault(need.step, []).append(need)
        for index in range(self._steps, len(whole.steps)):
            self._place_step(index, needs.get(index, []))
        for fork in _newest(whole.awaited, len(whole.awaited) - self._forks):
            self._joined(fork.variables).graph.awaited[fork] = None
        self._steps, self._needs, self._forks = map(
            len, (whole.steps, whole.requirements, whole.awaited)
        )

    def _place_step(self, index: int, needs: list[Requirement]) -> None:
        whole = self._graph
        step = _, inputs, outputs, _ = whole.steps[index]
        made = {name: whole.values[name] for name in outputs if name}
        variables = variables_in((*made.values(), *(need.condition for need in needs)))
        region = self._joined([*filter(None, inputs), *variables])
        part = region.graph
        region.add_needs(needs, len(part.steps) - index)
        if index in whole.wanting_contents:
            part.wanting_contents.add(len(part.steps))
        part.steps.append(step)
        part.calls.append(whole.calls[index])
        part.values.update(made)
        self._claim(region, made)

    def _region(self, key: Any) -> _Region:
        """A variable or an input gets its region when it is first needed."""
        if key in self._regions:
            return self._regions[key]
        whole = self._graph
        if isinstance(key, Expr):
            region = _Region(whole)
            region.add_variables([key])
            if key in whole.ranges:
                region.graph.ranges[key] = whole.ranges[key]
        else:
            region = self._joined(variables_in((whole.values[key], whole.inputs.get(key))))
            for table in ("values", "inputs", "constants"):
                if key in getattr(whole, table):
                    getattr(region.graph, table)[key] = getattr(whole, table)[key]
        self._claim(region, [key])
        return region

    def _claim(self, region: _Region, keys: Iterable[Any]) -> None:
        region.keys += keys
        self._regions.update(dict.fromkeys(keys, region))

    def _joined(self, keys: Iterable[Any]) -> _Region:
        """The one region of all these. The smaller ones move, so nothing moves often."""
        keys = list(keys)
        for key in keys:
            self._region(key)
        regions = dict.fromkeys(map(self._regions.__getitem__, keys)) or [_Region(self._graph)]
        largest, *others = sorted(regions, key=lambda region: -len(region.keys))
        for other in others:
            largest.absorb(other)
            self._regions.update(dict.fromkeys(other.keys, largest))
        return largest


def _newest(entries: Any, count: int) -> list[Any]:
    return list(islice(reversed(entries), count))[::-1]
