"""`Dispatcher`: finds the variant that answers a binding, or the reason to refuse it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from attrs import evolve

from symshape.algebra import Cond, Expr, RealVar, ShapeError, conjuncts, eq, evaluate, negate
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.replay import Pins, Recipe
from symshape.engine.ir.steps import is_on_dims
from symshape.engine.ir.types import TensorType
from symshape.engine.update import refusals
from symshape.engine.update.binding import Binding
from symshape.engine.update.caches import BoundedCache
from symshape.engine.update.summary import Summary
from symshape.engine.update.variant import Variant
from symshape.runtime.lowering import Routine

MAX_VARIANTS = 32
MAX_DETOURS = 4  # after that many, every variable is pinned


class Solution:
    """A legal binding's distinct shapes, and the values of its variables."""

    def __init__(
        self, variant: Variant, shapes: tuple[Any, ...], routine: Routine, numbers: list[float]
    ) -> None:
        self.variant, self.shapes = variant, shapes
        self.routine, self._numbers = routine, numbers

    @cached_property
    def environment(self) -> dict[Any, Any]:
        return self.routine.environment(self._numbers)


class Dispatcher:
    """Pure: safe in threads, picklable, and independent of later changes to the graph."""

    def __init__(self, graph: Graph, summary: Summary) -> None:
        self.root = Variant(graph, summary)
        self.recipe = Recipe.of(graph)
        self._variants: BoundedCache[Pins, Variant | str] = BoundedCache(MAX_VARIANTS)

    def solve(self, binding: Binding, explain: bool = True) -> Solution:
        """Raises ShapeError for an illegal binding; `explain` adds the nearest legal sizes."""
        pins = self._pins_for(binding, self.root.wanted)
        variant = self._variant(pins, {}) if pins.ranks or pins.contents else self.root
        if binding.contents and not variant.wanted <= self.root.wanted:  # seen only at this rank
            pins = self._pins_for(binding, self.root.wanted | variant.wanted)
            variant = self._variant(pins, {})
        detours = 0
        while True:
            observations = variant.observe(binding)
            routine, run = variant.entry(tuple([seen.formula for seen in observations]))
            numbers = [seen.number for seen in observations]
            shapes = run(*numbers)
            if shapes is not None:
                return Solution(variant, shapes, routine, numbers)
            known = routine.environment(numbers)
            refusals.check_inputs(variant, routine, observations, known, explain)
            broken = [
                a.condition for a in variant.assumptions if evaluate(a.condition, known) is False
            ]
            if not broken:
                refusals.check_constraints(variant, known, explain)
            decided = {f: evaluate(f, known) for f in variant.awaited if routine.computes(f)}
            outcomes = dict.fromkeys(broken, False) or decided
            detours += 1
            if detours > 2 * MAX_DETOURS or not outcomes or None in outcomes.values():
                raise ShapeError(f"{refusals.values_text(known)} leaves a formula without a value")
            fewest = _pin_outcomes(pins, outcomes, known) if detours < MAX_DETOURS else None
            # A failed replay may rest on an assumption of its own, so only real sizes can refuse.
            if fewest is None or isinstance(self._variants.get(fewest, self._replay), str):
                bound = [variable for variable in variant.variables.values() if variable in known]
                pins = _pin_values(pins, bound, known)
            else:
                pins = fewest
            variant = self._variant(pins, known)

    def _pins_for(self, binding: Binding, wanted: frozenset[str]) -> Pins:
        inputs = self.root.inputs
        ranks = [
            (name, len(shape))
            for name, shape in binding.shapes.items()
            if name in inputs and inputs[name].dims is None
        ]
        contents = [
            (name, repr(value), value)
            for name, value in binding.contents.items()
            if name in wanted or not isinstance(inputs[name], TensorType)
        ]
        return Pins(tuple(sorted(ranks)), tuple(sorted(contents)))

    def _variant(self, pins: Pins, known: dict[Any, Any]) -> Variant:
        variant = self._variants.get(pins, self._replay)
        if isinstance(variant, str):
            given = refusals.values_text(known)
            raise ShapeError(f"with {given}: {variant}" if given else variant)
        return variant

    def _replay(self, pins: Pins) -> Variant | str:
        try:
            return Variant(self.recipe.replay(pins))
        except (ShapeError, IndexError) as error:
            return str(error)


def _pin_values(pins: Pins, variables: list[Any], known: dict[Any, Any]) -> Pins:
    values = dict(pins.values) | {variable: known[variable] for variable in variables}
    return evolve(pins, values=tuple(sorted(values.items(), key=lambda item: item[0].key)))


def _pin_outcomes(pins: Pins, outcomes: dict[Any, Any], known: dict[Any, Any]) -> Pins:
    """Pin as little as will do, so that the variant serves other bindings too."""
    conditions = list(pins.conditions)
    variables: list[Expr] = []
    for formula, outcome in outcomes.items():
        if isinstance(outcome, float) or any(isinstance(v, RealVar) for v in formula.variables):
            variables += formula.variables
            continue
        is_condition = isinstance(formula, Cond)
        fact = (formula if outcome else negate(formula)) if is_condition else eq(formula, outcome)
        if is_on_dims(fact):
            conditions += [part for part in conjuncts(fact) if isinstance(part, Cond)]
        else:
            variables += formula.variables
    pins = evolve(pins, conditions=tuple(conditions))
    return _pin_values(pins, [variable for variable in variables if variable in known], known)
