"""`State`: the values that updates have given an engine's variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeAlias

from symshape.algebra import ShapeError, Variable, variables_of
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import Value
from symshape.engine.update.binding import Binding
from symshape.engine.update.dispatcher import Dispatcher, Solution
from symshape.engine.update.summary import Summary

# A step may find that a dynamic symbol holds the wrong kind.
_REFUSALS = (ShapeError, TypeError)
Sources: TypeAlias = Callable[[], Iterable["str | Variable"]]


class State:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._binding = Binding()
        self._solution: Solution | None = None
        self._summary: tuple[Any, Summary] | None = None
        self._dispatcher: tuple[Any, Dispatcher] | None = None

    def _knowledge(self) -> tuple[Any, ...]:
        graph = self._graph
        tables = (
            graph.variables,
            graph.requirements,
            graph.awaited,
            graph.wanting_contents,
            graph.inputs,
        )
        return (*[len(table) for table in tables], graph.facts)  # An undo replaces the facts.

    def _version(self) -> tuple[Any, ...]:
        return self._knowledge(), len(self._graph.values)

    @property
    def summary(self) -> Summary:
        version = self._version()
        if self._summary is None or self._summary[0] != version:
            self._summary = version, Summary(self._graph)
        return self._summary[1]

    @property
    def dispatcher(self) -> Dispatcher:
        version = self._version()
        if self._dispatcher is None or self._dispatcher[0] != version:
            self._dispatcher, self._solution = (
                (version, Dispatcher(self._graph, self.summary)),
                None,
            )
        return self._dispatcher[1]

    @property
    def binding(self) -> Binding:
        """All that updates have given."""
        return self._binding

    def saved(self) -> dict[str, Any]:
        """For `restore`, once the graph is again as it is now."""
        return dict(vars(self))

    def restore(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)

    def moved_to(self, graph: Graph) -> Self:
        """A state for a graph that was copied or built anew, with the values that still apply."""
        moved = type(self)(graph)
        moved._adopt(self.binding)
        return moved

    def _adopt(self, binding: Binding) -> None:
        self._binding = _within(binding, self._graph)

    def update(self, changes: Binding) -> None:
        """Keep what `changes` does not touch. If it is refused, nothing changes."""
        self.keep(*self.tried(changes))

    def keep(self, binding: Binding, solution: Solution) -> None:
        self._binding, self._solution = binding, solution

    def tried(self, changes: Binding) -> tuple[Binding, Solution]:
        """What an update would leave behind. Raises ShapeError if it is illegal."""
        kept = self._untouched(changes)
        try:
            binding = _merged(kept, changes)
            solution = self.dispatcher.solve(binding)
        except _REFUSALS:
            if not self._is_outdated():
                raise
            binding, solution = self._salvaged(kept, changes)
        # Dims that came with a shape stay when a later update names only some of them.
        for name in [name for name in changes.shapes if name in self._graph.inputs]:
            known = solution.environment
            binding.scalars.update((v, known[v]) for v in self._variables_in(name) if v in known)
        return binding, solution

    def _is_outdated(self) -> bool:
        """Whether the current values break something that was built or assumed after them."""
        try:
            self._current()
        except ShapeError:
            return True
        return False

    def _salvaged(self, kept: Binding, changes: Binding) -> tuple[Binding, Solution]:
        """Drop the old values that have become illegal, or they would block every update."""
        binding, solution = changes, self.dispatcher.solve(changes)
        for table in ("scalars", "shapes", "contents"):
            for key, value in getattr(kept, table).items():
                wider = _merged(Binding(**{table: {key: value}}), binding)
                with suppress(*_REFUSALS):
                    binding, solution = wider, self.dispatcher.solve(wider, explain=False)
        return binding, solution

    def _untouched(self, changes: Binding) -> Binding:
        graph, old = self._graph, self._binding
        touched = set(changes.scalars)
        for name in changes.shapes:
            touched |= self._variables_in(name)
        new_request = any(variable.role in ("dim", "value") for variable in changes.scalars) or any(
            name in graph.inputs for name in (*changes.shapes, *changes.contents)
        )
        scalars = {
            variable: number
            for variable, number in old.scalars.items()
            if variable not in touched and (variable.role in ("dim", "value") or not new_request)
        }
        shapes = {
            name: shape
            for name, shape in old.shapes.items()
            if (name in graph.inputs or not new_request)
            and touched.isdisjoint(self._variables_in(name))
        }
        contents = {
            name: value
            for name, value in old.contents.items()
            if name not in changes.shapes and (name in shapes or name not in old.shapes)
        }
        return Binding(scalars, shapes, contents)

    def _variables_in(self, name: str) -> set[Any]:
        tensor = self._graph.inputs.get(name) or self._graph.values[name]
        formulas = (*(tensor.dims or ()), *(tensor.values or ()))
        own = ("dim", "value") if name in self._graph.inputs else ("data", "unknown")
        return {v for formula in formulas for v in variables_of(formula) if v.role in own}

    def _current(self) -> Solution | None:
        binding = self._binding
        if not (binding.scalars or binding.shapes or binding.contents):
            return None
        if self._solution is not None and self._dispatcher is not None:
            (knowledge, _), dispatcher = self._dispatcher
            # New steps that teach nothing leave the variables' values as they are.
            if self._solution.variant is dispatcher.root and knowledge == self._knowledge():
                return self._solution
        dispatcher = self.dispatcher
        if self._solution is None:
            try:
                self._solution = dispatcher.solve(binding)
            except _REFUSALS as error:
                raise ShapeError(
                    f"{error}\n  this came after the last update; update again"
                ) from None
        return self._solution

    def current(self, sources: Sources) -> tuple[Mapping[str, Value], dict[Any, Any]]:
        """The graph's values as the last update's variant has them, and its variables' numbers.

        Both are right at least for the values and variables that `sources` gives.
        """
        solution = self._current()
        if solution is None or self._dispatcher is None:
            return self._graph.values, {}
        is_usual = solution.variant is self._dispatcher[1].root
        return self._graph.values if is_usual else solution.variant.values, solution.environment


def _within(binding: Binding, graph: Graph) -> Binding:
    variables = set(graph.variables.values())
    return Binding(
        {variable: number for variable, number in binding.scalars.items() if variable in variables},
        {name: shape for name, shape in binding.shapes.items() if name in graph.values},
        {name: data for name, data in binding.contents.items() if name in graph.values},
    )


def _merged(old: Binding, new: Binding) -> Binding:
    return Binding(old.scalars | new.scalars, old.shapes | new.shapes, old.contents | new.contents)
