"""`check_shapes`, for NumPy's code and torch's. Each counterexample is run for real."""

# ruff: noqa: F722, F821  (jaxtyping writes shapes where Python expects forward references)

import math
import re

import numpy as np
import pytest
import torch

import symshape as ss

PAIR = {"q": "b, s, d", "k": "b, t, d"}
LIBRARIES = {"numpy": np.ones, "torch": torch.ones}


def scores(q, k):
    return q @ k.mT


def added(q, k):
    mixed = q + k
    return mixed @ k.mT


def swapped(q, k):
    return k @ q.mT


def first(q, k):
    return q[:, :1] * q[:, 0:1] @ k.mT + q[0].sum()


def long_ones_differ(q, k):
    if q.shape[1] > 100:
        return (q @ k.mT)[:, :100]
    return q @ k.mT


def either_way(q, k):
    if q.shape[1] > k.shape[1]:
        return (k @ q.mT).mT
    return q @ k.mT


def asserting(q, k):
    assert q.shape[2] % 2 == 0
    return q @ k.mT


def looping(q, k):
    for _ in range(q.shape[0]):
        q = q + 1
    return q @ k.mT


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("function", [scores, either_way])
def test_proofs(function, library):
    assert ss.check_shapes(function, PAIR, returns="b, s, t", library=library) is None


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("function", "offset"),
    [(added, 1), (swapped, 1), (first, 1), (long_ones_differ, 2), (asserting, 1)],
)
def test_a_failure_has_its_line_and_sizes_that_show_it(function, offset, library):
    with pytest.raises(ss.ShapeError) as caught:
        ss.check_shapes(function, PAIR, returns="b, s, t", library=library)
    message = str(caught.value)
    assert f"test_claims.py:{function.__code__.co_firstlineno + offset}" in message
    b, s, d, t = (int(re.search(rf"\b{name}=(\d+)", message)[1]) for name in "bsdt")
    ones = LIBRARIES[library]
    with pytest.raises((AssertionError, IndexError, RuntimeError, ValueError)):
        assert function(ones((b, s, d)), ones((b, t, d))).shape == (b, s, t)


@pytest.mark.parametrize("library", LIBRARIES)
def test_what_is_assumed_is_stated(library):
    ss.check_shapes(asserting, PAIR, "b, s, t", assume="d % 2 == 0", library=library)
    ss.check_shapes(long_ones_differ, PAIR, "b, min(s, 100), t", library=library)
    ss.check_shapes(looping, PAIR, "b, s, t", assume=["b <= 3"], library=library)
    with pytest.raises(ss.UndecidedError, match="paths"):
        ss.check_shapes(looping, PAIR, "b, s, t", library=library)


def numpy_attention(q, k):
    (_, s, d), t = q.shape, k.shape[1]
    scores = q @ k.mT / math.sqrt(d) + np.tril(np.ones((s, t))) / np.sqrt(d) + np.arange(t)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ k + np.zeros(q.shape, q.dtype)


def torch_attention(q, k):
    (_, s, d), t = q.shape, k.shape[1]
    scores = q @ k.mT / math.sqrt(d) + torch.ones(s, t).tril() / d**0.5 + torch.arange(t)
    return (scores - scores.amax(-1, keepdim=True)).softmax(-1) @ k


@pytest.mark.parametrize("attention", [numpy_attention, torch_attention])
def test_attention_as_people_write_it(attention):
    before = np.ones, math.sqrt
    ss.check_shapes(attention, PAIR, "b, s, d", assume="t >= 1")
    with pytest.raises(ss.ShapeError, match="t=0"):
        ss.check_shapes(attention, PAIR, "b, s, d")
    assert (np.ones, math.sqrt) == before


def test_a_slip_in_the_result_s_names_is_no_wildcard():
    with pytest.raises(ss.ShapeError, match="no input has a dim named 'u'"):
        ss.check_shapes(scores, PAIR, "b, s, u")
    ss.check_shapes(scores, PAIR, "b, s, ?")


@pytest.mark.parametrize("library", LIBRARIES)
def test_lengths_squeezes_and_far_counterexamples(library):
    ss.check_shapes(lambda x: x.reshape(len(x), 2, 3), "n, 6", "n, 2, 3", library=library)
    assert "len" not in globals()
    with pytest.raises(ss.ShapeError, match="n=1"):
        ss.check_shapes(lambda x: x.squeeze(), "n, 1, 3", "n, 3", library=library)
    with pytest.raises(ss.ShapeError, match="n=100001"):
        ss.check_shapes(lambda x: x[:100_000], "n", "n", library=library)


def test_the_library_is_recognised():
    ss.check_shapes(lambda x: x.unsqueeze(0), "n, m", "1, n, m")
    ss.check_shapes(lambda x: np.transpose(x, (1, 0)), "n, m", "m, n")
    ss.check_shapes(lambda x: torch.cat([x, x]).transpose(0, 1), "n, m", "m, 2*n")
    ss.check_shapes(torch.nn.Linear(4, 3), "n, 4", "float32[n, 3]")
    with pytest.raises(ss.ShapeError, match=r"returns float32\[b, s, t\]"):
        ss.check_shapes(lambda q, k: q @ k.transpose(-2, -1), PAIR, "b, t, s")
    with pytest.raises(ss.ShapeError, match="d == 4"):
        ss.check_shapes(torch.nn.Linear(4, 3), "n, d", "n, 3")


def test_several_results_ranks_and_dtypes():
    def function(x):
        return x[x > 0], {"sum": x.sum(0), "mask": x > 0}

    ss.check_shapes(function, "n, 3", ("count", {"sum": "3", "mask": "bool[n, 3]"}))
    for wrong in (
        ("count", {"sum": "1, 3"}),
        ("count", {"mask": "int64[n, 3]"}),
        ("count", {"sum": "count"}),
        ("3*n", None),
        ("count",),
        "n",
    ):
        with pytest.raises(ss.ShapeError):
            ss.check_shapes(function, "n, 3", wrong)


@pytest.mark.parametrize("array", [np.ndarray, torch.Tensor])
def test_jaxtyping_annotations(array):
    jaxtyping = pytest.importorskip("jaxtyping")
    Float, Bool = jaxtyping.Float, jaxtyping.Bool

    def right(
        q: Float[array, "*b s d"], k: Float[array, "*b t d"], mask: Bool[array, "#s t"], scale=2.0
    ) -> Float[array, "*b s t"]:
        return scale * (q @ k.mT) * mask

    def only_for_matrices(q: Float[array, "*b s d"]) -> Float[array, "*b d s"]:
        return q.swapaxes(0, 1)

    def shorter(x: Float[array, "n+1 _"]) -> tuple[Float[array, "n _"], int]:
        return x[1:], 3

    def no_float(x: Float[array, "n"]) -> Float[array, "n"]:
        return x > 0

    ss.check_shapes(right)
    ss.check_shapes(shorter)
    for wrong in (only_for_matrices, no_float):
        with pytest.raises(ss.ShapeError):
            ss.check_shapes(wrong)
    with pytest.raises(TypeError, match="no jaxtyping annotations"):
        ss.check_shapes(scores)


def test_the_order_of_an_einsum_does_not_matter_to_a_claim():
    ss.check_shapes(lambda x: torch.einsum("ab,cb,cd->ad", x, x, x), "n, d", "n, d")
