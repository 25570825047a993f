"""`Program`: every shape of a graph for one request, in microseconds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, update_wrapper
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias, cast, overload

from attrs import define, field

from symshape.algebra import Real, ShapeError, Var
from symshape.codegen.c_module import c_source
from symshape.codegen.python_module import python_source
from symshape.codegen.unpacking import of_keywords
from symshape.engine.caches import BoundedCache
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import Ref, TensorType, dims_in, part_of
from symshape.engine.specialize import portable
from symshape.engine.update.binding import Binding, is_sparse_input
from symshape.engine.update.dispatcher import Dispatcher
from symshape.engine.update.emitting import module_of
from symshape.engine.update.specialization import (
    CompiledFunction,
    ConcreteShape,
    Results,
    Solution,
    function_of_dims,
)
from symshape.pickling import FORMAT, Reduction, reduction
from symshape.symbols import (
    BoolSymbol,
    FloatSymbol,
    IntSymbol,
    ListSymbol,
    Operand,
    Symbol,
    Workspace,
    workspace_of,
)

_MAX_FAST_PATHS = 16  # one for each order in which a caller names the dims or the inputs
_SHOWN_TENSORS = 12  # in a repr
_MAX_PARAMETERS = 12  # Python finds each keyword by a linear search, so more would be slower.
_MISSES_TO_ADAPT = 100  # This many misses cost about as much as generating `__call__` again.


@define
class _Provenance:
    """Where a `Shapes` came from. On the fast path, requests with the same names share one."""

    program: Program
    function: CompiledFunction
    request: Binding | tuple[str, ...]  # on the fast path, only its names
    solution: Solution | None = None
    # A generated `__call__` computes only a *head* of this length: the function's arguments, then
    # the shapes that callers usually read. The function's results are appended when first needed.
    head_length: int = 0
    # On the fast path, the index in the results of each shape that has been looked up so far.
    positions: dict[str, int] = field(factory=dict)
    misses: int = 0  # how many requests have read a shape that the head lacks

    def note_miss(self) -> None:
        """Count a read of a shape outside the head. After enough of them, put it in the head."""
        self.misses += 1
        if self.misses == _MISSES_TO_ADAPT and isinstance(self.request, tuple):
            self.program._generate_call(self.function, self.request, [*self.positions])


_Route: TypeAlias = tuple[Callable[[Iterable[object]], Results | None], _Provenance]


class Shapes(Mapping[str, ConcreteShape]):
    """Each tensor's shape, by its name or by the tensor. None stands for what is not known yet.

    A symbol that was passed to `compile` is a key too, and so is its text. Iteration gives only
    the names of the tensors.
    """

    # The fast path makes one for each request, so it holds as little as possible. Its maker sets
    # the fields, since calling an `__init__` would take a tenth of the request's time.
    __slots__ = ("_provenance", "_results")
    _provenance: _Provenance
    _results: Results

    def __reduce__(self) -> Reduction:
        """Stored as its program and a request, since generated code cannot be stored."""
        program, request = self._program, self._provenance.request
        graph = program._root.graph
        if isinstance(request, Binding):
            return reduction("shapes", program, request.as_request(graph))
        if all(isinstance(graph.inputs.get(name), TensorType) for name in request):
            return reduction("shapes", program, {name: self[name] for name in request})
        known = self._solved().environment
        variables = {name: graph.variable_named(name) for name in request}
        sizes = {name: known[v] for name, v in variables.items() if v is not None}
        return reduction("shapes", program, sizes)

    @property
    def _program(self) -> Program:
        return self._provenance.program

    @overload
    def __getitem__(self, key: IntSymbol) -> int | None: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: BoolSymbol) -> bool | None: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: FloatSymbol) -> float | None: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: str | Operand) -> ConcreteShape: ...
    def __getitem__(self, key: str | Operand) -> object:
        if type(key) is not str:
            if isinstance(key, Symbol):
                return self._value_of(key)
            key = key._ref.name if isinstance(key, Operand) else key
        position = self._provenance.positions.get(key)
        if position is None:
            return self._look_up(key)
        try:
            return self._results[position]
        except IndexError:
            self._provenance.note_miss()
            return self._completed()[position]

    def _look_up(self, name: str) -> object:
        provenance = self._provenance
        root = provenance.program._root
        if isinstance(tensor := root.values.get(name), TensorType):
            if provenance.solution is not None:
                return provenance.solution.shape(name)
            position = provenance.positions[name] = provenance.head_length + root.slots[tensor]
            return self._completed()[position]
        if is_sparse_input(name, root.graph):
            return self._solved().sizes(dims_in(root.values[name]) or ())
        if name not in self._program._indices:
            raise KeyError(name)
        return self._solved().symbol(self._program._indices[name])

    def _completed(self) -> Results:
        """The head, if there is one, and the function's results."""
        results, function = self._results, self._provenance.function
        if len(results) == self._provenance.head_length:
            rest = function.run(*results[: len(function.observed)])
            assert rest is not None  # The request has passed every check.
            results = self._results = results + rest
        return results

    def _solved(self) -> Solution:
        provenance = self._provenance
        if provenance.solution is not None:
            return provenance.solution
        return Solution(provenance.function, self._completed()[provenance.head_length :])

    def _value_of(self, symbol: Symbol) -> object:
        if symbol._workspace is None:
            items = symbol._parts()
            return symbol._formula() if items is None else tuple(map(self.__getitem__, items))
        name, path = ref = symbol._ref
        if ref in self._program._indices and self._program._was_compiled(symbol):
            return self._solved().symbol(self._program._indices[ref])
        if path[:1] == ("shape",) and name in self:
            shape = self[name]
            return shape if shape is None or len(path) == 1 else shape[int(path[1])]
        if isinstance(symbol, ListSymbol) and (items := symbol._parts()) is not None:
            return tuple(map(self.__getitem__, items))
        variable = symbol._formula()
        if isinstance(variable, Var) and variable.name in self._program._root.variables:
            return self.dims.get(variable.name)
        raise KeyError(f"{symbol} was not compiled; pass it to engine.compile")

    @property
    def dims(self) -> dict[str, Any]:
        """The dims, flags and other variables that the request gave or implies, by name."""
        solution = self._solved()
        known = solution.environment
        return {
            name: bool(known[v]) if v.boolean else known[v]
            for name, v in solution.specialization.variables.items()
            if v in known and v.role != "unknown"
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._program._tensor_names)

    def __len__(self) -> int:
        return len(self._program._tensor_names)

    def __repr__(self) -> str:
        count = len(self)
        return repr(dict(self)) if count <= _SHOWN_TENSORS else f"<shapes of {count} tensors>"


