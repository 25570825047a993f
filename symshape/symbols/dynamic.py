"""`DynamicSymbol`."""

from __future__ import annotations

from typing import Any

from symshape.algebra import UndecidedError
from symshape.symbols.arithmetic import Arithmetic, apply
from symshape.symbols.base import Symbol, as_symbol, is_data
from symshape.symbols.numeric import IntSymbol


class DynamicSymbol(Arithmetic, Symbol):
    """A variable that has no kind until it is updated, and may change kind at each update.

    `is_`, `as_`, `equals` and printing see through it to the value that it holds now. Arithmetic
    and indexing give another one, which follows updates.
    """

    __slots__ = ()
    _kind = "any"
    __hash__ = Symbol.__hash__
    __iter__ = None  # Python would index it without end.

    def __init__(
        self, value: object = None, *, name: str | None = None, engine: object = None
    ) -> None:
        data = None if value is None else self._accept(value)
        super().__init__(name=name, engine=engine)
        self.update(data)

    def _transparent(self) -> Symbol:
        return as_symbol(self.value) if self.has_data else self

    @property
    def target(self) -> Symbol | None:
        """What it holds now, as a constant symbol of that kind; None before an update."""
        return self._transparent() if self.has_data else None

    @property
    def length(self) -> IntSymbol:
        """The length of the list or string that it holds, as a symbol that follows updates."""
        length: IntSymbol = apply("length", self)
        return length

    def __len__(self) -> int:
        """The length of the list or string that it holds now."""
        if not isinstance(self.value, tuple | str):
            raise TypeError(f"{self!r} holds no list, and so has no length")
        return len(self.value)

    def __eq__(self, other: object) -> Any:
        return apply("same_data", self, other) if is_data(other) else NotImplemented

    def __bool__(self) -> bool:
        raise UndecidedError(f"{self} may change at any update; test its .value, or use ss.select")

    def __getitem__(self, index: object) -> Any:
        return apply("dynamic_item", self, index)

    def __str__(self) -> str:
        return str(self._transparent()) if self.has_data else super().__str__()

    def __repr__(self) -> str:
        return f"DynamicSymbol({self._transparent()!r})" if self.has_data else super().__repr__()
