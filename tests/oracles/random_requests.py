"""Random graphs whose inputs are formulas, with every answer checked against all full requests.

Each dim has a window of a few sizes, near zero or in the hundreds. NumPy or onnxruntime runs the
graph at each point. Where facts bound the dims to their windows, those points are all that there
are, so a missed refusal shows too.
"""

import itertools
import random
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, numpy_helper

import symshape as ss
from tests.oracles.sessions import QUIET, new_session
from tests.oracles.standalone import Standalone, load_python

SIZES = ["{0}"] * 6 + [
    "{0} + {1}", "{0} + {1}", "{0}*{1}", "4*({0}//4)", "2*{0} + 1", "2*({0}//2) + 4", "{0} - {1}",
    "2*{0} + 3*{1}", "max({0}, {1})",
]  # fmt: skip
FACTS = [
    "{0} < {1}//2", "{0} % 2 == 0", "{0} + {1} >= {k}", "{0} != {1}", "{0} == {1} + 1", "{0} >= 1",
    "2*{0} <= {1} + {k}", "{0}*{1} != 2",
]  # fmt: skip
STARTS = (0, 0, 0, 0, 0, 1, 98, 510)
WIDTH = 4


def value(formula, point):
    return eval(formula, {"max": max}, point)  # The formulas are those above.


class Graph:
    """Inputs of rank 1, and facts. A subclass adds the operations, and runs them."""

    def __init__(self, seed):
        r = self.random = random.Random(seed)
        names = "abc"[: r.choice((2, 2, 2, 2, 2, 3))]
        self.is_bounded = r.random() < 0.7
        start = r.choice(STARTS)
        starts = {name: r.choice((0, start)) for name in names}
        self.windows = {name: range(low, low + WIDTH) for name, low in starts.items()}
        self.constants = [0, 1, 2, 3, *(start + offset for offset in (1, 2))]
        self.inputs = {f"x{i}": self._filled(r.choice(SIZES)) for i in range(r.randint(1, 3))}
        self.facts = [self._filled(r.choice(FACTS)) for _ in range(r.choice((0, 0, 1, 2)))]
        if self.is_bounded:
            self.facts += [f"{w[0]} <= {name} <= {w[-1]}" for name, w in self.windows.items()]

    def _filled(self, template):
        names = self.random.sample(list(self.windows), 2)
        return template.format(*names, k=self.random.choice(self.constants))

    def shapes_at(self, point):
        """Every tensor's real shape, or None if the point is illegal."""
        sizes = {name: value(formula, point) for name, formula in self.inputs.items()}
        if min(sizes.values()) < 0 or not all(value(fact, point) for fact in self.facts):
            return None
        return self.run({name: np.zeros(size, "f4") for name, size in sizes.items()})

    def points(self):
        for sizes in itertools.product(*self.windows.values()):
            yield dict(zip(self.windows, sizes, strict=True))


