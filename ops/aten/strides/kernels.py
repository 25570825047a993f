"""The strides that torch's CPU kernels give to the tensors that they allocate."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, all_of, eq, ne
from symshape.engine.ir import DType, TensorType, Unknown
from symshape.engine.ir.types import is_empty
from symshape.ops.aten.decoding import BOOL, Ints, listed, result_type
from symshape.ops.aten.strides.calls import Call, stride_rule
from symshape.ops.aten.strides.layout import (
    CHANNELS_LAST,
    CONTIGUOUS,
    Case,
    Layout,
    allocated,
    broadcast_strides,
    elementwise,
    has_default_strides,
    in_order,
    inside_out,
    is_contiguous,
    is_dense,
    iterated,
    made_contiguous,
    preserved,
    suggested_format,
    unsqueezed,
    viewed,
)

PRESERVE = "torch.preserve_format"


def _each(call: Call, memory_format: str = CONTIGUOUS) -> list[Layout]:
    """The results in a memory format. Those of another rank than the first are contiguous."""
    return [
        allocated(call.case, x, memory_format if x.rank == call.result.rank else CONTIGUOUS)
        for x in call.results
    ]


def _require_cpu(call: Call) -> None:
    if call.op.setting.device != "cpu":
        raise Unknown


# Results that are contiguous whatever the inputs are


@stride_rule("""
    empty zeros ones full rand randn randint randperm arange linspace logspace eye scalar_tensor
    new_empty new_zeros new_ones new_full _efficientzerotensor normal.float_float tril_indices
    triu_indices hann_window hamming_window blackman_window bartlett_window kaiser_window
    fft_fftfreq fft_rfftfreq
    mm bmm mv dot vdot addmm _addmm_activation baddbmm addbmm addmv matmul linalg_matmul linear
    _int_mm bilinear
    sum nansum prod mean nanmean median nanmedian logsumexp special_logsumexp var std var_mean
    std_mean amax amin aminmax argmax argmin max min mode kthvalue any all count_nonzero norm
    linalg_norm linalg_vector_norm trace dist topk cumsum cumprod logcumsumexp cummax cummin
    softmax log_softmax _softmax _log_softmax _safe_softmax special_softmax special_log_softmax
    _softmax_backward_data _log_softmax_backward_data layer_norm native_layer_norm
    native_layer_norm_backward embedding embedding_dense_backward embedding_bag _embedding_bag
    index_select gather take one_hot masked_select masked_scatter searchsorted bucketize bincount
    histc multinomial masked_fill scatter scatter_add scatter_reduce index_add index_copy
    index_reduce tril triu repeat tile diag_embed diagflat block_diag pad_sequence
    select_backward slice_backward diagonal_backward unfold_backward nll_loss_backward
    cross_entropy_loss nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward
    nll_loss2d_backward im2col col2im grid_sampler grid_sampler_2d grid_sampler_3d cdist pdist
    _cdist_forward _pdist_forward affine_grid_generator instance_norm bernoulli
    repeat_interleave tensordot take_along_dim det linalg_det logdet slogdet linalg_slogdet
    linalg_eigvalsh linalg_eigvals linalg_svdvals linalg_matrix_norm linalg_matrix_rank
    reflection_pad1d replication_pad1d mkldnn_rnn_layer mkldnn_rnn_layer_backward
    _native_multi_head_attention _reshape_copy
""", "none")  # fmt: skip
def contiguous(call: Call, *, memory_format: str | None = None) -> list[Layout]:
    return _each(call, memory_format or CONTIGUOUS)


@stride_rule("empty_strided new_empty_strided", "none")
def with_strides(call: Call, *, stride: Ints) -> Layout:
    return Layout(call.shape, call.result.dtype, tuple(listed(stride)))


@stride_rule("""
    nonzero_static diff isin kron outer ger addr cross linalg_cross cosine_similarity mvlgamma
    pairwise_distance linalg_vecdot quantile nanquantile renorm sum_to_size unique_consecutive
    _unique _unique2 ldexp normal max_pool1d cartesian_prod margin_ranking_loss hinge_embedding_loss
    triplet_margin_loss multi_margin_loss multilabel_margin_loss ctc_loss
    max_unpool#d fractional_max_pool#d _weight_norm _weight_norm_interface glu_backward put
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell mse_loss l1_loss smooth_l1_loss huber_loss kl_div
    soft_margin_loss binary_cross_entropy binary_cross_entropy_with_logits mse_loss_backward
    log_sigmoid log_sigmoid_forward poisson binomial _standard_gamma _sample_dirichlet rrelu
    rrelu_with_noise rrelu_with_noise_functional _masked_softmax _lazy_clone isclose
    fake_quantize_per_tensor_affine fake_quantize_per_channel_affine
    _pad_circular _transformer_encoder_layer_fwd
