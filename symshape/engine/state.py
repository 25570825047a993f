"""`State`: the values that updates have given an engine's variables."""

from __future__ import annotations

from typing import Any

from symshape.algebra import Expr, evaluate, variables_of
from symshape.engine.binding import Binding
from symshape.engine.calling import part_of
from symshape.engine.graph import Graph
from symshape.engine.settling import Settled
from symshape.engine.solver import Solution, Solver
from symshape.engine.types import TensorType
from symshape.symbols import ANY, Pending, Ref


class State:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._binding = Binding()
        self._solution: Solution | None = None
        self._settled: tuple[Any, Settled] | None = None
        self._solver: tuple[Any, Solver] | None = None

    def _knowledge(self) -> tuple[Any, ...]:
        graph = self._graph
        lengths = map(len, (graph.variables, graph.needs, graph.forks, graph.wanting_contents))
        return (*lengths, len(graph.inputs))

    def _version(self) -> tuple[Any, ...]:
        return self._knowledge(), len(self._graph.values)

    @property
    def settled(self) -> Settled:
        version = self._version()
        if self._settled is None or self._settled[0] != version:
            self._settled = version, Settled(self._graph)
        return self._settled[1]

    @property
    def solver(self) -> Solver:
        version = self._version()
        if self._solver is None or self._solver[0] != version:
            self._solver, self._solution = (version, Solver(self._graph, self.settled)), None
        return self._solver[1]

    def update(self, changes: Binding) -> None:
        """Keep what `changes` does not touch. If it is refused, nothing changes."""
        graph, old = self._graph, self._binding
        touched = set(changes.scalars)
        for name in changes.shapes:
            touched |= self._variables_in(name)
        new_request = any(variable.role in ("dim", "value") for variable in changes.scalars) or any(
            name in graph.inputs for name in (*changes.shapes, *changes.contents)
        )
        scalars = {
            variable: number
            for variable, number in old.scalars.items()
            if variable not in touched and (variable.role in ("dim", "value") or not new_request)
        }
        shapes = {
            name: shape
            for name, shape in old.shapes.items()
            if (name in graph.inputs or not new_request)
            and touched.isdisjoint(self._variables_in(name))
        }
        contents = {
            name: value
            for name, value in old.contents.items()
            if name not in changes.shapes and (name in shapes or name not in old.shapes)
        }
        binding = Binding(
            scalars | changes.scalars, shapes | changes.shapes, contents | changes.contents
        )
        solution = self.solver.solve(binding)
        # Dims that came with a shape stay when a later update names only some of them.
        for name in [name for name in changes.shapes if name in graph.inputs]:
            known = solution.environment
            binding.scalars.update((v, known[v]) for v in self._variables_in(name) if v in known)
        self._binding, self._solution = binding, solution

    def _variables_in(self, name: str) -> set[Any]:
        tensor = self._graph.inputs.get(name) or self._graph.values[name]
        formulas = (*(tensor.dims or ()), *(tensor.values or ()))
        own = ("dim", "value") if name in self._graph.inputs else ("data", "unknown")
        return {v for formula in formulas for v in variables_of(formula) if v.role in own}

    def _current(self) -> Solution | None:
        binding = self._binding
        if not (binding.scalars or binding.shapes or binding.contents):
            return None
        if self._solution is not None and self._solver is not None:
            (knowledge, _), solver = self._solver
            # New steps that teach nothing leave the variables' values as they are.
            if self._solution.variant is solver.root and knowledge == self._knowledge():
                return self._solution
        solver = self.solver
        if self._solution is None:
            self._solution = solver.solve(binding)
        return self._solution

    def read(self, ref: Ref) -> Any:
        solution = self._current()
        known = solution.environment if solution else {}
        general = solution and self._solver and solution.variant is not self._solver[1].root
        values = solution.variant.values if solution and general else self._graph.values

        def concrete(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(concrete, value))
            if isinstance(value, Expr):
                number = evaluate(value, known)
                if number is None and not general:
                    number = evaluate(self._graph.facts.simplify(value), known)
                return ANY if number is None else number
            return ANY if isinstance(value, Pending | TensorType) else value

        return concrete(part_of(values[ref.name], ref.path))
