"""Symbols, tensors and operations: the handles that users hold on the values of an engine."""

from symshape.codegen.tree import Formula
from symshape.engine.derived import DivisionError
from symshape.engine.ir.types import ANY
from symshape.symbols.base import Symbol, as_symbol
from symshape.symbols.functions import ceildiv, equal, maximum, minimum, negate, select
from symshape.symbols.lists import ListSymbol
from symshape.symbols.scalars import (
    BoolSymbol,
    DynamicSymbol,
    FloatSymbol,
    IntSymbol,
    ScalarSymbol,
    StrSymbol,
)
from symshape.symbols.sparse import COOTensor, CSRTensor, SparseTensor
from symshape.symbols.tensor import Tensor
from symshape.symbols.workspace import Operand, Operation, Workspace, workspace_of

__all__ = [
    "ANY", "BoolSymbol", "COOTensor", "CSRTensor", "DivisionError", "DynamicSymbol", "FloatSymbol",
    "Formula", "IntSymbol", "ListSymbol", "Operand", "Operation", "ScalarSymbol", "SparseTensor",
    "StrSymbol", "Symbol", "Tensor", "Workspace", "as_symbol", "ceildiv", "equal", "maximum",
    "minimum", "negate", "select", "workspace_of",
]  # fmt: skip
