"""From the graphs that rewrites work on back to protobuf."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from symshape.rewriting.graph import (
    MAX_TRACKED,
    Constant,
    Graph,
    Model,
    Node,
    kind_of,
)
from symshape.rewriting.reading import own_names, subgraphs


def write_model(model: Model) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    _copy_fields(model.source, proto, but=("graph", "functions"))
    Writer(proto.ir_version).graph(model.graph, proto.graph)
    for function in model.source.functions:
        if body := model.functions.get(
            (kind_of(function.domain, function.name), function.overload)
        ):
            Writer(proto.ir_version).function(body, proto.functions.add())
    return proto


def _copy_fields(
    source: Message,
    target: Message,
    but: Collection[str],
) -> None:
    for field, value in source.ListFields():
        if field.name in but:
            continue
        if isinstance(value, str | bytes | int):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).extend(value)


class Writer:
    """Writes a main graph or a function, with all its subgraphs."""

    _REBUILT = ("node", "input", "output", "value_info", "initializer", "sparse_initializer")

    def __init__(self, ir_version: int) -> None:
        self._ir_version = ir_version
        self._renamed: dict[str, str] = {}  # results that take the name of their output
        self._constants: dict[str, Constant] = {}

    def graph(self, graph: Graph, target: onnx.GraphProto, is_inner: bool = False) -> None:
        _copy_fields(graph.source, target, but=self._REBUILT)
        renamed, _ = graph.output_names()
        target.input.extend(graph.inputs)
        target.output.extend(graph.outputs)
        for output, result in zip(target.output, graph.results, strict=True):
            tensor = output.type.tensor_type  # ONNX takes this as the type of the initializer too.
            if result in graph.constants and tensor.elem_type and not tensor.HasField("shape"):
                dims = graph.constants[result].dims
                output.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, dims))
        for name, default in graph.defaults.items():
            self.default(name, default, target)
        as_nodes = is_inner and self._ir_version < 4  # There an initializer has to be an input.
        if not as_nodes:
            for name, constant in graph.constants.items():
                self.constant(constant, target.initializer.add(), renamed.get(name, name))
        if self._ir_version < 4:
            target.input.extend(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                for tensor in target.initializer
            )
        self._body(graph, target, graph.constants if as_nodes else {})

    def function(self, graph: Graph, target: onnx.FunctionProto) -> None:
        _copy_fields(graph.source, target, but=self._REBUILT)
        target.input.extend(value.name for value in graph.inputs)
        target.output.extend(value.name for value in graph.outputs)
        self._body(graph, target, graph.constants)

    def constant(self, constant: Constant, target: onnx.TensorProto, name: str) -> None:
        constant.write(target, name)

    def default(
        self, name: str, tensor: onnx.TensorProto | onnx.SparseTensorProto, target: onnx.GraphProto
    ) -> None:
        if isinstance(tensor, onnx.TensorProto):
            self.constant(Constant(tensor), target.initializer.add(), name)
        else:
            target.sparse_initializer.append(tensor)
            target.sparse_initializer[-1].values.name = name

    def _body(
        self,
        graph: Graph,
        target: onnx.GraphProto | onnx.FunctionProto,
        constants: Mapping[str, Constant],
    ) -> None:
        renamed, copied = graph.output_names()
        self._renamed |= renamed
        self._constants |= graph.constants
        for name, constant in constants.items():
            self._constant_node(constant, renamed.get(name, name), target)
        self.nodes(graph.nodes, target)
        # In the opsets of IR version 3, a Constant node holds only floats.
        found = {o: self._constants.get(r) for o, r in copied.items() if self._ir_version >= 4}
        literals = {output: c for output, c in found.items() if c is not None and c.key is not None}
        for output, result in copied.items():
            if output not in literals:
                source = self._renamed.get(result, result)
                target.node.add(op_type="Identity", input=[source], output=[output])
        for output, constant in literals.items():
            self._constant_node(constant, output, target)
        self.annotate(graph, target, renamed)

    def _constant_node(
        self, constant: Constant, name: str, target: onnx.GraphProto | onnx.FunctionProto
    ) -> None:
        node = target.node.add(op_type="Constant", output=[name])
        self.constant(constant, node.attribute.add(name="value", type="TENSOR").t, name)

    def annotate(
        self, graph: Graph, target: onnx.GraphProto | onnx.FunctionProto, gone: Collection[str]
    ) -> None:
        if graph.value_info:
            alive = {*graph.given, *graph.constants, *(n for x in graph.nodes for n in x.outputs)}
            alive.difference_update(gone)
            target.value_info.extend(v for name, v in graph.value_info.items() if name in alive)

    def nodes(self, nodes: list[Node], target: onnx.GraphProto | onnx.FunctionProto) -> None:
        renamed, add = self._renamed, target.node.add
        for node in nodes:
            proto = add()
            if node.bodies:
                self._with_bodies(node, proto)
            else:
                proto.CopyFrom(node.proto)
            if not node.is_as_proto or not renamed.keys().isdisjoint((*node.inputs, *node.outputs)):
                proto.input[:] = [renamed.get(name, name) for name in node.inputs]
                proto.output[:] = [renamed.get(name, name) for name in node.outputs]
            if node.sealed:
                _rename_inside(proto, {old: renamed.get(n, n) for old, n in node.sealed.items()})

    def _with_bodies(self, node: Node, target: onnx.NodeProto) -> None:
        _copy_fields(node.proto, target, but=("attribute",))
        for attribute in node.proto.attribute:
            if attribute.name in node.bodies:
                inner = target.attribute.add(name=attribute.name, type="GRAPH").g
                self.graph(node.bodies[attribute.name], inner, is_inner=True)
            else:
                target.attribute.append(attribute)


def _rename_inside(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Rename the outer values that a node's subgraphs read."""
    for graph in subgraphs(node):
        own = own_names(graph)
        free = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            inner.input[:] = [free.get(name, name) for name in inner.input]
            _rename_inside(inner, free)
        for output in graph.output:
            output.name = free.get(output.name, output.name)


class Outliner(Writer):
    """Writes what inference needs: no weight's data, and no annotation, which might be wrong."""

    def __init__(self) -> None:
        super().__init__(onnx.IR_VERSION)

    def constant(self, constant: Constant, target: onnx.TensorProto, name: str) -> None:
        array = constant.array if math.prod(constant.dims) <= MAX_TRACKED else None
        if array is None:
            target.name, target.data_type = name, constant.code
            target.dims[:], target.data_location = constant.dims, target.EXTERNAL
        elif constant.stored is not None and constant.stored.data_location == target.EXTERNAL:
            target.CopyFrom(numpy_helper.from_array(array, name))
        else:
            constant.write(target, name)

    def graph(self, graph: Graph, target: onnx.GraphProto, is_inner: bool = False) -> None:
        super().graph(graph, target, is_inner)
        for output in target.output:
            output.ClearField("type")

    def annotate(
        self, graph: Graph, target: onnx.GraphProto | onnx.FunctionProto, gone: Collection[str]
    ) -> None:
        """Leaves them out."""
