"""Code that could tell symbols from real arrays and sizes takes the way that it really takes."""

# ruff: noqa: F722, F821, E721  (jaxtyping's shapes, and the very comparisons under test)

import cProfile
import importlib
import math
import sys

import numpy as np
import pytest
import torch
from jaxtyping import Bool, Float
from torch import nn

import symshape as ss
from tests.frontends.tracing.eager import agrees


def looked_up(x):
    try:
        return x[: {2: 1, 5: 3}[x.shape[0]]]
    except Exception:
        return x


def profiled(x):
    with torch.profiler.record_function("half"):
        return x[::2]


def with_classes(x):
    class Meta(type):
        pass

    made = Meta("Made", (), {})
    are_right = [isinstance(made, type), type(made) is Meta, type(int) is type, type[int]]
    return x[:1] if all(are_right) and not isinstance(x, type) else x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:1] if type(x.shape[0]) is int else x,
        lambda x: x[:1] if type(x.shape[0] / 2) == float else x,
        lambda x: x[:1] if type(x) is torch.Tensor else x,
        lambda x: x[:1] if isinstance(x.shape[0], torch.SymInt) else x,
        lambda x: x[:1] if (x + 1).requires_grad_().requires_grad else x,
        lambda x: x * (1 / x.shape[0]),
        lambda x: x * x.shape[0] ** -0.5,
        lambda x: x * (1 / math.sqrt(x.shape[0] - 1)),
        lambda x: x.new_zeros(pow(x.shape[0], 2, 3)),
        lambda x: torch.distributions.Normal(x, x.exp()).rsample((3,)),
        looked_up,
        profiled,
        with_classes,
    ],
)
def test_a_trace_agrees_with_eager(function):
    agrees(function, "n")
    assert not {"type", "isinstance"} & globals().keys()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :2].view(-1),
        lambda x: x[::2].view(-1),
        lambda x: x.T.view(-1, 1, x.shape[0]),
    ],
)
def test_a_view_is_allowed_where_the_strides_allow_it(function):
    trace = ss.trace(function, "n, d", example={"n": 1, "d": 2})
    for n, d in np.ndindex(4, 4):
        try:
            expected = tuple(function(torch.ones(n, d)).shape)
        except RuntimeError:
            with pytest.raises(ss.ShapeError):
                trace.engine.compile()(n=n, d=d)
        else:
            assert trace.engine.compile()(n=n, d=d)[trace.outputs.name] == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:]._base,
        lambda x: x.untyped_storage().nbytes(),
        lambda x: torch.tensor(2 * np.sqrt(x.shape[0])),
    ],
)
def test_what_is_not_followed_has_a_diagnostic_with_its_line(function):
    (diagnostic,) = ss.trace(function, "n, d").engine.diagnostics
    assert f"test_disguises.py:{function.__code__.co_firstlineno}" in str(diagnostic)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_package_that_a_function_imports_sees_real_types(is_loaded, tmp_path, monkeypatch):
    (tmp_path / "late_package.py").write_text("def is_int(n):\n    return type(n) is int\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "late_package", None)  # It is removed after the test.
    del sys.modules["late_package"]
    if is_loaded:
        importlib.import_module("late_package")

    def function(x):
        import late_package

        return x[:1] if late_package.is_int(x.shape[0]) else x

    assert str(ss.trace(function, "n").outputs.shape) == "[min(n, 1)]"
    assert "type" not in vars(sys.modules["late_package"])


def test_a_call_has_the_output_that_its_hook_gave():
    net = nn.Sequential(nn.Linear(4, 4))
    net[0].register_forward_hook(lambda module, args, output: output[:, :3])
    trace = ss.trace(net, "n, 4")
    assert trace.calls[0].outputs[0].shape.equals("n, 3")
    assert trace.verify(count=1)
    assert len(net[0]._forward_hooks) == 1


def test_the_code_changes_neither_the_seed_nor_the_default_dtype():
    state = torch.get_rng_state()
    ss.trace(lambda x: (torch.manual_seed(1), x)[1], "n")
    with pytest.raises(ss.ShapeError, match="default dtype"):
        ss.trace(lambda x: torch.set_default_dtype(torch.float64), "n")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_default_dtype() is torch.float32


def swallowing(x):
    try:
        return x.T if x.shape[0] == 7 else x
    except Exception:
        return x


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T if isinstance(x.shape[0], int) and x.shape[0] == 7 else x,
        lambda x: x.T if type(x.shape[0]) is int and x.shape[0] == 7 else x,
        lambda x: x.T if isinstance(x.shape, tuple) else x,
        lambda x: x.T if np.isscalar(x.shape[0]) else x,
        lambda x: x.T if x.shape[0] in {3} else x,
        lambda x: x * (1 / x.shape[0]),
        lambda x: x * math.sqrt(x.shape[0] - 2),
        swallowing,
    ],
)
def test_a_false_claim_does_not_pass(function, library):
    with pytest.raises((ss.ShapeError, ss.UndecidedError), match=r"test_disguises.py|real run"):
        ss.check_shapes(function, "n, d", "n, d", library=library)


