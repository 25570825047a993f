"""Formulas, the facts about them, and the prover. Nothing here knows about tensors."""

from symshape.algebra.constraints.canonical import canonicalize
from symshape.algebra.constraints.minimize import clashing, minimize
from symshape.algebra.errors import GuardError, LimitError, ShapeError, UndecidedError
from symshape.algebra.expressions.functions import (
    broadcast,
    ceildiv,
    clamp,
    conjuncts,
    implies,
    select,
    total,
    truncdiv,
)
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Number,
    Real,
    RealVar,
    Role,
    Scalar,
    Truth,
    Var,
    Variable,
    all_of,
    any_of,
    choose,
    eq,
    exact_quotient,
    floordiv,
    maximum,
    minimum,
    ne,
    negate,
    prod,
    terms_of,
    variables_of,
)
from symshape.algebra.expressions.printing import text
from symshape.algebra.expressions.scalars import as_dim, at_most, equal, is_dim, less
from symshape.algebra.expressions.walking import Values, evaluate, parts_of, substitute
from symshape.algebra.facts import Facts
from symshape.algebra.interop.parsing import parse
from symshape.algebra.interop.sympy_io import from_sympy, latex, to_sympy
from symshape.algebra.interop.z3_check import counterexample, z3_prove

__all__ = [
    "Cond", "Dim", "Expr", "Facts", "GuardError", "Int", "LimitError", "Number", "Real", "RealVar",
    "Role", "Scalar", "ShapeError", "Truth", "UndecidedError", "Values", "Var", "Variable",
    "all_of", "any_of", "as_dim", "at_most", "broadcast", "canonicalize", "ceildiv", "choose",
    "clamp", "clashing", "conjuncts", "counterexample", "eq", "equal", "evaluate", "exact_quotient",
    "floordiv", "from_sympy", "implies", "is_dim", "latex", "less", "maximum", "minimize",
    "minimum", "ne", "negate", "parse", "parts_of", "prod", "select", "substitute", "terms_of",
    "text", "to_sympy", "total", "truncdiv", "variables_of", "z3_prove",
]  # fmt: skip
