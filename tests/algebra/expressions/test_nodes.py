import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from symshape.algebra import LimitError, UndecidedError, Var, maximum, variables_of
from tests.algebra.helpers import read


def test_equal_formulas_are_one_object():
    assert read("(a + b)*(a - b)") is read("a*a - b*b")


def test_threads_build_the_same_nodes():
    x = Var("x")
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: [(x + i) // 7 * x for i in range(300)], range(4))
    assert all(a is b for other in others for a, b in zip(first, other, strict=True))


def test_nothing_keeps_a_formula_alive():
    x = Var("x")
    formula = (x + 3) // 4 + 1
    watched = weakref.ref(x)
    del x, formula
    gc.collect()
    assert watched() is None


def test_a_condition_never_guesses():
    with pytest.raises(UndecidedError):
        bool(read("a > 3"))


def test_pickling_keeps_the_text_and_the_sharing():
    formula = read("(a + 1)//2*b if a > b or c*0.5 < 2 else trunc(sqrt(a))")
    copy, a = pickle.loads(pickle.dumps((formula, read("a"))))
    assert str(copy) == str(formula)
    assert a in variables_of(copy)
    assert copy.args[1] is (a + 1) // 2 * next(v for v in copy.variables if v.name == "b")


@pytest.mark.parametrize("grow", [lambda x: x * x, lambda x: maximum(x, 0) // 3 * 2 + 1])
def test_runaway_formulas_are_refused(grow):
    formula = read("a + b + c + 1")
    with pytest.raises(LimitError):
        for _ in range(40):
            formula = grow(formula)
