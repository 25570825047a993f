"""Conversions between scalars, nested sequences and tensors, and promotion of dtypes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from symshape.algebra import Cond, Dim, Expr, Int, Scalar, ShapeError, Truth, as_dim, eq
from symshape.algebra.expressions.scalars import as_truth
from symshape.engine.ir import Opaque
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import DType, TensorType, shape_text
from symshape.ops.concat import stack
from symshape.ops.creation import scalar
from symshape.ops.elementwise import cast
from symshape.ops.values.arithmetic import convert

T = TypeVar("T")
Promotable: TypeAlias = "TensorType | Expr | ArrayLike | DTypeLike | None"

# Dtype promotion. NumPy computes it, so the types of ml_dtypes follow their own tables.


def weak_scalar(value: T | Expr) -> T | bool | int | float:
    """For a formula, a Python scalar that promotes in the same way. Other values are unchanged."""
    if not isinstance(value, Expr):
        return value
    return True if isinstance(value, Cond) else 1 if isinstance(value, Int) else 1.0


def is_weak(value: object) -> bool:
    """Whether a value is a weakly typed scalar, which takes the precision of the other operands."""
    return type(weak_scalar(value)) in (bool, int, float, complex)


def promote(operands: Iterable[Promotable]) -> DType | None:
    """The common dtype of tensors, dtypes and scalars; None if one is undetermined."""
    kinds = [x.dtype if isinstance(x, TensorType) else weak_scalar(x) for x in operands]
    return None if any(kind is None for kind in kinds) else np.result_type(*kinds)


# Conversions


def leaves(value: object) -> Iterator[object]:
    """The items of nested lists and tuples, depth first."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def as_tensor(op: Context, value: object) -> TensorType:
    """As `numpy.asarray`: a tensor, a scalar, or nested sequences of either."""
    if isinstance(value, TensorType):
        return value
    if isinstance(value, Expr):
        return scalar(value, promote([value]))
    symbolic = any(isinstance(leaf, TensorType | Expr) for leaf in leaves(value))
    if symbolic and isinstance(value, list | tuple):
        rows = [as_tensor(op, row) for row in value]
        dtype = promote(rows)
        return stack(op, [cast(op, row, dtype) for row in rows])
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"the rows of {value!r} differ in length") from error
    if array.dtype.kind == "O":
        raise TypeError(f"{value!r} is not a tensor, a number, or a sequence of those")
    return TensorType.of(array)


def as_integer(value: object, what: str = "a size") -> Dim:
    """As `operator.index`, for formulas and integer tensors of rank 0 too."""
    if isinstance(value, TensorType) and value.shape == () and value.values is not None:
        value = value.values[0]
    if isinstance(value, Int):
        return value
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{what} must be an integer, not {value!r}")
    return int(value)


def _only_element(op: Context, value: object) -> tuple[TensorType, Scalar | None]:
    """The value as a tensor, which must have one element, and that element if it is known."""
    tensor = as_tensor(op, value)
    if tensor.dtype is not None and tensor.dtype.kind in "SU":
        raise TypeError(f"{value!r} is text, not a number")
    for size in tensor.dims or ():
        op.require(
            eq(size, 1), f"a tensor of shape {shape_text(tensor.dims)} must have one element"
        )
    known = op.values(tensor)
    return tensor, known[0] if known else None


@rule
def to_bool(op: Context, value: object) -> Truth:
    """Whether a scalar, or a tensor's only element, is not zero."""
    _, element = _only_element(op, value)
    return op.fresh_flag("truth") if element is None else as_truth(element)


@rule
def to_int(op: Context, value: object) -> Dim:
    """A scalar, or a tensor's only element, rounded toward zero."""
    tensor, element = _only_element(op, value)
    if tensor.dtype is not None and tensor.dtype.kind == "c":
        raise TypeError("a complex number is not an integer; take its real part first")
    if element is None:
        return op.fresh("value", None)
    if isinstance(element, Expr):
        return as_dim(convert(op, element, np.dtype("int64")))
    return int(element)


@rule
def to_tensor(op: Context, value: object, dtype: DTypeLike | None = None) -> TensorType:
    """A tensor of a scalar or of nested sequences, by default in their own dtype."""
    tensor = as_tensor(op, value)
    return tensor if dtype is None else cast(op, tensor, dtype)


@rule
def to_list(op: Context, value: object) -> tuple[Scalar, ...] | Opaque:
    """A tensor's elements in row-major order. Unknown elements are resolved at update."""
    elements = op.values(as_tensor(op, value))
    return Opaque("list") if elements is None else tuple(elements)
