"""`JaxOp`: a primitive of JAX, with its parameters and the types of its results."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from symshape.engine.ir import Context, Op, Outputs, TensorType, Value, signature_of
from symshape.engine.ir.registry import BUILT_IN
from symshape.pickling import stored_as


@stored_as("jax call")
@frozen(eq=False)
class JaxOp(Op):
    """`params` holds only the parameters that the primitive's adapter reads."""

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
            wants_results = "results" in signature_of(adapter.function).keyword_only
            results = {"results": self.results} if wants_results else {}
            adapter.function(op, *inputs, **self.params, **results)
        return self.fallback(op, *inputs)

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        return list(self.results)
