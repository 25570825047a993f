"""Results from which an unknown element has cancelled, as in `(value*n) % n`.

A limit on such an element is checked only by an update that supplies it. A formula that holds the
element cannot be evaluated sooner. One that has lost it can, and so must not rest on the limit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symshape.algebra import Dim, Expr, Int, Var, Variable, variables_of
from symshape.algebra.expressions.polynomials import terms_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.nodes import InferenceResult
from symshape.engine.ir.types import DType, Element
from symshape.ops.values.overflow import assume_within, integer_range

_LARGEST_SIZE = 2**31 - 1  # a size that the data decides is taken to fit int32 while it is unknown


def unknowns_in(elements: Iterable[Element]) -> set[Variable]:
    """The variables that a request may leave out."""
    return {v for e in elements if isinstance(e, Expr) for v in e.variables if v.role != "dim"}


def needs_unchecked_limit(
    op: Context, operands: Sequence[Element], result: Element, is_modular: bool
) -> bool:
    """Whether a result has lost an unknown, and is right only under a limit on that unknown.

    An operation `is_modular` if it is right even where its operands have wrapped around, as an
    integer sum is. So `(value + n) - value` needs no limit, but `2*value // 2 - value` does.
    """
    unknowns = unknowns_in(operands)
    if not unknowns:
        return False
    result = op.simplify(result)
    lost, memo = unknowns - variables_of(result), op.scope.graph.scope.memo
    if is_modular:
        lost = {variable for variable in lost if ("unwrapped", variable) in memo}
    elif isinstance(result, Int):
        # These look as if only sums and products had been at work, so the memo has to tell.
        for variable in unknowns.intersection(a for atoms, _ in terms_of(result) for a in atoms):
            if _is_limited(op, variable):
                memo["unwrapped", variable] = InferenceResult([])
    if not any(_is_limited(op, variable) for variable in lost):
        return False
    op.retry_when_known(lost)
    return True


def list_limits_behind(op: Context, size: Dim, ends: Sequence[Element], dtype: DType) -> None:
    """List that the ends of a range do not wrap, if an unbounded element has left its size."""
    graph = op.scope.graph
    lost = unknowns_in(ends) - variables_of(size) - graph.ceilings.keys()
    for end in ends if lost and not any(map(op.scope.is_local, lost)) else ():
        if isinstance(end, Int) and end.args and not lost.isdisjoint(end.variables):
            assume_within(op, end, *integer_range(dtype))


def _is_limited(op: Context, variable: Variable) -> bool:
    """Whether some formula was taken to stay small on the strength of this unknown."""
    graph = op.scope.graph
    if variable.role == "unknown" and op.scope.parent is not None:  # A loop checks its counters.
        return False
    bounds = [bound for f, bound in graph.magnitudes.items() if variable in f.variables]
    if isinstance(variable, Var) and op.holds(variable >= 0):
        return any(bound < _LARGEST_SIZE for bound in bounds)
    limits = (r.condition for r in graph.requirements.values() if r.kind == "limit")
    return bool(bounds) or any(variable in limit.variables for limit in limits)
