"""Test whether two graphs differ only in names, by comparing their fingerprints.

A fingerprint hashes a description in which a number replaces each name. Inputs are numbered by
position, and nodes in the order in which a walk back from the outputs finishes them.
"""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import cast

import attrs
import numpy as np

from symshape.algebra import Expr, RealVar, Var, Variable, substitute, text, variables_of
from symshape.api.reasoning import linked
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Node, Op, Opaque, Subgraph, is_on_dims
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import RULES, Rule
from symshape.engine.ir.rule_op import RuleOp, is_on_symbols
from symshape.engine.ir.types import Composite, TensorType, variables_in
from symshape.symbols import Operand, Symbol, workspace_of
from symshape.version import VERSION

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic, np.dtype)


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
    workspace = workspace_of(operands)
    graph = workspace.graph_with(outputs) if workspace else Graph()
    return _Description(graph, outputs, whole=False).digest(layout, names)


def _layout(operand: object, names: list[str]) -> object:
    """How the operands nest, and which part of a value each is. Their names go to `names`."""
    if isinstance(operand, tuple | list):
        return [_layout(item, names) for item in operand]
    if not isinstance(operand, Operand):
        raise TypeError(f"expected an engine, tensors or symbols, not {operand!r}")
    if operand._workspace is not None:
        names.append(operand._ref.name)
        return operand._ref.path
    assert isinstance(operand, Symbol)
    parts = operand._parts()
    return repr(operand) if parts is None else _layout(parts, names)


def _inner_names(op: Op) -> list[object]:
    """The names of the values in an op's subgraphs."""
    parts = (*getattr(op, "kwargs", op.attrs).values(), getattr(op, "body", None))
    bodies = (part for part in parts if isinstance(part, Subgraph))
    return [(node.outputs, _inner_names(node.op)) for body in bodies for node in body.nodes]


