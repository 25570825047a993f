"""`Readings`: a value's formula under all that has been learned, and its current number."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import TypeAlias

from symshape.algebra import Expr, Scalar, ShapeError, Variable, evaluate, text
from symshape.engine.cases import Cases
from symshape.engine.derived import DivisionError
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import (
    ANY,
    NoValue,
    Opaque,
    Ref,
    TensorType,
    Value,
    are_dims,
    are_ints,
    kind_of,
    map_formulas,
    variables_in,
)
from symshape.engine.update.state import CaseView, State

# Python data for a symbol, with ANY for each part that is not known.
Reading: TypeAlias = "int | float | str | NoValue | tuple[Reading, ...] | None"


class Readings:
    """Reads formulas and values. Only `printed` may depend on an assumed case."""

    def __init__(self, cases: Cases, state: State) -> None:
        self._graph, self._derived = cases.graph, cases.derived
        self._cases, self._state = cases, state

    # Formulas

    def printed(self, ref: Ref) -> Value:
        """The value as it is printed, simplified with all that was learned since it was built."""
        cases, value = self._cases, self._derived.formula(ref)
        if ref.path and self._graph.outputs is not None:
            return self._state.summary.value(value)  # In a whole model, equal sizes print alike.
        if ref.path or self._derived.is_usual_only(ref):
            return map_formulas(value, self._graph.facts.simplify)
        short = map_formulas(value, cases.simplified)
        if isinstance(short, int | float) and cases.depends_on_cases(ref):
            return short if cases.are_equal(ref, short) else Opaque(kind_of(short))
        return short

    def text(self, ref: Ref) -> str:
        """A value's formula as text, or its name if it has none."""
        value = self.printed(ref)
        if isinstance(value, tuple):
            return f"[{', '.join(self.text(ref.item(i)) for i in range(len(value)))}]"
        if isinstance(value, Expr | int | float):
            return text(value)
        return value if isinstance(value, str) else ".".join(map(str, (ref.name, *ref.path)))

    def abbreviated(self, ref: Ref) -> list[str]:
        """A formula or a shape with names for its long parts, then a line for each name."""
        value = self.printed(ref)
        if isinstance(value, Expr):
            legend = Legend([], [value], self._graph.variables)
            return [legend.formula(value), *legend.lines()]
        if isinstance(value, tuple) and are_dims(value):
            legend = Legend([value], [], self._graph.variables)
            return [legend.shape(value), *legend.lines()]
        return [""]

    def exact(self, ref: Ref) -> Value:
        """The value for all legal sizes. If there is none, it is `Opaque` or of unknown rank."""
        value = self._derived.formula(ref)
        if not self._cases.assumed:
            return self.printed(ref)
        if isinstance(value, TensorType):
            return self._exact_type(ref, value)
        if not isinstance(value, tuple):
            return self._cases.exact(ref)
        if not self.keeps_length(ref, len(value)):
            return Opaque("list")
        return tuple(self.exact(ref.item(index)) for index in range(len(value)))

    def _exact_type(self, ref: Ref, tensor: TensorType) -> TensorType:
        def part(field: str) -> Sequence[Scalar] | None:
            items = self.exact(ref.item(field))
            if not isinstance(items, tuple):
                return None
            scalars = [item for item in items if isinstance(item, Expr | int | float)]
            return scalars if len(scalars) == len(items) else None

        dims = None if tensor.dims is None else part("shape")
        if dims is None or not are_dims(dims):
            return TensorType(None, tensor.dtype)
        has_values = are_ints(dims) and tensor.values is not None
        return TensorType(dims, tensor.dtype, part("values") if has_values else None)

    def keeps_length(self, ref: Ref, length: int) -> bool:
        """Whether a list has this length at all legal sizes."""
        edge_cases = self._cases.edge_cases() if self._cases.depends_on_cases(ref) else ()
        others = (case.formula(ref) for case in edge_cases)
        return all(isinstance(items, tuple) and len(items) == length for items in others)

    def varies(self, ref: Ref) -> bool:
        """False only if the value is the same at all legal sizes."""
        if isinstance(self.printed(ref), Expr | Opaque):
            return True
        return bool(self._cases.assumed) and isinstance(self.exact(ref), Expr | Opaque)

    def key(self, ref: Ref) -> Hashable:
        """What a symbol hashes by. Two keys are equal only for values that are proven equal."""
        value = self._derived.formula(ref)
        # Two values with the same formula may still differ where an assumed case is broken.
        if isinstance(value, Opaque) or self._cases.depends_on_cases(ref):
            return id(self._derived), ref
        return value

    # Values

    def read(self, ref: Ref) -> Reading:
        """The value after the last update."""
        derived, solution = self._derived, self._state.usual_solution()
        if solution is not None and (size := solution.size_at(ref)) is not None:
            return size
        formula = derived.formula(ref)
        if solution is not None and isinstance(formula, Expr) and ref.name not in derived.divisions:
            number = evaluate(formula, solution.own_environment)
            if number is not None:
                return number
        views = self._state.views(lambda: self._sources(ref.name))
        if not views:
            return self._constant(ref, formula)
        if len(views) == 1:
            return self._read_in(views[0], ref)
        return reduce(_agreed, (self._read_in(view, ref, is_alone=False) for view in views))

    def _sources(self, name: str) -> list[str | Variable]:
        """The values of the graph and the variables that a value is computed from."""
        derived = self._derived
        found: list[str | Variable] = []
        for source in derived.sources(name):
            is_plain = source in derived.values and source not in derived.makers
            found += variables_in(derived.values[source]) if is_plain else [source]
        return found

    def _constant(self, ref: Ref, formula: Value) -> Reading:
        """What is known before any update."""
        if isinstance(formula, tuple):
            if not self.keeps_length(ref, len(formula)):
                return ANY
            return tuple(self._constant(ref.item(i), item) for i, item in enumerate(formula))
        if isinstance(formula, Opaque) and formula.fault:
            raise ShapeError(formula.fault)
        value = self._graph.facts.simplify(formula) if isinstance(formula, Expr) else formula
        if isinstance(value, int | float):
            return value if not self._cases.assumed or self._cases.are_equal(ref, value) else ANY
        return value if isinstance(value, str | None) else ANY

    def _read_in(self, view: CaseView, ref: Ref, is_alone: bool = True) -> Reading:
        derived, known = self._derived, view.known
        if not view.is_usual and derived.is_usual_only(ref):
            return ANY
        undefined = derived.divisions.get(ref.name)
        if undefined is not None and evaluate(undefined, known):
            formula = derived.formula(ref)
            shown = text(formula) if isinstance(formula, Expr) else ref.name
            raise DivisionError(f"{text(undefined)}, so {shown} divides by zero")

        def concrete(value: Value) -> Reading:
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
            return value if isinstance(value, int | float | str | None) else ANY

        if view.is_usual:
            return concrete(derived.formula(ref))
        try:
            return concrete(derived.computed_from(view.values, ref))
        except (LookupError, TypeError):
            return ANY  # At these sizes the tensor has another rank, or no known elements.


def _agreed(first: Reading, second: Reading) -> Reading:
    """What two readings have in common."""
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_agreed, first, second))
    return first if first == second else ANY
