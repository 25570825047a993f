"""The same elements under another shape, or with their axes in another order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from symshape.algebra import (
    Cond,
    Dim,
    LimitError,
    ShapeError,
    any_of,
    eq,
    implies,
    maximum,
    ne,
    negate,
    prod,
    select,
)
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType, is_empty, shape_text
from symshape.ops.values.masks import same_elements
from symshape.ops.values.ranges import moved, reshaped


def with_shape(tensor: TensorType, shape: Sequence[Dim]) -> TensorType:
    """The same elements in another shape. The caller has checked that the counts agree."""
    values = tensor.values if all(isinstance(size, int) for size in shape) else None
    return same_elements(TensorType(shape, tensor.dtype, values, reshaped(tensor, shape)), tensor)


@rule
def reshape(
    op: Context,
    tensor: TensorType,
    target: Sequence[Dim],
    copy_zeros: bool = False,
    skip_zeros: bool = False,
) -> TensorType:
    """The same elements in the shape `target`, of which one entry may be -1.

    With `copy_zeros`, 0 stands for the input's size on that axis. With `skip_zeros`, `target` may
    hold both -1 and 0, and the -1 is then computed from the sizes that are not 0.
    """
    shape = [op.simplify(size) for size in target]
    if tensor.dims is None:
        plain = [op.holds(size >= (1 if copy_zeros else 0)) for size in shape]
        sizes = [
            s if known else op.unknown_dims(1)[0] for s, known in zip(shape, plain, strict=True)
        ]
        return TensorType(sizes, tensor.dtype)
    if copy_zeros:
        shape = [_copy_zero(op, size, tensor.shape, axis) for axis, size in enumerate(shape)]
    mismatch = partial(_mismatch, tensor.shape, target)
    if shape.count(-1) == 1:
        others = [size for size in shape if size != -1]
        for size in others:
            op.require(size >= 0, mismatch)
        empty = skip_zeros and not all(op.assume(size >= 1) for size in others)
        solve = _missing_size_beside_zeros if empty else _missing_size
        shape[shape.index(-1)] = solve(op, tensor.shape, others, mismatch)
    elif all(op.holds(size >= 0) for size in shape):
        _require_same_count(op, tensor.shape, shape, mismatch)
    else:
        shape = _resolve_by_cases(op, tensor.shape, shape, skip_zeros, mismatch)
    return with_shape(tensor, [op.simplify(size) for size in shape])


def _mismatch(source: Sequence[Dim], target: Sequence[Dim]) -> str:
    return f"cannot reshape {shape_text(source)} to {shape_text(target)}"


def _copy_zero(op: Context, size: Dim, source: Sequence[Dim], axis: int) -> Dim:
    """An entry of the target, or the input's size on that axis if the entry is 0."""
    if isinstance(size, int) and size:
        return size
    if axis >= len(source):
        op.require(ne(size, 0), f"entry {axis} is 0, but the input has no such axis to copy")
        return size
    if size == 0 or size is source[axis]:
        return source[axis]
    if op.holds(ne(size, 0)) or op.holds(implies(eq(size, 0), eq(source[axis], 0))):
        return size
    return size if op.assume(ne(size, 0)) else select(eq(size, 0), source[axis], size)


def _cancel(source: Sequence[Dim], target: Sequence[Dim]) -> tuple[list[Dim], Dim, Dim]:
    """The sizes that both shapes have, and the product of the rest of each."""
    rest, shared, others = list(source), [], []
    for size in target:
        if size in rest:
            rest.remove(size)
            shared.append(size)
        else:
            others.append(size)
    return shared, prod(rest), prod(others)


def _require_same_count(
    op: Context, source: Sequence[Dim], target: Sequence[Dim], mismatch: Callable[[], str]
) -> None:
    shared, before, after = _cancel(source, target)
    if not op.holds(eq(before, after)):
        op.require_unless_empty(eq(before, after), shared, mismatch)


def _missing_size(
    op: Context, source: Sequence[Dim], others: Sequence[Dim], mismatch: Callable[[], str]
) -> Dim:
    """The size that -1 stands for, given the `others` in the target."""
    for size in others:
        op.require(size >= 1, lambda: f"{mismatch()}: -1 is ambiguous if another size is 0")
    _, before, after = _cancel(source, others)
    op.require(eq(before % after, 0), mismatch)
    return before // after


def _missing_size_beside_zeros(
    op: Context, source: Sequence[Dim], others: Sequence[Dim], mismatch: Callable[[], str]
) -> Dim:
    has_zero = is_empty(others)
    op.require(implies(has_zero, is_empty(source)), mismatch)
    before = [op.simplify(select(has_zero, maximum(size, 1), size)) for size in source]
    return _missing_size(op, before, [op.simplify(maximum(s, 1)) for s in others], mismatch)


def _resolve_by_cases(
    op: Context,
    source: Sequence[Dim],
    shape: Sequence[Dim],
    skip_zeros: bool,
    mismatch: Callable[[], str],
) -> list[Dim]:
    """The result's shape, for a target in which some formulas may be -1."""
    for size in shape:
        op.require(size >= -1, mismatch)
    missing = [op.simplify(eq(size, -1)) for size in shape]
    op.require(sum(select(flag, 1, 0) for flag in missing) <= 1, "only one size may be -1")
    others = [op.simplify(select(flag, 1, s)) for flag, s in zip(missing, shape, strict=True)]
    op.require(any_of(missing) | eq(prod(source), prod(others)), mismatch)
    if op.holds(negate(any_of(missing))):
        return list(shape)
    try:
        solve = _missing_size_beside_zeros if skip_zeros else _missing_size
        quotient = solve(op.given(any_of(missing)), source, others, mismatch)
    except LimitError:
        raise
    except ShapeError:
        op.require(negate(any_of(missing)), mismatch)
        return list(shape)
    return [select(flag, quotient, size) for flag, size in zip(missing, shape, strict=True)]


