"""Replaces the calls of a model's local functions by their bodies."""

from __future__ import annotations

import copy

import onnx.inliner
from attrs import evolve

from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.structure import graphs_of, subgraphs_of


def with_functions_inlined(source: Source) -> Source:
    """Inline the functions that take inputs, so that slices and batches can be followed into them.

    A function that imports another opset than the model's stays a call.
    """
    model, tried = copy.deepcopy(source.model), set[tuple[str, str]]()
    # Callers go first, so that each call has its final attributes when it is inlined.
    while outermost := _outermost(model) - tried:
        _add_default_attributes(model)
        model = onnx.inliner.inline_selected_functions(model, sorted(outermost))
        tried |= outermost
    return evolve(source, model=model)


def _outermost(model: onnx.ModelProto) -> set[tuple[str, str]]:
    """The functions that take inputs and that no other function calls."""
    nodes = [node for function in model.functions for node in function.node]
    for node in nodes:  # The list grows by the nodes of subgraphs.
        nodes += [inner for graph in subgraphs_of(node) for inner in graph.node]
    called = {(node.domain, node.op_type) for node in nodes}
    return {(f.domain, f.name) for f in model.functions if f.input} - called


def _add_default_attributes(model: onnx.ModelProto) -> None:
    """ONNX's inliner ignores the defaults of a function's attributes, so each call gets them."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in (node for graph in graphs_of(model) for node in graph.node):
        given = {attribute.name for attribute in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(attribute for attribute in own if attribute.name not in given)
