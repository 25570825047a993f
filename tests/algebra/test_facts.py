import json
from collections import Counter
from itertools import pairwise
from math import inf

import pytest

from symshape.algebra import Facts, ShapeError, Var, eq
from tests.algebra.helpers import knowing, read
from tests.oracles.claims import UNDEFINED, World, judge, random_integer
from tests.oracles.recorded_claims import CLAIMS, ask_symshape


def test_the_claims_file():
    cases = map(json.loads, CLAIMS.read_text().splitlines())
    assert [case["id"] for case in cases if ask_symshape(case) is not case["answer"]] == []


def test_random_claims():
    outcomes = [judge(seed) for seed in range(600)]
    assert [claim for outcome, claim in outcomes if outcome == "wrong"] == []
    tally = Counter(outcome for outcome, _ in outcomes)
    assert tally["proven"] > 150 and tally["refuted"] > 40


@pytest.mark.parametrize(
    ("facts", "claim"),
    [
        ("a >= 1; b >= 1", "(n % (a*b))//a == (n//a) % b"),
        ("a >= 1; b >= 1; n % (a*b) == 0", "n % a == 0"),
        ("a >= 1; n % a == 0; k % a == 0", "(n + k) % a == 0"),
        ("a >= 1; n >= 1; n % a == 0", "n//(n//a) == a"),
        ("a >= 1", "n + (a - n % a) % a == (n + a - 1)//a*a"),
        ("a >= 1; n <= k", "n//a <= k//a"),
        ("i < a; j < b; k < c", "(i*b + j)*c + k < a*b*c"),
        ("", "min(a, b)*max(a, b) == a*b"),
        ("", "(h//4 - (h + 4)//8)*(w//4 - (w + 4)//8) == (h//8)*(w//8)"),
        ("", "floor(float32(h)*(64/float32(min(h, w)))) >= 0"),
        ("", "(n**3 - n) % 3 == 0"),
        ("a == b or a == 1 or b == 1; a >= 2; b >= 2", "a == b"),
        ("n == 0 or a <= b; n >= c; c >= 1", "a < b + c"),
        ("", "h >= 1 or floor(h*(40.0/w)) <= 0"),
        ("k <= 2*a*b", "k == 0 or a*b >= 1"),
        ("a != b; a <= b", "a < b"),
        ("h*0.7 < w", "h*0.7 < w or a == 5"),
        ("a >= 5", "a*10**60*10**60*10**60*10**60*10**60*10**60 > b//7 - b"),
    ],
)
def test_proves(facts, claim):
    assert knowing(facts).prove(read(claim)) is True
    assert knowing(facts).prove(read(f"not ({claim})")) is False


def test_bounds_and_congruences_hold_at_every_point():
    for seed in range(400):
        world = World.from_seed(seed)
        formula = world.read(text := random_integer(world.rng, 3))
        if formula is not UNDEFINED:
            low, high = world.facts.bounds(formula)
            step, remainder = world.facts.congruence(formula)
            for _, value in world.expected(text, most=30):
                assert low <= value <= high, (seed, text)
                assert (value % step if step else value) == remainder, (seed, text)


@pytest.mark.parametrize(
    ("facts", "formula", "bounds", "congruence"),
    [
        ("h % 4 == 0; h != 0", "h", (4, inf), (4, 0)),
        ("h % 2 == 0; (h//2) % 2 == 0", "h", (0, inf), (4, 0)),
        ("a*b >= 1", "a", (1, inf), (1, 0)),
        ("min(a, b) >= 3", "b", (3, inf), (1, 0)),
        ("past + seq <= 64", "past + seq + 1", (1, 65), (1, 0)),
        ("n <= seq; seq <= 64", "n", (0, 64), (1, 0)),
        ("", "h % 8", (0, 7), (1, 0)),
        ("min(seq, 64) == seq or seq == 1", "seq", (0, 64), (1, 0)),
        ("n == 5", "2*n", (10, 10), (0, 10)),
    ],
)
def test_learns(facts, formula, bounds, congruence):
    assert knowing(facts).bounds(read(formula)) == bounds
    assert knowing(facts).congruence(read(formula)) == congruence


def test_equalities_replace_the_least_trusted_variable():
    lost, count, early, late = Var("u", "unknown"), Var("d", "data"), Var("x"), Var("y")
    facts = Facts()
    facts.add(eq(late, lost + 1))
    facts.add(eq(count, late // 2))
    facts.add(eq(early, late))
    assert [facts.simplify(var) for var in (lost, count, late)] == [early - 1, early // 2, early]


def test_a_dim_is_never_spelled_in_data():
    dim, count = Var("n"), Var("count", "data")
    assert Facts().given(eq(dim, 2 * count)).simplify(dim) is dim


def test_copies_are_independent_and_verdicts_follow_new_facts():
    facts, claim = knowing(), read("a <= 64")
    assert facts.prove(claim) is None
    assert facts.given(read("a + b <= 9")).prove(claim) is True
    assert facts.prove(claim) is None
    version = facts.version
    facts.add(read("a > 99"))
    assert facts.prove(claim) is False and facts.version != version


def test_a_chain_among_hundreds_of_facts():
    facts, sizes = Facts(), [Var(f"n{i}", "data") for i in range(400)]
    for size in sizes:
        facts.declare(size)
    for larger, smaller in pairwise(sizes):
        facts.add(smaller <= larger)
    assert facts.prove(sizes[310] <= sizes[300]) is True
    assert facts.prove(sizes[310] < sizes[300]) is None


def test_an_empty_declaration_is_refused():
    with pytest.raises(ShapeError, match="no integer"):
        Facts().declare(Var("x"), 1, 7, divisor=8)


def test_rationed_facts_and_their_copies_give_up_together():
    facts = knowing("i < a; j < b; k < c")
    easy, hard = read("a + b >= 2"), read("(i*b + j)*c + k < a*b*c")
    rationed = facts.rationed(5)
    assert rationed.copy().prove(hard) is None and rationed.is_exhausted
    assert rationed.prove(easy) is True
    assert facts.prove(hard) is True
