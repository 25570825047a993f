"""Where rules are found by name: for all engines, or for one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar, overload

from attrs import frozen

from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.engine.messages import suggestions

Function = TypeVar("Function", bound=Callable[..., Any])
InputUses: TypeAlias = Sequence[Literal["shape", "value"]]


@frozen
class Rule:
    """A function `(op, *arguments)` that gives the type of an output, or a list of several.

    A dialect's operator has a prefix: `ai.onnx::Add`, `com.example::Gate`, `aten::add`.
    `since` is the first version of the dialect that the rule serves. Another rule may call it.
    """

    name: str
    function: Callable[..., Any]
    since: int = 0
    tags: frozenset[str] = frozenset()
    needs: InputUses = ()

    def __call__(self, op: Context, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(op, Context):
            raise TypeError(
                f"a rule takes `op` first; outside a rule, write engine.apply({self.name!r}, ...)"
            )
        return self.function(op, *args, **kwargs)


class Registry:
    """Rules by name. An engine's own come before those of all engines."""

    def __init__(self, parent: Registry | None = None) -> None:
        self._parent = parent
        self._rules: dict[str, list[Rule]] = {}

    def add(self, added: Rule) -> None:
        """A later rule replaces an earlier one of the same name and version."""
        others = [r for r in self._rules.get(added.name, ()) if r.since != added.since]
        self._rules[added.name] = sorted([*others, added], key=lambda r: -r.since)

    def find(self, name: str, version: float = float("inf")) -> Rule | None:
        """The rule that serves this version of an operator, or None."""
        for found in self._rules.get(name, ()):
            if found.since <= version:
                return found
        return None if self._parent is None else self._parent.find(name, version)

    def tagged(self, tag: str) -> list[str]:
        """The names of the rules with a tag, such as "makes sparse"."""
        return [name for name in self._names() if tag in self[name].tags]

    def _names(self) -> list[str]:
        return sorted({found.name for found in self})

    def __getitem__(self, name: str) -> Rule:
        found = self.find(name)
        if found is None:
            names = [known for known in self._names() if ("::" in known) == ("::" in str(name))]
            raise KeyError(f"no rule is named {name!r}{suggestions(name, names)}")
        return found

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def __iter__(self) -> Iterator[Rule]:
        for rules in self._rules.values():
            yield from rules
        yield from self._parent or ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return "RULES" if self is RULES else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<{len(self._names())} rules by name>"


RULES = Registry()


@overload
def rule(name: Function, /) -> Function: ...
@overload
def rule(
    name: str | None = None, /, *, since: int = 0, tags: tuple[str, ...] = (), needs: InputUses = ()
) -> Callable[[Function], Function]: ...
def rule(
    name: Any = None, /, *, since: int = 0, tags: tuple[str, ...] = (), needs: InputUses = ()
) -> Any:
    """Register a rule for all engines, under the function's name or the one given.

    `needs` says, input by input, whether the rule reads its "shape" or its "value". For a shape it
    receives the tensor's type; for a value its elements, as one dim or a tuple of them.
    """
    return registering(RULES, name, since, tags, needs)


def registering(
    registry: Registry, name: Any, since: int, tags: tuple[str, ...], needs: InputUses = ()
) -> Any:
    if not (name is None or isinstance(name, str) or callable(name)):
        raise TypeError(f"a rule's name is a string, not {name!r}")
    if isinstance(needs, str) or not {*needs} <= {"shape", "value"}:
        raise TypeError(f'needs is a tuple with "shape" or "value" for each input, not {needs!r}')
    labels = frozenset([tags] if isinstance(tags, str) else tags)

    def register(function: Function) -> Function:
        chosen = name if isinstance(name, str) else function.__name__
        fed = _Fed(function, needs) if needs else function
        registry.add(Rule(chosen, fed, since, labels, tuple(needs)))
        return function

    return register(name) if callable(name) else register


class _Fed:
    """A function that gets of each input what it needs. A class, so that programs pickle."""

    def __init__(self, function: Callable[..., Any], needs: InputUses) -> None:
        functools.update_wrapper(self, function)
        self._function, self._needs = function, tuple(needs)

    def __call__(self, op: Context, /, *args: Any, **kwargs: Any) -> Any:
        fed = [_part_needed(op, *pair) for pair in zip(args, self._needs, strict=False)]
        return self._function(op, *fed, *args[len(fed) :], **kwargs)


def _part_needed(op: Context, argument: Any, need: str) -> Any:
    if not isinstance(argument, TensorType):
        return argument
    if need == "shape":
        return argument.like()
    elements = tuple(op.ints(argument))
    return elements if argument.rank else elements[0]
