"""Formulas as the results of an MLIR affine map, with the variables as its dims and symbols."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Literal, TypeAlias

from attrs import frozen

from symshape.algebra import Dim, Int, LimitError, Scalar, ShapeError, Variable, is_dim, text, total
from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.nodes import Sum
from symshape.codegen.overflow import INT64_MAX
from symshape.codegen.tree import (
    UNKNOWN_SIGNS,
    Formula,
    Prover,
    Signs,
    Term,
    division_signs,
    tree_of,
    with_nested_divisions,
)

Combination: TypeAlias = Literal["min", "max"]

MAX_RESULTS = 256  # for one formula; a sum of minima has a result for each choice of their operands
_KEYWORDS = frozenset({"floordiv", "ceildiv", "mod", "symbol", "true", "false"})
_INFIX = {"add": " + ", "mul": " * ", "floordiv": " floordiv ", "mod": " mod "}


def affine_map(
    values: Sequence[Scalar],
    dims: Sequence[Variable],
    symbols: Sequence[Variable],
    holds: Prover,
    combine: Combination | None = None,
) -> str:
    """Raises ShapeError for a formula that no affine map expresses.

    With `combine`, the least or the greatest of the results is that of the values.
    """
    if combine not in (None, "min", "max"):
        raise ShapeError(f'combine is "min", "max" or None, not {combine!r}')
    variables = [variable.name for variable in (*dims, *symbols)]
    names = variables
    if not all(map(_is_identifier, names)):
        names = [*(f"d{i}" for i in range(len(dims))), *(f"s{i}" for i in range(len(symbols)))]
    renamed = dict(zip(variables, names, strict=True))
    results = []
    for value in values:
        for part in _operands(value, combine, holds) if combine and is_dim(value) else [value]:
            part = with_nested_divisions(part, holds)
            writer = _AffineWriter(renamed, variables[: len(dims)], division_signs(part, holds))
            try:
                results.append(writer.expression(tree_of(part)))
            except ShapeError as error:
                raise ShapeError(f"{text(value)} has no affine map: {error}") from None
    brackets = f"[{', '.join(names[len(dims) :])}]" if symbols else ""
    return f"affine_map<({', '.join(names[: len(dims)])}){brackets} -> ({', '.join(results)})>"


def _is_identifier(name: str) -> bool:
    is_type = re.fullmatch(r"(bf|tf|f|[su]?i)\d+\w*", name)
    return (
        bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and not is_type) and name not in _KEYWORDS
    )


def _operands(value: Dim, op: Combination, holds: Prover) -> list[Dim]:
    """Formulas whose `op` is the value: `min(a, b)//2 + c` is the least of two."""
    if not isinstance(value, Int):
        return [value]
    if value.op == op:
        return list({part: None for arg in value.dims for part in _operands(arg, op, holds)})
    if value.op == "floordiv" and holds(value.dims[1] >= 0):
        return [part // value.dims[1] for part in _operands(value.dims[0], op, holds)]
    if not isinstance(value, Sum):
        return [value]
    rest: Dim = value
    terms: list[list[Dim]] = []
    for atom in value.args:
        factor = cofactor(rest, atom)
        is_added = holds(factor >= 0)
        if factor != 0 and (is_added or holds(factor <= 0)):
            parts = _operands(atom, op if is_added else "max" if op == "min" else "min", holds)
            if len(parts) > 1:
                terms.append([factor * part for part in parts])
                rest -= factor * atom
    if math.prod(map(len, terms)) > MAX_RESULTS:
        raise LimitError(f"an affine map for {text(value)} has over {MAX_RESULTS} results")
    return list({rest + total(choice): None for choice in product(*terms)})


@frozen
class _AffineWriter:
    """Writes one result, and refuses what MLIR's parser would."""

    _names: Mapping[str, str]
    _dims: Sequence[str]
    _signs: Mapping[tuple[Term, ...], Signs]

    def expression(self, term: Term) -> str:
        if not isinstance(term, Formula):
            if type(term) is not int or abs(term) > INT64_MAX:
                raise ShapeError(f"{term} is not a 64-bit integer")
            return str(term)
        if term.op == "var":
            return self._names[str(term.name)]
        self._check(term)
        write = self.expression if term.op == "add" else self._operand
        return _INFIX[term.op].join(map(write, term.args))

    def _operand(self, term: Term) -> str:
        source = self.expression(term)
        return f"({source})" if isinstance(term, Formula) and term.op != "var" else source

    def _check(self, formula: Formula) -> None:
        op, args = formula.op, formula.args
        if op in ("min", "max"):
            raise ShapeError(
                f'affine maps have no {op} operator; with combine="min" or "max", '
                "the operands of an outermost one become several results"
            )
        if op not in _INFIX:
            raise ShapeError(f"affine maps have no {op} operator")
        if op == "mul" and sum(map(self._has_dim, args)) > 1:
            raise ShapeError("only one factor of a product may depend on the map's dims")
        if op in ("floordiv", "mod") and self._has_dim(args[1]):
            raise ShapeError("a divisor may not depend on the map's dims")
        if op in ("floordiv", "mod") and self._signs.get(args, UNKNOWN_SIGNS)[1] <= 0:
            raise ShapeError("the divisor must be proven not to be negative")

    def _has_dim(self, term: Term) -> bool:
        if not isinstance(term, Formula):
            return False
        return term.name in self._dims or any(map(self._has_dim, term.args))
