"""Converts the editable form back to a ModelProto."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping

import onnx
from attrs import evolve
from google.protobuf.message import Message
from onnx import helper

from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.frontends.onnx.inputs import FIRST_IR_WITH_DEFAULTS
from symshape.frontends.onnx.structure import GraphOrFunction, opsets_of, subgraphs_of
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import (
    GRADIENT,
    Initializer,
    OnnxGraph,
    OnnxModel,
    OnnxNode,
    kind_of,
)
from symshape.rewriting.ir.reading import names_defined_in, renamed_annotation
from symshape.rewriting.ir.value_info import with_name


def write_model(model: OnnxModel, with_weights: bool = True) -> onnx.ModelProto:
    """Without `with_weights`, a tensor that is too large for inference to read gets no data."""
    proto = onnx.ModelProto()
    _copy_fields(model.source, proto, but=("graph", "functions"))
    opset = next(filter(None, map(model.opset, model.roots)), onnx.defs.onnx_opset_version())
    _GraphWriter(model, opset, with_weights).graph(model.graph, proto.graph)
    _import_standard(proto, proto.graph.node, opset)
    for function in model.source.functions:
        key = kind_of(function.domain, function.name), function.overload
        if body := model.functions.get(key):
            written = proto.functions.add()
            _GraphWriter(model, model.opset(body) or opset, with_weights).function(body, written)
            _import_standard(written, written.node, opset)
    return proto


def _import_standard(
    owner: onnx.ModelProto | onnx.FunctionProto, nodes: Iterable[onnx.NodeProto], opset: int
) -> None:
    """A graph that only called functions may have gained a Constant or an Identity node."""
    if "ai.onnx" not in opsets_of(owner) and any(not node.domain for node in nodes):
        owner.opset_import.add(domain="", version=opset)


def _copy_fields(source: Message, target: Message, but: Collection[str]) -> None:
    for field, value in source.ListFields():
        if field.name in but:
            continue
        if isinstance(value, str | bytes | int):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).extend(value)


class _GraphWriter:
    """Writes a main graph or a function, with all its subgraphs."""

    _REBUILT = ("node", "input", "output", "value_info", "initializer", "sparse_initializer")

    def __init__(self, model: OnnxModel, opset: int, with_weights: bool) -> None:
        self._model, self._opset, self._with_weights = model, opset, with_weights
        self._initializers_are_inputs = model.source.ir_version < FIRST_IR_WITH_DEFAULTS
        # Constants that move from subgraphs to the main graph.
        self._hoisted: dict[str, Constant] = {}
        self._hoisted_by_key: dict[Hashable, str] = {}
        self._renamed: dict[str, str] = {}  # Values that are written under another name.
        self._constants: dict[str, Constant] = {}

    def graph(self, graph: OnnxGraph, target: onnx.GraphProto, is_inner: bool = False) -> None:
        _copy_fields(graph.source, target, but=(*self._REBUILT, "quantization_annotation"))
        # A subgraph cannot gain inputs, so it then needs Constant nodes.
        as_nodes = is_inner and self._initializers_are_inputs
        if as_nodes:
            graph = self._without_hoisted(graph)
        renamed, _ = graph.output_names()
        target.input.extend(graph.inputs)
        target.output.extend(graph.outputs)
        for output, result in zip(target.output, graph.results, strict=True):
            # ONNX uses the output's declared type for the initializer too, so it needs a shape.
            tensor = output.type.tensor_type
            if result in graph.constants and tensor.elem_type and not tensor.HasField("shape"):
                dims = graph.constants[result].dims
                output.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, dims))
        for name, default in graph.defaults.items():
            self._default(name, default, target)
        self._body(graph, target, graph.constants if as_nodes else {})
        if not as_nodes:
            for name, constant in (graph.constants | self._hoisted).items():
                self._constant(constant, target.initializer.add(), self._renamed.get(name, name))
        if self._initializers_are_inputs:
            target.input.extend(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                for tensor in target.initializer
            )
        alive = graph.defined if graph.quantization else set()
        target.quantization_annotation.extend(
            renamed_annotation(annotation, lambda name: renamed.get(name, name))
            for annotation in graph.quantization
            if annotation.tensor_name in alive
        )

    def _without_hoisted(self, graph: OnnxGraph) -> OnnxGraph:
        """Move the constants that a Constant node cannot hold to the main graph."""
        held = {name: c for name, c in graph.constants.items() if c.fits_a_node(self._opset)}
        moved = {name: c for name, c in graph.constants.items() if name not in held}
        for name, constant in moved.items():
            first = self._hoisted_by_key.setdefault(constant.key or name, name)
            if first == name:
                self._hoisted[name] = constant
            else:
                self._renamed[name] = first
        # A subgraph must define its own outputs. Their names do not matter, only their order.
        outputs = [
            with_name(output, self._model.names.fresh(output.name))
            if output.name in moved
            else output
            for output in graph.outputs
        ]
        return evolve(graph, constants=held, outputs=outputs)

    def function(self, graph: OnnxGraph, target: onnx.FunctionProto) -> None:
        _copy_fields(graph.source, target, but=self._REBUILT)
        target.input.extend(value.name for value in graph.inputs)
        target.output.extend(value.name for value in graph.outputs)
        self._body(graph, target, graph.constants)

    def _constant(self, constant: Constant, target: onnx.TensorProto, name: str) -> None:
        """Sizes are written as numbers, so that ONNX's inference can always read them.

        It fails on external data, and onnxruntime's offline optimiser makes all raw data external.
        """
        is_small = math.prod(constant.dims) <= MAX_ELEMENTS
        if is_small and self._may_hold_sizes(constant) and constant.array is not None:
            constant.write_inline(target, name)
        elif self._with_weights or (is_small and constant.array is not None):
            constant.write(target, name)
        else:
            target.name, target.data_type = name, constant.code
            target.dims[:], target.data_location = constant.dims, target.EXTERNAL

    def _may_hold_sizes(self, constant: Constant) -> bool:
        is_integer = constant.dtype in ("int32", "int64")
        return len(constant.dims) <= 1 and (is_integer or constant in self._sizing_floats)

    @functools.cached_property
    def _sizing_floats(self) -> set[Constant]:
        """The constants that a function or an operator such as Resize may read as sizes."""
        graphs = [*self._model.graphs()]
        kinds = {"OneHot", "Range", "Resize", "Upsample", *(k for k, _ in self._model.functions)}
        read = {name for g in graphs for x in g.nodes if x.kind in kinds for name in x.inputs}
        return {constant for g in graphs for name, constant in g.constants.items() if name in read}

    def _default(self, name: str, tensor: Initializer, target: onnx.GraphProto) -> None:
        if isinstance(tensor, onnx.TensorProto):
            self._constant(Constant.from_proto(tensor), target.initializer.add(), name)
        else:
            target.sparse_initializer.append(tensor)
            target.sparse_initializer[-1].values.name = name

    def _body(
        self,
        graph: OnnxGraph,
        target: GraphOrFunction,
        constants: Mapping[str, Constant],
    ) -> None:
        renamed, copied = graph.output_names()
        self._renamed |= renamed
        self._constants |= graph.constants
        for name, constant in constants.items():
            self._constant_node(constant, self._renamed.get(name, name), target)
        self._nodes(graph.nodes, target)
        found = {output: self._constants.get(result) for output, result in copied.items()}
        literals = {o: c for o, c in found.items() if c and c.can_repeat(self._opset)}
        for output, result in copied.items():
            if output not in literals:
                source = self._renamed.get(result, result)
                target.node.add(op_type="Identity", input=[source], output=[output])
        for output, constant in literals.items():
            self._constant_node(constant, output, target)
        if graph.value_info:
            alive = graph.defined.difference(renamed)
            target.value_info.extend(v for name, v in graph.value_info.items() if name in alive)

    def _constant_node(self, constant: Constant, name: str, target: GraphOrFunction) -> None:
        node = target.node.add(op_type="Constant", output=[name])
        self._constant(constant, node.attribute.add(name="value", type="TENSOR").t, name)

    def _nodes(self, nodes: list[OnnxNode], target: GraphOrFunction) -> None:
        renamed, add = self._renamed, target.node.add
        for node in nodes:
            proto = add()
            if node.bodies:
                self._with_bodies(node, proto)
            else:
                proto.CopyFrom(node.proto)
            if not node.matches_proto or not renamed.keys().isdisjoint(
                (*node.inputs, *node.outputs)
            ):
                proto.input[:] = [renamed.get(name, name) for name in node.inputs]
                proto.output[:] = [renamed.get(name, name) for name in node.outputs]
                if node.is_sharded:
                    _rename_shards(node.proto, proto)
            if node.opaque_reads:
                _rename_inside(
                    proto, {old: renamed.get(n, n) for old, n in node.opaque_reads.items()}
                )

    def _with_bodies(self, node: OnnxNode, target: onnx.NodeProto) -> None:
        _copy_fields(node.proto, target, but=("attribute",))
        for attribute in node.proto.attribute:
            if attribute.name in node.bodies:
                inner = target.attribute.add(name=attribute.name, type="GRAPH").g
                self.graph(node.bodies[attribute.name], inner, is_inner=True)
            else:
                target.attribute.append(attribute)


def _rename_shards(old: onnx.NodeProto, new: onnx.NodeProto) -> None:
    """Update the input and output names in a node's sharding specs."""
    names = dict(zip((*old.input, *old.output), (*new.input, *new.output), strict=False))
    for configuration in new.device_configurations:
        for spec in configuration.sharding_spec:
            spec.tensor_name = names.get(spec.tensor_name, spec.tensor_name)


def _rename_inside(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Rename the outer values that a node's subgraphs read, or that a Gradient names."""
    if kind_of(node.domain, node.op_type) == GRADIENT:
        encoded = {old.encode(): new.encode() for old, new in names.items()}
        for attribute in node.attribute:
            attribute.strings[:] = [encoded.get(name, name) for name in attribute.strings]
            if attribute.s in encoded:
                attribute.s = encoded[attribute.s]
    for graph in subgraphs_of(node):
        own = names_defined_in(graph)
        free = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            inner.input[:] = [free.get(name, name) for name in inner.input]
            _rename_inside(inner, free)
        for output in graph.output:
            output.name = free.get(output.name, output.name)
