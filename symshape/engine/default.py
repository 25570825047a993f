"""The default engine, which lets a console or a notebook start without any set-up."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from numpy.typing import DTypeLike

from symshape.algebra import ShapeError
from symshape.engine.handles.tensor import Tensor
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.graph import Range
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.components import SplitState
from symshape.symbols import IntSymbol, ListSymbol, Symbol
from symshape.symbols.host import host_of, resolvers


class _DefaultEngine(SymbolEngine):
    """Lines get typed twice, and cells edited and run again, so a name may be declared anew."""

    def __init__(self) -> None:
        super().__init__()
        self._workspace.state = SplitState(self._graph)
        self._latest: dict[str, tuple[Any, str]] = {}  # by name: how declared, and under which

    def dim(
        self,
        name: str,
        min: int | None = 0,
        max: int | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> IntSymbol:
        graph, declared = self._graph, Range(min, max, divisor, remainder)
        old: Any = graph.variables.get(name)
        if old is None:
            return super().dim(name, *declared)
        if graph.ranges.get(old) == declared and old.role == "dim" and not old.boolean:
            same: IntSymbol = self._workspace.symbol_for(old)
            return same
        SymbolEngine().dim(name, *declared)  # A bad range must not cost the old dim its name.
        retired = graph.unused_name(name)
        graph.variables[retired] = graph.variables.pop(name)
        return super().dim(name, *declared)

    def tensor(self, name: str, shape: Any, dtype: DTypeLike | None = "float32") -> Tensor:
        host_of((shape,), self._workspace)
        declaration = (self._spelling(shape), str(dtype))
        previous, slot = self._latest.get(name, (None, name))
        if previous != declaration:
            slot = self._graph.unused_name(name, numbered=True) if previous else name
            super().tensor(slot, shape, dtype)
            self._latest[name] = (self._spelling(shape), str(dtype)), slot
        return self.tensors[slot]

    def _spelling(self, shape: Any) -> Any:
        """A key that is equal for two declarations only if they mean the same."""
        if isinstance(shape, str):
            return shape, [v for name, v in self._graph.variables.items() if name in shape]
        if isinstance(shape, tuple | list) or (isinstance(shape, ListSymbol) and shape._items):
            return [self._spelling(dim) for dim in shape]
        return shape._formula() if isinstance(shape, Symbol) else repr(shape)

    def _name_of(self, key: Any) -> Any:
        if isinstance(key, str) and key in self._latest:
            return self._latest[key][1]
        return super()._name_of(key)


@cache
def default_engine() -> SymbolEngine:
    """The engine of `dims`, `tensor`, and the variables that were made without one."""
    return _DefaultEngine()


def reset() -> None:
    """Start a new default engine. Earlier symbols keep working, but do not mix with new ones."""
    default_engine.cache_clear()


def dims(
    names: str | Iterable[str],
    min: int | None = 0,
    max: int | None = None,
    divisor: int = 1,
    remainder: int = 0,
) -> Any:
    """Dims of the default engine, as in `b, s = dims("batch seq")`. One name gives one symbol.

    The same declaration gives the same dim again; another gives a new dim under that name.
    """
    listed = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    if not listed or (isinstance(names, str) and not all(map(str.isidentifier, listed))):
        raise ShapeError(f'dims takes names, as in dims("batch seq"), not {names!r}')
    found = tuple(default_engine().dim(name, min, max, divisor, remainder) for name in listed)
    return found[0] if names == listed[0] else found


def tensor(name: str, shape: Any, dtype: DTypeLike | None = "float32") -> Tensor:
    """An input of the default engine; see `SymbolEngine.tensor`.

    The same declaration gives the same tensor again; another gives a new tensor.
    """
    return default_engine().tensor(name, shape, dtype)


def from_sympy(expression: Any) -> Any:
    """A SymPy expression as a symbol of the default engine; see `SymbolEngine.from_sympy`."""
    return default_engine().from_sympy(expression)


def _workspace_of(engine: Any) -> Workspace:
    if engine is not None and not isinstance(engine, SymbolEngine):
        raise TypeError(f"engine is a SymbolEngine, not {engine!r}")
    return (engine or default_engine())._workspace


resolvers.append(_workspace_of)
