"""onnxruntime fuses in a simplified model all that it fuses in the original."""

import copy
import re
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from symshape.cli import main
from symshape.rewriting import simplify_onnx
from tests.rewriting.models import assert_same, model, operators


def with_weights(text, opset=17, **shapes):
    proto, random = model(text, opset, 8), np.random.default_rng(0)
    for name, shape in shapes.items():
        proto.graph.initializer.append(numpy_helper.from_array(random.random(shape, "f4"), name))
    for index, node in enumerate(proto.graph.node):
        node.name = f"node{index}"
    return proto


@pytest.fixture
def in_a_session(tmp_path):
    def fused(proto):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        onnxruntime.InferenceSession(proto.SerializeToString(), options)
        return Counter(operators(onnx.load(options.optimized_model_filepath)))

    return fused


def offline(kind="bert"):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    return lambda proto: Counter(
        operators(optimizer.optimize_by_fusion(copy.deepcopy(proto), kind, 2, 8).model)
    )


def assert_fused(fuser, original, *wanted, **options):
    before = fuser(original)
    assert all(before[kind] for kind in wanted), before
    for fuse in (False, True):
        after = fuser(simplify_onnx(original, fuse=fuse, **options))
        assert {kind: after[kind] for kind in wanted} == {kind: before[kind] for kind in wanted}


MASKS = {
    "product": "m3 = Cast<to=1>(m2)  m4 = Sub(one, m3)  bias = Mul(m4, low)",
    "where": """wide = Concat<axis=0>(b1, a1, n1, n1)  e = Expand(m2, wide)  m3 = Cast<to=1>(e)
        m4 = Sub(one, m3)  m5 = Cast<to=9>(m4)  bias = Where(m5, low, m4)""",
}
SCORES = {
    "divided": "s0 = MatMul(q, k)  s1 = Div(s0, root)",
    "times 1": "s0 = MatMul(q, k)  s1 = Mul(s0, one)",
    "both scaled": """r1 = Sqrt(root)  r2 = Sqrt(root)  qs = Mul(q, r1)  ks = Mul(k, r2)
        s1 = MatMul(qs, ks)""",
}


