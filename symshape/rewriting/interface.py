"""Applies the shapes and facts that the user declares to a model's inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import onnx
from attrs import evolve, frozen

import symshape as ss
from symshape.algebra import Cond, Dim, Truth, Variable, substitute, text
from symshape.api.declaring import ShapeLike
from symshape.engine.ir.types import dims_in
from symshape.frontends.onnx.inputs import declare_inputs, formula_names, loose_sizes
from symshape.frontends.onnx.metadata import condition_in, restated
from symshape.ops.onnx.caution import Caution
from symshape.rewriting.analysis.facts import GraphFacts, is_static
from symshape.rewriting.analysis.inference import RepeatedInference, Root, infer, new_builder
from symshape.rewriting.declared_shapes import contradicts, only_fixes_dims, without_sizes
from symshape.rewriting.ir.graph import NameSupply, OnnxGraph, OnnxModel
from symshape.rewriting.ir.value_info import DeclaredSize, declared_dims, with_dims


@frozen
class Premises:
    """The facts that the user has stated about the inputs, now or in an earlier run.

    `recorded` holds all of them, for the metadata. Inference uses only `facts`, which omits those
    whose dims have become numbers. `relied_on` holds the ones that a rewrite has already used.
    """

    facts: Sequence[str] = ()
    recorded: Sequence[str] = ()
    relied_on: Collection[str] = ()
    redefines_dims: bool = False  # Whether a dim's name may no longer mean what it did in the file.

    def infer(self, model: OnnxModel, builder: ss.GraphBuilder | None = None) -> GraphFacts:
        """The facts of the main graph. Raises ShapeError if the model cannot run.

        A caller that needs the engine's graph too passes the result of `new_builder`.
        """
        declared = self._declared(model, builder or new_builder())
        return infer(declared, Root(model, model.graph), model.graph)

    def inference_for(self, model: OnnxModel) -> Callable[[OnnxModel], GraphFacts]:
        """`infer`, for this model and for its rewritten versions, which share most of the work."""
        return RepeatedInference(self._declared(model, new_builder()).engine).infer

    def infer_by_specification(self, model: OnnxModel, builder: ss.GraphBuilder) -> GraphFacts:
        """Infer into an empty builder as `from_onnx` does. No rewrite may rely on the result."""
        return infer(
            self._declared(model, builder), Root(model, model.graph), model.graph, Caution.NONE
        )

    def _declared(self, model: OnnxModel, builder: ss.GraphBuilder) -> ss.GraphBuilder:
        declare_inputs(builder, _without_formulas(_request_inputs(model.graph)), {})
        builder.assume(*self.facts)
        return builder


def inputs_of(model: OnnxModel) -> ss.GraphBuilder:
    """A builder that holds only the model's inputs, with the dims that the rewrites see."""
    return _builder_with(_without_formulas(_request_inputs(model.graph)), {})


def inputs_as_declared(model: OnnxModel) -> ss.GraphBuilder:
    """A builder that holds only the model's inputs, with the dims that a user's facts can name."""
    return _builder_with(_request_inputs(model.graph), {})


def _builder_with(
    inputs: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, ShapeLike]
) -> ss.GraphBuilder:
    builder = new_builder()
    declare_inputs(builder, inputs, shapes)
    return builder


