"""`AtenOp`: a torch operator with its constant arguments. It holds no torch object."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias

from attrs import frozen

from symshape.algebra import ShapeError
from symshape.engine.ir import Op, Opaque, Outputs, as_tensor_type, signature_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Registry, Rule
from symshape.engine.ir.rule_op import Slot, map_arguments
from symshape.engine.ir.types import DType, TensorType, Unknown, Value
from symshape.ops.aten.decoding import (
    FLOAT32,
    FLOAT64,
    PRECONDITIONS,
    UNKNOWN_FLOAT,
    Check,
    can_cast,
    default_float,
    is_float,
)
from symshape.pickling import stored_as

Variant: TypeAlias = Literal["plain", "in place", "out"]

_TORCHS_OWN = ("aten::", "prims::", "profiler::")


@stored_as("aten setting")
class Setting(NamedTuple):
    """The global settings on which an operator's result depends."""

    device: str
    default_float: DType


@stored_as("aten operator")
@frozen(eq=False)
class Operator:
    """An operator's schema and its rule. Calling it binds the arguments and applies the rule."""

    name: str
    rule: Rule | None
    positional: tuple[str, ...] = ()
    defaults: Mapping[str, object] = {}
    returns: tuple[str, ...] = ("Tensor",)  # type names, as the schema writes them
    written: tuple[str, ...] = ()  # the arguments whose elements it changes
    variant: Variant = "plain"

    @property
    def lacks_rule(self) -> bool:
        """An operator that returns nothing needs no rule."""
        return self.rule is None and bool(self.returns)

    def by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        """The arguments of a call under their names in the schema, with the defaults."""
        return {**self.defaults, **dict(zip(self.positional, args, strict=False)), **kwargs}

    def __call__(
        self, op: Context, args: Sequence[Outputs], kwargs: Mapping[str, Outputs]
    ) -> Outputs:
        if self.lacks_rule:
            op.note("no rule", f"no rule for {self.name}")
            raise Unknown
        if self.rule is None:
            return None
        given = self.by_name(args, kwargs)
        if self.variant == "out" and not any(isinstance(arg, TensorType) for arg in args):
            given.setdefault("dtype", as_tensor_type(given["out"]).dtype)  # as for `arange`
        signature = signature_of(self.rule.function)
        room = None if signature.takes_any_count else len(signature.positional)
        leading = [*args, *(given[name] for name in self.positional[len(args) :])][:room]
        names: Iterable[str]
        if signature.takes_any_keyword:
            names = given.keys() - {*self.positional[:room], "outputs", "device"}
        else:
            names = signature.names[min(len(signature.positional), len(leading)) :]
        result = self.rule.function(op, *leading, **{n: given[n] for n in names if n in given})
        if self.name in PRECONDITIONS:
            self._check(op, given, result)
        if self.variant == "in place":
            target = as_tensor_type(args[0])
            written = as_tensor_type(result)
            op.same_shape([target.shape, written.shape])
            _require_storable(written, target)
            ranges = written.ranges if written.dtype == target.dtype else None
            return TensorType(target.dims, target.dtype, ranges=ranges)
        if self.variant == "out":
            written, target = as_tensor_type(result), as_tensor_type(given["out"])
            if "dtype" not in self.defaults:  # Otherwise it computes in the target's dtype.
                _require_storable(written, target)
            return written.like(target.dtype)
        return result

    def _check(self, op: Context, given: Mapping[str, object], result: Outputs) -> None:
        """Run the operator's preconditions. One that needs an unknown rank is skipped."""
        arguments = {name: given[name] for name in (*self.positional, *self.defaults)}
        first = result[0] if isinstance(result, list) and result else result
        known = {**given, "x": given[self.positional[0]], "arguments": arguments, "result": first}
        for check in PRECONDITIONS[self.name]:
            with suppress(Unknown):
                check(op, **{name: known[name] for name in _keywords_of(check) if name in known})


def _require_storable(result: TensorType, target: TensorType) -> None:
    if not can_cast(result.dtype, target.dtype):
        raise ShapeError(f"a result of {result.dtype} cannot be stored in {target.dtype}")


@cache
def _keywords_of(check: Check) -> tuple[str, ...]:
    return signature_of(check.func if isinstance(check, partial) else check).keyword_only


