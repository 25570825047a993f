"""What an engine tells about its graph: constraints and diagnostics."""

from __future__ import annotations

from functools import cached_property

from attrs import frozen

from symshape.algebra import text
from symshape.engine.handles.workspace import Workspace
from symshape.engine.update.summary import Check
from symshape.symbols import BoolSymbol, Operation


class Constraint:
    """A condition on sizes. It prints as a Python expression over the dims' names."""

    def __init__(self, workspace: Workspace, check: Check) -> None:
        self._workspace, self._check = workspace, check

    @property
    def kind(self) -> str:
        """ "constraint"; or for an assumption "case" (such as a size of zero) or "limit"."""
        return self._check.kind

    @property
    def condition(self) -> BoolSymbol:
        """The condition as a symbol."""
        symbol: BoolSymbol = self._workspace.wrap(self._workspace.ref_of(self._check.condition))
        return symbol

    @property
    def operation(self) -> Operation:
        """The first operation that needs it."""
        return self._workspace.operation_at(min(need.step for need in self._check.sources))

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """The operations that state it, in graph order."""
        sources = set(self._check.sources)
        calls = enumerate(self._workspace.graph.calls)
        steps = {i for i, call in calls if not sources.isdisjoint(call.needs)}
        return tuple(map(self._workspace.operation_at, sorted(steps | {n.step for n in sources})))

    def __str__(self) -> str:
        return text(self._check.condition)

    def __repr__(self) -> str:
        return f"<{self}, from {self.operation.name} {self.operation.label!r}>"


@frozen
class Diagnostic:
    """Something that an operation could not infer, or found amiss.

    `kind` is "no rule", "unknown", "limit", "declared" (the model's own annotation stands in) or
    "conflict" (its annotation disagrees with inference, and was ignored).
    """

    kind: str
    operation: Operation
    message: str

    def __str__(self) -> str:
        return f"{self.operation.name} {self.operation.label!r}: {self.message}"