""", "all")  # fmt: skip
def contiguous_if_inputs_are(call: Call) -> list[Layout]:
    """For other inputs, the strides are not known."""
    if not all(has_default_strides(call.case, x) for x in call.tensors):
        raise Unknown
    return _each(call)


@stride_rule("roll fft_fftshift fft_ifftshift hstack vstack row_stack dstack column_stack", "all")
def joined_from_parts(call: Call) -> list[Layout]:
    """These end in a `cat`, whose result is contiguous at the ranks that have no other format."""
    return contiguous_if_inputs_are(call) if call.result.rank in CHANNELS_LAST else _each(call)


@stride_rule("fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft")
def fourier_transform(call: Call, x: Layout, length: object, dim: int) -> list[Layout]:
    if dim % x.rank != x.rank - 1:
        raise Unknown
    return contiguous_if_inputs_are(call)


@stride_rule("nonzero argwhere", "none")
def nonzero(call: Call) -> Layout:
    """The coordinates are computed axis by axis, and then transposed."""
    return in_order(call.result, [0, 1], call.shape)


@stride_rule("inverse linalg_inv cholesky linalg_cholesky cholesky_inverse", "none")
def column_major(call: Call, *, upper: bool = False) -> Layout:
    """LAPACK stores a matrix column by column."""
    if upper:
        raise Unknown
    columns, rows, *batch = inside_out(call.result.rank)
    return in_order(call.result, [rows, columns, *batch], [*map(call.case.at_least_1, call.shape)])


# Results that follow their inputs


@stride_rule("""
    clone _to_copy prims::convert_element_type empty_like zeros_like ones_like full_like rand_like
    randn_like randint_like fill zero copy flip fliplr flipud index_put _unsafe_index_put index_fill
    uniform normal_functional exponential geometric cauchy log_normal random hardtanh relu6
    nan_to_num frexp isreal chalf sort argsort msort prelu _prelu_kernel
""")  # fmt: skip
def like_input(call: Call, x: Layout, *, memory_format: str | None = None) -> list[Layout]:
    if memory_format in (None, PRESERVE):
        return [preserved(call.case, x)] * len(call.results)
    return _each(call, memory_format or CONTIGUOUS)


def in_memory_format(call: Call, x: Layout, *, memory_format: str) -> Layout:
    """`to` with only a memory format, which copies unless the strides suggest that format."""
    is_kept = suggested_format(call.case, x) == memory_format
    return x if is_kept else allocated(call.case, x, memory_format)


def pointwise(call: Call) -> list[Layout]:
    """A number in place of an operand becomes a tensor of rank 0."""
    operands = [
        given
        for name, given in call.arguments().items()
        if isinstance(given, Layout) or (name in ("self", "other") and given is not None)
    ]
    operands = operands[::-1] if call.op.name == "aten::rsub" else operands
    common = call.result.dtype
    if common == BOOL:
        types = (TensorType(x.shape, x.dtype) if isinstance(x, Layout) else x for x in operands)
        common = result_type(types)
    tensors = [x if isinstance(x, Layout) else Layout((), common, ()) for x in operands]
    first = 1 if call.op.name == "aten::where" else 0  # A condition keeps its dtype.
    tensors[first:] = [_converted(call.case, x, common) for x in tensors[first:]]
    return [elementwise(call.case, made, tensors) for made in call.results]


stride_rule("""
    threshold_backward softplus_backward softshrink_backward hardshrink_backward leaky_relu_backward
    hardtanh_backward hardswish_backward hardsigmoid_backward mish_backward elu_backward
    native_dropout
