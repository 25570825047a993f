"""Keeps the results of a user's rule in a stored graph, for a process that lacks that rule."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from symshape.algebra import Cond
from symshape.engine.ir.context import Context
from symshape.engine.ir.nodes import Node, Op, Requirement, RequirementKind
from symshape.engine.ir.registry import Rule
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.types import TensorType, Value, map_formulas, variables_in
from symshape.pickling import stored_as


@stored_as("remembered kernel")
@frozen(eq=False)
class RememberedOp(Op):
    """An op whose rule is missing. For the recorded inputs it gives the recorded outputs."""

    plain: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    conditions: tuple[tuple[Cond, RequirementKind], ...]

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.plain.attrs

    def infer(self, op: Context, *inputs: Value) -> Value:
        is_same = [_parts(op, x) for x in inputs] == [_parts(op, x) for x in self.inputs]
        assumed = ((c, kind) for c, kind in self.conditions if kind == "case" or kind == "limit")
        if not is_same or not all(op.assume(condition, kind) for condition, kind in assumed):
            return self.plain.infer(op, *inputs)
        for condition, kind in self.conditions:
            op.require(condition, kind=kind)
        return list(self.outputs)

    def fallback(self, op: Context, *inputs: Value) -> Value:
        return self.plain.fallback(op, *inputs)


def _parts(op: Context, value: Value) -> object:
    short = map_formulas(value, op.simplify)
    return (short.dims, str(short.dtype), short.values) if isinstance(short, TensorType) else short


def rule_of(op: Op) -> object:
    return getattr(getattr(op, "operator", op), "rule", None)


def remembering(
    definition: GraphDef,
    values: Mapping[str, Value],
    requirements: Sequence[Requirement],
    indices: Sequence[int],
) -> GraphDef:
    """Record the results of the nodes at these indices, except those that made new variables."""
    stated: dict[int, list[tuple[Cond, RequirementKind]]] = {index: [] for index in indices}
    for requirement in requirements:
        stated.get(requirement.node, []).append((requirement.condition, requirement.kind))
    nodes = list(definition.nodes)
    for index in indices:
        node = nodes[index]
        inputs = tuple([values[name] for name in node.inputs])
        outputs = tuple([values[name] for name in node.outputs])
        made = {v for v in variables_in(outputs) if v.role != "dim"} - {*variables_in(inputs)}
        if not made:
            op = RememberedOp(node.op, inputs, outputs, tuple(stated[index]))
            nodes[index] = node._replace(op=op)
    return evolve(definition, nodes=nodes)


def portable(
    definition: GraphDef, values: Mapping[str, Value], requirements: Sequence[Requirement]
) -> GraphDef:
    """The definition to store, which also loads where the user's `ss.rule`s are not registered."""
    indices = [
        index
        for index, node in enumerate(definition.nodes)
        if isinstance(rule := rule_of(node.op), Rule) and not rule.is_built_in and rule._is_shared()
    ]
    definition = remembering(definition, values, requirements, indices)
    return evolve(definition, nodes=[*map(_with_interned_names, definition.nodes)])


def _with_interned_names(node: Node) -> Node:
    """`pickle` writes a string only once if every mention of it is the same object."""
    inputs, outputs = (
        [sys.intern(name) if type(name) is str else name for name in names]
        for names in (node.inputs, node.outputs)
    )
    return Node(node.op, inputs, outputs, node.label)


def with_rules_at_hand(definition: GraphDef) -> GraphDef:
    """Drop the recorded results of every node whose rule is registered in this process."""

    def preferred(node: Node) -> Node:
        op = node.op
        if isinstance(op, RememberedOp) and rule_of(op.plain) is not None:
            return node._replace(op=op.plain)
        return node

    return evolve(definition, nodes=[*map(preferred, definition.nodes)])
