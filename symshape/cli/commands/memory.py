"""`symshape memory`: memory and FLOPs as formulas and at given sizes, and what fits a budget."""

from __future__ import annotations

import argparse
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from attrs import frozen

from symshape.algebra import LimitError, Scalar, ShapeError, UndecidedError, as_dim
from symshape.analysis.access import all_shapes, condition_of, raw_formula
from symshape.analysis.flops import Flops, count_flops
from symshape.analysis.memory.fitting import Fit
from symshape.analysis.memory.modes import MODES
from symshape.analysis.memory.plan import MemoryPlan, plan_memory
from symshape.analysis.memory.units import bytes_text, parse_bytes
from symshape.analysis.memory.usage import MemoryUsage
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import arguments
from symshape.cli.listing import JsonWriter
from symshape.cli.model import Model
from symshape.cli.output import Json, print_json, say, show_legend, table
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import shape_text
from symshape.frontends.files import write_atomically
from symshape.frontends.onnx.verification.measuring import measure_session
from symshape.symbols import Symbol

_ROWS = 10  # of a list, without --all
_FIT_FIELDS = ("dim", "size", "stopped_by", "doubts")
_PLOT_FORMATS = ("png", "svg", "pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_sizes(parser)
    parser.add_argument(
        "--mode",
        choices=MODES,
        help="by default, the runtime that the model is for; "
        + "; ".join(f"{mode}: {meaning}" for mode, meaning in MODES.items()),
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
    parser.add_argument(
        "--measure",
        action="store_true",
        help="also run the model in onnxruntime, in a child process, and print what that took",
    )
    arguments.add_json(parser)


@frozen
class _Report:
    """What the command found. `sizes` are those that were set, or the largest that fit."""

    engine: SymbolEngine
    plan: MemoryPlan
    flops: Flops
    sizes: Mapping[str, int | float] | None
    fit: Fit | None
    measured: int | None

    @property
    def unknown(self) -> Mapping[str, str]:
        if self.sizes is not None:
            return self.plan.usage(self.sizes).unknown
        return self.fit.unknown if self.fit else self.plan.unknown


def run(args: argparse.Namespace) -> None:
    model = Model.of(args)
    plot = arguments.output_file(args.plot, model.path, ".png")
    sizes = arguments.sizes(args.set)
    varies = args.budget is not None or plot is not None
    if args.dim and not varies:
        raise ShapeError("--dim goes with --budget or --plot")
    if args.up_to is not None and not plot:
        raise ShapeError("--up-to goes with --plot")
    if plot and plot.suffix[1:].lower() not in _PLOT_FORMATS:
        raise ShapeError(f"--plot takes a .png, .svg or .pdf file, not {plot.name!r}")
    if args.measure and model.is_torch:
        raise ShapeError("--measure runs onnxruntime, so it needs an ONNX model")
    model.protect_from(plot)
    engine = model.infer()
    plan = plan_memory(engine, mode=args.mode)
    dim = args.dim or (_open_dim(engine, sizes, args.budget) if varies else "")
    fit = None if args.budget is None else plan.largest(dim, args.budget, **sizes)
    if fit and fit.size == 0 and fit.stopped_by.startswith("the budget"):
        raise ShapeError(f"no {dim} above 0 fits {args.budget}; stopped by {fit.stopped_by}")
    at: Mapping[str, int | float] | None = None
    if fit:
        at = None if fit.size == 0 and fit.unknown else fit.dims
    elif (sizes and not varies) or not engine.dims:
        at = sizes
        plan.usage(at)  # This refuses illegal and missing sizes before anything is printed.
    if args.measure and at is None and not fit:
        raise ShapeError(f"--measure needs sizes: add {_all_dims(engine)}, or --budget")
    if plot:
        image = io.BytesIO()
        figure = plan.plot(dim, sizes, up_to=args.up_to, budget=args.budget)
        figure.savefig(image, format=plot.suffix[1:].lower(), dpi=130)
        write_atomically(plot, image.getvalue())
    measured = measure_session(engine, model.path, at) if args.measure and at is not None else None
    report = _Report(engine, plan, count_flops(engine), at, fit, measured)

    if args.json:
        print_json(_as_json(report))
    else:
        _show(report, args.budget, args.all)
        if at is None and not varies:
            say(f"For the memory at one size, add {_all_dims(engine)}")
        if plot:
            say(f"Wrote {plot}")
    if fit and (fit.unknown or report.unknown):
        raise ShapeError(
            f"some memory could not be counted, so the model may need more than {args.budget}\n"
            "  to bound a size that the data decide, state a fact about it with --assume"
        )
    if fit and measured is not None and measured > parse_bytes(args.budget):
        raise ShapeError(f"the session took {bytes_text(measured)}, which is over {args.budget}")


def _all_dims(engine: SymbolEngine) -> str:
    return f"--set {'=N,'.join(engine.dims)}=N"


def _show(report: _Report, budget: str, show_all: bool) -> None:
    plan, unknown = report.plan, report.unknown
    _show_formulas(report.engine, plan, report.flops, show_all)
    if report.sizes is not None:
        _show_layout(report.engine, plan, report.flops, report.sizes, show_all)
        if plan.mode == "onnxruntime":
            _show_session(plan.usage(report.sizes))
    if report.measured is not None and report.sizes is not None:
        usage = plan.usage(report.sizes)
        planned = "unknown" if usage.unknown else bytes_text(usage.total)
        say(f"Measured in onnxruntime: {_amount(report.measured)}; planned: {planned}", "bold")
        say()
    if unknown:
        title = "Not counted, so the real need is higher"
        _table(title, ("what", "why"), unknown.items(), len(unknown), show_all)
    if report.fit:
        _show_fit(report.fit, budget)
    say(f"Mode {plan.mode!r}: {MODES[plan.mode]}.")
    if plan.mode != "torch":
        say("The live peak is in graph order, without a runtime's fusion or workspace.")


def _show_session(usage: MemoryUsage) -> None:
    rows = [(part, bytes_text(nbytes)) for part, nbytes in usage.parts.items() if nbytes]
    rows.append(("total", "unknown" if usage.unknown else _amount(usage.total)))
    table("In a default onnxruntime session", ("part", "amount"), rows)
    if usage.savings:
        savings = ((option, bytes_text(nbytes)) for option, nbytes in usage.savings.items())
        table("Session options that would save memory", ("option", "saves about"), savings)


def _as_json(report: _Report) -> Json:
    engine, plan, fit = report.engine, report.plan, report.fit
    writer = JsonWriter(engine)

    def texts(make: Callable[[], Sequence[Symbol]]) -> list[str]:
        return [writer.formula(as_dim(formula)) for formula in _formulas(make)]

    return {
        "mode": plan.mode,
        "weight_bytes": plan.weight_bytes,
        "peak_terms": texts(lambda: plan.peak_terms),
        "flops": None
        if report.flops.unknown
        else next(iter(texts(lambda: [report.flops.total])), None),
        "assumptions": writer.conditions(engine.assumptions),
        "renamed": writer.renamed,
        "at": None if report.sizes is None else _size_as_json(report, report.sizes),
        "fit": None if fit is None else {field: getattr(fit, field) for field in _FIT_FIELDS},
        "unknown": report.unknown,
    }


def _size_as_json(report: _Report, sizes: Mapping[str, int | float]) -> Json:
    layout, usage = report.plan.at(sizes), report.plan.usage(sizes)
    flops = None
    with suppress(UndecidedError):
        flops = report.flops.at(sizes)
    return {
        "sizes": sizes,
        "total_bytes": None if usage.unknown else usage.total,
        "measured_bytes": report.measured,
        "parts": usage.parts,
        "savings": usage.savings,
        "live_peak_bytes": layout.live_peak_bytes,
        "arena_bytes": layout.arena_bytes,
        "peak_tensors": layout.peak_tensors,
        "flops": flops,
    }


def _open_dim(engine: SymbolEngine, sizes: Mapping[str, int], budget: str | None) -> str:
    names = [name for name in engine.dims if name not in sizes]
    if len(names) != 1 and budget is not None:
        parse_bytes(budget)  # An amount that cannot be read is the first thing to report.
    if not names:
        advice = "; leave one out of --set, or drop --budget and --plot to see these sizes' memory"
        raise ShapeError(
            f"no dim is left to vary{advice}" if sizes else "this model has no dim to vary"
        )
    if len(names) > 1:
        raise ShapeError(f"say with --dim which dim varies: {', '.join(names)}")
    return names[0]


def _show_formulas(engine: SymbolEngine, plan: MemoryPlan, flops: Flops, show_all: bool) -> None:
    say(f"Weights: {_amount(plan.weight_bytes)}", "bold")
    if plan.folded_bytes:
        say(f"  not in the live peak: {_amount(plan.folded_bytes)} computed from weights alone")
    terms, total = _formulas(lambda: plan.peak_terms), _formulas(lambda: [flops.total])
    assumed = [condition_of(assumption) for assumption in engine.assumptions]
    shown = terms if show_all else terms[:_ROWS]
    counts = (
        {op: raw_formula(count) for op, count in flops.by_operation.items()} if show_all else {}
    )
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
        return [*map(raw_formula, make())]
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
    if fit.size == 0 and fit.unknown:
        say(f"Largest {fit.dim} {within}: unknown", "bold")
        say(f"  stopped by {fit.stopped_by}")
    elif fit.size is None:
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
