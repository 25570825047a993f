"""The dtypes that each operator takes. `benchmarks/torch_operators.py` checks these tables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import TypeAlias

from symshape.algebra import ShapeError, eq
from symshape.algebra.expressions.scalars import is_truth
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.aten.adapters.pointwise import BESSEL_FUNCTIONS, POLYNOMIALS
from symshape.ops.aten.decoding import (
    BOOL,
    FLOAT32,
    Ints,
    Weight,
    is_complex,
    is_float,
    listed,
    precondition,
    result_type,
)

Arguments: TypeAlias = Mapping[str, object]

# In the tables, a dtype goes by its own name or by that of its group.
_INTEGERS = "bool integer"
_HALVES = "float16 bfloat16"

_SPECIAL = (
    f"{POLYNOMIALS} {BESSEL_FUNCTIONS} special_erfcx special_log_ndtr special_ndtri special_zeta"
)
_REAL_FFTS = "fft_rfft fft_rfft2 fft_rfftn fft_ihfft fft_ihfft2 fft_ihfftn"
_PRODUCTS = """
    mm bmm mv dot vdot addmm addmv addbmm baddbmm cross linalg_cross linalg_multi_dot chain_matmul
    bilinear
"""
_CONVOLUTIONS = "conv#d conv_transpose#d convolution _convolution"
_SOLVERS = """
    cholesky_solve linalg_solve linalg_solve_ex linalg_tensorsolve linalg_lstsq linalg_lu_solve
    lu_solve linalg_ldl_solve triangular_solve linalg_householder_product ormqr
"""
_BATCH_NORMS = """
    batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_with_update
"""
_NORMS = f"layer_norm native_layer_norm group_norm native_group_norm instance_norm {_BATCH_NORMS}"
_SHIFTS = "bitwise_left_shift bitwise_right_shift __lshift__ __rshift__"
_SUBTRACTING = """
    sub subtract rsub dist l1_loss pairwise_distance triplet_margin_loss margin_ranking_loss isin
    trapz trapezoid cumulative_trapezoid
