"""What the adapters share: registration, and reading arguments in either of their forms."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from symshape.algebra import Dim, ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.types import DType, Element, TensorType, shape_text

# Many operators took as an attribute what later versions take as an input.
Ints: TypeAlias = TensorType | Sequence[int]
Input: TypeAlias = TensorType | None  # None where a node leaves it out
# An attribute as decoded: a number, a string, a tensor's type, a subgraph, or a tuple of one kind.
Attribute: TypeAlias = Any

UNKNOWN = TensorType(None, None)
INT64 = np.dtype("int64")


def adapter(names: str, since: int = 0, domain: str = "ai.onnx") -> Callable[[Function], Function]:
    """Register a function for each of these operators, from version `since` of their domain."""

    def register(function: Function) -> Function:
        for name in names.split():
            rule(f"{domain}::{name}", since=since)(function)
        return function

    return register


def microsoft(names: str) -> Callable[[Function], Function]:
    """Register a function for each of these operators of onnxruntime's own domain."""
    return adapter(names, domain="com.microsoft")


def dtype_of(code: int | None, default: DTypeLike | None = None) -> DType | None:
    """The dtype for an ONNX element type; `default` where none is set."""
    if not code:
        return None if default is None else np.dtype(default)
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ShapeError(f"{code} is no ONNX element type") from None


def dtype_named(name: str) -> DType | None:
    """The dtype for the name of an ONNX element type, such as "FLOAT"."""
    if name.upper() not in TensorProto.DataType.keys():  # noqa: SIM118  (it is no mapping)
        raise ShapeError(f"{name!r} is no ONNX element type")
    return dtype_of(TensorProto.DataType.Value(name.upper()))


@overload
def ints(op: Context, argument: Ints) -> Sequence[Dim]: ...
@overload
def ints(op: Context, argument: Ints | None) -> Sequence[Dim] | None: ...
def ints(op: Context, argument: Ints | None) -> Sequence[Dim] | None:
    if not isinstance(argument, TensorType):
        return argument
    if argument.dtype is not None and argument.dtype.kind not in "iu":
        raise ShapeError(f"expected a tensor of integers, got {argument!r}")
    return op.ints(argument)


def single(op: Context, argument: TensorType | float | None) -> Element:
    """The one element of a tensor, or an attribute as it is. None for an unknown float."""
    if not isinstance(argument, TensorType):
        return argument
    if argument.dims is not None and any(isinstance(n, int) and n != 1 for n in argument.dims):
        raise ShapeError(f"expected one element, got a tensor of shape {shape_text(argument.dims)}")
    values = op.values(argument)
    if values is None and argument.dtype is not None and argument.dtype.kind in "iu":
        return op.fresh("value", None)
    return values[0] if values else None


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    """A string attribute with a few legal values."""
    if value not in choices:
        raise ShapeError(f"{name} is {value!r}, not one of {', '.join(choices)}")
    return value


def at(inputs: Sequence[TensorType | None], index: int) -> TensorType | None:
    """An optional input, which a node may leave empty or leave off."""
    return inputs[index] if index < len(inputs) else None
