"""`SplitState`: the values of an engine that holds many unrelated computations.

An update solves the whole of a graph, and a node that the current values break stops all reading.
So the default engine is cut into components that share no variable, each with a state of its own.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Reversible, Sequence
from functools import partial, reduce
from itertools import islice, product
from typing import NamedTuple, TypeAlias, TypeVar, cast

from symshape.algebra import Expr, Scalar, Var, Variable
from symshape.algebra.expressions.walking import Values
from symshape.engine.ir import Requirement
from symshape.engine.ir.graph import Graph, Site
from symshape.engine.ir.types import Value, variables_in
from symshape.engine.update.binding import Binding, Key
from symshape.engine.update.state import Saved, Sources, State, View

Item = TypeVar("Item")
Addition: TypeAlias = Callable[["_Component"], None]


class _Component:
    """Some connected nodes of the whole. `keys` are its variables and the names of its values.

    Its own graph is made only once it has values, by carrying out the `additions` in order.
    """

    def __init__(self, whole: Graph) -> None:
        self.whole = whole
        self.keys: list[Key] = []
        self.additions: list[Addition] = []
        self.binding_before = Binding()  # what came with the components that it absorbed
        self.made: dict[Site, Var] = {}
        self._state: State | None = None
        self._added = 0

    @property
    def binding(self) -> Binding:
        own = self.binding_before
        return own if self._state is None else self._state.binding | own

    @property
    def state(self) -> State:
        if self._state is None:
            self.graph = Graph(self.whole.assuming, self.made)
            self._state = State(self.graph)
        for addition in self.additions[self._added :]:
            addition(self)
        self._added = len(self.additions)
        if self.binding_before.keys:
            self._state.keep(self.binding, None)
            self.binding_before = Binding()
        return self._state

    def saved(self) -> Saved:
        attributes, keys, additions = dict(vars(self)), len(self.keys), len(self.additions)
        if self._state is None:
            attributes["made"], inner = {}, None
        else:
            inner = self.graph.checkpoint(copy_facts=True), self._state.saved()

        def restore() -> None:
            vars(self).update(attributes)
            del self.keys[keys:], self.additions[additions:]
            if inner is not None:
                self.graph.restore(inner[0])
                inner[1]()

        return restore

    def add_variable(self, variable: Variable, site: Site | None) -> None:
        name = variable.name
        while name in self.graph.variables:  # It was declared anew under the same name.
            name += "'"
        declared = self.whole.ranges.get(variable) if isinstance(variable, Var) else None
        self.graph.declare(variable, declared, name)
        if site is not None:
            self.made[site] = cast(Var, variable)

    def add_source(self, name: str) -> None:
        whole, graph = self.whole, self.graph
        if name in whole.inputs:
            graph.add_input(name, whole.inputs[name])
        elif name in whole.constants:
            graph.add_constant(name, whole.constants[name])
        graph.pin_input(name, whole.values[name])
        if name in whole.defaults:
            graph.add_default(name, whole.defaults[name])

    def add_node(self, index: int, requirements: Sequence[Requirement]) -> None:
        whole, graph = self.whole, self.graph
        for condition, kind, _ in requirements:
            graph.facts.add(condition)
            graph.record(condition, kind)
        if index in whole.wanting_contents:
            graph.want_contents()
        node = whole.nodes[index]
        outputs = [whole.values[name] for name in node.outputs]
        graph.append(node, whole.calls[index]._replace(outputs=outputs))

    def add_awaited(self, formula: Expr) -> None:
        self.graph.await_values([formula])

    def add_magnitude(self, element: Expr) -> None:
        self.graph.note_magnitude(element, self.whole.magnitudes[element])


class _Placed(NamedTuple):
    """How much of each of the whole's tables is sorted into components."""

    nodes: int = 0
    requirements: int = 0
    awaited: int = 0
    magnitudes: int = 0
    made: int = 0


