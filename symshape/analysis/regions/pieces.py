"""`plan_pieces`: run a model on overlapping parts of a request, and get the result of the whole."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product, starmap
from operator import methodcaller
from typing import NamedTuple, Protocol, Self, SupportsIndex, TypeAlias, TypeVar, cast

import numpy as np

from symshape.algebra import ShapeError, UndecidedError, Var, Variable, evaluate, text
from symshape.analysis.access import shape_at, solve, values_of, workspace_of
from symshape.analysis.bounds import BEYOND
from symshape.analysis.memory.plan import plan_memory
from symshape.analysis.memory.units import bytes_text, enough_text, parse_bytes
from symshape.analysis.regions.dataflow import Dataflow
from symshape.analysis.regions.locality import (
    FAR,
    Locality,
    Place,
    Unplaced,
    refusal,
)
from symshape.analysis.regions.tiling import Point, Tile, Tiling
from symshape.api.builder import collector_paused
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import ASSUMPTIONS
from symshape.engine.ir.types import shape_text
from symshape.engine.messages import suggestions
from symshape.ops.conversions import leaves
from symshape.pickling import stored_as, unpicklable

Slices: TypeAlias = dict[str, tuple[slice, ...]]
Feed = TypeVar("Feed")
Result = TypeVar("Result")

_OTHER_SIZES = (1, 7, 30011)
_MAX_PARAMETERS = 16  # other dims at whose sizes a window is compared


class _Array(Protocol):
    """What the plan needs of a NumPy array or a torch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, index: tuple[slice, ...], /) -> Self: ...
    def __setitem__(self, index: tuple[slice, ...], value: Self, /) -> None: ...


@stored_as("piece")
class Piece(NamedTuple):
    """One run of the model. Each field has a slice for each axis, by the tensor's name.

    The run takes `inputs` of the request. Of its outputs, the `crops` are right, and they belong at
    the `places` of the whole outputs. A tensor that is not listed is the same for all pieces.
    """

    inputs: Slices
    crops: Slices
    places: Slices

    def to_dict(self) -> dict[str, dict[str, list[list[int | None]]]]:
        """The same with `[start, stop]` for each slice, which JSON can hold."""
        return {
            field: {name: [[s.start, s.stop] for s in own] for name, own in slices.items()}
            for field, slices in self._asdict().items()
        }


class ContextWindow(NamedTuple):
    """How the outputs depend on the inputs along one dim, away from its ends.

    The outputs that belong to `stride` positions read `left` more before and `right` more after,
    if the length is a multiple of the stride. A number that depends on other dims is None.
    """

    stride: int | None
    left: int | None
    right: int | None

    def texts(self) -> list[str]:
        return ["?" if number is None else str(number) for number in self]


class LocalDim(NamedTuple):
    """A dim along which a model is local, with the place of the dim in its inputs and outputs."""

    locality: Locality
    inputs: dict[str, Place]
    outputs: dict[str, Place]

    def tiling(self, point: Point) -> Tiling:
        inputs, outputs = ([p.stage for p in side.values()] for side in (self.inputs, self.outputs))
        return Tiling(self.locality, inputs, outputs, point)

    def window(self) -> ContextWindow:
        """Its numbers are compared at small and large values of each dim that a span mentions."""
        flow = self.locality.flow
        usual = {**flow.sample_point, self.locality.dim: FAR}
        tilings = [self.tiling(usual)]
        parameters = tilings[0].parameters
        if len(parameters) > _MAX_PARAMETERS:
            return ContextWindow(None, None, None)
        for variable, size in product(parameters, _OTHER_SIZES):
            with suppress(ShapeError):  # The model is not local at that size.
                tilings.append(self.tiling({**usual, variable: flow.nearest_value(variable, size)}))
        columns = zip(*((tiling.alignment, *tiling.context()) for tiling in tilings), strict=True)
        return ContextWindow(*(found[0] if len({*found}) == 1 else None for found in columns))


