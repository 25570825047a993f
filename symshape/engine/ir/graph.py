"""`Graph`: inputs, constants and nodes, each inferred as it is added."""

from __future__ import annotations

import copy
from collections.abc import (
    Callable,
    Collection,
    Container,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
    Set,
    Sized,
)
from itertools import islice
from typing import NamedTuple

from attrs import frozen

from symshape.algebra import Facts, ShapeError, Var, Variable
from symshape.engine.ir.context import InferenceResult, Memo, Node, Op, Wiring, infer, new_tuple
from symshape.engine.ir.index import NodeIndex
from symshape.engine.ir.normalizing import normalize
from symshape.engine.ir.scope import ASSUMPTIONS, AssumptionKind, Requirement, Scope, ShapeEnv, Site
from symshape.engine.ir.types import Composite, ConditionalType, TensorType, Value
from symshape.engine.messages import suggestions
from symshape.engine.trail import Trail
from symshape.pickling import stored_as


class GraphPosition(NamedTuple):
    """A revision of a graph, with how many of each kind of entry the graph had then."""

    revision: int
    variables: int
    constants: int
    inputs: int
    nodes: int


@stored_as("retention")
@frozen
class Retention:
    """Which tensors the traced program held on to, beyond the last nodes that read them."""

    until: Mapping[str, str] = {}  # for each, the label of the last node during which it was held
    kept: Sequence[str] = ()  # those that outlived the program, such as gradients and caches
    computed: Set[str] = frozenset()  # constants that the program made, and that are no weights
    trained: Sequence[str] = ()  # the weights that it left with a gradient
    optimizer_state: Sequence[str] = ()  # of an optimizer whose step is part of the program
    unread_bytes: int = 0  # of weights that no node reads
    fused: Set[str] = frozenset()  # labels of attention nodes that a layer's kernel replaces
    folding_bytes: int = 0  # the peak of the operators on constants, which have no nodes
    uses_gpu: bool = False  # even if the machine that made the graph has none


