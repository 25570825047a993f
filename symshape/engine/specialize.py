"""Building a graph again from its definition, with some facts or values taken as given.

A graph's formulas leave out its assumed cases, and some rules cannot run until they know a rank or
a value. A *specialization* covers those sizes: it runs the same nodes again under a key that says
what is different. Proofs and updates both get theirs from a `Specializer`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Generic, TypeVar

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
from symshape.algebra.errors import reworded
from symshape.engine.caches import BoundedCache
from symshape.engine.ir.context import Context, Node
from symshape.engine.ir.fallbacks import RememberedOp, rule_of
from symshape.engine.ir.graph import Graph, GraphPosition, Retention
from symshape.engine.ir.registry import Rule
from symshape.engine.ir.scope import AssumptionKind, Range, Requirement, RequirementKind, Site
from symshape.engine.ir.types import ArrayContents, TensorType, Value, map_formulas, variables_in
from symshape.engine.trail import Mark
from symshape.pickling import stored_as

T = TypeVar("T")

MAX_SPECIALIZATIONS = 32  # kept by one `Specializer`; each holds a whole graph
MAX_EDGE_CASES = 8  # each costs a specialization; any further cases share the last one
# With a size of zero, proofs can be far harder than in the first build. A specialization may spend
# about the time of a build on them. What they leave undecided is checked for each request.
_PROOF_STEPS = 6000
_PROOF_STEPS_PER_NODE = 10


@frozen
class SpecializationKey:
    """What a specialization takes as given, beyond what the graph declares."""

    ranks: tuple[tuple[str, int], ...] = ()
    # Each input with the repr of its contents, since 1 and 1.0 must differ, and the contents.
    contents: tuple[tuple[str, str, Value], ...] = ()
    conditions: tuple[Cond, ...] = ()
    values: tuple[tuple[Variable, int | float], ...] = ()
    assumes_cases: bool = True

    def given(self, *facts: Truth) -> SpecializationKey:
        parts = (part for fact in facts for part in conjuncts(fact) if isinstance(part, Cond))
        return evolve(self, conditions=tuple(dict.fromkeys((*self.conditions, *parts))))

    def edge_cases(self, cases: Sequence[Truth]) -> list[SpecializationKey]:
        """Keys that assume no case, and together cover all sizes that break one of these."""
        broken = [negate(case) for case in cases]
        if len(broken) > MAX_EDGE_CASES:
            broken[MAX_EDGE_CASES - 1 :] = [any_of(broken[MAX_EDGE_CASES - 1 :])]
        return [evolve(self.given(fact), assumes_cases=False) for fact in broken]

    def facts(self) -> list[Cond]:
        """All that it says about integer variables."""
        equalities = (eq(v, int(n)) for v, n in self.values if isinstance(v, Var))
        return [*self.conditions, *(fact for fact in equalities if isinstance(fact, Cond))]


@stored_as("recipe")
@frozen(eq=False)
class GraphDef:
    """What it takes to build a graph again. To edit a graph, edit this and call `rebuilt`."""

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
    retention: Retention | None = None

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
            graph.retention,
        )

    def rebuilt(self) -> Graph:
        """An independent graph, which has only the variables that these nodes still make."""
        by_rules = {v for site, v in self.made.items() if site[0] not in self.inputs}
        declared = {name: v for name, v in self.variables.items() if v not in by_rules}
        graph = evolve(self, made=dict(self.made), variables=declared).build(SpecializationKey())
        graph.made = {site: v for site, v in graph.made.items() if v in graph.ranges}
        # The rules have numbered their uses of old variables a second time.
        graph.aliases = {
            alias: name
            for alias, name in graph.aliases.items()
            if alias in self.aliases or name not in self.variables
        }
        return graph

    def specialize(self, key: SpecializationKey) -> Graph:
        """As `build`. If an edge case's formulas grow too large, its graph has only inputs."""
        try:
            return self.build(key)
        except LimitError:
            if key.assumes_cases:
                raise
            return evolve(self, nodes=[]).build(key)

    def build(self, key: SpecializationKey) -> Graph:
        """Infer the nodes under a key. Raises ShapeError or IndexError if one cannot run."""
        graph = self._declared(key)
        inputs = dict(self.inputs)
        for name, rank in key.ranks:
            op, declared = Context(graph.scope, name), inputs[name]
            dims = [op.fresh(f"{name}_dim{axis}", role="dim") for axis in range(rank)]
            inputs[name] = TensorType(dims, getattr(declared, "dtype", None))
        graph.premises = key.facts()
        for condition in graph.premises:
            if graph.facts.prove(condition) is False:
                raise ShapeError(f"{condition} cannot hold")
            graph.facts.add(condition)

        for name, declared in inputs.items():
            graph.add_input(name, declared)
            if graph.pinned:
                pinned = map_formulas(graph.values[name], lambda f: substitute(f, graph.pinned))
                graph.pin_input(name, pinned)
        for name, _, data in key.contents:
            old = graph.values.get(name)
            if isinstance(data, ArrayContents) and isinstance(old, TensorType):
                data = graph.intern(data.shape, old.dtype, data.elements)
            graph.pin_input(name, data)
        for name, default in self.defaults.items():
            graph.add_default(name, default)
        graph.extend(self.nodes)
        return graph

    def _declared(self, key: SpecializationKey) -> Graph:
        assuming = self.assuming if key.assumes_cases else self.assuming - {"case"}
        # `made` is shared, since a key may name a variable that another specialization made.
        graph = Graph(assuming, self.made, dict(key.values))
        if key.conditions:
            _limit_proofs(graph, len(self.nodes))
        if self.outputs is not None:
            graph.mark_outputs(self.outputs)
        graph.retain(self.retention)
        _declare(graph, self.variables.items(), self.ranges)
        for alias, name in self.aliases.items():
            graph.add_alias(alias, name)
        graph.add_constants(self.constants)
        return graph

    def up_to(self, position: GraphPosition) -> GraphDef:
        """The definition as it was at an earlier position of its graph."""
        return evolve(
            self,
            variables=dict(islice(self.variables.items(), position.variables)),
            constants=dict(islice(self.constants.items(), position.constants)),
            inputs=dict(islice(self.inputs.items(), position.inputs)),
            nodes=self.nodes[: position.nodes],
        )


