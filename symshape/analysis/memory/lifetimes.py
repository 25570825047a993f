"""Which values need a buffer, and for how long. The other values are weights.

Time is counted in *moments*. `Timeline` lists one for each node, including those in subgraphs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from symshape.algebra import Dim, Expr, ShapeError, ceildiv, prod
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.memory.modes import Mode
from symshape.engine.ir import Frame, InferenceResult, Node, Op, frames_of, subgraphs_of
from symshape.engine.ir.rule_op import RuleOp, leaves_of
from symshape.engine.ir.types import Composite, DType, TensorType, Value
from symshape.engine.update.specialization import Specialization

_RENAMING = "named"  # the rule behind `engine.name`, which makes no new tensor

Amount = TypeVar("Amount", bound=np.generic)

# An operator whose name contains one of these keeps an operand's elements, and may add some.
_KEEPING_ELEMENTS = ("cat", "attention", "scatter", "index_put", "index_copy", "identity", "clone")


class Moment(NamedTuple):
    """What is read and written at one time. `step` is the index of the main graph's node."""

    step: int
    op: Op | None  # None where a subgraph begins or ends
    reads: Sequence[str]
    writes: Sequence[str]


class Timeline:
    """The nodes of a graph and of its subgraphs, in one order and one namespace.

    A function runs as if it were inlined, and the branches of an If run one after the other.
    Both write their results straight into the node's outputs: `aliases` gives the name whose buffer
    such a value lies in. A loop's body runs once, for all trips. An If or a loop holds its inputs
    until it ends. A value inside a subgraph goes by its path, as in "if/then_branch/y".
    """

    def __init__(
        self, nodes: Sequence[Node], results: Sequence[InferenceResult], values: Mapping[str, Value]
    ) -> None:
        self.moments: list[Moment] = []
        self.values = dict(values)  # If a body has several frames, the first gives the types.
        self.aliases: dict[str, str] = {}
        # For the path of each value in a subgraph: its name there, and the frames that compute it.
        self.inner_values: dict[str, tuple[str, list[Frame]]] = {}
        self.constants: list[str] = []  # in subgraphs, counted once however many calls there are
        self.repeated: set[str] = set()  # the values of a function's later calls
        self._bodies: set[object] = set()
        aliases = self.aliases
        for index, (node, result) in enumerate(zip(nodes, results, strict=True)):
            op, inputs, outputs, _ = node
            if aliases:
                inputs = [aliases.get(name, name) for name in inputs]
            if result.runs:
                self._enter(index, Node(op, inputs, outputs), frames_of(node, result), aliases)
            elif op.name == _RENAMING:
                aliases[outputs[0]] = inputs[0]
            else:
                self.moments.append(Moment(index, op, inputs, outputs))

    def _enter(self, index: int, node: Node, frames: list[Frame], outer: Mapping[str, str]) -> None:
        """Add a node that runs subgraphs. `outer` gives the full names of the values around it."""
        is_function = not subgraphs_of(node.op)
        is_loop = not is_function and any(frame.body.inputs for frame in frames)
        held = [] if is_function else list(node.inputs)
        if is_loop:  # Its stacked outputs grow from the first trip on.
            self.moments.append(Moment(index, None, held, node.outputs))
        for runs in _by_body(frames):
            body = runs[0].body
            names = {name: outer.get(name, name) for name in body.captured}
            if is_function:
                names |= dict(zip(body.inputs, node.inputs, strict=False))
            made = {name for step in body.nodes for name in step.outputs}
            results = () if is_loop else zip(body.outputs, node.outputs, strict=False)
            for result, output in results:
                if output and result in made:
                    names.setdefault(result, output)
            self._name_values(index, runs, names)
            if is_loop:
                state = [names[name] for name in body.inputs if name in names]
                self.moments.append(Moment(index, None, held, state))
            self._run(index, runs, names)
            copied = [names[name] for name in body.outputs if name in names]
            self.moments.append(Moment(index, None, [*held, *copied], node.outputs))

    def _name_values(self, index: int, runs: list[Frame], names: dict[str, str]) -> None:
        """Give each value of a body its path, and add to `names` those that have no buffer yet."""
        body, prefix = runs[0].body, runs[0].prefix
        is_repeated = body in self._bodies
        self._bodies.add(body)
        for name, value in runs[0].values.items():
            path = prefix + name
            while path in self.values:  # Nodes may share a name.
                path += f"#{index}"
            self.values[path] = value
            if name in names:
                self.aliases[path] = names[name]
                continue
            names[name], self.inner_values[path] = path, (name, runs)
            if is_repeated:
                self.repeated.add(path)
            elif name in body.constants:
                self.constants.append(path)

    def _run(self, index: int, runs: list[Frame], names: Mapping[str, str]) -> None:
        for position, (op, inputs, outputs, _) in enumerate(runs[0].body.nodes):
            reads, writes = ([names.get(name, "") for name in part] for part in (inputs, outputs))
            if frames := [inner for frame in runs for inner in frame.inner(position)]:
                self._enter(index, Node(op, reads, writes), frames, names)
            else:
                self.moments.append(Moment(index, op, reads, writes))


