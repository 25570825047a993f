"""`Program`: every shape of a graph for one request, in microseconds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeAlias

from symshape.algebra import Var
from symshape.engine.ir.types import TensorType
from symshape.engine.update.binding import Binding
from symshape.engine.update.caches import BoundedCache
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.emitting import module_of
from symshape.engine.update.variant import Variant
from symshape.runtime import unpacking
from symshape.runtime.c_module import c_source
from symshape.runtime.python_module import python_source

ConcreteShape: TypeAlias = tuple[int | None, ...] | None
Shortcut: TypeAlias = Callable[..., tuple[Any, ...] | None]


class Shapes(Mapping[str, ConcreteShape]):
    """Each tensor's shape by name. None stands for a size or a rank that is not known yet."""

    __slots__ = ("_shapes", "_variant")

    def __init__(self, variant: Variant, shapes: tuple[ConcreteShape, ...]) -> None:
        self._variant, self._shapes = variant, shapes

    def __getitem__(self, name: str) -> ConcreteShape:
        slot = self._variant.slots.get(self._variant.values[name])
        if slot is None:
            raise KeyError(name)
        return self._shapes[slot]

    def __iter__(self) -> Iterator[str]:
        slots = self._variant.slots
        return (name for name, value in self._variant.values.items() if value in slots)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 12 else f"<shapes of {len(self)} tensors>"


class Program:
    """A graph's shape function, made by `SymbolEngine.compile`.

    It is pure: safe in threads, picklable, and independent of later changes to the engine.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._root = dispatcher, dispatcher.root
        self._by_dims: BoundedCache[tuple[str, ...], Shortcut] = BoundedCache(16)
        self._by_shapes: BoundedCache[tuple[str, ...], Shortcut] = BoundedCache(16)
        # Generate the usual function now, so that the first request is as fast as the rest.
        dims = [name for name, v in self._root.variables.items() if v.role == "dim"]
        self._by_dims.get(tuple(dims), self._dims_shortcut)

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **dims: Any) -> Shapes:
        """The shapes for these dims, or for these inputs' shapes or arrays.

        The mapping may also name dims, and tensors whose data-dependent shape is now known.
        Raises ShapeError if the graph cannot run at these sizes.
        """
        if inputs is None:
            names = tuple(dims)
            run = self._by_dims.peek(names) or self._by_dims.get(names, self._dims_shortcut)
            shapes = run(dims.values())
        else:
            try:
                names, given = tuple(inputs), inputs.values()
            except (TypeError, AttributeError):
                raise TypeError(f"expected keywords or a mapping by name, not {inputs!r}") from None
            run = self._by_shapes.peek(names) or self._by_shapes.get(names, self._shapes_shortcut)
            shapes = None if dims else run(given)
        if shapes is not None:
            return Shapes(self._root, shapes)
        root = self._root
        binding = Binding.read({**(inputs or {}), **dims}, root.variables, root.values, root.inputs)
        solution = self._dispatcher.solve(binding)
        return Shapes(solution.variant, solution.shapes)

    def to_python(self, *, dims: Iterable[str] | None = None) -> str:
        """This function as the source of a module that needs only the standard library.

        `dims` names the sizes that its `from_dims` takes: by default, the declared dims.
        """
        return python_source(module_of(self._dispatcher, dims))

    def to_c(self, prefix: str = "shapes", *, dims: Iterable[str] | None = None) -> str:
        """This function as one C99 file, each of whose names begins with `prefix`.

        `dims` names the sizes that its `from_dims` takes, in order: by default, the declared dims.
        """
        return c_source(module_of(self._dispatcher, dims), prefix)

    def __repr__(self) -> str:
        dims = [name for name, v in self._root.variables.items() if v.role == "dim"]
        return f"<Program of {', '.join(dims) or 'no dims'}: {len(self._root.shapes)} shapes>"

    def _dims_shortcut(self, names: tuple[str, ...]) -> Shortcut:
        variables: list[Any] = [self._root.variables.get(name) for name in names]
        if not all(isinstance(variable, Var) for variable in variables):
            return _no_shortcut
        # One function serves every order of the keywords.
        order = sorted(range(len(names)), key=lambda i: variables[i].key)
        run = self._root.entry(tuple([variables[i] for i in order])).run
        return unpacking.of_sizes(run, order)

    def _shapes_shortcut(self, names: tuple[str, ...]) -> Shortcut:
        """Inputs that are declared alike are compared as whole tuples, and only one is read."""
        types: list[Any] = [self._root.inputs.get(name) for name in names]
        if not types or not all(isinstance(t, TensorType) and t.dims is not None for t in types):
            return _no_shortcut
        leaders: dict[Any, int] = {}
        followed = [leaders.setdefault(tensor.dims, index) for index, tensor in enumerate(types)]
        routine, run = self._root.entry(tuple(chain.from_iterable(leaders)))
        if any(formula.args for formula in routine.solved):
            return _no_shortcut  # Only a variable's range would refuse a negative size.
        of_tuples = unpacking.of_shapes(run, [tensor.rank for tensor in types], followed)
        if any(tensor.values for tensor in types) or not self._root.wanted.isdisjoint(names):
            return of_tuples  # An array's contents matter.

        def of_anything(given: Iterable[Any]) -> tuple[Any, ...] | None:
            try:
                shapes = [tuple(getattr(shape, "shape", shape)) for shape in given]
            except TypeError:
                return None
            found: tuple[Any, ...] | None = of_tuples(shapes)
            return found

        return lambda given: of_tuples(given) or of_anything(given)


def _no_shortcut(*_: object) -> None:
    return None
