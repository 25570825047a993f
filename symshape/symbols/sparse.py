"""Sparse tensors: a few dense tensors and a dense shape. Their rules are in `ops/sparse.py`."""

from __future__ import annotations

from typing import Any, cast

from symshape.engine.ir.types import DType, Ref, SparseType
from symshape.symbols.lists import ListSymbol
from symshape.symbols.scalars import IntSymbol
from symshape.symbols.tensor import Tensor
from symshape.symbols.workspace import Operand, Operation, Workspace

_MAKERS = ("make_csr", "make_coo")


class SparseTensor(Operand):
    """What CSR and COO tensors share."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's arrays defer to our operators
    _workspace: Workspace

    @property
    def _type(self) -> SparseType:
        return cast(SparseType, self._formula())

    def _apply(self, rule: str, *args: object) -> Any:
        return Operation.build(rule, self, *args).run()

    def _part(self, name: str) -> Tensor:
        """One of the dense parts. If this was made from tensors, it is the very tensor given."""
        parts = self._type.parts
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
        return ListSymbol._at(self._workspace, Ref(self._ref.name, ("shape",)))

    @property
    def dtype(self) -> DType | None:
        """The dtype of the values."""
        return self._type.dtype

    @property
    def nnz(self) -> IntSymbol:
        """How many entries are stored."""
        return IntSymbol._at(self._workspace, Ref(self._ref.name, ("nnz",)))

    @property
    def indices(self) -> Tensor:
        """For CSR each entry's column, `(nnz,)`; for COO its coordinates, `(nnz, rank)`."""
        return self._part("indices")

    @property
    def values(self) -> Tensor:
        """The stored entries."""
        return self._part("values")

    def lower(self) -> tuple[Tensor | ListSymbol[IntSymbol], ...]:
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
        return f"{type(self).__name__}({self._workspace.readings.printed(self._ref)!r})"


class CSRTensor(SparseTensor):
    """Compressed sparse rows. Made by `SymbolEngine.csr_tensor`.

    Dims after the second are dense: the values are `(nnz, *shape[2:])`.
    """

    __slots__ = ()
    _kind = "csr"

    @property
    def indptr(self) -> Tensor:
        """Where each row's entries start, `(rows + 1,)`."""
        return self._part("indptr")

    def lower(self) -> tuple[Tensor | ListSymbol[IntSymbol], ...]:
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
    _kind = "coo"

    def to_csr(self) -> CSRTensor:
        """The same matrix by compressed rows."""
        converted: CSRTensor = self._apply("coo_to_csr")
        return converted
