"""`JaxOp`: a primitive of JAX, with its parameters and the types of its results."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from symshape.engine.ir import Context, Op, Outputs, Subgraph, TensorType, Value, signature_of
from symshape.engine.ir.registry import BUILT_IN
from symshape.pickling import stored_as


@stored_as("jax call")
@frozen(eq=False)
class JaxOp(Op):
    """`params` holds those of the primitive's parameters that are plain data, or bodies."""

    primitive: str
    params: Mapping[str, object]
    results: tuple[TensorType, ...]

    @property
    def name(self) -> str:
        return f"jax::{self.primitive}"

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.params

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        if adapter := BUILT_IN.find(self.name):
            offered = {**self.params, "results": self.results}
            wanted = signature_of(adapter.function).keyword_only
            adapter.function(op, *inputs, **{name: offered[name] for name in wanted})
        elif any(isinstance(value, Subgraph) for value in self.params.values()):
            op.note("no rule", f"the FLOPs and the memory inside {self.name} are not counted")
        return self.fallback(op, *inputs)

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        return list(self.results)
