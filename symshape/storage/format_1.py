"""Opens the pickles of version 0.1.0, which hold its objects whole and name its classes.

Most of those only land in an `_Old`. A program or an engine then builds its graph again from the
variables, inputs and nodes that were stored.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

from symshape.algebra import Cond, Int, Real, RealVar, Var
from symshape.api.default import DefaultEngine
from symshape.api.program import Program
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.handles.node_operation import NodeOperation
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir import ASSUMPTIONS, Node, Requirement
from symshape.engine.ir.graph import Graph, Range
from symshape.engine.ir.registry import RULES, FedFunction, Rule
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.subgraphs import DeclaredOp, DeclaredType, Subgraph
from symshape.engine.ir.types import TensorType, ValueRange
from symshape.engine.update.binding import Binding
from symshape.engine.update.components import SplitState
from symshape.engine.update.state import State
from symshape.storage import loading
from symshape.storage.records import class_of
from symshape.storage.remembered import remembering, rule_of
from symshape.symbols import sparse, static_shapes
from symshape.symbols.tensor import Tensor

Fields: TypeAlias = Any  # an old object's attributes, of whatever types they had


class _Old(SimpleNamespace):
    """Any object of a class that is gone: its attributes, and what its constructor was given."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *args: object) -> _Old:
        old = super().__new__(cls)
        old.args = args
        return old

    def __init__(self, *args: object) -> None:
        pass


def _turning_into(cls: type, finish: Callable[[Any, Fields], object]) -> type:
    """A class whose objects become a `cls` once `pickle` hands them their old attributes."""

    def set_state(self: object, state: dict[str, object]) -> None:
        object.__setattr__(self, "__class__", cls)
        finish(self, SimpleNamespace(**state))

    return type(cls.__name__, (cls,), {"__slots__": (), "__setstate__": set_state})


def _made_of(cls: type, arguments: Callable[[Fields], tuple[object, ...]]) -> type:
    return _turning_into(cls, lambda self, old: self.__init__(*arguments(old)))


def _from_tuple(make: Callable[..., object]) -> type:
    """For an old named tuple."""
    return type("Record", (), {"__new__": lambda _, *items: make(*items)})


def _nodes(old: Fields) -> list[Node]:
    return [Node(*node) for node in old.steps]


def _rebuilt(old: Fields, values: Mapping[str, object], needs: list[_Old]) -> Graph:
    """From an old graph or definition. Which assumptions were limits, the rules say again."""
    definition = GraphDef(
        variables=old.variables, ranges=old.ranges, made=old.made, inputs=old.inputs,
        constants=old.constants, nodes=_nodes(old), outputs=old.outputs,
        assuming=frozenset(ASSUMPTIONS if old.assuming else ()),
    )  # fmt: skip
    requirements = [
        Requirement(condition, "case" if kind == "assumption" else kind, node)
        for condition, kind, node in (need.args for need in needs)
    ]
    lost = [
        i for i, node in enumerate(definition.nodes) if getattr(node.op, "lost_its_rule", False)
    ]
    graph = loading.graph_of(1, remembering(definition, values, requirements, lost))
    _keep_names(graph, values)
    return graph


def _keep_names(graph: Graph, old_values: Mapping[str, object]) -> None:
    """Sizes that are now known to be one variable all keep their names, as aliases of it."""
    for name, old in old_values.items():
        new = graph.values.get(name)
        if isinstance(old, TensorType) and isinstance(new, TensorType):
            for before, now in zip(old.dims or (), new.dims or (), strict=False):
                is_lost = isinstance(before, Var) and graph.variable_named(before.name) is None
                if is_lost and isinstance(now, Var) and now.role != "dim":
                    graph.add_alias(str(before), now.name)


def _finish_program(program: Program, old: Fields) -> None:
    root = old._solver.root
    needs = [need for check in (*root.assumptions, *root.checks) for need in check.args[2]]
    Program.__init__(program, State(_rebuilt(old._solver.recipe, root.values, needs)).dispatcher)


def _finish_workspace(workspace: Workspace, old: Fields) -> None:
    graph = _rebuilt(old.graph, old.graph.values, [*old.graph.needs.values()])
    regions = getattr(old.state, "_regions", None)
    Workspace.__init__(workspace, graph, State if regions is None else SplitState)
    tables: list[dict[Any, Any]] = [{}, {}, {}]
    for state in (old.state, *(regions or {}).values()):
        for table, name in zip(tables, ("scalars", "shapes", "contents"), strict=True):
            table.update(getattr(state._binding, name))
    rules = [rule for versions in old.rules._rules.values() for rule in versions]
    loading.fill_workspace(workspace, rules, Binding(*tables), old._undefined)
    workspace.tensors.update(old._handles)
    for index, operation in old._operations.items():
        operation.__class__ = NodeOperation
        operation.__init__(workspace, graph.nodes[index], graph.calls[index].attrs)
        workspace.operations.by_node[id(graph.nodes[index])] = operation


