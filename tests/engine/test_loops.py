import itertools
import math
import pickle
import random
from collections import Counter

import pytest

import symshape as ss

PYTHON = {"minimum": min, "maximum": max, "select": lambda c, a, b: a if c else b}
SYMBOLIC = {name: getattr(ss, name) for name in PYTHON}


@pytest.fixture
def engine():
    return ss.SymbolEngine()


def test_a_loop_is_taken_to_run_only_inside_its_scope(engine):
    x = engine.tensor("x", "n")
    n = x.shape[0]
    with engine.scope():
        i = engine.dim("i", max=n - 1)
        assert engine.prove((i < n) & (n >= 1)) and (i % n).equals(i)
        head = x[:1].shape[0]
        results = [(head + i).subs({i: 0}), i.subs({i: head}), (head + i).bounds(i)[0]]
        assert [*map(int, results)] == [1, 1, 1]
    assert engine.prove(n >= 1) is None and engine.compile()(n=0)["x"] == (0,)
    assert all("scope that has ended" in repr(result) for result in results)


def test_bad_bounds_declare_nothing(engine):
    n = engine.dim("n")
    with pytest.raises(ss.ShapeError, match="range of i is empty"):
        engine.dim("i", min=n, max=n - 1)
    with pytest.raises(ss.ShapeError, match="another engine"):
        engine.dim("i", max=ss.SymbolEngine().dim("m"))
    with pytest.raises(TypeError, match="constant integer"):
        engine.dim("i", divisor=n)
    assert list(engine.dims) == ["n"] and not engine.operations


def test_bounds_are_checked_and_stored(engine):
    engine.dim("j", min=engine.dim("i", max=engine.dim("n") - 1), max=20)
    loaded = pickle.loads(pickle.dumps(engine))
    assert [*map(str, loaded.dims["i"].bounds("i"))] == ["0", "n - 1"]
    with pytest.raises(ss.ShapeError):
        loaded.update(n=5, i=3, j=2)


@pytest.mark.parametrize(
    "source",
    [
        "i % n",
        "(i + 1) % x.shape[0]",
        "x[:i].shape[0]",
        "x[i : i + 2].shape[0]",
        "minimum(i, n - 1)",
    ],
)
def test_unrolling_and_tiling_agree_with_python(engine, source):
    np = pytest.importorskip("numpy")
    n = engine.dim("n")
    x, i = engine.tensor("x", (n,)), engine.dim("i", max=n - 1)
    io, ii = engine.dim("io", max=ss.ceildiv(n, 4) - 1), engine.dim("ii", max=3)
    symbol = eval(source, SYMBOLIC, {"i": i, "n": n, "x": x})
    tiled = symbol.subs({i: 4 * io + ii})
    results = [tiled, tiled.subs({ii: 3}), symbol.subs({i: 3}), symbol.subs({i: i + n})]
    program = engine.compile(*results)
    for size, inner in itertools.product(range(1, 7), range(4)):
        outer = (size - 1) // 4
        found = program(n=size, i=0, io=outer, ii=inner)
        indices = 4 * outer + inner, 4 * outer + 3, 3, size
        expected = [eval(source, PYTHON, {"i": k, "n": size, "x": np.empty(size)}) for k in indices]
        assert [found[result] for result in results] == expected


def test_ceildiv(engine):
    n, k = engine.dim("n", min=None), engine.dim("k", min=None)
    program = engine.compile(quotient := ss.ceildiv(n, k))
    for a, b in itertools.product(range(-5, 6), (-3, -1, 1, 2)):
        assert program(n=a, k=b)[quotient] == ss.ceildiv(a, b) == math.ceil(a / b)
    assert str(ss.ceildiv(n, 4)) == "(n + 3)//4"
    with pytest.raises(TypeError, match="integers"):
        ss.ceildiv(n, 2.0)


