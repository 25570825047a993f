"""How much of a graph has exact formulas."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from attrs import frozen

from symshape.algebra import Dim, Variable, variables_of
from symshape.analysis.access import workspace_of
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import TensorType
from symshape.symbols import Operation

PartialShape: TypeAlias = "tuple[Dim | None, ...] | None"


@frozen
class Coverage:
    """Counts of the dims of all tensors that operations make, in subgraphs too."""

    exact: int
    data_dependent: int
    unknown: int
    unranked: int  # tensors of unknown rank, whose dims cannot be counted
    # By operator: where sizes that the data decides first appear, and their names.
    data_sources: dict[str, list[tuple[Operation, str]]]

    @property
    def total(self) -> int:
        return self.exact + self.data_dependent + self.unknown


def coverage(engine: SymbolEngine) -> Coverage:
    uses: Counter[PartialShape] = Counter()
    makers: dict[PartialShape, Operation] = {}
    for shape, count, operation in _shapes(engine):
        uses[shape] += count
        makers.setdefault(shape, operation)
    counts: Counter[str] = Counter()
    sources: dict[str, list[tuple[Operation, str]]] = defaultdict(list)
    seen: set[Variable] = set()
    for shape, count in uses.items():
        for kind in ["unranked"] if shape is None else map(_kind, shape):
            counts[kind] += count
        used = {v for dim in shape or () for v in variables_of(dim) if v.role == "data"}
        if new := used - seen:
            seen |= new
            maker = makers[shape]
            sources[maker.name].append((maker, ", ".join(sorted(v.name for v in new))))
    return Coverage(counts["exact"], counts["data"], counts["unknown"], counts["unranked"], sources)


def _shapes(engine: SymbolEngine) -> Iterator[tuple[PartialShape, int, Operation]]:
    """The shapes that operations make, each with a count and the first operation that does."""
    workspace = workspace_of(engine)
    graph = workspace.graph
    uses: Counter[TensorType] = Counter()
    first_maker: dict[TensorType, int] = {}
    for index, node in enumerate(graph.nodes):
        for value in map(graph.values.__getitem__, node.outputs):
            if isinstance(value, TensorType):
                uses[value] += 1
                first_maker.setdefault(value, index)
    for tensor, count in uses.items():
        shape = workspace.state.summary.shape(tensor)
        yield shape, count, workspace.operation_at(first_maker[tensor])
    for inner in engine.inner_tensors.values():
        if inner.made_by:
            yield inner.dims, 1, inner.operation


def _kind(dim: Dim | None) -> str:
    roles = {"unknown"} if dim is None else {variable.role for variable in variables_of(dim)}
    return "unknown" if "unknown" in roles else "data" if "data" in roles else "exact"
