"""Shorten a formula under the facts. Wherever a formula is defined, so is its new form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import overload

from symshape.algebra.errors import LimitError
from symshape.algebra.expressions import operators
from symshape.algebra.expressions.functions import broadcast, implies, is_linear
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Scalar,
    Sum,
    Truth,
    all_of,
    any_of,
    eq,
    floordiv,
    maximum,
    minimum,
    ne,
    negate,
    size_of,
    split_constant,
)
from symshape.algebra.expressions.walking import EVALUATORS, parts_of, rebuild, substitute
from symshape.algebra.prover.ranges import shares_variables
from symshape.algebra.simplify import FactsView, divisions
from symshape.algebra.simplify.clamps import CLAMPS, as_hinges, saturated
from symshape.algebra.simplify.divisions import folded, folded_choice, spans_a_period

_MAX_INNER_CHOICES = 2  # each is simplified again under each choice around it: 2**depth times
_MAX_COMPARED_CHOICES = 4  # in a select whose branches are compared; each doubles the cases
_MAX_OPERANDS = 8  # each operand takes a proof about all the others
_MAX_SAMPLED_VARIABLES = 32  # a sample point must meet the facts on them all
_MAX_GUESSES = 8  # A guess takes one operand from each clamp, so they grow exponentially.


def always_defined(facts: FactsView, value: Scalar) -> bool:
    """Whether it can neither divide by zero nor round a NaN, so that it is safe to use anywhere."""
    return not any(_may_fail(facts, part) for part in parts_of([value]))


def _may_fail(facts: FactsView, part: Expr) -> bool:
    if part.op in ("floordiv", "ratio"):
        return not facts.shows(ne(part.dims[1], 0))
    if part.op == "fdiv":
        return facts.ranges.of_real(part.numbers[1]).has_zero
    return part.op in operators.ROUNDINGS and facts.ranges.of_real(part.reals[0]).nan


class Simplifier:
    """Rewrites from the leaves up, until no rule applies."""

    __slots__ = ("_done", "_facts")

    def __init__(self, facts: FactsView, done: dict[Expr, Scalar]) -> None:
        self._facts, self._done = facts, done

    @overload
    def visit(self, value: Cond) -> Truth: ...
    @overload
    def visit(self, value: Dim) -> Dim: ...
    @overload
    def visit(self, value: Scalar) -> Scalar: ...
    def visit(self, value: Scalar) -> Scalar:
        if not isinstance(value, Expr) or not value.args:
            return value
        found = self._done.get(value)
        if found is None:
            self._done[value] = value  # so that rules cannot go round in circles
            try:
                found = self._step(value)
            except LimitError:  # An intermediate result was too large. Keep the formula as it is.
                found = value
            found = self._done[value] = value if found is value else self.visit(found)
        return found

    def _step(self, value: Expr) -> Scalar:
        """One rewrite, or the value itself if none applies."""
        ranges = self._facts.ranges
        if value.depth == 1 and type(value) is Sum:  # a polynomial in plain variables
            values = ranges.of(value)
            return value if values.step else values.remainder
        if value.op == "floordiv" and self._is_plain_quotient(value):
            return value
        if isinstance(value, Cond) and (verdict := self._verdict(value)) is not None:
            return verdict
        if value.op in ("select", "fselect"):
            return self._select(value)
        rebuilt: Scalar = rebuild(value, [self.visit(arg) for arg in value.args])
        if rebuilt is not value:
            return rebuilt
        if value.op in ("and", "or"):
            return self._junction(value)
        if not isinstance(value, Int):
            return value
        if value.op in ("min", "max") and (shorter := self._without_dominated(value)) is not value:
            return shorter
        if (constant := self._constant(value)) is not None:
            return constant
        if (shorter := folded(ranges, value)) is not value:
            return shorter
        if isinstance(value, Sum):
            return self._sum(value)
        if value.op == "floordiv":
            return self._quotient(value)
        return self._extreme(value) if value.op in CLAMPS else self._rounding(value)

    def _is_plain_quotient(self, atom: Expr) -> bool:
        """Whether it is `(n + c)//d` with only a wide range known for `n`. That is common."""
        dividend, divisor = atom.dims
        if not isinstance(divisor, int) or len(atom.variables) > 1 or not is_linear(dividend):
            return False
        values = self._facts.ranges.of(dividend)
        is_wide = values.step == 1 and values.high >= values.low + divisor
        return is_wide and not self._facts.is_related(atom)

    def _verdict(self, condition: Cond) -> bool | None:
        if self._facts.shows(condition):
            return True
        return False if self._facts.shows(negate(condition)) else None

    def _has_independent_operands(self, value: Expr) -> bool:
        """Whether its operands vary freely, so that their ranges tell all there is to know."""
        if shares_variables(value) or self._facts.is_related(value):
            return False
        if isinstance(value, Sum):
            return True
        return all(map(is_linear, value.dims))

    def _is_decided_by_folding(self, value: Int) -> bool:
        """Whether `folded` finds all that a proof could: it sees every value of one period."""
        return spans_a_period(self._facts.ranges, value) and not self._facts.is_related(value)

    def _rounding(self, atom: Int) -> Dim:
        """Converting an integer to a double and back does not change it, if it is small enough."""
        if atom.reals[0].op == "real":
            (integer,) = atom.reals[0].ints
            bound = operators.EXACT_IN_A_DOUBLE
            if self._facts.shows(all_of((integer >= -bound, integer <= bound))):
                return integer
        return atom

    def _without_dominated(self, atom: Int) -> Dim:
        """Drop the operands of a `min` or `max` that another beats by its range alone."""
        ranges = [(self._facts.ranges.of(arg), arg) for arg in atom.dims]
        if atom.op == "min":
            bound, best = min(ranges, key=lambda pair: (pair[0].high, pair[0].low))
            kept = [arg for values, arg in ranges if arg is best or values.low < bound.high]
        else:
            bound, best = max(ranges, key=lambda pair: (pair[0].low, pair[0].high))
            kept = [arg for values, arg in ranges if arg is best or values.high > bound.low]
        if len(kept) == 1:
            return kept[0]
        if len(kept) == len(ranges):
            return atom
        return minimum(*kept) if atom.op == "min" else maximum(*kept)

    def _constant(self, value: Int) -> int | None:
        values = self._facts.ranges.of(value)
        if not values.step:
            return values.remainder
        if len(value.variables) > _MAX_SAMPLED_VARIABLES:
            return None
        if self._has_independent_operands(value) or self._is_decided_by_folding(value):
            return None
        guess: int | None = None
        for sample in self._facts.samples(value):
            if guess is None:
                guess = sample
            elif sample not in (None, guess):
                return None
        return guess if guess is not None and self._facts.shows(eq(value, guess)) else None

    def _extreme(self, atom: Int) -> Dim:
        """Drop an operand without which the result is the same; the longest first."""
        if len(atom.dims) > _MAX_OPERANDS or len(atom.variables) > _MAX_SAMPLED_VARIABLES:
            return atom
        if any(part.op in CLAMPS for part in parts_of(atom.dims)):
            for rewrite in (self._as_hinges, self._saturated):
                if (shorter := rewrite(atom)) is not atom:
                    return shorter
        if atom.op != "broadcast" and self._has_independent_operands(atom):
            return atom
        for loser in reversed(self._maybe_redundant(atom)):
            rest = [arg for arg in atom.dims if arg is not loser]
            if atom.op == "broadcast":
                if self._equal(atom, broadcast(*rest)):
                    return broadcast(*rest)
            elif atom.op == "min":
                if self._facts.shows(any_of(arg <= loser for arg in rest)):
                    return minimum(*rest)
            elif self._facts.shows(any_of(arg >= loser for arg in rest)):
                return maximum(*rest)
        return atom

    def _saturated(self, atom: Int) -> Dim:
        cap, *others = atom.dims
        if atom.op != "min" or not isinstance(cap, int) or cap < 1:
            return atom
        shorter = minimum(cap, *(saturated(self._facts.ranges, arg, cap) for arg in others))
        return shorter if size_of(shorter) <= atom.size else atom

    def _as_hinges(self, value: Int) -> Dim:
        hinges = as_hinges(self._facts.ranges, value)
        return hinges if hinges is not None and size_of(hinges) < value.size else value

    def _maybe_redundant(self, atom: Int) -> list[Dim]:
        """The operands of a clamp that could be dropped without changing it at any sample point."""
        suspects = list(atom.dims)
        for values in zip(*map(self._facts.samples, atom.dims), strict=True):
            if None not in values and values.count(best := EVALUATORS[atom.op](*values)) == 1:
                suspects = [arg for arg in suspects if arg is not atom.dims[values.index(best)]]
                if not suspects:
                    break
        return suspects

    def _select(self, value: Expr) -> Scalar:
        condition = self.visit(value.conds[0])
        if isinstance(condition, bool):
            return value.args[1 if condition else 2]
        if value.op == "select" and (short := folded_choice(self._facts.ranges, value)) is not None:
            return short
        sides = (condition, negate(condition))
        branches = [*map(self._under, sides, value.args[1:])]
        if value.op == "select" and _choices_in(value) <= _MAX_COMPARED_CHOICES:
            # If the branches agree wherever one of them is taken, the other one serves for both.
            _, then, otherwise = value.choice
            for side, other in zip(sides, (otherwise, then), strict=True):
                agree = implies(side, eq(then, otherwise))
                if self._facts.shows(agree) and always_defined(self._facts, other):
                    return other
        return rebuild(value, [condition, *branches])

    def _under(self, condition: Truth, branch: Scalar) -> Scalar:
        branch = self.visit(branch)
        if not isinstance(branch, Expr) or not branch.args or not isinstance(condition, Cond):
            return branch
        is_apart = condition.variables.isdisjoint(branch.variables)
        if is_apart and (_is_linear(branch) or not self._facts.is_related(condition)):
            return branch  # The condition says nothing about it, or there is nothing to shorten.
        if _choices_in(branch) > _MAX_INNER_CHOICES:
            return branch
        if not self._facts.is_cheap_to_suppose(condition):
            return branch
        shorter = self._facts.under(condition).simplify(branch)
        return shorter if size_of(shorter) < branch.size else branch

    def _junction(self, condition: Expr) -> Scalar:
        """Drop a part that the others make redundant; the longest first."""
        parts = condition.conds
        if len(parts) > _MAX_OPERANDS or not always_defined(self._facts, condition):
            return condition
        conjunction = condition.op == "and"
        for part in reversed(parts):
            rest = (all_of if conjunction else any_of)(p for p in parts if p is not part)
            if self._facts.shows(implies(rest, part) if conjunction else implies(part, rest)):
                return rest
        return condition

    def _quotient(self, atom: Int) -> Dim:
        shorter = divisions.shorter_quotient(self._facts, atom)
        if shorter is not atom:
            return shorter
        dividend, divisor = atom.dims
        constant = split_constant(dividend)[1]
        clamp = dividend - constant
        if isinstance(divisor, int) and isinstance(clamp, Int) and clamp.op in ("min", "max"):
            # Rounding keeps the order: max(h//2, 1)//2 == max(h//4, 0)
            parts = [floordiv(arg + constant, divisor) for arg in clamp.dims]
            inside: Dim = self.visit((minimum if clamp.op == "min" else maximum)(*parts))
            if size_of(inside) < atom.size:
                return inside
        if not isinstance(dividend, Sum) or dividend.depth == 1:
            return atom
        # Rounding may hide a clamp: (max(n - 1, 0) + 1)//2 == n//2
        return self._first_equal(atom, (floordiv(x, atom.dims[1]) for x in _unclamped(dividend, 1)))

    def _sum(self, value: Sum) -> Dim:
        shorter = divisions.multiplied_out(self._facts, value)
        if (
            shorter is not value
            or self._has_independent_operands(value)
            or self._is_decided_by_folding(value)
        ):
            return shorter
        has_clamps = sum(atom.op in CLAMPS for atom in value.ints) > 1
        if has_clamps and (shorter := self._as_hinges(value)) is not value:
            return shorter
        # Atoms may cancel each other: min(k, n) + max(n - k, 0) == n//2 + (n + 1)//2 == n
        guesses = list(_unclamped(value, 2))
        trend = divisions.trend(value)
        if trend is not None and (offset := next(self._facts.samples(value - trend))) is not None:
            guesses.append(trend + offset)
        return self._first_equal(value, guesses)

    def _first_equal(self, value: Int, guesses: Iterable[Dim]) -> Dim:
        shorter = (guess for guess in guesses if size_of(guess) < value.size)
        return next((guess for guess in shorter if self._equal(value, guess)), value)

    def _equal(self, a: Dim, b: Dim) -> bool:
        return self._facts.shows(eq(a, b))


def _is_linear(value: Expr) -> bool:
    return isinstance(value, Int) and is_linear(value)


def _choices_in(value: Expr) -> int:
    return sum(part.op == "select" for part in parts_of([value]))


def _unclamped(value: Sum, at_least: int) -> Iterator[Dim]:
    """Each way to replace every `min` and `max` by an operand, if there are `at_least` of them."""
    pieces = [atom for atom in value.ints if atom.op in ("min", "max")]
    if len(pieces) >= at_least and prod(len(atom.dims) for atom in pieces) <= _MAX_GUESSES:
        for operands in product(*(atom.dims for atom in pieces)):
            yield substitute(value, dict(zip(pieces, operands, strict=True)))
