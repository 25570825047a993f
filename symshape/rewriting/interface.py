"""A model's inputs and outputs: fixing dims in them, and keeping what they declare true."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx
from attrs import evolve, field, frozen
from onnx import helper

import symshape as ss
from symshape.algebra import Dim, text, variables_of
from symshape.engine.editing.declaring import ShapeLike
from symshape.rewriting.graph import Graph, Model
from symshape.rewriting.inference import new_engine, outline
from symshape.rewriting.knowledge import Knowledge
from symshape.rewriting.writing import Outliner

ASSUMED = "symshape.requires"  # the key in a model's metadata; its value has one fact to a line


@frozen
class Premises:
    """What the user has said about the inputs. `fixed` holds the dims that this leaves one size."""

    shapes: Mapping[str, ShapeLike] = field(factory=dict)
    facts: Sequence[str] = ()
    fixed: Mapping[str, int] = field(factory=dict)
    is_anew: bool = False  # whether the names of dims may have changed their meaning

    def infer(self, model: Model) -> Knowledge:
        """What is known in the main graph. Raises ShapeError if the model cannot run."""
        return Knowledge(self.built(model, new_engine()))

    def built(self, model: Model, engine: ss.SymbolEngine) -> ss.SymbolEngine:
        for name, size in self.fixed.items():  # The facts may name them, but the inputs no longer.
            engine.dim(name, size, size)
        proto = _outline(model, model.graph)
        return ss.from_onnx(proto, inputs=self.shapes, assume=self.facts, engine=engine)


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


def recorded_facts(model: onnx.ModelProto) -> list[str]:
    entries = (entry.value for entry in model.metadata_props if entry.key == ASSUMED)
    return [fact for value in entries for fact in value.splitlines()]


def record_facts(model: onnx.ModelProto, facts: Sequence[str]) -> None:
    """The model is right only where these hold, so it carries them."""
    entry = next((entry for entry in model.metadata_props if entry.key == ASSUMED), None)
    if facts:
        (entry or model.metadata_props.add(key=ASSUMED)).value = "\n".join(facts)
    elif entry is not None:
        model.metadata_props.remove(entry)


def declared(
    model: Model,
    shapes: Mapping[str, ShapeLike],
    facts: Sequence[str],
    recorded: Sequence[str] = (),
) -> tuple[Model, Premises]:
    """The model with its inputs as the user declares them, and with each fixed dim as a number."""
    if not shapes and not facts:
        return model, Premises()
    graph = model.graph
    bare = _outline(model, evolve(graph, nodes=[], constants={}))
    engine = ss.from_onnx(bare, inputs=shapes, engine=new_engine())
    # The dims of a fact that the model records may be numbers by now.
    used = [fact for fact in facts if fact not in recorded or _parses(engine, fact)]
    engine.assume(*(fact for fact in recorded if _parses(engine, fact)), *used)
    ranges = {name: (dim.min, dim.max) for name, dim in engine.dims.items()}
    fixed = {name: int(low) for name, (low, high) in ranges.items() if low == high}
    inputs = [_redeclared(value, engine, value.name in shapes) for value in graph.inputs]
    for value in inputs:
        _check_default(value, graph)
    changed = evolve(model, graph=evolve(graph, inputs=inputs))
    is_anew = not _only_fixes(graph.inputs, inputs)
    return without_sizes(changed) if is_anew else changed, Premises(shapes, used, fixed, is_anew)


def _parses(engine: ss.SymbolEngine, fact: str) -> bool:
    with suppress(ss.ShapeError):
        engine.parse(fact)
        return True
    return False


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
