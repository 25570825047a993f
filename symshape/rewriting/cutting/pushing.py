"""Slices a model's results, and moves each slice as far towards the inputs as that saves work.

The axes are sliced one after the other. For each, a backward pass finds the part of every tensor
that is still needed, and a forward pass builds the graph that computes only those parts. A node at
which the forward pass gets stuck is made to compute all of its result, and both passes run again.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import evolve
from onnx import TensorProto, helper

from symshape.algebra import Dim, LimitError, ShapeError
from symshape.engine.ir.types import shape_text
from symshape.rewriting.analysis.axes import AxisAnalysis
from symshape.rewriting.analysis.facts import GraphFacts, Sizes, is_static
from symshape.rewriting.analysis.fusions import fused_nodes
from symshape.rewriting.analysis.inference import new_builder
from symshape.rewriting.analysis.quantisation import requantised_values
from symshape.rewriting.cutting.parts import Part, Parts
from symshape.rewriting.cutting.routes import Route, Router
from symshape.rewriting.cutting.selections import Selection
from symshape.rewriting.editor import FIRST_SLICE_INPUTS, Editor, Namespace
from symshape.rewriting.interface import Premises
from symshape.rewriting.ir.graph import OnnxModel, OnnxNode
from symshape.rewriting.rules.slices import TO_THE_END
from symshape.rewriting.rules.views import optimiser_breaks_target, reshape_targets
from symshape.rewriting.sizes import SizePlanner

_MAX_SHARE = 0.9  # A larger part saves less time than it takes to copy it.
_MAX_SHARE_IN_GROUPS = 0.5  # Only a smaller part makes up for a fusion that it prevents.
_FIRST_ALLOWZERO = 14  # From this opset on, a 0 in a Reshape's target can mean 0.
_PRODUCTS = (
    "MatMul",
    "Gemm",
    "Conv",
    "Einsum",
    "Attention",
)  # These words mark the costly operators.
# Runtimes fuse these operators into the node before them, so no Slice is put in between.
_EPILOGUES = frozenset(
    {"Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "BatchNormalization"}
    | {"QuantizeLinear", "com.microsoft::QuantizeLinear"}
)


class _IndexItem(NamedTuple):
    """One item of an index. It takes `[start:stop][::step]`, and an integer drops the axis."""

    start: int
    stop: int
    step: int = 1
    drops_axis: bool = False


def with_slices(model: OnnxModel, premises: Premises, kept: Sequence[Selection]) -> OnnxModel:
    """Replace each result by the slice of it that the selection in the same place asks for."""
    facts, opset = premises.infer(model), model.opset(model.graph)
    indices = [_ranges(facts, *pair, opset) for pair in zip(kept, model.graph.results, strict=True)]
    for axis in sorted({axis for index in indices for axis in index}):
        ranges = {place: index[axis] for place, index in enumerate(indices) if axis in index}
        model = _AxisSlicer(model, premises, axis, ranges).run()
    editor, results = _editor(model, facts), []
    for name, index in zip(model.graph.results, indices, strict=True):
        for axis, (_, _, step, _) in index.items():
            if step != 1:
                ends = (0, TO_THE_END) if step > 0 else (-1, -TO_THE_END)
                arguments = (editor.integers([number]) for number in (*ends, axis, step))
                name = editor.compute("Slice", [name, *arguments])
        if dropped := [axis for axis, item in index.items() if item.drops_axis]:
            squeezed = editor.fresh_name("part")
            editor.add(editor.with_axes("Squeeze", name, dropped, squeezed))
            name = squeezed
        results.append(name)
    return _rebuilt(model, editor, [*model.graph.nodes, *editor.nodes], results)


def _editor(model: OnnxModel, facts: GraphFacts) -> Editor:
    graph = model.graph
    return Editor(
        Namespace(model.names, model.opset(graph), set(), constants={**graph.constants}), facts
    )


def _rebuilt(
    model: OnnxModel, editor: Editor, nodes: list[OnnxNode], results: list[str]
) -> OnnxModel:
    constants = model.graph.constants | editor.constants
    graph = evolve(model.graph, nodes=nodes, results=results, constants=constants)
    return evolve(model, graph=graph.without_dead(lambda _: False))


def _ranges(
    facts: GraphFacts, selection: Selection, name: str, opset: int
) -> dict[int, _IndexItem]:
    """The items of an index by their axis, without those that take everything."""
    index, shape, text = selection.index, facts.shape(name), selection.text
    items = [item for item in index if isinstance(item, int | slice)]
    if shape is not None and len(items) > len(shape):
        raise ShapeError(f"{text!r} has too many indices for the shape {shape_text(shape)}")
    if index and not _can_be_sliced(facts, name, opset):
        raise ShapeError(
            f"{text!r} cannot be sliced at opset {opset}, as it is of {facts.dtype(name)}"
        )
    gap = index.index(...) if ... in index else len(items)
    if shape is None and gap < len(items):
        raise ShapeError(
            f"the rank of {selection.tensor!r} is not known, so its index cannot hold ..."
        )
    found = {}
    for place, item in enumerate(items):
        axis = place if place < gap else place - len(items) + len(shape or ())
        if isinstance(item, int) and shape and facts.holds(shape[axis] <= max(item, -item - 1)):
            raise ShapeError(
                f"the index {item} of {text!r} is out of range for the shape {shape_text(shape)}"
            )
        if (own := _range_of(item)).step != 1 and opset < FIRST_SLICE_INPUTS:
            raise ShapeError(
                f"the step in {text!r} needs opset {FIRST_SLICE_INPUTS}; this is {opset}"
            )
        if own != _IndexItem(0, TO_THE_END):
            found[axis] = own
    return found


def _range_of(item: int | slice) -> _IndexItem:
    def after(position: int | None) -> int:
        return TO_THE_END if position is None or position == -1 else position + 1

    if isinstance(item, int):
        return _IndexItem(item, after(item), drops_axis=True)
    if item.step is not None and item.step < 0:
        return _IndexItem(
            0 if item.stop is None else after(item.stop), after(item.start), item.step
        )
    return _IndexItem(
        item.start or 0, TO_THE_END if item.stop is None else item.stop, item.step or 1
    )


def _can_be_sliced(facts: GraphFacts, name: str, opset: int) -> bool:
    """Slice lacks the newer dtypes."""
    dtype, newest = (
        facts.dtype(name),
        TensorProto.BFLOAT16 if opset >= 13 else TensorProto.COMPLEX128,
    )
    return dtype is None or helper.np_dtype_to_tensor_dtype(dtype) <= newest


class _Stuck(Exception):
    """A node cannot be given the parts that it needs, or is faster without them."""


class _SlicedValue(NamedTuple):
    """The value `name` holds this part of a tensor. See `Route` for `may_end_early`."""

    name: str
    part: Part
    may_end_early: bool = False


class _AxisSlicer:
    """Slices some results along one axis. `ranges` holds a range for the place of each of them."""

    def __init__(
        self, model: OnnxModel, premises: Premises, axis: int, ranges: Mapping[int, _IndexItem]
    ) -> None:
        builder, graph = new_builder(), model.graph
        self.model, self.graph, self.axis, self.ranges = model, graph, axis, ranges
        self.facts = facts = premises.infer(model, builder)
        facts.constants = graph.constants
        self.parts = Parts(facts)
        self.producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self.fused = fused_nodes(graph, facts).nodes
        self._router = Router(AxisAnalysis(model, builder, facts), self.parts)
        self._route = functools.cache(self._find_route)
        # These nodes, and the results at these places, read all of their inputs.
        requantised = requantised_values(graph)
        self._whole: set[OnnxNode | int] = {x for x in graph.nodes if requantised & {*x.reads}}
        self._anchored: set[int] = set()

    def run(self) -> OnnxModel:
        while True:
            try:
                builder = _Builder(self, *self._plan())
                model = builder.build()
            except LimitError:  # A formula has grown too long, so only the results are sliced.
                self._whole.update(self.ranges)
                continue
            if not builder.stuck:
                return model
            # A range that may be empty needs positions that are computed at run time. If that
            # fails, the range is first extended to the nearer end of the axis.
            ranges = {place for place in self.ranges if self._may_be_empty(place)}
            if builder.lacks_sizes and not ranges <= self._anchored:
                self._anchored |= ranges
            else:
                self._whole |= builder.stuck

    def part_of_result(self, place: int) -> Part | None:
        shape = self.facts.shape(self.graph.results[place])
        if place not in self.ranges or shape is None:
            return None
        return self.parts.of_slice(self.axis, shape[self.axis], *self.ranges[place][:2])

    def _may_be_empty(self, place: int) -> bool:
        part = self.part_of_result(place)
        return part is not None and self.parts.widened(part) != part

    def _plan(self) -> tuple[dict[OnnxNode, Route], dict[str, Part | None]]:
        """The route of each node that computes only a part, and what is needed of each tensor."""
        needed: dict[str, Part | None] = {}
        measured: set[str] = set()

        def need(name: str, part: Part | None) -> None:
            part = part and self.parts.widened(part)
            part = self.parts.hull(needed[name], part) if name in needed else part
            needed[name] = part if part and self.parts.share(part) <= _MAX_SHARE else None

        for place, name in enumerate(self.graph.results):
            part = None if place in self._whole else self.part_of_result(place)
            if part and place in self._anchored:
                is_at_end = self.ranges[place].start < 0
                part = part._replace(stop=part.size) if is_at_end else part._replace(start=0)
            need(name, part)
        routes = {}
        for node in reversed(self.graph.nodes):
            for name in measured.intersection(node.outputs):
                needed.setdefault(name, None)
            wanted = {name: needed[name] for name in node.outputs if name in needed}
            if not wanted:
                continue
            if node.kind == "Shape" and node not in self._whole:
                measured.add(node.inputs[0])
                needed[node.outputs[0]] = None
                continue
            route = None if node in self._whole else self._route(node, *wanted.items())
            if route is None:
                needed.update(dict.fromkeys(wanted))
                for name in filter(None, node.reads):
                    need(name, None)
            else:
                routes[node] = route
                for index, name in enumerate(route.node.inputs):
                    if name:
                        need(name, route.parts.get(index))
        return routes, needed

    def _find_route(self, node: OnnxNode, *wanted: tuple[str, Part | None]) -> Route | None:
        """The outputs of which only parts are wanted all get the same part."""
        parts: list[Part | None] = [part for _, part in wanted if part]
        common = functools.reduce(self.parts.hull, parts) if parts else None
        return common and self._router.route(node, {name: part and common for name, part in wanted})


class _Builder:
    """Builds the graph for one plan. It is valid only if nothing is `stuck` afterwards.

    `lacks_sizes` says that some position or size could not be computed.
    """

    def __init__(
        self, slicer: _AxisSlicer, routes: dict[OnnxNode, Route], needed: dict[str, Part | None]
    ) -> None:
        self._slicer, self._routes, self._needed = slicer, routes, needed
        self._graph, self._facts, self._parts = slicer.graph, slicer.facts, slicer.parts
        self._editor = _editor(slicer.model, slicer.facts)
        # The sizes that the data decides can be read from the tensors that are sliced.
        measured = {node.inputs[0] for node in self._graph.nodes if node.kind == "Shape"}
        measured |= {route.node.inputs[index] for route in routes.values() for index in route.parts}
        self._sizes = SizePlanner(self._editor, measured, rebuilds=True)
        self._pieces: dict[str, _SlicedValue] = {}
        self._taken: dict[str, dict[Part, str]] = defaultdict(dict)
        self._saves_products = any(word in node.kind for node in routes for word in _PRODUCTS)
        self.stuck: set[OnnxNode | int] = set()
        self.lacks_sizes = False

    def build(self) -> OnnxModel:
        always_read = {name for node in self._graph.nodes for name in node.inputs}
        for value in self._graph.inputs:
            if value.name in always_read:
                self._sizes.add_input(value.name)
        for node in self._graph.nodes:
            try:
                if node in self._routes:
                    self._add_route(node, self._routes[node])
                elif not self._needed.keys().isdisjoint(node.outputs):
                    self._add_whole(node)
            except _Stuck:
                self.stuck.add(node)
        results = self._graph.results[:]
        for place in self._slicer.ranges:
            try:
                results[place] = self._result(place)
            except _Stuck:
                self.stuck.add(place)
        return _rebuilt(self._slicer.model, self._editor, self._editor.nodes, results)

    def _result(self, place: int) -> str:
        name = self._graph.results[place]
        if name in self._pieces and (part := self._slicer.part_of_result(place)):
            return self._take(name, part)
        start, stop, _, _ = self._slicer.ranges[place]
        return self._slice(name, self._slicer.axis, start, stop)

    def _add_whole(self, node: OnnxNode) -> None:
        if node.kind == "Shape" and node.inputs[0] in self._pieces:
            node = node.remade("Identity", [self._vector(self._facts.elements(node.outputs[0]))])
        self._editor.add(node)
        for name in node.outputs:
            self._sizes.add_computed(name)

    def _add_route(self, old: OnnxNode, route: Route) -> None:
        node, piece = route.node, _SlicedValue("", route.made, route.may_end_early)
        # An output that is needed wholly does not depend on the parts, so it keeps its name.
        kept = {"", *(name for name in node.outputs if self._needed.get(name, piece) is None)}
        fresh_name = self._editor.fresh_name
        outputs = [name if name in kept else fresh_name(f"{name}_part") for name in node.outputs]
        earlier = self._pieces.get(node.inputs[0]) if self._is_epilogue(old, route) else None
        for name, new in zip(node.outputs, outputs, strict=True):
            if name != new:
                self._pieces[name] = (earlier or piece)._replace(name=new)
        inputs = node.inputs[:]
        for index, part in route.parts.items():
            if inputs[index] not in self._pieces and self._costs_a_fusion(
                old, route, inputs[index]
            ):
                raise _Stuck
            inputs[index] = earlier.name if earlier else self._take(inputs[index], part)
        if node.kind in ("Reshape", "Expand"):
            before = self._parts.shape(route.parts[0], self._shape(node.inputs[0]))
            after = self._parts.shape(route.made, self._shape(node.outputs[0]))
            if node.kind == "Reshape":
                node = self._reshape(inputs[0], before, after, node.proto.name)
                inputs = node.inputs
            else:
                pairs = zip([1] * (len(after) - len(before)) + [*before], after, strict=True)
                inputs.append(self._vector(tuple(1 if a == b else b for a, b in pairs)))
        self._editor.add(node.with_inputs(inputs).with_outputs(outputs))

    def _is_epilogue(self, node: OnnxNode, route: Route) -> bool:
        is_only_reader = len(self._graph.consumers[node.inputs[0]]) == 1
        is_in_place = route.parts == {0: route.made} and node.inputs[0] not in self._graph.results
        return node.kind in _EPILOGUES and is_only_reader and is_in_place

    def _costs_a_fusion(self, node: OnnxNode, route: Route, name: str) -> bool:
        """Whether a Slice between a whole tensor and this reader would make the model slower."""
        producer, fused = self._slicer.producers.get(name), self._slicer.fused
        if producer is not None and self._is_epilogue(node, route):
            return True
        pays = self._saves_products and self._parts.share(route.made) <= _MAX_SHARE_IN_GROUPS
        return node in fused and producer in fused and not pays

    # Taking a part of a tensor

    def _shape(self, name: str) -> Sizes:
        return self._facts.shape(name) or ()

    def _take(self, name: str, part: Part) -> str:
        """A value that holds exactly this part of a tensor of the old graph."""
        if part not in self._taken[name]:
            producer = None if name in self._pieces else self._slicer.producers.get(name)
            if (
                producer
                and producer.kind == "DequantizeLinear"
                and not self._shape(producer.inputs[1])
            ):
                # The reader stays next to a DequantizeLinear, with which a runtime fuses it.
                inputs = [self._take(producer.inputs[0], part), *producer.inputs[1:]]
                new = self._editor.compute(producer.kind, inputs, **producer.attributes)
            else:
                whole = _SlicedValue(name, part._replace(start=0, stop=part.size))
                new = self._cropped(name, self._pieces.get(name, whole), part)
            self._taken[name][part] = new
        return self._taken[name][part]

    def _cropped(self, name: str, piece: _SlicedValue, part: Part) -> str:
        parts, held, axis = self._parts, piece.part, part.axis
        if self._facts.equal(held.start, part.start) and self._facts.equal(held.stop, part.stop):
            return piece.name
        if not _can_be_sliced(self._facts, name, self._editor.opset):
            raise _Stuck
        start, stop = (self._position(piece, end) for end in (part.start, part.stop))
        if part.outer == 1:
            return self._slice(piece.name, axis, start, stop)
        # The runs get an axis of their own while they are sliced.
        before, after = (parts.shape(each, self._shape(name)) for each in (held, part))
        runs, short = (
            (*before[:axis], part.outer, parts.length(each), *before[axis + 1 :])
            for each in (held, part)
        )
        apart = self._added(self._reshape(piece.name, before, runs))
        return self._added(self._reshape(self._slice(apart, axis + 1, start, stop), short, after))

    def _position(self, piece: _SlicedValue, position: Dim) -> Dim:
        """A position of a tensor as the argument of a Slice of a piece, if possible a constant."""
        inside = self._parts.simplify(position - piece.part.start)
        constant = self._parts.as_constant(inside, self._parts.length(piece.part))
        return inside if constant is None or (constant < 0 and piece.may_end_early) else constant

    def _slice(self, name: str, axis: int, start: Dim, stop: Dim) -> str:
        if isinstance(start, int) and isinstance(stop, int):
            return self._added(self._editor.slice(name, axis, start, stop))
        arguments = (self._vector((number,)) for number in (start, stop, axis))
        if self._editor.opset < FIRST_SLICE_INPUTS:
            self.lacks_sizes = True
            raise _Stuck
        return self._editor.compute("Slice", [name, *arguments])

    def _reshape(self, data: str, before: Sizes, after: Sizes, title: str = "") -> OnnxNode:
        zeros, output = self._editor.opset >= _FIRST_ALLOWZERO, self._editor.fresh_name("part")
        targets = reshape_targets(self._facts, before, after, zeros)
        for target in sorted(targets, key=lambda target: not is_static(target.sizes)):
            self._sizes.forget_plans()
            is_sound = not optimiser_breaks_target(self._facts, target.sizes, after)
            if is_sound and (plan := self._sizes.vector(target.sizes)):
                inputs, zero = [data, self._sizes.build(plan)], int(target.allowzero) or None
                return OnnxNode.make("Reshape", inputs, output, title, allowzero=zero)
        self.lacks_sizes = True
        raise _Stuck

    def _vector(self, sizes: Sizes | None) -> str:
        self._sizes.forget_plans()
        if sizes is None or (plan := self._sizes.vector(sizes)) is None:
            self.lacks_sizes = True
            raise _Stuck
        return self._sizes.build(plan)

    def _added(self, node: OnnxNode) -> str:
        self._editor.add(node)
        return node.outputs[0]
