"""`Tracer`, the interface to an array library, and the search for a path on which code runs."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeAlias

from attrs import frozen
from numpy.typing import ArrayLike

from symshape.algebra import Facts, ShapeError
from symshape.api.builder import GraphBuilder
from symshape.frontends.tracing.introspection.sites import TraceError
from symshape.frontends.tracing.recording import Recording, new_builder
from symshape.frontends.tracing.structures import Arguments, Traceable

_MAX_PATHS = 24  # Each check that a model makes on its input costs about one path.


class ArraySpec(NamedTuple):
    """The name of a dtype, and a concrete shape."""

    dtype: str
    shape: tuple[int, ...]


# Gives the elements for the input with this name. They are cast and broadcast to fit the spec.
Fill: TypeAlias = Callable[[str, ArraySpec], ArrayLike]


@frozen
class EagerRun:
    """What a run on real arrays produced, or the error that ended it."""

    # Each submodule's name and outputs, or None if the library does not show them.
    calls: Sequence[tuple[str, Sequence[ArraySpec]]] | None = ()
    outputs: Sequence[ArraySpec] = ()
    error: Exception | None = None
    is_data_error: bool = False  # The elements caused the error, as a singular matrix would.


class RetryError(Exception):
    """The run failed, but the tracer has adapted, so that the next run will get further."""


class Tracer(Protocol):
    """Runs one function of one array library, on symbolic sizes or on real arrays.

    This is all that `Trace`, `verify` and `check_shapes` know about the library. Neither kind of
    run may leave a change in the function's state or in the library's.
    """

    function: Traceable
    arguments: Arguments

    def declare_inputs(self, builder: GraphBuilder) -> None:
        """Add an input to the graph for each shape or array among the arguments."""

    def record(self, recording: Recording) -> None:
        """Run the function once on the declared inputs.

        Each operator goes to `recording.add_node`, each question about a size goes to
        `recording.path.decide`, and the return value goes to `recording.result`.
        """

    def run_eagerly(self, inputs: Mapping[str, ArraySpec], fill: Fill) -> EagerRun:
        """Run the function once on real arrays."""

    def has_weight_data(self) -> bool:
        """False if some weight has only a shape, so that an eager run computes no elements."""

    def dynamic_shapes(
        self, recording: Recording, facts: Facts
    ) -> dict[str, object] | tuple[object, ...]:
        """The dims and their ranges, in the form that the library's own export takes."""


def with_sizes(tracer: Tracer, sizes: Mapping[str, int]) -> Tracer:
    """A copy of a tracer whose integer arguments have their values at these sizes."""
    duplicate = copy.copy(tracer)
    duplicate.arguments = tracer.arguments.at(sizes)
    return duplicate


def record_once(
    tracer: Tracer, builder: GraphBuilder, start: Callable[[], Recording]
) -> tuple[Recording, Exception | None]:
    """Fill a recording from `start`, and return it with the error that ended the run, if any."""
    while True:
        with suppress(RetryError), builder:  # This undoes a run that must be repeated.
            recording = start()
            try:
                tracer.record(recording)
            except RetryError:
                raise
            except Exception as error:
                return recording, error
            return recording, None


def record_path(
    tracer: Tracer, fixed: Mapping[str, int], preferred: Mapping[str, int]
) -> Recording:
    """Record a path on which the code runs to its end.

    The code may raise only because of the example sizes that we chose. So after an error, this
    tries the other side of each guard. If every path fails, it raises the first error.
    """
    examples, tried = deque([dict(preferred)]), set[tuple[str, ...]]()
    errors: list[Exception] = []
    while examples and len(errors) < _MAX_PATHS:
        builder = new_builder()
        tracer.declare_inputs(builder)
        recording = Recording(builder, fixed, examples[0])
        path = recording.path
        try:
            tracer.record(recording)
            path.example()  # This raises if no sizes meet all the constraints.
        except RetryError:
            continue
        except TraceError:
            raise
        except Exception as error:
            errors.append(error)
            examples.popleft()
            guards = tuple(str(branch.condition) for branch in path.branches)
            if guards not in tried:
                tried.add(guards)
                examples.extendleft(reversed([*path.alternatives()]))
            if len(errors) == 1 and guards:
                error.add_note(f"The trace's path needs {' and '.join(guards)}.")
        else:
            # A shape mismatch on the first path may be the bug that the user is looking for.
            if errors and isinstance(errors[0], ShapeError):
                reason = " ".join(str(errors[0]).split())
                path.note(f"the path that was tried first fails: {reason}", "conflict")
            return recording
    raise errors[0]
