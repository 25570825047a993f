"""`ExecutionPath`: answers the traced code's questions about sizes, and records the guards."""

from __future__ import annotations

import itertools
import pickle
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Literal, NoReturn, TypeAlias

import numpy as np
from attrs import evolve, frozen

from symshape.algebra import (
    Cond,
    Expr,
    Facts,
    Int,
    Scalar,
    ShapeError,
    Truth,
    Var,
    eq,
    equal,
    negate,
    text,
    variables_of,
)
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Node, Opaque
from symshape.engine.messages import suggestions
from symshape.frontends.tracing.examples import (
    Point,
    allows,
    by_name,
    dims_of,
    inputs_of,
    nearest,
    sizes_text,
    value_at,
)
from symshape.frontends.tracing.introspection.bytecode import (
    RaisingTest,
    running_check,
    running_frames,
)
from symshape.frontends.tracing.introspection.sites import Site, TraceError, current_site
from symshape.ops.control.precomputed import PrecomputedOp

CHECK_NOTE = "a check on the data was taken to pass"
_RANDOM_NOTE = "the code draws random numbers; a size or a branch that they decide is this draw's"


# test: the code asked whether a condition holds.
# value: it needed a number, and the guard fixes that.
# range: the same, but the guard is one of two bounds, so that all other values can be explored.
# limit: a size is small enough for the dtype in which the code computes with it.
BranchKind: TypeAlias = Literal["test", "value", "range", "limit"]


@frozen
class Branch:
    """A guard and the facts from before it, which are needed to find its other side."""

    condition: Cond
    site: Site
    facts_before: Facts
    kind: BranchKind = "test"
    stack: Sequence[tuple[CodeType, int]] = ()  # the running lines, if all sizes are covered


