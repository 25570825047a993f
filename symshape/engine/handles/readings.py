"""`Readings`: what a symbol's formula is after all that was learned, and what its value is now."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from symshape.algebra import Expr, ShapeError, evaluate, text
from symshape.engine.ir.rule_kernel import part_of
from symshape.engine.ir.types import TensorType, Value, map_formulas
from symshape.engine.update.binding import Binding, number_for
from symshape.symbols import ANY, Pending, Ref
from symshape.symbols.arithmetic import DivisionError
from symshape.symbols.base import kind_of

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace

Key = TypeVar("Key")
Data = TypeVar("Data")


class Readings:
    """Hands out formulas and values. Only a tensor's own dims may rest on an assumed case."""

    def __init__(self, host: Workspace) -> None:
        self._host = host

    def settled(self, ref: Ref) -> Value:
        """The value under all that has been learned since it was built."""
        host = self._host
        value = host.formula(ref)
        if ref.path and host.graph.outputs is not None:  # A finished model: one size, one spelling.
            return host.state.summary.value(value)
        short = map_formulas(value, host.facts.simplify if ref.path else host.cases.simplified)
        if isinstance(short, int | float) and host.cases.assumed and self._is_in_doubt(ref):
            return Pending(kind_of(short))
        return short

    def _is_in_doubt(self, ref: Ref) -> bool:
        """Whether a computed scalar may be other than its formula where a size is zero."""
        formula = self._host.formula(ref)
        is_scalar = not ref.path and isinstance(formula, Expr | int | float)
        return is_scalar and not self._host.cases.are_equal(ref, formula)

    def key(self, ref: Ref) -> Hashable:
        """What a symbol hashes by: equal only for values that are proven equal."""
        host = self._host
        value = host.formula(ref)
        is_computed = ref.name in host.derived.makers or host.graph.producer(ref.name) is not None
        # Under an assumption, two results that are spelled alike may still differ.
        if isinstance(value, Pending) or (host.cases.assumed and is_computed):
            return id(host), ref
        return cast(Hashable, value)

    def read(self, ref: Ref) -> Any:
        """The value after the last update, with ANY for what is not known."""
        host = self._host
        formula = host.formula(ref)
        values, known = host.state.current(lambda: host.sources(ref.name))
        undefined = host.operations.divisions.conditions.get(ref.name)
        if undefined is not None and evaluate(undefined, known):
            shown = text(formula) if isinstance(formula, Expr) else ref.name
            raise DivisionError(f"{text(undefined)}, so {shown} divides by zero")
        if not ref.path and host.cases.assumed:
            is_open = any(evaluate(assumption, known) is None for assumption in host.cases.assumed)
            if is_open and self._is_in_doubt(ref):
                return ANY
        is_replayed = values is not host.graph.values
        simplify = host.facts.simplify if ref.path else host.cases.simplified

        def concrete(value: Value) -> Any:
            if isinstance(value, tuple):
                return tuple(map(concrete, value))
            if isinstance(value, Expr):
                number = evaluate(value, known)
                if number is None and not is_replayed:  # Facts may rid it of an open variable.
                    number = evaluate(simplify(value), known)
                if number is None and not ref.path and value.variables <= known.keys():
                    raise DivisionError(f"{value} divides by zero, or rounds what is not finite")
                return ANY if number is None else number
            if isinstance(value, Pending) and value.fault:
                raise ShapeError(value.fault)
            return ANY if isinstance(value, Pending | TensorType) else value

        return concrete(part_of(host.derived.computed_from(values, ref.name), ref.path))

    def assign(self, values: Iterable[tuple[Ref, object]]) -> None:
        """Update variables, all or none."""
        graph, changes = self._host.graph, Binding()
        for ref, data in values:
            if ref.path == ("shape",) and isinstance(graph.values.get(ref.name), TensorType):
                shape = Binding.read({ref.name: data}, {}, graph.values, {}).shapes[ref.name]
                _set_once(changes.shapes, ref.name, shape)
            elif isinstance(graph.inputs.get(ref.name), Pending):
                _set_once(changes.contents, ref.name, data)
            else:
                variable = self._host.variable_at(ref)
                _set_once(changes.scalars, variable, number_for(variable, data))
        self._host.state.update(changes)


def _set_once(table: dict[Key, Data], target: Key, data: Data) -> None:
    if target in table and table[target] != data:
        raise ShapeError(f"{target} cannot be both {table[target]} and {data}")
    table[target] = data
