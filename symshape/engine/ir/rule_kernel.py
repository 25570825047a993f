"""`RuleKernel`: a rule called with Python arguments, some of which are values in the graph."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from symshape.algebra import Expr, ShapeError, Var
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import RULES, Rule
from symshape.engine.ir.steps import Kernel
from symshape.engine.ir.types import Composite, TensorType, Unknown
from symshape.symbols import Pending

SCALAR = "scalar"  # the tag of rules on symbols: they see pending values, and are shared
ON_SYMBOLS = "symbol::"  # the prefix of the symbols' own operators, so that no rule replaces one

_TRIAL_RANKS = (2, 1, 3, 4, 5)
_TRIAL_SIZES = (None, 1, 2)  # None: each size is left open


@frozen
class Slot:
    """Stands in a kernel's arguments for one of the step's inputs, or for a part of it."""

    index: int
    path: tuple[str | int, ...] = ()


def part_of(value: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        if isinstance(key, int):
            value = value[key]
        elif key == "shape":
            value = Pending("shape") if value.dims is None else value.dims
        else:
            value = getattr(value, key)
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
        self.name = rule.name.removeprefix(ON_SYMBOLS)
        self.rule, self.args, self.kwargs = rule, args, kwargs

    def __reduce__(self) -> tuple[Any, ...]:
        name = self.rule.name
        shared = RULES.find(name) is self.rule  # Those in tables have no name to pickle by.
        return _unpickle, (name if shared else self.rule, self.args, self.kwargs)

    def is_input(self, leaf: Any) -> bool:
        """To an operator on symbols, a constant is an input too."""
        constant = isinstance(leaf, int | float | str) and self.rule.name.startswith(ON_SYMBOLS)
        return constant or type(leaf) is Slot

    def inputs_in(self, argument: Any) -> list[Any]:
        leaves: list[Any] = []
        map_arguments(argument, leaves.append)
        return [leaf for leaf in leaves if self.is_input(leaf)]

    @property
    def arguments(self) -> dict[str, Any]:
        """By the rule's parameter names, defaults included."""
        bound = inspect.signature(self.rule.function).bind(None, *self.args, **self.kwargs)
        bound.apply_defaults()
        _, *arguments = bound.arguments.items()
        return dict(arguments)

    @property
    def attrs(self) -> Mapping[str, Any]:  # type: ignore[override]
        """The arguments that hold no input."""
        return {name: x for name, x in self.arguments.items() if not self.inputs_in(x)}

    def infer(self, op: Context, *inputs: Any) -> Any:
        # A graph built by hand is never built anew, so no later step may clash with an assumption.
        op.assuming = False
        for value in inputs:
            if type(value) is Pending and value.fault:
                if self.name == "assume" or not self.rule.name.startswith(ON_SYMBOLS):
                    raise ShapeError(value.fault)
                if self.name != "select" or value is inputs[0]:  # It may take the other branch.
                    return value

        def fill(leaf: Any) -> Any:
            if type(leaf) is not Slot:
                return leaf
            value = part_of(inputs[leaf.index], leaf.path)
            if _is_pending(value) and SCALAR not in self.rule.tags:
                raise Unknown
            return value

        args, kwargs = map_arguments((self.args, self.kwargs), fill)
        return _checked(self.rule.function(op, *args, **kwargs), self.name)

    def fallback(self, op: Context, *inputs: Any) -> Any:
        """Dtypes and the kinds of output do not depend on sizes, so a trial with any rank tells."""
        if SCALAR in self.rule.tags:
            raise ShapeError(op.notes[-1][1] if op.notes else "the result cannot be expressed")
        forks, known = op.scope.graph.awaited, len(op.scope.graph.awaited)
        # A string may name the dtype.
        typed = not any(value in (Pending("str"), Pending("any")) for value in inputs)
        try:
            trials = self._trials(op, inputs)
            result = next(trials, TensorType(None, None))
            if not isinstance(result, list):
                return _forget(result, typed)
            if any(not isinstance(other, list) or len(other) != len(result) for other in trials):
                raise ShapeError(
                    "the number of outputs depends on a size or rank that is not fixed"
                )
            return [_forget(output, typed) for output in result]
        finally:
            while len(forks) > known:
                forks.popitem()

    def _trials(self, op: Context, inputs: Sequence[Any]) -> Iterator[Any]:
        for size, rank in itertools.product(_TRIAL_SIZES, _TRIAL_RANKS):
            trial = op.scratch()
            try:
                yield self.infer(trial, *(_stand_in(trial, x, rank, size) for x in inputs))
            except Exception:  # The inputs are made up; what is wrong with real ones shows later.
                continue


def _is_pending(value: Any) -> bool:
    return any(map(_is_pending, value)) if type(value) is tuple else type(value) is Pending


def _checked(result: Any, name: str) -> Any:
    """A rule's result, where a tuple of tensors stands for several outputs as a list does."""
    if isinstance(result, TensorType | Expr | int):
        return result
    if isinstance(result, list) or (
        isinstance(result, tuple) and any(isinstance(item, TensorType) for item in result)
    ):
        return [_checked(output, name) for output in result]
    if isinstance(result, np.generic):
        return result.item()
    if result is None or isinstance(result, float | str | tuple | Pending | Composite):
        return result
    raise TypeError(
        f"the rule {name!r} returned {result!r}; return a TensorType, a dim, a tuple of dims, "
        "or a list of several outputs"
    )


def _unpickle(rule: Rule | str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> RuleKernel:
    found = RULES.find(rule) if isinstance(rule, str) else rule
    if found is None:
        raise ShapeError(f"this program needs the rule {rule!r}; register it before loading")
    return RuleKernel(found, args, kwargs)


def _stand_in(trial: Context, value: Any, rank: int, size: int | None) -> Any:
    def dim() -> Any:
        if size is not None:
            return size
        trial.scope.facts.declare(variable := Var("trial", "unknown"))
        return variable

    if isinstance(value, TensorType):
        if size is None and value.dims is not None:
            return value
        shape = [dim() for _ in range(rank if value.dims is None else value.rank)]
        has_elements = size == 1 and value.dtype is not None and value.dtype.kind in "iu"
        return TensorType(shape, value.dtype, [1] if has_elements else None)
    if isinstance(value, tuple):
        return tuple(_stand_in(trial, item, rank, size) for item in value)
    if isinstance(value, Pending):
        return tuple(dim() for _ in range(rank)) if value.kind in ("shape", "list") else dim()
    return value


def _forget(value: Any, typed: bool) -> Any:
    if isinstance(value, TensorType):
        return TensorType(None, value.dtype if typed else None)
    return Pending("shape" if isinstance(value, tuple) else "any")
