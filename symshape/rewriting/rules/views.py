"""Rewrites of views: operators that keep the elements and their order, but change the shape."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import NamedTuple

from symshape.algebra import Dim, eq, implies
from symshape.rewriting.analysis.facts import GraphFacts, Sizes, is_static
from symshape.rewriting.analysis.layouts import VIEWS, is_reshaped_gemm
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.noops import permutation
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.sizes import Plan, limit_below

MAX_CHAIN = 4  # How many nodes a rewrite looks back through. Later rounds handle longer chains.


def view_chain(editor: RewriteEditor, name: str) -> list[str]:
    """A value, then the value of which it is a view, and so on."""
    chain = [editor.current(name)]
    while len(chain) < MAX_CHAIN and (producer := editor.producers.get(chain[-1])):
        if producer.kind not in VIEWS and not keeps_order(editor, producer):
            break
        chain.append(editor.current(producer.inputs[0]))
    return chain


def keeps_order(editor: RewriteEditor, node: OnnxNode) -> bool:
    """A Transpose is a view if the axes whose size may be other than 1 stay in their order."""
    if node.kind != "Transpose":
        return False
    order, shape = (
        permutation(editor.facts, node),
        editor.facts.shape(editor.current(node.inputs[0])),
    )
    if order is None or shape is None:
        return False
    long = [axis for axis in order if shape[axis] != 1]
    return long == sorted(long)


@rewrite(*VIEWS)
def undone_views(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """A chain of views that ends in the shape that it began with returns its input."""
    sources = reversed(view_chain(editor, node.inputs[0]))
    return next((x for x in sources if editor.facts.same_shape(x, node.outputs[0])), None)


class Target(NamedTuple):
    """The second input of a Reshape. With `allowzero`, a 0 in it means 0, not "copy"."""

    sizes: Sizes
    allowzero: bool = False


def reshape_targets(
    facts: GraphFacts, source: Sizes, result: Sizes, zeros: bool
) -> Iterator[Target]:
    """The Reshape targets that turn `source` into `result` at every legal size.

    A 0 copies the input's size on the same axis, so it is right where the two sizes are equal. For
    the same reason, a formula is right only if it is never 0, or is 0 only when the input's size is
    too. A -1 is right if no other size can be 0. If `zeros` permits `allowzero`, any formula is
    right.
    """

    def copies(axis: int) -> bool:
        return axis < len(source) and facts.equal(source[axis], result[axis])

    def is_safe(axis: int) -> bool:
        size = result[axis]
        return facts.is_positive(size) or (
            axis < len(source) and facts.holds(implies(eq(size, 0), eq(source[axis], 0)))
        )

    axes = range(len(result))
    short = [0 if not isinstance(n, int) and copies(axis) else n for axis, n in enumerate(result)]
    doubtful = [axis for axis in axes if short[axis] is result[axis] and not is_safe(axis)]
    symbolic = [axis for axis in axes if not isinstance(short[axis], int)]
    if not doubtful and not symbolic:
        yield Target(tuple(short))
    for missing in symbolic if not doubtful else doubtful if len(doubtful) == 1 else ():
        if all(facts.is_positive(result[axis]) for axis in axes if axis != missing):
            for sizes in (short, result):
                yield Target((*sizes[:missing], -1, *sizes[missing + 1 :]))
    if not doubtful:
        yield Target(tuple(short))
        yield Target(result)
    if zeros:
        yield Target(result, allowzero=True)


def _own_target(
    facts: GraphFacts, node: OnnxNode, source: Sizes, result: Sizes
) -> Iterator[Target]:
    """A Reshape's own target, with formulas replaced by constants or by 0 where that is right.

    The other entries are unchanged, so they keep their meaning even if they evaluate to 0 or -1.
    """
    given = facts.elements(node.inputs[1])
    if given is None or len(given) != len(result) or node.get_int("allowzero"):
        return
    sizes: list[Dim] = []
    for axis, (entry, size) in enumerate(zip(given, result, strict=True)):
        if isinstance(entry, int):
            sizes.append(entry)
        elif isinstance(size, int) and size >= 1:
            sizes.append(size)
        else:
            sizes.append(0 if axis < len(source) and facts.equal(source[axis], size) else entry)
    yield Target(tuple(sizes))


def optimiser_breaks_target(facts: GraphFacts, target: Sizes, result: Sizes) -> bool:
    """Whether onnxruntime's optimiser would make a Reshape with this target fail.

    If a target has just one computed size, the optimiser replaces it by -1. That fails when one of
    the other sizes is 0.
    """
    numbers = [entry for entry in target if isinstance(entry, int)]
    if len(numbers) != len(result) - 1 or -1 in numbers:
        return False
    pairs = zip(target, result, strict=True)
    return not all(facts.is_positive(size) for entry, size in pairs if entry == 0)


def _safe_targets(
    facts: GraphFacts, source: Sizes, result: Sizes, zeros: bool
) -> tuple[Target, ...]:
    targets = dict.fromkeys(reshape_targets(facts, source, result, zeros))
    return tuple(t for t in targets if not optimiser_breaks_target(facts, t.sizes, result))


def unit_axes(facts: GraphFacts, short: Sizes, long: Sizes) -> list[int] | None:
    """The axes of size 1 whose removal turns `long` into `short`, or None if there are none."""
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
    editor: RewriteEditor, node: OnnxNode, name: str, source: Sizes, result: Sizes
) -> OnnxNode | None:
    """A view that only adds or only removes axes of size 1 is an Unsqueeze or a Squeeze."""
    adds = len(result) > len(source)
    axes = unit_axes(editor.facts, *((source, result) if adds else (result, source)))
    dtype = editor.facts.dtype(name)  # In some opsets only Reshape accepts the newer dtypes.
    if axes is None or (dtype is not None and dtype.isbuiltin != 1):
        return None
    if is_reshaped_gemm(node, editor.old.producers):
        return None
    kind = "Unsqueeze" if adds else "Squeeze"
    return editor.with_axes(kind, name, axes, node.outputs[0], node.proto.name)


@rewrite("Squeeze")
def explicit_axes(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A Squeeze without axes is given those that it removes at every legal size.

    Other tools can then infer the rank of its result.
    """
    source, result = editor.facts.shape(node.inputs[0]), editor.facts.shape(node.outputs[0])
    if not lacks_axes(node) or source is None or result is None:
        return None
    return _as_unit_axes(editor, node, node.inputs[0], source, result)


