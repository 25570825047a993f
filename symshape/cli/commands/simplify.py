"""`symshape simplify`: writes a smaller model, and reports what changed."""

from __future__ import annotations

import argparse
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping

from attrs import asdict
from onnx import ValueInfoProto

from symshape.algebra import ShapeError
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import Json, print_json, say, show_not_compared, sizes_text, table
from symshape.engine.messages import counted
from symshape.frontends.onnx import storage
from symshape.rewriting import report
from symshape.rewriting.checking.comparing import OutputComparison, check
from symshape.rewriting.ir.value_info import declared_dims
from symshape.rewriting.simplifying import Simplified, simplify


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser, kinds="an ONNX model")
    arguments.add_sizes(parser)
    parser.add_argument(
        "--free-batch",
        metavar="NAME",
        help="make the leading axis of a static model a dim of this name",
    )
    parser.add_argument(
        "--keep",
        metavar="TENSOR",
        action="append",
        default=[],
        help="make this tensor, or a slice such as 'logits[:, -1:]', an output; drop the others",
    )
    parser.add_argument(
        "--start",
        metavar="TENSOR",
        action="append",
        default=[],
        help="make this tensor an input; drop the others, and all that lies before it",
    )
    parser.add_argument(
        "--fuse",
        action="store_true",
        help="also make the rewrites that change rounding, such as BatchNormalization into Conv",
    )
    parser.add_argument(
        "--unchecked",
        action="store_true",
        help="leave out the nodes that make the model fail where a fact is broken",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare the outputs with the original's in onnxruntime; write nothing if they differ",
    )
    arguments.add_feed(parser)
    arguments.add_json(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write the model; without this, only the report is shown",
    )


def run(args: argparse.Namespace) -> None:
    model = Model.of(args)
    if model.is_torch:
        raise ShapeError("simplify rewrites ONNX models only, not a .pt2 file")
    if args.rename:
        raise ShapeError("simplify keeps the names of dims; declare an input anew with --input")
    if args.feed and not args.check:
        raise ShapeError("--feed goes with --check")
    values = arguments.fed_values(args.feed)
    output = arguments.output_file(args.output, model.path)
    model.protect_from(output, is_model=True)
    source, inputs = storage.load(model.path), model.input_shapes()
    result = simplify(
        source,
        inputs,
        [*_as_facts(arguments.sizes(args.set)), *args.assume],
        args.free_batch,
        args.unchecked,
        fuse=args.fuse,
        keep=args.keep,
        start=args.start,
    )
    simplified = result.proto()
    before, after = report.operators(source.model), report.operators(simplified)
    if not args.json:
        _show_operators(before, after)
        if result.cut is not None:
            _show_ends(result)
        elif not inputs:
            _show_open_sizes(source.model.graph.input, result)
        _show_remainders(result, report.assertions(simplified))
    runs: list[OutputComparison] = []
    if args.check:
        comparisons = check(source, simplified, inputs, result.stated, values, result.cut)
        runs = _agreeing(comparisons, result, is_quiet=args.json)
    if output:
        storage.save(simplified, source, output)
    if args.json:
        print_json({
            "before": before,
            "after": after,
            **_remainders_as_json(result),
            "check": [*map(asdict, runs)],
            "output": str(output) if output else None,
        })  # fmt: skip
    else:
        say(f"Wrote {output}" if output else "Nothing was written; name a file with -o.")


def _as_facts(sizes: Mapping[str, int]) -> list[str]:
    return [
        f"{'' if size else 'not '}{name}" if isinstance(size, bool) else f"{name} == {size}"
        for name, size in sizes.items()
    ]


def _show_operators(before: Counter[str], after: Counter[str]) -> None:
    changed = sorted(
        (name for name in before | after if before[name] != after[name]),
        key=lambda name: (after[name] - before[name], name),
    )
    rows = [(name, f"{before[name]:,}", f"{after[name]:,}") for name in changed]
    if rows:
        table("Nodes", ["operator", "before", "after"], rows)
    say(f"{counted(before.total(), 'node')} before, {after.total():,} after.", "bold")


