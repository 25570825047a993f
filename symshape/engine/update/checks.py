"""The ordered list of checks, from which programs, refusals and emitted source all work.

Each requirement was derived under the ones before it. So they are checked in order, and only the
first failure counts: after a broken assumption or guard, later constraints mean nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, cast, overload

from attrs import evolve, frozen

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    Int,
    Scalar,
    Truth,
    Var,
    canonicalize,
    conjuncts,
    eq,
    implies,
    minimize,
    terms_of,
    text,
    variables_of,
)
from symshape.algebra.expressions.intervals import INTEGERS, StridedInterval
from symshape.algebra.expressions.nodes import split_constant
from symshape.algebra.projection import Projection, projections_of
from symshape.algebra.prover.ranges import Ranges
from symshape.codegen.lowering import Schedule
from symshape.engine.ir.context import Node, describe
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.scope import (
    Range,
    Requirement,
    RequirementKind,
    facts_of,
    is_on_dims,
    is_on_inputs,
)
from symshape.engine.ir.types import Dims, TensorType, Value, map_formulas, variables_in

# Beside the kinds of requirement:
# shape: a given size is one that its declared formula can have.
# range: what was declared about one variable.
# pin: what a specialization took as given.
# size: no dim is negative.
# finite: no infinity or NaN is rounded to an integer.
CheckKind: TypeAlias = RequirementKind | Literal["shape", "range", "pin", "size", "finite"]
# If a check of these kinds fails, the formulas and requirements after it do not apply.
PREMISES = ("case", "limit", "guard")

_CAUSES = {
    "constraint": "needed by",
    "case": "assumed for",
    "limit": "assumed for",
    "bound": "a bound from",
}

_MAX_ORDINARY_SIZE = 2**24  # Python compares numbers below 2**30 twice as fast as larger ones.


@frozen
class Check:
    """A condition that a request must meet, and the requirements that it comes from."""

    condition: Truth
    kind: CheckKind
    sources: tuple[Requirement, ...] = ()
    position: int = -1  # for a check on an observed size, its index

    def cause(self, nodes: Sequence[Node], operands: Sequence[Value] = ()) -> str:
        """Where it comes from: `needed by Concat 'join'`."""
        if self.kind == "range":
            return f"declared for {', '.join(v.name for v in variables_of(self.condition))}"
        if self.kind == "declared":
            return "stated as a fact"
        if self.kind == "size":
            return "as no size is negative"
        if self.kind == "finite":
            return "as only a finite float rounds to an integer"
        if not self.sources:
            return "so that no element overflows" if self.kind == "limit" else "in this case"
        node = nodes[self.sources[0].node]
        if self.kind == "guard":
            advice = "the trace does not cover this size, though the model may accept it"
            return f"a guard from {node.title}: {advice}"
        return f"{_CAUSES[self.kind]} {describe(node.op, node.title, operands)}"

    def in_words(self, nodes: Sequence[Node]) -> str:
        return f"{text(self.condition)}, {self.cause(nodes)}"


class Test(NamedTuple):
    """A check, with its condition over the first `known_count` variables that a schedule knows."""

    condition: Truth
    check: Check
    known_count: int


class Checklist:
    """The checks for one kind of request. Building it adds their equalities to the schedule.

    `tests` are the checks that such a request decides, and `projections` cover the others. It may
    leave assumed cases undecided; these are the `open_cases`. The checks after the first of them
    hold only for some legal sizes, so they are left out unless `within_cases` is set.
    """

    def __init__(
        self,
        checks: Iterable[Check],
        ranges: Mapping[Var, Range],
        schedule: Schedule,
        within_cases: bool = False,
        learns_equalities: bool = True,
    ) -> None:
        self.tests: list[Test] = []
        self.open_cases: list[Truth] = []
        self.accepted_cases: list[Truth] = []  # undecided, but taken to hold
        self._ranges, self._schedule, self._learns_equalities = ranges, schedule, learns_equalities
        self._partly_tested: list[Check] = []
        self._waiting = [*_on_observations(schedule), *_on_ranges(ranges)]
        self._retry()
        run: list[Check] = []
        for check in checks:
            if check.kind not in PREMISES:
                run.append(check)
                continue
            self._add(run)
            run = []
            if self._test(check):
                continue
            if check.kind == "case":
                (self.accepted_cases if within_cases else self.open_cases).append(check.condition)
            run.append(check)
        self._add(run)

    def _add(self, checks: list[Check]) -> None:
        """Add consecutive checks that have the same premises."""
        if self.open_cases:
            return
        if self._learns_equalities and self._schedule.learn(_equalities(checks)):
            self._retry()
        for check in checks:
            if not self._test(check):  # A part of it may be decided all the same.
                self._waiting += [part for part in _parts_of(check) if not self._test(part)]

    def _retry(self) -> None:
        """Try the undecided checks again, now that the schedule computes more variables."""
        computes, partly = self._schedule.computes, self._partly_tested
        self._partly_tested = [check for check in partly if not computes(check.condition)]
        waiting = [*(check for check in partly if computes(check.condition)), *self._waiting]
        self._waiting = [check for check in waiting if not self._test(check)]

    def _test(self, check: Check) -> bool:
        """List a check if the schedule can decide it now. False if not."""
        schedule = self._schedule
        if check.kind == "shape":
            _, formula, parameter = next(e for e in schedule.equations if e[0] == check.position)
            condition = eq(schedule.reduced(formula), parameter)
        else:
            condition = schedule.reduced(check.condition)
        if not schedule.computes(condition):
            return False
        if condition is not True:
            self.tests.append(Test(condition, check, len(schedule.known)))
        if not schedule.computes(check.condition):  # The omitted variables must still meet it.
            self._partly_tested += _parts_of(check)
        return True

    def projections(self) -> list[Projection]:
        """Conditions on the given sizes under which the other variables have a legal value.

        Data-dependent sizes are left out, unless the user stated a fact about them, or the request
        gives some of them and the condition is linear. So are nonlinear conditions on scalar
        inputs, which could cost every request a search, unless the request gives such an input.
        """
        schedule, known = self._schedule, self._schedule.known
        given = variables_in((*schedule.parameters, *(e[1] for e in schedule.equations)))
        roles = {"dim", "value", *(v.role for v in given if v.role == "data")}
        gives_scalars = any(v.role == "value" and not v.boolean for v in given)
        checks = [*self._partly_tested, *self._waiting]
        checks = [c for c in checks if c.kind not in ("range", "limit", "size", "finite")]
        stated = {v for c in checks if c.kind == "declared" for v in variables_of(c.condition)}

        def is_considered(condition: Cond) -> bool:
            others = [v for v in condition.variables if v not in known and v not in stated]
            if _is_linear(condition):
                return all(v.role in roles for v in others)
            return all(
                v.role == "dim" or (v.role == "value" and (v.boolean or gives_scalars))
                for v in others
            )

        parts = dict.fromkeys(part for check in checks for part in conjuncts(check.condition))
        still_open = [p for p in parts if isinstance(p, Cond) and not self._schedule.computes(p)]
        conditions = list(filter(is_considered, still_open))
        found = projections_of(conditions, known, lambda v: interval_of(v, self._ranges))
        return [projection for projection in found if projection.test is not True]

    def conditions(self, only_ordinary: bool = False) -> list[Truth]:
        """A shorter list of conditions that is equivalent to the tests, in no particular order.

        With `only_ordinary` they also fail for sizes over 2**24, which makes most limits redundant.
        """
        tested = [test.condition for test in self.tests]
        if only_ordinary:
            limits = (test.condition for test in self.tests if test.check.kind == "limit")
            limited = dict.fromkeys(v for limit in limits for v in variables_of(limit))
            tested += [size <= _MAX_ORDINARY_SIZE for size in limited if type(size) is Var]
        strongest: dict[object, tuple[int, Truth]] = {}
        for condition in tested:
            for part in conjuncts(condition):
                key: object = part
                slack = 0
                if isinstance(part, Cond) and part.op == "ge":
                    key, slack = split_constant(part.ints[0])
                if key not in strongest or slack < strongest[key][0]:
                    strongest[key] = slack, part
        conditions = [condition for _, condition in strongest.values()]
        relations = {c for c in conditions if _is_polynomial(c) and not _is_bound(c)}
        bounds = Ranges()
        for condition in filter(_is_bound, conditions if relations else ()):
            bounds.narrow(cast(Cond, condition))
        return [c for c in conditions if c not in relations or not bounds.decide(c)]


def _is_linear(condition: Cond) -> bool:
    if condition.op not in ("ge", "eq") or condition.depth > 2:
        return False
    return all(len(monomial) <= 1 for monomial, _ in terms_of(condition.ints[0]))


def _is_polynomial(condition: Truth) -> bool:
    """An inequality between polynomials in the variables themselves."""
    return isinstance(condition, Cond) and condition.op == "ge" and condition.depth <= 2


def _is_bound(condition: Truth) -> bool:
    return _is_polynomial(condition) and len(variables_of(condition)) == 1


def interval_of(variable: Var, ranges: Mapping[Var, Range]) -> StridedInterval:
    return ranges[variable].interval if variable in ranges else INTEGERS


def _on_observations(schedule: Schedule) -> Iterator[Check]:
    for position, formula, parameter in schedule.equations:
        yield Check(eq(formula, parameter), "shape", position=position)
    for position, formula, parameter in schedule.equations:
        if isinstance(formula, Int) and formula.args:
            yield Check(parameter >= 0, "size", position=position)


def _on_ranges(ranges: Mapping[Var, Range]) -> Iterator[Check]:
    for variable, declared in ranges.items():
        for condition in declared.conditions(variable):
            if condition is not True:
                yield Check(condition, "range")


def _parts_of(check: Check) -> list[Check]:
    return [evolve(check, condition=part) for part in conjuncts(check.condition)]


def _equalities(checks: Iterable[Check]) -> list[Cond]:
    parts = (part for check in checks for part in conjuncts(check.condition))
    return [part for part in parts if isinstance(part, Cond) and part.op == "eq"]


class GraphSummary:
    """One revision of a graph as people read it: canonical sizes and minimized constraints.

    They hold under the graph's assumptions. No program needs them, so each is computed on demand.
    """

    def __init__(self, graph: Graph) -> None:
        self.facts = graph.facts.copy()
        self.ranges = dict(graph.ranges)
        self.requirements = list(graph.requirements.values())
        distinct = dict.fromkeys(graph.values.values())
        self.tensor_types = [value for value in distinct if isinstance(value, TensorType)]

    @cached_property
    def _forms(self) -> dict[Dim, Dim]:
        dims = {dim: None for tensor in self.tensor_types for dim in tensor.dims or ()}
        return canonicalize(self.facts, [dim for dim in dims if isinstance(dim, Expr)])

    @overload
    def scalar(self, value: Dim) -> Dim: ...
    @overload
    def scalar(self, value: Scalar) -> Scalar: ...
    def scalar(self, value: Scalar) -> Scalar:
        """The canonical form, which all sizes that are proven equal share."""
        if isinstance(value, Int) and value in self._forms:
            return self._forms[value]
        return self.facts.simplify(value)

    def shape(self, tensor: TensorType) -> Dims | None:
        return tensor.dims and map_formulas(tensor.dims, self.scalar)

    @overload
    def value(self, value: TensorType) -> TensorType: ...
    @overload
    def value(self, value: Value) -> Value: ...
    def value(self, value: Value) -> Value:
        return map_formulas(value, self.scalar)

    def _stated(self, *kinds: RequirementKind) -> list[Requirement]:
        return [stated for stated in self.requirements if stated.kind in kinds]

    def _minimized(self, stated: list[Requirement], given: list[Requirement]) -> list[Check]:
        if not stated:
            return []
        base = facts_of(self.ranges, (premise.condition for premise in given))
        return [
            Check(condition, stated[0].kind, tuple(stated[index] for index in sorted(sources)))
            for condition, sources in minimize(base, [each.condition for each in stated])
        ]

    @cached_property
    def assumptions(self) -> list[Check]:
        # A constraint may depend on an assumption, so it cannot be used to drop one.
        return [
            *self._minimized(self._stated("case"), []),
            *self._minimized(self._stated("limit"), []),
        ]

    @cached_property
    def guards(self) -> list[Check]:
        return [Check(guard.condition, "guard", (guard,)) for guard in self._stated("guard")]

    @cached_property
    def constraints(self) -> list[Check]:
        """The constraints that a request's dims, flags and scalar inputs decide."""
        stated = [each for each in self._stated("constraint") if is_on_inputs(each.condition)]
        on_dims = [each for each in stated if is_on_dims(each.condition)]
        on_values = [each for each in stated if not is_on_dims(each.condition)]
        premises = self._stated("declared", "case", "limit")
        # A request may omit flags and data, so no fact about them may drop a constraint on dims.
        about_dims = [each for each in premises if is_on_dims(each.condition)]
        return [
            *self._minimized(on_dims, about_dims),
            *self._minimized(on_values, [*premises, *on_dims]),
        ]

    @cached_property
    def checks(self) -> list[Check]:
        """All that a request must meet beside the assumptions and the variables' ranges."""
        on_data = [each for each in self._stated("constraint") if not is_on_inputs(each.condition)]
        return [
            *(Check(s.condition, s.kind, (s,)) for s in self._stated("declared", "guard")),
            *self.constraints,
            *(Check(s.condition, s.kind, (s,)) for s in [*self._stated("bound"), *on_data]),
        ]

    @cached_property
    def _declared(self) -> Facts:
        return facts_of(self.ranges)

    @cached_property
    def _constraints_by_source(self) -> dict[Requirement, list[Check]]:
        return _by_source(self.constraints)

    @cached_property
    def _assumptions_by_source(self) -> dict[Requirement, list[Check]]:
        return _by_source(self.assumptions)

    def simplest(self, check: Check) -> Check:
        """A minimized check that fails wherever this one does, or else this one."""
        if not check.sources or check.kind not in ("constraint", "case", "limit"):
            return check
        is_constraint = check.kind == "constraint"
        by_source = self._constraints_by_source if is_constraint else self._assumptions_by_source
        for minimal in by_source.get(check.sources[0], ()):
            is_same = minimal.condition is check.condition
            if is_same or self._declared.holds(implies(minimal.condition, check.condition)):
                return Check(minimal.condition, check.kind, check.sources)
        return check


def _by_source(checks: list[Check]) -> dict[Requirement, list[Check]]:
    found: dict[Requirement, list[Check]] = {}
    for check in checks:
        for source in check.sources:
            found.setdefault(source, []).append(check)
    return found
