"""The types of the tensors that a model stores. Only small tensors have their elements read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import ShapeError
from symshape.engine.ir import Node
from symshape.engine.ir.types import MAX_ELEMENTS, DType, Element, TensorType, is_small
from symshape.frontends.onnx.structure import GraphOrFunction, attributes_in
from symshape.ops.onnx import protos
from symshape.ops.onnx.decoding import dtype_of

# A longer vector of floats is nearly always a bias. Reading those would give each layer different
# types and defeat the memo, so they are read only if a size may depend on them.
_MAX_SCALES = 8
_FEW_VECTORS = 16  # With at most this many unread float tensors, a wider search is cheap.
_COUNTING = frozenset({"NonZero", "Compress", "Unique"})
_COMPARING = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
_MAYBE_SIZING = _COMPARING | {"Cast", "Resize"}
_KEEPING_ELEMENTS = _COMPARING | {
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Div", "Expand", "Flatten", "Floor",
    "Gather", "Identity", "Max", "Min", "Mul", "Neg", "Not", "Or", "ReduceMax", "ReduceMin", "Relu",
    "Reshape", "Round", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze",
    "Where", "DequantizeLinear", "QuantizeLinear", "Tile",
}  # fmt: skip
_EXTERNAL, _BFLOAT16 = protos.TensorProto.EXTERNAL, protos.TensorProto.BFLOAT16
_PLAIN_TYPES = protos.AttributeProto.INT, protos.AttributeProto.INTS, protos.AttributeProto.FLOAT
_ALL = slice(None)
# For the common element types: the field that lists a tensor's elements, and its own dtype.
_LIST_FIELDS: Mapping[int, tuple[str, str]] = {
    protos.TensorProto.FLOAT: ("float_data", "float32"),
    protos.TensorProto.DOUBLE: ("double_data", "float64"),
    protos.TensorProto.INT64: ("int64_data", "int64"),
    protos.TensorProto.INT32: ("int32_data", "int32"),
    protos.TensorProto.INT8: ("int32_data", "int32"),
    protos.TensorProto.UINT8: ("int32_data", "int32"),
    protos.TensorProto.BOOL: ("int32_data", "int32"),
}


def stored_type(
    tensor: protos.TensorProto | protos.SparseTensorProto, folder: Path | None = None
) -> TensorType:
    """A tensor's type, with its elements if it is small. `folder` holds the external data."""
    if isinstance(tensor, protos.SparseTensorProto):
        return _sparse_type(tensor, folder)
    code, shape = tensor.data_type, tensor.dims[_ALL]
    return _dense_type(
        tensor, code, shape, folder, is_read_for_inference(code, shape, any_floats=True)
    )


def _dense_type(
    tensor: protos.TensorProto, code: int, shape: list[int], folder: Path | None, is_read: bool
) -> TensorType:
    if shape and min(shape) < 0:
        raise ShapeError(f"the stored tensor {tensor.name!r} has the shape {shape}")
    dtype = dtype_of(code)
    if not is_read or dtype is None:
        return TensorType(shape, dtype)
    if tensor.data_location == _EXTERNAL:
        array = external_array(tensor, folder) if folder else None
        return TensorType(shape, dtype, None if array is None else _listed(array))
    return TensorType(shape, dtype, _elements(tensor, dtype, math.prod(shape)))


def is_read_for_inference(code: int, shape: Sequence[int], any_floats: bool) -> bool:
    """Whether inference reads a stored tensor's elements.

    Without `any_floats`, the only floats that it reads are scalars and short vectors.
    """
    count = math.prod(shape)
    if count > MAX_ELEMENTS or (dtype := dtype_of(code)) is None:
        return False
    if dtype.kind == "f" or code == _BFLOAT16:
        return any_floats or (count <= _MAX_SCALES and len(shape) <= 1)
    return dtype.kind in "biu"


def _sparse_type(tensor: protos.SparseTensorProto, folder: Path | None) -> TensorType:
    """The indices are either positions in row-major order, or one row of coordinates per value."""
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
        at = np.array(indices.values).reshape(tensor.indices.dims[:])
        try:
            coordinates = tuple(at.T) if indices.rank > 1 else np.unravel_index(at, shape)
            dense.flat[np.ravel_multi_index(coordinates, shape)] = np.array(given.values).reshape(
                len(at)
            )
        except (TypeError, ValueError):
            raise ShapeError(f"the indices of {name!r} do not fit its shape {shape}") from None
    return TensorType(shape, given.dtype, dense.ravel().tolist())


