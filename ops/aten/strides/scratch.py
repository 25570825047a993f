"""The memory that a CPU kernel takes for itself while it runs, and that no tensor shows.

Each function gives an upper bound in bytes, which comes on top of the operator's `TEMPORARIES`.
`SMALL_BUFFERS` covers the buffers of a fixed size. `benchmarks.torch_scratch` compares the bounds
with torch's allocator. The memory of an operator that has no function here is unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from symshape.algebra import Dim, Truth, all_of, any_of, eq, maximum, minimum, prod, select
from symshape.engine.ir import Dims, TensorType, Unknown
from symshape.engine.ir.registry import expand_names
from symshape.ops.aten.adapters import creation, layout, pointwise, scalars
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.decoding import BOOL, INT64, Ints, listed, result_type
from symshape.ops.aten.strides import convolution
from symshape.ops.aten.strides.calls import Call
from symshape.ops.aten.strides.convolution import THREADS
from symshape.ops.aten.strides.layout import Layout, is_contiguous, is_dense
from symshape.ops.aten.strides.temporaries import (
    SINGLE,
    bytes_of,
    contiguous_copy,
    copied_unless,
    itemsize,
)

Scratch: TypeAlias = Callable[..., Dim]
_Function = TypeVar("_Function", bound=Scratch)

_SCRATCH: dict[str, Scratch] = {}  # by the name of the operator's shape rule

SMALL_BUFFERS = 64 << 10  # bytes, for numbers as tensors and for the block that a transpose copies

_INDEX = INT64.itemsize
_MAX_SMALL_IMAGE = 128  # Up to this height plus width, an image is resized with its channels last.
_QUERY_BLOCK, _KEY_BLOCK = 256, 512  # the most scores that a thread of flash attention holds


def scratch(names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        _SCRATCH.update({f"aten::{name}": function for name in expand_names(names)})
        return function

    return register


def scratch_of(op: AtenOp) -> Scratch:
    """The function for an operator. It raises Unknown if the kernel has not been measured."""
    rule = op.operator.rule
    if rule is None:
        return unmeasured
    name = op.name.rstrip("_") if rule.name == "tag::pointwise" else rule.name
    return _SCRATCH.get(name) or _BY_FAMILY.get(rule.function.__module__, unmeasured)


# Copies of operands


@scratch("""
    to to.other _to_copy type_as copy clone contiguous chalf masked_fill fill bernoulli
    flatten ravel permute numpy_T rot90 broadcast_tensors diagonal linalg_diagonal narrow select
    slice unfold flip fliplr flipud diag diag_embed tile slice_scatter select_scatter
    diagonal_scatter index_fill kron outer ger trace amax amin cummax cummin logcumsumexp
    _logcumsumexp glu glu_backward select_backward slice_backward diagonal_backward
    constant_pad_nd _pad_circular nonzero nonzero_numpy where.default argwhere _is_all_true
    _is_any_true rnn_tanh.input rnn_relu.input gru.input
""")  # fmt: skip
def nothing(call: Call) -> Dim:
    return 0


def _conversions(tensors: Sequence[Layout], result: Layout) -> Dim:
    """The CPU computes in one dtype, and first copies each operand that has another one."""
    operands = [TensorType(x.shape, x.dtype) for x in tensors]
    common = result_type([*operands, TensorType([1], result.dtype)])
    size = itemsize(Layout((), common))
    copied = [x for x in tensors if x.rank and x.dtype != common]
    copied += [result] if result.dtype not in (common, BOOL) else []
    return sum(prod(x.shape) * size for x in copied)


@scratch("""
    threshold_backward softplus_backward softshrink_backward hardshrink_backward leaky_relu_backward
    hardtanh_backward hardswish_backward hardsigmoid_backward mish_backward elu_backward
    log_sigmoid_backward rrelu_with_noise_backward mse_loss_backward smooth_l1_loss_backward
    huber_loss_backward binary_cross_entropy_backward prelu _prelu_kernel _prelu_kernel_backward
    cat concat concatenate stack hstack vstack row_stack dstack column_stack cumsum cumprod prod
    std var std_mean var_mean cross linalg_cross addr dot vdot
