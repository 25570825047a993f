"""How much a process grows to load a model in a default session and serve requests of one size."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from symshape.algebra import Variable
from symshape.analysis.access import Assignment, DeclaredDims
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.memory.onnxruntime.arena import Replay
from symshape.analysis.memory.onnxruntime.graph import KernelGraph
from symshape.analysis.memory.onnxruntime.labels import ShapeLabels
from symshape.analysis.memory.onnxruntime.optimizer import optimise
from symshape.analysis.memory.onnxruntime.planner import KernelRun, KernelSchedule, schedule
from symshape.analysis.memory.onnxruntime.reading import KernelReader
from symshape.analysis.memory.onnxruntime.weights import ModelFile, weight_memory
from symshape.analysis.memory.usage import MemoryUsage
from symshape.engine.caches import BoundedCache
from symshape.engine.update.specialization import Specialization

_LIBRARY_BYTES = 20 << 20  # the pages of onnxruntime's code and tables that a session touches
_NODE_BYTES = 4 << 10  # a node as a message, in the graph and as a kernel
_THREAD_BYTES = 512 << 10  # a thread's stack and packing buffers
_LEAST_SAVING = 1 << 20  # An option that saves fewer bytes is not reported.
_MAX_REMEMBERED = 64  # requests whose usage is cached, since a search repeats most of them

# Whether a block just fits a region can halve the arena. So the requests are also replayed at these
# multiples of their size: no answer may rest on a near miss, and smaller requests must fit too.
_NEARBY_SCALES = (1.08, 1.03, 0.95, 0.88, 0.8, 0.72, 0.63)


class Machine(NamedTuple):
    threads: int
    block: int  # channels in a block of the NCHWc layout, or 1 if the CPU has no such kernels


@cache
def this_machine() -> Machine:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    features = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    is_x86 = not features.isdisjoint(("SSE2", "X86_V2"))
    has_avx512 = not features.isdisjoint(("AVX512F", "X86_V4"))
    return Machine(os.cpu_count() or 1, 16 if has_avx512 else 8 if is_x86 else 1)


class SessionModel:
    """Estimates the memory of a session, for requests that give the `known` variables."""

    def __init__(
        self,
        specialization: Specialization,
        known: Collection[Variable],
        annotations: DeclaredDims,
        external_weights: Collection[str],
    ) -> None:
        self._annotations, self._external = annotations, external_weights
        self._specialization, self._bounds = specialization, UpperBounds(specialization, known)
        graph = specialization.graph
        self._file = ModelFile(graph.nodes, [*graph.constants.values(), *graph.defaults.values()])
        self._usages: BoundedCache[frozenset[tuple[Variable, float]], MemoryUsage]
        self._usages = BoundedCache(_MAX_REMEMBERED)

    def usage(self, point: Assignment) -> MemoryUsage:
        return self._usages.get(frozenset(point.items()), lambda _: self._simulate(point))

    def _simulate(self, point: Assignment) -> MemoryUsage:
        machine, reader = this_machine(), KernelReader(self._specialization, self._bounds, point)
        graph = reader.graph(self._annotations)
        read = {tensor for kernel in graph.distinct_kernels() for tensor in kernel.inputs}
        made = optimise(graph, machine.block)
        mapped = {x for name, x in reader.constants.items() if name in self._external}
        weights = weight_memory(self._file, graph, made, {x for x in read if x.is_constant}, mapped)

        # It is not certain how much onnxruntime knows of the shapes, so the worst guess counts.
        labels = [{}, *(ShapeLabels(graph, simplifies).of for simplifies in (False, True))]
        schedules = [schedule(graph, known, machine.threads) for known in labels]
        replays = {replay: replay.resident_bytes() for replay in map(Replay, schedules)}
        worst = max(replays, key=lambda replay: replays[replay][1])
        first, later = replays[worst]
        nearby = max(later, *(worst.resident_bytes(scale)[1] for scale in _NEARBY_SCALES))
        heap = max((step.heap for step in _steps(schedules[0])), default=0)
        runtime = _NODE_BYTES * self._file.node_count + _THREAD_BYTES * machine.threads
        held = _held_bytes(graph)
        # `room` is by how much the peak of loading exceeds what stays resident outside the arena.
        room = weights.loading_peak - weights.stored - weights.copies - held - heap
        parts = {
            "onnxruntime itself": _LIBRARY_BYTES + runtime,
            "weights": weights.stored,
            "copies of weights": weights.copies,
            "inputs": held,
            "arena, first request": first + heap,
            "memory pattern, later requests": later - first,
            "margin for nearby sizes": nearby - later,
            "more while loading": max(room - nearby, 0),
        }
        # Turning the arena off is no option here: the C library's heap then often takes more.
        _, unshared = next(iter(replays.values()))
        arena_after = {"enable_mem_pattern = False": first, "enable_mem_reuse = False": unshared}
        savings = {option: later - max(arena, room) for option, arena in arena_after.items()}
        best = sorted(savings.items(), key=lambda pair: -pair[1])
        return MemoryUsage(
            parts, reader.unknown, {option: n for option, n in best if n >= _LEAST_SAVING}
        )


def _held_bytes(graph: KernelGraph) -> int:
    """The caller's inputs. Sequences are copied on the way in and out, as are constant outputs."""
    copied = [x for x in graph.inputs if x.is_sequence]
    copied += [y for y in graph.outputs if y.is_sequence or y.is_constant or y in graph.inputs]
    return sum(tensor.nbytes for tensor in (*graph.inputs, *copied))


def _steps(schedule: KernelSchedule) -> Iterator[KernelRun]:
    for step in schedule.steps:
        yield step
        for body in step.bodies:
            yield from _steps(body)