def _request_inputs(graph: OnnxGraph) -> list[onnx.ValueInfoProto]:
    """The graph's inputs. One with a default loses the dim names that it shares with others.

    A request that leaves it at its default need not match it to the other inputs.
    """
    uses = Counter(size for value in graph.inputs for size in declared_dims(value) or ())

    def unshared(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        dims = declared_dims(value)
        own = dims and [None if isinstance(n, str) and uses[n] > 1 else n for n in dims]
        return with_dims(value, own)

    return [unshared(value) if value.name in graph.defaults else value for value in graph.inputs]


def _without_formulas(inputs: list[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    """Give a plain name to each dim whose name is a formula, such as `past + 1`.

    ONNX lets such a dim have any size, and real decoders are run with sizes that break the formula.
    """
    shapes = [declared_dims(value) for value in inputs]
    names = NameSupply(size for dims in shapes for size in dims or () if isinstance(size, str))
    formulas = formula_names(names.taken)
    plain: dict[DeclaredSize, str] = {}
    for value, dims in zip(inputs, shapes, strict=True):
        for axis, size in enumerate(dims or ()):
            if size in formulas and size not in plain:
                plain[size] = names.fresh(f"{value.name}_dim{axis}")
    if not plain:
        return inputs
    return [
        with_dims(value, dims and [plain.get(size, size) for size in dims])
        for value, dims in zip(inputs, shapes, strict=True)
    ]


def apply_declarations(
    model: OnnxModel, shapes: Mapping[str, ShapeLike], facts: Sequence[str], earlier: Premises
) -> tuple[OnnxModel, Premises]:
    """Give the inputs the user's `shapes`, and write each dim that a fact fixes as a number.

    `earlier` holds the facts that the model already records. Raises ShapeError if one that a
    rewrite has used cannot be stated for the new inputs.
    """
    if not shapes and not facts and not earlier.recorded:
        return model, Premises()
    graph = model.graph
    own = _request_inputs(graph)
    view = _builder_with(own, shapes)
    engine, carried = view.engine, restated(earlier.recorded, own, view)
    if lost := {*earlier.relied_on} - carried.keys():
        raise cannot_restate(min(lost))
    # The dims of the other recorded facts are numbers by now. The user may repeat such a fact.
    enforced = [fact for fact in earlier.recorded if fact not in carried]
    facts = [f for f in facts if f not in enforced or condition_in(view, f) is not None]
    stated = {fact: condition_in(view, fact) for fact in (*filter(None, carried.values()), *facts)}
    engine.assume(*stated)
    inputs = [_redeclared(value, engine, value.name in shapes) for value in graph.inputs]
    for value in inputs:
        _check_default(value, graph)
    changed = _with_loose_sizes_open(evolve(model, graph=evolve(graph, inputs=inputs)), view)
    redefines_dims = not only_fixes_dims(graph.inputs, changed.graph.inputs)

    left = inputs_of(changed)
    ranges = {view.variables[name]: (dim.min, dim.max) for name, dim in engine.dims.items()}
    fixed = {
        dim: int(low)
        for dim, (low, high) in ranges.items()
        if low == high and dim.name not in left.variables
    }
    reworded = {fact: _with_numbers(fact, condition, fixed) for fact, condition in stated.items()}
    kept = (carried.get(fact, None if redefines_dims else fact) for fact in earlier.recorded)
    recorded = [*dict.fromkeys(reworded.get(fact, fact) for fact in (*kept, *facts) if fact)]
    usable = [fact for fact in recorded if isinstance(condition_in(left, fact), Cond)]
    relied_on = {reworded[new] for fact in earlier.relied_on if (new := carried.get(fact))}
    premises = Premises(usable, recorded, relied_on.intersection(usable), redefines_dims)
    return without_sizes(changed) if redefines_dims else changed, premises


def cannot_restate(fact: str) -> ss.ShapeError:
    """The error for a fact that a rewrite has used, and that the inputs no longer express."""
    return ss.ShapeError(
        f"the model was simplified for {fact}, which cannot be checked on these inputs; "
        "start from the model as it was before that"
    )


def _with_numbers(fact: str, condition: Truth | None, fixed: Mapping[Variable, int]) -> str:
    """Substitute the fixed dims in a fact that also mentions others, since their names are gone."""
    rest = None if condition is None else substitute(condition, fixed)
    return text(rest) if isinstance(rest, Cond) and rest is not condition else fact


def _redeclared(
    value: onnx.ValueInfoProto, engine: ss.SymbolEngine, is_given: bool
) -> onnx.ValueInfoProto:
    if value.name not in engine.tensors or not (is_given or value.type.HasField("tensor_type")):
        return value
    shape = engine.tensors[value.name].shape
    if shape.is_dyn_len:
        return with_dims(value, None) if is_given else value
    old = declared_dims(value) if not is_given else None
    names = old if old is not None else [str(size) for size in shape]
    sizes = GraphFacts(ss.GraphBuilder(engine)).shape(value.name) or ()
    return with_dims(
        value, [n if isinstance(n, int) else m for n, m in zip(sizes, names, strict=True)]
    )


def _with_loose_sizes_open(model: OnnxModel, view: ss.GraphBuilder) -> OnnxModel:
    """Fixing `past` does not fix a size named `past + 1`, as real decoders are fed longer masks.

    Such a size gets a plain name, since `past` is gone. It keeps its number only in a model that is
    otherwise static, and whose nodes confirm that number.
    """
    loose, names = loose_sizes(view.inputs.values()), NameSupply(view.variables)
    if not loose:
        return model
    plain: dict[Dim, str] = {}
    numbers: dict[str, int] = {}
    inputs = []
    for value in model.graph.inputs:
        dims = declared_dims(value)
        sizes = dims and [*dims]
        for axis, size in enumerate(dims_in(view.inputs[value.name]) or ()):
            if sizes and size in loose and isinstance(number := sizes[axis], int):
                name = sizes[axis] = plain.setdefault(size, names.fresh(f"{value.name}_dim{axis}"))
                numbers[name] = number
        inputs.append(value if sizes == dims else with_dims(value, sizes))
    opened = evolve(model, graph=evolve(model.graph, inputs=inputs))
    if numbers and is_static(n for value in model.graph.inputs for n in declared_dims(value) or ()):
        Premises().infer_by_specification(opened, builder := new_builder())
        if all(_is_least_size(builder.engine, *item) for item in numbers.items()):
            return model
    return opened


def _is_least_size(engine: ss.SymbolEngine, dim: str, size: int) -> bool:
    """Whether it is the dim's least legal size. A 1 that only broadcasting allows is ignored."""
    try:
        if engine.solve(engine.dims[dim] == 0) is not None:  # The nodes need no size at all.
            return False
        least = (engine.solve(engine.dims[dim] >= 2) or {dim: 1})[dim]
    except ss.UndecidedError:
        return False
    return size == least or (size < 2 and least == 2)


def _check_default(value: onnx.ValueInfoProto, graph: OnnxGraph) -> None:
    default, dims = graph.defaults.get(value.name), declared_dims(value)
    if default is not None and dims is not None and contradicts(dims, default.dims):
        raise ss.ShapeError(
            f"the input {value.name!r} cannot have the shape {dims}: "
            f"its default has the shape {default.dims[:]}"
        )
