"""Models from text, and the comparison that every test of a rewrite makes."""

import itertools

import numpy as np
import onnx
from onnx import helper

from symshape.rewriting import simplify_onnx
from tests.oracles.random_rewrites import session_of

END = 2**63 - 1


def model(text, opset=21, ir_version=10):
    opsets = f'["": {opset}, "local": 1, "com.example": 1]'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: {opsets}> {text}")


def ints(*values):
    return f"Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>()"


def operators(graph):
    """In order, with those of a node's subgraphs after it."""
    graph = getattr(graph, "graph", graph)
    found = []
    for node in graph.node:
        found += [] if node.op_type == "Constant" else [node.op_type]
        found += [name for attribute in node.attribute for name in operators(attribute.g)]
    return found


def feeds_at(proto, sizes):
    """No two elements are equal, so that one in the wrong place shows."""
    feeds, defaults = {}, {tensor.name for tensor in proto.graph.initializer}
    for index, value in enumerate(v for v in proto.graph.input if v.name not in defaults):
        tensor = value.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        data = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 100 * index + 1
        feeds[value.name] = np.asarray(data, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def run(proto, feeds):
    return session_of(proto).run(None, feeds)


def assert_close(got, wanted, where="", relative=1e-5, absolute=1e-6):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), where
    np.testing.assert_allclose(got, wanted, relative, absolute, err_msg=where)


def assert_same(original, simple, sizes=(0, 1, 2, 3), **fixed):
    """At each combination of sizes at which the original runs. There must be one."""
    dims = (d.dim_param for v in original.graph.input for d in v.type.tensor_type.shape.dim)
    names = sorted({*dims} - {"", *fixed})
    before, after, compared = session_of(original), session_of(simple), 0
    for combination in itertools.product(sizes, repeat=len(names)):
        feeds = feeds_at(original, dict(zip(names, combination, strict=True)) | fixed)
        try:
            wanted = before.run(None, feeds)
        except Exception:
            continue
        for a, b in zip(wanted, after.run(None, feeds), strict=True):
            assert_close(b, a, f"at {combination}", 1e-6, 0)
        compared += 1
    assert compared


def simplified(text, opset=21, sizes=(0, 1, 2, 3), **options):
    """The simplified model, after checking all that is promised of one."""
    original = model(text, opset)
    simple = simplify_onnx(original, **options)
    assert original == model(text, opset)
    assert_same(original, simple, sizes)
    onnx.checker.check_model(simple, full_check=True)
    assert simplify_onnx(simple, **options) == simple
    if not options:
        assert simple.graph.input == original.graph.input
        assert simple.graph.output == original.graph.output
    assert simple.opset_import == original.opset_import
    return simple


def constant(proto, name):
    tensor = next(tensor for tensor in proto.graph.initializer if tensor.name == name)
    return onnx.numpy_helper.to_array(tensor).tolist()
