"""A graph frozen for run time, the functions compiled from it, and the solutions they give."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeAlias, cast

from symshape.algebra import (
    Cond,
    Expr,
    Int,
    Real,
    Scalar,
    ShapeError,
    Truth,
    Values,
    Var,
    conjuncts,
    eq,
    evaluate,
    negate,
    parts_of,
)
from symshape.algebra.expressions.operators import ROUNDINGS, arithmetic, compare
from symshape.codegen import python
from symshape.codegen.lowering import Schedule
from symshape.codegen.unpacking import of_shapes, of_sizes
from symshape.engine.caches import BoundedCache
from symshape.engine.derived import rounds_non_finite, undefined_when
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import (
    ArrayContents,
    Dims,
    Element,
    Ref,
    SparseType,
    TensorType,
    Value,
    part_of,
    shape_text,
    variables_in,
)
from symshape.engine.specialize import SpecializationKey
from symshape.engine.update.binding import Binding
from symshape.engine.update.checks import Check, Checklist, GraphSummary

_MAX_KINDS = 64  # how many kinds of request stay compiled; most callers have only a few

ConcreteShape: TypeAlias = tuple[int | None, ...] | None
# What a compiled function returns: the shape in each slot, and then two more tuples, with the
# values of the symbols and of the variables that its schedule computes.
Results: TypeAlias = tuple[ConcreteShape, ...]
_SYMBOLS, _VARIABLES = -2, -1


class Observation(NamedTuple):
    """A formula, and the number that a request gives it."""

    formula: Scalar
    number: int | float
    tensor: str = ""  # where it was read, unless a variable was named


class Specialization:
    """A graph that no longer changes, with the checks under which its formulas hold.

    `slots` maps each tensor type to one of the few distinct shapes, so a request does no work per
    tensor. The *root* is the engine's own graph. Any other was built for a `SpecializationKey`.
    """

    def __init__(
        self,
        graph: Graph,
        key: SpecializationKey | None = None,
        symbols: Sequence[Ref] = (),
        summary: GraphSummary | None = None,
    ) -> None:
        """Without a key this is the root, which takes a snapshot of the graph."""
        self.is_root, self.summary = key is None, summary or GraphSummary(graph)
        frozen = self.graph = graph.snapshot(self.summary.facts) if key is None else graph
        self.values, self.inputs, self.defaults = frozen.values, frozen.inputs, frozen.defaults
        self.nodes, self.results = frozen.nodes, frozen.results
        self.variables, self.ranges, self.awaited = frozen.variables, frozen.ranges, frozen.awaited
        self.wanted = _inputs_behind(graph, graph.wanting_contents)  # Their elements matter.

        simplify, types = graph.facts.simplify, self.summary.tensor_types
        sizes = dict.fromkeys(chain.from_iterable([tensor.dims or () for tensor in types]))
        final = {size: simplify(size) for size in sizes}.__getitem__
        slots: dict[Dims | None, int] = {}
        self.slots: dict[TensorType, int] = {
            tensor: slots.setdefault(tensor.dims and tuple(map(final, tensor.dims)), len(slots))
            for tensor in types
        }
        self.formulas = tuple(slots)  # the dims in each slot
        self.symbols = tuple(_scalar_at(graph, ref) for ref in symbols)
        self.ordered_checks = list(self._ordered_checks(graph))
        self._functions: BoundedCache[tuple[tuple[Scalar, ...], bool], CompiledFunction]
        self._fast_paths: BoundedCache[tuple[tuple[str, ...], bool], FastPath]
        self._functions, self._fast_paths = BoundedCache(_MAX_KINDS), BoundedCache(_MAX_KINDS)
        self.places: dict[Ref, tuple[int, int | slice]] = {}  # the cache of `place_of`

    def _ordered_checks(self, graph: Graph) -> Iterator[Check]:
        yield from (Check(fact, "pin") for fact in graph.premises)
        # These belong to no node, so any requirement may depend on them.
        yield from (Check(limit, "limit") for limit in _overflow_limits(graph))
        yield from (Check(s.condition, s.kind, (s,)) for s in self.summary.requirements)
        dims = dict.fromkeys(chain.from_iterable(filter(None, self.formulas)))
        for condition in _finite_roundings(graph, [*graph.requirements, *dims, *self.symbols]):
            yield Check(condition, "finite")
        for dim in dims:
            if isinstance(dim, Int) and graph.facts.bounds(dim)[0] < 0:
                yield Check(dim >= 0, "size")

    # For printing

    @cached_property
    def shapes(self) -> tuple[Dims | None, ...]:
        """As `formulas`, in the forms that the engine prints."""
        types = {slot: tensor for tensor, slot in self.slots.items()}
        return tuple(self.summary.shape(types[slot]) for slot in range(len(types)))

    @property
    def assumptions(self) -> list[Check]:
        return self.summary.assumptions

    @property
    def checks(self) -> list[Check]:
        """With `assumptions` and the ranges, these are a minimized form of `ordered_checks`."""
        return self.summary.checks

    # Requests

    def compiled(
        self, observed: tuple[Scalar, ...], within_cases: bool = False
    ) -> CompiledFunction:
        """The function for requests that give values to these formulas."""
        key = observed, within_cases
        return self._functions.get(key, lambda _: CompiledFunction(self, *key))

    def fast_path(self, names: tuple[str, ...], by_shapes: bool) -> FastPath:
        """The fast path for requests that give exactly these dims, or these inputs' shapes."""
        key = names, by_shapes
        if (found := self._fast_paths.peek(key)) is not None:
            return found
        make = _fast_path_by_shapes if by_shapes else _fast_path_by_dims
        return self._fast_paths.get(key, lambda _: make(self, names))

    def place_of(self, ref: Ref) -> tuple[int, int | slice] | None:
        """The slot and the axes of a tensor's dim or shape. None for any other value."""
        if ref.path[:1] != ("shape",):
            return None
        tensor = self.values.get(ref.name)
        if not isinstance(tensor, TensorType):
            return None
        self.places[ref] = self.slots[tensor], int(ref.path[1]) if ref.path[1:] else slice(None)
        return self.places[ref]

    def declared(self, name: str) -> Value:
        """A value's type before any later fact merged its dims with others."""
        declared = self.inputs.get(name)
        return self.values.get(name) if declared is None else declared

    @cached_property
    def other_forms(self) -> dict[Scalar, list[Scalar]]:
        """For a declared size, the other formulas that facts have turned it into."""
        found: dict[Scalar, list[Scalar]] = {}
        pairs = [(tensor, tensor) for tensor in self.slots]
        for name, value in self.inputs.items():
            if isinstance(value, TensorType) and isinstance(now := self.values[name], TensorType):
                pairs.append((value, now))
        for declared, tensor in pairs:
            sizes = zip(declared.dims or (), self.formulas[self.slots[tensor]] or (), strict=False)
            for size, final in sizes:
                if (
                    final is not size
                    and isinstance(size, Expr)
                    and final not in found.get(size, ())
                ):
                    found.setdefault(size, []).append(final)
        return found

    def observe(self, binding: Binding) -> list[Observation]:
        """The binding as formulas with their values. Repeats that agree are left out."""
        found: dict[tuple[Scalar, int | float], Observation] = {
            (variable, number): Observation(variable, number)
            for variable, number in binding.scalars.items()
        }
        for name, shape in binding.shapes.items():
            tensor = self.declared(name)
            if not isinstance(tensor, TensorType | SparseType) or tensor.dims is None:
                continue
            if len(shape) != len(tensor.dims):
                raise ShapeError(
                    f"{name!r} has rank {len(tensor.dims)}, {shape_text(tensor.dims)}, "
                    f"but was given {shape_text(shape)}",
                    condition=f"{name}.ndim == {len(tensor.dims)}",
                )
            pairs: list[tuple[Scalar, int | float]] = list(zip(tensor.dims, shape, strict=True))
            data = binding.contents.get(name) if name in self.inputs else None
            if isinstance(data, ArrayContents) and isinstance(tensor, TensorType):
                elements = map(_as_integer, tensor.values or ())
                pairs += zip(elements, data.elements or (), strict=False)
            for formula, number in pairs:
                if isinstance(formula, Expr) or formula != number:
                    number = int(number) if isinstance(number, bool) else number
                    found.setdefault((formula, number), Observation(formula, number, name))
        return list(found.values())


