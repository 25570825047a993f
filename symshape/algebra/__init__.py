"""Immutable expressions, facts, the prover, and text in and out. Knows no tensor."""

from symshape.algebra.constraints.minimise import clashing, tidy
from symshape.algebra.constraints.spellings import unify
from symshape.algebra.errors import GuardError, LimitError, ShapeError, UndecidedError
from symshape.algebra.expressions.functions import (
    broadcast,
    ceildiv,
    clamp,
    conjuncts,
    implies,
    select,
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
from symshape.algebra.expressions.walking import evaluate, parts_of, substitute
from symshape.algebra.facts import Facts
from symshape.algebra.interop.parsing import parse
from symshape.algebra.interop.sympy_io import from_sympy, latex, to_sympy
from symshape.algebra.interop.z3_check import counterexample, z3_prove

__all__ = [
    "Cond", "Dim", "Expr", "Facts", "GuardError", "Int", "LimitError", "Number", "Real", "RealVar",
    "Role", "Scalar", "ShapeError", "Truth", "UndecidedError", "Var", "Variable", "all_of",
    "any_of", "broadcast", "ceildiv", "choose", "clamp", "clashing", "conjuncts", "counterexample",
    "eq", "evaluate", "exact_quotient", "floordiv", "from_sympy", "implies", "latex", "maximum",
    "minimum", "ne", "negate", "parse", "parts_of", "prod", "select", "substitute", "terms_of",
    "text", "tidy", "to_sympy", "truncdiv", "unify", "variables_of", "z3_prove",
]  # fmt: skip