def _show_ends(result: Simplified) -> None:
    graph = result.model.graph
    for title, values in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        say(f"{title}: {', '.join(map(_declaration, values))}")


def _show_open_sizes(original: Iterable[ValueInfoProto], result: Simplified) -> None:
    """Name the sizes such as `past + 1` that were not fixed along with their dims."""
    declared, batch = {x.name: declared_dims(x) or () for x in original}, result.stated.freed
    for value in result.model.graph.inputs:
        for old, new in zip(declared[value.name], declared_dims(value) or (), strict=False):
            if isinstance(old, str) and isinstance(new, str) and new not in (old, batch):
                say(f"{old} is only a name, so it stays open as {new}. To fix it, use --input.")


def _declaration(value: ValueInfoProto) -> str:
    dims = declared_dims(value)
    sizes = ", ".join("?" if size is None else str(size) for size in dims or ())
    return value.name if dims is None else f"{value.name} [{sizes}]"


def _show_remainders(result: Simplified, assertions: int) -> None:
    if rows := [(r.nodes, r.reason, r.first) for r in report.remainders(result)]:
        say()
        table("What remains, beside the work on data", ["nodes", "which", "first at"], rows)
    if shared := report.unbatched_inputs(result):
        say(f"These inputs keep their shape, so all items share them: {', '.join(shared)}")
    if recorded := result.premises.recorded:
        say(f"The model now needs, and its metadata says: {', '.join(recorded)}")
    if result.checked:
        facts = ", ".join(result.checked)
        say(f"{assertions} of its nodes check {facts}; --unchecked leaves them out.")
    if (saved := report.saved_by_fusing(result)) > 0:
        say(f"--fuse would remove {counted(saved, 'more node')}, and change rounding.")
    if hint := report.hint(result):
        nodes = counted(hint.nodes, "more node")
        facts = shlex.quote(", ".join(hint.facts))
        say(f"--assume {facts} would remove {nodes}, and add a few that check it.")


def _remainders_as_json(result: Simplified) -> dict[str, Json]:
    hint = report.hint(result)
    return {
        "remaining": [*map(asdict, report.remainders(result))],
        "shared_inputs": report.unbatched_inputs(result),
        "requires": result.premises.recorded,
        "checked": result.checked,
        "saved_by_fusing": report.saved_by_fusing(result),
        "hint": asdict(hint) if hint else None,
    }


def _agreeing(
    comparisons: Iterable[OutputComparison], result: Simplified, is_quiet: bool
) -> list[OutputComparison]:
    """Report each run as it ends. Raises ShapeError unless the outputs were compared and agree."""
    runs = []
    for run in comparisons:
        title = sizes_text(run.sizes)
        if run.difference:
            raise ShapeError(f"at {title}, {run.difference}; nothing was written")
        runs.append(run)
        if not is_quiet:
            skipped = run.skipped and f"not compared, as the original fails: {run.skipped}"
            say(f"{title}: {skipped or ', '.join(['same', *run.remarks])}")
    compared = [run for run in runs if not run.skipped]
    graph = result.model.graph
    # An output that is proven to be empty has no elements that could differ.
    ends = zip(graph.outputs, graph.results, strict=True)
    filled = [value.name for value, name in ends if 0 not in (result.facts.shape(name) or ())]
    blank = [name for name in filled if all(name in run.blank for run in compared)]
    if not compared or (blank and blank == filled):
        raise ShapeError(
            "the original gave no output with elements, so nothing was compared or written; "
            "give it real inputs with --feed"
        )
    if not is_quiet:
        unreached = [x for x in compared[0].unreached if all(x in r.unreached for r in compared)]
        show_not_compared([
            *(f"the elements of {name!r}, which no run gave" for name in blank),
            *(f"the subgraph {path!r}, which no run reached" for path in unreached),
        ])  # fmt: skip
        say(f"The outputs agree in {counted(len(compared), 'run')}.", "bold")
    return runs
