"""Compare emitted C and Python with the program, and time them: python -m benchmarks.emitted."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import timeit
from collections import Counter
from pathlib import Path

import symshape as ss
from tests.oracles import standalone

# The shape function is compiled apart from the loop that calls it, so nothing is hoisted.
_TIMER = r"""
#include <stdio.h>
#include <time.h>
#define SHAPES_DECLARATIONS_ONLY
#include "shapes.c"
static const int64_t dims[] = {%s};
static const shapes_shape inputs[] = {%s};

int main(void) {
    for (int by_inputs = 0; by_inputs < 2; by_inputs++) {
        double best = 1e9;
        for (int round = 0; round < 20; round++) {
            shapes_result result;
            const clock_t start = clock();
            for (int i = 0; i < 50000; i++)
                if (by_inputs ? shapes_from_inputs(inputs, &result)
                              : shapes_from_dims(dims, &result))
                    return 1;
            const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC / 50000;
            if (seconds < best) best = seconds;
        }
        printf("%%g\n", best);
    }
    return 0;
}
"""


def compare(paths: list[Path], folder: Path) -> None:
    totals: list[Counter[str]] = [Counter(), Counter()]
    for path in paths:
        tallies = standalone.compare_on_recorded_runs(path, folder)
        totals = [total + tally for total, tally in zip(totals, tallies, strict=True)]
        if set(tallies[0]) - {"OK, legal", "ILLEGAL, refused"}:
            print(f"{path.stem}: {dict(tallies[0])}", flush=True)
    print(f"{len(paths)} models agree. Status, and the program's verdict:")
    for title, total in zip(("by inputs", "by dims"), totals, strict=True):
        print(f"  {title}: {'; '.join(f'{n} {outcome}' for outcome, n in total.most_common())}")


def time_all(path: Path, folder: Path) -> None:
    program, run = ss.from_onnx(path).compile(), standalone.truth_of(path)["runs"][0]
    dims, inputs = run["dims"], standalone.inputs_of(run)
    module = standalone.load_python(program.to_python())

    def listed(numbers) -> str:
        return ", ".join(map(str, [*numbers, 0]))

    shapes = (
        f"{{{len(inputs[n])}, (const int64_t[]){{{listed(inputs[n])}}}}}" for n in module.INPUTS
    )
    timer = _TIMER % (listed(dims[name] for name in module.DIMS), ", ".join(shapes))
    binary = standalone.build(folder, program.to_c(), timer, ["-O2", "shapes.c"])
    in_c = map(float, subprocess.run(binary, capture_output=True, check=True).stdout.split())
    rows = {
        "program": [seconds(lambda: program(**dims)), seconds(lambda: program(inputs))],
        "emitted Python": [
            seconds(lambda: module.from_dims(**dims)),
            seconds(lambda: module.from_inputs(inputs)),
        ],
        "emitted C, -O2": list(in_c),
    }
    print(f"{path.stem}, µs by {len(dims)} dims and by {len(inputs)} input shapes:")
    for title, (by_dims, by_inputs) in rows.items():
        print(f"  {title:16}{by_dims * 1e6:8.3f}{by_inputs * 1e6:8.3f}")


def seconds(call) -> float:
    return min(timeit.repeat(call, number=200, repeat=100)) / 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data = Path("tests/data")
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[data / "models", data / "reports"]
    )
    parser.add_argument("--time", action="store_true", help="time each model instead")
    args = parser.parse_args()
    paths = standalone.cases_in(args.folders)
    with tempfile.TemporaryDirectory() as folder:
        if args.time:
            for path in paths:
                time_all(path, Path(folder))
        else:
            compare(paths, Path(folder))


if __name__ == "__main__":
    main()
