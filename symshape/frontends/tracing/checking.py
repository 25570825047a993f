"""`check_shapes`: proving what a function needs of its inputs' shapes, and what it gives."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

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
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import TensorType, shape_text
from symshape.frontends.facts import stated_facts
from symshape.frontends.tracing.annotations import Annotated, Expected, Perhaps, readings
from symshape.frontends.tracing.examples import (
    Point,
    by_name,
    dims_of,
    given,
    inputs_of,
    nearest,
    spelled,
    value_at,
)
from symshape.frontends.tracing.libraries import Branch, Library, Outcome, Shapes, libraries_for
from symshape.frontends.tracing.namespaces import SYMBOLIC_LEN, namespaces_of, shadowed
from symshape.frontends.tracing.sites import TraceError, returns_of, site_of
from symshape.frontends.tracing.structures import (
    Arguments,
    Inputs,
    Traced,
    body_of,
    code_of,
    map_result,
    name_of,
)

_RESULT = "<result"  # begins the name under which a claimed shape is declared
_MAX_CASES = 64  # six independent branches; a loop over a size never ends
_MAX_REAL_ELEMENTS = 1 << 22  # of the inputs of a real run, which should not take seconds
# Made-up data may be to blame for these, or code that is written for symbols alone.
_EXCUSED = (IndexError, NotImplementedError, TypeError, AttributeError, ShapeError, UndecidedError)


def check_shapes(
    function: Traced,
    inputs: Inputs | None = None,
    returns: object = None,
    *,
    assume: str | Sequence[str] = (),
    options: Mapping[str, object] | None = None,
    library: Literal["numpy", "torch"] | None = None,
) -> None:
    """Prove that NumPy or torch code runs on all inputs of these shapes, and gives `returns`.

    All sizes count, 0 and 1 too, but for what `assume` rules out, such as `"seq >= 1"`. Without
    `inputs`, the function's jaxtyping annotations are read. Raises ShapeError, with the line and
    sizes that show it, if the claim is false, and UndecidedError if it cannot be settled.
    """
    facts = tuple(stated_facts(assume))
    candidates = libraries_for(function, library)
    claims = [Annotated(inputs, None)] if inputs is not None else readings(function, options or {})
    for claim in claims:
        arguments = Arguments.read(function, claim.inputs, options)
        expected = claim.returns if returns is None else returns
        _any_of([_Check(function, arguments, expected, each) for each in candidates], facts)


def _any_of(checks: Sequence[_Check], facts: tuple[str, ...]) -> None:
    """Pass if the claim holds for one library, and no other runs the code and breaks it."""
    errors: dict[_Check, Exception] = {}
    for check in checks:
        try:
            check.everywhere(facts)
        except (ShapeError, UndecidedError, AttributeError, TypeError) as error:
            errors[check] = error
    if passed := [check for check in checks if check not in errors]:
        for check, reason in errors.items():
            if check.has_returned and isinstance(reason, ShapeError):
                message = f"the claim holds only if the code is {passed[0].library}'s; say so with"
                raise UndecidedError(f"{message} `library=`. As {check.library}'s, {reason}")
        return
    # A missing method says that the code is for the other library, not what is wrong with it.
    raise errors[max(checks, key=lambda c: (c.has_returned, isinstance(errors[c], ValueError)))]


class _Check:
    """One claim about one function. Each branch on a size splits it into two cases."""

    def __init__(
        self, function: Traced, arguments: Arguments, returns: object, library: Library
    ) -> None:
        self._function, self._arguments = function, arguments
        self._returns, self._library = returns, library
        self._name, self.library = name_of(function), library.name
        self.has_returned = False  # whether the function ran to its end in some case

    def everywhere(self, facts: tuple[str, ...]) -> None:
        cases, last = deque([facts]), None
        for _ in range(_MAX_CASES):
            case = cases.popleft()
            if branch := self._case(case):
                cases += [(*case, branch.condition), (*case, f"not ({branch.condition})")]
                last = branch
            if not cases:
                return
        assert last is not None
        raise UndecidedError(
            f"{self._name} was right in each case that was tried, but takes over {_MAX_CASES} paths"
            f"\n  it asks whether {last.condition} at {last.site}"
        )

    def _start(self, facts: Sequence[str]) -> GraphBuilder:
        builder = GraphBuilder(SymbolEngine(assumptions=["limit"]))
        self._library.declare(builder, self._arguments)
        builder.assume(*facts)
        return builder

    def _run(self, builder: GraphBuilder) -> Outcome:
        with shadowed(namespaces_of(code_of(self._function)), SYMBOLIC_LEN):
            return self._library.run(self._function, self._arguments, builder)

    def _case(self, facts: tuple[str, ...]) -> Branch | None:
        """Check all up to the first branch that the facts leave open, and give that."""
        builder = self._start(facts)
        stated, count = builder.facts.copy(), len(builder.requirements)
        liked = dict.fromkeys(dims_of(builder).values(), 2)
        outcome = self._run(builder)
        self.has_returned |= outcome.error is None
        if outcome.branch is not None:
            return outcome.branch
        for diagnostic in builder.engine.diagnostics:
            if diagnostic.kind != "no rule":
                error = ShapeError if diagnostic.kind == "conflict" else UndecidedError
                raise error(f"cannot prove the shapes of {self._name}: {diagnostic}")
        for condition in _needs(builder, count):
            if not stated.holds(condition):
                claim = f"{self._name} needs {text(condition)}, which was not stated"
                self._refute(claim, stated, liked, negate(condition), facts)
        if isinstance(outcome.error, UndecidedError | AttributeError | TypeError):
            raise outcome.error
        if outcome.error is not None:
            self._refute(f"{self._name} {_failure(outcome.error)}", stated, liked, True, facts)
        for claim, holds in self._differences(builder, outcome):
            if not stated.holds(holds):
                self._refute(claim, stated, liked, negate(holds), facts)
        self._try_for_real(builder, outcome)
        return None

    def _try_for_real(self, builder: GraphBuilder, outcome: Outcome) -> None:
        """One run on small arrays shows what symbols miss, such as a view that strides forbid."""
        unlike = {dim: 2 + index for index, dim in enumerate(dims_of(builder).values())}
        point, declared = nearest(builder.facts, unlike), inputs_of(builder)
        inputs = {name: x for name, x in declared.items() if not name.startswith(_RESULT)}
        if point is None or any(x.dims is None for x in inputs.values()):
            return
        arrays = {name: (str(x.dtype), _shape_at(x, point)) for name, x in inputs.items()}
        if sum(math.prod(shape) for _, shape in arrays.values()) > _MAX_REAL_ELEMENTS:
            return
        listed = ", ".join(f"{name}: {[*shape]}" for name, (_, shape) in arrays.items())
        shown = f"a real run shows it, with {listed}"
        try:
            real = self._library.real_shapes(self._function, self._arguments, arrays)
        except _EXCUSED:
            return
        except (RuntimeError, ValueError) as error:
            if type(error).__name__.endswith("LinAlgError"):  # Each library has its own.
                return
            place = f"\n  at {site.quoted()}" if (site := site_of(error)) else ""
            raise TraceError(f"{self._name} {_failure(error)}{place}\n  {shown}") from error
        traced: Shapes = []
        map_result(outcome.result, TensorType, lambda x: traced.append(_shape_at(x, point)))
        if len(traced) != len(real):  # A number may stand where the other has an array.
            return
        for said, seen in zip(traced, real, strict=True):
            sizes = zip(said, seen, strict=False)
            if len(said) != len(seen) or any(a not in (None, b) for a, b in sizes):
                results = f"{[*seen]} on real arrays, but {[*said]} on symbolic ones"
                raise TraceError(f"{self._name} returns {results}\n  {shown}")

    def _differences(self, builder: GraphBuilder, outcome: Outcome) -> Iterator[tuple[str, Truth]]:
        """For each result, what to say if it is not as claimed, and the condition that it is."""
        known, bound = set(builder.variables.values()), dict[Expr, Dim]()
        for index, (claimed, actual) in enumerate(_paired(self._returns, outcome.result)):
            if not isinstance(actual, TensorType) or not isinstance(claimed, str | Expected):
                yield f"{self._name} returns {actual!r} in place of {_text(claimed)}", False
                continue
            expected = Expected(claimed) if isinstance(claimed, str) else claimed
            if actual.dims is None:
                raise UndecidedError(f"cannot tell the rank of what {self._name} returns")
            name = f"{_RESULT} {index}>"
            wanted = _read(builder, name, expected.shape, actual.rank)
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
                # Unless the size has no formula, a new name is more likely a slip than a wildcard.
                is_open = any(variable.role != "dim" for variable in variables_of(size))
                is_unnamed = dim.name.startswith(name)
                if not (expected.binds or is_open or is_unnamed or dim in bound):
                    raise ShapeError(f"{claim}; no input has a dim named {dim.name!r}")
                bound.setdefault(dim, size)
            yield claim, all_of(eq(substitute(dim, bound), size) for dim, size in pairs)

    def _refute(
        self, claim: str, stated: Facts, liked: Point, broken: Truth, facts: Sequence[str]
    ) -> None:
        """Raise with sizes that break a condition, empty ones last, and the line that they fail."""
        if given(stated, [broken]) is None:
            return
        is_on_data = any(variable.role != "dim" for variable in variables_of(broken))
        filled = [dim >= 1 for dim in liked]
        point = nearest(stated, liked, [broken, *filled]) or nearest(stated, liked, [broken])
        sizes = None if point is None else by_name(point)
        if sizes is None and not is_on_data:  # They may be far from the small ones that were tried.
            engine = self._start([*facts, text(broken)]).engine
            with suppress(UndecidedError):
                if (sizes := engine.solve(True)) is None:
                    return
        if sizes is None:
            raise UndecidedError(f"found neither a proof nor sizes that show it: {claim}")
        builder = self._start([*facts, *(f"{name} == {size}" for name, size in sizes.items())])
        with returns_of(body_of(self._function)) as returned:
            outcome = self._run(builder)
        lines = [claim]
        if site := outcome.site or next(reversed(returned), None):
            lines.append(f"at {site.quoted()}")
        if is_on_data:
            raise TraceError("\n  ".join([*lines, "whether that is so depends on the data"]))
        inputs = (
            f"{n}: {shape_text(builder.settled(t).dims)}" for n, t in inputs_of(builder).items()
        )
        lines.append(f"{spelled(sizes) or 'any call'} shows it, with {', '.join(inputs)}")
        raise ShapeError("\n  ".join(lines))


def _read(builder: GraphBuilder, name: str, shape: str, rank: int) -> TensorType:
    """A claimed shape, read by declaring it as an input. `...` makes up the rank if it can."""
    if "..." in shape:
        one = _read(builder, f"{name} alone", shape.replace("...", "?"), rank)
        if one.rank <= rank:
            shape = shape.replace("...", ", ".join("?" * (rank - one.rank + 1)))
        else:
            shape = re.sub(r"\.\.\.\s*,|,?\s*\.\.\.", "", shape)
    builder.input(name, shape, None)
    return inputs_of(builder)[name]


def _shape_at(tensor: TensorType, point: Point) -> tuple[Any, ...]:
    """With None for a size that the data decide."""
    return tuple(value_at(dim, point) for dim in tensor.dims or ())


def _failure(error: Exception) -> str:
    reason = str(error).partition("\n")[0]
    verb = "fails" if isinstance(error, ShapeError) else f"raises {type(error).__name__}"
    return f"{verb}: {reason}" if reason else verb


def _needs(builder: GraphBuilder, start: int) -> list[Truth]:
    """The constraints on sizes. Those on elements, such as an index's range, are no shape's."""
    tensors = (value for value in builder.values.values() if isinstance(value, TensorType))
    sizes = {v for tensor in tensors for dim in tensor.dims or () for v in variables_of(dim)}
    sizes.update(dims_of(builder).values())
    stated = list(builder.requirements.values())[start:]
    return [
        r.condition for r in stated if r.kind == "constraint" and r.condition.variables <= sizes
    ]


def _paired(claimed: object, actual: object) -> Iterator[tuple[object, object]]:
    """Each claimed shape with the part of the result that stands in its place."""
    if isinstance(claimed, Mapping) and isinstance(actual, Mapping) and {*claimed} <= {*actual}:
        for key, item in claimed.items():
            yield from _paired(item, actual[key])
    elif isinstance(claimed, list | tuple) and isinstance(actual, list | tuple):
        if len(claimed) != len(actual):
            yield claimed, actual
        for item, part in zip(claimed, actual, strict=False):
            yield from _paired(item, part)
    elif isinstance(claimed, Perhaps):
        if actual is not None:
            yield from _paired(claimed.present, actual)
    elif claimed is not None:
        yield claimed, actual


def _text(claimed: object) -> str:
    shape = claimed.shape if isinstance(claimed, Expected) else str(claimed)
    return shape if "[" in shape or not isinstance(claimed, str) else f"[{shape}]"
