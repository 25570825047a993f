"""Rewrites of reductions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.noops import permutation
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.views import unit_axes

_REDUCTIONS = (
    "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "ArgMax", "ArgMin",
)  # fmt: skip
# These may take their elements in any order and grouping, apart from rounding.
_ORDERLESS = ("ReduceMax", "ReduceMin", "ReduceSum", "ReduceMean")


def _reduced_axes(editor: RewriteEditor, node: OnnxNode) -> list[int] | None:
    shape, is_arg = editor.facts.shape(node.inputs[0]), node.kind.startswith("Arg")
    axes = (node.get_int("axis"),) if is_arg else editor.argument(node, 1, "axes")
    if not shape or axes is None or not is_static(axes):
        return None
    if not axes:
        return None if node.get_int("noop_with_empty_axes") else [*range(len(shape))]
    return sorted({axis % len(shape) for axis in axes})


def _is_never_empty(editor: RewriteEditor, name: str) -> bool:
    return all(editor.facts.holds(size >= 1) for size in editor.facts.shape(name) or (0,))


@rewrite(*VIEWS)
def kept_or_dropped_axes(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A view that puts back or drops the axes of a reduction only flips its `keepdims`."""
    facts, inner = editor.facts, editor.sole_producer(node.inputs[0], *_REDUCTIONS)
    axes = inner and _reduced_axes(editor, inner)
    if inner is None or not axes:
        return None
    shape, keeps = facts.shape(inner.inputs[0]) or (), inner.get_int("keepdims", 1)
    kept = tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    dropped = tuple([size for axis, size in enumerate(shape) if axis not in axes])
    shapes = facts.shape(node.inputs[0]), facts.shape(node.outputs[0])
    if shapes != ((kept, dropped) if keeps else (dropped, kept)):
        return None
    # Older versions of onnxruntime refuse to drop an empty axis.
    if keeps and not all(facts.holds(shape[axis] >= 1) for axis in axes):
        return None
    return inner.with_attributes(keepdims=int(not keeps)).with_output(node.outputs[0])


@rewrite(*_ORDERLESS, fuses=True)
def joined_reductions(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A reduction of the same reduction is one reduction over the axes of both."""
    inner, dtype = (
        editor.sole_producer(node.inputs[0], node.kind),
        editor.facts.dtype(node.inputs[0]),
    )
    keeps = node.get_int("keepdims", 1)
    if inner is None or inner.get_int("keepdims", 1) != keeps or dtype is None or dtype.kind != "f":
        return None
    first, second, data = _reduced_axes(editor, inner), _reduced_axes(editor, node), inner.inputs[0]
    if not first or not second or not _is_never_empty(editor, data):
        return None
    left = [x for x in range(len(editor.facts.shape(data) or ())) if keeps or x not in first]
    axes = sorted({*first, *(left[axis] for axis in second)})
    return _reducing(editor, node, data, axes)


@rewrite(*_ORDERLESS, fuses=True)
def reduced_layout_change(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A reduction needs no Transpose or Unsqueeze that only moves or adds axes which it drops."""
    facts, inner = editor.facts, editor.sole_producer(node.inputs[0], "Transpose", "Unsqueeze")
    axes = inner and _reduced_axes(editor, node)
    if not inner or not axes or node.get_int("keepdims", 1):
        return None
    data, shape = inner.inputs[0], facts.shape(node.inputs[0]) or ()
    if not _is_never_empty(editor, data):
        return None
    origins: Sequence[int | None] | None = permutation(facts, inner)
    if inner.kind == "Unsqueeze":
        added, old = unit_axes(facts, facts.shape(data) or (), shape), itertools.count()
        origins = added and [None if axis in added else next(old) for axis in range(len(shape))]
    if not origins:
        return None
    kept = [origin for axis, origin in enumerate(origins) if axis not in axes]
    reduced = sorted(origin for axis in axes if (origin := origins[axis]) is not None)
    left = [axis for axis in range(len(facts.shape(data) or ())) if axis not in reduced]
    return _reducing(editor, node, data, reduced) if reduced and kept == left else None


def _reducing(editor: RewriteEditor, node: OnnxNode, data: str, axes: list[int]) -> OnnxNode:
    if editor.opset < (13 if node.kind == "ReduceSum" else 18):  # The axes became an input then.
        return node.with_attributes(axes=axes).with_inputs([data])
    return node.with_inputs([data, editor.integers(axes)])
