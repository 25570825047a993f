"""Which sizes of one dim are legal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symshape.algebra import LimitError, ShapeError, Var, substitute
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.graph import facts_of
from symshape.engine.messages import suggestions
from symshape.engine.update.binding import Binding
from symshape.engine.update.dispatcher import Solution
from symshape.symbols import Symbol
from symshape.symbols.host import host_of

MAX_CANDIDATES = 1_000_000


def legal_sizes(
    workspace: Workspace, dim: Any, low: int, high: int, others: Mapping[str, int]
) -> list[int]:
    graph, dispatcher = workspace.graph, workspace.state.dispatcher
    host_of((dim,), workspace)
    variable = dim._formula() if isinstance(dim, Symbol) else graph.variables.get(dim)
    if not isinstance(variable, Var):
        raise ShapeError(f"no dim is named {str(dim)!r}{suggestions(dim, graph.variables)}")
    fixed = Binding.read(others, graph.variables, {}, {}).scalars
    if variable in fixed:
        raise ShapeError(f"{variable.name} is the dim to vary, so it cannot be given a size")
    dispatcher.solve(Binding(fixed))
    least, most, _, _ = graph.ranges[variable]
    low, high = max(low, low if least is None else least), min(high, high if most is None else most)
    if high - low >= MAX_CANDIDATES:
        raise LimitError(f"the range holds over {MAX_CANDIDATES:,} sizes; narrow it")
    legal = []
    for size in range(low, high + 1):
        try:
            solution = dispatcher.solve(Binding(fixed | {variable: size}), explain=False)
        except ShapeError:
            continue
        if not _dooms_the_rest(solution):
            legal.append(size)
    return legal


def _dooms_the_rest(solution: Solution) -> bool:
    """Whether it is proven that no sizes of the open dims meet the constraints."""
    variant, known = solution.variant, solution.environment
    pending = [c.condition for c in variant.checks if not solution.routine.computes(c.condition)]
    if not pending:
        return False
    facts = facts_of(variant.ranges)
    for condition in (substitute(condition, known) for condition in pending):
        if facts.prove(condition) is False:
            return True
        facts.add(condition)
    return False
