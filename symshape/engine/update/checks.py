"""The one ordered list of checks, from which programs, refusals and emitted source all work.

Each requirement was worked out under those before it. So they are checked in the order of their
stating, and the first that fails is the one to believe: after a broken assumption or guard, later
constraints mean nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from typing import Literal, NamedTuple, TypeAlias, cast

from attrs import evolve, frozen

from symshape.algebra import (
    Cond,
    Int,
    Truth,
    Var,
    Variable,
    conjuncts,
    eq,
    terms_of,
    text,
    variables_of,
)
from symshape.algebra.expressions.intervals import INTEGERS, StridedInterval, spanning
from symshape.algebra.expressions.nodes import split_constant
from symshape.algebra.projection import Projection, completions
from symshape.algebra.prover.ranges import Ranges
from symshape.codegen.lowering import Schedule
from symshape.engine.ir import Node, Requirement, RequirementKind, describe
from symshape.engine.ir.graph import Range

# Beside the kinds of requirement:
# shape: a given size is one that its declared formula can have.
# range: what was declared about one variable.
# pin: what a replay took as given.
# size: no dim is negative.
CheckKind: TypeAlias = RequirementKind | Literal["shape", "range", "pin", "size"]
# Outside these, the formulas and the requirements that were stated later do not hold.
PREMISES = ("case", "limit", "guard")

_CAUSES = {
    "constraint": "needed by",
    "case": "assumed for",
    "limit": "assumed for",
    "bound": "a bound from",
}


@frozen
class Check:
    """A condition that a request must meet, and the requirements that it stands for."""

    condition: Truth
    kind: CheckKind
    sources: tuple[Requirement, ...] = ()
    position: int = -1  # for a shape, that of the observed size

    def cause(self, nodes: Sequence[Node], operands: Sequence[object] = ()) -> str:
        """Where it comes from: `needed by Concat 'join'`."""
        if self.kind == "range":
            return f"declared for {', '.join(v.name for v in variables_of(self.condition))}"
        if self.kind == "declared":
            return "stated as a fact"
        if self.kind == "size":
            return "as no size is negative"
        if not self.sources:
            return "so that no element overflows" if self.kind == "limit" else "in this case"
        node = nodes[self.sources[0].node]
        if self.kind == "guard":
            return f"a guard from {node.title}: the trace is the limit, not the model"
        return f"{_CAUSES[self.kind]} {describe(node.op, node.title, operands)}"

    def in_words(self, nodes: Sequence[Node]) -> str:
        return f"{text(self.condition)}, {self.cause(nodes)}"


class Test(NamedTuple):
    """A check, with its condition over the first `known_count` variables that a routine knows."""

    condition: Truth
    check: Check
    known_count: int


class Checklist:
    """The checks as one kind of request meets them. Making it teaches the routine their equalities.

    `tests` are those that the request decides. `completions` cover the others. If it leaves some
    `open_cases`, then all that comes after the first holds for only some of the legal sizes, and is
    left out unless the list is made `within_cases`.
    """

    def __init__(
        self,
        checks: Iterable[Check],
        ranges: Mapping[Var, Range],
        routine: Schedule,
        within_cases: bool = False,
        teach: bool = True,
    ) -> None:
        self.tests: list[Test] = []
        self.open_cases: list[Truth] = []
        self.accepted_cases: list[Truth] = []  # open, but taken to hold
        self._ranges, self._routine, self._teach = ranges, routine, teach
        self._partly_tested: list[Check] = []
        self._waiting = [*_on_observations(routine), *_on_ranges(ranges)]
        self._settle()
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
        """Take up a run of checks that rest on the same premises."""
        if self.open_cases:
            return
        if self._teach and self._routine.learn(_equalities(checks)):
            self._settle()
        for check in checks:
            if not self._test(check):  # A part of it may be decided all the same.
                self._waiting += [part for part in _parts_of(check) if not self._test(part)]

    def _settle(self) -> None:
        """After the routine has learned more."""
        computes, partly = self._routine.computes, self._partly_tested
        self._partly_tested = [check for check in partly if not computes(check.condition)]
        waiting = [*(check for check in partly if computes(check.condition)), *self._waiting]
        self._waiting = [check for check in waiting if not self._test(check)]

    def _test(self, check: Check) -> bool:
        """List a check if the routine can decide it now. False if not."""
        routine = self._routine
        if check.kind == "shape":
            _, formula, parameter = next(e for e in routine.equations if e[0] == check.position)
            condition = eq(routine.reduced(formula), parameter)
        else:
            condition = routine.reduced(check.condition)
        if not routine.computes(condition):
            return False
        if condition is not True:
            self.tests.append(Test(condition, check, len(routine.known)))
        if not routine.computes(check.condition):  # It holds if the open variables have values.
            self._partly_tested += _parts_of(check)
        return True

    def completions(self) -> list[Projection]:
        """What the open variables must meet, where a caller could choose them or has stated facts.

        Whether the data allow a request is not decided before they exist. Of a scalar input only
        linear conditions count, as others could send each request without arrays to a search.
        """
        known = self._routine.known
        checks = [*self._partly_tested, *self._waiting]
        checks = [check for check in checks if check.kind not in ("range", "limit", "size")]
        stated = {v for c in checks if c.kind == "declared" for v in variables_of(c.condition)}

        def is_considered(condition: Cond) -> bool:
            others = [v for v in condition.variables if v not in known and v not in stated]
            if _is_linear(condition):
                return all(v.role in ("dim", "value") for v in others)
            return all(v.role == "dim" or _is_flag(v) for v in others)

        parts = dict.fromkeys(part for check in checks for part in conjuncts(check.condition))
        still_open = [p for p in parts if isinstance(p, Cond) and not self._routine.computes(p)]
        conditions = list(filter(is_considered, still_open))
        found = completions(conditions, known, lambda v: progression_of(self._ranges.get(v)))
        return [completion for completion in found if completion.test is not True]

    def conditions(self) -> list[Truth]:
        """Fewer conditions that hold just where the tests do, for when order does not matter."""
        strongest: dict[object, tuple[int, Truth]] = {}
        for test in self.tests:
            for part in conjuncts(test.condition):
                key: object = part
                slack = 0
                if isinstance(part, Cond) and part.op == "ge":
                    key, slack = split_constant(part.args[0])
                if key not in strongest or slack < strongest[key][0]:
                    strongest[key] = slack, part
        conditions = [condition for _, condition in strongest.values()]
        relations = {c for c in conditions if _is_polynomial(c) and not _is_bound(c)}
        bounds = Ranges()
        for condition in filter(_is_bound, conditions if relations else ()):
            bounds.narrow(cast(Cond, condition))
        return [c for c in conditions if c not in relations or not bounds.decide(c)]


def _is_flag(variable: Variable) -> bool:
    return isinstance(variable, Var) and variable.boolean and variable.role == "value"


def _is_linear(condition: Cond) -> bool:
    if condition.op not in ("ge", "eq") or condition.depth > 2:
        return False
    return all(len(monomial) <= 1 for monomial, _ in terms_of(condition.args[0]))


def _is_polynomial(condition: Truth) -> bool:
    """An inequality between polynomials in the variables themselves."""
    return isinstance(condition, Cond) and condition.op == "ge" and condition.depth <= 2


def _is_bound(condition: Truth) -> bool:
    return _is_polynomial(condition) and len(variables_of(condition)) == 1


def progression_of(declared: Range | None) -> StridedInterval:
    if declared is None:
        return INTEGERS
    low = -inf if declared.low is None else declared.low
    high = inf if declared.high is None else declared.high
    return spanning(low, high, declared.divisor, declared.remainder)


def _on_observations(routine: Schedule) -> Iterator[Check]:
    for position, formula, parameter in routine.equations:
        yield Check(eq(formula, parameter), "shape", position=position)
    for position, formula, parameter in routine.equations:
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
