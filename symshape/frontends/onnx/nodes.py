"""`NodeReader`: ONNX nodes as steps. Nodes that are alike share one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import AttributeProto, helper

from symshape.engine.registry import Registry
from symshape.engine.steps import Kernel, Step
from symshape.frontends.onnx.tensors import stored_type
from symshape.ops.onnx.kernel import Body, NodeKernel

_serialise = AttributeProto.SerializeToString


class NodeReader:
    def __init__(self, opsets: Mapping[str, int], rules: Registry) -> None:
        self._opsets, self._rules = opsets, rules
        self._kernels: dict[tuple[Any, ...], tuple[Kernel, list[str]]] = {}

    def steps(self, nodes: Iterable[onnx.NodeProto]) -> list[Step]:
        kernels = self._kernels
        steps: list[Step] = []
        for node in nodes:
            inputs, outputs = node.input[:], node.output[:]
            key = (node.op_type, node.domain, len(outputs), *map(_serialise, node.attribute[:]))
            known = kernels.get(key)
            if known is None:
                known = kernels[key] = self._kernel(node)
            kernel, captured = known
            steps.append((kernel, inputs + captured if captured else inputs, outputs, node.name))
        return steps

    def _kernel(self, node: onnx.NodeProto) -> tuple[Kernel, list[str]]:
        domain = node.domain or "ai.onnx"
        opset = self._opsets.get(domain, 1)
        attrs = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        rule = self._rules.find(f"{domain}::{node.op_type}", opset)
        kernel = NodeKernel(domain, node.op_type, opset, attrs, len(node.output), rule)
        return kernel, kernel.captured

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        return tuple(map(self._decode, value)) if isinstance(value, list) else self._decode(value)

    def _decode(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return stored_type(value)
        return self._body(value) if isinstance(value, onnx.GraphProto) else value

    def _body(self, graph: onnx.GraphProto) -> Body:
        constants = {tensor.name: stored_type(tensor) for tensor in graph.initializer}
        inputs = {value.name: None for value in graph.input}
        steps = self.steps(graph.node)
        outputs = [value.name for value in graph.output]
        defined = {"", *constants, *inputs, *(name for step in steps for name in step[2])}
        read = [*(name for step in steps for name in step[1]), *outputs]
        return Body(
            inputs, constants, steps, outputs, [n for n in dict.fromkeys(read) if n not in defined]
        )
