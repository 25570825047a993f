"""Rebuilds a value from its stored tag and fields. The shapes of a graph are inferred again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import index
from typing import Any, TypeAlias

from symshape.algebra import Cond, Dim, Expr, Scalar, ShapeError, prod
from symshape.algebra.expressions.nodes import Terms
from symshape.algebra.expressions.operators import construct
from symshape.api.default import DefaultEngine
from symshape.api.program import Program
from symshape.api.symbol_engine import Audit, SymbolEngine
from symshape.engine.derived import StoredPremises
from symshape.engine.ir import Node, Ref
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN, RULES, InputUses, NeedsWrapper, Rule
from symshape.engine.ir.types import TensorType, Value
from symshape.engine.specialize import GraphDef, with_registered_rules
from symshape.engine.update.binding import Binding
from symshape.pickling import FORMAT, RECORDS
from symshape.symbols import ANY, Operand, Workspace
from symshape.symbols.base import as_symbol

Path: TypeAlias = tuple[str | int, ...]  # into a value, as in a `Ref`

# Fields that earlier releases stored under another name, by tag.
RENAMED_FIELDS = {
    "recipe": {"steps": "nodes"},
    "step": {"kernel": "op"},
    "subgraph": {"steps": "nodes"},
}


class MissingRule(str):
    """The name of a rule that this process has not registered."""


def restore(tag: str, *fields: Any) -> object:
    """The value that was stored under this tag. The tag decides the types of the fields."""
    if tag in _READERS:
        return _READERS[tag](*fields)
    class_of(tag)
    names, *values = fields
    names = [RENAMED_FIELDS.get(tag, {}).get(name, name) for name in names]
    return record(tag, **dict(zip(names, values, strict=True)))


def class_of(tag: str) -> type:
    """The class that is `@stored_as` this tag. A dialect is imported only if it is needed."""
    if tag not in RECORDS:
        if tag.startswith("onnx "):
            import symshape.frontends.onnx.building
        elif tag.startswith("aten "):
            import symshape.ops.aten
        elif tag.startswith("jax "):
            import symshape.ops.jax
        else:
            import symshape.analysis.memory.plan
            import symshape.analysis.regions.pieces
            import symshape.api.builder
            import symshape.ops.control.precomputed  # noqa: F401
    if tag not in RECORDS:
        raise ShapeError(f"this pickle holds a {tag!r}, which needs a newer symshape")
    return RECORDS[tag]


def record(tag: str, /, **fields: object) -> object:
    rule = fields.get("rule")
    if isinstance(rule, MissingRule):
        if tag == "rule call":
            raise ShapeError(f"this program needs the rule {rule!r}; register it before loading")
        fields["rule"] = None  # A model's node can do without its rule.
    return class_of(tag)(**fields)


def formula(kind: object, op: str, args: Sequence[Scalar]) -> Scalar:
    """Build it with its operator's constructor, since the normal form may have changed."""
    if not all(isinstance(arg, Expr | int | float) for arg in args):
        raise TypeError(f"the operands of {op!r} are not all numbers or formulas")
    return construct(op, *args)


def polynomial(terms: Terms) -> Dim:
    return sum(index(scale) * prod(monomial) for monomial, scale in terms)


def tensor_type(dims: Sequence[Dim] | None, *others: Any) -> TensorType:
    if not all(isinstance(size, Expr | int) for size in dims or ()):
        raise TypeError("the sizes of a tensor are not all integers or formulas")
    return TensorType(dims, *others)


def shared_rule(name: str, since: float, is_built_in: bool) -> Rule | MissingRule:
    """A user's rule is never swapped for a built-in one that has its name."""
    found = (BUILT_IN if is_built_in else RULES).find(name, since)
    return found if found and found.is_built_in == is_built_in else MissingRule(name)


def own_rule(
    name: str, function: Callable[..., Value], since: int, tags: Iterable[str], needs: InputUses
) -> Rule:
    return Rule(
        name, NeedsWrapper(function, needs) if needs else function, since, frozenset(tags), needs
    )


def graph_of(version: int, definition: GraphDef) -> Graph:
    if version > FORMAT:
        raise ShapeError(f"this pickle is of format {version}, which needs a newer symshape")
    return with_registered_rules(definition).rebuilt()


def _workspace(
    version: int,
    definition: GraphDef,
    rules: Iterable[Rule],
    current: Sequence[Any],
    divisions: Mapping[str, Cond],
    is_default: bool,
    premises: StoredPremises | None = None,
) -> Workspace:
    workspace = Workspace(graph_of(version, definition), is_default)
    workspace.load(rules, Binding.restored(*current), divisions, premises or {})
    return workspace


def _engine(workspace: Workspace, audits: list[Audit], latest: Any) -> SymbolEngine:
    engine = SymbolEngine() if latest is None else DefaultEngine()
    engine._workspace, engine._audits = workspace, audits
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
    premises: StoredPremises | None = None,
) -> Operand:
    workspace.derived.restore_premises(premises or {})
    for part, value, maker, undefined in ancestry:
        workspace.derived.add(part, value, maker)
        workspace.derived.note_division(part, False if undefined is None else undefined)
    handle: Operand = workspace.wrap(Ref(name, path))
    return handle


_READERS: dict[str, Callable[..., object]] = {
    "format 3": lambda: 3,
    "engine": _engine,
    "workspace": _workspace,
    "program": _program,
    "shapes": Program.__call__,
    "handle": _handle,
    "symbol": as_symbol,
    "operation": Workspace.operation_at,
    "operation of": lambda output: output.operation,
    "formula": formula,
    "sum": polynomial,
    "tensor type": tensor_type,
    "rule": shared_rule,
    "own rule": own_rule,
    "any": lambda: ANY,
}
