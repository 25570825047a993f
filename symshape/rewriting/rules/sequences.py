"""Rewrites that replace sequences and optionals by the tensors in them."""

from __future__ import annotations

import numpy as np

from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import FIRST_SPLIT_INPUT, RewriteEditor
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.views import emit_view

_MAX_PARTS = 256  # A Split gets no more outputs than this.


def _number(editor: RewriteEditor, name: str) -> int | None:
    elements = editor.facts.elements(name)
    return elements[0] if elements and len(elements) == 1 and is_static(elements) else None


def _listed(editor: RewriteEditor, sequence: str) -> list[str] | None:
    """The items of a sequence that is put together from tensors."""
    producer = editor.producer(sequence, "SequenceConstruct", "SequenceEmpty")
    return None if producer is None else producer.inputs[:]


def _items(editor: RewriteEditor, sequence: str) -> list[str] | None:
    """The items of a sequence of known length. A Split is added if they are a tensor's parts."""
    facts, split = editor.facts, editor.producer(sequence, "SplitToSequence")
    if split is None:
        return _listed(editor, sequence)
    data, lengths, axis = split.inputs[0], split.input(1), split.get_int("axis")
    shape, count = facts.shape(data), facts.shape(lengths) if lengths else ()
    if not shape or count is None or not split.get_int("keepdims", 1):
        return None
    sizes = facts.elements(lengths) if lengths else (1,)
    if not count:  # One length stands for all parts, of which the last may be shorter.
        total, step = shape[axis], sizes[0] if sizes else 0
        if not isinstance(total, int) or not isinstance(step, int) or step < 1:
            return None
        sizes = tuple(
            [min(step, total - start) for start in range(0, total, step)[: _MAX_PARTS + 1]]
        )
        count = (len(sizes),)
    if not isinstance(count[0], int) or not 0 < count[0] <= _MAX_PARTS:
        return None
    if sizes and is_static(sizes):
        return editor.split(data, axis % len(shape), sizes)
    if editor.opset < FIRST_SPLIT_INPUT or facts.dtype(lengths) != "int64":
        return None
    parts = [editor.fresh_name("part") for _ in range(count[0])]
    return editor.emit(OnnxNode.make("Split", [data, lengths], parts, axis=axis))


@rewrite("SequenceInsert", "SequenceErase")
def edited_sequence(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Inserting or erasing an item of a SequenceConstruct gives another SequenceConstruct."""
    items, inserts = _listed(editor, node.inputs[0]), node.kind == "SequenceInsert"
    if items is None or len(items) >= _MAX_PARTS:
        return None
    last, given = len(items) - (not inserts), node.input(1 + inserts)
    position = _number(editor, given) if given else last
    if position is None or not -len(items) <= position <= last:
        return None
    position += len(items) * (position < 0)
    items[position : position + (not inserts)] = node.inputs[1:2] if inserts else []
    return node.remade("SequenceConstruct", items) if items else None


@rewrite("SequenceAt")
def known_item(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """SequenceAt(SequenceConstruct(a, b), 1) = b, and likewise for the parts of a tensor."""
    position = _number(editor, node.inputs[1])
    items = None if position is None else _items(editor, node.inputs[0])
    if position is None or not items or not -len(items) <= position < len(items):
        return None
    return items[position]


@rewrite("SequenceAt")
def item_of_equal_parts(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Item i of x, split into any number of parts of length k, is x[i*k : (i + 1)*k].

    If the axis is dropped, the item is Gather(x, i).
    """
    facts, split = editor.facts, editor.producer(node.inputs[0], "SplitToSequence")
    if split is None:
        return None
    data, length, axis = split.inputs[0], split.input(1), split.get_int("axis")
    if not split.get_int("keepdims", 1):
        is_plain = not length and facts.shape(node.inputs[1]) == ()
        return node.remade("Gather", [data, node.inputs[1]], axis=axis) if is_plain else None
    step = 1 if not length else _number(editor, length) if facts.shape(length) == () else None
    position = _number(editor, node.inputs[1])
    if not step or position is None or not 0 <= position * step < 2**62:
        return None
    return editor.slice(data, axis, position * step, (position + 1) * step, node.outputs[0])


@rewrite("ConcatFromSequence", builds_sizes=True)
def concatenated_items(editor: RewriteEditor, node: OnnxNode) -> str | OnnxNode | None:
    """ConcatFromSequence of known items is their Concat. Stacking them is a view of that."""
    facts, axis, items = editor.facts, node.get_int("axis"), _items(editor, node.inputs[0])
    if not items or not node.get_int("new_axis"):
        return node.remade("Concat", items, axis=axis) if items else None
    result = facts.shape(node.outputs[0])
    if result is None or (axis := axis % len(result)) == len(result) - 1:
        return None  # Items that are stacked along the last axis are interleaved.
    (joined,) = editor.emit(OnnxNode.make("Concat", items, editor.fresh_name("items"), axis=axis))
    merged = (*result[:axis], result[axis] * result[axis + 1], *result[axis + 2 :])
    facts.add_view(joined, node.outputs[0], merged)
    return emit_view(editor, joined, result)


@rewrite("OptionalGetElement", "OptionalHasElement")
def known_optional(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Optional(x) has the element x, and Optional() has none."""
    optional = editor.producer(node.inputs[0], "Optional")
    if optional is None or node.kind == "OptionalGetElement":
        return (optional and optional.input(0)) or None
    answer = Constant.of(np.array(bool(optional.input(0))))
    return editor.add_constant(editor.fresh_name("has_element"), answer)
