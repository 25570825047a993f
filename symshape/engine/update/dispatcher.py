"""`Dispatcher`: finds the specialization that answers a request, or the reason to refuse it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, cast

from attrs import evolve

from symshape.algebra import (
    Cond,
    Expr,
    Facts,
    RealVar,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    Variable,
    eq,
    evaluate,
    negate,
)
from symshape.algebra.errors import reworded
from symshape.algebra.expressions.walking import Values
from symshape.algebra.prover.omega import Budget
from symshape.engine.ir import ASSUMPTIONS, Ref, is_on_dims
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.nesting import read_conditions
from symshape.engine.ir.replay import GraphDef, Pins
from symshape.engine.ir.types import TensorType, variables_in
from symshape.engine.update.binding import Binding
from symshape.engine.update.caches import BoundedCache
from symshape.engine.update.checks import Test
from symshape.engine.update.function import CompiledFunction, Solution
from symshape.engine.update.refusals import Refusals, names_text, values_text
from symshape.engine.update.specialization import Observation, Specialization
from symshape.engine.update.summary import Summary
from symshape.engine.update.unread import untied

MAX_VARIANTS = 32  # each holds a graph's tables
MAX_TRIALS = 24  # replays in search of a legal value for open dims that rules wait for
MAX_DETOURS = 4  # replays for one request; after that many, every known variable is pinned


class _Request(NamedTuple):
    """A binding that is being dispatched. Without `explain`, a refusal has no message."""

    binding: Binding
    explain: bool
    pins: Pins
    detours: int = 0
    within_cases: bool = False
    reserve: Budget | None = None  # for its searches, if it shares their steps with other requests
    trials: Budget | None = None  # replays left to show that it is legal; None if it need not be


class Dispatcher:
    """Pure: safe in threads, picklable, and independent of later changes to the graph."""

    def __init__(
        self, graph: Graph, summary: Summary | None = None, symbols: Sequence[Ref] = ()
    ) -> None:
        self.symbols = tuple(symbols)
        self.root = Specialization(graph, summary, symbols)
        self.definition = GraphDef.of(graph)
        self._specializations: BoundedCache[Pins, Specialization | ShapeError] = BoundedCache(
            MAX_VARIANTS
        )

    def solve(self, binding: Binding, explain: bool = True) -> Solution:
        """Raises ShapeError for an illegal binding; with `explain`, it says why.

        Raises UndecidedError if it leaves dims open, and no legal value for them is found.
        """
        solution = self._start(self.with_defaults(binding), explain, trials=Budget(MAX_TRIALS))
        if solution.doubt:
            raise UndecidedError(
                f"the search for a legal value of {solution.doubt} gave up; give more of the dims"
            )
        return solution

    def admits(self, binding: Binding, reserve: Budget | None = None) -> bool:
        """False only if it is proven that no legal request gives these values."""
        try:
            self._start(binding, False, reserve)
        except ShapeError:
            return False
        return True

    def tester(self, fixed: Binding, variable: Var, reserve: Budget) -> Callable[[int], bool]:
        """`admits`, for many values of one variable beside what is fixed."""

        def admits(size: int) -> bool:
            return self.admits(fixed | Binding({variable: size}), reserve)

        if fixed.shapes or fixed.contents:
            return admits
        entry = self.root.entry((*fixed.scalars, variable), within_cases=True)
        if not entry.is_direct:
            return admits
        numbers, checks = list(fixed.scalars.values()), entry.checklist.tests
        is_final = all(check.kind not in ASSUMPTIONS for _, check, _ in checks) and all(
            completion.is_exact for completion in entry.completions
        )
        if is_final and not entry.checklist.accepted_cases:
            return lambda size: entry.run(*numbers, size) is not None
        return lambda size: entry.run(*numbers, size) is not None or admits(size)

    def specialization(self, pins: Pins) -> Specialization | ShapeError:
        """The graph built again with these pins, or the reason why it cannot be."""
        return self._specializations.get(pins, self._replay)

    def _replay(self, pins: Pins) -> Specialization | ShapeError:
        try:
            graph = (
                self.definition.replay(pins)
                if pins.assumes_cases
                else self.definition.extreme(pins)
            )
            return Specialization(graph, None, self.symbols, pins)
        except (ShapeError, IndexError) as error:
            return reworded(error, str(error))  # A copy holds no traceback.

    # What a request pins from the start

    def with_defaults(self, binding: Binding) -> Binding:
        """An input that is left out has its default, unless the request speaks of its sizes."""
        root = self.root
        absent = [n for n in root.defaults if n in root.inputs and n not in binding.shapes]
        if not absent:
            return binding
        routine = root.entry(tuple([seen.formula for seen in root.observe(binding)])).routine
        shapes, contents = {}, {}
        for name in absent:
            variables, default = variables_in(root.inputs[name]), root.defaults[name]
            is_decided = bool(variables) and all(map(routine.computes, variables))
            if not is_decided and binding.scalars.keys().isdisjoint(variables):
                shapes[name] = tuple([size for size in default.shape if isinstance(size, int)])
                if default.values is not None:
                    contents[name] = shapes[name], default.values
        return Binding({}, shapes, contents) | binding

    def _start(
        self,
        binding: Binding,
        explain: bool,
        reserve: Budget | None = None,
        trials: Budget | None = None,
    ) -> Solution:
        root = self.root
        pins = self._pins_for(binding, root.wanted)
        specialization = self._specialization(pins, "") if pins.ranks or pins.contents else root
        if binding.contents and not specialization.wanted <= root.wanted:  # seen only at this rank
            pins = self._pins_for(binding, root.wanted | specialization.wanted)
            specialization = self._specialization(pins, "")
        return self._solve(
            specialization, _Request(binding, explain, pins, reserve=reserve, trials=trials)
        )

    def _pins_for(self, binding: Binding, wanted: frozenset[str]) -> Pins:
        inputs = self.root.inputs

        def matters(name: str, elements: object) -> bool:
            if name in inputs:
                return name in wanted or not isinstance(inputs[name], TensorType)
            stored = self.root.values[name]  # An array overrides its default.
            return bool(stored.values or stored.ranges) and elements != (stored.dims, stored.values)

        ranks = [
            (name, len(shape))
            for name, shape in binding.shapes.items()
            if name in inputs and inputs[name].dims is None
        ]
        contents = [
            (name, repr(value), value)
            for name, value in binding.contents.items()
            if matters(name, value)
        ]
        return Pins(tuple(sorted(ranks)), tuple(sorted(contents)))

    def _specialization(self, pins: Pins, given: str) -> Specialization:
        specialization = self.specialization(pins)
        if isinstance(specialization, ShapeError):
            raise reworded(
                specialization, f"with {given}: {specialization}" if given else str(specialization)
            )
        return specialization

    def _fails(self, pins: Pins) -> bool:
        return isinstance(self.specialization(pins), ShapeError)

    # Following the checks

    def _solve(self, specialization: Specialization, request: _Request) -> Solution:
        observations = specialization.observe(request.binding)
        entry = specialization.entry(
            tuple([seen.formula for seen in observations]), request.within_cases
        )
        numbers = [seen.number for seen in observations]
        if entry.is_direct and (results := entry.run(*numbers)) is not None:
            return Solution(entry, results, doubt=self._doubt_of_waiting(entry, request))

        known = entry.routine.environment(numbers)
        test = next((t for t in entry.checklist.tests if not evaluate(t.condition, known)), None)
        if test is not None:
            return self._after_failure(entry, request, test, observations, known)
        if entry.awaited:
            outcomes = {f: evaluate(entry.routine.reduced(f), known) for f in entry.awaited}
            return self._detour(entry, request, outcomes, known, entry.routine.known)
        if entry.checklist.open_cases:
            return self._by_cases(entry, request)
        doubt = ""
        for completion in entry.completions:
            exists = completion.exists(known, request.reserve)
            if exists is False:
                refusals = Refusals(entry, observations, known)
                raise refusals.of_completion(completion) if request.explain else ShapeError()
            if exists is None:
                doubt = names_text(completion.open)
        if (results := entry.run_unchecked(*numbers)) is None:
            raise _without_value(entry, known)
        return Solution(entry, results, doubt=doubt or self._doubt_of_waiting(entry, request))

    def _doubt_of_waiting(self, entry: CompiledFunction, request: _Request) -> str:
        """The open dims that a rule waits for, unless at some value of them the rest can run."""
        trials = request.trials
        if not entry.waiting or trials is None:
            return ""
        formula = entry.waiting[0]
        dims = [v for v in variables_in(formula) if v not in entry.routine.known]
        before = request.pins.given(*entry.checklist.accepted_cases)
        for choice in _choices(formula, dims[0], entry.specialization.summary.facts):
            pins = before.given(choice)
            if pins != before and trials.left > 0:
                trials.left -= 1
                onward = request._replace(pins=pins, explain=False, within_cases=False)
                with suppress(ShapeError):
                    if not self._solve(self._specialization(pins, ""), onward).doubt:
                        return ""
        return names_text(dims)

    def _after_failure(
        self,
        entry: CompiledFunction,
        request: _Request,
        test: Test,
        observations: Sequence[Observation],
        known: Values,
    ) -> Solution:
        condition, kind = test.check.condition, test.check.kind
        if kind in ASSUMPTIONS and condition not in entry.checklist.accepted_cases:
            # What was solved after this check rests on it.
            trusted = list(entry.routine.known)[: test.known_count]
            is_listed = test.check.sources and isinstance(condition, Cond)
            is_broken = evaluate(test.condition, known) is False
            outcomes: Values = {condition: False} if is_listed and is_broken else {}
            return self._detour(entry, request, outcomes, known, trusted)
        if evaluate(test.condition, known) is None:
            raise _without_value(entry, known)
        if kind == "shape" and (pins := self._untied(entry, request, known)) != request.pins:
            return self._solve(self._specialization(pins, ""), request._replace(pins=pins))
        refusals = Refusals(entry, observations, known)
        raise refusals.of_check(test.check) if request.explain else ShapeError()

    def _untied(self, entry: CompiledFunction, request: _Request, known: Values) -> Pins:
        """With dims of their own for the inputs that clash, if the taken branch leaves them out."""
        disputed = [
            entry.observed[check.position]
            for condition, check, _ in entry.checklist.tests
            if check.kind == "shape" and evaluate(condition, known) is False
        ]
        given = {name: entry.specialization.inputs.get(name) for name in request.binding.shapes}
        values = {variable: known[variable] for variable in _declared(entry)}
        pins = untied(request.pins, disputed, given, self.read_when, values)
        return pins if pins.ranks != request.pins.ranks else request.pins

    @cached_property
    def read_when(self) -> dict[str, Truth]:
        """For each value that only subgraphs read, the condition under which one does."""
        return read_conditions(self.root.nodes, self.root.calls, self.definition.outputs or ())

    def _detour(
        self,
        entry: CompiledFunction,
        request: _Request,
        outcomes: Values,
        known: Values,
        trusted: Iterable[Variable],
    ) -> Solution:
        """Go on in a replay that knows these formulas' outcomes, or else the trusted values."""
        if request.detours >= 2 * MAX_DETOURS or None in outcomes.values():
            raise _without_value(entry, known)
        variables = set(_declared(entry)).intersection(trusted)
        before = request.pins.given(*entry.checklist.accepted_cases)
        pins = _pin_outcomes(before, outcomes, {v: known[v] for v in variables})
        # A failed replay may rest on an assumption of its own, so only real sizes can refuse.
        if pins == before or request.detours >= MAX_DETOURS or self._fails(pins):
            pins = _pin_values(pins, variables, known)
            if self._fails(pins) and len(variables) < len(_dims(entry.specialization)):
                pins = evolve(pins, assumes_cases=False)
        specialization = self._specialization(pins, values_text(known, _named(variables)))
        onward = request._replace(pins=pins, detours=request.detours + 1, within_cases=False)
        return self._solve(specialization, onward)

    def _by_cases(self, entry: CompiledFunction, request: _Request) -> Solution:
        """Answer within the open cases and outside each, and keep what the legal ones agree on."""
        solutions: list[Solution] = []
        quiet = request._replace(explain=False)
        try:
            solutions.append(self._solve(entry.specialization, request._replace(within_cases=True)))
        except ShapeError as error:
            refusal = error
        for pins in request.pins.extremes(entry.checklist.open_cases):
            try:
                solutions.append(
                    self._solve(self._specialization(pins, ""), quiet._replace(pins=pins))
                )
            except ShapeError:
                continue
        if not solutions:
            raise refusal
        first, *others = solutions
        doubt = first.doubt if all(other.doubt for other in others) else ""
        return Solution(first.entry, first.results, [*first.others, *others], doubt)


