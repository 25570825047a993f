"""`FunctionMode`: handles torch functions that would fix a size or read data before dispatch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.node import Argument
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from symshape.algebra import Variable, variables_of
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.intercepting.devices import MOVING, MissingGpu
from symshape.frontends.tracing.torch.intercepting.operators import Recorder
from symshape.frontends.tracing.torch.internals import Args, Kwargs
from symshape.frontends.tracing.torch.values.numbers import (
    SYMBOLIC_NUMBERS,
    SymbolicFloat,
    SymbolicInt,
)
from symshape.frontends.tracing.torch.values.tensors import SymbolicTensor

aten = torch.ops.aten
Function = Callable[..., Argument]

# The schemas of these functions say `int` rather than `SymInt`, so torch's argument parser would
# fix any size that is passed to them.
_TAKING_PLAIN_INTS: dict[Function, OpOverload] = {
    Tensor.unfold: aten.unfold.default,
    functional.one_hot: aten.one_hot.default,
    internals.pad_packed_sequence: aten._pad_packed_sequence.default,
    **{
        getattr(torch, name): getattr(aten, name).default
        for name in ("linspace", "logspace", "tril_indices", "triu_indices")
    },
    **{
        getattr(owner, name): getattr(aten, name).default
        for owner in (torch, Tensor)
        for name in ("diagonal", "diag_embed", "histc")
    },
    torch.hann_window: aten.hann_window.default,
    torch.hamming_window: aten.hamming_window.default,
    torch.fft.fftfreq: aten.fft_fftfreq.default,
    torch.fft.rfftfreq: aten.fft_rfftfreq.default,
    **{
        getattr(functional, name): getattr(aten, name).default
        for kind in ("avg", "max")
        for name in (f"{kind}_pool1d", f"{kind}_pool2d", f"{kind}_pool3d")
    },
    functional.adaptive_avg_pool1d: aten.adaptive_avg_pool1d.default,
}
DIFFERENTIATING = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
# `FunctionMode` records these directly, so autograd does not see them.
BYPASSING_AUTOGRAD = (Tensor.contiguous, *_TAKING_PLAIN_INTS)
TAKES_GRADIENTS = "the code takes gradients; pass grad=True to symshape.trace"


class FunctionMode(TorchFunctionMode):
    """Intercepts this thread's calls of torch functions, which also turns off fused fast paths."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._tensors, self._path = recorder, recorder.tensors, recorder.path
        self._device = recorder.tensors.device.type
        self.static_dims: set[Variable] = set()  # dims that `torch.export` would fix
        self.gpu = MissingGpu(recorder.tensors.device)
        self._batches: dict[str, object] = {}  # by the name of a packed sequence's `batch_sizes`

    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        is_cast = internals.is_any_autocast_on() and torch.is_autocast_enabled(self._device)
        self._recorder.autocast = torch.get_autocast_dtype(self._device) if is_cast else None
        gpu = self.gpu
        if (kwargs or gpu.is_used or func in MOVING) and gpu.is_needed(func, args, kwargs):
            return self.gpu.call(self._call, func, args, kwargs or {})
        if func in self.handlers:
            return self._call(func, args, kwargs or {})
        return func(*args, **kwargs) if kwargs else func(*args)

    def _call(self, func: Function, args: Args, kwargs: Kwargs) -> object:
        if func in self.handlers:
            return self.handlers[func](self, func, *args, **kwargs)
        return func(*args, **kwargs)

    def _note_static(self, data: object) -> bool:
        """Add the dims in nested lists to `static_dims`. Return whether there were any."""
        if isinstance(data, list | tuple):
            return sum(map(self._note_static, data)) > 0
        if isinstance(data, SYMBOLIC_NUMBERS):
            self.static_dims |= variables_of(internals.formula_of(data))
        return isinstance(data, SYMBOLIC_NUMBERS)

    def _call_operator(self, func: Function, /, *args: Argument, **kwargs: Argument) -> object:
        """Record the operator directly, bypassing torch's argument parser."""
        if not args or not self._note_static([args, [*kwargs.values()]]):
            return func(*args, **kwargs)
        kwargs.pop("return_indices", None)  # If it is true, torch calls a different function.
        given = {name: value for name, value in kwargs.items() if value is not None}
        return self._recorder.apply(_TAKING_PLAIN_INTS[func], args, given)

    def _recurrent(
        self, func: Function, sequence: Tensor, /, *args: Argument, **kwargs: Argument
    ) -> object:
        """`torch.export` unrolls a recurrent layer, which fixes the length of the sequence."""
        if sequence.dim() == 3:
            batch_first = kwargs.get("batch_first", args[-1])
            self._note_static(sequence.shape[1 if batch_first else 0])
        return func(sequence, *args, **kwargs)

    def _einsum(self, func: Function, equation: str, *operands: Argument) -> object:
        """For three operands or more, torch has `opt_einsum` choose an order from the sizes."""
        tensors = internals.tree_leaves(operands)
        if len(tensors) < 3 or not any(SymbolicInt in map(type, x.shape) for x in tensors):
            return func(equation, *operands)
        if torch.backends.opt_einsum.enabled:
            self._path.note("FLOPs and memory are for multiplying from left to right", "note")
        return aten.einsum.default(equation, tensors)

    def _pack(self, func: Function, padded: Tensor, lengths: Tensor, batch_first: bool) -> object:
        """Remember the first of the batch sizes, which recurrent layers read as the whole batch."""
        data, batch_sizes = func(padded, lengths, batch_first)
        self._batches[self._tensors.operand(batch_sizes).name] = lengths.shape[0]
        return data, batch_sizes

    def _from_data(self, func: Function, /, *args: Argument, **kwargs: Argument) -> object:
        """Build a tensor such as `torch.tensor([height, width])`, keeping its elements symbolic."""
        data = kwargs.get("data", args[func is Tensor.new_tensor :][0] if args else None)
        leaves = internals.tree_leaves(data)
        has_tensor = any(type(leaf) is SymbolicTensor for leaf in leaves)
        if not (self._note_static(data) or has_tensor) or type(data) is SymbolicTensor:
            return func(*args, **kwargs)
        dtype = kwargs.get("dtype") or (args[0].dtype if func is Tensor.new_tensor else None)
        if dtype is None:
            with internals.unobserved():
                dtype = torch.tensor([_sample(leaf) for leaf in leaves]).dtype
            formulas = [
                internals.formula_of(leaf) for leaf in leaves if type(leaf) is SymbolicFloat
            ]
            if self._recorder.numbers.from_numpy.intersection(formulas):
                self._path.note(f"a float from NumPy would make float64, not {dtype}; give a dtype")

        def build(item: Argument) -> object:
            if isinstance(item, list | tuple):
                return torch.stack([*map(build, item)])
            if isinstance(item, Tensor):
                return item.reshape(()).to(dtype)
            return self._recorder.apply(aten.scalar_tensor.default, (item,), {"dtype": dtype})

        return build(data)

    def _index(self, func: Function, tensor: Tensor, index: object, *value: object) -> object:
        """Rewrite the parts of an index whose values torch would fix."""
        if self._batches and type(index) is int and index == 0 and not value:
            batch = self._batches.get(self._tensors.operand(tensor).name)
            if batch is not None:
                return self._from_data(torch.tensor, batch)
        items = index if type(index) is tuple else (index,)
        if SymbolicInt in map(type, items):
            tensor, index = _selected(tensor, items)
        if type(index) is tuple:
            return func(tensor, tuple(map(self._index_item, index)), *value)
        return func(tensor, self._index_item(index), *value)

    def _index_item(self, item: object) -> object:
        """Turn tensors among a slice's bounds into numbers, and a list of sizes into a tensor."""
        if type(item) is slice:
            ends = (item.start, item.stop, item.step)
            return slice(*[end.item() if type(end) is SymbolicTensor else end for end in ends])
        if type(item) is list and {*map(type, item)} - {int} == {SymbolicInt}:
            return self._from_data(torch.tensor, item)
        return item

    def _read(self, func: Function, tensor: Tensor, *args: object, **kwargs: object) -> object:
        """Read a tensor's real elements if they are valid, and else its symbolic ones."""
        if self._tensors.memory(tensor).readable:
            if func in (Tensor.numpy, Tensor.__array__):
                self._tensors.memory(tensor).share_with_numpy()
            with internals.unobserved():
                return func(tensor, *args, **kwargs)
        symbolic = self._tensors.symbolic(self._tensors.operand(tensor))
        return getattr(symbolic, func.__name__)(*args, **kwargs)

    def _show(self, func: Function, tensor: Tensor, *args: object, **kwargs: object) -> object:
        return self._read(func, tensor, *args)

    def _ignore(self, func: Function, tensor: Tensor, *args: object, **kwargs: object) -> object:
        if type(tensor) is SymbolicTensor:
            return func(tensor, *args, **kwargs)
        return tensor if func is Tensor.requires_grad_ else None

    def _differentiate(self, func: Function, *args: object, **kwargs: object) -> None:
        self._path.refuse(TAKES_GRADIENTS)

    def _contiguous(self, func: Function, tensor: Tensor, **kwargs: Argument) -> object:
        """Torch's binding would skip the operator if the tensor is contiguous at typical sizes."""
        if type(tensor) is not SymbolicTensor:
            return func(tensor, **kwargs)
        is_default = kwargs.get("memory_format", torch.contiguous_format) == torch.contiguous_format
        if is_default and self._tensors.strides.is_plain(self._tensors.operand(tensor).name):
            return tensor
        return self._recorder.apply(aten.contiguous.default, (tensor,), kwargs)

    def _device_of(self, func: Function, tensor: Tensor) -> object:
        """Report a real device for weights on `meta`, so that the code takes its usual path."""
        return self._tensors.device if tensor.is_meta else func(tensor)

    def _set_data(self, func: Function, tensor: Tensor, value: Tensor) -> None:
        new = self._tensors.operand(value)
        if type(tensor) is SymbolicTensor:
            self._tensors.replace_with(tensor, self._tensors.symbolic(new))
            return
        old = self._tensors.operand(tensor)
        if (old.type.dims, old.type.dtype) != (new.type.dims, new.type.dtype):
            self._path.refuse("the code changes a weight's shape or dtype in place")
        self._tensors.rebind(tensor, self._tensors.operand(self._tensors.symbolic(new).clone()))

    # For each function of torch that needs one, the method that stands in for it.
    handlers: ClassVar[Mapping[Function, Function]] = {
        **dict.fromkeys((torch.tensor, torch.as_tensor, Tensor.new_tensor), _from_data),
        **dict.fromkeys((Tensor.__getitem__, Tensor.__setitem__), _index),
        **dict.fromkeys((Tensor.tolist, Tensor.numpy, Tensor.__array__), _read),
        **dict.fromkeys((Tensor.__repr__, Tensor.__format__), _show),
        **dict.fromkeys((Tensor.requires_grad_, Tensor.requires_grad.__set__), _ignore),
        **dict.fromkeys(DIFFERENTIATING, _differentiate),
        **dict.fromkeys(_TAKING_PLAIN_INTS, _call_operator),
        **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), _recurrent),
        internals.pack_padded_sequence: _pack,
        Tensor.contiguous: _contiguous,
        internals.is_all_true: lambda self, func, input: True,
        torch.einsum: _einsum,
        torch.numel: lambda self, func, input: input.numel(),
        Tensor.device.__get__: _device_of,
        Tensor.is_meta.__get__: lambda self, func, tensor: False,
        Tensor.data.__set__: _set_data,
    }


