"""Fusions into the layers that have weights: Conv, ConvTranspose, Gemm, MatMul and normalisations.

All of them change rounding. A layer's weights are read only once the rest of a rewrite applies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symshape.algebra import prod
from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.ir.constants import MAX_CONSTANT_BYTES, Array, Constant
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.views import emit_view

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_AFFINE = (*_ARITHMETIC, "BatchNormalization")
_NORMALISATIONS = ("BatchNormalization", "InstanceNormalization")
# Each takes its weights as the second input. All but MatMul take a bias as the third.
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", *_NORMALISATIONS)
_FLOATS = ("float16", "float32", "float64")
_LEAST_SIBLINGS = 3  # Fewer products are no more nodes than one product and a Split.


class _Affine(NamedTuple):
    """The function `x * scale + shift`. Both hold a float64 for each channel."""

    scale: Array
    shift: Array


def _affine(editor: RewriteEditor, node: OnnxNode, data: str, axis: int) -> _Affine | None:
    """What a node does to `data`, if it only scales and shifts the channels along this axis."""
    shape, dtype = editor.facts.shape(data), editor.facts.dtype(data)
    if shape is None or len(shape) < 2 or dtype is None or dtype.name not in _FLOATS:
        return None
    operands = [editor.array(name) for name in node.inputs if name != data]
    arrays = [array.astype("f8") for array in operands if array is not None]
    channels, axis = shape[axis], axis % len(shape)
    if len(arrays) != len(node.inputs) - 1 or not isinstance(channels, int):
        return None
    ones = np.ones(channels)
    with np.errstate(all="ignore"):
        if node.kind == "BatchNormalization":
            if not _is_inference(node) or axis != 1 or any(a.shape != ones.shape for a in arrays):
                return None
            gain, bias, mean, variance = arrays
            scale = gain / np.sqrt(variance + node.get_float("epsilon", 1e-5))
            return _Affine(scale, bias - mean * scale)
        (array,), is_first = arrays, node.inputs[0] == data
        dims = [1] * (len(shape) - array.ndim) + [*array.shape]
        if len(dims) > len(shape) or array.size != dims[axis] or array.size not in (1, channels):
            return None
        operand = array.ravel() * ones
        if node.kind == "Add":
            return _Affine(ones, operand)
        if node.kind == "Sub":
            return _Affine(ones, -operand) if is_first else _Affine(-ones, operand)
        if node.kind == "Mul" or is_first:
            return _Affine(operand if node.kind == "Mul" else 1 / operand, np.zeros(channels))
    return None


def _is_inference(node: OnnxNode) -> bool:
    """False for a BatchNormalization that uses the statistics of its input, or of each position."""
    is_training = len(node.outputs) > 1 or node.get_int("training_mode")
    return not is_training and bool(node.get_int("spatial", 1))


def _may_replace(editor: RewriteEditor, name: str) -> bool:
    """Whether a changed copy of a weight leaves the file about as large as it is."""
    weight = editor.constant(name)
    return weight is not None and (weight.nbytes <= MAX_CONSTANT_BYTES or editor.owns(name))


def _scaled(editor: RewriteEditor, name: str, spread: Callable[[Array], Array]) -> str | None:
    """A weight times the factors that `spread` gives for it. None if the product overflows."""

    def product(weight: Array) -> Array | None:
        with np.errstate(all="ignore"):
            factors = spread(weight).astype(np.result_type(weight.dtype, "f4"))
            result = (weight * factors).astype(weight.dtype, copy=False)
        return result if np.isfinite(result).all() else None

    return editor.derive(product, name) if _may_replace(editor, name) else None


def _along(factors: Array, axis: int, weight: Array) -> Array:
    return factors.reshape([-1 if index == axis else 1 for index in range(weight.ndim)])


def _across_groups(factors: Array, groups: int, weight: Array) -> Array:
    """Factors for a kernel's second axis, which lists the channels of just one group."""
    rows = np.repeat(factors.reshape(groups, -1), len(weight) // groups, axis=0)
    return rows.reshape(rows.shape + (1,) * (weight.ndim - 2))


def _with_outputs_scaled(editor: RewriteEditor, layer: OnnxNode, scale: Array) -> str | None:
    def spread(weight: Array) -> Array:
        if layer.kind == "ConvTranspose":
            return _across_groups(scale, layer.get_int("group", 1), weight)
        is_last = layer.kind in ("MatMul", "Gemm") and not layer.get_int("transB")
        return _along(scale, weight.ndim - 1 if is_last else 0, weight)

    return layer.inputs[1] if (scale == 1).all() else _scaled(editor, layer.inputs[1], spread)


def _new_bias(editor: RewriteEditor, layer: OnnxNode, affine: _Affine) -> Array | None:
    """The bias that the layer needs.

    None if its own is no constant, if the new one overflows, or if the layer cannot take one.
    """
    bias = editor.array(layer.inputs[2]) if layer.input(2) else np.zeros(())
    if bias is None:
        return None
    with np.errstate(all="ignore"):
        new = bias.astype("f8") * layer.get_float("beta", 1.0) * affine.scale + affine.shift
        narrow: Array = new.astype(editor.facts.dtype(layer.input(2) or layer.outputs[0]))
    fits = not narrow.any() if layer.kind == "MatMul" else np.isfinite(narrow).all()
    return narrow if fits else None


def _with_later_steps(
    editor: RewriteEditor, layer: OnnxNode, value: str, affine: _Affine
) -> tuple[_Affine, list[str]]:
    """Extend `affine`, which gives `value`, by the chain of such nodes that follows it.

    Also returns the outputs of those nodes. Joining them singly would make a new weight for each.
    """
    outputs, is_product = list[str](), layer.kind == "MatMul"
    limits = np.finfo(editor.facts.dtype(layer.outputs[0]))
    while editor.is_read_only_by(value, *_AFFINE) and editor.is_last_use(value):
        node = editor.updated(editor.consumers(value)[0])
        if (step := _affine(editor, node, value, -1 if is_product else 1)) is None:
            break
        with np.errstate(all="ignore"):
            both = _Affine(affine.scale * step.scale, affine.shift * step.scale + step.shift)
        is_in_range = (limits.tiny <= abs(both.scale)) & (abs(both.scale) <= limits.max)
        if not is_in_range.all() or _new_bias(editor, layer, both) is None:
            break
        affine, value = both, node.outputs[0]
        outputs.append(value)
    return affine, outputs


@rewrite(*_AFFINE, fuses=True)
def affine_into_layer(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """layer(x, w, b) * s + t = layer(x, w * s, b * s + t), for a constant s and t per channel."""
    candidates = node.inputs[: 2 if node.kind in _ARITHMETIC else 1]
    layer = next(filter(None, (editor.sole_producer(x, *_LAYERS) for x in candidates)), None)
    if layer is None or not _is_inference(layer):
        return None
    is_product = layer.kind == "MatMul"
    if is_product and len(editor.facts.shape(layer.inputs[1]) or ()) < 2:
        return None
    affine = _affine(editor, node, layer.outputs[0], -1 if is_product else 1)
    if affine is None or _new_bias(editor, layer, affine) is None:
        return None
    affine, later = _with_later_steps(editor, layer, node.outputs[0], affine)
    bias = _new_bias(editor, layer, affine)
    if bias is None or (weight := _with_outputs_scaled(editor, layer, affine.scale)) is None:
        return None
    for output in later:  # The sweep then skips these nodes.
        editor.replace(output, node.outputs[0], in_place=True)
    inputs = [layer.inputs[0], weight, *layer.inputs[2:]]
    if layer.input(2) or bias.any():
        inputs[2:3] = [editor.add_constant(editor.fresh_name("bias"), Constant.of(bias))]
    return layer.with_attributes(beta=None).with_inputs(inputs).with_output(node.outputs[0])


@rewrite("Conv", fuses=True)
def scale_before_convolution(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Conv(x * s, w) = Conv(x, w * s), for a constant s per channel."""
    inner = editor.sole_producer(node.inputs[0], "Mul", "Div")
    data = inner and next((name for name in inner.inputs if not editor.constant(name)), None)
    affine = _affine(editor, inner, data, 1) if inner and data else None
    if not data or affine is None:
        return None
    groups = node.get_int("group", 1)
    weight = _scaled(editor, node.inputs[1], lambda w: _across_groups(affine.scale, groups, w))
    return node.with_inputs([data, weight, *node.inputs[2:]]) if weight else None


def _product_and_addend(editor: RewriteEditor, node: OnnxNode) -> tuple[OnnxNode, str] | None:
    """The product with a matrix that an Add reads, and the other operand, which is no larger."""
    facts = editor.facts
    for name, addend in (node.inputs, node.inputs[::-1]):
        product = editor.sole_producer(name, "MatMul", "Gemm")
        if product is None or product.input(2) or facts.shape(addend) is None:
            continue
        matrix, dtype = facts.shape(product.inputs[1]) or (), facts.dtype(name)
        if len(matrix) != 2 or dtype is None or dtype.name not in _FLOATS:
            continue
        if all(facts.holds(n >= 1) for n in matrix) and facts.same_shape(name, node.outputs[0]):
            return product, addend
    return None


@rewrite("Add", fuses=True)
def product_with_bias(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """MatMul(a, b) + c = Gemm(a, b, c) for matrices."""
    product, addend = _product_and_addend(editor, node) or (None, "")
    if product is None or len(editor.facts.shape(node.outputs[0]) or ()) != 2:
        return None
    attributes = {**product.attributes, "beta": None}
    inputs = [*product.inputs[:2], addend]
    return OnnxNode.make("Gemm", inputs, node.outputs[0], product.proto.name, **attributes)


@rewrite("Add", builds_sizes=True, fuses=True)
def batched_product_with_bias(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """MatMul(x, w) + b is a view of a Gemm on the rows of x.

    That saves a node if both new views join others, or if several products share the first.
    """
    facts, (product, bias) = editor.facts, _product_and_addend(editor, node) or (None, "")
    if product is None or not editor.is_read_only_by(node.outputs[0], *VIEWS):
        return None
    data, result = product.inputs[0], facts.shape(node.outputs[0])
    source = facts.shape(data)
    if not source or not result or not is_static(result) or len(facts.shape(bias) or ()) != 1:
        return None
    is_shared = (
        sum(x.kind == "MatMul" and editor.may_rewrite(x) for x in editor.consumers(data)) > 1
    )
    if not is_shared and not editor.sole_producer(data, *VIEWS):
        return None
    rows = emit_view(editor, data, (prod(source[:-1]), source[-1]))
    if rows is None:
        return None
    inputs, name = [rows, product.inputs[1], bias], editor.fresh_name(product.outputs[0])
    facts.add_view(name, data, (prod(result[:-1]), result[-1]))
    return emit_view(editor, editor.emit(OnnxNode.make("Gemm", inputs, name))[0], tuple(result))


@rewrite(*VIEWS, builds_sizes=True, fuses=True, priority=1)
def product_between_views(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """view(MatMul(view(x), w)) = view(MatMul(x, w)) if x and its view have the same rows."""
    facts, product = editor.facts, editor.sole_producer(node.inputs[0], "MatMul")
    view = editor.sole_producer(product.inputs[0], *VIEWS) if product else None
    if product is None or view is None:
        return None
    data, weight = view.inputs[0], product.inputs[1]
    source, matrix, result = map(facts.shape, (data, weight, node.outputs[0]))
    if not source or not matrix or result is None or len(matrix) != 2 or source[-1] != matrix[0]:
        return None
    if not facts.holds(matrix[0] >= 1):
        return None
    direct = product.with_inputs([data, weight]).with_output(editor.fresh_name(node.inputs[0]))
    facts.add_view(direct.outputs[0], data, (*source[:-1], matrix[1]))
    return emit_view(editor, editor.emit(direct)[0], result)


@rewrite("MatMul", "Gemm", builds_sizes=True, fuses=True)
def joined_products(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """The products of x with a, b and c are the parts of its product with Concat(a, b, c)."""
    facts, data, result = editor.facts, node.inputs[0], editor.facts.shape(node.outputs[0])
    if len(editor.consumers(data)) < _LEAST_SIBLINGS or not result:
        return None
    if node.kind == "MatMul" and editor.preserved.has_attention:
        return None  # A runtime may fuse these products into that attention.
    siblings = [x for x in editor.consumers(data) if _can_join(editor, node, x)]
    if len(siblings) < _LEAST_SIBLINGS or siblings[0].outputs != node.outputs:
        return None
    weights, *biases = (
        [editor.current(x.inputs[i]) for x in siblings] for i in range(1, len(node.inputs))
    )
    axis = 0 if node.get_int("transB") else 1
    joined = [editor.derive(lambda *parts: np.concatenate(parts, axis), *weights)]
    joined += [editor.derive(lambda *parts: np.concatenate(parts), *names) for names in biases]
    inputs = [data, *filter(None, joined)]
    if len(inputs) < len(node.inputs):
        return None
    lengths = [facts.constants[name].dims[axis] for name in weights]
    (whole,) = editor.emit(node.with_inputs(inputs).with_output(editor.fresh_name("products")))
    return editor.replace_siblings(node, siblings, editor.split(whole, len(result) - 1, lengths))


def _can_join(editor: RewriteEditor, node: OnnxNode, other: OnnxNode) -> bool:
    """Whether another node is the same product with other constants, and only views read it."""
    if (other.signature, len(other.inputs)) != (node.signature, len(node.inputs)):
        return False
    if other.inputs[0] != node.inputs[0] or not editor.may_rewrite(other):
        return False
    weight, *biases = map(editor.constant, other.inputs[1:])
    if weight is None or len(weight.dims) != 2 or weight.dtype.name not in _FLOATS:
        return False
    columns = weight.dims[0 if node.get_int("transB") else 1]
    return (
        _may_replace(editor, editor.current(other.inputs[1]))
        and all(bias is not None and bias.dims == (columns,) for bias in biases)
        and editor.is_read_only_by(other.outputs[0], *VIEWS)
    )
