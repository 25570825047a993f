"""`Operations`: how `Operation.build` turns a rule and its arguments into a step."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symshape import upward
from symshape.algebra import Cond, Expr, LimitError, ShapeError, Truth
from symshape.algebra.expressions.operators import OPERATORS
from symshape.engine.handles.zero_division import ZeroDivisions
from symshape.engine.ir.registry import BUILT_IN, Rule
from symshape.engine.ir.rule_kernel import (
    SCALAR,
    RuleKernel,
    Slot,
    is_on_symbols,
    map_arguments,
    sharing_key,
)
from symshape.engine.ir.steps import Kernel, Step
from symshape.engine.ir.types import TensorType, Value
from symshape.symbols import Operand, Operation, Pending, Ref, ScalarSymbol, Symbol
from symshape.symbols.arithmetic import DIVISIONS, ON_SYMBOLS, divisor_in
from symshape.symbols.base import as_symbol, symbol_at
from symshape.symbols.host import host_of

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace

# These state nothing and make no variable, so they need no context. They are most of what is built.
_ARITHMETIC = {
    ON_SYMBOLS + name: (name, OPERATORS[name]) for name in OPERATORS.keys() - {"pow", "select"}
}
_NUMBERS = (Expr, int, float)
_new = tuple.__new__  # makes a `Ref` in half the time that its constructor takes
# Rules that only read, beside the operators on symbols. One that has no effect stays derived.
_QUESTIONS = {"numpy::size", "pad_with_ones", "slice_bounds", "to_bool", "to_int", "to_list"}
_STATEMENTS = {ON_SYMBOLS + name for name in ("assume", "divisor", "guard")}


class StepOperation(Operation):
    """The operation of one step, be it in the graph or derived."""

    def __init__(self, host: Workspace, step: Step, worked_out: Mapping[str, object]) -> None:
        self._host, self.step, self._worked_out = host, step, worked_out
        self.name, self.label = step.kernel.name, step.title

    @property
    def attrs(self) -> Mapping[str, Any]:
        return MappingProxyType({**self.step.kernel.attrs, **self._worked_out})

    @property
    def inputs(self) -> tuple[Any, ...]:
        kernel, names, wrap = self.step.kernel, self.step.inputs, self._host.wrap
        if not isinstance(kernel, RuleKernel):
            return tuple(wrap(Ref(name)) for name in names)
        return tuple(
            wrap(Ref(names[leaf.index], leaf.path)) if type(leaf) is Slot else as_symbol(leaf)
            for leaf in kernel.inputs_in((kernel.args, kernel.kwargs))
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        return tuple([self._host.wrap(Ref(name)) for name in self.step.outputs])

    def __reduce__(self) -> tuple[Any, ...]:
        return upward.reduced(self)

    def _repeated(self, inputs: tuple[object, ...]) -> Operation:
        return self._host.operations.repeat(self.step.kernel, inputs)


class _Literal(NamedTuple):
    """A float or a bool as part of a key. By its text, since 1, 1.0 and True differ, as do 0.0 and
    -0.0."""

    value: float
    text: str


class ArithmeticOperation(StepOperation):
    """An operator on scalar symbols. It makes its step only for one who asks, as few do.

    All that it keeps is its key: the rule, then for each operand a value's name, a `Ref` into one,
    or a constant. The garbage collector need not follow names.
    """

    _worked_out: Mapping[str, object] = MappingProxyType({})

    def __init__(self, host: Workspace, key: tuple[Any, ...], label: str) -> None:
        self._host, self._key, self.label = host, key, label

    @property
    def name(self) -> str:  # type: ignore[override]
        return str(self._key[0]).removeprefix(ON_SYMBOLS)

    @cached_property
    def step(self) -> Step:  # type: ignore[override]
        rule, *parts = self._key
        refs = [Ref(part) if type(part) is str else part for part in parts]
        operands = [self._host.wrap(x) if type(x) is Ref else getattr(x, "value", x) for x in refs]
        kernel, inputs = self._host.operations.kernel_for(BUILT_IN[rule], operands, {})
        return Step(kernel, inputs, [self.label], self.label)

    @property
    def outputs(self) -> tuple[Any, ...]:
        ref = _new(Ref, (self.label, ()))
        return (symbol_at(self._host, ref, self._host.formula(ref)),)


class Operations:
    """Builds an engine's operations. Each step has one, and equal scalar steps are built once."""

    def __init__(self, host: Workspace) -> None:
        self._host, self._graph, self._derived = host, host.graph, host.derived
        self.divisions = ZeroDivisions()
        self.shared: dict[Hashable, StepOperation] = {}
        self.by_step: dict[int, StepOperation] = {}  # by the step's id; each holds its step
        self.taken: dict[str, StepOperation] = {}  # derived, but a user has asked for it
        self._kernels: dict[Hashable, RuleKernel] = {}

    # Building

    def build(self, rule: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Operation:
        if rule in _ARITHMETIC and not kwargs:
            operation = self._compute(rule, args)
            if operation is not None:
                return operation
        found = self._host.rules.find(rule) if isinstance(rule, str) else None
        if found is not None:
            return self._apply(found, args, kwargs)
        takes_tensors = any(not isinstance(x, Symbol) for x in args if isinstance(x, Operand))
        prefixed = f"{'numpy::' if takes_tensors else ON_SYMBOLS}{rule}"
        if prefixed in self._host.rules:
            return self._take(self.build(prefixed, args, kwargs))
        raise ShapeError(self._host.rules.why_missing(rule))

    def _compute(self, rule: str, operands: Sequence[object]) -> Operation | None:
        """Arithmetic on numbers and formulas. None if the rule must see the operands itself."""
        host, derived = self._host, self._derived
        parts: list[Hashable] = [rule]
        formulas: list[Value] = []
        for operand in operands:
            if type(operand) is int:
                parts.append(operand)
                formulas.append(operand)
            elif isinstance(operand, ScalarSymbol) and operand._host is host:
                ref = operand._ref
                formula = host.formula(ref)
                if not isinstance(formula, _NUMBERS):
                    return None
                parts.append(ref if ref.path else ref.name)
                formulas.append(formula)
            elif type(operand) is float or type(operand) is bool:
                parts.append(_Literal(operand, repr(operand)))
                formulas.append(operand)
            else:
                return None
        key = tuple(parts)
        shared = self.shared.get(key)
        if shared is not None and shared.label in derived.values:
            return shared
        name, function = _ARITHMETIC[rule]
        divisor = divisor_in(name, formulas) if name in DIVISIONS else 1
        try:
            result = function(*formulas)
        except LimitError:
            return None
        output = derived.unused_name(name)
        derived.values[output] = result
        operation = self.shared[key] = derived.makers[output] = ArithmeticOperation(
            host, key, output
        )
        if type(divisor) is not int or self.divisions.conditions:
            self._follow_divisions(output, name, operands, formulas, divisor)
        return operation

    def _apply(self, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]) -> Operation:
        with self._host.history.operation():
            kernel, inputs = self.kernel_for(rule, args, kwargs)
            is_scalar = SCALAR in rule.tags
            shared = self.shared.get((kernel, *inputs))
            if shared is not None and self.is_live(shared):
                return shared
            if is_on_symbols(kernel):
                operation = self._on_symbols(kernel, inputs, args)
            else:
                for name in self.divisions.conditions.keys() & inputs:
                    self.require_defined(self.divisions.conditions[name])
                operation = self._step(kernel, inputs, rule.name in _QUESTIONS)
            if is_scalar:
                self.shared[kernel, *inputs] = operation
            return operation

    def _on_symbols(
        self, kernel: RuleKernel, inputs: list[str], operands: Sequence[object]
    ) -> StepOperation:
        formulas = [x._formula() if isinstance(x, Symbol) else x for x in operands]
        divisor = divisor_in(kernel.name, formulas)
        operation = self._step(kernel, inputs, kernel.rule.name not in _STATEMENTS)
        if self.divisions.conditions or isinstance(divisor, Expr):
            output = operation.step.outputs[0]
            self._follow_divisions(output, kernel.name, operands, formulas, divisor)
        return operation

    def _step(self, kernel: Kernel, inputs: list[str], may_derive: bool = False) -> StepOperation:
        """Append a step. With `may_derive`, one that turns out to have no effect is taken back."""
        graph = self._graph
        checkpoint = graph.checkpoint() if may_derive else None
        self._derived.record(inputs, graph)
        effects = graph.effects()
        step = graph.apply(kernel, inputs)
        call = graph.calls[-1]
        if checkpoint is None or graph.effects() != effects or call.notes or call.needs:
            return self._of(step, call.attrs)
        if not all(map(_is_formula, call.outputs)):
            return self._of(step, call.attrs)
        graph.restore(checkpoint)
        names = [self._derived.unused_name(kernel.name.rpartition("::")[2]) for _ in call.outputs]
        operation = self._of(Step(kernel, inputs, names, names[0]), call.attrs)
        self._derived.values.update(zip(names, call.outputs, strict=True))
        self._derived.makers.update(dict.fromkeys(names, operation))
        return operation

    def append_named(self, rule: str, args: Sequence[object], name: str) -> None:
        """Append a built-in rule's step whose one output has this name."""
        kernel, inputs = self.kernel_for(BUILT_IN[rule], args, {})
        self._derived.record(inputs, self._graph)
        self._graph.extend([Step(kernel, inputs, [name], name)])

    def adopt_derived(
        self, name: str, value: Value, step: Step | None, undefined: Cond | None
    ) -> None:
        """Take in a derived value that was stored with a symbol, after those that it comes from."""
        self._derived.values[name] = value
        if step is not None:
            self._derived.makers[name] = self._of(step, {})
        if undefined is not None:
            self.divisions.conditions[name] = undefined

    def repeat(self, kernel: Kernel, inputs: Sequence[object]) -> Operation:
        """Apply a step's kernel to other inputs."""
        if isinstance(kernel, RuleKernel):
            given = iter(inputs)
            args, kwargs = map_arguments(
                (kernel.args, kernel.kwargs), lambda x: next(given) if kernel.is_input(x) else x
            )
            if is_on_symbols(kernel):
                return self.build(kernel.rule.name, args, kwargs)
            return self._apply(kernel.rule, args, kwargs)
        with self._host.history.operation():
            return self._step(kernel, ["" if x is None else self.name_of(x) for x in inputs])

    # Arguments

    def kernel_for(
        self, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[RuleKernel, list[str]]:
        """A kernel with a `Slot` for each operand, and the names of the values that fill them."""
        slots: dict[str, int] = {}
        arguments = self._argument((tuple(args), dict(kwargs)), slots, SCALAR in rule.tags)
        if not rule.is_built_in:  # A user's rule is run each time, as one who writes it expects.
            return RuleKernel(rule, *arguments), list(slots)
        key = id(rule), sharing_key(arguments)
        if key not in self._kernels:
            self._kernels[key] = RuleKernel(rule, *arguments)
        return self._kernels[key], list(slots)

    def _argument(self, argument: object, slots: dict[str, int], scalar: bool) -> Value:
        if isinstance(argument, Operand):
            if argument._host is self._host:
                name, path = argument._current()._ref
                self._host.formula(argument._ref)  # It may have been taken back.
                return Slot(slots.setdefault(name, len(slots)), path)
            host_of((argument,), self._host)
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

    def name_of(self, operand: object) -> str:
        """The name of a whole value that is this operand, which is made if there is none."""
        host_of((operand,), self._host)
        if isinstance(operand, Operand) and operand._host and not operand._ref.path:
            return operand._current()._ref.name
        identity = self._apply(BUILT_IN[ON_SYMBOLS + "identity"], (operand,), {})
        assert isinstance(identity, StepOperation)
        return identity.step.outputs[0]

    # Division by zero

    def undefined_when(self, operand: object) -> Truth:
        """The condition under which any symbol in this divides by zero."""
        if isinstance(operand, ScalarSymbol):
            return self.divisions.conditions.get(operand._ref.name, False)
        slots: dict[str, int] = {}
        self._argument(operand, slots, True)
        return self.divisions.any_of(slots)

    def require_defined(self, undefined: Truth) -> None:
        if undefined is not False and self._host.cases.prove(undefined) is not False:
            kernel = RuleKernel(BUILT_IN[ON_SYMBOLS + "divisor"], (Slot(0),), {})
            self._step(kernel, [self._derived.name_of(undefined)])

    def _follow_divisions(
        self,
        output: str,
        name: str,
        operands: Sequence[object],
        formulas: list[Value],
        divisor: Value,
    ) -> None:
        parts = [self.undefined_when(operand) for operand in operands]
        if isinstance(divisor, Expr) or any(part is not False for part in parts):
            self.divisions.note_operator(output, name, formulas, parts, divisor)

    # Looking

    def at(self, index: int) -> StepOperation:
        """The operation of a step in the graph."""
        step = self._graph.steps[index]
        derived = self._derived.makers.get(step.label)
        if isinstance(derived, StepOperation):
            return derived
        return self._of(step, self._graph.calls[index].attrs)

    def is_live(self, operation: StepOperation) -> bool:
        """False once it has been taken back."""
        if self._derived.makers.get(operation.label) is operation:
            return True
        if isinstance(operation, ArithmeticOperation):
            return False
        index = self._graph.producer(next(filter(None, operation.step.outputs), ""))
        return index is not None and self._graph.steps[index] is operation.step

    def _of(self, step: Step, worked_out: Mapping[str, object]) -> StepOperation:
        if id(step) not in self.by_step:
            self.by_step[id(step)] = StepOperation(self._host, step, worked_out)
        return self.by_step[id(step)]

    def maker_of(self, name: str) -> Operation | None:
        derived = self._derived.makers.get(name)
        if isinstance(derived, Operation):
            return self._take(derived)
        index = self._graph.producer(name)
        return None if index is None else self.at(index)

    def _take(self, operation: Operation) -> Operation:
        if isinstance(operation, StepOperation) and operation.label in self._derived.makers:
            self.taken[operation.label] = operation
        return operation

    def listed(self) -> list[Operation]:
        steps = [self.at(index) for index in range(len(self._graph.steps))]
        return [*steps, *(op for name, op in self.taken.items() if self._is_apart(name))]

    def _is_apart(self, name: str) -> bool:
        return name in self._derived.values and name not in self._graph.values


def _is_formula(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_formula, value))
    return isinstance(value, Expr | int | float | str) and not isinstance(value, Pending)
