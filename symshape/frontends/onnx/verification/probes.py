"""Adds nodes that make a model report its tensors' shapes, so that no tensor has to be kept.

Each graph gets one more output, its *log*, which is a vector of records. A record is a list of
non-negative numbers followed by a negative *mark* that identifies the tensor. An If or a function
call passes on the log of the graph that it ran, and a loop passes on the logs of all its trips.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx
from attrs import frozen
from onnx import helper, numpy_helper

from symshape.frontends.onnx.structure import GraphOrFunction, clear_inner_sizes
from symshape.frontends.onnx.verification.running import RunOutputs

_OPSET = 13  # The opset to import if a model has no standard operators. Any from 5 on works.
_LOG = "symshape::log"
_BLANK = -1  # A mark that belongs to no tensor. It pads a log, and ends a truncated record.
# A loop stacks the logs of its trips, so they are padded or truncated to one length. That length
# allows `_RECORD_LENGTH` numbers for each record, and `_INNER_TRIPS` trips for each inner loop.
_RECORD_LENGTH, _INNER_TRIPS, _MAX_TRIP_LENGTH = 8, 16, 1 << 16


class ObservedShape(NamedTuple):
    """A tensor's real shape. `trips` holds the path and trip index of each enclosing Loop body."""

    name: str
    shape: tuple[int, ...]
    trips: tuple[tuple[str, int], ...] = ()


class Observations(NamedTuple):
    """What one run showed. `cut_short` holds the paths of the loop bodies with truncated logs."""

    shapes: list[ObservedShape]
    contents: dict[str, list[int]]
    cut_short: tuple[str, ...]


@frozen(slots=False)
class Probes:
    """The tensors whose shapes are logged, and the small ones whose elements are returned.

    A tensor in a subgraph or a function is named by its path, such as "if/then_branch/y".
    """

    shapes: tuple[str, ...]
    contents: tuple[str, ...]
    # The inputs that are fed, perhaps in shapes that the file does not declare.
    inputs: frozenset[str]

    @cached_property
    def _marked(self) -> list[str]:
        """What each mark below `_BLANK` stands for: a tensor, or a subgraph that contains one."""
        folders = (name[: slash.end()] for name in self.shapes for slash in re.finditer("/", name))
        return [*dict.fromkeys([*self.shapes, *folders])]

    def apply_to(self, model: onnx.ModelProto) -> list[str]:
        """Add the outputs that `read` needs to the model, and return their names."""
        graph = model.graph
        # The annotations are removed, so that onnxruntime cannot rely on a wrong one.
        clear_inner_sizes(model)
        del graph.value_info[:]
        for value in (*graph.output, *(v for v in graph.input if v.name in self.inputs)):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        _import_standard_operators(model, _OPSET)
        log = _Logger(model, self._marked).log(graph, "")
        graph.node.add(op_type="Identity", input=[log.name], output=[_LOG])
        wanted, present = [_LOG, *self.contents], {value.name for value in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in wanted if n not in present)
        return wanted

    def read(self, outputs: RunOutputs) -> Observations:
        """Decode the shapes and elements of one run. Tensors that were not computed are missing."""
        log, probed = np.asarray(outputs[_LOG]), set(self.shapes)
        is_padding = np.append(False, (log[1:] == _BLANK) & (log[:-1] == _BLANK))
        observed: dict[ObservedShape, None] = {}
        trips: dict[str, int] = {}
        cut_short: dict[str, None] = {}
        numbers: list[int] = []
        for number in log[~is_padding].tolist():
            if number >= 0:
                numbers.append(number)
                continue
            if number != _BLANK and (name := self._marked[_BLANK - 1 - number]) in probed:
                around = tuple(trip for trip in trips.items() if name.startswith(trip[0]))
                observed[ObservedShape(name, tuple(numbers), around)] = None
            elif number != _BLANK and len(numbers) == 1:  # A trip begins, with this index.
                trips[name] = numbers[0]
            elif number != _BLANK and numbers[0] > numbers[1]:  # Its log's length and limit end it.
                cut_short[name.removesuffix("/")] = None
            numbers = []
        contents = {name: np.asarray(outputs[name]).ravel().tolist() for name in self.contents}
        return Observations([*observed], contents, (*cut_short,))


class _Log(NamedTuple):
    """The name of a log, and about how many records it holds."""

    name: str
    records: int


