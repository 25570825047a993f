"""A trace's dims and constraints, in the notation of `jax.export.symbolic_shape`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from typing import TypeVar

import jax

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    ShapeError,
    Truth,
    Var,
    eq,
    minimize,
    substitute,
    terms_of,
    text,
)
from symshape.algebra.constraints.minimize import sharpened
from symshape.algebra.expressions.nodes import from_terms
from symshape.frontends.tracing.examples import Point, nearest, value_at
from symshape.frontends.tracing.jax import internals
from symshape.frontends.tracing.jax.calls import Call
from symshape.frontends.tracing.recording import Recording

Formula = TypeVar("Formula", Dim, Truth)

_MAX_CONSTRAINTS = 64  # Finding each lemma takes one run of the code.


def dynamic_shapes(call: Call, recording: Recording, facts: Facts) -> dict[str, object]:
    """The keyword arguments of `jax.export.symbolic_args_specs`."""
    dims = recording.path.dims.values()
    filled = facts.given_all([dim >= 1 for dim in dims])
    example = filled and nearest(filled, recording.path.example())
    if filled is None or example is None:
        raise ShapeError("jax.export needs each dim to be at least 1, which this trace rules out")
    filled = sharpened(filled)
    roots = _Roots(filled, example)

    def written(size: Dim) -> str:
        return _formula(roots.rewritten(size))

    def spec(name: str, entry: object) -> str | None:
        is_shape = isinstance(entry, str)
        return ", ".join(map(written, recording.type_of(name).shape)) if is_shape else None

    stated = [c for c in facts.stated() if isinstance(c, Cond) and c.variables <= {*dims}]
    conditions = [part for part, _ in minimize(roots.facts, [*map(roots.rewritten, stated)])]
    constraints = [line for part in conditions for line in _constraints(part, roots.example)]
    known = roots.facts.given_all(conditions) or roots.facts

    def run() -> None:
        scope = jax.export.SymbolicScope(constraints)
        function, specs = call.abstract(
            recording.builder, lambda size: jax.export.symbolic_shape(written(size), scope=scope)[0]
        )
        jax.eval_shape(function, *specs)

    while len(constraints) < _MAX_CONSTRAINTS and (lemma := _missing_lemma(run, roots, known)):
        if lemma in constraints:
            break
        constraints.append(lemma)
    return {"shapes_specs": tuple(call.map_arguments(spec).values()), "constraints": constraints}


def _missing_lemma(run: Callable[[], None], roots: _Roots, facts: Facts) -> str | None:
    """If JAX fails on its own dims, the last comparison that it could not prove, and we can.

    JAX does not see that `ceil(n/2)` and `(n - 1)//2 + 1` are equal, for example. As a constraint
    this excludes no size, and lets JAX go on.
    """
    unproven: list[tuple[str, internals.Untyped]] = []
    with suppress(Exception):  # An error that no lemma cures is left for `jax.export` to report.
        with internals.export_comparisons_watched(lambda *question: unproven.append(question)):
            run()
        return None
    variables = {root.name: root for root in roots.example}
    for operator, difference in reversed(unproven):
        value = internals.export_formula(difference, variables)
        if operator == ">=":
            if (verdict := facts.prove(value >= 0)) is not None:
                return f"{difference} >= 0" if verdict else f"{difference} <= -1"
        elif (terms := internals.export_terms(difference)) and facts.holds(eq(value, 0)):
            term, factor = max(terms, key=lambda pair: (abs(pair[1]) == 1, len(str(pair[0]))))
            left, sign = abs(factor) * term, 1 if factor > 0 else -1
            return f"{left} == {left - sign * difference}"
    return None


class _Roots:
    """The variables that JAX gets. A dim `n` with a fixed remainder becomes `4*_n + 1` or the like.

    JAX proves little from `mod(n, 4) == 1`, but it divides such a polynomial exactly.
    """

    def __init__(self, facts: Facts, example: Point) -> None:
        self.facts, self.example = Facts(), dict[Var, int]()
        self._formulas: dict[Expr, Dim] = {}
        taken = {dim.name for dim in example}
        for dim in example:
            if facts.simplify(dim) is not dim:
                continue
            step, _ = facts.congruence(dim)
            root, offset = dim, 0
            if step > 1:
                name = f"_{dim.name}"
                while name in taken:
                    name = f"_{name}"
                taken.add(name)
                root, offset = Var(name), int(facts.bounds(dim)[0]) - step
            self.facts.declare(root, 1)
            self.example[root] = (example[dim] - offset) // step
            self._formulas[dim] = step * root + offset
        for dim in example.keys() - self._formulas.keys():
            self._formulas[dim] = self.rewritten(facts.simplify(dim))

    def rewritten(self, formula: Formula) -> Formula:
        return substitute(formula, self._formulas)


def _constraints(condition: Truth, example: Point) -> Iterator[str]:
    """JAX has no `or` and no `!=`, so these are narrowed to the side that the example is on."""
    if not isinstance(condition, Cond):
        return
    if condition.op in ("and", "or"):
        parts = [part for part in condition.conds if value_at(part, example)]
        for part in parts if condition.op == "and" else parts[:1]:
            yield from _constraints(part, example)
    elif condition.op == "ge":
        yield _at_least_zero(condition.ints[0])
    elif condition.op == "ne":
        value = condition.ints[0]
        yield _at_least_zero((value if value_at(value >= 1, example) else -value) - 1)
    elif condition.op == "eq":
        # JAX replaces the left side by the right one, and the left side must be a single term.
        value = condition.ints[0]
        term = max(terms_of(value), key=lambda term: sum(atom.size for atom in term[0]))
        left = from_terms([term])
        sign = 1 if term[1] > 0 else -1
        yield f"{_formula(sign * left)} == {_formula(sign * (left - value))}"
    else:
        raise ShapeError(f"jax.export has no way to write {text(condition)}")


def _at_least_zero(value: Dim) -> str:
    added = from_terms(term for term in terms_of(value) if term[1] > 0)
    larger, smaller = _formula(added), _formula(added - value)
    return f"{smaller} <= {larger}" if isinstance(added, int) else f"{larger} >= {smaller}"


def _formula(value: Dim) -> str:
    if isinstance(value, int | Var):
        return text(value)
    if value.op == "sum":
        terms = (
            "*".join([*([str(factor)] if factor != 1 or not atoms else []), *map(_formula, atoms)])
            for atoms, factor in terms_of(value)
        )
        return " + ".join(terms).replace("+ -", "- ")
    if value.op in ("floordiv", "min", "max"):
        return reduce(lambda a, b: f"{value.op}({a}, {b})", map(_formula, value.dims))
    raise ShapeError(f"jax.export has no way to write {text(value)}")
