"""A program that also answers for some symbols."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from symshape.algebra import Cond
from symshape.api.program import Program
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir import ON_SYMBOLS
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.rule_op import RuleOp, Slot
from symshape.engine.ir.types import Value
from symshape.symbols import Operand, Symbol
from symshape.symbols.host import host_of


def compiled(workspace: Workspace, wanted: Sequence[object]) -> Program:
    """The engine's own graph does not change: what the symbols add goes into a copy."""
    items: list[Value] = [
        workspace.symbol_for(workspace.parse(x)) if isinstance(x, str) else x for x in wanted
    ]
    symbols = list(_scalars(items))
    host_of(symbols, workspace)
    if not symbols:
        return Program(workspace.state.dispatcher)
    for symbol in symbols:
        if workspace.cases.is_marked(symbol._ref) and workspace.cases.rests_on(symbol):
            raise TypeError(f"{symbol} holds only under the assumed cases, so cannot be compiled")
    graph = workspace.graph_with([symbol._ref.name for symbol in symbols])
    undefined = workspace.operations.undefined_when(symbols)
    if isinstance(undefined, Cond):
        graph = graph.copy() if graph is workspace.graph else graph
        name = workspace.derived.name_of(undefined)
        workspace.derived.record([name], graph)
        graph.apply(RuleOp(BUILT_IN[ON_SYMBOLS + "divisor"], (Slot(0),), {}), [name])
    texts = {symbol._ref: str(symbol) for symbol in symbols}
    for given, item in zip(wanted, items, strict=True):  # Text is a key just as it was written.
        if isinstance(given, str) and item._ref in texts:
            texts[item._ref] = given
    return Program._of(graph, texts)


def _scalars(wanted: Iterable[object]) -> Iterator[Symbol]:
    """Those that need computing. A program knows every tensor anyway, and a constant is one."""
    for item in wanted:
        parts = item._parts() if isinstance(item, Symbol) else None
        if isinstance(item, list | tuple):
            yield from _scalars(item)
        elif parts is not None:
            yield from _scalars(parts)
        elif isinstance(item, Symbol) and item._kind in ("int", "bool", "float"):
            yield from [item] if item._host else []
        elif isinstance(item, Symbol) or not isinstance(item, Operand | int | float):
            raise TypeError(f"compile takes symbols for numbers, or lists of them, not {item!r}")
