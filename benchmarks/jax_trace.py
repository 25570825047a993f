"""Score `symshape.trace` on JAX code against `jax.eval_shape`, and time it for a new size.

python -m benchmarks.jax_trace score    the zoo and the small functions, at sizes from 0 on
python -m benchmarks.jax_trace time     a compiled trace against `jax.eval_shape`, for each model
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax

import symshape as ss
from tests.oracles import jax_functions, jax_zoo
from tests.oracles.jax_functions import concrete, disagreements, grid

Sizes = dict[str, int]

_GRIDS = {1: (0, 1, 2, 3, 4, 7, 12), 2: (0, 1, 2, 5)}  # by the number of dims
_ROUNDS = 5
_CALLS = 2000  # of the compiled trace in each round, since one is too short for the clock


class Case(NamedTuple):
    function: Callable[..., object]
    specs: Sequence[object]
    example: Sizes

    def trace(self) -> ss.Trace:
        return ss.trace(self.function, self.specs, self.example, library="jax")


def zoo(entries: Mapping[str, tuple]) -> Iterator[tuple[str, Case]]:
    for name, (function, specs, example) in entries.items():
        yield name, Case(function, [s() if callable(s) else s for s in specs], example)


def score() -> None:
    small = [(name, Case(f, specs, {})) for name, (f, *specs) in jax_functions.FUNCTIONS.items()]
    groups = {"models": zoo(jax_zoo.MODELS), "functions": zoo(jax_zoo.FUNCTIONS), "small": small}
    for group, cases in groups.items():
        count = symbolic = compared = wrong = 0
        for name, case in cases:
            trace = case.trace()
            example = trace.example
            points = grid(example, _GRIDS.get(len(example), (0, 1)))
            points += [{dim: size + step for dim, size in example.items()} for step in (0, 1, 4)]
            for difference in disagreements(case.function, case.specs, trace, points):
                print(f"  {name} is wrong: {difference}")
                wrong += 1
            fixing = {f"{dim} == {size}" for dim, size in example.items()}
            symbolic += fixing.isdisjoint(guard.condition for guard in trace.guards)
            count, compared = count + 1, compared + len(points)
        print(f"{group}: {count} trace, {symbolic} with no dim fixed; {wrong} of {compared} wrong")


def timing() -> None:
    ratios = []
    for name, case in zoo(jax_zoo.MODELS):
        trace = case.trace()
        program, output = trace.engine.compile(), trace.outputs.name
        program(**case.example)
        ours, theirs = [], []
        for turn in range(1, _ROUNDS + 1):
            # JAX has not seen these sizes, and has seen all that does not depend on them.
            sizes = {dim: size + 4 * turn for dim, size in case.example.items()}
            arrays = concrete(case.specs, sizes)
            start = time.process_time()
            expected = jax.eval_shape(case.function, *arrays).shape
            middle = time.process_time()
            for _ in range(_CALLS):
                shape = program(**sizes)[output]
            ours.append((time.process_time() - middle) / _CALLS)
            theirs.append(middle - start)
            assert shape == expected
        ratios.append(min(theirs) / min(ours))
        times = f"{min(ours) * 1e6:5.1f} µs against {min(theirs) * 1e3:6.1f} ms"
        print(f"{name:12} {times}: {ratios[-1]:,.0f} times")
    print(f"least {min(ratios):,.0f}, geometric mean {statistics.geometric_mean(ratios):,.0f}")


if __name__ == "__main__":
    commands = {"score": score, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    commands[parser.parse_args().command]()
