"""`check_shapes`: proves that code runs on all inputs of some shapes, and checks its result."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from symshape.algebra import (
    Dim,
    Expr,
    Facts,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    all_of,
    eq,
    negate,
    substitute,
    text,
    variables_of,
)
from symshape.analysis.lookups import find_lookups
from symshape.api.builder import GraphBuilder
from symshape.api.facts import stated_facts
from symshape.engine.ir import as_tensor_type
from symshape.engine.ir.types import TensorType, shape_text
from symshape.frontends.checking.annotations import Claim, Expected, Nullable, annotated_claims
from symshape.frontends.checking.runners import (
    CaseSplit,
    Outcome,
    Runner,
    libraries_for,
    runner_for,
)
from symshape.frontends.checking.submodules import annotated_conditions
from symshape.frontends.tracing.examples import (
    Point,
    by_name,
    dims_of,
    inputs_of,
    nearest,
    sizes_text,
    value_at,
)
from symshape.frontends.tracing.introspection.patches import (
    SYMBOLIC_LEN,
    namespaces_of,
    shadowed_globals,
)
from symshape.frontends.tracing.introspection.sites import Site, TraceError, returns_of, site_of
from symshape.frontends.tracing.recording import new_builder
from symshape.frontends.tracing.structures import (
    Arguments,
    Inputs,
    Traceable,
    body_of,
    code_of,
    map_result,
    name_of,
)
from symshape.frontends.tracing.tracer import ArraySpec
from symshape.frontends.tracing.verifying import shapes_agree

_RESULT = "<result"  # the prefix of the inputs that are declared to parse claimed shapes
_MAX_CASES = 64  # This covers six independent branches. A loop over a size has no last case.
_MAX_REAL_ELEMENTS = 1 << 22  # A real run with larger inputs could take seconds.
# A real run that raises one of these disproves nothing. The cause may be the generated data, or
# code that works only on symbols.
_IGNORED = (IndexError, NotImplementedError, TypeError, AttributeError, ShapeError, UndecidedError)


def check_shapes(
    function: Traceable,
    inputs: Inputs | None = None,
    returns: object = None,
    *,
    assume: str | Sequence[str] = (),
    options: Mapping[str, object] | None = None,
    library: Literal["numpy", "torch", "jax"] | None = None,
) -> None:
    """Prove that NumPy, torch or JAX code runs on all inputs of these shapes and gives `returns`.

    All sizes are checked, including 0 and 1, except those that `assume` rules out, as in
    `"seq >= 1"`. Without `inputs`, the function's jaxtyping annotations are read. If the claim is
    false, this raises ShapeError with the line and a counterexample. If it can be neither proved
    nor refuted, this raises UndecidedError.
    """
    facts = tuple(stated_facts(assume))
    libraries = libraries_for(function, library)
    claims = (
        [Claim(inputs, None)] if inputs is not None else annotated_claims(function, options or {})
    )
    for claim in claims:
        arguments = Arguments.read(function, claim.inputs, options)
        expected = claim.returns if returns is None else returns
        runners = [runner_for(name, function, arguments) for name in libraries]
        _check_any([_Prover(function, expected, runner) for runner in runners], facts)


def _check_any(provers: Sequence[_Prover], facts: tuple[str, ...]) -> None:
    """Pass if the claim holds for one library, unless another runs the code and refutes it."""
    errors: dict[_Prover, Exception] = {}
    for prover in provers:
        try:
            prover.check_all_cases(facts)
        except (ShapeError, UndecidedError, AttributeError, TypeError) as error:
            errors[prover] = error
    if passed := [prover for prover in provers if prover not in errors]:
        for prover, reason in errors.items():
            if prover.has_returned and isinstance(reason, ShapeError):
                raise UndecidedError(
                    f"the claim holds only if the code is {passed[0].library}'s; say so with "
                    f"`library=`. As {prover.library}'s, {reason}"
                )
        return
    # Report the most informative error. A missing method only means that the library is wrong.
    raise errors[max(provers, key=lambda p: (p.has_returned, isinstance(errors[p], ValueError)))]


class _Prover:
    """Proves one claim with one library. Each branch on a size splits the proof into two cases."""

    def __init__(self, function: Traceable, returns: object, runner: Runner) -> None:
        self._function, self._returns, self._runner = function, returns, runner
        self._name, self.library = name_of(function), runner.library
        self.has_returned = False  # whether the function ran to its end in some case

    def check_all_cases(self, facts: tuple[str, ...]) -> None:
        cases, last = deque([facts]), None
        for _ in range(_MAX_CASES):
            case = cases.popleft()
            if split := self._check_case(case):
                cases += [(*case, split.condition), (*case, f"not ({split.condition})")]
                last = split
            if not cases:
                return
        assert last is not None
        raise UndecidedError(
            f"{self._name} was right in each case that was tried, but takes over {_MAX_CASES} paths"
            f"\n  it asks whether {last.condition} at {last.site}"
        )

    def _start(self, facts: Sequence[str]) -> GraphBuilder:
        builder = new_builder()
        self._runner.declare_inputs(builder)
        builder.assume(*facts)
        return builder

    def _run(self, builder: GraphBuilder) -> Outcome:
        with shadowed_globals(namespaces_of(code_of(self._function)), SYMBOLIC_LEN):
            return self._runner.run(builder)

    def _check_case(self, facts: tuple[str, ...]) -> CaseSplit | None:
        """Check the claim under these facts, or return the first branch that they do not decide."""
        builder = self._start(facts)
        stated, count = builder.facts.copy(), len(builder.requirements)
        preferred = dict.fromkeys(dims_of(builder).values(), 2)
        outcome = self._run(builder)
        self.has_returned |= outcome.error is None
        if outcome.split is not None:
            return outcome.split
        for diagnostic in builder.engine.diagnostics:
            if diagnostic.kind not in ("no rule", "note"):
                error = ShapeError if diagnostic.kind == "conflict" else UndecidedError
                raise error(f"cannot prove the shapes of {self._name}: {diagnostic}")
        for condition in _size_constraints(builder, count):
            if not stated.holds(condition):
                claim = f"{self._name} needs {text(condition)}, which was not stated"
                self._refute(claim, stated, preferred, negate(condition), facts)
        if isinstance(outcome.error, UndecidedError | AttributeError | TypeError):
            raise outcome.error
        if outcome.error is not None:
            self._refute(f"{self._name} {_failure(outcome.error)}", stated, preferred, True, facts)
        for call in outcome.calls:
            for claim, holds in annotated_conditions(call):
                if not stated.holds(holds):
                    self._refute(claim, stated, preferred, negate(holds), facts, call.site)
        for claim, holds in self._result_conditions(builder, outcome):
            if not stated.holds(holds):
                self._refute(claim, stated, preferred, negate(holds), facts)
        self._check_real_run(builder, outcome)
        for overrun in find_lookups(builder.engine).overruns:
            raise UndecidedError(
                f"cannot prove that {self._name} runs: {overrun}\n  in {overrun.label}"
            )
        return None

    def _check_real_run(self, builder: GraphBuilder, outcome: Outcome) -> None:
        """Run once on small arrays. That finds errors that the rules miss."""
        distinct = {dim: 2 + index for index, dim in enumerate(dims_of(builder).values())}
        point, declared = nearest(builder.facts, distinct), inputs_of(builder)
        inputs = {name: x for name, x in declared.items() if not name.startswith(_RESULT)}
        if point is None or any(x.dims is None for x in inputs.values()):
            return
        specs = {
            name: ArraySpec(str(x.dtype), tuple(size or 0 for size in _shape_at(x, point)))
            for name, x in inputs.items()
        }
        if sum(math.prod(spec.shape) for spec in specs.values()) > _MAX_REAL_ELEMENTS:
            return
        listed = ", ".join(f"{name}: {[*spec.shape]}" for name, spec in specs.items())
        shown = f"a real run shows it, with {listed}"
        try:
            real = self._runner.real_shapes(specs, by_name(point))
        except _IGNORED:
            return
        except (RuntimeError, ValueError) as error:
            if type(error).__name__.endswith("LinAlgError"):  # Each library has its own class.
                return
            location = f"\n  at {site.quoted()}" if (site := site_of(error)) else ""
            raise TraceError(f"{self._name} {_failure(error)}{location}\n  {shown}") from error
        traced: list[tuple[int | None, ...]] = []
        map_result(outcome.result, TensorType, lambda x: traced.append(_shape_at(x, point)))
        if len(traced) != len(real):  # One run may return a number where the other has an array.
            return
        for predicted, actual in zip(traced, real, strict=True):
            if not shapes_agree(predicted, actual):
                results = f"{[*actual]} on real arrays, but {[*predicted]} on symbolic ones"
                raise TraceError(f"{self._name} returns {results}\n  {shown}")

    def _result_conditions(
        self, builder: GraphBuilder, outcome: Outcome
    ) -> Iterator[tuple[str, Truth]]:
        """For each result, an error message and the condition under which it is as claimed."""
        known, bound = set(builder.variables.values()), dict[Expr, Dim]()
        for index, (claimed, actual) in enumerate(_paired(self._returns, outcome.result)):
            if not isinstance(actual, TensorType) or not isinstance(claimed, str | Expected):
                yield f"{self._name} returns {actual!r} in place of {_text(claimed)}", False
                continue
            expected = Expected(claimed) if isinstance(claimed, str) else claimed
            if actual.dims is None:
                raise UndecidedError(f"cannot tell the rank of what {self._name} returns")
            name = f"{_RESULT} {index}>"
            wanted = _parse_shape(builder, name, expected.shape, actual.rank)
            claim = f"{self._name} returns {actual}, not {_text(claimed)}"
            dtypes = expected.dtypes if wanted.dtype is None else (str(wanted.dtype),)
            if dtypes is not None and str(actual.dtype) not in dtypes:
                yield f"{claim}, whose dtype is {' or '.join(dtypes[-3:])}", False
            if wanted.rank != actual.rank:
                yield claim, False
            pairs = list(zip(wanted.shape, actual.shape, strict=False))
            for dim, size in pairs:
                if not isinstance(dim, Var) or dim in known:
                    continue
                # A new name may stand only for a size without a formula. Otherwise it is probably a
                # typo.
                is_open = any(variable.role != "dim" for variable in variables_of(size))
                is_unnamed = dim.name.startswith(name)
                if not (expected.binds or is_open or is_unnamed or dim in bound):
                    raise ShapeError(f"{claim}; no input has a dim named {dim.name!r}")
                bound.setdefault(dim, size)
            yield claim, all_of(eq(substitute(dim, bound), size) for dim, size in pairs)

    def _refute(
        self,
        claim: str,
        stated: Facts,
        preferred: Point,
        broken: Truth,
        facts: Sequence[str],
        site: Site | None = None,
    ) -> None:
        """Raise an error with sizes at which `broken` holds, and with the line that then fails.

        Sizes of 0 are used only if no others are found. Returns normally if `broken` cannot hold.
        """
        if stated.given_all([broken]) is None:
            return
        is_on_data = any(variable.role != "dim" for variable in variables_of(broken))
        filled = [dim >= 1 for dim in preferred]
        point = nearest(stated, preferred, [broken, *filled])
        point = point or nearest(stated, preferred, [broken])
        sizes = None if point is None else by_name(point)
        # Such sizes may be far from the small ones that were tried.
        if sizes is None and not is_on_data:
            engine = self._start([*facts, text(broken)]).engine
            with suppress(UndecidedError):
                if (sizes := engine.solve(True)) is None:
                    return
        if sizes is None:
            raise UndecidedError(f"found neither a proof nor a counterexample for this: {claim}")
        builder = self._start([*facts, *(f"{name} == {size}" for name, size in sizes.items())])
        with returns_of(body_of(self._function)) as returned:
            outcome = self._run(builder)
        lines = [claim]
        if site := site or outcome.site or next(reversed(returned), None):
            lines.append(f"at {site.quoted()}")
        if is_on_data:
            raise TraceError("\n  ".join([*lines, "whether this happens depends on the data"]))
        inputs = (
            f"{n}: {shape_text(as_tensor_type(builder.settled(t)).dims)}"
            for n, t in inputs_of(builder).items()
        )
        lines.append(f"{sizes_text(sizes) or 'any call'} shows it, with {', '.join(inputs)}")
        raise ShapeError("\n  ".join(lines))


def _parse_shape(builder: GraphBuilder, name: str, shape: str, rank: int) -> TensorType:
    """Parse a claimed shape by declaring it as an input. `...` is expanded to reach `rank`."""
    if "..." in shape:
        one = _parse_shape(builder, f"{name} alone", shape.replace("...", "?"), rank)
        if one.rank <= rank:
            shape = shape.replace("...", ", ".join("?" * (rank - one.rank + 1)))
        else:
            shape = re.sub(r"\.\.\.\s*,|,?\s*\.\.\.", "", shape)
    builder.input(name, shape, None)
    return inputs_of(builder)[name]


def _shape_at(tensor: TensorType, point: Point) -> tuple[int | None, ...]:
    """A tensor's shape at these sizes. None is a size that depends on the data."""
    sizes = (value_at(dim, point) for dim in tensor.dims or ())
    return tuple(None if size is None else int(size) for size in sizes)


