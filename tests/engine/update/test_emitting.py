import itertools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.frontends.onnx.models import model
from tests.oracles.standalone import (
    Standalone,
    compare_on_recorded_runs,
    compare_with_program,
    gcc,
    load_python,
)

DATA = Path(__file__).parents[2] / "data"
HOSTILE = [
    'a"b\\',
    "*/ x /*",
    "??/",
    "new\nline",
    "größe 高さ",
    "a\0b",
    "a",
    "$p @p #values#",
    "%n",
]
HOSTILE += ["'''\"\"\"", "{statuses}", "é" * 3000]


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.parametrize(
    "case",
    [
        "models/gpt2-dynamo.onnx",
        "models/unet2d-dynamo.onnx",
        "models/moe-top2-dynamo.onnx",
        "reports/resize_scale_floor.onnxtxt",
        "reports/int_div_mod_negative.onnxtxt",
        "reports/odd_dim_names.onnxtxt",
    ],
)
def test_recorded_runs_and_refusals(case, tmp_path):
    by_inputs, _ = compare_on_recorded_runs(DATA / case, tmp_path)
    assert by_inputs["OK, legal"] and by_inputs.keys() <= {"OK, legal", "ILLEGAL, refused"}


def test_each_refusal_has_its_status_and_text(engine, tmp_path):
    engine.dim("n", max=2**62)
    x, y = engine.tensor("x", "n, 2*m"), engine.tensor("y", "n, 2*m")
    (x + y).reshape(-1, 6)
    good = {"x": (3, 4), "y": (3, 4)}
    changes = [{}, {"y": (3, 2)}, {"x": (3,)}]
    changes += [{"x": shape, "y": shape} for shape in ((3, 5), (-3, 4), (2, 4))]
    standalone = Standalone(engine.compile(), tmp_path)
    answers = standalone.answers("i", [good | change for change in changes])
    assert [(status, text.split(",")[0]) for status, text, _ in answers[:-1]] == [
        ("OK", ""),
        ("ILLEGAL", "'y' has the shape of 'x'"),
        ("OTHER_RANK", "'x' has rank 2"),
        ("ILLEGAL", "axis 1 of 'x' is 2*m"),
        ("ILLEGAL", "n >= 0"),
    ]
    assert answers[-1][0] == "ILLEGAL" and "reshape" in answers[-1][1]
    assert standalone.in_c("d", [{"n": 3 * 2**60, "m": 2**40}])[0][0] == "OVERFLOW"


def test_a_broken_assumption_never_gives_a_shape(tmp_path):
    path = DATA / "reports/reshape_runtime_zero.onnxtxt"
    assert tally_on_a_grid(path, tmp_path)["OUTSIDE_ASSUMPTIONS, legal"]
    with pytest.raises(ss.ShapeError, match="too few"):
        ss.from_onnx(path).compile().to_c(dims=[])


def tally_on_a_grid(source, folder, **options):
    program = ss.from_onnx(source, **options).compile()
    standalone = Standalone(program, folder)
    names = standalone.python.DIMS
    points = itertools.product(range(4), repeat=len(names))
    grid = [dict(zip(names, point, strict=True)) for point in points]
    return compare_with_program(program, standalone, "d", grid)


def test_a_branch_on_a_dim_is_emitted_with_both_its_cases(tmp_path):
    by_inputs, _ = compare_on_recorded_runs(DATA / "reports/if_branch_on_dim.onnxtxt", tmp_path)
    assert by_inputs["OK, legal"] and "UNDECIDED, legal" not in by_inputs


@pytest.mark.parametrize(
    ("nodes", "statuses"),
    [
        ("y = Squeeze(x)", {"OK, legal"}),
        ("s = Squeeze(x) y = Add(s, z)", {"OK, legal", "ILLEGAL, refused"}),
        ("s = Squeeze(x) y = Concat<axis=0>(s, z)", {"OK, legal", "OUTSIDE_ASSUMPTIONS, refused"}),
    ],
)
def test_ranks_and_constraints_that_differ_by_case(nodes, statuses, tmp_path):
    assert tally_on_a_grid(model("float[n,m] x, float[k] z", nodes), tmp_path).keys() == statuses


def test_too_many_cases_are_undecided_until_a_fact_fixes_one(tmp_path):
    squeezed = model("float[a,b,c,d,e] x", "y = Squeeze(x)")
    assert tally_on_a_grid(squeezed, tmp_path).keys() == {"UNDECIDED, legal"}
    tally = tally_on_a_grid(squeezed, tmp_path, assume="e >= 2")
    assert tally.keys() == {"OK, legal", "ILLEGAL, refused"}


