"""From a model to an engine."""

from __future__ import annotations

import os

import onnx

import symshape.ops.onnx  # noqa: F401  (registers the adapters)
from symshape.algebra import Dim, ShapeError, Var, parse
from symshape.engine.engine import SymbolEngine
from symshape.engine.graph import Graph
from symshape.engine.types import TensorType
from symshape.frontends.onnx.nodes import NodeReader
from symshape.frontends.onnx.tensors import stored_type
from symshape.ops.onnx.decoding import dtype_of


def load(model: onnx.ModelProto | str | os.PathLike[str]) -> onnx.ModelProto:
    return (
        model if isinstance(model, onnx.ModelProto) else onnx.load(model, load_external_data=False)
    )


def build(model, inputs=None, assume=(), engine=None) -> SymbolEngine:
    engine = engine or SymbolEngine()
    graph = engine._graph
    for tensor in model.graph.initializer:
        graph.add_constant(tensor.name, stored_type(tensor))
    for value in model.graph.input:
        if inputs and value.name in inputs:
            engine.tensor(value.name, inputs[value.name], dtype_of(value.type.tensor_type.elem_type))
        elif value.name not in graph.constants:
            _declare_inputs(graph, [value])
    engine.assume(*([assume] if isinstance(assume, str) else assume))
    opsets = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    graph.extend(NodeReader(opsets, engine._workspace.rules).steps(model.graph.node))
    graph.outputs = [value.name for value in model.graph.output]
    return engine


def _declare_inputs(graph: Graph, inputs: list[onnx.ValueInfoProto]) -> None:
    def named(name: str) -> Dim:
        if name not in graph.variables:
            graph.declare(Var(name))
        return graph.variables[name]  # type: ignore[return-value]

    def read(dim: onnx.TensorShapeProto.Dimension, default: str) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        name = dim.dim_param or default
        if "+" not in name:
            return named(name)
        try:
            return parse(name, named)  # type: ignore[no-any-return]
        except ShapeError:
            return named(name)

    for value in inputs:
        declared = value.type.tensor_type
        dims = [read(dim, f"{value.name}_dim{axis}") for axis, dim in enumerate(declared.shape.dim)]
        shape = dims if declared.HasField("shape") else None
        graph.add_input(value.name, TensorType(shape, dtype_of(declared.elem_type)))
