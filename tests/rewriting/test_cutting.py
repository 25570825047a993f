"""A cut model gives what the whole one gives there, and computes little else."""

import os
from contextlib import suppress

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.algebra import LimitError, Var, maximum
from symshape.cli import main
from symshape.rewriting.analysis.facts import GraphFacts
from tests.oracles.dependence import parse
from tests.oracles.random_cuts import check_slices, check_start, sliced, with_outputs
from tests.oracles.random_rewrites import session_of
from tests.rewriting.models import assert_close, model, operators

SEEDS = range(int(os.environ.get("SEEDS", 16)))


def decoder(opset=21):
    """Attention mixes the tokens, and the layers after it take each token by itself."""
    proto = parse(
        """g (float[batch,seq,8] x) => (float[batch,seq,500] y, float[batch,2,4,seq] k)
        <int64[4] split = {0,0,2,4}, int64[3] join = {0,0,8}> {
        q0 = MatMul(x, wq)  q1 = Reshape(q0, split)
        q = Transpose<perm=[0,2,1,3]>(q1)  k = Transpose<perm=[0,2,3,1]>(q1)
        s = MatMul(q, k)  p = Softmax<axis=3>(s)  c0 = MatMul(p, q)
        c1 = Transpose<perm=[0,2,1,3]>(c0)  c = Reshape(c1, join)  hidden = Add(c, x)
        u = MatMul(hidden, up)  v = Relu(u)  y = MatMul(v, head) }""",
        wq=(8, 8), up=(8, 32), head=(32, 500),
    )  # fmt: skip
    proto.opset_import[0].version = opset
    return proto


def feeds_at(proto, **sizes):
    random, feeds = np.random.default_rng(0), {}
    for value in proto.graph.input:
        shape = [sizes.get(d.dim_param, d.dim_value) for d in value.type.tensor_type.shape.dim]
        feeds[value.name] = random.uniform(0, 1, shape).astype("f4")
    return feeds


def dims(values):
    return {
        v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values
    }


def flops(proto, **sizes):
    engine = ss.from_onnx(proto)
    return ss.count_flops(engine).at(**{k: n for k, n in sizes.items() if k in engine.dims})


def kept(original, index, sizes=(0, 1, 2, 5, 23), **options):
    """The model for `y[index]`, after comparing it at these lengths where the original runs."""
    cut, compared = ss.simplify_onnx(original, keep=f"y[{index}]", **options), 0
    onnx.checker.check_model(cut, full_check=True)
    whole, sessions = session_of(original), [session_of(cut), session_of(cut, True)]
    for size in sizes:
        feeds = feeds_at(original, batch=2, seq=size)
        try:
            wanted = sliced(whole.run(["y"], feeds)[0], index.replace(" ", "").split(","))
        except Exception:
            continue
        for session in sessions:
            assert_close(session.run(None, feeds)[0], wanted, f"at {size}", 1e-5, 1e-5)
        compared += 1
    assert compared
    return cut


@pytest.mark.parametrize("opset", [9, 11, 21])
@pytest.mark.parametrize("index", [":, -1:", ":, -1", ":, :1", ":, 0", ":, -3:-2", "1, 2:3, 7:9"])
def test_a_slice_moves_through_attention_to_the_queries(index, opset):
    assert flops(kept(decoder(opset), index), batch=2, seq=64) < 0.06 * flops(
        decoder(), batch=2, seq=64
    )


@pytest.mark.parametrize("index", [":, ::-1", ":, -9::-2", ":, 1:", ":, 5:2", ":, 3:-1:2", ":"])
def test_any_slice_means_what_it_does_in_numpy(index):
    kept(decoder(), index)


def test_the_other_outputs_stay_whole():
    original = decoder()
    cut = ss.simplify_onnx(original, keep=["y[:, -1:]", "k*", "hidden", "hidden[..., 0]"])
    assert dims(cut.graph.output) == {
        "y": ["batch", "min(seq, 1)", 500],
        "k": ["batch", 2, 4, "seq"],
        "hidden": ["batch", "seq", 8],
        "hidden[..., 0]": ["batch", "seq"],
    }
    feeds = feeds_at(original, batch=2, seq=5)
    y, k, hidden = session_of(with_outputs(original, ["hidden"])).run(None, feeds)
    for got, wanted in zip(
        session_of(cut).run(None, feeds), (y[:, -1:], k, hidden, hidden[..., 0]), strict=True
    ):
        assert_close(got, wanted)


ROWS = """int64[2] rows = {-1, 8}, float scale = {0.1}, uint8 zero = {3}, int64[1] last = {2},
    int64[6] left = {0,0,2,0,0,0}, float[3] twice = {1,1,2},
    int64[1] first = {0}, int64[1] chomp = {-2}"""
