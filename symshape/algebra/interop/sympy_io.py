"""Formulas to SymPy and back, and LaTeX. SymPy is imported on first use, and never parses text."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, reduce
from typing import TYPE_CHECKING

from symshape.algebra.errors import ShapeError
from symshape.algebra.expressions.functions import ceildiv
from symshape.algebra.expressions.nodes import (
    Expr,
    RealVar,
    Scalar,
    Sum,
    Var,
    floordiv,
    from_terms,
    terms_of,
)
from symshape.algebra.expressions.operators import ARITHMETIC, COMPARISONS, ROUNDINGS, construct
from symshape.algebra.expressions.scalars import OPERATORS, as_dim, is_real

if TYPE_CHECKING:
    from sympy import Basic, FunctionClass
    from sympy.printing.latex import LatexPrinter

# SymPy would reassociate float arithmetic, and has no broadcast: these become opaque functions.
_OPAQUE = ("broadcast", "ratio", *ARITHMETIC, *ROUNDINGS, *COMPARISONS)
_LATEX = {
    "real": "{}",
    "fadd": r"\left({} + {}\right)",
    "fsub": r"\left({} - {}\right)",
    "fmul": r"\left({} \cdot {}\right)",
    "fdiv": r"\frac{{{}}}{{{}}}",
    "ratio": r"\frac{{{}}}{{{}}}",
    "fpow": r"\left({}\right)^{{{}}}",
    "sqrt": r"\sqrt{{{}}}",
    "floor": r"\left\lfloor {} \right\rfloor",
    "ceil": r"\left\lceil {} \right\rceil",
    "flt": r"\left[{} < {}\right]",
    "fle": r"\left[{} \leq {}\right]",
    "feq": r"\left[{} = {}\right]",
}
_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "\n": " "}
)
_FROM_SYMPY = {
    "Min": "min", "Max": "max", "Abs": "abs", "Mod": "mod", "And": "and", "Or": "or", "Not": "not",
    "Xor": "xor", "ITE": "select", "Equality": "eq", "Unequality": "ne", "LessThan": "le",
    "StrictLessThan": "lt", "GreaterThan": "ge", "StrictGreaterThan": "gt",
}  # fmt: skip


def to_sympy(value: Scalar) -> Basic:
    """The same formula over SymPy symbols of the same names, integer or real."""
    import sympy

    if isinstance(value, bool):
        return sympy.true if value else sympy.false
    if not isinstance(value, Expr):
        return sympy.Float(value) if isinstance(value, float) else sympy.Integer(value)
    if isinstance(value, Var):
        return sympy.Symbol(value.name, integer=True)
    if isinstance(value, RealVar):
        return sympy.Symbol(value.name, real=True)
    if isinstance(value, Sum):
        return sympy.Add(*(sympy.Mul(c, *map(to_sympy, monomial)) for monomial, c in value.terms))
    op = value.op
    if op in ("ge", "eq", "ne"):
        added = from_terms(term for term in terms_of(value.ints[0]) if term[1] > 0)
        relation = {"ge": sympy.Ge, "eq": sympy.Eq, "ne": sympy.Ne}[op]
        return relation(to_sympy(added), to_sympy(added - value.ints[0]))
    args = [to_sympy(arg) for arg in value.args]
    if op == "floordiv":
        return sympy.floor(args[0] / args[1])
    if op in ("select", "fselect"):
        return sympy.Piecewise((args[1], args[0]), (args[2], True))
    if op in COMPARISONS:  # as 0 or 1, since with NaN `not a < b` is not `a >= b`
        return sympy.Eq(_function(op)(*args), 1)
    return (_function(op) if op in _OPAQUE else getattr(sympy, op.title()))(*args)


def from_sympy(expr: Basic, lookup: Callable[[str], Scalar]) -> Scalar:
    """The same formula, where `lookup` gives each symbol's name its meaning."""
    import sympy

    def read(part: Basic) -> Scalar:
        if not isinstance(part, sympy.Basic):
            raise ShapeError(f"{part!r} is not a SymPy expression")
        if part in (sympy.true, sympy.false):
            return bool(part)
        if part.is_Symbol:
            return lookup(part.name)
        if part.is_Number and (part.is_Integer or not part.is_Rational):
            return int(part) if part.is_Integer else float(part)
        kind = type(part).__name__
        if kind in _OPAQUE and type(part) is _function(kind):
            return construct(kind, *map(read, part.args))
        if kind in _FROM_SYMPY:
            return OPERATORS[_FROM_SYMPY[kind]](*map(read, part.args))
        if kind in ("floor", "ceiling"):
            top, bottom = map(read, sympy.together(part.args[0]).as_numer_denom())
            if is_real(top) or is_real(bottom):
                return OPERATORS[kind.removesuffix("ing")](OPERATORS["truediv"](top, bottom))
            return (floordiv if kind == "floor" else ceildiv)(as_dim(top), as_dim(bottom))
        if kind == "Piecewise" and part.args[-1].cond is sympy.true:
            result = read(part.args[-1].expr)
            for branch, condition in reversed(part.args[:-1]):
                result = OPERATORS["select"](read(condition), read(branch), result)
            return result
        if kind in ("Add", "Mul") or (kind == "Pow" and part.exp.is_Integer and part.exp > 0):
            return reduce(OPERATORS[kind.lower()], map(read, part.args))
        raise ShapeError(f"{part} has no exact counterpart; put fractions inside floor or ceiling")

    return read(expr)


def latex(value: Scalar) -> str:
    import sympy

    expr = to_sympy(value)
    names = {symbol: rf"\text{{{symbol.name.translate(_ESCAPES)}}}" for symbol in expr.free_symbols}
    return str(sympy.latex(expr, symbol_names=names, mul_symbol="dot"))


@cache
def _function(op: str) -> FunctionClass:
    """An opaque SymPy function for an operator. It is evaluated once its arguments are numbers."""
    import sympy

    def compute(cls: type, *args: Basic) -> Basic | None:
        if not all(arg.is_Number for arg in args):
            return None
        numbers = [int(arg) if arg.is_Integer else float(arg) for arg in args]
        if op in ROUNDINGS and not math.isfinite(numbers[0]):
            return sympy.nan
        result = construct(op, *numbers)
        return to_sympy(int(result) if isinstance(result, bool) else result)

    def typeset(self: Basic, printer: LatexPrinter, exp: str | None = None) -> str:
        args = [printer.doprint(arg) for arg in self.args]
        call = rf"\operatorname{{{op}}}\left({', '.join(args)}\right)"
        body = _LATEX[op].format(*args) if op in _LATEX else call
        return body if exp is None else rf"\left({body}\right)^{{{exp}}}"

    gives_real = op in ARITHMETIC or op == "ratio"
    kind = {"is_extended_real": True} if gives_real else {"is_integer": True}
    return type(op, (sympy.Function,), {"eval": classmethod(compute), "_latex": typeset, **kind})
