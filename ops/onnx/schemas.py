"""What ONNX's own schemas say about an operator.

Loading them takes longer than inferring most models, so they are read only when in doubt.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from symshape.engine.ir.types import DType, TensorType, Value
from symshape.engine.messages import suggestions
from symshape.ops.onnx.decoding import dtype_of

_PYTHON_TYPES = {"INT": int, "FLOAT": float, "STRING": str, "TENSOR": TensorType}


def find_schema(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(name, opset, "" if domain == "ai.onnx" else domain)
    except onnx.defs.SchemaError:
        return None


def output_dtype(schema: onnx.defs.OpSchema, index: int, inputs: Sequence[Value]) -> DType | None:
    """An output's dtype, if it is fixed or that of an input."""
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
        return dtype_of(onnx.TensorProto.DataType.Value(only[7:-1].upper()))
    for formal, actual in zip(schema.inputs, inputs, strict=False):
        linked = formal.type_str == output.type_str and output.is_homogeneous
        if linked and isinstance(actual, TensorType):
            return actual.dtype
    return None


def attribute_fault(schema: onnx.defs.OpSchema, attrs: Mapping[str, object]) -> str | None:
    """What is wrong with a node's attributes, if anything."""
    formals: Mapping[str, Any] = schema.attributes  # The stubs lack `type.name`.
    for name, value in attrs.items():
        if name not in formals:
            return f"{schema.name} has no attribute {name!r}{suggestions(name, formals)}"
        if not _fits(value, kind := formals[name].type.name):
            return f"the attribute {name!r} must be of type {kind}, but is {value!r:.60}"
    missing = [name for name, formal in formals.items() if formal.required and name not in attrs]
    return f"the attribute {missing[0]!r} is missing" if missing else None


def _fits(value: object, kind: str) -> bool:
    if kind.endswith("S"):
        return isinstance(value, tuple) and all(_fits(item, kind[:-1]) for item in value)
    if kind in _PYTHON_TYPES:
        return isinstance(value, _PYTHON_TYPES[kind])
    return not isinstance(value, int | float | str | tuple)


def input_fault(schema: onnx.defs.OpSchema, inputs: Sequence[Value]) -> str | None:
    """What is wrong with a node's inputs, if anything."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        least, most = schema.min_input, schema.max_input
        wanted = f"at least {least}" if len(inputs) < least else f"at most {most}"
        return (
            f"the number of inputs must be {least if least == most else wanted}, not {len(inputs)}"
        )
    for index, actual in enumerate(inputs):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if actual is None and formal.option != schema.FormalParameterOption.Optional:
            return f"the input {formal.name!r} is missing"
        takes_tensors = all(kind.startswith("tensor") for kind in formal.types)
        if takes_tensors and not isinstance(actual, TensorType | None):
            return f"the input {formal.name!r} must be a tensor, not a {actual!r}"
    return None
