"""From an exported program to an engine."""

from __future__ import annotations

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from symshape.algebra import ShapeError
from symshape.engine.builder import GraphBuilder
from symshape.engine.ir.types import Value
from symshape.engine.symbol_engine import SymbolEngine
from symshape.frontends.torch.dims import Dims
from symshape.frontends.torch.guards import inputs_by_path, read_guard
from symshape.frontends.torch.reader import FxReader
from symshape.frontends.torch.schemas import dtype_of, stored_type
from symshape.ops.aten.kernels import Setting


def build(program: ExportedProgram, engine: SymbolEngine | None, use_meta: bool) -> SymbolEngine:
    signature = program.graph_signature
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, signature.input_specs, strict=True))
    examples = {node: node.meta.get("val") for node in specs}
    with GraphBuilder(engine) as builder:
        if builder.engine.operations or builder.engine.outputs:
            raise ShapeError("this engine already holds operations; pass a new one")
        if taken := [node.name for node in specs if node.name in builder.values]:
            raise ShapeError(f"this engine already has a tensor named {taken[0]!r}")
        supplied = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
        dims = Dims(builder, {node.name: examples[node] for node in supplied}, program)
        for node, spec in specs.items():
            if spec.kind == InputKind.USER_INPUT:
                builder.typed_input(node.name, dims.inputs[node.name])
            else:  # Weights and buffers may change, so only constants are read.
                constant = spec.kind == InputKind.CONSTANT_TENSOR
                contents = program.constants.get(spec.target) if constant else None
                builder.constant(node.name, stored_type(examples[node], contents))
        builder.assume(*(limit for limit in dims.limits if not builder.facts.holds(limit)))
        tensors = (x for x in examples.values() if isinstance(x, torch.Tensor))
        device = next((x.device.type for x in tensors if x.device.type != "cpu"), "cpu")
        setting = Setting(device, np.dtype(dtype_of(torch.get_default_dtype())))
        reader = FxReader(builder.engine.rules, setting, dims if use_meta else None)
        body = reader.body(program.graph)
        builder.extend(body.steps)
        # After the graph, so that what an operator needs is reported as its constraint.
        _state_guards(builder, program, list(dims.inputs.values()), reader)
        results = zip(body.outputs, signature.output_specs, strict=True)
        kinds = (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT)
        names = [name for name, spec in results if spec.kind in kinds]
        builder.output(*(name for name in names if builder.values[name] is not None))
    return builder.engine


def _state_guards(
    builder: GraphBuilder, program: ExportedProgram, inputs: list[Value], reader: FxReader
) -> None:
    sources = dict.fromkeys(program._guards_code)
    paths = inputs_by_path(program, inputs) if sources else {}
    for index, source in enumerate(sources):
        label = f"torch.export:{index}"
        try:
            condition = read_guard(source, paths)
        except ShapeError as error:
            message = f"cannot read export's guard {source!r}, so it is not checked: {error}"
            builder.extend([reader.unread_guard(message, label)])
        else:
            if condition is not True:
                builder.guard(condition, label)
