"""Views, which give the same elements in the same order under another shape."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import NamedTuple

from attrs import frozen

from symshape.algebra import Dim, eq, implies
from symshape.rewriting.analysis.knowledge import Knowledge, Sizes, is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.graph import Node
from symshape.rewriting.rules.idle import permutation
from symshape.rewriting.sizes import Plan, SizePlanner

VIEWS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
MAX_CHAIN = 4  # nodes that a rule looks back through; each sweep shortens a longer chain


def view_chain(editor: Editor, name: str) -> list[str]:
    """A value, and the values of which that is a view in turn."""
    chain = [editor.current(name)]
    while len(chain) < MAX_CHAIN and (maker := editor.makers.get(chain[-1])):
        if maker.kind not in VIEWS and not _keeps_order(editor, maker):
            break
        chain.append(editor.current(maker.inputs[0]))
    return chain


def _keeps_order(editor: Editor, node: Node) -> bool:
    """A Transpose is a view if the axes whose size may be other than 1 stay in their order."""
    if node.kind != "Transpose":
        return False
    order, shape = permutation(editor, node), editor.facts.shape(editor.current(node.inputs[0]))
    if order is None or shape is None:
        return False
    long = [axis for axis in order if shape[axis] != 1]
    return long == sorted(long)


def undone_views(editor: Editor, node: Node) -> str | None:
    """Views keep the order of elements, so a chain of them that ends in its first shape is idle."""
    sources = reversed(view_chain(editor, node.inputs[0]))
    return next((x for x in sources if editor.facts.same_shape(x, node.outputs[0])), None)


@frozen
class _Target:
    """The second input of a Reshape, and how its zeros are read."""

    sizes: Sizes
    allowzero: bool = False


def _targets(facts: Knowledge, source: Sizes, result: Sizes, zeros: bool) -> Iterator[_Target]:
    """Targets that turn one shape into the other at every legal size.

    A 0 copies the size on the same axis, so it serves where the two are equal. For the same reason
    a formula serves only if it is never 0, or only where that size is 0 too. A -1 serves where no
    other size is ever 0. With `zeros`, `allowzero` is at hand, under which each formula serves.
    """

    def copies(axis: int) -> bool:
        return axis < len(source) and facts.equal(source[axis], result[axis])

    def serves(axis: int) -> bool:
        size = result[axis]
        return facts.holds(size >= 1) or (
            axis < len(source) and facts.holds(implies(eq(size, 0), eq(source[axis], 0)))
        )

    axes = range(len(result))
    short = [0 if not isinstance(n, int) and copies(axis) else n for axis, n in enumerate(result)]
    doubtful = [axis for axis in axes if short[axis] == result[axis] and not serves(axis)]
    symbolic = [axis for axis in axes if not isinstance(short[axis], int)]
    if not doubtful and not symbolic:
        yield _Target(tuple(short))
    for missing in symbolic if not doubtful else doubtful if len(doubtful) == 1 else ():
        if all(facts.holds(result[axis] >= 1) for axis in axes if axis != missing):
            for sizes in (short, result):
                yield _Target((*sizes[:missing], -1, *sizes[missing + 1 :]))
    if not doubtful:
        yield _Target(tuple(short))
        yield _Target(result)
    if zeros:
        yield _Target(result, allowzero=True)


def _own_target(facts: Knowledge, node: Node, source: Sizes, result: Sizes) -> Iterator[_Target]:
    """A Reshape's target with each entry that copies, or that is constant, written so.

    The other entries stay as they are, and so mean what they meant, be that 0 or -1.
    """
    given = facts.elements(node.inputs[1])
    if given is None or len(given) != len(result) or node.attribute("allowzero"):
        return
    sizes: list[Dim] = []
    for axis, (entry, size) in enumerate(zip(given, result, strict=True)):
        if isinstance(entry, int):
            sizes.append(entry)
        elif isinstance(size, int) and size >= 1:
            sizes.append(size)
        else:
            sizes.append(0 if axis < len(source) and facts.equal(source[axis], size) else entry)
    yield _Target(tuple(sizes))


def _is_misread(facts: Knowledge, target: _Target, result: Sizes) -> bool:
    """onnxruntime's optimiser writes -1 for a target's only computed size.

    That fails on an empty tensor if one of the other sizes is 0.
    """
    numbers = [entry for entry in target.sizes if isinstance(entry, int)]
    if len(numbers) != len(result) - 1 or -1 in numbers:
        return False
    pairs = zip(target.sizes, result, strict=True)
    return not all(facts.holds(size >= 1) for entry, size in pairs if entry == 0)


def with_hidden_target(editor: Editor, node: Node) -> Node:
    """A Reshape whose target would be misread gets it through a Gather, which hides the Concat."""
    facts, maker = editor.facts, editor.makers.get(node.input(1))
    if maker is None or maker.kind != "Concat":
        return node
    sizes, result = facts.elements(node.inputs[1]), facts.shape(node.outputs[0])
    if sizes is None or result is None or len(sizes) != len(result):
        return node
    if not _is_misread(facts, _Target(sizes), result):
        return node
    name = editor.values.names.fresh("size")
    editor.add(Node.make("Gather", [node.inputs[1], editor.integers(range(len(sizes)))], name))
    return node.reading([node.inputs[0], editor.current(name)])


def unit_axes(facts: Knowledge, short: Sizes, long: Sizes) -> list[int] | None:
    """The axes of size 1 without which the longer shape is the shorter."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        position = axis - len(axes)
        if position < len(short) and facts.equal(short[position], size):
            continue
        if size != 1:
            return None
        axes.append(axis)
    return axes if axes and len(long) - len(axes) == len(short) else None


