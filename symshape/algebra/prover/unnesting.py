"""One floor division for two that are nested, where the divisors are formulas."""

from __future__ import annotations

from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.nodes import Dim, Int, floordiv, terms_of
from symshape.algebra.prover.ranges import Ranges

_MAX_UNNESTED_SIZE = 24  # merging multiplies the divisors out


def unnested(ranges: Ranges, atom: Int) -> Dim | None:
    """`(y//e + z)//d == (y + e*z)//(e*d)`, if `d` and `e` are positive."""
    x, d = atom.args
    inner = [part for monomial, _ in terms_of(x) for part in monomial if part.op == "floordiv"]
    if atom.size > _MAX_UNNESTED_SIZE or len(inner) != 1 or cofactor(x, inner[0]) != 1:
        return None
    y, e = inner[0].args
    positive = ranges.of(d).low > 0 and ranges.of(e).low > 0
    return floordiv(y + e * (x - inner[0]), e * d) if positive else None
