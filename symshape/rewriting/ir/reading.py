"""From protobuf to the graphs that rewrites work on. Weights are never decoded."""

from __future__ import annotations

import graphlib
import heapq
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, external_data_helper, helper, numpy_helper

from symshape.algebra import LimitError, ShapeError
from symshape.rewriting.ir.graph import (
    GRADIENT,
    MAX_TRACKED,
    Constant,
    FunctionKey,
    Graph,
    Model,
    Names,
    Node,
    called,
    kind_of,
)

CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})
_MAX_NESTING = 32  # as for inference; it keeps recursion shallow
_DTYPES = frozenset(helper.get_all_tensor_dtypes())
_LITERALS = {"value_int": "i8", "value_ints": "i8", "value_float": "f4", "value_floats": "f4"}


def read_model(proto: onnx.ModelProto, folder: Path | None) -> Model:
    """Constant nodes become constants, and equal small ones become one. `folder` holds the data."""
    if proto.training_info:
        raise ShapeError("the model has training_info, which refers to the graph as it is")
    keys = {(kind_of(f.domain, f.name), f.overload): f for f in proto.functions}
    names = Names()
    graph = _Reader(names, folder, proto.ir_version).root(proto.graph)
    functions = {}
    for key, function in keys.items():
        reader = _Reader(Names(), folder, proto.ir_version)
        functions[key] = reader.root(function)
        names.taken |= reader.names.taken
    return Model(proto, graph, _callers_first(functions), names)


