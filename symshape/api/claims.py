"""Stating facts, and asking about claims."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from symshape.algebra import (
    Cond,
    Facts,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    Variable,
    clashing,
    counterexample,
    text,
    variables_of,
    z3_prove,
)
from symshape.algebra.components import components
from symshape.api.sizes import least_sizes
from symshape.engine.handles.assumption_cases import Case
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir import ASSUMPTIONS
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import variables_in
from symshape.symbols import Symbol
from symshape.symbols.host import host_of

Condition = TypeVar("Condition", bound=Truth)


def condition_of(workspace: Workspace, claim: object) -> Truth:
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


def _subject(workspace: Workspace, claim: object) -> Symbol | Truth:
    """A symbol stays one, since its formula may differ from case to case."""
    condition = condition_of(workspace, claim)
    return claim if isinstance(claim, Symbol) else condition


def prove(workspace: Workspace, claim: object, with_z3: bool) -> bool | None:
    return workspace.cases.prove(_subject(workspace, claim), _ask_z3 if with_z3 else None)


def _ask_z3(case: Case, condition: Truth) -> bool | None:
    return z3_prove(_own_facts(case, condition), condition)


def solve(
    workspace: Workspace, claim: object, others: Mapping[str, object]
) -> dict[str, int] | None:
    return least_sizes(workspace, _subject(workspace, claim), True, others)


def refute(workspace: Workspace, claim: object) -> dict[str, int] | None:
    """Legal values that break a claim, or None if it is proven."""
    subject = _subject(workspace, claim)
    if workspace.cases.prove(subject):
        return None
    try:
        return least_sizes(workspace, subject, False, {})
    except UndecidedError:
        if importlib.util.find_spec("z3") is None:
            raise
    for case in workspace.cases:
        here = case.formula(subject)
        if not isinstance(here, Cond | bool):
            raise UndecidedError(f"{claim} has no formula where a size is zero")
        point = None if case.facts.holds(here) else counterexample(_own_facts(case, here), here)
        if point is not None:
            return {v.name: bool(size) if v.boolean else size for v, size in point.items()}
    return None


def assume(workspace: Workspace, fact: object) -> None:
    condition = condition_of(workspace, fact)
    if workspace.facts.prove(condition) is False:
        raise ShapeError(_contradiction(workspace, condition))
    symbol = fact if isinstance(fact, Symbol) else workspace.symbol_for(condition)
    workspace.call("symbol::assume", symbol)


def _contradiction(workspace: Workspace, condition: Truth) -> str:
    graph = workspace.graph

    def with_cause(fact: Truth) -> str:
        stated = graph.requirements.get(fact) if isinstance(fact, Cond) else None
        if stated is None or stated.kind == "declared":
            return text(fact)
        node = graph.nodes[stated.node]
        origin = "assumed by" if stated.kind in ASSUMPTIONS else "from"
        return f"{text(fact)} ({origin} {node.op.name} {node.title!r})"

    known = _facts_about(graph, graph.requirements, variables_of(condition))
    culprits = [known[index] for index in clashing(Facts(), known, condition)]
    if not culprits:
        return f"{text(condition) if isinstance(condition, Cond) else 'this fact'} never holds"
    advice = "drop or correct one of them"
    if any(fact in workspace.cases.assumed for fact in culprits):
        advice = "the formulas rest on that, so only an update may break it"
    return f"{text(condition)} contradicts {' and '.join(map(with_cause, culprits))}; {advice}"


def _facts_about(graph: Graph, stated: Iterable[Cond], seeds: Iterable[Variable]) -> list[Truth]:
    """The declared ranges and the conditions that bear on some variables, even through others."""
    conditions, variables = linked(stated, seeds)
    declared = [v for v in variables_in(tuple(variables)) if isinstance(v, Var)]
    ranges = [fact for v in declared for fact in graph.ranges[v].conditions(v) if fact is not True]
    return [*ranges, *conditions]


def _own_facts(case: Case, condition: Truth) -> Facts:
    """Only what bears on a condition, for z3."""
    seeds = variables_of(condition).union(*map(variables_of, case.broken))
    facts = Facts()
    for fact in _facts_about(case.graph, case.premises, seeds):
        facts.add(fact)
    return facts


def linked(
    conditions: Iterable[Condition], seeds: Iterable[Variable]
) -> tuple[list[Condition], set[Variable]]:
    """The conditions that a chain of shared variables joins to these, and all those variables."""
    reached = set(seeds)
    ordered = list(conditions)
    for group in components(ordered, variables_of):
        variables = {variable for condition in group for variable in variables_of(condition)}
        if not reached.isdisjoint(variables):
            reached |= variables
    return [c for c in ordered if not reached.isdisjoint(variables_of(c))], reached
