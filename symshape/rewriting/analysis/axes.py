"""What the region analysis says about one axis of a node's output.

Moving a slice and freeing a batch both ask which axes of the inputs that axis is computed from.
"""

from __future__ import annotations

from typing import NamedTuple

import symshape as ss
from symshape.algebra import Dim, prod
from symshape.analysis.access import workspace_of
from symshape.analysis.regions.accesses import OperandRead, Pattern
from symshape.analysis.regions.dataflow import Dataflow, Step
from symshape.ops.regions.reads import Span
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.graph import OnnxModel


class LinkedAxis(NamedTuple):
    """An axis of an input that is read along an axis of the output.

    Without a `span`, the two have the same size and each position reads the same position.
    """

    axis: int
    span: Span | None = None


class AxisReads(NamedTuple):
    """How the positions along one axis of an output read the node's inputs, by their index.

    All positions read the same elements of the `shared` inputs.
    """

    links: dict[int, LinkedAxis]
    shared: set[int]


class AxisAnalysis:
    """The region patterns of a model's main graph. `builder` holds the inference behind `facts`."""

    def __init__(self, model: OnnxModel, builder: ss.GraphBuilder, facts: GraphFacts) -> None:
        self.facts = facts
        nodes = (
            x for x in model.graph.nodes if not x.bodies and x.function_key not in model.functions
        )
        plain = {name for node in nodes for name in node.outputs}
        steps = Dataflow(workspace_of(builder.engine).graph).steps
        self._steps = {step.name: step for step in steps if step.name in plain}

    def step(self, name: str) -> Step | None:
        """How a value is computed. None if its node has no region rule, or only computes sizes."""
        step = self._steps.get(name)
        return step if step is not None and step.pattern.has_rule else None

    def along(self, pattern: Pattern, axis: int) -> AxisReads | None:
        """None if the result depends on the position itself, or reads one input in two ways."""
        if pattern.shape is None or axis in pattern.access.positional:
            return None
        links: dict[int, LinkedAxis] = {}
        shared: set[int] = set()
        for operand in pattern.operands:
            found = self._links(pattern, operand, axis)
            if found is None or len(found) > 1:
                return None
            if not found:
                shared |= inputs_of(operand)
                continue
            if isinstance(operand.source, int):
                inner: AxisReads | None = AxisReads({operand.source: found[0]}, set())
            else:  # This is a tensor inside a fused operator.
                inner = None if found[0].span else self.along(operand.source, found[0].axis)
                if inner and any(link.span for link in inner.links.values()):
                    return None
            if inner is None or any(links.setdefault(i, x) != x for i, x in inner.links.items()):
                return None
            shared |= inner.shared
        return AxisReads(links, shared) if shared.isdisjoint(links) else None

    def _links(self, pattern: Pattern, operand: OperandRead, axis: int) -> list[LinkedAxis] | None:
        """The axes of one operand that follow an axis of the output."""
        shape, own, equal = pattern.shape or (), operand.shape or (), self.facts.equal
        if pattern.access.is_reshape and operand is pattern.operands[0]:
            kept = [
                i
                for i, size in enumerate(own)
                if equal(size, shape[axis]) and equal(prod(own[:i]), prod(shape[:axis]))
            ]
            return [LinkedAxis(axis if axis in kept else kept[0])] if kept else None
        found = []
        for index, entry in enumerate(operand.axes or ()):
            if isinstance(entry, Span) and entry.axis == axis:
                is_in_place = entry.formulas == Span(axis).formulas and equal(
                    own[index], shape[axis]
                )
                found.append(LinkedAxis(index, None if is_in_place else entry))
            elif entry == axis:
                found.append(LinkedAxis(index))
        return found


def inputs_of(operand: OperandRead) -> set[int]:
    """The indices of the node's inputs that an operand is made from."""
    if isinstance(operand.source, int):
        return {operand.source}
    return {index for inner in operand.source.operands for index in inputs_of(inner)}


def may_vary_along(pattern: Pattern, axis: int) -> bool:
    """Whether an operand that is read wholly may hold a value for each position of an axis.

    A region rule may say that of a quantisation's scales, although there is one for each row.
    """
    shape = pattern.shape or ()

    def sizes_along(own: tuple[Dim, ...]) -> tuple[Dim, ...]:
        return own if len(own) == 1 else own[axis : axis + 1] if len(own) == len(shape) else ()

    whole = (x.shape or () for x in pattern.operands if x.axes is None and not x.is_size)
    is_matched = any(shape[axis] in sizes_along(own) for own in whole)
    return is_matched and shape[axis] != 1 and not pattern.access.is_reshape
