"""Types of the tensors that a model stores. Weights are never read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper, numpy_helper

from symshape.algebra import ShapeError
from symshape.engine.ir.types import MAX_ELEMENTS, DType, Element, TensorType, is_small
from symshape.ops.onnx.decoding import dtype_of

# A longer stored vector of floats is nearly always a bias. To read those would make each layer's
# types differ, and defeat the memo, so they are read only where a count may depend on them.
_MAX_SCALES = 8
_FEW_VECTORS = 16  # with no more than these, looking through the nodes is cheap enough to be sure
_COUNTING = frozenset({"NonZero", "Compress", "Unique"})
_COMPARING = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
_MAYBE_SIZING = _COMPARING | {"Cast", "Resize"}
_KEEPING_ELEMENTS = _COMPARING | {
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Div", "Expand", "Flatten", "Floor",
    "Gather", "Identity", "Max", "Min", "Mul", "Neg", "Not", "Or", "ReduceMax", "ReduceMin", "Relu",
    "Reshape", "Round", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze",
    "Where", "DequantizeLinear", "QuantizeLinear", "Tile",
}  # fmt: skip
_EXTERNAL = onnx.TensorProto.EXTERNAL


def stored_type(
    tensor: onnx.TensorProto | onnx.SparseTensorProto,
    folder: Path | None = None,
    any_floats: bool = True,
) -> TensorType:
    """`folder` holds the model's external data. Without `any_floats`, only scales are read."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return _sparse_type(tensor, folder)
    shape = tensor.dims[:]
    if shape and min(shape) < 0:
        raise ShapeError(f"the stored tensor {tensor.name!r} has the shape {shape}")
    dtype, count = dtype_of(tensor.data_type), math.prod(shape)
    if count > MAX_ELEMENTS or dtype is None:
        return TensorType(shape, dtype)
    if dtype.kind not in "biu":
        is_float = dtype.kind == "f" or tensor.data_type == tensor.BFLOAT16
        if not is_float or not (any_floats or (count <= _MAX_SCALES and len(shape) <= 1)):
            return TensorType(shape, dtype)
    if tensor.data_location == _EXTERNAL:
        return TensorType(shape, dtype, _external_elements(tensor, folder) if folder else None)
    return TensorType(shape, dtype, _elements(tensor, dtype, count))


def _sparse_type(tensor: onnx.SparseTensorProto, folder: Path | None) -> TensorType:
    """Its indices are positions in row-major order, or else one row of coordinates for each."""
    shape, name = tensor.dims[:], tensor.values.name
    if shape and min(shape) < 0:
        raise ShapeError(f"the stored tensor {name!r} has the shape {shape}")
    given = stored_type(tensor.values, folder)
    if not is_small(shape) or given.values is None:
        return TensorType(shape, given.dtype)
    dense = np.zeros(shape, given.dtype)
    if given.values:
        indices = stored_type(tensor.indices, folder)
        if indices.values is None:
            return TensorType(shape, given.dtype)
        at = np.array(indices.elements.tolist())
        try:
            coordinates = tuple(at.T) if indices.rank > 1 else np.unravel_index(at, shape)
            dense.flat[np.ravel_multi_index(coordinates, shape)] = np.reshape(given.values, len(at))
        except (TypeError, ValueError):
            raise ShapeError(f"the indices of {name!r} do not fit its shape {shape}") from None
    return TensorType(shape, given.dtype, dense.ravel().tolist())


def _elements(tensor: onnx.TensorProto, dtype: DType, count: int) -> list[Element] | None:
    raw = tensor.raw_data
    if len(raw) == count * dtype.itemsize and dtype.isbuiltin == 1 and np.little_endian:
        elements: list[Element] = np.frombuffer(raw, dtype).tolist()
        return elements
    try:
        return _listed(numpy_helper.to_array(tensor))
    except ValueError:
        if raw or any(field.name.endswith("_data") for field, _ in tensor.ListFields()):
            raise ShapeError(
                f"the data of {tensor.name!r} does not fit its shape {tensor.dims[:]}"
            ) from None
        return None  # stripped, as weights often are


def _listed(array: NDArray[np.generic]) -> list[Element]:
    return list(array.ravel().tolist())


def _external_elements(tensor: onnx.TensorProto, folder: Path) -> list[Element] | None:
    """A model may keep even its sizes and axes outside, if that file is there."""
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)
    try:
        external_data_helper.load_external_data_for_tensor(loaded, str(folder))
        loaded.data_location = loaded.DEFAULT
        return _listed(numpy_helper.to_array(loaded))
    except (OSError, ValueError, onnx.checker.ValidationError):
        return None


def stored_types(graph: onnx.GraphProto, folder: Path | None) -> dict[str, TensorType]:
    """A graph's initializers by name."""
    types = {tensor.name: stored_type(tensor, folder, False) for tensor in graph.initializer}
    unread = {name for name, t in types.items() if t.values is None and is_small(t.shape)}
    if unread and (tested := unread & _tested_values(graph, len(unread) <= _FEW_VECTORS)):
        types |= {t.name: stored_type(t, folder) for t in graph.initializer if t.name in tested}
    return types | {t.values.name: stored_type(t, folder) for t in graph.sparse_initializer}


def _tested_values(graph: onnx.GraphProto, thorough: bool) -> set[str]:
    """The values whose elements reach a count; if `thorough`, or what may lead to a size."""
    tests = _COUNTING | _MAYBE_SIZING if thorough else _COUNTING
    if tests.isdisjoint(map(attrgetter("op_type"), graph.node)):
        return set()
    tested: set[str] = set()
    for node in reversed(graph.node):
        operator = node.op_type
        if operator in tests or (
            operator in _KEEPING_ELEMENTS and not tested.isdisjoint(node.output)
        ):
            tested.update(node.input)
    return tested


def graphs_of(model: onnx.ModelProto) -> list[onnx.GraphProto | onnx.FunctionProto]:
    """The main graph, the functions, and every graph inside them."""
    graphs: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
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
