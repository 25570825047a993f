"""Symbolic tensors, and the table that maps every tensor of a run to a value of the graph."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NoReturn

import numpy as np
import torch
from attrs import define
from numpy.typing import NDArray
from torch._ops import OpOverload
from torch.fx.node import Argument

from symshape.algebra import Dim, Expr
from symshape.analysis.access import workspace_of
from symshape.engine.ir import Opaque, as_tensor_type
from symshape.engine.ir.types import MAX_ELEMENTS, Dims, TensorType, ValueRange
from symshape.frontends.torch.schemas import OperatorInfo, dtype_of
from symshape.frontends.tracing.introspection.identities import Twins
from symshape.frontends.tracing.introspection.sites import package_of
from symshape.frontends.tracing.path import ExecutionPath
from symshape.frontends.tracing.torch import internals
from symshape.frontends.tracing.torch.internals import Args, Kwargs
from symshape.frontends.tracing.torch.values.lifetimes import FoldingMeter, Lease, ReleaseTracker
from symshape.frontends.tracing.torch.values.numbers import SYMBOLIC_NUMBERS, Boxed, Numbers
from symshape.frontends.tracing.torch.values.strides import Strides

_LISTS = (list, tuple)
_MAX_INDICES = 1 << 20  # Finding the extremes of more would take milliseconds.
_FEW_FLOATS = 8  # enough for one scale factor per axis; tracking more would only cost time
_TORCH_DTYPES = {
    dtype_of(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}

# A table of positions or frequencies fits, and is computed in microseconds.
_MAX_FOLDED_ELEMENTS = 1 << 16


@define(eq=False)
class Memory:
    """The storage that a tensor shares with its views.

    It is `readable` if it really exists and holds the elements that a real run would have. It is
    `owned` if this run allocated it, and so may write to it. `writes` counts the writes so far.
    """

    readable: bool = False
    owned: bool = False
    writes: int = 0
    on_write: Callable[[], None] | None = None
    storage: torch.UntypedStorage | None = None  # if it really exists
    shared_bytes: bytes | None = None  # its contents when last seen, if NumPy can write to them

    def share_with_numpy(self) -> None:
        if self.shared_bytes is None:
            self.shared_bytes = self._contents()

    def notice_writes(self) -> None:
        """Count a write if the contents that NumPy shares have changed."""
        if self.readable and (contents := self._contents()) != self.shared_bytes:
            self.shared_bytes, self.writes = contents, self.writes + 1

    def _contents(self) -> bytes:
        assert self.storage is not None
        return ctypes.string_at(self.storage.data_ptr(), self.storage.nbytes())


@define(eq=False)
class GraphTensor:
    """A tensor as a value of the graph. A write to `memory` invalidates the elements in `type`."""

    name: str
    type: TensorType
    memory: Memory
    writes: int  # the value of `memory.writes` when `type` was inferred


class SymbolicTensor(torch.Tensor):
    """A tensor with symbolic sizes and no data.

    It overrides in Python the methods whose C++ versions would fix a size or read the data.
    """

    __torch_function__ = internals.no_torch_function

    operand: GraphTensor
    tensors: TensorTable
    # These hide the base class's descriptors, so that each instance can hold its own.
    shape: torch.Size = None
    dtype = device = None

    @classmethod
    def __torch_dispatch__(
        cls, func: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> NoReturn:
        leaves = internals.tree_leaves((args, kwargs))
        path = next(leaf for leaf in leaves if type(leaf) is cls).tensors.path
        path.require_running()
        path.refuse(f"{func} runs on another thread, or with torch's dispatch modes turned off")

    def __repr__(self) -> str:
        return f"tensor({self.operand.type})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __hash__(self) -> int:
        self.tensors.twins.note_use(self)
        return id(self)

    def __copy__(self) -> torch.Tensor:
        return self.detach()

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        if not self.tensors.strides.fills_storage(self.operand.name):
            message = "a deep copy of a view has a whole storage, which is not followed"
            self.tensors.path.note(message, "no rule")
        return self.clone()

    def size(self, dim: int | None = None) -> Argument:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.operand.type.rank

    def numel(self) -> Boxed:
        return self.tensors.numbers.box(self.operand.type.size)

    @property
    def nbytes(self) -> object:
        return self.numel() * self.element_size()

    ndim, ndimension, nelement = property(dim), dim, numel

    # Elements

    def item(self) -> Argument:
        return self.tensors.apply(torch.ops.aten.item.default, (self,), {})

    def tolist(self) -> Argument:
        return [row.tolist() for row in self] if self.dim() else self.item()

    def numpy(self, force: bool = False) -> NDArray[np.generic]:
        operand, decide = self.tensors.operand(self), self.tensors.path.decide
        kind = operand.type
        if kind.values is None or operand.writes != operand.memory.writes:
            self.tensors.path.refuse("NumPy is given a tensor whose elements are not known")
        shape = [int(decide(size)) for size in kind.shape]
        array = np.array([*map(decide, kind.values)], kind.dtype).reshape(shape)
        array.flags.writeable = False  # Unlike in a real run, a write would not change the tensor.
        return array

    def __array__(self, dtype: np.dtype[np.generic] | None = None) -> NDArray[np.generic]:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return sys._getframe(1).f_code is not internals.DETECT_CAUSAL_MASK and bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __iter__(self) -> Iterator[torch.Tensor]:
        yield from self.unbind()

    # Layout

    def stride(self, dim: int | None = None) -> Argument:
        if dim is None:
            return tuple(map(self.stride, range(self.dim())))
        return self.tensors.strides.stride(self.tensors.operand(self).name, dim)

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        name = self.tensors.operand(self).name
        return self.tensors.strides.is_contiguous(name, str(memory_format))

    def storage_offset(self) -> Boxed:
        return self.tensors.strides.offset(self.tensors.operand(self).name)

    def untyped_storage(self) -> torch.UntypedStorage:
        self._note_if_asked("storages are not tracked, so this one was assumed to be empty")
        return super().untyped_storage()

    def _is_view(self) -> bool:
        self._note_if_asked("views are not tracked, so this tensor was assumed not to be one")
        return False

    @property
    def _base(self) -> None:
        self._note_if_asked("views are not tracked, so this tensor was assumed not to be one")

    def _note_if_asked(self, message: str) -> None:
        """Add a diagnostic, unless torch itself is asking for its internal bookkeeping."""
        if package_of(sys._getframe(2)) != "torch":
            self.tensors.path.note(message)

    def data_ptr(self) -> NoReturn:
        self.tensors.path.refuse("the code asks for the address of a tensor's data")


class TensorTable:
    """Creates symbolic tensors, and adds real tensors to the graph as constants.

    The elements of weights are never read. Those of small integer buffers are read, since they
    often hold sizes. So are those of the real tensors that `fold_constants` computes.
    """

    def __init__(
        self,
        numbers: Numbers,
        device: torch.device,
        apply: Callable[[OpOverload, Args, Kwargs], object],
        place: Callable[[GraphTensor, Sequence[Dim], Sequence[Dim], Dim], str],
        grad: bool,
        twins: Twins,
    ) -> None:
        """`place` adds a node that gives a constant the strides of a real tensor."""
        self._place, self._grad, self.twins = place, grad, twins
        self.numbers, self.device, self.apply = numbers, device, apply
        self.path: ExecutionPath = numbers.path
        self._workspace = workspace_of(self.path.builder.engine)
        self.strides, self.lifetimes = Strides(numbers), ReleaseTracker(self.path.builder)
        self.folding = FoldingMeter()
        self.writes = 0  # to any tensor's elements or shape
        self.weight_names: dict[int, str] = {}
        # Each key is an object's `id`. The entry holds that object, so that the `id` is not reused.
        self._constants: dict[int, tuple[GraphTensor, torch.Tensor]] = {}
        self._memories: dict[int, tuple[Memory, object]] = {}
        self.computed: set[str] = set()  # the constants that this run has made
        self._templates: dict[tuple[Dims, torch.dtype], tuple[torch.Size, torch.Tensor]] = {}

    def symbolic(self, operand: GraphTensor) -> SymbolicTensor:
        dims, dtype = operand.type.shape, _TORCH_DTYPES[operand.type.dtype]
        is_usual = not self._grad and internals.can_use_templates()
        tensor: SymbolicTensor
        if is_usual and (known := self._templates.get((dims, dtype))):
            shape, tensor = known[0], internals.wrapper_like(SymbolicTensor, known[1])
        else:
            shape = torch.Size(map(self.numbers.box, dims))
            tensor = internals.wrapper_tensor(SymbolicTensor, shape, dtype, self.device)
            if is_usual:
                self._templates[dims, dtype] = shape, internals.template_of(tensor)
        tensor.__dict__ = {
            "operand": operand, "tensors": self, "shape": shape, "dtype": dtype,
            "device": self.device, "lease": Lease(self.lifetimes, operand.name),
        }  # fmt: skip
        return tensor

    def operand(self, tensor: torch.Tensor) -> GraphTensor:
        """The value of the graph that a symbolic or a real tensor stands for."""
        if type(tensor) is SymbolicTensor:
            if tensor.tensors is not self or self.path.is_over:
                tensor.tensors.path.require_running()
                self.path.refuse("a tensor of another trace is used")
            if tensor.operand.memory.shared_bytes:
                tensor.operand.memory.notice_writes()
            return tensor.operand
        operand, _ = self._constants.get(id(tensor), (None, None))
        if operand is None and (inner := internals.unwrapped(tensor)) is not tensor:
            return self.operand(inner)
        if operand is not None and operand.memory.shared_bytes:
            operand.memory.notice_writes()
        if operand is None or (operand.memory.readable and operand.writes != operand.memory.writes):
            with internals.unobserved():
                operand = self._constant(tensor)
            self.rebind(tensor, operand)
        return operand

    def reals(self) -> list[torch.Tensor]:
        """The real tensors that some node has read."""
        return [real for _, real in self._constants.values()]

    def count_write(self, memory: Memory) -> None:
        if memory.on_write is not None:
            memory.on_write()
        memory.writes, self.writes = memory.writes + 1, self.writes + 1

    def forget_undone(self) -> None:
        """Drop the constants and the strides of values that have been rolled back."""
        values = self.path.builder.values
        self._constants = {key: x for key, x in self._constants.items() if x[0].name in values}
        self.strides.forget()

    def rebind(self, tensor: torch.Tensor, operand: GraphTensor) -> None:
        """Make a tensor stand for another value of the graph, after something has written to it."""
        if type(tensor) is SymbolicTensor:
            tensor.operand = operand
        else:
            self._constants[id(tensor)] = operand, tensor

    def replace_with(self, tensor: SymbolicTensor, other: SymbolicTensor) -> None:
        """Give a tensor the shape and the value of another."""
        if tensor.operand.memory.on_write is not None:
            tensor.operand.memory.on_write()
        self.writes += 1
        with internals.unobserved():
            torch.Tensor.data.__set__(tensor, other)
        tensor.__dict__ = other.__dict__

    def memory(self, real: torch.Tensor, made_here: bool = False) -> Memory:
        if id(real) in self._constants:
            return self._constants[id(real)][0].memory
        storage = real.untyped_storage() if real.layout == torch.strided else real
        if id(storage) not in self._memories:
            has_data = storage is not real and not real.is_meta
            readable = has_data and (made_here or _holds_sizes(real))
            # A storage that cannot be resized is borrowed from NumPy, so we must not write to it.
            memory = Memory(readable, readable and made_here and storage.resizable())
            if readable and real.is_cpu:
                memory.storage = storage
                if not storage.resizable():
                    memory.share_with_numpy()
            self._memories[id(storage)] = memory, storage
        return self._memories[id(storage)][0]

    def _constant(self, real: torch.Tensor) -> GraphTensor:
        graph, memory = self._workspace.graph, self.memory(real)
        name = self.weight_names.get(id(real), "constant")
        while name in graph.values or name == "constant":
            name = f"{name}_{len(graph.values)}"
        is_known = memory.readable or (not memory.writes and _may_hold_indices(real))
        self.path.builder.constants({name: _type_of(real, is_known)})
        if memory.owned:
            self.computed.add(name)
        operand = GraphTensor(name, as_tensor_type(graph.values[name]), memory, memory.writes)
        # Even the strides of axes of size 1 matter: they can make a convolution channels-last.
        is_strided = real.layout == torch.strided
        if is_strided and (real.storage_offset() or real.stride() != _default_strides(real.shape)):
            operand.name = self._place(operand, real.shape, real.stride(), real.storage_offset())
        return operand


@lru_cache(maxsize=256)
def _default_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache(maxsize=256)
def _unread_type(shape: tuple[Dim, ...], dtype: torch.dtype) -> TensorType:
    """Equal weights share one object, which the graph then has to intern only once."""
    return TensorType(shape, dtype_of(dtype))


def _holds_sizes(real: torch.Tensor) -> bool:
    if type(real) is not torch.Tensor or real.requires_grad:
        return False
    return real.dtype in (torch.int64, torch.int32, torch.bool) and real.numel() <= MAX_ELEMENTS


def _may_hold_indices(real: torch.Tensor) -> bool:
    """Whether it is a buffer such as `position_ids`, whose extremes are worth reading."""
    is_plain = type(real) is torch.Tensor and real.layout == torch.strided and not real.is_meta
    return is_plain and real.dtype == torch.int64 and MAX_ELEMENTS < real.numel() <= _MAX_INDICES


def _type_of(real: torch.Tensor, readable: bool) -> TensorType:
    shape: tuple[Dim, ...] = tuple(real.shape)
    dtype = dtype_of(real.dtype)
    if not readable or dtype is None or dtype.kind not in "biuf":
        return _unread_type(shape, real.dtype)
    if real.numel() <= MAX_ELEMENTS and (dtype.kind != "f" or real.numel() <= _FEW_FLOATS):
        return TensorType(shape, dtype, real.flatten().tolist())
    if dtype.kind != "i":
        return TensorType(shape, dtype)
    low, high = int(real.min()), int(real.max())
    axes = [axis for axis in range(-real.dim(), 0) if shape[axis] != 1 and low != high]
    is_ramp = len(axes) == 1 and bool((real.flatten().diff() == 1).all())
    extremes = ValueRange(low, high, frozenset(axes), 1 if is_ramp else None)
    return TensorType(shape, dtype, ranges=(extremes,))


# Constant folding


def fold_constants(
    tensors: TensorTable, func: OpOverload, info: OperatorInfo, args: Args, kwargs: Kwargs
) -> object:
    """Really run an operator whose inputs are all constants, so that Python can read the result.

    Returns NotImplemented if the operator must be traced instead.
    """
    if func is torch.ops.aten.lift_fresh.default:  # `torch.tensor` has just created the argument.
        if tensors.memory(args[0], made_here=True).owned:
            with internals.unobserved():
                tensors.folding.add([args[0]], 0)
        return args[0]
    leaves = _leaves((*args, *kwargs.values()))
    if SymbolicTensor in map(type, leaves):
        return NotImplemented
    reals = [leaf for leaf in leaves if issubclass(type(leaf), torch.Tensor)]
    if not all(tensors.memory(real).readable for real in reals):
        return NotImplemented
    numbers = [_constant(tensors, leaf) for leaf in leaves if isinstance(leaf, SYMBOLIC_NUMBERS)]
    if (
        None in numbers
        or func.namespace != "aten"
        or torch.Tag.nondeterministic_seeded in func.tags
    ):
        return NotImplemented
    args, kwargs = _with_constants(tensors, args), _with_constants(tensors, kwargs)
    given = dict(zip(info.operator.positional, args, strict=False)) | dict(kwargs)
    targets = _leaves([given[name] for name in info.operator.written if name in given])
    written = [*map(tensors.memory, reals[:1] if info.reshapes else targets)]
    if (
        not all(memory.owned for memory in written)
        or _most_elements(func, given) > _MAX_FOLDED_ELEMENTS
    ):
        return NotImplemented
    with internals.unobserved():
        result = func(*args, **kwargs)
    for memory in written:
        tensors.count_write(memory)
    made = [leaf for leaf in _leaves([result]) if isinstance(leaf, torch.Tensor)]
    owned = [leaf for leaf in made if tensors.memory(leaf, made_here=True).owned]
    with internals.unobserved():
        sizes = [] if internals.is_view(func) else [x.numel() for x in (*reals, *made)]
        tensors.folding.add(owned, max(sizes, default=0))
    return result


def _leaves(arguments: Args) -> list[Argument]:
    """Flatten lists of arguments. One level is enough, since no schema nests lists."""
    return [x for item in arguments for x in (item if issubclass(type(item), _LISTS) else (item,))]


def _constant(tensors: TensorTable, number: Argument) -> object:
    """The value of a size that a guard has fixed, or None."""
    formula = internals.formula_of(number)
    if isinstance(formula, Opaque):
        return None
    value = tensors.path.builder.facts.simplify(formula)
    return None if isinstance(value, Expr) else value


def _with_constants(tensors: TensorTable, argument: Argument) -> Argument:
    if isinstance(argument, list | tuple):
        return [_with_constants(tensors, item) for item in argument]
    if isinstance(argument, dict):
        return {name: _with_constants(tensors, item) for name, item in argument.items()}
    return _constant(tensors, argument) if isinstance(argument, SYMBOLIC_NUMBERS) else argument


def _most_elements(func: OpOverload, given: Kwargs) -> int | float:
    """A rough upper bound on the result's size. An overestimate only prevents folding."""
    leaves = _leaves([*given.values()])
    shapes = [leaf.shape for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if torch.Tag.pointwise in func.tags or internals.is_view(func):
        return math.prod(map(math.prod, set(shapes)))
    if func.overloadpacket is torch.ops.aten.arange:
        return float(abs((given["end"] - given.get("start", 0)) / (given.get("step") or 1)))
    sizes = [max(abs(leaf), 1) for leaf in leaves if type(leaf) is int]
    return math.prod(sizes) * math.prod(max(shape.numel(), 1) for shape in shapes)
