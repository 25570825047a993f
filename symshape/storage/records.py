"""The tags under which classes are stored. When a class moves, only its row changes.

A record is stored by its fields' names, so a new field needs a default.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module

import attrs

FORMAT = 2

RECORDS = {
    "recipe": "engine.ir.replay.GraphDef",
    "range": "engine.ir.graph.Range",
    "step": "engine.ir.nodes.Node",
    "span": "engine.ir.types.ValueRange",
    "slot": "engine.ir.rule_op.Slot",
    "subgraph": "engine.ir.subgraphs.Subgraph",
    "declared type": "engine.ir.subgraphs.DeclaredType",
    "declared kernel": "engine.ir.subgraphs.DeclaredOp",
    "missing kernel": "api.nodes.MissingOp",
    "remembered kernel": "storage.remembered.RememberedOp",
    "pending": "engine.ir.types.Opaque",
    "sparse type": "symbols.sparse.SparseType",
    "window": "ops.window.Window",
    "run": "ops.control.sequences.ItemRun",
    "sequence type": "ops.control.sequences.SequenceType",
    "optional type": "ops.control.sequences.OptionalType",
    "aten setting": "ops.aten.calls.Setting",
    "aten autocast": "ops.aten.calls.Autocast",
    "aten operator": "ops.aten.calls.Operator",
    "aten call": "ops.aten.calls.AtenOp",
    "onnx annotations": "frontends.onnx.annotations.AnnotationAudit",
}

# Classes that are no records, each with its constructor's parameters, which are attributes too.
OTHERS = {
    "variable": ("algebra.expressions.nodes.Var", "name role boolean serial"),
    "real variable": ("algebra.expressions.nodes.RealVar", "name role serial"),
    "rule call": ("engine.ir.rule_op.RuleOp", "rule args kwargs assuming"),
    "onnx node": ("ops.onnx.nodes.OnnxOp", "domain name opset attrs outputs rule"),
    "onnx function": ("ops.onnx.nodes.FunctionOp", "name attrs body"),
    "onnx definition": ("frontends.onnx.reader.DefinedOp", "plain attributes opsets"),
}

# Fields that earlier releases stored under another name.
RENAMED_FIELDS = {
    "recipe": {"steps": "nodes"},
    "step": {"kernel": "op"},
    "subgraph": {"steps": "nodes"},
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
