"""Symbolic shapes for tensor programs: formulas, legal sizes, and updates in microseconds."""

import importlib
import sys
from typing import TYPE_CHECKING

from symshape.storage.old_modules import OldModuleFinder
from symshape.version import VERSION

if TYPE_CHECKING:
    from symshape import ops
    from symshape.algebra import Dim, GuardError, LimitError, ShapeError, UndecidedError
    from symshape.analysis.flops import Flops, count_flops
    from symshape.analysis.isomorphism import fingerprint, isomorphic
    from symshape.analysis.memory.fitting import Fit
    from symshape.analysis.memory.layouts import Layout
    from symshape.analysis.memory.plan import Buffer, MemoryPlan, plan_memory
    from symshape.engine.builder import GraphBuilder
    from symshape.engine.default import default_engine, dims, from_sympy, reset, rule, tensor, undo
    from symshape.engine.handles.sparse import COOTensor, CSRTensor
    from symshape.engine.handles.static_shapes import ListShape, NoShape, Shape, TupleShape
    from symshape.engine.handles.tensor import Tensor
    from symshape.engine.ir.context import Context
    from symshape.engine.ir.registry import Registry, Rule, rules
    from symshape.engine.ir.types import TensorType, Unknown
    from symshape.engine.nodes import SubgraphBuilder
    from symshape.engine.queries.inner_tensors import InnerTensor
    from symshape.engine.queries.reports import Constraint, Diagnostic
    from symshape.engine.queries.why import Link, Story
    from symshape.engine.symbol_engine import SymbolEngine
    from symshape.engine.update.program import Program, Shapes
    from symshape.frontends.loading import annotate_onnx, from_onnx
    from symshape.frontends.torch import from_torch
    from symshape.frontends.tracing import Trace, check_shapes, trace
    from symshape.ops.api import NormalisedSlice
    from symshape.ops.getitem import IndexingError
    from symshape.ops.window import Window
    from symshape.rewriting import simplify_onnx
    from symshape.symbols import (
        ANY,
        BoolSymbol,
        DivisionError,
        DynamicSymbol,
        FloatSymbol,
        Formula,
        IntSymbol,
        ListSymbol,
        Operation,
        ScalarSymbol,
        StrSymbol,
        Symbol,
        equal,
        maximum,
        minimum,
        negate,
        select,
    )

__version__ = VERSION
__all__ = [
    "ANY", "BoolSymbol", "Buffer", "COOTensor", "CSRTensor", "Constraint", "Context", "Diagnostic",
    "Dim", "DivisionError", "DynamicSymbol", "Fit", "FloatSymbol", "Flops", "Formula",
    "GraphBuilder", "GuardError", "IndexingError", "InnerTensor", "IntSymbol", "Layout",
    "LimitError", "Link", "ListShape", "ListSymbol", "MemoryPlan", "NoShape", "NormalisedSlice",
    "Operation", "Program", "Registry", "Rule", "ScalarSymbol", "Shape", "ShapeError", "Shapes",
    "Story", "StrSymbol", "SubgraphBuilder", "Symbol", "SymbolEngine", "Tensor", "TensorType",
    "Trace", "TupleShape", "UndecidedError", "Unknown", "Window", "annotate_onnx", "check_shapes",
    "count_flops", "default_engine", "dims", "equal", "fingerprint", "from_onnx", "from_sympy",
    "from_torch", "isomorphic", "maximum", "minimum", "negate", "ops", "plan_memory", "reset",
    "rule", "rules", "select", "simplify_onnx", "tensor", "trace", "undo",
]  # fmt: skip

# Each module loads when one of its names is first used, so a program pays only for what it uses.
_NAMES = {
    "algebra": "Dim GuardError LimitError ShapeError UndecidedError",
    "analysis.flops": "Flops count_flops",
    "analysis.isomorphism": "fingerprint isomorphic",
    "analysis.memory.fitting": "Fit",
    "analysis.memory.layouts": "Layout",
    "analysis.memory.plan": "Buffer MemoryPlan plan_memory",
    "engine.builder": "GraphBuilder",
    "engine.nodes": "SubgraphBuilder",
    "engine.default": "default_engine dims from_sympy reset rule tensor undo",
    "engine.handles.sparse": "COOTensor CSRTensor",
    "engine.handles.static_shapes": "ListShape NoShape Shape TupleShape",
    "engine.handles.tensor": "Tensor",
    "engine.ir.context": "Context",
    "engine.ir.registry": "Registry Rule rules",
    "engine.ir.types": "TensorType Unknown",
    "engine.queries.inner_tensors": "InnerTensor",
    "engine.queries.reports": "Constraint Diagnostic",
    "engine.queries.why": "Link Story",
    "engine.symbol_engine": "SymbolEngine",
    "engine.update.program": "Program Shapes",
    "frontends.loading": "annotate_onnx from_onnx",
    "frontends.torch": "from_torch",
    "frontends.tracing": "Trace check_shapes trace",
    "ops.api": "NormalisedSlice",
    "ops.getitem": "IndexingError",
    "ops.window": "Window",
    "rewriting": "simplify_onnx",
    "symbols": (
        "ANY BoolSymbol DivisionError DynamicSymbol FloatSymbol Formula IntSymbol ListSymbol "
        "Operation ScalarSymbol StrSymbol Symbol equal maximum minimum negate select"
    ),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # To a type checker, any name would then exist.

    def __getattr__(name: str) -> object:
        if name in ("algebra", "ops"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(
            importlib.import_module(f"{__name__}.{_HOMES[name]}"), name
        )
        return found


def __dir__() -> list[str]:
    return sorted(__all__)


def _restore(tag: str, *fields: object) -> object:
    """The one name that our pickles hold. It must stay here for good."""
    return importlib.import_module(f"{__name__}.storage.loading").restore(tag, *fields)


sys.meta_path.append(OldModuleFinder())