""", "all")(pointwise)  # fmt: skip


@stride_rule("inner", "all")
def inner(call: Call) -> list[Layout]:
    """With an operand of rank 0, it is a multiplication."""
    return _each(call) if all(x.rank for x in call.tensors) else pointwise(call)


def _converted(case: Case, x: Layout, dtype: DType | None) -> Layout:
    return x if x.dtype == dtype else preserved(case, x)


def dropout(call: Call, x: Layout) -> Layout:
    if call.case.holds(is_empty(x.shape)):
        return x
    return elementwise(call.case, x, [x, preserved(call.case, x)])


@stride_rule("glu")
def glu(call: Call, x: Layout) -> Layout:
    return elementwise(call.case, call.result, [x.strided(call.shape, x.strides)])


@stride_rule("rms_norm _fused_rms_norm", "all")
def rms_norm(call: Call, x: Layout, normalized: Sequence[Dim], weight: object) -> list[Layout]:
    """Two products. The result is made contiguous, unless the input has its channels last."""
    case, count = call.case, len(normalized)
    scale = allocated(case, Layout((*x.shape[:-count], *[1] * count), x.dtype))
    result = elementwise(case, call.result, [x, scale])
    if isinstance(weight, Layout):
        result = elementwise(case, call.result, [result, weight])
    if suggested_format(case, x) == CONTIGUOUS:
        result = made_contiguous(case, result)
    return [result, *_each(call)[1:]]


@stride_rule("slice_scatter select_scatter diagonal_scatter")
def scatter_into_view(call: Call, x: Layout) -> Layout:
    """The whole storage is copied, and viewed with the same strides."""
    if not is_dense(call.case, x):
        raise Unknown
    return x._replace(is_view=False)


@stride_rule("index _unsafe_index", "all")
def index(call: Call, x: Layout, indices: Sequence[Layout | None]) -> Layout:
    """The result is ordered like the input along the other axes, and like the indices."""
    case, result = call.case, call.result
    if all(has_default_strides(case, tensor) for tensor in call.tensors):
        return allocated(case, result)
    given = {axis: i for axis, i in enumerate(indices) if i is not None}
    if any(i.dtype in (BOOL, "uint8") for i in given.values()):
        raise Unknown
    others = [stride for axis, stride in enumerate(x.strides) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    count = result.rank - len(others)

    def placed(strides: Sequence[Dim], around: Sequence[Dim]) -> tuple[Dim, ...]:
        return (*around[:first], *strides, *around[first:])

    shape, zeros = result.shape[first : first + count], [0] * len(others)
    operands = [placed(broadcast_strides(case, i, shape), zeros) for i in given.values()]
    return iterated(case, result, [placed([0] * count, others), *operands])


# Results in the memory format that the inputs suggest


@stride_rule("""
    avg_pool2d max_pool2d max_pool2d_with_indices adaptive_avg_pool2d _adaptive_avg_pool2d
    adaptive_max_pool2d upsample_nearest#d _upsample_nearest_exact#d upsample_linear1d
    upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa
    _upsample_bicubic2d_aa pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle
    group_norm native_group_norm reflection_pad2d replication_pad2d
""")  # fmt: skip
def like_image(call: Call, x: Layout) -> list[Layout]:
    memory_format = suggested_format(call.case, x)
    if memory_format != CONTIGUOUS:
        _require_cpu(call)
    return _each(call, memory_format)


@stride_rule("avg_pool1d max_pool1d_with_indices adaptive_avg_pool1d adaptive_max_pool1d")
def like_signal(call: Call, x: Layout) -> list[Layout]:
    """A signal is pooled as an image of one row."""
    return _as_images(call, lambda images: like_image(images, unsqueezed(x, x.rank - 1)), -1)


@stride_rule("""
    avg_pool3d max_pool3d max_pool3d_with_indices adaptive_avg_pool3d _adaptive_avg_pool3d
    adaptive_max_pool3d reflection_pad3d replication_pad3d
""")  # fmt: skip
def like_volume(call: Call, x: Layout) -> list[Layout]:
    if suggested_format(call.case, x) != CONTIGUOUS:
        raise Unknown  # Only some of these kernels keep the channels last.
    return _each(call)


def _as_images(call: Call, rule: Callable[[Call], list[Layout]], axis: int) -> list[Layout]:
    """Apply a rule to results that have one more axis, of size 1, and then remove that axis."""
    results = [Layout((*x.shape[:axis], 1, *x.shape[axis:]), x.dtype) for x in call.results]
    position = axis % call.result.rank
    made = rule(call._replace(results=results))
    return [x.taking([i for i in range(x.rank) if i != position]) for x in made]


@stride_rule("pad constant_pad_nd")
def pad(call: Call, x: Layout, amounts: Sequence[Dim], *, mode: str = "constant") -> list[Layout]:
    if mode == "constant":
        if has_default_strides(call.case, x) and call.case.holds(all_of(n >= 0 for n in amounts)):
            return _each(call)
        if call.case.holds(all_of(amount <= 0 for amount in amounts)):  # It clones a slice.
            return [preserved(call.case, x.strided(call.shape, x.strides))]
        return like_image(call, x)
    if mode == "circular" or len(amounts) == 2:
        return _each(call)
    return like_image(call, x) if len(amounts) == 4 else like_volume(call, x)


@stride_rule("""
    avg_pool2d_backward max_pool2d_with_indices_backward _adaptive_avg_pool2d_backward
    native_group_norm_backward
""", "all")  # fmt: skip
def image_gradient(call: Call, gradient: Layout, x: Layout) -> list[Layout]:
    return like_image(call, x)


@stride_rule("""
    batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional
