"""The general path: run a graph's nodes again with something pinned."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from itertools import islice
from typing import NamedTuple

from attrs import evolve, field, frozen

from symshape.algebra import (
    Cond,
    LimitError,
    ShapeError,
    Truth,
    Var,
    Variable,
    any_of,
    conjuncts,
    eq,
    negate,
    substitute,
)
from symshape.engine.ir.context import Context
from symshape.engine.ir.graph import Graph, Range, Site
from symshape.engine.ir.nodes import AssumptionKind, Node
from symshape.engine.ir.types import TensorType, Value, map_formulas
from symshape.pickling import stored_as

MAX_EXTREMES = 8  # each costs a replay; further broken cases share the last one
# Beside a size of zero, claims can be far harder than in the first build. The prover gets about
# the time of a build for them, and what it leaves open is checked when a request comes.
_PROOF_STEPS = 6000
_PROOF_STEPS_PER_NODE = 10


@frozen
class Pins:
    """What a replay takes as given. Hashable: it is the key of the cache of specializations."""

    ranks: tuple[tuple[str, int], ...] = ()
    contents: tuple[tuple[str, str, Value], ...] = ()  # input, repr (1 is not 1.0), and value
    conditions: tuple[Cond, ...] = ()
    values: tuple[tuple[Variable, float], ...] = ()
    assumes_cases: bool = True

    def given(self, *facts: Truth) -> Pins:
        parts = (part for fact in facts for part in conjuncts(fact) if isinstance(part, Cond))
        return evolve(self, conditions=tuple(dict.fromkeys((*self.conditions, *parts))))

    def extremes(self, cases: Sequence[Truth]) -> list[Pins]:
        """Pins that together cover all sizes that break one of these cases, and assume none."""
        broken = [negate(case) for case in cases]
        if len(broken) > MAX_EXTREMES:
            broken[MAX_EXTREMES - 1 :] = [any_of(broken[MAX_EXTREMES - 1 :])]
        return [evolve(self.given(fact), assumes_cases=False) for fact in broken]

    def facts(self) -> list[Cond]:
        """All that they say of integer variables."""
        equalities = (eq(v, int(n)) for v, n in self.values if isinstance(v, Var))
        return [*self.conditions, *(fact for fact in equalities if isinstance(fact, Cond))]


@stored_as("recipe")
@frozen(eq=False)
class GraphDef:
    """All that it takes to build a graph again. Later changes to the graph do not reach it."""

    variables: dict[str, Variable]
    ranges: dict[Var, Range]
    made: dict[Site, Var]
    inputs: dict[str, Value]
    constants: dict[str, Value]
    nodes: list[Node]
    outputs: list[str] | None
    assuming: frozenset[AssumptionKind]
    defaults: dict[str, TensorType] = field(factory=dict)
    aliases: dict[str, str] = field(factory=dict)

    @classmethod
    def of(cls, graph: Graph) -> GraphDef:
        return cls(
            dict(graph.variables),
            dict(graph.ranges),
            dict(graph.made),
            dict(graph.inputs),
            dict(graph.constants),
            list(graph.nodes),
            graph.outputs,
            graph.assuming,
            dict(graph.defaults),
            dict(graph.aliases),
        )

    def replay(self, pins: Pins) -> Graph:
        """Raises ShapeError or IndexError if a node cannot run with these pins."""
        graph = self._declared(pins)
        inputs = dict(self.inputs)
        for name, rank in pins.ranks:
            op = Context(graph.scope, name)
            dims = [op.fresh(f"{name}_dim{axis}", role="dim") for axis in range(rank)]
            inputs[name] = TensorType(dims, inputs[name].dtype)
        for condition in pins.facts():
            if graph.facts.prove(condition) is False:
                raise ShapeError(f"{condition} cannot hold")
            graph.facts.add(condition)

        for name, declared in inputs.items():
            graph.add_input(name, declared)
            if graph.pinned:
                pinned = map_formulas(graph.values[name], lambda f: substitute(f, graph.pinned))
                graph.pin_input(name, pinned)
        for name, _, contents in pins.contents:
            if isinstance(tensor := graph.values[name], TensorType):
                shape, elements = contents
                contents = graph.intern(shape, tensor.dtype, elements)
            graph.pin_input(name, contents)
        for name, default in self.defaults.items():
            graph.add_default(name, default)
        graph.extend(self.nodes)
        return graph

    def _declared(self, pins: Pins) -> Graph:
        assuming = self.assuming if pins.assumes_cases else self.assuming - {"case"}
        # `made` is shared, since pins may name a variable that an earlier replay made.
        graph = Graph(assuming, self.made, dict(pins.values))
        if pins.conditions:
            steps = _PROOF_STEPS + _PROOF_STEPS_PER_NODE * len(self.nodes)
            graph.scope.facts = graph.facts.rationed(steps)
        if self.outputs is not None:
            graph.mark_outputs(self.outputs)
        for name, variable in self.variables.items():
            declared = self.ranges.get(variable) if isinstance(variable, Var) else None
            graph.declare(variable, declared, name)
        for alias, name in self.aliases.items():
            graph.add_alias(alias, name)
        for name, constant in self.constants.items():
            graph.add_constant(name, constant)
        return graph

    def extreme(self, pins: Pins) -> Graph:
        """As `replay`; but if the formulas grow past their limits, it knows only the inputs."""
        try:
            return self.replay(pins)
        except LimitError:
            return evolve(self, nodes=[]).replay(pins)

    def rebuilt(self) -> Graph:
        """A graph of its own, which has only the variables that these nodes still make."""
        by_rules = {v for site, v in self.made.items() if site[0] not in self.inputs}
        graph = evolve(self, made=dict(self.made), variables=self._without(by_rules)).replay(Pins())
        graph.drop_unused_sites()
        return graph

    def _without(self, variables: Set[Variable]) -> dict[str, Variable]:
        return {name: v for name, v in self.variables.items() if v not in variables}


class Extent(NamedTuple):
    """How far a graph had grown at some moment."""

    variables: int
    constants: int
    inputs: int
    nodes: int

    @classmethod
    def of(cls, graph: Graph) -> Extent:
        return cls(len(graph.variables), len(graph.constants), len(graph.inputs), len(graph.nodes))


class FollowingReplay:
    """A replay of a graph's beginning, which can take up what that graph has gained since.

    `graph` is None once a node cannot run with the pins.
    """

    def __init__(self, source: Graph, pins: Pins, extent: Extent) -> None:
        self.extent, self._made = extent, dict(source.made)
        beginning = evolve(
            GraphDef.of(source),
            variables=dict(islice(source.variables.items(), extent.variables)),
            constants=dict(islice(source.constants.items(), extent.constants)),
            inputs=dict(islice(source.inputs.items(), extent.inputs)),
            nodes=source.nodes[: extent.nodes],
            made=self._made,
        )
        self.graph: Graph | None
        try:
            self.graph = beginning.extreme(pins)
        except (ShapeError, IndexError):
            self.graph = None

    def advance(self, source: Graph, extent: Extent) -> None:
        graph, before = self.graph, self.extent
        self.extent = extent
        if graph is None or extent == before:
            return
        graph.scope.facts = graph.facts.rationed(_PROOF_STEPS)
        if extent.variables > before.variables:
            self._made.update(source.made)
        for name, variable in islice(source.variables.items(), before.variables, extent.variables):
            declared = source.ranges.get(variable) if isinstance(variable, Var) else None
            graph.declare(variable, declared, name)
        if extent.constants > before.constants:  # A model has many, and skipping them takes time.
            for name in islice(source.constants, before.constants, extent.constants):
                graph.add_constant(name, source.constants[name])
        for name, value in islice(source.inputs.items(), before.inputs, extent.inputs):
            graph.add_input(name, value)
        try:
            graph.extend(source.nodes[len(graph.nodes) : extent.nodes])
        except LimitError:  # The sizes may be legal, but the later values are not known for them.
            return
        except (ShapeError, IndexError):
            self.graph = None

    def saved(self) -> Callable[[], None]:
        """Calling the result returns to this moment."""
        graph, extent = self.graph, self.extent
        checkpoint = None if graph is None else graph.checkpoint(copy_facts=True)

        def restore() -> None:
            self.graph, self.extent = graph, extent
            if graph is not None and checkpoint is not None:
                graph.restore(checkpoint)

        return restore
