"""`training_undone`: runs a real training step, for `verify`, without training anything."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.internals import Args, Kwargs, tensors_in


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
