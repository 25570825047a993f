"""Random ONNX graphs with symbolic inputs, and their comparison with onnxruntime."""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import symshape as ss
from tests.oracles.sessions import QUIET, new_session

DIMS = ("a", "b", "c")
SIZES = (0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 12)
MAX_ELEMENTS = 20_000
INT64_MAX = 2**63 - 1
DISAGREEMENTS = ("wrong", "good refused", "bad accepted")


class Graph:
    """Grows one operator at a time, keeping those with which onnxruntime runs at one binding."""

    def __init__(self, seed):
        self.random = r = random.Random(seed)
        self.nodes, self.constants = [], []
        self.inputs = {
            f"x{i}": [r.choice([*DIMS, *DIMS, 1, 2, 3, 4]) for _ in range(r.randint(1, 4))]
            for i in range(r.randint(1, 3))
        }
        self.base = {dim: r.choice((2, 3, 4, 6, 8)) for dim in DIMS}
        self.shapes = self.input_shapes(self.base)  # of the float tensors, at the base binding
        for _ in range(r.randint(4, 10)):
            self._grow()

    def input_shapes(self, binding):
        return {x: tuple(binding.get(d, d) for d in dims) for x, dims in self.inputs.items()}

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info(x, 1, dims) for x, dims in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def session(self):
        return new_session(self.model(), optimised=False)

    def run(self, session, binding):
        feeds = {x: np.ones(shape, "f4") for x, shape in self.input_shapes(binding).items()}
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, feeds, QUIET), strict=True))

    def _grow(self):
        before = len(self.nodes)
        x = self.random.choice([*self.shapes, *list(self.shapes)[-2:] * 2])
        try:
            self.random.choice(OPERATORS)(self, x, len(self.shapes[x]))
            results = self.run(self.session(), self.base)
            if any(result.size > MAX_ELEMENTS or result.ndim > 5 for result in results.values()):
                raise ValueError("too large")
        except Exception:  # The operator does not fit this tensor.
            del self.nodes[before:]
            return
        for name in (name for node in self.nodes[before:] for name in node.output):
            if results[name].dtype == "f4" and results[name].ndim and not name.startswith("size"):
                self.shapes[name] = results[name].shape

    def node(self, operator, *inputs, count=1, stem="t", **attributes):
        outputs = [f"{stem}{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0]

    def constant(self, value, dtype="int64"):
        name = f"k{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def tensor(self):
        return self.random.choice(list(self.shapes))

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.random.randint(1, rank))
        return [axis - rank * self.random.randint(0, 1) for axis in chosen]

    def dim(self, x, axis):
        return self.node("Gather", self.node("Shape", x), self.constant([axis]))

    def size(self, depth=2):
        """A vector of one integer that is computed from shapes."""
        r = self.random
        kind = r.random()
        if kind < 0.15:
            return self.constant([r.randint(0, 4)])
        if kind < 0.6 or not depth:
            x = self.tensor()
            return self.dim(x, self.axis(len(self.shapes[x])))
        a = self.size(depth - 1)
        if kind < 0.75:
            return self.node(r.choice(["Add", "Sub", "Mul", "Min", "Max"]), a, self.size(depth - 1))
        if kind < 0.87:
            divisor = self.constant([r.choice([2, 3, -2])])
            return self.node(r.choice(["Div", "Mod"]), a, divisor)
        if kind < 0.92:
            test = self.node(r.choice(["Less", "Equal", "GreaterOrEqual"]), a, self.size(0))
            return self.node("Where", test, self.size(0), self.size(0))
        real = self.node("Cast", a, to=TensorProto.FLOAT, stem="size")
        factor = self.constant([r.choice([0.5, 0.7, 1.5, 3.0])], "f4")
        real = self.node(r.choice(["Mul", "Div"]), real, factor, stem="size")
        real = self.node(r.choice(["Floor", "Ceil", "Round", "Identity"]), real, stem="size")
        return self.node("Cast", real, to=TensorProto.INT64)

    def scalar(self):
        return self.node("Squeeze", self.size(), self.constant([0]))

    def vector(self, parts):
        return self.node("Concat", *parts, axis=0)


