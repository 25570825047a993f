"""`ListSymbol`: a list of symbols, of fixed or dynamic length."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Self, SupportsIndex, cast, overload

import numpy as np
from typing_extensions import TypeVar

from symshape.algebra import Expr, ShapeError, UndecidedError
from symshape.codegen.tree import Term
from symshape.engine.derived import LazyNode
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import ANY, Dims, Opaque, Ref, Value, kind_of
from symshape.engine.readings import Reading
from symshape.engine.update.binding import python_data
from symshape.symbols.base import (
    Formulas,
    HasFormula,
    Key,
    Symbol,
    apply,
    as_symbol,
    is_complete,
    is_data,
    is_number,
)
from symshape.symbols.scalars import BoolSymbol, DynamicSymbol, IntSymbol
from symshape.symbols.workspace import EngineBase, Workspace, workspace_of

DECLARED_ENDS = "...ends"  # appended to an input's name, it names the value for `declared_ends`

Item = TypeVar("Item", default=Any, covariant=True)


class ListSymbol(HasFormula[tuple[Any, ...]], Generic[Item]):
    """A list of symbols, such as a shape. Without items, its length is dynamic too."""

    __slots__ = ("_items",)
    _kind = "list"
    _items: tuple[Symbol, ...] | None

    def __init__(
        self,
        items: Iterable[object] | None = None,
        *,
        name: str | None = None,
        engine: EngineBase | None = None,
    ) -> None:
        if items is None:
            super().__init__(name=name, engine=engine)
            self._items = None
        elif isinstance(items, str) or not isinstance(items, Iterable):
            raise TypeError(f"ListSymbol takes a sequence of symbols or values, not {items!r}")
        else:
            self._workspace, self._place, self._items = None, Ref(""), tuple(map(as_symbol, items))
            workspace_of(self._items)

    @classmethod
    def _at(cls, workspace: Workspace, place: Ref | LazyNode) -> Self:
        symbol = super()._at(workspace, place)
        ref, value = symbol._ref, workspace.derived.formula(symbol._ref)
        symbol._items = None
        if isinstance(value, tuple):
            symbol._items = tuple([workspace.wrap(ref.item(i), Symbol) for i in range(len(value))])
        return symbol

    def _parts(self) -> tuple[Symbol, ...] | None:
        return self._items

    def _formula(self) -> Value:
        return (
            super()._formula() if self._items is None else tuple(s._formula() for s in self._items)
        )

    def _printed(self) -> Value:
        return (
            super()._printed() if self._items is None else tuple(s._printed() for s in self._items)
        )

    def _read(self) -> Reading:
        if self._workspace is None and self._items is not None:
            return tuple(item._read() for item in self._items)
        return super()._read()

    @property
    def has_data(self) -> bool:
        """Whether the length is known now. `all_have_data` asks for the items too."""
        return not self.is_dyn_len or super().has_data

    @property
    def is_dyn_len(self) -> bool:
        """Whether an update can change the length."""
        return self._fixed_items() is None

    def _fixed_items(self) -> tuple[Symbol, ...] | None:
        """The items, or None if their number varies with the sizes, as after a squeeze."""
        workspace, items = self._workspace, self._items
        if (
            items is None
            or workspace is None
            or workspace.readings.keeps_length(self._ref, len(items))
        ):
            return items
        return None

    @property
    def all_have_data(self) -> bool:
        """Whether every item is known now, at any depth."""
        return is_complete(self._peek())

    @property
    def can_update(self) -> bool:
        """Whether the length or any item can change."""
        return any(item.can_update for item in self._items or ()) or self.is_dyn_len

    @property
    def length(self) -> IntSymbol:
        """The length as a symbol, which follows updates."""
        if (items := self._fixed_items()) is not None:
            return IntSymbol(len(items))
        length: IntSymbol = apply("length", self)
        return length

    @property
    def formula(self) -> tuple[Term, ...]:
        """Each item's simplified formula as a tree."""
        self._exact()
        return tuple(item.formula for item in self._items or ())  # type: ignore[attr-defined]

    def subs(self, replacements: Mapping[Key, object]) -> Self:
        """The list with `subs` applied to each item."""
        self._exact()
        if self._workspace and not self._items:  # There is no item to refuse another length.
            apply("length", self).subs(replacements)
        return type(self)([item.subs(replacements) for item in self._items or ()])  # type: ignore[attr-defined]

    def _exact(self) -> Formulas:
        items = self._fixed_items()
        return super()._exact() if items is None else tuple(item._exact() for item in items)

    def _assignments(self, value: object) -> Iterator[tuple[Symbol, Value]]:
        if self._ignores(value):
            return
        if self._items is None:
            has_items = isinstance(value, list | tuple) or (
                isinstance(value, ListSymbol) and value.has_data
            )
            yield self, _with_holes(value) if has_items else self._accept(value)
            return
        if self._is_declared_shape() and _is_plain_shape(value):
            yield self, self._accept(value)  # The engine solves for the dims of `2*n + 1`.
            return
        is_sequence = isinstance(value, ListSymbol | list | tuple)
        given = cast(Sequence[object], value if is_sequence else self._accept(value))
        if len(given) != len(self._items):
            raise ShapeError(f"{self} has {len(self._items)} items, but was given {len(given)}")
        for item, new in zip(self._items, given, strict=True):
            if isinstance(item._formula(), Expr | Opaque | tuple):
                yield from item._assignments(new)
            elif not item._ignores(new) and item._accept(new) != item._formula():
                raise ShapeError(f"{self} holds the constant {item}, but was given {new!r}")

    def _is_declared_shape(self) -> bool:
        return self._ref.path == ("shape",) and self.operation is None

    def _equals(self, other: Symbol) -> bool:
        if not isinstance(other, ListSymbol) or self.is_dyn_len or other.is_dyn_len:
            return super()._equals(other)
        return len(self) == len(other) and all(map(Symbol.equals, self._items or (), other))

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, ListSymbol | tuple | list) or not is_data(other):
            return NotImplemented
        theirs = as_symbol(other).as_(ListSymbol)
        workspace = workspace_of((self, theirs))
        if workspace and (self.is_dyn_len or theirs.is_dyn_len):
            return apply("same_data", self, theirs)
        if len(self) != len(theirs):
            return BoolSymbol(False)
        # Items of different kinds compare as Python's False.
        pairs = map(as_symbol, map(operator.eq, self, theirs))
        return functools.reduce(operator.and_, pairs, BoolSymbol(True))

    def __hash__(self) -> int:
        return hash((id(self._workspace), self._ref) if self._items is None else self._items)

    def __len__(self) -> int:
        """For a dynamic list, the length after the last update."""
        items = self._fixed_items()
        current = self._read() if items is None else items
        if not isinstance(current, tuple):
            raise UndecidedError(f"the length of {self} is not known yet; use .length, or update")
        return len(current)

    def __iter__(self) -> Iterator[Item]:
        """A dynamic list gives as many items as it has now.

        They follow later updates, have no value once the length changes, and can be used where
        Python needs a number.
        """
        if not self.is_dyn_len:
            return iter(self._items)  # type: ignore[arg-type]
        current = cast("tuple[Reading, ...]", self._read()) if self.has_data else self.value
        kinds = [kind_of(item) if is_complete(item) else "any" for item in current]
        return (apply("iterated", self, i, len(kinds), kind) for i, kind in enumerate(kinds))

    @overload
    def __getitem__(self, index: slice) -> ListSymbol[Item]: ...
    @overload
    def __getitem__(self, index: SupportsIndex | DynamicSymbol) -> Item: ...
    def __getitem__(self, index: Any) -> object:
        parts = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
        if index is None or not all(x is None or is_number(x, ("int", "any")) for x in parts):
            raise TypeError(f"a list's index is an integer or a slice of integers, not {index!r}")
        # A non-negative index refers to the same item whatever the length is.
        is_from_front = type(index) is int and 0 <= index < len(self._items or ())
        items = self._items if is_from_front else self._fixed_items()
        # An index that only a fact or the last update makes a number may be another one later.
        is_constant = all(type(x._formula()) is int for x in parts if isinstance(x, Symbol))
        if items is not None and is_constant:
            try:
                found = items[index]
                return ListSymbol(found) if isinstance(index, slice) else found
            except IndexError:
                raise IndexError(f"index {index} is out of range for {self}") from None
            except UndecidedError:
                pass  # The index is another number where an assumed case is broken.
        if items is not None:
            return apply("item", self, index)
        declared = self._declared_item(index) if type(index) is int else None
        return apply("dynamic_item", self, index) if declared is None else declared

    def _declared_item(self, index: int) -> object:
        """For a shape declared as `"b, ..., d"`, a dim before or after the dots. Else None."""
        workspace, name = self._workspace, self._ref.name + DECLARED_ENDS
        if workspace is None or self._ref.path != ("shape",):
            return None
        side = 1 if index < 0 else 0
        count = len(declared_ends(workspace.graph, self._ref.name)[side])
        return workspace.wrap(Ref(name, (side, index % count))) if -count <= index < count else None

    def __add__(self, other: ListSymbol | Sequence[object]) -> ListSymbol[Item]:
        if not isinstance(other, ListSymbol | tuple | list):
            return NotImplemented
        theirs = as_symbol(other).as_(ListSymbol)
        workspace = workspace_of((self, theirs))
        if workspace and (self.is_dyn_len or theirs.is_dyn_len):
            joined: ListSymbol = apply("join", self, theirs)
            return joined
        return ListSymbol([*self, *theirs])

    def __radd__(self, other: Sequence[object]) -> ListSymbol[Item]:
        return ListSymbol(other) + self if isinstance(other, tuple | list) else NotImplemented

    def __str__(self) -> str:
        return super().__str__() if self._items is None else f"[{', '.join(map(str, self._items))}]"

    def __repr__(self) -> str:
        if self._is_expired() or any(item._is_expired() for item in self._items or ()):
            return "<ListSymbol of a scope that has ended>"
        if self._is_taken_back():
            return "<ListSymbol, taken back>"
        if self.can_update:
            return super().__repr__()
        return f"ListSymbol({[item._printed() for item in self._items or ()]})"

    def to_sympy(self) -> Any:
        """The items as a SymPy `Tuple`."""
        import sympy

        items: Iterable[Any] | None = self._fixed_items()
        if items is None:
            raise TypeError(f"SymPy has no counterpart of {self}, a list of dynamic length")
        return sympy.Tuple(*(item.to_sympy() for item in items))

    def _repr_latex_(self) -> str | None:
        parts = [getattr(item, "_repr_latex_", lambda: None)() for item in self._items or ()]
        if self._items is None or None in parts:
            return None
        return r"$\left[" + r",\; ".join(str(part).strip("$") for part in parts) + r"\right]$"


def declared_ends(graph: Graph, name: str) -> tuple[Dims, Dims]:
    """The dims that were declared before and after the dots in an input's shape."""
    return cast(tuple[Dims, Dims], graph.values.get(name + DECLARED_ENDS, ((), ())))


def _with_holes(value: object) -> Value:
    """Plain data, in which an item that has no value yet stays unknown."""
    if value is ANY or (isinstance(value, Symbol) and not value.has_data):
        return Opaque("any")
    if isinstance(value, ListSymbol | list | tuple):
        return tuple(map(_with_holes, value))
    return python_data(value)


def _is_plain_shape(value: object) -> bool:
    if not isinstance(value, tuple | list | np.ndarray):
        return False
    return all(isinstance(size, int | np.integer) for size in value)
