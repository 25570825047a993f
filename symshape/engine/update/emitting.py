"""A graph as a `Module` for the code generators: its checks in words, and its functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from attrs import evolve

from symshape.algebra import (
    Cond,
    Expr,
    RealVar,
    Scalar,
    ShapeError,
    Truth,
    Var,
    Variable,
    all_of,
    any_of,
    implies,
    negate,
    text,
    variables_of,
)
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import (
    FIRST_CHECKS,
    PASSED,
    Choice,
    Function,
    Input,
    Module,
    Sizes,
    Status,
)
from symshape.engine.ir.scope import is_on_inputs
from symshape.engine.ir.types import Dims, TensorType, dims_in, shape_text
from symshape.engine.specialize import SpecializationKey
from symshape.engine.update.binding import Binding
from symshape.engine.update.checks import PREMISES, Check, Checklist
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.refusals import names_text
from symshape.engine.update.specialization import CompiledFunction, Specialization

MAX_SPLITS = 4  # on one path; each doubles the specializations
_MAX_NAMED_DIMS = 32  # in one message; a sum of n inputs has n checks, each on all dims before it
_UNKNOWN = Var("unknown", "unknown")  # No schedule computes it.


class _Assertion(NamedTuple):
    """What must hold, and what a standalone function says if it does not."""

    condition: Truth
    status: Status
    message: str


class _Tree(NamedTuple):
    """A graph's specializations, all built at once, since emitted source cannot build one later.

    Once its own checks pass, `split` picks one of the `branches`: true, then false. A
    branch is a message if the graph could not be built for it.
    """

    specialization: Specialization
    split: Cond | None = None
    branches: tuple[_Tree | str, ...] = ()

    def sizes(self, read: Callable[[Specialization], Sizes]) -> Sizes:
        options = [branch.sizes(read) for branch in self.branches if isinstance(branch, _Tree)]
        if self.split is None or not options:
            return read(self.specialization)
        then, otherwise = options[0], options[-1]
        return then if then == otherwise else Choice(self.split, then, otherwise)


def _tree_of(dispatcher: Dispatcher, schedules: Sequence[Schedule]) -> _Tree:
    """Split at each condition that a rule waits for, if the caller will know it."""

    def grown(specialization: Specialization, path: tuple[Truth, ...]) -> _Tree:
        conditions = (f for f in specialization.awaited if isinstance(f, Cond) and is_on_inputs(f))
        split = next((c for c in conditions if all(r.computes(c) for r in schedules)), None)
        if split is None or len(path) == MAX_SPLITS:
            return _Tree(specialization)
        return _Tree(specialization, split, (branch(*path, split), branch(*path, negate(split))))

    def branch(*path: Truth) -> _Tree | str:
        specialization = dispatcher.specialization(SpecializationKey().given(*path))
        if isinstance(specialization, Specialization):
            return grown(specialization, path)
        return " ".join(str(specialization).split())

    return grown(dispatcher.root, ())


def parameters_named(specialization: Specialization, names: Iterable[str] | None) -> list[Variable]:
    """The variables of these names, or else the declared dims; floats come last."""
    if names is None:
        names = [
            name for name, variable in specialization.variables.items() if variable.role == "dim"
        ]
    elif isinstance(names, str):
        raise TypeError(f"dims is a list of names, not the string {names!r}")
    found: dict[Variable, None] = {}
    for name in names:
        variable = specialization.graph.dim_named(name)
        if variable in found:
            raise ShapeError(f"{name!r} is named twice")
        found[variable] = None
    return sorted(found, key=lambda variable: isinstance(variable, RealVar))


def module_of(
    dispatcher: Dispatcher, names: Iterable[str] | None = None, symbols: Sequence[str] = ()
) -> Module:
    """`names` are the variables that `from_dims` takes; `symbols` name the dispatcher's."""
    root = dispatcher.root
    parameters = parameters_named(root, names)
    dims = tuple(variable for variable in parameters if not isinstance(variable, RealVar))
    numbering = _Numbering(root)
    read_when = {name: dispatcher.read_when.get(name, True) for name in root.inputs}
    inputs = numbering.inputs(read_when)
    by_dims = _by_dims(dispatcher, parameters)
    for check in root.ordered_checks:
        if check.kind == "case" and check.condition in by_dims.function.checklist.open_cases:
            raise ShapeError(f"these dims are too few to check {in_words(root, check)}")
    by_inputs = _by_inputs(root, inputs, read_when)
    # C needs each shape to be equally long in both functions, so they split alike.
    tree = _tree_of(dispatcher, (by_dims.schedule, by_inputs.schedule))
    trees = [(by_inputs, tree)]
    if valued := _valued_inputs(root, read_when):
        by_values = _by_inputs(root, inputs, read_when, [v for n in valued for v in valued[n]])
        trees.append((by_values, _tree_of(dispatcher, [by_values.schedule])))

    # Tensors share a slot if every function gives them the same shape.
    slots: dict[tuple[tuple[Sizes, ...], bool], int] = {}
    conflicts = any(emitted.conflicts.tolerated for emitted, _ in trees)
    tensors = {
        name: slots.setdefault(
            (
                tuple([each.sizes(partial(_shape, name)) for _, each in trees]),
                conflicts and read_when.get(name, True) is not True,
            ),
            len(slots),
        )
        for name, value in root.values.items()
        if isinstance(value, TensorType)
    }
    shapes = []
    for (sizes, *_), is_unread in slots:
        plain, tied = _reduced(sizes, by_dims.schedule), _reduced(sizes, by_inputs.schedule)
        is_chosen = by_inputs.conflicts.guarded(tied, is_unread) is not tied
        shapes.append(Choice(True, plain, None) if is_chosen else plain)
    shapes += by_dims.symbols(tree, len(symbols))
    from_dims = Function(
        by_dims.schedule, numbering.tests(by_dims.assertions(tree)), (dims, tuple(shapes))
    )
    functions = []
    for index, (emitted, own) in enumerate(trees):
        found = emitted.conflicts.guarded(dims)
        found = evolve(found, has_rank=False) if isinstance(found, Choice) else found
        results = [emitted.shape(sizes[index], is_unread) for sizes, is_unread in slots]
        results += emitted.symbols(own, len(symbols))
        tests = numbering.tests(emitted.assertions(own))
        functions.append(Function(emitted.schedule, tests, (found, tuple(results))))
    return Module(
        dims=[variable.name for variable in dims],
        floats=[variable.name for variable in parameters[len(dims) :]],
        inputs=inputs,
        tensors=tensors,
        symbols={name: len(slots) + index for index, name in enumerate(symbols)},
        shapes=shapes,
        checks=list(numbering.numbers),
        from_dims=from_dims,
        from_inputs=functions[0],
        from_values=functions[1] if valued else None,
        valued=[(name, _default_elements(root, name)) for name in valued],
    )


