"""`Tensor`: a symbolic array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from symshape.algebra import Expr, ShapeError, UndecidedError, text
from symshape.engine.ir.types import (
    ANY,
    Dims,
    DType,
    Ref,
    TensorType,
    dims_in,
    dtype_text,
    shape_text,
)
from symshape.symbols import numpy_dispatch
from symshape.symbols.lists import ListSymbol, declared_ends
from symshape.symbols.scalars import IntSymbol
from symshape.symbols.static_shapes import Shape
from symshape.symbols.workspace import Operand, Operation

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class _Method(Protocol):
    """The type of a method that takes the arguments of NumPy's."""

    def __call__(self, *args: object, **kwargs: object) -> Tensor: ...


class _BinaryMethod(Protocol):
    """The type of `+` and its like."""

    def __call__(self, other: Operand | ArrayLike, /) -> Tensor: ...


def _function(name: str) -> Any:
    def method(self: Tensor, *args: object, **kwargs: object) -> object:
        return numpy_dispatch.apply(self._workspace, name, self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As `numpy.{name}`."
    return method


def _method(name: str) -> _Method:
    return cast(_Method, _function(name))


def _tensor_property(name: str) -> Tensor:
    return cast("Tensor", property(_function(name)))


def _is_operand(value: object) -> bool:
    kinds = (Operand, np.ndarray, np.generic, int, float, complex, list, tuple, range)
    return isinstance(value, kinds) and getattr(value, "__array_ufunc__", True) is not None


def _operate(name: str, tensor: Tensor, *operands: object, **kwargs: object) -> Any:
    if not all(map(_is_operand, operands)):
        return NotImplemented
    return numpy_dispatch.apply(tensor._workspace, name, *operands, **kwargs)


def _binary(name: str) -> tuple[_BinaryMethod, _BinaryMethod, _BinaryMethod]:
    """An operator's methods: plain, reflected and in place."""

    def plain(self: Tensor, other: object) -> object:
        return _operate(name, self, self, other)

    def reflected(self: Tensor, other: object) -> object:
        return _operate(name, self, other, self)

    def in_place(self: Tensor, other: object) -> object:
        # A result of rank 0 is a scalar in NumPy, and scalars never change.
        return _operate(name, self, self, other, out=None if self._type.dims == () else self)

    return cast(_BinaryMethod, plain), cast(_BinaryMethod, reflected), cast(_BinaryMethod, in_place)


class Tensor(numpy_dispatch.TensorBase):
    """An array of which only the shape and the dtype are known. Made by `SymbolEngine.tensor`.

    It takes Python's operators, NumPy's indexing, and NumPy's functions.
    """

    __slots__ = ()
    _kind = "tensor"

    # Properties

    @property
    def name(self) -> str:
        """Its key in `engine.tensors` and in a program's result."""
        return self._ref.name

    @property
    def users(self) -> list[Operation]:
        """The operations that read it or its shape, in the order of `engine.operations`."""
        workspace = self._workspace
        self._formula()  # This raises if the tensor was taken back.
        return [workspace.operation_at(index) for index in workspace.users_of(self.name)]

    @property
    def shape(self) -> ListSymbol[IntSymbol]:
        """Its dims; a list of dynamic length if the rank is unknown."""
        return ListSymbol._at(self._workspace, Ref(self._ref.name, ("shape",)))

    @property
    def static_shape(self) -> Shape:
        """What holds of its shape after every update."""
        return Shape.of(self.shape)

    @property
    def dtype(self) -> DType | None:
        """Its NumPy dtype, or None if undetermined."""
        return self._type.dtype

    @property
    def ndim(self) -> int | IntSymbol:
        """Its rank; a symbol if that is unknown or varies with the sizes."""
        dims, readings = self._type.dims, self._workspace.readings
        if dims is not None and readings.keeps_length(Ref(self.name, ("shape",)), len(dims)):
            return len(dims)
        return self.shape.length

    @property
    def elements(self) -> tuple[Any, ...] | None:
        """A small tensor's elements as symbols, in row-major order; None if not followed."""
        values = self._current()._type.values
        if values is None:
            return None
        name = self._ref.name
        return tuple(self._workspace.wrap(Ref(name, ("values", i))) for i in range(len(values)))

    @property
    def type(self) -> TensorType:
        """Its type as rules see it. As in a printed shape, the formulas rest on the assumptions."""
        return self._workspace.state.summary.value(self._current()._type)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        if self.dtype is None:
            raise UndecidedError(f"the dtype of {self.name!r} is undetermined")
        return self.dtype.itemsize

    @property
    def nbytes(self) -> IntSymbol:
        """The bytes of all elements."""
        count: IntSymbol = self.size * self.itemsize
        return count

    def __repr__(self) -> str:
        if self._is_expired():
            return f"<Tensor {self.name!r} of a scope that has ended>"
        if self.name not in self._workspace.graph.values:
            return f"<Tensor {self.name!r}, taken back>"
        known = cast(TensorType, self._workspace.readings.printed(self._ref))
        try:
            now = self.shape.to_value()
        except ShapeError:  # The last update breaks a newer constraint.
            now = ANY
        dims = None if now is ANY else tuple(None if size is ANY else size for size in now)
        pairs = zip(dims or (), known.dims or (), strict=False)
        resolves_a_formula = any(size is not None and isinstance(dim, Expr) for size, dim in pairs)
        shown = resolves_a_formula or (known.dims is None and dims is not None)
        current = f", now {shape_text(dims)}" if shown else ""
        shape, *legend = self._workspace.readings.abbreviated(Ref(self.name, ("shape",)))
        dtype = dtype_text(known.dtype)
        head = f"Tensor({self.name!r}, {dtype}{shape or self._declared_ends()}{current})"
        return "\n  ".join([head, *legend])

    def _declared_ends(self) -> str:
        first, last = declared_ends(self._workspace.graph, self.name)
        return f"[{', '.join([*map(text, first), '...', *map(text, last)])}]"

    # NumPy's protocols

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> object:
        if not all(map(_is_operand, inputs)):
            return NotImplemented
        return numpy_dispatch.apply_ufunc(self._workspace, ufunc, method, *inputs, **kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        return numpy_dispatch.apply(
            self._workspace, numpy_dispatch.name_of(function), *args, **kwargs
        )

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *_API_VERSIONS):
            raise ValueError(f"version {api_version!r} of the array API is not supported")
        return numpy_dispatch.ArrayNamespace(self._workspace)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        advice = "use it as it is, or call asarray from its __array_namespace__()"
        return np.asarray(self._constant("a NumPy array", advice), dtype)

    # Helpful errors for libraries that cannot take a symbolic tensor

    @property  # JAX looks for this, but refuses to call it.
    def __jax_array__(self) -> NoReturn:
        raise UndecidedError(  # JAX would replace the message of a TypeError.
            "JAX cannot take a symbolic tensor; call NumPy's function of the same name, "
            "as in np.tanh(x), or pass xp = x.__array_namespace__() in the place of jnp"
        )

    @classmethod
    def __torch_function__(cls, function: object, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"torch cannot take a symbolic tensor in {getattr(function, '__name__', function)}; "
            'run the module or function with ss.trace(module, {"x": "batch, 8"})'
        )

    # Python's protocols

    def _constant(self, wanted: str, advice: str) -> NDArray[Any]:
        known = cast(TensorType, self._workspace.readings.exact(self._current()._ref))
        if known.values is None or any(isinstance(value, Expr) for value in known.values):
            raise UndecidedError(f"{self!r} has no known elements to make {wanted} of; {advice}")
        return np.array(known.elements, known.dtype)

    def __bool__(self) -> bool:
        return bool(self._constant("a bool", "use numpy.where, or ops.to_bool for a symbol"))

    def __int__(self) -> int:
        return int(self._constant("an int", "ops.to_int gives a symbol"))

    def __index__(self) -> int:
        return operator.index(self._constant("an index", "ops.to_int gives a symbol"))

    def __float__(self) -> float:
        return float(self._constant("a float", "compute with the tensor itself"))

    def __len__(self) -> int:
        dims = dims_in(self._workspace.readings.exact(self._ref))
        if dims == ():
            raise TypeError(f"{self!r} has rank 0, and so no length")
        if dims is None or isinstance(dims[0], Expr):
            raise UndecidedError(
                f"the length of {self!r} is not a constant; use .shape[0], and indexing for a loop"
            )
        return int(dims[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    # Indexing

    def __getitem__(self, index: object) -> Tensor:
        result: Tensor = numpy_dispatch.apply_index(self._workspace, "getitem", self, index)
        items = index if isinstance(index, tuple) else (index,)
        if not any(isinstance(item, list | tuple | np.ndarray | Tensor) for item in items):
            result._share_memory(self)
        return result

    def __setitem__(self, index: object, value: object) -> None:
        self._overwrite(numpy_dispatch.apply_index(self._workspace, "setitem", self, index, value))

    def sort(self, *args: object, **kwargs: object) -> None:
        """As `numpy.sort`, in place."""
        self._overwrite(self._tensor("sort", *args, **kwargs))

    def fill(self, value: object) -> None:
        """Set every element."""
        self[...] = value

    # Methods

    def _tensor(self, function: str, *args: object, **kwargs: object) -> Tensor:
        result: Tensor = numpy_dispatch.apply(self._workspace, function, self, *args, **kwargs)
        return result

    def reshape(self, *shape: object, **kwargs: object) -> Tensor:
        """As `numpy.reshape`; the sizes may be separate arguments."""
        sizes = shape[0] if len(shape) == 1 else shape
        return self._tensor("reshape", sizes, **kwargs)

    def compress(self, condition: object, axis: int | None = None) -> Tensor:
        """As `numpy.compress`."""
        kept: Tensor = numpy_dispatch.apply(self._workspace, "compress", condition, self, axis)
        return kept

    def __round__(self, digits: int = 0) -> Tensor:
        return self._tensor("round", digits)

    def flatten(self, order: str = "C") -> Tensor:
        """A copy with one axis."""
        return self.reshape(-1, order=order, copy=True)

    def item(self) -> Any:
        """The only element: a symbol for an integer or a bool, else a tensor of rank 0."""
        kind = None if self.dtype is None else self.dtype.kind
        if kind not in ("b", "i", "u"):
            return self.reshape((), copy=True)
        return self._workspace.call("to_bool" if kind == "b" else "to_int", self._current())

    def transpose(self, *axes: object) -> Tensor:
        """As `numpy.transpose`; the axes may be separate arguments."""
        order = axes[0] if len(axes) == 1 else axes or None
        return self._tensor("transpose", order)

    def to_device(self, device: str, /, *, stream: None = None) -> Self:
        """This tensor: as in NumPy, the only device is "cpu"."""
        if device != "cpu" or stream is not None:
            raise ValueError(f'the only device is "cpu", without streams, not {device!r}')
        return self

    device = "cpu"
    T, mT, real, imag = map(_tensor_property, ("transpose", "matrix_transpose", "real", "imag"))
    flat = _tensor_property("ravel")
    size = cast(IntSymbol, property(_function("size")))

    all, any, sum, prod = map(_method, ("all", "any", "sum", "prod"))
    min, max, argmin, argmax = map(_method, ("min", "max", "argmin", "argmax"))
    mean, std, var, cumsum, cumprod = map(_method, ("mean", "std", "var", "cumsum", "cumprod"))
    astype, copy, clip, round = map(_method, ("astype", "copy", "clip", "round"))
    conj = conjugate = _method("conjugate")
    ravel, squeeze, swapaxes, repeat = map(_method, ("ravel", "squeeze", "swapaxes", "repeat"))
    dot, diagonal, trace = map(_method, ("dot", "diagonal", "trace"))
    take, searchsorted = map(_method, ("take", "searchsorted"))
    nonzero, put, choose = _function("nonzero"), _function("put"), _method("choose")
    argsort, argpartition = map(_method, ("argsort", "argpartition"))

    # Operators

    def __pow__(self, exponent: Operand | ArrayLike) -> Tensor:
        # NumPy does this too. For bools, `square` and `power` give different dtypes.
        if (type(exponent) is int and exponent == 2) or (
            isinstance(exponent, IntSymbol) and self.dtype == bool and exponent.equals(2)
        ):
            return self._tensor("square")
        power: Tensor = _operate("power", self, self, exponent)
        return power

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __divmod__, __rdivmod__ = _binary("divmod")[:2]
    __rpow__, __ipow__ = _binary("power")[1:]
    __lshift__, __rlshift__, __ilshift__ = _binary("left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("right_shift")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lt__, __gt__ = _binary("less")[0], _binary("greater")[0]
    __le__, __ge__ = _binary("less_equal")[0], _binary("greater_equal")[0]
    __eq__, __ne__ = _binary("equal")[0], _binary("not_equal")[0]  # type: ignore[assignment]
    __neg__, __pos__, __abs__ = map(_method, ("negative", "positive", "absolute"))
    __invert__ = _method("invert")
    __hash__ = Operand.__hash__


def dims_of(tensor: Tensor) -> Dims | None:
    """A tensor's formulas, as they print; None if its rank is unknown."""
    return None if tensor._type.dims is None else cast(Dims, tensor.shape._printed())
