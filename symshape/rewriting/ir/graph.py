"""The form in which a graph is rewritten: sorted nodes that refer to values by name.

Names are unique across a graph and all its subgraphs, and a name always stands for the same value.
So what was inferred or declared about a name stays true through every rewrite.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from attrs import define, evolve, field
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array: TypeAlias = NDArray[Any]
FunctionKey: TypeAlias = tuple[str, str]  # the kind of its calls, and its overload

MAX_CONSTANT_BYTES = 1 << 18  # a larger constant is a weight: it is neither read nor made
MAX_SMALL_BYTES = 256  # equal constants up to this size are shared; it is about a node's own size
MAX_TRACKED = 256  # elements; inference looks into no larger tensor
GROWN = "folded by symshape"  # the doc string of a constant that made the file larger
FIRST_INTEGER_CONSTANT = 9  # the opset before which a Constant node holds only floats
GRADIENT = "ai.onnx.preview.training::Gradient"  # It names values in its attributes.


class Constant:
    """A stored tensor. Its data is decoded on first use, and a weight's never."""

    __slots__ = ("_array", "_decoded", "code", "dims", "grown", "stored")

    def __init__(
        self, stored: onnx.TensorProto | None, array: Array | None = None, grown: bool = False
    ) -> None:
        self.stored, self._array, self._decoded = stored, array, array is not None
        if stored is not None:
            self.code: int = stored.data_type
            self.dims: tuple[int, ...] = tuple(stored.dims)
            self.grown = stored.doc_string == GROWN
        elif array is not None:
            self.code, self.dims = helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            self.grown = grown

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.code)

    @property
    def nbytes(self) -> int:
        return math.prod(self.dims) * self.dtype.itemsize

    @property
    def array(self) -> Array | None:
        """None for a weight, for strings, and where the data is external or missing."""
        if not self._decoded and self.stored is not None:
            self._decoded = True
            is_here = self.stored.data_location != onnx.TensorProto.EXTERNAL
            if is_here and self.dtype.kind != "O" and self.nbytes <= MAX_CONSTANT_BYTES:
                self._array = _decoded(self.stored)
        return self._array

    @property
    def key(self) -> tuple[object, ...] | None:
        """Equal for small constants that are equal bit for bit."""
        if self.nbytes > MAX_SMALL_BYTES or self.array is None:
            return None
        return self.code, self.dims, self.array.tobytes()

    def write(self, target: onnx.TensorProto, name: str) -> None:
        if self.stored is None:
            self.stored = numpy_helper.from_array(np.asarray(self._array))
            if self.grown:
                self.stored.doc_string = GROWN
        target.CopyFrom(self.stored)
        target.name = name


def _decoded(tensor: onnx.TensorProto) -> Array | None:
    try:
        return numpy_helper.to_array(tensor)
    except ValueError:  # stripped of its data
        return None


