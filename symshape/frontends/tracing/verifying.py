"""`Trace.verify`: compares a trace with eager runs, on data generated to meet its constraints."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike, NDArray

from symshape.algebra import Cond, Facts, ShapeError, UndecidedError, Var, eq
from symshape.engine.ir.types import MAX_ELEMENTS, TensorType
from symshape.frontends.tracing.examples import (
    Point,
    by_name,
    inputs_of,
    nearest,
    sizes_text,
    value_at,
)
from symshape.frontends.tracing.introspection.sites import TraceError
from symshape.frontends.tracing.recording import OutputRef, RecordedCall, Recording, new_builder
from symshape.frontends.tracing.structures import map_result
from symshape.frontends.tracing.tracer import (
    ArraySpec,
    EagerRun,
    Fill,
    Tracer,
    record_once,
    with_sizes,
)

# A dtype and a shape as the trace predicts them. None is a size that depends on the data.
_Predicted: TypeAlias = tuple[str, tuple[int | None, ...]]
# The outputs of each submodule call under its name, and last those of the function under None.
_Calls: TypeAlias = Sequence[tuple[str | None, Sequence[_Predicted]]]

_MAX_COUNTS = 4  # Each count that is tried costs up to three eager runs.


def verify(tracer: Tracer, recording: Recording, facts: Facts, count: int) -> list[dict[str, int]]:
    """Compare at up to `count` legal sizes, and return the sizes at which the runs agreed."""
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count is a number of runs, at least 1, not {count!r}")
    program = recording.builder.engine.compile()
    checked: list[dict[str, int]] = []
    obstacles: list[str] = []
    for sizes in _test_sizes(facts, [recording.path.example(), *recording.examples], count):
        try:
            shapes = program(**sizes)
        except ShapeError as error:  # The constraints on data can rule out sizes too.
            obstacles.append(str(error))
            continue
        if obstacle := _compare(with_sizes(tracer, sizes), recording, sizes, shapes):
            obstacles.append(f"at {sizes_text(sizes) or 'its sizes'}, {obstacle}")
        else:
            checked.append(sizes)
        if len(checked) == count:
            break
    if obstacles and not checked:
        raise TraceError(
            "nothing was checked, since the module accepts none of the generated data"
            f"\n  {obstacles[0]}"
        )
    return checked


def _test_sizes(facts: Facts, examples: Sequence[Point], count: int) -> Iterator[dict[str, int]]:
    """The examples, the smallest sizes from 1 on, and then sizes with varying remainders."""
    example = examples[0]
    shifted = (
        {dim: size + turn * (2 * index + 1) for index, (dim, size) in enumerate(example.items())}
        for turn in range(1, 2 * count)
    )
    seen: list[Point] = []
    for preferred in (*examples, dict.fromkeys(example, 1), *shifted):
        point = nearest(facts, preferred)
        if point is not None and point not in seen:
            seen.append(point)
            yield by_name(point)


# Comparing


def _compare(
    tracer: Tracer,
    recording: Recording,
    sizes: dict[str, int],
    shapes: Mapping[str, tuple[int | None, ...] | None],
) -> str | None:
    """Return None if an eager run agrees with the trace, and otherwise why none could confirm it.

    Raises ShapeError only if a run disagrees on data that are known to meet the constraints.
    """
    builder = recording.builder
    inputs = {
        name: ArraySpec(str(declared.dtype), tuple(size or 0 for size in shapes[name] or ()))
        for name, declared in inputs_of(builder).items()
    }
    point = {recording.path.dims[name]: size for name, size in sizes.items()}
    taken = [(call, value_at(call.condition, point)) for call in recording.calls]
    # The data decide whether these run, so they are not compared.
    uncertain = {call.name for call, is_taken in taken if is_taken is None}
    calls = [call for call, is_taken in taken if is_taken and call.name not in uncertain]
    predicted = [
        (call, [(str(recording.type_of(name).dtype), shapes[name] or ()) for name in names])
        for call, names in _output_names(calls, recording.result)
    ]
    has_data_sizes = any(variable.role != "dim" for variable in builder.variables.values())
    lacks_data = has_data_sizes and not tracer.has_weight_data()
    obstacles: list[str] = []
    faults: list[Exception] = []
    for fill, is_legal in _fills(tracer, recording, sizes, inputs):
        run = tracer.run_eagerly(inputs, fill)
        if run.error is not None:
            obstacles.append(_raises(run.error))
            if is_legal and not lacks_data and not run.is_data_error:
                faults.append(run.error)
            continue
        if uncertain and run.calls:
            run = evolve(run, calls=[call for call in run.calls if call[0] not in uncertain])
        difference = _difference(predicted, run)
        if difference is None:
            return None
        if is_legal:
            doubts = "".join(f"\n  {note}" for note in builder.engine.diagnostics)
            raise ShapeError(f"the trace is wrong at {sizes_text(sizes)}: {difference}{doubts}")
        obstacles.append(difference)
    if faults:
        message = f"the trace allows {sizes_text(sizes)}, but {_raises(faults[0])}"
        raise ShapeError(message) from faults[0]
    return obstacles[0]


def _output_names(
    calls: Sequence[RecordedCall], result: object
) -> list[tuple[str | None, Sequence[str]]]:
    """The names of the tensors that each call returned, in the layout of `_Calls`."""
    outputs: list[OutputRef] = []
    map_result(result, OutputRef, outputs.append)
    results = [output.value for output in outputs if isinstance(output.value, str)]
    return [*((call.name, call.outputs) for call in calls), (None, results)]


def _difference(predicted: _Calls, run: EagerRun) -> str | None:
    """Describe the first call in which the eager run differs from the trace."""
    observed: _Calls = [*(run.calls or ()), (None, run.outputs)]
    predicted = predicted[-1:] if run.calls is None else predicted
    for (name, expected), (other, actual) in zip(predicted, observed, strict=False):
        if name != other:
            return f"the module goes on to {_title(other)}, where the trace has {_title(name)}"
        if len(expected) != len(actual) or not all(map(_agree, expected, actual)):
            return f"{_title(name)} has {_listed(actual)}, where the trace has {_listed(expected)}"
    return None


def _agree(expected: _Predicted, actual: _Predicted) -> bool:
    return expected[0] == actual[0] and shapes_agree(expected[1], actual[1])


def shapes_agree(predicted: Sequence[int | None], actual: Sequence[int | None]) -> bool:
    """Whether two shapes are equal, where None in the predicted one matches any size."""
    pairs = zip(predicted, actual, strict=False)
    return len(predicted) == len(actual) and all(a in (None, b) for a, b in pairs)


def _title(call: str | None) -> str:
    if call is None:
        return "the result"
    return f"submodule {call!r}" if call else "the module's output"


def _listed(tensors: Sequence[_Predicted]) -> str:
    return ", ".join(f"{dtype}{[*shape]}" for dtype, shape in tensors) or "no tensor"


def _raises(error: Exception) -> str:
    return f"the module raises {type(error).__name__}: {error}"


# Generating data


def constant_fill(integer: int) -> Fill:
    """Fills floats with random numbers between 0 and 1, and any other input with this integer."""
    random = np.random.default_rng(0)
    return lambda name, spec: (
        random.random(spec.shape, np.float32) if "float" in spec.dtype else integer
    )


def _fills(
    tracer: Tracer, recording: Recording, sizes: Mapping[str, int], inputs: Mapping[str, ArraySpec]
) -> Iterator[tuple[Fill, bool]]:
    """The data to try, each with whether it is known to meet the trace's constraints."""
    conditions = _conditions_on_data(recording)
    accepts_any = _accepts_any_data(recording)
    if accepts_any:
        yield from ((constant_fill(1), True), (constant_fill(0), True))
    yield from _solved_fill(tracer, inputs)
    if not accepts_any:
        yield from ((constant_fill(1), False), (constant_fill(0), False))
        for count in _legal_counts(recording, sizes, conditions):
            yield from ((fill, False) for fill in _counting_fills(count))
    yield _identity_fill(), accepts_any


