"""Folding gives what onnxruntime gives, and stays within its limits."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from symshape.rewriting import simplify_onnx
from symshape.rewriting.folding.evaluators import EVALUATORS
from symshape.rewriting.folding.folder import MAX_GROWTH_BYTES
from symshape.rewriting.ir.constants import MAX_CONSTANT_BYTES
from tests.rewriting.models import assert_close, model, operators, run, simplified

# Larger than what inference tracks, so that NumPy does the work.
ARRAYS = {
    "f": np.random.default_rng(0).normal(size=(3, 100)).astype("f4") * 3,
    "p": np.random.default_rng(1).uniform(0.5, 2, (3, 100)).astype("f4"),
    "i": np.arange(-150, 150).reshape(3, 100),
    "j": np.array([[-7], [2], [5]]),
    "b": np.arange(300).reshape(3, 100) % 3 == 0,
    "c": np.arange(300).reshape(3, 100) % 2 == 0,
    "row": np.arange(200, dtype="f4").reshape(2, 100),
    "square": np.ones((100, 2), "f4"),
    "picks": np.array([[2], [-3]]),
    "each": np.array([[0, -1], [5, 7], [99, 2]]),
    "low": np.array(-1, "f4"),
    "s0": np.array(0), "s1": np.array(1), "s300": np.array(900), "s3": np.array(3),
    **{f"v{n}".replace("-", "m"): np.array([n]) for n in (-200, -2, -1, 0, 1, 2, 50)},
    "flat": np.array([0, 10, -1]), "grow": np.array([2, 1, 1]), "twice": np.array([1, 2]),
    "pads": np.array([1, 0, 0, 2]), "parts": np.array([40, 60]), "dims": np.array([3, 100]),
    "wider": np.array([6, 200]),
}  # fmt: skip
UNARY = "Neg Abs Sign Floor Ceil Round Relu Sin Cos Tan Exp Tanh Erf IsNaN Transpose Trilu"
BINARY = "Add Sub Mul Div Min Max Equal Less Greater LessOrEqual GreaterOrEqual"
CALLS = [
    *(f"{name}(f)" for name in UNARY.split()),
    *(f"{name}({pair})" for name in BINARY.split() for pair in ("f, p", "i, j")),
    *(f"{name}(p)" for name in ("Sqrt", "Log", "Reciprocal", "Sigmoid")),
    *(f"{name}(b, c)" for name in ("And", "Or", "Xor")),
    *(f"Bitwise{name}(i, j)" for name in ("And", "Or", "Xor")),
    *(f"Reduce{name}(p, v0)" for name in ("Sum", "Prod", "Max", "Min", "Mean")),
    *(f"Cast<to={code}>({x})" for code in (1, 6, 7, 9, 11) for x in "fib"),
    "Not(b)", "BitwiseNot(i)", "Mod(i, j)", "Mod<fmod=1>(i, j)", "Mod<fmod=1>(f, p)", "Pow(p, f)",
    "Clip(f, low)", "Where(b, f, p)", "Reshape(f, flat)", "Flatten<axis=0>(f)", "Squeeze(f)",
    "Unsqueeze(f, vm1)", "Concat<axis=0>(f, row)", "Slice(f, v1, v50, v1, v2)", "Gather(f, picks)",
    "Slice(f, vm2, vm200, v1, vm2)", "GatherElements<axis=1>(f, each)", "GatherND(f, picks)",
    "ScatterND(f, picks, row)", "Expand(f, grow)", "Tile(f, twice)", "ConstantOfShape(dims)",
    "Range(s0, s300, s3)", "Pad(f, pads, low)", "Trilu<upper=0>(f, s1)", "CumSum(i, s1)",
    "MatMul(p, square)", "NonZero(b)", "Split<axis=1>(f, parts)", "ReduceSum<keepdims=0>(i)",
    "Resize(f, , , wider)", 'Resize<mode="linear">(p, , , wider)', "Gemm<transB=1>(p, row)",
    "Softmax(f)", "LayerNormalization(f, p)",
]  # fmt: skip


def on_arrays(call):
    outputs = "y, rest" if call.startswith("Split") else "y"
    proto = model(f"g () => (y) {{ {outputs} = {call} }}")
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in ARRAYS.items())
    return proto


def test_every_evaluator_agrees_with_onnxruntime():
    assert {call.split("(")[0].split("<")[0] for call in CALLS} == {*EVALUATORS}
    for call in CALLS:
        original = on_arrays(call)
        simple = simplify_onnx(original, fuse=True)
        assert not operators(simple), call
        got = numpy_helper.to_array(simple.graph.initializer[0])
        assert_close(got, run(original, {})[0], call)


@pytest.mark.parametrize(
    "body",
    [
        "big = Exp(p) huge = Pow(big, big) more = Pow(huge, huge) y = Cast<to=6>(more)",
        "y = Slice(f, vm200, vm200, v1, vm1)",
        "h = Cast<to=10>(i) y = Sqrt(h)",
        "u = Cast<to=3>(j) y = DequantizeLinear(u, low)",
    ],
)
def test_what_runtimes_may_do_their_own_way_is_left_to_them(body):
    proto = model(f"g () => (y) {{ {body} }}")
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in ARRAYS.items())
    assert operators(simplify_onnx(proto))[-1] == proto.graph.node[-1].op_type


def test_a_logarithm_that_is_rounded_later_is_not_folded():
    """Its last bit decides whether log(8)/log(2) is cut to 2 or 3."""
    text = """g () => (int64[1] y) <float[1] x = {8}, float[1] k = {0.6931472}>
        { l = Log(x)  q = Div(l, k)  y = Cast<to=7>(q) }"""
    assert operators(simplified(text)) == ["Log", "Div", "Cast"]


def filled(counts):
    nodes = "".join(
        f"s{i} = Constant<value = int64[1] {{{n}}}>() y{i} = ConstantOfShape(s{i})\n"
        for i, n in enumerate(counts)
    )
    outputs = ", ".join(f"float[{n}] y{i}" for i, n in enumerate(counts))
    return model(f"g () => ({outputs}) {{ {nodes} }}")


def test_no_large_constant_is_made():
    simple = simplify_onnx(filled([MAX_CONSTANT_BYTES // 4, MAX_CONSTANT_BYTES // 4 + 1, 2**40]))
    assert operators(simple) == ["ConstantOfShape"] * 2


def test_the_file_grows_by_a_limit_however_often_it_is_simplified():
    simple = simplify_onnx(filled(range(60_000, 60_020)))
    assert MAX_GROWTH_BYTES // 2 < simple.ByteSize() < MAX_GROWTH_BYTES + 4096
    assert simplify_onnx(simple) == simple


def test_a_default_that_a_request_may_override_is_not_folded():
    original = model("""g (float[4] x, int64[2] target) => (float[?,?] y, int64[2] s)
        <int64[2] target = {1, 4}> { y = Reshape(x, target)  s = Shape(y) }""")
    simple = simplify_onnx(original)
    assert (simple.graph.input, operators(simple)) == (original.graph.input, ["Reshape", "Shape"])
    assert run(simple, {"x": np.ones(4, "f4"), "target": np.array([2, 2])})[1].tolist() == [2, 2]


def test_before_ir_version_4_initializers_are_constants_and_listed_as_inputs():
    original = model(
        """g (float[n,4] x, int64[2] tail, int64[1] zero) => (float[n,2,2] y)
        <int64[2] tail = {2, 2}, int64[1] zero = {0}> { s = Shape(x)  lead = Gather(s, zero)
        target = Concat<axis=0>(lead, tail)  y = Reshape(x, target) }""",
        opset=8,
        ir_version=3,
    )
    simple = simplify_onnx(original)
    onnx.checker.check_model(simple, full_check=True)
    assert (operators(simple), simple.ir_version) == (["Reshape"], 3)
    assert run(simple, {"x": np.ones((3, 4), "f4")})[0].shape == (3, 2, 2)


def test_a_sparse_initializer_stays():
    proto = model("g (float[4] x) => (float[4] y) { u = Identity(x)  y = Add(u, w) }")
    values = numpy_helper.from_array(np.array([5], "f4"), "w")
    indices = numpy_helper.from_array(np.array([2]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    assert run(simplify_onnx(proto), {"x": np.zeros(4, "f4")})[0].tolist() == [0, 0, 5, 0]


def test_a_default_need_not_have_the_size_that_its_dims_name():
    original = model("""g (float[n] w, float[n] x) => (float[?] z) <float[1] w = {5}>
        { k = Shape(x)  z = Expand(w, k) }""")
    assert run(simplify_onnx(original), {"x": np.ones(3, "f4")})[0].tolist() == [5, 5, 5]