def bounds_and_truth(source, low="0", high="n - 1", inner="3"):
    """For some sizes: the bounds of a formula over `i` and `j`, and the extremes by enumeration."""
    engine = ss.SymbolEngine()
    names = {"n": engine.dim("n"), "k": engine.dim("k", min=1), "s": engine.dim("s", min=None)}
    names["i"] = engine.dim("i", eval(low, SYMBOLIC, names), eval(high, SYMBOLIC, names))
    names["j"] = engine.dim("j", max=eval(inner, SYMBOLIC, names))
    ends = (names["i"] * 0 + eval(source, SYMBOLIC, names)).bounds("i", "j")
    for n, k, s in itertools.product((1, 2, 5, 11, 18), (1, 3, 4), (-2, 3)):
        at = {"n": n, "k": k, "s": s}
        values = [
            eval(source, PYTHON, {**at, "i": i, "j": j})
            for i in range(eval(low, PYTHON, at), eval(high, PYTHON, at) + 1)
            for j in range(eval(inner, PYTHON, {**at, "i": i}) + 1)
        ]
        if values:
            found = [end if isinstance(end, float) else _value(end, at) for end in ends]
            yield found, [min(values), max(values)]


def _value(symbol, at):
    formula = symbol._formula()
    return ss.algebra.evaluate(formula, {v: at[v.name] for v in ss.algebra.variables_of(formula)})


TIGHT = [
    "4*i + j - n", "n - 3*i + k*j", "s*i", "(2*i + j)//3", "(n - i)//k", "i - i//2", "i % 8",
    "(i + 2) % k", "i//4*8 + i % 4", "i - 3*(i//2)", "i - 3*(i//k)", "(2*i + 1) % 6",
    "minimum(i, n - i)", "abs(i - k)", "maximum(2*i - 3, 0) - i", "minimum(4*i + 4, n) - 4*i",
    "minimum(i + j, k)", "select(i < k, i, -i)", "i*j", "maximum(i, 5) - minimum(2*i, k)",
]  # fmt: skip


@pytest.mark.parametrize("source", TIGHT)
def test_bounds_are_attained(source):
    for loops in [(), ("k", "n"), ("0", "n - 1", "i - 1")][: 2 if source == "i*j" else 3]:
        for found, expected in bounds_and_truth(source, *loops):
            assert found == expected, loops


def random_formula(draw, depth):
    if not depth:
        return draw.choice(["i", "i", "j", "n", "k", "s", "2", "-3"])
    form = draw.choice(
        ["({} + {})", "({} - {})", "({} * {})", "minimum({}, {})", "maximum({}, {})", "({}//3)",
         "({} % 4)", "({}//k)", "({} % k)", "({}//(j + 1))", "({}//-k)", "select({} < {}, {}, 1)"]
    )  # fmt: skip
    return form.format(*(random_formula(draw, draw.randrange(depth)) for _ in range(3)))


def test_bounds_are_never_wrong():
    counts = Counter()
    for seed in range(100):
        draw = random.Random(seed)
        source = random_formula(draw, 4)
        loops = draw.choice([(), ("s", "n"), ("0", "n - 1", "i"), ("0", "5", "k")])
        for (low, high), (least, most) in bounds_and_truth(source, *loops):
            assert low <= least and most <= high, (source, loops)
            counts[(low, high) == (least, most)] += 1
    assert counts[True] >= 0.8 * counts.total()


def test_bounds_over_one_loop_of_a_nest(engine):
    n = engine.dim("n")
    tile = engine.dim("tile", max=ss.ceildiv(n, 4) - 1)
    lane = engine.dim("lane", max=ss.minimum(4, n - 4 * tile) - 1)
    first, last = (4 * tile + lane).bounds(lane)
    assert first.equals(4 * tile) and last.equals(ss.minimum(4 * tile + 3, n - 1))
    assert int(last.subs({tile: 3, n: 14})) == 13
    assert tile.bounds(tile)[1].equals((n - 1) // 4)
    assert (4 * tile + lane).bounds(tile, lane)[1].equals(n - 1)
    even = engine.dim("even", max=n, divisor=2)
    assert even.bounds(even)[1].equals(n - n % 2) and n.bounds(n)[1] == math.inf
