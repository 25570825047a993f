"""`AutogradMode`: lets torch's own autograd run on symbolic tensors, and undoes what it leaves.

Such a run is recorded above autograd, so composite operators arrive as the parts that they call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.fx.node import Argument
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_pre_hook

from symshape.engine.ir import map_arguments
from symshape.engine.ir.registry import expand_names
from symshape.frontends.tracing.introspection.patches import patched, replaced
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.intercepting.functions import (
    BYPASSING_AUTOGRAD,
    DIFFERENTIATING,
    Function,
    FunctionMode,
)
from symshape.frontends.tracing.torch.intercepting.operators import Recorder
from symshape.frontends.tracing.torch.internals import Args, Kwargs
from symshape.frontends.tracing.torch.modules import ModuleTracker
from symshape.frontends.tracing.torch.training.recurrent import RECURRENT_LAYERS
from symshape.frontends.tracing.torch.training.resampling import symbolic_resampling
from symshape.frontends.tracing.torch.values.tensors import SymbolicTensor

# For a tensor subclass, as ours is, autograd computes these gradients in another way. Each has the
# bytes that the usual way takes for one element of the input: masks, indices and copies.
_OTHER_WAYS: dict[str, Callable[[Tensor], int]] = {
    **dict.fromkeys(("MaxBackward1", "MinBackward1"), lambda x: 12),
    **dict.fromkeys(("MedianBackward0", "NanmedianBackward0"), lambda x: 12),
    **dict.fromkeys(("ProdBackward0", "ProdBackward1"), lambda x: 8 * x.dim() + 6 * x.itemsize),
    "MaskedFillBackward1": lambda x: 17 + x.itemsize,
}
_WITH_OTHER_WAYS = [
    getattr(owner, name)
    for name in expand_names("max min median nanmedian prod masked_fill masked_fill_")
    for owner in (torch, Tensor)
    if hasattr(owner, name)
]
# These have a handler, and autocast must see their weights too.
_AUTOCAST_LAYERS = {*RECURRENT_LAYERS, functional.scaled_dot_product_attention}


class _SavedTensor(NamedTuple):
    """A real tensor, as it was before the run."""

    tensor: Tensor
    grad: Tensor | None
    requires_grad: bool


class AutogradMode(FunctionMode):
    """During the run, real tensors start without a gradient, and are given symbolic ones."""

    def __init__(self, recorder: Recorder, modules: ModuleTracker) -> None:
        super().__init__(recorder)
        self._modules = modules
        self._leaves: dict[int, _SavedTensor] = {}
        self._trained: dict[int, Tensor] = {}
        self._optimizers: list[torch.optim.Optimizer] = []

    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        if self.gpu.is_needed(func, args, kwargs):
            return self.gpu.call(self._call, func, args, kwargs or {})
        return self._call(func, args, kwargs or {})

    def _call(self, func: Function, args: Args, kwargs: Kwargs) -> object:
        is_cast = torch.is_autocast_enabled(self._device) and SymbolicTensor in map(type, args)
        if is_cast and (func in _AUTOCAST_LAYERS or func not in self.handlers):
            args, kwargs = map_arguments((args, kwargs), _off_meta)
        if (
            func is functional.linear
            and internals.is_transforming()
            and args
            and args[0].dim() == 3
        ):
            # `torch.func` has a version of its own, which would fix the sizes to flatten them.
            x, *others = args
            return func(x.flatten(0, 1), *others, **kwargs).unflatten(0, x.shape[:2])
        return super()._call(func, args, kwargs)

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        """Turn gradients on. On exit, restore the real tensors and the optimizers that ran."""
        thread = threading.get_ident()

        def before_step(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
            if threading.get_ident() == thread:
                self._modules.snapshot.keep(optimizer.state)
                self._optimizers.append(optimizer)

        def with_this_mode(run_backward: Function) -> Function:
            """Hooks and checkpoints run the user's code inside the backward pass."""

            def run(*args: Argument, **kwargs: Argument) -> object:
                with self:
                    return run_backward(*args, **kwargs)

            return run

        try:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autograd.set_multithreading_enabled(False),
                internals.replaying_views(),
                internals.checkpoints_on_any_device(),
                patched(symbolic_resampling()),
                internals.versions_preserved(self._modules.weights),
                register_optimizer_step_pre_hook(before_step),
                replaced(torch.autograd, internals.RUN_BACKWARD, with_this_mode),
            ):
                yield
        finally:
            for tensor, grad, requires_grad in self._leaves.values():
                tensor.grad = None
                tensor.requires_grad_(requires_grad).grad = grad

    def trained(self) -> list[Tensor]:
        """The real tensors that have been given a gradient."""
        return [*self._trained.values()]

    def optimizer_state(self) -> list[Tensor]:
        states = [[*optimizer.state.values()] for optimizer in self._optimizers]
        return [leaf for leaf in internals.tree_leaves(states) if isinstance(leaf, Tensor)]

    def _save(self, tensor: Tensor) -> None:
        if type(tensor) is not SymbolicTensor and id(tensor) not in self._leaves and tensor.is_leaf:
            self._leaves[id(tensor)] = _SavedTensor(tensor, tensor.grad, tensor.requires_grad)
            tensor.grad = None

    def _on_leaf(self, func: Function, tensor: Tensor, *args: object, **kwargs: object) -> object:
        self._save(tensor)
        return func(tensor, *args, **kwargs)

    def _run_backward(self, func: Function, *args: Argument, **kwargs: Argument) -> object:
        reals = [x for x in (*self._modules.weights, *self._tensors.reals()) if x.requires_grad]
        for real in reals:
            if not (real.is_leaf or self._tensors.memory(real).owned):
                self._path.refuse(
                    "the code uses a tensor that was computed with gradients before the trace; "
                    "compute it inside the traced function, or detach it"
                )
            self._save(real)
        result = func(*args, **kwargs)
        asked = internals.tree_leaves((args[1:2], kwargs.get("inputs")))
        self._trained |= {id(x): x for x in reals if x.is_leaf and x.grad is not None}
        self._trained |= {id(x): x for x in asked if id(x) in self._leaves}
        return result

    def _view(self, func: Function, *args: Argument, **kwargs: Argument) -> object:
        """Only Python's views are checked. Torch's C++ tests the strides before it takes one."""
        result = func(*args, **kwargs)
        if type(result) is SymbolicTensor:
            self._tensors.strides.check_maker_of(result.operand.name)
        return result

    def _copied(self, func: Function, tensor: Tensor, **kwargs: Argument) -> object:
        """Torch's `contiguous` would skip a copy that only the typical sizes can do without."""
        layout = kwargs.get("memory_format", torch.contiguous_format)
        result = func(tensor, **kwargs)
        if result is tensor and type(tensor) is SymbolicTensor:
            name = self._tensors.operand(tensor).name
            if not self._tensors.strides.is_always_contiguous(name, str(layout)):
                return tensor.clone(memory_format=layout)
        return result

    def _with_workspace(self, func: Function, /, *args: Argument, **kwargs: Argument) -> object:
        """Allocate, in the backward pass, what a real run's way to the gradient would take."""
        result = func(*args, **kwargs)
        node = result.grad_fn if type(result) is SymbolicTensor else None
        if node is not None and node.name() in _OTHER_WAYS:
            x = result if "Fill" in node.name() else args[0] if args else kwargs["input"]
            shape = (*x.shape, _OTHER_WAYS[node.name()](x))

            def allocate(*gradients: object) -> None:
                torch.empty(shape, dtype=torch.uint8)

            node.register_hook(allocate)
        return result

    def _attention(self, func: Function, /, *args: Argument, **kwargs: Argument) -> object:
        """The default scale divides by the head size, which only Python's floats refuse for 0."""
        if SymbolicTensor in map(type, (*args, *kwargs.values())) and kwargs.get("scale") is None:
            kwargs["scale"] = 1.0  # The result has no elements that it could change.
        return func(*args, **kwargs)

    def _bags(self, func: Function, *args: Argument, **kwargs: Argument) -> object:
        """The tensors that its kernel saves for the backward pass have no known shapes."""
        result = func(*args, **kwargs)
        if result.requires_grad:
            self._path.refuse("gradients are not followed through embedding_bag")
        return result

    def _layers(self, func: Function, *args: Argument, **kwargs: Argument) -> Sequence[Tensor]:
        if args[0].dim() != 3:
            self._path.refuse("gradients are not followed through a packed sequence")
        return RECURRENT_LAYERS[func](*args, **kwargs)

    handlers: ClassVar[Mapping[Function, Function]] = {
        **{f: method for f, method in FunctionMode.handlers.items() if f not in BYPASSING_AUTOGRAD},
        **dict.fromkeys((Tensor.requires_grad_, Tensor.requires_grad.__set__), _on_leaf),
        **dict.fromkeys((Tensor.grad.__get__, Tensor.grad.__set__), _on_leaf),
        **dict.fromkeys(DIFFERENTIATING, _run_backward),
        **dict.fromkeys((Tensor.view, Tensor.view_as), _view),
        **dict.fromkeys(RECURRENT_LAYERS, _layers),
        **dict.fromkeys(_WITH_OTHER_WAYS, _with_workspace),
        Tensor.contiguous: _copied,
        functional.scaled_dot_product_attention: _attention,
        functional.embedding_bag: _bags,
    }


def _off_meta(argument: object) -> object:
    """Autocast skips tensors on `meta`, so such a weight is replaced by a symbolic view of it."""
    is_on_meta = isinstance(argument, Tensor) and argument.is_meta
    return torch.ops.aten.alias(argument) if is_on_meta else argument
