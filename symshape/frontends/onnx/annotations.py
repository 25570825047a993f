"""A model's own annotations. They stand in for a missing rule, and are otherwise only checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from symshape.algebra import Dim, Facts, Int, ShapeError, Variable, eq, parse, variables_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.steps import Kernel
from symshape.engine.ir.types import DType, TensorType
from symshape.engine.queries.reports import Diagnostic
from symshape.engine.symbol_engine import SymbolEngine
from symshape.ops.onnx.decoding import dtype_of
from symshape.ops.onnx.kernels import NodeKernel


class Declared(NamedTuple):
    """A tensor's type as a file gives it: each size is a number, a name, or None."""

    dims: tuple[Any, ...] | None
    dtype: DType | None

    @classmethod
    def of(cls, proto: onnx.TypeProto) -> Declared:
        tensor = (
            proto.sparse_tensor_type if proto.HasField("sparse_tensor_type") else proto.tensor_type
        )
        dims = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
        return cls(dims, dtype_of(tensor.elem_type))

    def over(self, variables: Mapping[str, Variable]) -> Declared:
        """With formulas in the model's dims for the names, and None for any other name."""
        dims = self.dims and tuple([_formula(size, variables) for size in self.dims])
        return Declared(dims, self.dtype)

    def __str__(self) -> str:
        sizes = ["..."] if self.dims is None else ["?" if n is None else str(n) for n in self.dims]
        return f"{'?' if self.dtype is None else self.dtype}[{', '.join(sizes)}]"


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if name := dim.dim_param:
        return name
    size: int = dim.dim_value
    return size if size > 0 or (size == 0 and dim.HasField("dim_value")) else None


def _formula(size: int | str | None, variables: Mapping[str, Variable]) -> Dim | None:
    if not isinstance(size, str):
        return size
    try:
        formula = parse(size, variables.__getitem__, variables)
    except (KeyError, ShapeError):
        return None
    return formula if isinstance(formula, Int) else None


class Annotations:
    """The types that one graph declares. Without `variables`, its sizes are not believed."""

    def __init__(self, graph: onnx.GraphProto, variables: Mapping[str, Variable] | None) -> None:
        self._types = {value.name: value.type for value in (*graph.output, *graph.value_info)}
        self._variables = variables

    def standing_in(self, kernel: NodeKernel, outputs: Sequence[str]) -> Kernel:
        """The kernel of an operator without a rule, with the declared types of its outputs."""
        types = [Declared.of(self._types.get(name, onnx.TypeProto())) for name in outputs]
        if self._variables is None:
            return DeclaredKernel(kernel, [Declared(None, declared.dtype) for declared in types])
        return DeclaredKernel(kernel, [declared.over(self._variables) for declared in types])


class DeclaredKernel(Kernel):
    def __init__(self, plain: NodeKernel, types: Sequence[Declared]) -> None:
        self.name, self.attrs, self._plain, self._types = plain.name, plain.attrs, plain, types

    def infer(self, op: Context, *inputs: Any) -> Any:
        return self._plain.infer(op, *inputs)

    def fallback(self, op: Context, *inputs: Any) -> list[TensorType]:
        outputs = []
        for declared, known in zip(self._types, self._plain.fallback(op, *inputs), strict=True):
            dims = declared.dims
            if dims is not None:
                op.note("declared", f"the model's annotation {declared} stands in")
                dims = tuple([op.unknown_dims(1)[0] if size is None else size for size in dims])
            outputs.append(TensorType(dims, declared.dtype if known.dtype is None else known.dtype))
        return outputs


def snapshot(graph: onnx.GraphProto) -> bytes:
    """A graph's annotations, apart from the model, which its owner may change."""
    return bytes(
        onnx.GraphProto(output=graph.output, value_info=graph.value_info).SerializeToString()
    )


def conflicts(annotations: bytes, engine: SymbolEngine) -> Iterator[Diagnostic]:
    """Where the annotations in a snapshot disagree with inference."""
    graph, declared_graph = engine._graph, onnx.GraphProto.FromString(annotations)
    dims = {name: variable for name, variable in graph.variables.items() if variable.role == "dim"}
    verdicts: dict[Any, str] = {}
    reported: set[str] = set()
    for value in (*declared_graph.output, *declared_graph.value_info):
        inferred, index = graph.values.get(value.name), graph.producer(value.name)
        if index is None or not isinstance(inferred, TensorType) or value.name in reported:
            continue
        key = (inferred, value.type.SerializeToString())
        if key not in verdicts:
            verdicts[key] = _conflict(engine, dims, value.type, inferred)
        if verdicts[key]:
            reported.add(value.name)
            operation = engine._workspace.operation_at(index)
            yield Diagnostic("conflict", operation, f"{value.name!r} {verdicts[key]}")


def _conflict(
    engine: SymbolEngine, dims: Mapping[str, Variable], proto: onnx.TypeProto, inferred: TensorType
) -> str:
    try:
        declared = Declared.of(proto)
    except ShapeError as error:
        return f"is declared wrongly: {error}"
    sizes, dtypes = declared.over(dims).dims, (declared.dtype, inferred.dtype)
    clash = all(dtype is not None for dtype in dtypes) and dtypes[0] != dtypes[1]
    if sizes is not None and inferred.dims is not None:
        pairs = zip(sizes, inferred.dims, strict=False)
        clash |= len(sizes) != inferred.rank
        clash |= any(_differ(engine._graph.facts, a, b) for a, b in pairs if a is not None)
    settled = engine._workspace.state.summary.value(inferred)
    return f"is declared as {declared}, but is {settled!r}" if clash else ""


def _differ(facts: Facts, declared: Dim, inferred: Dim) -> bool:
    """For certain, or at ordinary sizes: an exporter's formula may leave out the extremes."""
    same = eq(declared, inferred)
    if any(variable.role != "dim" for variable in variables_of(same)):
        return facts.prove(same) is False
    return next(facts.samples(same)) is False or facts.prove(same) is False
