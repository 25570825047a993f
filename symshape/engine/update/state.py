"""`State`: the values that `engine.update` has given, and the engine's own dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from symshape.algebra import (
    Expr,
    Scalar,
    ShapeError,
    UndecidedError,
    Values,
    Variable,
    variables_of,
)
from symshape.algebra.errors import reworded
from symshape.engine.ir.context import new_tuple
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import Value, dims_in
from symshape.engine.update.binding import Binding, Target, is_sparse_input
from symshape.engine.update.checks import GraphSummary
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.specialization import Solution

# A node may find that a dynamic symbol holds the wrong kind of value, which is a TypeError.
_REFUSALS = (ShapeError, UndecidedError, TypeError)
_REQUEST_ROLES = ("dim", "value")  # The data decide the variables of the other roles.


class CaseView(NamedTuple):
    """The graph's values and its variables' numbers, in one of the cases that an update allows."""

    values: Mapping[str, Value]
    known: Values
    reduced: Callable[[Expr], Scalar]  # eliminates omitted variables from a formula, if it can
    is_usual: bool = True  # whether these are the graph's own values, and its assumptions hold


class _Update(NamedTuple):
    """What all updates so far have given, and its solution at some revision of the graph."""

    request: Mapping[str, object] | None  # None unless it is only dims, or only input shapes
    binding: Binding | None  # None until it is read from the request
    solution: Solution | None = None
    revision: int = -1


class State:
    """Merges each update into the earlier ones, and solves the result as a `Program` would."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._trail = graph, graph.trail
        self._last = _Update({}, Binding())
        self._summary: tuple[int, GraphSummary] | None = None  # each with its revision
        self._dispatcher: tuple[int, Dispatcher] | None = None

    @property
    def summary(self) -> GraphSummary:
        if self._summary is None or self._summary[0] != self.graph.revision:
            self._trail.save(self, "_summary")
            self._summary = self.graph.revision, GraphSummary(self.graph)
        return self._summary[1]

    @property
    def dispatcher(self) -> Dispatcher:
        if self._dispatcher is None or self._dispatcher[0] != self.graph.revision:
            self._trail.save(self, "_dispatcher")
            self._dispatcher = self.graph.revision, Dispatcher(self.graph, self.summary)
        return self._dispatcher[1]

    @property
    def binding(self) -> Binding:
        """All that updates have given."""
        request, binding, solution, _ = last = self._last
        if binding is None:
            assert request is not None and solution is not None
            binding = self._with_dims(Binding.of(request, solution.specialization.graph), solution)
            self._store(last._replace(binding=binding))
        return binding

    def _store(self, update: _Update) -> None:
        self._trail.save(self, "_last")
        self._last = update

    def adopt(self, binding: Binding) -> None:
        """Start from the values of another graph's state, as far as they apply to this graph."""
        variables, values = set(self.graph.variables.values()), self.graph.values
        self.keep(binding.only(lambda target: target in variables or target in values), None)

    def catch_up(self) -> None:
        """Do any deferred work now, before a scope that would roll it back."""

    # Updating

    def try_fast_path(self, given: Mapping[str, object]) -> bool:
        """Update by the fast path. If this gives False, nothing has changed: call `update`."""
        last = self._last.request
        if last is None or not given:
            return False
        request = {**last, **given}
        if len(request) > len(last) and not all(map(self._is_request_name, given)):
            return False
        names = tuple(request)
        by_shapes = type(request[names[0]]) is tuple
        if by_shapes and len(given) < len(names):
            return False  # A new shape for one input may invalidate the shapes of the others.
        revision, cached = self.graph.revision, self._dispatcher
        dispatcher = cached[1] if cached and cached[0] == revision else self.dispatcher
        run, function, _ = dispatcher.root.fast_path(names, by_shapes)
        results = run(request.values())
        if results is None:
            return False
        if self._trail.depth:  # This is `_store`, without the cost of two calls.
            self._trail.save(self, "_last")
        self._last = new_tuple(_Update, (request, None, Solution(function, results), revision))
        return True

    def _is_request_name(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        variable = self.graph.variable_named(name)
        return name in self.graph.inputs if variable is None else variable.role in _REQUEST_ROLES

    def update(self, changes: Binding) -> None:
        """Keep the earlier values that `changes` does not replace. A refusal changes nothing."""
        self.keep(*self.solved(changes))

    def keep(self, binding: Binding, solution: Solution | None) -> None:
        self._store(_Update(self._plain_request(binding), binding, solution, self.graph.revision))

    def _plain_request(self, binding: Binding) -> Mapping[str, object] | None:
        """A binding as a request for the fast path, if it holds only dims or only shapes."""
        scalars, shapes = binding.scalars, binding.shapes
        if binding.contents or not all(name in self.graph.inputs for name in shapes):
            return None
        if shapes:
            implied = {variable for name in shapes for variable in self._variables_in(name)}
            return shapes if implied >= scalars.keys() else None
        if any(variable.role not in _REQUEST_ROLES for variable in scalars):
            return None
        return {name: scalars[v] for name, v in self.graph.variables.items() if v in scalars}

    def solved(self, changes: Binding) -> tuple[Binding, Solution]:
        """The binding and the solution after an update. Raises ShapeError if it is illegal."""
        kept = self._untouched(changes)
        try:
            binding = kept | changes
            solution = self.dispatcher.solve(binding)
        except _REFUSALS:
            if not self._is_outdated():
                raise
            binding, solution = self._without_illegal(kept, changes)
        return binding | self._with_dims(changes, solution), solution

    def _with_dims(self, changes: Binding, solution: Solution) -> Binding:
        """Add the dims that input shapes imply, so that a later update can change just one."""
        names = [name for name in changes.shapes if self._is_input(name)]
        if not names:
            return changes
        known = solution.environment
        variables = (v for name in names for v in self._variables_in(name))
        return changes | Binding({v: known[v] for v in variables if v in known})

    def _is_outdated(self) -> bool:
        """Whether the current values break something that was built or assumed after them."""
        try:
            self._current()
        except ShapeError:
            return True
        return False

    def _without_illegal(self, kept: Binding, changes: Binding) -> tuple[Binding, Solution]:
        """Drop the old values that have become illegal, which would block every update."""
        binding, solution = changes, self.dispatcher.solve(changes)
        for key in kept.targets:
            wider = kept.only({key}.__contains__) | binding
            with suppress(*_REFUSALS):
                binding, solution = wider, self.dispatcher.solve(wider, explain=False)
        return binding, solution

    def _untouched(self, changes: Binding) -> Binding:
        """The part of the current binding that still applies after these changes."""
        graph, old = self.graph, self.binding
        touched = set(changes.scalars)
        for name in changes.shapes:
            touched |= self._variables_in(name)
            if is_sparse_input(name, graph):  # Another matrix has another count of entries.
                touched |= self._variables_in(f"{name}.indices")

        def is_of_request(key: Target) -> bool:
            if isinstance(key, str):
                return self._is_input(key) or key in graph.defaults
            return key.role in _REQUEST_ROLES

        is_new_request = any(map(is_of_request, changes.targets))

        def is_kept(key: Target) -> bool:
            if is_new_request and not is_of_request(key):
                return False  # It described the data of the previous request.
            if not isinstance(key, str):
                return key not in touched
            if key in changes.shapes:
                return False
            return key not in old.shapes or touched.isdisjoint(self._variables_in(key))

        return old.only(is_kept)

    def _is_input(self, name: str) -> bool:
        return name in self.graph.inputs or is_sparse_input(name, self.graph)

    def _variables_in(self, name: str) -> set[Variable]:
        """The variables to which a tensor's shape or array gives a value."""
        tensor = self.graph.inputs.get(name) or self.graph.values[name]
        formulas = (*(dims_in(tensor) or ()), *(getattr(tensor, "values", None) or ()))
        own = _REQUEST_ROLES if self._is_input(name) else ("data", "unknown")
        return {v for formula in formulas for v in variables_of(formula) if v.role in own}

    # Reading

    def usual_solution(self) -> Solution | None:
        """The last solution, if it is still valid and uses only the graph's own formulas."""
        solution = self._last.solution
        if solution is None or solution.others:
            return None
        # New nodes that add no constraint or variable leave the values as they are.
        root = solution.specialization
        is_valid = (
            root.is_root and root.graph.constraints_revision == self.graph.constraints_revision
        )
        return solution if is_valid else None

    def _current(self) -> Solution | None:
        """The solution for the graph as it is now. None before the first update."""
        binding, last = self.binding, self._last
        if not (binding.scalars or binding.shapes or binding.contents):
            return None
        if last.solution is not None and last.revision == self.graph.revision:
            return last.solution
        solution = self.usual_solution()
        if solution is None:
            try:
                solution = self.dispatcher.solve(binding)
            except _REFUSALS as error:
                advice = "this came after the last update; update again"
                raise reworded(error, f"{error}\n  {advice}") from None
            self.keep(binding, solution)
        return solution

    def views(self, sources: Callable[[], Iterable[Target]]) -> list[CaseView]:
        """A view for each case that the last update allows. A value is known if all agree on it.

        They need to be right only for the values and variables that `sources` gives.
        """
        solution = self._current()
        return [] if solution is None else self._views_of(solution)

    def _views_of(self, solution: Solution) -> list[CaseView]:
        is_usual = solution.specialization.is_root
        values = self.graph.values if is_usual else solution.specialization.values
        own = CaseView(values, solution.own_environment, solution.reduced, is_usual)
        return [own, *(view for other in solution.others for view in self._views_of(other))]
