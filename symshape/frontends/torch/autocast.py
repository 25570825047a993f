"""What `torch.autocast` does to an operator's inputs. Export keeps the region, not the casts.

An operator with an autocast kernel has its floats cast to the region's lower precision, to the
widest among them, or else to single precision. One without may still consist of operators that have
one. A test runs each operator under autocast to check these tables.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from symshape.engine.ir.types import DType
from symshape.ops.aten.calls import Autocast
from symshape.ops.aten.dtypes import FLOAT32

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def _names(text: str) -> set[str]:
    return {name.replace("#", digit) for name in text.split() for digit in "123"}


# Of the operators that have a kernel
_LOWERED = _names("""
    conv#d conv_tbc conv_transpose#d convolution _convolution cudnn_convolution
    cudnn_convolution_transpose mm bmm mv addmm _addmm_activation addmv addr addbmm baddbmm matmul
    linear einsum chain_matmul linalg_multi_dot linalg_vecdot prelu scaled_dot_product_attention
    _scaled_dot_product_flash_attention _native_multi_head_attention mkldnn_rnn_layer lstm_cell
    gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell
""")
_WIDEST = {
    "cpu": _names("cat stack index_copy"),
    "cuda": _names("""
        addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add
    """),
}

# Of those that have none: what their parts make of the result
_PARTS_LOWERED = {"cpu": _names("affine_grid_generator"), "cuda": _names("conv#d")}
_PARTS_SINGLE = {
    "cpu": _names("nll_loss_nd"),
    "cuda": _names("""
        cross_entropy_loss nll_loss_nd linalg_norm pairwise_distance square upsample_nearest#d
        _upsample_nearest_exact#d upsample_linear1d upsample_bilinear2d upsample_bicubic2d
        upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """),
}
# The sizes or the library at hand decide which parts these use.
_UNCERTAIN = _names("""
    einsum tensordot inner bilinear _trilinear lstm gru rnn_tanh rnn_relu lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell linalg_matmul matrix_power linalg_matrix_power linalg_pinv
    affine_grid_generator _transformer_encoder_layer_fwd _euclidean_dist
""")


def autocast_of(
    target: object, device: str, dtype: DType | None, args: Sequence[object] = ()
) -> Autocast | None:
    """None if the region leaves this operator alone. Only `pad` depends on its `args`."""
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if device not in _KEYS:
        return Autocast(None)
    name = target._schema.name.removeprefix("aten::")
    if torch._C._dispatch_has_kernel_for_dispatch_key(target.name(), _KEYS[device]):
        if target.namespace != "aten":
            return Autocast(None)
        if name in _LOWERED or name in _WIDEST[device]:
            return Autocast(dtype, widest=name not in _LOWERED)
        return Autocast(FLOAT32)
    if target._schema.is_mutable:
        return None
    if name in _PARTS_LOWERED[device]:
        return Autocast(dtype)
    if name in _PARTS_SINGLE[device]:
        return Autocast(FLOAT32)
    if (name, device) == ("pad", "cpu"):
        return _of_padding(args)
    uncertain = name in _UNCERTAIN or (name, device) == ("sum_to_size", "cuda")
    return Autocast(None) if uncertain else None


def _of_padding(args: Sequence[object]) -> Autocast | None:
    """A CPU replicates in single precision, and so it reflects too, up to two axes."""
    match args:
        case [_, _] | [_, _, "constant" | "circular", *_]:
            return None
        case [_, _, "replicate", *_]:
            return Autocast(FLOAT32)
        case [_, [*amounts], "reflect", *_]:
            return Autocast(FLOAT32) if len(amounts) <= 4 else None
    return Autocast(None)
