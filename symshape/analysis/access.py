"""The one place where analyses and commands read the engine's private state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, cast, runtime_checkable

from symshape.algebra import Dim, Scalar, Truth, Values, Var, Variable, evaluate, variables_of
from symshape.api.reports import Constraint, InnerTensor
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import all_frames
from symshape.engine.ir.types import TensorType
from symshape.engine.update.binding import Binding
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.specialization import ConcreteShape, Specialization
from symshape.symbols import IntSymbol, Operand, Symbol, Workspace

Assignment: TypeAlias = dict[Variable, int | float]  # a value for each of some variables
DeclaredDims: TypeAlias = Mapping[str, tuple[int | str | None, ...]]  # by the tensor's name


@runtime_checkable
class AnnotatedFile(Protocol):
    """What an engine keeps of the shapes that its file declares, and of where its weights lie."""

    @property
    def external_weights(self) -> tuple[str, ...]: ...
    def declared_dims(self) -> DeclaredDims: ...


def workspace_of(engine: SymbolEngine) -> Workspace:
    if not isinstance(engine, SymbolEngine):
        kind, hint = type(engine).__name__, "; pass its `.engine`" * hasattr(engine, "engine")
        raise TypeError(f"expected a SymbolEngine, as from_onnx gives, not {kind}{hint}")
    return engine._workspace


def annotations_of(engine: SymbolEngine) -> list[AnnotatedFile]:
    audits: Sequence[object] = engine._audits
    return [audit for audit in audits if isinstance(audit, AnnotatedFile)]


def workspace_behind(handle: Operand) -> Workspace:
    """The workspace of a tensor, or of a symbol that is not a constant."""
    assert handle._workspace is not None
    return handle._workspace


def current_name(tensor: Operand) -> str:
    """The name of a tensor's value in its graph, after all writes to it and to its views."""
    return tensor._current()._ref.name


def raw_formula(symbol: Symbol) -> Scalar:
    """A scalar's formula as it was made, before any fact simplified it."""
    return cast("Scalar", symbol._formula())


def condition_of(subject: Constraint | InnerTensor) -> Truth:
    """The condition as it was stated. A constraint's own symbol would simplify to True."""
    return subject._check.condition if isinstance(subject, Constraint) else subject._condition


def all_shapes(engine: SymbolEngine, given: Mapping[str, int | float]) -> dict[str, ConcreteShape]:
    """The shapes for one request, in the main graph and in the subgraphs that may run."""
    return dict(engine.compile()(given).items()) | _inner_shapes(engine, given)


def _inner_shapes(engine: SymbolEngine, given: Mapping[str, object]) -> dict[str, ConcreteShape]:
    specialization, point = solve(workspace_of(engine).state.dispatcher, given)
    runs: dict[str, list[ConcreteShape]] = defaultdict(list)
    for _, frame in all_frames(specialization.nodes, specialization.results):
        if evaluate(frame.condition, values_of(point)) is not False:
            for name, value in frame.values.items():
                if isinstance(value, TensorType):
                    runs[frame.prefix + name].append(shape_at(value.dims, point))
    return {path: shapes[0] if len({*shapes}) == 1 else None for path, shapes in runs.items()}


def shape_at(
    dims: Sequence[Dim | None] | None, point: Mapping[Variable, int | float]
) -> ConcreteShape:
    if dims is None:
        return None
    used = {variable for dim in dims for variable in variables_of(dim) if variable in point}
    known: Values = {variable: point[variable] for variable in used}
    return tuple(None if dim is None else evaluate(dim, known) for dim in dims)


def values_of(point: Mapping[Variable, int | float]) -> Values:
    """A copy of a point for `evaluate`, which adds its intermediate results to it."""
    return dict(point.items())


def branches_of(engine: SymbolEngine) -> list[Truth]:
    """The condition under which each subgraph runs, including those of the enclosing subgraphs."""
    graph = workspace_of(engine).graph
    return list({frame.condition: None for _, frame in all_frames(graph.nodes, graph.results)})


def switches_of(engine: SymbolEngine) -> list[Var]:
    """The flags and scalar inputs that a shape, a branch or a constraint depends on."""
    workspace = workspace_of(engine)
    graph, tensors = workspace.graph, workspace.state.summary.tensor_types
    formulas = [*(dim for tensor in tensors for dim in tensor.dims or ()), *branches_of(engine)]
    used = {v for formula in (*formulas, *graph.requirements) for v in variables_of(formula)}
    variables = (v for v in graph.variables.values() if isinstance(v, Var))
    return [variable for variable in variables if variable.role == "value" and variable in used]


def symbol_of(workspace: Workspace, formula: Dim) -> IntSymbol:
    """The symbol for a formula that was made from tensors' dims.

    Like those dims, it is valid only under the engine's assumptions. For a request that breaks one
    it has no value, and no proof about such requests uses it.
    """
    return workspace.wrap(workspace.derived.add_usual_only(formula), IntSymbol)


def solve(dispatcher: Dispatcher, given: Mapping[str, object]) -> tuple[Specialization, Assignment]:
    """The specialization that serves a request, and the values that it gives to variables."""
    solution = dispatcher.solve(Binding.of(given, dispatcher.root.graph))
    specialization, known = solution.specialization, solution.environment
    return specialization, {v: known[v] for v in specialization.variables.values() if v in known}
