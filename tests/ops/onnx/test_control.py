"""If, Loop and Scan against onnxruntime."""

import pickle

import numpy as np
import onnx
import pytest

import symshape
from tests.frontends.onnx.models import check, formulas, model

XS = "float[n] t, float[m,3] x"
SIZES = "count = Size(t) rows = Shape<end=1>(x) height = Squeeze(rows, zeros) "


def branch(condition, then, otherwise, result="y"):
    return f"""{result} = If({condition}) <
        then_branch = a () => (float[] {result}_a) {{ {then.replace("out", f"{result}_a")} }},
        else_branch = b () => (float[] {result}_b) {{ {otherwise.replace("out", f"{result}_b")} }}>
    """


def loop(body, head="count, yes, x", more="more = Identity(go)", items=False):
    outputs = "bool more, float[] next" + ", float[] item" * items
    return f"""{SIZES} {"s_end, y" if items else "y"} = Loop({head}) <
        body = b (int64 i, bool go, float[] s) => ({outputs}) {{ {body} {more} }}>"""


GROW = "next = Concat<axis=0>(s, x)"


class TestIf:
    def test_a_condition_on_dims_gives_a_conditional_formula(self):
        nodes = "c = Greater(count, two) " + branch(
            "c", "out = Concat<axis=0>(x, x)", "out = Relu(x)"
        )
        assert formulas(check(model(XS, SIZES + nodes))) == ["2*m if n >= 3 else m", "3"]

    def test_branches_that_agree_give_one_formula(self):
        nodes = "c = Equal(height, one) " + branch(
            "c", "out = ReduceSum(x, zeros)", "out = Relu(x)"
        )
        assert formulas(check(model(XS, SIZES + nodes))) == ["m", "3"]

    def test_ranks_that_differ_are_resolved_at_update(self):
        nodes = "c = Equal(height, one) " + branch("c", "out = Squeeze(x, zeros)", "out = Relu(x)")
        assert formulas(check(model(XS, SIZES + nodes))) is None

    def test_a_branch_that_cannot_run_is_never_taken(self):
        nodes = "c = Greater(count, two) " + branch(
            "c", "out = Gather<axis=1>(x, three)", "out = Relu(t)"
        )
        engine = check(model(XS, SIZES + nodes), sizes=(1, 2, 3))
        assert [*map(str, engine.constraints)] == ["n <= 2"]

    def test_a_branch_needs_something_only_when_taken(self):
        nodes = "c = Greater(count, two) " + branch("c", "out = Gather(x, three)", "out = Relu(t)")
        check(model(XS, SIZES + nodes))

    def test_a_condition_on_data_gives_a_bounded_size(self):
        condition = "total = ReduceSum<keepdims=0>(t) c = Greater(total, half) "
        nodes = condition + branch("c", "out = Concat<axis=0>(x, x)", "out = Relu(x)")
        engine = check(model(XS, nodes), exact=False)
        size, m = engine.tensors["y"].shape[0], engine.dims["m"]
        assert engine.prove((m <= size) & (size <= 2 * m))
        assert engine.compile()({"y": (8, 3)}, n=1, m=4)["y"] == (8, 3)

    def test_a_flag_among_the_inputs(self):
        nodes = branch("cached", "out = Concat<axis=0>(x, x)", "out = Relu(x)")
        program = symshape.from_onnx(model("bool[1] cached, float[m,3] x", nodes)).compile()
        for flag, rows in ((True, 8), (False, 4)):
            assert program({"cached": np.array([flag]), "x": (4, 3)})["y"] == (rows, 3)

    def test_a_size_made_in_one_branch(self):
        counted = "hits = NonZero(t) flat = Squeeze(hits, zeros) out = Cast<to=1>(flat)"
        nodes = "c = Greater(count, two) " + branch("c", counted, "out = Relu(t)")
        engine = check(model(XS, SIZES + nodes), exact=False)
        assert engine.prove(engine.tensors["y"].shape[0] <= engine.dims["n"])
        assert engine.compile()(n=2, m=1)["y"] == (2,)

    def test_a_division_in_the_branch_not_taken(self):
        divided = "q = Div(height, count) size = Unsqueeze(q, zeros) out = ConstantOfShape(size)"
        nodes = "c = Greater(count, zero) " + branch("c", divided, "out = Relu(t)")
        check(model(XS, SIZES + nodes))


