"""`SymbolEngine`: the public face of a graph, its facts and its current values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, TypeAlias, overload

from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, Truth, from_sympy
from symshape.api import editing as rewrites
from symshape.api.claims import assume, prove, refute, solve
from symshape.api.compiling import compiled
from symshape.api.declaring import ShapeLike, declare_sparse, declare_tensor
from symshape.api.defaults import default_limits
from symshape.api.html import to_html
from symshape.api.inner_tensors import InnerTensor, inner_tensors
from symshape.api.program import Program
from symshape.api.reports import Constraint, Diagnostic, constraints_of
from symshape.api.sizes import legal_sizes
from symshape.api.why import Story, explain
from symshape.engine.handles.workspace import Workspace, formula_of
from symshape.engine.ir import ASSUMPTIONS, AssumptionKind, Opaque, Ref
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import Function, InputUses, Registry, registering
from symshape.engine.ir.types import TensorType
from symshape.engine.messages import suggestions
from symshape.engine.update.binding import Binding
from symshape.engine.update.state import State
from symshape.pickling import Reduction, reduction
from symshape.symbols import BoolSymbol, IntSymbol, Operand, Operation, Symbol
from symshape.symbols.host import host_of
from symshape.symbols.sparse import COOTensor, CSRTensor
from symshape.symbols.tensor import Tensor

_SHOWN_DIMS = 8  # in a repr

Audit: TypeAlias = Callable[["SymbolEngine"], Iterable[Diagnostic]]


class SymbolEngine:
    """Holds variables, the operations built on them, and the facts that those have taught.

    `assumptions` are the kinds of legal extreme that a model built into it may leave out of its
    formulas, to keep them short: a "case", such as a size of zero, and a dtype's "limit".
    """

    _state: ClassVar[type[State]] = State

    def __init__(self, *, assumptions: Collection[AssumptionKind] = ASSUMPTIONS) -> None:
        if isinstance(assumptions, str) or not {*assumptions} <= {*ASSUMPTIONS}:
            raise TypeError(f'assumptions is a tuple of "case" and "limit", not {assumptions!r}')
        self._graph = Graph(assumptions)
        self._workspace = Workspace(self._graph, self._state)
        # Checks that a frontend leaves for later, since they are slow and seldom asked for.
        self._audits: list[Audit] = []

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

    def tensor(self, name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
        """Declare an input.

        `shape` is None for an unknown rank, text such as `"batch, 2*seq + 1, 768"`, a `Shape`, or a
        sequence of integers, symbols, formulas as text, and None or -1 for a size without a name.
        A new name in the text declares a dim. Text may begin with the dtype: `"int64[batch, seq]"`.
        """
        declared: Tensor = declare_tensor(self._workspace, name, shape, dtype)
        return declared

    def csr_tensor(
        self,
        name: str,
        shape: ShapeLike,
        dtype: DTypeLike | None = "float32",
        nnz: IntSymbol | int | str | None = None,
        index_dtype: DTypeLike | None = "int64",
    ) -> CSRTensor:
        """Declare a CSR input by its dense shape. Its count of entries is the dim `<name>_nnz`."""
        declared: CSRTensor = declare_sparse(
            self._workspace, "csr", name, shape, nnz, (dtype, index_dtype)
        )
        return declared

    def coo_tensor(
        self,
        name: str,
        shape: ShapeLike,
        dtype: DTypeLike | None = "float32",
        nnz: IntSymbol | int | str | None = None,
        index_dtype: DTypeLike | None = "int64",
    ) -> COOTensor:
        """As `csr_tensor`, by coordinates."""
        declared: COOTensor = declare_sparse(
            self._workspace, "coo", name, shape, nnz, (dtype, index_dtype)
        )
        return declared

    def parse(self, formula: str) -> Any:
        """The symbol for a formula over this engine's dims, such as `"past + seq <= 64"`."""
        return self._workspace.symbol_for(self._workspace.parse(formula))

    def from_sympy(self, expression: Any) -> Any:
        """The symbol for a SymPy expression or `Tuple`. A new name declares an integer variable."""
        import sympy

        variables = self._graph.variables
        with self._graph.atomic():
            for symbol in sorted(getattr(expression, "free_symbols", ()), key=str):
                if symbol.name not in variables:
                    low = 1 if symbol.is_positive else 0 if symbol.is_nonnegative else None
                    is_float = symbol.is_real and not symbol.is_integer and low is None
                    self._workspace.variable("float" if is_float else "int", symbol.name, (low,))

            def read(part: Any) -> Any:
                if isinstance(part, sympy.Tuple):
                    return tuple(map(read, part))
                return from_sympy(part, variables.__getitem__)

            return self._workspace.symbol_for(read(expression))

    def apply(self, rule: str, /, *args: object, **kwargs: object) -> Any:
        """Build an operation from the rule of that name, and give its output or outputs."""
        return self._workspace.call(rule, *args, **kwargs)

    @overload
    def rule(self, name: Function, /) -> Function: ...
    @overload
    def rule(
        self,
        name: str | None = None,
        /,
        *,
        since: int = 0,
        tags: tuple[str, ...] = (),
        needs: InputUses = (),
    ) -> Callable[[Function], Function]: ...
    def rule(
        self,
        name: str | Function | None = None,
        /,
        *,
        since: int = 0,
        tags: tuple[str, ...] = (),
        needs: InputUses = (),
    ) -> Function | Callable[[Function], Function]:
        """As `symshape.rule`, for this engine alone."""
        return registering(self._workspace.rules, name, since, tags, needs)

    # Reasoning

    def assume(self, *facts: BoolSymbol | Truth | str) -> None:
        """State facts. They are used from now on, and checked at every update."""
        with self._workspace.history.operation():
            for fact in facts:
                assume(self._workspace, fact)

    def prove(
        self, claim: BoolSymbol | bool | str, solver: Literal["z3"] | None = None
    ) -> bool | None:
        """True if the claim holds for all legal sizes, False if for none, else None.

        No proof rests on an assumed case: a size of zero counts wherever it is legal. A proof may
        rest on a limit among the `assumptions`.
        With `solver="z3"`, z3 gets the claims that the built-in prover leaves undecided.
        """
        if solver not in (None, "z3"):
            raise ShapeError(f'solver is "z3" or None, not {solver!r}')
        return prove(self._workspace, claim, with_z3=solver is not None)

    def counterexample(self, claim: BoolSymbol | bool | str) -> dict[str, int] | None:
        """Legal sizes, by name, that break the claim; None if it is proven.

        What the built-in search leaves open goes to z3, if that is installed. Raises UndecidedError
        if neither can tell.
        """
        return refute(self._workspace, claim)

    def solve(self, claim: BoolSymbol | bool | str, /, **others: int) -> dict[str, int] | None:
        """The least legal sizes, by name, at which the claim holds; None if there are none.

        The answer has the claim's variables, each as small as those declared before it allow, and
        the dims that constraints tie to them. A claim without variables asks for all dims. Dims in
        `others` are held at those sizes. Raises UndecidedError if the search cannot tell.
        """
        return solve(self._workspace, claim, others)

    def why(self, subject: object) -> Story:
        """The operations that made a dim, or each dim of a tensor, what it is.

        `subject` is a symbol, a tensor, or a name such as `"logits"` or `"logits:1"`.
        """
        return explain(self._workspace, subject)

    def legal_sizes(
        self, dim: IntSymbol | BoolSymbol | str, low: int, high: int, /, **others: int
    ) -> list[int]:
        """The values from `low` to `high`, both included, that a dim or a symbol may take.

        Dims in `others` are held at those sizes; the rest may take whichever they need.
        """
        return legal_sizes(self._workspace, dim, low, high, others)

    # Taking back, and rewriting

    def scope(self) -> AbstractContextManager[None]:
        """A `with` block whose dims, facts, operations, rules and updates are undone at its end.

        Scopes nest. A symbol or tensor that was made inside raises ShapeError afterwards.
        """
        return self._workspace.history.scope()

    def undo(self) -> None:
        """Take back the last operation or fact that was built by hand, with all that it needed."""
        self._workspace.history.undo()

    def fork(self) -> SymbolEngine:
        """An independent engine that knows the same. Its handles are in `dims` and `tensors`."""
        twin = SymbolEngine()
        twin._graph.become(self._graph.copy())
        twin._audits = self._audits[:]
        twin._workspace.take_over(self._workspace)
        return twin

    @overload
    def name(self, subject: Tensor, name: str) -> Tensor: ...
    @overload
    def name(self, subject: IntSymbol, name: str) -> IntSymbol: ...
    @overload
    def name(self, subject: str, name: str) -> Any: ...
    def name(self, subject: Tensor | IntSymbol | str, name: str) -> object:
        """Give a result or a data-dependent size a name, by which programs and formulas know it."""
        return rewrites.named(self._workspace, subject, name)

    def mark_outputs(self, *tensors: Tensor | str) -> None:
        """Make these the `outputs`, in place of any that were marked before."""
        names = [rewrites.name_of(self._workspace, tensor) for tensor in tensors]
        self._graph.mark_outputs(names, only=True)

    def replace(self, old: Tensor | str, new: Tensor | str) -> None:
        """Let the operations and outputs that read `old` read `new`, and infer all again.

        Those from which `new` itself comes keep reading `old`. If the result cannot run, this
        raises ShapeError and changes nothing.
        """
        rewrites.replace(self._workspace, old, new)

    def prune(self) -> None:
        """Drop the operations that no marked output needs, and the constraints that they stated."""
        rewrites.prune(self._workspace)

    # Running

    def update(self, inputs: Mapping[Any, object] | None = None, /, **dims: object) -> None:
        """Give values to the variables named, or to inputs by shape or array. Others keep theirs.

        The mapping's keys are names, variables or tensors. None leaves a value as it is. An illegal
        update raises ShapeError and changes nothing.
        """
        if inputs is not None and not isinstance(inputs, Mapping):
            raise TypeError(f"update takes keywords or a mapping by name, not {inputs!r}")
        state = self._workspace.state
        if not (inputs and dims) and state.repeat(inputs or dims):
            return
        graph, given = self._graph, {}
        for key, value in {**(inputs or {}), **dims}.items():
            name = self._name_of(key)
            if isinstance(value, Symbol):
                host_of((value,), self._workspace)
                value = value.value
            if value is not None or not (name in graph.variables or name in graph.inputs):
                given[name] = value
        state.update(Binding.of(given, graph))

    def _name_of(self, key: Any) -> Any:
        if isinstance(key, str):
            return key
        host_of((key,), self._workspace)
        if not isinstance(key, Operand) or key._host is None:
            return key
        if not isinstance(key, Symbol) or isinstance(self._graph.inputs.get(key._ref.name), Opaque):
            return key._ref.name
        variable = self._workspace.variable_at(key._ref)
        return next(name for name, v in self._graph.variables.items() if v is variable)

    def compile(self, *symbols: Symbol | str) -> Program:
        """The function from a request's sizes to every tensor's shape and these symbols' values.

        A symbol may be given as text. The program refuses sizes at which one divides by zero.
        """
        return compiled(self._workspace, symbols)

    # Looking

    @property
    def dims(self) -> dict[str, Any]:
        """The declared variables by name.

        A flag, a scalar input or a data-dependent size is not listed, but is found by its name.
        """
        workspace, variables = self._workspace, self._graph.variables.items()
        numbers = {n: workspace.symbol_for(formula_of(v)) for n, v in variables if v.role == "dim"}
        others = [n for n, value in self._graph.inputs.items() if isinstance(value, Opaque)]
        return _Dims(workspace, numbers | {name: workspace.wrap(Ref(name)) for name in others})

    @property
    def rules(self) -> Registry:
        """The rules by name: this engine's own, then `symshape.rules`."""
        return self._workspace.rules

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """Every tensor by name."""
        return _Tensors(self._workspace)

    @property
    def inner_tensors(self) -> Mapping[str, InnerTensor]:
        """The tensors inside branches, loops and functions, by names such as "if/then_branch/y"."""
        return inner_tensors(self._workspace)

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
        """The graph's operations, in the order of building.

        Arithmetic on symbols is among them once a fact or a tensor reads it. Until then it changes
        nothing, and comes last if you have taken its `operation`.
        """
        return self._workspace.operations.listed()

    @property
    def constraints(self) -> list[Constraint]:
        """What the operations need of the input sizes in order to run."""
        return constraints_of(self._workspace, self._workspace.state.summary.constraints)

    @property
    def guards(self) -> list[Constraint]:
        """The conditions under which a traced program took the path that this graph records."""
        return constraints_of(self._workspace, self._workspace.state.summary.guards)

    @property
    def assumptions(self) -> list[Constraint]:
        """Legal extremes that the formulas leave out. Updates still answer them exactly."""
        checks = [*self._workspace.state.summary.assumptions, *default_limits(self._graph)]
        return constraints_of(self._workspace, checks)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What could not be inferred, and why."""
        noted = [
            Diagnostic(kind, self._workspace.operation_at(index), message)
            for index, call in enumerate(self._graph.calls)
            for kind, message in dict.fromkeys(call.notes)
        ]
        return [*noted, *(found for audit in self._audits for found in audit(self))]

    def __reduce__(self) -> Reduction:
        return reduction("engine", self._workspace, self._audits, None)

    def __repr__(self) -> str:
        names = [name for name, v in self._graph.variables.items() if v.role == "dim"]
        dims = ", ".join(names[:_SHOWN_DIMS]) + ", ..." * (len(names) > _SHOWN_DIMS)
        count = len(self.tensors)
        return f"<SymbolEngine of {dims or 'no dims'}: {count} tensor{'s' * (count != 1)}>"

    def _repr_html_(self) -> str:
        return to_html(self)


class _Dims(dict[str, Symbol]):
    """Lists the declared variables, and finds the graph's other variables too."""

    def __init__(self, workspace: Workspace, declared: Mapping[str, Symbol]) -> None:
        super().__init__(declared)
        self._workspace = workspace

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)

    def __missing__(self, name: str) -> Symbol:
        graph = self._workspace.graph
        if (variable := graph.variable_named(name)) is None:
            raise KeyError(f"no dim is named {name!r}{suggestions(name, graph.variables)}")
        symbol: Symbol = self._workspace.symbol_for(formula_of(variable))
        return symbol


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
