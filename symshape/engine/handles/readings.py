"""`Readings`: what a symbol's formula is after all that was learned, and what its value is now."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar, cast

from symshape.algebra import Expr, ShapeError, Variable, evaluate, text
from symshape.engine.ir import Opaque, Ref, kind_of
from symshape.engine.ir.rule_op import part_of
from symshape.engine.ir.types import TensorType, Value, map_formulas
from symshape.engine.update.binding import Binding, number_for, shape_of
from symshape.engine.update.state import View
from symshape.symbols import ANY, DivisionError

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace

Key = TypeVar("Key")
Data = TypeVar("Data")


class Readings:
    """Hands out formulas and values. Only `settled`, which is for printing, may rest on a case."""

    def __init__(self, host: Workspace) -> None:
        self._host = host

    # Formulas

    def settled(self, ref: Ref) -> Value:
        """The value as it is printed: under all that has been learned since it was built."""
        host = self._host
        value = host.formula(ref)
        if ref.path and host.graph.outputs is not None:  # A finished model: one size, one spelling.
            return host.state.summary.value(value)
        if ref.path or host.cases.is_marked(ref):
            return map_formulas(value, host.facts.simplify)
        short = map_formulas(value, host.cases.simplified)
        if isinstance(short, int | float) and host.cases.rests_on(ref):
            return short if host.cases.are_equal(ref, short) else Opaque(kind_of(short))
        return short

    def exact(self, ref: Ref) -> Value:
        """The value for all legal sizes. What has none is a Pending, or of unknown rank."""
        host = self._host
        value = host.formula(ref)
        if not host.cases.assumed:
            return self.settled(ref)
        if isinstance(value, TensorType):
            return self._exact_type(ref, value)
        if not isinstance(value, tuple):
            return host.cases.exact(ref)
        if not self.keeps_length(ref, len(value)):
            return Opaque("list")
        return tuple(self.exact(Ref(ref.name, (*ref.path, i))) for i in range(len(value)))

    def _exact_type(self, ref: Ref, tensor: TensorType) -> TensorType:
        def part(field: str) -> tuple[Value, ...] | None:
            items = self.exact(Ref(ref.name, (*ref.path, field)))
            return None if Opaque in (type(items), *map(type, items or ())) else items

        dims = None if tensor.dims is None else part("shape")
        is_fixed = dims is not None and all(isinstance(size, int) for size in dims)
        values = part("values") if is_fixed and tensor.values is not None else None
        return TensorType(dims, tensor.dtype, values)

    def keeps_length(self, ref: Ref, length: int) -> bool:
        """Whether a list is this long at all legal sizes."""
        cases = self._host.cases
        others = (case.formula(ref) for case in cases.extremes()) if cases.rests_on(ref) else ()
        return all(isinstance(items, tuple) and len(items) == length for items in others)

    def varies(self, ref: Ref) -> bool:
        """False only for what is the same at all legal sizes."""
        if isinstance(self.settled(ref), Expr | Opaque):
            return True
        return bool(self._host.cases.assumed) and isinstance(self.exact(ref), Expr | Opaque)

    def key(self, ref: Ref) -> Hashable:
        """What a symbol hashes by: equal only for values that are proven equal."""
        host = self._host
        value = host.formula(ref)
        # Under a case, two results that are spelled alike may still differ.
        if isinstance(value, Opaque) or host.cases.rests_on(ref):
            return id(host), ref
        return cast(Hashable, value)

    # Values

    def read(self, ref: Ref) -> Any:
        """The value after the last update, with ANY for what is not known."""
        host = self._host
        size = host.state.size_at(ref)
        if size is not None:
            return size
        formula = host.formula(ref)
        if isinstance(formula, Expr) and ref.name not in host.operations.divisions.conditions:
            number = host.state.number_of(formula)
            if number is not None:
                return number
        views = host.state.views(lambda: host.sources(ref.name))
        if not views:
            return self._constants(ref, formula)
        if len(views) == 1:
            return self._read_in(views[0], ref)
        return reduce(_agreed, (self._read_in(view, ref, is_alone=False) for view in views))

    def _constants(self, ref: Ref, formula: Value) -> object:
        """What is known before any update."""
        if isinstance(formula, tuple):
            if not self.keeps_length(ref, len(formula)):
                return ANY
            refs = (Ref(ref.name, (*ref.path, index)) for index in range(len(formula)))
            return tuple(map(self._constants, refs, formula))
        if isinstance(formula, Opaque) and formula.fault:
            raise ShapeError(formula.fault)
        value = self._host.facts.simplify(formula)
        if isinstance(value, Expr | Opaque | TensorType):
            return ANY
        is_sure = not self._host.cases.assumed or not isinstance(value, int | float)
        return value if is_sure or self._host.cases.are_equal(ref, value) else ANY

    def _read_in(self, view: View, ref: Ref, is_alone: bool = True) -> object:
        host, known = self._host, view.known
        if not view.is_usual and host.cases.is_marked(ref):
            return ANY
        undefined = host.operations.divisions.conditions.get(ref.name)
        if undefined is not None and evaluate(undefined, known):
            formula = host.formula(ref)
            shown = text(formula) if isinstance(formula, Expr) else ref.name
            raise DivisionError(f"{text(undefined)}, so {shown} divides by zero")

        def concrete(value: Value) -> object:
            if isinstance(value, tuple):
                return tuple(map(concrete, value))
            if isinstance(value, Expr):
                number = evaluate(value, known)
                if number is None and not value.variables <= known.keys():
                    number = evaluate(view.reduced(value), known)
                elif number is None and not ref.path:
                    raise DivisionError(f"{value} divides by zero, or rounds what is not finite")
                return ANY if number is None else number
            if isinstance(value, Opaque) and value.fault and is_alone:
                raise ShapeError(value.fault)
            return ANY if isinstance(value, Opaque | TensorType) else value

        try:
            return concrete(part_of(host.derived.computed_from(view.values, ref.name), ref.path))
        except (LookupError, TypeError):
            if view.is_usual:
                raise
            return ANY  # At these sizes the tensor has another rank, or no known elements.

    def assign(self, values: Iterable[tuple[Ref, object]]) -> None:
        """Update variables, all or none."""
        graph = self._host.graph
        scalars: dict[Variable, float] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        contents: dict[str, Value] = {}
        for ref, data in values:
            if ref.path == ("shape",) and isinstance(graph.values.get(ref.name), TensorType):
                _set_once(shapes, ref.name, shape_of(ref.name, data))
            elif isinstance(graph.inputs.get(ref.name), Opaque):
                _set_once(contents, ref.name, data)
            else:
                variable = self._host.variable_at(ref)
                _set_once(scalars, variable, number_for(variable, data))
        self._host.state.update(Binding(scalars, shapes, contents))


def _agreed(first: object, second: object) -> object:
    """What two readings have in common."""
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_agreed, first, second))
    return first if first == second else ANY


def _set_once(table: dict[Key, Data], target: Key, data: Data) -> None:
    if target in table and table[target] != data:
        raise ShapeError(f"{target} cannot be both {table[target]} and {data}")
    table[target] = data
