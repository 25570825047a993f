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
    engine = ss.from_onnx(Path(__file__).parents[2] / "data/models/unet2d-ts.onnx")
    assert [engine.prove(limit.condition) for limit in engine.assumptions] == [None, None]
    assert engine.prove("height % 4 == 0")