def _valued_inputs(
    root: Specialization, read_when: Mapping[str, Truth]
) -> dict[str, list[Variable]]:
    """The inputs whose elements decide a shape, a check or a branch, with a variable for each."""
    formulas = [*(size for shape in root.formulas for size in shape or ()), *root.symbols]
    conditions = [*(check.condition for check in root.ordered_checks), *read_when.values()]
    used = set[Variable]().union(*map(variables_of, [*formulas, *conditions, *root.awaited]))
    valued = {}
    for name, tensor in root.inputs.items():
        elements = (tensor.values or ()) if isinstance(tensor, TensorType) else ()
        named = [v for e in elements for v in variables_of(e) if v.role == "value"]
        if len(named) == len(elements) and not used.isdisjoint(named):
            valued[name] = named
    return valued


def _default_elements(root: Specialization, name: str) -> tuple[int, ...] | None:
    default = root.defaults.get(name)
    return None if default is None else cast("tuple[int, ...] | None", default.values)


class _Emitted(NamedTuple):
    """What one emitted function knows. `places` describes each observed size, for messages."""

    function: CompiledFunction
    schedule: Schedule  # the compiled function's, with the emitted one's parameters
    places: Sequence[str]
    conflicts: InputConflicts

    def assertions(self, tree: _Tree) -> Iterator[_Assertion]:
        found = _assertions(tree, self.function, self.function.checklist, self.places)
        return _tolerant(found, self.conflicts, self.schedule)

    def shape(self, sizes: Sizes, is_unread: bool = False) -> Sizes:
        return self.conflicts.guarded(_reduced(sizes, self.schedule), is_unread)

    def symbols(self, tree: _Tree, count: int) -> list[Sizes]:
        values = (self.shape(tree.sizes(partial(_symbol, index))) for index in range(count))
        return [Choice(True, _if_known(value, self.schedule), (0,)) for value in values]


