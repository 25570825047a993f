"""Where rules are found by name: for all engines, or for one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

from attrs import frozen

Function = TypeVar("Function", bound=Callable[..., Any])


@frozen
class Rule:
    """A function `(op, *arguments)` that gives the type of an output, or a list of several.

    A dialect's operator has a prefix: `ai.onnx::Add`, `com.example::Gate`, `aten::add`.
    `since` is the first version of the dialect that the rule serves.
    """

    name: str
    function: Callable[..., Any]
    since: int = 0
    tags: frozenset[str] = frozenset()


class Registry:
    def __init__(self, parent: Registry | None = None) -> None:
        self._parent = parent
        self._rules: dict[str, list[Rule]] = {}

    def add(self, added: Rule) -> None:
        """A later rule replaces an earlier one of the same name and version."""
        others = [r for r in self._rules.get(added.name, ()) if r.since != added.since]
        self._rules[added.name] = sorted([*others, added], key=lambda r: -r.since)

    def find(self, name: str, version: float = float("inf")) -> Rule | None:
        found = next((r for r in self._rules.get(name, ()) if r.since <= version), None)
        return found or (self._parent.find(name, version) if self._parent else None)

    def __iter__(self) -> Iterator[Rule]:
        for rules in self._rules.values():
            yield from rules
        yield from self._parent or ()


RULES = Registry()


@overload
def rule(name: Function, /) -> Function: ...
@overload
def rule(
    name: str | None = None, /, *, since: int = 0, tags: tuple[str, ...] = ()
) -> Callable[[Function], Function]: ...
def rule(name: Any = None, /, *, since: int = 0, tags: tuple[str, ...] = ()) -> Any:
    """Register a rule for all engines, under the function's name or the one given."""
    return registering(RULES, name, since, tags)


def registering(registry: Registry, name: Any, since: int, tags: tuple[str, ...]) -> Any:
    def register(function: Function) -> Function:
        chosen = name if isinstance(name, str) else function.__name__
        registry.add(Rule(chosen, function, since, frozenset(tags)))
        return function

    return register(name) if callable(name) else register
