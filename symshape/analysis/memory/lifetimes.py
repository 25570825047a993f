"""Which values need a buffer, and during which steps; the rest are weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Literal, TypeAlias, TypeVar

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from symshape.algebra import Dim, Expr, ceildiv, prod
from symshape.analysis.memory.caches import find_caches
from symshape.analysis.memory.timeline import Timeline
from symshape.engine.ir.rule_op import RuleOp, map_arguments
from symshape.engine.ir.types import Composite, DType, TensorType
from symshape.engine.update.specialization import Specialization

Amount = TypeVar("Amount", bound=np.generic)
Mode: TypeAlias = Literal["graph", "held", "shared"]
MODES: dict[Mode, str] = {
    "graph": "an input's memory is free after its last use",
    "held": "the caller holds the inputs to the end",
    "shared": "the caller holds the inputs, and each cache's past and present share a buffer",
}


@cache
def bits_of(dtype: DType | None) -> int | None:
    """The bits that one element takes when packed; None for strings, or if undetermined."""
    if dtype is None or dtype.kind in "OT" or not dtype.itemsize:
        return None
    if dtype.itemsize == 1 and dtype.type.__module__.startswith("ml_dtypes"):
        import ml_dtypes  # Already loaded, since this dtype exists.

        info = getattr(ml_dtypes, "iinfo" if "int" in dtype.name else "finfo")
        return int(info(dtype).bits)
    return 8 * dtype.itemsize


def bytes_of(dims: Iterable[Dim], bits: int) -> Dim:
    return ceildiv(prod(dims) * bits, 8)


@frozen
class Interface:
    """What a graph's specializations share: its ends, its weights, and who holds the inputs."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Sequence[str]
    mode: Mode


class Lifetimes:
    """Buffer `i` holds `names[i]` from moment `first[i]` to moment `last[i]`, both included.

    Inputs are there from the first moment, and outputs stay to the last. A step's inputs and
    outputs are live together, so nothing is done in place, but for the caches in `shared`.
    """

    def __init__(self, specialization: Specialization, interface: Interface) -> None:
        self.timeline = timeline = Timeline(
            specialization.nodes, specialization.calls, specialization.values
        )
        self.steps = max(len(timeline.moments), 1)
        self.unknown: dict[str, str] = {}  # whatever the sizes
        self.weight_bytes = self.folded_bytes = 0
        first, last = self._walk(interface)
        outputs = [timeline.aliases.get(name, name) for name in interface.outputs]
        kept = outputs if interface.mode == "graph" else [*outputs, *interface.inputs]
        last.update({name: self.steps - 1 for name in kept if name in first})
        self.shared: dict[str, str] = {}  # for each cache's past, its present
        if interface.mode == "shared":
            self.shared = find_caches(timeline, interface.inputs, outputs, specialization)

        guests, values = set(self.shared.values()), timeline.values
        holds_tensors = cache(_holds_tensors)
        self.names = [name for name in first if name not in guests and holds_tensors(values[name])]
        self.index = {name: i for i, name in enumerate(self.names)}
        self.index |= {present: self.index[past] for past, present in self.shared.items()}
        self.index |= {a: self.index[n] for a, n in timeline.aliases.items() if n in self.index}
        self.first = np.array([first[name] for name in self.names], np.int32)
        self.last = np.array([last[name] for name in self.names], np.int32)

    def _walk(self, interface: Interface) -> tuple[dict[str, int], dict[str, int]]:
        """The first and last moment of what depends on an input. All else is added to a total."""
        timeline, values, varies = self.timeline, self.timeline.values, cache(_varies)
        first, last = dict.fromkeys(interface.inputs, 0), dict.fromkeys(interface.inputs, 0)
        stored = {name: values[name] for name in (*interface.constants, *timeline.constants)}
        folded: dict[str, object] = {}
        for time, (_, op, reads, writes) in enumerate(timeline.moments):
            reads_a_buffer = False
            for name in reads:
                if name in last:
                    last[name], reads_a_buffer = time, True
            for name in filter(None, writes):
                if reads_a_buffer or name in first or varies(values[name]):
                    first.setdefault(name, time)
                    last[name] = time
                elif name not in stored and name not in timeline.repeated:
                    (folded if any(reads) else stored)[name] = values[name]
            if isinstance(op, RuleOp):
                self._add_arrays(next(iter(writes), op.name), op)
        self.weight_bytes += self._total_bytes(stored)
        self.folded_bytes = self._total_bytes({n: v for n, v in folded.items() if n not in first})
        return first, last

    def step_at(self, moment: int) -> int:
        """The index of the main graph's step that a moment belongs to."""
        return self.timeline.moments[moment].step if self.timeline.moments else 0

    def _add_arrays(self, label: str, op: RuleOp) -> None:
        """In a graph built by hand, the weights are arrays among the arguments."""
        leaves: list[object] = []
        map_arguments((op.args, op.kwargs), leaves.append)
        arrays = {f"{label} (argument {i})": leaf for i, leaf in enumerate(leaves)}
        self.weight_bytes += self._total_bytes(arrays)

    def _total_bytes(self, constants: Mapping[str, object]) -> int:
        total, size_of = 0, cache(_fixed_bytes)
        for name, value in constants.items():
            if isinstance(value, TensorType):
                if (size := size_of(value)) is None:
                    self.unknown[name] = "a constant whose elements have no known size"
                total += size or 0
        return total

    def live(self, amounts: NDArray[Amount]) -> NDArray[Amount]:
        """For each moment, the sum of the amounts of the buffers that are live."""
        changes = np.zeros((self.steps + 1, *amounts.shape[1:]), amounts.dtype)
        np.add.at(changes, self.first, amounts)
        np.subtract.at(changes, self.last + 1, amounts)
        return changes[:-1].cumsum(axis=0, dtype=amounts.dtype)


def _fixed_bytes(tensor: TensorType) -> int | None:
    bits = bits_of(tensor.dtype)
    size = None if bits is None or tensor.dims is None else bytes_of(tensor.dims, bits)
    return size if isinstance(size, int) else None


def _varies(value: object) -> bool:
    if not isinstance(value, TensorType):
        return _holds_tensors(value)
    return value.dims is None or any(isinstance(dim, Expr) for dim in value.dims)


def _holds_tensors(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_tensors, value))
    return isinstance(value, TensorType | Composite)
