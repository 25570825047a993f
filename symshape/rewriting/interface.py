"""A model's inputs and outputs: fixing dims in them, and keeping what they declare true."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import onnx
from attrs import evolve, frozen
from onnx import helper

import symshape as ss
from symshape.algebra import Cond, Dim, Truth, Variable, substitute, text, variables_of
from symshape.api.declaring import ShapeLike
from symshape.frontends.onnx.inputs import formula_names
from symshape.frontends.onnx.metadata import condition_in, restated
from symshape.rewriting.analysis.inference import new_engine, outline
from symshape.rewriting.analysis.knowledge import Knowledge
from symshape.rewriting.ir.graph import Graph, Model, Names
from symshape.rewriting.ir.writing import Outliner


@frozen
class Premises:
    """What the user has said about the inputs.

    `recorded` holds every fact, for the metadata. Inference uses only `facts`, which leaves out
    those whose dims have become numbers. A rewrite has `relied_on` some of these already.
    """

    facts: Sequence[str] = ()
    recorded: Sequence[str] = ()
    relied_on: Collection[str] = ()
    is_anew: bool = False  # whether the names of dims may have changed their meaning

    def infer(self, model: Model) -> Knowledge:
        """What is known in the main graph. Raises ShapeError if the model cannot run."""
        return Knowledge(self.built(model, new_engine()))

    def built(self, model: Model, engine: ss.SymbolEngine) -> ss.SymbolEngine:
        proto = _outline(model, _without_formulas(model.graph))
        return ss.from_onnx(proto, assume=self.facts, engine=engine)


def inputs_of(model: Model) -> ss.GraphBuilder:
    """The inputs alone, as the rewrites see them."""
    return ss.GraphBuilder(ss.from_onnx(_bare(model, _without_formulas(model.graph))))


def inputs_as_declared(model: Model) -> ss.GraphBuilder:
    """The inputs alone, as a user's facts see them."""
    return ss.GraphBuilder(ss.from_onnx(_bare(model, model.graph)))


def _without_formulas(graph: Graph) -> Graph:
    """To ONNX a dim named `past + 1` has any size, and real decoders are fed other ones."""
    shapes = {value.name: dims_of(value) or [] for value in graph.inputs}
    names = Names()
    names.taken.update(size for dims in shapes.values() for size in dims if isinstance(size, str))
    formulas = formula_names(names.taken)
    plain: dict[int | str | None, str] = {}
    for name, dims in shapes.items():
        for axis, size in enumerate(dims):
            if size in formulas and size not in plain:
                plain[size] = names.fresh(f"{name}_dim{axis}")
    inputs = [
        with_dims(v, [plain.get(size, size) for size in shapes[v.name]]) if shapes[v.name] else v
        for v in graph.inputs
    ]
    return evolve(graph, inputs=inputs) if plain else graph


def _bare(model: Model, graph: Graph) -> onnx.ModelProto:
    return _outline(model, evolve(graph, nodes=[], constants={}))


def _outline(model: Model, graph: Graph) -> onnx.ModelProto:
    proto = outline(model, model.graph, graph, {})
    uses = Counter(size for value in graph.inputs for size in dims_of(value) or ())
    for value in graph.inputs:
        # Left at its default, an input does not follow the dims that it shares with others.
        if value.name in graph.defaults and (dims := dims_of(value)):
            value = with_dims(
                value, [None if isinstance(n, str) and uses[n] > 1 else n for n in dims]
            )
        proto.graph.input.append(value)
    inputs = {value.name for value in graph.inputs}
    for name, default in graph.defaults.items():
        if name not in inputs:
            Outliner().default(name, default, proto.graph)
    return proto


