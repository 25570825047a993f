"""`History`: taking back what was done to an engine, by the operation or by the scope."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from attrs import evolve, field, frozen

from symshape.algebra import ShapeError
from symshape.engine.handles.pinning import PinNotices
from symshape.engine.handles.scalar_arithmetic import ArithmeticOperation
from symshape.engine.ir import Node, Ref
from symshape.engine.ir.graph import Checkpoint
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.types import TensorType, Value, variables_in
from symshape.symbols import Host, Operand, Symbol
from symshape.symbols.host import Expired
from symshape.symbols.tensor import Tensor

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace

_GONE = "<made in a scope>"  # the name of no value


@frozen
class _Snapshot:
    """A graph's checkpoint, and the workspace's own tables with the lengths that they had."""

    checkpoint: Checkpoint
    tables: Sequence[tuple[object, str, dict[Any, Any], int]]  # owner, attribute, table, length


@frozen
class _Position:
    """Where a tensor's handle stood before a write moved it on."""

    tensor: Tensor
    ref: Ref
    seen: int
    writes: int

    @classmethod
    def of(cls, tensor: Tensor) -> _Position:
        return cls(tensor, tensor._ref, tensor._seen, tensor._writes[0])

    def restore(self, handles: dict[str, Any]) -> None:
        tensor = self.tensor
        tensor._ref, tensor._seen, tensor._writes[0] = self.ref, self.seen, self.writes
        handles[self.ref.name] = tensor


@frozen
class _Done:
    """One operation as the user saw it: its nodes, and the handles that it moved by writing."""

    nodes: Sequence[Node]
    writes: list[_Position] = field(factory=list)


