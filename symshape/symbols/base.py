"""`Symbol`: what all kinds of symbol share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import TypeVar

from symshape.algebra import (
    Expr,
    ShapeError,
    UndecidedError,
    parse,
    text,
    variables_of,
)
from symshape.engine.ir import Kind, Opaque, Ref
from symshape.engine.ir.types import KINDS, kind_of
from symshape.pickling import Reduction, reduction
from symshape.symbols.host import ANY, Host, Operand, host_for, host_of

S = TypeVar("S", bound="Symbol")
Data = TypeVar("Data", default=Any, covariant=True)  # what a symbol's `value` is

_CONSTANT = Ref("")


class Unnamed(Protocol):
    """A result that gets its name in the engine only when one is asked for."""

    @property
    def ref(self) -> Ref: ...


class Symbol(Operand, Generic[Data]):
    """A constant, a variable that `update` gives a value, or the result of an `Operation`."""

    __slots__ = ("_constant", "_place")

    _kind: ClassVar[Kind]
    _classes: ClassVar[dict[str, type[Symbol]]] = {}
    _constant: Any
    _place: Ref | Unnamed

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            Symbol._classes[cls._kind] = cls

    def __init__(
        self, value: object = None, *, name: str | None = None, engine: object = None
    ) -> None:
        """A constant, or without a value a variable of `engine` (by default a shared one)."""
        if not hasattr(self, "_kind"):
            raise TypeError(f"{type(self).__name__} is abstract; use IntSymbol or another kind")
        if value is None:
            self._declare(engine, name)
        else:
            self._host, self._ref, self._constant = None, _CONSTANT, self._accept(value)

    @property
    def _ref(self) -> Ref:
        place = self._place
        return place if isinstance(place, Ref) else place.ref

    @_ref.setter
    def _ref(self, ref: Ref) -> None:
        self._place = ref

    def __reduce__(self) -> Reduction:
        if self._host is not None:
            return super().__reduce__()
        parts = self._parts()
        return reduction("symbol", self._formula() if parts is None else [*parts])

    def __copy__(self) -> Self:
        return self

    def _declare(self, engine: object, name: str | None, declared: tuple[object, ...] = ()) -> None:
        host = self._host = host_for(engine)
        self._ref = host.variable(self._kind, name, declared)
        if host.issued is not None:
            host.issued.append(self)

    @classmethod
    def _accept(cls, value: object) -> Any:
        """`value` as plain Python data of this kind."""
        data = plain(value)
        if cls._kind == "float" and kind_of(data) == "int":
            return float(data)
        if cls._kind not in ("any", kind_of(data)):
            raise TypeError(f"{cls.__name__} holds {cls._kind} values, not {value!r}")
        return data

    def _formula(self) -> Any:
        return self._host.formula(self._ref) if self._host else self._constant

    def _settled(self) -> Any:
        return self._host.readings.settled(self._ref) if self._host else self._constant

    def _exact(self) -> Any:
        """The simplified formula, or a tuple of them, as it is right for all legal sizes."""
        formula = self._host.readings.exact(self._ref) if self._host else self._constant
        if not is_formula(formula):
            raise UndecidedError(f"{self} has no formula; an update or a program gives its value")
        return formula

    def _read(self) -> Any:
        return self._host.readings.read(self._ref) if self._host else self._constant

    def _peek(self) -> Any:
        """As `_read`, but a value that the last update makes illegal counts as unknown."""
        try:
            return self._read()
        except ShapeError:
            return ANY

    @property
    def has_data(self) -> bool:
        """Whether the value is known now."""
        return self._peek() is not ANY

    @property
    def can_update(self) -> bool:
        """Whether the value can change; False for a constant."""
        return self._host is not None and self._host.readings.varies(self._ref)

    @property
    def value(self) -> Data:
        """The current value. Raises UndecidedError until the variables behind it are updated."""
        value: Data = self.to_value()
        if not is_complete(value):
            raise UndecidedError(
                f"{self} has no value yet; update its variables first, or use to_value()"
            )
        return value

    def to_value(self, dtype: DTypeLike | None = None) -> Any:
        """The current value, with ANY for what is not known; NumPy scalars if given a dtype."""
        return _convert(self._read(), dtype)

    def update(self, value: object) -> None:
        """Give a variable a value: Python or NumPy data, or another symbol's current value."""
        host = host_of((self, value))
        assignments = list(self._assignments(value))
        if host is not None and assignments:
            host.readings.assign([(symbol._ref, data) for symbol, data in assignments])

    def _ignores(self, value: object) -> bool:
        if isinstance(value, Symbol) and self._host:
            return (value._host, value._ref) == (self._host, self._ref)
        return value is None or value is ANY or value is self

    def _assignments(self, value: object) -> Iterator[tuple[Symbol, object]]:
        if self._ignores(value):
            return
        data = self._accept(value)
        if not isinstance(self._formula(), Expr | Opaque):
            raise ShapeError(f"{self!r} is a constant and cannot be updated; use a variable")
        yield self, data

    def equals(self, other: object) -> bool:
        """Whether the two are proven equal, whatever the current values are.

        Beside a number or a list, text is read as formulas: `shape.equals("batch, seq")`.
        """
        if isinstance(other, str) and self._kind not in ("str", "any"):
            other = self._parsed(other)
        if not is_data(other):
            return False
        theirs = as_symbol(other)._transparent()
        return self._transparent()._equals(theirs)

    def _parsed(self, source: str) -> Symbol | None:
        host = host_of((self,))
        no_variables: dict[str, Expr] = {}
        try:
            if host is None:
                parsed = as_symbol(parse(source, no_variables.__getitem__))
            else:
                parsed = host.symbol_for(host.parse(source))
        except (ShapeError, KeyError):
            return None
        is_lone_item = self._kind == "list" and parsed._kind != "list"
        return as_symbol([parsed] if is_lone_item else parsed)

    def _equals(self, other: Symbol) -> bool:
        host_of((self, other))
        if self._host and (self._host, self._ref) == (other._host, other._ref):
            return True
        mine, theirs = self._formula(), other._formula()
        return isinstance(mine, str) and mine == theirs

    def _transparent(self) -> Symbol:
        return self

    def is_(self, cls: type[Symbol]) -> bool:
        """Whether this is a symbol of that class."""
        return self.as_optional(cls) is not None

    def as_optional(self, cls: type[S]) -> S | None:
        """This as a symbol of that class, or None."""
        return next((s for s in (self._transparent(), self) if isinstance(s, cls)), None)

    def as_(self, cls: type[S]) -> S:
        """This as a symbol of that class. Raises TypeError if it is none."""
        symbol = self.as_optional(cls)
        if symbol is None:
            raise TypeError(f"{self!r} is no {cls.__name__}")
        return symbol

    def __hash__(self) -> int:
        return hash(self._host.readings.key(self._ref) if self._host else self._constant)

    def __ne__(self, other: object) -> Any:
        equal: Any = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __str__(self) -> str:
        value = self._settled()
        if isinstance(value, Opaque):
            return ".".join(map(str, (self._ref.name, *self._ref.path)))
        return value if isinstance(value, str) else text(value)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def _is_taken_back(self) -> bool:
        try:
            self._formula()
        except ShapeError:
            return True
        return False

    def _facts(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        if self._is_expired():
            return f"<{type(self).__name__} of a scope that has ended>"
        if self._is_taken_back():
            return f"<{type(self).__name__}, taken back>"
        if not self.can_update:
            return f"{type(self).__name__}({self._settled()!r})"
        try:
            value = self._read()
            now = [f"now {value!r}"] if _knows_any(value) else []
        except ShapeError as error:
            now = [f"no value: {str(error).splitlines()[0]}"]
        spelled, *legend = self._host.abbreviated(self._ref) if self._host else [""]
        shown = ", ".join([spelled if legend else str(self), *self._facts(), *now])
        return "\n  ".join([f"{type(self).__name__}({shown})", *legend])


def is_formula(value: object) -> bool:
    """False also where a variable only stands in for what has no formula, such as `2**n`."""
    if isinstance(value, tuple):
        return all(map(is_formula, value))
    stands_in = any(variable.role == "unknown" for variable in variables_of(value))
    return isinstance(value, Expr | int | float) and not stands_in


def is_data(value: object) -> bool:
    """Whether it can be compared with a symbol."""
    if isinstance(value, tuple | list):
        return all(map(is_data, value))
    return isinstance(value, Symbol | int | float | str | np.generic | np.ndarray)


def symbol_at(host: Host, place: Ref | Unnamed, value: object) -> Symbol:
    kind = KINDS.get(type(value)) or kind_of(value)
    if isinstance(place, Ref):
        return Symbol._classes["list" if kind == "shape" else kind]._at(host, place)
    symbol = object.__new__(Symbol._classes[kind])
    symbol._host, symbol._place = host, place
    if host.issued is not None:
        host.issued.append(symbol)
    return symbol


def plain(value: object) -> Any:
    """Python data for a NumPy value, a sequence, or a symbol's current value."""
    if isinstance(value, Symbol):
        return value.value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    if isinstance(value, Expr):
        raise TypeError(f"{value} is a rule's formula; inside a rule, compute without symbols")
    kind_of(value)
    return value


def as_symbol(value: object) -> Symbol:
    """A symbol as it is; data as a constant; a sequence of either as a list."""
    if isinstance(value, Symbol):
        return value
    if isinstance(value, list | tuple):
        return Symbol._classes["list"](value)
    data = plain(value)
    return Symbol._classes[kind_of(data)](data)


def is_complete(value: object) -> bool:
    return all(map(is_complete, value)) if isinstance(value, tuple) else value is not ANY


def _knows_any(value: object) -> bool:
    if isinstance(value, tuple) and value:
        return any(map(_knows_any, value))
    return value is not ANY


def _convert(value: Any, dtype: DTypeLike | None) -> object:
    if dtype is None or value is ANY:
        return value
    if isinstance(value, tuple):
        return tuple(_convert(item, dtype) for item in value)
    return np.dtype(dtype).type(value)
