"""Checked replacements for the functions with which NumPy unpickles dtypes, scalars and arrays.

NumPy's own trust the file: a forged state can make them read raw bytes as pointers to objects.
These build each value through NumPy's public constructors, which check their arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from symshape.algebra import ShapeError

Stateful = np.dtype | np.ndarray


def new_dtype(description: DTypeLike, *_: object) -> np.dtype[np.generic]:
    """A copy, because its state is set next and NumPy's own dtypes are shared."""
    return np.dtype(description, copy=True)


def new_array(*_: object) -> NDArray[np.generic]:
    return np.empty(0)


def set_state(target: np.dtype[np.generic] | NDArray[np.generic], state: Sequence[Any]) -> None:
    """Build the value that the state describes, and give the target the state of that value."""
    checked = _dtype(target, *state[1:]) if isinstance(target, np.dtype) else _array(*state[1:])
    checked_state: Any = checked.__reduce__()[2]
    target.__setstate__(checked_state)  # type: ignore[union-attr]


def _dtype(
    dtype: np.dtype[np.generic], byte_order: Literal["<", ">", "|"], *details: Any
) -> np.dtype[np.generic]:
    subarray, names, *_, metadata = details
    if subarray or names:
        raise ShapeError("it holds a structured dtype, which only pickle.load can open")
    if dtype.kind in "mM":
        unit, count, *_ = metadata[1]
        dtype = np.dtype(f"{dtype.kind}8[{count}{unit.decode()}]")
    return dtype.newbyteorder(byte_order)


def _array(
    shape: Sequence[int], dtype: np.dtype[np.generic], is_fortran: bool, data: bytes | list[object]
) -> NDArray[np.generic]:
    if isinstance(data, list):
        return np.fromiter(data, object).reshape(shape)
    return _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(
    data: bytes,
    dtype: np.dtype[np.generic],
    shape: Sequence[int],
    order: Literal["C", "F", "K"],
    axes: Sequence[int] | None = None,
) -> NDArray[np.generic]:
    flat = np.frombuffer(data, dtype).copy()
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)


def _scalar(dtype: np.dtype[np.generic], data: bytes) -> object:
    return np.frombuffer(data, dtype)[0] if data else dtype.type()


def _strings(coerce: bool, *missing: object) -> np.dtype[Any]:
    """NumPy 2's dtype for strings of any length, with its value for a missing one if it has any."""
    if missing:
        return np.dtypes.StringDType(coerce=coerce, na_object=missing[0])
    return np.dtypes.StringDType(coerce=coerce)


NAMES: dict[str, object] = {
    "numpy.dtype": new_dtype,
    "numpy._core._internal._convert_to_stringdtype_kwargs": _strings,
    "numpy.ndarray": None,  # It is only ever an argument of `_reconstruct`.
    **{
        f"numpy.{package}.{name}": function
        for package in ("core", "_core")  # in NumPy 1 and in NumPy 2
        for name, function in {
            "multiarray._reconstruct": new_array,
            "multiarray.scalar": _scalar,
            "numeric._frombuffer": _from_buffer,
        }.items()
    },
    # Scalar types stand for dtypes, as in `x.astype(np.float16)`.
    **{
        f"{module.__name__}.{name}": found
        for module in (np, ml_dtypes)
        for name, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, np.generic)
    },
    # A ufunc is an argument of the rule behind `np.add.reduce(x)` and its like.
    **{
        f"{module}.{found.__name__}": found
        for module in ("numpy", "numpy.core._multiarray_umath", "numpy._core._multiarray_umath")
        for found in vars(np).values()
        if isinstance(found, np.ufunc)
    },
}
