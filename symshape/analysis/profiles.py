"""Legal sizes as a deployment needs them: as ranges, and as whole input shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from symshape.algebra import ShapeError, Var, evaluate, variables_of
from symshape.analysis.access import Point, solve, workspace_of
from symshape.analysis.region import Region
from symshape.engine.ir.types import TensorType
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.specialization import Specialization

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
    """What a TensorRT profile lists at these sizes: the shape of each input with a dynamic dim,
    and the elements of each *shape tensor*, an input of integers that decide a size.

    A size that is not given takes its smallest legal value, above 0 where it may.
    """
    dispatcher = workspace_of(engine).state.dispatcher
    shape_tensors = _shape_tensors(dispatcher.root)
    specialization, fixed = solve(dispatcher, given)
    for name in shape_tensors:
        for element in specialization.inputs[name].values:
            if isinstance(element, Var) and element not in fixed:
                fixed[element] = _least_point(Region(specialization, fixed, element), given)[
                    element
                ]
    point = fixed | _least_point(Region(specialization, fixed), given)
    shapes = {}
    for name, tensor in specialization.inputs.items():
        if isinstance(tensor, TensorType):
            if tensor.dims is None:
                raise ShapeError(f"{name!r} has no declared rank; give its shape with --input")
            if name in shape_tensors or not all(isinstance(dim, int) for dim in tensor.dims):
                sizes = tensor.values if name in shape_tensors else tensor.dims
                shapes[name] = tuple(evaluate(size, dict(point)) for size in sizes or ())
    return shapes


def _least_point(region: Region, given: Mapping[str, int]) -> Point:
    ranges = region.narrowed(region.whole)
    point = region.smallest(ranges and region.preferring(ranges, region.open, 1))
    if point is None:
        raise ShapeError(f"found no legal sizes for the other dims at {dict(given)}")
    return point


def _shape_tensors(specialization: Specialization) -> list[str]:
    """The inputs of integers on whose elements some tensor's shape depends."""
    sizes = [
        *(size for dims in specialization.formulas for size in dims or ()),
        *specialization.awaited,
    ]
    used = {variable for size in sizes for variable in variables_of(size)}
    return [
        name
        for name, tensor in specialization.inputs.items()
        if isinstance(tensor, TensorType) and not used.isdisjoint(tensor.values or ())
    ]
