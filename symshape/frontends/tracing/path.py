"""`Path`: the way that one run takes through Python's branches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NoReturn

from attrs import frozen

from symshape.algebra import (
    Cond,
    Expr,
    Facts,
    Scalar,
    ShapeError,
    Truth,
    Var,
    eq,
    negate,
    text,
    variables_of,
)
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Opaque
from symshape.engine.messages import suggestions
from symshape.frontends.tracing.examples import (
    Point,
    allows,
    by_name,
    dims_of,
    inputs_of,
    nearest,
    spelled,
    value_at,
)
from symshape.frontends.tracing.sites import Site, TraceError, current_site


@frozen
class Fork:
    """A guard, with the facts from before it, from which the other way can be found."""

    condition: Cond
    site: Site
    before: Facts


class Path:
    """Answers the questions that Python asks about sizes, and records what each answer rests on.

    The example keeps the `fixed` sizes, and moves the others when a constraint excludes them. It
    meets every guard, so the guards never contradict each other.
    """

    def __init__(
        self, builder: GraphBuilder, fixed: Mapping[str, int], liked: Mapping[str, int]
    ) -> None:
        self.builder, self.forks = builder, list[Fork]()
        self.modules: list[str] = []  # the submodules that are running, outermost first
        self.failure: TraceError | None = None  # kept, since the traced code may swallow it
        self.is_over = False
        self.dims = dims_of(builder)
        for name in fixed.keys() - self.dims.keys():
            raise ShapeError(f"no dim is named {name!r}{suggestions(name, self.dims)}")
        self._fixed = dict(fixed)
        sizes = _ordinary_sizes(builder) | {**liked, **fixed}
        self._example = {dim: sizes[name] for name, dim in self.dims.items()}
        self._checked = 0  # how many requirements the example is known to meet
        self._noted: set[tuple[Site, str]] = set()

    @property
    def example(self) -> Point:
        """Sizes that meet all that has been stated so far."""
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
        """For when no legal sizes lie near the example."""
        engine = self.builder.engine
        engine.compile()(**self._fixed)  # If the user's sizes are to blame, this says so best.
        least = engine.solve(True, **self._fixed)
        if least is None:
            given = f" with {spelled(self._fixed)}" if self._fixed else ""
            raise ShapeError(f"no sizes{given} meet all that the module needs")
        return {dim: (least | self._fixed)[name] for name, dim in self.dims.items()}

    def decide(self, value: Scalar | Opaque) -> int | float:
        """A formula's value: the prover's, or else the example's, which becomes a guard."""
        if isinstance(value, Opaque):
            self.refuse("Python needs a float that a tensor's data decide")
        if not isinstance(value, Expr):
            return value
        self.require_running()
        facts = self.builder.facts
        known = facts.prove(value) if isinstance(value, Cond) else facts.simplify(value)
        if isinstance(known, int | float):
            return known
        if not self.can_decide(value):
            self.refuse(f"Python needs `{text(value)}`, which a tensor's data decide")
        answer = value_at(value, self.example)
        if answer is None:
            self.refuse(f"{text(value)} has no value at {spelled(by_name(self.example))}")
        if isinstance(value, Cond):
            self._guard(value if answer else negate(value))
        else:
            self._guard(OPERATORS["eq"](value, answer))
        return answer

    def can_decide(self, value: Scalar | Opaque) -> bool:
        """Whether the inputs' sizes decide it, without any tensor's data."""
        return not isinstance(value, Opaque) and all(
            variable.role == "dim" for variable in variables_of(self.builder.facts.simplify(value))
        )

    def _guard(self, condition: Truth) -> None:
        if isinstance(condition, Cond):
            self.forks.append(Fork(condition, current_site(), self.builder.facts.copy()))
            self.builder.guard(condition, str(self.forks[-1].site))

    def other_ways(self) -> Iterator[dict[str, int]]:
        """Sizes that leave this path at one guard, the last one first. None of them is empty."""
        for fork in reversed(self.forks):
            wanted = [
                eq(dim, self._fixed[name]) if name in self._fixed else dim >= 1
                for name, dim in self.dims.items()
            ]
            point = nearest(fork.before, self._example, [negate(fork.condition), *wanted])
            if point is not None:
                yield by_name(point)

    def note(self, message: str, kind: str = "unknown", tensors: tuple[str, ...] = ()) -> None:
        """Add a diagnostic for the current line, once."""
        site = current_site()
        if tensors or (site, message) not in self._noted:
            self._noted.add((site, message))
            attrs = {"kind": kind, "message": message}
            self.builder.node("diagnostic", tensors, [], attrs, label=str(site))

    def place(self) -> str:
        """The running submodule and line, for the end of an error."""
        inside = f"in submodule {self.modules[-1]!r}, " if any(self.modules[-1:]) else ""
        return f"\n  {inside}at {current_site().quoted()}"

    def refuse(self, reason: str) -> NoReturn:
        error = TraceError(f"cannot trace this: {reason}{self.place()}")
        self.failure = self.failure or error
        raise error

    def require_running(self) -> None:
        if self.is_over:
            raise TraceError(
                "a symbolic tensor or size outlived its trace; the traced code must have stored it "
                "outside the module, as in a global cache, which you should clear"
            )


def _ordinary_sizes(builder: GraphBuilder) -> dict[str, int]:
    """No two alike and none 1, so that no guard holds by chance. A batch is small."""
    inner: set[object] = set()
    for declared in inputs_of(builder).values():
        dims = declared.dims or ()
        inner.update(*map(variables_of, dims[1:] or dims))
    batches, lengths = itertools.count(2), itertools.count(64, 32)
    named: dict[str, Var] = dims_of(builder)
    return {name: next(lengths if dim in inner else batches) for name, dim in named.items()}
