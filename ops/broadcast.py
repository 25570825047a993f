"""Broadcasting, as NumPy does it, and other ways to repeat elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symshape.algebra import Cond, Dim, Int, ShapeError, Truth, as_dim, broadcast, eq, ne, select
from symshape.engine.ir import Opaque
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import (
    Dims,
    TensorType,
    are_ints,
    element_array,
    integers_of,
    is_small,
    shape_text,
)
from symshape.ops.reshape import with_shape
from symshape.ops.values.ranges import outer_bounds, shuffled, stretched, uniform


def broadcast_dims(op: Context, a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to. It is not their maximum, since 0 with 1 gives 0."""
    if not isinstance(b, Int) and b == 1:
        return a
    if (not isinstance(a, Int) and a == 1) or a == b:
        return b
    op.require(eq(a, b) | eq(a, 1) | eq(b, 1), lambda: f"sizes {a} and {b} do not broadcast")
    return a if isinstance(a, int) else b if isinstance(b, int) else op.simplify(broadcast(a, b))


@rule
def pad_with_ones(op: Context, shape: Sequence[Dim], rank: int) -> Dims:
    """A shape with ones put in front until it has this rank."""
    if len(shape) > rank:
        raise ShapeError(f"{shape_text(shape)} has more than {rank} axes")
    return (1,) * (rank - len(shape)) + tuple(shape)


@rule
def broadcast_shapes(op: Context, *shapes: Sequence[Dim]) -> Dims:
    """The shape that all of these broadcast to."""
    result = list(shapes[0]) if shapes else []
    for shape in shapes[1:]:
        extra = len(shape) - len(result)
        if extra > 0:
            result[:0] = shape[:extra]
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size is not result[axis]:
                result[axis] = broadcast_dims(op, result[axis], size)
    return tuple(result)


def require_broadcasts_to(op: Context, shape: Sequence[Dim], target: Sequence[Dim]) -> None:
    """Require that `shape` broadcasts to `target` without changing `target`."""
    for size, wanted in zip(pad_with_ones(op, shape, len(target)), target, strict=True):
        if size != 1 and size != wanted:
            op.require(
                eq(size, wanted) | eq(size, 1), f"size {size} does not broadcast to {wanted}"
            )


def require_sizes(op: Context, shape: Sequence[Dim]) -> None:
    """Require that no size is negative."""
    for size in shape:
        op.require(size >= 0, "a size cannot be negative")


@rule
def broadcast_to(op: Context, tensor: TensorType, shape: Sequence[Dim]) -> TensorType:
    """Broadcast a tensor to exactly this shape."""
    require_sizes(op, shape)
    require_broadcasts_to(op, tensor.shape, shape)
    return _repeated(op, tensor, shape)


@rule
def expand(op: Context, tensor: TensorType, shape: Sequence[Dim]) -> TensorType:
    """Broadcast a tensor and a shape against each other, as ONNX's Expand does."""
    require_sizes(op, shape)
    return _repeated(op, tensor, broadcast_shapes(op, tensor.shape, shape))


def broadcast_together(op: Context, tensors: Sequence[TensorType]) -> list[TensorType]:
    """Each tensor in the shape that all broadcast to."""
    shape = broadcast_shapes(op, *(tensor.shape for tensor in tensors))
    return [_repeated(op, tensor, shape) for tensor in tensors]


def open_grid(vectors: Sequence[TensorType], indexing: str) -> list[TensorType]:
    """Lay each vector along its own axis. Broadcast together, the results form a mesh grid."""
    if indexing not in ("xy", "ij"):
        raise ShapeError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return [
        with_shape(vector, [vector.size if axis == own else 1 for axis in range(len(vectors))])
        for own, vector in zip(axes, vectors, strict=True)
    ]


