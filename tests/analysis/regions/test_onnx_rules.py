"""The region of each family of ONNX operators is exactly what onnxruntime reads."""

import itertools

import numpy as np
import pytest

import symshape as ss
from tests.oracles.dependence import check_regions, data, parse, really_read, runner, spans

IMAGE, TOKENS = (2, 4, 7, 6), (2, 5, 8)


def ints(*values):
    return np.array(values, "int64")


def floats(*values):
    return np.array(values, "float32")


def check(body, shapes, exact=True, opset=21, dynamic=None, like=None, **weights):
    """`shapes` is that of `x`, or has one for each input. Sizes 7 and 5 are dims.

    `like` is a body that onnxruntime runs instead, if it has no kernel for this one on a CPU.
    """
    shapes = shapes if isinstance(shapes, dict) else {"x": shapes}
    feeds = {name: data(*shape) for name, shape in shapes.items()}
    for is_dynamic in (True, False) if dynamic is None else (dynamic,):
        names = {7: "h", 5: "t"} if is_dynamic else {}
        spelled = {n: ",".join(str(names.get(s, s)) for s in shape) for n, shape in shapes.items()}
        inputs = ", ".join(f"float[{dims}] {name}" for name, dims in spelled.items())
        model, twin = (
            parse(f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset, **weights)
            for nodes in (body, like or body)
        )
        for own in (model, twin):
            own.graph.output[0].type.tensor_type.ClearField("shape")
        engine, run = ss.from_onnx(model), runner(twin)
        check_regions(engine, engine.outputs[0], lambda f, r=run: r(f)[0], feeds, exact, 3)


WINDOWS = [
    ("Conv<pads=[1,2,0,1], strides=[2,1]>(x, w)", (6, 4, 3, 3)),
    ("Conv<group=2, dilations=[3,2], pads=[3,2,3,2]>(x, w)", (6, 2, 3, 3)),
    ("Conv<group=4, dilations=[2,2], strides=[3,2], pads=[3,1,2,1]>(x, w)", (4, 1, 3, 2)),
    ('Conv<auto_pad="SAME_UPPER", strides=[2,3]>(x, w)', (2, 4, 4, 4)),
    ('Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w)', (2, 4, 4, 4)),
    ('Conv<auto_pad="SAME_UPPER", strides=[4,3]>(x, w)', (2, 4, 1, 1)),
    ('Conv<auto_pad="SAME_LOWER", strides=[4,3]>(x, w)', (2, 4, 1, 1)),
    ("Conv<pads=[3,0,3,0]>(x, w)", (2, 4, 1, 1)),
    ('com.microsoft.FusedConv<activation="Relu", pads=[1,1,1,1]>(x, w)', (2, 4, 3, 3)),
    ("ConvTranspose<strides=[2,3], pads=[1,0,2,1], group=2>(x, w)", (4, 3, 4, 3)),
    ("ConvTranspose<strides=[3,2], dilations=[2,3], output_padding=[1,1]>(x, w)", (4, 1, 2, 3)),
    ("ConvTranspose<strides=[3,3]>(x, w)", (4, 1, 1, 2)),
    ('ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)', (4, 1, 3, 5)),
    ('ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)', (4, 1, 3, 5)),
    ("ConvTranspose<strides=[2,2], output_shape=[14,12]>(x, w)", (4, 1, 3, 5)),
    ("MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, dilations=[1,2]>(x)", ()),
    ("AveragePool<kernel_shape=[3,2], pads=[1,1,1,0], strides=[2,1]>(x)", ()),
    ('AveragePool<kernel_shape=[2,3], auto_pad="SAME_LOWER", strides=[2,2]>(x)', ()),
    ("GlobalAveragePool(x)", ()),
]


@pytest.mark.parametrize(("call", "weight"), WINDOWS)
def test_windows(call, weight):
    check(f"y = {call}", IMAGE, w=weight)


