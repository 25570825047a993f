"""The claims that `symshape check` decides: a model accepts some sizes, or replaces another model.

A claim is refuted only with sizes at which the models' own programs show the difference.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Int,
    ShapeError,
    Truth,
    Var,
    Variable,
    all_of,
    eq,
    evaluate,
    ne,
    negate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.solver import Point
from symshape.analysis.access import workspace_of
from symshape.analysis.lookups import Lookups, find_lookups
from symshape.analysis.proofs.partition import (
    Accepted,
    Refused,
    Requests,
    RequestSplitter,
    Undecided,
)
from symshape.api.reasoning import condition_of
from symshape.api.reports import default_limits
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import TensorType, Value, dims_in, shape_text
from symshape.engine.messages import joined_with_and
from symshape.engine.update.binding import Binding
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.specialization import Solution, Specialization

_MAX_EMPTY_REFUTATIONS = 16  # that are passed over in search of one without a size of 0


class Verdict(NamedTuple):
    """The outcome for one claim. A refuted one has the `sizes` that show it, if sizes matter."""

    status: Literal["proved", "refuted", "undecided"]
    reason: str = ""
    sizes: Mapping[str, int] = {}
    rests_on: Sequence[str] = ()

    @property
    def empty_dims(self) -> list[str]:
        return [name for name, size in self.sizes.items() if size == 0 and size is not False]


def check_runs(engine: SymbolEngine) -> Verdict:
    """Whether the model accepts any sizes at all."""
    dispatcher = workspace_of(engine).state.dispatcher
    reason = ""
    splitter = RequestSplitter(dispatcher, skips_refused=True)
    for part in splitter.parts(_all_requests(dispatcher.root)):
        if isinstance(part, Accepted) and (point := part.requests.example()) is not None:
            return Verdict("proved", sizes=_sizes(point, dispatcher.root))
        if not isinstance(part, Refused) and not reason:
            reason = part.reason if isinstance(part, Undecided) else "no legal sizes were found"
    return Verdict("undecided", reason) if reason else Verdict("refuted", "no sizes are legal")


def check_accepts(engine: SymbolEngine, facts: Sequence[str]) -> Verdict:
    """Whether the model accepts all sizes that meet these facts."""
    dispatcher = workspace_of(engine).state.dispatcher
    root = dispatcher.root
    requests = _all_requests(root).given(*_conditions(engine, facts))
    if requests.is_proven_empty():
        raise ShapeError(f"no sizes meet {', '.join(facts)}, so there is nothing to prove")

    def findings() -> Iterator[Verdict]:
        yield from _unknown_inputs(root)
        for part in RequestSplitter(dispatcher).parts(requests):
            if isinstance(part, Accepted):
                yield _proved(part)
            elif isinstance(part, Refused):
                yield _refutation(dispatcher, part)
            else:
                yield _undecided(part)
        lookups = find_lookups(engine)
        yield from _overruns(lookups, requests)
        yield Verdict("proved", rests_on=[*_premises(lookups), *_kept_defaults(root)])

    return _overall(findings())


def check_replaces(new: SymbolEngine, old: SymbolEngine, facts: Sequence[str] = ()) -> Verdict:
    """Whether `new` accepts all sizes that `old` does, and gives the same outputs' types.

    Only sizes that meet the facts count, which are stated in the new model's dims.
    """
    ours, theirs = (workspace_of(engine).state.dispatcher for engine in (new, old))
    if mismatch := next(_interface_mismatches(ours.root, theirs.root), None):
        return mismatch
    comparison = _Comparison(ours, theirs, find_lookups(new), find_lookups(old))
    return _overall(comparison.findings(_conditions(new, facts)))


def _overall(findings: Iterable[Verdict]) -> Verdict:
    """Join verdicts: "refuted" outranks "undecided", which outranks "proved".

    A refutation whose sizes are all above 0 is preferred.
    """
    first: dict[str, Verdict] = {}
    premises: dict[str, None] = {}
    refutations = 0
    for finding in findings:
        if finding.status == "refuted" and not finding.empty_dims:
            return finding
        refutations += finding.status == "refuted"
        if refutations > _MAX_EMPTY_REFUTATIONS:
            break
        first.setdefault(finding.status, finding)
        premises |= dict.fromkeys(finding.rests_on)
    return first.get("refuted") or first.get("undecided") or Verdict("proved", rests_on=[*premises])


def _proved(part: Accepted) -> Verdict:
    return Verdict("proved", rests_on=[text(limit) for limit in part.limits])


def _undecided(part: Refused | Undecided) -> Verdict:
    if isinstance(part, Undecided):
        return Verdict("undecided", part.reason)
    if part.by_data:
        return Verdict("undecided", f"the data decide whether {part.reason}")
    return _unsettled(part.reason)


def _unsettled(claim: str) -> Verdict:
    return Verdict("undecided", f"the search could neither prove nor break {claim}")


def _refutation(dispatcher: Dispatcher, part: Refused) -> Verdict:
    """The program's own refusal of the least of these requests."""
    if (point := part.requests.example()) is not None:
        try:
            dispatcher.solve(_binding(point, dispatcher.root))
        except ShapeError as refusal:
            return Verdict("refuted", str(refusal), _sizes(point, dispatcher.root))
    return _undecided(part)