def plan_pieces(
    engine: SymbolEngine,
    sizes: Mapping[str, int | None] | None = None,
    /,
    *,
    static: bool = False,
    budget: int | str | None = None,
    **dims: int | None,
) -> PiecePlan:
    """Plan to run a model in pieces along some dims, as in `plan_pieces(engine, frames=32)`.

    A piece computes the outputs of that many positions, rounded down to a multiple of the model's
    stride, and reads the context that they need beyond that. `sizes` takes the dims whose names
    are no keywords. With `static`, all pieces of a request have one shape.

    With a `budget`, such as `"300MiB"`, each request gets static pieces of the largest size at
    which `MemoryPlan.usage` fits. A dim's size is then the most that it may get, or None for no
    limit. If no dim is named, all those are cut along which the model can run in pieces.

    Raises ShapeError, with the node, if pieces would not give the result of the whole.
    """
    if sizes is not None and not isinstance(sizes, Mapping):
        raise TypeError(f"give each size with its dim, as in frames=32, not as {sizes!r}")
    with collector_paused():
        return PiecePlan(engine, {**(sizes or {}), **dims}, static, budget)


@unpicklable
class PiecePlan:
    """How to run any request in pieces. Later changes to the engine do not reach it."""

    def __init__(
        self,
        engine: SymbolEngine,
        sizes: Mapping[str, int | None],
        static: bool,
        budget: int | str | None = None,
    ) -> None:
        self._dispatcher = workspace_of(engine).state.dispatcher
        self._flow = flow = Dataflow(self._dispatcher.root.graph)
        self._is_static, self._outputs = static or budget is not None, flow.graph.output_names()
        if not sizes and budget is not None:
            sizes = dict.fromkeys(_local_names(flow, [*engine.dims], self._outputs))
        if not sizes:
            raise ShapeError("name a dim and the size of a piece, as in frames=32")
        self._sizes = {
            name: BEYOND if size is None and budget is not None else _piece_size(name, size)
            for name, size in sizes.items()
        }
        self._dims = {name: local_dim(flow, name, self._outputs) for name in sizes}
        _require_apart(self._dims)
        self._budget = None if budget is None else _MemoryBudget(engine, next(iter(sizes)), budget)

    @property
    def windows(self) -> dict[str, ContextWindow]:
        """For each dim, the `stride` of the pieces' starts, and the context `left` and `right`."""
        return {name: local.window() for name, local in self._dims.items()}

    def __repr__(self) -> str:
        parts = (
            f"{name}={self._budget or self._sizes[name]} "
            f"(stride {stride}, context {left} + {right})"
            for name, window in self.windows.items()
            for stride, left, right in [window.texts()]
        )
        return f"<PiecePlan: {', '.join(parts)}>"

    def pieces(self, request: Mapping[str, object] | None = None, /, **dims: object) -> list[Piece]:
        """The pieces for a request, which gives dims, or inputs as arrays or shapes.

        They come in row-major order of the dims, as `plan_pieces` was given them.
        """
        return [piece for piece, _ in self._pieces(self._solve({**(request or {}), **dims}))]

    def stream(
        self, function: Callable[[dict[str, Feed]], Result], feeds: Mapping[str, Feed]
    ) -> Iterator[Result]:
        """Run the pieces one by one, and yield the part of the outputs that each makes final.

        `function` takes feeds by name, and returns the outputs: one array, or a sequence or a dict
        in the model's order. Each part has that form too. An output without the dims is in each.
        """

        def own_parts(piece: Piece, point: Point) -> Result:
            result, parts = self._run(function, feeds, piece, point)
            for position, name in enumerate(self._outputs):
                if name in piece.crops:  # The function may write the next piece to the same buffer.
                    parts[position] = _copied(cast(_Array, parts[position]))
            return self._packed(result, parts)

        return starmap(own_parts, self._pieces(self._solve(feeds)))

    def run(
        self, function: Callable[[dict[str, Feed]], Result], feeds: Mapping[str, Feed]
    ) -> Result:
        """The whole outputs, computed in pieces. `function` is as for `stream`."""
        whole = self._solve(feeds)
        outputs: list[object] = []
        for piece, point in self._pieces(whole):
            result, parts = self._run(function, feeds, piece, point)
            outputs = outputs or [
                _allocated(cast(_Array, part), self._whole_shape(name, whole, cast(_Array, part)))
                if name in piece.places
                else part
                for name, part in zip(self._outputs, parts, strict=True)
            ]
            for name, output, part in zip(self._outputs, outputs, parts, strict=True):
                if name in piece.places:
                    cast(_Array, output)[piece.places[name]] = cast(_Array, part)
        return self._packed(result, outputs)

    # Planning a request

    def _solve(self, request: Mapping[str, object]) -> Point:
        """The values that a request gives to variables. Raises ShapeError if it is not legal."""
        if not isinstance(request, Mapping):
            raise TypeError(f"the feeds must be a dict by input name, not {type(request).__name__}")
        specialization, point = solve(self._dispatcher, request)
        root = self._dispatcher.root
        for name in (name for name in root.defaults if name not in root.inputs):
            if specialization.values[name] != root.values[name]:
                raise ShapeError(
                    f"the pieces were planned for the default of {name!r}; "
                    "to give it other elements, declare it as an input with inputs="
                )
        for name, local in self._dims.items():
            if local.locality.dim not in point:
                inputs = " or ".join(map(repr, local.inputs))
                raise ShapeError(f"the request does not give {name}, nor the input {inputs}")
        return point

    def _pieces(self, whole: Point) -> list[tuple[Piece, Point]]:
        """Each piece, with the values that it gives to the variables."""
        dims = self._dims.values()
        inputs = {name: self._everything(name, whole) for local in dims for name in local.inputs}
        outputs = {name: self._everything(name, whole) for local in dims for name in local.outputs}
        pieces = [(Piece(inputs, outputs, outputs), whole)]
        is_empty = any(s.stop == 0 for own in (*inputs.values(), *outputs.values()) for s in own)
        if is_empty or not self._meets_assumptions(whole):
            return pieces
        sizes = self._sizes_for(*pieces[0])
        for name, local in self._dims.items():  # A piece along one dim is a request for the next.
            tilings: dict[frozenset[object], tuple[Tiling, list[Tile]]] = {}
            finer = []
            for piece, point in pieces:
                if (key := frozenset(point.items())) not in tilings:
                    tiling = local.tiling(point)
                    tilings[key] = tiling, tiling.tiles(sizes[name], self._is_static)
                tiling, tiles = tilings[key]
                finer += [_narrowed(piece, point, local, tiling, tile) for tile in tiles]
            pieces = finer
        return pieces

    def _sizes_for(self, everything: Piece, whole: Point) -> Mapping[str, int]:
        """The size of a piece along each dim. Under a budget it depends on the request."""
        if self._budget is None:
            return self._sizes

        def first_piece(size: int) -> Point:
            piece, point = everything, whole
            for name, local in self._dims.items():
                tiling = local.tiling(point)
                tile = tiling.tiles(min(size, self._sizes[name]), is_static=True)[0]
                piece, point = _narrowed(piece, point, local, tiling, tile)
            return point

        longest = max(int(whole[local.locality.dim]) for local in self._dims.values())
        size = self._budget.largest_size(longest, first_piece)
        return {name: min(size, most) for name, most in self._sizes.items()}

    def _meets_assumptions(self, point: Point) -> bool:
        """False for an extreme such as a size of 0, which the formulas leave out."""
        values = values_of(point)
        for condition, kind, _ in self._flow.graph.requirements.values():
            if kind in ASSUMPTIONS and evaluate(condition, values) is False:
                if kind == "limit":
                    raise ShapeError(
                        f"pieces are proven to give the whole only while {text(condition)}, "
                        "since the model's arithmetic on sizes rounds or overflows beyond that"
                    )
                return False
        return True

    def _everything(self, name: str, point: Point) -> tuple[slice, ...]:
        return tuple(slice(0, size) for size in shape_at(self._flow.shape_of(name), point) or ())

    # Running

    def _run(
        self,
        function: Callable[[dict[str, Feed]], Result],
        feeds: Mapping[str, Feed],
        piece: Piece,
        point: Point,
    ) -> tuple[Result, list[object]]:
        """What the function returns for a piece, and the final part of each output."""
        own = dict(feeds)
        # A copy is contiguous, and a model that writes to it does not spoil the overlap.
        for name in piece.inputs.keys() | (self._flow.overwritten_inputs & feeds.keys()):
            if name not in feeds:
                raise ShapeError(f"the feeds lack the input {name!r}")
            array = _as_array(feeds[name], f"the feed {name!r}")
            own[name] = cast(Feed, _copied(array[piece.inputs.get(name, ())]))
        result = function(own)
        parts = self._unpacked(result)
        for position, name in enumerate(self._outputs):
            if name in piece.crops:
                part = _as_array(parts[position], f"the output {name!r} of the function")
                self._check_shape(name, part, point)
                parts[position] = part[piece.crops[name]]
        return result, parts

    def _unpacked(self, result: object) -> list[object]:
        if isinstance(result, Mapping):
            is_named = all(name in result for name in self._outputs)
            parts = [result[name] for name in self._outputs] if is_named else [*result.values()]
        else:
            parts = [leaf for leaf in leaves(result) if leaf is not None]
        if len(parts) != len(self._outputs):
            raise ShapeError(
                f"the function returned {len(parts)} outputs, but the model has {self._outputs}"
            )
        return parts

    def _packed(self, like: Result, parts: Sequence[object]) -> Result:
        """The outputs in the form in which the function returned them, but without any nesting."""
        if isinstance(like, Mapping):
            names = self._outputs if all(name in like for name in self._outputs) else like
            return cast(Result, dict(zip(names, parts, strict=True)))
        if len(getattr(like, "_fields", ())) == len(parts):  # a named tuple
            return type(like)(*parts)
        if isinstance(like, list | tuple):
            return cast(Result, tuple(parts) if isinstance(like, tuple) else list(parts))
        return cast(Result, parts[0])

    def _check_shape(self, name: str, part: _Array, point: Point) -> None:
        wanted, shape = shape_at(self._flow.shape_of(name), point) or (), np.shape(part)
        pairs = zip(wanted, shape, strict=False)
        if len(shape) != len(wanted) or any(size not in (None, found) for size, found in pairs):
            raise ShapeError(
                f"the function returned {shape_text(shape)} for the output {name!r} of a piece, "
                f"but the model gives {shape_text(wanted)}"
            )

    def _whole_shape(self, name: str, whole: Point, part: _Array) -> list[int]:
        """A size that the data decides is the same in each piece, so it is taken from the first."""
        sizes = shape_at(self._flow.shape_of(name), whole) or ()
        return [own if size is None else size for size, own in zip(sizes, part.shape, strict=True)]


