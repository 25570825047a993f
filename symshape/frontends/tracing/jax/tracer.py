"""`JaxTracer`: runs a JAX function on symbolic sizes, or on constant ones for comparison."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import NoReturn

import jax
import numpy as np
from jax import tree_util
from jax.extend.core import ClosedJaxpr

from symshape.algebra import Dim, Facts, ShapeError, negate, text, variables_of
from symshape.api.builder import GraphBuilder
from symshape.frontends.tracing.examples import (
    Point,
    by_name,
    inputs_of,
    nearest,
    sizes_text,
    value_at,
)
from symshape.frontends.tracing.jax import exporting, internals
from symshape.frontends.tracing.jax.calls import Call
from symshape.frontends.tracing.jax.jaxprs import record_jaxpr, type_of
from symshape.frontends.tracing.jax.numbers import NUMBER_TYPES, Numbers
from symshape.frontends.tracing.jax.questions import Answers, Check, ProbeEnded, Question, Questions
from symshape.frontends.tracing.jax.substitutes import length, symbolic_sizes
from symshape.frontends.tracing.patches import (
    namespaces_of,
    shadowed_globals,
    type_tests,
)
from symshape.frontends.tracing.recording import OutputRef, Recording, new_builder
from symshape.frontends.tracing.sites import Site, TraceError, enter, package_of, site_of
from symshape.frontends.tracing.structures import Arguments, Traceable, code_of, map_result, name_of
from symshape.frontends.tracing.tracer import ArraySpec, EagerRun, Fill, RetryError

_BUILTINS = {"len": length, **type_tests({kind: kind.builtin for kind in NUMBER_TYPES})}
_NEEDING_DATA = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class JaxTracer:
    """The `Tracer` for JAX.

    JAX checks sizes with ordinary `if` statements, so each check first shows up as a guard. The
    tracer tries the other side of each guard that a library has asked for. If JAX raises there, the
    code is traced again with a constraint in that place.
    """

    def __init__(self, function: Traceable, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments
        self._call = Call(function, arguments)
        self._checks: dict[Answers, Check] = {}
        self._probed: set[Answers] = set()
        # For each example, the dims that JAX needs as ints there, and the lines that need them.
        self._fixed: dict[str, dict[str, Site]] = {}

    def declare_inputs(self, builder: GraphBuilder) -> None:
        """An array or a `ShapeDtypeStruct` among the arguments stands for its shape and dtype."""
        for name, entry in self._call.inputs.items():
            if isinstance(entry, str):
                builder.input(name, entry)
                if builder.values[name].dims is None:
                    raise ShapeError(f"JAX needs the rank of {name!r}, which {entry!r} leaves open")
            else:
                builder.typed_input(name, type_of(entry))

    def record(self, recording: Recording) -> None:
        questions = Questions(recording, self._checks)
        fixed = self._fixed.setdefault(sizes_text(by_name(recording.path.example())), {})
        with symbolic_sizes(), internals.whole_tracebacks():
            try:
                closed, result = self._run(questions, fixed)
            except Exception as error:
                self._explain(questions, error, fixed)
            self._probe_guards(questions, fixed)
        weights = {name for name, entry in self._call.inputs.items() if not isinstance(entry, str)}
        names = record_jaxpr(recording, self._call.title, closed, [*self._call.inputs], weights)
        recording.result = tree_util.tree_structure(result).unflatten(map(OutputRef, names))
        recording.path.is_over = True

    def _run(self, questions: Questions, fixed: Mapping[str, Site]) -> tuple[ClosedJaxpr, object]:
        """The jaxpr, and the result with a `ShapeDtypeStruct` for each array."""
        path, numbers = questions.path, Numbers(questions)
        for name, site in fixed.items():
            path.decide(path.dims[name], site)
        try:
            with shadowed_globals(namespaces_of(code_of(self.function)), _BUILTINS):
                specs = self._specs(questions.recording, numbers.box)
                traced = jax.make_jaxpr(self._call.on_inputs(), return_shape=True)(*specs)
        finally:
            numbers.close()
        if failure := questions.failure or path.failure:
            raise failure
        return traced

    def _specs(self, recording: Recording, size: Callable[[Dim], object]) -> list[object]:
        """A `ShapeDtypeStruct` for each input, with `size(dim)` on each axis."""
        declared = inputs_of(recording.builder)
        return [
            self._call.spec(name, [*map(size, declared[name].shape)], declared[name].dtype)
            for name in self._call.inputs
        ]

    # Errors

    def _explain(self, questions: Questions, error: Exception, fixed: dict[str, Site]) -> NoReturn:
        """Learn from a failed run and raise `RetryError`, or else raise the error that it shows."""
        if failure := questions.failure or questions.path.failure:
            raise failure
        if isinstance(error, ShapeError):
            raise error
        real = self._error_at_example(questions.recording)
        if not _is_same_failure(real, error):
            self._fix_dims(questions, site_of(error), fixed)
        elif self._learn_check(questions, real):
            raise RetryError
        raise _reported(real or error, by_name(questions.path.example()))

    def _error_at_example(self, recording: Recording) -> Exception | None:
        example = recording.path.example()
        specs = self._specs(recording, lambda dim: value_at(dim, example))
        try:
            jax.eval_shape(self._call.on_inputs(), *specs)
        except Exception as error:
            return error
        return None

    def _fix_dims(self, questions: Questions, site: Site | None, fixed: dict[str, Site]) -> None:
        """The run failed only because sizes were symbolic, so retry with some of them as ints.

        The suspects are a shortcut that JAX missed, then a size that it wanted as an int, then all.
        """
        path = questions.path
        missed = [
            shortcut.condition
            for shortcut in questions.shortcuts
            if shortcut.site == site and value_at(shortcut.condition, path.example())
            and (shortcut.is_emptiness or value_at(shortcut.size, path.example()) == 1)
        ]
        for suspects in (missed, [questions.last_withheld], path.dims.values()):
            names = {dim.name for formula in suspects for dim in variables_of(formula)}
            if new := sorted(names - fixed.keys()):
                for name in new:
                    fixed[name] = site or Site("<built-in>", 0)
                    path.decide(path.dims[name], fixed[name])
                raise RetryError

    def _learn_check(self, questions: Questions, error: Exception) -> bool:
        """If the error follows from the last answer that a library got, remember that."""
        last = questions.asked[-1] if questions.asked else None
        if last is None or not last.compared or last.site != site_of(error):
            return False
        if last.answers in self._checks or not _is_from_library(error):
            return False
        self._checks[last.answers] = questions.check_that_failed(_first_line(error))
        return True

    def _probe_guards(self, questions: Questions, fixed: Mapping[str, Site]) -> None:
        """Raise `RetryError` if some guards turn out to be checks."""
        count = len(self._checks)
        for question in questions.asked:
            if question.guard and question.compared and question.answers not in self._probed:
                self._probed.add(question.answers)
                self._probe(question, questions.path.example(), fixed)
        if len(self._checks) > count:
            raise RetryError

    def _probe(self, question: Question, example: Point, fixed: Mapping[str, Site]) -> None:
        """Run up to the other side of a guard, at sizes that are not 0 or 1 if there are any."""
        facts, other_side = question.guard.facts_before, negate(question.held)
        ordinary = [dim >= 2 for dim in example if facts.given_all([other_side, dim >= 2])]
        point = nearest(facts, example, [other_side, *ordinary])
        if point is None:
            return
        builder = new_builder()
        self.declare_inputs(builder)
        recording = Recording(builder, by_name(point), {})
        probe = Questions(recording, self._checks, limit=len(question.answers))
        try:
            self._run(probe, fixed)
        except ProbeEnded:
            return
        except Exception as error:
            real = None if probe.failure else self._error_at_example(recording)
            if _is_same_failure(real, error):
                self._learn_check(probe, real)

    # The rest of the protocol

    def run_eagerly(self, inputs: Mapping[str, ArraySpec], fill: Fill) -> EagerRun:
        """In JAX no shape depends on the data, so `jax.eval_shape` tells all that a run would."""
        specs = [
            self._call.spec(name, inputs[name].shape, inputs[name].dtype)
            for name in self._call.inputs
        ]
        try:
            result = jax.eval_shape(self._call.on_inputs(), *specs)
        except Exception as error:
            return EagerRun(error=error)
        outputs: list[jax.ShapeDtypeStruct] = []
        map_result(result, jax.ShapeDtypeStruct, outputs.append)
        return EagerRun(None, [ArraySpec(str(type_of(x).dtype), x.shape) for x in outputs])

    def has_weight_data(self) -> bool:
        return True  # `run_eagerly` needs none.

    def dynamic_shapes(self, recording: Recording, facts: Facts) -> dict[str, object]:
        return exporting.dynamic_shapes(self._call, recording, facts)


def _is_same_failure(real: Exception | None, symbolic: Exception) -> bool:
    """Whether a run on constant sizes failed the same check as the run on symbolic ones."""
    if real is None or site_of(real) != site_of(symbolic):
        return False
    frame, line = _origin(real)
    # An einsum's planner checks constant sizes, and leaves symbolic ones to the products.
    is_planning = package_of(frame) == "opt_einsum"
    other_frame, other_line = _origin(symbolic)
    return is_planning or (frame.f_code, line) == (other_frame.f_code, other_line)


def _origin(error: Exception) -> tuple[FrameType, int]:
    """The frame and the line that raised an error."""
    return [*traceback.walk_tb(error.__traceback__)][-1]


def _is_from_library(error: Exception) -> bool:
    return internals.is_library_frame(_origin(error)[0])


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _reported(error: Exception, sizes: Mapping[str, int]) -> Exception:
    """The user's own error as it is, or a `ShapeError` for one that a library raised."""
    if not _is_from_library(error):
        return error
    location = f"\n  at {site.quoted()}" if (site := site_of(error)) else ""
    if isinstance(error, _NEEDING_DATA):
        reported = TraceError(f"cannot trace this: {_first_line(error)}{location}")
    else:
        reported = ShapeError(f"JAX rejects {sizes_text(sizes) or 'this'}: {error}{location}")
    reported.__cause__ = error
    return reported.with_traceback(error.__traceback__)
