"""The region rules of ATen's operators. Each decodes its arguments and calls a shared family."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from symshape.algebra import Dim, any_of, eq, ne
from symshape.engine.ir import Op, Slot, TensorType, Unknown, Value
from symshape.engine.ir.rule_op import leaves_of
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.decoding import Ints, Tensors, Weight, listed, per_axis
from symshape.ops.regions import computing, moving, sliding
from symshape.ops.regions.reads import (
    Access,
    Edge,
    Intermediate,
    Read,
    RegionContext,
    Span,
    except_along,
    leading,
    reshaped,
)
from symshape.ops.regions.registry import Dialect, NodeArguments, fill_slots, find_rule, regions
from symshape.ops.window import Window

aten = partial(regions, prefix="aten::")

_RESHAPES = """
    view reshape _unsafe_view _reshape_alias flatten ravel unflatten squeeze unsqueeze
"""
_TRANSPOSES = """
    permute numpy_T transpose swapaxes swapdims movedim moveaxis mT mH adjoint t matrix_H
"""
_CONVERSIONS = """
    alias contiguous detach lift lift_fresh positive to pin_memory requires_grad_ type_as to.other
    conj _conj conj_physical _neg_view resolve_conj resolve_neg real imag
"""
_DROPOUTS = "dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout"
_SPLITS = "split split_with_sizes unsafe_split unsafe_split_with_sizes chunk unsafe_chunk"
# The operators with a region rule whose result may share memory with an input.
_VIEWS = frozenset(f"""
    {_RESHAPES} {_TRANSPOSES} {_CONVERSIONS} {_DROPOUTS} {_SPLITS} tensor_split unbind view_as
    reshape_as expand broadcast_to expand_as slice select narrow unfold einsum identity
    strided view_as_real view_as_complex
""".split())  # fmt: skip

_EDGES: dict[str, Edge] = {
    "constant": "skip", "replicate": "edge", "reflect": "reflect", "circular": "wrap",
}  # fmt: skip


class _Aten(Dialect):
    def rule_name(self, op: Op) -> str:
        assert isinstance(op, AtenOp)
        return op.name if op.operator.rule is None else op.operator.rule.name

    def arguments(self, op: Op, inputs: Sequence[Value]) -> NodeArguments:
        assert isinstance(op, AtenOp)
        args, kwargs = fill_slots((op.args, op.kwargs), inputs)
        names = op.operator.positional
        named = {**op.operator.defaults, **dict(zip(names, args, strict=False)), **kwargs}
        return NodeArguments([*args, *(named[name] for name in names[len(args) :])], named)

    def scalars(self, op: Op, inputs: Sequence[Value]) -> object:
        assert isinstance(op, AtenOp)
        return op.args, op.kwargs

    def written(self, op: Op) -> Sequence[int]:
        assert isinstance(op, AtenOp)
        names = op.operator.written
        if not names:  # The tracer records a write to a small tensor as a plain operator.
            is_in_place = op.name.endswith("_") and not op.name.endswith("__")
            names = op.operator.positional[:1] if is_in_place else ()
        given = op.operator.by_name(op.args, op.kwargs)
        leaves = leaves_of([given.get(name) for name in names])
        return [leaf.index for leaf in leaves if isinstance(leaf, Slot)]

    def returns_target(self, op: Op) -> bool:
        assert isinstance(op, AtenOp)
        is_in_place = op.operator.variant != "plain" or op.name.endswith("_")
        return is_in_place and op.operator.returns == ("Tensor",)

    def viewed(self, op: Op, count: int) -> Sequence[int]:
        if find_rule(op) is None or not self.is_known(op):
            return range(count)
        return [0] if count and self.rule_name(op).partition("::")[2] in _VIEWS else []

    def is_stale(self, op: Op) -> bool:
        assert isinstance(op, AtenOp)
        return op.stale


DIALECT = _Aten()

# Elementwise operators, and those that make a tensor

aten("""
    neg negative sign bitwise_not ceil floor trunc fix round.default round frac sgn relu relu6 gelu
    silu mish elu selu celu leaky_relu hardtanh hardsigmoid hardswish hardshrink softshrink softplus
    log_sigmoid threshold nan_to_num _conj_physical acos acosh asin asinh atan atanh arccos arccosh
    arcsin arcsinh arctan arctanh cos cosh sin sinh tan tanh sinc exp exp2 expm1 log log2 log10
    log1p logit sigmoid sqrt rsqrt reciprocal erf erfc erfinv lgamma mvlgamma digamma i0 deg2rad
    rad2deg special_expit special_erf special_erfc special_erfinv special_erfcx special_logit
    special_gammaln special_digamma special_ndtr special_ndtri special_log_ndtr special_entr
    special_i0 special_i0e special_i1 special_i1e special_expm1 special_exp2 special_log1p
    special_sinc abs absolute angle square logical_not isnan isinf isfinite isposinf isneginf isreal
    signbit mul multiply maximum minimum max.other min.other fmax fmin clamp_min clamp_max remainder
    fmod floor_divide pow bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__
    bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ gcd lcm hypot nextafter heaviside
    logaddexp logaddexp2 igamma igammac atan2 arctan2 copysign xlogy special_xlogy special_xlog1py
    complex polar float_power eq ne lt le gt ge not_equal less less_equal greater greater_equal
    logical_and logical_or logical_xor isclose addcmul addcdiv lerp polygamma frexp add sub subtract
    rsub div divide true_divide clamp clip where masked_fill copy fill zero scalar_tensor
    fake_quantize_per_tensor_affine
