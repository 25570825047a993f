"""Why a request is illegal, and which sizes near it are legal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import dropwhile

from attrs import evolve

from symshape.algebra import (
    Expr,
    GuardError,
    ShapeError,
    Truth,
    Values,
    Var,
    Variable,
    all_of,
    conjuncts,
    eq,
    evaluate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.components import components
from symshape.algebra.projection import Projection
from symshape.algebra.solver import Solver
from symshape.codegen.lowering import Schedule
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.scope import facts_of
from symshape.engine.ir.types import (
    Element,
    TensorType,
    dims_in,
    map_formulas,
    shape_text,
    variables_in,
)
from symshape.engine.messages import joined_with_and
from symshape.engine.update.binding import Binding
from symshape.engine.update.checks import PREMISES, Check, interval_of
from symshape.engine.update.specialization import CompiledFunction, Observation

_ADVISED_DIMS = 4  # more would bury the message
_SHOWN_CONDITIONS = 4  # likewise
_SHOWN_BITS = 256  # Python refuses to print the longest integers, and nobody reads these


class Refusals:
    """Builds the error for a check that one request fails."""

    def __init__(
        self,
        function: CompiledFunction,
        observations: Sequence[Observation],
        known: Values,
        is_legal: Callable[[Binding], bool],
    ) -> None:
        """`is_legal` tests other sizes, beside the ranks and contents that the request gave."""
        self._function, self._specialization = function, function.specialization
        self._observations, self._known = observations, known
        self._is_legal = is_legal

    def of_check(self, check: Check) -> ShapeError:
        if check.position >= 0:
            condition = self._shape_condition(check.position)
            return ShapeError(self._of_shape(check.position), condition=condition)
        check = self._simplest(check)
        failing = [stated for stated in check.sources if self._breaks(stated.condition)]
        check = evolve(check, sources=tuple(failing) or check.sources)
        operands = self._operands(check)
        legend = Legend(
            [t.dims for t in operands], [check.condition], self._specialization.variables
        )
        given = self._given_text(variables_of(check.condition))
        verb = "break" if ", " in given else "breaks"
        lines = [f"{given} {verb}  {legend.formula(check.condition)}"]
        cause = check.cause(self._specialization.nodes, operands)
        for tensor in operands:
            cause = cause.replace(shape_text(tensor.dims), legend.shape(tensor.dims))
        lines += [cause, *(f"where {line}" for line in legend.lines())]
        return self._error(lines, check.condition, is_guard=check.kind == "guard")

    def _error(self, lines: list[str], condition: Truth, *, is_guard: bool) -> ShapeError:
        near = self._nearest(condition)
        if not is_guard and (advice := _advice(near)):
            lines = [*lines, f"nearest sizes that work: {advice}"]
        refusal = GuardError if is_guard else ShapeError
        found = {name: sizes for name, sizes in near.items() if sizes}
        return refusal("\n  ".join(lines), condition=text(condition), nearest=found)

    def of_projection(self, projection: Projection) -> ShapeError:
        """The error for given sizes that leave no legal value for the other variables."""
        specialization = self._specialization
        projection = self._before_guards(projection)
        parameters = {p: formula for _, formula, p in self._function.schedule.equations}
        conditions = [c for c in projection.conditions if parameters.keys().isdisjoint(c.variables)]
        given = {v for condition in projection.conditions for v in condition.variables}
        names = names_text(projection.open)
        shown = ", ".join(filter(None, (self._sizes_text(given), self._formulas_text(given))))
        lines = [f"{shown or 'this request'} leaves no legal value for {names}"]
        causes = {
            part: check
            for check in specialization.ordered_checks
            for part in conjuncts(check.condition)
        }
        stated = [evolve(causes[c], condition=c) for c in conditions if c in causes]
        stated.sort(key=lambda check: check.kind != "guard")
        lines += [check.in_words(specialization.nodes) for check in stated[:_SHOWN_CONDITIONS]]
        is_guard = any(check.kind == "guard" for check in stated)
        sizes = (eq(f, int(self._known[p])) for p, f in parameters.items() if p in given)
        return self._error(lines, all_of(conditions or sizes), is_guard=is_guard)

    def _before_guards(self, projection: Projection) -> Projection:
        """The conditions that rest on no guard, if they alone refuse the request. Else all."""
        checks, ranges = self._specialization.ordered_checks, self._specialization.ranges
        guarded = dropwhile(lambda check: check.kind != "guard", checks)
        later = {part for check in guarded for part in conjuncts(check.condition)}
        earlier = [condition for condition in projection.conditions if condition not in later]
        if 0 < len(earlier) < len(projection.conditions):
            known = self._function.schedule.known
            unguarded = Projection(earlier, known, lambda v: interval_of(v, ranges))
            if unguarded.exists(self._known) is False:
                return unguarded
        return projection

    def _shape_condition(self, position: int) -> str | None:
        formula, _, tensor = self._observations[position]
        dims = dims_in(self._specialization.declared(tensor)) or ()
        if formula not in dims:  # It is one of the elements.
            return None
        axes = [axis for axis, size in enumerate(dims) if size == formula]
        return " == ".join([*(f"{tensor}.shape[{axis}]" for axis in axes), text(formula)])

    def _of_shape(self, position: int) -> str:
        formula, number, tensor = self._observations[position]
        declared = shape_text(dims_in(self._specialization.declared(tensor)))
        message = f"{tensor!r} is {declared}, but was given {_shown(number)} for {text(formula)}"
        if not isinstance(formula, Expr):
            return message
        first = next(seen for seen in self._observations if seen.formula is formula)
        if first.number != number:
            origin = f" in {first.tensor!r}" if first.tensor else ""
            return f"{message}, which is {_shown(first.number)}{origin}"
        if formula.variables.isdisjoint(self._known):
            value = None
        else:
            value = evaluate(self._function.schedule.reduced(formula), self._known)
        if value is None:
            return f"{message}, which it cannot be beside the other sizes given"
        return f"{message}, which is {_shown(value)}"

    def _simplest(self, check: Check) -> Check:
        """The minimized constraint that fails. None can be used if a premise is broken."""
        if check.kind not in ("constraint", "size"):
            return check
        premises = (c for c in self._specialization.ordered_checks if c.kind in PREMISES)
        if any(self._breaks(premise.condition) for premise in premises):
            return check
        return next((c for c in self._specialization.checks if self._breaks(c.condition)), check)

    def _breaks(self, condition: Truth) -> bool:
        return evaluate(self._function.schedule.reduced(condition), self._known) is False

    def _given_text(self, variables: frozenset[Variable]) -> str:
        given = self._sizes_text(variables)
        if self._known.keys() >= variables:
            return given
        parameters = (parameter for _, _, parameter in self._function.schedule.equations)
        return ", ".join(filter(None, (given, self._formulas_text(parameters))))

    def _sizes_text(self, variables: Iterable[Variable]) -> str:
        declared = set(self._specialization.variables.values())
        return values_text(self._known, declared.intersection(variables))

    def _formulas_text(self, parameters: Iterable[Variable]) -> str:
        wanted = set(parameters)
        return ", ".join(
            f"{text(formula)} = {_shown(self._known[parameter])}"
            for _, formula, parameter in self._function.schedule.equations
            if parameter in wanted and not self._function.schedule.computes(formula)
        )

    def _operands(self, check: Check) -> list[TensorType]:
        """The inputs of the node that needs it, at the request's sizes."""
        if not check.sources:
            return []

        def shown(formula: Element) -> Element:
            value = evaluate(formula, self._known)
            # A size is negative only if an earlier node fails too.
            return value if value is not None and 0 <= value < 2**_SHOWN_BITS else formula

        node = self._specialization.nodes[check.sources[0].node]
        types = [self._specialization.values[name] for name in node.inputs]
        return [map_formulas(t.like(), shown) for t in types if isinstance(t, TensorType)]

    def _nearest(self, condition: Truth) -> dict[str, list[int]]:
        # A variable that only a constraint determines is not held fixed, but follows the others.
        observed = Schedule(self._function.observed).known
        given = {
            v: self._known[v]
            for v in self._specialization.variables.values()
            if v in observed and self._known[v] is not None
        }
        sizes = [v for v in variables_of(condition) if isinstance(v, Var) and not v.boolean]
        sizes = [v for v in sizes if v in given]
        return {
            variable.name: self._neighbours(variable, given)
            for variable in sorted(sizes, key=str)[:_ADVISED_DIMS]
        }

    def _neighbours(self, variable: Var, given: Mapping[Variable, int | float]) -> list[int]:
        """The closest sizes below and above that meet all conditions on it, the rest held fixed."""
        specialization, ranges = self._specialization, self._specialization.ranges
        others = {v: n for v, n in given.items() if v is not variable}
        free = {variable, *(v for v in ranges if v.role == "dim" and v not in others)}
        implicit = (c for c in specialization.ordered_checks if c.kind in ("size", "finite"))
        checks = (*specialization.assumptions, *specialization.checks, *implicit)
        related = (c.condition for c in checks if not free.isdisjoint(variables_of(c.condition)))
        parts = [part for condition in related for part in conjuncts(substitute(condition, others))]
        if False in parts:  # The other sizes break a condition whatever this one is.
            return []
        members: list[Var | Truth] = [variable, *(p for p in parts if variables_of(p) <= free)]
        tied = next(group for group in components(members, variables_of) if variable in group)
        conditions = [member for member in tied if not isinstance(member, Var)]
        variables = free.intersection(variables_in(tuple(tied)))
        facts = facts_of({v: ranges[v] for v in ranges if v in variables}).given_all(conditions)
        if facts is None:
            return []
        solver = Solver.from_facts(facts, [variable])
        sizes = solver.neighbours(variable, int(given[variable]))
        # These conditions are not all if a dim is open, a rule waits, or a fact is taken as given.
        if len(variables) > 1 or specialization.awaited or specialization.graph.premises:
            return [size for size in sizes if self._is_legal(Binding({**given, variable: size}))]
        return sizes


def _advice(near: dict[str, list[int]]) -> str:
    shown = {name: [*map(_shown, sizes)] for name, sizes in near.items() if sizes}
    return "; ".join(
        f"{name} = {' or '.join(sizes)}" if len(near) > 1 else ", ".join(sizes)
        for name, sizes in shown.items()
    )


def _shown(number: int | float) -> str:
    if isinstance(number, int) and number.bit_length() > _SHOWN_BITS:
        return f"about {'-' if number < 0 else ''}2**{number.bit_length() - 1}"
    return str(number)


def names_text(variables: Sequence[Variable]) -> str:
    return joined_with_and([variable.name for variable in variables], _ADVISED_DIMS)


def values_text(known: Values, variables: Iterable[Variable]) -> str:
    given = sorted((v for v in variables if known.get(v) is not None), key=lambda v: v.key)
    return ", ".join(
        f"{v.name} = {bool(known[v]) if v.boolean and known[v] in (0, 1) else _shown(known[v])}"
        for v in given
    )
