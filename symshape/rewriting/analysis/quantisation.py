"""Finds what onnxruntime's optimiser does around QuantizeLinear and DequantizeLinear nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from attrs import evolve
from onnx import TensorProto

from symshape.rewriting.analysis.facts import GraphFacts, is_static
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode

QUANTISE = ("QuantizeLinear", "com.microsoft::QuantizeLinear")
DEQUANTISE = ("DequantizeLinear", "com.microsoft::DequantizeLinear")
# onnxruntime moves a quantisation across these.
_PROPAGATING = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "MaxPool"})
# It removes these where it can prove that they do nothing.
_REMOVABLE = frozenset({"Identity", "Cast", "Dropout", "Expand", "Slice"})
# It may also fuse a quantisation with one of the others here.
_QUANTISED_THROUGH = _PROPAGATING | _REMOVABLE | {"Flatten", "Relu", "Clip"}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_READING_SHAPES = ("Shape", "Size")
# These have a fused kernel for int8 and one for uint8, but none for a mix of the two.
_FUSED_ON_INT8 = frozenset(
    {"Add", "Mul", "Concat", "Where", "Sigmoid", "LeakyRelu", "Softmax"}
    | {"AveragePool", "GlobalAveragePool"}
)


def _nodes_if_quantised(graph: OnnxGraph) -> Sequence[OnnxNode]:
    return () if graph.kinds.isdisjoint(QUANTISE + DEQUANTISE) else graph.nodes


def before_quantising(graph: OnnxGraph) -> set[str]:
    """The values that onnxruntime may quantise, because a QuantizeLinear follows."""
    found: set[str] = set()
    for node in reversed(_nodes_if_quantised(graph)):
        passes = node.kind in _QUANTISED_THROUGH and not found.isdisjoint(node.outputs)
        if passes or node.kind in QUANTISE:
            found.add(node.input(0))
    return found


def quantised_nodes(graph: OnnxGraph, quantised: set[str]) -> Iterator[OnnxNode]:
    """The QuantizeLinear and DequantizeLinear nodes, and the nodes that are fused with them.

    `quantised` is the result of `before_quantising`.
    """
    dequantised: set[str] = set()
    for node in _nodes_if_quantised(graph):
        follows = node.kind not in _READING_SHAPES and not dequantised.isdisjoint(node.inputs)
        if node.kind in DEQUANTISE or (follows and node.kind in _QUANTISED_THROUGH):
            dequantised.update(node.outputs)
            yield node
        elif follows or node.kind in QUANTISE or not quantised.isdisjoint(node.outputs):
            yield node


def values_given_quantisation(graph: OnnxGraph) -> set[str]:
    """The values on which onnxruntime may repeat the quantisation of an earlier DequantizeLinear.

    It does so after each node that only moves elements, until a QuantizeLinear reads the value.
    """
    dequantised: set[str] = set()
    found: set[str] = set()
    for node in _nodes_if_quantised(graph):
        if node.kind in DEQUANTISE:
            dequantised.add(node.outputs[0])
        elif node.input(0) in dequantised and (node.kind in _PROPAGATING or _is_removable(node)):
            output = node.outputs[0]
            if not any(reader.kind in QUANTISE for reader in graph.consumers.get(output, ())):
                dequantised.add(output)
                if node.kind in _PROPAGATING or node.inputs[0] in found:
                    found.add(output)
    return found


def _is_removable(node: OnnxNode) -> bool:
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16)
    return node.kind in _REMOVABLE and (node.kind != "Cast" or node.get_int("to") in floats)


class Requantisation(NamedTuple):
    """A path from a DequantizeLinear to a QuantizeLinear with other parameters.

    onnxruntime merges two such quantisations into one, which changes the result. It does so only if
    it can remove all nodes `between` them, and if the `values` have no other readers.
    """

    dequantise: OnnxNode
    between: tuple[OnnxNode, ...]
    quantise: OnnxNode

    @property
    def values(self) -> list[str]:
        nodes = (self.dequantise, *self.between)
        return [self.dequantise.input(0), *(name for x in nodes for name in x.outputs if name)]

    @property
    def earliest_input(self) -> str:
        """The first value on the path that the QuantizeLinear may read, if it is `mergeable`."""
        passes_if = any(node.bodies for node in self.between)
        return self.quantise.inputs[0] if passes_if else self.dequantise.outputs[0]

    def other_readers(self, graph: OnnxGraph) -> set[OnnxNode]:
        readers = {reader for name in self.values for reader in graph.consumers.get(name, ())}
        return readers - {self.dequantise, *self.between, self.quantise}

    def depends_on_sizes(self, graph: OnnxGraph) -> bool:
        """Whether the sizes that onnxruntime can infer may decide if it merges the two."""
        operands = {name for node in self.between for name in node.inputs} - {"", *self.values}
        has_expand = any(node.kind == "Expand" for node in self.between)
        is_shared = self.other_readers(graph) or not {*graph.results}.isdisjoint(self.values)
        return has_expand or bool(is_shared) or not operands <= graph.constants.keys()


def mergeable(graph: OnnxGraph, facts: GraphFacts) -> Iterator[Requantisation]:
    """The requantisations that onnxruntime would merge if it knew all the facts."""
    found = [*requantisations(graph)]
    lasting = _nodes_left_after_folding(graph, facts) if found else set()
    for each in found:
        is_shared = lasting & each.other_readers(graph) or {*graph.results} & {*each.values}
        if not is_shared and all(_may_vanish(node, each.values, facts) for node in each.between):
            yield each


def _nodes_left_after_folding(graph: OnnxGraph, facts: GraphFacts) -> set[OnnxNode]:
    """The nodes that the results depend on, once each static shape is a constant."""

    def is_folded(node: OnnxNode) -> bool:
        sizes = facts.elements(node.outputs[0]) if node.kind in _READING_SHAPES else None
        return sizes is not None and is_static(sizes)

    others = evolve(graph, nodes=[node for node in graph.nodes if not is_folded(node)])
    return set(others.without_dead(lambda node: False).nodes)


def _may_vanish(node: OnnxNode, values: list[str], facts: GraphFacts) -> bool:
    """Whether a node only returns one of these values, or is an If whose branch is known."""
    if node.kind == "If":
        return facts.elements(node.inputs[0]) in ((True,), (False,))
    data, output = next(name for name in node.inputs if name in values), node.outputs[0]
    if node.kind in _ARITHMETIC:
        constant = facts.constants.get(node.inputs[1])  # Of Add and Mul, either may be first.
        if node.kind in ("Add", "Mul"):
            constant = constant or facts.constants.get(node.inputs[0])
        array = None if constant is None else constant.array
        if array is None or (array != (node.kind in ("Mul", "Div"))).any():
            return False
    if node.kind == "Slice" and node.input(4) and {*(facts.elements(node.inputs[4]) or ())} != {1}:
        return False
    if node.kind == "Dropout" and node.input(2):
        return False
    return facts.same_shape(data, output) and facts.dtype(data) == facts.dtype(output)


def requantisations(graph: OnnxGraph) -> Iterator[Requantisation]:
    """A path may lead through an If, and through arithmetic with a constant such as `x / 1`."""
    paths: dict[str, tuple[OnnxNode, ...]] = {}  # The nodes from a DequantizeLinear to each value.
    for node in _nodes_if_quantised(graph):
        if node.kind in DEQUANTISE:
            paths[node.outputs[0]] = (node,)
            continue
        reached = [name for name in {*node.reads} if name in paths] if paths else ()
        if len(reached) != 1:
            continue
        path = paths[reached[0]]
        has_constant = node.kind in _ARITHMETIC and any(x in graph.constants for x in node.inputs)
        if node.kind in QUANTISE and node.inputs[1:] != path[0].inputs[1:]:
            yield Requantisation(path[0], path[1:], node)
        elif node.kind in _REMOVABLE or node.kind == "If" or has_constant:
            paths |= dict.fromkeys(filter(None, node.outputs), (*path, node))


def requantised_values(graph: OnnxGraph) -> set[str]:
    """The values of all requantisations. A rewrite must not change whether those are merged."""
    return {name for each in requantisations(graph) for name in each.values}


def int8_constants(model: OnnxModel) -> set[str]:
    graphs = () if model.kinds.isdisjoint(QUANTISE) else model.graphs()
    return {n for graph in graphs for n, c in graph.constants.items() if c.code == TensorProto.INT8}


def int8_operands(graph: OnnxGraph, int8: Container[str]) -> Iterator[list[str]]:
    """The quantised result and inputs of each operator that onnxruntime can fuse on int8.

    `int8` is the result of `int8_constants`. The quantised result comes first.
    """

    def producer(name: str) -> OnnxNode | None:
        while (node := graph.producers.get(name)) and node.kind in {*_REMOVABLE, "Relu", "Clip"}:
            name = node.input(0)
        return node

    for node in _nodes_if_quantised(graph):
        is_int8 = node.kind in QUANTISE and node.input(2) in int8
        if is_int8 and (fused := producer(node.input(0))) and fused.kind in _FUSED_ON_INT8:
            data = fused.inputs[1:] if fused.kind == "Where" else fused.inputs
            inputs = [x.input(0) for x in map(producer, data) if x and x.kind in DEQUANTISE]
            if len(inputs) == len(data):
                yield [node.outputs[0], *inputs]


def becomes_uint8(graph: OnnxGraph, name: str, has_fixed_shape: Callable[[str], bool]) -> bool:
    """Whether onnxruntime converts an int8 tensor to uint8, as it does on x86.

    It converts the result of a QuantizeLinear if one DequantizeLinear reads it, and that has only
    one use. A Shape node does not count if onnxruntime folds it.
    """
    quantise, readers = graph.producers.get(name), graph.consumers.get(name, [])
    if quantise is None or quantise.kind not in QUANTISE or name in graph.results:
        return False
    if len(readers) != 1 or readers[0].kind not in DEQUANTISE:
        return False
    siblings = graph.consumers.get(quantise.input(0), ())
    if sum((x.signature, x.inputs) == (quantise.signature, quantise.inputs) for x in siblings) > 1:
        return False  # onnxruntime first merges equal nodes, so the result has several readers.
    value = readers[0].outputs[0]
    uses = [
        x for x in graph.consumers.get(value, ()) if x.kind != "Shape" or not has_fixed_shape(value)
    ]
    return len(uses) + (value in graph.results) <= 1
