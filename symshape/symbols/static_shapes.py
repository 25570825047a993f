"""Static shapes: plain values that say what is certain of a shape, without any formula."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import ClassVar, Self

from attrs import field, frozen

from symshape.algebra import ShapeError
from symshape.pickling import stored_as
from symshape.symbols.base import as_symbol
from symshape.symbols.lists import ListSymbol
from symshape.symbols.scalars import IntSymbol
from symshape.symbols.workspace import EngineBase

UNKNOWN = -1


class BaseShape:
    """The shape of a tensor, of a tuple or list of values, or of a value that has none."""

    __slots__ = ()

    @property
    def is_dynamic(self) -> bool:
        """Whether any size or rank in it is unknown."""
        return False

    def broaden(self) -> Self:
        """The same structure and ranks, with every size forgotten."""
        return self

    def join(self, other: Self) -> Self:
        """What both share. Raises ShapeError if they differ in kind."""
        if type(other) is not type(self):
            raise ShapeError(f"{self!r} and {other!r} differ in kind and cannot be joined")
        return self

    def dump_text(self) -> str:
        """The text for dumps, with each shape in square brackets."""
        return str(self)

    def to_symbol(self, engine: EngineBase | None = None) -> ListSymbol:
        """A list with a new variable, within its bounds, for each unknown size."""
        return ListSymbol(())


@stored_as("no shape")
@frozen
class NoShape(BaseShape):
    """The shape of a value that is no tensor, such as a scalar or a string."""

    def __str__(self) -> str:
        return "NoShape"


@stored_as("static shape")
@frozen(init=False, repr=False)
class Shape(BaseShape):
    """A tensor's sizes, with -1 for an unknown one. `dims` is None for an unknown rank.

    `min_shape` and `max_shape` bound each size; None in `max_shape` means no bound.
    """

    dims: tuple[int, ...] | None
    min_shape: tuple[int, ...] | None
    max_shape: tuple[int | None, ...] | None

    def __init__(
        self,
        dims: Iterable[int | None] | None = (),
        min_shape: Iterable[int | None] | None = None,
        max_shape: Iterable[int | None] | None = None,
    ) -> None:
        if dims is None:
            if min_shape is not None or max_shape is not None:
                raise ShapeError("a shape of unknown rank has no min_shape or max_shape")
            self.__attrs_init__(None, None, None)
            return
        sizes = _sizes(dims)
        lows, highs = (
            [None] * len(sizes) if bounds is None else _sizes(bounds)
            for bounds in (min_shape, max_shape)
        )
        if not len(sizes) == len(lows) == len(highs):
            raise ShapeError(f"min_shape and max_shape need {len(sizes)} sizes, one for each dim")
        ranges = list(map(_range, sizes, lows, highs))
        self.__attrs_init__(
            tuple(low if low == high else UNKNOWN for low, high in ranges),
            tuple(low for low, _ in ranges),
            tuple(high for _, high in ranges),
        )

    @classmethod
    def of(cls, symbol: ListSymbol | Iterable[object]) -> Shape:
        """What holds of a list of dims after every update."""
        dims = as_symbol(symbol).as_(ListSymbol)
        if dims.is_dyn_len:
            return cls(None)
        sizes = [dim.as_(IntSymbol) for dim in dims]
        lows = [int(max(size.min, 0)) for size in sizes]
        highs = [size.max if isinstance(size.max, int) else None for size in sizes]
        if any(high is not None and high < 0 for high in highs):
            raise ShapeError(f"{dims} is no shape: it holds a negative size")
        return cls([UNKNOWN] * len(sizes), lows, highs)

    @property
    def rank(self) -> int | None:
        """The number of dims, or None if unknown."""
        return None if self.dims is None else len(self.dims)

    @property
    def is_dynamic(self) -> bool:
        """Whether any size, or the rank, is unknown."""
        return self.dims is None or UNKNOWN in self.dims

    def _ranges(self) -> Iterator[tuple[int, int | None]]:
        return zip(self.min_shape or (), self.max_shape or (), strict=True)

    def broaden(self) -> Shape:
        """The same rank, with every size and bound forgotten."""
        return Shape(self.dims and [UNKNOWN] * len(self.dims))

    def join(self, other: Shape) -> Shape:
        """What both share: equal sizes stay, bounds cover both, and unequal ranks are unknown."""
        super().join(other)
        if self.rank is None or self.rank != other.rank:
            return Shape(None)
        pairs = list(zip(self._ranges(), other._ranges(), strict=True))
        lows = [min(a, b) for (a, _), (b, _) in pairs]
        highs = [None if a is None or b is None else max(a, b) for (_, a), (_, b) in pairs]
        return Shape([UNKNOWN] * self.rank, lows, highs)

    def to_symbol(self, engine: EngineBase | None = None) -> ListSymbol:
        """A list with a new variable, within its bounds, for each unknown size."""
        if self.dims is None:
            return ListSymbol(engine=engine)
        return ListSymbol(
            low if low == high else IntSymbol(min=low, max=high, engine=engine)
            for low, high in self._ranges()
        )

    def dump_text(self) -> str:
        """The sizes in square brackets."""
        return f"[{str(self)[1:-1]}]"

    def __str__(self) -> str:
        return "(...)" if self.dims is None else f"({', '.join(map(str, self.dims))})"

    def __repr__(self) -> str:
        bounds = f", min_shape={self.min_shape}, max_shape={self.max_shape}"
        return f"Shape({self.dims}{'' if self == Shape(self.dims) else bounds})"


def _sizes(sizes: Iterable[int | None]) -> list[int | None]:
    """Integers, with None for what is unknown."""
    try:
        read = [UNKNOWN if size is None else operator.index(size) for size in sizes]
    except TypeError:
        raise TypeError(f"a Shape holds integers, not {sizes!r}") from None
    if min(read, default=0) < UNKNOWN:
        raise ShapeError(f"only -1 may be negative in {read}; an unknown rank is Shape(None)")
    return [None if size == UNKNOWN else size for size in read]


def _range(size: int | None, low: int | None, high: int | None) -> tuple[int, int | None]:
    low = low or 0
    if high is not None and low > high:
        raise ShapeError(f"no size lies from {low} to {high}")
    if size is None:
        return low, high
    if size < low or (high is not None and size > high):
        raise ShapeError(f"the size {size} is outside its bounds, {low} to {high}")
    return size, size


def _shapes(shapes: Iterable[BaseShape]) -> tuple[BaseShape, ...]:
    items = tuple(shapes)
    if not all(isinstance(item, BaseShape) for item in items):
        raise TypeError(f"expected Shape, TupleShape, ListShape or NoShape items, not {items!r}")
    return items


@frozen(repr=False)
class _SequenceShape(BaseShape):
    """The shapes of the items of a tuple or a list."""

    shapes: tuple[BaseShape, ...] = field(converter=_shapes, default=())

    _brackets: ClassVar[str]

    @classmethod
    def of(cls, values: Iterable[object]) -> Self:
        """The shapes of some tensors, scalars, and tuples or lists of them."""
        return cls(map(_shape_of, values))

    @property
    def is_dynamic(self) -> bool:
        """Whether any size or rank in it is unknown."""
        return any(shape.is_dynamic for shape in self)

    def broaden(self) -> Self:
        """Each item broadened."""
        return type(self)(shape.broaden() for shape in self)

    def join(self, other: Self) -> Self:
        """Item by item. Raises ShapeError if the kinds or lengths differ."""
        super().join(other)
        if len(self) != len(other):
            raise ShapeError(f"{self} and {other} differ in length and cannot be joined")
        return type(self)(mine.join(theirs) for mine, theirs in zip(self, other, strict=True))

    def to_symbol(self, engine: EngineBase | None = None) -> ListSymbol:
        """A list of the items' symbols."""
        return ListSymbol(shape.to_symbol(engine) for shape in self)

    def dump_text(self) -> str:
        """As `str`, with each `Shape` in square brackets."""
        return self._brackets.format(", ".join(shape.dump_text() for shape in self))

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[BaseShape]:
        return iter(self.shapes)

    def __getitem__(self, index: int) -> BaseShape:
        return self.shapes[index]

    def __str__(self) -> str:
        return self._brackets.format(", ".join(map(str, self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"


@stored_as("tuple shape")
class TupleShape(_SequenceShape):
    """The shapes of a tuple's items."""

    __slots__ = ()
    _brackets = "({})"


@stored_as("list shape")
class ListShape(_SequenceShape):
    """The shapes of a list's items."""

    __slots__ = ()
    _brackets = "[{}]"


def _shape_of(value: object) -> BaseShape:
    """A list of symbols is read as a shape, which reverses `to_symbol`."""
    if isinstance(value, ListSymbol):
        nested = not value.is_dyn_len and any(item.is_(ListSymbol) for item in value)
        return TupleShape.of(value) if nested else Shape.of(value)
    if isinstance(value, tuple | list):
        return (TupleShape if isinstance(value, tuple) else ListShape).of(value)
    return Shape.of(value.shape) if hasattr(value, "shape") else NoShape()


for _public in (ListShape, NoShape, Shape, TupleShape):
    _public.__module__ = "symshape"  # Pickles of version 0.2.0 use these names.