class _MemoryBudget:
    """Chooses the size of the pieces so that the run of one piece fits an amount of memory."""

    def __init__(self, engine: SymbolEngine, dim: str, amount: int | str) -> None:
        self._memory = plan_memory(engine)
        fit = self._memory.largest(dim, amount)  # This refuses an amount that can never do.
        self._nbytes = parse_bytes(amount)
        if fit.size == 0 and not fit.unknown:
            raise ShapeError(
                f"no piece fits {bytes_text(self._nbytes)}; stopped by {fit.stopped_by}"
            )

    def __str__(self) -> str:
        return f"what fits {bytes_text(self._nbytes)}"

    def largest_size(self, longest: int, piece_of: Callable[[int], Point]) -> int:
        """The largest size, up to `longest`, whose piece fits. `piece_of` gives a piece's dims."""
        if self._need(piece_of(longest)) <= self._nbytes:
            return longest
        sizes = range(1, longest)
        size = bisect_left(sizes, True, key=lambda n: self._need(piece_of(n)) > self._nbytes)
        if not size:
            raise ShapeError(
                f"no piece of this request fits {bytes_text(self._nbytes)}: "
                f"the least that would do is {enough_text(self._need(piece_of(1)))}"
            )
        return size

    def _need(self, point: Point) -> int:
        usage = self._memory.usage({variable.name: size for variable, size in point.items()})
        for name, reason in usage.unknown.items():
            raise UndecidedError(f"the memory of a piece is unknown because of {name!r}: {reason}")
        return usage.total


