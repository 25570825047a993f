"""Where in the traced code something happens, and the error for what a trace cannot follow."""

from __future__ import annotations

import cProfile
import inspect
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from symshape.algebra import ShapeError, UndecidedError

Result = TypeVar("Result")
_Event: TypeAlias = Literal["call", "return", "c_call", "c_return", "c_exception"]

_basename = cache(os.path.basename)
_MACHINERY = frozenset({"symshape", "torch", "numpy", "einops", "contextlib", "builtins"})
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class TraceError(ShapeError, UndecidedError):
    """The code did something that no trace can follow, such as branching on a tensor's data."""


class Site(NamedTuple):
    """A line of source. It prints as `file.py:12`. A tuple, since each step makes one."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{_basename(self.file)}:{self.line}"

    def quoted(self) -> str:
        """With the whole path, and the line's text if the file can be read."""
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f"\n    {source}" if source else "")


def enter(function: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """Call the traced code. No site is looked for beyond this frame."""
    return function(*args, **kwargs)


def current_site() -> Site:
    """The innermost line that the user wrote; failing that, the `forward` of a layer of torch's."""
    frame: FrameType | None = sys._getframe(1)
    outermost, layer = enter.__code__, None
    while frame is not None and (code := frame.f_code) is not outermost:
        if not is_machinery(frame.f_globals.get("__name__", "")):
            return Site(code.co_filename, frame.f_lineno)
        if layer is None and code.co_name == "forward":
            layer = frame
        frame = frame.f_back
    return Site(layer.f_code.co_filename, layer.f_lineno) if layer else Site("<built-in>", 0)


def site_of(error: BaseException) -> Site | None:
    """The innermost line that the user wrote among those that an error came through."""
    frames = traceback.walk_tb(error.__traceback__)
    written = [
        Site(frame.f_code.co_filename, line)
        for frame, line in frames
        if not is_machinery(frame.f_globals.get("__name__", ""))
    ]
    return written[-1] if written else None


@contextmanager
def returns_of(function: object) -> Iterator[list[Site]]:
    """Gives a list, which gets each line at which the function returns inside the block."""
    code, sites = getattr(inspect.unwrap(function), "__code__", None), list[Site]()  # type: ignore[arg-type]

    def watch(frame: FrameType, event: str, value: object) -> None:
        if event == "return" and frame.f_code is code:
            sites.append(Site(frame.f_code.co_filename, frame.f_lineno))

    with profiled(watch):
        yield sites


@contextmanager
def profiled(watch: Callable[[FrameType, str, object], None]) -> Iterator[None]:
    """Inside, `watch` hears of this thread's calls and returns, as does one that was there."""
    previous = sys.getprofile()

    def both(frame: FrameType, event: _Event, value: object) -> None:
        watch(frame, event, value)
        if callable(previous):
            previous(frame, event, value)

    sys.setprofile(both)
    try:
        yield
    finally:
        if isinstance(previous, cProfile.Profile):  # It is no function, and sets itself.
            previous.enable()
        else:
            sys.setprofile(previous)


@cache
def is_machinery(module: str) -> bool:
    """Whether the module only passes on what the user's code asks for."""
    return module.partition(".")[0] in _MACHINERY


def is_installed(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
