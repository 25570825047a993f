"""A routine as C99, with Python's semantics.

An integer that does not fit is LOST, which spreads as NaN does: through arithmetic, but not out
of a branch that is not taken. A condition is 0, 1 or LOST. A double has a flag beside it instead.
`$` stands for the prefix of names, and `@` for that of macros.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial, reduce
from itertools import count
from typing import TypeAlias

from symshape.algebra import (
    Expr,
    LimitError,
    Real,
    RealVar,
    Scalar,
    ShapeError,
    Truth,
    parts_of,
    substitute,
)
from symshape.algebra.expressions.nodes import Sum
from symshape.codegen.lowering import Schedule, Writer
from symshape.codegen.module import OVERFLOWED, PASSED, Choice, Function, Result, Sizes
from symshape.codegen.overflow import INT64_MAX, Bounds, require_no_overflow
from symshape.codegen.tree import Formula, Term, nested_remainders, remainders_in, tree_of

_LIMIT = 2**63 - 1
_BINARY = (
    "static inline int64_t $_{}(int64_t a, int64_t b) {{\n"
    "    if (a == @_LOST || b == @_LOST) return @_LOST;\n"
    "    {}\n"
    "}}\n"
)
_HELPERS = {
    "add": _BINARY.format(
        "add", "return (b > 0 ? a > INT64_MAX - b : a < -INT64_MAX - b) ? @_LOST : a + b;"
    ),
    "mul": """\
static inline int64_t $_mul(int64_t a, int64_t b) {
    if (((uint64_t)a | (uint64_t)b) >> 31 == 0) return a * b;
    if (a == 0 || b == 0) return 0;
    if (a == @_LOST || b == @_LOST) return @_LOST;
    return (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b) ? @_LOST : a * b;
}
""",
    "floordiv": _BINARY.format(
        "floordiv", "return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));"
    ),
    "min": _BINARY.format("min", "return a < b ? a : b;"),
    "max": _BINARY.format("max", "return a > b ? a : b;"),
    "broadcast": _BINARY.format("broadcast", "return a == 1 || (a < b && b != 1) ? b : a;"),
    "and": """\
static inline int64_t $_and(int64_t a, int64_t b) {
    return a == 0 || b == 0 ? 0 : a == 1 ? b : a;
}
""",
    "or": """\
static inline int64_t $_or(int64_t a, int64_t b) {
    return a == 1 || b == 1 ? 1 : a == 0 ? b : a;
}
""",
    "integer": """\
static inline int64_t $_integer(double x) {
    if (!isfinite(x)) return 0;
    return fabs(x) < 0x1p63 ? (int64_t)x : @_LOST;
}
""",
    # Long division to 63 bits and a sticky bit, so that the quotient is rounded only once.
    "ratio": """\
static inline double $_ratio(int64_t a, int64_t b) {
    const uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a;
    const uint64_t y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
    uint64_t quotient, rest;
    int shift = 0;
    if (b == 0) return (double)a * INFINITY;
    if (a == 0 || (x | y) >> 53 == 0) return (double)a / (double)b;
    for (quotient = x / y, rest = x % y; quotient >> 62 == 0; shift++) {
        const int bit = 2 * rest >= y;
        quotient = 2 * quotient + (uint64_t)bit;
        rest = bit ? 2 * rest - y : 2 * rest;
    }
    return ldexp((double)(quotient | (rest != 0)), -shift) * ((a < 0) != (b < 0) ? -1 : 1);
}
""",
    "float32": """\
