"""`Twins`: notices when the traced code could tell that two arrays are not the same object."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import FrameType
from typing import NamedTuple

from symshape.frontends.tracing.introspection.bytecode import compares_identities
from symshape.frontends.tracing.introspection.patches import shadowed_globals
from symshape.frontends.tracing.introspection.sites import is_traced_code, profiled


class _Group(NamedTuple):
    """Arrays of which any two may be one object in a real run, and whom to tell about a test."""

    members: weakref.WeakValueDictionary[int, object]  # by `id`
    listeners: list[Callable[[], None]]


class Twins:
    """Arrays that are separate objects in this run, but one object in a real run at some sizes.

    An example is a tensor and the result of its `contiguous()`. That matters only if the code
    tests identities while both are alive. So for that time, each function that runs is inspected.
    """

    def __init__(self) -> None:
        self._groups: list[_Group] = []
        self._watching = ExitStack()

    def add(self, arrays: Iterable[object], on_test: Callable[[], None]) -> None:
        """Call `on_test` if the code may test whether two of these arrays are the same."""
        new = _Group(weakref.WeakValueDictionary({id(x): x for x in arrays}), [on_test])
        joined = [old for old in self._groups if any(key in old.members for key in new.members)]
        for old in joined:
            new.members.update(old.members)
            new.listeners.extend(old.listeners)
        is_first = not self._groups
        self._groups = [*(old for old in self._groups if all(old is not x for x in joined)), new]
        if is_first:
            self._watching.enter_context(profiled(self._watch))

    def note_use(self, array: object) -> None:
        """Called when an array's identity matters: it is a key, or is reshaped in place."""
        self._tell([group for group in self._groups if id(array) in group.members])

    def close(self) -> None:
        self._groups = []
        self._watching.close()

    def _watch(self, frame: FrameType, event: str, argument: object) -> None:
        running = frame if event == "call" else frame.f_back if event == "return" else None
        if running is None or not is_traced_code(running.f_globals.get("__name__", "")):
            return
        self._groups = [group for group in self._groups if len(group.members) > 1]
        if not self._groups:
            self.close()
        elif compares_identities(running):
            self._tell(self._groups)
        elif "id" in running.f_code.co_names and "id" not in running.f_globals:
            self._watching.enter_context(shadowed_globals([running.f_globals], {"id": self._id}))

    def _id(self, value: object, /) -> int:
        self.note_use(value)
        return id(value)

    def _tell(self, groups: list[_Group]) -> None:
        for group in groups:
            while len(group.members) > 1 and group.listeners:
                group.listeners.pop()()
