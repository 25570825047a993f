"""`Recorder`: turns each operator that torch dispatches into a node of the graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial

import numpy as np
import torch
from attrs import evolve, frozen
from torch._ops import OpOverload
from torch.fx.node import Argument

from symshape.algebra import Dim, Expr, UndecidedError
from symshape.engine.ir import Opaque, Slot, as_tensor_type, map_arguments
from symshape.engine.ir.types import DType, TensorType, Value
from symshape.frontends.torch.calls import CallEncoder
from symshape.frontends.torch.schemas import (
    MAY_RETURN_INPUT,
    OperatorInfo,
    dtype_of,
    operator_info,
    plain,
)
from symshape.frontends.tracing.introspection.sites import Site, TraceError, current_site
from symshape.frontends.tracing.recording import Recording, UnknownResult
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.internals import Args, Kwargs
from symshape.frontends.tracing.torch.values.numbers import SYMBOLIC_NUMBERS, Numbers, SymbolicInt
from symshape.frontends.tracing.torch.values.tensors import (
    GraphTensor,
    Memory,
    SymbolicTensor,
    TensorTable,
    fold_constants,
)
from symshape.ops.aten.calls import AtenOp, Operator, Setting, helper_op
from symshape.ops.aten.strides.checks import CHECKED_VIEWS
from symshape.ops.aten.strides.layout import CONTIGUOUS, is_contiguous, is_dense, suggested_format

aten = torch.ops.aten

_LAYOUT_QUERIES = frozenset({
    "is_contiguous", "sym_is_contiguous", "is_non_overlapping_and_dense", "is_strides_like_format",
    "stride", "sym_stride", "size", "sym_size",
})  # fmt: skip
# These composite operators may return a view of their input, though their schemas do not say so.
_UNDECLARED_VIEWS = MAY_RETURN_INPUT | {"einsum", "meshgrid"}
_NO_FORMAT = (None, torch.preserve_format)


@frozen
class Traits:
    """What the recorder needs to know about an operator. It is computed once for each."""

    name: str  # without the namespace, if that is ATen
    info: OperatorInfo
    is_view: bool


@cache
def traits_of(func: OpOverload) -> Traits:
    info = operator_info(func)
    name = info.operator.name.removeprefix("aten::")
    is_view = internals.is_view(func) or name in _UNDECLARED_VIEWS
    return Traits(name, info, is_view)


class Recorder:
    """Records the operators of one run. It changes no real tensor except folded constants."""

    def __init__(
        self,
        recording: Recording,
        device: torch.device,
        hashing_sites: Collection[Site],
        identity_sites: set[Site],
        grad: bool,
    ) -> None:
        """At `identity_sites`, it takes a guard to decide whether an operator returns its input.

        A site is added when the code may have told the difference. The run must then be repeated.
        """
        self._grad, self._identity_sites = grad, identity_sites
        self.path, self._recording = recording.path, recording
        self._setting = Setting(device.type, np.dtype(dtype_of(torch.get_default_dtype())))
        self.numbers = Numbers(recording, self._setting, hashing_sites)
        self.tensors = TensorTable(
            self.numbers, device, self.apply, self.place, grad, recording.twins
        )
        # `FunctionMode` sets this, since autocast is already turned off when an operator arrives.
        self.autocast: torch.dtype | None = None
        self._encoder = CallEncoder(
            recording.builder.engine.rules,
            self._setting,
            as_input=self._as_operand,
            as_constant=_as_constant,
            as_key=_as_key,
            is_stale=_is_stale,
        )

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """Send every operator that this thread calls to `apply`."""
        with (
            internals.below_autograd(self._setting.device, self.autocast),
            internals.DispatchMode(self.apply),
        ):
            yield

    def intercepting_above_autograd(self) -> AbstractContextManager[object]:
        """As `intercepting`, but autograd sees each operator first, and decomposes it."""
        return internals.DispatchMode(self.apply)

    def apply(self, func: OpOverload, args: Args, kwargs: Kwargs) -> object:
        """An operator's results: real tensors if it is folded, and otherwise symbolic ones."""
        if type(func) is not OpOverload and isinstance(func, internals.HigherOrderOperator):
            self.path.refuse(f"{func} holds a graph of its own; use symshape.from_torch")
        traits = traits_of(func)
        if traits.name.startswith("profiler::"):  # `record_function` does not affect any tensor.
            with internals.unobserved():
                return func(*args, **kwargs)
        if traits.name in _LAYOUT_QUERIES:
            return self._layout_query(traits.name, args)
        if not args or type(args[0]) is not SymbolicTensor:
            result = fold_constants(self.tensors, func, traits.info, args, kwargs)
            if result is not NotImplemented:
                return result
        if traits.name == "detach_":  # `torch.tensor` calls it.
            return args[0]
        if traits.name == "detach" and self._grad:  # Autograd does this to saved results.
            return self.tensors.symbolic(self.tensors.operand(args[0]))
        if traits.name == "is_nonzero":
            return bool(self.apply(aten.item.default, args, kwargs))
        try:
            return self._record(func, traits, args, kwargs)
        except (UndecidedError, TypeError) as error:
            # The rule may need an argument as a number, such as an axis. Guards then fix them all.
            kinds = map(type, internals.tree_leaves((args, kwargs)))
            if isinstance(error, TraceError) or SymbolicInt not in kinds:
                raise
        args, kwargs = map_arguments((args, kwargs), self._fixed)
        return self._record(func, traits, args, kwargs)

    def _fixed(self, argument: Argument) -> Argument:
        is_symbolic = type(argument) is SymbolicInt
        return self.numbers.decide(internals.formula_of(argument)) if is_symbolic else argument

    def _record(self, func: OpOverload, traits: Traits, args: Args, kwargs: Kwargs) -> object:
        """Add the operator's node and return its results. This is the hot path of a trace."""
        info = traits.info
        count = self._count(traits, args, kwargs) if info.several else len(info.operator.returns)
        # If the rule decides the number of results, it only needs to know that they form a list.
        listed = (count or 0) if info.several else None
        cast = None if self.autocast is None else self._cast_inside(func, self.autocast)
        op, operands = self._encoder.encode(func, args, kwargs, listed, cast)
        if op.lacks_rule or (op.autocast and op.autocast.dtype is None):
            return self._without_rule(func, args, kwargs, operands, f"{func} has no rule")
        if info.operator.written:
            return self._write(op, traits, args, kwargs, operands)
        try:
            made = self._recording.add_node(op, operands, count, listed is not None)
        except UnknownResult as reason:
            return self._without_rule(func, args, kwargs, operands, str(reason))
        if traits.name in CHECKED_VIEWS and not self._grad:
            self._check_strides()
        elif traits.name in MAY_RETURN_INPUT and isinstance(args[0], torch.Tensor):
            given = op.operator.by_name(args, kwargs)
            is_input = self._returns_input(traits, given, operands[0], *made[0])
            if is_input is None:
                twin = self._result(*made[0], op, traits, operands)
                on_test = partial(self._identity_sites.add, current_site())
                self._recording.twins.add([args[0], twin], on_test)
                return twin
            if is_input:
                return args[0]
        if info.several:
            results = [self._result(*output, op, traits, operands) for output in made]
            return tuple(results) if len(info.operator.returns) > 1 else results
        result = self._result(*made[0], op, traits, operands) if made else None
        return self._reshape_in_place(func, args[0], result) if info.reshapes else result

    def _as_operand(self, argument: Argument) -> GraphTensor | None:
        kind = type(argument)
        is_tensor = kind is SymbolicTensor or issubclass(kind, torch.Tensor)
        return self.tensors.operand(argument) if is_tensor else None

    def _count(self, traits: Traits, args: Args, kwargs: Kwargs) -> int | None:
        """The number of results of an operator that has several, or None to leave it to the rule.

        A Python list has a concrete length, so a number that depends on a size adds a guard.
        """
        returns = traits.info.operator.returns
        if len(returns) > 1:
            return len(returns)
        name = traits.name.removeprefix("unsafe_")
        if name not in ("unbind", "split", "chunk") or (args[1:] and isinstance(args[1], list)):
            return None
        given: Mapping[str, Argument] = traits.info.operator.by_name(args, kwargs)
        size = args[0].shape[given["dim"]]
        if name == "unbind":
            return int(size)
        if name == "split":
            return int(torch.sym_max(_ceildiv(size, given["split_size"]), 1))
        chunks = given["chunks"]
        if size % chunks == 0:  # This is the usual case, and gives the simplest guard.
            return int(chunks)
        return int(_ceildiv(size, _ceildiv(size, chunks)))

    # Results

    def _result(
        self, name: str, value: Value, op: AtenOp, traits: Traits, operands: list[GraphTensor]
    ) -> object:
        """Convert one output of a node to the object that the traced code receives."""
        if type(value) is not TensorType:
            is_bool = op.operator.returns == ("bool",)
            if isinstance(value, Expr | Opaque):
                return self.path.test(value) if is_bool else self.numbers.box(value)
            return bool(value) if is_bool else value
        if value.dims is None or value.dtype is None:
            return None  # a workspace, or a result that was not asked for
        is_converted = traits.name in ("to", "type_as") and value.dtype != operands[0].type.dtype
        if traits.is_view and operands and not is_converted:
            # Operators like `meshgrid` return a view of each input. Others return views of the
            # first.
            is_one_each = traits.info.several and type(op.args[0]) is list
            memory = operands[int(name.rpartition(".")[2]) if is_one_each else 0].memory
        else:
            memory = Memory()
        return self.tensors.symbolic(GraphTensor(name, value, memory, memory.writes))

    def _returns_input(
        self, traits: Traits, given: Kwargs, operand: GraphTensor, name: str, result: Value
    ) -> bool | None:
        """Whether an operator in `MAY_RETURN_INPUT` returns its input object, or None if it may."""
        made, before = as_tensor_type(result), operand.type
        if (made.rank, made.dtype) != (before.rank, before.dtype):
            return False
        if traits.name == "sum_to_size":
            return made.dims == before.dims
        if traits.name.endswith("dropout"):
            return not given["train"] or given["p"] == 0
        if traits.name in ("ravel", "broadcast_tensors") or given.get("copy"):
            return False
        if traits.name != "contiguous" and given.get("memory_format") in _NO_FORMAT:
            return True
        # The answer may depend on the sizes. It is worth a guard only if the code can tell.
        if self._identity_sites and current_site() in self._identity_sites:
            return self.tensors.strides.is_uncopied(name)
        return None

    # Strides

    def _check_strides(self) -> None:
        self.tensors.strides.check(self._recording.builder.step_count - 1)

    def place(
        self, tensor: GraphTensor, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim
    ) -> str:
        """Add a node that gives a tensor this layout, and return the name of its result."""
        args = (Slot(0), list(shape), list(strides), offset)
        op = helper_op(
            self._recording.builder.engine.rules, self._setting, "python::strided", *args
        )
        return self._recording.add_node(op, [tensor], 1, is_list=False)[0][0]

    def _layout_query(self, query: str, args: Args) -> object:
        """Answer a query about sizes or strides from C++."""
        strides, operand = self.tensors.strides, self.tensors.operand(args[0])
        name = operand.name
        if query.endswith(("stride", "size")):
            numbers = (
                operand.type.shape if query.endswith("size") else strides.typical(name).strides
            )
            boxed = [*map(self.numbers.box, numbers)]
            return boxed[args[1]] if args[1:] else boxed
        if query == "is_non_overlapping_and_dense":
            return strides.typically(name, is_dense)
        wanted = str(args[1]) if args[1:] else CONTIGUOUS
        if query == "is_strides_like_format":
            return strides.typically(name, lambda case, x: suggested_format(case, x) == wanted)
        return strides.typically(name, lambda case, x: is_contiguous(x, wanted))

    # Writing

    def _write(
        self,
        op: AtenOp,
        traits: Traits,
        args: Args,
        kwargs: Kwargs,
        operands: list[GraphTensor],
    ) -> object:
        """Record an operator that writes to its arguments, such as `add_` or one with `out=`."""
        operator = op.operator
        try:
            made = self._add_functional(op, operands) or self._recording.add_node(
                op, operands, len(operator.returns), op.outputs is not None
            )
        except UnknownResult as reason:
            self.path.refuse(str(reason))
        self._check_strides()
        targets = self._mark_written(operator, args, kwargs)
        if operator.variant == "plain" and not traits.name.endswith("_"):
            results = [self._result(*output, op, traits, operands) for output in made]
            return tuple(results) if len(results) > 1 else next(iter(results), None)
        if not made:
            return None
        name, value, target = made[0][0], as_tensor_type(made[0][1]), targets[0]
        old = self.tensors.operand(target)
        new = GraphTensor(name, value, old.memory, old.memory.writes)
        if operator.variant == "out" and value.dims != old.type.dims:
            return self._reshape_in_place(operator.name, target, self.tensors.symbolic(new))
        self.tensors.rebind(target, new)
        return target

    def _mark_written(self, operator: Operator, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
        """Invalidate the elements of the tensors that an operator writes to, and return those."""
        given = operator.by_name(args, kwargs)
        leaves = internals.tree_leaves([given.get(name) for name in operator.written])
        targets = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        for target in targets:
            memory = self.tensors.operand(target).memory
            if memory.shared_bytes:
                self.path.note("a NumPy array shares this tensor's memory, and misses this write")
            self.tensors.count_write(memory)
            memory.readable = False
        return targets

    def _add_functional(
        self, op: AtenOp, operands: list[GraphTensor]
    ) -> list[tuple[str, Value]] | None:
        """Record `n += 1` on a small tensor as `n + 1`, so that its elements stay known."""
        before = operands[0].type
        if op.operator.variant != "in place" or before.values is None or op.stale:
            return None
        functional = evolve(op, operator=evolve(op.operator, variant="plain", written=()))
        made = self._recording.add_node(functional, operands, 1, op.outputs is not None)
        after = as_tensor_type(made[0][1])
        return made if (after.dims, after.dtype) == (before.dims, before.dtype) else None

    def _reshape_in_place(self, func: object, target: torch.Tensor, result: torch.Tensor) -> object:
        old = self.tensors.operand(target)
        if type(target) is not SymbolicTensor:
            if result.operand.type.dims != old.type.dims:
                self.path.refuse(f"{func} changes the shape of a real tensor in place")
            self.tensors.rebind(target, result.operand)
            return target
        self._recording.twins.note_use(target)
        result.operand.memory, result.operand.writes = old.memory, old.memory.writes
        self.tensors.replace_with(target, result)
        return target

    # Operators without a rule

    def _cast_inside(self, func: OpOverload, lower: torch.dtype) -> DType | None:
        """The autocast dtype that the rule must apply, or None if torch has already cast."""
        return (
            None if internals.has_autocast_kernel(func, self._setting.device) else dtype_of(lower)
        )

    def _without_rule(
        self, func: OpOverload, args: Args, kwargs: Kwargs, operands: list[GraphTensor], reason: str
    ) -> object:
        """Trace the operator's decomposition, or else the kernel that torch's compiler uses."""
        was_exact, self.numbers.is_exact = self.numbers.is_exact, True
        try:
            with self.intercepting():
                result = internals.decomposed(func, args, kwargs)
                kernel = internals.python_kernel(func) if result is NotImplemented else None
                if kernel is not None:
                    result = kernel(*args, **kwargs)
        finally:
            self.numbers.is_exact = was_exact
        operator = traits_of(func).info.operator
        if result is NotImplemented:
            self.path.refuse(f"{reason}; symshape.rule({operator.name!r}) registers a rule")
        if kernel is not None:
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


def _is_stale(operands: list[GraphTensor]) -> bool:
    for operand in operands:  # noqa: SIM110 (`any` takes twice as long, for each operator.)
        if operand.writes != operand.memory.writes:
            return True
    return False


def _ceildiv(size: torch.SymInt, each: torch.SymInt) -> torch.SymInt:
    return (size + each - 1) // each
