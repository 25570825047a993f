"""`CompiledFunction`, a specialization compiled for one kind of request, and its `Solution`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from symshape.algebra import Expr, Int, Scalar, Var, eq, evaluate
from symshape.algebra.expressions.walking import Values
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import Result
from symshape.codegen.python import Generated, function
from symshape.codegen.unpacking import Unpacker, of_shapes, of_sizes
from symshape.engine.ir.types import Dims, TensorType, variables_in
from symshape.engine.update.binding import variable_named
from symshape.engine.update.checks import Check, Checklist

if TYPE_CHECKING:
    from symshape.engine.update.specialization import Specialization

ConcreteShape: TypeAlias = tuple[int | None, ...] | None
# What a generated function gives: the shape in each slot, then a tuple of the symbols' values, then
# one of the values of the variables that the routine knows.
Results: TypeAlias = tuple[Any, ...]
SYMBOLS, VARIABLES = -2, -1


class CompiledFunction:
    """The routine and the checks for requests that give values to the `observed` formulas.

    If it `is_direct`, the results of `run` are the whole answer. Otherwise the answer depends on a
    case that such a request leaves open, or a rule waits for a value that it gives.
    """

    def __init__(
        self,
        specialization: Specialization,
        observed: tuple[Scalar, ...],
        within_cases: bool = False,
    ) -> None:
        self.specialization, self.observed, self._within_cases = (
            specialization,
            observed,
            within_cases,
        )
        routine = self.routine = Schedule(observed)
        checks = [*specialization.ordered_checks, *self._respelled()]
        self.checklist = Checklist(checks, specialization.ranges, routine, within_cases)
        if not self.checklist.open_cases:
            for formula, parameter in self._pairs():
                routine.equate(formula, parameter)
        self.awaited = [f for f in specialization.awaited if routine.computes(routine.reduced(f))]
        # Rules wait for these too, but the request leaves their dims open.
        self.waiting = [
            formula
            for formula in specialization.awaited
            if formula not in self.awaited
            and all(
                type(v) is Var and v.role == "dim"
                for v in formula.variables.difference(routine.known)
            )
        ]
        self.is_direct = not self.awaited and not self.checklist.open_cases
        self.completions = self.checklist.completions() if self.is_direct else []

    def _pairs(self) -> list[tuple[Int, Var]]:
        """Each final spelling of an observed size that is still open, with its parameter."""
        routine = self.routine
        if routine.known.keys() >= self.specialization.ranges.keys():
            return []
        return [
            (final, cast(Var, parameter))
            for formula, parameter in zip(self.observed, routine.parameters, strict=True)
            for final in self.specialization.respellings.get(formula, ())
            if isinstance(final, Int) and not routine.computes(final)
        ]

    def _respelled(self) -> list[Check]:
        """So that a shape that was given is known, however the facts have spelled it since."""
        return [Check(eq(final, parameter), "pin") for final, parameter in self._pairs()]

    @cached_property
    def run(self) -> Generated:
        """Takes the routine's parameters. Gives `Results`, or None unless all checks pass."""
        conditions = [*self.checklist.conditions(), *(c.test for c in self.completions)]
        return function(self.routine, conditions, self._results())

    @cached_property
    def run_unchecked(self) -> Generated:
        return function(self.routine, (), self._results())

    def _results(self) -> tuple[Result, ...]:
        reduced, specialization = self.routine.reduced, self.specialization
        return (
            *reduced(specialization.formulas),
            reduced(specialization.symbols),
            tuple(self.routine.known),
        )


