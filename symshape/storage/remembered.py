"""What a user's rule gave, for a process that loads the graph without having that rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from symshape.algebra import Cond
from symshape.engine.ir.context import Context
from symshape.engine.ir.replay import Recipe
from symshape.engine.ir.steps import Kernel, Requirement, RequirementKind, Step
from symshape.engine.ir.types import TensorType, Value, map_formulas, variables_in


@frozen(eq=False)
class RememberedKernel(Kernel):
    """A kernel with what it once made of some inputs, which serves if its rule is now missing."""

    plain: Kernel
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    conditions: tuple[tuple[Cond, RequirementKind], ...]

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.plain.attrs

    def infer(self, op: Context, *inputs: Value) -> Value:
        is_same = [_parts(op, x) for x in inputs] == [_parts(op, x) for x in self.inputs]
        assumed = ((c, kind) for c, kind in self.conditions if kind == "case" or kind == "limit")
        if not is_same or not all(op.assume(condition, kind) for condition, kind in assumed):
            return self.plain.infer(op, *inputs)
        for condition, kind in self.conditions:
            op.require(condition, kind=kind)
        return list(self.outputs)

    def fallback(self, op: Context, *inputs: Value) -> Value:
        return self.plain.fallback(op, *inputs)


def _parts(op: Context, value: Value) -> object:
    short = map_formulas(value, op.simplify)
    return (short.dims, str(short.dtype), short.values) if isinstance(short, TensorType) else short


def rule_of(kernel: Kernel) -> object:
    return getattr(getattr(kernel, "operator", kernel), "rule", None)


def remembering(
    recipe: Recipe,
    values: Mapping[str, Value],
    requirements: Sequence[Requirement],
    indices: Sequence[int],
) -> Recipe:
    """With what the steps at these indices gave, unless they made variables of their own."""
    stated: dict[int, list[tuple[Cond, RequirementKind]]] = {index: [] for index in indices}
    for requirement in requirements:
        stated.get(requirement.step, []).append((requirement.condition, requirement.kind))
    steps = list(recipe.steps)
    for index in indices:
        step = steps[index]
        inputs = tuple([values[name] for name in step.inputs])
        outputs = tuple([values[name] for name in step.outputs])
        made = {v for v in variables_in(outputs) if v.role != "dim"} - {*variables_in(inputs)}
        if not made:
            kernel = RememberedKernel(step.kernel, inputs, outputs, tuple(stated[index]))
            steps[index] = step._replace(kernel=kernel)
    return evolve(recipe, steps=steps)


def with_rules_at_hand(recipe: Recipe) -> Recipe:
    """Each remembered step whose rule exists gets its own kernel back."""

    def preferred(step: Step) -> Step:
        kernel = step.kernel
        if isinstance(kernel, RememberedKernel) and rule_of(kernel.plain) is not None:
            return step._replace(kernel=kernel.plain)
        return step

    return evolve(recipe, steps=[*map(preferred, recipe.steps)])
