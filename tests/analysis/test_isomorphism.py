import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import symshape as ss

ROOT = Path(__file__).parents[2]


def graph(names="abxy", body=None, low=0, fact=None, dtype="float32", shared=True, noise=False):
    engine = ss.SymbolEngine()
    a, b = engine.dim(names[0], min=low), engine.dim(names[1])
    x = engine.tensor(names[2], (a, b), dtype)
    y = engine.tensor(names[3], (a if shared else engine.dim("own"), b), dtype)
    if fact:
        engine.assume(fact(a, b))
    result = (body or (lambda x, y: np.concatenate([x, y * 2]).sum(axis=0)))(x, y)
    if noise:
        engine.prove(result.shape[0] + 1 > a)
        engine.update({a: 5, b: 5})
    return engine, result


def shares(x, y):
    once = np.tanh(x)
    return once + once


VARIATIONS = [
    {},
    {"low": 1},
    {"dtype": "float64"},
    {"shared": False},
    {"fact": lambda a, b: a >= b},
    {"fact": lambda a, b: b >= a},
    {"fact": lambda a, b: a == b},
    {"fact": lambda a, b: (a - b) // 2 <= 7},
    {"body": lambda x, y: np.concatenate([y, x * 2]).sum(axis=0)},
    {"body": lambda x, y: np.concatenate([x, y * 3]).sum(axis=0)},
    {"body": lambda x, y: np.concatenate([x, y * 2]).sum(axis=1)},
    {"body": lambda x, y: x[:, [0, 1]]},
    {"body": lambda x, y: x[:, np.array([1, 0])]},
    {"body": lambda x, y: x[:, np.array([0, 1])]},
    {"body": lambda x, y: x[y > 0][1:]},
    {"body": lambda x, y: x @ y},
    {"body": shares},
    {"body": lambda x, y: np.tanh(x) + np.tanh(x)},
]


@pytest.mark.parametrize("part", [0, 1], ids=["engine", "tensor"])
def test_everything_counts_but_names_questions_and_values(part):
    prints = [ss.fingerprint(graph(**changes)[part]) for changes in VARIATIONS]
    renamed = [ss.fingerprint(graph("zqpo", noise=True, **changes)[part]) for changes in VARIATIONS]
    assert prints == renamed and len(set(prints)) == len(prints)


def test_sequences_and_symbols():
    engine = ss.SymbolEngine()
    x, y = engine.tensor("x", "n"), engine.tensor("y", "m")
    assert ss.isomorphic([x + 1, x.shape], (y + 1, y.shape))
    assert not ss.isomorphic([x + 1, -x], [-y, y + 1])
    assert not ss.isomorphic([x, x], [x, y])
    n, m = engine.dims.values()
    assert ss.isomorphic(n + 1, m + 1) and not ss.isomorphic(n - m, m - n)
    with pytest.raises(TypeError):
        ss.fingerprint("model.onnx")


def test_needs_from_elsewhere_count():
    (_, plain), (engine, constrained) = graph(), graph()
    engine.tensors["x"].reshape(-1, 2)
    assert not ss.isomorphic(plain, constrained)


def test_facts_on_strings_and_own_rules_count():
    def build(layout, width):
        engine = ss.SymbolEngine()
        engine.assume(ss.StrSymbol(engine=engine) == layout)
        engine.rule("wide")(lambda op: ss.TensorType([width], "int8"))
        engine.apply("wide")
        return ss.fingerprint(engine)

    assert build("a", 1) == build("a", 1)
    assert len({build("a", 1), build("b", 1), build("a", 2)}) == 3


def test_a_long_chain():
    x = ss.SymbolEngine().tensor("x", "n")
    for _ in range(sys.getrecursionlimit()):
        x = ss.ops.addn([x])
    assert ss.isomorphic(x, x)


def branching(x="x", y="y", inner="t", then="Sub({x}, {y})", order=1):
    nodes = [f"p = Relu({x})", f"q = Neg({y})"][::order]
    text = f"""<ir_version: 9, opset_import: ["": 18]>
    g (bool c, float[{x}_n] {x}, float[{x}_n] {y}) => (float[?] out) {{
        {" ".join(nodes)}
        r = If(c) <then_branch = a () => (float[?] {inner}) {{ {inner} = {then.format(x=x, y=y)} }},
                   else_branch = b () => (float[?] e) {{ e = Sub({x}, {y}) }}>
        out = Sum(p, q, r)
    }}"""
    return ss.from_onnx(onnx.parser.parse_model(text))


def test_onnx_subgraphs():
    assert ss.isomorphic(branching(), branching("v", "u", "other", order=-1))
    for changed in ("Sub({y}, {x})", "Add({x}, {y})", "Sub({x}, {x})"):
        assert not ss.isomorphic(branching(), branching(then=changed))


def test_torch_graphs():
    def exported(name, stride):
        net = torch.nn.Sequential(torch.nn.Conv1d(3, 4, 3, stride), torch.nn.ReLU())
        dims = ({0: torch.export.Dim(name)},)
        return ss.from_torch(torch.export.export(net, (torch.ones(2, 3, 9),), dynamic_shapes=dims))

    first = exported("batch", 1)
    assert ss.isomorphic(first, exported("n", 1)) and not ss.isomorphic(first, exported("n", 2))


def test_a_fingerprint_is_the_same_in_another_process():
    source = (
        "import symshape as ss; print(ss.fingerprint(ss.from_onnx('examples/decoder.onnx')),"
        "ss.fingerprint(ss.tensor('x', 'a, a + b')[::2, [0, 1]].astype('int8')))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", source], cwd=ROOT, env=environment)
    here = [
        ss.from_onnx(ROOT / "examples" / "decoder.onnx"),
        ss.SymbolEngine().tensor("y", "q, q + p")[::2, [0, 1]].astype("int8"),
    ]
    assert printed.decode().split() == [*map(ss.fingerprint, here)]


def test_a_key_with_names_tells_apart_what_programs_do():
    def key(x="x", dim="n", swap=False):
        engine = ss.SymbolEngine()
        a = engine.tensor(x, f"{dim}, 4")
        first, second = ("b", "a") if swap else ("a", "b")
        engine.name(a[1:], first), engine.name(a[2:], second)
        return ss.fingerprint(engine), ss.fingerprint(engine, names=True)

    plain, named = zip(key(), key(), key(x="y"), key(dim="m"), key(swap=True), strict=True)
    assert len(set(plain)) == 1 and named[0] == named[1] and len(set(named)) == 4


def test_a_rule_from_generated_code():
    engine, scope = ss.SymbolEngine(), {}
    exec("def same(op, x): return x", scope)
    before = ss.fingerprint(engine.tensor("x", "n"))
    engine.rule(scope["same"])
    assert ss.fingerprint(engine.apply("same", engine.tensors["x"])) != before
