"""onnxruntime's rotary position embeddings."""

from __future__ import annotations

from symshape.algebra import Dim, eq, maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.gather import require_rows
from symshape.ops.onnx.decoding import Input, dtype_of, microsoft, single_int
from symshape.ops.onnx.protos import TensorProto
from symshape.ops.operands import divided, require_shape


def _cached_positions(
    op: Context, x: TensorType, cos: TensorType, sin: TensorType, heads: int, rotated: int
) -> Dim:
    """Check the cosine and sine caches, and return the number of positions that they hold.

    A cache has a row for each position, and a column for each rotated pair of elements in a head.
    """
    rows, columns = op.ranked(cos, 2)
    require_shape(op, sin, cos.shape, "sin_cache")
    if not rotated and not heads and x.rank == 3:  # The head size then follows from the cache.
        fits = eq(x.shape[-1], 0) | (columns >= 1) & eq(x.shape[-1] % maximum(2 * columns, 1), 0)
        op.require(fits, f"{x.shape[-1]} does not divide into heads of {2 * columns}")
    elif x.rank == 4 or heads:
        size = x.shape[-1] if x.rank == 4 else divided(op, x.shape[-1], heads, "heads")
        op.require(size >= rotated, f"cannot rotate {rotated} elements of a head of {size}")
        fits = eq(columns, size // 2) | (rotated > 0 and eq(columns, rotated // 2))
        op.require(fits, f"a cache of {columns} columns does not fit a head of {size}")
    return rows


@microsoft("RotaryEmbedding")
def rotary_embedding(
    op: Context,
    x: TensorType,
    positions: TensorType,
    cos: TensorType,
    sin: TensorType,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
) -> TensorType:
    batch, tokens = op.ranked(x, 3, 4)[0], x.shape[-2]
    if positions.dims is None or cos.dims is None:
        return x.like()
    rows = _cached_positions(op, x, cos, sin, num_heads, rotary_embedding_dim)
    if positions.rank == 2:
        require_shape(op, positions, [batch, tokens], "position_ids")
        require_rows(op, positions, rows)
        needed = 0 if is_packed_batching else tokens
    else:  # The input holds only the first token's position.
        op.require(eq(positions.size, 1), "position_ids must be a matrix, or one offset")
        first = single_int(op, positions)
        op.require(first >= 0, "a position cannot be negative")
        needed = first + tokens
    op.require(needed <= rows, f"the cache has only {rows} positions")
    return x.like()


@microsoft("MRotaryEmbedding")
def multimodal_rotary_embedding(
    op: Context,
    x: TensorType,
    positions: TensorType,
    cos: TensorType,
    sin: TensorType,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
) -> TensorType:
    """Each token has three positions: in time, height and width."""
    if x.dims is None or cos.dims is None:
        return x.like()
    batch, tokens = op.ranked(x, 3, 4)[0], x.shape[-2]
    require_shape(op, positions, [3, batch, tokens], "position_ids")
    rows = _cached_positions(op, x, cos, sin, num_heads, rotary_embedding_dim)
    op.require(bool(is_packed_batching) or tokens <= rows, f"the cache has only {rows} positions")
    return x.like()


@microsoft("GemmaRotaryEmbedding")
def gemma_rotary_embedding(op: Context, *inputs: TensorType) -> list[TensorType]:
    _, q, _, k, _ = inputs
    return [q.like(), k.like()]


@microsoft("RMSNormRotary")
def normalise_and_rotate(
    op: Context,
    x: TensorType,
    weight: TensorType,
    *_: Input,
    flatten_batch: int = 0,
    output_fp16: int = 0,
) -> list[TensorType]:
    batch, tokens, heads, _stride = op.ranked(x, 4)
    (width,) = op.ranked(weight, 1)
    rows = [1, batch * tokens] if flatten_batch else [batch, tokens]
    result = TensorType(
        [*rows, heads * width], "float16" if output_fp16 else dtype_of(TensorProto.BFLOAT16)
    )
    return [result, TensorType([batch, tokens, heads, width], "float32")]
