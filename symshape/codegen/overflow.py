"""Shows that each step of a formula fits `int64_t`, since one C expression cannot check that.

A variable without bounds would overflow any step. So each such variable is assumed to be below
2**31, and their product and the result below 2**48, which holds for any tensor that fits in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from symshape.algebra import LimitError
from symshape.algebra.expressions.intervals import Bound
from symshape.algebra.expressions.operators import COMPARISONS, ROUNDINGS
from symshape.codegen.tree import Formula, Term

Bounds: TypeAlias = Mapping[str, tuple[Bound, Bound]]  # each variable's least and greatest value

INT64_MAX = 2**63 - 1
_LARGEST_SIZE, _LARGEST_PRODUCT = 2**31, 2**48
_INTEGER_STEPS = ("add", "mul", *ROUNDINGS)  # No other step can overflow.
_CONDITIONS = ("ge", "eq", "ne", "and", "or", "not", *COMPARISONS)
_SHOWN_LENGTH = 200


def require_no_overflow(tree: Term, bounds: Bounds) -> None:
    """Raises LimitError if a step may not fit."""
    steps = steps_of(tree, {})
    known = {name: max(-low, high) for name, (low, high) in bounds.items()}
    unbounded = [name for name, size in known.items() if size == math.inf]

    def too_large(sizes: Mapping[str, Bound]) -> set[Formula]:
        found = _magnitudes(steps, {**known, **sizes})
        return {step for step in steps if step.op in _INTEGER_STEPS and found[step] > INT64_MAX}

    doubtful = too_large(dict.fromkeys(unbounded, _LARGEST_SIZE))
    if doubtful and unbounded:
        # Under a limit on their product, a step is largest where all variables but one are 1.
        ones = dict.fromkeys(unbounded, 1)
        corners = (too_large(ones | {name: _LARGEST_PRODUCT}) for name in unbounded)
        doubtful &= set().union(*corners)
        doubtful -= set(_bounded_by_result(tree, _LARGEST_PRODUCT, _natural(steps, bounds)))
    for step in steps:
        if step in doubtful:
            raise LimitError(
                f"{repr(step)[:_SHOWN_LENGTH]} may not fit int64_t; declare a smaller max for its "
                "dims, or use engine.compile(symbol).to_c(), which checks each step"
            )


def steps_of(term: Term, found: dict[Formula, None]) -> dict[Formula, None]:
    """Each distinct part, after its operands."""
    if isinstance(term, Formula) and term not in found:
        for arg in term.args:
            steps_of(arg, found)
        found[term] = None
    return found


def _magnitudes(
    steps: Mapping[Formula, None], variables: Mapping[str, Bound]
) -> dict[Formula, Bound]:
    """Bounds on the steps' absolute values."""
    found: dict[Formula, Bound] = {}
    for step in steps:
        sizes = [found[arg] if isinstance(arg, Formula) else abs(arg) for arg in step.args]
        is_by_constant = bool(step.args) and not isinstance(step.args[-1], Formula)
        size: Bound
        match step.op:
            case "var":
                size = variables[str(step.name)]
            case "add" | "fadd" | "fsub":
                size = sum(sizes)
            case "mul" | "fmul":
                size = math.prod(max(factor, 1) if step.op == "mul" else factor for factor in sizes)
            case "floordiv" | "truediv" | "fdiv" if is_by_constant and sizes[1]:
                size = sizes[0] // sizes[1] + 1
            case "floordiv" | "truediv":
                size = sizes[0]
            case "mod":
                size = sizes[1]
            case "fdiv" | "fpow":
                size = _LARGEST_SIZE  # Such a float counts as a variable without bounds.
            case "floor" | "ceil" | "round" | "sqrt":
                size = sizes[0] + 1
            case op:
                size = 1 if op in _CONDITIONS else max(sizes)
        found[step] = size if size <= 2**200 else 2**200  # NaN counts as large too.
    return found


def _natural(steps: Mapping[Formula, None], bounds: Bounds) -> set[Formula]:
    """The steps that are never negative, because none of their operands is."""
    found: set[Formula] = set()
    for step in steps:
        operands = [arg in found if isinstance(arg, Formula) else arg >= 0 for arg in step.args]
        if bounds[step.name][0] >= 0 if step.name else all(operands) and step.op != "fsub":
            found.add(step)
    return found


def _bounded_by_result(term: Term, bound: int, natural: set[Formula]) -> Iterator[Formula]:
    """The steps that fit whenever the result is below a bound, as `a*b*c` in `(a*b*c + 7)//8`."""
    if not isinstance(term, Formula) or term not in natural or bound > INT64_MAX:
        return
    yield term
    if term.op in ("add", "mul", "max"):
        for arg in term.args:
            yield from _bounded_by_result(arg, bound, natural)
    elif term.op == "floordiv" and isinstance(term.args[1], int):
        yield from _bounded_by_result(term.args[0], bound * term.args[1], natural)
