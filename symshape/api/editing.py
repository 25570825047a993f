"""Changing a graph after it was built: naming, replacing and dropping values."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from symshape.algebra import Cond, ShapeError, Var, Variable, substitute
from symshape.engine.core import is_naming
from symshape.engine.ir.context import Node
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.rule_op import RuleOp, Slot, is_on_symbols
from symshape.engine.ir.scope import is_on_dims
from symshape.engine.ir.types import (
    Ref,
    TensorType,
    Value,
    formula_of,
    map_formulas,
    part_of,
)
from symshape.engine.messages import suggestions
from symshape.engine.rewiring import Rewiring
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
    handle = subject if isinstance(subject, Tensor) else workspace.wrap(Ref(source), Tensor)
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
        {old: new},
    )
    workspace.set_history()
    if number is not None:
        workspace.state.update(Binding({new: number}))
    symbol: Symbol = workspace.symbol_for(formula_of(new))
    return symbol


def replace(workspace: Workspace, old: Tensor | str, new: Tensor | str) -> None:
    """Let all that reads `old` read `new`, except the nodes that `new` depends on."""
    before, after = workspace.original(name_of(workspace, old)), name_of(workspace, new)
    graph, derived = workspace.graph, workspace.derived
    first_user = min(graph.index.users(before), default=len(graph.nodes))
    behind_new = graph.nodes_behind([after], until=range(first_user))
    # A name that was given to `old` moves to `new`, unless `new` depends on that name.
    renamed = {before: after}
    for index in sorted(behind_new):
        if is_naming(node := graph.nodes[index]) and node.inputs[0] in renamed:
            renamed[node.outputs[0]] = after
    readers, pending = set[int](), list(renamed)
    while pending:
        for index in set(graph.index.users(pending.pop())) - behind_new - readers:
            readers.add(index)
            if (node := graph.nodes[index]).label in derived.makers:
                # The user's symbol must keep its meaning, so the graph gets a copy of the node.
                renamed |= {name: derived.unused_name(node.op.name) for name in node.outputs}
                pending += node.outputs
    edited = {index: _renamed(graph.nodes[index], renamed) for index in readers}
    start = min(readers, default=len(graph.nodes))
    moved = sorted(index for index in behind_new if index > start)
    outputs = graph.outputs and [renamed.get(name, name) for name in graph.outputs]
    workspace.rewire(Rewiring(edited, moved, outputs))


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    """A node that reads other values. If its outputs are renamed too, so is its label."""
    inputs, outputs = ([names.get(n, n) for n in side] for side in (node.inputs, node.outputs))
    return Node(node.op, inputs, outputs, node.label if outputs == [*node.outputs] else outputs[0])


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
        if is_naming(node) and not graph.nodes_behind(node.inputs, until=needed):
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
    workspace.rebuild_with(nodes, graph.outputs)
    workspace.set_history()


def _restated(graph: Graph, node: Node) -> list[Node]:
    """Restate a fact about a dropped tensor with its formula, if that has only dims."""
    assert isinstance(node.op, RuleOp)
    (slot,) = node.op.args
    assert isinstance(slot, Slot)
    condition = part_of(graph.values[node.inputs[slot.index]], slot.path)
    if not isinstance(condition, Cond) or not is_on_dims(condition):
        return []
    return [node._replace(op=RuleOp(node.op.rule, (condition,), {}), inputs=[])]
