"""Integer arithmetic in normal form. Each rewrite holds for all integers, whatever the facts.

Division is Python's. Dividing by zero is undefined, so `(a*b)//b` may become `a`: whoever
divides by a formula states that it is not zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import gcd

from symshape.algebra.errors import LimitError, ShapeError
from symshape.algebra.expressions.nodes import Dim, Int, Terms, Truth, node, sort_key
from symshape.algebra.expressions.polynomials import (
    MAX_DEGREE,
    common_factor,
    content,
    exact_quotient,
    from_sorted,
    from_terms,
    product,
    split_constant,
    terms_of,
    with_constant,
    without,
)


def add(a: Dim, b: Dim, scale: int = 1) -> Dim:
    """`a + scale*b`."""
    if type(b) is int:
        terms, constant = split_constant(a)
        return with_constant(terms, constant + scale * b) if b else a
    total = dict(terms_of(a))
    for monomial, coefficient in terms_of(b):
        total[monomial] = total.get(monomial, 0) + scale * coefficient
    return from_terms(total.items())


def multiply(a: Dim, b: Dim) -> Dim:
    if type(b) is int and b:
        return a if b == 1 else from_sorted(tuple([(m, b * c) for m, c in terms_of(a)]))
    return from_terms(product(terms_of(a), terms_of(b)).items())


def prod(factors: Iterable[Dim]) -> Dim:
    constant = 1
    result: Dim = 1
    for factor in factors:
        if isinstance(factor, Int):
            result = multiply(factor, result)
        else:
            constant *= factor
    return result * constant


def power(base: Dim, exponent: int) -> Dim:
    if exponent < 0:
        raise ShapeError(f"({base})**{exponent} is no integer; divide instead")
    if exponent > MAX_DEGREE:
        raise LimitError(f"a formula has a degree over {MAX_DEGREE}")
    return prod([base] * exponent)


def floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Int):
        return _divide_by_formula(a, b)
    if b == 0:
        raise ShapeError(f"{a} is divided by zero")
    if not isinstance(a, Int):
        return a // b
    return _divide_by_constant(a, int(b)) if b > 0 else _divide_by_constant(-a, -int(b))


def ceildiv(a: Dim, b: Dim) -> Dim:
    return -floordiv(-a, b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """Division that rounds toward zero, as C's does."""
    down, up = floordiv(a, b), ceildiv(a, b)
    return select(b >= 0, select(a >= 0, down, up), select(a >= 0, up, down))


def _divide_by_constant(a: Dim, d: int) -> Dim:
    """For `d > 0`. Inside the atom, no coefficient is a multiple of `d`, no factor of `d` divides
    them all, the first is positive, and the constant lies in `[0, d)`.

    `(7*x)//2` stays whole: as `3*x + x//2`, a formula would double with every layer.
    """
    terms, constant = split_constant(a)
    # (d*q + r)//d == q + r//d
    whole = with_constant(tuple([(m, c // d) for m, c in terms if c % d == 0]), constant // d)
    rest: Terms = tuple([(m, c) for m, c in terms if c % d])
    if not rest:
        return whole
    # (g*x + c)//(g*d) == (x + c//g)//d
    g = gcd(content(rest), d)
    d, inner = d // g, with_constant(tuple([(m, c // g) for m, c in rest]), constant % d // g)
    # (x//e + y)//d == (x + e*y)//(e*d), and -(x//e) == (e - 1 - x)//e
    nested = [(m, c // g) for m, c in rest if any(atom.op == "floordiv" for atom in m)]
    if len(nested) == 1 and len(nested[0][0]) == 1 and abs(nested[0][1]) == 1:
        (atom,), sign = nested[0]
        x, e = atom.args
        if isinstance(e, int):
            x = x if sign > 0 else e - 1 - x
            return whole + _divide_by_constant(x + e * (inner - sign * atom), e * d)
    if rest[0][1] < 0:  # x//d == -((d - 1 - x)//d)
        return whole - _divide_by_constant(d - 1 - inner, d)
    return whole + node(Int, "floordiv", (inner, d))


def _divide_by_formula(a: Dim, b: Int) -> Dim:
    if a == 0:
        return 0
    # A factor that both share cancels: first a term, then what is left of a longer divisor.
    shared = from_terms([common_factor(terms_of(a) + terms_of(b))])
    core = exact_quotient(b, from_terms([common_factor(terms_of(b))]))
    for factor in (shared, core):
        if factor is not None and factor not in (1, -1):
            top, bottom = exact_quotient(a, factor), exact_quotient(b, factor)
            if top is not None and bottom is not None:
                return floordiv(top, bottom)
    (lead, scale), *others = terms_of(b)
    if not others:  # (b*q + r)//b == q + r//b
        parts = ((without(m, lead), c) for m, c in terms_of(a) if c % scale == 0)
        whole = from_terms((m, c // scale) for m, c in parts if m is not None)
        if whole != 0:
            return whole + floordiv(a - whole * b, b)
    return node(Int, "floordiv", (a, b))


def minimum(*values: Dim) -> Dim:
    return _extreme("min", min, values)


def maximum(*values: Dim) -> Dim:
    return _extreme("max", max, values)


def clamp(value: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(value, low), high)


def _extreme(op: str, pick: Callable[[int, int], int], values: Iterable[Dim]) -> Dim:
    # Of operands that differ by a constant, only one can win.
    best: dict[Terms, int] = {}
    for value in values:
        terms, constant = split_constant(value)
        operands = [(terms, constant)]
        if len(terms) == 1 and terms[0][1] == 1 and [atom.op for atom in terms[0][0]] == [op]:
            operands = [split_constant(arg + constant) for arg in terms[0][0][0].args]
        for terms, constant in operands:
            best[terms] = pick(best.get(terms, constant), constant)
    args = sorted((with_constant(terms, c) for terms, c in best.items()), key=sort_key)
    return args[0] if len(args) == 1 else node(Int, op, tuple(args))


def broadcast(*sizes: Dim) -> Dim:
    """The size that these broadcast to.

    To be defined everywhere, it is the largest size that is not 1, or else 1. Whether the sizes
    do broadcast is a separate condition.
    """
    flat = {
        part
        for size in sizes
        for part in (size.args if isinstance(size, Int) and size.op == "broadcast" else (size,))
        if part != 1
    }
    constants = [size for size in flat if isinstance(size, int)]
    args = sorted(flat.difference(sorted(constants)[:-1]), key=sort_key)
    return node(Int, "broadcast", tuple(args)) if len(args) > 1 else args[0] if args else 1


def select(condition: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    if then == otherwise:
        return then
    if condition.op == "ne":
        return select(node(type(condition), "eq", condition.args), otherwise, then)
    if condition.op in ("ge", "eq"):
        gap, (tested,) = then - otherwise, condition.args
        if gap in (tested, -tested) and condition.op == "eq":  # the branches meet where it holds
            return otherwise
        if condition.op == "ge" and gap in (tested, tested + 1):
            return maximum(then, otherwise)
        if condition.op == "ge" and -gap in (tested, tested + 1):
            return minimum(then, otherwise)
    return node(Int, "select", (condition, then, otherwise))
