"""Reads a model's annotations. They replace a missing rule, and are otherwise only checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from attrs import frozen

from symshape.algebra import (
    Dim,
    Facts,
    Int,
    ShapeError,
    Variable,
    all_of,
    eq,
    parse,
    parts_of,
    variables_of,
)
from symshape.algebra.expressions.functions import PIECEWISE, cases_of
from symshape.api.builder import GraphBuilder
from symshape.api.reports import Diagnostic
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import DeclaredOp, DeclaredType, Op
from symshape.engine.ir.types import DType, TensorType, dtype_text
from symshape.ops.onnx import protos
from symshape.ops.onnx.decoding import dtype_of
from symshape.ops.onnx.nodes import OnnxOp
from symshape.pickling import stored_as
from symshape.symbols import Operation

# The cases of a formula that a declared size is compared with. Each costs two proofs.
_MAX_CASES = 16


class DeclaredTensor(NamedTuple):
    """A tensor's type as a file declares it. Each size is a number, a name, or None."""

    dims: tuple[int | str | None, ...] | None
    dtype: DType | None

    @classmethod
    def of(cls, proto: protos.TypeProto) -> DeclaredTensor:
        tensor = (
            proto.sparse_tensor_type if proto.HasField("sparse_tensor_type") else proto.tensor_type
        )
        dims = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
        return cls(dims, dtype_of(tensor.elem_type))

    def with_formulas(self, variables: Mapping[str, Variable]) -> DeclaredType:
        """Parse each dim name as a formula in these variables. Any other name becomes None."""
        if self.dims is None:
            return DeclaredType(None, self.dtype)
        return DeclaredType(tuple([_formula(size, variables) for size in self.dims]), self.dtype)

    def __str__(self) -> str:
        sizes = ["..."] if self.dims is None else ["?" if n is None else str(n) for n in self.dims]
        return f"{dtype_text(self.dtype)}[{', '.join(sizes)}]"


def _size(dim: protos.TensorShapeProto.Dimension) -> int | str | None:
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
    """The types that one graph declares. If `variables` is None, only their dtypes are used."""

    def __init__(self, graph: protos.GraphProto, variables: Mapping[str, Variable] | None) -> None:
        self._types = {value.name: value.type for value in (*graph.output, *graph.value_info)}
        self._variables = variables

    def with_declared_outputs(self, op: OnnxOp, outputs: Sequence[str]) -> Op:
        """Wrap an operator that has no rule, so that its outputs get their declared types."""
        types = [DeclaredTensor.of(self._types.get(name, protos.TypeProto())) for name in outputs]
        if self._variables is None:
            return DeclaredOp(op, tuple(DeclaredType(None, t.dtype) for t in types))
        return DeclaredOp(op, tuple(t.with_formulas(self._variables) for t in types))


@stored_as("onnx annotations")
@frozen
class AnnotationAudit:
    """Finds the annotations that disagree with inference.

    It holds a serialised copy of them, because the caller may change the model later. It also
    keeps the names of the `external_weights`, which lie in files of their own.
    """

    annotations: bytes
    external_weights: tuple[str, ...] = ()

    @classmethod
    def of(cls, graph: protos.GraphProto) -> AnnotationAudit:
        kept = protos.GraphProto(output=graph.output, value_info=graph.value_info)
        external = (t.name for t in graph.initializer if t.data_location == t.EXTERNAL)
        return cls(kept.SerializeToString(), tuple(external))

    def declared_dims(self) -> dict[str, tuple[int | str | None, ...]]:
        """Each annotated tensor's dims, as numbers and names."""
        graph = protos.GraphProto.FromString(self.annotations)
        values = (*graph.output, *graph.value_info)
        return {v.name: tuple(map(_size, v.type.tensor_type.shape.dim)) for v in values}

    def __call__(self, engine: SymbolEngine) -> Iterator[Diagnostic]:
        view, graph = GraphBuilder(engine), protos.GraphProto.FromString(self.annotations)
        verdicts: dict[tuple[TensorType, bytes], _Disagreement | None] = {}
        seen: set[str] = set()
        usual: list[tuple[Operation, str]] = []
        for value in (*graph.output, *graph.value_info):
            inferred = view.values.get(value.name)
            if not isinstance(inferred, TensorType) or value.name in seen:
                continue
            key = (inferred, value.type.SerializeToString())
            if key not in verdicts:
                verdicts[key] = _judge(view, value, inferred)
            verdict = verdicts[key]
            if verdict is None or (operation := engine.tensors[value.name].operation) is None:
                continue
            seen.add(value.name)
            if verdict.holds_usually:
                usual.append((operation, f"{value.name!r} {verdict.message}"))
            else:
                yield Diagnostic("conflict", operation, f"{value.name!r} {verdict.message}")
        if usual:
            (operation, message), others = usual[0], len(usual) - 1
            more = f"; likewise {others} more" if others else ""
            yield Diagnostic("note", operation, message + more)


class _Disagreement(NamedTuple):
    """What is wrong with an annotation. `holds_usually` says that it is right in some cases."""

    message: str
    holds_usually: bool = False


def _judge(
    view: GraphBuilder, value: protos.ValueInfoProto, inferred: TensorType
) -> _Disagreement | None:
    try:
        declared = DeclaredTensor.of(value.type)
    except ShapeError as error:
        return _Disagreement(f"is declared wrongly: {error}")
    dims = {name: variable for name, variable in view.variables.items() if variable.role == "dim"}
    sizes, dtypes = declared.with_formulas(dims).dims, (declared.dtype, inferred.dtype)
    clashes = all(dtype is not None for dtype in dtypes) and dtypes[0] != dtypes[1]
    differing: list[tuple[Dim, Dim]] = []
    if sizes is not None and inferred.dims is not None:
        clashes |= len(sizes) != inferred.rank
        pairs = zip(sizes, inferred.dims, strict=False)
        differing = [(a, b) for a, b in pairs if a is not None and _differ(view.facts, a, b)]
    if not clashes and not differing:
        return None
    if not clashes and all(_is_a_case_of(view.facts, *pair) for pair in differing):
        size, formula = differing[0]
        case = f"{size}, which is only one case of {view.settled(formula)}"
        return _Disagreement(f"is declared with {case}", holds_usually=True)
    return _Disagreement(
        f"is declared as {declared}, but is {view.engine.tensors[value.name].type!r}"
    )


def _differ(facts: Facts, declared: Dim, inferred: Dim) -> bool:
    """Whether two sizes differ provably or at ordinary dims.

    Exporters often ignore sizes such as 0, so a difference only there does not count.
    """
    same = eq(declared, inferred)
    if any(variable.role != "dim" for variable in variables_of(same)):
        return facts.prove(same) is False
    return bool(next(facts.samples(declared - inferred))) or facts.prove(same) is False


def _is_a_case_of(facts: Facts, declared: Dim, inferred: Dim) -> bool:
    """Whether the declared size is a reachable case of the formula, as `a` is of `max(a, b)`."""
    choices = [p for p in parts_of([inferred]) if isinstance(p, Int) and p.op in PIECEWISE]
    for cases in islice(product(*map(cases_of, choices)), _MAX_CASES):
        case = all_of(condition for condition, _ in cases)
        if facts.prove(case) is not False and facts.given(case).holds(eq(declared, inferred)):
            return True
    return False
