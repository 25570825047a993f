"""Writing inferred shapes into a model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import helper

from symshape.algebra import Dim, text
from symshape.engine.builder import GraphBuilder
from symshape.engine.ir.types import DType, TensorType
from symshape.engine.symbol_engine import SymbolEngine
from symshape.frontends.onnx.inputs import declare_inputs
from symshape.frontends.onnx.storage import load, save
from symshape.frontends.onnx.tensors import graphs_of
from symshape.ops.control.sequences import SequenceType


def write_annotated(
    source_path: str | os.PathLike[str], engine: SymbolEngine, destination: str | os.PathLike[str]
) -> None:
    """Write the model at `source_path`, with the engine's shapes, to `destination`."""
    model = load(source_path).model
    annotate(model, engine)
    save(model, Path(source_path).expanduser(), Path(destination).expanduser())


def annotate(model: onnx.ModelProto, engine: SymbolEngine) -> None:
    """Put the engine's formulas into `value_info` and the outputs. All else stays."""
    if _redeclare_inputs(model, engine):
        clear_inner_sizes(model)
    view = GraphBuilder(engine)
    protos: dict[object, onnx.TypeProto | None] = {}

    def proto_of(name: str) -> onnx.TypeProto | None:
        inferred = view.values.get(name)
        if inferred not in protos:  # Many tensors share a type.
            protos[inferred] = _proto(view.settled(inferred))
        return protos[inferred]

    described = set()
    for value in (*model.graph.output, *model.graph.value_info):
        described.add(value.name)
        proto = proto_of(value.name)
        if proto is not None and proto.HasField("tensor_type"):
            _overwrite(value.type, proto)
    add = model.graph.value_info.add
    for name in (name for node in model.graph.node for name in node.output[:]):
        # Runtimes refuse a type without an element type.
        if name in described or getattr(view.values.get(name), "dtype", None) is None:
            continue
        if (proto := proto_of(name)) is not None:
            add(name=name).type.CopyFrom(proto)


def _proto(inferred: object) -> onnx.TypeProto | None:
    if isinstance(inferred, TensorType):
        return _type_proto(inferred.dims, inferred.dtype)
    return _sequence_proto(inferred) if isinstance(inferred, SequenceType) else None


def _type_proto(dims: Sequence[Dim | None] | None, dtype: DType | None) -> onnx.TypeProto:
    code = 0 if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)
    shape = [n if n is None or (isinstance(n, int) and n < 2**63) else text(n) for n in dims or ()]
    return helper.make_tensor_type_proto(code, None if dims is None else shape)


def _sequence_proto(sequence: SequenceType) -> onnx.TypeProto:
    """With the sizes that all items share."""
    shapes, shared = [run.dims for run in sequence.runs], None
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) == len(shapes) and len({*map(len, ranked)}) == 1:
        shared = [sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*ranked, strict=True)]
    return helper.make_sequence_type_proto(_type_proto(shared, sequence.dtype))


def _overwrite(old: onnx.TypeProto, new: onnx.TypeProto) -> None:
    """Keeps the denotations, and an element type that inference did not find."""
    if old.WhichOneof("value") not in ("tensor_type", None):
        return
    ours, theirs = new.tensor_type, old.tensor_type
    denotations = [dim.denotation for dim in theirs.shape.dim]
    if code := ours.elem_type or theirs.elem_type:
        theirs.CopyFrom(ours)
        theirs.elem_type = code
    if any(denotations) and len(denotations) == len(theirs.shape.dim):
        for dim, denotation in zip(theirs.shape.dim, denotations, strict=True):
            dim.denotation = denotation


def _redeclare_inputs(model: onnx.ModelProto, engine: SymbolEngine) -> bool:
    """Write the shapes of the inputs that the user declared anew. False if there is none."""
    original, built, changed = GraphBuilder(), GraphBuilder(engine), False
    weights = {value.name for value in model.graph.input} - built.inputs.keys()
    declare_inputs(original, model.graph, {}, weights)
    for value in model.graph.input:
        ours = built.inputs.get(value.name)
        if isinstance(ours, TensorType) and repr(ours) != repr(original.inputs[value.name]):
            _overwrite(value.type, _type_proto(ours.dims, ours.dtype))
            changed = True
    return changed


def clear_inner_sizes(model: onnx.ModelProto) -> None:
    """Drop the sizes that subgraphs and functions declare, which suit only the file's inputs."""
    for graph in graphs_of(model)[1:]:
        ends = (*graph.input, *graph.output) if isinstance(graph, onnx.GraphProto) else ()
        for value in (*ends, *graph.value_info):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("value")
