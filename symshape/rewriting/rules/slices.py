"""Rewrites of Slice, Split and Concat, which cut a tensor into parts and join them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from symshape.algebra import Dim, prod
from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.rewriting.analysis.facts import GraphFacts, Sizes, is_static
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.noops import permutation, same_shape
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.views import emit_view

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


class _AxisInterval(NamedTuple):
    """The positions from `start` up to `end` on one axis."""

    axis: int
    start: int
    end: int


def _static_interval(editor: RewriteEditor, node: OnnxNode) -> _AxisInterval | None:
    """What a Slice takes, if that is some consecutive positions on one axis of fixed size."""
    shape = editor.facts.shape(node.inputs[0])
    ranges = _constant_ranges(editor, node, len(shape)) if shape else None
    if not shape or not ranges or len(ranges) > 1:
        return None
    ((axis, (start, end, step)),) = ranges.items()
    taken = range(size)[start:end] if isinstance(size := shape[axis], int) and step == 1 else None
    return _AxisInterval(axis, taken.start, taken.stop) if taken else None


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


def _axis(facts: GraphFacts, node: OnnxNode) -> int:
    """The axis of a Concat or a Split. It is counted from the front if the rank is known."""
    axis, shape = node.get_int("axis"), facts.shape(node.outputs[0])
    return axis % len(shape) if shape else axis


@rewrite("Concat")
def nested_concats(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Concat(Concat(a, b), c) = Concat(a, b, c) along one axis."""
    facts, parts = editor.facts, []
    for name in node.inputs:
        inner = editor.sole_producer(name, "Concat")
        parts += inner.inputs if inner and _axis(facts, inner) == _axis(facts, node) else [name]
    return node.with_inputs(parts) if parts != node.inputs else None


