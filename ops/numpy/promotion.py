"""The dtypes of elementwise functions, under the promotion rules of the installed NumPy.

NumPy 1 promotes a scalar, or an array of rank 0, by its value: `int8` with 300 gives `int16`. Where
the value is not known and could matter, the dtype is undetermined. A symbol stays weak beside
floats and beside integers of 32 bits or more, as it is under NumPy 2.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from symshape.algebra import Expr, Int
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.numpy.decoding import IS_NUMPY_1, NumpyFunction, is_integral, probe_all

_INT32_MAX = 2**31 - 1


def elementwise_dtypes(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (0,), **options: object
) -> list[DType] | None:
    """The dtypes of a function's results; None if they are undetermined."""
    if not IS_NUMPY_1:
        return probe_all(function, *operands, sizes=sizes, **options)
    arrays = [x for x in operands if isinstance(x, TensorType) and x.dims != ()]
    integral = all(is_integral(array.dtype) for array in arrays)
    cases = list(itertools.product(*(_stand_ins(operand, integral) for operand in operands)))
    if not arrays:  # Among scalars alone, values do not count.
        cases = cases[:1]
    first, *others = (probe_all(function, *case, sizes=sizes, **options) for case in cases)
    return first if all(other == first for other in others) else None


def elementwise_dtype(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (0,)
) -> DType | None:
    """As `elementwise_dtypes`, for one result."""
    found = elementwise_dtypes(function, *operands, sizes=sizes)
    return None if found is None else found[0]


def _stand_ins(operand: object, beside_integers: bool) -> list[object]:
    """Operands that between them promote in every way that this one may."""
    if isinstance(operand, Int) and beside_integers:
        return [1, _INT32_MAX, -_INT32_MAX]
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
