"""Memory plans of traces and exported programs, against the storage that eager torch takes."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import symshape as ss
from tests.frontends.torch.programs import export
from tests.oracles.eager_memory import (
    allocated_bytes,
    convnet,
    eager_bytes,
    encoder,
    llama,
    step_of,
)

WEIGHT = nn.Parameter(torch.ones(32, 32))


def planned(engine, **dims):
    plan = ss.plan_memory(engine)
    assert plan.mode == "torch" and not plan.unknown
    return plan.at(**dims).live_peak_bytes


def held_by_a_name(x):
    first = x.repeat(1, 1, 8)
    second = first + 1
    return (second * 2).sum()


def kept_by_a_view(x):
    part = x.repeat(1, 1, 8)[..., :1].mT.reshape(x.shape[0], -1)
    return part.repeat(1, 300).sum()


def heads(x):
    return x.unflatten(2, (4, 8)).transpose(1, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, None].expand(-1, 500, -1, -1).transpose(1, 2).sum(2).relu_(),
        held_by_a_name,
        kept_by_a_view,
        lambda x: x.transpose(0, 1).reshape(-1, 32).exp(),
        lambda x: x.repeat(1, 1, 4)[..., :32].transpose(0, 1).contiguous().repeat(1, 1, 6),
        lambda x: F.linear(x.transpose(0, 1), WEIGHT, WEIGHT[0]),
        lambda x: heads(x) @ heads(x).mT,
        lambda x: torch.einsum("bhsd,bhtd->bhst", heads(x), heads(x)),
        lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True),
        lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3, dropout_p=0.1),
        lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] > x[:, None, :, 0]),
        lambda x: F.dropout(F.rms_norm(x, (32,), WEIGHT[0]), 0.5),
        lambda x: F.max_pool2d(x, 1),
        lambda x: F.cross_entropy(x.flatten(0, 1), x[..., 0].flatten().long()),
        lambda x: F.mse_loss(x, x) + x.exp(),
        nn.LSTM(32, 24, 2, batch_first=True, bidirectional=True),
        nn.GRU(32, 24, 2),
    ],
)
def test_the_peak_is_that_of_eager_torch(function):
    trace = ss.trace(function, "b, s, 32")
    for b, s in [(5, 100), (1, 100)]:
        with torch.no_grad():
            real = eager_bytes(function, torch.ones(b, s, 32))
        assert planned(trace.engine, b=b, s=s) == pytest.approx(real, rel=0.05)


def gpt2():
    config = transformers.GPT2Config(vocab_size=200, n_embd=64, n_layer=2, n_head=4)
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize("make", [llama, gpt2])
def test_the_peak_of_a_language_model(make):
    net = make().eval()
    trace = ss.trace(net, {"input_ids": "int64[b, s]"})
    with torch.no_grad():
        real = eager_bytes(net, torch.ones(4, 128, dtype=torch.int64))
    assert planned(trace.engine, b=4, s=128) == pytest.approx(real, rel=0.05)


def test_an_exported_program_counts_the_copies_of_autocast():
    class Lowered(nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x)

    net, x = Lowered(64, 16), torch.ones(100, 64)
    engine = ss.from_torch(torch.export.export(net, (x,)))
    with torch.no_grad():
        assert planned(engine) == pytest.approx(eager_bytes(net, x), rel=0.05)


def test_an_exported_program_knows_its_views():
    class Spread(nn.Module):
        def forward(self, x):
            return x[:, None].expand(-1, 500, -1).transpose(1, 2).sum(2).relu_()

    shapes = ({0: torch.export.Dim("b")},)
    program = torch.export.export(Spread(), (torch.ones(3, 64),), dynamic_shapes=shapes)
    real = eager_bytes(program.module(), torch.ones(7, 64))
    assert planned(ss.from_torch(program), b=7) == real


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (encoder, (50, 64)),
        (lambda: encoder().eval(), (400, 64)),
        (convnet, (3, 60, 60)),
        (lambda: nn.LSTM(64, 96, batch_first=True), (100, 64)),
    ],
)
def test_the_largest_size_fits_in_eager_torch(make, shape):
    net = nn.ModuleList([make(), nn.Linear(900, 900)])  # The second is never called.
    trace = ss.trace(lambda x: net[0](x), f"b, {str(shape)[1:-1]}")
    size = ss.plan_memory(trace.engine).largest("b", budget := 20 * 2**20).size
    weights = sum(x.nbytes for x in net.state_dict().values())
    with torch.no_grad():
        taken = [allocated_bytes(net[0], torch.ones(b, *shape)) for b in (size, size * 3 // 2 + 1)]
    assert taken[0] <= budget - weights < taken[1]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(8, 8, 31), (8, 500)),
        (nn.Conv2d(8, 8, 3, dilation=2), (8, 40, 40)),
        (nn.Conv2d(64, 64, 1, 2), (64, 40, 40)),
        (nn.Conv2d(12, 12, 3, groups=4), (12, 40, 40)),
        (nn.Conv2d(8, 8, 3).bfloat16(), (8, 40, 40)),
        (nn.Conv3d(8, 8, 3), (8, 6, 16, 16)),
        (nn.ConvTranspose2d(16, 16, 3, 2), (16, 30, 30)),
        (nn.ConvTranspose2d(8, 8, 5, dilation=2), (8, 30, 30)),
        (nn.Conv2d(8, 8, 9, padding=4), (8, 30, 30)),
        (nn.Conv2d(32, 2, 3, 2), (32, 40, 40)),
        (nn.Conv2d(16, 16, 2, padding="same"), (16, 40, 40)),
        (nn.Conv2d(2, 8, 1, 2, dilation=2), (2, 32, 92)),
        (nn.Conv1d(32, 32, 4, 3), (32, 6004)),
        (nn.Conv2d(1, 4, 16, padding=16, dilation=2), (1, 60, 60)),
        (nn.Conv3d(64, 64, 2, padding=1, groups=64), (64, 5, 5, 22)),
        (nn.ConvTranspose2d(12, 3, 9), (12, 14, 50)),
        (nn.GroupNorm(4, 16), (16, 40, 40)),
    ],
    ids=str,
)
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_plan_covers_what_a_kernel_takes_for_itself(layer, shape, grad):
    function, dtype = step_of(layer) if grad else layer, layer.weight.dtype
    spelled = f"{str(dtype).removeprefix('torch.')}[b, {str(shape)[1:-1]}]"
    plan = ss.plan_memory(ss.trace(function, spelled, grad=grad).engine)
    for batch in (1, 2, 5):
        layer.zero_grad()
        with torch.set_grad_enabled(grad):
            taken = allocated_bytes(function, torch.ones(batch, *shape, dtype=dtype))
        usage = plan.usage(b=batch)
        assert taken <= usage.total - usage.parts["weights"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x > 0),
        lambda x: (x > 0).sum(),
        lambda x: x.bfloat16().mean(),
        lambda x: x[:, ::2, ::2] @ WEIGHT[:16, :1],
        lambda x: x.logsumexp(2),
        lambda x: x.flatten().sort(),
        lambda x: x.argsort(),
        lambda x: x.kthvalue(1),
        lambda x: x.roll((1, 1), (0, 1)),
        lambda x: x.unique(),
        lambda x: x[x > 0],
        lambda x: torch.isclose(x, x),
        lambda x: torch.fft.irfft(x),
        lambda x: F.logsigmoid(x),
        lambda x: F.pad(x.mT, (2, 2), "reflect"),
        lambda x: F.interpolate(x[None], scale_factor=0.5, mode="bilinear", antialias=True),
        lambda x: F.binary_cross_entropy_with_logits(x, x),
        lambda x: F.cross_entropy(x, x, label_smoothing=0.1),
        lambda x: F.kl_div(x[0, :, :1], x[0, :, 0].repeat(8), reduction="sum"),
        lambda x: x.flatten(1).t().argmax(),
        lambda x: torch.complex(x, x).conj() @ torch.complex(WEIGHT, WEIGHT),
        lambda x: x.rot90()[:, :1].reshape(-1)[0] + x.repeat(6, 1, 1).sum(),
        lambda x: sum([torch.ones(200, 200) * i for i in range(20)]).sum() + x,
    ],
)
def test_the_plan_covers_the_copies_inside_an_operator(function):
    usage = ss.plan_memory(ss.trace(function, "b, s, 32").engine).usage(b=6, s=200)
    x = torch.arange(1.0, 6 * 200 * 32 + 1).view(6, 200, 32)
    with torch.no_grad():
        taken = allocated_bytes(function, x)
    assert not usage.unknown
    assert taken <= usage.total - usage.parts["weights"] < 2.5 * taken


@pytest.mark.parametrize(
    "function", [torch.linalg.svdvals, lambda x: torch.einsum("ij,jk,kl", x, WEIGHT, WEIGHT)]
)
def test_a_kernel_that_was_not_measured_makes_the_answer_unknown(function, monkeypatch):
    monkeypatch.setattr(torch.backends.opt_einsum, "enabled", False)
    plan = ss.plan_memory(ss.trace(lambda x: function(x), "n, 32").engine)
    fit, (reason,) = plan.largest("n", "1MiB"), plan.usage(n=40).unknown.values()
    assert fit.size == 0 and "at most" in fit.stopped_by and "workspace" in reason
    with pytest.raises(ss.UndecidedError, match="workspace"):
        plan.parts["activations"]


@pytest.mark.parametrize("shape", ["8, 32", "n, 32"])
def test_the_memory_of_a_custom_operator_is_unknown(shape):
    blur = torch.library.custom_op("memory::blur", mutates_args=(), schema="(Tensor x) -> Tensor")
    function = blur(lambda x: x.repeat(100, 1).mean(0, True) + x)
    function.register_fake(torch.empty_like)
    engine = ss.trace(lambda x: function(x), shape).engine
    assert ss.plan_memory(engine).usage(dict.fromkeys(engine.dims, 8)).unknown


@torch.library.custom_op("memory::smooth", mutates_args=["x"])
def smooth(x: torch.Tensor) -> None:
    x.add_(x.repeat(100, 1).mean(0))


@torch.library.custom_op("memory::smoothed", mutates_args=())
def smoothed(x: torch.Tensor) -> torch.Tensor:
    return x + x.repeat(100, 1).mean(0)


smoothed.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: smoothed(x),
        lambda x: smooth(x) or x,
        lambda x: torch.cond(x.sum() > 0, lambda a: a.repeat(9, 1)[:1], lambda a: -a[:1], (x,)),
        lambda x: x.new_empty_strided(x.shape, (1000, 1)),
    ],
)
def test_exported_memory_without_a_bound_is_unknown(function):
    engine = ss.from_torch(export(function, torch.ones(8, 32), dims=(None,)))
    assert ss.plan_memory(engine).usage().unknown


def test_a_custom_operator_that_returns_nothing_has_unknown_flops_and_memory():
    program = export(lambda x: smooth(y := -x) or y, torch.ones(8, 32), dims=(None,))
    traced = ss.trace(lambda x: smooth(x) or x, "8, 32", library="torch").engine
    for engine in (traced, *map(ss.from_torch, (program, program.run_decompositions({})))):
        assert ss.plan_memory(engine).usage().unknown
        with pytest.raises(ss.UndecidedError, match="no rule"):
            ss.count_flops(engine).at()


@pytest.mark.parametrize(
    "function", [lambda x: x.cuda() + 1, lambda x: copy.deepcopy(x[:1]), lambda x: (-x).resize_(1)]
)
def test_traced_memory_without_a_bound_is_unknown(function):
    engine = ss.trace(function, "n, 32", library="torch").engine
    assert ss.plan_memory(engine).usage(n=8).unknown


@pytest.mark.parametrize(
    "function",
    [
        torch.max,
        torch.median,
        lambda x: (x * (x > 5)).prod(1),
        lambda x: x.detach().masked_fill(x > 0, x[0, 0]),
    ],
)
def test_the_plan_covers_gradients_that_a_trace_computes_in_another_way(function):
    def step(x):
        function(x.detach().requires_grad_()).sum().backward()

    usage = ss.plan_memory(ss.trace(step, "n, 200", grad=True).engine).usage(n=400)
    taken = allocated_bytes(step, torch.arange(80_000.0).view(400, 200))
    assert not usage.unknown and taken <= usage.total < 2 * taken


def test_a_gradient_of_unknown_strides_counts_as_copied():
    weight = nn.Parameter(torch.ones(200, 200))

    def step(x):
        (weight.rot90().sum() * x).sum().backward()

    usage = ss.plan_memory(ss.trace(step, "n", grad=True).engine).usage(n=3)
    assert allocated_bytes(step, torch.ones(3)) <= usage.total - weight.nbytes


def test_a_stored_engine_keeps_its_lifetimes():
    engine = ss.trace(held_by_a_name, "b, s, 32").engine
    peak = planned(engine, b=2, s=9)
    assert planned(pickle.loads(pickle.dumps(engine)), b=2, s=9) == peak
    assert ss.plan_memory(engine, mode="held").at(b=2, s=9).live_peak_bytes < peak
