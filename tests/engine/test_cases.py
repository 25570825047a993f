"""No answer rests on an assumption. The oracle is what updates give, at sizes that include 0."""

import itertools
from pathlib import Path

import onnx
import pytest

import symshape as ss


def reshaped(target="Concat<axis = 0>(last, first)"):
    """ONNX reads a 0 in the target as "copy", so `y` is `[m, n]` only if neither is 0."""
    return ss.from_onnx(
        onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["": 18]>
            net (float[n, m] x) => (float[?, ?] y) {{
                first = Shape<end = 1>(x)
                last = Shape<start = 1>(x)
                rest = Constant<value_ints = [-1]>()
                target = {target}
                y = Reshape(x, target)
            }}
        """)
    )


def legal_updates(engine):
    for n, m in itertools.product(range(3), repeat=2):
        try:
            engine.update(n=n, m=m)
        except ss.ShapeError:
            continue
        yield


@pytest.mark.parametrize("last", ["first", "rest"])
def test_no_legal_update_contradicts_an_answer(last):
    engine = reshaped(f"Concat<axis = 0>(last, {last})")
    assert engine.assumptions
    n, m = engine.inputs[0].shape
    sizes = [n, m, ss.maximum(m, 1), n * m, *engine.outputs[0].shape]
    claims = [size >= 1 for size in sizes] + [a == b for a, b in itertools.combinations(sizes, 2)]
    verdicts = [(claim, engine.prove(claim)) for claim in claims]
    pairs = [(a, b) for a, b in itertools.combinations(sizes, 2) if a.equals(b)]
    bounds = [(size, size.min, size.max) for size in sizes]
    early = [(claim, claim.value) for claim in claims if claim.has_data]
    for _ in legal_updates(engine):
        assert all(verdict in (None, claim.value) for claim, verdict in [*verdicts, *early])
        assert all(a.value == b.value for a, b in pairs)
        assert all(low <= size.value <= high for size, low, high in bounds)


def test_a_stated_fact_closes_the_case():
    engine = reshaped()
    n, m = engine.inputs[0].shape
    assert engine.prove("n >= 1") is None and str(ss.maximum(n, 1)) == "max(n, 1)"
    assert engine.counterexample(n >= 1)["n"] == 0
    with pytest.raises(ss.ShapeError, match="assumed by Reshape"):
        engine.assume(n >= 1, m == 0)
    assert engine.prove("n >= 1", solver="z3") is None
    engine.assume(n >= 1, m >= 1)
    assert engine.prove("n >= 1") and engine.outputs[0].shape.equals((m, n))
    with pytest.raises(ss.ShapeError, match="a stated fact is broken"):
        engine.update(n=0, m=0)


def test_neither_a_quotient_nor_a_refused_fact_closes_the_case():
    engine = reshaped()
    n, m = engine.inputs[0].shape
    quotient = m // n
    with pytest.raises(TypeError):
        engine.assume(n >= 1, n)
    assert engine.prove(n >= 1) is None
    engine.update(n=0, m=0)
    with pytest.raises(ZeroDivisionError):
        quotient.to_value()


def test_an_assumed_limit_is_no_premise():
    engine = ss.from_onnx(Path(__file__).parents[1] / "data/models/unet2d-ts.onnx")
    assert [engine.prove(limit.condition) for limit in engine.assumptions] == [None, None]
    assert engine.prove("height % 4 == 0")


def full_cache(engine=None):
    """y has max(0, max(range(past, 512))) elements: 511, but 0 when the cache is full."""
    return ss.from_onnx(
        onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["": 21]>
            g (float[past] p) => (float[] y) <int64 end={512}, int64 one={1}, int64[1] z={0}> {
                n = Size(p)  free = Range(n, end, one)  top = ReduceMax(free)
                size = Max(top, z)  y = ConstantOfShape(size) }
        """),
        engine=engine,
    )


def test_what_is_constant_only_in_the_usual_case_is_no_constant():
    engine = full_cache()
    size, element = engine.outputs[0].shape[0], engine.tensors["size"].elements[0]
    for symbol in (size, element):
        assert symbol.min == 0 and symbol.can_update and not symbol.has_data
        assert not symbol.equals(511) and hash(symbol) != hash(511)
        with pytest.raises(ss.UndecidedError):
            int(symbol)
    for convert, name in ((len, "y"), (int, "size")):
        with pytest.raises(ss.UndecidedError):
            convert(engine.tensors[name])
    engine.update(past=7)
    assert size.value == element.value == 511


def test_a_question_that_the_first_steps_settle_needs_no_replay(monkeypatch):
    engine = full_cache()
    monkeypatch.setattr("symshape.engine.specialize.GraphDef.build", None)
    past = engine.inputs[0].shape[0]
    assert engine.prove(past + 1 > past // 2) and engine.prove(past > 3) is None
    assert (past * 2).equals(past + past)


def test_a_symbol_knows_the_constraints_that_are_listed():
    engine = ss.SymbolEngine()
    h, w = engine.dim("h", 1), engine.dim("w", 1)
    engine.tensor("image", (h, w)).reshape(h // 16, 16, w // 16, 16)
    assert (h.divisor, h.min) == (16, 16)


def test_scopes_share_one_replay_and_leave_nothing_in_it(monkeypatch):
    engine = full_cache()
    size, past = engine.outputs[0].shape[0], engine.dims["past"]
    for _ in range(2):
        with engine.scope():
            i = engine.dim("i")
            engine.assume(i < size // 4)
            with engine.scope():
                engine.assume(past <= 100)
                assert int(size) == 511
            assert engine.prove(4 * i + 3 < size) and engine.prove(past <= 100) is None
        monkeypatch.setattr("symshape.engine.specialize.GraphDef.build", None)
        assert size.min == 0 and engine.prove(size >= 4) is None
    engine.assume(past <= 511)
    assert int(size) == 511


def test_an_engine_without_assumptions_still_knows_the_top_of_a_range():
    engine = ss.SymbolEngine(assumptions=())
    program = full_cache(engine).compile()
    assert [program(past=size)["y"] for size in (7, 512)] == [(511,), (0,)]


def test_the_top_of_a_range_that_may_be_empty_is_a_formula():
    engine = full_cache(ss.SymbolEngine(assumptions=()))
    size = engine.tensors["y"].shape[0]
    assert engine.legal_sizes(size, 0, 600) == [0, 511]
    assert engine.solve(size == 0) == {"past": 512}


def test_a_size_that_is_copied_into_a_declaration_or_to_sympy_covers_the_edge_cases():
    engine = reshaped("Concat<axis = 0>(last, rest)")
    size = engine.outputs[0].shape[1]
    declared, in_sympy = engine.tensor("z", (size,)), size.to_sympy()
    values = set()
    for _ in legal_updates(engine):
        point = {v: engine.dims[v.name].value for v in in_sympy.free_symbols}
        assert declared.shape.value == (size.value,) == (in_sympy.subs(point),)
        values.add(size.value == engine.dims["n"].value)
    assert values == {True, False}


def test_a_guard_on_a_size_covers_the_edge_cases():
    engine = reshaped("Concat<axis = 0>(last, rest)")
    ss.GraphBuilder(engine).guard(engine.outputs[0].shape[1] == engine.dims["n"], "model.py:1")
    assert engine.compile()(n=2, m=3)["y"] == (3, 2)
    with pytest.raises(ss.GuardError):
        engine.compile()(n=2, m=0)
