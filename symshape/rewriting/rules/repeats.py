"""Tensors that only repeat a smaller one: the outputs of Expand and ConstantOfShape."""

from __future__ import annotations

import numpy as np
from onnx import numpy_helper

from symshape.rewriting.analysis.knowledge import Knowledge, Sizes, is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.graph import MAX_SMALL_BYTES, Array, Constant, Node
from symshape.rewriting.rules.views import MAX_CHAIN, VIEWS, unit_axes, view_chain
from symshape.rewriting.sizes import Plan, SizePlanner

# Each element of the result depends on one element of each input, whatever their shapes. Pow is
# left out, since runtimes compute it in other ways for a scalar exponent.
BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "And", "Or", "Xor", "Where", "Equal", "Less"}
    | {"LessOrEqual", "Greater", "GreaterOrEqual"}
)
# The operand that changes nothing, and whether it may stand first.
_NEUTRAL = {
    "Add": (0, True), "Sub": (0, False), "Mul": (1, True), "Div": (1, False), "And": (True, True),
    "Or": (False, True),
}  # fmt: skip
_FIRST_EXPAND = 8  # the opset that has it
_SLICE_BY_INPUTS = 10  # the opset before which Slice takes attributes


def fill_of(editor: Editor, name: str) -> Array | None:
    """The one value of all of a tensor's elements, as a scalar."""
    for _ in range(MAX_CHAIN):
        if (array := editor.array(name)) is not None:
            is_uniform = array.size and array.dtype.kind in "biu" and array.min() == array.max()
            return np.asarray(array.flat[0]) if is_uniform or array.size == 1 else None
        if (fill := editor.facts.fill(name)) is not None:
            return fill
        maker = editor.makers.get(name)
        if maker is not None and maker.kind == "ConstantOfShape":
            value = maker.attribute("value")
            if value is None:
                return np.zeros((), "float32")
            is_here = value.data_location != value.EXTERNAL
            return numpy_helper.to_array(value).reshape(()) if is_here else None
        if maker is None or maker.kind not in {*VIEWS, "Expand", "Tile"}:
            break
        name = editor.current(maker.inputs[0])
    return None


def _chosen(editor: Editor, node: Node) -> str | None:
    """The operand whose elements a node passes on."""
    if node.kind == "Where":
        condition, then, otherwise = node.inputs
        verdict = True if then == otherwise else fill_of(editor, condition)
        return None if verdict is None else then if verdict else otherwise
    dtype = editor.facts.dtype(node.outputs[0])
    if node.kind not in _NEUTRAL or dtype is None:
        return None
    if dtype.kind not in "biu" and node.kind in ("Add", "Sub"):  # They may turn -0.0 into 0.0.
        return None
    (neutral, commutes), (left, right) = _NEUTRAL[node.kind], node.inputs
    if fill_of(editor, right) == neutral:
        return left
    return right if commutes and fill_of(editor, left) == neutral else None


def passed_on(editor: Editor, node: Node) -> str | None:
    """A Where that always picks one side gives that side, if it has the result's shape.

    So does an operator whose other operand is neutral, which changes no bit.
    """
    chosen = _chosen(editor, node)
    return chosen if chosen and editor.facts.same_shape(chosen, node.outputs[0]) else None


def only_broadcast(editor: Editor, planner: SizePlanner, node: Node) -> Node | None:
    """As `passed_on`, where the chosen operand has to grow: that is an Expand.

    It pays where the other operands were computed for this node alone.
    """
    chosen = _chosen(editor, node)
    if chosen is None or not all(editor.is_last_use(name) for name in {*node.inputs} - {chosen}):
        return None
    return _expand(editor, planner, node, chosen, editor.facts.shape(chosen), within=1)


def implied_by_broadcast(editor: Editor, node: Node) -> Node | None:
    """An operand need not be expanded if broadcasting gives the result the same shape without."""
    facts, inputs = editor.facts, node.inputs[:]
    for index, name in enumerate(inputs):
        maker = editor.makers.get(name)
        if maker is None or maker.kind not in ("Expand", "ConstantOfShape"):
            continue
        if index == 1 and node.kind in ("Div", "Mod"):  # A 0 would fail even in an empty tensor.
            continue
        small = editor.current(maker.inputs[0]) if maker.kind == "Expand" else None
        shapes = [facts.shape(other) for other in (*inputs[:index], *inputs[index + 1 :])]
        shapes.append(facts.shape(small) if small else ())
        if not _reach(facts, shapes, facts.shape(node.outputs[0])):
            continue
        if small is None and (fill := fill_of(editor, name)) is not None:
            small = editor.adopt(editor.values.names.fresh("fill"), Constant(None, fill))
        inputs[index] = small or name
    return node.reading(inputs) if inputs != node.inputs else None


