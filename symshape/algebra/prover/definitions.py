"""Which variable an equality should replace, if any."""

from __future__ import annotations

from symshape.algebra.expressions.nodes import Dim, Int, Var, split_constant, terms_of, variables_of

_EXPENDABILITY = {"dim": 0, "value": 1, "data": 2, "unknown": 3}


def definition_from(zero: Int) -> tuple[Var, Dim] | None:
    """A variable and the formula to put for it, given `zero == 0`."""
    lone = [(m[0], c) for m, c in terms_of(zero) if len(m) == 1 and abs(c) == 1]
    candidates = [(var, c) for var, c in lone if isinstance(var, Var)]
    candidates.sort(key=lambda pair: (_EXPENDABILITY[pair[0].role], pair[0].serial), reverse=True)
    for var, sign in candidates:
        formula = var - sign * zero
        if _may_replace(var, formula):
            return var, formula
    return None


def _may_replace(var: Var, formula: Dim) -> bool:
    others = variables_of(formula)
    rank = _EXPENDABILITY[var.role]
    if var in others or any(_EXPENDABILITY[other.role] > rank for other in others):
        return False
    if var.boolean and others:
        return isinstance(formula, Var) and formula.boolean
    if rank and all(other.role != var.role for other in others):
        return True
    # Among peers, `total` may become `past + seq`, but `seq` not `total - past`, nor `h//2`.
    terms, _ = split_constant(formula)
    plain = all(c > 0 and all(atom.op == "var" for atom in monomial) for monomial, c in terms)
    return plain or var.role == "unknown"
