"""`rule_for`: finds the stride rule of a node."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.engine.ir import Op, Slot, TensorType, Unknown, Value
from symshape.engine.ir.registry import expand_names
from symshape.ops.aten.adapters import pointwise
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.strides import einsum, kernels, views
from symshape.ops.aten.strides.calls import RULES, Call, Sharing, StrideRule, arguments_of
from symshape.ops.aten.strides.layout import CONTIGUOUS, Layout


def _unknown(call: Call) -> Layout:
    raise Unknown


UNKNOWN = StrideRule(_unknown, "none")
SAME = StrideRule(views.same, "first", Sharing.ALWAYS)
CONTIGUOUS_RESULT = StrideRule(kernels.contiguous, "none")
POINTWISE = StrideRule(kernels.pointwise, "all")
IN_PLACE = StrideRule(lambda call: call.tensors[0], "first", Sharing.ALWAYS)
OUT = StrideRule(lambda call, *, out: out, "all", Sharing.ALWAYS)


# The result of these is contiguous if their input is.
_KEEPING_THE_ORDER = expand_names("""
    view view_as _unsafe_view reshape reshape_as flatten unflatten squeeze unsqueeze clone to
    type_as _to_copy dropout
""")
# These pick a part along `dim`, which is contiguous if that is the first axis.
_PICKING = expand_names("select unbind narrow split split_with_sizes chunk")


def name_of(op: AtenOp) -> str:
    return op.name.removeprefix("aten::")


def writes_in_place(op: AtenOp) -> bool:
    """Whether it is an operator such as `add_`, which returns its first argument."""
    name = op.name
    return name.startswith("aten::__i") or (name.endswith("_") and not name.endswith("__"))


def rule_for(op: Op, inputs: Sequence[Value], results: Sequence[Value]) -> StrideRule:
    if not isinstance(op, AtenOp) or op.operator.rule is None:
        return UNKNOWN
    name, adapter = name_of(op), op.operator.rule
    # The shape rule's name has the overload if that matters, and lacks the suffix of a variant.
    functional = adapter.name.removeprefix("aten::")
    found = RULES.get(name if functional == "tag::pointwise" else functional)
    if op.operator.variant == "out":
        is_resized = _dims(inputs[source_of(op, 0)]) != _dims(results[0])
        return UNKNOWN if is_resized else OUT
    if writes_in_place(op):
        if found and found.sharing is Sharing.ALWAYS:  # a view in place, such as `unsqueeze_`
            return found
        return UNKNOWN if name in ("resize_", "resize_as_", "set_") else IN_PLACE
    is_packed = name == "clone" and op.kwargs.get("memory_format") == CONTIGUOUS
    if is_packed or name == f"{functional}_copy":
        return CONTIGUOUS_RESULT
    if name in ("to", "type_as"):
        return _conversion(op, inputs[0], results[0])
    if name.endswith("dropout") and name != "native_dropout":
        given = arguments_of(op)
        return StrideRule(kernels.dropout) if given["train"] and given["p"] != 0 else SAME
    if name == "einsum" and len(inputs) == 1 and _rank(inputs[0]) == _rank(results[0]):
        return StrideRule(einsum.einsum, "first", Sharing.ALWAYS)
    if found is None and adapter.function.__module__ == pointwise.__name__:
        return POINTWISE
    return found or RULES.get(name, UNKNOWN)


def contiguity(op: Op, rule: StrideRule, inputs: Sequence[Value], result: Value) -> bool | Slot:
    """True if a result is always contiguous, the input on which that depends, or else False."""
    if not isinstance(op, AtenOp):
        return False
    given, name = arguments_of(op), name_of(op)
    if "channels_last" in str(given.get("memory_format")):
        return False
    if rule == CONTIGUOUS_RESULT or name == "contiguous":
        return True
    if rule == POINTWISE and name != "rsub":
        # The first operand that has several axes orders them, unless it is broadcast.
        leader = next((i for i, x in enumerate(inputs) if (_rank(x) or 0) > 1), 0)
        return _dims(inputs[leader]) == _dims(result) and Slot(leader)
    is_unexpanded = name == "expand" and _dims(inputs[0]) == _dims(result)
    is_leading_part = name in _PICKING and given["dim"] == 0
    keeps_order = rule in (SAME, IN_PLACE) or name in _KEEPING_THE_ORDER
    return (is_unexpanded or is_leading_part or keeps_order) and Slot(0)


def source_of(op: AtenOp, position: int) -> int:
    """Which input's storage the result at this position shares, if it shares one."""
    given = op.kwargs["out"] if op.operator.variant == "out" else op.args[0]
    if isinstance(given, list):
        given = given[position]
    return given.index if isinstance(given, Slot) else 0


def _conversion(op: AtenOp, x: Value, result: Value) -> StrideRule:
    given = arguments_of(op)
    dtypes = {tensor.dtype for tensor in (x, result) if isinstance(tensor, TensorType)}
    if len(dtypes) > 1 or given.get("copy"):
        return StrideRule(kernels.like_input)
    if given.get("memory_format") in (None, kernels.PRESERVE):
        return SAME
    return StrideRule(kernels.in_memory_format, "first", Sharing.BY_STRIDES)


def _dims(value: Value) -> object:
    return value.dims if isinstance(value, TensorType) else None


def _rank(value: Value) -> int | None:
    return len(value.dims or ()) if isinstance(value, TensorType) else None
