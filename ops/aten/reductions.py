"""Reductions, and other operators that run along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim
from symshape.engine.ir import Outputs
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops import reduce as rules
from symshape.ops.aten.decoding import (
    BOOL,
    INT64,
    Ints,
    adapter,
    axes_of,
    chosen,
    listed,
    to_float,
    to_long,
    to_real,
    with_indices,
)
from symshape.ops.aten.pointwise import Policy, as_tensor, combine
from symshape.ops.broadcast import require_broadcasts_to


def _reduction(
    policy: Policy = lambda dtype: dtype,
    operator: str = "",
    needs_element: bool = False,
    empty_means_all: bool = True,
) -> Callable[..., TensorType]:
    def apply(
        op: Context,
        x: TensorType,
        *,
        dim: Ints | None = None,
        keepdim: bool = False,
        dtype: DType | None = None,
    ) -> TensorType:
        everything = dim is None or (empty_means_all and not listed(dim))
        axes = None if dim is None or everything else axes_of(op, x, dim)
        x = as_tensor(op, x, chosen(dtype, policy(x.dtype)))
        return rules.reduce(op, x, axes, keepdim, operator, needs_element=needs_element)

    return apply


def _several(
    reduction: Callable[..., TensorType], results: Callable[[TensorType, TensorType], Outputs]
) -> Callable[..., Outputs]:
    """An adapter that builds its results from the input and the reduced tensor."""
    return lambda op, x, *, dim=None, keepdim=False: results(
        x, reduction(op, x, dim=dim, keepdim=keepdim)
    )


def _truth(dtype: DType | None) -> DType | None:
    return dtype if dtype is None or dtype == "uint8" else BOOL


_plain, _picking = _reduction(), _reduction(needs_element=True)

adapter("sum nansum")(_reduction(to_long, "add"))
adapter("prod")(_reduction(to_long, "mul"))
adapter("mean nanmean median nanmedian")(_plain)
adapter("logsumexp special_logsumexp")(_reduction(to_float))
adapter("var std")(_reduction(to_real))
adapter("amax max")(_reduction(operator="max", needs_element=True))
adapter("amin min")(_reduction(operator="min", needs_element=True))
adapter("argmax argmin")(_several(_picking, lambda x, reduced: reduced.like(INT64)))
adapter("count_nonzero")(_several(_plain, lambda x, reduced: reduced.like(INT64)))
adapter("any _is_any_true")(_reduction(_truth, empty_means_all=False))
adapter("all _is_all_true")(_reduction(_truth, empty_means_all=False))
adapter("max.dim min.dim median.dim nanmedian.dim mode kthvalue")(
    _several(_picking, lambda x, reduced: with_indices(reduced))
)
adapter("aminmax")(_several(_picking, lambda x, reduced: [reduced, reduced]))
adapter("var_mean std_mean")(_several(_plain, lambda x, mean: [mean.like(to_real(x.dtype)), mean]))


@adapter("norm linalg_norm linalg_vector_norm linalg_matrix_norm frobenius_norm linalg__powsum")
def norm(
    op: Context,
    x: TensorType,
    *,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> TensorType:
    return _plain(op, x, dim=dim, keepdim=keepdim, dtype=to_real(chosen(dtype, x.dtype)))


@adapter("quantile nanquantile")
def quantile(
    op: Context, x: TensorType, q: TensorType | float, dim: int | None, keepdim: bool
) -> TensorType:
    levels = q.shape if isinstance(q, TensorType) else ()
    return TensorType([*levels, *_picking(op, x, dim=dim, keepdim=keepdim).shape], x.dtype)


@adapter("trace")
def trace(op: Context, x: TensorType) -> TensorType:
    op.ranked(x, 2)
    return TensorType((), to_long(x.dtype))


adapter("dist")(lambda op, a, b: norm(op, combine(op, "", (a, b))))
adapter("cosine_similarity linalg_vecdot")(
    lambda op, a, b, *, dim: _plain(op, combine(op, "", (a, b)), dim=dim)
)
adapter("pairwise_distance")(
    lambda op, a, b, *, keepdim: norm(
        op, combine(op, "", (a, b), to_float), dim=-1, keepdim=keepdim
    )
)


@adapter("sum_to_size")
def sum_to_size(op: Context, x: TensorType, size: Sequence[Dim]) -> TensorType:
    require_broadcasts_to(op, size, x.shape)
    return TensorType(size, x.dtype if x.dtype == to_long(x.dtype) else None)


@adapter("""
    softmax log_softmax _softmax _log_softmax _safe_softmax special_softmax special_log_softmax
    logcumsumexp _logcumsumexp renorm
""")  # fmt: skip
def along(
    op: Context, x: TensorType, *, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> TensorType:
    if x.dims is not None:
        axes_of(op, x, dim)
    return x.like("float32" if half_to_float else dtype)


@adapter("cumsum")
def cumsum(op: Context, x: TensorType, dim: int, *, dtype: DType | None) -> TensorType:
    x = as_tensor(op, x, chosen(dtype, to_long(x.dtype)))
    return x if x.dims == () else rules.cumsum(op, x, dim)


adapter("cumprod")(
    lambda op, x, dim, *, dtype: along(op, x, dim=dim, dtype=chosen(dtype, to_long(x.dtype)))
)
adapter("sort cummax cummin")(lambda op, x, *, dim: with_indices(along(op, x, dim=dim)))
adapter("argsort")(lambda op, x, *, dim: along(op, x, dim=dim, dtype=INT64))
adapter("flip roll msort fliplr flipud fft_fftshift fft_ifftshift")(lambda op, x: x.like())


@adapter("topk")
def topk(op: Context, x: TensorType, k: Dim, dim: int) -> list[TensorType]:
    return rules.top_k(op, x, k, dim) if x.rank else with_indices(x.like())