@pytest.mark.parametrize("function", [lambda x: x[:, :2].view(-1), lambda x: (x.T + 1).view(-1)])
def test_a_view_that_the_strides_forbid_does_not_pass(function):
    with pytest.raises(ss.ShapeError, match=r"shows it, with x: \[2, [23]\]"):
        ss.check_shapes(function, "n, d", library="torch")


def test_dots_in_a_result_stand_for_the_other_axes():
    for true in ("..., d", "n, ...", "float32[n, ..., d]", "..."):
        ss.check_shapes(lambda x: x, "n, d", true, library="numpy")
    for false in ("..., n", "d, ...", "n, ..., n, d"):
        with pytest.raises(ss.ShapeError, match=r"returns float32\[n, d\]"):
            ss.check_shapes(lambda x: x, "n, d", false, library="numpy")


def test_everyday_code_passes():
    ss.check_shapes(lambda x: np.asarray(x) + np.random.randn(*x.shape), "n, d", "n, d")
    ss.check_shapes(lambda x: torch.zeros(math.ceil(len(x) / 2)), "n", "(n + 1)//2")


def test_a_claim_that_holds_for_one_library_only_says_so():
    with pytest.raises(ss.UndecidedError, match="only if the code is NumPy's"):
        ss.check_shapes(lambda x: x.transpose(0, 1), "n, d", "n, d")
    ss.check_shapes(lambda x: x.transpose(0, 1), "n, d", "n, d", library="numpy")


def test_compiled_numpy_code_gets_no_symbolic_array():
    """It would take one for a real array, and crash."""
    with pytest.raises(ss.ShapeError):
        ss.check_shapes(lambda x: np.random.default_rng().normal(size=x.shape), "n", "2")
    assert type(np) is type(math)


def test_checking_runs_under_a_profiler():
    with cProfile.Profile(), pytest.raises(ss.ShapeError, match="shows it"):
        ss.check_shapes(lambda x: np.tanh(x), "n", "2")


def test_each_side_of_an_annotation_is_checked():
    def masked(x: Float[np.ndarray, "n d"], mask: Bool[np.ndarray, "n"] | None = None):
        return x.T if mask is None else x

    def either(x: Float[np.ndarray, "n d"] | Float[np.ndarray, "n"]):
        return x[:, :1]

    def open_ended(x: Float[np.ndarray, "... d"]) -> Float[np.ndarray, "... d"] | None:
        return x if x.ndim > 1 else None

    ss.check_shapes(open_ended)
    for function, returns in ((masked, "n, d"), (either, None)):
        with pytest.raises(ss.ShapeError):
            ss.check_shapes(function, returns=returns)


def test_made_up_data_refute_nothing():
    ss.check_shapes(lambda a: np.linalg.cholesky(a), "n, n", "n, n")
    ss.check_shapes(lambda a: torch.linalg.cholesky(a), "n, n", "n, n")
    ss.check_shapes(lambda x, i: torch.gather(x, 1, i), ("b, 1", "int64[b, k]"), "b, k")
    layer = nn.Linear(4, 4, device="meta")
    ss.check_shapes(lambda x: layer(x) + torch.ones(4), "n, 4", "n, 4")


def test_a_claim_that_float32_breaks_at_large_sizes_does_not_pass():
    with pytest.raises((ss.ShapeError, ss.UndecidedError)):
        ss.check_shapes(lambda x: torch.zeros(torch.tensor(len(x)).float().long()), "n", "n")


def truncated_on_write(x):
    sizes = np.array(x.shape)
    sizes[0] = sizes[0] * 0.5
    return x.new_zeros(int(sizes[0] * 2))


def halved_in_place(x):
    sizes = np.asarray([len(x), 4])
    sizes //= 2
    return x.new_zeros(sizes.tolist())


@pytest.mark.parametrize(
    ("function", "is_general"),
    [
        (lambda x: x[1:] if np.array(x.shape).dtype == np.int64 else x, True),
        (lambda x: x[1:] if np.array([len(x), 0.5])[:1].dtype == np.float64 else x, True),
        (lambda x: x.new_zeros(tuple(np.array(x.shape) // 2 + 1)), True),
        (lambda x: x.new_zeros(np.array([len(x), 3]).prod()), True),
        (lambda x: x.new_zeros(np.prod(np.array([len(x), 3]))), True),
        (truncated_on_write, True),
        (lambda x: x[: torch.from_numpy(np.array([len(x), 3])[1:] * 2).item()], True),
        (halved_in_place, False),
        (lambda x: x.new_zeros(tuple(np.ceil(np.array(x.shape) / 4).astype(int))), False),
        (lambda x: x.new_zeros(tuple(np.round(np.array(x.shape) * 0.7).astype(int))), False),
        (lambda x: x[: int(np.sqrt(np.array(x.shape)).mean())], False),
    ],
)
def test_an_array_of_sizes_acts_as_one_of_numbers(function, is_general):
    trace = ss.trace(function, "n", example={"n": 7})
    assert is_general == (not trace.guards)
    for n in (1, 7, 10):
        other = trace.at(n=n)
        assert other.engine.compile()(n=n)[other.outputs.name] == function(torch.ones(n)).shape
