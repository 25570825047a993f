"""The stand-in for onnxruntime's symbolic shape inference, and its use before quantising."""

import inspect

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.tools import symbolic_shape_infer

from symshape.compat import SymbolicShapeInference, main
from tests.frontends.onnx.models import model, session

X = np.random.default_rng(0).normal(size=(5, 64)).astype("f4")


@pytest.fixture
def path(tmp_path):
    """A model with shape arithmetic and external weights."""
    nodes = """rows = Shape<end=1>(x) head = Slice(x, zeros, rows)
        both = Concat<axis=0>(head, x) y = MatMul(both, w)"""
    proto = model("float[n,64] x", nodes, "float[?,?] y")
    weight = np.random.default_rng(1).normal(size=(64, 64)).astype("f4")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


def result(path):
    return session(onnx.load(path)).run(["y"], {"x": X})[0]


def test_it_takes_the_same_arguments(path):
    ours, theirs = SymbolicShapeInference, symbolic_shape_infer.SymbolicShapeInference
    first, second = (inspect.signature(c.infer_shapes).parameters.values() for c in (ours, theirs))
    assert [(p.name, p.default) for p in first] == [(p.name, p.default) for p in second]
    original = onnx.load(path)
    annotated = ours.infer_shapes(original, 2**31 - 1, True, False, 0)
    assert annotated.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "2*n"
    assert original == onnx.load(path)


@pytest.mark.parametrize(
    "flags",
    [
        "--auto_merge --int_max 99 --guess_output_rank --verbose 3",
        "--save_as_external_data",
        "--save_as_external_data --all_tensors_to_one_file",
        "--save_as_external_data --all_tensors_to_one_file --external_data_location new.bin",
    ],
)
def test_the_command_line(path, flags):
    output = path.with_name("out.onnx")
    for _ in range(2):
        assert main(["--input", str(path), "--output", str(output), *flags.split()]) == 0
    assert onnx.load(output).graph.value_info and np.array_equal(result(output), result(path))


@pytest.mark.parametrize("location", ["m.data", "m.onnx", "out.onnx", "../up.bin"])
def test_new_weights_destroy_nothing(path, location, capsys):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    flags = ["--save_as_external_data", "--all_tensors_to_one_file", "--external_data_location"]
    assert (
        main(["--input", str(path), "--output", f"{path.parent}/out.onnx", *flags, location]) == 1
    )
    assert "internal" not in capsys.readouterr().err
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_the_recipe_for_the_quantiser(path):
    prepared, small = path.with_name("prepared.onnx"), path.with_name("int8.onnx")
    annotated = SymbolicShapeInference.infer_shapes(onnx.load(path))
    onnx.save(annotated, prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    quantization.quantize_dynamic(prepared, small)
    assert "MatMulInteger" in {node.op_type for node in onnx.load(small).graph.node}
    assert np.abs(result(small) - result(path)).max() < 0.05 * np.abs(result(path)).max()


def test_weights_that_another_model_shares_are_not_replaced(path):
    output, weights = path.with_name("out.onnx"), path.with_name("out.onnx.data")
    flags = ["--save_as_external_data", "--all_tensors_to_one_file"]
    words = ["--input", str(path), "--output", str(output), *flags]
    assert main(words) == 0
    weights.write_bytes(bytes(weights.stat().st_size))
    (twin := path.with_name("twin.onnx")).write_bytes(output.read_bytes())
    assert main(words) == 1 and not any(weights.read_bytes())
    twin.unlink()
    assert main(words) == 0 and np.array_equal(result(output), result(path))
