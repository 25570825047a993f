"""`trace`: its arguments, its results, its guards and its errors."""

import pickle
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from symshape.frontends.tracing.traces import MAX_CACHED_TRACES
from tests.frontends.tracing.eager import agrees


class Halving(nn.Module):
    def forward(self, x):
        return x[::2] if x.shape[0] > 16 else x


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.BatchNorm2d(8), nn.Flatten(2)).eval()


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (convolutions, ["b, 3, h, 9"]),
        (lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), ["b, s, 4"]),
        (lambda: nn.GRU(4, 3), ["s, b, 4"]),
        (lambda: nn.MultiheadAttention(4, 2), ["s, b, 4", "3, b, 4", "3, b, 4"]),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(), ["b, s, 4"]),
        (lambda: nn.Sequential(nn.Embedding(5, 4), nn.Upsample(scale_factor=1.5)), ["int64[b, s]"]),
    ],
)
def test_layers(make, inputs):
    trace = agrees(make(), *inputs, sizes=(1, 2, 5))
    assert len(trace.verify()) >= 2


def test_calls_and_the_engine():
    net = convolutions()
    trace = ss.trace(net, {"input": "float32[batch, 3, height, 9]"})
    assert [call.name for call in trace.calls] == ["0", "1", "2", ""] and not trace.guards
    assert trace.outputs.shape[2].equals(4 * ((trace.engine.dims["height"] - 1) // 2))
    assert [*map(str, trace.engine.constraints)] == ["height >= 3"]
    assert "conv2d" in str(trace.engine.why(trace.outputs.shape[2]))
    with FlopCounterMode(display=False) as counter:
        net(torch.ones(5, 3, 21, 9))
    assert ss.count_flops(trace.engine).at(batch=5, height=21) == counter.get_total_flops()
    program = pickle.loads(pickle.dumps(trace.engine.compile()))
    assert program(batch=5, height=21)[trace.outputs.name] == (5, 8, 40)


def test_weights_may_be_on_meta():
    class Placed(nn.Linear):
        def forward(self, x):
            assert self.weight.device == x.device and not self.weight.is_meta
            return super().forward(x.to(self.weight.device))

    trace = ss.trace(Placed(10**6, 10**6, device="meta"), "n, 1000000")
    assert str(trace.outputs.shape[1]) == "1000000"
    assert ss.trace(nn.Linear(4, 3, device="meta"), "n, 4").verify()


def test_inputs_and_outputs_keep_their_structure():
    pair = namedtuple("pair", "left right")

    @dataclass
    class Result:
        joined: object
        rest: object

    def function(parts, scale, *, named, flag):
        joined = torch.cat([*parts, named["tail"]]) * scale
        return Result(joined, {"pair": pair(joined.sum(), joined.shape[0]), "flag": flag})

    inputs = {"parts": ["a", "b"], "scale": 2, "named": {"tail": torch.ones(3)}}
    trace = ss.trace(function, inputs, options={"flag": "kept"})
    assert [t.name for t in trace.engine.inputs] == ["parts.0", "parts.1", "named.tail"]
    result = trace.outputs
    assert result.joined.shape[0].equals(trace.engine.parse("a + b + 3"))
    assert result.rest["pair"].right.equals(result.joined.shape[0])
    assert result.rest["flag"] == "kept" and trace.verify()


def test_the_modules_that_a_function_calls_are_named():
    encoder = convolutions()
    trace = ss.trace(lambda x: nn.ReLU()(encoder(x)), "b, 3, h, 9")
    names = ["encoder.0", "encoder.1", "encoder.2", "encoder", "ReLU"]
    assert [call.name for call in trace.calls] == names


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_cache_of_transformers():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=2, **sizes)
    inputs = {
        "input_ids": "int64[batch, seq]",
        "attention_mask": "int64[batch, past + seq]",
        "past_key_values": [("batch, 2, past, 8", "batch, 2, past, 8")] * 2,
    }
    trace = ss.trace(transformers.LlamaForCausalLM(config).eval(), inputs)
    keys = trace.outputs.past_key_values.layers[1].keys
    assert keys.shape[2].equals(trace.engine.parse("past + seq"))
    assert trace.verify() and trace.at(seq=1).verify()


def test_a_guard_has_its_line_and_limits_the_program():
    trace = ss.trace(Halving(), {"x": "n"}, example={"n": 7})
    (guard,) = trace.guards
    line = Halving.forward.__code__.co_firstlineno + 1
    assert (str(guard.condition), guard.file, guard.line) == ("n <= 16", __file__, line)
    with pytest.raises(ss.ShapeError, match=f"test_traces.py:{line}"):
        trace.engine.compile()(n=21)
    other = trace.at(n=21)
    assert other.engine.compile()(n=21)[other.outputs.name] == (11,)
    assert trace.at(n=9) is trace and trace.at(n=99) is other and other.at(n=0) is trace


def test_what_the_prover_decides_is_no_guard():
    assert not ss.trace(lambda x: x if x.shape[0] + 1 > x[1:].shape[0] else x[0], "n").guards


def test_the_cache_is_bounded():
    trace = ss.trace(lambda x: x.new_ones(len(range(len(x)))), "n")
    first = trace.at(n=0)
    for size in range(1, MAX_CACHED_TRACES + 1):
        assert trace.at(n=size) is trace.at(n=size)
    assert trace.at(n=0) is not first


def test_the_example_is_one_that_the_module_accepts():
    def function(x):
        if x.shape[1] != 224:
            raise ValueError("wrong height")
        assert x.shape[2] % 7 == 0
        return x.unflatten(2, (-1, 5)), x[1000]

    example = ss.trace(function, "n, h, w").example
    assert example["h"] == 224 and example["w"] % 35 == 0 and example["n"] > 1000
    with pytest.raises(ValueError, match="wrong height"):
        ss.trace(function, "n, h, w", example={"h": 10})


def test_a_mismatch_that_the_example_went_round_is_reported():
    trace = ss.trace(lambda x: x if x.shape[0] == 1 else x + x[:, :2], "n, 3")
    assert trace.example == {"n": 1} and "[n, 3] and [n, 2]" in str(trace)


def test_torch_s_own_search_for_a_causal_mask_is_no_branch():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    assert ss.trace(encoder.eval(), {"src": "b, s, 4", "mask": "s, s"}).verify()


def test_an_example_far_from_the_usual_sizes_is_found():
    example = ss.trace(lambda x: x.reshape(1009 * 1013), "a, b").example
    assert example["a"] * example["b"] == 1009 * 1013


def test_illegal_sizes_are_refused():
    with pytest.raises(ss.ShapeError, match="h >= 3"):
        ss.trace(convolutions(), "b, 3, h, 9", example={"h": 2})
    with pytest.raises(ss.ShapeError, match="h >= 3"):
        ss.trace(convolutions(), "b, 3, h, 9").at(h=2)


def test_a_mismatch_names_the_submodule_the_line_and_the_shapes():
    class Residual(nn.Module):
        def forward(self, x):
            return x + x.repeat(1, 2)

    with pytest.raises(ss.ShapeError) as caught:
        ss.trace(nn.Sequential(nn.Identity(), Residual()), "batch, 3")
    line = Residual.forward.__code__.co_firstlineno + 1
    for part in ("submodule '1'", f"test_traces.py:{line}", "[batch, 3]", "[batch, 6]"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((3, "n"), TypeError, "a module or a function"),
        ((Halving(), {"y": "n"}), TypeError, "Halving takes x"),
        ((Halving(), {"x": (2, 3)}), TypeError, "no input is a shape"),
        ((Halving(), {"x": "..."}), ss.ShapeError, "rank"),
        ((Halving(), "n", {"m": 1}), ss.ShapeError, "no dim is named 'm'"),
        ((Halving(), "n", {"n": 1.5}), TypeError, "must be an integer"),
        ((Halving(), "n", {"n": -1}), ss.ShapeError, "negative"),
        ((nn.LazyLinear(3), "n, 4"), ValueError, "lazy"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ss.trace(*arguments)


def test_verify_sees_a_branch_that_the_trace_could_not():
    trace = ss.trace(lambda x: x if torch.compiler.is_compiling() else x[:1], "n")
    with pytest.raises(ss.ShapeError, match=r"float32\[1\], where the trace has float32\[64\]"):
        trace.verify()


def test_a_cache_of_an_encoder_and_a_decoder():
    transformers = pytest.importorskip("transformers")
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    layer = ("b, 2, past, 4",) * 2 + ("b, 2, s, 4",) * 2
    inputs = {"input_ids": "int64[b, s]", "decoder_input_ids": "int64[b, t]"}
    trace = ss.trace(transformers.T5Model(config).eval(), {**inputs, "past_key_values": [layer]})
    cache = trace.outputs.past_key_values
    assert cache.self_attention_cache.layers[0].keys.shape.equals("b, 2, past + t, 4")
    assert cache.cross_attention_cache.layers[0].keys.shape.equals("b, 2, s, 4")
    assert trace.verify(count=1)
