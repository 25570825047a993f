"""`RuleOp`: a rule called with Python arguments, some of which are values in the graph."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from attrs import frozen

from symshape.algebra import Dim, Expr, ShapeError, Var
from symshape.engine.ir.context import Context, Op
from symshape.engine.ir.registry import Rule
from symshape.engine.ir.types import (
    Composite,
    Opaque,
    Outputs,
    Path,
    TensorType,
    Unknown,
    Value,
    part_of,
)
from symshape.pickling import stored_as

ON_SYMBOLS = "symbol::"  # the prefix of the rules behind the operators of symbols
SCALAR = "scalar"  # tags the rules on symbols, which accept `Opaque` values
CANDIDATES = "candidates"  # tags the rules that accept an `Opaque` list with known candidates

_TRIAL_RANKS = (2, 1, 3, 4, 5)
_TRIAL_SIZES = (None, 1, 2)  # None: each size is left open


@stored_as("slot")
@frozen(cache_hash=True)
class Slot:
    """Stands in an op's arguments for one of the node's inputs, or for a part of it."""

    index: int
    path: Path = ()


def map_arguments(argument: Any, function: Callable[[Any], object]) -> Any:
    """A copy with `function` applied to each leaf of the tuples, lists, slices and dicts."""
    kind = type(argument)
    if kind is tuple or kind is list:
        return kind([map_arguments(item, function) for item in argument])
    if kind is slice:
        return slice(*map_arguments((argument.start, argument.stop, argument.step), function))
    if kind is dict:
        return {key: map_arguments(item, function) for key, item in argument.items()}
    if isinstance(argument, tuple) and hasattr(kind, "_make"):  # a named tuple, such as a Window
        return kind._make([map_arguments(item, function) for item in argument])
    return function(argument)


def leaves_of(argument: object) -> list[object]:
    """The leaves that `map_arguments` visits, in order."""
    leaves: list[object] = []
    map_arguments(argument, leaves.append)
    return leaves


def sharing_key(argument: object) -> Hashable:
    """Equal for two arguments only if one can stand for the other."""
    if type(argument) in (int, str, Slot) or argument is None:
        return argument
    if isinstance(argument, tuple) or type(argument) is list:
        return type(argument), *map(sharing_key, argument)
    if type(argument) is dict:
        return dict, *map(sharing_key, argument.items())
    if type(argument) is slice:
        return slice, *map(sharing_key, (argument.start, argument.stop, argument.step))
    if isinstance(argument, int | float | complex | np.generic | np.dtype):
        # By their text, since 1, 1.0 and True must differ, as must 0.0 and -0.0.
        return type(argument).__name__, repr(argument)
    return object, id(argument)  # The op keeps it alive.


@stored_as("rule call")
class RuleOp(Op):
    """A rule and its arguments, in which a `Slot` stands for each value of the graph.

    It may make assumptions only if it is `assuming`, as those of a `GraphBuilder` are. A builder
    can drop its assumptions if a later node contradicts one. An operation built by hand cannot,
    since the user already holds its symbols.
    """

    __slots__ = ("args", "assuming", "kwargs", "rule")

    def __init__(
        self,
        rule: Rule,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        assuming: bool = False,
    ) -> None:
        self.rule, self.args, self.kwargs, self.assuming = rule, args, kwargs, assuming

    @property
    def name(self) -> str:
        return self.rule.name.removeprefix(ON_SYMBOLS)

    @property
    def is_trusted(self) -> bool:
        return self.rule.is_built_in

    def is_input(self, leaf: object) -> bool:
        """Whether an argument counts as an input. For an operator on symbols, a constant does."""
        constant = isinstance(leaf, int | float | str) and self.rule.name.startswith(ON_SYMBOLS)
        return constant or type(leaf) is Slot

    def arguments_for(self, read: Callable[[Slot], Value]) -> tuple[Value, ...]:
        """The positional arguments of an operator on symbols, with each `Slot` filled."""
        filled: tuple[Value, ...] = map_arguments(
            self.args, lambda leaf: read(leaf) if type(leaf) is Slot else leaf
        )
        return filled

    def inputs_in(self, argument: object) -> list[object]:
        return [leaf for leaf in leaves_of(argument) if self.is_input(leaf)]

    @property
    def arguments(self) -> dict[str, object]:
        """By the rule's parameter names, defaults included."""
        bound = inspect.signature(self.rule.function).bind(None, *self.args, **self.kwargs)
        bound.apply_defaults()
        _, *arguments = bound.arguments.items()
        return dict(arguments)

    @property
    def attrs(self) -> Mapping[str, object]:
        """The arguments that hold no input."""
        return {name: x for name, x in self.arguments.items() if not self.inputs_in(x)}

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        op.assuming &= self.assuming
        for value in inputs:
            if type(value) is Opaque and value.fault:
                if self.name in ("assume", "guard") or not is_on_symbols(self):
                    raise ShapeError(value.fault)
                if self.name != "select" or value is inputs[0]:  # `select` may ignore it.
                    return value

        def fill(leaf: object) -> object:
            if type(leaf) is not Slot:
                return leaf
            value = part_of(inputs[leaf.index], leaf.path)
            if _is_opaque(value) and not self._can_read(value):
                raise Unknown
            return value

        args, kwargs = map_arguments((self.args, self.kwargs), fill)
        return _checked(self.rule.function(op, *args, **kwargs), self.name)

    def _can_read(self, value: Value) -> bool:
        has_candidates = type(value) is Opaque and bool(value.candidates)
        return SCALAR in self.rule.tags or (has_candidates and CANDIDATES in self.rule.tags)

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        """Run the rule on made-up shapes, since dtypes and kinds of output are the same for all."""
        if SCALAR in self.rule.tags:
            raise ShapeError(op.notes[-1][1] if op.notes else "the result cannot be expressed")
        # An unknown string may be the name of a dtype, so then the dtype is unknown too.
        typed = not any(value in (Opaque("str"), Opaque("any")) for value in inputs)
        with op._scope.env.awaiting_nothing():
            trials = self._trials(op, inputs)
            result = next(trials, TensorType(None, None))
            if not isinstance(result, list):
                return _without_sizes(result, typed)
            if any(not isinstance(other, list) or len(other) != len(result) for other in trials):
                raise ShapeError(
                    "the number of outputs depends on a size or rank that is not fixed"
                )
            return [_without_sizes(output, typed) for output in result]

    def _trials(self, op: Context, inputs: Sequence[Value]) -> Iterator[Outputs]:
        for size, rank in itertools.product(_TRIAL_SIZES, _TRIAL_RANKS):
            trial = op.scratch()
            try:
                yield self.infer(trial, *(_stand_in(trial, x, rank, size) for x in inputs))
            except Exception:  # The inputs are made up. Real ones are checked at update.
                continue


