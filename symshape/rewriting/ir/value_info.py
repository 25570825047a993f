"""Reading and changing the type that a model declares for a value. No argument is modified."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import onnx
from onnx import helper

from symshape.algebra import ShapeError

DeclaredSize: TypeAlias = int | str | None  # A number, a dim name, or unknown.


def declared_dims(value: onnx.ValueInfoProto) -> list[DeclaredSize] | None:
    """A tensor's declared sizes, or None if its rank is not declared."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def with_dims(
    value: onnx.ValueInfoProto, dims: Sequence[DeclaredSize] | None
) -> onnx.ValueInfoProto:
    """A tensor's declaration with other sizes. Its other fields, such as denotations, are kept."""
    old = declared_dims(value)
    if old == (None if dims is None else [*dims]) or not value.type.HasField("tensor_type"):
        return value
    if any(isinstance(size, int) and size >= 2**63 for size in dims or ()):
        raise ShapeError(f"{value.name!r} would have the shape {dims}, which is beyond int64")
    new = onnx.ValueInfoProto()
    new.CopyFrom(value)
    tensor = new.type.tensor_type
    if dims is None or old is None or len(old) != len(dims):
        tensor.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, dims).tensor_type)
        return new
    for dim, before, size in zip(tensor.shape.dim, old, dims, strict=True):
        if size != before:
            dim.ClearField("value")
            if size is not None:
                setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)
    return new


def with_name(value: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    """A declaration under another name, with each negative size changed to an unknown one.

    Runtimes read a negative size as unknown, but ONNX's checker would compute with it.
    """
    if name == value.name and all(dim.dim_value >= 0 for dim in value.type.tensor_type.shape.dim):
        return value
    renamed = onnx.ValueInfoProto()
    renamed.CopyFrom(value)
    renamed.name = name
    for dim in renamed.type.tensor_type.shape.dim:
        if dim.dim_value < 0:
            dim.ClearField("dim_value")
    return renamed
