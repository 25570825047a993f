"""The `Symbol` hierarchy and `Operation`: handles on the values in an engine's graph."""

from symshape.codegen.tree import Formula
from symshape.engine.scalars import DivisionError
from symshape.symbols.arithmetic import equal, maximum, minimum, negate, select
from symshape.symbols.base import Symbol
from symshape.symbols.dynamic import DynamicSymbol
from symshape.symbols.host import ANY, Host, Operand
from symshape.symbols.lists import ListSymbol
from symshape.symbols.numeric import FloatSymbol, IntSymbol
from symshape.symbols.operation import Operation
from symshape.symbols.scalars import BoolSymbol, ScalarSymbol, StrSymbol

__all__ = [
    "ANY", "BoolSymbol", "DivisionError", "DynamicSymbol", "FloatSymbol", "Formula", "Host",
    "IntSymbol", "ListSymbol", "Operand", "Operation", "ScalarSymbol",
    "StrSymbol", "Symbol", "equal", "maximum", "minimum", "negate", "select",
]  # fmt: skip
