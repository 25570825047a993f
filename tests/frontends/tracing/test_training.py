"""Traces with `grad=True`, against eager torch's storage and its FLOP counter."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from symshape.ops.aten.strides.scratch import SMALL_BUFFERS
from tests.oracles.eager_memory import convnet, eager_bytes, encoder, llama, step_of


def mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))


def assert_step(net, step, spec, x, counts_flops=True, **dims):
    trace = ss.trace(step, spec, dims, grad=True)
    assert all(parameter.grad is None for parameter in net.parameters())
    plan = ss.plan_memory(trace.engine)
    assert not plan.unknown and not trace.engine.diagnostics
    assert plan.at(**dims).live_peak_bytes == pytest.approx(eager_bytes(step, x), rel=0.03)
    if counts_flops:
        with FlopCounterMode(display=False) as counter:
            step(x)
        assert ss.count_flops(trace.engine).at(**dims) == counter.get_total_flops()
    return trace


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_an_encoder(dropout):
    """Without dropout the CPU's fused attention runs, which torch's counter leaves out."""
    net, x = encoder(dropout), torch.ones(4, 50, 64)
    trace = assert_step(net, step_of(net), "b, s, 64", x, bool(dropout), b=4, s=50)
    assert trace.at(b=1, s=7) is trace


def test_a_convnet():
    net = nn.Sequential(convnet(), nn.Upsample(scale_factor=2), nn.ConvTranspose2d(16, 4, 2, 2))
    trace = assert_step(net, step_of(net), "b, 3, h, w", torch.ones(4, 3, 40, 30), b=4, h=40, w=30)
    assert trace.at(b=9, h=64, w=64) is trace


def test_the_gradients_of_a_grouped_convolution_each_cost_as_much_as_it_does():
    conv = nn.Conv1d(8, 8, 3, groups=4)
    forward = ss.count_flops(ss.trace(conv, "2, 8, 9").engine).at()
    step = ss.trace(lambda x: conv(x.requires_grad_()).sum().backward(), "2, 8, 9", grad=True)
    assert ss.count_flops(step.engine).at() == 3 * forward


def test_recurrent_layers():
    lstm = nn.LSTM(64, 40, 2, batch_first=True, bidirectional=True, dropout=0.1)
    trace = assert_step(lstm, step_of(lstm), "b, s, 64", torch.ones(8, 30, 64), False, b=8, s=30)
    assert trace.at(b=3, s=500) is trace
    for net in nn.GRU(64, 40), nn.LSTM(64, 40, proj_size=8), nn.RNN(64, 40, bias=False):
        assert_step(net, step_of(net), "5, b, 64", torch.ones(5, 60, 64), b=60)


@pytest.mark.parametrize("variant", ["plain", "autocast", "checkpoints", "frozen"])
def test_a_llama(variant):
    net = llama()
    net.model.layers[0].requires_grad_(variant != "frozen")
    net.model.embed_tokens.requires_grad_(variant != "frozen")
    if variant == "checkpoints":
        net.gradient_checkpointing_enable()

    def step(ids):
        with torch.autocast("cpu", torch.bfloat16, enabled=variant == "autocast"):
            loss = net(input_ids=ids, labels=ids).loss
        loss.backward()

    ids = torch.ones(2, 96, dtype=torch.int64)
    trace = assert_step(net, step, "int64[b, s]", ids, False, b=2, s=96)
    net.to("meta")
    on_meta = ss.trace(step, "int64[b, s]", grad=True)
    peaks = [ss.plan_memory(t.engine).at(b=2, s=96).live_peak_bytes for t in (trace, on_meta)]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.01)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_computes_again(reentrant):
    net = nn.Sequential(mlp(), mlp())

    def step(x):
        checkpoint(net[1], net[0](x), use_reentrant=reentrant).square().mean().backward()

    assert_step(net, step, "b, 64", torch.ones(300, 64), b=300)


def test_a_result_that_is_dropped_is_freed():
    net = mlp()

    def step(x):
        x.repeat(1, 20)
        net(x).sum().backward()

    assert not assert_step(net, step, "b, 64", torch.ones(300, 64), b=300).engine.outputs


def test_torch_func_grad():
    net = mlp()

    def step(x):
        weights = {name: weight.detach() for name, weight in net.named_parameters()}
        return torch.func.grad(lambda w: torch.func.functional_call(net, w, x).sum())(weights)

    trace = assert_step(net, step, "b, s, 64", torch.ones(4, 50, 64), b=4, s=50)
    assert trace.at(b=7, s=9) is trace


@pytest.mark.parametrize(
    "function", [lambda x: x.requires_grad_().sum().backward(), torch.func.grad(torch.sum)]
)
def test_gradients_in_a_plain_trace_are_refused(function):
    with pytest.raises(ss.ShapeError, match="grad=True"):
        ss.trace(lambda x: function(x), "n")


def test_a_forbidden_view_is_found_above_autograd_too():
    trace = ss.trace(lambda x: x.requires_grad_().t().view(-1).sum().backward(), "a, b", grad=True)
    with pytest.raises(ss.ShapeError):
        trace.engine.compile()(a=2, b=3)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights)),
        ("sgd-momentum", lambda weights: torch.optim.SGD(weights, momentum=0.9)),
        ("Adam", torch.optim.Adam),
        ("rmsprop", torch.optim.RMSprop),
    ],
)
def test_the_parts_with_an_optimizer_add_up_to_a_later_step(name, make):
    net = mlp()
    net[0].bias.requires_grad_(False)
    optimizer = make([weight for weight in net.parameters() if weight.requires_grad])

    def train(x):
        step_of(net)(x)
        optimizer.step()
        optimizer.zero_grad()

    named = ss.trace(step_of(net), "b, 64", grad=True).engine
    traced = ss.trace(train, "b, 64", grad=True).engine
    assert not optimizer.state
    train(torch.ones(1, 64))
    weights = sum(weight.nbytes for weight in net.parameters())
    state = sum(x.nbytes for each in optimizer.state.values() for x in each.values() if x.dim())
    for engine, given in (named, name), (traced, None):
        plan = ss.plan_memory(engine, optimizer=given)
        for batch in (1, 500):
            engine.update(b=batch)
            parts = {part: formula.value for part, formula in plan.parts.items()}
            assert (parts["weights"], parts["gradients"]) == (weights, weights - net[0].bias.nbytes)
            assert parts["optimizer"] == pytest.approx(state, abs=16)
            real = weights + state + eager_bytes(train, torch.ones(batch, 64))
            assert real <= sum(parts.values()) - SMALL_BUFFERS <= 1.1 * real
        assert plan.largest("b", sum(parts.values())).size == 500


def test_an_optimizer_needs_a_name_that_is_known_and_a_training_step():
    engine = ss.trace(step_of(mlp()), "b, 64", grad=True).engine
    with pytest.raises(ss.ShapeError, match="no optimizer is named 'lion'"):
        ss.plan_memory(engine, optimizer="lion")
    with pytest.raises(ss.ShapeError, match="grad=True"):
        ss.plan_memory(ss.trace(mlp(), "b, 64").engine, optimizer="adam")


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_left_behind(fails):
    net, scale = nn.Sequential(mlp(), nn.BatchNorm1d(64)), torch.ones(64, requires_grad=True)
    optimizer = torch.optim.Adam([*net.parameters(), scale])
    scale.grad = earlier = torch.full((64,), 3.0)
    pending, before = net[0](torch.ones(2, 64)).sum(), copy.deepcopy(net.state_dict())

    def train(x):
        optimizer.zero_grad()
        net[0][0].requires_grad_(False)
        F.relu(net(x) * scale).sum().backward()
        optimizer.step()
        net[0][0].requires_grad_(not fails)
        assert not fails

    if fails:
        with pytest.raises(AssertionError):
            ss.trace(train, "b, 64", grad=True)
    else:
        trace = ss.trace(train, "b, 64", grad=True)
        pending.backward(inputs=[net[0][2].bias])  # Autograd has seen no write to a weight.
        net.zero_grad()
        assert trace.verify(1)
    assert scale.grad is earlier and not optimizer.state
    assert all(weight.grad is None and weight.requires_grad for weight in net.parameters())
    assert all(torch.equal(x, before[name]) for name, x in net.state_dict().items())


def test_a_graph_from_before_the_trace_is_refused():
    weight = torch.ones(3, requires_grad=True)
    doubled = weight * 2
    with pytest.raises(ss.ShapeError, match="before the trace"):
        ss.trace(lambda x: (x * doubled).sum().backward(), "n, 3", grad=True)
    assert weight.grad is None


def test_attention_takes_a_head_size_of_0():
    def step(x):
        x = x.detach().requires_grad_()
        nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
        return x.grad

    trace = ss.trace(step, "2, 3, d", grad=True).at(d=0)
    assert trace.engine.compile()(d=0)[trace.outputs.name] == step(torch.ones(2, 3, 0)).shape
