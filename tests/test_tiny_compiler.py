import ctypes
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

COMPILER = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tiny_compiler.py"))


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(("divisor", "widths"), [(1, (0, 1, 5, 8)), (8, (0, 8, 24))])
def test_the_kernel_agrees_with_numpy(tmp_path, divisor, widths):
    engine = COMPILER["traced"](divisor)
    kernel = COMPILER["compile_kernel"](engine)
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
