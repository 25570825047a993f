"""Einstein summation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import broadcast_dims

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(term: str, rank: int | None, spare: int = 0) -> list[str | int]:
    """A label for each axis. Those under an ellipsis are numbered from its end."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise ShapeError(f"cannot read the einsum term {term!r}")
    before, dots, after = match.groups()
    if rank is not None:
        spare = rank - len(before) - len(after)
        if spare < 0 or (spare and not dots):
            raise ShapeError(f"the einsum term {term!r} does not fit rank {rank}")
    return [*before, *(range(-spare, 0) if dots else ()), *after]


@rule
def einsum(
    op: Context, equation: str, tensors: Sequence[TensorType], dtype: DTypeLike | None = None
) -> TensorType:
    """Sizes with one label broadcast across operands, and are equal within one."""
    operands, arrow, output = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    if len(terms) != len(tensors):
        raise ShapeError(f"{equation!r} has {len(terms)} terms, for {len(tensors)} operands")
    sizes: dict[str | int, Dim] = {}
    uses: Counter[str | int] = Counter()
    for term, tensor in zip(terms, tensors, strict=True):
        own: dict[str | int, Dim] = {}
        for label, size in zip(_labels(term, tensor.rank), tensor.shape, strict=True):
            own[label] = op.same([own.get(label, size), size], f"the dims labelled {label}")
            uses[label] += 1
        sizes |= {label: broadcast_dims(op, sizes.get(label, 1), s) for label, s in own.items()}
    if not arrow:
        output = "..." + "".join(sorted(x for x in uses if isinstance(x, str) and uses[x] == 1))
    kept = _labels(output, None, sum(isinstance(label, int) for label in sizes))
    if len(set(kept)) < len(kept) or not sizes.keys() >= set(kept):
        raise ShapeError(f"each output label of {equation!r} must come once, from an operand")
    if len(tensors) > 1 and len(kept) < len(sizes):
        op.count_flops(len(tensors), *sizes.values())
    return TensorType([sizes[x] for x in kept], op.same_dtype(tensors) if dtype is None else dtype)
