"""The tensors inside branches, loops and functions."""

from __future__ import annotations

from attrs import field, frozen

from symshape.algebra import Dim, Truth, any_of, text
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.nesting import all_frames, shared_dims
from symshape.engine.ir.types import DType, TensorType, shape_text
from symshape.pickling import unpicklable
from symshape.symbols import BoolSymbol, Operation


@unpicklable
@frozen(repr=False)
class InnerTensor:
    """A tensor inside a branch, a loop or a function. Its formulas hold wherever it exists.

    `name` is its path, such as "if/then_branch/y". `dims` is None for an unknown rank, and has None
    for a size that differs between trips by no known law. `made_by` names its operator, and is ""
    for an input or a constant of its subgraph.
    """

    name: str
    dims: tuple[Dim | None, ...] | None
    dtype: DType | None
    made_by: str
    _condition: Truth
    _node: int
    _workspace: Workspace = field(eq=False)

    @property
    def condition(self) -> BoolSymbol:
        """Where it exists: where its branch is taken, or its loop runs."""
        symbol: BoolSymbol = self._workspace.symbol_for(self._condition)
        return symbol

    @property
    def operation(self) -> Operation:
        """The operation of the main graph that it is inside."""
        return self._workspace.operation_at(self._node)

    def __repr__(self) -> str:
        where = "" if self._condition is True else f" if {text(self._condition)}"
        dtype = "?" if self.dtype is None else self.dtype
        return f"<{self.name}: {dtype}{shape_text(self.dims)}{where}>"


def inner_tensors(workspace: Workspace) -> dict[str, InnerTensor]:
    """By path. Trips of a loop share their paths, and so do nodes of one name."""
    graph = workspace.graph
    found: dict[str, list[tuple[TensorType, Truth, str, int]]] = {}
    for index, frame in all_frames(graph.nodes, graph.calls):
        makers = {name: node.op.name for node in frame.body.nodes for name in node.outputs}
        for name, value in frame.settled(graph.facts).items():
            if isinstance(value, TensorType):
                sighting = (value, frame.condition, makers.get(name, ""), index)
                found.setdefault(frame.prefix + name, []).append(sighting)
    listed: dict[str, InnerTensor] = {}
    for path, sightings in found.items():
        types, conditions, operators, nodes = zip(*sightings, strict=True)
        dtype = types[0].dtype if len({str(tensor.dtype) for tensor in types}) == 1 else None
        condition = graph.facts.simplify(any_of(conditions))
        listed[path] = InnerTensor(
            path,
            shared_dims(t.dims for t in types),
            dtype,
            operators[0],
            condition,
            nodes[0],
            workspace,
        )
    return listed
