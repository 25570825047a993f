"""Judge a simplifier on recorded models: what it leaves, and whether the outputs stay the same.

Absent weights are filled with seeded numbers. Both models run in onnxruntime, with its optimiser
off, at each recorded size. A *shape node* is Shape, Size, or a node that reads only shape nodes and
constants. Constant nodes do not count; those in subgraphs and functions do.
"""

import gzip
import json
import math
import time
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.oracles.random_rewrites import session_of

MAX_WEIGHTS = 1 << 28  # elements; more take too long to make up


def recorded_inputs(path):
    """The input shapes of each recorded run."""
    runs = json.loads(gzip.decompress(path.with_suffix(".truth.json.gz").read_bytes()))["runs"]
    return runs, [run["inputs"] for run in runs]


def runnable(path, runs=()):
    """The model with weights, and with the ranks of its outputs, which ONNX's checker asks for."""
    model, random = onnx.load(path, load_external_data=False), np.random.default_rng(0)
    for output in model.graph.output:
        ranks = {len(run["shapes"][output.name]) for run in runs if output.name in run["shapes"]}
        if len(ranks) == 1 and not output.type.tensor_type.HasField("shape"):
            output.type.tensor_type.shape.SetInParent()
            for axis in range(ranks.pop()):
                output.type.tensor_type.shape.dim.add(dim_param=f"{output.name}_dim{axis}")
    graphs = [model.graph]
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        for weight in graph.initializer:
            if weight.data_location == weight.EXTERNAL:
                weight.CopyFrom(_made_up(weight, random))
    return model


def _made_up(weight, random):
    dtype, dims = helper.tensor_dtype_to_np_dtype(weight.data_type), weight.dims
    if dtype.kind == "f":
        data = random.normal(0, 0.5 / np.sqrt(np.prod(dims[1:]) + dims[0]), dims)
    else:
        data = random.integers(100, size=dims)
    data = abs(data) if len(dims) == 1 else data  # A vector may hold variances.
    return numpy_helper.from_array(data.astype(dtype), weight.name)


def with_fixed_inputs(model, shapes):
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, shapes.get(value.name, ()), strict=False):
            dim.dim_value = size
    return model


def feeds_for(model, shapes):
    """Data that suits an input's name and dtype."""
    random, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        if (shape := shapes.get(value.name)) is None:
            continue
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        if "mask" in value.name:
            data = np.arange(shape[-1]) <= random.integers(shape[-1] or 1, size=[*shape[:-1], 1])
        elif "position" in value.name:
            data = np.broadcast_to(np.arange(shape[-1]), shape)
        elif dtype.kind == "f":
            data = random.normal(size=shape)
        else:
            data = random.integers(2 if "type" in value.name else 50, size=shape)
        feeds[value.name] = np.array(data, dtype)
    return feeds


def count_nodes(model):
    counts = Counter()

    def walk(nodes, constants, sizes):
        for node in nodes:
            bodies = [a.g for a in node.attribute if a.HasField("g")]
            for body in bodies:
                walk(body.node, constants | {t.name for t in body.initializer}, set(sizes))
            reads = set(node.input) - {""}
            counts["nodes"] += node.op_type != "Constant"
            on_sizes = (
                not bodies and reads & sizes and all(n in sizes or n in constants for n in reads)
            )
            if node.op_type in ("Shape", "Size") or on_sizes:
                sizes.update(node.output)
                counts["shape nodes"] += 1
            elif not bodies and reads <= constants:
                constants.update(node.output)

    walk(model.graph.node, {tensor.name for tensor in model.graph.initializer}, set())
    for function in model.functions:
        walk(function.node, set(), set())
    return counts


def outputs(model, feeds):
    """For each feed, the outputs, or None where onnxruntime refuses."""
    try:
        session = session_of(model)
    except Exception:
        return [None] * len(feeds)
    results = []
    for feed in feeds:
        try:
            names = [output.name for output in session.get_outputs()]
            results.append(dict(zip(names, session.run(names, feed), strict=True)))
        except Exception:
            results.append(None)
    return results


def agree(a, b):
    if isinstance(a, dict):
        return b is not None and a.keys() == b.keys() and all(agree(a[n], b[n]) for n in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(agree, a, b))
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, 1e-3, 1e-4, True)


def score(path, tools, fixed=False):
    """Each tool's counts for one model; none if it is random, too large, or does not run.

    A tool takes the model, and the shapes to fix or None. A broken model counts as not simplified.
    """
    runs, shapes = recorded_inputs(path)
    weights = onnx.load(path, load_external_data=False).graph.initializer
    if sum(math.prod(weight.dims) for weight in weights) > MAX_WEIGHTS:
        return {}
    model, shapes = runnable(path, runs), shapes[: 1 if fixed else None]
    if any(node.op_type.startswith("Random") for node in model.graph.node):
        return {}
    feeds = [feeds_for(model, each) for each in shapes]
    expected, before = outputs(model, feeds), count_nodes(model)
    if not any(expected):
        return {}
    scores = {"original": before + Counter(models=1)}
    for name, tool in tools.items():
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        start = time.process_time()
        try:
            simple = tool(copy, shapes[0] if fixed else None)
        except Exception:
            scores[name] = before + Counter(crashed=1)
            continue
        spent = Counter(ms=round(1000 * (time.process_time() - start)))
        pairs = zip(expected, outputs(simple, feeds), strict=True)
        is_right = all(agree(wanted, got) for wanted, got in pairs if wanted)
        scores[name] = spent + (count_nodes(simple) if is_right else before + Counter(broken=1))
    return scores
