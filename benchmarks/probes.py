"""Single measurements for `benchmarks.speed`. Each runs in a fresh process and prints JSON."""

import gc
import gzip
import json
import logging
import math
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from tests.oracles.recorded_shapes import fill_weights, with_onnxruntime

# Run first, so that what a tool imports on first use is not timed.
ONE_NODE = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[u,v] x) => (float[] y) { y = Concat<axis = 0>(x, x) }"""


def load(path: str) -> onnx.ModelProto:
    return onnx.load(path, load_external_data=False)


def prepared(tool: str, model: onnx.ModelProto) -> Callable[[], Any]:
    """A tool's inference, ready to run: its imports are done, and the model is in memory."""
    logging.disable(logging.CRITICAL)
    if tool == "symshape":
        import symshape

        return lambda: symshape.from_onnx(model).compile()
    if tool == "onnx":
        return lambda: onnx.shape_inference.infer_shapes(model, data_prop=True)
    if tool == "onnx-shape-inference":
        import onnx_ir
        import onnx_shape_inference

        return lambda: onnx_shape_inference.infer_symbolic_shapes(onnx_ir.from_proto(model))
    fill_weights(model)
    return lambda: with_onnxruntime(model)


def _legal_dims(model: Path) -> dict[str, int]:
    """The sizes of a model's first recorded run. A model without a record gets none."""
    record = model.with_suffix(".truth.json.gz")
    return (
        json.loads(gzip.decompress(record.read_bytes()))["runs"][0]["dims"]
        if record.exists()
        else {}
    )


def build(tool: str, path: str) -> dict[str, float]:
    """For symshape this includes a first update, and reading the first output's shape."""
    prepared(tool, onnx.parser.parse_model(ONE_NODE))()
    run, dims = prepared(tool, model := load(path)), _legal_dims(Path(path))
    start = time.process_time()
    try:
        result = run()
        if tool == "symshape":
            result(**dims)[model.graph.output[0].name]
    except Exception:
        if tool == "symshape":
            raise
        return {"seconds": math.inf}  # A peer that crashes is not the faster one.
    return {"seconds": time.process_time() - start}


def memory(path: str) -> dict[str, float]:
    prepared("symshape", onnx.parser.parse_model(ONE_NODE))()
    run = prepared("symshape", load(path))
    tracemalloc.start()
    run()
    return {"bytes": tracemalloc.get_traced_memory()[1]}


def heavy_model(path: str, place: str, count: str, total_bytes: str) -> dict[str, float]:
    """Write a chain of additions. `place` is "initializers", "constants" or "subgraph"."""
    steps, width = int(count), int(total_bytes) // int(count) // 4
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[n,{width}] x, bool flag) => (float[] y) {{
            y = If(flag) <then_branch = t () => (float[] u) {{ u = Neg(x{steps}) }},
                          else_branch = e () => (float[] v) {{ v = Neg(x) }}> }}""")
    graph = model.graph.node[0].attribute[0].g if place == "subgraph" else model.graph
    nodes = []
    for i in range(steps):
        weight = helper.make_tensor(
            f"w{i}", onnx.TensorProto.FLOAT, [width], bytes(4 * width), True
        )
        if place == "constants":
            nodes.append(helper.make_node("Constant", [], [weight.name], value=weight))
        else:
            graph.initializer.append(weight)
        nodes.append(helper.make_node("Add", [f"x{i or ''}", weight.name], [f"x{i + 1}"]))
    graph.node.extend([*nodes, graph.node.pop()])
    onnx.save(model, path)
    return {}


def _each(run: Callable[[Any], Any], requests: Sequence[Any]) -> float:
    start = time.process_time()
    for request in requests:
        run(request)
    return (time.process_time() - start) / len(requests)


def updates(large: str, small: str) -> dict[str, float]:
    """Seconds for one update, the best of seven rounds. No binding comes twice."""
    import symshape

    model = load(large)
    engine, small_engine = symshape.from_onnx(model), symshape.from_onnx(small)
    program, small_program = engine.compile(), small_engine.compile()
    small_output = small_engine.outputs[1].name
    names = [tensor.name for tensor in engine.inputs]
    output, watched = engine.outputs[1].name, engine.outputs[1].shape[2]

    def update_and_read(dims: dict[str, int]) -> int:
        engine.update(**dims)
        return watched.value

    def with_sizes(shapes: dict[str, Any]) -> onnx.ModelProto:
        sized = onnx.ModelProto.FromString(model.SerializeToString())
        for value in sized.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
                dim.dim_value = size
        return sized

    rounds = []
    for first in range(0, 14_000, 2_000):
        requests = [
            {"batch": 1 + i % 7, "seq": 1 + i % 13, "past": i, "total": i + 1 + i % 13}
            for i in range(first, first + 2_000)
        ]
        solved = (program(**dims) for dims in requests[:500])
        # As from a real caller, equal shapes are separate tuples.
        shapes = [{name: (*result[name],) for name in names} for result in solved]
        rerun = onnx.shape_inference.infer_shapes
        rounds.append(
            {
                "dims": _each(lambda dims: program(**dims)[output], requests),
                "dims, small": _each(lambda dims: small_program(**dims)[small_output], requests),
                "shapes": _each(program, shapes),
                "engine": _each(update_and_read, requests),
                "onnx": _each(lambda m, f=rerun: f(m, data_prop=True), [with_sizes(shapes[0])]),
            }
        )
    return {key: min(times[key] for times in rounds) for key in rounds[0]}


def growth(path: str) -> dict[str, float]:
    """Python's allocated blocks, gained over a million updates and over a thousand engines."""
    import symshape

    model = load(path)
    program = symshape.from_onnx(model).compile()

    def blocks_after(work: Callable[[int], Any], count: int) -> int:
        for index in range(count):
            work(index)
        while gc.collect():
            pass
        return sys.getallocatedblocks()

    def update(i: int) -> None:
        program(batch=1 + i % 7, seq=1, past=i, total=i + 1)

    def engine(_: int) -> None:
        symshape.from_onnx(model).compile()

    return {
        name: -blocks_after(work, 50) + blocks_after(work, count)
        for name, work, count in (("updates", update, 1_000_000), ("engines", engine, 1_000))
    }


if __name__ == "__main__":
    probes = (build, memory, heavy_model, updates, growth)
    probe = {function.__name__: function for function in probes}
    print(json.dumps(probe[sys.argv[1]](*sys.argv[2:])))
