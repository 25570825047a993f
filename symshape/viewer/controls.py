"""The variables that the page has a control for, and the values at which those start."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from symshape.algebra import ShapeError, Var, Variable, eq, variables_of
from symshape.analysis.access import Assignment, switches_of, workspace_of
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import dims_in, variables_in
from symshape.engine.update.binding import Binding
from symshape.engine.update.specialization import Specialization
from symshape.frontends.tracing.examples import nearest

_USUAL_SIZE = 64  # large enough to show a model's proportions, and a multiple of most strides


def controlled_variables(engine: SymbolEngine, shown: Iterable[object]) -> dict[Variable, str]:
    """Each dim, and the other variables that a request may give and that matter, with their names.

    `shown` are the formulas on the page.
    """
    root = workspace_of(engine).state.dispatcher.root
    guards = (check.condition for check in root.summary.guards)
    used = {variable for formula in (*shown, *guards) for variable in variables_of(formula)}
    used.update(switches_of(engine))
    named = [
        (variable, name)
        for name, variable in root.variables.items()
        if variable.role == "dim" or (variable in used and variable.role != "unknown")
    ]
    # Of the sizes that the data decide, those that reach an output are listed first.
    outputs = tuple(dims_in(root.values[name]) for name in root.graph.output_names())
    in_outputs = set(variables_in(outputs))
    return dict(
        sorted(named, key=lambda pair: pair[0].role == "data" and pair[0] not in in_outputs)
    )


def starting_values(
    engine: SymbolEngine,
    variables: Iterable[Variable],
    sizes: Mapping[str, object],
    example: Mapping[str, int],
) -> Assignment:
    """The `sizes`, legal or not, and for the other variables values that are legal beside them.

    A size that the data decide gets no value unless it is given.
    """
    state = workspace_of(engine).state
    root = state.dispatcher.root
    request = Binding.of(sizes, root.graph)
    for name in (*request.shapes, *request.contents):
        raise ShapeError(f"a page starts at the sizes of dims, but {name!r} is no dim")
    wanted = {**Binding.of(example, root.graph).scalars, **state.binding.scalars, **request.scalars}
    values: Assignment = {v: wanted[v] for v in wanted if v in variables}
    values |= {v: _usual(root, v) for v in variables if v not in values and v.role != "data"}
    # The search changes the last of these first, so those that were asked for come first.
    point = {v: int(number) for v, number in values.items() if isinstance(v, Var)}
    pins = [eq(v, point[v]) for v in point if v in request.scalars]
    facts = root.summary.facts
    legal = nearest(facts, point, pins) or nearest(facts, point) or point
    return {**values, **{v: legal[v] for v in point if v not in request.scalars}}


def _usual(root: Specialization, variable: Variable) -> int | float:
    """1 for a flag, a scalar, or a dim that counts an input's rows; else a moderate size."""
    if not isinstance(variable, Var):
        return 1.0
    shapes = (dims_in(declared) or () for declared in root.inputs.values())
    is_batch = any(len(shape) > 1 and shape[0] is variable for shape in shapes)
    if is_batch or variable.boolean or variable.role != "dim":
        return 1
    return int(min(_USUAL_SIZE, root.summary.facts.bounds(variable)[1] / 2))
