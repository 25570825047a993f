"""The option that makes adapters allow for onnxruntime's deviations from the specification.

By default the adapters follow the specification. What is written back into a model must also hold
in onnxruntime, so annotating and simplifying ask for more caution. An adapter with a deviation has
a `caution` parameter, and handles the deviation itself. docs/operators.md lists them.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from symshape.algebra import Dim
from symshape.engine.ir import Context, TensorType
from symshape.engine.ir.types import Unknown


class Caution(IntEnum):
    """Each level includes the ones before it."""

    NONE = 0
    # A size that onnxruntime computes differently becomes a fresh variable.
    SIZES = 1
    # Nothing is required that onnxruntime does not check. A rewrite needs this, because it takes
    # every requirement as a fact, and removes a branch whose requirements cannot hold.
    SIZES_AND_CHECKS = 2


def with_unknown_sizes(op: Context, tensor: TensorType, kept: int = 0) -> TensorType:
    """A tensor with a fresh variable for each dim after the first `kept`."""
    if tensor.dims is None:
        return tensor
    fresh = [op.fresh("size") for _ in tensor.dims[kept:]]
    return TensorType([*tensor.dims[:kept], *fresh], tensor.dtype)


def unknown_unless(is_regular: bool, caution: Caution) -> None:
    """Infer nothing for a rewrite if an argument may have a shape that only onnxruntime accepts."""
    if caution >= Caution.SIZES_AND_CHECKS and not is_regular:
        raise Unknown


def has_irregular_axes(tensor: TensorType, axes: Sequence[Dim] | None) -> bool:
    """Whether an axis is named twice, or belongs to a scalar. Only onnxruntime accepts that."""
    if not axes or tensor.dims is None:
        return False
    return not tensor.dims or len({axis % tensor.rank for axis in axes}) < len(axes)
