"""A request is checked in full, whatever it leaves open, by the program and by emitted source."""

import math

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.oracles.standalone import Standalone, load_python

# y = Reshape(x, [2*k, 6]). At k = 0 the 0 copies b, so every b is legal there.
ZERO_COPIES = """(float[b,6] x, float[k] p) => (float[] y) <int64[1] six={6}, int64[1] two={2}> {
    s = Shape(p)  d = Mul(s, two)  t = Concat<axis=0>(d, six)  y = Reshape(x, t) }"""


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.parametrize(
    ("formulas", "legal", "illegal"),
    [
        (["past + seq", "past + seq"], (7, 7), (7, 9)),
        (["h*w", "2*h*w + 1"], (6, 13), (6, 15)),
        (["4*(n//4)"], (8,), (7,)),
        (["a + b", "a - b"], (7, 3), (7, 4)),
        (["a + b", "a"], (7, 7), (7, 8)),
        (["h*w", "h"], (12, 4), (12, 5)),
        (["2*a + 4*b"], (6,), (5,)),
    ],
)
def test_inputs_that_are_formulas(engine, tmp_path, formulas, legal, illegal):
    names = [engine.tensor(f"x{i}", [formula]).name for i, formula in enumerate(formulas)]
    good, bad = ({n: (s,) for n, s in zip(names, sizes, strict=True)} for sizes in (legal, illegal))
    program = engine.compile()
    assert dict(program(good)) == good
    for refuse in (program, engine.update):
        with pytest.raises(ss.ShapeError):
            refuse(bad)
    accepted, refused = Standalone(program, tmp_path).answers("i", [good, bad])
    assert accepted == ("OK", "", good) and refused[0] in ("ILLEGAL", "UNDECIDED")


def test_a_size_that_only_a_search_can_judge(engine):
    engine.tensor("x", "3*a + 5*b")
    program = engine.compile()
    for size in range(12):
        if size in (1, 2, 4, 7):
            with pytest.raises(ss.ShapeError, match="no legal value for a and b"):
                program({"x": (size,)})
        else:
            assert program({"x": (size,)})["x"] == (size,)


def test_what_follows_from_a_given_formula_is_known(engine):
    x, image = engine.tensor("x", "past + seq"), engine.tensor("image", "h*w, 3")
    pairs, flat = np.concatenate([x, x])[1:], image.reshape(-1)
    request = {"x": (5,), "image": (12, 3)}
    shapes = engine.compile()(request)
    assert (shapes[pairs], shapes[flat], shapes.dims) == ((9,), (36,), {})
    engine.update(request)
    assert (pairs.shape.value, flat.shape.value) == ((9,), (36,))


