"""NumPy arrays of symbolic sizes, such as `np.array(x.shape)`."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from torch.fx.node import Argument

from symshape.engine.ir.registry import expand_names
from symshape.frontends.tracing.introspection.patches import Function, Patch
from symshape.frontends.tracing.torch.values.numbers import SymbolicFloat, SymbolicInt, fixed

# On objects, these ufuncs use Python's operators, so they need not fix a size.
_USING_OPERATORS = expand_names("""
    add subtract multiply divide floor_divide remainder power negative absolute minimum maximum
    floor ceil equal not_equal less less_equal greater greater_equal
""")
_SYMBOLIC = (SymbolicInt, SymbolicFloat)
_FLOATS = (float, np.floating, SymbolicFloat)
_NUMBERS = (int, np.integer, SymbolicInt, *_FLOATS)


def arrays_of_sizes() -> list[Patch]:
    """Patch `np.array` and `np.asarray` to return a `SizeArray` if they are given sizes."""

    def make(original: Function) -> Function:
        def array(*args: object, **kwargs: object) -> object:
            has_dtype = len(args) > 1 or kwargs.get("dtype") is not None
            result = original(*args, **kwargs)
            return _wrapped(result) if not has_dtype and _has_sizes(result) else result

        return array

    return [(np, "array", make), (np, "asarray", make)]


class SizeArray(np.ndarray):
    """NumPy stores sizes as objects. This array acts as the int64 or float64 one of a real run."""

    @property
    def dtype(self) -> np.dtype:
        plain = self.view(np.ndarray)
        real = np.float64 if _has_floats(plain) else np.int64
        return np.dtype(real if plain.dtype == object else plain.dtype)

    def __setitem__(self, index: Argument, value: Argument) -> None:
        convert = math.trunc if self.dtype.kind == "i" else lambda number: number * 1.0
        items = np.asarray(value, dtype=object)
        self.view(np.ndarray)[index] = np.frompyfunc(convert, 1, 1)(items)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: Argument
    ) -> object:
        if targets := options.pop("out", ()):
            copies = tuple(map(_with_values, targets))
            getattr(ufunc, method)(*map(_with_values, inputs), out=copies, **options)
            for target, copy in zip(targets, copies, strict=True):
                target[...] = copy
            return targets if len(targets) > 1 else targets[0]
        keeps_formulas = ufunc.__name__ in _USING_OPERATORS and options.get("dtype") is None
        if not (keeps_formulas and any(map(_has_sizes, inputs))):
            return getattr(ufunc, method)(*map(_with_values, inputs), **options)
        plain = [np.asarray(x, dtype=object) for x in inputs]
        return _wrapped(getattr(ufunc, method)(*plain, **options), any(map(_has_floats, plain)))


def _has_sizes(array: object) -> bool:
    if not isinstance(array, np.ndarray):
        return False
    plain = np.ndarray.view(array, np.ndarray)
    return plain.dtype == object and any(type(item) in _SYMBOLIC for item in plain.flat)


def _has_floats(array: NDArray[np.object_]) -> bool:
    return any(isinstance(item, _FLOATS) for item in array.flat)


def _wrapped(array: object, is_float: bool = False) -> object:
    """An array of objects that are all numbers as a `SizeArray`, and anything else as it is."""
    if type(array) is not np.ndarray or array.dtype != object:
        return array
    kinds = {*map(type, array.flat)}
    if not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return array
    are_floats = [issubclass(kind, _FLOATS) for kind in kinds]
    if (is_float or any(are_floats)) and not all(are_floats):
        array = np.multiply(array, 1.0, out=array.copy())
    return array.view(SizeArray)


def _with_values(operand: Argument) -> Argument:
    """Fix the sizes in an operand with guards."""
    if not isinstance(operand, SizeArray):
        return fixed(operand)
    return operand.view(np.ndarray).astype(operand.dtype)