def test_unknown_sizes_and_ranks_are_marked(engine, tmp_path):
    kept = engine.tensor("x", "n, 8")[engine.tensor("mask", "n", "bool")]
    free = engine.tensor("free", None)
    program = engine.compile()
    standalone = Standalone(program, tmp_path)
    [(_, _, shapes)] = standalone.answers("d", [{"n": 5}])
    assert (shapes[kept.name], shapes[free.name]) == ((None, 8), None)
    [(status, _, _)] = standalone.answers("i", [{"x": (5, 8), "mask": (5,), "free": (2,)}])
    assert status == "OTHER_RANK"

    count = str(kept.shape[0])
    standalone = Standalone(program, tmp_path, dims=[count, "n"])
    fits, too_many = standalone.answers("d", [{"n": 5, count: 2}, {"n": 5, count: 6}])
    assert fits[2][kept.name] == (2, 8) and too_many[0] == "ILLEGAL"


def test_a_size_that_cannot_be_solved_for_its_dims(engine, tmp_path):
    y = engine.tensor("x", "a*b")[None]
    program = engine.compile()
    standalone = Standalone(program, tmp_path)
    tally = compare_with_program(program, standalone, "i", [{"x": (6,)}, {"x": (-6,)}])
    assert tally == {"OK, legal": 1, "ILLEGAL, refused": 1}
    shapes = standalone.python.from_inputs({"x": np.ones(6)})
    assert shapes[y.name] == shapes[-1] == (1, 6) and shapes.dims == {"a": None, "b": None}


def test_names_stay_text(engine, tmp_path):
    for name in HOSTILE:
        engine.tensor(name, [engine.dim(f"{name} dim", max=3)])
    program = engine.compile()
    assert program.to_c().isascii() and program.to_python().isascii()
    standalone = Standalone(program, tmp_path)
    requests = [dict.fromkeys(HOSTILE, (size,)) for size in (2, 4)]
    assert len(compare_with_program(program, standalone, "i", requests)) == 2


