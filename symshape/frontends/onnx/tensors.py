"""Types of the tensors that a model stores. Weights are never read."""

from __future__ import annotations

import math

import onnx
from onnx import numpy_helper

from symshape.engine.types import MAX_ELEMENTS, TensorType
from symshape.ops.onnx.decoding import dtype_of

# Small integer tensors are sizes and indices. Of floats, only scales and such scalars matter.
_MAX_FLOATS = 8


def stored_type(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> TensorType:
    shape = tensor.dims[:]
    if isinstance(tensor, onnx.SparseTensorProto):
        return TensorType(shape, dtype_of(tensor.values.data_type))
    dtype = dtype_of(tensor.data_type)
    kind = "" if dtype is None else dtype.kind
    if kind == "f":
        wanted = len(shape) < 2 and math.prod(shape) <= _MAX_FLOATS
    else:
        wanted = kind in ("b", "i", "u") and math.prod(shape) <= MAX_ELEMENTS
    if not wanted or tensor.data_location == tensor.EXTERNAL:
        return TensorType(shape, dtype)
    return TensorType(shape, dtype, numpy_helper.to_array(tensor).ravel().tolist())
