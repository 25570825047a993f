"""The time and the peak memory of the whole command `symshape infer`, beside onnx's own inference.

python -m benchmarks.command time
python -m benchmarks.command memory

A child's peak memory starts at its parent's, so this module imports nothing large.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests" / "data" / "models"
ONNX_SCRIPT = """import sys, onnx
model = onnx.load(sys.argv[1], load_external_data=False)
onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), sys.argv[2])"""
WEIGHT_BYTES = 400_000_000
# Where the weights are, and how many there are. See `benchmarks.probes.heavy_model`.
HEAVY_FILES = {
    "One initializer": ("initializers", 1),
    "100 initializers": ("initializers", 100),
    "100 Constant nodes": ("constants", 100),
    "100 initializers of a subgraph": ("subgraph", 100),
    "10,000 initializers": ("initializers", 10_000),
    "50,000 initializers": ("initializers", 50_000),
}


class Usage(NamedTuple):
    seconds: float  # of CPU time
    megabytes: float


def usage_of(*arguments: object) -> Usage:
    """Run Python with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(f"{' '.join(command)} failed")
    return Usage(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)


def best_of(repeats: int, commands: Sequence[Sequence[object]]) -> list[Usage]:
    """Each command's fastest run. The commands take turns, so that all meet the same noise."""
    rounds = [[usage_of(*command) for command in commands] for _ in range(repeats)]
    return [min(runs) for runs in zip(*rounds, strict=True)]


def print_times(folder: Path, repeats: int) -> None:
    print("| Model | `symshape infer -o` | onnx's script | Ratio |\n|---|---|---|---|")
    for name in ("bert-ts", "llama-80l-ts"):
        model, output = MODELS / f"{name}.onnx", folder / "out.onnx"
        infer = ["-m", "symshape", "infer", model, "-o", output]
        ours, theirs = best_of(repeats, [infer, ["-c", ONNX_SCRIPT, model, output]])
        ratio = ours.seconds / theirs.seconds
        print(f"| `{name}` | {ours.seconds:.2f} s | {theirs.seconds:.2f} s | {ratio:.2f} |")


def print_memory(folder: Path) -> None:
    print("| The weights are | `infer` | `infer -o` | onnx's script |\n|---|---|---|---|")
    model, output = folder / "heavy.onnx", folder / "out.onnx"
    for title, (place, count) in HEAVY_FILES.items():
        usage_of("-m", "benchmarks.probes", "heavy_model", model, place, count, WEIGHT_BYTES)
        infer = ["-m", "symshape", "infer", model]
        runs = best_of(1, [infer, [*infer, "-o", output], ["-c", ONNX_SCRIPT, model, output]])
        print(f"| {title} | {' | '.join(f'{run.megabytes:,.0f} MB' for run in runs)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--repeats", type=int, default=5, help="for the times")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "time":
            print_times(Path(folder), args.repeats)
        else:
            print_memory(Path(folder))


if __name__ == "__main__":
    main()
