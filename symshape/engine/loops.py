"""Loop variables: dims whose bounds are formulas, and the bounds of a formula over some dims."""

from __future__ import annotations

from collections.abc import Collection

from symshape.algebra import Cond, Dim, Truth, Var, Variable, conjuncts
from symshape.algebra.extremes import Ends, Loop, extremes
from symshape.engine.cases import Cases
from symshape.engine.ir.graph import Graph

# The stem of the label of a node that states one bound of a loop variable.
LOOP_BOUND = "loop_bound"


def loop_bounds(graph: Graph) -> dict[Cond, Variable]:
    """The conditions that were declared as a variable's `min` or `max`, each with that variable."""
    return {
        condition: max(condition.variables, key=lambda variable: variable.serial)
        for condition, kind, node in graph.requirements.values()
        if kind == "declared" and graph.nodes[node].label.startswith(LOOP_BOUND)
    }


def bounds_over(cases: Cases, value: Dim, variables: Collection[Var]) -> tuple[Ends, list[Cond]]:
    """A formula's bounds while these variables run, and the facts that the bounds rest on."""
    graph, used = cases.graph, list[Cond]()

    def holds(condition: Truth) -> bool:
        is_proven = cases.prove(condition) is True
        if is_proven and isinstance(condition, Cond):
            used.append(condition)
        return is_proven

    # The bounds of an inner loop that is not asked about do not restrict an outer loop.
    owners = loop_bounds(graph)
    stated = (
        part
        for condition, kind, _ in graph.requirements.values()
        if kind == "declared" and (condition not in owners or owners[condition] in variables)
        for part in conjuncts(condition)
        if isinstance(part, Cond) and not part.variables.isdisjoint(variables)
    )
    conditions: list[Truth] = [condition for condition in stated if cases.prove(condition)]
    loops = []
    for variable in sorted(variables, key=lambda variable: variable.serial):
        declared = graph.ranges[variable]
        conditions += declared.conditions(variable)
        loops.append(Loop(variable, declared.divisor, declared.remainder))
    return extremes(value, loops, conditions, holds), used
