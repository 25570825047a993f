"""Integer arithmetic in normal form. Each rewrite holds for all integers, whatever the facts.

Division is Python's. Dividing by zero is undefined, so `(a*b)//b` may become `a`: whoever
divides by a formula states that it is not zero.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from operator import index
from typing import TypeGuard

from symshape.algebra.errors import LimitError, ShapeError
from symshape.algebra.expressions import conditions
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Int,
    Monomial,
    Sum,
    Terms,
    Truth,
    key_of,
    node,
    sort_key,
    sum_node,
)
from symshape.algebra.expressions.polynomials import (
    MAX_DEGREE,
    Polynomial,
    common_factor,
    exact_quotient,
    from_sorted,
    from_terms,
    merged,
    product,
    scaled,
    split_constant,
    terms_of,
    times,
    with_constant,
    without,
)

# A broadcast of this many sizes stays one operand of a larger one. A chain of n additions has a
# broadcast of each length, and they share such blocks where they would hold n*n operands.
_BROADCAST_BLOCK = 32


def add(a: Dim, b: Dim, scale: int = 1) -> Dim:
    """`a + scale*b`."""
    if not isinstance(b, Int):
        shift = scale * index(b)
        if not shift:
            return a
        terms, constant = split_constant(a)
        return with_constant(terms, constant + shift)
    if not isinstance(a, Int):
        terms, constant = split_constant(b)
        if scale != 1:
            terms = scaled(terms, scale)
        return with_constant(terms, index(a) + scale * constant)
    left = a.terms if type(a) is Sum else (((a,), 1),)
    right = b.terms if type(b) is Sum else (((b,), 1),)
    return from_sorted(merged(left, right, scale))


def total(values: Iterable[Dim]) -> Dim:
    """The sum of many integers, in one pass where `sum` builds every partial sum."""
    coefficients: Polynomial = {(): 0}
    for value in values:
        if type(value) is int:
            coefficients[()] += value
            continue
        for monomial, c in terms_of(value):
            coefficients[monomial] = coefficients.get(monomial, 0) + c
    return from_terms(coefficients.items()) if len(coefficients) > 1 else coefficients[()]


def multiply(a: Dim, b: Dim) -> Dim:
    if not isinstance(a, Int):
        a, b = b, a
    if not isinstance(b, Int):
        scale = index(b)
        if scale == 1:
            return a
        return from_sorted(scaled(terms_of(a), scale)) if scale else 0
    left, right = terms_of(a), terms_of(b)
    if len(right) > 1:
        left, right = right, left
    if len(right) > 1:
        return from_terms(product(left, right).items())
    # Multiplying by one term keeps the order of the terms.
    factor, scale = right[0]
    return sum_node(tuple([(times(monomial, factor), c * scale) for monomial, c in left]))


def prod(factors: Iterable[Dim]) -> Dim:
    single: Monomial = ()  # the factors that have one term are multiplied without making nodes
    scale = 1
    longer: Dim = 1
    for factor in factors:
        if not isinstance(factor, Int):
            scale *= factor
        elif type(factor) is not Sum:
            single = times(single, (factor,))
        elif len(factor.terms) == 1:
            single, scale = times(single, factor.terms[0][0]), scale * factor.terms[0][1]
        else:
            longer = multiply(factor, longer)
    if not single or not scale:
        return longer * scale
    return multiply(from_sorted(((single, index(scale)),)), longer)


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
    if b == 1:
        return a
    return _divide_by_constant(a, int(b)) if b > 0 else _divide_by_constant(-a, -int(b))


def ceildiv(a: Dim, b: Dim) -> Dim:
    if type(b) is int and b > 0:
        return floordiv(a + (b - 1), b)
    return -floordiv(-a, b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """Division that rounds toward zero, as C's does."""
    down, up = floordiv(a, b), ceildiv(a, b)
    if down is up:
        return down
    if not isinstance(b, Int):
        return select(a >= 0, down, up) if b > 0 else select(a >= 0, up, down)
    return select(b >= 0, select(a >= 0, down, up), select(a >= 0, up, down))


