"""From the graphs that rewrites work on back to protobuf."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping

import onnx
from attrs import evolve
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from symshape.rewriting.ir.graph import (
    FIRST_INTEGER_CONSTANT,
    MAX_TRACKED,
    Constant,
    Graph,
    Model,
    Names,
    Node,
    kind_of,
)
from symshape.rewriting.ir.reading import named, own_names, renamed_note, subgraphs

_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def write_model(model: Model, writer: type[Writer] | None = None) -> onnx.ModelProto:
    writer = writer or Writer
    proto = onnx.ModelProto()
    _copy_fields(model.source, proto, but=("graph", "functions"))
    versions = (model.opsets(root).get("") for root in (model.graph, *model.functions.values()))
    opset = next(filter(None, versions), onnx.defs.onnx_opset_version())
    writer(proto.ir_version, opset, model.names).graph(model.graph, proto.graph)
    _import_standard(proto, proto.graph.node, opset)
    for function in model.source.functions:
        if body := model.functions.get(
            (kind_of(function.domain, function.name), function.overload)
        ):
            written = proto.functions.add()
            writer(proto.ir_version, model.opsets(body).get("", opset)).function(body, written)
            _import_standard(written, written.node, opset)
    return proto


def _import_standard(
    owner: onnx.ModelProto | onnx.FunctionProto, nodes: Iterable[onnx.NodeProto], opset: int
) -> None:
    """What only called functions may have gained a Constant or an Identity."""
    is_imported = any(entry.domain in ("", "ai.onnx") for entry in owner.opset_import)
    if not is_imported and any(not node.domain for node in nodes):
        owner.opset_import.add(domain="", version=opset)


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

    def __init__(self, ir_version: int, opset: int, names: Names | None = None) -> None:
        self._ir_version, self._opset, self._names = ir_version, opset, names or Names()
        self._hoisted: dict[str, Constant] = {}  # from subgraphs that cannot hold them
        self._renamed: dict[str, str] = {}  # results that take the name of their output
        self._constants: dict[str, Constant] = {}

    def graph(self, graph: Graph, target: onnx.GraphProto, is_inner: bool = False) -> None:
        _copy_fields(graph.source, target, but=(*self._REBUILT, "quantization_annotation"))
        as_nodes = is_inner and self._ir_version < 4  # There an initializer has to be an input.
        if as_nodes:
            graph = self._without_hoisted(graph)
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
        self._body(graph, target, graph.constants if as_nodes else {})
        if not as_nodes:
            for name, constant in (graph.constants | self._hoisted).items():
                self.constant(constant, target.initializer.add(), renamed.get(name, name))
        if self._ir_version < 4:
            target.input.extend(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                for tensor in target.initializer
            )
        alive = graph.defined if graph.notes else set()
        target.quantization_annotation.extend(
            renamed_note(note, lambda name: renamed.get(name, name))
            for note in graph.notes
            if note.tensor_name in alive
        )

    def _without_hoisted(self, graph: Graph) -> Graph:
        """The constants that no Constant node can hold become initializers of the main graph."""
        held = {name: c for name, c in graph.constants.items() if self._fits_a_node(c)}
        self._hoisted |= {name: c for name, c in graph.constants.items() if name not in held}
        outputs = [  # Only their order matters, and a subgraph must make its outputs itself.
            named(output, self._names.fresh(output.name))
            if output.name in self._hoisted
            else output
            for output in graph.outputs
        ]
        return evolve(graph, constants=held, outputs=outputs)

    def _fits_a_node(self, constant: Constant) -> bool:
        return self._opset >= FIRST_INTEGER_CONSTANT or constant.code in _FLOATS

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
        found = {output: self._constants.get(result) for output, result in copied.items()}
        literals = {o: c for o, c in found.items() if c and c.key and self._fits_a_node(c)}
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
            alive = graph.defined.difference(gone)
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
                if node.is_sharded:
                    _rename_shards(node.proto, proto)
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


def _rename_shards(old: onnx.NodeProto, new: onnx.NodeProto) -> None:
    """A sharding spec names one of its node's inputs or outputs."""
    names = dict(zip((*old.input, *old.output), (*new.input, *new.output), strict=False))
    for configuration in new.device_configurations:
        for spec in configuration.sharding_spec:
            spec.tensor_name = names.get(spec.tensor_name, spec.tensor_name)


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


class WeightlessWriter(Writer):
    """Leaves out the data of each tensor that is too large for inference to look into."""

    def constant(self, constant: Constant, target: onnx.TensorProto, name: str) -> None:
        array = constant.array if math.prod(constant.dims) <= MAX_TRACKED else None
        if array is None:
            target.name, target.data_type = name, constant.code
            target.dims[:], target.data_location = constant.dims, target.EXTERNAL
        elif constant.stored is not None and constant.stored.data_location == target.EXTERNAL:
            target.CopyFrom(numpy_helper.from_array(array, name))
        else:
            constant.write(target, name)


class Outliner(WeightlessWriter):
    """Writes what our inference needs. That is no annotation, since one might be wrong."""

    def __init__(self) -> None:
        super().__init__(onnx.IR_VERSION, onnx.defs.onnx_opset_version())

    def graph(self, graph: Graph, target: onnx.GraphProto, is_inner: bool = False) -> None:
        super().graph(graph, target, is_inner)
        for output in target.output:
            output.ClearField("type")

    def annotate(
        self, graph: Graph, target: onnx.GraphProto | onnx.FunctionProto, gone: Collection[str]
    ) -> None:
        """Leaves them out."""
