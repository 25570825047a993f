"""`Questions`: answers what the traced code and JAX ask about sizes during one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import (
    Cond,
    Expr,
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
from symshape.frontends.tracing.bytecode import caught_errors, running_frames
from symshape.frontends.tracing.examples import value_at
from symshape.frontends.tracing.path import Branch
from symshape.frontends.tracing.recording import Recording
from symshape.frontends.tracing.sites import Site, current_site

# The handlers that could catch an error about sizes.
_SIZE_ERRORS = frozenset({
    "BaseException", "Exception", "AssertionError", "IndexError", "NotImplementedError",
    "RuntimeError", "TypeError", "ValueError", "ZeroDivisionError",
})  # fmt: skip

# The answers that a run has given, in order, each as the condition that it found to hold.
Answers: TypeAlias = tuple[str, ...]


@frozen
class Check:
    """What JAX needs in order to go on after a question, as text, and its error otherwise."""

    condition: str
    message: str


@frozen
class Shortcut:
    """An equality that JAX was told is false, although it holds at some sizes."""

    equality: Cond
    size: Scalar
    is_emptiness: bool
    frame: FrameType  # of the function that would have taken the shortcut


@frozen
class Question:
    """A question that the example decided. `answers` are the earlier ones, followed by its own."""

    answers: Answers
    held: Truth
    site: Site
    compared: Sequence[Scalar]  # the two sizes, if a library compared them and so may be checking
    guard: Branch | None
    shortcuts: Sequence[Shortcut]  # those that the running functions were denied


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

    `checks` holds the sequences of answers after which JAX is known to raise. A question that could
    complete one gets a constraint instead of a guard. With a `limit`, the run is a probe: it ends
    when the code goes on after that many answers.
    """

    def __init__(
        self, recording: Recording, checks: Mapping[Answers, Check], limit: int | None = None
    ) -> None:
        self.recording, self.path = recording, recording.path
        self._checks, self._limit = checks, limit
        self.asked: list[Question] = []
        self._shortcuts: list[Shortcut] = []
        self.last_withheld: Scalar = 0  # the last size that JAX could not get as an int
        self.failure: BaseException | None = None  # saved, since JAX may catch it

    @property
    def answers(self) -> Answers:
        return self.asked[-1].answers if self.asked else ()

    def known(self, formula: Scalar) -> int | float | None:
        """The value, if the facts fix it."""
        facts = self.recording.builder.facts
        value = facts.prove(formula) if isinstance(formula, Cond) else facts.simplify(formula)
        return value if isinstance(value, int | float) else None

    def decide(
        self, formula: Scalar, compared: Sequence[Scalar] = (), site: Site | None = None
    ) -> int | float:
        """The exact value of a condition or a number. `compared` is as in `Question`."""
        if (value := self.known(formula)) is not None:
            return value
        assert isinstance(formula, Expr)
        self._end_probe()
        if isinstance(formula, Cond):
            for side in (formula, negate(formula)):
                if check := self._checks.get((*self.answers, text(side))):
                    needed = parse(check.condition, self.recording.builder.variables.__getitem__)
                    assert not isinstance(needed, tuple)
                    self.require(needed, check.message)
        count = len(self.path.branches)
        value = value_at(formula, self.path.example())
        if value is None:
            self.path.refuse(f"{text(formula)} has no value at the example's sizes")
        if isinstance(formula, Cond):
            held = formula if value else negate(formula)
        else:
            held = equal(formula, value)
        plainer = all_of(part for part, _ in minimize(self.recording.builder.facts, [held]))
        site = site or current_site()
        self.path.decide(min(plainer, held, key=lambda form: len(text(form))), site)
        guard = next(iter(self.path.branches[count:]), None)
        answers = (*self.answers, text(held))
        running = {*running_frames()}
        self._shortcuts = [shortcut for shortcut in self._shortcuts if shortcut.frame in running]
        self.asked.append(Question(answers, held, site, compared, guard, [*self._shortcuts]))
        return value

    def presume_unequal(self, size: Scalar, other: Scalar, frame: FrameType) -> bool:
        """Answer `size == other` without a guard, where False also leads to the right shapes."""
        equality = equal(size, other)
        if (verdict := self.known(equality)) is not None:
            return bool(verdict)
        assert isinstance(equality, Cond)
        self._end_if_inside_try()
        if len(self.asked) == self._limit and current_site() != self.asked[-1].site:
            self._end_probe()
        # Only a shortcut for 0 or 1 lets JAX accept more. The others just save it some work.
        if isinstance(other, int) and other in (0, 1):
            self._shortcuts.append(Shortcut(equality, size, other == 0, frame))
        return False

    def withhold(self, size: Scalar) -> None:
        """Note that JAX was told that this size is not a constant."""
        self._end_if_inside_try()
        self.last_withheld = size

    def _end_if_inside_try(self) -> None:
        if not _SIZE_ERRORS.isdisjoint(caught_errors()):
            self.failure = self.failure or InsideTry(current_site())
            raise self.failure

    def _end_probe(self) -> None:
        if len(self.asked) == self._limit:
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

    def check_that_failed(self, message: str) -> Check:
        """What JAX needs, given that it raised because of the last answer.

        It might not have raised if it had taken a shortcut: for an empty result, or because one of
        the sizes that it compared is 1. So the condition allows those sizes too.
        """
        last = self.asked[-1]
        exceptions = [
            shortcut.equality
            for shortcut in last.shortcuts
            if shortcut.is_emptiness or shortcut.size in last.compared
        ]
        return Check(text(any_of([negate(last.held), *exceptions])), message)
