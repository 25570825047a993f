"""The primitives that have FLOPs or constraints, and the checks that JAX makes while it traces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from symshape.algebra import Dim, Truth
from symshape.engine.ir import Context, Dims, TensorType
from symshape.engine.ir.registry import rule
from symshape.ops.reshape import reshape

Axes: TypeAlias = Sequence[int]
Results: TypeAlias = Sequence[TensorType]


@rule("jax::check")
def check(op: Context, condition: Truth, message: str) -> None:
    op.require(condition, message)


@rule("jax::new_shape")
def new_shape(op: Context, shape: Sequence[Dim], target: Sequence[Dim]) -> Dims:
    """The shape after `jax.numpy.reshape`, whose target may hold a -1."""
    return reshape(op, TensorType(shape, None), target).shape


@rule("jax::reshape")
def lax_reshape(op: Context, x: TensorType, *, results: Results) -> None:
    reshape(op, x, results[0].shape)


@rule("jax::dot_general")
def dot_general(
    op: Context,
    a: TensorType,
    b: TensorType,
    *,
    dimension_numbers: Sequence[Sequence[Axes]],
    results: Results,
) -> None:
    (summed, _), _ = dimension_numbers
    if summed:
        op.count_flops(2, *(a.shape[axis] for axis in summed), *results[0].shape)


@rule("jax::conv_general_dilated")
def conv(
    op: Context,
    x: TensorType,
    weight: TensorType,
    *,
    dimension_numbers: Sequence[Axes],
    lhs_dilation: Sequence[int],
    results: Results,
) -> None:
    """A transposed convolution dilates its input with zeros, whose products are not counted."""
    (_, _, *inputs), (_, *kernel), (batch, channels, *outputs) = dimension_numbers
    shape = results[0].shape
    positions = [
        shape[output] if dilation == 1 else x.shape[axis]
        for axis, output, dilation in zip(inputs, outputs, lhs_dilation, strict=True)
    ]
    op.count_flops(2, shape[batch], shape[channels], *positions, *(weight.shape[i] for i in kernel))
