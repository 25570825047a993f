"""A graph as a `Module`: its checks in words, and its functions by dims and by inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

from symshape.algebra import (
    Int,
    RealVar,
    ShapeError,
    Truth,
    Variable,
    implies,
    negate,
    text,
)
from symshape.engine.ir.steps import describe
from symshape.engine.ir.types import Dims, TensorType, shape_text
from symshape.engine.messages import suggestions
from symshape.engine.update.case_tree import Tree, tree_of
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.summary import Check
from symshape.engine.update.variant import Variant
from symshape.runtime.lowering import Routine
from symshape.runtime.module import FIRST_CHECKS, PASSED, Function, Input, Module, Shape, Status

Reason: TypeAlias = tuple[Truth, Status, str]  # what must hold, and what is said if it does not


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


def module_of(dispatcher: Dispatcher, names: Iterable[str] | None = None) -> Module:
    variant = dispatcher.root
    parameters = parameters_named(variant, names)
    dims = tuple(variable for variable in parameters if not isinstance(variable, RealVar))
    checks = _Checks(variant)
    inputs, leaders = checks.inputs()
    sizes = [*chain.from_iterable(leaders)]
    places = [
        f"axis {axis} of {name!r}" for shape, name in leaders.items() for axis in range(len(shape))
    ]
    by_dims, by_inputs = variant.routine(parameters), variant.routine(sizes)
    tree = tree_of(
        variant, dispatcher.recipe, lambda c: by_dims.computes(c) and by_inputs.computes(c)
    )
    for each in tree.variants():
        for assumption in each.assumptions:
            if not by_dims.computes(assumption.condition):
                raise ShapeError(f"these dims are too few to check {in_words(each, assumption)}")
    slots: dict[Shape, int] = {}
    tensors = {
        name: slots.setdefault(tree.shape(name), len(slots))
        for name, value in variant.values.items()
        if isinstance(value, TensorType)
    }

    def function(routine: Routine, observed: Sequence[Any], places: Sequence[str]) -> Function:
        reasons = chain(_on_sizes(variant, routine, observed, places), _on_graph(tree, routine))
        return Function(routine, checks.guards(routine, reasons), (dims, tuple(slots)))

    from_dims = function(by_dims, parameters, [variable.name for variable in parameters])
    from_inputs = function(by_inputs, sizes, places)
    return Module(
        dims=[variable.name for variable in dims],
        floats=[variable.name for variable in parameters[len(dims) :]],
        inputs=inputs,
        tensors=tensors,
        shapes=list(slots),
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

    def guards(self, routine: Routine, reasons: Iterable[Reason]) -> list[tuple[Truth, int]]:
        guards: dict[Truth, int] = {}
        for condition, status, message in reasons:
            if condition is not True and condition not in guards and routine.computes(condition):
                guards[condition] = self._number(status, message)
        return list(guards.items())


def _on_sizes(
    variant: Variant, routine: Routine, observed: Sequence[Any], places: Sequence[str]
) -> Iterator[Reason]:
    """What the declarations ask of the sizes that are passed."""
    for position, agreement in routine.agreements:
        yield agreement, Status.ILLEGAL, f"{places[position]} is {text(observed[position])}"
    for variable, condition in variant.range_conditions(routine):
        yield condition, Status.ILLEGAL, f"{text(condition)}, declared for {variable.name}"
    for formula, parameter, place in zip(observed, routine.parameters, places, strict=True):
        if isinstance(parameter, Int) and routine.solved.get(formula) is parameter:
            yield parameter >= 0, Status.ILLEGAL, f"{place} is not negative"


def _on_graph(tree: Tree | str, routine: Routine) -> Iterator[Reason]:
    """In the dispatcher's order: a constraint may rest on an assumption, and a fork on both."""
    if isinstance(tree, str):  # The failure may rest on an assumption, so it is not ILLEGAL.
        yield False, Status.OUTSIDE_ASSUMPTIONS, f"this case has no formulas: {tree}"
        return
    variant = tree.variant
    for check in variant.assumptions:
        yield check.condition, Status.OUTSIDE_ASSUMPTIONS, in_words(variant, check)
    for check in variant.checks:
        yield check.condition, Status.ILLEGAL, in_words(variant, check)
    if tree.fork is None:
        for fork in filter(routine.computes, variant.awaited):
            advice = "fix it with a stated fact, and emit again"
            yield False, Status.UNDECIDED, f"a rank or a count depends on {text(fork)}; {advice}"
        return
    for taken, branch in zip((tree.fork, negate(tree.fork)), tree.branches, strict=True):
        for condition, status, message in _on_graph(branch, routine):
            yield implies(taken, condition), status, f"where {text(taken)}: {message}"


def in_words(variant: Variant, check: Check) -> str:
    """A condition with its cause: `height % 4 == 0, needed by Concat 'join'`."""
    if check.kind == "declared":
        return f"{text(check.condition)}, stated as a fact"
    kernel, _, outputs, label = variant.steps[check.sources[0].step]
    verb = {
        "constraint": "needed by",
        "case": "assumed for",
        "limit": "assumed for",
        "guard": "a guard of",
        "bound": "a bound from",
    }
    operation = describe(kernel, label or next(iter(outputs), ""), ())
    return f"{text(check.condition)}, {verb[check.kind]} {operation}"
