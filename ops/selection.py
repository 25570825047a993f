"""Operators whose output sizes depend on the data. Each gives a named, bounded variable."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim, select
from symshape.algebra.scalars import as_truth
from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.engine.types import TensorType


def count_true(op: Context, mask: TensorType, hint: str = "nonzero") -> Dim:
    """How many elements are not zero."""
    if mask.values is not None:
        return sum(select(as_truth(value), 1, 0) for value in mask.values)
    return op.fresh(hint, 0, mask.size)


@rule
def nonzero(op: Context, tensor: TensorType) -> TensorType:
    """The coordinates of the elements that are not zero, one row for each axis."""
    if tensor.dims is None:
        return TensorType([*op.unknown_dims(1), op.fresh("nonzero")], "int64")
    if tensor.rank and tensor.values and all(isinstance(v, int | float) for v in tensor.values):
        return TensorType.of(np.array(np.nonzero(tensor.elements), "int64"))  # type: ignore[arg-type]
    return TensorType([tensor.rank, count_true(op, tensor)], "int64")