def _reach(facts: Knowledge, shapes: list[Sizes | None], result: Sizes | None) -> bool:
    """Whether each size of the result is there in one of the shapes, which broadcast to it."""
    known = [shape for shape in shapes if shape is not None]
    return result is not None and all(
        any(len(shape) >= back and facts.equal(shape[-back], size) for shape in known)
        for back, size in enumerate(reversed(result), 1)
    )


def emptying_expand(editor: Editor, node: Node) -> Node | None:
    """An Expand that only takes axes from 1 to 0 is a Slice. onnxruntime's optimiser drops it."""
    facts, (data, target) = editor.facts, node.inputs
    source, result = facts.shape(data), facts.shape(node.outputs[0])
    if target not in facts.constants or not source or not result or len(source) != len(result):
        return None
    axes = [axis for axis, size in enumerate(result) if not facts.equal(source[axis], size)]
    if not axes or any(result[axis] != 0 for axis in axes):
        return None
    zeros, output, name = [0] * len(axes), node.outputs[0], node.proto.name
    if editor.opset < _SLICE_BY_INPUTS:
        return Node.make("Slice", [data], output, name, starts=zeros, ends=zeros, axes=axes)
    return Node.make("Slice", [data, *map(editor.integers, (zeros, zeros, axes))], output, name)


def least_expand(editor: Editor, planner: SizePlanner, node: Node) -> Node | None:
    """Expand broadcasts, so a 1 serves on each axis whose size stays. So does the result's size.

    And what expands an expanded tensor can start from the small one.
    """
    facts, (data, target) = editor.facts, node.inputs
    own = planner.plan(target)
    inner = editor.makers.get(data)
    if inner is not None and inner.kind == "Expand" and editor.is_last_use(data):
        small = editor.current(inner.inputs[0])
        if joined := _expand(editor, planner, node, small, facts.shape(small), len(own.steps) + 1):
            return joined
    source, result = facts.shape(data), facts.shape(node.outputs[0])
    if target in facts.constants or source is None or result is None:
        return None
    choices = [result]
    if (given := facts.elements(target)) is not None:
        choices.append((1,) * (len(result) - len(given)) + given)
    best = _cheapest_target(facts, planner, source, result, choices)
    if best is None or best[0] >= (own.cost, True):
        return None
    return node.reading([data, planner.build(best[1])])


def _cheapest_target(
    facts: Knowledge, planner: SizePlanner, source: Sizes, result: Sizes, choices: list[Sizes]
) -> tuple[tuple[tuple[int, int], bool], Plan] | None:
    """Among targets that cost the same, a constant one is best."""
    added = len(result) - len(source)
    stays = [i >= added and facts.equal(source[i - added], size) for i, size in enumerate(result)]
    targets = [tuple(1 if s else n for s, n in zip(stays, c, strict=True)) for c in choices]
    if not added:  # Leading ones can go, as they add no axis.
        targets += [t[next((i for i, n in enumerate(t) if n != 1), 0) :] for t in targets]
    plans = [(planner.vector(target), target) for target in dict.fromkeys([*targets, result])]
    scored = [((plan.cost, not is_static(target)), plan) for plan, target in plans if plan]
    return min(scored, key=lambda entry: entry[0], default=None)


def _expand(
    editor: Editor, planner: SizePlanner, node: Node, data: str, shape: Sizes | None, within: int
) -> Node | None:
    """An Expand in a node's place, if its target takes no more than so many new nodes."""
    result = editor.facts.shape(node.outputs[0])
    if shape is None or result is None or editor.opset < _FIRST_EXPAND:
        return None
    best = _cheapest_target(editor.facts, planner, shape, result, [result])
    if best is None or len(best[1].steps) > within:
        return None
    return Node.make("Expand", [data, planner.build(best[1])], node.outputs[0], node.proto.name)


def unsqueezed_first(editor: Editor, planner: SizePlanner, node: Node) -> Node | None:
    """Axes of size 1 can be added before an Expand as well as after it.

    Before it, that takes no node if the small tensor is a constant, or is a view already.
    """
    facts, inner = editor.facts, editor.makers.get(node.inputs[0])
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
    name = editor.values.names.fresh("unsqueezed")
    expand = _expand(editor, planner, node, name, tuple(sizes), within=1)
    if expand is None:
        return None
    if array is not None and is_static(sizes):
        name = editor.adopt(name, Constant(None, array.reshape(sizes)))
    else:
        facts.add_view(name, small, tuple(sizes))
        editor.add(editor.with_axes("Unsqueeze", planner.require(sources[-1]), added or (), name))
    return expand.reading([editor.current(name), expand.inputs[1]])