CHANNELS_FIRST = "t = Transpose<perm=[0,2,1]>(h)"
LAYERS = {
    "flattened rows": "s = Shape(h) f = Reshape(h, rows) g = Gemm(f, w) y = Reshape(g, s)",
    "norm": "y = LayerNormalization(h, gain, gain)",
    "fused norm": "y = com.microsoft.SkipLayerNormalization(h, x, gain, gain)",
    "fused gelu": "y = com.microsoft.BiasGelu(h, gain)",
    "fused attention": "y = com.microsoft.MultiHeadAttention<num_heads=2>(h, x, x)",
    "quantised": """q = QuantizeLinear(h, scale, zero) v = QuantizeLinear(w, scale, zero)
        p = QLinearMatMul(q, scale, zero, v, scale, zero, scale, zero)
        y = DequantizeLinear(p, scale, zero)""",
    "joined": "y = Concat<axis=1>(x, h)",
    "split": "a, b = Split<axis=2, num_outputs=2>(h) y = Mul(a, b)",
}
WINDOWS = {
    "convolution": """c = Conv<pads=[1,1]>(t, kernel) r = Relu(c)
        y = Conv<pads=[2,2], dilations=[2]>(r, kernel)""",
    "stride": "c = Conv<pads=[1,1], strides=[2]>(t, kernel) y = MaxPool<kernel_shape=[2]>(c)",
    "causal": "p = Pad(t, left) y = Conv(p, kernel)",
    "chomped": "c = Conv<pads=[2,2]>(t, kernel) y = Slice(c, first, chomp, last)",
    "transposed": "y = ConvTranspose<strides=[2], pads=[1,1]>(t, kernel)",
    "resized": 'y = Resize<mode="linear">(t, "", twice)',
}


def layers(body):
    proto = parse(
        f"g (float[batch,seq,8] x) => (float[?,?,?] y) <{ROWS}> {{ h = MatMul(x, w) {body} }}",
        w=(8, 8), gain=(8,), kernel=(8, 8, 3),
    )  # fmt: skip
    if all(entry.domain != "com.microsoft" for entry in proto.opset_import):
        proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


def reads_a_slice(proto):
    """Whether the model's first product is computed for a part of the input only."""
    first = next(node for node in proto.graph.node if node.op_type == "MatMul")
    return first.input[0] != "x"


@pytest.mark.parametrize("name", LAYERS)
def test_a_slice_moves_through(name):
    sizes = (1, 2, 5) if "fused" in name else (0, 1, 2, 5)
    assert reads_a_slice(kept(layers(LAYERS[name]), ":, -1:", sizes))


@pytest.mark.parametrize("index", ["-1:", ":3", "9:11"])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_slice_moves_through_a_window_with_its_margin(name, index):
    original = layers(f"{CHANNELS_FIRST} {WINDOWS[name]}")
    facts = ["seq <= 1000"] if name == "resized" else []  # A float holds such a size exactly.
    sizes = [*range(1, 8), 10, 11, 22, 23, 30]
    assert reads_a_slice(kept(original, f":, :, {index}", sizes, assume=facts))


def test_channels_in_groups_are_not_taken_apart():
    original = layers(f"{CHANNELS_FIRST} y = GroupNormalization<num_groups=8>(t, gain, gain)")
    assert not reads_a_slice(kept(original, ":, :3", (2, 5)))


def test_no_slice_comes_between_a_convolution_and_its_activation():
    cut = kept(layers(f"{CHANNELS_FIRST} {WINDOWS['convolution']}"), ":, :, -1:")
    assert "Conv Relu" in " ".join(operators(cut))


def test_a_norm_that_runtimes_fuse_is_not_split_for_nothing():
    norm = """m = ReduceMean(h, last) d = Sub(h, m) p = Mul(d, d) v = ReduceMean(p, last)
        e = Add(v, scale) r = Sqrt(e) n = Div(d, r) g = Mul(n, gain) y = Add(g, gain)"""
    assert operators(kept(layers(norm), ":, :, :2", (3,)))[-2:] == ["Add", "Slice"]


def test_a_slice_moves_into_a_function():
    original = model("""g (float[batch,seq,2] x) => (float[batch,seq,2] y) { y = local.Layer(x) }
        <domain: "local", opset_import: ["": 21]>
        Layer <alpha: float = 0.5> (a) => (b) {
            n = Neg(a) b = LeakyRelu<alpha: float = @alpha>(n) }""")
    assert operators(kept(original, ":, -1:"))[0] == "Slice"