def _accepts_any_data(recording: Recording) -> bool:
    return not (recording.path.has_passed_checks or _conditions_on_data(recording))


def _conditions_on_data(recording: Recording) -> list[Cond]:
    """The constraints that involve the data, except variables' own bounds, which always hold."""
    return [
        condition
        for condition, requirement in recording.builder.requirements.items()
        if requirement.kind in ("constraint", "declared")
        and any(variable.role != "dim" for variable in condition.variables)
    ]


def _solved_fill(tracer: Tracer, inputs: Mapping[str, ArraySpec]) -> Iterator[tuple[Fill, bool]]:
    """Solve for the elements of small integer inputs, such as lengths that must sum to a size.

    The code is traced again at these shapes, with a dim for each such element. Whatever it needs of
    the elements is then a constraint on dims, and the example of that trace meets it.
    """
    builder = new_builder()
    elements: dict[str, list[Var]] = {}
    for name, (dtype, shape) in inputs.items():
        if dtype.startswith(("int", "uint")) and 0 < math.prod(shape) <= MAX_ELEMENTS:
            most = None if dtype == "int64" else np.iinfo(dtype).max
            names = (f"element_{len(elements)}_{i}" for i in range(math.prod(shape)))
            elements[name] = [builder.dim(element, 0, most) for element in names]
        builder.typed_input(name, TensorType(shape, dtype, elements.get(name)))
    if not elements:
        return

    def start() -> Recording:
        recording = Recording(builder, {}, dict.fromkeys(builder.variables, 1))
        recording.path.passes_all_checks = True
        return recording

    # An error that is not about shapes is ignored, since the eager run will report it.
    recording, error = record_once(tracer, builder, start)
    if isinstance(error, ShapeError | UndecidedError):
        return
    try:
        example = recording.path.example()
    except (ShapeError, UndecidedError):  # No such data fit these sizes.
        return
    other_fill = constant_fill(1)

    def fill(name: str, spec: ArraySpec) -> ArrayLike:
        if name not in elements:
            return other_fill(name, spec)
        return np.reshape([example[element] for element in elements[name]], spec.shape)

    yield fill, _accepts_any_data(recording)


