"""What a loop's state is on any trip: which parts change, and by what law."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from symshape.algebra import Dim, Expr, Int, eq, parts_of, select, substitute, variables_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.control.sequences import Run, SequenceType, blend, is_opaque


class Pattern:
    """A loop's state with a variable, a *hole*, for each integer that changes from trip to trip.

    It only ever grows more general, and has finitely many parts, so widening ends.
    """

    def __init__(self, op: Context, state: list[Any]) -> None:
        self._op, self.state = op, state
        self.starts: dict[Dim, Dim] = {}  # each hole's value on the first trip
        self.updates: dict[Dim, Dim] = {}  # and on the next one
        self.forgotten: list[Any] = []  # formulas that changed, but got no hole
        self._trial = op
        self._changed = False

    def widen(self, trial: Context, seen: list[Any]) -> bool:
        """Cover also the state that a trial of the body left. False if that was covered."""
        self._trial, self._changed, self.updates = trial, False, {}
        self.state = list(map(self._cover, self.state, seen))
        return self._changed

    def forget(self) -> None:
        """Keep nothing but dtypes."""
        self.forgotten.append(None)
        self.state = [
            TensorType(None, value.dtype if isinstance(value, TensorType) else None)
            for value in self.state
        ]

    def _lose(self, formula: Any = None) -> None:
        self._changed = True
        self.forgotten.append(formula)

    def _cover(self, held: Any, seen: Any) -> Any:
        if isinstance(held, TensorType) and isinstance(seen, TensorType):
            return self._tensor(held, seen)
        if isinstance(held, SequenceType) and isinstance(seen, SequenceType):
            return self._sequence(held, seen)
        if _is_integer(held) and _is_integer(seen):
            return self._integer(held, seen, None)
        if held == seen or is_opaque(held):
            return held
        self._lose()
        return TensorType(None, None)

    def _same(self, held: Dim, seen: Dim | None) -> bool:
        return seen is not None and self._trial.holds(eq(held, seen))

    def _integer(self, held: Dim, seen: Dim, low: int | None) -> Dim:
        if held in self.starts:
            self.updates[held] = seen
        elif not self._same(held, seen):
            hole = self._op.fresh("state", low)
            self.starts[hole], self._changed = held, True
            return hole
        return held

    def _tensor(self, held: TensorType, seen: TensorType) -> TensorType:
        if held.dims is None:
            return held
        if seen.dims is None or seen.rank != held.rank:
            self._lose()
            return TensorType(None, held.dtype)
        shape = tuple([self._integer(*pair, 0) for pair in zip(held.dims, seen.dims, strict=True)])
        if held.spans is not None and (held.spans != seen.spans or shape != held.dims):
            self._changed = True
        elif held.values is None:
            return TensorType(shape, held.dtype, spans=held.spans)
        elif shape == held.dims and seen.values is not None:
            pairs = list(zip(held.values, seen.values, strict=True))
            if all(_is_integer(a) and _is_integer(b) for a, b in pairs):
                return TensorType(shape, held.dtype, [self._integer(*pair, None) for pair in pairs])
            if held.values == seen.values:
                return held
            self._lose(seen.values[0])
        else:
            self._changed = True
        return TensorType(shape, held.dtype)

    def _sequence(self, held: SequenceType, seen: SequenceType) -> SequenceType:
        """Runs that no trip touches stay. The others become one, whose length is a hole."""
        if held == seen and all(run.length not in self.starts for run in held.runs):
            return held
        kept = 0
        for before, after in zip(held.runs, seen.runs, strict=False):
            if before != after or before.length in self.starts:
                break
            kept += 1
        ours, theirs = held.runs[kept:], seen.runs[kept:]
        start = sum(self.starts.get(run.length, run.length) for run in ours)
        shared = self._invariant(blend(self._trial, [*ours, *theirs]))
        if len(ours) == 1 and ours[0].length in self.starts:
            hole = ours[0].length
            self.updates[hole] = sum(run.length for run in theirs)
            self._changed |= shared[1:] != ours[0][1:]
        else:
            hole = self._op.fresh("state")
            self.starts[hole], self._changed = start, True
        if shared.dims is None or None in shared.dims:
            self.forgotten += [size for run in theirs for size in run.dims or [None]]
        dtype = seen.dtype if held.dtype is None else held.dtype
        return SequenceType((*held.runs[:kept], shared._replace(length=hole)), dtype)

    def _invariant(self, run: Run) -> Run:
        """Without what differs from trip to trip."""

        def varies(formula: Any) -> bool:
            return not self._op.scope.made.isdisjoint(variables_of(formula))

        dims = run.dims and tuple([None if varies(size) else size for size in run.dims])
        return Run(run.length, dims, None if any(map(varies, run.values or ())) else run.values)

    def solve(self, index: Dim) -> dict[Dim, Dim]:
        """The value on trip `index` of each hole that has a formula for it."""
        solved: dict[Dim, Dim] = {}
        pending = dict(self.updates)
        while ready := [
            (hole, update)
            for hole, update in ((h, substitute(u, solved)) for h, u in pending.items())
            if _only(update, {hole, index}, self._op.scope.made)
        ]:
            for hole, update in ready:
                del pending[hole]
                formula = _closed_form(self._op, hole, self.starts[hole], update, index)
                if formula is not None:
                    solved[hole] = formula
        return solved


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | Int) and not isinstance(value, bool)


def _only(formula: Any, allowed: Set[Any], local: Set[Expr]) -> bool:
    return variables_of(formula) & local <= allowed


def _closed_form(op: Context, hole: Dim, start: Dim, update: Dim, index: Dim) -> Dim | None:
    """Guess that the state moves by a fixed step inside `update`, and prove that by induction.

    This covers `s + 2`, `max(s - 1, 0)`, `min(s + 1, window)` and `broadcast(s, n)`.
    """
    steps = [part - hole for part in parts_of([update]) if isinstance(part, Int)]
    fixed = [step for step in steps if op.scope.made.isdisjoint(variables_of(step))]
    for step in dict.fromkeys([*reversed(fixed), 0]):
        guess: Dim = substitute(update, {hole: start + (index - 1) * step, index: index - 1})
        following = substitute(guess, {index: index + 1})
        if op.given(index >= 1).holds(eq(substitute(update, {hole: guess}), following)):
            from_the_start = op.holds(eq(substitute(guess, {index: 0}), start))
            return guess if from_the_start else select(eq(index, 0), start, guess)
    return None
