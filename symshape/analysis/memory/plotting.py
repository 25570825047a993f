"""A plot of memory against one dim."""

from __future__ import annotations

from typing import TYPE_CHECKING

from symshape.algebra import ShapeError
from symshape.analysis.memory.fitting import Sweep
from symshape.analysis.memory.units import bytes_text, unit_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES = 100  # points, which look like a curve
_DEFAULT_END = 1024  # a usual length or side


def plot(
    sweep: Sweep, mode: str, weight_bytes: int, unknown: int, end: int | None, budget: int | None
) -> Figure:
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator
    except ImportError:
        raise ImportError("a plot needs matplotlib: install symshape[plot]") from None
    variable = sweep.variable
    start = sweep.first[variable]
    fit = None if budget is None else sweep.fit(budget)
    if end is None:
        end = fit.size * 5 // 4 + 1 if fit and fit.size else max(_DEFAULT_END, 8 * start)
    widest = sweep.last(end)
    if widest is None:
        raise ShapeError(f"the smallest legal {variable.name} is {start}, which is above {end}")
    limits = {start + (widest[variable] - start) * i // _SAMPLES for i in range(_SAMPLES + 1)}
    found = (sweep.last(limit) or sweep.first for limit in sorted(limits))
    by_size = {point[variable]: point for point in found}
    sizes, points = list(by_size), list(by_size.values())
    needs = [sweep.need(point) for point in points]
    unit, unit_name = unit_for(max(needs))

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    weights, totals = weight_bytes / unit, [need / unit for need in needs]
    axes.fill_between(sizes, weights, totals, color="#a6c8ea", lw=0, label="live peak")
    axes.fill_between(sizes, weights, color="#b8b8b8", lw=0, label="weights")
    axes.plot(sizes, totals, color="#1f5f9f", marker="." if len(sizes) < 20 else "")
    if budget is not None and budget <= 4 * max(needs):
        axes.axhline(budget / unit, color="#c0392b", ls="--", label=f"budget, {bytes_text(budget)}")
    if fit and fit.size is not None and fit.size <= end:
        axes.plot(fit.size, fit.nbytes / unit, "ko", label=f"largest that fits, {fit.size:,}")
    others = [
        f"{dim.name} = {size}" if all(p[dim] == size for p in points) else f"least legal {dim.name}"
        for dim, size in sweep.first.items()
        if dim is not variable
    ]
    caveat = f"\nnot counting {unknown} of unknown size" if unknown else ""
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
