"""Sequences and optionals against onnxruntime."""

import pytest

import symshape
from tests.frontends.onnx.models import check, formulas, model

XS = "float[n,3] x, float[m,3] z"
SIZES = "rows = Shape<end=1>(z) count = Squeeze(rows, zeros) "
JOIN = " y = ConcatFromSequence<axis=0>(q)"


def appending(item, start="SequenceEmpty()"):
    return f"""p = {start} q = Loop(count, yes, p) <
        body = b (int64 i, bool go, seq(float[]) s) => (bool more, seq(float[]) next) {{
            {item} next = SequenceInsert(s, item) more = Identity(go) }}>"""


@pytest.mark.parametrize(
    "nodes",
    [
        "q = SequenceConstruct(x, z, x)" + JOIN,
        "q = SequenceConstruct(x, z, x) y = SequenceAt(q, count)",
        "q = SequenceConstruct(x, z, x) back = Neg(count) y = SequenceAt(q, back)",
        "flat = Reshape(x, last) q = SequenceConstruct(x, flat) y = SequenceAt(q, count)",
        "p = SequenceConstruct(x, x) q = SequenceInsert(p, z, count) y = SequenceAt(q, one)",
        "p = SequenceConstruct(x, z, x) q = SequenceErase(p, count)" + JOIN,
        "p = SequenceConstruct(x, z) q = SequenceErase(p)" + JOIN,
        "q = SplitToSequence(x)" + JOIN,
        "q = SplitToSequence<keepdims=0>(x)" + JOIN,
        "q = SplitToSequence(x, three) y = SequenceAt(q, count)",
        "q = SplitToSequence(x, three) y = ConcatFromSequence<axis=1>(q)",
        "q = SplitToSequence(x, count) y = SequenceAt(q, minus)",
        "p = SplitToSequence(x, two) q = SequenceErase(p, zero)" + JOIN,
        "parts = Concat<axis=0>(twos, rows) q = SplitToSequence(x, parts) y = SequenceAt(q, one)",
        "q = SplitToSequence(x, two) k = SequenceLength(q) s = Unsqueeze(k, zeros) "
        "y = ConstantOfShape(s)",
        appending("item = Relu(x)") + JOIN,
        appending("item = Relu(x)", "SequenceConstruct(z)") + JOIN,
        appending("item = Relu(x)", "SequenceConstruct(x)") + JOIN,
        appending("item = Relu(x)", "SequenceConstruct(z)") + " y = SequenceAt(q, minus)",
        appending("k = Unsqueeze(i, zeros) item = Slice(x, zeros, k, zeros)") + JOIN,
        appending("item = SequenceAt(s, minus)", "SequenceConstruct(z, x)") + JOIN,
        appending("item = ConcatFromSequence<axis=0>(s)", "SequenceConstruct(x)") + JOIN,
        """p = SequenceConstruct(x, z) q = SequenceMap(p, x) <body = b (float[] a, float[] c)
            => (float[] d) { d = Concat<axis=0>(a, c) }>"""
        + JOIN,
        """p = SequenceConstruct(x) c = Greater(count, two) q = If(c) <
            then_branch = a () => (seq(float[]) u) { u = SequenceInsert(p, z) },
            else_branch = b () => (seq(float[]) v) { v = Identity(p) }>"""
        + JOIN,
        "o = Optional(x) y = OptionalGetElement(o)",
        """c = Greater(count, two) o = If(c) <
            then_branch = a () => (optional(float[]) u) { u = Optional(x) },
            else_branch = b () => (optional(float[]) v) { v = Optional<type = float[]>() }>
            has = OptionalHasElement(o) y = If(has) <
            then_branch = d () => (float[] e) { e = OptionalGetElement(o) },
            else_branch = f () => (float[] h) { h = Relu(z) }>""",
    ],
)
def test_against_onnxruntime(nodes):
    check(model(XS, SIZES + nodes), sizes=(1, 2, 3, 4, 7))
    check(model(XS, SIZES + nodes), sizes=(0, 2), strict=False)


def test_stacked_items_agree():
    nodes = "q = SequenceConstruct(x, z) y = ConcatFromSequence<axis=-1, new_axis=1>(q)"
    assert check(model(XS, nodes), sizes=(1, 2, 3)).prove("n == m")


def test_a_loop_that_appends_gives_a_formula():
    engine = symshape.from_onnx(model(XS, SIZES + appending("item = Relu(x)") + JOIN))
    assert formulas(engine) == ["m*n", "3"]
    assert [*map(str, engine.constraints)] == ["m >= 1"]


def test_the_items_of_an_input_may_differ():
    nodes = "a = SequenceAt(q, zero) b = SequenceAt(q, one) y = Concat<axis=0>(a, b)"
    engine = symshape.from_onnx(model("seq(float[n,3]) q", nodes))
    assert engine.prove(engine.tensors["a"].shape[0] == engine.tensors["b"].shape[0]) is None
    assert engine.prove("q_length >= 2")
    assert formulas(engine)[1] == "3"


def test_an_optional_input():
    engine = symshape.from_onnx(model("optional(float[n,3]) o", "y = OptionalGetElement(o)"))
    assert formulas(engine) == ["n", "3"]


def test_a_position_that_cannot_exist():
    with pytest.raises(symshape.ShapeError, match="no position 2"):
        symshape.from_onnx(model(XS, "q = SequenceConstruct(x, z) y = SequenceAt(q, two)"))


def test_a_split_that_onnxruntime_reads_otherwise_follows_the_specification_and_says_so():
    nodes = "q = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(q, zero)"
    engine = symshape.from_onnx(model("float[n,3] x", nodes))
    assert formulas(engine) == ["1", "3"] and "onnxruntime" in engine.diagnostics[0].message
