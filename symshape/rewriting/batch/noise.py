"""Random numbers that depend on no input. Each item of a free batch has to draw its own."""

from __future__ import annotations

import numpy as np
import onnx

from symshape.rewriting.analysis.effects import RANDOM
from symshape.rewriting.batch.following import Follower, Pinned, Position
from symshape.rewriting.batch.operands import Followed
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxModel, OnnxNode


def draws(model: OnnxModel, node: OnnxNode) -> bool:
    """Whether a node draws random numbers, itself or in a subgraph or a function."""
    if node.kind == "Dropout":
        training = model.graph.constants.get(node.input(2))
        is_off = training is not None and training.array is not None and not training.array.any()
        return bool(node.input(2)) and not is_off
    function = model.functions.get(node.function_key)
    bodies = [*node.bodies.values(), *([function] if function else [])]
    return node.kind in RANDOM or any(draws(model, x) for body in bodies for x in body.nodes)


def for_each_item(f: Follower, node: OnnxNode) -> Followed:
    """A node that `draws`, made to draw for the whole batch along its first axis."""
    if node.kind not in RANDOM:
        raise Pinned("all items would share the random numbers that it draws")
    shape, position = f.static_shape(node.outputs[0]), Position(0)
    if not shape or (f.size > 1 and shape[0] != f.size):
        raise Pinned("all items would share the random numbers that it draws")
    if node.inputs:
        return node.with_inputs(
            [f.brought_to(node.inputs[0], position), *node.inputs[1:]]
        ), position
    # The shape is an attribute, so the operator that takes it from a tensor has to serve.
    attributes = node.attributes
    del attributes["shape"]
    attributes.setdefault("dtype", onnx.TensorProto.FLOAT)
    zero = f.editor.add_constant(f.editor.fresh_name("zero"), Constant.of(np.zeros((), "f4")))
    template = f.add("Expand", [zero, f.sizes(shape, 0)])
    like = OnnxNode.make(
        f"{node.kind}Like", [template], node.outputs[0], node.proto.name, **attributes
    )
    return like, position
