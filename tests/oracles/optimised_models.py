"""Optimise and quantise exported models with onnxruntime's tools, and verify what comes out.

    python -m tests.oracles.optimised_models [MODEL...]

Without arguments it takes every model in tests/data/models but the deepest.
"""

from __future__ import annotations

import argparse
import gzip
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime import quantization

import symshape
from symshape.frontends.onnx.tensors import external_tensors
from symshape.frontends.onnx.verification.verifying import verify

MODELS = Path(__file__).parents[1] / "data" / "models"
MODEL_TYPES = {
    "bert": "bert", "distilbert": "bert", "clip": "clip", "gpt2": "gpt2", "llama": "gpt2",
    "swin": "swin", "t5": "t5", "unet2d": "unet", "vit": "vit",
}  # fmt: skip


def with_weights(path: Path) -> onnx.ModelProto:
    """The model, with random weights for those that its file leaves out."""
    model, draw = onnx.load(path, load_external_data=False), np.random.default_rng(0)
    for tensor in list(external_tensors(model)):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        weight = np.asarray(draw.uniform(0.01, 0.05, tensor.dims), dtype)
        tensor.CopyFrom(onnx.numpy_helper.from_array(weight, tensor.name))
    return model


def optimise_session(original: Path, source: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def fuse_transformer(original: Path, source: Path, target: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    kind = MODEL_TYPES.get(original.name.split("-")[0], "bert")
    optimize_model(str(source), kind, opt_level=0).save_model_to_file(str(target))


def prepare_to_quantise(source: Path) -> None:
    """The quantiser wants constants folded, and an opset that has all its types."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(source), 4
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def quantise_dynamically(original: Path, source: Path, target: Path) -> None:
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, extra_options=extra)
    optimise_session(original, target, target)


class OneBatch(quantization.CalibrationDataReader):
    """Ones, in the shapes of a model's first recorded run."""

    def __init__(self, original: Path, source: Path) -> None:
        truth = json.loads(gzip.decompress(original.with_suffix(".truth.json.gz").read_bytes()))
        shapes = truth["runs"][0]["inputs"]
        codes = {
            value.name: value.type.tensor_type.elem_type for value in onnx.load(source).graph.input
        }
        dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(codes[name]) for name in shapes}
        self._batches = iter([{name: np.ones(shapes[name], dtypes[name]) for name in shapes}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def quantise_statically(form: str, original: Path, source: Path, target: Path) -> None:
    prepare_to_quantise(source)
    quantization.quantize_static(
        source,
        target,
        OneBatch(original, source),
        quantization.QuantFormat[form],
        per_channel=form == "QDQ",
        activation_type=quantization.QuantType.QUInt8,
    )
    if form == "QOperator":
        optimise_session(original, target, target)


def quantise_to_four_bits(original: Path, source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    prepare_to_quantise(source)
    kinds = ("MatMul", "Gather")
    tool = MatMulNBitsQuantizer(onnx.load(source), block_size=16, op_types_to_quantize=kinds)
    tool.process()
    onnx.save(tool.model.model, target)


TOOLS: dict[str, Callable[[Path, Path, Path], None]] = {
    "session": optimise_session,
    "transformers": fuse_transformer,
    "dynamic": quantise_dynamically,
    "qoperator": partial(quantise_statically, "QOperator"),
    "qdq": partial(quantise_statically, "QDQ"),
    "4-bit": quantise_to_four_bits,
}


def check(original: Path, tool: str, folder: Path, log: list[str]) -> Counter[str]:
    """Count the tensors whose shapes agree with real runs, are unknown, or are wrong."""
    source, target = folder / "source.onnx", folder / "target.onnx"
    onnx.save(with_weights(original), source)
    try:
        TOOLS[tool](original, source, target)
    except Exception as error:  # Not every tool takes every model.
        log.append(f"the tool failed: {error!r:.100}")
        return Counter({"tool failed": 1})
    engine = symshape.from_onnx(target)
    log += map(str, engine.diagnostics)
    tally = Counter(models=1)
    for run in verify(target, engine, {}):
        log += [*run.mismatches, *filter(None, [run.failure])]
        tally.update(agreed=run.agreed, unknown=run.unknown, wrong=len(run.mismatches))
        tally["failed runs" if run.failure else "runs"] += 1
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--tool", choices=TOOLS, action="append", help="by default, all")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    total: Counter[str] = Counter()
    for model in args.models or sorted(p for p in MODELS.glob("*.onnx") if "80l" not in p.name):
        for tool in args.tool or TOOLS:
            log: list[str] = []
            with tempfile.TemporaryDirectory() as folder:
                tally = check(model, tool, Path(folder), log)
            total += tally
            print(f"{model.stem}, {tool}: {dict(+tally)}", *log[:3], sep="\n    ", flush=True)
    print(dict(total))


if __name__ == "__main__":
    main()
