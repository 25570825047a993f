"""`Binding`: the sizes and contents of one request, read from what the caller passed."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import field, frozen

from symshape.algebra import RealVar, ShapeError, Var, Variable
from symshape.engine.ir.types import TensorType, is_small
from symshape.engine.messages import suggestions
from symshape.symbols import Pending
from symshape.symbols.base import kind_of, plain


@frozen
class Binding:
    scalars: dict[Variable, Any] = field(factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(factory=dict)
    # For a small array `(shape, elements)`; for a symbol that is no number, its value.
    contents: dict[str, Any] = field(factory=dict)

    @classmethod
    def read(
        cls,
        given: Mapping[str, Any],
        variables: Mapping[str, Variable],
        values: Mapping[str, Any],
        inputs: Mapping[str, Any],
    ) -> Binding:
        """Each name is a variable's, with a number, or a tensor's, with a shape or an array."""
        binding = cls()
        for name, value in given.items():
            is_tensor = isinstance(values.get(name), TensorType)
            if name in variables and (not is_tensor or isinstance(value, numbers.Number)):
                binding.scalars[variables[name]] = number_for(variables[name], value)
            elif is_tensor:
                binding._read_tensor(name, value, name in inputs)
            elif isinstance(pending := inputs.get(name), Pending):
                binding.contents[name] = data = plain(value)
                if pending.kind not in ("any", kind_of(data)):
                    raise TypeError(f"{name} holds {pending.kind} values, not {value!r}")
            else:
                known = [*variables, *(n for n, v in inputs.items() if isinstance(v, TensorType))]
                raise ShapeError(f"no dim or tensor is named {name!r}{suggestions(name, known)}")
        return binding

    def _read_tensor(self, name: str, value: Any, is_input: bool) -> None:
        if isinstance(value, numbers.Number):
            value = np.asarray(value)
        try:
            shape = tuple(map(operator.index, getattr(value, "shape", value)))
        except TypeError:
            raise TypeError(
                f"{name!r} takes a tuple of integers or an array, not {value!r}"
            ) from None
        if min(shape, default=0) < 0:
            raise ShapeError(f"{name!r} was given {list(shape)}, but no size is negative")
        self.shapes[name] = shape
        if is_input and hasattr(value, "tolist") and is_small(shape):
            self.contents[name] = (shape, tuple(value.reshape(-1).tolist()))


def number_for(variable: Variable, value: Any) -> Any:
    """`value` as the Python number that the variable holds."""
    # An element of a bool tensor may be given as 0 or 1, as an array's would be.
    is_flag = isinstance(variable, Var) and variable.boolean and variable.role == "dim"
    if type(value) is int and isinstance(variable, Var) and not is_flag:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(variable, RealVar):
        wanted, fits = "a number", isinstance(value, numbers.Real) and not isinstance(value, bool)
    elif variable.boolean:
        wanted, fits = "a bool", isinstance(value, bool)
    else:
        wanted, fits = "an integer", hasattr(value, "__index__") and not isinstance(value, bool)
    if not fits:
        raise TypeError(f"{variable.name} takes {wanted}, not {value!r}")
    return float(value) if isinstance(variable, RealVar) else int(operator.index(value))
