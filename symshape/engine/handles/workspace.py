"""`Workspace`: the side of an engine that its symbols and tensors talk to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from symshape.algebra import (
    Cond,
    Expr,
    Facts,
    LimitError,
    RealVar,
    ShapeError,
    Truth,
    Var,
    any_of,
    evaluate,
    parse,
    text,
)
from symshape.algebra.expressions.operators import OPERATORS
from symshape.engine.handles.assumption_cases import AssumptionCases
from symshape.engine.handles.sparse import SparseTensor, SparseType
from symshape.engine.handles.tensor import Tensor
from symshape.engine.handles.zero_division import undefined_after, undefined_when
from symshape.engine.ir.graph import Graph, Range
from symshape.engine.ir.registry import RULES, Registry, Rule
from symshape.engine.ir.rule_kernel import (
    ON_SYMBOLS,
    SCALAR,
    RuleKernel,
    Slot,
    map_arguments,
    part_of,
)
from symshape.engine.ir.steps import Call
from symshape.engine.ir.types import Composite, TensorType, map_formulas
from symshape.engine.messages import suggestions
from symshape.engine.update.binding import Binding, number_for
from symshape.engine.update.state import State
from symshape.symbols import ANY, Operand, Operation, Pending, Ref, Symbol
from symshape.symbols.arithmetic import DivisionError, divisor_in
from symshape.symbols.base import as_symbol, kind_of, symbol_at
from symshape.symbols.host import Kind, host_of

_STEMS = {"int": "i", "bool": "flag", "float": "f", "any": "symbol"}
# These state no need and make no variable, so they go without a context.
_PURE = {name: OPERATORS[name] for name in OPERATORS.keys() - {"pow", "select"}}


class Workspace:
    def __init__(self) -> None:
        self.graph = Graph()
        self.rules = Registry(RULES)
        self.state = State(self.graph)
        self.cases = AssumptionCases(self.graph)
        self._handles: dict[str, Tensor | SparseTensor] = {}
        self._operations: dict[int, Operation] = {}
        self._shared: dict[Any, list[str]] = {}
        self._slots_of: dict[Any, str] = {}
        # When a symbol divides by zero. Its formula cannot tell, as `n // n` is spelled 1.
        self._undefined: dict[str, Cond] = {}

    @property
    def facts(self) -> Facts:
        return self.graph.scope.facts

    # Variables

    def variable(self, kind: Kind, name: str | None, declared: tuple[Any, ...] = ()) -> Ref:
        graph = self.graph
        if name is None:
            name = graph.unused_name(_STEMS.get(kind, kind), numbered=True)
        elif not isinstance(name, str) or not name:
            raise TypeError(f"a variable's name is a string that is not empty, not {name!r}")
        elif name in graph.variables or isinstance(graph.inputs.get(name), Pending):
            raise ShapeError(
                f"this engine already has a variable named {name!r}; "
                f"choose another name, or get it as engine.dims[{name!r}]"
            )
        if kind not in ("int", "bool", "float"):
            slot = self.free_slot(name)
            graph.add_input(slot, Pending(kind))
            return Ref(slot)
        variable = RealVar(name) if kind == "float" else Var(name, boolean=kind == "bool")
        graph.declare(variable, Range(0, 1) if kind == "bool" else Range(*declared))
        return self.ref_of(formula_of(variable))

    def ref_of(self, formula: Any) -> Ref:
        """Make a formula over this engine's variables a value that operations can read."""
        graph, key = self.graph, (type(formula), formula)
        if self._slots_of.get(key) not in graph.inputs:
            slot = self._slots_of[key] = self.free_slot(f"<{text(formula)}>")
            graph.inputs[slot] = graph.values[slot] = formula
            if isinstance(formula, Expr) and formula.args:
                self._note_undefined(slot, undefined_when(formula))
        return Ref(self._slots_of[key])

    def symbol_for(self, formula: Any) -> Any:
        """The symbol for a formula, or the list for a tuple of them."""
        if isinstance(formula, tuple):
            return as_symbol([self.symbol_for(item) for item in formula])
        return self.wrap(self.ref_of(formula))

    def free_slot(self, name: str) -> str:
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
            return formula_of(variables[name])

        return parse(source, lookup, variables)

    # Values

    def formula(self, ref: Ref) -> Any:
        value = self.graph.values[ref.name]
        return part_of(value, ref.path) if ref.path else value

    def settled(self, ref: Ref) -> Any:
        value = self.formula(ref)
        if ref.path and self.graph.outputs is not None:  # A finished model: one size, one spelling.
            return self.state.summary.value(value)
        short = map_formulas(value, self.facts.simplify if ref.path else self.cases.simplified)
        if isinstance(short, int | float) and self.cases.assumed and self._is_in_doubt(ref):
            return Pending(kind_of(short))
        return short

    def _is_in_doubt(self, ref: Ref) -> bool:
        """Whether a computed scalar may be other than its formula where a size is zero."""
        formula = self.formula(ref)
        is_scalar = not ref.path and isinstance(formula, Expr | int | float)
        return is_scalar and not self.cases.are_equal(ref, formula)

    def key(self, ref: Ref) -> Any:
        value = self.formula(ref)
        # Under an assumption, two results that are spelled alike may still differ.
        may_differ = self.cases.assumed and self.graph.producer(ref.name) is not None
        return (id(self), ref) if may_differ or isinstance(value, Pending) else value

    def read(self, ref: Ref) -> Any:
        undefined = self._undefined.get(ref.name)
        if undefined is not None and evaluate(undefined, self.state.known(ref)):
            raise DivisionError(f"{text(undefined)}, so {self._shown(ref)} divides by zero")
        if not ref.path and self.cases.assumed:
            known = self.state.known(ref)
            is_open = any(evaluate(assumption, known) is None for assumption in self.cases.assumed)
            if is_open and self._is_in_doubt(ref):
                return ANY
        return self.state.read(ref, self.facts.simplify if ref.path else self.cases.simplified)

    def _shown(self, ref: Ref) -> str:
        formula = self.formula(ref)
        return text(formula) if isinstance(formula, Expr) else ref.name

    def assign(self, values: Iterable[tuple[Ref, Any]]) -> None:
        graph, changes = self.graph, Binding()
        for ref, data in values:
            table: Any
            target: Any
            if ref.path == ("shape",) and isinstance(graph.values[ref.name], TensorType):
                table, target = changes.shapes, ref.name
                data = Binding.read({target: data}, {}, graph.values, {}).shapes[target]
            elif isinstance(graph.inputs.get(ref.name), Pending):
                table, target = changes.contents, ref.name
            else:
                table, target = changes.scalars, self.variable_at(ref)
                data = number_for(target, data)
            if target in table and table[target] != data:
                raise ShapeError(f"{target} cannot be both {table[target]} and {data}")
            table[target] = data
        self.state.update(changes)

    def variable_at(self, ref: Ref) -> Any:
        formula = self.formula(ref)
        variables = sorted(getattr(formula, "variables", ()), key=str)
        if len(variables) == 1 and formula is formula_of(variables[0]):
            index = self.graph.producer(ref.name)
            on_symbols = index is not None and is_on_symbols(self.graph.steps[index][0])
            if not (on_symbols and variables[0].role == "unknown"):
                return variables[0]
        sources = ", ".join(v.name for v in variables if v.role != "unknown") or "its inputs"
        raise ShapeError(f"{self.wrap(ref)} is computed, not a variable; update {sources} instead")

    def wrap(self, ref: Ref) -> Any:
        value = self.formula(ref)
        if isinstance(value, TensorType | SparseType) and not ref.path:
            handle = self._handles.get(ref.name)
            if handle is None or handle._ref != ref:  # `x += y` moves a handle on.
                cls = Tensor if isinstance(value, TensorType) else SparseTensor.of_layout(value)
                handle = self._handles[ref.name] = cls._at(self, ref)
            return handle
        if value is None or isinstance(value, Composite | TensorType):
            return value
        return symbol_at(self, ref, value)

    # Building operations

    def call(self, rule: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            found = self.rules[rule]
        except KeyError as error:
            raise ShapeError(*error.args) from None
        return self._call(found, args, kwargs)

    def compute(self, name: str, operands: Sequence[Any]) -> Any:
        """As `call`. Arithmetic on numbers takes a short cut, as it is most of what symbols do."""
        key = (name, *[_identity(operand) for operand in operands])
        if (known := self._recall(key)) is not None:
            return self._wrap_all(known)
        slots: dict[str, int] = {}
        args = tuple([self._argument(operand, slots, True) for operand in operands])
        graph, inputs, function = self.graph, list(slots), _PURE.get(name)
        kernel = RuleKernel(RULES[ON_SYMBOLS + name], args, {})
        formulas = [
            part_of(graph.values[inputs[x.index]], x.path) if type(x) is Slot else x for x in args
        ]
        divisor = divisor_in(name, formulas)
        result = None
        if function is not None and Pending not in map(type, formulas):
            with suppress(LimitError):  # The rule knows what to do then.
                result = function(*formulas)
        if result is None:
            outputs = graph.apply(kernel, inputs)
        else:
            outputs = [label := graph.unused_name(name, numbered=True)]
            graph.values[label] = result
            graph.steps.append((kernel, inputs, outputs, label))
            graph.calls.append(Call((result,)))
        self._shared[key] = outputs
        if self._undefined or isinstance(divisor, Expr):
            parts = [self.undefined_when(operand) for operand in operands]
            self._note_undefined(outputs[0], undefined_after(name, formulas, parts, divisor))
        return self._wrap_all(outputs)

    def _note_undefined(self, name: str, undefined: Truth) -> None:
        if isinstance(undefined, Cond) and (
            self.facts.ranges.decide(undefined) is not False or self.cases.assumed
        ):
            self._undefined[name] = undefined

    def undefined_when(self, operand: Any) -> Truth:
        """The condition under which any symbol in this divides by zero."""
        slots: dict[str, int] = {}
        self._argument(operand, slots, True)
        return any_of(self._undefined.get(name, False) for name in slots)

    def require_defined(self, undefined: Truth) -> None:
        if undefined is not False and self.cases.prove(undefined) is not False:
            self.graph.apply(
                RuleKernel(RULES[ON_SYMBOLS + "divisor"], (Slot(0),), {}),
                [self.ref_of(undefined).name],
            )

    def _call(self, rule: Rule, args: Any, kwargs: dict[str, Any]) -> Any:
        slots: dict[str, int] = {}
        shared = SCALAR in rule.tags
        kernel = RuleKernel(rule, *self._argument((args, kwargs), slots, shared))
        inputs = list(slots)
        key = (rule.name, repr((kernel.args, kernel.kwargs)), *inputs) if shared else None
        outputs = self._recall(key)
        if outputs is None:
            with self.graph.atomic():
                for name in self._undefined.keys() & slots if self._undefined else ():
                    self.require_defined(self._undefined[name])
                outputs = self.graph.apply(kernel, inputs)
            if shared:
                self._shared[key] = outputs
        return self._wrap_all(outputs)

    def _recall(self, key: Any) -> list[str] | None:
        outputs = self._shared.get(key)
        return outputs if outputs and outputs[0] in self.graph.values else None  # not undone

    def _argument(self, argument: Any, slots: dict[str, int], scalar: bool) -> Any:
        """With a `Slot` for each operand, whose name is added to `slots`."""
        if isinstance(argument, Operand):
            if argument._host is self:
                name, path = argument._ref
                return Slot(slots.setdefault(name, len(slots)), path)
            host_of((argument,), self)
            assert isinstance(argument, Symbol)
            parts = argument._parts()
            return argument._formula() if parts is None else self._argument(parts, slots, scalar)
        if type(argument) is int:
            return argument
        if type(argument) in (tuple, list, slice, dict):
            return map_arguments(argument, lambda leaf: self._argument(leaf, slots, scalar))
        if scalar and isinstance(argument, np.generic):
            return argument.item()
        return TensorType.of(argument) if isinstance(argument, np.ndarray) else argument

    def _wrap_all(self, names: list[str]) -> Any:
        if len(names) == 1:
            return self.wrap(Ref(names[0]))
        return tuple([self.wrap(Ref(name)) for name in names])

    # Looking at operations

    def operation(self, ref: Ref) -> Operation | None:
        index = self.graph.producer(ref.name)
        return None if index is None else self.operation_at(index)

    def operation_at(self, index: int) -> Operation:
        if index not in self._operations:
            self._operations[index] = Operation(self, index)
        return self._operations[index]

    def title(self, index: int) -> tuple[str, str]:
        kernel, _, outputs, label = self.graph.steps[index]
        return kernel.name, label or next(iter(outputs), "")

    def attributes(self, index: int) -> dict[str, Any]:
        return {**self.graph.steps[index][0].attrs, **self.graph.calls[index].attrs}

    def inputs(self, index: int) -> tuple[Any, ...]:
        kernel, names, _, _ = self.graph.steps[index]
        if not isinstance(kernel, RuleKernel):
            return tuple(self.wrap(Ref(name)) for name in names)
        return tuple(
            self.wrap(Ref(names[leaf.index], leaf.path)) if type(leaf) is Slot else as_symbol(leaf)
            for leaf in kernel.inputs_in((kernel.args, kernel.kwargs))
        )

    def outputs(self, index: int) -> tuple[Any, ...]:
        return tuple(self.wrap(Ref(name)) for name in self.graph.steps[index][2])

    def repeat(self, index: int, inputs: Sequence[Any]) -> Any:
        kernel = self.graph.steps[index][0]
        if isinstance(kernel, RuleKernel):
            given = iter(inputs)
            args, kwargs = map_arguments(
                (kernel.args, kernel.kwargs), lambda x: next(given) if kernel.is_input(x) else x
            )
            if is_on_symbols(kernel):
                return self.compute(kernel.name, args)
            return self._call(kernel.rule, args, kwargs)
        with self.graph.atomic():
            names = ["" if x is None else self._name_of(x) for x in inputs]
            return self._wrap_all(self.graph.apply(kernel, names))

    def _name_of(self, operand: Any) -> str:
        host_of((operand,), self)
        if not (isinstance(operand, Operand) and operand._host and not operand._ref.path):
            operand = self._call(RULES[ON_SYMBOLS + "identity"], (operand,), {})
        name: str = operand._ref.name
        return name


def _identity(operand: Any) -> Any:
    """Equal for two operands of a scalar operation only if one can stand for the other."""
    if isinstance(operand, Symbol):
        if operand._host is not None:
            return operand._host, operand._ref
        parts = operand._parts()
        return _identity(operand._formula() if parts is None else parts)
    if type(operand) is int:
        return operand
    if isinstance(operand, tuple | list):
        return tuple(map(_identity, operand))
    if isinstance(operand, slice):
        return slice, *map(_identity, (operand.start, operand.stop, operand.step))
    return repr(operand)  # 1, 1.0 and True are three operands, as are 0.0 and -0.0


def formula_of(variable: Any) -> Any:
    """A bool is carried as an integer that is 0 or 1."""
    return variable >= 1 if isinstance(variable, Var) and variable.boolean else variable


def is_on_symbols(kernel: Any) -> bool:
    return isinstance(kernel, RuleKernel) and kernel.rule.name.startswith(ON_SYMBOLS)
