"""Compare the rule for one node with what onnxruntime does.

A case is one line: `Conv-11 <strides=[2]> ([b,3,n], [4,3,2], _, int64[2]{1,2}) -> 2`.

- The operator may have a domain before it and an opset after it. `-> 2` counts the outputs.
- `_` is an input left out, `{1,2}` a constant, and `=n+1` fills an input, which is otherwise 1.
- A size that is no number is a formula in any variables, and its own symbol in the model.

Both sides first get sizes that follow the formulas, 0 and 1 included, and then sizes of which
one is off, or 1. They must accept the same and give the same shapes, except that we may accept an
empty input that onnxruntime refuses. After `lenient`, we may accept any input that it
refuses, and after `exact` none.
After `strict`, we may refuse what it accepts against the specification.
After `data`, a size may be unknown.
"""

import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import symshape
from tests.oracles.sessions import new_session

DOMAINS = {"": "", "ms": "com.microsoft", "ml": "ai.onnx.ml", "nchwc": "com.microsoft.nchwc"}
OPSETS = {"": 24, "com.microsoft": 1, "ai.onnx.ml": 3, "com.microsoft.nchwc": 1}

_CASE = re.compile(r"(?:(\w+)\.)?(\w+)(?:-(\d+))? (<.*> )?\((.*)\)(?: -> (\d))?( [a-z ]+|)")
_INPUT = re.compile(r"_|(\w*)\[(.*?)\](?:\{(.*?)\}|=([^,]+))?")


class Input(NamedTuple):
    dtype: np.dtype
    dims: list[str]
    fill: str


class Case:
    def __init__(self, line):
        self.line = line
        prefix, name, opset, attrs, inputs, outputs, self.marks = _CASE.fullmatch(line).groups()
        node = onnx.parser.parse_node(f"y = {name} {attrs or ''} ()")
        node.domain = DOMAINS[prefix or ""]
        node.output[:] = self.outputs = [f"y{i}" for i in range(int(outputs or 1))]
        graph = helper.make_graph(
            [], name, [], [*map(helper.make_empty_tensor_value_info, node.output)]
        )
        self.inputs = {}
        for index, match in enumerate(_INPUT.finditer(inputs)):
            node.input.append("" if match[0] == "_" else self._add(graph, f"x{index}", match))
        graph.node.append(node)
        opsets = OPSETS | ({node.domain: int(opset)} if opset else {})
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        self.model = helper.make_model(graph, opset_imports=imports, ir_version=10)

    def _add(self, graph, name, match):
        dtype, dims = np.dtype(match[1] or "float32"), re.findall("[^,]+", match[2])
        if match[3] is not None:
            elements = np.resize(np.array(eval(f"[{match[3]}]"), dtype), [*map(int, dims)])
            graph.initializer.append(numpy_helper.from_array(elements, name))
        else:
            self.inputs[name] = Input(dtype, dims, match[4] or "1")
            shape = [int(d) if d.isdigit() else f"{name}_{axis}" for axis, d in enumerate(dims)]
            code = helper.np_dtype_to_tensor_dtype(dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, shape))
        return name

    @property
    def variables(self):
        formulas = [text for spec in self.inputs.values() for text in (*spec.dims, spec.fill)]
        return sorted(set(re.findall(r"\b[a-z]\b(?!')", " ".join(formulas))))

    def feeds(self, sizes, moved=None, by=0):
        """Arrays for these sizes, with the axis `moved` made longer or shorter."""
        return {
            name: np.full(
                [
                    max(eval(d, {}, sizes) + by * ((name, i) == moved), 0)
                    for i, d in enumerate(spec.dims)
                ],
                eval(spec.fill, {}, sizes),
                spec.dtype,
            )
            for name, spec in self.inputs.items()
        }

    def trials(self):
        """Inputs to try: ordinary ones first, then extremes, then ones that are off."""
        variables, draw = self.variables, random.Random(self.line)
        usual = {name: 2 + index for index, name in enumerate(variables)}
        yield self.feeds(usual)
        for name in variables:
            for size in (0, 1, 9):
                yield self.feeds(usual | {name: size})
        for _ in range(2 * len(variables)):
            yield self.feeds({name: draw.randint(1, 7) for name in variables})
        for name, spec in self.inputs.items():
            for axis, dim in enumerate(spec.dims):
                size = eval(dim, {}, usual)
                for by in () if dim.isdigit() else sorted({1, -1, 1 - size} - {0}):
                    yield self.feeds(usual, (name, axis), by)


@lru_cache(maxsize=1)
def _session(model):
    return new_session(model, optimised=False)


def _run(model, feeds):
    try:
        return [(array.shape, array.dtype) for array in _session(model).run(None, feeds)]
    except Exception as error:  # onnxruntime's errors share no other base.
        return str(error)


class Runtime:
    """onnxruntime in a child process, as some empty inputs kill it."""

    def __init__(self):
        self._start()

    def _start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["onnx", "onnxruntime", "symshape"])
        self.pool = ProcessPoolExecutor(1, context)

    def __call__(self, model, feeds):
        """The shape and dtype of each output, or the error's text."""
        try:
            return self.pool.submit(_run, model, feeds).result()
        except BrokenProcessPool:
            self._start()
            return "onnxruntime died"


def disagreements(case, runtime):
    engine = symshape.from_onnx(case.model)
    program, model = engine.compile(), case.model.SerializeToString()
    annotated = symshape.annotate_onnx(case.model).graph.output
    dtypes = [helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in annotated]
    for index, feeds in enumerate(case.trials()):
        given = {name: array.shape for name, array in feeds.items()}
        real = runtime(model, feeds)
        try:
            shapes = program(feeds)
        except symshape.ShapeError as error:
            if not index or not (isinstance(real, str) or "strict" in case.marks):
                yield f"{given}: refused with {error}, but onnxruntime gives {real}"
            continue
        said = [(shapes[name], dtype) for name, dtype in zip(case.outputs, dtypes, strict=True)]
        if isinstance(real, str):
            empty = "exact" not in case.marks and any(0 in shape for shape in given.values())
            if not index or not (empty or "lenient" in case.marks):
                yield f"{given}: accepted, but {real}"
        elif said != real and not ("data" in case.marks and all(map(_agrees, said, real))):
            yield f"{given}: said {said}, really {real}"


def _agrees(said, real):
    (shape, dtype), (real_shape, real_dtype) = said, real
    if shape is None or len(shape) != len(real_shape) or dtype != real_dtype:
        return False
    return all(size in (None, other) for size, other in zip(shape, real_shape, strict=True))
