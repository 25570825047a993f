"""Writes inferred shapes into a model as annotations."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache, partial
from pathlib import Path

from attrs import evolve

from symshape.algebra import Dim, Facts, Int, Values, Var, Variable, evaluate, text, variables_of
from symshape.api.builder import GraphBuilder
from symshape.api.reports import InnerTensor, without_defaults
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import DeclaredType, Node, shared_dims
from symshape.engine.ir.rule_op import is_on_symbols
from symshape.engine.ir.scope import Range, Requirement
from symshape.engine.ir.types import DType, TensorType, Value
from symshape.engine.specialize import GraphDef
from symshape.frontends.onnx.inputs import FIRST_IR_WITH_DEFAULTS, declare_inputs, loose_sizes
from symshape.frontends.onnx.metadata import record_facts, recorded_facts, restated
from symshape.frontends.onnx.storage import Source, load, save
from symshape.frontends.onnx.structure import (
    FIRST_IR_WITH_FUNCTION_TYPES,
    GraphOrFunction,
    bodies_in,
    clear_inner_sizes,
    declarations_in,
    folders_of,
    graphs_of,
)
from symshape.ops.control.sequences import SequenceType
from symshape.ops.onnx import protos
from symshape.ops.onnx.caution import Caution
from symshape.ops.onnx.decoding import type_proto
from symshape.ops.onnx.nodes import with_caution

_ASSUMPTIONS_KEY = "symshape.assumptions"  # The metadata lists the limits under this key.
_ORDINARY_SIZE = 4096  # No annotation rests on a limit that this size breaks, as it does float16's.


def write_annotated(
    model: Source | str | os.PathLike[str],
    engine: SymbolEngine,
    destination: str | os.PathLike[str],
) -> None:
    """Write a model, with the engine's shapes, to `destination`. A `Source` is modified."""
    source = model if isinstance(model, Source) else load(model)
    annotate(source.model, engine)
    save(source.model, source, Path(destination).expanduser())


def annotate(model: protos.ModelProto, engine: SymbolEngine) -> None:
    """Write the engine's formulas into `value_info` and the outputs, in subgraphs too.

    The inputs and the metadata are updated to state what those formulas depend on.
    """
    declared = GraphBuilder(engine)
    inputs = _Inputs(model, declared)
    writer = _AnnotationWriter(trusts_ranks=not inputs.differ_from_file)
    if inputs.differ_from_file:
        clear_inner_sizes(model)
    required = recorded_facts(model)
    if required and inputs.differ_from_file:
        carried = restated(required, model.graph.input, declared)
        record_facts(model, [new for old in required if (new := carried.get(old))])
    engine = _for_any_request(engine, inputs, model.ir_version >= FIRST_IR_WITH_DEFAULTS)
    view = GraphBuilder(engine)
    _clear_negative_sizes(model)
    settled, values = cache(view.settled), view.values  # Many tensors share a type.
    writer.write(model.graph, lambda name: settled(values.get(name)))
    if inner := engine.inner_tensors:
        # If a limit was reached, some function calls were not inferred.
        has_all_calls = all(diagnostic.kind != "limit" for diagnostic in engine.diagnostics)
        _Subgraphs(model, inner, writer).write(with_functions=has_all_calls)
    inputs.write(writer.variables)
    record_facts(model, [str(assumed) for assumed in engine.assumptions], _ASSUMPTIONS_KEY)


def _for_any_request(engine: SymbolEngine, inputs: _Inputs, has_defaults: bool) -> SymbolEngine:
    """Infer the model again if need be, so that its formulas hold for every request in onnxruntime.

    A runtime trusts annotations: it folds their numbers, and shares buffers between tensors with
    equal dim names. So no annotation may depend on a default that a request can override, on a
    fact that the inputs do not declare, on a dim's name read as a formula, on an assumption that an
    ordinary request breaks, or on a size that onnxruntime computes differently from the
    specification.
    """
    graph = engine._graph
    overridable = without_defaults(graph) if has_defaults else None
    nodes = [x for x in with_caution(graph.nodes, Caution.SIZES) if not _states_a_fact(x)]
    unsafe = {needed.kind for needed in graph.requirements.values() if _is_easily_broken(needed)}
    if not (overridable or unsafe or graph.stated() or inputs.stand_ins) and nodes == graph.nodes:
        return engine
    definition = inputs.declared_in(overridable or GraphDef.of(graph))
    assuming = frozenset(kind for kind in definition.assuming if kind not in {"case", *unsafe})
    rebuilt = SymbolEngine()
    rebuilt._workspace.rebuild(evolve(definition, nodes=nodes, assuming=assuming))
    return rebuilt


