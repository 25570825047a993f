"""Which sizes are legal: all those of one dim, and the least that make a claim true."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    LimitError,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    Variable,
    all_of,
    conjuncts,
    eq,
    evaluate,
    negate,
    select,
    variables_of,
)
from symshape.algebra.components import components
from symshape.algebra.projection import Projection
from symshape.algebra.prover.omega import Budget
from symshape.algebra.solver import Point, Solver
from symshape.codegen.lowering import Schedule
from symshape.codegen.python import function
from symshape.engine.handles.assumption_cases import Case
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.types import variables_in
from symshape.engine.messages import suggestions
from symshape.engine.update.binding import Binding
from symshape.engine.update.checks import progression_of
from symshape.symbols import Symbol
from symshape.symbols.host import host_of

MAX_CANDIDATES = 1_000_000  # some seconds
# The searches of one call share a reserve of about a second, to which each size adds a little. A
# size that it does not suffice for stays in the list.
_RESERVE_STEPS = 60_000
_STEPS_EARNED = 100


def legal_sizes(
    workspace: Workspace, subject: object, low: int, high: int, others: Mapping[str, object]
) -> list[int]:
    graph, dispatcher = workspace.graph, workspace.state.dispatcher
    subject = _subject(workspace, subject)
    fixed = Binding.of(others, graph)
    if subject in fixed.scalars:
        raise ShapeError(f"{subject} is the dim to vary, so it cannot be given a size")
    if not dispatcher.admits(fixed):
        dispatcher.solve(fixed)  # It says why not.
    reserve = Budget(_RESERVE_STEPS)
    if isinstance(subject, Var):
        least, most, _, _ = progression_of(graph.ranges[subject])
        is_legal = dispatcher.tester(fixed, subject, reserve)
    else:
        least, most = (0, 1) if subject._kind == "bool" else (-inf, inf)
        tests = [_reaches(workspace, case, subject, fixed, reserve) for case in workspace.cases]
        is_legal = lambda size: any(test(size) for test in tests)  # noqa: E731
    low, high = max(low, least), min(high, most)
    if high - low >= MAX_CANDIDATES:
        raise LimitError(f"the range holds over {MAX_CANDIDATES:,} sizes; narrow it")
    legal = []
    for size in range(low, high + 1):
        reserve.left += _STEPS_EARNED
        if is_legal(size):
            legal.append(size)
    return legal


def _subject(workspace: Workspace, subject: object) -> Var | Symbol:
    """The variable to vary, or else a symbol for an integer or a bool."""
    graph = workspace.graph
    if isinstance(subject, str):
        if isinstance(variable := graph.variable_named(subject), Var):
            return variable
        if subject.isidentifier():
            raise ShapeError(f"no dim is named {subject!r}{suggestions(subject, graph.variables)}")
        subject = workspace.symbol_for(workspace.parse(subject))
    host_of((subject,), workspace)
    if not isinstance(subject, Symbol) or subject._kind not in ("int", "bool"):
        raise ShapeError(f"legal_sizes takes a dim, a flag or an integer symbol, not {subject!r}")
    formula = subject._formula()
    variable, *more = variables_of(formula) or [None]
    if isinstance(variable, Var) and not more and not workspace.cases.rests_on(subject):
        is_variable = formula is (variable >= 1 if variable.boolean else variable)
        if is_variable and variable.role != "unknown":
            return variable
    return subject


def _reaches(
    workspace: Workspace, case: Case, symbol: Symbol, fixed: Binding, reserve: Budget
) -> Callable[[int], bool]:
    """A test that fails only for values that a symbol is proven not to take in one case."""
    formula = case.formula(symbol)
    if not isinstance(formula, Int | Cond | int):
        return lambda _: True
    size = Var("size")
    integer: Dim = select(formula, 1, 0) if isinstance(formula, Cond | bool) else formula
    goal = [eq(integer, size), negate(workspace.operations.undefined_when(symbol))]
    conditions = _tied(case, [*goal, *_equalities(case, fixed)])
    if any(condition is False for condition in conditions):
        return lambda _: False
    ranges = case.graph.ranges
    parts = [part for part in conjuncts(all_of(conditions)) if isinstance(part, Cond)]
    completion = Projection(parts, {size}, lambda v: progression_of(ranges.get(v)))
    quick = function(Schedule([size]), [completion.test], ())
    return lambda n: quick(n) is not None or completion.exists({size: n}, reserve) is not False


def least_sizes(
    workspace: Workspace, claim: Symbol | Truth, verdict: bool, others: Mapping[str, object]
) -> dict[str, int] | None:
    """The least legal sizes at which a claim has this verdict. None if there are none."""
    graph, cases = workspace.graph, workspace.cases
    fixed = Binding.of(others, graph)
    if fixed.shapes and not workspace.state.dispatcher.admits(fixed):
        return None
    defined = negate(workspace.operations.undefined_when(claim))
    asked = variables_in(cases.usual.formula(claim))
    if not asked and not cases.rests_on(claim):
        asked = [v for v in graph.variables.values() if v.role == "dim" and isinstance(v, Var)]

    def is_wanted(broken: Truth) -> bool:
        return evaluate(broken, dict(fixed.scalars)) is not False

    points: list[Point] = []
    doubt: UndecidedError | None = None
    for case in (cases.usual, *cases.extremes(is_wanted)):
        condition = case.formula(claim)
        try:
            if not isinstance(condition, Cond | bool):
                raise UndecidedError(f"{claim} has no formula where {all_of(case.broken)}")
            goal = [condition if verdict else negate(condition), defined]
            point = _least_in(workspace, case, [*goal, *_equalities(case, fixed)], asked)
        except UndecidedError as error:
            doubt = error
            continue
        if point is not None:
            points.append(point)
    if not points and doubt is not None:
        raise doubt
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
    conditions = _tied(case, goal, asked)
    variables = dict.fromkeys([*asked, *variables_in(tuple(conditions))])
    ranges = {v: progression_of(graph.ranges.get(v)) for v in variables if isinstance(v, Var)}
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
    if graph.awaited or graph.magnitudes or case.broken:  # An update may follow more than this.
        request = Binding({v: size for v, size in point.items() if v.role in ("dim", "value")})
        if not workspace.state.dispatcher.admits(request):
            raise UndecidedError("some steps cannot be inferred until the sizes are known")
    return point


def _equalities(case: Case, fixed: Binding) -> list[Truth]:
    """What the given sizes and shapes say of integer variables."""
    found = [eq(v, int(size)) for v, size in fixed.scalars.items() if isinstance(v, Var)]
    for name, shape in fixed.shapes.items():
        declared = case.graph.inputs.get(name) or case.graph.values[name]
        found += map(eq, declared.dims or (), shape)
    return found


def _tied(case: Case, goal: Sequence[Truth], asked: Iterable[Variable] = ()) -> list[Truth]:
    """The goal, and the premises that shared variables tie to it or to what sets the case apart."""
    seeds = {*asked, *variables_in((*goal, *case.broken))}
    groups = components(case.premises, variables_of)
    tied = (g for g in groups if any(not seeds.isdisjoint(c.variables) for c in g))
    return [*goal, *(condition for group in tied for condition in group)]