static inline double $_float32(double x) {
    volatile float rounded;
    if (fabs(x) >= 0x1.ffffffp127) return copysign(INFINITY, x);
    rounded = (float)(fabs(x) > 0x1.fffffep127 ? copysign(0x1.fffffep127, x) : x);
    return rounded;
}
""",
}
_FOLDS = ("floordiv", "min", "max", "broadcast", "and", "or")
_ON_ONE_INTEGER = {
    "ge": "{0} >= 0",
    "eq": "{0} == 0",
    "ne": "{0} != 0",
    "not": "!{0}",
    "select": "{0} ? {1} : {2}",
}
_ON_DOUBLES = {
    "real": "(double){0}",
    "fselect": "{0} ? {1} : {2}",
    "fadd": "{0} + {1}",
    "fsub": "{0} - {1}",
    "fmul": "{0} * {1}",
    "fdiv": "{1} != 0 ? {0} / {1} : {0} * copysign(INFINITY, {1})",
    "ratio": "$_ratio({0}, {1})",
    "fpow": "pow({0}, {1})",
    "fmin": "{1} < {0} ? {1} : {0}",
    "fmax": "{1} > {0} ? {1} : {0}",
    "fabs": "fabs({0})",
    "sqrt": "{0} >= 0 ? sqrt({0}) : NAN",
    "float32": "$_float32({0})",
    "flt": "{0} < {1}",
    "fle": "{0} <= {1}",
    "feq": "{0} == {1}",
    "floor": "$_integer(floor({0}))",
    "ceil": "$_integer(ceil({0}))",
    "trunc": "$_integer(trunc({0}))",
    "round": "$_integer(nearbyint({0}))",
}
_MATH = """\
#include <math.h>
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "these shapes depend on exact float rounding: compile this file without -ffast-math"
#endif
"""


class CWriter(Writer):
    """The routine's integer parameters are `a[...]`, and the floats after them `x[...]`."""

    def __init__(self, routine: Schedule) -> None:
        floats = sum(isinstance(parameter, RealVar) for parameter in routine.parameters)
        integers = [f"a[{i}]" for i in range(len(routine.parameters) - floats)]
        super().__init__(routine, [*integers, *(f"x[{i}]" for i in range(floats))])

    def literal(self, number: float) -> str:
        if not isinstance(number, float):
            return f"INT64_C({int(number)})" if 2**31 <= number <= _LIMIT else self._small(number)
        if math.isnan(number):
            return "NAN"
        magnitude = "INFINITY" if math.isinf(number) else abs(number).hex()
        return f"(-{magnitude})" if math.copysign(1, number) < 0 else magnitude

    def _small(self, number: int) -> str:
        if abs(number) > _LIMIT:
            return "@_LOST"
        return f"(-{self.literal(-number)})" if number < 0 else str(int(number))

    def assign(self, name: str, part: Expr) -> None:
        operands = self.operands(part)
        if isinstance(part, Sum):
            source = _fold("add", [self._product(monomial, c) for monomial, c in part.terms])
        elif part.op in _FOLDS:
            source = _fold(part.op, operands)
        elif part.op in _ON_ONE_INTEGER:
            formula = _ON_ONE_INTEGER[part.op].format(*operands)
            source = f"{operands[0]} == @_LOST ? @_LOST : {formula}"
        elif isinstance(part, Real):
            # Volatile, so that each operation rounds by itself and none is fused with the next.
            source = _ON_DOUBLES[part.op].format(*operands)
            self.lines.append(f"const volatile double {name} = {source};")
            self.lines.append(f"const int {name}_lost = {self._any_lost(part)};")
            return
        else:
            source = f"{self._any_lost(part)} ? @_LOST : {_ON_DOUBLES[part.op].format(*operands)}"
        self.lines.append(f"const int64_t {name} = {source};")

    def _product(self, monomial: Iterable[Expr], coefficient: int) -> str:
        factors = [self.operand(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self.literal(coefficient))
        return _fold("mul", factors)

    def _lost(self, value: Scalar) -> str:
        if isinstance(value, float | RealVar):
            return "0"
        name = self.operand(value)
        return f"{name}_lost" if isinstance(value, Real) else f"{name} == @_LOST"

    def _any_lost(self, part: Expr) -> str:
        flags = [self._lost(arg) for arg in part.args]
        if part.op == "fselect":
            return f"{flags[0]} || ({self.operand(part.args[0])} ? {flags[1]} : {flags[2]})"
        return " || ".join([flag for flag in dict.fromkeys(flags) if flag != "0"]) or "0"


def _fold(helper: str, operands: Iterable[str]) -> str:
    return reduce(lambda left, right: f"$_{helper}({left}, {right})", operands)


def width(result: Result) -> int:
    """How many numbers a result takes. A choice takes one for its rank, then its widest shape."""
    if isinstance(result, Choice):
        return result.has_rank + max(len(shape or ()) for shape in _options(result))
    return sum(map(width, result)) if isinstance(result, tuple) else int(result is not None)


def _options(shape: Sizes) -> list[tuple[Scalar, ...] | None]:
    return (
        _options(shape.then) + _options(shape.otherwise) if isinstance(shape, Choice) else [shape]
    )


def _numbers(writer: CWriter, result: Result) -> list[str]:
    """Source for each of the numbers that a result takes."""
    if isinstance(result, Choice):
        numbers = _chosen(writer, result, width(result) + (not result.has_rank))
        return numbers if result.has_rank else numbers[1:]
    if isinstance(result, tuple):
        return [number for item in result for number in _numbers(writer, item)]
    if result is None:
        return []
    return [writer.operand(result) if writer.routine.computes(result) else "@_UNKNOWN"]


def _chosen(writer: CWriter, shape: Sizes, count: int) -> list[str]:
    if isinstance(shape, Choice):
        held = writer.operand(shape.condition)
        then, otherwise = (_chosen(writer, side, count) for side in (shape.then, shape.otherwise))
        pairs = zip(then, otherwise, strict=True)
        return [
            a if a == b else f"({held} == 1 ? {a} : {held} == 0 ? {b} : @_LOST)" for a, b in pairs
        ]
    numbers = ["@_UNKNOWN" if shape is None else str(len(shape)), *_numbers(writer, shape)]
    return numbers + ["0"] * (count - len(numbers))


def definition(name: str, function: Function) -> str:
    """A function that gives the number of a check, and writes the results only if it is PASSED."""
    writer = CWriter(function.routine)
    for condition, check in function.tests:
        held = writer.operand(condition)
        writer.lines.append(f"if ({held} != 1) return {held} == 0 ? {check} : {OVERFLOWED};")
    results = _numbers(writer, function.results)
    named = [name for name in dict.fromkeys(results) if re.search(r"\bt\d|a\[|@_LOST", name)]
    lines = [
        f"static int $_{name}(const int64_t *a, const double *x, int64_t *out) {{",
        "(void)a, (void)x, (void)out;",
        *writer.lines,
        *(f"if ({result} == INT64_MIN) return {OVERFLOWED};" for result in named),
        *(f"out[{i}] = {result};" for i, result in enumerate(results)),
        f"return {PASSED};",
    ]
    return "\n    ".join(lines) + "\n}\n"


def prelude(code: str) -> str:
    """The helpers that this code calls."""
    helpers = [source for name, source in _HELPERS.items() if f"$_{name}(" in code]
    uses_floats = "volatile double" in code or "$_integer(" in code or "x[" in code
    head = _MATH if uses_floats else ""
    return "\n".join([head + "#define @_LOST INT64_MIN\n", *helpers])


Prover: TypeAlias = Callable[[Truth], bool]
# Of a division: whether the dividend is never negative, and the divisor's sign, or 0 if unknown.
Signs: TypeAlias = tuple[bool, int]

MAX_LENGTH = 1_000_000
# An expression of C99 cannot name a part, so `min` inside `min` doubles it. A longer operand than
# this gets a name in a statement expression, which GCC, Clang and NVCC have.
_MAX_REPEATED = 1_000
_INT_MAX = 2**31 - 1
_RESERVED = frozenset({
    "auto", "bool", "break", "case", "char", "const", "continue", "default", "do", "double", "else",
    "enum", "extern", "false", "float", "for", "goto", "if", "inline", "int", "long", "register",
    "restrict", "return", "short", "signed", "sizeof", "static", "struct", "switch", "true",
    "typedef", "union", "unsigned", "void", "volatile", "while",
    "ceil", "fabs", "floor", "nearbyint", "pow", "sqrt", "trunc", "INFINITY", "NAN",
})  # fmt: skip
_INFIX = {
    "add": "+", "mul": "*", "ge": ">=", "eq": "==", "ne": "!=", "and": "&&", "or": "||",
    "fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "flt": "<", "fle": "<=", "feq": "==",
}  # fmt: skip
_TEMPLATES = {
    "not": "(!{0})",
    "select": "({0} ? {1} : {2})",
    "float": "((double){0})",
    "float32": "((double)(float){0})",
    "truediv": "((double){0} / (double){1})",
    "fpow": "pow({0}, {1})",
    "fabs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "floor": "((long long)floor({0}))",
    "ceil": "((long long)ceil({0}))",
    "trunc": "((long long){0})",
    "round": "((long long)nearbyint({0}))",
}
_PLAIN_FOLDS = {
    "min": "({0} < {1} ? {0} : {1})",
    "max": "({0} > {1} ? {0} : {1})",
    "fmin": "({1} < {0} ? {1} : {0})",
    "fmax": "({1} > {0} ? {1} : {0})",
    "broadcast": "({0} == 1 || ({0} < {1} && {1} != 1) ? {1} : {0})",
}


def c_expression(value: Scalar, holds: Prover, bounds: Bounds) -> str:
    """In brackets unless it is one name or number, so that it can stand anywhere."""
    value = _with_nested_divisions(value, holds)
    source = _Writer(division_signs(value, holds), bounds.keys()).write(tree_of(value))
    require_no_overflow(tree_of(value), bounds)
    return source


def _with_nested_divisions(value: Scalar, holds: Prover) -> Scalar:
    """Spell `x//(k*n)` as `x//k//n` where that shows a remainder, `x//k % n`."""
    nested: dict[Expr, Scalar] = {}
    for part in parts_of([value]):
        if type(part) is Sum:
            for _, inner, outer, modulus in nested_remainders(part):
                if holds(modulus >= 0):
                    nested[outer] = inner // modulus
    respelled: Scalar = substitute(value, nested) if nested else value
    return respelled


def division_signs(value: Scalar, holds: Prover) -> dict[tuple[Term, ...], Signs]:
    """What is proven of each division's operands, by their trees."""
    signs: dict[tuple[Term, ...], Signs] = {}
    for part in parts_of([value]):
        divisions = [found[1:] for found in remainders_in(part)[0]] if type(part) is Sum else []
        for dividend, divisor in [part.args] if part.op == "floordiv" else divisions:
            # Where the divisor is 0 there is no result to get right.
            sign = 1 if holds(divisor >= 0) else -1 if holds(divisor <= 0) else 0
            # A remainder may be spelled from either end, as `x % 8` or as `7 - (7 - x) % 8`.
            for each in (dividend, divisor - 1 - dividend):
                signs[tree_of(each), tree_of(divisor)] = holds(each >= 0), sign
    return signs


class _Writer:
    """Writes each distinct part once, and repeats its text."""

    def __init__(self, signs: Mapping[tuple[Term, ...], Signs], variables: Container[str]) -> None:
        self._signs = signs
        self._unused_names = (name for i in count() if (name := f"part{i}") not in variables)
        self._written: dict[int, str] = {}

    def write(self, term: Term) -> str:
        if not isinstance(term, Formula):
            return _literal(term)
        if id(term) not in self._written:
            source = self._written[id(term)] = self._operator(term)
            if len(source) > MAX_LENGTH:
                raise LimitError(
                    f"as one expression, this has over {MAX_LENGTH:,} characters; "
                    "engine.compile(symbol).to_c() names its parts"
                )
        return self._written[id(term)]

    def _operator(self, formula: Formula) -> str:
        op, args = formula.op, formula.args
        if op == "var":
            return _identifier(str(formula.name))
        if op in ("and", "or"):  # A test that guards a division must come before it.
            args = tuple(sorted(args, key=_divides_by_a_formula))
        operands = [self.write(arg) for arg in args]
        if op == "select":  # Two small constants would make the result an `int`, which overflows.
            operands[1] = re.sub(r"^(\(-)?(\d+)(\)?)$", r"\1\2LL\3", operands[1])
        if op in ("floordiv", "mod"):
            divide = partial(_division, op, self._signs.get(args, (False, 0)))
            return self._applied("long long", divide, *operands)
        if op in _INFIX:
            return f"({f' {_INFIX[op]} '.join(operands)})"
        if op in _PLAIN_FOLDS:
            ctype = "double" if op in ("fmin", "fmax") else "long long"
            return reduce(partial(self._applied, ctype, _PLAIN_FOLDS[op].format), operands)
        return _TEMPLATES[op].format(*operands)

    def _applied(self, ctype: str, template: Callable[[str, str], str], a: str, b: str) -> str:
        """A binary operator, with names for its operands if it would repeat a long one."""
        source = template(a, b)
        if len(source) < len(a) + len(b) + _MAX_REPEATED:
            return source
        x, y = next(self._unused_names), next(self._unused_names)
        return f"(__extension__ ({{ const {ctype} {x} = {a}, {y} = {b}; {template(x, y)}; }}))"


def _division(op: str, signs: Signs, a: str, b: str) -> str:
    """C rounds a quotient toward zero, and Python down."""
    is_natural, sign = signs
    if is_natural and sign > 0:
        return f"({a} {'/' if op == 'floordiv' else '%'} {b})"
    is_short = {1: f"{a} % {b} < 0", -1: f"{a} % {b} > 0"}.get(sign)
    is_short = is_short or f"{a} % {b} != 0 && ({a} < 0) != ({b} < 0)"
    if op == "floordiv":
        return f"({a} / {b} - ({is_short}))"
    return f"({a} % {b} + ({is_short} ? {b} : 0))"


def _divides_by_a_formula(term: Term) -> bool:
    if not isinstance(term, Formula):
        return False
    if term.op in ("floordiv", "mod") and isinstance(term.args[1], Formula):
        return True
    return any(map(_divides_by_a_formula, term.args))


def _literal(number: float) -> str:
    if isinstance(number, float):
        magnitude = "NAN" if math.isnan(number) else repr(abs(number)).replace("inf", "INFINITY")
        return f"(-{magnitude})" if math.copysign(1, number) < 0 else magnitude
    if abs(number) > INT64_MAX:
        raise ShapeError(f"the constant {number} does not fit int64_t")
    digits = f"{abs(number)}LL" if abs(number) > _INT_MAX else str(abs(number))
    return f"(-{digits})" if number < 0 else digits


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _RESERVED:
        raise ShapeError(f"{name!r} is no name in C; put another dim in its place with subs")
    return name