class _InstanceCall(property):
    """Sends a call of an instance to its own `_call`, without running any Python in between.

    Python looks for `__call__` only on the class. On the class, this acts as the given method.
    """

    def __init__(self, method: Callable[..., Shapes]) -> None:
        super().__init__(attrgetter("_call"))
        self._method = method
        update_wrapper(self, method)

    def __call__(self, /, *args: object, **keywords: object) -> Shapes:
        return self._method(*args, **keywords)


class Program:
    """A graph's shape function, made by `SymbolEngine.compile`.

    It is pure: safe in threads, picklable, and independent of later changes to the engine.
    """

    def __init__(self, dispatcher: Dispatcher, texts: Iterable[str] = ()) -> None:
        """`texts` has a name for each of the dispatcher's symbols."""
        self._dispatcher, self._root = dispatcher, dispatcher.root
        self._symbols = dict(zip(dispatcher.symbols, texts, strict=True))
        self._indices: dict[Ref | str, int] = {}
        for index, (ref, text) in enumerate(self._symbols.items()):
            self._indices |= dict.fromkeys(
                (ref, text) if ref.path else (ref, text, ref.name), index
            )
        self._by_dims: BoundedCache[tuple[str, ...], _Route]
        self._by_shapes: BoundedCache[tuple[str, ...], _Route]
        self._by_dims, self._by_shapes = (
            BoundedCache(_MAX_FAST_PATHS),
            BoundedCache(_MAX_FAST_PATHS),
        )
        # Generate the usual code now, so that the first request is as fast as the rest.
        names = tuple(self._dim_names())
        self._call: Callable[..., Shapes] = self._general_call
        # A generated `__call__` computes no symbols, so it would not help a caller who reads them.
        is_worthwhile = 0 < len(names) <= _MAX_PARAMETERS and not self._symbols
        if is_worthwhile and (found := function_of_dims(self._root, names)):
            function, order = found
            ordered = tuple([names[index] for index in order])
            self._generate_call(function, ordered, self._root.graph.output_names())
        else:
            self._by_dims.get(names, self._dims_fast_path)

    def _generate_call(
        self, function: CompiledFunction, names: tuple[str, ...], tensors: Iterable[str]
    ) -> None:
        """Replace `__call__` by a function that has the dims in `names` as its own parameters.

        Collecting keywords in a dict takes as long as checking them. The function runs every check,
        but builds only the shapes of these tensors.
        """
        root, schedule = self._root, function.schedule
        types = {name: root.values.get(name) for name in tensors}
        slots = {name: root.slots[t] for name, t in types.items() if isinstance(t, TensorType)}
        places = {slot: i for i, slot in enumerate(dict.fromkeys(slots.values()), len(names))}
        shapes = [schedule.reduced(root.formulas[slot]) for slot in places]
        head = (*schedule.parameters, *shapes, *function.parts_with_floats())
        positions = {name: places[slot] for name, slot in slots.items()}
        provenance = _Provenance(self, function, names, None, len(head), positions)
        namespace = {"Shapes": Shapes, "provenance": provenance, "answer": self._answer}
        conditions = function.conditions(only_ordinary=True)
        self._call = of_keywords(names, schedule, conditions, head, namespace)

    @classmethod
    def _of(cls, graph: Graph, symbols: Mapping[Ref, str]) -> Program:
        """For a graph that holds these symbols' values. Each comes with its text."""
        return cls(Dispatcher(graph, symbols=list(symbols)), symbols.values())

    def __reduce__(self) -> Reduction:
        places = [(*ref, text) for ref, text in self._symbols.items()]
        return reduction("program", FORMAT, portable(self._root.graph), places)

    def __call__(self, inputs: Mapping[Any, object] | None = None, /, **dims: object) -> Shapes:
        """The shapes for these dims, or for these inputs' shapes or arrays.

        The mapping may also name dims, and tensors whose data-dependent shape is now known.
        Raises ShapeError if the graph cannot run at these sizes.
        """
        return self._answer(inputs, dims)

    _general_call = __call__
    if not TYPE_CHECKING:
        __call__ = _InstanceCall(__call__)

    def _answer(self, inputs: Mapping[Any, object] | None, dims: dict[str, object]) -> Shapes:
        if inputs is None:
            names = tuple(dims)
            cached = self._by_dims.peek(names)
            run, provenance = cached or self._by_dims.get(names, self._dims_fast_path)
            results = run(dims.values())
        else:
            try:
                names, given = tuple(inputs), inputs.values()
            except (TypeError, AttributeError):
                raise TypeError(f"expected keywords or a mapping by name, not {inputs!r}") from None
            fast_path = self._by_shapes.peek(names)
            run, provenance = fast_path or self._by_shapes.get(names, self._shapes_fast_path)
            results = None if dims else run(given)
        if results is None:
            request = {_name_of(key): value for key, value in (inputs or {}).items()} | dims
            binding = Binding.of(request, self._root.graph)
            solution = self._dispatcher.solve(binding)
            provenance = _Provenance(self, solution.function, binding, solution)
            results = solution.results
        shapes = Shapes()
        shapes._provenance, shapes._results = provenance, results
        return shapes

    def to_python(self, *, dims: Iterable[str] | None = None) -> str:
        """This function as the source of a module that needs only the standard library.

        `dims` names the sizes that its `from_dims` takes: by default, the declared dims.
        """
        return python_source(module_of(self._dispatcher, dims, list(self._symbols.values())))

    def to_c(self, prefix: str = "shapes", *, dims: Iterable[str] | None = None) -> str:
        """This function as one C99 file, each of whose names begins with `prefix`.

        `dims` names the sizes that its `from_dims` takes, in order: by default, the declared dims.
        """
        texts = list(self._symbols.values())
        for text, formula in zip(texts, self._root.symbols, strict=True):
            if isinstance(formula, Real | float):
                raise ShapeError(f"emitted C gives only integers and bools, but {text} is a float")
        return c_source(module_of(self._dispatcher, dims, texts), prefix)

    def __repr__(self) -> str:
        dims = ", ".join(self._dim_names()) or "no dims"
        return f"<Program of {dims}: {len(self._root.formulas)} shapes>"

    @cached_property
    def _tensor_names(self) -> list[str]:
        return [name for name, value in self._root.values.items() if isinstance(value, TensorType)]

    def _was_compiled(self, symbol: Symbol) -> bool:
        """Whether it is the symbol of that name here. Another engine makes up the same names."""
        (name, path), given = symbol._ref, symbol._formula()
        own = part_of(self._root.values[name], path)
        return own is given or str(own) == str(given) or str(symbol) == self._symbols[symbol._ref]

    def _dim_names(self) -> list[str]:
        return [name for name, v in self._root.variables.items() if v.role == "dim"]

    def _dims_fast_path(self, names: tuple[str, ...]) -> _Route:
        run, function, _ = self._root.fast_path(names, by_shapes=False)
        return run, _Provenance(self, function, names)

    def _shapes_fast_path(self, keys: tuple[str, ...]) -> _Route:
        names = tuple(map(_name_of, keys))
        run, function, ignores_contents = self._root.fast_path(names, by_shapes=True)

        def run_on_arrays(given: Iterable[object]) -> Results | None:
            try:
                shapes = [tuple(cast(Iterable[int], getattr(x, "shape", x))) for x in given]
            except TypeError:
                return None
            return run(shapes)

        either = (lambda given: run(given) or run_on_arrays(given)) if ignores_contents else run
        return either, _Provenance(self, function, names)


