"""Small calls of each operator, one expression to a line. `n` is 0, 1 and 3 in turn."""

# ruff: noqa: E501

from functools import partial

import torch
import torch.nn.functional as F


def _zeros(dtype, *shape):
    return torch.zeros(shape, dtype=dtype)


def each(module, names, *args, **kwargs):
    return [getattr(module, name)(*args, **kwargs) for name in names.split()]


_DTYPES = {"b": torch.bool, "u": torch.uint8, "i": torch.int32, "l": torch.int64}
_DTYPES |= {"h": torch.bfloat16, "f": torch.float32, "d": torch.float64, "c": torch.complex64}

# `f(2, 3)` is a float32 tensor of that shape, and so on.
NAMES = {letter: partial(_zeros, dtype) for letter, dtype in _DTYPES.items()}
NAMES |= {"torch": torch, "F": F, "aten": torch.ops.aten, "each": each}

FAMILIES = {
    "pointwise": """
        each(torch, "neg sign ceil floor round trunc relu abs square bitwise_not clone", i(n, 2))
        each(torch, "acos asinh cos exp expm1 log log1p sigmoid sqrt rsqrt erf reciprocal", l(n))
        each(torch, "tanh abs angle isnan isinf logical_not real conj view_as_real", c(n))
        each(F, "gelu silu mish elu selu relu6 leaky_relu hardtanh softplus logsigmoid", h(n))
        each(torch, "add sub mul div maximum pow atan2 eq lt logical_and xlogy", i(n, 1), h(2))
        each(torch, "add mul remainder fmod floor_divide bitwise_or ge rsub", u(n), l() + 1)
        each(torch, "add mul div pow ne float_power copysign", b(n), 2.5)
        each(torch, "complex polar hypot", d(n), d(1)), torch.special.bessel_j0(f(n))
        i(n).div(2, rounding_mode="floor"), i(n).div(2.0, rounding_mode="trunc"), 2 ** h(n)
        i(n).clamp(0.5), f(n).clamp(f(2, 1), d(1)), torch.lerp(f(n), f(1), 0.5), f(n).frexp()
        torch.where(b(n, 1), i(2), 0.5), torch.where(b(n), h(), d()), i(n).masked_fill(b(1), 2)
        f(n).add_(d(1)), i(n).mul_(2), f(n).lt_(1), f(n, 2).copy_(l(2)), f(n).zero_().fill_(1)
        b(n).__ior__(b(1)), f(n).uniform_().normal_(), torch.add(i(n), 1, out=d(n))
        f(n).to(torch.int8), f(n).type_as(l()), f(n).to(h()), torch.native_dropout(f(n + 1), 0.5, True)
    """,
    "creation": """
        each(torch, "zeros ones empty rand randn", n, 2), torch.randint(5, (n,)), torch.randperm(n)
        each(torch, "zeros_like ones_like empty_like rand_like", d(n)), torch.eye(n), torch.eye(n, 2)
        each(i(2), "new_zeros new_ones new_empty", (n,)), i().new_full((n,), 2.5, dtype=torch.half)
        torch.full((n,), True), torch.full((n,), 1), torch.full((n,), 1.0), torch.scalar_tensor(1)
        torch.arange(n), torch.arange(n, -2, -2), torch.arange(0, n, 0.7), torch.linspace(0, 1, n)
        [each(torch, "tril_indices triu_indices", n, m, k) for m in (0, 2, 5) for k in (-4, -1, 0, 1, 6)]
        torch.arange(0, n, 1.0, dtype=torch.int64), torch.arange(n + 4.0, -1.0, -2.0, dtype=torch.int32)
        torch.hann_window(n), torch.empty_strided((n, 2), (2, 1)), f(9).as_strided((n, 2), (1, 1))
    """,
    "layout": """
        f(n, 6).view(n, 2, 3), f(n, 6).reshape(-1, 3), f(n, 2, 3).flatten(1), f().flatten()
        f(n, 6).unflatten(1, (-1, 2)), f(n, 1).squeeze(), f(n, 1).squeeze(0), f().squeeze(-1)
        f(n, 1, 2).squeeze((0, 1)), f(n).unsqueeze(-1), f(n).unsqueeze_(0), f(n, 2).t_(), f(n).t()
        f(n, 2, 4).permute(2, 0, 1), f(n, 2, 4).mT, f(n, 2, 4).movedim(0, -1), f().transpose(0, -1)
        f(n, 1).expand(2, -1, 4), f(1).expand_as(f(n)), f(n).repeat(2, 2), f(n, 2).tile(2)
        torch.meshgrid(f(n), f(2), indexing="xy"), torch.broadcast_tensors(f(n, 1), i(2))
        each(torch, "atleast_1d atleast_2d atleast_3d", f(n)), f(n, 2).rot90(), f(n).flip(0)
        f(n, 2).view(torch.int16), f(n, 2).view(torch.float64), torch.view_as_complex(f(n, 2))
        torch.permute_copy(f(n, 2), (1, 0)), torch.view_copy(f(n, 2), (-1,)), f(4).resize_(n, 2)
    """,
    "joining": """
        torch.cat([i(n, 2), h(1, 2), d(0)]), torch.stack([i(n), f(n)], -1), torch.cat([f(n), f(2)])
        each(torch, "hstack vstack dstack column_stack", [f(n), f(n)])
        f(n + 4).split(2), f(n).split(2), f(n + 1).split([1, n]), f(n).chunk(2), f(2, n).unbind()
        torch.block_diag(f(n, 2), i(2)), torch.cartesian_prod(l(n), l(2)), aten.pad_sequence([f(n, 2), f(2, 2)])
        f(n).tensor_split(2), f(n).tensor_split([1, 5]), f(n, 4).hsplit(2), f(n).diff(prepend=f(1))
    """,
    "indexing": """
        f(n, 4)[1:, -3::2], f(n, 4)[:, -1], f(n + 2).narrow(0, -2, 1), f(n + 2, 2).unfold(0, 2, 2)
        f(2, n, 4)[l(5), :, l(2, 1)], f(n, 2, 4)[:, l(n), l()], F.embedding(l(n, 2), h(4, 5))
        f(2, n).index_select(0, l(n)), f(n, 2).gather(1, l(n, 5)), f(2).take(l(n)), F.one_hot(l(n), 4)
        f(n, 2).take_along_dim(l(1, 5), 1), f(n, 2).scatter(1, l(n, 1), 1.0), f(n, 4).diagonal(1)
        f(2, n).scatter_add(0, l(1, n), f(2, n)), f(2).index_add_(0, l(n), f(n)), f(n).diag_embed(-1)
        f(2, 4).index_put_((l(n),), f(4)), f(n).index_put((b(n),), f()), f(n).diag(), f(n, 2).diag()
        f(n, 4).slice_scatter(f(n, 2), 1, 2), f(n, 4).select_scatter(f(n), 1, 0), f(n, 2).tril()
        f(n).masked_scatter(b(n), f(2)), torch.bucketize(f(n), f(2)), torch.isin(i(n), i(2))
        torch.searchsorted(f(2), f(n), out_int32=True), f(n, 2).repeat_interleave(2, 0), f(n).histc(4)
    """,
    "data": """
        f(n, 2).nonzero(), torch.where(b(n, 2)), f(n, 2)[b(n)], f(n, 2).masked_select(b(2))
        l(n, 2).unique(return_inverse=True, return_counts=True), l(n).unique_consecutive()
        l(n).bincount(), f(n).repeat_interleave(l(n)), F.embedding_bag(l(n), f(4, 2), l(1))
        aten.convolution_backward(f(n, 4, 3), f(n, 2, 5), f(4, 2, 3), [4], [1], [0], [1], False, [0], 1, [True, True, False])
    """,
    "reductions": """
        each(torch, "sum prod any all count_nonzero amax argmin max logsumexp", i(n, 2), 1)
        each(torch, "sum mean var std amin argmax any median norm aminmax", d(n, 2))
        each(torch, "sum mean var_mean amax any", h(n, 2, 4), (0, -1), keepdim=True)
        each(torch, "cumsum cumprod sort argsort cummax mode", i(n, 2), -1), f().sum(0), u(n).any()
        each(torch, "softmax log_softmax", h(n, 2), 0, dtype=torch.float32), f(n, 4).topk(2)
        torch.linalg.vector_norm(c(n, 2), dim=1), f(n, 2).kthvalue(1), f(n, 2).quantile(f(4), 1)
        F.cosine_similarity(f(n, 2), f(1, 2)), F.pairwise_distance(f(n, 2), f(2)), i(n, 2).trace()
    """,
    "products": """
        f(2, 1, n, 4) @ f(5, 4, 2), f(n) @ f(n), f(2, n).mm(f(n, 4)), f(n, 2, 4).bmm(f(n, 4, 1))
        torch.addmm(f(4), f(n, 2), f(2, 4)), torch.baddbmm(f(1), f(n, 2, 4), f(n, 4, 5))
        torch.addbmm(f(1), f(n, 2, 4), f(n, 4, 5)), f(n, 2).mv(f(2)), torch.outer(f(n), i(2))
        F.linear(h(n, 2, 4), h(5, 4), h(5)), F.bilinear(f(n, 2), f(n, 4), f(5, 2, 4))
        torch.einsum("...ij,jk->k...", f(n, 2, 4), f(4, 5)), torch.tensordot(f(n, 2), f(2, 4), 1)
        torch.inner(f(n, 2), f(4, 2)), torch.kron(f(n), f(2, 2)), torch.cdist(f(2, n, 4), f(5, 4))
        F.scaled_dot_product_attention(f(n, 4, 2, 8), f(n, 2, 5, 8), f(n, 2, 5, 6), enable_gqa=True)
        F.scaled_dot_product_attention(f(2, n, 8), f(1, 5, 8), f(1, 5, 8), b(n, 5)), F.pdist(f(n, 2))
        torch.linalg.svd(f(n, 2, 4)), torch.linalg.qr(f(n, 2)), torch.linalg.eigh(c(n, n)), f(n, n).det()
    """,
    "images": """
        F.conv2d(f(n, 4, 9, 8), f(6, 2, 3, 2), f(6), (2, 1), 1, (1, 2), 2)
        F.conv1d(f(2, n + 1), f(4, 2, 4), padding="same"), F.conv3d(f(n, 1, 3, 4, 5), f(2, 1, 2, 2, 2))
        F.conv_transpose2d(f(2, 4, n + 1, 5), f(4, 3, 3, 3), None, 2, 1, 1, 2)
        F.max_pool2d(f(2, n + 2, 7), 3, 2, 1, ceil_mode=True, return_indices=True)
        F.avg_pool1d(f(n, 2, 7), 2), F.avg_pool3d(f(1, 1, n + 1, 4, 5), 2, 3, 1, ceil_mode=True)
        F.adaptive_avg_pool2d(f(n, 2, 5, 7), (2, 1)), F.adaptive_max_pool1d(f(2, n + 1), 4)
        F.pad(f(n, 4), (1, -2, 0, 2)), F.pad(f(n, 2, 4), (3, 1), "reflect")
        F.pad(f(1, n + 1, 4), (1, 2, 2, 0), "replicate"), F.pad(f(1, 2, n + 1), (1, 1), "circular")
        F.interpolate(f(n, 2, 10, 7), scale_factor=(0.7, 1.5)), F.interpolate(f(1, 2, n), 5, mode="linear")
        F.interpolate(f(1, 2, n, 4), scale_factor=2, mode="bicubic", antialias=True)
        F.pixel_shuffle(f(n, 8, 2, 3), 2), F.pixel_unshuffle(f(n + 1, 1, 4, 6), 2)
        F.fold(F.unfold(f(n, 2, 5, 6), 2, padding=1, stride=2), (5, 6), 2, padding=1, stride=2)
        F.grid_sample(f(n, 2, 4, 5), F.affine_grid(f(n, 2, 3), (n, 1, 6, 7), True), align_corners=True)
    """,
    "layers": """
        F.layer_norm(f(n, 2, 4), (2, 4)), torch.native_layer_norm(h(n, 4), [4], f(4), f(4), 0.1)
        F.rms_norm(f(n, 4), [4]), F.group_norm(f(n, 4, 2), 2), F.instance_norm(f(n, 4, 2))
        aten.native_group_norm(f(n, 4, 2), None, None, n, 4, 2, 2, 0.1), F.glu(f(n, 4))
        aten._native_batch_norm_legit_no_training(f(n, 4), None, None, f(4), f(4), 0.1, 0.1)
        aten._native_batch_norm_legit_functional(f(n, 4), f(4), f(4), f(4), f(4), True, 0.1, 0.1)
        torch.nn.LSTM(2, 4, 2, bidirectional=True, proj_size=3)(f(n, 5, 2)), F.prelu(f(n), f(1))
        torch.nn.GRU(2, 4, batch_first=True)(f(n, 5, 2)), torch.nn.LSTMCell(2, 4)(f(n, 2))
        F.cross_entropy(f(n, 4, 2), l(n, 2), reduction="none"), F.mse_loss(f(n), f(n))
        F.margin_ranking_loss(f(n), f(1), f(n), reduction="none"), F.triplet_margin_loss(f(n, 2), f(n, 2), f(1, 2))
        F.ctc_loss(f(n + 4, 2, 3), l(2, 2) + 1, [4, 4], [2, 1], reduction="none")
        aten._native_multi_head_attention(*[f(2, n + 1, 4)] * 3, 4, 2, f(12, 4), f(12), f(4, 4), f(4))
        aten._transformer_encoder_layer_fwd(f(2, n + 1, 4), 4, 2, f(12, 4), f(12), f(4, 4), f(4), True, False, 0.1, *[f(4)] * 4, f(8, 4), f(8), f(4, 8), f(4))
        aten._batch_norm_no_update(f(n, 4), f(4), f(4), f(4), f(4), 0.1, 0.1), aten._batch_norm_with_update(f(n, 4), f(4), f(4), f(4), f(4), 0.1, 0.1)
        aten.avg_pool2d_backward(f(n, 1, 2, 2), f(n, 1, 4, 4), [2], [2], [0], False, True, None)
        aten.embedding_dense_backward(f(n, 4), l(n), 5, -1, False)
    """,
    "linalg": """
        each(torch.linalg, "inv det slogdet eig eigvals eigvalsh pinv svdvals lu lu_factor matrix_rank", torch.eye(n))
        torch.linalg.solve(torch.eye(n), f(n)), torch.linalg.solve(torch.eye(n), f(2, n, 4)), torch.linalg.qr(f(n, 2), "r")
        torch.linalg.solve_triangular(torch.eye(n), f(2, n), upper=True, left=False), f(n, 2).cholesky_solve(torch.eye(n))
    """,
    "spectral": """
        each(torch.fft, "fft ifft rfft ihfft rfft2 fftn", f(2, n + 1))
        each(torch.fft, "irfft hfft irfft2 irfftn", c(2, n + 2)), torch.fft.rfft(i(2, 4), n + 1, 0)
        aten._fft_r2c(f(2, n + 1), [1], 0, True), aten._fft_c2r(c(2, n + 1), [1], 0, 2 * n + 1)
        torch.stft(f(2, n + 16), 8, 3, return_complex=True), torch.istft(c(5, n + 2), 8, 2)
    """,
}