def encoder(mask="product", scores="divided", opset=17):
    heads = "".join(
        f"{n}0 = MatMul(h, w{n})  {n}1 = Add({n}0, c{n})  {n}2 = Reshape({n}1, split) "
        f"{n} = Transpose<perm={perm}>({n}2) "
        for n, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    text = f"""g (int64[batch,seq] ids, int64[batch,seq] kinds, int64[batch,seq] mask)
        => (float[batch,seq,8] y)
        <int64[4] split = {{0,0,2,4}}, int64[3] join = {{0,0,8}}, int64[1] a0 = {{0}},
         int64[1] a1 = {{1}}, int64[1] a2 = {{2}}, int64 second = {{1}}, float one = {{1}},
         float low = {{-10000}}, float root = {{2}}, int64[1,4] places = {{0,1,2,3}}> {{
        shape = Shape(ids)  n = Gather(shape, second)  n1 = Unsqueeze(n, a0)  b1 = Gather(shape, a0)
        at = Slice(places, a0, n1, a1, a1)  e0 = Gather(words, ids)  e1 = Gather(types, kinds)
        e2 = Add(e0, e1)  e3 = Gather(positions, at)  x = Add(e2, e3)
        h = LayerNormalization<axis=-1, epsilon=1e-5>(x, c1, c2)
        m1 = Unsqueeze(mask, a1)  m2 = Unsqueeze(m1, a2)  {MASKS[mask]}  {heads}  {SCORES[scores]}
        s2 = Add(s1, bias)  s = Softmax<axis=3>(s2)  t0 = MatMul(s, v)
        t1 = Transpose<perm=[0,2,1,3]>(t0)  t = Reshape(t1, join)
        o0 = MatMul(t, wo)  o1 = Add(o0, co)  o = Add(o1, h)
        y = LayerNormalization<axis=-1, epsilon=1e-5>(o, c3, c4) }}"""
    if opset < 13:
        text = re.sub(r"Unsqueeze\((\w+), a(\d)\)", r"Unsqueeze<axes=[\2]>(\1)", text)
    shapes = {f"w{n}": (8, 8) for n in "qkvo"} | {f"c{n}": 8 for n in "qkvo1234"}
    return with_weights(text, opset, words=(9, 8), types=(2, 8), positions=(4, 8), **shapes)


@pytest.mark.parametrize(
    ("mask", "scores"), [("product", "divided"), *(("where", scores) for scores in SCORES)]
)
def test_attention_and_its_embedding(mask, scores):
    assert_fused(offline(), encoder(mask, scores), "Attention", "EmbedLayerNormalization")


def test_the_sizes_of_an_embedding_are_shared():
    original = encoder("where")
    again = ["again = Shape(mask)", "n2 = Gather(again, a1)"]
    for position, text in enumerate(again):
        original.graph.node.insert(5 + position, onnx.parser.parse_node(text))
    next(node for node in original.graph.node if node.output == ["wide"]).input[3] = "n2"
    assert operators(simplify_onnx(original)).count("Shape") == 1
    assert_fused(offline(), original, "Attention", "EmbedLayerNormalization")


def test_an_attention_keeps_even_its_biases_of_zeros():
    original = encoder()
    for bias in (tensor for tensor in original.graph.initializer if tensor.name[0] == "c"):
        bias.raw_data = bytes(len(bias.raw_data))
    assert_fused(offline(), original, "Attention")


def test_attention_in_a_session(in_a_session):
    assert_fused(in_a_session, encoder(opset=11), "Attention")


@pytest.mark.parametrize("facts", ["seq == 1", "seq == 4", "batch == 1"])
def test_attention_and_its_embedding_with_a_fixed_dim(facts):
    assert_fused(offline(), encoder(), "Attention", "EmbedLayerNormalization", assume=facts)


@pytest.mark.parametrize("facts", ["seq == 3", "batch == 2"])
def test_a_session_fuses_attention_whose_heads_have_a_fixed_dim(in_a_session, facts):
    original = encoder(opset=11)
    sizes = ["tail = Constant<value = int64[2] {2, 4}>()", "heads = Concat<axis=0>(shape, tail)"]
    for position, text in enumerate(sizes, 1):
        original.graph.node.insert(position, onnx.parser.parse_node(text))
    for node in (node for node in original.graph.node if "split" in node.input):
        node.input[1] = "heads"
    simple = simplify_onnx(original, assume=facts)
    assert in_a_session(simple)["Attention"] == 1


def with_expanded_positions(target):
    """The embedding of older exports, which adds the positions first."""
    original = encoder(opset=11)
    kept = original.graph.node[10:]
    embedding = onnx.parser.parse_graph(f"""g () => () <int64 first = {{0}},
        int64[1] flat = {{-1}}, int64[2] open = {{-1, -1}}, int64[2] ones = {{1, 1}}> {{
        shape = Shape(ids)  n = Gather(shape, second)  count = Cast<to=7>(n)
        range = Range(first, count, second)  row = Unsqueeze<axes=[0]>(range)  {target}
        at = Expand(row, target)  e0 = Gather(words, ids)  e1 = Gather(positions, at)
        e2 = Add(e0, e1)  e3 = Gather(types, kinds)  x = Add(e2, e3) }}""")
    original.graph.initializer.extend(embedding.initializer)
    original.graph.ClearField("node")
    original.graph.node.extend([*embedding.node, *kept])
    return original


def with_sizes(original, **sizes):
    for dim in (dim for value in original.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param in sizes:
            dim.dim_value = sizes[dim.dim_param]
    return original


TARGETS = {
    "expand_as": "target = Shape(ids)",
    "expand": """again = Shape(ids)  b = Gather(again, first)  b1 = Unsqueeze<axes=[0]>(b)
        n1 = Unsqueeze<axes=[0]>(n)  both = Concat<axis=0>(b1, n1)  given = Reshape(both, flat)
        is_open = Equal(given, open)  target = Where(is_open, ones, given)""",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sizes", [{}, {"seq": 3}, {"batch": 1}])
def test_a_session_fuses_an_embedding_with_expanded_positions(in_a_session, target, sizes):
    original = with_sizes(with_expanded_positions(TARGETS[target]), **sizes)
    assert_fused(in_a_session, original, "Attention", "EmbedLayerNormalization")


def test_a_model_that_is_static_already_keeps_its_embedding(tmp_path, capsys):
    original = with_sizes(encoder(), batch=2, seq=3)
    assert_fused(offline(), original, "Attention", "EmbedLayerNormalization")
    assert "Shape" not in operators(simplify_onnx(original, inputs={"ids": (2, 3)}))
    onnx.save(original, path := tmp_path / "static.onnx")
    main(["simplify", str(path)])
    assert "belong to a group" in " ".join(capsys.readouterr().out.split())


def test_fixing_every_dim_keeps_an_embedding_that_needs_no_size():
    original, facts = with_expanded_positions(TARGETS["expand_as"]), ["batch == 2", "seq == 3"]
    assert_fused(offline(), original, "EmbedLayerNormalization", assume=facts)
    assert "Shape" not in operators(simplify_onnx(original, assume=facts))


def test_a_static_model_keeps_its_attention_but_computes_no_size():
    facts = ["batch == 1", "seq == 3"]
    assert_fused(offline(), encoder(), "Attention", assume=facts)
    assert "Shape" not in operators(simplify_onnx(encoder(), assume=facts))


def test_two_normalisations_of_one_tensor():
    norms = "".join(
        f"""m{i} = ReduceMean<axes=[-1]>(x)  d{i} = Sub(x, m{i})  p{i} = Pow(d{i}, two)
        v{i} = ReduceMean<axes=[-1]>(p{i})  e{i} = Add(v{i}, tiny)  r{i} = Sqrt(e{i})
        n{i} = Div(d{i}, r{i})  s{i} = Mul(n{i}, g{i})  y{i} = Add(s{i}, b{i}) """
        for i in "12"
    )
    text = f"""g (float[b,s,8] x) => (float[b,s,8] y1, float[b,s,8] y2)
        <float two = {{2}}, float tiny = {{1e-5}}> {{ {norms} }}"""
    assert_fused(offline(), with_weights(text, 13, g1=8, g2=8, b1=8, b2=8), "LayerNormalization")


def test_a_normalisation_of_transposed_features_keeps_its_reshape():
    text = """g (float[n,8,1,w] x) => (float[n,w,8] y)
        <float two = {2}, float tiny = {1e-5}, int64[1] zero = {0}, int64[2] rest = {8, -1}> {
        s = Shape(x)  n = Gather(s, zero)  to = Concat<axis=0>(n, rest)  flat = Reshape(x, to)
        t = Transpose<perm=[0,2,1]>(flat)  m = ReduceMean<axes=[-1]>(t)  d = Sub(t, m)
        p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, tiny)  r = Sqrt(e)  u = Div(d, r)
        k = Mul(u, gain)  h = Add(k, shift)  y = Add(t, h) }"""
    assert "Squeeze" not in operators(simplify_onnx(with_weights(text, 12, gain=8, shift=8)))


def test_the_reshapes_around_a_gemm_of_gpt2_stay_next_to_it():
    text = """g (float[2,3,8] x) => (float[2,3,8] y)
        <int64[2] rows = {6, 8}, int64[3] back = {2, 3, 8}> {
        h = LayerNormalization<axis=-1, epsilon=1e-5>(x, c1, c2)  a = Reshape(h, rows)
        b = Gemm(a, w1, c3)  c = Reshape(b, back)  t = Tanh(c)  d = Reshape(t, rows)
        e = Gemm(d, w2, c4)  y = Reshape(e, back) }"""
    original = with_weights(text, w1=(8, 8), w2=(8, 8), c1=8, c2=8, c3=8, c4=8)
    assert_fused(offline("gpt2"), original, "LayerNormalization", "MatMul")


def test_the_reshape_after_a_gemm_of_gpt2_stays_one_for_a_batch_of_1():
    text = """g (float[1,n,8] x) => (float[1,n,8] y) <int64[2] rows = {-1, 8}> {
        h = LayerNormalization<axis=-1, epsilon=1e-5>(x, c1, c2)  a = Reshape(h, rows)
        b = Gemm(a, w, c3)  back = Shape(x)  c = Reshape(b, back)  y = Tanh(c) }"""
    assert_fused(offline("gpt2"), with_weights(text, w=(8, 8), c1=8, c2=8, c3=8), "MatMul")


def test_the_heads_of_gpt2_keep_their_transposes_for_one_token():
    heads = "".join(
        f"{n}1 = Reshape({n}0, split)  {n} = Transpose<perm={perm}>({n}1) "
        for n, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    text = f"""g (float[b,1,24] x) => (float[b,8] y) <int64[4] split = {{0,0,2,4}},
        int64[3] join = {{0,0,8}}, int64[2] rows = {{-1,8}}, int64[1] zero = {{0}},
        int64[1] last = {{3}}, int64[1] end = {{4}}, float root = {{2}}, float low = {{-1e4}},
        bool[1,1,2,2] causal = {{1,0,1,1}}> {{
        p0 = MatMul(x, w)  p = Add(p0, c)  q0, k0, v0 = Split<axis=2>(p)  {heads}
        s0 = MatMul(q, k)  s1 = Div(s0, root)  shape = Shape(s1)  n1 = Slice(shape, last, end)
        n = Squeeze(n1, zero)  d = Sub(n, n)  from = Unsqueeze(d, zero)
        m0 = Slice(causal, from, n1, last)  m = Slice(m0, zero, n1, last)  s2 = Where(m, s1, low)
        s = Softmax(s2)  t0 = MatMul(s, v)  t1 = Transpose<perm=[0,2,1,3]>(t0)
        t = Reshape(t1, join)  u = Reshape(t, rows)  y = Gemm(u, wo) }}"""
    original = with_weights(text, w=(24, 24), c=24, wo=(8, 8))
    assert operators(simplify_onnx(original)).count("Transpose") == 4


def test_transposes_stay_with_the_products_that_take_them_over(in_a_session):
    text = """g (float[n,3,4] x, float[n,8,4] w) => (float[n,3,4] y, float[n,3,4] z) {
        a, b = Split<axis=1>(w)  c = Transpose<perm=[0,2,1]>(a)  d = Transpose<perm=[0,2,1]>(b)
        y = MatMul(x, c)  z = MatMul(x, d) }"""
    assert_fused(in_a_session, with_weights(text), "FusedMatMul")


@pytest.mark.parametrize("sizes", [{}, {"n": 1, "h": 2, "w": 3}])
def test_group_norm_reads_the_shape_of_its_own_input(sizes):
    text = """g (float[n,4,h,w] x) => (float[n,4,h,w] y)
        <int64[3] groups = {0, 2, -1}, float[2] ones = {1, 1}, float[2] zeros = {0, 0}> {
        r = Relu(x)  a = Reshape(r, groups)  i = InstanceNormalization(a, ones, zeros)
        s = Shape(r)  back = Reshape(i, s)  m = Mul(back, gain)  y = Add(m, shift) }"""
    original = with_sizes(with_weights(text, gain=(4, 1, 1), shift=(4, 1, 1)), **sizes)
    assert simplify_onnx(original) == original


@pytest.mark.parametrize(
    ("middle", "fused"),
    [
        ("c = Conv<strides=[2, 2]>(x, w)  d = Relu(c)", "FusedConv"),
        (
            """xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
            kd = DequantizeLinear(k, s, z)  c = Conv<strides=[2, 2]>(xd, kd)
            cq = QuantizeLinear(c, s, z)  d = DequantizeLinear(cq, s, z)""",
            "QLinearConv",
        ),
    ],
)
def test_no_size_is_read_from_inside_a_group(in_a_session, middle, fused):
    text = f"""g (float[n,1,h,v] x, float[n,1,4,4] low) => (float[n,1,?,?] y)
        <float s = {{0.1}}, uint8 z = {{128}}, uint8[1,1,3,3] k = {{1,2,3,4,5,6,7,8,9}},
         int64[1] first = {{2}}, int64[1] last = {{4}}> {{ {middle}  shape = Shape(d)
        area = Slice(shape, first, last)  up = Resize<axes=[2, 3]>(low, , , area)
        y = Mul(d, up) }}"""
    assert_fused(in_a_session, with_weights(text, 18, w=(1, 1, 3, 3)), fused)


def test_quantised_groups_are_not_merged():
    pairs = "".join(
        f"""d{i} = DequantizeLinear(q, s, z)  u{i} = Sigmoid(d{i})
        y{i} = QuantizeLinear(u{i}, {scale}, z) """
        for i, scale in enumerate("st")
    )
    original = model(f"""g (uint8[n] q) => (uint8[n] y0, uint8[n] y1)
        <float s = {{0.5}}, float t = {{0.25}}, uint8 z = {{128}}> {{ {pairs} }}""")
    simple = simplify_onnx(original)
    assert operators(simple) == operators(original)
    assert_same(original, simple)


def on_int8(operation, reader, size="n"):
    """onnxruntime leaves a tensor int8 if it has two uses. `c` has the output and `reader`."""
    twin = "r = QuantizeLinear(x, s, z)  twin = DequantizeLinear(r, s, z)" * ("twin" in operation)
    return model(f"""g (float[{size},4] x, float[1] low) => (float[?,4] c, float[?,?] y)
        <float s = {{0.1}}, int8 z = {{0}}> {{ {twin}
        p = QuantizeLinear(x, s, z)  a = DequantizeLinear(p, s, z)  b = {operation}
        q = QuantizeLinear(b, s, z)  c = DequantizeLinear(q, s, z)  {reader} }}""")


MEASURING = "size = Shape(c)  y = Expand(low, size)"


@pytest.mark.parametrize("reader", [MEASURING, "dead = Neg(c)  y = Neg(x)"])
@pytest.mark.parametrize("facts", [(), "n == 2"])
@pytest.mark.parametrize("operation", ["Add(a, a)", "Concat<axis=0>(a, twin)"])
def test_an_operand_that_loses_a_reader_stays_int8(in_a_session, operation, reader, facts):
    original = on_int8(operation, reader)
    fused = "QLinear" + re.match(r"\w+", operation)[0]
    assert_fused(in_a_session, original, fused, assume=facts)
    simple = simplify_onnx(original, assume=facts)
    assert_same(original, simple, n=2)
    onnx.checker.check_model(simple, full_check=True)
    assert simplify_onnx(simple) == simple


@pytest.mark.parametrize(("operation", "size"), [("Add(a, a)", 2), ("Sigmoid(a)", "n")])
def test_an_operator_that_is_not_fused_on_int8_gets_no_barrier(operation, size):
    simple = simplify_onnx(on_int8(operation, MEASURING, size))
    assert operators(simple).count("DequantizeLinear") == 2
