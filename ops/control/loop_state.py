"""A loop's state on an arbitrary trip: which parts change, and closed forms for them."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TypeGuard

from symshape.algebra import Dim, Expr, Int, Real, eq, parts_of, select, substitute, variables_of
from symshape.algebra.components import reachable
from symshape.algebra.expressions.operators import float32, real
from symshape.engine.ir.context import Context, Trial
from symshape.engine.ir.types import Element, TensorType, Value
from symshape.ops.control.sequences import (
    UNFOLLOWED,
    ItemRun,
    SequenceType,
    blend,
    is_opaque,
    role_of,
)
from symshape.ops.values.rounding import FLOAT64_INTEGERS, round_to_int


def new_counter(op: Trial, hint: str, low: int | None = 0) -> Int:
    """A variable for an integer that differs from trip to trip."""
    variable = op.fresh(hint, low, role="unknown")
    assert isinstance(variable, Int)  # Without an upper bound, it is never a constant.
    return variable


class LoopState:
    """A loop's state with a variable, a *hole*, for each integer that changes from trip to trip.

    Widening only makes the state more general, and the state has finitely many parts, so widening
    terminates.
    """

    def __init__(self, op: Trial, state: list[Value]) -> None:
        self._op, self.values = op, state
        self.starts: dict[Int, Dim] = {}  # each hole's value on the first trip
        self.updates: dict[Int, Dim] = {}  # each hole's value after one more trip
        self.forgotten: list[Value] = []  # formulas that changed, but got no hole
        # For a hole that is the length of a sequence to which each trip adds one item: that item,
        # and whether it is added at the end.
        self.added: dict[Int, tuple[ItemRun, bool]] = {}
        self._trial: Context = op
        self._changed = False

    def widen(self, trial: Context, seen: list[Value]) -> bool:
        """Generalise the state to cover `seen`, the state after a trip. True if it changed."""
        self._trial, self._changed = trial, False
        self.updates, self.added = {}, {}
        self.values = list(map(self._cover, self.values, seen))
        return self._changed

    def forget(self) -> None:
        """Keep nothing but dtypes."""
        self.forgotten.append(None)
        self.values = [
            TensorType(None, value.dtype if isinstance(value, TensorType) else None)
            for value in self.values
        ]

    def is_hole(self, value: Dim) -> TypeGuard[Int]:
        return value in self.starts

    def _lose(self, formula: Value = None) -> None:
        self._changed = True
        self.forgotten.append(formula)

    def _cover(self, held: Value, seen: Value) -> Value:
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
        if self.is_hole(held):
            self.updates[held] = seen
        elif not self._same(held, seen):
            hole = new_counter(self._op, "state", low)
            self.starts[hole], self._changed = held, True
            return hole
        return held

    def _tensor(self, held: TensorType, seen: TensorType) -> TensorType:
        if held.dims is None:
            if held is seen or (type(held) is TensorType and held.open_rank is None):
                return held
            self._lose()
            return TensorType(None, held.dtype)
        if seen.dims is None or seen.rank != held.rank:
            self._lose()
            return TensorType(None, held.dtype)
        shape = tuple([self._integer(*pair, 0) for pair in zip(held.dims, seen.dims, strict=True)])
        if held.ranges is not None and (held.ranges != seen.ranges or shape != held.dims):
            self._changed = True
        elif held.values is None:
            return TensorType(shape, held.dtype, ranges=held.ranges)
        elif shape == held.dims and seen.values is not None:
            pairs = list(zip(held.values, seen.values, strict=True))
            integers = [(a, b) for a, b in pairs if _is_integer(a) and _is_integer(b)]
            if len(integers) == len(pairs):
                elements = [self._integer(a, b, None) for a, b in integers]
                return TensorType(shape, held.dtype, elements)
            if held.values == seen.values and not any(map(self._varies, held.values)):
                return held
            if (counters := self._float_counters(held, seen)) is not None:
                return TensorType(shape, held.dtype, counters)
            self._lose(seen.values[0])
        else:
            self._changed = True
        return TensorType(shape, held.dtype)

    def _float_counters(self, held: TensorType, seen: TensorType) -> list[Element] | None:
        """The elements of a float tensor that only ever holds whole numbers."""
        if held.dtype not in ("float32", "float64"):
            return None
        before = [_whole_number(self._trial, value) for value in held.values or ()]
        after = [_whole_number(self._trial, value) for value in seen.values or ()]
        pairs = [
            (a, b) for a, b in zip(before, after, strict=True) if a is not None and b is not None
        ]
        if len(pairs) < len(before):
            return None
        rounded = float32 if held.dtype == "float32" else real
        return [rounded(self._integer(a, b, None)) for a, b in pairs]

    def _sequence(self, held: SequenceType, seen: SequenceType) -> SequenceType:
        """Keep the leading runs that no trip changes. Merge the rest, with a hole as its length."""
        if held == seen and all(run.length not in self.starts for run in held.runs):
            return held
        kept = 0
        for before, after in zip(held.runs, seen.runs, strict=False):
            if before != after or before.length in self.starts:
                break
            kept += 1
        ours, theirs = held.runs[kept:], seen.runs[kept:]
        start = sum(
            self.starts[run.length] if self.is_hole(run.length) else run.length for run in ours
        )
        shared = self._invariant(blend(self._trial, [*ours, *theirs]))
        if len(ours) == 1 and self.is_hole(length := ours[0].length):
            hole = length
            self.updates[hole] = sum(run.length for run in theirs)
            self._changed |= shared[1:] != ours[0][1:]
            if start == 0 and len(theirs) == 2 and ours[0] in theirs:
                is_last = theirs[0] == ours[0]
                item = theirs[1] if is_last else theirs[0]
                if item.length == 1:
                    self.added[hole] = item, is_last
        else:
            hole = new_counter(self._op, "state")
            self.starts[hole], self._changed = start, True
        if shared.dims is None:
            self.forgotten.append(None)
        dtype = seen.dtype if held.dtype is None else held.dtype
        return SequenceType((*held.runs[:kept], shared._replace(length=hole)), dtype)

    def _varies(self, formula: Element | None) -> bool:
        return not self._op.made.isdisjoint(variables_of(formula))

    def _invariant(self, run: ItemRun) -> ItemRun:
        """A run without the sizes and elements that differ from trip to trip."""

        def kept(size: Dim | None) -> Dim | None:
            if not self._varies(size):
                return size
            return None if role_of([size]) == "data" else UNFOLLOWED

        values = None if any(map(self._varies, run.values or ())) else run.values
        return ItemRun(run.length, run.dims and tuple(map(kept, run.dims)), values)

    def sources(self, formulas: Iterable[Value]) -> set[Expr]:
        """The variables that these formulas depend on, also through earlier trips."""

        def earlier(variable: Expr) -> Iterable[Expr]:
            if not isinstance(variable, Int) or variable not in self.starts:
                return ()
            return variables_of(self.starts[variable]) | variables_of(self.updates.get(variable))

        return reachable([v for formula in formulas for v in variables_of(formula)], earlier)

    def solve(self, index: Int) -> dict[Int, Dim]:
        """The value on trip `index` of each hole that has a formula for it."""
        solved: dict[Int, Dim] = {}
        pending = dict(self.updates)
        while ready := [hole for hole in pending if self._is_ready(hole, index, solved)]:
            for hole in ready:
                update = substitute(pending.pop(hole), solved)
                formula = self._closed_form(hole, update, index)
                if formula is not None:
                    solved[hole] = formula
        return solved

    def _is_ready(self, hole: Int, index: Int, solved: Container[object]) -> bool:
        """Whether all other holes in a hole's update are solved."""
        local = variables_of(self.updates[hole]) & self._op.made
        return all(variable in (hole, index) or variable in solved for variable in local)

    def _closed_form(self, hole: Int, update: Dim, index: Int) -> Dim | None:
        """Guess that the state moves by a fixed step inside `update`, and prove that by induction.

        This covers `s + 2`, `max(s - 1, 0)`, `min(s + 1, window)` and `broadcast(s, n)`.
        """
        op, start = self._op, self.starts[hole]
        steps = [part - hole for part in parts_of([update]) if isinstance(part, Int)]
        fixed = [step for step in steps if not self._varies(step)]
        first_step = substitute(update, {hole: start, index: 0}) - start
        later = op.scratch(index >= 1)
        for step in dict.fromkeys([*reversed(fixed), 0, first_step]):
            guess = substitute(update, {hole: start + (index - 1) * step, index: index - 1})
            following = substitute(guess, {index: index + 1})
            if later.holds(eq(substitute(update, {hole: guess}), following)):
                from_the_start = op.holds(eq(substitute(guess, {index: 0}), start))
                return guess if from_the_start else select(eq(index, 0), start, guess)
        return None


def _is_integer(value: object) -> TypeGuard[Dim]:
    return isinstance(value, int | Int) and not isinstance(value, bool)


def _whole_number(op: Context, value: Element) -> Dim | None:
    """A float's value as an integer formula, if it is always whole."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    if isinstance(value, Real) and value.op == "real":  # a double made of an integer
        integer = value.ints[0]
        fits = all(op.assume(sign * integer <= FLOAT64_INTEGERS, "limit") for sign in (1, -1))
        return integer if fits else None
    down = round_to_int(op, "floor", value)
    is_exact = not any(isinstance(part, Real) for part in parts_of([down]))
    return down if is_exact and down == round_to_int(op, "ceil", value) else None
