"""Converts a ModelProto to the editable form. Weights are not decoded."""

from __future__ import annotations

import copy
import graphlib
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import permutations
from operator import attrgetter

import numpy as np
import onnx
from onnx import AttributeProto, helper

from symshape.algebra import ShapeError
from symshape.frontends.onnx.inputs import FIRST_IR_WITH_DEFAULTS
from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.structure import (
    GraphOrFunction,
    check_depth,
    subgraphs_of,
    topologically_sorted,
)
from symshape.frontends.onnx.weights import Weights
from symshape.rewriting.ir.constants import MAX_SMALL_BYTES, Constant
from symshape.rewriting.ir.graph import (
    CONTROL_FLOW,
    GRADIENT,
    FunctionKey,
    Initializer,
    NameSupply,
    OnnxGraph,
    OnnxModel,
    OnnxNode,
    kind_of,
)
from symshape.rewriting.ir.value_info import with_name

_DTYPES = frozenset(helper.get_all_tensor_dtypes())
_LITERALS = {"value_int": "i8", "value_ints": "i8", "value_float": "f4", "value_floats": "f4"}


def read_model(source: Source) -> OnnxModel:
    """Constant nodes become constants, and equal small constants are merged."""
    proto, weights = source.model, source.weights
    if proto.training_info:
        raise ShapeError("cannot simplify a model with training_info, which refers to its nodes")
    names = NameSupply()
    graph = _GraphReader(names, weights, proto.ir_version).root(proto.graph)
    functions = {}
    for function in proto.functions:
        reader = _GraphReader(NameSupply(), weights, proto.ir_version)
        key = kind_of(function.domain, function.name), function.overload
        functions[key] = reader.root(function)
        names.taken |= reader.names.taken
    model = OnnxModel(proto, graph, _callers_first(functions), names, weights)
    # Only the main graph can keep the constants that a node overwrites apart from equal ones.
    for node in (node for inner in model.graphs() if inner is not graph for node in inner.nodes):
        if node.overwritten:
            raise ShapeError(f"cannot simplify {node} in training mode in a subgraph or a function")
    return model


def _callers_first(functions: dict[FunctionKey, OnnxGraph]) -> dict[FunctionKey, OnnxGraph]:
    sorter = graphlib.TopologicalSorter[FunctionKey]()
    for key, body in functions.items():
        called = (node.function_key for graph in body.walk() for node in graph.nodes)
        sorter.add(key, *(callee for callee in called if callee in functions))
    try:
        order = list(sorter.static_order())
    except graphlib.CycleError as error:
        raise ShapeError(f"the function {error.args[1][0][0]!r} calls itself") from None
    return {key: functions[key] for key in reversed(order)}


class _Renames(dict[str, str]):
    """Maps the file's names in one graph to unique names. Most names map to themselves."""

    def __init__(self, outer: _Renames | None) -> None:
        self._outer = outer

    def is_in_scope(self, name: str) -> bool:
        return name in self or (self._outer is not None and self._outer.is_in_scope(name))

    def __missing__(self, name: str) -> str:
        return name if self._outer is None else self._outer[name]


