"""`Layout`, and torch's algorithms on strides.

The algorithms compare sizes and strides, which are formulas. They ask a `Case` for each outcome.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from symshape.algebra import Dim, Truth, all_of, any_of, eq, ne, prod
from symshape.engine.ir import Dims, DType, Unknown
from symshape.engine.ir.types import is_empty

CONTIGUOUS = "torch.contiguous_format"
CHANNELS_LAST = {4: "torch.channels_last", 5: "torch.channels_last_3d"}  # by rank


class Case(Protocol):
    """Some sizes, at all of which torch takes the same decisions."""

    def holds(self, condition: Truth) -> bool: ...
    def at_least_1(self, size: Dim) -> Dim: ...


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage.

    `is_view` says that the storage is that of an input of the operator at hand, and not a new one.
    """

    shape: Dims
    dtype: DType | None
    known_strides: Dims | None = None
    offset: Dim = 0
    is_view: bool = False

    @property
    def strides(self) -> Dims:
        """If they are not known, reading them ends the rule."""
        if self.known_strides is None:
            raise Unknown
        return self.known_strides

    @property
    def rank(self) -> int:
        return len(self.shape)

    def strided(self, shape: Iterable[Dim], strides: Iterable[Dim], shift: Dim = 0) -> Layout:
        """Other elements of the same storage, which begin `shift` elements later."""
        return Layout(tuple(shape), self.dtype, tuple(strides), self.offset + shift, self.is_view)

    def taking(self, axes: Sequence[int]) -> Layout:
        """A view with these axes, in this order."""
        return self.strided([self.shape[i] for i in axes], [self.strides[i] for i in axes])


def inside_out(rank: int, memory_format: str = CONTIGUOUS) -> list[int]:
    """A memory format's axes, from the one with the smallest stride to that with the largest."""
    axes = list(reversed(range(rank)))
    return axes if memory_format == CONTIGUOUS else [1, *axes[:-2], 0]


# Tests


@lru_cache(maxsize=256)
def is_contiguous(x: Layout, memory_format: str = CONTIGUOUS) -> Truth:
    """The condition that `Tensor.is_contiguous` tests."""
    if memory_format not in (CONTIGUOUS, CHANNELS_LAST.get(x.rank)):
        return False
    expected: Dim = 1
    fitting = []
    for axis in inside_out(x.rank, memory_format):
        fitting.append(any_of([eq(x.shape[axis], 1), eq(x.strides[axis], expected)]))
        expected *= x.shape[axis]
    return any_of([memory_format == CONTIGUOUS and is_empty(x.shape), all_of(fitting)])


def is_dense(case: Case, x: Layout) -> bool:
    """Whether some permutation of its axes is contiguous."""
    left = list(range(x.rank))
    expected: Dim = 1
    while left := [axis for axis in left if x.shape[axis] != 1]:
        # An axis whose stride is the expected formula needs no decision.
        candidates = itertools.chain(
            (axis for axis in left if x.strides[axis] == expected),
            (axis for axis in left if case.holds(eq(x.strides[axis], expected))),
            (axis for axis in left if case.holds(eq(x.shape[axis], 1))),
        )
        if (axis := next(candidates, None)) is None:
            return case.holds(is_empty(x.shape))
        left.remove(axis)
        expected *= x.shape[axis]
    return True


def has_default_strides(case: Case, x: Layout) -> bool:
    """Whether its strides are plainly those of a new tensor, even on axes of size 1."""
    return x.strides == allocated(case, x).strides


