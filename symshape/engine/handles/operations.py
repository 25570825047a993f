"""`Operations`: how `Operation.build` turns a rule and its arguments into a node."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from symshape.algebra import Cond, Expr, ShapeError, Truth
from symshape.engine.derived.zero_division import ZeroDivisions
from symshape.engine.handles.node_operation import NodeOperation
from symshape.engine.handles.scalar_arithmetic import ARITHMETIC, ArithmeticOperation, compute
from symshape.engine.ir import ON_SYMBOLS, Node, Op, Opaque
from symshape.engine.ir.registry import BUILT_IN, Rule
from symshape.engine.ir.rule_op import (
    SCALAR,
    RuleOp,
    Slot,
    is_on_symbols,
    map_arguments,
    sharing_key,
)
from symshape.engine.ir.types import TensorType, Value, map_formulas
from symshape.engine.scalars import divisor_in
from symshape.symbols import Operand, Operation, ScalarSymbol, Symbol
from symshape.symbols.host import host_of

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace

# Rules that only read, beside the operators on symbols. One that has no effect stays derived.
_QUESTIONS = {"numpy::size", "pad_with_ones", "slice_bounds", "to_bool", "to_int", "to_list"}
_STATEMENTS = {ON_SYMBOLS + name for name in ("assume", "divisor", "guard")}


class Operations:
    """Builds an engine's operations. Each node has one, and equal scalar nodes are built once."""

    def __init__(self, host: Workspace) -> None:
        self._host, self._graph, self._derived = host, host.graph, host.derived
        self.divisions = ZeroDivisions()
        self.shared: dict[Hashable, NodeOperation] = {}
        self.by_node: dict[int, NodeOperation] = {}  # by the node's id; each holds its node
        self.taken: dict[str, NodeOperation] = {}  # derived, but a user has asked for it
        self._ops: dict[Hashable, RuleOp] = {}

    # Building

    def build(
        self, rule: str | Rule, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Operation:
        if type(rule) is not str and isinstance(rule, Rule):
            return self._apply(rule, args, kwargs)
        if rule in ARITHMETIC and not kwargs:
            operation = compute(self._host, rule, args)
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

    def _apply(self, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]) -> Operation:
        with self._host.history.operation():
            op, inputs = self.op_for(rule, args, kwargs)
            shared = self.shared.get((op, *inputs))
            if shared is not None and self.is_live(shared):
                return shared
            if is_on_symbols(op):
                operation = self._on_symbols(op, inputs, args)
            else:
                for name in self.divisions.conditions.keys() & inputs:
                    self.require_defined(self.divisions.conditions[name])
                operation = self._node(op, inputs, rule.name in _QUESTIONS)
            if SCALAR in rule.tags or operation.label in self._derived.makers:
                self.shared[op, *inputs] = operation
            return operation

    def _on_symbols(
        self, op: RuleOp, inputs: list[str], operands: Sequence[object]
    ) -> NodeOperation:
        formulas = [x._formula() if isinstance(x, Symbol) else x for x in operands]
        divisor = divisor_in(op.name, formulas)
        operation = self._node(op, inputs, op.rule.name not in _STATEMENTS)
        if self.divisions.conditions or isinstance(divisor, Expr):
            output = operation.node.outputs[0]
            self.follow_divisions(output, op.name, operands, formulas, divisor)
        return operation

    def _node(self, op: Op, inputs: list[str], may_derive: bool = False) -> NodeOperation:
        """Append a node. With `may_derive`, one that turns out to have no effect is taken back."""
        graph = self._graph
        checkpoint = graph.checkpoint() if may_derive else None
        self._derived.record(inputs, graph)
        effects = graph.effects()
        try:
            node = graph.apply(op, inputs)
        except AttributeError as error:
            if not op.is_trusted:  # In a user's own rule, the traceback says more.
                raise
            raise TypeError(f"{op.name} cannot take these arguments: {error}") from error
        call = graph.calls[-1]
        if checkpoint is None or graph.effects() != effects or call.notes or call.needs:
            return self._of(node, call.attrs)
        if not all(map(_is_formula, call.outputs)):
            return self._of(node, call.attrs)
        graph.restore(checkpoint)
        names = [self._derived.unused_name(op.name.rpartition("::")[2]) for _ in call.outputs]
        operation = self._of(Node(op, inputs, names, names[0]), call.attrs)
        self._derived.values.update(zip(names, call.outputs, strict=True))
        self._derived.makers.update(dict.fromkeys(names, operation))
        return operation

    def append_named(self, rule: str, args: Sequence[object], name: str) -> None:
        """Append a built-in rule's node whose one output has this name."""
        op, inputs = self.op_for(BUILT_IN[rule], args, {})
        self._derived.record(inputs, self._graph)
        self._graph.extend([Node(op, inputs, [name], name)])

    def adopt_derived(
        self, name: str, value: Value, node: Node | None, undefined: Cond | None
    ) -> None:
        """Take in a derived value that was stored with a symbol, after those that it comes from."""
        self._derived.values[name] = value
        if node is not None:
            self._derived.makers[name] = self._of(node, {})
        if undefined is not None:
            self.divisions.conditions[name] = undefined

    def repeat(self, op: Op, inputs: Sequence[object]) -> Operation:
        """Apply a node's op to other inputs."""
        if isinstance(op, RuleOp):
            given = iter(inputs)
            args, kwargs = map_arguments(
                (op.args, op.kwargs), lambda x: next(given) if op.is_input(x) else x
            )
            if is_on_symbols(op):
                return self.build(op.rule.name, args, kwargs)
            return self._apply(op.rule, args, kwargs)
        with self._host.history.operation():
            return self._node(op, ["" if x is None else self.name_of(x) for x in inputs])

    # Arguments

    def op_for(
        self, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[RuleOp, list[str]]:
        """An op with a `Slot` for each operand, and the names of the values that fill them."""
        slots: dict[str, int] = {}
        arguments = self._argument((tuple(args), dict(kwargs)), slots, SCALAR in rule.tags)
        if not rule.is_built_in:  # A user's rule is run each time, as one who writes it expects.
            return RuleOp(rule, *arguments), list(slots)
        key = id(rule), sharing_key(arguments)
        if key not in self._ops:
            self._ops[key] = RuleOp(rule, *arguments)
        return self._ops[key], list(slots)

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
        if isinstance(argument, TensorType):
            return self.without_symbols(argument)
        if type(argument) in (tuple, list, slice, dict) or hasattr(type(argument), "_make"):
            return map_arguments(argument, lambda leaf: self._argument(leaf, slots, scalar))
        if scalar and isinstance(argument, np.generic):
            return argument.item()
        return TensorType.of(argument) if isinstance(argument, np.ndarray) else argument

    def without_symbols(self, value: Value) -> Value:
        """A type or a scalar as rules see it, with each symbol's formula in its place."""
        parts = (value.dims or ()) if isinstance(value, TensorType) else (value,)
        if not any(isinstance(part, Symbol) for part in parts):
            return value
        host_of(parts, self._host)
        return map_formulas(value, lambda x: x._formula() if isinstance(x, Symbol) else x)

    def name_of(self, operand: object) -> str:
        """The name of a whole value that is this operand, which is made if there is none."""
        host_of((operand,), self._host)
        if isinstance(operand, Operand) and operand._host and not operand._ref.path:
            return operand._current()._ref.name
        identity = self._apply(BUILT_IN[ON_SYMBOLS + "identity"], (operand,), {})
        assert isinstance(identity, NodeOperation)
        return identity.node.outputs[0]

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
            op = RuleOp(BUILT_IN[ON_SYMBOLS + "divisor"], (Slot(0),), {})
            self._node(op, [self._derived.name_of(undefined)])

    def follow_divisions(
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

    def follow_divisions_anew(self) -> None:
        """After the graph was built again, the same symbols may have other divisors."""
        divisions, derived = self.divisions, self._derived
        divisions.conditions = {}
        for name, value in (*self._graph.inputs.items(), *derived.values.items()):
            if name not in derived.makers:
                divisions.note_formula(name, value)
        for node in (*self._graph.nodes, *(maker.node for maker in derived.makers.values())):
            divisions.note_node(node, self._host.formula)

    # Looking

    def at(self, index: int) -> NodeOperation:
        """The operation of a node in the graph."""
        node = self._graph.nodes[index]
        derived = self._derived.makers.get(node.label)
        if isinstance(derived, NodeOperation):
            return derived
        return self._of(node, self._graph.calls[index].attrs)

    def is_live(self, operation: NodeOperation) -> bool:
        """False once it has been taken back."""
        if self._derived.makers.get(operation.label) is operation:
            return True
        if isinstance(operation, ArithmeticOperation):
            return False
        index = self._graph.producer(next(filter(None, operation.node.outputs), ""))
        return index is not None and self._graph.nodes[index] is operation.node

    def _of(self, node: Node, worked_out: Mapping[str, object]) -> NodeOperation:
        if id(node) not in self.by_node:
            self.by_node[id(node)] = NodeOperation(self._host, node, worked_out)
        return self.by_node[id(node)]

    def maker_of(self, name: str) -> Operation | None:
        derived = self._derived.makers.get(name)
        if isinstance(derived, Operation):
            return self._take(derived)
        index = self._graph.producer(name)
        return None if index is None else self.at(index)

    def _take(self, operation: Operation) -> Operation:
        if isinstance(operation, ArithmeticOperation):  # It may have an older twin.
            operation = cast(Operation, self._derived.makers[operation.ref.name])
        if isinstance(operation, NodeOperation) and operation.label in self._derived.makers:
            self.taken[operation.label] = operation
        return operation

    def listed(self) -> list[Operation]:
        nodes = [self.at(index) for index in range(len(self._graph.nodes))]
        return [*nodes, *(op for name, op in self.taken.items() if self._is_apart(name))]

    def _is_apart(self, name: str) -> bool:
        return name in self._derived.values and name not in self._graph.values


def _is_formula(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_formula, value))
    return isinstance(value, Expr | int | float | str) and not isinstance(value, Opaque)
