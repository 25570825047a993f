"""Reads ONNX nodes as the engine's nodes.

Nodes with the same operator and attributes share an op.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType
from typing import TypeAlias

from attrs import define, field

from symshape.algebra import LimitError, ShapeError
from symshape.engine.ir import Node, Op, Outputs, Subgraph, new_tuple
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import RULES, Registry, Rule
from symshape.engine.ir.types import TensorType, Unknown, Value
from symshape.frontends.onnx.annotations import Annotations
from symshape.frontends.onnx.definitions import definition_of, is_defined_by_body, is_registered
from symshape.frontends.onnx.structure import (
    GraphOrFunction,
    check_depth,
    opsets_of,
    topologically_sorted,
)
from symshape.frontends.onnx.tensors import stored_type, stored_types
from symshape.ops.onnx import protos
from symshape.ops.onnx.decoding import Attribute
from symshape.ops.onnx.nodes import FunctionOp, OnnxOp
from symshape.ops.onnx.protos import AttributeProto
from symshape.pickling import stored_as

MAX_EXPANSION = 1_000_000  # Nodes in subgraphs and functions, with every call expanded.
_MAX_KEY_BYTES = 1 << 16  # Longer attributes hold weights, and are not kept as cache keys.
_NEWEST = 2**31 - 1  # The version assumed for a domain that a model does not import.

_ALL = slice(None)
_TENSORS = (protos.TensorProto, protos.SparseTensorProto)
_serialise = AttributeProto.SerializeToString

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name, overload
# The operator, its domain, the number of outputs, and each serialised attribute.
_NodeKey: TypeAlias = tuple[str, str, int, *tuple[bytes, ...]]
_Field: TypeAlias = (
    bytes | protos.TensorProto | protos.SparseTensorProto | protos.GraphProto | protos.TypeProto
)


@define
class ReadContext:
    """The state that the readers of one model's graphs and functions share."""

    rules: Registry
    functions: Mapping[FunctionKey, protos.FunctionProto] = field(factory=dict)
    folder: Path | None = None
    annotations: Callable[[protos.GraphProto], Annotations] | None = None
    make_op: Callable[..., OnnxOp] = OnnxOp
    calls: dict[Hashable, FunctionOp] = field(factory=dict)
    # The functions being read, outermost first. None stands for a subgraph.
    nesting: list[FunctionKey | None] = field(factory=list)
    expansion: int = 0
    lacks_rules: bool = False  # Whether some node outside the functions has no rule.
    _found: dict[tuple[str, str, int], Rule | None] = field(factory=dict, init=False)

    def rule(self, domain: str, name: str, opset: int) -> Rule | None:
        key = domain, name, opset
        if key not in self._found:
            self._found[key] = self.rules.find(f"{domain}::{name}", opset)
        return self._found[key]

    @contextmanager
    def inside(self, function: FunctionKey | None) -> Iterator[None]:
        """Enter a function, or a subgraph if it is None."""
        check_depth(len(self.nesting) + 1)
        self.nesting.append(function)
        yield
        self.nesting.pop()


