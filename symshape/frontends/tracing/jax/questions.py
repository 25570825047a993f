"""`Questions`: answers what the traced code and JAX ask about sizes during one run."""

from __future__ import annotations

from collections.abc import Container, Sequence
from types import FrameType
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import (
    Cond,
    Int,
    Scalar,
    ShapeError,
    Truth,
    all_of,
    any_of,
    equal,
    minimize,
    negate,
    parse,
    text,
)
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.rule_op import RuleOp
from symshape.engine.ir.types import Value
from symshape.frontends.tracing.examples import value_at
from symshape.frontends.tracing.introspection.bytecode import caught_errors, running_frames
from symshape.frontends.tracing.introspection.sites import Site, current_site
from symshape.frontends.tracing.path import Branch
from symshape.frontends.tracing.recording import Recording

# The handlers that could catch an error about sizes.
_SIZE_ERRORS = frozenset({
    "BaseException", "Exception", "AssertionError", "IndexError", "NotImplementedError",
    "RuntimeError", "TypeError", "ValueError", "ZeroDivisionError",
})  # fmt: skip


@frozen
class LearnedConstraint:
    """A constraint that one run has found, as text, so that the next run can state it.

    It applies where its `premises` hold, which are the guards that the first run had before it.
    """

    premises: tuple[str, ...]
    condition: str
    message: str


# The checks, each under the answer to a question that makes JAX raise.
Checks: TypeAlias = dict[str, list[LearnedConstraint]]


@frozen
class Shortcut:
    """An equality that JAX was told is false, although it holds at some sizes."""

    equality: Cond
    size: Scalar
    is_emptiness: bool
    frame: FrameType  # of the function that would have taken the shortcut


@frozen
class Question:
    """A question that the example decided, with the condition that `held` as its answer."""

    held: Truth
    premises: tuple[str, ...]  # the guards before it
    site: Site
    compared: Sequence[Scalar]  # the two sizes, if a library compared them and so may be checking
    guard: Branch | None
    shortcuts: Sequence[Shortcut]  # those that the running functions were denied

    def as_check(self, message: str) -> LearnedConstraint:
        """What JAX needs, given that it raised because of this answer.

        It might not have raised if it had taken a shortcut: for an empty result, or because one of
        the sizes that it compared is 1. So the condition allows those sizes too.
        """
        exceptions = [
            shortcut.equality
            for shortcut in self.shortcuts
            if shortcut.is_emptiness or shortcut.size in self.compared
        ]
        return LearnedConstraint(
            self.premises, text(any_of([negate(self.held), *exceptions])), message
        )


class ProbeEnded(BaseException):
    """Ends a run that has seen enough. The traced code's `except Exception` must not catch it."""


class InsideTry(BaseException):
    """Ends a run in which the traced code would catch one of JAX's errors and go on.

    With symbolic sizes JAX may raise other errors than with constant ones, or raise them later.
    """

    def __init__(self, site: Site) -> None:
        self.site = site


