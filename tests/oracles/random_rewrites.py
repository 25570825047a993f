"""Random graphs in the idioms of exporters, and whether simplifying them changes an output.

    python -m tests.oracles.random_rewrites FIRST_SEED COUNT

The graphs are of old and new opsets, with subgraphs, functions, QDQ groups and initializers that a
request overrides. Both models run in onnxruntime at sizes that include 0 and 1, with its optimiser
off and on. The graphs with an odd seed are simplified with `fuse`. The run also counts how often
each rewrite applies.
"""

import copy
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import symshape as ss
from symshape.rewriting import simplify_onnx
from symshape.rewriting.rules.registry import REWRITES
from tests.oracles import random_graphs as base
from tests.oracles.rewrite_patterns import PATTERNS

SIZES = (0, 0, 1, 1, 2, 3, 4, 5, 6)
MAX_NODES = 40  # Longer graphs cost far more, and hold few pairs of operators that are new.
NUDGE = 2**-20  # A relative change that reaches only the last four bits of a float32.
FAULTS = ("broken", "crashed", "unchecked", "not settled", "larger")

# Opsets, each with an IR version.
VERSIONS = [(7, 3), (8, 3), (8, 8), (9, 4), (10, 5), (11, 6), (11, 8), (13, 8), (15, 8), (18, 8)]
VERSIONS += [(19, 9), (21, 10), (21, 10)]
# What an operator took as attributes before an opset, and as further inputs since.
ATTRIBUTES = {
    "Squeeze": (13, ["axes"]), "Unsqueeze": (13, ["axes"]), "ReduceSum": (13, ["axes"]),
    "ReduceMean": (18, ["axes"]), "ReduceMax": (18, ["axes"]), "Pad": (11, ["pads"]),
    "Slice": (10, ["starts", "ends", "axes"]), "Split": (13, ["split"]),
}  # fmt: skip

_QUIET = onnxruntime.RunOptions()
_QUIET.log_severity_level = 4
_ours_runs = SimpleNamespace(value=False)  # tells the parent process whom to blame for a death
_applied = set()  # the rewrites that applied to the current graph


@contextmanager
def _blamed():
    _ours_runs.value = True
    try:
        yield
    finally:
        _ours_runs.value = False


