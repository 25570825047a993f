"""Inputs beyond plain tensors: integers, dataclasses, packed sequences, caches and GPUs."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import symshape as ss


def shape_at(trace, tensor, **sizes):
    return trace.engine.compile()(**sizes)[tensor.name]


@pytest.mark.parametrize(("count", "value"), [(int, 3), ("int(count)", 3), ("int(2*count - 1)", 5)])
def test_an_integer_argument_is_a_dim(count, value):
    def head(x, count):
        assert isinstance(count, int)
        return x[:count].repeat(count)

    trace = ss.trace(head, ("n", count))
    assert not trace.guards and trace.verify()
    for n in (0, 2, 9):
        assert shape_at(trace, trace.outputs, n=n, count=3) == head(torch.ones(n), value).shape


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_claim_about_an_integer_argument(library):
    inputs = {"x": "n", "k": int}
    ss.check_shapes(lambda x, k: x[:k], inputs, "k", assume="k <= n", library=library)
    with pytest.raises(ss.ShapeError, match="shows it"):
        ss.check_shapes(lambda x, k: x[:k], inputs, "k", library=library)


@dataclass(frozen=True)
class Batch:
    features: torch.Tensor
    extras: dict[str, torch.Tensor]
    reduction: str = "sum"


def test_the_fields_of_a_dataclass_are_inputs():
    def join(batch):
        return getattr(torch.cat([batch.features, batch.extras["more"]], 1), batch.reduction)(0)

    trace = ss.trace(join, [Batch("b, n", {"more": "b, m"})])
    assert [x.name for x in trace.engine.inputs] == ["batch.features", "batch.extras.more"]
    assert trace.outputs.shape.equals("n + m,") and trace.verify()


@pytest.mark.parametrize("enforce_sorted", [False, True])
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.RNN])
def test_packed_sequences(kind, enforce_sorted):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True)

    def encode(x, lengths, total=True):
        output, state = layer(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted))
        padded, _ = rnn.pad_packed_sequence(output, True, total_length=x.size(1) if total else None)
        return padded, state[0] if kind is nn.LSTM else state

    trace = ss.trace(encode, ("b, t, 3", "int64[b]"))
    real = encode(torch.ones(2, 5, 3), torch.tensor([4, 2]))
    assert [shape_at(trace, x, b=2, t=5) for x in trace.outputs] == [x.shape for x in real]
    assert not trace.guards and not trace.engine.diagnostics and trace.verify(2)
    trimmed = ss.trace(encode, ("b, t, 3", "int64[b]", False))
    assert shape_at(trimmed, trimmed.outputs[0], b=2, t=5) == (2, None, 8)


def test_a_hybrid_cache():
    transformers = pytest.importorskip("transformers")
    config = transformers.JambaConfig(
        vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_experts=1,
        num_attention_heads=2, num_key_value_heads=2, attn_layer_offset=1, attn_layer_period=2,
        num_experts_per_tok=1, mamba_d_state=4, use_mamba_kernels=False,
    )  # fmt: skip
    model = transformers.JambaModel(config).eval()
    states = {"conv_states": "b, 16, 4", "recurrent_states": "b, 16, 4"}
    inputs = {"input_ids": "int64[b, 1]", "past_key_values": [states, ("b, 2, past, 4",) * 2]}
    trace = ss.trace(model, inputs, options={"use_cache": True})
    with torch.no_grad():
        cache = model(torch.ones(3, 6).long(), use_cache=True).past_key_values
        model(torch.ones(3, 1).long(), past_key_values=cache, use_cache=True)
    first, second = trace.outputs.past_key_values.layers
    assert shape_at(trace, second.keys, b=3, past=6) == cache.layers[1].keys.shape
    assert (
        shape_at(trace, first.conv_states[0], b=3, past=6) == cache.layers[0].conv_states[0].shape
    )
    assert trace.verify(count=1)
    with pytest.raises(TypeError, match="'conv'"):
        ss.trace(model, {**inputs, "past_key_values": [{"conv": "b, 16, 4"}, None]})


LINEAR = nn.Linear(4, 2)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.cuda(0, non_blocking=True),
        lambda x: x.to("cuda"),
        lambda x: x.double().to(torch.device("cuda:0"), torch.float32),
        lambda x: x.to(device="cuda").cpu().cuda(),
        lambda x: torch.ones(4, device="cuda") + x.to(torch.zeros(1).cuda()),
        lambda x: LINEAR.cuda() and x.cuda(),
    ],
)
def test_a_gpu_is_not_needed(move):
    def function(x):
        y = LINEAR(move(x)) * 2
        assert y.is_cuda and y.device == torch.device("cuda:0") and not x.is_cuda
        assert torch.arange(3, device=y.device).is_cuda and not y.cpu().is_cuda
        return y

    trace = ss.trace(function, "b, 4")
    assert str(trace.outputs.shape) == "[b, 2]" and trace.outputs.dtype == "float32"
    assert not trace.engine.diagnostics and trace.verify(count=1)
    assert type(LINEAR.weight) is nn.Parameter and LINEAR.weight.is_cpu


def test_a_vector_of_labels_does_not_make_the_batch_a_length():
    assert ss.trace(lambda x, t: x + t[:, None], ("b, 4", "b")).example == {"b": 2}