class Questions:
    """Answers from the facts if it can, and otherwise from the example, with a guard.

    Before a question for which a check is known, that is stated as a constraint. With a
    `last_answer`, the run is a probe: it ends if the code goes on after that answer.
    """

    def __init__(self, recording: Recording, checks: Checks, last_answer: str = "") -> None:
        self.recording, self.path = recording, recording.path
        self._checks, self._last_answer = checks, last_answer
        self.asked: list[Question] = []
        self.takes_shortcuts = False  # If set, a shortcut that the example allows gets a guard.
        self._shortcuts: list[Shortcut] = []
        self.last_withheld: Scalar = 0  # the last size that JAX could not get as an int
        self.failure: BaseException | None = None  # saved, since JAX may catch it

    def known(self, formula: Scalar) -> int | float | None:
        """The value, if the facts fix it."""
        facts = self.recording.builder.facts
        value = facts.prove(formula) if isinstance(formula, Cond) else facts.simplify(formula)
        return value if isinstance(value, int | float) else None

    def value(self, formula: Scalar, site: Site | None = None) -> int | float:
        """The exact value of a number, which a guard fixes."""
        if (known := self.known(formula)) is not None:
            return known
        self._end_probe()
        if isinstance(formula, Int) and not (site or self.path.covers_all_sizes):
            # As a condition, the guard is put into a readable form.
            self.decide(equal(formula, value_at(formula, self.path.example()) or 0))
        return self.path.decide(formula, site)

    def decide(self, condition: Scalar, compared: Sequence[Scalar] = ()) -> bool:
        """Whether a condition holds. `compared` is as in `Question`."""
        if not isinstance(condition, Cond) or self.known(condition) is not None:
            return bool(self.known(condition))
        self._end_probe()
        self._state_checks(condition)
        facts, branches = self.recording.builder.facts, self.path.branches
        answer = bool(value_at(condition, self.path.example()))
        expected = condition if answer else negate(condition)
        plainer = all_of(part for part, _ in minimize(facts, [expected]))
        count, readable = len(branches), min(plainer, expected, key=lambda form: len(text(form)))
        # A run that has to follow an earlier path may move the example, and get the other answer.
        answer = answer if self.path.decide(readable) else not answer
        held = condition if answer else negate(condition)
        guard = branches[-1] if len(branches) > count else None
        premises = tuple(text(branch.condition) for branch in branches)
        # Such a run may also take other guards here, which are then premises too.
        if guard is not None and guard.condition in (readable, negate(readable)):
            premises = premises[:-1]
        denied = self.denied_to({*running_frames()})
        self.asked.append(Question(held, premises, current_site(), compared, guard, denied))
        return answer

    def _state_checks(self, condition: Cond) -> None:
        builder = self.recording.builder

        def read(source: str) -> Scalar:
            formula = parse(source, builder.variables.__getitem__)
            assert not isinstance(formula, tuple)
            return formula

        for answer in (condition, negate(condition)):
            for check in self._checks.get(text(answer), ()):
                if all(self.known(read(premise)) for premise in check.premises):
                    self.require(read(check.condition), check.message)

    def presume_unequal(self, size: Scalar, other: Scalar, frame: FrameType) -> bool:
        """Answer `size == other` without a guard, where False also leads to the right shapes."""
        equality = equal(size, other)
        if (verdict := self.known(equality)) is not None:
            return bool(verdict)
        assert isinstance(equality, Cond)
        if self.takes_shortcuts and value_at(equality, self.path.example()):
            return self.decide(equality)
        self._end_if_inside_try()
        if self._has_last_answer() and current_site() != self.asked[-1].site:
            self._end_probe()
        # Only a shortcut for 0 or 1 lets JAX accept more. The others just save it some work.
        if isinstance(other, int) and other in (0, 1):
            self._shortcuts.append(Shortcut(equality, size, other == 0, frame))
        return False

    def denied_to(self, frames: Container[FrameType]) -> list[Shortcut]:
        """The shortcuts that the functions of these frames were denied."""
        return [shortcut for shortcut in self._shortcuts if shortcut.frame in frames]

    def withhold(self, size: Scalar) -> None:
        """Note that JAX was told that this size is not a constant."""
        self._end_if_inside_try()
        self.last_withheld = size

    def _end_if_inside_try(self) -> None:
        if not _SIZE_ERRORS.isdisjoint(caught_errors()):
            self.failure = self.failure or InsideTry(current_site())
            raise self.failure

    def _has_last_answer(self) -> bool:
        return bool(self.asked) and text(self.asked[-1].held) == self._last_answer

    def _end_probe(self) -> None:
        if self._has_last_answer():
            self.failure = self.failure or ProbeEnded()
            raise self.failure

    def require(self, condition: Scalar, message: str) -> None:
        """State a constraint."""
        if not self.known(condition):
            self.apply("jax::check", condition, message)

    def apply(self, rule: str, *arguments: object) -> Value:
        """Add a node that applies a rule to formulas, and return its result."""
        self.path.require_running()
        self._end_if_inside_try()
        op = RuleOp(BUILT_IN[rule], arguments, {}, assuming=True)
        try:
            ((_, value),) = self.recording.add_node(op, [], 1, is_list=False)
            self.path.example()
        except ShapeError as error:
            self.failure = self.failure or error
            raise
        return value
