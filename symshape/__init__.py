"""Symbolic shapes for tensor programs: formulas, legal sizes, and updates in microseconds."""

from symshape import ops
from symshape.algebra import ShapeError, UndecidedError
from symshape.analysis.flops import count_flops
from symshape.analysis.memory import plan_memory
from symshape.engine.context import Context
from symshape.engine.engine import SymbolEngine
from symshape.engine.program import Program
from symshape.engine.registry import rule
from symshape.engine.reports import Constraint, Diagnostic
from symshape.engine.static_shapes import ListShape, NoShape, Shape, TupleShape
from symshape.engine.tensor import Tensor
from symshape.engine.types import TensorType
from symshape.frontends.loading import annotate_onnx, from_onnx
from symshape.frontends.torch import from_torch
from symshape.symbols import (
    ANY,
    BoolSymbol,
    DynamicSymbol,
    FloatSymbol,
    IntSymbol,
    ListSymbol,
    Operation,
    ScalarSymbol,
    StrSymbol,
    Symbol,
    maximum,
    minimum,
)

__all__ = [
    "ANY",
    "BoolSymbol",
    "Constraint",
    "Context",
    "Diagnostic",
    "DynamicSymbol",
    "FloatSymbol",
    "IntSymbol",
    "ListShape",
    "ListSymbol",
    "NoShape",
    "Operation",
    "Program",
    "ScalarSymbol",
    "Shape",
    "ShapeError",
    "StrSymbol",
    "Symbol",
    "SymbolEngine",
    "Tensor",
    "TensorType",
    "TupleShape",
    "UndecidedError",
    "annotate_onnx",
    "count_flops",
    "from_onnx",
    "from_torch",
    "maximum",
    "minimum",
    "ops",
    "plan_memory",
    "rule",
]
