"""Verdicts on whole ranges of sizes, against onnxruntime and against trying every size."""

import itertools
import random

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.analysis.proofs.claims import check_accepts, check_replaces, check_runs
from symshape.engine.specialize import GraphDef
from tests.oracles.sessions import new_session


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "my": 1]> g {text}')


def engine(text):
    return ss.from_onnx(parse(text))


def output_shapes(model, sizes):
    """What onnxruntime gives for an input of each size, or None where it fails."""
    session = new_session(model)
    shapes = {}
    for n, m in sizes:
        try:
            shapes[n, m] = session.run(None, {"x": np.ones((n, m), "f4")})[0].shape
        except Exception:
            shapes[n, m] = None
    return shapes


STAGES = [
    "{y} = Relu({x})",
    "{y} = Slice({x}, one, far, one)",
    "{y} = Slice({x}, zero, five, zero)",
    "{y} = Slice({x}, zero, far, one, two)",
    "{y} = Concat<axis=1>({x}, {x})",
    "{y} = Reshape({x}, pairs)",
    "{y} = Reshape({x}, copied)",
    "{y} = Transpose({x})",
    "{y}t = Transpose({x})  {y} = Add({x}, {y}t)",
    "{y} = Gather<axis=1>({x}, two)",
]


def chain(stages, dims):
    nodes = "  ".join(
        s.format(x=f"t{i}" if i else "x", y=f"t{i + 1}") for i, s in enumerate(stages)
    )
    return parse(f"""(float[{dims}] x) => (float[?,?] y) <int64[1] zero = {{0}},
        int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] five = {{5}}, int64[1] far = {{1000}},
        int64[2] pairs = {{-1, 2}}, int64[2] copied = {{0, -1}}>
        {{ {nodes}  y = Identity(t{len(stages)}) }}""")


def test_random_models_against_every_size():
    rng, statuses = random.Random(0), []
    for _ in range(60):
        stages = rng.choices(STAGES, k=3)
        changed = [rng.choice(STAGES) if rng.random() < 0.25 else stage for stage in stages]
        old, new = chain(stages, "rows,columns"), chain(changed, "n,m")
        low, step = rng.choice([0, 1, 4]), rng.choice([1, 2])
        facts = [f"{low} <= n <= 8", f"{low} <= m <= 8", f"m % {step} == 0"]
        sizes = [(n, m) for n, m in itertools.product(range(low, 9), repeat=2) if m % step == 0]
        before, after = output_shapes(old, sizes), output_shapes(new, sizes)
        if not any(before.values()) or not any(after.values()):
            continue
        illegal = {size for size in sizes if after[size] is None}
        different = {size for size in sizes if before[size] not in (None, after[size])}
        for verdict, witnesses in [
            (check_accepts(ss.from_onnx(new), facts), illegal),
            (check_replaces(ss.from_onnx(new), ss.from_onnx(old), facts), different),
        ]:
            statuses.append(verdict.status)
            assert verdict.status != "proved" or not witnesses, (stages, changed, facts)
            if verdict.status == "refuted":
                assert tuple(verdict.sizes.values()) in witnesses, (stages, changed, verdict)
    assert statuses.count("proved") >= 20 and statuses.count("refuted") >= 20
    assert statuses.count("undecided") <= 2


def test_an_operator_without_a_rule_proves_nothing():
    mystery = "(float[n] x) => (float[n] y) { y = my.Mystery(x) }"
    for verdict in (check_accepts(engine(mystery), ["n >= 1"]), check_runs(engine(mystery))):
        assert verdict.status == "undecided" and "Mystery" in verdict.reason
    assert check_replaces(engine(mystery), engine(mystery)).status == "undecided"


FIRST_HIT = """(float[n] x) => (int64[1,k] y, int64[1] z) <int64 zero = {0}> {
    y = NonZero(x)  z = Gather<axis=1>(y, zero) }"""


def test_a_condition_on_the_data_is_undecided_until_it_is_stated():
    model = engine(FIRST_HIT)
    verdict = check_accepts(model, ["n >= 1"])
    assert verdict.status == "undecided" and "the data decide" in verdict.reason
    count = model.tensors["y"].shape[1]
    assert check_accepts(model, ["n >= 1", f"{count} >= 1"]).status == "proved"


def test_a_comparison_says_that_it_takes_the_data_to_agree():
    verdict = check_replaces(engine(FIRST_HIT), engine(FIRST_HIT))
    assert verdict.status == "proved" and any("data" in premise for premise in verdict.rests_on)