class _GraphReader:
    """Reads a main graph or a function, and renames values whose names its subgraphs reuse."""

    def __init__(self, names: NameSupply, weights: Weights, ir_version: int) -> None:
        self.names, self._weights = names, weights
        self._has_defaults = ir_version >= FIRST_IR_WITH_DEFAULTS
        self._defined: set[str] = set()
        self._constants: dict[str, Constant] = {}  # Those of all graphs, by their unique names.
        # A model repeats a few small constants and a few kinds of node many times.
        self._literals: dict[bytes, Constant] = {}
        self._without_subgraphs: set[Hashable] = set()  # These are signatures.

    def root(self, proto: GraphOrFunction) -> OnnxGraph:
        graph = self._graph(proto, None, ChainMap())
        for name in graph.captured:
            reader = next((node for node in graph.nodes if name in node.reads), None)
            what = f"{name!r}, which {reader} reads" if reader else f"the output {name!r}"
            raise ShapeError(f"nothing defines {what}")
        return graph

    def _graph(
        self, proto: GraphOrFunction, outer: _Renames | None, visible: ChainMap[Hashable, str]
    ) -> OnnxGraph:
        """`visible` maps the key of each small constant in scope to the constant's name."""
        check_depth(len(visible.maps))
        graph = self._as_written(proto)
        own = [*graph.given, *graph.constants]
        own += [name for node in graph.nodes for name in node.outputs if name]
        local = set(own)
        if len(local) < len(own):
            raise ShapeError(f"{Counter(own).most_common(1)[0][0]!r} is defined twice")
        self.names.taken |= local
        names = _Renames(outer)
        names.update({x: self.names.fresh(x) if x in self._defined else x for x in own})
        self._defined.update(names.values())
        inputs = [with_name(value, names[value.name]) for value in graph.inputs]
        declared = [with_name(v, names[v.name]) for v in proto.value_info if v.name in local]
        # An output that is an outer value gets its own name, since that value may be replaced.
        outputs = [
            with_name(v, names[v.name] if v.name in local else self.names.fresh(v.name))
            for v in graph.outputs
        ]
        constants = _without_duplicates(graph.constants, names, visible)
        self._constants |= constants
        nodes = [self._linked(node, names, visible) for node in graph.nodes]
        return OnnxGraph(
            proto,
            inputs,
            outputs,
            [names[name] for name in graph.results],
            topologically_sorted(nodes, (), attrgetter("reads"), str),
            constants,
            {names[name]: tensor for name, tensor in graph.defaults.items()},
            {value.name: value for value in declared},
            [renamed_annotation(entry, names.__getitem__) for entry in graph.quantization],
        )

    def _as_written(self, proto: GraphOrFunction) -> OnnxGraph:
        """The graph with the file's names and order, and without its nodes' bodies."""
        if isinstance(proto, onnx.FunctionProto):
            inputs = [onnx.ValueInfoProto(name=name) for name in proto.input]
            outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
            constants: dict[str, Constant] = {}
            nodes = self._nodes(proto, constants)
            return OnnxGraph(proto, inputs, outputs, proto.output[:], nodes, constants, {}, {})
        overridable = {value.name for value in proto.input if self._has_defaults}
        stored = {tensor.name: tensor for tensor in proto.initializer}
        if "" in stored:
            raise ShapeError("an initializer has no name")
        constants = {n: self._constant(t) for n, t in stored.items() if n not in overridable}
        defaults: dict[str, Initializer] = {n: t for n, t in stored.items() if n in overridable}
        defaults |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        nodes, annotations = self._nodes(proto, constants), proto.quantization_annotation[:]
        for name in _values_kept_apart(annotations, nodes):
            if name in constants:
                defaults[name] = tensor = onnx.TensorProto()
                constants.pop(name).write(tensor, name)
        inputs = [v for v in proto.input if self._has_defaults or v.name not in stored]
        outputs, results = proto.output[:], [value.name for value in proto.output]
        return OnnxGraph(
            proto, inputs, outputs, results, nodes, constants, defaults, {}, annotations
        )

    def _constant(self, tensor: onnx.TensorProto) -> Constant:
        if tensor.data_type not in _DTYPES:
            raise ShapeError(f"the stored tensor {tensor.name!r} has no ONNX element type")
        dims = tensor.dims[:]
        if min(dims, default=0) < 0:
            raise ShapeError(f"the stored tensor {tensor.name!r} has the shape {dims}")
        return Constant.from_proto(tensor, self._weights)

    def _nodes(self, proto: GraphOrFunction, constants: dict[str, Constant]) -> list[OnnxNode]:
        """The graph's nodes, except for Constant nodes, whose values are added to `constants`."""
        nodes = []
        for node in proto.node:
            literal = self._literal(node) if node.op_type == "Constant" else None
            if literal is None or node.output[0] in constants:
                nodes.append(OnnxNode.from_proto(_with_sorted_axes(node)))
            else:
                constants[node.output[0]] = literal
        return nodes

    def _literal(self, node: onnx.NodeProto) -> Constant | None:
        """The value of a Constant node, if it is a dense tensor or a number."""
        is_standard = node.domain in ("", "ai.onnx")
        if not is_standard or len(node.attribute) != 1 or len(node.output) != 1:
            return None
        if (attribute := node.attribute[0]).ref_attr_name or not node.output[0]:
            return None
        if attribute.type == AttributeProto.TENSOR:
            if len(data := attribute.SerializeToString()) > MAX_SMALL_BYTES:
                return self._constant(attribute.t)
            if data not in self._literals:
                self._literals[data] = self._constant(attribute.t)
            return self._literals[data]
        if dtype := _LITERALS.get(attribute.name):
            return Constant.of(np.array(helper.get_attribute_value(attribute), dtype))
        return None

    def _linked(
        self, node: OnnxNode, names: _Renames, visible: ChainMap[Hashable, str]
    ) -> OnnxNode:
        """The node with unique names for its values, and with its subgraphs read."""
        inputs = [*map(names.__getitem__, node.inputs)]
        outputs = [*map(names.__getitem__, node.outputs)]
        bodies: dict[str, OnnxGraph] = {}
        reads: dict[str, str] = {}
        if node.kind in CONTROL_FLOW:
            attributes = [a for a in node.proto.attribute if a.HasField("g")]
            bodies = {a.name: self._graph(a.g, names, visible.new_child()) for a in attributes}
            for branch, other in permutations(attributes, 2):
                self._check_shadowing(node, branch.g, other.g, names)
        elif node.kind == GRADIENT:
            reads = {name: names[name] for name in _differentiated(node)}
        elif node.signature not in self._without_subgraphs:
            graphs = [*subgraphs_of(node.proto)]
            reads = {name: names[name] for graph in graphs for name in self._free_names(graph)}
            if not graphs:
                self._without_subgraphs.add(node.signature)
        if inputs == node.inputs and outputs == node.outputs and not bodies and not reads:
            return node
        return OnnxNode(node.kind, inputs, outputs, node.proto, node.signature, bodies, reads)

    def _check_shadowing(
        self, node: OnnxNode, branch: onnx.GraphProto, other: onnx.GraphProto, outer: _Renames
    ) -> None:
        """Refuse an initializer that hides a different outer value which the other branch reads.

        onnxruntime passes that value to both branches, where it overrides the initializer.
        """
        hiding = [tensor for tensor in branch.initializer if outer.is_in_scope(tensor.name)]
        read = {*self._free_names(other)} if hiding else set()
        for tensor in (tensor for tensor in hiding if tensor.name in read):
            hidden = self._constants.get(outer[tensor.name])
            if hidden is None or not hidden.equals(self._constant(tensor)):
                raise ShapeError(
                    f"{tensor.name!r} is ambiguous in {node}: one branch has an initializer of "
                    "that name, but onnxruntime gives it the outer value that the other branch "
                    "reads; rename the initializer"
                )

    def _free_names(self, graph: onnx.GraphProto) -> list[str]:
        """The outer values that a subgraph reads. Its own names are marked as taken."""
        own = names_defined_in(graph)
        self.names.taken |= own
        read = [value.name for value in graph.output]
        for node in graph.node:
            read += [*node.input, *(n for g in subgraphs_of(node) for n in self._free_names(g))]
        return [name for name in read if name not in own]


