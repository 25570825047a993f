"""The live peak: the most bytes that are live at one step.

`find_candidates` compares the sizes' coefficients to find the few steps at which the peak can lie.
`peak_terms` makes a formula for each, and drops those that are provably never the largest. Dropping
only shortens the result, so each stage has a budget, and keeps all terms once that is spent.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, islice
from math import inf
from typing import TypeAlias

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from symshape.algebra import Dim, Facts, Int, maximum, parts_of, prod
from symshape.algebra.expressions.nodes import (
    Monomial,
    Polynomial,
    Terms,
    from_terms,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.polynomials import combine
from symshape.analysis.memory.lifetimes import Lifetimes

# Comparing every step with every other is quadratic. Past this many coefficients in all, only
# neighbours are compared, and a few more steps remain as candidates.
_MAX_COEFFICIENTS = 20_000
_MIDWAY_REACH = 16  # rows to look back for the same step of the layer before

Row: TypeAlias = list[tuple[int, int]]  # (column, coefficient), for those that are not zero
Matrix: TypeAlias = NDArray[np.int64] | NDArray[np.object_]

_MAX_REPEATED_TERMS = 16  # If the first formula has more terms, they go outside the maximum.
_MAX_RIVALS = 6  # larger terms that one term is compared with, atom by atom
_MAX_COMPARED_TERMS = 400  # in all those comparisons, which then cost about one small build
_MAX_MIXED = 64  # terms that are compared with weighted means of two others
_MAX_PAIRS = 20  # pairs of terms whose weighted means one term is compared with
_MAX_PROOFS = 4  # calls of the prover; one costs as much as inferring a hundred nodes
_PROOF_STEPS = 2000  # that those proofs share
_MAX_EXPANSION = 256  # terms of one product, written in excesses

# A polynomial in "excesses", numbers that are never negative. A monomial is one integer with a
# byte for each excess's exponent, so that monomials multiply by adding.
Excesses: TypeAlias = dict[int, int]


@frozen
class PeakCandidates:
    """Some steps, in order. Whatever the sizes, the live peak is at one of them.

    Each is stored as a change from the one before: how many more buffers of each size are live.
    So a graph with thousands of different sizes takes no room for every pair of step and size.
    """

    changes: Sequence[Counter[int]]

    def __len__(self) -> int:
        return len(self.changes)

    def peak(self, sizes: Sequence[int]) -> int:
        """The live peak, given the number of bytes for each distinct size."""
        steps = (sum(n * sizes[slot] for slot, n in change.items()) for change in self.changes)
        return max(accumulate(steps))


def find_candidates(
    lifetimes: Lifetimes, slots: Sequence[int], sizes: Sequence[Dim], facts: Facts
) -> PeakCandidates:
    """`slots` gives each buffer's place in `sizes`, or -1."""
    events: list[list[tuple[int, int]]] = [[] for _ in range(lifetimes.steps + 1)]
    for slot, first, last in zip(
        slots, lifetimes.first.tolist(), lifetimes.last.tolist(), strict=True
    ):
        if slot >= 0:
            events[first].append((slot, 1))
            events[last + 1].append((slot, -1))
    rows, width = _coefficients(sizes, facts)
    steps = _above_their_neighbours(events[:-1], rows)
    if len(steps) * width <= _MAX_COEFFICIENTS:
        live = _dense(_changes(events, steps), rows, width)
        kept = _undominated(live)
        steps = [steps[kept[i]] for i in _corners(live[kept])]
    return PeakCandidates(_changes(events, steps))