def _states_a_fact(node: Node) -> bool:
    return is_on_symbols(node.op) and node.op.name == "assume"


def _is_easily_broken(needed: Requirement) -> bool:
    if needed.kind != "limit":
        return needed.kind == "case"
    sizes: Values = dict.fromkeys(needed.condition.variables, _ORDINARY_SIZE)
    return evaluate(needed.condition, sizes) is False


class _AnnotationWriter:
    """Writes types into graphs, and remembers the variables that their formulas name."""

    def __init__(self, trusts_ranks: bool) -> None:
        self._trusts_ranks = trusts_ranks  # Whether the file's ranks hold for these inputs.
        self.variables: set[Variable] = set()
        self._protos: dict[Value | DeclaredType, protos.TypeProto] = {}

    def write(self, graph: GraphOrFunction, type_of: Callable[[str], Value | DeclaredType]) -> None:
        outputs = graph.output if isinstance(graph, protos.GraphProto) else ()
        described = set()
        for index, value in enumerate((*outputs, *graph.value_info)):
            described.add(value.name)
            proto = self._proto(type_of(value.name))
            if proto is not None and proto.HasField("tensor_type"):
                # The checker requires outputs to have a rank, so theirs is always kept.
                _overwrite(value.type, proto, self._trusts_ranks or index < len(outputs))
        add = graph.value_info.add
        for name in (name for node in graph.node for name in node.output[:]):
            inferred = type_of(name)
            # Runtimes refuse a type without an element type.
            if name in described or getattr(inferred, "dtype", None) is None:
                continue
            if (proto := self._proto(inferred)) is not None:
                add(name=name).type.CopyFrom(proto)

    def _proto(self, inferred: Value | DeclaredType) -> protos.TypeProto | None:
        if not isinstance(inferred, TensorType | DeclaredType | SequenceType):
            return None
        if inferred not in self._protos:
            is_sequence = isinstance(inferred, SequenceType)
            dims = inferred.shared_dims if isinstance(inferred, SequenceType) else inferred.dims
            self.variables.update(*map(variables_of, dims or ()))
            proto = _type_proto(dims, inferred.dtype)
            if is_sequence:
                proto = protos.TypeProto(sequence_type=protos.TypeProto.Sequence(elem_type=proto))
            self._protos[inferred] = proto
        return self._protos[inferred]


class _Subgraphs:
    """Annotates subgraphs and functions, finding their tensors by path.

    A function has one path for each call.
    """

    def __init__(
        self,
        model: protos.ModelProto,
        tensors: Mapping[str, InnerTensor],
        writer: _AnnotationWriter,
    ) -> None:
        self._model, self._tensors, self._writer = model, tensors, writer
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._folders = folders_of(tensors)
        self._paths: dict[int, tuple[GraphOrFunction, bool, list[str]]] = {}

    def write(self, with_functions: bool) -> None:
        self._visit(self._model.graph, "", False)
        for body, is_in_function, paths in self._paths.values():
            if is_in_function and not with_functions:
                continue
            if (
                isinstance(body, protos.GraphProto)
                or self._model.ir_version >= FIRST_IR_WITH_FUNCTION_TYPES
            ):
                self._writer.write(body, partial(self._type_at, paths))

    def _visit(self, graph: GraphOrFunction, path: str, is_in_function: bool) -> None:
        for folder, body in bodies_in(graph, self._functions):
            # A body has no tensors if it never runs, or if a rule replaces its function.
            if (inner := path + folder) in self._folders:
                is_shared = is_in_function or isinstance(body, protos.FunctionProto)
                self._paths.setdefault(id(body), (body, is_shared, []))[2].append(inner)
                self._visit(body, inner, is_shared)

    def _type_at(self, paths: Sequence[str], name: str) -> DeclaredType | None:
        """The type that a tensor has on all of these paths that can run."""
        found = [self._tensors[path + name] for path in paths if path + name in self._tensors]
        if not found:
            return None
        dtype = found[0].dtype if len({str(tensor.dtype) for tensor in found}) == 1 else None
        return DeclaredType(shared_dims(tensor.dims for tensor in found), dtype)


