"""A trace's dims and constraints, in the notation of `jax.export.symbolic_shape`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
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
from symshape.frontends.tracing.jax.calls import JaxCall
from symshape.frontends.tracing.recording import Recording

Formula = TypeVar("Formula", Dim, Truth)

_MAX_CONSTRAINTS = 64  # Finding each further one takes one run of the code.


def dynamic_shapes(call: JaxCall, recording: Recording, facts: Facts) -> dict[str, object]:
    """The keyword arguments of `jax.export.symbolic_args_specs`."""
    dims = recording.path.dims.values()
    example = nearest(facts, recording.path.example(), [dim >= 1 for dim in dims])
    if example is None:
        raise ShapeError("jax.export needs each dim to be at least 1, which this trace rules out")
    base = Facts()
    for dim in dims:
        base.declare(dim, 1)
    stated = [c for c in facts.stated() if isinstance(c, Cond) and c.variables <= {*dims}]
    # Export computes its dims in 32 bits, and could not even read a higher limit.
    in_int32 = base.given_all(dim < 2**31 for dim in dims) or base
    needed = minimize(base, [condition for condition in stated if not in_int32.holds(condition)])
    narrowed: list[Truth] = [
        part for condition, _ in needed for part in _narrowed(condition, example)
    ]
    roots = _Roots(sharpened(base.given_all(narrowed) or base), example)

    def written(size: Dim) -> str:
        return _formula(roots.rewritten(size))

    def spec(name: str, entry: object) -> str | None:
        is_shape = isinstance(entry, str)
        return ", ".join(map(written, recording.type_of(name).shape)) if is_shape else None

    left = minimize(roots.facts, [roots.rewritten(part) for part in narrowed])
    conditions = [part for condition, _ in left for part in _narrowed(condition, roots.example)]
    constraints = [*map(_constraint, conditions)]
    known = roots.facts.given_all(conditions) or roots.facts

    def run() -> None:
        scope = jax.export.SymbolicScope(constraints)
        function, specs = call.abstract(
            recording.builder, lambda size: jax.export.symbolic_shape(written(size), scope=scope)[0]
        )
        jax.export.export(jax.jit(function))(*specs)

    while len(constraints) < _MAX_CONSTRAINTS and (new := _missing_constraint(run, roots, known)):
        if new in constraints:
            break
        constraints.append(new)
    return {"shapes_specs": tuple(call.map_arguments(spec).values()), "constraints": constraints}


def _missing_constraint(run: Callable[[], None], roots: _Roots, facts: Facts) -> str | None:
    """If JAX fails on its own dims, the answer to the last comparison that it could not decide.

    JAX does not see that `ceil(n/2)` and `(n - 1)//2 + 1` are equal, for example. As a constraint
    this excludes no size, and lets JAX go on. If the answer depends on the sizes, as where JAX
    compiles `qr` differently for wide matrices, the constraint takes the example's side.
    """
    unproven: list[tuple[str, internals.JaxObject]] = []
    try:
        with internals.export_comparisons_watched(lambda *question: unproven.append(question)):
            run()
    except Exception as error:  # One that no constraint cures is left for `jax.export` to report.
        is_undecided = isinstance(error, jax.errors.InconclusiveDimensionOperation)
    else:
        return None
    variables = {root.name: root for root in roots.example}
    for operator, difference in reversed(unproven):
        value = internals.export_formula(difference, variables)
        if operator == ">=":
            verdict = facts.prove(value >= 0)
            if verdict is None and is_undecided and difference is unproven[-1][1]:
                verdict = bool(value_at(value >= 0, roots.example))
            if verdict is not None:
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


def _narrowed(condition: Truth, example: Point) -> Iterator[Cond]:
    """JAX has no `or` and no `!=`, so these are narrowed to the side that the example is on."""
    if not isinstance(condition, Cond):
        return
    if condition.op in ("and", "or"):
        parts = [part for part in condition.conds if value_at(part, example)]
        for part in parts if condition.op == "and" else parts[:1]:
            yield from _narrowed(part, example)
    elif condition.op == "ne":
        value = condition.ints[0]
        yield from _narrowed(value >= 1 if value_at(value >= 1, example) else value <= -1, example)
    else:
        yield condition


def _constraint(condition: Cond) -> str:
    if condition.op not in ("ge", "eq"):
        raise ShapeError(f"jax.export has no way to write {text(condition)}")
    value = condition.ints[0]
    if condition.op == "ge":
        return _at_least_zero(value)
    # JAX replaces the left side by the right one, and the left side must be a single term.
    term = max(terms_of(value), key=lambda term: sum(atom.size for atom in term[0]))
    left, sign = from_terms([term]), 1 if term[1] > 0 else -1
    return f"{_formula(sign * left)} == {_formula(sign * (left - value))}"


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
