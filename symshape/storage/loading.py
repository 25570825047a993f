"""From a stored tag and its fields back to the object. Graphs are inferred again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from symshape.algebra import Cond, Dim, Expr, Int, Real, Scalar, ShapeError, prod
from symshape.algebra.expressions.nodes import Terms, node
from symshape.algebra.expressions.walking import rebuild
from symshape.api.default import DefaultEngine
from symshape.api.program import Program
from symshape.api.symbol_engine import Audit, SymbolEngine
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir import Node, Ref
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN, RULES, FedFunction, InputUses, Rule
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.types import TensorType, Value
from symshape.engine.update.binding import Binding
from symshape.engine.update.components import SplitState
from symshape.engine.update.state import State
from symshape.storage.records import FORMAT, OTHERS, RECORDS, RENAMED_FIELDS, class_of
from symshape.storage.remembered import with_rules_at_hand
from symshape.symbols import Operand
from symshape.symbols.base import as_symbol

Path: TypeAlias = tuple[str | int, ...]  # into a value, as in a `Ref`

_NODE_CLASSES: dict[str, type[Expr]] = {"int": Int, "bool": Cond, "float": Real}


class MissingRule(str):
    """The name of a rule that this process has not registered."""


def restore(tag: str, *fields: Any) -> object:
    if tag in RECORDS or tag in OTHERS:
        names, *values = fields
        names = [RENAMED_FIELDS.get(tag, {}).get(name, name) for name in names]
        return record(tag, **dict(zip(names, values, strict=True)))
    if tag not in _READERS:
        raise ShapeError(f"this pickle holds a {tag!r}, which needs a newer symshape")
    return _READERS[tag](*fields)


def record(tag: str, /, **fields: object) -> object:
    rule = fields.get("rule")
    if isinstance(rule, MissingRule):
        if tag == "rule call":
            raise ShapeError(f"this program needs the rule {rule!r}; register it before loading")
        fields["rule"] = None  # A node of a model can do without.
    return class_of(tag)(**fields)


def formula(kind: type[Expr], op: str, args: tuple[Scalar, ...]) -> object:
    """Through the operators, since their normal form may have changed."""
    return rebuild(node(kind, op, args), args)


def polynomial(terms: Terms) -> Dim:
    return sum(scale * prod(monomial) for monomial, scale in terms)


def shared_rule(name: str, since: float, is_built_in: bool) -> Rule | MissingRule:
    """A user's rule is never swapped for a built-in one that has its name."""
    found = (BUILT_IN if is_built_in else RULES).find(name, since)
    return found if found and found.is_built_in == is_built_in else MissingRule(name)


def own_rule(
    name: str, function: Callable[..., Value], since: int, tags: Iterable[str], needs: InputUses
) -> Rule:
    return Rule(
        name, FedFunction(function, needs) if needs else function, since, frozenset(tags), needs
    )


def graph_of(version: int, definition: GraphDef) -> Graph:
    if version > FORMAT:
        raise ShapeError(f"this pickle is of format {version}, which needs a newer symshape")
    return with_rules_at_hand(definition).rebuilt()


def fill_workspace(
    workspace: Workspace, rules: Iterable[Rule], binding: Binding, divisions: Mapping[str, Cond]
) -> Workspace:
    for rule in rules:
        workspace.rules.add(rule)
    workspace.state._adopt(binding)
    workspace.operations.divisions.conditions.update(divisions)
    return workspace


def _workspace(
    version: int,
    definition: GraphDef,
    rules: Iterable[Rule],
    current: Sequence[Any],
    divisions: Mapping[str, Cond],
    is_split: bool,
) -> Workspace:
    workspace = Workspace(graph_of(version, definition), SplitState if is_split else State)
    return fill_workspace(workspace, rules, Binding(*current), divisions)


def _engine(workspace: Workspace, audits: list[Audit], latest: Any) -> SymbolEngine:
    engine = SymbolEngine() if latest is None else DefaultEngine()
    engine._workspace, engine._graph, engine._audits = workspace, workspace.graph, audits
    if isinstance(engine, DefaultEngine):
        engine._latest = latest
    return engine


def _program(
    version: int, definition: GraphDef, places: Iterable[tuple[str, Path, str]]
) -> Program:
    symbols = {Ref(name, path): spelled for name, path, spelled in places}
    return Program._of(graph_of(version, definition), symbols)


def _handle(
    workspace: Workspace,
    name: str,
    path: Path,
    ancestry: Iterable[tuple[str, Value, Node | None, Cond | None]],
) -> Operand:
    for part, value, maker, undefined in ancestry:
        workspace.operations.adopt_derived(part, value, maker, undefined)
    handle: Operand = workspace.wrap(Ref(name, path))
    return handle


_READERS: dict[str, Callable[..., object]] = {
    "engine": _engine,
    "workspace": _workspace,
    "program": _program,
    "handle": _handle,
    "symbol": as_symbol,
    "operation": Workspace.operation_at,
    "operation of": lambda output: output.operation,
    "formula": lambda kind, op, args: formula(_NODE_CLASSES[kind], op, args),
    "sum": polynomial,
    "tensor type": TensorType,
    "rule": shared_rule,
    "own rule": own_rule,
}