class NodeReader:
    """Reads a graph, or a function's body. `bound` holds the attributes of the function's call."""

    def __init__(
        self,
        context: ReadContext,
        opsets: Mapping[str, int],
        bound: Mapping[str, AttributeProto] | None = None,
    ) -> None:
        self._context, self._opsets, self._bound = context, opsets, bound
        self._plain: dict[_NodeKey, Op] = {}
        self._others: dict[tuple[str, _NodeKey], Op] = {}

    def nodes(self, graph: GraphOrFunction) -> list[Node]:
        """The nodes in the file's order. This loop and `Graph.extend` take most of a build."""
        nodes: list[Node] = []
        add, recall = nodes.append, self._plain.get
        annotations = None
        key: _NodeKey
        for node in graph.node:
            outputs, attributes = node.output[_ALL], node.attribute
            count = len(attributes)  # Special cases for 0 and 1 save a quarter of the time.
            if not count:
                key = (node.op_type, node.domain, len(outputs))
            elif count == 1:
                key = (node.op_type, node.domain, len(outputs), _serialise(attributes[0]))
            else:
                key = (node.op_type, node.domain, len(outputs), *map(_serialise, attributes[_ALL]))
            op = recall(key)
            if op is not None:
                add(new_tuple(Node, (op, node.input[_ALL], outputs, node.name)))
                continue
            op, inputs = self._first_op(node, key), node.input[_ALL]
            if isinstance(op, OnnxOp):
                inputs += op.captured
                if op.rule is None and self._bound is None:
                    self._context.lacks_rules = True
                    if self._context.annotations:
                        annotations = annotations or self._context.annotations(graph)
                        op = annotations.with_declared_outputs(op, outputs)
            add(new_tuple(Node, (op, inputs, outputs, node.name)))
        return nodes

    def _first_op(self, node: protos.NodeProto, key: _NodeKey) -> Op:
        """The op of a node that missed the fast cache, which holds only ops without subgraphs."""
        overload = node.overload
        op = self._others.get((overload, key))
        if op is None:
            op = self.op_of(node, {})
            if sum(map(len, key[3:])) <= _MAX_KEY_BYTES:
                if type(op) is OnnxOp and op.rule and not op.bodies:
                    self._plain[key] = op
                    return op
                self._others[overload, key] = op
        if not self._context.nesting:
            self._context.expansion += sum(body.size for body in _bodies(op))
            _check_size(self._context.expansion)
        return op

    def op_of(self, node: protos.NodeProto, bodies: Mapping[str, Subgraph]) -> Op:
        """Decode one node. `bodies` replace the graph attributes of the same names."""
        try:
            return self._op(node, bodies)
        except ShapeError as error:
            label = node.name or next(iter(node.output), "")
            error.args = (f"{error}\n  in {node.op_type} {label!r}",)
            raise

    def _op(self, node: protos.NodeProto, bodies: Mapping[str, Subgraph]) -> Op:
        name, domain, overload, outputs = node.op_type, node.domain, node.overload, len(node.output)
        given = {attribute.name: attribute for attribute in node.attribute[_ALL]}
        # Protobuf returns bytes for a string that is not UTF-8.
        if bytes in map(type, (name, domain, overload, *given)):
            raise ShapeError("the name of an operator or attribute is not UTF-8; is it damaged?")
        domain, context = domain or "ai.onnx", self._context
        attributes = given if self._bound is None else _resolved(given, self._bound)
        opset = min(self._opsets.get(domain, _NEWEST), _NEWEST)
        function = (domain, name, overload)
        # As in onnxruntime, a registered operator takes precedence over a function of its name.
        if function in context.functions and not is_registered(domain, name, opset, context.rules):
            return self._call(function, attributes, outputs)
        if domain == "ai.onnx" and domain not in self._opsets:
            raise ShapeError("the model imports no version of ai.onnx; is the file cut short?")
        attrs = {key: bodies.get(key) or self._decode(value) for key, value in attributes.items()}
        rule = context.rule(domain, name, opset)
        op = context.make_op(domain, name, opset, attrs, outputs, rule)
        if rule is None and is_defined_by_body(op):
            serialised = {key: _serialise(attribute) for key, attribute in attributes.items()}
            return DefinedOp(op, serialised, self._opsets)
        return op

    def _decode(self, attribute: AttributeProto) -> Attribute:
        kind = attribute.type
        if kind not in _FIELDS or attribute.ref_attr_name:
            raise ShapeError(f"the attribute {attribute.name!r} has no value of any type")
        value = getattr(attribute, _FIELDS[kind])
        if kind in _NUMERIC:
            numbers: Attribute = tuple(value[_ALL]) if kind in _LISTS else value
            return numbers
        return tuple(map(self._decode_item, value)) if kind in _LISTS else self._decode_item(value)

    def _decode_item(self, value: _Field) -> Attribute:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, _TENSORS):
            return stored_type(value, self._context.folder)
        if not isinstance(value, protos.GraphProto):
            return bytes(value.SerializeToString())
        with self._context.inside(None):
            nodes = self.nodes(value)
        constants = stored_types(value, nodes, self._context.folder)
        inputs = {v.name: declared_rank(v) for v in value.input if v.name not in constants}
        return _body(nodes, inputs, constants, [output.name for output in value.output])

    def _call(self, key: FunctionKey, given: dict[str, AttributeProto], outputs: int) -> Op:
        context, function = self._context, self._context.functions[key]
        if outputs > len(function.output):
            raise ShapeError(f"the function has {len(function.output)} outputs, not {outputs}")
        bound = {default.name: default for default in function.attribute_proto} | given
        call = (key, *((name, _serialise(attribute)) for name, attribute in bound.items()))
        if call not in context.calls:
            if key in context.nesting:
                raise ShapeError(f"the function {function.name!r} calls itself")

            attrs = {name: self._decode(attribute) for name, attribute in bound.items()}
            with context.inside(key):
                body = self._function_body(key, {**self._opsets, **opsets_of(function)}, bound)
            context.calls[call] = FunctionOp(key[1], attrs, body)
        return context.calls[call]

    def _function_body(
        self, key: FunctionKey, opsets: Mapping[str, int], bound: Mapping[str, AttributeProto]
    ) -> Subgraph:
        return NodeReader(self._context, opsets, bound).function(self._context.functions[key])

    def function(self, function: protos.FunctionProto) -> Subgraph:
        body = _body(self.nodes(function), dict.fromkeys(function.input), {}, function.output[:])
        if body.captured:
            raise ShapeError(f"the function reads {body.captured[0]!r}, which nothing defines")
        return body


