"""`JaxTracer`: runs a JAX function on symbolic sizes, or on constant ones for comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NoReturn

import jax
from attrs import define, field
from jax.extend.core import ClosedJaxpr

from symshape.algebra import Facts, ShapeError, Truth, negate, text, variables_of
from symshape.api.builder import GraphBuilder
from symshape.frontends.tracing.examples import Point, by_name, nearest, sizes_text, value_at
from symshape.frontends.tracing.introspection.sites import Site, enter
from symshape.frontends.tracing.jax import errors, exporting, internals
from symshape.frontends.tracing.jax.calls import JaxCall, type_of
from symshape.frontends.tracing.jax.jaxprs import record_jaxpr
from symshape.frontends.tracing.jax.numbers import Numbers
from symshape.frontends.tracing.jax.questions import (
    Checks,
    InsideTry,
    ProbeEnded,
    Questions,
    Shortcut,
)
from symshape.frontends.tracing.jax.substitutes import symbolic_sizes
from symshape.frontends.tracing.recording import OutputRef, Recording, new_builder
from symshape.frontends.tracing.structures import Arguments, Traceable, map_result
from symshape.frontends.tracing.tracer import ArraySpec, EagerRun, Fill, RetryError


@define
class _ExtraGuards:
    """The extra guards without which JAX cannot run the code at these sizes."""

    sizes: dict[str, int]
    takes_shortcuts: bool = False
    fixed: dict[str, Site] = field(factory=dict)  # dims that must be ints, each with its line

    def widen(self, questions: Questions, site: Site, denied: Sequence[Shortcut] = ()) -> bool:
        """Allow more guards after a run that failed only because sizes were symbolic.

        It first lets JAX take a shortcut that it was denied, then fixes a size that JAX wanted as
        an int, and at last fixes all dims. Returns False if nothing is left to try.
        """
        example = questions.path.example()
        self.sizes = by_name(example)
        is_missed = any(value_at(shortcut.equality, example) for shortcut in denied)
        if is_missed and not self.takes_shortcuts:
            self.takes_shortcuts = True
            return True
        for suspects in (variables_of(questions.last_withheld), example):
            if new := sorted({dim.name for dim in suspects} - self.fixed.keys()):
                self.fixed.update(dict.fromkeys(new, site))
                return True
        return False


class JaxTracer:
    """The `Tracer` for JAX.

    JAX checks sizes with ordinary `if` statements, so each check first shows up as a guard. The
    tracer tries the other side of each guard that a library has asked for. If JAX raises there, the
    code is traced again with a constraint in that place.

    An error counts only if `jax.eval_shape` has it too. Otherwise its cause is that some sizes were
    symbolic, and the code is traced again with more guards on them.
    """

    def __init__(self, function: Traceable, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments
        self._checks: Checks = {}
        self._probed: set[tuple[str, ...]] = set()  # each guard that was probed, after its premises
        self._extra_guards: dict[str, _ExtraGuards] = {}  # by the example with which a run starts

    @property
    def _call(self) -> JaxCall:
        return JaxCall(self.function, self.arguments)

    def declare_inputs(self, builder: GraphBuilder) -> None:
        self._call.declare_inputs(builder)

    def record(self, recording: Recording) -> None:
        call, questions = self._call, Questions(recording, self._checks)
        start = by_name(recording.path.example())
        needs = self._extra_guards.setdefault(sizes_text(start), _ExtraGuards(start))
        recording.path.prefer(needs.sizes)
        with symbolic_sizes(self.function), internals.whole_tracebacks():
            try:
                closed, result = self._run(questions, needs)
            except InsideTry as inside:
                needs.widen(questions, inside.site)
                raise RetryError from None
            except Exception as error:
                self._explain(questions, error, needs)
            self._probe_guards(questions, needs)
            names = record_jaxpr(recording, call, closed)
        recording.result = jax.tree.structure(result).unflatten(map(OutputRef, names))
        recording.path.is_over = True

    def _run(self, questions: Questions, needs: _ExtraGuards) -> tuple[ClosedJaxpr, object]:
        """The jaxpr, and the result with a `ShapeDtypeStruct` for each array."""
        numbers = Numbers(questions)
        questions.takes_shortcuts = needs.takes_shortcuts
        for name, site in needs.fixed.items():
            questions.value(questions.path.dims[name], site)

        def make_jaxpr() -> tuple[ClosedJaxpr, object]:
            function, specs = self._call.abstract(questions.recording.builder, numbers.box)
            closed, result = jax.make_jaxpr(function, return_shape=True)(*specs)
            return closed, result

        try:
            with questions.path.noting_draws():
                # JAX already asks about the sizes before it calls the code.
                return enter(make_jaxpr)
        finally:
            numbers.close()
            # JAX or the traced code may have caught our own error, and gone on or raised another.
            if failure := questions.failure or questions.path.failure:
                raise failure

    # Errors

    def _explain(self, questions: Questions, error: Exception, needs: _ExtraGuards) -> NoReturn:
        """Learn from a failed run and raise `RetryError`, or else raise the error that it shows."""
        if isinstance(error, ShapeError):
            raise error
        real = self._error_at_example(questions.recording)
        denied = questions.denied_to(errors.frames(error))
        if real is not None and errors.are_same(real, error):
            has_learned = self._learn_check(questions, real)
        else:
            has_learned = needs.widen(questions, errors.site(error), denied)
        if has_learned:
            raise RetryError
        for shortcut in denied:  # Where JAX would have taken one, it may not raise.
            questions.path.decide(shortcut.equality, errors.site(error))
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
        if not errors.is_from_library(error):
            return False
        known = self._checks.setdefault(text(last.held), [])
        check = last.as_check(errors.first_line(error))
        if check in known:
            return False
        known.append(check)
        return True

    def _probe_guards(self, questions: Questions, needs: _ExtraGuards) -> None:
        """Raise `RetryError` if some guards turn out to be checks."""
        has_learned, example = False, questions.path.example()
        for question in questions.asked:
            key = (*question.premises, text(question.held))
            if question.guard and question.compared and key not in self._probed:
                self._probed.add(key)
                opposite = negate(question.held)
                if point := _sizes_with(opposite, question.guard.facts_before, example):
                    has_learned |= self._probe(point, text(opposite), needs)
        if has_learned:
            raise RetryError

    def _probe(self, point: Point, answer: str, needs: _ExtraGuards) -> bool:
        """Run at these sizes up to an answer. Returns whether that has found a check."""
        builder = new_builder()
        self.declare_inputs(builder)
        recording = Recording(builder, by_name(point), {})
        probe = Questions(recording, self._checks, answer)
        try:
            self._run(probe, needs)
        except (ProbeEnded, InsideTry):
            pass
        except Exception as error:
            real = None if isinstance(error, ShapeError) else self._error_at_example(recording)
            if real is not None and errors.are_same(real, error):
                return self._learn_check(probe, real)
        return False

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


def _sizes_with(condition: Truth, facts: Facts, example: Point) -> Point | None:
    """Sizes near the example that meet a condition. They avoid 0 and 1, where JAX is lenient."""
    ordinary = [dim >= 2 for dim in example if facts.given_all([condition, dim >= 2])]
    return nearest(facts, example, [condition, *ordinary])
