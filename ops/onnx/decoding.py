"""Helpers for the ONNX adapters: registration, and typed access to inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias, TypeGuard, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError, as_dim
from symshape.engine.ir import MalformedError, Subgraph
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.subgraphs import Closure
from symshape.engine.ir.types import DType, Element, TensorType, shape_text
from symshape.ops.onnx.protos import TensorProto, TypeProto

# A list of integers. Many operators take it as an attribute in early opsets, and later as an input.
Ints: TypeAlias = TensorType | Sequence[int]
# An optional input, which is None if the node omits it.
Input: TypeAlias = TensorType | None
# The value of an attribute. An adapter receives each subgraph as a closure. A list is a tuple whose
# items have one type, and a TypeProto stays serialised.
Attribute: TypeAlias = (
    "int | float | str | bytes | TensorType | Subgraph | Closure | tuple[Attribute, ...]"
)
Attributes: TypeAlias = Mapping[str, Attribute]

_Item = TypeVar("_Item", int, float, str)

UNKNOWN = TensorType(None, None)
INT64 = np.dtype("int64")

# The element types that NumPy has itself. The others need ml_dtypes, which is slow to import.
_NUMPY_DTYPES: Mapping[int, DType] = {
    TensorProto.FLOAT: np.dtype("float32"), TensorProto.STRING: np.dtype(object),
    **{
        TensorProto.DataType.Value(name.upper()): np.dtype(name)
        for name in (
            "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
            "float16", "double", "complex64", "complex128",
        )
    },
}  # fmt: skip
_CODES = {dtype: code for code, dtype in _NUMPY_DTYPES.items()}


def adapter(names: str, since: int = 0, domain: str = "ai.onnx") -> Callable[[Function], Function]:
    """Register a function for each of these operators, from version `since` of their domain."""

    def register(function: Function) -> Function:
        for name in names.split():
            rule(f"{domain}::{name}", since=since)(function)
        return function

    return register


def microsoft(names: str) -> Callable[[Function], Function]:
    """Register a function for each of these operators in onnxruntime's domain, com.microsoft."""
    return adapter(names, domain="com.microsoft")


def dtype_of(code: int | None, default: DTypeLike | None = None) -> DType | None:
    """The dtype for an ONNX element type, or `default` if the type is undefined."""
    if not code:
        return None if default is None else np.dtype(default)
    if code in _NUMPY_DTYPES:
        return _NUMPY_DTYPES[code]
    from onnx import helper

    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ShapeError(f"{code} is not an ONNX element type") from None


def code_of(dtype: DType) -> int:
    """The ONNX element type for a dtype."""
    if dtype in _CODES:
        return _CODES[dtype]
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def type_proto(shape: Sequence[int | str | None] | None, dtype: DType | None) -> TypeProto:
    """A tensor's type as a model declares it. None stands for what is not known."""
    proto = TypeProto()
    tensor = proto.tensor_type
    tensor.elem_type = TensorProto.UNDEFINED if dtype is None else code_of(dtype)
    if shape is not None:
        tensor.shape.SetInParent()  # A scalar has a shape too.
    for size in shape or ():
        dim = tensor.shape.dim.add()
        if isinstance(size, int):
            dim.dim_value = size
        elif size is not None:
            dim.dim_param = size
    return proto


def dtype_named(name: str) -> DType | None:
    """The dtype for the name of an ONNX element type, such as "FLOAT"."""
    if name.upper() not in TensorProto.DataType.keys():  # noqa: SIM118  (it is not a dict)
        raise ShapeError(f"{name!r} is not an ONNX element type")
    return dtype_of(TensorProto.DataType.Value(name.upper()))


@overload
def ints(op: Context, argument: Ints) -> Sequence[Dim]: ...
@overload
def ints(op: Context, argument: Ints | None) -> Sequence[Dim] | None: ...
def ints(op: Context, argument: Ints | None) -> Sequence[Dim] | None:
    """The integers in an input tensor or in an attribute."""
    if not isinstance(argument, TensorType):
        return argument
    if argument.dtype is not None and argument.dtype.kind not in "iu":
        raise ShapeError(f"expected a tensor of integers, got {argument!r}")
    return op.ints(argument)


def single(op: Context, argument: TensorType | int | float | None) -> Element | None:
    """The only element of an input tensor, or the value of an attribute.

    An unknown integer becomes a new variable. Any other unknown element gives None.
    """
    if not isinstance(argument, TensorType):
        return argument
    if argument.dims is not None and any(isinstance(n, int) and n != 1 for n in argument.dims):
        raise ShapeError(f"expected one element, got a tensor of shape {shape_text(argument.dims)}")
    values = op.values(argument)
    if values is None and argument.dtype is not None and argument.dtype.kind in "iu":
        return op.fresh("value", None)
    return values[0] if values else None


@overload
def single_int(op: Context, argument: TensorType | int) -> Dim: ...
@overload
def single_int(op: Context, argument: TensorType | int | None) -> Dim | None: ...
def single_int(op: Context, argument: TensorType | int | None) -> Dim | None:
    """Like `single`, for an argument that must be an integer. Only an omitted one gives None."""
    if not isinstance(argument, TensorType):
        return argument
    if argument.dtype is not None and argument.dtype.kind not in "iu":
        raise ShapeError(f"expected a tensor with one integer, got {argument!r}")
    value = single(op, argument)
    return op.fresh("value", None) if value is None else as_dim(value)


def at(inputs: Sequence[Input], index: int) -> Input:
    """The optional input at this position, or None if the node omits it."""
    return inputs[index] if index < len(inputs) else None


def read_int(attrs: Attributes, name: str, default: int = 0) -> int:
    """The value of an attribute of type INT."""
    value = attrs.get(name, default)
    if not isinstance(value, int):
        raise MalformedError(wrong_type(name, "INT", value))
    return value


def read_str(attrs: Attributes, name: str, default: str = "") -> str:
    """The value of an attribute of type STRING."""
    value = attrs.get(name, default)
    if not isinstance(value, str):
        raise MalformedError(wrong_type(name, "STRING", value))
    return value


def read_list(attrs: Attributes, name: str, item_type: type[_Item]) -> Sequence[_Item]:
    """The items of an attribute of type INTS, FLOATS or STRINGS. An absent one has no items."""
    value = attrs.get(name, ())
    if not _is_list_of(value, item_type):
        kind = "STRINGS" if item_type is str else f"{item_type.__name__.upper()}S"
        raise MalformedError(wrong_type(name, kind, value))
    return value


def _is_list_of(value: object, item_type: type[_Item]) -> TypeGuard[Sequence[_Item]]:
    """The items of an ONNX list have one type, so it is enough to test the first."""
    return isinstance(value, (tuple, list)) and (not value or isinstance(value[0], item_type))


def wrong_type(name: str, kind: str, value: object) -> str:
    """The message for an attribute whose value does not have the ONNX type `kind`."""
    return f"the attribute {name!r} must be of type {kind}, but is {value!r:.60}"


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """Check that a string attribute has one of its legal values, and return that value."""
    if value not in choices:
        raise ShapeError(f"{name} is {value!r}, not one of {', '.join(choices)}")
    return value