class CompiledFunction:
    """The schedule and the checks for requests that give values to the `observed` formulas.

    If it `is_direct`, the results of `run` are the whole answer. Otherwise the answer depends on a
    case that such a request leaves open, or a rule waits for a value that it gives.
    """

    def __init__(
        self,
        specialization: Specialization,
        observed: tuple[Scalar, ...],
        within_cases: bool = False,
    ) -> None:
        self.specialization, self.observed = specialization, observed
        schedule = self.schedule = Schedule(observed)
        checks = [*specialization.ordered_checks, *self._links()]
        self.checklist = Checklist(checks, specialization.ranges, schedule, within_cases)
        if not self.checklist.open_cases:
            for formula, parameter in self._pairs():
                schedule.equate(formula, parameter)
        self.awaited = [f for f in specialization.awaited if schedule.computes(schedule.reduced(f))]
        # Rules wait for these too, but the request leaves their dims open.
        self.waiting = [
            formula
            for formula in specialization.awaited
            if formula not in self.awaited
            and all(
                type(v) is Var and v.role == "dim"
                for v in formula.variables.difference(schedule.known)
            )
        ]
        self.is_direct = not self.awaited and not self.checklist.open_cases
        self.projections = self.checklist.projections() if self.is_direct else []

    def _pairs(self) -> list[tuple[Int, Var]]:
        """Each other form of an observed size that is not computed yet, with its parameter."""
        schedule = self.schedule
        if schedule.known.keys() >= self.specialization.ranges.keys():
            return []
        return [
            (final, cast(Var, parameter))
            for formula, parameter in zip(self.observed, schedule.parameters, strict=True)
            for final in self.specialization.other_forms.get(formula, ())
            if isinstance(final, Int) and not schedule.computes(final)
        ]

    def _links(self) -> list[Check]:
        """Equalities that make a given size known in each form that the facts have given it."""
        return [Check(eq(final, parameter), "pin") for final, parameter in self._pairs()]

    def conditions(self, only_ordinary: bool = False) -> list[Truth]:
        """The checks as conditions on the parameters. See `Checklist.conditions`."""
        return [*self.checklist.conditions(only_ordinary), *(c.test for c in self.projections)]

    @cached_property
    def run(self) -> Callable[..., Results | None]:
        """Takes the schedule's parameters. Gives `Results`, or None unless all checks pass."""
        return self._generate(self.conditions())

    @cached_property
    def run_unchecked(self) -> Callable[..., Results | None]:
        return self._generate(())

    def parts_with_floats(self) -> list[Expr]:
        """The parts of the results that may overflow a double, which fails a request too."""
        specialization = self.specialization
        sizes = dict.fromkeys(chain.from_iterable(filter(None, specialization.formulas)))
        results = self.schedule.reduced((*sizes, *specialization.symbols))
        parts = self.schedule.parts_for((*results, *self.schedule.known), set())
        return [part for part in parts if any(isinstance(x, Real) for x in (part, *part.args))]

    def _generate(self, conditions: Sequence[Truth]) -> Callable[..., Results | None]:
        schedule, specialization = self.schedule, self.specialization
        shapes = schedule.reduced(specialization.formulas)
        results = (*shapes, schedule.reduced(specialization.symbols), tuple(schedule.known))
        return cast(Callable[..., Results | None], python.function(schedule, conditions, results))