def _by_body(frames: list[Frame]) -> list[list[Frame]]:
    groups: dict[str, list[Frame]] = {}
    for frame in frames:
        groups.setdefault(frame.prefix, []).append(frame)
    return list(groups.values())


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
    """What all specializations of a graph share: its inputs, outputs and weights, and the mode."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Sequence[str]
    mode: Mode
    optimizer: str | None = None


class Lifetimes:
    """Buffer `i` holds `names[i]` from moment `first[i]` to moment `last[i]`, both included.

    Inputs are there from the first moment, and outputs stay to the last. A step's inputs and
    outputs are live together, so nothing is done in place, except for the caches in `shared`.
    """

    def __init__(self, specialization: Specialization, interface: Interface) -> None:
        self.timeline = timeline = Timeline(
            specialization.nodes, specialization.results, specialization.values
        )
        self.mode, self.steps = interface.mode, max(len(timeline.moments), 1)
        self.unknown: dict[str, str] = {}  # constants of unknown size, each with the reason
        self.weight_bytes = self.folded_bytes = self.optimizer_bytes = 0
        self.types: dict[str, TensorType] = {}  # for buffers that are not as large as their value
        first, last = self._walk(interface)
        outputs = [timeline.aliases.get(name, name) for name in interface.outputs]
        frees_inputs = interface.mode in ("graph", "onnxruntime")  # A session is modelled apart.
        kept = outputs if frees_inputs else [*outputs, *interface.inputs]
        last.update({name: self.steps - 1 for name in kept if name in first})
        self.shared: dict[str, str] = {}  # for each cache input, the output that shares its buffer
        if interface.mode == "shared":
            self.shared = _find_caches(timeline, interface.inputs, outputs, specialization)

        presents, values = set(self.shared.values()), timeline.values
        holds_tensors = cache(_holds_tensors)
        self.names = [
            name for name in first if name not in presents and holds_tensors(values[name])
        ]
        self.index = {name: i for i, name in enumerate(self.names)}
        self.index |= {present: self.index[past] for past, present in self.shared.items()}
        self.index |= {a: self.index[n] for a, n in timeline.aliases.items() if n in self.index}
        self.first = np.array([first[name] for name in self.names], np.int32)
        self.last = np.array([last[name] for name in self.names], np.int32)

    def _walk(self, interface: Interface) -> tuple[dict[str, int], dict[str, int]]:
        """The first and last moment of each value that depends on an input.

        The bytes of the other values are added to `weight_bytes` or `folded_bytes`.
        """
        timeline, values, varies = self.timeline, self.timeline.values, cache(_varies)
        first, last = dict.fromkeys(interface.inputs, 0), dict.fromkeys(interface.inputs, 0)
        stored = {name: values[name] for name in (*interface.constants, *timeline.constants)}
        folded: dict[str, Value] = {}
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

    @property
    def with_scratch(self) -> Lifetimes:
        """These buffers, and one more for each kernel that takes memory of its own."""
        return self

    @property
    def gradients(self) -> Mapping[str, int]:
        """The bytes of each weight's gradient. Only a training step in torch has any."""
        return {}

    def step_at(self, moment: int) -> int:
        """The index of the main graph's step that a moment belongs to."""
        return self.timeline.moments[moment].step if self.timeline.moments else 0

    def _add_arrays(self, label: str, op: RuleOp) -> None:
        """In a graph built by hand, the weights are arrays among the arguments."""
        leaves = leaves_of((op.args, op.kwargs))
        arrays = {f"{label} (argument {i})": leaf for i, leaf in enumerate(leaves)}
        self.weight_bytes += self._total_bytes(arrays)

    def _total_bytes(self, constants: Mapping[str, object]) -> int:
        total, size_of = 0, cache(fixed_bytes)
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


def fixed_bytes(tensor: TensorType) -> int | None:
    bits = bits_of(tensor.dtype)
    size = None if bits is None or tensor.dims is None else bytes_of(tensor.dims, bits)
    return size if isinstance(size, int) else None


def _varies(value: Value) -> bool:
    if not isinstance(value, TensorType):
        return _holds_tensors(value)
    return value.dims is None or any(isinstance(dim, Expr) for dim in value.dims)


def _holds_tensors(value: Value) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_tensors, value))
    return isinstance(value, TensorType | Composite)


def _find_caches(
    timeline: Timeline,
    inputs: Sequence[str],
    outputs: Sequence[str],
    specialization: Specialization,
) -> dict[str, str]:
    """Map each cache to the output that is its next state.

    A cache is an input whose elements an output keeps, such as a decoder's keys and values.
    """
    kept: dict[str, list[str]] = defaultdict(list)  # for each value, those that it may hold
    for _, op, reads, writes in timeline.moments:
        if op and any(word in op.name.lower() for word in _KEEPING_ELEMENTS):
            for name in writes:
                kept[name] += reads
    simplify = UpperBounds(specialization, specialization.variables.values()).facts.simplify
    values, found = timeline.values, dict[str, str]()
    for output in dict.fromkeys(outputs):
        sources = _sources(output, kept, values, simplify)
        pasts = [name for name in sources if name in inputs and name not in found]
        if pasts and output not in inputs:
            found[pasts[0]] = output  # Keys come before values, among inputs as among outputs.
    if not found:
        raise ShapeError("no output extends an input, so there is no cache whose buffer to share")
    return found


def _sources(
    output: str,
    kept: Mapping[str, list[str]],
    values: Mapping[str, Value],
    simplify: Callable[[Dim], Dim],
) -> Iterator[str]:
    """The values whose elements reach an output through tensors of a like shape and dtype."""
    names, seen = [output], {output}
    for name in names:
        yield name
        for source in kept.get(name, ()):
            if source not in seen and _are_alike(values[source], values[output], simplify):
                seen.add(source)
                names.append(source)


def _are_alike(past: Value, present: Value, simplify: Callable[[Dim], Dim]) -> bool:
    """Whether two tensors differ along one axis at most."""
    if not isinstance(past, TensorType) or not isinstance(present, TensorType):
        return False
    if past.dims is None or present.dims is None or past.rank != present.rank:
        return False
    pairs = zip(past.dims, present.dims, strict=True)
    return past.dtype == present.dtype and sum(simplify(a) != simplify(b) for a, b in pairs) <= 1