def declared(
    model: Model, shapes: Mapping[str, ShapeLike], facts: Sequence[str], earlier: Premises
) -> tuple[Model, Premises]:
    """The model with its inputs as the user declares them, and with each fixed dim as a number."""
    if not shapes and not facts and not earlier.recorded:
        return model, Premises()
    graph = model.graph
    bare = _bare(model, graph)
    engine = ss.from_onnx(bare, inputs=shapes, engine=new_engine())
    view = ss.GraphBuilder(engine)
    carried = restated(earlier.recorded, bare.graph, view)
    # The dims of the other recorded facts are numbers by now. The user may repeat such a fact.
    settled = [fact for fact in earlier.recorded if fact not in carried]
    facts = [f for f in facts if f not in settled or condition_in(view, f) is not None]
    stated = {fact: condition_in(view, fact) for fact in (*filter(None, carried.values()), *facts)}
    engine.assume(*stated)
    inputs = [_redeclared(value, engine, value.name in shapes) for value in graph.inputs]
    for value in inputs:
        _check_default(value, graph)
    changed = evolve(model, graph=evolve(graph, inputs=inputs))
    is_anew = not _only_fixes(graph.inputs, inputs)

    left = inputs_of(changed)
    ranges = {view.variables[name]: (dim.min, dim.max) for name, dim in engine.dims.items()}
    fixed = {
        dim: int(low)
        for dim, (low, high) in ranges.items()
        if low == high and dim.name not in left.variables
    }
    spelled = {fact: _with_numbers(fact, condition, fixed) for fact, condition in stated.items()}
    kept = (carried.get(fact, None if is_anew else fact) for fact in earlier.recorded)
    recorded = [*dict.fromkeys(spelled.get(fact, fact) for fact in (*kept, *facts) if fact)]
    usable = [fact for fact in recorded if isinstance(condition_in(left, fact), Cond)]
    relied_on = {spelled[new] for fact in earlier.relied_on if (new := carried.get(fact))}
    premises = Premises(usable, recorded, relied_on.intersection(usable), is_anew)
    return without_sizes(changed) if is_anew else changed, premises


def _with_numbers(fact: str, condition: Truth | None, fixed: Mapping[Variable, int]) -> str:
    """A fact that ties a fixed dim to others has to do without that dim's name."""
    rest = substitute(condition, fixed)
    return text(rest) if isinstance(rest, Cond) and rest is not condition else fact


def _redeclared(
    value: onnx.ValueInfoProto, engine: ss.SymbolEngine, is_given: bool
) -> onnx.ValueInfoProto:
    if value.name not in engine.tensors or not (is_given or value.type.HasField("tensor_type")):
        return value
    shape = engine.tensors[value.name].shape
    if shape.is_dyn_len:
        return with_dims(value, None) if is_given else value
    old = dims_of(value) if not is_given else None
    names = old if old is not None else [str(size) for size in shape]
    sizes = Knowledge(engine).shape(value.name) or ()
    return with_dims(
        value, [n if isinstance(n, int) else m for n, m in zip(sizes, names, strict=True)]
    )


def _check_default(value: onnx.ValueInfoProto, graph: Graph) -> None:
    default, dims = graph.defaults.get(value.name), dims_of(value)
    if default is not None and dims is not None and _contradicts(dims, default.dims):
        raise ss.ShapeError(
            f"the input {value.name!r} cannot have the shape {dims}: "
            f"its default has the shape {default.dims[:]}"
        )


def dims_of(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """A tensor's sizes as a file declares them."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def with_dims(
    value: onnx.ValueInfoProto, dims: Sequence[int | str | None] | None
) -> onnx.ValueInfoProto:
    """A tensor's declaration with other sizes. Whatever else it says stays."""
    old = dims_of(value)
    if old == (None if dims is None else [*dims]) or not value.type.HasField("tensor_type"):
        return value
    if any(isinstance(size, int) and size >= 2**63 for size in dims or ()):
        raise ss.ShapeError(f"{value.name!r} would have the shape {dims}, which is beyond int64")
    new = onnx.ValueInfoProto()
    new.CopyFrom(value)
    tensor = new.type.tensor_type
    if dims is None or old is None or len(old) != len(dims):
        tensor.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, dims).tensor_type)
        return new
    for dim, before, size in zip(tensor.shape.dim, old, dims, strict=True):
        if size != before:
            dim.ClearField("value")
            if size is not None:
                setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)
    return new


