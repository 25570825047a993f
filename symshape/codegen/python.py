"""The Python target. Generated functions hold only numbers and names that are made up here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from types import FunctionType
from typing import TypeAlias, overload

from symshape.algebra import Dim, Expr, Real, Truth
from symshape.algebra.expressions.nodes import Monomial, Sum, terms_of
from symshape.algebra.expressions.operators import ASSOCIATIVE, FORMULA_OPERATORS
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import Choice, Result
from symshape.codegen.writer import FunctionWriter

# What a generated function returns: a `Result` with numbers in place of its formulas.
Computed: TypeAlias = "int | float | tuple[Computed, ...] | None"
Generated: TypeAlias = Callable[..., tuple[Computed, ...] | None]

_MAX_TERMS_IN_A_ROW = 200
_TEMPLATES = {
    op: f"{row.python} if {row.defined_if} else 0" if row.defined_if else row.python
    for op, row in FORMULA_OPERATORS.items()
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


class PythonWriter(FunctionWriter):
    """The schedule's parameters are `a0`, `a1` and so on."""

    templates = _TEMPLATES

    def __init__(self, schedule: Schedule) -> None:
        self.parameters = [f"a{i}" for i in range(len(schedule.parameters))]
        self._has_floats = False
        super().__init__(schedule, self.parameters)

    def value(self, value: Result) -> str:
        """Source for a formula, a shape, or a nested tuple of them. An open formula is None."""
        if isinstance(value, tuple):
            named = self._names.get  # Nearly every size is a number, or has a variable already.
            items = [
                repr(item) if type(item) is int else named(item) or self.value(item)
                for item in value
            ]
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if isinstance(value, Choice):
            then, otherwise = self.value(value.then), self.value(value.otherwise)
            return f"({then} if {self.operand(value.condition)} else {otherwise})"
        return (
            self.operand(value) if value is not None and self.schedule.computes(value) else "None"
        )

    def test(self, condition: Truth) -> str:
        """Source for a condition that is read once: `a >= b + 1`, with no variable of its own."""
        if isinstance(condition, Expr) and condition.op == "or":
            return f"({' or '.join(map(self.test, condition.conds))})"
        if not isinstance(condition, Expr) or condition.op not in ("ge", "eq", "ne"):
            return self.operand(condition)
        terms = terms_of(condition.ints[0])
        left = self._polynomial([(monomial, c) for monomial, c in terms if c > 0])
        right = self._polynomial([(monomial, -c) for monomial, c in terms if c < 0])
        return f"{left} {FORMULA_OPERATORS[condition.op].sign} {right}"

    def check(self, conditions: Iterable[Truth], on_failure: str) -> None:
        """Append a statement that runs `on_failure` unless all the conditions hold."""
        passed = " and ".join(map(self.test, conditions)) or "True"
        self.lines.append(f"if not ({passed}): {on_failure}")

    def body(self, last: str, on_overflow: str) -> list[str]:
        """The statements and `last`. `on_overflow` runs if an integer is too large for a double."""
        lines = [*self.lines, last]
        if not self._has_floats:
            return lines
        indented = [f"    {line}" for line in lines]
        return ["try:", *indented, "except OverflowError:", f"    {on_overflow}"]

    def definition(self, name: str, results: Result, on_overflow: str, first: str = "") -> str:
        """A whole function. `first` names a tuple that is put in front of the results."""
        returned = f"return {f'{first} + ' if first else ''}{self.value(results)}"
        body = self.body(returned, on_overflow)
        return "\n    ".join([f"def {name}({', '.join(self.parameters)}):", *body])

    def literal(self, number: int | float) -> str:
        if not isinstance(number, (int, float)):  # The text of anything else would run as code.
            raise TypeError(f"a formula holds a {type(number).__name__} where a number belongs")
        infinite = isinstance(number, float) and not math.isfinite(number)
        return f"float('{number}')" if infinite else repr(number)

    def assign(self, name: str, part: Expr) -> None:
        self._has_floats |= isinstance(part, Real)
        if isinstance(part, Sum):
            sources = [self._polynomial(part.terms)]
        elif part.op in ("and", "or"):
            sources = [FORMULA_OPERATORS[part.op].sign.join(self.operands(part))]
        elif part.op in ASSOCIATIVE:  # These templates repeat their operands, so they cannot nest.
            first, *others = self.operands(part)
            lefts = [first] + [name] * (len(others) - 1)
            sources = list(map(self.templates[part.op].format, lefts, others))
        elif part.op == "floordiv" and isinstance(part.args[1], int):  # A constant is never 0.
            sources = [FORMULA_OPERATORS[part.op].python.format(*self.operands(part))]
        else:
            sources = [self.expression(part)]
        self.lines += [f"{name} = {source}" for source in sources]

    def _polynomial(self, terms: Iterable[tuple[Monomial, int]]) -> str:
        products = []
        for monomial, coefficient in terms:
            factors = [self.operand(atom) for atom in monomial]
            products.append(
                factors if coefficient == 1 and factors else [self.literal(coefficient), *factors]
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


@overload
def function(
    schedule: Schedule, conditions: tuple[()], results: tuple[Dim, ...]
) -> Callable[..., tuple[int, ...]]: ...
@overload
def function(
    schedule: Schedule, conditions: Sequence[Truth], results: tuple[Result, ...]
) -> Generated: ...
def function(
    schedule: Schedule, conditions: Sequence[Truth], results: tuple[Result, ...]
) -> Generated:
    """Compile a function of the parameters. It returns `results`, or None if a condition fails."""
    writer = PythonWriter(schedule)
    writer.check(conditions, "return None")
    # Compiling takes time for each token. The weights' shapes come first and are constant, so
    # they are passed in as an object instead of being written out.
    fixed = tuple(takewhile(_is_static, results))
    first = "FIXED" if fixed else ""
    source = writer.definition("shapes", results[len(fixed) :], "return None", first)
    return defined_by(source, {"FIXED": fixed})


def _is_static(shape: Result) -> bool:
    return isinstance(shape, tuple) and {*map(type, shape)} <= {int}


def defined_by(source: str, namespace: Mapping[str, object]) -> FunctionType:
    """The one function that some source defines. It can read the prelude and the namespace."""
    defined: dict[str, FunctionType] = {}
    exec(source, {**_HELPERS, **namespace}, defined)
    [found] = defined.values()
    return found
