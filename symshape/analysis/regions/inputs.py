"""`input_regions`: the part of each input that a part of a tensor reads."""

from __future__ import annotations

from collections.abc import Iterable
from types import EllipsisType
from typing import SupportsIndex, TypeAlias

import numpy as np

from symshape.algebra import (
    Dim,
    Facts,
    Int,
    LimitError,
    Truth,
    all_of,
    any_of,
    implies,
    maximum,
    minimum,
    negate,
    select,
    variables_of,
)
from symshape.analysis.access import current_name, raw_formula, symbol_of, workspace_behind
from symshape.analysis.regions.boxes import Box, Boxes, Extent, Interval, candidates, whole
from symshape.analysis.regions.dataflow import Dataflow
from symshape.api.builder import collector_paused
from symshape.engine.ir import Dims, TensorType, is_on_inputs
from symshape.engine.ir.types import from_front, shape_text
from symshape.ops.getitem import IndexingError
from symshape.ops.regions.reads import RegionContext
from symshape.ops.slicing import normalise_slice
from symshape.symbols import IntSymbol, Workspace
from symshape.symbols.tensor import Tensor

Region: TypeAlias = tuple[slice, ...] | tuple[EllipsisType]


# The prover's budget for making formulas shorter. A walk gets one more step for each node.
_PROOF_STEPS = 400


