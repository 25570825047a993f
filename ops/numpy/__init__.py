"""NumPy's functions on symbolic tensors. Importing this registers the rules `numpy::<name>`."""

from symshape.ops.numpy import (
    creation,
    fft,
    joining,
    layout,
    linalg,
    products,
    reductions,
    searching,
    ufuncs,
)

__all__ = [
    "creation", "fft", "joining", "layout", "linalg", "products", "reductions", "searching",
    "ufuncs",
]  # fmt: skip
