"""Loops: how often they run, what becomes of their state, and what they need."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    LimitError,
    ShapeError,
    Truth,
    all_of,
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
from symshape.engine.ir.context import Context
from symshape.engine.ir.kernels import MalformedError
from symshape.engine.ir.types import TensorType, map_formulas
from symshape.ops.concat import stack
from symshape.ops.control.loop_state import Pattern

MAX_UNROLLED = 256  # trips that are followed one by one where no formula covers them all
MAX_WIDENINGS = 12  # after that many trials, the state keeps nothing but its dtypes
MAX_PASSES = 2048  # over the bodies of a loop and of all loops inside it
MAX_DEPTH = 6  # of loops inside each other

# For each loop being inferred, outermost first, the passes that are left.
_enclosing: ContextVar[tuple[Iterator[int], ...]] = ContextVar("loops", default=())


class Trip(NamedTuple):
    """What one pass over a body gives. `proceed` says whether another may follow."""

    proceed: Truth
    state: Sequence[Any]
    items: Sequence[TensorType] = ()


LoopBody: TypeAlias = Callable[[Context, Dim, list[Any]], Trip]


def loop(
    op: Context,
    body: LoopBody,
    state: Sequence[Any],
    trips: Dim | None = None,
    proceed: Truth = True,
) -> list[Any]:
    """The final state, then each of the body's items stacked over all trips.

    `body(op, index, state)` runs at most `trips` times, and not at all unless `proceed` holds.
    """
    with _metered(body) as run:
        summary = _Summary(op, run, list(state), trips, proceed)
        outputs = summary.outputs()
        flops, op.flops = op.flops, []
        unrolled = _unroll(op, run, list(state), trips, proceed) if summary.is_lossy else None
        if unrolled is None:
            op.flops = flops + summary.flops()
            return outputs
        op.flops = flops + op.flops
        return unrolled + outputs[len(unrolled) :]  # Without a trip, it has seen no item.


def scan(
    op: Context,
    body: Callable[..., Sequence[Any]],
    state: Sequence[Any],
    tensors: Sequence[TensorType],
) -> list[Any]:
    """Loop over the first axis of `tensors`. `body(op, *state, *slices)` gives state and items."""
    if any(tensor.dims == () for tensor in tensors):
        raise ShapeError("a scalar has no axis to scan")
    length = op.same((tensor.shape[0] for tensor in tensors), "the scanned axes")
    slices = [TensorType(tensor.shape[1:], tensor.dtype) for tensor in tensors]

    def step(op: Context, index: Dim, state: list[Any]) -> Trip:
        outputs = body(op, *state, *slices)
        return Trip(True, outputs[: len(state)], outputs[len(state) :])

    return loop(op, step, state, length)


@contextmanager
def _metered(body: LoopBody) -> Iterator[LoopBody]:
    """Nested loops multiply their trials, so they share one allowance."""
    enclosing = _enclosing.get()
    if len(enclosing) == MAX_DEPTH:
        raise LimitError(f"loops are nested over {MAX_DEPTH} deep")
    allowance = enclosing[0] if enclosing else iter(range(MAX_PASSES))

    def run(op: Context, index: Dim, state: list[Any]) -> Trip:
        if next(allowance, None) is None:
            raise LimitError(f"nested loops need over {MAX_PASSES} passes over their bodies")
        trip = body(op, index, state)
        if len(trip.state) != len(state):
            raise MalformedError(f"the body carries {len(trip.state)} values, not {len(state)}")
        return trip

    token = _enclosing.set((*enclosing, allowance))
    try:
        yield run
    finally:
        _enclosing.reset(token)


def _unroll(
    op: Context, body: LoopBody, state: list[Any], trips: Dim | None, proceed: Truth
) -> list[Any] | None:
    """Follow the trips one by one, if it is known after each whether there is another."""
    items: list[Sequence[TensorType]] = []
    for index in range(MAX_UNROLLED + 1):
        running = op.simplify(all_of([proceed, trips is None or index < trips]))
        verdict = op.prove(running)
        if verdict is None:
            variables = variables_of(running)
            if all(variable.role in ("dim", "value") for variable in variables):
                op.retry_when_known(variables)
            break
        if not verdict:
            stacked = [stack(op, column) for column in zip(*items, strict=True)]
            return [*state, *stacked]
        try:
            proceed, after, made = body(op, index, state)
        except LimitError:
            break
        state = list(after)
        items.append(made)
    return None


class _Summary:
    """All trips at once: the body runs on a state that stands for that of any trip.

    Variables made on the way differ from trip to trip, so none of them reaches the outputs.
    """

    def __init__(
        self, op: Context, body: LoopBody, state: list[Any], trips: Dim | None, proceed: Truth
    ) -> None:
        self._op = op
        self._runs = op.simplify(all_of([proceed, trips is None or trips >= 1]))
        self._inside = op.scratch()
        self._local = self._inside.scope.made
        self._index = self._inside.fresh("trip")
        self._pattern = Pattern(self._inside, state)
        self._lost: list[Any] = []
        try:
            self._trial, self._trip = self._fixed_point(body, trips)
        finally:
            op.scope.graph.forget(self._local)
        self._solved = self._pattern.solve(self._index)
        self._count = self._count_trips(trips)
        self._state_needs()

    def _fixed_point(self, body: LoopBody, trips: Dim | None) -> tuple[Context, Trip]:
        pattern = self._pattern
        running = all_of([self._runs, trips is None or self._index < trips])
        for widenings in range(MAX_WIDENINGS, -2, -1):
            never = self._op.prove(self._runs) is False
            trial = self._inside.given(never or running).scratch()
            try:
                trip = body(trial, self._index, pattern.state)
            except (LimitError, MalformedError):
                raise
            except ShapeError as error:
                # Every trial covers the first trip, so that one fails too.
                self._op.require(negate(self._runs), str(error))
                pattern.state = map_formulas(tuple(pattern.state), self._at_start)
                return self._inside.scratch(), Trip(False, pattern.state)
            if widenings < 0 or not pattern.widen(trial, list(trip.state)):
                break
            if not widenings:
                pattern.forget()
        return trial, trip

    def _at_start(self, formula: Any) -> Any:
        return substitute(formula, {**self._pattern.starts, self._index: 0})

    def _on_trip(self, formula: Any, index: Dim) -> Any:
        """A formula of the body on one trip; None if something unknown has a part in it."""
        formula = substitute(formula, self._solved)
        if variables_of(formula) & self._local <= {self._index}:
            return substitute(formula, {self._index: index})
        return None

    @property
    def is_lossy(self) -> bool:
        """Whether following the trips one by one may tell more."""
        steered = self._local - {self._index, *self._pattern.starts}
        lost = [*self._lost, *self._pattern.forgotten]
        if steered & variables_of(self._trip.proceed) or self._op.holds(self._count > MAX_UNROLLED):
            return False
        return any(steered.isdisjoint(variables_of(part)) for part in lost)

    def _count_trips(self, trips: Dim | None) -> Dim:
        op, limits, exact = self._op, [] if trips is None else [trips], True
        for part in conjuncts(self._trip.proceed):
            general = self._on_trip(part, self._index)
            for condition in (None,) if general is None else conjuncts(general):
                limit = None if condition is None else self._trips_until(condition, trips)
                if limit is None:
                    exact = False
                    self._lost.append(part)
                else:
                    limits.append(limit)
        most = select(self._runs, minimum(*limits), 0) if limits else None
        if trips is not None and limits == [trips] and op.holds(implies(trips >= 1, self._runs)):
            most = maximum(trips, 0)
        if exact and most is not None:
            count: Dim = op.simplify(most)
            return count
        return op.fresh("trips", op.simplify(select(self._runs, 1, 0)), op.simplify(most))

    def _trips_until(self, proceed: Truth, trips: Dim | None) -> Dim | None:
        """How many trips run if this alone ends the loop."""
        if self._index not in variables_of(proceed):
            return 1 if proceed is False else None if trips is None else select(proceed, trips, 1)
        assert isinstance(proceed, Cond)
        if proceed.op not in ("ge", "ne"):
            return None
        margin = proceed.args[0]
        first = substitute(margin, {self._index: 0})
        step = first - substitute(margin, {self._index: 1})
        if margin != first - step * self._index:
            return None
        if proceed.op == "ge":
            return maximum(first // step + 2, 1) if self._op.holds(step >= 1) else None
        reached = step in (1, -1) and self._op.holds(implies(self._runs, first * step >= 0))
        return first * step + 1 if reached else None

    def _state_needs(self) -> None:
        """What every trip needs, the first and the last need."""
        for condition, kind in self._trial.scope.learned:
            ends = (self._at_start(condition), self._on_trip(condition, self._count - 1))
            for need in ends if kind == "constraint" else ():
                if need is not None and self._local.isdisjoint(variables_of(need)):
                    need = self._op.simplify(implies(self._runs, need))
                    self._op.require(need, "the loop's body cannot run on every trip")
        self._op.notes += self._trial.notes

    def outputs(self) -> list[Any]:
        finals = {hole: self._final(hole) for hole in self._holes()}
        state = map_formulas(tuple(self._pattern.state), lambda part: finals.get(part, part))
        return [*state, *map(self._stacked, self._trip.items)]

    def _holes(self) -> list[Dim]:
        parts: list[Any] = []
        map_formulas(tuple(self._pattern.state), lambda part: parts.append(part) or 0)  # type: ignore[func-returns-value]
        return [part for part in parts if part in self._pattern.starts]

    def _final(self, hole: Dim) -> Dim:
        start, update = self._pattern.starts[hole], self._pattern.updates[hole]
        if hole in self._solved:
            return self._if_it_runs(self._on_trip(hole, self._count), start)
        self._lost.append(update)
        final = self._op.fresh("size", 0 if self._inside.holds(hole >= 0) else None)
        for moved, bound in ((update >= hole, final >= start), (update <= hole, final <= start)):
            if self._trial.holds(moved):
                self._op.require(bound, kind="bound")
        return final

    def _stacked(self, item: TensorType) -> TensorType:
        if item.dims is None:
            self._lost.append(None)
            return item.like()
        shape = [self._count]
        for size in map(self._at_start, item.dims):  # All items have the first one's shape.
            known = self._local.isdisjoint(variables_of(size))
            shape.append(self._if_it_runs(maximum(size, 0), 0) if known else self._op.fresh("size"))
        return TensorType(shape, item.dtype)

    def _if_it_runs(self, formula: Dim, otherwise: Dim) -> Dim:
        """Only a body that runs vouches that its divisors are not zero."""
        divides = any(
            p.op == "floordiv" and isinstance(p.args[1], Int) for p in parts_of([formula])
        )
        return select(self._runs, formula, otherwise) if divides else formula

    def flops(self) -> list[tuple[Dim, ...]]:
        products = []
        for factors in self._trial.flops:
            if any(self._local & variables_of(factor) for factor in factors):
                factors = (self._op.fresh("flops", role="unknown"),)
            products.append((self._count, *factors))
        return products
