"""From an exported program to an engine."""

from __future__ import annotations

import numpy as np
import torch

from symshape.algebra import ShapeError
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import Value
from symshape.frontends.torch.dims import Dims
from symshape.frontends.torch.guards import inputs_by_path, read_guard
from symshape.frontends.torch.programs import Program, RecordedTensor, recorded_value
from symshape.frontends.torch.reader import FxReader
from symshape.frontends.torch.schemas import dtype_of
from symshape.ops.aten.calls import Setting


def build(program: Program, engine: SymbolEngine | None, use_meta: bool) -> SymbolEngine:
    placeholders = program.graph.find_nodes(op="placeholder")
    examples = {node.name: recorded_value(node) for node in placeholders}
    with GraphBuilder(engine) as builder:
        if builder.engine.operations or builder.engine.outputs:
            raise ShapeError("this engine already holds operations; pass a new one")
        if taken := [name for name in examples if name in builder.values]:
            raise ShapeError(f"this engine already has a tensor named {taken[0]!r}")
        supplied = {name: x for name, x in examples.items() if name not in program.stored}
        dims = Dims(builder, supplied, program)
        for name in examples:
            if name in supplied:
                builder.typed_input(name, dims.inputs[name])
            else:
                builder.constant(name, program.stored[name])
        builder.assume(*(limit for limit in dims.limits if not builder.facts.holds(limit)))
        tensors = (x for x in examples.values() if isinstance(x, RecordedTensor))
        device = next((x.device for x in tensors if x.device != "cpu"), "cpu")
        setting = Setting(device, np.dtype(dtype_of(torch.get_default_dtype())))
        reader = FxReader(builder.engine.rules, setting, dims if use_meta else None)
        body = reader.body(program.graph)
        builder.extend(body.nodes)
        # After the graph, so that what an operator needs is reported as its constraint.
        _state_guards(builder, program, list(dims.inputs.values()), reader)
        results = zip(body.outputs, program.is_user_output, strict=True)
        names = [name for name, is_users in results if is_users]
        builder.output(*(name for name in names if builder.values[name] is not None))
    return builder.engine


def _state_guards(
    builder: GraphBuilder, program: Program, inputs: list[Value], reader: FxReader
) -> None:
    sources = dict.fromkeys(program.guards)
    paths = inputs_by_path(program, inputs)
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
