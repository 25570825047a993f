"""`State`: the values that updates have given an engine's variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self, TypeAlias, cast

from symshape.algebra import (
    Expr,
    Facts,
    Scalar,
    ShapeError,
    UndecidedError,
    Variable,
    evaluate,
    variables_of,
)
from symshape.algebra.errors import reworded
from symshape.algebra.expressions.walking import Values
from symshape.engine.ir import Ref
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import TensorType, Value
from symshape.engine.update.binding import Binding, Key, is_sparse_input
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.function import (
    VARIABLES,
    Results,
    Shortcut,
    Solution,
    shortcut_by_dims,
    shortcut_by_shapes,
)
from symshape.engine.update.summary import Summary

# A node may find that a dynamic symbol holds the wrong kind.
_REFUSALS = (ShapeError, UndecidedError, TypeError)
Sources: TypeAlias = Callable[[], Iterable[Key]]
_Version: TypeAlias = tuple[int, int, int, Facts]
Saved: TypeAlias = Callable[[], None]  # Calling it returns to the moment of saving.


class View(NamedTuple):
    """The graph after an update, for the sizes in one of the cases that the update leaves open."""

    values: Mapping[str, Value]
    known: Values
    reduced: Callable[[Expr], Scalar]  # rids a formula of open variables, if it can
    is_usual: bool = True  # whether these are the graph's own values, and its assumptions hold


class _Habit(NamedTuple):
    """An update that gave plain sizes or plain shapes, and was all that the state held.

    The next with those names needs no binding and no solution until someone asks for one.
    """

    version: _Version
    shortcut: Shortcut
    is_by_shapes: bool
    places: dict[Ref, tuple[int, int | slice]]  # where the results hold a dim or a shape


class State:
    """The last legal binding and its solution. All else is a cache that a `version` guards."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._binding: Binding | None = Binding()  # None: it is `_given`, which is not read yet
        self._solution: Solution | None = None
        self._summary: tuple[object, Summary] | None = None
        self._dispatcher: tuple[tuple[_Version, object], Dispatcher] | None = None
        self._habit: _Habit | None = None
        self._given: dict[str, object] = {}
        self._results: Results = ()
        self._last_names: tuple[str, ...] | None = None
        self._shortcut: tuple[object, Shortcut] | None = None  # the last, by its key

    def _version(self) -> _Version:
        """Two graphs differ in this. An undo replaces the facts."""
        graph = self._graph
        return len(graph.values), len(graph.nodes), len(graph.variables), graph.scope.facts

    def _knowledge(self) -> tuple[object, ...]:
        """What must differ before a variable's value can."""
        graph = self._graph
        tables: tuple[Sized, ...] = (
            graph.variables, graph.requirements, graph.magnitudes, graph.awaited,
            graph.wanting_contents, graph.inputs,
        )  # fmt: skip
        return (*map(len, tables), graph.facts)

    @property
    def summary(self) -> Summary:
        version = self._version()
        if self._summary is None or self._summary[0] != version:
            self._summary = version, Summary(self._graph)
        return self._summary[1]

    @property
    def dispatcher(self) -> Dispatcher:
        if self._dispatcher is None or self._dispatcher[0][0] != self._version():
            self._forget_habit()
            stamp = self._version(), self._knowledge()
            self._dispatcher = stamp, Dispatcher(self._graph, self.summary)
            self._solution = None
        return self._dispatcher[1]

    @property
    def binding(self) -> Binding:
        """All that updates have given."""
        if self._binding is None:
            assert self._habit is not None
            solution = self._solution = Solution(self._habit.shortcut.entry, self._results)
            self._binding = self._with_dims(
                Binding.of(self._given, solution.specialization), solution
            )
        return self._binding

    # Scopes and copies

    def saved(self) -> Saved:
        """For `restore`, once the graph is again as it is now."""
        attributes = dict(vars(self))
        self._follow_copied_facts()
        return lambda: vars(self).update(attributes)

    def _follow_copied_facts(self) -> None:
        """A scope works on a copy of the facts. What was compiled serves until it learns more."""
        if self._dispatcher is None:
            return
        (version, _), dispatcher = self._dispatcher
        *lengths, facts = version
        *lengths_now, copied = now = self._version()
        if lengths == lengths_now and facts.stated() == copied.stated():
            self._dispatcher = (now, self._knowledge()), dispatcher
            self._summary = now, dispatcher.root.summary
            self._habit = self._habit and self._habit._replace(version=now)

    def restore(self, saved: Saved) -> None:
        saved()

    def moved_to(self, graph: Graph) -> Self:
        """A state for a graph that was copied or built anew, with the values that still apply."""
        moved = type(self)(graph)
        moved._adopt(self.binding)
        return moved

    def _adopt(self, binding: Binding) -> None:
        variables, values = set(self._graph.variables.values()), self._graph.values
        self._binding = binding.only(lambda key: key in variables or key in values)

    # Updating

    def repeat(self, given: Mapping[str, object]) -> bool:
        """The fast path, for an update like the last. False if it has to go through `update`."""
        habit = self._habit
        if habit is None or habit.version != self._version():
            return False
        merged = {**self._given, **given}
        # A new shape for only some of the inputs makes the others' shapes void.
        if len(merged) > len(self._given) or (habit.is_by_shapes and len(given) < len(merged)):
            return False
        results = habit.shortcut.run(merged.values())
        if results is None:
            return False
        self._given, self._results, self._binding = merged, results, None
        return True

    def update(self, changes: Binding) -> None:
        """Keep what `changes` does not touch. If it is refused, nothing changes."""
        binding, solution = self.tried(changes)
        self.keep(binding, solution)
        self._form_habit(binding, changes)

    def keep(self, binding: Binding, solution: Solution | None) -> None:
        self._binding, self._solution, self._habit = binding, solution, None

    def _forget_habit(self) -> None:
        self._binding, self._habit = self.binding, None

    def _form_habit(self, binding: Binding, changes: Binding) -> None:
        root = self.dispatcher.root
        given: dict[str, object]
        if binding.shapes:
            own = {v for name in changes.shapes for v in self._variables_in(name)}
            is_plain = binding.shapes == changes.shapes and own >= binding.scalars.keys()
            given = dict(changes.shapes)
        else:
            is_plain = all(variable.role in ("dim", "value") for variable in binding.scalars)
            given = {
                n: binding.scalars[v] for n, v in root.variables.items() if v in binding.scalars
            }
        names = tuple(given)
        is_repeated, self._last_names = names == self._last_names, names
        if binding.contents or not is_plain or not is_repeated:  # Once is no habit.
            return
        if (
            self._solution is None
            or self._solution.specialization is not root
            or self._solution.others
        ):
            return
        key = root, names, bool(binding.shapes)
        if self._shortcut is None or self._shortcut[0] != key:
            # An array may change after the call, so only tuples can be kept unread.
            make = partial(shortcut_by_shapes, arrays=False) if binding.shapes else shortcut_by_dims
            self._shortcut = key, make(root, names)
        shortcut = self._shortcut[1]
        if (results := shortcut.run(given.values())) is not None:
            self._habit = _Habit(self._version(), shortcut, bool(binding.shapes), {})
            self._given, self._results = given, results

    def tried(self, changes: Binding) -> tuple[Binding, Solution]:
        """What an update would leave behind. Raises ShapeError if it is illegal."""
        kept = self._untouched(changes)
        try:
            binding = kept | changes
            solution = self.dispatcher.solve(binding)
        except _REFUSALS:
            if not self._is_outdated():
                raise
            binding, solution = self._salvaged(kept, changes)
        return binding | self._with_dims(changes, solution), solution

    def _with_dims(self, changes: Binding, solution: Solution) -> Binding:
        """Dims that came with a shape stay when a later update names only some of them."""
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

    def _salvaged(self, kept: Binding, changes: Binding) -> tuple[Binding, Solution]:
        """Drop the old values that have become illegal, or they would block every update."""
        binding, solution = changes, self.dispatcher.solve(changes)
        for key in kept.keys:
            wider = kept.only({key}.__contains__) | binding
            with suppress(*_REFUSALS):
                binding, solution = wider, self.dispatcher.solve(wider, explain=False)
        return binding, solution

    def _untouched(self, changes: Binding) -> Binding:
        graph, old = self._graph, self.binding
        touched = set(changes.scalars)
        for name in changes.shapes:
            touched |= self._variables_in(name)
            if is_sparse_input(name, graph):  # Another matrix has another count of entries.
                touched |= self._variables_in(f"{name}.indices")

        def is_of_request(key: Key) -> bool:
            if isinstance(key, str):
                return self._is_input(key) or key in graph.defaults
            return key.role in ("dim", "value")

        is_new_request = any(map(is_of_request, changes.keys))

        def is_kept(key: Key) -> bool:
            if is_new_request and not is_of_request(key):
                return False  # The data of the last request decided it.
            if not isinstance(key, str):
                return key not in touched
            if key in changes.shapes:
                return False
            return key not in old.shapes or touched.isdisjoint(self._variables_in(key))

        return old.only(is_kept)

    def _is_input(self, name: str) -> bool:
        return name in self._graph.inputs or is_sparse_input(name, self._graph)

    def _variables_in(self, name: str) -> set[Variable]:
        """Those to which a tensor's shape or array gives a value."""
        tensor = self._graph.inputs.get(name) or self._graph.values[name]
        formulas = (*(tensor.dims or ()), *(getattr(tensor, "values", None) or ()))
        own = ("dim", "value") if self._is_input(name) else ("data", "unknown")
        return {v for formula in formulas for v in variables_of(formula) if v.role in own}

    # Reading

    def size_at(self, ref: Ref) -> int | tuple[int, ...] | None:
        """The fast path, for a tensor's dim or shape. None if it has to go through `views`."""
        habit = self._habit
        if habit is None or habit.version != self._version():
            return None
        place = habit.places.get(ref) or self._position(habit, ref)
        if place is None or (shape := self._results[place[0]]) is None:
            return None
        found = shape[place[1]]
        return None if type(found) is tuple and None in found else cast(int, found)

    def number_of(self, formula: Expr) -> float | None:
        """The fast path for any other formula. None if it has to go through `views`."""
        habit = self._habit
        if habit is None or habit.version != self._version():
            return None
        known = dict(zip(habit.shortcut.entry.routine.known, self._results[VARIABLES], strict=True))
        number: float | None = evaluate(formula, known)
        return number

    def _position(self, habit: _Habit, ref: Ref) -> tuple[int, int | slice] | None:
        specialization = habit.shortcut.entry.specialization
        tensor = specialization.values.get(ref.name)
        if ref.path[:1] != ("shape",) or not isinstance(tensor, TensorType):
            return None
        place = specialization.slots[tensor], int(ref.path[1]) if ref.path[1:] else slice(None)
        habit.places[ref] = place
        return place

    def _current(self) -> Solution | None:
        binding = self.binding
        if not (binding.scalars or binding.shapes or binding.contents):
            return None
        if self._solution is not None and self._dispatcher is not None:
            (_, knowledge), dispatcher = self._dispatcher
            is_usual = (
                self._solution.specialization is dispatcher.root and not self._solution.others
            )
            # New nodes that teach nothing leave the variables' values as they are.
            if is_usual and knowledge == self._knowledge():
                return self._solution
        dispatcher = self.dispatcher
        if self._solution is None:
            try:
                self._solution = dispatcher.solve(binding)
            except _REFUSALS as error:
                raise reworded(
                    error, f"{error}\n  this came after the last update; update again"
                ) from None
        return self._solution

    def views(self, sources: Sources) -> list[View]:
        """Only that is known on which all agree. There is none before the first update.

        They are right at least for the values and variables that `sources` gives.
        """
        solution = self._current()
        return [] if solution is None else self._views_of(solution)

    def _views_of(self, solution: Solution) -> list[View]:
        is_usual = (
            self._dispatcher is not None and solution.specialization is self._dispatcher[1].root
        )
        values = self._graph.values if is_usual else solution.specialization.values
        own = View(values, solution.own_environment, solution.reduced, is_usual)
        return [own, *(view for other in solution.others for view in self._views_of(other))]
