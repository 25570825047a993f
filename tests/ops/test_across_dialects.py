"""The rules that NumPy and ATen share: in each dialect as its library has it, refusals included."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch

import symshape as ss
from tests.oracles.aten_calls import infer, record

# One call for both libraries `lib`, or NumPy's and then torch's. Each is tried with `x` and `y` of
# the two ranks that lead the line, and with a dim for each of their axes.
CALLS = """
3 0 | lib.swapaxes(x, 0, -1)
3 0 | lib.moveaxis(x, (0, 1), (-1, 0))
2 0 | lib.rot90(x, 3)
2 0 | lib.rot90(x, 2)
0 0 | lib.atleast_2d(x)
1 0 | lib.atleast_3d(x)
2 0 | lib.atleast_3d(x)
1 1 | lib.hstack([x, y])
2 2 | lib.hstack([x, y])
1 2 | lib.vstack([x, y])
1 1 | lib.dstack([x, y])
1 2 | lib.column_stack([x, y])
1 0 | lib.hsplit(x, 2)
2 0 | lib.hsplit(x, [1, -1])
2 0 | lib.vsplit(x, 3)
3 0 | lib.dsplit(x, 2)
2 0 | lib.array_split(x, 2, 1) | lib.tensor_split(x, 2, 1)
2 2 | lib.tensordot(x, y, ([0], [1]))
2 2 | lib.tensordot(x, y, 2)
2 1 | lib.inner(x, y)
2 0 | lib.inner(x, y)
2 1 | lib.kron(x, y)
2 2 | lib.cross(x, y, axis=0) | lib.linalg.cross(x, y, dim=0)
2 2 | lib.cross(x, y) | lib.cross(x, y)
2 0 | lib.diagonal(x, 1)
3 0 | lib.diagonal(x, -1, 2, 0)
1 0 | lib.diag(x, -2)
2 0 | lib.diag(x, 1)
2 0 | lib.repeat(x, 2, 1) | lib.repeat_interleave(x, 2, 1)
2 0 | lib.repeat(x, 3) | lib.repeat_interleave(x, 3)
2 2 | lib.diff(x, 2, prepend=y)
1 1 | lib.meshgrid(x, y, indexing="xy")
2 1 | lib.broadcast_arrays(x, y) | lib.broadcast_tensors(x, y)
3 0 | lib.linalg.det(x)
2 0 | lib.linalg.slogdet(x)
2 0 | lib.linalg.eigh(x)
3 0 | lib.linalg.pinv(x)
2 0 | lib.linalg.svd(x)
3 0 | lib.linalg.svd(x, full_matrices=False)
2 0 | lib.linalg.qr(x)
2 0 | lib.linalg.qr(x, "complete")
2 2 | lib.linalg.solve(x, y)
2 0 | lib.fft.rfftn(x)
2 0 | lib.fft.irfft2(x)
3 0 | lib.fft.fftn(x, (4, 2), (2, 0))
""".strip().splitlines()


def sample(shape):
    """Matrices are regular, so that only shapes are refused."""
    return np.broadcast_to(np.eye(*shape[-2:]) if len(shape) > 1 else 1.0, shape).copy()


def run(source, lib, x, y):
    results = eval(source, {"lib": lib, "x": x, "y": y})
    return list(results) if isinstance(results, tuple | list) else [results]


def true_shapes(source, lib, shapes):
    convert = torch.from_numpy if lib is torch else np.asarray
    try:
        results = run(source, lib, *(convert(sample(shape)) for shape in shapes))
    except (RuntimeError, ValueError, IndexError):
        return None
    return [tuple(result.shape) for result in results]


def our_shapes(program, names, request):
    try:
        shapes = program(request)
    except ss.ShapeError:
        return None
    return [shapes[name] for name in names]


def is_left_out(source, lib, shapes):
    """Where a library does what we do not copy."""
    if lib is np:  # Vectors of two components are deprecated.
        return "cross" in source and any(2 in shape for shape in shapes)
    return "fft" in source and 0 in shapes[0]  # MKL refuses an empty batch.


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lib", [np, torch], ids=["numpy", "torch"])
@pytest.mark.parametrize("line", CALLS)
def test_each_dialect_agrees_with_its_library(line, lib):
    ranks, *sources = line.split(" | ")
    first, second = map(int, ranks.split())
    source, keys = sources[0 if lib is np else -1], ("x0", "x1")
    examples = [(6 if "split" in line else 3,) * rank for rank in (first, second)]
    if lib is np:
        engine = ss.SymbolEngine()
        inputs = [
            engine.tensor(key, [f"{key}_{axis}" for axis in range(len(shape))], "f8")
            for key, shape in zip(keys, examples, strict=True)
        ]
        names = [result.name for result in run(source, np, *inputs)]
    else:
        tensors = [torch.from_numpy(sample(shape)) for shape in examples]
        engine, names, _ = infer(record(partial(run, source, torch, *tensors))[-1], symbolic=True)
    program, legal = engine.compile(), 0
    for sizes in itertools.product(
        range(4) if first + second < 4 else (0, 1, 3), repeat=first + second
    ):
        shapes = sizes[:first], sizes[first:]
        if not is_left_out(source, lib, shapes):
            truth = true_shapes(source, lib, shapes)
            request = {k: s for k, s in zip(keys, shapes, strict=True) if k in engine.tensors}
            assert our_shapes(program, names, request) == truth, shapes
            legal += truth is not None
    assert legal
