"""Keeps a real run, as for `verify`, from changing weights, gradients and the random state."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from symshape.frontends.torch.schemas import operator_info
from symshape.frontends.tracing.introspection.patches import Function, patched
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.internals import Args, Kwargs, tensors_in

_MAX_COPIED_ELEMENTS = 1 << 20  # Copying all larger parameters could double a model's memory.


@contextmanager
def own_random_state(device: torch.device) -> Iterator[None]:
    """Make this thread draw from a generator of its own, and ignore `manual_seed`.

    Restoring torch's generator afterwards would make other threads repeat their numbers.
    """
    generator = torch.Generator("cpu" if device.type == "meta" else device)

    def draw(func: OpOverload, args: Args, kwargs: Kwargs) -> object:
        if _lacks_generator(func, args, kwargs):
            tensors = tensors_in(args)
            place = kwargs.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
            if place.type == generator.device.type:
                return func.overloadpacket(*args, **{**kwargs, "generator": generator})
        return func(*args, **kwargs)

    def ignore_seed(original: Function) -> Function:
        return lambda seed: generator

    with (
        patched((owner, "manual_seed", ignore_seed) for owner in (torch, torch.random)),
        internals.DispatchMode(draw),
    ):
        yield


def _lacks_generator(func: OpOverload, args: Args, kwargs: Kwargs) -> bool:
    """Whether a call draws from torch's generator, although its operator accepts another."""
    if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
        return False
    if any(isinstance(argument, torch.Generator) for argument in (*args, *kwargs.values())):
        return False
    packet = func.overloadpacket
    return any("generator" in str(getattr(packet, name)._schema) for name in packet.overloads())


@contextmanager
def weights_restored(weights: Sequence[Tensor]) -> Iterator[None]:
    """Restore the weights afterwards. A large parameter is saved only before a write."""
    originals = [(weight, weight.data) for weight in weights]
    saved: list[tuple[Tensor, Tensor]] = []
    unsaved: dict[int, list[Tensor]] = {}  # by the address of their storage
    for weight, data in originals:
        is_large = isinstance(weight, nn.Parameter) and data.numel() > _MAX_COPIED_ELEMENTS
        if is_large and (address := _address(data)):
            unsaved.setdefault(address, []).append(data)
        elif not data.is_meta:
            saved.append((data, data.clone()))

    def save_targets(func: OpOverload, args: Args, kwargs: Kwargs) -> object:
        operator = operator_info(func).operator
        given = operator.by_name(args, kwargs)
        for target in tensors_in([given.get(name) for name in operator.written]):
            saved.extend((data, data.clone()) for data in unsaved.pop(_address(target), ()))
        return func(*args, **kwargs)

    try:
        with internals.DispatchMode(save_targets) if unsaved else nullcontext():
            yield
    finally:
        for weight, data in originals:
            weight.data = data
        for data, contents in saved:
            if not torch.equal(data, contents):
                data.copy_(contents)


def _address(tensor: Tensor) -> int:
    """That of its storage, or 0 if it has no plain one."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return int(tensor.untyped_storage().data_ptr()) if is_plain else 0


class _SavingLeaves(TorchFunctionMode):
    """Saves the elements and the gradient of each trainable tensor when it is first used."""

    def __init__(self) -> None:
        super().__init__()
        self.saved: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Args = (),
        kwargs: Kwargs | None = None,
    ) -> object:
        for x in tensors_in((args, kwargs)):
            is_trainable = x.requires_grad and x.is_leaf and internals.unwrapped(x) is x
            if is_trainable and id(x) not in self.saved:
                self.saved[id(x)] = x, x.detach().clone(), x.grad
                x.grad = None
        return func(*args, **kwargs or {})


@contextmanager
def training_undone() -> Iterator[None]:
    """Turn gradients on. Optimizers find none, so their state does not change."""
    thread, leaves = threading.get_ident(), _SavingLeaves()

    def before_step(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        if threading.get_ident() == thread:
            optimizer.zero_grad()

    try:
        with torch.enable_grad(), register_optimizer_step_pre_hook(before_step), leaves:
            yield
    finally:
        for tensor, elements, grad in leaves.saved.values():
            tensor.data.copy_(elements)
            tensor.grad = grad