def _by_dims(dispatcher: Dispatcher, parameters: Sequence[Variable]) -> _Emitted:
    """As in a program, an input has its default unless these variables give some of its sizes."""
    root = dispatcher.root
    seen = root.observe(dispatcher.with_defaults(Binding(dict.fromkeys(parameters, 0))))
    function = root.compiled(tuple(each.formula for each in seen))
    pairs = zip(function.schedule.parameters, seen, strict=True)
    defaults: dict[Expr, Scalar] = {
        parameter: each.number for parameter, each in pairs if each.tensor
    }
    places = [f"the default of {e.tensor!r}" if e.tensor else text(e.formula) for e in seen]
    schedule = function.schedule.taking(parameters, defaults)
    return _Emitted(function, schedule, places, InputConflicts(function, [True] * len(seen)))


def _by_inputs(
    root: Specialization,
    inputs: Sequence[Input],
    read_when: Mapping[str, Truth],
    elements: Sequence[Variable] = (),
) -> _Emitted:
    """A function of the sizes of the leaders' axes, and then of these `elements` of inputs."""
    leaders = [each for index, each in enumerate(inputs) if each.leader == index]
    axes = [(each.name, axis) for each in leaders for axis in range(each.rank or 0)]
    # The dims are taken from the inputs that are always read, wherever those have them.
    ordered = sorted(axes, key=lambda axis: read_when[axis[0]] is not True)
    sizes = [(dims_in(root.inputs[name]) or ())[axis] for name, axis in ordered]
    function = root.compiled((*sizes, *elements))
    observed = function.schedule.parameters
    parameters = dict(zip(ordered, observed, strict=False))
    taken = [*(parameters[axis] for axis in axes), *observed[len(axes) :]]
    places = [*(f"axis {axis} of {name!r}" for name, axis in ordered), *map(text, elements)]
    conflicts = InputConflicts(
        function, [*(read_when[name] for name, _ in ordered), *[True] * len(elements)]
    )
    return _Emitted(function, function.schedule.taking(taken, {}), places, conflicts)


def _tolerant(
    assertions: Iterable[_Assertion], conflicts: InputConflicts, schedule: Schedule
) -> Iterator[_Assertion]:
    """Let an unread input conflict with the dims. The checks that use it are then undecided."""
    for assertion in assertions:
        readers = conflicts.readers(assertion.condition)
        if assertion.condition not in conflicts.tolerated:
            if readers:
                message = f"with conflicting inputs that may go unread: {assertion.message}"
                yield _Assertion(
                    any_of([conflicts.agree, assertion.condition]), Status.UNDECIDED, message
                )
            yield assertion
        elif all(map(schedule.computes, readers)):
            # Whether an input is read is in doubt if it depends on a size that is in conflict.
            disputed = variables_of(conflicts.tolerated[assertion.condition])
            is_in_doubt = any(conflicts.readers(c) or disputed & variables_of(c) for c in readers)
            status = Status.UNDECIDED if is_in_doubt else Status.ILLEGAL
            yield _Assertion(
                implies(all_of(readers), assertion.condition), status, assertion.message
            )


