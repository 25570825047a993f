"""`Contents`: all that the page knows of a graph, as JSON data and as generated JavaScript.

`static/scripts/model.js` describes the data's fields, and reads them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from symshape.algebra import (
    Cond,
    Scalar,
    ShapeError,
    Truth,
    Var,
    Variable,
    as_dim,
    conjuncts,
    variables_of,
)
from symshape.algebra.expressions.scalars import as_truth
from symshape.analysis.access import branches_of, raw_formula, workspace_of
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.flops import count_flops
from symshape.analysis.memory.plan import plan_memory
from symshape.api.symbol_engine import SymbolEngine
from symshape.codegen import javascript
from symshape.codegen.lowering import Schedule
from symshape.engine.ir.context import HARMLESS_NOTES
from symshape.engine.ir.legend import Legend
from symshape.engine.messages import printable
from symshape.engine.update.checks import Check
from symshape.viewer.controls import controlled_variables, starting_values
from symshape.viewer.listing import Listing, ShownType
from symshape.viewer.outline import outline

Fields: TypeAlias = dict[str, object]  # an object in the JSON data


class Failure(NamedTuple):
    """Why the build stopped, and the names of the tensors that the failing node reads."""

    message: str
    operands: Sequence[str]


class _Formulas:
    """The results of one generated function. The data refer to a formula by its position here."""

    def __init__(self) -> None:
        self._positions: dict[tuple[type, Scalar], int] = {}  # The type tells True from 1.
        self.printed: dict[int, Scalar] = {}  # those whose text the page shows, by position

    def add(self, formula: Scalar | None) -> int | None:
        return None if formula is None else self._position(formula)

    def add_printed(self, formula: Scalar | None) -> int | None:
        if formula is not None:
            self.printed[self._position(formula)] = formula
        return self.add(formula)

    def _position(self, formula: Scalar) -> int:
        return self._positions.setdefault((type(formula), formula), len(self._positions))

    def __iter__(self) -> Iterator[Scalar]:
        return (formula for _, formula in self._positions)


class Contents:
    """`data` describes the graph. `javascript` defines the functions that `model.js` imports."""

    def __init__(
        self,
        engine: SymbolEngine,
        sizes: Mapping[str, object],
        example: Mapping[str, int] | None = None,
        scopes: Mapping[str, str] | None = None,
        failure: Failure | None = None,
    ) -> None:
        """`example` has sizes to start near, and `scopes` the module of each node by its label."""
        self._engine, self._root = engine, workspace_of(engine).state.dispatcher.root
        self._values, self._conditions = _Formulas(), _Formulas()
        listing = self._listing = Listing(engine)
        types = {shown: i for i, shown in enumerate({e.type: None for e in listing.entries})}
        sides = [side for shown in types for side in shown.sides]
        self._shapes = [side.dims for side in sides]
        formulas = [part for side in sides for part in (side.condition, *(side.dims or ()))]
        self._controls = controlled_variables(engine, formulas)
        self._start = starting_values(engine, self._controls, sizes, example or {})
        self._bounds = UpperBounds(self._root, [v for v in self._controls if v.role != "data"])

        outputs = [] if failure else self._root.graph.output_names()
        self.data: Fields = {
            "controls": [*map(self._control, self._controls)],
            "types": [*map(self._type, types)],
            "tensors": {
                "names": [printable(entry.name) for entry in listing.entries],
                "types": [types[entry.type] for entry in listing.entries],
                "nodes": [entry.node for entry in listing.entries],
                "inputs": [
                    i
                    for i, e in enumerate(listing.entries)
                    if e.node is None and e.role != "constant"
                ],
                "outputs": listing.positions_of(outputs),
            },
            "nodes": self._nodes(),
            "outline": outline(listing, outputs, scopes or {}),
            **self._checks(),
            "isComplete": not (failure or self._root.awaited or self._has_gaps()),
            "failure": failure and self._failure(failure),
            "memory": None if failure else self._memory(),
            "flops": None if failure else self._flops(),
        }
        used = {v for formula in (*self._values, *self._conditions) for v in variables_of(formula)}
        others = sorted(used.difference(self._controls), key=lambda variable: variable.key)
        parameters = [*self._controls, *others]
        self.data |= self._texts(parameters)
        schedule = Schedule(parameters)
        self.javascript = "\n".join(
            [
                javascript.PRELUDE,
                javascript.INTERVAL_PRELUDE,
                javascript.exact_function("computeValues", schedule, [*self._values]),
                javascript.exact_function("computeConditions", schedule, [*self._conditions]),
                javascript.function("boundGoals", schedule, self._goals, javascript.IntervalWriter),
            ]
        )

    def _control(self, variable: Variable) -> Fields:
        """Integers are text, because JSON's numbers are floats."""
        start = self._start.get(variable)
        control: Fields = {"name": printable(self._controls[variable]), "role": variable.role}
        if not isinstance(variable, Var):
            return control | {"kind": "float", "start": str(start)}
        low, high, step, remainder = self._root.summary.facts.range_of(variable)
        ceiling = self._bounds.of_size(variable) if variable.role == "data" else None
        return control | {
            "kind": "flag" if variable.boolean else "integer",
            "start": None if start is None else str(int(start)),
            "low": None if low == -math.inf else str(int(low)),
            "high": None if high == math.inf else str(int(high)),
            "step": str(step or 1),
            "remainder": str(remainder),
            "ceiling": self._values.add(ceiling),
        }

    def _type(self, shown: ShownType) -> Fields:
        add = self._values.add_printed
        is_computed = all(variables_of(item) <= self._controls.keys() for item in shown.elements)
        return {
            "dtype": printable(shown.dtype),
            "bits": shown.bits,
            "sides": [
                {"condition": add(condition), "dims": None if dims is None else [*map(add, dims)]}
                for condition, dims in shown.sides
            ],
            "elements": [*map(add, shown.elements)] if is_computed else [],
        }

    def _nodes(self) -> Fields:
        listing = self._listing
        notes = {
            position: [printable(message) for _, message in found]
            for step, position in listing.steps.items()
            if (found := self._root.results[step].notes)
        }
        return {
            "operators": [printable(node.op.name) for node in listing.nodes],
            "labels": [printable(node.label) for node in listing.nodes],
            "inputs": [listing.positions_of(node.inputs) for node in listing.nodes],
            "notes": [*notes.items()],
        }

    def _has_gaps(self) -> bool:
        """Whether a rule gave up or is missing, so that a node may need more than is known."""
        kinds = {kind for result in self._root.results for kind, _ in result.notes}
        unranked = any(shape is None for shape in self._shapes)
        return unranked or not kinds <= HARMLESS_NOTES

    def _checks(self) -> Fields:
        """`checks` decide, in their order. `summary` says the same in the form that people read."""
        root = self._root
        ranges = [
            Check(condition, "range")
            for variable in self._controls
            if isinstance(variable, Var) and not variable.boolean
            for condition in root.ranges[variable].conditions(variable)
        ]
        declared = [check for check in ranges if not _only_excludes_negatives(check.condition)]
        checks = self._decidable([*ranges, *root.ordered_checks])
        summary = self._decidable([*declared, *root.checks, *root.assumptions])
        unsourced = [check for check in checks if not check.sources]
        self._goals = [*dict.fromkeys(check.condition for check in (*unsourced, *summary))]
        positions: dict[object, list[int]] = {}
        for position, check in enumerate(checks):
            for source in check.sources:
                positions.setdefault(source, []).append(position)
        return {
            "checks": [*map(self._check, checks)],
            "summary": [
                self._check(check)
                | {"sources": [i for source in check.sources for i in positions.get(source, ())]}
                for check in summary
            ],
            "goals": [*map(self._conditions.add, self._goals)],
        }

    def _decidable(self, checks: Sequence[Check]) -> list[Check]:
        """The parts of these checks that the page's controls can decide."""
        return [
            Check(part, check.kind, check.sources)
            for check in checks
            for part in conjuncts(check.condition)
            if part is not True and variables_of(part) <= self._controls.keys()
        ]

    def _check(self, check: Check) -> Fields:
        return {
            "condition": self._conditions.add_printed(check.condition),
            "kind": check.kind,
            "cause": printable(check.cause(self._root.nodes)),
            "node": self._listing.steps.get(check.sources[0].node) if check.sources else None,
        }

    def _failure(self, failure: Failure) -> Fields:
        return {
            "lines": [printable(line.strip()) for line in failure.message.split("\n")],
            "operands": self._listing.positions_of(failure.operands),
        }

    def _memory(self) -> Fields | None:
        try:
            plan = plan_memory(self._engine, mode="graph")
            buffers = [*plan.buffers.values()]
        except ShapeError:  # Its formulas are too long. The page says that it has no plan.
            return None
        sizes = {id(b.nbytes): b.nbytes for b in buffers if b.nbytes is not None}
        bounds = {key: self._values.add(raw_formula(size)) for key, size in sizes.items()}
        return {
            "tensors": [self._listing.positions.get(name) for name in plan.buffers],
            "bounds": [bounds.get(id(buffer.nbytes)) for buffer in buffers],
            "starts": [buffer.moments.start for buffer in buffers],
            "stops": [buffer.moments.stop for buffer in buffers],
            "weights": str(plan.weight_bytes),
            "unknownWeights": len(plan.unknown.keys() - plan.buffers.keys()),
        }

    def _flops(self) -> Fields | None:
        flops = count_flops(self._engine)
        try:
            total = as_dim(raw_formula(flops.total))
            bound = self._bounds.of_size(total)
        except ShapeError:
            return None
        add = self._values.add
        return {"total": add(total), "bound": add(bound), "unknown": len(flops.unknown)}

    def _texts(self, parameters: Sequence[Variable]) -> Fields:
        """Each formula's text and its variables, and the names that stand for long parts."""
        branches, places = branches_of(self._engine), {v: i for i, v in enumerate(parameters)}
        printed = [*self._values.printed.values(), *self._conditions.printed.values()]
        legend = Legend(self._shapes, printed, self._root.variables)

        def condition_text(condition: Scalar) -> str:
            return legend.condition(as_truth(condition), branches)

        def described(formulas: _Formulas, text_of: Callable[[Scalar], str]) -> list[Fields]:
            return [
                {
                    "text": printable(text_of(formula)) if position in formulas.printed else "",
                    "uses": sorted(places[variable] for variable in variables_of(formula)),
                }
                for position, formula in enumerate(formulas)
            ]

        return {
            "isFloat": [not isinstance(variable, Var) for variable in parameters],
            "values": described(self._values, legend.formula),
            "conditions": described(self._conditions, condition_text),
            "definitions": [printable(line).split(" = ", 1) for line in legend.lines()],
        }


def _only_excludes_negatives(condition: Truth) -> bool:
    return isinstance(condition, Cond) and condition.op == "ge" and type(condition.args[0]) is Var