def _finish_engine(engine: SymbolEngine, old: Fields) -> None:
    engine._workspace, engine._graph = old._workspace, old._workspace.graph
    engine._audits = [class_of("onnx annotations")(*audit.args) for audit in old._audits]
    if isinstance(engine, DefaultEngine):
        engine._latest = old._latest


OldDefaultEngine = _turning_into(DefaultEngine, _finish_engine)


def _rule(rule: Rule | str | None, since: float = float("inf")) -> object:
    if not isinstance(rule, str):
        return rule
    return RULES.find(rule, since) or loading.MissingRule(rule)


def _rule_call(rule: Rule | str, args: object, kwargs: object) -> object:
    return loading.record("rule call", rule=_rule(rule), args=args, kwargs=kwargs)


def _onnx() -> dict[str, object]:
    def node(domain: str, name: str, opset: int, attrs: object, outputs: int, rule: Any) -> object:
        found = _rule(rule or f"{domain}::{name}", opset)
        fields = {"domain": domain, "name": name, "opset": opset, "attrs": attrs}
        op: Any = loading.record("onnx node", **fields, outputs=outputs, rule=found)
        op.lost_its_rule = bool(rule) and rule_of(op) is None
        return op

    def body(old: Fields) -> tuple[object, ...]:
        return (
            old.inputs,
            old.constants,
            _nodes(old),
            old.outputs,
            old.captured,
            old.size,
            old.depth,
        )

    return {
        "NodeKernel": node,
        "Body": _made_of(Subgraph, body),
        "FunctionKernel": _made_of(class_of("onnx function"), lambda k: (k.name, k.attrs, k.body)),
        "DefinedKernel": _made_of(
            class_of("onnx definition"), lambda k: (k._plain, k._attributes, k._opsets)
        ),
        "Declared": _from_tuple(DeclaredType),
        "DeclaredKernel": _made_of(DeclaredOp, lambda k: (k._plain, tuple(k._types))),
        "conflicts": _Old,
    }


def _aten() -> dict[str, object]:
    def operator(name: str, rule: Rule | str | None, *rest: object) -> object:
        found = _rule(rule)
        return class_of("aten operator")(name, None if isinstance(found, str) else found, *rest)

    def declared(old: Fields) -> tuple[object, ...]:
        is_several = old.call.outputs is not None and isinstance(old.result, tuple)
        note = "there is no rule; the shapes are those that export recorded"
        return old.call, old.result if is_several else (old.result,), old.holes, note

    call = class_of("aten call")
    return {
        "_unpickle": operator,
        "Setting": _from_tuple(class_of("aten setting")),
        "Autocast": _from_tuple(class_of("aten autocast")),
        "Body": _made_of(Subgraph, lambda b: (dict.fromkeys(b.inputs), {}, _nodes(b), b.outputs)),
        "CallKernel": _turning_into(call, lambda self, old: self.__init__(**vars(old))),
        "DeclaredKernel": _made_of(DeclaredOp, declared),
    }


def _sequences() -> dict[str, object]:
    return {
        "Run": _from_tuple(class_of("run")),
        "SequenceType": _made_of(class_of("sequence type"), lambda s: (s.runs, s.dtype)),
        "OptionalType": _made_of(class_of("optional type"), lambda o: (o.present, o.value)),
    }


def _core() -> dict[str, object]:
    gone = (
        "Binding BoundedCache Call Cases Case Check Graph Need Progression Ranges "
        "Recipe Registry Relations Scope Settled Solution Solver SplitState State Variant Witness "
        "Routine _Region"
    )
    shapes = ("Shape", "NoShape", "ListShape", "TupleShape")
    return {
        **dict.fromkeys(gone.split(), _Old),
        **{cls.__name__: cls for cls in (Cond, Int, Real, RealVar, Var, Tensor, TensorType)},
        **{name: getattr(static_shapes, name) for name in shapes},
        **{name: getattr(sparse, name) for name in ("COOTensor", "CSRTensor", "SparseType")},
        "_DefaultEngine": OldDefaultEngine,
        "node": loading.formula,
        "sum_node": loading.polynomial,
        "Span": _from_tuple(ValueRange),
        "Range": _from_tuple(Range),
        "Slot": _made_of(Slot, lambda slot: (slot.index, slot.path)),
        "RULES": RULES,
        "Rule": _made_of(Rule, lambda r: (r.name, r.function, r.since, r.tags, r.needs)),
        "_Fed": FedFunction,
        "_unpickle": _rule_call,
        "Program": _turning_into(Program, _finish_program),
        "Workspace": _turning_into(Workspace, _finish_workspace),
        "SymbolEngine": _turning_into(SymbolEngine, _finish_engine),
    }


def contents_of(module: str) -> dict[str, object]:
    """The names that pickles may ask of a module that is gone."""
    if ".onnx." in module:
        return _onnx()
    if ".aten." in module:
        return _aten()
    return _sequences() if module.endswith(".sequences") else _core()
