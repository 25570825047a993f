"""Non-linear reasoning: products of known rows that cut off a model whose monomials are wrong."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, prod

from symshape.algebra.expressions.intervals import StridedInterval, single, spanning
from symshape.algebra.expressions.nodes import Int, Monomial, Polynomial
from symshape.algebra.expressions.polynomials import combine, common_factor, product, without
from symshape.algebra.prover.omega import Budget, Model
from symshape.algebra.prover.ranges import Ranges

_MAX_CUTS = 4  # in one round; each row slows every later elimination
_MAX_NEW_MONOMIALS = 2  # a cut with more unknowns of its own is too loose to help
_MAX_FACTOR_TERMS = 5  # products of longer rows nearly always break that limit


def bound_rows(monomial: Monomial, values: StridedInterval) -> list[Polynomial]:
    rows = [] if values.low == -inf else [{monomial: 1, (): -values.low}]
    return rows if values.high == inf else [*rows, {monomial: -1, (): values.high}]


def _unknowns_in(row: Polynomial) -> int:
    return len(row) - 1 if () in row else len(row)


class Products:
    """The products of a system's rows, seen from one model of it."""

    def __init__(
        self, rows: list[Polynomial], equations: list[Polynomial], model: Model, ranges: Ranges
    ) -> None:
        self._model, self._ranges = model, ranges
        negated = [{monomial: -c for monomial, c in row.items()} for row in equations]
        self._rows_with: dict[Monomial, list[Polynomial]] = {}
        self._rows = (*rows, *equations, *negated)
        self._known_ranges: dict[Monomial, StridedInterval] = {(): single(1)}
        for row in self._rows:
            for monomial in row:
                self._rows_with.setdefault(monomial, []).append(row)
        self.wrong = [
            monomial
            for monomial in self._rows_with
            if len(monomial) > 1 and model.get(monomial, 0) != self._true_value(monomial)
        ]

    def cuts(self, budget: Budget) -> list[Polynomial]:
        """A few products that are `>= 0` in truth but not in the model; the plainest first."""
        if cancelled := [row for row in self._cancellations() if self._value(row) < 0]:
            return cancelled
        found: dict[frozenset[tuple[Monomial, int]], tuple[int, Polynomial]] = {}
        for left, right in self._pairs():
            budget.spend(max(2, len(left) * len(right) // 2))
            terms = product(tuple(left.items()), tuple(right.items()))
            row = {monomial: c for monomial, c in terms.items() if c}
            new = [monomial for monomial in row if monomial and monomial not in self._rows_with]
            if len(new) <= _MAX_NEW_MONOMIALS and self._value(row) < 0:
                found[frozenset(row.items())] = sum(len(monomial) > 1 for monomial in new), row
        ranked = sorted(found.values(), key=lambda cut: (cut[0], len(cut[1])))
        return [row for novelty, row in ranked[:_MAX_CUTS] if novelty == ranked[0][0]]

    def _cancellations(self) -> Iterator[Polynomial]:
        """From `f*y + c >= 0` and `f >= 0`: `y >= 1` if `c < 0`, else `y >= -c/f` if `f > 0`."""
        for row in self._rows:
            terms = tuple(term for term in row.items() if term[0])
            shared = common_factor(terms)[0] if len(terms) > 1 else ()
            factor = tuple(atom for atom in shared if self._range((atom,)).low >= 0)
            least, c = self._range(factor).low, row.get((), 0)
            if factor and (c < 0 or least > 0):
                y = {without(monomial, factor) or (): scale for monomial, scale in terms}
                yield combine(y, 1, {(): -1 if c < 0 else c // least}, 1)

    def _pairs(self) -> Iterator[tuple[Polynomial, Polynomial]]:
        for monomial in self.wrong:
            for part in self._rows_with:
                if 0 < len(part) < len(monomial) and (rest := without(monomial, part)):
                    factors = self._factors(rest)
                    yield from ((a, b) for a in self._factors(part) for b in factors)
            if len(monomial) == 2 and monomial[0] is monomial[1]:  # (x - k)*(x - k - 1) >= 0
                k = self._model.get(monomial[:1], 0)
                for other in (k - 1, k + 1):
                    yield {monomial[:1]: 1, (): -k}, {monomial[:1]: 1, (): -other}
            for bound in self._bounds(monomial):
                yield bound, {(): 1}

    def _factors(self, monomial: Monomial) -> list[Polynomial]:
        """Rows that hold this monomial. Of those that merely bound it, only the tightest."""
        rows = self._rows_with.get(monomial, ())
        related = [row for row in rows if 1 < _unknowns_in(row) <= _MAX_FACTOR_TERMS]
        return self._bounds(monomial) + related

    def _bounds(self, monomial: Monomial) -> list[Polynomial]:
        return bound_rows(monomial, self._range(monomial))

    def _range(self, monomial: Monomial) -> StridedInterval:
        """By the ranges of its atoms, and by the rows that hold nothing else."""
        if monomial in self._known_ranges:
            return self._known_ranges[monomial]
        if len(monomial) == 1:
            values = self._ranges.of(monomial[0])
        else:
            values = self._range(monomial[:1]).times(self._range(monomial[1:]))
        for row in self._rows_with.get(monomial, ()):
            if _unknowns_in(row) == 1:
                c, constant = row[monomial], row.get((), 0)
                side = spanning(-(constant // c), inf) if c > 0 else spanning(-inf, constant // -c)
                values = values.meet(side) or values
        self._known_ranges[monomial] = values
        return values

    def pivot(self) -> Int:
        """The atom of a wrong monomial whose cases promise most: the smallest in the model."""
        atoms = [atom for monomial in self.wrong for atom in monomial]
        return min(atoms, key=lambda x: (abs(self._model.get((x,), 0)), -atoms.count(x)))

    def _true_value(self, monomial: Monomial) -> int:
        return prod([self._model.get((atom,), 0) for atom in monomial])

    def _value(self, row: Polynomial) -> int:
        return sum(
            c * (self._model.get(m, 0) if m in self._rows_with else self._true_value(m))
            for m, c in row.items()
        )
