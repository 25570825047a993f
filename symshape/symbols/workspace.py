"""The link between the objects that users hold and the engine.

A symbol or a tensor is a *handle*: it holds a `Workspace` and the name of a value, and is created
only when asked for. An `Operation` is a handle on a node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeAlias, TypeVar, cast, overload

import numpy as np

from symshape.algebra import Scalar, ShapeError, Truth, as_dim
from symshape.engine.core import EngineCore
from symshape.engine.derived import LAZY_RULES, LazyNode
from symshape.engine.ir.context import Node, Op
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN, Rule
from symshape.engine.ir.rule_op import (
    ON_SYMBOLS,
    SCALAR,
    RuleOp,
    Slot,
    is_on_symbols,
    map_arguments,
)
from symshape.engine.ir.types import (
    KINDS,
    Composite,
    Kind,
    Ref,
    SparseType,
    TensorType,
    Value,
    kind_of,
    variables_in,
)
from symshape.engine.specialize import portable
from symshape.pickling import FORMAT, Reduction, reduction

Handle = TypeVar("Handle", bound="Operand")
Exposed: TypeAlias = "Operand | Composite | TensorType | None"


class Operand:
    """A handle on a value in an engine: a symbol or a tensor. A constant belongs to no engine."""

    __slots__ = ("_place", "_workspace")

    # Each subclass with a `_kind` registers itself, so that `Workspace.wrap` can choose a class.
    _classes: ClassVar[dict[str, type[Operand]]] = {}
    _kind: ClassVar[Kind | Literal["tensor", "csr", "coo"]]
    _workspace: Workspace | None
    _place: Ref | LazyNode

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_kind" in vars(cls):
            Operand._classes[cls._kind] = cls

    @classmethod
    def _at(cls, workspace: Workspace, place: Ref | LazyNode) -> Self:
        handle = object.__new__(cls)
        handle._workspace, handle._place = workspace, place
        if workspace.issued is not None:
            workspace.issued.append(handle)
        return handle

    @classmethod
    def _of_data(cls, data: object) -> Self:
        """A constant of this class."""
        raise NotImplementedError

    @property
    def _ref(self) -> Ref:
        place = self._place
        if isinstance(place, Ref):
            return place
        assert self._workspace is not None
        return self._workspace.derived.named(place)

    def _formula(self) -> Value:
        """The value as it was built."""
        assert self._workspace is not None
        return self._workspace.derived.formula(self._ref)

    def _declarable(self) -> Value:
        """The value in a form that can be copied into a declaration."""
        return self._formula()

    def _parts(self) -> Sequence[Operand] | None:
        """The items, if this is only a container of other operands."""
        return None

    def _current(self) -> Self:
        """This handle, brought up to date for an operation to read."""
        return self

    def _is_expired(self) -> bool:
        return self._workspace is _EXPIRED

    def __reduce__(self) -> Reduction:
        """A value is stored by name, with any arithmetic for it that is outside the graph."""
        workspace, (name, path) = self._workspace, self._current()._ref
        assert workspace is not None
        self._formula()  # This raises if the value was taken back.
        derived = workspace.derived
        parts = derived.ancestry([name], workspace.graph.values)
        ancestry = [
            (part, derived.values[part], derived.makers.get(part), derived.divisions.get(part))
            for part in parts
        ]
        premises = derived.stored_premises(set(parts))
        return reduction("handle", workspace, name, path, ancestry, premises)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        for slot in (name for cls in type(self).__mro__ for name in getattr(cls, "__slots__", ())):
            if hasattr(self, slot):
                setattr(twin, slot, getattr(self, slot))
        return twin

    @property
    def operation(self) -> Operation | None:
        """The operation that built this; None for a variable, an input or a constant."""
        return self._workspace.operation_making(self._ref.name) if self._workspace else None


class Operation:
    """A rule applied to inputs. It built its outputs, which follow every update of the engine.

    `Operation.build` makes one, and so do Python's operators, NumPy's functions and `engine.apply`.
    """

    _workspace: Workspace
    _source: Node | LazyNode
    _inferred_attrs: Mapping[str, object] = MappingProxyType({})

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an operation with Operation.build(rule, *inputs)")

    @staticmethod
    def build(
        rule: str | Callable[..., object] | tuple[Workspace, str],
        /,
        *inputs: object,
        **attrs: object,
    ) -> Operation:
        """Apply a rule, or the one of that name, in the engine of the inputs or the default one.

        A name that no rule has means an operator on symbols, such as "add", or for tensors a
        NumPy function. Equal operations on symbols are built only once.
        """
        if isinstance(rule, tuple):  # The caller knows the engine, even if there is no input.
            return rule[0].build(rule[1], inputs, attrs)
        workspace = workspace_of((*inputs, *attrs.values())) or default_workspace()
        operation = workspace.build(rule, inputs, attrs)
        return workspace.operation_of(operation._node)

    @property
    def _node(self) -> Node:
        if isinstance(self._source, Node):
            return self._source
        derived = self._workspace.derived
        return derived.makers[derived.named(self._source).name]

    @property
    def name(self) -> str:
        """The operator's name."""
        return self._node.op.name

    @property
    def label(self) -> str:
        """The name of this application of the operator, such as an ONNX node's name."""
        return self._node.title

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The arguments that are not inputs, by name, and what the rule recorded."""
        return MappingProxyType({**self._node.op.attrs, **self._inferred_attrs})

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it reads, in order; None for an optional one left out."""
        (op, names, _, _), wrap = self._node, self._workspace.exposed
        if not isinstance(op, RuleOp):
            return tuple(wrap(Ref(name)) for name in names)
        return tuple(
            wrap(Ref(names[leaf.index], leaf.path))
            if type(leaf) is Slot
            else Operand._classes[kind_of(leaf)]._of_data(leaf)
            for leaf in op.inputs_in((op.args, op.kwargs))
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it built."""
        source = self._source
        if isinstance(source, LazyNode):
            kind = KINDS.get(type(source.result)) or kind_of(source.result)
            return (Operand._classes[kind]._at(self._workspace, source),)
        return tuple([self._workspace.exposed(Ref(name)) for name in source.outputs])

    def run(self, *inputs: object) -> Any:
        """Apply the same operator and attributes to other inputs, and give the output or outputs.

        Without inputs it gives its own outputs, which hold the values of the last update.
        """
        if inputs and len(inputs) != len(self.inputs):
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs, not {len(inputs)}")
        outputs = (self._workspace.repeat(self._node.op, inputs) if inputs else self).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def __eq__(self, other: object) -> bool:
        """Arithmetic builds a new object each time, which equals the `operation` of its result."""
        if not isinstance(other, Operation):
            return NotImplemented
        return self._workspace is other._workspace and self._node is other._node

    def __hash__(self) -> int:
        return id(self._node)

    def __reduce__(self) -> Reduction:
        workspace, node = self._workspace, self._node
        if node.label in workspace.derived.makers:
            return reduction("operation of", self.outputs[0])
        index = next(i for i, other in enumerate(workspace.graph.nodes) if other is node)
        return reduction("operation", workspace, index)

    def __repr__(self) -> str:
        return f"<Operation {self.name} {self.label!r}>"


class Workspace(EngineCore):
    """An engine with its handles. It turns handles into names of values, and names into handles."""

    def __init__(self, graph: Graph | None = None, is_default: bool = False) -> None:
        super().__init__(graph, is_default)
        self.tensors: dict[str, Operand] = {}  # the handles made so far, by name
        self.issued: list[Operand | Operation] | None = None  # those made in the innermost scope
        self._operations: dict[int, Operation] = {}  # by the id of the node, which each keeps alive
        self._asked_for: dict[str, Node] = {}  # derived nodes that `operations` should list

    def __reduce__(self) -> Reduction:
        rules, binding, divisions, premises = self.exported()
        fields = portable(self.graph), rules, binding.stored(), divisions, self.is_default
        return reduction("workspace", FORMAT, *fields, premises)

    # From values to handles. The class of each result depends on the value.

    @overload
    def wrap(self, ref: Ref) -> Operand: ...
    @overload
    def wrap(self, ref: Ref, cls: type[Handle]) -> Handle: ...
    def wrap(self, ref: Ref, cls: type[Operand] = Operand) -> Operand:
        """The symbol or tensor for a value, which must be of this class."""
        return _checked(self.exposed(ref), cls)

    def exposed(self, ref: Ref) -> Exposed:
        """A value as users get it: its handle, or the value itself if there is none for it."""
        value = self.derived.formula(ref)
        if isinstance(value, (TensorType, SparseType)) and not ref.path:
            handle = self.tensors.get(ref.name)
            if handle is None or handle._place != ref:  # `x += y` moves a handle to a new value.
                layout = "tensor" if isinstance(value, TensorType) else value.layout
                handle = Operand._classes[layout]._at(self, ref)
                self.trail.put(self.tensors, ref.name, handle)
            return handle
        if value is None or isinstance(value, (Composite, TensorType)):
            return value
        kind = KINDS.get(type(value)) or kind_of(value)
        return Operand._classes["list" if kind == "shape" else kind]._at(self, ref)

    def symbol_for(self, formula: Value) -> Any:
        """The symbol for a formula, or the list for a tuple of them."""
        if isinstance(formula, tuple):
            return Operand._classes["list"]._of_data([self.symbol_for(item) for item in formula])
        return self.wrap(self.derived.ref_of(formula))

    def call(self, rule: str, /, *args: object, **kwargs: object) -> Exposed | tuple[Exposed, ...]:
        """The output or outputs of a new operation in this engine."""
        outputs: tuple[Exposed, ...] = Operation.build((self, rule), *args, **kwargs).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def call_for(self, cls: type[Handle], rule: str, /, *args: object) -> Handle:
        """As `call`, for a rule whose one output is of this class."""
        return _checked(self.call(rule, *args), cls)

    # From handles to values

    def op_for(
        self, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[RuleOp, list[str]]:
        """An op with a `Slot` for each operand, and the names of the values that fill them."""
        slots: dict[str, int] = {}
        encode = partial(self._encoded, slots, SCALAR in rule.tags)
        args, kwargs = map_arguments((tuple(args), dict(kwargs)), encode)
        return self.shared_op(rule, tuple(args), dict(kwargs)), list(slots)

    def _encoded(self, slots: dict[str, int], is_scalar: bool, leaf: object) -> object:
        if type(leaf) is int:
            return leaf
        if isinstance(leaf, Operand):
            if leaf._workspace is self:
                name, path = ref = leaf._current()._ref
                self.derived.formula(ref)  # This raises if the value was taken back.
                return Slot(slots.setdefault(name, len(slots)), path)
            workspace_of((leaf,), self)
            parts = leaf._parts()
            if parts is None:
                return leaf._formula()
            return tuple([self._encoded(slots, is_scalar, part) for part in parts])
        if isinstance(leaf, TensorType):
            return self.without_symbols(leaf)
        if is_scalar and isinstance(leaf, np.generic):
            return leaf.item()
        return TensorType.of(leaf) if isinstance(leaf, np.ndarray) else leaf

    @overload
    def without_symbols(self, value: TensorType) -> TensorType: ...
    @overload
    def without_symbols(self, value: object) -> Value: ...
    def without_symbols(self, value: object) -> object:
        """A type or a scalar as rules see it, with each symbol replaced by its formula."""
        if isinstance(value, Operand):
            workspace_of((value,), self)
            return value._declarable()
        if not isinstance(value, TensorType):
            return value
        if not any(isinstance(size, Operand) for size in value.dims or ()):
            return value
        dims = [as_dim(self.without_symbols(size)) for size in value.shape]
        values = value.values and [cast("Scalar", self.without_symbols(x)) for x in value.values]
        return TensorType(dims, value.dtype, values, value.ranges, value.open_rank)

    def undefined_when(self, operands: object) -> Truth:
        """The condition under which any symbol among these divides by zero."""
        slots: dict[str, int] = {}
        map_arguments(operands, partial(self._encoded, slots, True))
        return self.derived.undefined_when(slots)

    def _name_of(self, operand: object) -> str:
        """The name of a whole value that equals an operand. It is created if there is none."""
        workspace_of((operand,), self)
        if isinstance(operand, Operand) and operand._workspace and not operand._ref.path:
            return operand._current()._ref.name
        return self._apply(BUILT_IN[ON_SYMBOLS + "identity"], (operand,), {})._node.outputs[0]

    # Building operations

    def build(
        self,
        rule: str | Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> Operation:
        """The work behind `Operation.build`."""
        if type(rule) is str and rule in LAZY_RULES and not kwargs:
            places = [
                x._place if isinstance(x, Operand) and x._workspace is self else x for x in args
            ]
            if (lazy := self.derived.compute(rule, places)) is not None:
                operation = object.__new__(Operation)
                operation._workspace, operation._source = self, lazy
                return operation
        found = self.rules.find(rule) if isinstance(rule, str) else rule
        if isinstance(found, Rule):
            return self._apply(found, args, kwargs)
        takes_tensors = any(
            x._kind in ("tensor", "csr", "coo") for x in args if isinstance(x, Operand)
        )
        prefixed = f"{'numpy::' if takes_tensors else ON_SYMBOLS}{rule}"
        if prefixed not in self.rules:
            raise ShapeError(self.rules.why_missing(cast(str, rule)))
        return self._listed(self.build(prefixed, args, kwargs)._node)

    def _apply(self, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]) -> Operation:
        with self.operation():
            return self.operation_of(self.add_node(*self.op_for(rule, args, kwargs)))

    def repeat(self, op: Op, inputs: Sequence[object]) -> Operation:
        """Apply a node's op to other inputs."""
        if isinstance(op, RuleOp):
            given = iter(inputs)
            args, kwargs = map_arguments(
                (op.args, op.kwargs), lambda x: next(given) if op.is_input(x) else x
            )
            return self.build(op.rule.name if is_on_symbols(op) else op.rule, args, kwargs)
        with self.operation():
            names = ["" if x is None else self._name_of(x) for x in inputs]
            return self.operation_of(self.add_node(op, names))

    def append_named(self, rule: str, args: Sequence[object], name: str) -> None:
        """Append a built-in rule's node whose one output has this name."""
        op, inputs = self.op_for(BUILT_IN[rule], args, {})
        self.derived.record(inputs, self.graph)
        self.graph.extend([Node(op, inputs, [name], name)])

    # Finding operations

    def operation_of(self, node: Node, index: int = -1) -> Operation:
        """The only handle on a node. If the graph has the node, it is at `index`."""
        operation = self._operations.get(id(node))
        if operation is None:
            operation = object.__new__(Operation)
            if self.graph.nodes and self.graph.nodes[index] is node:
                operation._inferred_attrs = self.graph.results[index].attrs
            self.register(operation, node)
        return operation

    def register(self, operation: Operation, node: Node) -> None:
        operation._workspace, operation._source = self, node
        self.trail.put(self._operations, id(node), operation)
        if self.issued is not None:
            self.issued.append(operation)

    def operation_at(self, index: int) -> Operation:
        return self.operation_of(self.graph.nodes[index], index)

    def operation_making(self, name: str) -> Operation | None:
        if name in self.derived.makers:
            return self._listed(self.derived.makers[name])
        index = self.graph.producer(name)
        return None if index is None else self.operation_at(index)

    def _listed(self, node: Node) -> Operation:
        if node.label in self.derived.makers:
            self.trail.put(self._asked_for, node.label, node)
        return self.operation_of(node)

    def operations(self) -> list[Operation]:
        """Those of the graph, then the derived ones that the user has asked for."""
        graph, derived = self.graph, self.derived.values
        asked_for = self._asked_for.items()
        outside = [node for name, node in asked_for if name in derived and name not in graph.values]
        return [*map(self.operation_at, range(len(graph.nodes))), *map(self.operation_of, outside)]

    # Scopes

    @contextmanager
    def scope(self) -> Iterator[None]:
        """As in `EngineCore`. Afterwards, a handle on anything that was rolled back has expired."""
        issued: list[Operand | Operation] = []
        outer, self.issued = self.issued, issued
        formulas: dict[str, Value] = {}
        try:
            with super().scope():
                try:
                    yield
                finally:
                    formulas = self._plain_formulas(issued)
        finally:
            self.issued = outer
            self._keep_or_expire(issued, formulas)

    def _plain_formulas(self, handles: Iterable[Operand | Operation]) -> dict[str, Value]:
        places = (handle._place for handle in handles if isinstance(handle, Operand))
        names = {place.name for place in places if isinstance(place, Ref)}
        return {name: self.derived.values[name] for name in names if self.derived.is_plain(name)}

    def _keep_or_expire(
        self, handles: Iterable[Operand | Operation], formulas: Mapping[str, Value]
    ) -> None:
        graph, derived = self.graph, self.derived
        for name, formula in formulas.items():  # `engine.dims["n"]` lives as long as `n` does.
            variables = variables_in(formula)
            if all(v in graph.ranges or v in graph.variables.values() for v in variables):
                derived.add(name, formula)
        for handle in handles:
            if isinstance(handle, Operation):
                if self.is_live(handle._node):
                    self.register(handle, handle._node)
                    continue
            elif isinstance(place := handle._place, Ref) and place.name in derived:
                if handle._kind == "tensor" and place.name not in self.tensors:
                    self.trail.put(self.tensors, place.name, handle)
                if self.issued is not None:
                    self.issued.append(handle)
                continue
            handle._workspace = _EXPIRED


def _checked(found: object, cls: type[Handle]) -> Handle:
    if not isinstance(found, cls):
        raise TypeError(f"expected a {cls.__name__}, not {found!r}")
    return found


class _ExpiredWorkspace(Workspace):
    """The workspace of every handle that has outlived its scope. Any use of it raises an error."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ShapeError(
            "this was made inside `with engine.scope():`, which has ended and undone it; "
            "keep what you need as a number or as text before the scope ends"
        )


_EXPIRED = _ExpiredWorkspace()


class EngineBase:
    """The base of `SymbolEngine`, through which a symbol's `engine=` argument is read."""

    _workspace: Workspace


@cache
def default_workspace() -> Workspace:
    return Workspace(is_default=True)


def workspace_for(engine: EngineBase | None) -> Workspace:
    """An engine's workspace, or for None that of the default engine."""
    if engine is None:
        return default_workspace()
    if not isinstance(engine, EngineBase):
        raise TypeError(f"engine is a SymbolEngine, not {engine!r}")
    return engine._workspace


def workspace_of(values: Iterable[object], found: Workspace | None = None) -> Workspace | None:
    """The one engine behind all operands in these values, at any depth."""
    for value in values:
        if isinstance(value, Operand):
            if value._workspace is None:
                found = workspace_of(value._parts() or (), found)
            elif found is None or found is value._workspace:
                found = value._workspace
            else:
                raise ShapeError(
                    f"{value!r} belongs to another engine; make all the symbols of one computation "
                    "with the same SymbolEngine (engine.dim, engine.tensor or engine=), "
                    "or pass its .value"
                )
        elif isinstance(value, (tuple, list)):
            found = workspace_of(value, found)
        elif isinstance(value, slice):
            found = workspace_of((value.start, value.stop, value.step), found)
    return found
