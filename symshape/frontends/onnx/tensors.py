"""Types of the tensors that a model stores. Weights are never read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from symshape.algebra import ShapeError
from symshape.engine.ir.types import MAX_ELEMENTS, DType, TensorType
from symshape.ops.onnx.decoding import dtype_of

# Small integer tensors are sizes and indices. Of floats, only scales and such scalars matter.
_MAX_FLOATS = 8
_EXTERNAL = onnx.TensorProto.EXTERNAL


def stored_type(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Path | None = None
) -> TensorType:
    """`folder` holds the model's external data."""
    shape = tensor.dims[:]
    if isinstance(tensor, onnx.SparseTensorProto):
        return TensorType(shape, dtype_of(tensor.values.data_type))
    if shape and min(shape) < 0:
        raise ShapeError(f"the stored tensor {tensor.name!r} has the shape {shape}")
    dtype, count = dtype_of(tensor.data_type), math.prod(shape)
    if count > MAX_ELEMENTS or dtype is None:
        return TensorType(shape, dtype)
    if dtype.kind not in "biu":
        is_float = dtype.kind == "f" or tensor.data_type == tensor.BFLOAT16
        if not is_float or count > _MAX_FLOATS or len(shape) > 1:
            return TensorType(shape, dtype)
    if tensor.data_location == _EXTERNAL:
        return TensorType(shape, dtype, _external_elements(tensor, folder) if folder else None)
    return TensorType(shape, dtype, _elements(tensor, dtype, count))


def _elements(tensor: onnx.TensorProto, dtype: DType, count: int) -> Any:
    raw = tensor.raw_data
    if len(raw) == count * dtype.itemsize and dtype.isbuiltin == 1 and np.little_endian:
        return np.frombuffer(raw, dtype).tolist()
    try:
        return numpy_helper.to_array(tensor).ravel().tolist()
    except ValueError:
        if raw or any(field.name.endswith("_data") for field, _ in tensor.ListFields()):
            raise ShapeError(
                f"the data of {tensor.name!r} does not fit its shape {tensor.dims[:]}"
            ) from None
        return None  # stripped, as weights often are


def _external_elements(tensor: onnx.TensorProto, folder: Path) -> Any:
    """A model may keep even its sizes and axes outside, if that file is there."""
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)
    try:
        external_data_helper.load_external_data_for_tensor(loaded, str(folder))
        loaded.data_location = loaded.DEFAULT
        return numpy_helper.to_array(loaded).ravel().tolist()
    except (OSError, ValueError, onnx.checker.ValidationError):
        return None


def stored_types(graph: onnx.GraphProto, folder: Path | None) -> dict[str, TensorType]:
    """A graph's initializers by name."""
    types = {tensor.name: stored_type(tensor, folder) for tensor in graph.initializer}
    return types | {sparse.values.name: stored_type(sparse) for sparse in graph.sparse_initializer}


def graphs_of(model: onnx.ModelProto) -> list[Any]:
    """The main graph, the functions, and every graph inside them."""
    graphs: list[Any] = [model.graph, *model.functions]
    for graph in graphs:
        for attribute in (a for node in graph.node for a in node.attribute):
            graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
    return graphs


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor whose data lies in another file."""
    for graph in graphs_of(model):
        tensors = [*getattr(graph, "initializer", ())]
        sparse = [*getattr(graph, "sparse_initializer", ())]
        for attribute in (a for node in graph.node for a in node.attribute):
            tensors += [attribute.t, *attribute.tensors]
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
        yield from (tensor for tensor in tensors if tensor.data_location == _EXTERNAL)
