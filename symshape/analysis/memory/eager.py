"""`EagerLifetimes`: the storages that eager torch allocates for a graph, and when it frees them."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symshape.algebra import Dim, ShapeError, Truth, all_of, any_of, negate, select
from symshape.analysis.memory.lifetimes import Interface, Lifetimes, Moment, fixed_bytes
from symshape.engine.ir import DeclaredOp, Node, Retention, TensorType, Unknown
from symshape.engine.messages import suggestions
from symshape.engine.update.specialization import Specialization
from symshape.ops.aten.calls import AtenOp, Autocast
from symshape.ops.aten.strides.analysis import SizeCase, StrideAnalysis
from symshape.ops.aten.strides.calls import Sharing
from symshape.ops.aten.strides.scratch import (
    SMALL_BUFFERS,
    Scratch,
    fused_attention,
    nothing,
    scratch_of,
)
from symshape.ops.aten.strides.temporaries import TEMPORARIES


class Optimizer(NamedTuple):
    """How many tensors of a parameter's size an optimizer needs."""

    states: int  # that it keeps for each parameter
    temporaries: int  # that are live at once while it updates one parameter after another


OPTIMIZERS = {
    "sgd": Optimizer(0, 0),
    "sgd-momentum": Optimizer(1, 0),
    "adam": Optimizer(2, 3),
    "adamw": Optimizer(2, 3),
    "adagrad": Optimizer(1, 2),
    "rmsprop": Optimizer(1, 2),
}

# These compute a loss for each element, and reduce it inside the same storage.
_KEEPING_ALL_LOSSES = {
    f"aten::{name}"
    for name in ("mse_loss", "smooth_l1_loss", "soft_margin_loss", "binary_cross_entropy")
}
# Of a complex tensor, these make a view that most kernels copy before they read it.
_CONJUGATING = {f"aten::{name}" for name in ("conj", "_conj", "adjoint", "mH", "matrix_H")}
_ON_A_GPU = (
    "only a CPU's kernels are modelled; move the model there or to meta, or use the mode 'graph' "
    "to count the tensors alone"
)


def optimizer_named(name: str) -> Optimizer:
    key = str(name).lower().replace("_", "-").replace(" ", "-")
    if key not in OPTIMIZERS:
        hint = suggestions(key, OPTIMIZERS) or f"; the names are {', '.join(OPTIMIZERS)}"
        raise ShapeError(f"no optimizer is named {name!r}{hint}")
    return OPTIMIZERS[key]


def _uncounted_in(specialization: Specialization) -> Iterator[tuple[str, str]]:
    """The nodes whose memory has no bound, each with the reason."""
    retention = specialization.graph.retention
    uses_gpu = retention is not None and retention.uses_gpu
    for node, result in zip(specialization.nodes, specialization.results, strict=True):
        op = node.op
        yield from ((node.title, text) for kind, text in result.notes if kind == "no rule")
        if isinstance(op, DeclaredOp) or op.hides_work or result.runs:
            yield node.title, f"the workspace of {op.name} is not known"
        uses_gpu |= isinstance(op, AtenOp) and op.setting.device not in ("cpu", "meta")
    if uses_gpu:
        yield "the device", _ON_A_GPU


