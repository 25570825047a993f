"""Inputs as people declare them: shapes as text or as sequences, dense or sparse."""

from __future__ import annotations

import keyword
import operator
import re
from collections.abc import Iterable, Mapping, Set
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, Int, ShapeError, Var, as_dim
from symshape.engine.derived import undefined_when
from symshape.engine.ir.fallbacks import DeclaredType
from symshape.engine.ir.scope import Range
from symshape.engine.ir.types import DType, Ref, TensorType, Value, is_formula
from symshape.symbols import (
    IntSymbol,
    ListSymbol,
    SparseTensor,
    Symbol,
    Tensor,
    Workspace,
    workspace_of,
)
from symshape.symbols.lists import DECLARED_ENDS
from symshape.symbols.static_shapes import Shape

# None for an unknown rank, text, a `Shape`, or sizes: integers, symbols, text, and None or -1.
ShapeLike: TypeAlias = "str | Shape | int | IntSymbol | Iterable[object] | None"
DEFAULT_DTYPE = "float32"
Sparse = TypeVar("Sparse", bound=SparseTensor)

_TYPED = re.compile(r"([A-Za-z][\w.]*)\s*(\[[^\[\]]*\])")
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*)\)")
_KEYWORDS = frozenset(keyword.kwlist) - {"None", "True", "False"}
_UNNAMED = re.compile(r"\?|\bNone\b|\b_\b")
_UNNAMED_DIM = re.compile(rf"(?<![^,])\s*({_UNNAMED.pattern})\s*(?![^,])")
_GAP = re.compile(r"(?<=[\w)?])\s+(?=[\w?])|(?<=[\d)])\s+(?=\()")


def declare_tensor(
    workspace: Workspace, name: str, shape: ShapeLike, dtype: DTypeLike | None
) -> Tensor:
    graph = workspace.graph
    _check_unused(workspace, name)
    shape, element = _with_dtype(shape, dtype)
    with workspace.operation(can_undo=False):
        first, last = _around_ellipsis(workspace, shape)
        dims = None if first or last else read_shape(workspace, name, shape)
        graph.add_input(name, TensorType(dims, element))
        if first or last:
            _declare_ends(workspace, name, first, last)
    return workspace.wrap(Ref(name), Tensor)


def _around_ellipsis(workspace: Workspace, shape: ShapeLike) -> tuple[list[object], list[object]]:
    """The dims before and after the dots in a shape such as `"b, ..., d"`; empty without dots."""
    if isinstance(shape, str) and "..." in shape:
        inner = shape.strip().strip("[]") if shape.strip()[0] == "[" else shape
        sides = [side.strip(", ") for side in inner.split("...")]
        parts = [_as_list(_parse_shape(workspace, side)) if side else [] for side in sides]
    elif isinstance(shape, tuple | list):
        parts = [[]]
        for entry in shape:
            if entry is ... or (isinstance(entry, str) and entry == "..."):
                parts.append([])
            else:
                parts[-1].append(entry)
    else:
        return [], []
    if len(parts) > 2:
        raise ShapeError(f"a shape has at most one ellipsis, but {shape!r} has more")
    return (parts[0], parts[1]) if len(parts) == 2 else ([], [])


def _as_list(parsed: object) -> list[object]:
    return list(parsed) if isinstance(parsed, tuple) else [parsed]


def _declare_ends(workspace: Workspace, name: str, first: list[object], last: list[object]) -> None:
    sides = [tuple(read_shape(workspace, name, side) or ()) for side in (first, last)]
    arguments = workspace.wrap(Ref(name)), *map(workspace.symbol_for, sides)
    workspace.append_named("declared_ends", arguments, name + DECLARED_ENDS)


def read_dtype(dtype: DTypeLike | None) -> DType | None:
    """From NumPy's dtypes and their names, those of ml_dtypes, and torch's."""
    if dtype is None:
        return None
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (slow; it adds dtype names such as "bfloat16")
    return np.dtype(dtype)


def _with_dtype(shape: ShapeLike, dtype: DTypeLike | None) -> tuple[ShapeLike, DType | None]:
    """A dtype before the shape, as in "int64[batch, seq]", takes the place of the default."""
    typed = _TYPED.fullmatch(shape.strip()) if isinstance(shape, str) else None
    if typed is None:
        return shape, read_dtype(dtype)
    try:
        prefix = read_dtype(typed[1].removeprefix("torch."))
    except TypeError:
        raise ShapeError(f"{typed[1]!r} in {shape!r} is not a dtype") from None
    is_stated = dtype is not None and not (isinstance(dtype, str) and dtype == DEFAULT_DTYPE)
    if is_stated and read_dtype(dtype) != prefix:
        raise ShapeError(f"{shape!r} says {prefix}, but the dtype given is {dtype}")
    return typed[2], prefix


def read_type(workspace: Workspace, shape: ShapeLike | TensorType) -> DeclaredType:
    """A result's declared type, over the dims that exist. It declares nothing."""
    if isinstance(shape, TensorType):
        return DeclaredType(workspace.without_symbols(shape).dims, shape.dtype)
    shape, dtype = _with_dtype(shape, None)
    given: object = shape
    if isinstance(shape, str):
        source = _with_commas(workspace, shape)
        given = None if source == "..." else workspace.parse(source)
    if given is None:
        return DeclaredType(None, dtype)
    entries = given if isinstance(given, Iterable) else (given,)
    parsed = (workspace.parse(size) if isinstance(size, str) else size for size in entries)
    sizes = (size._declarable() if isinstance(size, Symbol) else size for size in parsed)
    return DeclaredType(tuple([None if n in (None, -1) else as_dim(n) for n in sizes]), dtype)


