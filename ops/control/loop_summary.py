"""A summary of all trips of a loop: their number, their results and their constraints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple, TypeAlias, TypeVar

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Int,
    LimitError,
    Real,
    Role,
    ShapeError,
    Truth,
    all_of,
    as_dim,
    conjuncts,
    implies,
    maximum,
    minimum,
    negate,
    parts_of,
    select,
    substitute,
    variables_of,
)
from symshape.engine.ir import MalformedError
from symshape.engine.ir.context import Context, Trial
from symshape.engine.ir.types import Element, TensorType, Value, map_formulas, variables_in
from symshape.ops.control.loop_state import LoopState, new_counter
from symshape.ops.control.sequences import (
    POSITION,
    UNFOLLOWED,
    ItemRun,
    SequenceType,
    role_of,
    sum_below,
)
from symshape.ops.values.overflow import counters_stay_small, wrapped

MAX_UNROLLED = 256  # The most trips that are unrolled if no formula covers them all.
MAX_WIDENINGS = 12  # After this many passes, the state keeps only its dtypes.
# The most ways to remove `min` and `max` from an exit condition. Each costs a proof.
MAX_LINEAR_FORMS = 8
_ENDLESS = 2**62  # This many trips would take centuries.
_INT32_MAX = 2**31 - 1  # Exporters also write this trip count to mean "no limit".


class Trip(NamedTuple):
    """What one pass over a body gives. `proceed` says whether another may follow."""

    proceed: Truth
    state: Sequence[Value]
    items: Sequence[TensorType] = ()


_Formula = TypeVar("_Formula", Dim, Truth, Element)

LoopBody: TypeAlias = Callable[[Context, Dim, list[Value]], Trip]


def is_endless(trips: Dim | None) -> bool:
    """Whether a limit on the trips is absent, or is so large that it means "no limit"."""
    return trips is None or (isinstance(trips, int) and trips >= _ENDLESS)


class LoopSummary:
    """A loop's body, inferred once on a state that stands for the state of any trip.

    Variables made while inferring the body are *local*. They differ from trip to trip, so none of
    them may appear in the loop's outputs.
    """

    @classmethod
    def of(
        cls, op: Context, body: LoopBody, state: list[Value], trips: Dim | None, proceed: Truth
    ) -> LoopSummary:
        """Summarise a loop.

        The first attempt assumes that the counters fit their dtypes. If updates cannot check that,
        the body is inferred again without the assumption.
        """
        summary = cls(op, body, state, trips, proceed, limits_counters=True)
        if not summary._assume_limits():
            summary = cls(op, body, state, trips, proceed, limits_counters=False)
        summary._count = summary._count_trips()
        if not summary._stays_small():
            summary._overflows, summary._solved = True, {}
            summary._most, summary._unsolved_exits = summary._most_trips(trips)
            summary._count = summary._count_trips()
        summary._state_requirements()
        return summary

    def __init__(
        self,
        op: Context,
        body: LoopBody,
        state: list[Value],
        trips: Dim | None,
        proceed: Truth,
        limits_counters: bool,
    ) -> None:
        self._op, self._trips = op, None if is_endless(trips) else trips
        self._runs = op.simplify(all_of([proceed, trips is None or trips >= 1]))
        self._inside = op.scratch()
        self._local = self._inside.made
        self._index = new_counter(self._inside, "trip")
        self._state = LoopState(self._inside, state)
        # The formulas behind results that have no closed form.
        self._lost: list[Element | None] = []
        self._overflows = False  # if so, no formula of the body holds on every trip
        self._unchecked: list[Truth] = []  # the body's constraints that some trip may still break
        self._failure = ""  # why the body cannot run, if it cannot
        try:
            self._trial, self._trip = self._fixed_point(body, limits_counters)
        finally:
            self._inside.forget_variables()
        solved = self._state.solve(self._index)
        self._solved = {hole: self._inside.simplify(value) for hole, value in solved.items()}
        self._most, self._unsolved_exits = self._most_trips(trips)
        self._count: Dim = 0

    def _fixed_point(self, body: LoopBody, limits_counters: bool) -> tuple[Trial, Trip]:
        """Widen the state until it also covers the state after one more trip."""
        carried, never = self._state, self._op.prove(self._runs) is False
        running = all_of([self._runs, self._trips is None or self._index < self._trips])
        for widenings in range(MAX_WIDENINGS + 2):
            # A body that never runs is still inferred, for the ranks and dtypes of its items.
            trial = self._inside.scratch(True if never else running)
            if limits_counters:
                trial.allow_limits_on([self._index, *carried.starts])
            try:
                trip = body(trial, self._index, carried.values)
            except (LimitError, MalformedError):
                raise
            # Every pass covers the first trip, so the first trip fails too.
            except ShapeError as error:
                self._failure = str(error)
                carried.values = [map_formulas(value, self._at_start) for value in carried.values]
                return self._inside.scratch(), Trip(False, carried.values)
            if widenings > MAX_WIDENINGS or not carried.widen(trial, list(trip.state)):
                break
            if widenings == MAX_WIDENINGS:
                carried.forget()
        return trial, trip

    def _at_start(self, formula: _Formula) -> _Formula:
        return substitute(formula, {**self._state.starts, self._index: 0})

    def _on_trip(self, formula: _Formula, index: Dim) -> _Formula | None:
        """A formula of the body on trip `index`. None if it has an unsolved local variable."""
        if self._overflows and not self._local.isdisjoint(variables_of(formula)):
            return None
        formula = substitute(formula, self._solved)
        if variables_of(formula) & self._local <= {self._index}:
            return substitute(formula, {self._index: index})
        return None

    def _role_of(self, formulas: Iterable[Value]) -> Role:
        """The role "data" if tensor contents affect these formulas on any trip, else "unknown"."""
        return role_of(self._state.sources(formulas))

    @property
    def is_lossy(self) -> bool:
        """Whether unrolling the loop may give more precise results."""
        if self._op.holds(self._count > MAX_UNROLLED):
            return False
        if self._has_lost_floats:
            return True
        data_dependent = {variable for variable in self._local if variable.role == "data"}
        if not data_dependent.isdisjoint(variables_of(self._trip.proceed)):
            return False
        lost = [*self._lost, *self._unsolved_exits, *self._state.forgotten]
        lost += [part for part in self._unchecked if self._role_of([part, self._count]) != "data"]
        return any(data_dependent.isdisjoint(variables_of(part)) for part in lost)

    @property
    def _has_lost_floats(self) -> bool:
        """Whether a known float of the state was dropped because it has no closed form.

        Values that the body computes from such a float wrongly appear to depend on the data.
        """
        floats = [part for part in self._state.forgotten if isinstance(part, float | Real)]
        return any(role_of([part]) != "data" for part in floats)

    # How many trips

    def _most_trips(self, limit: Dim | None) -> tuple[Dim | None, list[Truth]]:
        """A bound on the trips, and the parts of the body's condition that may end it sooner."""
        op, trips = self._op, self._trips
        ends: list[Dim] = []
        unsolved: list[Truth] = []
        for part in conjuncts(self._trip.proceed):
            general = self._on_trip(part, self._index)
            exits = () if general is None else conjuncts(self._inside.simplify(general))
            found = [None] if general is None else list(map(self._trips_until, exits))
            ends += [end for end in found if end is not None]
            if None in found and part is not True:
                unsolved.append(part)
        if not ends and trips is None:
            if unsolved or limit is None:
                return None, unsolved
            ends.append(limit)  # Nothing else ends the loop, so the huge limit is the real count.
        if not ends and trips is not None and op.holds(implies(trips >= 1, self._runs)):
            return op.simplify(maximum(trips, 0)), unsolved
        is_far = bool(ends) and isinstance(trips, int) and trips >= _INT32_MAX
        if trips is not None and not (is_far and self._assume(minimum(*ends) <= trips)):
            ends.append(trips)
        return op.simplify(select(self._runs, minimum(*ends), 0)), unsolved

    def _assume(self, limit: Truth) -> bool:
        return all(self._op.assume(part, "limit") for part in conjuncts(self._op.simplify(limit)))

    def _trips_until(self, proceed: Truth) -> Dim | None:
        """How many trips run if only this condition ends the loop. None if unknown or endless."""
        if not isinstance(proceed, Cond):
            return None if proceed else 1
        if self._index not in proceed.variables:
            return None if self._trips is None else select(proceed, self._trips, 1)
        linear = next(self._linear_forms(proceed), None)
        if linear is None:
            return None
        proceed, margin = linear, linear.ints[0]
        first = substitute(margin, {self._index: 0})
        step = first - substitute(margin, {self._index: 1})
        if proceed.op == "ge":
            moves = self._trial.holds(step >= 1) or self._assume_positive(step)
            # `step >= 1` is known only where the loop runs. The maximum keeps the divisor positive
            # elsewhere too.
            divisor = self._op.simplify(maximum(step, 1))
            return maximum(first // divisor + 2, 1) if moves else None
        reached = step in (1, -1) and self._op.holds(implies(self._runs, first * step >= 0))
        return first * step + 1 if reached else None

    def _assume_positive(self, step: Dim) -> bool:
        """Try to make a counter's step positive by assuming that the sizes in it are not zero."""
        sizes = sorted((v for v in variables_of(step) if isinstance(v, Int)), key=lambda v: v.key)
        filled = [size >= 1 for size in sizes]
        would_do = self._op.holds(implies(all_of(filled), step >= 1))
        return would_do and all(map(self._op.assume, filled))

    def _linear_forms(self, condition: Cond) -> Iterator[Cond]:
        """Comparisons that are equivalent to the condition and linear in the index.

        Each `min` and `max` is replaced by one of its operands: `min(4*i + 4, n) < n` is equivalent
        to `4*i + 4 < n`.
        """
        clamps = [
            p
            for p in parts_of([condition])
            if p.op in ("min", "max") and self._index in p.variables
        ]
        for operands in islice(product(*(clamp.args for clamp in clamps)), MAX_LINEAR_FORMS):
            form = substitute(condition, dict(zip(clamps, operands, strict=True)))
            if (
                not isinstance(form, Cond)
                or form.op not in ("ge", "ne")
                or not self._is_linear(form)
            ):
                continue
            same = form is condition or implies(form, condition) & implies(condition, form)
            if self._inside.holds(implies(self._runs, same)):
                yield form

    def _count_trips(self) -> Dim:
        if self._most is not None and not self._unsolved_exits:
            return self._most
        least = self._op.simplify(select(self._runs, 1, 0))
        deciding = [self._runs, self._most, *self._unsolved_exits]
        role = "unknown" if self._has_lost_floats else self._role_of(deciding)
        return self._op.fresh("trips", least, self._most, role)

    # Constraints and limits

    def _assume_limits(self) -> bool:
        """Try to extend to all trips the limits that the body assumed on its counters.

        A limit that is linear in the index holds on every trip if it holds on the first and the
        last.
        """
        at_ends: list[Truth] = []
        for limit in self._trial.learned("limit"):
            if self._local.isdisjoint(limit.variables):
                continue
            general = self._on_trip(limit, self._index)
            if general is None or self._most is None:
                return False
            for part in conjuncts(self._inside.simplify(general)):
                if isinstance(part, Cond) and not (part.op == "ge" and self._is_linear(part)):
                    return False
                ends = (0, maximum(self._most - 1, 0))
                at_ends += [substitute(part, {self._index: end}) for end in ends]
        return all(map(self._assume, at_ends))

    def _stays_small(self) -> bool:
        """Whether the counters may be taken not to overflow on any trip. Updates check that."""
        recurrences: dict[Int, tuple[Dim, Dim]] = {
            h: (value, 0) for h, value in self._solved.items()
        }
        for hole, update in self._state.updates.items():
            if (
                hole not in recurrences
                and (step := self._on_trip(update - hole, self._index)) is not None
            ):
                recurrences[hole] = self._state.starts[hole], step
        return counters_stay_small(self._op, self._local, self._index, self._count, recurrences)

    def _is_linear(self, condition: Cond) -> bool:
        """Whether a comparison is linear in the index."""
        margin = condition.ints[0]
        first, second = (substitute(margin, {self._index: index}) for index in (0, 1))
        return bool(margin == first + (second - first) * self._index)

    def _state_requirements(self) -> None:
        """Require the body's constraints on the first trip and on the last.

        Those that may still fail in between are left to unrolling.
        """
        if self._failure:
            self._op.require(negate(self._runs), self._failure)
        constraints = self._trial.learned("constraint")
        at_ends: list[Truth] = []
        for condition in constraints:
            for at_end in (self._at_start(condition), self._on_trip(condition, self._count - 1)):
                if at_end is not None and self._local.isdisjoint(variables_of(at_end)):
                    at_ends.append(at_end)
                    needed = self._op.simplify(implies(self._runs, at_end))
                    self._op.require(needed, "the loop's body cannot run on every trip")
        between = all_of([self._runs, self._index >= 1, self._index < self._count - 1, *at_ends])
        self._unchecked = [c for c in constraints if not self._follows_from_ends(c, between)]

    def _follows_from_ends(self, constraint: Truth, between: Truth) -> bool:
        """Whether it holds on every trip, given that it holds on the first and on the last."""
        general = self._on_trip(constraint, self._index)
        return general is not None and all(
            self._index not in part.variables
            or (part.op in ("ge", "eq") and self._is_linear(part))
            or self._inside.holds(implies(between, part))
            for part in conjuncts(general)
            if isinstance(part, Cond)
        )

    # Outputs

    def outputs(self) -> list[Value]:
        """The final state, then the stacked items."""
        carried = self._state
        state = tuple(map(self._with_items, carried.values))
        used = variables_in(state)
        finals = {hole: self._final(hole) for hole in carried.starts if hole in used}
        last = [map_formulas(value, lambda part: substitute(part, finals)) for value in state]
        return [*map(self._wrapped, last), *map(self._stacked, self._trip.items)]

    def _wrapped(self, value: Value) -> Value:
        """A value with its integer elements wrapped around into their dtype."""
        if not isinstance(value, TensorType) or not value.values or value.dtype is None:
            return value
        if value.dtype.kind not in "iu":
            return value
        elements = [wrapped(self._op, as_dim(element), value.dtype) for element in value.values]
        return TensorType(value.dims, value.dtype, elements)

    def _with_items(self, value: Value) -> Value:
        """If each trip adds one item to a sequence, write the items' formulas by position."""
        if not isinstance(value, SequenceType) or not value.runs:
            return value
        *kept, grown = value.runs
        if not self._state.is_hole(hole := grown.length):
            return value
        if hole in self._state.added:
            item, is_last = self._state.added[hole]
            grown = self._by_position(
                grown, item.at(0), POSITION if is_last else self._count - 1 - POSITION
            )
        if UNFOLLOWED in (grown.dims or ()):
            self._lost.append(None)
        return SequenceType((*kept, grown), value.dtype)

    def _by_position(self, shared: ItemRun, item: ItemRun, trip: Dim) -> ItemRun:
        if shared.dims is None or item.dims is None:
            return shared
        sizes = [None if size is None else self._on_trip(size, trip) for size in item.dims]
        dims = tuple([a if b is None else b for a, b in zip(shared.dims, sizes, strict=True)])
        values = [self._on_trip(value, trip) for value in item.values or ()]
        known = tuple([value for value in values if value is not None])
        is_complete = item.values is not None and len(known) == len(values)
        return ItemRun(shared.length, dims, known if is_complete else None)

    def _final(self, hole: Int) -> Dim:
        """A hole's value after the last trip."""
        start, update = self._state.starts[hole], self._state.updates[hole]
        if hole in self._solved:
            return self._if_it_runs(
                substitute(self._solved[hole], {self._index: self._count}), start
            )
        growth = None if self._overflows else self._on_trip(update - hole, self._index)
        total = None if growth is None else self._sum(growth, self._trial.holds(update >= hole))
        if total is not None:
            return self._if_it_runs(start + total, start)
        self._lost.append(update)
        low = 0 if self._inside.holds(hole >= 0) else None
        final = self._op.fresh("size", low, role=self._role_of([hole, self._count]))
        for moved, bound in ((update >= hole, final >= start), (update <= hole, final <= start)):
            if not self._overflows and self._trial.holds(moved):
                self._op.require(bound, kind="bound")
        return final

    def _sum(self, term: Dim, never_negative: bool) -> Dim | None:
        """The sum over all trips of a formula in the index."""
        term = substitute(term, {self._index: POSITION})
        return sum_below(self._op, term, POSITION, self._count, not never_negative or term >= 0)

    def _stacked(self, item: TensorType) -> TensorType:
        if item.dims is None:
            self._lost.append(None)
            return TensorType(None, item.dtype)
        shape = [self._count]
        for size in map(self._at_start, item.dims):  # All items have the first one's shape.
            if self._local.isdisjoint(variables_of(size)):
                shape.append(self._if_it_runs(maximum(size, 0), 0))
            else:
                self._lost.append(size)
                shape.append(self._op.fresh("size", role=self._role_of([size])))
        return TensorType(shape, item.dtype)

    def _if_it_runs(self, formula: Dim, otherwise: Dim) -> Dim:
        """Guard a formula that divides, since its divisor may be zero if the loop does not run."""
        parts: Iterable[Expr] = parts_of([formula])
        divides = any(part.op == "floordiv" and isinstance(part.args[1], Int) for part in parts)
        return select(self._runs, formula, otherwise) if divides else formula

    def report(self) -> None:
        """Give the loop's operation the FLOPs, the notes and the subgraphs of its trips."""
        op, trial = self._op, self._trial
        op.notes += trial.notes
        if self._lacks_closed_form:
            op.note("unknown", "no formula covers all trips; the loop is unrolled at update")
        elif self._unchecked:
            op.note("unchecked", "the body has a constraint that is not checked on every trip")
        op.flops += map(self._flops, trial.flops)
        facts = [self._index >= 0, self._index < self._count, *trial.learned()]
        if not self._failure and op.prove(self._runs) is not False:
            op.runs += [
                run._replace(
                    condition=all_of([self._runs, run.condition]),
                    facts=[*facts, *run.facts],
                    definitions=dict([*self._solved.items(), *run.definitions.items()]),
                )
                for run in trial.runs
            ]

    @property
    def _lacks_closed_form(self) -> bool:
        """Whether a result has no formula even though it does not depend on the data."""
        lost = [part for part in (*self._lost, *self._unsolved_exits) if part is not None]
        return any(self._role_of([part, self._count]) != "data" for part in lost)

    def _flops(self, factors: tuple[Dim, ...]) -> tuple[Dim, ...]:
        fixed = [factor for factor in factors if self._local.isdisjoint(variables_of(factor))]
        varying = [factor for factor in factors if factor not in fixed]
        if not varying:
            return (self._count, *factors)
        term = self._on_trip(varying[0], self._index) if len(varying) == 1 else None
        total = None if term is None else self._sum(term, never_negative=True)
        if total is None:
            return (self._count, self._op.fresh("flops", role="unknown"))
        return (self._if_it_runs(total, 0), *fixed)
