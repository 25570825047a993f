"""`symshape verify`: compares the inferred shapes with those that onnxruntime computes."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import asdict

from symshape.algebra import ShapeError
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import arguments
from symshape.cli.listing import title_of
from symshape.cli.model import Model
from symshape.cli.output import print_json, say, show_not_compared, sizes_text
from symshape.engine.messages import counted
from symshape.frontends.onnx.inputs import defaults_to_feed
from symshape.frontends.onnx.structure import GraphOrFunction, bodies_in, folders_of
from symshape.frontends.onnx.verification.verifying import ShapeComparison, verify
from symshape.ops.onnx import protos

_SHOWN = 8  # mismatches of one run; the later ones follow from the first


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser, kinds="an ONNX model")
    arguments.add_sizes(parser)
    arguments.add_feed(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    model = Model.of(args)
    if model.is_torch:
        raise ShapeError("verify runs onnxruntime, so it takes an ONNX model and no .pt2 file")
    values, settings = arguments.fed_values(args.feed), arguments.settings(args.set)
    engine = model.infer(defaults_to_feed(model.source.model, {*values, *settings}))
    inputs = {tensor.name for tensor in engine.inputs}.difference(engine.dims)
    values |= {name: number for name, number in settings.items() if name in inputs}
    sizes = arguments.integers({name: n for name, n in settings.items() if name not in inputs})
    runs = []
    for comparison in verify(model.path, engine, sizes, values):
        if not args.json:
            _report(comparison)
        runs.append(comparison)
    refused = sum(bool(comparison.failure) for comparison in runs)
    wrong = sum(bool(comparison.mismatches) for comparison in runs)
    if refused == len(runs):
        raise ShapeError(f"{model.path}: onnxruntime ran at no size, so nothing was compared")
    unreached = _unreached(engine, [run for run in runs if not run.failure])
    unreached += [
        f"the subgraph {path!r}, which never runs or was not inferred"
        for path in _skipped_subgraphs(model.source.model, engine)
    ]
    if args.json:
        is_verified = not wrong and not refused and any(run.agreed for run in runs)
        print_json(
            {"verified": is_verified, "runs": [*map(asdict, runs)], "not_compared": unreached}
        )
        return 0 if is_verified else 1
    show_not_compared(unreached)
    if not wrong and not any(comparison.agreed for comparison in runs):
        raise ShapeError(f"{model.path}: no node gives a known shape, so nothing was compared")
    count = counted(len(runs), "run")
    if wrong:
        say(f"Mismatches in {wrong} of {count}.", "bold")
    if refused:
        say(f"Not verified: onnxruntime refused {refused} of {count}.", "bold")
        say("Either a constraint is missing, or the made-up inputs do not suit: see --feed.")
    if not wrong and not refused:
        say(f"No mismatch in {count}.", "bold")
    return 1 if wrong or refused else 0


def _unreached(engine: SymbolEngine, runs: Sequence[ShapeComparison]) -> list[str]:
    """Say what no run computed, what was left out of a run, and what was not inferred."""
    never = set(runs[0].unreached).intersection(*(run.unreached for run in runs))
    missed, inner = [name for name in runs[0].unreached if name in never], engine.inner_tensors
    nodes = Counter(title_of(inner[name].operation) for name in missed if name in inner)
    lines = [f"{counted(n, 'tensor')} in {node}, which no run showed" for node, n in nodes.items()]
    lines += [f"{name!r}, {_why_missed(engine, name)}" for name in missed if name not in inner]
    bodies = {path: None for run in runs for path in run.cut_short}
    lines += [f"the later trips of the loops inside {path!r}" for path in bodies]
    lines += [f"all or part of {found}" for found in engine.diagnostics if found.kind == "limit"]
    return lines


def _skipped_subgraphs(model: protos.ModelProto, engine: SymbolEngine) -> Iterator[str]:
    """The paths of the outermost subgraphs in which the engine has no tensor."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    folders = folders_of(engine.inner_tensors)
    graphs: list[tuple[str, GraphOrFunction]] = [("", model.graph)]
    for outer, graph in graphs:
        for path, body in bodies_in(graph, functions):
            if outer + path in folders:
                graphs.append((outer + path, body))
            elif isinstance(body, protos.GraphProto) and body.node:
                yield outer + path.removesuffix("/")


def _why_missed(engine: SymbolEngine, name: str) -> str:
    return "whose dtype is not known" if name in engine.tensors else "which is no tensor"


def _report(run: ShapeComparison) -> None:
    title = sizes_text(run.sizes)
    if run.failure:
        say(f"{title}: not compared, since onnxruntime failed: {run.failure}")
        return
    others = {"unknown": run.unknown, "differ": len(run.mismatches)}
    rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    agreed = "1 shape agrees" if run.agreed == 1 else f"{run.agreed:,} shapes agree"
    say(f"{title}: {agreed}{rest}")
    for mismatch in run.mismatches[:_SHOWN]:
        say(f"  {mismatch}")