class _Logger:
    """Adds the nodes that compute each graph's log."""

    def __init__(self, model: onnx.ModelProto, marked: Sequence[str]) -> None:
        self._model, self._serials = model, count()
        self._marks = {name: _BLANK - 1 - index for index, name in enumerate(marked)}
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def log(self, graph: GraphOrFunction, prefix: str, first: Iterable[_Log] = ()) -> _Log:
        parts = [self._blank(graph), *first]
        for node in graph.node[:]:
            parts += self._shapes(graph, prefix, node.output[:])
            path = f"{prefix}{node.name or next(iter(node.output), '')}/"
            if path in self._marks and (inner := self._inside(graph, node, path)):
                parts += [inner, self._blank(graph)]
        joined = self._node(graph, "Concat", [part.name for part in parts], axis=0)
        return _Log(joined, sum(part.records for part in parts))

    def _shapes(self, graph: GraphOrFunction, prefix: str, names: Iterable[str]) -> list[_Log]:
        return [
            self._record(graph, self._node(graph, "Shape", [name]), prefix + name)
            for name in names
            if name and prefix + name in self._marks
        ]

    def _record(self, graph: GraphOrFunction, numbers: str, owner: str) -> _Log:
        mark = self._constant(graph, [self._marks[owner]])
        return _Log(self._node(graph, "Concat", [numbers, mark], axis=0), 1)

    def _blank(self, graph: GraphOrFunction) -> _Log:
        return _Log(self._constant(graph, [_BLANK]), 1)

    def _inside(self, graph: GraphOrFunction, node: onnx.NodeProto, path: str) -> _Log | None:
        """The log of the graphs that a node runs, or None if the node cannot output one."""
        bodies = {f"{path}{a.name}/": a.g for a in node.attribute if a.HasField("g")}
        is_standard = node.domain in ("", "ai.onnx")
        if is_standard and node.op_type == "If" and len(bodies) == 2:
            logs = [self.log(body, prefix) for prefix, body in bodies.items()]
            for body, log in zip(bodies.values(), logs, strict=True):
                body.output.append(_integers(log.name))
            return _Log(self._new_output(node), max(log.records for log in logs))
        if is_standard and node.op_type in ("Loop", "Scan", "SequenceMap") and len(bodies) == 1:
            return self._loop(graph, node, *bodies.popitem())
        function = self._functions.get((node.domain, node.op_type, node.overload))
        return None if function is None else self._call(node, function, path)

    def _loop(
        self, graph: GraphOrFunction, node: onnx.NodeProto, prefix: str, body: onnx.GraphProto
    ) -> _Log:
        inputs, first = [value.name for value in body.input], []
        if node.op_type == "Loop":  # Its first two inputs are the trip's index and the condition.
            if prefix in self._marks:
                first.append(self._record(body, self._flat(body, inputs[0]), prefix))
            inputs = inputs[2:]
        log = self.log(body, prefix, first + self._shapes(body, prefix, inputs))
        length = min(log.records * _RECORD_LENGTH, _MAX_TRIP_LENGTH)
        blanks = self._constant(body, [_BLANK] * length)
        padded = self._node(body, "Concat", [log.name, blanks], axis=0)
        row = self._node(body, "Gather", [padded, self._constant(body, range(length))])
        if prefix in self._marks:
            end = [self._node(body, "Shape", [log.name]), self._constant(body, [length])]
            ending = self._record(body, self._node(body, "Concat", end, axis=0), prefix)
            row = self._node(body, "Concat", [row, self._blank(body).name, ending.name], axis=0)
        body.output.append(_integers(row))
        for attribute in node.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions") and attribute.ints:
                attribute.ints.append(0)
        rows = self._new_output(node)
        if node.op_type == "SequenceMap":  # An empty sequence could not be joined.
            rows = self._node(graph, "SequenceInsert", [rows, self._blank(graph).name])
            rows = self._node(graph, "ConcatFromSequence", [rows], axis=0)
        return _Log(self._flat(graph, rows), log.records * _INNER_TRIPS)

    def _call(self, node: onnx.NodeProto, function: onnx.FunctionProto, path: str) -> _Log:
        """Give the call its own copy of the function, since the marks depend on its path."""
        copy = self._model.functions.add()
        copy.CopyFrom(function)
        copy.name = node.op_type = f"{function.name}_probed{next(self._serials)}"
        _import_standard_operators(copy, _import_standard_operators(self._model, _OPSET))
        log = self.log(copy, path)
        while len(node.output) < len(copy.output):
            self._new_output(node)
        copy.output.append(log.name)
        return _Log(self._new_output(node), log.records)

    def _flat(self, graph: GraphOrFunction, name: str) -> str:
        return self._node(graph, "Reshape", [name, self._constant(graph, [-1])])

    def _constant(self, graph: GraphOrFunction, numbers: Sequence[int]) -> str:
        value = numpy_helper.from_array(np.array(numbers, np.int64))
        return self._node(graph, "Constant", [], value=value)

    def _node(
        self,
        graph: GraphOrFunction,
        operator: str,
        inputs: list[str],
        **attributes: int | onnx.TensorProto,
    ) -> str:
        made = [helper.make_attribute(name, value) for name, value in attributes.items()]
        return self._new_output(graph.node.add(op_type=operator, input=inputs, attribute=made))

    def _new_output(self, node: onnx.NodeProto) -> str:
        node.output.append(name := f"symshape::probe{next(self._serials)}")
        return name


def _integers(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [None])


def _import_standard_operators(owner: onnx.ModelProto | onnx.FunctionProto, version: int) -> int:
    """Import the standard domain at this version unless it is imported. Returns its version."""
    for entry in owner.opset_import:
        if entry.domain in ("", "ai.onnx"):
            return int(entry.version)
    owner.opset_import.append(helper.make_opsetid("", version))
    return version
