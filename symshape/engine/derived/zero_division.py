"""When a symbol divides by zero. Its formula cannot tell, as `n // n` is spelled 1."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

from symshape.algebra import Cond, Expr, Truth, all_of, any_of, choose, negate, parts_of
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.ir import Node, Ref
from symshape.engine.ir.rule_op import RuleOp, Slot, is_on_symbols, map_arguments
from symshape.engine.ir.types import Value
from symshape.engine.scalars import divisor_in
from symshape.symbols import DivisionError


class ZeroDivisions:
    """For each symbol that may divide by zero, by name, the condition under which it does."""

    def __init__(self) -> None:
        self.conditions: dict[str, Cond] = {}

    def any_of(self, names: Iterable[str]) -> Truth:
        return any_of(self.conditions.get(name, False) for name in names)

    def note_formula(self, name: str, formula: Value) -> None:
        if isinstance(formula, Expr) and formula.args:
            self._note(name, undefined_when(formula))

    def note_operator(
        self, name: str, operator: str, operands: list[Value], parts: list[Truth], divisor: Value
    ) -> None:
        self._note(name, _undefined_after(operator, operands, parts, divisor))

    def note_node(self, node: Node, value_of: Callable[[Ref], Value]) -> None:
        """For an operator on symbols whose inputs have been noted."""
        op = node.op
        if not (isinstance(op, RuleOp) and is_on_symbols(op) and node.outputs):
            return

        def formula(leaf: object) -> Value:
            return value_of(Ref(node.inputs[leaf.index], leaf.path)) if type(leaf) is Slot else leaf

        operands = [map_arguments(argument, formula) for argument in op.args]
        slots = ([x for x in op.inputs_in(arg) if type(x) is Slot] for arg in op.args)
        parts = [self.any_of(node.inputs[slot.index] for slot in each) for each in slots]
        with suppress(DivisionError):  # The result is then a fault that says so.
            divisor = divisor_in(op.name, operands)
            self.note_operator(node.outputs[0], op.name, operands, parts, divisor)

    def _note(self, name: str, undefined: Truth) -> None:
        if isinstance(undefined, Cond):
            self.conditions[name] = undefined


def _undefined_after(
    operator: str, operands: list[Value], parts: list[Truth], divisor: Value
) -> Truth:
    """When an operator's result divides by zero, given in `parts` when each operand does."""
    if operator in ("select", "fselect"):
        parts = [parts[0], choose(operands[0], *parts[1:])]
    if isinstance(divisor, Expr) and divisor.op == "real":
        (divisor,) = divisor.args
    return any_of([*parts, isinstance(divisor, Expr) and OPERATORS["eq"](divisor, 0)])


def undefined_when(formula: Value) -> Truth:
    """For a formula that came whole, as from text. `and` and `or` guard as they do in Python."""
    found: dict[object, Truth] = {}
    for node in parts_of([formula]):
        parts = [found.get(arg, False) for arg in node.args]
        divisor = node.args[1] if node.op in ("floordiv", "fdiv", "ratio") else 1
        found[node] = _undefined_after(node.op, list(node.args), parts, divisor)
        if node.op in ("and", "or"):
            guards = [arg for arg, part in zip(node.args, parts, strict=True) if part is False]
            found[node] &= all_of(guards if node.op == "and" else map(negate, guards))
    return found.get(formula, False)
