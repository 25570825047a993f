"""Integers that overflow their dtype.

There are three treatments, by the sizes at which a formula overflows:

- Ordinary shape arithmetic keeps its short formula, and each update checks that it is small enough.
- Arithmetic that overflows at large sizes gets a limit, which is listed among the assumptions.
- Arithmetic that overflows at everyday sizes gets a formula that wraps around.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from itertools import product
from math import prod as product_of
from typing import NamedTuple

import numpy as np

from symshape.algebra import (
    Dim,
    Expr,
    Facts,
    Int,
    Real,
    Var,
    Variable,
    prod,
    substitute,
    variables_of,
)
from symshape.algebra.expressions.nodes import Sum, terms_of
from symshape.algebra.expressions.polynomials import key_of
from symshape.engine.ir import Tracking
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, Element

_INT64_MAX = 2**63 - 1  # A variable is a size or an element, and so never exceeds it.
# If sizes this small overflow, the formula wraps around instead of assuming a limit.
_EVERYDAY_SIZE = 2**10
# If only larger sizes overflow, updates check the limit, but it is not listed.
_HUGE_SIZE = 2**40
_MAX_ORDINARY_POWER = 4  # A formula with a higher power of one size is not shape arithmetic.
_MAX_MONOMIALS = 8  # With more, it is cheaper to check the whole formula.


class _MagnitudeBound(NamedTuple):
    """A bound on a formula's magnitude: `weight` times that of its largest monomial, or times 1.

    `monomials` is None if there are too many.
    """

    weight: int
    monomials: frozenset[Dim] | None
    power: int  # the highest exponent of any part


def _magnitude_bound(value: Dim, known: dict[Dim, _MagnitudeBound]) -> _MagnitudeBound:
    """A bound on a formula's magnitude. `known` caches it, since formulas share their parts."""
    found = known.get(value)
    if found is not None:
        return found
    if not isinstance(value, Int):
        found = _MagnitudeBound(abs(value), frozenset({1}), 0)
    elif isinstance(value, Sum):
        terms = [_bound_of_product(atoms, known) for atoms, _ in value.terms]
        weights = [abs(c) * term.weight for (_, c), term in zip(value.terms, terms, strict=True)]
        found = _merged_bound(terms, sum(weights))
    elif value.op == "floordiv":
        (weight, monomials, power), divisor = _magnitude_bound(value.dims[0], known), value.dims[1]
        shrunk = -(-weight // abs(divisor)) if isinstance(divisor, int) else 0
        found = _MagnitudeBound(shrunk or weight, monomials, power)
    elif value.op in ("min", "max", "broadcast", "select"):
        operands = value.choice[1:] if value.op == "select" else value.dims
        choices = [_magnitude_bound(operand, known) for operand in operands]
        found = _merged_bound(choices, max(choice.weight for choice in choices))
    else:
        found = _MagnitudeBound(1, frozenset({value}), 1)
    known[value] = found
    return found


def _bound_of_product(atoms: tuple[Int, ...], known: dict[Dim, _MagnitudeBound]) -> _MagnitudeBound:
    if len(atoms) < 2:
        return _magnitude_bound(atoms[0] if atoms else 1, known)
    weights, choices, powers = zip(*[_magnitude_bound(atom, known) for atom in atoms], strict=True)
    totals = dict.fromkeys(atoms, 0)
    for atom, own in zip(atoms, powers, strict=True):
        totals[atom] += own
    power = max(totals.values())
    if None in choices or product_of(map(len, choices)) > _MAX_MONOMIALS:
        return _MagnitudeBound(product_of(weights), None, power)
    return _MagnitudeBound(product_of(weights), frozenset(map(prod, product(*choices))), power)


def _merged_bound(parts: list[_MagnitudeBound], weight: int) -> _MagnitudeBound:
    _, choices, powers = zip(*parts, strict=True)
    monomials = None if None in choices else frozenset.union(*choices)
    is_few = monomials is not None and len(monomials) <= _MAX_MONOMIALS
    return _MagnitudeBound(weight, monomials if is_few else None, max(powers))


def _cached_magnitude_bound(op: Context, value: Int) -> _MagnitudeBound:
    return _magnitude_bound(value, op.cached(_MagnitudeBound, dict))


def check_at_update(op: Context, value: Int | Real, bound: int) -> None:
    """Assume that a formula's magnitude is at most `bound`, and have each update check that.

    An update that exceeds the bound runs the rules again on constants.
    """
    Tracking(op).note_magnitude(value, bound)


def _has_small_numbers(magnitude: _MagnitudeBound, bound: int) -> bool:
    """Whether the constants use at most half the bits of `bound`, and the powers are low."""
    return magnitude.weight**2 <= bound and magnitude.power <= _MAX_ORDINARY_POWER


def _is_ordinary(op: Context, value: Int, bound: int) -> bool:
    """Whether a formula looks like shape arithmetic. If so, updates check it against `bound`."""
    weight, monomials, _ = magnitude = _cached_magnitude_bound(op, value)
    if not _has_small_numbers(magnitude, bound):
        return False
    if monomials is None or bound < _HUGE_SIZE:
        check_at_update(op, value, bound)
        return True
    # Checking each monomial is cheaper than checking each formula, since a model has many formulas
    # but few distinct monomials.
    share = (1 << bound.bit_length() - 1) >> (weight - 1).bit_length()
    for monomial in sorted([m for m in monomials if isinstance(m, Int)], key=key_of):
        check_at_update(op, monomial, share)
    return True


def _fits_up_to(op: Context, value: Int, low: int, high: int, size: int) -> bool:
    """Whether a formula stays in `[low, high]` while its variables are small.

    A variable is small if it is within `size` of its legal value nearest to zero.
    """
    facts = Facts()
    for variable in value.variables:
        if isinstance(variable, Var):
            least, most = op.bounds(variable)
            centre = min(max(least, 0), most)
            facts.declare(variable, int(max(least, centre - size)), int(min(most, centre + size)))
    least, most = facts.bounds(value)
    return low <= least and most <= high


def stays_within(op: Context, value: Dim, low: int, high: int) -> bool:
    """Whether a formula may be taken to stay within the ends of a wide type, such as int64."""
    if not isinstance(value, Int):
        return low <= value <= high
    bound = min(high, -low)
    if (type(value) is Var and high >= _INT64_MAX) or _is_ordinary(op, value, bound):
        return True
    if op.holds(value >= low) and op.holds(value <= high):
        return True
    if not _fits_up_to(op, value, low, high, _EVERYDAY_SIZE):
        return False
    if _fits_up_to(op, value, low, high, _HUGE_SIZE) or not assume_within(op, value, low, high):
        check_at_update(op, value, bound)
    return True


def assume_within(op: Context, value: Dim, low: int, high: int) -> bool:
    """Try to assume `low <= value <= high`, as limits that are listed among the assumptions."""
    # The bounds decide most cases without building a condition.
    if op.bounds(value)[1] > high and not op.assume(value <= high, "limit"):
        return False
    return op.bounds(value)[0] >= low or op.assume(value >= low, "limit")


def fits(op: Context, value: Dim, dtype: DType) -> bool:
    """Whether an integer may be taken to lie inside a dtype's range."""
    low, high = integer_range(dtype)
    if not isinstance(value, Int):
        return low <= value <= high
    if dtype.kind == "i" and dtype.itemsize == 8:
        return stays_within(op, value, low, high)
    if op.holds(value >= low) and op.holds(value <= high):
        return True
    if dtype.kind != "i" or dtype.itemsize != 4:
        return False
    on_contents = any(variable.role != "dim" for variable in value.variables)
    if on_contents and not Tracking(op).is_local(value):
        if is_within := stays_within(op, value, low, high):
            # Updates check this already; here it is listed too.
            assume_within(op, value, low, high)
        return is_within
    # Real sizes do reach the end of int32, so this limit is listed.
    is_plain = _has_small_numbers(_cached_magnitude_bound(op, value), high)
    is_likely = is_plain or _fits_up_to(op, value, low, high, _EVERYDAY_SIZE)
    if is_likely and assume_within(op, value, low, high):
        return True
    return on_contents and stays_within(op, value, low, high)


def wrapped(op: Context, value: Dim, dtype: DType) -> Dim:
    """An integer after it has wrapped around into a dtype's range."""
    if fits(op, value, dtype):
        return value
    low, high = integer_range(dtype)
    return (value - low) % (high - low + 1) + low


@lru_cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """A dtype's lowest and highest integer."""
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


# Results from which an unknown element has cancelled, as in `(value*n) % n`.
#
# A limit on an unknown element is checked only by an update that supplies the element. That is
# enough for a formula that contains it, which cannot be evaluated earlier. A formula from which it
# has cancelled can be evaluated without it, and so must not depend on the limit.


_LARGEST_SIZE = 2**31 - 1  # An unknown size that the data decide is taken to fit int32.


def unknowns_in(elements: Iterable[Element]) -> set[Variable]:
    """The variables of these elements that are not dims, which a request need not supply."""
    return {v for e in elements if isinstance(e, Expr) for v in e.variables if v.role != "dim"}


def needs_unchecked_limit(
    op: Context, operands: Sequence[Element], result: Element, is_modular: bool
) -> bool:
    """Whether an unknown has cancelled from a result that is right only under a limit on it.

    An operation `is_modular` if it is right even where its operands have wrapped around, as an
    integer sum is. So `(value + n) - value` needs no limit, but `2*value // 2 - value` does.
    """
    unknowns = unknowns_in(operands)
    if not unknowns:
        return False
    result = op.simplify(result)
    lost, tracking = unknowns - variables_of(result), Tracking(op)
    if is_modular:
        lost = {v for v in lost if tracking.recall(("unwrapped", v), everywhere=True) is not None}
    elif isinstance(result, Int):
        # The result is a polynomial in these variables, which hides that a non-modular operation
        # produced it. Record that for later operations.
        for variable in unknowns.intersection(a for atoms, _ in terms_of(result) for a in atoms):
            if _is_limited(op, variable):
                tracking.remember(("unwrapped", variable), result, everywhere=True)
    if not any(_is_limited(op, variable) for variable in lost):
        return False
    op.retry_when_known(lost)
    return True


def list_limits_behind(op: Context, size: Dim, ends: Sequence[Element], dtype: DType) -> None:
    """Assume that a Range's ends do not wrap around, if its size hides an unknown element.

    The size of `Range(v, v + n)` is `n`, which holds only if `v + n` does not overflow.
    """
    tracking = Tracking(op)
    lost = unknowns_in(ends) - variables_of(size) - tracking.ceilings.keys()
    for end in ends if lost and not any(map(tracking.is_local, lost)) else ():
        if isinstance(end, Int) and end.args and not lost.isdisjoint(end.variables):
            assume_within(op, end, *integer_range(dtype))


def _is_limited(op: Context, variable: Variable) -> bool:
    """Whether a limit or a bound on some formula's magnitude involves this unknown."""
    tracking = Tracking(op)
    if variable.role == "unknown" and tracking.in_subgraph:  # The loop checks these.
        return False
    bounds = [bound for f, bound in tracking.magnitudes.items() if variable in f.variables]
    if isinstance(variable, Var) and op.holds(variable >= 0):
        return any(bound < _LARGEST_SIZE for bound in bounds)
    return bool(bounds) or any(variable in limit.variables for limit in tracking.limits)


# Loop counters.
#
# Rules in a loop's body record bounds on formulas in the body's own variables, which no update can
# supply. Each is replaced by a bound on a formula from outside the loop that is at least as large
# on every trip.


def counters_stay_small(
    op: Context,
    local: Set[Variable],
    index: Int,
    count: Dim,
    recurrences: Mapping[Int, tuple[Dim, Dim]],
) -> bool:
    """Have updates check the bounds recorded in a loop's body. False if one is broken already.

    `recurrences` gives `(base, step)` for each counter that has a formula: on trip `index`, the
    counter is `base` plus at most `count` steps. A bound that involves any other `local` variable
    is skipped, since results that depend on such a variable have no formula.
    """
    largest: dict[Int, Dim] = {index: count}
    for counter, (base, step) in recurrences.items():
        largest[counter] = _largest(op, base, largest) + count * _largest(op, step, largest)
    for formula, bound in list(Tracking(op).magnitudes.items()):
        own = variables_of(formula) & local
        if not (own and own <= largest.keys() and isinstance(formula, Int)):
            continue
        most = _largest(op, formula, largest)
        if isinstance(most, Int):
            check_at_update(op, most, bound)
        elif most > bound:
            return False
    return True


def _largest(op: Context, value: Dim, largest: Mapping[Int, Dim]) -> Dim:
    """An upper bound on a formula's magnitude, from such bounds on some of its variables."""
    if not isinstance(value, Int) or largest.keys().isdisjoint(value.variables):
        return value if op.holds(value >= 0) else abs(value)
    if isinstance(value, Sum):
        return sum(
            abs(factor) * prod(_largest(op, atom, largest) for atom in atoms)
            for atoms, factor in value.terms
        )
    if value.op == "floordiv":
        dividend, divisor = _largest(op, value.dims[0], largest), value.dims[1]
        return dividend // abs(divisor) + 1 if isinstance(divisor, int) else dividend
    if value.op in ("min", "max", "broadcast", "select"):
        choices = value.choice[1:] if value.op == "select" else value.dims
        return sum(_largest(op, choice, largest) for choice in choices)
    # This is a variable or a rounded float. Evaluate it at the largest values.
    return _largest(op, substitute(value, largest), {})
