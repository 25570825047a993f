"""From an exported program to an engine."""

from __future__ import annotations

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

import symshape.ops.aten  # noqa: F401  (registers the adapters)
from symshape.algebra import ShapeError
from symshape.engine.symbol_engine import SymbolEngine
from symshape.frontends.torch.dims import Dims
from symshape.frontends.torch.reader import NodeReader
from symshape.frontends.torch.schemas import dtype_of, stored_type
from symshape.ops.aten.kernels import Setting


def build(program: ExportedProgram, engine: SymbolEngine, use_meta: bool) -> SymbolEngine:
    graph, signature = engine._graph, program.graph_signature
    if graph.steps or graph.outputs is not None:
        raise ShapeError("this engine already holds operations; pass a new one")
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, signature.input_specs, strict=True))
    if taken := [node.name for node in specs if node.name in graph.values]:
        raise ShapeError(f"this engine already has a tensor named {taken[0]!r}")
    examples = {node: node.meta.get("val") for node in specs}
    with graph.atomic():
        supplied = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
        dims = Dims(graph, {node.name: examples[node] for node in supplied}, program)
        for node, spec in specs.items():
            if spec.kind == InputKind.USER_INPUT:
                graph.add_input(node.name, dims.inputs[node.name])
            else:  # Weights and buffers may change, so only constants are read.
                constant = spec.kind == InputKind.CONSTANT_TENSOR
                contents = program.constants.get(spec.target) if constant else None
                graph.add_constant(node.name, stored_type(examples[node], contents))
        engine.assume(*(str(limit) for limit in dims.limits if not graph.facts.holds(limit)))
        tensors = (x for x in examples.values() if isinstance(x, torch.Tensor))
        device = next((x.device.type for x in tensors if x.device.type != "cpu"), "cpu")
        setting = Setting(device, np.dtype(dtype_of(torch.get_default_dtype())))
        reader = NodeReader(engine._workspace.rules, setting, dims if use_meta else None)
        body = reader.body(program.graph)
        graph.extend(body.steps)
    results = zip(body.outputs, signature.output_specs, strict=True)
    kinds = (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT)
    graph.outputs = [name for name, spec in results if name and spec.kind in kinds]
    return engine
