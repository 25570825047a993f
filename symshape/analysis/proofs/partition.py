"""Splits a set of requests into the parts that a model accepts, refuses, or leaves undecided.

The dispatcher follows one request through a specialization's ordered checks. This does the same
for a whole set. At each check, the solver looks for requests that fail it. They are refused if it
is a constraint, and go on to another specialization if it is an assumed case.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from attrs import evolve, field, frozen

from symshape.algebra import (
    Cond,
    Dim,
    Facts,
    Int,
    LimitError,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    Variable,
    all_of,
    conjuncts,
    eq,
    evaluate,
    negate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.expressions.intervals import INTEGERS
from symshape.algebra.solver import Point, Solver
from symshape.api.reasoning import linked
from symshape.engine.ir.context import HARMLESS_NOTES
from symshape.engine.ir.scope import is_on_inputs
from symshape.engine.ir.types import variables_in
from symshape.engine.specialize import MAX_EDGE_CASES, SpecializationKey
from symshape.engine.update.checks import Check
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.specialization import Specialization

_MAX_SPECIALIZATIONS = 64  # for one set of requests; each infers the model again


@frozen(eq=False)
class Requests:
    """The requests whose sizes meet all these conditions.

    `facts` holds the same conditions, so that most questions need no pass over all of them. It is
    None if they contradict each other.
    """

    conditions: Mapping[Truth, None] = field(factory=dict)
    facts: Facts | None = field(factory=Facts)

    def given(self, *conditions: Truth) -> Requests:
        parts = (part for condition in conditions for part in conjuncts(condition))
        added = {part: None for part in parts if part not in self.conditions}
        if not added:
            return self
        return Requests({**self.conditions, **added}, self.facts and self.facts.given_all(added))

    def may_meet(self, condition: Truth) -> bool:
        """False only if it is proven that none of the requests meets the condition."""
        if self.facts is None or condition is False:
            return False
        if condition is True:
            return True
        if all(part in self.conditions for part in conjuncts(negate(condition))):
            return False  # Two versions of a model share most of their checks.
        if self.facts.is_met_nearby(condition):
            return True
        if self.facts.holds(negate(condition)):
            return False
        tied, _ = linked(filter(_is_integral, self.conditions), condition.variables)
        return _may_hold([*tied, condition])

    def is_proven_empty(self) -> bool:
        return self.facts is None or not _may_hold([*filter(_is_integral, self.conditions)])

    def example(self) -> Point | None:
        """The least of the requests, avoiding sizes of 0 if it can. None if none is found."""
        variables = variables_in(tuple(self.conditions))
        filled = [v >= 1 for v in variables if type(v) is Var and v.role == "dim"]
        requests = self
        for condition in [all_of(filled)] if self.may_meet(all_of(filled)) else filled:
            if requests.may_meet(condition):
                requests = requests.given(condition)
        for candidates in (requests, self):
            with suppress(UndecidedError, LimitError):
                conditions = [*filter(_is_integral, candidates.conditions)]
                if (point := _solver(conditions).minimize()) is not None:
                    return point
        return None


def _is_integral(condition: Truth) -> bool:
    """The solver has no floats. Leaving a condition out only makes a set larger."""
    return all(type(variable) is Var for variable in variables_of(condition))


def _solver(conditions: list[Truth]) -> Solver:
    variables = [v for v in variables_in(tuple(conditions)) if type(v) is Var]
    return Solver(conditions, dict.fromkeys(variables, INTEGERS))


def _may_hold(conditions: list[Truth]) -> bool:
    try:
        return _solver(conditions).is_satisfiable()
    except (UndecidedError, LimitError):
        return True


class Accepted(NamedTuple):
    """Requests that this specialization answers, provided that they keep these `limits`."""

    requests: Requests
    specialization: Specialization
    limits: tuple[Truth, ...]


class Refused(NamedTuple):
    """Requests that break a check. The set may be empty, if the solver could not tell.

    `by_data` is set if the check is about a size that the data decide, which no request states.
    """

    requests: Requests
    reason: str
    by_data: bool = False


class Undecided(NamedTuple):
    """Requests about which nothing is proven."""

    requests: Requests
    reason: str


Part: TypeAlias = Accepted | Refused | Undecided


class _PendingPart(NamedTuple):
    requests: Requests
    key: SpecializationKey


class RequestSplitter:
    """Follows requests through one model.

    If the requests are stated in another model's variables, `renaming` gives a formula in those
    for each of this model's. With `skips_refused`, it spends no search on requests that break a
    constraint, and gives no parts for them.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        renaming: Mapping[Variable, Dim] = {},
        skips_refused: bool = False,
    ) -> None:
        self._dispatcher, self._renaming = dispatcher, renaming
        self._skips_refused = skips_refused
        self._pending: deque[_PendingPart] = deque()

    def parts(self, requests: Requests) -> Iterator[Part]:
        """Parts that together hold all the requests. Those with ordinary sizes come first."""
        self._pending = deque([_PendingPart(requests, SpecializationKey())])
        yield from self._follow(self._pending.popleft(), self._dispatcher.root)
        for _ in range(_MAX_SPECIALIZATIONS):
            if not self._pending:
                return
            pending = self._pending.popleft()
            specialization = self._dispatcher.specialization(pending.key)
            if not isinstance(specialization, ShapeError):
                yield from self._follow(pending, specialization)
            elif pending.key.assumes_cases:  # It may have failed on an assumption of its own.
                self._pending.appendleft(
                    pending._replace(key=evolve(pending.key, assumes_cases=False))
                )
            else:
                yield Refused(pending.requests, str(specialization))
        reason = f"the sizes fall into more than {_MAX_SPECIALIZATIONS} cases"
        yield from (Undecided(pending.requests, reason) for pending in self._pending)

    def _follow(self, pending: _PendingPart, specialization: Specialization) -> Iterator[Part]:
        requests, key = pending
        if len(specialization.nodes) < len(self._dispatcher.root.nodes):
            yield Undecided(requests, "the formulas grow too large for some special sizes")
            return
        limits: list[Truth] = []
        edge_cases = 0
        for check in _checks_of(specialization):
            condition = self._renamed(check.condition)
            is_skipped = self._skips_refused and check.kind not in ("case", "limit")
            is_covered = check.kind == "case" and edge_cases == MAX_EDGE_CASES
            is_taken_to_hold = is_skipped or is_covered or self._only_describes_data(check)
            if not is_taken_to_hold and requests.may_meet(negate(condition)):
                failing = requests.given(negate(condition))
                if check.kind == "limit":
                    limits.append(condition)
                elif check.kind == "case":
                    edge_cases += 1
                    exact = evolve(key, assumes_cases=False)
                    self._pending.append(
                        _PendingPart(failing, exact.given(negate(check.condition)))
                        if edge_cases < MAX_EDGE_CASES
                        else _PendingPart(requests, exact)  # This covers all further cases too.
                    )
                else:
                    reason = check.in_words(specialization.nodes)
                    yield Refused(failing, reason, by_data=not is_on_inputs(condition))
                if not requests.may_meet(condition):
                    return
                if check.kind == "case":
                    key = key.given(check.condition)
            requests = requests.given(condition)
        if self._skips_refused and requests.is_proven_empty():
            return
        if self._split_on_awaited(_PendingPart(requests, key), specialization):
            return
        gap = next(_gaps_in(specialization), None)
        yield Undecided(requests, gap) if gap else Accepted(requests, specialization, (*limits,))

    def _renamed(self, condition: Truth) -> Truth:
        return substitute(condition, self._renaming)

    def _only_describes_data(self, check: Check) -> bool:
        """Whether it only describes a size that the data decide, so that no request breaks it."""
        own = variables_of(check.condition).difference(self._renaming)
        return check.kind in ("bound", "range") and any(v.role in ("data", "unknown") for v in own)

    def _split_on_awaited(self, pending: _PendingPart, specialization: Specialization) -> bool:
        """If rules wait for formulas, split the requests on which of them differ from a sample."""
        requests, key = pending
        point = requests.example() if specialization.awaited else None
        others: list[_PendingPart] = []
        for formula in specialization.awaited:
            value = evaluate(substitute(formula, self._renaming), dict(point or {}))
            side: Truth = False
            if isinstance(formula, Cond):
                side = negate(formula) if value is False else formula
            elif isinstance(formula, Int) and isinstance(value, int):
                side = eq(formula, value)
            if is_on_inputs(side) and key not in (key.given(side), key.given(negate(side))):
                if requests.may_meet(other := self._renamed(negate(side))):
                    others.append(_PendingPart(requests.given(other), key.given(negate(side))))
                requests, key = requests.given(self._renamed(side)), key.given(side)
        if key != pending.key and not requests.is_proven_empty():
            self._pending.append(_PendingPart(requests, key))
        self._pending += others
        return key != pending.key


def _checks_of(specialization: Specialization) -> Iterable[Check]:
    ranges = specialization.ranges.items()
    declared = [Check(bound, "range") for v, known in ranges for bound in known.conditions(v)]
    # A model's rules state what its floats need. Beyond that, only sizes near 1e308 overflow one.
    return [*declared, *(c for c in specialization.ordered_checks if c.kind != "finite")]


def _gaps_in(specialization: Specialization) -> Iterator[str]:
    """The reasons why the model may have requirements that its checks do not cover."""
    for node, result in zip(specialization.nodes, specialization.results, strict=True):
        for kind, message in result.notes:
            if kind not in HARMLESS_NOTES:
                yield f"{node.op.name} {node.title!r}: {message}"
    for formula in specialization.awaited:
        yield f"some shapes are known only once {text(formula)} is"
