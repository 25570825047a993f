"""What ONNX's own shape inference concludes about a model. The checker and onnxruntime both run it.

It can infer more sizes in a rewritten model than in the original. It may then reject a branch that
never runs, or an If before opset 11 whose branches differ in shape. Some of its rules are wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

import onnx
from attrs import evolve

from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.structure import subgraphs_of, with_subgraphs
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel
from symshape.rewriting.ir.inlining import with_functions_inlined
from symshape.rewriting.ir.reading import read_model
from symshape.rewriting.ir.value_info import DeclaredSize, declared_dims
from symshape.rewriting.ir.writing import write_model

_FIRST_UNEVEN_IF = 11  # From this opset on, the branches of an If may give different shapes.


class OnnxInference:
    """ONNX's strict inference on one model. It runs when a result is first needed."""

    def __init__(self, model: OnnxModel) -> None:
        self.model = model

    @functools.cached_property
    def _outcome(self) -> onnx.GraphProto | str:
        model = self.model
        # ONNX reports no shapes from inside a function.
        if model.functions and (self.merges_branches or stacks_in_function(model)):
            outline = Source(write_model(model, with_weights=False))
            model = read_model(with_functions_inlined(outline))
        proto = write_model(_with_local_constants(model), with_weights=False)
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

    @functools.cached_property
    def _graphs(self) -> list[onnx.GraphProto]:
        """The inferred graph and all its subgraphs. There are none if inference failed."""
        return [] if isinstance(self._outcome, str) else with_subgraphs([self._outcome])

    def has_scan_item_ranks(self, shapes: Mapping[str, list[int]]) -> bool:
        """Whether these outputs of Loop bodies have the ranks of these shapes."""
        return all(len(shapes.get(item, now)) == len(now) for _, item, now in self._scan_outputs)

    @functools.cached_property
    def merges_branches(self) -> bool:
        """Whether the model has an If of an opset that takes both branches to give one shape."""
        graphs = ((root, graph) for root in self.model.roots for graph in root.walk())
        return any("If" in g.kinds and self.model.opset(r) < _FIRST_UNEVEN_IF for r, g in graphs)

    @functools.cached_property
    def one_sided_sizes(self) -> set[tuple[str, int | None, int]]:
        """What ONNX infers for an old If from only one branch, though the other one may run.

        Each entry holds a branch's output, an axis and its size. The axis None stands for the rank.
        """
        if not self.merges_branches:
            return set()
        found = set()
        for graph in self._graphs:
            for node in (node for node in graph.node if node.op_type == "If"):
                for pair in zip(*(branch.output for branch in subgraphs_of(node)), strict=False):
                    first, second = map(_numbers, pair)
                    found |= {(min(x.name for x in pair), *each) for each in first ^ second}
        return found

    def knows_channels(self, name: str) -> bool:
        """Whether ONNX infers a number for the second axis of a value."""
        return name in self._with_known_channels

    def knows_shape(self, name: str) -> bool:
        """Whether ONNX infers a number for every axis of a value."""
        return name in self._with_known_shape

    @functools.cached_property
    def _with_known_shape(self) -> set[str]:
        values = (value for graph in self._graphs for value in (*graph.value_info, *graph.output))
        return {x.name for x in values if len(_numbers(x)) > len(declared_dims(x) or ())}

    @functools.cached_property
    def _with_known_channels(self) -> set[str]:
        values = (value for graph in self._graphs for value in (*graph.value_info, *graph.output))
        known = {value.name for value in values if 1 in dict(_numbers(value))}
        renamed = (
            pair for graph in self.model.graphs() for pair in graph.output_names()[0].items()
        )
        return known | {result for result, output in renamed if output in known}

    @functools.cached_property
    def _scan_outputs(self) -> list[tuple[str, str, list[int]]]:
        nodes = (node for graph in self.model.graphs() for node in graph.nodes)
        if not any(node.kind == "Loop" for node in nodes):
            return []
        return [each for graph in self._graphs for each in _scan_outputs_in(graph)]


def stacks_in_function(model: OnnxModel) -> bool:
    """Whether a function holds a Loop with scan outputs."""
    nodes = (x for body in model.functions.values() for graph in body.walk() for x in graph.nodes)
    return any(node.kind == "Loop" and len(node.outputs) > len(node.inputs[2:]) for node in nodes)


def _numbers(value: onnx.ValueInfoProto) -> set[tuple[int | None, int]]:
    """Each axis whose size is a number, with that size, and None with the rank."""
    if (dims := declared_dims(value)) is None:
        return set()
    return {(None, len(dims)), *((i, n) for i, n in enumerate(dims) if isinstance(n, int))}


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
