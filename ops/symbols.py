"""Operations on symbols: arithmetic, strings and lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    LimitError,
    Scalar,
    ShapeError,
    Truth,
    all_of,
    eq,
    equal,
    ne,
    negate,
)
from symshape.algebra.expressions.operators import ROUNDINGS
from symshape.algebra.expressions.scalars import OPERATORS, as_number, is_real, where
from symshape.engine.derived import ON_INTEGERS, divisor_in, on_constants
from symshape.engine.ir import ON_SYMBOLS, Kind, Opaque, as_dim, kind_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.rule_op import SCALAR
from symshape.engine.ir.types import Dims, TensorType, Value, variables_in
from symshape.symbols import DivisionError

_SCALARS = (int, float, Expr)
_CONDITIONS = ("lt", "le", "gt", "ge", "eq", "ne", "not", "and", "or", "xor")
_TO_FLOAT = ("truediv", "sqrt", "float", "float32")


def scalar_rule(function: Function) -> Function:
    return rule(ON_SYMBOLS + function.__name__, tags=(SCALAR,))(function)


def _arithmetic(name: str, op: Context, *operands: Value) -> Value:
    if any(isinstance(operand, Opaque) for operand in operands):
        return _unknown(op, name, operands)
    numbers: list[Scalar] = []
    for operand in operands:
        if not isinstance(operand, _SCALARS):
            return Opaque("any", f"{name} takes numbers, not {operand!r}")
        numbers.append(operand)
    try:
        divisor_in(name, numbers)
    except DivisionError as error:  # The divisor became the constant 0 through an update's values.
        return Opaque("any", str(error))
    if not any(isinstance(number, Expr) for number in numbers):
        return on_constants(name, *numbers)
    if name not in ON_INTEGERS or any(map(is_real, numbers)):
        try:
            return OPERATORS[name](*numbers)
        except LimitError:
            return _too_long(op, name, numbers)
    return _on_integers(op, name, *(op.simplify(as_dim(as_number(n))) for n in numbers))


def _too_long(op: Context, name: str, operands: Sequence[Scalar]) -> Value:
    """A result whose formula is past the algebra's limits is computed at each update."""
    values = [op.simplify(operand) for operand in operands]
    variables = variables_in(tuple(values))
    if not variables:
        return on_constants(name, *values)
    op.retry_when_known(variables)
    return _unknown(op, name, operands)


def _unknown(op: Context, name: str, operands: Sequence[Value]) -> Value:
    """An unknown result, whose kind follows from the operator and the operands' kinds."""
    kinds = set(map(kind_of, operands))
    if name in _CONDITIONS:
        return op.fresh_flag(name, role="unknown")
    if not kinds <= {"int", "bool", "float"}:
        return Opaque("any")
    if name in ROUNDINGS or not ("float" in kinds or name in _TO_FLOAT):
        return op.fresh(name, None, role="unknown")
    return Opaque("float")


def _on_integers(op: Context, name: str, a: Dim, b: Dim) -> Value:
    """Powers, shifts and bitwise operators: a formula if the right operand is a constant."""
    if name.startswith("bit") and isinstance(a, int):
        a, b = b, a
    if not isinstance(b, int):
        if not name.startswith("bit"):
            op.require(b >= 0, f"{name} needs a right operand >= 0, not {b}")
        op.retry_when_known([x for x in (a, b) if isinstance(x, Expr)])
        return op.fresh(name, 0 if op.holds((a >= 0) & (b >= 0)) else None, role="unknown")
    if isinstance(a, int):
        return on_constants(name, a, b)
    return _WITH_CONSTANT[name](a, b)


def _masked(value: Dim, mask: int) -> Dim:
    """`value & mask`, as a sum over the mask's runs of ones."""
    if mask < 0:
        return value - _masked(value, ~mask)
    total: Dim = 0
    while mask:
        low = mask & -mask
        high = (mask + low) & ~mask
        total += value % high - value % low
        mask -= high - low
    return total


_WITH_CONSTANT: dict[str, Callable[[Dim, int], Value]] = {
    "pow": OPERATORS["pow"],
    "lshift": lambda a, b: a * as_dim(on_constants("lshift", 1, b)),
    "rshift": lambda a, b: a // as_dim(on_constants("lshift", 1, b)),
    "bitand": _masked,
    "bitor": lambda a, b: a + b - _masked(a, b),
    "bitxor": lambda a, b: a + b - 2 * _masked(a, b),
}

for _name in (OPERATORS | ON_INTEGERS).keys() - {"select"}:
    rule(ON_SYMBOLS + _name, tags=(SCALAR,))(partial(_arithmetic, _name))


@scalar_rule
def assume(op: Context, fact: Truth) -> bool:
    """State a fact. It is a node so that the fact is stated again when the graph is specialized."""
    op.require(fact, "a stated fact is broken", "declared")
    return True


@scalar_rule
def guard(op: Context, condition: Truth) -> bool:
    """State a condition under which a traced program took the path that was recorded."""
    op.guard(condition)
    return True


@scalar_rule
def divisor(op: Context, is_zero: Cond) -> bool:
    """Require that a divisor is not zero, because its quotient is used in a shape."""
    op.require(negate(is_zero), "a size is divided by zero")
    return True


@scalar_rule
def identity(op: Context, value: Value) -> Value:
    return value


@rule
def diagnostic(op: Context, *tensors: TensorType, kind: str, message: str) -> bool:
    """Add a front end's diagnostic. It takes the tensors only so that they count as used."""
    op.note(kind, message)
    return True


@rule(tags=("view",))
def named(op: Context, tensor: TensorType) -> TensorType:
    """The same tensor under another name."""
    return tensor


