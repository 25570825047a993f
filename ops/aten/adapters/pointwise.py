"""Pointwise operators, grouped by how they choose the result's dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symshape.algebra import Cond, Expr, Int, Real, all_of
from symshape.engine.ir import Opaque
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.aten.adapters.scalars import COMPARISONS
from symshape.ops.aten.decoding import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    adapter,
    is_float,
    named,
    of_scalar,
    promote,
    result_type,
    to_complex,
    to_float,
    to_real,
)
from symshape.ops.broadcast import broadcast_shapes, require_broadcasts_to
from symshape.ops.creation import scalar
from symshape.ops.elementwise import cast, elementwise
from symshape.ops.values.bounds import chosen_from
from symshape.ops.values.masks import Derived
from symshape.ops.values.ranges import stretched

# Gives a result's dtype from the promoted dtype of the operands.
Policy: TypeAlias = Callable[[DType | None], DType | None]

_FOLLOWED_DTYPES = {INT64, INT32, BOOL}
_FOLLOWED_FLOATS = {FLOAT32, FLOAT64}
_MAX_FLOATS = 8  # A few floats may be sizes that are later rounded. More are taken to be data.

POLYNOMIALS = """
    special_hermite_polynomial_h special_hermite_polynomial_he special_laguerre_polynomial_l
    special_legendre_polynomial_p special_chebyshev_polynomial_t special_chebyshev_polynomial_u
    special_chebyshev_polynomial_v special_chebyshev_polynomial_w
    special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u
    special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w
"""
BESSEL_FUNCTIONS = """
    special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1
    special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0
    special_modified_bessel_k1 special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1
    special_spherical_bessel_j0
"""


def same(dtype: DType | None) -> DType | None:
    return dtype


def _boolean(dtype: DType | None) -> DType | None:
    return BOOL


def _is_known(operand: object) -> bool:
    """Whether it is a number, or a tensor of a few known elements."""
    if isinstance(operand, TensorType):
        return operand.values is not None and len(operand.values) <= _MAX_FLOATS
    return isinstance(operand, int | float | Expr)


def _is_followed(dtype: DType | None, *operands: object) -> bool:
    if dtype is None:
        return False
    return dtype in _FOLLOWED_DTYPES or (
        dtype in _FOLLOWED_FLOATS and all(map(_is_known, operands))
    )


def as_tensor(op: Context, operand: object, dtype: DType | None) -> TensorType:
    """A tensor or a number in this dtype. Integers, bools and a few floats keep their elements."""
    if (
        isinstance(operand, TensorType)
        and operand.ranges
        and dtype is not None
        and dtype.kind in "iu"
    ):
        return cast(op, operand, dtype)
    if not _is_followed(dtype, operand):
        return TensorType(operand.dims if isinstance(operand, TensorType) else (), dtype)
    if isinstance(operand, float | Real):
        operand = scalar(operand, FLOAT64)
    elif not isinstance(operand, TensorType):
        element = operand if isinstance(operand, int | Int | Cond) else None
        operand = scalar(element, of_scalar(operand))
    return cast(op, operand, dtype)


def combine(
    op: Context, operator: str, operands: Sequence[object], policy: Policy = same
) -> TensorType:
    """Broadcast and promote tensors and numbers, and apply `policy` to get the result's dtype.

    If `operator` is given, known elements are computed with it.
    """
    common = result_type(operands)
    if operator and _is_followed(common, *operands):
        tensors = [as_tensor(op, operand, common) for operand in operands]
        return elementwise(op, operator, tensors, policy(common))
    shapes = [operand.shape for operand in operands if isinstance(operand, TensorType)]
    result = TensorType(broadcast_shapes(op, *shapes), policy(common))
    # Two opaque numbers compare equal even if their values differ, so they are left out.
    if operator in COMPARISONS and not any(isinstance(x, Opaque) for x in operands):
        return Derived(result, operator, operands)
    return result


def _rows(count: int, policy: Policy, names: str) -> None:
    """Register operators with `count` operands. `name=operator` also computes known elements."""
    for entry in names.split():
        name, _, operator = entry.partition("=")
        adapter(name)(_pointwise(count, operator, policy))


def _pointwise(count: int, operator: str, policy: Policy) -> Callable[..., TensorType]:
    def unary(op: Context, x: TensorType) -> TensorType:
        followed = operator and x.dims is not None
        return (
            combine(op, operator, [x], policy) if followed else TensorType(x.dims, policy(x.dtype))
        )

    if count == 1:
        return unary
    return lambda op, *args: combine(op, operator, args[:count], policy)


_rows(1, same, """
    neg=neg negative=neg sign=sign bitwise_not=not ceil=ceil floor=floor trunc=trunc fix=trunc
    round.default=round round frac sgn relu6
    gelu silu mish elu selu celu leaky_relu rrelu hardtanh hardsigmoid hardswish hardshrink
    softshrink softplus log_sigmoid threshold nan_to_num conj_physical _conj_physical conj _conj
    _neg_view resolve_conj resolve_neg dropout feature_dropout alpha_dropout feature_alpha_dropout
    bernoulli poisson uniform normal_ normal_functional exponential geometric cauchy log_normal
    random fill zero fake_quantize_per_tensor_affine fake_quantize_per_channel_affine
    rrelu_with_noise binomial _standard_gamma _sample_dirichlet _masked_softmax
