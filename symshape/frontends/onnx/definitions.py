"""The function bodies with which ONNX's schemas define some operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symshape.engine.ir import MalformedError
from symshape.engine.ir.registry import Registry
from symshape.engine.ir.types import TensorType, Unknown, Value
from symshape.ops.onnx import protos
from symshape.ops.onnx.decoding import type_proto
from symshape.ops.onnx.nodes import OnnxOp, attribute_fault, find_schema, input_fault
from symshape.ops.onnx.protos import AttributeProto


def is_registered(domain: str, name: str, opset: int, rules: Registry) -> bool:
    """Whether a runtime implements this operator, and so ignores a function with its name.

    A user's rule for an operator of another domain does not count.
    """
    if domain.startswith("com.microsoft"):
        return rules.find(f"{domain}::{name}", opset) is not None
    return domain.startswith("ai.onnx") and find_schema(domain, name, opset) is not None


def is_defined_by_body(op: OnnxOp) -> bool:
    if not op.domain.startswith("ai.onnx") or op.bodies:
        return False
    schema: Any = find_schema(op.domain, op.name, op.opset)  # onnx's stubs lack these fields.
    return bool(schema and schema.all_function_opset_versions)


def definition_of(
    op: OnnxOp, given: Mapping[str, AttributeProto], inputs: Sequence[Value]
) -> tuple[protos.FunctionProto, dict[str, AttributeProto]]:
    """The schema's function body for one node, and the node's attributes with their defaults."""
    schema: Any = find_schema(op.domain, op.name, op.opset)  # onnx's stubs lack these fields.
    if fault := input_fault(schema, inputs) or attribute_fault(schema, op.attrs):
        raise MalformedError(fault)
    defaults = {name: formal.default_value for name, formal in schema.attributes.items()}
    bound = {name: default for name, default in defaults.items() if default.type} | dict(given)
    versions = sorted(schema.all_function_opset_versions)
    version = max((v for v in versions if v <= op.opset), default=versions[0])
    if version in schema.function_opset_versions:
        return protos.FunctionProto.FromString(
            schema.get_function_with_opset_version(version)
        ), bound

    node = protos.NodeProto(
        op_type=op.name,
        input=["" if value is None else f"input{i}" for i, value in enumerate(inputs)],
        output=[f"output{i}" for i in range(op.outputs)],
    )
    for name, attribute in given.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    types = [_type_of(value).SerializeToString() for value in inputs]
    build = schema.get_context_dependent_function_with_opset_version
    return protos.FunctionProto.FromString(build(version, node.SerializeToString(), types)), bound


def _type_of(value: object) -> protos.TypeProto:
    if value is None:
        return protos.TypeProto()
    if not isinstance(value, TensorType) or value.dtype is None:
        raise Unknown
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return type_proto(shape, value.dtype)