class TestLoop:
    @pytest.mark.parametrize(
        ("body", "rows"),
        [
            ("next = Relu(s)", "m"),
            (GROW, "m*n + m"),
            ("next = Slice(s, ones, end, zeros)", None),
            ("wide = Concat<axis=0>(s, x) next = Slice(wide, zeros, fours, zeros)", None),
            ("next = Concat<axis=0>(x, x)", None),
            ("k = Unsqueeze(i, zeros) next = Slice(x, zeros, k, zeros)", None),
        ],
    )
    def test_state_with_a_formula(self, body, rows):
        engine = check(model(XS, loop(body)))
        assert not engine._graph.awaited
        assert rows is None or engine.tensors["y"].shape[0].equals(engine.parse(rows))

    @pytest.mark.parametrize(
        "body",
        [
            "next = Concat<axis=0>(s, s)",
            "next = Transpose(s)",
            "next = Unsqueeze(s, zeros)",
            "k = Unsqueeze(i, zeros) p = Slice(x, zeros, k, zeros) next = Concat<axis=0>(s, p)",
        ],
    )
    def test_state_without_a_formula_is_resolved_at_update(self, body):
        check(model(XS, loop(body)), sizes=(0, 1, 2, 5))

    def test_a_few_trips_are_followed_one_by_one(self):
        engine = check(model(XS, loop("next = Concat<axis=0>(s, s)", "three, yes, x")))
        assert formulas(engine) == ["8*m", "3"]

    @pytest.mark.parametrize(
        ("head", "more"),
        [
            ('"", yes, x', "more = Less(i, count)"),
            ("huge, yes, x", "j = Mul(i, three) more = Less(j, count)"),
            ("three, yes, x", "more = Less(i, count)"),
            ("count, yes, x", "more = Greater(height, two)"),
            ("count, yes, x", "more = Identity(no)"),
            ("count, no, x", "more = Identity(go)"),
            ("minus, yes, x", "more = Identity(go)"),
            ('count, "", x', "more = Identity(go)"),
            ('"", yes, x', "done = Equal(i, count) more = Not(done)"),
            (
                "count, yes, x",
                "size = Size(next) limit = Mul(count, count) more = Less(size, limit)",
            ),
        ],
    )
    def test_trip_counts(self, head, more):
        check(model(XS, loop(GROW, head, more)))

    def test_a_trip_count_from_data_is_bounded(self):
        more = "total = ReduceSum<keepdims=0>(next) more = Less(total, half)"
        engine = check(
            model(XS, loop("next = Relu(s) item = Relu(x)", more=more, items=True)), (1, 3), False
        )
        assert engine.prove(engine.tensors["y"].shape[0] <= engine.dims["n"])

    def test_items_are_stacked(self):
        engine = check(model(XS, loop(f"{GROW} item = Relu(x)", items=True)), sizes=(1, 2, 5))
        assert formulas(engine) == ["n", "m", "3"]
        assert engine.compile()(n=0, m=2)["y"] == (0, 2, 3)

    def test_the_body_needs_something_on_every_trip(self):
        engine = check(model(XS, loop("row = Gather(x, i) next = Add(s, row)")))
        assert engine.prove("n <= m")

    def test_a_body_that_cannot_run_takes_no_trip(self):
        engine = check(model(XS + ", float[2,2] pair", loop("next = MatMul(s, pair)")), (0, 1))
        assert engine.prove("n == 0")

    def test_a_division_in_a_body_that_does_not_run(self):
        body = (
            "q = Div(rows, count) part = Slice(x, zeros, q, zeros) next = Concat<axis=0>(s, part)"
        )
        check(model(XS, loop(body)))

    def test_sizes_made_in_the_body_do_not_leak(self):
        body = """noise = RandomNormalLike(t) mask = Greater(noise, half) kept = Compress(t, mask)
                  next = Concat<axis=0>(s, kept)"""
        engine = check(model(XS, loop(body, "count, yes, t")), exact=False)
        size = engine.tensors["y"].shape[0]
        assert engine.prove(size >= engine.dims["n"])
        assert engine.prove(size % 2 == 0) is None
        assert engine.compile()({"y": (7,)}, n=3, m=1)["y"] == (7,)

    def test_a_counter_in_the_state(self):
        nodes = f"""{SIZES} total = Loop(count, yes, one) <
            body = b (int64 i, bool go, int64 s) => (bool more, int64 next) {{
                next = Add(s, height) more = Identity(go) }}>
            size = Unsqueeze(total, zeros) y = ConstantOfShape(size)"""
        engine = check(model(XS, nodes))
        assert engine.tensors["y"].shape[0].equals(engine.parse("m*n + 1"))

    def test_nested_loops(self):
        inner = """next = Loop(count, yes, s) <body = c (int64 j, bool on, float[] u)
            => (bool still, float[] v) { v = Concat<axis=0>(u, x) still = Identity(on) }>"""
        engine = check(model(XS, loop(inner)))
        assert pickle.loads(pickle.dumps(engine.compile()))(n=3, m=2)["y"] == (20, 3)

    def test_the_most_trips_there_can_be(self):
        engine = symshape.from_onnx(model(XS, loop(GROW, "huge, yes, x")))
        assert engine.compile()(n=0, m=1)["y"] == (2**63, 3)
        doubled = symshape.from_onnx(model(XS, loop("next = Concat<axis=0>(s, s)", "huge, yes, x")))
        assert doubled.compile()(n=0, m=1)["y"] == (None, 3)


