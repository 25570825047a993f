"""Whether two graphs are the same but for names, and a fingerprint that says so.

Both rest on one description, in which a number stands for each name: inputs are numbered by
position, steps in the order in which a walk back from the outputs finishes them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symshape.algebra import Expr, Var, variables_of
from symshape.analysis.canonical import Speller, Wiring, digest
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.rule_kernel import is_on_symbols
from symshape.engine.ir.steps import is_on_dims
from symshape.engine.ir.types import Composite, TensorType, variables_in
from symshape.engine.queries.claims import linked
from symshape.engine.symbol_engine import SymbolEngine
from symshape.symbols import Operand, Pending, Symbol
from symshape.symbols.host import host_of


def isomorphic(first: Any, second: Any) -> bool:
    """Whether two graphs differ only in names. See `fingerprint` for what counts."""
    return fingerprint(first) == fingerprint(second)


def fingerprint(subject: Any) -> str:
    """A hash of an engine, or of the graph behind a tensor, a symbol or a sequence of them.

    It covers the inputs by position, their dtypes and shapes, which dims are shared, declared
    ranges and facts, operators, attributes, subgraphs and constants. A constant too large to carry
    its elements counts by its type. Names and current values do not count. It is the same in every
    process for one version of symshape.
    """
    if isinstance(subject, SymbolEngine):
        graph = subject._graph
        return _Description(graph, graph.outputs or [], whole=True).digest("engine")
    operands = list(subject) if isinstance(subject, tuple | list) else [subject]
    names: list[str] = []
    layout = _layout(operands, names)
    host = host_of(operands)
    graph = host.graph_with(names) if isinstance(host, Workspace) else Graph()
    return _Description(graph, names, whole=False).digest(layout)


def _layout(operand: Any, names: list[str]) -> Any:
    """How the operands nest, and which part of a value each is. Their names go to `names`."""
    if isinstance(operand, tuple | list):
        return [_layout(item, names) for item in operand]
    if not isinstance(operand, Operand):
        raise TypeError(f"expected an engine, tensors or symbols, not {operand!r}")
    if operand._host is not None:
        names.append(operand._ref.name)
        return operand._ref.path
    assert isinstance(operand, Symbol)
    parts = operand._parts()
    return repr(operand) if parts is None else _layout(parts, names)


class _Description:
    def __init__(self, graph: Graph, outputs: Sequence[str], whole: bool) -> None:
        self._graph, self._outputs, self._whole = graph, outputs, whole
        self._speller = Speller()
        self._wiring = Wiring(graph.steps, graph.producer)
        self._wiring.visit(outputs)
        if whole:
            self._wiring.visit(self._unread())
        self._wiring.visit(self._facts_on_contents())

    def _unread(self) -> list[str]:
        """Results that lead nowhere still have shapes and needs. Asking a question leaves none."""
        graph = self._graph
        steps = [
            step
            for step, call in zip(graph.steps, graph.calls, strict=True)
            if not is_on_symbols(step.kernel)
            and (call.needs or any(isinstance(x, TensorType | Composite) for x in call.outputs))
        ]
        read = {name for _, inputs, _, _ in steps for name in inputs}
        return [name for _, _, outputs, _ in steps for name in outputs if name not in read]

    def _facts_on_contents(self) -> list[str]:
        """A fact such as `layout == "nchw"` has no formula, so its steps must tell what it is."""
        reached = {*self._wiring.sources, *self._wiring.made}
        found: list[str] = []
        for (kernel, inputs, outputs, _), call in zip(
            self._graph.steps, self._graph.calls, strict=True
        ):
            if is_on_symbols(kernel) and (self._whole or not reached.isdisjoint(inputs)):
                reached.update(outputs)
                if any(n.kind != "bound" and not is_on_dims(n.condition) for n in call.needs):
                    found += outputs
        return found

    def digest(self, layout: Any) -> str:
        graph, wiring, spell = self._graph, self._wiring, self._speller.spell
        inputs = {
            name: declared
            for name, declared in graph.inputs.items()
            if isinstance(declared, TensorType | Pending)
            and (self._whole or name in wiring.sources)
        }
        self._number_variables(inputs)
        positions = {name: position for position, name in enumerate(inputs)}
        constants: dict[str, int] = {}

        def source(name: str) -> Any:
            if name in positions:
                return "input", positions[name]
            if name in graph.inputs:
                return "formula", spell(graph.inputs[name])
            return "constant", constants.setdefault(name, len(constants)), spell(graph.values[name])

        steps = wiring.described(self._outputs, source, spell)
        facts = self._facts()
        ranges = [
            (spell(v), v.role, graph.ranges.get(v) if isinstance(v, Var) else None)
            for v in self._speller.variables
        ]
        return digest((layout, [*map(spell, inputs.values())], steps, facts, ranges))

    def _number_variables(self, inputs: Mapping[str, Any]) -> None:
        """By their place in the inputs; failing that, in the order of their making."""
        graph, number = self._graph, self._speller.number
        dims = [dim for value in inputs.values() for dim in getattr(value, "dims", None) or ()]
        number(dim for dim in dims if isinstance(dim, Var))
        for declared in inputs.values():
            number(variables_in(declared))
        formulas = (graph.inputs.get(name) for name in self._wiring.sources)
        number(variables_in(tuple(f for f in formulas if isinstance(f, Expr))))
        if self._whole:
            number(variable for variable in graph.variables.values() if variable.role == "dim")
        if graph.made:
            for index in self._wiring.order:
                made = variables_in(tuple(graph.calls[index].outputs))
                number(variable for variable in made if variable.role != "dim")

    def _facts(self) -> list[str]:
        """What is needed of these variables, beyond what the steps themselves imply."""
        graph, speller = self._graph, self._speller
        own = set(self._wiring.order)
        implied = {need for index in own for need in graph.calls[index].needs}
        conditions = [
            need.condition
            for need in graph.requirements.values()
            if need.kind == "declared"
            or (need.kind == "constraint" and need not in implied and need.step not in own)
        ]
        if not self._whole:
            conditions, _ = linked(conditions, speller.variables)
        speller.number(variables_in(tuple(conditions)))
        # The bounds of a data-dependent size matter only if something else is needed of it.
        sizes = {v for c in conditions for v in variables_of(c) if v.role != "dim"}
        conditions += [
            need.condition
            for need in graph.requirements.values()
            if need.kind == "bound" and need.step not in own and sizes & need.condition.variables
        ]
        return sorted(map(speller.spell, conditions))
