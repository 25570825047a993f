"""Operations on symbols: arithmetic, strings and lists."""

from __future__ import annotations

from typing import Any

from symshape.algebra import Dim, Expr, ShapeError, Truth, all_of, eq
from symshape.algebra.scalars import OPERATORS, where
from symshape.engine.calling import SCALAR
from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.symbols import Pending
from symshape.symbols.base import kind_of

scalar_rule = rule(tags=(SCALAR,))


def _register(name: str) -> None:
    rule(name, tags=(SCALAR,))(lambda op, *operands: OPERATORS[name](*operands))


for _name in OPERATORS:
    _register(_name)


@scalar_rule
def identity(op: Context, value: Any) -> Any:
    return value


@scalar_rule
def select(op: Context, condition: Truth, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`, for symbols of any kind."""
    kinds = {kind_of(then), kind_of(otherwise)}
    if kinds <= {"int", "bool", "float"}:
        return where(condition, then, otherwise)
    if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
        return tuple(select(op, condition, a, b) for a, b in zip(then, otherwise, strict=True))
    if _is_open(op, condition):
        return Pending(kinds.pop() if len(kinds) == 1 else "any")
    return then if op.constant(condition) else otherwise


@scalar_rule
def same_data(op: Context, a: Any, b: Any) -> Truth:
    """Whether two strings or lists are equal."""
    if isinstance(a, Pending) or isinstance(b, Pending):
        return op.fresh_flag("equal", role="unknown")
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all_of(same_data(op, x, y) for x, y in zip(a, b, strict=True))
    if isinstance(a, str | tuple) or isinstance(b, str | tuple):
        return bool(a == b)
    equal: Truth = OPERATORS["eq"](a, b)
    return equal


@scalar_rule
def join(op: Context, a: Any, b: Any) -> Any:
    """Two strings or two lists, end to end."""
    if isinstance(a, Pending) or isinstance(b, Pending):
        kinds = {"shape" if _holds_integers(part) else kind_of(part) for part in (a, b)}
        return Pending(kinds.pop() if len(kinds) == 1 else "list")
    return a + b


@scalar_rule
def length(op: Context, items: tuple[Any, ...] | Pending) -> Dim:
    return op.fresh("length", role="unknown") if isinstance(items, Pending) else len(items)


@scalar_rule
def item(op: Context, items: tuple[Any, ...] | Pending, index: Dim | slice) -> Any:
    """One item or a slice of a list."""
    integers = _holds_integers(items)
    if isinstance(index, slice):
        parts = (index.start, index.stop, index.step)
        if _is_open(op, *parts) or isinstance(items, Pending):
            return Pending("shape" if integers else "list")
        return items[slice(*op.constants(parts))]
    if kind_of(index) != "int":
        raise TypeError(f"a list's index is an integer or a slice, not {index!r}")
    if isinstance(items, Pending):
        return op.fresh("item", None, role="unknown") if integers else Pending("any")
    count = len(items)
    if not count:
        raise ShapeError("an empty list has no item")
    op.require((index >= -count) & (index < count), f"index {index} is out of range")
    chosen = items[-1]
    for position in reversed(range(count - 1)):
        chosen = select(
            op, eq(index, position) | eq(index, position - count), items[position], chosen
        )
    return chosen


def _holds_integers(items: Any) -> bool:
    if isinstance(items, tuple):
        return all(kind_of(entry) == "int" for entry in items)
    return kind_of(items) == "shape"


def _is_open(op: Context, *values: Any) -> bool:
    """Whether any is still a formula; if so, the rule runs again once it has a value."""
    formulas = [v for v in map(op.simplify, values) if isinstance(v, Expr)]
    op.retry_when_known(formulas)
    return bool(formulas)
