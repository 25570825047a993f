"""How much of a graph has exact formulas."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from symshape.algebra import variables_of
from symshape.engine.ir.types import TensorType
from symshape.engine.symbol_engine import SymbolEngine
from symshape.symbols import Operation


class Coverage(NamedTuple):
    """Counts of the dims of all tensors that operations make."""

    exact: int
    data_dependent: int
    unknown: int
    unranked: int  # tensors, whose dims cannot be counted
    data_sources: dict[str, list[Operation]]  # by operator: where such sizes first appear

    @property
    def total(self) -> int:
        return self.exact + self.data_dependent + self.unknown


def coverage(engine: SymbolEngine) -> Coverage:
    workspace = engine._workspace
    graph, settled = workspace.graph, workspace.state.summary
    uses: Counter[TensorType] = Counter()
    first_maker: dict[TensorType, int] = {}
    for index, (_, _, outputs, _) in enumerate(graph.steps):
        for value in map(graph.values.__getitem__, outputs):
            if isinstance(value, TensorType):
                uses[value] += 1
                first_maker.setdefault(value, index)
    counts: Counter[str] = Counter()
    sources: dict[str, list[Operation]] = defaultdict(list)
    seen: set[Any] = set()
    for tensor, count in uses.items():
        shape = settled.shape(tensor)
        counts["unranked"] += count * (shape is None)
        for dim in shape or ():
            roles = {variable.role for variable in variables_of(dim)} - {"dim"}
            counts["unknown" if "unknown" in roles else "data" if roles else "exact"] += count
        new = {v for dim in shape or () for v in variables_of(dim) if v.role in ("data", "value")}
        if new - seen:
            seen |= new
            operation = workspace.operation_at(first_maker[tensor])
            sources[operation.name].append(operation)
    return Coverage(counts["exact"], counts["data"], counts["unknown"], counts["unranked"], sources)
