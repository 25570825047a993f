"""Nodes that make a model report its tensors' shapes, so that none has to stay in memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np
import onnx
from attrs import frozen
from onnx import helper, numpy_helper

RealShapes: TypeAlias = dict[str, tuple[int, ...]]

_OPSET = 13  # for a model that imports no standard operator; any since 4 would do


@frozen
class Probes:
    """What to look at: the shapes of some tensors, and the elements of some small ones.

    A tensor in a branch goes by its path, as in "if/then_branch/y".
    """

    shapes: tuple[str, ...]
    contents: tuple[str, ...] = ()

    def add_to(self, model: onnx.ModelProto) -> list[str]:
        """Give the model outputs for `read`, and name them."""
        if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
            model.opset_import.append(helper.make_opsetid("", _OPSET))
        graph = model.graph
        wanted = [_Logger(self.shapes).log(graph, ""), *self.contents]
        present = {value.name for value in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in wanted if n not in present)
        return wanted

    def read(self, outputs: Sequence[list[int]]) -> Seen:
        log, *contents = outputs
        shapes: RealShapes = {}
        sizes: list[int] = []
        for number in log:
            if number >= 0:
                sizes.append(number)
            else:
                shapes[self.shapes[-1 - number]], sizes = tuple(sizes), []
        return Seen(shapes, dict(zip(self.contents, contents, strict=True)))


@frozen
class Seen:
    """What one run showed of the probes. A branch that was not taken shows nothing."""

    shapes: RealShapes
    contents: dict[str, list[int]]


class _Logger:
    """Gives each graph one more value, its log: each shape, and then a mark for whose it is.

    The mark of the i-th probe is `-1 - i`. An If hands on the log of the branch that it took.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._marks = {name: -1 - index for index, name in enumerate(names)}
        self._serials = count()

    def log(self, graph: onnx.GraphProto, prefix: str) -> str:
        parts = [self._constant(graph, [])]
        for node in graph.node[:]:
            for name in node.output:
                if name and (mark := self._marks.get(prefix + name)) is not None:
                    parts += [self._node(graph, "Shape", [name]), self._constant(graph, [mark])]
            if node.op_type == "If" and node.domain in ("", "ai.onnx"):
                for branch in (a for a in node.attribute if a.HasField("g")):
                    inner = self.log(
                        branch.g, f"{prefix}{node.name or node.output[0]}/{branch.name}/"
                    )
                    kind = onnx.TensorProto.INT64
                    branch.g.output.append(helper.make_tensor_value_info(inner, kind, None))
                parts.append(self._new_name())
                node.output.append(parts[-1])
        return self._node(graph, "Concat", parts, helper.make_attribute("axis", 0))

    def _constant(self, graph: onnx.GraphProto, numbers: list[int]) -> str:
        value = numpy_helper.from_array(np.array(numbers, np.int64))
        return self._node(graph, "Constant", [], helper.make_attribute("value", value))

    def _node(
        self, graph: onnx.GraphProto, operator: str, inputs: list[str], *attrs: onnx.AttributeProto
    ) -> str:
        name = self._new_name()
        graph.node.add(op_type=operator, input=inputs, output=[name], attribute=attrs)
        return name

    def _new_name(self) -> str:
        return f"symshape::probe{next(self._serials)}"
