"""Region rules of ONNX's operators that only move elements: reshapes, slices, pads and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import maximum, minimum
from symshape.engine.ir import TensorType
from symshape.ops.onnx.decoding import (
    Input,
    Ints,
    ints,
)
from symshape.ops.onnx.regions.dialect import microsoft, standard
from symshape.ops.regions import moving
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Edge,
    Intermediate,
    Read,
    RegionContext,
    Span,
    except_along,
)

_EDGES: dict[str, Edge] = {"edge": "edge", "reflect": "reflect", "wrap": "wrap"}


standard("Reshape Flatten Squeeze Unsqueeze")(microsoft("ExpandDims")(moving.reshape))
standard("Expand")(moving.expand)
standard("Tile")(moving.tile)
standard("Concat")(lambda op, *tensors, axis=1: moving.concat(op, tensors, axis))
microsoft("QLinearConcat")(lambda op, *inputs, axis: moving.concat(op, inputs[2::3], axis))
standard("Split")(lambda op, x, *, axis=0: moving.split(op, x, axis))
microsoft("TorchEmbedding")(lambda op, table, indices: moving.gather(op, table, indices))
standard("GatherElements")(
    lambda op, x, indices, *, axis=0: moving.gather_elements(op, x, indices, axis)
)
standard("GatherND")(
    lambda op, x, indices, *, batch_dims=0: moving.gather_nd(op, x, indices, batch_dims)
)
standard("Scatter ScatterElements")(
    lambda op, x, *updates, axis=0: moving.scatter_elements(op, x, axis, *updates)
)
standard("ScatterND")(moving.scatter_nd)
standard("OneHot")(lambda op, indices, *, axis=-1: moving.one_hot(op, indices, axis))
standard("DepthToSpace")(
    lambda op, x, *, blocksize, mode="DCR": moving.depth_to_space(op, x, blocksize, mode == "CRD")
)
standard("SpaceToDepth")(
    lambda op, x, *, blocksize, mode="DCR": moving.space_to_depth(op, x, blocksize, mode == "CRD")
)


@standard("Gather")
def _gather(
    op: RegionContext, x: TensorType, indices: TensorType, *grid: TensorType, axis: int = 0
) -> Access:
    access = moving.gather_from_rows(op, x, axis, *grid) if grid else None
    if access is None:
        access = moving.gather(op, x, indices, axis)
        return access._replace(unread=[*access.unread, *grid])
    return access._replace(unread=[indices, *grid])


@microsoft("GatherBlockQuantized")
def _quantised_gather(
    op: RegionContext, table: TensorType, indices: TensorType, *, gather_axis: int = 0
) -> Access:
    first = op.axis(gather_axis, table.rank)
    return Access([Read(indices, range(first, first + indices.rank))])


@standard("Slice DynamicSlice")
def _slice(
    op: RegionContext,
    data: TensorType,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Input = None,
) -> Access:
    firsts = ints(op, starts)
    chosen, strides = ints(op, axes) or range(len(firsts)), ints(op, steps) or [1] * len(firsts)
    return moving.slices(op, data, chosen, [*map(slice, firsts, ints(op, ends), strides)], True)


@standard("Pad")
@microsoft("Pad")
def _pad(
    op: RegionContext,
    x: TensorType,
    pads: Ints = (),
    value: object = None,
    axes: Input = None,
    *,
    mode: str = "constant",
    paddings: Sequence[int] = (),
) -> Access:
    amounts = ints(op, pads) or paddings
    chosen, half = op.axes(ints(op, axes) or range(x.rank), x.rank), len(amounts) // 2
    if mode == "constant":
        return moving.pad(op, x, chosen, amounts[:half], fill=value)
    if not all(op.holds(amount >= 0) for amount in amounts):  # Negative pads crop first.
        crops = [op.simplify(minimum(amount, 0)) for amount in amounts]
        shape, starts = list(x.shape), dict[int, AxisRead]()
        for axis, before, after in zip(chosen, crops[:half], crops[half:], strict=True):
            shape[axis], starts[axis] = shape[axis] + before + after, Span(axis, -before, -before)
        x = Intermediate(shape, Access([except_along(x, starts)]))
    befores = [op.simplify(maximum(amount, 0)) for amount in amounts[:half]]
    return moving.pad(op, x, chosen, befores, _EDGES[mode])
