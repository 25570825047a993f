"""Higher-order operators. Their arguments may be a `Subgraph` or another `Operator`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symshape.algebra import Dim, Truth, as_dim
from symshape.engine.ir import Outputs, Subgraph, as_tensor_type
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType, Value
from symshape.ops.aten.adapters.indexing import slice_
from symshape.ops.aten.adapters.linalg import scaled_dot_product_attention
from symshape.ops.aten.calls import Operator
from symshape.ops.aten.decoding import Tensors, adapter, at_least_single
from symshape.ops.control import loop
from symshape.ops.control.branch import conditional, truth_of
from symshape.ops.control.loop_summary import Trip

HIGHER_ORDER = "higher_order"


@adapter("cond", HIGHER_ORDER)
def cond(
    op: Context, predicate: Value, then: Subgraph, otherwise: Subgraph, operands: Sequence[Value]
) -> list[Value]:
    return conditional(
        op,
        truth_of(op, predicate),
        lambda inside: then(inside, *operands),
        lambda inside: otherwise(inside, *operands),
    )


@adapter("while_loop", HIGHER_ORDER)
def while_loop(
    op: Context, test: Subgraph, body: Subgraph, state: Sequence[Value], shared: Sequence[Value]
) -> list[Value]:
    def proceeds(inside: Context, current: Sequence[Value]) -> Truth:
        return truth_of(inside, test(inside, *current, *shared)[0])

    def trip(inside: Context, index: Dim, current: list[Value]) -> Trip:
        following = body(inside, *current, *shared)
        return Trip(proceeds(inside, following), following)

    return loop.loop(op, trip, state, proceed=proceeds(op, state))


@adapter("scan", HIGHER_ORDER)
def scan(
    op: Context, body: Subgraph, state: Sequence[Value], tensors: Tensors, shared: Sequence[Value]
) -> list[Value]:
    for tensor in tensors:
        op.require(tensor.shape[0] >= 1, "there is nothing to scan")
    return loop.scan(op, lambda inside, *own: body(inside, *own, *shared), state, tensors)


adapter("map_impl", HIGHER_ORDER)(
    lambda op, body, tensors, shared: scan(op, body, (), tensors, shared)
)
adapter("associative_scan", HIGHER_ORDER)(lambda op, body, tensors: [t.like() for t in tensors])


@adapter("flex_attention", HIGHER_ORDER)
def flex_attention(op: Context, query: TensorType, key: TensorType, value: TensorType) -> Tensors:
    result = scaled_dot_product_attention(op, query, key, value, None, enable_gqa=True)
    return [result, *[TensorType(result.shape[:-1], at_least_single(query.dtype))] * 2]


@adapter("out_dtype", HIGHER_ORDER)
def out_dtype(op: Context, operator: Operator, dtype: DType, *args: Value) -> TensorType:
    widened = [arg.like(dtype) if isinstance(arg, TensorType) else arg for arg in args]
    return TensorType(as_tensor_type(operator(op, widened, {})).dims, dtype)


def _results(operator: Operator, result: Outputs) -> list[Value]:
    """One value for each result in the schema, or one None if the operator returns nothing."""
    if isinstance(result, str) or not isinstance(result, Sequence):
        return [result]
    return list(result) if len(operator.returns) > 1 else [tuple(result)]


@adapter("with_effects", HIGHER_ORDER)
def with_effects(
    op: Context, token: Value, operator: Operator, *args: Value, **kwargs: Value
) -> list[Value]:
    return [token, *_results(operator, operator(op, args, kwargs))]


@adapter("auto_functionalized auto_functionalized_v2", HIGHER_ORDER)
def auto_functionalized(op: Context, operator: Operator, /, **kwargs: Outputs) -> list[Value]:
    """The operator's results, followed by the new value of each tensor that it writes to."""
    own = {name: value for name, value in kwargs.items() if not name.startswith("_")}
    written: Sequence[Outputs]
    if isinstance(bases := kwargs.get("_all_bases"), Sequence):
        own |= {name: _view_of(op, bases, kwargs, f"_{name}") for name in operator.written}
        written = bases
    else:
        written = [own[name] for name in operator.written]
    results = _results(operator, operator(op, (), own))
    return [*results, *map(_after_write, written)]


def _after_write(argument: Outputs) -> Value:
    """A tensor, or a list of tensors, with unknown elements."""
    if isinstance(argument, Sequence) and not isinstance(argument, str):
        return tuple(map(_after_write, argument))
    return argument.like() if isinstance(argument, TensorType) else argument


def _view_of(
    op: Context, bases: Sequence[Value], kwargs: Mapping[str, Outputs], stem: str
) -> Outputs:
    """An argument that is written to. The keywords that start with `stem` describe it as a view."""
    if f"{stem}_length" not in kwargs:
        return _single_view(op, bases, kwargs, stem)
    length = kwargs[f"{stem}_length"]
    if not isinstance(length, int):
        return None
    return [_single_view(op, bases, kwargs, f"{stem}_{i}") for i in range(length)]


def _single_view(
    op: Context, bases: Sequence[Value], kwargs: Mapping[str, Outputs], stem: str
) -> TensorType | None:
    index = kwargs[f"{stem}_base_index"]
    if not isinstance(index, int):
        return None
    base = as_tensor_type(bases[index])
    if isinstance(dim := kwargs.get(f"{stem}_slice_dim"), int):
        bounds = (kwargs[f"{stem}_slice_{part}"] for part in ("start", "end"))
        start, end = (None if bound is None else as_dim(bound) for bound in bounds)
        return slice_(op, base, dim, start, end, 1)
    size = kwargs.get(f"{stem}_size")
    return TensorType(map(as_dim, size) if isinstance(size, Sequence) else base.dims, base.dtype)


# Inside `vmap`, a tensor has the shape of one item of the batch.
_VMAP = "torch._functorch.predispatch"
adapter("lazy_load_decompositions _vmap_increment_nesting _vmap_decrement_nesting", _VMAP)(
    lambda op: None
)


@adapter("_add_batch_dim", _VMAP)
def enter_batch(op: Context, x: TensorType, dim: int) -> TensorType:
    axis = op.axis(dim, x.rank)
    return TensorType([*x.shape[:axis], *x.shape[axis + 1 :]], x.dtype)


@adapter("_remove_batch_dim", _VMAP)
def leave_batch(op: Context, x: TensorType, level: int, size: Dim, dim: int) -> TensorType:
    axis = op.axis(dim, x.rank + 1)
    return TensorType([*x.shape[:axis], size, *x.shape[axis:]], x.dtype)
