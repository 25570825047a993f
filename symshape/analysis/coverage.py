"""How much of a graph has exact formulas."""

from __future__ import annotations

from collections import Counter, defaultdict

from attrs import frozen

from symshape.algebra import Variable, variables_of
from symshape.analysis.access import workspace_of
from symshape.engine.ir.types import TensorType
from symshape.engine.symbol_engine import SymbolEngine
from symshape.symbols import Operation


@frozen
class Coverage:
    """Counts of the dims of all tensors that operations make."""

    exact: int
    data_dependent: int
    unknown: int
    unranked: int  # tensors, whose dims cannot be counted
    # By operator: where sizes that the data decides first appear, and their names.
    data_sources: dict[str, list[tuple[Operation, str]]]

    @property
    def total(self) -> int:
        return self.exact + self.data_dependent + self.unknown


def coverage(engine: SymbolEngine) -> Coverage:
    workspace = workspace_of(engine)
    graph, settled = workspace.graph, workspace.state.summary
    uses: Counter[TensorType] = Counter()
    first_maker: dict[TensorType, int] = {}
    for index, (_, _, outputs, _) in enumerate(graph.steps):
        for value in map(graph.values.__getitem__, outputs):
            if isinstance(value, TensorType):
                uses[value] += 1
                first_maker.setdefault(value, index)
    counts: Counter[str] = Counter()
    sources: dict[str, list[tuple[Operation, str]]] = defaultdict(list)
    seen: set[Variable] = set()
    for tensor, count in uses.items():
        shape = settled.shape(tensor)
        counts["unranked"] += count * (shape is None)
        for dim in shape or ():
            roles = {variable.role for variable in variables_of(dim)} - {"dim", "value"}
            counts["unknown" if "unknown" in roles else "data" if roles else "exact"] += count
        used = {v for dim in shape or () for v in variables_of(dim) if v.role == "data"}
        if new := used - seen:
            seen |= new
            operation = workspace.operation_at(first_maker[tensor])
            sources[operation.name].append((operation, ", ".join(sorted(v.name for v in new))))
    return Coverage(counts["exact"], counts["data"], counts["unknown"], counts["unranked"], sources)
