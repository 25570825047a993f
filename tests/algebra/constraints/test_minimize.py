import random

import pytest

from symshape.algebra import Var, all_of, clashing, evaluate, implies, minimize, negate
from symshape.algebra.constraints.minimize import guarded, sharpened
from tests.algebra.helpers import knowing, read, read_all
from tests.oracles.claims import NAMES, UNDEFINED, World, random_condition


def clamped(size):
    return f"min({size}, 64) == {size} or {size} == 1 or min({size}, 64) == 1"


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("2*((h + 3)//4) == (h + 1)//2; 2*((h + 1)//2) == h", {"h % 4 == 0": {0, 1}}),
        ("samples >= 10; samples//5 >= 4; (samples - 80)//320 >= 1", {"samples >= 400": {2}}),
        (clamped("seq"), {"seq <= 64": {0}}),
        (clamped("past + seq") + "; seq <= 64", {"past + seq <= 64": {0}}),
        ("batch*total - total + past + seq - 1 < batch*total", {"total >= past + seq": {0}}),
        ("a*b >= 1", {"a >= 1": {0}, "b >= 1": {0}}),
        ("a*b == a*c; a >= 1", {"b == c": {0}, "a >= 1": {1}}),
        ("a*b == a*c", {"a*b == a*c": {0}}),
        ("(past + seq)*a == (past + seq)*b; seq != 0", {"a == b": {0}, "seq >= 1": {1}}),
        ("2*((h + 31)//32) == (h + 15)//16", {"(h + 15) % 32 <= 15": {0}}),
        ("2*((h + 1)//2) == h or h == 1", {"h == 1 or h % 2 == 0": {0}}),
        ("min(a, b + c) >= 2", {"a >= 2": {0}, "b + c >= 2": {0}}),
        ("a < b; b < c; a < c; a < b", {"b > a": {0, 3}, "c > b": {1}}),
        ("a <= b; a - b <= 0; 2*a <= 2*b + 1", {"b >= a": {0, 1, 2}}),
        ("n >= 1; a//n >= 1", {"n >= 1": {0}, "a//n >= 1": {1}}),
        ("a >= 1; floor((b + 1)/a) <= 3", {"a >= 1": {0}, "floor((b + 1)/a) <= 3": {1}}),
        ("h >= 5; h <= 3", {"False": {0, 1}}),
        ("h >= 0; True", {}),
        ("(h + 3)//4 <= 1 or (h + 3)//4 == 8*((h + 31)//32)", {"h <= 4 or (h + 3) % 32 <= 3": {0}}),
        ("seq == 128 or seq == 1 or 128 == 1", {"seq in (1, 128)": {0}}),
        ("seq in (1, 2, 128, 256); seq <= 200", {"seq in (1, 2, 128)": {0, 1}}),
        ("h < 10 or h % 8 == 0", {"h <= 9 or h % 8 == 0": {0}}),
        ("h >= 1 or floor(h*(40.0/w)) <= 0", {}),
    ],
)
def test_wording_and_sources(conditions, expected):
    assert {str(c): sources for c, sources in minimize(knowing(), read_all(conditions))} == expected


def test_a_window_partition_is_solved_for_both_dims():
    found = minimize(knowing("b >= 1; h >= 1; w >= 1"), [read("b*h*w == 49*b*(h//7)*(w//7)")])
    assert {str(condition) for condition, _ in found} == {"h % 7 == 0", "w % 7 == 0"}


def test_the_result_is_equivalent():
    for seed in range(250):
        world = World.from_seed(seed, most_facts=1)
        names = NAMES[: 1 + seed % 3]
        texts = [random_condition(world.rng, 2, names) for _ in range(1 + seed % 4)]
        conditions = [world.read(text) for text in texts]
        if UNDEFINED not in conditions:
            minimized = all_of(condition for condition, _ in minimize(world.facts, conditions))
            for point, expected in world.expected(" and ".join(texts), most=60):
                assert world.ours(minimized, point) == expected, (seed, texts, point)


def test_clashing_names_only_what_is_needed():
    conditions = read_all("a < b; h > 3; b < c; w > a; c > 2")
    assert clashing(knowing(), conditions, read("c < a")) == [0, 2]
    assert clashing(knowing(), conditions, read("h == 1")) == [1]
    assert clashing(knowing(), conditions, read("a < 0")) == []


def test_what_stands_under_a_flag_is_minimized_together():
    facts, flag = knowing(), Var("cached", "value", boolean=True)
    facts.declare(flag, 0, 1)
    on, off = flag >= 1, negate(flag >= 1)
    needs = [(on, "a <= 9"), (on, "a//2 <= 3"), (on, "b >= 1"), (off, "b != 0"), (off, "c >= 2")]
    found = minimize(facts, [implies(premise, read(text)) for premise, text in needs])
    assert {tuple(map(str, guarded(condition))): sources for condition, sources in found} == {
        ("cached", "a <= 7"): {1},
        ("True", "b >= 1"): {2, 3},
        ("not cached", "c >= 2"): {4},
    }
    assert [str(minimize(facts, [alone])[0][0]) for alone in (on, off)] == ["cached", "not cached"]


def test_a_branch_s_condition_is_read_back_as_the_premise():
    branch, need = read("a > 3 and b == 1"), read("c <= 4 or c == 8")
    assert guarded(implies(branch, need), [branch]) == (branch, need)
    assert guarded(implies(negate(branch), need), [branch]) == (negate(branch), need)
    assert guarded(need, [branch]) == (True, need)


def test_sharpened_facts_know_the_solved_constraints():
    facts = knowing("h >= 1; w >= 1; h*w == 256*(h//16)*(w//16)")
    assert sharpened(facts).congruence(read("h")) == (16, 0)
    assert sharpened(facts).bounds(read("w"))[0] == 16


def test_conditions_in_one_variable_keep_their_solutions():
    forms = ["h <= {}", "h >= {}", "h == {}", "h % 4 == {} % 4", "(h + {}) % 8 <= 2", "h != {}"]
    rng, h = random.Random(0), read("h")
    for _ in range(300):
        a, b, c = (rng.choice(forms).format(rng.randrange(20)) for _ in range(3))
        text = rng.choice([f"{a} or {b} or {c}", f"({a} or {b}) and {c}", f"{a} or {b} and {c}"])
        minimized = all_of(condition for condition, _ in minimize(knowing(), [read(text)]))
        for size in range(50):
            assert evaluate(minimized, {h: size}) == eval(text, {"h": size}), (text, minimized)
