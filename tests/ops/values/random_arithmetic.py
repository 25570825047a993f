"""Random arithmetic on sizes and an input's value in ONNX, compared with onnxruntime's."""

import math
import random
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

import symshape as ss
from tests.oracles.sessions import new_session

INTEGERS = ["int64"] * 4 + ["int32", "int32", "uint8", "int8"]
FLOATS = ["float32"] * 4 + ["float64", "float64", "float16"]
ON_INTEGERS = "Add Sub Mul Mul Div Mod FMod Min Max Neg Abs Pow CumSum ReduceProd ReduceSum"
ON_INTEGERS += " Sign Where ReduceMin ReduceMax"
ON_FLOATS = "Add Sub Mul Div Div Min Max Sum Neg Abs Sqrt Floor Ceil Round Clip Relu Reciprocal"
ON_FLOATS += " Sign Where ReduceMin ReduceMax ReduceSum Pow"
WHOLE = [0, 1, 2, 3, -1, -7, 100, 2**15, 2**31 - 1, 2**40]
WHOLE += [2**53 + 1, 6364136223846793005, 2**63 - 1]
REAL = [0.0, -0.0, 0.5, 0.7, 0.1, 1 / 3, 1 / 300, 3, 300, -2, -0.25, 100.7]
REAL += [3e38, math.inf, math.nan]
SIZES = [0, 0, 1, 2, 3, 7, 10, 600, 2049, 70_001]
SIZES += [2**24 + 1, 2**31 + 5, 2**53 + 1, 2**60 + 2**36 + 1]


class Arithmetic:
    """A chain of nodes on vectors of two elements, and the small integers that show each result."""

    def __init__(self, seed):
        self.draw, self.nodes, self.stored, self.shown = random.Random(seed), [], [], []
        sizes = [self.node("Shape", name, start=1) for name in "xz"]
        if self.draw.random() < 0.3:  # an element that a request may leave out
            sizes[1] = "k"
        pool = [(self.node("Concat", *sizes, axis=0), "int64")]
        for _ in range(self.draw.randint(2, 6)):
            pool.append(self.step(pool))
            self.show(*pool[-1])

    def node(self, operator, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value, dtype):
        with np.errstate(over="ignore"):
            array = np.array(value).astype(dtype)
        self.stored.append(numpy_helper.from_array(array, name := f"k{len(self.stored)}"))
        return name

    def cast(self, name, dtype):
        name = self.node("Identity", name)  # onnxruntime merges casts that follow each other.
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def step(self, pool):
        draw, (name, dtype) = self.draw, pool[-1]
        if draw.random() < (0.6 if len(pool) == 1 else 0.2):
            dtype = draw.choice(INTEGERS + FLOATS * 2)
            return self.cast(name, dtype), dtype

        def constant():
            return self.constant(draw.choice(REAL if dtype in FLOATS else WHOLE), dtype)

        def operand():
            return draw.choice([constant(), constant(), *(n for n, d in pool if d == dtype)])

        operator = draw.choice((ON_FLOATS if dtype in FLOATS else ON_INTEGERS).split())
        if dtype in ("uint8", "int8", "float16"):
            operator = draw.choice(["Add", "Sub", "Mul", "Div"])
        if operator in ("Div", "Mod", "FMod") and dtype in INTEGERS:
            # The least integer over -1 would kill the process.
            fixed = self.constant(draw.choice([2, 3, -7, 100, 2**30 + 5]), dtype)
            divisor = draw.choice([fixed, self.node("Abs", operand())])
            extra = {"fmod": 1} if operator == "FMod" else {}
            return self.node(operator.lstrip("F"), name, divisor, **extra), dtype
        if operator in ("Add", "Sub", "Mul", "Div", "Min", "Max"):
            return self.node(operator, *draw.sample([name, operand()], 2)), dtype
        calls = {
            "Pow": lambda: self.node("Pow", name, self.constant(draw.choice([2, 3, 5, 20]), dtype)),
            "Where": lambda: self.node(
                "Where", self.node("Less", name, operand()), operand(), name
            ),
            "CumSum": lambda: self.node("CumSum", name, self.constant(0, "int64")),
            "Sum": lambda: self.node("Sum", operand(), name, operand()),
            "Clip": lambda: self.node("Clip", name, constant(), draw.choice(["", constant()])),
        }
        return calls.get(operator, lambda: self.node(operator, name))(), dtype

    def show(self, name, dtype):
        if dtype in INTEGERS:
            wide = self.cast(name, "int64")
            self.shown.append(self.node("Mod", wide, self.constant(1009, "int64")))
        elif dtype == "float16":
            self.show(self.cast(name, "float32"), "float32")
        else:
            zero, large = self.constant(0, dtype), self.constant(1e30, dtype)
            tests = [("Equal", name, name), ("Greater", name, large), ("Less", name, zero)]
            tests.append(("Less", self.node("Reciprocal", name), zero))
            self.shown += [self.cast(self.node(*test), "int64") for test in tests]
            ends = self.constant(-1e12, dtype), self.constant(1e12, dtype)
            self.show(self.cast(self.node("Clip", name, *ends), "int64"), "int64")

    def model(self, as_shapes):
        fills = [helper.make_node("ConstantOfShape", [n], [f"y{n}"]) for n in self.shown]
        inputs = [helper.make_tensor_value_info(n, 2, [0, d]) for n, d in ("xn", "zm")]
        inputs.append(helper.make_tensor_value_info("k", onnx.TensorProto.INT64, [1]))
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.shown]
        nodes = self.nodes + (fills if as_shapes else [])
        graph = helper.make_graph(nodes, "g", inputs, outputs, self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def compare(seed):
    """Count the elements that are right or unknown. A wrong one fails."""
    case, counts = Arithmetic(seed), Counter()
    try:
        session = new_session(case.model(False), optimised=False)
        program = ss.from_onnx(case.model(True)).compile() if case.shown else None
    except ss.ShapeError:
        program = None  # right only if no size runs
    except Exception as error:
        if "onnxruntime" not in type(error).__module__:
            raise
        return counts
    for _ in range(5 if case.shown else 0):
        n, m = case.draw.choices(SIZES, k=2)
        k = case.draw.choice(SIZES + WHOLE) * case.draw.choice([1, -1])
        feeds = {"x": np.empty((0, n), "u1"), "z": np.empty((0, m), "u1"), "k": np.int64([k])}
        try:
            real = session.run(None, feeds)
        except Exception:  # It divides by zero. onnxruntime's errors share no other base.
            continue
        where = f"seed {seed}, n={n}, m={m}, k={k}\n{onnx.printer.to_text(case.model(False).graph)}"
        assert program is not None, where
        shapes = program(feeds) if case.draw.random() < 0.5 else program(n=n, m=m)
        for name, elements in zip(case.shown, real, strict=True):
            shape = shapes[f"y{name}"] or [None] * elements.size
            for said, true in zip(shape, elements.tolist(), strict=True):
                assert said in (None, true), f"{name} is {true}, not {said}: {where}"
                counts["unknown" if said is None else "right"] += 1
    return counts
