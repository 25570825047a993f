"""`Dispatcher`: finds the specialization that answers a request, or the reason to refuse it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias, cast

from attrs import evolve

from symshape.algebra import (
    Cond,
    Expr,
    Facts,
    RealVar,
    Scalar,
    ShapeError,
    Truth,
    UndecidedError,
    Values,
    Var,
    Variable,
    eq,
    equal,
    evaluate,
    negate,
    text,
    variables_of,
)
from symshape.algebra.errors import reworded
from symshape.algebra.prover.omega import Budget
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.scope import ASSUMPTIONS, is_on_dims
from symshape.engine.ir.subgraphs import read_conditions
from symshape.engine.ir.types import ArrayContents, Ref, TensorType, Value, dims_in, variables_in
from symshape.engine.specialize import SpecializationKey, Specializer
from symshape.engine.update.binding import Binding
from symshape.engine.update.checks import GraphSummary, Test
from symshape.engine.update.refusals import Refusals, names_text, values_text
from symshape.engine.update.specialization import (
    CompiledFunction,
    Observation,
    Solution,
    Specialization,
)

MAX_TRIALS = 24  # specializations tried in search of a legal value for the omitted dims
MAX_ROUNDS = 4  # specializations for one request, after which the key holds every known variable

# What each formula evaluates to for one request.
_Outcomes: TypeAlias = Mapping[Expr, int | float | None]


class _Request(NamedTuple):
    """A binding that is being dispatched. Without `explain`, a refusal has no message."""

    binding: Binding
    explain: bool
    key: SpecializationKey
    rounds: int = 0
    within_cases: bool = False
    reserve: Budget | None = None  # search steps that it shares with other requests
    trials: Budget | None = None  # specializations that it may build to find legal omitted dims


class Dispatcher:
    """Finds the specialization for a request, starting from a snapshot of a graph.

    It is safe in threads, and later changes to the graph do not affect it.
    """

    def __init__(
        self, graph: Graph, summary: GraphSummary | None = None, symbols: Sequence[Ref] = ()
    ) -> None:
        self.symbols = tuple(symbols)
        self.root = Specialization(graph, None, symbols, summary)
        finish = partial(Specialization, symbols=self.symbols)
        self._specializer = Specializer(self.root.graph, finish)

    def solve(self, binding: Binding, explain: bool = True) -> Solution:
        """Raises ShapeError for an illegal binding; with `explain`, it says why.

        Raises UndecidedError if it leaves dims open, and no legal value for them is found.
        """
        solution = self._start(self.with_defaults(binding), explain, trials=Budget(MAX_TRIALS))
        if solution.undecided_dims:
            raise UndecidedError(
                f"the search for a legal value of {solution.undecided_dims} gave up; "
                "give more of the dims"
            )
        return solution

    def admits(self, binding: Binding) -> bool:
        """False only if it is proven that no legal request gives these values."""
        try:
            self._start(binding, False)
        except ShapeError:
            return False
        return True

    def tester(
        self, fixed: Binding, variable: Var, reserve: Budget
    ) -> Callable[[int], bool | None]:
        """Tells whether a legal request gives a variable a value beside what is fixed.

        The answer is None if the search for values of the other dims gives up.
        """

        def admits(size: int) -> bool | None:
            binding = fixed | Binding({variable: size})
            try:
                solution = self._start(binding, False, reserve, Budget(MAX_TRIALS))
            except ShapeError:
                return False
            return None if solution.undecided_dims else True

        if fixed.shapes or fixed.contents:
            return admits
        function = self.root.compiled((*fixed.scalars, variable), within_cases=True)
        if not function.is_direct or function.waiting:
            return admits
        numbers, checks = list(fixed.scalars.values()), function.checklist.tests
        is_final = all(check.kind not in ASSUMPTIONS for _, check, _ in checks) and all(
            projection.is_exact for projection in function.projections
        )
        if is_final and not function.checklist.accepted_cases:
            return lambda size: function.run(*numbers, size) is not None
        return lambda size: function.run(*numbers, size) is not None or admits(size)

    def specialization(self, key: SpecializationKey) -> Specialization | ShapeError:
        """The specialization for a key, or the reason why a node cannot run under it."""
        return self._specializer.get(key)

    # The key that a request starts with

    def with_defaults(self, binding: Binding) -> Binding:
        """Add the default of each omitted input, unless the request gives some of its sizes."""
        root = self.root
        absent = [n for n in root.defaults if n in root.inputs and n not in binding.shapes]
        if not absent:
            return binding
        schedule = root.compiled(tuple([seen.formula for seen in root.observe(binding)])).schedule
        shapes: dict[str, tuple[int, ...]] = {}
        contents: dict[str, Value] = {}
        for name in absent:
            variables, default = variables_in(root.inputs[name]), root.defaults[name]
            is_decided = bool(variables) and all(map(schedule.computes, variables))
            if not is_decided and binding.scalars.keys().isdisjoint(variables):
                shapes[name] = tuple([size for size in default.shape if isinstance(size, int)])
                if default.values is not None:
                    elements = cast("tuple[int | float, ...]", default.values)
                    contents[name] = ArrayContents(shapes[name], elements)
        return Binding({}, shapes, contents) | binding

    def _start(
        self,
        binding: Binding,
        explain: bool,
        reserve: Budget | None = None,
        trials: Budget | None = None,
    ) -> Solution:
        root = self.root
        key = self._key_for(binding, root.wanted)
        specialization = self._first(key)
        # Once the ranks are known, rules may turn out to need the elements of more inputs.
        if binding.contents and not specialization.wanted <= root.wanted:
            key = self._key_for(binding, root.wanted | specialization.wanted)
            specialization = self._specialization(key, "")
        return self._solve(
            specialization, _Request(binding, explain, key, reserve=reserve, trials=trials)
        )

    def _first(self, key: SpecializationKey) -> Specialization:
        return self._specialization(key, "") if key.ranks or key.contents else self.root

    def _key_for(self, binding: Binding, wanted: frozenset[str]) -> SpecializationKey:
        inputs = self.root.inputs

        def matters(name: str, elements: object) -> bool:
            if name in inputs:
                return name in wanted or not isinstance(inputs[name], TensorType)
            stored = self.root.values[name]  # An array overrides its default.
            if not isinstance(stored, TensorType):
                return False
            return bool(stored.values or stored.ranges) and elements != (stored.dims, stored.values)

        ranks = [
            (name, len(shape))
            for name, shape in binding.shapes.items()
            if name in inputs and dims_in(inputs[name]) is None
        ]
        contents = [
            (name, repr(value), value)
            for name, value in binding.contents.items()
            if matters(name, value)
        ]
        return SpecializationKey(tuple(sorted(ranks)), tuple(sorted(contents)))

    def _specialization(self, key: SpecializationKey, given: str) -> Specialization:
        specialization = self.specialization(key)
        if isinstance(specialization, ShapeError):
            message = f"with {given}: {specialization}" if given else str(specialization)
            error = reworded(specialization, message)
            # A node fails at all sizes that the key covers, so a request must avoid those.
            avoided = [f"{name}.ndim != {rank}" for name, rank in key.ranks]
            avoided += [text(negate(fact)) for fact in key.facts()]
            error.condition = error.condition or " or ".join(avoided) or None
            raise error
        return specialization

    def _fails(self, key: SpecializationKey) -> bool:
        return isinstance(self.specialization(key), ShapeError)

    # Following the checks

    def _solve(self, specialization: Specialization, request: _Request) -> Solution:
        observations = specialization.observe(request.binding)
        function = specialization.compiled(
            tuple([seen.formula for seen in observations]), request.within_cases
        )
        numbers = [seen.number for seen in observations]
        if function.is_direct and (results := function.run(*numbers)) is not None:
            return Solution(
                function, results, undecided_dims=self._undecided_awaited_dims(function, request)
            )

        known = function.schedule.environment(numbers)
        test = next((t for t in function.checklist.tests if not evaluate(t.condition, known)), None)
        if test is not None:
            return self._after_failure(function, request, test, observations, known)
        if function.awaited:
            outcomes = {f: evaluate(function.schedule.reduced(f), known) for f in function.awaited}
            return self._respecialize(function, request, outcomes, known, function.schedule.known)
        if function.checklist.open_cases:
            return self._by_cases(function, request)
        undecided_dims = ""
        for projection in function.projections:
            exists = projection.exists(known, request.reserve)
            if exists is False:
                is_legal = partial(self._is_legal_instead, request)
                refusals = Refusals(function, observations, known, is_legal)
                raise refusals.of_projection(projection) if request.explain else ShapeError()
            if exists is None:
                undecided_dims = names_text(projection.open)
        if (results := function.run_unchecked(*numbers)) is None:
            raise _without_value(function, known)
        return Solution(
            function,
            results,
            undecided_dims=undecided_dims or self._undecided_awaited_dims(function, request),
        )

    def _undecided_awaited_dims(self, function: CompiledFunction, request: _Request) -> str:
        """Name the omitted dims that a rule awaits, unless some value of them is shown legal."""
        trials = request.trials
        if not function.waiting or trials is None:
            return ""
        known, facts = function.schedule.known, function.specialization.summary.facts
        dims = [[v for v in variables_in(f) if v not in known] for f in function.waiting]
        pairs = zip(function.waiting, dims, strict=True)
        choices = [_choices(formula, own[0], facts) for formula, own in pairs]
        before = request.key.given(*function.checklist.accepted_cases)
        # Deciding all the formulas at once usually works, and takes only one specialization.
        at_once = before.given(*(own[0] for own in choices if own))
        for key in dict.fromkeys([at_once, *map(before.given, choices[0])]):
            if key != before and trials.left > 0:
                trials.left -= 1
                onward = request._replace(key=key, explain=False, within_cases=False)
                with suppress(ShapeError):
                    if not self._solve(self._specialization(key, ""), onward).undecided_dims:
                        return ""
        return names_text(dims[0])

    def _after_failure(
        self,
        function: CompiledFunction,
        request: _Request,
        test: Test,
        observations: Sequence[Observation],
        known: Values,
    ) -> Solution:
        condition, kind = test.check.condition, test.check.kind
        if kind in ASSUMPTIONS and condition not in function.checklist.accepted_cases:
            # The variables that were solved after this check depend on it.
            trusted = list(function.schedule.known)[: test.known_count]
            is_broken = test.check.sources and evaluate(test.condition, known) is False
            outcomes: _Outcomes = {}
            if is_broken and isinstance(condition, Cond):
                outcomes = {condition: False}
            return self._respecialize(function, request, outcomes, known, trusted)
        if evaluate(test.condition, known) is None:
            raise _without_value(function, known)
        if (
            kind == "shape"
            and (key := self._without_input_conflicts(function, request, known)) != request.key
        ):
            return self._solve(self._specialization(key, ""), request._replace(key=key))
        is_legal = partial(self._is_legal_instead, request)
        refusals = Refusals(function, observations, known, is_legal)
        raise refusals.of_check(test.check) if request.explain else ShapeError()

    def _is_legal_instead(self, request: _Request, sizes: Binding) -> bool:
        """Whether other sizes are shown to be legal, with the ranks and contents of a request."""
        key = SpecializationKey(request.key.ranks, request.key.contents)
        changed = _Request(sizes, False, key, trials=request.trials)
        try:
            return not self._solve(self._first(key), changed).undecided_dims
        except ShapeError:
            return False

    def _without_input_conflicts(
        self, function: CompiledFunction, request: _Request, known: Values
    ) -> SpecializationKey:
        """The request's key, with separate dims for conflicting inputs that go unread."""
        conflicting = [
            function.observed[check.position]
            for condition, check, _ in function.checklist.tests
            if check.kind == "shape" and evaluate(condition, known) is False
        ]
        given = {name: function.specialization.inputs.get(name) for name in request.binding.shapes}
        values = {variable: known[variable] for variable in _declared(function)}
        key = _with_own_dims(request.key, conflicting, given, self.read_when, values)
        return key if key.ranks != request.key.ranks else request.key

    @cached_property
    def read_when(self) -> dict[str, Truth]:
        """For each value that only subgraphs read, the condition under which one does."""
        return read_conditions(self.root.nodes, self.root.results, self.root.graph.outputs or ())

    def _respecialize(
        self,
        function: CompiledFunction,
        request: _Request,
        outcomes: _Outcomes,
        known: Values,
        trusted: Iterable[Variable],
    ) -> Solution:
        """Continue in the specialization for these outcomes, or else for the trusted values."""
        if request.rounds >= 2 * MAX_ROUNDS or None in outcomes.values():
            raise _without_value(function, known)
        variables = set(_declared(function)).intersection(trusted)
        before = request.key.given(*function.checklist.accepted_cases)
        key = _with_outcomes(before, outcomes, {v: known[v] for v in variables})
        # A specialization may fail on an assumption of its own. Only concrete sizes can refuse.
        if key == before or request.rounds >= MAX_ROUNDS or self._fails(key):
            key = _with_values(key, variables, known)
            if self._fails(key) and len(variables) < len(_dims(function.specialization)):
                key = evolve(key, assumes_cases=False)
        specialization = self._specialization(key, values_text(known, _named(variables)))
        onward = request._replace(key=key, rounds=request.rounds + 1, within_cases=False)
        return self._solve(specialization, onward)

    def _by_cases(self, function: CompiledFunction, request: _Request) -> Solution:
        """Solve with the undecided cases assumed and with each broken, and keep the legal ones."""
        solutions: list[Solution] = []
        quiet = request._replace(explain=False)
        try:
            solutions.append(
                self._solve(function.specialization, request._replace(within_cases=True))
            )
        except ShapeError as error:
            refusal = error
        for key in request.key.edge_cases(function.checklist.open_cases):
            try:
                solutions.append(
                    self._solve(self._specialization(key, ""), quiet._replace(key=key))
                )
            except ShapeError:
                continue
        if not solutions:
            raise refusal
        first, *others = solutions
        undecided_dims = (
            first.undecided_dims if all(other.undecided_dims for other in others) else ""
        )
        return Solution(first.function, first.results, [*first.others, *others], undecided_dims)


