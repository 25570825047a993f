"""NumPy's dtype promotion. NumPy itself is asked, so ml_dtypes' types follow their own tables."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from symshape.algebra import Cond, Int, Real
from symshape.engine.ir.types import DType, TensorType


def weak_scalar(value: object) -> object:
    """A Python scalar that promotes as this formula does; anything else as it is."""
    if isinstance(value, Cond):
        return True
    if isinstance(value, Int | Real):
        return 1 if isinstance(value, Int) else 1.0
    return value


def is_weak(value: object) -> bool:
    """Whether a value is a scalar that takes the precision of the tensors beside it."""
    return type(weak_scalar(value)) in (bool, int, float, complex)


def promote(operands: Iterable[object]) -> DType | None:
    """The common dtype of tensors, dtypes and scalars; None if one is undetermined."""
    kinds = [x.dtype if isinstance(x, TensorType) else weak_scalar(x) for x in operands]
    return None if any(kind is None for kind in kinds) else np.result_type(*kinds)  # type: ignore[arg-type]
