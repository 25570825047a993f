"""The dtypes of elementwise functions, under the promotion rules of the installed NumPy.

NumPy 1 promotes a scalar, or an array of rank 0, by its value: `int8` with 300 gives `int16`. Where
the value is not known and could matter, the dtype is undetermined.
"""

from __future__ import annotations

import itertools

import numpy as np

from symshape.algebra import Cond, Expr, Int, Real
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.numpy.decoding import NumpyFunction, probe_all

_BY_VALUE = np.result_type(np.int8, 300) != np.int8
_LARGEST_SIZE = 2**63 - 1


def probe_elementwise(
    function: NumpyFunction, /, *operands: object, **options: object
) -> list[DType] | None:
    """The dtypes of a function's results; None if they are undetermined."""
    cases = itertools.product(*map(_stand_ins, operands)) if _BY_VALUE else [operands]
    first, *others = (probe_all(function, *case, sizes=[0], **options) for case in cases)
    return first if all(other == first for other in others) else None


def _stand_ins(operand: object) -> list[object]:
    """Operands that between them promote in every way that this one may."""
    if isinstance(operand, Cond):
        return [True]
    if isinstance(operand, Int | Real):
        number = int if isinstance(operand, Int) else float
        return [number(value) for value in (1, _LARGEST_SIZE, -_LARGEST_SIZE)]
    if not isinstance(operand, TensorType) or operand.dims or operand.dtype is None:
        return [operand]
    dtype = operand.dtype
    values: list[object] = [1]
    if operand.values and not isinstance(operand.values[0], Expr):
        values = [operand.values[0]]
    elif dtype.kind in "iufc":
        limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
        values += [limits.min, limits.max]
    scalars: list[object] = [np.array(value, dtype) for value in values]
    return scalars if operand.dims == () else [operand, *scalars]
