"""The traced code's arguments and results, which may be nested in lists, dicts and objects."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType, NoneType
from typing import TYPE_CHECKING, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from attrs import evolve, frozen

from symshape.algebra import Dim, parse
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder
from symshape.api.declaring import read_shape
from symshape.engine.ir import as_dim

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Traceable: TypeAlias = Callable[..., object]  # a module, or a plain function
# Keyword arguments, positional arguments, or one shape. Shapes are strings, nested to any depth.
Inputs: TypeAlias = Mapping[str, object] | Sequence[object] | str
Kind = TypeVar("Kind")
Leaf: TypeAlias = Callable[[str, object], object]


_TEXT = re.compile(r"\bLiteral\b|\bstr\b(?!, [^.])")  # but not the `str` of `dict[str, Tensor]`
_INTEGER = re.compile(r"\s*int\s*\((.+)\)\s*")
_method_signatures: WeakKeyDictionary[Traceable, inspect.Signature] = WeakKeyDictionary()


@frozen
class IntegerArgument:
    """A Python integer among the inputs that stays symbolic, written as `"int(past + 1)"`."""

    source: str

    def formula(self, builder: GraphBuilder) -> Dim:
        """Its value. Any new names in it are declared as dims."""
        sizes = read_shape(workspace_of(builder.engine), self.source, [self.source])
        assert sizes is not None
        return sizes[0]


def _read_integer(name: str, entry: object) -> object:
    """The class `int` stands for a dim that has the argument's name."""
    if entry is int:
        return IntegerArgument(re.sub(r"\W", "_", name))
    written = _INTEGER.fullmatch(entry) if isinstance(entry, str) else None
    return IntegerArgument(written[1]) if written else entry


@frozen
class Arguments:
    """The traced code's arguments. The first `positional` of `inputs` are passed by position."""

    inputs: dict[str, object]
    positional: int
    options: dict[str, object]

    @classmethod
    def read(
        cls, function: Traceable, inputs: Inputs, options: Mapping[str, object] | None
    ) -> Arguments:
        if not callable(function):
            raise TypeError(f"expected a module or a function, not {function!r}")
        signature, inputs = signature_of(function), [inputs] if isinstance(inputs, str) else inputs
        if isinstance(inputs, Mapping):
            arguments = cls(dict(inputs), 0, dict(options or {}))
        elif isinstance(inputs, Sequence):
            names = _positional_names(signature, len(inputs))
            arguments = cls(dict(zip(names, inputs, strict=True)), len(inputs), dict(options or {}))
        else:
            raise TypeError(f'inputs are shapes such as {{"x": "batch, 8"}}, not {inputs!r}')
        arguments = cls(arguments.map(_read_integer), arguments.positional, arguments.options)
        if both := arguments.inputs.keys() & arguments.options.keys():
            raise TypeError(f"{min(both)!r} is among both the inputs and the options")
        # An object of any other class may be an array, or one of JAX's pytrees.
        if all(isinstance(leaf, int | float | NoneType) for leaf in arguments.leaves()):
            raise TypeError(f'no input is a shape, such as "float32[batch, 8]": {inputs!r}')
        args, kwargs = arguments.as_call(arguments.inputs)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            names = [*signature.parameters]
            raise TypeError(f"{name_of(function)} takes {', '.join(names)}: {error}") from None
        return arguments

    def map(self, leaf: Leaf) -> dict[str, object]:
        """A copy of the inputs, with each leaf replaced by `leaf(name, entry)`."""

        def visit(name: str, entry: object) -> object:
            if type(entry) is str or not dataclasses.is_dataclass(entry) or isinstance(entry, type):
                return leaf(name, entry)
            duplicate = copy.copy(entry)
            for key in _input_fields(entry):
                mapped = map_nested(getattr(entry, key), visit, f"{name}.{key}")
                object.__setattr__(duplicate, key, mapped)
            return duplicate

        return {name: map_nested(entry, visit, name) for name, entry in self.inputs.items()}

    def leaves(self) -> list[object]:
        found: list[object] = []
        self.map(lambda name, entry: found.append(entry))
        return found

    def at(self, sizes: Mapping[str, int]) -> Arguments:
        """A copy in which each symbolic integer has its value at these sizes."""

        def fix(name: str, entry: object) -> object:
            if not isinstance(entry, IntegerArgument):
                return entry
            return as_dim(parse(entry.source, sizes.__getitem__, sizes))

        return evolve(self, inputs=self.map(fix))

    def as_call(self, values: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
        """Given a value for each input, return the `args` and `kwargs` of the call."""
        items = [*values.items()]
        keywords = dict(items[self.positional :]) | self.options
        return [value for _, value in items[: self.positional]], keywords


def _input_fields(record: DataclassInstance) -> list[str]:
    """The fields of a dataclass that may hold shapes. A field that is declared as text does not."""
    return [
        field.name
        for field in dataclasses.fields(record)
        if hasattr(record, field.name) and not _TEXT.search(str(field.type))
    ]


def body_of(function: Traceable) -> Traceable:
    """The function that a call runs: a module's `forward`, without its decorators."""
    body: Traceable = getattr(function, "forward", function)
    return body if inspect.ismethod(body) else inspect.unwrap(body)


def referred_to(function: Traceable) -> dict[str, object]:
    """The variables that a function reads. For a callable object, that object under the name ""."""
    if isinstance(function, partial):
        return {**referred_to(function.func), **function.keywords}
    if not (inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function))):
        return {"": getattr(function, "__self__", function)}
    variables = inspect.getclosurevars(inspect.unwrap(function))
    return {**variables.nonlocals, **variables.globals}


