"""Turns an engine's nodes into the kernels that onnxruntime starts from, at one request's sizes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from math import prod

from attrs import evolve

from symshape.algebra import (
    Dim,
    Expr,
    LimitError,
    Truth,
    Values,
    evaluate,
    negate,
    text,
    variables_of,
)
from symshape.analysis.access import Assignment, DeclaredDims, values_of
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.memory.lifetimes import bits_of
from symshape.analysis.memory.onnxruntime.graph import (
    ABSENT,
    FLOAT,
    Kernel,
    KernelGraph,
    RuntimeTensor,
)
from symshape.analysis.memory.onnxruntime.workspaces import is_modelled
from symshape.engine.ir import Frame, Node, Op, frames_of, subgraphs_of
from symshape.engine.ir.fallbacks import WrappingOp
from symshape.engine.ir.rule_op import is_on_symbols
from symshape.engine.ir.types import ConditionalType, DType, TensorType, Unknown, Value
from symshape.engine.update.specialization import Specialization
from symshape.ops.control.sequences import POSITION, OptionalType, SequenceType

ITEM_OVERHEAD = 512  # bytes for each tensor of a list: its header, and the arena's rounding


class KernelReader:
    """Reads one specialization at one request. `unknown` collects what cannot be counted."""

    def __init__(
        self, specialization: Specialization, bounds: UpperBounds, point: Assignment
    ) -> None:
        self._specialization, self._bounds, self._known = specialization, bounds, point.keys()
        self._point: Values = values_of(point)
        self._prototypes: dict[tuple[Value, UpperBounds], RuntimeTensor] = {}
        self.unknown: dict[str, str] = {}
        self.constants: dict[str, RuntimeTensor] = {}  # those of the main graph

    def graph(self, annotations: DeclaredDims) -> KernelGraph:
        source, main = self._specialization, self._specialization.graph
        graph = KernelGraph([], [], [])
        # Stating a fact adds formulas and nodes to the engine's graph, but nothing to a session.
        values = {name: x for name, x in source.values.items() if not isinstance(x, Expr | int)}
        tensors = self._tensors(values, "", self._bounds, runs=True)
        self.constants = {name: tensors[name] for name in main.constants}
        for constant in self.constants.values():
            constant.is_constant = True
        for name in annotations.keys() & tensors.keys():
            tensors[name].declared = annotations[name]
        self._add(
            graph, source.nodes, lambda i: frames_of(source.nodes[i], source.results[i]), tensors
        )
        graph.inputs = [tensors[name] for name in main.inputs if name in tensors]
        graph.outputs = [tensors[name] for name in main.output_names()]
        return graph

    def _add(
        self,
        graph: KernelGraph,
        nodes: Sequence[Node],
        frames_at: Callable[[int], list[Frame]],
        tensors: MutableMapping[str, RuntimeTensor],
    ) -> None:
        for index, node in enumerate(nodes):
            op, frames = node.op, frames_at(index)
            if is_on_symbols(op):
                continue
            inputs = [tensors.get(name, ABSENT) for name in node.inputs]
            if frames and not subgraphs_of(op):
                results = self._inline(graph, frames[0], inputs)
                tensors.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
                continue
            if graph.runs and op.dialect and not is_modelled(_domain(op), op.name, len(inputs)):
                self.unknown[node.title] = f"the workspace of {op.name} is not known"
            outputs = [tensors[name] for name in node.outputs if name in tensors]
            bodies = [self._body(frame, tensors, graph.runs) for frame in frames]
            prefixes = [frame.prefix for frame in frames]
            for position, body in enumerate(bodies):
                body.is_repeat = prefixes[position] in prefixes[:position]
            graph.kernels.append(Kernel(op.name, inputs, outputs, op.attrs, bodies))

    def _inline(
        self, graph: KernelGraph, frame: Frame, arguments: list[RuntimeTensor]
    ) -> list[RuntimeTensor]:
        """Add the nodes of a function, as onnxruntime does, and return its results."""
        body = frame.body
        tensors = self._frame_tensors(frame, graph.runs)
        tensors |= dict(zip(body.inputs, arguments, strict=False))
        self._add(graph, body.nodes, frame.inner, tensors)
        return [tensors.get(name, ABSENT) for name in body.outputs]

    def _body(
        self, frame: Frame, outer: MutableMapping[str, RuntimeTensor], runs: bool
    ) -> KernelGraph:
        body, runs = frame.body, runs and self._may_hold(frame.condition)
        tensors = ChainMap(self._frame_tensors(frame, runs), outer)
        graph = KernelGraph([], [tensors.get(name, ABSENT) for name in body.inputs], [], runs)
        self._add(graph, body.nodes, frame.inner, tensors)
        graph.outputs = [tensors.get(name, ABSENT) for name in body.outputs]
        return graph

    def _frame_tensors(self, frame: Frame, runs: bool) -> dict[str, RuntimeTensor]:
        bounds = self._bounds.given(frame.condition, frame.facts) if runs else self._bounds
        tensors = self._tensors(frame.values, frame.prefix, bounds, runs)
        for name in frame.body.constants:
            tensors[name].is_constant = True
        return tensors

    def _may_hold(self, condition: Truth) -> bool:
        return evaluate(self._bounds.known_part(condition), self._point) is not False

    def _tensors(
        self, values: Mapping[str, Value], prefix: str, bounds: UpperBounds, runs: bool
    ) -> dict[str, RuntimeTensor]:
        tensors = {}
        for name, value in values.items():
            if value is None:
                continue
            try:
                if (value, bounds) not in self._prototypes:
                    self._prototypes[value, bounds] = self._tensor(value, bounds)
                tensors[name] = evolve(self._prototypes[value, bounds])
            except (Unknown, LimitError) as reason:
                tensors[name] = RuntimeTensor()
                if runs:
                    self.unknown[prefix + name] = str(reason)
        return tensors

    def _tensor(self, value: Value, bounds: UpperBounds) -> RuntimeTensor:
        """Raises Unknown, with the reason, if the value has no known size."""
        match value:
            case ConditionalType(dims=None):
                sides = {value.condition: value.then, negate(value.condition): value.otherwise}
                found = [
                    self._tensor(side, bounds.given(taken))
                    for taken, side in sides.items()
                    if self._may_hold(taken)
                ]
                return max(found, key=lambda tensor: tensor.nbytes)
            case TensorType():
                shape = self._shape(value.dims, bounds)
                is_exact = all(variables_of(dim) <= self._known for dim in value.shape)
                nbytes, formulas = _bytes(shape, value.dtype), value.dims if is_exact else None
                return RuntimeTensor(shape, value.dtype or FLOAT, nbytes, formulas, value.values)
            case SequenceType():
                return self._sequence(value, bounds)
            case OptionalType():
                return self._tensor(value.value, bounds)
            case _:
                raise Unknown("it is neither a tensor nor a sequence of tensors")

    def _sequence(self, sequence: SequenceType, bounds: UpperBounds) -> RuntimeTensor:
        length = total = 0
        for run in sequence.runs:
            if count := self._size(run.length, bounds):
                within = [POSITION >= 0, run.length > POSITION]
                shape = self._shape(
                    run.dims, bounds if run.is_uniform else bounds.given(True, within)
                )
                total += count * (_bytes(shape, sequence.dtype) + ITEM_OVERHEAD)
                length += count
        return RuntimeTensor((length,), nbytes=total, is_sequence=True)

    def _shape(self, dims: Sequence[Dim | None] | None, bounds: UpperBounds) -> tuple[int, ...]:
        if dims is None:
            raise Unknown("its rank is unknown")
        return tuple([self._size(dim, bounds) for dim in dims])

    def _size(self, dim: Dim | None, bounds: UpperBounds) -> int:
        if dim is None:
            raise Unknown("the sizes of its items are unknown")
        bound = bounds.of_size(dim)
        if bound is None:
            raise Unknown(f"{text(dim)} has no upper bound")
        return max(evaluate(bound, self._point) or 0, 0)


def _bytes(shape: Sequence[int], dtype: DType | None) -> int:
    if (bits := bits_of(dtype)) is None:
        raise Unknown("its dtype is unknown" if dtype is None else "it holds strings")
    return (prod(shape) * bits + 7) // 8


def _domain(op: Op) -> str:
    while isinstance(op, WrappingOp):
        op = op.plain
    return getattr(op, "domain", "ai.onnx")
