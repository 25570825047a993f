"""The modes of a memory plan, which say what runs the model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

from symshape.engine.ir import Node

Mode: TypeAlias = Literal["onnxruntime", "torch", "graph", "held", "shared"]
MODES: dict[Mode, str] = {
    "onnxruntime": "a default onnxruntime session runs it on the CPU",
    "torch": "eager torch runs it on a CPU",
    "graph": "an input's memory is free after its last use",
    "held": "the caller holds the inputs to the end",
    "shared": "the caller holds the inputs, and each cache's past and present share a buffer",
}
RUNTIMES: dict[str, Mode] = {"onnx": "onnxruntime", "aten": "torch"}  # by dialect


def default_mode(nodes: Iterable[Node]) -> Mode:
    """The runtime that a model is for. A graph that was built by hand has none."""
    dialect = next((node.op.dialect for node in nodes if node.op.dialect), "")
    return RUNTIMES.get(dialect, "graph")
