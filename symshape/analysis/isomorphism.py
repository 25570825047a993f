"""Whether two graphs are the same but for names, and a fingerprint that says so.

Both rest on one description, in which a number stands for each name: inputs are numbered by
position, nodes in the order in which a walk back from the outputs finishes them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symshape.algebra import Expr, Var, variables_of
from symshape.analysis.canonical import Speller, Wiring, digest
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.nodes import Op, is_on_dims
from symshape.engine.ir.rule_op import is_on_symbols
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import Composite, TensorType, variables_in
from symshape.engine.queries.claims import linked
from symshape.engine.symbol_engine import SymbolEngine
from symshape.symbols import Opaque, Operand, Symbol
from symshape.symbols.host import host_of
from symshape.version import VERSION


def isomorphic(first: object, second: object) -> bool:
    """Whether two graphs differ only in names. See `fingerprint` for what counts."""
    return fingerprint(first) == fingerprint(second)


def fingerprint(subject: object, *, names: bool = False) -> str:
    """A hash of an engine, or of the graph behind a tensor, a symbol or a sequence of them.

    It covers the inputs by position, their dtypes and shapes, which dims are shared, declared
    ranges and facts, operators, attributes, subgraphs and constants. A constant too large to carry
    its elements counts by its type. Names and current values do not count. It is the same in every
    process for one version of symshape.

    With `names`, the names of tensors and dims count too, and so does the version of symshape.
    Only that is a safe key for a cache of programs, which are asked by name.
    """
    if isinstance(subject, SymbolEngine):
        graph = subject._graph
        return _Description(graph, graph.outputs or [], whole=True).digest("engine", names)
    operands = list(subject) if isinstance(subject, tuple | list) else [subject]
    outputs: list[str] = []
    layout = _layout(operands, outputs)
    host = host_of(operands)
    graph = host.graph_with(outputs) if isinstance(host, Workspace) else Graph()
    return _Description(graph, outputs, whole=False).digest(layout, names)


def _layout(operand: object, names: list[str]) -> object:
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


def _inner_names(op: Op) -> list[object]:
    """Those of the values in an op's subgraphs."""
    parts = (*getattr(op, "kwargs", op.attrs).values(), getattr(op, "body", None))
    bodies = (part for part in parts if isinstance(part, Subgraph))
    return [(node.outputs, _inner_names(node.op)) for body in bodies for node in body.nodes]


class _Description:
    """The part of a graph behind some outputs, or with `whole` all of it, ready to be hashed."""

    def __init__(self, graph: Graph, outputs: Sequence[str], whole: bool) -> None:
        self._graph, self._outputs, self._whole = graph, outputs, whole
        self._speller = Speller()
        self._wiring = Wiring(graph.nodes, graph.producer)
        self._wiring.visit(outputs)
        if whole:
            self._wiring.visit(self._unread())
        self._wiring.visit(self._facts_on_contents())

    def _unread(self) -> list[str]:
        """Results that lead nowhere still have shapes and needs. Asking a question leaves none."""
        graph = self._graph
        nodes = [
            node
            for node, call in zip(graph.nodes, graph.calls, strict=True)
            if not is_on_symbols(node.op)
            and (call.needs or any(isinstance(x, TensorType | Composite) for x in call.outputs))
        ]
        read = {name for _, inputs, _, _ in nodes for name in inputs}
        return [name for _, _, outputs, _ in nodes for name in outputs if name not in read]

    def _facts_on_contents(self) -> list[str]:
        """A fact such as `layout == "nchw"` has no formula, so its nodes must tell what it is."""
        reached = {*self._wiring.sources, *self._wiring.made}
        found: list[str] = []
        for (op, inputs, outputs, _), call in zip(
            self._graph.nodes, self._graph.calls, strict=True
        ):
            if is_on_symbols(op) and (self._whole or not reached.isdisjoint(inputs)):
                reached.update(outputs)
                if any(n.kind != "bound" and not is_on_dims(n.condition) for n in call.needs):
                    found += outputs
        return found

    def digest(self, layout: object, with_names: bool) -> str:
        graph, wiring, spell = self._graph, self._wiring, self._speller.spell
        inputs = {
            name: declared
            for name, declared in graph.inputs.items()
            if isinstance(declared, TensorType | Opaque) and (self._whole or name in wiring.sources)
        }
        self._number_variables(inputs)
        positions = {name: position for position, name in enumerate(inputs)}
        constants: dict[str, int] = {}

        def source(name: str) -> object:
            if name in positions:
                return "input", positions[name]
            if name in graph.inputs:
                return "formula", spell(graph.inputs[name])
            return "constant", constants.setdefault(name, len(constants)), spell(graph.values[name])

        nodes = wiring.described(self._outputs, source, spell)
        facts = self._facts()
        ranges = [
            (spell(v), v.role, graph.ranges.get(v) if isinstance(v, Var) else None)
            for v in self._speller.variables
        ]
        defaults = [spell(graph.defaults.get(name)) for name in (*inputs, *constants)]
        structure = layout, [*map(spell, inputs.values())], nodes, facts, ranges, defaults
        return digest((structure, self._names([*inputs, *constants])) if with_names else structure)

    def _names(self, sources: list[str]) -> object:
        """Each name with its place in the description, in the order in which programs list them."""
        graph, numbered = self._graph, list(self._speller.variables)
        tensors = [name for name, value in graph.values.items() if isinstance(value, TensorType)]
        places = [(name, self._wiring.made.get(name)) for name in tensors]
        variables = [n for n, v in graph.variables.items() if v in self._speller.variables]
        inner = [_inner_names(node.op) for node in graph.nodes]
        spellings = (
            [variable.name for variable in numbered],
            variables,
            sorted(graph.aliases.items()),
        )
        return VERSION, sorted(graph.assuming), sources, places, spellings, inner

    def _number_variables(self, inputs: Mapping[str, object]) -> None:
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
        """What is needed of these variables, beyond what the nodes themselves imply."""
        graph, speller = self._graph, self._speller
        own = set(self._wiring.order)
        implied = {need for index in own for need in graph.calls[index].needs}
        conditions = [
            need.condition
            for need in graph.requirements.values()
            if need.kind in ("declared", "guard")
            or (need.kind == "constraint" and need not in implied and need.node not in own)
        ]
        if not self._whole:
            conditions, _ = linked(conditions, speller.variables)
        speller.number(variables_in(tuple(conditions)))
        # The bounds of a data-dependent size matter only if something else is needed of it.
        sizes = {v for c in conditions for v in variables_of(c) if v.role != "dim"}
        conditions += [
            need.condition
            for need in graph.requirements.values()
            if need.kind == "bound" and need.node not in own and sizes & need.condition.variables
        ]
        return sorted(map(speller.spell, conditions))