def binary(g, x, rank):
    g.node(g.random.choice(["Add", "Mul", "Max", "MatMul"]), x, g.tensor())


def where(g, x, rank):
    g.node("Where", g.node("Less", x, g.tensor()), x, g.tensor())


def concat(g, x, rank):
    alike = [name for name, shape in g.shapes.items() if len(shape) == rank]
    g.node("Concat", x, g.random.choice(alike), axis=g.axis(rank))


def split(g, x, rank):
    count, axis = g.random.randint(2, 3), g.axis(rank)
    if g.random.random() < 0.5:
        g.node("Split", x, count=count, axis=axis, num_outputs=count)
    else:
        first = g.size()
        g.node(
            "Split", x, g.vector([first, g.node("Sub", g.dim(x, axis), first)]), count=2, axis=axis
        )


def slice_(g, x, rank):
    step = g.random.choice([1, 1, 1, 2, 3, -1, -2])

    def end():
        far = -INT64_MAX if step < 0 else INT64_MAX  # Backward to INT_MAX is a known difference.
        constant = g.constant([g.random.choice([0, 1, 2, 5, -1, -2, -5, far])])
        return g.random.choice([lambda: constant, g.size, lambda: g.node("Neg", g.size())])()

    g.node("Slice", x, end(), end(), g.constant([g.axis(rank)]), g.constant([step]))


def reshape(g, x, rank):
    r = g.random
    parts = [g.dim(x, axis) if r.random() < 0.7 else g.constant([0]) for axis in range(rank)]
    spot = r.randrange(rank)
    parts[spot : spot + r.randint(1, 2)] = r.choice(
        [[g.constant([-1])], [g.constant([-1]), g.constant([2])], [g.size(), g.constant([-1])]]
    )
    if r.random() < 0.3:
        parts = [g.dim(x, axis) for axis in r.sample(range(rank), rank)]
    g.node("Reshape", x, g.vector(parts), allowzero=int(r.random() < 0.15))


def rearrange(g, x, rank):
    g.random.choice(
        [
            lambda: g.node("Transpose", x, perm=g.random.sample(range(rank), rank)),
            lambda: g.node("Flatten", x, axis=g.axis(rank)),
            lambda: g.node("Unsqueeze", x, g.constant([g.axis(rank + 1)])),
            lambda: g.node("Squeeze", x, g.constant([g.axis(rank)])),
            lambda: g.node("Squeeze", x),
        ]
    )()


def reduce(g, x, rank):
    operator = g.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
    g.node(operator, x, g.constant(g.axes(rank)), keepdims=g.random.randint(0, 1))


def repeat(g, x, rank):
    parts = [g.size(1) if g.random.random() < 0.4 else g.constant([1]) for _ in range(rank)]
    g.node(g.random.choice(["Expand", "Tile"]), x, g.vector(parts))


def fill(g, x, rank):
    g.node("ConstantOfShape", g.vector([g.size() for _ in range(g.random.randint(1, 3))]))


def pad(g, x, rank):
    amounts = [
        g.random.choice([g.size, lambda: g.constant([g.random.randint(-1, 2)])])() for _ in "ab"
    ]
    g.node("Pad", x, g.vector(amounts), "", g.constant([g.axis(rank)]))


def gather(g, x, rank):
    r = g.random
    step = g.constant(r.choice([1, 1, 2, -1]))
    indices = g.node("Range", r.choice([g.scalar, lambda: g.constant(0)])(), g.scalar(), step)
    changes = [
        lambda i: g.node("Slice", i, g.size(0), g.size(1), g.constant([0])),
        lambda i: g.node(r.choice(["Add", "Sub", "Mul", "Min"]), i, g.size(1)),
        lambda i: g.node("Add", g.node("Unsqueeze", i, g.constant([-1])), i),
    ]
    for change in changes:
        indices = change(indices) if r.random() < 0.35 else indices
    g.node("Gather", x, indices if r.random() < 0.7 else g.scalar(), axis=g.axis(rank))


