"""Rewrites that join Transposes and views which other nodes keep apart."""

from __future__ import annotations

import functools

import numpy as np

from symshape.algebra import prod
from symshape.rewriting.analysis.facts import Sizes
from symshape.rewriting.analysis.layouts import ELEMENTWISE, VIEWS, can_follow, layout_change
from symshape.rewriting.ir.constants import Array
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.noops import permutation
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.views import emit_view, keeps_order


@rewrite(*ELEMENTWISE, priority=-1, keeps_groups=True)
def layout_changed_last(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """f(Transpose(x), Transpose(y)) = Transpose(f(x, y)) for an elementwise f, as for a view.

    This is done only where the Transpose or view then meets another, and becomes one with it.
    """
    facts = editor.facts
    if node.outputs[0] not in editor.between_layout_changes:
        return None
    changes = {x: found for x in node.inputs if (found := editor.producer(x, "Transpose", *VIEWS))}
    if not changes:
        return None
    change, *_ = changes.values()
    keys = {layout_change(facts, each) for each in changes.values()}
    if len(keys) > 1 or None in keys:
        return None
    inputs = []
    for name in node.inputs:
        constant = editor.constant(name)
        if name in changes:
            name = changes[name].inputs[0]
        elif constant is None or not can_follow(facts, change, node, constant):
            if name and facts.shape(name) != ():
                return None
        elif change.kind == "Transpose" and prod(constant.dims) != 1:
            undo = functools.partial(_untransposed, change.get_ints("perm") or [])
            if not (name := editor.derive(undo, name) or ""):
                return None
        inputs.append(name)
    (moved,) = editor.emit(node.with_inputs(inputs).with_output(editor.fresh_name(node.outputs[0])))
    editor.producers.pop(moved, None)  # It may be part of a group that runtimes fuse.
    result = facts.shape(node.outputs[0])
    if change.kind in VIEWS:
        facts.add_view(moved, node.outputs[0], facts.shape(change.inputs[0]))
    elif result is not None:
        order = np.argsort(change.get_ints("perm") or [])
        facts.add_view(moved, node.outputs[0], tuple([result[axis] for axis in order]))
    inputs = [moved, *change.inputs[1:]]
    return OnnxNode.make(change.kind, inputs, node.outputs[0], **change.attributes)


def _untransposed(order: list[int], array: Array) -> Array:
    return array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(
        np.argsort(order)
    )


@rewrite("Transpose", builds_sizes=True)
def transposed_view(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """A Transpose that moves only axes of size 1 is a view, and joins a view before it."""
    result = editor.facts.shape(node.outputs[0])
    if result is None or not editor.sole_producer(node.inputs[0], *VIEWS):
        return None
    return emit_view(editor, node.inputs[0], result) if keeps_order(editor, node) else None


@rewrite("Transpose", builds_sizes=True)
def joined_across_view(editor: RewriteEditor, node: OnnxNode) -> str | OnnxNode | None:
    """Transpose(view(Transpose(x))) needs one Transpose if the view only splits or merges axes.

    Axes are split before that Transpose, and merged after it.
    """
    facts, view = editor.facts, editor.sole_producer(node.inputs[0], *VIEWS)
    inner = view and editor.sole_producer(view.inputs[0], "Transpose")
    if view is None or inner is None:
        return None
    first, second, data = permutation(facts, inner), permutation(facts, node), inner.inputs[0]
    names = data, view.inputs[0], node.inputs[0], node.outputs[0]
    source, before, after, result = map(facts.shape, names)
    if not (first and second and source and before and after and result):
        return None
    if runs := _runs(before, after):
        axes = [axis for position in np.argsort(first) for axis in runs[position]]
        split = emit_view(editor, data, tuple([after[axis] for axis in axes]))
        order = [axes.index(axis) for axis in second]
        return split and node.remade("Transpose", [split], perm=order)
    if runs := _runs(after, before):
        order = [first[axis] for position in second for axis in runs[position]]
        moved = OnnxNode.make("Transpose", [data], editor.fresh_name("transposed"), perm=order)
        facts.add_view(moved.outputs[0], data, tuple([source[axis] for axis in order]))
        return emit_view(editor, editor.emit(moved)[0], result)
    return None


def _runs(merged: Sizes, split: Sizes) -> list[list[int]] | None:
    """For each axis of `merged`, the consecutive axes of `split` whose sizes multiply to it."""
    runs: list[list[int]] = []
    end = 0
    for size in merged:
        start = end
        while prod(split[start:end]) != size:
            if (end := end + 1) > len(split):
                return None
        runs.append([*range(start, end)])
    runs[-1] += range(end, len(split))
    return runs if all(size == 1 for size in split[end:]) else None


@rewrite("Gemm", fuses=True)
def transposed_operand(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Gemm(Transpose(a), b) = Gemm(a, b) with `transA` flipped, and likewise for b."""
    for index, flag in enumerate(("transA", "transB")):
        inner = editor.producer(node.inputs[index], "Transpose")
        if inner is not None and permutation(editor.facts, inner) == [1, 0]:
            inputs = [*node.inputs[:index], inner.inputs[0], *node.inputs[index + 1 :]]
            return node.with_attributes(**{flag: int(not node.get_int(flag))}).with_inputs(inputs)
    return None
