"""What Python code does with sizes and tensors, against eager torch."""

import copy
import functools
import math
import numbers

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import symshape as ss
from tests.frontends.tracing.eager import agrees


def line_of(function, offset=0):
    return f"test_python.py:{function.__code__.co_firstlineno + offset}"


def in_place_views(x):
    y = x + 1
    y.unsqueeze_(0).transpose_(0, 1)
    return y, y * 2, y[..., 1:]


def same_object(x):
    y = x + 1
    y.contiguous().float().unsqueeze_(0)
    return y


def counted_in_place(x):
    length = torch.tensor(x.shape[0])
    length += 2
    return x.new_zeros(length)


def written_literal(x):
    sizes = torch.zeros(2, dtype=torch.int64)
    first = sizes[0]
    sizes += 3
    return x.new_zeros(first, *sizes.tolist())


def with_out(x):
    result = x.new_empty(0)
    torch.add(x, 1, out=result)
    return result


def assigned(x):
    y = x.new_zeros(x.shape[0] + 2, x.shape[1])
    y[1:-1] = x
    y[0] = 1.0
    return y


def as_codec_pads(x, kernel=torch.tensor(7), stride=torch.tensor(4)):  # noqa: B008
    frames = torch.ceil((x.shape[-1] - kernel + 3) / stride + 1).to(torch.int64) - 1
    extra = frames * stride + kernel - 3 - x.shape[-1]
    padded = F.pad(x, (3, extra))
    return padded, padded[..., : padded.shape[-1] - extra]


GENERAL = {
    "isinstance": lambda x: x[:1] if isinstance(x.shape[0], int) else x,
    "isinstance of a product": lambda x: x[:1] if isinstance(x.numel() * 2, int) else x,
    "abstract class": lambda x: x[:1] if isinstance(x.size(1), numbers.Integral) else x,
    "isinstance of a ratio": lambda x: x[:1] if isinstance(x.shape[0] / 2, float) else x,
    "torch.numel": lambda x: x.new_ones(torch.numel(x) if isinstance(torch.numel(x), int) else 1),
    "ceil": lambda x: x.new_ones(math.ceil(x.shape[0] * 0.3), math.floor(x.shape[1] * 0.7)),
    "invert": lambda x: x.new_ones(-~x.shape[0], x.nbytes),
    "divmod": lambda x: x.new_ones(divmod(x.shape[0], 3)),
    "np.prod": lambda x: x.reshape(np.prod(x.shape)),
    "numpy integer": lambda x: x.new_ones(np.int64(2) * x.shape[0], x.shape[1] + np.int64(1)),
    "sym_max": lambda x: x.new_ones(torch.sym_max(*x.shape)),
    "tensor of sizes": lambda x: x.new_ones((torch.tensor(x.shape) * 2 + 1).tolist()),
    "linspace": lambda x: torch.linspace(0, 1, x.shape[0]),
    "sqrt": lambda x: x.new_ones(math.floor(math.sqrt(x.shape[0]))) / np.sqrt(x.shape[1]),
    "scale": lambda x: x * (x.shape[1] + 1) ** -0.5,
    "float of the data": lambda x: x / (x.sum().item() + 1),
    "len": lambda x: x.new_ones(len(x)),
    "int": lambda x: x.new_ones(int(x.shape[0] ** 0.5)),
    "Size.numel": lambda x: x.new_ones(x.shape.numel()),
    "deepcopy": lambda x: copy.deepcopy([x, x.shape])[0],
    "literal": lambda x: x.repeat(1, int(torch.linspace(0, 3, 4).sum())),
    "contiguous": lambda x: x[:1] if (x + 1).is_contiguous() else x,
    "list of one": lambda x: torch.cartesian_prod(x.flatten()),
    "in-place views": in_place_views,
    "same object": same_object,
    "counted in place": counted_in_place,
    "written literal": written_literal,
    "out": with_out,
    "assigned": assigned,
}
GUARDED = {
    "is True": lambda x: x[:1] if (x.shape[0] > 1) is True else x,
    "bool argument": lambda x: x.sum(0, keepdim=x.shape[0] > 1),
    "max": lambda x: x.new_ones(max(x.shape)),
    "text": lambda x: x.new_ones(len(f"{x.shape[0] ** 2:d}")),
    "np.log2": lambda x: x.new_ones(int(np.log2(x.shape[0] + 1))),
    "np.arange": lambda x: torch.from_numpy(np.arange(x.shape[0])),
    "loop": lambda x: [row + 1 for row in x],
    "range": lambda x: [x[i] for i in range(x.shape[0])],
    "key": lambda x: x.new_ones({1: 7, 5: 9}.get(x.shape[0], 3)),
    "squeeze": lambda x: x.squeeze(),
    "chunk": lambda x: x.chunk(3),
    "split": lambda x: x.split(2, dim=1),
    "power": lambda x: x.new_ones(2 ** (x.shape[0] % 4)),
    "transposed": lambda x: x[:1] if x.t().is_contiguous() else x,
    "sliced": lambda x: x[:1] if x[:, ::2].is_contiguous() else x,
    "expanded": lambda x: x[:1] if x[None].expand(3, -1, -1).is_contiguous() else x,
    "stride": lambda x: x[:1] if x.t().stride(1) == 5 else x,
}


