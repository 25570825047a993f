"""Arithmetic on single elements, as a runtime does it in their dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from symshape.algebra import (
    Dim,
    Expr,
    Int,
    Real,
    Scalar,
    Var,
    as_dim,
    floordiv,
    is_dim,
    ne,
    select,
    truncdiv,
)
from symshape.algebra.expressions.operators import ROUNDINGS, arithmetic, float32, real, to_int
from symshape.algebra.expressions.scalars import OPERATORS, as_number, as_truth, is_real
from symshape.engine.ir import Tracking
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, Element, Unknown
from symshape.ops.values.floats import (
    as_float16,
    constant_as_float,
    extreme,
    integer_as_float16,
    may_be_either_zero,
    may_tie_as_zeros,
    result_in_float16,
    rounded,
)
from symshape.ops.values.overflow import (
    check_at_update,
    fits,
    integer_range,
    needs_unchecked_limit,
    wrapped,
)
from symshape.ops.values.rounding import (
    FLOAT64_INTEGERS,
    compare_reals,
    fits_a_double,
    rounded_exactly,
)

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
DIVISIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "div": truncdiv,
    "truncdiv": truncdiv,
    "floordiv": floordiv,
    "mod": lambda a, b: a - b * floordiv(a, b),
    "fmod": lambda a, b: a - b * truncdiv(a, b),
}
# onnxruntime computes these in doubles even for integers, which is exact only up to 2**53.
_THROUGH_DOUBLES = {f"{name}_in_double": name for name in ("add", "mul", "pow", "fmod")}
_FOLDS = ("add", "mul", "min", "max")  # These take any number of operands.
# On integers, these give the right result even if an operand has wrapped around.
_MODULAR = ("add", "sub", "mul", "neg")
_LARGEST_RECIPROCAL = 2**1023  # 1/x exceeds this only if x is zero or subnormal.
_LOGICAL = ("and", "or", "xor", "not")
FOLLOWED = {
    *COMPARISONS, *DIVISIONS, *_THROUGH_DOUBLES, *_FOLDS, *_LOGICAL, *ROUNDINGS,
    "abs", "neg", "pow", "reciprocal", "select", "sign", "sqrt", "sub", "truediv",
}  # fmt: skip


class Unfollowed(Unknown):
    """The element that a runtime computes is unknown. Rules catch this and keep just the shape."""


def is_followed(dtype: DType | None) -> bool:
    """Whether elements of this dtype are followed through arithmetic."""
    if dtype is None:
        return False
    return dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (2, 4, 8))


def compute(op: Context, operator: str, operands: Sequence[Element], dtype: DType) -> Element:
    """Apply an operator of `FOLLOWED` to single elements, with a result of `dtype`."""
    result = _computed(op, operator, operands, dtype)
    is_modular = operator in _MODULAR and dtype.kind in "iu"
    if operator != "select" and needs_unchecked_limit(op, operands, result, is_modular):
        raise Unfollowed
    return result


def _computed(op: Context, operator: str, operands: Sequence[Element], dtype: DType) -> Element:
    floats = any(map(is_real, operands))
    if operator in COMPARISONS:
        symbolic = any(isinstance(operand, Real) for operand in operands)
        compare = partial(compare_reals, op, operator) if symbolic else OPERATORS[operator]
        return compare(*operands)
    if operator in _LOGICAL and dtype.kind != "b":
        raise Unfollowed
    if operator in _LOGICAL or operator == "select":
        return OPERATORS[operator](*operands)
    if operator in ROUNDINGS:
        value = operands[0]
        return rounded(op, operator, value) if isinstance(value, float | Real) else value
    if operator in _THROUGH_DOUBLES:
        plain = _THROUGH_DOUBLES[operator]
        if len(operands) == 1:  # Even a sum of one element is rounded.
            return _through_doubles(op, plain, operands, dtype)
        return reduce(lambda a, b: _through_doubles(op, plain, (a, b), dtype), operands)
    if operator in ("min", "max") and (floats or dtype.kind == "f"):
        result = reduce(partial(_extreme, op, operator), operands)
        return result if dtype.itemsize == 2 else _in_dtype(op, result, dtype)
    if operator in _FOLDS and dtype.kind == "f":  # Each step rounds.
        return reduce(lambda a, b: _result(op, OPERATORS[operator](a, b), dtype), operands)
    exact = _exactly(op, operator, operands)
    # These results are no larger than an operand, so they cannot overflow. The exception, the least
    # integer modulo -1, is a fault in the runtime.
    if isinstance(exact, Int) and dtype.kind == "i" and operator in ("min", "max", "mod", "fmod"):
        return exact
    return _result(op, exact, dtype)


def _extreme(op: Context, operator: str, a: Scalar, b: Scalar) -> Scalar:
    """`min` or `max` of two floats.

    Given 0.0 and -0.0, runtimes return either. A result that is still a `min` or `max` formula
    shows that the sign is uncertain. Any other result would hide that, so it is not followed.
    """
    result = extreme(op, operator, a, b)
    if may_tie_as_zeros(op, a, b) and not may_be_either_zero(op, op.simplify(result)):
        raise Unfollowed
    return result


def _quotient(op: Context, dividend: Scalar, divisor: Scalar) -> Element:
    """Float division. Only here does the sign of a zero matter: 1/0.0 is inf, 1/-0.0 is -inf."""
    if isinstance(divisor, Real) and may_be_either_zero(op, divisor):
        if Tracking(op).is_local(divisor):
            raise Unfollowed
        if isinstance(reciprocal := arithmetic("fdiv", 1.0, divisor), Real):
            check_at_update(op, reciprocal, _LARGEST_RECIPROCAL)
    return OPERATORS["truediv"](dividend, divisor)


def _exactly(op: Context, operator: str, operands: Sequence[Element]) -> Element:
    """An operator's result, computed with unbounded integers and with doubles."""
    floats = any(map(is_real, operands))
    if operator in _FOLDS:
        return reduce(OPERATORS[operator], operands)
    if operator in ("abs", "neg", "sqrt", "sub"):
        return OPERATORS[operator](*operands)
    if operator in ("reciprocal", "truediv") or (operator == "div" and floats):
        dividend, divisor = (1.0, *operands) if operator == "reciprocal" else operands
        return _quotient(op, real(as_number(dividend)), real(as_number(divisor)))
    if operator == "pow":
        return _power(*operands)
    if floats:
        raise Unfollowed
    if operator == "sign":
        value = as_dim(operands[0])
        return select(value >= 1, 1, select(value >= 0, 0, -1))
    a, b = (as_dim(as_number(operand)) for operand in operands)
    op.require(ne(b, 0), "an integer is divided by zero")
    return DIVISIONS[operator](a, b)


