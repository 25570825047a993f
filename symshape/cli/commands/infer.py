"""`symshape infer`: a model's shapes, its constraints, and why some dims are not exact."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterable, Mapping

from symshape.algebra import ShapeError
from symshape.analysis.access import all_shapes, branches_of, condition_of, switches_of
from symshape.analysis.coverage import Coverage, coverage
from symshape.analysis.lookups import find_lookups
from symshape.api.reports import Diagnostic
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import arguments
from symshape.cli.listing import (
    ConcreteShapes,
    JsonWriter,
    TensorRow,
    condition_table,
    rows_matching,
    rows_of,
    tensor_tables,
    title_of,
)
from symshape.cli.model import FailedBuild, Model
from symshape.cli.output import Json, print_json, say, show_legend, table
from symshape.engine.ir.legend import Legend
from symshape.frontends.onnx.metadata import recorded_facts
from symshape.ops.onnx.protos import ModelProto

_SHOWN = 12  # rows of inputs, outputs or causes without --all; about half a screen
_NAMED = 4  # inputs with a default; some exporters make every weight one


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_sizes(parser)
    parser.add_argument("--all", action="store_true", help="list every tensor")
    parser.add_argument(
        "--match",
        action="append",
        default=[],
        metavar="PATTERN",
        help="list the tensors whose names contain this; * and ? are wildcards",
    )
    arguments.add_json(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the annotated ONNX model")


def run(args: argparse.Namespace) -> None:
    model = Model.of(args)
    if args.output and model.is_torch:
        raise ShapeError("--output writes ONNX models; a .pt2 file cannot be annotated")
    output = arguments.output_file(args.output, model.path)
    try:
        engine = model.infer()
    except ShapeError as error:
        if failed := FailedBuild.of(error):
            _show_failure(failed, args)
        raise
    given = arguments.sizes(args.set)
    sizes = all_shapes(engine, given) if given else None
    groups = {"inputs": rows_of(engine.inputs), "outputs": rows_of(engine.outputs)}
    if args.all or args.match:
        groups["tensors"] = rows_matching(engine, args.match)
    required = [] if model.is_torch else recorded_facts(model.source.model)
    if output:
        from symshape.frontends.onnx.annotating import write_annotated

        write_annotated(model.source, engine, output)
    if args.json:
        print_json(_as_json(engine, groups, sizes, required))
        return
    _show(engine, groups, sizes, args.all)
    if not model.is_torch:
        _show_defaults(model.source.model, engine)
    if required:
        say(f"It was simplified, and its outputs are right only where: {', '.join(required)}")
    if output:
        say(f"Wrote {output}")
    if output and args.assume:
        say("Its annotations use only the facts that fix a dim, since a runtime checks no others.")
    if output and given:
        say("It stays dynamic. For a static one, use `symshape simplify MODEL --set ... -o FILE`.")


def _show(
    engine: SymbolEngine,
    groups: Mapping[str, list[TensorRow]],
    sizes: ConcreteShapes | None,
    show_all: bool,
) -> None:
    shown = {}
    for title, rows in groups.items():
        if show_all or title == "tensors" or len(rows) <= _SHOWN:
            shown[title.capitalize()] = rows
        else:
            part = f"{_SHOWN // 2} of {len(rows)}; --all lists the rest"
            shown[f"{title.capitalize()} ({part})"] = rows[: _SHOWN // 2]
    constraints, assumptions, branches = engine.constraints, engine.assumptions, branches_of(engine)
    guards = engine.guards
    listed = [row for rows in shown.values() for row in rows]
    conditions = [
        *map(condition_of, (*constraints, *guards, *assumptions)),
        *{r.condition: None for r in listed},
    ]
    switches = [variable.name for variable in switches_of(engine)]
    legend = Legend([row.dims for row in listed], conditions, [*engine.dims, *switches])
    if switches:
        say(f"Dims: {', '.join(engine.dims) or 'none'}")
        say(f"Flags and scalar inputs: {', '.join(switches)}")
        say()
    for title, rows in shown.items():
        tensor_tables(title, rows, sizes, legend)
    condition_table("Constraints", constraints, branches, legend)
    if guards:
        title = "Guards (outside them the program takes a path that was not recorded)"
        condition_table(title, guards, branches, legend)
    if ranges := find_lookups(engine).input_ranges:
        cells = [(str(values), repr(values.label)) for values in ranges]
        table("Values that index a table", ["range", "needed by"], cells)
    if assumptions:
        title = "The formulas assume (other sizes are still answered exactly)"
        condition_table(title, assumptions, branches, legend)
    show_legend(legend)
    _show_coverage(engine, coverage(engine), show_all)


def _show_defaults(model: ModelProto, engine: SymbolEngine) -> None:
    """List the inputs that have a default."""
    stored = {tensor.name for tensor in model.graph.initializer}
    stored.difference_update(tensor.name for tensor in engine.inputs)
    defaults = [value.name for value in model.graph.input if value.name in stored]
    if defaults and model.ir_version >= 4:  # Older files list every initializer as an input.
        more = f" and {len(defaults) - _NAMED:,} more" if len(defaults) > _NAMED else ""
        names = ", ".join(defaults[:_NAMED]) + more
        say(f"Inputs that are taken to keep their default, unless --input names them: {names}")


def _show_failure(failed: FailedBuild, args: argparse.Namespace) -> None:
    """Show what was inferred before the node that fails. The error itself follows on stderr."""
    engine, operands = failed.engine, [failed.engine.tensors[name] for name in failed.operands]
    inputs, clashing = rows_of(engine.inputs), rows_of(operands)
    rows = rows_matching(engine, args.match)
    if args.json:
        groups = {"inputs": inputs, "tensors": rows, "clashing": clashing}
        writer = JsonWriter(engine)
        entries = {title: writer.tensors(group) for title, group in groups.items()}
        print_json({**entries, "renamed": writer.renamed})
        return
    title = "Shapes up to the failure"
    if not args.all and not args.match:
        made = [tensor for tensor in engine.tensors.values() if tensor.operation is not None]
        inputs, rows = inputs[:_SHOWN], rows_of(made[-_SHOWN:])
        if len(made) > _SHOWN:
            title += f" (the last {_SHOWN} of {len(made)}; --all lists the rest)"
    conditions = {row.condition: None for row in rows}
    legend = Legend([row.dims for row in (*inputs, *rows, *clashing)], conditions, engine.dims)
    tensor_tables("Inputs", inputs, None, legend)
    if rows:
        tensor_tables(title, rows, None, legend)
    makers = (title_of(t.operation) if t.operation else "the model" for t in operands)
    cells = [(r.name, legend.shape(r.dims), by) for r, by in zip(clashing, makers, strict=True)]
    table("What the failing node reads", ["name", "shape", "from"], cells)
    show_legend(legend)
    say("`symshape why` explains each of these tensors.")


def _show_coverage(engine: SymbolEngine, counts: Coverage, show_all: bool) -> None:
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
        rows.append(("data", len(sources), f"{title_of(operation)}: the data decides {names}"))
    if rows:
        say()
        more = "" if show_all or len(rows) <= _SHOWN else f" ({_SHOWN} of {len(rows)}; see --all)"
        table(f"Causes{more}", ["kind", "nodes", "first at"], rows if show_all else rows[:_SHOWN])


def _as_json(
    engine: SymbolEngine,
    groups: dict[str, list[TensorRow]],
    sizes: ConcreteShapes | None,
    required: Iterable[str],
) -> Json:
    writer, counts = JsonWriter(engine), coverage(engine)
    return {
        "dims": writer.names(engine.dims),
        "flags_and_scalars": writer.names(variable.name for variable in switches_of(engine)),
        "renamed": writer.renamed,
        **{title: writer.tensors(rows, sizes) for title, rows in groups.items()},
        "constraints": writer.conditions(engine.constraints),
        "guards": writer.conditions(engine.guards),
        "input_ranges": [
            {"name": name, "low": writer.dim(low), "end": writer.dim(end), "node": label}
            for name, low, end, label in find_lookups(engine).input_ranges
        ],
        "assumptions": writer.conditions(engine.assumptions),
        "requires": [*map(writer.text, required)],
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
