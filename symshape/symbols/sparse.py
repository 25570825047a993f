"""Sparse tensors: a few dense tensors and a dense shape. Their rules are in `ops/sparse.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from attrs import frozen

from symshape.algebra import Dim, text
from symshape.engine.ir import Ref
from symshape.engine.ir.types import Composite, Dims, DType, TensorType, Value, shape_text
from symshape.pickling import stored_as
from symshape.symbols import Host, IntSymbol, ListSymbol, Operand, Operation
from symshape.symbols.tensor import Tensor

_MAKERS = ("make_csr", "make_coo")


@stored_as("sparse type")
@frozen(repr=False)
class SparseType(Composite):
    """What rules know about a sparse tensor.

    `parts` are `(indptr, indices, values)` for CSR, and `(indices, values)` for COO.
    """

    layout: Literal["csr", "coo"]
    parts: tuple[TensorType, ...]
    dims: Dims

    @property
    def nnz(self) -> Dim:
        return self.parts[-1].shape[0]

    @property
    def dtype(self) -> DType | None:
        return self.parts[-1].dtype

    def map(self, function: Callable[[Value], Value]) -> SparseType:
        return SparseType(self.layout, function(self.parts), function(self.dims))

    def __repr__(self) -> str:
        return f"{self.dtype or '?'}{shape_text(self.dims)}, nnz={text(self.nnz)}"


class SparseTensor(Operand):
    """What CSR and COO tensors share."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's arrays defer to our operators
    _host: Host

    @staticmethod
    def of_layout(value: SparseType) -> type[SparseTensor]:
        """The class of the handles for this layout."""
        return CSRTensor if value.layout == "csr" else COOTensor

    def _apply(self, rule: str, *args: object) -> Any:
        return Operation.build(rule, self, *args).run()

    def _part(self, name: str) -> Tensor:
        """A getter. Right after the operation that made this, it gives the tensor that went in."""
        parts = self._host.formula(self._ref).parts
        maker, position = self.operation, len(parts) - ("values", "indices", "indptr").index(name)
        given = maker.inputs if maker and maker.name in _MAKERS else ()
        is_direct = len(given) >= len(parts) and all(type(x) is Tensor for x in given[: len(parts)])
        part: Tensor = given[position - 1] if is_direct else self._apply(f"sparse_{name}")
        return part

    @property
    def name(self) -> str:
        """For an input, the key under which a request gives its dense shape or a SciPy matrix."""
        return self._ref.name

    @property
    def shape(self) -> ListSymbol[IntSymbol]:
        """The dense shape."""
        return ListSymbol._at(self._host, Ref(self._ref.name, ("shape",)))

    @property
    def dtype(self) -> DType | None:
        """The dtype of the values."""
        found: DType | None = self._host.formula(self._ref).dtype
        return found

    @property
    def nnz(self) -> IntSymbol:
        """How many entries are stored."""
        return IntSymbol._at(self._host, Ref(self._ref.name, ("nnz",)))

    @property
    def indices(self) -> Tensor:
        """For CSR each entry's column, `(nnz,)`; for COO its coordinates, `(nnz, rank)`."""
        return self._part("indices")

    @property
    def values(self) -> Tensor:
        """The stored entries."""
        return self._part("values")

    def lower(self) -> tuple[Any, ...]:
        """`(indices, values, shape)`."""
        return self.indices, self.values, self.shape

    def matmul(self, dense: object, adjoint: bool = False, adjoint_dense: bool = False) -> Tensor:
        """The dense product with a matrix or a vector. Either matrix may be transposed first."""
        product: Tensor = self._apply("sparse_matmul", dense, adjoint, adjoint_dense)
        return product

    def __matmul__(self, dense: object) -> Tensor:
        return self.matmul(dense)

    def __rmatmul__(self, dense: object) -> Tensor:
        product: Tensor = Operation.build("dense_sparse_matmul", dense, self).run()
        return product

    def to_dense(self) -> Tensor:
        """The dense tensor of the same shape."""
        dense: Tensor = self._apply("sparse_to_dense")
        return dense

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._host.readings.settled(self._ref)!r})"


class CSRTensor(SparseTensor):
    """Compressed sparse rows. Made by `SymbolEngine.csr_tensor`.

    Dims after the second are dense: the values are `(nnz, *shape[2:])`.
    """

    __slots__ = ()

    @property
    def indptr(self) -> Tensor:
        """Where each row's entries start, `(rows + 1,)`."""
        return self._part("indptr")

    def lower(self) -> tuple[Any, ...]:
        """`(indptr, indices, values, shape)`."""
        return self.indptr, *super().lower()

    def sum(self, axis: int = 1) -> Tensor:
        """The dense sums of the rows, `(rows, 1)`."""
        sums: Tensor = self._apply("csr_reduce_sum", axis)
        return sums

    def gather(self, dense: object) -> Tensor:
        """A dense tensor's entries at this pattern, `(nnz, *dense.shape[2:])`."""
        entries: Tensor = self._apply("csr_gather", dense)
        return entries

    def to_coo(self) -> COOTensor:
        """The same matrix by coordinates."""
        converted: COOTensor = self._apply("csr_to_coo")
        return converted

    def __mul__(self, dense: object) -> CSRTensor:
        product: CSRTensor = self._apply("csr_mul", dense)
        return product

    __rmul__ = __mul__

    def __truediv__(self, dense: object) -> CSRTensor:
        quotient: CSRTensor = self._apply("csr_div", dense)
        return quotient


class COOTensor(SparseTensor):
    """Coordinates and values. Made by `SymbolEngine.coo_tensor`."""

    __slots__ = ()

    def to_csr(self) -> CSRTensor:
        """The same matrix by compressed rows."""
        converted: CSRTensor = self._apply("coo_to_csr")
        return converted