class Solution:
    """A legal request's shapes and values.

    If the request leaves an assumed case undecided, each of the `others` answers for sizes that
    break it, and a result is known only if all agree. `undecided_dims` names the omitted dims for
    which no legal value was found, though there may be one.
    """

    def __init__(
        self,
        function: CompiledFunction,
        results: Results,
        others: Sequence[Solution] = (),
        undecided_dims: str = "",
    ) -> None:
        self.function, self.results, self.others = function, results, others
        self.specialization, self.undecided_dims = function.specialization, undecided_dims

    @cached_property
    def own_environment(self) -> Values:
        """The values of the variables in this solution, ignoring the `others`."""
        numbers = cast("tuple[int | float, ...]", self.results[_VARIABLES])
        return dict(zip(self.function.schedule.known, numbers, strict=True))

    @cached_property
    def environment(self) -> Values:
        """The variables that the request decides, with their values."""
        known: Values = {v: self.own_environment[v] for v in self.function.schedule.known}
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

    def size_at(self, ref: Ref) -> int | ConcreteShape:
        """A tensor's dim or shape, ignoring the `others`. None unless it is fully known."""
        place = self.specialization.places.get(ref) or self.specialization.place_of(ref)
        if place is None or (shape := self.results[place[0]]) is None:
            return None
        found = shape[place[1]]
        return None if type(found) is tuple and None in found else found

    def sizes(self, dims: Dims) -> ConcreteShape:
        """The values of some sizes that need not be in any slot."""
        known = dict(self.environment)
        return tuple(evaluate(self.function.schedule.reduced(size), known) for size in dims)

    def symbol(self, index: int) -> int | float | None:
        value = cast("tuple[int | float | None, ...]", self.results[_SYMBOLS])[index]
        return value if all(other.symbol(index) == value for other in self.others) else None

    def reduced(self, formula: Expr) -> Scalar:
        """Eliminate as many omitted variables from a formula as the facts and the request allow."""
        schedule = self.function.schedule
        plain = schedule.reduced(formula)
        if schedule.computes(plain):
            return plain
        return schedule.reduced(self.specialization.summary.facts.simplify(formula))


class FastPath(NamedTuple):
    """Calls a compiled function on the values of a request, if they are ints or tuples of ints.

    `run` gives None for any other request and for any that fails a check. The dispatcher then
    takes over.
    """

    run: Callable[[Iterable[object]], Results | None]
    function: CompiledFunction
    ignores_contents: bool = False  # whether an array may be replaced by its shape