def _choices(awaited: Expr, dim: Variable, facts: Facts) -> list[Truth]:
    """Facts that could decide an awaited formula: its two outcomes, or small sizes of a dim."""
    if isinstance(awaited, Cond):
        return [negate(awaited), awaited]
    assert isinstance(dim, Var)
    low, high, step, remainder = facts.ranges.of(dim)
    first = int(min(max(low, 1 + (remainder - 1) % (step or 1)), high))
    sizes = [first + step * i for i in range(MAX_TRIALS - 1)]
    return [eq(dim, size) for size in (*sizes, first - step) if low <= size <= high]


def _declared(function: CompiledFunction) -> list[Variable]:
    """The graph's own variables that a function knows."""
    return [v for v in function.specialization.variables.values() if v in function.schedule.known]


def _dims(specialization: Specialization) -> list[Variable]:
    return [variable for variable in specialization.variables.values() if variable.role == "dim"]


def _named(variables: Iterable[Variable]) -> list[Variable]:
    return [variable for variable in variables if variable.role != "unknown"]


def _without_value(function: CompiledFunction, known: Values) -> ShapeError:
    given = values_text(known, _named(_declared(function))) or "this request"
    return ShapeError(
        f"{given} leaves a formula without a value: it divides by zero, or no double holds it"
    )