def session_of(model, optimised=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def feeds_for(shapes):
    """No two elements are equal, so that one in the wrong place shows."""
    random = np.random.default_rng(0)
    return {name: random.uniform(1, 2, shape).astype("f4") for name, shape in shapes.items()}


class Graph(base.Graph):
    """With more views and idle nodes, other opsets, subgraphs and functions."""

    def __init__(self, seed):
        self.opset, self.ir_version = VERSIONS[seed % len(VERSIONS)]
        self.functions, self.count, self.depth = [], 0, 0
        self.share_of_patterns = (0.7, 0.4, 0.4, 0.7, 0.1)[seed % 5]
        super().__init__(seed)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def node(self, operator, *inputs, count=1, stem="t", **attributes):
        since, keys = ATTRIBUTES.get(operator, (0, []))
        if self.opset < since:
            stored = {tensor.name: tensor for tensor in self.constants}
            lists = [numpy_helper.to_array(stored[name]).tolist() for name in inputs[1:]]
            inputs, attributes = inputs[:1], attributes | dict(zip(keys, lists, strict=False))
        is_view = operator in ("Squeeze", "Unsqueeze", "Flatten")
        if is_view and self.opset < 11 and np.min([*attributes.values()], initial=0) < 0:
            raise ValueError("there are no negative axes yet")
        if not attributes.get("allowzero", 1):
            del attributes["allowzero"]
        outputs = [self.name(stem) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0]

    def session(self):
        return session_of(self.model())

    def model(self, outputs=None):
        model = super().model()
        model.opset_import[0].version, model.ir_version = self.opset, self.ir_version
        read = {name for node in _all_nodes(self.nodes) for name in node.input}
        del model.graph.initializer[:]
        model.graph.initializer.extend(tensor for tensor in self.constants if tensor.name in read)
        if self.ir_version < 4:
            model.graph.input.extend(map(_declared, model.graph.initializer))
        model.opset_import.add(domain="local", version=1)
        called = {node.op_type for node in _all_nodes(self.nodes)}
        for function in reversed(self.functions):
            if function.name in called:
                called |= {node.op_type for node in _all_nodes(function.node)}
                model.functions.append(function)
        tensors = [value for value in model.graph.output if not value.name.startswith("held")]
        del model.graph.output[:]
        model.graph.output.extend(tensors if outputs is None else outputs)
        return model

    def _grow(self):
        before = len(self.nodes)
        x = self.random.choice([*self.shapes, *list(self.shapes)[-1:] * 4])
        try:
            is_pattern = self.random.random() < self.share_of_patterns
            self.random.choice(PATTERNS if is_pattern else OPERATORS)(self, x, len(self.shapes[x]))
            if sum(1 for _ in _all_nodes(self.nodes)) > MAX_NODES:
                raise ValueError("too long")
            results = self.run(self.session(), self.base)
            if any(result.size > 2000 or result.ndim > 5 for result in results.values()):
                raise ValueError("too large")
        except Exception:  # The operator does not fit this tensor.
            del self.nodes[before:]
            return
        for name in (name for node in self.nodes[before:] for name in node.output):
            if (
                name in results
                and results[name].dtype == "f4"
                and results[name].ndim
                and not name.startswith("size")
            ):
                self.shapes[name] = results[name].shape

    def segment(self, x):
        """Some nodes that follow from a copy of `x`, taken out of the graph, and their result."""
        if self.depth >= 2:
            raise ValueError("nested too deeply")
        before, outer = len(self.nodes), dict(self.shapes)
        entry = self.node("Identity", x)
        self.shapes[entry] = self.shapes[x]
        self.depth += 1
        for _ in range(self.random.randint(1, 3)):
            self._grow()
        self.depth -= 1
        result, nodes = list(self.shapes)[-1], self.nodes[before:]
        self.shapes = outer
        del self.nodes[before:]
        return nodes, result


def _all_nodes(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _value(name, dtype=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


def _declared(tensor):
    return _value(tensor.name, tensor.data_type, tensor.dims)


def _name_nodes(graph):
    """Exporters number the nodes of each graph from 0."""
    for index, node in enumerate(graph.node):
        node.name = f"node{index}"
        for attribute in node.attribute:
            _name_nodes(attribute.g)


def shaped_like(g, x, rank):
    other = g.random.choice([x, g.tensor(), g.tensor()])
    g.node(g.random.choice(["Reshape", "Reshape", "Expand"]), x, g.node("Shape", other))


def regroup(g, x, rank):
    """Merge two axes, perhaps work on the result, and split them again in either order."""
    r = g.random
    dims, spot = [g.dim(x, axis) for axis in range(rank)], r.randrange(rank - 1)
    product = r.choice([g.node("Mul", dims[spot], dims[spot + 1]), g.constant([-1])])
    zero = {"allowzero": int(r.random() < 0.3)}
    merged = g.node("Reshape", x, g.vector([*dims[:spot], product, *dims[spot + 2 :]]), **zero)
    merged = g.node("Neg", merged) if r.random() < 0.5 else merged
    if r.random() < 0.3:
        dims[spot], dims[spot + 1] = dims[spot + 1], dims[spot]
    if r.random() < 0.3:
        dims[r.randrange(rank)] = g.constant([-1])
    if r.random() < 0.3:
        dims.insert(r.randrange(rank), g.constant([1]))
    g.node("Reshape", merged, g.vector(dims), **zero)


def views(g, x, rank):
    r = g.random
    for _ in range(r.randint(2, 3)):
        kind = r.random()
        if kind < 0.5:
            x, rank = g.node("Unsqueeze", x, g.constant([g.axis(rank + 1)])), rank + 1
        elif kind < 0.7:
            x, rank = g.node("Squeeze", x, g.constant([g.axis(rank)])), rank - 1
        else:
            x = g.node("Transpose", x, perm=r.sample(range(rank), rank))


def nearly_idle(g, x, rank):
    r, axis = g.random, g.axis(rank)
    one = g.constant([axis])
    far = g.constant([r.choice([base.INT64_MAX, 3, 6])])
    amounts = [0] * (2 * rank)
    amounts[axis % rank], amounts[axis % rank + rank] = r.choice([(0, 0), (1, -1), (-1, 1)])
    r.choice(
        [
            lambda: g.node("Slice", x, g.constant([0]), r.choice([far, g.dim(x, axis)]), one),
            lambda: g.node("Slice", x, g.node("Sub", g.dim(x, axis), g.size(0)), far, one),
            lambda: g.node("Slice", x, *map(g.constant, ([-1], [-99])), one, g.constant([-1])),
            lambda: g.node("Pad", x, g.constant(amounts)),
            lambda: g.node("Cast", g.node("Cast", x, to=r.choice([1, 6, 9, 10, 11])), to=1),
            lambda: g.node("Where", g.constant(r.random() < 0.5, "bool"), x, g.tensor()),
            lambda: g.node("Concat", x, g.node("Slice", x, far, far, one), axis=axis),
            lambda: g.node(
                r.choice(["Mul", "Div", "Add"]), x, g.constant(r.choice([1, [1]]), "f4")
            ),
            lambda: g.node(r.choice(["Identity", "Dropout"]), x),
        ]
    )()


def two_slices(g, x, rank):
    for _ in "ab":
        ends = [g.constant([g.random.choice([0, 1, 2, -1, 9])]) for _ in "ab"]
        x = g.node(
            "Slice", x, *ends, g.constant([g.axis(rank)]), g.constant([g.random.choice([1, 2, -1])])
        )


def repeated_operand(g, x, rank):
    r, shape = g.random, g.node("Shape", g.random.choice([x, g.tensor()]))
    fill = numpy_helper.from_array(np.array([r.choice([0, 1, 3])], "f4"))
    small = r.choice([g.tensor(), g.constant([2.0], "f4"), g.constant([[2.0], [3.0]], "f4")])
    large = r.choice(
        [
            lambda: g.node("ConstantOfShape", shape, value=fill),
            lambda: g.node("Expand", small, shape),
        ]
    )()
    r.choice(
        [
            lambda: g.node(r.choice(["Add", "Mul", "Min"]), *r.sample([x, large], 2)),
            lambda: g.node("Where", g.node("Cast", large, to=9), x, g.tensor()),
            lambda: g.node("Unsqueeze", large, g.constant([r.choice([0, 1, -1])])),
            lambda: g.node("Expand", large, g.node("Shape", g.tensor())),
        ]
    )()


def mask(g, x, rank):
    r, zero, one = g.random, g.constant(0), g.constant(1)
    rows, columns = (g.node("Range", zero, g.scalar(), one) for _ in "ab")
    rows = g.node("Unsqueeze", rows, g.constant([1]))
    rows = g.node(r.choice(["Add", "Mul"]), rows, r.choice([zero, one, g.scalar()]))
    if r.random() < 0.5:
        rows = g.node("Expand", rows, g.vector([g.size(0), g.size(0)]))
        rows = g.node("Unsqueeze", rows, g.constant([-1]))
    test = g.node(r.choice(["Less", "Greater"]), rows, r.choice([columns, g.constant(-1)]))
    test = g.node(r.choice(["And", "Or"]), test, g.node("Less", g.constant(-1), columns))
    g.node("Where", test, r.choice([x, g.constant(1, "f4")]), g.constant(5, "f4"))


def counted_gather(g, x, rank):
    """Indices that count up, or nearly."""
    r, zero, one = g.random, g.constant(0), g.constant(1)
    sizes = [g.node("Squeeze", g.dim(x, axis), g.constant([0])) for axis in (0, 1)]
    counts = [r.choice([size, size, size, g.scalar(), one]) for size in sizes]
    rows, columns = (g.node("Range", r.choice([zero] * 5 + [one]), n, one) for n in counts)
    axes = r.choice([([1, 2], [0, 1])] * 3 + [([0, 1], [1, 2]), ([1, 2], [0, 2]), ([1, 2], [1, 2])])
    rows, columns = (
        g.node("Unsqueeze", i, g.constant(a)) for i, a in zip((rows, columns), axes, strict=True)
    )
    if r.random() < 0.5:
        flat = g.node("Add", g.node("Mul", rows, r.choice([*sizes, sizes[1]])), columns)
        g.node("Gather", g.node("Flatten", x, axis=2), flat)
        return
    shape = g.node("Shape", g.node("Max" if g.opset > 11 else "Add", rows, columns))
    parts = [g.node("Expand", index, shape) for index in (rows, columns)]
    parts = [g.node("Unsqueeze", part, g.constant([-1])) for part in parts]
    g.node("GatherND", x, g.node("Concat", *parts[:: r.choice([1, 1, 1, -1])], axis=-1))


def from_sizes(g, x, rank):
    """Sizes as data, so that a wrong one shows even where no shape depends on it."""
    r, shape = g.random, g.node("Shape", x)
    sizes = r.choice(
        [
            lambda: g.vector([g.size(3) for _ in range(r.randint(1, 4))]),
            lambda: g.node("Shape", x, start=r.randint(-4, 3), end=r.randint(-3, 5)),
            lambda: g.node("Gather", shape, g.constant([g.axis(rank) for _ in range(3)])),
            lambda: g.node("Mul", shape, g.node("Size", g.tensor())),
            lambda: g.node("Mod", g.node("Neg", shape), g.constant(r.choice([2, 3, 4]))),
            lambda: g.node("Cast", g.node("Cast", shape, to=r.choice([3, 6, 1])), to=7),
            lambda: g.node("Shape", g.node("NonZero", g.node("Less", x, g.constant(1.5, "f4")))),
        ]
    )()
    g.node("Cast", sizes, to=TensorProto.FLOAT)


def quantised(g, x, rank):
    """One or two operators between QDQ pairs. Powers of two keep the rounding exact."""
    r = g.random

    def pair(value):
        scale, zero = g.constant(r.choice([0.125, 0.25]), "f4"), g.constant(128, "uint8")
        return g.node("DequantizeLinear", g.node("QuantizeLinear", value, scale, zero), scale, zero)

    x = pair(x) if r.random() < 0.7 else x
    for _ in range(r.randint(1, 2)):
        r.choice([base.rearrange, base.slice_, nearly_idle, views, shaped_like])(g, x, rank)
        x = g.nodes[-1].output[0]
    pair(x)


def branch(g, x, rank):
    branches = {}
    for name in ("then_branch", "else_branch"):
        nodes, result = g.segment(x)
        branches[name] = helper.make_graph(nodes, name, [], [_value(result)])
    size = g.random.choice([g.size(1), g.size(0)])
    test = g.node(g.random.choice(["Equal", "Less"]), size, g.constant([g.random.randint(0, 3)]))
    g.node("If", test, **branches)


def loop(g, x, rank):
    nodes, result = g.segment(x)
    index, going, state, still = (g.name("loop") for _ in range(4))
    nodes[0].input[0] = state
    nodes.append(helper.make_node("Identity", [going], [still]))
    inputs = [_value(index, 7, []), _value(going, 9, []), _value(state)]
    body = helper.make_graph(nodes, "body", inputs, [_value(still, 9, []), _value(result)])
    trips = g.node("Mod", g.scalar(), g.constant(3))
    g.node("Loop", trips, g.constant(True, "bool"), x, body=body)


def function(g, x, rank):
    """Called twice where that runs: on `x`, and on another tensor."""
    if g.ir_version < 8:
        raise ValueError("there are no functions yet")
    nodes, result = g.segment(x)
    nodes[0].input[0] = argument = g.name("argument")
    own = {"", argument, *(name for node in _all_nodes(nodes) for name in node.output)}
    own |= {v.name for node in _all_nodes(nodes) for a in node.attribute for v in a.g.input}
    free = [*{name: 0 for node in _all_nodes(nodes) for name in node.input if name not in own}]
    opsets = [helper.make_opsetid("", g.opset), helper.make_opsetid("local", 1)]
    name = g.name("Function")
    g.functions.append(
        helper.make_function("local", name, [argument, *free], [result], nodes, opsets)
    )
    for tensor in [g.tensor(), x][g.random.randint(0, 1) :]:
        g.node(name, tensor, *free, domain="local")


OPERATORS = [
    *base.OPERATORS, shaped_like, shaped_like, regroup, regroup, regroup, views, views, nearly_idle,
    nearly_idle, nearly_idle, repeated_operand, repeated_operand, mask, from_sizes, from_sizes,
    two_slices, counted_gather, counted_gather, branch, branch, loop, function, function,
    quantised, quantised,
]  # fmt: skip


def example(seed):
    """A graph, its model, and the ranks of the outputs, which are few so that much may change."""
    graph = Graph(seed)
    if not graph.nodes:
        return graph, None, {}
    results, r = graph.run(graph.session(), graph.base), graph.random
    read = {name for node in _all_nodes(graph.nodes) for name in node.input}
    chosen = [name for name in results if r.random() < (0.04 if name in read else 0.8)]
    outputs = [
        _value(name, helper.np_dtype_to_tensor_dtype(results[name].dtype))
        for name in chosen or [*results][-1:]
    ]
    model = graph.model(outputs)
    _name_nodes(model.graph)
    if graph.ir_version >= 4 and seed % 3 == 0:
        model.graph.input.extend(_declared(t) for t in model.graph.initializer if r.random() < 0.2)
    if seed % 20 == 1:
        for value in model.graph.input:
            for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param):
                dim.dim_value = -1
    return graph, model, {value.name: results[value.name].ndim for value in outputs}


def _overrides(model, r):
    """Other values for some of the initializers that are also inputs."""
    inputs = {value.name for value in model.graph.input if model.ir_version >= 4}
    chosen = [t for t in model.graph.initializer if t.name in inputs and r.random() < 0.4]
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in chosen}
    return {name: np.asarray(np.where(a == 1, 0, 1), a.dtype) for name, a in arrays.items()}


def _with_ranks(model, ranks):
    """The checker wants a rank for each output. They are left out elsewhere, as some vary."""
    model = copy.deepcopy(model)
    for value in model.graph.output:
        if not (tensor := value.type.tensor_type).HasField("shape"):
            value.CopyFrom(_value(value.name, tensor.elem_type, [None] * ranks[value.name]))
    return model


def _passes_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return False
    return True


def _size(model):
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    cost = {"Constant": 0, "ScatterND": 4}  # A slice assignment may become that many nodes.
    return sum(cost.get(node.op_type, 1) for node in _all_nodes(nodes))


def _is_legal(model, shapes):
    """onnxruntime runs a little more than the specification allows."""
    try:
        ss.from_onnx(model).compile()(shapes)
    except ss.ShapeError:
        return False
    return True


def outcomes(seed, bindings=8):
    """What came of simplifying one graph, as (kind, description). Each fourth has a dim set."""
    graph, model, ranks = example(seed)
    if model is None:
        return
    r = graph.random
    dims = sorted({d for shape in graph.inputs.values() for d in shape if isinstance(d, str)})
    fixed = {d: graph.base[d] for d in dims if seed % 8 in (0, 3) and r.random() < 0.6}
    facts = [f"{dim} == {size}" for dim, size in fixed.items()]
    before, fuse = _sessions(model), bool(seed % 2)
    if before[0] is None:
        yield "original fails", ""
        return
    try:
        with _blamed():
            simple = simplify_onnx(model, assume=facts, fuse=fuse)
            again = simplify_onnx(simple, fuse=fuse)
            after = [old and session_of(simple, bool(on)) for on, old in enumerate(before)]
    except Exception as error:
        is_legal = _is_legal(model, graph.input_shapes(graph.base))
        yield "crashed" if is_legal else "illegal", f"seed {seed}: {error!r}"
        return
    ranked = _with_ranks(model, ranks)
    is_unchecked = not _passes_checker(_with_ranks(simple, ranks)) and _passes_checker(ranked)
    if is_unchecked and not _is_legal(model, graph.input_shapes(graph.base)):
        # A rank that is added afterwards may show the checker what is illegal in the original.
        is_unchecked = not _passes_checker(simplify_onnx(ranked, assume=facts, fuse=fuse))
    checks = {
        "not settled": again != simple,
        "unchecked": is_unchecked,
        "larger": _size(simple) > _size(model),
        "smaller": _size(simple) < _size(model),
    }
    yield from ((kind, f"seed {seed}") for kind, found in checks.items() if found)
    near = (graph.base | {r.choice(base.DIMS): r.choice(SIZES)} for _ in range(bindings // 2))
    far = ({dim: r.choice(SIZES) for dim in base.DIMS} for _ in range(bindings // 2 - 1))
    for binding in (graph.base, *near, *far):
        shapes = graph.input_shapes(binding | fixed)
        overrides = _overrides(model, r)
        kind, detail = _compare(before, after, feeds_for(shapes) | overrides, fuse)
        if kind == "broken" and not _is_legal(model, shapes | overrides):
            kind = "illegal"
        is_empty = kind == "agreed" and any(0 in shape for shape in shapes.values())
        yield (
            "agreed on empty" if is_empty else kind,
            f"seed {seed} at {shapes | overrides}: {detail}",
        )


def _sessions(model):
    """With the optimiser off and on. Each is None if the model does not load so."""
    sessions = [None, None]
    with suppress(Exception):
        sessions[0] = session_of(model)
        sessions[1] = session_of(model, optimised=True)
    return sessions


def _outputs(session, feeds):
    """The outputs, or the error."""
    try:
        return session.run(None, feeds, _QUIET)
    except Exception as error:
        return error


def _same(a, b, fuse):
    """With `fuse`, an error may be relative to the largest element, as terms may have cancelled."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    largest = np.max(abs(a[np.isfinite(a)]), initial=1) if a.dtype.kind == "f" else 0
    return np.allclose(a, b, atol=2e-5 * largest if fuse else 1e-8, equal_nan=True)


def is_rounding(original, feeds, index, got):
    """Whether the original's output moves as far when only the last bits of its inputs change.

    No more than a thousandth of the largest element is accepted, whatever that change does.
    """
    random, wanted = np.random.default_rng(0), _outputs(original, feeds)[index]
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype) or got.dtype.kind != "f":
        return False
    noise, finite = 0, np.isfinite(wanted)
    for _ in range(8):
        floats = {name: x for name, x in feeds.items() if x.dtype.kind == "f"}
        moved = {n: x * random.uniform(1 - NUDGE, 1 + NUDGE, x.shape) for n, x in floats.items()}
        results = _outputs(original, feeds | {n: np.asarray(x, "f4") for n, x in moved.items()})
        if not isinstance(results, Exception) and results[index].shape == wanted.shape:
            noise = max(noise, np.max(abs(results[index][finite] - wanted[finite]), initial=0))
    limit = 1e-3 * np.max(abs(wanted[finite]), initial=0)
    return np.allclose(got, wanted, rtol=0, atol=min(2 * noise, limit), equal_nan=True)


def _compare(before, after, feeds, fuse):
    """With the optimiser on, an output is excused if that changes it in the original too.

    Only `fuse` and the optimiser's choice of kernels may change the rounding.
    """
    wanted = None
    for mode, old, new in zip(("off", "on"), before, after, strict=True):
        original = _outputs(old, feeds)
        if isinstance(original, Exception):
            return "original fails" if wanted is None else "agreed where not optimised", ""
        wanted = wanted or original
        with _blamed():
            got = _outputs(new, feeds)
        if isinstance(got, Exception):
            return "broken", f"optimiser {mode}: {got}"
        for index, (a, b, c) in enumerate(zip(wanted, original, got, strict=True)):
            if _same(a, c, fuse) or (mode == "on" and not _same(a, b, fuse)):
                continue
            if not ((fuse or mode == "on") and is_rounding(before[0], feeds, index, c)):
                name = old.get_outputs()[index].name
                return "broken", f"optimiser {mode}: {name} is {c.shape}, and was {a.shape}"
    return "agreed", ""


def _share(flag):
    global _ours_runs
    _ours_runs = flag
    for entries in REWRITES.values():
        entries[:] = [entry._replace(apply=_counted(entry.apply)) for entry in entries]


def _counted(rewrite):
    def apply(editor, node):
        if (result := rewrite(editor, node)) is not None:
            _applied.add(rewrite.__name__)
        return result

    return apply


def _listed(seed):
    _applied.clear()
    return [*outcomes(seed), *((f"applied {name}", "") for name in _applied)]


def never_applied(counts):
    """The registered rewrites that applied in no graph."""
    names = {entry.apply.__name__ for entries in REWRITES.values() for entry in entries}
    return sorted(name for name in names if not counts[f"applied {name}"])


def tally(seeds):
    """The count of each outcome, and the faults. Some empty inputs kill onnxruntime's process."""
    context, waiting, found = multiprocessing.get_context("spawn"), list(seeds)[::-1], []
    flag = context.Value("b", lock=False)
    while waiting:
        with ProcessPoolExecutor(1, context, _share, (flag,)) as child:
            try:
                while waiting:
                    found += child.submit(_listed, seed := waiting.pop()).result()
            except BrokenProcessPool:
                found.append(("broken" if flag.value else "original dies", f"seed {seed}: died"))
                flag.value = False
    return Counter(kind for kind, _ in found), [f"{k}: {text}" for k, text in found if k in FAULTS]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    counts, faults = tally(range(first, first + count))
    print(
        *faults, dict(sorted(counts.items())), f"never applied: {never_applied(counts)}", sep="\n"
    )
    sys.exit(bool(faults))
