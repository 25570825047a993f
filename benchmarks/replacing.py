"""What `engine.replace` costs in a graph of 9,000 operations, beside building that graph.

python -m benchmarks.replacing
"""

import random
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import symshape as ss
from benchmarks.overheads import LLAMA
from benchmarks.timing import seconds

OPERATIONS, REPLACEMENTS, ROUNDS = 9000, 300, 3


def by_numpy() -> ss.SymbolEngine:
    engine = ss.SymbolEngine()
    x, w = engine.tensor("x", "n, d"), engine.tensor("w", "k, d")
    for _ in range(OPERATIONS // 3):
        x = x + np.tanh(x @ w)
    return engine


def by_builder() -> ss.SymbolEngine:
    builder = ss.GraphBuilder()
    builder.input("v0", "n, d")
    builder.input("w", "k, d")
    for i in range(OPERATIONS):
        builder.node("matmul", [f"v{i}", "w"], f"v{i + 1}")
    return builder.engine


def measure(build: Callable[[], ss.SymbolEngine]) -> tuple[float, float, float]:
    """The times of a build, of the first replacement, and the mean of the later ones."""
    start = time.process_time()
    engine = build()
    building = time.process_time() - start
    floats = [y for y in engine.tensors.values() if y.dtype == "f4"][2:]
    first, *later = (
        seconds(partial(engine.replace, old, np.tanh(old)))
        for old in random.Random(0).sample(floats, REPLACEMENTS)
    )
    return building, first, sum(later) / len(later)


def main() -> None:
    builds = {
        "NumPy calls": by_numpy,
        "`GraphBuilder.node`": by_builder,
        "Llama with 80 layers, from ONNX": partial(ss.from_onnx, LLAMA),
    }
    print("| Graph | Build | First `replace` | Each later one | Build / later |")
    print("|---|---|---|---|---|")
    for name, build in builds.items():
        times = [*map(min, zip(*(measure(build) for _ in range(ROUNDS)), strict=True))]
        cells = " | ".join(f"{each * 1e3:.3g} ms" for each in times)
        print(f"| {name} | {cells} | {times[0] / times[2]:.0f} |", flush=True)


if __name__ == "__main__":
    main()
