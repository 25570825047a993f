"""Symbolic shapes for tensor programs: formulas, legal sizes, and updates in microseconds."""

from symshape import ops
from symshape.algebra import ShapeError, UndecidedError
from symshape.analysis.flops import count_flops
from symshape.analysis.isomorphism import fingerprint, isomorphic
from symshape.analysis.memory.plan import plan_memory
from symshape.engine.builder import GraphBuilder
from symshape.engine.default import default_engine, dims, from_sympy, reset, rule, tensor, undo
from symshape.engine.handles.static_shapes import ListShape, NoShape, Shape, TupleShape
from symshape.engine.handles.tensor import Tensor
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import RULES as rules
from symshape.engine.ir.types import TensorType
from symshape.engine.symbol_engine import SymbolEngine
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
    equal,
    maximum,
    minimum,
    negate,
    select,
)

__all__ = [
    "ANY",
    "BoolSymbol",
    "Context",
    "DynamicSymbol",
    "FloatSymbol",
    "GraphBuilder",
    "IntSymbol",
    "ListShape",
    "ListSymbol",
    "NoShape",
    "Operation",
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
    "default_engine",
    "dims",
    "equal",
    "fingerprint",
    "from_onnx",
    "from_sympy",
    "from_torch",
    "isomorphic",
    "maximum",
    "minimum",
    "negate",
    "ops",
    "plan_memory",
    "reset",
    "rule",
    "rules",
    "select",
    "tensor",
    "undo",
]
