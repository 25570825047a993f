"""What a trace has learned of the dims, as `torch.export` wants to be told it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

import torch
from torch.export import Dim as ExportDim

from symshape.algebra import Dim, Expr, Facts, Int, Var, parts_of, substitute, variables_of
from symshape.algebra.expressions.polynomials import linear_in
from symshape.engine.ir.types import TensorType
from symshape.frontends.tracing.examples import value_at
from symshape.frontends.tracing.running.run import Run
from symshape.frontends.tracing.running.subject import Subject
from symshape.frontends.tracing.structures import map_nested, signature_of

_POLYNOMIAL = ("var", "sum")
_MAX_RAISE = 4096  # how far a dim's least size is raised to keep every size at 2 or more


def dynamic_shapes(
    subject: Subject, run: Run, facts: Facts
) -> dict[str, object] | tuple[object, ...]:
    """Named `Dim`s where export can prove all that it needs of them, and else `Dim.AUTO`."""
    builder, arguments = run.path.builder, subject.arguments
    tensors = [value for value in builder.values.values() if isinstance(value, TensorType)]
    sizes = {facts.simplify(size) for tensor in tensors for size in tensor.dims or ()}
    conditions = [c for c, stated in builder.requirements.items() if stated.kind != "limit"]
    named = {
        dim: _named(dim, facts, sizes, conditions)
        for dim in run.path.dims.values()
        if dim not in run.fixed_by_torch and facts.simplify(dim) is dim
    }

    def axis(size: Dim) -> object:
        for dim, known in named.items():
            match linear_in(size, dim):
                case int(factor), int(offset) if known is not None and factor > 0:
                    return _scaled(known, factor, offset)
        low, high = facts.bounds(size)
        return ExportDim.AUTO(min=int(low) if low > 1 else None, max=_finite(high))

    def leaf(name: str, entry: object) -> object:
        if not isinstance(entry, str):
            return None
        shape = map(facts.simplify, builder.values[name].shape)
        return {index: axis(size) for index, size in enumerate(shape) if isinstance(size, Int)}

    args, kwargs = arguments.arranged(arguments.map(leaf))
    kwargs |= {
        name: map_nested(value, lambda *_: None) for name, value in arguments.options.items()
    }
    # Export goes by the parameters, so what `*args` takes is nested under that.
    specs = signature_of(subject.function).bind(*args, **kwargs).arguments
    return tuple(specs.values()) if arguments.positional else dict(specs)


def _named(dim: Var, facts: Facts, sizes: Iterable[Dim], conditions: Iterable[Expr]) -> object:
    """`step*root + remainder`; None unless that leaves only polynomials and a range."""
    (low, high), (step, remainder) = facts.bounds(dim), facts.congruence(dim)
    root, alone = Var("root"), Facts()
    least, most = math.ceil((low - remainder) / step), _finite((high - remainder) / step)
    formulas = [
        substitute(s, {dim: step * root + remainder}) for s in sizes if dim in variables_of(s)
    ]
    # Export takes no size to be 0 or 1. It lets a dim be so, but no size that is made of one.
    own = [formula for formula in formulas if variables_of(formula) == {root}]
    start = max(least, 2)
    counts = itertools.islice(itertools.count(start), _MAX_RAISE)
    first = next((n for n in counts if all((value_at(f, {root: n}) or 0) >= 2 for f in own)), None)
    if first is None or (most is not None and first >= most):
        return None
    least = least if first == start else first
    alone.declare(root, first, most)
    for other in {v for condition in conditions for v in condition.variables} - {dim}:
        if isinstance(other, Var):
            alone.declare(other, 2)
    needs = (
        substitute(c, {dim: step * root + remainder}) for c in conditions if dim in c.variables
    )
    parts = parts_of([f for f in map(alone.simplify, formulas) if isinstance(f, Expr)])
    if any(part.op not in _POLYNOMIAL and root in part.variables for part in parts):
        return None
    if not all(map(alone.holds, needs)) or not dim.name.isidentifier():
        return None
    name = dim.name if step == 1 else f"_{dim.name}"
    return _scaled(ExportDim(name, min=least, max=most), step, remainder)


def _scaled(dim: torch.export.Dim, factor: int, offset: int) -> object:
    scaled = dim if factor == 1 else factor * dim
    return scaled + offset if offset else scaled


def _finite(bound: float) -> int | None:
    return math.floor(bound) if math.isfinite(bound) else None
