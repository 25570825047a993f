"""`CallEncoder`: converts a call of a torch operator to an `AtenOp` and its inputs.

The reader of exported programs and the tracer both use it. They differ only in how they represent a
tensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import torch
from torch._ops import OpOverload
from torch.fx.node import Argument, Target

from symshape.engine.ir.registry import Registry, expand_names
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.types import DType
from symshape.frontends.torch.schemas import operator_info
from symshape.ops.aten.calls import AtenOp, Autocast, Operator, Setting
from symshape.ops.aten.decoding import FLOAT32

Input = TypeVar("Input")

_LISTS = (list, tuple)

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


class CallEncoder(Generic[Input]):
    """Encodes calls. Calls with the same operator and constants share one op.

    `as_input` returns the node input that an argument stands for, or None if the argument is a
    constant. For a constant, `as_constant` returns the value that the op stores, and `as_key` a
    hashable value that identifies it. `is_stale` says whether any of the inputs has been written to
    since its elements were inferred.
    """

    def __init__(
        self,
        rules: Registry,
        setting: Setting,
        *,
        as_input: Callable[[Argument], Input | None],
        as_constant: Callable[[Argument], object],
        as_key: Callable[[Argument], object],
        is_stale: Callable[[list[Input]], bool],
    ) -> None:
        self._rules, self._setting, self._is_stale = rules, setting, is_stale
        self._as_input, self._as_constant, self._as_key = as_input, as_constant, as_key
        self._ops: dict[Hashable, AtenOp] = {}
        self._operators: dict[Target, Operator] = {}

    def encode(
        self,
        target: Target,
        args: Sequence[Argument],
        kwargs: Mapping[str, Argument],
        count: int | None,
        autocast: DType | None,
    ) -> tuple[AtenOp, list[Input]]:
        """Return the op and the inputs of a call. This is the hot path of a build and of a trace.

        `count` is the number of results if they form a list. `autocast` is the lower precision
        inside an autocast region.
        """
        inputs: list[Input] = []
        # A dtype compares equal to None, so the key holds its name.
        key: list[object] = [target, count, autocast is None or autocast.name]
        self._digest(args, key, inputs)
        if kwargs:
            key += kwargs
            self._digest(kwargs.values(), key, inputs)
        stale = self._is_stale(inputs)
        op = self._ops.get(whole := (stale, *key))
        if op is None:
            op = self._op(target, args, kwargs, count, autocast, stale)
            self._ops[whole] = op
        return op, inputs

    def _digest(
        self, arguments: Iterable[Argument], key: list[object], inputs: list[Input]
    ) -> None:
        """Append each constant to the op's `key`, and each tensor to the node's `inputs`."""
        for argument in arguments:
            kind = type(argument)
            if kind is int or argument is None:
                key.append(argument)
            elif kind is bool or kind is float:  # They may equal an int, but promote differently.
                key.append((kind, argument))
            elif (found := self._as_input(argument)) is not None:
                inputs.append(found)
                key.append(Slot)
            elif issubclass(kind, _LISTS):
                key.append(list)
                self._digest(argument, key, inputs)
                key.append(tuple)
            else:
                key.append((kind, self._as_key(argument)))

    def _op(
        self,
        target: Target,
        args: Sequence[Argument],
        kwargs: Mapping[str, Argument],
        count: int | None,
        autocast: DType | None,
        stale: bool,
    ) -> AtenOp:
        slots = map(Slot, itertools.count())

        def convert(argument: Argument) -> object:
            if self._as_input(argument) is not None:
                return next(slots)
            if issubclass(type(argument), _LISTS):
                return [*map(convert, argument)]
            if isinstance(argument, OpOverload):
                return self._operator(argument)
            return self._as_constant(argument)

        held = tuple(map(convert, args))
        keywords = {name: convert(argument) for name, argument in kwargs.items()}
        cast = None
        if autocast is not None:
            cast = autocast_of(target, self._setting.device, autocast, () if kwargs else held)
        called = self._operator(target)
        wrapped = [argument for argument in held if isinstance(argument, Operator)]
        lacks_rule = any(part.lacks_rule for part in (called, *wrapped))
        return AtenOp(called, held, keywords, count, self._setting, stale, cast, lacks_rule)

    def _operator(self, target: Target) -> Operator:
        if target not in self._operators:
            self._operators[target] = operator_info(target).resolve(self._rules)
        return self._operators[target]


# Autocast


# Operators that have an autocast kernel cast their floats to the region's lower precision, to the
# widest dtype among them, or else to float32. A test runs each one to check these tables.
_LOWERED = expand_names("""
    conv#d conv_tbc conv_transpose#d convolution _convolution cudnn_convolution
    cudnn_convolution_transpose mm bmm mv addmm _addmm_activation addmv addr addbmm baddbmm matmul
    linear einsum chain_matmul linalg_multi_dot linalg_vecdot prelu scaled_dot_product_attention
    _scaled_dot_product_flash_attention _native_multi_head_attention mkldnn_rnn_layer lstm_cell
    gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell
""")
_WIDEST = {
    "cpu": expand_names("cat stack index_copy"),
    "cuda": expand_names("""
        addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add
    """),
}

# Operators without an autocast kernel may call others that have one, which sets the result's dtype.
_PARTS_LOWERED = {"cpu": expand_names("affine_grid_generator"), "cuda": expand_names("conv#d")}
_PARTS_SINGLE = {
    "cpu": expand_names("nll_loss_nd"),
    "cuda": expand_names("""
        cross_entropy_loss nll_loss_nd linalg_norm pairwise_distance square upsample_nearest#d
        _upsample_nearest_exact#d upsample_linear1d upsample_bilinear2d upsample_bicubic2d
        upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """),
}
# For these, the operators that they call depend on the sizes or on the backend library.
_UNCERTAIN = expand_names("""
    einsum tensordot inner bilinear _trilinear lstm gru rnn_tanh rnn_relu lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell linalg_matmul matrix_power linalg_matrix_power linalg_pinv
    affine_grid_generator _transformer_encoder_layer_fwd _euclidean_dist cov corrcoef
    linalg_multi_dot chain_matmul
""")


def autocast_of(
    target: object, device: str, dtype: DType | None, args: Sequence[object] = ()
) -> Autocast | None:
    """The cast that an autocast region applies to an operator's inputs, or None if there is none.

    Export records the region but not its casts. Only `pad` depends on its `args`.
    """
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
    """On a CPU, replication uses float32, and so does reflection along at most two axes."""
    match args:
        case [_, _] | [_, _, "constant" | "circular", *_]:
            return None
        case [_, _, "replicate", *_]:
            return Autocast(FLOAT32)
        case [_, [*amounts], "reflect", *_]:
            return Autocast(FLOAT32) if len(amounts) <= 4 else None
    return Autocast(None)
