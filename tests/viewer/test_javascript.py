"""Each formula operator in generated JavaScript, against the algebra's own evaluation."""

import itertools
import math
import random

from symshape.algebra import RealVar, Var, evaluate, parse, parts_of
from symshape.algebra.expressions.operators import FORMULA_OPERATORS
from symshape.codegen import javascript
from symshape.codegen.lowering import Schedule

A, B, X, Y = VARIABLES = Var("a"), Var("b"), RealVar("x"), RealVar("y")
INTEGERS = [0, 1, 2, 3, 7, -1, -2, -7, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 3**70]
FLOATS = [0.0, -0.0, 0.1, 0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 0.49999999999999994, 2.0**52 + 1]
FLOATS += [3.4028235e38, 1e300, math.inf, -math.inf, math.nan]
ON_INTEGERS = [
    "a*a*b - 3*a + 5", "a//b", "a % b", "a//4", "a//-3", "min(a, b, 2)", "max(a, b, 2)",
    "broadcast(a, b)", "a if a >= 2 and b != 3 or a == 2*b else -7", "a/b", "float32(a)",
    "floor(float32(float32(a)*float32(0.7)))", "ceil(a/3)", "a*-1.5 - b",
]  # fmt: skip
ON_FLOATS = [
    "x + y", "x - y", "x - -0.5", "x*y", "x/y", "min(x, y)", "max(x, y)", "abs(x)", "sqrt(x)",
    "float32(x)", "floor(x)", "ceil(x)", "trunc(x)", "round(x)", "x < y", "x <= y",
    "not x == y", "x if x < y else 1.5",
]  # fmt: skip
POWERS = ["x**y", "(-2.0)**y"]

# Numbers cross as text, which keeps large integers, NaN and the sign of zero.
RUN = """(points) => {
  %s
  const show = (x) => (Object.is(x, -0) ? "-0" : `${x}`);
  const read = ([a, b, x, y]) => [BigInt(a), BigInt(b), Number(x), Number(y)];
  return points.map((point) => run(read(point)).map(show));
}"""


def read(source):
    return parse(source, {variable.name: variable for variable in VARIABLES}.__getitem__)


def disagreements(tab, sources, points):
    formulas = [*map(read, sources)]
    code = javascript.PRELUDE + javascript.function("run", Schedule(VARIABLES), formulas)
    as_text = [[str(number).replace("inf", "Infinity") for number in point] for point in points]
    wrong = []
    for point, results in zip(points, tab.evaluate(RUN % code, as_text), strict=True):
        for source, formula, result in zip(sources, formulas, results, strict=True):
            expected = evaluate(formula, dict(zip(VARIABLES, point, strict=True)))
            found = repr(float(result)) if isinstance(expected, float) else result
            if expected is not None and found != repr(expected).lower():
                wrong.append((source, point, expected, result))
    return wrong


def test_the_samples_hold_every_operator():
    parts = parts_of(map(read, [*ON_INTEGERS, *ON_FLOATS, *POWERS]))
    assert {part.op for part in parts} - {"var", "sum"} == FORMULA_OPERATORS.keys()


def test_integers_are_exact_at_any_size(tab):
    draw = random.Random(0)
    pairs = [*itertools.product(INTEGERS, repeat=2)]
    pairs += [[draw.getrandbits(draw.randint(1, 130)) for _ in "ab"] for _ in range(300)]
    assert disagreements(tab, ON_INTEGERS, [(a, b, 0.0, 0.0) for a, b in pairs]) == []


def test_floats_round_alike(tab):
    points = [(0, 0, x, y) for x, y in itertools.product(FLOATS, repeat=2)]
    assert disagreements(tab, ON_FLOATS, points) == []


def test_powers_follow_c_where_javascript_differs(tab):
    numbers = [0.0, -0.0, 1.0, -1.0, 4.0, -2.0, 0.25, math.inf, -math.inf, math.nan]
    exponents = [number for number in numbers if number != 0.25]  # Roots may differ in a last bit.
    points = [(0, 0, x, y) for x, y in itertools.product(numbers, exponents)]
    assert disagreements(tab, POWERS, points) == []


# Each result at each point of a group must lie in its interval over the box around the group.
OUTSIDE = """(groups) => {
  %s
  const read = ([a, b, x, y]) => [BigInt(a), BigInt(b), Number(x), Number(y)];
  let [outside, bounded] = [0, 0];
  for (const points of groups.map((group) => group.map(read))) {
    const intervals = bound(points[0].map((_, i) => hull(points.map((point) => point[i]))));
    bounded += intervals.filter(Boolean).length / intervals.length;
    const has = (x, value) => !x || Object.is(x[0], value) || (x[0] <= value && value <= x[1]);
    outside += points.filter((p) => run(p).some((value, i) => !has(intervals[i], value))).length;
  }
  return [outside, bounded / groups.length];
}"""


def test_intervals_hold_every_value(tab):
    formulas, schedule = [*map(read, [*ON_INTEGERS, *ON_FLOATS, *POWERS])], Schedule(VARIABLES)
    code = javascript.PRELUDE + javascript.INTERVAL_PRELUDE
    code += javascript.function("run", schedule, formulas)
    code += javascript.function("bound", schedule, formulas, javascript.IntervalWriter)
    draw, groups = random.Random(0), []
    for _ in range(400):
        pools = (range(-3, 6), range(-3, 6), FLOATS[:10], FLOATS[:10])
        choices = [draw.sample(pool, draw.randint(1, 3)) for pool in pools]
        groups.append([[*map(str, point)] for point in itertools.product(*choices)])
    outside, share_bounded = tab.evaluate(OUTSIDE % code, groups)
    assert outside == 0 and share_bounded > 0.7


def test_the_bounds_of_a_power_hold_what_python_gives(tab):
    draw = random.Random(0)
    exponents = [0.5, 1 / 3, 0.25, 2.0, 3.0, -1.0, -0.5, 0.7, 10.0]
    pairs = [*itertools.product(map(float, range(-3, 130)), exponents)]
    pairs += [(draw.uniform(0, 1e4), draw.uniform(-9, 9)) for _ in range(500)]
    code = javascript.PRELUDE + javascript.INTERVAL_PRELUDE
    script = f"(pairs) => {{ {code} return pairs.map(([a, b]) => powerBounds(a, b)); }}"
    points = 0
    for (a, b), bounds in zip(pairs, tab.evaluate(script, pairs), strict=True):
        low, high = map(float, bounds)
        value = evaluate(read("x**y"), {X: a, Y: b})
        assert math.isnan(low) if math.isnan(value) else low <= value <= high, (a, b)
        points += low == high
    assert points > 300
