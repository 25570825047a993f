"""`symshape regions`: how each output depends on each dim, and the pieces of a request."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from symshape.algebra import ShapeError, text
from symshape.analysis.regions.pieces import Piece, plan_pieces
from symshape.analysis.regions.report import Dependence, dependences
from symshape.cli import arguments
from symshape.cli.listing import JsonWriter
from symshape.cli.model import Model
from symshape.cli.output import Json, print_json, say, table
from symshape.engine.messages import counted

_SHOWN_TENSORS = 8  # of one cut; --json lists them all


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "--pieces",
        action="append",
        default=[],
        metavar="DIM=SIZE",
        help="instead, list the pieces of this size for the request that --set gives",
    )
    parser.add_argument("--static", action="store_true", help="give all pieces one shape")
    arguments.add_sizes(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    if not args.pieces and (args.static or args.set):
        raise ShapeError("--set and --static go with --pieces")
    engine = Model.of(args).infer()
    if args.pieces:
        plan = plan_pieces(engine, arguments.sizes(args.pieces, "--pieces"), static=args.static)
        request = arguments.settings(args.set)
        if not request:
            raise ShapeError("--pieces lists the pieces of one request; give its sizes with --set")
        pieces = plan.pieces(request)
        if args.json:
            print_json({"pieces": [piece.to_dict() for piece in pieces]})
        else:
            _show_pieces(pieces)
    elif args.json:
        writer = JsonWriter(engine)
        regions = [_as_json(dependence, writer) for dependence in dependences(engine)]
        print_json({"regions": regions, "renamed": writer.renamed})
    else:
        _show(dependences(engine))


def _show_pieces(pieces: Sequence[Piece]) -> None:
    def spelled(slices: dict[str, tuple[slice, ...]]) -> str:
        ends = {
            n: (f"{s.start}:{'' if s.stop is None else s.stop}" for s in slices[n]) for n in slices
        }
        return "  ".join(f"{name}[{', '.join(own)}]" for name, own in ends.items())

    rows = [(number, *map(spelled, piece)) for number, piece in enumerate(pieces)]
    table("Pieces", ["piece", "takes", "keeps", "as"], rows)


def _show(found: Sequence[Dependence]) -> None:
    if not found:
        say("The model has no dynamic dim. Name some with --input, as in --input 'x=batch,3,h,w'.")
        return
    table("Regions", ["output", "dim", "reads"], [(d.output, d.dim, _summary(d)) for d in found])
    explained: dict[tuple[str, ...], list[str]] = {}
    for dependence in found:
        if dependence.obstacles:
            lines = (dependence.dim, *_explanation(dependence))
            explained.setdefault(lines, []).append(dependence.output)
    for (dim, *reasons), outputs in explained.items():
        say(f"{_listed(outputs)}, along {dim}", "bold")
        for line in reasons:
            say(f"  {line}")
        say()


def _summary(dependence: Dependence) -> str:
    if dependence.window is None:
        return "nothing" if dependence.kind == "independent" else "everything"
    window, positions = dependence.window, dependence.positions
    stride, left, right = window.texts()
    growth = f"{stride} in, {'?' if positions is None else text(positions)} out"
    if dependence.kind == "item by item":
        return "item by item" + ("" if positions == 1 else f" ({growth})")
    remark = ", causal" if window.left and window.right == 0 else ""
    if None in window:
        remark += "; ? depends on other dims"
    return f"a window: stride {stride} ({growth}), context {left} left and {right} right{remark}"


def _explanation(dependence: Dependence) -> list[str]:
    first, *others = dependence.obstacles
    lines = [str(first)]
    if len(others) > 1:
        lines.append(f"{len(others)} more nodes are not local either, and the last one is")
    lines += map(str, others[-1:])
    for title, (tensors, nodes) in zip(("earliest", "narrowest"), dependence.cuts, strict=False):
        lines.append(f"{title} cut, before {counted(nodes, 'local node')}: {_listed(tensors)}")
    return lines


def _listed(names: Sequence[str]) -> str:
    hidden = len(names) - _SHOWN_TENSORS
    return ", ".join(names[:_SHOWN_TENSORS]) + (f" and {hidden} more" if hidden > 0 else "")


def _as_json(dependence: Dependence, writer: JsonWriter) -> Json:
    output, dim, kind, axis, window, positions, obstacles, cuts = dependence
    entry: dict[str, Json] = {"output": output, "dim": dim, "kind": kind}
    if window is not None:
        entry |= {"axis": axis, **window._asdict(), "positions": writer.dim(positions)}
    if kind == "everything":
        entry["obstacles"] = [
            {"node": node.title, "operator": node.op.name, "reason": reason}
            for node, reason in obstacles
        ]
        entry["cuts"] = [cut._asdict() for cut in cuts]
    return entry