def _coefficients(sizes: Sequence[Dim], facts: Facts) -> tuple[list[Row], int]:
    """A row of coefficients for each size, and the number of columns.

    A row that is at least another in every column stands for at least as many bytes.
    """
    columns: dict[tuple[Monomial, int], int] = {((), 1): 0}
    least = cache(lambda monomial: facts.bounds(prod(monomial))[0])
    rows = []
    for size in sizes:
        terms, constant = split_constant(size)
        row = []
        for monomial, coefficient in terms:
            # A column counts a monomial's excess over its least value. A monomial without a least
            # value gets a column of each sign, so rows compare only if they agree on it.
            is_bounded = least(monomial) > -inf
            constant += coefficient * int(least(monomial)) if is_bounded else 0
            for sign in (1,) if is_bounded else (1, -1):
                row.append((columns.setdefault((monomial, sign), len(columns)), sign * coefficient))
        rows.append([*row, (0, constant)])
    return rows, len(columns)


class _Difference:
    """By how much one step exceeds another in each column: `gains` above 0, `losses` below."""

    __slots__ = ("gains", "losses")

    def __init__(self) -> None:
        self.gains: dict[int, int] = {}
        self.losses: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.gains) + len(self.losses)

    def add(self, row: Iterable[tuple[int, int]], times: int = 1) -> None:
        gains, losses = self.gains, self.losses
        for column, coefficient in row:
            total = (gains.pop(column, 0) or losses.pop(column, 0)) + times * coefficient
            if total > 0:
                gains[column] = total
            elif total < 0:
                losses[column] = total


def _above_their_neighbours(events: list[list[tuple[int, int]]], rows: list[Row]) -> list[int]:
    """In one pass, drop each step that the previous kept step, or a following one, dominates."""
    kept: list[tuple[int, _Difference]] = []  # each with its lead over the one before it
    lead = _Difference()  # of the present step over the last one kept
    for step, changes in enumerate(events):
        for slot, count in changes:
            lead.add(rows[slot], count)
        if lead.gains or not kept:
            while kept and not lead.losses:
                smaller, lead = sorted((lead, kept.pop()[1]), key=len)
                lead.add((smaller.gains | smaller.losses).items())
            kept.append((step, lead))
            lead = _Difference()
    return [step for step, _ in kept]


def _changes(events: list[list[tuple[int, int]]], steps: list[int]) -> list[Counter[int]]:
    changes = []
    for previous, step in zip([-1, *steps], steps, strict=False):
        change: Counter[int] = Counter()
        for between in events[previous + 1 : step + 1]:
            for slot, count in between:
                change[slot] += count
        changes.append(Counter({slot: count for slot, count in change.items() if count}))
    return changes


def _dense(changes: list[Counter[int]], rows: list[Row], width: int) -> Matrix:
    totals, live = [], [0] * width
    for change in changes:
        for slot, count in change.items():
            for column, coefficient in rows[slot]:
                live[column] += count * coefficient
        totals.append(live.copy())
    return _exact_matrix(totals)


def _exact_matrix(rows: list[list[int]]) -> Matrix:
    """A matrix of int64 if sums of its elements cannot overflow, and else of Python integers."""
    largest = max((max(map(abs, row), default=0) for row in rows), default=0)
    return np.array(rows, np.int64) if largest < 2**44 else np.array(rows, np.object_)


def _undominated(rows: Matrix) -> list[int]:
    """The rows that no other row matches or exceeds in every column. Of equal rows, the first."""
    left = np.argsort(-rows.sum(axis=1), kind="stable")
    kept = []
    while len(left):
        kept.append(int(left[0]))
        left = left[(rows[left] > rows[left[0]]).any(axis=1)]
    return sorted(kept)


def _corners(rows: Matrix) -> list[int]:
    """Drop each row that is the mean of two others, as rows of repeated layers often are."""
    present = {tuple(row) for row in rows.tolist()}

    def is_midway(i: int) -> bool:
        mirrored = 2 * rows[i] - rows[max(i - _MIDWAY_REACH, 0) : i]
        return not present.isdisjoint(map(tuple, mirrored.tolist()))

    return [i for i in range(len(rows)) if not is_midway(i)]


