"""Strides, views and writes in a trace, against eager torch."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import symshape as ss
from symshape.ops.aten.strides.calls import RULES, Sharing
from tests.frontends.tracing.eager import agrees
from tests.oracles.random_strides import compare

LSTM = nn.LSTM(4, 4, batch_first=True)
MHA = nn.MultiheadAttention(4, 2, batch_first=True)


def attention(x):
    batch, seq, _ = x.shape
    q = x.view(batch, seq, 2, 2).transpose(1, 2)
    return ((q @ q.mT).softmax(-1) @ q).transpose(1, 2).view(batch, seq, 4)


def fused_attention(x):
    return F.scaled_dot_product_attention(x, x, x)


def test_random_chains_have_the_strides_of_torch():
    verdicts = sum(map(compare, range(1, 31)), Counter())
    assert verdicts["exact"] > 300 and verdicts["refused"] > 60 and verdicts["unknown"] < 20


@pytest.mark.parametrize(
    "function",
    [
        attention,
        lambda x: LSTM(x)[0].view(-1, 4),
        lambda x: MHA(x, x, x)[0].view(-1, 4),
        lambda x: x.transpose(1, 2).relu().view(x.shape[0], -1),
        lambda x: x.movedim(0, 1).view(-1, 4),
        lambda x: torch.einsum("bsd,btd->sbt", x, x).view(-1),
    ],
)
def test_a_forgotten_contiguous_is_a_constraint(function):
    trace = agrees(function, "b, s, 4", sizes=(1, 2, 3))
    assert not trace.engine.diagnostics
    with pytest.raises(ss.ShapeError, match=r"view_without_contiguous.*test_strides.py"):
        trace.engine.compile()(b=2, s=3)


def test_a_view_that_no_size_allows_is_an_error_with_its_line():
    with pytest.raises(ss.ShapeError, match=r"(?s)use reshape.*test_strides.py.*x.t\(\).view"):
        ss.trace(lambda x: x.t().view(-1), "2, 3")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(1, 2).contiguous().view(x.shape[0], -1),
        lambda x: x.transpose(0, 1).relu().transpose(0, 1).view(-1),
        lambda x: x[..., :2].view(-1, 2),
        lambda x: fused_attention(x[None].transpose(1, 2)).transpose(1, 2).view(-1),
        lambda x: x[..., :2].mul_(x[..., 2:]),
    ],
)
def test_what_torch_allows_gains_no_constraint(function):
    engine = agrees(function, "b, s, 4", sizes=(1, 2, 3)).engine
    assert not engine.diagnostics
    assert all(engine.compile()(b=b, s=s) for b in (1, 7) for s in (1, 7))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:].copy_(x[:-1]),
        lambda x: x.expand(3, -1).add_(1),
        lambda x: x[:1].expand(x.shape).mul_(2),
        lambda x: x[:1].expand(x.shape).fill_(2),
        lambda x: x[:2].add_(x[-2:]),
        lambda x: torch.neg(x[1:], out=x[:-1]),
        lambda x: x[::2].add_(x[::2]),
        lambda x: x.as_strided((2, 2), (2, 1)),
        lambda x: x[1:].view(torch.float64),
    ],
)
def test_writes_and_raw_views_are_legal_where_torch_says(function):
    assert not agrees(function, "n", sizes=range(6)).engine.diagnostics


def test_a_convolution_is_channels_last_if_its_weight_is():
    conv = nn.Conv2d(3, 4, 1).to(memory_format=torch.channels_last)
    trace = agrees(lambda x: x if conv(x).is_contiguous() else x[0], "n, 3, h, w", sizes=(1, 2))
    assert not trace.engine.diagnostics


def test_the_stride_of_a_batch_of_one_decides_a_convolution_s_format():
    conv = nn.Conv2d(4, 4, 1)

    def flatten(x):
        return conv(x.mT.reshape(x.shape[0], 4, 2, 3)).view(-1)

    assert not agrees(flatten, "b, 6, 4", sizes=(1, 2, 3)).engine.diagnostics


def test_contiguous_adds_a_guard_only_if_the_code_can_tell():
    def copied(x):
        y = x.t()
        return x[:1] if y.contiguous() is y else x

    assert agrees(copied, "a, b").guards
    assert not ss.trace(lambda x: x.t().contiguous(), "a, b").guards


def test_a_view_of_unknown_strides_has_a_diagnostic():
    trace = ss.trace(lambda x: torch.fft.fft(x, dim=0).view(-1), "a, b")
    assert "strides are not known" in str(trace.engine.diagnostics[0])


def test_no_operator_that_torch_calls_a_view_counts_as_new_memory():
    checked = 0
    for name, rule in RULES.items():
        packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
        if packet is not None and all(getattr(packet, o).is_view for o in packet.overloads()):
            assert rule.sharing is not Sharing.NEVER, name
            checked += 1
    assert checked > 30


@pytest.mark.parametrize(
    "is_same",
    [
        lambda a, b: a is b,
        lambda a, b: any(a is other for other in [b]),
        lambda a, b: id(a) == id(b),
        lambda a, b: len({a, b}) == 1,
        lambda a, b: a.unsqueeze_(0).dim() == b.dim(),
    ],
)
def test_a_callback_can_tell_whether_contiguous_made_a_copy(is_same):
    def function(x):
        y = x.t()
        return x[:0] if is_same(y.contiguous(), y) else x

    assert agrees(function, "a, b", sizes=(1, 2)).guards


def test_a_test_of_identity_adds_no_guard_once_the_source_is_gone():
    def function(x, is_same=lambda a, b: a is b):
        y = x.t().contiguous()
        return x[:0] if is_same(x, y) else y

    assert not ss.trace(function, "a, b").guards


@pytest.mark.parametrize(
    "operator",
    [
        lambda x: F.rms_norm(x, x.shape[-1:]),
        lambda x: F.rms_norm(x, x.shape[-2:], x.new_ones(x.shape[-2:])),
        lambda x: F.prelu(x, x.new_ones(1)),
        lambda x: torch.inner(x.new_ones(()), x),
    ],
)
@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 1, 3), (1, 3, 0), (2, 4, 5, 3)])
def test_the_strides_of_composite_operators(operator, shape):
    strides = []

    def function(x):
        strides.append(operator(x.movedim(-1, 1)).stride())

    function(torch.ones(shape))
    assert not ss.trace(function, (torch.ones(shape),)).engine.diagnostics
    assert strides[-1] == strides[0]


@pytest.mark.parametrize("is_training", [False, True])
def test_attention_is_contiguous_only_if_its_fused_kernel_runs(is_training):
    layer = torch.nn.MultiheadAttention(4, 2, batch_first=True).train(is_training)
    trace = agrees(lambda x: layer(x, x, x)[0].view(-1, 4), "b, t, 4", sizes=(1, 2))
    assert bool(trace.engine.constraints) == is_training


def test_with_gradients_contiguous_copies_if_any_size_needs_it():
    def function(x):
        return x[::1000].t().contiguous().view(-1)

    trace = ss.trace(function, "a, b", grad=True)
    assert trace.engine.compile()(a=3000, b=2)[trace.outputs.name] == (6,)


def test_a_fused_encoder_layer_is_contiguous():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True).eval()
    agrees(lambda x: layer(x.transpose(0, 1)).view(-1, 4), "t, b, 4", sizes=(1, 2))
