"""Stating facts, and asking z3 about claims."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from symshape.algebra import (
    Cond,
    Facts,
    ShapeError,
    Truth,
    Var,
    Variable,
    clashing,
    text,
    variables_of,
)
from symshape.engine.graph import Graph
from symshape.engine.types import map_formulas
from symshape.engine.workspace import Workspace
from symshape.symbols import Symbol
from symshape.symbols.host import host_of

Condition = TypeVar("Condition", bound=Truth)


def condition_of(workspace: Workspace, claim: Any) -> Truth:
    condition = claim
    if isinstance(claim, Symbol):
        host_of((claim,), workspace)
        condition = claim._formula()
    elif isinstance(claim, str):
        condition = workspace.parse(claim)
    if isinstance(condition, Cond):
        return condition
    if not isinstance(condition, bool | np.bool_):
        raise TypeError(f"expected a condition such as n >= 1, not {claim!r}")
    return bool(condition)


def assume(workspace: Workspace, fact: Any) -> None:
    condition = condition_of(workspace, fact)
    if workspace.facts.prove(condition) is False:
        raise ShapeError(_contradiction(workspace, condition))
    symbol = fact if isinstance(fact, Symbol) else workspace.symbol_for(condition)
    workspace.compute("assume", [symbol])


def _contradiction(workspace: Workspace, condition: Truth) -> str:
    graph = workspace.graph

    def with_cause(fact: Any) -> str:
        need = graph.needs.get(fact)
        if need is None or need.kind == "declared":
            return text(fact)
        name, label = workspace.title(need.step)
        return f"{text(fact)} (from {name} {label!r})"

    known = facts_about(graph, condition)
    culprits = [with_cause(known[index]) for index in clashing(Facts(), known, condition)]
    if not culprits:
        return f"{text(condition) if isinstance(condition, Cond) else 'this fact'} never holds"
    return f"{text(condition)} contradicts {' and '.join(culprits)}; drop or correct one of them"


def facts_about(graph: Graph, condition: Truth) -> list[Truth]:
    """The declared ranges and the needs that bear on a condition, even through others."""
    needs, variables = linked(graph.needs, variables_of(condition))
    declared = [v for v in variables_in(tuple(variables)) if isinstance(v, Var)]
    ranges = [fact for v in declared for fact in graph.ranges[v].conditions(v) if fact is not True]
    return [*ranges, *needs]


def own_facts(graph: Graph, condition: Truth) -> Facts:
    """As `facts_about`, for z3."""
    facts = Facts()
    for fact in facts_about(graph, condition):
        facts.add(fact)
    return facts


def variables_in(value: Any) -> list[Variable]:
    """Those of a formula, a type or a tuple of them, in the order of their making."""
    found: set[Variable] = set()

    def collect(formula: Any) -> Any:
        found.update(variables_of(formula))
        return formula

    map_formulas(value, collect)
    return sorted(found, key=lambda variable: variable.serial)


def linked(
    conditions: Iterable[Condition], seeds: Iterable[Variable]
) -> tuple[list[Condition], set[Variable]]:
    """The conditions that a chain of shared variables joins to these, and all those variables."""
    ordered = list(conditions)
    users: dict[Variable, list[Condition]] = {}
    for condition in ordered:
        for variable in variables_of(condition):
            users.setdefault(variable, []).append(condition)
    reached = set(seeds)
    frontier = list(reached)
    while frontier:
        for condition in users.pop(frontier.pop(), ()):
            frontier += variables_of(condition) - reached
            reached |= variables_of(condition)
    return [c for c in ordered if not reached.isdisjoint(variables_of(c))], reached
