"""NumPy's functions on symbolic tensors. Importing this registers the rules `numpy::<name>`."""

from symshape.ops.numpy import (
    creation,
    indexing,
    layout,
    linalg,
    numerics,
    reductions,
    sorting,
    ufuncs,
)

__all__ = [
    "creation",
    "indexing",
    "layout",
    "linalg",
    "numerics",
    "reductions",
    "sorting",
    "ufuncs",
]
