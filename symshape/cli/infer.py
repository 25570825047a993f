"""`symshape infer`."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from symshape.algebra import ShapeError
from symshape.analysis.coverage import Coverage, coverage
from symshape.cli import models
from symshape.cli.output import say, shape_of, table
from symshape.engine.handles.tensor import Tensor
from symshape.engine.ir.types import shape_text
from symshape.engine.messages import suggestions
from symshape.engine.queries.reports import Constraint
from symshape.engine.symbol_engine import SymbolEngine

_SHOWN = 12  # inputs, outputs or causes, unless all are asked for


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
    engine = models.load(args)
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
    for title, tensors in groups.items():
        _tensor_table(title.capitalize(), tensors, sizes, whole=args.all or title == "tensors")
    _condition_table("Constraints", engine.constraints)
    if engine.assumptions:
        title = "The formulas assume (other sizes are still answered exactly)"
        _condition_table(title, engine.assumptions)
    _coverage(engine, coverage(engine), whole=args.all)
    if args.output:
        say(f"Wrote {args.output}")


def _matching(engine: SymbolEngine, patterns: Sequence[str]) -> list[Tensor]:
    tensors = engine.tensors
    names = [n for n in tensors if any(models.matches(n, f"*{p}*") for p in patterns)]
    if not names and patterns != ["*"]:
        raise ShapeError(f"no tensor matches {patterns[0]!r}{suggestions(patterns[0], tensors)}")
    return [tensors[name] for name in names]


def _formulas(tensor: Tensor) -> list[int | str] | None:
    shape = tensor.shape
    return None if shape.is_dyn_len else [str(d) if d.can_update else int(d) for d in shape]


def _tensor_table(
    title: str, tensors: list[Tensor], sizes: Mapping[str, Any] | None, whole: bool
) -> None:
    shown = tensors if whole or len(tensors) <= _SHOWN else tensors[: _SHOWN // 2]
    rows = [
        [
            tensor.name,
            "?" if tensor.dtype is None else tensor.dtype,
            shape_of(tensor),
            *([] if sizes is None else [shape_text(sizes.get(tensor.name))]),
        ]
        for tensor in shown
    ]
    if len(shown) < len(tensors):
        title += f" ({len(shown)} of {len(tensors)}; --all lists the rest)"
    table(title, ["name", "dtype", "shape", *["size"] * (sizes is not None)], rows)


def _condition_table(title: str, conditions: list[Constraint]) -> None:
    if conditions:
        table(title, ["condition", "needed by"], [(c, _needed_by(c)) for c in conditions])
    else:
        say(f"{title}: none", "bold")
        say()


def _needed_by(constraint: Constraint) -> str:
    first, *others = constraint.operations
    return f"{first.name} {first.label!r}" + f" and {len(others)} more" * bool(others)


def _coverage(engine: SymbolEngine, counts: Coverage, whole: bool) -> None:
    rest = {
        "depend on the data": counts.data_dependent,
        "are unknown": counts.unknown,
        "tensors have no known rank": counts.unranked,
    }
    lost = "".join(f"; {count:,} {what}" for what, count in rest.items() if count)
    say(f"{counts.exact:,} of {counts.total:,} dims are exact{lost}.", "bold")
    causes: dict[tuple[str, ...], list[object]] = defaultdict(list)
    for found in engine.diagnostics:
        causes[found.kind, found.operation.name, found.message].append(found)
    rows = [(key[0], alike[0], len(alike)) for key, alike in causes.items()]
    rows += [
        ("data", f"{ops[0].name} {ops[0].label!r}: the data decides a size", len(ops))
        for ops in counts.data_sources.values()
    ]
    if rows:
        say()
        more = "" if whole or len(rows) <= _SHOWN else f" ({_SHOWN} of {len(rows)}; see --all)"
        table(f"Causes{more}", ["kind", "first at", "nodes"], rows if whole else rows[:_SHOWN])


def _as_json(
    engine: SymbolEngine, groups: dict[str, list[Tensor]], sizes: Mapping[str, Any] | None
) -> dict[str, Any]:
    def tensor_entry(tensor: Tensor) -> dict[str, Any]:
        dtype = None if tensor.dtype is None else str(tensor.dtype)
        entry = {"name": tensor.name, "dtype": dtype, "shape": _formulas(tensor)}
        return entry if sizes is None else entry | {"size": sizes.get(tensor.name)}

    def condition_entry(condition: Constraint) -> dict[str, Any]:
        return {"condition": str(condition), "nodes": [op.label for op in condition.operations]}

    counts = coverage(engine)
    return {
        "dims": list(engine.dims),
        **{title: [*map(tensor_entry, tensors)] for title, tensors in groups.items()},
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
