"""Compares the calls of submodules with the jaxtyping annotations of their functions."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Iterator, Sequence
from types import UnionType

from symshape.algebra import Dim, Truth, all_of, any_of, eq, parse
from symshape.engine.ir import Dims, TensorType, as_dim
from symshape.frontends.checking.annotations import hints_of
from symshape.frontends.tracing.recording import Invocation


def annotated_conditions(call: Invocation) -> Iterator[tuple[str, Truth]]:
    """For each annotated argument and the result, a message and the condition that it matches."""
    try:
        hints = hints_of(call.function)
    except NameError:  # An annotation names something that only a type checker imports.
        return
    args, kwargs, result = typing.cast(
        "tuple[list[object], dict[str, object], object]", call.values
    )
    given = inspect.signature(call.function).bind(*args, **kwargs).arguments
    matcher = _Matcher()
    for name, value in (*given.items(), ("return", result)):
        holds = matcher.match(hint := hints.get(name), value)
        if holds is not True:
            verb = f"returns {value}" if name == "return" else f"gets {name}: {value}"
            yield f"submodule {call.name!r} {verb}, but is annotated with {_text(hint)}", holds


def _text(hint: object) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("jaxtyping.", "")


class _Matcher:
    """Matches the values of one call. A name takes the first sizes that it is matched with."""

    def __init__(self) -> None:
        self._sizes: dict[str, Dim] = {}
        self._variadics: dict[str, Dims] = {}

    def match(self, hint: object, value: object) -> Truth:
        """The condition under which a value is as annotated. Only arrays are compared."""
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, UnionType):
            return self._either(parts, value)
        if origin in (tuple, list, Sequence) and isinstance(value, tuple | list) and parts:
            if origin is not tuple or ... in parts:
                parts = parts[:1] * len(value)
            return len(parts) == len(value) and all_of([*map(self.match, parts, value)])
        if not hasattr(hint, "dim_str") or value is None:
            return True
        dtypes = getattr(hint, "dtypes", None)
        if not isinstance(value, TensorType) or (
            isinstance(dtypes, tuple) and not {str(value.dtype), f"{value.dtype}_"} & {*dtypes}
        ):
            return False
        return self._shape([word.rpartition("=")[2] for word in hint.dim_str.split()], value.shape)

    def _either(self, hints: Sequence[object], value: object) -> Truth:
        """The names keep the sizes of the first alternative that may match."""
        conditions, kept = [], None
        before = self._sizes, self._variadics
        if isinstance(value, TensorType):
            hints = [hint for hint in hints if hint not in (type(None), int, float, bool, str)]
        for hint in hints:
            self._sizes, self._variadics = dict(before[0]), dict(before[1])
            conditions.append(self.match(hint, value))
            if kept is None and conditions[-1] is not False:
                kept = self._sizes, self._variadics
        self._sizes, self._variadics = kept or before
        return any_of(conditions) if conditions else True

    def _shape(self, words: list[str], shape: Dims) -> Truth:
        place = next((i for i, word in enumerate(words) if word == "..." or "*" in word[:2]), None)
        if place is None:
            return len(words) == len(shape) and all_of([*map(self._size, words, shape)])
        end = len(shape) - (len(words) - place - 1)
        if end < place:
            return False
        others = self._shape(words[:place] + words[place + 1 :], shape[:place] + shape[end:])
        return all_of([others, self._variadic(words[place], shape[place:end])])

    def _variadic(self, word: str, shape: Dims) -> Truth:
        name = word.lstrip("#*")
        if word == "..." or name.startswith("_") or ("#" in word and name not in self._variadics):
            return True
        known = self._variadics.setdefault(name, shape)
        if "#" not in word:
            return len(known) == len(shape) and all_of(map(eq, known, shape))
        pairs = zip(reversed(known), reversed(shape), strict=False)
        return all_of(any_of([eq(size, wanted), eq(size, 1)]) for wanted, size in pairs)

    def _size(self, word: str, size: Dim) -> Truth:
        name, may_be_one = word.lstrip("#?"), word.startswith("#")
        if name.startswith("_") or "{" in name:  # `{...}` refers to the value of an argument.
            return True
        if name.isidentifier() and name not in self._sizes:
            if not may_be_one:
                self._sizes[name] = size
            return True
        try:
            wanted = as_dim(parse(name, self._sizes.__getitem__))
        except KeyError:  # The formula has a name that nothing has matched yet.
            return True
        return any_of([eq(size, wanted), may_be_one and eq(size, 1)])