def _name_of(key: object) -> str:
    """A request's key is a name, a tensor, or a variable's symbol."""
    if isinstance(key, Symbol):
        formula = key._formula()
        return formula.name if isinstance(formula, Var) else str(key)
    return key._ref.name if isinstance(key, Operand) else str(key)


def compiled(workspace: Workspace, wanted: Sequence[object]) -> Program:
    """A program that also computes some symbols. Their nodes go into a copy of the graph."""
    items = [workspace.symbol_for(workspace.parse(x)) if isinstance(x, str) else x for x in wanted]
    symbols = list(_scalars(items))
    workspace_of(symbols, workspace)
    if not symbols:
        return Program(workspace.state.dispatcher)
    for symbol in symbols:
        ref = symbol._ref
        if workspace.derived.is_usual_only(ref) and workspace.cases.depends_on_cases(ref):
            raise TypeError(f"{symbol} holds only under the assumed cases, so cannot be compiled")
    names = [symbol._ref.name for symbol in symbols]
    graph = workspace.graph_with(names, workspace.derived.undefined_when(names))
    texts = {symbol._ref: str(symbol) for symbol in symbols}
    for given, item in zip(wanted, items, strict=True):
        # A symbol that was given as text is found under that very text.
        if isinstance(given, str) and isinstance(item, Symbol) and item._ref in texts:
            texts[item._ref] = given
    return Program._of(graph, texts)


def _scalars(wanted: Iterable[object]) -> Iterator[Symbol]:
    """The symbols that need computing. Tensors and constants are known without that."""
    for item in wanted:
        parts = item._parts() if isinstance(item, Symbol) else None
        if isinstance(item, list | tuple):
            yield from _scalars(item)
        elif parts is not None:
            yield from _scalars(parts)
        elif isinstance(item, Symbol) and item._kind in ("int", "bool", "float"):
            yield from [item] if item._workspace else []
        elif isinstance(item, Symbol) or not isinstance(item, Operand | int | float):
            raise TypeError(f"compile takes symbols for numbers, or lists of them, not {item!r}")
