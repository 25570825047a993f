import pickle

import pytest

from symshape.algebra import all_of, any_of, choose, implies, negate, select
from tests.algebra.helpers import knowing, read

a, b = read("a"), read("b")


def test_a_comparison_of_forms_acts_as_a_bool():
    assert [bool(x) for x in (a == 1, a != 1, a == b, a + 1 == 1 + a)] == [False, True, False, True]
    assert sum(size != 1 for size in (a, 1, b)) == 2
    assert (1, b).index(b) == 1 and {a: 1}.get(b) is None
    assert (a == 1) | (a != 1) and not (a == 1) & (a != 1)
    assert repr(a != 1) == "True" and pickle.loads(pickle.dumps(a != 1)) is True


@pytest.mark.parametrize(
    ("build", "meaning"),
    [
        (lambda: select(a != 1, b, 7), "b if a != 1 else 7"),
        (lambda: select(1 == a, b, 7), "b if a == 1 else 7"),  # noqa: SIM300
        (lambda: all_of([a != 0, b >= 2]), "a != 0 and b >= 2"),
        (lambda: any_of([a == b]), "a == b"),
        (lambda: (b >= 2) | (a == 1), "a == 1 or b >= 2"),
        (lambda: (a == 1) | (b >= 2), "a == 1 or b >= 2"),
        (lambda: negate(a == 1), "a != 1"),
        (lambda: implies(a == 1, b >= 2), "a != 1 or b >= 2"),
        (lambda: choose(a == 1, True, False), "a == 1"),
    ],
)
def test_passed_as_a_condition_it_works_and_warns(build, meaning):
    with pytest.warns(UserWarning, match="compares forms"):
        assert build() is read(meaning)


def test_the_prover_takes_it_for_the_condition():
    with pytest.warns(UserWarning, match="compares forms"):
        assert knowing().prove(a != 1) is None