class Graph(ShapeEnv):
    """A flat list of nodes that refer to values by name.

    A graph only grows, or is rolled back by its trail. To remove or replace a node, build a new
    graph from a `GraphDef`, or edit a copy as `rewiring.py` does.
    """

    def __init__(
        self,
        assuming: Collection[AssumptionKind] = ASSUMPTIONS,
        made: dict[Site, Var] | None = None,
        pinned: Mapping[Variable, int | float] | None = None,
        trail: Trail | None = None,
    ) -> None:
        super().__init__(assuming, made, pinned, trail)
        self.inputs: dict[str, Value] = {}  # as declared, whatever is learned later
        self.constants: dict[str, Value] = {}
        self.defaults: dict[str, TensorType] = {}  # what an input holds unless a request gives it
        self.outputs: list[str] | None = None  # None until some are marked
        self.retention: Retention | None = None  # only a traced graph has one
        self.nodes: list[Node] = []
        self.results: list[InferenceResult] = []  # one for each node
        self.memo: Memo = {}
        self.savepoints: tuple[GraphPosition, ...] = ()  # where each open `engine.scope()` began
        self.index = NodeIndex(self.nodes)
        self.lookups = 0  # how often a rule has asked how one of its inputs was computed
        self.with_effects: dict[str, None] = {}  # the titles of the nodes that changed `effects`
        # By history, op and input types. See `share_results_with_copies`.
        self._shared: dict[Hashable, InferenceResult] | None = None
        self._skipped = 0  # see `infer_node`

    def current_node(self) -> int:
        return len(self.nodes) + self._skipped

    @property
    def position(self) -> GraphPosition:
        tables: tuple[Sized, ...] = self.variables, self.constants, self.inputs, self.nodes
        return GraphPosition(self.revision, *map(len, tables))

    def add_savepoint(self) -> None:
        """Prepare for a rollback to this point, so that it need not compute the facts again."""
        self.trail.save(self, "savepoints")
        self.savepoints += (self.position,)
        self.scope.replace_facts(self.facts.copy())

    def snapshot(self, facts: Facts) -> Graph:
        """A copy of the tables, to be read only. It takes over `facts`, a copy of the graph's."""
        twin = copy.copy(self)
        for name, table in vars(self).items():
            if isinstance(table, (dict, list)):
                setattr(twin, name, table.copy())
        twin.trail, twin.savepoints, twin.scope = Trail(), (), Scope(twin, facts)
        twin.index = NodeIndex(twin.nodes)
        return twin

    def copy(self) -> Graph:
        """An independent graph that can be built further, with a trail of its own."""
        twin = self.snapshot(self.facts.copy())
        twin.scope.remembered.update(self.scope.remembered)
        twin.touch()
        if self._shared is not None:
            twin._shared, twin._histories = self._shared, self._histories
            twin._types, twin.made = self._types, self.made  # Both compare by identity.
            twin._reserved = {variable.name for variable in self.made.values()}
        return twin

    def share_results_with_copies(self) -> None:
        """Let a copy skip each rule that another copy has run with the same `history`.

        A rule without effects depends only on its op, its input types and what has been learned.
        Such a copy may lack some `magnitudes`, so it gives types and facts but must not be updated.
        """
        self._shared, self._histories = {}, {}

    def take_place_of(self, other: Graph) -> None:
        """Continue on another graph's trail, and generate no name that it has generated."""
        self.trail = other.trail
        for stem, number in other._suffixes.items():
            self._suffixes[stem] = max(number, self._suffixes.get(stem, 0))
        self.touch_constraints()

    def dim_named(self, name: str) -> Variable:
        """As `variable_named`, but an unknown name raises ShapeError."""
        variable = self.variable_named(name)
        if variable is not None:
            return variable
        cause = f"no dim is named {name!r}"
        if isinstance(value := self.inputs.get(name), TensorType):
            cause = (
                f"the input {name!r} is {value!r}, but only a dim or a single int32, int64 or bool "
                "can be named here"
            )
        raise ShapeError(cause + suggestions(name, self.variables))

    # Inputs, constants and outputs

    def add_input(self, name: str, declared: Value) -> None:
        normalized = normalize(self.scope, name, declared, "value")
        if isinstance(declared, TensorType) and declared.values is None:
            assert isinstance(normalized, TensorType)  # It may have variables for its elements.
            declared = TensorType(declared.dims, declared.dtype, normalized.values)
        self.trail.put(self.inputs, name, declared)
        self.pin_input(name, normalized)

    def pin_input(self, name: str, value: Value) -> None:
        """Set what nodes read for an input. In a specialization that is more than was declared."""
        self.touch_constraints()
        self.trail.put(self.values, name, value)

    def order_inputs(self, names: Sequence[str]) -> None:
        """Move these inputs to the end, in this order."""
        last = {name: self.inputs[name] for name in names}
        self.touch()
        self.trail.save(self, "inputs")
        self.inputs = {n: value for n, value in self.inputs.items() if n not in last} | last

    def add_constants(self, constants: Mapping[str, Value]) -> None:
        """No value may have one of these names yet."""
        self.touch()
        self.trail.record(self._remove_constants, [*constants])
        for name, value in constants.items():
            if isinstance(value, TensorType):
                given, value = value, self._types.get(value)  # Many weights come with one type.
                if value is None:
                    value = self.intern(given.dims, given.dtype, given.values, given.ranges)
                    self._types[given] = value
            self.constants[name] = self.values[name] = value

    def _remove_constants(self, names: Iterable[str]) -> None:
        """Only the trail calls this."""
        for name in names:
            self.constants.pop(name, None)
            self.values.pop(name, None)

    def add_default(self, name: str, tensor: TensorType) -> None:
        self.touch_constraints()
        self.trail.put(self.defaults, name, tensor)

    def mark_outputs(self, names: Iterable[str], only: bool = False) -> None:
        self.touch()
        self.trail.save(self, "outputs")
        self.outputs = [*names] if only else [*(self.outputs or ()), *names]

    def retain(self, retention: Retention | None) -> None:
        self.touch()
        self.trail.save(self, "retention")
        self.retention = retention

    # Nodes

    def extend(self, nodes: Iterable[Node]) -> None:
        """Infer and append nodes whose inputs exist. This loop sets the speed of a build.

        If a node fails, it is rolled back and the nodes before it stay.
        """
        self.touch()
        self.trail.record(self._truncate, len(self.nodes))  # one undo record for all of them
        values, recall = self.values, self.memo.get
        lookup, add_node, add_result = values.__getitem__, self.nodes.append, self.results.append
        key: tuple[Op | Value, ...]
        for node in nodes:
            op, inputs, outputs, label = node
            count = len(inputs)  # Writing out the usual counts halves the time.
            if count == 2:
                key = (op, values[inputs[0]], values[inputs[1]])
            elif count == 1:
                key = (op, values[inputs[0]])
            else:
                key = (op, *map(lookup, inputs)) if count else (op,)
            result = recall(key)
            if result is None:
                result = self._infer(op, inputs, [*map(lookup, inputs)], label or node.title)
            types = result.outputs
            if len(outputs) == 1 and outputs[0] and types:
                values[outputs[0]] = types[0]
            else:
                if len(types) < len(outputs):
                    raise ShapeError(f"{op.name} {node.title!r} has only {len(types)} outputs")
                values.update(zip(outputs, types, strict=False))
                values[""] = None
            add_node(node)
            add_result(result)
        if self.conditionals:
            self._resolve_conditionals()

    def infer_node(
        self, op: Op, inputs: Sequence[str], arguments: Sequence[Value], skipped: int = 0
    ) -> tuple[Node, InferenceResult]:
        """Infer an op and generate names for its outputs, without appending the node.

        `skipped` is the number of nodes that the caller will append before this one.
        """
        stem = op.name.rpartition("::")[2]
        label = self._generated_label = self.unused_name(stem, numbered=True)
        self._skipped = skipped
        try:
            result = self.memo.get((op, *arguments)) or self._infer(op, inputs, arguments, label)
        finally:
            self._skipped = 0
        count = len(result.outputs)
        outputs = [label] if count == 1 else [f"{label}.{i}" for i in range(count)]
        return Node(op, inputs, outputs, label), result

    def append(self, node: Node, result: InferenceResult) -> None:
        """Add a node that has been inferred."""
        self.touch()
        self.trail.record(self._truncate, len(self.nodes))
        self.values.update(zip(node.outputs, result.outputs, strict=True))
        self.nodes.append(node)
        self.results.append(result)
        if self.conditionals:
            self._resolve_conditionals()

    def _infer(
        self, op: Op, inputs: Sequence[str], arguments: Sequence[Value], label: str
    ) -> InferenceResult:
        trail, known, effects = self.trail, len(self.requirements), self.effects
        if self._shared and (result := self._shared.get((self.history, op, *arguments))):
            trail.put(self.memo, (op, *arguments), result)
            return result
        mark = trail.mark()
        try:
            wiring = new_tuple(Wiring, (inputs, self._look_up, None))
            result = infer(self.scope, self.memo, op, arguments, label, "", wiring)
            if self.effects != effects:
                trail.put(self.with_effects, label, None)
            elif self._shared is not None:
                self._shared[self.history, op, *arguments] = result
            return result
        except BaseException as error:
            stated = islice(self.requirements.values(), known, None)
            assumed_a_case = any(requirement.kind == "case" for requirement in stated)
            trail.rollback(mark)
            if not (isinstance(error, ShapeError) and assumed_a_case and "case" in self.assuming):
                raise
        finally:
            trail.release(mark)
        # The rule failed after assuming a case. The sizes that it left out may still be legal.
        assuming, self.assuming = self.assuming, self.assuming - {"case"}
        try:
            return self._infer(op, inputs, arguments, label)
        finally:
            self.assuming = assuming

    def _look_up(self, name: str) -> tuple[Node, InferenceResult] | None:
        self.lookups += 1
        self.effects += 1
        return self.made_by(name)

    def renumber(self, new_position: Callable[[int], int]) -> None:
        """Update the tables that refer to nodes by index, after the nodes of a copy have moved."""
        self.wanting_contents = dict.fromkeys(map(new_position, self.wanting_contents))
        for condition, kind, node in self.requirements.values():
            if (position := new_position(node)) != node:
                self.requirements[condition] = Requirement(condition, kind, position)

    def _truncate(self, count: int) -> None:
        """Remove all nodes after the first `count`. Only the trail calls this."""
        for node in self.nodes[count:]:
            for name in filter(None, node.outputs):
                self.values.pop(name, None)
        self.index.truncate(count)
        del self.nodes[count:], self.results[count:]

    def _resolve_conditionals(self) -> None:
        """Replace each conditional type whose condition the facts now decide with that side."""
        undecided = (tensor for tensor, is_decided in self.conditionals.items() if not is_decided)
        sides = {t: side for t in undecided if (side := t.under(self.facts)) is not t}
        for tensor in sides:
            self.trail.put(self.conditionals, tensor, True)
        for name, value in self.values.items() if sides else ():
            if isinstance(value, ConditionalType) and value in sides:
                self.trail.put(self.values, name, sides[value])

    # Structure

    def producer(self, name: str) -> int | None:
        """The index of the node that makes a value."""
        return self.index.producer(name)

    def made_by(self, name: str) -> tuple[Node, InferenceResult] | None:
        index = self.producer(name)
        return None if index is None else (self.nodes[index], self.results[index])

    def nodes_behind(self, names: Iterable[str], until: Container[int] = ()) -> set[int]:
        """The indices of the nodes that these values depend on, not going past those `until`."""
        found: set[int] = set()
        pending = [*names]
        while pending:
            index = self.producer(pending.pop())
            if index is not None and index not in found and index not in until:
                found.add(index)
                pending += self.nodes[index].inputs
        return found

    def output_names(self) -> list[str]:
        """The marked outputs, or if there are none, the tensors that no other tensor depends on."""
        if self.outputs is not None:
            return self.outputs
        read = {
            name
            for node in self.nodes
            if any(isinstance(self.values[made], TensorType | Composite) for made in node.outputs)
            for name in node.inputs
        }
        made = (name for node in self.nodes for name in node.outputs)
        return [n for n in made if n not in read and isinstance(self.values[n], TensorType)]
