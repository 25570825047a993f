"""Operators on symbols against Python's."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

import symshape as ss

INTEGERS = (-9, -4, -1, 0, 1, 2, 7)
RING = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]


def outcome(compute):
    """A result with its type, or that there is none."""
    try:
        result = compute()
    except (ZeroDivisionError, ValueError) as error:
        assert not isinstance(error, ss.UndecidedError)
        return None
    return result, type(result)


def after(symbol, *updates):
    for variable, value in updates:
        variable.update(value)
    return symbol.value


@pytest.mark.parametrize("function", [*RING, *COMPARISONS, *BITWISE, operator.truediv])
def test_binary_operators(function):
    a, b = ss.IntSymbol(), ss.IntSymbol()
    both = function(a, b)
    for x, y in itertools.product(INTEGERS, repeat=2):
        left, right = ss.IntSymbol(), ss.IntSymbol()
        ways = [
            lambda x=x, y=y: after(both, (ss.ListSymbol([a, b]), (x, y))),
            lambda x=x, y=y, left=left: after(function(left, y), (left, x)),
            lambda x=x, y=y, right=right: after(function(np.int64(x), right), (right, y)),
            lambda x=x, y=y: function(ss.IntSymbol(x), y).value,
        ]
        expected = outcome(lambda x=x, y=y: function(x, y))
        assert [*map(outcome, ways)] == [expected] * len(ways), (x, y)


@pytest.mark.parametrize(
    "function",
    [
        operator.neg, operator.pos, operator.invert, abs, round, math.floor, math.ceil, math.trunc,
        lambda n: round(n * 5, -1), lambda n: n**3, lambda n: divmod(n, -4)[1], lambda n: n & -8,
        lambda n: n & 0b101101, lambda n: math.ceil(n / 4), lambda n: round(n * 0.5),
        lambda n: n**-1, lambda n: 2 ** abs(n), lambda n: n ** abs(n), lambda n: n + (n > 0),
        lambda n: pow(n, 2, 5),
    ],
)  # fmt: skip
def test_functions_of_one_integer(function):
    n = ss.IntSymbol()
    built = function(n)
    for x in INTEGERS:
        assert outcome(lambda x=x: after(built, (n, x))) == outcome(lambda x=x: function(x))


def test_random_expressions():
    rng = random.Random(0)

    def tree(depth):
        if not depth or rng.random() < 0.2:
            index = rng.randrange(3)
            constant = rng.randint(-4, 4)
            return lambda *xs: xs[index] if index < 2 else constant
        function, left, right = rng.choice(RING), tree(depth - 1), tree(depth - 1)
        return lambda *xs: function(left(*xs), right(*xs))

    for _ in range(100):
        variables, function = ss.ListSymbol([ss.IntSymbol(), ss.IntSymbol()]), tree(3)
        for point in itertools.product((-3, 0, 1, 4), repeat=2):
            variables.update(point)
            built = outcome(lambda f=function, v=variables: ss.ListSymbol([f(*v)]).value[0])
            assert built == outcome(lambda f=function, p=point: f(*p))


def test_division_by_zero_says_so(engine):
    a, b = engine.dim("a"), engine.dim("b")
    with pytest.raises(ZeroDivisionError, match="divided by zero"):
        a % 0
    ratio, guarded, total = b // b, (b == 0).select(0, a // b), a + b
    engine.update(a=6, b=0)
    with pytest.raises(ss.ShapeError, match=r"b == 0.*divides by zero"):
        _ = ratio.value
    assert not ratio.has_data and "divides by zero" in repr(a // b)
    assert (guarded.value, total.value) == (0, 6)


def test_a_shape_needs_its_divisor(engine):
    a, b = engine.dim("a"), engine.dim("b")
    engine.tensor("x", [a // b])
    assert [*map(str, engine.constraints)] == ["b >= 1"]


def test_a_huge_power_is_refused():
    n = ss.IntSymbol()
    power = 3**n
    with pytest.raises(ss.ShapeError, match="bits"):
        after(power, (n, 10**12))


def test_floats():
    x, n = ss.FloatSymbol(), ss.IntSymbol()
    function = lambda x, n: abs(-x * n + 1) / 4 + x**2  # noqa: E731
    built, narrowed = function(x, n), x.float32()
    for point in itertools.product((-1.5, 0.0, 0.1), (0, 3)):
        ss.ListSymbol([x, n]).update(point)
        assert built.value == function(*point) and narrowed.value == float(np.float32(point[0]))
    with pytest.raises(TypeError, match="floor"):
        x // 2


def test_conditions():
    p, q = ss.BoolSymbol(), ss.BoolSymbol()
    built = ss.ListSymbol([p & q, p | q, p ^ q, ~p, p == q, p.select(1, 2), ss.select(q, 3, 4)])
    for a, b in itertools.product((False, True), repeat=2):
        ss.ListSymbol([p, q]).update((a, b))
        assert built.value == (a & b, a | b, a ^ b, not a, a == b, 1 if a else 2, 3 if b else 4)


def test_ufuncs(engine):
    n = engine.dim("n")
    assert np.maximum(n, 2).equals(ss.maximum(2, n)) and (np.int64(2) < n).equals(n > 2)
    assert np.sqrt(ss.IntSymbol(4)) == 2.0
    assert np.sqrt(n).dtype == np.float64 and (np.ones(3) * n).shape.equals((3,))


def test_numpys_roundings_of_a_symbol_are_symbols():
    engine = ss.SymbolEngine()
    n = engine.dim("n")
    functions = (np.ceil, np.floor, np.trunc, np.rint, np.square)
    symbols = [function(n / 4) for function in functions]
    both = np.logical_and(n > 2, np.logical_not(n > 20))
    assert not engine.operations
    engine.update(n=10)
    assert [s.value for s in symbols] == [f(10 / 4) for f in functions] and both.value is True


def test_bounds_are_as_tight_as_the_prover_shows():
    engine = ss.SymbolEngine()
    a, b = engine.dim("a", 1), engine.dim("b", 1)
    assert (ss.maximum(a, b) - a).min == 0 == (ss.minimum(a, b) - a).max
    assert (a % b - b).max == -1
    engine.assume(a + 3 <= b, b <= a + 9)
    assert ((b - a).min, (b - a).max) == (3, 9)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: np.round(n / 4),
        lambda n: np.clip(n, 2, 5),
        lambda n: np.where(n > 3, n, 1),
        lambda n: np.logical_xor(n > 3, n % 2),
    ],
)
def test_numpy_rounds_clips_and_selects_symbols(function):
    engine = ss.SymbolEngine()
    symbol = function(engine.dim("n"))
    program = engine.compile(symbol)
    assert [program(n=n)[symbol] for n in range(12)] == [function(n) for n in range(12)]


def test_a_select_past_the_limits_is_chosen_at_each_update():
    def chain(size, steps, select):
        for step in steps:
            size = select(size > step, size - step, size + 1)
        return size

    engine, numbers = ss.SymbolEngine(), {f"p{i}": 3 * i for i in range(9)}
    symbol = chain(engine.dim("n"), map(engine.dim, numbers), ss.select)
    engine.update(n=40, **numbers)
    assert symbol.value == chain(40, numbers.values(), lambda c, a, b: a if c else b)
