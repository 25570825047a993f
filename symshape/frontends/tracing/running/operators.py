"""`Recorder`: each operator that the dispatcher hands over becomes a step of the graph."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from attrs import evolve, frozen

from symshape.engine.ir.types import Dims, DType, TensorType, Value
from symshape.frontends.torch.calls import CallEncoder
from symshape.frontends.torch.identity import MAY_RETURN_INPUT
from symshape.frontends.torch.schemas import Signature, dtype_of, plain, signature_of
from symshape.frontends.tracing.examples import by_name, spelled, value_at
from symshape.frontends.tracing.path import Path
from symshape.frontends.tracing.running import internals, literals, strides
from symshape.frontends.tracing.running.internals import Args, Argument, Formula, Kwargs, Overload
from symshape.frontends.tracing.running.numbers import SYMBOLIC_NUMBERS, Numbers
from symshape.frontends.tracing.running.steps import Steps, UnknownResult
from symshape.frontends.tracing.running.strides import CONTIGUOUS, Layout
from symshape.frontends.tracing.running.tensors import Memory, Operand, Symbolic, Tensors
from symshape.frontends.tracing.sites import Site
from symshape.ops.aten.calls import AtenOp, Operator, Setting

aten = torch.ops.aten

_LAYOUT_QUERIES = frozenset({
    "is_contiguous", "sym_is_contiguous", "is_non_overlapping_and_dense", "is_strides_like_format",
    "stride", "sym_stride",
})  # fmt: skip
# Composites that may give a view of their input, though their schemas do not say so.
_UNDECLARED_VIEWS = MAY_RETURN_INPUT | {"einsum", "meshgrid"}


@frozen
class Traits:
    """What the recorder needs to know of an operator, worked out once."""

    name: str  # without the namespace, if that is ATen
    signature: Signature
    is_view: bool
    keeps_contiguity: bool


@cache
def traits_of(func: Overload) -> Traits:
    signature = signature_of(func)
    name = signature.operator.name.removeprefix("aten::")
    keeps_contiguity = name in strides.KEEPING_CONTIGUITY or torch.Tag.pointwise in func.tags
    is_view = internals.is_view(func) or name in _UNDECLARED_VIEWS
    return Traits(name, signature, is_view, keeps_contiguity)


class Recorder:
    """Applies operators to the tensors of one run. It changes no real tensor but its literals."""

    def __init__(self, path: Path, device: torch.device, hashing: Collection[Site]) -> None:
        self.path, self._steps = path, Steps(path)
        self.numbers = Numbers(path, self._on_numbers, hashing)
        self.tensors = Tensors(self.numbers, device, self.apply)
        self.autocast: torch.dtype | None = None  # which the dispatcher hides from us
        self._setting = Setting(device.type, np.dtype(dtype_of(torch.get_default_dtype())))
        self._encoder = CallEncoder(
            path.builder.engine.rules,
            self._setting,
            as_input=self._as_operand,
            as_constant=_as_constant,
            as_key=_as_key,
            is_stale=_is_stale,
        )
        self._layouts: dict[Hashable, Layout] = {}
        self._twins: set[str] = set()  # tensors that are one with another at some sizes

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """Inside, this thread's operators come to `apply`."""
        with (
            internals.below_autograd(self._setting.device, self.autocast),
            internals.Intercepting(self.apply),
        ):
            yield

    def _on_numbers(self, name: str, *operands: Formula, reason: str = "a check fails") -> Formula:
        arguments: tuple[object, ...] = operands
        rule = f"python::{name}"
        if name == "require":
            rule, arguments = "aten::_assert_scalar", (*operands, reason)
        operator = Operator(rule, self.path.builder.engine.rules.find(rule), returns=("Any",))
        op = AtenOp(operator, arguments, {}, None, self._setting)
        ((_, result),) = self._steps.add(op, [], 1)
        return result  # type: ignore[no-any-return]

    def apply(self, func: Overload, args: Args, kwargs: Kwargs) -> object:
        """What the operator gives: real tensors for constants, and else symbolic ones."""
        if isinstance(func, internals.HigherOrderOperator):
            self.path.refuse(f"{func} holds a graph of its own; use symshape.from_torch")
        if func.namespace == "profiler":  # `record_function` takes no tensor's shape or data.
            with internals.unobserved():
                return func(*args, **kwargs)
        traits = traits_of(func)
        if traits.name in _LAYOUT_QUERIES:
            return self._layout_query(traits.name, args)
        if not args or type(args[0]) is not Symbolic:
            result = literals.computed(self.tensors, func, traits.signature, args, kwargs)
            if result is not NotImplemented:
                return result
        if traits.name == "detach_":  # `torch.tensor` calls it.
            return args[0]
        if traits.name == "is_nonzero":
            return bool(self.apply(aten.item.default, args, kwargs))
        return self._record(func, traits, args, kwargs)

    def _record(self, func: Overload, traits: Traits, args: Args, kwargs: Kwargs) -> object:
        """This sets the speed of a trace."""
        count = self._count(traits, args, kwargs)
        # A rule that counts its own results needs only to be told that they are a list.
        listed = (count or 0) if traits.signature.several else None
        cast = None if self.autocast is None else self._cast_inside(func, self.autocast)
        op, operands = self._encoder.encode(func, args, kwargs, listed, cast)
        if op.lacks_rule or (op.autocast and op.autocast.dtype is None):
            return self._without_rule(func, args, kwargs, operands, f"{func} has no rule")
        if traits.signature.operator.written:
            return self._write(op, traits, args, kwargs, operands)
        try:
            made = self._steps.add(op, operands, count)
        except UnknownResult as reason:
            return self._without_rule(func, args, kwargs, operands, str(reason))
        if traits.name in MAY_RETURN_INPUT and isinstance(args[0], torch.Tensor):
            given = _named(op.operator, args, kwargs)
            if _is_its_input(traits, given, operands[0], made[0][1]):
                return args[0]
            if traits.name == "contiguous":
                self._twins.update((operands[0].name, made[0][0]))
        results = [self._result(*output, op, traits, operands) for output in made]
        if traits.signature.reshapes:
            return self._reshape_in_place(func, args[0], results[0])
        if len(traits.signature.operator.returns) > 1:
            return tuple(results)
        return results if traits.signature.several else next(iter(results), None)

    def _as_operand(self, argument: Argument) -> Operand | None:
        kind = type(argument)
        is_tensor = kind is Symbolic or issubclass(kind, torch.Tensor)
        return self.tensors.operand(argument) if is_tensor else None

    def _count(self, traits: Traits, args: Args, kwargs: Kwargs) -> int | None:
        """How many results there are, if the rule cannot tell. Python's list has one length."""
        returns = traits.signature.operator.returns
        if not traits.signature.several or len(returns) > 1:
            return len(returns)
        name = traits.name.removeprefix("unsafe_")
        if name not in ("unbind", "split", "chunk") or (args[1:] and isinstance(args[1], list)):
            return None
        given = _named(traits.signature.operator, args, kwargs)
        size = args[0].shape[given["dim"]]
        if name == "unbind":
            return int(size)
        if name == "split":
            return int(torch.sym_max(_pieces(size, given["split_size"]), 1))
        chunks = given["chunks"]
        if size % chunks == 0:  # the usual case, and the plainest guard
            return int(chunks)
        return int(_pieces(size, _pieces(size, chunks)))

    # Results

    def _result(
        self, name: str, value: Value, op: AtenOp, traits: Traits, operands: list[Operand]
    ) -> object:
        if type(value) is not TensorType:
            if op.operator.returns == ("bool",):
                return bool(self.path.decide(value))
            return self.numbers.box(value)
        if value.dims is None or value.dtype is None:
            return None  # a workspace, or a result that was not asked for
        memory = Memory()
        is_converted = traits.name in ("to", "type_as") and value.dtype != operands[0].type.dtype
        if traits.is_view and operands and not is_converted:
            # `meshgrid` and its like give a view of each input, and all others views of the first.
            is_one_each = traits.signature.several and type(op.args[0]) is list
            memory = operands[int(name.rpartition(".")[2]) if is_one_each else 0].memory
        layout = self._layout(value, op, traits, operands)
        return self.tensors.symbolic(Operand(name, value, layout, memory, memory.writes))

    def _layout(
        self, result: TensorType, op: AtenOp, traits: Traits, operands: list[Operand]
    ) -> Layout:
        key = (op, *[(operand.type, operand.layout) for operand in operands])
        if key not in self._layouts:
            self._layouts[key] = self._infer_layout(result, op, traits, operands)
        return self._layouts[key]

    def _infer_layout(
        self, result: TensorType, op: AtenOp, traits: Traits, operands: list[Operand]
    ) -> Layout:
        given = _named(op.operator, op.args, op.kwargs)
        if "channels_last" in str(given.get("memory_format")):
            return None
        if traits.name == "contiguous":
            return CONTIGUOUS
        if traits.keeps_contiguity and all(operand.layout is CONTIGUOUS for operand in operands):
            return CONTIGUOUS
        if not operands or operands[0].layout is None or not operands[0].type.shape:
            return None
        shape = operands[0].type.shape
        if traits.name in ("view", "view_as") and "dtype" not in given:
            self._check_view(shape, strides.of(shape, operands[0].layout), result)
        if traits.name not in strides.VIEWS:
            return None
        source = strides.of(shape, operands[0].layout)
        steps = strides.VIEWS[traits.name](shape, source, result.shape, given)
        return None if steps is None else tuple(steps)

    def _check_view(self, shape: Dims, steps: Dims, view: TensorType) -> None:
        """Whether a view exists depends on the strides, which no rule sees."""
        condition = strides.allow_view(shape, steps, view.shape)
        if self.numbers.prove(condition):
            return
        example = self.path.example
        if value_at(condition, example) is False:
            # As a constraint it would only move the example to sizes of 1, and hide the mistake.
            message = f"the strides allow no such view at {spelled(by_name(example))}; use reshape"
            self.path.note(message, "conflict")
        else:
            self._on_numbers("require", condition, reason="the strides allow no such view")

    def _layout_query(self, name: str, args: Args) -> object:
        """C++ asks only in order to pick a route to the same shapes, so it needs no guard."""
        operand = self.tensors.operand(args[0])
        if name.endswith("stride"):
            steps = strides.of(operand.type.shape, operand.layout or CONTIGUOUS)
            boxed = [*map(self.numbers.box, steps)]
            return boxed[args[1]] if args[1:] else boxed
        is_plain = all(argument == torch.contiguous_format for argument in args[1:])
        return is_plain and name != "is_strides_like_format" and operand.layout is CONTIGUOUS

    # Writing

    def _write(
        self,
        op: AtenOp,
        traits: Traits,
        args: Args,
        kwargs: Kwargs,
        operands: list[Operand],
    ) -> object:
        """An operator that changes its arguments: `add_`, one with `out=`, or a fused update."""
        operator = op.operator
        try:
            made = self._keeping_elements(op, operands) or self._steps.add(
                op, operands, len(operator.returns)
            )
        except UnknownResult as reason:
            self.path.refuse(str(reason))
        targets = self._mark_written(operator, args, kwargs)
        if operator.variant == "plain" and not traits.name.endswith("_"):
            results = [self._result(*output, op, traits, operands) for output in made]
            return tuple(results) if len(results) > 1 else next(iter(results), None)
        if not made:
            return None
        (name, value), target = made[0], targets[0]
        old = self.tensors.operand(target)
        new = Operand(name, value, old.layout, old.memory, old.memory.writes)
        if operator.variant == "out" and value.dims != old.type.dims:
            return self._reshape_in_place(operator.name, target, self.tensors.symbolic(new))
        self.tensors.rebind(target, new)
        return target

    def _mark_written(self, operator: Operator, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
        """Void what is known of the elements of the tensors that it writes to, and give those."""
        given = _named(operator, args, kwargs)
        leaves = internals.tree_leaves([given.get(name) for name in operator.written])
        targets = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        for target in targets:
            memory = self.tensors.operand(target).memory
            memory.writes, memory.readable = memory.writes + 1, False
        return targets

    def _keeping_elements(
        self, op: AtenOp, operands: list[Operand]
    ) -> list[tuple[str, Value]] | None:
        """`length += 1` on a small tensor, as `length = length + 1`, which follows elements."""
        before = operands[0].type
        if op.operator.variant != "in place" or before.values is None or op.stale:
            return None
        functional = evolve(op, operator=evolve(op.operator, variant="plain", written=()))
        made = self._steps.add(functional, operands, 1)
        after = made[0][1]
        return made if (after.dims, after.dtype) == (before.dims, before.dtype) else None

    def _reshape_in_place(self, func: object, target: torch.Tensor, result: Argument) -> object:
        old = self.tensors.operand(target)
        if result.operand.type.dims == old.type.dims and result.operand.layout == old.layout:
            return target
        if type(target) is not Symbolic:
            self.path.refuse(f"{func} changes the shape of a real tensor in place")
        if old.name in self._twins:
            self.path.note(f"{func} also changes another tensor if `contiguous` made no copy")
        result.operand.memory, result.operand.writes = old.memory, old.memory.writes
        self.tensors.become(target, result)
        return target

    # Operators without a rule

    def _cast_inside(self, func: Overload, lower: torch.dtype) -> DType | None:
        """The lower precision, unless autocast has already cast this operator's inputs."""
        return None if internals.is_cast(func, self._setting.device) else dtype_of(lower)

    def _without_rule(
        self, func: Overload, args: Args, kwargs: Kwargs, operands: list[Operand], reason: str
    ) -> object:
        """Trace its body, or else the function that gives its shapes to torch's own compiler."""
        was_exact, self.numbers.is_exact = self.numbers.is_exact, True
        try:
            with self.intercepting():
                result = internals.decomposed(func, args, kwargs)
                op = internals.python_kernel(func) if result is NotImplemented else None
                if op is not None:
                    result = op(*args, **kwargs)
        finally:
            self.numbers.is_exact = was_exact
        operator = traits_of(func).signature.operator
        if result is NotImplemented:
            self.path.refuse(f"{reason}; symshape.rule({operator.name!r}) registers a rule")
        if op is not None:
            self._mark_written(operator, args, kwargs)
            message = f"{func} has no rule, so its shapes are torch's and its FLOPs are not counted"
            self.path.note(message, "no rule", tuple(operand.name for operand in operands))
        return result


def _as_key(constant: Argument) -> object:
    is_symbolic = issubclass(type(constant), SYMBOLIC_NUMBERS)
    return internals.formula_of(constant) if is_symbolic else constant


def _as_constant(constant: Argument) -> object:
    is_symbolic = issubclass(type(constant), SYMBOLIC_NUMBERS)
    return internals.formula_of(constant) if is_symbolic else plain(constant)


def _is_stale(operands: list[Operand]) -> bool:
    return any(operand.writes != operand.memory.writes for operand in operands)


def _named(operator: Operator, args: Args, kwargs: Kwargs) -> dict[str, Argument]:
    return {**operator.defaults, **dict(zip(operator.positional, args, strict=False)), **kwargs}


def _pieces(size: Argument, each: Argument) -> Argument:
    return (size + each - 1) // each


def _is_its_input(traits: Traits, given: Kwargs, operand: Operand, result: Value) -> bool:
    """Whether an operator that may hand back the very tensor that it got does so."""
    if (result.dims, result.dtype) != (operand.type.dims, operand.type.dtype):
        return False
    if traits.name.endswith("dropout"):
        return not given["train"] or given["p"] == 0
    if "channels_last" in str(given.get("memory_format")):
        return False
    return operand.layout is CONTIGUOUS if traits.name == "contiguous" else not given.get("copy")
