"""`symshape simplify --check` passes a right result and fails a wrong one."""

import re

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.rewriting.checking import outputs
from symshape.rewriting.simplifying import Simplified
from tests.rewriting.models import model

# The variance as a difference of two large sums, which onnxruntime adds up in an order of its own.
VARIANCE = """g (float[1,2048,4] x) => (float[1,4] y)
    <int64[1] axis = {1}, float shift = {100}, float count = {2048}> {
        z = Add(x, shift)  square = Mul(z, z)
        s1 = ReduceSum<keepdims=0>(z, axis)  s2 = ReduceSum<keepdims=0>(square, axis)
        mean = Div(s1, count)  m2 = Div(s2, count)  mm = Mul(mean, mean)  y = Sub(m2, mm) }"""


@pytest.fixture
def check(run, tmp_path, monkeypatch):
    """Checks a model. `result` stands in for what simplifying it gives."""

    def command(proto, *flags, result=None):
        if result is not None:
            monkeypatch.setattr(Simplified, "proto", lambda self: result)
        onnx.save(proto, tmp_path / "in.onnx")
        status, *said = run("simplify", tmp_path / "in.onnx", "--check", *flags)
        return status, "".join(said)

    return command


def test_the_runtimes_own_rounding_is_no_difference(check):
    status, said = check(model(VARIANCE), "--free-batch", "n")
    assert status == 0 and "The outputs agree in 3 runs." in said


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (VARIANCE, "{2048}", "{2048.05}"),
        ("g (float[1,64] x) => (float[1,64] y) <float k = {1}> { y = Mul(x, k) }", "{1}", "{1.01}"),
    ],
    ids=["noisy", "plain"],
)
def test_a_small_error_is_no_rounding(check, text, right, wrong):
    result = ss.simplify_onnx(model(text.replace(right, wrong)), free_batch="n")
    status, said = check(model(text), "--free-batch", "n", result=result)
    assert status == 1 and "'y' differs" in said


def test_a_difference_that_only_the_optimiser_makes_is_found(check):
    """The optimiser believes the false annotation, and folds the Shape."""
    text = "g (float[n] x) => (int64[1] y) {} {{ r = Relu(x)  y = Shape(r) }}"
    status, said = check(model(text.format("")), result=model(text.format("<float[1] r>")))
    assert status == 1 and "with the optimiser on, 'y' has other elements" in said


def test_outputs_that_are_all_nan_need_real_inputs(check):
    proto = model("""g (float[n] x) => (float[n] y) <float far = {50}>
        { d = Sub(x, far)  y = Sqrt(d) }""")
    status, said = check(proto)
    assert status == 1 and "only NaN" in said and "--feed" in said
    status, said = check(proto, "--feed", "x=[54, 59]")
    assert status == 0 and "n=2: same" in said and "agree in 1 run." in said


def test_it_runs_where_the_recorded_facts_hold(check):
    proto = model("""g (float[1,4] x, int64 sr) => (float[1,4] y) <int64 rate = {16000}> {
        wide = Equal(sr, rate)
        y = If(wide) <then_branch = a () => (float[1,4] p) { p = Relu(x) },
                      else_branch = b () => (float[1,4] q) { q = Neg(x) }> }""")
    status, said = check(ss.simplify_onnx(proto, assume="sr == 16000"), "--free-batch", "n")
    assert status == 0 and set(re.findall(r"sr=(\d+).*: same", said)) == {"16000"}


def test_random_numbers_in_a_freed_batch_are_compared_for_one_item(check):
    text = "g (float[1,8] x) => (float[1,8] y) { r = RandomNormal<shape=[1,8]>()  y = Add(x, r) }"
    status, said = check(model(text), "--free-batch", "n")
    assert status == 0 and "n=1: same\n" in said and "n=2: same, in shape only" in said


def test_an_index_may_change_only_where_the_originals_own_does():
    wanted, got = np.array([1, 2]), np.array([1, 3])
    assert not outputs.other_elements(wanted, got, [np.array([0.0, 1.0])])
    assert outputs.other_elements(wanted, got, [np.array([1.0, 0.0])])


def test_an_error_in_small_numbers_is_found():
    wanted = np.array([1e-6, -3e-6, 0], "f4")
    assert outputs.other_elements(wanted, 2 * wanted)
    assert not outputs.other_elements(wanted, wanted + np.float32(1e-11))


FOUND = "<float far = {50}> { big = Greater(x, far)  y = Compress(x, big)"


def test_outputs_that_are_always_empty_need_real_inputs(check):
    status, said = check(model(f"g (float[3] x) => (float[?] y) {FOUND} }}"))
    assert status == 1 and "nothing was compared" in said


def test_what_no_run_showed_is_named(check):
    status, said = check(
        model(f"""g (float[1] x) => (float[?] y, float[1] z) {FOUND}
        z = If(big) <then_branch = a () => (float[1] p) {{ p = Relu(x) }},
                     else_branch = b () => (float[1] q) {{ q = Neg(x) }}> }}""")
    )
    gaps = re.findall("Not compared: (.*), which", said)
    assert (status, gaps) == (0, ["the elements of 'y'", "the subgraph 'z/then_branch'"])