"""

# The dtypes that operators refuse on every device, after their operands are promoted.
_REFUSED = {
    "bool": f"""
        neg negative positive addcmul matmul linear index_reduce poisson_nll_loss corrcoef
        cov linalg_vander tensordot reflection_pad#d replication_pad#d {_PRODUCTS} {_CONVOLUTIONS}
    """,
    "complex": f"""
        lt le gt ge less less_equal greater greater_equal max min amax amin aminmax maximum minimum
        fmax fmin clamp clip clamp_min clamp_max cummax cummin sort argsort msort mode _unique2
        unique_consecutive sign signbit copysign heaviside isposinf isneginf atan2 erf erfc erfinv
        lgamma digamma polygamma i0 logit xlogy deg2rad rad2deg hash_tensor cosine_embedding_loss
        special_entr special_i0e special_i1 special_i1e special_ndtr special_polygamma
        special_xlog1py {_REAL_FFTS}
    """,
    "bool complex": """
        argmax argmin topk kthvalue median nanmedian bucketize isin ceil floor round trunc
        floor_divide fmod remainder relu relu6 hardtanh threshold mvlgamma geometric
        hinge_embedding_loss margin_ranking_loss max_pool#d max_pool#d_with_indices
    """,
    _INTEGERS: """
        mean var std var_mean std_mean dist norm linalg_norm linalg_vector_norm linalg_matrix_norm
        linalg_vecdot renorm embedding_renorm rms_norm addcdiv lerp logaddexp logcumsumexp silu
        matrix_exp linalg_matrix_exp l1_loss soft_margin_loss normal uniform rand_like randn_like
    """,
    f"{_INTEGERS} complex": f"""
        softmax log_softmax _softmax _log_softmax _safe_softmax _softmax_backward_data gelu glu elu
        celu selu mish leaky_relu prelu rrelu softplus softshrink hardshrink hardsigmoid hardswish
        log_sigmoid frac frexp hypot nextafter igamma igammac logaddexp2 nanmean cosine_similarity
        cdist pdist log_normal exponential cauchy multinomial adaptive_max_pool#d
        adaptive_avg_pool#d fractional_max_pool#d max_unpool#d max_pool2d_with_indices_backward
        grid_sampler grid_sampler_#d upsample_linear1d upsample_trilinear3d mse_loss huber_loss
        smooth_l1_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits
        cross_entropy_loss nll_loss nll_loss_nd multi_margin_loss multilabel_margin_loss
        embedding_bag segment_reduce scaled_dot_product_attention {_NORMS}
    """,
    "bool int8 int16 int32 int64 complex": """
        upsample_nearest#d _upsample_nearest_exact#d upsample_bilinear2d upsample_bicubic2d
        _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """,
    "bool uint8 int8 int16 int32 complex": "avg_pool#d",
    "bool uint8": "gradient",
    f"{_INTEGERS} {_HALVES}": f"""
        cholesky linalg_cholesky linalg_cholesky_ex cholesky_inverse inverse linalg_inv
        linalg_inv_ex linalg_tensorinv pinverse linalg_pinv det linalg_det logdet slogdet
        linalg_slogdet linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh svd linalg_svd
        linalg_svdvals qr linalg_qr geqrf linalg_lu linalg_lu_factor linalg_lu_factor_ex
        _lu_with_info linalg_ldl_factor linalg_ldl_factor_ex linalg_cond linalg_matrix_rank
        linalg_solve_triangular {_SOLVERS}
    """,
    f"{_INTEGERS} {_HALVES} complex": "quantile nanquantile polar ctc_loss histogram",
    f"{_INTEGERS} bfloat16 complex": "complex view_as_complex",
    f"{_HALVES} complex": _SPECIAL,
    f"{_INTEGERS} float": "_conj view_as_real imag istft",
    "float complex": """
        bitwise_and bitwise_or bitwise_xor bitwise_not __and__ __or__ __xor__ __iand__ __ior__
        __ixor__
    """,
    "bool float complex": f"gcd lcm bincount {_SHIFTS}",
}
# The dtypes for which only the CPU lacks a kernel.
_REFUSED_ON_CPU = {
    "bool": "abs absolute trace",
    "complex": "nansum",
    _HALVES: f"""
        fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_hfft fft_hfft2 fft_hfftn
        fft_irfft fft_irfft2 fft_irfftn {_REAL_FFTS} stft pdist avg_pool3d multi_margin_loss
        multilabel_margin_loss linalg_vander _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """,
    f"{_INTEGERS} complex": "histc",
    "uint8 int8 int16 int32": "conv_transpose#d",
}

# For these, the tables above speak of the first tensor, whatever the dtypes of the others.
_DECIDED_BY_FIRST = """
    cross_entropy_loss binary_cross_entropy_with_logits huber_loss soft_margin_loss
    hinge_embedding_loss rms_norm normal bincount cov linalg_solve_triangular gradient
"""

# The operands of these are not promoted, and must have one dtype.
_UNPROMOTED = f"""
    {_PRODUCTS} {_SOLVERS} linalg_vecdot complex polar heaviside isclose allclose meshgrid
    _chunk_cat cdist grid_sampler grid_sampler_#d prelu fractional_max_pool#d index_add index_copy
    index_reduce put scatter scatter_add scatter_reduce masked_scatter embedding_bag nll_loss
    nll_loss_nd multi_margin_loss _softmax_backward_data max_pool2d_with_indices_backward
    lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
