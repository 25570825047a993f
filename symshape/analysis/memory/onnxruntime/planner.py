"""onnxruntime's allocation plan: which tensors share a buffer, and when each buffer is freed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from attrs import define

from symshape.analysis.memory.onnxruntime.graph import Kernel, KernelGraph, RuntimeTensor
from symshape.analysis.memory.onnxruntime.labels import Labels
from symshape.analysis.memory.onnxruntime.reading import ITEM_OVERHEAD
from symshape.analysis.memory.onnxruntime.workspaces import (
    ALLOCATE_LAST,
    arena_blocks,
    heap_bytes,
    inner_tensors,
)

_MAX_BLOCKS = 64  # Many small blocks are replayed as this many larger ones.
_VIEWS = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Optional", "OptionalGetElement",
}  # fmt: skip
_IN_PLACE = {
    "Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Sigmoid", "HardSigmoid", "Tanh", "Softplus",
    "Softsign", "ThresholdedRelu", "Clip", "Cast", "ScatterND", "ScatterElements",
}  # fmt: skip


@define(eq=False)
class ArenaBuffer:
    nbytes: int
    in_pattern: bool  # The memory pattern leaves out outputs and sequences.
    items: int = 1  # A sequence has a block for each item.

    @property
    def blocks(self) -> list[int]:
        return _blocks(self.nbytes, self.items)


class KernelRun(NamedTuple):
    """One kernel's run: it allocates, takes and returns its workspace, and then frees."""

    allocated: list[ArenaBuffer]
    workspace: list[int]
    allocates_last: bool  # whether it takes its workspace before it allocates its outputs
    heap: int
    bodies: list[KernelSchedule]
    freed: list[ArenaBuffer]


@define(eq=False)
class KernelSchedule:
    """The kernels of a graph in the order in which they run. No step frees its outputs."""

    steps: list[KernelRun]
    repeats: bool = False  # for a loop's body
    grows: bool = False  # for a loop's body whose sizes change from trip to trip


def schedule(
    graph: KernelGraph, labels: Mapping[RuntimeTensor, Labels], threads: int
) -> KernelSchedule:
    return _AllocationPlanner(graph, labels, threads, owns_outputs=True).schedule


class _AllocationPlanner:
    """A freed buffer is given to the next tensor of the same shape, however much later that is.

    It stays allocated in between, so this reuse can raise the peak.
    """

    def __init__(
        self,
        graph: KernelGraph,
        labels: Mapping[RuntimeTensor, Labels],
        threads: int,
        owns_outputs: bool,
    ) -> None:
        self._labels, self._threads, self._owns_outputs = labels, threads, owns_outputs
        self._outputs = set(graph.outputs)
        self._reads = Counter(
            [x for kernel in graph.kernels for x in kernel.inputs] + graph.outputs
        )
        self._erases = any(kernel.name == "SequenceErase" for kernel in graph.kernels)
        self._buffers: dict[RuntimeTensor, ArenaBuffer] = {}
        self._pending: Counter[ArenaBuffer] = Counter()  # how many reads of each are still to come
        self._keys: dict[ArenaBuffer, Hashable] = {}
        self._idle: dict[Hashable, list[ArenaBuffer]] = defaultdict(list)
        self._last_steps: dict[ArenaBuffer, KernelRun] = {}
        self.schedule = KernelSchedule([*map(self._step, graph.in_execution_order())])
        for buffer, step in self._last_steps.items():
            if not self._pending[buffer]:
                step.freed.append(buffer)

    def _step(self, kernel: Kernel) -> KernelRun:
        workspace = arena_blocks(kernel, self._threads) + _trip_results(kernel)
        bodies = [self._body(kernel, body) for body in kernel.bodies if body.runs]
        inner = [ArenaBuffer(nbytes, True) for nbytes in inner_tensors(kernel, self._threads)]
        allocates_last = kernel.name in ALLOCATE_LAST
        step = KernelRun([*inner], workspace, allocates_last, heap_bytes(kernel), bodies, inner)
        for tensor in kernel.outputs:
            if buffer := self._buffer_for(tensor, kernel, step):
                self._buffers[tensor] = buffer
                self._pending[buffer] += self._reads[tensor] + 1
        for tensor in (*kernel.inputs, *kernel.outputs):
            if buffer := self._buffers.get(tensor):
                self._last_steps[buffer] = step
                self._pending[buffer] -= 1
                if not self._pending[buffer] and self._keys[buffer]:
                    self._idle[self._keys[buffer]].append(buffer)
        return step

    def _body(self, kernel: Kernel, body: KernelGraph) -> KernelSchedule:
        is_loop = kernel.name != "If"  # A branch writes straight into the outputs of its If.
        inside = _AllocationPlanner(
            body, self._labels, self._threads, owns_outputs=is_loop
        ).schedule
        inside.repeats = is_loop
        made = (tensor for inner in body.kernels for tensor in inner.outputs)
        inside.grows = is_loop and any(
            t.formulas is None and t.nbytes and not t.is_sequence for t in made
        )
        return inside

    def _buffer_for(
        self, tensor: RuntimeTensor, kernel: Kernel, step: KernelRun
    ) -> ArenaBuffer | None:
        """None if the tensor lies in memory that this graph does not own."""
        source, key = self._buffers.get(kernel.input(0)), self._key(tensor)
        is_output = tensor in self._outputs
        if (
            tensor.is_sequence
            and kernel.name in ("SequenceInsert", "Identity")
            and not self._erases
        ):
            if source:  # The two sequences share their items.
                source.nbytes = max(source.nbytes, tensor.nbytes)
                source.items = max(source.items, tensor.size)
            return source
        if is_output and not self._owns_outputs:
            return None
        if not is_output:
            if kernel.name in _VIEWS:
                return source
            is_last_read = source is not None and self._pending[source] == 1
            if (
                key
                and kernel.name in _IN_PLACE
                and is_last_read
                and key == self._key(kernel.input(0))
            ):
                return source
            if self._idle[key]:
                return self._idle[key].pop()
        buffer = ArenaBuffer(tensor.nbytes, not is_output and not tensor.is_sequence)
        buffer.items, self._keys[buffer] = tensor.size if tensor.is_sequence else 1, key
        step.allocated.append(buffer)
        return buffer

    def _key(self, tensor: RuntimeTensor) -> Hashable:
        """Equal for tensors that may share a buffer. None if it shares with no other."""
        labels = self._labels.get(tensor)
        if labels is None or None in labels:
            return None
        return labels, tensor.nbytes, tensor.dtype.itemsize


def _trip_results(kernel: Kernel) -> list[int]:
    """A Loop keeps each trip's part of a stacked output, and joins the parts at the end."""
    if kernel.name != "Loop" or not kernel.bodies:
        return []
    stacked = kernel.outputs[len(kernel.bodies[0].inputs) - 2 :]
    trips = max((sum(tensor.shape[:1]) for tensor in stacked), default=0)
    return [n for tensor in stacked for n in _blocks(tensor.nbytes + ITEM_OVERHEAD * trips, trips)]


def _blocks(nbytes: int, count: int) -> list[int]:
    count = min(count, _MAX_BLOCKS)
    return [-(-nbytes // count)] * count if count else []
