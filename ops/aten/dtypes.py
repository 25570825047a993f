"""Torch's type promotion, on NumPy's and ml_dtypes' dtypes."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from functools import reduce

import ml_dtypes
import numpy as np

from symshape.algebra.expressions.scalars import is_real, is_truth
from symshape.engine.ir import Opaque
from symshape.engine.ir.types import DType, TensorType

BOOL, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int64", "float32", "float64"))
INT32 = np.dtype("int32")
UNKNOWN_FLOAT = Opaque("float")

# What `torch.get_default_dtype()` said when the program was read.
default_float: ContextVar[DType] = ContextVar("default_float", default=FLOAT32)

_BOOLS, _INTEGERS, _FLOATS, _COMPLEX = range(4)
_COMPLEX_OF = {"float16": "complex32", "float32": "complex64", "float64": "complex128"}
_REAL_OF = {whole: part for part, whole in _COMPLEX_OF.items()}


def named(name: str) -> DType | None:
    """The dtype that torch calls so, unless NumPy and ml_dtypes both lack it."""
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
    """The dtype of statistics that are kept in at least single precision."""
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
    if a == b:
        return a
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
    """As `torch.result_type`: tensors of rank 0, then numbers, count only by their category."""
    tiers: list[list[DType | None]] = [[], [], []]
    for operand in operands:
        if isinstance(operand, TensorType):
            tiers[0 if operand.rank else 1].append(operand.dtype)
        else:
            tiers[2].append(of_scalar(operand))
    return reduce(_yield_to, [promote_all(tier) for tier in tiers if tier])


def _yield_to(strong: DType | None, weak: DType | None) -> DType | None:
    if strong is None or weak is None:
        return None
    if _category(weak) <= _category(strong):
        return strong
    return to_complex(strong) if is_float(strong) else weak
