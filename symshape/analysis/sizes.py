"""The legal sizes of a model: searching them, and listing them as ranges or as input shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from symshape.algebra import (
    Dim,
    LimitError,
    ShapeError,
    Truth,
    UndecidedError,
    Values,
    Var,
    as_dim,
    conjuncts,
    evaluate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.expressions.intervals import spanning
from symshape.algebra.solver import Point, Solver
from symshape.analysis.access import Assignment, solve, values_of, workspace_of
from symshape.analysis.bounds import BEYOND
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import Element, TensorType
from symshape.engine.update.specialization import Specialization
from symshape.symbols import BoolSymbol

_SHORTEST_PATTERN = 4  # A pattern with fewer repeats than this is easier to read as a plain list.


class LegalSizes:
    """The sizes that one specialization accepts. Its assumptions count as constraints.

    The dims that are not `fixed` are open. So is `varied`, even if the data decide it.
    """

    def __init__(
        self,
        specialization: Specialization,
        fixed: Assignment,
        varied: Var | None = None,
    ) -> None:
        self.fixed = fixed.copy()
        dims = [v for v in specialization.variables.values() if isinstance(v, Var)]
        self.open = [v for v in dims if (v.role == "dim" or v is varied) and v not in fixed]
        stated: list[tuple[Truth, str]] = [
            (condition, f"{text(condition)}, declared for {variable.name}")
            for variable in self.open
            for condition in specialization.ranges[variable].conditions(variable)
        ]
        if varied is not None and varied.role != "dim":
            stated.append((varied >= 0, "no size is negative"))
        unsourced = [check for check in specialization.ordered_checks if not check.sources]
        checks = (*specialization.assumptions, *specialization.checks, *unsourced)
        stated += [(check.condition, check.in_words(specialization.nodes)) for check in checks]
        is_open = set(self.open).issuperset
        # Each condition on the open dims, with the words that explain it to a user.
        self._conditions = {
            part: words
            for condition, words in stated
            for part in conjuncts(substitute(condition, fixed))
            if is_open(variables_of(part))
        }
        self.solver = self._solver_for(self._conditions).limited()

    def _solver_for(self, conditions: Iterable[Truth]) -> Solver:
        return Solver(conditions, dict.fromkeys(self.open, spanning(-BEYOND, BEYOND)))

    def refutes(self, conditions: Iterable[Truth]) -> bool:
        """Whether these conditions contradict each other, without the specialization's own."""
        return self._solver_for(conditions).is_refuted

    def least(self, solver: Solver, first: Sequence[Var] = ()) -> Point | None:
        """The solver's least solution, which gives a size to each open dim."""
        try:
            return solver.minimize(first)
        except UndecidedError as error:
            raise LimitError(*error.args) from None

    def preferring(self, solver: Solver, variables: Sequence[Var], least: int) -> Solver:
        """The solver with each variable in turn at least this large, where that is legal."""
        raised = solver.given(*(variable >= least for variable in variables))
        if self.least(raised) is not None:
            return raised
        if solver.is_refuted or len(variables) <= 1:
            return solver
        middle = len(variables) // 2
        solver = self.preferring(solver, variables[:middle], least)
        return self.preferring(solver, variables[middle:], least)

    def obstacles(self, point: Point, variable: Var) -> list[str]:
        """In words, the conditions that keep a variable from being larger than at this point."""
        above = variable > point[variable]
        tied = set(self.solver.tied_to(variable))
        needed = [condition for condition in self._conditions if variables_of(condition) <= tied]
        if self.refutes([above, *needed]):
            for condition in needed.copy():
                rest = [other for other in needed if other is not condition]
                if self.refutes([above, *rest]):
                    needed = rest
        else:
            known = point | {variable: point[variable] + 1}
            needed = [condition for condition in needed if not evaluate(condition, known)]
        return list({self._conditions[c]: None for c in needed if variable in variables_of(c)})


def ranges_text(sizes: Sequence[int]) -> Iterator[str]:
    """Ascending sizes in few words, as "1 2 3", "4 to 64 step 4" or "29 to 32, ..., every 32"."""
    runs = (list(run) for _, run in groupby(enumerate(sizes), lambda pair: pair[1] - pair[0]))
    stretches = [range(run[0][1], run[-1][1] + 1) for run in runs]
    loose: list[str] = []
    start = 0
    while start < len(stretches):
        count = _pattern_length(stretches, start)
        first, last = stretches[start], stretches[start + count - 1]
        start += count
        if count == 1 and len(first) < _SHORTEST_PATTERN:
            loose += map(str, first)
            continue
        if loose:
            yield " ".join(loose)
            loose = []
        step = (last[0] - first[0]) // max(count - 1, 1)
        if count == 1:
            yield f"{first[0]} to {first[-1]}"
        elif len(first) == 1:
            yield f"{first[0]} to {last[0]} step {step}"
        else:
            yield f"{first[0]} to {first[-1]}, and so every {step} up to {last[0]} to {last[-1]}"
    if loose:
        yield " ".join(loose)


def _pattern_length(stretches: list[range], start: int) -> int:
    """Count the stretches from `start` that are equally long and equally spaced; 1 if too few."""
    end = start + 1
    while end < len(stretches) and len(stretches[end]) == len(stretches[start]):
        step = stretches[end][0] - stretches[end - 1][0]
        if step != stretches[start + 1][0] - stretches[start][0]:
            break
        end += 1
    return end - start if end - start >= _SHORTEST_PATTERN else 1


