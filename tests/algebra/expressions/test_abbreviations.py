import pytest

from symshape.algebra import Var, all_of, broadcast, evaluate, maximum, parse, variables_of
from symshape.algebra.expressions.abbreviations import Abbreviations
from tests.algebra.helpers import read

SCALE = "min(float32(800.0/float32(min(h, w))), float32(1333.0/float32(max(h, w))))"
DIMS = [Var(f"length_{i}") for i in range(200)]


def nested(depth):
    value = DIMS[0]
    for dim in DIMS[1:depth]:
        value = maximum(3 * value - dim, 1) // 2
    return value


def test_a_long_part_that_recurs_is_named_once():
    height, width = read(f"floor(h*{SCALE})"), read(f"floor(w*{SCALE})")
    names = Abbreviations([height, width, read("h + 1"), 3])
    assert names.lines() == [f"scale = {SCALE}"]
    assert [str(names.short(x)) for x in (height, read("h + 1"), 3)] == [
        "floor(h*scale)",
        "h + 1",
        "3",
    ]


def test_a_name_that_is_taken_is_passed_over():
    names = Abbreviations([read(SCALE)] * 2, taken=["scale"])
    assert str(names.short(read(SCALE))) == "scale2"


@pytest.mark.parametrize(
    "formula", [sum(DIMS), broadcast(*DIMS), all_of(dim >= 2 for dim in DIMS), nested(25)], ids=type
)
def test_lines_are_short_and_mean_the_same(formula):
    names = Abbreviations([formula])
    assert len(str(names.short(formula))) <= 80
    assert max(map(len, names.lines())) <= 160
    point = {var: 2 + var.serial % 7 for var in variables_of(formula)}
    known = {var.name: value for var, value in point.items()}
    for line in names.lines():
        name, definition = line.split(" = ")
        known[name] = parse(definition, known.__getitem__)
    assert parse(str(names.short(formula)), known.__getitem__) == evaluate(formula, point)
