"""Sizes as numbers: SymInt, SymFloat and SymBool arithmetic, `item`, and assertions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, Expr, Real, Scalar, Truth, all_of, eq
from symshape.algebra.expressions.operators import ROUNDINGS
from symshape.algebra.expressions.scalars import OPERATORS, as_truth, is_real, is_truth
from symshape.engine.ir import Opaque
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType, Unknown, Value
from symshape.ops.aten.decoding import (
    UNKNOWN_FLOAT,
    Number,
    adapter,
    default_float,
    is_float,
    listed,
)
from symshape.ops.values.rounding import compare_reals, round_to_int

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_RENAMED = {"sym_max": "max", "sym_min": "min", "sym_float": "float", "sym_ite": "select"}
_RENAMED |= {"sym_not": "not", "not_": "not", "sym_sqrt": "sqrt", "_sym_sqrt": "sqrt"}
_RENAMED |= {"sym_int": "trunc", "and_": "and", "or_": "or"}
_PLAIN = "add sub mul truediv floordiv mod pow neg abs min max sqrt xor"
# These keep the sign of their operand, provided that any other operand is a positive constant.
_KEEPING_THE_SIGN = ("real", "sqrt", "fmul", "fdiv", "ratio")


def _calculate(op: Context, operator: str, numbers: Sequence[Number]) -> Number:
    operands = [number for number in numbers if not isinstance(number, Opaque)]
    if len(operands) < len(numbers):
        if operator in COMPARISONS:
            return op.fresh_flag("comparison")
        if operator in ROUNDINGS:
            return op.fresh("rounded", None)
        return UNKNOWN_FLOAT if UNKNOWN_FLOAT in numbers else Opaque("any")
    floats = any(map(is_real, operands))
    if operator in ROUNDINGS and floats:
        return round_to_int(op, operator, operands[0])
    if operator in COMPARISONS and any(isinstance(operand, Real) for operand in operands):
        return compare_reals(op, operator, *operands)
    if operator in ("floordiv", "mod"):
        if floats:
            return UNKNOWN_FLOAT
        op.require(as_truth(operands[1]), "an integer is divided by zero")
    _require_domain(op, operator, operands)
    bitwise = operator in ("and", "or", "xor") and not all(map(is_truth, operands))
    if bitwise or (operator == "pow" and not floats and isinstance(operands[1], Expr)):
        return _opaque(op, operator, operands)
    return op.simplify(OPERATORS[operator](*operands))


def _require_domain(op: Context, operator: str, operands: Sequence[Scalar]) -> None:
    """Add the constraints under which Python raises no error. Tensors would get inf or NaN."""
    first, last = operands[0], operands[-1]
    if operator == "truediv":
        op.require(_against_zero(op, "ne", last), "a number is divided by zero")
    elif operator == "pow" and isinstance(last, int | float) and last < 0:
        op.require(_against_zero(op, "ne", first), "zero is raised to a negative power")
    elif operator == "sqrt":
        op.require(_against_zero(op, "ge", first), "a negative number has no square root")


def _against_zero(op: Context, comparison: str, value: Scalar) -> Truth:
    """Compare with 0. If possible, a float formula is replaced by an integer of the same sign."""
    while isinstance(value, Real):
        others = [arg for arg in value.args if not (isinstance(arg, int | float) and arg > 0)]
        if comparison == "ne" and value.op in ("fmul", "fdiv", "ratio"):
            # A product is 0 only if a factor is, and a quotient only if its numerator is.
            factors = value.args if value.op == "fmul" else value.args[:1]
            return all_of(_against_zero(op, "ne", factor) for factor in factors)
        is_root = value.op == "fpow" and value.args[1] == 0.5
        if len(others) != 1 or not (is_root or value.op in _KEEPING_THE_SIGN):
            return compare_reals(op, comparison, value, 0)
        (value,) = others
    return as_truth(OPERATORS[comparison](value, 0))


def _opaque(op: Context, operator: str, operands: Sequence[Scalar]) -> Dim:
    """Integer arithmetic without a formula. It is computed once the operands are known."""
    if formulas := [x for x in map(op.simplify, operands) if isinstance(x, Expr)]:
        op.retry_when_known(formulas)
        return op.unknown_dims(1, f"{operator} of sizes has no formula; resolved at update")[0]
    method: Callable[[Scalar, Scalar], int] = getattr(int, f"__{operator}__")
    return method(op.simplify(operands[0]), op.simplify(operands[1]))


def _arithmetic(operator: str) -> Callable[..., Value]:
    return lambda op, *operands: _calculate(op, operator, operands)


for _name in (*_PLAIN.split(), *COMPARISONS, *ROUNDINGS, *_RENAMED):
    adapter(_name, "python")(_arithmetic(_RENAMED.get(_name, _name)))
adapter("lshift", "python")(lambda op, a, b: a * _calculate(op, "pow", (2, b)))
adapter("rshift", "python")(lambda op, a, b: a // _calculate(op, "pow", (2, b)))
adapter("pos identity", "python")(lambda op, value: value)
# This gives a tensor the strides and the offset that it has in torch, as `as_strided` would.
adapter("strided", "python")(lambda op, x: x)
adapter("unread_guard unchecked", "python")(lambda op, message: op.note("unknown", message))
adapter("uncounted", "python")(lambda op, message: op.note("limit", message))
adapter("getitem", "python")(lambda op, items, index: items[index])
adapter(" ".join(f"_sym_{f} {f}" for f in ("log2", "sin", "cos", "tan", "tanh")), "python")(
    lambda op: UNKNOWN_FLOAT
)


@adapter("sym_sum", "python")
def sym_sum(op: Context, *terms: Dim | Sequence[Dim]) -> Dim:
    """The terms come as one list, or as separate arguments."""
    return sum(term for argument in terms for term in listed(argument))


@adapter("round", "python")
def round_(op: Context, value: Number, digits: Dim | None = None) -> Number:
    if digits is None:
        return _calculate(op, "round", (value,))
    if isinstance(value, Opaque) or is_real(value):
        return UNKNOWN_FLOAT
    return _opaque(op, "round", (value, digits))


@adapter("either", "python")
def either(op: Context, a: TensorType, b: TensorType) -> TensorType:
    """A tensor that an in-place view may or may not have changed from `a` to `b`."""
    if a.dims is not None and a.dims == b.dims:
        return a.like()
    op.note("unknown", "an in-place view has changed a tensor that may be this one")
    return TensorType(None, a.dtype)


@adapter("sym_size size")
def size(op: Context, x: TensorType, dim: int | None = None) -> Dim | list[Dim]:
    return list(x.shape) if dim is None else x.shape[op.axis(dim, x.rank)]


adapter("sym_numel numel")(lambda op, x: x.size)
adapter("dim")(lambda op, x: x.rank)


@adapter("sym_stride sym_storage_offset sym_is_contiguous")
def layout(op: Context) -> None:
    raise Unknown("strides and offsets are not followed")


@adapter("item _local_scalar_dense")
def item(op: Context, x: TensorType) -> Value:
    op.require(eq(x.size, 1), "only a tensor of one element can be converted to a number")
    if x.values and x.dtype is not None:
        return x.values[0]
    if x.dtype is None or x.dtype.kind not in "biu":
        return UNKNOWN_FLOAT if is_float(x.dtype) else Opaque("any")
    return op.fresh_flag("item") if x.dtype.kind == "b" else op.fresh("item", None)


adapter("is_nonzero equal allclose")(lambda op: op.fresh_flag("flag"))


@adapter("_assert_scalar")
def assert_scalar(op: Context, condition: Number, message: str) -> None:
    if not isinstance(condition, Opaque):
        op.require(as_truth(condition), message)


@adapter("sym_constrain_range")
def constrain_range(op: Context, value: Dim, *, min: int | None, max: int | None) -> None:
    for bound in (min is None or value >= min, max is None or value <= max):
        op.require(bound, "a number is outside its declared range")


@adapter("sym_constrain_range_for_size")
def constrain_size(op: Context, value: Dim, *, min: int | None, max: int | None) -> None:
    constrain_range(op, value, min=min or 0, max=max)


adapter("_assert_async _assert_tensor_metadata _linalg_check_errors _print")(lambda op: None)

# In a functional graph, each assertion passes on a token, which keeps the assertions in order.
adapter("_make_dep_token")(lambda op: TensorType((), default_float.get()))
adapter("_functional_assert_async")(lambda op, *, dep_token: dep_token)


@adapter("_functional_assert_scalar")
def assert_with_token(
    op: Context, condition: Number, message: str, token: TensorType
) -> TensorType:
    assert_scalar(op, condition, message)
    return token
