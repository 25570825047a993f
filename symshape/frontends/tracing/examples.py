"""Choosing sizes that the facts allow, near those that one would like."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from symshape.algebra import Expr, Facts, Scalar, Truth, Var, evaluate
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.solver import Solver
from symshape.api.builder import GraphBuilder
from symshape.engine.ir.nodes import Requirement
from symshape.engine.ir.types import TensorType

Point: TypeAlias = dict[Var, int]

_PAST_ANY_MEMORY = 2**48  # elements along one axis
_NEIGHBOURS = 64  # on each side; past them, only multiples of powers of two are tried
_ALIGNMENTS = (128, 256, 512, 1024, 2048, 4096)


def dims_of(builder: GraphBuilder) -> dict[str, Var]:
    """The sizes that a request supplies, by name."""
    variables = builder.variables.items()
    return {name: v for name, v in variables if isinstance(v, Var) and v.role == "dim"}


def inputs_of(builder: GraphBuilder) -> dict[str, TensorType]:
    """The tensors that a request supplies, as they were declared."""
    return {name: x for name, x in builder.inputs.items() if isinstance(x, TensorType)}


def value_at(formula: Scalar, point: Mapping[Var, int]) -> int | float | None:
    """None if the formula needs more than these sizes."""
    known: dict[Expr, int | float] = {**point}  # type: ignore[dict-item]
    value: int | float | None = evaluate(formula, known)
    return value


def allows(conditions: Iterable[Truth], point: Mapping[Var, int]) -> bool:
    """Whether the point breaks none. Those on a tensor's data are passed over."""
    return all(value_at(condition, point) is not False for condition in conditions)


def is_near_limit(requirement: Requirement) -> bool:
    """Whether real sizes can pass it, as they can float32's. A double's stays an assumption."""
    condition = requirement.condition
    huge = {v: _PAST_ANY_MEMORY for v in condition.variables if isinstance(v, Var)}
    return requirement.kind == "limit" and not allows([condition], huge)


def given(facts: Facts, conditions: Iterable[Truth]) -> Facts | None:
    """A copy that knows these too; None if they cannot hold."""
    return facts.given_all(conditions)


def nearest(facts: Facts, liked: Point, conditions: Iterable[Truth] = ()) -> Point | None:
    """Legal sizes that meet the conditions, or None if none is found. Earlier dims move least."""
    narrowed = facts.given_all(conditions)
    if narrowed is None:
        return None
    if allows(narrowed.stated(), liked):
        return liked

    def candidates(dim: Var, values: StridedInterval, chosen: Point) -> Iterable[int]:
        start, step = values.nearest(liked[dim]), values.step
        around = [start + sign * step * i for i in range(1, _NEIGHBOURS) for sign in (1, -1)]
        # Where dims must broadcast, the size of another is more natural than 1, and 1 than 0.
        return dict.fromkeys((start, *chosen.values(), *filter(None, around), *_ALIGNMENTS, 1, 0))

    return Solver.from_facts(narrowed, liked).find(list(liked), near=candidates)


def spelled(sizes: Mapping[str, int]) -> str:
    """`batch=2, seq=7`, as one would pass them."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def by_name(point: Point) -> dict[str, int]:
    return {dim.name: size for dim, size in point.items()}
