"""`SymbolEngine`: the public interface to a graph, its facts and its current values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from html import escape
from typing import Any, Literal, TypeAlias, overload

from numpy.typing import DTypeLike

from symshape.algebra import ShapeError, Truth, from_sympy
from symshape.api import editing
from symshape.api.declaring import ShapeLike, declare_sparse, declare_tensor
from symshape.api.facts import stated_facts
from symshape.api.html import to_html
from symshape.api.program import Program, compiled
from symshape.api.reasoning import assume, legal_sizes, prove, refute, solve
from symshape.api.reports import (
    Constraint,
    Diagnostic,
    InnerTensor,
    constraints_of,
    default_limits,
    inner_tensors,
)
from symshape.api.why import Story, explain
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import Function, InputUses, Registry, registering
from symshape.engine.ir.scope import ASSUMPTIONS, AssumptionKind, Range
from symshape.engine.ir.types import Opaque, Ref, TensorType, Value, formula_of
from symshape.engine.messages import counted, suggestions
from symshape.engine.update.binding import Binding
from symshape.pickling import Reduction, reduction
from symshape.symbols import (
    BoolSymbol,
    COOTensor,
    CSRTensor,
    FloatSymbol,
    IntSymbol,
    ListSymbol,
    Operand,
    Operation,
    Symbol,
    Tensor,
    Workspace,
    workspace_of,
)
from symshape.symbols.workspace import EngineBase

_SHOWN_DIMS = 8  # in a repr

FormulaSymbol: TypeAlias = IntSymbol | BoolSymbol | FloatSymbol | ListSymbol[IntSymbol]
Audit: TypeAlias = Callable[["SymbolEngine"], Iterable[Diagnostic]]


class SymbolEngine(EngineBase):
    """Holds variables, the operations built on them, and the facts learned from those.

    To keep formulas short, the rules of a model may assume that rare sizes do not occur.
    `assumptions` are the kinds allowed: a "case", such as a size of zero, and a dtype's "limit".
    """

    def __init__(self, *, assumptions: Collection[AssumptionKind] = ASSUMPTIONS) -> None:
        if isinstance(assumptions, str) or not {*assumptions} <= {*ASSUMPTIONS}:
            raise TypeError(f'assumptions is a tuple of "case" and "limit", not {assumptions!r}')
        self._workspace = Workspace(Graph(assumptions))
        # Checks that a frontend leaves for later, since they are slow and seldom asked for.
        self._audits: list[Audit] = []

    @property
    def _graph(self) -> Graph:
        return self._workspace.graph

    # Building

    def dim(
        self,
        name: str,
        min: int | IntSymbol | None = 0,
        max: int | IntSymbol | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> IntSymbol:
        """Declare a size, with `min <= size <= max` and `size % divisor == remainder`.

        A bound may be a symbol: `dim("i", max=n - 1)` is the variable of a loop. That states that
        the loop is not empty, so declare it inside a `scope`.
        """
        return IntSymbol(
            name=name, min=min, max=max, divisor=divisor, remainder=remainder, engine=self
        )

    def tensor(self, name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> Tensor:
        """Declare an input.

        `shape` is None for an unknown rank, text such as `"batch, 2*seq + 1, 768"`, a `Shape`, or a
        sequence of integers, symbols, formulas as text, and None or -1 for a size without a name.
        A new name in the text declares a dim. Text may begin with the dtype: `"int64[batch, seq]"`.
        """
        return declare_tensor(self._workspace, name, shape, dtype)

    def csr_tensor(
        self,
        name: str,
        shape: ShapeLike,
        dtype: DTypeLike | None = "float32",
        nnz: IntSymbol | int | str | None = None,
        index_dtype: DTypeLike | None = "int64",
    ) -> CSRTensor:
        """Declare a CSR input by its dense shape. Its count of entries is the dim `<name>_nnz`."""
        return declare_sparse(self._workspace, CSRTensor, name, shape, nnz, (dtype, index_dtype))

    def coo_tensor(
        self,
        name: str,
        shape: ShapeLike,
        dtype: DTypeLike | None = "float32",
        nnz: IntSymbol | int | str | None = None,
        index_dtype: DTypeLike | None = "int64",
    ) -> COOTensor:
        """As `csr_tensor`, by coordinates."""
        return declare_sparse(self._workspace, COOTensor, name, shape, nnz, (dtype, index_dtype))

    def parse(self, formula: str) -> FormulaSymbol:
        """The symbol for a formula over this engine's dims, such as `"past + seq <= 64"`."""
        symbol: FormulaSymbol = self._workspace.symbol_for(self._workspace.parse(formula))
        return symbol

    def from_sympy(self, expression: object) -> FormulaSymbol:
        """The symbol for a SymPy expression or `Tuple`. A new name declares an integer variable."""
        import sympy

        variables = self._graph.variables
        with self._workspace.trail.transaction():
            for symbol in sorted(getattr(expression, "free_symbols", ()), key=str):
                if symbol.name not in variables:
                    low = 1 if symbol.is_positive else 0 if symbol.is_nonnegative else None
                    is_float = symbol.is_real and not symbol.is_integer and low is None
                    self._workspace.variable(
                        "float" if is_float else "int", symbol.name, Range(low)
                    )

            def read(part: object) -> Value:
                if isinstance(part, sympy.Tuple):
                    return tuple(map(read, part))
                return from_sympy(part, variables.__getitem__)

            result: FormulaSymbol = self._workspace.symbol_for(read(expression))
            return result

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

    def assume(self, *facts: FormulaSymbol | Truth | str) -> None:
        """State facts. They are used from now on, and checked at every update.

        A text may hold several facts, with commas between them.
        """
        with self._workspace.operation():
            for fact in stated_facts(facts):
                assume(self._workspace, fact)

    def prove(
        self, claim: FormulaSymbol | bool | str, solver: Literal["z3"] | None = None
    ) -> bool | None:
        """True if the claim holds for all legal sizes, False if for none, else None.

        No proof rests on an assumed case: a size of zero counts wherever it is legal. A proof may
        rest on a limit among the `assumptions`.
        With `solver="z3"`, z3 gets the claims that the built-in prover leaves undecided.
        """
        if solver not in (None, "z3"):
            raise ShapeError(f'solver is "z3" or None, not {solver!r}')
        return prove(self._workspace, claim, with_z3=solver is not None)

    def counterexample(self, claim: FormulaSymbol | bool | str) -> dict[str, int] | None:
        """Legal sizes, by name, that break the claim; None if it is proven.

        What the built-in search leaves open goes to z3, if that is installed. Raises UndecidedError
        if neither can tell.
        """
        return refute(self._workspace, claim)

    def solve(self, claim: FormulaSymbol | bool | str, /, **others: int) -> dict[str, int] | None:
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
        self, dim: FormulaSymbol | str, low: int, high: int, /, **others: int
    ) -> list[int]:
        """The values from `low` to `high`, both included, that a dim or a symbol may take.

        Dims in `others` are held at those sizes; the rest may take whichever they need. Raises
        UndecidedError if the search for those gives up.
        """
        return legal_sizes(self._workspace, dim, low, high, others)

    # Undoing and editing

    def scope(self) -> AbstractContextManager[None]:
        """A `with` block whose dims, facts, operations, rules and updates are undone at its end.

        Scopes nest. A symbol or tensor that was made inside raises ShapeError afterwards.
        """
        return self._workspace.scope()

    def undo(self) -> None:
        """Take back the last operation, fact or `replace` made by hand, with all that it needed."""
        self._workspace.undo()

    def fork(self) -> SymbolEngine:
        """An independent engine that knows the same. Its handles are in `dims` and `tensors`."""
        twin = SymbolEngine()
        twin._workspace, twin._audits = Workspace(self._graph.copy()), self._audits[:]
        twin._workspace.load(*self._workspace.exported())
        return twin

    def __copy__(self) -> SymbolEngine:
        return self.fork()

    @overload
    def name(self, subject: Tensor, name: str) -> Tensor: ...
    @overload
    def name(self, subject: FormulaSymbol, name: str) -> IntSymbol: ...
    @overload
    def name(self, subject: str, name: str) -> Tensor | IntSymbol: ...
    def name(self, subject: Tensor | FormulaSymbol | str, name: str) -> object:
        """Give a result or a data-dependent size a name, by which programs and formulas know it."""
        return editing.named(self._workspace, subject, name)

    def mark_outputs(self, *tensors: Tensor | str) -> None:
        """Make these the `outputs`, in place of any that were marked before."""
        names = [editing.name_of(self._workspace, tensor) for tensor in tensors]
        self._graph.mark_outputs(names, only=True)

    def replace(self, old: Tensor | str, new: Tensor | str) -> None:
        """Let the operations and outputs that read `old` read `new`, and infer what changes.

        Those that `new` itself depends on keep reading `old`. If the result cannot run, this
        raises ShapeError and changes nothing.
        """
        editing.replace(self._workspace, old, new)

    def prune(self) -> None:
        """Drop the operations that no marked output needs, and the constraints that they stated."""
        editing.prune(self._workspace)

    # Running

    def update(self, inputs: Mapping[Any, object] | None = None, /, **dims: object) -> None:
        """Give values to the variables named, or to inputs by shape or array. Others keep theirs.

        The mapping's keys are names, variables or tensors. None leaves a value as it is. An illegal
        update raises ShapeError and changes nothing.
        """
        if inputs is not None and not isinstance(inputs, Mapping):
            raise TypeError(f"update takes keywords or a mapping by name, not {inputs!r}")
        state = self._workspace.state
        if not (inputs and dims) and state.try_fast_path(inputs or dims):
            return
        graph, given = self._graph, {}
        for key, value in {**(inputs or {}), **dims}.items():
            name = self._name_of(key)
            if isinstance(value, Symbol):
                workspace_of((value,), self._workspace)
                value = value.value
            if value is not None or not (name in graph.variables or name in graph.inputs):
                given[name] = value
        state.update(Binding.of(given, graph))

    def _name_of(self, key: object) -> str:
        """The name for a key of `update`."""
        if isinstance(key, str):
            return key
        workspace_of((key,), self._workspace)
        if not isinstance(key, Operand) or key._workspace is None:
            return str(key)
        if not isinstance(key, Symbol) or isinstance(self._graph.inputs.get(key._ref.name), Opaque):
            return key._ref.name
        variable = self._workspace.variable_at(key._ref)
        return next(name for name, v in self._graph.variables.items() if v is variable)

    def compile(self, *symbols: Symbol | str) -> Program:
        """The function from a request's sizes to every tensor's shape and these symbols' values.

        A symbol may be given as text. The program refuses sizes at which one divides by zero.
        """
        return compiled(self._workspace, symbols)

    # Inspecting

    @property
    def dims(self) -> dict[str, IntSymbol]:
        """The declared variables by name.

        A flag, a scalar input or a data-dependent size is not listed, but is found by its name.
        Type checkers take each for an `IntSymbol`; for another kind, write `.as_(BoolSymbol)`.
        """
        workspace, variables = self._workspace, self._graph.variables.items()
        numbers = {n: workspace.symbol_for(formula_of(v)) for n, v in variables if v.role == "dim"}
        others = [n for n, value in self._graph.inputs.items() if isinstance(value, Opaque)]
        numbers.update({name: workspace.wrap(Ref(name)) for name in others})
        return _Dims(workspace, numbers)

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
        return self._workspace.operations()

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
        """What the formulas assume. An update that breaks one is still answered exactly."""
        checks = [*self._workspace.state.summary.assumptions, *default_limits(self._graph)]
        return constraints_of(self._workspace, checks)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What could not be inferred, and why."""
        noted = [
            Diagnostic(kind, self._workspace.operation_at(index), message)
            for index, result in enumerate(self._graph.results)
            for kind, message in dict.fromkeys(result.notes)
        ]
        return [*noted, *(found for audit in self._audits for found in audit(self))]

    def __reduce__(self) -> Reduction:
        return reduction("engine", self._workspace, self._audits, None)

    def __repr__(self) -> str:
        names = [name for name, v in self._graph.variables.items() if v.role == "dim"]
        dims = ", ".join(names[:_SHOWN_DIMS]) + ", ..." * (len(names) > _SHOWN_DIMS)
        return f"<SymbolEngine of {dims or 'no dims'}: {counted(len(self.tensors), 'tensor')}>"

    def _repr_html_(self) -> str:
        tables = to_html(self.dims, self.constraints, self.tensors, [*self.inputs, *self.outputs])
        return tables or escape(repr(self))


class _Dims(dict[str, IntSymbol]):
    """Lists the declared variables, and finds the graph's other variables too."""

    def __init__(self, workspace: Workspace, declared: Mapping[str, IntSymbol]) -> None:
        super().__init__(declared)
        self._workspace = workspace

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)

    def __missing__(self, name: str) -> IntSymbol:
        graph = self._workspace.graph
        if (variable := graph.variable_named(name)) is None:
            raise KeyError(f"no dim is named {name!r}{suggestions(name, graph.variables)}")
        symbol: IntSymbol = self._workspace.symbol_for(formula_of(variable))
        return symbol


class _Tensors(Mapping[str, Tensor]):
    """Makes a tensor's handle only when it is asked for."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @property
    def _values(self) -> Mapping[str, Value]:
        return self._workspace.graph.values

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and isinstance(self._values.get(name), TensorType)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(f"no tensor is named {name!r}{suggestions(name, self)}")
        return self._workspace.wrap(Ref(name), Tensor)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, v in self._values.items() if isinstance(v, TensorType)])

    def __len__(self) -> int:
        return sum(isinstance(value, TensorType) for value in self._values.values())

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 12 else f"<{len(self)} tensors by name>"
