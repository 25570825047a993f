"""What is printed for people stays short, and still says everything."""

import itertools
import json
import random
import re
from pathlib import Path

import onnx
import pytest

from symshape.analysis.sizes import ranges_text
from tests.frontends.onnx.models import model

MODELS = Path(__file__).parents[1] / "data" / "models"
UNET = MODELS / "unet2d-dynamo.onnx"


@pytest.mark.parametrize("name", ["fasterrcnn-ts", "swin-dynamo"])
@pytest.mark.parametrize("command", [["infer", "--all"], ["memory", "--all"]])
def test_no_line_is_long_and_every_name_is_defined(run, name, command):
    status, out, _ = run(*command, MODELS / f"{name}.onnx")
    assert status == 0 and max(map(len, out.splitlines())) <= 160
    used = set(re.findall(r"(?<![\w/.])(?:size|scale|case)\d*(?=[\],)*])", out))
    assert used <= set(re.findall(r"^  (\w+) = ", out, re.MULTILINE))


def test_long_names_are_not_cut_and_json_is_self_contained(run, tmp_path):
    tensor, dims = "t" * 150, ["h" * 40, "w" * 40]
    nodes = f"{tensor} = Reshape(x, last) y = Concat<axis=0>({tensor}, {tensor})"
    onnx.save(model(f"float[{','.join(dims)}] x", nodes), path := tmp_path / "m.onnx")
    out = run("infer", path, "--all")[1]
    assert tensor in out and "Where" in out and max(map(len, out.splitlines())) <= 160
    (output,) = json.loads(run("infer", path, "--json")[1])["outputs"]
    assert output["shape"] == [f"2*{dims[0]}*{dims[1]}"]


def sizes_in(line):
    numbers = [*map(int, re.findall(r"\d+", line))]
    if "every" in line:
        low, high, step, last, _ = numbers
        return [n + shift for shift in range(0, last - low + 1, step) for n in range(low, high + 1)]
    return range(numbers[0], numbers[1] + 1, *numbers[2:]) if "to" in line else numbers


def test_ranges_say_exactly_the_sizes():
    draw = random.Random(0)
    for _ in range(300):
        period, kept = draw.randint(1, 9), draw.randint(1, 4)
        sizes = [n for n in range(60) if (n % period < kept) != (draw.random() < 0.03)]
        assert [*itertools.chain(*map(sizes_in, ranges_text(sizes)))] == sizes


def test_sizes_as_ranges_and_for_trtexec(run):
    assert run("sizes", UNET, "height", 1, 515)[1] == "4 to 512 step 4\n"
    flags = ["--trtexec", "--opt", 64, "--set", "batch=2", "--assume", "width == height"]
    lines = run("sizes", UNET, "height", 1, 515, *flags)[1].splitlines()
    for line, end, size in zip(lines, ("min", "opt", "max"), (4, 64, 512), strict=True):
        assert re.match(rf"--{end}Shapes=\w+:2x\d+x{size}x{size}\b", line)
    assert "the nearest is 64" in run("sizes", UNET, "height", 1, 99, "--trtexec", "--opt", 65)[2]


def test_a_broken_model(run, tmp_path):
    nodes = "a = Concat<axis=1>(x, x) b = Transpose(x) y = MatMul(a, b)"
    onnx.save(model("float[n,3] x", nodes), path := tmp_path / "m.onnx")
    status, out, err = run("infer", path)
    assert status == 1 and "MatMul" in err
    assert re.search(r"a +\[n, 6\] +Concat 'a'\nb +\[3, n\] +Transpose 'b'", out)
    assert [t["name"] for t in json.loads(run("infer", path, "--json")[1])["clashing"]] == [
        "a",
        "b",
    ]
    status, out, err = run("why", path, "a:1")
    assert status == 0 and "6  from Concat 'a'" in out and "MatMul" in err