def is_on_symbols(op: Op) -> bool:
    """Whether it is one of the symbols' own operators."""
    return isinstance(op, RuleOp) and op.rule.name.startswith(ON_SYMBOLS)


def _is_opaque(value: Value) -> bool:
    return any(map(_is_opaque, value)) if type(value) is tuple else type(value) is Opaque


def _checked(result: object, name: str) -> Outputs:
    """Check a rule's result. A tuple of tensors stands for several outputs, as a list does."""
    if isinstance(result, TensorType | Expr | int):
        return result
    if isinstance(result, list) or (
        isinstance(result, tuple) and any(isinstance(item, TensorType) for item in result)
    ):
        return [cast("Value", _checked(output, name)) for output in result]
    if isinstance(result, np.generic):
        return _checked(result.item(), name)
    if result is None or isinstance(result, float | str | tuple | Opaque | Composite):
        return result
    raise TypeError(
        f"the rule {name!r} returned {result!r}; return a TensorType, a dim, a tuple of dims, "
        "or a list of several outputs"
    )


def _stand_in(trial: Context, value: Value, rank: int, size: int | None) -> Value:
    def dim() -> Dim:
        if size is not None:
            return size
        trial._scope.facts.declare(variable := Var("trial", "unknown"))
        return variable

    if isinstance(value, TensorType):
        if size is None and value.dims is not None:
            return value
        shape = [dim() for _ in range(rank if value.dims is None else value.rank)]
        has_elements = size == 1 and value.dtype is not None and value.dtype.kind in "iu"
        return TensorType(shape, value.dtype, [1] if has_elements else None)
    if isinstance(value, tuple):
        return tuple(_stand_in(trial, item, rank, size) for item in value)
    if isinstance(value, Opaque):
        return tuple(dim() for _ in range(rank)) if value.kind in ("shape", "list") else dim()
    return value


def _without_sizes(value: Outputs, typed: bool) -> Value:
    if isinstance(value, TensorType):
        return TensorType(None, value.dtype if typed else None)
    return Opaque("shape" if isinstance(value, tuple) else "any")