def declare_sparse(
    workspace: Workspace,
    cls: type[Sparse],
    name: str,
    shape: ShapeLike,
    nnz: object,
    dtypes: tuple[DTypeLike | None, DTypeLike | None],
) -> Sparse:
    """Declare the parts as inputs named `name.indices` and so on, and join them."""
    _check_unused(workspace, name)
    layout, (dtype, index_dtype) = cls._kind, dtypes
    with workspace.operation(can_undo=False):
        dims = read_shape(workspace, name, shape)
        if dims is None or (layout == "csr" and len(dims) < 2):
            needed = "at least 2 dims" if layout == "csr" else "a known rank"
            raise ShapeError(f"the {layout.upper()} tensor {name!r} needs {needed}")
        count = _unnamed(workspace, f"{name}_nnz") if nnz is None else nnz
        parts: dict[str, list[object]] = {"indices": [count, len(dims)], "values": [count]}
        if layout == "csr":
            parts = {"indptr": [dims[0] + 1], "indices": [count], "values": [count, *dims[2:]]}
        tensors = [
            declare_tensor(
                workspace, f"{name}.{part}", sizes, dtype if part == "values" else index_dtype
            )
            for part, sizes in parts.items()
        ]
        arguments = *tensors, workspace.symbol_for(tuple(dims))
        workspace.append_named(f"make_{layout}", arguments, name)
    return workspace.wrap(Ref(name), cls)


def _check_unused(workspace: Workspace, name: object) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"a tensor's name is a string that is not empty, not {name!r}")
    if name in workspace.graph.values:
        raise ShapeError(f"this engine already has a value named {name!r}; choose another name")


def read_shape(workspace: Workspace, name: str, shape: object) -> list[Dim] | None:
    """The dims, or None for an unknown rank. New names are declared, and no dim is negative."""
    if isinstance(shape, str):
        shape = _parse_shape(workspace, shape)
    if isinstance(shape, Shape):
        shape = None if shape.dims is None else _bounded(workspace, name, shape)
    if shape is None or (isinstance(shape, tuple | list) and len(shape) == 1 and shape[0] is ...):
        return None
    if isinstance(shape, ListSymbol) and shape.is_dyn_len:
        raise TypeError(
            "a list of dynamic length cannot be a declared shape; pass None for any rank"
        )
    if isinstance(shape, Set | Mapping):
        raise TypeError(f"a shape is a sequence of sizes or text, not {shape!r}")
    entries = shape if isinstance(shape, Iterable) else (shape,)
    dims = [_read_dim(workspace, name, axis, entry) for axis, entry in enumerate(entries)]
    for dim in dims:
        if isinstance(dim, Int) and not workspace.cases.prove(dim >= 0):
            workspace.call("symbol::assume", workspace.symbol_for(dim >= 0))
    return dims


def _bounded(workspace: Workspace, name: str, shape: Shape) -> list[Dim]:
    return [
        low if low == high else _unnamed(workspace, f"{name}_dim{axis}", low, high)
        for axis, (low, high) in enumerate(shape._ranges())
    ]


def _parse_shape(workspace: Workspace, source: str) -> Value:
    source = _with_commas(workspace, source)
    if source == "...":
        return None
    for word in map(str.strip, source.split(",")):  # A keyword parses only once it is declared.
        if word in _KEYWORDS and word not in workspace.graph.variables:
            workspace.variable("int", word)
    return workspace.parse(source, create=True)


def _with_commas(workspace: Workspace, source: str) -> str:
    """Normalise a shape's text: commas between the dims, and -1 for each `?` or `_`."""
    source = source.strip()
    if source in workspace.graph.variables:
        return source
    if bracketed := _BRACKETED.fullmatch(source):
        source = (bracketed[1] or bracketed[2] or "").strip()
    if "," not in source and "if" not in source.split():
        source = _GAP.sub(",", source)
        if "," in source:  # Alone, `n -1` is a difference.
            source = re.sub(r"(?<=[\w)?])\s+(?=-1\b)", ",", source)
    if not any(map(_UNNAMED.search, workspace.graph.variables)):
        source = _UNNAMED_DIM.sub("-1", source)
        if placeholder := _UNNAMED.search(source):
            raise ShapeError(f"{placeholder[0]} stands for a whole dim; name it to compute with it")
    return source


def _read_dim(workspace: Workspace, name: str, axis: int, dim: object) -> Dim:
    if isinstance(dim, str):
        dim = None if _UNNAMED.fullmatch(dim.strip()) else workspace.parse(dim, create=True)
    elif isinstance(dim, Symbol) and dim._kind == "int":
        workspace_of((dim,), workspace)
        workspace.require_defined(workspace.undefined_when(dim))
        symbol, dim = dim, dim._declarable()
        if not is_formula(dim):  # An update computes the symbol, and the size must then equal it.
            workspace.call("symbol::assume", workspace.symbol_for(dim) == symbol)
    if isinstance(dim, Int):
        workspace.require_defined(undefined_when(dim))
        return dim
    if dim is not None and (isinstance(dim, bool) or not isinstance(dim, int | np.integer)):
        raise TypeError(f"axis {axis} of {name!r} must be an integer, not {dim!r}")
    if dim is None or dim == -1:
        return _unnamed(workspace, f"{name}_dim{axis}")
    if dim < 0:
        raise ShapeError(f"axis {axis} of {name!r} is {dim}; only -1 may be negative")
    return operator.index(dim)


def _unnamed(workspace: Workspace, stem: str, low: int = 0, high: int | None = None) -> Var:
    variable = Var(workspace.graph.unused_name(stem))
    workspace.graph.declare(variable, Range(low, high))
    return variable
