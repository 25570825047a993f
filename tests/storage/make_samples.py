"""Write the samples of the installed release's format: python make_samples.py FOLDER

Each sample is an engine and its program, with the answers that they gave.
"""

import json
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import torch

import symshape as ss

REPORTS = Path(__file__).parents[1] / "data" / "reports"


def by_hand():
    engine = ss.SymbolEngine()
    x, mask = engine.tensor("x", "n, 6"), engine.tensor("mask", "n", "bool")
    kept = x[mask]
    engine.csr_tensor("a", "n, n") @ x
    np.kron(x, x), np.array_split(x, 3), np.linalg.svd(x), np.nonzero(mask), np.unique(kept)
    engine.tensor("any", None)[..., None]
    engine.assume(7 // x.shape[0] <= 3)
    engine.update(n=4)
    return engine, [{"x": (4, 6), "any": (2, 3)}, {"x": (2, 6)}, {"x": (1, 6)}]


def with_a_registered_rule():
    @ss.rule("com.example::Twice")
    def twice(op, x):
        op.require(x.shape[0] >= 2)
        return ss.TensorType([2 * x.shape[0]], x.dtype)

    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.example": 1]>'
        "g (float[n] x) => (float[] z) { y = com.example.Twice(x) z = Relu(y) }"
    )
    return ss.from_onnx(model), [{"x": (3,)}, {"x": (1,)}]


class Net(torch.nn.Module):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            product = x @ x.mT
        chosen = torch.cond(x.shape[0] > 3, lambda v: v + 1, lambda v: v * 2, (x,))
        return product.flatten(1), x[x > 0], chosen, torch.linalg.matrix_exp(product.float())


def exported():
    dims = ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO},)
    program = torch.export.export(Net(), (torch.ones(5, 3, 9),), dynamic_shapes=dims)
    return ss.from_torch(program), [{"x": (2, 3, 7)}, {"x": (6, 3, 4)}]


def traced():
    """With a view that the strides decide, and both sides of a branch on a size."""

    def halve(x):
        rows = x.t().contiguous().view(-1, 2)
        return rows[::2] if len(x) > 4 else rows.relu()

    engine = ss.trace(halve, "n, 6", all_sizes=True).engine
    return engine, [{"n": size} for size in (0, 1, 4, 9)]


def traced_with_jax():
    def sums(x):
        return jax.lax.scan(lambda total, row: (total + row, total), x[0], x.reshape(-1, 6))

    engine = ss.trace(sums, "n, 6", library="jax").engine
    return engine, [{"n": size} for size in (0, 2, 9)]


def report(name):
    engine = ss.from_onnx(REPORTS / f"{name}.onnxtxt")
    return engine, [dict.fromkeys(engine.dims, size) for size in (0, 1, 4, 9)]


def handles():
    """A handle of each kind, in the default engine."""
    n, _ = ss.dims("n m")
    x, unranked, engine = ss.tensor("x", "n, 4"), ss.tensor("any", None), ss.default_engine()
    engine.update(n=3)
    return {
        "engine": engine, "tensor": x[1:], "int": 12 // n + 1, "float": n / 2, "bool": n > 2,
        "shape": x.shape, "dynamic": unranked.shape, "constant": ss.IntSymbol(3),
        "list": ss.ListSymbol([n, 2]), "operation": (x + 1).operation, "any": ss.ANY,
        "static": ss.TupleShape([x.static_shape, ss.NoShape()]),
        "csr": engine.csr_tensor("a", "n, n"),
    }  # fmt: skip


def answer(program, request):
    try:
        return dict(program(request))
    except ss.ShapeError:
        return None


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    folder.with_suffix(".handles.pickle").write_bytes(pickle.dumps(handles()))
    makers = by_hand, with_a_registered_rule, exported, traced, traced_with_jax
    samples = {make.__name__: make() for make in makers}
    for name in (
        "if_branch_on_dim", "loop_growing_state", "local_function_calls", "nonzero_then_topk",
        "reshape_runtime_zero", "sequence_chunks", "vendor_domain_ops",
    ):  # fmt: skip
        samples[name] = report(name)
    for name, (engine, requests) in samples.items():
        program = engine.compile()
        (folder / f"{name}.engine.pickle").write_bytes(pickle.dumps(engine))
        (folder / f"{name}.program.pickle").write_bytes(pickle.dumps(program))
        answers = [[request, answer(program, request)] for request in requests]
        (folder / f"{name}.answers.json").write_text(json.dumps(answers) + "\n")
