"""`symshape memory`: memory and FLOPs as formulas and at given sizes, and what fits a budget."""

from __future__ import annotations

import argparse
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from symshape.algebra import LimitError, Scalar, ShapeError, UndecidedError
from symshape.analysis.access import all_shapes, condition_of, formula_of
from symshape.analysis.flops import Flops, count_flops
from symshape.analysis.memory.fitting import Fit
from symshape.analysis.memory.modes import MODES
from symshape.analysis.memory.plan import MemoryPlan, plan_memory
from symshape.analysis.memory.units import bytes_text, parse_bytes
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import say, show_legend, table
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import shape_text
from symshape.frontends.files import write_atomically
from symshape.symbols import Symbol

_ROWS = 10  # of a list, without --all
_PLOT_FORMATS = ("png", "svg", "pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_sizes(parser)
    parser.add_argument(
        "--mode",
        choices=MODES,
        help="; ".join(f"{mode}: {meaning}" for mode, meaning in MODES.items()),
    )
    parser.add_argument(
        "--budget", metavar="AMOUNT", help="find the largest size that fits, as in 8GiB or 500mb"
    )
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="plot memory against a dim, as a .png, .svg or .pdf",
    )
    parser.add_argument(
        "--dim",
        metavar="NAME",
        help="the dim that --budget and --plot vary; by default, the one that is not set",
    )
    parser.add_argument("--up-to", type=int, metavar="SIZE", help="where the plot ends")
    parser.add_argument(
        "--all", action="store_true", help="print every row, and list each operation's FLOPs"
    )


def run(args: argparse.Namespace) -> None:
    model = Model.of(args)
    plot = arguments.output_file(args.plot, model.path, ".png")
    sizes = arguments.sizes(args.set)
    budget = None if args.budget is None else parse_bytes(args.budget)
    varies = budget is not None or plot is not None
    if args.dim and not varies:
        raise ShapeError("--dim goes with --budget or --plot")
    if args.up_to is not None and not plot:
        raise ShapeError("--up-to goes with --plot")
    if plot and plot.suffix[1:].lower() not in _PLOT_FORMATS:
        raise ShapeError(f"--plot takes a .png, .svg or .pdf file, not {plot.name!r}")
    model.protect_from(plot)
    engine = model.infer()
    plan, flops = plan_memory(engine, mode=args.mode), count_flops(engine)
    dim = args.dim or (_open_dim(engine, sizes) if varies else "")
    fit = None if budget is None else plan.largest(dim, budget, **sizes)
    if fit and fit.size == 0 and fit.stopped_by.startswith("the budget"):
        raise ShapeError(f"nothing but {dim} = 0 fits {args.budget}; stopped by {fit.stopped_by}")
    if plot:
        image = io.BytesIO()
        figure = plan.plot(dim, sizes, up_to=args.up_to, budget=budget)
        figure.savefig(image, format=plot.suffix[1:].lower(), dpi=130)
        write_atomically(plot, image.getvalue())
    at: Mapping[str, int | float] | None = None  # the sizes at which the peak is shown
    if fit:
        at = fit.dims
    elif (sizes and not varies) or not engine.dims:
        at = sizes
    unknown = plan.unknown if at is None else plan.at(at).unknown

    _show_formulas(engine, plan, flops, args.all)
    if at is not None:
        _show_layout(engine, plan, flops, at, args.all)
    if unknown:
        title = "Not counted, so the real need is higher"
        _table(title, ("what", "why"), unknown.items(), len(unknown), args.all)
    if fit:
        _show_fit(fit, args.budget)
    if at is None and not varies:
        say(f"For the tensors at the peak, add --set {'=N,'.join(engine.dims)}=N")
    if plot:
        say(f"Wrote {plot}")
    say(f"Mode {plan.mode!r}: {MODES[plan.mode]}.")
    if plan.mode == "graph":
        say("A server holds the inputs: see --mode held, and --mode shared for caches.")
    say("Operations run in graph order, without a runtime's fusion or workspace.")
    if fit and (fit.unknown or unknown):
        raise ShapeError(
            f"some tensors could not be counted, so the model may need more than {args.budget}"
        )


