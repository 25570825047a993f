"""Formulas as the results of an MLIR affine map, with the variables as its symbols."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from symshape.algebra import Scalar, ShapeError, Variable, text
from symshape.codegen.overflow import INT64_MAX
from symshape.codegen.tree import (
    UNKNOWN_SIGNS,
    Formula,
    Prover,
    Signs,
    Term,
    division_signs,
    tree_of,
)

_KEYWORDS = frozenset({"floordiv", "ceildiv", "mod", "symbol", "true", "false"})
_INFIX = {"add": " + ", "mul": " * ", "floordiv": " floordiv ", "mod": " mod "}


def affine_map(values: Sequence[Scalar], variables: Sequence[Variable], holds: Prover) -> str:
    """Raises ShapeError for a formula that no affine map expresses."""
    names = [variable.name for variable in variables]
    if not all(re.fullmatch(r"[A-Za-z]\w*", n, re.ASCII) and not _is_keyword(n) for n in names):
        names = [f"s{position}" for position in range(len(names))]
    renamed = {variable.name: name for variable, name in zip(variables, names, strict=True)}
    results = []
    for value in values:
        try:
            results.append(_expression(tree_of(value), renamed, division_signs(value, holds)))
        except ShapeError as error:
            raise ShapeError(f"{text(value)} has no affine map: {error}") from None
    symbols = f"[{', '.join(names)}]" if names else ""
    return f"affine_map<(){symbols} -> ({', '.join(results)})>"


def _is_keyword(name: str) -> bool:
    return name in _KEYWORDS or re.fullmatch(r"(bf|tf|f|[su]?i)\d+\w*", name) is not None


def _expression(
    term: Term, names: Mapping[str, str], signs: Mapping[tuple[Term, ...], Signs]
) -> str:
    if not isinstance(term, Formula):
        if type(term) is not int or abs(term) > INT64_MAX:
            raise ShapeError(f"{term} is not a 64-bit integer")
        return str(term)
    if term.op == "var":
        return names[str(term.name)]
    if term.op not in _INFIX:
        raise ShapeError(f"affine maps have no {term.op} operator")
    if term.op in ("floordiv", "mod") and signs.get(term.args, UNKNOWN_SIGNS)[1] <= 0:
        raise ShapeError("the divisor must be proven not to be negative")
    operands = [_expression(arg, names, signs) for arg in term.args]
    if term.op != "add":
        is_compound = [isinstance(arg, Formula) and arg.op != "var" for arg in term.args]
        operands = [f"({x})" if deep else x for x, deep in zip(operands, is_compound, strict=True)]
    return _INFIX[term.op].join(operands)