def _piece_size(name: str, size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, SupportsIndex):
        raise TypeError(f"the size of a piece along {name} must be an integer, not {size!r}")
    if size.__index__() < 1:
        raise ShapeError(f"the size of a piece along {name} must be at least 1, not {size}")
    return size.__index__()


def dim_named(flow: Dataflow, name: str) -> Var:
    """The variable by which the graph's shapes spell a dim."""
    graph = flow.graph
    variable = graph.variable_named(name)
    if not isinstance(variable, Var):
        dims = [own for own, found in graph.variables.items() if found.role == "dim"]
        raise ShapeError(f"no dim is named {name!r}{suggestions(name, dims)}")
    spelled = flow.facts.simplify(variable)
    if not isinstance(spelled, Var):
        raise ShapeError(f"{name} cannot vary by itself, since the model needs {name} == {spelled}")
    return spelled


def local_dim(flow: Dataflow, name: str, outputs: Sequence[str]) -> LocalDim:
    """Prove that these outputs are local along a dim, or raise ShapeError."""
    finals = {own: flow.final(own) for own in outputs}
    steps = flow.ancestors([*finals.values(), *flow.untraced])
    locality = Locality(flow, dim_named(flow, name), steps, name)
    states = {own: locality.state(own) for own in flow.graph.inputs}
    if not any(state is not Unplaced.NOT_AT_ALL for state in states.values()):
        raise ShapeError(f"no input has the dim {name}; cut the model where a tensor has it")
    if locality.obstacles:
        raise refusal(name, locality.obstacles.values())
    results = {own: locality.state(final) for own, final in finals.items()}
    for own, state in (*states.items(), *results.items()):
        if isinstance(state, Place) and state.outer != 1:
            raise ShapeError(f"the output {own!r} has {name} merged with an earlier axis")
        if not isinstance(state, Place) and state is not Unplaced.NOT_AT_ALL:
            raise ShapeError(f"the model cannot run in pieces along {name}: {own!r} {state.value}")
    inputs, placed = (
        {own: state for own, state in side.items() if isinstance(state, Place)}
        for side in (states, results)
    )
    if not placed:
        raise ShapeError(f"no output depends on {name}, so there is nothing to run in pieces")
    return LocalDim(locality, inputs, placed)