def suggested_format(case: Case, x: Layout) -> str:
    """As `suggest_memory_format`, which reads the strides of axes of size 1 too."""
    if x.known_strides is None and x.rank in CHANNELS_LAST and case.holds(is_empty(x.shape)):
        return CONTIGUOUS
    if x.rank not in CHANNELS_LAST or has_default_strides(case, x):
        return CONTIGUOUS
    least = x.strides[1]
    needs = [ne(least, 0)]
    for axis in inside_out(x.rank, CHANNELS_LAST[x.rank]):
        needs += [x.shape[axis] >= 1, x.strides[axis] >= least]
        needs.append(axis != 0 or ne(least, x.strides[1]))
        least = x.strides[axis] * x.shape[axis]
    return CHANNELS_LAST[x.rank] if case.holds(all_of(needs)) else CONTIGUOUS


def merged_axes(shape: Dims, view: Dims) -> list[tuple[int, int, Truth]]:
    """The pairs of axes that a view may merge, each with the condition under which it does not."""
    cuts = [prod(view[axis:]) for axis in range(len(view))]
    pairs: list[tuple[int, int, Truth]] = []
    for inner in (axis for axis, size in enumerate(shape) if axis and size != 1):
        if (trailing := prod(shape[inner:])) in cuts:
            continue
        is_cut = [eq(shape[inner], 1), *(eq(trailing, cut) for cut in cuts)]
        for outer in range(inner):
            are_apart = [ne(size, 1) for size in shape[outer + 1 : inner]]
            unmerged = any_of([eq(shape[outer], 1), *are_apart, *is_cut])
            if unmerged is not True:
                pairs.append((outer, inner, unmerged))
    return pairs


def can_view(x: Layout, shape: Dims) -> Truth:
    """The condition that `view` tests: any axes that it merges must be adjacent in memory."""
    fitting = (
        any_of([unmerged, eq(x.strides[outer], x.shape[inner] * x.strides[inner])])
        for outer, inner, unmerged in merged_axes(x.shape, shape)
    )
    return any_of([is_empty(x.shape), all_of(fitting)])


# New tensors. `like` gives the shape and the dtype.


def allocated(case: Case, like: Layout, memory_format: str = CONTIGUOUS) -> Layout:
    if memory_format != CONTIGUOUS:
        return in_order(like, inside_out(like.rank, memory_format), like.shape)
    return in_order(like, inside_out(like.rank), [*map(case.at_least_1, like.shape)])


def in_order(like: Layout, axes: Sequence[int], sizes: Sequence[Dim]) -> Layout:
    """A new tensor whose axes lie in this order, innermost first, and count as these sizes."""
    strides: list[Dim] = [0] * like.rank
    stride: Dim = 1
    for axis in axes:
        strides[axis], stride = stride, stride * sizes[axis]
    return Layout(like.shape, like.dtype, tuple(strides))


def preserved(case: Case, x: Layout) -> Layout:
    """As `empty_like`: the same strides if they are dense, and else the same order of axes."""
    if is_dense(case, x):
        return Layout(x.shape, x.dtype, x.strides)
    return in_order(x, _sorted_axes(case, x.shape, [x.strides]), [*map(case.at_least_1, x.shape)])


def elementwise(case: Case, like: Layout, operands: Sequence[Layout]) -> Layout:
    """The result that `TensorIterator` allocates. Its axes are ordered as the operands' are."""
    shape = like.shape
    if all(has_default_strides(case, x) for x in operands) and (
        all(x.shape == shape for x in operands) or not case.holds(is_empty(shape))
    ):
        return allocated(case, like)
    if all(x.rank == like.rank and case.holds(all_of(map(eq, x.shape, shape))) for x in operands):
        for memory_format in (CONTIGUOUS, CHANNELS_LAST[4]):
            if case.holds(all_of(is_contiguous(x, memory_format) for x in operands)):
                return allocated(case, like, memory_format)
        first = operands[0].strides
        are_alike = all_of(same for x in operands for same in map(eq, x.strides, first))
        if case.holds(are_alike) and is_dense(case, operands[0]):
            return Layout(shape, like.dtype, first)
    return iterated(case, like, [broadcast_strides(case, x, shape) for x in operands])