def _legal_counts(
    recording: Recording, sizes: Mapping[str, int], conditions: list[Cond]
) -> list[int]:
    """Legal values of the data-dependent sizes, such as the number that a mask selects."""
    variables = {v for c in conditions for v in c.variables if isinstance(v, Var)}
    dependent = sorted((v for v in variables if v.role != "dim"), key=lambda v: v.serial)
    given = {recording.path.dims[name]: size for name, size in sizes.items()}
    pins = [eq(dim, size) for dim, size in given.items()]
    point = nearest(recording.builder.facts, given | dict.fromkeys(dependent, 1), pins) or {}
    counts = [count for name, count in by_name(point).items() if name not in sizes and count > 0]
    return [*dict.fromkeys(counts)][:_MAX_COUNTS]


def _counting_fills(count: int) -> list[Fill]:
    """Data with `count` nonzero elements, with `count` distinct ones, and all equal to `count`."""

    def positions(spec: ArraySpec) -> NDArray[np.int64]:
        return np.arange(math.prod(spec.shape), dtype=np.int64).reshape(spec.shape)

    return [
        lambda name, spec: positions(spec) < count,
        lambda name, spec: positions(spec) % count,
        lambda name, spec: count,
    ]


def _identity_fill() -> Fill:
    """Fills matrices with the identity, which has an inverse and a Cholesky factor."""
    other_fill = constant_fill(1)

    def fill(name: str, spec: ArraySpec) -> ArrayLike:
        is_inexact = "float" in spec.dtype or "complex" in spec.dtype
        if is_inexact and len(spec.shape) >= 2:
            return np.eye(spec.shape[-2], spec.shape[-1], dtype=np.float32)
        return other_fill(name, spec)

    return fill
