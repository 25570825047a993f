"""`JaxCall`: a JAX function with its arguments, seen as a function of a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MethodType, UnionType
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import TensorType, as_dim
from symshape.engine.ir.types import dims_in
from symshape.frontends.tracing.examples import inputs_of
from symshape.frontends.tracing.introspection.patches import Function
from symshape.frontends.tracing.introspection.sites import enter
from symshape.frontends.tracing.jax.numbers import formula_of
from symshape.frontends.tracing.structures import (
    Arguments,
    IntegerArgument,
    Leaf,
    Traceable,
)

Tree = TypeVar("Tree")

_ARRAY = jax.Array | jax.ShapeDtypeStruct | np.ndarray
_MODEL = "self"  # The names of a model's own arrays start with this.


def type_of(array: object) -> TensorType:
    """The type of an array or an abstract value. NumPy has no dtype for JAX's random keys."""
    dtype = getattr(array, "dtype", None)
    dims = [as_dim(formula_of(size)) for size in getattr(array, "shape", ())]
    return TensorType(dims, dtype if isinstance(dtype, np.dtype) else None)


class JaxCall:
    """Each shape or array in the arguments, which may be any pytrees, is one of the `inputs`.

    So are the arrays of a model that is itself a pytree, as those of Flax NNX are. The call then
    runs on a copy of the model, whose state it may change.
    """

    def __init__(self, function: Traceable, arguments: Arguments) -> None:
        self._function, self.arguments = function, arguments
        model = function.__self__ if isinstance(function, MethodType) else function
        self.title = getattr(model, "__name__", type(model).__name__)
        self.inputs: dict[str, object] = {}
        self._integers: dict[str, IntegerArgument] = {}
        self.map_arguments(self._add)
        _map(_MODEL, model, _ARRAY, self._add)

    def _add(self, name: str, entry: object) -> object:
        if name in self.inputs or name in self._integers:
            raise ValueError(f"two inputs would both be named {name!r}")
        if isinstance(entry, IntegerArgument):
            self._integers[name] = entry
        else:
            self.inputs[name] = entry
        return entry

    def map_arguments(self, convert: Leaf) -> dict[str, object]:
        """A copy of the arguments, with `convert(name, entry)` for each input and symbolic int."""
        kinds = _ARRAY | str | IntegerArgument
        return {name: _map(name, x, kinds, convert) for name, x in self.arguments.inputs.items()}

    def declare_inputs(self, builder: GraphBuilder) -> None:
        """An array or a `ShapeDtypeStruct` stands for its shape and dtype."""
        for name, entry in self.inputs.items():
            if not isinstance(entry, str):
                builder.typed_input(name, type_of(entry))
                continue
            builder.input(name, entry)
            if dims_in(builder.values[name]) is None:
                raise ShapeError(f"JAX needs the rank of {name!r}, which {entry!r} leaves open")
        for integer in self._integers.values():
            integer.formula(builder)

    def abstract(
        self, builder: GraphBuilder, size: Callable[[Dim], object]
    ) -> tuple[Function, list[jax.ShapeDtypeStruct]]:
        """The function and its arguments for JAX to trace, with `size(dim)` for each formula."""
        declared = inputs_of(builder)
        specs = [
            self.spec(name, [*map(size, declared[name].shape)], declared[name].dtype)
            for name in self.inputs
        ]
        integers = {name: size(entry.formula(builder)) for name, entry in self._integers.items()}
        return self.on_inputs(integers), specs

    def spec(
        self, name: str, shape: Sequence[object], dtype: DTypeLike | None
    ) -> jax.ShapeDtypeStruct:
        """An abstract array for an input. One that was given as an array keeps its own type."""
        entry = self.inputs[name]
        if not isinstance(entry, _ARRAY):
            return jax.ShapeDtypeStruct(shape, dtype)
        is_weak = getattr(entry, "weak_type", False)
        return jax.ShapeDtypeStruct(entry.shape, entry.dtype, weak_type=is_weak)

    def on_inputs(self, integers: Mapping[str, object]) -> Function:
        """The function of the inputs. It is new each time, so JAX has no cached trace of it."""

        def call(*arrays: jax.Array) -> object:
            values = {**integers, **dict(zip(self.inputs, arrays, strict=True))}
            function = self._function
            if isinstance(function, MethodType):
                model = _map(_MODEL, function.__self__, _ARRAY, lambda name, _: values[name])
                function = MethodType(function.__func__, model)
            else:
                function = _map(_MODEL, function, _ARRAY, lambda name, _: values[name])
            args, kwargs = self.arguments.as_call(self.map_arguments(lambda name, _: values[name]))
            return enter(function, *args, **kwargs)

        return call


def _map(root: str, tree: Tree, kinds: UnionType, convert: Leaf) -> Tree:
    """Convert a pytree's leaves of these kinds. They are named like `params.dense.kernel`."""

    def visit(path: jax.tree_util.KeyPath, leaf: object) -> object:
        name = ".".join([root, *(jax.tree_util.keystr([key], simple=True) for key in path)])
        return convert(name, leaf) if isinstance(leaf, kinds) else leaf

    mapped: Tree = jax.tree.map_with_path(visit, tree)
    return mapped
