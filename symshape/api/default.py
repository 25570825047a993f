"""The default engine, which lets a console or a notebook start without any set-up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, overload

from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, Var
from symshape.api.declaring import ShapeLike
from symshape.api.symbol_engine import FormulaSymbol, SymbolEngine
from symshape.engine.ir.registry import RULES, Function, InputUses, registering
from symshape.engine.ir.scope import Range
from symshape.pickling import Reduction, reduction
from symshape.symbols import IntSymbol, ListSymbol, Symbol, Tensor, Workspace, workspace_of
from symshape.symbols.workspace import default_workspace


class DefaultEngine(SymbolEngine):
    """An engine in which a name may be declared again, as happens when a cell is run twice."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self._workspace, self._audits = workspace or Workspace(is_default=True), []
        # For each name that the user gave a tensor: its last declaration, and its real name.
        self._latest: dict[str, tuple[object, str]] = {}

    def dim(
        self,
        name: str,
        min: int | IntSymbol | None = 0,
        max: int | IntSymbol | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> IntSymbol:
        graph, declared = self._graph, None
        if not isinstance(min, IntSymbol) and not isinstance(max, IntSymbol):
            declared = Range(min, max, divisor, remainder)
        old = graph.variables.get(name)
        if old is None:
            return super().dim(name, min, max, divisor, remainder)
        is_same = isinstance(old, Var) and not old.boolean and graph.ranges.get(old) == declared
        if is_same and old.role == "dim":
            same: IntSymbol = self._workspace.symbol_for(old)
            return same
        # If the range is bad, the old dim keeps its name.
        with self._workspace.trail.transaction():
            graph.retire(name)
            return super().dim(name, min, max, divisor, remainder)

    def tensor(self, name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
        workspace_of((shape,), self._workspace)
        declaration = (self._key_of(shape), str(dtype))
        previous, real_name = self._latest.get(name, (None, name))
        if previous != declaration:
            real_name = self._graph.unused_name(name, numbered=True) if previous else name
            super().tensor(real_name, shape, dtype)
            declaration = (self._key_of(shape), str(dtype))  # Its new dims exist only now.
            self._workspace.trail.put(self._latest, name, (declaration, real_name))
        return self.tensors[real_name]

    def _key_of(self, shape: object) -> object:
        """A key that two declared shapes share only if they have the same dims."""
        if isinstance(shape, str):
            return shape, [v for name, v in self._graph.variables.items() if name in shape]
        if isinstance(shape, tuple | list) or (isinstance(shape, ListSymbol) and shape._items):
            return [self._key_of(dim) for dim in shape]
        return shape._formula() if isinstance(shape, Symbol) else repr(shape)

    def __reduce__(self) -> Reduction:
        return reduction("engine", self._workspace, self._audits, self._latest)

    def _name_of(self, key: object) -> str:
        if isinstance(key, str) and key in self._latest:
            return self._latest[key][1]
        return super()._name_of(key)


@cache
def default_engine() -> SymbolEngine:
    """The engine of `dims`, `tensor`, and the variables that were made without one."""
    return DefaultEngine(default_workspace())


def reset() -> None:
    """Start a new default engine. Earlier symbols keep working, but do not mix with new ones."""
    default_engine.cache_clear()
    default_workspace.cache_clear()


def undo() -> None:
    """Take back the default engine's last operation or fact; see `SymbolEngine.undo`."""
    default_engine().undo()


if TYPE_CHECKING:

    class _OneOrMore(IntSymbol):
        """`dims("n")` is a symbol and `dims("a b")` a tuple. This type allows both uses."""

        def __iter__(self) -> Iterator[IntSymbol]: ...
        def __getitem__(self, index: int) -> IntSymbol: ...


@overload
def dims(  # type: ignore[overload-overlap]
    names: str, min: int | None = 0, max: int | None = None, divisor: int = 1, remainder: int = 0
) -> _OneOrMore: ...
@overload
def dims(
    names: Iterable[str],
    min: int | None = 0,
    max: int | None = None,
    divisor: int = 1,
    remainder: int = 0,
) -> tuple[IntSymbol, ...]: ...
def dims(
    names: str | Iterable[str],
    min: int | None = 0,
    max: int | None = None,
    divisor: int = 1,
    remainder: int = 0,
) -> IntSymbol | tuple[IntSymbol, ...]:
    """Dims of the default engine, as in `b, s = dims("batch seq")`. One name gives one symbol.

    The same declaration gives the same dim again; another gives a new dim under that name.
    """
    listed = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    if not listed or (isinstance(names, str) and not all(map(str.isidentifier, listed))):
        raise ShapeError(f'dims takes names, as in dims("batch seq"), not {names!r}')
    found = tuple(default_engine().dim(name, min, max, divisor, remainder) for name in listed)
    return found[0] if names == listed[0] else found


def tensor(name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
    """An input of the default engine; see `SymbolEngine.tensor`.

    The same declaration gives the same tensor again; another gives a new tensor.
    """
    return default_engine().tensor(name, shape, dtype)


@overload
def rule(name: Function, /) -> Function: ...
@overload
def rule(
    name: str | None = None, /, *, since: int = 0, tags: tuple[str, ...] = (), needs: InputUses = ()
) -> Callable[[Function], Function]: ...
def rule(
    name: str | Function | None = None,
    /,
    *,
    since: int = 0,
    tags: tuple[str, ...] = (),
    needs: InputUses = (),
) -> Function | Callable[[Function], Function]:
    """Register a rule for all engines, under the function's name or the one given.

    It comes before any rule of that name that symshape has. `needs` says, input by input, whether
    the rule reads its "shape" or its "value". For a shape it receives the tensor's type; for a
    value its elements, as one dim or a tuple of them.
    """
    return registering(RULES, name, since, tags, needs)


def from_sympy(expression: object) -> FormulaSymbol:
    """A SymPy expression as a symbol of the default engine; see `SymbolEngine.from_sympy`."""
    return default_engine().from_sympy(expression)
