"""One floor division for several of the same variable: `h - h//2` is `(h + 1)//2`."""

from __future__ import annotations

from math import gcd, lcm

from symshape.algebra.expressions.integers import floordiv, prod
from symshape.algebra.expressions.nodes import Dim, Int, Monomial, Var, size_of, sort_key
from symshape.algebra.expressions.polynomials import from_terms, terms_of
from symshape.algebra.expressions.walking import evaluate, parts_of
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.simplify.periodic import period_of

_MAX_CLASSES = 128


def folded(ranges: Ranges, value: Dim) -> Dim:
    """Read the value as a sum of `factor*f(var)`, and put each `f` in closed form if shorter."""
    if not isinstance(value, Int):
        return value
    atoms = value.args if value.op == "sum" else (value,)
    periodic = [atom for atom in atoms if len(atom.variables) == 1 and _only_divides(atom)]
    for var in sorted({var for atom in periodic for var in atom.variables}, key=sort_key):
        own = {atom for atom in periodic if var in atom.variables}
        if isinstance(var, Var) and (len(own) > 1 or any(atom.depth > 2 for atom in own)):
            shorter = _folded_in(ranges, value, var, own)
            if _length(shorter) < _length(value):
                return folded(ranges, shorter)
    return value


def _length(value: Dim) -> tuple[int, int]:
    return size_of(value), len(terms_of(value))


def _only_divides(atom: Int) -> bool:
    plain = all(part.op in ("var", "sum", "floordiv") for part in parts_of([atom]))
    return plain and period_of(atom) is not None


def _folded_in(ranges: Ranges, value: Int, var: Var, own: set[Int]) -> Dim:
    by_factor: dict[Monomial, list[tuple[Monomial, int]]] = {}
    for monomial, c in terms_of(value):
        inside = next(((atom,) for atom in monomial if atom in own), ())
        at = monomial.index(inside[0]) if inside else len(monomial)
        by_factor.setdefault(monomial[:at] + monomial[at + 1 :], []).append((inside, c))
    result: Dim = value
    for factor, terms in by_factor.items():
        part = from_terms(terms)
        closed = _closed_form(ranges, part, var) if isinstance(part, Int) and part.args else None
        if closed is not None and _length(closed) < _length(part):
            result += prod(factor) * (closed - part)
    return result


def _closed_form(ranges: Ranges, value: Int, var: Var) -> Dim | None:
    """`g*((p*var + c)//q) + r`, if that fits one period: the value then only repeats, risen."""
    _, _, step, first = ranges.of(var)
    period = lcm(period_of(value) or 0, step)
    if not 0 < period <= _MAX_CLASSES * step:
        return None
    heights = {x: evaluate(value, {var: x}) for x in range(first, first + period + 1, step)}
    g = gcd(*(height - heights[first] for height in heights.values()))
    if not g:
        return int(heights[first])
    rise = (heights[first + period] - heights[first]) // g
    p, q = rise // gcd(rise, period), period // gcd(rise, period)
    gaps = [q * (height // g) - p * x for x, height in heights.items()]
    c: int = max(gaps)  # (p*x + c)//q == y iff q*y - p*x <= c < q*y - p*x + q
    r: int = heights[first] % g
    return g * floordiv(p * var + c, q) + r if c < min(gaps) + q else None
