"""Finds the sizes up to which each step of a formula fits `int64_t`. One C expression cannot check.

A variable without bounds would overflow nearly any step. So the expression states a limit for such
variables, and is refused only if it overflows at *ordinary* sizes, those of tensors that fit in
memory: each below 2**31, and their product and the result below 2**48.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from symshape.algebra import LimitError
from symshape.algebra.expressions.intervals import Bound
from symshape.algebra.expressions.operators import COMPARISONS, EXACT_IN_A_DOUBLE, ROUNDINGS
from symshape.codegen.tree import Formula, Term

Bounds: TypeAlias = Mapping[str, tuple[Bound, Bound]]  # each variable's least and greatest value

INT64_MAX = 2**63 - 1
_LARGEST_SIZE, _LARGEST_PRODUCT = 2**31, 2**48
_INTEGER_STEPS = ("add", "mul", *ROUNDINGS)  # No other step can overflow.
_CONDITIONS = ("ge", "eq", "ne", "and", "or", "not", *COMPARISONS)
_SHOWN_LENGTH = 200
_UNBOUNDED_FLOATS = "each float quotient or power"  # They count as one variable without bounds.


def overflow_limit(tree: Term, bounds: Bounds) -> str:
    """A condition under which no step overflows, or "" if it is enough that the result fits.

    Raises LimitError if a step may overflow at ordinary sizes.
    """
    steps = steps_of(tree, {})
    natural = _natural(steps, bounds)
    known = {name: max(-low, high) for name, (low, high) in bounds.items()}
    unbounded = [name for name, size in known.items() if size == math.inf]

    def too_large(others: Bound, chosen: Iterable[str] = (), size: Bound = 0) -> set[Formula]:
        """The steps that may not fit if the `chosen` have this size, and the unbounded `others`."""
        sizes = known | dict.fromkeys([*unbounded, _UNBOUNDED_FLOATS], others)
        found = _magnitudes(steps, sizes | dict.fromkeys(chosen, size))
        return {step for step in steps if _overflows(step, found)}

    refused = too_large(_LARGEST_SIZE)
    if refused and unbounded:
        # Under a limit on their product, a step is largest where all variables but one are 1.
        refused &= set().union(*(too_large(1, [name], _LARGEST_PRODUCT) for name in unbounded))
        bounded = _bounded_by_result(tree, _LARGEST_PRODUCT, natural)
        refused -= {step for step in bounded if step.op in _INTEGER_STEPS}
    harmless = set(_at_most_the_result(tree, natural))
    refused |= too_large(1) - harmless
    if refused:
        first = next(step for step in steps if step in refused)
        fault = "divide integers beyond 2**53" if first.op == "truediv" else "not fit int64_t"
        raise LimitError(
            f"{repr(first)[:_SHOWN_LENGTH]} may {fault}; declare a smaller max for its "
            "dims, or use engine.compile(symbol).to_c(), which checks each step"
        )

    roundings = {step for step in too_large(math.inf) if step.op in ROUNDINGS}
    doubtful = (too_large(INT64_MAX) | roundings) - harmless
    if not doubtful:
        return ""
    parts: dict[Formula, None] = {}
    for step in doubtful:
        steps_of(step, parts)
    used = {part.name for part in parts}
    limited = [name if bounds[name][0] >= 0 else f"|{name}|" for name in unbounded if name in used]
    if any(map(_is_unbounded_float, parts)):
        limited.append(_UNBOUNDED_FLOATS)
    bits = bisect_left(range(63), True, key=lambda n: bool(too_large(2**n) & doubtful)) - 1
    return f"{', '.join(limited)} <= 2^{bits}"


def _overflows(step: Formula, magnitudes: Mapping[Formula, Bound]) -> bool:
    """Whether a step may not fit `int64_t`, or an operand of `/` may not fit a double exactly.

    C would round such an operand before it divides, and Python rounds only the quotient.
    """
    if step.op != "truediv":
        return step.op in _INTEGER_STEPS and magnitudes[step] > INT64_MAX
    if isinstance(divisor := step.args[1], int) and divisor.bit_count() == 1:
        return False  # Dividing by a power of two is exact.
    sizes = (magnitudes[arg] if isinstance(arg, Formula) else abs(arg) for arg in step.args)
    return max(sizes) > EXACT_IN_A_DOUBLE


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
            case "fdiv" | "fpow" if _is_unbounded_float(step):
                size = variables[_UNBOUNDED_FLOATS]
            case "floordiv" | "truediv" | "fdiv":
                size = sizes[0] // sizes[1] + 1 if is_by_constant and sizes[1] else sizes[0]
            case "mod":
                size = sizes[1]
            case "floor" | "ceil" | "round" | "trunc" | "sqrt":
                size = sizes[0] + sizes[0] // 2**16 + 1  # Earlier float steps may have rounded up.
            case op:
                size = 1 if op in _CONDITIONS else max(sizes)
        found[step] = size if size <= 2**200 else 2**200  # NaN counts as large too.
    return found


def _is_unbounded_float(step: Formula) -> bool:
    """Whether it is a power, or a quotient whose divisor may lie anywhere between 0 and 1."""
    if step.op != "fdiv":
        return step.op == "fpow"
    divisor = step.args[1]
    return isinstance(divisor, Formula) and divisor.op != "float"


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


def _at_most_the_result(term: Term, natural: set[Formula]) -> Iterator[Formula]:
    """The steps that never exceed the result. A factor may, since another factor may be 0."""
    if not isinstance(term, Formula) or term not in natural:
        return
    if term.op in ("add", "max") or (term.op == "mul" and len(term.args) == 2):
        yield term
        if term.op != "mul" or isinstance(term.args[0], int):
            for arg in term.args:
                yield from _at_most_the_result(arg, natural)