""")(computing.elementwise)  # fmt: skip
regions("tag::pointwise prims::convert_element_type python::identity python::strided")(
    computing.elementwise
)
aten(f"{_CONVERSIONS} clone _to_copy _lazy_clone")(computing.converted)
aten("log_sigmoid_forward")(lambda op: [computing.elementwise(op)])
aten("tril triu")(computing.triangle)
aten("sym_size size sym_numel numel dim")(computing.shape_only)
aten("zeros ones empty empty_strided _efficientzerotensor")(lambda op: computing.filled(op))
aten("full")(lambda op, size, fill: computing.filled(op, fill))
aten("""
    zeros_like ones_like empty_like full_like new_zeros new_ones new_empty new_empty_strided
    new_full
""")(lambda op, x, *, fill_value=None: computing.filled(op, fill_value, like=x))  # fmt: skip
aten("arange linspace logspace eye")(computing.positions)
aten("""
    bernoulli poisson uniform normal normal_ normal_functional normal.float_float exponential
    geometric cauchy log_normal random rand randn randint randperm multinomial binomial
    rrelu_with_noise rrelu_with_noise_functional _standard_gamma _sample_dirichlet
""")(computing.random)  # fmt: skip
aten("rand_like randn_like")(computing.random_like)
aten("randint_like")(lambda op, x: Access(unread=[x], is_random=True))
aten("view_as_real")(lambda op, x: Access([except_along(x, {})]))
aten("view_as_complex")(lambda op, x: Access([leading(x, *range(op.rank))]))


@aten(_DROPOUTS)
def _dropout(op: RegionContext, x: TensorType, p: object, train: bool | None) -> Access:
    return computing.elementwise(op)._replace(is_random=train is not False and p != 0)


@aten("rrelu")
def _leaky_at_random(op: RegionContext, *, training: bool) -> Access:
    return computing.elementwise(op)._replace(is_random=training)


# Along axes

aten(f"""
    {_TRANSPOSES} sum nansum prod mean nanmean median nanmedian logsumexp special_logsumexp var std
    amax max amin min argmax argmin count_nonzero any all max.dim min.dim median.dim nanmedian.dim
    mode kthvalue aminmax var_mean std_mean norm linalg_norm linalg_vector_norm linalg_matrix_norm
    frobenius_norm quantile nanquantile
