"""Lets a run go on with tensors that are merged from several paths, as after `torch.cond`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence

import torch
from torch.fx.node import Argument

from symshape.algebra import Cond, Dim, Scalar
from symshape.engine.ir import Opaque, Unknown, as_tensor_type
from symshape.frontends.tracing.branching.joining import either
from symshape.frontends.tracing.introspection.patches import Function, Patch
from symshape.frontends.tracing.recording import ArrayState, Recording
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.intercepting.operators import Recorder
from symshape.frontends.tracing.torch.internals import Args
from symshape.frontends.tracing.torch.values.numbers import SymbolicInt
from symshape.frontends.tracing.torch.values.tensors import GraphTensor, Memory


class JoinedTensors:
    """The `Arrays` of a torch run. A tensor's layout is its strides, and then its offset."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._tensors = recorder, recorder.tensors

    @property
    def state(self) -> Hashable:
        device = self._tensors.device.type
        autocast = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
        return self._tensors.writes, torch.is_grad_enabled(), autocast

    def describe(self, value: object) -> Scalar | ArrayState | None:
        if type(value) in (SymbolicInt, torch.SymBool):
            formula = internals.formula_of(value)
            return None if isinstance(formula, Opaque) else formula
        if not isinstance(value, torch.Tensor) or value.device != self._tensors.device:
            return None
        operand, strides = self._tensors.operand(value), self._tensors.strides
        try:
            is_contiguous, layout = strides.summary(operand.name)
        except Unknown:
            is_contiguous, layout = False, []
        return ArrayState(operand.name, operand.type, is_contiguous, layout, operand)

    def number(self, formula: Scalar) -> object:
        return self._recorder.numbers.box(formula)

    def join(
        self,
        name: str,
        sides: Sequence[ArrayState],
        layout: Sequence[Dim] | None,
        on_write: Callable[[], None] | None,
    ) -> torch.Tensor:
        operands = [side.handle for side in sides if isinstance(side.handle, GraphTensor)]
        is_stale = any(operand.writes != operand.memory.writes for operand in operands)
        merged = as_tensor_type(self._tensors.path.builder.values[name])
        result = GraphTensor(name, merged, Memory(writes=int(is_stale)), 0)
        if on_write is not None:
            for operand in (result, *operands):
                operand.memory.on_write = on_write
        if layout is None:
            self._tensors.strides.take_as_contiguous(name)
        elif layout:
            result.name = self._recorder.place(result, merged.shape, layout[:-1], layout[-1])
        return self._tensors.symbolic(result)

    def forget_undone(self) -> None:
        self._recorder.numbers.forget_undone()
        self._tensors.forget_undone()


# `torch.cond`


def cond_by(run: Function) -> list[Patch]:
    """Have `torch.cond` pass its arguments to `run`, instead of compiling its two functions."""

    def for_cond(original: Function) -> Function:
        # Frame 1 is the wrapper that `patched` installs.
        return lambda: sys._getframe(2).f_globals is vars(internals.cond_module) or original()

    return [
        (torch.compiler, "is_dynamo_compiling", for_cond),
        (internals.cond_module, internals.COND_OPERATOR, lambda original: run),
    ]


def plain_cond(predicate: object, then: Function, otherwise: Function, operands: Args) -> object:
    """A tensor on `meta` has no truth value, and takes the first side."""
    is_taken = bool(getattr(predicate, "is_meta", False) or predicate)
    return then(*operands) if is_taken else otherwise(*operands)


def merged_cond(
    recording: Recording, predicate: Argument, then: Function, otherwise: Function, operands: Args
) -> object:
    if recording.arrays is None:
        recording.path.refuse("torch.cond cannot be traced with gradients")
    truth = predicate.bool().item() if isinstance(predicate, torch.Tensor) else predicate
    condition = internals.formula_of(truth) if isinstance(truth, torch.SymBool) else bool(truth)
    assert isinstance(condition, bool | Cond)
    return either(recording, condition, lambda: then(*operands), lambda: otherwise(*operands))