@collector_paused()
def input_regions(tensor: Tensor, index: object = ...) -> dict[str, Region]:
    """The part of each input that `tensor[index]` depends on, as a slice for each of its axes.

    The index holds integers, slices, `...` and None, and may use symbols. A slice's ends are
    integers or symbols. An input that is not read is left out, and the region of one whose rank is
    unknown is `(...,)`. A region may be too large, but is never too small.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"input_regions takes one tensor, such as engine.outputs[0], not {tensor!r}"
        )
    workspace, name = workspace_behind(tensor), current_name(tensor)
    flow = Dataflow(workspace.graph)
    shape = flow.shape_of(name)
    box = whole(None) if shape is None else box_of(flow.facts, shape, _items(workspace, index))
    if flow.facts.prove(box.condition) is False:
        return {}
    # What an empty part reads does not matter, so the walk may assume that it is not empty.
    boxes = Boxes(flow.facts.given(box.condition).rationed(_PROOF_STEPS + len(flow.steps)))
    found = regions_of(flow, boxes, flow.final(name), Box(box.extents))
    return {
        own: _region(workspace, boxes, found[own], flow.shape_of(own))
        for own, value in flow.graph.inputs.items()
        if own in found and isinstance(value, TensorType)
    }


def regions_of(flow: Dataflow, boxes: Boxes, name: str, box: Box) -> dict[str, Box]:
    """The box that a box of one value reads of each value before it, constants left out."""
    found, inputs, constants = {name: box}, flow.graph.inputs, flow.graph.constants

    def read_wholly(names: Iterable[str]) -> None:
        found.update((own, whole(flow.shape_of(own))) for own in names)

    read_wholly(flow.untraced)
    for name, pattern, sources, _, needs in reversed(flow.steps):
        wanted = found.get(name)
        if wanted is None:
            continue
        shape, is_reshape = pattern.shape or (), pattern.access.is_reshape
        for source, operand in zip(sources, pattern.operands, strict=True):
            if source in constants:
                continue
            try:
                if operand.is_in_place:
                    read = wanted
                elif is_reshape and operand is pattern.operands[0] and operand.shape is not None:
                    read = boxes.reshaped(wanted, shape, operand.shape)
                else:
                    read = boxes.read(wanted, shape, operand, by_taps=source in inputs)
                if read.condition is not False:
                    earlier = found.get(source)
                    found[source] = boxes.hull(earlier, read, operand.shape) if earlier else read
            except LimitError:  # A formula has grown too long.
                read_wholly([source])
        if needs:
            read_wholly(needs)
    return found


# The index


def _items(workspace: Workspace, index: object) -> list[Dim | slice | EllipsisType | None]:
    """The items of an index, with formulas in the place of symbols."""

    def integer(item: object) -> Dim:
        if isinstance(item, IntSymbol) and isinstance(formula := raw_formula(item), Int | int):
            if isinstance(formula, Int) and workspace_behind(item) is not workspace:
                raise IndexingError(f"{item} belongs to another engine; declare it with engine.dim")
            return formula
        is_integer = isinstance(item, SupportsIndex) and not isinstance(item, bool | np.bool_)
        if isinstance(item, SupportsIndex) and is_integer and not getattr(item, "shape", ()):
            return item.__index__()
        raise IndexingError(f"a region's index holds integers, slices, ... and None, not {item!r}")

    def converted(item: object) -> Dim | slice | EllipsisType | None:
        if item is None or item is ...:
            return item
        if not isinstance(item, slice):
            return integer(item)
        parts = (item.start, item.stop, item.step)
        return slice(*(None if part is None else integer(part) for part in parts))

    return [*map(converted, index if isinstance(index, tuple) else (index,))]


def box_of(facts: Facts, shape: Dims, items: Iterable[Dim | slice | EllipsisType | None]) -> Box:
    """The least box that holds what an index selects. Its condition is that this is not empty."""
    given = [item for item in items if item is not None]
    gaps = [position for position, item in enumerate(given) if item is ...]
    spare = len(shape) - len(given) + len(gaps)
    if len(gaps) > 1:
        raise IndexingError("an index can have only one ellipsis")
    if spare < 0:
        raise IndexingError(f"too many indices for a tensor of shape {shape_text(shape)}")
    gap = gaps[0] if gaps else len(given)
    given[gap : gap + 1] = [slice(None)] * spare
    op, extents = RegionContext(facts), list[Extent]()
    conditions: list[Truth] = []
    for item, size in zip(given, shape, strict=True):
        assert item is not ...
        if isinstance(item, slice) and item == slice(None):
            extents.append(None)
            conditions.append(size != 0 if isinstance(size, int) else True)
        else:
            start, stop = map(facts.simplify, _ends(op, item, size))
            extents.append(Interval.of(start, stop))
            conditions.append(start < stop)
    return Box(tuple(extents), facts.simplify(all_of(conditions)))


def _ends(op: RegionContext, item: Dim | slice, size: Dim) -> tuple[Dim, Dim]:
    def position(at: Dim) -> Dim:
        return op.simplify(from_front(at, size))

    if not isinstance(item, slice):
        if op.prove((item >= -size) & (item < size)) is False:
            raise IndexingError(f"index {item} is out of range for an axis of size {size}")
        start, stop = position(item), position(item) + 1
    elif item.step is None or item.step == 1:
        start = 0 if item.start is None else position(item.start)
        stop = size if item.stop is None else position(item.stop)
    elif item.step == 0:
        raise IndexingError("a slice's step cannot be zero")
    else:
        first, _, step, length = normalise_slice(op, item, size)
        last = first + step * (length - 1)
        start, stop = select(step > 0, first, last), select(step > 0, last, first) + 1
    return maximum(start, 0), minimum(stop, size)


# The result


def _before_running(interval: Interval) -> Interval:
    """The interval without the bounds that depend on data, and so are unknown before a run."""

    def is_given(base: Dim) -> bool:
        return all(variable.role in ("dim", "value") for variable in variables_of(base))

    return Interval(*({b: offset for b, offset in end.items() if is_given(b)} for end in interval))


def _region(workspace: Workspace, boxes: Boxes, box: Box, shape: Dims | None) -> Region:
    if shape is None:
        return (...,)
    simplify = Boxes(workspace.graph.facts.rationed(_PROOF_STEPS)).simplify
    intervals = [_before_running(i) for i in map(boxes.interval, box.extents, shape)]
    starts = [simplify(maximum(0, *candidates(i.starts))) for i in intervals]
    pairs = zip(intervals, shape, strict=True)
    stops = [simplify(minimum(size, *candidates(i.stops))) for i, size in pairs]
    if box.condition is not True and shape and is_on_inputs(box.condition):
        is_empty = any_of(stop <= start for start, stop in zip(starts, stops, strict=True))
        if not boxes.holds(implies(negate(box.condition), is_empty)):
            axis = next((axis for axis, extent in enumerate(box.extents) if extent), 0)
            stops[axis] = select(box.condition, stops[axis], 0)

    def end(formula: Dim) -> int | IntSymbol:
        # A negative stop would count from the end.
        short = simplify(maximum(formula, 0))
        return short if isinstance(short, int) else symbol_of(workspace, short)

    return tuple(slice(end(start), end(stop)) for start, stop in zip(starts, stops, strict=True))
