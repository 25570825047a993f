"""How each output depends on each dim, and where to cut a model so that the rest is local."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from symshape.algebra import Dim, ShapeError, Var, Variable, substitute, variables_of
from symshape.analysis.access import workspace_of
from symshape.analysis.regions.dataflow import Dataflow, Step
from symshape.analysis.regions.locality import FAR, Locality, Obstacle, Place, Unplaced
from symshape.analysis.regions.pieces import ContextWindow, LocalDim
from symshape.api.symbol_engine import SymbolEngine


class LocalCut(NamedTuple):
    """Tensors from which the rest of a model is local, and the number of nodes in that rest."""

    tensors: list[str]
    nodes: int


class Dependence(NamedTuple):
    """How one output depends on one dim.

    A local output has the dim along `axis`, and gains `positions` for each stride of its `window`.
    Any other output has `obstacles`, in the model's order, and may have `cuts` after them. These
    are the earliest cut and, if a later one crosses fewer tensors, the narrowest.
    """

    output: str
    dim: str
    kind: Literal["independent", "item by item", "window", "everything"]
    axis: int | None = None
    window: ContextWindow | None = None
    positions: Dim | None = None
    obstacles: Sequence[Obstacle] = ()
    cuts: Sequence[LocalCut] = ()


def dependences(engine: SymbolEngine) -> list[Dependence]:
    """For each output: the input dims, and then the sizes in its shape that the data decides."""
    flow = Dataflow(workspace_of(engine).graph)
    given = _dims_in(flow, [*flow.graph.inputs])
    finals = {output.name: flow.final(output.name) for output in engine.outputs}
    all_steps = flow.ancestors([*finals.values(), *flow.untraced])
    localities: dict[Var, Locality] = {}
    found = []
    for output, final in finals.items():
        steps = {step.name: step for step in flow.ancestors([final, *flow.untraced])}
        for dim in dict.fromkeys([*given, *_dims_in(flow, [output])]):
            if dim not in localities:
                localities[dim] = Locality(flow, dim, all_steps)
            found.append(_dependence(localities[dim], output, final, steps))
    return found


def _dims_in(flow: Dataflow, names: Sequence[str]) -> list[Var]:
    sizes = (size for name in names for size in flow.shape_of(name) or ())
    found: dict[Variable, None] = {
        variable: None for size in sizes for variable in sorted(variables_of(size), key=str)
    }
    return [variable for variable in found if isinstance(variable, Var) and not variable.boolean]


def _dependence(
    locality: Locality, output: str, final: str, steps: Mapping[str, Step]
) -> Dependence:
    state, names = locality.state(final), (output, locality.name)
    blocked = [name for name in locality.obstacles if name in steps]
    obstacles = [locality.obstacles[name] for name in blocked]
    if obstacles or state in (Unplaced.AS_NUMBER, Unplaced.ON_SEVERAL_AXES):
        distinct = {(id(obstacle.node), obstacle.reason): obstacle for obstacle in obstacles}
        cuts = _cuts(locality, [*steps.values()], blocked) if isinstance(state, Place) else []
        return Dependence(*names, "everything", obstacles=[*distinct.values()], cuts=cuts)
    if not isinstance(state, Place):
        return Dependence(*names, "independent")
    states = {name: locality.state(name) for name in locality.flow.graph.inputs}
    inputs = {name: place for name, place in states.items() if isinstance(place, Place)}
    try:
        window = LocalDim(locality, inputs, {output: state}).window()
    except ShapeError:  # An input's size does not follow the dim.
        return Dependence(*names, "everything")
    if window.stride is None:
        return Dependence(*names, "window", state.axis, window)
    near, far = (substitute(state.stage.size, {locality.dim: FAR + n}) for n in (0, window.stride))
    positions = locality.flow.facts.simplify(far - near)
    kind: Literal["item by item", "window"] = "item by item" if window == (1, 0, 0) else "window"
    return Dependence(*names, kind, state.axis, window, positions)


def _cuts(locality: Locality, steps: Sequence[Step], blocked: Sequence[str]) -> list[LocalCut]:
    cuts = _all_cuts(locality, steps, blocked)
    earliest = narrowest = next(cuts, None)
    for cut in cuts:
        narrowest = cut
    return [cut for cut in (earliest, None if narrowest is earliest else narrowest) if cut]


def _all_cuts(
    locality: Locality, steps: Sequence[Step], blocked: Sequence[str]
) -> Iterator[LocalCut]:
    """The earliest cut after the blocked steps, and then each that is narrower than all before."""
    flow = locality.flow
    before = {step.name for step in flow.ancestors(blocked)}
    # Constants and sizes need not cross a cut, since the rest of the model can compute them.
    varying = {*flow.graph.inputs, *blocked}
    for step in steps:
        is_number = locality.state(step.name) is Unplaced.AS_NUMBER
        if not is_number and not varying.isdisjoint(_data_sources(step)):
            varying.add(step.name)
    rest = [step for step in steps if step.name not in before]
    readers = Counter(name for step in rest for name in _data_sources(step) if name in varying)
    crossing = {name: None for name in readers if name in before or name in flow.graph.inputs}
    nodes, fewest = Counter(id(step.node) for step in rest), len(crossing) + 1
    for step in rest:
        if 0 < len(crossing) < fewest and all(name in flow.graph.values for name in crossing):
            states = [*map(locality.state, crossing)]
            if all(state.outer == 1 for state in states if isinstance(state, Place)):
                fewest = len(crossing)
                yield LocalCut([*crossing], len(nodes))
        for name in _data_sources(step):
            readers[name] -= 1
            if readers[name] == 0:
                del crossing[name]
        if readers[step.name] > 0:
            crossing[step.name] = None
        nodes[id(step.node)] -= 1
        if not nodes[id(step.node)]:
            del nodes[id(step.node)]


def _data_sources(step: Step) -> list[str]:
    pairs = zip(step.sources, step.pattern.operands, strict=True)
    return [name for name, operand in pairs if not operand.is_size]
