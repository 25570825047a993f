"""Building, stating facts and updating, in any order."""

import math
import operator
import random

import pytest

import symshape as ss


@pytest.mark.parametrize("seed", range(40))
def test_random_sequences_agree_with_python(seed):
    rng = random.Random(seed)
    engine = ss.default_engine() if seed % 2 else ss.SymbolEngine()
    known = [(engine.dim(name), operator.itemgetter(name)) for name in "abc"]
    facts, given = [], None

    def combined(*operators):
        op, ((x, f), (y, g)) = rng.choice(operators), rng.sample(known, 2)
        return op(x, y), lambda sizes: op(f(sizes), g(sizes))

    for action in rng.choices(("build", "assume", "update"), (4, 1, 4), k=25):
        sizes = {name: rng.randrange(4) for name in "abc"}
        if action == "build":
            known.append(combined(operator.add, operator.sub, operator.mul))
        elif action == "assume":
            claim, holds = combined(operator.eq, operator.le, operator.ne)
            with pytest.raises(ss.ShapeError):
                engine.assume(claim, False)
            if engine.prove(claim) is not False:
                engine.assume(claim)
                facts.append(holds)
        elif all(holds(sizes) for holds in facts):
            engine.update(given := sizes)
        else:
            with pytest.raises(ss.ShapeError):
                engine.update(sizes)
        if given and all(holds(given) for holds in facts):
            assert [x.value for x, _ in known] == [f(given) for _, f in known]


@pytest.mark.parametrize(("kind", "start"), [(ss.IntSymbol, 5), (ss.FloatSymbol, 0.5)])
def test_a_chain_may_outgrow_its_formula(kind, start):
    def chain(value):
        for _ in range(200):
            value = (value * 3 + 1) // 2 if kind is ss.IntSymbol else value * 1.01 + 1
        return value

    variable = kind()
    last = chain(variable)
    assert isinstance(last, kind) and last.equals(last)
    for value in (start, start + 1):
        variable.update(value)
        assert last.value == chain(value)


def test_a_look_at_an_item_binds_no_update(engine):
    free = ss.ListSymbol(engine=engine)
    third, inner = free[2] + 1, free[0][1]
    guarded = ss.select(free.length > 2, third, 0)
    free.update([[1, 2], 3, 4])
    assert (third.value, inner.value, guarded.value) == (5, 2, 5)
    free.update([7])
    assert free.value == (7,) and guarded.value == 0 and not inner.has_data
    with pytest.raises(ss.ShapeError, match="index 2 is out of range"):
        third.to_value()


def test_an_operation_needs_the_item_that_it_uses(engine):
    x = engine.tensor("x", None)
    y = x.reshape(x.shape[1], -1)
    engine.update(x=(2, 3))
    with pytest.raises(ss.ShapeError, match="index 1 is out of range"):
        engine.update(x=(6,))
    assert y.shape.value == (3, 2)


def test_a_dynamic_symbol_is_no_condition():
    with pytest.raises(ss.UndecidedError):
        bool(ss.DynamicSymbol(3))


@pytest.mark.parametrize("size", ["n // m", "n % m + 1", "floor(n / m)"])
def test_a_quotient_in_text_constrains_its_divisor(engine, size):
    engine.tensor("x", f"n, m, {size}")
    assert [*map(str, engine.constraints)] == ["m >= 1"]


def test_a_guarded_quotient_in_text_does_not(engine):
    x = engine.tensor("x", "n, n // m if m > 0 else 0")
    divides = engine.parse("m == 0 or n % m == 0")
    engine.update(n=3, m=0)
    assert x.shape.value == (3, 0) and divides.value


def test_symbols_with_one_formula_are_one_key(engine):
    n = engine.dim("n")
    rows, columns = engine.tensor("x", (n, 3)).shape
    assert {n: "rows", 3: "columns"}[rows] == "rows" and columns in {3}
    assert len({n + 1, 1 + n, n - 1, n - 2}) == 3


def test_a_declared_divisor_is_a_number(engine):
    n = engine.dim("n")
    n.update(3)
    assert engine.dim("like", min=n.min, max=n.max).max == math.inf
    with pytest.raises(TypeError, match="assume"):
        engine.dim("k", divisor=n)


def test_the_engine_updates_as_its_symbols_do(engine):
    flag = ss.BoolSymbol(name="flag", engine=engine)
    engine.update(flag=True)
    engine.update(flag=None)
    with pytest.raises(TypeError):
        engine.update(flag=0)
    with pytest.raises(ss.ShapeError, match="another engine"):
        engine.update(flag=ss.BoolSymbol())
    assert flag.value is True and not ss.ListSymbol([flag]).equals([None])


def test_an_iterated_item_that_indexes_a_list_follows_updates():
    engine = ss.SymbolEngine()
    free, items = ss.ListSymbol(engine=engine), ss.ListSymbol([5, 6, 7])
    free.update([1])
    (index,) = free
    item, head = items[index], items[:index]
    free.update([2])
    assert (item.value, head.value) == (7, (5, 6))
