"""Rewrites of tensors that only repeat a smaller one, and of the operators that broadcast them."""

from __future__ import annotations

import numpy as np
from onnx import numpy_helper

from symshape.rewriting.analysis.facts import GraphFacts, Sizes, is_static
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.folding.evaluators import has_negative_zero
from symshape.rewriting.ir.constants import MAX_SMALL_BYTES, Array, Constant
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.views import MAX_CHAIN, unit_axes, view_chain
from symshape.rewriting.sizes import Plan

# Each element of the result depends on one element of each input, whatever their shapes. Pow is
# left out, since runtimes compute it in other ways for a scalar exponent.
BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "And", "Or", "Xor", "Where", "Equal", "Less"}
    | {"LessOrEqual", "Greater", "GreaterOrEqual"}
)
# Each operator's neutral element, and whether it may also be the first operand.
_NEUTRAL = {
    "Add": (0, True), "Sub": (0, False), "Mul": (1, True), "Div": (1, False), "And": (True, True),
    "Or": (False, True),
}  # fmt: skip
_FIRST_EXPAND = 8  # The first opset that has Expand.


def fill_of(editor: RewriteEditor, name: str) -> Array | None:
    """The value of all of a tensor's elements as a scalar, or None if they may differ."""
    for _ in range(MAX_CHAIN):
        if (array := editor.array(name)) is not None:
            data = array.tobytes()  # Floats are compared bit for bit.
            is_uniform = data and data[array.itemsize :] == data[: -array.itemsize]
            return np.asarray(array.flat[0]) if is_uniform else None
        if (fill := editor.facts.fill(name)) is not None:
            return fill
        producer = editor.producers.get(name)
        if producer is not None and producer.kind == "ConstantOfShape":
            value = producer.get_tensor("value")
            if value is None:
                return np.zeros((), "float32")
            is_inline = value.data_location != value.EXTERNAL
            return numpy_helper.to_array(value).reshape(()) if is_inline else None
        if producer is None or producer.kind not in {*VIEWS, "Expand", "Tile"}:
            break
        name = editor.current(producer.inputs[0])
    return None


def shows_zero_sign(editor: RewriteEditor, where: OnnxNode, operands: list[str]) -> bool:
    """Whether a Where may pick a -0.0 from these operands, and its sign may change an output.

    onnxruntime's Where turns -0.0 into 0.0 in some cases, depending on the operands' shapes. Such a
    node can neither be removed nor given operands of other shapes.
    """
    dtype = editor.facts.dtype(where.outputs[0])
    if dtype is not None and dtype.kind in "biuO":
        return False
    fills = (fill_of(editor, name) for name in operands)
    may_be_negative_zero = any(fill is None or has_negative_zero(fill) for fill in fills)
    return may_be_negative_zero and editor.sensitive.to_zero_signs(where.outputs[0])


