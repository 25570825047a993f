"""An ONNX model in the form that rewrites work on: sorted nodes that refer to values by name.

Names are unique across a graph and all its subgraphs, and a name always stands for the same value.
Whatever was inferred or declared about a name therefore stays true through every rewrite. Nodes and
graphs are never modified, so a rewritten model shares the unchanged ones with its original.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import onnx
from attrs import define, evolve, field
from onnx import helper

from symshape.engine.ir import Op
from symshape.frontends.onnx.structure import GraphOrFunction, opsets_of
from symshape.frontends.onnx.weights import Weights
from symshape.rewriting.ir.constants import Constant

FunctionKey: TypeAlias = tuple[str, str]  # The `kind` of the calling nodes, and the overload.
Initializer: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto

CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})
GRADIENT = "ai.onnx.preview.training::Gradient"  # This operator names values in its attributes.
BARRIER = "symshape barrier"  # The names of the nodes that `barriers.py` adds start with this.


def kind_of(domain: str, name: str) -> str:
    """An operator's name, written as `domain::name` outside the standard domain."""
    return name if domain in ("", "ai.onnx") else f"{domain}::{name}"


@define(eq=False)
class OnnxNode:
    """One node. `proto` holds its name and attributes; the other fields override the proto's.

    `signature` is equal for nodes with the same operator and attributes, apart from their `bodies`,
    which are the subgraphs of ONNX's control flow. The subgraphs of any other operator stay inside
    the proto. `opaque_reads` maps each outer name that those use, or that a Gradient's attributes
    use, to the value that it refers to now.
    """

    kind: str
    inputs: list[str]
    outputs: list[str]
    proto: onnx.NodeProto
    signature: Hashable
    bodies: Mapping[str, OnnxGraph] = {}
    opaque_reads: Mapping[str, str] = {}
    matches_proto: bool = False  # Whether the proto has these inputs and outputs already.
    reads: list[str] = field(init=False)  # Its inputs, and the outer values that subgraphs read.

    def __attrs_post_init__(self) -> None:
        self.reads = self.inputs
        if self.bodies or self.opaque_reads:
            captured = [name for body in self.bodies.values() for name in body.captured]
            self.reads = [*self.inputs, *self.opaque_reads.values(), *captured]

    @classmethod
    def from_proto(cls, proto: onnx.NodeProto) -> OnnxNode:
        """The node without its bodies, which the caller reads."""
        kind, attributes = kind_of(proto.domain, proto.op_type), proto.attribute[:]
        if kind in CONTROL_FLOW:
            attributes = [attribute for attribute in attributes if not attribute.HasField("g")]
        serialised = attributes and sorted(map(onnx.AttributeProto.SerializeToString, attributes))
        signature = (kind, proto.overload, *serialised)
        return cls(kind, proto.input[:], proto.output[:], proto, signature, matches_proto=True)

    @classmethod
    def make(
        cls,
        kind: str,
        inputs: Iterable[str],
        output: str | list[str],
        name: str = "",
        /,
        **attributes: object,
    ) -> OnnxNode:
        """A new node of the standard domain. An attribute that is None is left out."""
        outputs = [output] if isinstance(output, str) else output
        proto = helper.make_node(kind, [*inputs], outputs, name, None, None, None, **attributes)
        return cls.from_proto(proto)

    def remade(self, kind: str, inputs: Iterable[str], /, **attributes: object) -> OnnxNode:
        """A new node with the name and the first output of this one."""
        return self.make(kind, inputs, self.outputs[0], self.proto.name, **attributes)

    def with_attributes(self, **changes: object) -> OnnxNode:
        """The node with some attributes set, or removed where they are None."""
        proto = self.make(self.kind, self.inputs, self.outputs, self.proto.name, **changes).proto
        proto.attribute.extend(found for found in self.proto.attribute if found.name not in changes)
        return self.from_proto(proto)

    def with_output(self, output: str) -> OnnxNode:
        return OnnxNode(self.kind, self.inputs, [output], self.proto, self.signature)

    def with_outputs(self, outputs: list[str]) -> OnnxNode:
        return (
            self if outputs == self.outputs else evolve(self, outputs=outputs, matches_proto=False)
        )

    def with_inputs(self, inputs: Sequence[str]) -> OnnxNode:
        if inputs == self.inputs:
            return self
        unchanged = self.outputs, self.proto, self.signature, self.bodies, self.opaque_reads
        return OnnxNode(self.kind, [*inputs], *unchanged)

    def input(self, index: int) -> str:
        """The name of an optional input, or "" if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else ""

    def _attribute(self, name: str) -> onnx.AttributeProto | None:
        attributes: list[onnx.AttributeProto] = self.proto.attribute[:]  # A list iterates faster.
        for found in attributes:
            if found.name == name:
                return found
        return None

    def get_int(self, name: str, default: int = 0) -> int:
        return default if (found := self._attribute(name)) is None else found.i

    def get_ints(self, name: str) -> list[int] | None:
        return None if (found := self._attribute(name)) is None else found.ints[:]

    def get_float(self, name: str, default: float = 0.0) -> float:
        return default if (found := self._attribute(name)) is None else found.f

    def get_string(self, name: str, default: str = "") -> str:
        found = self._attribute(name)
        return default if found is None else found.s.decode(errors="replace")

    def get_strings(self, name: str) -> list[str]:
        found = self._attribute(name)
        return [] if found is None else [item.decode(errors="replace") for item in found.strings]

    def get_tensor(self, name: str) -> onnx.TensorProto | None:
        return None if (found := self._attribute(name)) is None else found.t

    @property
    def attributes(self) -> dict[str, object]:
        """All attributes, as keywords for `make`."""
        return {found.name: helper.get_attribute_value(found) for found in self.proto.attribute}

    @property
    def has_attribute_refs(self) -> bool:
        """Whether it takes an attribute from the caller of its function."""
        return any(attribute.ref_attr_name for attribute in self.proto.attribute)

    @property
    def is_sharded(self) -> bool:
        """Whether it says on which devices it runs."""
        return bool(getattr(self.proto, "device_configurations", ()))  # Older onnx lacks the field.

    @property
    def overwritten(self) -> list[str]:
        """The statistics of a training BatchNormalization, which onnxruntime updates in place."""
        return self.inputs[3:] if self.kind == "BatchNormalization" and self.outputs[1:] else []

    @property
    def is_barrier(self) -> bool:
        return self.proto.name.startswith(BARRIER)

    @property
    def function_key(self) -> FunctionKey:
        """The key of the function that it calls, if the model has such a function."""
        return self.kind, self.proto.overload

    def __str__(self) -> str:
        return f"{self.proto.op_type} {self.proto.name or next(iter(self.outputs), '')!r}"


@define(eq=False)
class OnnxGraph:
    """A main graph, a subgraph or a function's body.

    `results` names the value of each output. It differs from the output's own name if a rewrite has
    replaced that value. `defaults` are the initializers that rewrites neither read nor remove: the
    sparse ones, those that a request or a node may overwrite, and those that annotations name.
    """

    source: GraphOrFunction
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    results: list[str]
    nodes: list[OnnxNode]
    constants: dict[str, Constant]
    defaults: dict[str, Initializer]
    value_info: dict[str, onnx.ValueInfoProto]
    quantization: list[onnx.TensorAnnotation] = field(factory=list)
    _captured: list[str] | None = field(default=None, init=False)
    _consumers: dict[str, list[OnnxNode]] | None = field(default=None, init=False)
    _producers: dict[str, OnnxNode] | None = field(default=None, init=False)
    _kinds: set[str] | None = field(default=None, init=False)

    @property
    def kinds(self) -> set[str]:
        """The operators of its own nodes."""
        if self._kinds is None:
            self._kinds = {node.kind for node in self.nodes}
        return self._kinds

    @property
    def given(self) -> list[str]:
        """The names of the inputs and the defaults."""
        return [*dict.fromkeys([*(value.name for value in self.inputs), *self.defaults])]

    @property
    def defined(self) -> set[str]:
        """The names of all values that this graph itself defines."""
        return {*self.given, *self.constants, *self.producers}

    @property
    def captured(self) -> list[str]:
        """The outer values that it reads."""
        if self._captured is None:
            own = {"", *self.defined}
            read = dict.fromkeys([*(n for node in self.nodes for n in node.reads), *self.results])
            self._captured = [name for name in read if name not in own]
        return self._captured

    @property
    def producers(self) -> Mapping[str, OnnxNode]:
        """The node that computes each value."""
        if self._producers is None:
            self._producers = {name: node for node in self.nodes for name in node.outputs if name}
        return self._producers

    @property
    def consumers(self) -> Mapping[str, list[OnnxNode]]:
        """The nodes that read each value, in order. A node is listed once for each read."""
        if self._consumers is None:
            self._consumers = {}
            for node in self.nodes:
                for name in node.reads:
                    self._consumers.setdefault(name, []).append(node)
        return self._consumers

    def walk(self) -> Iterator[OnnxGraph]:
        """This graph and its subgraphs at any depth."""
        yield self
        for node in () if CONTROL_FLOW.isdisjoint(self.kinds) else self.nodes:
            for body in node.bodies.values():
                yield from body.walk()

    def map_graphs(self, change: Callable[[OnnxGraph], OnnxGraph]) -> OnnxGraph:
        """Apply a function to each subgraph, innermost first, and then to this graph."""
        nodes = [
            evolve(node, bodies={key: body.map_graphs(change) for key, body in node.bodies.items()})
            if node.bodies
            else node
            for node in self.nodes
        ]
        return change(evolve(self, nodes=nodes))

    def with_uses_replaced(self, replacements: Mapping[str, str]) -> OnnxGraph:
        """Redirect the readers of some values to other values, in subgraphs too."""

        def new(name: str) -> str:
            return replacements.get(name, name)

        def redirected(node: OnnxNode) -> OnnxNode:
            node = node.with_inputs([*map(new, node.inputs)])
            reads = {key: new(name) for key, name in node.opaque_reads.items()}
            return evolve(node, opaque_reads=reads) if reads else node

        return self.map_graphs(
            lambda g: evolve(g, nodes=[*map(redirected, g.nodes)], results=[*map(new, g.results)])
        )

    def without_dead(self, must_stay: Callable[[OnnxNode], bool]) -> OnnxGraph:
        """Remove the nodes and constants that no result depends on. Subgraphs are not entered."""
        live, nodes = set(self.results), []
        for node in reversed(self.nodes):
            live.discard("")  # An omitted input does not read an omitted output.
            if not live.isdisjoint(node.outputs) or must_stay(node):
                nodes.append(node)
                live.update(node.reads)
        constants = {name: value for name, value in self.constants.items() if name in live}
        return evolve(self, nodes=nodes[::-1], constants=constants)

    def output_names(self) -> tuple[dict[str, str], dict[str, str]]:
        """How to give the results their outputs' names when the graph is written.

        The first mapping holds the results that can be renamed, each with its output. The second
        holds the outputs that need a node of their own, each with the result that it copies.
        """
        moved = {o.name: r for o, r in zip(self.outputs, self.results, strict=True) if o.name != r}
        renamed: dict[str, str] = {}
        copied: dict[str, str] = {}
        if moved:
            free = {*self.constants, *self.producers}
            free.difference_update(output.name for output in self.outputs)
            for output, result in moved.items():
                if result in free and result not in renamed:
                    renamed[result] = output
                else:
                    copied[output] = result
        return renamed, copied


class NameSupply:
    """Hands out names that are not in use."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {"", *taken}
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        return name