class History:
    """Knows where each operation and each scope began. One operation may take several nodes."""

    def __init__(self, host: Workspace) -> None:
        self._host = host
        self._is_building = False
        self._done: list[_Done] = []
        self._writes: list[_Position] | None = None  # those made inside a scope
        self.notices = PinNotices(host.graph)

    # Operations

    @contextmanager
    def operation(self, can_undo: bool = True) -> Iterator[None]:
        """All that the block builds is one operation: if it raises, none of it stays."""
        if self._is_building:
            yield
            return
        graph, snapshot = self._host.graph, self._snapshot(copy_facts=False)
        mark, self._is_building = snapshot.checkpoint.mark, True
        try:
            yield
            if len(graph.requirements) > mark.requirements:
                self.notices.tell(mark.requirements)
        except BaseException:
            self._restore(snapshot)
            raise
        finally:
            self._is_building = False
        if can_undo and len(graph.nodes) > mark.nodes:
            self._done.append(_Done(graph.nodes[mark.nodes :]))

    def note_write(self, tensor: Tensor, is_undone: bool = True) -> None:
        """This handle is about to move on; with `is_undone`, to the last operation's result."""
        if self._done and is_undone:
            self._done[-1].writes.append(_Position.of(tensor))
        if self._writes is not None:
            self._writes.append(_Position.of(tensor))

    def undo(self) -> None:
        graph = self._host.graph
        if not self._done:
            raise ShapeError("there is no operation to undo")
        last = self._done[-1]
        undone = set(map(id, last.nodes))
        made = {name for node in last.nodes for name in node.outputs}
        kept = [node for node in graph.nodes if id(node) not in undone]
        for node in kept:
            if not made.isdisjoint(node.inputs):
                raise ShapeError(f"cannot undo what {node.op.name} {node.title!r} reads")
        renamed = {s.outputs[0]: s.inputs[0] for s in last.nodes if s.op.name == "named"}
        outputs = graph.outputs and [renamed.get(name, name) for name in graph.outputs]
        outputs = outputs and [name for name in outputs if name not in made]
        self.rebuild(evolve(GraphDef.of(graph), nodes=kept, outputs=outputs))
        self._done = self._done[:-1]
        for position in reversed(last.writes):
            self.note_write(position.tensor, is_undone=False)
            position.restore(self._host.tensors)

    def rebuild(
        self, definition: GraphDef, respelled: Callable[[Value], Value] | None = None
    ) -> None:
        """Infer other nodes in the graph's place. If they fail, nothing changes.

        `respelled` gives each formula that a symbol holds as the new graph has it.
        """
        host = self._host
        rebuilt = definition.rebuilt()
        for name, declared in definition.inputs.items():
            lost = [
                v for v in variables_in(declared) if v.role == "data" and v not in rebuilt.ranges
            ]
            if lost and isinstance(declared, TensorType):
                raise ShapeError(f"the input {name!r} has the size {lost[0]}, which would be gone")
        host.graph.become(rebuilt)
        host.derived.recompute(respelled)
        host.operations.follow_divisions_anew()
        host.state = host.state.moved_to(host.graph)

    def forget_operations(self) -> None:
        """After a rewrite, the earlier operations are no longer what was built."""
        self._done = []

    # Scopes

    @contextmanager
    def scope(self) -> Iterator[None]:
        host = self._host
        snapshot, restore_the_rest = self._snapshot(copy_facts=True), self._save_the_rest()
        outer = self._done, self._writes, host.issued
        writes: list[_Position] = []
        issued: list[Operand] = []
        self._done, self._writes, host.issued = [], writes, issued
        try:
            yield
        finally:
            self._done, self._writes, host.issued = outer
            for position in reversed(writes):
                position.restore(host.tensors)
            self._close(snapshot, issued)
            restore_the_rest()

    def savepoint(self) -> Callable[[], None]:
        """A function that returns the engine to where it is now, for when a whole model fails."""
        snapshot, restore_the_rest = self._snapshot(copy_facts=False), self._save_the_rest()
        done, count = self._done, len(self._done)

        def go_back() -> None:
            self._restore(snapshot)
            restore_the_rest()
            self._done = done[:count]

        return go_back

    def _save_the_rest(self) -> Callable[[], None]:
        """Beside the graph: the current values, what was compiled or replayed, and the rules."""
        host, state = self._host, self._host.state
        values, rules, restore_cases = state.saved(), host.rules._saved(), host.cases.saved()

        def restore() -> None:
            host.state = state
            state.restore(values)
            restore_cases()
            host.rules._restore(rules)

        return restore

    def _close(self, snapshot: _Snapshot, issued: list[Operand]) -> None:
        """Return to where a scope began, and let the handles on what it made say so."""
        host = self._host
        derived = host.derived
        for handle in issued:
            if isinstance(handle, Symbol) and not isinstance(handle._place, Ref):
                handle._place = Ref(_GONE)
        formulas = {
            name: derived.values[name]
            for name in {handle._ref.name for handle in issued}
            if name in derived.values and name not in derived.makers
        }
        operations = [
            operation
            for _, name, table, length in snapshot.tables
            if name in ("shared", "by_node")
            for operation in islice(reversed(table.values()), len(table) - length)
        ]
        self._restore(snapshot)
        graph = host.graph
        for name, formula in formulas.items():  # `engine.dims["n"]` is as old as `n` itself.
            if all(
                v in graph.ranges or v in graph.variables.values() for v in variables_in(formula)
            ):
                derived.values[name] = formula
        for handle in issued:
            name = handle._ref.name
            if name in graph.values or name in derived.values:
                if isinstance(handle, Tensor):
                    host.tensors.setdefault(name, handle)
                if host.issued is not None:
                    host.issued.append(handle)
            else:
                handle._host = cast(Host, Expired())
        for operation in operations:
            if host.operations.is_live(operation):  # It was only looked at in the scope.
                host.operations.by_node[id(operation.node)] = operation
            elif isinstance(operation, ArithmeticOperation):
                continue  # A symbol from before the scope may own it, and will name it again.
            else:
                operation._host = Expired()

    # Snapshots

    def _snapshot(self, copy_facts: bool) -> _Snapshot:
        host = self._host
        derived, operations = host.derived, host.operations
        places = (
            (derived, "values"), (derived, "makers"), (operations, "shared"),
            (operations, "by_node"), (operations, "taken"), (operations.divisions, "conditions"),
            (host, "tensors"),
        )  # fmt: skip
        tables = [
            (owner, name, table := getattr(owner, name), len(table)) for owner, name in places
        ]
        return _Snapshot(host.graph.checkpoint(copy_facts), tables)

    def _restore(self, snapshot: _Snapshot) -> None:
        self._host.graph.restore(snapshot.checkpoint)
        for owner, name, table, length in snapshot.tables:
            setattr(owner, name, table)
            while len(table) > length:
                table.popitem()