def _chosen(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """The operand that the node's result always equals, apart from broadcasting."""
    if node.kind == "Where":
        condition, then, otherwise = node.inputs
        verdict = True if then == otherwise else fill_of(editor, condition)
        chosen = None if verdict is None else then if verdict else otherwise
        return None if chosen is None or shows_zero_sign(editor, node, [chosen]) else chosen
    dtype = editor.facts.dtype(node.outputs[0])
    if node.kind not in _NEUTRAL or dtype is None:
        return None
    if dtype.kind not in "biu" and node.kind in ("Add", "Sub"):  # They may turn -0.0 into 0.0.
        return None
    (neutral, commutes), (left, right) = _NEUTRAL[node.kind], node.inputs
    pairs = [(left, right), (right, left)][: 1 + commutes]
    operands = [kept for kept, other in pairs if fill_of(editor, other) == neutral]
    return max(operands, key=lambda x: editor.facts.same_shape(x, node.outputs[0]), default=None)


@rewrite(*BROADCASTING)
def passed_on(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Where(true, x, y) = x, x * 1 = x, and so on, if x already has the result's shape."""
    chosen = _chosen(editor, node)
    return chosen if chosen and editor.facts.same_shape(chosen, node.outputs[0]) else None


@rewrite("Where", "And", "Or", builds_sizes=True)
def only_broadcast(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Where(true, x, y) = Expand(x), and likewise for And and Or, if x has a smaller shape.

    This saves nodes if the other operands were computed only for this node.
    """
    chosen = _chosen(editor, node)
    if chosen is None or not all(editor.is_last_use(name) for name in {*node.inputs} - {chosen}):
        return None
    return _expand(editor, node, chosen, editor.facts.shape(chosen), within=1)


@rewrite(*BROADCASTING)
def implied_by_broadcast(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """op(Expand(x), y) = op(x, y) if broadcasting gives the result the same shape."""
    facts, inputs = editor.facts, node.inputs[:]
    for index, name in enumerate(inputs):
        producer = editor.producers.get(name)
        if producer is None or producer.kind not in ("Expand", "ConstantOfShape"):
            continue
        # A divisor of 0 would fail, even if its expanded form is empty.
        if index == 1 and node.kind in ("Div", "Mod"):
            continue
        small = editor.current(producer.inputs[0]) if producer.kind == "Expand" else None
        shapes = [facts.shape(other) for other in (*inputs[:index], *inputs[index + 1 :])]
        shapes.append(facts.shape(small) if small else ())
        if not _broadcast_to(facts, shapes, facts.shape(node.outputs[0])):
            continue
        if node.kind == "Where" and shows_zero_sign(editor, node, node.inputs[1:]):
            return None
        if node.kind in ("Min", "Max") and _may_choose_a_zero(editor, node):
            return None
        if small is None and (fill := fill_of(editor, name)) is not None:
            small = editor.add_constant(editor.fresh_name("fill"), Constant.of(fill))
        inputs[index] = small or name
    return node.with_inputs(inputs) if inputs != node.inputs else None


def _may_choose_a_zero(editor: RewriteEditor, node: OnnxNode) -> bool:
    """Which of 0.0 and -0.0 a Min or a Max gives depends on its operands' shapes in onnxruntime."""
    zeros = [name for name in node.inputs if not fill_of(editor, name)]
    dtype = editor.facts.dtype(node.outputs[0])
    is_float = dtype is None or dtype.kind not in "iu"
    return is_float and len(zeros) > 1 and editor.sensitive.to_zero_signs(node.outputs[0])


@rewrite(*BROADCASTING)
def implied_axes(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """op(Unsqueeze(i), j) = op(i, j) if the new axes lead, and j has as many axes as the result.

    This is done only for indices. Runtimes fuse an attention by the rank of its mask.
    """
    facts, result = editor.facts, editor.facts.shape(node.outputs[0])
    if facts.dtype(node.outputs[0]) != "int64" or not editor.options.rewrites_layout:
        return None
    for index, name in enumerate(node.inputs):
        if view := editor.sole_producer(name, "Unsqueeze"):
            inputs = [*node.inputs[:index], view.inputs[0], *node.inputs[index + 1 :]]
            before, after = facts.shape(view.inputs[0]), facts.shape(name)
            if before is None or after != (1,) * (len(after or ()) - len(before)) + before:
                continue
            if _broadcast_to(facts, [*map(facts.shape, inputs)], result):
                return node.with_inputs(inputs)
    return None


def _broadcast_to(facts: GraphFacts, shapes: list[Sizes | None], result: Sizes | None) -> bool:
    """Whether each size of the result appears on its axis in one of the operands' shapes."""
    known = [shape for shape in shapes if shape is not None]
    return result is not None and all(
        any(len(shape) >= back and facts.equal(shape[-back], size) for shape in known)
        for back, size in enumerate(reversed(result), 1)
    )


@rewrite("Expand", builds_sizes=True)
def least_expand(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Give an Expand its cheapest target, and use Expand(Expand(x)) = Expand(x).

    On an axis whose size does not change, the target may hold either 1 or that size.
    """
    facts, (data, target) = editor.facts, node.inputs
    own = editor.sizes.plan(target)
    inner = editor.producers.get(data)
    if inner is not None and inner.kind == "Expand" and editor.is_last_use(data):
        small = editor.current(inner.inputs[0])
        if joined := _expand(editor, node, small, facts.shape(small), len(own.steps) + 1):
            return joined
    source, result = facts.shape(data), facts.shape(node.outputs[0])
    if target in facts.constants or source is None or result is None:
        return None
    choices = [result]
    if (given := facts.elements(target)) is not None:
        choices.append((1,) * (len(result) - len(given)) + given)
    best = _cheapest_target(editor, source, result, choices)
    if best is None or best[0] >= (own.cost, True):
        return None
    return node.with_inputs([data, editor.sizes.build(best[1])])


def _cheapest_target(
    editor: RewriteEditor, source: Sizes, result: Sizes, choices: list[Sizes]
) -> tuple[tuple[tuple[int, int], bool], Plan] | None:
    """The best target with its score. Among targets of equal cost, a constant one is best."""
    facts, added = editor.facts, len(result) - len(source)
    stays = [i >= added and facts.equal(source[i - added], size) for i, size in enumerate(result)]
    targets = [tuple(1 if s else n for s, n in zip(stays, c, strict=True)) for c in choices]
    if not added:  # Leading ones add no axis, so they can be dropped.
        targets += [t[next((i for i, n in enumerate(t) if n != 1), 0) :] for t in targets]
    plans = [(editor.sizes.vector(target), target) for target in dict.fromkeys([*targets, result])]
    scored = [((plan.cost, not is_static(target)), plan) for plan, target in plans if plan]
    return min(scored, key=lambda entry: entry[0], default=None)


def _expand(
    editor: RewriteEditor, node: OnnxNode, data: str, shape: Sizes | None, within: int
) -> OnnxNode | None:
    """An Expand of `data` that replaces a node, if its target needs at most `within` new nodes."""
    result = editor.facts.shape(node.outputs[0])
    if shape is None or result is None or editor.opset < _FIRST_EXPAND:
        return None
    best = _cheapest_target(editor, shape, result, [result])
    if best is None or len(best[1].steps) > within:
        return None
    return OnnxNode.make(
        "Expand", [data, editor.sizes.build(best[1])], node.outputs[0], node.proto.name
    )


@rewrite(*VIEWS, builds_sizes=True, priority=1)
def unsqueezed_first(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Unsqueeze(Expand(x)) = Expand(Unsqueeze(x)).

    The inner Unsqueeze costs no node if x is a constant, or is already a view.
    """
    facts, inner = editor.facts, editor.producers.get(node.inputs[0])
    if inner is None or inner.kind != "Expand" or not editor.is_last_use(node.inputs[0]):
        return None
    small, *sources = view_chain(editor, inner.inputs[0])
    names = (small, node.inputs[0], node.outputs[0], [small, *sources][-1])
    shape, before, after, root = map(facts.shape, names)
    if shape is None or before is None or after is None or root is None:
        return None
    sizes = [1] * (len(before) - len(shape)) + [*shape]
    for axis in (axes := unit_axes(facts, before, after)) or ():
        sizes.insert(axis, 1)
    array, added = editor.array(small), unit_axes(facts, root, tuple(sizes))
    if array is not None and array.nbytes > MAX_SMALL_BYTES:  # A copy would grow the file.
        return None
    if not axes or (array is None and not (sources and added)):
        return None
    name = editor.fresh_name("unsqueezed")
    expand = _expand(editor, node, name, tuple(sizes), within=1)
    if expand is None:
        return None
    if array is not None and is_static(sizes):
        name = editor.add_constant(name, Constant.of(array.reshape(sizes)))
    else:
        facts.add_view(name, small, tuple(sizes))
        editor.add(
            editor.with_axes("Unsqueeze", editor.sizes.require(sources[-1]), added or (), name)
        )
    return expand.with_inputs([editor.current(name), expand.inputs[1]])
