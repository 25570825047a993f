"""Work grows with the size of a model, and no faster. It is counted in calls, and never timed."""

import functools
import itertools
import random
import sys

import pytest

import symshape as ss
from benchmarks.growth import FAMILIES, chain, run_command
from symshape.algebra import Var, broadcast, eq, evaluate
from symshape.algebra.expressions.abbreviations import Abbreviations
from symshape.algebra.expressions.functions import total
from symshape.algebra.expressions.intervals import spanning
from symshape.algebra.solver import Solver
from symshape.analysis.proofs.claims import check_runs
from symshape.codegen.lowering import Schedule
from symshape.codegen.python import function


def calls(command, model):
    counter = itertools.count()
    sys.setprofile(lambda *_: next(counter))
    try:
        run_command(command, model)
    finally:
        sys.setprofile(None)
    return next(counter)


@pytest.mark.parametrize(
    ("family", "command", "size"),
    [
        ("ifs-on-flags", "-o", 15),
        ("ifs-on-flags", "--budget", 8),
        ("ifs-on-a-dim", "why", 15),
        ("ifs-side-by-side", "solve", 8),
        ("ifs-side-by-side", "emit --memory", 8),
        ("nested-constraints", "infer", 6),
        ("joined", "solve", 30),
        ("joined", "--budget", 30),
        ("tied", "--budget", 10),
        ("tied", "emit --memory", 10),
        ("tied", "check", 10),
        ("tied", "regions", 10),
        ("broadcasts", "check", 10),
        ("ifs-side-by-side", "check", 8),
        ("ifs-on-flags", "regions", 8),
        ("ifs-of-two-ranks", "check", 3),
        ("ifs-of-two-ranks", "sizes", 3),
    ],
)
def test_four_times_the_size_takes_at_most_six_times_the_calls(family, command, size):
    make, _ = FAMILIES[family]
    run_command(command, make(2))  # This does the imports.
    assert calls(command, make(4 * size)) <= 6 * calls(command, make(size))


def test_memory_layouts_are_emitted_for_many_dims():
    plan = ss.plan_memory(ss.from_onnx(FAMILIES["joined"][0](600)))
    assert "d599" in plan.to_python()


def test_sizes_and_check_answer_for_many_ifs_of_two_ranks():
    engine = ss.from_onnx(FAMILIES["ifs-of-two-ranks"][0](30))
    assert engine.legal_sizes("b", 1, 3) == [1, 2, 3]
    assert check_runs(engine).status == "proved"


def test_a_long_chain_of_sizes_that_the_data_decide_gets_a_page_and_a_budget():
    model = chain(150, "z$ = NonZero(@)\n f$ = Cast<to=1>(z$)\n $ = Transpose(f$)")
    assert run_command("view", model) == 0
    assert run_command("--budget", model) == 1  # The bound doubles at each step.


def test_long_sums_and_long_chains_of_definitions_are_compiled():
    dims = [Var(f"d{i}") for i in range(4000)]
    routine, running = Schedule(dims), 0
    for dim in dims:
        running = routine.define(running + dim)
    run = function(routine, (), (running, total(dims)))
    assert run(*range(4000)) == (sum(range(4000)),) * 2


@pytest.mark.parametrize("seed", range(12))
def test_the_least_point_of_many_variables_is_the_first_that_enumeration_finds(seed):
    rng = random.Random(seed)
    flags = [Var(f"c{i}") for i in range(10)]
    weighted = total(rng.randint(1, 9) * flag for flag in flags)
    conditions = [eq(weighted, rng.randint(0, 30)), rng.choice(flags) >= rng.choice(flags)]
    points = (dict(zip(flags, p, strict=True)) for p in itertools.product((0, 1), repeat=10))
    first = next((p for p in points if all(evaluate(c, dict(p)) for c in conditions)), None)
    assert Solver(conditions, dict.fromkeys(flags, spanning(0, 1))).minimize() == first


def test_a_long_broadcast_holds_each_size_once():
    dims = [Var(f"d{i}") for i in range(100)]
    size = functools.reduce(broadcast, dims)
    assert all(broadcast(size, dim) is size for dim in dims)
    for dim, number in itertools.product(dims, (0, 7)):
        assert evaluate(size, dict.fromkeys(dims, 1) | {dim: number}) == number


def test_each_sum_of_a_chain_is_abbreviated_as_a_change_to_the_one_before():
    dims = [Var(f"d{i}") for i in range(200)]
    sums = [*itertools.accumulate(dims)]
    short = Abbreviations(reversed(sums))
    assert sum(map(len, short.lines())) < 40 * len(sums)
    values = {dim.name: i * i for i, dim in enumerate(dims)}
    expected = [*itertools.accumulate(values.values())]
    exec("\n".join(short.lines()), values)
    assert [eval(str(short.short(formula)), values) for formula in sums] == expected