def function_of_dims(
    specialization: Specialization, names: Sequence[str]
) -> tuple[CompiledFunction, list[int]] | None:
    """The function that alone answers requests for these dims, if there is one.

    It comes with the index in `names` of each of its parameters.
    """
    variables = [specialization.graph.variable_named(name) for name in names]
    sizes = [variable for variable in variables if isinstance(variable, Var)]
    # A declared flag takes only a bool, which `Binding.of` checks.
    if len(set(sizes)) < len(names) or any(v.boolean and v.role == "dim" for v in sizes):
        return None
    # One function serves every order of the keywords.
    order = sorted(range(len(names)), key=lambda i: sizes[i].key)
    function = specialization.compiled(tuple([sizes[i] for i in order]))
    if not function.is_direct or function.waiting or _needs_a_default(function, ()):
        return None
    return function, order


def _fast_path_by_dims(specialization: Specialization, names: Sequence[str]) -> FastPath:
    if (found := function_of_dims(specialization, names)) is None:
        return _no_fast_path(specialization)
    function, order = found
    return FastPath(of_sizes(function.run, order), function)


def _fast_path_by_shapes(specialization: Specialization, names: Sequence[str]) -> FastPath:
    """Inputs that are declared alike are compared as whole tuples, and only one is read."""
    types = [specialization.inputs.get(name) for name in names]
    tensors = [t for t in types if isinstance(t, TensorType) and t.dims is not None]
    if not names or len(tensors) < len(names):
        return _no_fast_path(specialization)
    leaders: dict[Dims, int] = {}
    followed = [leaders.setdefault(tensor.shape, index) for index, tensor in enumerate(tensors)]
    function = specialization.compiled(tuple(chain.from_iterable(leaders)))
    if not function.is_direct or function.waiting or _needs_a_default(function, names):
        return _no_fast_path(specialization)
    of_tuples = of_shapes(function.run, [tensor.rank for tensor in tensors], followed)
    contents_matter = any(t.values for t in tensors) or not specialization.wanted.isdisjoint(names)
    return FastPath(of_tuples, function, not contents_matter)


def _needs_a_default(function: CompiledFunction, given: Sequence[str]) -> bool:
    specialization = function.specialization
    for name in specialization.defaults.keys() & specialization.inputs.keys() - set(given):
        variables = variables_in(specialization.inputs[name])
        if not variables or not all(map(function.schedule.computes, variables)):
            return True
    return False


def _no_fast_path(specialization: Specialization) -> FastPath:
    return FastPath(lambda _: None, specialization.compiled(()))


def _scalar_at(graph: Graph, ref: Ref) -> Scalar | None:
    """A scalar's simplified formula. None if it has none, as when a rank is different here."""
    try:
        value = part_of(graph.values[ref.name], ref.path)
    except (LookupError, TypeError):
        return None
    return graph.facts.simplify(value) if isinstance(value, Expr | int | float) else None


def _as_integer(element: Element) -> Scalar:
    """An unknown bool has the formula `flag >= 1`, and a request gives the value of `flag`."""
    formula: Scalar = next(iter(element.variables)) if isinstance(element, Cond) else element
    return formula


def _inputs_behind(graph: Graph, nodes: Collection[int]) -> frozenset[str]:
    """The inputs without known elements that these nodes depend on."""
    names: set[str] = set()
    for index in range(max(nodes, default=-1), -1, -1):
        _, inputs, outputs, _ = graph.nodes[index]
        if index in nodes or not names.isdisjoint(outputs):
            names.update(n for n in inputs if getattr(graph.values[n], "values", None) is None)
    return frozenset(names.intersection(graph.inputs))


def _finite_roundings(graph: Graph, formulas: Sequence[Scalar | None]) -> list[Cond]:
    """The conditions under which these formulas round no infinity or NaN to an integer.

    An element in `graph.magnitudes` is left to the checks that its rule has stated.
    """
    failures = {
        part: failure
        for part in parts_of(formulas)
        if part.op in ROUNDINGS
        and graph.magnitudes.keys().isdisjoint((part, *part.args))
        and graph.facts.ranges.decide(failure := rounds_non_finite(part)) is not False
    }
    if not failures:
        return []
    undefined = (undefined_when(f, lambda part: failures.get(part, False)) for f in formulas)
    parts = dict.fromkeys(part for each in undefined for part in conjuncts(negate(each)))
    return [part for part in parts if isinstance(part, Cond)]


def _overflow_limits(graph: Graph) -> list[Cond]:
    """The conditions under which the elements in `graph.magnitudes` stay within their bounds."""
    limits: list[Truth] = []
    for formula, bound in graph.magnitudes.items():
        if not isinstance(formula, Int):  # It is a float. NaN fails this check too.
            limits.append(compare("fle", arithmetic("fabs", formula), bound))
            continue
        low, high = graph.facts.bounds(formula)
        limits += [low >= -bound or formula >= -bound, high <= bound or formula <= bound]
    return [limit for limit in limits if isinstance(limit, Cond)]