class SplitState(State):
    """Each key that has been met belongs to one component, and so does all that it is tied to."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._components: dict[Key, _Component] = {}
        self._sites: dict[Variable, Site] = {}
        self._placed = _Placed()
        self._has_cases = False
        # Inside a scope: how to undo each change, and the components that are saved already.
        self._journal: list[Saved] | None = None
        self._saved: set[_Component] = set()

    @property
    def binding(self) -> Binding:
        components = dict.fromkeys(self._components.values())
        return reduce(operator.or_, (component.binding for component in components), Binding())

    def update(self, changes: Binding) -> None:
        parts = self._split(changes)
        outcomes = {c: self._changing(c).state.tried(part) for c, part in parts.items()}
        for component, outcome in outcomes.items():
            component.state.keep(*outcome)

    def _adopt(self, binding: Binding) -> None:
        super()._adopt(binding)
        for component, part in self._split(super().binding).items():
            component.binding_before = part

    def _split(self, binding: Binding) -> dict[_Component, Binding]:
        keys: dict[_Component, set[Key]] = {c: set() for c in self._components_of(binding.keys)}
        for key in binding.keys:
            keys[self._components[key]].add(key)
        return {component: binding.only(own.__contains__) for component, own in keys.items()}

    def views(self, sources: Sources) -> list[View]:
        components = self._components_of(sources())
        updated = [self._changing(c) for c in components if c.binding.keys]
        if not updated or (len(updated) < len(components) and self._has_cases):
            return []
        options = [component.state.views(sources) for component in updated]
        return [self._joined_view(views) for views in product(*options)]

    def _joined_view(self, views: Sequence[View]) -> View:
        known: Values = {}
        for view in views:
            known |= view.known

        def reduced(formula: Scalar) -> Scalar:
            for view in views:
                formula = view.reduced(formula) if isinstance(formula, Expr) else formula
            return formula

        replayed = [cast(dict[str, Value], view.values) for view in views if not view.is_usual]
        values: Mapping[str, Value] = self._graph.values
        if replayed:
            values = ChainMap(*replayed, self._graph.values)
        return View(values, known, reduced, not replayed)

    # Scopes

    def saved(self) -> Saved:
        self._catch_up()  # Or each scope would sort the same nodes again.
        outer = super().saved()
        journal: list[Saved] = []
        self._journal, self._saved = journal, set()

        def restore() -> None:
            for undo in reversed(journal):
                undo()
            outer()

        return restore

    def _changing(self, component: _Component) -> _Component:
        if self._journal is not None and component not in self._saved:
            self._saved.add(component)
            self._journal.append(component.saved())
        return component

    def _point(self, keys: Collection[Key], component: _Component) -> None:
        table = self._components
        if self._journal is not None:
            self._journal += [
                partial(table.__setitem__, key, table[key])
                if key in table
                else partial(table.__delitem__, key)
                for key in keys
            ]
        table.update(dict.fromkeys(keys, component))

    # Sorting the graph into components

    def _components_of(self, keys: Iterable[Key]) -> list[_Component]:
        self._catch_up()
        return self._placing(keys)

    def _placing(self, keys: Iterable[Key]) -> list[_Component]:
        keys = list(keys)
        for key in keys:  # Placing one may merge the components of others.
            self._place(key)
        return list(dict.fromkeys(map(self._components.__getitem__, keys)))

    def _catch_up(self) -> None:
        whole, placed = self._graph, self._placed
        self._sites |= {v: site for site, v in _newest(whole.made.items(), placed.made)}
        stated: dict[int, list[Requirement]] = {}
        for requirement in _newest(whole.requirements.values(), placed.requirements):
            stated.setdefault(requirement.node, []).append(requirement)
            self._has_cases |= requirement.kind == "case"
        for index in range(placed.nodes, len(whole.nodes)):
            self._place_node(index, stated.get(index, []))
        for formula in _newest(whole.awaited, placed.awaited):
            self._add(formula.variables, partial(_Component.add_awaited, formula=formula))
        for element in _newest(whole.magnitudes, placed.magnitudes):
            self._add(element.variables, partial(_Component.add_magnitude, element=element))
        tables = whole.nodes, whole.requirements, whole.awaited, whole.magnitudes, whole.made
        self._placed = _Placed(*map(len, tables))

    def _place_node(self, index: int, requirements: list[Requirement]) -> None:
        node = self._graph.nodes[index]
        made = [name for name in node.outputs if name]
        formulas = (*map(self._graph.values.get, made), *(r.condition for r in requirements))
        addition = partial(_Component.add_node, index=index, requirements=requirements)
        self._add([*filter(None, node.inputs), *variables_in(formulas)], addition, made)

    def _place(self, key: Key) -> None:
        """A variable or an input gets its component when it is first needed."""
        if key in self._components:
            return
        if isinstance(key, str):
            variables = variables_in((self._graph.values[key], self._graph.inputs.get(key)))
            self._add(variables, partial(_Component.add_source, name=key), [key])
        else:
            site = self._sites.get(key)
            self._add([], partial(_Component.add_variable, variable=key, site=site), [key])

    def _add(self, tied: Iterable[Key], addition: Addition, new: Sequence[Key] = ()) -> None:
        """Join the components of some keys. The smaller ones move, so nothing moves often."""
        components = self._placing(tied) or [_Component(self._graph)]
        largest, *others = sorted(components, key=lambda component: -len(component.keys))
        self._changing(largest)
        for other in others:
            largest.keys += other.keys
            largest.additions += other.additions
            largest.binding_before |= other.binding
            self._point(other.keys, largest)
        largest.keys += new
        largest.additions.append(addition)
        self._point(new, largest)


def _newest(entries: Reversible[Item], seen: int) -> list[Item]:
    """Those after the first `seen`, at a cost that does not grow with that number."""
    count = len(cast(Collection[Item], entries)) - seen
    return list(islice(reversed(entries), count))[::-1]
