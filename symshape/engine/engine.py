"""`SymbolEngine`: the public face of a graph, its facts and its current values."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, Int, ShapeError, Truth, Var, clashing, text
from symshape.algebra.scalars import is_truth
from symshape.engine.binding import Binding, suggestions
from symshape.engine.calling import SCALAR
from symshape.engine.context import Context
from symshape.engine.legal import legal_sizes
from symshape.engine.program import Program
from symshape.engine.registry import registering, rule
from symshape.engine.reports import Constraint, Diagnostic
from symshape.engine.settling import is_on_dims
from symshape.engine.tensor import Tensor
from symshape.engine.types import TensorType
from symshape.engine.why import Story, explain
from symshape.engine.workspace import Workspace
from symshape.symbols import BoolSymbol, IntSymbol, ListSymbol, Operation, Ref, Symbol
from symshape.symbols.host import host_of, resolvers


class SymbolEngine:
    """Holds variables, the operations built on them, and the facts that those have taught."""

    def __init__(self) -> None:
        self._workspace = Workspace()
        self._graph = self._workspace.graph

    # Building

    def dim(
        self,
        name: str,
        min: int | None = 0,
        max: int | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> IntSymbol:
        """Declare a size, with `min <= size <= max` and `size % divisor == remainder`."""
        return IntSymbol(
            name=name, min=min, max=max, divisor=divisor, remainder=remainder, engine=self
        )

    def tensor(self, name: str, shape: Any, dtype: DTypeLike | None = "float32") -> Tensor:
        """Declare an input.

        `shape` is None for an unknown rank, text such as `"batch, 2*seq + 1, 768"`, or a sequence
        of integers, symbols, formulas as text, and None or -1 for a size without a name.
        """
        if not isinstance(name, str) or not name:
            raise TypeError(f"a tensor's name is a string that is not empty, not {name!r}")
        if name in self._graph.values:
            raise ShapeError(f"this engine already has a tensor named {name!r}")
        element = None if dtype is None else np.dtype(dtype)
        with self._graph.atomic():
            dims = None if shape is None else self._read_shape(name, shape)
            for dim in dims or ():
                if not Context(self._graph.scope, name).holds(dim >= 0):
                    self.assume(self._workspace.wrap(self._workspace.ref_of(dim >= 0)))
            self._graph.add_input(name, TensorType(dims, element))
        return self.tensors[name]

    def _read_shape(self, name: str, shape: Any) -> list[Dim]:
        if isinstance(shape, str):
            shape = self._workspace.parse(shape, create=True)
        if isinstance(shape, ListSymbol) and shape.is_dyn_len:
            raise TypeError("a list of dynamic length is no declared shape; pass None for any rank")
        dims = []
        for axis, dim in enumerate(shape if isinstance(shape, Iterable) else (shape,)):
            if isinstance(dim, str):
                dim = self._workspace.parse(dim, create=True)
            elif isinstance(dim, Symbol):
                host_of((dim,), self._workspace)
                dim = dim._formula()
            if dim is None or (isinstance(dim, int | np.integer) and dim == -1):
                self._graph.declare(dim := Var(self._graph.unused_name(f"{name}_dim{axis}")))
            if isinstance(dim, bool) or not isinstance(dim, int | np.integer | Int):
                raise TypeError(f"axis {axis} of {name!r} must be an integer, not {dim!r}")
            if not isinstance(dim, Int) and dim < 0:
                raise ShapeError(f"axis {axis} of {name!r} is {dim}; only -1 may be negative")
            dims.append(dim if isinstance(dim, Int) else operator.index(dim))
        return dims

    def parse(self, formula: str) -> Any:
        """The symbol for a formula over this engine's dims, such as `"past + seq <= 64"`."""
        value = self._workspace.parse(formula)
        if isinstance(value, tuple):
            return ListSymbol([self._workspace.wrap(self._workspace.ref_of(v)) for v in value])
        return self._workspace.wrap(self._workspace.ref_of(value))

    def apply(self, rule: str, /, *args: Any, **kwargs: Any) -> Any:
        """Build an operation from the rule of that name, and give its output or outputs."""
        return self._workspace.call(rule, *args, **kwargs)

    def rule(self, name: Any = None, /, *, since: int = 0, tags: tuple[str, ...] = ()) -> Any:
        """As `symshape.rule`, for this engine alone."""
        return registering(self._workspace.rules, name, since, tags)

    # Reasoning

    def _condition(self, claim: BoolSymbol | bool | str) -> Truth:
        host_of((claim,), self._workspace)
        condition: Any = self._workspace.parse(claim) if isinstance(claim, str) else claim
        condition = condition._formula() if isinstance(condition, Symbol) else condition
        if not is_truth(condition) and not isinstance(condition, np.bool_):
            raise TypeError(f"expected a condition such as n >= 1, not {claim!r}")
        return bool(condition) if isinstance(condition, np.bool_) else condition  # type: ignore[no-any-return]

    def assume(self, *facts: BoolSymbol | bool | str) -> None:
        """State facts. They are used from now on, and checked at every update."""
        with self._graph.atomic():
            for fact in facts:
                condition = self._condition(fact)
                if self._graph.facts.prove(condition) is False:
                    raise ShapeError(self._contradiction(condition))
                self._workspace.call("assume", self.parse(fact) if isinstance(fact, str) else fact)

    def _contradiction(self, condition: Truth) -> str:
        graph = self._graph
        known: list[Truth] = [
            *(c for v, r in graph.ranges.items() for c in r.conditions(v) if c is not True),
            *graph.needs,
        ]
        culprits = [text(known[i]) for i in clashing(type(graph.facts)(), known, condition)]
        reason = f"contradicts {' and '.join(culprits)}" if culprits else "never holds"
        return f"{text(condition)} {reason}; drop or correct one of the facts"

    def prove(self, claim: BoolSymbol | bool | str) -> bool | None:
        """True if the claim holds for all legal sizes, False if for none, else None."""
        return self._graph.facts.prove(self._condition(claim))

    def why(self, subject: Any) -> Story:
        """The operations that made a dim, or each dim of a tensor, what it is.

        `subject` is a symbol, a tensor, or a name such as `"logits"` or `"logits:1"`.
        """
        return explain(self._workspace, subject)

    def legal_sizes(self, dim: IntSymbol | str, low: int, high: int, /, **others: int) -> list[int]:
        """The sizes from `low` to `high`, both included, that a dim may take.

        Dims in `others` are held at those sizes; the rest may take whichever they need.
        """
        return legal_sizes(self._workspace, dim, low, high, others)

    # Running

    def update(self, inputs: Mapping[str, Any] | None = None, /, **dims: Any) -> None:
        """Give values to the dims named, or to inputs by shape or array. Others keep theirs.

        An illegal update raises ShapeError and changes nothing.
        """
        graph = self._graph
        given = {**inputs, **dims} if inputs else dims
        self._workspace.state.update(
            Binding.read(given, graph.variables, graph.values, graph.inputs)
        )

    def compile(self) -> Program:
        """The function from a request's sizes to every tensor's shape."""
        return Program(self._workspace.state.solver)

    # Looking

    @property
    def dims(self) -> dict[str, Any]:
        """The declared variables by name."""
        names = [name for name, v in self._graph.variables.items() if v.role == "dim"]
        return {name: self.parse(name) for name in names}

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """Every tensor by name."""
        return _Tensors(self._workspace)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that a request supplies; weights are not among them."""
        return self._tensors_among(self._graph.inputs)

    @property
    def outputs(self) -> list[Tensor]:
        """A model's outputs; for a graph built by hand, the results that nothing reads."""
        return self._tensors_among(self._graph.output_names())

    def _tensors_among(self, names: Iterable[str]) -> list[Tensor]:
        tensors = self.tensors
        return [tensors[name] for name in names if name in tensors]

    @property
    def operations(self) -> list[Operation]:
        """Every operation, in the order of building."""
        return [self._workspace.operation_at(index) for index in range(len(self._graph.steps))]

    @property
    def constraints(self) -> list[Constraint]:
        """What the operations need of the input sizes in order to run."""
        checks = self._workspace.state.settled.checks
        return [
            Constraint(self._workspace, check)
            for check in checks
            if check.kind == "constraint" and is_on_dims(check.condition)
        ]

    @property
    def assumptions(self) -> list[Constraint]:
        """Legal extremes that the formulas leave out. Updates still answer them exactly."""
        return [Constraint(self._workspace, a) for a in self._workspace.state.settled.assumptions]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What could not be inferred, and why."""
        return [
            Diagnostic(kind, self._workspace.operation_at(index), message)
            for index, call in enumerate(self._graph.calls)
            for kind, message in dict.fromkeys(call.notes)
        ]

    def __repr__(self) -> str:
        dims = ", ".join(name for name, v in self._graph.variables.items() if v.role == "dim")
        return f"<SymbolEngine of {dims or 'no dims'}: {len(self.tensors)} tensors>"


class _Tensors(Mapping[str, Tensor]):
    """Makes a tensor's handle only when it is asked for."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._values = workspace, workspace.graph.values

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and isinstance(self._values.get(name), TensorType)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(f"no tensor is named {name!r}{suggestions(name, self)}")
        tensor: Tensor = self._workspace.wrap(Ref(name))
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, v in self._values.items() if isinstance(v, TensorType)])

    def __len__(self) -> int:
        return sum(isinstance(value, TensorType) for value in self._values.values())

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 12 else f"<{len(self)} tensors by name>"


@rule(tags=(SCALAR,))
def assume(op: Context, fact: Truth) -> bool:
    """A step of its own, so that the general path states the fact again."""
    op.require(fact, kind="declared")
    return True


@cache
def default_engine() -> SymbolEngine:
    """The engine of the variables that were made without one."""
    return SymbolEngine()


resolvers.append(lambda engine: (default_engine() if engine is None else engine)._workspace)
