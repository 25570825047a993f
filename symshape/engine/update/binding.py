"""`Binding`: the sizes and contents of one request, read from what the caller passed."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, Protocol, SupportsIndex, TypeAlias, cast

import numpy as np
from attrs import field, frozen

from symshape.algebra import RealVar, ShapeError, Var, Variable
from symshape.engine.ir import Opaque, kind_of
from symshape.engine.ir.types import Composite, TensorType, Value, is_small
from symshape.engine.messages import suggestions
from symshape.symbols.base import plain

Key: TypeAlias = "str | Variable"  # what a binding gives something to


class Tables(Protocol):
    """What the names in a request refer to: a `Graph` has these, and so has a `Specialization`."""

    variables: dict[str, Variable]
    aliases: dict[str, str]
    values: dict[str, Value]
    inputs: dict[str, Value]
    defaults: dict[str, TensorType]


@frozen
class Binding:
    """What one request gives. It never changes; `a | b` is a new one, in which `b` wins."""

    scalars: Mapping[Variable, float] = field(factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(factory=dict)
    # For an array `(shape, elements)`, the elements being None if there are many. For a symbol
    # that is no number, its value.
    contents: Mapping[str, Value] = field(factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, object], tables: Tables) -> Binding:
        """Each name is a variable's, with a number, or a tensor's, with a shape or an array."""
        scalars: dict[Variable, float] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        contents: dict[str, Value] = {}
        for name, value in given.items():
            variable = variable_named(name, tables)
            is_tensor = isinstance(tables.values.get(name), TensorType)
            if variable is not None and (not is_tensor or isinstance(value, numbers.Number)):
                scalars[variable] = number_for(variable, value)
            elif is_tensor:
                array: Any = np.asarray(value) if isinstance(value, numbers.Number) else value
                shape = shapes[name] = shape_of(name, array)
                has_default = name in tables.defaults
                if hasattr(array, "tolist") and (has_default or name in tables.inputs):
                    if is_small(shape):
                        contents[name] = shape, tuple(array.reshape(-1).tolist())
                    elif has_default:
                        contents[name] = shape, None
            elif is_sparse_input(name, tables):
                shapes[name] = shape_of(name, value)
                if (count := getattr(value, "nnz", None)) is not None:
                    indices: TensorType = tables.inputs[f"{name}.indices"]
                    shapes[f"{name}.indices"] = shape_of(name, (count, *indices.shape[1:]))
            elif isinstance(pending := tables.inputs.get(name), Opaque):
                contents[name] = plain(value)
                if pending.kind not in ("any", kind_of(contents[name])):
                    raise TypeError(f"{name} holds {pending.kind} values, not {value!r}")
            else:
                inputs = [n for n, v in tables.inputs.items() if isinstance(v, TensorType)]
                advice = suggestions(name, [*tables.variables, *inputs])
                raise ShapeError(f"no dim or tensor is named {name!r}{advice}")
        return cls(scalars, shapes, contents)

    def as_request(self, tables: Tables) -> dict[str, object]:
        """The inverse of `of`."""
        request: dict[str, object] = {
            name: bool(self.scalars[v]) if isinstance(v, Var) and v.boolean else self.scalars[v]
            for name, v in tables.variables.items()
            if v in self.scalars
        }
        request |= self.shapes
        for name, data in self.contents.items():
            if name not in self.shapes:
                request[name] = data
            else:
                shape, elements = data
                array = np.broadcast_to(0, shape) if elements is None else np.array(elements)
                request[name] = array.reshape(shape)
        return request

    def __or__(self, other: Binding) -> Binding:
        return Binding(
            {**self.scalars, **other.scalars},
            {**self.shapes, **other.shapes},
            {**self.contents, **other.contents},
        )

    @property
    def keys(self) -> list[Key]:
        return [*self.scalars, *{**self.shapes, **self.contents}]

    def only(self, is_kept: Callable[[Key], bool]) -> Binding:
        return Binding(
            {variable: number for variable, number in self.scalars.items() if is_kept(variable)},
            {name: shape for name, shape in self.shapes.items() if is_kept(name)},
            {name: data for name, data in self.contents.items() if is_kept(name)},
        )


def variable_named(name: str, tables: Tables) -> Variable | None:
    variable = tables.variables.get(name)
    return tables.variables.get(tables.aliases.get(name, name)) if variable is None else variable


def is_sparse_input(name: str, tables: Tables) -> bool:
    """Its parts are the inputs, and it is a value that joins them."""
    return isinstance(tables.values.get(name), Composite) and f"{name}.indices" in tables.inputs


def shape_of(name: str, given: Any) -> tuple[int, ...]:
    """From an array, or from a sequence of sizes."""
    try:
        shape = tuple(map(operator.index, getattr(given, "shape", given)))
    except TypeError:
        raise TypeError(f"{name!r} takes a tuple of integers or an array, not {given!r}") from None
    if min(shape, default=0) < 0:
        raise ShapeError(f"{name!r} was given {list(shape)}, but no size is negative")
    return shape


def number_for(variable: Variable, value: object) -> float:
    """`value` as the Python number that the variable holds."""
    # An element of a bool tensor may be given as 0 or 1, as an array's would be.
    is_flag = isinstance(variable, Var) and variable.boolean and variable.role == "dim"
    if type(value) is int and isinstance(variable, Var) and not is_flag:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(variable, RealVar):
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{variable.name} takes a number, not {value!r}")
        try:
            return float(value)
        except OverflowError:
            raise ShapeError(f"{variable.name} was given more than any double holds") from None
    if variable.boolean != isinstance(value, bool) or not hasattr(value, "__index__"):
        wanted = "a bool" if variable.boolean else "an integer"
        raise TypeError(f"{variable.name} takes {wanted}, not {value!r}")
    return int(operator.index(cast(SupportsIndex, value)))
