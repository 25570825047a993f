"""The compiler examples produce code and layouts that agree with NumPy."""

import ctypes
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_tiled_convolution_agrees_with_numpy(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "tiled_convolution.py"))
    (tmp_path / "conv.c").write_text(example["SOURCE"])
    flags = ["-std=c99", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "conv.c", "-o", "conv.so"], cwd=tmp_path, check=True)
    conv, random = ctypes.CDLL(str(tmp_path / "conv.so")).conv, np.random.default_rng(0)
    for n in (*range(1, 40), 1000):
        x, w = (random.normal(size=size).astype("f4") for size in (n, example["TAPS"]))
        expected = np.correlate(np.pad(x, example["PAD"]), w)[:: example["STRIDE"]]
        y = np.full(expected.size + 8, np.nan, "f4")
        fenced = np.pad(x, 8, constant_values=np.nan)  # A read outside `x` would spoil the result.
        conv(fenced[8:].ctypes, w.ctypes, y.ctypes, ctypes.c_int64(n))
        np.testing.assert_allclose(y[: expected.size], expected, atol=1e-5)
        assert np.isnan(y[expected.size :]).all()
    with pytest.raises(ValueError, match="out of bounds"):
        example["checked"](example["steps"], example["n"])


def test_the_shards_agree_with_numpy(capsys):
    layout = runpy.run_path(str(EXAMPLES / "sharding.py"))["layout"]
    printed = capsys.readouterr().out
    assert printed.count(": True") == 3 and "'rows': 4, 'devices': 3, 'rank': 2" in printed
    for rows in range(12):
        for devices in range(1, 7):
            padded = np.pad(np.ones(rows, int), (0, -rows % devices))
            shards = np.split(padded, devices)
            assert layout(rows, devices) == [(s.sum(), s.size - s.sum()) for s in shards]


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(("divisor", "widths"), [(1, (0, 1, 5, 8)), (8, (0, 8, 24))])
def test_the_kernel_agrees_with_numpy(tmp_path, divisor, widths):
    compiler = runpy.run_path(str(EXAMPLES / "tiny_compiler.py"))
    engine = compiler["traced"](divisor)
    kernel = compiler["compile_kernel"](engine)
    assert ("return;" in kernel.source) == (divisor == 1)  # Whole tiles need no bounds check.
    assert list(engine.dims) == ["rows", "columns"] and not engine.constraints
    (tmp_path / "k.c").write_text(kernel.source)
    subprocess.run(
        ["gcc", "-std=c99", "-shared", "-fPIC", "k.c", "-o", "k.so", "-lm"],
        cwd=tmp_path,
        check=True,
    )
    library, program = ctypes.CDLL(str(tmp_path / "k.so")), engine.compile(kernel.grid)
    for shape in [(rows, width) for rows in (0, 1, 3) for width in widths]:
        x, y = np.random.default_rng(0).normal(size=(2, *shape)).astype("f4")
        out = np.full(x.size + 8, np.nan, "f4")
        sizes, pointers = [*map(ctypes.c_int64, shape)], [a.ctypes for a in (x, y, out)]
        blocks = program({"x": shape})[kernel.grid]
        assert blocks == library.grid(*sizes)
        for block in range(blocks):
            library.kernel(*pointers, ctypes.c_int64(block), *sizes)
        np.testing.assert_allclose(out[: x.size], (np.tanh(x * y) + x).ravel(), atol=1e-6)
        assert np.isnan(out[x.size :]).all()
