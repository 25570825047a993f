"""Rewrites of Slice."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from symshape.algebra import Dim
from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.noops import same_shape
from symshape.rewriting.rules.registry import rewrite

TO_THE_END = 2**63 - 1
_Range: TypeAlias = tuple[int, int, int]  # A start, an end and a step.


@rewrite("Slice")
def whole_slice(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """A forward slice that keeps the shape returns its input. A backward one would reverse it."""
    steps = editor.argument(node, 4, "steps")
    is_forward = steps is not None and all(editor.facts.holds(step >= 1) for step in steps)
    return same_shape(editor, node) if is_forward else None


@rewrite("Slice")
def constant_slice(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Replace computed positions in a forward slice by constants.

    Slice clamps a position to the axis, so INT64_MAX can replace one that is at or past the end. It
    counts a negative position from the end, so `-k` can replace `size - k`.
    """
    facts, shape = editor.facts, editor.facts.shape(node.inputs[0])
    if len(node.inputs) < 3 or shape is None or facts.dtype(node.inputs[1]) != "int64":
        return None
    if node.inputs[1] in facts.constants and node.inputs[2] in facts.constants:
        return None
    axes, steps = editor.argument(node, 3, "axes"), editor.argument(node, 4, "steps")
    if (
        axes is None
        or steps is None
        or not is_static(axes)
        or not is_static(steps)
        or min(steps, default=1) < 1
    ):
        return None

    def fixed(position: Dim, size: Dim) -> Dim:
        if isinstance(position, int):
            return position
        if facts.holds(position >= size):
            return TO_THE_END
        gap = facts.prover.simplify(position - size)
        return gap if isinstance(gap, int) and gap < 0 and facts.holds(position >= 0) else position

    inputs = node.inputs[:]
    for index in (1, 2):
        positions = facts.elements(inputs[index])
        if positions and not is_static(positions):
            sizes = [shape[axis] for axis in axes or range(len(positions))]
            if is_static(constants := [*map(fixed, positions, sizes)]):
                inputs[index] = editor.integers(constants)
    return node.with_inputs(inputs) if inputs != node.inputs else None


@rewrite("Slice")
def joined_slices(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A Slice of a Slice is one Slice, along the axes of both."""
    data, inner = node.inputs[0], editor.producer(node.inputs[0], "Slice")
    shape = inner and editor.facts.shape(inner.inputs[0])
    if (
        not inner
        or not shape
        or not (editor.is_last_use(data) or editor.is_read_only_by(data, "Slice"))
    ):
        return None
    first, second = (_constant_ranges(editor, each, len(shape)) for each in (inner, node))
    if not first or not second:
        return None
    ranges = first | second
    for axis in first.keys() & second.keys():
        if (both := _composed(first[axis], second[axis], shape[axis])) is None:
            return None
        ranges[axis] = both
    starts, ends, steps = zip(*ranges.values(), strict=True)
    arguments = map(editor.integers, (starts, ends, [*ranges], steps))
    return node.with_inputs([inner.inputs[0], *arguments])


def _composed(first: _Range, second: _Range, size: Dim) -> _Range | None:
    """One range for two forward ranges in a row.

    Positions that count from the end are combined only on an axis of fixed size.
    """
    if min(first[2], second[2]) < 1 or (not isinstance(size, int) and min(*first, *second) < 0):
        return None
    both = range(size if isinstance(size, int) else TO_THE_END)[slice(*first)][slice(*second)]
    return min(both.start, TO_THE_END), min(both.stop, TO_THE_END), min(both.step, TO_THE_END)


class AxisInterval(NamedTuple):
    """The positions from `start` up to `end` on one axis."""

    axis: int
    start: int
    end: int


def static_interval(editor: RewriteEditor, node: OnnxNode) -> AxisInterval | None:
    """What a Slice takes, if that is some consecutive positions on one axis of fixed size."""
    shape = editor.facts.shape(node.inputs[0])
    ranges = _constant_ranges(editor, node, len(shape)) if shape else None
    if not shape or not ranges or len(ranges) > 1:
        return None
    ((axis, (start, end, step)),) = ranges.items()
    taken = range(size)[start:end] if isinstance(size := shape[axis], int) and step == 1 else None
    return AxisInterval(axis, taken.start, taken.stop) if taken else None


def _constant_ranges(editor: RewriteEditor, node: OnnxNode, rank: int) -> dict[int, _Range] | None:
    """The start, end and step on each axis, if they are inputs whose elements are numbers."""
    given = [editor.facts.elements(editor.current(x)) if x else () for x in node.inputs[1:]]
    lists = [each for each in given if each is not None and is_static(each)]
    if len(lists) < max(len(given), 2):
        return None
    starts, ends, axes, steps = [*lists, (), ()][:4]
    ranges = zip(starts, ends, steps or [1] * len(starts), strict=True)
    return {
        axis % rank: each for axis, each in zip(axes or range(len(starts)), ranges, strict=True)
    }
