"""A variant as a `Module`: its checks in words, and its functions by dims and by inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from symshape.algebra import Expr, RealVar, ShapeError, Truth, Variable, text
from symshape.engine.binding import suggestions
from symshape.engine.settling import Check
from symshape.engine.steps import describe
from symshape.engine.types import Dims, TensorType, shape_text
from symshape.engine.variant import Variant
from symshape.runtime.lowering import Routine
from symshape.runtime.module import FIRST_CHECKS, PASSED, Function, Input, Module, Status


def parameters_named(variant: Variant, names: Iterable[str] | None) -> list[Variable]:
    """The variables of these names, or else the declared dims; floats come last."""
    variables = variant.variables
    if names is None:
        names = [name for name, variable in variables.items() if variable.role == "dim"]
    elif isinstance(names, str):
        raise TypeError(f"dims is a list of names, not the string {names!r}")
    found: list[Variable] = []
    for name in names:
        if name not in variables:
            raise ShapeError(f"no dim is named {name!r}{suggestions(name, variables)}")
        if variables[name] in found:
            raise ShapeError(f"{name!r} is named twice")
        found.append(variables[name])
    return sorted(found, key=lambda variable: isinstance(variable, RealVar))


def module_of(variant: Variant, names: Iterable[str] | None = None) -> Module:
    parameters = parameters_named(variant, names)
    dims = tuple(variable for variable in parameters if not isinstance(variable, RealVar))
    checks = _Checks(variant)
    inputs, leaders = checks.inputs()
    places = [
        f"axis {axis} of {name!r}" for shape, name in leaders.items() for axis in range(len(shape))
    ]
    results = (dims, variant.shapes)
    from_dims = checks.function(parameters, [v.name for v in parameters], results)
    for assumption in variant.assumptions:
        if not from_dims.routine.computes(assumption.condition):
            raise ShapeError(f"these dims are too few to check {in_words(variant, assumption)}")
    from_inputs = checks.function([*chain.from_iterable(leaders)], places, results)
    return Module(
        dims=[variable.name for variable in dims],
        floats=[variable.name for variable in parameters[len(dims) :]],
        inputs=inputs,
        tensors={
            name: variant.slots[value]
            for name, value in variant.values.items()
            if isinstance(value, TensorType)
        },
        shapes=variant.shapes,
        checks=list(checks.numbers),
        from_dims=from_dims,
        from_inputs=from_inputs,
    )


class _Checks:
    """Numbers each reason to refuse, so that both functions report it alike."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self.numbers: dict[tuple[Status, str], int] = {c: i for i, c in enumerate(FIRST_CHECKS)}

    def _number(self, status: Status, message: str) -> int:
        return self.numbers.setdefault((status, message), len(self.numbers))

    def inputs(self) -> tuple[list[Input], dict[Dims, str]]:
        """The inputs, and the first name of each declared shape."""
        inputs: list[Input] = []
        leaders: dict[Dims, int] = {}
        for name, tensor in self._variant.inputs.items():
            if not isinstance(tensor, TensorType):
                continue
            if tensor.dims is None:
                message = f"{name!r} has no declared rank; declare its shape, and emit again"
                rank, leader = None, len(inputs)
            else:
                message = f"{name!r} has rank {tensor.rank}, {shape_text(tensor.dims)}"
                rank, leader = tensor.rank, leaders.setdefault(tensor.dims, len(inputs))
            equal = PASSED
            if leader < len(inputs):
                same = f"{name!r} has the shape of {inputs[leader].name!r}"
                equal = self._number(Status.ILLEGAL, f"{same}, {shape_text(tensor.dims)}")
            inputs.append(
                Input(name, rank, leader, self._number(Status.OTHER_RANK, message), equal)
            )
        return inputs, {dims: inputs[leader].name for dims, leader in leaders.items()}

    def function(
        self, observed: Sequence[Any], places: Sequence[str], results: tuple[Any, ...]
    ) -> Function:
        routine = self._variant.routine(observed)
        guards: dict[Truth, int] = {}
        for condition, status, message in self._reasons(routine, observed, places):
            if condition is not True and condition not in guards and routine.computes(condition):
                guards[condition] = self._number(status, message)
        return Function(routine, list(guards.items()), results)

    def _reasons(
        self, routine: Routine, observed: Sequence[Any], places: Sequence[str]
    ) -> Iterator[tuple[Truth, Status, str]]:
        """In the solver's order: a constraint may rest on an assumption, and a fork on both."""
        variant = self._variant
        for position, agreement in routine.agreements:
            yield agreement, Status.ILLEGAL, f"{places[position]} is {text(observed[position])}"
        for variable, condition in variant.range_conditions(routine):
            yield condition, Status.ILLEGAL, f"{text(condition)}, declared for {variable.name}"
        for formula, parameter, place in zip(observed, routine.parameters, places, strict=True):
            if isinstance(formula, Expr) and routine.solved.get(formula) is parameter:
                yield parameter >= 0, Status.ILLEGAL, f"{place} is not negative"  # type: ignore[operator]
        for check in variant.assumptions:
            yield check.condition, Status.OUTSIDE_ASSUMPTIONS, in_words(variant, check)
        for check in variant.checks:
            yield check.condition, Status.ILLEGAL, in_words(variant, check)
        for fork in filter(routine.computes, variant.forks):
            advice = "fix it with a stated fact, and emit again"
            yield False, Status.UNDECIDED, f"a rank or a count depends on {text(fork)}; {advice}"


def in_words(variant: Variant, check: Check) -> str:
    """A condition with its cause: `height % 4 == 0, needed by Concat 'join'`."""
    if check.kind == "declared":
        return f"{text(check.condition)}, stated as a fact"
    kernel, _, outputs, label = variant.steps[check.sources[0].step]
    verb = {"constraint": "needed by", "assumption": "assumed for", "bound": "a bound from"}
    operation = describe(kernel, label or next(iter(outputs), ""), ())
    return f"{text(check.condition)}, {verb[check.kind]} {operation}"
