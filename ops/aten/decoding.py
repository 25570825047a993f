"""What the adapters share: registration, and torch's conventions for arguments and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import reduce
from typing import TypeAlias

import ml_dtypes
import numpy as np

from symshape.algebra import Dim, Scalar, ShapeError
from symshape.algebra.expressions.scalars import is_real, is_truth
from symshape.engine.ir import Opaque, Outputs
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, expand_names, rule
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.reshape import with_shape

Ints: TypeAlias = "Dim | Sequence[Dim]"
Number: TypeAlias = "Scalar | Opaque"  # a Python number, which is opaque if it has no formula
Tensors: TypeAlias = Sequence[TensorType]
Weight: TypeAlias = TensorType | None  # a weight, bias or running statistic, which a layer may lack
Check: TypeAlias = Callable[..., None]

PRECONDITIONS: dict[str, list[Check]] = {}  # by the operator's name

BOOL, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int64", "float32", "float64"))
INT32 = np.dtype("int32")
UNKNOWN_FLOAT = Opaque("float")

# The value of `torch.get_default_dtype()` when the program was read.
default_float: ContextVar[DType] = ContextVar("default_float", default=FLOAT32)

_BOOLS, _INTEGERS, _FLOATS, _COMPLEX = range(4)
_COMPLEX_OF = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
_REAL_OF = {whole: part for part, whole in _COMPLEX_OF.items()}


# Registration and arguments


def adapter(names: str, namespace: str = "aten") -> Callable[[Function], Function]:
    """Register a function for each of these operators. `#` stands for each of 1, 2 and 3."""

    def register(function: Function) -> Function:
        for name in expand_names(names):
            rule(f"{namespace}::{name}")(function)
        return function

    return register


def precondition(names: str) -> Callable[[Check], Check]:
    """Register a check for each of these operators and its in-place variant. See `checks/`."""

    def register(check: Check) -> Check:
        for name in expand_names(names):
            for variant in (f"aten::{name}", f"aten::{name}_"):
                PRECONDITIONS.setdefault(variant, []).append(check)
        return check

    return register


def each_rank(names: str, make: Callable[[int], Callable[..., Outputs]]) -> None:
    """Register `make(n)` for each of these operators, with n from 1 to 3 in place of `#`."""
    for count in (1, 2, 3):
        adapter(names.replace("#", str(count)))(make(count))


def listed(ints: Ints) -> Sequence[Dim]:
    return ints if isinstance(ints, Sequence) else [ints]


def per_axis(ints: Ints, count: int) -> list[Dim]:
    """A number for each of `count` axes. A single number applies to all of them."""
    given = list(listed(ints))
    if len(given) not in (1, count):
        raise ShapeError(f"expected one number or {count}, got {given}")
    return given * count if len(given) == 1 else given


def axes_of(op: Context, x: TensorType, dims: Ints) -> list[int]:
    """Normalise axes. A tensor of rank 0 accepts 0 and -1, which select no axis."""
    axes = op.axes(listed(dims), x.rank or 1)
    return axes if x.rank else []


def as_vector(x: TensorType) -> TensorType:
    """Many operators read a tensor of rank 0 as one of shape [1]."""
    return x if x.rank else with_shape(x, [1])


def batched(
    op: Context, x: TensorType, rank: int, apply: Callable[[TensorType], TensorType]
) -> TensorType:
    """Apply a rule for batches of this rank to an input that may lack the batch axis."""
    if len(op.ranked(x, rank - 1, rank)) == rank:
        return apply(x)
    result = apply(TensorType([1, *x.shape], x.dtype))
    return TensorType(result.shape[1:], result.dtype)


def chosen(dtype: DType | None, otherwise: DType | None) -> DType | None:
    """An operator's `dtype` argument if it is given, and else the default."""
    return otherwise if dtype is None else dtype


def with_indices(values: TensorType) -> list[TensorType]:
    return [values, values.like("int64")]


# Dtypes and type promotion


def named(name: str) -> DType | None:
    """The dtype with this torch name, or None if neither NumPy nor ml_dtypes has it."""
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        return None


def _category(dtype: DType) -> int:
    known = {"b": _BOOLS, "i": _INTEGERS, "u": _INTEGERS, "f": _FLOATS}.get(dtype.kind)
    if known is not None:
        return known
    return _COMPLEX if dtype.name in _REAL_OF else _FLOATS


def is_float(dtype: DType | None) -> bool:
    return dtype is not None and _category(dtype) == _FLOATS


def is_complex(dtype: DType | None) -> bool:
    return dtype is not None and _category(dtype) == _COMPLEX


def can_cast(source: DType | None, target: DType | None) -> bool:
    """As `torch.can_cast`: a result may be stored in its own category of dtype, or a higher one."""
    return source is None or target is None or _category(source) <= _category(target)


def to_float(dtype: DType | None) -> DType | None:
    """Integers and bools become the default float."""
    return default_float.get() if dtype is not None and dtype.kind in "biu" else dtype


def to_long(dtype: DType | None) -> DType | None:
    """Integers and bools are added up in int64."""
    return INT64 if dtype is not None and dtype.kind in "biu" else dtype


def to_real(dtype: DType | None) -> DType | None:
    return named(_REAL_OF[dtype.name]) if dtype is not None and is_complex(dtype) else dtype


def to_complex(dtype: DType | None) -> DType | None:
    real = to_real(to_float(dtype))
    return None if real is None else named(_COMPLEX_OF.get(real.name, "complex64"))


def at_least_single(dtype: DType | None) -> DType | None:
    """Widen half precision to float32, as torch does for statistics."""
    return FLOAT32 if dtype is not None and dtype.itemsize < 4 else dtype


def of_scalar(value: object) -> DType | None:
    """The dtype that a Python number, or a formula for one, has as a tensor."""
    if is_truth(value):
        return BOOL
    if isinstance(value, complex):
        return to_complex(default_float.get())
    if isinstance(value, Opaque):
        return default_float.get() if value == UNKNOWN_FLOAT else None
    return default_float.get() if is_real(value) else INT64


def promote(a: DType | None, b: DType | None) -> DType | None:
    """As `torch.promote_types`."""
    if a is None or b is None:
        return None
    if a in (b, BOOL):
        return b
    low, high = sorted((a, b), key=_category)
    if _category(high) == _INTEGERS:
        return np.promote_types(low, high)
    if _category(low) < _FLOATS:
        return high
    if _category(high) == _COMPLEX:
        return to_complex(promote(to_real(low), to_real(high)))
    return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)


def promote_all(dtypes: Iterable[DType | None]) -> DType | None:
    return reduce(promote, [BOOL, *dtypes])


def result_type(operands: Iterable[object]) -> DType | None:
    """As `torch.result_type`.

    Tensors with axes take priority over those of rank 0, and those over numbers. An operand of
    lower priority matters only if it is of a higher category, such as a float among integers.
    """
    tiers: list[list[DType | None]] = [[], [], []]
    for operand in operands:
        if isinstance(operand, TensorType):
            tiers[0 if operand.rank else 1].append(operand.dtype)
        else:
            tiers[2].append(of_scalar(operand))
    return reduce(_promote_by_category, [promote_all(tier) for tier in tiers if tier])


def _promote_by_category(strong: DType | None, weak: DType | None) -> DType | None:
    if strong is None or weak is None:
        return None
    if _category(weak) <= _category(strong):
        return strong
    return to_complex(strong) if is_float(strong) else weak
