"""The C99 target, with checked or unchecked arithmetic. Both keep Python's semantics.

Standalone files use checked arithmetic, with one statement for each part (`CWriter`). An integer
that overflows becomes LOST, which spreads as NaN does: through arithmetic, but not out of a branch
that is not taken. A condition is 0, 1 or LOST. A double has a separate flag that says it is lost.
In this source, `$` stands for the prefix of names, and `@` for that of macros.

A symbol's `to_c()` is one expression, which cannot check anything (`c_expression`). Instead,
`overflow.py` finds the sizes up to which no step overflows, and a comment in the result says so.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial, reduce
from itertools import count

from symshape.algebra import (
    Expr,
    LimitError,
    Real,
    RealVar,
    Scalar,
    ShapeError,
)
from symshape.algebra.expressions.operators import FORMULA_OPERATORS, ROUNDINGS
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import OVERFLOWED, PASSED, Choice, Function, Result, Sizes
from symshape.codegen.overflow import INT64_MAX, Bounds, overflow_limit, steps_of
from symshape.codegen.tree import (
    UNKNOWN_SIGNS,
    Formula,
    Prover,
    Signs,
    Term,
    division_signs,
    tree_of,
    with_nested_divisions,
)
from symshape.codegen.writer import FunctionWriter

# How C writes each operator. Integer division depends on the signs, and is in `_division`.
_INFIX = {
    "add": "+", "mul": "*", "ge": ">=", "eq": "==", "ne": "!=", "and": "&&", "or": "||",
    "fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "flt": "<", "fle": "<=", "feq": "==",
}  # fmt: skip
_UNCHECKED = {
    **{op: f"({{0}} {sign} {{1}})" for op, sign in _INFIX.items()},
    **dict.fromkeys(("select", "fselect"), "({0} ? {1} : {2})"),
    "not": "(!{0})",
    "min": "({0} < {1} ? {0} : {1})",
    "max": "({0} > {1} ? {0} : {1})",
    "broadcast": "({0} == 1 || ({0} < {1} && {1} != 1) ? {1} : {0})",
    "real": "((double){0})",
    "ratio": "((double){0} / (double){1})",
    "fpow": "pow({0}, {1})",
    "fmin": "({1} < {0} ? {1} : {0})",
    "fmax": "({1} > {0} ? {1} : {0})",
    "fabs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "float32": "((double)(float){0})",
    "floor": "((long long)floor({0}))",
    "ceil": "((long long)ceil({0}))",
    "trunc": "((long long){0})",
    "round": "((long long)nearbyint({0}))",
}
# Checked arithmetic differs where a step can overflow, meet LOST, or be undefined in C.
_BY_HELPER = ("add", "mul", "floordiv", "min", "max", "broadcast", "and", "or", "ratio")
_IF_NOT_LOST = "{0} == @_LOST ? @_LOST : "
_CHECKED = {
    **_UNCHECKED,
    **{op: f"$_{op}({{0}}, {{1}})" for op in _BY_HELPER},
    **{op: _IF_NOT_LOST + _UNCHECKED[op].format("{0}", 0) for op in ("ge", "eq", "ne")},
    **{op: _IF_NOT_LOST + _UNCHECKED[op] for op in ("not", "select")},
    **{op: f"$_integer({op.replace('round', 'nearbyint')}({{0}}))" for op in ROUNDINGS},
    "fdiv": "{1} != 0 ? {0} / {1} : {0} * copysign(INFINITY, {1})",
    "sqrt": "{0} >= 0 ? sqrt({0}) : NAN",
    "float32": "$_float32({0})",
}
_INT_MAX = 2**31 - 1


def _division(op: str, signs: Signs, a: str, b: str) -> str:
    """Python's `//` or `%`. C rounds toward zero, so a correction is added where signs need it."""
    is_natural, sign = signs
    if is_natural and sign > 0:
        return f"({a} {'/' if op == 'floordiv' else '%'} {b})"
    rounded_up = {1: f"{a} % {b} < 0", -1: f"{a} % {b} > 0"}.get(sign)
    rounded_up = rounded_up or f"{a} % {b} != 0 && ({a} < 0) != ({b} < 0)"
    if op == "floordiv":
        return f"({a} / {b} - ({rounded_up}))"
    return f"({a} % {b} + ({rounded_up} ? {b} : 0))"


