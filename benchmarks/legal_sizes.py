"""Sweep grids of sizes, and check that we accept exactly the bindings that onnxruntime runs."""

import argparse
import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import symshape as ss
from tests.oracles.recorded_shapes import fill_weights

MODELS = Path(__file__).parents[1] / "tests" / "data" / "models"
CACHE = {
    "batch": (0, 1, 2),
    "past": (0, 1, 5, 60, 64),
    "seq": (0, 1, 4, 5),
    "total": (0, 1, 6, 64, 70),
}
GRIDS = {
    "unet2d-ts": {"batch": (0, 1), "height": range(18), "width": (0, 3, 4, 6, 8)},
    "wav2vec2-ts": {"batch": (0, 1, 2), "samples": (0, 1, 9, 10, 200, *range(390, 411), 719, 720)},
    "bert-ts": {"batch": (0, 1, 3), "seq": (*range(4), *range(60, 70), 128)},
    "gpt2-ts": CACHE,
    "llama-dynamo": CACHE,
    "mobilenetv2-ts": {"batch": (1,), "height": range(40), "width": (16, 31, 32, 33)},
}


def session_for(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(fill_weights(model).SerializeToString(), options)


def sweep(name: str) -> Counter[str]:
    model = onnx.load(MODELS / f"{name}.onnx", load_external_data=False)
    engine = ss.from_onnx(model)
    program, session = engine.compile(), session_for(model)
    tally: Counter[str] = Counter()
    for sizes in itertools.product(*GRIDS[name].values()):
        dims = dict(zip(GRIDS[name], sizes, strict=True))
        feeds = {
            value.name: np.ones([dims.get(size, size) for size in value.shape], tensor.dtype)
            for value, tensor in zip(session.get_inputs(), engine.inputs, strict=True)
        }
        try:
            real = [array.shape for array in session.run(None, feeds)]
        except Exception:
            real = None
        try:
            shapes = program(**dims)
            said = [shapes[tensor.name] for tensor in engine.outputs]
        except ss.ShapeError:
            said = None
        if said != real:
            print(f"{name} at {dims}: onnxruntime gives {real}, and we give {said}")
        tally["differ" if said != real else "both run" if real else "both refuse"] += 1
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(GRIDS))
    onnxruntime.set_default_logger_severity(4)
    tallies = {name: sweep(name) for name in parser.parse_args().models}
    for name, tally in tallies.items():
        print(f"{name}: {dict(tally)}")
    return int(any(tally["differ"] for tally in tallies.values()))


if __name__ == "__main__":
    raise SystemExit(main())
