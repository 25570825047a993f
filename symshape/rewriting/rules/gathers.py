"""Rewrites of gathers and scatters whose indices only count up, as in `x[arange(n), 2:]`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from symshape.algebra import Dim, prod
from symshape.rewriting.analysis.facts import Sizes
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.ir.constants import Array
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.slices import TO_THE_END
from symshape.rewriting.rules.views import emit_view, unit_axes, view_of

_MAX_DEPTH = 7  # How many nodes are searched backward. Exporters' patterns need six.


@frozen
class _Ramp:
    """An integer tensor whose element at an index is `start + sum(index * steps)`.

    An axis of size 1 has the step 0.
    """

    start: Dim
    steps: Sizes


def _ramp(editor: RewriteEditor, name: str, depth: int = _MAX_DEPTH) -> _Ramp | None:
    facts, name = editor.facts, editor.current(name)
    shape, producer = facts.shape(name), editor.producers.get(name)
    if shape is None or facts.dtype(name) != "int64":
        return None
    if (array := editor.array(name)) is not None:
        return _ramp_in(array)
    if (elements := facts.elements(name)) and len(elements) == 1:
        return _Ramp(elements[0], (0,) * len(shape))
    if producer is None or not depth:
        return None
    inputs = [editor.current(source) for source in producer.inputs]
    if producer.kind == "Range":
        start, step = facts.elements(inputs[0]), facts.elements(inputs[2])
        return _Ramp(start[0], (0 if shape == (1,) else step[0],)) if start and step else None
    if producer.kind in VIEWS:
        inner, before = _ramp(editor, inputs[0], depth - 1), facts.shape(inputs[0])
        if inner is None or before is None or _non_unit(before) != _non_unit(shape):
            return None
        steps = (step for step, size in zip(inner.steps, before, strict=True) if size != 1)
        return _Ramp(inner.start, tuple([0 if size == 1 else next(steps) for size in shape]))
    if producer.kind == "Slice" and len(shape) == 1 and len(inputs) > 1:
        inner, first = _ramp(editor, inputs[0], depth - 1), facts.elements(inputs[1])
        if inner is None or not first or editor.argument(producer, 4, "steps") not in ((), (1,)):
            return None
        ramp = _Ramp(
            inner.start + first[0] * inner.steps[0], (0,) if shape == (1,) else inner.steps
        )
        return ramp if facts.holds(first[0] >= 0) else None
    if producer.kind == "Expand":
        return _broadcast(editor, inputs[0], shape, depth)
    if producer.kind in ("Add", "Mul"):
        a, b = (_broadcast(editor, source, shape, depth) for source in inputs)
        return None if a is None or b is None else _combined(producer.kind, a, b)
    return None


def _non_unit(shape: Sizes) -> list[Dim]:
    return [size for size in shape if size != 1]


def _ramp_in(array: Array) -> _Ramp | None:
    if not array.size:
        return None
    start = int(array.flat[0])
    steps = [int(np.diff(array, axis=i).flat[0]) if n > 1 else 0 for i, n in enumerate(array.shape)]
    positions: Sequence[Array] = np.indices(array.shape, sparse=True)
    expected = start + sum(step * index for step, index in zip(steps, positions, strict=True))
    return _Ramp(start, tuple(steps)) if (array == expected).all() else None


def _broadcast(editor: RewriteEditor, name: str, result: Sizes, depth: int) -> _Ramp | None:
    """A ramp broadcast to `result`. It fails if an axis with a step might be stretched from 1."""
    ramp, shape = _ramp(editor, name, depth - 1), editor.facts.shape(name)
    if ramp is None or shape is None:
        return None
    added = len(result) - len(shape)
    axes = zip(ramp.steps, shape, result[added:], strict=True)
    if not all(step == 0 or editor.facts.equal(before, after) for step, before, after in axes):
        return None
    return _Ramp(ramp.start, (0,) * added + ramp.steps)


def _combined(kind: str, a: _Ramp, b: _Ramp) -> _Ramp | None:
    if kind == "Add":
        return _Ramp(
            a.start + b.start, tuple([x + y for x, y in zip(a.steps, b.steps, strict=True)])
        )
    for ramp, factor in ((a, b), (b, a)):
        if all(step == 0 for step in factor.steps):
            return _Ramp(ramp.start * factor.start, tuple([s * factor.start for s in ramp.steps]))
    return None


@rewrite("Gather", builds_sizes=True)
def gather_in_order(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A Gather whose indices count through the whole axis in row-major order is a view."""
    facts, (data, indices) = editor.facts, node.inputs
    source, shape, axis = facts.shape(data), facts.shape(indices), node.get_int("axis", 0)
    if not source or shape is None or not facts.equal(prod(shape), source[axis]):
        return None
    ramp = _ramp(editor, indices)
    if ramp is None or ramp.start != 0:
        return None
    strides = (prod(shape[index + 1 :]) for index in range(len(shape)))
    triples = zip(shape, ramp.steps, strides, strict=True)
    is_in_order = all(size == 1 or facts.equal(step, stride) for size, step, stride in triples)
    return view_of(editor, node, data) if is_in_order else None