@stored_as("onnx definition")
class DefinedOp(Op):
    """An operator without a rule, inferred through the function body in its ONNX schema."""

    name = ""
    dialect = "onnx"
    attrs: Mapping[str, object] = MappingProxyType({})

    def __init__(
        self, plain: OnnxOp, attributes: Mapping[str, bytes], opsets: Mapping[str, int]
    ) -> None:
        self.name, self.attrs, self.plain = plain.name, plain.attrs, plain
        self.attributes, self.opsets = dict(attributes), dict(opsets)

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        given = {name: AttributeProto.FromString(data) for name, data in self.attributes.items()}
        function, bound = definition_of(self.plain, given, inputs)
        if not function.node:
            raise Unknown(f"the schema of {self.name} gives no body for these inputs")
        reader = NodeReader(ReadContext(RULES), self.opsets | opsets_of(function), bound)
        return FunctionOp(self.name, {}, reader.function(function)).infer(op, *inputs)

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        return self.plain.fallback(op, *inputs)


def _resolved(
    attributes: Mapping[str, AttributeProto], bound: Mapping[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """Replace references to a function's attributes by their values. Unset ones are dropped."""
    found = {n: bound.get(a.ref_attr_name) if a.ref_attr_name else a for n, a in attributes.items()}
    return {name: attribute for name, attribute in found.items() if attribute is not None}


def _body(
    nodes: list[Node],
    inputs: dict[str, int | None],
    constants: dict[str, TensorType],
    outputs: list[str],
) -> Subgraph:
    defined = {"", *constants, *inputs, *(name for node in nodes for name in node.outputs)}
    read = dict.fromkeys([*(name for node in nodes for name in node.inputs), *outputs])
    captured = [name for name in read if name not in defined]
    ordered = sorted_nodes(nodes, {*constants, *inputs})
    return Subgraph(inputs, constants, ordered, outputs, captured, *size_and_depth(nodes))


def sorted_nodes(nodes: list[Node], given: Container[str]) -> list[Node]:
    return topologically_sorted(nodes, given, attrgetter("inputs"), describe)


def describe(node: Node) -> str:
    return f"{node.op.name} {node.title!r}"


def size_and_depth(nodes: Sequence[Node]) -> tuple[int, int]:
    """Measure a subgraph with its calls expanded. Raises LimitError past the limits."""
    inner = [body for node in nodes for body in _bodies(node.op)]
    size = _check_size(len(nodes) + sum(body.size for body in inner))
    return size, check_depth(1 + max((body.depth for body in inner), default=0))


def _bodies(op: Op) -> Iterable[Subgraph]:
    if isinstance(op, FunctionOp):
        return [op.body]
    return op.bodies.values() if isinstance(op, OnnxOp) else ()


def _check_size(size: int) -> int:
    if size > MAX_EXPANSION:
        raise LimitError(f"functions and subgraphs expand to over {MAX_EXPANSION:,} nodes")
    return size


def declared_rank(value: protos.ValueInfoProto) -> int | None:
    declared = value.type.tensor_type
    return len(declared.shape.dim) if declared.HasField("shape") else None


# The field that holds an attribute's value, by the attribute's type.
_LISTS = {
    AttributeProto.INTS: "ints", AttributeProto.FLOATS: "floats", AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors", AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors", AttributeProto.TYPE_PROTOS: "type_protos",
}  # fmt: skip
_NUMERIC = {AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS}
_FIELDS = {
    AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t", AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor", AttributeProto.TYPE_PROTO: "tp", **_LISTS,
}  # fmt: skip
