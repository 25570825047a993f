"""What symshape and other simplifiers leave of recorded models, and how long they take.

python -m benchmarks.simplify [--fixed] [--tools onnxsim,onnxslim] [-v] [FOLDER_OR_MODEL ...]
python -m benchmarks.simplify --speed
python -m benchmarks.simplify --latency MODEL --set batch=1,seq=128
"""

from __future__ import annotations

import argparse
import importlib
import logging
import statistics
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import symshape as ss
from benchmarks.timing import seconds
from symshape.cli import arguments
from symshape.rewriting import simplify_onnx
from tests.oracles.simplified_models import (
    count_nodes,
    feeds_for,
    recorded_inputs,
    runnable,
    score,
    with_fixed_inputs,
)

MODELS = Path(__file__).parents[1] / "tests" / "data" / "models"
TYPICAL = ("bert-ts", "llama-8l-ts", "swin-ts", "unet2d-dynamo", "resnet-ts")
COLUMNS = ("nodes", "shape nodes", "broken", "crashed", "ms")


def onnx_ir_passes(model: onnx.ModelProto) -> onnx.ModelProto:
    """No simplifier, but what one round of editing would cost in that library."""
    import onnx_ir
    from onnx_ir.passes import common

    graph = onnx_ir.from_proto(model)
    common.TopologicalSortPass()(graph)
    common.CommonSubexpressionEliminationPass()(graph)
    common.RemoveUnusedNodesPass()(graph)
    return onnx_ir.to_proto(graph)


# Each peer's module, and how to call it.
PEERS = {
    "onnxsim": ("onnxsim", lambda module, model: module.simplify(model)[0]),
    "onnxslim": ("onnxslim", lambda module, model: module.slim(model)),
    "onnxscript": ("onnxscript.optimizer", lambda module, model: module.optimize(model)),
    "onnx-ir": ("onnx_ir.passes.common", lambda _, model: onnx_ir_passes(model)),
}


def peer(name: str):
    """Its import is not timed."""
    module, call = importlib.import_module(PEERS[name][0]), PEERS[name][1]
    return lambda model, shapes: call(module, with_fixed_inputs(model, shapes or {}))


def compare(places: list[Path], peers: list[str], fixed: bool, verbose: bool) -> None:
    logging.disable(logging.CRITICAL)
    tools = {"symshape": lambda model, shapes: simplify_onnx(model, inputs=shapes)}
    tools["symshape --fuse"] = lambda model, shapes: simplify_onnx(model, inputs=shapes, fuse=True)
    tools |= {name: peer(name) for name in peers}
    paths = [p for place in places for p in (sorted(place.glob("*.onnx*")) or [place])]
    paths = [p for p in paths if "80l" not in p.name or p in places]  # It would outweigh the rest.
    score(paths[0], tools, fixed)  # Some imports happen on first use.
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for path in paths:
        for name, counts in score(path, tools, fixed).items():
            totals[name] += counts
            if verbose:
                print(f"{path.stem}, {name}: {dict(counts)}", flush=True)
    print(f"| {totals['original']['models']} models | {' | '.join(COLUMNS)} |")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for name, counts in totals.items():
        print(f"| {name} | {' | '.join(f'{counts[column]:,}' for column in COLUMNS)} |")


def speed(folder: Path, repeats: int) -> None:
    """The tools take turns on each typical model, and the least CPU time of each counts."""
    tools, ratios = (simplify_onnx, importlib.import_module("onnxsim").simplify), []
    print("| Model | symshape, ms | onnxsim, ms | Times as fast |\n|---|---|---|---|")
    for name in TYPICAL:
        path = folder / f"{name}.onnx"
        model = runnable(path, recorded_inputs(path)[0])
        turns = [[1000 * seconds(partial(tool, model)) for tool in tools] for _ in range(repeats)]
        ours, theirs = map(min, zip(*turns, strict=True))
        ratios.append(theirs / ours)
        print(f"| `{name}` | {ours:.0f} | {theirs:.0f} | {ratios[-1]:.1f} |")
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.1f} |")


def latency(path: Path, sizes: dict[str, int], repeats: int) -> None:
    """With onnxruntime's own optimiser on, on one thread. The models take turns."""
    engine, original = ss.from_onnx(path), onnx.load(path)
    shapes = engine.compile()(sizes)
    feeds = feeds_for(original, {tensor.name: shapes[tensor.name] for tensor in engine.inputs})
    feeds |= {n: np.ones_like(x) for n, x in feeds.items() if x.ndim < 2 and x.dtype.kind == "f"}
    facts = [f"{name} == {size}" for name, size in sizes.items()]
    versions = {"original": original, "simplified": simplify_onnx(original)}
    versions["static"] = simplify_onnx(original, assume=facts)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    loads, runs = defaultdict(list), defaultdict(list)
    for _ in range(repeats):
        for name, model in versions.items():
            data, start = model.SerializeToString(), time.process_time()
            session = onnxruntime.InferenceSession(data, options)
            loads[name].append(time.process_time() - start)
            session.run(None, feeds)
            runs[name] += [seconds(partial(session.run, None, feeds)) for _ in range(repeats)]
    print("| Model | Nodes | Load, median CPU ms | Run, median CPU ms |\n|---|---|---|---|")
    for name, model in versions.items():
        load, run = (1000 * statistics.median(times[name]) for times in (loads, runs))
        print(f"| {name} | {count_nodes(model)['nodes']:,} | {load:,.0f} | {run:,.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("places", type=Path, nargs="*", default=[MODELS])
    parser.add_argument("--tools", default="onnxsim,onnxslim,onnxscript", help=", ".join(PEERS))
    parser.add_argument("--fixed", action="store_true", help="fix the dims of the first run")
    parser.add_argument("-v", "--verbose", action="store_true")
    parser.add_argument("--speed", action="store_true", help="time five models against onnxsim")
    parser.add_argument("--latency", type=Path, metavar="MODEL", help="time it in onnxruntime")
    parser.add_argument("--repeats", type=int, default=3)
    arguments.add_sizes(parser)
    args = parser.parse_args()
    if args.speed:
        speed(args.places[0], args.repeats)
    elif args.latency:
        latency(args.latency, arguments.sizes(args.set), args.repeats)
    else:
        compare(args.places, [*filter(None, args.tools.split(","))], args.fixed, args.verbose)


if __name__ == "__main__":
    main()