@rewrite("Concat")
def undone_split(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """All parts of Split(x), concatenated in order along the same axis, are x."""
    for start, name in enumerate(node.inputs):
        split = editor.producer(name, "Split")
        if split is not None and _axis(editor.facts, split) == _axis(editor.facts, node):
            end = start + len(split.outputs)
            if node.inputs[start:end] == split.outputs:
                return node.with_inputs([*node.inputs[:start], split.inputs[0], *node.inputs[end:]])
    return None


@rewrite("Slice")
def sliced_concat(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A Slice that takes whole parts of a Concat is the Concat of those parts."""
    facts, concat = editor.facts, editor.producer(node.inputs[0], "Concat")
    interval = _static_interval(editor, node) if concat else None
    if concat is None or interval is None or interval.axis != _axis(facts, concat):
        return None
    shapes = [shape for name in concat.inputs if (shape := facts.shape(name))]
    others = {(*shape[: interval.axis], *shape[interval.axis + 1 :]) for shape in shapes}
    if len(shapes) < len(concat.inputs) or len(others) > 1:
        return None
    offsets = [0, *itertools.accumulate(shape[interval.axis] for shape in shapes)]
    if interval.start not in offsets or interval.end not in offsets:
        return None
    parts = concat.inputs[offsets.index(interval.start) : offsets.index(interval.end)]
    return node.remade("Concat", parts, axis=interval.axis)


@rewrite("Slice", builds_sizes=True)
def slices_as_split(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Slices that cut an axis of a tensor into consecutive parts are one Split."""
    data = node.inputs[0]
    slices = [x for x in editor.consumers(data) if x.kind == "Slice" and x.inputs[0] == data]
    if len(slices) < 2 or slices[0].outputs != node.outputs or editor.facts.elements(data):
        return None
    if any(editor.is_read_only_by(each.outputs[0], "Slice") for each in slices):
        return None  # It is better to join those Slices.
    intervals = [
        each for x in slices if editor.may_rewrite(x) and (each := _static_interval(editor, x))
    ]
    if len(intervals) < len(slices) or len({each.axis for each in intervals}) > 1:
        return None
    parts, axis = sorted({*intervals}), intervals[0].axis
    bounds = [0, *(part.end for part in parts)]
    if bounds != [*(part.start for part in parts), (editor.facts.shape(data) or ())[axis]]:
        return None
    outputs = editor.split(data, axis, [part.end - part.start for part in parts])
    return editor.replace_siblings(node, slices, [outputs[parts.index(each)] for each in intervals])


@rewrite("Concat", fuses=True)
def reordered_parts(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """The parts of Split(x) in another order, as from a roll, are a Gather of x.

    That is left undone on the last axis, where a Gather would copy single elements.
    """
    facts, split = editor.facts, editor.producer(node.inputs[0], "Split")
    if split is None or sorted(node.inputs) != sorted(split.outputs):
        return None
    axis, rank = _axis(facts, node), len(facts.shape(node.outputs[0]) or ())
    shapes = [facts.shape(name) for name in split.outputs]
    lengths = [shape[axis] for shape in shapes if shape and len(shape) == rank]
    if axis != _axis(facts, split) or len(lengths) < len(shapes) or axis == rank - 1:
        return None
    if not is_static(lengths) or sum(lengths) > MAX_ELEMENTS:
        return None
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    positions = dict(zip(split.outputs, itertools.starmap(range, bounds), strict=True))
    indices = [position for name in node.inputs for position in positions[name]]
    return node.remade("Gather", [split.inputs[0], editor.integers(indices)], axis=axis)


def _readers_of_parts(editor: RewriteEditor, split: OnnxNode | None, *kinds: str) -> list[OnnxNode]:
    """The one reader of each part of a Split, if all are of these kinds and not yet rewritten."""
    if split is None or len(split.outputs) < 2 or editor.facts.elements(split.inputs[0]):
        return []
    if not all(editor.is_last_use(x) and editor.is_read_only_by(x, *kinds) for x in split.outputs):
        return []
    readers = [editor.consumers(name)[0] for name in split.outputs]
    outputs = [reader.outputs[0] for reader in readers]
    visited = editor.producers, editor.constants, editor.namespace.replacements
    return [] if any(name in names for name in outputs for names in visited) else readers


@rewrite(*VIEWS, builds_sizes=True, priority=1)
def viewed_before_split(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """If each part of a Split is viewed alike, the Split can take one view of the whole instead."""
    facts, split = editor.facts, editor.producer(node.inputs[0], "Split")
    views = _readers_of_parts(editor, split, *VIEWS)
    shapes = [shape for view in views if (shape := facts.shape(view.outputs[0]))]
    source = split and facts.shape(split.inputs[0])
    if not split or not source or not views or len(shapes) < len(views):
        return None
    axis, first = _cut_axis(shapes, source[: _axis(facts, split)]), shapes[0]
    if axis is None or not is_static(lengths := [shape[axis] for shape in shapes]):
        return None
    whole = emit_view(editor, split.inputs[0], (*first[:axis], sum(lengths), *first[axis + 1 :]))
    return whole and editor.replace_siblings(node, views, editor.split(whole, axis, lengths))


@rewrite("Transpose", builds_sizes=True, priority=1)
def transposed_before_split(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """If each part of a Split is transposed alike, the whole can be transposed instead.

    One of three parts may also have its last two axes swapped, as an attention's keys do.
    """
    facts, split = editor.facts, editor.producer(node.inputs[0], "Split")
    transposes = _readers_of_parts(editor, split, "Transpose")
    orders = [permutation(facts, each) or [] for each in transposes]
    if not split or not orders or not all(orders) or (axis := _axis(facts, split)) < 0:
        return None
    order = max(orders, key=orders.count)
    swap = [*range(len(order))[:-2], *range(len(order))[:-3:-1]]
    others = [each for each in orders if each != order]
    if others and (len(orders) < 3 or others != [[order[position] for position in swap]]):
        return None
    readers = (reader for each in transposes for reader in editor.consumers(each.outputs[0]))
    if order == swap and any(reader.kind == "MatMul" for reader in readers):
        return None  # A runtime fuses such a Transpose into its product.
    lengths = [shape[axis] for name in split.outputs if (shape := facts.shape(name))]
    if len(lengths) < len(orders) or not is_static(lengths):
        return None

    def transposed(name: str, perm: list[int]) -> str:
        transpose = OnnxNode.make("Transpose", [name], editor.fresh_name(name), perm=perm)
        return editor.emit(transpose)[0]

    parts = editor.split(transposed(split.inputs[0], order), order.index(axis), lengths)
    parts = [
        x if own == order else transposed(x, swap) for x, own in zip(parts, orders, strict=True)
    ]
    return editor.replace_siblings(node, transposes, parts)


def _cut_axis(shapes: Sequence[Sizes], leading: Sizes) -> int | None:
    """The one axis on which the shapes may differ, if the axes before it hold just `leading`."""
    for axis in range(len(shapes[0])):
        others = {(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}
        if len(others) == 1 and prod(shapes[0][:axis]) == prod(leading):
            return axis
    return None