def _through_doubles(
    op: Context, operator: str, operands: Sequence[Element], dtype: DType
) -> Element:
    exact = _exactly(op, operator, operands)
    if dtype.kind in "iu" and is_dim(exact):
        integers = [value for value in (*operands, exact) if is_dim(value)]
        if not (all(fits_a_double(op, n) for n in integers) and fits(op, exact, dtype)):
            raise Unfollowed
    return _result(op, exact, dtype)


def _power(base: Element, exponent: Element) -> Element:
    """A power that every math library computes exactly. Others round differently in each."""
    if exponent == 0.5:
        return OPERATORS["sqrt"](base)
    if isinstance(exponent, Expr) or exponent not in range(64):
        raise Unfollowed
    if isinstance(base, float) and base in range(1, 1024):
        exact: int = int(base) ** int(exponent)
        if exact <= 2**24:
            return exact
    if is_real(base) and exponent > 2:
        raise Unfollowed
    factors: list[Element] = [1, *[base] * int(exponent)]
    return reduce(OPERATORS["mul"], factors)


def _result(op: Context, exact: Element, dtype: DType) -> Element:
    """An operation's exact result, rounded or wrapped to its dtype."""
    if dtype.kind != "f" or dtype.itemsize != 2:
        return _in_dtype(op, exact, dtype)
    result = result_in_float16(op, real(as_number(exact)))
    if result is None:
        raise Unfollowed
    return result


def convert(op: Context, value: Element, dtype: DType) -> Element:
    """Cast one element to a dtype."""
    result = _in_dtype(op, value, dtype)
    needs_no_limit = dtype.kind == "b" or (isinstance(value, Var) and dtype == "int64")
    if not needs_no_limit and needs_unchecked_limit(op, [value], result, is_modular=False):
        raise Unfollowed
    return result


def _in_dtype(op: Context, value: Element, dtype: DType) -> Element:
    if dtype.kind == "b":
        return compare_reals(op, "ne", value, 0.0) if isinstance(value, Real) else as_truth(value)
    value = as_number(value)
    if dtype.kind == "f":
        return _as_float(op, value, dtype)
    if isinstance(value, float | Real):
        return _truncated(op, value, dtype)
    return wrapped(op, as_dim(value), dtype)


def _as_float(op: Context, value: Scalar, dtype: DType) -> Scalar:
    if isinstance(value, int | float):
        return constant_as_float(value, dtype.itemsize)
    if dtype.itemsize == 8:
        return real(value)
    if dtype.itemsize == 4:
        # The formula goes through a double, so a larger integer would round twice.
        if isinstance(value, Int) and not fits_a_double(op, value):
            check_at_update(op, value, FLOAT64_INTEGERS)
        return float32(value)
    if isinstance(value, Int):
        return integer_as_float16(op, value)
    if isinstance(value, Real) and (exact := as_float16(op, value)) is not None:
        return exact
    raise Unfollowed


def _truncated(op: Context, value: float | Real, dtype: DType) -> Dim:
    """Cast a float to an integer dtype.

    For NaN and outside the dtype's range the result depends on the processor, so it is not
    followed.
    """
    low, high = integer_range(dtype)
    if not isinstance(value, Real):
        if not low - 1 < value < high + 1:
            raise Unfollowed
        return int(value)
    integer = rounded_exactly(op, "trunc", value)
    if integer is None:
        check_at_update(op, value, min(high, 2**62))  # a bound that a double holds exactly
        integer = to_int("trunc", value)
        if low < 0 or op.holds(integer >= 0):
            return integer
    elif fits(op, integer, dtype):
        return integer
    elif isinstance(integer, Int) and (low < 0 or op.holds(integer >= 0)):
        check_at_update(op, integer, high)
        return integer
    raise Unfollowed