""")(computing.by_kept_axes)  # fmt: skip
aten("""
    softmax log_softmax _softmax _log_softmax _safe_softmax special_softmax special_log_softmax sort
    argsort topk
""")(lambda op, x, *, dim: computing.across(op, x, [dim]))  # fmt: skip
aten("cumsum cumprod logcumsumexp _logcumsumexp")(lambda op, x, dim: computing.running(op, x, dim))
aten("cummax cummin")(lambda op, x, dim: sliding.with_indices(op, computing.running(op, x, dim)))
aten("glu")(computing.halves)
aten("fft_fft fft_ifft fft_rfft fft_irfft")(lambda op, x, *, dim: computing.across(op, x, [dim]))
aten("_fft_c2c _fft_r2c _fft_c2r")(computing.across)

# Products

aten("matmul linalg_matmul mm bmm mv dot vdot _int_mm")(computing.matmul)
aten("addmm _addmm_activation baddbmm addmv")(lambda op, c, a, b: computing.gemm(op, a, b, c))
aten("linear")(lambda op, x, weight, bias: computing.gemm(op, x, weight, bias, transpose_b=True))
aten("einsum")(computing.einsum)
aten("outer ger")(lambda op, a, b: computing.einsum(op, "i,j->ij", [a, b]))
aten("tensordot")(computing.tensordot)
aten("cdist _cdist_forward")(lambda op, a, b: computing.gemm(op, a, b, transpose_b=True))

# Normalisation


@aten("layer_norm rms_norm native_layer_norm _fused_rms_norm")
def _layer_norm(
    op: RegionContext, x: TensorType, sizes: Sequence[Dim], weight: Weight, *, bias: Weight = None
) -> list[Access]:
    return computing.layer_norm(op, x, -len(sizes), [weight, bias])


@aten("""
    batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional _batch_norm_no_update
""")  # fmt: skip
def _batch_norm(op: RegionContext, x: TensorType, *, training: bool = False) -> list[Access]:
    over = [0, *range(2, x.rank)] if training else []
    return [computing.channel_norm(op, x, [t for t in op.tensors if t is not x], over)]


@aten("instance_norm")
def _instance_norm(
    op: RegionContext, x: TensorType, weight: Weight, bias: Weight, *, use_input_stats: bool
) -> Access:
    return computing.channel_norm(
        op, x, [weight, bias], range(2, x.rank) if use_input_stats else ()
    )


@aten("group_norm native_group_norm")
def _group_norm(
    op: RegionContext,
    x: TensorType,
    *,
    weight: Weight,
    bias: Weight,
    num_groups: int = 0,
    group: int = 0,
) -> list[Access]:
    access = computing.channel_norm(op, x, [weight, bias], range(2, x.rank), num_groups or group)
    return [access._replace(takes_sizes=True)]


aten("prelu")(lambda op, x, weight: computing.channel_norm(op, x, [weight]))
aten("_prelu_kernel")(computing.elementwise)

# Attention and recurrence


@aten("""
    scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
