"""`Join`: follows all paths through a part of the code, and lets the run go on with their merge.

The code after a join runs once, however many paths lead to it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Self, TypeAlias

from symshape.algebra import Expr, Scalar, Truth
from symshape.algebra.expressions.scalars import is_truth
from symshape.engine.ir import TensorType
from symshape.frontends.tracing.branching.exploring import CompletedPath, Exploration, Side
from symshape.frontends.tracing.branching.merging import GraphMerger, kind_of_value
from symshape.frontends.tracing.introspection.sites import TraceError
from symshape.frontends.tracing.recording import ArrayState, Recording
from symshape.frontends.tracing.structures import map_nested

MAX_SIDES = 16  # of one join
_NODES_PER_SIDE = 25  # Recording this many takes about as long as finding and merging one side.

_PLAIN = (type(None), bool, int, float, str)


class _Leaf(NamedTuple):
    """An item of a variable on one path: the object, and its formula or state if it has one."""

    place: str
    item: object
    symbolic: Scalar | ArrayState | None


# The value of each variable on one path, with its items.
_Variables: TypeAlias = Mapping[str, tuple[object, Sequence[_Leaf]]]


class Join:
    """In a `with` block, run the code for each of `sides`, call `finish` after each, then `merge`.

    The recording must have `arrays`.
    """

    def __init__(self, recording: Recording) -> None:
        assert recording.arrays is not None
        self._recording, self._arrays, self._path = recording, recording.arrays, recording.path
        self.exploration = Exploration(recording.builder, self._path.example(), MAX_SIDES)
        self._variables: dict[CompletedPath, _Variables] = {}
        self._calls = len(recording.calls)
        self._exit = ExitStack()
        self.has_lost_elements = False  # whether some path knew more of an array's integers

    def __enter__(self) -> Self:
        self.exploration.work = before = self._recording.work_in_joins
        self._exit.callback(self._report_work, before)
        self._exit.enter_context(self.exploration)
        self._exit.enter_context(self._path.set_aside())
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    def _report_work(self, before: int) -> None:
        self._recording.work_in_joins += self.exploration.work - before

    def sides(self) -> Iterator[Side]:
        for side in self.exploration:
            self._side = side
            self._path.follow(*side)
            yield side

    @property
    def has_branches(self) -> bool:
        """Whether there is anything to merge. If not, the first run may simply be kept."""
        return bool(self._path.branches or self.exploration.runs)

    def finish(self, variables: Mapping[str, object], error: Exception | None = None) -> None:
        """End the run of a side, which has left these values, and undo it."""
        recording, exploration = self._recording, self.exploration
        described = {name: (value, self._leaves(value)) for name, value in variables.items()}
        count, calls = len(exploration.completed), recording.calls[self._calls :]
        exploration.work += _NODES_PER_SIDE
        exploration.finish(self._side, recording, None, error, calls)
        self._variables.update(dict.fromkeys(exploration.completed[count:], described))
        del recording.calls[self._calls :]
        recording.forget_undone()

    def _leaves(self, value: object) -> list[_Leaf]:
        leaves: list[_Leaf] = []

        def add(place: str, item: object) -> None:
            if type(item) is int or type(item) is bool:
                leaves.append(_Leaf(place, item, item))
            else:
                leaves.append(_Leaf(place, item, self._arrays.describe(item)))

        map_nested(value, add)
        return leaves

    def merge(
        self,
        on_write: Callable[[], None] | None = None,
        on_test: Callable[[], None] | None = None,
        flags: Container[str] = (),
    ) -> dict[str, object]:
        """The merged value of each variable. One that cannot be merged is left out.

        `on_write` is called if the code later writes to an array that may be or share a merged one,
        and `on_test` if it may ask whether a merged array is the same object as another.
        Only a variable among the `flags` may become a symbolic truth value, which is no `bool`.
        """
        self._exit.close()
        paths, variables = self.exploration.completed, self._variables
        merged, columns = dict[str, object](), dict[str, list[dict[CompletedPath, _Leaf]]]()
        for name, (first, _) in variables[paths[0]].items():
            found = [variables[path].get(name) for path in paths]
            values = [pair for pair in found if pair is not None]
            if len(values) < len(paths):
                continue
            if all(value is first for value, _ in values):
                merged[name] = first
            elif len({_outline(*pair) for pair in values}) == 1:
                rows = zip(*(leaves for _, leaves in values), strict=True)
                own = [dict(zip(paths, row, strict=True)) for row in rows]
                if all(_can_merge(column, name in flags) for column in own):
                    columns[name] = own
        merger = GraphMerger(self._recording, self.exploration)
        arrays = {
            _identity(column): states
            for own in columns.values()
            for column in own
            if not _is_constant(column) and (states := _states(column))
        }
        merger.add_paths()
        joined: dict[Hashable, object] = {}
        for key, states in arrays.items():
            tensor = merger.select({path: state.name for path, state in states.items()})
            is_usual = all(state.has_usual_layout for state in states.values())
            layouts = {path: state.layout for path, state in states.items()}
            layout = None if is_usual else merger.formula_rows(layouts) or []
            joined[key] = self._arrays.join(tensor, [*states.values()], layout, on_write)
            known = [_has_elements(x) for x in (state.type for state in states.values())]
            self.has_lost_elements |= any(known) and not _has_elements(
                self._recording.type_of(tensor)
            )
        if on_test is not None:
            for column in itertools.chain.from_iterable(columns.values()):
                if (key := _identity(column)) in joined:
                    sides = [leaf.item for leaf in column.values()]
                    self._recording.twins.add([joined[key], *sides], on_test)
        self._variables = {}  # The arrays of the sides are freed with this.
        for name, own in columns.items():
            items = iter([self._item(column, merger, joined) for column in own])
            merged[name] = map_nested(variables[paths[0]][name][0], lambda at, x: next(items))  # noqa: B023
        return merged

    def _item(
        self,
        column: Mapping[CompletedPath, _Leaf],
        merger: GraphMerger,
        joined: Mapping[Hashable, object],
    ) -> object:
        if _is_constant(column):
            return next(iter(column.values())).item
        if (key := _identity(column)) in joined:
            return joined[key]
        return self._arrays.number(merger.formula(_formulas(column)))


def _outline(value: object, leaves: Sequence[_Leaf]) -> Hashable:
    is_leaf = len(leaves) == 1 and leaves[0].item is value
    return None if is_leaf else (type(value), *(leaf.place for leaf in leaves))


def _can_merge(column: Mapping[CompletedPath, _Leaf], is_flag: bool) -> bool:
    if _is_constant(column):
        return True
    if formulas := _formulas(column):
        return {*map(is_truth, formulas.values())} in ({False}, {is_flag})
    return len({kind_of_value(state.type) for state in _states(column).values()}) == 1


def _formulas(column: Mapping[CompletedPath, _Leaf]) -> dict[CompletedPath, Scalar]:
    """The formula on each path, or nothing unless each path has one."""
    found: dict[CompletedPath, Scalar] = {
        path: x.symbolic for path, x in column.items() if isinstance(x.symbolic, int | Expr)
    }
    return found if len(found) == len(column) else {}


def _is_constant(column: Mapping[CompletedPath, _Leaf]) -> bool:
    first, *others = (leaf.item for leaf in column.values())
    is_plain = type(first) in _PLAIN
    return all(x is first or (is_plain and type(x) is type(first) and x == first) for x in others)


def _has_elements(tensor: TensorType) -> bool:
    is_integral = tensor.dtype is not None and tensor.dtype.kind in "iu"
    return is_integral and bool(tensor.values or tensor.ranges)


def _identity(column: Mapping[CompletedPath, _Leaf]) -> Hashable:
    """Variables that hold one array on every path hold one array after the join."""
    return tuple(id(leaf.item) for leaf in column.values())


def _states(column: Mapping[CompletedPath, _Leaf]) -> dict[CompletedPath, ArrayState]:
    """The state of the array on each path, or nothing unless each path has an array."""
    states = {p: x.symbolic for p, x in column.items() if isinstance(x.symbolic, ArrayState)}
    return states if len(states) == len(column) else {}


def either(
    recording: Recording,
    condition: Truth,
    then: Callable[[], object],
    otherwise: Callable[[], object],
) -> object:
    """The merged result of two functions, between which even the data may choose."""
    path = recording.path
    with Join(recording) as join:
        for _ in join.sides():
            try:
                result = then() if path.take_side(condition) else otherwise()
            except TraceError:
                raise
            except Exception as error:
                if not join.has_branches:
                    raise
                join.finish({}, error)
                continue
            if not join.has_branches:
                return result
            join.finish({"result": result})
        if not join.exploration.completed:
            raise join.exploration.errors[0]
        merged = join.merge()
    if "result" not in merged:
        path.refuse("the results of the two sides differ in structure, rank or dtype")
    return merged["result"]
