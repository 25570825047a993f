"""Why a binding is illegal, and which sizes near it are not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from symshape.algebra import (
    Expr,
    Facts,
    RealVar,
    ShapeError,
    Truth,
    Var,
    conjuncts,
    evaluate,
    substitute,
    text,
    variables_of,
)
from symshape.engine.ir.steps import describe
from symshape.engine.ir.types import TensorType, map_formulas, shape_text
from symshape.engine.update.summary import Check
from symshape.engine.update.variant import Observation, Variant
from symshape.runtime.lowering import Routine

MAX_SEARCH = 1024  # sizes tried in each direction


def values_text(known: dict[Any, Any], variables: Iterable[Any] | None = None) -> str:
    if variables is None:
        variables = [v for v in known if isinstance(v, Var | RealVar) and v.role != "unknown"]
    ordered = sorted((v for v in variables if v in known), key=lambda variable: variable.key)
    return ", ".join(f"{variable.name} = {known[variable]}" for variable in ordered)


def check_inputs(
    variant: Variant,
    routine: Routine,
    observations: Sequence[Observation],
    known: dict[Any, Any],
    explain: bool,
) -> None:
    """Refuse sizes that contradict each other or their declared ranges."""
    for position, agreement in routine.agreements:
        if evaluate(agreement, known) is False:
            formula, number, tensor = observations[position]
            declared = shape_text(variant.declared(tensor).dims)
            message = f"{tensor!r} is {declared}, but was given {number} for {text(formula)}"
            if isinstance(formula, Expr):
                message += f", which is {evaluate(formula, known)}{_origin(formula, observations)}"
            raise ShapeError(message)
    for variable, condition in variant.range_conditions(routine):
        if evaluate(condition, known) is False:
            cause = f"declared for {variable.name}"
            raise ShapeError(_message(variant, condition, cause, known, explain))


def _origin(formula: Expr, observations: Sequence[Observation]) -> str:
    source = next((seen.tensor for seen in observations if seen.formula is formula), "")
    return f" in {source!r}" if source and not formula.args else ""


def check_constraints(variant: Variant, known: dict[Any, Any], explain: bool) -> None:
    for check in variant.checks:
        if evaluate(check.condition, known) is False:
            cause = _cause(variant, check, known) if explain else ""
            raise ShapeError(_message(variant, check.condition, cause, known, explain))


def _cause(variant: Variant, check: Check, known: dict[Any, Any]) -> str:
    if check.kind == "declared":
        return "stated as a fact"
    failing = (need for need in check.sources if evaluate(need.condition, known) is False)
    kernel, inputs, outputs, label = variant.steps[next(failing, check.sources[0]).step]

    def shown(formula: Any) -> Any:
        value = evaluate(formula, known)
        return formula if value is None or value < 0 else value  # An earlier node fails too.

    types = [variant.values[name] for name in inputs]
    tensors = [map_formulas(t.like(), shown) for t in types if isinstance(t, TensorType)]
    verb = "a bound from" if check.kind == "bound" else "needed by"
    return f"{verb} {describe(kernel, label or outputs[0], tensors)}"


def _message(
    variant: Variant, condition: Truth, cause: str, known: dict[Any, Any], explain: bool
) -> str:
    variables = variables_of(condition)
    verb = "breaks" if len(variables) == 1 else "break"
    lines = [f"{values_text(known, variables)} {verb}  {text(condition)}", cause]
    integers = sorted((v for v in variables if isinstance(v, Var) and v in known), key=str)
    found = {v.name: nearest(variant, v, known) for v in integers[:4]} if explain else {}
    options = [
        f"{name} = {' or '.join(map(str, sizes))}" if len(found) > 1 else str(sizes)[1:-1]
        for name, sizes in found.items()
        if sizes
    ]
    if options:
        lines.append(f"nearest sizes that work: {'; '.join(options)}")
    return "\n  ".join(lines)


def nearest(variant: Variant, variable: Var, known: dict[Any, Any]) -> list[int]:
    """The closest sizes below and above that meet all conditions on it, the rest held fixed."""
    others = {v: n for v, n in known.items() if isinstance(v, Var | RealVar) and v is not variable}
    checks = (check.condition for check in (*variant.assumptions, *variant.checks))
    fixed = (substitute(c, others) for c in checks if variable in variables_of(c))
    conditions = [part for c in fixed for part in conjuncts(c) if variables_of(part) <= {variable}]
    facts = Facts()
    variant.ranges[variable].declare(facts, variable)
    for condition in conditions:
        if facts.prove(condition) is False:
            return []
        facts.add(condition)
    conditions += variant.ranges[variable].conditions(variable)
    low, high = facts.bounds(variable)
    stride, remainder = facts.congruence(variable)
    if not stride:
        stride, low, high = 1, remainder, remainder
    sizes = []
    size = known[variable]
    for start, direction in ((int(min(size - 1, high)), -1), (int(max(size + 1, low)), 1)):
        start += direction * (direction * (remainder - start) % stride)
        for candidate in range(start, start + direction * stride * MAX_SEARCH, direction * stride):
            if not low <= candidate <= high:
                break
            if all(evaluate(condition, {variable: candidate}) for condition in conditions):
                sizes.append(candidate)
                break
    return sizes
