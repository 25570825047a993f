"""Legal sizes as a deployment needs them: as ranges, and as whole input shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from symshape.algebra import ShapeError, evaluate
from symshape.analysis.access import solve, workspace_of
from symshape.analysis.region import Region
from symshape.engine.ir.types import TensorType
from symshape.engine.symbol_engine import SymbolEngine

_SHORTEST_PATTERN = 4  # Fewer sizes, or stretches of them, are read faster when written out.


def ranges_text(sizes: Sequence[int]) -> Iterator[str]:
    """Ascending sizes in few words, as "1 2 3", "4 to 64 step 4" or "29 to 32, ..., every 32"."""
    runs = (list(run) for _, run in groupby(enumerate(sizes), lambda pair: pair[1] - pair[0]))
    stretches = [range(run[0][1], run[-1][1] + 1) for run in runs]
    loose: list[str] = []
    start = 0
    while start < len(stretches):
        count = _pattern_length(stretches, start)
        first, last = stretches[start], stretches[start + count - 1]
        start += count
        if count == 1 and len(first) < _SHORTEST_PATTERN:
            loose += map(str, first)
            continue
        if loose:
            yield " ".join(loose)
            loose = []
        step = (last[0] - first[0]) // max(count - 1, 1)
        if count == 1:
            yield f"{first[0]} to {first[-1]}"
        elif len(first) == 1:
            yield f"{first[0]} to {last[0]} step {step}"
        else:
            yield f"{first[0]} to {first[-1]}, and so every {step} up to {last[0]} to {last[-1]}"
    if loose:
        yield " ".join(loose)


def _pattern_length(stretches: list[range], start: int) -> int:
    """How many stretches from here on are equally long and equally far apart; 1 if too few."""
    end = start + 1
    while end < len(stretches) and len(stretches[end]) == len(stretches[start]):
        step = stretches[end][0] - stretches[end - 1][0]
        if step != stretches[start + 1][0] - stretches[start][0]:
            break
        end += 1
    return end - start if end - start >= _SHORTEST_PATTERN else 1


def least_inputs(engine: SymbolEngine, given: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """The shapes of the inputs that have a dynamic dim, at these sizes.

    A dim that is not given takes its smallest legal size, above 0 where it may.
    """
    variant, fixed = solve(workspace_of(engine).state.dispatcher, given)
    region = Region(variant, fixed)
    ranges = region.narrowed(region.whole)
    point = region.smallest(ranges and region.preferring(ranges, region.open, 1))
    if point is None:
        raise ShapeError(f"found no legal sizes for the other dims at {dict(given)}")
    shapes = {}
    for name, tensor in variant.inputs.items():
        if isinstance(tensor, TensorType):
            if tensor.dims is None:
                raise ShapeError(f"{name!r} has no declared rank; give its shape with --input")
            if not all(isinstance(dim, int) for dim in tensor.dims):
                shapes[name] = tuple(evaluate(dim, dict(point)) for dim in tensor.dims)
    return shapes
