"""No rewrite rests on what a runtime may do otherwise."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from symshape.cli import main
from symshape.rewriting import simplify_onnx
from tests.oracles import awkward_folds
from tests.rewriting.models import model, operators, run, simplified

FUNCTIONS = """<domain: "local", opset_import: ["": 21]> down (a) => (b) { b = Floor(a) }
    <domain: "local", opset_import: ["": 21]> flip (a) => (b) { b = Neg(a) }"""


def branch(operator):
    return f"""If(flag) <then_branch = p () => (float[2] u) {{ u = {operator}(e) }},
        else_branch = q () => (float[2] v) {{ v = Abs(x) }}>"""


@pytest.mark.parametrize("fuse", [False, True])
def test_folds_of_awkward_values_are_what_onnxruntime_gives(fuse):
    calls = [c for c in awkward_folds.CALLS if c.startswith(("Re", "Clip", "Max", "Sig", "Cum"))]
    if fuse:
        calls = ["Sigmoid(a)", "ReduceSum(m, one)", "ReduceProd(m, one)"]
    totals, faults = awkward_folds.tally(calls, ("f4", "i4"), [1], fuse)
    assert faults == []
    assert totals["folded"] > totals["left"] > 0


@pytest.mark.parametrize(
    ("tail", "stays"),
    [
        ("q = QuantizeLinear(e, one)  y = DequantizeLinear(q, one)", True),
        ("t = Sum(e, x)  y = Floor(t)", True),
        ("t = MatMul(e, x)  y = Round(t)", True),
        ("y = ThresholdedRelu(e)", True),
        ("y = com.example.Anything(e)", True),
        ("y = local.down(e)", True),
        ("t = local.flip(e)  y = Ceil(t)", True),
        (f"y = {branch('Floor')}", True),
        (f"t = {branch('Neg')}  y = Floor(t)", True),
        ("t = Mul(e, x)  y = Softmax(t)", False),
        ("t = Add(e, x)  y = local.flip(t)", False),
        (f"y = {branch('Neg')}", False),
    ],
)
def test_an_inexact_fold_is_made_only_if_nothing_rounds_it(tail, stays):
    original = model(f"""g (float[2] x, bool flag) => (y) <float[2] c = {{1, 2}}, float one = {{1}}>
        {{ e = Exp(c)  {tail} }} {FUNCTIONS}""")
    assert ("Exp" in operators(simplify_onnx(original, fuse=True))) == stays


@pytest.mark.parametrize(
    ("call", "stays"),
    [
        ("Sin(whole)", True),
        ("Pow(whole, parts)", True),
        ("ReduceSum(parts)", True),
        ("MatMul(parts, whole)", True),
        ("Pow(whole, whole)", False),
        ("ReduceSum(whole)", False),
        ("MatMul(column, row)", False),
    ],
)
def test_without_fuse_only_an_exact_result_is_folded(call, stays):
    original = model(f"""g () => (y) <float[3] whole = {{2, 3, 7}}, float[3] parts = {{0.1, 1, 3}},
        float[2,1] column = {{0.1, 0.3}}, float[1,2] row = {{0.7, 9}}> {{ y = {call} }}""")
    simple = simplify_onnx(original)
    assert bool(operators(simple)) == stays
    assert run(simple, {})[0].tobytes() == run(original, {})[0].tobytes()


def test_a_sum_that_cancels_is_left_to_the_runtime():
    text = "g () => (float y) <float[3] c = {1e8, 1, -1e8}> { y = ReduceSum<keepdims=0>(c) }"
    assert operators(simplified(text)) == ["ReduceSum"]


def test_a_cast_before_opset_6_stays():
    text = """g (float[2] x) => (float[2] y) { c = Constant<value = double[2] {1, 2}>()
        d = Cast<to = "FLOAT">(c)  y = Add(x, d) }"""
    simple = simplify_onnx(model(text, 5, 3))
    onnx.checker.check_model(simple, full_check=True)
    assert "Cast" in [node.op_type for node in simple.graph.node]


def test_the_name_of_a_dim_is_not_read_as_a_formula():
    original = model("""g (float[past] kv, float[total] mask) => (int64[?] pos) <int64 one = {1}>
        { t = Size(mask)  p = Size(kv)  pos = Range(p, t, one) }""")
    original.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    feeds = {"kv": np.ones(2, "f4"), "mask": np.ones(5, "f4")}
    assert run(simplify_onnx(original), feeds)[0].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        (
            "1,1,4,8",
            'r = Resize<axes=[-2,-1], keep_aspect_ratio_policy="not_larger">(x, "", "", two)',
        ),
        ("3,2", "s = SplitToSequence<keepdims=0>(x, one)  r = SequenceAt(s, one)"),
        ("1,1,5", 'r = MaxPool<kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1>(x)'),
    ],
)
def test_a_size_on_which_runtime_and_specification_differ_is_not_folded(shape, body):
    simplified(f"""g (float[{shape}] x) => (int64[?] y) <int64[2] two = {{2, 2}}, int64 one = {{1}}>
        {{ {body}  y = Shape(r) }}""")


@pytest.mark.parametrize(
    ("otherwise", "after"),
    [
        ("v = ReduceMax<keepdims=0>(x)", "y = ReduceSum<keepdims=0>(r, zero)"),
        ("v = ReduceSum(x, zeros)", "y = Neg(r)"),
        ("w = Unsqueeze(x, zero)  v = Squeeze(w, zeros)", "y = Neg(r)"),
    ],
)
def test_a_branch_that_only_the_specification_refuses_stays(otherwise, after):
    original = model(f"""g (float[n] x, bool c) => (float[] y)
        <int64[1] zero = {{0}}, int64[2] zeros = {{0, 0}}> {{
        r = If(c) <then_branch = p () => (float[] u) {{ u = Neg(x) }},
                   else_branch = q () => (float[] v) {{ {otherwise} }}>  {after} }}""")
    feeds = {"x": np.arange(3, dtype="f4"), "c": np.array(False)}
    np.testing.assert_array_equal(run(simplify_onnx(original), feeds), run(original, feeds))


def with_chain(step, length, tail="y = MatMul(x, t{})"):
    nodes = " ".join(step.format(i=i, j=i + 1) for i in range(length))
    proto = model(f"g (float[n,4] x) => (y) <float u = {{2}}> {{ {nodes} {tail.format(length)} }}")
    proto.graph.initializer.append(numpy_helper.from_array(np.ones((4, 16000), "f4"), "t0"))
    return proto


def simplified_in_little_memory(original, **options):
    simplify_onnx(with_chain("", 0))  # This imports all that is needed.
    tracemalloc.start()
    simple = simplify_onnx(original, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * original.ByteSize()
    return simple


@pytest.mark.parametrize(
    "step", ["t{j} = Add(t{i}, u)", "s{i} = Identity(t{i}) t{j} = Add(s{i}, u)"]
)
def test_constants_that_are_folded_away_are_freed(step):
    assert operators(simplified_in_little_memory(with_chain(step, 200))) == ["MatMul"]


@pytest.mark.parametrize(("layer", "shift"), [("MatMul", "Div(s{i}, k)"), ("Gemm", "Sub(k, s{i})")])
def test_a_chain_of_scales_makes_only_one_new_weight(layer, shift):
    steps = (f"s{i} = Mul(k, v{i})  v{i + 1} = {shift.format(i=i)}" for i in range(100))
    original = with_chain(
        "", 0, f"k = Constant<value_float = 1.01>()  v0 = {layer}(x, t0) {' '.join(steps)}"
    )
    original.graph.output[0].name = "v100"
    simple = simplified_in_little_memory(original, fuse=True)
    assert operators(simple) == [layer]
    feeds = {"x": np.ones((2, 4), "f4")}
    np.testing.assert_allclose(run(simple, feeds), run(original, feeds), rtol=1e-4)


def test_a_constant_stays_for_a_later_reader():
    tail = "a = MatMul(x, t{})  again = Neg(t2)  b = MatMul(x, again)  c = MatMul(x, t3)"
    original = with_chain("t{j} = Neg(t{i})", 5, f"{tail}  y = Sum(a, b, c)")
    feeds = {"x": np.ones((1, 4), "f4")}
    np.testing.assert_array_equal(run(simplify_onnx(original), feeds), run(original, feeds))


def test_the_report_does_not_call_known_sizes_unknown(tmp_path, capsys):
    original = model("""g (float[n,h] x, float[m,w] z) => (float[] y) {
        both = Concat<axis=0>(x, z)  s = Shape(both)  y = ConstantOfShape(s) }""")
    onnx.save(original, path := str(tmp_path / "m.onnx"))
    assert main(["simplify", path]) == 0
    assert "sizes that are known" in capsys.readouterr().out


def test_the_zero_that_max_chooses_keeps_its_sign():
    original = model("""g (float[n] x) => (float[n] y) <float zero = {0}> {
        s = Shape(x)  zeros = Expand(zero, s)  m = Max(x, zeros)  y = Reciprocal(m) }""")
    assert "Expand" in operators(simplify_onnx(original))
    original.graph.initializer[0].float_data[0] = 1
    assert "Expand" not in operators(simplify_onnx(original))


def test_an_empty_item_of_a_sequence_may_have_other_dims():
    original = model("""g (float[a,b] x, float[c,d] w) => (float[?,?] y, int64[2] shape) {
        s = SequenceConstruct(x, w)  y = ConcatFromSequence<axis=0>(s)  p = Shape<start=1>(x)
        q = Shape<start=1>(w)  shape = Concat<axis=0>(p, q) }""")
    feeds = {"x": np.ones((2, 3), "f4"), "w": np.ones((0, 5), "f4")}
    for proto in (original, simplify_onnx(original)):
        assert run(proto, feeds)[1].tolist() == [3, 5]
