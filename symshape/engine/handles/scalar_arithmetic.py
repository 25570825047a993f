"""The short way for arithmetic on symbols, which is most of what a compiler builds.

A result belongs to its symbol alone, and goes when that does. Keeping each one would cost more in
garbage collection than computing it. It gets a name among the derived values once one is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from symshape.algebra import Expr, LimitError
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.handles.node_operation import NodeOperation
from symshape.engine.ir import ON_SYMBOLS, Node, Ref
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.rule_op import RuleOp, Slot
from symshape.engine.ir.types import Value
from symshape.engine.scalars import DIVISIONS, divisor_in
from symshape.symbols import ScalarSymbol
from symshape.symbols.base import symbol_at

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace

# These state nothing and make no variable, so they need no context.
ARITHMETIC: dict[str, tuple[str, Callable[..., Value]]] = {
    ON_SYMBOLS + name: (name, OPERATORS[name]) for name in OPERATORS.keys() - {"pow", "select"}
}
_NUMBERS = (Expr, int, float)


class ArithmeticOperation(NodeOperation):
    """An operator on scalars. Each operand is another such operation, a `Ref` or a constant.

    `result` is right while `table` is the table of derived values, which a rewrite replaces.
    """

    _worked_out: Mapping[str, object] = MappingProxyType({})
    label = ""  # until it is named

    def __init__(self, host: Workspace, rule: str, operands: list[Any], result: Value) -> None:
        self._host, self.rule, self.operands = host, rule, operands
        self.result, self.table = result, host.derived.values

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.rule.removeprefix(ON_SYMBOLS)

    @property
    def outputs(self) -> tuple[Any, ...]:
        return (symbol_at(self._host, self, self.result),)

    @property
    def ref(self) -> Ref:
        """Its result among the derived values. A name that was taken back is given anew."""
        named = self._host.derived.values
        pending = [self]
        while self.label not in named:
            operation = pending[-1]
            sources = [x for x in operation.operands if type(x) is ArithmeticOperation]
            if unnamed := [source for source in sources if source.label not in named]:
                pending += unnamed
            elif pending.pop().label not in named:
                operation._take_a_name()
        return Ref(self.label)

    def _take_a_name(self) -> None:
        """That of an equal operation, if there is one."""
        host = self._host
        places = self._places = [
            x.ref if type(x) is ArithmeticOperation else x for x in self.operands
        ]
        derived, shared = host.derived, host.operations.shared
        # By their text, since 1, 1.0 and True differ, as do 0.0 and -0.0.
        key: Hashable = (self.rule, *[x if type(x) is Ref else repr(x) for x in places])
        vars(self).pop("node", None)
        if key in shared and derived.makers.get(shared[key].label) is shared[key]:
            self.label = shared[key].label
            return
        is_stale = self.table is not derived.values
        if is_stale:
            formulas = [host.formula(x) if type(x) is Ref else x for x in places]
            self.result, self.table = ARITHMETIC[self.rule][1](*formulas), derived.values
        self.label = derived.unused_name(self.name)
        derived.values[self.label] = self.result
        shared[key] = derived.makers[self.label] = self
        if is_stale:
            host.operations.divisions.note_node(self.node, host.formula)

    @cached_property
    def node(self) -> Node:  # type: ignore[override]
        if not self.label:
            self.label = self.ref.name
        inputs = list(dict.fromkeys(x.name for x in self._places if type(x) is Ref))
        args = [Slot(inputs.index(x.name), x.path) if type(x) is Ref else x for x in self._places]
        return Node(RuleOp(BUILT_IN[self.rule], tuple(args), {}), inputs, [self.label], self.label)


def compute(host: Workspace, rule: str, operands: Sequence[object]) -> ArithmeticOperation | None:
    """None if an operand is no number or formula, or the result too long: the rule knows more."""
    places: list[object] = []
    formulas: list[Value] = []
    for operand in operands:
        if type(operand) is int or type(operand) is float or type(operand) is bool:
            places.append(operand)
            formulas.append(operand)
        elif isinstance(operand, ScalarSymbol) and operand._host is host:
            place = operand._place
            if type(place) is ArithmeticOperation and place.table is host.derived.values:
                formula = place.result
            elif not isinstance(formula := host.formula(operand._ref), _NUMBERS):
                return None
            places.append(place)
            formulas.append(formula)
        else:
            return None
    name, function = ARITHMETIC[rule]
    divisor = divisor_in(name, formulas) if name in DIVISIONS else 1
    try:
        operation = ArithmeticOperation(host, rule, places, function(*formulas))
    except LimitError:
        return None
    if type(divisor) is not int or host.operations.divisions.conditions:
        host.operations.follow_divisions(operation.ref.name, name, operands, formulas, divisor)
    return operation