class _Inputs:
    """The inputs as they are written: with the user's shapes, and with the dims that facts fix.

    `stand_ins` holds a variable for each size whose name is a formula, such as `2*half` or
    `past + 1`, since a runtime takes any size there.
    """

    def __init__(self, model: protos.ModelProto, view: GraphBuilder) -> None:
        original, facts = GraphBuilder(), Facts()
        weights = {value.name for value in model.graph.input} - view.inputs.keys()
        declare_inputs(original, model.graph.input, {}, weights)
        for fact in view.stated:
            facts.add(fact)
        tensors = {n: x for n, x in view.inputs.items() if isinstance(x, TensorType)}
        sizes = {size: facts.simplify(size) for x in tensors.values() for size in x.dims or ()}
        loose = loose_sizes(tensors.values())
        self._fixed = {s: n for s, n in sizes.items() if isinstance(n, int) and s not in loose}
        # With the parentheses, a runtime tells a size from another one that really is `past + 1`.
        self.stand_ins: dict[Dim, Var] = {
            size: Var(f"({text(size)})" if size in loose else text(size))
            for size in sizes
            if isinstance(size, Int) and not isinstance(size, Var) and size not in self._fixed
        }
        self._inputs: dict[str, tuple[protos.TypeProto, TensorType, bool]] = {}
        for value in (value for value in model.graph.input if value.name in tensors):
            stated = _with_sizes(tensors[value.name], self._fixed)
            differs = repr(stated.like()) != repr(original.inputs[value.name])
            self._inputs[value.name] = value.type, stated, differs
        self.differ_from_file = any(differs for _, _, differs in self._inputs.values())

    def declared_in(self, definition: GraphDef) -> GraphDef:
        """The graph with these inputs, and with no other bounds on its dims."""
        inputs = {name: _with_sizes(x, self.stand_ins) for name, (_, x, _) in self._inputs.items()}
        ranges = dict(definition.ranges)
        for dim in (*ranges, *self.stand_ins.values()):
            if dim.role == "dim" and not dim.boolean:
                ranges[dim] = Range(self._fixed.get(dim, 0), self._fixed.get(dim))
        variables = definition.variables | {dim.name: dim for dim in self.stand_ins.values()}
        return evolve(
            definition, variables=variables, ranges=ranges, inputs={**definition.inputs, **inputs}
        )

    def write(self, named: Set[Variable]) -> None:
        """Update the inputs. An unnamed dim is given its name if that is in `named`."""
        for proto, tensor, differs in self._inputs.values():
            if differs:
                _overwrite(proto, _type_proto(tensor.dims, tensor.dtype))
                continue
            for dim, size in zip(proto.tensor_type.shape.dim, tensor.dims or (), strict=False):
                if isinstance(size, Var) and size in named:
                    dim.dim_param = size.name


def _with_sizes(tensor: TensorType, replacements: Mapping[Dim, Dim]) -> TensorType:
    dims = tensor.dims and [replacements.get(size, size) for size in tensor.dims]
    return TensorType(dims, tensor.dtype, tensor.values)


def _type_proto(dims: Sequence[Dim | None] | None, dtype: DType | None) -> protos.TypeProto:
    shape = [n if n is None or (isinstance(n, int) and n < 2**63) else text(n) for n in dims or ()]
    return type_proto(None if dims is None else shape, dtype)


def _overwrite(old: protos.TypeProto, new: protos.TypeProto, keeps_rank: bool = False) -> None:
    """Copy a type, but keep the old denotations, and the old element type if the new has none.

    With `keeps_rank`, the old rank is also kept, without its sizes, if the new type has none.
    """
    if old.WhichOneof("value") not in ("tensor_type", None):
        return
    ours, theirs = new.tensor_type, old.tensor_type
    if keeps_rank and not ours.HasField("shape") and theirs.HasField("shape"):
        for dim in theirs.shape.dim:
            dim.ClearField("value")
        return
    denotations = [dim.denotation for dim in theirs.shape.dim]
    if code := ours.elem_type or theirs.elem_type:
        theirs.CopyFrom(ours)
        theirs.elem_type = code
    if any(denotations) and len(denotations) == len(theirs.shape.dim):
        for dim, denotation in zip(theirs.shape.dim, denotations, strict=True):
            dim.denotation = denotation


def _clear_negative_sizes(model: protos.ModelProto) -> None:
    """Some exporters write -1 for an unknown size.

    ONNX's checker would compute with that -1, and reject correct annotations.
    """
    for graph in graphs_of(model):
        for value in declarations_in(graph):
            declared = value.type
            while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
                declared = getattr(declared, kind).elem_type
            for dim in declared.tensor_type.shape.dim:
                if dim.dim_value < 0:
                    dim.ClearField("value")