def _literal(number: int | float, *, checked: bool) -> str:
    if isinstance(number, float):
        if math.isfinite(number):
            magnitude = abs(number).hex() if checked else repr(abs(number))
        else:
            magnitude = "NAN" if math.isnan(number) else "INFINITY"
        return f"(-{magnitude})" if math.copysign(1, number) < 0 else magnitude
    if abs(number) > INT64_MAX:
        if checked:
            return "@_LOST"
        raise ShapeError(f"the constant {number} does not fit int64_t")
    digits = f"{abs(number)}LL" if abs(number) > _INT_MAX else str(abs(number))
    return f"(-{digits})" if number < 0 else digits


# Checked arithmetic: the functions of a standalone file


def _binary_helper(name: str, result: str) -> str:
    return (
        f"static inline int64_t $_{name}(int64_t a, int64_t b) {{\n"
        "    if (a == @_LOST || b == @_LOST) return @_LOST;\n"
        f"    return {result};\n"
        "}\n"
    )


_HELPERS = {
    **{op: _binary_helper(op, _UNCHECKED[op].format(*"ab")) for op in ("min", "max", "broadcast")},
    "add": _binary_helper(
        "add", "(b > 0 ? a > INT64_MAX - b : a < -INT64_MAX - b) ? @_LOST : a + b"
    ),
    "mul": """\
static inline int64_t $_mul(int64_t a, int64_t b) {
    if (((uint64_t)a | (uint64_t)b) >> 31 == 0) return a * b;
    if (a == 0 || b == 0) return 0;
    if (a == @_LOST || b == @_LOST) return @_LOST;
    return (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b) ? @_LOST : a * b;
}
""",
    "floordiv": _binary_helper(
        "floordiv", f"b == 0 ? 0 : {_division('floordiv', UNKNOWN_SIGNS, 'a', 'b')}"
    ),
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
_MATH = """\
#include <math.h>
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "these shapes depend on exact float rounding: compile this file without -ffast-math"
#endif
"""


class CWriter(FunctionWriter):
    """The schedule's integer parameters are `a[...]`, and the floats after them `x[...]`."""

    templates = _CHECKED

    def __init__(self, schedule: Schedule) -> None:
        floats = sum(isinstance(parameter, RealVar) for parameter in schedule.parameters)
        integers = [f"a[{i}]" for i in range(len(schedule.parameters) - floats)]
        super().__init__(schedule, [*integers, *(f"x[{i}]" for i in range(floats))])

    def literal(self, number: int | float) -> str:
        return _literal(number, checked=True)

    def assign(self, name: str, part: Expr) -> None:
        source = self.expression(part)
        if isinstance(part, Real):
            # Volatile, so that each operation rounds by itself and none is fused with the next.
            self.lines.append(f"const volatile double {name} = {source};")
            self.lines.append(f"const int {name}_lost = {self._any_lost(part)};")
            return
        if any(isinstance(arg, Real) for arg in part.args):
            source = f"{self._any_lost(part)} ? @_LOST : {source}"
        self.lines.append(f"const int64_t {name} = {source};")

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
    return [writer.operand(result) if writer.schedule.computes(result) else "@_UNKNOWN"]


def _chosen(writer: CWriter, shape: Sizes, count: int) -> list[str]:
    """Source for the rank and the sizes of a choice of shapes, padded to `count` numbers."""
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
    """A C function that returns the number of the failed check, or else writes the results."""
    writer = CWriter(function.schedule)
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
    """The includes, macros and helper functions that this code needs."""
    helpers = [source for name, source in _HELPERS.items() if f"$_{name}(" in code]
    uses_floats = "volatile double" in code or "$_integer(" in code or "x[" in code
    head = _MATH if uses_floats else ""
    return "\n".join([head + "#define @_LOST INT64_MIN\n", *helpers])


# Unchecked arithmetic: one expression

MAX_LENGTH = 1_000_000
# An expression of C99 cannot name a part, so `min` inside `min` doubles its text. A part whose
# repetitions take more characters than this gets a name in a statement expression, which GCC, Clang
# and NVCC accept.
_MAX_REPEATED = 1_000
_RESERVED = frozenset({
    "auto", "bool", "break", "case", "char", "const", "continue", "default", "do", "double", "else",
    "enum", "extern", "false", "float", "for", "goto", "if", "inline", "int", "long", "register",
    "restrict", "return", "short", "signed", "sizeof", "static", "struct", "switch", "true",
    "typedef", "union", "unsigned", "void", "volatile", "while",
    "ceil", "fabs", "floor", "nearbyint", "pow", "sqrt", "trunc", "INFINITY", "NAN",
})  # fmt: skip
_FROM_TREE_NAME = {row.tree_name: op for op, row in FORMULA_OPERATORS.items() if row.tree_name}
_TO_DOUBLE = frozenset({
    "float", "truediv", "fadd", "fsub", "fmul", "fdiv", "fpow", "fmin", "fmax", "fabs", "sqrt",
    "float32",
})  # fmt: skip
_REPEATING = {  # the operators whose template repeats an operand, with the operands' type
    **dict.fromkeys(("min", "max", "broadcast"), "long long"),
    **dict.fromkeys(("fmin", "fmax"), "double"),
}


def c_expression(value: Scalar, holds: Prover, bounds: Bounds) -> str:
    """One C expression. It is in brackets unless it is a single name, number or call.

    If it needs a limit on variables that have no bound, it ends in a comment that states it.
    """
    value = with_nested_divisions(value, holds)
    source = _Inliner(division_signs(value, holds), bounds.keys()).whole(tree_of(value))
    limit = overflow_limit(tree_of(value), bounds)
    return f"{source} /* may overflow unless {limit} */" if limit else source


class _Inliner:
    """Writes a tree as one expression. A shared part is repeated if it is short, else named."""

    def __init__(self, signs: Mapping[tuple[Term, ...], Signs], variables: Container[str]) -> None:
        self._signs = signs
        self._unused_names = (name for i in count() if (name := f"part{i}") not in variables)
        self._written: dict[Formula, str] = {}
        self._uses: Counter[Formula] = Counter()  # of the parts that may be computed first
        self._definitions: list[str] = []

    def whole(self, tree: Term) -> str:
        steps = [*steps_of(tree, {})]
        uses = Counter(arg for step in steps for arg in step.args)
        # A part that may trap, as a division does, must stay behind the test that guards it.
        always, risky = {tree}, set[Term]()
        for step in reversed(steps):
            if step in always and step.op not in ("and", "or"):
                always.update(step.args[:1] if step.op == "select" else step.args)
        for step in steps:
            if _is_division_by_formula(step) or step.op in ROUNDINGS or risky & {*step.args}:
                risky.add(step)
        self._uses.update({s: uses[s] for s in steps if s in always or s not in risky})
        return _block(self._definitions, self.write(tree))

    def write(self, term: Term) -> str:
        if not isinstance(term, Formula):
            return _literal(term, checked=False)
        if term not in self._written:
            source = self._operator(term)
            if len(source) > MAX_LENGTH:
                raise LimitError(
                    f"as one expression, this has over {MAX_LENGTH:,} characters; "
                    "engine.compile(symbol).to_c() uses variables for the parts"
                )
            if term.args and (self._uses[term] - 1) * len(source) > _MAX_REPEATED:
                name = next(self._unused_names)
                self._definitions.append(f"const {self._type_of(term)} {name} = {source};")
                source = name
            self._written[term] = source
        return self._written[term]

    def _type_of(self, formula: Formula) -> str:
        if formula.op != "select":
            return "double" if formula.op in _TO_DOUBLE else "long long"
        then, otherwise = map(self.write, formula.args[1:])
        return f"__typeof__({then} + {otherwise} + 0LL)"  # The tree does not say which kind it is.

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
            divide = partial(_division, op, self._signs.get(args, UNKNOWN_SIGNS))
            return self._applied("long long", divide, *operands)
        if op in _INFIX:
            return f"({f' {_INFIX[op]} '.join(operands)})"
        if op in _REPEATING:
            return reduce(partial(self._applied, _REPEATING[op], _UNCHECKED[op].format), operands)
        return _UNCHECKED[_FROM_TREE_NAME.get(op, op)].format(*operands)

    def _applied(self, ctype: str, template: Callable[[str, str], str], a: str, b: str) -> str:
        """A binary operator, with names for its operands if it would repeat a long one."""
        source = template(a, b)
        if len(source) < len(a) + len(b) + _MAX_REPEATED:
            return source
        x, y = next(self._unused_names), next(self._unused_names)
        return _block([f"const {ctype} {x} = {a}, {y} = {b};"], template(x, y))


def _block(definitions: Sequence[str], result: str) -> str:
    return f"(__extension__ ({{ {' '.join(definitions)} {result}; }}))" if definitions else result


def _is_division_by_formula(formula: Formula) -> bool:
    return formula.op in ("floordiv", "mod") and isinstance(formula.args[1], Formula)


def _divides_by_a_formula(term: Term) -> bool:
    return any(map(_is_division_by_formula, steps_of(term, {})))


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _RESERVED:
        raise ShapeError(f"there is no name in C for {name!r}; replace that dim with subs")
    return name
