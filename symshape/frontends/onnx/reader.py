"""`NodeReader`: ONNX nodes as nodes. Nodes that are alike share one op."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TypeAlias

import onnx
from attrs import define, field
from onnx import AttributeProto

from symshape.algebra import LimitError, ShapeError
from symshape.engine.ir import Node, Op, record
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import RULES, Registry, Rule
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import TensorType, Unknown, Value
from symshape.frontends.onnx.annotations import Annotations
from symshape.frontends.onnx.definitions import definition_of, is_defined_by_body, is_registered
from symshape.frontends.onnx.structure import in_order, producers
from symshape.frontends.onnx.tensors import stored_type, stored_types
from symshape.ops.onnx.nodes import FunctionOp, OnnxOp
from symshape.pickling import stored_as

MAX_NESTING = 32  # subgraphs and function calls inside each other; each takes stack frames
MAX_EXPANSION = 1_000_000  # nodes in subgraphs and functions, with every call expanded
_MAX_KEY_BYTES = 1 << 16  # a longer attribute holds weights, which are not kept as a key
_NEWEST = 2**31 - 1  # the version of a domain that a model uses without importing it

_ALL = slice(None)
_TENSORS = (onnx.TensorProto, onnx.SparseTensorProto)
_serialise = AttributeProto.SerializeToString

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name, overload
# The operator, its domain, the count of outputs, and each attribute.
_NodeKey: TypeAlias = tuple[str, str, int, *tuple[bytes, ...]]
_Field: TypeAlias = (
    bytes | onnx.TensorProto | onnx.SparseTensorProto | onnx.GraphProto | onnx.TypeProto
)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {entry.domain or "ai.onnx": entry.version for entry in owner.opset_import}


@define
class Library:
    """What all the readers of one model share."""

    rules: Registry
    functions: Mapping[FunctionKey, onnx.FunctionProto] = field(factory=dict)
    folder: Path | None = None
    annotations: Callable[[onnx.GraphProto], Annotations] | None = None
    calls: dict[Hashable, FunctionOp] = field(factory=dict)
    nesting: list[FunctionKey | None] = field(factory=list)  # what is being read; None: a subgraph
    expansion: int = 0
    lacks_rules: bool = False  # whether it has met a node for which annotations could stand in
    _found: dict[tuple[str, str, int], Rule | None] = field(factory=dict, init=False)

    def rule(self, domain: str, name: str, opset: int) -> Rule | None:
        key = domain, name, opset
        if key not in self._found:
            self._found[key] = self.rules.find(f"{domain}::{name}", opset)
        return self._found[key]


class NodeReader:
    """Reads a graph, or a function's body with the attributes that its caller `bound`."""

    def __init__(
        self,
        library: Library,
        opsets: Mapping[str, int],
        bound: Mapping[str, AttributeProto] | None = None,
    ) -> None:
        self._library, self._opsets, self._bound = library, opsets, bound
        self._plain: dict[_NodeKey, Op] = {}
        self._others: dict[tuple[str, _NodeKey], Op] = {}

    def nodes(self, graph: onnx.GraphProto | onnx.FunctionProto) -> list[Node]:
        """In the file's order. With `Graph.extend`, this loop sets the speed of a build."""
        nodes: list[Node] = []
        add, recall = nodes.append, self._plain.get
        annotations = None
        key: _NodeKey
        for node in graph.node:
            outputs, attributes = node.output[_ALL], node.attribute
            count = len(attributes)  # The usual counts are spelled out, which saves a quarter.
            if not count:
                key = (node.op_type, node.domain, len(outputs))
            elif count == 1:
                key = (node.op_type, node.domain, len(outputs), _serialise(attributes[0]))
            else:
                key = (node.op_type, node.domain, len(outputs), *map(_serialise, attributes[_ALL]))
            op = recall(key)
            if op is not None:
                add(record(Node, (op, node.input[_ALL], outputs, node.name)))
                continue
            op, inputs = self._first_op(node, key), node.input[_ALL]
            if isinstance(op, OnnxOp):
                inputs += op.captured
                if op.rule is None and self._bound is None:
                    self._library.lacks_rules = True
                    if self._library.annotations:
                        annotations = annotations or self._library.annotations(graph)
                        op = annotations.standing_in(op, outputs)
            add(record(Node, (op, inputs, outputs, node.name)))
        return nodes

    def _first_op(self, node: onnx.NodeProto, key: _NodeKey) -> Op:
        """The op of a node that is the first of its kind, or needs more than an op."""
        overload = node.overload
        op = self._others.get((overload, key))
        if op is None:
            try:
                op = self._op(node, key[0], key[1], overload, key[2])
            except ShapeError as error:
                label = node.name or next(iter(node.output), "")
                error.args = (f"{error}\n  in {node.op_type} {label!r}",)
                raise
            if sum(map(len, key[3:])) <= _MAX_KEY_BYTES:
                if type(op) is OnnxOp and op.rule and not op.bodies:
                    self._plain[key] = op
                    return op
                self._others[overload, key] = op
        if not self._library.nesting:
            self._library.expansion += sum(body.size for body in _bodies(op))
            _check_size(self._library.expansion)
        return op

    def _op(self, node: onnx.NodeProto, name: str, domain: str, overload: str, outputs: int) -> Op:
        given = {attribute.name: attribute for attribute in node.attribute[_ALL]}
        if bytes in map(type, (name, domain, overload, *given)):  # as Protobuf hands those out
            raise ShapeError("the name of an operator or attribute is not UTF-8; is it damaged?")
        domain, library = domain or "ai.onnx", self._library
        attributes = given if self._bound is None else _resolved(given, self._bound)
        opset = min(self._opsets.get(domain, _NEWEST), _NEWEST)
        function = (domain, name, overload)
        # As in onnxruntime, a registered operator beats a function of its name.
        if function in library.functions and not is_registered(domain, name, opset, library.rules):
            return self._call(function, attributes, outputs)
        if domain == "ai.onnx" and domain not in self._opsets:
            raise ShapeError("the model imports no version of ai.onnx; is the file cut short?")
        attrs = {key: self._decode(attribute) for key, attribute in attributes.items()}
        rule = library.rule(domain, name, opset)
        op = OnnxOp(domain, name, opset, attrs, outputs, rule)
        if rule is None and is_defined_by_body(op):
            serialised = {key: _serialise(attribute) for key, attribute in attributes.items()}
            return DefinedOp(op, serialised, self._opsets)
        return op

    def _decode(self, attribute: AttributeProto) -> object:
        kind = attribute.type
        if kind not in _FIELDS or attribute.ref_attr_name:
            raise ShapeError(f"the attribute {attribute.name!r} has no value of any type")
        value = getattr(attribute, _FIELDS[kind])
        if kind in _NUMERIC:
            return tuple(value[_ALL]) if kind in _LISTS else value
        return tuple(map(self._decode_item, value)) if kind in _LISTS else self._decode_item(value)

    def _decode_item(self, value: _Field) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, _TENSORS):
            return stored_type(value, self._library.folder)
        if not isinstance(value, onnx.GraphProto):
            return value.SerializeToString()
        nodes = self._inner_nodes(value)
        constants = stored_types(value, nodes, self._library.folder)
        inputs = {v.name: _declared_rank(v) for v in value.input if v.name not in constants}
        return _body(nodes, inputs, constants, [output.name for output in value.output])

    def _call(self, key: FunctionKey, given: dict[str, AttributeProto], outputs: int) -> Op:
        library, function = self._library, self._library.functions[key]
        if outputs > len(function.output):
            raise ShapeError(f"the function has {len(function.output)} outputs, not {outputs}")
        bound = {default.name: default for default in function.attribute_proto} | given
        call = (key, *((name, _serialise(attribute)) for name, attribute in bound.items()))
        if call not in library.calls:
            if key in library.nesting:
                raise ShapeError(f"the function {function.name!r} calls itself")
            reader = NodeReader(library, {**self._opsets, **opsets_of(function)}, bound)
            attrs = {name: self._decode(attribute) for name, attribute in bound.items()}
            library.calls[call] = FunctionOp(key[1], attrs, reader.function(function, key))
        return library.calls[call]

    def function(self, function: onnx.FunctionProto, key: FunctionKey | None = None) -> Subgraph:
        nodes = self._inner_nodes(function, key)
        body = _body(nodes, dict.fromkeys(function.input), {}, function.output[:])
        if body.captured:
            raise ShapeError(f"the function reads {body.captured[0]!r}, which nothing defines")
        return body

    def _inner_nodes(
        self, graph: onnx.GraphProto | onnx.FunctionProto, key: FunctionKey | None = None
    ) -> list[Node]:
        nesting = self._library.nesting
        _check_depth(len(nesting) + 1)
        nesting.append(key)
        nodes = self.nodes(graph)
        nesting.pop()
        return nodes


