"""Ops that state what a tracer has already worked out, such as a merge of several paths."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from attrs import frozen

from symshape.algebra import Cond, Dim, Role
from symshape.engine.ir import Context, Node, Op, Outputs, Value
from symshape.engine.ir.scope import RequirementKind
from symshape.ops.control.branch import conditional
from symshape.pickling import stored_as


@stored_as("alternatives")
@frozen
class Alternatives:
    """An output that no one type describes, because its rank depends on the condition."""

    condition: Cond
    then: Value | Alternatives
    otherwise: Value | Alternatives


@stored_as("precomputed op")
@frozen(eq=False)
class PrecomputedOp(Op):
    """An op whose outputs, requirements, FLOPs and notes are given. It ignores its inputs."""

    operator: str
    outputs: tuple[Value | Alternatives, ...] = ()
    requirements: tuple[tuple[Cond, RequirementKind], ...] = ()
    flops: tuple[tuple[Dim, ...], ...] = ()
    notes: tuple[tuple[str, str], ...] = ()

    @property
    def name(self) -> str:
        return self.operator

    @property
    def attrs(self) -> Mapping[str, object]:
        return {}

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        for condition, kind in self.requirements:
            if kind == "guard":
                op.guard(condition)
            elif kind == "limit":
                op.assume(condition, kind)
            else:
                op.require(condition, kind=kind)
        op.flops += self.flops
        op.notes += self.notes
        return [_resolved(op, output) for output in self.outputs]


def is_merged(nodes: Iterable[Node]) -> bool:
    """Whether the graph was merged from several paths of a trace that run different nodes."""
    return any(isinstance(node.op, PrecomputedOp) and node.outputs for node in nodes)


def _resolved(op: Context, output: Value | Alternatives) -> Value:
    if not isinstance(output, Alternatives):
        return output
    (merged,) = conditional(
        op,
        output.condition,
        lambda inside: [_resolved(inside, output.then)],
        lambda inside: [_resolved(inside, output.otherwise)],
    )
    return merged


@stored_as("variable op")
@frozen(eq=False)
class VariableOp(Op):
    """An op whose one output is a new variable, for later precomputed ops to use."""

    hint: str
    role: Role
    is_flag: bool
    low: int | None
    high: Dim | None

    @property
    def name(self) -> str:
        return "variable"

    @property
    def attrs(self) -> Mapping[str, object]:
        return {}

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        if self.is_flag:
            return op.fresh_flag(self.hint, self.role)
        return op.fresh(self.hint, self.low, self.high, self.role)
