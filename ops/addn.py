"""AddN: the sum of tensors of one shape."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import ShapeError, eq, ne, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType, shape_text


@rule
def addn(op: Context, tensors: Sequence[TensorType]) -> TensorType:
    """Add tensors of equal shapes. Nothing broadcasts, except that `()` goes with `(1,)`."""
    if not isinstance(tensors, list | tuple) or not all(isinstance(t, TensorType) for t in tensors):
        raise TypeError("addn takes one list or tuple of tensors")
    if not tensors:
        raise ShapeError("addn needs at least one tensor")
    op.attrs["n"] = len(tensors)
    dtype = op.same_dtype(tensors)
    if dtype is not None and dtype.kind in "OSTUMm":
        raise ShapeError(f"addn takes numbers or bools, not {dtype}")
    # An input of unknown rank is checked at the update that tells its shape.
    known = {index: tensor.dims for index, tensor in enumerate(tensors) if tensor.dims is not None}
    if not known:
        return TensorType(None, dtype)
    leader = min(known)
    first = known[leader]
    for index, shape in known.items():
        mismatch = (
            f"input {index} is {shape_text(shape)}, but input {leader} is {shape_text(first)}"
        )
        ours, theirs = first or (1,), shape or (1,)
        op.require(len(ours) == len(theirs), mismatch)
        for a, b in zip(ours, theirs, strict=True):
            op.require(eq(a, b), mismatch)
    # The result has the rank of input 0, which may be either if `()` and `(1,)` could mix.
    has_rank = leader == 0 or len(first) > 1 or op.holds(ne(prod(first), 1))
    return TensorType(first if has_rank else None, dtype)