def test_two_models_link_and_an_empty_one_compiles(engine, tmp_path):
    (tmp_path / "none.c").write_text(engine.compile().to_c("none"))
    engine.tensor("x", (2, 3))[0]
    (tmp_path / "fixed.c").write_text(ss.plan_memory(engine).to_c("Fixed"))
    (tmp_path / "main.c").write_text("""
        #define FIXED_DECLARATIONS_ONLY
        #include "fixed.c"
        #include "none.c"
        int main(void) {
            Fixed_result fixed;
            none_result none;
            if (Fixed_from_dims(0, &fixed) != FIXED_OK || none_from_inputs(0, &none)) return 1;
            if (none_shape_of(&none, none_find_tensor("x")).rank != NONE_UNKNOWN) return 2;
            return Fixed_shape_of(&fixed, Fixed_find_tensor("x")).dims[1] - 3;
        }
    """)
    subprocess.run([*gcc(), "-O2", "main.c", "fixed.c", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "main", check=True)


def test_python_needs_only_the_standard_library(engine):
    engine.tensor("x", "n")[::2]
    source = engine.compile().to_python() + "print(from_dims(n=5)[1])"
    ran = subprocess.run(
        [sys.executable, "-I", "-S", "-"], input=source.encode(), capture_output=True
    )
    assert ran.stdout.strip() == b"(3,)"


def test_bad_arguments(engine):
    engine.tensor("x", "n, m")
    program = engine.compile()
    for prefix in ("", "2x", "a b", "é", "a\n"):
        with pytest.raises(ss.ShapeError, match="prefix"):
            program.to_c(prefix)
    with pytest.raises(ss.ShapeError, match="no dim is named 'k'"):
        program.to_python(dims=["k"])
    module = load_python(program.to_python())
    with pytest.raises(TypeError, match="'m' is missing, 'k' is not expected"):
        module.from_dims(n=1, k=2)
    with pytest.raises(TypeError):
        module.from_dims(n=1.5, m=2)
    assert type(module.from_dims(n=np.int8(100), m=2)["x"][0]) is int


def parsed(text):
    return ss.from_onnx(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'))


@pytest.mark.parametrize("flag", ["c", "is_long"])
def test_an_input_that_the_taken_branch_never_reads_may_clash(flag, tmp_path):
    program = parsed(f"""g (float[b,p] kv, float[b,s] x, bool c) => (float[?,?] y)
        <int64 one = {{1}}> {{
        sizes = Shape(x)  length = Gather(sizes, one)  is_long = Greater(length, one)
        y = If({flag}) <then_branch = t () => (float[?,?] u) {{ u = Concat<axis=1>(kv, x) }},
                        else_branch = e () => (float[?,?] v) {{ v = Neg(x) }}> }}""").compile()
    standalone = Standalone(program, tmp_path)
    cases = itertools.product([(2, 4), (0, 0)], [(2, 1), (2, 3)])
    requests = [{"kv": kv, "x": x, "c": ()} for kv, x in cases]
    statuses = [status for status, _, _ in standalone.answers("i", requests)]
    assert statuses == ["OK", "OK", "OK", "OK" if flag == "c" else "ILLEGAL"]
    module = {}
    exec(program.to_python(), module)
    for request in requests[:2]:
        assert dict(module["from_inputs"](request)) == dict(program(request))
    first_step = module["from_inputs"](requests[2])
    assert first_step["y"] in ((2, 1), (2, None)) and first_step["kv"] is None
    assert first_step.dims == {"b": 2, "s": 1, "p": None}


def test_an_input_that_is_left_out_has_its_default(tmp_path):
    builder = ss.GraphBuilder()
    builder.input("x", "n")
    builder.input("k", [1], "int64")
    builder.default("k", ss.TensorType.of(np.array([2])))
    x, k = builder.engine.inputs
    y = builder.engine.name(np.tile(x, k.elements), "y")
    program, module = builder.engine.compile(), {}
    exec(program.to_python(), module)
    assert program(n=3)[y] == module["from_dims"](n=3)["y"] == (6,)
    assert module["from_inputs"]({"x": (3,)})["y"] == (6,)
    assert module["from_inputs"]({"x": (3,), "k": (1,)})["y"] == (None,)
    assert Standalone(program, tmp_path).answers("d", [{"n": 3}])[0][0] == "OK"


BRANCHES = """y = If(c) <then_branch = t () => (float[] u) {{ u = {} }},
                       else_branch = e () => (float[] v) {{ v = {} }}>"""
THIRD = "at = Constant<value = int64[1] {2}>() "


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("bool c", THIRD + BRANCHES.format("Gather(x, at)", "Concat<axis=0>(x, x)")),
        ("bool c", THIRD + BRANCHES.format("Gather(x, at)", "ReduceSum<keepdims=0>(x)")),
        ("int64[1] k", "y = Tile(x, k)"),
        ("int64[2] k", "y = Reshape<allowzero=1>(x, k)"),
        (
            "int64[1] k",
            THIRD
            + "c = Greater(k, at) "
            + BRANCHES.format("ReduceSum<keepdims=0>(x)", "Tile(x, k)"),
        ),
    ],
)
def test_python_reads_flags_and_scalars_as_the_program_does(inputs, nodes):
    source = model(f"float[n] x, {inputs}", nodes)
    engine = ss.from_onnx(source)
    program, module = engine.compile(), load_python(engine.compile().to_python())
    tensor = engine.inputs[1]
    shape = tuple(map(int, tensor.shape))
    answered = 0
    for n, *elements in itertools.product(range(5), *[range(-1, 5)] * int(np.prod(shape))):
        request = {"x": (n,), tensor.name: np.array(elements).astype(tensor.dtype).reshape(shape)}
        try:
            expected = dict(program(request))
        except ss.ShapeError:
            expected = None
        try:
            assert dict(module.from_inputs(request)) == expected, request
            answered += 1
        except module.Refusal as refusal:
            assert expected is None or refusal.status == "OUTSIDE_ASSUMPTIONS", request
    assert answered >= 8


def test_an_infinity_or_nan_is_refused_where_it_would_be_rounded(tmp_path):
    engine = ss.SymbolEngine()
    n, scale = engine.dim("n"), ss.FloatSymbol(name="scale", engine=engine)
    engine.tensor("x", ("n",))[: ss.select(n >= 2, math.floor(scale * n), 1)]
    requests = [
        {"n": size, "scale": x} for size in (1, 4) for x in (0.5, 1e308, -math.inf, math.nan)
    ]
    program = engine.compile()
    tally = compare_with_program(program, Standalone(program, tmp_path), "d", requests)
    assert tally == {"OK, legal": 5, "ILLEGAL, refused": 3}


def test_a_conflict_that_decides_the_branch_is_not_called_illegal():
    nodes = """count = Size(kv)  none = Constant<value_int=0>()  c = Greater(count, none)
        y = If(c) <then_branch = p () => (float[] u) { u = Concat<axis=1>(kv, x) },
                   else_branch = q () => (float[] v) { v = Neg(x) }>"""
    program = ss.from_onnx(model("float[b,s] x, float[b,p] kv", nodes)).compile()
    request, module = {"x": (2, 3), "kv": (0, 0)}, {}
    exec(program.to_python(), module)
    assert program(request)["y"] == (2, 3)
    with pytest.raises(module["Refusal"], match="UNDECIDED"):
        module["from_inputs"](request)
