"""Leaving no mark: what a run may change in a module and in torch, and putting it back."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

import torch

from symshape.frontends.tracing.patches import replaced
from symshape.frontends.tracing.sites import is_installed, package_of
from symshape.frontends.tracing.structures import is_record

Container: TypeAlias = dict[Any, object] | list[object] | set[object] | deque[object]

_MAX_DEPTH = 5  # enough for a module's cache object, its list of layers, and their attributes
_PLAIN = frozenset({int, float, bool, str, type(None), torch.Tensor, torch.nn.Parameter})


class Snapshot:
    """The contents of some objects' attributes, and of the containers and records in those."""

    def __init__(self) -> None:
        self._saved: dict[int, tuple[Container, Container]] = {}
        self._empty: list[Container] = []  # most of a module's are: its tables of hooks

    def keep(self, value: object, depth: int = _MAX_DEPTH) -> None:
        """A submodule is not entered; each is kept by itself."""
        if isinstance(value, dict | list | set | deque):
            if id(value) in self._saved:
                return
            self._saved[id(value)] = value, dict(value) if isinstance(value, dict) else [*value]
        elif not isinstance(value, tuple):
            if is_record(value) and not isinstance(value, torch.Tensor):
                self.keep(vars(value), depth)
            return
        for item in (value.values() if isinstance(value, dict) else value) if depth else ():
            if type(item) in _PLAIN:
                continue
            if isinstance(item, dict | list | set) and not item:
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
            if isinstance(container, list | deque):
                container.extend(saved)
            else:
                container.update(saved)  # type: ignore[arg-type]


def _is_unchanged(container: Container, saved: Container) -> bool:
    """By identity, since `==` on tensors is an operator."""
    if isinstance(container, dict) and isinstance(saved, dict):
        return [*map(id, (*container, *container.values()))] == [
            *map(id, (*saved, *saved.values()))
        ]
    return [*map(id, container)] == [*map(id, saved)]


@contextmanager
def with_torch_unchanged(refuse: Callable[[str], NoReturn]) -> Iterator[None]:
    """Inside, this thread can neither seed torch's generator nor change the default dtype."""

    def set_default_dtype(dtype: torch.dtype) -> None:
        if dtype != torch.get_default_dtype():
            refuse("it changes torch's default dtype; set that before tracing")

    with (
        replaced(torch, "manual_seed", lambda original: lambda seed: torch.default_generator),
        replaced(torch, "set_default_dtype", lambda original: set_default_dtype),
    ):
        yield


@contextmanager
def as_if_exporting(asked: Callable[[], None]) -> Iterator[None]:
    """Libraries skip their checks on data while they are exported. Other threads see no change.

    `asked` is called when code that is no installed library's wants to know.
    """

    def answer() -> bool:
        asker = sys._getframe(2)  # past the frame that picks this function for this thread
        if not (package_of(asker) == "torch" or is_installed(asker.f_code.co_filename)):
            asked()
        return True

    with (
        replaced(torch.compiler, "is_compiling", lambda original: answer),
        replaced(torch.compiler, "is_exporting", lambda original: answer),
    ):
        yield
