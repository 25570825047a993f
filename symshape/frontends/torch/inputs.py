"""The inputs of an exported program: the names and ranges of their dims, and the guards on them."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import sympy
from torch.utils._sympy.functions import FloorDiv, PythonMod

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    Scalar,
    ShapeError,
    Truth,
    Var,
    as_dim,
    from_sympy,
    parse,
)
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Range
from symshape.engine.ir.types import TensorType, Value
from symshape.frontends.torch.programs import ExportedGraph, KeyPath, RecordedTensor
from symshape.frontends.torch.schemas import dtype_of
from symshape.ops.aten.decoding import UNKNOWN_FLOAT

# Export traces as if every dynamic size were at least 2, and stores that minimum in its ranges. The
# exported program still accepts sizes 0 and 1.
_TRACING_MINIMUM = 2
_UNBOUNDED = 2**62

# `L['cache'][0].keys` is under the path ('L', 'cache', 0, 'keys').
_Inputs: TypeAlias = Mapping[KeyPath, Value]

# Torch's names for the functions that formulas have.
_FUNCTIONS = {
    "math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc", "math.sqrt": "sqrt",
    "torch._sym_sqrt": "sqrt", "torch.sym_max": "max", "torch.sym_min": "min",
}  # fmt: skip


# InputDims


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


# Guards
#
# Export stores each guard as Python source, such as `L['x'].size()[0] % 8 != 0`, which names an
# input by its path in the arguments of `forward`. The source is parsed here, and never run.


def inputs_by_path(program: ExportedGraph, inputs: Sequence[Value]) -> _Inputs:
    """The user's inputs, given in the graph's order, under each path that a guard may use."""
    paths: dict[KeyPath, Value] = {("L", "flat_args", i): value for i, value in enumerate(inputs)}
    if len(program.input_paths) != len(inputs):
        return paths
    positional = dict(enumerate(program.argument_names))
    for index, path in program.input_paths.items():
        match path:
            case (0, int(position), *rest) if position in positional:
                name = positional[position]
            case (1, str(name), *rest):
                pass
            case _:
                continue
        paths["L", name, *rest] = inputs[index]
        stem, _, number = name.rpartition("_")
        # Export calls the items of `*args` `args_0`, `args_1` and so on.
        if number.isdecimal() and stem not in program.argument_names:
            paths["L", stem, int(number), *rest] = inputs[index]
    return paths


def _path(node: ast.expr) -> KeyPath:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Subscript(owner, ast.Constant(key)):
            return (*_path(owner), key)
        case ast.Subscript(owner, ast.UnaryOp(ast.USub(), ast.Constant(int(number)))):
            return (*_path(owner), -number)
        case ast.Attribute(owner, name):
            return (*_path(owner), name)
    raise ShapeError(f"{ast.unparse(node)} is not an input")


def read_guard(source: str, inputs: _Inputs) -> Truth:
    """A guard's condition on the inputs' dims. Raises `ShapeError` if it cannot be read."""
    reader = _SizeReader(inputs)
    try:
        formula = ast.unparse(reader.visit(ast.parse(source, mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ShapeError(str(error) or "it is nested too deeply") from None
    condition = parse(formula, reader.lookup)
    if not isinstance(condition, bool | Cond):
        raise ShapeError("it is not a condition")
    return condition


class _SizeReader(ast.NodeTransformer):
    """Rewrites a guard in the syntax of our formulas, with a name for each size that it reads."""

    def __init__(self, inputs: _Inputs) -> None:
        self._inputs = inputs
        self._sizes: dict[str, Scalar] = {}

    def lookup(self, name: str) -> Scalar:
        if name not in self._sizes:
            raise ShapeError(f"{name} is not an input")
        return self._sizes[name]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        arguments = [self.visit(argument) for argument in node.args]
        if name == "torch.sym_float" and len(arguments) == 1:
            return ast.BinOp(ast.Constant(1.0), ast.Mult(), arguments[0])
        if isinstance(node.func, ast.Attribute) and name not in _FUNCTIONS:
            raise ShapeError(f"{name} has no formula")
        return ast.Call(ast.Name(_FUNCTIONS.get(name, name)), arguments, node.keywords)

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.AST:
        size: Value
        match node:
            case ast.Subscript(
                ast.Call(ast.Attribute(owner, "size"), []), ast.Constant(int(axis))
            ) if isinstance(tensor := self._inputs.get(_path(owner)), TensorType):
                size = tensor.shape[axis] if axis < tensor.rank else None
            case _:
                size = self._inputs.get(_path(node))
        if not isinstance(size, int | float | Int):
            raise ShapeError(f"{ast.unparse(node)} is not the size of an input")
        self._sizes[name := f"size_{len(self._sizes)}"] = size
        return ast.Name(name)

    visit_Attribute = visit_Subscript
