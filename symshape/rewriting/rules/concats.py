"""Rewrites of Concat and Split, and of the Slices that cut a tensor as they do."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symshape.algebra import prod
from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.rewriting.analysis.facts import GraphFacts, Sizes, is_static
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.noops import permutation
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.slices import static_interval
from symshape.rewriting.rules.views import emit_view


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
    interval = static_interval(editor, node) if concat else None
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
        each for x in slices if editor.may_rewrite(x) and (each := static_interval(editor, x))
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
    lengths = [shape[axis] for name in split.outputs if (shape := facts.shape(name))]
    if len(lengths) < len(orders) or not is_static(lengths):
        return None

    def transposed(name: str, perm: list[int]) -> str:
        return editor.emit(OnnxNode.make("Transpose", [name], editor.fresh_name(name), perm=perm))[
            0
        ]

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