class _Description:
    """The part of a graph behind some outputs, or with `whole` all of it, ready to be hashed."""

    def __init__(self, graph: Graph, outputs: Sequence[str], whole: bool) -> None:
        self._graph, self._outputs, self._whole = graph, outputs, whole
        self._encoder = _TextEncoder()
        self._walk = _CanonicalOrder(graph.nodes, graph.producer)
        self._walk.visit(outputs)
        if whole:
            self._walk.visit(self._unread())
        self._walk.visit(self._facts_on_contents())

    def _unread(self) -> list[str]:
        """The results that nothing reads. They count, since they have shapes and constraints."""
        graph = self._graph
        nodes = [
            node
            for node, result in zip(graph.nodes, graph.results, strict=True)
            if not is_on_symbols(node.op)
            and (result.needs or any(isinstance(x, TensorType | Composite) for x in result.outputs))
        ]
        read = {name for _, inputs, _, _ in nodes for name in inputs}
        return [name for _, _, outputs, _ in nodes for name in outputs if name not in read]

    def _facts_on_contents(self) -> list[str]:
        """The nodes of facts without a formula, such as `layout == "nchw"`."""
        reached = {*self._walk.sources, *self._walk.made}
        found: list[str] = []
        inferred = zip(self._graph.nodes, self._graph.results, strict=True)
        for (op, inputs, outputs, _), result in inferred:
            if is_on_symbols(op) and (self._whole or not reached.isdisjoint(inputs)):
                reached.update(outputs)
                needs = (self._graph.requirements[condition] for condition in result.needs)
                if any(n.kind != "bound" and not is_on_dims(n.condition) for n in needs):
                    found += outputs
        return found

    def digest(self, layout: object, with_names: bool) -> str:
        graph, walk, encode = self._graph, self._walk, self._encoder.encode
        inputs = {
            name: declared
            for name, declared in graph.inputs.items()
            if isinstance(declared, TensorType | Opaque) and (self._whole or name in walk.sources)
        }
        self._number_variables(inputs)
        positions = {name: position for position, name in enumerate(inputs)}
        constants: dict[str, int] = {}

        def source(name: str) -> object:
            if name in positions:
                return "input", positions[name]
            if name in graph.inputs:
                return "formula", encode(graph.inputs[name])
            number = constants.setdefault(name, len(constants))
            return "constant", number, encode(graph.values[name])

        nodes = walk.described(self._outputs, source, encode)
        facts = self._facts()
        ranges = [
            (encode(v), v.role, graph.ranges.get(v) if isinstance(v, Var) else None)
            for v in self._encoder.variables
        ]
        defaults = [encode(graph.defaults.get(name)) for name in (*inputs, *constants)]
        structure = layout, [*map(encode, inputs.values())], nodes, facts, ranges, defaults
        return _digest((structure, self._names([*inputs, *constants])) if with_names else structure)

    def _names(self, sources: list[str]) -> object:
        """Each name with its place in the description, in the order in which programs list them."""
        graph, numbered = self._graph, list(self._encoder.variables)
        tensors = [name for name, value in graph.values.items() if isinstance(value, TensorType)]
        places = [(name, self._walk.made.get(name)) for name in tensors]
        variables = [n for n, v in graph.variables.items() if v in self._encoder.variables]
        inner = [_inner_names(node.op) for node in graph.nodes]
        dim_names = (
            [variable.name for variable in numbered],
            variables,
            sorted(graph.aliases.items()),
        )
        return VERSION, sorted(graph.assuming), sources, places, dim_names, inner

    def _number_variables(self, inputs: Mapping[str, TensorType | Opaque]) -> None:
        """Number the variables by their place in the inputs, and the rest in order of creation."""
        graph, number = self._graph, self._encoder.number
        dims = [dim for x in inputs.values() if isinstance(x, TensorType) for dim in x.dims or ()]
        number(dim for dim in dims if isinstance(dim, Var))
        for declared in inputs.values():
            number(variables_in(declared))
        formulas = (graph.inputs.get(name) for name in self._walk.sources)
        number(variables_in(tuple(f for f in formulas if isinstance(f, Expr))))
        if self._whole:
            number(variable for variable in graph.variables.values() if variable.role == "dim")
        if graph.made:
            for index in self._walk.order:
                made = variables_in(tuple(graph.results[index].outputs))
                number(variable for variable in made if variable.role != "dim")

    def _facts(self) -> list[str]:
        """The conditions on the numbered variables, other than those that the nodes imply."""
        graph, encoder = self._graph, self._encoder
        own = set(self._walk.order)
        implied = {need for index in own for need in graph.results[index].needs}
        conditions = [
            need.condition
            for need in graph.requirements.values()
            if need.kind in ("declared", "guard")
            or (
                need.kind == "constraint" and need.condition not in implied and need.node not in own
            )
        ]
        if not self._whole:
            conditions, _ = linked(conditions, encoder.variables)
        encoder.number(variables_in(tuple(conditions)))
        # The bounds of a data-dependent size matter only if something else is needed of it.
        sizes = {v for c in conditions for v in variables_of(c) if v.role != "dim"}
        conditions += [
            need.condition
            for need in graph.requirements.values()
            if need.kind == "bound" and need.node not in own and sizes & need.condition.variables
        ]
        return sorted(map(encoder.encode, conditions))


def _digest(description: object) -> str:
    """A hash of nested tuples and lists of plain values."""
    return hashlib.sha256(ascii(description).encode()).hexdigest()


def _fields(record: object) -> dict[str, object] | None:
    """The fields of an attrs object, or None for any other."""
    kind = type(record)
    if not attrs.has(kind):
        return None
    return {field.name: getattr(record, field.name) for field in attrs.fields(kind)}


class _CanonicalOrder:
    """The nodes that compute some values, in a topological order that depends only on the edges."""

    def __init__(self, nodes: Sequence[Node], producer: Callable[[str], int | None]) -> None:
        self._nodes, self._producer = nodes, producer
        self.order: list[int] = []
        self.made: dict[str, tuple[int, int]] = {}  # the node's place in `order`, and which output
        self.sources: dict[str, None] = {}

    def visit(self, names: Sequence[str]) -> None:
        stack = [(name, False) for name in reversed(names)]
        while stack:
            name, is_ready = stack.pop()
            if not name or name in self.made:
                continue
            index = self._producer(name)
            if index is None:
                self.sources[name] = None
            elif is_ready:
                for position, output in enumerate(self._nodes[index].outputs):
                    self.made[output] = len(self.order), position
                self.order.append(index)
            else:
                stack.append((name, True))
                stack += [(operand, False) for operand in reversed(self._nodes[index].inputs)]

    def described(
        self,
        outputs: Sequence[str],
        source: Callable[[str], object],
        encode: Callable[[object], str],
    ) -> list[object]:
        sources = {name: source(name) for name in self.sources}
        known = self.made | sources | {"": None}
        nodes = [
            (encode(op), [known[name] for name in inputs], [*map(bool, made)])
            for op, inputs, made, _ in map(self._nodes.__getitem__, self.order)
        ]
        return [nodes, [known[name] for name in outputs]]


