"""Frees the batch of a static model, or lists all nodes that prevent it.

The freed model equals the static one at the batch size of the export. The region analysis then
proves that it computes each item by itself, and in the same way. So it is right at any batch size.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import onnx
from attrs import evolve

import symshape as ss
from symshape.algebra import Dim, Var, eq, variables_of
from symshape.analysis.access import condition_of, workspace_of
from symshape.analysis.regions.dataflow import Dataflow, Step
from symshape.analysis.regions.locality import IN_PLACE, Locality, Obstacle, Place, Unplaced
from symshape.rewriting.analysis.axes import AxisAnalysis
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.analysis.inference import new_builder
from symshape.rewriting.batch.following import BatchPropagator
from symshape.rewriting.batch.layout import Position
from symshape.rewriting.declared_shapes import without_sizes
from symshape.rewriting.interface import Premises
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel
from symshape.rewriting.ir.value_info import DeclaredSize, declared_dims, with_dims

_MAX_ATTEMPTS = 32  # How many other batch axes are tried for inputs. Each walks the whole graph.
_OLDEST_OPSET = 8  # This is the first opset that has Expand.
_SETS_SIZES = ("Reshape", "Flatten", "Resize", "Slice")


def has_batch_named(graph: OnnxGraph, name: str) -> bool:
    """Whether an input begins with this dim already."""
    return any((declared_dims(value) or [None])[0] == name for value in graph.inputs)


def size_held_by_constants(graph: OnnxGraph, facts: GraphFacts, name: str) -> int | None:
    """The batch size that a model's constants fix, although its inputs name the batch dim.

    That is so if the batch has a largest legal size, if a node gives the batch's axis a size that
    does not grow with it, or if an annotation has a number there.
    """

    def leading(tensor: str) -> Dim | None:
        return next(iter(facts.shape(tensor) or ()), None)

    def greatest(size: Dim | None) -> int | None:
        high = math.inf if size is None else facts.prover.bounds(size)[1]
        return int(high) if 1 <= high < math.inf else None

    batch = next(leading(v.name) for v in graph.inputs if (declared_dims(v) or [None])[0] == name)
    sizes = [batch]
    for node in graph.nodes:
        if node.kind in _SETS_SIZES and leading(node.inputs[0]) == batch:
            sizes.append(leading(node.outputs[0]))
    outputs = zip(graph.results, graph.outputs, strict=True)
    for tensor, value in (*outputs, *graph.value_info.items()):
        pairs = zip(declared_dims(value) or (), facts.shape(tensor) or (), strict=False)
        sizes += [number for number, size in pairs if isinstance(number, int) and size == batch]
    return next(filter(None, map(greatest, sizes)), None)


def with_free_batch(model: OnnxModel, premises: Premises, name: str) -> OnnxModel:
    """Give a static model, whose sizes are already folded, a batch dim of this name."""
    graph, opset = model.graph, model.opset(model.graph)
    size, shapes = _batch_size(graph, name)
    if opset < _OLDEST_OPSET:
        raise ss.ShapeError(f"cannot free the batch below opset {_OLDEST_OPSET}; this is {opset}")
    builder = new_builder()
    analysis = AxisAnalysis(model, builder, premises.infer(model, builder))
    propagator = _best_propagation(model, analysis, size, shapes)
    pins, positions = [*propagator.pins], propagator.positions
    for value, result in zip(graph.outputs, graph.results, strict=True):
        if result in propagator.squeezed and not propagator.layout.has_own_axis(result):
            pins.append(f"the output {value.name!r}: the model drops the batch's axis from it")
        elif result in positions and (
            positions[result].outer > 1 or not analysis.facts.shape(result)
        ):
            pins.append(
                f"the output {value.name!r}: it has no axis that could hold one item after another"
            )
    if not pins:
        constants = graph.constants | propagator.editor.constants
        freed = without_sizes(
            evolve(model, graph=evolve(graph, nodes=propagator.editor.nodes, constants=constants))
        )
        inputs = [_declared(propagator, value, value.name, name) for value in graph.inputs]
        outputs = [
            _declared(propagator, *end, name)
            for end in zip(graph.outputs, graph.results, strict=True)
        ]
        freed = evolve(freed, graph=evolve(freed.graph, inputs=inputs, outputs=outputs))
        if not (pins := [*_unproven(freed, premises, positions, name)]):
            return freed
    count = f"{len(pins)} node{'s pin' if len(pins) > 1 else ' pins'}"
    raise ss.ShapeError("\n  ".join([f"cannot free the batch: {count} it at {size}", *pins]))


def require_free_batch(model: OnnxModel, premises: Premises, name: str) -> None:
    """Raise ShapeError unless a model that names its batch computes each item by itself."""
    if pins := [*_unproven(model, premises, None, name)]:
        advice = f"If its constants hold one batch size, give that with --set {name}=SIZE."
        lines = "\n  ".join([f"cannot free the batch: {name} is not proven to be free", *pins])
        raise ss.ShapeError(f"{lines}\n{advice}")


def _batch_size(graph: OnnxGraph, name: str) -> tuple[int, dict[str, list[DeclaredSize]]]:
    """The batch size of the export, and the inputs' shapes, led by the input that it is read from.

    That is the first input of rank 2 or more, since a vector may hold anything.
    """
    if not name.isidentifier():
        raise ss.ShapeError(f"the batch needs a name such as 'batch', not {name!r}")
    shapes = {
        v.name: d for v in graph.inputs if v.name not in graph.defaults and (d := declared_dims(v))
    }
    if not shapes:
        raise ss.ShapeError("cannot free the batch: no input has a leading axis")
    first = next((key for key, dims in shapes.items() if len(dims) > 1), next(iter(shapes)))
    size = shapes[first][0]
    if any(name in dims for dims in shapes.values()):
        raise ss.ShapeError(f"the model already has a dim named {name!r}; choose another name")
    if not isinstance(size, int) or size < 1:
        advice = f"; to check or repair that dim, free {size!r}" if isinstance(size, str) else ""
        raise ss.ShapeError(
            f"cannot free the batch: the leading axis of {first!r} is {size!r}, "
            f"not a fixed size{advice}"
        )
    return size, {first: shapes[first]} | shapes


def _best_propagation(
    model: OnnxModel, analysis: AxisAnalysis, size: int, shapes: Mapping[str, list[DeclaredSize]]
) -> BatchPropagator:
    """Choose the batch axis of each input but the first, by trying those of the right size.

    The best choice pins the fewest nodes, and then lets the most outputs be fed back as inputs.
    Inputs of one shape get the same axis. An input that no axis suits is shared by all items.
    """
    (first, _), *others = shapes.items()
    groups: dict[tuple[DeclaredSize, ...], list[str]] = defaultdict(list)
    for name, shape in others:
        groups[tuple(shape)].append(name)

    def attempt(
        choice: Mapping[tuple[DeclaredSize, ...], int],
    ) -> tuple[tuple[int, int], BatchPropagator]:
        axes = {first: 0} | {name: axis for dims, axis in choice.items() for name in groups[dims]}
        propagator = BatchPropagator(model, analysis, size, axes)
        results = (name for name in model.graph.results if name in propagator.positions)
        ends = [(analysis.facts.shape(name), propagator.positions[name].axis) for name in results]
        misfits = sum(
            shape == dims and axis != own for shape, axis in ends for dims, own in choice.items()
        )
        return (len(propagator.pins), misfits), propagator

    chosen = {dims: 0 for dims in groups if dims[0] == size}
    faults, best = attempt(chosen)
    options = [(dims, i) for dims in groups for i in range(1, len(dims)) if dims[i] == size]
    worth_trying = ((dims, axis) for dims, axis in options if dims not in chosen or any(faults))
    for dims, axis in islice(worth_trying, _MAX_ATTEMPTS):
        new_faults, propagator = attempt(chosen | {dims: axis})
        if new_faults < faults or (new_faults == faults and dims not in chosen):
            chosen[dims], faults, best = axis, new_faults, propagator
    return best


def _declared(
    propagator: BatchPropagator, value: onnx.ValueInfoProto, tensor: str, batch: str
) -> onnx.ValueInfoProto:
    """The declaration of an input or an output, with the batch on its axis."""
    if (position := propagator.positions.get(tensor)) is None:
        return value
    shape, old = propagator.layout.shape(tensor), declared_dims(value)
    old = old if old is not None and len(old) == len(shape) else [None] * len(shape)
    dims = [size if isinstance(size, int) else kept for size, kept in zip(shape, old, strict=True)]
    size = shape[position.axis]
    each = size // propagator.layout.size if isinstance(size, int) else None
    dims[position.axis] = None if each is None else batch if each == 1 else f"{each}*{batch}"
    return with_dims(value, dims)


def _unproven(
    freed: OnnxModel, premises: Premises, positions: Mapping[str, Position] | None, name: str
) -> Iterator[str]:
    """The reasons why the freed model is not proven to compute each item by itself.

    At the export's size, an operator may look harmless that is not at others. An example is a
    normalisation in groups of one channel, if the batch lies along the channels. `positions` says
    where the outputs must have the batch, if that is known.
    """
    builder = ss.GraphBuilder()
    try:
        evolve(premises, facts=[*premises.facts, f"{name} >= 1"]).infer_by_specification(
            freed, builder
        )
    except ss.ShapeError as error:
        yield str(error).splitlines()[0]
        return
    flow, batch = Dataflow(workspace_of(builder.engine).graph), builder.variables[name]
    assert isinstance(batch, Var)
    if flow.facts.bounds(batch)[1] < math.inf:
        limits = (x for x in builder.engine.constraints if batch in variables_of(condition_of(x)))
        yield from [f"{x.operation.name} {x.source!r}: it needs {x}" for x in limits] or [
            "the batch has a limit"
        ]
        return
    steps = flow.ancestors(freed.graph.results)
    locality = Locality(flow, batch, steps)
    obstacles = [*_obstacles(locality, steps, was_static=positions is not None)]
    yield from dict.fromkeys(map(str, obstacles))
    for value, result in zip(freed.graph.outputs, freed.graph.results, strict=True):
        state = locality.state(result)
        found = (state.axis, state.outer) if isinstance(state, Place) else None
        if positions is None:
            is_right = state is Unplaced.NOT_AT_ALL if found is None else found[1] == 1
        else:
            is_right = found == positions.get(result)
        if not obstacles and not is_right:
            yield f"the output {value.name!r}: it is not proven to hold one item after another"


def _obstacles(locality: Locality, steps: Sequence[Step], was_static: bool) -> Iterator[Obstacle]:
    """The nodes that do not compute each item by itself.

    If the model `was_static`, freeing its batch has already refused each node that reads a window
    of items, and each one without a rule that reads any.
    """
    for step in steps:
        is_random = step.pattern.access.is_random
        if is_random and step.pattern.has_rule:
            # Each item is meant to draw its own random numbers.
            if not isinstance(locality.state(step.name), Place):
                yield Obstacle(step.node, "draws numbers that all items share")
        elif step.name in locality.obstacles and not (was_static and is_random):
            yield locality.obstacles[step.name]
    if was_static:
        return
    reshapes = {id(step.node) for step in steps if step.pattern.access.is_reshape}
    for stage in locality.stages:
        is_in_place = id(stage.node) in reshapes or all(x == IN_PLACE for _, x in stage.sources)
        is_even = locality.flow.facts.holds(eq(stage.size % locality.dim, 0))
        if stage.node is not None and not (is_in_place and is_even):
            yield Obstacle(stage.node, "moves items, or reads their neighbours")