def test_a_given_shape_is_known_however_facts_spell_it(engine):
    n = engine.dim("n", 1, divisor=2)
    engine.tensor("y", (2 * (n // 2) + 4,))
    shapes = engine.compile()({"y": (8,)})
    assert (shapes["y"], shapes.dims) == ((8,), {"n": 4})


def test_a_fact_about_a_dim_that_is_not_given_is_checked(engine):
    x = engine.tensor("x", "n")
    engine.assume(engine.dim("i") < x.shape[0] // 4)
    y, program = x[:4], engine.compile()
    module = load_python(program.to_python())
    assert program({"x": (4,)})[y] == module.from_inputs({"x": (4,)})[y.name] == (4,)
    with pytest.raises(ss.ShapeError, match="n = 3 leaves no legal value for i"):
        program({"x": (3,)})
    with pytest.raises(module.Refusal, match="ILLEGAL"):
        module.from_inputs({"x": (3,)})


def test_a_fact_about_a_data_dependent_size_is_checked(engine):
    x = engine.tensor("x", "n")
    engine.assume(x[engine.tensor("mask", "n", "bool")].shape[0] >= 5)
    y, program = x[:4], engine.compile()
    assert program(n=5)[y] == (4,)
    with pytest.raises(ss.ShapeError):
        program(n=3)


def test_a_partial_request_does_not_rest_on_an_open_case():
    engine = ss.from_onnx(model(ZERO_COPIES))
    program = engine.compile()
    assert program(b=4, k=0)["p"] == (0,) and program(b=4, k=2)["p"] == (2,)
    shapes = program(b=4)
    assert (shapes["p"], shapes["y"], shapes.dims) == ((None,), (4, 6), {"b": 4})
    assert program(b=3)["p"] == (0,)  # Only the extreme is legal.
    engine.update(b=4)
    assert not engine.dims["k"].has_data and engine.outputs[0].shape.value == (4, 6)
    with pytest.raises(ss.ShapeError, match="too few"):
        program.to_python(dims=["b"])


def test_no_rule_gives_a_negative_size(engine):
    engine.rule("crop")(lambda op, x: ss.TensorType([x.shape[0] - 5], x.dtype))
    engine.apply("crop", engine.tensor("x", "n"))
    with pytest.raises(ss.ShapeError):
        engine.compile()(n=2)


@pytest.mark.parametrize("size", [10**400, 10**5000], ids=["long", "unprintable"])
def test_a_size_beyond_every_double_is_refused(engine, size):
    engine.tensor("x", [math.floor(engine.dim("n") * 0.7)])
    program = engine.compile()
    with pytest.raises(ss.ShapeError):
        program(n=size)
    module = load_python(program.to_python())
    with pytest.raises(module.Refusal, match="OVERFLOW"):
        module.from_dims(n=size)


def test_a_broken_guard_is_blamed_and_not_what_was_learned_under_it(tmp_path):
    builder = ss.GraphBuilder()
    builder.input("x", "n")
    builder.guard("n <= 16", "net.py:7")
    engine = builder.engine
    engine.tensors["x"].reshape(-1, 2)
    assert [(str(guard), guard.source) for guard in engine.guards] == [("n <= 16", "net.py:7")]
    program = engine.compile()
    with pytest.raises(ss.ShapeError, match=r"net\.py:7: the trace does not cover this size"):
        program(n=21)
    with pytest.raises(ss.ShapeError, match="n % 2 == 0"):
        program(n=7)
    answers = Standalone(program, tmp_path).answers("d", [{"n": 21}, {"n": 7}, {"n": 8}])
    assert [status for status, _, _ in answers] == ["OUTSIDE_ASSUMPTIONS", "ILLEGAL", "OK"]
    assert "net.py:7" in answers[0][1]


def test_a_program_does_not_tidy_its_constraints(monkeypatch):
    monkeypatch.setattr("symshape.engine.update.checks.minimize", None)
    monkeypatch.setattr("symshape.engine.update.checks.canonicalize", None)
    engine = ss.from_onnx(model(ZERO_COPIES))
    engine.update(b=4, k=2)
    assert engine.compile()(b=5, k=0)["y"] == (5, 6)


def test_an_input_that_the_taken_branch_leaves_out_keeps_its_own_size():
    text = """(bool cached, float[n] x, float[n] past) => (float[] y) {
        y = If(cached) <then_branch = t () => (float[] a) { a = Add(x, past) },
                        else_branch = e () => (float[] b) { b = Relu(x) }> }"""
    program = ss.from_onnx(model(text)).compile()
    request = {"x": (5,), "past": (0,)}
    assert program(request | {"cached": np.array(False)})["y"] == (5,)
    with pytest.raises(ss.ShapeError):
        program(request | {"cached": np.array(True)})


def test_what_all_branches_need_is_checked_without_the_flag():
    text = """(bool wide, float[n] x) => (float[] y) <int64 five = {5}, int64 two = {2}> {
        y = If(wide) <then_branch = t () => (float[] a) { a = Gather(x, five) },
                      else_branch = e () => (float[] b) { b = Gather(x, two) }> }"""
    engine = ss.from_onnx(model(text))
    assert "if wide: n >= 6" in map(str, engine.constraints)
    assert engine.legal_sizes("n", 0, 6) == [3, 4, 5, 6]
    assert engine.legal_sizes("wide", 0, 1, n=4) == [0]
    with pytest.raises(ss.ShapeError):
        engine.compile()(n=2)


def test_the_known_half_of_a_fact_is_checked(engine):
    engine.tensor("x", "n, m")
    engine.assume("n >= 3 and m >= 2")
    with pytest.raises(ss.ShapeError, match="n = 2 breaks  n >= 3"):
        engine.compile()(n=2)


def test_a_product_is_checked_once_a_fact_gives_its_factors(engine):
    engine.tensor("x", "a, a*b")
    engine.assume("a == b + 1")
    program = engine.compile()
    assert program({"x": (3, 6)}).dims == {"a": 3, "b": 2}
    with pytest.raises(ss.ShapeError):
        program({"x": (3, 9)})


def test_what_a_scalar_input_implies_is_checked_without_it():
    text = """(float[n] x, int64[1] k) => (float[] y) <int64[1] five = {5}, int64[1] zero = {0}> {
        some = ConstantOfShape(k)  more = Add(k, five)  top, where = TopK(x, more)
        y = Slice(x, zero, five) }"""
    program = ss.from_onnx(model(text)).compile()
    assert program(n=5)["y"] == (5,)
    with pytest.raises(ss.ShapeError, match="no legal value for k"):
        program(n=3)