# Each line's results are differentiated. `g(2, 3)` is a float32 tensor that wants a gradient.
NAMES["g"] = lambda *shape: torch.rand(shape, requires_grad=True)
NAMES["m"] = lambda *shape: torch.empty(shape, device="meta", requires_grad=True)
TRAINING = {
    "activations": """
        each(F, "softplus elu selu celu leaky_relu hardtanh hardswish hardsigmoid softshrink", g(n, 2))
        each(F, "hardshrink logsigmoid mish silu gelu relu glu", g(n, 4)), F.prelu(g(n, 2), g(2))
        F.rrelu(g(n), training=True), g(n, 2).softmax(1), g(n, 2).log_softmax(0), F.dropout(g(n + 1))
    """,
    "losses": """
        each(F, "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy", g(n, 2), f(n, 2))
        F.cross_entropy(g(n, 4), l(n)), F.nll_loss(g(n, 4, 2, 3), l(n, 2, 3), reduction="none")
        F.multi_margin_loss(g(n, 4), l(n), reduction="none"), F.multilabel_margin_loss(g(n, 4), l(n, 4))
        aten._ctc_loss(g(n + 4, 2, 3), l(2, 2) + 1, [4, 4], [2, 1])
    """,
    "images": """
        [F.interpolate(g(n, 2, 3, 4), (5, 2), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
        F.interpolate(g(n, 2, 3), scale_factor=1.5, mode="linear"), F.interpolate(g(1, 1, n, 2, 2), 3, mode="trilinear")
        F.interpolate(g(1, 2, n, 4), (2, 2), mode="bilinear", antialias=True), F.conv2d(g(n, 2, 4, 4), g(3, 2, 2, 2), g(3))
        F.grid_sample(g(n, 2, 4, 5), g(n, 3, 3, 2), align_corners=True), g(n + 2).unfold(0, 2, 1)
        F.max_pool2d(g(n, 2, 4, 4), 2), F.adaptive_avg_pool2d(g(n, 2, 5, 7), 2), F.pad(g(n, 2, 4), (1, 1), "reflect")
    """,
    "layers": """
        F.scaled_dot_product_attention(g(2, 4, n, 8), g(2, 2, 5, 8), g(2, 2, 5, 8), enable_gqa=True)
        torch._weight_norm(g(n + 1, 4), g(n + 1, 1)), F.bilinear(g(n, 2), g(n, 3), g(4, 2, 3)), F.embedding(l(n), g(4, 2))
        F.layer_norm(g(n, 4), [4], g(4), g(4)), F.group_norm(g(n, 4, 2), 2, g(4), g(4)), torch.cdist(g(n, 2), g(3, 2))
        F.batch_norm(g(n + 2, 4), None, None, g(4), g(4), True), F.embedding_bag(l(n), g(4, 2), l(1))
    """,
    "recurrent": """
        torch.nn.LSTM(2, 4, 2, bidirectional=True)(g(n, 5, 2)), torch.nn.LSTM(2, 4, bias=False, batch_first=True)(g(5, n, 2))
        torch.nn.GRU(2, 4)(g(2, n, 2)), torch.nn.RNN(2, 4)(g(2, n, 2)), torch.nn.LSTMCell(2, 4)(g(n, 2))
    """,
    "kernels of a GPU": """
        aten._scaled_dot_product_flash_attention(m(2, 4, n, 8), m(2, 4, 5, 8), m(2, 4, 5, 8))[0]
        aten._scaled_dot_product_efficient_attention(m(2, 4, n, 8), m(2, 4, 5, 8), m(2, 4, 5, 6), m(2, 4, n, 5), True)[0]
        aten._thnn_fused_lstm_cell(m(n, 8), m(n, 8), m(n, 2), m(8), m(8))[:2]
        aten._cudnn_rnn(m(n + 1, 5, 2).detach(), [], 4, None, f(2, 5, 4), f(2, 5, 4), 2, 4, 0, 1, False, 0.0, False, True, [], None)
    """,
}
# These give buffers for their own backward pass, whose sizes each library chooses.
WITH_WORKSPACE = """
    mkldnn_rnn_layer _cudnn_rnn _embedding_bag _scaled_dot_product_flash_attention
    _scaled_dot_product_efficient_attention
"""
