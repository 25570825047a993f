"""Changing a graph after it was built: naming, replacing and dropping values."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from symshape.algebra import Cond, ShapeError, Var, Variable, substitute
from symshape.engine.ir.context import Node
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.rule_op import RuleOp, Slot, is_on_symbols
from symshape.engine.ir.scope import is_on_dims
from symshape.engine.ir.types import (
    Ref,
    TensorType,
    Value,
    dims_in,
    formula_of,
    map_formulas,
    part_of,
)
from symshape.engine.messages import suggestions
from symshape.engine.scalars import undefined_when
from symshape.engine.specialize import GraphDef
from symshape.engine.update.binding import Binding
from symshape.symbols import SparseTensor, Symbol, Tensor, Workspace, workspace_of
from symshape.symbols.lists import DECLARED_ENDS


def name_of(workspace: Workspace, tensor: Tensor | SparseTensor | str) -> str:
    values = workspace.graph.values
    if isinstance(tensor, Tensor | SparseTensor):
        workspace_of((tensor,), workspace)
        workspace.derived.formula(tensor._ref)  # It may have been taken back.
        return tensor._current().name
    if not isinstance(tensor, str):
        raise TypeError(f"expected a tensor or a tensor's name, not {tensor!r}")
    if not isinstance(values.get(tensor), TensorType):
        names = [name for name, value in values.items() if isinstance(value, TensorType)]
        raise ShapeError(f"no tensor is named {tensor!r}{suggestions(tensor, names)}")
    return tensor


def named(workspace: Workspace, subject: Tensor | Symbol | str, name: str) -> Tensor | Symbol:
    """A tensor, or a size that the data decide, under another name. The old one keeps working."""
    graph = workspace.graph
    if not isinstance(name, str) or not name:
        raise TypeError(f"a name is a string that is not empty, not {name!r}")
    if name in graph.values or graph.variable_named(name) is not None:
        raise ShapeError(f"this engine already has a value named {name!r}; choose another name")
    if isinstance(subject, Symbol):
        workspace_of((subject,), workspace)
        if subject._workspace is None or not isinstance(variable := subject._formula(), Var):
            raise ShapeError(f"only a tensor or a data-dependent size takes a name, not {subject}")
        return _renamed_size(workspace, variable, name)
    if (
        isinstance(subject, str)
        and subject not in graph.values
        and (variable := graph.variable_named(subject)) is not None
    ):
        return _renamed_size(workspace, variable, name)
    if not isinstance(subject, Tensor | str):
        raise TypeError(
            f"only a dense tensor or a data-dependent size takes a name, not {subject!r}"
        )
    source = name_of(workspace, subject)
    handle: Tensor = subject if isinstance(subject, Tensor) else workspace.wrap(Ref(source))
    with workspace.operation():
        workspace.append_named("named", (handle,), name)
    if graph.outputs:
        graph.mark_outputs([name if old == source else old for old in graph.outputs], only=True)
    handle._rename(Ref(name))
    return handle


def _renamed_size(workspace: Workspace, old: Variable, name: str) -> Tensor | Symbol:
    """Rebuild the graph with a new variable. Programs share the old one, so it cannot change."""
    graph = workspace.graph
    if not isinstance(old, Var) or old.role not in ("data", "unknown"):
        raise ShapeError(f"{old.name} was named where it was declared, and cannot be renamed")
    new = Var(name, old.role, old.boolean, old.serial)
    definition, number = GraphDef.of(graph), workspace.state.binding.scalars.get(old)

    def swapped(value: Value) -> Value:
        return map_formulas(value, lambda part: substitute(part, {old: new}))

    workspace.rebuild(
        evolve(
            definition,
            variables={key: v for key, v in definition.variables.items() if v is not old},
            made={site: new if v is old else v for site, v in definition.made.items()},
            inputs={key: swapped(value) for key, value in definition.inputs.items()},
            aliases={
                **{
                    alias: name if to == old.name else to
                    for alias, to in definition.aliases.items()
                },
                old.name: name,
            },
        ),
        swapped,
    )
    workspace.set_history()
    if number is not None:
        workspace.state.update(Binding({new: number}))
    symbol: Symbol = workspace.symbol_for(formula_of(new))
    return symbol


def replace(workspace: Workspace, old: Tensor | str, new: Tensor | str) -> None:
    """Let all that reads `old` read `new`, except the nodes that `new` depends on."""
    graph, before, after = workspace.graph, name_of(workspace, old), name_of(workspace, new)
    behind_new = graph.nodes_behind([after])
    while (made := graph.made_by(before)) and _is_naming(made[0]):
        (before,) = made[0].inputs
    # A name that was given to `old` moves to `new`, unless `new` depends on that name.
    renamed = {before: after}
    for index in sorted(behind_new):
        if _is_naming(node := graph.nodes[index]) and node.inputs[0] in renamed:
            renamed[node.outputs[0]] = after
    nodes = list(graph.nodes)
    for index, node in enumerate(graph.nodes):
        if index not in behind_new and not renamed.keys().isdisjoint(node.inputs):
            nodes[index] = _reading(node, renamed)
            if node.label in workspace.derived.makers:
                # The user's symbol must keep its meaning, so the graph gets a copy of the node.
                own = [workspace.derived.unused_name(node.op.name) for _ in node.outputs]
                renamed.update(zip(node.outputs, own, strict=True))
                nodes[index] = nodes[index]._replace(outputs=own, label=own[0])
    outputs = graph.outputs and [renamed.get(name, name) for name in graph.outputs]
    first_reader = next((i for i, n in enumerate(nodes) if n is not graph.nodes[i]), len(nodes))
    order = sorted(range(len(nodes)), key=lambda i: i >= first_reader and i not in behind_new)
    _rebuild(workspace, nodes=[nodes[index] for index in order], outputs=outputs)


def prune(workspace: Workspace) -> None:
    """Drop the nodes that no output needs. A fact stays as long as its subject does."""
    graph = workspace.graph
    if graph.outputs is None:
        raise ShapeError("no output is marked, so all would go; call mark_outputs first")
    needed = graph.nodes_behind(graph.outputs)
    # Inputs stay, and so do the nodes that belong to their declarations.
    declarations = (name + DECLARED_ENDS for name in graph.inputs)
    sparse = (name.removesuffix(".values") for name in graph.inputs if name.endswith(".values"))
    needed |= graph.nodes_behind((*declarations, *sparse))
    restated: dict[int, list[Node]] = {}
    for index, node in enumerate(graph.nodes):
        if _is_naming(node) and not graph.nodes_behind(node.inputs, until=needed):
            needed.add(index)
        elif is_on_symbols(node.op) and node.op.name in ("assume", "guard"):
            behind = graph.nodes_behind(node.inputs, until=needed)
            if all(is_on_symbols(graph.nodes[i].op) for i in behind):
                needed |= {index, *behind}
            else:
                restated[index] = _restated(graph, node)
    nodes = [
        kept
        for index, node in enumerate(graph.nodes)
        for kept in ([node] if index in needed else restated.get(index, []))
    ]
    _rebuild(workspace, nodes=nodes, outputs=graph.outputs)


def _require_divisors(workspace: Workspace) -> None:
    """Require again that no size divides by zero, since the divisors may have changed."""
    graph = workspace.graph
    read = [name for node in graph.nodes if not is_on_symbols(node.op) for name in node.inputs]
    sizes = (dim for value in graph.inputs.values() for dim in dims_in(value) or ())
    conditions = [
        *(workspace.derived.undefined_when([name]) for name in read),
        *map(undefined_when, sizes),
    ]
    for undefined in dict.fromkeys(conditions):
        workspace.require_defined(undefined)


def _restated(graph: Graph, node: Node) -> list[Node]:
    """Restate a fact about a dropped tensor with its formula, if that has only dims."""
    assert isinstance(node.op, RuleOp)
    (slot,) = node.op.args
    assert isinstance(slot, Slot)
    condition = part_of(graph.values[node.inputs[slot.index]], slot.path)
    if not isinstance(condition, Cond) or not is_on_dims(condition):
        return []
    return [node._replace(op=RuleOp(node.op.rule, (condition,), {}), inputs=[])]


def _rebuild(workspace: Workspace, nodes: list[Node], outputs: list[str] | None) -> None:
    nodes = [n for n in nodes if not (is_on_symbols(n.op) and n.op.name == "divisor")]
    with workspace.trail.transaction():
        workspace.rebuild(evolve(GraphDef.of(workspace.graph), nodes=nodes, outputs=outputs))
        _require_divisors(workspace)
    workspace.set_history()


def _is_naming(node: Node) -> bool:
    return isinstance(node.op, RuleOp) and node.op.rule is BUILT_IN["named"]


def _reading(node: Node, renamed: Mapping[str, str]) -> Node:
    return node._replace(inputs=[renamed.get(name, name) for name in node.inputs])
