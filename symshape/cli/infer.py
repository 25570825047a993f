"""`symshape infer`."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from symshape.algebra import ShapeError
from symshape.analysis.access import condition_of, dims_of
from symshape.analysis.coverage import Coverage, coverage
from symshape.cli import models
from symshape.cli.output import say, show_legend, table
from symshape.engine.handles.tensor import Tensor
from symshape.engine.ir.types import shape_text
from symshape.engine.messages import suggestions
from symshape.engine.queries.legend import Legend
from symshape.engine.queries.reports import Constraint, Diagnostic
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.program import Shapes
from symshape.symbols import Operation

_SHOWN = 12  # inputs, outputs or causes, unless all are asked for: about half a screen


def configure(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    models.add_sizes(parser)
    parser.add_argument("--all", action="store_true", help="list every tensor")
    parser.add_argument(
        "--match",
        action="append",
        default=[],
        metavar="PATTERN",
        help="list the tensors whose names contain this; * and ? are wildcards",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument(
        "-o", "--output", type=models.path, metavar="FILE", help="write the annotated ONNX model"
    )


def run(args: argparse.Namespace) -> None:
    if args.output and models.is_torch(args.model):
        raise ShapeError("--output writes ONNX models; a .pt2 file cannot be annotated")
    try:
        engine = models.load(args)
    except ShapeError as error:
        if broken := models.Broken.of(error):
            _show_broken(broken, args)
        raise
    given = models.sizes(args.set)
    sizes = engine.compile()(given) if given else None
    groups = {"inputs": engine.inputs, "outputs": engine.outputs}
    if args.all or args.match:
        groups["tensors"] = _matching(engine, args.match or ["*"])
    if args.output:
        from symshape.frontends.onnx.annotating import write_annotated

        write_annotated(args.model, engine, args.output)
    if args.json:
        print(json.dumps(_as_json(engine, groups, sizes), indent=2))
        return
    _show(engine, groups, sizes, args.all)
    if args.output:
        say(f"Wrote {args.output}")
    if args.output and given:
        say(
            "Its shapes are formulas. To write the sizes of --set into it, use `symshape simplify`."
        )


def _matching(engine: SymbolEngine, patterns: Sequence[str]) -> list[Tensor]:
    tensors = engine.tensors
    names = [n for n in tensors if any(models.matches(n, f"*{p}*") for p in patterns)]
    if not names and patterns != ["*"]:
        raise ShapeError(f"no tensor matches {patterns[0]!r}{suggestions(patterns[0], tensors)}")
    return [tensors[name] for name in names]


def _show(
    engine: SymbolEngine, groups: Mapping[str, list[Tensor]], sizes: Shapes | None, whole: bool
) -> None:
    shown = {}
    for title, tensors in groups.items():
        if whole or title == "tensors" or len(tensors) <= _SHOWN:
            shown[title.capitalize()] = tensors
        else:
            part = f"{_SHOWN // 2} of {len(tensors)}; --all lists the rest"
            shown[f"{title.capitalize()} ({part})"] = tensors[: _SHOWN // 2]
    constraints, assumptions = engine.constraints, engine.assumptions
    legend = Legend(
        [dims_of(tensor) for tensors in shown.values() for tensor in tensors],
        [condition_of(each) for each in (*constraints, *assumptions)],
        engine.dims,
    )
    for title, tensors in shown.items():
        _tensor_table(title, tensors, sizes, legend)
    _condition_table("Constraints", constraints, legend)
    if assumptions:
        title = "The formulas assume (other sizes are still answered exactly)"
        _condition_table(title, assumptions, legend)
    show_legend(legend)
    _coverage(engine, coverage(engine), whole)


def _show_broken(broken: models.Broken, args: argparse.Namespace) -> None:
    """What was inferred before the node that fails. The error itself follows on stderr."""
    engine, clashing = broken.engine, [broken.engine.tensors[name] for name in broken.operands]
    tensors = _matching(engine, args.match or ["*"])
    if args.json:
        groups = {"inputs": engine.inputs, "tensors": tensors, "clashing": clashing}
        print(json.dumps({title: _entries(group) for title, group in groups.items()}, indent=2))
        return
    made = [tensor for tensor in tensors if tensor.operation is not None]
    is_whole = args.all or args.match or len(made) <= _SHOWN
    title = "Shapes up to the failure"
    if not is_whole:
        title += f" (the last {_SHOWN} of {len(made)}; --all lists the rest)"
    shown = made if is_whole else made[-_SHOWN:]
    inputs = engine.inputs if args.all else engine.inputs[:_SHOWN]
    legend = Legend(map(dims_of, (*inputs, *shown, *clashing)), (), engine.dims)
    _tensor_table("Inputs", inputs, None, legend)
    if shown:
        _tensor_table(title, shown, None, legend)
    rows = [
        (t.name, legend.shape(dims_of(t)), _title(t.operation) if t.operation else "the model")
        for t in clashing
    ]
    table("What the failing node reads", ["name", "shape", "from"], rows)
    show_legend(legend)
    say("`symshape why` explains each of these tensors.")


def _tensor_table(title: str, tensors: list[Tensor], sizes: Shapes | None, legend: Legend) -> None:
    columns = ["name", "dtype", "shape"]
    rows = [
        [t.name, "?" if t.dtype is None else t.dtype, legend.shape(dims_of(t))] for t in tensors
    ]
    if sizes is not None:
        columns.append("size")
        for row, tensor in zip(rows, tensors, strict=True):
            row.append(shape_text(sizes.get(tensor.name)))
    table(title, columns, rows)


def _condition_table(title: str, conditions: list[Constraint], legend: Legend) -> None:
    if conditions:
        rows = [(legend.formula(condition_of(c)), _needed_by(c)) for c in conditions]
        table(title, ["condition", "needed by"], rows)
    else:
        say(f"{title}: none", "bold")
        say()


def _title(operation: Operation) -> str:
    return f"{operation.name} {operation.label!r}"


def _needed_by(constraint: Constraint) -> str:
    first, *others = constraint.operations
    return f"{_title(first)} and {len(others)} more" if others else _title(first)


def _coverage(engine: SymbolEngine, counts: Coverage, whole: bool) -> None:
    rest = {
        "depend on the data": counts.data_dependent,
        "are unknown": counts.unknown,
        "tensors have no known rank": counts.unranked,
    }
    lost = "".join(f"; {count:,} {what}" for what, count in rest.items() if count)
    say(f"{counts.exact:,} of {counts.total:,} dims are exact{lost}.", "bold")
    causes: dict[tuple[str, ...], list[Diagnostic]] = defaultdict(list)
    for found in engine.diagnostics:
        causes[found.kind, found.operation.name, found.message].append(found)
    rows = [(alike[0].kind, len(alike), str(alike[0])) for alike in causes.values()]
    for sources in counts.data_sources.values():
        operation, names = sources[0]
        rows.append(("data", len(sources), f"{_title(operation)}: the data decides {names}"))
    if rows:
        say()
        more = "" if whole or len(rows) <= _SHOWN else f" ({_SHOWN} of {len(rows)}; see --all)"
        table(f"Causes{more}", ["kind", "nodes", "first at"], rows if whole else rows[:_SHOWN])


def _entries(tensors: list[Tensor], sizes: Shapes | None = None) -> list[dict[str, object]]:
    entries = []
    for tensor in tensors:
        dims = dims_of(tensor)
        entry: dict[str, object] = {
            "name": tensor.name,
            "dtype": None if tensor.dtype is None else str(tensor.dtype),
            "shape": dims and [dim if isinstance(dim, int) else str(dim) for dim in dims],
        }
        entries.append(entry if sizes is None else entry | {"size": sizes.get(tensor.name)})
    return entries


def _as_json(
    engine: SymbolEngine, groups: dict[str, list[Tensor]], sizes: Shapes | None
) -> dict[str, object]:
    def condition_entry(condition: Constraint) -> dict[str, object]:
        return {"condition": str(condition), "nodes": [op.label for op in condition.operations]}

    counts = coverage(engine)
    return {
        "dims": list(engine.dims),
        **{title: _entries(tensors, sizes) for title, tensors in groups.items()},
        "constraints": [*map(condition_entry, engine.constraints)],
        "assumptions": [*map(condition_entry, engine.assumptions)],
        "coverage": {
            "exact": counts.exact,
            "data_dependent": counts.data_dependent,
            "unknown": counts.unknown,
            "unranked_tensors": counts.unranked,
        },
        "diagnostics": [
            {"kind": d.kind, "node": d.operation.label, "message": d.message}
            for d in engine.diagnostics
        ],
    }
