"""A routine as Python source. It holds only synthetic names and numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symshape.algebra import Expr, Truth
from symshape.algebra.expr import Sum
from symshape.runtime.lowering import Routine

# Every part is evaluated, taken branch or not, so none may raise.
_TEMPLATES = {
    "floordiv": "{0} // {1} if {1} else 0",
    "select": "{1} if {0} else {2}",
    "fselect": "{1} if {0} else {2}",
    "ge": "{0} >= 0",
    "eq": "{0} == 0",
    "ne": "{0} != 0",
    "not": "not {0}",
    "real": "float({0})",
    "fadd": "{0} + {1}",
    "fsub": "{0} - {1}",
    "fmul": "{0} * {1}",
    "fdiv": "{0} / {1} if {1} else {0} * math.copysign(math.inf, {1})",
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


class PythonWriter:
    """Collects the statements of one function body."""

    def __init__(self, routine: Routine) -> None:
        self.lines: list[str] = []
        self._routine = routine
        self._names: dict[Expr, str] = {p: f"a{i}" for i, p in enumerate(routine.parameters)}
        self._done = set(self._names)
        self.parameters = list(self._names.values())

    def value(self, value: Any) -> str:
        """Source for a formula, None, or a nested tuple of them. What is still open is None."""
        if isinstance(value, tuple):
            return f"({''.join([f'{self.value(item)}, ' for item in value])})"
        if value not in self._names:
            if not self._routine.computes(value):
                return "None"
            for part in self._routine.schedule((value,), self._done):
                self._define(part)
        return self._operand(value)

    def all_hold(self, conditions: Iterable[Truth]) -> str:
        return " and ".join([self.value(condition) for condition in conditions]) or "True"

    def _operand(self, value: Any) -> str:
        if isinstance(value, Expr):
            return self._names[value]
        infinite = isinstance(value, float) and not math.isfinite(value)
        return f"float('{value}')" if infinite else repr(value)

    def _define(self, part: Expr) -> None:
        if part in self._routine.solved:
            self._names[part] = self._operand(self._routine.solved[part])
            return
        name = self._names[part] = f"t{len(self._names)}"
        operands = [self._operand(arg) for arg in part.args]
        if isinstance(part, Sum):
            terms = (
                [str(c)] * (c != 1 or not monomial) + [self._names[atom] for atom in monomial]
                for monomial, c in part.terms
            )
            sources = [" + ".join(map(" * ".join, terms))]
        elif part.op in _FOLDS:
            lefts = [operands[0]] + [name] * (len(operands) - 2)
            sources = list(map(_FOLDS[part.op].format, lefts, operands[1:]))
        elif part.op in ("and", "or"):
            sources = [f" {part.op} ".join(operands)]
        elif part.op == "floordiv" and isinstance(part.args[1], int):
            sources = [" // ".join(operands)]
        else:
            sources = [_TEMPLATES[part.op].format(*operands)]
        self.lines += [f"{name} = {source}" for source in sources]


_HELPERS: dict[str, Any] = {}
exec(PRELUDE, _HELPERS)


def function(routine: Routine, conditions: Sequence[Truth], results: Any) -> Callable[..., Any]:
    """A function of the routine's parameters: `results`, or None unless all `conditions` hold."""
    writer = PythonWriter(routine)
    passed = writer.all_hold(conditions)
    writer.lines.append(f"if not ({passed}): return None")
    returned = writer.value(results)
    body = "\n    ".join([*writer.lines, f"return {returned}"])
    defined: dict[str, Callable[..., Any]] = {}
    exec(f"def shapes({', '.join(writer.parameters)}):\n    {body}", _HELPERS, defined)
    return defined["shapes"]
