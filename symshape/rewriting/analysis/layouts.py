"""Finds the elementwise nodes between two Transposes or views, which can then be merged."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Mapping

from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxNode

# These keep the elements and their order, but change the shape.
VIEWS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
# Where is left out, since the sign of a zero that onnxruntime picks depends on the shapes.
ELEMENTWISE = frozenset({
    "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil", "Celu",
    "Clip", "Cos", "Cosh", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu", "Greater",
    "GreaterOrEqual", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Less",
    "LessOrEqual", "Log", "Max", "Min", "Mish", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "PRelu",
    "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus",
    "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Xor",
})  # fmt: skip
_MAX_COPIED_BYTES = 1 << 13  # A constant operand is transposed only up to this size.


def layout_change(facts: GraphFacts, node: OnnxNode | None) -> Hashable:
    """A key that Transposes or views share if they move elements alike. None for other nodes."""
    if node is None or node.has_attribute_refs:
        return None
    if node.kind == "Transpose":
        return tuple(node.get_ints("perm") or ()) or None
    shapes = facts.shape(node.input(0)), facts.shape(node.outputs[0])
    return ("view", *shapes) if node.kind in VIEWS and None not in shapes else None


def can_follow(facts: GraphFacts, change: OnnxNode, node: OnnxNode, operand: Constant) -> bool:
    """Whether a constant operand of `node` can be used before a change of layout too."""
    before, after = facts.shape(change.inputs[0]), facts.shape(change.outputs[0])
    if before is None or after is None or len(operand.dims) > min(len(before), len(after)):
        return False
    if all(size == 1 for size in operand.dims):
        return True
    if node.kind == "Pow":  # Runtimes compute it in other ways for an exponent that repeats.
        return False
    if change.kind == "Transpose":
        return operand.nbytes <= _MAX_COPIED_BYTES and operand.array is not None
    return operand.dims == before[-1:] == after[-1:]


def between_layout_changes(
    graph: OnnxGraph,
    facts: GraphFacts,
    preserved: Container[OnnxNode],
    grouped: Container[OnnxNode],
) -> set[str]:
    """The outputs of each connected set of elementwise nodes that lies between layout changes.

    All values that enter such a set are constants, or come from equal Transposes or views. All
    that leave it are read only by Transposes, or only by views. A set may hold `preserved`
    nodes only if they are `grouped`, since such a group then moves as a whole.
    """
    producers, results, found = graph.producers, set(graph.results), set()
    for nodes in _connected(graph):
        inside = {node.outputs[0] for node in nodes}
        exits = {x for name in inside for x in graph.consumers.get(name, ())} - {*nodes}
        exit_kinds = {node.kind for node in exits}
        if not (exit_kinds <= VIEWS or exit_kinds == {"Transpose"}):
            continue
        operands = [(x, name) for x in nodes for name in x.inputs if name and name not in inside]
        entries = [producers.get(name) for _, name in operands if name not in graph.constants]
        entries = [x for x in entries if x is None or facts.shape(x.outputs[0]) != ()]
        change = entries[0] if entries else None
        if change is None or (change.kind not in VIEWS and change.kind != "Transpose"):
            continue
        if is_reshaped_gemm(change, producers):
            continue
        kinds = VIEWS if change.kind in VIEWS else {"Transpose"}
        keys = {layout_change(facts, entry) for entry in entries}
        constants = [(x, graph.constants[name]) for x, name in operands if name in graph.constants]
        if (
            len(keys) == 1
            and None not in keys
            and inside.isdisjoint(results)
            and all(x.kind in kinds and x.input(1) not in inside for x in exits)
            and not any(x and x in preserved for x in (*entries, *exits))
            and all(x not in preserved or x in grouped for x in nodes)
            and all(can_follow(facts, change, *operand) for operand in constants)
        ):
            found |= inside
    return found


def is_reshaped_gemm(node: OnnxNode, producers: Mapping[str, OnnxNode]) -> bool:
    """Whether a node ends Reshape, Gemm, Reshape.

    onnxruntime's offline optimiser for GPT-2 fails unless those three stay together.
    """
    gemm = producers.get(node.input(0))
    first = producers.get(gemm.input(0)) if gemm and gemm.kind == "Gemm" else None
    return first is not None and first.kind == node.kind == "Reshape"


def _connected(graph: OnnxGraph) -> Iterator[list[OnnxNode]]:
    """The connected components of the elementwise nodes that read some Transpose or view."""
    producers, consumers = graph.producers, graph.consumers
    seen: set[OnnxNode] = set()
    changes = (node for node in graph.nodes if node.kind in VIEWS or node.kind == "Transpose")
    for first in (x for change in changes for x in consumers.get(change.outputs[0], ())):
        if first.kind in ELEMENTWISE and first not in seen:
            seen.add(first)
            for node in (nodes := [first]):
                before = [producers[name] for name in node.inputs if name in producers]
                for other in (*before, *consumers.get(node.outputs[0], ())):
                    if other.kind in ELEMENTWISE and other not in seen:
                        seen.add(other)
                        nodes.append(other)
            yield nodes