@scalar_rule
def select(op: Context, condition: Truth, then: Value, otherwise: Value) -> Value:
    """`then if condition else otherwise`, for symbols of any kind."""
    kinds = {kind_of(then), kind_of(otherwise)}
    if isinstance(condition, bool) and kinds != {"int", "float"}:
        return then if condition else otherwise
    if isinstance(then, _SCALARS) and isinstance(otherwise, _SCALARS):
        try:
            return where(condition, then, otherwise)
        except LimitError:  # The result is then chosen at each update.
            op.retry_when_known(variables_in((condition, then, otherwise)))
            return _unknown(op, "or" if kinds == {"bool"} else "select", (then, otherwise))
    if isinstance(then, str) and then == otherwise:
        return then
    if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
        return tuple(select(op, condition, a, b) for a, b in zip(then, otherwise, strict=True))
    if _is_open(op, condition):
        return Opaque(kinds.pop() if len(kinds) == 1 else "any")
    return then if op.constant(condition) else otherwise


@scalar_rule
def same_data(op: Context, a: Value, b: Value) -> Truth:
    """Whether two strings or lists are equal."""
    if isinstance(a, Opaque) or isinstance(b, Opaque):
        return op.fresh_flag("equal", role="unknown")
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all_of(same_data(op, x, y) for x, y in zip(a, b, strict=True))
    if isinstance(a, _SCALARS) and isinstance(b, _SCALARS):
        return equal(a, b)
    return bool(a == b)


@scalar_rule
def join(op: Context, a: Value, b: Value) -> Value:
    """Two strings or two lists, end to end."""
    if isinstance(a, Opaque) or isinstance(b, Opaque):
        kinds = {"shape" if _holds_integers(part) else kind_of(part) for part in (a, b)}
        return Opaque(kinds.pop() if len(kinds) == 1 else "list")
    if isinstance(a, str) and isinstance(b, str):
        return a + b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return a + b
    raise TypeError(f"cannot join {a!r} and {b!r}")


@scalar_rule
def length(op: Context, items: Value) -> Dim | Opaque:
    if isinstance(items, Opaque):
        return op.fresh("length", role="unknown")
    if not isinstance(items, tuple | str):
        return Opaque("any", f"only a list or a string has a length, not {items!r}")
    return len(items)


@scalar_rule
def dynamic_item(op: Context, items: tuple[Value, ...] | Opaque, index: Dim | slice) -> Value:
    """As `item`, for a list whose length varies. An index out of range does not fail an update."""
    if isinstance(items, tuple) and isinstance(index, Expr):
        if _is_open(op, index):
            return Opaque("any")
        index = op.constant(index)
    return item(op, items, index)


@scalar_rule
def iterated(
    op: Context, items: tuple[Value, ...] | Opaque, index: int, count: int, kind: Kind
) -> Value:
    """Item `index` of a dynamic list that Python iterated over when it had `count` items.

    `kind` is the kind that the item had then.
    """
    if isinstance(items, Opaque):
        return op.fresh("item", None, role="unknown") if kind == "int" else Opaque(kind)
    if len(items) != count:
        return Opaque(
            "any", f"this was built from a list of {count} items, which now has {len(items)}"
        )
    return items[index]


@rule
def declared_ends(op: Context, tensor: TensorType, first: Dims, last: Dims) -> tuple[Dims, Dims]:
    """Check an input against a declaration such as `"b, ..., d"`, once its rank is known."""
    if tensor.dims is not None:
        if tensor.rank < len(first) + len(last):
            raise ShapeError(f"expected {len(first) + len(last)} or more dims, got {tensor!r}")
        op.same_shape([tensor.shape[: len(first)], first])
        op.same_shape([tensor.shape[tensor.rank - len(last) :], last])
    return first, last


@scalar_rule
def item(op: Context, items: tuple[Value, ...] | Opaque, index: Dim | slice) -> Value:
    """One item or a slice of a list."""
    if kind_of(items) not in ("list", "shape", "any"):
        return Opaque("any", f"only a list has items, not {items!r}")
    integers = _holds_integers(items)
    if isinstance(index, slice):
        parts = (index.start, index.stop, index.step)
        if _is_open(op, *parts) or isinstance(items, Opaque) or Opaque in map(type, parts):
            return Opaque("shape" if integers else "list")
        op.require(
            index.step is None or ne(op.constant(index.step), 0), "a slice's step cannot be zero"
        )
        return items[slice(*op.constants(parts))]
    if kind_of(index) not in ("int", "any"):
        raise TypeError(f"a list's index is an integer or a slice, not {index!r}")
    if isinstance(items, Opaque) or isinstance(index, Opaque):
        return op.fresh("item", None, role="unknown") if integers else Opaque("any")
    count = len(items)
    if isinstance(index, int) and not -count <= index < count:
        return Opaque("any", f"index {index} is out of range for {count} items")
    if not count:
        raise ShapeError("an empty list has no item")
    op.require((index >= -count) & (index < count), f"index {index} is out of range")
    if isinstance(index, int):
        return items[index]
    chosen = items[-1]
    for position in reversed(range(count - 1)):
        chosen = select(
            op, eq(index, position) | eq(index, position - count), items[position], chosen
        )
    return chosen


def _holds_integers(items: Value) -> bool:
    if isinstance(items, tuple):
        return all(kind_of(entry) == "int" for entry in items)
    return kind_of(items) == "shape"


def _is_open(op: Context, *values: Value) -> bool:
    """Whether any value is still a formula. If so, the rule runs again when it has a value."""
    simplified = [op.simplify(value) for value in values if isinstance(value, Expr)]
    formulas = [value for value in simplified if isinstance(value, Expr)]
    op.retry_when_known(formulas)
    return bool(formulas)