@stored_as("aten autocast")
class Autocast(NamedTuple):
    """The dtype to which autocast converts an operator's float inputs, or None if it is unknown.

    With `widest`, the dtype is float32 instead if any input is float32.
    """

    dtype: DType | None
    widest: bool = False

    def apply(self, inputs: Sequence[Value]) -> list[Value]:
        """The inputs after the cast. Those of dtype float64 are never cast."""
        floats = [x for x in inputs if isinstance(x, TensorType) and _may_be_cast(x.dtype)]
        dtypes = [tensor.dtype for tensor in floats]
        dtype = self.dtype
        if self.widest and any(found is None for found in dtypes):
            dtype = None
        elif self.widest and FLOAT32 in dtypes:
            dtype = FLOAT32
        return [
            TensorType(x.dims, None if x.dtype is None else dtype)
            if isinstance(x, TensorType) and _may_be_cast(x.dtype)
            else x
            for x in inputs
        ]


def _may_be_cast(dtype: DType | None) -> bool:
    return dtype is None or (is_float(dtype) and dtype != FLOAT64)


@stored_as("aten call")
@frozen(eq=False)
class AtenOp(Op):
    """An operator with its arguments, in which a `Slot` stands for each input of the node.

    `outputs` is the number of results, or None if there is a single result and no list. `stale`
    means that an input has been written to since its elements were inferred.
    """

    dialect = "aten"

    operator: Operator
    args: tuple[object, ...]
    kwargs: dict[str, object]
    outputs: int | None
    setting: Setting
    stale: bool = False
    autocast: Autocast | None = None
    # True if its operator, or one that it takes as an argument, has no rule.
    lacks_rule: bool = False

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def attrs(self) -> Mapping[str, object]:
        """The arguments by their names in the schema, with `...` for each input of the node."""
        names = self.operator.positional or [f"arg{index}" for index in range(len(self.args))]
        given = {**self.operator.defaults, **dict(zip(names, self.args, strict=False))}
        return {name: _shown(value) for name, value in (given | self.kwargs).items()}

    @property
    def is_trusted(self) -> bool:
        return self.operator.rule is None or self.operator.rule.is_built_in

    @property
    def hides_work(self) -> bool:
        """Torch's own operators that return nothing only check, or work in place on elements."""
        called = (part for part in (self.operator, *self.args) if isinstance(part, Operator))
        return any(
            part.rule is None and not part.returns and not part.name.startswith(_TORCHS_OWN)
            for part in called
        )

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        if self.stale:
            inputs = tuple(x.like() if isinstance(x, TensorType) else x for x in inputs)
        if self.autocast:
            inputs = tuple(self.autocast.apply(inputs))
        args, kwargs = map_arguments(
            (self.args, self.kwargs),
            lambda leaf: inputs[leaf.index] if type(leaf) is Slot else leaf,
        )
        kwargs |= {"outputs": self.outputs, "device": self.setting.device}
        default_float.set(self.setting.default_float)
        result = self.operator(op, args, kwargs)
        if self.outputs is None:
            return result
        if isinstance(result, str) or not isinstance(result, Sequence):
            return [result]
        return list(result)

    def fallback(self, op: Context, *inputs: Value) -> list[Value]:
        if self.operator.variant == "in place":
            return [as_tensor_type(inputs[0]).like()]
        kinds = self.operator.returns
        count = 1 if self.outputs is None else self.outputs
        return [unknown(op, kinds[min(index, len(kinds) - 1)]) for index in range(count)]


def helper_op(
    rules: Registry,
    setting: Setting,
    rule: str,
    *args: object,
    name: str = "",
    returns: str = "Tensor",
) -> AtenOp:
    """An op that stands for no call of torch, such as a check. Reports show it under `name`."""
    return AtenOp(
        Operator(name or rule, rules.find(rule), returns=(returns,)), args, {}, None, setting
    )


def _shown(argument: object) -> object:
    return map_arguments(argument, lambda leaf: ... if type(leaf) is Slot else leaf)


def unknown(op: Context, kind: str) -> Value:
    """An unknown result of the type that the schema names."""
    if "Tensor" in kind:
        return TensorType(None, None)
    if kind == "int":
        return op.fresh("unknown", None, role="unknown")
    if kind == "bool":
        return op.fresh_flag("unknown", "unknown")
    return UNKNOWN_FLOAT if kind == "float" else Opaque("any")
