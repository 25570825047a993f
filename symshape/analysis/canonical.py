"""Steps and their attributes spelled without names, alike in every process."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import attrs
import numpy as np

from symshape.algebra import Expr, RealVar, Var, Variable, substitute, text
from symshape.engine.ir.nodes import Node, Op
from symshape.engine.ir.registry import RULES, Rule
from symshape.engine.ir.rule_op import RuleOp
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import variables_in

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic, np.dtype)


def digest(description: object) -> str:
    """For nested tuples and lists of plain values."""
    return hashlib.sha256(ascii(description).encode()).hexdigest()


def _fields(record: Any) -> dict[str, Any]:
    return attrs.asdict(record, recurse=False)


class Wiring:
    """The nodes behind some values, operands first, in an order that only the edges decide."""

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
        spell: Callable[[object], str],
    ) -> list[object]:
        sources = {name: source(name) for name in self.sources}
        known = self.made | sources | {"": None}
        nodes = [
            (spell(op), [known[name] for name in inputs], [*map(bool, made)])
            for op, inputs, made, _ in map(self._nodes.__getitem__, self.order)
        ]
        return [nodes, [known[name] for name in outputs]]


class Speller:
    """Spells ops, types and formulas. `variables` maps each variable to a numbered twin."""

    def __init__(self) -> None:
        self.variables: dict[Variable, Variable] = {}
        # Each object is kept, so that its id stays its own.
        self._spelled: dict[int, tuple[object, str]] = {}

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

    def spell(self, value: object) -> str:
        if isinstance(value, np.generic):
            return f"{value.dtype}({value.item()!r})"
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}({','.join(map(self.spell, value))})"
        if id(value) not in self._spelled:
            self._spelled[id(value)] = value, "a cycle"
            self._spelled[id(value)] = value, digest(self._parts(value))
        return self._spelled[id(value)][1]

    def _parts(self, value: object) -> object:
        spell = self.spell
        if isinstance(value, Expr):
            self.number(variables_in(value))
            twins = {variable: self.variables[variable] for variable in value.variables}
            return text(substitute(value, twins))
        if isinstance(value, Mapping):
            return sorted((spell(key), spell(item)) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(spell, value))
        if isinstance(value, Rule):
            is_shared = value.is_built_in or RULES.find(value.name, value.since) is value
            return spell((value.name, value.since, None if is_shared else value.function))
        if isinstance(value, Op):
            return self._op(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return spell((value.co_code, value.co_consts, value.co_names))
        if inspect.isclass(value) or inspect.isbuiltin(value):
            return value.__module__, value.__qualname__
        if isinstance(value, Subgraph):
            return self._body(value)
        if attrs.has(type(value)):
            return type(value).__name__, spell(_fields(value))
        return self._reduced(value)

    def _op(self, op: Op) -> object:
        """By its public parts. Of the values that its subgraphs capture, only the places count."""
        if isinstance(op, RuleOp):
            parts = {**op.arguments, "": op.rule}
        elif attrs.has(type(op)):
            parts = _fields(op)
        else:
            parts = {name: part for name, part in vars(op).items() if not name.startswith("_")}
        bodies = {name: part for name, part in parts.items() if isinstance(part, Subgraph)}
        bodies |= parts.pop("bodies", {}) if not isinstance(op, RuleOp) else {}
        captured = parts.pop("captured", ()) if bodies else ()
        places = [[*map(captured.index, body.captured)] for _, body in sorted(bodies.items())]
        return type(op).__name__, self.spell(parts), places

    def _reduced(self, value: object) -> str:
        """Of any other object, what pickle would take."""
        try:
            reduced = value.__reduce_ex__(2)
        except TypeError:
            raise TypeError(f"{value!r} cannot be part of a fingerprint") from None
        return self.spell(reduced if isinstance(reduced, str) else reduced[:3])

    def _function(self, function: FunctionType) -> object:
        """One engine's own rule is known by its code and by the plain values that it captures."""
        if (function.__module__ or "").partition(".")[0] in ("symshape", "copyreg", "numpy"):
            return function.__module__, function.__qualname__
        captured = [
            value if isinstance(value, (*_PLAIN, tuple, list, dict, FunctionType)) else type(value)
            for value in inspect.getclosurevars(function).nonlocals.values()
        ]
        defaults = function.__defaults__, function.__kwdefaults__
        return self.spell((function.__code__, defaults, captured))

    def _body(self, body: Subgraph) -> object:
        producers = {name: i for i, node in enumerate(body.nodes) for name in node.outputs}
        wiring = Wiring(body.nodes, producers.get)
        wiring.visit([*body.outputs, *producers])
        given = {name: i for i, name in enumerate([*body.inputs, *body.captured])}
        constants: dict[str, int] = {}

        def source(name: str) -> object:
            if name in given:
                return "input", given[name]
            return constants.setdefault(name, len(constants)), self.spell(body.constants[name])

        return [*body.inputs.values()], wiring.described(body.outputs, source, self.spell)
