"""`ModuleTracker`: names the submodules that a run calls, and restores their state afterwards."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from operator import is_
from typing import TypeAlias

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from symshape.frontends.tracing.structures import Traceable, is_record, referred_to
from symshape.frontends.tracing.torch import internals

Given: TypeAlias = tuple[object, object]  # the `args` and `kwargs` of a call
# Gets a module's name, the module, its result and, unless it raised, its arguments.
OnReturn: TypeAlias = Callable[[str, nn.Module, object, Given | None], None]
Container: TypeAlias = dict[object, object] | list[object] | set[object] | deque[object]

_MAX_DEPTH = 5  # This reaches a cache object, its list of layers, and their attributes.
_PLAIN = frozenset({int, float, bool, str, type(None), torch.Tensor, torch.nn.Parameter})
_CONTAINERS = frozenset({dict, OrderedDict, list, set})


class ModuleTracker:
    """Finds the modules that the traced function is, is a method of, refers to, or calls."""

    def __init__(self, function: Traceable) -> None:
        self.weights: list[torch.Tensor] = []  # parameters and buffers
        self.weight_names: dict[int, str] = {}
        self.device = torch.device("cpu")  # the weights' device, unless that is `meta`
        self.snapshot = Snapshot()
        self._names: dict[int, tuple[str, nn.Module]] = {}
        # Modules that get no name, such as a loss created in `forward`.
        self._helpers: set[int] = set()
        self._running: list[tuple[str, nn.Module]] = []
        for name, value in referred_to(function).items():
            if isinstance(value, nn.Module):
                self._add(name, value)
            elif name == "":
                self.snapshot.keep(getattr(value, "__dict__", None))

    def has_meta_weights(self) -> bool:
        return any(weight.is_meta for weight in self.weights)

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
            if type(weight) not in _PLAIN and nn.parameter.is_lazy(weight):
                raise ValueError(
                    f"{prefix}{key} is lazy, and tracing would initialise it with a wrong shape; "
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

    def _add_unregistered(self, module: nn.Module) -> None:
        """Add a module that is called but is not a submodule. It is named after its class."""
        caller = self._running[-1][0] if self._running else ""
        with internals.unobserved():
            self._add(f"{caller}.{type(module).__name__}".lstrip("."), module)
        if self._running and not any(True for _ in module.parameters()):
            self._helpers.update(map(id, module.modules()))

    @contextmanager
    def watched(self, on_call: Callable[[str], None], on_return: OnReturn) -> Iterator[None]:
        """Report each module call in this thread and its result. Restore the snapshot on exit."""
        thread, hooked, handles = threading.get_ident(), set[int](), ExitStack()

        def before(module: nn.Module, args: object) -> None:
            if threading.get_ident() != thread:
                return
            if id(module) not in self._names:
                self._add_unregistered(module)
            if id(module) not in self._helpers:
                self._running.append(self._names[id(module)])
                on_call(self._running[-1][0])
            # A module's own hooks run after the global ones and may replace its result, so ours is
            # added after them.
            if id(module) not in hooked and internals.has_forward_hooks(module):
                hooked.add(id(module))
                handles.enter_context(module.register_forward_hook(after_all, with_kwargs=True))

        def after(module: nn.Module, *call: object) -> None:
            """While it is being added or removed, another thread may call it without keywords."""
            if threading.get_ident() == thread and id(module) not in hooked:
                after_all(module, *call)

        def after_all(module: nn.Module, args: object, kwargs: object, output: object) -> None:
            if threading.get_ident() != thread or id(module) in self._helpers:
                return
            # If a call raised and its caller caught the error, that call is still on the stack.
            while self._running:
                name, running = self._running.pop()
                if running is module:
                    on_return(name, module, output, (args, kwargs))
                    break
                on_return(name, running, None, None)

        try:
            with handles:
                handles.enter_context(register_module_forward_pre_hook(before))
                handles.enter_context(internals.global_forward_hook(after))
                yield
        finally:
            self.snapshot.restore()


class Snapshot:
    """Saves and restores the contents of containers, and of the plain objects in them."""

    def __init__(self) -> None:
        self._saved: dict[int, tuple[Container, Container]] = {}
        # These need no copy. Most are a module's tables of hooks.
        self._empty: list[Container] = []

    def keep(self, value: object, depth: int = _MAX_DEPTH) -> None:
        """Save a value and what it holds. Submodules are skipped, and saved separately."""
        if isinstance(value, (dict, list, set, deque)):
            if id(value) in self._saved:
                return
            self._saved[id(value)] = value, dict(value) if isinstance(value, dict) else [*value]
        elif not isinstance(value, tuple):
            if is_record(value) and not isinstance(value, torch.Tensor):
                self.keep(vars(value), depth)
            return
        for item in (value.values() if isinstance(value, dict) else value) if depth else ():
            if (kind := type(item)) in _PLAIN:
                continue
            if kind in _CONTAINERS and not item:
                self._empty.append(item)
            else:
                self.keep(item, depth - 1)

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, saved in self._saved.values():
            if _is_unchanged(container, saved):
                continue
            container.clear()
            if isinstance(container, set):
                container.update(saved)
            elif isinstance(container, list | deque):
                container.extend(saved)
            elif isinstance(saved, dict):
                container.update(saved)


def _is_unchanged(container: Container, saved: Container) -> bool:
    """Compare the items by identity, since `==` on tensors would run an operator."""
    is_same = len(container) == len(saved) and all(map(is_, container, saved))
    if is_same and isinstance(container, dict) and isinstance(saved, dict):
        return all(map(is_, container.values(), saved.values()))
    return is_same
