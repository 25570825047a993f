"""`Constant`: a stored tensor, whose data is read only when a rewrite needs it."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.frontends.onnx.weights import MAX_HELD_BYTES, Weights

Array: TypeAlias = NDArray[Any]

MAX_CONSTANT_BYTES = 1 << 18  # A larger constant is a weight, which general folding leaves alone.
MAX_SMALL_BYTES = 256  # A smaller constant costs about as much as a node, so it may be copied.
FIRST_INTEGER_CONSTANT = 9  # Before this opset, a Constant node can hold only floats.
_ADDS_BYTES = "folded by symshape"  # The doc string that marks such a constant in a file.
_FIRST_BYTES = 256  # Weights that differ nearly always do so this early.
_MAX_STEPS = 8  # A weight that is derived in more steps is kept in memory.
_IN_MEMORY = Weights()


class Constant:
    """An initializer or the value of a Constant node.

    `adds_bytes` marks a result of folding that made the file larger.
    """

    def __init__(
        self, code: int, dims: Sequence[int], stored: onnx.TensorProto | None, weights: Weights
    ) -> None:
        self.code, self.dtype = code, helper.tensor_dtype_to_np_dtype(code)
        self.dims, self.nbytes = tuple(dims), math.prod(dims) * self.dtype.itemsize
        self.stored, self.adds_bytes = stored, False
        self._weights, self._steps = weights, 0
        self._array: Array | None = None

    @classmethod
    def of(cls, array: Array, adds_bytes: bool = False) -> Constant:
        constant = cls(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, None, _IN_MEMORY)
        constant._array, constant.adds_bytes = array, adds_bytes
        return constant

    @classmethod
    def from_proto(cls, tensor: onnx.TensorProto, weights: Weights = _IN_MEMORY) -> Constant:
        constant = cls(tensor.data_type, tensor.dims[:], tensor, weights)
        constant.adds_bytes = tensor.doc_string == _ADDS_BYTES
        return constant

    @classmethod
    def derived(
        cls, weights: Weights, function: Callable[..., Array | None], sources: Sequence[Constant]
    ) -> Constant | None:
        """`function` of the data of other constants. None if some is absent, or if it gives None.

        A large result is not kept. It is computed again when it is read or written.
        """

        def compute() -> Array | None:
            arrays = [source.read() for source in sources]
            return None if any(array is None for array in arrays) else function(*arrays)

        def compute_again() -> Array:
            again = compute()
            assert again is not None
            return again

        if (array := compute()) is None:
            return None
        steps = 1 + max(source._steps for source in sources)
        is_packed = array.dtype.isbuiltin != 1 and array.itemsize == 1  # As int4 is in a file.
        if array.nbytes <= MAX_HELD_BYTES or steps > _MAX_STEPS or is_packed:
            return cls.of(array.copy())  # A view would keep the whole of its source in memory.
        is_external = any(source.is_external for source in sources)
        constant = cls.from_proto(weights.computed(array, compute_again, is_external), weights)
        constant._steps, constant.first_bytes = steps, _first_bytes(array)
        return constant

    @property
    def is_external(self) -> bool:
        return self.stored is not None and self._weights.is_external(self.stored)

    @property
    def stays_external(self) -> bool:
        """Whether it is external and unchanged, so that a model in memory need not hold it."""
        return self.stored is not None and self.stored.data_location == self.stored.EXTERNAL

    def read(self) -> Array | None:
        """The data, of any size. It is None for strings, and if it is absent."""
        if self._array is not None or self.stored is None or self.dtype.kind == "O":
            return self._array
        return self._weights.array(self.stored)

    @property
    def array(self) -> Array | None:
        """The data, unless this is a weight. It stays in memory if it is small."""
        if self._array is None and self.nbytes <= MAX_HELD_BYTES:
            self._array = self.read()
            return self._array
        return self.read() if self.nbytes <= MAX_CONSTANT_BYTES else None

    @functools.cached_property
    def key(self) -> Hashable:
        """A key that small constants share if they are equal bit for bit. None for the others."""
        if self.nbytes > MAX_SMALL_BYTES:
            return None
        if self._array is None and self.stored is not None and self.dtype.kind in "iuf":
            raw = self.stored.raw_data  # Most small constants are copies, and are never decoded.
            if len(raw) == self.nbytes > 0 and np.little_endian and not self.is_external:
                return self.code, self.dims, raw
        return None if (array := self.array) is None else (self.code, self.dims, array.tobytes())

    @functools.cached_property
    def elements(self) -> tuple[int, ...] | None:
        """The elements in row-major order, if they are a few integers or bools."""
        is_listed = self.dtype.kind in "biu" and math.prod(self.dims) <= MAX_ELEMENTS
        array = self.array if is_listed else None
        return None if array is None else tuple(array.ravel().tolist())

    @functools.cached_property
    def first_bytes(self) -> bytes | None:
        """The start of the data, which is cheap to read. None if the data cannot be read."""
        if self._array is not None:
            return _first_bytes(self._array)
        if self.stored is None or self.dtype.kind == "O":
            return None
        return self._weights.first_bytes(self.stored, _FIRST_BYTES)

    @functools.cached_property
    def digest(self) -> bytes | None:
        """A hash of all the data. None if that cannot be read."""
        array = self.read()
        return None if array is None else hashlib.sha256(array.ravel().view("u1").data).digest()

    def equals(self, other: Constant) -> bool:
        """Whether both are known to be equal bit for bit."""
        is_alike = (self.code, self.dims) == (other.code, other.dims)
        return is_alike and self.digest is not None and self.digest == other.digest

    def fits_a_node(self, opset: int) -> bool:
        """Whether a Constant node of this opset can hold it."""
        return opset >= FIRST_INTEGER_CONSTANT or self.dtype in ("float16", "float32", "float64")

    def can_repeat(self, opset: int) -> bool:
        """Whether a second output with this value is written as a Constant, not as an Identity."""
        return self.key is not None and self.fits_a_node(opset)

    def write(self, target: onnx.TensorProto, name: str) -> None:
        if self.stored is None:
            self.stored = numpy_helper.from_array(np.asarray(self._array))
            if self.adds_bytes:
                self.stored.doc_string = _ADDS_BYTES
        target.CopyFrom(self.stored)
        target.name = name

    def write_inline(self, target: onnx.TensorProto, name: str) -> None:
        """Write its data into the tensor itself, as numbers if ONNX has a field for their dtype."""
        assert self.array is not None
        if self.dtype not in ("int32", "int64", "float32", "float64"):
            Constant.of(self.array, self.adds_bytes).write(target, name)
            return
        target.name, target.data_type, target.dims[:] = name, self.code, self.dims
        field = getattr(target, helper.tensor_dtype_to_field(self.code))
        field.extend(self.array.ravel().tolist())
        if self.adds_bytes:
            target.doc_string = _ADDS_BYTES


def _first_bytes(array: Array) -> bytes:
    return array.flat[:_FIRST_BYTES].tobytes()[:_FIRST_BYTES]
