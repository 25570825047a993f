"""Planned memory against what a default onnxruntime session takes.

python -m benchmarks.sessions BUDGET MODEL:DIM[:NAME=SIZE,...] ...

For each model it prints the largest size of DIM that the plan names, and the measured memory there.
It then measures larger sizes, up to twice that, to find the largest that really fits.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import symshape as ss
from symshape.analysis.memory.units import parse_bytes
from symshape.cli.arguments import sizes
from tests.oracles.sessions import session_bytes

MIB = 2**20
STEPS = 8  # between the size that is named and twice that


def row(budget: int, path: Path, dim: str, others: dict[str, int]) -> str:
    engine = ss.from_onnx(path)
    fit = ss.plan_memory(engine).largest(dim, budget, **others)

    def measured(size: int) -> int:
        return session_bytes(path, engine, engine.solve(True, **others, **{dim: size}), others)

    largest = fit.size
    for size in sorted({fit.size + -(-fit.size * i // STEPS) for i in range(1, STEPS + 1)}):
        if measured(size) > budget:
            break
        largest = size
    live = ss.plan_memory(engine, mode="graph").usage(fit.dims).total
    amounts = " | ".join(f"{n / MIB:.0f}" for n in (live, fit.nbytes, measured(fit.size)))
    return f"| {path.stem} | {fit.size} | {amounts} | {largest} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("budget", type=parse_bytes)
    parser.add_argument("cases", nargs="+", metavar="MODEL:DIM[:NAME=SIZE,...]")
    args = parser.parse_args()
    print("| Model | Size named | Graph, MiB | Planned | Measured | Largest found to fit |")
    for case in args.cases:
        path, dim, *others = case.split(":")
        print(row(args.budget, Path(path), dim, sizes(others)), flush=True)


if __name__ == "__main__":
    main()
