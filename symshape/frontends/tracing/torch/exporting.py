"""Converts a trace's dims and their ranges to the `dynamic_shapes` of `torch.export`."""

from __future__ import annotations

import builtins
import keyword
import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import sympy
from torch.export import Dim as ExportDim

from symshape.algebra import Cond, Dim, Expr, Facts, Int, Var, parts_of, substitute, variables_of
from symshape.algebra.expressions.nodes import linear_in
from symshape.engine.ir.types import TensorType
from symshape.frontends.tracing.examples import inputs_of, value_at
from symshape.frontends.tracing.recording import Recording
from symshape.frontends.tracing.structures import Arguments, Traceable, map_nested, signature_of

_POLYNOMIAL = ("var", "sum")
_ON_INPUTS = ("declared", "constraint", "guard")  # Export will find these requirements too.
_MAX_RAISE = 4096  # how far a dim's minimum may be raised so that all sizes are at least 2
# Export parses a derived dim's name with SymPy, which does not read these names as symbols.
_RESERVED = frozenset({*sympy.__all__, *dir(builtins), *keyword.kwlist})


class _Named(NamedTuple):
    """One of our dims, written as `step*root + start`, where `root` is a named `Dim` of export."""

    root: ExportDim
    step: int
    start: int


def dynamic_shapes(
    function: Traceable, arguments: Arguments, recording: Recording, facts: Facts
) -> dict[str, object] | tuple[object, ...]:
    """Use a named `Dim` where export can prove all that it needs about it, and else `Dim.AUTO`."""
    builder = recording.builder
    tensors = [value for value in builder.values.values() if isinstance(value, TensorType)]
    sizes = {facts.simplify(size) for tensor in tensors for size in tensor.dims or ()}
    conditions = [r.condition for r in builder.requirements.values() if r.kind in _ON_INPUTS]
    axes = [facts.simplify(size) for x in inputs_of(builder).values() for size in x.shape]
    named: dict[Var, _Named] = {}
    taken = set(recording.path.dims)
    for dim in recording.path.dims.values():
        if dim in recording.static_dims or facts.simplify(dim) is not dim:
            continue
        lines = [line for size in axes if (line := _line(size, dim))]
        if found := _named(dim, facts, sizes, conditions, lines, taken - {dim.name}):
            named[dim] = found
            taken.add(found.root.__name__)

    def axis(size: Dim) -> object:
        for dim, (root, step, start) in named.items():
            if line := _line(size, dim):
                factor, offset = line
                return _scaled(root, factor * step, factor * start + offset)
        low, high = facts.bounds(size)
        return ExportDim.AUTO(min=int(low) if low > 1 else None, max=_finite(high))

    def leaf(name: str, entry: object) -> object:
        if not isinstance(entry, str):
            return None
        shape = map(facts.simplify, recording.type_of(name).shape)
        return {index: axis(size) for index, size in enumerate(shape) if isinstance(size, Int)}

    args, kwargs = arguments.as_call(arguments.map(leaf))
    kwargs |= {
        name: map_nested(value, lambda *_: None) for name, value in arguments.options.items()
    }
    # Export matches the specs to the parameters, so those for `*args` are nested under that name.
    specs = signature_of(function).bind(*args, **kwargs).arguments
    # With keywords a tuple is ambiguous: export reads it both in parameter order and in call order.
    return dict(specs) if kwargs else tuple(specs.values())


def _line(size: Dim, dim: Var) -> tuple[int, int] | None:
    """Write a size as `factor*dim + offset`, the only form that export can derive from a dim."""
    match linear_in(size, dim):
        case int(factor), int(offset) if factor > 0:
            return factor, offset
    return None


def _named(
    dim: Var,
    facts: Facts,
    sizes: Iterable[Dim],
    conditions: Iterable[Cond],
    lines: Collection[tuple[int, int]],
    taken: Collection[str],
) -> _Named | None:
    """Express a dim by a named root, or return None if export could not prove what it needs.

    Export can if all sizes are polynomials in the root, and all conditions follow from its range.
    `lines` are the factors and offsets of the input sizes that are derived from the dim.
    """
    (low, high), (step, start) = facts.bounds(dim), facts.congruence(dim)
    # Export fails on `root - 1` without a maximum, so shift the root until no offset is negative.
    shifts = [math.ceil(-(factor * start + offset) / (factor * step)) for factor, offset in lines]
    start += step * max([0, *shifts])
    least, most = max(math.ceil((low - start) / step), 0), _finite((high - start) / step)
    root = Var("root")
    in_root = {dim: step * root + start}
    formulas = [substitute(size, in_root) for size in sizes if dim in variables_of(size)]
    needs = [substitute(need, in_root) for need in conditions if dim in need.variables]
    first = _first_ordinary(root, max(least, 2), formulas)
    if first is None or (most is not None and first >= most) or not dim.name.isidentifier():
        return None

    known = Facts()  # the facts that export will have
    known.declare(root, first, most)
    for other in {v for need in needs for v in variables_of(need) if isinstance(v, Var)} - {root}:
        known.declare(other, 2)
    parts = parts_of([size for size in map(known.simplify, formulas) if isinstance(size, Expr)])
    is_polynomial = all(part.op in _POLYNOMIAL or root not in part.variables for part in parts)
    if not (is_polynomial and all(map(known.holds, needs))):
        return None
    is_root = (step, start) == (1, 0)
    is_derived_from = any(line != (1, 0) for line in lines)
    name = (
        dim.name if is_root and not (is_derived_from and dim.name in _RESERVED) else f"_{dim.name}"
    )
    while name in taken:
        name += "_"
    return _Named(ExportDim(name, min=first if first > 2 else least, max=most), step, start)


def _first_ordinary(root: Var, start: int, formulas: Iterable[Dim]) -> int | None:
    """The smallest root at which no size is 0 or 1. Export allows that only for the root."""
    own = [formula for formula in formulas if variables_of(formula) == {root}]
    for size in range(start, start + _MAX_RAISE):
        if all((value_at(formula, {root: size}) or 0) >= 2 for formula in own):
            return size
    return None


def _scaled(dim: ExportDim, factor: int, offset: int) -> object:
    scaled = dim if factor == 1 else factor * dim
    return scaled + offset if offset else scaled


def _finite(bound: int | float) -> int | None:
    return math.floor(bound) if math.isfinite(bound) else None