class _TextEncoder:
    """Encodes ops, types and formulas as text, in which a number replaces each variable."""

    def __init__(self) -> None:
        self.variables: dict[Variable, Variable] = {}
        # Keeping each object alive prevents its id from being reused.
        self._encoded: dict[int, tuple[object, str]] = {}

    def number(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            if variable not in self.variables:
                serial = len(self.variables)
                name = f"v{serial:08}"
                self.variables[variable] = (
                    Var(name, variable.role, variable.boolean, serial)
                    if isinstance(variable, Var)
                    else RealVar(f"f{name}", variable.role, serial)
                )

    def encode(self, value: object) -> str:
        if isinstance(value, np.generic):
            return f"{value.dtype}({value.item()!r})"
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}({','.join(map(self.encode, value))})"
        if id(value) not in self._encoded:
            self._encoded[id(value)] = value, "a cycle"
            self._encoded[id(value)] = value, _digest(self._parts(value))
        return self._encoded[id(value)][1]

    def _parts(self, value: object) -> object:
        encode = self.encode
        if isinstance(value, Expr):
            self.number(variables_in(value))
            numbered = {variable: self.variables[variable] for variable in value.variables}
            return text(substitute(value, numbered))
        if isinstance(value, Mapping):
            return sorted((encode(key), encode(item)) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(encode, value))
        if isinstance(value, Rule):
            is_shared = value.is_built_in or RULES.find(value.name, value.since) is value
            return encode((value.name, value.since, None if is_shared else value.function))
        if isinstance(value, Op):
            return self._op(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return encode((value.co_code, value.co_consts, value.co_names))
        if inspect.isclass(value) or inspect.isbuiltin(value):
            return value.__module__, value.__qualname__
        if isinstance(value, Subgraph):
            return self._body(value)
        if (fields := _fields(value)) is not None:
            return type(value).__name__, encode(fields)
        return self._reduced(value)

    def _op(self, op: Op) -> object:
        """Encode an op by its public fields. Captured values count by position, not by name."""
        parts: dict[str, object]
        if isinstance(op, RuleOp):
            parts = {**op.arguments, "": op.rule}
        elif (fields := _fields(op)) is not None:
            parts = fields
        else:
            parts = {name: part for name, part in vars(op).items() if not name.startswith("_")}
        bodies = {name: part for name, part in parts.items() if isinstance(part, Subgraph)}
        if not isinstance(op, RuleOp):
            bodies |= cast(dict[str, Subgraph], parts.pop("bodies", {}))
        captured = cast(tuple[str, ...], parts.pop("captured", ())) if bodies else ()
        places = [[*map(captured.index, body.captured)] for _, body in sorted(bodies.items())]
        return type(op).__name__, self.encode(parts), places

    def _reduced(self, value: object) -> str:
        """Encode any other object by the data that pickle would store."""
        try:
            reduced = value.__reduce_ex__(2)
        except TypeError:
            raise TypeError(f"{value!r} cannot be part of a fingerprint") from None
        return self.encode(reduced if isinstance(reduced, str) else reduced[:3])

    def _function(self, function: FunctionType) -> object:
        """Encode a user's function by its code and by the plain values that it captures."""
        if (function.__module__ or "").partition(".")[0] in ("symshape", "copyreg", "numpy"):
            return function.__module__, function.__qualname__
        captured = [
            value if isinstance(value, (*_PLAIN, tuple, list, dict, FunctionType)) else type(value)
            for value in inspect.getclosurevars(function).nonlocals.values()
        ]
        defaults = function.__defaults__, function.__kwdefaults__
        return self.encode((function.__code__, defaults, captured))

    def _body(self, body: Subgraph) -> object:
        producers = {name: i for i, node in enumerate(body.nodes) for name in node.outputs}
        walk = _CanonicalOrder(body.nodes, producers.get)
        walk.visit([*body.outputs, *producers])
        given = {name: i for i, name in enumerate([*body.inputs, *body.captured])}
        constants: dict[str, int] = {}

        def source(name: str) -> object:
            if name in given:
                return "input", given[name]
            return constants.setdefault(name, len(constants)), self.encode(body.constants[name])

        return [*body.inputs.values()], walk.described(body.outputs, source, self.encode)