def top_k(g, x, rank):
    g.node("TopK", x, g.size(), count=2, axis=g.axis(rank))


def window(g, x, rank):
    r, count = g.random, rank - 2
    kernel = [r.randint(1, 3) for _ in range(count)]
    attributes = {"strides": [r.randint(1, 3) for _ in range(count)], "kernel_shape": kernel}
    if r.random() < 0.2:
        attributes["auto_pad"] = "SAME_UPPER"
    else:
        attributes["pads"] = [r.randrange(k) for k in kernel * 2]
        attributes["dilations"] = [r.randint(1, 2) for _ in range(count)]
    operator = r.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    if operator.endswith("Pool"):
        if "auto_pad" in attributes:  # onnxruntime cannot pad for a stride above the kernel.
            attributes["strides"] = list(map(min, attributes["strides"], kernel))
        g.node(operator, x, ceil_mode=int("pads" in attributes and r.random() < 0.4), **attributes)
        return
    if operator == "ConvTranspose":
        attributes.pop("auto_pad", None)  # a known difference
    channels = [2, g.shapes[x][1]][:: 1 if operator == "Conv" else -1]
    g.node(operator, x, g.constant(np.ones([*channels, *kernel]), "f4"), **attributes)


def resize(g, x, rank):
    if g.random.random() < 0.6:
        scales = [g.random.choice([1, 1, 2, 0.5, 0.7, 1.5]) for _ in range(rank)]
        g.node("Resize", x, "", g.constant(scales, "f4"))
    else:
        g.node("Resize", x, "", "", g.size(), axes=[g.random.randrange(rank)])


OPERATORS = [
    binary, where, concat, split, slice_, slice_, reshape, reshape, rearrange, reduce, repeat, fill,
    pad, gather, top_k, window, window, resize,
]  # fmt: skip


def outside_specification(graph, binding, results):
    """Whether onnxruntime ran something that the specification forbids, as the docs list."""
    shapes = graph.input_shapes(binding) | {name: array.shape for name, array in results.items()}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.constants}
    for node in graph.nodes:
        if node.op_type == "Concat":
            axis = node.attribute[0].i
            if (
                len({tuple(np.delete(shapes[name], axis)) for name in node.input if name in shapes})
                > 1
            ):
                return True
        elif node.op_type.startswith("Reduce"):
            rank, axes = len(shapes[node.input[0]]), constants[node.input[1]]
            if not rank or len({*axes % rank}) < len(axes):
                return True
    return False


def outcomes(seed, bindings=12):
    """How we compare with onnxruntime at each of some bindings, as (kind, description)."""
    graph = Graph(seed)
    if not graph.nodes:
        return
    session, r = graph.session(), graph.random
    try:
        engine = ss.from_onnx(graph.model())
    except ss.ShapeError as error:
        excused = outside_specification(graph, graph.base, graph.run(session, graph.base))
        yield "documented" if excused else "good refused", f"seed {seed}: {error}"
        return
    program = engine.compile()
    near = (graph.base | {r.choice(DIMS): r.choice(SIZES)} for _ in range(bindings // 2))
    far = ({dim: r.choice(SIZES) for dim in DIMS} for _ in range(bindings // 2 - 1))
    for binding in (graph.base, *near, *far):
        kind, detail = _compare(graph, session, program, binding)
        yield kind, f"seed {seed} at {binding}: {detail}"


def _compare(graph, session, program, binding):
    try:
        shapes, refusal = program(graph.input_shapes(binding)), None
    except ss.ShapeError as error:
        shapes, refusal = {}, error
    if any(np.prod(shape, dtype=float) > 1e7 for shape in shapes.values() if shape and all(shape)):
        return "too large to run", ""
    try:
        results = graph.run(session, binding)
    except Exception as error:
        return ("both refused", "") if refusal else ("bad accepted", error)
    if refusal:
        excused = outside_specification(graph, binding, results)
        return "documented" if excused else "good refused", refusal
    for name, result in results.items():
        if shapes[name] != result.shape:
            return "wrong", f"{name} is {result.shape}, not {shapes[name]}"
    return "agreed", ""