""")  # fmt: skip
def converted(call: Call) -> Dim:
    return _conversions(call.tensors, call.result)


scratch("where")(lambda call: _conversions(call.tensors[1:], call.result))


@scratch("""
    avg_pool#d avg_pool#d_backward _adaptive_avg_pool#d _adaptive_avg_pool#d_backward
    adaptive_avg_pool3d_backward max_pool#d max_pool#d_with_indices max_pool2d_backward
    max_pool#d_with_indices_backward adaptive_max_pool#d adaptive_max_pool#d_backward
    reflection_pad#d replication_pad#d reflection_pad#d_backward replication_pad#d_backward
    pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle grid_sampler
    grid_sampler_2d grid_sampler_3d grid_sampler_2d_backward grid_sampler_3d_backward
    _softmax _log_softmax _softmax_backward_data _log_softmax_backward_data layer_norm
    native_layer_norm nll_loss_backward nll_loss2d_backward nll_loss_forward nll_loss2d_forward
    nll_loss nll_loss2d nll_loss_nd multi_margin_loss multi_margin_loss_backward max min max.dim
    min.dim aminmax argmax argmin tril triu diagflat pdist _pdist_forward _pdist_backward mode
    one_hot embedding embedding_renorm embedding_dense_backward index_select bucketize searchsorted
    bincount gelu_backward
""")  # fmt: skip
def made_contiguous(call: Call) -> Dim:
    return sum(contiguous_copy(call, x) for x in call.tensors)


@scratch("pad")
def in_another_format(call: Call, x: Layout) -> Dim:
    """Unless the input is contiguous, both it and the result may be copied."""
    return 0 if contiguous_copy(call, x) == 0 else bytes_of(x) + bytes_of(call.result)


def _widest(call: Call) -> int:
    """The bytes of one element in the precision that an operator computes in."""
    tensors = [*call.tensors, *call.results]
    return max(SINGLE, *map(itemsize, [x for x in tensors if x.dtype != INT64] or tensors))


def _copies(count: int, call: Call) -> Dim:
    """So many tensors with as many elements as the largest operand or result."""
    largest = maximum(*(prod(x.shape) for x in (*call.tensors, *call.results)))
    return count * largest * _widest(call) + made_contiguous(call)


def _broadcast_copies(count: int, call: Call) -> Dim:
    """So many tensors of the shape to which the operands broadcast."""
    columns = zip_longest(*(reversed(x.shape) for x in call.tensors), fillvalue=1)
    return count * prod(maximum(*sizes) for sizes in columns) * _widest(call)


# Operators that are composed of others, by the number of tensors that they hold at once.
_COMPOSED = {
    1: """
        isinf normal rms_norm _fused_rms_norm renorm median median.dim nanmedian nanmedian.dim
        _safe_softmax im2col col2im masked_scatter unfold_backward alpha_dropout feature_dropout
        feature_alpha_dropout instance_norm _upsample_bilinear2d_aa_backward
        _upsample_bicubic2d_aa_backward
    """,
    2: """
        isfinite log_sigmoid log_sigmoid_forward rrelu native_dropout roll fft_fftshift
        fft_ifftshift logsumexp special_logsumexp argsort linalg_norm linalg_matrix_norm
        frobenius_norm _weight_norm _weight_norm_interface _weight_norm_interface_backward
        fft_fft fft_ifft fft_rfft fft_ihfft _fft_c2c _fft_r2c stft _ctc_loss_backward
        binary_cross_entropy affine_grid_generator multinomial soft_margin_loss
    """,
    3: """
        special_ndtr count_nonzero nanmean kthvalue diff unique_consecutive histc
        fft_fft2 fft_fftn fft_ifft2 fft_ifftn fft_rfft2 fft_rfftn fft_irfft _fft_c2r
    """,
    4: """
        sort msort masked_scatter_backward binary_cross_entropy_with_logits istft
        fft_hfft fft_irfft2 fft_irfftn hann_window hamming_window blackman_window bartlett_window
        kaiser_window bilinear _trilinear
    """,
    8: "_unique _unique2 unique_dim isin quantile nanquantile",
}  # fmt: skip
_COMPOSED_WITH_BROADCASTING = {
    1: "dist linalg_vecdot l1_loss",
    2: "cosine_similarity ldexp kl_div mse_loss smooth_l1_loss huber_loss",
    3: "pairwise_distance",
    4: """
        isclose allclose cosine_embedding_loss triplet_margin_loss margin_ranking_loss
        masked_select
    """,
    8: "poisson_nll_loss hinge_embedding_loss",
}  # fmt: skip
for _count, _names in _COMPOSED.items():
    scratch(_names)(partial(_copies, _count))
for _count, _names in _COMPOSED_WITH_BROADCASTING.items():
    scratch(_names)(partial(_broadcast_copies, _count))


@scratch("""
    mvlgamma combinations cartesian_prod _masked_softmax _sample_dirichlet _standard_gamma binomial
    fake_quantize_per_tensor_affine fake_quantize_per_channel_affine _chunk_cat
    resize resize_ resize_as resize_as_ set set_
