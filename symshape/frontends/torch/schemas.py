"""Converts torch's operator schemas, dtypes and stored tensors to the engine's types."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import torch
from attrs import evolve
from torch._ops import OpOverload
from torch.fx.node import Target

from symshape.engine.ir.registry import Registry, Rule
from symshape.engine.ir.rule_op import map_arguments
from symshape.engine.ir.types import MAX_ELEMENTS, DType, TensorType
from symshape.ops.aten.calls import Operator, Variant
from symshape.ops.aten.decoding import named

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_PYTHON_MODULES = ("_operator", "builtins", "math", "torch")
DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
# These return their input object if there is nothing to do, which may depend on sizes or strides.
MAY_RETURN_INPUT = DROPOUTS | {
    "atleast_1d", "atleast_2d", "atleast_3d", "conj", "conj_physical", "contiguous", "flatten",
    "lift_fresh", "pin_memory", "positive", "real", "resolve_conj", "resolve_neg", "sum_to_size",
    "to", "type_as", "cartesian_prod", "to_dense", "ravel", "broadcast_tensors",
}  # fmt: skip


class OperatorInfo(NamedTuple):
    """What a schema says about an operator, and the names under which to look for its rule."""

    operator: Operator
    candidates: tuple[tuple[str, Variant], ...]
    several: bool = False  # It returns a list or a tuple.
    void: bool = False  # It returns nothing.
    aliases: bool = False  # A result may share memory with an input.
    reshapes: bool = False  # It is an in-place view, such as `unsqueeze_`.
    returns_input: bool = False  # It may return its first argument itself, not just a view.

    def resolve(self, rules: Registry) -> Operator:
        """The operator with the first of its candidate rules that is registered."""
        for name, variant in self.candidates:
            if found := rules.find(name):
                return _with_rule(self.operator, found, variant)
        return self.operator


@lru_cache(maxsize=1024)
def _with_rule(operator: Operator, rule: Rule, variant: Variant) -> Operator:
    return evolve(operator, rule=rule, variant=variant)


@cache
def dtype_of(dtype: torch.dtype) -> DType | None:
    return named(str(dtype).removeprefix("torch."))


def plain(constant: object) -> object:
    """Convert a constant argument to a value that refers to no torch class."""
    if isinstance(constant, torch.dtype):
        return dtype_of(constant)
    if isinstance(constant, torch.Tensor):
        return stored_type(constant, constant)
    if constant is None or isinstance(constant, int | float | complex | str):
        return constant
    return str(constant)


def stored_type(example: object, contents: torch.Tensor | None = None) -> TensorType:
    """The type of a weight or a constant. Only small integer constants, such as sizes, are read."""
    if not isinstance(example, torch.Tensor):  # a token or a custom object
        return TensorType(None, None)
    shape, dtype = example.shape, dtype_of(example.dtype)
    # A symbolic size that was left over from export's own tracing.
    if not all(isinstance(size, int) for size in shape):
        return TensorType(None, dtype)
    if contents is None or dtype is None or dtype.kind not in "biu":
        return TensorType(shape, dtype)
    dense = type(contents) is torch.Tensor and not (contents.is_meta or contents.is_sparse)
    if not dense or contents.numel() > MAX_ELEMENTS:
        return TensorType(shape, dtype)
    return TensorType(shape, dtype, contents.flatten().tolist())


@cache
def operator_info(target: Target) -> OperatorInfo:
    if isinstance(target, OpOverload):
        return _from_schema(target)
    higher_order = isinstance(target, torch._ops.HigherOrderOperator)
    module = getattr(target, "__module__", None) or ""
    if higher_order:
        name = f"higher_order::{target.name()}"
    else:
        home = "python" if module in _PYTHON_MODULES else module
        name = f"{home}::{getattr(target, '__name__', target)}"
    return OperatorInfo(Operator(name, None), ((name, "plain"),), several=higher_order)


def _from_schema(target: OpOverload) -> OperatorInfo:
    schema, tags = target._schema, target.tags
    arguments, returns = schema.arguments, [str(result.type) for result in schema.returns]
    reshapes = torch.Tag.inplace_view in tags
    operator = Operator(
        schema.name,
        None,
        tuple(argument.name for argument in arguments if not argument.kwarg_only),
        {
            argument.name: _default(argument)
            for argument in arguments
            if argument.has_default_value()
        },
        tuple(returns),
        () if reshapes else tuple(argument.name for argument in arguments if argument.is_write),
    )
    outs = [argument.name for argument in arguments if argument.is_out]
    stems: list[tuple[str, Variant]] = [(schema.name, "out" if outs else "plain")]
    if functional := _functional(schema.name):
        in_place = bool(arguments and arguments[0].is_write and returns) and not reshapes
        stems.append((functional, "in place" if in_place else "plain"))
    overload = schema.overload_name or "default"
    candidates = [(name, kind) for stem, kind in stems for name in (f"{stem}.{overload}", stem)]
    if outs and target.namespace == "aten":  # The functional overload may have a different name.
        candidates = _for_out_variant(target) if outs == ["out"] else []
    elif torch.Tag.pointwise in tags and target.namespace == "aten" and returns == ["Tensor"]:
        candidates.append(("tag::pointwise", stems[-1][1]))
    several = len(returns) > 1 or any(kind.startswith("List") for kind in returns)
    # A composite operator may return its input without declaring it, as dropout does.
    composite = torch._C._dispatch_has_kernel(target.name()) and target.has_kernel_for_dispatch_key(
        _COMPOSITE
    )
    aliases = composite or any(result.alias_info for result in schema.returns)
    writes_first = bool(arguments and arguments[0].is_write) and returns == ["Tensor"]
    returns_input = writes_first or schema.name.removeprefix("aten::") in MAY_RETURN_INPUT
    return OperatorInfo(
        operator, tuple(candidates), several, not returns, aliases, reshapes, returns_input
    )


def _for_out_variant(target: OpOverload) -> list[tuple[str, Variant]]:
    """The candidates of the overload that has the same positional arguments and no `out`."""

    def positional(overload: OpOverload) -> list[str]:
        return [str(a.type) for a in overload._schema.arguments if not a.kwarg_only]

    packet = target.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        functional = not any(argument.is_out for argument in overload._schema.arguments)
        if functional and positional(overload) == positional(target):
            return [(name, "out") for name, _ in operator_info(overload).candidates]
    return []


def _functional(name: str) -> str | None:
    """The operator of which this is the in-place or `_copy` variant."""
    namespace, _, stem = name.partition("::")
    if namespace != "aten":
        return None
    if stem.startswith("__i") and stem.endswith("__"):
        return f"aten::__{stem[3:]}"
    base = stem.removesuffix("_") if not stem.endswith("__") else stem
    base = base.removesuffix("_copy") if base == stem else base
    return None if base == stem else f"aten::{base}"


def _default(argument: torch.Argument) -> object:
    value = argument.default_value
    if "ScalarType" in str(argument.real_type) and isinstance(value, int):
        # A schema stores a dtype as a number. The only dtype that is ever a default is int64.
        return dtype_of(torch.int64)
    return map_arguments(value, plain)