@pytest.mark.parametrize(
    "pool",
    [
        'MaxPool<kernel_shape=[2,3], dilations=[3,2], auto_pad="SAME_UPPER">',
        'AveragePool<kernel_shape=[3,1], dilations=[2,1], strides=[2,1], auto_pad="SAME_LOWER">',
        'MaxPool<kernel_shape=[2,3], strides=[2,2], auto_pad="VALID", ceil_mode=1>',
    ],
)
def test_a_pool_that_onnxruntime_sizes_differently_is_covered(pool):
    check(f"y = {pool}(x)", IMAGE, exact=False)


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize(("op", "inputs"), [("Conv", "x, w"), ("AveragePool", "x")])
def test_same_padding_that_comes_out_negative_is_covered(op, inputs, side):
    call = f'{op}<kernel_shape=[2], strides=[8], auto_pad="SAME_{side}">({inputs})'
    model = parse(f"g (float[1,1,n] x) => (float[1,1,m] y) {{ y = {call} }}", w=(1, 1, 2))
    engine, run = ss.from_onnx(model), runner(model)
    plan, region = ss.plan_pieces(engine, n=8), ss.input_regions(engine.outputs[0], (0, 0, 1))
    for length in range(17, 25):
        feeds = {"x": data(1, 1, length)}
        engine.update(n=length)
        # It starts where the specification does, and stops where onnxruntime does.
        _, stop = really_read(lambda f: run(f)[0], feeds, "x", (0, 0, 1))[2]
        start, own_stop = spans(region["x"])[2]
        assert own_stop == stop and start == min(stop - 2, 8)
        assert len(plan.pieces(feeds)) > 1
        np.testing.assert_allclose(plan.run(run, feeds), run(feeds), rtol=1e-6)


ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
KERNELS = [*(f'nearest_mode="{r}"' for r in ROUNDINGS), 'mode="linear"', 'mode="cubic"']
TRANSFORMS = "half_pixel half_pixel_symmetric pytorch_half_pixel asymmetric align_corners"


@pytest.mark.parametrize(("kernel", "transform"), [*itertools.product(KERNELS, TRANSFORMS.split())])
def test_resize(kernel, transform):
    resize = f'y = Resize<{kernel}, coordinate_transformation_mode="{transform}">'
    # A cubic gives no weight to the neighbours of a sample that it hits, which a region ignores.
    exact = "cubic" not in kernel or transform in ("half_pixel", "pytorch_half_pixel")
    check(f'{resize}(x, "", s)', (1, 1, 7, 6), exact, dynamic=True, s=floats(1, 1, 2, 0.5))
    check(f'{resize}(x, "", s)', (1, 1, 7, 6), False, dynamic=True, s=floats(1, 1, 1.7, 0.6))
    check(f'{resize}(x, "", "", s)', (1, 1, 7, 6), False, dynamic=True, s=ints(1, 1, 10, 1))


def test_resize_with_antialiasing_or_a_crop():
    antialias = 'y = Resize<mode="linear", antialias=1>(x, "", s)'
    check(antialias, (1, 1, 7, 16), s=floats(1, 1, 0.5, 0.25))
    crop = 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">'
    roi = floats(0, 0, 0.3, 0.1, 1, 1, 0.9, 0.6)
    check(f'{crop}(x, r, "", s)', (1, 1, 7, 6), False, r=roi, s=ints(1, 1, 4, 4))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check(f'y = Pad<mode="{mode}">(x, p)', (7, 6), p=ints(3, 0, 2, 4))
    if mode != "wrap":
        check(f'y = Pad<mode="{mode}">(x, p)', (7, 6), p=ints(-2, 2, 2, -1))