"""
# In these, only the named ones must.
_PARTLY_UNPROMOTED = {
    "input weight bias": _CONVOLUTIONS,
    "self end": "lerp",
    "self target": "binary_cross_entropy",
    "query key value": "scaled_dot_product_attention",
    "self values": "_unsafe_masked_index_put_accumulate",
}

# The only dtypes that an argument may have, in these operators.
_ARGUMENTS = {
    ("index", "int64"): "take put index_fill index_copy",
    ("index", "int32 int64"): """
        gather index_select index_add index_reduce scatter scatter_add scatter_reduce
    """,
    ("indices", "int64"): "max_unpool#d max_pool2d_with_indices_backward",
    ("indices", "int32 int64"): "embedding embedding_renorm take_along_dim",
    ("indices", "bool uint8 int32 int64"): "index index_put",
    ("indices", _INTEGERS): "embedding_bag",
    ("offsets", _INTEGERS): "embedding_bag",
    ("self", "int64"): "one_hot",
    ("repeats", "int32 int64"): "repeat_interleave",
    ("mask", "bool"): "masked_fill masked_select masked_scatter",
    ("target", "uint8 int64"): "nll_loss nll_loss_nd",
    ("target", "int64"): "multi_margin_loss multilabel_margin_loss",
    ("target", "float"): "kl_div binary_cross_entropy_with_logits",
    ("self", "float"): "kl_div",
    ("self", "float complex"): "stft",
    ("std", f"{_INTEGERS} float"): "normal",
    ("pos_weight", "integer float"): "binary_cross_entropy_with_logits",
    ("fweights", "integer"): "cov",
    ("aweights", "float"): "cov",
    ("tensor_indices_or_sections", "int64"): "tensor_split",
    ("input_lengths", "integer"): "ctc_loss",
    ("target_lengths", "integer"): "ctc_loss",
    ("lengths", "int32 int64"): "segment_reduce",
    ("pivots", "int32"): "linalg_lu_solve",
    ("pivots", "integer"): "linalg_ldl_solve",
    ("LU_pivots", "int32"): "lu_solve lu_unpack",
}
# Arguments with these names select elements, and are no operands.
_SELECTOR_NAMES = frozenset({
    "index", "indices", "offsets", "mask", "pivots", "LU_pivots", "lengths", "input_lengths",
    "target_lengths", "batch_sizes",
})  # fmt: skip
_NUMBER_OPERANDS = ("self", "other", "x", "n")  # These may be numbers, which are promoted too.


@cache
def _is_among(dtype: DType, names: str) -> bool:
    listed = names.split()
    if dtype.kind in "iu":
        return "integer" in listed or dtype.name in listed
    group = "float" if is_float(dtype) else "complex" if is_complex(dtype) else "bool"
    return group in listed or dtype.name in listed


def _typed(argument: object) -> Iterator[tuple[TensorType, DType]]:
    """The tensors in an argument, with their dtypes. Most kernels do not check an empty one."""
    for item in argument if isinstance(argument, list | tuple) else [argument]:
        if isinstance(item, TensorType) and item.dtype is not None and 0 not in (item.dims or ()):
            yield item, item.dtype


def _operands(arguments: Arguments) -> list[object]:
    """The tensors and numbers that an operator computes with."""
    operands: list[object] = []
    for name, argument in arguments.items():
        if isinstance(argument, TensorType):
            holds_classes = name == "target" and not is_float(argument.dtype)
            if name not in _SELECTOR_NAMES and not (holds_classes and "weight" in arguments):
                operands.append(argument)
        elif isinstance(argument, list | tuple):
            if name not in _SELECTOR_NAMES:
                operands += [item for item in argument if isinstance(item, TensorType)]
        elif name in _NUMBER_OPERANDS and argument is not None:
            operands.append(argument)
    return operands


def _refuse(
    names: str,
    only_on_cpu: bool,
    count: int | None,
    op: Context,
    *,
    arguments: Arguments,
    device: str,
    dtype: DType | None = None,
) -> None:
    operands = _operands(arguments)[:count]
    tensors = [operand for operand in operands if isinstance(operand, TensorType)]
    if not tensors or 0 in tensors[0].shape or (only_on_cpu and device != "cpu"):
        return
    if dtype is None:
        dtype = tensors[0].dtype if len(operands) == 1 else result_type(operands)
    if dtype is not None and _is_among(dtype, names):
        raise ShapeError(f"this operator does not take {dtype}{' on a CPU' * only_on_cpu}")


def _require_one_dtype(names: str, op: Context, *, arguments: Arguments) -> None:
    operands = [arguments.get(name) for name in names.split()] or _operands(arguments)
    op.same_dtype(tensor for tensor, _ in _typed(operands))


def _require_argument(name: str, names: str, op: Context, *, arguments: Arguments) -> None:
    for _, dtype in _typed(arguments.get(name)):
        if not _is_among(dtype, names):
            raise ShapeError(f"`{name}` must be {' or '.join(names.split())}, not {dtype}")


for _on_cpu, _table in ((False, _REFUSED), (True, _REFUSED_ON_CPU)):
    for _names, _operators in _table.items():
        for _operator in _operators.split():
            _count = 1 if _operator in _DECIDED_BY_FIRST.split() else None
            precondition(_operator)(partial(_refuse, _names, _on_cpu, _count))
for _names, _operators in {"": _UNPROMOTED, **_PARTLY_UNPROMOTED}.items():
    precondition(_operators)(partial(_require_one_dtype, _names))
for (_name, _names), _operators in _ARGUMENTS.items():
    precondition(_operators)(partial(_require_argument, _name, _names))


@precondition(_SUBTRACTING)
def no_bool_operand(op: Context, *, arguments: Arguments) -> None:
    for operand in _operands(arguments):
        if operand.dtype == BOOL if isinstance(operand, TensorType) else is_truth(operand):
            raise ShapeError("a bool cannot be subtracted, or subtracted from; `~` inverts a mask")


@precondition("where")
def where_condition(op: Context, *, arguments: Arguments) -> None:
    """With one argument, `where` is `nonzero`, which takes any dtype."""
    if "other" in arguments:
        _require_argument("condition", "bool uint8", op, arguments=arguments)


@precondition(_NORMS)
def norm_weights(
    op: Context,
    *,
    x: TensorType,
    weight: Weight,
    bias: Weight,
    running_mean: Weight = None,
    running_var: Weight = None,
    use_input_stats: bool = False,
) -> None:
    """The weights have the input's dtype, or float32 beside an input in half precision."""
    statistics = [running_var] if use_input_stats else [running_mean, running_var]
    dtype = op.same_dtype(tensor for tensor, _ in _typed([weight, bias, *statistics]))
    for _, own in _typed(x):
        if (
            dtype is not None
            and dtype != own
            and not (dtype == FLOAT32 and _is_among(own, _HALVES))
        ):
            raise ShapeError(f"the input is {own}, but the weights are {dtype}")