def _local_names(flow: Dataflow, names: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The dims along which the outputs are local. If there is none, raises for the last."""
    found: list[str] = []
    for name in names:
        try:
            local_dim(flow, name, outputs)
        except ShapeError:
            if not found and name == names[-1]:
                raise
        else:
            found.append(name)
    return found


def _require_apart(dims: Mapping[str, LocalDim]) -> None:
    """Require that no two dims lie on one axis of an input or an output."""
    owners: dict[tuple[str, int], str] = {}
    for dim, local in dims.items():
        for name, place in (local.inputs | local.outputs).items():
            if (other := owners.setdefault((name, place.axis), dim)) != dim:
                raise ShapeError(f"{other} and {dim} are on the same axis of {name!r}; name one")


def _narrowed(
    piece: Piece, point: Point, local: LocalDim, tiling: Tiling, tile: Tile
) -> tuple[Piece, Point]:
    """The part of a piece that one tile of another dim covers."""
    inputs, crops, places = map(dict, piece)
    length = tile.stop - tile.start

    def narrow(slices: Slices, name: str, axis: int, start: int, stop: int) -> None:
        slices[name] = (*slices[name][:axis], slice(start, stop), *slices[name][axis + 1 :])

    for name, (axis, stage, _) in local.inputs.items():
        shift = tiling.shift(stage, tile.start)
        narrow(inputs, name, axis, shift, shift + tiling.size(stage, length))
    for name, (axis, stage, _) in local.outputs.items():
        shift, (start, stop) = tiling.shift(stage, tile.start), tiling.share(stage, *tile[2:])
        narrow(places, name, axis, start, stop)
        narrow(crops, name, axis, *((start - shift, stop - shift) if start < stop else (0, 0)))
    values = tiling.point_at(length)
    own: dict[Variable, int | float] = {v: values[v] or 0 for v in point}
    return Piece(inputs, crops, places), own


def _as_array(value: object, title: str) -> _Array:
    if not hasattr(value, "shape"):
        raise TypeError(f"{title} must be an array, not {type(value).__name__}")
    return cast(_Array, value)


def _copied(array: _Array) -> _Array:
    """A contiguous copy in the array's own library. Torch alone has no method named `copy`."""
    copy = getattr(array, "copy", None)
    return cast(_Array, copy() if copy else methodcaller("clone")(array).contiguous())


def _allocated(like: _Array, shape: Sequence[int]) -> _Array:
    new_empty = getattr(like, "new_empty", None)
    return cast(_Array, new_empty(shape) if new_empty else np.empty(shape, np.asarray(like).dtype))
