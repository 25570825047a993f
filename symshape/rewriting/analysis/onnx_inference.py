"""What ONNX's own shape inference concludes about a model. The checker and onnxruntime both run it.

It can infer more sizes in a rewritten model than in the original. It may then reject a branch that
never runs, or an If before opset 11 whose branches differ in shape. Some of its rules are wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from attrs import evolve

from symshape.frontends.onnx.structure import subgraphs_of
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode
from symshape.rewriting.ir.value_info import DeclaredSize, declared_dims, with_dims, with_name
from symshape.rewriting.ir.writing import write_model


class OnnxInference:
    """ONNX's strict inference on one model. It runs when a result is first needed."""

    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    @functools.cached_property
    def _outcome(self) -> onnx.GraphProto | str:
        proto = write_model(_with_local_constants(self._model), with_weights=False)
        try:
            return onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            return str(error).strip()

    @property
    def error(self) -> str | None:
        return self._outcome if isinstance(self._outcome, str) else None

    def changed_scan_items(self, before: OnnxInference, facts: GraphFacts) -> dict[str, list[int]]:
        """Find the Loops that would give another empty tensor than `before` if they made no trip.

        onnxruntime takes the shape of that tensor from ONNX's inference, with 0 for each unknown
        size. Returns the body outputs in question, each with the shape that it had before.
        """
        now = {
            item: shape
            for output, item, shape in self._scan_outputs
            if not facts.holds((facts.shape(output) or (0,))[0] >= 1)
        }
        earlier = before._scan_outputs if now else ()
        return {item: shape for _, item, shape in earlier if now.get(item, shape) != shape}

    def with_scan_item_shapes(self, shapes: Mapping[str, list[int]]) -> OnnxModel | None:
        """The model, changed so that ONNX infers these shapes for some Loop body outputs.

        A size of 0 stands for an unknown one. Returns None if a rank would have to change.
        """
        if any(len(shapes.get(item, now)) != len(now) for _, item, now in self._scan_outputs):
            return None
        return self._model.map_graphs(functools.partial(self._with_hidden_sizes, shapes))

    def _with_hidden_sizes(self, shapes: Mapping[str, list[int]], body: OnnxGraph) -> OnnxGraph:
        """Pass each such output through a Reshape to `trip * [0, ..., 0]`.

        That copies every size, so it changes nothing at run time, but ONNX cannot see through it.
        """
        nodes, constants = [*body.nodes], dict(body.constants)
        outputs, results = [*body.outputs], [*body.results]
        for index, output in enumerate(body.outputs):
            if (shape := shapes.get(output.name)) is None or not body.inputs:
                continue
            zeros, target, item = map(self._model.names.fresh, ("zeros", "same", output.name))
            constants[zeros] = Constant.of(np.zeros(len(shape), "int64"))
            nodes.append(OnnxNode.make("Mul", [body.inputs[0].name, zeros], target))
            nodes.append(OnnxNode.make("Reshape", [results[index], target], item))
            outputs[index] = with_dims(with_name(output, item), [size or None for size in shape])
            results[index] = item
        return evolve(body, nodes=nodes, constants=constants, outputs=outputs, results=results)

    @functools.cached_property
    def _scan_outputs(self) -> list[tuple[str, str, list[int]]]:
        nodes = (node for graph in self._model.graphs() for node in graph.nodes)
        if not any(node.kind == "Loop" for node in nodes) or isinstance(self._outcome, str):
            return []
        return [*_scan_outputs_in(self._outcome)]


def _with_local_constants(model: OnnxModel) -> OnnxModel:
    """Copy into each subgraph the outer constants that it reads.

    onnxruntime shows those to the inference of a subgraph, but the onnx package does not.
    """
    constants = {name: c for graph in model.graph.walk() for name, c in graph.constants.items()}

    def with_copies(graph: OnnxGraph) -> OnnxGraph:
        read = {name for node in graph.nodes for name in node.inputs} - {*graph.results}
        copies = {name: constants[name] for name in sorted(read & constants.keys())}
        return evolve(graph, constants=copies | graph.constants)

    return evolve(model, graph=model.graph.map_graphs(with_copies))


def _scan_outputs_in(graph: onnx.GraphProto) -> Iterator[tuple[str, str, list[int]]]:
    """Each scan output of a Loop, with the name and the inferred shape of the body's output."""
    for node in graph.node:
        for body in subgraphs_of(node):
            yield from _scan_outputs_in(body)
            states = len(node.input) - 2
            items = body.output[1 + states :] if node.op_type == "Loop" else ()
            for output, item in zip(node.output[states:], items, strict=False):
                shape = [size if isinstance(size, int) else 0 for size in declared_dims(item) or ()]
                yield output, item.name, shape


def shapes_by_onnx(model: OnnxModel) -> dict[str, list[DeclaredSize] | None]:
    """The shapes that ONNX infers for the main graph's values from its inputs alone."""

    def without_annotations(graph: OnnxGraph) -> OnnxGraph:
        outputs = [onnx.ValueInfoProto(name=output.name) for output in graph.outputs]
        return evolve(graph, outputs=outputs, value_info={})

    model = model.map_graphs(without_annotations)
    inputs = {value.name for value in model.graph.inputs}
    defaults = {name: value for name, value in model.graph.defaults.items() if name not in inputs}
    graph = evolve(model.graph, outputs=[], results=[], defaults=defaults)
    proto = write_model(evolve(model, graph=graph), with_weights=False)
    try:
        inferred = onnx.shape_inference.infer_shapes(proto).graph
    except onnx.shape_inference.InferenceError:  # The checker then cannot run either.
        return {}
    return {value.name: declared_dims(value) for value in inferred.value_info}
