"""`Tensor`: a symbolic array."""

from __future__ import annotations

from typing import Any, Self

from symshape.engine.types import DType, TensorType
from symshape.symbols import Host, ListSymbol, Operand, Ref


class Tensor(Operand):
    """An array of which only the shape and the dtype are known. Made by `SymbolEngine.tensor`."""

    __slots__ = ()
    _host: Host

    @classmethod
    def _at(cls, host: Host, ref: Ref) -> Self:
        tensor = cls.__new__(cls)
        tensor._host, tensor._ref = host, ref
        return tensor

    @property
    def _type(self) -> TensorType:
        found: TensorType = self._host.formula(self._ref)
        return found

    @property
    def name(self) -> str:
        """Its key in `engine.tensors` and in a program's result."""
        return self._ref.name

    @property
    def shape(self) -> ListSymbol:
        """Its dims; a list of dynamic length if the rank is unknown."""
        return ListSymbol._at(self._host, Ref(self._ref.name, ("shape",)))

    @property
    def dtype(self) -> DType | None:
        """Its NumPy dtype, or None if undetermined."""
        return self._type.dtype

    def __getitem__(self, index: Any) -> Any:
        return self._host.call("getitem", self, index)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self._host.settled(self._ref)!r})"