@pytest.mark.parametrize("name", GENERAL)
def test_idioms_that_need_no_guard(name):
    trace = agrees(GENERAL[name], "n, m")
    assert not trace.guards and not trace.engine.diagnostics


@pytest.mark.parametrize("name", GUARDED)
def test_idioms_that_are_guarded(name):
    trace = agrees(GUARDED[name], "n, m")
    assert not trace.engine.diagnostics
    assert {f"test_python.py:{guard.line}" for guard in trace.guards} == {line_of(GUARDED[name])}


@pytest.mark.parametrize("pool", [F.avg_pool2d, F.max_pool2d])
def test_a_window_as_large_as_the_image(pool):
    assert not agrees(lambda x: pool(x, x.shape[2:]), "2, 3, h, w", sizes=(1, 2, 5)).guards


def test_sizes_through_small_tensors_hold_up_to_the_limit_of_float32():
    trace = agrees(as_codec_pads, "1, n", sizes=range(1, 12))
    assert trace.at(n=1000) is trace
    large = 2**24 + 1
    with pytest.raises(ss.ShapeError):
        trace.engine.compile()(n=large + 8)
    other = trace.at(n=large)
    expected = as_codec_pads(torch.empty(1, large))[0].shape
    assert other.engine.compile()(n=large)[other.outputs[0].name] == expected


def test_strides_that_are_not_known_are_reported():
    def function(x):
        return x[:1] if torch.fft.fft(x, dim=0).is_contiguous() else x

    trace = ss.trace(function, "n, m")
    (diagnostic,) = trace.engine.diagnostics
    assert line_of(function, 1) in str(diagnostic) and line_of(function, 1) in str(trace)
    with pytest.raises(ss.ShapeError, match="the trace is wrong at"):
        trace.verify()


def test_asking_whether_it_is_compiled_is_reported():
    trace = ss.trace(lambda x: x[:1] if torch.compiler.is_compiling() else x, "n")
    assert "compiling" in str(trace.engine.diagnostics[0])


def swallowing(x):
    try:
        return x[:1] if x.sum() > 0 else x
    except Exception:
        return x


WEIGHT = nn.Parameter(torch.ones(()))


@pytest.mark.parametrize(
    ("function", "offset"),
    [
        (lambda x: x if x.sum() > 0 else -x, 0),
        (lambda x: x if x.max().item() > 0.5 else -x, 0),
        (lambda x: x if x[x > 0].shape[0] else -x, 0),
        (lambda x: x if torch.rand(()) < 0.5 else -x, 0),
        (lambda x: x if WEIGHT else -x, 0),
        (lambda x: x if torch.equal(x, x + 1) else -x, 0),
        (lambda x: [x] * x.argmax(), 0),
        (lambda x: x.nonzero().squeeze(), 0),
        (lambda x: x.numpy(), 0),
        (swallowing, 2),
    ],
)
def test_a_branch_on_data_is_an_error_with_its_line(function, offset):
    with pytest.raises(ss.UndecidedError, match=line_of(function, offset)):
        ss.trace(function, "n")