def _as_unit_axes(
    editor: Editor, node: Node, name: str, source: Sizes, result: Sizes
) -> Node | None:
    """A view that only adds axes of size 1, or only drops some, needs no target."""
    adds = len(result) > len(source)
    axes = unit_axes(editor.facts, *((source, result) if adds else (result, source)))
    dtype = editor.facts.dtype(name)  # Reshape took the newer dtypes before these two did.
    if axes is None or (dtype is not None and dtype.isbuiltin != 1):
        return None
    kind = "Unsqueeze" if adds else "Squeeze"
    return editor.with_axes(kind, name, axes, node.outputs[0], node.proto.name)


class _Score(NamedTuple):
    """Of a way to a view. Fewer nodes are best, then a constant target, then an earlier source."""

    cost: tuple[int, int]
    is_dynamic: bool
    nearness: int


_WORST = _Score((sys.maxsize, 0), True, 0)


def direct_view(editor: Editor, planner: SizePlanner, node: Node) -> Node | None:
    """Views keep the order of elements, so one view of a chain's source can do for the chain."""
    facts, target = editor.facts, node.input(1)
    own = _Score(planner.plan(target).cost, bool(target) and target not in facts.constants, 0)
    if node.attribute("allowzero") and {0, -1} <= {*(facts.elements(target) or ())}:
        own = _WORST  # It runs, but no runtime would load it as a constant.
    return _best_view(editor, planner, node, view_chain(editor, node.inputs[0]), own)


def view_of(editor: Editor, planner: SizePlanner, node: Node, data: str) -> Node | None:
    """A view in the place of another node that gives the elements of `data` in their order."""
    chain = view_chain(editor, data)
    for source in reversed(chain):
        if editor.facts.same_shape(source, node.outputs[0]):
            return Node.make("Identity", [source], node.outputs[0], node.proto.name)
    return _best_view(editor, planner, node, chain, _Score((1, 1), True, 1))


def _best_view(
    editor: Editor, planner: SizePlanner, node: Node, chain: list[str], to_beat: _Score
) -> Node | None:
    facts, (output,) = editor.facts, node.outputs
    result = facts.shape(output)
    if result is None:
        return None
    # Not every runtime knows `allowzero`, so it is used only where it was, or with constants.
    zeros = bool(node.attribute("allowzero")) or (editor.opset >= 14 and is_static(result))
    best: tuple[Plan, str, _Target] | None = None
    for distance, name in reversed([*enumerate(chain)]):
        source = facts.shape(name)
        if source is None or to_beat <= ((0, 0), False, -distance):
            continue
        if (unit := _as_unit_axes(editor, node, name, source, result)) is not None:
            return unit
        targets = [*_targets(facts, source, result, zeros)]
        if node.kind == "Reshape" and not distance:
            targets += _own_target(facts, node, source, result)
        targets = [t for t in dict.fromkeys(targets) if not _is_misread(facts, t, result)]
        for target in sorted(targets, key=lambda target: not is_static(target.sizes)):
            is_dynamic = not is_static(target.sizes)
            plan = (
                planner.vector(target.sizes) if to_beat > ((0, 0), is_dynamic, -distance) else None
            )
            if plan and (score := _Score(plan.cost, is_dynamic, -distance)) < to_beat:
                best, to_beat = (plan, name, target), score
    if best is None:
        return None
    plan, name, target = best
    zero = {"allowzero": 1} if target.allowzero else {}
    return Node.make("Reshape", [name, planner.build(plan)], output, node.proto.name, **zero)
