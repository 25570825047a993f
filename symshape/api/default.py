"""The default engine, which lets a console or a notebook start without any set-up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, overload

from numpy.typing import DTypeLike

from symshape.algebra import ShapeError
from symshape.api.declaring import ShapeLike
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.graph import Range
from symshape.engine.ir.registry import RULES, Function, InputUses, registering
from symshape.engine.update.components import SplitState
from symshape.pickling import Reduction, reduction
from symshape.symbols import IntSymbol, ListSymbol, Symbol
from symshape.symbols.host import host_of
from symshape.symbols.tensor import Tensor


class DefaultEngine(SymbolEngine):
    """Lines get typed twice, and cells edited and run again, so a name may be declared anew."""

    _state = SplitState

    def __init__(self) -> None:
        super().__init__()
        self._workspace.history.notices.always = True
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
            return super().dim(name, min, max, divisor, remainder)
        if graph.ranges.get(old) == declared and old.role == "dim" and not old.boolean:
            same: IntSymbol = self._workspace.symbol_for(old)
            return same
        # A bad range must not cost the old dim its name.
        SymbolEngine().dim(name, min, max, divisor, remainder)
        graph.retire(name)
        return super().dim(name, min, max, divisor, remainder)

    def tensor(self, name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
        host_of((shape,), self._workspace)
        declaration = (self._spelling(shape), str(dtype))
        previous, slot = self._latest.get(name, (None, name))
        if previous != declaration:
            slot = self._graph.unused_name(name, numbered=True) if previous else name
            super().tensor(slot, shape, dtype)
            self._latest[name] = (self._spelling(shape), str(dtype)), slot
        return self.tensors[slot]

    @contextmanager
    def scope(self) -> Iterator[None]:
        latest = dict(self._latest)
        try:
            with super().scope():
                yield
        finally:
            self._latest = latest

    def _spelling(self, shape: Any) -> Any:
        """A key that is equal for two declarations only if they mean the same."""
        if isinstance(shape, str):
            return shape, [v for name, v in self._graph.variables.items() if name in shape]
        if isinstance(shape, tuple | list) or (isinstance(shape, ListSymbol) and shape._items):
            return [self._spelling(dim) for dim in shape]
        return shape._formula() if isinstance(shape, Symbol) else repr(shape)

    def __reduce__(self) -> Reduction:
        return reduction("engine", self._workspace, self._audits, self._latest)

    def _name_of(self, key: Any) -> Any:
        if isinstance(key, str) and key in self._latest:
            return self._latest[key][1]
        return super()._name_of(key)


@cache
def default_engine() -> SymbolEngine:
    """The engine of `dims`, `tensor`, and the variables that were made without one."""
    return DefaultEngine()


def reset() -> None:
    """Start a new default engine. Earlier symbols keep working, but do not mix with new ones."""
    default_engine.cache_clear()


def undo() -> None:
    """Take back the default engine's last operation or fact; see `SymbolEngine.undo`."""
    default_engine().undo()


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


def from_sympy(expression: Any) -> Any:
    """A SymPy expression as a symbol of the default engine; see `SymbolEngine.from_sympy`."""
    return default_engine().from_sympy(expression)


def workspace_of(engine: object) -> Workspace:
    if engine is not None and not isinstance(engine, SymbolEngine):
        raise TypeError(f"engine is a SymbolEngine, not {engine!r}")
    return (engine or default_engine())._workspace
