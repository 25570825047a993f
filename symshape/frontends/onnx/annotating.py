"""Writing inferred shapes into a model."""

from __future__ import annotations

import onnx
from onnx import helper

from symshape.algebra import text
from symshape.engine.engine import SymbolEngine
from symshape.engine.types import TensorType


def annotated(model: onnx.ModelProto, engine: SymbolEngine) -> onnx.ModelProto:
    """A copy of the model with the engine's formulas as `value_info` and output shapes."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph, settled = engine._graph, engine._workspace.state.settled
    protos: dict[TensorType, onnx.TypeProto] = {}
    for tensor in settled.tensor_types:
        code = 0 if tensor.dtype is None else helper.np_dtype_to_tensor_dtype(tensor.dtype)
        dims = settled.shape(tensor)
        shape = None if dims is None else [d if isinstance(d, int) else text(d) for d in dims]
        protos[tensor] = helper.make_tensor_type_proto(code, shape)
    outputs = {value.name: value for value in copy.graph.output}
    del copy.graph.value_info[:]
    for name in (name for step in graph.steps for name in step[2]):
        if (proto := protos.get(graph.values[name])) is not None:
            value = outputs.get(name) or copy.graph.value_info.add(name=name)
            value.type.CopyFrom(proto)
    return copy


def write_annotated(source_path, engine: SymbolEngine, destination) -> None:
    """Write the model at `source_path`, with the engine's shapes, to `destination`."""
    from symshape.frontends.files import write_atomically

    model = onnx.load(source_path, load_external_data=False)
    write_atomically(destination, annotated(model, engine).SerializeToString())