OTHERS = [
    ("y = Add(x, z)", {"x": IMAGE, "z": (7, 1)}, {}),
    ("y = Transpose<perm=[2,0,3,1]>(x)", IMAGE, {}),
    ("y = ReduceSum<keepdims=0>(x, a)", IMAGE, {"a": ints(1, -1)}),
    ("y = Softmax<axis=2>(x)", IMAGE, {}),
    ("y = CumSum(x, a)", IMAGE, {"a": np.array(2)}),
    ("y = CumSum<reverse=1, exclusive=1>(x, a)", IMAGE, {"a": np.array(2)}),
    ("y = MatMul(x, z)", {"x": (2, 1, 7, 3), "z": (4, 3, 5)}, {}),
    ("y = MatMul(x, z)", {"x": (3,), "z": (4, 3, 5)}, {}),
    ("y = Gemm<transA=1, transB=1>(x, z, c)", {"x": (3, 7), "z": (5, 3), "c": (5,)}, {}),
    ('y = Einsum<equation="b...i,jbi->j...b">(x, z)', {"x": (2, 7, 3), "z": (5, 2, 3)}, {}),
    ("y = com.microsoft.FusedMatMul<transB=1>(x, z)", {"x": (2, 7, 3), "z": (2, 5, 3)}, {}),
    ("y = LayerNormalization<axis=2>(x, w)", IMAGE, {"w": (6,)}),
    ("y = InstanceNormalization(x, w, w)", IMAGE, {"w": (4,)}),
    ("y = GroupNormalization<num_groups=2>(x, w, w)", IMAGE, {"w": (4,)}),
    ("y = BatchNormalization(x, w, w, w, w)", IMAGE, {"w": (4,)}),
    ("y = com.microsoft.SkipLayerNormalization(x, z, w)", {"x": TOKENS, "z": TOKENS}, {"w": (8,)}),
    ("y = com.microsoft.BiasGelu(x, z)", {"x": TOKENS, "z": (8,)}, {}),
    ("y = Slice(x, a, b, c, d)", IMAGE,
     {"a": ints(-2, 1), "b": ints(0, 9), "c": ints(2, 3), "d": ints(-2, 3)}),
    ("y = Concat<axis=1>(x, z, x)", {"x": (2, 7), "z": (2, 5)}, {}),
    ("u, y = Split<axis=2, num_outputs=2>(x)", IMAGE, {}),
    ("y = Gather<axis=1>(x, i)", IMAGE, {"i": np.array(-2)}),
    ("y = Gather<axis=1>(x, i)", IMAGE, {"i": ints(3, 2, 1)}),
    ("y = Expand(x, s)", (7, 1), {"s": ints(2, 1, 3)}),
    ("y = Tile(x, s)", (7, 3), {"s": ints(2, 3)}),
    ("y = Reshape(x, s)", IMAGE, {"s": ints(0, 2, 2, -1)}),
    ("y = Reshape(x, s)", (6, 4), {"s": ints(8, 3)}),
    ("r = Reshape(x, s)  m = MatMul(r, w)  t = Shape(x)  y = Reshape(m, t)", TOKENS,
     {"s": ints(-1, 8), "w": (8, 8)}),
    ("y = DepthToSpace<blocksize=2>(x)", (1, 8, 7, 3), {}),
    ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', (1, 8, 7, 3), {}),
    ("y = SpaceToDepth<blocksize=2>(x)", (1, 3, 4, 6), {}),
    ("p = Pad(x, a)  c = Conv(p, w)  y = Add(c, x)", (1, 1, 7),
     {"a": ints(0, 0, 2, 0, 0, 0), "w": (1, 1, 3)}),
]  # fmt: skip


@pytest.mark.parametrize(("body", "shapes", "weights"), OTHERS, ids=[row[0] for row in OTHERS])
def test_other_families(body, shapes, weights):
    check(body, shapes, **weights)


def test_a_fourier_transform_mixes_only_its_axis():
    check("y = DFT(x)", (2, 7, 3, 1), exact=False)  # Some of its factors are zero.
    text = 'g (float[n,3,t,2] x) => (float[n,3,t,2] y) { y = DFT(x, "", a) }'
    engine = ss.from_onnx(parse(text, a=np.array(1)))
    region = ss.input_regions(engine.outputs[0], (1, 1, 1, 1))["x"]
    engine.update(n=4, t=5)
    assert spans(region) == [(1, 2), (0, 3), (1, 2), (0, 2)]


def test_quantised_operators():
    numbers = {"s": np.array(0.01, "f4"), "z": np.array(0, "u1"), "big": np.array(0.2, "f4")}
    body = """q = QuantizeLinear(x, s, z)  c = QLinearConv<pads=[1,1]>(q, s, z, w, s, z, big, z)
        a = com.microsoft.QLinearAdd(c, big, z, q, s, z, big, z)  y = DequantizeLinear(a, big, z)"""
    check(body, (2, 1, 7), w=np.full((1, 1, 3), 100, "u1"), **numbers)


QKV = {"x": TOKENS, "k": TOKENS, "v": TOKENS}


@pytest.mark.parametrize(
    ("body", "shapes", "exact"),
    [
        ("y = Attention<q_num_heads=2, kv_num_heads=2>(x, k, v)", QKV, True),
        ("y = Attention<is_causal=1>(x, k, v)",
         {"x": (1, 4, 5, 2), "k": (1, 2, 5, 2), "v": (1, 2, 5, 3)}, False),
        ("y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, v)", QKV, True),
        ("y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, v)",
         QKV, False),
        ("y = com.microsoft.Attention<num_heads=2>(x, w, b)", TOKENS, True),
        ("y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b)", TOKENS, True),
        ("y = LSTM<hidden_size=2>(x, u, r)", (5, 3, 4), False),
        ('y = LSTM<hidden_size=2, direction="reverse">(x, u, r)', (5, 3, 4), False),
    ],
)  # fmt: skip
def test_attention_and_recurrence(body, shapes, exact):
    check(body, shapes, exact, opset=23, w=(8, 24), b=(24,), u=(1, 8, 4), r=(1, 8, 2))


FUSED = [
    ("y = com.microsoft.RotaryEmbedding<num_heads=2>(x, start, table, table)", False),
    ("y = com.microsoft.MatMulNBits<K=8, N=2, bits=4, block_size=16>(x, packed, scales)", True),
    ("y = com.microsoft.QuickGelu(x)", True),
    ("y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, gain)", True),
    ("y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>"
     '(x, x, x, "", "", lengths, total)', False),
]  # fmt: skip