class TestScan:
    BODY = """body = b (float[] s, float[] row) => (float[] next, float[] item) {
        next = Add(s, row) item = Concat<axis=0>(next, row) }"""

    @pytest.mark.parametrize(
        ("inputs", "axes", "expected"),
        [
            ("float[k] s0, float[n,k] x", "", ["n", "2*k"]),
            ("float[k] s0, float[k,n] x", "scan_input_axes=[-1],", ["n", "2*k"]),
            ("float[k] s0, float[n,k] x", "scan_output_axes=[-1],", ["2*k", "n"]),
        ],
    )
    def test_axes(self, inputs, axes, expected):
        nodes = f"s1, y = Scan<num_scan_inputs=1, {axes} {self.BODY}>(s0, x)"
        engine = check(model(inputs, nodes, "float[] s1, float[] y"), sizes=(1, 2, 5))
        assert formulas(engine) == expected

    def test_the_first_version_has_a_batch_axis(self):
        nodes = f's1, y = Scan<num_scan_inputs=1, {self.BODY}>("", s0, x)'
        engine = symshape.from_onnx(model("float[b,k] s0, float[b,n,k] x", nodes, opset=8))
        assert formulas(engine) == ["b", "n", "2*k"]


def test_a_side_of_unknown_rank_rules_out_no_branch():
    """MaxPool's rule also gives the indices, but what stands in for it only the named output."""
    nested = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g (float[1,1,n] x, float[] any, bool outer, bool inner) => (float[] y) {
            t = If(outer) <
                then_branch = a () => (float[] u) {
                    u = If(inner) <
                        then_branch = c () => (float[] p) { p = Identity(x) },
                        else_branch = d () => (float[] q) { q = Identity(any) }>
                },
                else_branch = b () => (float[] v) { v = Concat<axis=2>(x, x) }>
            y = MaxPool<kernel_shape=[1]>(t)
        }""")
    engine = symshape.from_onnx(nested)
    assert engine.prove("outer") is None
    request = {"x": (1, 1, 5), "outer": np.array(True), "inner": np.array(True)}
    assert engine.compile()(request)["y"] == (1, 1, 5)