# Lookups whose indices are no formula of the sizes, and so have no constraint


def _overruns(
    lookups: Lookups, requests: Requests, renaming: Mapping[Variable, Dim] = {}
) -> Iterator[Verdict]:
    """The lookups whose indices have bounds that exceed the table for some of these requests."""
    for overrun in lookups.overruns:
        risk = overrun.condition
        if risk is not True and requests.may_meet(substitute(risk, renaming)):
            yield Verdict("undecided", f"in {overrun.label!r}, {overrun}")


def _premises(lookups: Lookups) -> list[str]:
    """What a proof takes for granted about indices that have no known bounds."""
    # Stored indices into a table of fixed size fit at all sizes or at none.
    stored = [found for found in lookups.weight_ranges if isinstance(found.end, Expr)]
    premises = [*map(str, [*lookups.input_ranges, *stored])]
    if labels := [*{repr(o.label): None for o in lookups.overruns if o.condition is True}]:
        places = joined_with_and(labels, limit=1)
        premises.append(f"the computed indices stay within their axes at {places}")
    return premises


def _kept_defaults(root: Specialization) -> list[str]:
    """The limit `<name>_is_default` for each default whose elements the formulas use."""
    return [text(limit.condition) for limit in default_limits(root.graph)]


# Requests


def _conditions(engine: SymbolEngine, facts: Sequence[str]) -> list[Truth]:
    try:
        return [condition_of(workspace_of(engine), fact) for fact in facts]
    except TypeError as error:
        raise ShapeError(str(error)) from None


def _inputs(root: Specialization) -> dict[str, Value]:
    """What a request feeds. The graph's other inputs are formulas that facts refer to."""
    return {name: value for name, value in root.inputs.items() if not isinstance(value, Expr | int)}


def _request_variables(root: Specialization) -> list[Var]:
    return [v for v in root.variables.values() if type(v) is Var and v.role in ("dim", "value")]


def _all_requests(root: Specialization) -> Requests:
    """Whatever can be fed to a model: any size from 0, and any integer of an input's dtype."""
    conditions: list[Truth] = []
    for variable in _request_variables(root):
        is_size = variable.role == "dim" and not variable.boolean
        conditions += [variable >= 0] if is_size else root.ranges[variable].conditions(variable)
    return Requests().given(*conditions)


def _binding(point: Point, root: Specialization) -> Binding:
    return Binding({v: point[v] for v in _request_variables(root) if v in point})


def _sizes(point: Point, root: Specialization) -> dict[str, int]:
    """The dims of a point by name, and those scalar inputs that any check depends on."""
    used = {v for check in root.ordered_checks for v in variables_of(check.condition)}
    return {
        variable.name: bool(point[variable]) if variable.boolean else point[variable]
        for variable in _request_variables(root)
        if variable in point and (variable.role == "dim" or variable in used)
    }


def _unknown_inputs(root: Specialization) -> Iterator[Verdict]:
    for name, value in root.inputs.items():
        if isinstance(value, TensorType) and value.dims is None:
            yield Verdict("undecided", f"{name!r} has no declared rank; give it with --input")


# Comparing two models


