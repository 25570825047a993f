"""The JavaScript target. An integer is a BigInt, so it is exact at any size; a float is a Number.

Generated functions hold only numbers and names that are made up here.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from symshape.algebra import Expr, Scalar
from symshape.codegen.lowering import Schedule
from symshape.codegen.writer import FunctionWriter

_TEMPLATES = {
    "add": "{0} + {1}",
    "mul": "{0} * {1}",
    "floordiv": "floorDivide({0}, {1})",
    "min": "smaller({0}, {1})",
    "max": "larger({0}, {1})",
    "broadcast": "broadcast({0}, {1})",
    "select": "{0} ? {1} : {2}",
    "ge": "{0} >= 0n",
    "eq": "{0} === 0n",
    "ne": "{0} !== 0n",
    "not": "!{0}",
    "and": "{0} && {1}",
    "or": "{0} || {1}",
    "real": "toFloat({0})",
    "ratio": "trueDivide({0}, {1})",
    "fadd": "{0} + {1}",
    "fsub": "{0} - {1}",
    "fmul": "{0} * {1}",
    "fdiv": "{0} / {1}",
    "fpow": "power({0}, {1})",
    "fmin": "smaller({0}, {1})",
    "fmax": "larger({0}, {1})",
    "fabs": "Math.abs({0})",
    "sqrt": "Math.sqrt({0})",
    "float32": "Math.fround({0})",
    "fselect": "{0} ? {1} : {2}",
    "flt": "{0} < {1}",
    "fle": "{0} <= {1}",
    "feq": "{0} === {1}",
    "floor": "toInteger(Math.floor({0}))",
    "ceil": "toInteger(Math.ceil({0}))",
    "trunc": "toInteger(Math.trunc({0}))",
    "round": "toInteger(roundToEven({0}))",
}

PRELUDE = """\
const smaller = (a, b) => (b < a ? b : a);
const larger = (a, b) => (b > a ? b : a);
const broadcast = (a, b) => (a === 1n || (a < b && b !== 1n) ? b : a);
const toInteger = (x) => (Number.isFinite(x) ? BigInt(x) : 0n);
const roundToEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));
const power = (a, b) => (a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b);

function floorDivide(a, b) {
  if (b === 0n) return 0n;
  return a % b !== 0n && a < 0n !== b < 0n ? a / b - 1n : a / b;
}

function toFloat(n) {
  const x = Number(n);
  if (!Number.isFinite(x)) throw new RangeError("an integer is too large for a float");
  return x;
}

// The quotient is rounded once. It is taken to over 60 bits, and its last bit marks a remainder.
function trueDivide(a, b) {
  if (a === 0n || b === 0n) return Number(a) / Number(b);
  const [top, bottom] = [a < 0n ? -a : a, b < 0n ? -b : b];
  const shift = Math.max(0, 64 + bottom.toString(2).length - top.toString(2).length);
  const scaled = top << BigInt(shift);
  const quotient = toFloat((scaled / bottom) | (scaled % bottom === 0n ? 0n : 1n));
  const half = shift >> 1;
  const magnitude = quotient / toFloat(1n << BigInt(half)) / toFloat(1n << BigInt(shift - half));
  return a < 0n !== b < 0n ? -magnitude : magnitude;
}
"""


class JavaScriptWriter(FunctionWriter):
    """The schedule's parameters are the items of an array named `given`."""

    templates = _TEMPLATES

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule, [f"given[{i}]" for i in range(len(schedule.parameters))])

    def literal(self, number: int | float) -> str:
        if isinstance(number, bool):
            return "true" if number else "false"
        if isinstance(number, int):
            return f"{number:d}n"
        if math.isfinite(number):
            return repr(float(number))
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"

    def assign(self, name: str, part: Expr) -> None:
        source = self.expression(part)
        self.lines.append(f"const {name} = {source};")


def function(name: str, schedule: Schedule, results: Iterable[Scalar]) -> str:
    """The source of a function from an array of the parameters to an array of the results.

    It needs `PRELUDE`, and throws a RangeError if an integer is too large for a float.
    """
    writer = JavaScriptWriter(schedule)
    returned = f"return [{', '.join(map(writer.operand, results))}];"
    return "\n  ".join([f"function {name}(given) {{", *writer.lines, returned]) + "\n}\n"