def _with_sorted_axes(node: onnx.NodeProto) -> onnx.NodeProto:
    """Before opset 11, ONNX infers a wrong rank for a Squeeze whose axes are not in order.

    That may go unnoticed in the original, if the rank of the node's input is not inferred there.
    """
    if node.op_type != "Squeeze" or not node.attribute or node.domain not in ("", "ai.onnx"):
        return node
    node = copy.copy(node)
    node.attribute[0].ints.sort()
    return node


def _without_duplicates(
    constants: dict[str, Constant], names: _Renames, visible: ChainMap[Hashable, str]
) -> dict[str, Constant]:
    """The constants by their unique names. One that equals a visible constant is renamed to it."""
    kept = {}
    seen = visible.maps[0] if len(visible.maps) == 1 else visible  # A plain dict is much faster.
    for name, constant in constants.items():
        unique, key = names[name], constant.key
        first = unique if key is None else seen.setdefault(key, unique)
        if first == unique:
            kept[unique] = constant
        else:
            names[name] = first
    return kept


def names_defined_in(graph: onnx.GraphProto) -> set[str]:
    stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    made = (name for node in graph.node for name in node.output)
    return {"", *(v.name for v in graph.input), *(t.name for t in stored), *made}


def _differentiated(gradient: OnnxNode) -> list[str]:
    """The values that a Gradient node names in its attributes."""
    names = [*gradient.get_strings("xs"), *gradient.get_strings("zs"), gradient.get_string("y")]
    return [name for name in names if name]


def _values_kept_apart(
    annotations: Iterable[onnx.TensorAnnotation], nodes: list[OnnxNode]
) -> Iterator[str]:
    """The values that quantisation annotations and Gradient nodes name, or nodes overwrite."""
    for annotation in annotations:
        yield annotation.tensor_name
        yield from (entry.value for entry in annotation.quant_parameter_tensor_names)
    for node in nodes:
        yield from _differentiated(node) if node.kind == GRADIENT else node.overwritten


def renamed_annotation(
    annotation: onnx.TensorAnnotation, new_name: Callable[[str], str]
) -> onnx.TensorAnnotation:
    renamed = onnx.TensorAnnotation(tensor_name=new_name(annotation.tensor_name))
    for entry in annotation.quant_parameter_tensor_names:
        renamed.quant_parameter_tensor_names.add(key=entry.key, value=new_name(entry.value))
    return renamed
