"""Time symshape and its peers side by side. With --write, renew the docs' table and chart."""

import argparse
import json
import math
import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests" / "data" / "models"
LARGE, SMALL = MODELS / "llama-80l-ts.onnx", MODELS / "llama-8l-ts.onnx"
PEERS = ("onnxruntime", "onnx-shape-inference")
START, END = "<!-- figures -->", "<!-- end of figures -->"


def probe(*arguments: object) -> dict[str, float]:
    """One measurement, in a process of its own."""
    command = [sys.executable, "-m", "benchmarks.probes", *map(str, arguments)]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def cold_builds(model: Path, repeats: int, tools: tuple[str, ...]) -> dict[str, float]:
    """Each tool's best time. The tools take turns, so that all meet the same noise."""
    runs = [
        {tool: probe("build", tool, model)["seconds"] for tool in tools} for _ in range(repeats)
    ]
    return {tool: min(run[tool] for run in runs) for tool in tools}


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def versus(work: str, ours: float, peer: str, theirs: float) -> str:
    ratio = theirs / ours
    shown = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.2g}" if ratio < 10 else f"{ratio:.1f}"
    return f"| {work} | {duration(ours)} | {peer} | {duration(theirs)} | {shown} |"


def build_ratios(folder: Path, repeats: int) -> dict[str, float]:
    ratios = {}
    for model in sorted(folder.glob("*.onnx")):
        times = cold_builds(model, repeats, ("symshape", *PEERS))
        ratios[model.stem] = min(times[peer] for peer in PEERS) / times["symshape"]
        print(model.stem, {k: duration(t) for k, t in times.items()}, file=sys.stderr, flush=True)
    return {name: ratio for name, ratio in ratios.items() if math.isfinite(ratio)}


def report(ratios: dict[str, float], repeats: int) -> str:
    large = cold_builds(LARGE, repeats + 2, ("symshape", *PEERS, "onnx"))
    small = cold_builds(SMALL, repeats + 2, ("symshape",))
    updates = probe("updates", LARGE, SMALL)
    memory = [probe("memory", model)["bytes"] for model in (LARGE, SMALL)]
    growth = probe("growth", ROOT / "examples" / "decoder.onnx")
    best, rerun = min(PEERS, key=large.get), "`onnx.shape_inference` rerun"
    mean = math.exp(sum(map(math.log, ratios.values())) / len(ratios))
    slowest = min(ratios, key=ratios.get)
    lines = [
        "| Work on `llama-80l-ts` | symshape | Peer | Its time | Times faster |",
        "|---|---|---|---|---|",
        versus("`from_onnx` + `compile`", large["symshape"], best, large[best]),
        versus("the same", large["symshape"], "ONNX's C++ pass", large["onnx"]),
        versus("update by dims, and one shape", updates["dims"], rerun, updates["onnx"]),
        versus("update by all input shapes", updates["shapes"], rerun, updates["onnx"]),
        versus("`engine.update`, then one symbol", updates["engine"], rerun, updates["onnx"]),
        "",
        f"Over {len(ratios)} models, `from_onnx` + `compile` is {mean:.1f} times faster than the "
        f"faster Python peer in the geometric mean. The least ratio is {ratios[slowest]:.2f}, "
        f"on `{slowest}`.",
        "",
        f"80 layers against 8 cost {large['symshape'] / small['symshape']:.1f} times the build "
        f"time, {memory[0] / memory[1]:.1f} times the memory, and "
        f"{updates['dims'] / updates['dims, small']:.2f} times the update by dims.",
        "",
        f"On the example decoder, a million updates leave {growth['updates']} more blocks "
        f"allocated, and a thousand dropped engines {growth['engines']}.",
    ]
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    return "\n".join([*lines, "", f"Measured on {machine}."])


def chart(ratios: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    names = sorted(ratios, key=ratios.get)
    figure = Figure(figsize=(7, 0.2 * len(names) + 1), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(names, [ratios[n] for n in names], color="#3b78b0"), fmt=" %.1f", size=7
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times faster than the faster Python peer", title="from_onnx + compile, cold")
    axes.tick_params(axis="y", labelsize=8)
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=MODELS, help="a folder of ONNX models")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    ratios = build_ratios(args.models.resolve(), args.repeats)
    figures = report(ratios, args.repeats)
    print(figures)
    if args.write:
        page = ROOT / "docs" / "benchmarks.md"
        before, _, rest = page.read_text().partition(START)
        page.write_text(f"{before}{START}\n{figures}\n{END}{rest.partition(END)[2]}")
        chart(ratios, ROOT / "docs" / "speed.png")


if __name__ == "__main__":
    main()
