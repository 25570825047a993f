"""Rewrites of floor divisions.

Some follow from ranges and divisibility. Others *fold* several divisions of one variable into one,
as `h - h//2` into `(h + 1)//2`, by evaluating the formula over one period and fitting a quotient.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd, lcm

from symshape.algebra.expressions.functions import cofactor, is_linear
from symshape.algebra.expressions.intervals import single
from symshape.algebra.expressions.nodes import (
    Dim,
    Expr,
    Int,
    Monomial,
    Sum,
    Var,
    eq,
    exact_quotient,
    floordiv,
    from_terms,
    prod,
    size_of,
    sort_key,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.polynomials import content, without
from symshape.algebra.expressions.walking import EVALUATORS
from symshape.algebra.prover.ranges import Ranges, shares_variables
from symshape.algebra.prover.search import unnested
from symshape.algebra.simplify import FactsView
from symshape.algebra.simplify.periodic import period_of

_MAX_CLASSES = 128  # a formula is evaluated once for each residue class


def shorter_quotient(facts: FactsView, atom: Int) -> Dim:
    """The atom `x//d`, or a shorter form of it."""
    x, d = atom.dims
    merged = unnested(facts.ranges, atom)
    if merged is not None and size_of(merged) <= atom.size + 1:
        return merged
    if isinstance(d, int):
        for rewrite in (_without_small_terms, _with_plain_constant):
            if (shorter := rewrite(facts, x, d)) is not None:
                return shorter
        return atom
    # (a/b) // (c/e) == (a*e) // (b*c), where common factors cancel
    (a, b), (c, e) = _fraction(facts, x), _fraction(facts, d)
    if b == 1 and e == 1:
        return atom
    cancelled = floordiv(a * e, b * c)
    return cancelled if size_of(cancelled) < atom.size else atom


def _without_small_terms(facts: FactsView, x: Dim, d: int) -> Dim | None:
    """`(g*y + z)//(g*e) == (y + z//g)//e`, which is shorter if `z//g` is a constant."""
    terms = terms_of(x)
    for g in sorted({gcd(c, d) for monomial, c in terms if monomial} - {1}, reverse=True):
        small = from_terms((monomial, c) for monomial, c in terms if c % g)
        carry = facts.ranges.of(small).over(single(g))
        if not carry.step:
            multiples = from_terms((monomial, c // g) for monomial, c in terms if c % g == 0)
            return floordiv(multiples + carry.remainder, d // g)
    return None


def _with_plain_constant(facts: FactsView, x: Dim, d: int) -> Dim | None:
    """If `x % g` is known and `g` divides `d`, `g` different constants in `x` give one quotient.

    Take a multiple of `d` if there is one among them, and otherwise the least.
    """
    values = facts.ranges.of(x)
    g = gcd(values.step, d)
    constant = split_constant(x)[1]
    least = constant - values.remainder % g
    best = least + -least % d if -least % d < g else least
    return None if best == constant else floordiv(x + (best - constant), d)


def _remainder(facts: FactsView, atom: Int) -> int | None:
    """`x % d` of the atom `x//d`, if it is known."""
    x, d = atom.dims
    if isinstance(d, int):
        values = facts.ranges.of(x).modulo(d)
        if not values.step:
            return values.remainder
        if len(atom.variables) == 1:  # Then the range already says all that is known.
            return None
    remainder = x - d * atom
    return 0 if not any(facts.samples(remainder)) and facts.shows(eq(remainder, 0)) else None


def _fraction(facts: FactsView, value: Dim) -> tuple[Dim, Dim]:
    """A numerator and a denominator, with each division whose remainder is known undone."""
    top: Dim = 0
    bottom: Dim = 1
    for monomial, c in terms_of(value):
        above: list[Dim] = [c]
        below: list[Dim] = []
        for atom in monomial:
            remainder = _remainder(facts, atom) if atom.op == "floordiv" else None
            above.append(atom if remainder is None else atom.dims[0] - remainder)
            below.append(1 if remainder is None else atom.dims[1])
        if (scale := exact_quotient(bottom, prod(below))) is not None:
            top += prod(above) * scale
        else:
            top, bottom = top * prod(below) + prod(above) * bottom, bottom * prod(below)
    return top, bottom


def multiplied_out(facts: FactsView, value: Sum) -> Dim:
    """`g*(x//d) == (x - x % d)//(d/g)` for a `g` that divides `d`, if `x % d` is known."""
    for atom in value.ints:
        if atom.op != "floordiv":
            continue
        x, d = atom.dims
        if isinstance(d, int) and all(gcd(c, d) == 1 for monomial, c in value.terms if monomial):
            continue
        factor = cofactor(value, atom)
        for part in dict.fromkeys([factor, *(from_terms([term]) for term in terms_of(factor))]):
            g = gcd(content(terms_of(part)), d) if isinstance(d, int) else d
            if g == 1 or (scale := exact_quotient(part, g)) is None:
                continue
            if (remainder := _remainder(facts, atom)) is None:
                break
            shorter: Dim = value - part * atom + scale * floordiv(x - remainder, floordiv(d, g))
            if not remainder or size_of(shorter) <= value.size:
                return shorter
    return value


def trend(value: Sum) -> Dim | None:
    """The sum with exact divisions and without its constant, if that has integer coefficients."""
    lone = ((monomial[0], c) for monomial, c in value.terms if len(monomial) == 1)
    quotients = [
        (atom, c, d) for atom, c in lone if atom.op == "floordiv" and type(d := atom.dims[1]) is int
    ]
    if len(quotients) < 2:
        return None
    scale = lcm(*(d for _, _, d in quotients))
    scaled = value * scale
    for atom, c, d in quotients:
        scaled += c * (scale // d * atom.dims[0] - scale * atom)
    return exact_quotient(from_terms(split_constant(scaled)[0]), scale)


def folded(ranges: Ranges, value: Dim) -> Dim:
    """Read the value as a sum of `factor*f(var)`, and put each `f` in closed form if shorter."""
    if not isinstance(value, Int):
        return value
    if value.depth <= (3 if value.op == "sum" else 2) and not shares_variables(value):
        return value  # It has no two divisions in one variable, side by side or nested.
    atoms = value.ints if value.op == "sum" else (value,)
    periodic = [atom for atom in atoms if len(atom.variables) == 1 and _only_divides(atom)]
    for var in sorted({var for atom in periodic for var in atom.variables}, key=sort_key):
        own = {atom for atom in periodic if var in atom.variables}
        if isinstance(var, Var) and (len(own) > 1 or any(atom.depth > 2 for atom in own)):
            shorter = _folded_in(ranges, value, var, own)
            if _length(shorter) < _length(value):
                return folded(ranges, shorter)
    return value


def folded_choice(ranges: Ranges, choice: Expr) -> Dim | None:
    """One division for a choice: `n + 1 if n % 2 == 1 else n` is `2*((n + 1)//2)`."""
    condition, then, otherwise = choice.choice
    var, *others = choice.variables
    if others or not isinstance(var, Var) or condition.op not in ("ge", "eq"):
        return None
    parts = (condition.ints[0], then, otherwise)
    if is_linear(parts[0]) or not all(map(_only_divides, parts)):
        return None
    points = _one_period(ranges, var, parts)
    if points is None:
        return None
    tested, a, b = (_heights(part, points) for part in parts)
    if tested[0] != tested[-1] or a[-1] - a[0] != b[-1] - b[0]:  # It is not periodic plus linear.
        return None
    taken = map(EVALUATORS[condition.op], tested)
    return _fitted(var, points, [x if t else y for t, x, y in zip(taken, a, b, strict=True)])


def spans_a_period(ranges: Ranges, value: Int) -> bool:
    """Whether it is a foldable formula in one variable whose range covers a whole period."""
    var, *others = value.variables
    if others or not isinstance(var, Var) or not _only_divides(value):
        return False
    low, high, step, _ = ranges.of(var)
    period = lcm(period_of(value) or 0, step)
    return 0 < period <= _MAX_CLASSES * step and high >= low + period


def _length(value: Dim) -> tuple[int, int]:
    return size_of(value), len(terms_of(value))


def _only_divides(value: Dim) -> bool:
    """Whether it is linear, except for divisions by constants."""
    if not isinstance(value, Int) or value.op == "var":
        return True
    if isinstance(value, Sum):
        return len(value.terms[0][0]) == 1 and all(map(_only_divides, value.ints))
    is_division = value.op == "floordiv" and isinstance(value.args[1], int)
    return is_division and _only_divides(value.dims[0])


def _heights(value: Dim, points: range) -> list[int]:
    """Evaluate at these points a formula in one variable for which `_only_divides` holds."""
    if not isinstance(value, Int):
        return [value] * len(points)
    if isinstance(value, Sum):
        terms, constant = split_constant(value)
        heights = [constant] * len(points)
        for (atom,), c in terms:
            heights = [y + c * x for y, x in zip(heights, _heights(atom, points), strict=True)]
        return heights
    if value.op == "var":
        return list(points)
    dividend, divisor = value.dims
    assert isinstance(divisor, int)
    return [x // divisor for x in _heights(dividend, points)]


def _folded_in(ranges: Ranges, value: Int, var: Var, own: set[Int]) -> Dim:
    by_factor: dict[Monomial, list[tuple[Monomial, int]]] = {}
    for monomial, c in terms_of(value):
        inside = next(((atom,) for atom in monomial if atom in own), ())
        by_factor.setdefault(without(monomial, inside) or (), []).append((inside, c))
    result: Dim = value
    for factor, terms in by_factor.items():
        part = from_terms(terms)
        closed = _closed_form(ranges, part, var) if isinstance(part, Int) and part.args else None
        if closed is not None and _length(closed) < _length(part):
            result += prod(factor) * (closed - part)
    return result


def _closed_form(ranges: Ranges, value: Int, var: Var) -> Dim | None:
    points = _one_period(ranges, var, [value])
    return None if points is None else _fitted(var, points, _heights(value, points))


def _one_period(ranges: Ranges, var: Var, values: Iterable[Dim]) -> range | None:
    """The variable's values over a period of these formulas, with both ends, if they are few."""
    _, _, step, first = ranges.of(var)
    period = lcm(step, *[period_of(value) or 0 for value in values])
    return range(first, first + period + 1, step) if 0 < period <= _MAX_CLASSES * step else None


def _fitted(var: Var, points: range, heights: list[int]) -> Dim | None:
    """A formula `g*((p*var + c)//q) + r` with these values over one period, if there is one.

    Both it and the original rise by a constant in each period, so they then agree everywhere.
    """
    period = points[-1] - points[0]
    g = gcd(*[height - heights[0] for height in heights])
    if not g:
        return heights[0]
    rise = (heights[-1] - heights[0]) // g
    p, q = rise // gcd(rise, period), period // gcd(rise, period)
    gaps = [q * (height // g) - p * x for x, height in zip(points, heights, strict=True)]
    c = max(gaps)  # (p*x + c)//q == y iff q*y - p*x <= c < q*y - p*x + q
    return g * floordiv(p * var + c, q) + heights[0] % g if c < min(gaps) + q else None
