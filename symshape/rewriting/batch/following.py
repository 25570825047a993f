"""Follows the batch through a static model, and rewrites each node to work at any batch size.

The region analysis says which axis of a result is computed item by item from which axes of the
inputs. So only the nodes whose arguments hold the batch size need code of their own. Each new node
computes what the old one did at the batch size of the export.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import onnx

from symshape.analysis.regions.accesses import OperandRead, Pattern
from symshape.rewriting.analysis.axes import AxisAnalysis, inputs_of, may_vary_along
from symshape.rewriting.analysis.effects import RANDOM
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.batch.layout import BatchLayout, Pinned, Position
from symshape.rewriting.batch.lifting import lift
from symshape.rewriting.editor import Editor, Namespace
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxModel, OnnxNode
from symshape.rewriting.rules.slices import TO_THE_END

# The node for a free batch, and the position of the batch in each of its outputs that has one.
Followed: TypeAlias = tuple[OnnxNode, dict[str, Position]]

_MIXES = "it sums over the batch, repeats it, or mixes its items in another way"
_SHARES_NOISE = "all items would share the random numbers that it draws"


class BatchPropagator:
    """Builds the freed graph in `editor`. `pins` lists the nodes that prevent that, with reasons.

    `squeezed` holds the values from which the model has dropped the axis of a batch of 1.
    """

    def __init__(
        self, model: OnnxModel, analysis: AxisAnalysis, size: int, axes: Mapping[str, int]
    ) -> None:
        graph = model.graph
        namespace = Namespace(model.names, model.opset(graph), set(), constants={**graph.constants})
        self._model, self._analysis = model, analysis
        self.editor = Editor(namespace, analysis.facts)
        self.layout = BatchLayout(self.editor, size, axes)
        self.positions = self.layout.positions
        self.pins: list[str] = []
        self.squeezed: set[str] = set()
        self._lost: set[str] = set()  # A node before these fixes the batch, so its axis is lost.
        for node in graph.nodes:
            self._add(node)

    def _add(self, node: OnnxNode) -> None:
        batched = [name for name in node.reads if name in self.positions]
        if not self._lost.isdisjoint(node.reads):
            self._guess_positions(node, batched)
        elif not batched and not self._draws(node):
            self.editor.add(node)
        else:
            try:
                freed, found = self._followed(node, batched)
            except Pinned as reason:
                self.pins.append(f"{node}: {reason}")
                self._guess_positions(node, batched)
                return
            self.editor.add(freed)
            self.positions.update(found)
            self.squeezed.update(name for name in found if self._is_squeezed(node, batched, name))

    def _is_squeezed(self, node: OnnxNode, batched: list[str], output: str) -> bool:
        """Whether the model has dropped the batch's axis from a value, and not yet put it back."""
        has_axis = self.layout.has_own_axis(output)
        if batched and self.squeezed.issuperset(batched):
            return not (has_axis and node.kind in VIEWS)
        drops = node.kind in ("Squeeze", "Gather") and self.layout.has_own_axis(batched[0])
        return drops and not has_axis

    def _has_lost_axis(self, name: str) -> bool:
        return name in self.squeezed or not self.layout.has_own_axis(name)

    def _guess_positions(self, node: OnnxNode, batched: list[str]) -> None:
        """Carry the batch past a pinned node if its shapes allow, to find the later ones too."""
        shape = self.editor.facts.shape
        for name in filter(None, node.outputs):
            count = self.positions[batched[0]].axis + 1 if batched else 0
            leading = (shape(name) or ())[:count]
            if batched and len(leading) == count and leading == (shape(batched[0]) or ())[:count]:
                self.positions[name] = self.positions[batched[0]]
            else:
                self._lost.add(name)

    def _followed(self, node: OnnxNode, batched: list[str]) -> Followed:
        if self._draws(node) and (node.kind in RANDOM or not batched):
            return self._with_own_noise(node)
        if node.kind in VIEWS and batched == node.inputs[:1]:
            return self._view(node)
        if self._indexes_batch(node):
            return self._indexed(node)
        if "Normalization" in node.kind and any(
            self._varies_by_row(node, x) for x in node.inputs[1:]
        ):
            raise Pinned("its scale or bias may differ from item to item")
        try:
            return self._in_place(node)
        except Pinned:
            may_lift = self.layout.size == 1 and any(map(self._has_lost_axis, batched))
            step = self._analysis.step(node.outputs[0]) if may_lift else None
            if step is None or not (
                lifted := lift(self.layout, node, _broadcasts(node, step.pattern))
            ):
                raise
            return lifted, dict.fromkeys(filter(None, node.outputs), Position(0))

    def _replaced(self, node: OnnxNode, value: str, position: Position) -> Followed:
        return node.remade("Identity", [value]), {node.outputs[0]: position}

    # Nodes that keep the items apart as they are

    def _pattern(self, name: str) -> Pattern:
        if (step := self._analysis.step(name)) is None:
            raise Pinned("it is not known to keep the items apart")
        return step.pattern

    def _in_place(self, node: OnnxNode) -> Followed:
        graph, inputs = self._model.graph, dict[int, Position]()
        used = [name for name in node.outputs if name in graph.consumers or name in graph.results]
        found = {}
        for name in filter(None, used):
            pattern = self._pattern(name)
            read = {index for operand in pattern.operands for index in inputs_of(operand)}
            if batched := {i for i in read if node.input(i) in self.positions or i in inputs}:
                found[name], needed = self._output_position(node, pattern, batched)
                if any(inputs.setdefault(index, at) != at for index, at in needed.items()):
                    raise Pinned(_MIXES)
        if not found:
            return node, {}
        pattern, names = self._pattern(first := next(iter(found))), node.inputs[:]
        broadcasts = _broadcasts(node, pattern) or "Normalization" in node.kind
        for index, (axis, outer) in inputs.items():
            name, shape = names[index], self.layout.shape(names[index])
            # A shared input of size 1 need not be repeated if it broadcasts, as a mask does too.
            may_broadcast = broadcasts or (node.kind, index) == ("Attention", 3)
            if name in self.positions or not may_broadcast or shape[axis] != 1:
                added = max(-axis, 0)
                position = Position(max(axis, 0), outer)
                names[index] = self.layout.brought_to(name, position, len(shape) + added)
        return self._with_free_sizes(node.with_inputs(names), found[first].axis), found

    def _output_position(
        self, node: OnnxNode, pattern: Pattern, batched: set[int]
    ) -> tuple[Position, dict[int, Position]]:
        """Where the batch lies in an output, and where it must lie in each input that this reads.

        A negative axis is one that broadcasting adds in front of an input.
        """
        shape, layout = pattern.shape or (), self.layout
        candidates = []
        for axis, size in enumerate(shape):
            reads = self._analysis.along(pattern, axis)
            if reads is None or any(link.span for link in reads.links.values()):
                continue
            axes = {index: link.axis for index, link in reads.links.items()}
            for index in batched - axes.keys() if size == 1 and _broadcasts(node, pattern) else ():
                if (missing := axis + len(layout.shape(node.inputs[index])) - len(shape)) < 0:
                    axes[index] = missing
            is_merged = size != layout.size
            if not batched <= axes.keys() or (
                (is_merged or "MatMul" in node.kind) and may_vary_along(pattern, axis)
            ):
                continue
            for index in sorted(i for i in batched if node.inputs[i] in self.positions):
                own = self.positions[name := node.inputs[index]]
                # A batch of 1 may move to a neighbouring axis of size 1 at no cost.
                low, high = sorted((own.axis, axes[index]))
                is_near = low >= 0 and {*layout.shape(name)[low : high + 1]} == {1}
                if low == high or is_near:
                    candidates.append((is_merged, low != high, axis, own.outer, [*axes.items()]))
        if not candidates:
            raise Pinned(_MIXES)
        _, _, axis, outer, pairs = min(candidates)
        return Position(axis, outer), {index: Position(own, outer) for index, own in pairs}

    def _varies_by_row(self, node: OnnxNode, weight: str) -> bool:
        """Whether a norm's stored weight has several rows. Few runtimes take one for each item."""
        constant = self.editor.namespace.constants.get(weight)
        rows = node.get_int("axis", -1) % max(len(self.layout.shape(node.inputs[0])), 1)
        kept = len(self.layout.shape(node.inputs[0])) - rows
        return constant is not None and any(size != 1 for size in constant.dims[:-kept])

    def _with_free_sizes(self, node: OnnxNode, axis: int) -> OnnxNode:
        """Take the batch size out of the arguments that hold the size of this axis."""
        layout, integers, inputs = self.layout, self.editor.integers, node.inputs[:]
        rank = len(layout.shape(node.outputs[0]))
        if node.kind == "Expand":
            sizes = layout.static_shape(node.outputs[0])
            inputs[1] = integers([1 if index == axis else n for index, n in enumerate(sizes)])
        elif node.kind == "Resize" and node.input(3):
            axes = [other % rank for other in node.get_ints("axes") or range(rank)]
            if axis in axes:
                inputs[3] = layout.sizes(layout.array(inputs[3]).tolist(), axes.index(axis))
        elif node.kind == "Slice" and axis in (axes := layout.axes(node, 3, rank)):
            is_batch = np.equal(axes, axis)
            if len(inputs) == 1:
                return node.with_attributes(
                    ends=np.where(is_batch, TO_THE_END, node.get_ints("ends") or ())
                )
            inputs[1] = integers(np.where(is_batch, 0, layout.array(inputs[1])))
            inputs[2] = integers(
                np.where(is_batch, TO_THE_END, layout.array(inputs[2]).astype("i8"))
            )
            inputs[3:] = [integers(layout.array(name)) if name else "" for name in inputs[3:]]
        return node.with_inputs(inputs)

    # Nodes that reshape or index the batch's axis

    def _view(self, node: OnnxNode) -> Followed:
        layout, data, (output,) = self.layout, node.inputs[0], node.outputs
        (axis, outer), rank, new_rank = (
            self.positions[data],
            *map(len, map(layout.shape, (data, output))),
        )
        if node.kind == "Unsqueeze" and (layout.size > 1 or not self._has_lost_axis(data)):
            added = layout.axes(node, 1, new_rank)
            return node, {
                output: Position([i for i in range(new_rank) if i not in added][axis], outer)
            }
        dropped = layout.axes(node, 1, rank) if node.kind == "Squeeze" else []
        if dropped and axis not in dropped:
            return node, {output: Position(axis - sum(other < axis for other in dropped), outer)}
        shape = layout.static_shape(output)
        position = layout.after_reshape(data, shape)
        return self._replaced(node, layout.reshaped(data, shape, position.axis), position)

    def _indexes_batch(self, node: OnnxNode) -> bool:
        """Whether indices that all items share pick along the axis on which the batch lies."""
        if node.kind not in ("Gather", "GatherND", "ScatterND") or node.get_int("batch_dims"):
            return False
        (data, indices, *_), shape = node.inputs, self.layout.shape
        if indices in self.positions:
            return False
        if data not in self.positions:  # Only the updates of a ScatterND have the batch.
            return self.positions[node.inputs[2]].axis < len(shape(indices)) - 1
        if node.kind == "Gather":
            return self.positions[data].axis == node.get_int("axis") % len(shape(data))
        return self.positions[data].axis < self.layout.static_shape(indices)[-1]

    def _indexed(self, node: OnnxNode) -> Followed:
        """Apply the indices of one item to all items, which are stacked along a new axis."""
        layout, (data, indices, *updates) = self.layout, node.inputs
        own, is_gather = self.positions.get(data, Position(0)), node.kind == "Gather"
        shape = layout.static_shape(node.outputs[0])
        if is_gather and layout.shape(indices) and not self._has_lost_axis(data):
            raise Pinned("it picks items out of the batch")
        if layout.size > 1:
            indices = self._indices_of_one_item(node, own)
        inputs = [layout.stacked(data, own, last=not is_gather), indices]
        for name in updates:
            at = self.positions.get(name, Position(0)) if layout.size == 1 else Position(0)
            inputs.append(layout.stacked(name, at, last=True))
        attributes = {"axis": own.axis + 1} if is_gather else node.attributes
        result = self.editor.compute(node.kind, inputs, **attributes)
        is_kept = updates or (is_gather and layout.shape(node.inputs[1]))
        position = own if updates else Position(own.axis if is_kept else 0)
        return self._replaced(
            node, layout.unstacked(result, shape, position, not is_gather), position
        )

    def _indices_of_one_item(self, node: OnnxNode, position: Position) -> str:
        """Each item's indices must stay inside that item, and be the same there as the first's."""
        layout, count = self.layout, self.layout.size
        indices = layout.array(node.inputs[1]).astype("i8")
        column = ... if node.kind == "Gather" else (..., position.axis)
        length = layout.static_shape(node.inputs[0])[position.axis]
        if indices[column].ndim and len(indices) % count == 0 and position.outer == 1:
            owners, indices[column] = np.divmod(indices[column] % length, length // count)
            items = indices.reshape(count, -1, *indices.shape[1:])
            if (range(count) == owners.reshape(count, -1).T).all() and (items == items[0]).all():
                return self.editor.integers(items[0])
        raise Pinned("it picks items out of the batch")

    # Random numbers

    def _draws(self, node: OnnxNode) -> bool:
        """Whether a node draws random numbers, itself or in a subgraph or a function."""
        if node.kind == "Dropout":
            return bool(node.input(2)) and self.editor.facts.elements(node.inputs[2]) != (False,)
        function = self._model.functions.get(node.function_key)
        bodies = [*node.bodies.values(), *([function] if function else [])]
        return node.kind in RANDOM or any(self._draws(x) for body in bodies for x in body.nodes)

    def _with_own_noise(self, node: OnnxNode) -> Followed:
        """Make a random node draw for the whole batch."""
        layout, editor, output = self.layout, self.editor, node.outputs[0]
        if node.kind not in RANDOM or any(name in self.positions for name in node.inputs[1:]):
            raise Pinned(_SHARES_NOISE)
        position = self.positions.get(node.input(0), Position(0))
        found = dict.fromkeys(filter(None, node.outputs), position)
        if node.kind == "Multinomial" and position.axis:
            raise Pinned(_MIXES)
        if node.input(0) in self.positions:
            return node, found
        shape = layout.static_shape(output)
        if not shape or (layout.size > 1 and shape[0] != layout.size):
            raise Pinned(_SHARES_NOISE)
        if node.inputs:
            return node.with_inputs(
                [layout.brought_to(node.inputs[0], position), *node.inputs[1:]]
            ), found
        # The shape is an attribute here, so the operator that takes it from a tensor is used.
        attributes = {"dtype": onnx.TensorProto.FLOAT} | node.attributes | {"shape": None}
        zero = editor.add_constant(editor.fresh_name("zero"), Constant.of(np.zeros((), "f4")))
        template = editor.compute("Expand", [zero, layout.sizes(shape, 0)])
        return node.remade(f"{node.kind}Like", [template], **attributes), found


def _broadcasts(node: OnnxNode, pattern: Pattern) -> bool:
    """Whether a node broadcasts its operands, as the elementwise ones and matrix products do."""
    operands = [operand for operand in pattern.operands if operand.shape and not operand.is_size]
    if "MatMul" in node.kind or "Gemm" in node.kind:
        return all(len(operand.shape or ()) > 1 for operand in operands[:2] if operand.axes)
    rank = len(pattern.shape or ())

    def is_aligned(operand: OperandRead) -> bool:
        """Each axis is read at the position of the output, unless its size is 1."""
        shape = operand.shape or ()
        return operand.axes is not None and all(
            entry == rank - len(shape) + axis or (entry is None and shape[axis] == 1)
            for axis, entry in enumerate(operand.axes)
        )

    return not pattern.access.positional and all(map(is_aligned, operands))