def _callers_first(functions: dict[FunctionKey, Graph]) -> dict[FunctionKey, Graph]:
    calls = {
        key: [called(n) for graph in body.walk() for n in graph.nodes if called(n) in functions]
        for key, body in functions.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise ShapeError(f"the function {error.args[1][0][0]!r} calls itself") from None
    return {key: functions[key] for key in reversed(order)}


class _Renames(dict[str, str]):
    """The name that each value of the file has here. Most keep theirs."""

    def __init__(self, outer: _Renames | None) -> None:
        self._outer = outer

    def __missing__(self, name: str) -> str:
        return name if self._outer is None else self._outer[name]


class _Reader:
    """Reads a main graph or a function, and renames what its subgraphs name alike."""

    def __init__(self, names: Names, folder: Path | None, ir_version: int) -> None:
        self.names, self._folder = names, folder
        self._has_defaults = ir_version >= 4  # Before, every initializer was listed as an input.
        self._defined: set[str] = set()

    def root(self, proto: onnx.GraphProto | onnx.FunctionProto) -> Graph:
        graph = self._graph(proto, None, ChainMap())
        for name in graph.captured:
            reader = next((node.label for node in graph.nodes if name in node.reads), None)
            what = f"{name!r}, which {reader} reads" if reader else f"the output {name!r}"
            raise ShapeError(f"nothing defines {what}")
        return graph

    def _graph(
        self,
        proto: onnx.GraphProto | onnx.FunctionProto,
        outer: _Renames | None,
        shared: ChainMap[object, str],
    ) -> Graph:
        """`shared` gives the name of each small constant in sight, by its key."""
        if len(shared.maps) > _MAX_NESTING:
            raise LimitError(f"subgraphs are nested over {_MAX_NESTING} deep")
        inputs, outputs, constants, defaults = self._ends(proto)
        nodes = self._nodes(proto, constants)
        notes = proto.quantization_annotation if isinstance(proto, onnx.GraphProto) else []
        if isinstance(proto, onnx.GraphProto):
            for name in _referred_to(notes, nodes):
                if name in constants:
                    constants.pop(name).write(defaults.setdefault(name, onnx.TensorProto()), name)
        own = [*dict.fromkeys([*(v.name for v in inputs), *defaults]), *constants]
        own += [name for node in nodes for name in node.outputs if name]
        if len(set(own)) < len(own):
            twice = next(name for name in own if own.count(name) > 1)
            raise ShapeError(f"{twice!r} is defined twice")
        self.names.taken.update(own)
        names = _Renames(outer)
        names.update({name: self.names.fresh(name) for name in own if name in self._defined})
        self._defined.update(names[name] for name in own)
        local = set(own)
        inputs = [named(value, names[value.name]) for value in inputs]
        declared = [named(v, names[v.name]) for v in proto.value_info if v.name in local]
        outputs, results = self._outputs(outputs, local, names), [value.name for value in outputs]

        kept, seen = {}, shared.maps[0] if len(shared.maps) == 1 else shared
        for name, constant in constants.items():
            unique, key = names[name], constant.key
            first = unique if key is None else seen.setdefault(key, unique)
            if first == unique:
                kept[unique] = constant
            else:
                names[name] = first
        for index, node in enumerate(nodes):
            nodes[index] = self._linked(node, names, shared)
        return Graph(
            proto,
            inputs,
            outputs,
            [names[name] for name in results],
            _sorted(nodes),
            kept,
            {names[name]: tensor for name, tensor in defaults.items()},
            {value.name: value for value in declared},
            [renamed_note(note, names.__getitem__) for note in notes],
        )

    def _outputs(
        self, outputs: list[onnx.ValueInfoProto], local: set[str], names: _Renames
    ) -> list[onnx.ValueInfoProto]:
        """An output that is an outer value gets a name of its own, since that value may move."""
        return [
            named(v, names[v.name] if v.name in local else self.names.fresh(v.name))
            for v in outputs
        ]

    def _ends(
        self, proto: onnx.GraphProto | onnx.FunctionProto
    ) -> tuple[
        list[onnx.ValueInfoProto],
        list[onnx.ValueInfoProto],
        dict[str, Constant],
        dict[str, onnx.TensorProto | onnx.SparseTensorProto],
    ]:
        """The inputs, outputs, constants and defaults."""
        if isinstance(proto, onnx.FunctionProto):
            inputs = [onnx.ValueInfoProto(name=name) for name in proto.input]
            return inputs, [onnx.ValueInfoProto(name=name) for name in proto.output], {}, {}
        stay = {value.name for value in proto.input if self._has_defaults}
        stored = {tensor.name: tensor for tensor in proto.initializer}
        constants = {n: self._constant(tensor) for n, tensor in stored.items() if n not in stay}
        defaults = {n: tensor for n, tensor in stored.items() if n in stay}
        sparse = {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        inputs = [v for v in proto.input if self._has_defaults or v.name not in stored]
        return inputs, proto.output[:], constants, {**defaults, **sparse}

    def _constant(self, tensor: onnx.TensorProto) -> Constant:
        """A model may keep even its sizes and axes in an external file."""
        if tensor.data_type not in _DTYPES:
            raise ShapeError(f"the stored tensor {tensor.name!r} has no ONNX element type")
        is_external = tensor.data_location == tensor.EXTERNAL
        if is_external and self._folder and math.prod(tensor.dims) <= MAX_TRACKED:
            loaded = onnx.TensorProto()
            loaded.CopyFrom(tensor)
            with suppress(OSError, ValueError, onnx.checker.ValidationError):
                external_data_helper.load_external_data_for_tensor(loaded, str(self._folder))
                loaded.data_location = loaded.DEFAULT
                return Constant(tensor, numpy_helper.to_array(loaded))
        return Constant(tensor)

    def _nodes(
        self, proto: onnx.GraphProto | onnx.FunctionProto, constants: dict[str, Constant]
    ) -> list[Node]:
        """The nodes by the file's names. Constant nodes go to `constants`."""
        nodes = []
        for node in proto.node:
            kind, outputs = kind_of(node.domain, node.op_type), node.output[:]
            literal = self._literal(node) if kind == "Constant" and len(outputs) == 1 else None
            if literal is None or outputs[0] in constants:
                nodes.append(Node(kind, node.input[:], outputs, node, is_as_proto=True))
            else:
                constants[outputs[0]] = literal
        return nodes

    def _literal(self, node: onnx.NodeProto) -> Constant | None:
        if len(node.attribute) != 1 or (attribute := node.attribute[0]).ref_attr_name:
            return None
        if attribute.type == AttributeProto.TENSOR:
            return self._constant(attribute.t)
        if dtype := _LITERALS.get(attribute.name):
            return Constant(None, np.array(helper.get_attribute_value(attribute), dtype))
        return None

    def _linked(self, node: Node, names: _Renames, shared: ChainMap[object, str]) -> Node:
        """With its values by their new names, and its subgraphs read."""
        inputs = [names[name] for name in node.inputs]
        outputs = [names[name] for name in node.outputs]
        bodies: dict[str, Graph] = {}
        sealed: dict[str, str] = {}
        if node.kind in CONTROL_FLOW:
            attributes = [a for a in node.proto.attribute if a.HasField("g")]
            bodies = {a.name: self._graph(a.g, names, shared.new_child()) for a in attributes}
        elif node.kind == GRADIENT:
            sealed = {name: names[name] for name in _differentiated(node)}
        elif "::" in node.kind or not node.kind[:1].isupper() or not onnx.defs.has(node.kind):
            for graph in subgraphs(node.proto):
                sealed |= {name: names[name] for name in self._free_names(graph)}
        if inputs == node.inputs and outputs == node.outputs and not bodies and not sealed:
            return node
        return Node(node.kind, inputs, outputs, node.proto, bodies, sealed)

    def _free_names(self, graph: onnx.GraphProto) -> list[str]:
        own = own_names(graph)
        self.names.taken |= own
        read = [value.name for value in graph.output]
        for node in graph.node:
            read += [*node.input, *(n for g in subgraphs(node) for n in self._free_names(g))]
        return [name for name in read if name not in own]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def own_names(graph: onnx.GraphProto) -> set[str]:
    stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    made = (name for node in graph.node for name in node.output)
    return {"", *(v.name for v in graph.input), *(t.name for t in stored), *made}


def _differentiated(gradient: Node) -> list[str]:
    names = [*gradient.attribute("xs", ()), *gradient.attribute("zs", ())]
    return [name.decode() for name in (*names, gradient.attribute("y", b"")) if name]


def _referred_to(notes: Iterable[onnx.TensorAnnotation], nodes: list[Node]) -> Iterator[str]:
    """The values that are named elsewhere than among a node's inputs."""
    for note in notes:
        yield note.tensor_name
        yield from (entry.value for entry in note.quant_parameter_tensor_names)
    yield from (name for node in nodes if node.kind == GRADIENT for name in _differentiated(node))


def renamed_note(note: onnx.TensorAnnotation, new: Callable[[str], str]) -> onnx.TensorAnnotation:
    renamed = onnx.TensorAnnotation(tensor_name=new(note.tensor_name))
    for entry in note.quant_parameter_tensor_names:
        renamed.quant_parameter_tensor_names.add(key=entry.key, value=new(entry.value))
    return renamed


def named(value: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    """A negative size is left open, as runtimes read it. ONNX's checker would compute with it."""
    if name == value.name and all(dim.dim_value >= 0 for dim in value.type.tensor_type.shape.dim):
        return value
    renamed = onnx.ValueInfoProto()
    renamed.CopyFrom(value)
    renamed.name = name
    for dim in renamed.type.tensor_type.shape.dim:
        if dim.dim_value < 0:
            dim.ClearField("dim_value")
    return renamed


def _sorted(nodes: list[Node]) -> list[Node]:
    """Each node after those that it reads from, and otherwise in the order given."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    if all(makers.get(name, -1) < i for i, node in enumerate(nodes) for name in node.reads):
        return nodes
    sorter = graphlib.TopologicalSorter(
        {i: [makers[name] for name in node.reads if name in makers] for i, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ShapeError(f"{nodes[error.args[1][0]].label} depends on its own output") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return [nodes[index] for index in order]