@stored_as("onnx definition")
class DefinedOp(Op):
    """An operator without a rule, inferred through the body that its schema gives."""

    name = ""
    attrs: Mapping[str, object] = MappingProxyType({})

    def __init__(
        self, plain: OnnxOp, attributes: Mapping[str, bytes], opsets: Mapping[str, int]
    ) -> None:
        self.name, self.attrs, self.plain = plain.name, plain.attrs, plain
        self.attributes, self.opsets = dict(attributes), dict(opsets)

    def infer(self, op: Context, *inputs: Value) -> Value:
        given = {name: AttributeProto.FromString(data) for name, data in self.attributes.items()}
        function, bound = definition_of(self.plain, given, inputs)
        if not function.node:
            raise Unknown(f"the schema of {self.name} gives no body for these inputs")
        reader = NodeReader(Library(RULES), self.opsets | opsets_of(function), bound)
        return FunctionOp(self.name, {}, reader.function(function)).infer(op, *inputs)

    def fallback(self, op: Context, *inputs: Value) -> Value:
        return self.plain.fallback(op, *inputs)


def _resolved(
    attributes: Mapping[str, AttributeProto], bound: Mapping[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """With references to a function's attributes followed; those not set are left out."""
    found = {n: bound.get(a.ref_attr_name) if a.ref_attr_name else a for n, a in attributes.items()}
    return {name: attribute for name, attribute in found.items() if attribute is not None}


def _body(
    nodes: list[Node],
    inputs: dict[str, int | None],
    constants: dict[str, TensorType],
    outputs: list[str],
) -> Subgraph:
    defined = {"", *constants, *inputs, *producers(nodes, {*constants, *inputs})}
    read = dict.fromkeys([*(name for node in nodes for name in node.inputs), *outputs])
    captured = [name for name in read if name not in defined]
    inner = [body for node in nodes for body in _bodies(node.op)]
    size = _check_size(len(nodes) + sum(body.size for body in inner))
    depth = _check_depth(1 + max((body.depth for body in inner), default=0))
    return Subgraph(inputs, constants, in_order(nodes, read), outputs, captured, size, depth)


def _bodies(op: Op) -> Iterable[Subgraph]:
    if isinstance(op, FunctionOp):
        return [op.body]
    return op.bodies.values() if isinstance(op, OnnxOp) else ()


def _check_size(size: int) -> int:
    if size > MAX_EXPANSION:
        raise LimitError(f"functions and subgraphs expand to over {MAX_EXPANSION:,} nodes")
    return size


def _check_depth(depth: int) -> int:
    if depth > MAX_NESTING:
        raise LimitError(f"functions and subgraphs are nested over {MAX_NESTING} deep")
    return depth


def _declared_rank(value: onnx.ValueInfoProto) -> int | None:
    declared = value.type.tensor_type
    return len(declared.shape.dim) if declared.HasField("shape") else None


# An attribute's type, and the field that then holds its value.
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
