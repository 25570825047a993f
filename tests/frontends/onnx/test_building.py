"""Models as they come, and models that are wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper

import symshape
from symshape import ShapeError
from tests.frontends.onnx.models import check, formulas, model

X = "float[n,3] x"


def vector(*names):
    """A model whose inputs are vectors with these dims, and whose output joins them."""
    inputs = [helper.make_tensor_value_info(f"x{i}", 1, [name]) for i, name in enumerate(names)]
    node = helper.make_node("Concat", [value.name for value in inputs], ["y"], axis=0)
    return helper.make_model(
        helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="y")])
    )


class TestDimNames:
    @pytest.mark.parametrize(
        ("names", "dims"),
        [
            (["Dyn.0", "num frames", "lambda"], None),
            (["batch", "batch-size", "dim-0", "dim-1"], None),
            (["?", "N/A", "N", "A"], None),
            (["a + b", "h//8", "__import__('os')", "(", "größe"], None),
            (["past", "seq", "past + seq"], ["past", "seq"]),
            (["past+seq", "seq"], ["past", "seq"]),
            (["n", "n-1", "(n + 1)//2"], ["n"]),
            (["2*half"], ["half"]),
            (["num frames", "2*num frames"], ["num frames"]),
            ([None, -1, "", "-1", "3"], [f"x{i}_dim0" for i in range(5)]),
            (["?", "?", "None", "None"], [f"x{i}_dim0" for i in range(4)]),
            ([None, "x0_dim0"], ["x0_dim0_", "x0_dim0"]),
        ],
    )
    def test_which_are_variables(self, names, dims):
        assert list(symshape.from_onnx(vector(*names)).dims) == (dims or names)

    def test_a_formula_is_solved_and_checked(self):
        program = symshape.from_onnx(vector("seq", "past + seq")).compile()
        assert program({"x0": (2,), "x1": (7,)})["y"] == program(seq=2, past=5)["y"] == (9,)
        with pytest.raises(ShapeError, match="past"):
            program({"x0": (2,), "x1": (1,)})

    def test_a_formula_is_a_size(self):
        assert symshape.from_onnx(vector("n", "n - 2")).prove("n >= 2")


class TestKeywords:
    FIXED = ("float[1,3] x, float[k] t", "y = Concat<axis=0>(x, x)")

    @pytest.mark.parametrize("shape", ["batch, 3", "[batch,3]", ("batch", 3)])
    def test_inputs(self, shape):
        engine = symshape.from_onnx(model(*self.FIXED), inputs={"x": shape})
        assert formulas(engine) == ["2*batch", "3"]
        assert [tensor.name for tensor in engine.inputs] == ["x", "t"]

    def test_an_input_that_does_not_exist(self):
        with pytest.raises(ShapeError, match="no input named 'xx'; did you mean 'x'"):
            symshape.from_onnx(model(*self.FIXED), inputs={"xx": "1"})

    @pytest.mark.parametrize("facts", ["n <= 4", ["n <= 4"], iter(["n <= 4"])])
    def test_assume(self, facts):
        engine = symshape.from_onnx(model(X, "y = Slice(x, zeros, fours)"), assume=facts)
        assert formulas(engine) == ["n", "3"]

    def test_engine(self):
        engine = symshape.SymbolEngine()
        engine.dim("n", divisor=2)
        engine.rule("local::Halve")(lambda op, x: symshape.TensorType([x.shape[0] // 2], x.dtype))
        with pytest.raises(ShapeError):
            symshape.from_onnx(model(X, "a = NonZero(x) y = MatMul(x, half)"), engine=engine)
        assert not engine.tensors
        nodes = "h = local.Halve(x) y = Concat<axis=0>(h, h)"
        assert symshape.from_onnx(model(X, nodes), engine=engine) is engine
        assert formulas(engine) == ["n"]


class TestUntidyModels:
    def test_an_initializer_among_the_inputs_is_a_weight(self):
        proto = model(f"{X}, int64[1] last", "y = Reshape(x, last)")
        engine = symshape.from_onnx(proto)
        assert ([t.name for t in engine.inputs], formulas(engine)) == (["x"], ["3*n"])
        assert len(symshape.from_onnx(proto, inputs={"last": [1]}).inputs) == 2

    def test_unsorted_nodes_also_in_subgraphs(self):
        nodes = """y = If(yes) <
            then_branch = a () => (float[] p) { p = Neg(q) q = Transpose(late) },
            else_branch = b () => (float[] r) { r = Relu(x) }> late = Concat<axis=0>(x, x)"""
        assert formulas(symshape.from_onnx(model(X, nodes))) == ["3", "2*n"]

    def test_a_vendor_domain_that_is_not_imported(self):
        assert formulas(symshape.from_onnx(model(X, "y = com.microsoft.Gelu(x)"))) == ["n", "3"]

    def test_sparse_and_stripped_weights(self):
        proto = model(X, "a = MatMul(x, w) y = Mul(a, scale)")
        values, places = (onnx.numpy_helper.from_array(np.ones(1, t), "w") for t in ("f4", "i8"))
        proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3, 5]))
        proto.graph.initializer.add(name="scale", data_type=1, dims=[5])
        assert formulas(symshape.from_onnx(proto)) == ["n", "5"]

    def test_a_failure_that_rests_on_an_assumption(self):
        nodes = """dims = Shape(x) turned = Gather(dims, order) r = Reshape(z, turned)
            y = Add(nothing, x)"""
        proto = model("float[n,3] x, float[k,j] z, float[0,3] nothing", nodes)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 0]), "order"))
        proto.graph.node[-1].CopyFrom(helper.make_node("Concat", ["nothing", "x"], ["y"], axis=1))
        assert formulas(symshape.from_onnx(proto)) == ["0", "6"]

    def test_the_model_is_not_changed_or_kept(self):
        proto = model(X, "y = Relu(x)", "float[n,3] y")
        before = proto.SerializeToString()
        engine = symshape.from_onnx(proto)
        symshape.annotate_onnx(proto)
        assert proto.SerializeToString() == before
        proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 9
        assert not engine.diagnostics


class TestDeclaredShapes:
    def custom(self, shape, nodes="y = Relu(a)"):
        proto = model(X, f"a = local.Mystery(x) {nodes}")
        proto.graph.value_info.append(helper.make_tensor_value_info("a", 1, shape))
        return proto

    def test_they_stand_in_for_a_missing_rule(self):
        engine = symshape.from_onnx(self.custom(["2*n", 7, "other"]))
        assert formulas(engine)[:2] == ["2*n", "7"]
        assert engine.compile()(n=2)["y"] == (4, 7, None)
        assert [found.kind for found in engine.diagnostics] == ["no rule", "declared"]

    def test_not_for_other_inputs(self):
        engine = symshape.from_onnx(self.custom([1, 7]), inputs={"x": "batch, 3"})
        assert (formulas(engine), engine.tensors["y"].dtype) == (None, "float32")

    def test_not_if_the_model_then_fails(self):
        assert formulas(symshape.from_onnx(self.custom([1, 7], "y = Add(a, x)"))) is None

    @pytest.mark.parametrize(
        ("declared", "stale"),
        [
            ("float[1,3]", True),
            ("float[n,3]", True),
            ('float["2*n"]', True),
            ('int64["2*n",3]', True),
            ('float["n + n",3]', False),
            ("float[rows,?]", False),
        ],
    )
    def test_a_stale_one_is_reported_and_not_trusted(self, declared, stale):
        engine = symshape.from_onnx(model(X, "y = Concat<axis=0>(x, x)", f"{declared} y"))
        assert formulas(engine) == ["2*n", "3"]
        assert [found.kind for found in engine.diagnostics] == ["conflict"] * stale


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Add(x, ghost)", "Add 'y' reads 'ghost', which nothing defines"),
        ("a = Neg(x)", "nothing defines the output 'y'"),
        ("a = Add(x, y) y = Neg(a)", "cycle: .*Neg 'y'"),
        ("y = Neg(y)", "cycle: Neg 'y' needs Neg 'y'"),
        ("y = Neg(x) y = Relu(x)", "'y' is defined twice"),
        ("x = Neg(x) y = Relu(x)", "'x' is defined twice"),
        ("y = Concat(x, x)", "'axis' is missing\n  in Concat 'y'"),
        ('y = Concat<axis="0">(x, x)', "'axis' must be of type INT"),
        ('y = ReduceSum<keepdims="no">(x)', "'keepdims' must be of type INT"),
        ("y = Transpose<perm=[1.0, 0.0]>(x)", "'perm' must be of type INTS"),
        ("y = Transpose<prem=[0, 1]>(x)", "no attribute 'prem'; did you mean 'perm'"),
        ("y = Transpose<perm=[0, 5]>(x)", "axis 5 is out of range"),
        ("y = Cast<to=999>(x)", "999 is not an ONNX element type"),
        ("y = MatMul(x)", "number of inputs must be 2, not 1"),
        ("y = Relu(x, x)", "number of inputs must be 1, not 2"),
        ('y = MatMul(x, "")', "the input 'B' is missing"),
        ("y, z = Relu(x)", "names 2 outputs"),
        ("q = SequenceConstruct(x) y = Relu(q)", "must be a tensor"),
        ("y = SequenceAt(x, zero)", "expected a sequence"),
        ("y = If(yes)", "'(then|else)_branch' is missing"),
        (
            """s = Size(x) c = Greater(s, two) y = If(c) <
                then_branch = a () => (float[] p) { p = Concat(x, x) },
                else_branch = b () => (float[] q) { q = Relu(x) }>""",
            "'axis' is missing\n  in Concat 'p'.*\n  in If 'y'",
        ),
    ],
)
def test_a_bad_model_is_named_with_the_node_and_the_cause(tmp_path, nodes, words):
    onnx.save(model(X, nodes), path := tmp_path / "bad.onnx")
    with pytest.raises(ShapeError, match=words) as error:
        symshape.from_onnx(path)
    assert str(error.value).startswith(f"{path}: ")


class TestExtremes:
    def test_a_long_chain_in_reverse(self):
        proto, length = model(X, "t0 = Relu(x)", "float[] t20000"), 20_000
        for index in range(length, 0, -1):
            proto.graph.node.add(op_type="Neg", input=[f"t{index - 1}"], output=[f"t{index}"])
        assert symshape.from_onnx(proto).compile()(n=2)[f"t{length}"] == (2, 3)

    def test_a_huge_constant(self):
        nodes = """s = Constant<value_ints=[1000000, 1000000]>()
            c = ConstantOfShape<value = int64[1] {1}>(s) y = Cast<to=1>(c)"""
        assert formulas(symshape.from_onnx(model(X, nodes))) == ["1000000", "1000000"]

    def test_a_sum_squared_forty_times(self):
        squares = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(40))
        nodes = f"dims = Shape(x) s0 = ReduceSum(dims) {squares} y = ConstantOfShape(s40)"
        engine = symshape.from_onnx(model("float[a,b,c] x", nodes))
        assert engine.compile()(a=1, b=1, c=0)["y"] in (None, (None,))
        assert "limit" in [found.kind for found in engine.diagnostics]

    def test_deeply_nested_loops(self):
        nodes = "v0 = Concat<axis=0>(s0, x)"
        for i in range(24):
            nodes = f"""v{i + 1} = Loop(count, yes, s{i + 1}) <body = b (int64 i{i}, bool go{i},
                float[] s{i}) => (bool go{i}, float[] v{i}) {{ {nodes} }}>"""
        engine = symshape.from_onnx(
            model(X, f"count = Size(x) s24 = Relu(x) {nodes} y = Relu(v24)")
        )
        assert "limit" in [found.kind for found in engine.diagnostics]


@pytest.mark.parametrize("node", ["GatherND(x, at)", "ScatterND(x, at, updates)"])
def test_constant_coordinates_constrain_each_axis(node):
    nodes = f"""at = Constant<value = int64[2,2] {{0, 4, -2, 1}}>()
        updates = Constant<value = float[2] {{1, 2}}>()  y = {node}"""
    engine = check(model("float[n,m] x", nodes))
    assert sorted(map(str, engine.constraints)) == ["m >= 5", "n >= 2"]