def lacks_axes(node: OnnxNode) -> bool:
    return node.kind == "Squeeze" and not node.input(1) and not node.proto.attribute


class _Score(NamedTuple):
    """Lower is better: first fewer nodes, then a constant target, then an earlier source."""

    cost: tuple[int, int]
    is_dynamic: bool
    nearness: int


_WORST = _Score((sys.maxsize, 0), True, 0)


@rewrite(*VIEWS, builds_sizes=True)
def direct_view(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """A chain of views equals one view of the chain's source. The cheapest form is chosen."""
    facts, target, chain = editor.facts, node.input(1), view_chain(editor, node.inputs[0])
    is_dynamic = bool(target) and target not in facts.constants
    if node.get_int("allowzero") and {0, -1} <= {*(facts.elements(target) or ())}:
        # Such a target runs, but no runtime would load it as a constant.
        return _best_view(editor, node, chain, _WORST)
    # A form that needs no further node makes it unnecessary to plan the node's own target.
    if free := _best_view(editor, node, chain, _Score((0, 0), is_dynamic, 0)):
        return free
    own = _Score(editor.sizes.plan(target).cost, is_dynamic, 0)
    return _best_view(editor, node, chain, own) if own.cost > (0, 0) else None


def view_of(editor: RewriteEditor, node: OnnxNode, data: str) -> OnnxNode | None:
    """A view that replaces a node whose output holds the elements of `data` in the same order."""
    chain = view_chain(editor, data)
    for source in reversed(chain):
        if editor.facts.same_shape(source, node.outputs[0]):
            return OnnxNode.make("Identity", [source], node.outputs[0], node.proto.name)
    return _best_view(editor, node, chain, _Score((1, 1), True, 1))


def emit_view(editor: RewriteEditor, data: str, shape: Sizes) -> str | None:
    """Add a view of `data` with this shape, unless its target would need nodes of its own."""
    chain, name = view_chain(editor, data), editor.fresh_name("view")
    editor.facts.add_view(name, data, shape)
    if same := [source for source in chain if editor.facts.same_shape(source, name)]:
        return same[-1]
    view = _best_view(
        editor, OnnxNode.make("Identity", [data], name), chain, _Score((0, 0), True, 1)
    )
    return editor.emit(view)[0] if view else None


def _best_view(
    editor: RewriteEditor, node: OnnxNode, chain: list[str], to_beat: _Score
) -> OnnxNode | None:
    facts, (output,) = editor.facts, node.outputs
    result = facts.shape(output)
    if result is None:
        return None
    # Not every runtime knows `allowzero`, so it is used only where it was, or with constants.
    zeros = bool(node.get_int("allowzero")) or (editor.opset >= 14 and is_static(result))
    best: tuple[Plan, str, Target] | None = None
    for distance, name in reversed([*enumerate(chain)]):
        source = facts.shape(name)
        if source is None or to_beat <= ((0, 0), False, -distance):
            continue
        if (unit := _as_unit_axes(editor, node, name, source, result)) is not None:
            return unit
        targets = facts.cached(_safe_targets, source, result, zeros)
        if node.kind == "Reshape" and not distance:
            own = _own_target(facts, node, source, result)
            targets += tuple(t for t in own if not optimiser_breaks_target(facts, t.sizes, result))
        for target in sorted(dict.fromkeys(targets), key=lambda each: not is_static(each.sizes)):
            is_dynamic = not is_static(target.sizes)
            wins_ties = to_beat > (to_beat.cost, is_dynamic, -distance)
            limit = to_beat.cost[0] if wins_ties else limit_below(to_beat.cost)
            plan = editor.sizes.vector(target.sizes, limit) if limit >= 0 else None
            if plan and (score := _Score(plan.cost, is_dynamic, -distance)) < to_beat:
                best, to_beat = (plan, name, target), score
    if best is None:
        return None
    plan, name, target = best
    zero = {"allowzero": 1} if target.allowzero else {}
    return OnnxNode.make(
        "Reshape", [name, editor.sizes.build(plan)], output, node.proto.name, **zero
    )
