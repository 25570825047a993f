"""`FunctionMode`: handles torch functions that would fix a size or read data before dispatch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import ClassVar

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
from symshape.frontends.tracing.torch.values.numbers import SYMBOLIC_NUMBERS, SymbolicFloat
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
        """Convert tensors in slice bounds to symbolic numbers, which torch does not fix."""
        if self._batches and type(index) is int and index == 0 and not value:
            batch = self._batches.get(self._tensors.operand(tensor).name)
            if batch is not None:
                return self._from_data(torch.tensor, batch)
        if type(index) is tuple:
            return func(tensor, tuple(map(_with_numeric_bounds, index)), *value)
        return func(tensor, _with_numeric_bounds(index), *value)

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
        torch.numel: lambda self, func, input: input.numel(),
        Tensor.device.__get__: _device_of,
        Tensor.is_meta.__get__: lambda self, func, tensor: False,
        Tensor.data.__set__: _set_data,
    }


def _with_numeric_bounds(index: object) -> object:
    if type(index) is not slice:
        return index
    ends = (index.start, index.stop, index.step)
    return slice(*[end.item() if type(end) is SymbolicTensor else end for end in ends])


def _sample(leaf: Argument) -> object:
    """A constant from which `torch.tensor` infers the same dtype."""
    if isinstance(leaf, Tensor):
        return torch.zeros((), dtype=leaf.dtype)
    kinds = zip(SYMBOLIC_NUMBERS, (0, 0.0, False), strict=True)
    return next((sample for kind, sample in kinds if isinstance(leaf, kind)), leaf)
