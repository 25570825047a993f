"""Memory plans against recorded runs, against the cost of a build, and against onnxruntime.

python -m benchmarks.memory [FOLDER ...]          layouts, and the plan's cost over the build's
python -m benchmarks.memory --cost [FOLDER ...]   that cost alone, which is quick
python -m benchmarks.memory --decoder MODEL       a GenAI decoder's growth, planned and measured
"""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import symshape as ss
from tests.oracles.layouts import check_layout
from tests.oracles.sessions import resident_bytes
from tests.oracles.standalone import cases_in, inputs_of, truth_of

PASTS = (1023, 2047, 4095)
MIB = 2**20


def layouts(paths: list[Path], alignment: int) -> None:
    print(f"{'model':28} buffers unknown  first  worst  layout s   at µs")
    firsts, worsts, count = {}, {}, 0
    for path in paths:
        engine, runs = ss.from_onnx(path), truth_of(path)["runs"]
        plan = ss.plan_memory(engine, alignment=alignment)
        start = time.process_time()
        first = plan.at(inputs_of(runs[0]))
        seconds = time.process_time() - start
        ratios = []
        for run in runs:
            layout = plan.at(inputs_of(run))
            check_layout(engine, plan, layout, run["shapes"] | run["inputs"], alignment)
            ratios.append(layout.arena_bytes / (layout.live_peak_bytes or 1))
        count += len(runs)
        firsts[path.stem], worsts[path.stem] = ratios[0], max(ratios)
        print(
            f"{path.stem:28} {len(first.offsets):7} {len(first.unknown):7} {ratios[0]:6.3f} "
            f"{max(ratios):6.3f} {seconds:9.2f} {microseconds(engine, plan, runs[0]):>7}",
            flush=True,
        )
    print(f"{len(firsts)} models, {count} runs, no overlap. Arena over live peak, at most:")
    for title, by_model in (("at first runs", firsts), ("at all runs", worsts)):
        name = max(by_model, key=by_model.get)
        print(f"  {by_model[name]:.3f} {title} ({name})")


def microseconds(engine, plan, run) -> str:
    dims = run["dims"]
    if dims.keys() != engine.dims.keys():
        return "-"
    return f"{min(timeit.repeat(lambda: plan.at(**dims), number=20, repeat=10)) / 20 * 1e6:.0f}"


def cost(paths: list[Path]) -> None:
    """CPU time of `plan_memory(...).live_peak` over that of `from_onnx(...).compile()`."""
    ratios = {}
    for path in paths:
        model = onnx.load(path, load_external_data=False)
        builds, plans = zip(*(build_and_plan(model) for _ in range(3)), strict=True)
        ratios[path.stem] = min(plans) / min(builds)
    worst, mean = max(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
    print(f"Plan and peak over build: {mean:.2f} typically, {ratios[worst]:.2f} at most ({worst})")


def build_and_plan(model: onnx.ModelProto) -> tuple[float, float]:
    gc.collect()
    start = time.process_time()
    engine = ss.from_onnx(model)
    engine.compile()
    built = time.process_time()
    ss.plan_memory(engine).live_peak  # noqa: B018
    return built - start, time.process_time() - built


def decoder(path: Path) -> None:
    """One decode step at several lengths of the cache, beyond a step with an empty one."""
    engine = ss.from_onnx(path)
    plans = {mode: ss.plan_memory(engine, mode=mode) for mode in ("graph", "held", "shared")}
    caches, program, rows = dict(plans["shared"].shared), engine.compile(), []
    for past in (0, *PASTS):
        dims = {"batch_size": 1, "sequence_length": 1, "total_sequence_length": past + 1}
        row = {}
        for mode, plan in plans.items():
            # A shared buffer has room for the new token from the start.
            request = dims | {"past_sequence_length": past + (mode == "shared")}
            row[mode] = plan.at(request).live_peak_bytes
            if mode != "graph":
                shapes = program(request)
                inputs = {x.name: (shapes[x.name], x.dtype) for x in engine.inputs}
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                    shared = caches if mode == "shared" else {}
                    row[f"{mode}, measured"] = child.submit(growth, path, inputs, shared).result()
        rows.append(row)
    print(f"| past | {' | '.join(rows[0])} |\n|{'---|' * (len(rows[0]) + 1)}")
    for past, row in zip(PASTS, rows[1:], strict=True):
        cells = (f"{(row[key] - rows[0][key]) / MIB:.1f} MiB" for key in row)
        print(f"| {past} | {' | '.join(cells)} |")


def growth(path: Path, inputs: dict, shared: dict[str, str]) -> int:
    """By how much one run, with its inputs, raises the peak of resident memory. Linux only."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
    before = resident_bytes("VmRSS")
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(shape, dtype))
        for name, (shape, dtype) in inputs.items()
    }
    binding, pasts = session.io_binding(), {present: past for past, present in shared.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in pasts:
            binding.bind_ortvalue_output(output.name, values[pasts[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return resident_bytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("tests/data/models")])
    parser.add_argument("--alignment", type=int, default=64)
    parser.add_argument("--cost", action="store_true")
    parser.add_argument("--decoder", type=Path, metavar="MODEL")
    args = parser.parse_args()
    if args.decoder:
        decoder(args.decoder)
        return
    paths = list(cases_in(args.folders))
    if not args.cost:
        layouts(paths, args.alignment)
    cost(paths)


if __name__ == "__main__":
    main()