@precondition("linear")
def linear_bias(op: Context, *, input: TensorType, bias: Weight) -> None:
    """Unless the input is a matrix, torch adds a scalar in a step of its own, which promotes."""
    if bias is not None and (bias.rank or input.rank == 2):
        op.same_dtype([input, bias])


@precondition("gather index_select amax amin multinomial mm bmm complex polar")
def unconverted_output(op: Context, *, result: TensorType, out: Weight = None) -> None:
    if out is not None:
        op.same_dtype([result, out])


@precondition("lerp")
def lerp_weight(op: Context, *, x: TensorType, weight: object) -> None:
    if isinstance(weight, TensorType) and weight.rank:
        op.same_dtype([x, weight])


@precondition("index_put")
def put_values(op: Context, *, x: TensorType, indices: object, values: TensorType) -> None:
    """One value under a mask is converted, as by `masked_fill`."""
    is_masked = any(_is_among(dtype, "bool uint8") for _, dtype in _typed(indices))
    if not (is_masked and op.prove(eq(values.size, 1)) is not False):
        op.same_dtype([x, values])


@precondition("scaled_dot_product_attention")
def attention_mask(op: Context, *, query: TensorType, attn_mask: Weight) -> None:
    if query.dtype is not None and attn_mask is not None:
        allowed = f"bool float32 {query.dtype}" if query.dtype != FLOAT32 else "bool float32"
        _require_argument("attn_mask", allowed, op, arguments={"attn_mask": attn_mask})


@precondition("cross_entropy_loss")
def class_targets(op: Context, *, x: TensorType, target: TensorType, weight: Weight) -> None:
    """A target holds probabilities if it has the input's rank, and else classes."""
    are_classes = target.rank != x.rank or (x.rank == 1 and target.dtype in ("uint8", "int64"))
    allowed = "uint8 int64" if are_classes else "float"
    _require_argument("target", allowed, op, arguments={"target": target})
    if are_classes and weight is not None:
        op.same_dtype([x, weight])