def _failure(error: Exception) -> str:
    reason = str(error).partition("\n")[0]
    verb = "fails" if isinstance(error, ShapeError) else f"raises {type(error).__name__}"
    return f"{verb}: {reason}" if reason else verb


def _size_constraints(builder: GraphBuilder, start: int) -> list[Truth]:
    """The constraints from index `start` on, except those on elements, such as an index's range."""
    tensors = (value for value in builder.values.values() if isinstance(value, TensorType))
    sizes = {v for tensor in tensors for dim in tensor.dims or () for v in variables_of(dim)}
    sizes.update(dims_of(builder).values())
    stated = list(builder.requirements.values())[start:]
    return [
        r.condition for r in stated if r.kind == "constraint" and r.condition.variables <= sizes
    ]


def _paired(claimed: object, actual: object) -> Iterator[tuple[object, object]]:
    """Pair each claimed shape with the corresponding part of the result."""
    if isinstance(claimed, Mapping) and isinstance(actual, Mapping) and {*claimed} <= {*actual}:
        for key, item in claimed.items():
            yield from _paired(item, actual[key])
    elif isinstance(claimed, list | tuple) and isinstance(actual, list | tuple):
        if len(claimed) != len(actual):
            yield claimed, actual
        for item, part in zip(claimed, actual, strict=False):
            yield from _paired(item, part)
    elif isinstance(claimed, Nullable):
        if actual is not None:
            yield from _paired(claimed.present, actual)
    elif claimed is not None:
        yield claimed, actual


def _text(claimed: object) -> str:
    shape = claimed.shape if isinstance(claimed, Expected) else str(claimed)
    return shape if "[" in shape or not isinstance(claimed, str) else f"[{shape}]"