def test_each_branch_is_checked_under_its_flag():
    model = engine("""(float[n] x, bool halve) => (float[?] y) { y = If(halve) <
        then_branch = a () => (float[?] p) { k = Constant<value_ints=[2, -1]>()  r = Reshape(x, k)
            p = ReduceSum<keepdims=0>(r, first) },
        else_branch = b () => (float[?] q) { q = Relu(x) }> }""".replace(
        "{ y = If", "<int64[1] first = {0}> { y = If"))  # fmt: skip
    assert check_accepts(model, ["n >= 1"]).sizes == {"n": 1, "halve": True}
    assert check_accepts(model, ["n >= 1", "not halve"]).status == "proved"
    assert check_accepts(model, ["n >= 1", "n % 2 == 0"]).status == "proved"


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("(float[a,b] x) => (float[a,b] y) { y = Neg(x) }", None),
        ("(float[1,b] x) => (float[1,b] y) { y = Neg(x) }", "'x'"),
        ("(float[a,a] x) => (float[a,a] y) { y = Neg(x) }", "'x'"),
        ("(float[a,b] x) => (float[b,a] y) { y = Transpose(x) }", "'y' is"),
        ("(float[a,b] x) => (float[a,b] z) { z = Neg(x) }", "outputs"),
        ("(float[a,b] u) => (float[a,b] y) { y = Neg(u) }", "gone"),
        ("(float[a,b] x, float u) => (float[a,b] y) { y = Add(x, u) }", "new"),
        ("(float[a,b] x) => (double[a,b] y) { y = Cast<to=11>(x) }", "float64"),
        ("(float[a] x) => (float[a] y) { y = Neg(x) }", "rank"),
    ],
)
def test_interfaces(new, reason):
    old = engine("(float[n,m] x) => (float[n,m] y) { y = Relu(x) }")
    verdict = check_replaces(engine(new), old)
    assert verdict.status == ("proved" if reason is None else "refuted")
    assert (reason or "") in verdict.reason


def test_a_dynamic_model_replaces_a_static_one():
    static, dynamic = (engine(f"(float[{n}] x) => (float[{n}] y) {{ y = Neg(x) }}") for n in "4n")
    assert check_replaces(dynamic, static).status == "proved"


def test_a_recorded_fact_is_something_that_the_model_needs():
    model = parse("""(float[n] x) => (float[?] y) <int64[1] zero = {0}, int64[1] end = {8}> {
        y = Slice(x, zero, end) }""")
    narrowed = ss.from_onnx(ss.simplify_onnx(model, assume=["n <= 8"]))
    assert check_accepts(narrowed, ["n <= 9"]).sizes == {"n": 9}
    assert check_replaces(narrowed, ss.from_onnx(model)).status == "refuted"
    assert check_replaces(narrowed, ss.from_onnx(model), ["n <= 8"]).status == "proved"


def test_facts_that_no_size_meets_are_an_error():
    with pytest.raises(ss.ShapeError, match="nothing to prove"):
        check_accepts(engine("(float[n] x) => (float[n] y) { y = Neg(x) }"), ["n >= 5", "n <= 4"])


def test_a_trip_between_the_first_and_the_last_counts():
    model = engine("""(float[n] t, float[12] x) => (float[] y)
        <int64[1] one = {1}, int64[1] rest = {-1}> {
        trips = Size(t)
        y = Loop(trips, "") <body = s (int64 i, bool go) => (bool go, float[] sum) {
            rows = Add(i, one)  shape = Concat<axis=0>(rows, rest)
            table = Reshape(x, shape)  sum = ReduceSum<keepdims=0>(table) }> }""")
    assert check_accepts(model, ["n <= 4"]).status == "proved"
    assert "to [5, -1]" in check_accepts(model, ["n == 6"]).reason
    assert model.legal_sizes("n", 0, 12) == [0, 1, 2, 3, 4]


def test_a_lookup_without_a_constraint_is_not_taken_to_be_safe():
    model = engine("""(float[n] t, float[50] x, int64[n] ids) => (float[] y, float[] z)
        <int64 zero = {0}, int64 one = {1}> {
        count = Size(t)  i = Range(zero, count, one)  square = Mul(i, i)  pairs = Sub(square, i)
        y = Gather(x, pairs)  z = Gather(x, ids) }""")
    assert check_accepts(model, ["n <= 9"]).status == "undecided"
    assert check_accepts(model, ["n <= 7"]) == ("proved", "", {}, ["-50 <= ids < 50"])
    assert check_replaces(model, model) == ("proved", "", {}, [])


def test_an_edge_case_whose_formulas_grow_too_large_is_undecided(monkeypatch):
    model = engine("(float[n,1,w] x) => (float[] y) { y = MaxPool<kernel_shape=[2]>(x) }")
    build = GraphDef.build

    def too_large(definition, key):
        if definition.nodes and not key.assumes_cases:
            raise ss.LimitError("a formula is too large")
        return build(definition, key)

    monkeypatch.setattr(GraphDef, "build", too_large)
    assert check_accepts(model, ["n >= 1", "w >= 2"]).status == "proved"
    assert check_accepts(model, ["n == 0"]).status == "undecided"
