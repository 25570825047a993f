"""Runs models in onnxruntime. It uses a child process, since some empty inputs crash it."""

from __future__ import annotations

import math
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import onnx
from attrs import frozen
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from symshape.engine.ir.types import DType
from symshape.frontends.onnx.storage import follow_links, load
from symshape.frontends.onnx.tensors import external_tensors

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, RunOptions

MAX_SECONDS = 300  # The time limit for one run, since a loop may never end.
_MAX_INLINE_BYTES = 1 << 24  # A larger absent weight is fed as an input.
_MAX_NOISE_BYTES = 1 << 28  # A larger absent weight is all zeros, which take no memory.
_NOISE_PERIOD = 65521  # This is a prime, so that the rows of a generated weight differ.
_FATAL = 4  # At this log level, onnxruntime does not print the errors that it raises.
_MEASURED_REQUESTS = 3  # The second allocates the memory pattern, and the third settles the arena.
_STATUS = Path("/proc/self/status")

Result = TypeVar("Result")
Array: TypeAlias = NDArray[np.generic]
Feeds: TypeAlias = Mapping[str, Array | list[Array]]
# A tensor, a sequence, a map, or an optional that is absent.
RunOutput: TypeAlias = "Array | list[RunOutput] | dict[str | int, float] | None"
RunOutputs: TypeAlias = dict[str, RunOutput]


class Preparation(Protocol):
    """A change to a model before it runs.

    It must be picklable and hashable, since the child process receives it and caches sessions by
    it.
    """

    def apply_to(self, model: onnx.ModelProto) -> list[str]:
        """Change the model in place, and return the names of the outputs to fetch."""


@frozen
class Session:
    """A model file and how to open it. Its external weights are those of the file `original`.

    An `optimised` session has onnxruntime's default options. Any other runs the nodes unchanged.
    """

    path: Path
    original: Path
    preparation: Preparation
    optimised: bool = False


class Runtime:
    """Runs models in a child process, which lives as long as the `with` block."""

    def __init__(self) -> None:
        if find_spec("onnxruntime") is None:
            raise ImportError("this needs onnxruntime: pip install onnxruntime")
        self._pool = _child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(self, session: Session, feeds: Feeds, reopen: bool = False) -> RunOutputs | str:
        """The outputs, or an error message.

        With `reopen`, random nodes restart from their seeds.
        """
        return self._call(partial(_run, session, feeds, reopen))

    def measure(self, path: Path, feeds: Feeds) -> int | str:
        """How much the child grows to open a default session and run it, or an error message.

        It must be the first call, since the child keeps the memory of earlier ones.
        """
        if not _STATUS.exists():
            raise OSError("measuring a process's memory needs Linux")
        # The feeds are sent only once the session is open, as a server receives them.
        opened = self._call(partial(_open_default, path))
        if isinstance(opened, str):
            return opened
        before, loading = opened
        serving = self._call(partial(_serve, path, feeds))
        return serving if isinstance(serving, str) else max(loading, serving) - before

    def _call(self, job: Callable[[], Result]) -> Result | str:
        try:
            return self._pool.submit(_guarded, job).result()
        except BrokenProcessPool:
            self._pool = _child()
            return "the process died"


def _child() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _guarded(job: Callable[[], Result]) -> Result | str:
    try:
        return job()
    except Exception as error:  # onnxruntime's errors share no narrower class.
        return " ".join(str(error).split())


@contextmanager
def _time_limit() -> Iterator[RunOptions]:
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.log_severity_level = _FATAL
    timer = threading.Timer(MAX_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield options
    finally:
        timer.cancel()


def _run(session: Session, feeds: Feeds, reopen: bool) -> RunOutputs:
    with _time_limit() as options:
        opened, names, weights = _open(session) if reopen else _open_once(session)
        return dict(zip(names, opened.run(names, {**weights, **feeds}, options), strict=True))


def _open_default(path: Path) -> tuple[int, int]:
    """Open the file as a server does. Returns the resident bytes before that, and their peak."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL)
    before = _resident_bytes("VmRSS")
    _default_session(path)
    return before, _resident_bytes("VmHWM")


@cache
def _default_session(path: Path) -> InferenceSession:
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def _serve(path: Path, feeds: Feeds) -> int:
    """The peak of the resident bytes during a few requests."""
    with suppress(OSError):  # Reset the peak, since receiving the feeds held them twice.
        _STATUS.with_name("clear_refs").write_text("5")
    for _ in range(_MEASURED_REQUESTS):
        with _time_limit() as options:
            _default_session(path).run(None, feeds, options)
    return _resident_bytes("VmHWM")


def _resident_bytes(field: str) -> int:
    fields = dict(line.split(":", 1) for line in _STATUS.read_text().splitlines())
    return 1024 * int(fields[field].split()[0])


def _open(session: Session) -> tuple[InferenceSession, list[str], dict[str, Array]]:
    """A session on the CPU, the outputs to ask it for, and the weights to feed it."""
    import onnxruntime

    source = load(session.path)
    model = source.weights.fill(source.model)
    outputs = session.preparation.apply_to(model)
    weights = _fill_absent_weights(model, session.original.parent)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL
    if not session.optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = options.enable_mem_reuse = False
        # In the default order all Shape nodes run last, which keeps every tensor alive.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(follow_links(model, session.original)))
    providers = ["CPUExecutionProvider"]
    opened = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return opened, outputs, weights


_open_once = cache(_open)


def _fill_absent_weights(model: onnx.ModelProto, folder: Path) -> dict[str, Array]:
    """Generate data for missing weights. Large ones become inputs, whose data is returned."""
    graph, large = model.graph, {}
    top = {tensor.name for tensor in graph.initializer}
    for tensor in list(external_tensors(model)):
        places = (entry.value for entry in tensor.external_data if entry.key == "location")
        if (folder / next(places, "")).is_file():
            continue
        shape, dtype = tuple(tensor.dims), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        is_large = math.prod(shape) * dtype.itemsize > _MAX_INLINE_BYTES
        if is_large and tensor.name in top and dtype.isbuiltin == 1:
            large[tensor.name] = _weight(shape, dtype)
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


@cache
def _weight(shape: tuple[int, ...], dtype: DType) -> Array:
    """Small values, so that nothing overflows.

    A vector is positive, since it may hold variances.
    """
    if math.prod(shape) * dtype.itemsize > _MAX_NOISE_BYTES and dtype.isbuiltin == 1:
        return np.zeros(shape, dtype)
    random = np.random.default_rng(0)
    if dtype.name in ("int8", "uint8"):  # quantised weights
        return np.resize(random.integers(16, size=_NOISE_PERIOD).astype(dtype), shape)
    noise = random.normal(0, 0.02, _NOISE_PERIOD)
    return np.resize((noise if len(shape) > 1 else abs(noise)).astype(dtype), shape)
