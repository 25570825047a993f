"""Small models from text, and onnxruntime as their judge."""

import itertools

import numpy as np
import onnx
import pytest

import symshape
from tests.oracles.sessions import new_session

_CONSTANTS = {
    "zero": 0, "one": 1, "two": 2, "three": 3, "minus": -1, "huge": 2**63 - 1,
    "yes": True, "no": False, "zeros": [0], "ones": [1], "twos": [2], "fours": [4],
    "last": [-1], "end": [2**63 - 1], "half": np.float32(0.5),
}  # fmt: skip


def model(inputs, nodes, outputs="float[] y", functions="", opset=21):
    """A model that may read the constants above by name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    parsed = onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({outputs}) {{{nodes}}} {functions}"
    )
    for name, value in _CONSTANTS.items():
        if name in nodes:
            parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    return parsed


def function(header, nodes, opset=21, overload=""):
    imports = f'opset_import: ["": {opset}, "local": 1]'
    return f'<domain: "local", overload: "{overload}", {imports}> {header} {{{nodes}}}\n'


def session(source):
    return new_session(source, optimised=False, enable_mem_reuse=False)


def formulas(engine, name="y"):
    shape = engine.tensors[name].shape
    return None if shape.is_dyn_len else [str(dim) for dim in shape]


def check(proto, sizes=(0, 1, 2, 3, 5, 8), exact=True, strict=True):
    """Compare the outputs at every combination of sizes, and give the engine.

    Unless `exact`, a size may stay unknown. Unless `strict`, we may accept what cannot run.
    """
    engine, runtime = symshape.from_onnx(proto), session(proto)
    program, random = engine.compile(), np.random.default_rng(0)
    for chosen in itertools.product(sizes, repeat=len(engine.dims)):
        dims = dict(zip(engine.dims, chosen, strict=True))
        feeds = {
            value.name: random.normal(size=[dims.get(n, n) for n in value.shape]).astype("float32")
            for value in runtime.get_inputs()
        }
        try:
            arrays = runtime.run(None, feeds)
        except Exception:  # onnxruntime's errors share no narrower class.
            if strict:
                with pytest.raises(symshape.ShapeError):
                    program(dims)
            continue
        shapes = program(dims)
        for value, array in zip(proto.graph.output, arrays, strict=True):
            said = shapes[value.name]
            if not exact:
                said = array.shape if said is None else said
                said = tuple(b if a is None else a for a, b in zip(said, array.shape, strict=True))
            assert said == array.shape, (value.name, dims)
    return engine


def saved(proto, folder):
    onnx.save(proto, folder / "m.onnx")
    return folder / "m.onnx"
