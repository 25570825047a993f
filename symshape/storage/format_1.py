"""Stand-ins for the classes that the pickles of version 0.1.0 name.

Those pickles hold every internal object whole. Most become an `_Old`, which only keeps the
attributes. A program or an engine then builds its graph again from the variables, inputs and nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from symshape import symbols
from symshape.algebra import RealVar, Var
from symshape.api.default import DefaultEngine
from symshape.api.program import Program
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import (
    ASSUMPTIONS,
    DeclaredOp,
    DeclaredType,
    Node,
    Opaque,
    Range,
    Ref,
    Requirement,
    SparseType,
    Subgraph,
    rule_of,
)
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import RULES, NeedsWrapper, Rule
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.types import TensorType, Value, ValueRange
from symshape.engine.specialize import GraphDef, remembering
from symshape.engine.update.binding import Binding
from symshape.engine.update.state import State
from symshape.storage import restoring
from symshape.storage.restoring import class_of
from symshape.symbols import ANY, Operand, Operation, Workspace, static_shapes


class _Old(SimpleNamespace):
    """An object of a class that is gone, with its attributes and its constructor's arguments."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *args: object) -> _Old:
        old = super().__new__(cls)
        old.args = args
        return old

    def __init__(self, *args: object) -> None:
        pass


def _turning_into(cls: type, finish: Callable[[Any, SimpleNamespace], object]) -> type:
    """A class whose objects become a `cls` once `pickle` hands them their old attributes."""

    def set_state(self: object, state: dict[str, object]) -> None:
        object.__setattr__(self, "__class__", cls)
        finish(self, SimpleNamespace(**state))

    return type(cls.__name__, (cls,), {"__slots__": (), "__setstate__": set_state})


def _made_of(cls: type, arguments: Callable[[SimpleNamespace], tuple[object, ...]]) -> type:
    return _turning_into(cls, lambda self, old: self.__init__(*arguments(old)))


def _handle(cls: type[Operand]) -> type:
    """A class whose objects become this kind of handle. Two of its slots had other names."""

    def set_state(self: Operand, state: tuple[None, dict[str, object]]) -> None:
        self.__class__ = cls
        for name, value in state[1].items():
            setattr(self, {"_host": "_workspace", "_ref": "_place"}.get(name, name), value)

    return type(cls.__name__, (cls,), {"__slots__": (), "__setstate__": set_state})


def _from_tuple(make: Callable[..., object]) -> type:
    """A class whose constructor calls `make`, as for an old named tuple."""
    return type("Record", (), {"__new__": lambda _, *items: make(*items)})


def _nodes(old: SimpleNamespace) -> list[Node]:
    return [Node(*node) for node in old.steps]


def _rebuilt(old: SimpleNamespace, values: Mapping[str, Value], needs: list[_Old]) -> Graph:
    """Build an old graph again. That also finds which of its assumptions are limits."""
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
    graph = restoring.graph_of(1, remembering(definition, values, requirements, lost))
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


def _finish_program(program: Program, old: SimpleNamespace) -> None:
    root = old._solver.root
    needs = [need for check in (*root.assumptions, *root.checks) for need in check.args[2]]
    Program.__init__(program, State(_rebuilt(old._solver.recipe, root.values, needs)).dispatcher)


def _finish_workspace(workspace: Workspace, old: SimpleNamespace) -> None:
    graph = _rebuilt(old.graph, old.graph.values, [*old.graph.needs.values()])
    regions = getattr(old.state, "_regions", None)
    Workspace.__init__(workspace, graph, is_default=regions is not None)
    tables: list[dict[Any, Any]] = [{}, {}, {}]
    for state in (old.state, *(regions or {}).values()):
        for table, name in zip(tables, ("scalars", "shapes", "contents"), strict=True):
            table.update(getattr(state._binding, name))
    rules = [rule for versions in old.rules._rules.values() for rule in versions]
    workspace.load(rules, Binding.restored(*tables), old._undefined, {})
    workspace.tensors.update(old._handles)
    for index, operation in old._operations.items():
        if not isinstance(operation, Operation):
            raise TypeError("an engine's operation is of the wrong type")
        operation._inferred_attrs = graph.results[index].attrs
        workspace.register(operation, graph.nodes[index])


