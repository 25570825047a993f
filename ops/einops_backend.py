"""Lets `einops` work on symbolic tensors, whichever of the two is imported first.

einops looks for a backend among the subclasses of its own base class, so ours can only be defined
once einops has loaded. Importing this module does not import einops.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Mapping, Sequence, Set
from types import ModuleType
from typing import Protocol

from symshape.algebra import Dim, UndecidedError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.operands import divided
from symshape.symbols import IntSymbol
from symshape.symbols.tensor import Tensor


@rule("einops::match")
def match(op: Context, tensor: TensorType, groups: Sequence[tuple[int, Dim, bool]]) -> TensorType:
    """Require that a tensor fits the left side of an einops pattern, and return it.

    Each group holds an axis, the product of the lengths given for that axis, and whether einops
    infers one more length from it.
    """
    for axis, given, infers in groups:
        size = tensor.shape[axis]
        if infers:
            divided(op, size, given, "parts")
        else:
            op.require(eq(size, given), f"the pattern gives axis {axis} size {given}, not {size}")
    return tensor


class _Sizes(tuple[int | IntSymbol, ...]):
    """An unhashable shape, so that einops' cache never hands one engine's symbols to another."""

    __hash__ = None  # type: ignore[assignment]


class _Recipe(Protocol):
    """The fields that we read of einops' compiled pattern."""

    elementary_axes_lengths: Sequence[int]
    axis_name2elementary_axis: Mapping[str, int]
    input_composition_known_unknown: Sequence[tuple[Set[int], Set[int]]]


class _Backend:
    """The methods that differ from einops' NumPy backend. The others work on a `Tensor` too."""

    framework_name = "symshape"

    def is_appropriate_type(self, tensor: object) -> bool:
        if isinstance(tensor, Tensor):
            _check_symbolic_sizes()
        return isinstance(tensor, Tensor)

    def shape(self, tensor: Tensor) -> _Sizes:
        if not isinstance(tensor.ndim, int):
            raise UndecidedError(f"einops needs the rank of {tensor!r}; declare its axes")
        pairs = zip(tensor.static_shape.dims or (), tensor.shape, strict=True)
        return _Sizes(constant if constant >= 0 else symbol for constant, symbol in pairs)

    def is_float_type(self, tensor: Tensor) -> bool:
        return tensor.dtype is None or tensor.dtype.kind == "f" or tensor.dtype.name == "bfloat16"


@functools.cache
def _check_symbolic_sizes() -> None:
    """Make einops state constraints on symbolic sizes. By itself it checks only constant ones."""
    namespace = vars(sys.modules["einops.einops"])
    apply_recipe = namespace["_apply_recipe"]

    @functools.wraps(apply_recipe)
    def checked(
        backend: object,
        recipe: _Recipe,
        tensor: object,
        *args: object,
        axes_lengths: Sequence[tuple[str, int | IntSymbol]],
        **kwargs: object,
    ) -> object:
        kwargs["axes_lengths"] = axes_lengths
        if not isinstance(tensor, Tensor):
            return apply_recipe(backend, recipe, tensor, *args, **kwargs)
        lengths: list[int | IntSymbol] = list(recipe.elementary_axes_lengths)
        for name, length in axes_lengths:
            lengths[recipe.axis_name2elementary_axis[name]] = length
        groups = [
            (axis, math.prod(lengths[part] for part in given), bool(inferred))
            for axis, (given, inferred) in enumerate(recipe.input_composition_known_unknown)
            if given or not inferred
        ]
        with tensor._workspace.operation():  # One `undo` takes the whole call back.
            matched = tensor._workspace.call("einops::match", tensor, groups) if groups else tensor
            return apply_recipe(backend, recipe, matched, *args, **kwargs)

    namespace["_apply_recipe"] = checked


@functools.cache  # This also keeps the class alive: einops holds it only as a subclass.
def _define_backend(backends: ModuleType) -> type:
    return type("SymshapeBackend", (_Backend, backends.NumpyBackend), {})


class _ImportWatcher:
    """An import finder that finds no module, but defines the backend once einops has loaded."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "einops.packing" and "einops._backends" in sys.modules:
            _define_backend(sys.modules["einops._backends"])


if "einops._backends" in sys.modules:
    _define_backend(sys.modules["einops._backends"])
else:
    sys.meta_path.insert(0, _ImportWatcher())