def _outputs(specialization: Specialization) -> dict[str, Value]:
    return {name: specialization.values[name] for name in specialization.graph.output_names()}


def _interface_mismatches(new: Specialization, old: Specialization) -> Iterator[Verdict]:
    """The differences in names, dtypes and ranks, which show at any size."""
    refuted = partial(Verdict, "refuted")
    for name in _inputs(old):
        if name not in new.inputs:
            yield refuted(f"the input {name!r} is gone")
    for name in _inputs(new):
        if name not in old.inputs and name not in new.defaults:
            yield refuted(f"the input {name!r} is new")
    for name in old.defaults:
        if name in new.inputs and name not in new.defaults:
            yield refuted(f"the input {name!r} has lost its default")
    before, after = _outputs(old), _outputs(new)
    if [*before] != [*after]:
        yield refuted(f"the outputs are {', '.join(after)}, but were {', '.join(before)}")
    inputs = [(name, new.inputs[name], value) for name, value in _inputs(old).items()]
    for name, ours, theirs in [*inputs, *((name, after[name], before[name]) for name in before)]:
        if not isinstance(ours, TensorType) or not isinstance(theirs, TensorType):
            yield Verdict("undecided", f"{name!r} is no tensor, and only tensors are compared")
        elif ours.dtype is None or theirs.dtype is None:
            yield Verdict("undecided", f"the dtype of {name!r} is not known")
        elif ours.dtype != theirs.dtype:
            yield refuted(f"{name!r} is {ours.dtype}, but was {theirs.dtype}")
        elif (
            name in old.inputs and None not in (ours.dims, theirs.dims) and ours.rank != theirs.rank
        ):
            yield refuted(f"{name!r} has rank {ours.rank}, but had rank {theirs.rank}")


