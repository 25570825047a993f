"""`Builtins`: replacements for `len`, `int` and other built-ins that keep a size symbolic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch.fx.node import Argument

from symshape.frontends.tracing.introspection.bytecode import asking_frame
from symshape.frontends.tracing.introspection.patches import (
    SYMBOLIC_LEN,
    Conversion,
    Namespace,
    called,
    namespaces_of,
    shadowed_everywhere,
    shadowed_globals,
    type_tests,
)
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.values.numbers import SymbolicFloat, SymbolicInt, is_internal
from symshape.frontends.tracing.torch.values.tensors import SymbolicTensor

_TYPE_TESTS = type_tests(
    {SymbolicInt: int, SymbolicFloat: float, torch.SymBool: bool, SymbolicTensor: torch.Tensor}
)
_CONVERTIBLE = (SymbolicInt, SymbolicFloat, SymbolicTensor)


def _number(value: Argument) -> Argument:
    number = value.item() if type(value) is SymbolicTensor else value
    return number + 0  # Adding 0 turns a truth value into an integer.


def _to_int(value: Argument) -> object:
    number = _number(value)
    return math.trunc(number) if type(number) in (float, SymbolicFloat) else number


def _to_float(value: Argument) -> object:
    number = _number(value)
    return number.__sym_float__() if type(number) is SymbolicInt else number * 1.0


def _range(*limits: Argument) -> Sequence[object]:
    """`range`, which fixes only its number of items if it has a start or a step."""
    kinds = {*map(type, limits)}
    if len(limits) not in (2, 3) or SymbolicInt not in kinds or kinds - {SymbolicInt, int}:
        return range(*limits)
    start, stop, step = (*limits, 1)[:3]
    if not step > 0:
        return range(*limits)
    # A comparison is easier for the prover than a quotient of two sizes.
    if type(step) is SymbolicInt and stop - start <= step:
        count = int(stop > start)
    else:
        count = int(torch.sym_max((stop - start - 1) // step + 1, 0))
    if type(start) is type(step) is int:
        return range(start, start + count * step, step)
    return tuple([start + index * step for index in range(count)])


def _extreme(builtin: Callable[..., object], pick: Callable[..., object]) -> Callable[..., object]:
    """`min` or `max`, which gives a formula for integers without comparing them."""

    def extreme(*args: Argument, **kwargs: object) -> object:
        items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        kinds = {type(item) for item in items}
        if kwargs or len(items) < 2 or SymbolicInt not in kinds or kinds - {SymbolicInt, int}:
            return builtin(*args, **kwargs)
        result, *others = items
        for other in others:
            result = pick(result, other)
        return result

    return extreme


_CONVERSIONS = {
    **SYMBOLIC_LEN,
    called("int"): Conversion(int, _CONVERTIBLE, _to_int),
    called("float"): Conversion(float, _CONVERTIBLE, _to_float),
}
# With `all_sizes`, these avoid a branch, and so a path to explore.
_FOR_ALL_SIZES = {
    "min": _extreme(min, torch.sym_min),
    "max": _extreme(max, torch.sym_max),
    called("range"): _range,
}


class Builtins:
    """Puts the replacements into the globals of the code that one tracer runs.

    The files of the traced code get them from the start. Any other file gets them for the next run,
    once it has fixed a size with one of the real built-ins.
    """

    def __init__(self) -> None:
        self._learned: dict[int, Namespace] = {}
        self._shadowed: set[int] = set()
        self.has_learned = False  # in the latest run

    @contextmanager
    def replaced(self, code: Iterable[object], all_sizes: bool) -> Iterator[None]:
        """`code` holds the traced functions and classes."""
        own = namespaces_of(code)
        spaces: Sequence[Namespace] = [*own, *self._learned.values()]
        self._shadowed, self.has_learned = {*map(id, spaces)}, False
        with internals.size_with_numel(math.prod):
            if not spaces:  # Only torch's own layers run.
                yield
                return
            with (
                shadowed_globals(own, _TYPE_TESTS),
                shadowed_everywhere({"type": _TYPE_TESTS["type"]}),
                shadowed_globals(spaces, _CONVERSIONS | (_FOR_ALL_SIZES if all_sizes else {})),
            ):
                yield

    def note_fixing(self) -> None:
        """Called when the running code needs the value of a symbolic number."""
        frame = asking_frame()
        if frame is None or id(frame.f_globals) in self._shadowed:
            return
        is_converting = not {"len", "int", "float"}.isdisjoint(frame.f_code.co_names)
        if is_converting and not is_internal(frame.f_globals.get("__name__", "")):
            self._learned[id(frame.f_globals)] = frame.f_globals
            self.has_learned = True