def test_a_literal_that_was_written_to_is_data():
    def function(x):
        count = torch.zeros(1, dtype=torch.int64)
        count[0] = x.argmax()
        return x[:1] if count.tolist() == [0] else x

    with pytest.raises(ss.UndecidedError, match=line_of(function, 3)):
        ss.trace(function, "n")


def test_a_check_is_a_constraint():
    def function(x):
        torch._check(x.shape[0] % 7 == 0)
        return x

    trace = ss.trace(function, "n")
    assert [*map(str, trace.engine.constraints)] == ["n % 7 == 0"] and not trace.guards
    assert trace.example["n"] % 7 == 0


def test_caches_outside_the_module_are_not_poisoned():
    @functools.cache
    def ramp(count):
        return torch.arange(count) * 2.0

    def function(x):
        return x + ramp(x.shape[0]), ramp(4)

    for _ in range(2):
        trace = ss.trace(function, "n", example={"n": 3})
        assert [str(guard.condition) for guard in trace.guards] == ["n == 3"]
    assert [part.tolist() for part in function(torch.ones(3))] == [[1, 3, 5], [0, 2, 4, 6]]


def test_einops_keeps_sizes_symbolic():
    einops = pytest.importorskip("einops")
    trace = ss.trace(lambda x: einops.rearrange(x, "b (h p) -> b h p", p=4), "b, n")
    assert trace.engine.compile()(b=3, n=20)[trace.outputs.name] == (3, 5, 4)


def test_an_operator_without_a_rule_takes_its_fake_kernel():
    @torch.library.custom_op("tracing_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, x])

    with pytest.raises((ss.ShapeError, RuntimeError), match="twice"):
        ss.trace(lambda x: twice(x), "n")
    twice.register_fake(lambda x: x.new_empty(2 * x.shape[0]))
    trace = agrees(lambda x: twice(x), "n")
    assert [diagnostic.kind for diagnostic in trace.engine.diagnostics] == ["no rule"]


def test_autocast():
    linear = nn.Linear(4, 3)

    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return linear(x), x + 1, torch.einsum("ij,kj->ik", x, x), F.pad(x, (1, 1))

    agrees(function, "n, 4", sizes=(2, 5))


def _written(x, index):
    x = x.clone()
    x[index] = 0
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x.size(0) - 1],
        lambda x: x[:, x.size(1) // 2],
        lambda x: x[None, ..., x.size(1) - 2],
        lambda x: x[torch.arange(x.size(0)), x.size(1) - 1],
        lambda x: x.expand(2, 3, -1, -1)[[[True] * 3] * 2, x.size(0) - 1],
        lambda x: x.expand(2, 2, -1, -1).mT.transpose(1, 2)[[0, 1], x.size(1) - 1, [1, 0]],
        lambda x: x[[0, x.size(0) - 1]],
        lambda x: _written(x, (slice(None), x.size(1) - 1)),
        lambda x: x.diagonal(x.size(1) - 1),
        lambda x: x * torch.hann_window(x.size(1), False) * torch.fft.fftfreq(x.size(1)),
        lambda x: torch.conv1d(x[None], x.new_ones(x.size(0), 1, 1), groups=x.size(0)),
        lambda x: torch.einsum("ab,cb,cd->ad", x, x, x),
        lambda x: torch.distributions.MultivariateNormal(x[:, :1].T.sum(1), torch.eye(1)).mean,
    ],
)
def test_a_size_as_an_index_or_an_argument_is_not_fixed(function):
    assert not agrees(function, "a, b", sizes=(0, 1, 3)).guards


def test_a_size_that_a_rule_needs_as_a_number_is_fixed():
    trace = ss.trace(lambda x: torch.ops.aten.sum(x[None, None], [len(x)]), "n", example={"n": 1})
    assert [guard.condition for guard in trace.guards] == ["n == 1"]


def test_a_layer_may_be_made_from_a_size():
    assert "float32[a, 3]" in str(ss.trace(lambda x: torch.nn.Linear(x.size(1), 3)(x), "a, b"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[np.random.permutation(len(x))],
        lambda x: x[np.random.choice(len(x), len(x) // 2)],
        lambda x: copy.copy(x),
    ],
)
def test_shuffling_and_copying(function):
    agrees(function, "n")
