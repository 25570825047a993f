"""Tensors and constraints as rows of a table, and as JSON."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import Dim, ShapeError, Truth, Var, Variable, substitute, text
from symshape.algebra.interop.parsing import FUNCTIONS
from symshape.analysis.access import condition_of
from symshape.api.builder import GraphBuilder
from symshape.api.reports import Constraint
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli.model import matches
from symshape.cli.output import Json, say, table
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import DType, dtype_text, shape_text
from symshape.engine.messages import suggestions
from symshape.engine.update.specialization import ConcreteShape
from symshape.symbols import Operation
from symshape.symbols.tensor import Tensor, dims_of

ConcreteShapes: TypeAlias = Mapping[str, ConcreteShape]


@frozen
class TensorRow:
    """A tensor of the main graph or of a subgraph. It exists where `condition` holds."""

    name: str
    dtype: DType | None
    dims: Sequence[Dim | None] | None
    condition: Truth = True


def rows_of(tensors: Iterable[Tensor]) -> list[TensorRow]:
    return [TensorRow(tensor.name, tensor.dtype, dims_of(tensor)) for tensor in tensors]


def rows_matching(engine: SymbolEngine, patterns: Sequence[str]) -> list[TensorRow]:
    """The tensors whose names contain a pattern, or all if there is none. Inner ones come last."""

    def is_wanted(name: str) -> bool:
        return not patterns or any(matches(name, f"*{pattern}*") for pattern in patterns)

    outer, inner = engine.tensors, engine.inner_tensors
    rows = rows_of(outer[name] for name in outer if is_wanted(name))
    rows += [
        TensorRow(name, tensor.dtype, tensor.dims, condition_of(tensor))
        for name, tensor in inner.items()
        if is_wanted(name)
    ]
    if patterns and not rows:
        hint = suggestions(patterns[0], [*outer, *inner])
        raise ShapeError(f"no tensor matches {patterns[0]!r}{hint}")
    return rows


def tensor_tables(
    title: str, rows: list[TensorRow], sizes: ConcreteShapes | None, legend: Legend
) -> None:
    """One table for each condition under which some of the tensors exist."""
    groups: dict[Truth, list[list[object]]] = {} if rows else {True: []}
    for row in rows:
        cells: list[object] = [row.name, dtype_text(row.dtype)]
        cells.append(legend.shape(row.dims))
        if sizes is not None:
            cells.append(shape_text(sizes[row.name]) if row.name in sizes else "not run")
        groups.setdefault(row.condition, []).append(cells)
    columns = ["name", "dtype", "shape"] if sizes is None else ["name", "dtype", "shape", "size"]
    for condition, group in groups.items():
        where = "" if condition is True else f", if {legend.formula(condition)}"
        table(title + where, columns, group)


def condition_table(
    title: str, conditions: list[Constraint], branches: Sequence[Truth], legend: Legend
) -> None:
    def condition_text(constraint: Constraint) -> str:
        condition = condition_of(constraint)
        if legend.formula(condition) == text(condition):
            return str(constraint)
        return legend.condition(condition, branches)

    if conditions:
        table(
            title,
            ["condition", "needed by"],
            [(condition_text(c), _needed_by(c)) for c in conditions],
        )
    else:
        say(f"{title}: none", "bold")
        say()


def title_of(operation: Operation) -> str:
    return f"{operation.name} {operation.label!r}"


def _needed_by(constraint: Constraint) -> str:
    if not constraint.operations:
        return "the integers that hold sizes"
    first, *others = constraint.operations
    return f"{title_of(first)} and {len(others)} more" if others else title_of(first)


class JsonWriter:
    """Writes formulas as valid Python, renaming each dim whose name is not an identifier.

    `renamed` maps each new name to the model's own.
    """

    def __init__(self, engine: SymbolEngine) -> None:
        self.renamed: dict[str, str] = {}
        self._stand_ins: dict[Variable, Var] = {}
        variables = GraphBuilder(engine).variables
        for name, variable in variables.items():
            if isinstance(variable, Var) and (identifier := _identifier(name)) != name:
                while identifier in variables or identifier in self.renamed:
                    identifier += "_"
                self.renamed[identifier] = name
                self._stand_ins[variable] = Var(identifier, variable.role, variable.boolean)

    def names(self, names: Iterable[str]) -> list[str]:
        identifiers = {name: identifier for identifier, name in self.renamed.items()}
        return [identifiers.get(name, name) for name in names]

    def formula(self, formula: Dim | Truth) -> str:
        return text(substitute(formula, self._stand_ins) if self._stand_ins else formula)

    def dim(self, dim: Dim | None) -> int | str | None:
        return dim if isinstance(dim, int | None) else self.formula(dim)

    def text(self, formula: str) -> str:
        """Rename the dims in a formula that is only text, such as a fact in the metadata."""
        for identifier, name in sorted(self.renamed.items(), key=lambda pair: -len(pair[1])):
            formula = re.sub(rf"(?<![\w.]){re.escape(name)}(?![\w(])", identifier, formula)
        return formula

    def tensors(self, rows: list[TensorRow], sizes: ConcreteShapes | None = None) -> list[Json]:
        entries: list[Json] = []
        for row in rows:
            shape = [self.dim(dim) for dim in row.dims or ()]
            entry: dict[str, Json] = {
                "name": row.name,
                "dtype": None if row.dtype is None else str(row.dtype),
                "shape": None if row.dims is None else shape,
            }
            if row.condition is not True:
                entry["condition"] = self.formula(row.condition)
            if sizes is not None:
                entry["size"] = sizes.get(row.name)
            entries.append(entry)
        return entries

    def conditions(self, constraints: Iterable[Constraint]) -> list[Json]:
        return [
            {"condition": self.formula(condition_of(c)), "nodes": [op.label for op in c.operations]}
            for c in constraints
        ]


def _identifier(name: str) -> str:
    """The name itself if it can be a variable in a Python formula, or else a similar name."""
    if not name.isidentifier() or unicodedata.normalize("NFKC", name) != name:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        name = name if name.isidentifier() else f"dim{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in FUNCTIONS else name
