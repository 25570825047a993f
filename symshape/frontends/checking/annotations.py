"""Reading jaxtyping's annotations, such as `Float[Tensor, "*batch seq d"]`, as shapes."""

from __future__ import annotations

import inspect
import itertools
import typing
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType

from attrs import frozen

from symshape.algebra import ShapeError
from symshape.frontends.tracing.structures import Inputs, Traceable, body_of, name_of

_VARIADIC_RANKS = (1, 0, 2, 3)  # the ranks at which `*batch` is checked
_DTYPES = ("float32", "int64", "complex64")  # An input gets the first of these that it allows.


@frozen
class Expected:
    """The expected shape of a result, as text, and its allowed dtypes. None allows any dtype.

    If `binds` is set, a name that appears in no input takes the first size that it is matched with.
    """

    shape: str
    dtypes: tuple[str, ...] | None = None
    binds: bool = False


@frozen
class Nullable:
    """A result that may be None, and what is expected of it otherwise."""

    present: object


@frozen
class Claim:
    """Shapes for a function's inputs, and what it must return for them. None allows any result."""

    inputs: Inputs
    returns: object


def annotated_claims(function: Traceable, given: Mapping[str, object]) -> Iterator[Claim]:
    """A claim for each rank of `*name`, for `#name` as 1 and as itself, and each side of `|`."""
    hints = hints_of(function)
    returned = hints.pop("return", None)
    hints = {name: hint for name, hint in hints.items() if name not in given and _arrays(hint)}
    if not hints:
        raise TypeError(
            f"{name_of(function)} has no jaxtyping annotations; pass its inputs' shapes"
        )
    choices: dict[str, tuple[int, ...]] = {}
    for name, hint in hints.items():
        _AnnotationReader({}, choices).shapes(name, hint)
    for chosen in itertools.product(*choices.values()):
        reader = _AnnotationReader(dict(zip(choices, chosen, strict=True)), {})
        inputs = {name: reader.shapes(name, hint) for name, hint in hints.items()}
        reader.is_result = True
        if any(shape is not None for shape in inputs.values()):
            yield Claim(inputs, reader.shapes("result", returned))


def array_libraries(function: Traceable) -> set[str]:
    """The packages whose array types the annotations name."""
    arrays = (array for hint in hints_of(function).values() for array in _arrays(hint))
    return {getattr(array, "array_type", object).__module__.partition(".")[0] for array in arrays}


def hints_of(function: Traceable) -> dict[str, object]:
    body = body_of(function)
    if not (inspect.isfunction(body) or inspect.ismethod(body)):
        return {}
    body = inspect.unwrap(getattr(body, "__func__", body))
    around = inspect.getclosurevars(body).nonlocals
    return inspect.get_annotations(body, locals=around, eval_str=True)


def _arrays(hint: object) -> list[object]:
    if hasattr(hint, "dim_str"):
        return [hint]
    return [array for part in typing.get_args(hint) for array in _arrays(part)]


class _AnnotationReader:
    """Converts annotations to shape strings.

    Where an annotation allows several shapes, the reader takes the option in `chosen`, or else the
    first one. It lists all the options in `choices`.
    """

    def __init__(self, chosen: Mapping[str, int], choices: dict[str, tuple[int, ...]]) -> None:
        self._chosen, self._choices, self.is_result = chosen, choices, False

    def _choose(self, key: str, options: tuple[int, ...]) -> int:
        self._choices[key] = options
        return self._chosen.get(key, options[0])

    def shapes(self, name: str, hint: object) -> object:
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, UnionType):
            if not self.is_result:
                sides = [part for part in parts if part is NoneType or _arrays(part)]
                return self._either(name, sides) if sides else None
            if len(kinds := [part for part in parts if part is not NoneType]) > 1:
                raise TypeError(f"the result may be any of {hint}; pass `returns`")
            return Nullable(self.shapes(name, kinds[0]))
        if origin is tuple and ... not in parts:
            return tuple(self.shapes(f"{name}_{i}", part) for i, part in enumerate(parts))
        if not hasattr(hint, "dim_str"):
            if _arrays(hint):
                raise TypeError(f"cannot tell how many arrays {name}: {hint} holds; pass shapes")
            return None
        words = enumerate(hint.dim_str.split())
        dims = ", ".join(dim for axis, word in words for dim in self._dims(f"{name}_{axis}", word))
        allowed = getattr(hint, "dtypes", None)
        allowed = allowed if isinstance(allowed, tuple) else _DTYPES
        if self.is_result:
            return Expected(f"[{dims}]", allowed if allowed is not _DTYPES else None, binds=True)
        dtype = next((dtype for dtype in _DTYPES if dtype in allowed), allowed[0])
        return f"{dtype.removesuffix('_')}[{dims}]"

    def _either(self, name: str, hints: Sequence[object]) -> object:
        shapes = [self.shapes(name, hint) for hint in hints]  # Each may add further choices.
        return shapes[self._choose(f"|{name}", tuple(range(len(hints))))]

    def _dims(self, place: str, word: str) -> list[str]:
        word = "*_" if word == "..." else word.rpartition("=")[2]
        name = word.lstrip("#*_?")
        modifiers = word.removesuffix(name)
        if "{" in name:
            raise ShapeError(f"the dim {word!r} depends on an argument's value; pass shapes")
        if self.is_result and "_" in modifiers:
            return ["..." if "*" in modifiers else "?"]
        name = f"dim_{place}" if "_" in modifiers else name
        if self.is_result and ("#" in modifiers or ("*" in modifiers and name not in self._chosen)):
            raise ShapeError(f"{word!r} in a result leaves its shape open; pass `returns`")
        names = [name]
        if "*" in modifiers:
            names = [f"{name}_{axis}" for axis in range(self._choose(name, _VARIADIC_RANKS))]
        if "#" in modifiers and self._choose(f"#{place}", (0, 1)):
            return ["1"] * len(names)
        return names