def _with_values(
    key: SpecializationKey, variables: Iterable[Variable], known: Values
) -> SpecializationKey:
    values = dict(key.values) | {v: known[v] for v in variables if known.get(v) is not None}
    return evolve(key, values=tuple(sorted(values.items(), key=lambda item: item[0].key)))


def _with_outcomes(key: SpecializationKey, outcomes: _Outcomes, known: Values) -> SpecializationKey:
    """Add as little as possible to a key, so that its specialization serves other requests too."""
    variables: list[Variable] = []
    for formula, outcome in outcomes.items():
        if not isinstance(outcome, int) or any(isinstance(v, RealVar) for v in formula.variables):
            variables += formula.variables
            continue
        if isinstance(formula, Cond):
            fact = formula if outcome else negate(formula)
        else:
            fact = equal(formula, outcome)
        if is_on_dims(fact):
            key = key.given(fact)
        else:
            variables += formula.variables
    return _with_values(key, variables, known)


def _with_own_dims(
    key: SpecializationKey,
    conflicting: Sequence[Scalar],
    given: Mapping[str, Value],
    read_when: Mapping[str, Truth],
    known: Mapping[Variable, int | float],
) -> SpecializationKey:
    """Extend a key so that conflicting inputs get their own dims, if the taken branch ignores them.

    For example, the first step of a merged decoder is given empty caches, although the model
    declares them as long as the encoder's output. `conflicting` are the declared sizes that a
    request contradicts, and `given` the declared types of the inputs that it gave.
    """
    if not all(isinstance(size, Expr) for size in conflicting):
        return key  # Runtimes check a fixed size whether or not the input is read.
    in_conflict = {variable for size in conflicting for variable in variables_of(size)}
    sure = {variable: n for variable, n in known.items() if variable not in in_conflict}
    ranks, fixed = dict(key.ranks), dict(key.values)
    for name, declared in given.items():
        condition = read_when.get(name, True)
        if not isinstance(declared, TensorType) or evaluate(condition, sure) is True:
            continue
        if not in_conflict.isdisjoint(variables_in(declared.like())):
            ranks[name] = declared.rank
            # With the flag in the key too, the other branch need not be inferred.
            flags = (v for v in variables_of(condition) if v.role == "value" and v in sure)
            fixed.update({flag: sure[flag] for flag in flags})
    values = tuple(sorted(fixed.items(), key=lambda item: item[0].key))
    return evolve(key, ranks=tuple(sorted(ranks.items())), values=values)
