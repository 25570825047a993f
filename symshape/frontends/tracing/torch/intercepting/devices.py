"""`MissingGpu`: lets code that moves tensors to a GPU run on a machine that has none."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.internals import Args, Kwargs

Function = Callable[..., object]

_QUERIES: dict[Function, Callable[[torch.device], object]] = {
    Tensor.device.__get__: lambda gpu: gpu,
    Tensor.is_cuda.__get__: lambda gpu: True,
    Tensor.is_cpu.__get__: lambda gpu: False,
    Tensor.get_device: lambda gpu: gpu.index,
}
MOVING = frozenset({Tensor.to, Tensor.cuda, Tensor.cpu})


class MissingGpu:
    """Keeps every tensor on the `real` device, and remembers which are meant to be on a GPU.

    A result is on the GPU that the call names, or else on that of one of its arguments.
    """

    def __init__(self, real: torch.device) -> None:
        self._real, self.is_used = real, False

    @cached_property
    def _gpus(self) -> WeakIdKeyDictionary:
        return WeakIdKeyDictionary()

    def is_needed(self, func: Function, args: Args, kwargs: Kwargs | None) -> bool:
        """Whether a call must go through `call`."""
        if self.is_used or not (func in MOVING or (kwargs and "device" in kwargs)):
            return self.is_used
        named = _named_device(func, args, kwargs or {})
        self.is_used = named is not None and named.type == "cuda" and not torch.cuda.is_available()
        return self.is_used

    def call(
        self,
        run: Callable[[Function, Args, Kwargs], object],
        func: Function,
        args: Args,
        kwargs: Kwargs,
    ) -> object:
        """Have `run` make the call, with the real device in place of a GPU."""
        gpus = [self._gpus.get(tensor) for tensor in internals.tensors_in((args, kwargs))]
        source = next(filter(None, gpus), None)
        if source is not None and func in _QUERIES:
            return _QUERIES[func](source)
        named = _named_device(func, args, kwargs)
        target = source if named is None else named if named.type == "cuda" else None
        if func is Tensor.to and args[1:] and isinstance(args[1], Tensor):
            target = gpus[1]
        if func in MOVING and (target or source):
            is_copied = {"copy": True} if target != gpus[0] else {}
            func, args, kwargs = (
                Tensor.to,
                args[:1],
                {**_options_of_move(args, kwargs), **is_copied},
            )
        elif named is not None and target is not None:
            kwargs = {**kwargs, "device": self._real}
        result = run(func, args, kwargs)
        if target is not None:
            given = {*map(id, internals.tensors_in((args, kwargs)))}
            made = [x for x in internals.tensors_in(result) if id(x) not in given]
            for tensor in args[:1] if func == Tensor.data.__set__ else made:
                self._gpus[tensor] = target
                if "device" in vars(tensor):  # A symbolic tensor holds its own.
                    vars(tensor)["device"] = target
        return result


def _named_device(func: Function, args: Args, kwargs: Kwargs) -> torch.device | None:
    """The device that a call asks for. A GPU has an index."""
    named = kwargs.get("device", args[1] if func in MOVING and args[1:] else None)
    if func is Tensor.cpu or (func is Tensor.cuda and named is None):
        named = "cpu" if func is Tensor.cpu else 0
    if type(named) is int:
        return torch.device("cuda", named)
    if not isinstance(named, str | torch.device):
        return None
    device = torch.device(named)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _options_of_move(args: Args, kwargs: Kwargs) -> Kwargs:
    """The arguments of `to`, `cuda` or `cpu` other than the device, as keywords of `to`."""
    options = {name: kwargs[name] for name in ("dtype", "copy", "memory_format") if name in kwargs}
    for argument in args[1:]:
        if isinstance(argument, torch.dtype | Tensor):
            options["dtype"] = getattr(argument, "dtype", argument)
    return options