def code_of(function: Traceable) -> list[object]:
    """The function, its body, and the values that it refers to along with their classes."""
    while isinstance(function, partial):
        function = function.func
    held = referred_to(function).values()
    return [function, body_of(function), *held, *map(type, held)]


def name_of(function: Traceable) -> str:
    return getattr(function, "__name__", type(function).__name__)


def signature_of(function: Traceable) -> inspect.Signature:
    body = body_of(function)
    if inspect.ismethod(body) and inspect.isfunction(body.__func__):
        if body.__func__ not in _method_signatures:
            _method_signatures[body.__func__] = inspect.signature(body)
        return _method_signatures[body.__func__]
    try:
        return inspect.signature(body)
    except ValueError:  # Torch's built-in functions have none.
        return inspect.signature(lambda *args, **kwargs: None)


def _positional_names(signature: inspect.Signature, count: int) -> list[str]:
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return [*names[:count], *(f"{rest}_{index}" for index in range(count - len(names)))]


def map_nested(value: object, leaf: Leaf, name: str = "") -> object:
    """Copy nested lists, tuples and dicts, mapping each leaf. Leaves are named like `past.0.k`."""
    if isinstance(value, dict):
        duplicate = copy.copy(value)
        for key, item in value.items():
            duplicate[key] = map_nested(item, leaf, f"{name}.{key}")
        return duplicate
    if isinstance(value, (list, tuple, deque)):
        items = [map_nested(item, leaf, f"{name}.{index}") for index, item in enumerate(value)]
        if make_named_tuple := getattr(value, "_make", None):
            return make_named_tuple(items)
        # A `torch.Size` cannot hold symbols, so it becomes a tuple.
        return tuple(items) if type(value).__name__ == "Size" else type(value)(items)
    return leaf(name, value)


def map_result(
    result: object,
    kinds: type[Kind] | tuple[type[Kind], ...],
    convert: Callable[[Kind], object],
    finish: Callable[[object], None] = lambda duplicate: None,
) -> object:
    """Copy a result, converting each value of these kinds, even in the attributes of objects.

    `finish` is called on each object that was copied, the inner ones first.
    """
    converted, entered = [], set[int]()

    def leaf(name: str, value: object) -> object:
        if isinstance(value, kinds):
            converted.append(value)
            return convert(value)
        if id(value) in entered:
            return value
        entered.add(id(value))
        count = len(converted)
        in_dict, in_slots = (
            {key: map_nested(item, leaf) for key, item in part.items()}
            for part in _attributes(value)
        )
        entered.discard(id(value))
        if len(converted) == count:
            return value
        duplicate = copy.copy(value)
        getattr(duplicate, "__dict__", {}).update(in_dict)
        for key, item in in_slots.items():
            object.__setattr__(duplicate, key, item)
        finish(duplicate)
        return duplicate

    return map_nested(result, leaf)


def outline_of(result: object, kinds: tuple[type, ...]) -> list[tuple[str, object]]:
    """The place and the class of each part of a result, or else its text. These kinds are alike."""
    outline: list[tuple[str, object]] = []
    entered: set[int] = set()

    def leaf(name: str, value: object) -> None:
        is_alike = isinstance(value, kinds)
        outline.append((name, is_alike or (value if isinstance(value, str) else type(value))))
        if not is_alike and id(value) not in entered:
            entered.add(id(value))
            for part in _attributes(value):
                map_nested(dict(part), leaf, name)

    map_nested(result, leaf)
    return outline


def _attributes(value: object) -> tuple[Mapping[str, object], Mapping[str, object]]:
    """An object's `__dict__` and slots. Both are empty for code, layers and symshape's objects."""
    is_code = isinstance(value, type | ModuleType) or inspect.isroutine(value)
    is_ours = type(value).__module__.partition(".")[0] == "symshape"
    if is_code or is_ours or (callable(value) and hasattr(type(value), "forward")):
        return {}, {}
    state = object.__getstate__(value)
    return getattr(value, "__dict__", {}), state[1] if isinstance(state, tuple) else {}


def make_printable(record: object) -> None:
    """Make an object print as its class and public attributes, overriding its own `__repr__`."""

    def describe(self: object) -> str:
        fields = [item for part in _attributes(self) for item in part.items()]
        shown = [field for field in fields if not field[0].startswith("_")] or fields
        return f"{kind.__name__}({', '.join(f'{key}={item!r}' for key, item in shown)})"

    kind = type(record)
    members = {"__slots__": (), "__module__": kind.__module__}
    subclass = type(kind.__name__, (kind,), members | {"__repr__": describe, "__str__": describe})
    object.__setattr__(record, "__class__", subclass)


def is_record(value: object) -> bool:
    """Whether it is an object that only holds attributes, as a dataclass or a cache does."""
    return hasattr(value, "__dict__") and not (callable(value) or isinstance(value, ModuleType))
