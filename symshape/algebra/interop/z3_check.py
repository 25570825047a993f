"""Checks a claim with z3, or finds a counterexample. It needs the `z3` extra."""

from __future__ import annotations

import operator
from functools import reduce
from typing import TYPE_CHECKING

from symshape.algebra.errors import UndecidedError
from symshape.algebra.expressions.functions import membership
from symshape.algebra.expressions.nodes import (
    Cond,
    Expr,
    Int,
    Real,
    Scalar,
    Sum,
    Truth,
    Var,
    all_of,
    eq,
    negate,
    sort_key,
    variables_of,
)
from symshape.algebra.expressions.walking import Values, evaluate
from symshape.algebra.facts import Facts
from symshape.algebra.prover.ranges import Ranges

if TYPE_CHECKING:
    from z3 import ExprRef

RESOURCE_LIMIT = 2_000_000  # z3's own count of steps, so that no answer depends on the clock
_MAX_ATTEMPTS = 64  # z3 sees float results as unknowns; each attempt tells it one true value
_COMPARISONS = {"ge": operator.ge, "eq": operator.eq, "ne": operator.ne}


def z3_prove(facts: Facts, condition: Truth) -> bool | None:
    """True if z3 shows that it always holds, False if never, else None."""
    for verdict, claim in ((True, condition), (False, negate(condition))):
        try:
            if counterexample(facts, claim) is None:
                return verdict
        except UndecidedError:
            continue
    return None


def counterexample(facts: Facts, condition: Truth) -> dict[Var, int] | None:
    """Sizes that satisfy the facts and break the condition; None if it is proven that none do.

    Raises `UndecidedError` if z3 gives up.
    """
    wanted = all_of([*facts.stated(), negate(condition)])
    encoder = _Encoder(facts.ranges)
    z3, solver = encoder.z3, encoder.solver
    solver.add(*encoder.encode(wanted))
    variables = sorted((v for v in variables_of(wanted) if isinstance(v, Var)), key=sort_key)
    unknowns = [encoder.encode(var)[0] for var in variables]
    for _ in range(_MAX_ATTEMPTS):
        outcome = solver.check()
        if outcome == z3.unsat:
            return None
        if outcome != z3.sat:
            break
        values = [solver.model().eval(x, model_completion=True).as_long() for x in unknowns]
        point = dict(zip(variables, values, strict=True))
        if evaluate(wanted, dict(point)):
            return point
        if not encoder.correct_guesses(dict(point.items())):
            break
    raise UndecidedError(f"z3 can neither prove nor refute {condition}")


class _Encoder:
    """Turns a formula into two z3 terms: its value, and whether it is defined."""

    def __init__(self, ranges: Ranges) -> None:
        try:
            import z3
        except ImportError as error:
            raise ImportError("this check needs z3: pip install z3-solver") from error
        self.z3, self._context, self._ranges = z3, z3.Context(), ranges
        self.solver = z3.Solver(ctx=self._context)
        self.solver.set(rlimit=RESOURCE_LIMIT)
        self._true = z3.BoolVal(True, self._context)
        self._done: dict[Expr, tuple[ExprRef, ExprRef]] = {}
        self._guessed: list[Expr] = []

    def encode(self, value: Scalar) -> tuple[ExprRef, ExprRef]:
        if not isinstance(value, Expr):
            constant = self.z3.BoolVal if isinstance(value, bool) else self.z3.IntVal
            return constant(value, self._context), self._true
        if value not in self._done:
            if value.args and not any(isinstance(arg, Real) for arg in value.args):
                self._done[value] = self._apply(value)
            else:
                self._unknown(value)
        return self._done[value]

    def _unknown(self, value: Expr) -> None:
        """Make a z3 unknown for a variable, or for a result of floats, which keeps only bounds."""
        fresh = self.z3.FreshBool if isinstance(value, Cond) else self.z3.FreshInt
        term = fresh(ctx=self._context)
        self._done[value] = term, self._true
        if value.args:
            self._guessed.append(value)
        if value.args and isinstance(value, Int):
            self.solver.add(self.encode(membership(value, self._ranges.of(value)))[0])

    def correct_guesses(self, point: Values) -> bool:
        """Tell z3 what float arithmetic really gives at a point. False if that is not known."""
        for part in self._guessed:
            actual = evaluate(part, point)
            if actual is None:
                return False
            here = all_of(eq(v, int(point[v])) for v in part.variables if isinstance(v, Var))
            premise, guess, truth = (self.encode(x)[0] for x in (here, part, actual))
            self.solver.add(self.z3.Implies(premise, guess == truth))
        return True

    def _broadcast(self, a: ExprRef, b: ExprRef) -> ExprRef:
        return self.z3.If(self.z3.Or(b == 1, self.z3.And(a != 1, a >= b)), a, b)

    def _apply(self, expr: Expr) -> tuple[ExprRef, ExprRef]:
        z3, op = self.z3, expr.op
        args, defined = zip(*map(self.encode, expr.args), strict=True)
        everywhere = z3.And(*defined)
        if isinstance(expr, Sum):
            terms = dict(zip(expr.args, args, strict=True))
            products = (reduce(operator.mul, map(terms.get, m), c) for m, c in expr.terms)
            return sum(products), everywhere
        if op in _COMPARISONS:
            return _COMPARISONS[op](args[0], 0), everywhere
        match op:
            case "floordiv":  # z3 rounds down only when the divisor is positive
                x, d = args
                return z3.If(d > 0, x / d, -x / -d), z3.And(everywhere, d != 0)
            case "min":
                return reduce(lambda a, b: z3.If(a <= b, a, b), args), everywhere
            case "max":
                return reduce(lambda a, b: z3.If(a >= b, a, b), args), everywhere
            case "broadcast":
                return reduce(self._broadcast, args), everywhere
            case "select":
                return z3.If(*args), z3.And(defined[0], z3.If(args[0], *defined[1:]))
            case "not":
                return z3.Not(args[0]), everywhere
        # One operand can decide an `and` or an `or`, even if another has no value.
        deciding = (z3.And(ok, arg == (op == "or")) for arg, ok in zip(args, defined, strict=True))
        return (z3.Or if op == "or" else z3.And)(*args), z3.Or(everywhere, *deciding)