def _limit_proofs(graph: Graph, nodes: int) -> None:
    graph.proof_steps = _PROOF_STEPS + _PROOF_STEPS_PER_NODE * nodes
    graph.scope.replace_facts(graph.facts.rationed(graph.proof_steps))


def _declare(
    graph: Graph, variables: Iterable[tuple[str, Variable]], ranges: Mapping[Var, Range]
) -> None:
    for name, variable in variables:
        graph.declare(variable, ranges.get(variable) if isinstance(variable, Var) else None, name)


class Specializer(Generic[T]):
    """The cache of one graph's specializations. It holds the result of `finish` for each.

    If the graph is still being built, a specialization infers only the nodes that are new to it,
    and is rolled back when a scope of the graph ends. For a snapshot it is safe in threads.
    """

    def __init__(self, source: Graph, finish: Callable[[Graph, SpecializationKey], T]) -> None:
        self._source, self._finish = source, finish
        self._definition: tuple[int, GraphDef] | None = None  # with its revision
        self._builds: BoundedCache[SpecializationKey, _IncrementalBuild[T]]
        self._builds = BoundedCache(MAX_SPECIALIZATIONS)

    def get(self, key: SpecializationKey) -> T | ShapeError:
        """The specialization for a key, or the reason why a node cannot run under it."""
        return self._refreshed(self._builds.get(key, self._new_build), key)

    def _new_build(self, key: SpecializationKey) -> _IncrementalBuild[T]:
        build = _IncrementalBuild[T](*self._start(key))
        self._refreshed(build, key)  # This still holds the cache's lock.
        return build

    def _refreshed(self, build: _IncrementalBuild[T], key: SpecializationKey) -> T | ShapeError:
        source = self._source
        if build.finished is None or build.finished[0] != source.revision:
            if not build.rewind(source):
                build.graph, build.position = self._start(key)
            graph = build.catch_up(source)
            try:
                product = graph if isinstance(graph, ShapeError) else self._finish(graph, key)
            except ShapeError as error:
                product = reworded(error, str(error))
            build.finished = source.revision, product
        return build.finished[1]

    def _start(self, key: SpecializationKey) -> tuple[Graph | ShapeError, GraphPosition]:
        """Build only up to where the open scopes began, so that the work outlasts them."""
        source = self._source
        if self._definition is None or self._definition[0] != source.revision:
            self._definition = source.revision, GraphDef.of(source)
        definition, position = self._definition[1], source.position
        for savepoint in source.savepoints:
            earlier = definition.up_to(savepoint)
            if {*variables_in(key.conditions)} <= {*earlier.variables.values()}:
                definition, position = earlier, savepoint
                break
        try:
            return definition.specialize(key), position
        except (ShapeError, IndexError) as error:
            return reworded(error, str(error)), position  # The copy holds no traceback.


