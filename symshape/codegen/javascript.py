"""The JavaScript target. An integer is a BigInt, so it is exact at any size; a float is a Number.

Generated functions hold only numbers and names that are made up here.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from symshape.algebra import Expr, Scalar, parts_of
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

# Interval arithmetic. An operator that is monotonic in each operand is extreme at the corners.
_POINTS = "".join(f"  {op}: (a, b, c) => {t.format(*'abc')},\n" for op, t in _TEMPLATES.items())
INTERVAL_PRELUDE = (
    f"const OPERATORS = {{\n{_POINTS}}};\n"
    """
// An interval is [least, greatest], or null for a number without known bounds.
const EITHER = [false, true];
const CONDITIONS = new Set(["ge", "eq", "ne", "flt", "fle", "feq"]);
const isPoint = (x) => x !== null && Object.is(x[0], x[1]);
const straddles = (x, turn) => !isPoint(x) && x[0] <= turn && turn <= x[1];
const isNumber = (end) => typeof end !== "number" || Number.isFinite(end);

function hull(ends) {
  if (typeof ends[0] !== "number") return [ends.reduce(smaller), ends.reduce(larger)];
  return ends.every(isNumber) ? [Math.min(...ends), Math.max(...ends)] : null; // -0 is below 0.
}

// Math libraries round a power differently, unless it is a special case or a whole number.
function powerBounds(a, b) {
  const result = power(a, b);
  const isSpecial = a === 0 || a === 1 || ![a, b].every(Number.isFinite) || Number.isNaN(result);
  if (isSpecial) return [result, result];
  const [whole, quarters] = [Math.round(result), 4 * b];
  const canTest = [a, whole, quarters].every(Number.isInteger) && quarters >= 0 && quarters < 4096;
  if (canTest && BigInt(whole) ** 4n === BigInt(a) ** BigInt(quarters)) return [whole, whole];
  const error = Math.abs(result) * 1e-12 + 1e-300;
  return hull([result - error, result + error]);
}

function isMonotonic(op, a, b) {
  if (op === "eq" || op === "ne" || op === "fabs") return !straddles(a, 0);
  if (op === "floordiv" || op === "ratio" || op === "fdiv") return !straddles(b, 0);
  if (op === "broadcast") return !straddles(a, 1) && !straddles(b, 1);
  return op !== "feq" && op !== "fpow";
}

function overIntervals(op, ...operands) {
  const [a, b, c] = operands;
  if (op === "select" || op === "fselect") {
    return isPoint(a) ? (a[0] ? b : c) : b && c && hull([...b, ...c]);
  }
  if (operands.every(isPoint)) {
    return op === "fpow" ? powerBounds(a[0], b[0]) : Array(2).fill(OPERATORS[op](a[0], b?.[0]));
  }
  const isBounded = operands.every((x) => x?.every(isNumber));
  if (isBounded && isMonotonic(op, a, b)) {
    return hull(a.flatMap((x) => (b ?? [0]).map((y) => OPERATORS[op](x, y))));
  }
  if (isBounded && op === "broadcast") return hull([...a, ...b]);
  return CONDITIONS.has(op) ? EITHER : null;
}
"""
)


class JavaScriptWriter(FunctionWriter):
    """The schedule's parameters are the items of an array named `given`."""

    templates: ClassVar[Mapping[str, str]] = _TEMPLATES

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


class IntervalWriter(JavaScriptWriter):
    """Each parameter and each result is an interval that holds all of its values."""

    templates: ClassVar[Mapping[str, str]] = {
        op: f'overIntervals("{op}", {", ".join(sorted(set(re.findall(r"{.}", template))))})'
        for op, template in _TEMPLATES.items()
    }

    def literal(self, number: int | float) -> str:
        point = super().literal(number)
        return f"[{point}, {point}]"


def function(
    name: str,
    schedule: Schedule,
    results: Iterable[Scalar],
    target: type[JavaScriptWriter] = JavaScriptWriter,
) -> str:
    """The source of a function from an array of the parameters to an array of the results.

    It needs `PRELUDE`, and for intervals also `INTERVAL_PRELUDE`. It throws a RangeError if an
    integer is too large for a float.
    """
    writer = target(schedule)
    returned = f"return [{', '.join(map(writer.operand, results))}];"
    return "\n  ".join([f"function {name}(given) {{", *writer.lines, returned]) + "\n}\n"


def exact_function(name: str, schedule: Schedule, results: Sequence[Scalar]) -> str:
    """As `function`, but a result is null if it depends on how a float's power is rounded.

    It needs both preludes.
    """
    if all(part.op != "fpow" for part in parts_of(results)):
        return function(name, schedule, results)
    return (
        f"{function(f'{name}Bounds', schedule, results, IntervalWriter)}"
        f"const {name} = (given) =>\n"
        f"  {name}Bounds(given.map((x) => [x, x])).map((x) => (isPoint(x) ? x[0] : null));\n"
    )
