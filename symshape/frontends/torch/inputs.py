"""The inputs of an exported program: the names and ranges of their dims."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import sympy
from torch.utils._sympy.functions import FloorDiv, PythonMod

from symshape.algebra import Cond, Dim, Scalar, ShapeError, Var, as_dim, from_sympy
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Range
from symshape.engine.ir.types import TensorType, Value
from symshape.frontends.torch.programs import ExportedGraph, RecordedTensor
from symshape.frontends.torch.schemas import dtype_of
from symshape.ops.aten.decoding import UNKNOWN_FLOAT

# Export traces as if every dynamic size were at least 2, and stores that minimum in its ranges. The
# exported program still accepts sizes 0 and 1.
_TRACING_MINIMUM = 2
_UNBOUNDED = 2**62


class InputDims:
    """Declares a variable for each of torch's symbols, and gives each input its type."""

    def __init__(
        self, builder: GraphBuilder, examples: Mapping[str, object], program: ExportedGraph
    ) -> None:
        self._builder, self._ranges = builder, program.ranges
        self.symbols: dict[str, Dim] = {}  # by torch's name, such as "s27"
        self.limits: list[Cond] = []  # upper bounds of the sizes that are formulas
        self._formulas: dict[sympy.Expr, Dim] = {}
        dynamic = [
            site for name, example in examples.items() for site in _dynamic_sizes(name, example)
        ]
        names = program.dim_names
        self._sizes = {expr for _, expr in dynamic}
        for _, expr in dynamic:
            for symbol in sorted(expr.free_symbols & names.keys(), key=str):
                self._add_symbol(symbol, names[symbol], self._range_of_root(symbol, expr, True))
        for default, expr in dynamic:
            if expr.is_Symbol:
                self._add_symbol(expr, default, self._range(expr, named=False))
        for default, expr in dynamic:
            if expr not in self._formulas:
                self._formulas[expr] = self._derived(expr, default)
        known = ((expr, program.example_sizes.get(expr)) for _, expr in dynamic)
        self.example = {self._formulas[expr]: size for expr, size in known if size is not None}
        self.inputs = {name: self._type(example) for name, example in examples.items()}

    def _type(self, example: object) -> Value:
        if isinstance(example, RecordedTensor):
            shape = (n if isinstance(n, int) else self._formulas[n] for n in example.shape)
            return TensorType(shape, dtype_of(example.dtype))
        if isinstance(example, sympy.Expr):
            return self._formulas[example]
        return example if example is UNKNOWN_FLOAT or isinstance(example, int | float) else None

    def _range(self, expr: sympy.Expr, named: bool) -> Range:
        if str(expr) not in self._ranges:
            return Range()
        low, high = self._ranges[str(expr)]
        if low is None or low <= -_UNBOUNDED or (low == _TRACING_MINIMUM and not named):
            low = 0
        return Range(low, None if high is None or high >= _UNBOUNDED else high)

    def _range_of_root(self, root: sympy.Symbol, size: sympy.Expr, named: bool) -> Range:
        """The range of `k` in a size such as `4*k`.

        Export gives the root the minimum of 2 that it traced with. The size's range has the real
        one.
        """
        own = self._range(root, named)
        offset, term = size.as_coeff_Add()
        factor, rest = term.as_coeff_Mul()
        if root in self._sizes or rest != root or factor < 1 or str(size) not in self._ranges:
            return own
        least = max(math.ceil(((self._range(size, named).low or 0) - offset) / factor), 0)
        traced = self._range(root, named=True).low == _TRACING_MINIMUM
        return Range(least, own.high) if traced and least <= _TRACING_MINIMUM else own

    def _declare(self, name: str, declared: Range) -> Var:
        low, high = declared.low, declared.high
        return self._builder.dim(name, low, high, declared.divisor, declared.remainder)

    def _add_symbol(self, symbol: sympy.Symbol, name: str, declared: Range) -> None:
        if symbol not in self._formulas:
            variable = self._declare(name, declared)
            self._formulas[symbol] = self.symbols[symbol.name] = variable

    def _derived(self, expr: sympy.Expr, default: str) -> Dim:
        """The formula for a size such as `2*s + 1`. If `s` is not known, the size becomes a dim."""
        hidden = [symbol for symbol in expr.free_symbols if symbol.name not in self.symbols]
        if not hidden:
            try:
                formula = as_dim(formula_of(expr, self.symbols.__getitem__))
            except ShapeError:
                return self._declare(default, self._range(expr, named=False))
            high = self._range(expr, named=False).high
            if high is not None and isinstance(limit := formula <= high, Cond):
                self.limits.append(limit)
            return formula
        offset, term = expr.as_coeff_Add()
        factor, root = term.as_coeff_Mul()
        if not root.is_Symbol or factor < 1:
            return self._declare(default, self._range(expr, named=False))
        factor, offset = int(factor), int(offset)
        declared = self._range_of_root(root, expr, named=False)
        low, high = declared.low, declared.high
        ends = (
            max(factor * (low or 0) + offset, 0),
            None if high is None else factor * high + offset,
        )
        size = self._declare(default, Range(*ends, factor, offset % factor))
        self.symbols[root.name] = (size - offset) // factor
        return size


def formula_of(expr: sympy.Expr, lookup: Callable[[str], Dim]) -> Scalar:
    """Convert one of torch's SymPy expressions, which have their own classes for `//` and `%`."""
    floored = expr.replace(FloorDiv, lambda a, b: sympy.floor(a / b, evaluate=False))
    return from_sympy(floored.replace(PythonMod, sympy.Mod), lookup)


def _dynamic_sizes(name: str, example: object) -> list[tuple[str, sympy.Expr]]:
    """An input's symbolic sizes, each with its default name."""
    if not isinstance(example, RecordedTensor):
        return [(name, example)] if isinstance(example, sympy.Expr) else []
    sizes = enumerate(example.shape)
    return [(f"{name}_dim{axis}", size) for axis, size in sizes if not isinstance(size, int)]
