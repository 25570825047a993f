"""Why a request is illegal, and which sizes near it are legal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve

from symshape.algebra import (
    Expr,
    GuardError,
    RealVar,
    ShapeError,
    Truth,
    Values,
    Var,
    Variable,
    all_of,
    conjuncts,
    evaluate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.projection import Projection
from symshape.algebra.solver import Solver
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.scope import facts_of
from symshape.engine.ir.types import Element, TensorType, dims_in, map_formulas, shape_text
from symshape.engine.messages import joined_with_and
from symshape.engine.update.checks import PREMISES, Check
from symshape.engine.update.specialization import CompiledFunction, Observation, Specialization

_ADVISED_DIMS = 4  # more would bury the message
_SHOWN_CONDITIONS = 4  # likewise
_SHOWN_BITS = 256  # Python refuses to print the longest integers, and nobody reads these


class Refusals:
    """Builds the error for a check that one request fails."""

    def __init__(
        self, function: CompiledFunction, observations: Sequence[Observation], known: Values
    ) -> None:
        self._function, self._specialization = function, function.specialization
        self._observations, self._known = observations, known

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
        near = self._nearest(check.condition)
        if check.kind != "guard" and (advice := _advice(near)):
            lines.append(f"nearest sizes that work: {advice}")
        refusal = GuardError if check.kind == "guard" else ShapeError
        found = {name: sizes for name, sizes in near.items() if sizes}
        return refusal("\n  ".join(lines), condition=text(check.condition), nearest=found)

    def of_projection(self, projection: Projection) -> ShapeError:
        """The error for given sizes that leave no legal value for the other variables."""
        specialization = self._specialization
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
        refusal = GuardError if any(check.kind == "guard" for check in stated) else ShapeError
        return refusal("\n  ".join(lines), condition=text(all_of(conditions)))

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
        sizes = [v for v in variables_of(condition) if isinstance(v, Var) and not v.boolean]
        sizes = [v for v in sizes if v in self._known and v in self._specialization.ranges]
        return {
            variable.name: nearest(self._specialization, variable, self._known)
            for variable in sorted(sizes, key=str)[:_ADVISED_DIMS]
        }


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


def nearest(specialization: Specialization, variable: Var, known: Values) -> list[int]:
    """The closest sizes below and above that meet all conditions on it, the rest held fixed."""
    others = {
        v: n
        for v, n in known.items()
        if isinstance(v, Var | RealVar) and v is not variable and n is not None
    }
    checks = (check.condition for check in (*specialization.assumptions, *specialization.checks))
    fixed = (substitute(c, others) for c in checks if variable in variables_of(c))
    conditions = [part for c in fixed for part in conjuncts(c) if variables_of(part) <= {variable}]
    facts = facts_of({variable: specialization.ranges[variable]}).given_all(conditions)
    if facts is None:
        return []
    return Solver.from_facts(facts, [variable]).neighbours(variable, int(known[variable]))
