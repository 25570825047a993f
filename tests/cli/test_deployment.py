"""What scripts and CI rely on: exit statuses, JSON, profiles, and where files are written."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import symshape
from symshape import compat
from tests.frontends.onnx.models import model, session


def saved(proto, folder):
    onnx.save(proto, folder / "m.onnx")
    return folder / "m.onnx"


def with_weights(path, fill):
    proto = model("float[n,40] x", "y = MatMul(x, w)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((40, 40), fill, "f4"), "w"))
    path.parent.mkdir()
    onnx.save(proto, path, save_as_external_data=True, location="w.data")
    return path


def test_a_budget_that_holds_no_item_is_a_failure(run, tmp_path):
    path = saved(model("float[batch,1000] x", "y = Relu(x)"), tmp_path)
    status, _, errors = run("memory", path, "--mode", "graph", "--budget", "1KiB")
    assert status == 1 and "batch = 1, needs 8,000 bytes" in errors
    assert run("memory", path, "--mode", "graph", "--budget", "8000")[0] == 0


@pytest.mark.parametrize("name", ["?", "lambda", "num frames", "Dyn.0", "max", "a-b", "2d", "m²"])
def test_json_formulas_are_python(run, tmp_path, name):
    nodes = """c = Concat<axis=0>(x, z) y = If(flag) <
        then_branch = a () => (float[] p) { p = Gather(x, fours) },
        else_branch = b () => (float[] q) { q = Slice(c, ones, end) }>"""
    proto = model("float[n] x, float[dim] z, bool flag", nodes)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    report = json.loads(run("infer", saved(proto, tmp_path), "--json")[1])
    assert report["renamed"] == {report["dims"][0]: name}
    sizes = dict(zip(report["dims"], (3, 4), strict=True))
    assert eval(report["outputs"][0]["shape"][0], {**sizes, "flag": False}) == 6
    (constraint,) = report["constraints"]
    assert [eval(constraint["condition"], {**sizes, "flag": f}) for f in (0, 1)] == [True, False]


def test_trtexec_gets_the_elements_of_a_shape_tensor(run, tmp_path):
    path = saved(model("float[1,8] x, int64[1] k", "y, i = TopK(x, k)"), tmp_path)
    out = run("sizes", path, "k", 1, 8, "--trtexec")[1]
    assert out.split() == ["--minShapes=k:1", "--optShapes=k:5", "--maxShapes=k:8"]
    nodes = "z = ConstantOfShape(size) y = Concat<axis=0>(x, z)"
    path = saved(model("float[n,3] x, int64[2] size", nodes), tmp_path)
    assert "--maxShapes=x:8x3,size:1x3" in run("sizes", path, "n", 1, 8, "--trtexec")[1]


@pytest.mark.parametrize(("scales", "block_size"), [((1, 2), 16), ((4, 1), 0)])
def test_a_table_of_float8_has_scales_that_broadcast(scales, block_size):
    gather = f"y = com.microsoft.GatherBlockQuantized<block_size={block_size}>(table, ids, s)"
    proto = model("int64[n] ids", gather)
    proto.opset_import.add(domain="com.microsoft", version=1)
    stored = {"table": np.ones((4, 32), ml_dtypes.float8_e4m3fn), "s": np.ones(scales, "f4")}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in stored.items())
    assert symshape.from_onnx(proto).compile()(n=3)["y"] == (3, 32)
    proto.graph.initializer[-1].dims[0] = 3
    with pytest.raises(symshape.ShapeError):
        symshape.from_onnx(proto)


@pytest.mark.parametrize("command", ["simplify", "infer"])
def test_a_model_whose_weights_are_absent_takes_no_others(run, tmp_path, command):
    source = with_weights(tmp_path / "a" / "m.onnx", 1)
    with_weights(tmp_path / "b" / "other.onnx", 7)
    (tmp_path / "a" / "w.data").unlink()
    status, _, errors = run(command, source, "-o", tmp_path / "b" / "out.onnx")
    assert status == 1 and "w.data" in errors and not (tmp_path / "b" / "out.onnx").exists()
    assert run(command, source, "-o", tmp_path / "out.onnx")[0] == 0


def test_new_weights_do_not_replace_those_of_another_model(tmp_path):
    first, second = (with_weights(tmp_path / str(fill) / "m.onnx", fill) for fill in (1, 7))

    def write(source, name):
        flags = ["--save_as_external_data", "--output", str(tmp_path / name)]
        return compat.main(["--input", str(source), *flags])

    assert [write(first, "a.onnx"), write(second, "b.onnx")] == [0, 1]
    assert session(tmp_path / "a.onnx").run(None, {"x": np.ones((1, 40), "f4")})[0][0, 0] == 40
    assert write(second, "a.onnx") == 0


@pytest.mark.parametrize(
    ("command", "name"), [("simplify", "m.onnx"), ("infer", "m.onnx"), ("emit", "m.py")]
)
def test_an_output_that_ends_in_a_slash_is_a_folder(run, tmp_path, command, name):
    path = saved(model("float[n] x", "y = Relu(x)"), tmp_path)
    assert run(command, path, "-o", f"{tmp_path}/out/")[0] == 0
    assert (tmp_path / "out" / name).is_file()
    assert run(command, path, "-o", f"{tmp_path}/")[0] == (name == path.name)