""")  # fmt: skip
def _attention(
    op: RegionContext,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    *,
    attn_mask: Weight = None,
    attn_bias: Weight = None,
    is_causal: bool = False,
    dropout_p: object = 0,
) -> list[Access]:
    masks, lookahead = [attn_mask, attn_bias], 0 if is_causal else None
    result = computing.attention(op, query, key, value, masks, lookahead, op.shape)
    return [result.access._replace(is_random=dropout_p != 0)]


def _padding_mask(mask: Weight, mask_type: int | None) -> Weight:
    """The mask of a fused transformer layer, if its first axis is the batch."""
    return mask if mask_type in (1, 2) else None


@aten("_native_multi_head_attention")
def _multi_head_attention(
    op: RegionContext, *parts: TensorType, mask: Weight, mask_type: int | None
) -> list[Access]:
    return [computing.itemwise(op, *parts[:3], _padding_mask(mask, mask_type))]


@aten("_transformer_encoder_layer_fwd")
def _encoder_layer(
    op: RegionContext, x: TensorType, *, mask: Weight, mask_type: int | None
) -> Access:
    return computing.itemwise(op, x, _padding_mask(mask, mask_type))


@aten("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def _recurrent(
    op: RegionContext,
    x: TensorType,
    hx: TensorType | Tensors,
    *,
    bidirectional: bool,
    batch_first: bool,
    dropout: float,
    train: bool,
) -> list[Access]:
    batch = 0 if batch_first else 1
    states = [(state, 1) for state in ([hx] if isinstance(hx, TensorType) else hx)]
    direction = "bidirectional" if bidirectional else "forward"
    every = computing.recurrent(x, (batch, batch), 1 - batch, states, direction)
    last = computing.recurrent(x, (batch, 1), None, states)
    return [access._replace(is_random=train and dropout > 0) for access in (every, last, last)]


@aten("mkldnn_rnn_layer")
def _cpu_lstm_layer(
    op: RegionContext, x: TensorType, *, hx_: TensorType, cx_: TensorType, reverse: bool
) -> list[Access]:
    states = [(state, state.rank - 2) for state in (hx_, cx_)]
    every = computing.recurrent(x, (1, 1), 0, states, "reverse" if reverse else "forward")
    return [every, *[computing.recurrent(x, (1, hx_.rank - 2), None, states)] * 2]


# Moving elements

aten(f"{_RESHAPES} _reshape_copy")(moving.reshape)
aten("view_as reshape_as")(lambda op, x, other: moving.shaped_like(moving.reshape(op, x), other))
aten("expand broadcast_to")(moving.expand)
aten("expand_as")(lambda op, x, other: moving.shaped_like(moving.expand(op, x), other))
aten("repeat tile")(moving.tile)
aten("stack")(moving.stack)
aten(f"{_SPLITS} tensor_split")(lambda op, x, *, dim: moving.split(op, x, dim))
aten("unbind")(moving.unstack)
aten("flip")(moving.flip)
aten("roll")(lambda op, x, shifts, dims: moving.roll(op, x, listed(shifts), listed(dims)))
aten("select")(lambda op, x, dim, index: moving.take(op, x, index, dim))
aten("slice")(lambda op, x, dim, *ends: moving.slices(op, x, [dim], [slice(*ends)]))
aten("embedding")(lambda op, table, indices: moving.gather(op, table, indices))
aten("gather")(lambda op, x, dim, index: moving.gather_elements(op, x, index, dim))
aten("scatter scatter_add scatter_reduce")(moving.scatter_elements)
aten("one_hot")(lambda op, x: moving.one_hot(op, x))
aten("pixel_shuffle")(lambda op, x, factor: moving.depth_to_space(op, x, factor))
aten("pixel_unshuffle")(lambda op, x, factor: moving.space_to_depth(op, x, factor))


@aten("cat concat concatenate")
def _cat(op: RegionContext, tensors: Tensors, dim: int) -> Access:
    """An empty vector may stand beside tensors of any rank."""
    return moving.concat(op, [x for x in tensors if x.rank == op.rank], dim)


aten("hstack")(lambda op, tensors: moving.stack_in(op, tensors, "h"))
aten("vstack row_stack")(lambda op, tensors: moving.stack_in(op, tensors, "v"))
aten("dstack")(lambda op, tensors: moving.stack_in(op, tensors, "d"))


@aten("narrow")
def _narrow(op: RegionContext, x: TensorType, dim: int, start: Dim | TensorType) -> Access:
    first = op.ints(start)[0] if isinstance(start, TensorType) else start
    return moving.slices(op, x, [dim], [slice(first, None)])


@aten("index_select")
def _index_select(op: RegionContext, x: TensorType, dim: int, index: TensorType) -> Access:
    if not x.rank:
        raise Unknown
    return moving.gather(op, x, index if index.rank else reshaped(index, [1]), dim)


@aten("index _unsafe_index")
def _index(op: RegionContext, x: TensorType, indices: Sequence[Weight]) -> Access:
    if any(index is not None and index.dtype in (None, "uint8") for index in indices):
        raise Unknown  # It may be a mask.
    return moving.getitem(op, x, tuple(slice(None) if i is None else i for i in indices))


aten("slice_scatter")(
    lambda op, x, source, dim, *ends: _scattered(op, x, source, dim, slice(*ends))
)
aten("select_scatter")(lambda op, x, source, dim, index: _scattered(op, x, source, dim, index))


def _scattered(
    op: RegionContext, x: TensorType, source: TensorType, dim: int, entry: slice | Dim
) -> Access:
    return moving.setitem(op, x, (*[slice(None)] * op.axis(dim, x.rank), entry), source)


@aten("repeat_interleave")
def _repeat_interleave(
    op: RegionContext, x: TensorType, counts: TensorType | Dim, dim: int | None
) -> Access:
    if isinstance(counts, TensorType):
        raise Unknown
    return moving.repeat(op, reshaped(x, [x.size]) if dim is None else x, counts, dim or 0)


@aten("diff")
def _diff(op: RegionContext, x: TensorType, n: Dim, dim: int, *ends: Weight) -> Access:
    if any(ends):
        raise Unknown
    return moving.differences(op, x, n, dim)


def _pad(
    op: RegionContext,
    x: TensorType,
    amounts: Sequence[Dim],
    mode: str = "constant",
    value: object = None,
) -> Access:
    """The amounts come in pairs, starting with the last axis."""
    if mode == "circular" and not all(op.holds(amount >= 0) for amount in amounts):
        raise Unknown
    axes = range(-1, -1 - len(amounts) // 2, -1)
    return moving.pad(op, x, axes, amounts[::2], _EDGES[mode], value)


aten("pad")(_pad)
aten("constant_pad_nd")(lambda op, x, amounts, value: _pad(op, x, amounts, value=value))
aten("reflection_pad#d")(lambda op, x, amounts: _pad(op, x, amounts, "reflect"))
aten("replication_pad#d")(lambda op, x, amounts: _pad(op, x, amounts, "replicate"))
aten("_pad_circular")(lambda op, x, amounts: _pad(op, x, amounts, "circular"))

# Windows


def _windows(
    kernel: Sequence[Dim], stride: Ints, padding: Ints | str, dilation: Ints
) -> list[Window]:
    pads = 0 if isinstance(padding, str) else padding
    columns = (per_axis(numbers, len(kernel)) for numbers in (stride, dilation, pads, pads))
    rows = zip(kernel, *columns, strict=True)
    return [Window._make((*row, padding == "same")) for row in rows]


def _convolution(transposes: bool) -> Callable[..., Access]:
    def rule(
        op: RegionContext,
        x: TensorType,
        weight: TensorType,
        bias: Weight,
        *,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        groups: int,
        transposed: bool = transposes,
    ) -> Access:
        windows = _windows(weight.shape[2:], stride, padding, dilation)
        family = sliding.conv_transpose if transposed else sliding.conv
        return family(op, x, weight, windows, groups, bias)

    return rule


aten("conv#d convolution _convolution _convolution_mode")(_convolution(False))
aten("conv_transpose#d")(_convolution(True))


def _pool(count: int) -> Callable[..., list[Access]]:
    def rule(
        op: RegionContext,
        x: TensorType,
        kernel: Ints,
        stride: Ints,
        padding: Ints,
        *,
        dilation: Ints = 1,
    ) -> list[Access]:
        windows = _windows(per_axis(kernel, count), stride or kernel, padding, dilation)
        return sliding.with_indices(op, sliding.pool(op, x, windows))

    return rule


def _adaptive_pool(count: int) -> Callable[..., list[Access]]:
    return lambda op, x: sliding.with_indices(op, sliding.adaptive_pool(op, x, count))


for _n in (1, 2, 3):
    aten(f"avg_pool{_n}d max_pool{_n}d max_pool{_n}d_with_indices")(_pool(_n))
    aten(f"adaptive_avg_pool{_n}d _adaptive_avg_pool{_n}d")(_adaptive_pool(_n))
    aten(f"adaptive_max_pool{_n}d")(_adaptive_pool(_n))
aten("unfold")(sliding.frames)
aten("grid_sampler grid_sampler_2d grid_sampler_3d")(lambda op, x, g: sliding.grid_sample(x, g))


@aten("stft")
def _stft(
    op: RegionContext,
    x: TensorType,
    size: Dim,
    hop: Dim | None,
    *,
    center: bool = False,
    pad_mode: str = "reflect",
) -> Access:
    time = x.rank - 1
    if center:
        padded = [*x.shape[:-1], x.shape[-1] + size // 2 * 2]
        span = Span(time, -(size // 2), -(size // 2), edge=_EDGES[pad_mode])
        x = Intermediate(padded, Access([except_along(x, {time: span})]))
    frames = Span(x.rank, 0, size - 1, size // 4 if hop is None else hop)
    return Access([Read(x, [*range(time), frames])])


@aten("istft")
def _istft(op: RegionContext, x: TensorType, size: Dim, hop: Dim | None, *, center: bool) -> Access:
    window = Window(size, size // 4 if hop is None else hop, before=size // 2 if center else 0)
    frames = sliding.overlapping(op, op.rank - 1, x.shape[-1], window)
    return Access([Read(x, [*range(op.rank - 1), None, frames])], takes_sizes=True)


@aten("col2im")
def _fold(
    op: RegionContext,
    x: TensorType,
    *,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
) -> Access:
    windows = _windows(per_axis(kernel_size, 2), stride, padding, dilation)
    return sliding.columns_to_image(op, x, windows)


def _upsample(kernel: str, antialias: bool = False) -> Callable[..., Access]:
    def rule(op: RegionContext, x: TensorType, **named: object) -> Access:
        axes, corners = range(2, x.rank), named.get("align_corners")
        listed_factors = named.get("scale_factors")
        names = (
            ("scales",) if len(axes) == 1 else ("scales_d", "scales_h", "scales_w")[-len(axes) :]
        )
        factors = listed_factors if isinstance(listed_factors, list) else map(named.get, names)
        if corners and antialias:
            return Access([except_along(x, dict.fromkeys(axes))], positional=axes)
        transform = "align_corners" if corners else "half_pixel"
        sampling = sliding.Sampling(
            "asymmetric" if kernel == "floor" else transform, kernel, antialias, inverts=True
        )
        pairs = zip(axes, factors, strict=True)
        access = sliding.resize(op, x, sampling, {i: _scale(op, x, i, f) for i, f in pairs})
        if antialias or (x.rank == 4 and x.dtype == "uint8" and kernel in ("linear", "cubic")):
            # The kernel that resizes one axis at a time gives wrong rows if the result is 1 wide.
            *_, height, width = op.shape
            return access._replace(is_sound=any_of([ne(width, 1), eq(height, x.shape[2])]))
        return access

    return rule


def _scale(op: RegionContext, x: TensorType, axis: int, factor: object) -> sliding.Scale:
    """Torch ignores the factor where it keeps a size or doubles it, as it may do to small sizes."""
    if factor is None:
        return sliding.Scale()
    if not isinstance(factor, int | float):
        raise Unknown
    is_near = 1 < factor < 1.5 or 2 < factor < 2.5
    return sliding.Scale(float(factor), is_near and eq(op.shape[axis], int(factor) * x.shape[axis]))


aten("upsample_nearest#d")(_upsample("floor"))
aten("_upsample_nearest_exact#d")(_upsample("round_prefer_ceil"))
aten("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(_upsample("linear"))
aten("upsample_bicubic2d")(_upsample("cubic"))
aten("_upsample_bilinear2d_aa")(_upsample("linear", antialias=True))
aten("_upsample_bicubic2d_aa")(_upsample("cubic", antialias=True))
