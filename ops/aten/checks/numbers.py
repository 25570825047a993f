"""The values that an operator's constant arguments may have."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from symshape.algebra import Dim, ShapeError
from symshape.algebra.expressions.scalars import is_real
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.aten.decoding import INT64, Ints, is_float, listed, per_axis, precondition
from symshape.ops.values.overflow import integer_range

_LARGEST_FLOATS = {
    "float16": 65504.0,
    "bfloat16": float.fromhex("0x1.fep127"),
    "float32": float.fromhex("0x1.fffffep127"),
}

_TESTS: dict[str, Callable[[float], bool]] = {
    "positive": lambda value: value > 0,
    "at least 0": lambda value: value >= 0,
    "other than 0": lambda value: value != 0,
    "from 0 to 1": lambda value: 0 <= value <= 1,
    "between 0 and 1": lambda value: 0 < value < 1,
}
# For each test, the arguments that must pass it, as `operator.argument`.
_DOMAINS = {
    "positive": """
        cauchy.sigma exponential.lambd log_normal.std huber_loss.delta histc.bins renorm.p
        channel_shuffle.groups
    """,
    "at least 0": """
        normal.std softshrink.lambd smooth_l1_loss.beta isclose.rtol isclose.atol allclose.rtol
        allclose.atol cdist.p pdist.p renorm.maxnorm polygamma.n conv#d.padding
        conv_transpose#d.padding conv_transpose#d.output_padding convolution.padding
    """,
    "other than 0": "avg_pool#d.divisor_override celu.alpha",
    "from 0 to 1": """
        dropout.p feature_dropout.p alpha_dropout.p bernoulli.p quantile.q nanquantile.q
    """,
    "between 0 and 1": "geometric.p",
}


def _require_domain(name: str, test: str, op: Context, *, arguments: Mapping[str, object]) -> None:
    given = arguments.get(name)
    for value in given if isinstance(given, list) else [given]:
        if isinstance(value, int | float) and not _TESTS[test](value):
            raise ShapeError(f"`{name}` must be {test}, not {value}")


for _test, _entries in _DOMAINS.items():
    for _entry in _entries.split():
        _operator, _name = _entry.split(".")
        precondition(_operator)(partial(_require_domain, _name, _test))


def _require_order(
    first: str, second: str, op: Context, *, arguments: Mapping[str, object]
) -> None:
    low, high = arguments.get(first), arguments.get(second)
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        raise ShapeError(f"`{first}` is {low}, which exceeds `{second}`, {high}")


precondition("uniform")(partial(_require_order, "from", "to"))
precondition("rrelu")(partial(_require_order, "lower", "upper"))


@precondition("gelu")
def approximation(op: Context, *, approximate: str) -> None:
    op.require(approximate in ("none", "tanh"), "`approximate` must be 'none' or 'tanh'")


@precondition("avg_pool#d max_pool#d max_pool#d_with_indices")
def pool_padding(op: Context, *, kernel_size: Ints, padding: Ints) -> None:
    count = max(len(listed(kernel_size)), len(listed(padding)))
    for width, amount in zip(per_axis(kernel_size, count), per_axis(padding, count), strict=True):
        op.require(
            (amount >= 0) & (amount <= width // 2), "a pad must be from 0 to half the window"
        )


@precondition("empty_permuted")
def physical_layout(op: Context, *, size: Sequence[Dim], physical_layout: Sequence[int]) -> None:
    op.require(sorted(physical_layout) == [*range(len(size))], "the layout must permute the axes")


@precondition("add sub subtract rsub")
def scale(op: Context, *, result: TensorType, alpha: object = 1) -> None:
    if result.dtype is not None and result.dtype.kind in "biu" and is_real(alpha):
        raise ShapeError(f"a scale cannot be a float if the operands are {result.dtype}")


@precondition("addr")
def scales(op: Context, *, result: TensorType, alpha: object, beta: object) -> None:
    scale(op, result=result, alpha=alpha)
    scale(op, result=result, alpha=beta)


@precondition("arange")
def whole_step(op: Context, *, result: TensorType, device: str, step: object = 1) -> None:
    """For int64, the CPU first rounds the step toward 0."""
    if device == "cpu" and result.dtype == INT64 and isinstance(step, float):
        op.require(abs(step) >= 1, f"a step of {step} is 0 in int64")


@precondition("pow")
def exponent(op: Context, *, result: TensorType, exponent: object) -> None:
    if result.dtype is not None and result.dtype.kind in "iu" and isinstance(exponent, int):
        op.require(exponent >= 0, "an integer cannot be raised to a negative power")


# Numbers that become elements


def _overflows(value: object, dtype: DType) -> bool:
    """Whether torch refuses to convert a number. A negative integer may wrap around."""
    if isinstance(value, complex):
        return value.imag != 0 and (dtype.kind in "iu" or is_float(dtype))
    if not isinstance(value, int | float):
        return False
    if dtype.kind in "iu":
        low, high = integer_range(dtype)
        least = -high if low == 0 and isinstance(value, int) else low
        return not least <= value < high + 1
    return _LARGEST_FLOATS.get(dtype.name, math.inf) < abs(value) < math.inf


def _require_convertible(
    names: str, op: Context, *, arguments: Mapping[str, object], result: TensorType
) -> None:
    for name in names.split():
        if result.dtype is not None and _overflows(arguments.get(name), result.dtype):
            raise ShapeError(f"{arguments[name]} does not fit in {result.dtype}")


precondition("masked_fill index_fill scatter pad constant_pad_nd threshold")(
    partial(_require_convertible, "value")
)
precondition("_unsafe_masked_index")(partial(_require_convertible, "fill"))


@precondition("masked_fill index_fill")
def value_in_a_tensor(op: Context, *, value: object, result: TensorType) -> None:
    """It is converted as a number is. A complex one is taken to have an imaginary part."""
    if isinstance(value, TensorType) and value.dtype is not None and result.dtype is not None:
        numbers = [1j] if value.dtype.kind == "c" else value.values or ()
        if any(_overflows(number, result.dtype) for number in numbers):
            raise ShapeError(f"a value of {value.dtype} does not fit in {result.dtype}")


@precondition("fill full full_like new_full")
def fill_value(op: Context, *, arguments: Mapping[str, object], result: TensorType) -> None:
    """For one element in half precision, torch rounds to infinity instead."""
    if not (is_float(result.dtype) and result.size == 1):
        _require_convertible("value fill_value", op, arguments=arguments, result=result)


@precondition("clamp clip clamp_min clamp_max")
def limits(
    op: Context, *, arguments: Mapping[str, object], result: TensorType, device: str
) -> None:
    """A GPU compares in single precision."""
    if device == "cpu":
        _require_convertible("min max", op, arguments=arguments, result=result)
