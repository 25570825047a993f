"""`Editor`: builds the new version of a graph, node by node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from attrs import define, field
from numpy.typing import ArrayLike

from symshape.frontends.onnx.weights import Weights
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.constants import Array, Constant
from symshape.rewriting.ir.graph import NameSupply, OnnxNode

FIRST_SLICE_INPUTS = 10  # Before this opset, Slice takes its arguments as attributes.
_FIRST_AXES_INPUT = 13  # From this opset on, Squeeze and Unsqueeze take their axes as an input.


@define
class Namespace:
    """The state that the editors of a main graph or function and of all its subgraphs share."""

    names: NameSupply
    opset: int
    pure: set[str]  # The kinds of node whose outputs depend only on their inputs.
    is_function: bool = False
    is_frozen: bool = False  # Whether nothing may change but the removal of dead nodes.
    constants: dict[str, Constant] = field(factory=dict)
    replacements: dict[str, str] = field(factory=dict)
    weights: Weights = field(factory=Weights)


class Editor:
    """Holds the nodes added so far, in order. It merges equal nodes, and equal small constants."""

    def __init__(
        self, namespace: Namespace, facts: GraphFacts, outer: Editor | None = None
    ) -> None:
        self.namespace, self.facts, self.opset = namespace, facts, namespace.opset
        facts.constants = namespace.constants
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Constant] = {}
        self.producers: dict[str, OnnxNode] = {}  # This includes the nodes that are deferred.
        self.readers: Counter[str] = Counter()  # These counts are estimated from the old graph.
        self._outer = outer
        self._seen: dict[Hashable, list[str]] = {}

    @property
    def is_subgraph(self) -> bool:
        return self._outer is not None

    def fresh_name(self, stem: str) -> str:
        return self.namespace.names.fresh(stem)

    def current(self, name: str) -> str:
        """The value that has replaced this one, or else the value itself."""
        replacements = self.namespace.replacements
        while name in replacements:
            name = replacements[name]
        return name

    def updated(self, node: OnnxNode) -> OnnxNode:
        """The node, made to read the values that have replaced its inputs."""
        if self.namespace.replacements.keys().isdisjoint(node.inputs):
            return node
        return node.with_inputs([*map(self.current, node.inputs)])

    def is_last_use(self, name: str) -> bool:
        """Whether a value has only one reader. A wrong answer costs nodes, but not correctness."""
        return self.readers[name] <= 1

    def replace(self, old: str, new: str, in_place: bool = False) -> None:
        """Make later nodes read `new` for `old`. `in_place` says that `old`'s node read `new`."""
        if old and old != new:
            self.namespace.replacements[old] = new
            self.facts.add_alias(new, old)
            self.readers[new] += self.readers[old] - in_place

    def array(self, name: str) -> Array | None:
        """The data of a value, if it is a constant that may be read."""
        constant = self.namespace.constants.get(name)
        return None if constant is None else constant.array

    def add_constant(self, name: str, constant: Constant) -> str:
        """Add a constant unless an equal one is in scope. Returns the name to use for it."""
        key = constant.key
        if key is not None:
            if (found := self._find(key)) is not None:
                return found[0]
            self._seen[key] = [name]
        self.constants[name] = self.namespace.constants[name] = constant
        return name

    def integers(self, data: ArrayLike) -> str:
        """The name of an int64 constant with this data."""
        constant = Constant.of(np.array(data, "int64"))
        found = self._find(constant.key)
        return found[0] if found else self.add_constant(self.fresh_name("sizes"), constant)

    def add(self, node: OnnxNode) -> bool:
        """Append a node whose inputs exist. Returns False if an equal earlier node replaces it."""
        if node.kind in self.namespace.pure and not node.bodies and not node.opaque_reads:
            key = (node.signature, *node.inputs, *map(bool, node.outputs))
            if (earlier := self._find(key)) is not None:
                for old, new in zip(node.outputs, earlier, strict=True):
                    self.replace(old, new)
                return False
            self._seen[key] = node.outputs
        self.nodes.append(node)
        self.record_producer(node)
        return True

    def compute(self, kind: str, inputs: Sequence[str], **attributes: object) -> str:
        """Append a new node with one output, and return the name of that."""
        name = self.fresh_name(kind.lower())
        self.add(OnnxNode.make(kind, inputs, name, "", **attributes))
        return self.current(name)

    def _find(self, key: Hashable) -> list[str] | None:
        found = self._seen.get(key)
        return found if found is not None or self._outer is None else self._outer._find(key)

    def can_read_attributes(self, node: OnnxNode) -> bool:
        """False for a node that takes an attribute from the caller of its function."""
        return not (self.namespace.is_function and node.has_attribute_refs)

    def record_producer(self, node: OnnxNode) -> None:
        """Let rewrites find a node through its outputs."""
        if self.can_read_attributes(node):
            for name in node.outputs:
                self.producers[name] = node

    def slice(self, data: str, axis: int, start: int, end: int, output: str = "") -> OnnxNode:
        """A Slice along one axis, in the form that this opset requires."""
        output = output or self.fresh_name("part")
        if self.opset < FIRST_SLICE_INPUTS:
            return OnnxNode.make("Slice", [data], output, starts=[start], ends=[end], axes=[axis])
        return OnnxNode.make("Slice", [data, *map(self.integers, ([start], [end], [axis]))], output)

    def with_axes(
        self, kind: str, data: str, axes: Sequence[int], output: str, name: str = ""
    ) -> OnnxNode:
        """A Squeeze or Unsqueeze node in the form that this opset requires."""
        if self.opset >= _FIRST_AXES_INPUT:
            return OnnxNode.make(kind, [data, self.integers(axes)], output, name)
        return OnnxNode.make(kind, [data], output, name, axes=axes)
