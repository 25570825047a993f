"""`Modules`: the submodules that a run calls, by name, each put back as it was afterwards."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from symshape.frontends.tracing.running import internals
from symshape.frontends.tracing.running.state import Snapshot
from symshape.frontends.tracing.structures import Traced, referred_to


class Modules:
    """Names the modules that the traced code is, belongs to, refers to, or just happens to call."""

    def __init__(self, function: Traced) -> None:
        self.weights: list[torch.Tensor] = []  # parameters and buffers
        self.weight_names: dict[int, str] = {}
        self.device = torch.device("cpu")  # that of the weights, unless they are on `meta`
        self.snapshot = Snapshot()
        self._names: dict[int, tuple[str, nn.Module]] = {}
        self._helpers: set[int] = set()  # no layers, such as a loss that is made on the spot
        self._running: list[tuple[str, nn.Module]] = []
        for name, value in referred_to(function).items():
            if isinstance(value, nn.Module):
                self._add(name, value)
            elif name == "":
                self.snapshot.keep(getattr(value, "__dict__", None))

    def code(self) -> set[object]:
        """The classes of the modules that are known so far, and their `forward` functions."""
        classes = {type(module) for _, module in self._names.values()}
        return {*classes, *(kind.forward for kind in classes)}

    def _add(self, name: str, module: nn.Module) -> None:
        if id(module) in self._names:
            return
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"{name or 'the module'} is TorchScript; trace the Python module")
        self._names[id(module)] = name, module
        self.snapshot.keep(vars(module))
        prefix = f"{name}." if name else ""
        for key, weight in internals.weights_of(module).items():
            if nn.parameter.is_lazy(weight):
                raise ValueError(
                    f"{prefix}{key} is lazy, and a trace would fix its shape for good; "
                    "call the module once before tracing it"
                )
            if weight is not None and id(weight) not in self.weight_names:
                self.weights.append(weight)
                self.weight_names[id(weight)] = prefix + key
                if not (weight.is_cpu or weight.is_meta):
                    self.device = weight.device
        for key, child in internals.children_of(module).items():
            if child is not None:
                self._add(prefix + key, child)

    def _meet(self, module: nn.Module) -> None:
        """A module that is called but is nobody's submodule goes by the name of its class."""
        caller = self._running[-1][0] if self._running else ""
        with internals.unobserved():
            self._add(f"{caller}.{type(module).__name__}".lstrip("."), module)
        if self._running and not any(True for _ in module.parameters()):
            self._helpers.update(map(id, module.modules()))

    @contextmanager
    def watched(
        self, entered: Callable[[str], None], left: Callable[[str, nn.Module, object], None]
    ) -> Iterator[None]:
        """Tell of each call that this thread makes, and of its result."""
        thread, hooked, handles = threading.get_ident(), set[int](), ExitStack()

        def before(module: nn.Module, args: object) -> None:
            if threading.get_ident() != thread:
                return
            if id(module) not in self._names:
                self._meet(module)
            if id(module) not in self._helpers:
                self._running.append(self._names[id(module)])
                entered(self._running[-1][0])
            # Its own hooks run after the global ones, and may replace its result.
            if id(module) not in hooked and internals.has_forward_hooks(module):
                hooked.add(id(module))
                handles.enter_context(module.register_forward_hook(after_all))

        def after(module: nn.Module, args: object, output: object) -> None:
            if id(module) not in hooked:
                after_all(module, args, output)

        def after_all(module: nn.Module, args: object, output: object) -> None:
            if threading.get_ident() != thread or id(module) in self._helpers:
                return
            # A call that raised, and whose caller went on, is still on the stack.
            while self._running:
                name, running = self._running.pop()
                left(name, running, output if running is module else None)
                if running is module:
                    break

        try:
            with handles:
                handles.enter_context(register_module_forward_pre_hook(before))
                handles.enter_context(register_module_forward_hook(after))
                yield
        finally:
            self.snapshot.restore()