def _shape(name: str, specialization: Specialization) -> Sizes:
    value = specialization.values.get(name)
    if not isinstance(value, TensorType):
        return None
    return specialization.formulas[specialization.slots[value]]


def _symbol(index: int, specialization: Specialization) -> Sizes:
    formula = specialization.symbols[index]
    return None if formula is None else (formula,)


def _reduced(sizes: Sizes, schedule: Schedule) -> Sizes:
    if not isinstance(sizes, Choice):
        return schedule.reduced(sizes)
    then, otherwise = _reduced(sizes.then, schedule), _reduced(sizes.otherwise, schedule)
    return Choice(sizes.condition, then, otherwise)


def _if_known(sizes: Sizes, schedule: Schedule) -> Sizes:
    """A symbol is emitted as a shape of rank 1. An unknown rank stands for an unknown value."""
    if isinstance(sizes, Choice):
        then, otherwise = _if_known(sizes.then, schedule), _if_known(sizes.otherwise, schedule)
        return Choice(sizes.condition, then, otherwise)
    return sizes if sizes and schedule.computes(sizes[0]) else None


class _Numbering:
    """Numbers each reason to refuse, so that both functions report it alike."""

    def __init__(self, specialization: Specialization) -> None:
        self._specialization = specialization
        self.numbers: dict[tuple[Status, str], int] = {c: i for i, c in enumerate(FIRST_CHECKS)}

    def _number(self, status: Status, message: str) -> int:
        return self.numbers.setdefault((status, message), len(self.numbers))

    def inputs(self, read_when: Mapping[str, Truth]) -> list[Input]:
        """The inputs. Those that are declared alike, and are read together, share a leader."""
        inputs: list[Input] = []
        leaders: dict[tuple[Dims, Truth], int] = {}
        for name, tensor in self._specialization.inputs.items():
            if not isinstance(tensor, TensorType):
                continue
            if tensor.dims is None:
                message = f"{name!r} has no declared rank; declare its shape, and emit again"
                rank, leader = None, len(inputs)
            else:
                message = f"{name!r} has rank {tensor.rank}, {shape_text(tensor.dims)}"
                rank = tensor.rank
                leader = leaders.setdefault((tensor.dims, read_when[name]), len(inputs))
            equal = PASSED
            if leader < len(inputs):
                same = f"{name!r} has the shape of {inputs[leader].name!r}"
                status = Status.ILLEGAL if read_when[name] is True else Status.UNDECIDED
                equal = self._number(status, f"{same}, {shape_text(tensor.dims)}")
            stored = self._specialization.defaults.get(name)
            default = None if stored is None else cast("tuple[int, ...]", stored.shape)
            rank_check = self._number(Status.OTHER_RANK, message)
            inputs.append(Input(name, rank, leader, rank_check, equal, default))
        return inputs

    def tests(self, assertions: Iterable[_Assertion]) -> list[tuple[Truth, int]]:
        tests: dict[Truth, int] = {}
        for condition, status, message in assertions:
            if condition is not True and condition not in tests:
                tests[condition] = self._number(status, message)
        return list(tests.items())