def _selected(tensor: Tensor, items: Sequence[Argument]) -> tuple[Tensor, tuple[object, ...]]:
    """Apply the symbolic integers of an index, and return what is left of the index.

    Torch too applies integers first, wherever they stand among tensors.
    """
    widths = [*map(_axes_indexed_by, items)]
    rest = max(tensor.dim() - sum(widths), 0)
    widths = [rest if item is ... else width for item, width in zip(items, widths, strict=True)]
    for position, item in reversed([*enumerate(items)]):
        if type(item) is SymbolicInt:
            tensor = tensor.select(sum(widths[:position]), item)
    return tensor, tuple(item for item in items if type(item) is not SymbolicInt)


def _axes_indexed_by(item: Argument) -> int:
    """A mask spans as many axes as it has."""
    if item is None or item is ... or type(item) is bool:
        return 0
    if isinstance(item, Tensor):
        return item.dim() if item.dtype in (torch.bool, torch.uint8) else 1
    is_array = isinstance(item, list | tuple | np.ndarray)
    if is_array and all(map(_is_mask, internals.tree_leaves(item) or [0])):
        return np.ndim(item)
    return 1


def _is_mask(leaf: object) -> bool:
    return type(leaf) is bool or getattr(leaf, "dtype", None) in (np.bool_, np.uint8)


def _sample(leaf: Argument) -> object:
    """A constant from which `torch.tensor` infers the same dtype."""
    if isinstance(leaf, Tensor):
        return torch.zeros((), dtype=leaf.dtype)
    kinds = zip(SYMBOLIC_NUMBERS, (0, 0.0, False), strict=True)
    return next((sample for kind, sample in kinds if isinstance(leaf, kind)), leaf)