def _choices(awaited: Expr, dim: Variable, facts: Facts) -> list[Truth]:
    """Facts to try that help decide a formula: its two outcomes, or small sizes for its dim."""
    if isinstance(awaited, Cond):
        return [negate(awaited), awaited]
    low, high, node, remainder = facts.ranges.of(cast(Var, dim))
    first = int(min(max(low, 1 + (remainder - 1) % (node or 1)), high))
    sizes = [first + node * i for i in range(MAX_TRIALS - 1)]
    return [eq(cast(Var, dim), size) for size in (*sizes, first - node) if low <= size <= high]


def _declared(entry: CompiledFunction) -> list[Variable]:
    """The graph's own variables that an entry knows."""
    return [v for v in entry.specialization.variables.values() if v in entry.routine.known]


def _dims(specialization: Specialization) -> list[Variable]:
    return [variable for variable in specialization.variables.values() if variable.role == "dim"]


def _named(variables: Iterable[Variable]) -> list[Variable]:
    return [variable for variable in variables if variable.role != "unknown"]


def _without_value(entry: CompiledFunction, known: Values) -> ShapeError:
    given = values_text(known, _named(_declared(entry))) or "this request"
    return ShapeError(
        f"{given} leaves a formula without a value: it divides by zero, or no double holds it"
    )


def _pin_values(pins: Pins, variables: Iterable[Variable], known: Values) -> Pins:
    values = dict(pins.values) | {v: known[v] for v in variables if known.get(v) is not None}
    return evolve(pins, values=tuple(sorted(values.items(), key=lambda item: item[0].key)))


def _pin_outcomes(pins: Pins, outcomes: Values, known: Values) -> Pins:
    """Pin as little as will do, so that the specialization serves other requests too."""
    variables: list[Variable] = []
    for formula, outcome in outcomes.items():
        if isinstance(outcome, float) or any(isinstance(v, RealVar) for v in formula.variables):
            variables += formula.variables
            continue
        is_condition = isinstance(formula, Cond)
        fact = (formula if outcome else negate(formula)) if is_condition else eq(formula, outcome)
        if is_on_dims(fact):
            pins = pins.given(fact)
        else:
            variables += formula.variables
    return _pin_values(pins, variables, known)
