"""What an engine reports about its graph: constraints, diagnostics and inner tensors."""

from __future__ import annotations

from functools import cached_property

from attrs import evolve, field, frozen

from symshape.algebra import Cond, Dim, Truth, Var, any_of, text
from symshape.algebra.constraints.minimize import guarded
from symshape.engine.ir.context import InferenceResult
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.scope import Requirement
from symshape.engine.ir.subgraphs import all_frames, branch_conditions, shared_dims
from symshape.engine.ir.types import DType, TensorType, dtype_text, shape_text
from symshape.engine.specialize import GraphDef
from symshape.engine.update.checks import Check
from symshape.pickling import stored_as, unpicklable
from symshape.symbols import BoolSymbol, Operation, Workspace


class _Needs:
    """The nodes that need each requirement. This is computed once for a list of constraints."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @cached_property
    def nodes(self) -> dict[Cond, list[int]]:
        found: dict[Cond, list[int]] = {}
        for index, result in enumerate(self._workspace.graph.results):
            for condition in result.needs:
                found.setdefault(condition, []).append(index)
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
        symbol: BoolSymbol = self._workspace.symbol_for(self._check.condition)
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
        needing = self._needs.nodes
        nodes = {i for s in self._check.sources for i in (s.node, *needing.get(s.condition, ()))}
        return tuple(map(self._workspace.operation_at, sorted(nodes)))

    def __str__(self) -> str:
        condition, results = self._check.condition, self._workspace.graph.results
        nodes = [stated.node for stated in self._check.sources if stated.node < len(results)]
        branches = branch_conditions([results[node] for node in nodes])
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
    """Something that an operation could not infer, or found to be wrong.

    `kind` is "no rule", "unknown", "limit", "declared" (the model's own annotation stands in),
    "conflict" (its annotation disagrees with inference, and was ignored), "unchecked" (a loop's
    body needs more than the constraints say) or "note" (such as a declared size that holds only in
    the usual case).
    """

    kind: str
    operation: Operation
    message: str

    def __str__(self) -> str:
        return f"{self.operation.name} {self.operation.label!r}: {self.message}"


@unpicklable
@frozen(repr=False)
class InnerTensor:
    """A tensor inside a branch, a loop or a function. Its formulas hold wherever it exists.

    `name` is its path, such as "if/then_branch/y". `dims` is None for an unknown rank, and has None
    for a size that differs between trips and has no formula. `made_by` names its operator, and
    is "" for an input or a constant of its subgraph.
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
        return f"<{self.name}: {dtype_text(self.dtype)}{shape_text(self.dims)}{where}>"


def inner_tensors(workspace: Workspace) -> dict[str, InnerTensor]:
    """The tensors by path. Several may share a path, such as those of each trip of a loop."""
    graph = workspace.graph
    found: dict[str, list[tuple[TensorType, Truth, str, int]]] = {}
    for index, frame in all_frames(graph.nodes, graph.results):
        makers = {name: node.op.name for node in frame.body.nodes for name in node.outputs}
        for name, value in frame.simplified_values(graph.facts).items():
            if isinstance(value, TensorType):
                occurrence = (value, frame.condition, makers.get(name, ""), index)
                found.setdefault(frame.prefix + name, []).append(occurrence)
    listed: dict[str, InnerTensor] = {}
    for path, occurrences in found.items():
        types, conditions, operators, nodes = zip(*occurrences, strict=True)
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


def without_defaults(graph: Graph) -> GraphDef | None:
    """The graph with its overridable constants turned into inputs. None if it has none."""
    opened = {name: graph.defaults[name].like() for name in _read_defaults(graph)}
    if not opened:
        return None
    definition = GraphDef.of(graph)
    constants = {name: value for name, value in definition.constants.items() if name not in opened}
    return evolve(definition, constants=constants, inputs={**definition.inputs, **opened})


def default_limits(graph: Graph) -> list[Check]:
    """The limit `<name>_is_default` for each overridable constant whose elements a rule used."""
    definition = without_defaults(graph)
    if definition is None:
        return []
    waiting, limits = set(_read_defaults(graph)), []
    results = zip(graph.nodes, graph.results, definition.rebuilt().results, strict=True)
    for index, (node, result, other) in enumerate(results):
        names = [name for name in dict.fromkeys(node.inputs) if name in waiting]
        if names and _findings(result) == _findings(other):
            # An axis, as that of a CumSum, may change no shape, and yet regions rest on it.
            names = [name for name in names if _may_be_axis(graph.defaults[name])]
        for name in names:
            waiting.remove(name)
            condition = Var(f"{name}_is_default", "value", boolean=True) >= 1
            assert isinstance(condition, Cond)
            limits.append(Check(condition, "limit", (Requirement(condition, "limit", index),)))
    return limits


def _read_defaults(graph: Graph) -> list[str]:
    stored = {name: graph.defaults[name] for name in graph.defaults if name in graph.constants}
    return [name for name, tensor in stored.items() if tensor.values or tensor.ranges]


def _may_be_axis(tensor: TensorType) -> bool:
    return tensor.dims == () and str(tensor.dtype) in ("int32", "int64")


def _findings(result: InferenceResult) -> object:
    outputs = [
        (x.dims, x.values, x.ranges) if isinstance(x, TensorType) else x for x in result.outputs
    ]
    return outputs, set(result.needs)
