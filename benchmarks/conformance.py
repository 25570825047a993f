"""Score symshape on the onnx package's own operator tests.

    python -m benchmarks.conformance [-v] [--keep FOLDER]

Small parameter inputs (axes, shapes, scales) become constants, every dim of the other inputs
becomes its own symbol, and the declared output shapes are removed.
"""

from __future__ import annotations

import argparse
import gzip
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from tests.oracles.recorded_shapes import TOOLS, score_folders, summary

DATA_DEPENDENT = {
    "NonZero", "Unique", "Compress", "NonMaxSuppression", "StringSplit", "StringNormalizer",
    "ImageDecoder", "Loop",
}  # fmt: skip
ALL_PARAMETERS = {"Range", "ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow", "If"}


def as_array(value: Any) -> np.ndarray | None:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def write_case(case: Any, folder: Path) -> None:
    model, graph = case.model, case.model.graph
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    if any(array is None for array in inputs + outputs):
        return
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return
    op_types = {node.op_type for node in graph.node}
    no_data = (
        case.name.startswith(("test_range", "test_melweight"))
        or "window" in case.name.split("_")[1]
    )
    no_data |= op_types <= ALL_PARAMETERS
    run: dict[str, Any] = {"inputs": {}, "dims": {}, "shapes": {}}
    for index, (value, array) in enumerate(list(zip(graph.input, inputs, strict=True))):
        if (index or no_data) and array.size <= 16 and (array.ndim <= 1 or array.dtype == np.int64):
            graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            graph.input.remove(value)
            continue
        run["inputs"][value.name] = array.shape
        del value.type.tensor_type.shape.dim[:]
        for axis, size in enumerate(array.shape):
            value.type.tensor_type.shape.dim.add(dim_param=f"in{index}_{axis}")
            run["dims"][f"in{index}_{axis}"] = size
    for value, array in zip(graph.output, outputs, strict=True):
        value.type.tensor_type.ClearField("shape")
        run["shapes"][value.name] = array.shape
    model.ir_version = max(model.ir_version, 4)
    free = run["shapes"] if op_types & DATA_DEPENDENT else {}
    truth = {
        "source": f"onnx {onnx.__version__} {case.name}",
        "runs": [run],
        "dtypes": {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
            for value in graph.output
        },
        "data_dependent": {name: list(range(len(shape))) for name, shape in free.items()},
        "rejected": [],
    }
    onnx.save(model, folder / f"{case.name}.onnx")
    (folder / f"{case.name}.truth.json.gz").write_bytes(gzip.compress(json.dumps(truth).encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the cases here")
    parser.add_argument("--tool", choices=TOOLS, default="symshape")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each case that misses")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # The tests overflow and divide by zero on purpose.
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for case in collect_testcases():
            write_case(case, folder)
        print(f"{args.tool}: {summary(score_folders([folder], args.tool, args.verbose))}")


if __name__ == "__main__":
    main()
