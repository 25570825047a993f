"""Check memory plans against recorded runs, and time them: python -m benchmarks.memory FOLDER..."""

from __future__ import annotations

import argparse
import time
import timeit
from pathlib import Path

import symshape as ss
from tests.oracles.layouts import check_layout
from tests.oracles.standalone import cases_in, inputs_of, truth_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("tests/data/models")])
    parser.add_argument("--alignment", type=int, default=64)
    args = parser.parse_args()
    print(f"{'model':28} buffers unknown  first  worst  plan s  layout s   at µs")
    firsts, worsts, count = {}, {}, 0
    for path in cases_in(args.folders):
        engine, runs = ss.from_onnx(path), truth_of(path)["runs"]
        start = time.perf_counter()
        plan = ss.plan_memory(engine, alignment=args.alignment)
        planned = time.perf_counter()
        first = plan.at(inputs_of(runs[0]))
        laid_out = time.perf_counter()
        ratios = []
        for run in runs:
            layout = plan.at(inputs_of(run))
            check_layout(engine, plan, layout, run["shapes"] | run["inputs"], args.alignment)
            ratios.append(layout.arena_bytes / (layout.live_peak_bytes or 1))
        count += len(runs)
        firsts[path.stem], worsts[path.stem] = ratios[0], max(ratios)
        print(
            f"{path.stem:28} {len(first.offsets):7} {len(first.unknown):7} {ratios[0]:6.3f} "
            f"{max(ratios):6.3f} {planned - start:7.2f} {laid_out - planned:9.2f} "
            f"{microseconds(engine, plan, runs[0]):>7}",
            flush=True,
        )
    print(f"{len(firsts)} models, {count} runs, no overlap. Arena over live peak, at most:")
    for title, ratios in (("at first runs", firsts), ("at all runs", worsts)):
        name = max(ratios, key=ratios.get)
        print(f"  {ratios[name]:.3f} {title} ({name})")


def microseconds(engine, plan, run) -> str:
    dims = run["dims"]
    if dims.keys() != engine.dims.keys():
        return "-"
    return f"{min(timeit.repeat(lambda: plan.at(**dims), number=20, repeat=10)) / 20 * 1e6:.0f}"


if __name__ == "__main__":
    main()
