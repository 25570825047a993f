"""Comparing a simplified model's outputs with the original's, in onnxruntime."""

from __future__ import annotations

import functools
import multiprocessing
import tempfile
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from attrs import frozen
from onnx import helper

import symshape as ss
from symshape.algebra import Var, evaluate
from symshape.analysis.access import branches_of
from symshape.engine.editing.declaring import ShapeLike
from symshape.frontends.onnx.running import MAX_SECONDS, fill_absent_weights, open_session
from symshape.frontends.onnx.sampling import Sample, Sampler, request_of
from symshape.frontends.onnx.storage import load
from symshape.frontends.onnx.tensors import graphs_of
from symshape.rewriting.editor import RANDOM
from symshape.rewriting.graph import Array
from symshape.rewriting.interface import dims_of
from symshape.rewriting.knowledge import DType
from symshape.rewriting.simplifying import Stated

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_MAX_EDGES = 8  # runs with one dim at 0 or 1
_BATCHES = 3  # sizes of a freed batch: the least legal multiples of the export's
_MAX_COPIES = 64  # of the export's batch, among which those are looked for
_ANY_SIZE = 2  # for the length of a sequence, and for an axis of its items that is left open
# Folding and another batch size may change the last bits of a float, and later nodes amplify that.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
_HALF_PRECISION_SLACK = 20

Feeds = dict[str, Array | list[Array]]
Outputs = dict[str, Any]  # arrays, or lists or dicts of them


@frozen
class Run:
    """One comparison. `skipped` is why the original did not run, `difference` what went wrong."""

    sizes: dict[str, int]
    skipped: str = ""
    difference: str = ""