class Solution:
    """A legal request's shapes and values.

    If the request leaves a case open, each of the `others` answers for sizes that break it, and
    only that is known on which all agree. A `doubt` names open dims for which no legal value was
    found, though there may be one.
    """

    def __init__(
        self,
        entry: CompiledFunction,
        results: Results,
        others: Sequence[Solution] = (),
        doubt: str = "",
    ) -> None:
        self.entry, self.results, self.others = entry, results, others
        self.specialization, self.doubt = entry.specialization, doubt

    @cached_property
    def own_environment(self) -> Values:
        """The values within this specialization's cases."""
        return dict(zip(self.entry.routine.known, self.results[VARIABLES], strict=True))

    @cached_property
    def environment(self) -> Values:
        """The variables that the request decides, with their values."""
        known = dict(zip(self.entry.routine.known, self.results[VARIABLES], strict=True))
        for other in self.others:
            known = {v: n for v, n in known.items() if other.environment.get(v) == n}
        return known

    def shape(self, name: str) -> ConcreteShape:
        tensor = self.specialization.values.get(name)
        if not isinstance(tensor, TensorType):
            return None
        shape: ConcreteShape = self.results[self.specialization.slots[tensor]]
        for other in self.others:
            theirs = other.shape(name)
            if shape is None or theirs is None or len(shape) != len(theirs):
                return None
            shape = tuple(a if a == b else None for a, b in zip(shape, theirs, strict=True))
        return shape

    def sizes(self, dims: Dims) -> ConcreteShape:
        """The values of some declared sizes, which need be no tensor's."""
        known = dict(self.environment)
        return tuple(evaluate(self.entry.routine.reduced(size), known) for size in dims)

    def symbol(self, index: int) -> float | None:
        value: float | None = self.results[SYMBOLS][index]
        return value if all(other.symbol(index) == value for other in self.others) else None

    def reduced(self, formula: Expr) -> Scalar:
        """A formula without its open variables as far as facts and request allow."""
        routine = self.entry.routine
        plain = routine.reduced(formula)
        if routine.computes(plain):
            return plain
        return routine.reduced(cast(Scalar, self.specialization.summary.facts.simplify(formula)))


class Shortcut(NamedTuple):
    """The fast path. `run` takes the values of a request with some names, and may give None."""

    run: Unpacker
    entry: CompiledFunction


def shortcut_by_dims(specialization: Specialization, names: Sequence[str]) -> Shortcut:
    variables = [variable_named(name, specialization) for name in names]
    sizes = [variable for variable in variables if isinstance(variable, Var)]
    # A declared flag takes only a bool, which the general path sees to.
    if len(set(sizes)) < len(names) or any(v.boolean and v.role == "dim" for v in sizes):
        return _declining(specialization)
    # One function serves every order of the keywords.
    order = sorted(range(len(names)), key=lambda i: sizes[i].key)
    entry = specialization.entry(tuple([sizes[i] for i in order]))
    if not entry.is_direct or entry.waiting or _needs_a_default(entry, ()):
        return _declining(specialization)
    return Shortcut(of_sizes(entry.run, order), entry)


def shortcut_by_shapes(
    specialization: Specialization, names: Sequence[str], arrays: bool = True
) -> Shortcut:
    """Inputs that are declared alike are compared as whole tuples, and only one is read."""
    types = [specialization.inputs.get(name) for name in names]
    tensors = [t for t in types if isinstance(t, TensorType) and t.dims is not None]
    if not names or len(tensors) < len(names):
        return _declining(specialization)
    leaders: dict[Dims, int] = {}
    followed = [leaders.setdefault(tensor.shape, index) for index, tensor in enumerate(tensors)]
    entry = specialization.entry(tuple(chain.from_iterable(leaders)))
    if not entry.is_direct or entry.waiting or _needs_a_default(entry, names):
        return _declining(specialization)
    of_tuples = of_shapes(entry.run, [tensor.rank for tensor in tensors], followed)
    contents_matter = any(t.values for t in tensors) or not specialization.wanted.isdisjoint(names)
    if contents_matter or not arrays:
        return Shortcut(of_tuples, entry)

    def of_anything(given: Iterable[Any]) -> Results | None:
        try:
            shapes = [tuple(getattr(shape, "shape", shape)) for shape in given]
        except TypeError:
            return None
        return of_tuples(shapes)

    return Shortcut(lambda given: of_tuples(given) or of_anything(given), entry)


def _needs_a_default(entry: CompiledFunction, given: Sequence[str]) -> bool:
    specialization = entry.specialization
    for name in specialization.defaults.keys() & specialization.inputs.keys() - set(given):
        variables = variables_in(specialization.inputs[name])
        if not variables or not all(map(entry.routine.computes, variables)):
            return True
    return False


def _declining(specialization: Specialization) -> Shortcut:
    return Shortcut(lambda _: None, specialization.entry(()))
