"""Immutable expressions, facts, the prover, and text in and out. Knows no tensor."""

# `expr` comes first: it loads the modules that its operators need.
from symshape.algebra.expr import (  # isort: skip
    Cond, Dim, Expr, Int, Number, Real, RealVar, Role, Scalar, Truth, Var, Variable, variables_of,
)  # fmt: skip
from symshape.algebra.conditions import all_of, any_of, choose, conjuncts, eq, implies, ne, negate
from symshape.algebra.errors import LimitError, ShapeError, UndecidedError
from symshape.algebra.facts import Facts
from symshape.algebra.integers import (
    broadcast,
    ceildiv,
    clamp,
    floordiv,
    maximum,
    minimum,
    prod,
    select,
    truncdiv,
)
from symshape.algebra.parsing import parse
from symshape.algebra.printing import text
from symshape.algebra.second_opinion import counterexample, z3_prove
from symshape.algebra.sympy_bridge import from_sympy, latex, to_sympy
from symshape.algebra.tidying import clashing, tidy
from symshape.algebra.unifying import unify
from symshape.algebra.walking import evaluate, parts_of, substitute

__all__ = [
    "Cond", "Dim", "Expr", "Facts", "Int", "LimitError", "Number", "Real", "RealVar", "Role",
    "Scalar", "ShapeError", "Truth", "UndecidedError", "Var", "Variable", "all_of", "any_of",
    "broadcast", "ceildiv", "choose", "clamp", "clashing", "conjuncts", "counterexample", "eq",
    "evaluate", "floordiv", "from_sympy", "implies", "latex", "maximum", "minimum", "ne", "negate",
    "parse", "parts_of", "prod", "select", "substitute", "text", "tidy", "to_sympy", "truncdiv",
    "unify", "variables_of", "z3_prove",
]  # fmt: skip
