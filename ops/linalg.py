"""Linear algebra on batches of matrices: decompositions, solvers, diagonals and triangles.

A *signature* such as `(m,n),(n)->(m)` names the last axes of each input and output, as NumPy's
generalised ufuncs do. The axes before them are the batch.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, clamp, maximum, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import Dims, TensorType, shape_text
from symshape.ops.broadcast import broadcast_shapes

# All dialects share these shapes, though their dtypes and their names for the modes differ.
SIGNATURES = {
    "square": "(m,m)->(m,m)",  # the inverse, a power, Cholesky's factor
    "det": "(m,m)->()",
    "slogdet": "(m,m)->(),()",
    "eigvals": "(m,m)->(m)",
    "eig": "(m,m)->(m),(m,m)",
    "pinv": "(m,n)->(n,m)",
    "rank": "(m,n)->()",
    "svdvals": "(m,n)->(least)",
    "svd reduced": "(m,n)->(m,least),(least),(least,n)",
    "svd complete": "(m,n)->(m,m),(least),(n,n)",
    "qr reduced": "(m,n)->(m,least),(least,n)",
    "qr complete": "(m,n)->(m,m),(m,n)",
    "qr r": "(m,n)->(least,n)",
    "lu": "(m,n)->(m,m),(m,least),(least,n)",
    "lu_factor": "(m,n)->(m,n),(least)",
    "lstsq": "(m,n),(m,k)->(n,k)",
    "lstsq vector": "(m,n),(m)->(n)",
    "solve vector": "(m,m),(m)->(m)",
    "solve left": "(m,m),(m,n)->(m,n)",
    "solve right": "(m,m),(n,m)->(n,m)",
}


def _groups(text: str) -> list[list[str]]:
    return [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", text)]


def core_shapes(op: Context, signature: str, shapes: Sequence[Dims]) -> list[Dims]:
    """The outputs' shapes. Dims of one name agree, and the axes before them broadcast.

    In an output, the name `least` stands for the smallest of the named dims.
    """
    inputs, outputs = map(_groups, signature.split("->"))
    sizes: dict[str, Dim] = {}
    batches = []
    for names, shape in zip(inputs, shapes, strict=True):
        split = len(shape) - len(names)
        if split < 0:
            raise ShapeError(f"expected at least {len(names)} axes, got {shape_text(shape)}")
        batches.append(shape[:split])
        for name, size in zip(names, shape[split:], strict=True):
            wanted = int(name) if name.isdigit() else sizes.get(name, size)
            sizes[name] = op.same([wanted, size], f"the dims {name} of {signature}")
    batch = broadcast_shapes(op, *batches)
    sizes["least"] = minimum(*sizes.values())
    return [(*batch, *(sizes[name] for name in names)) for names in outputs]


def on_matrices(op: Context, function: str, *tensors: TensorType) -> list[Dims]:
    """The shapes that one of `SIGNATURES` gives."""
    if function not in SIGNATURES:
        name, _, mode = function.partition(" ")
        raise ShapeError(f"{mode!r} is not a mode of {name}")
    return core_shapes(op, SIGNATURES[function], [tensor.shape for tensor in tensors])


@rule
def take_diagonal(
    op: Context, tensor: TensorType, offset: Dim = 0, rows: Dim = 0, columns: Dim = 1
) -> TensorType:
    """Replace two axes by a last axis along their diagonal, shifted upward by `offset`."""
    axes = op.axes([rows, columns], tensor.rank)
    height, width = (tensor.shape[axis] for axis in axes)
    length = maximum(minimum(height + minimum(offset, 0), width - maximum(offset, 0)), 0)
    others = [size for axis, size in enumerate(tensor.shape) if axis not in axes]
    return TensorType([*others, length], tensor.dtype)


@rule
def embed_diagonal(
    op: Context, tensor: TensorType, offset: Dim = 0, rows: int = -2, columns: int = -1
) -> TensorType:
    """The reverse of `take_diagonal`: lay the last axis along a diagonal of two new axes."""
    op.require(tensor.rank >= 1, "a scalar has no axis to lay along a diagonal")
    *shape, length = tensor.shape
    for axis in sorted(op.axes([rows, columns], tensor.rank + 1)):
        shape.insert(axis, length + abs(offset))
    return TensorType(shape, tensor.dtype)


def diag(op: Context, tensor: TensorType, offset: Dim = 0) -> TensorType:
    """A matrix with this vector on a diagonal, or that diagonal of a matrix."""
    is_vector = len(op.ranked(tensor, 1, 2)) == 1
    return embed_diagonal(op, tensor, offset) if is_vector else take_diagonal(op, tensor, offset)


def lower_triangle(rows: Dim, columns: Dim, offset: Dim) -> Dim:
    """How many elements of a matrix lie on or below a diagonal."""

    # The elements in rows of length 1, 2, ..., `height`, each cut to the matrix's width.
    def staircase(height: Dim) -> Dim:
        rising = clamp(height, 0, columns)
        return rising * (rising + 1) // 2 + maximum(height - columns, 0) * columns

    return staircase(rows + offset) - staircase(offset)