def _divide_by_constant(a: Dim, d: int) -> Dim:
    """For `d > 0`. Inside the atom, no coefficient is a multiple of `d`, no factor of `d` divides
    them all, the first is positive, and the constant lies in `[0, d)`.

    `(7*x)//2` stays whole: as `3*x + x//2`, a formula would double with every layer.
    """
    terms, constant = split_constant(a)
    carry, constant = divmod(constant, d)
    # (d*q + r)//d == q + r//d
    multiples, rest, divisions, g = [], [], [], d
    for monomial, c in terms:
        if c % d == 0:
            multiples.append((monomial, c // d))
            continue
        rest.append((monomial, c))
        g = gcd(g, c)
        for atom in monomial:
            if atom.op == "floordiv":
                divisions.append(len(rest) - 1)
    whole = with_constant(tuple(multiples), carry) if multiples else carry
    if not rest:
        return whole
    if g > 1:  # (g*x + c)//(g*d) == (x + c//g)//d
        rest, constant, d = [(m, c // g) for m, c in rest], constant // g, d // g
    if len(divisions) == 1:
        # (x//e + y)//d == (x + e*y)//(e*d), and -(x//e) == (e - 1 - x)//e
        (atom, *other_factors), sign = rest[divisions[0]]
        if not other_factors and abs(sign) == 1 and isinstance(atom.args[1], int):
            x, e = atom.args
            del rest[divisions[0]]
            y = with_constant(scaled(tuple(rest), e), e * constant)
            return whole + _divide_by_constant(x + y if sign > 0 else y + (e - 1) - x, e * d)
    if rest[0][1] < 0:  # x//d == -((d - 1 - x)//d)
        mirrored = with_constant(scaled(tuple(rest), -1), d - 1 - constant)
        return whole - _divide_by_constant(mirrored, d)
    return add(node(Int, "floordiv", (with_constant(tuple(rest), constant), d)), whole)


def _divide_by_formula(a: Dim, b: Int) -> Dim:
    if not terms_of(a):
        return 0
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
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
    return _extreme("min", values)


def maximum(*values: Dim) -> Dim:
    return _extreme("max", values)


def clamp(value: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(value, low), high)


def _extreme(op: str, values: Iterable[Dim]) -> Dim:
    operands: list[Dim] = []
    for value in values:
        if not isinstance(value, Int):
            operands.append(index(value))
        elif value.op == op:
            operands += value.args
        elif type(value) is Sum and _is_shifted(op, value):
            operands += [arg + value.terms[1][1] for arg in value.args[0].args]
        else:
            operands.append(value)
    # Of operands that differ by a constant, only one can win.
    best: dict[Terms, tuple[int, Dim]] = {}
    for operand in operands:
        terms, constant = split_constant(operand)
        rank = constant if op == "min" else -constant
        if terms not in best or rank < best[terms][0]:
            best[terms] = rank, operand
    args = [operand for _, operand in best.values()]
    return args[0] if len(args) == 1 else node(Int, op, tuple(sorted(args, key=sort_key)))


def _is_shifted(op: str, value: Sum) -> bool:
    """Whether it is `op(...) + constant`."""
    (monomial, scale), *others = value.terms
    lone_atom = monomial[0].op == op and len(monomial) == 1 and scale == 1
    return lone_atom and len(others) == 1 and not others[0][0]


def broadcast(*sizes: Dim) -> Dim:
    """The size that these broadcast to.

    To be defined everywhere, it is the largest size that is not 1, or else 1. Whether the sizes
    do broadcast is a separate condition.
    """
    formulas: set[Int] = set()
    constants = []
    for size in sizes:
        parts = size.args if _is_broadcast(size) and len(size.args) < _BROADCAST_BLOCK else (size,)
        for part in parts:
            if isinstance(part, Int):
                formulas.add(part)
            elif part != 1:
                constants.append(index(part))
    for block in [formula for formula in formulas if formula.op == "broadcast"]:
        formulas = {formula for formula in formulas if not _broadcasts(block, formula)}
    args: list[Dim] = [max(constants)] if constants else []
    args += sorted(formulas, key=key_of)
    if len(args) > 1:
        return node(Int, "broadcast", tuple(args))
    return args[0] if args else 1


def _is_broadcast(size: Dim) -> TypeGuard[Int]:
    return isinstance(size, Int) and size.op == "broadcast"


def _broadcasts(block: Int, size: Int) -> bool:
    """Whether a size is an operand of this broadcast, or of one among its operands."""
    if not size.variables <= block.variables:
        return False
    return any(arg is size or (_is_broadcast(arg) and _broadcasts(arg, size)) for arg in block.args)


def select(condition: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`."""
    if not isinstance(condition, Cond):
        meant = conditions.meant(condition)
        if isinstance(meant, Cond):
            return select(meant, then, otherwise)
        return then if meant else otherwise
    if then is otherwise or (not isinstance(then, Int) and then == otherwise):
        return then
    if condition.op == "ne":
        return select(node(Cond, "eq", condition.args), otherwise, then)
    if condition.op in ("ge", "eq"):
        gap, offset = split_constant(then - otherwise)
        tested, constant = split_constant(condition.args[0])
        for sign in (1, -1) if len(gap) == len(tested) else ():
            if gap[0][1] * sign != tested[0][1] or scaled(gap, sign) != tested:
                continue
            # Here sign*(then - otherwise) == the tested value + excess.
            excess = sign * offset - constant
            if condition.op == "eq" and excess == 0:  # the branches meet where it holds
                return otherwise
            if condition.op == "ge" and excess in (0, 1):
                return maximum(then, otherwise) if sign > 0 else minimum(then, otherwise)
    return node(Int, "select", (condition, then, otherwise))
