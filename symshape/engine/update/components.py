"""`SplitState`: the values of the default engine, which holds many unrelated computations.

An update solves a whole graph, and one node that the current values break stops all reading. So
the graph is split into components that share no variable, and each has a `State` of its own.
"""

from __future__ import annotations

import operator
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import islice, product
from typing import NamedTuple, TypeAlias, TypeVar, cast

from symshape.algebra import Expr, Scalar, Values, Var, Variable
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.scope import Requirement, Site
from symshape.engine.ir.types import Value, variables_in
from symshape.engine.update.binding import Binding, Target
from symshape.engine.update.specialization import Solution
from symshape.engine.update.state import CaseView, State

K = TypeVar("K")
V = TypeVar("V")
Addition: TypeAlias = Callable[[Graph], None]  # copies one entry of the whole graph to a component


class _Component:
    """Some connected variables and values. Its graph is built only once it has been updated."""

    def __init__(self, whole: Graph) -> None:
        self._whole = whole
        self.members: list[Target] = []
        self.additions: list[Addition] = []
        self._inherited = Binding()  # values that its state has not taken over yet
        self._state: State | None = None
        self._applied = 0  # the number of additions that its graph has

    @property
    def binding(self) -> Binding:
        return self._inherited if self._state is None else self._state.binding | self._inherited

    def inherit(self, binding: Binding) -> None:
        self._whole.trail.save(self, "_inherited")
        self._inherited |= binding

    @property
    def state(self) -> State:
        trail = self._whole.trail
        for attribute in ("_state", "_applied", "_inherited"):
            trail.save(self, attribute)
        state = self._state = self._state or State(Graph(self._whole.assuming, trail=trail))
        for addition in self.additions[self._applied :]:
            addition(state.graph)
        self._applied = len(self.additions)
        if self._inherited.targets:
            state.keep(self.binding, None)
            self._inherited = Binding()
        return state


class _Cursor(NamedTuple):
    """How many entries of each table of the whole graph have been assigned to components."""

    nodes: int = 0
    requirements: int = 0
    awaited: int = 0
    magnitudes: int = 0
    made: int = 0


