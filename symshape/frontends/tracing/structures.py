"""Arguments and results as people nest them: in lists, dicts, records and caches."""

from __future__ import annotations

import copy
import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import TypeAlias, TypeVar

from attrs import frozen

Traced: TypeAlias = Callable[..., object]  # a module, or a plain function
# Keyword arguments, positional ones, or one shape. Each holds shapes as text, nested at will.
Inputs: TypeAlias = Mapping[str, object] | Sequence[object] | str
Kind = TypeVar("Kind")
Leaf: TypeAlias = Callable[[str, object], object]


@frozen
class Arguments:
    """What to call the traced code with. The first `positional` of `inputs` go by position."""

    inputs: dict[str, object]
    positional: int
    options: dict[str, object]

    @classmethod
    def read(
        cls, function: Traced, inputs: Inputs, options: Mapping[str, object] | None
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
        if both := arguments.inputs.keys() & arguments.options.keys():
            raise TypeError(f"{min(both)!r} is among both the inputs and the options")
        leaves: list[object] = []
        arguments.map(lambda name, entry: leaves.append(entry))
        if not any(isinstance(leaf, str) or hasattr(leaf, "shape") for leaf in leaves):
            raise TypeError(f'no input is a shape, such as "float32[batch, 8]": {inputs!r}')
        args, kwargs = arguments.arranged(arguments.inputs)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            names = [*signature.parameters]
            raise TypeError(f"{name_of(function)} takes {', '.join(names)}: {error}") from None
        return arguments

    def map(self, leaf: Leaf) -> dict[str, object]:
        """The inputs, with `leaf(name, entry)` for each entry that is no list, tuple or dict."""
        return {name: map_nested(entry, leaf, name) for name, entry in self.inputs.items()}

    def arranged(self, values: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
        """A value for each input, as the positional and keyword arguments of a call."""
        items = [*values.items()]
        keywords = dict(items[self.positional :]) | self.options
        return [value for _, value in items[: self.positional]], keywords


def body_of(function: Traced) -> Traced:
    """The function that a call runs: a module's `forward`, without its decorators."""
    body: Traced = getattr(function, "forward", function)
    return body if inspect.ismethod(body) else inspect.unwrap(body)


def referred_to(function: Traced) -> dict[str, object]:
    """The object that is called, under the name ""; or the variables that a function reads."""
    if isinstance(function, partial):
        return {**referred_to(function.func), **function.keywords}
    if not (inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function))):
        return {"": getattr(function, "__self__", function)}
    variables = inspect.getclosurevars(inspect.unwrap(function))
    return {**variables.nonlocals, **variables.globals}


def code_of(function: Traced) -> list[object]:
    """The functions and classes that a call is sure to run, or that its variables hold."""
    while isinstance(function, partial):
        function = function.func
    held = referred_to(function).values()
    return [function, body_of(function), *held, *map(type, held)]


def name_of(function: Traced) -> str:
    return getattr(function, "__name__", type(function).__name__)


def signature_of(function: Traced) -> inspect.Signature:
    try:
        return inspect.signature(body_of(function))
    except ValueError:  # Torch's built-in functions have none.
        return inspect.signature(lambda *args, **kwargs: None)


def _positional_names(signature: inspect.Signature, count: int) -> list[str]:
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return [*names[:count], *(f"{rest}_{index}" for index in range(count - len(names)))]


def map_nested(value: object, leaf: Leaf, name: str = "") -> object:
    """A copy of lists, tuples and dicts of any class. Leaves are named as in `past.0.keys`."""
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = map_nested(item, leaf, f"{name}.{key}")
        return twin
    if isinstance(value, list | tuple | deque):
        items = [map_nested(item, leaf, f"{name}.{index}") for index, item in enumerate(value)]
        if hasattr(value, "_fields"):
            return value._make(items)  # type: ignore[union-attr]
        # A `torch.Size` would refuse symbols.
        return tuple(items) if type(value).__name__ == "Size" else type(value)(items)
    return leaf(name, value)


def map_result(
    result: object,
    kinds: type[Kind] | tuple[type[Kind], ...],
    convert: Callable[[Kind], object],
    finish: Callable[[object], None] = lambda twin: None,
) -> object:
    """A copy with each value of these kinds converted, in the attributes of objects too.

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
        twin = copy.copy(value)
        getattr(twin, "__dict__", {}).update(in_dict)
        for key, item in in_slots.items():
            object.__setattr__(twin, key, item)
        finish(twin)
        return twin

    return map_nested(result, leaf)


def _attributes(value: object) -> tuple[Mapping[str, object], Mapping[str, object]]:
    """An object's `__dict__` and its slots. Code, modules and our own objects are not entered."""
    is_code = isinstance(value, type | ModuleType) or inspect.isroutine(value)
    is_ours = type(value).__module__.partition(".")[0] == "symshape"
    if is_code or is_ours or (callable(value) and hasattr(type(value), "forward")):
        return {}, {}
    state = object.__getstate__(value)
    return getattr(value, "__dict__", {}), state[1] if isinstance(state, tuple) else {}


def make_printable(record: object) -> None:
    """Make an object print as its class and its public attributes, whatever its own code does."""

    def spelled(self: object) -> str:
        fields = [item for part in _attributes(self) for item in part.items()]
        shown = [field for field in fields if not field[0].startswith("_")] or fields
        return f"{kind.__name__}({', '.join(f'{key}={item!r}' for key, item in shown)})"

    kind = type(record)
    members = {"__slots__": (), "__module__": kind.__module__}
    subclass = type(kind.__name__, (kind,), members | {"__repr__": spelled, "__str__": spelled})
    object.__setattr__(record, "__class__", subclass)


def is_record(value: object) -> bool:
    """Whether it is an object that only holds attributes, as a dataclass or a cache does."""
    return hasattr(value, "__dict__") and not (callable(value) or isinstance(value, ModuleType))
