"""Runs a node on the items of a batch of 1 whose axis the model has dropped.

The items are stacked along a new first axis, so the node's own axes move up by one.
"""

from __future__ import annotations

import numpy as np
import onnx

from symshape.rewriting.batch.layout import BatchLayout, Position
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxNode


def lift(layout: BatchLayout, node: OnnxNode, broadcasts: bool) -> OnnxNode | None:
    """Add the nodes that replace this one, apart from the last, which is returned.

    Its outputs have the batch on their first axis. Returns None if its axes cannot be moved.
    """
    editor = layout.editor
    if "::" in node.kind or node.kind in ("Gemm", "Expand", "OneHot"):
        return None
    schema = onnx.defs.get_schema(node.kind, editor.opset)
    is_elementwise = broadcasts and not {"axis", "axes"} & schema.attributes.keys()
    lifted = _broadcast(layout, node) if is_elementwise else _along_axes(layout, node, schema)
    if lifted is None:
        return None
    stacks = {name: editor.fresh_name(name) for name in node.outputs if name}
    last = lifted.with_outputs([stacks.get(name, "") for name in node.outputs])
    for name, stack in stacks.items():
        editor.add(last)
        merged = layout.reshaped(stack, layout.static_shape(name), 0)
        last = OnnxNode.make("Identity", [merged], name)
    return last


def _broadcast(layout: BatchLayout, node: OnnxNode) -> OnnxNode:
    """Put the batch in front of all axes of the result. The shared inputs broadcast to it."""
    rank, inputs = len(layout.shape(node.outputs[0])) + 1, node.inputs[:]
    for index, name in enumerate(node.inputs):
        if name in layout.positions:
            shape, stack = layout.static_shape(name), layout.stacked(name, layout.positions[name])
            inputs[index] = layout.reshaped(stack, [1] * (rank - len(shape)) + shape, 0)
    return node.with_inputs(inputs)


def _along_axes(layout: BatchLayout, node: OnnxNode, schema: onnx.defs.OpSchema) -> OnnxNode | None:
    """Stack the data of an operator that names the axes along which it works."""
    editor, inputs, rank = layout.editor, node.inputs[:], len(layout.shape(node.inputs[0]))
    count = len(inputs) if node.kind in ("Concat", "GatherElements", "ScatterElements") else 1
    if not rank or any(name in layout.positions for name in inputs[count:]):
        return None
    if "axis" in schema.attributes:
        axis = node.get_int("axis", schema.attributes["axis"].default_value.i)
        node = node.with_attributes(axis=axis % rank + 1)
    elif node.kind.startswith("Reduce") or node.kind in ("Slice", "CumSum"):
        index = 3 if node.kind == "Slice" else 1
        axes = [axis + 1 for axis in layout.axes(node, index, rank) or range(rank)]
        if "axes" in schema.attributes:
            node = node.with_attributes(axes=axes)
        else:
            inputs += [""] * (index + 1 - len(inputs))
            dtype = editor.facts.dtype(inputs[1]) if inputs[1] else "int64"
            array = np.array(axes[0] if node.kind == "CumSum" else axes, dtype)
            inputs[index] = editor.add_constant(editor.fresh_name("axes"), Constant.of(array))
    else:
        return None
    stacks = [layout.stacked(x, layout.positions.get(x, Position(0))) for x in inputs[:count]]
    return node.with_inputs([*stacks, *inputs[count:]])
