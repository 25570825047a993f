"""Reads formulas from text. Python's parser reads the syntax; nothing is ever executed."""

from __future__ import annotations

import ast
import re
import threading
from collections.abc import Callable, Iterable
from keyword import iskeyword
from typing import TypeAlias

from symshape.algebra.errors import LimitError, ShapeError
from symshape.algebra.expressions.nodes import Scalar, Var
from symshape.algebra.expressions.scalars import OPERATORS, is_truth

Parsed: TypeAlias = "Scalar | tuple[Parsed, ...]"

MAX_TEXT = 10_000  # characters; the text may come from a file that nobody has checked

_SYNTAX: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.USub: "neg", ast.Not: "not",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
    ast.And: "and", ast.Or: "or",
}  # fmt: skip
_OWN_FUNCTIONS = (
    "min", "max", "abs", "round", "floor", "ceil", "trunc", "sqrt", "float32", "broadcast",
)  # fmt: skip
_SYMPY_FUNCTIONS = {"Min": "min", "Max": "max", "Abs": "abs", "ceiling": "ceil", "Mod": "mod"}
FUNCTIONS = {name: name for name in _OWN_FUNCTIONS} | _SYMPY_FUNCTIONS
_MAX_BITS = 4096  # of a constant; without a limit, a few nested powers would fill the memory
# In some releases of Python 3.11, `ast.parse` raises SystemError if two threads are inside it.
_PARSER_LOCK = threading.RLock()


def parse(text: str, lookup: Callable[[str], Parsed], names: Iterable[str] = ()) -> Parsed:
    """Read a formula, or a tuple of them if there are commas or square brackets.

    `lookup` gives each name its meaning. `names` lists known names, so that even those that are not
    Python identifiers can be read, such as `num frames` or `lambda`.
    """
    if len(text) > MAX_TEXT:
        raise LimitError(f"a formula is longer than {MAX_TEXT} characters")
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        aliases[key := f"_name{len(aliases)}_"] = match[0]
        return key

    present = sorted((name for name in names if name and name in text), key=len, reverse=True)
    source = text.strip()
    if not all(name.isascii() and name.isidentifier() and not iskeyword(name) for name in present):
        source = re.sub(rf"(?<![\w.])({'|'.join(map(re.escape, present))})(?![\w(])", alias, source)
    try:
        with _PARSER_LOCK:
            tree = ast.parse(f"({source}\n)", mode="eval").body
        return _read(tree, lambda name: lookup(aliases.get(name, name)))
    except (SyntaxError, TypeError, ZeroDivisionError, OverflowError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise ShapeError(f"cannot read {text!r} as a formula: {reason}") from None
    except (RecursionError, MemoryError):
        raise LimitError(f"the formula {text[:40]!r}... is nested too deeply") from None


def _read(tree: ast.expr, lookup: Callable[[str], Parsed]) -> Parsed:
    def apply(name: str, *operands: ast.expr) -> Scalar:
        result = OPERATORS[name](*(_read(operand, lookup) for operand in operands))
        if isinstance(result, int) and result.bit_length() > _MAX_BITS:
            raise LimitError(f"a constant has over {_MAX_BITS} bits")
        return result

    def logical(name: str, *operands: ast.expr) -> Scalar:
        """On integers, Python would work bit by bit, for which there is no formula."""
        conditions = [_read(operand, lookup) for operand in operands]
        if not all(is_truth(x) or (isinstance(x, Var) and x.boolean) for x in conditions):
            raise TypeError("&, | and ~ take conditions, each in parentheses, and no numbers")
        return OPERATORS[name](*conditions)

    match tree:
        case ast.Constant(value=int() | float() as value):
            return value
        case ast.Name(id=name):
            return lookup(name)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(_read(item, lookup) for item in items)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _read(operand, lookup)
        case ast.UnaryOp(op=ast.Invert(), operand=operand):
            return logical("not", operand)
        case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as binary, right=right):
            return logical("and" if isinstance(binary, ast.BitAnd) else "or", left, right)
        case ast.UnaryOp(op=op, operand=operand):
            return apply(_SYNTAX[type(op)], operand)
        case ast.BinOp(left=left, op=binary, right=right) if type(binary) in _SYNTAX:
            return apply(_SYNTAX[type(binary)], left, right)
        case ast.BoolOp(op=joiner, values=values):
            return apply(_SYNTAX[type(joiner)], *values)
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            return apply("select", test, then, otherwise)
        case ast.Compare(
            left=left,
            ops=[ast.In() | ast.NotIn() as test],
            comparators=[ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items)],
        ):
            is_member = OPERATORS["or"](*(apply("eq", left, item) for item in items))
            return is_member if isinstance(test, ast.In) else OPERATORS["not"](is_member)
        case ast.Compare(left=left, ops=ops, comparators=rights) if {*map(type, ops)} <= {*_SYNTAX}:
            links = zip(ops, [left, *rights], rights, strict=False)
            return OPERATORS["and"](*(apply(_SYNTAX[type(op)], a, b) for op, a, b in links))
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as args, keywords=[]) if (
            name in FUNCTIONS
        ):
            return apply(FUNCTIONS[name], *args)
    raise TypeError(
        "only arithmetic, comparisons and " + ", ".join(_OWN_FUNCTIONS) + " are allowed"
    )
