"""`JaxTracer`: runs a JAX function on symbolic sizes, or on constant ones for comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

import jax
from attrs import define, field
from jax.extend.core import ClosedJaxpr

from symshape.algebra import Facts, ShapeError, negate, variables_of
from symshape.api.builder import GraphBuilder
from symshape.frontends.tracing.examples import Point, by_name, nearest, sizes_text, value_at
from symshape.frontends.tracing.jax import errors, exporting, internals
from symshape.frontends.tracing.jax.calls import Call, type_of
from symshape.frontends.tracing.jax.jaxprs import record_jaxpr
from symshape.frontends.tracing.jax.numbers import Numbers
from symshape.frontends.tracing.jax.questions import (
    Answers,
    Check,
    InsideTry,
    ProbeEnded,
    Question,
    Questions,
)
from symshape.frontends.tracing.jax.substitutes import symbolic_sizes
from symshape.frontends.tracing.recording import OutputRef, Recording, new_builder
from symshape.frontends.tracing.sites import Site, enter
from symshape.frontends.tracing.structures import Arguments, Traceable, map_result
from symshape.frontends.tracing.tracer import ArraySpec, EagerRun, Fill, RetryError


@define
class _FixedDims:
    """The dims that the code needs as ints at these sizes, each with the line that needs it."""

    sizes: dict[str, int]
    sites: dict[str, Site] = field(factory=dict)


class JaxTracer:
    """The `Tracer` for JAX.

    JAX checks sizes with ordinary `if` statements, so each check first shows up as a guard. The
    tracer tries the other side of each guard that a library has asked for. If JAX raises there, the
    code is traced again with a constraint in that place.

    An error counts only if `jax.eval_shape` has it too. Otherwise its cause is that some sizes were
    symbolic, and the code is traced again with those fixed by guards.
    """

    def __init__(self, function: Traceable, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments
        self._checks: dict[Answers, Check] = {}
        self._probed: set[Answers] = set()
        self._fixed: dict[str, _FixedDims] = {}  # by the example with which a run starts

    @property
    def _call(self) -> Call:
        return Call(self.function, self.arguments)

    def declare_inputs(self, builder: GraphBuilder) -> None:
        self._call.declare_inputs(builder)

    def record(self, recording: Recording) -> None:
        call, questions = self._call, Questions(recording, self._checks)
        start = by_name(recording.path.example())
        fixed = self._fixed.setdefault(sizes_text(start), _FixedDims(start))
        recording.path.prefer(fixed.sizes)
        with symbolic_sizes(self.function), internals.whole_tracebacks():
            try:
                closed, result = self._run(questions, fixed)
            except InsideTry as inside:
                _fix_dims(questions, inside.site, fixed)
                raise RetryError from None
            except Exception as error:
                self._explain(questions, error, fixed)
            self._probe_guards(questions, fixed)
            names = record_jaxpr(recording, call, closed)
        recording.result = jax.tree.structure(result).unflatten(map(OutputRef, names))
        recording.path.is_over = True

    def _run(self, questions: Questions, fixed: _FixedDims) -> tuple[ClosedJaxpr, object]:
        """The jaxpr, and the result with a `ShapeDtypeStruct` for each array."""
        numbers = Numbers(questions)
        for name, site in fixed.sites.items():
            questions.decide(questions.path.dims[name], site=site)

        def make_jaxpr() -> tuple[ClosedJaxpr, object]:
            function, specs = self._call.abstract(questions.recording.builder, numbers.box)
            closed, result = jax.make_jaxpr(function, return_shape=True)(*specs)
            return closed, result

        try:
            return enter(make_jaxpr)  # JAX already asks about the sizes before it calls the code.
        finally:
            numbers.close()
            # JAX or the traced code may have caught our own error, and gone on or raised another.
            if failure := questions.failure or questions.path.failure:
                raise failure

    # Errors

    def _explain(self, questions: Questions, error: Exception, fixed: _FixedDims) -> NoReturn:
        """Learn from a failed run and raise `RetryError`, or else raise the error that it shows."""
        if isinstance(error, ShapeError):
            raise error
        real = self._error_at_example(questions.recording)
        if real is not None and errors.are_same(real, error):
            has_learned = self._learn_check(questions, real)
        else:
            has_learned = _fix_dims(questions, errors.site(error), fixed)
        if has_learned:
            raise RetryError
        raise errors.reported(real or error, by_name(questions.path.example()))

    def _error_at_example(self, recording: Recording) -> Exception | None:
        example = recording.path.example()
        function, specs = self._call.abstract(recording.builder, lambda x: value_at(x, example))
        try:
            jax.eval_shape(function, *specs)
        except Exception as error:
            return error
        return None

    def _learn_check(self, questions: Questions, error: Exception) -> bool:
        """If the error follows from the last answer that a library got, remember that."""
        last = questions.asked[-1] if questions.asked else None
        if last is None or not last.compared or last.site != errors.site(error):
            return False
        if last.answers in self._checks or not errors.is_from_library(error):
            return False
        self._checks[last.answers] = questions.check_that_failed(errors.first_line(error))
        return True

    def _probe_guards(self, questions: Questions, fixed: _FixedDims) -> None:
        """Raise `RetryError` if some guards turn out to be checks."""
        count = len(self._checks)
        for question in questions.asked:
            if question.guard and question.compared and question.answers not in self._probed:
                self._probed.add(question.answers)
                facts, example = question.guard.facts_before, questions.path.example()
                if point := _other_side(question, facts, example):
                    self._probe(point, len(question.answers), fixed)
        if len(self._checks) > count:
            raise RetryError

    def _probe(self, point: Point, limit: int, fixed: _FixedDims) -> None:
        """Run at these sizes for `limit` questions, to see whether JAX raises after the last."""
        builder = new_builder()
        self.declare_inputs(builder)
        recording = Recording(builder, by_name(point), {})
        probe = Questions(recording, self._checks, limit)
        try:
            self._run(probe, fixed)
        except (ProbeEnded, InsideTry):
            return
        except Exception as error:
            real = None if isinstance(error, ShapeError) else self._error_at_example(recording)
            if real is not None and errors.are_same(real, error):
                self._learn_check(probe, real)

    # The rest of the protocol

    def run_eagerly(self, inputs: Mapping[str, ArraySpec], fill: Fill) -> EagerRun:
        """In JAX no shape depends on the data, so `jax.eval_shape` tells all that a run would."""
        call = self._call
        specs = [call.spec(name, inputs[name].shape, inputs[name].dtype) for name in call.inputs]
        try:
            result = jax.eval_shape(call.on_inputs({}), *specs)
        except Exception as error:
            return EagerRun(error=error)
        outputs: list[jax.ShapeDtypeStruct] = []
        map_result(result, jax.ShapeDtypeStruct, outputs.append)
        return EagerRun(None, [ArraySpec(str(type_of(x).dtype), x.shape) for x in outputs])

    def has_weight_data(self) -> bool:
        return True  # `run_eagerly` needs none.

    def dynamic_shapes(self, recording: Recording, facts: Facts) -> dict[str, object]:
        return exporting.dynamic_shapes(self._call, recording, facts)


def _other_side(question: Question, facts: Facts, example: Point) -> Point | None:
    """Sizes that give a question the other answer. They avoid 0 and 1, where JAX is lenient."""
    opposite = negate(question.held)
    ordinary = [dim >= 2 for dim in example if facts.given_all([opposite, dim >= 2])]
    return nearest(facts, example, [opposite, *ordinary])


def _fix_dims(questions: Questions, site: Site, fixed: _FixedDims) -> bool:
    """Fix more dims after a run that failed for want of an int. Returns False if none is left.

    The suspects are a shortcut that JAX missed, then a size that it did not get, then all dims.
    """
    example = questions.path.example()
    denied = [shortcut.equality for last in questions.asked[-1:] for shortcut in last.shortcuts]
    missed = [equality for equality in denied if value_at(equality, example)]
    for suspects in (missed, [questions.last_withheld], example):
        names = {dim.name for formula in suspects for dim in variables_of(formula)}
        if new := sorted(names - fixed.sites.keys()):
            fixed.sizes = by_name(example)
            fixed.sites.update(dict.fromkeys(new, site))
            return True
    return False
