"""Infers strides where they are the same on every device: for views and contiguous results."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Final, Literal, TypeAlias

import torch
from torch.fx.node import Argument

from symshape.algebra import Dim, Int, Truth, all_of, any_of, eq, maximum, ne, prod, substitute
from symshape.engine.ir.types import Dims

CONTIGUOUS: Final = "contiguous"
Layout: TypeAlias = Dims | Literal["contiguous"] | None  # None means that the strides are unknown.
Named: TypeAlias = Mapping[str, Argument]

# The result of these operators, and of pointwise ones, is contiguous if all their inputs are.
KEEPING_CONTIGUITY = frozenset(
    """
    view reshape view_as reshape_as flatten unflatten squeeze unsqueeze contiguous clone to type_as
    detach alias dropout linear mm bmm addmm baddbmm matmul embedding cat stack softmax log_softmax
    layer_norm rms_norm group_norm batch_norm conv1d conv2d conv3d max_pool2d avg_pool2d pad repeat
    sum mean cumsum tril triu zeros ones full empty rand randn arange new_zeros new_ones new_full
    new_empty zeros_like ones_like full_like empty_like rand_like randn_like gelu relu silu
    """.split()  # noqa: SIM905
)


def strides_of(shape: Dims, layout: Dims | Literal["contiguous"]) -> Dims:
    """The strides of a tensor with this layout."""
    if isinstance(layout, tuple):
        return layout
    steps: list[Dim] = [1]
    for size in reversed(shape[1:]):
        steps.append(steps[-1] * maximum(size, 1))
    return tuple(reversed(steps))[: len(shape)]


def is_dense(shape: Dims, strides: Dims, memory_format: torch.memory_format) -> Truth:
    """The condition that `is_contiguous` tests."""
    order = list(range(len(shape)))
    if memory_format != torch.contiguous_format:
        if len(shape) != (4 if memory_format == torch.channels_last else 5):
            return False
        order = [0, *order[2:], 1]
    expected: Dim = 1
    fitting = []
    for axis in reversed(order):
        fitting.append(any_of([eq(shape[axis], 1), eq(strides[axis], expected)]))
        expected *= shape[axis]
    is_empty = memory_format == torch.contiguous_format and any_of(eq(size, 0) for size in shape)
    return any_of([is_empty, all_of(fitting)])


def can_view(shape: Dims, strides: Dims, view: Dims) -> Truth:
    """The condition that `view` tests: any axes that it merges must be adjacent in memory."""
    # An empty tensor allows any view, so below we may take each size to be at least 1.
    filled = {at_least_1: size for size in shape if isinstance(at_least_1 := maximum(size, 1), Int)}
    steps = [substitute(step, filled) for step in strides]
    cuts = [prod(view[axis:]) for axis in range(len(view))]
    fitting = []
    for outer, inner in itertools.combinations(range(len(shape)), 2):
        are_apart = [ne(size, 1) for size in shape[outer + 1 : inner]]
        is_unit = [eq(shape[outer], 1), eq(shape[inner], 1)]
        is_cut = [eq(prod(shape[inner:]), cut) for cut in cuts]
        is_joined = eq(steps[outer], shape[inner] * steps[inner])
        fitting.append(any_of([*are_apart, *is_unit, *is_cut, is_joined]))
    return any_of([*(eq(size, 0) for size in shape), all_of(fitting)])


def _swapped(strides: Dims, first: int, second: int) -> Sequence[Dim]:
    steps = list(strides)
    steps[first], steps[second] = steps[second], steps[first]
    return steps


def _sliced(shape: Dims, strides: Dims, result: Dims, named: Named) -> Sequence[Dim]:
    steps = list(strides)
    steps[named["dim"]] *= named["step"]
    return steps


def _selected(shape: Dims, strides: Dims, result: Dims, named: Named) -> Sequence[Dim]:
    return [step for axis, step in enumerate(strides) if axis != named["dim"] % len(shape)]


def _unsqueezed(shape: Dims, strides: Dims, result: Dims, named: Named) -> Sequence[Dim]:
    axis = named["dim"] % len(result)
    step = shape[axis] * strides[axis] if axis < len(shape) else 1
    return [*strides[:axis], step, *strides[axis:]]


def _expanded(shape: Dims, strides: Dims, result: Dims, named: Named) -> Sequence[Dim] | None:
    added = len(result) - len(shape)
    pairs = list(zip(shape, result[added:], strict=True))
    if any(old not in (1, new) for old, new in pairs):
        return None
    kept = [step if old == new else 0 for step, (old, new) in zip(strides, pairs, strict=True)]
    return [*[0] * added, *kept]


# The strides of each view, from the input's shape and strides, the result's shape, and the
# arguments by name.
VIEWS: dict[str, Callable[[Dims, Dims, Dims, Named], Sequence[Dim] | None]] = {
    "transpose": lambda _, strides, __, named: _swapped(strides, named["dim0"], named["dim1"]),
    "mT": lambda _, strides, __, named: _swapped(strides, -2, -1),
    "t": lambda _, strides, __, named: strides[::-1],
    "numpy_T": lambda _, strides, __, named: strides[::-1],
    "permute": lambda _, strides, __, named: [strides[axis] for axis in named["dims"]],
    "slice": _sliced,
    "select": _selected,
    "unsqueeze": _unsqueezed,
    "expand": _expanded,
    **dict.fromkeys(
        ("narrow", "split", "split_with_sizes", "chunk", "detach", "alias"),
        lambda _, strides, __, named: strides,
    ),
}