@define(eq=False)
class OnnxModel:
    """A main graph and its functions. A function comes before those that it calls.

    All rewritten versions of a model share `names` and `weights`, and share `decoded_ops`, in
    which inference caches the engine's op for each node signature.
    """

    source: onnx.ModelProto
    graph: OnnxGraph
    functions: dict[FunctionKey, OnnxGraph]
    names: NameSupply
    weights: Weights
    decoded_ops: dict[Hashable, dict[Hashable, Op]] = field(factory=dict)

    @property
    def roots(self) -> list[OnnxGraph]:
        """The main graph and the functions' bodies."""
        return [self.graph, *self.functions.values()]

    @functools.cached_property
    def kinds(self) -> set[str]:
        """The operators in all its graphs."""
        return {kind for graph in self.graphs() for kind in graph.kinds}

    def graphs(self) -> Iterator[OnnxGraph]:
        for root in self.roots:
            yield from root.walk()

    def map_graphs(self, change: Callable[[OnnxGraph], OnnxGraph]) -> OnnxModel:
        """Apply a function to every graph, innermost first."""
        functions = {key: body.map_graphs(change) for key, body in self.functions.items()}
        return evolve(self, graph=self.graph.map_graphs(change), functions=functions)

    def opsets(self, root: OnnxGraph) -> dict[str, int]:
        """The version of each domain in the main graph or in a function."""
        own = opsets_of(root.source) if isinstance(root.source, onnx.FunctionProto) else {}
        return opsets_of(self.source) | own

    def opset(self, root: OnnxGraph) -> int:
        """The version of the standard domain, or 0 if it is not imported."""
        return self.opsets(root).get("ai.onnx", 0)