""")  # fmt: skip
_rows(1, to_float, """
    acos acosh asin asinh atan atanh arccos arccosh arcsin arcsinh arctan arctanh cos cosh sin sinh
    tan tanh sinc exp exp2 expm1 log log2 log10 log1p logit sigmoid sqrt rsqrt reciprocal erf erfc
    erfinv lgamma mvlgamma digamma i0 deg2rad rad2deg special_expit special_erf special_erfc
    special_erfinv special_erfcx special_logit special_gammaln special_digamma special_ndtr
    special_ndtri special_log_ndtr special_entr special_i0 special_i0e special_i1 special_i1e
    special_expm1 special_exp2 special_log1p special_sinc
""")  # fmt: skip
_rows(1, to_float, BESSEL_FUNCTIONS)
_rows(1, to_real, "abs=abs absolute=abs real imag")
_rows(1, lambda dtype: to_real(to_float(dtype)), "angle")
_rows(1, lambda dtype: INT64 if dtype == BOOL else dtype, "square")
_rows(1, _boolean, "logical_not=not isnan isinf isfinite isposinf isneginf isreal signbit")
_rows(2, same, """
    mul=mul multiply=mul maximum=max minimum=min max.other=max min.other=min fmax=max fmin=min
    clamp_min=max clamp_max=min remainder=mod fmod=fmod floor_divide=floordiv pow=pow
    bitwise_and=and bitwise_or=or bitwise_xor=xor __and__=and __or__=or __xor__=xor
    bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ gcd lcm hypot nextafter heaviside
    logaddexp logaddexp2 igamma igammac
""")  # fmt: skip
_rows(2, to_float, "atan2 arctan2 copysign xlogy special_xlogy special_xlog1py special_zeta")
_rows(2, to_float, POLYNOMIALS)
_rows(2, to_complex, "complex polar")
_rows(2, lambda dtype: promote(dtype, FLOAT64), "float_power")
_rows(2, _boolean, """
    eq=eq ne=ne lt=lt le=le gt=gt ge=ge not_equal=ne less=lt less_equal=le greater=gt
    greater_equal=ge logical_and=and logical_or=or logical_xor=xor isclose