class ExecutionPath:
    """The branches that one run takes, and the example sizes that decide them.

    The example starts from the `fixed` sizes, then the `preferred` ones, then defaults. When a new
    constraint excludes it, the sizes that are not fixed move. It always meets every guard so far,
    so the guards never contradict each other.
    """

    def __init__(
        self, builder: GraphBuilder, fixed: Mapping[str, int], preferred: Mapping[str, int]
    ) -> None:
        self.builder, self.branches = builder, list[Branch]()
        self.modules: list[str] = []  # the submodules that are running, outermost first
        self.failure: TraceError | None = None  # saved, since the traced code may catch it
        self.is_over = False
        self.has_passed_checks = False  # whether some check on the data was taken to pass
        self.passes_all_checks = False  # If set, a check on the dims is a constraint as well.
        self.covers_all_sizes = False  # whether other runs will take the other sides
        self._expected: Sequence[Branch] = ()  # the branches that this run must take first
        self.dims = dims_of(builder)
        for name in fixed.keys() - self.dims.keys():
            raise ShapeError(f"no dim is named {name!r}{suggestions(name, self.dims)}")
        self._fixed, self._thread = dict(fixed), threading.get_ident()
        sizes = _default_sizes(builder) | {**preferred, **fixed}
        self._example = {dim: sizes[name] for name, dim in self.dims.items()}
        self._checked = 0  # how many requirements the example is known to meet
        self._noted: set[tuple[Site, str]] = set()

    def example(self) -> Point:
        """Sizes that meet every requirement so far. Raises ShapeError if there are none."""
        requirements = self.builder.requirements
        if not allows(itertools.islice(requirements, self._checked, None), self._example):
            pins = [eq(self.dims[name], size) for name, size in self._fixed.items()]
            found = nearest(self.builder.facts, self._example, pins)
            if found is None:
                found = self._least_legal()
            self._example = found
        self._checked = len(requirements)
        return self._example

    def _least_legal(self) -> Point:
        """The smallest legal sizes. They are used when none are found near the example."""
        engine = self.builder.engine
        # This raises a detailed error if the fixed sizes are illegal.
        engine.compile()(**self._fixed)
        least = engine.solve(True, **self._fixed)
        if least is None:
            given = f" with {sizes_text(self._fixed)}" if self._fixed else ""
            raise ShapeError(f"no sizes{given} meet all of the module's constraints")
        return {dim: (least | self._fixed)[name] for name, dim in self.dims.items()}

    def prefer(self, sizes: Mapping[str, int]) -> None:
        """Before any guard, start from other sizes. As always, they move if they are not legal."""
        self._example = {dim: {**sizes, **self._fixed}[name] for name, dim in self.dims.items()}
        self._checked = 0

    def decide(
        self, value: Scalar | Opaque, site: Site | None = None, is_limit: bool = False
    ) -> int | float:
        """A formula's value. Unless the facts fix it, the example decides and a guard is added.

        The guard names `site`, by default the line that is running.
        """
        if isinstance(value, Opaque):
            self.refuse("Python needs the value of a float that depends on a tensor's data")
        if not isinstance(value, Expr):
            return value
        self.require_running()
        facts = self.builder.facts
        known = facts.prove(value) if isinstance(value, Cond) else facts.simplify(value)
        if isinstance(known, int | float):
            return known
        if len(self.branches) < len(self._expected):
            self._take(self._expected[len(self.branches)])
            return self.decide(value, site, is_limit)
        if not self.can_decide(value):
            self.refuse(f"Python needs `{text(value)}`, which depends on a tensor's data")
        answer = value_at(value, self.example())
        if answer is None:
            self.refuse(f"{text(value)} has no value at {sizes_text(by_name(self.example()))}")
        if not all(variable.role == "dim" for variable in value.variables):
            value = facts.simplify(value)
        if isinstance(value, Cond):
            self.guard(value if answer else negate(value), "limit" if is_limit else "test", site)
        elif isinstance(value, Int) and isinstance(answer, int) and self.covers_all_sizes:
            for bound in (value >= answer, value <= answer):
                if not self.builder.facts.holds(bound):
                    self.guard(bound, "range", site)
        else:
            self.guard(equal(value, answer), "value", site)
        return answer

    def take_side(self, condition: Truth) -> bool:
        """As `decide`, but the data may decide the condition too. Only a `Join` may ask this."""
        if self.can_decide(condition):
            return bool(self.decide(condition))
        if (verdict := self.builder.facts.prove(condition)) is not None:
            return verdict
        if self._expected and not self.branches:
            self._take(self._expected[0])
            return self._expected[0].condition == condition
        self.guard(condition, "test")
        return True

    def test(self, condition: Scalar | Opaque) -> bool:
        """As `decide`, where the code itself asks for the truth of a condition.

        If that is a check on the data, which only raises, it is taken to pass.
        """
        self.require_running()
        if (
            isinstance(condition, Cond)
            and (self.passes_all_checks or not self.can_decide(condition))
            and self.builder.facts.prove(condition) is None
            and (check := running_check())
        ):
            return self._pass(check, condition)
        return bool(self.decide(condition))

    def _pass(self, check: RaisingTest, condition: Cond) -> bool:
        needed = condition if check.passing else negate(condition)
        # A constraint on nothing but flags would tell nothing about any size.
        is_on_flags = all(v.boolean for v in condition.variables)
        if check.is_needed and not is_on_flags and isinstance(needed, Cond):
            op = PrecomputedOp("check", requirements=((needed, "constraint"),))
            self.builder.extend([Node(op, [], [], str(current_site()))])
        self.has_passed_checks |= not self.can_decide(condition)
        self.note(CHECK_NOTE, "note")
        return check.passing

    def is_constant(self, value: Scalar | Opaque) -> bool:
        return not isinstance(value, Opaque) and not variables_of(
            self.builder.facts.simplify(value)
        )

    def can_decide(self, value: Scalar | Opaque) -> bool:
        """Whether it depends only on the inputs' sizes, and not on any tensor's data."""
        return not isinstance(value, Opaque) and all(
            variable.role == "dim" for variable in variables_of(self.builder.facts.simplify(value))
        )

    def guard(self, condition: Truth, kind: BranchKind, site: Site | None = None) -> None:
        if isinstance(condition, Cond):
            frames = running_frames() if self.covers_all_sizes and site is None else ()
            stack = [(frame.f_code, frame.f_lineno) for frame in frames]
            self._take(Branch(condition, site or current_site(), self.builder.facts, kind, stack))

    def _take(self, branch: Branch) -> None:
        self.branches.append(evolve(branch, facts_before=self.builder.facts.copy()))
        op = PrecomputedOp("guard", requirements=((branch.condition, "guard"),))
        self.builder.extend([Node(op, [], [], str(branch.site))])

    # Other paths

    def follow(self, expected: Sequence[Branch], example: Point) -> None:
        """Start a run at these sizes, which takes these branches as it comes to its first ones."""
        self.branches, self._expected, self._fixed = [], expected, {}
        self._example, self._checked, self._noted = example, 0, set()

    def take_expected(self) -> None:
        """At the end of a run, add the guards of any expected branches that it did not reach."""
        for branch in self._expected[len(self.branches) :]:
            self._take(branch)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Let a `with` block follow other paths, and restore this one afterwards."""
        saved = self.branches, self._expected, self._fixed, self._example, self._noted
        try:
            yield
        finally:
            self.branches, self._expected, self._fixed, self._example, self._noted = saved
            self._checked = 0

    def alternatives(self) -> Iterator[dict[str, int]]:
        """For each guard, last first, sizes that take its other side. Free dims are at least 1."""
        for branch in reversed(self.branches):
            wanted = [
                eq(dim, self._fixed[name]) if name in self._fixed else dim >= 1
                for name, dim in self.dims.items()
            ]
            point = nearest(branch.facts_before, self._example, [negate(branch.condition), *wanted])
            if point is not None:
                yield by_name(point)

    # Diagnostics and errors

    def note(self, message: str, kind: str = "unknown", tensors: tuple[str, ...] = ()) -> None:
        """Add a diagnostic for the current line, once."""
        site = current_site()
        if tensors or (site, message) not in self._noted:
            self._noted.add((site, message))
            attrs = {"kind": kind, "message": message}
            self.builder.node("diagnostic", tensors, [], attrs, label=str(site))

    @contextmanager
    def noting_draws(self) -> Iterator[None]:
        """Add a diagnostic if the block draws from the generator of `random` or of `np.random`."""
        before = pickle.dumps((random.getstate(), np.random.get_state()))
        yield
        if pickle.dumps((random.getstate(), np.random.get_state())) != before:
            self.note(_RANDOM_NOTE, "note")

    def location(self) -> str:
        """The running submodule and the current line, as a suffix for an error message."""
        inside = f"in submodule {self.modules[-1]!r}, " if any(self.modules[-1:]) else ""
        return f"\n  {inside}at {current_site().quoted()}"

    def refuse(self, reason: str) -> NoReturn:
        """Raise a `TraceError`. The tracer raises it again at the end if the code catches it."""
        error = TraceError(f"cannot trace this: {reason}{self.location()}")
        self.failure = self.failure or error
        raise error

    def is_running_here(self) -> bool:
        """Whether the traced code is running, and in this thread."""
        return not self.is_over and threading.get_ident() == self._thread

    def require_running(self) -> None:
        if self.is_over:
            raise TraceError(
                "a symbolic tensor or size outlived its trace; the traced code has stored it "
                "outside the module, for example in a global cache; clear that cache"
            )


def _default_sizes(builder: GraphBuilder) -> dict[str, int]:
    """The default example. Sizes are distinct and above 1, so that no guard holds by coincidence.

    A dim that leads some input with several axes, and is on no later axis, is taken for a batch
    size, and is small.
    """
    shapes = [declared.dims or () for declared in inputs_of(builder).values()]
    leading = {v for shape in shapes if shape[1:] for v in variables_of(shape[0])}
    leading -= {v for shape in shapes for size in shape[1:] for v in variables_of(size)}
    batches, lengths = itertools.count(2), itertools.count(64, 32)
    named: dict[str, Var] = dims_of(builder)
    return {name: next(batches if dim in leading else lengths) for name, dim in named.items()}
