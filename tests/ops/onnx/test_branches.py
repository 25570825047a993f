"""What branches need, ranks that differ between them, and the tensors inside."""

import itertools

import numpy as np
import pytest

import symshape
from tests.frontends.onnx.models import check, formulas, function, model, session
from tests.ops.onnx.test_control import branch

FLAGGED = "float[n] x, float[m] z, bool flag"
SQUEEZED = "rows = Shape<end=1>(x) c = Equal(rows, ones) " + branch(
    "c", "out = Squeeze(x, zeros)", "out = Identity(x)", "r"
)


def constraints(engine):
    return {str(constraint) for constraint in engine.constraints}


def runs(runtime, feeds):
    try:
        return runtime.run(None, feeds)[0].shape
    except Exception:  # onnxruntime's errors share no narrower class.
        return None


def answer(program, request):
    try:
        return program(request)["y"]
    except symshape.ShapeError:
        return None


NEEDS = {
    "one needs more": ("out = Gather(x, three)", "out = Gather(x, one)"),
    "each its own": ("out = Gather(x, two)", "out = Gather(z, two)"),
    "other sizes": ("out = Reshape(x, twos)", "out = Reshape(x, fours)"),
    "one cannot run": ("t = Reshape(x, twos) out = Gather(t, three)", "out = Relu(z)"),
}


@pytest.mark.parametrize("name", NEEDS)
def test_a_request_is_refused_just_if_no_branch_that_it_may_take_can_run(name):
    source = model(FLAGGED, branch("flag", *NEEDS[name]))
    program, runtime = symshape.from_onnx(source).compile(), session(source)
    for n, m in itertools.product(range(6), repeat=2):
        arrays = {"x": np.ones(n, "float32"), "z": np.ones(m, "float32")}
        requests = [arrays | {"flag": np.array(flag)} for flag in (True, False)]
        real = [runs(runtime, request) for request in requests]
        assert [answer(program, request) for request in requests] == real
        assert (answer(program, arrays) is None) == (real == [None, None])


def test_constraints_are_listed_with_their_condition():
    engine = symshape.from_onnx(model(FLAGGED, branch("flag", *NEEDS["one needs more"])))
    assert constraints(engine) == {"n >= 2", "if flag: n >= 4"}


def test_a_branch_that_cannot_run_is_ruled_out():
    engine = symshape.from_onnx(model(FLAGGED, branch("flag", *NEEDS["one cannot run"])))
    assert len(engine.constraints) == 1 and engine.prove("not flag") and formulas(engine) == ["m"]


def test_if_no_branch_can_run_the_error_says_why_of_each():
    bad = "t = Reshape(x, twos) out = Gather(t, three)"
    with pytest.raises(symshape.ShapeError, match=r"(?s)neither.*if flag: .*if not flag: "):
        symshape.from_onnx(model(FLAGGED, branch("flag", bad, bad)))


def test_an_input_that_the_taken_branch_never_reads_may_have_any_size():
    nodes = branch("flag", "out = Concat<axis=1>(x, cache)", "out = Relu(x)")
    source = model("float[n,2] x, float[n,3] cache, bool flag", nodes)
    program = symshape.from_onnx(source).compile()
    first = {"x": np.ones((4, 2), "float32"), "cache": np.ones((0, 3), "float32")}
    shapes = program(first | {"flag": np.array(False)})
    assert shapes["y"] == runs(session(source), first | {"flag": np.array(False)}) == (4, 2)
    assert shapes["cache"] == (0, 3)
    assert answer(program, first | {"flag": np.array(True)}) is None
    assert answer(program, {"x": (4, 2), "cache": (0, 5), "flag": np.array(False)}) is None


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("t = Relu(r) y = Reshape(t, last)", ["3*n"]),
        ("y = Add(r, x)", ["n", "3"]),
        ("s = Shape(r) k = Gather(s, last) y = Expand(half, k)", ["3"]),
        (
            "s = Shape(r) k = Size(s) d = Equal(k, one) "
            + branch("d", "out = Unsqueeze(r, zeros)", "out = Identity(r)"),
            ["n", "3"],
        ),
    ],
)
def test_each_rank_is_followed_until_they_agree(after, expected):
    engine = check(model("float[n,3] x", SQUEEZED + after), sizes=(1, 2, 3))
    assert formulas(engine) == expected and formulas(engine, "r") is None


def test_a_rank_that_cannot_go_on_is_ruled_out():
    engine = check(model("float[n,3] x", SQUEEZED + "y = Gather<axis=1>(r, one)"))
    assert constraints(engine) == {"n != 1"}
    assert formulas(engine, "r") == ["n", "3"] and formulas(engine) == ["n"]


def test_a_rank_that_a_fact_settles_is_open_again_when_that_is_undone():
    engine = symshape.from_onnx(model("float[n,3] x", SQUEEZED + "y = Relu(r)"))
    with engine.scope():
        engine.assume("n >= 2")
        assert formulas(engine) == ["n", "3"]
    assert formulas(engine) is None and engine.compile()(n=1)["y"] == (3,)


def test_inner_tensors_are_listed_by_path_with_their_condition():
    twice = function("Twice (a) => (b)", "b = Concat<axis=0>(a, a)")
    nodes = branch("flag", "out = local.Twice(x)", "out = Relu(z)")
    engine = symshape.from_onnx(model(FLAGGED, nodes, functions=twice))
    listed = {n: (str(t.dims[0]), str(t.condition)) for n, t in engine.inner_tensors.items()}
    assert listed == {
        "y/then_branch/y_a": ("2*n", "flag"),
        "y/then_branch/y_a/a": ("n", "flag"),
        "y/then_branch/y_a/b": ("2*n", "flag"),
        "y/else_branch/y_b": ("m", "not flag"),
    }
    assert set(engine.tensors) == {"x", "z", "flag", "y"}


def test_a_node_that_fails_under_its_own_assumption_is_inferred_without_it():
    nodes = """n = Shape(x) h = Div(n, twos) e = Mul(h, twos) k = Add(e, fours)
        t = Expand(half, k) y = Reshape(t, n)"""
    assert check(model("float[a] x", nodes)).compile()(a=0)["y"] == (4,)