class _IncrementalBuild(Generic[T]):
    """One specialization, which keeps up with its source graph and has reached a `position`."""

    def __init__(self, graph: Graph | ShapeError, position: GraphPosition) -> None:
        self.graph, self.position = graph, position
        self.finished: tuple[int, T | ShapeError] | None = None  # with the source's revision
        self._saved: list[tuple[GraphPosition, Graph, Mark]] = []  # for the source's savepoints

    def rewind(self, source: Graph) -> bool:
        """Roll back what the source has rolled back. False if that goes back too far."""
        includes = source.trail.includes
        while self._saved and not (
            self._saved[-1][0] in source.savepoints and includes(self.position.revision)
        ):
            self.position, graph, mark = self._saved.pop()
            graph.trail.rollback(mark)
            graph.trail.release(mark)
            self.graph = graph
        return includes(self.position.revision)

    def catch_up(self, source: Graph) -> Graph | ShapeError:
        for savepoint in source.savepoints:
            is_saved = bool(self._saved) and self._saved[-1][0] == savepoint
            if savepoint.revision >= self.position.revision and not is_saved:
                self._advance(source, savepoint)
                if isinstance(self.graph, Graph):
                    self._saved.append((savepoint, self.graph, self.graph.trail.mark()))
        self._advance(source, source.position)
        return self.graph

    def _advance(self, source: Graph, end: GraphPosition) -> None:
        graph, start = self.graph, self.position
        if isinstance(graph, ShapeError) or end == start:
            return
        self.position = end
        _limit_proofs(graph, end.nodes - start.nodes)
        # Skipping to the new entries of a table takes time, so it is done only if there are any.
        if end.variables > start.variables:
            graph.made.update(source.made)
            variables = islice(source.variables.items(), start.variables, end.variables)
            _declare(graph, variables, source.ranges)
        if end.constants > start.constants:
            constants = islice(source.constants.items(), start.constants, end.constants)
            graph.add_constants(dict(constants))
        for name, value in islice(source.inputs.items(), start.inputs, end.inputs):
            graph.add_input(name, value)
        try:
            graph.extend(source.nodes[len(graph.nodes) : end.nodes])
        except LimitError:
            pass  # The sizes may be legal, but the later values have no formulas for them.
        except (ShapeError, IndexError) as error:
            self.graph = reworded(error, str(error))


# Definitions for storing, where a user's rule may be missing when they are loaded


def remembering(
    definition: GraphDef,
    values: Mapping[str, Value],
    requirements: Sequence[Requirement],
    indices: Sequence[int],
) -> GraphDef:
    """Record the results of the nodes at these indices, except those that made new variables."""
    stated: dict[int, list[tuple[Cond, RequirementKind]]] = {index: [] for index in indices}
    for requirement in requirements:
        stated.get(requirement.node, []).append((requirement.condition, requirement.kind))
    nodes = list(definition.nodes)
    for index in indices:
        node = nodes[index]
        inputs = tuple([values[name] for name in node.inputs])
        outputs = tuple([values[name] for name in node.outputs])
        made = {v for v in variables_in(outputs) if v.role != "dim"} - {*variables_in(inputs)}
        if not made:
            op = RememberedOp(node.op, inputs, outputs, tuple(stated[index]))
            nodes[index] = node._replace(op=op)
    return evolve(definition, nodes=nodes)


def portable(graph: Graph) -> GraphDef:
    """The definition to store, which also loads where the user's `ss.rule`s are not registered."""
    definition = GraphDef.of(graph)
    indices = [
        index
        for index, node in enumerate(definition.nodes)
        if isinstance(rule := rule_of(node.op), Rule) and not rule.is_built_in and rule._is_shared()
    ]
    definition = remembering(definition, graph.values, [*graph.requirements.values()], indices)
    return evolve(definition, nodes=[*map(_with_interned_names, definition.nodes)])


def _with_interned_names(node: Node) -> Node:
    """`pickle` writes a string only once if every mention of it is the same object."""
    inputs, outputs = (
        [sys.intern(name) if type(name) is str else name for name in names]
        for names in (node.inputs, node.outputs)
    )
    return Node(node.op, inputs, outputs, node.label)


def with_registered_rules(definition: GraphDef) -> GraphDef:
    """Drop the recorded results of every node whose rule is registered in this process."""

    def preferred(node: Node) -> Node:
        op = node.op
        if isinstance(op, RememberedOp) and rule_of(op.plain) is not None:
            return node._replace(op=op.plain)
        return node

    return evolve(definition, nodes=[*map(preferred, definition.nodes)])