@rewrite("GatherND", builds_sizes=True)
def gather_corner(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A GatherND whose coordinates each count up from 0, along different axes, is a Slice."""
    facts, data = editor.facts, node.inputs[0]
    source, result = facts.shape(data), facts.shape(node.outputs[0])
    box = None if node.get_int("batch_dims") else _box(editor, node.inputs[1])
    if box is None or source is None or result is None or any(start != 0 for start, _ in box):
        return None
    counts = [count for _, count in box]
    short = [axis for axis, count in enumerate(counts) if not facts.equal(count, source[axis])]
    if not short:
        return view_of(editor, node, data)
    added = unit_axes(facts, (*counts, *source[len(counts) :]), result)
    ends = editor.sizes.vector(tuple([counts[axis] for axis in short]))
    # If the result is empty, an index may be out of range, and a Slice would give a shorter axis.
    if not added or ends is None or not all(facts.holds(counts[i] <= source[i]) for i in short):
        return None
    corner, starts = editor.fresh_name("corner"), editor.integers([0] * len(short))
    arguments = [
        editor.sizes.require(data),
        starts,
        editor.sizes.build(ends),
        editor.integers(short),
    ]
    editor.add(OnnxNode.make("Slice", arguments, corner))
    name = editor.current(corner)
    return editor.with_axes("Unsqueeze", name, added, node.outputs[0], node.proto.name)


@rewrite("ScatterND", builds_sizes=True)
def assigned_slice(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """`x[..., a:b] = u` gives Concat(x[..., :a], u, x[..., b:]).

    That saves the nodes which compute the indices. Constant indices have none, so they stay unless
    all of x is assigned.
    """
    facts, (data, indices, updates) = editor.facts, node.inputs
    is_plain = node.get_string("reduction", "none") == "none"
    shape, box = facts.shape(data), _box(editor, indices) if is_plain else None
    if not shape or box is None or facts.elements(data) is not None:
        return None
    partial = [i for i, (start, n) in enumerate(box) if start != 0 or not facts.equal(n, shape[i])]
    axis = partial[0] if partial else 0
    (start, count), size = box[axis], shape[axis]
    if len(partial) > 1 or not isinstance(start, int) or start < 0:
        return None
    end, has_tail = start + count, not facts.equal(start + count, size)
    if has_tail and not (isinstance(end, int) and facts.holds(end <= size)):
        return None
    if (start or has_tail) and editor.constant(indices):
        return None
    part = emit_view(editor, updates, (*shape[:axis], count, *shape[axis + 1 :]))
    if part is None:
        return None
    if start and has_tail and isinstance(end, int) and isinstance(size, int):
        head, _, tail = editor.split(data, axis, [start, end - start, size - end])
        return node.remade("Concat", [head, part, tail], axis=axis)
    parts = [*editor.emit(editor.slice(data, axis, 0, start)), part] if start else [part]
    if has_tail and isinstance(end, int):
        parts += editor.emit(editor.slice(data, axis, end, TO_THE_END))
    return node.remade("Concat", parts, axis=axis)


def _box(editor: RewriteEditor, indices: str) -> list[tuple[Dim, Dim]] | None:
    """The start and extent of each coordinate, if the indices list a box in row-major order."""
    shape, producer = editor.facts.shape(indices), editor.producers.get(indices)
    if not shape or not isinstance(shape[-1], int):
        return None
    ramps: list[_Ramp | None] = []
    constant = editor.constant(indices)
    if constant and editor.options.may_read(constant) and (array := constant.read()) is not None:
        ramps = [_ramp_in(array[..., index : index + 1]) for index in range(shape[-1])]
    elif (
        producer and producer.kind == "Concat" and producer.get_int("axis") in (-1, len(shape) - 1)
    ):
        widths = [
            (editor.facts.shape(editor.current(part)) or (0,))[-1] for part in producer.inputs
        ]
        ramps = [_ramp(editor, part) for part in producer.inputs] if {*widths} == {1} else []
    unwalked, box = [axis for axis, size in enumerate(shape[:-1]) if size != 1], []
    for ramp in ramps:
        if ramp is None:
            return None
        moving = {axis: step for axis, step in enumerate(ramp.steps) if step != 0}
        if moving and (not unwalked or moving != {unwalked[0]: 1}):
            return None
        box.append((ramp.start, shape[unwalked.pop(0)] if moving else 1))
    return box if box and not unwalked else None
