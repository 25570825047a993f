"""The conditions that a model records in its metadata, one to a line."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from symshape.algebra import Cond, ShapeError, Truth, Var, Variable, substitute, text, variables_of
from symshape.api.builder import GraphBuilder
from symshape.api.reasoning import condition_of
from symshape.engine.ir.types import Element, TensorType
from symshape.frontends.onnx.inputs import declare_inputs
from symshape.ops.onnx import protos

_REQUIRES_KEY = "symshape.requires"  # The facts that a simplified model needs.


def recorded_facts(model: protos.ModelProto) -> list[str]:
    entries = (entry.value for entry in model.metadata_props if entry.key == _REQUIRES_KEY)
    return [fact for value in entries for fact in value.splitlines()]


def record_facts(model: protos.ModelProto, facts: Sequence[str], key: str = _REQUIRES_KEY) -> None:
    """Replace the facts under a metadata key. If there are none, the key is removed."""
    entry = next((entry for entry in model.metadata_props if entry.key == key), None)
    if facts:
        (entry or model.metadata_props.add(key=key)).value = "\n".join(facts)
    elif entry is not None:
        model.metadata_props.remove(entry)


def condition_in(builder: GraphBuilder, fact: str) -> Truth | None:
    """Parse a fact. Returns None if it names something that the builder does not have."""
    try:
        return condition_of(builder.engine._workspace, fact)
    except (ShapeError, TypeError):
        return None


def restated(
    facts: Iterable[str], inputs: Sequence[protos.ValueInfoProto], builder: GraphBuilder
) -> dict[str, str | None]:
    """Translate facts about a file's `inputs` to the inputs as a builder declares them.

    A dim is replaced by whatever now stands on its axis. A fact maps to None if that makes it
    trivially true. A fact is omitted if the file has fixed its dims to numbers, since the runtime
    then enforces it, or if nothing stands for one of its dims now.
    """
    own = GraphBuilder()
    declare_inputs(own, inputs, {}, {value.name for value in inputs} - builder.inputs.keys())
    meanings = meanings_of(own, builder)
    found: dict[str, str | None] = {}
    for fact in facts:
        old = condition_in(own, fact)
        if not isinstance(old, Cond) or not meanings.keys() >= variables_of(old):
            continue
        new = substitute(old, meanings)
        if new is False:
            raise ShapeError(f"the model was simplified for {fact}, which these inputs break")
        found[fact] = None if new is True else fact if text(new) == text(old) else text(new)
    return found


def meanings_of(own: GraphBuilder, builder: GraphBuilder) -> Mapping[Variable, Element]:
    """For each of the file's variables, what the builder has on its axis or under its name."""
    places: dict[Variable, Element] = {}
    for name, old in own.inputs.items():
        new = builder.inputs.get(name)
        if not isinstance(old, TensorType) or not isinstance(new, TensorType):
            continue
        for before, after in ((old.dims, new.dims), (old.values, new.values)):
            if before is not None and after is not None and len(before) == len(after):
                for a, b in zip(before, after, strict=True):
                    if isinstance(a, Var):
                        places.setdefault(a, b)
    named = {v: builder.variables[n] for n, v in own.variables.items() if n in builder.variables}
    return {**named, **places}
