"""What a trace has learned of the dims, as `torch.export` wants to be told it."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch.export import Dim as ExportDim

from symshape.algebra import Cond, Dim, Expr, Facts, Int, Var, parts_of, substitute, variables_of
from symshape.algebra.expressions.polynomials import linear_in
from symshape.engine.ir.types import TensorType
from symshape.frontends.tracing.examples import value_at
from symshape.frontends.tracing.running.run import Run
from symshape.frontends.tracing.running.subject import Subject
from symshape.frontends.tracing.structures import map_nested, signature_of

_POLYNOMIAL = ("var", "sum")
_ON_INPUTS = ("declared", "constraint", "guard")  # the kinds of requirement that export meets too
_MAX_RAISE = 4096  # how far a dim's least size is raised to keep every size at 2 or more


def dynamic_shapes(
    subject: Subject, run: Run, facts: Facts
) -> dict[str, object] | tuple[object, ...]:
    """Named `Dim`s where export can prove all that it needs of them, and else `Dim.AUTO`."""
    builder, arguments = run.path.builder, subject.arguments
    tensors = [value for value in builder.values.values() if isinstance(value, TensorType)]
    sizes = {facts.simplify(size) for tensor in tensors for size in tensor.dims or ()}
    conditions = [r.condition for r in builder.requirements.values() if r.kind in _ON_INPUTS]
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


def _named(dim: Var, facts: Facts, sizes: Iterable[Dim], conditions: Iterable[Cond]) -> object:
    """`step*root + remainder`; None unless that leaves only polynomials and a range of the root."""
    (low, high), (step, remainder) = facts.bounds(dim), facts.congruence(dim)
    least, most = math.ceil((low - remainder) / step), _finite((high - remainder) / step)
    root = Var("root")
    in_root = {dim: step * root + remainder}
    formulas = [substitute(size, in_root) for size in sizes if dim in variables_of(size)]
    needs = [substitute(need, in_root) for need in conditions if dim in need.variables]
    first = _first_ordinary(root, max(least, 2), formulas)
    if first is None or (most is not None and first >= most) or not dim.name.isidentifier():
        return None

    told = Facts()  # what export will know
    told.declare(root, first, most)
    for other in {v for need in needs for v in variables_of(need) if isinstance(v, Var)} - {root}:
        told.declare(other, 2)
    parts = parts_of([size for size in map(told.simplify, formulas) if isinstance(size, Expr)])
    is_polynomial = all(part.op in _POLYNOMIAL or root not in part.variables for part in parts)
    if not (is_polynomial and all(map(told.holds, needs))):
        return None
    name = dim.name if step == 1 else f"_{dim.name}"
    return _scaled(ExportDim(name, min=first if first > 2 else least, max=most), step, remainder)


def _first_ordinary(root: Var, start: int, formulas: Iterable[Dim]) -> int | None:
    """The least root that makes no size 0 or 1. Export lets only the root itself be so."""
    own = [formula for formula in formulas if variables_of(formula) == {root}]
    for size in range(start, start + _MAX_RAISE):
        if all((value_at(formula, {root: size}) or 0) >= 2 for formula in own):
            return size
    return None


def _scaled(dim: torch.export.Dim, factor: int, offset: int) -> object:
    scaled = dim if factor == 1 else factor * dim
    return scaled + offset if offset else scaled


def _finite(bound: float) -> int | None:
    return math.floor(bound) if math.isfinite(bound) else None
