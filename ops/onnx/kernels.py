"""`NodeKernel`: an ONNX operator with its attributes, and the subgraphs that some of them hold."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from attrs import frozen

from symshape.algebra import ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import RULES, Rule
from symshape.engine.ir.steps import Kernel, Step
from symshape.engine.ir.types import TensorType, Unknown
from symshape.ops.control.branch import MalformedError
from symshape.ops.onnx.schemas import attribute_fault, find_schema, input_fault, output_dtype

# The annotations of adapters' parameters, and the type of attribute that each takes.
_ANNOTATED = {
    "int": int, "float": float, "str": str, "TensorType": TensorType,
    "Ints": tuple, "Sequence[int]": tuple, "tuple[int, ...]": tuple,
}  # fmt: skip


@frozen(eq=False)
class Body:
    """A subgraph or a function's body. `captured` names the outer values that it reads."""

    inputs: dict[str, int | None]  # each with its declared rank
    constants: dict[str, TensorType]
    steps: list[Step]
    outputs: list[str]
    captured: list[str]
    size: int  # its nodes, with all functions expanded
    depth: int

    def run(self, op: Context, arguments: Sequence[Any], outer: Mapping[str, Any]) -> list[Any]:
        if len(arguments) != len(self.inputs):
            raise MalformedError(f"the body takes {len(self.inputs)} inputs, not {len(arguments)}")
        values = {**outer, **self.constants, **dict(zip(self.inputs, arguments, strict=True))}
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
        self.bodies = {key: value for key, value in attrs.items() if type(value) is Body}
        self.captured = list({name: None for b in self.bodies.values() for name in b.captured})
        self._keywords: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        shared = self.rule and RULES.find(self.rule.name, self.opset) is self.rule
        rule = self.rule.name if self.rule and shared else self.rule
        return NodeKernel, (self.domain, self.name, self.opset, self.attrs, self.outputs, rule)

    def infer(self, op: Context, *inputs: Any) -> Any:
        if self.rule is None:
            op.note("no rule", f"no rule for {self.domain}::{self.name} of version {self.opset}")
            raise Unknown
        keywords = self._keywords
        if keywords is None:
            keywords = self._keywords = self._read_keywords(self.rule)
        if self.bodies:
            own = len(inputs) - len(self.captured)
            inputs, outer = inputs[:own], dict(zip(self.captured, inputs[own:], strict=True))
            subgraphs = {
                k: Subgraph(body, outer) for k, body in self.bodies.items() if k in keywords
            }
            keywords = keywords | subgraphs
        try:
            result = self.rule.function(op, *inputs, **keywords)
        except (ShapeError, Unknown):
            raise
        except Exception as error:
            raise MalformedError(
                self._fault(inputs) or f"the node cannot be read: {error}"
            ) from error
        count = len(result) if type(result) is list else 1
        if count < self.outputs:
            raise MalformedError(f"the node names {self.outputs} outputs, but has only {count}")
        return result

    def _read_keywords(self, rule: Rule) -> dict[str, Any]:
        """The attributes that the adapter takes. One that looks wrong is checked by the schema."""
        parameters = _parameters(rule.function)
        if any(parameters.doubt(name, value, self.attrs) for name, value in self.attrs.items()):
            schema = find_schema(self.domain, self.name, self.opset)
            if schema and (fault := attribute_fault(schema, self.attrs)):
                raise MalformedError(fault)
        given = {**self.attrs, "outputs": self.outputs, "opset": self.opset}
        return {k: v for k, v in given.items() if parameters.open or k in parameters.types}

    def _fault(self, inputs: Sequence[Any]) -> str | None:
        schema = find_schema(self.domain, self.name, self.opset)
        if schema is None:
            return None
        return input_fault(schema, inputs) or attribute_fault(schema, self.attrs)

    def fallback(self, op: Context, *inputs: Any) -> list[TensorType]:
        schema = find_schema(self.domain, self.name, self.opset)
        return [
            TensorType(None, output_dtype(schema, index, inputs) if schema else None)
            for index in range(self.outputs)
        ]


class FunctionKernel(Kernel):
    """An operator that is defined by a body."""

    def __init__(self, name: str, attrs: dict[str, Any], body: Body) -> None:
        self.name, self.attrs, self.body = name, attrs, body

    def infer(self, op: Context, *inputs: Any) -> Any:
        left_off = [None] * (len(self.body.inputs) - len(inputs))
        outputs = self.body.run(op, [*inputs, *left_off], {})
        # Calls that are recalled repeat their records, which would double with each level.
        op.needs[:], op.notes[:] = dict.fromkeys(op.needs), dict.fromkeys(op.notes)
        op.flops[:] = [(count, *factors) for factors, count in Counter(op.flops).items()]
        return outputs

    def fallback(self, op: Context, *inputs: Any) -> list[TensorType]:
        return [TensorType(None, None) for _ in self.body.outputs]


class _Parameters(NamedTuple):
    """The names that an adapter takes, each with its type where that is plain."""

    types: dict[str, type]
    open: bool  # whether it takes any other name too

    def doubt(self, name: str, value: Any, given: Mapping[str, Any]) -> bool:
        """Whether an attribute has another type than its parameter, or looks misspelt."""
        if name in self.types:
            return not isinstance(value, self.types[name])
        return isinstance(value, int | tuple) and any(
            len({*name} ^ {*other}) <= 2 and name[0] == other[0] and other not in given
            for other in self.types
        )


@lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Any]) -> _Parameters:
    code = getattr(function, "__code__", None)
    if code is None or hasattr(function, "__wrapped__"):
        spec = inspect.getfullargspec(inspect.unwrap(function))
        names, hints, is_open = [*spec.args, *spec.kwonlyargs], spec.annotations, bool(spec.varkw)
    else:  # the same, many times faster
        names = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        hints, is_open = function.__annotations__, bool(code.co_flags & inspect.CO_VARKEYWORDS)
    plain = (str(hints.get(name)).removesuffix(" | None") for name in names)
    types = {name: _ANNOTATED.get(hint, object) for name, hint in zip(names, plain, strict=True)}
    return _Parameters(types, is_open)
