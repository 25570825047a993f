"""What `pickle` stores: a tag and some fields for each object, which `loading` reads."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from attrs import evolve

import symshape
from symshape.algebra import Cond, Expr, Int, Real
from symshape.algebra.expressions.nodes import Sum
from symshape.api.default import DefaultEngine
from symshape.api.program import Program
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.handles.node_operation import NodeOperation
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir import Node, Requirement
from symshape.engine.ir.registry import RULES, FedFunction, Rule
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.types import TensorType, Value
from symshape.engine.update.components import SplitState
from symshape.storage.records import FORMAT, OTHERS, RECORDS, class_of, fields_of, path_of
from symshape.storage.remembered import remembering, rule_of
from symshape.symbols import Operand, Symbol

Reduction: TypeAlias = tuple[Callable[..., object], tuple[object, ...]]

_NODE_KINDS = {Int: "int", Cond: "bool", Real: "float"}


def reduced(value: object) -> Reduction:
    """For an engine, a program, a handle or an operation, and so for all that it holds."""
    _teach_pickle()
    match value:
        case SymbolEngine():
            latest = value._latest if isinstance(value, DefaultEngine) else None
            return _stored("engine", value._workspace, value._audits, latest)
        case Workspace():
            return _workspace(value)
        case Program():
            return _program(value)
        case NodeOperation():
            return _operation(value)
        case Operand():
            return _handle(value)
    raise TypeError(f"{value!r} cannot be stored")


def _stored(tag: str, *fields: object) -> Reduction:
    return symshape._restore, (tag, *fields)


def _teach_pickle() -> None:
    """Register the classes of the modules that are loaded. No object can be of any other."""
    for tag in (*RECORDS, *OTHERS):
        if path_of(tag)[0] in sys.modules:
            copyreg.pickle(class_of(tag), partial(_record, tag))
    reducers: dict[type, Callable[[Any], Reduction]] = {
        **dict.fromkeys(_NODE_KINDS, _node), Sum: _sum, TensorType: _tensor_type, Rule: _rule,
    }  # fmt: skip
    for cls, reducer in reducers.items():
        copyreg.pickle(cls, reducer)


def _record(tag: str, record: object) -> Reduction:
    names = fields_of(tag)
    return _stored(tag, names, *[getattr(record, name) for name in names])


def _node(node: Expr) -> Reduction:
    return _stored("formula", _NODE_KINDS[type(node)], node.op, node.args)


def _sum(polynomial: Sum) -> Reduction:
    return _stored("sum", polynomial.terms)


def _tensor_type(tensor: TensorType) -> Reduction:
    parts = tensor.dims, tensor.dtype, tensor.values, tensor.ranges, tensor.open_rank
    return _stored("tensor type", *parts)


def is_shared(rule: object) -> bool:
    """Whether any process can find it by name. Functions from tables have no name of their own."""
    return isinstance(rule, Rule) and (
        rule.is_built_in or RULES.find(rule.name, rule.since) is rule
    )


def _rule(rule: Rule) -> Reduction:
    if is_shared(rule):
        return _stored("rule", rule.name, rule.since, rule.is_built_in)
    function = rule.function._function if isinstance(rule.function, FedFunction) else rule.function
    return _stored("own rule", rule.name, function, rule.since, tuple(rule.tags), rule.needs)


def _portable(
    definition: GraphDef, values: Mapping[str, Value], requirements: Sequence[Requirement]
) -> GraphDef:
    """Ready for a process that lacks the rules which the user registered for all engines."""
    rules = (rule_of(node.op) for node in definition.nodes)
    indices = [
        i for i, r in enumerate(rules) if isinstance(r, Rule) and not r.is_built_in and is_shared(r)
    ]
    definition = remembering(definition, values, requirements, indices)
    return evolve(definition, nodes=[*map(_with_shared_names, definition.nodes)])


def _with_shared_names(node: Node) -> Node:
    """pickle writes a string only once if each mention is the same object."""
    inputs, outputs = (
        [sys.intern(name) if type(name) is str else name for name in names]
        for names in (node.inputs, node.outputs)
    )
    return Node(node.op, inputs, outputs, node.label)


def _workspace(workspace: Workspace) -> Reduction:
    graph, binding = workspace.graph, workspace.state.binding
    definition = _portable(GraphDef.of(graph), graph.values, [*graph.requirements.values()])
    divisions = {
        n: c for n, c in workspace.operations.divisions.conditions.items() if n in graph.values
    }
    current = dict(binding.scalars), dict(binding.shapes), dict(binding.contents)
    is_split = isinstance(workspace.state, SplitState)
    return _stored(
        "workspace", FORMAT, definition, workspace.rules._own(), current, divisions, is_split
    )


def _program(program: Program) -> Reduction:
    (definition, symbols), root = program._source(), program._dispatcher.root
    places = [(*ref, spelled) for ref, spelled in symbols.items()]
    portable = _portable(definition, root.values, root.summary.requirements)
    return _stored("program", FORMAT, portable, places)


def _operation(operation: NodeOperation) -> Reduction:
    host = operation._host
    if operation.label in host.derived.makers:
        return _stored("operation of", operation.outputs[0])
    index = next(i for i, node in enumerate(host.graph.nodes) if node is operation.node)
    return _stored("operation", host, index)


def _handle(handle: Operand) -> Reduction:
    host = handle._host
    if host is None:
        assert isinstance(handle, Symbol)
        parts = handle._parts()
        return _stored("symbol", handle._formula() if parts is None else [*parts])
    name, path = handle._current()._ref
    host.formula(handle._ref)  # It may have been taken back.
    assert isinstance(host, Workspace)
    derived, divisions = host.derived, host.operations.divisions.conditions
    ancestry = [
        (
            part,
            derived.values[part],
            derived.makers[part].node if part in derived.makers else None,
            divisions.get(part),
        )
        for part in derived.ancestry([name], host.graph.values)
    ]
    return _stored("handle", host, name, path, ancestry)
