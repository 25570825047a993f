"""Adds barriers: nodes that change no value, but that onnxruntime cannot see through.

Fixing a dim or removing a node shows onnxruntime more of a model than it saw in the original. In a
few cases it then changes the results, fuses less, or fails. Each function here handles one case.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from attrs import evolve
from onnx import TensorProto

from symshape.rewriting.analysis.bodies import CallSite, facts_in_function, facts_in_subgraph
from symshape.rewriting.analysis.facts import GraphFacts, is_static
from symshape.rewriting.analysis.inference import Root
from symshape.rewriting.analysis.onnx_inference import OnnxInference
from symshape.rewriting.analysis.quantisation import (
    DEQUANTISE,
    Requantisation,
    becomes_uint8,
    int8_constants,
    int8_operands,
    mergeable,
    requantisations,
    values_given_quantisation,
)
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import BARRIER, FunctionKey, OnnxGraph, OnnxModel, OnnxNode
from symshape.rewriting.ir.value_info import with_dims, with_name

_POOLS = ("AveragePool", "MaxPool")
# With some arguments, onnxruntime computes other sizes for these than ONNX infers.
_DISPUTED = (*_POOLS, "LpPool", "Resize", "Slice")
_CHANNEL_BLOCK = 8  # onnxruntime has other kernels for channels that are a multiple of this.


def _barrier(model: OnnxModel, kind: str, *inputs: str, **attributes: object) -> OnnxNode:
    output = model.names.fresh(kind.lower())
    return OnnxNode.make(kind, inputs, output, f"{BARRIER} {output}", **attributes)


def with_scan_item_shapes(model: OnnxModel, shapes: Mapping[str, list[int]]) -> OnnxModel:
    """Make ONNX infer these shapes for some outputs of Loop bodies. A size of 0 is unknown.

    Each passes through a Reshape to `trip * [0, ..., 0]`, which copies every size.
    """

    def hidden(body: OnnxGraph) -> OnnxGraph:
        for index, output in enumerate(body.outputs if body.inputs else ()):
            if (shape := shapes.get(output.name)) is not None:
                zeros = {model.names.fresh("zeros"): Constant.of(np.zeros(len(shape), "int64"))}
                target = _barrier(model, "Mul", body.inputs[0].name, *zeros)
                body = evolve(body, constants=body.constants | zeros)
                body = _with_result_reshaped(model, body, index, [target], shape)
        return body

    return model.map_graphs(hidden)


def with_branch_shapes_hidden(model: OnnxModel, facts: GraphFacts) -> OnnxModel:
    """Hide the shapes that the branches of each If give, so that ONNX cannot merge them.

    A result `y` passes through a Reshape to `Shape(y) * condition`. That is its own shape in one
    branch. In the other it is all zeros, which copy every size.
    """

    def hidden_in(branch: OnnxGraph, condition: str) -> OnnxGraph:
        for index, result in enumerate(branch.results):
            shape = _barrier(model, "Shape", result)
            target = _barrier(model, "Mul", *shape.outputs, condition)
            branch = _with_result_reshaped(model, branch, index, [shape, target], None)
        return branch

    def hidden(node: OnnxNode) -> list[OnnxNode]:
        number = [_barrier(model, "Cast", node.inputs[0], to=TensorProto.INT64)]
        if facts.shape(node.inputs[0]) not in ((), (1,)):
            number.append(_barrier(model, "ReduceSum", *number[0].outputs, keepdims=0))
        bodies = {key: hidden_in(body, *number[-1].outputs) for key, body in node.bodies.items()}
        return [*number, evolve(node, bodies=bodies)]

    def hidden_in_graph(graph: OnnxGraph) -> OnnxGraph:
        groups = (hidden(node) if node.kind == "If" else [node] for node in graph.nodes)
        return evolve(graph, nodes=[node for group in groups for node in group])

    return model.map_graphs(hidden_in_graph)


def _with_result_reshaped(
    model: OnnxModel, body: OnnxGraph, index: int, target: list[OnnxNode], shape: list[int] | None
) -> OnnxGraph:
    """Reshape a result to what the last of the `target` nodes computes, and declare its shape."""
    reshape = _barrier(model, "Reshape", body.results[index], *target[-1].outputs)
    outputs, results = [*body.outputs], [*body.results]
    results[index] = name = reshape.outputs[0]
    outputs[index] = with_dims(
        with_name(outputs[index], name), shape and [n or None for n in shape]
    )
    return evolve(body, nodes=[*body.nodes, *target, reshape], outputs=outputs, results=results)


def with_optimiser_barriers(
    model: OnnxModel, facts: GraphFacts, before: OnnxInference
) -> OnnxModel | None:
    """The model with barriers against onnxruntime's optimiser, or None if it needs none.

    `facts` are those of the main graph, and `before` is ONNX's inference on the original.
    """
    walk = _OptimiserBarriers(model, before)
    graph, functions = walk.in_root(Root(model, model.graph), facts), dict(model.functions)
    for key, body in model.functions.items():  # Callers come first, so `calls` is complete.
        if calls := walk.calls.get(key):
            functions[key] = walk.in_root(*facts_in_function(model, body, calls))
    return evolve(model, graph=graph, functions=functions) if walk.has_changed else None


class _OptimiserBarriers:
    """A walk over those graphs of a model in which the optimiser can do harm."""

    def __init__(self, model: OnnxModel, before: OnnxInference) -> None:
        self._model, self._before, self._after = model, before, OnnxInference(model)
        self._has_new_inputs = model.graph.inputs != before.model.graph.inputs
        self._may_fold_sizes = self._has_new_inputs and bool(model.kinds & {"Shape", "Size"})
        self._kinds = {*_POOLS, *DEQUANTISE, *(_DISPUTED if self._may_fold_sizes else ())}
        if not self._kinds.isdisjoint(model.kinds):
            self._kinds.update(kind for kind, _ in model.functions)
        self._int8 = int8_constants(model)
        self.calls: dict[FunctionKey, list[CallSite]] = defaultdict(list)
        self.has_changed = False

    def in_root(self, root: Root, facts: GraphFacts) -> OnnxGraph:
        facts.constants = {n: c for each in root.graph.walk() for n, c in each.constants.items()}
        return self._in_graph(root, root.graph, facts) if self._matters(root.graph) else root.graph

    def _matters(self, graph: OnnxGraph) -> bool:
        return any(not self._kinds.isdisjoint(each.kinds) for each in graph.walk())

    def _in_graph(self, root: Root, graph: OnnxGraph, facts: GraphFacts) -> OnnxGraph:
        merged = {each.quantise: each for each in self._newly_merged(graph, facts)}
        quantised, converted = values_given_quantisation(graph), self._newly_uint8(graph)
        nodes, constants = list[OnnxNode](), dict(graph.constants)
        for node in graph.nodes:
            new = [node]
            if node.function_key in self._model.functions:
                self.calls[node.function_key].append(CallSite(node, facts))
            elif node.bodies:
                new = self._capturing_copies(self._in_bodies(root, node, facts), quantised)
            elif node in merged:
                copy = _barrier(self._model, "Sum", merged[node].earliest_input)
                new = [copy, node.with_inputs([*copy.outputs, *node.inputs[1:]])]
            elif node.input(0) in converted:  # A second reader, though dead, keeps its input int8.
                reader = _barrier(self._model, "DequantizeLinear", *node.inputs, **node.attributes)
                reader.proto.domain = node.proto.domain
                new = [node, OnnxNode.from_proto(reader.proto)]
            elif node.kind in _POOLS and self._may_now_divide_by_zero(node, facts):
                if is_static(shape := facts.shape(node.outputs[0]) or ()):
                    new, constants[node.outputs[0]] = [], Constant.of(np.zeros(shape, "float32"))
                else:
                    new = self._with_input_shape_hidden(node)
            elif sizes := self._disputed_sizes(node, facts):
                new = self._with_sizes_hidden(node, sizes, constants)
            self.has_changed |= len(new) != 1
            nodes += new
        return evolve(graph, nodes=nodes, constants=constants)

    def _in_bodies(self, root: Root, node: OnnxNode, outer: GraphFacts) -> OnnxNode:
        bodies = dict(node.bodies)
        for key, body in node.bodies.items():
            if self._matters(body):
                facts = facts_in_subgraph(root, outer, node, body, lambda name: name)
                facts.constants = outer.constants
                bodies[key] = self._in_graph(root, body, facts)
        return evolve(node, bodies=bodies)

    def _capturing_copies(self, node: OnnxNode, quantised: set[str]) -> list[OnnxNode]:
        """Copies of the `quantised` values that a node's subgraphs read, and the node with those.

        onnxruntime aborts if it moves a quantisation onto a value that a subgraph reads.
        """
        captured = {name for body in node.bodies.values() for name in body.captured} & quantised
        if not captured:
            return [node]
        copies = [_barrier(self._model, "Sum", name) for name in sorted(captured)]
        names = {copy.inputs[0]: copy.outputs[0] for copy in copies}
        bodies = {key: body.with_uses_replaced(names) for key, body in node.bodies.items()}
        return [*copies, evolve(node, bodies=bodies)]

    def _with_input_shape_hidden(self, pool: OnnxNode) -> list[OnnxNode]:
        shape = _barrier(self._model, "Shape", *pool.inputs)
        reshape = _barrier(self._model, "Reshape", *pool.inputs, *shape.outputs)
        return [shape, reshape, pool.with_inputs(reshape.outputs)]

    def _disputed_sizes(self, node: OnnxNode, facts: GraphFacts) -> dict[int, int]:
        """The input's fixed sizes, by axis, from which ONNX may now infer a wrong output size.

        onnxruntime would fold that into a Shape node. The simplifier leaves such a size unknown.
        """
        if not self._may_fold_sizes or node.kind not in _DISPUTED or node.input(0) in self._hidden:
            return {}
        if not all(name in facts.constants for name in node.inputs[1:] if name):
            return {}
        before, after = facts.shape(node.input(0)) or (), facts.shape(node.outputs[0]) or ()
        first = 2 if node.kind.endswith("Pool") else 0  # A pool keeps its batch and channels.
        pairs = enumerate(zip(before[first:], after[first:], strict=False), first)
        return {i: old for i, (old, new) in pairs if isinstance(old, int) and not is_static([new])}

    def _with_sizes_hidden(
        self, node: OnnxNode, sizes: Mapping[int, int], constants: dict[str, Constant]
    ) -> list[OnnxNode]:
        """Along each of these axes, pass the input through a Compress that keeps everything."""
        nodes, data = [], node.inputs[0]
        for axis, size in sizes.items():
            constants[mask := self._model.names.fresh("all")] = Constant.of(np.ones(size, bool))
            nodes.append(_barrier(self._model, "Compress", data, mask, axis=axis))
            (data,) = nodes[-1].outputs
        return [*nodes, node.with_inputs([data, *node.inputs[1:]])]

    def _newly_merged(self, graph: OnnxGraph, facts: GraphFacts) -> Iterator[Requantisation]:
        """The requantisations that onnxruntime may merge, though it may not in the original."""
        found = [*mergeable(graph, facts)]
        # Rewrites keep all that decides on a merge, so only new inputs can change the decision.
        unchanged = {
            each.quantise.outputs[0]
            for old in (self._before.model.graphs() if found else ())
            for each in requantisations(old)
            if not self._has_new_inputs or not each.depends_on_sizes(old)
        }
        return (each for each in found if each.quantise.outputs[0] not in unchanged)

    def _newly_uint8(self, graph: OnnxGraph) -> set[str]:
        """The int8 tensors whose conversion to uint8 would stop a fusion of the original."""
        found = set()
        for names in int8_operands(graph, self._int8):
            converted = {x for x in names if becomes_uint8(graph, x, self._after.knows_shape)}
            if converted and converted != {*names} and names[0] in self._fused_on_int8:
                found |= converted
        return found

    @functools.cached_property
    def _fused_on_int8(self) -> set[str]:
        """The quantised results of the original's operators whose operands all stay int8."""
        before, int8 = self._before, int8_constants(self._before.model)
        return {
            names[0]
            for graph in before.model.graphs()
            for names in int8_operands(graph, int8)
            if not any(becomes_uint8(graph, name, before.knows_shape) for name in names)
        }

    def _may_now_divide_by_zero(self, pool: OnnxNode, facts: GraphFacts) -> bool:
        """Whether onnxruntime may now use its kernel for blocks of channels, on an empty result.

        That kernel kills the process then. It is used only if the number of channels is inferred.
        """
        shape = facts.shape(pool.outputs[0]) or ()
        if len(shape) != 4 or len(pool.outputs) > 1 or facts.dtype(pool.inputs[0]) != "float32":
            return False
        _, channels, height, width = shape
        if not isinstance(channels, int) or channels % _CHANNEL_BLOCK:
            return False
        if facts.is_positive(height) and facts.is_positive(width):
            return False
        if pool.inputs[0] in self._hidden or self._before.knows_channels(pool.outputs[0]):
            return False
        return self._has_new_inputs or self._after.knows_channels(pool.outputs[0])

    @functools.cached_property
    def _hidden(self) -> set[str]:
        nodes = (node for graph in self._model.graphs() for node in graph.nodes)
        return {node.outputs[0] for node in nodes if node.is_barrier}