""")  # fmt: skip
def batch_norm(call: Call, x: Layout) -> list[Layout]:
    for memory_format in (CONTIGUOUS, CHANNELS_LAST.get(x.rank, CONTIGUOUS)):
        if call.case.holds(is_contiguous(x, memory_format)):
            return _each(call, memory_format)
    return like_image(call, x)


stride_rule("native_batch_norm_backward", "all")(lambda call, gradient, x: batch_norm(call, x))


@stride_rule("conv#d conv_transpose#d convolution _convolution _convolution_mode", "all")
def convolution(call: Call, x: Layout, weight: Layout) -> list[Layout]:
    case = call.case
    if x.rank < weight.rank:  # It has no batch axis.
        return _as_images(call, lambda batch: convolution(batch, unsqueezed(x, 0), weight), 0)
    if x.rank == 3:
        rows = unsqueezed(made_contiguous(case, x), 2), unsqueezed(weight, 2)
        return _as_images(call, lambda images: convolution(images, *rows), 2)
    formats = (suggested_format(case, tensor) for tensor in (weight, x))
    if all(memory_format == CONTIGUOUS for memory_format in formats):
        return _each(call)
    if x.rank == 5 or case.holds(is_empty(x.shape)):
        raise Unknown  # It depends on which kernel torch picks.
    return _each(call, CHANNELS_LAST[4])


stride_rule("convolution_backward", "all")(
    lambda call, gradient, x, weight: (
        convolution(call._replace(results=[x, weight]), x, weight) + _each(call)[2:]
    )
)


@stride_rule("cat concat concatenate", "all")
def cat(call: Call, tensors: Sequence[Layout]) -> list[Layout]:
    formats = (suggested_format(call.case, x) for x in tensors)
    is_last = all(memory_format != CONTIGUOUS for memory_format in formats)
    return _each(call, CHANNELS_LAST[call.result.rank] if is_last else CONTIGUOUS)


@stride_rule("stack", "all")
def stack(call: Call, tensors: Sequence[Layout], dim: int) -> Layout:
    """Unless the new axis is the last, torch concatenates and then splits that axis."""
    axis, x = dim % call.result.rank, tensors[0]
    if axis == x.rank:
        return cat(call, [unsqueezed(tensor, axis) for tensor in tensors])[0]
    shape = (*x.shape[:axis], len(tensors) * x.shape[axis], *x.shape[axis + 1 :])
    (joined,) = cat(call._replace(results=[Layout(shape, None)]), tensors)
    return viewed(call.case, joined, call.shape)


# Layers


@stride_rule("lstm.input gru.input rnn_tanh.input rnn_relu.input", "none")
def recurrent(call: Call, *, batch_first: bool) -> list[Layout]:
    """The output lies step by step, even if it is returned with the batch first."""
    output, *states = _each(call)
    if batch_first:
        batch, steps, features = call.shape
        output = allocated(call.case, Layout((steps, batch, features), None)).taking([1, 0, 2])
    return [output, *states]


def uses_flash_attention(
    case: Case, query: Layout, key: Layout, value: Layout, mask: Layout | None, dropout: object
) -> bool:
    """Whether the CPU's fused kernel runs, and not the one that computes all the scores."""
    tensors = (query, key, value)
    if dropout != 0 or any(x.rank != 4 for x in tensors) or (mask and mask.rank not in (2, 4)):
        return False
    needs = [eq(x.shape[axis], query.shape[axis]) for x in tensors for axis in (0, 3)]
    needs += [eq(key.shape[1], value.shape[1]), ne(query.shape[2], 0), ne(key.shape[2], 0)]
    return case.holds(all_of(needs)) and all(case.holds(eq(x.strides[3], 1)) for x in tensors)


@stride_rule("scaled_dot_product_attention", "all")
def attention(
    call: Call, query: Layout, key: Layout, value: Layout, mask: Layout | None, dropout: object
) -> Layout:
    _require_cpu(call)
    if call.case.holds(is_empty(query.shape)):
        raise Unknown
    if uses_flash_attention(call.case, query, key, value, mask, dropout):
        return preserved(call.case, query)
    return allocated(call.case, call.result)


def _by_position(call: Call, like: Layout) -> Layout:
    """A new tensor of shape [batch, heads, length, ...], laid out position by position."""
    axes = [0, 2, 1, *range(3, like.rank)]
    return allocated(call.case, Layout(tuple(like.shape[i] for i in axes), None)).taking(axes)


stride_rule("_scaled_dot_product_flash_attention_for_cpu")(
    lambda call, query: [preserved(call.case, query), _by_position(call, call.results[-1])]
)
stride_rule("_scaled_dot_product_flash_attention_for_cpu_backward", "none")(
    lambda call: [_by_position(call, gradient) for gradient in call.results]
)
