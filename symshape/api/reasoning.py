"""Stating facts, proving claims, and finding legal sizes."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import TypeAlias, TypeVar

import numpy as np

from symshape.algebra import (
    Cond,
    Dim,
    Facts,
    Int,
    LimitError,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    Variable,
    all_of,
    clashing,
    conjuncts,
    counterexample,
    eq,
    evaluate,
    negate,
    select,
    text,
    variables_of,
    z3_prove,
)
from symshape.algebra.components import components
from symshape.algebra.projection import Projection
from symshape.algebra.prover.omega import Budget
from symshape.algebra.solver import Point, Solver
from symshape.codegen import python
from symshape.codegen.lowering import Schedule
from symshape.engine.cases import Case, Subject
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.scope import ASSUMPTIONS
from symshape.engine.ir.types import dims_in, formula_of, variables_in
from symshape.engine.messages import suggestions
from symshape.engine.update.binding import Binding
from symshape.engine.update.checks import interval_of
from symshape.symbols import Symbol, Workspace, workspace_of

MAX_CANDIDATES = 1_000_000  # some seconds
# The searches of one call share a budget of about a second, to which each size adds a little.
_RESERVE_STEPS = 60_000
_STEPS_EARNED = 100


_SizeTest: TypeAlias = Callable[[int], bool | None]  # It gives None if it cannot tell.
Condition = TypeVar("Condition", bound=Truth)


def condition_of(workspace: Workspace, claim: object) -> Truth:
    condition = claim
    if isinstance(claim, Symbol):
        workspace_of((claim,), workspace)
        condition = claim._formula()
    elif isinstance(claim, str):
        condition = workspace.parse(claim)
    if isinstance(condition, Cond):
        return condition
    if not isinstance(condition, bool | np.bool_):
        raise TypeError(f"expected a condition such as n >= 1, not {claim!r}")
    return bool(condition)


def _claimed(workspace: Workspace, claim: object) -> Subject:
    """A symbol is passed on by reference, since its formula may differ from case to case."""
    condition = condition_of(workspace, claim)
    return claim._subject() if isinstance(claim, Symbol) else condition


def prove(workspace: Workspace, claim: object, with_z3: bool) -> bool | None:
    return workspace.cases.prove(_claimed(workspace, claim), _ask_z3 if with_z3 else None)


def _ask_z3(case: Case, condition: Truth) -> bool | None:
    return z3_prove(_linked_facts(case, condition), condition)


def solve(
    workspace: Workspace, claim: object, others: Mapping[str, object]
) -> dict[str, int] | None:
    return _least_sizes(workspace, claim, True, others)


def refute(workspace: Workspace, claim: object) -> dict[str, int] | None:
    """Legal values that break a claim, or None if it is proven."""
    subject = _claimed(workspace, claim)
    if workspace.cases.prove(subject):
        return None
    try:
        return _least_sizes(workspace, claim, False, {})
    except UndecidedError:
        if importlib.util.find_spec("z3") is None:
            raise
    for case in workspace.cases:
        here = case.formula(subject)
        if not isinstance(here, Cond | bool):
            raise UndecidedError(f"{claim} has no formula where a size is zero")
        point = None if case.facts.holds(here) else counterexample(_linked_facts(case, here), here)
        if point is not None:
            return {v.name: bool(size) if v.boolean else size for v, size in point.items()}
    return None


def assume(workspace: Workspace, fact: object) -> None:
    condition = condition_of(workspace, fact)
    if workspace.graph.facts.prove(condition) is False:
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
        advice = "the formulas assume that, so only an update may break it"
    return f"{text(condition)} contradicts {' and '.join(map(with_cause, culprits))}; {advice}"


def _facts_about(graph: Graph, stated: Iterable[Cond], seeds: Iterable[Variable]) -> list[Truth]:
    """The declared ranges and the conditions that shared variables connect to these."""
    conditions, variables = linked(stated, seeds)
    declared = [v for v in variables_in(tuple(variables)) if isinstance(v, Var)]
    ranges = [fact for v in declared for fact in graph.ranges[v].conditions(v) if fact is not True]
    return [*ranges, *conditions]


def _linked_facts(case: Case, condition: Truth) -> Facts:
    """Only the facts that are connected to a condition, for z3."""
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


def legal_sizes(
    workspace: Workspace, subject: object, low: int, high: int, others: Mapping[str, object]
) -> list[int]:
    graph, dispatcher = workspace.graph, workspace.state.dispatcher
    varied = _varied(workspace, subject)
    fixed = Binding.of(others, graph)
    if isinstance(varied, Var) and varied in fixed.scalars:
        raise ShapeError(f"{varied} is the dim to vary, so it cannot be given a size")
    if not dispatcher.admits(fixed):
        dispatcher.solve(fixed)  # This raises the error that says why.
    reserve = Budget(_RESERVE_STEPS)
    if isinstance(varied, Var):
        least, most, _, _ = graph.ranges[varied].interval
        is_legal = dispatcher.tester(fixed, varied, reserve)
    else:
        least, most = (0, 1) if varied._kind == "bool" else (-inf, inf)
        tests = [_may_take(workspace, case, varied, fixed, reserve) for case in workspace.cases]
        is_legal = partial(_in_some_case, tests)
    low, high = int(max(low, least)), int(min(high, most))
    if high - low >= MAX_CANDIDATES:
        raise LimitError(f"the range holds over {MAX_CANDIDATES:,} sizes; narrow it")
    legal = []
    for size in range(low, high + 1):
        reserve.left += _STEPS_EARNED
        if (verdict := is_legal(size)) is None:
            raise UndecidedError(
                f"cannot tell whether {varied} can be {size}; give sizes to more of the other dims"
            )
        if verdict:
            legal.append(size)
    return legal


def _in_some_case(tests: Sequence[_SizeTest], size: int) -> bool | None:
    verdict: bool | None = False
    for test in tests:
        if found := test(size):
            return True
        if found is None:
            verdict = None
    return verdict


def _varied(workspace: Workspace, subject: object) -> Var | Symbol:
    """The variable to vary, or else a symbol for an integer or a bool."""
    graph = workspace.graph
    if isinstance(subject, str):
        if isinstance(variable := graph.variable_named(subject), Var):
            return variable
        if subject.isidentifier():
            raise ShapeError(f"no dim is named {subject!r}{suggestions(subject, graph.variables)}")
        subject = workspace.symbol_for(workspace.parse(subject))
    workspace_of((subject,), workspace)
    if not isinstance(subject, Symbol) or subject._kind not in ("int", "bool"):
        raise ShapeError(f"legal_sizes takes a dim, a flag or an integer symbol, not {subject!r}")
    formula = subject._formula()
    for variable in variables_of(formula):
        is_itself = formula is formula_of(variable) and variable.role != "unknown"
        if is_itself and isinstance(variable, Var):
            return subject if workspace.cases.depends_on_cases(subject._ref) else variable
    return subject


def _may_take(
    workspace: Workspace, case: Case, symbol: Symbol, fixed: Binding, reserve: Budget
) -> _SizeTest:
    """A test for whether a symbol may take a value in one case."""
    formula = case.formula(symbol._subject())
    if not isinstance(formula, Int | Cond | int):
        return lambda _: None
    size = Var("size")
    integer: Dim = select(formula, 1, 0) if isinstance(formula, Cond | bool) else formula
    goal = [eq(integer, size), negate(workspace.undefined_when(symbol))]
    conditions = _with_linked_premises(case, [*goal, *_equalities(case, fixed)])
    if any(condition is False for condition in conditions):
        return lambda _: False
    ranges = case.graph.ranges
    parts = [part for part in conjuncts(all_of(conditions)) if isinstance(part, Cond)]
    projection = Projection(parts, {size}, lambda v: interval_of(v, ranges))
    quick = python.function(Schedule([size]), [projection.test], ())
    return lambda n: quick(n) is not None or projection.exists({size: n}, reserve)


def _least_sizes(
    workspace: Workspace, claim: object, verdict: bool, others: Mapping[str, object]
) -> dict[str, int] | None:
    """The least legal sizes at which a claim has this verdict. None if there are none."""
    graph, cases, subject = workspace.graph, workspace.cases, _claimed(workspace, claim)
    fixed = Binding.of(others, graph)
    if fixed.shapes and not workspace.state.dispatcher.admits(fixed):
        return None
    defined = negate(workspace.undefined_when(claim))
    asked = variables_in(cases.usual.formula(subject))
    if not asked and not cases.depends_on_cases(subject):
        asked = [v for v in graph.variables.values() if v.role == "dim" and isinstance(v, Var)]

    def is_wanted(broken: Truth) -> bool:
        return evaluate(broken, dict(fixed.scalars)) is not False

    points: list[Point] = []
    undecided: UndecidedError | None = None
    for case in (cases.usual, *cases.edge_cases(is_wanted)):
        condition = case.formula(subject)
        try:
            if not isinstance(condition, Cond | bool):
                raise UndecidedError(f"{claim} has no formula where {all_of(case.broken)}")
            goal = [condition if verdict else negate(condition), defined]
            point = _least_in(workspace, case, [*goal, *_equalities(case, fixed)], asked)
        except UndecidedError as error:
            undecided = error
            continue
        if point is not None:
            points.append(point)
    if not points and undecided is not None:
        raise undecided
    order = [variable for variable in asked if isinstance(variable, Var)]
    # On a tie, the usual case comes first.
    best = min(points, key=lambda point: [point.get(v, inf) for v in order], default=None)
    if best is None:
        return None
    shown = {*asked, *fixed.scalars}
    return {
        name: bool(best[v]) if v.boolean else best[v]
        for name, v in graph.variables.items()
        if isinstance(v, Var) and v in best and (v in shown or v.role in ("dim", "value"))
    }


def _least_in(
    workspace: Workspace, case: Case, goal: Sequence[Truth], asked: Sequence[Variable]
) -> Point | None:
    graph = case.graph
    conditions = _with_linked_premises(case, goal, asked)
    variables = dict.fromkeys([*asked, *variables_in(tuple(conditions))])
    ranges = {v: interval_of(v, graph.ranges) for v in variables if isinstance(v, Var)}
    point = Solver(conditions, ranges).minimize()
    if point is None:
        return None
    limits = [r.condition for r in graph.requirements.values() if r.kind == "limit"]
    if any(evaluate(limit, dict(point)) is False for limit in limits):
        conditions += [limit for limit in limits if limit.variables <= point.keys()]
        if (point := Solver(conditions, ranges).minimize()) is None:
            raise UndecidedError("any such sizes lie beyond the limits in engine.assumptions")
    lost = {v for part in goal for v in variables_of(part)}.difference(workspace.graph.ranges)
    if lost or any(v.role == "unknown" for part in goal for v in variables_of(part)):
        raise UndecidedError("the claim depends on a size that has no formula")
    if graph.awaited and any(variable.role == "data" for variable in point):
        raise UndecidedError("a size in the claim may have a formula only once the dims are known")
    if graph.awaited or graph.magnitudes or case.broken:  # An update checks more than this.
        request = Binding({v: size for v, size in point.items() if v.role in ("dim", "value")})
        if not workspace.state.dispatcher.admits(request):
            raise UndecidedError("some nodes cannot be inferred until the sizes are known")
    return point


def _equalities(case: Case, fixed: Binding) -> list[Truth]:
    """What the given sizes and shapes say of integer variables."""
    found = [eq(v, int(size)) for v, size in fixed.scalars.items() if isinstance(v, Var)]
    for name, shape in fixed.shapes.items():
        declared = case.graph.inputs.get(name) or case.graph.values[name]
        found += map(eq, dims_in(declared) or (), shape)
    return found


def _with_linked_premises(
    case: Case, goal: Sequence[Truth], asked: Iterable[Variable] = ()
) -> list[Truth]:
    """The goal, and the premises that shared variables tie to it or to the edge case."""
    seeds = {*asked, *variables_in((*goal, *case.broken))}
    return [*goal, *linked(case.premises, seeds)[0]]