class SplitState(State):
    """Passes each update and each read to the states of the components that it concerns."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._components: dict[Target, _Component] = {}
        self._sites: dict[Variable, Site] = {}
        self._cursor = _Cursor()
        self._has_cases = False

    @property
    def binding(self) -> Binding:
        components = dict.fromkeys(self._components.values())
        return reduce(operator.or_, (component.binding for component in components), Binding())

    def try_fast_path(self, given: Mapping[str, object]) -> bool:
        return False

    def update(self, changes: Binding) -> None:
        outcomes = {c: c.state.solved(part) for c, part in self._split(changes).items()}
        for component, outcome in outcomes.items():  # only now, since any of them may refuse
            component.state.keep(*outcome)

    def keep(self, binding: Binding, solution: Solution | None) -> None:
        for component, part in self._split(binding).items():
            component.inherit(part)

    def _split(self, binding: Binding) -> dict[_Component, Binding]:
        self.catch_up()
        owned: dict[_Component, set[Target]] = {c: set() for c in self._find(binding.targets)}
        for target in binding.targets:
            owned[self._components[target]].add(target)
        return {component: binding.only(own.__contains__) for component, own in owned.items()}

    def views(self, sources: Callable[[], Iterable[Target]]) -> list[CaseView]:
        self.catch_up()
        components = self._find(sources())
        updated = [component for component in components if component.binding.targets]
        if not updated or (len(updated) < len(components) and self._has_cases):
            return []
        options = [component.state.views(sources) for component in updated]
        return [self._joined_view(views) for views in product(*options)]

    def _joined_view(self, views: Sequence[CaseView]) -> CaseView:
        known: Values = {}
        for view in views:
            known |= view.known

        def reduced(formula: Scalar) -> Scalar:
            for view in views:
                formula = view.reduced(formula) if isinstance(formula, Expr) else formula
            return formula

        specialized = [cast(dict[str, Value], view.values) for view in views if not view.is_usual]
        values: Mapping[str, Value] = self.graph.values
        if specialized:
            values = ChainMap(*specialized, self.graph.values)
        return CaseView(values, known, reduced, not specialized)

    # Assigning the entries of the graph to components

    def catch_up(self) -> None:
        whole, cursor = self.graph, self._cursor
        tables = whole.nodes, whole.requirements, whole.awaited, whole.magnitudes, whole.made
        self._trail.save(self, "_cursor")
        self._trail.save(self, "_has_cases")
        self._cursor = _Cursor(*map(len, tables))
        for site in _newest(whole.made, cursor.made):
            self._trail.put(self._sites, whole.made[site], site)
        stated: dict[int, list[Requirement]] = defaultdict(list)
        for condition in _newest(whole.requirements, cursor.requirements):
            requirement = whole.requirements[condition]
            stated[requirement.node].append(requirement)
            self._has_cases |= requirement.kind == "case"
        for index, node in enumerate(whole.nodes[cursor.nodes :], cursor.nodes):
            made = [name for name in node.outputs if name]
            formulas = (*map(whole.values.get, made), *(r.condition for r in stated[index]))
            addition = partial(self._copy_node, index, stated[index])
            self._join([*filter(None, node.inputs), *variables_in(formulas)], addition, made)
        for formula in _newest(whole.awaited, cursor.awaited):
            self._join(formula.variables, partial(Graph.await_values, formulas=[formula]))
        for element in _newest(whole.magnitudes, cursor.magnitudes):
            self._join(element.variables, partial(self._copy_magnitude, element))

    def _find(self, targets: Iterable[Target]) -> list[_Component]:
        """The components of some variables and values. An input gets one when first needed."""
        targets = list(targets)
        for target in targets:
            if target in self._components:
                continue
            if isinstance(target, str):
                variables = variables_in((self.graph.values[target], self.graph.inputs.get(target)))
                self._join(variables, partial(self._copy_source, target), [target])
            else:
                self._join([], partial(self._copy_variable, target), [target])
        # Joining may have merged components, so they are looked up only now.
        return list(dict.fromkeys(map(self._components.__getitem__, targets)))

    def _join(self, tied: Iterable[Target], addition: Addition, new: Sequence[Target] = ()) -> None:
        """Merge some components into the largest of them, and add to that one."""
        trail, components = self._trail, self._find(tied) or [_Component(self.graph)]
        largest, *others = sorted(components, key=lambda component: -len(component.members))
        moved = [*(member for other in others for member in other.members), *new]
        for other in others:
            trail.extend(largest.additions, other.additions)
            largest.inherit(other.binding)
        trail.extend(largest.additions, [addition])
        trail.extend(largest.members, moved)
        for member in moved:
            trail.put(self._components, member, largest)

    # Additions

    def _copy_variable(self, variable: Variable, graph: Graph) -> None:
        name = variable.name
        while name in graph.variables:  # Another variable was declared under the same name.
            name += "'"
        declared = self.graph.ranges.get(variable) if isinstance(variable, Var) else None
        graph.declare(variable, declared, name)
        if isinstance(variable, Var) and variable in self._sites:
            self._trail.put(graph.made, self._sites[variable], variable)

    def _copy_source(self, name: str, graph: Graph) -> None:
        whole = self.graph
        if name in whole.inputs:
            graph.add_input(name, whole.inputs[name])
        elif name in whole.constants:
            graph.add_constants({name: whole.constants[name]})
        graph.pin_input(name, whole.values[name])
        if name in whole.defaults:
            graph.add_default(name, whole.defaults[name])

    def _copy_node(self, index: int, requirements: Sequence[Requirement], graph: Graph) -> None:
        whole = self.graph
        for condition, kind, _ in requirements:
            graph.scope.add_fact(condition)
            graph.record(condition, kind)
        if index in whole.wanting_contents:
            graph.want_contents()
        node = whole.nodes[index]
        outputs = [whole.values[name] for name in node.outputs]
        graph.append(node, whole.results[index]._replace(outputs=outputs))

    def _copy_magnitude(self, element: Expr, graph: Graph) -> None:
        graph.note_magnitude(element, self.graph.magnitudes[element])


def _newest(table: dict[K, V], seen: int) -> list[K]:
    """The keys after the first `seen`, at a cost that does not grow with that number."""
    return list(islice(reversed(table), len(table) - seen))[::-1]
