"""Frees the batch of a static model, or lists all nodes that prevent it."""

from __future__ import annotations

import math

import onnx
from attrs import evolve

import symshape as ss
from symshape.algebra import Dim
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.batch import computing, layout, noise
from symshape.rewriting.batch.following import Follower, Pinned, Position
from symshape.rewriting.editor import Editor, Namespace
from symshape.rewriting.interface import without_sizes
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode
from symshape.rewriting.ir.value_info import declared_dims, with_dims

_RULES = computing.RULES | layout.RULES
_OLDEST_OPSET = 8  # The first opset that has Expand.


def has_batch_named(graph: OnnxGraph, name: str) -> bool:
    """Whether an input begins with this dim already."""
    return any((declared_dims(value) or [None])[0] == name for value in graph.inputs)


def size_held_by_constants(graph: OnnxGraph, facts: GraphFacts, name: str) -> int | None:
    """The batch size that a model's constants fix, although its inputs name the batch dim.

    That is so if the batch has a largest legal size, or if a Reshape, Resize or Slice gives the
    batch's axis a size that does not grow with it.
    """

    def leading(tensor: str) -> Dim | None:
        return next(iter(facts.shape(tensor) or ()), None)

    def greatest(size: Dim | None) -> int | None:
        high = math.inf if size is None else facts.prover.bounds(size)[1]
        return int(high) if 1 <= high < math.inf else None

    batch = next(leading(v.name) for v in graph.inputs if (declared_dims(v) or [None])[0] == name)
    sizes = [batch]
    for node in graph.nodes:
        if node.kind in ("Reshape", "Resize", "Slice") and leading(node.inputs[0]) == batch:
            sizes.append(leading(node.outputs[0]))
    return next(filter(None, map(greatest, sizes)), None)


def with_free_batch(model: OnnxModel, facts: GraphFacts, name: str) -> OnnxModel:
    """Give a static model, whose sizes are already folded, a batch dim of this name."""
    graph, opset = model.graph, model.opset(model.graph)
    size, batched = _batched_inputs(graph, name)
    if opset < _OLDEST_OPSET:
        raise ss.ShapeError(f"cannot free the batch below opset {_OLDEST_OPSET}; this is {opset}")
    editor = Editor(Namespace(model.names, opset, set(), constants=dict(graph.constants)), facts)
    follower = Follower(editor, size, batched)
    pins = [pin for node in graph.nodes if (pin := _follow(follower, model, node))]
    outputs = []
    for value, result in zip(graph.outputs, graph.results, strict=True):
        try:
            outputs.append(_output(follower, value, result, name))
        except Pinned as reason:
            pins.append(f"the output {value.name!r}: {reason}")
    if pins:
        count = f"{len(pins)} node{'s pin' if len(pins) > 1 else ' pins'}"
        raise ss.ShapeError("\n  ".join([f"cannot free the batch: {count} it at {size}", *pins]))

    inputs = [
        with_dims(value, [name, *(declared_dims(value) or ())[1:]])
        if value.name in batched
        else value
        for value in graph.inputs
    ]
    constants = graph.constants | editor.constants
    freed = without_sizes(
        evolve(model, graph=evolve(graph, nodes=editor.nodes, constants=constants))
    )
    return evolve(freed, graph=evolve(freed.graph, inputs=inputs, outputs=outputs))


def _batched_inputs(graph: OnnxGraph, name: str) -> tuple[int, list[str]]:
    """The batch size of the export, and the inputs that begin with it.

    It is read from the first input of rank 2 or more, since a vector may hold anything.
    """
    if not name.isidentifier():
        raise ss.ShapeError(f"the batch needs a name such as 'batch', not {name!r}")
    shapes = {
        v.name: d for v in graph.inputs if v.name not in graph.defaults and (d := declared_dims(v))
    }
    if not shapes:
        raise ss.ShapeError("cannot free the batch: no input has a leading axis")
    first = next((key for key, dims in shapes.items() if len(dims) > 1), next(iter(shapes)))
    size = shapes[first][0]
    if any(name in dims for dims in shapes.values()):
        raise ss.ShapeError(f"the model already has a dim named {name!r}; choose another name")
    if not isinstance(size, int) or size < 1:
        raise ss.ShapeError(
            f"cannot free the batch: the leading axis of {first!r} is {size!r}, not a fixed size"
        )
    return size, [key for key, dims in shapes.items() if dims[0] == size]


def _follow(follower: Follower, model: OnnxModel, node: OnnxNode) -> str | None:
    """Add a node in a form that works for any batch size. If there is none, return the reason."""
    positions = follower.positions
    is_batched = any(name in positions for name in node.reads)
    is_lost = not follower.lost.isdisjoint(node.reads)
    if not is_batched and (is_lost or not noise.draws(model, node)):
        if is_lost:
            follower.lost.update(node.outputs)
        follower.editor.add(node)
        return None
    try:
        rule = _RULES.get(node.kind) if is_batched else noise.for_each_item
        if rule is None:
            raise Pinned("it is not known to keep the items apart")
        freed, found = rule(follower, node)
    except Pinned as reason:
        if is_batched:
            _go_on_after(follower, node)
        return f"{node}: {reason}"
    each = found if isinstance(found, list) else [found] * len(node.outputs)
    positions.update((name, at) for name, at in zip(node.outputs, each, strict=False) if name)
    follower.editor.add(freed)
    return None


def _go_on_after(follower: Follower, node: OnnxNode) -> None:
    """Guess the batch's position after a pinned node, so that later pinned nodes are found too."""
    facts = follower.editor.facts
    source = next(name for name in node.reads if name in follower.positions)
    axis = follower.positions[source].axis
    leading = (facts.shape(source) or ())[: axis + 1]
    for name in filter(None, node.outputs):
        if len(leading) > axis and (facts.shape(name) or ())[: axis + 1] == leading:
            follower.positions[name] = follower.positions[source]
        else:
            follower.lost.add(name)


def _output(
    follower: Follower, value: onnx.ValueInfoProto, result: str, name: str
) -> onnx.ValueInfoProto:
    """An output's declaration. Its items must lie one after the other along an axis."""
    position: Position | None = follower.positions.get(result)
    if position is None:
        return value
    if position.outer > 1:
        raise Pinned("it would hold the items interleaved")
    shape, old = follower.shape(result), declared_dims(value)
    old = old if old is not None and len(old) == len(shape) else [None] * len(shape)
    dims = [size if isinstance(size, int) else kept for size, kept in zip(shape, old, strict=True)]
    size = shape[position.axis]
    each = size // follower.size if isinstance(size, int) else None
    dims[position.axis] = None if each is None else name if each == 1 else f"{each}*{name}"
    return with_dims(value, dims)