def array_of(tensor: protos.TensorProto) -> NDArray[np.generic]:
    """The elements that a tensor holds. Raises ValueError if they do not fit its shape."""
    code, shape = tensor.data_type, tensor.dims[_ALL]
    if code not in _LIST_FIELDS or tensor.HasField("segment") or not np.little_endian:
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)
    dtype, (field, listed_as) = dtype_of(code), _LIST_FIELDS[code]
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
    return np.array(getattr(tensor, field), listed_as).astype(dtype).reshape(shape)


def _elements(tensor: protos.TensorProto, dtype: DType, count: int) -> list[Element] | None:
    raw = tensor.raw_data
    if len(raw) == count * dtype.itemsize and dtype.isbuiltin == 1 and np.little_endian:
        elements: list[Element] = np.frombuffer(raw, dtype).tolist()
        return elements
    try:
        return _listed(array_of(tensor))
    except ValueError:
        if raw or any(field.name.endswith("_data") for field, _ in tensor.ListFields()):
            raise ShapeError(
                f"the data of {tensor.name!r} does not fit its shape {tensor.dims[:]}"
            ) from None
        return None  # The data was stripped from the file.


def _listed(array: NDArray[np.generic]) -> list[Element]:
    return list(array.ravel().tolist())


def external_array(tensor: protos.TensorProto, folder: Path) -> NDArray[np.generic] | None:
    """Read an external tensor, or None if its file is missing. Even axes may be stored so."""
    import onnx

    loaded = protos.TensorProto()
    loaded.CopyFrom(tensor)
    try:
        onnx.external_data_helper.load_external_data_for_tensor(loaded, str(folder))
        loaded.data_location = loaded.DEFAULT
        return array_of(loaded)
    except (OSError, ValueError, onnx.checker.ValidationError):
        return None


def stored_types(
    graph: protos.GraphProto, nodes: Sequence[Node], folder: Path | None
) -> dict[str, TensorType]:
    """A graph's initializers by name. `nodes` are its nodes."""
    types: dict[str, TensorType] = {}
    # Unread tensors share a type, keyed by dtype and shape.
    weights: dict[tuple[int, ...], TensorType] = {}
    for tensor in graph.initializer:
        code, shape = tensor.data_type, tensor.dims[_ALL]
        found = weights.get((code, *shape))
        if found is None:
            is_read = is_read_for_inference(code, shape, any_floats=False)
            found = _dense_type(tensor, code, shape, folder, is_read)
            if not is_read:
                weights[code, *shape] = found
        types[tensor.name] = found
    if needed := floats_deciding_sizes(types, nodes):
        types |= {t.name: stored_type(t, folder) for t in graph.initializer if t.name in needed}
    return types | {t.values.name: stored_type(t, folder) for t in graph.sparse_initializer}


def floats_deciding_sizes(types: Mapping[str, TensorType], nodes: Sequence[Node]) -> set[str]:
    """The small stored tensors that were not read, but whose elements may decide a size."""
    small = {t for t in set(types.values()) if t.values is None and is_small(t.shape)}
    unread = {name for name, tensor in types.items() if tensor in small}
    return unread and unread & _tested_values(nodes, len(unread) <= _FEW_VECTORS)


def _tested_values(nodes: Sequence[Node], thorough: bool) -> set[str]:
    """The values whose elements reach an operator that counts, such as NonZero.

    If `thorough`, so do those that reach a comparison, a Cast or a Resize.
    """
    tests = _COUNTING | _MAYBE_SIZING if thorough else _COUNTING
    ops = set(map(attrgetter("op"), nodes))
    testing = {op for op in ops if op.name in tests}
    if not testing:
        return set()
    keeping = {op for op in ops if op.name in _KEEPING_ELEMENTS}
    tested: set[str] = set()
    for op, inputs, outputs, _ in reversed(nodes):
        if op in testing or (op in keeping and not tested.isdisjoint(outputs)):
            tested.update(inputs)
    return tested


def stored_tensors(model: protos.ModelProto) -> Iterator[protos.TensorProto]:
    """Every tensor of a model: the initializers, and those in attributes."""
    graphs: list[GraphOrFunction] = [model.graph, *model.functions]
    for graph in graphs:
        yield from getattr(graph, "initializer", ())
        sparse = [*getattr(graph, "sparse_initializer", ())]
        for attribute in attributes_in(graph):
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.type not in _PLAIN_TYPES:
                yield from attribute.tensors
                graphs += [attribute.g, *attribute.graphs]
                sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def external_tensors(model: protos.ModelProto) -> Iterator[protos.TensorProto]:
    """Every tensor whose data lies in another file."""
    return (tensor for tensor in stored_tensors(model) if tensor.data_location == _EXTERNAL)
