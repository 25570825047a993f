"""A routine as Python source. It holds only synthetic names and numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any

from symshape.algebra import Expr, Real, Truth
from symshape.algebra.expressions.nodes import Monomial, Sum, terms_of
from symshape.codegen.lowering import Schedule, Writer
from symshape.codegen.module import Choice, Result

_TEMPLATES = {
    "floordiv": "{0} // {1} if {1} else 0",
    "select": "{1} if {0} else {2}",
    "fselect": "{1} if {0} else {2}",
    "not": "not {0}",
    "real": "float({0})",
    "fadd": "{0} + {1}",
    "fsub": "{0} - {1}",
    "fmul": "{0} * {1}",
    "fdiv": "{0} / {1} if {1} else {0} * math.copysign(math.inf, {1})",
    "ratio": "{0} / {1} if {1} else {0} * math.inf",
    "fpow": "_power({0}, {1})",
    "fmin": "min({0}, {1})",
    "fmax": "max({0}, {1})",
    "fabs": "abs({0})",
    "sqrt": "math.sqrt({0}) if {0} >= 0 else math.nan",
    "float32": "ctypes.c_float({0}).value",
    "flt": "{0} < {1}",
    "fle": "{0} <= {1}",
    "feq": "{0} == {1}",
    "floor": "math.floor({0}) if math.isfinite({0}) else 0",
    "ceil": "math.ceil({0}) if math.isfinite({0}) else 0",
    "trunc": "math.trunc({0}) if math.isfinite({0}) else 0",
    "round": "round({0}) if math.isfinite({0}) else 0",
}
_MAX_TERMS_IN_A_ROW = 200
_COMPARISONS = {"ge": ">=", "eq": "==", "ne": "!="}
_FOLDS = {
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "broadcast": "{1} if {0} == 1 or {0} < {1} != 1 else {0}",
}
PRELUDE = """\
import ctypes
import math


def _power(a, b):
    try:
        return math.pow(a, b)
    except (OverflowError, ValueError):
        infinite = a >= 0 or b == int(b)
        return math.copysign(math.inf, a if b % 2 == 1 else 1) if infinite else math.nan
"""


class PythonWriter(Writer):
    """The routine's parameters are `a0`, `a1` and so on."""

    def __init__(self, routine: Schedule) -> None:
        self.parameters = [f"a{i}" for i in range(len(routine.parameters))]
        self._has_floats = False
        super().__init__(routine, self.parameters)

    def value(self, value: Result) -> str:
        """Source for a formula, a shape, or a nested tuple of them. What is still open is None."""
        if isinstance(value, tuple):
            named = self._names.get  # Nearly every size is a number, or has been met before.
            items = [
                repr(item) if type(item) is int else named(item) or self.value(item)
                for item in value
            ]
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if isinstance(value, Choice):
            then, otherwise = self.value(value.then), self.value(value.otherwise)
            return f"({then} if {self.operand(value.condition)} else {otherwise})"
        return self.operand(value) if value is not None and self.routine.computes(value) else "None"

    def test(self, condition: Truth) -> str:
        """Source for a condition that is read once: `a >= b + 1`, with no name for `a - b - 1`."""
        if not isinstance(condition, Expr) or condition.op not in _COMPARISONS:
            return self.operand(condition)
        terms = terms_of(condition.args[0])
        left = self._polynomial([(monomial, c) for monomial, c in terms if c > 0])
        right = self._polynomial([(monomial, -c) for monomial, c in terms if c < 0])
        return f"{left} {_COMPARISONS[condition.op]} {right}"

    def definition(self, name: str, results: Result, on_overflow: str, first: str = "") -> str:
        """The whole function. `on_overflow` is its statement for an integer past every double.

        `first` names a tuple that is put in front of the results.
        """
        returned = f"return {f'{first} + ' if first else ''}{self.value(results)}"
        body = [*self.lines, returned]
        if self._has_floats:
            body = ["try:", *(f"    {line}" for line in body), "except OverflowError:"]
            body.append(f"    {on_overflow}")
        return "\n    ".join([f"def {name}({', '.join(self.parameters)}):", *body])

    def literal(self, number: float) -> str:
        infinite = isinstance(number, float) and not math.isfinite(number)
        return f"float('{number}')" if infinite else repr(number)

    def assign(self, name: str, part: Expr) -> None:
        operands = self.operands(part)
        self._has_floats |= isinstance(part, Real)
        if isinstance(part, Sum):
            sources = [self._polynomial(part.terms)]
        elif part.op in _FOLDS:
            lefts = [operands[0]] + [name] * (len(operands) - 2)
            sources = list(map(_FOLDS[part.op].format, lefts, operands[1:]))
        elif part.op in _COMPARISONS:
            sources = [f"{operands[0]} {_COMPARISONS[part.op]} 0"]
        elif part.op in ("and", "or"):
            sources = [f" {part.op} ".join(operands)]
        elif part.op == "floordiv" and isinstance(part.args[1], int):
            sources = [" // ".join(operands)]
        else:
            sources = [_TEMPLATES[part.op].format(*operands)]
        self.lines += [f"{name} = {source}" for source in sources]

    def _polynomial(self, terms: Iterable[tuple[Monomial, int]]) -> str:
        products = []
        for monomial, coefficient in terms:
            factors = [self.operand(atom) for atom in monomial]
            products.append(
                factors if coefficient == 1 and factors else [str(coefficient), *factors]
            )
        return _sum([*map(" * ".join, products)]) or "0"


def _sum(terms: list[str]) -> str:
    """Python's compiler recurses once for each `+` in a row, so a long sum is split in halves."""
    if len(terms) <= _MAX_TERMS_IN_A_ROW:
        return " + ".join(terms)
    middle = len(terms) // 2
    return f"({_sum(terms[:middle])}) + ({_sum(terms[middle:])})"


_HELPERS: dict[str, object] = {}
exec(PRELUDE, _HELPERS)


def function(
    routine: Schedule, conditions: Sequence[Truth], results: tuple[Result, ...]
) -> Callable[..., Any]:
    """A function of the routine's parameters: `results`, or None unless all `conditions` hold."""
    writer = PythonWriter(routine)
    passed = " and ".join(map(writer.test, conditions)) or "True"
    writer.lines.append(f"if not ({passed}): return None")
    # Compiling takes time for each token, so the weights' shapes, which lead, are not written.
    fixed = tuple(takewhile(_is_static, results))
    first = "FIXED" if fixed else ""
    source = writer.definition("shapes", results[len(fixed) :], "return None", first)
    defined: dict[str, Callable[..., Any]] = {}
    exec(source, {**_HELPERS, "FIXED": fixed}, defined)
    return defined["shapes"]


def _is_static(shape: Result) -> bool:
    return isinstance(shape, tuple) and {*map(type, shape)} <= {int}