def _assertions(
    tree: _Tree, function: CompiledFunction, checklist: Checklist, places: Sequence[str]
) -> Iterator[_Assertion]:
    """In the dispatcher's order. Emitted source cannot specialize or search, and says so."""
    specialization, schedule = tree.specialization, function.schedule
    for condition, check, _ in checklist.tests:
        if specialization is not function.specialization and (
            check.kind in ("range", "pin") or check.position >= 0
        ):
            continue  # The root has tested it.
        status = Status.OUTSIDE_ASSUMPTIONS if check.kind in PREMISES else Status.ILLEGAL
        if check.position < 0:
            yield _Assertion(condition, status, in_words(specialization, check))
        else:
            size = (
                text(function.observed[check.position]) if check.kind == "shape" else "not negative"
            )
            yield _Assertion(condition, status, f"{places[check.position]} is {size}")
    for case in checklist.open_cases:
        yield _Assertion(False, Status.UNDECIDED, f"these sizes do not tell whether {text(case)}")
    for projection in checklist.projections():
        names = names_text(projection.open)
        is_guarded = any(c.kind == "guard" for c in specialization.ordered_checks)
        if projection.is_exact and not is_guarded:
            yield _Assertion(projection.test, Status.ILLEGAL, f"some value of {names} is legal")
        else:
            yield _Assertion(projection.test, Status.UNDECIDED, f"no legal {names} was found")
    if tree.split is None:
        for formula in specialization.awaited:
            if formula in function.waiting or schedule.computes(schedule.reduced(formula)):
                advice = "fix it with a stated fact, and emit again"
                message = f"a rank or a count depends on {text(formula)}; {advice}"
                yield _Assertion(False, Status.UNDECIDED, message)
        return
    for taken, branch in zip((tree.split, negate(tree.split)), tree.branches, strict=True):
        if isinstance(branch, str):  # It may fail on an assumption, so it is not ILLEGAL.
            found = [
                _Assertion(
                    False, Status.OUTSIDE_ASSUMPTIONS, f"this case has no formulas: {branch}"
                )
            ]
        else:
            own = Checklist(
                branch.specialization.ordered_checks,
                branch.specialization.ranges,
                schedule,
                learns_equalities=False,
            )
            found = list(_assertions(branch, function, own, places))
        for condition, status, message in found:
            yield _Assertion(implies(taken, condition), status, f"where {text(taken)}: {message}")


def in_words(specialization: Specialization, check: Check) -> str:
    """A condition with its cause: `height % 4 == 0, needed by Concat 'join'`."""
    count = len(variables_of(check.condition))
    if count > _MAX_NAMED_DIMS:
        return f"a condition on {count} dims, {check.cause(specialization.nodes)}"
    return specialization.summary.simplest(check).in_words(specialization.nodes)


class InputConflicts:
    """Lets emitted source accept unread inputs that conflict with the dims, as a program does.

    Unless such inputs `agree` with the dims, every size that was computed from them is unknown.
    """

    def __init__(self, function: CompiledFunction, read_when: Sequence[Truth]) -> None:
        """`read_when` has a condition for each of the function's observed sizes."""
        pairs = zip(function.schedule.parameters, read_when, strict=True)
        self._readers: dict[Expr, set[Truth]] = {p: {c} for p, c in pairs if c is not True}
        for variable, formula in function.schedule.solved.items():
            self._readers[variable] = self.readers(formula)
        # The checks of such inputs' sizes, each with the size as it was declared.
        self.tolerated = {
            condition: function.observed[check.position]
            for condition, check, _ in function.checklist.tests
            if check.kind == "shape"
            and isinstance(function.observed[check.position], Expr)
            and self.readers(condition)
        }
        self.agree = all_of(self.tolerated)

    def readers(self, formula: object) -> set[Truth]:
        """When each input is read, among those that a formula uses and that may go unread."""
        return {c for variable in variables_of(formula) for c in self._readers.get(variable, ())}

    def guarded(self, sizes: Sizes, is_unread: bool = False) -> Sizes:
        """A shape for when the inputs agree and when not. `is_unread` marks an input's own."""
        if self.agree is True:
            return sizes
        otherwise = None if is_unread else self._forgotten(sizes)
        return sizes if otherwise == sizes else Choice(self.agree, sizes, otherwise)

    def _forgotten(self, sizes: Sizes) -> Sizes:
        if not isinstance(sizes, Choice):
            return sizes and tuple(_UNKNOWN if self.readers(size) else size for size in sizes)
        if self.readers(sizes.condition):
            return None
        return evolve(
            sizes, then=self._forgotten(sizes.then), otherwise=self._forgotten(sizes.otherwise)
        )
