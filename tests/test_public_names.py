import os
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import symshape as ss

ROOT = Path(__file__).parents[1]
TYPED_USE = """
import math
from typing import assert_type
import symshape as ss

engine = ss.SymbolEngine()
n, x = engine.dim("n"), engine.tensor("x", "n, 4")
assert_type(2 * (n + 1) // 3 % n, ss.IntSymbol)
assert_type(n * 0.5 - n / 2, ss.FloatSymbol)
assert_type(math.floor(n / 2), ss.IntSymbol)
assert_type(ss.minimum(n, 4), ss.IntSymbol)
assert_type((n < 2) & (n == 3) | ~(n != 4), ss.BoolSymbol)
assert_type((n.value, (n / 2).value, (n < 2).value), tuple[int, float, bool])
assert_type((x.shape[0], x.shape[1:][0], x.size), tuple[ss.IntSymbol, ss.IntSymbol, ss.IntSymbol])
assert_type((x @ x.T + 1).reshape(n, -1)[0].sum(axis=0), ss.Tensor)
assert_type(engine.compile(), ss.Program)
n + "a"  # type: ignore[operator]
ss.nothing  # type: ignore[attr-defined]
"""


def in_a_new_process(code):
    done = subprocess.run([sys.executable, "-c", f"import symshape as ss\n{code}"], stdout=-1)
    assert done.returncode == 0
    return done.stdout.decode().strip()


def test_every_public_name_loads_and_completes():
    code = """
import rlcompleter, sys
assert [name for name in sys.modules if name.startswith(("symshape.engine", "numpy"))] == []
from symshape import *
assert dir(ss) == ss.__all__ and SymbolEngine is ss.SymbolEngine
print(rlcompleter.Completer({"ss": ss}).complete("ss.from_on", 0))"""
    assert in_a_new_process(code) == "ss.from_onnx("
    assert dir(ss.ops) == sorted(ss.ops.__all__)


def test_users_get_types(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text(TYPED_USE)
    command = ["mypy", "--strict", "--follow-imports=silent", "--cache-dir", ROOT / ".mypy_cache"]
    done = subprocess.run(
        [sys.executable, "-m", *command, tmp_path / "use.py", "examples/tiny_compiler.py"],
        cwd=ROOT, env={**os.environ, "MYPYPATH": str(ROOT)}, stdout=-1,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout.decode()


def test_help_shows_a_rule_s_signature_and_text():
    text = pydoc.render_doc(ss.rules["conv"], renderer=pydoc.plaintext)
    assert "conv(op: Context" in text and ss.rules["conv"].function.__doc__.splitlines()[0] in text


def test_a_framework_loads_only_when_it_is_used():
    code = """
import sys
ss.tensor("x", "n, 4")[1:].shape.equals("n")
print(*{"ml_dtypes", "onnx", "rich", "sympy", "torch"} & {*sys.modules})"""
    assert in_a_new_process(code) == ""


def test_a_user_s_rule_wins_though_it_came_before_the_dialect():
    code = """
import onnx
ss.rule("ai.onnx::Relu")(lambda op, x: ss.TensorType([7], x.dtype))
header = '<ir_version: 9, opset_import: ["": 18]>'
model = onnx.parser.parse_model(header + "g (float[n] x) => (float[] y) { y = Relu(x) }")
print(ss.from_onnx(model).outputs[0].shape)"""
    assert in_a_new_process(code) == "[7]"


def test_a_dialect_s_rule_needs_no_model_read_first():
    code = """
x, kernel = ss.tensor("x", "b, 3, h, w"), ss.tensor("k", "8, 3, 3, 3")
print(ss.default_engine().apply("ai.onnx::Conv", x, kernel).shape, "aten::relu" in ss.rules)"""
    assert in_a_new_process(code) == "[b, 8, h - 2, w - 2] True"