@pytest.mark.parametrize(("body", "exact"), FUSED)
def test_fused_layers_of_transformers(body, exact):
    weights = {"start": ints(0), "table": (9, 2), "gain": (8,), "scales": (2,)}
    lengths = {"lengths": np.array([4, 4], "i4"), "total": np.array(5, "i4")}
    check(body, TOKENS, exact, packed=np.full((2, 1, 8), 0xAB, "u1"), **weights, **lengths)


def channels_last(call, source="x"):
    """A call on `t`, with the channels of its input and its result last."""
    return f"t = Transpose<perm=[0,3,1,2]>({source})  u = {call}  y = Transpose<perm=[0,2,3,1]>(u)"


PIXELS, SLIDING = (2, 7, 6, 4), "<pads=[1,0,2,1], strides=[2,1], group=2>"
GROUP_NORM = "GroupNormalization<num_groups=2>(t, g, g)"
FUSED_NORM = "<groups=2, activation=0>"


@pytest.mark.parametrize(
    ("body", "like", "shapes"),
    [
        (f"k = Transpose<perm=[0,2,3,1]>(w)  y = com.microsoft.NhwcConv{SLIDING}(x, k, g)",
         channels_last(f"Conv{SLIDING}(t, w, g)"), PIXELS),
        (f"y = com.microsoft.NhwcFusedConv{SLIDING}(x, w, g)",
         channels_last(f"Conv{SLIDING}(t, w, g)"), PIXELS),
        (f"y = com.microsoft.GroupNorm{FUSED_NORM}(x, g, g)", channels_last(GROUP_NORM), PIXELS),
        ("y = com.microsoft.GroupNorm<groups=2, activation=0, channels_last=0>(x, g, g)",
         "y = GroupNormalization<num_groups=2>(x, g, g)", IMAGE),
        (f"y = com.microsoft.SkipGroupNorm{FUSED_NORM}(x, g, g, z)",
         f"s = Add(x, z)  {channels_last(GROUP_NORM, 's')}", {"x": PIXELS, "z": PIXELS}),
        (f"n, y = com.microsoft.SkipGroupNorm{FUSED_NORM}(x, g, g, z)",
         "s = Unsqueeze(z, a)  y = Add(x, s)", {"x": PIXELS, "z": (2, 4)}),
    ],
)  # fmt: skip
def test_fused_layers_with_the_channels_last(body, like, shapes):
    check(body, shapes, like=like, w=(4, 2, 3, 2), g=(4,), a=ints(1, 2))


def test_a_quantised_pool_with_the_channels_last():
    body = """q = QuantizeLinear(x, s)  y = DequantizeLinear(p, s)
        p = com.microsoft.NhwcMaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,0]>(q)"""
    check(body, PIXELS, s=np.array(0.01, "f4"))


@pytest.mark.parametrize("output", [0, 1, 2])
def test_fused_embeddings(output):
    model = parse(
        """g (int32[b,t] ids, int32[b,t] kinds, int32[b,t] mask)
        => (float[b,t,4] y, int32[b] lengths, float[b,t,4] total) {
        y, lengths, total = com.microsoft.EmbedLayerNormalization(
            ids, kinds, words, places, words, g, g, mask) }""",
        words=(101, 4), places=(5, 4), g=(4,),
    )  # fmt: skip
    engine, run = ss.from_onnx(model), runner(model)
    index = np.s_[1:2] if output == 1 else np.s_[1:2, 2:4]
    regions = ss.input_regions(engine.outputs[output], index)
    engine.update(b=3, t=5)
    ones = np.ones((3, 5), "i4")
    feeds = dict.fromkeys(("ids", "kinds", "mask"), ones)
    for name in feeds:
        read = np.zeros_like(ones, bool)
        for place in np.ndindex(ones.shape):
            changed = ones.copy()
            changed[place] = 0
            after = run(feeds | {name: changed})[output][index]
            read[place] = not np.array_equal(after, run(feeds)[output][index])
        box = [(int(at.min()), int(at.max()) + 1) for at in read.nonzero()] if read.any() else None
        assert spans(regions.get(name)) == box
    with pytest.raises(ss.ShapeError, match="EmbedLayerNormalization"):
        ss.plan_pieces(engine, t=2)


def test_columns_are_read_by_the_pixels_that_they_add_to():
    body = "y = Col2Im<strides=[2,1], pads=[1,0,0,1]>(x, image, block)"
    check(body, (2, 12, 12), False, image=ints(6, 4), block=ints(3, 2))
