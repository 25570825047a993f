"""`CallEncoder`: a call of a torch operator as an op and its inputs.

Exported programs and traces both use it. They differ only in what stands for a tensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from torch._ops import OpOverload
from torch.fx.node import Argument, Target

from symshape.engine.ir.registry import Registry
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.types import DType
from symshape.frontends.torch.autocast import autocast_of
from symshape.frontends.torch.schemas import signature_of
from symshape.ops.aten.calls import AtenOp, Operator, Setting

Input = TypeVar("Input")

_LISTS = (list, tuple)


class CallEncoder(Generic[Input]):
    """Calls that are alike share one op.

    `as_input` gives the node's input that an argument stands for, or None if the argument belongs
    in the op. For such a constant, `as_constant` gives what the op holds, and `as_key` what
    tells it from others. `is_stale` tells whether the elements that are known of some inputs have
    been overwritten since.
    """

    def __init__(
        self,
        rules: Registry,
        setting: Setting,
        *,
        as_input: Callable[[Argument], Input | None],
        as_constant: Callable[[Argument], object],
        as_key: Callable[[Argument], object],
        is_stale: Callable[[list[Input]], bool],
    ) -> None:
        self._rules, self._setting, self._is_stale = rules, setting, is_stale
        self._as_input, self._as_constant, self._as_key = as_input, as_constant, as_key
        self._ops: dict[Hashable, AtenOp] = {}
        self._operators: dict[Target, Operator] = {}

    def encode(
        self,
        target: Target,
        args: Sequence[Argument],
        kwargs: Mapping[str, Argument],
        count: int | None,
        autocast: DType | None,
    ) -> tuple[AtenOp, list[Input]]:
        """`count` is the number of results if they are a list, and `autocast` the lower precision.

        This sets the speed of a build and of a trace.
        """
        inputs: list[Input] = []
        # A dtype compares equal to None, so the key holds its name.
        key: list[object] = [target, count, autocast is None or autocast.name]
        self._digest(args, key, inputs)
        if kwargs:
            key += kwargs
            self._digest(kwargs.values(), key, inputs)
        stale = self._is_stale(inputs)
        op = self._ops.get(whole := (stale, *key))
        if op is None:
            op = self._op(target, args, kwargs, count, autocast, stale)
            self._ops[whole] = op
        return op, inputs

    def _digest(
        self, arguments: Iterable[Argument], key: list[object], inputs: list[Input]
    ) -> None:
        """Sort arguments into what identifies the op, and the inputs of the node."""
        for argument in arguments:
            kind = type(argument)
            if kind is int or argument is None:
                key.append(argument)
            elif kind is bool or kind is float:  # They may equal an int, but promote differently.
                key.append((kind, argument))
            elif (found := self._as_input(argument)) is not None:
                inputs.append(found)
                key.append(Slot)
            elif issubclass(kind, _LISTS):
                key.append(list)
                self._digest(argument, key, inputs)
                key.append(tuple)
            else:
                key.append((kind, self._as_key(argument)))

    def _op(
        self,
        target: Target,
        args: Sequence[Argument],
        kwargs: Mapping[str, Argument],
        count: int | None,
        autocast: DType | None,
        stale: bool,
    ) -> AtenOp:
        slots = map(Slot, itertools.count())

        def convert(argument: Argument) -> object:
            if self._as_input(argument) is not None:
                return next(slots)
            if issubclass(type(argument), _LISTS):
                return [*map(convert, argument)]
            if isinstance(argument, OpOverload):
                return self._operator(argument)
            return self._as_constant(argument)

        held = tuple(map(convert, args))
        keywords = {name: convert(argument) for name, argument in kwargs.items()}
        cast = None
        if autocast is not None:
            cast = autocast_of(target, self._setting.device, autocast, () if kwargs else held)
        called = self._operator(target)
        wrapped = [argument for argument in held if isinstance(argument, Operator)]
        lacks_rule = any(part.lacks_rule for part in (called, *wrapped))
        return AtenOp(called, held, keywords, count, self._setting, stale, cast, lacks_rule)

    def _operator(self, target: Target) -> Operator:
        if target not in self._operators:
            self._operators[target] = signature_of(target).resolve(self._rules)
        return self._operators[target]
