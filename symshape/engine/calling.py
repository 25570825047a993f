"""`RuleKernel`: a rule called with Python arguments, some of which are values in the graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import frozen

from symshape.algebra import ShapeError
from symshape.engine.context import Context
from symshape.engine.registry import RULES, Rule
from symshape.engine.steps import Kernel
from symshape.engine.types import TensorType, Unknown
from symshape.symbols import Pending

SCALAR = "scalar"  # the tag of rules on symbols: they see pending values, and are shared
_TRIAL_RANKS = (2, 1, 3, 4, 5)


@frozen
class Slot:
    """Stands in a kernel's arguments for one of the step's inputs, or for a part of it."""

    index: int
    path: tuple[str | int, ...] = ()


def part_of(value: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        if isinstance(key, int):
            value = value[key]
        else:
            value = Pending("shape") if value.dims is None else value.dims
    return value


def map_arguments(argument: Any, function: Callable[[Any], Any]) -> Any:
    """A copy with `function` applied to each leaf of the tuples, lists, slices and dicts."""
    kind = type(argument)
    if kind is tuple or kind is list:
        return kind([map_arguments(item, function) for item in argument])
    if kind is slice:
        return slice(*map_arguments((argument.start, argument.stop, argument.step), function))
    if kind is dict:
        return {key: map_arguments(item, function) for key, item in argument.items()}
    return function(argument)


class RuleKernel(Kernel):
    __slots__ = ("args", "kwargs", "name", "rule")

    def __init__(self, rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name, self.rule, self.args, self.kwargs = rule.name, rule, args, kwargs

    def __reduce__(self) -> tuple[Any, ...]:
        shared = RULES.find(self.name) is self.rule  # Those in tables have no name to pickle by.
        return _unpickle, (self.name if shared else self.rule, self.args, self.kwargs)

    @property
    def attrs(self) -> Mapping[str, Any]:  # type: ignore[override]
        """The arguments that hold no symbol or tensor, by the rule's parameter names."""
        bound = inspect.signature(self.rule.function).bind(None, *self.args, **self.kwargs)
        bound.apply_defaults()
        _, *arguments = bound.arguments.items()
        return {name: value for name, value in arguments if not _holds_slot(value)}

    def infer(self, op: Context, *inputs: Any) -> Any:
        def fill(leaf: Any) -> Any:
            if type(leaf) is not Slot:
                return leaf
            value = part_of(inputs[leaf.index], leaf.path)
            if type(value) is Pending and SCALAR not in self.rule.tags:
                raise Unknown
            return value

        args, kwargs = map_arguments((self.args, self.kwargs), fill)
        return self.rule.function(op, *args, **kwargs)

    def fallback(self, op: Context, *inputs: Any) -> Any:
        """Dtypes and the kinds of output do not depend on sizes, so a trial with any rank tells."""
        if SCALAR in self.rule.tags:
            raise ShapeError(op.notes[-1][1] if op.notes else "the result cannot be expressed")
        forks = dict(op.scope.graph.forks)
        try:
            for rank in _TRIAL_RANKS:
                try:
                    result = self.infer(op.scratch(), *(_stand_in(x, rank) for x in inputs))
                except (Unknown, ShapeError, IndexError):
                    continue
                return [*map(_forget, result)] if isinstance(result, list) else _forget(result)
        finally:
            for fork in op.scope.graph.forks.keys() - forks:
                del op.scope.graph.forks[fork]
        return TensorType(None, None)


def _unpickle(rule: Rule | str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RuleKernel:
    found = RULES.find(rule) if isinstance(rule, str) else rule
    if found is None:
        raise ShapeError(f"this program needs the rule {rule!r}; register it before loading")
    return RuleKernel(found, args, kwargs)


def _holds_slot(argument: Any) -> bool:
    leaves: list[Any] = []
    map_arguments(argument, leaves.append)
    return any(type(leaf) is Slot for leaf in leaves)


def _stand_in(value: Any, rank: int) -> Any:
    if isinstance(value, TensorType):
        return TensorType((1,) * (rank if value.dims is None else value.rank), value.dtype)
    return (1,) * rank if isinstance(value, Pending) else value


def _forget(value: Any) -> Any:
    if isinstance(value, TensorType):
        return TensorType(None, value.dtype)
    return Pending("shape" if isinstance(value, tuple) else "any")