@rule
def flatten(op: Context, tensor: TensorType, first: int = 0, last: int = -1) -> TensorType:
    """Merge the axes from `first` to `last`, both included."""
    shape = tensor.shape or (1,)
    first, last = op.axis(first, len(shape)), op.axis(last, len(shape))
    op.require(first <= last, f"axis {first} comes after axis {last}")
    return with_shape(tensor, [*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]])


@rule
def as_matrix(op: Context, tensor: TensorType, axis: int) -> TensorType:
    """Merge the axes before `axis` into rows, and the rest into columns."""
    axis = axis if axis == tensor.rank else op.axis(axis, tensor.rank)
    return with_shape(tensor, [prod(tensor.shape[:axis]), prod(tensor.shape[axis:])])


@rule
def squeeze(op: Context, tensor: TensorType, axes: Sequence[Dim] | None = None) -> TensorType:
    """Drop these axes, which must have size 1. By default, drop all axes of size 1."""
    if axes is None:
        ones = [op.simplify(eq(size, 1)) for size in tensor.shape]
        if undecided := [one for one in ones if isinstance(one, Cond)]:
            op.retry_when_known(undecided)
            op.note("unknown", "the rank depends on which dims are 1; it is resolved at update")
            return TensorType(None, tensor.dtype, open_rank=sum(select(one, 0, 1) for one in ones))
        axes = [axis for axis, is_one in enumerate(ones) if is_one]
    dropped = op.axes(axes, tensor.rank)
    for axis in dropped:
        op.require(eq(tensor.shape[axis], 1), f"axis {axis} must have size 1 to be squeezed")
    return with_shape(tensor, [s for axis, s in enumerate(tensor.shape) if axis not in dropped])


@rule
def unsqueeze(op: Context, tensor: TensorType, axes: Sequence[Dim]) -> TensorType:
    """Insert axes of size 1, at these positions of the result."""
    if tensor.open_rank is not None:
        return TensorType(None, tensor.dtype, open_rank=tensor.open_rank + len(axes))
    shape = list(tensor.shape)
    for axis in sorted(op.axes(axes, tensor.rank + len(axes))):
        shape.insert(axis, 1)
    return with_shape(tensor, shape)


@rule
def transpose(op: Context, tensor: TensorType, axes: Sequence[Dim] | None = None) -> TensorType:
    """Reorder the axes; by default reverse them."""
    rank = tensor.rank
    order = op.axes(range(rank)[::-1] if axes is None else axes, rank)
    if len(order) != rank:
        raise ShapeError(f"{order} is not a permutation of {rank} axes")
    if (elements := tensor.elements) is not None:
        return TensorType.of(elements.transpose(order), tensor.dtype)
    ranges = moved(tensor, {old - rank: new - rank for new, old in enumerate(order)})
    result = TensorType([tensor.shape[axis] for axis in order], tensor.dtype, ranges=ranges)
    return same_elements(result, tensor, reordered=True)


@rule
def swap_axes(op: Context, tensor: TensorType, first: Dim, second: Dim) -> TensorType:
    """Exchange two axes, which may be the same."""
    order = list(range(tensor.rank))
    a, b = op.axis(first, tensor.rank), op.axis(second, tensor.rank)
    order[a], order[b] = b, a
    return transpose(op, tensor, order)


@rule
def move_axes(
    op: Context, tensor: TensorType, sources: Sequence[Dim], destinations: Sequence[Dim]
) -> TensorType:
    """Move each source axis to its destination. The other axes keep their order."""
    if len(sources) != len(destinations):
        raise ShapeError(f"{len(sources)} axes cannot move to {len(destinations)} destinations")
    rank = tensor.rank
    moved = dict(zip(op.axes(destinations, rank), op.axes(sources, rank), strict=True))
    others = (axis for axis in range(rank) if axis not in moved.values())
    return transpose(op, tensor, [moved[i] if i in moved else next(others) for i in range(rank)])


@rule
def rot90(op: Context, tensor: TensorType, turns: Dim, axes: Sequence[Dim]) -> TensorType:
    """Rotate by quarter turns in the plane of two axes. An odd number exchanges their sizes."""
    if len(axes) != 2:
        raise ShapeError(f"a rotation takes two axes, not {len(axes)}")
    turned = swap_axes(op, tensor.like(), *op.axes(axes, tensor.rank))
    pairs = zip(tensor.shape, turned.shape, strict=True)
    return TensorType([select(eq(turns % 2, 0), even, odd) for even, odd in pairs], tensor.dtype)


@rule
def at_least(op: Context, tensor: TensorType, rank: int) -> TensorType:
    """As `numpy.atleast_1d`, `atleast_2d` or `atleast_3d`, for a `rank` of 1, 2 or 3."""
    if tensor.rank >= rank:
        return tensor
    matrix = [*[1] * (min(rank, 2) - tensor.rank), *tensor.shape]
    return with_shape(tensor, [*matrix, 1] if rank == 3 else matrix)
