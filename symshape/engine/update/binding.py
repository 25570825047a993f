"""`Binding`: the sizes and contents of one request, read from what the caller passed."""

from __future__ import annotations

import numbers
import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np
from attrs import field, frozen

from symshape.algebra import Expr, RealVar, ShapeError, Var, Variable
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import (
    ArrayContents,
    Composite,
    Opaque,
    TensorType,
    Value,
    dims_in,
    is_small,
    kind_of,
)
from symshape.engine.messages import suggestions

Target: TypeAlias = "str | Variable"  # a value of the graph or a variable


@frozen
class Binding:
    """What one request gives. It never changes; `a | b` is a new one, in which `b` wins."""

    scalars: Mapping[Variable, int | float] = field(factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(factory=dict)
    # `ArrayContents` for a tensor, or the value of a symbol that is not a number.
    contents: Mapping[str, Value] = field(factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, object], graph: Graph) -> Binding:
        """Each name is a variable's, with a number, or a tensor's, with a shape or an array."""
        scalars: dict[Variable, int | float] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        contents: dict[str, Value] = {}
        for name, value in given.items():
            variable = graph.variable_named(name)
            is_tensor = isinstance(graph.values.get(name), TensorType)
            if variable is not None and (not is_tensor or isinstance(value, numbers.Number)):
                scalars[variable] = number_for(variable, value)
            elif is_tensor:
                array = np.asarray(value) if isinstance(value, numbers.Number) else value
                shape = shapes[name] = shape_of(name, array)
                has_default = name in graph.defaults
                if hasattr(array, "tolist") and (has_default or name in graph.inputs):
                    if is_small(shape):
                        contents[name] = ArrayContents(
                            shape, tuple(cast(np.ndarray, array).reshape(-1).tolist())
                        )
                    elif has_default:
                        contents[name] = ArrayContents(shape, None)
            elif is_sparse_input(name, graph):
                shapes[name] = shape_of(name, value)
                if (count := getattr(value, "nnz", None)) is not None:
                    _, *rest = dims_in(graph.inputs[f"{name}.indices"]) or ()
                    shapes[f"{name}.indices"] = shape_of(name, (count, *rest))
            elif isinstance(opaque := graph.inputs.get(name), Opaque):
                contents[name] = python_data(value)
                if opaque.kind not in ("any", kind_of(contents[name])):
                    raise TypeError(f"{name} holds {opaque.kind} values, not {value!r}")
            else:
                inputs = [n for n, v in graph.inputs.items() if isinstance(v, TensorType)]
                advice = suggestions(name, [*graph.variables, *inputs])
                raise ShapeError(f"no dim or tensor is named {name!r}{advice}")
        return cls(scalars, shapes, contents)

    def as_request(self, graph: Graph) -> dict[str, object]:
        """The inverse of `of`."""
        request: dict[str, object] = {
            name: bool(self.scalars[v]) if v.boolean else self.scalars[v]
            for name, v in graph.variables.items()
            if v in self.scalars
        }
        request |= self.shapes
        for name, data in self.contents.items():
            if not isinstance(data, ArrayContents):
                request[name] = data
            else:
                shape, elements = data
                array = np.broadcast_to(0, shape) if elements is None else np.array(elements)
                request[name] = array.reshape(shape)
        return request

    @classmethod
    def restored(
        cls,
        scalars: Mapping[Variable, int | float],
        shapes: Mapping[str, tuple[int, ...]],
        contents: Mapping[str, Any],
    ) -> Binding:
        """The inverse of `stored`."""
        arrays = {n: ArrayContents(*data) for n, data in contents.items() if n in shapes}
        return cls(scalars, shapes, {**contents, **arrays})

    def stored(self) -> tuple[object, ...]:
        """Its fields as built-in types, for a pickle."""
        arrays = {n: (*data,) for n, data in self.contents.items() if type(data) is ArrayContents}
        return dict(self.scalars), dict(self.shapes), {**self.contents, **arrays}

    def __or__(self, other: Binding) -> Binding:
        return Binding(
            {**self.scalars, **other.scalars},
            {**self.shapes, **other.shapes},
            {**self.contents, **other.contents},
        )

    @property
    def targets(self) -> list[Target]:
        return [*self.scalars, *{**self.shapes, **self.contents}]

    def only(self, is_kept: Callable[[Target], bool]) -> Binding:
        return Binding(
            {variable: number for variable, number in self.scalars.items() if is_kept(variable)},
            {name: shape for name, shape in self.shapes.items() if is_kept(name)},
            {name: data for name, data in self.contents.items() if is_kept(name)},
        )


def is_sparse_input(name: str, graph: Graph) -> bool:
    """Whether it is a declared sparse tensor. Only its dense parts are inputs of the graph."""
    return isinstance(graph.values.get(name), Composite) and f"{name}.indices" in graph.inputs


def shape_of(name: str, given: object) -> tuple[int, ...]:
    """The shape of an array, or a sequence of sizes as a shape."""
    try:
        shape = tuple(map(operator.index, cast(Iterable[int], getattr(given, "shape", given))))
    except TypeError:
        shown = reprlib.repr(given)
        raise TypeError(f"{name!r} takes a tuple of integers or an array, not {shown}") from None
    if min(shape, default=0) < 0:
        raise ShapeError(f"{name!r} was given {list(shape)}, but no size is negative")
    return shape


class HasValue:
    """The base of `Symbol`, which a request may give in place of its current value."""

    __slots__ = ()

    @property
    def value(self) -> object:
        raise NotImplementedError


def python_data(value: object) -> Value:
    """Convert NumPy values to Python's and sequences to tuples. A symbol gives its value."""
    if isinstance(value, HasValue):
        value = value.value
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(python_data, value))
    if isinstance(value, Expr):
        raise TypeError(f"{value} is a rule's formula; inside a rule, compute without symbols")
    if not isinstance(value, int | float | str | Opaque):
        raise TypeError(f"a symbol holds an int, bool, float, str or a list of them, not {value!r}")
    return value


def number_for(variable: Variable, value: object) -> int | float:
    """`value` as the Python number that the variable holds."""
    # An element of a bool tensor may be given as 0 or 1, as an array's would be.
    is_flag = variable.boolean and variable.role == "dim"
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