# Operators whose dtypes depend on another argument


def _refuse_in(x: TensorType, names: str) -> None:
    for _, dtype in _typed(x):
        if _is_among(dtype, names):
            raise ShapeError(f"with these arguments, this operator does not take {dtype}")


@precondition("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout_input(op: Context, *, x: TensorType, p: float, train: bool) -> None:
    if train and isinstance(p, float) and 0 < p < 1:
        _refuse_in(x, f"{_INTEGERS} complex")


@precondition("bernoulli")
def probabilities(op: Context, *, x: TensorType, p: object = None) -> None:
    _refuse_in(x, f"{_INTEGERS} complex" if p is None else "complex")


@precondition("pad")
def padded_input(op: Context, *, x: TensorType, mode: str) -> None:
    if mode in ("reflect", "replicate"):
        _refuse_in(x, "bool")


@precondition("div divide")
def rounded_quotient(op: Context, *, result: TensorType, rounding_mode: str | None = None) -> None:
    if rounding_mode is not None:
        _refuse_in(result, "bool complex")


@precondition("clamp pow")
def all_bools(op: Context, *, arguments: Arguments, result: TensorType) -> None:
    """With a number as an operand, torch may take a shortcut that needs no kernel."""
    if all(isinstance(argument, TensorType) for argument in arguments.values()):
        _refuse_in(result, "bool")


@precondition("take_along_dim")
def indices_along(op: Context, *, indices: TensorType, dim: int | None) -> None:
    if dim is not None:
        _refuse_in(indices, "int32")


@precondition("inner")
def inner_product(op: Context, *, x: TensorType, other: TensorType) -> None:
    if x.rank and other.rank:
        _refuse_in(x, "bool")


@precondition("cdist")
def distances(op: Context, *, x: TensorType, p: float) -> None:
    """Euclidean distances may be computed by a matrix product, which takes half precision."""
    if p != 2:
        _refuse_in(x, _HALVES)


@precondition("conv#d")
def dilated_input(op: Context, *, x: TensorType, dilation: Ints, device: str) -> None:
    if device == "cpu" and any(step != 1 for step in listed(dilation)):
        _refuse_in(x, "uint8 int8 int16 int32")


@precondition("gradient")
def coordinates(op: Context, *, spacing: object = None) -> None:
    for tensor, _ in _typed(spacing):
        _refuse_in(tensor, "bool")


@precondition("round")
def decimals(op: Context, *, x: TensorType, decimals: int | None = None) -> None:
    if decimals is not None:
        _refuse_in(x, _INTEGERS)


@precondition("linalg_matrix_norm")
def singular_values(op: Context, *, x: TensorType, ord: object, dtype: DType | None) -> None:
    if ord in ("nuc", 2, -2) and dtype is None:
        _refuse_in(x, _HALVES)


@precondition("linspace logspace")
def real_steps(op: Context, *, start: object, end: object, result: TensorType) -> None:
    if is_complex(result_type([start, end])):
        op.require(result.dtype is None or is_complex(result.dtype), "the limits are complex")


@precondition("index_reduce")
def reduction_start(op: Context, *, x: TensorType, include_self: bool) -> None:
    if not include_self:
        _refuse_in(x, "complex")


@precondition("ldexp")
def exponents(op: Context, *, x: TensorType, other: TensorType, device: str) -> None:
    if device == "cpu" and is_float(x.dtype):
        _refuse_in(other, "bool")


@precondition("matrix_power linalg_matrix_power")
def matrix_powers(op: Context, *, x: TensorType, n: int) -> None:
    """A negative power inverts the matrix, and those of 0 and 1 compute nothing."""
    if isinstance(n, int) and n not in (0, 1):
        _refuse_in(x, f"{_INTEGERS} {_HALVES}" if n < 0 else "bool")


@precondition("poisson_nll_loss")
def stirling_term(op: Context, *, target: TensorType, full: bool) -> None:
    if full:
        _refuse_in(target, "bool complex")


@precondition("rrelu")
def random_slopes(op: Context, *, x: TensorType, training: bool, device: str) -> None:
    if training and device == "cpu":
        _refuse_in(x, "float16")