def peak_terms(candidates: PeakCandidates, sizes: Sequence[Dim], facts: Facts) -> list[Dim]:
    """Formulas whose maximum is the live peak, the largest at large sizes first."""
    first, *changes = [_bytes(change, sizes) for change in candidates.changes]
    if len(first) <= _MAX_REPEATED_TERMS:
        return _possible_maxima([*accumulate([first, *changes], _plus)], facts)
    # Each of n formulas would repeat the sizes of n inputs, so add those once, outside the maximum.
    return [from_terms(first.items()) + _highest_gain(changes, facts)]


def _highest_gain(changes: list[Polynomial], facts: Facts) -> Dim:
    """The greatest of the running totals of some changes, which start at 0.

    A long list is halved. The first half's total is then written once, not in each later total.
    """
    if len(changes) <= _MAX_REPEATED_TERMS:
        totals = _without_dominated([*accumulate([{}, *changes], _plus)], facts)
        return maximum(*(from_terms(total.items()) for total in totals))
    early, late = changes[: len(changes) // 2], changes[len(changes) // 2 :]
    so_far: Counter[Monomial] = Counter()
    for change in early:
        so_far.update(change)
    later = from_terms(so_far.items()) + _highest_gain(late, facts)
    return maximum(_highest_gain(early, facts), later)


def _plus(one: Polynomial, other: Polynomial) -> Polynomial:
    return combine(one, 1, other, 1)


def _possible_maxima(terms: list[Polynomial], facts: Facts) -> list[Dim]:
    formulas = [from_terms(term.items()) for term in _without_dominated(terms, facts)]
    samples = {formula: list(facts.samples(formula)) for formula in formulas}
    kept: list[Dim] = []
    doubtful: list[tuple[Dim, Dim]] = []
    effort = 0
    for low in sorted(samples, key=lambda formula: -(samples[formula][0] or 0)):
        rivals = (high for high in kept if not _exceeds(samples[low], samples[high]))
        for high in islice(rivals, _MAX_RIVALS if effort < _MAX_COMPARED_TERMS else 0):
            effort += len(terms_of(high)) + len(terms_of(low))
            if _is_never_negative(gap := high - low, facts):
                break
            if _suits_the_prover(gap):
                doubtful.append((low, gap))
        else:
            kept.append(low)
    prover = facts.rationed(_PROOF_STEPS)
    for low, gap in [pair for pair in doubtful if pair[0] in kept][:_MAX_PROOFS]:
        if low in kept and prover.holds(gap >= 0):
            kept.remove(low)
    return kept


def _bytes(counts: Mapping[int, int], sizes: Sequence[Dim]) -> Polynomial:
    total: Polynomial = {}
    for slot, count in counts.items():
        for monomial, coefficient in terms_of(sizes[slot]):
            total[monomial] = total.get(monomial, 0) + count * coefficient
    return total


def _exceeds(these: list[int | None], those: list[int | None]) -> bool:
    return any(a is not None and b is not None and a > b for a, b in zip(these, those, strict=True))


def _suits_the_prover(gap: Dim) -> bool:
    """Whether it has no quotient. Proofs about their products are slow and seldom succeed."""
    return not any(part.op == "floordiv" for part in parts_of([gap]))


class _Expansion:
    """Rewrites polynomials in excesses. One without a negative coefficient is never negative.

    An atom is its least value plus an excess. With `chained`, a quotient is a multiple of the next
    coarser quotient of the same dividend plus an excess, as in `h//2 == 2*(h//4) + excess`.
    """

    def __init__(self, monomials: Iterable[Monomial], facts: Facts, chained: bool) -> None:
        atoms = {atom: _as_quotient(atom) for monomial in monomials for atom in monomial}
        self._known: dict[Monomial, Excesses | None] = {(): {0: 1}}
        coarser: dict[Terms, Int] = {}
        coarsest_first = sorted(atoms, key=lambda atom: (-atoms[atom][2], atoms[atom][1]))
        for index, atom in enumerate(coarsest_first):
            dividend, offset, divisor = atoms[atom]
            low = facts.bounds(atom)[0]
            least = None if low == -inf else {0: int(low)}
            previous = coarser.get(dividend) if chained else None
            if previous is not None and (base := self._known[(previous,)]):
                _, its_offset, its_divisor = atoms[previous]
                if its_divisor % divisor == 0:
                    # q == (x + c)//(k*d) gives x >= k*d*q - c, so (x + e)//d >= k*q + (e - c)//d.
                    least = {m: c * (its_divisor // divisor) for m, c in base.items()}
                    least[0] += (offset - its_offset) // divisor
            self._known[(atom,)] = least and least | {1 << 8 * index: 1}
            coarser[dividend] = atom

    def of(self, terms: Iterable[tuple[Monomial, int]]) -> Excesses | None:
        """None if an atom has no least value, or the result would be long."""
        total: Excesses = {}
        for monomial, coefficient in terms:
            if (expanded := self._of_monomial(monomial)) is None:
                return None
            for product, times in expanded.items():
                total[product] = total.get(product, 0) + coefficient * times
        return total

    def _of_monomial(self, monomial: Monomial) -> Excesses | None:
        if monomial not in self._known:
            left, right = self._of_monomial(monomial[:-1]), self._known[monomial[-1:]]
            if left is None or right is None or len(left) * len(right) > _MAX_EXPANSION:
                return None
            product: Excesses = {}
            for a, p in left.items():
                for b, q in right.items():
                    product[a + b] = product.get(a + b, 0) + p * q
            self._known[monomial] = product
        return self._known[monomial]


def _as_quotient(atom: Int) -> tuple[Terms, int, int]:
    """`(x, c, d)` such that the atom is `(x + c)//d`."""
    if atom.op == "floordiv" and isinstance(atom.args[1], int):
        return *split_constant(atom.dims[0]), atom.args[1]
    return terms_of(atom), 0, 1


def _is_never_negative(value: Dim, facts: Facts) -> bool:
    terms = terms_of(value)
    expanded = _Expansion((monomial for monomial, _ in terms), facts, chained=True).of(terms)
    return expanded is not None and min(expanded.values(), default=0) >= 0


def _without_dominated(terms: list[Polynomial], facts: Facts) -> list[Polynomial]:
    """Drop the terms that never exceed another term, or a weighted mean of two others."""
    monomials = {monomial: None for term in terms for monomial in term}
    if len(terms) * len(monomials) > _MAX_COEFFICIENTS:
        return terms
    expansion = _Expansion(monomials, facts, chained=False)
    expanded = [found for term in terms if (found := expansion.of(term.items())) is not None]
    columns = {product: None for term in expanded for product in term}
    if len(expanded) < len(terms) or len(terms) * len(columns) > _MAX_COEFFICIENTS:
        return terms
    rows = [[term.get(product, 0) for product in columns] for term in expanded]
    matrix = _exact_matrix(rows)
    kept = _undominated(matrix)
    for index in kept[:_MAX_MIXED]:
        others = [other for other in kept[:_MAX_MIXED] if other != index]
        # Two rows can dominate this one only if there is no column in which both are smaller.
        short = (matrix[others] < matrix[index]).astype(np.float32)
        pairs = np.argwhere(np.triu(short @ short.T == 0))[:_MAX_PAIRS].tolist()
        if any(_is_under(rows[index], rows[others[a]], rows[others[b]]) for a, b in pairs):
            kept.remove(index)
    return [terms[index] for index in kept]


def _is_under(term: list[int], one: list[int], other: list[int]) -> bool:
    """Whether some `w` in [0, 1] gives `w*one + (1 - w)*other` coefficients as large as these.

    In each column, `one` or `other` must be at least as large as `term`.
    """
    least, most = (0, 1), (1, 1)  # fractions
    for mine, a, b in zip(term, one, other, strict=True):
        if mine > b and (mine - b) * least[1] > least[0] * (a - b):
            least = mine - b, a - b
        elif mine > a and (b - mine) * most[1] < most[0] * (b - a):
            most = b - mine, b - a
    return least[0] * most[1] <= most[0] * least[1]
