"""`plan_memory`: buffers, their lifetimes, the live peak, and layouts for any legal size."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import frozen

from symshape.algebra import Dim, ShapeError, UndecidedError, Var, Variable, maximum, variables_of
from symshape.analysis.access import annotations_of, solve, symbol_of, workspace_of
from symshape.analysis.memory.fitting import DimSweep, Fit, SessionSweep, plot_sweep
from symshape.analysis.memory.layouts import MAX_LAYOUTS, ByBuffer, Layout, Planner
from symshape.analysis.memory.lifetimes import Interface, Lifetimes
from symshape.analysis.memory.modes import MODES, Mode, default_mode
from symshape.analysis.memory.onnxruntime.session import SessionModel
from symshape.analysis.memory.peak import peak_terms
from symshape.analysis.memory.sizing import Sizing, assuming
from symshape.analysis.memory.units import bytes_text
from symshape.analysis.memory.usage import MemoryUsage
from symshape.api.builder import collector_paused
from symshape.api.symbol_engine import SymbolEngine
from symshape.codegen.c_module import c_source
from symshape.codegen.module import ArenaLayout, MemoryLayouts, Module
from symshape.codegen.python_module import python_source
from symshape.engine.caches import BoundedCache
from symshape.engine.update.emitting import module_of, parameters_named
from symshape.engine.update.specialization import Specialization
from symshape.ops.control.precomputed import is_merged
from symshape.pickling import stored_as, unpicklable
from symshape.symbols import IntSymbol

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@collector_paused()
def plan_memory(
    engine: SymbolEngine,
    sizes: Iterable[Mapping[str, object]] = (),
    *,
    alignment: int = 64,
    mode: Mode | None = None,
    optimizer: str | None = None,
) -> MemoryPlan:
    """Plan a buffer for each tensor that depends on an input.

    With `sizes`, such as `[{"batch": 1, "seq": 128}]`, layouts are planned for those now, and
    each request takes the smallest of them. Without, one is planned when a size first needs it.

    `mode` says what runs the model. By default it is the runtime that the model is for:
    "onnxruntime" or "torch". The other modes are for a compiler that owns its buffers. With
    "graph", an input's memory is free after its last use. With "held", the caller holds the inputs
    to the end. With "shared", each cache is also updated in place: its past and its present lie in
    one buffer.

    For a training step that was traced with `grad=True`, `optimizer` adds the state of "sgd",
    "sgd-momentum", "adam", "adamw", "adagrad" or "rmsprop".
    """
    named = [sizes] if isinstance(sizes, Mapping) else list(sizes)
    return MemoryPlan(engine, named, alignment, mode, optimizer)


@stored_as("buffer")
@frozen
class Buffer:
    """A tensor's bytes, None if unknown, and its first and last step in `engine.operations`.

    `moments` is finer: it also counts the steps inside subgraphs and functions. Two buffers are
    live together if their moments overlap.
    """

    nbytes: IntSymbol | None
    first: int
    last: int
    moments: range


@unpicklable
class MemoryPlan:
    """The memory that a model needs.

    `usage` and `largest` answer for the runtime of the plan's mode. Buffers, the live peak and
    layouts are the graph's own, in graph order. Data-dependent sizes count at their upper bounds.
    Formulas hold under `engine.assumptions`; `at` is exact outside them too.
    """

    def __init__(
        self,
        engine: SymbolEngine,
        sizes: Sequence[Mapping[str, object]],
        alignment: int,
        mode: Mode | None,
        optimizer: str | None,
    ) -> None:
        if mode is not None and mode not in MODES:
            *others, last = map(repr, MODES)
            raise ShapeError(f"the mode is {', '.join(others)} or {last}, not {mode!r}")
        if operator.index(alignment) < 1:
            raise ShapeError(f"the alignment is a positive number of bytes, not {alignment}")
        if len(sizes) > MAX_LAYOUTS:
            raise ShapeError(f"a plan keeps at most {MAX_LAYOUTS} layouts, not {len(sizes)}")
        self._workspace, self._alignment = workspace_of(engine), operator.index(alignment)
        self._dispatcher = self._workspace.state.dispatcher
        graph, root = self._workspace.graph, self._dispatcher.root
        if is_merged(graph.nodes):
            raise ShapeError(
                "this graph merges several paths, which need different memory; plan a trace of one "
                "path, which is made without all_sizes and has no torch.cond"
            )
        mode = mode or default_mode(graph.nodes)
        if mode == "onnxruntime" and graph.nodes and default_mode(graph.nodes) != mode:
            raise ShapeError("the mode 'onnxruntime' is for models that were read from ONNX")
        if optimizer is not None and mode != "torch":
            raise ShapeError(f"an optimizer needs the mode 'torch', not {mode!r}")
        ends = [*graph.inputs], graph.output_names(), [*graph.constants]
        self._interface = Interface(*ends, mode, optimizer)
        self._lifetimes = self._lifetimes_of(root)
        self._planners: BoundedCache[tuple[Specialization, tuple[Variable, ...]], Planner]
        self._planners = BoundedCache(8)
        self._annotations = annotations_of(engine)
        self._sessions: BoundedCache[Sizing, SessionModel] = BoundedCache(8)
        dims = tuple(parameters_named(root, None))
        self._usual = self._new_planner((root, dims))
        self._names = {dim.name: None for dim in dims}
        self._entry = root.compiled(dims)
        for named in sizes:
            planner, numbers = self._planner_for(named)
            planner.named.append(planner.plan(planner.sizing.run(*numbers)))

    def _lifetimes_of(self, specialization: Specialization) -> Lifetimes:
        if self.mode != "torch":
            return Lifetimes(specialization, self._interface)
        from symshape.analysis.memory.eager import EagerLifetimes  # It imports torch's dialect.

        return EagerLifetimes(specialization, self._interface)

    @property
    def mode(self) -> Mode:
        """What runs the model; see `plan_memory`."""
        return self._interface.mode

    @property
    def shared(self) -> Mapping[str, str]:
        """In the mode "shared", the output that lies in each cache input's buffer."""
        return dict(self._lifetimes.shared)

    @property
    def weight_bytes(self) -> int:
        """The stored constants. They are not in the arena."""
        return self._lifetimes.weight_bytes

    @property
    def folded_bytes(self) -> int:
        """What is computed from weights alone. A compiler folds it; it is counted nowhere else."""
        return self._lifetimes.folded_bytes

    @property
    def unknown(self) -> Mapping[str, str]:
        """What needs memory but is counted nowhere, each with the reason."""
        return dict(self._usual.sizing.unknown)

    @cached_property
    def buffers(self) -> Mapping[str, Buffer]:
        """The buffer of each tensor that depends on an input, by name."""
        lifetimes, sizing = self._lifetimes, self._usual.sizing
        symbols = [*map(self._symbol, sizing.sizes), None]
        rows = zip(sizing.slots, lifetimes.first.tolist(), lifetimes.last.tolist(), strict=True)
        buffers = [
            Buffer(symbols[slot], lifetimes.step_at(a), lifetimes.step_at(b), range(a, b + 1))
            for slot, a, b in rows
        ]
        return ByBuffer(lifetimes, range(len(buffers)), buffers)

    @cached_property
    def live_peak(self) -> IntSymbol:
        """The most bytes that are live at one step, as a formula."""
        return self._symbol(maximum(*self._peak_terms))

    @cached_property
    def parts(self) -> Mapping[str, IntSymbol]:
        """The formulas for "weights", "gradients", "optimizer" and "activations".

        The activations are all that the peak needs beyond the gradients, including the kernels' own
        memory. The parts add up to the total of `usage`, except in the mode "onnxruntime", whose
        session has no formula. Raises UndecidedError if some memory cannot be counted.
        """
        fixed, sizing = self._fixed_parts, _with_scratch(self._usual.sizing)
        for name, reason in sizing.unknown.items():
            raise UndecidedError(f"the activations are unknown because of {name!r}: {reason}")
        terms = peak_terms(sizing.candidates, sizing.sizes, sizing.facts)
        parts = {**fixed, "activations": maximum(*(term - fixed["gradients"] for term in terms))}
        return {name: self._symbol(formula) for name, formula in parts.items()}

    @property
    def _fixed_parts(self) -> dict[str, int]:
        return {
            "weights": self.weight_bytes,
            "gradients": sum(self._lifetimes.gradients.values()),
            "optimizer": self._lifetimes.optimizer_bytes,
        }

    @cached_property
    def peak_terms(self) -> tuple[IntSymbol, ...]:
        """The formulas whose maximum is the live peak, the largest at large sizes first."""
        return tuple(map(self._symbol, self._peak_terms))

    @cached_property
    def _peak_terms(self) -> list[Dim]:
        sizing = self._usual.sizing
        return peak_terms(sizing.candidates, sizing.sizes, sizing.facts)

    @property
    def _resident_bytes(self) -> int:
        """What is there before and after a run."""
        return self.weight_bytes + self._lifetimes.optimizer_bytes

    def _symbol(self, formula: Dim) -> IntSymbol:
        return symbol_of(self._workspace, formula)

    def at(self, inputs: Mapping[str, object] | None = None, /, **dims: object) -> Layout:
        """The layout for these dims or input shapes, given as to a `Program`.

        Raises ShapeError if the graph cannot run at these sizes.
        """
        if not inputs and dims.keys() == self._names.keys():
            sizes = [size for name in self._names if type(size := dims[name]) is int]
            is_plain = len(sizes) == len(dims) and self._entry.is_direct
            if is_plain and self._entry.run(*sizes) is not None:
                return self._usual.at(sizes)
        planner, numbers = self._planner_for({**(inputs or {}), **dims})
        return planner.at(numbers)

    def usage(self, inputs: Mapping[str, object] | None = None, /, **dims: object) -> MemoryUsage:
        """All the memory that the model takes at these sizes in the plan's mode, by parts."""
        planner, numbers = self._planner_for({**(inputs or {}), **dims})
        sizing = _with_scratch(planner.sizing)
        if self.mode == "onnxruntime":
            return self._session(sizing).usage(dict(zip(sizing.known, numbers, strict=True)))
        parts = self._fixed_parts
        parts["activations"] = sizing.run(*numbers)[-1] - parts["gradients"]
        return MemoryUsage(parts, dict(sizing.unknown))

    def _session(self, sizing: Sizing) -> SessionModel:
        return self._sessions.get(sizing, self._new_session)

    def _new_session(self, sizing: Sizing) -> SessionModel:
        declared = ChainMap(*(dict(file.declared_dims()) for file in self._annotations))
        external = {name for file in self._annotations for name in file.external_weights}
        return SessionModel(sizing.specialization, sizing.known, declared, external)

    def _planner_for(self, given: Mapping[str, object]) -> tuple[Planner, list[int | float]]:
        specialization, known = solve(self._dispatcher, given)
        planner = self._planner(specialization, known)
        return planner, [known[variable] for variable in planner.sizing.known]

    def _planner(self, specialization: Specialization, known: Iterable[Variable]) -> Planner:
        usual, variables = self._usual.sizing, tuple(known)
        if specialization is usual.specialization and {*variables} == {*usual.known}:
            return self._usual
        return self._planners.get((specialization, variables), self._new_planner)

    def _new_planner(self, key: tuple[Specialization, tuple[Variable, ...]]) -> Planner:
        specialization, lifetimes = key[0], self._lifetimes
        runs = (result.runs for result in specialization.results)
        is_nested = lifetimes.timeline.inner_values or any(runs)
        if (is_nested or self.mode == "torch") and specialization is not self._dispatcher.root:
            # Each specialization may take other branches, and have other strides.
            lifetimes = self._lifetimes_of(specialization)
        return Planner(Sizing(*key, lifetimes), self._alignment)

    def largest(self, dim: IntSymbol | str, budget: int | str, /, **others: object) -> Fit:
        """The largest legal size of a dim at which the total of `usage` fits a budget.

        The budget is in bytes, or text such as `"8GiB"`. Dims in `others` are held at those
        sizes; the rest take their smallest legal ones, above 0 where they may.
        """
        sweep = self._sweep(dim, others)
        return sweep.fit(sweep.budget_of(budget))

    def plot(
        self,
        dim: IntSymbol | str,
        others: Mapping[str, object] | None = None,
        *,
        up_to: int | None = None,
        budget: int | str | None = None,
    ) -> Figure:
        """A matplotlib figure of memory against a dim, with the others as in `largest`."""
        sweep = self._sweep(dim, others or {})
        limit = None if budget is None else sweep.budget_of(budget)
        return plot_sweep(sweep, self.mode, self._resident_bytes, up_to, limit)

    def _sweep(self, dim: IntSymbol | str, others: Mapping[str, object]) -> DimSweep:
        root = self._dispatcher.root
        (variable,) = parameters_named(root, [str(dim)])
        if not isinstance(variable, Var) or variable.boolean:
            raise ShapeError(f"{variable.name} is not a size")
        specialization, fixed = solve(self._dispatcher, others)
        given = {v: n for v, n in fixed.items() if v.name in others}
        pins = [check.condition for check in specialization.ordered_checks if check.kind == "pin"]
        if any(not variables_of(pin) <= given.keys() for pin in pins):
            # Only an extreme of an open dim, such as an empty batch, makes these sizes legal.
            specialization, fixed = root, given
        if variable in fixed:
            raise ShapeError(f"the other sizes given leave {dim} no choice but {fixed[variable]}")
        variables = specialization.variables.values()
        known = [v for v in variables if v in fixed or v is variable or v.role == "dim"]
        sizing = _with_scratch(self._planner(specialization, known).sizing)
        if self.mode == "onnxruntime":
            usage = self._session(sizing).usage
            return SessionSweep(sizing, variable, fixed, self._resident_bytes, usage)
        return DimSweep(sizing, variable, fixed, self._resident_bytes)

    def to_python(self) -> str:
        """As `Program.to_python`, with a function `layout_at` for this plan."""
        return python_source(self._module())

    def to_c(self, prefix: str = "shapes") -> str:
        """As `Program.to_c`, with a function `<prefix>_layout_at` for this plan."""
        return c_source(self._module(), prefix)

    def _module(self) -> Module:
        sizing, index = self._usual.sizing, self._lifetimes.index
        module = module_of(self._dispatcher)

        def by_tensor(slots: Sequence[int]) -> list[int]:
            return [slots[index[name]] if name in index else -1 for name in module.tensors]

        stackings = self._usual.named or self._usual.typical
        memory = MemoryLayouts(
            module.from_dims._replace(results=sizing.define_in(module.from_dims.schedule)),
            by_tensor(sizing.slots),
            [ArenaLayout(stacking.function, by_tensor(stacking.slots)) for stacking in stackings],
            self._alignment,
            [f"{name}: {reason}" for name, reason in sizing.unknown.items()],
        )
        return module._replace(memory=memory)

    def __repr__(self) -> str:
        weights = bytes_text(self.weight_bytes)
        caveat = f", {len(self.unknown)} of unknown size" if self.unknown else ""
        count, where = len(self._lifetimes.names), assuming(self._dispatcher.root)
        return f"<MemoryPlan ({self.mode}): {count} buffers, weights {weights}{caveat}{where}>"


@collector_paused()
def _with_scratch(sizing: Sizing) -> Sizing:
    lifetimes = sizing.lifetimes.with_scratch
    is_same = lifetimes is sizing.lifetimes
    return sizing if is_same else Sizing(sizing.specialization, sizing.known, lifetimes)
