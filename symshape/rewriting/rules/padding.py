"""Rewrites that join a Pad with another, or with the padding of the window that follows it.

No Pad joins a MaxPool. onnxruntime would then give other results for windows of NaN or -inf.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.ir.constants import Array
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.registry import rewrite

_FIRST_PADS_INPUT = 11  # Before this opset, Pad takes its amounts as an attribute.


class _Padding(NamedTuple):
    """A Pad that only adds a constant. `amounts` has a row for the starts, and one for the ends."""

    data: str
    amounts: Array
    fill: float


def _padding(editor: RewriteEditor, pad: OnnxNode | None) -> _Padding | None:
    if pad is None or pad.get_string("mode", "constant") != "constant":
        return None
    shape, pads = editor.facts.shape(pad.inputs[0]), editor.argument(pad, 1, "pads")
    axes = editor.argument(pad, 3, "axes")
    fill = editor.array(pad.inputs[2]) if pad.input(2) else np.array(pad.get_float("value"))
    if not shape or not pads or axes is None or fill is None or fill.size != 1:
        return None
    if not is_static(pads) or not is_static(axes) or min(pads) < 0:
        return None
    amounts = np.zeros((2, len(shape)), "int64")
    amounts[:, [*axes] or slice(None)] = np.reshape(pads, (2, -1))
    return _Padding(pad.inputs[0], amounts, fill.item())


@rewrite("Pad")
def joined_pads(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Pad(Pad(x, p), q) = Pad(x, p + q) if both add the same constant."""
    inner = _padding(editor, editor.sole_producer(node.inputs[0], "Pad"))
    outer = inner and _padding(editor, node)
    if inner is None or outer is None or repr(inner.fill) != repr(outer.fill):
        return None
    pads = (inner.amounts + outer.amounts).ravel().tolist()
    if editor.opset < _FIRST_PADS_INPUT:
        return node.with_attributes(pads=pads).with_inputs([inner.data])
    return node.with_inputs([inner.data, editor.integers(pads), *node.inputs[2:3]])


def _window_padding(editor: RewriteEditor, node: OnnxNode) -> _Padding | None:
    """The Pad before a window operator, with the operator's own pads added to its amounts."""
    padding = _padding(editor, editor.producer(node.inputs[0], "Pad"))
    if padding is None or padding.amounts[:, :2].any():
        return None
    auto_pad, own = node.get_string("auto_pad", "NOTSET"), node.get_ints("pads")
    if auto_pad != "NOTSET" and (auto_pad != "VALID" or own):
        return None
    return padding._replace(amounts=padding.amounts[:, 2:] + np.reshape(own or [0, 0], (2, -1)))


def _padded(node: OnnxNode, padding: _Padding, **attributes: int) -> OnnxNode:
    pads = padding.amounts.ravel().tolist()
    padded = node.with_attributes(pads=pads, auto_pad=None, **attributes)
    return padded.with_inputs([padding.data, *node.inputs[1:]])


@rewrite("Conv")
def padded_convolution(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Conv(Pad(x, p)) = Conv(x) with p added to its pads, if the Pad adds zeros."""
    padding = _window_padding(editor, node)
    return _padded(node, padding) if padding and padding.fill == 0 else None


def _pool_padding(editor: RewriteEditor, node: OnnxNode) -> _Padding | None:
    """The padding, if a pool can take it over: then each of its windows holds a real element.

    onnxruntime also refuses to pool an empty axis, which the Pad may have filled.
    """
    padding, kernel = _window_padding(editor, node), node.get_ints("kernel_shape")
    if padding is None or not kernel or node.get_int("ceil_mode"):
        return None
    if max(node.get_ints("dilations") or [1]) > 1 or (padding.amounts >= kernel).any():
        return None
    sizes = (editor.facts.shape(padding.data) or ())[2:]
    padded = (size for size, amounts in zip(sizes, padding.amounts.T, strict=True) if amounts.any())
    return padding if all(editor.facts.holds(size >= 1) for size in padded) else None


@rewrite("AveragePool")
def padded_average(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """AveragePool(Pad(x, p)) = AveragePool(x) with p added to its pads, which then count."""
    padding = _pool_padding(editor, node)
    counts_own_pads = node.get_int("count_include_pad") or not any(node.get_ints("pads") or ())
    is_right = padding and padding.fill == 0 and counts_own_pads
    return _padded(node, padding, count_include_pad=1) if padding and is_right else None
