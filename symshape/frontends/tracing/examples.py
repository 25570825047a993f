"""Example sizes: finds legal ones near a preferred point, and evaluates formulas at them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from symshape.algebra import Expr, Facts, Scalar, Truth, Var, evaluate
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.solver import Solver
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Requirement
from symshape.engine.ir.types import TensorType

Point: TypeAlias = dict[Var, int]

_HUGE_SIZE = 2**48  # No real tensor has an axis this long.
_NEIGHBOURS = 64  # sizes tried on each side of the preferred one, before the alignments
_ALIGNMENTS = (128, 256, 512, 1024, 2048, 4096)


def dims_of(builder: GraphBuilder) -> dict[str, Var]:
    """The sizes that a request supplies, by name."""
    variables = builder.variables.items()
    return {name: v for name, v in variables if isinstance(v, Var) and v.role == "dim"}


def inputs_of(builder: GraphBuilder) -> dict[str, TensorType]:
    """The tensors that a request supplies, as they were declared."""
    return {name: x for name, x in builder.inputs.items() if isinstance(x, TensorType)}


def value_at(formula: Scalar, point: Mapping[Var, int]) -> int | float | None:
    """A formula's value, or None if it depends on more than these sizes."""
    return evaluate(formula, dict[Expr, int | float](point.items()))


def allows(conditions: Iterable[Truth], point: Mapping[Var, int]) -> bool:
    """Whether the point breaks none of the conditions. Those that depend on data are ignored."""
    return all(value_at(condition, point) is not False for condition in conditions)


def is_reachable_limit(requirement: Requirement) -> bool:
    """Whether it is a numeric limit that real sizes can exceed, such as that of float32."""
    condition = requirement.condition
    huge = {v: _HUGE_SIZE for v in condition.variables if isinstance(v, Var)}
    return requirement.kind == "limit" and not allows([condition], huge)


def nearest(facts: Facts, preferred: Point, conditions: Iterable[Truth] = ()) -> Point | None:
    """Legal sizes near `preferred` that meet the conditions, or None if none are found.

    Dims that come first in `preferred` are the last to be changed.
    """
    narrowed = facts.given_all(conditions)
    if narrowed is None:
        return None
    if allows(narrowed.stated(), preferred):
        return preferred

    def candidates(dim: Var, values: StridedInterval, chosen: Point) -> Iterable[int]:
        start, step = values.nearest(preferred[dim]), values.step
        around = [start + sign * step * i for i in range(1, _NEIGHBOURS) for sign in (1, -1)]
        # If dims must broadcast, making them equal is more natural than 1, and 1 is better than 0.
        return dict.fromkeys((start, *chosen.values(), *filter(None, around), *_ALIGNMENTS, 1, 0))

    return Solver.from_facts(narrowed, preferred).find(list(preferred), near=candidates)


def sizes_text(sizes: Mapping[str, int]) -> str:
    """Sizes as keyword arguments, such as `batch=2, seq=7`."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def by_name(point: Point) -> dict[str, int]:
    return {dim.name: size for dim, size in point.items()}