""")  # fmt: skip
def unmeasured(call: Call) -> Dim:
    """The operators named here are exceptions in their families."""
    raise Unknown


@scratch("empty_strided new_empty_strided")
def gaps(call: Call, *, stride: Dims) -> Dim:
    """A storage with gaps is larger than its tensor."""
    if not is_dense(call.case, Layout(call.shape, None, tuple(stride))):
        raise Unknown
    return 0


# The function for the operators of a family that are not named in this file.
_BY_FAMILY: dict[str, Scratch] = {
    pointwise.__name__: converted,
    **dict.fromkeys((creation.__name__, layout.__name__, scalars.__name__), nothing),
}


# Reductions


def _in_single_precision(*tensors: Layout) -> Dim:
    """The copies in float32 of those tensors that have fewer bits."""
    return sum(prod(x.shape) * SINGLE for x in tensors if itemsize(x) < SINGLE)


@scratch("mean nansum norm linalg_vector_norm sum_to_size")
def mean(call: Call, x: Layout) -> Dim:
    return maximum(converted(call), _in_single_precision(x, call.result))


@scratch("sum")
def total(call: Call, x: Layout, *, dim: Ints | None = None) -> Dim:
    """Half precision is widened unless the summed axes can be taken as one."""
    is_single_axis = dim is not None and len(listed(dim)) == 1
    is_whole = prod(call.shape) == 1 and contiguous_copy(call, x) == 0
    return converted(call) if is_single_axis or is_whole else mean(call, x)


scratch("all any")(lambda call, x: 0 if x.dtype == BOOL else prod(x.shape))
scratch("adaptive_avg_pool#d")(lambda call, x: made_contiguous(call) + mean(call, x))
# Each thread sorts one row as pairs of a value and an index.
scratch("topk")(lambda call, x, k, dim: THREADS * 2 * _INDEX * prod(x.shape[dim:][:1]))


@scratch("softmax log_softmax special_softmax special_log_softmax")
def softmax(call: Call, x: Layout) -> Dim:
    return contiguous_copy(call, x._replace(dtype=call.result.dtype))


@scratch("cross_entropy_loss")
def cross_entropy(
    call: Call, x: Layout, target: Layout, weight: Layout | None, *, label_smoothing: float
) -> Dim:
    """Weights and smoothing each make another product, and a few numbers for each target."""
    is_smoothed, is_weighted = label_smoothing != 0, weight is not None
    if target.rank == x.rank:
        return made_contiguous(call) + (is_smoothed + is_weighted) * bytes_of(x)
    return made_contiguous(call) + is_smoothed * (is_weighted * bytes_of(x) + 4 * bytes_of(target))


# Indexing


def _positions(call: Call, indices: Sequence[Layout | None]) -> Dim:
    """Indices become contiguous 64-bit integers, and a mask becomes a list of coordinates."""
    return sum(
        contiguous_copy(call, index)
        if index.dtype == INT64
        else _INDEX * prod(index.shape) * (index.rank if itemsize(index) == 1 else 1)
        for index in indices
        if index is not None
    )


scratch("index _unsafe_index index_put _unsafe_index_put _index_put_impl")(
    lambda call, x, indices: _positions(call, indices)
)
scratch("take put")(lambda call, x, index: _positions(call, [index]))
scratch("gather index_copy")(lambda call, x, dim, index: _positions(call, [index]))
scratch("take_along_dim")(lambda call: 2 * _INDEX * prod(call.shape) + made_contiguous(call))
scratch("repeat_interleave repeat_interleave.Tensor")(  # an index and an offset for each position
    lambda call, x: made_contiguous(call) + 2 * _INDEX * (sum(call.shape) + sum(x.shape))
)


@scratch("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(call: Call, weight: Layout, indices: Layout) -> Dim:
    """It keeps each index's bag, each bag's size, and the position of each maximum."""
    return made_contiguous(call) + 3 * _INDEX * (prod(indices.shape) + prod(call.shape))


@scratch("scatter scatter_add index_add")
def scatter(call: Call, x: Layout, dim: int, index: Layout) -> Dim:
    """Half precision is summed in float32. The rows of an expanded index are sorted first."""
    sorting = 4 * _INDEX * (sum(index.shape[:1]) + sum(x.shape[:1]))
    widened = 0 if index.dtype == INT64 else _INDEX * prod(index.shape)
    return _in_single_precision(x) + sorting + widened


scratch("scatter_reduce index_reduce")(  # A mean also counts the updates of each element.
    lambda call, x, dim, index: scatter(call, x, dim, index) + _copies(2, call)
)

# Products


def _for_blas(call: Call, x: Layout) -> Dim:
    """A matrix is copied unless its rows or its columns are contiguous, and do not overlap."""

    def is_usable() -> Truth:
        sizes, strides = x.shape[-2:], x.strides[-2:]
        orders = ((0, 1), (1, 0)) if x.rank > 1 else ()
        fitting = (all_of([eq(strides[i], 1), strides[j] >= sizes[i]]) for i, j in orders)
        return any_of([is_contiguous(x), *fitting])

    return copied_unless(call, is_usable, bytes_of(x))


@scratch("""
    mm bmm mv addmm _addmm_activation addmv addbmm baddbmm matmul linalg_matmul linear tensordot
    inner _int_mm