""")  # fmt: skip
_rows(3, same, "addcmul addcdiv lerp")
adapter("chalf")(lambda op, x: TensorType(x.dims, named("complex32")))
adapter("polygamma special_polygamma")(lambda op, n, x: x.like(to_float(x.dtype)))
adapter("frexp")(lambda op, x: [x.like(), x.like("int32")])
adapter("rrelu_with_noise_functional")(lambda op, x, noise: [x.like(), noise.like()])
adapter("log_sigmoid_forward")(
    lambda op, x, *, device: [x.like(), x.like() if device == "cpu" else TensorType([0], x.dtype)]
)


@adapter("native_dropout")
def native_dropout(op: Context, x: TensorType, *, device: str) -> list[TensorType]:
    """For an empty input, the CPU's kernel gives the mask the input's dtype."""
    filled = device != "cpu" or x.dims is None or all_of(size >= 1 for size in x.shape)
    return [x.like(), x.like(BOOL) if op.assume(filled) or op.constant(filled) else x.like()]


@adapter("normal")
def normal(op: Context, mean: object, deviation: object) -> TensorType:
    """The result has the dtype of the first tensor."""
    tensors = [x for x in (mean, deviation) if isinstance(x, TensorType)]
    return TensorType(combine(op, "", tensors).shape, tensors[0].dtype)


@adapter("pointwise", "tag")
def tagged_pointwise(op: Context, *args: object) -> TensorType:
    """Any other operator that torch tags as pointwise. Its dtype is known only for floats."""
    tensors = [arg for arg in args if isinstance(arg, TensorType)]
    return combine(op, "", tensors, lambda dtype: dtype if is_float(dtype) else None)


def _scaled(operator: str, swapped: bool = False) -> Callable[..., TensorType]:
    def apply(op: Context, a: object, b: object, *, alpha: object = 1) -> TensorType:
        return combine(op, operator if alpha == 1 else "", (b, a) if swapped else (a, b))

    return apply


adapter("add")(_scaled("add"))
adapter("sub subtract")(_scaled("sub"))
adapter("rsub")(_scaled("sub", swapped=True))


@adapter("div divide true_divide")
def div(
    op: Context, a: object, b: object, *, rounding_mode: str | None = None, device: str = "cpu"
) -> TensorType:
    if rounding_mode is None:
        dtype = to_float(result_type((a, b)))
        # A GPU may multiply by the reciprocal, which rounds differently.
        if device in ("cpu", "meta") and _is_followed(dtype, a, b):
            return elementwise(op, "truediv", [as_tensor(op, x, dtype) for x in (a, b)], dtype)
        return combine(op, "", (a, b), to_float)
    return combine(op, f"{rounding_mode}div", (a, b))


@adapter("clamp clip")
def clamp(op: Context, x: TensorType, low: object, high: object) -> TensorType:
    bounds = {name: bound for name, bound in (("max", low), ("min", high)) if bound is not None}
    x = as_tensor(op, x, result_type([x, *bounds.values()]))
    for operator, bound in bounds.items():
        x = elementwise(op, operator, [x, as_tensor(op, bound, x.dtype)], x.dtype)
    return x


@adapter("where")
def where(op: Context, condition: TensorType, a: object, b: object) -> TensorType:
    dtype = result_type((a, b))
    operands = [condition, as_tensor(op, a, dtype), as_tensor(op, b, dtype)]
    return elementwise(op, "select", operands, dtype)


@adapter("relu")
def relu(op: Context, x: TensorType) -> TensorType:
    return (
        combine(op, "max", [x, 0]) if x.dtype in (INT64, INT32) and x.dims is not None else x.like()
    )


@adapter("tril triu")
def triangle(op: Context, x: TensorType) -> TensorType:
    return TensorType(x.dims, x.dtype, ranges=x.ranges and chosen_from([x, scalar(0)]))


@adapter("masked_fill")
def masked_fill(op: Context, x: TensorType, mask: TensorType, value: object) -> TensorType:
    if isinstance(value, TensorType):
        op.ranked(value, 0)
    if x.dtype not in (INT64, INT32):
        return masked(op, x, mask)
    return elementwise(op, "select", [mask, as_tensor(op, value, x.dtype), x], x.dtype)


@adapter("masked_scatter")
def masked(op: Context, x: TensorType, mask: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(op, x.shape, mask.shape), x.dtype)


@adapter("copy")
def copy(op: Context, x: TensorType, source: object) -> TensorType:
    if isinstance(source, TensorType):
        require_broadcasts_to(op, source.shape, x.shape)
        if source.ranges and x.dtype in (INT64, INT32):
            return TensorType(
                x.shape, x.dtype, ranges=stretched(cast(op, source, x.dtype), x.shape)
            )
    return x.like()


@adapter("""
    alias clone contiguous detach lift lift_fresh positive _to_copy to pin_memory _lazy_clone
    requires_grad_
""")  # fmt: skip
def convert(op: Context, x: TensorType, *, dtype: DType | None = None) -> TensorType:
    return x if dtype is None or dtype == x.dtype else as_tensor(op, x, dtype)


@adapter("type_as to.other")
def convert_like(op: Context, x: TensorType, other: TensorType) -> TensorType:
    return as_tensor(op, x, other.dtype)


adapter("convert_element_type", "prims")(as_tensor)
