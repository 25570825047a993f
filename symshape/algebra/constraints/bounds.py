"""Bounds that ranges miss and the prover can show, such as `max(a, b) - a >= 0`."""

from __future__ import annotations

from math import inf

from symshape.algebra.expressions.intervals import StridedInterval, spanning
from symshape.algebra.expressions.nodes import Dim, Int
from symshape.algebra.facts import Facts

_PROOF_STEPS = 4_000  # for all proofs of one bound: some tens of milliseconds
_FARTHEST = 2**40  # how far below the samples a bound is sought, where ranges give none


def proven_range(facts: Facts, formula: Int) -> StridedInterval:
    """A formula's range, tightened by proofs. Range analysis must not have found it constant."""
    key = proven_range, formula
    if key not in facts.derived:
        low, high = _least(facts, formula), -_least(facts, -formula)
        facts.derived[key] = spanning(low, high, *facts.congruence(formula))
    found: StridedInterval = facts.derived[key]
    return found


def _least(facts: Facts, formula: Dim) -> int | float:
    """The greatest proven lower bound, by bisection up to the least value at a sample point."""
    low, high = facts.bounds(formula)
    samples = [value for value in facts.samples(formula) if value is not None]
    ceiling = int(min(samples, default=min(high, max(low, 0) + _FARTHEST)))
    if ceiling <= low:
        return low
    holds = facts.rationed(_PROOF_STEPS).holds
    if holds(formula >= ceiling):
        return ceiling
    proven = ceiling - _FARTHEST if low == -inf else int(low) + 1
    if not holds(formula >= proven):
        return low
    while proven + 1 < ceiling:
        middle = (proven + ceiling) // 2
        proven, ceiling = (middle, ceiling) if holds(formula >= middle) else (proven, middle)
    return proven