""")  # fmt: skip
def product(call: Call) -> Dim:
    return sum(_for_blas(call, x) for x in call.tensors)


_SCRATCH["transformers::grouped_mm_fallback"] = scratch("_grouped_mm")(
    lambda call: product(call) + bytes_of(call.result)
)


@scratch("einsum")
def einsum(call: Call, equation: str, tensors: Sequence[Layout]) -> Dim:
    if len(tensors) > 2:
        raise Unknown  # The order of the products may be chosen by another library.
    return product(call) + converted(call)


@scratch("cdist _cdist_forward _euclidean_dist")
def distances(call: Call, a: Layout, b: Layout) -> Dim:
    """Both operands are broadcast, squared, and extended by their norms for one product."""
    rows = prod(call.shape[:-2]) * sum(call.shape[-2:])
    return 3 * rows * (a.shape[-1] + 2) * itemsize(a)


# Layers

scratch("conv#d conv_transpose#d convolution _convolution _convolution_mode")(convolution.forward)
scratch("convolution_backward")(convolution.backward)


@scratch("""
    batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional batch_norm_backward native_batch_norm_backward group_norm
    native_group_norm native_group_norm_backward
""")  # fmt: skip
def normalisation(call: Call, x: Layout) -> Dim:
    """A few statistics for each channel, of each item and of each thread."""
    count = 4 * prod(x.shape[:2]) + 2 * THREADS * prod(x.shape[1:2])
    return count * max(itemsize(x), SINGLE) + made_contiguous(call)


@scratch("native_layer_norm_backward")
def layer_norm_backward(call: Call, gradient: Layout, x: Layout, sizes: Sequence[Dim]) -> Dim:
    """Each thread sums its own gradients of the weight and the bias."""
    return 2 * THREADS * prod(sizes) * max(itemsize(x), SINGLE) + made_contiguous(call)


@scratch("""
    upsample_nearest#d _upsample_nearest_exact#d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d