@pytest.mark.parametrize("name", ["a[0]", "/up/Add:0", "a, b", "x[:, 1] ", "p*"])
def test_any_name_can_be_cut_at(name):
    original = model("g (float[n,2] x) => (float[n,2] y) { t = Neg(x) y = Exp(t) }")
    original.graph.node[0].output[0] = original.graph.node[1].input[0] = name
    assert dims(ss.simplify_onnx(original, keep=name).graph.output) == {name: ["n", 2]}
    assert dims(ss.simplify_onnx(original, keep=f"{name}[:, 0]").graph.output) == {name: ["n"]}
    assert dims(ss.simplify_onnx(original, start=name).graph.input) == {name: ["n", 2]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keep": "hiden"}, "no tensor 'hiden'; did you mean 'hidden'"),
        ({"start": "hiden"}, "did you mean 'hidden'"),
        ({"keep": "y[:, -1:"}, "does not end in a bracket"),
        ({"keep": "y[]"}, "only integers, slices"),
        ({"keep": "y[__import__('os')]"}, "only integers, slices"),
        ({"keep": "y[:, [0, 1]]"}, "only integers, slices"),
        ({"keep": "y[1.5]"}, "only integers, slices"),
        ({"keep": "y[::0]"}, "step of zero"),
        ({"keep": "y[..., 0, ...]"}, "more than one ellipsis"),
        ({"keep": "y[0, 0, 0, 0]"}, "too many indices"),
        ({"keep": "y[..., 500]"}, "out of range"),
        ({"start": "hidden[0]"}, "cannot have an index"),
        ({"start": "c", "keep": "y"}, "the input 'x', which Add 'hidden' reads"),
        ({"start": "hidden"}, "the input 'x', which MatMul 'q0' reads"),
        ({"start": ["x", "wq"]}, "is a constant"),
        ({"start": ["hidden", "c"], "keep": "y"}, "'c': no output depends on it"),
        ({"start": ["x", "v"], "keep": "k"}, "'v': no output depends on it"),
    ],
)
def test_a_bad_cut_is_refused(options, words):
    with pytest.raises(ss.ShapeError, match=words):
        ss.simplify_onnx(decoder(), **options)


def test_a_model_is_cut_in_two():
    whole, feeds = decoder(), feeds_at(decoder(), batch=2, seq=5)
    front = ss.simplify_onnx(whole, keep=["hidden"])
    back = ss.simplify_onnx(whole, start=["hidden"], keep=["y"])
    [hidden], session = session_of(front).run(None, feeds), session_of(back)
    plan = ss.plan_pieces(ss.from_onnx(back), seq=2)
    [y] = plan.run(lambda piece: session.run(None, piece), {"hidden": hidden})
    assert_close(y, session_of(whole).run(None, feeds)[0])


def test_sizes_are_computed_from_the_new_inputs():
    original = model("""g (float[batch,seq,4] x) => (float[batch,seq,2,2] y)
        <int64[2] tail = {2, 2}> {
        lead = Shape<end=2>(x) target = Concat<axis=0>(lead, tail)
        t = Transpose<perm=[1,0,2]>(x) y = Reshape<allowzero=1>(t, target) }""")
    back = ss.simplify_onnx(original, start="t")
    assert dims(back.graph.input) == {"t": ["seq", "batch", 4]}
    for shape in [(3, 2, 4), (0, 2, 4)]:
        [y] = session_of(back).run(None, {"t": np.ones(shape, "f4")})
        assert y.shape == (2, shape[0], 2, 2)


def test_the_new_dims_have_readable_names():
    original = model("""g (float[1,1,height] x) => (float[?] y, float[1,1,?] z) {
        found = NonZero(x) c = Cast<to=1>(found) a = Constant<value_ints=[0]>()
        y = ReduceSum<keepdims=0>(c, a)
        half = MaxPool<kernel_shape=[2], strides=[2]>(x) z = Neg(half) }""")
    back = ss.simplify_onnx(original, start="c, half")
    assert dims(back.graph.input) == {"c": [3, "length"], "half": [1, 1, "inner_height"]}
    fixed = ss.simplify_onnx(
        original, start="c, half", inputs={"c": "3, hits"}, assume="hits == 4, height == 8"
    )
    assert dims(fixed.graph.input) == {"c": [3, 4], "half": [1, 1, 4]}


@pytest.mark.parametrize(
    "flags",
    [
        ["--keep", "y[:, -1]", "--keep", "k"],
        ["--start", "hidden", "--keep", "y[:, 1:2]", "--set", "batch=1,seq=3", "--free-batch", "n"],
    ],
)
def test_the_command_checks_a_cut(flags, tmp_path, capsys):
    onnx.save(decoder(), path := tmp_path / "model.onnx")
    assert not main(["simplify", str(path), "--check", *flags])
    assert "The outputs agree" in capsys.readouterr().out


def test_the_check_finds_a_wrong_slice(tmp_path, capsys, monkeypatch):
    from symshape.rewriting.cutting import pushing

    monkeypatch.setattr(pushing, "_range_of", lambda item: pushing._IndexItem(0, 1))
    onnx.save(decoder(), path := tmp_path / "model.onnx")
    assert main(["simplify", str(path), "--check", "--keep", "y[-1:]"])
    assert "differs" in capsys.readouterr().err


def test_slices_of_random_models():
    """Set SEEDS=N to try more."""
    compared, moved = map(sum, zip(*map(check_slices, SEEDS), strict=True))
    assert compared > 0.7 * len(SEEDS) and moved > 0.3 * len(SEEDS)


def test_starts_in_random_models():
    assert sum(map(check_start, SEEDS)) > 0.6 * len(SEEDS)


def test_sizes_that_are_too_long_to_compare_are_not_known_to_be_equal():
    """A slice of a detector's anchors, which several scales make up, has such sizes."""

    def longest(size):
        with suppress(LimitError):
            while True:
                size = maximum(size // 3, 2) + maximum(size // 5, 3)
        return size

    assert not GraphFacts().equal(longest(Var("h")), longest(Var("w")))
