"""Real shapes from onnxruntime. It runs in a child process, since some empty inputs kill it."""

from __future__ import annotations

import math
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
import onnx
from attrs import frozen
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from symshape.engine.ir.types import DType
from symshape.frontends.onnx.annotating import clear_inner_sizes
from symshape.frontends.onnx.probes import Probes, Seen
from symshape.frontends.onnx.storage import follow_links, load
from symshape.frontends.onnx.tensors import external_tensors

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

MAX_SECONDS = 300  # for one run, since a loop may never end
_MAX_SETTINGS = 4  # So few floats are speeds or scales, which 1 suits better than noise.
_MAX_INLINE_BYTES = 1 << 24  # a larger absent weight is fed as zeros, which take no memory

Array: TypeAlias = NDArray[np.generic]


@frozen
class Feed:
    """An input, whose `elements` broadcast to its shape or else are made up.

    With `items` it is a sequence of that many such tensors.
    """

    shape: tuple[int, ...]
    dtype: DType
    elements: Array | None = None
    items: int | None = None


class Runtime:
    """Runs one model file in a child process, which lives as long as the `with` block."""

    def __init__(self, path: Path, probes: Probes) -> None:
        if find_spec("onnxruntime") is None:
            raise ImportError("this needs onnxruntime: pip install 'symshape[verify]'")
        self._path, self._probes = path, probes
        self._pool = _child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(self, feeds: dict[str, Feed]) -> Seen | str:
        """What was seen, or why the model did not run."""
        try:
            return self._pool.submit(_run, self._path, self._probes, feeds).result()
        except BrokenProcessPool:
            self._pool = _child()
            return "the process died"


def _child() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _run(path: Path, probes: Probes, feeds: dict[str, Feed]) -> Seen | str:
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    timer = threading.Timer(MAX_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    errors = []
    try:
        # Ones suit masks and divisors, zeros suit any index, and the last suits a length.
        longest = max((size for feed in feeds.values() for size in feed.shape), default=1)
        for integer in dict.fromkeys((1, 0, longest)):
            try:
                session, outputs, weights = _session(path, probes, frozenset(feeds))
                arrays = {name: _made_up(feed, integer) for name, feed in feeds.items()}
                results = session.run(outputs, weights | arrays, options)
                return probes.read([result.ravel().tolist() for result in results])
            except Exception as error:  # onnxruntime's errors share no narrower class.
                errors.append(" ".join(str(error).split()))
        return errors[0]
    finally:
        timer.cancel()


@lru_cache(maxsize=1)
def _session(
    path: Path, probes: Probes, fed: frozenset[str]
) -> tuple[InferenceSession, list[str], dict[str, Array]]:
    """A session, the outputs to ask it for, and the weights to feed it."""
    import onnxruntime

    model = load(path).model
    graph = model.graph
    # Only what the nodes compute counts, so the file's annotations go.
    clear_inner_sizes(model)
    del graph.value_info[:]
    for value in (*graph.output, *(value for value in graph.input if value.name in fed)):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    weights = fill_absent_weights(model, path.parent)
    outputs = probes.add_to(model)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = options.enable_mem_reuse = False
    # In the default order all Shape nodes run last, and keep every tensor alive till then.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level = 4
    return open_session(model, path, options), outputs, weights


def open_session(model: onnx.ModelProto, path: Path, options: SessionOptions) -> InferenceSession:
    """A session on the CPU for a model whose external weights are those of the file at `path`."""
    import onnxruntime

    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(follow_links(model, path)))
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def fill_absent_weights(model: onnx.ModelProto, folder: Path) -> dict[str, Array]:
    """Small ones get made-up data. Large ones become inputs, which are returned."""
    graph, large = model.graph, {}
    top = {tensor.name for tensor in graph.initializer}
    for tensor in list(external_tensors(model)):
        places = (entry.value for entry in tensor.external_data if entry.key == "location")
        if (folder / next(places, "")).is_file():
            continue
        shape, dtype = tuple(tensor.dims), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        is_large = math.prod(shape) * dtype.itemsize > _MAX_INLINE_BYTES
        if is_large and tensor.name in top and dtype.isbuiltin == 1:
            large[tensor.name] = np.zeros(shape, dtype)
        else:
            tensor.CopyFrom(numpy_helper.from_array(_weight(shape, dtype), tensor.name))
    inputs = {value.name for value in graph.input}
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in large:
            if tensor.name not in inputs:
                graph.input.append(
                    helper.make_tensor_value_info(tensor.name, tensor.data_type, None)
                )
            del graph.initializer[index]
    return large


def _weight(shape: tuple[int, ...], dtype: DType) -> Array:
    """Small, so that nothing overflows; a vector is positive, since it may hold variances."""
    noise = np.random.default_rng(0).normal(0, 0.02, shape)
    return np.asarray(noise if len(shape) > 1 else abs(noise)).astype(dtype)


def _made_up(feed: Feed, integer: int) -> Array | list[Array]:
    shape, dtype = feed.shape, feed.dtype
    if feed.elements is not None:
        array = np.broadcast_to(feed.elements, shape).copy()
    elif dtype.kind != "f":
        array = np.full(shape, "a" if dtype.kind == "O" else integer).astype(dtype)
    elif len(shape) <= 1 and math.prod(shape) <= _MAX_SETTINGS:
        array = np.ones(shape, dtype)
    else:
        array = np.asarray(np.random.default_rng(0).normal(size=shape), dtype)
    return array if feed.items is None else [array] * feed.items
