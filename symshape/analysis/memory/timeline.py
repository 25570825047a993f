"""`Timeline`: a graph's steps and those of its subgraphs, in one order and one namespace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symshape.engine.ir.nesting import Frame, frames_of, subgraphs_of
from symshape.engine.ir.nodes import InferenceResult, Node, Op
from symshape.engine.ir.types import Value

_RENAMING = "named"  # the rule behind `engine.name`, which makes no new tensor


class Moment(NamedTuple):  # A model has thousands, and a tuple is the quickest to make.
    """What is read and written at one time, within the main graph's step at `step`."""

    step: int
    op: Op | None  # None where a subgraph begins or ends
    reads: Sequence[str]
    writes: Sequence[str]


class Timeline:
    """A function runs as if it were inlined, and the branches of an If one after the other.

    Both write their results straight into the node's outputs: `aliases` gives the name whose buffer
    such a value lies in. A loop's body runs once, for all trips. An If or a loop holds its inputs
    until it ends. A value inside a subgraph goes by its path, as in "if/then_branch/y".
    """

    def __init__(
        self, steps: Sequence[Node], calls: Sequence[InferenceResult], values: Mapping[str, Value]
    ) -> None:
        self.moments: list[Moment] = []
        self.values = dict(values)  # of one that several frames have, the first
        self.aliases: dict[str, str] = {}
        self.homes: dict[str, tuple[str, list[Frame]]] = {}  # an inner value's own name, and runs
        self.constants: list[str] = []  # those of subgraphs, each once however often it is called
        self.repeated: set[str] = set()  # the values of a function's later calls
        self._bodies: set[object] = set()
        aliases = self.aliases
        for index, (step, call) in enumerate(zip(steps, calls, strict=True)):
            op, inputs, outputs, _ = step
            if aliases:
                inputs = [aliases.get(name, name) for name in inputs]
            if call.runs:
                self._enter(index, Node(op, inputs, outputs), frames_of(step, call), aliases)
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
            names[name], self.homes[path] = path, (name, runs)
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