def least_sizes(
    engine: SymbolEngine, conditions: Sequence[BoolSymbol], given: Mapping[str, int]
) -> dict[str, int] | None:
    """The smallest legal sizes of all dims that meet the conditions, avoiding 0 if possible."""
    open_dims = {name: dim for name, dim in engine.dims.items() if name not in given}
    goal, sizes = _all(conditions), None
    with suppress(UndecidedError):
        sizes = engine.solve(_all([goal, *(dim >= 1 for dim in open_dims.values())]), **given)
    if sizes is None and (sizes := engine.solve(goal, **given)) is None:
        return None
    # So far the answer has only the dims that the conditions depend on.
    sizes = {**given, **sizes}
    rest = engine.solve(True, **sizes) if open_dims.keys() - sizes.keys() else None
    return {**given, **(rest or {}), **sizes}


def _all(conditions: Sequence[BoolSymbol]) -> BoolSymbol:
    """Join the conditions by halves, because each `&` sorts all the parts that it joins."""
    middle = len(conditions) // 2
    return _all(conditions[:middle]) & _all(conditions[middle:]) if middle else conditions[0]


def some_legal_sizes(
    engine: SymbolEngine, dim: str, low: int, high: int, given: Mapping[str, int]
) -> list[int]:
    """As `engine.legal_sizes`, but raises ShapeError if there is none."""
    if low > high:
        raise ShapeError(f"the range of {dim} runs from {low} down to {high}; give the least first")
    if not (legal := engine.legal_sizes(dim, low, high, **given)):
        beside = "".join(f", with {name}={size}" for name, size in given.items())
        raise ShapeError(f"no size of {dim} from {low} to {high} is legal{beside}")
    return legal


def profile_shapes(
    engine: SymbolEngine,
    ranges: Mapping[str, tuple[int, int]],
    usual: Mapping[str, int],
    given: Mapping[str, int],
) -> dict[str, dict[str, tuple[int, ...]]]:
    """A TensorRT profile: the inputs' shapes at the least, the usual and the greatest legal sizes.

    The dims are chosen in order, so each is legal together with those before it.
    """
    requests = {end: dict(given) for end in ("min", "opt", "max")}
    for dim, (low, high) in ranges.items():
        for end, request in requests.items():
            legal = some_legal_sizes(engine, dim, low, high, request)
            middle = usual.get(dim, legal[len(legal) // 2])
            size = request[dim] = {"min": legal[0], "opt": middle, "max": legal[-1]}[end]
            if size not in legal:
                nearest = min(legal, key=lambda other: abs(other - size))
                raise ShapeError(
                    f"--opt {size} is not among the legal sizes of {dim}; the nearest is {nearest}"
                )
    profile = {end: least_inputs(engine, request) for end, request in requests.items()}
    if not profile["min"]:
        raise ShapeError("no input has a size that varies, so there is no profile to print")
    for name in profile["min"]:
        for sizes in zip(*(shapes[name] for shapes in profile.values()), strict=True):
            if list(sizes) != sorted(sizes):
                raise ShapeError(f"an axis of {name!r} shrinks as the dims grow; --set its size")
    return profile


def least_inputs(engine: SymbolEngine, given: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """What a TensorRT profile lists at these sizes: the shape of each input with a dynamic dim,
    and the elements of each *shape tensor*, an input of integers that decide a size.

    A size that is not given takes its smallest legal value, above 0 where it may.
    """
    dispatcher = workspace_of(engine).state.dispatcher
    shape_tensors = _shape_tensors(dispatcher.root)
    specialization, fixed = solve(dispatcher, given)
    for elements in shape_tensors.values():
        for element in elements:
            if isinstance(element, Var) and element not in fixed:
                least = _least_point(LegalSizes(specialization, fixed, element), given)
                fixed[element] = least[element]
    known = values_of(fixed | _least_point(LegalSizes(specialization, fixed), given))
    shapes = {}
    for name, tensor in specialization.inputs.items():
        if isinstance(tensor, TensorType):
            if tensor.dims is None:
                raise ShapeError(f"{name!r} has no declared rank; give its shape with --input")
            if name in shape_tensors or not all(isinstance(dim, int) for dim in tensor.dims):
                sizes = tensor.values if name in shape_tensors else tensor.dims
                shapes[name] = tuple(_size_at(as_dim(size), known, name) for size in sizes or ())
    return shapes


def _size_at(size: Dim, known: Values, tensor: str) -> int:
    if (value := evaluate(size, known)) is None:
        raise ShapeError(f"{tensor!r} has the size {text(size)}, which the dims do not decide")
    return value


def _least_point(sizes: LegalSizes, given: Mapping[str, int]) -> Point:
    point = sizes.least(sizes.preferring(sizes.solver, sizes.open, 1))
    if point is None:
        raise ShapeError(f"found no legal sizes for the other dims at {dict(given)}")
    return point


def _shape_tensors(specialization: Specialization) -> dict[str, tuple[Element, ...]]:
    """The integer inputs on whose elements some tensor's shape depends, with those elements."""
    sizes = [
        *(size for dims in specialization.formulas for size in dims or ()),
        *specialization.awaited,
    ]
    used = {variable for size in sizes for variable in variables_of(size)}
    return {
        name: tensor.values
        for name, tensor in specialization.inputs.items()
        if isinstance(tensor, TensorType) and tensor.values and not used.isdisjoint(tensor.values)
    }
