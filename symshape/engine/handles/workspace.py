"""`Workspace`: the parts of one engine, and the way from a handle to its value and back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from symshape.algebra import (
    Expr,
    Facts,
    Int,
    RealVar,
    ShapeError,
    Var,
    Variable,
    parse,
    variables_of,
)
from symshape.engine.derived.values import DerivedValues
from symshape.engine.handles.assumption_cases import AssumptionCases
from symshape.engine.handles.history import History
from symshape.engine.handles.operations import Operations
from symshape.engine.handles.readings import Readings
from symshape.engine.handles.substitution import substituted
from symshape.engine.ir import Kind, Opaque, Ref
from symshape.engine.ir.graph import Graph, Range
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.registry import RULES, Registry, load_shared_rules
from symshape.engine.ir.remembered import portable
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.rule_op import is_on_symbols, part_of
from symshape.engine.ir.types import Composite, TensorType, Value, variables_in
from symshape.engine.messages import suggestions
from symshape.engine.update.components import SplitState
from symshape.engine.update.state import State
from symshape.pickling import FORMAT, Reduction, reduction
from symshape.symbols import Operand, Operation
from symshape.symbols.base import as_symbol, symbol_at
from symshape.symbols.sparse import SparseTensor, SparseType
from symshape.symbols.tensor import DECLARED_ENDS, Tensor

_STEMS = {"int": "i", "bool": "flag", "float": "f", "any": "symbol"}


class Workspace:
    """What an engine's symbols and tensors talk to. Each names a value of its graph or derived."""

    def __init__(self, graph: Graph | None = None, state: type[State] = State) -> None:
        load_shared_rules()
        self.graph = graph or Graph()
        self.derived = DerivedValues(self.graph)
        self.rules = Registry(RULES)
        self.state = state(self.graph)
        self.cases = AssumptionCases(self.graph, self.derived)
        self.operations = Operations(self)
        self.build = self.operations.build
        self.readings = Readings(self)
        self.history = History(self)
        self.tensors: dict[str, Tensor | SparseTensor] = {}  # the handles made so far
        self.issued: list[Operand] | None = None  # inside a scope, the handles made in it

    @property
    def facts(self) -> Facts:
        return self.graph.scope.facts

    def __reduce__(self) -> Reduction:
        graph, binding = self.graph, self.state.binding
        definition = portable(GraphDef.of(graph), graph.values, [*graph.requirements.values()])
        current = dict(binding.scalars), dict(binding.shapes), dict(binding.contents)
        conditions = self.operations.divisions.conditions
        divisions = {name: c for name, c in conditions.items() if name in graph.values}
        is_split = isinstance(self.state, SplitState)
        return reduction(
            "workspace", FORMAT, definition, self.rules._own(), current, divisions, is_split
        )

    def reduction_of(self, ref: Ref) -> Reduction:
        """A value is stored by name, with the arithmetic behind it that the graph does not hold."""
        self.formula(ref)  # This raises if the value was undone.
        derived, divisions = self.derived, self.operations.divisions.conditions
        ancestry = [
            (
                name,
                derived.values[name],
                derived.makers[name].node if name in derived.makers else None,
                divisions.get(name),
            )
            for name in derived.ancestry([ref.name], self.graph.values)
        ]
        return reduction("handle", self, ref.name, ref.path, ancestry)

    def take_over(self, other: Workspace) -> None:
        """With a copy of another's graph, take its rules, its values and its divisions too."""
        self.rules._restore(other.rules._saved())
        self.state = type(self.state)(self.graph)
        self.state._adopt(other.state.binding)
        conditions = other.operations.divisions.conditions.items()
        self.operations.divisions.conditions = {
            n: c for n, c in conditions if n in self.graph.values
        }

    # Variables and formulas

    def variable(self, kind: Kind, name: str | None, declared: Collection[Any] = ()) -> Ref:
        graph = self.graph
        if name is None:
            name = graph.unused_name(_STEMS.get(kind, kind), numbered=True)
        elif not isinstance(name, str) or not name:
            raise TypeError(f"a variable's name is a string that is not empty, not {name!r}")
        elif graph.variable_named(name) is not None or isinstance(graph.inputs.get(name), Opaque):
            raise ShapeError(
                f"this engine already has a variable named {name!r}; "
                f"choose another name, or get it as engine.dims[{name!r}]"
            )
        if kind not in ("int", "bool", "float"):
            while name in graph.values:
                name += "'"
            graph.add_input(name, Opaque(kind))
            return Ref(name)
        variable = RealVar(name) if kind == "float" else Var(name, boolean=kind == "bool")
        graph.declare(variable, Range(0, 1) if kind == "bool" else Range(*declared))
        return self.ref_of(formula_of(variable))

    def variable_at(self, ref: Ref) -> Variable:
        """The variable that a symbol is. Raises ShapeError if it is computed."""
        formula = self.formula(ref)
        variables = sorted(variables_of(formula), key=str)
        if len(variables) == 1 and formula is formula_of(variables[0]):
            index = self.graph.producer(ref.name)
            on_symbols = index is not None and is_on_symbols(self.graph.nodes[index].op)
            if not (
                (on_symbols or ref.name in self.derived.makers) and variables[0].role == "unknown"
            ):
                return variables[0]
        sources = ", ".join(v.name for v in variables if v.role != "unknown") or "its inputs"
        raise ShapeError(f"{self.wrap(ref)} is computed, not a variable; update {sources} instead")

    def ref_of(self, formula: Value) -> Ref:
        """Make a formula over this engine's variables a value that operations can read."""
        name = self.derived.name_of(formula)
        self.operations.divisions.note_formula(name, formula)
        return Ref(name)

    def symbol_for(self, formula: Value) -> Any:
        """The symbol for a formula, or the list for a tuple of them."""
        if isinstance(formula, tuple):
            return as_symbol([self.symbol_for(item) for item in formula])
        return self.wrap(self.ref_of(formula))

    def parse(self, source: str, create: bool = False) -> Value:
        """A formula, or a tuple of them. With `create`, a new name declares a dim."""
        variables = self.graph.variables

        def lookup(name: str) -> Value:
            name = self.graph.aliases.get(name, name)
            if name not in variables:
                if not create:
                    raise ShapeError(f"no dim is named {name!r}{suggestions(name, variables)}")
                self.graph.declare(Var(name))
            return formula_of(variables[name])

        return parse(source, lookup, variables)

    # Handles

    def formula(self, ref: Ref) -> Value:
        """A value as it was built."""
        name, path = ref
        value = self.derived.values.get(name)
        if value is None:
            try:
                value = self.graph.values[name]
            except KeyError:
                raise ShapeError(
                    f"{name!r} was taken back, and is no longer in its engine"
                ) from None
        return part_of(value, path) if path else value

    def sources(self, name: str) -> list[str | Variable]:
        """The graph's values and the variables whose current state a value shows."""
        found: list[str | Variable] = []
        for source in self.derived.sources(name):
            is_plain = source in self.derived.values and source not in self.derived.makers
            found += variables_in(self.derived.values[source]) if is_plain else [source]
        return found

    def substituted(self, ref: Ref, short: Value, given: Mapping[object, object]) -> Any:
        return self.wrap(substituted(self, ref, short, given))

    def abbreviated(self, ref: Ref) -> list[str]:
        """A formula or a shape with names for its long parts, then a line for each name."""
        value = self.readings.settled(ref)
        if isinstance(value, Expr):
            legend = Legend([], [value], self.graph.variables)
            return [legend.formula(value), *legend.lines()]
        if not isinstance(value, tuple) or not all(isinstance(x, Int | int) for x in value):
            return [""]
        legend = Legend([value], [], self.graph.variables)
        return [legend.shape(value), *legend.lines()]

    def declared_item(self, ref: Ref, index: int) -> Any:
        """Of a shape declared as `"b, ..., d"`, the dim at an end; None for any other."""
        ends = f"{ref.name}{DECLARED_ENDS}"
        if ref.path != ("shape",) or ends not in self.graph.values:
            return None
        side = 1 if index < 0 else 0
        count = len(self.graph.values[ends][side])
        return self.wrap(Ref(ends, (side, index % count))) if -count <= index < count else None

    def comes_from_iteration(self, ref: Ref) -> bool:
        """Whether a value is computed only from items that iterating a dynamic list gave."""
        pending, seen = [ref.name], {ref.name}
        while pending:
            name = pending.pop()
            made = self.graph.made_by(name)
            maker = self.derived.makers.get(name)
            node = maker.node if maker else made and made[0]
            if node is None or not is_on_symbols(node.op):
                return False
            if node.op.name != "iterated":
                pending += [source for source in node.inputs if source not in seen]
                seen.update(node.inputs)
        return True

    def graph_with(self, names: Sequence[str]) -> Graph:
        """The graph, or if some of these values are derived, a copy that holds them too."""
        if all(name in self.graph.values for name in names):
            return self.graph
        graph = self.graph.copy()
        self.derived.record(names, graph)
        return graph

    def wrap(self, ref: Ref) -> Any:
        """The symbol or tensor for a value."""
        value = self.formula(ref)
        if isinstance(value, TensorType | SparseType) and not ref.path:
            handle = self.tensors.get(ref.name)
            if handle is None or handle._ref != ref:  # `x += y` moves a handle on.
                cls = Tensor if isinstance(value, TensorType) else SparseTensor.of_layout(value)
                handle = self.tensors[ref.name] = cls._at(self, ref)
            return handle
        if value is None or isinstance(value, Composite | TensorType):
            return value
        return symbol_at(self, ref, value)

    # Operations

    def call(self, rule: str, /, *args: object, **kwargs: object) -> Any:
        """The output or outputs of a new operation in this engine."""
        return Operation.build((self, rule), *args, **kwargs).run()

    def operation(self, ref: Ref) -> Operation | None:
        return self.operations.maker_of(ref.name)

    def operation_at(self, index: int) -> Operation:
        return self.operations.at(index)


def formula_of(variable: Variable) -> Value:
    """A bool is carried as an integer that is 0 or 1."""
    return variable >= 1 if isinstance(variable, Var) and variable.boolean else variable
