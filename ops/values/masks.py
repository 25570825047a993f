"""Telling that two masks select equally many elements, though their contents are unknown.

Types are interned, so they cannot tell two masks apart; the names of a step's inputs can. A rule
that makes a mask says how, by returning a `Derived`. Only when a mask is counted are these followed
back, so a model that counts nothing pays nothing.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from symshape.algebra import Dim, Var, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.nodes import InferenceResult, Wiring
from symshape.engine.ir.types import TensorType

_MAX_DEPTH = 10  # steps to look back; where each has two operands, the work doubles with each
_MIRRORED = {"gt": "lt", "le": "ge"}


class Derived(TensorType):
    """A rule's result whose contents are a fixed function, `operator`, of its operands' contents.

    An operand is one of the rule's own inputs, another `Derived`, or a constant.
    """

    __slots__ = ("operands", "operator")

    def __init__(self, tensor: TensorType, operator: str, operands: Sequence[object]) -> None:
        super().__init__(tensor.dims, tensor.dtype, tensor.values, tensor.ranges, tensor.open_rank)
        self.operator, self.operands = operator, operands


def same_elements(result: TensorType, source: TensorType, reordered: bool = False) -> TensorType:
    """Mark a result as holding the elements of `source`, perhaps in another order."""
    if source.values is not None or source.dtype is None or source.dtype.kind not in "biu":
        return result
    return Derived(result, "reordered" if reordered else "same", [source])


class _Origin(tuple[Hashable, ...]):
    """An operator, the dtype and shape of its result, and its operands' origins.

    Two tensors whose origins are equal have equal contents.
    """

    __slots__ = ()


def _origin(value: object, wiring: Wiring, inputs: Sequence[object], depth: int) -> Hashable | None:
    """An `_Origin`, a constant, or the name of a value. None if we cannot tell."""
    if not isinstance(value, TensorType):
        return (type(value), value) if isinstance(value, Hashable) else None
    if value.values is not None:
        return value.dtype, value.dims, value.values
    if isinstance(value, Derived):
        if value.operator == "reordered":  # Its order is not recorded, so it equals no other.
            return None
        operands = [_origin(operand, wiring, inputs, depth) for operand in value.operands]
        return None if None in operands else _normalised(value, operands)
    # Two inputs may have one type. The operand could then be either.
    names = [name for name, given in zip(wiring.inputs, inputs, strict=True) if given is value]
    origins = {_origin_of_name(name, wiring, depth) for name in names}
    return origins.pop() if len(origins) == 1 else None


def _origin_of_name(name: str, wiring: Wiring, depth: int) -> Hashable:
    maker = wiring.made_by(name)
    if maker is None or depth > _MAX_DEPTH:
        return name
    step, call = maker
    made = call.returned
    if isinstance(made, list):
        made = made[step.outputs.index(name)]
    if not isinstance(made, Derived):
        return name
    earlier = Wiring(step.inputs, wiring.made_by)
    if made.operator == "reordered":
        source = _origin(made.operands[0], earlier, call.inputs, depth + 1)
        return name if source is None else _Origin(("reordered", made.dtype, name, source))
    return _origin(made, earlier, call.inputs, depth + 1) or name


def _normalised(tensor: Derived, operands: list[Hashable]) -> _Origin:
    """`a > b` is `b < a`, and `a != b` is not `a == b`. Without NaN, `a >= b` is not `a < b`."""
    operator, result = tensor.operator, (tensor.dtype, tensor.dims)
    if operator in _MIRRORED:
        operator, operands = _MIRRORED[operator], operands[::-1]
    if operator == "ne" or (operator == "ge" and all(map(_is_integral, tensor.operands))):
        opposite = _Origin(("eq" if operator == "ne" else "lt", *result, *operands))
        return _Origin(("not", *result, opposite))
    return _Origin((operator, *result, *operands))


def _is_integral(operand: object) -> bool:
    if isinstance(operand, TensorType):
        return operand.dtype is not None and operand.dtype.kind in "biu"
    return isinstance(operand, int)


def _counted(origin: Hashable, in_order: bool) -> tuple[Hashable, bool]:
    """The simplest tensor with as many elements that are not zero; or, if True, that are."""
    passing = ("cast", "not", "same") if in_order else ("cast", "not", "same", "reordered")
    inverted = False
    while isinstance(origin, _Origin) and origin[0] in passing:
        inverted ^= origin[0] == "not"
        origin = origin[-1]
    return origin, inverted


def count_unknown(op: Context, mask: TensorType, hint: str, first: Dim | None = None) -> Dim:
    """How many elements are not zero, of all or of the `first` so many.

    One mask has one count, and its inverse has the rest.
    """
    total = mask.size if first is None else op.simplify(minimum(first, mask.size))
    origin = op.wiring and _origin(mask, op.wiring, op.inputs, 0)
    if op.wiring is None or origin is None:
        return op.fresh(hint, 0, total)
    part = None if first is None or op.holds(first >= mask.size) else first
    source, inverted = _counted(origin, in_order=part is not None)
    key, memo = ("count", op.wiring.made_by, source, part), op.scope.memo
    op.scope.graph.prevent_recall()  # Another mask of this type has another count.
    if opposite := memo.get((*key, not inverted)):
        count: Dim = total - opposite.outputs[0]
    elif same := memo.get((*key, inverted)):
        count = same.outputs[0]
    else:
        memo[*key, inverted] = InferenceResult([count := op.fresh(hint, 0, total)])
        return count
    # Counts can be given by number, as `nonzero_1`. Each use takes one, shared or not.
    numbered = op.scope.graph.unused_name(hint, numbered=True)
    if isinstance(count, Var):
        op.scope.graph.add_alias(numbered, count.name)
    return count


def is_mask(op: Context, tensor: TensorType) -> bool:
    """Whether it is known to hold only 0 and 1: it is of bools, or was cast from them."""
    if tensor.dtype == bool:
        return True
    origin = op.wiring and _origin(tensor, op.wiring, op.inputs, 0)
    while isinstance(origin, _Origin) and origin[0] in ("same", "reordered"):
        origin = origin[-1]
    return isinstance(origin, _Origin) and origin[0] == "cast"
