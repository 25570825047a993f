"""Finds the line of the user's code that is running, for guards, node labels and errors."""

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
from types import CodeType, FrameType
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from symshape.algebra import ShapeError, UndecidedError

Result = TypeVar("Result")
_Event: TypeAlias = Literal["call", "return", "c_call", "c_return", "c_exception"]

_basename = cache(os.path.basename)
_LIBRARY_PACKAGES = frozenset({
    "symshape", "torch", "numpy", "einops", "contextlib", "builtins", "jax", "jaxlib", "flax",
    "keras", "opt_einsum", "json",
})  # fmt: skip
_INSTALL_PATHS = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class TraceError(ShapeError, UndecidedError):
    """The code did something that no trace can follow, such as branching on a tensor's data."""


class Site(NamedTuple):
    """A line of source, printed as `file.py:12`. It is a tuple because each node creates one."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{_basename(self.file)}:{self.line}"

    def quoted(self) -> str:
        """The full path and line number, followed by the line's text if the file can be read."""
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f"\n    {source}" if source else "")


BUILT_IN_SITE = Site("<built-in>", 0)  # stands for the line if no code of the user is running


def enter(function: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """Call the traced code. `current_site` stops searching the stack at this frame."""
    return function(*args, **kwargs)


def current_site(skipped: int = 0) -> Site:
    """The innermost running line of the user's code, or else of a built-in layer's `forward`.

    To save time, a caller may say how many of the innermost frames are known to be symshape's.
    """
    frame: FrameType | None = sys._getframe(1 + skipped)
    outermost, layer = enter.__code__, None
    while frame is not None and (code := frame.f_code) is not outermost:
        if not is_library_code(frame.f_globals.get("__name__", "")):
            return Site(code.co_filename, frame.f_lineno)
        if layer is None and code.co_name == "forward":
            layer = frame
        frame = frame.f_back
    return Site(layer.f_code.co_filename, layer.f_lineno) if layer else BUILT_IN_SITE


def site_of(error: BaseException) -> Site | None:
    """The innermost line of the user's code in an error's traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    written = [
        Site(frame.f_code.co_filename, line)
        for frame, line in frames
        if not is_library_code(frame.f_globals.get("__name__", ""))
    ]
    return written[-1] if written else None


@contextmanager
def returns_of(function: Callable[..., object]) -> Iterator[list[Site]]:
    """Yield a list that collects each line at which the function returns inside the block."""
    code, sites = getattr(inspect.unwrap(function), "__code__", None), list[Site]()

    def watch(frame: FrameType, event: str, value: object) -> None:
        if event == "return" and frame.f_code is code:
            sites.append(Site(frame.f_code.co_filename, frame.f_lineno))

    with profiled(watch):
        yield sites


@contextmanager
def profiled(watch: Callable[[FrameType, str, object], None]) -> Iterator[None]:
    """Install `watch` as this thread's profile function. An existing one keeps being called."""
    previous = sys.getprofile()

    def both(frame: FrameType, event: _Event, value: object) -> None:
        watch(frame, event, value)
        if callable(previous):
            previous(frame, event, value)

    sys.setprofile(both)
    try:
        yield
    finally:
        if isinstance(previous, cProfile.Profile):  # It is not callable, and installs itself.
            previous.enable()
        else:
            sys.setprofile(previous)


@cache
def is_library_code(module: str) -> bool:
    """Whether the module belongs to a library whose lines are never reported as the user's."""
    return module.partition(".")[0] in _LIBRARY_PACKAGES


def is_standard(module: str) -> bool:
    """Whether the module belongs to Python's own library."""
    return module.partition(".")[0] in sys.stdlib_module_names


@cache
def is_traced_code(module: str) -> bool:
    """Whether the module may hold part of a model: it is neither a library's nor Python's own."""
    return not (is_library_code(module) or is_standard(module))


def is_installed(file: str) -> bool:
    """Whether the file is in the standard library or in an installed package."""
    return file.startswith(_INSTALL_PATHS)


def is_users(code: CodeType) -> bool:
    return not is_installed(code.co_filename)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
