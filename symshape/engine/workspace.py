"""`Workspace`: the side of an engine that its symbols and tensors talk to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symshape.algebra import Cond, Expr, Facts, RealVar, ShapeError, Var, parse, text
from symshape.engine.binding import Binding, number_for, suggestions
from symshape.engine.calling import SCALAR, RuleKernel, Slot, map_arguments, part_of
from symshape.engine.graph import Graph, Range
from symshape.engine.registry import RULES, Registry
from symshape.engine.state import State
from symshape.engine.tensor import Tensor
from symshape.engine.types import Composite, TensorType, map_formulas
from symshape.symbols import Operand, Operation, Pending, Ref, Symbol
from symshape.symbols.base import symbol_at
from symshape.symbols.host import Kind, host_of

_STEMS = {"int": "i", "bool": "flag", "float": "f", "any": "symbol"}


class Workspace:
    def __init__(self) -> None:
        self.graph = Graph()
        self.rules = Registry(RULES)
        self.state = State(self.graph)
        self._tensors: dict[str, Tensor] = {}
        self._operations: dict[int, Operation] = {}
        self._shared: dict[Any, list[str]] = {}
        self._slots_of: dict[Any, str] = {}

    @property
    def facts(self) -> Facts:
        return self.graph.facts

    # Variables

    def variable(self, kind: Kind, name: str | None, declared: tuple[Any, ...] = ()) -> Ref:
        graph = self.graph
        if name is None:
            name = graph.unused_name(_STEMS.get(kind, kind), numbered=True)
        elif not isinstance(name, str) or not name:
            raise TypeError(f"a variable's name is a string that is not empty, not {name!r}")
        elif name in graph.variables or isinstance(graph.inputs.get(name), Pending):
            raise ShapeError(f"this engine already has a variable named {name!r}")
        if kind not in ("int", "bool", "float"):
            slot = self._free_slot(name)
            graph.add_input(slot, Pending(kind))
            return Ref(slot)
        variable = RealVar(name) if kind == "float" else Var(name, boolean=kind == "bool")
        graph.declare(variable, Range(0, 1) if kind == "bool" else Range(*declared))
        return self.ref_of(
            variable >= 1 if isinstance(variable, Var) and variable.boolean else variable
        )

    def ref_of(self, formula: Any) -> Ref:
        """Make a formula over this engine's variables a value that operations can read."""
        key = (type(formula), formula)
        if self._slots_of.get(key) not in self.graph.inputs:
            self._slots_of[key] = self._free_slot(f"<{text(formula)}>")
            self.graph.add_input(self._slots_of[key], formula)
        return Ref(self._slots_of[key])

    def _free_slot(self, name: str) -> str:
        while name in self.graph.values:
            name += "'"
        return name

    def parse(self, source: str, create: bool = False) -> Any:
        """A formula, or a tuple of them. With `create`, a new name declares a dim."""
        variables = self.graph.variables

        def lookup(name: str) -> Any:
            if name not in variables:
                if not create:
                    raise ShapeError(f"no dim is named {name!r}{suggestions(name, variables)}")
                self.graph.declare(Var(name))
            variable = variables[name]
            return variable >= 1 if isinstance(variable, Var) and variable.boolean else variable

        return parse(source, lookup, variables)

    # Values

    def formula(self, ref: Ref) -> Any:
        return part_of(self.graph.values[ref.name], ref.path)

    def settled(self, ref: Ref) -> Any:
        value = self.formula(ref)
        if ref.path and self.graph.outputs is not None:  # A finished model: one size, one spelling.
            return self.state.settled.value(value)
        return map_formulas(value, lambda v: self.facts.simplify(v) if isinstance(v, Expr) else v)

    def read(self, ref: Ref) -> Any:
        return self.state.read(ref)

    def assign(self, values: Iterable[tuple[Ref, Any]]) -> None:
        changes = Binding()
        for ref, data in values:
            formula = self.formula(ref)
            table: dict[Any, Any] = changes.scalars
            if isinstance(formula, Pending) and ref.name in self.graph.inputs:
                table, target = (changes.shapes if ref.path else changes.contents), ref.name
            else:
                target = _variable_behind(formula, self.wrap(ref))
                data = number_for(target, data)
            if table.setdefault(target, data) != data:
                raise ShapeError(f"{target} cannot be both {table[target]} and {data}")
        self.state.update(changes)

    def wrap(self, ref: Ref) -> Any:
        value = self.formula(ref)
        if isinstance(value, TensorType) and not ref.path:
            if ref.name not in self._tensors:
                self._tensors[ref.name] = Tensor._at(self, ref)
            return self._tensors[ref.name]
        return (
            value if value is None or isinstance(value, Composite) else symbol_at(self, ref, value)
        )

    # Operations

    def call(self, rule: str, *args: Any, **kwargs: Any) -> Any:
        found = self.rules.find(rule)
        if found is None:
            names = [known.name for known in self.rules if "::" not in known.name]
            raise ShapeError(f"no rule is named {rule!r}{suggestions(rule, names)}")
        host_of((args, *kwargs.values()), self)
        inputs: dict[str, int] = {}

        def to_slot(leaf: Any) -> Any:
            if not isinstance(leaf, Operand):
                if SCALAR in found.tags and isinstance(leaf, np.generic):
                    return leaf.item()
                return TensorType.of(leaf) if isinstance(leaf, np.ndarray) else leaf
            if leaf._host is not None:
                return Slot(inputs.setdefault(leaf._ref.name, len(inputs)), leaf._ref.path)
            assert isinstance(leaf, Symbol)
            parts = leaf._parts()
            return leaf._formula() if parts is None else tuple(map(to_slot, parts))

        kernel = RuleKernel(found, *map_arguments((args, kwargs), to_slot))
        if SCALAR not in found.tags:
            return self._outputs(self.graph.apply(kernel, list(inputs)))
        key = (rule, repr(kernel.args), *inputs)
        if key not in self._shared or self._shared[key][0] not in self.graph.values:
            self._shared[key] = self.graph.apply(kernel, list(inputs))
        return self._outputs(self._shared[key])

    def _outputs(self, names: list[str]) -> Any:
        outputs = tuple([self.wrap(Ref(name)) for name in names])
        return outputs[0] if len(outputs) == 1 else outputs

    def repeat(self, index: int, inputs: Iterable[Any]) -> Any:
        def name_of(operand: Any) -> str:
            if operand is None:
                return ""
            if isinstance(operand, Operand) and operand._host and not operand._ref.path:
                return operand._ref.name
            name: str = self.call("identity", operand)._ref.name
            return name

        operands = list(inputs)
        host_of(operands, self)
        return self._outputs(
            self.graph.apply(self.graph.steps[index][0], [*map(name_of, operands)])
        )

    def operation(self, ref: Ref) -> Operation | None:
        index = self.graph.producer(ref.name)
        return None if index is None else self.operation_at(index)

    def operation_at(self, index: int) -> Operation:
        if index not in self._operations:
            self._operations[index] = Operation(self, index)
        return self._operations[index]

    def describe(self, index: int) -> tuple[str, str, Mapping[str, Any], list[Ref], list[Ref]]:
        kernel, inputs, outputs, label = self.graph.steps[index]
        attrs = {**kernel.attrs, **self.graph.calls[index].attrs}
        label = label or next(iter(outputs), "")
        return kernel.name, label, attrs, [*map(Ref, inputs)], [*map(Ref, outputs)]


def _variable_behind(formula: Any, symbol: Symbol) -> Any:
    if isinstance(formula, Var | RealVar):
        return formula
    variables = sorted(getattr(formula, "variables", ()), key=str)
    if isinstance(formula, Cond) and variables[0].boolean and formula is (variables[0] >= 1):
        return variables[0]
    sources = ", ".join(map(str, variables)) or "its inputs"
    raise ShapeError(f"{symbol} is computed, not a variable; update {sources} instead")
