"""How memory grows along one dim: the largest legal size that fits a budget, and a plot."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from attrs import frozen

from symshape.algebra import (
    Expr,
    ShapeError,
    Var,
    Variable,
    eq,
    evaluate,
    negate,
    parts_of,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.constraints.minimize import guarded
from symshape.algebra.solver import Point, Solver
from symshape.analysis.access import Assignment
from symshape.analysis.bounds import BEYOND
from symshape.analysis.memory.modes import RUNTIMES
from symshape.analysis.memory.sizing import Sizing
from symshape.analysis.memory.units import bytes_text, enough_text, parse_bytes, unit_for
from symshape.analysis.memory.usage import MemoryUsage
from symshape.analysis.sizes import LegalSizes
from symshape.pickling import stored_as

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES = 100  # points in a plot, enough to look like a curve
_SESSION_SAMPLES = 24  # fewer, since each is a simulation
_DEFAULT_END = 1024  # a usual length or side

_MAX_GROWTH = 64  # the greatest factor from one tried size to the next, until one is too large
_MAX_EXAMINED = 8  # open dims that are tested for an effect on memory; each takes a search
_MAX_FOLLOWERS = 4  # tied dims that are searched along with the varied one, to prune sooner


@stored_as("fit")
@frozen
class Fit:
    """The largest legal size of one dim within a budget, and what stops it.

    `size` is None if nothing stops it, and 0 if no size is known to fit. `dims` has every dim's
    size there, and `nbytes` is the total of `MemoryPlan.usage`. What is in `unknown` is not
    counted, so less may really fit; in the modes of a runtime, the size is then 0.
    `doubts` names each dim that was not given and could change the answer, with what to state.
    """

    dim: str
    size: int | None
    dims: dict[str, int | float]
    nbytes: int
    stopped_by: str
    unknown: Mapping[str, str]
    doubts: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.size == 0 and self.unknown:
            return f"{self.dim} is unknown; stopped by {self.stopped_by}"
        size = "has no limit" if self.size is None else f"= {self.size}"
        caveat = f", not counting {len(self.unknown)} of unknown size" if self.unknown else ""
        need = bytes_text(self.nbytes)
        answer = f"{self.dim} {size} and needs {need}{caveat}; stopped by {self.stopped_by}"
        return "\n  ".join([answer, *self.doubts])


class DimSweep:
    """Varies one dim. Every other open dim takes its least legal size, above 0 if legal."""

    def __init__(self, sizing: Sizing, variable: Var, fixed: Assignment, weight_bytes: int) -> None:
        self._sizing, self.variable, self._weight_bytes = sizing, variable, weight_bytes
        self._legal = legal = LegalSizes(sizing.specialization, fixed, variable)
        self.fixed = legal.fixed
        self._sizes = [substitute(size, fixed) for size in sizing.sizes]
        others = [other for other in legal.open if other is not variable]
        solver = legal.preferring(legal.solver, others, 1)
        first = legal.least(solver, [variable])
        if first is None:
            raise ShapeError(f"no size of {variable.name} is legal with the other sizes given")
        self.first = first
        # Fixing the dims that no condition ties to the varied one makes the bounds on memory tight.
        tied = set(solver.tied_to(variable))
        self._solver = solver.given(*(eq(dim, first[dim]) for dim in others if dim not in tied))
        self._followers = [other for other in others if other in tied][:_MAX_FOLLOWERS]

    def need(self, point: Point) -> int:
        """The bytes of the weights and the live peak, with the open dims at these sizes."""
        known = self._with_fixed(point)
        peak = self._sizing.run(*[known[variable] for variable in self._sizing.known])[-1]
        return self._weight_bytes + peak

    def unknown(self, point: Point) -> Mapping[str, str]:
        """What `need` leaves out, each with the reason."""
        return self._sizing.unknown

    def _with_fixed(self, point: Point) -> Assignment:
        return self.fixed | point

    def _least_need(self, solver: Solver) -> int:
        lows = [int(max(solver.range_of(size).low, 0)) for size in self._sizes]
        return self._weight_bytes + self._sizing.candidates.peak(lows)

    def last(self, limit: int = BEYOND, budget: int | None = None) -> Point | None:
        """The point with the largest size up to a limit. Memory need not grow with the size."""

        def fits(point: Point) -> bool:
            return budget is None or self.need(point) <= budget

        def is_affordable(part: Solver) -> bool:
            return budget is None or self._least_need(part) <= budget

        def may_fit(part: Solver) -> bool:
            """Ranges alone miss that a tied dim must grow too, so search its sizes as well."""
            if not is_affordable(part):
                return False
            if (corner := part.lowest_corner()) is not None and fits(corner):
                return True
            found = (part.enumerate(other, admits=is_affordable) for other in self._followers)
            return all(next(sizes, None) is not None for sizes in found)

        solver = self._solver.limited().given(self.variable <= limit)
        for part in solver.enumerate(self.variable, descending=True, admits=may_fit):
            point = self._legal.least(part)
            if point is not None and fits(point):
                return point
        return None

    def budget_of(self, amount: int | str) -> int:
        try:
            return parse_bytes(amount)
        except ShapeError as error:
            raise ShapeError(f"{error}\n  {self._least_budget()}") from None

    def _least_budget(self) -> str:
        point = self._legal.least(self._solver.given(self.variable >= 1)) or self.first
        at = f"{self.variable.name} = {point[self.variable]}"
        return f"the least that would do is {enough_text(self.need(point))}, for {at}"

    def _too_small(self, budget: int) -> ShapeError:
        return ShapeError(
            f"nothing fits {bytes_text(budget)}: the weights take "
            f"{bytes_text(self._weight_bytes)}, and {self._least_budget()}"
        )

    def fit(self, budget: int) -> Fit:
        point = self.last(budget=budget)
        if point is None:
            raise self._too_small(budget)
        return self._fit_at(point)

    def _none_fits(self, point: Point, cause: str) -> Fit:
        dims = {dim.name: number for dim, number in self._with_fixed(point).items()}
        name = self.variable.name
        return Fit(name, 0, dims | {name: 0}, self.need(point), cause, self.unknown(point))

    def _fit_at(self, point: Point) -> Fit:
        """The answer, if this is the last point at which the memory that is counted fits."""
        legal, variable, unknown = self._legal, self.variable, self.unknown(point)
        if unknown and self._sizing.lifetimes.mode in RUNTIMES.values():
            most = "any size" if point[variable] > BEYOND // 2 else f"at most {point[variable]}"
            cause = f"memory that cannot be counted; without it, {most} would fit"
            return self._none_fits(point, cause)
        size: int | None = point[variable]
        if point[variable] > BEYOND // 2:
            size, point, cause = None, self.first, "nothing"
        elif beyond := legal.least(self._solver.given(variable > point[variable]), [variable]):
            cause = f"the budget: the next legal size, {self._cost(beyond)}"
        else:
            cause = " and ".join(legal.obstacles(point, variable)) or "the other dims' sizes"
        dims = {dim.name: number for dim, number in self._with_fixed(point).items()}
        doubts = (*self._open_dims(point), *self._open_switches(point), *self._cases(point))
        return Fit(variable.name, size, dims, self.need(point), cause, unknown, doubts)

    def _open_dims(self, point: Point) -> Iterator[str]:
        """A warning for each dim that was not given and whose size changes the memory needed."""
        legal, need, relations = self._legal, self.need(point), self._usual_relations(point)
        same_size = legal.solver.limited().given(eq(self.variable, point[self.variable]))
        for index, other in enumerate(dim for dim in legal.open if dim is not self.variable):
            taken = f"{other.name} was not given, and is taken as {point[other]}"
            if other in relations:
                yield f"{taken}; if {text(relations[other])}, state that fact"
            elif index >= _MAX_EXAMINED:
                yield f"{taken}, its least; a larger one may need other memory, so give its size"
            else:
                larger = legal.least(same_size.given(other > point[other]))
                if larger is not None and self.need(larger) != need:
                    yield f"{taken}, its least; a larger one needs other memory, so give its size"

    def _open_switches(self, point: Point) -> Iterator[str]:
        """A warning for each flag or scalar input that was not given and may forbid this size."""
        known = self._with_fixed(point)
        for check in self._sizing.specialization.checks:
            variables = variables_of(check.condition)
            names = sorted(v.name for v in variables if v.role == "value" and v not in known)
            if not names or self.variable not in variables:
                continue
            if substitute(check.condition, known) is not True:
                premise, rest = guarded(check.condition)
                where = "" if premise is True else f"if {text(premise)}, "
                yield f"{', '.join(names)} was not given; {where}the model needs {text(rest)}"

    def _usual_relations(self, point: Point) -> dict[Variable, Expr]:
        """For each dim, an equation with the varied dim that is in a check and fails here."""
        known = self._with_fixed(point)
        relations: dict[Variable, Expr] = {}
        for part in parts_of(check.condition for check in self._sizing.specialization.checks):
            relates = part.op == "eq" and self.variable in part.variables
            if relates and evaluate(part, known) is False:
                relations = dict.fromkeys(part.variables, part) | relations
        return relations

    def _cases(self, point: Point) -> Iterator[str]:
        """A warning for each assumed case that hid larger sizes from the search."""
        legal, larger = self._legal, self.variable > point[self.variable]
        for check in self._sizing.specialization.assumptions:
            if check.kind == "case" and self.variable in variables_of(check.condition):
                outside = negate(substitute(check.condition, self.fixed))
                others = [other >= 1 for other in legal.open]
                if not legal.refutes([larger, *others, outside]):
                    yield f"only sizes with {text(check.condition)} were tried; others may be legal"

    def _cost(self, point: Point) -> str:
        return f"{self.variable.name} = {point[self.variable]}, needs {self.need(point):,} bytes"


class SessionSweep(DimSweep):
    """A sweep over the memory of a runtime's session, which is simulated and has no formula."""

    def __init__(
        self,
        sizing: Sizing,
        variable: Var,
        fixed: Assignment,
        weight_bytes: int,
        usage: Callable[[Assignment], MemoryUsage],
    ) -> None:
        super().__init__(sizing, variable, fixed, weight_bytes)
        self._usage = usage

    def need(self, point: Point) -> int:
        return self._usage(self._with_fixed(point)).total

    def unknown(self, point: Point) -> Mapping[str, str]:
        return self._usage(self._with_fixed(point)).unknown

    def fit(self, budget: int) -> Fit:
        if budget < self._weight_bytes:
            raise self._too_small(budget)
        variable = self.variable
        least = self._legal.least(self._solver.given(variable >= 1), [variable]) or self.first
        point = self._last_within(least, budget) if self.need(least) <= budget else None
        if point is None:
            return self._none_fits(least, f"the budget: {self._least_budget()}")
        return self._fit_at(point)

    def _last_within(self, best: Point, budget: int) -> Point:
        """From a point that fits, find one that fits while the next legal size does not.

        Each step costs a simulation, so it aims where a straight line would cross the budget.
        """
        variable, smallest = self.variable, self.need(best)
        low, high = best[variable], BEYOND + 1  # The answer's size is from `low` and below `high`.
        excess, bisects = 0, False  # `excess` is by how much `high` is over the budget, once known.
        while high - low > 1:
            room, grown, width = budget - self.need(best), self.need(best) - smallest, high - low
            if excess:
                guess = low + (width // 2 if bisects else width * room // (room + excess))
            else:
                guess = low * min(room // max(grown, 1) + 2, _MAX_GROWTH)
            guess = min(max(guess, low + 1), high - 1)
            point = self.last(guess) or best
            if self.need(point) <= budget:
                best, low = point, guess
            else:
                high, excess = point[variable], self.need(point) - budget
            bisects = not bisects and 2 * (high - low) > width
        return best


def plot_sweep(
    sweep: DimSweep, mode: str, weight_bytes: int, end: int | None, budget: int | None
) -> Figure:
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator
    except ImportError:
        raise ImportError("a plot needs matplotlib: pip install matplotlib") from None
    variable = sweep.variable
    start = sweep.first[variable]
    fit = None if budget is None else sweep.fit(budget)
    if end is None:
        end = fit.size * 5 // 4 + 1 if fit and fit.size else max(_DEFAULT_END, 8 * start)
    widest = sweep.last(end)
    if widest is None:
        raise ShapeError(f"the smallest legal {variable.name} is {start}, which is above {end}")
    count = _SESSION_SAMPLES if isinstance(sweep, SessionSweep) else _SAMPLES
    limits = {start + (widest[variable] - start) * i // count for i in range(count + 1)}
    if fit and fit.size and fit.size <= end:
        limits.add(fit.size)
    found = (sweep.last(limit) or sweep.first for limit in sorted(limits))
    by_size = {point[variable]: point for point in found}
    sizes, points = list(by_size), list(by_size.values())
    needs = [sweep.need(point) for point in points]
    unit, unit_name = unit_for(max(needs))

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    rest = "the rest of the session" if isinstance(sweep, SessionSweep) else "live peak"
    weights, totals = weight_bytes / unit, [need / unit for need in needs]
    axes.fill_between(sizes, weights, totals, color="#a6c8ea", lw=0, label=rest)
    axes.fill_between(sizes, weights, color="#b8b8b8", lw=0, label="weights")
    axes.plot(sizes, totals, color="#1f5f9f", marker="." if len(sizes) < 20 else "")
    if budget is not None and budget <= 4 * max(needs):
        axes.axhline(budget / unit, color="#c0392b", ls="--", label=f"budget, {bytes_text(budget)}")
    if fit and fit.size and fit.size <= end:
        axes.plot(fit.size, fit.nbytes / unit, "ko", label=f"largest that fits, {fit.size:,}")
    others = [f"{dim.name} = {size}" for dim, size in sweep.fixed.items()]
    others += [
        f"{dim.name} = {size}" if all(p[dim] == size for p in points) else f"least legal {dim.name}"
        for dim, size in sweep.first.items()
        if dim is not variable
    ]
    unknown = sweep.unknown(widest)
    caveat = f"\nnot counting {len(unknown)} of unknown size" if unknown else ""
    where = f" at {', '.join(others)}" if others else ""
    title = f"Memory in the mode {mode!r}{where}{caveat}"
    axes.set_title(title, parse_math=False, wrap=True, fontsize=11)
    axes.set_xlabel(variable.name, parse_math=False)
    axes.set_ylabel(unit_name)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=4, fontsize=9)
    return figure