def iterated(case: Case, like: Layout, operands: Sequence[Dims]) -> Layout:
    """As `elementwise` without its shortcuts, given the operands' strides after broadcasting."""
    axes = _sorted_axes(case, like.shape, operands)
    return (
        allocated(case, like) if axes == inside_out(like.rank) else in_order(like, axes, like.shape)
    )


def broadcast_strides(case: Case, x: Layout, shape: Dims) -> Dims:
    added = len(shape) - x.rank
    axes = zip(x.shape, shape[added:], x.strides, strict=True)
    return (*[0] * added, *(stride if case.holds(eq(old, new)) else 0 for old, new, stride in axes))


def _sorted_axes(case: Case, shape: Dims, operands: Sequence[Dims]) -> list[int]:
    """The axes by rising stride. The first operand that broadcasts neither of two axes decides.

    That is no total order, so the result depends on this being an insertion sort, as in torch.
    """

    def is_outer(one: int, other: int) -> bool | None:
        for strides in operands:
            a, b = strides[one], strides[other]
            if case.holds(any_of([eq(a, 0), eq(b, 0)])):
                continue
            if case.holds(a < b):
                return False
            if case.holds(any_of([a > b, shape[one] > shape[other]])):
                return True
        return None

    axes = inside_out(len(shape))
    for moving in range(1, len(axes)):
        for earlier in reversed(range(moving)):
            verdict = is_outer(axes[earlier], axes[moving])
            if verdict:
                axes[earlier], axes[moving] = axes[moving], axes[earlier]
                moving = earlier
            elif verdict is not None:
                break
    return axes


# Views, and copies where there is none


def viewed(case: Case, x: Layout, shape: Dims) -> Layout:
    """As `view`, where `can_view` holds."""
    if has_default_strides(case, x):
        return x.strided(shape, allocated(case, Layout(shape, None)).strides)
    if case.holds(is_empty(x.shape)):
        is_same = x.rank == len(shape) and case.holds(all_of(map(eq, x.shape, shape)))
        return x if is_same else x.strided(shape, allocated(case, Layout(shape, None)).strides)
    # Each run of axes that are adjacent in memory is divided among the view's axes, from the last.
    strides: list[Dim] = []
    sizes, base = list(shape), x.strides[-1]
    run: Dim = 1
    taken: Dim = 1
    for axis in reversed(range(x.rank)):
        run *= x.shape[axis]
        if axis and case.holds(eq(x.shape[axis - 1], 1) | eq(x.strides[axis - 1], run * base)):
            continue
        while sizes and (not axis or case.holds((taken < run) | eq(sizes[-1], 1))):
            strides.append(taken * base)
            taken *= sizes.pop()
        base, run, taken = x.strides[axis - 1], 1, 1
    return x.strided(shape, reversed(strides))


def reshaped(case: Case, x: Layout, shape: Dims) -> Layout:
    return viewed(case, x if case.holds(can_view(x, shape)) else allocated(case, x), shape)


def made_contiguous(case: Case, x: Layout, memory_format: str = CONTIGUOUS) -> Layout:
    return x if case.holds(is_contiguous(x, memory_format)) else allocated(case, x, memory_format)


def unsqueezed(x: Layout, axis: int) -> Layout:
    stride = x.shape[axis] * x.strides[axis] if axis < x.rank else 1
    return x.strided(
        [*x.shape[:axis], 1, *x.shape[axis:]], [*x.strides[:axis], stride, *x.strides[axis:]]
    )


def expanded(case: Case, x: Layout, shape: Dims) -> Layout:
    if not x.rank:
        return x.strided(shape, [0] * len(shape))
    strides = list(broadcast_strides(case, x, shape))
    for axis in reversed(range(len(shape) - x.rank)):
        if strides[axis + 1] != 0 and case.holds(eq(shape[axis], 1)):
            strides[axis] = shape[axis + 1] * strides[axis + 1]
    return x.strided(shape, strides)