def _open_dim(engine: SymbolEngine, sizes: Mapping[str, int]) -> str:
    names = [name for name in engine.dims if name not in sizes]
    if not names:
        raise ShapeError("no dim is left to vary" if sizes else "this model has no dim to vary")
    if len(names) > 1:
        raise ShapeError(f"say with --dim which dim varies: {', '.join(names)}")
    return names[0]


def _show_formulas(engine: SymbolEngine, plan: MemoryPlan, flops: Flops, show_all: bool) -> None:
    say(f"Weights: {_amount(plan.weight_bytes)}", "bold")
    if plan.folded_bytes:
        say(f"  not counted: {_amount(plan.folded_bytes)} that is computed from weights alone")
    terms, total = _formulas(lambda: plan.peak_terms), _formulas(lambda: [flops.total])
    assumed = [condition_of(assumption) for assumption in engine.assumptions]
    shown = terms if show_all else terms[:_ROWS]
    counts = {op: formula_of(count) for op, count in flops.by_operation.items()} if show_all else {}
    legend = Legend((), [*shown, *total, *assumed, *counts.values()], engine.dims)

    def section(title: str, formulas: Sequence[Scalar]) -> None:
        say(title, "bold")
        for line in [*map(legend.formula, formulas)] or ["too long to write out"]:
            say(f"  {line}")

    section("Live peak in bytes: the largest of" if terms[1:] else "Live peak in bytes", shown)
    if len(shown) < len(terms):
        say(f"  and {len(terms) - len(shown)} more; --all shows them")
    section("FLOPs, at 2 for a multiply-add", total)
    if flops.unknown:
        names = ", ".join(sorted({operation.name for operation in flops.unknown}))
        say(f"  not counted: {len(flops.unknown)} that could not be followed, of {names}")
    if assumed:
        section("The formulas assume", assumed)
    say()
    if show_all:
        rows = ((op.label, op.name, legend.formula(count)) for op, count in counts.items())
        table("FLOPs by operation", ("node", "operator", "FLOPs"), rows)
    show_legend(legend)


def _formulas(make: Callable[[], Sequence[Symbol]]) -> list[Scalar]:
    """The formulas of these symbols, or none if they exceed the limit on a formula's size."""
    try:
        return [*map(formula_of, make())]
    except LimitError:
        return []


def _show_layout(
    engine: SymbolEngine,
    plan: MemoryPlan,
    flops: Flops,
    sizes: Mapping[str, int | float],
    show_all: bool,
) -> None:
    layout = plan.at(sizes)
    try:
        count = f"{flops.at(sizes):,}"
    except UndecidedError as reason:
        count = str(reason)
    rows = [
        ("live peak", _amount(layout.live_peak_bytes)),
        ("arena", _amount(layout.arena_bytes)),
        ("weights + live peak", _amount(plan.weight_bytes + layout.live_peak_bytes)),
        ("FLOPs", count),
    ]
    given = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    table(f"At {given or 'its one size'}", ("what", "amount"), rows)
    live = layout.peak_tensors
    operations = engine.operations[layout.peak_step :][:1]
    title = "Live at the peak" + "".join(f", during {op.name} {op.label!r}" for op in operations)
    real = all_shapes(engine, sizes)
    tensors = ((name, shape_text(real.get(name)), bytes_text(n)) for name, n in live.items())
    _table(title, ("tensor", "shape", "size"), tensors, len(live), show_all)


def _show_fit(fit: Fit, budget: str) -> None:
    within = f"within {budget.strip()} ({parse_bytes(budget):,} bytes)"
    if fit.size is None:
        say(f"Any {fit.dim} is {within}: the memory that is counted does not grow with it", "bold")
    else:
        size = f"at most {fit.size}" if fit.unknown else fit.size
        say(f"Largest {fit.dim} {within}: {size}", "bold")
        say(f"  stopped by {fit.stopped_by}")
    for doubt in fit.doubts:
        say(f"  in doubt: {doubt}")
    say()


def _table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], count: int, show_all: bool
) -> None:
    shown = list(rows if show_all else islice(rows, _ROWS))
    if len(shown) < count:
        title += f" ({len(shown)} of {count:,}; --all lists the rest)"
    table(title, columns, shown)


def _amount(count: int) -> str:
    return f"{bytes_text(count)} ({count:,} bytes)" if count >= 1024 else bytes_text(count)
