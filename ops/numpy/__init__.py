"""NumPy's functions on symbolic tensors. Importing this registers the rules `numpy::<name>`."""

from symshape.ops.numpy import (
    creation,
    editing,
    fft,
    joining,
    layout,
    linalg,
    numerics,
    products,
    reductions,
    searching,
    ufuncs,
)

__all__ = [
    "creation", "editing", "fft", "joining", "layout", "linalg", "numerics", "products",
    "reductions", "searching", "ufuncs",
]  # fmt: skip