class EagerLifetimes(Lifetimes):
    """A buffer is a storage, which lives as long as any of its views is read or held.

    If it depends on the sizes whether an operator such as `reshape` copies, its result gets a
    buffer that is empty where it does not. There, a further buffer keeps the source's bytes live.
    """

    def __init__(self, specialization: Specialization, interface: Interface) -> None:
        self._graph, self._analysis = specialization.graph, StrideAnalysis(specialization.graph)
        self._retention = self._graph.retention or Retention()
        self._first: dict[str, int] = {}
        self._last: dict[str, int] = {}
        # For each result that is only sometimes a view: its source, and when it is one.
        self._sometimes: dict[str, tuple[str, Truth]] = {}
        self._scratch: list[tuple[Node, int, Scratch]] = []
        self._unread: dict[str, int] = {}  # results such as gradients, each with its moment
        self._copies: set[str] = set()  # results that count both as a view and as a copy
        self._uncounted = dict(_uncounted_in(specialization))
        super().__init__(specialization, interface)

    def _walk(self, interface: Interface) -> tuple[dict[str, int], dict[str, int]]:
        timeline, retention = self.timeline, self._retention
        first, last, aliases = self._first, self._last, timeline.aliases
        first |= dict.fromkeys(interface.inputs, 0)
        weights = {*interface.constants, *timeline.constants}.difference(retention.computed)
        self.weight_bytes = retention.unread_bytes
        self.weight_bytes += self._total_bytes({name: timeline.values[name] for name in weights})
        moments: dict[str, int] = {}  # the last of each node, by its label
        for time, (step, op, reads, writes) in enumerate(timeline.moments):
            node = self._graph.nodes[step]
            moments[node.label] = time
            for name in reads:
                storage = aliases.get(name, name)
                if storage in first or storage in retention.computed:
                    first.setdefault(storage, time)
                    last[storage] = time
            if op is node.op:
                self._add_node(node, time)
            for name in writes:
                if name and name not in aliases and not self._is_absent(name, node, writes):
                    first.setdefault(name, time)
                    last[name] = time
        read = {*interface.outputs, *(name for node in self._graph.nodes for name in node.inputs)}
        self._unread = {
            name: moments[node.label]
            for node in self._graph.nodes
            for name in node.outputs
            if name not in read and self._type(name).dims
        }
        self._add_optimizer(interface.optimizer)
        end = self.steps - 1
        holds = [(name, moments.get(label, 0)) for name, label in retention.until.items()]
        holds += [(name, end) for name in (*interface.inputs, *interface.outputs, *retention.kept)]
        for name, time in holds:
            if (storage := aliases.get(name, name)) in first:
                last[storage] = max(last.get(storage, 0), time)
        self._extend_sources()
        # From the second step on, an optimizer's state is there from the start.
        for name in {aliases.get(name, name) for name in retention.optimizer_state}:
            nbytes = fixed_bytes(self._type(name)) or 0
            self.optimizer_bytes += nbytes
            self.weight_bytes -= nbytes * (name in weights)
            first.pop(name, None)
        return first, last

    def _add_node(self, node: Node, time: int) -> None:
        """Find the results that are views, and add a buffer for the operator's temporaries."""
        op, analysis, aliases = node.op, self._analysis, self.timeline.aliases
        if not isinstance(op, AtenOp) or not node.outputs:
            return
        sharing = analysis.rule(node).sharing
        for name in node.outputs if sharing is not Sharing.NEVER else ():
            origin = analysis.origin(name)
            is_view = self._is_view(name, op, sharing)
            if origin and node.inputs and is_view is not False:
                source = aliases.get(origin.source, origin.source)
                if is_view is True:
                    aliases[name] = source
                elif is_view is None:
                    self._sometimes[name] = source, True
                    self._copies.add(name)
                else:
                    self._sometimes[name] = source, is_view
                    self.types[name] = self._only_if(negate(is_view), name)
        if op.autocast:
            self._add_casts(node, op.autocast, time)
        rule = op.operator.rule.name if op.operator.rule else ""
        scratch = fused_attention if node.label in self._retention.fused else scratch_of(op)
        if scratch is not nothing:
            self._scratch.append((node, time, scratch))
        if rule in _KEEPING_ALL_LOSSES:
            self.types[node.outputs[0]] = self._type(node.inputs[0])
        elif rule in TEMPORARIES and (nbytes := self._amount(node, TEMPORARIES[rule])) != 0:
            name = f"{node.outputs[0]} (temporaries)"
            self._add_buffer(name, TensorType([nbytes], "uint8"), time, time)

    def _add_casts(self, node: Node, autocast: Autocast, time: int) -> None:
        """An exported program has no nodes for autocast's copies. Those of weights are cached."""
        given = [self.timeline.values[name] for name in node.inputs]
        for name, old, new in zip(node.inputs, given, autocast.apply(given), strict=True):
            if (
                isinstance(old, TensorType)
                and isinstance(new, TensorType)
                and old.dtype != new.dtype
            ):
                if name not in self._graph.constants:
                    self._add_buffer(f"{name} (cast at {time})", new, time, time)
                elif f"{name} (cast)" not in self.types:
                    self._add_buffer(f"{name} (cast)", new, time, self.steps - 1)

    def _type(self, name: str) -> TensorType:
        value = self.timeline.values[name]
        return value if isinstance(value, TensorType) else TensorType(None, None)

    def _is_absent(self, name: str, node: Node, results: Sequence[str]) -> bool:
        """Whether a result was not asked for: it has no type, although another result has one.

        Such results of `unique` have a dtype. Its kernel's own memory covers them.
        """
        tensor = self._type(name)
        is_open = tensor.dims is None and (tensor.dtype is None or "unique" in node.op.name)
        return is_open and any(other and self._type(other).dims is not None for other in results)

    def _is_view(self, name: str, op: AtenOp, sharing: Sharing) -> Truth | None:
        """None for a result that may need both its source's storage and one of its own."""
        tensor = self._type(name)
        if op.name in _CONJUGATING and tensor.dtype is not None and tensor.dtype.kind == "c":
            return None
        if sharing is Sharing.ALWAYS:
            return True
        try:
            return self._analysis.condition(
                lambda case: case.known_layout(name).is_view, tensor.shape
            )
        except Unknown:
            return None

    def _amount(self, node: Node, function: Callable[..., Dim], typically: bool = False) -> Dim:
        """The bytes that a function gives for a node, for all strides or for the typical ones."""

        def question(case: SizeCase) -> Dim:
            return case.simplify(case.ask(function, node))

        values = self.timeline.values
        tensors = [x for name in node.inputs if isinstance(x := values[name], TensorType)]
        has_result = any(self._type(name).dims is not None for name in node.outputs)
        if not has_result or any(x.dims is None for x in tensors):
            return 0  # Such a tensor is reported as unknown.
        if not typically:
            with suppress(Unknown):
                return self._analysis.amount(question, tensors[0].shape)
        return question(self._analysis.typical)

    def _only_if(self, condition: Truth, name: str) -> TensorType:
        """A type with a tensor's bytes where the condition holds, and with none elsewhere."""
        tensor = self._type(name)
        return TensorType(tensor.dims and (select(condition, 1, 0), *tensor.dims), tensor.dtype)

    def _add_buffer(self, name: str, tensor: TensorType, first: int, last: int) -> None:
        self.types[name] = self.timeline.values[name] = tensor
        self._first[name], self._last[name] = first, last

    def _extend_sources(self) -> None:
        """Keep each storage live for as long as a result that may be a view of it."""
        holds: dict[str, list[tuple[int, Truth]]] = defaultdict(list)  # until when, and where
        for name, (source, is_view) in reversed(self._sometimes.items()):
            own = [(self._last[name], True), *holds[name]]
            holds[source] += [(time, all_of([is_view, where])) for time, where in own]
        for name, held in holds.items():
            is_either = name in self._sometimes and name not in self._copies
            is_copy = negate(self._sometimes[name][1]) if is_either else True
            start = self._last.get(name, self.steps) + 1
            for end in sorted({time for time, _ in held if time >= start}):
                where = all_of([is_copy, any_of(where for time, where in held if time >= end)])
                self._add_buffer(
                    f"{name} (viewed to {end})", self._only_if(where, name), start, end
                )
                start = end + 1

    @cached_property
    def with_scratch(self) -> Lifetimes:
        types, times, unknown = {}, [], dict(self._uncounted)
        for node, time, function in self._scratch:
            try:
                nbytes = self._amount(node, function, typically=True)
            except Unknown:
                unknown[node.title] = f"the workspace of {node.op.name} is not known"
                continue
            if nbytes != 0:
                types[f"{node.outputs[0]} (scratch)"] = TensorType([nbytes], "uint8")
                times.append(time)
        # Autograd copies a gradient whose strides are not its weight's. No node shows that copy
        # if the strides are not known.
        for name, time in self._unread.items():
            if self._analysis.typical.layout(name).known_strides is None:
                types[f"{name} (copy)"] = self._type(name)
                times.append(time)
        types["(small buffers)"] = TensorType(
            [SMALL_BUFFERS + self._retention.folding_bytes], "uint8"
        )
        twin = copy.copy(self)
        twin.names, twin.types = [*self.names, *types], self.types | types
        twin.first = np.append(self.first, np.array([*times, 0], np.int32))
        twin.last = np.append(self.last, np.array([*times, self.steps - 1], np.int32))
        twin.unknown = self.unknown | unknown
        return twin

    # Training

    @property
    def gradients(self) -> Mapping[str, int]:
        values = self.timeline.values
        trained = [name for name in self._retention.trained if name in values]
        return {name: fixed_bytes(self._type(name)) or 0 for name in trained}

    def _add_optimizer(self, name: str | None) -> None:
        """Count an optimizer's state for the whole run, and its temporaries at a last moment."""
        if name is None:
            return
        optimizer, sizes = optimizer_named(name), sorted(self.gradients.values())
        if self._retention.optimizer_state:
            raise ShapeError("the traced step runs an optimizer itself, whose state is counted")
        if not sizes:
            raise ShapeError(
                "no weight has a gradient for the optimizer; trace a function that calls "
                "backward(), with grad=True"
            )
        self.optimizer_bytes = optimizer.states * sum(sizes)
        if optimizer.temporaries:  # One of them still has the previous parameter's size.
            nbytes = (optimizer.temporaries - 1) * sizes[-1] + sum(sizes[-2:-1])
            self.timeline.moments.append(Moment(len(self._graph.nodes) - 1, None, (), ()))
            self.steps += 1
            tensor = TensorType([nbytes], "uint8")
            self._add_buffer("optimizer (temporaries)", tensor, self.steps - 1, self.steps - 1)
