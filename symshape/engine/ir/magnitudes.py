"""The checks that followed elements stay as small as the rules took them to be.

Nearly all shape arithmetic would overflow int64 at some size far beyond any memory. To assume that
away node by node would bury the assumptions that matter, so rules only note a bound in
`Graph.magnitudes`. Nothing is derived from these bounds, and they are not listed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from symshape.algebra import Cond, Int, Truth
from symshape.algebra.expressions.operators import arithmetic, compare

if TYPE_CHECKING:
    from symshape.engine.ir.graph import Graph


def size_limits(graph: Graph) -> list[Cond]:
    """What a request must meet for the formulas to be right, beside the listed assumptions."""
    limits: list[Truth] = []
    for formula, bound in graph.magnitudes.items():
        if not isinstance(formula, Int):  # a real; NaN fails this too
            limits.append(compare("fle", arithmetic("fabs", formula), bound))
            continue
        low, high = graph.facts.bounds(formula)
        limits += [low >= -bound or formula >= -bound, high <= bound or formula <= bound]
    return [limit for limit in limits if isinstance(limit, Cond)]