class _Comparison:
    """Follows each part that the old model accepts through the new one.

    All conditions are in the old model's variables. The inputs tell which formula in those each
    of the new model's variables stands for, whatever the two call them.
    """

    def __init__(
        self, new: Dispatcher, old: Dispatcher, new_lookups: Lookups, old_lookups: Lookups
    ) -> None:
        self._new, self._old = new, old
        self._new_lookups, self._old_lookups = new_lookups, old_lookups
        self._renaming: dict[Variable, Dim] = {}
        self._declared: list[tuple[Dim, Dim]] = []  # input sizes that must be equal, new and old
        for name, theirs in _inputs(old.root).items():
            for pair in zip(_integers(new.root.inputs[name]), _integers(theirs), strict=False):
                if type(pair[0]) is Var and pair[0] not in self._renaming:
                    self._renaming[pair[0]] = pair[1]
                else:
                    self._declared.append(pair)
        self._data_sizes = _paired_data_sizes(new.root, old.root)
        self._renaming |= self._data_sizes

    def findings(self, wanted: Sequence[Truth]) -> Iterator[Verdict]:
        yield from (*_unknown_inputs(self._old.root), *_unknown_inputs(self._new.root))
        requests = _all_requests(self._old.root).given(*map(self._renamed, wanted))
        is_vacuous = True
        for part in RequestSplitter(self._old, skips_refused=True).parts(requests):
            is_vacuous = is_vacuous and isinstance(part, Refused)
            if isinstance(part, Undecided):
                yield Verdict("undecided", f"in the old model, {part.reason}")
            elif isinstance(part, Accepted):
                yield _proved(part)
                yield from self._in_new_model(part)
        if is_vacuous:
            raise ShapeError("the old model accepts none of these sizes, so nothing is compared")
        shared = _premises(self._old_lookups)
        added = [premise for premise in _premises(self._new_lookups) if premise not in shared]
        yield Verdict("proved", rests_on=added)
        new, old = self._new.root, self._old.root
        yield Verdict("proved", rests_on=[*_kept_defaults(new), *_kept_defaults(old)])
        if gone := [repr(n) for n in old.defaults if n not in new.defaults and n not in new.inputs]:
            premise = f"no request gives {joined_with_and(gone, limit=3)}, as the old model allowed"
            yield Verdict("proved", rests_on=[premise])
        if names := ", ".join(variable.name for variable in self._data_sizes):
            yield Verdict("proved", rests_on=[f"the data give both models the same {names}"])

    def _renamed(self, condition: Truth) -> Truth:
        return substitute(condition, self._renaming)

    def _in_new_model(self, old: Accepted) -> Iterator[Verdict]:
        fits = all_of(eq(substitute(ours, self._renaming), size) for ours, size in self._declared)
        if old.requests.may_meet(negate(fits)):
            difference = self._difference_at(old.requests.given(negate(fits)))
            yield difference or _unsettled("that the inputs' shapes fit their declarations")
        for part in RequestSplitter(self._new, self._renaming).parts(old.requests.given(fits)):
            if isinstance(part, Accepted):
                yield _proved(part)
                yield from self._output_differences(part, old.specialization)
                risks = (o.condition for o in self._old_lookups.overruns if o.condition is not True)
                safe = part.requests.given(*map(negate, risks))
                yield from _overruns(self._new_lookups, safe, self._renaming)
            else:
                yield self._difference_at(part.requests) or _undecided(part)

    def _output_differences(self, new: Accepted, old: Specialization) -> Iterator[Verdict]:
        for name, value in _outputs(old).items():
            ours, theirs = dims_in(new.specialization.values[name]), dims_in(value)
            if ours is None or theirs is None:
                yield Verdict("undecided", f"the rank of {name!r} is not known")
                continue
            sizes = [substitute(size, self._renaming) for size in ours]
            for differs in map(ne, sizes, theirs) if len(ours) == len(theirs) else [True]:
                if new.requests.may_meet(differs):
                    claim = f"that {name!r}, {shape_text(sizes)}, is still {shape_text(theirs)}"
                    yield self._difference_at(new.requests.given(differs)) or _unsettled(claim)

    def _difference_at(self, requests: Requests) -> Verdict | None:
        """A refutation if the two programs differ at the least of these requests."""
        root = self._old.root
        if (point := requests.example()) is None:
            return None
        try:
            before = self._old.solve(_binding(point, root))
        except ShapeError:
            return None
        sizes = _sizes(point, root)
        try:
            after = self._new.solve(self._same_request(before, point))
        except ShapeError as refusal:
            return Verdict("refuted", str(refusal), sizes)
        for name in _outputs(root):
            ours, theirs = after.shape(name), before.shape(name)
            if ours is not None and theirs is not None and _differ(ours, theirs):
                reason = f"{name!r} is {shape_text(ours)}, but was {shape_text(theirs)}"
                return Verdict("refuted", reason, sizes)
        return None

    def _same_request(self, old: Solution, point: Point) -> Binding:
        """What the new model gets when it is fed the old model's request."""
        shapes = {
            name: tuple(size for size in shape if size is not None)
            for name in _inputs(self._old.root)
            if (shape := old.shape(name)) is not None and None not in shape
        }
        scalars: dict[Variable, int | float] = {
            variable: value
            for variable, formula in self._renaming.items()
            if variable.role == "value" and (value := evaluate(formula, dict(point))) is not None
        }
        return Binding(scalars, shapes)


def _differ(ours: Sequence[int | None], theirs: Sequence[int | None]) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) != len(theirs) or any(a != b and None not in (a, b) for a, b in pairs)


def _integers(value: Value) -> Iterator[Dim]:
    """An input's dims, and then the variables for its elements."""
    yield from dims_in(value) or ()
    for element in (value.values or ()) if isinstance(value, TensorType) else ():
        if isinstance(element, Int | Cond):
            yield from (variable for variable in element.variables if type(variable) is Var)


def _paired_data_sizes(new: Specialization, old: Specialization) -> dict[Variable, Dim]:
    """Match the sizes that the data decide: by their place in the outputs, or else by name."""
    pairs: dict[Variable, Dim] = {
        ours: theirs
        for name, ours in new.variables.items()
        if type(theirs := old.variables.get(name)) is Var and ours.role == theirs.role == "data"
    }
    for name, value in _outputs(old).items():
        for sizes in zip(dims_in(new.values[name]) or (), dims_in(value) or (), strict=False):
            match [[v for v in variables_of(size) if v.role == "data"] for size in sizes]:
                case [[Var() as new_size], [Var() as old_size]]:
                    pairs[new_size] = old_size
    return pairs
