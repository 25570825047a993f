"""`NodeKernel`: an ONNX operator with its attributes, and the subgraphs that some of them hold."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import onnx
from attrs import frozen

from symshape.algebra import ShapeError
from symshape.engine.context import Context
from symshape.engine.registry import RULES, Rule
from symshape.engine.steps import Kernel, Step
from symshape.engine.types import DType, TensorType, Unknown
from symshape.ops.onnx.decoding import dtype_of


@frozen(eq=False)
class Body:
    """A subgraph or a function's body. `captured` names the outer values that it reads."""

    inputs: dict[str, Any]  # each with its declared type
    constants: dict[str, TensorType]
    steps: list[Step]
    outputs: list[str]
    captured: list[str]

    def run(self, op: Context, arguments: Sequence[Any], outer: Mapping[str, Any]) -> list[Any]:
        values = {**outer, **self.constants, **dict(zip(self.inputs, arguments, strict=False))}
        op.run(self.steps, values)
        return [values[name] if name else None for name in self.outputs]


@frozen(eq=False)
class Subgraph:
    """A graph attribute as an adapter receives it: call it to infer its outputs."""

    body: Body
    outer: Mapping[str, Any]

    def __call__(self, op: Context, *arguments: Any) -> list[Any]:
        return self.body.run(op, arguments, self.outer)


class NodeKernel(Kernel):
    """A step's inputs are the node's own, then the values in `captured`."""

    __slots__ = ("attrs", "captured", "domain", "name", "opset", "outputs", "rule")

    def __init__(
        self,
        domain: str,
        name: str,
        opset: int,
        attrs: dict[str, Any],
        outputs: int,
        rule: Rule | str | None,
    ) -> None:
        self.domain, self.name, self.opset, self.outputs = domain, name, opset, outputs
        self.attrs = attrs
        self.rule = RULES.find(rule, opset) if isinstance(rule, str) else rule
        bodies = [value for value in attrs.values() if isinstance(value, Body)]
        self.captured = list({name: None for body in bodies for name in body.captured})

    def __reduce__(self) -> tuple[Any, ...]:
        shared = self.rule and RULES.find(self.rule.name, self.opset) is self.rule
        rule = self.rule.name if self.rule and shared else self.rule
        return NodeKernel, (self.domain, self.name, self.opset, self.attrs, self.outputs, rule)

    def infer(self, op: Context, *inputs: Any) -> Any:
        if self.rule is None:
            op.note("no rule", f"no rule for {self.domain}::{self.name}")
            raise Unknown
        given = {**self.attrs, "outputs": self.outputs, "opset": self.opset}
        wanted = _keywords(self.rule.function)
        keywords = given if wanted is None else {k: v for k, v in given.items() if k in wanted}
        own = len(inputs) - len(self.captured)
        for name, value in keywords.items():
            if isinstance(value, Body):
                keywords[name] = Subgraph(
                    value, dict(zip(self.captured, inputs[own:], strict=True))
                )
        return self.rule.function(op, *inputs[:own], **keywords)

    def fallback(self, op: Context, *inputs: Any) -> list[TensorType]:
        return [TensorType(None, self._dtype(index, inputs)) for index in range(self.outputs)]

    def _dtype(self, index: int, inputs: Sequence[Any]) -> DType | None:
        """What the operator's schema says about an output's dtype."""
        schema = find_schema(self.domain, self.name, self.opset)
        if schema is None or not schema.outputs:
            return None
        output = schema.outputs[min(index, len(schema.outputs) - 1)]
        if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
            return dtype_of(onnx.TensorProto.DataType.Value(only[7:-1].upper()))
        for formal, actual in zip(schema.inputs, inputs, strict=False):
            linked = formal.type_str == output.type_str and output.is_homogeneous
            if linked and isinstance(actual, TensorType):
                return actual.dtype
        return None


class FunctionKernel(Kernel):
    """An operator that is defined by a body."""

    __slots__ = ("attrs", "body", "name")

    def __init__(self, name: str, attrs: dict[str, Any], body: Body) -> None:
        self.name, self.attrs, self.body = name, attrs, body

    def infer(self, op: Context, *inputs: Any) -> Any:
        missing = len(self.body.inputs) - len(inputs)
        if missing < 0:
            raise ShapeError(
                f"the function takes {len(self.body.inputs)} inputs, not {len(inputs)}"
            )
        return self.body.run(op, [*inputs, *[None] * missing], {})

    def fallback(self, op: Context, *inputs: Any) -> list[TensorType]:
        return [TensorType(None, None) for _ in self.body.outputs]


def find_schema(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(name, opset, "" if domain == "ai.onnx" else domain)
    except onnx.defs.SchemaError:
        return None


@lru_cache(maxsize=1024)
def _keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    """The names that a function takes by keyword; None if it takes any."""
    code = getattr(function, "__code__", None)
    if code is None or hasattr(function, "__wrapped__"):
        spec = inspect.getfullargspec(inspect.unwrap(function))
        return None if spec.varkw else frozenset((*spec.args, *spec.kwonlyargs))
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return None if code.co_flags & inspect.CO_VARKEYWORDS else frozenset(names)
