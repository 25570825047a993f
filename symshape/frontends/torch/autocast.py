"""What `torch.autocast` does to an operator's inputs. Export keeps the region, not the casts."""

from __future__ import annotations

import torch

from symshape.engine.ir.types import DType
from symshape.ops.aten.dtypes import FLOAT32
from symshape.ops.aten.kernels import Autocast

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_LOWERED = """
    conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution
    _convolution mm bmm mv addmm addmv addr addbmm baddbmm matmul linear einsum linalg_vecdot prelu
    scaled_dot_product_attention _scaled_dot_product_flash_attention lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell
""".split()  # noqa: SIM905
_PROMOTING = "cat stack index_copy addcdiv addcmul atan2 cross index_put scatter_add".split()  # noqa: SIM905
# These call operators that are cast, or not, as the sizes and the device have it.
_UNCERTAIN = """
    einsum tensordot inner bilinear dot vdot grid_sampler lstm gru rnn_tanh rnn_relu lstm_cell
    gru_cell rnn_tanh_cell rnn_relu_cell linalg_matmul cdist cosine_similarity pad det linalg_det
    adaptive_avg_pool3d cross_entropy_loss nll_loss_nd linalg_norm matrix_power linalg_matrix_power
""".split()  # noqa: SIM905


def autocast_of(target: object, device: str, dtype: DType | None) -> Autocast | None:
    """None if the region leaves this operator alone."""
    if not isinstance(target, torch._ops.OpOverload):
        return None
    name = target._schema.name.removeprefix("aten::")
    if device not in _KEYS:
        return Autocast(None)
    if not torch._C._dispatch_has_kernel_for_dispatch_key(target.name(), _KEYS[device]):
        return Autocast(None) if name in _UNCERTAIN else None
    if name in _LOWERED:
        return Autocast(dtype)
    if name in _PROMOTING:
        return Autocast(dtype, widest=True)
    certain = target.namespace == "aten" and (device == "cpu" or name not in _UNCERTAIN)
    return Autocast(FLOAT32 if certain else None)
