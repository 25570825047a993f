"""`DerivedValues`: arithmetic on symbols, kept beside the graph until a node reads it.

`n + 1` and `n >= 5` state nothing, so they must change neither the graph nor what has been
compiled from it. A fact or a tensor operation that reads such a value records it in the graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from symshape.algebra import Cond
from symshape.engine.ir import InferenceResult, Node
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import Value, variables_in


class Derivation(Protocol):
    """How some derived values were computed."""

    @property
    def node(self) -> Node: ...


class DerivedValues:
    """Values by name, each either a plain formula or the output of a node that has no effect.

    A value comes after those that it was computed from, and no name is used twice.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.values: dict[str, Value] = {}
        self.makers: dict[str, Derivation] = {}
        # For a result of `subs`, the conditions outside which its formula may be wrong.
        self.premises: dict[str, list[Cond]] = {}
        self._formulas: dict[object, str] = {}
        self._serials = itertools.count()

    def unused_name(self, stem: str) -> str:
        while True:
            name = f"{stem}#{next(self._serials)}"
            if name not in self.values and name not in self._graph.values:  # as from a pickle
                return name

    def name_of(self, formula: Value) -> str:
        """The name under which nodes can read a formula over the graph's variables."""
        key = type(formula), repr(formula) if isinstance(formula, float) else formula
        if self._formulas.get(key, "") not in self.values:
            name = self._formulas[key] = self.unused_name("formula")
            self.values[name] = formula
        return self._formulas[key]

    def ancestry(self, names: Iterable[str], known: Mapping[str, Value]) -> list[str]:
        """The derived values behind these that are not known, each after its own inputs."""
        ordered: dict[str, None] = {}
        stack = [(name, False) for name in reversed([*names])]
        while stack:
            name, is_ready = stack.pop()
            if name in known or name in ordered or name not in self.values:
                continue
            if is_ready or name not in self.makers:
                ordered[name] = None
            else:
                stack.append((name, True))
                stack += [(source, False) for source in reversed(self.makers[name].node.inputs)]
        return list(ordered)

    def sources(self, name: str) -> list[str]:
        """The graph's values and the plain formulas from which a value comes."""
        found = [name]
        for part in self.ancestry([name], self._graph.values):
            found += self.makers[part].node.inputs if part in self.makers else ()
        return [n for n in dict.fromkeys(found) if n in self._graph.values or n not in self.makers]

    def record(self, names: Iterable[str], graph: Graph) -> None:
        """Put these values into a graph, with the nodes behind them."""
        for name in self.ancestry(names, graph.values):
            if name not in self.makers:
                graph.add_input(name, self.values[name])
            elif name not in graph.values:  # It may be a later output of a node just recorded.
                node = self.makers[name].node
                graph.append(
                    node, InferenceResult([self.values[output] for output in node.outputs])
                )

    def recompute(self, respelled: Callable[[Value], Value] | None = None) -> None:
        """After the graph was built anew: follow its values, and drop what has lost a source."""
        graph, old = self._graph, self.values
        self.values = {}
        for name, value in old.items():
            maker = self.makers.get(name)
            if maker is None:
                value = respelled(value) if respelled else value
                if all(v.role == "dim" or v in graph.ranges for v in variables_in(value)):
                    self.values[name] = value
            elif name not in self.values and all(map(self._exists, maker.node.inputs)):
                node = maker.node
                inputs = [self.values.get(n, graph.values.get(n)) for n in node.inputs]
                outputs = Graph(assuming=()).scope.call(node.op, inputs, node.label).outputs
                self.values.update(zip(node.outputs, outputs, strict=True))
        self.makers = {name: maker for name, maker in self.makers.items() if name in self.values}

    def _exists(self, name: str) -> bool:
        return name in self.values or name in self._graph.values

    def computed_from(self, values: Mapping[str, Value], name: str) -> Value:
        """A value as it is where the graph's own values are these, as in a replay."""
        if name in values:
            return values[name]
        if values is self._graph.values:
            return self.values[name]
        found: dict[str, Value] = {}
        scope = Graph(assuming=()).scope  # It knows no fact, so it uses none that fails there.
        for part in self.ancestry([name], values):
            if part not in self.makers:
                found[part] = self.values[part]
            elif part not in found:
                node = self.makers[part].node
                inputs = [found[n] if n in found else values[n] for n in node.inputs]
                outputs = scope.call(node.op, inputs, node.label).outputs
                found.update(zip(node.outputs, outputs, strict=True))
        return found[name]