class ByHand(Graph):
    OPERATIONS = (
        lambda x, y, k: x[:k],
        lambda x, y, k: x[k:],
        lambda x, y, k: x[: y.shape[0] // 2],
        lambda x, y, k: x[::2],
        lambda x, y, k: x + y,
        lambda x, y, k: np.concatenate([x, y]),
        lambda x, y, k: np.stack([x, y]).ravel(),
        lambda x, y, k: x.reshape(-1, 2)[:, 0],
        lambda x, y, k: np.repeat(x, 2),
        lambda x, y, k: x[k] + y,
    )

    def __init__(self, seed):
        super().__init__(seed)
        r, count = self.random, len(self.inputs)
        self.plan = [
            (r.choice(self.OPERATIONS), r.randrange(n), r.randrange(n), r.choice(self.constants))
            for n in range(count, count + r.randint(1, 3))
        ]

    def _applied(self, tensors):
        for operation, x, y, k in self.plan:
            tensors.append(operation(tensors[x], tensors[y], k))
        return tensors

    def build(self):
        engine = ss.SymbolEngine()
        for name in self.windows:
            engine.dim(name)
        inputs = [engine.tensor(name, [formula]) for name, formula in self.inputs.items()]
        is_early = self.random.random() < 0.5
        engine.assume(*(self.facts if is_early else ()))
        self.names = [tensor.name for tensor in self._applied(inputs)]
        engine.assume(*(() if is_early else self.facts))
        return engine

    def run(self, feeds):
        try:
            arrays = self._applied(list(feeds.values()))
        except (ValueError, IndexError):
            return None
        names = getattr(self, "names", range(len(arrays)))
        return {name: array.shape for name, array in zip(names, arrays, strict=True)}


class InOnnx(Graph):
    def __init__(self, seed):
        super().__init__(seed)
        declared = " ".join(self.inputs.values())
        self.windows = {
            name: w for name, w in self.windows.items() if name in declared.replace("max", "")
        }
        self.facts = [f for f in self.facts if set("abc") & set(f) <= set(self.windows)]
        self.nodes, self.stored, self.names = [], [], list(self.inputs)
        for _ in range(self.random.randint(1, 3)):
            self.names.append(self._tensor(*self.random.choices(self.names, k=2)))
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info(name, 1, [None]) for name in self.inputs],
            [onnx.ValueInfoProto(name=name) for name in self.names[len(self.inputs) :]],
            self.stored,
        )
        opsets = [helper.make_opsetid("", 21)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        self.session = new_session(self.model, optimised=False)

    def _node(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, numbers, dtype="int64"):
        self.stored.append(
            numpy_helper.from_array(np.array(numbers, dtype), f"k{len(self.stored)}")
        )
        return self.stored[-1].name

    def _size(self, x):
        r, node, size = self.random, self._node, self._node("Shape", x)
        constant = self._constant([r.choice(self.constants)])
        match r.randrange(7):
            case 0:
                return node("Sub", constant, size)
            case 1:
                return node(r.choice(["Add", "Sub", "Min", "Max"]), size, constant)
            case 2:
                return node(r.choice(["Mul", "Div"]), size, self._constant([2]))
        return size

    def _tensor(self, x, y):
        node, constant = self._node, self._constant
        match self.random.randrange(9):
            case 0:  # A 0 in the target copies the input's size.
                return node("Reshape", x, self._size(y))
            case 1:
                target = node("Concat", self._size(y), constant([-1]), axis=0)
                return node("ReduceSum", node("Reshape", x, target), constant([0]), keepdims=0)
            case 2:
                return node("Concat", x, y, axis=0)
            case 3:
                return node("Slice", x, self._size(y), constant([self.random.choice((3, 512))]))
            case 4:
                return node("Add", x, y)
            case 5:  # The top of a range is a constant, unless the range is empty.
                end = constant(self.random.choice(self.constants))
                top = node("ReduceMax", node("Range", node("Size", x), end, constant(1)))
                return node("ConstantOfShape", node("Max", top, constant([0])))
            case 6:  # The divisor is odd, so never zero, but has either sign.
                twice = node("Mul", self._size(x), constant([2]))
                divisor = node("Cast", node("Add", twice, constant([1])), to=1)
                quotient = node("Cast", node("Div", constant([7], "f4"), divisor), to=7)
                return node("ConstantOfShape", node("Add", quotient, constant([10])))
            case 7:
                return node("Reshape", x, node("Shape", y))
        return node("ConstantOfShape", self._size(x))

    def build(self):
        inputs = {name: [formula] for name, formula in self.inputs.items()}
        return ss.from_onnx(self.model, inputs=inputs, assume=self.facts)

    def run(self, feeds):
        try:
            arrays = [*feeds.values(), *self.session.run(None, feeds, QUIET)]
        except Exception:  # onnxruntime's errors share no base class.
            return None
        return {name: array.shape for name, array in zip(self.names, arrays, strict=True)}


class Trial:
    """One graph's engine beside the truth. Each question yields "right", "unknown" or a fault."""

    def __init__(self, graph, engine):
        self.graph, self.engine, self.random = graph, engine, graph.random
        self.program = engine.compile()
        self.table = [(point, graph.shapes_at(point)) for point in graph.points()]
        self.legal = [(point, shapes) for point, shapes in self.table if shapes is not None]

    def size(self):
        """A symbol, and how to read its real value."""
        if self.random.random() < 0.25:
            dim = self.random.choice(list(self.graph.windows))
            return self.engine.dims[dim], lambda point, _: point[dim]
        name = self.random.choice([*self.graph.names, self.graph.names[-1]])
        return self.engine.tensors[name].shape[0], lambda _, shapes: shapes[name][0]

    def claim(self):
        (a, read_a), (b, read_b) = self.size(), self.size()
        k = self.random.choice(self.graph.constants)
        test = self.random.choice(
            [lambda x, y: x == y, lambda x, y: x <= y, lambda x, y: x >= k, lambda x, y: x != k]
        )
        return test(a, b), lambda *row: test(read_a(*row), read_b(*row))

    def request(self):
        """Some dims or some inputs' shapes, and the legal points that it may stand for."""
        r, (point, _) = self.random, self.random.choice(self.table)
        if r.random() < 0.4:
            given = {dim: point[dim] for dim in r.sample(list(point), len(point) - 1)}
            return given, [row for row in self.legal if given.items() <= row[0].items()]
        inputs = self.graph.inputs
        names = r.sample(list(inputs), r.randint(1, len(inputs)))
        given = {n: (max(value(inputs[n], point) + r.choice((0, 0, 0, 1)), 0),) for n in names}
        return given, [row for row in self.legal if given.items() <= row[1].items()]

    def judged(self, given, rows, shapes):
        """The verdict on the shapes that a request was given, or on its refusal."""
        if shapes is None:
            return f"{given} is legal, but was refused" if rows else "right"
        if not rows:
            return (
                f"{given} is impossible, but was answered" if self.graph.is_bounded else "unknown"
            )
        said = {name: shapes[name] for name in self.graph.names}
        for name, shape in said.items():
            if name in given and shape != given[name]:
                return f"{given} gave {name}, but it is said to be {shape}"
            if shape not in (None, (None,)) and any(real[name] != shape for _, real in rows):
                return f"at {given}, {name} is not always {shape}"
        return "right" if all(s not in (None, (None,)) for s in said.values()) else "unknown"

    def answer(self, given):
        with suppress(ss.ShapeError):
            return self.program(given)
        return None

    def full_requests(self):
        refused = [row for row in self.table if row[1] is None]  # Wording a refusal is slow.
        for point, real in [*self.legal, *self.random.sample(refused, min(len(refused), 3))]:
            shapes = self.answer(point)
            said = shapes if shapes is None else {name: shapes[name] for name in self.graph.names}
            if said is not None and (None,) in said.values():
                self.graph.is_bounded = False  # What it cannot follow, it cannot refuse.
                yield self.judged(point, [] if real is None else [(point, real)], shapes)
            else:
                yield "right" if said == real else f"at {point} it is {real}, not {said}"

    def partial_requests(self):
        for given, rows in (self.request() for _ in range(2)):
            yield self.judged(given, rows, self.answer(given))

    def proofs(self):
        for claim, real in (self.claim() for _ in range(2)):
            verdict = self.engine.prove(claim)
            if verdict is not None and any(real(*row) != verdict for row in self.legal):
                yield f"{claim} is not always {verdict}"
            else:
                yield "unknown" if verdict is None else "right"

    def equalities(self):
        (a, read_a), (b, read_b) = self.size(), self.size()
        if not a.equals(b) and hash(a) != hash(b):
            yield "unknown"
        else:
            differ = any(read_a(*row) != read_b(*row) for row in self.legal)
            yield f"{a} is not always {b}" if differ else "right"

    def bounds(self):
        size, read = self.size()
        values = {read(*row) for row in self.legal}
        low, high, step, rest = size.min, size.max, size.divisor, size.remainder
        fits = all(low <= n <= high and (n % step if step else n) == rest for n in values)
        yield "right" if fits else f"{size} takes {values}, not {low}..{high} by {step} from {rest}"

    def constants(self):
        size, read = self.size()
        values = {read(*row) for row in self.legal}
        for number in (size.to_value(), ss.ANY if size.can_update else int(size)):
            if number is ss.ANY:
                yield "unknown"
            else:
                yield "right" if values <= {number} else f"{size} takes {values}, not only {number}"

    def _listed(self, subject, window, real):
        try:
            said = set(self.engine.legal_sizes(subject, window[0], window[-1]))
        except ss.UndecidedError:
            return "unknown"
        except ss.ShapeError:
            said = set()
        real &= set(window)
        if not real <= said:
            return f"{subject} may be {real}, not only {said}"
        return "right" if said == real else "unknown"

    def legal_sizes(self):
        dim, window = self.random.choice(list(self.graph.windows.items()))
        yield self._listed(dim, window, {point[dim] for point, _ in self.legal})

    def legal_values(self):
        size, read = self.size()
        real = {read(*row) for row in self.legal}
        low = min(real, default=0)
        yield self._listed(size, range(low - 1, low + WIDTH), real)

    def solutions(self):
        claim, real = self.claim()
        points = [point for point, shapes in self.legal if real(point, shapes)]
        try:
            found = self.engine.solve(claim)
        except ss.UndecidedError:
            yield "unknown"
            return
        if found is None:
            yield f"{claim} holds at {points[0]}" if points else "right"
        elif self.graph.is_bounded and self.legal:
            is_real = any(found.items() <= point.items() for point in points)
            yield "right" if is_real else f"{claim} does not hold at {found}"

    def emitted_python(self):
        module = load_python(self.program.to_python())
        for given, rows, ask in self._standalone_requests(module):
            try:
                yield self.judged(given, rows, ask())
            except module.Refusal as refusal:
                yield self.judged(given, rows, None) if refusal.status == "ILLEGAL" else "unknown"

    def _standalone_requests(self, module):
        for point, real in self.random.sample(self.table, 3):
            if real is not None or all(value(f, point) >= 0 for f in self.graph.inputs.values()):
                rows = [] if real is None else [(point, real)]
                yield point, rows, lambda point=point: module.from_dims(**point)
                given = {n: (value(formula, point),) for n, formula in self.graph.inputs.items()}
                rows = [row for row in self.legal if given.items() <= row[1].items()]
                yield given, rows, lambda given=given: module.from_inputs(given)

    def emitted_c(self, folder):
        """It must say just what the emitted Python does."""
        standalone, inputs = Standalone(self.program, folder, flags=[]), self.graph.inputs
        points = [point for point, _ in self.table]
        shapes = [
            {n: (value(formula, point),) for n, formula in inputs.items()} for point in points
        ]
        yield from ("right" for _ in standalone.answers("d", points))
        yield from ("right" for _ in standalone.answers("i", shapes))

    def updates(self):
        """Last, as it leaves values behind."""
        given, rows = self.request()
        try:
            self.engine.update(given)
        except ss.ShapeError:
            yield self.judged(given, rows, None)
            return
        sizes = {name: self.engine.tensors[name].shape[0].to_value() for name in self.graph.names}
        shapes = {name: (None if size is ss.ANY else size,) for name, size in sizes.items()}
        yield self.judged(given, rows, shapes)


QUESTIONS = (
    "full_requests", "partial_requests", "proofs", "equalities", "bounds", "constants",
    "legal_sizes", "legal_values", "solutions", "emitted_python", "updates",
)  # fmt: skip


def outcomes(seed, folder=None, questions=QUESTIONS):
    """Each as `(question, verdict)`. With a folder to compile in, the emitted C is asked too."""
    graph = (InOnnx if seed % 2 else ByHand)(seed)
    try:
        engine = graph.build()
    except (ss.ShapeError, IndexError) as error:
        runs = any(graph.shapes_at(point) is not None for point in graph.points())
        yield "builds", f"it runs, but: {error}" if runs else "right"
        return
    trial = Trial(graph, engine)
    if folder is not None:
        yield from (("emitted_c", verdict) for verdict in trial.emitted_c(folder))
    for question in questions:
        yield from ((question, verdict) for verdict in getattr(trial, question)())