def _only_fixes(old: Sequence[onnx.ValueInfoProto], new: Sequence[onnx.ValueInfoProto]) -> bool:
    """Whether the new inputs are a special case of the old, so that all annotations stay true."""
    meanings: dict[int | str, int | str | None] = {}
    for before, after in zip(map(dims_of, old), map(dims_of, new), strict=True):
        if before is None:
            continue
        if after is None or len(before) != len(after):
            return False
        for a, b in zip(before, after, strict=True):
            is_fixed = isinstance(a, str) and isinstance(b, int)
            if a is not None and (meanings.setdefault(a, b) != b or not (a == b or is_fixed)):
                return False
    return True


def without_sizes(model: Model) -> Model:
    """Without the sizes that annotations give, which were made for other inputs.

    `with_true_annotations` fills in those of the main outputs.
    """

    def blank(value: onnx.ValueInfoProto, keeps_names: bool = False) -> onnx.ValueInfoProto:
        dims = dims_of(value)
        return with_dims(
            value, dims and [n if keeps_names and isinstance(n, str) else None for n in dims]
        )

    def cleared(graph: Graph, is_main: bool = False) -> Graph:
        return evolve(
            graph,
            inputs=graph.inputs if is_main else [*map(blank, graph.inputs)],
            outputs=[blank(value, is_main) for value in graph.outputs],
            value_info={name: with_dims(value, None) for name, value in graph.value_info.items()},
            nodes=[
                evolve(x, bodies={k: cleared(b) for k, b in x.bodies.items()}) if x.bodies else x
                for x in graph.nodes
            ],
        )

    functions = {key: cleared(body) for key, body in model.functions.items()}
    return evolve(model, graph=cleared(model.graph, is_main=True), functions=functions)


def _contradicts(dims: Sequence[int | str | None], shape: Sequence[Dim]) -> bool:
    pairs = zip(dims, shape, strict=False)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return differ or len(dims) != len(shape)


def with_true_annotations(model: Model, facts: Knowledge, fixes: bool, is_anew: bool) -> Model:
    """With `fixes`, each declared size that is now a constant says so.

    A declaration that inference refutes is corrected in any case. It may have gone unnoticed while
    sizes were computed at run time, but ONNX's checker sees it once they are constants. For the
    same reason, a size stays open where ONNX's own inference is wrong, as it is for some pools.
    """

    def settled(value: onnx.ValueInfoProto, name: str, is_output: bool) -> onnx.ValueInfoProto:
        dims = dims_of(value)
        shape = facts.shape(name) if dims is not None or (fixes and is_output) else None
        numbers = [
            d.dim_value if d.HasField("dim_value") else None
            for d in value.type.tensor_type.shape.dim
        ]
        if shape is None or not (fixes or _contradicts(numbers, shape)):
            return value
        old: Sequence[int | str | None]
        old = dims if dims is not None and len(dims) == len(shape) else [None] * len(shape)
        if is_anew:
            old = [
                text(n) if all(v.role == "dim" for v in variables_of(n)) else None for n in shape
            ]
        sizes = [n if isinstance(n, int) else kept for n, kept in zip(shape, old, strict=True)]
        for axis, size in enumerate((by_onnx.get(name) or ())[: len(sizes)]):
            if isinstance(size, int) and isinstance(sizes[axis], int) and size != sizes[axis]:
                sizes[axis] = old[axis] if isinstance(old[axis], str) else None
        return with_dims(value, sizes)

    graph, by_onnx = model.graph, {}
    if fixes:
        with suppress(onnx.shape_inference.InferenceError):  # Then the checker cannot run either.
            inferred = onnx.shape_inference.infer_shapes(_outline(model, graph))
            by_onnx = {value.name: dims_of(value) for value in inferred.graph.value_info}
    ends = zip(graph.outputs, graph.results, strict=True)
    outputs = [settled(value, result, True) for value, result in ends]
    value_info = {name: settled(value, name, False) for name, value in graph.value_info.items()}
    return evolve(model, graph=evolve(graph, outputs=outputs, value_info=value_info))
