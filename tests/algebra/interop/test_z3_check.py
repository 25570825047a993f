import sys

import pytest

from symshape.algebra import UndecidedError, counterexample, evaluate, z3_prove
from symshape.algebra.interop import z3_check
from tests.algebra.helpers import knowing, read
from tests.oracles.claims import UNDEFINED, World, random_condition


def test_verdicts():
    assert z3_prove(knowing(), read("a*a + b*b >= 2*a*b")) is True
    assert z3_prove(knowing("a < b"), read("a//-3 < b//-3")) is False
    assert z3_prove(knowing(), read("a % 2 == 0")) is None


@pytest.mark.parametrize("claim", ["a//b <= 3", "broadcast(a, b) >= a", "trunc(h*0.7) < 3"])
def test_a_counterexample_is_legal_and_breaks_the_claim(claim):
    point = counterexample(knowing("h % 4 == 0; total == past + seq"), read(claim))
    assert evaluate(read(claim), dict(point)) is False
    assert evaluate(read("h % 4 == 0 and total == past + seq"), dict(point)) is True


def test_agrees_with_enumeration(monkeypatch):
    monkeypatch.setattr(z3_check, "RESOURCE_LIMIT", 20_000)
    for seed in range(40):
        world = World.from_seed(seed, most_facts=1)
        claim = world.read(text := random_condition(world.rng, 2))
        if claim is not UNDEFINED and (verdict := z3_prove(world.facts, claim)) is not None:
            assert all(truth == verdict for _, truth in world.expected(text)), (seed, text)


def test_giving_up_is_not_a_proof(monkeypatch):
    monkeypatch.setattr(z3_check, "RESOURCE_LIMIT", 1000)
    with pytest.raises(UndecidedError):
        counterexample(knowing("a >= 1; b >= 1"), read("a**3 + b**3 != c**3"))


def test_a_missing_z3_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    with pytest.raises(ImportError, match="pip install z3-solver"):
        z3_prove(knowing(), read("a > b"))
