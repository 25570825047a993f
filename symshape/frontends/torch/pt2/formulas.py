"""The sizes in a .pt2 file, which are SymPy expressions written as Python: parsed, never run."""

from __future__ import annotations

import ast
import operator
from functools import lru_cache

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair
from torch.utils._sympy.functions import CleanDiv, FloorDiv, Mod, PythonMod

_MAX_DEGREE = 64  # as in our own formulas
_MAX_QUOTED = 80


def _unknown(name: str, *operands: sympy.Basic) -> sympy.Expr:
    """A function that we have no formula for. The prefix keeps it apart from SymPy's own."""
    return sympy.Function(f"torch.{name}")(*operands)


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """Only a small power that stays as it is written: SymPy would work out `9**9**9`."""
    is_kept = not (base.is_number or base.is_Mul or base.is_Pow)
    if is_kept and exponent.is_Integer and abs(exponent) <= _MAX_DEGREE:
        return base**exponent
    return _unknown("Pow", base, exponent)


_FUNCTIONS = {
    function.__name__: function
    for function in (
        sympy.Integer, sympy.Rational, sympy.Add, sympy.Mul, sympy.Max, sympy.Min, sympy.Abs,
        sympy.floor, sympy.ceiling, sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge,
        sympy.And, sympy.Or, sympy.Not, sympy.Xor, sympy.ITE, sympy.Piecewise, ExprCondPair,
        FloorDiv, CleanDiv, Mod, PythonMod,
    )
} | {"Pow": _power, "Eq": sympy.Eq, "Ne": sympy.Ne}  # fmt: skip
_OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: FloorDiv, ast.Pow: _power, ast.BitAnd: sympy.And, ast.BitOr: sympy.Or,
    ast.Lt: sympy.Lt, ast.LtE: sympy.Le, ast.Gt: sympy.Gt, ast.GtE: sympy.Ge,
    ast.USub: operator.neg, ast.Invert: sympy.Not,
}  # fmt: skip


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> sympy.Basic:
    """Torch writes `Mul(Integer(2), Symbol('s0'))`, and its older versions wrote `2*s0`."""
    try:
        return _read(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{text[:_MAX_QUOTED]!r} is no formula") from error


def _read(node: ast.expr) -> sympy.Basic:
    """SymPy would evaluate a string, so no string is passed to it except as a name."""
    match node:
        case ast.Constant(bool(truth)):
            return sympy.true if truth else sympy.false
        case ast.Constant(int(integer)):
            return sympy.Integer(integer)
        case ast.Name("true" | "false" as word):
            return sympy.true if word == "true" else sympy.false
        case ast.Constant(float(number)):
            return sympy.Float(number)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return sympy.Float(float(digits))
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if (
            name.isidentifier()
        ):
            return sympy.Symbol(name, integer=True)
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_read, arguments))
        case ast.Call(ast.Name(name), arguments):
            return _unknown(name, *map(_read, arguments))
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_read(left), _read(right))
        case ast.Compare(left, [relation], [right]):
            return _OPERATORS[type(relation)](_read(left), _read(right))
        case ast.UnaryOp(prefix, operand):
            return _OPERATORS[type(prefix)](_read(operand))
    raise ValueError(f"a formula holds no {type(node).__name__}")