""")  # fmt: skip
def interpolation(call: Call, x: Layout) -> Dim:
    """Tables with an index and a weight for each of up to four taps, along each axis."""
    is_small = x.rank == 4 and sum(call.shape[2:]) <= _MAX_SMALL_IMAGE
    is_copied = contiguous_copy(call, x) != 0 or x.dtype == "uint8" or is_small
    return 4 * 16 * sum(call.shape[2:]) + select(is_copied, bytes_of(x) + bytes_of(call.result), 0)


@scratch("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def antialiasing(call: Call, x: Layout) -> Dim:
    """It resizes the rows first. Its tables also grow with the input's sizes."""
    rows = prod(x.shape[:-1]) * call.shape[-1] * itemsize(x)
    return rows + interpolation(call, x) + 4 * 16 * sum(x.shape[2:])


@scratch("""
    upsample_nearest#d_backward _upsample_nearest_exact#d_backward upsample_linear1d_backward
    upsample_bilinear2d_backward upsample_bicubic2d_backward upsample_trilinear3d_backward
""")  # fmt: skip
def interpolation_backward(call: Call, gradient: Layout) -> Dim:
    return _in_single_precision(call.result) + in_another_format(call, gradient)


# All four gates are computed for the input and for the state, and then joined.
scratch("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")(
    lambda call: 12 * bytes_of(call.result) + product(call)
)


def _lstm(x: Layout, cell: Layout, features: Dim) -> Dim:
    """One layer's states before and after each step, the gates of one step, and packed weights."""
    batch, hidden = cell.shape[-2:]
    states = 2 * (prod(x.shape[:2]) + batch) * (maximum(features, hidden) + 16 + hidden)
    return (states + 4 * hidden * (batch + 2 * (features + hidden))) * itemsize(x)


@scratch("lstm.input")
def lstm(call: Call, x: Layout, states: Sequence[Layout], *, num_layers: int) -> Dim:
    widest = maximum(x.shape[2], call.shape[2]) if num_layers > 1 else x.shape[2]
    return _lstm(x, states[1], widest)


@scratch("mkldnn_rnn_layer mkldnn_rnn_layer_backward")
def lstm_layer(call: Call, x: Layout, *, hx_: Layout) -> Dim:
    """In training, the gates of all steps are needed."""
    return _lstm(x, hx_, x.shape[2]) + 4 * prod(x.shape[:2]) * hx_.shape[-1] * itemsize(x)


def fused_attention(call: Call, query: Layout, key: Layout, value: Layout, mask: object) -> Dim:
    """The kernel of `nn.MultiheadAttention` in evaluation holds all scores, twice with a mask."""
    return (1 if mask is None else 2) * prod(query.shape[:-1]) * key.shape[-2] * itemsize(query)


@scratch("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
def flash_attention(call: Call, query: Layout, key: Layout) -> Dim:
    """Each thread holds a block of scores, in up to two precisions, and their results."""
    queries, keys = minimum(query.shape[-2], _QUERY_BLOCK), minimum(key.shape[-2], _KEY_BLOCK)
    return THREADS * queries * (2 * keys + query.shape[-1] + 2) * max(itemsize(query), SINGLE)


scratch("_scaled_dot_product_flash_attention_for_cpu_backward")(
    lambda call, gradient, query, key: 2 * flash_attention(call, query, key) + bytes_of(gradient)
)
