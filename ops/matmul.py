"""Products of matrices, vectors and tensors, and Einstein summation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import (
    broadcast_dims,
    broadcast_shapes,
    pad_with_ones,
    require_broadcasts_to,
)
from symshape.ops.linalg import core_shapes
from symshape.ops.reshape import move_axes


@rule
def matmul(op: Context, a: TensorType, b: TensorType, dtype: DTypeLike | None = None) -> TensorType:
    """As `numpy.matmul`: leading axes broadcast, and a vector counts as one row or column."""
    op.require(a.rank > 0 and b.rank > 0, "a scalar has no matrix product")
    left, right = a.shape, b.shape
    inner = op.same([left[-1], right[-2:][0]], "the inner dims")
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    shape = [*broadcast_shapes(op, left[:-2], right[:-2]), *rows, *columns]
    op.count_flops(2, inner, *shape)
    return TensorType(shape, op.same_dtype([a, b]) if dtype is None else dtype)


@rule
def gemm(
    op: Context,
    a: TensorType,
    b: TensorType,
    addend: TensorType | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> TensorType:
    """The product of two matrices, plus an addend that broadcasts to it."""
    left, right = (
        TensorType(op.ranked(matrix, 2)[:: -1 if transposed else 1], matrix.dtype)
        for matrix, transposed in ((a, transpose_a), (b, transpose_b))
    )
    product = matmul(op, left, right)
    if addend is not None:
        require_broadcasts_to(op, addend.shape, product.shape)
    return product


@rule
def tensordot(
    op: Context,
    a: TensorType,
    b: TensorType,
    axes_a: Sequence[Dim],
    axes_b: Sequence[Dim],
    broadcasts: bool = False,
) -> TensorType:
    """Sum products over pairs of axes. With `broadcasts`, one of a pair may have size 1."""
    if len(axes_a) != len(axes_b):
        raise ShapeError(f"cannot contract the axes {list(axes_a)} with {list(axes_b)}")
    left, right = op.axes(axes_a, a.rank), op.axes(axes_b, b.rank)
    pairs = [(a.shape[i], b.shape[j]) for i, j in zip(left, right, strict=True)]
    summed = [
        broadcast_dims(op, *pair) if broadcasts else op.same(pair, "the contracted dims")
        for pair in pairs
    ]
    shape = [size for axis, size in enumerate(a.shape) if axis not in left]
    shape += [size for axis, size in enumerate(b.shape) if axis not in right]
    if summed:
        op.count_flops(2, *summed, *shape)
    return TensorType(shape, op.same_dtype([a, b]))


def inner(op: Context, a: TensorType, b: TensorType) -> TensorType:
    """Sum products over the last axes. If an operand is a scalar, just multiply."""
    axes = [-1] if a.rank and b.rank else []
    return tensordot(op, a, b, axes, axes)


@rule
def kron(op: Context, a: TensorType, b: TensorType) -> TensorType:
    """The Kronecker product: a block like `b` for each element of `a`."""
    blocks, sizes = (pad_with_ones(op, x.shape, max(a.rank, b.rank)) for x in (a, b))
    return TensorType([m * n for m, n in zip(blocks, sizes, strict=True)], op.same_dtype([a, b]))


@rule
def cross(op: Context, a: TensorType, b: TensorType, axis: Dim = -1) -> TensorType:
    """The cross product of vectors that have three components along `axis`."""
    vectors = [move_axes(op, x.like(), [axis], [-1]).shape for x in (a, b)]
    (shape,) = core_shapes(op, "(3),(3)->(3)", vectors)
    return move_axes(op, TensorType(shape, op.same_dtype([a, b])), [-1], [axis])


# Einstein summation


Labels: TypeAlias = list[str | int]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(term: str, rank: int | None, spare: int = 0) -> Labels:
    """A label for each axis. The axes that an ellipsis covers are labelled ..., -2, -1."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise ShapeError(f"cannot read the einsum term {term!r}")
    before, dots, after = match.groups()
    if rank is not None:
        spare = rank - len(before) - len(after)
        if spare < 0 or (spare and not dots):
            raise ShapeError(f"the einsum term {term!r} does not fit rank {rank}")
    return [*before, *(range(-spare, 0) if dots else ()), *after]


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand's axes, and of the result's."""
    operands, arrow, output = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    if len(terms) != len(ranks):
        raise ShapeError(f"{equation!r} has {len(terms)} terms, for {len(ranks)} operands")
    labels = [*map(_labels, terms, ranks)]
    uses = Counter(label for term in labels for label in term)
    if not arrow:
        output = "..." + "".join(sorted(x for x in uses if isinstance(x, str) and uses[x] == 1))
    kept = _labels(output, None, sum(isinstance(label, int) for label in uses))
    if len(set(kept)) < len(kept) or not uses.keys() >= set(kept):
        raise ShapeError(f"each output label of {equation!r} must come once, from an operand")
    return labels, kept


def _contractions(terms: list[set[str | int]], kept: set[str | int]) -> Iterator[set[str | int]]:
    """The labels of each matrix product, if the operands are contracted from left to right.

    A label that only one operand has is summed before the product, which costs no multiplication.
    """
    left, *rest = terms
    for position, right in enumerate(rest, 1):
        needed = kept.union(*rest[position:])
        summed, left = (left & right) - needed, (left | right) & needed
        if summed:
            yield left | summed


@rule
def einsum(
    op: Context, equation: str, tensors: Sequence[TensorType], dtype: DTypeLike | None = None
) -> TensorType:
    """Einstein summation. Sizes with one label broadcast across operands, but not within one."""
    terms, kept = einsum_labels(equation, [tensor.rank for tensor in tensors])
    sizes: dict[str | int, Dim] = {}
    for term, tensor in zip(terms, tensors, strict=True):
        own: dict[str | int, Dim] = {}
        for label, size in zip(term, tensor.shape, strict=True):
            own[label] = op.same([own.get(label, size), size], f"the dims labelled {label}")
        sizes |= {label: broadcast_dims(op, sizes.get(label, 1), s) for label, s in own.items()}
    spanned = (
        {label for label, size in zip(term, x.shape, strict=True) if size != 1 or sizes[label] == 1}
        for term, x in zip(terms, tensors, strict=True)
    )
    for labels in _contractions([*spanned], {*kept}):
        op.count_flops(2, *(size for label, size in sizes.items() if label in labels))
    return TensorType([sizes[x] for x in kept], op.same_dtype(tensors) if dtype is None else dtype)
