"""Rewrites that read weights: inside the model's file, in other files, or absent."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from symshape.cli import main
from symshape.frontends.onnx import storage
from symshape.frontends.onnx.weights import Weights
from symshape.rewriting import simplify_onnx, simplifying
from tests.rewriting.models import assert_close, model, operators, run

SIDE = 600  # Three such matrices make a file that is read as an outline.
FEEDS = {"x": np.random.default_rng(1).normal(size=(2, SIDE)).astype("f4")}
LAYERS = "t = Transpose(a)  u = MatMul(x, t)  v = MatMul(u, b)  w = Mul(v, gain)  y = MatMul(w, c)"


def built(body, outputs="y", **others):
    proto = model(f"g (float[n,{SIDE}] x) => ({outputs}) {{ {body} }}")
    random = np.random.default_rng(0)
    arrays = {name: random.normal(0, 0.04, (SIDE, SIDE)).astype("f4") for name in "abc"}
    arrays |= {"gain": random.random(SIDE, "f4")} | {n: np.array(x) for n, x in others.items()}
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return proto


def assert_same(original, simple):
    for got, wanted in zip(run(simple, FEEDS), run(original, FEEDS), strict=True):
        assert_close(got, wanted, "", 1e-4, 1e-5)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "in.onnx"
    onnx.save(
        built(LAYERS, f"float[n,{SIDE}] y"), path, save_as_external_data=True, location="w.bin"
    )
    return path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize(
    ("body", "others", "wanted"),
    [
        ("t = Transpose(a)  u = Unsqueeze(t, i)  y = MatMul(x, u)", {"i": [0]}, "MatMul"),
        ("t = Cast<to=1>(d)  y = MatMul(x, t)", {"d": np.ones((SIDE, SIDE))}, "MatMul"),
        ("t, u = Split<axis=1>(a, i)  y = MatMul(x, u)", {"i": [100, 500]}, "MatMul"),
        # These would make the file larger.
        ("t = Cast<to=1>(d)  y = MatMul(x, t)", {"d": np.ones((SIDE, SIDE), "f2")}, "Cast MatMul"),
        ("t = Transpose(a)  u = MatMul(x, a)  y = MatMul(u, t)", {}, "Transpose MatMul MatMul"),
        ("u = MatMul(x, a)  v = MatMul(u, a)  y = Mul(v, gain)", {}, "MatMul MatMul Mul"),
    ],
)
def test_a_weight_is_changed_if_the_file_does_not_grow(body, others, wanted):
    original = built(body, **others)
    simple = simplify_onnx(original, fuse=True)
    assert operators(simple) == wanted.split()
    assert_same(original, simple)


def test_equal_weights_are_stored_once_also_across_branches():
    same = np.random.default_rng(2).random((SIDE, 4), "f4")
    other = same.copy()
    other[-1, -1] += 1
    original = built(
        """s = ReduceSum(x)  flag = Cast<to=9>(s)  z = MatMul(x, other)
        y = If(flag) <then_branch = t () => (u) { u = MatMul(x, left) },
                      else_branch = e () => (v) { w = Neg(x)  v = MatMul(w, right) }>""",
        "y, z",
        other=other,
    )
    for branch, name in zip(original.graph.node[-1].attribute, ("left", "right"), strict=True):
        branch.g.initializer.append(numpy_helper.from_array(same, name))
    simple = simplify_onnx(original)
    assert 2 * same.nbytes < simple.ByteSize() < 2.5 * same.nbytes
    assert_same(original, simple)


def test_only_the_weights_that_a_rewrite_needs_are_read(tmp_path, monkeypatch):
    onnx.save(built(LAYERS), tmp_path / "in.onnx")
    read, array = set(), Weights.array
    monkeypatch.setattr(Weights, "array", lambda self, t: read.add(t.name) or array(self, t))
    simple = simplify_onnx(tmp_path / "in.onnx")
    assert read & {*"abc"} == {"a"}
    assert_same(built(LAYERS), simple)


@pytest.mark.parametrize("folder", [".", "other"])
def test_new_external_weights_get_a_file_of_their_own(external, folder):
    before, output = contents(external.parent), external.parent / folder / "out.onnx"
    output.parent.mkdir(exist_ok=True)
    foreign = output.with_name("out.onnx.data")
    foreign.write_bytes(b"another model's weights")
    assert main(["simplify", str(external), "--fuse", "-o", str(output)]) == 0
    assert before.items() <= contents(external.parent).items()
    assert foreign.read_bytes() == b"another model's weights"
    assert output.stat().st_size < 1000
    (weights,) = storage.weight_files(storage.load(output))
    assert weights.stat().st_size < 1.01 * len(before["w.bin"])
    assert operators(onnx.load(output)) == ["MatMul"] * 3
    (got,) = onnxruntime.InferenceSession(output).run(None, FEEDS)
    assert_close(got, run(built(LAYERS), FEEDS)[0], "", 1e-4, 1e-5)


def test_check_runs_the_new_weights(external, capsys):
    assert main(["simplify", str(external), "--fuse", "--check"]) == 0
    assert "The outputs agree" in capsys.readouterr().out


def test_a_failed_write_leaves_nothing(external, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    before = contents(external.parent)
    monkeypatch.setattr(storage, "write_atomically", fail)
    assert main(["simplify", str(external), "-o", str(external.with_name("out.onnx"))]) == 1
    assert [*external.parent.iterdir()] == [external.with_name(name) for name in before]


def test_a_returned_model_holds_its_new_weights_if_they_fit(external, monkeypatch):
    simple = simplify_onnx(external)
    assert sum(tensor.data_location != tensor.EXTERNAL for tensor in simple.graph.initializer) == 1
    onnx.load_external_data_for_model(simple, str(external.parent))
    assert_same(built(LAYERS), simple)
    monkeypatch.setattr(simplifying, "_MAX_HELD_WEIGHTS", 4 * SIDE**2 + 1)  # One of three fits.
    assert "Transpose" not in operators(simplify_onnx(external))
    monkeypatch.setattr(simplifying, "_MAX_HELD_WEIGHTS", 1000)
    assert "Transpose" in operators(simplify_onnx(external))


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_absent_weights_leave_their_rewrites_out(external, damage):
    damage(external.with_name("w.bin"))
    assert operators(simplify_onnx(external, fuse=True)) == operators(built(LAYERS))


def test_the_report_says_what_fusing_would_remove(external, capsys):
    main(["simplify", str(external)])
    assert "--fuse would remove 1 more node," in capsys.readouterr().out
    main(["simplify", str(external), "--fuse"])
    assert "--fuse would" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("start", "body"),
    [
        (np.array([1, 1]), "g = Gather(x, start)  n = Constant<value_ints=[1,1]>()  y = Pad(g, n)"),
        (np.array(1.25, "f4"), "n = Size(x)  end = Cast<to=1>(n)  y = Range(start, end, start)"),
    ],
)
def test_an_external_size_that_onnx_now_reads_moves_into_the_file(tmp_path, start, body):
    original = model(f"g (float[3] x) => (float[?] y) {{ {body} }}")
    original.graph.initializer.append(numpy_helper.from_array(start, "start"))
    before, after = str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")
    onnx.save(original, before, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert main(["simplify", before, "-o", after]) == 0
    feeds = {"x": np.arange(3, dtype="f4")}
    wanted, got = (onnxruntime.InferenceSession(x).run(None, feeds)[0] for x in (before, after))
    assert_close(got, wanted)
    onnx.checker.check_model(after, full_check=True)
