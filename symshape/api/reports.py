"""What an engine tells about its graph: constraints and diagnostics."""

from __future__ import annotations

from functools import cached_property

from attrs import frozen

from symshape.algebra import text
from symshape.algebra.constraints.minimize import guarded
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir import Requirement
from symshape.engine.ir.nesting import branch_conditions
from symshape.engine.update.checks import Check
from symshape.pickling import stored_as, unpicklable
from symshape.symbols import BoolSymbol, Operation


class _Needs:
    """The nodes that need each requirement. It is worked out once for a list of constraints."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @cached_property
    def nodes(self) -> dict[Requirement, list[int]]:
        found: dict[Requirement, list[int]] = {}
        for index, call in enumerate(self._workspace.graph.calls):
            for requirement in call.needs:
                found.setdefault(requirement, []).append(index)
        return found


@unpicklable
class Constraint:
    """A condition on sizes. It prints as a Python expression over the dims' names.

    What only a branch needs prints with the branch's condition: `if use_cache: past >= 1`.
    """

    def __init__(self, workspace: Workspace, check: Check, needs: _Needs) -> None:
        self._workspace, self._check, self._needs = workspace, check, needs

    @property
    def kind(self) -> str:
        """Either "constraint", "guard", or for an assumption "case" or "limit"."""
        return self._check.kind

    @property
    def condition(self) -> BoolSymbol:
        """The condition as a symbol."""
        symbol: BoolSymbol = self._workspace.wrap(self._workspace.ref_of(self._check.condition))
        return symbol

    @property
    def operation(self) -> Operation:
        """The first operation that needs it."""
        return self._workspace.operation_at(min(stated.node for stated in self._check.sources))

    @property
    def source(self) -> str:
        """That operation's label. For a guard, it is the file and line of the branch."""
        return self.operation.label

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """The operations that state it, in graph order."""
        nodes = {i for s in self._check.sources for i in (s.node, *self._needs.nodes.get(s, ()))}
        return tuple(map(self._workspace.operation_at, sorted(nodes)))

    def __str__(self) -> str:
        condition, calls = self._check.condition, self._workspace.graph.calls
        nodes = [stated.node for stated in self._check.sources if stated.node < len(calls)]
        branches = branch_conditions([calls[node] for node in nodes])
        premise, rest = guarded(condition, branches) if branches else (True, condition)
        return text(rest) if premise is True else f"if {text(premise)}: {text(rest)}"

    def __repr__(self) -> str:
        return f"<{self}, from {self.operation.name} {self.operation.label!r}>"


def constraints_of(workspace: Workspace, checks: list[Check]) -> list[Constraint]:
    needs = _Needs(workspace)
    return [Constraint(workspace, check, needs) for check in checks]


@stored_as("diagnostic")
@frozen
class Diagnostic:
    """Something that an operation could not infer, or found amiss.

    `kind` is "no rule", "unknown", "limit", "declared" (the model's own annotation stands in),
    "conflict" (its annotation disagrees with inference, and was ignored) or "note" (such as a
    declared size that holds only in the usual case).
    """

    kind: str
    operation: Operation
    message: str

    def __str__(self) -> str:
        return f"{self.operation.name} {self.operation.label!r}: {self.message}"
