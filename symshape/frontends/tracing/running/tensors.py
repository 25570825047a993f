"""Tensors without data, and what a run knows about every tensor that it meets."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

import numpy as np
import torch
from attrs import define
from numpy.typing import NDArray

from symshape.algebra import Dim
from symshape.engine.ir.types import MAX_ELEMENTS, Dims, TensorType, ValueRange
from symshape.frontends.torch.schemas import dtype_of
from symshape.frontends.tracing.path import Path
from symshape.frontends.tracing.running import internals, strides
from symshape.frontends.tracing.running.internals import Args, Argument, Kwargs, Overload
from symshape.frontends.tracing.running.numbers import Boxed, Numbers
from symshape.frontends.tracing.running.strides import CONTIGUOUS, Layout
from symshape.frontends.tracing.sites import package_of

_FEW_FLOATS = 8  # scale factors come one to an axis; following more floats would only cost time
_TORCH_DTYPES = {
    dtype_of(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}


@define(eq=False)
class Memory:
    """The elements that a tensor shares with its views.

    They are `readable` if they really exist and hold what a real run would put there, and `owned`
    if this run made them, so that it may write to them.
    """

    readable: bool = False
    owned: bool = False
    writes: int = 0


@define(eq=False)
class Operand:
    """A tensor as a value of the graph. Its known elements are void once `memory` is written to."""

    name: str
    type: TensorType
    layout: Layout
    memory: Memory
    writes: int  # those of `memory` when `type` was inferred


class Symbolic(torch.Tensor):  # type: ignore[misc]
    """A tensor that has sizes but no data. It answers in Python whatever C++ would answer badly."""

    __torch_function__ = internals.no_torch_function

    operand: Operand
    tensors: Tensors
    # These hide the base class's descriptors, so that each instance can hold its own.
    shape = dtype = device = None
    requires_grad = False

    @classmethod
    def __torch_dispatch__(
        cls, func: Overload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> NoReturn:
        leaves = internals.tree_leaves((args, kwargs))
        path = next(leaf for leaf in leaves if type(leaf) is cls).tensors.path
        path.require_running()
        path.refuse(f"{func} runs on another thread, or with torch's dispatch modes turned off")

    def __repr__(self) -> str:
        return f"tensor({self.operand.type})"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        return self.clone()

    def size(self, dim: int | None = None) -> Argument:
        return self.shape if dim is None else self.shape[dim]  # type: ignore[index]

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
        kind, operand, decide = self.operand.type, self.operand, self.tensors.path.decide
        if kind.values is None or operand.writes != operand.memory.writes:
            self.tensors.path.refuse("NumPy is given a tensor whose elements are not known")
        shape = [int(decide(size)) for size in kind.shape]
        array = np.array([*map(decide, kind.values)], kind.dtype).reshape(shape)
        array.flags.writeable = False  # A write would not reach the tensor, as a real one does.
        return array

    def __array__(self, dtype: np.dtype[np.generic] | None = None) -> NDArray[np.generic]:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return sys._getframe(1).f_code is not internals.PICKING_A_KERNEL and bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __iter__(self) -> Iterator[torch.Tensor]:
        yield from self.unbind()

    # Layout

    def _strides(self) -> Dims:
        layout = self.operand.layout
        if layout is None:
            self.tensors.path.note(
                "this tensor's strides are not followed, and were taken to be contiguous; "
                "trace.verify() shows whether that matters"
            )
        return strides.of(self.operand.type.shape, layout or CONTIGUOUS)

    def stride(self, dim: int | None = None) -> Argument:
        steps = tuple(map(self.tensors.numbers.box, self._strides()))
        return steps if dim is None else steps[dim]

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        if self.operand.layout is CONTIGUOUS and memory_format == torch.contiguous_format:
            return True
        condition = strides.is_dense(self.operand.type.shape, self._strides(), memory_format)
        return bool(self.tensors.path.decide(condition))

    def storage_offset(self) -> int:
        self.tensors.path.note("storage offsets are not followed, and this one was taken to be 0")
        return 0

    def untyped_storage(self) -> torch.UntypedStorage:
        self._note_if_asked("storages are not followed, and this one was taken to be empty")
        return super().untyped_storage()

    def _is_view(self) -> bool:
        self._note_if_asked("views are not followed, and this tensor was taken to be none")
        return False

    @property
    def _base(self) -> None:
        self._note_if_asked("views are not followed, and this tensor was taken to be none")

    def requires_grad_(self, requires_grad: bool = True) -> torch.Tensor:
        self.requires_grad = requires_grad
        return self

    def _note_if_asked(self, message: str) -> None:
        """Torch itself asks only in order to keep its books."""
        if package_of(sys._getframe(2)) != "torch":
            self.tensors.path.note(message)

    def data_ptr(self) -> NoReturn:
        self.tensors.path.refuse("the code asks for the address of a tensor's data")


class Tensors:
    """Makes symbolic tensors, and turns real ones into constants of the graph.

    Weights are never read. Small integer buffers are, since they hold sizes, and so are literals:
    the real tensors that the run makes out of constants.
    """

    def __init__(
        self,
        numbers: Numbers,
        device: torch.device,
        apply: Callable[[Overload, Args, Kwargs], object],
    ) -> None:
        self.numbers, self.device, self.apply = numbers, device, apply
        self.path: Path = numbers.path
        self.weight_names: dict[int, str] = {}
        # Each entry keeps the object alive whose `id` is its key.
        self._constants: dict[int, tuple[Operand, torch.Tensor]] = {}
        self._memories: dict[int, tuple[Memory, object]] = {}
        self._shapes: dict[Dims, torch.Size] = {}

    def symbolic(self, operand: Operand) -> Symbolic:
        dims, dtype = operand.type.shape, _TORCH_DTYPES[operand.type.dtype]
        shape = self._shapes.get(dims)
        if shape is None:
            shape = self._shapes[dims] = torch.Size(map(self.numbers.box, dims))
        tensor: Symbolic = internals.hollow_tensor(Symbolic, shape, dtype, self.device)
        tensor.__dict__ = {
            "operand": operand, "tensors": self, "shape": shape, "dtype": dtype,
            "device": self.device,
        }  # fmt: skip
        return tensor

    def operand(self, tensor: torch.Tensor) -> Operand:
        if type(tensor) is Symbolic:
            tensor.tensors.path.require_running()
            if tensor.tensors is not self:
                self.path.refuse("a tensor of another trace is used")
            return tensor.operand
        operand, _ = self._constants.get(id(tensor), (None, None))
        if operand is None or (operand.memory.readable and operand.writes != operand.memory.writes):
            with internals.unobserved():
                operand = self._constant(tensor)
            self.rebind(tensor, operand)
        return operand

    def rebind(self, tensor: torch.Tensor, operand: Operand) -> None:
        """After a write: from now on the tensor stands for this value of the graph."""
        if type(tensor) is Symbolic:
            tensor.operand = operand
        else:
            self._constants[id(tensor)] = operand, tensor

    def become(self, tensor: Symbolic, other: Symbolic) -> None:
        """Give a tensor the shape and the value of another."""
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
            # What NumPy lends cannot be resized, and is not ours to write.
            memory = Memory(readable, readable and made_here and storage.resizable())
            self._memories[id(storage)] = memory, storage
        return self._memories[id(storage)][0]

    def _constant(self, real: torch.Tensor) -> Operand:
        builder, memory = self.path.builder, self.memory(real)
        name = self.weight_names.get(id(real), "constant")
        if name in builder.values or name == "constant":
            name = f"{name}_{len(builder.values)}"
        builder.constant(name, _type_of(real, memory.readable))
        layout: Layout = None
        if real.layout == torch.strided:
            # A 1x1 kernel in channels-last order is contiguous too, but its results are not.
            is_plain = real.dim() < 4 or real.stride(-1) == 1
            layout = CONTIGUOUS if is_plain and real.is_contiguous() else real.stride()
        return Operand(name, builder.values[name], layout, memory, memory.writes)


def _holds_sizes(real: torch.Tensor) -> bool:
    if type(real) is not torch.Tensor or real.requires_grad:
        return False
    return real.dtype in (torch.int64, torch.int32, torch.bool) and real.numel() <= MAX_ELEMENTS


def _type_of(real: torch.Tensor, readable: bool) -> TensorType:
    shape: tuple[Dim, ...] = tuple(real.shape)
    dtype = dtype_of(real.dtype)
    if not readable or dtype is None or dtype.kind not in "biuf":
        return TensorType(shape, dtype)
    if real.numel() <= MAX_ELEMENTS and (dtype.kind != "f" or real.numel() <= _FEW_FLOATS):
        return TensorType(shape, dtype, real.flatten().tolist())
    if dtype.kind != "i":
        return TensorType(shape, dtype)
    low, high = int(real.min()), int(real.max())
    axes = [axis for axis in range(-real.dim(), 0) if shape[axis] != 1 and low != high]
    is_ramp = len(axes) == 1 and bool((real.flatten().diff() == 1).all())
    span = ValueRange(low, high, frozenset(axes), 1 if is_ramp else None)
    return TensorType(shape, dtype, ranges=(span,))