def _repeated(op: Context, tensor: TensorType, shape: Sequence[Dim]) -> TensorType:
    shape = [op.simplify(size) for size in shape]
    if tensor.values is not None and is_small(shape):
        return TensorType.of(np.broadcast_to(element_array(tensor), shape), tensor.dtype)
    return TensorType(shape, tensor.dtype, ranges=stretched(tensor, shape))


@rule
def tile(op: Context, tensor: TensorType, repeats: Sequence[Dim]) -> TensorType:
    """Repeat a tensor along each axis. The shorter of shape and repeats is padded with ones."""
    require_sizes(op, repeats)
    rank = max(tensor.rank, len(repeats))
    pairs = zip(
        pad_with_ones(op, tensor.shape, rank), pad_with_ones(op, repeats, rank), strict=True
    )
    shape = [size * count for size, count in pairs]
    if tensor.values and is_small(shape) and are_ints(repeats):
        return TensorType.of(np.tile(element_array(tensor), repeats), tensor.dtype)
    return TensorType(shape, tensor.dtype, ranges=shuffled(tensor))


@rule
def repeat(
    op: Context, tensor: TensorType, counts: TensorType, axis: Dim, total: Dim | None = None
) -> TensorType:
    """Repeat each slice along an axis, by one count for all or by one for each.

    `total` is the resulting size, if the caller declares it.
    """
    index = op.axis(axis, tensor.rank)
    length = tensor.shape[index]
    require_broadcasts_to(op, counts.shape, [length])
    known = integers_of(counts)
    single = known[0] if known and len(known) == 1 else uniform(counts)
    common = None if single is None else as_dim(single)
    for count in (known or ()) if common is None else [common]:
        op.require(eq(length, 0) | (count >= 0), "repeats cannot be negative")
    if common is not None or known is not None:
        counted = sum(known or ()) if common is None else common * length
        total = counted if total is None else op.same([total, counted], "the totals")
    elif total is None:
        total = op.fresh("repeated")
    require_sizes(op, [total])
    shape = [*tensor.shape[:index], total, *tensor.shape[index + 1 :]]
    if tensor.values and is_small(shape) and isinstance(common, int):
        return TensorType.of(element_array(tensor).repeat(common, index), tensor.dtype)
    keeps_all = common is not None and op.holds(common >= 1)
    ranges = shuffled(tensor) if keeps_all else outer_bounds(tensor)
    return TensorType(shape, tensor.dtype, ranges=ranges)


@rule
def tile_multiples(op: Context, shape: Sequence[Dim], target: Sequence[Dim]) -> Dims:
    """The repeats with which `tile` broadcasts `shape` to `target`."""
    require_broadcasts_to(op, shape, target)
    pairs = zip(pad_with_ones(op, shape, len(target)), target, strict=True)
    return tuple(op.simplify(select(eq(size, wanted), 1, wanted)) for size, wanted in pairs)


@rule
def broadcast_axes(
    op: Context, shape: Sequence[Dim], target: Sequence[Dim]
) -> tuple[int, ...] | Opaque:
    """The axes of `target` to reduce in order to undo a broadcast from `shape`.

    If the list depends on the sizes, it is resolved at update. Until then it is an `Opaque` that
    holds each candidate axis with the condition under which it is reduced.
    """
    require_broadcasts_to(op, shape, target)
    added = len(target) - len(shape)
    grew: dict[int, Truth] = dict.fromkeys(range(added), True)
    for axis, (size, wanted) in enumerate(zip(shape, target[added:], strict=True), added):
        # Reducing an axis of size 1 changes nothing, so an axis whose input size is 1 can be listed
        # without knowing whether the target is 1 too.
        grew[axis] = bool(wanted != 1) if size == 1 else op.simplify(ne(size, wanted))
    candidates = tuple((axis, grown) for axis, grown in grew.items() if grown is not False)
    if undecided := [grown for _, grown in candidates if isinstance(grown, Cond)]:
        op.retry_when_known(undecided)
        return Opaque("shape", candidates=candidates)
    return tuple(axis for axis, _ in candidates)
