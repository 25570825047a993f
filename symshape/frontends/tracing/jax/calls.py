"""`Call`: a JAX function with its arguments, seen as a function of a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MethodType

import jax
import numpy as np
from jax import tree_util
from numpy.typing import DTypeLike

from symshape.frontends.tracing.sites import enter
from symshape.frontends.tracing.structures import Arguments, Traceable, name_of

_SELF = "self"


class Call:
    """Each shape or array in the arguments, which may be any pytrees, is one of the `inputs`.

    So are the arrays of a model that is itself a pytree, as those of Flax NNX are. The call then
    runs on a copy of the model, whose state it may change.
    """

    def __init__(self, function: Traceable, arguments: Arguments) -> None:
        self._function, self._arguments = function, arguments
        self._model = function.__self__ if isinstance(function, MethodType) else function
        self.title = name_of(self._model)
        self.inputs: dict[str, object] = {}
        self.map_arguments(self._add_input)
        _map(_SELF, self._model, _is_array, self._add_input)

    def _add_input(self, name: str, entry: object) -> object:
        if name in self.inputs:
            raise ValueError(f"two inputs would both be named {name!r}")
        return self.inputs.setdefault(name, entry)

    def map_arguments(self, convert: Callable[[str, object], object]) -> dict[str, object]:
        """A copy of the arguments, with `convert(name, entry)` in place of each input."""
        arguments = self._arguments.inputs.items()
        return {name: _map(name, tree, _is_input, convert) for name, tree in arguments}

    def spec(self, name: str, shape: Sequence[object], dtype: DTypeLike) -> jax.ShapeDtypeStruct:
        """An abstract array for an input. One that was given as an array keeps its own type."""
        entry = self.inputs[name]
        if isinstance(entry, str):
            return jax.ShapeDtypeStruct(shape, dtype)
        is_weak = getattr(entry, "weak_type", False)
        return jax.ShapeDtypeStruct(entry.shape, entry.dtype, weak_type=is_weak)

    def on_inputs(self) -> Callable[..., object]:
        """The function of the inputs. It is new each time, so JAX has no cached trace of it."""

        def call(*arrays: jax.Array) -> object:
            by_name = dict(zip(self.inputs, arrays, strict=True))
            function = _map(_SELF, self._model, _is_array, lambda name, _: by_name[name])
            if isinstance(self._function, MethodType):
                function = MethodType(self._function.__func__, function)
            args, kwargs = self._arguments.as_call(self.map_arguments(lambda name, _: by_name[name]))
            return enter(function, *args, **kwargs)

        return call


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | np.ndarray)


def _is_input(leaf: object) -> bool:
    return isinstance(leaf, str) or _is_array(leaf)


def _map(
    root: str,
    tree: object,
    is_chosen: Callable[[object], bool],
    convert: Callable[[str, object], object],
) -> object:
    """Convert the chosen leaves of a pytree. They are named like `params.dense.kernel`."""

    def visit(path: tree_util.KeyPath, leaf: object) -> object:
        name = ".".join([root, *(tree_util.keystr([key], simple=True) for key in path)])
        return convert(name, leaf) if is_chosen(leaf) else leaf

    return tree_util.tree_map_with_path(visit, tree)
