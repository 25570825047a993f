"""The facts that a simplified model needs, which its metadata records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx

from symshape.algebra import Cond, ShapeError, Truth, Var, Variable, substitute, text, variables_of
from symshape.api.builder import GraphBuilder
from symshape.api.claims import condition_of
from symshape.engine.ir.types import TensorType
from symshape.frontends.onnx.inputs import declare_inputs

_KEY = "symshape.requires"  # Its value has one fact to a line.


def recorded_facts(model: onnx.ModelProto) -> list[str]:
    entries = (entry.value for entry in model.metadata_props if entry.key == _KEY)
    return [fact for value in entries for fact in value.splitlines()]


def record_facts(model: onnx.ModelProto, facts: Sequence[str]) -> None:
    """The model is right only where these hold, so it carries them."""
    entry = next((entry for entry in model.metadata_props if entry.key == _KEY), None)
    if facts:
        (entry or model.metadata_props.add(key=_KEY)).value = "\n".join(facts)
    elif entry is not None:
        model.metadata_props.remove(entry)


def condition_in(builder: GraphBuilder, fact: str) -> Truth | None:
    """A fact as a formula, or None if it names something that the builder does not have."""
    try:
        return condition_of(builder.engine._workspace, fact)
    except (ShapeError, TypeError):
        return None


def restated(
    facts: Iterable[str], graph: onnx.GraphProto, builder: GraphBuilder
) -> dict[str, str | None]:
    """Facts about a graph's own inputs, each as it reads for the inputs that a builder declares.

    A fact follows its axis to a new name, and becomes None if nothing is left to say. Facts about
    dims that the graph itself gives as numbers are left out, as its declarations enforce them.
    """
    own = GraphBuilder()
    declare_inputs(own, graph, {}, {value.name for value in graph.input} - builder.inputs.keys())
    meanings = _meanings(own, builder)
    found: dict[str, str | None] = {}
    for fact in facts:
        old = condition_in(own, fact)
        if not isinstance(old, Cond):
            continue
        new = substitute(old, meanings) if meanings.keys() >= variables_of(old) else True
        if new is False:
            raise ShapeError(f"the model was simplified for {fact}, which these inputs break")
        found[fact] = None if new is True else fact if text(new) == text(old) else text(new)
    return found


def _meanings(own: GraphBuilder, builder: GraphBuilder) -> Mapping[Variable, object]:
    """What stands in the place of each variable: on its axis, or else under its name."""
    places: dict[Variable, object] = {}
    for name, old in own.inputs.items():
        new = builder.inputs[name]
        if not isinstance(old, TensorType) or not isinstance(new, TensorType):
            continue
        for before, after in ((old.dims, new.dims), (old.values, new.values)):
            if before is not None and after is not None and len(before) == len(after):
                for a, b in zip(before, after, strict=True):
                    if isinstance(a, Var):
                        places.setdefault(a, b)
    named = {v: builder.variables[n] for n, v in own.variables.items() if n in builder.variables}
    return {**named, **places}
