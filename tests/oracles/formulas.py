"""Random formulas, run by Python on numbers and by us on symbols: as a tree, by `subs` and in C."""

import math
import operator
import random
import subprocess
from collections import Counter
from functools import reduce

import numpy as np

import symshape as ss

RANGES = {"a": (0, 40), "b": (1, 9), "c": (-30, 30), "d": (-9, -1)}
MEANINGS = {
    "add": lambda *xs: sum(xs), "mul": lambda *xs: math.prod(xs), "min": min, "max": max,
    "floordiv": operator.floordiv, "mod": operator.mod,
    "broadcast": lambda *xs: max((x for x in xs if x != 1), default=1),
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round,
    "ge": operator.ge, "eq": operator.eq, "ne": operator.ne, "not": operator.not_,
    "float": float, "float32": lambda x: float(np.float32(x)), "truediv": operator.truediv,
    "fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul, "fdiv": operator.truediv,
    "fpow": math.pow, "fmin": min, "fmax": max, "fabs": abs, "sqrt": math.sqrt,
    "flt": operator.lt, "fle": operator.le, "feq": operator.eq,
}  # fmt: skip
OPS = {*MEANINGS, "var", "select", "and", "or"}
_FORMS = [
    "({} + {})", "({} - {})", "({} * {})", "({} // {})", "({} % {})", "({} // 4)", "({} % 8)",
    "({} // -3)", "({} % -5)", "minimum({}, {})", "maximum({}, {})", "abs({})", "(-{})",
    "select({} < {}, {}, {})", "select(({} == 2) | ({} >= 3), 1, 0)", "floor({} * 0.7)",
    "ceil({} / 3)", "round({} * 0.5)", "trunc({} / -2.5)",
]  # fmt: skip
_ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}


def source_of(draw, depth):
    if depth == 0 or draw.random() < 0.15:
        return draw.choice([*RANGES, *RANGES, f"({draw.randint(-12, 130)})"])
    form = draw.choice(_FORMS)
    return form.format(*(source_of(draw, depth - 1) for _ in range(form.count("{}"))))


def by_python(source, point):
    functions = {"minimum": min, "maximum": max, "select": lambda c, a, b: a if c else b}
    try:
        return eval(source, {**functions, **_ROUNDINGS}, point)
    except ZeroDivisionError:
        return None


def by_tree(term, point):
    match term:
        case ss.Formula("var"):
            return point[term.name]
        case ss.Formula("select", (condition, then, otherwise)):
            return by_tree(then if by_tree(condition, point) else otherwise, point)
        case ss.Formula("and" | "or" as op, parts):
            return reduce(getattr(operator, f"{op}_"), [by_tree(part, point) for part in parts])
        case ss.Formula(op, args):
            return MEANINGS[op](*(by_tree(arg, point) for arg in args))
    return term


def check(seeds, folder):
    """Counts of what agreed with Python, and the disagreements."""
    engine = ss.SymbolEngine()
    dims = {name: engine.dim(name, *ends) for name, ends in RANGES.items()}
    functions = {name: getattr(ss, name) for name in ("minimum", "maximum", "select")}
    counts, wrong, in_c = Counter(), [], []
    for seed in seeds:
        draw = random.Random(seed)
        source = source_of(draw, 3)
        try:
            symbol = eval(source, {**functions, **_ROUNDINGS}, dims)
        except ZeroDivisionError:
            continue
        if not isinstance(symbol, ss.IntSymbol):
            continue
        counts["formulas"] += 1
        tree, expression, points = symbol.formula, symbol.to_c(), []
        for _ in range(4):
            point = {
                name: draw.choice([*ends, draw.randint(*ends)]) for name, ends in RANGES.items()
            }
            expected = by_python(source, point)
            if expected is None:
                continue
            counts["points"] += 1
            counts["negative"] += expected < 0
            points.append((point, expected))
            first, *others = point.items()
            found = by_tree(tree, point), int(symbol.subs(dict([first])).subs(dict(others)))
            if found != (expected, expected):
                wrong.append((source, point, expected, found))
        in_c.append((source, expression, points))
    return counts, wrong + _wrong_in_c(in_c, folder)


def _wrong_in_c(cases, folder):
    parameters = ", ".join(f"int64_t {name}" for name in RANGES)
    lines = ["#include <math.h>", "#include <stdint.h>", "#include <stdio.h>"]
    lines += [
        f"static int64_t f{i}({parameters}) {{ return {c[1]}; }}" for i, c in enumerate(cases)
    ]
    lines.append("int main(void) {")
    asked = [(i, source, *entry) for i, (source, _, points) in enumerate(cases) for entry in points]
    for i, _, point, _ in asked:
        lines.append(f'printf("%lld\\n", (long long)f{i}({", ".join(map(str, point.values()))}));')
    (folder / "f.c").write_text("\n".join([*lines, "}"]))
    subprocess.run(["gcc", "-std=c99", "f.c", "-o", "f", "-lm"], cwd=folder, check=True)
    printed = subprocess.run([folder / "f"], capture_output=True, check=True).stdout.split()
    pairs = zip(asked, map(int, printed), strict=True)
    return [(*case[1:], "C", found) for case, found in pairs if found != case[3]]
