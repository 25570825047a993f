"""The tags under which classes are stored. When a class moves, only its row changes.

A record is stored by its fields' names, so a new field needs a default, and none may be renamed.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module

import attrs

FORMAT = 2

RECORDS = {
    "recipe": "engine.ir.replay.Recipe",
    "range": "engine.ir.graph.Range",
    "step": "engine.ir.steps.Step",
    "span": "engine.ir.types.Span",
    "slot": "engine.ir.rule_kernel.Slot",
    "subgraph": "engine.ir.kernels.Subgraph",
    "declared type": "engine.ir.kernels.DeclaredType",
    "declared kernel": "engine.ir.kernels.DeclaredKernel",
    "missing kernel": "engine.nodes.MissingKernel",
    "remembered kernel": "storage.remembered.RememberedKernel",
    "pending": "symbols.host.Pending",
    "sparse type": "engine.handles.sparse.SparseType",
    "window": "ops.window.Window",
    "run": "ops.control.sequences.Run",
    "sequence type": "ops.control.sequences.SequenceType",
    "optional type": "ops.control.sequences.OptionalType",
    "aten setting": "ops.aten.kernels.Setting",
    "aten autocast": "ops.aten.kernels.Autocast",
    "aten operator": "ops.aten.kernels.Operator",
    "aten call": "ops.aten.kernels.CallKernel",
    "onnx annotations": "frontends.onnx.annotations.AnnotationAudit",
}

# Classes that are no records, each with its constructor's parameters, which are attributes too.
OTHERS = {
    "variable": ("algebra.expressions.nodes.Var", "name role boolean serial"),
    "real variable": ("algebra.expressions.nodes.RealVar", "name role serial"),
    "rule call": ("engine.ir.rule_kernel.RuleKernel", "rule args kwargs assuming"),
    "onnx node": ("ops.onnx.kernels.NodeKernel", "domain name opset attrs outputs rule"),
    "onnx function": ("ops.onnx.kernels.FunctionKernel", "name attrs body"),
    "onnx definition": ("frontends.onnx.reader.DefinedKernel", "plain attributes opsets"),
}


def path_of(tag: str) -> tuple[str, str]:
    """A tag's module, and its class's name."""
    module, _, name = (RECORDS.get(tag) or OTHERS[tag][0]).rpartition(".")
    return f"symshape.{module}", name


@cache
def class_of(tag: str) -> type:
    module, name = path_of(tag)
    found: type = getattr(import_module(module), name)
    return found


@cache
def fields_of(tag: str) -> tuple[str, ...]:
    if tag in OTHERS:
        return tuple(OTHERS[tag][1].split())
    cls = class_of(tag)
    if attrs.has(cls):
        return tuple(field.name for field in attrs.fields(cls) if field.init)
    return tuple(vars(cls)["_fields"])
