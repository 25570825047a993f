"""What a symbol needs from the engine that it belongs to."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self, TypeAlias

from symshape import upward
from symshape.algebra import ShapeError
from symshape.engine.ir.types import Kind
from symshape.engine.ir.types import Opaque as Opaque
from symshape.engine.ir.types import Ref as Ref
from symshape.pickling import Reduction, reduction

if TYPE_CHECKING:
    from symshape.symbols.operation import Operation


class _Any(enum.Enum):
    """What `Symbol.to_value` gives for a value that is not known yet."""

    ANY = "ANY"

    def __repr__(self) -> str:
        return "ANY"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return reduction("any")


ANY = _Any.ANY

# The least and the greatest of some integers, and their divisor and remainder.
StridedInterval: TypeAlias = tuple[int | float, int | float, int, int]


class Reasoner(Protocol):
    """Answers that hold for all legal sizes."""

    def prove(self, claim: object) -> bool | None: ...

    def are_equal(self, first: object, second: object) -> bool: ...

    def progression(self, ref: Ref) -> StridedInterval: ...


class Reader(Protocol):
    """Formulas and current values."""

    def settled(self, ref: Ref) -> Any:
        """The value as it is printed, which may rest on an assumption."""

    def exact(self, ref: Ref) -> Any:
        """The value for all legal sizes, whatever was assumed; a Pending if it has none."""

    def keeps_length(self, ref: Ref, length: int) -> bool:
        """Whether a list is this long at all legal sizes."""

    def varies(self, ref: Ref) -> bool:
        """False only for what is the same at all legal sizes."""

    def key(self, ref: Ref) -> Hashable:
        """What a symbol hashes by: equal only for values that are proven equal."""

    def read(self, ref: Ref) -> Any:
        """The value after the last update, with ANY for what is not known."""

    def assign(self, values: Iterable[tuple[Ref, object]]) -> None:
        """Update variables, all or none."""


class Host(Protocol):
    """The engine, as its handles see it."""

    issued: list[Operand] | None  # inside a scope, the handles made in it

    @property
    def cases(self) -> Reasoner: ...

    @property
    def readings(self) -> Reader: ...

    def variable(self, kind: Kind, name: str | None, declared: Collection[object] = ()) -> Ref: ...

    def formula(self, ref: Ref) -> Any:
        """The value as it was built."""

    def parse(self, source: str) -> Any:
        """The formula for some text, or a tuple of them."""

    def symbol_for(self, formula: object) -> Any:
        """The symbol for a formula, or the list for a tuple of them."""

    def substituted(self, ref: Ref, short: object, given: Mapping[object, object]) -> Any:
        """The symbol for a value, simplified as `short`, with some of its variables replaced."""

    def abbreviated(self, ref: Ref) -> list[str]:
        """A formula or a shape with names for its long parts, then a line for each name."""

    def declared_item(self, ref: Ref, index: int) -> Any:
        """What is declared of one item of a shape of unknown rank, or None."""

    def comes_from_iteration(self, ref: Ref) -> bool:
        """Whether a value is computed only from items that iterating a dynamic list gave."""

    def wrap(self, ref: Ref) -> Any:
        """The symbol or tensor for a value."""

    @property
    def build(self) -> Callable[[Any, Sequence[object], Mapping[str, object]], Operation]:
        """The work behind `Operation.build`."""

    def operation(self, ref: Ref) -> Operation | None: ...

    def reduction_of(self, ref: Ref) -> Reduction:
        """What `pickle` stores for the symbol or tensor of a value."""


class Expired:
    """Stands for the engine of a handle that outlived its scope. Any use of it says so."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ShapeError(
            "this was made inside `with engine.scope():`, which has ended and undone it; "
            "keep what you need as a number or as text before the scope ends"
        )


class Operand:
    """A handle on a value in an engine: a symbol or a tensor. A constant belongs to no engine."""

    __slots__ = ("_host", "_ref")

    _host: Host | None
    _ref: Ref

    @classmethod
    def _at(cls, host: Host, ref: Ref) -> Self:
        handle = cls.__new__(cls)
        handle._host, handle._ref = host, ref
        if host.issued is not None:
            host.issued.append(handle)
        return handle

    def __reduce__(self) -> Reduction:
        assert self._host is not None
        return self._host.reduction_of(self._current()._ref)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        for slot in (name for cls in type(self).__mro__ for name in getattr(cls, "__slots__", ())):
            if hasattr(self, slot):
                setattr(twin, slot, getattr(self, slot))
        return twin

    def _is_expired(self) -> bool:
        return isinstance(self._host, Expired)

    def _current(self) -> Self:
        """This, as an operation should read it now."""
        return self

    @property
    def operation(self) -> Operation | None:
        """The operation that built this; None for a variable, an input or a constant."""
        return self._host.operation(self._ref) if self._host else None

    def _parts(self) -> Iterable[Operand] | None:
        """The items, if this is only a container of other operands."""
        return None


def host_of(values: Iterable[object], found: Host | None = None) -> Host | None:
    """The one engine behind all operands in these values, at any depth."""
    for value in values:
        if isinstance(value, Operand):
            if value._host is None:
                found = host_of(value._parts() or (), found)
            elif found is None or found is value._host:
                found = value._host
            else:
                raise ShapeError(
                    f"{value!r} belongs to another engine; make all the symbols of one computation "
                    "with the same SymbolEngine (engine.dim, engine.tensor or engine=), "
                    "or pass its .value"
                )
        elif isinstance(value, (tuple, list)):
            found = host_of(value, found)
        elif isinstance(value, slice):
            found = host_of((value.start, value.stop, value.step), found)
    return found


def host_for(engine: object) -> Host:
    """An engine's host, or for None that of the default engine."""
    host: Host = upward.workspace_of(engine)
    return host
