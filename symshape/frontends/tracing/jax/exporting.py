"""A trace's dims and constraints, in the notation of `jax.export.symbolic_shape`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    ShapeError,
    Truth,
    Var,
    minimize,
    substitute,
    terms_of,
    text,
)
from symshape.algebra.constraints.minimize import sharpened
from symshape.algebra.expressions.nodes import from_terms
from symshape.frontends.tracing.examples import Point, nearest, value_at
from symshape.frontends.tracing.jax.calls import Call
from symshape.frontends.tracing.recording import Recording


def dynamic_shapes(call: Call, recording: Recording, facts: Facts) -> dict[str, object]:
    """The keyword arguments of `jax.export.symbolic_args_specs`."""
    dims = recording.path.dims.values()
    filled = facts.given_all([dim >= 1 for dim in dims])
    example = filled and nearest(filled, recording.path.example())
    if filled is None or example is None:
        raise ShapeError("jax.export needs each dim to be at least 1, which this trace rules out")
    filled = sharpened(filled)
    roots = _Roots(filled, example)

    def spec(name: str, entry: object) -> str | None:
        if not isinstance(entry, str):
            return None
        shape = recording.type_of(name).shape
        return ", ".join(_formula(roots.rewritten(filled.simplify(size))) for size in shape)

    conditions = [c for c in facts.stated() if isinstance(c, Cond) and c.variables <= {*dims}]
    rewritten = [roots.rewritten(condition) for condition in conditions]
    constraints = [
        constraint
        for condition, _ in minimize(roots.facts, rewritten)
        for constraint in _constraints(condition, roots.example)
    ]
    specs = call.map_arguments(spec)
    return {"shapes_specs": tuple(specs.values()), "constraints": constraints}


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

    def rewritten(self, formula):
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
