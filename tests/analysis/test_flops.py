import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from tests.oracles.eager_memory import step_of

WEIGHT = nn.Parameter(torch.ones(16, 16))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 16))

    def forward(self, x):
        for _ in range(2):
            batch, seq, width = x.shape
            q, k, v = self.qkv(x).reshape(batch, seq, 3, 4, 4).permute(2, 0, 3, 1, 4)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v)
            x = x + self.out(mixed.transpose(1, 2).reshape(batch, seq, width))
            x = x + self.mlp(x)
        return x


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.Conv2d(8, 12, (3, 1), dilation=2, groups=4),
        nn.ConvTranspose2d(12, 6, 4, stride=2, groups=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 5),
    )


def through_onnx(net, x, axes):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, x, file, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)
    return ss.from_onnx(onnx.load_from_string(file.getvalue()))


def through_export(net, x, axes):
    dynamic = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    return ss.from_torch(torch.export.export(net, (x,), dynamic_shapes=(dynamic,)))


@pytest.mark.parametrize("load", [through_onnx, through_export])
@pytest.mark.parametrize(
    ("make", "axes", "shapes"),
    [
        (Transformer, {0: "batch", 1: "seq"}, [(2, 5, 16), (3, 33, 16)]),
        (convolutional, {0: "batch", 2: "h", 3: "w"}, [(2, 3, 20, 17), (5, 3, 31, 12)]),
    ],
)
def test_torch_counts_the_same(load, make, axes, shapes):
    net = make().eval()
    engine = load(net, torch.ones(shapes[0]), axes)
    flops = ss.count_flops(engine)
    assert not flops.unknown
    for shape in shapes:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            net(torch.ones(shape))
        request = {engine.inputs[0].name: shape}
        engine.update(request)
        by_operation = sum(count.value for count in flops.by_operation.values())
        assert flops.at(request) == flops.total.value == by_operation == counter.get_total_flops()


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True), (3, 10, 16)),
        (nn.LSTM(16, 8, 2, proj_size=4, bidirectional=True), (3, 10, 16)),
        (nn.GRUCell(16, 8), (3, 16)),
        (nn.LSTMCell(16, 8), (3, 16)),
        (nn.Sequential(nn.Conv1d(4, 4, 1), nn.ConvTranspose1d(4, 6, 3, 2, 1)), (3, 4, 9)),
        (lambda x: torch.einsum("bsd,de,bte->bst", x, WEIGHT, x), (3, 10, 16)),
        (lambda x: torch.einsum("bsd,de->be", x, WEIGHT), (3, 10, 16)),
    ],
)
def test_a_trace_counts_what_torch_counts(function, shape, grad, monkeypatch):
    """The counter leaves out the CPU's fused attention, so the unfused one is chosen."""
    monkeypatch.setattr(torch.backends.opt_einsum, "enabled", False)
    run = step_of(function) if grad else function
    with sdpa_kernel(SDPBackend.MATH):
        engine = ss.trace(run, f"b, {str(shape[1:])[1:-1]}".rstrip(","), {"b": 3}, grad=grad).engine
        with FlopCounterMode(display=False) as counter:
            run(torch.ones(shape))
    assert ss.count_flops(engine).at(b=3) == counter.get_total_flops() > 0


def test_data_dependent_sizes_count_at_their_bounds():
    engine = ss.SymbolEngine()
    kept = engine.tensor("x", "n, 8")[engine.tensor("mask", "n", "bool")]
    y = kept @ np.ones((8, 3), "float32")
    flops = ss.count_flops(engine)
    assert flops.by_operation[y.operation].equals(48 * kept.shape[0])
    assert (flops.at(n=10), flops.at({kept.name: (2, 8)}, n=10)) == (480, 96)
    with pytest.raises(ss.ShapeError, match="n = -1"):
        flops.at(n=-1)


def test_what_cannot_be_followed_is_not_zero():
    engine = ss.SymbolEngine()
    y = engine.tensor("x", None) @ engine.tensor("w", "k, 3")
    flops = ss.count_flops(engine)
    assert list(flops.unknown) == [y.operation]
    with pytest.raises(ss.UndecidedError, match="rank"):
        flops.at(k=4)
    assert flops.at({"x": (5, 4), "w": (4, 3)}) == 120