def check(
    path: Path,
    simplified: onnx.ModelProto,
    inputs: Mapping[str, ShapeLike],
    stated: Stated,
) -> Iterator[Run]:
    """Run both models on the same made-up data. A freed batch is compared item by item.

    The legal sizes that count are those of the original, with these `inputs` and facts.
    """
    if find_spec("onnxruntime") is None:
        raise ImportError("--check needs onnxruntime: pip install 'symshape[verify]'")
    original = load(path).model.graph
    graph = ss.GraphBuilder(ss.from_onnx(path, inputs=inputs, assume=stated.on_original))
    declared = {value.name: value.type for value in original.input if value.name in graph.inputs}
    batch = None if stated.freed is None else _Batch(simplified, stated.freed)
    multiples = [1]
    if batch is not None:
        size = int(graph.engine.tensors[batch.inputs[0]].shape[0])
        freed = ss.from_onnx(simplified, assume=stated.on_freed)
        legal = freed.legal_sizes(batch.name, size, size * _MAX_COPIES)
        multiples = [n // size for n in legal if n % size == 0][:_BATCHES]
    with ExitStack() as stack:
        draft = Path(stack.enter_context(tempfile.TemporaryDirectory()), "simplified.onnx")
        draft.write_bytes(simplified.SerializeToString())
        runner = _Runner(stack, (path, path, bool(inputs)), (draft, path, False))
        for sample in _samples(graph):
            for copies in multiples:
                yield _compared(runner, graph, declared, sample, batch, copies)


def _samples(graph: ss.GraphBuilder) -> list[Sample]:
    """Sizes that move each formula and take each branch, then each dim at 0 and 1 if legal."""
    program = graph.engine.compile()
    variables = [v for v in graph.variables.values() if isinstance(v, Var)]
    variables = [v for v in variables if v.role in ("dim", "value")]
    tensors = {value: None for value in graph.values.values() if isinstance(value, ss.TensorType)}
    shapes = {tensor.dims: None for tensor in tensors if tensor.dims}
    samples = Sampler(graph.facts, variables, program, shapes).samples(branches_of(graph.engine))
    base, limit = samples[min(1, len(samples) - 1)], len(samples) + _MAX_EDGES
    for edge in (base | {variable: size} for size in (0, 1) for variable in variables):
        if edge not in samples and len(samples) < limit:
            with suppress(ss.ShapeError):
                program(request_of(edge))
                samples.append(edge)
    return samples


class _Batch:
    """Where a freed model has its batch, as its inputs and outputs declare."""

    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        self.name = name
        self.axes = {
            value.name: axis
            for value in (*model.graph.input, *model.graph.output)
            for axis, size in enumerate(dims_of(value) or ())
            if isinstance(size, str) and size.split("*")[-1] == name
        }
        self.inputs = [value.name for value in model.graph.input if value.name in self.axes]

    def joined(self, items: Sequence[Outputs]) -> Outputs:
        return {
            name: np.concatenate([item[name] for item in items], self.axes[name])
            if name in self.axes
            else value
            for name, value in items[0].items()
        }


def _compared(
    runner: _Runner,
    graph: ss.GraphBuilder,
    declared: Mapping[str, onnx.TypeProto],
    sample: Sample,
    batch: _Batch | None,
    copies: int,
) -> Run:
    sizes, refusals = request_of(sample), []
    # Zeros and ones suit masks and any table. Some models run only on ones, or only on zeros.
    for integers in ((0, 1), (1,), (0,), (max(sample.values(), default=1),)):
        items = [_feeds(graph, declared, sample, integers, seed) for seed in range(copies)]
        if batch is not None:
            items = [items[0] | {name: item[name] for name in batch.inputs} for item in items]
        expected = [runner.run(0, item) for item in items]
        results = [outputs for outputs in expected if not isinstance(outputs, str)]
        if len(results) < copies:
            refusals += [reason for reason in expected if isinstance(reason, str)]
            continue
        feeds, wanted = items[0], results[0]
        if batch is not None:
            feeds, wanted = batch.joined(items), batch.joined(results)
            sizes = {batch.name: len(feeds[batch.inputs[0]]), **sizes}
        got = runner.run(1, feeds)
        if isinstance(got, str):
            return Run(sizes, difference=f"the simplified model fails: {got}")
        found = (f"{name!r} {how}" for name in wanted if (how := _differs(wanted[name], got[name])))
        return Run(sizes, difference=next(found, ""))
    return Run(sizes, skipped=refusals[0])


def _feeds(
    graph: ss.GraphBuilder,
    declared: Mapping[str, onnx.TypeProto],
    sample: Sample,
    integers: Sequence[int],
    seed: int,
) -> Feeds:
    random, known = np.random.default_rng(seed), dict(sample)

    def made_up(shape: Sequence[int], dtype: DType) -> Array:
        if dtype.kind == "O":
            return np.full(shape, "a", dtype)
        if dtype.kind in "biu":
            return np.asarray(random.choice(integers, shape), dtype)
        noise = random.normal(size=shape)  # A few floats are likely a speed or a scale.
        return np.asarray(noise if len(shape) > 1 or noise.size > 4 else 1 + abs(noise) / 4, dtype)

    feeds: Feeds = {}
    for name, proto in declared.items():
        tensor = graph.inputs[name]
        if (
            isinstance(tensor, ss.TensorType)
            and tensor.dims is not None
            and tensor.dtype is not None
        ):
            shape = [evaluate(size, known) for size in tensor.dims]
            elements = [evaluate(element, known) for element in tensor.values or ()]
            is_set = elements and None not in elements
            feeds[name] = (
                np.array(elements, tensor.dtype).reshape(shape)
                if is_set
                else made_up(shape, tensor.dtype)
            )
        elif (item := proto.sequence_type.elem_type.tensor_type).HasField("shape"):
            shape = [dim.dim_value or _ANY_SIZE for dim in item.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(item.elem_type)
            feeds[name] = [made_up(shape, dtype) for _ in range(_ANY_SIZE)]
        elif not proto.HasField("optional_type"):
            raise ss.ShapeError(f"the model does not say what {name!r} is; give it with --input")
    return feeds


def _differs(wanted: Any, got: Any) -> str:
    """How an output differs. Empty if it does not."""
    if isinstance(wanted, dict):
        wanted, got = (np.array([*value.values()]) for value in (wanted, got))
    if isinstance(wanted, list):
        if len(wanted) != len(got):
            return f"has {len(got)} items, not {len(wanted)}"
        return next(filter(None, map(_differs, wanted, got)), "")
    if wanted is None or got is None:
        return "" if wanted is got else "is there in one model only"
    if (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
        return f"is {got.dtype}{[*got.shape]}, not {wanted.dtype}{[*wanted.shape]}"
    if wanted.dtype.kind != "f":
        return "" if np.array_equal(wanted, got) else "has other elements"
    slack = _HALF_PRECISION_SLACK if wanted.dtype.itemsize < 4 else 1
    close = np.isclose(got, wanted, slack * _RELATIVE, slack * _ABSOLUTE, equal_nan=True)
    return "" if close.all() else f"differs by up to {np.max(abs(got - wanted)[~close]):.3g}"


_Loadable = tuple[Path, Path, bool]  # a model, the original, and whether to open its inputs


class _Runner:
    """Runs either model in a child process, since some empty inputs kill onnxruntime."""

    def __init__(self, stack: ExitStack, *models: _Loadable) -> None:
        self._stack, self._models = stack, models
        self._pool = self._child()

    def _child(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return self._stack.enter_context(ProcessPoolExecutor(1, context))

    def run(self, index: int, feeds: Feeds) -> Outputs | str:
        """The outputs, or why there are none."""
        try:
            return self._pool.submit(_run, self._models[index], feeds).result()
        except BrokenProcessPool:
            self._pool = self._child()
            return "the process died"


def _run(model: _Loadable, feeds: Feeds) -> Outputs | str:
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    timer = threading.Timer(MAX_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    try:
        session, weights, draws = _session(*model)
        if draws:  # Each run starts from the seeds.
            _session.cache_clear()
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, {**weights, **feeds}, options), strict=True))
    except Exception as error:  # onnxruntime's errors share no narrower class.
        return " ".join(str(error).split())
    finally:
        timer.cancel()


@functools.cache
def _session(
    path: Path, original: Path, opens: bool
) -> tuple[InferenceSession, Mapping[str, Array], bool]:
    """A session, the large weights that are made up, and whether the model draws random numbers."""
    import onnxruntime

    model = load(path).model
    if opens:  # The user has declared the inputs anew.
        del model.graph.value_info[:]
        for value in (*model.graph.input, *model.graph.output):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("value")
    random = [node for graph in graphs_of(model) for node in graph.node if node.op_type in RANDOM]
    for node in random:
        if node.op_type != "Dropout" and not any(a.name == "seed" for a in node.attribute):
            seed = float(zlib.crc32(node.name.encode()) % 1000)
            node.attribute.append(helper.make_attribute("seed", seed))
    weights = fill_absent_weights(model, original.parent)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse, options.log_severity_level = False, 4
    session = open_session(model, original, options)
    return session, weights, any(node.op_type != "Dropout" for node in random)