def _finish_engine(engine: SymbolEngine, old: SimpleNamespace) -> None:
    engine._workspace = old._workspace
    engine._audits = [class_of("onnx annotations")(*audit.args) for audit in old._audits]
    if isinstance(engine, DefaultEngine):
        engine._latest = old._latest


def _rule(rule: Rule | str | None, since: float = float("inf")) -> object:
    if not isinstance(rule, str):
        return rule
    return RULES.find(rule, since) or restoring.MissingRule(rule)


def _rule_call(rule: Rule | str, args: object, kwargs: object) -> object:
    return restoring.record("rule call", rule=_rule(rule), args=args, kwargs=kwargs)


def _onnx() -> dict[str, object]:
    def node(domain: str, name: str, opset: int, attrs: object, outputs: int, rule: Any) -> object:
        found = _rule(rule or f"{domain}::{name}", opset)
        fields = {"domain": domain, "name": name, "opset": opset, "attrs": attrs}
        op: Any = restoring.record("onnx node", **fields, outputs=outputs, rule=found)
        op.lost_its_rule = bool(rule) and rule_of(op) is None
        return op

    def body(old: SimpleNamespace) -> tuple[object, ...]:
        nodes = _nodes(old)
        return old.inputs, old.constants, nodes, old.outputs, old.captured, old.size, old.depth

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

    def declared(old: SimpleNamespace) -> tuple[object, ...]:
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
        "Facts Routine _Region"
    )
    handles = (
        "BoolSymbol DynamicSymbol FloatSymbol IntSymbol ListSymbol StrSymbol "
        "COOTensor CSRTensor Tensor"
    )
    shapes = ("Shape", "NoShape", "ListShape", "TupleShape")
    return {
        **dict.fromkeys(gone.split(), _Old),
        **{name: _handle(getattr(symbols, name)) for name in handles.split()},
        "TensorType": TensorType,
        **dict.fromkeys(("Cond", "Int", "Real", "RULES")),  # These are named, but never used.
        "Var": _from_tuple(Var),
        "RealVar": _from_tuple(RealVar),
        "Ref": _from_tuple(Ref),
        "_Any": lambda _: ANY,
        "Pending": _turning_into(Opaque, lambda self, old: self.__init__(**vars(old))),
        "Opaque": Opaque,
        "Window": _from_tuple(class_of("window")),
        "Operation": _turning_into(Operation, lambda self, old: None),
        **{name: getattr(static_shapes, name) for name in shapes},
        "SparseType": SparseType,
        "node": restoring.formula,
        "sum_node": restoring.polynomial,
        "Span": _from_tuple(ValueRange),
        "Range": _from_tuple(Range),
        "Slot": _made_of(Slot, lambda slot: (slot.index, slot.path)),
        "Rule": _made_of(Rule, lambda r: (r.name, r.function, r.since, r.tags, r.needs)),
        "_Fed": NeedsWrapper,
        "_unpickle": _rule_call,
        "Program": _turning_into(Program, _finish_program),
        "Workspace": _turning_into(Workspace, _finish_workspace),
        "SymbolEngine": _turning_into(SymbolEngine, _finish_engine),
        "_DefaultEngine": _turning_into(DefaultEngine, _finish_engine),
    }


# The modules that old pickles name, below `symshape`, by the function that has their stand-ins.
# Some still exist, but nothing is ever taken from them. The last line is for formulas and tensor
# types that version 0.2.0 stored apart from any engine.
_MODULES = {
    _onnx: "frontends.onnx.declared frontends.onnx.nodes ops.onnx.kernel",
    _aten: "ops.aten.declared ops.aten.kernel",
    _sequences: "ops.sequences",
    _core: """
        algebra.expr algebra.facts algebra.progressions algebra.ranges algebra.witnesses
        engine.binding engine.caches engine.calling engine.default engine.engine engine.extremes
        engine.graph engine.program engine.regions engine.registry engine.replay engine.scope
        engine.settling engine.solver engine.sparse engine.state engine.static_shapes engine.steps
        engine.tensor engine.types engine.variant engine.workspace ops.window runtime.lowering
        symbols.dynamic symbols.host symbols.lists symbols.numeric symbols.operation symbols.scalars
        algebra.expressions.nodes engine.ir.types
    """,
}


def stand_ins(module: str) -> dict[str, object]:
    """What replaces each name of an old module. The classes are new ones on every call."""
    for make, modules in _MODULES.items():
        if module in [f"symshape.{name}" for name in modules.split()]:
            return make()
    return {}