@define(eq=False)
class Node:
    """One operator. It is never changed, so rounds share it.

    `kind` is the operator's name, as `domain::name` outside the standard domain. `proto` holds its
    name and attributes; `inputs`, `outputs` and `bodies` take the place of the proto's own. The
    subgraphs of other operators than ONNX's stay in the proto, and `sealed` maps each outer name
    that they use to the value that it means now. So it does for the names in a Gradient.
    """

    kind: str
    inputs: list[str]
    outputs: list[str]
    proto: onnx.NodeProto
    bodies: Mapping[str, Graph] = field(factory=dict)
    sealed: Mapping[str, str] = field(factory=dict)
    is_as_proto: bool = False  # whether `proto` can be written as it is

    @classmethod
    def make(
        cls, kind: str, inputs: Iterable[str], output: str, name: str = "", **attributes: object
    ) -> Node:
        proto = helper.make_node(kind, [*inputs], [output], name, None, None, None, **attributes)
        return cls(kind, proto.input[:], [output], proto, is_as_proto=True)

    def reading(self, inputs: Sequence[str]) -> Node:
        """The same node on other inputs."""
        if inputs == self.inputs:
            return self
        return Node(self.kind, [*inputs], self.outputs, self.proto, self.bodies, self.sealed)

    def attribute(self, name: str, default: object = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return helper.get_attribute_value(attribute)
        return default

    def input(self, index: int) -> str:
        """An optional input; empty if it is left out."""
        return self.inputs[index] if index < len(self.inputs) else ""

    @property
    def is_generic(self) -> bool:
        """Whether it takes an attribute from the caller of its function, so no rule can read it."""
        return any(attribute.ref_attr_name for attribute in self.proto.attribute)

    @property
    def is_sharded(self) -> bool:
        """Whether it says on which devices it runs."""
        return bool(getattr(self.proto, "device_configurations", ()))  # Older onnx lacks the field.

    @property
    def label(self) -> str:
        return f"{self.proto.op_type} {self.proto.name or next(iter(self.outputs), '')!r}"

    @property
    def captured(self) -> list[str]:
        """The outer values that its subgraphs read."""
        return [*self.sealed.values(), *(n for body in self.bodies.values() for n in body.captured)]

    @property
    def reads(self) -> list[str]:
        return [*self.inputs, *self.captured] if self.bodies or self.sealed else self.inputs


@define(eq=False)
class Graph:
    """A main graph, a subgraph or a function's body.

    `results` are the values that the `outputs` give. The two differ in name where a rewrite has
    replaced the value. `defaults` are initializers that stay whatever happens, and that count as
    unknown: those that a request may override, and those that an annotation refers to. `notes`
    are the quantisation annotations.
    """

    source: onnx.GraphProto | onnx.FunctionProto
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]
    results: list[str]
    nodes: list[Node]
    constants: dict[str, Constant]
    defaults: dict[str, onnx.TensorProto | onnx.SparseTensorProto]
    value_info: dict[str, onnx.ValueInfoProto]
    notes: list[onnx.TensorAnnotation] = field(factory=list)
    _captured: list[str] | None = field(default=None, init=False)

    @property
    def given(self) -> list[str]:
        """The names of the values that are not constants, and that no node computes."""
        return [*dict.fromkeys([*(value.name for value in self.inputs), *self.defaults])]

    @property
    def defined(self) -> set[str]:
        """The names of its own values."""
        return {*self.given, *self.constants, *(n for node in self.nodes for n in node.outputs)}

    @property
    def captured(self) -> list[str]:
        """The outer values that it reads."""
        if self._captured is None:
            own = {"", *self.defined}
            read = dict.fromkeys([*(n for node in self.nodes for n in node.reads), *self.results])
            self._captured = [name for name in read if name not in own]
        return self._captured

    def walk(self) -> Iterator[Graph]:
        """This graph and all inside it."""
        yield self
        for node in self.nodes:
            for body in node.bodies.values():
                yield from body.walk()

    def without_dead(self, stays: Callable[[Node], bool]) -> Graph:
        """Without what no output depends on. Subgraphs are not entered."""
        live, nodes = set(self.results) - {""}, []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs) or stays(node):
                nodes.append(node)
                live.update(filter(None, node.reads))
        constants = {name: value for name, value in self.constants.items() if name in live}
        return evolve(self, nodes=nodes[::-1], constants=constants)

    def output_names(self) -> tuple[dict[str, str], dict[str, str]]:
        """The results that take their output's name, and the outputs that need a node for it."""
        moved = {o.name: r for o, r in zip(self.outputs, self.results, strict=True) if o.name != r}
        renamed: dict[str, str] = {}
        copied: dict[str, str] = {}
        if moved:
            free = {*self.constants, *(name for node in self.nodes for name in node.outputs)}
            free.difference_update(output.name for output in self.outputs)
            for output, result in moved.items():
                if result in free and result not in renamed:
                    renamed[result] = output
                else:
                    copied[output] = result
        return renamed, copied


class Names:
    """Hands out names that no value has."""

    def __init__(self) -> None:
        self.taken: set[str] = {""}
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        return name


@define(eq=False)
class Model:
    """A main graph and its functions, with callers before those that they call."""

    source: onnx.ModelProto
    graph: Graph
    functions: dict[FunctionKey, Graph]
    names: Names

    def graphs(self) -> Iterator[Graph]:
        for root in (self.graph, *self.functions.values()):
            yield from root.walk()

    def opsets(self, root: Graph) -> dict[str, int]:
        """The versions that hold in the main graph or a function. The standard domain is ""."""
        own = root.source.opset_import if isinstance(root.source, onnx.FunctionProto) else ()
        entries = (*self.source.opset_import, *own)
        return {"" if e.domain == "ai.onnx" else e.domain: e.version for e in entries}


def kind_of(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}::{name}"


def called(node: Node) -> FunctionKey:
    """The function that a node calls, if the model has one of that key."""
    return node.kind, node.proto.overload
