"""Checking that a loop's counters stay small on every trip.

Rules note bounds on formulas of a body's own variables, which no update can supply. Each becomes a
bound on a formula from outside the loop that is at least as large on all trips.
"""

from __future__ import annotations

from collections.abc import Mapping, Set

from symshape.algebra import Dim, Int, Variable, prod, substitute, variables_of
from symshape.algebra.expressions.nodes import Sum
from symshape.engine.ir.context import Context
from symshape.ops.values.overflow import check_at_update


def counters_stay_small(
    op: Context,
    local: Set[Variable],
    index: Dim,
    count: Dim,
    laws: Mapping[Dim, tuple[Dim, Dim]],
) -> bool:
    """Have updates check the bounds noted in a body. False if one is broken already.

    `laws` gives `(base, step)` for the counters that have a formula: on trip `index`, one is `base`
    plus at most `count` steps. What rests on another `local` variable has no formula anyway.
    """
    largest: dict[Dim, Dim] = {index: count}
    for counter, (base, step) in laws.items():
        largest[counter] = _largest(op, base, largest) + count * _largest(op, step, largest)
    for formula, bound in list(op.scope.graph.magnitudes.items()):
        own = variables_of(formula) & local
        if not (own and own <= largest.keys() and isinstance(formula, Int)):
            continue
        most = _largest(op, formula, largest)
        if isinstance(most, Int):
            check_at_update(op, most, bound)
        elif most > bound:
            return False
    return True


def _largest(op: Context, value: Dim, largest: Mapping[Dim, Dim]) -> Dim:
    """An upper bound on a formula's magnitude, from such bounds on some of its variables."""
    if not isinstance(value, Int) or largest.keys().isdisjoint(value.variables):
        return value if op.holds(value >= 0) else abs(value)
    if isinstance(value, Sum):
        return sum(
            abs(factor) * prod(_largest(op, atom, largest) for atom in atoms)
            for atoms, factor in value.terms
        )
    if value.op == "floordiv":
        dividend, divisor = _largest(op, value.args[0], largest), value.args[1]
        return dividend // abs(divisor) + 1 if isinstance(divisor, int) else dividend
    if value.op in ("min", "max", "broadcast", "select"):
        choices = value.args[1:] if value.op == "select" else value.args
        return sum(_largest(op, choice, largest) for choice in choices)
    # A variable; or a rounded float, which is taken at the last trip.
    return _largest(op, substitute(value, largest), {})
