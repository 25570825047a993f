"""Rewrites that make several elementwise nodes, or the parts of a known function, into one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.folding.evaluators import has_negative_zero
from symshape.rewriting.ir.constants import Array, Constant
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.registry import rewrite
from symshape.rewriting.rules.repeats import fill_of, shows_zero_sign

_MAX_CANCELLATION = 2**8  # A constant term may be this many times larger than the sum of two.
_FIRST_OPSETS = {"HardSwish": 14, "LayerNormalization": 17, "Gelu": 20}


@rewrite("Abs", "Ceil", "Floor", "Relu", "Round", "Sign")
def idempotent(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """f(f(x)) = f(x) for these."""
    return node.inputs[0] if editor.producer(node.inputs[0], node.kind) else None


@rewrite("Neg", "Not")
def involution(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """f(f(x)) = x for these."""
    inner = editor.producer(node.inputs[0], node.kind)
    return inner.inputs[0] if inner else None


@rewrite("Where")
def negated_condition(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Where(Not(c), x, y) = Where(c, y, x)."""
    inner = editor.sole_producer(node.inputs[0], "Not")
    if inner is None or shows_zero_sign(editor, node, node.inputs[1:]):
        return None
    return node.with_inputs([inner.inputs[0], node.inputs[2], node.inputs[1]])


@rewrite("Where")
def constant_half_of_condition(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Where(And(c, m), a, b) = Where(m, Where(c, a, b), b), whose inner node folds.

    So c, a and b must be constants, as they are when a causal mask meets a padding mask.
    """
    both, choices = editor.sole_producer(node.inputs[0], "And"), node.inputs[1:]
    if both is None or any(x is None or has_negative_zero(x) for x in map(editor.array, choices)):
        return None
    for constant, other in (both.inputs, both.inputs[::-1]):
        if editor.array(constant) is not None:
            inner = OnnxNode.make("Where", [constant, *choices], editor.fresh_name("chosen"))
            return node.with_inputs([other, *editor.emit(inner), choices[1]])
    return None


@rewrite("Cast")
def widened_first(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """Cast(Cast(x)) = Cast(x) if the first only widens a bool, an integer or a float32."""
    inner = editor.producer(node.inputs[0], "Cast")
    if inner is None:
        return None
    first, second, third = map(editor.facts.dtype, (inner.inputs[0], *node.inputs, *node.outputs))
    if first is None or second is None or third is None or third.kind not in "biuf":
        return None
    if first == "float16" or any(dtype.isbuiltin != 1 for dtype in (first, second, third)):
        return None  # Runtimes may hold half precision in a wider type, until a Cast rounds it.
    is_alike = second.kind in ("biuf" if first.kind == "b" else "f" if first.kind == "f" else "iu")
    return node.with_inputs(inner.inputs) if is_alike and np.can_cast(first, second) else None


@rewrite("Add", "Sub", fuses=True, priority=1)
def zero_term(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """x + 0.0 = x, except that -0.0 keeps its sign."""
    for data, term in (node.inputs, node.inputs[::-1])[: 1 + (node.kind == "Add")]:
        if fill_of(editor, term) == 0 and editor.facts.same_shape(data, node.outputs[0]):
            return data
    return None


def _with_constant(editor: RewriteEditor, node: OnnxNode | None) -> tuple[str, Array] | None:
    """The node as `x + c` or `x * c`, with c in double precision."""
    if node is None:
        return None
    for data, name in (node.inputs, node.inputs[::-1])[: 1 + (node.kind in ("Add", "Mul"))]:
        if (array := editor.array(name)) is not None and array.dtype in ("float32", "float64"):
            wide = array.astype("f8")
            with np.errstate(all="ignore"):
                return (
                    data,
                    -wide if node.kind == "Sub" else 1 / wide if node.kind == "Div" else wide,
                )
    return None


@rewrite("Add", "Sub", "Mul", "Div", fuses=True)
def joined_constants(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """(x + a) + b = x + (a + b), and (x * a) * b = x * (a * b), also with Sub and Div.

    Large terms that cancel are left, since adding and subtracting one is a way to round x.
    """
    kinds = ("Add", "Sub") if node.kind in ("Add", "Sub") else ("Mul", "Div")
    inner = next(filter(None, (editor.sole_producer(x, *kinds) for x in node.inputs)), None)
    first = _with_constant(editor, inner)
    second = first and _with_constant(editor, node)
    if first is None or second is None or editor.sensitive.to_rounding(node.outputs[0]):
        return None
    (data, a), (_, b) = first, second
    if np.broadcast(a, b).size > max(a.size, b.size):
        return None
    with np.errstate(all="ignore"):
        joined = np.asarray(a + b if "Add" in kinds else a * b, editor.facts.dtype(data))
    if "Add" in kinds:
        is_safe = abs(a) <= _MAX_CANCELLATION * np.maximum(abs(joined), 1)
    else:
        is_safe = (abs(joined) >= np.finfo(joined.dtype).smallest_normal) | (a == 0) | (b == 0)
    if editor.facts.dtype(data) is None or not (is_safe & np.isfinite(joined)).all():
        return None
    name = editor.add_constant(editor.fresh_name("joined"), Constant.of(joined))
    return node.remade(kinds[0], [data, name])


# A tree of operators with their operands. A number matches a constant scalar. A text matches any
# value, and the same value wherever it recurs.
_Pattern: TypeAlias = "tuple[str, *tuple[_Pattern, ...]] | str | float"
_Match: TypeAlias = dict[str, str]


def _matches(
    editor: RewriteEditor, name: str, pattern: _Pattern, found: _Match
) -> Iterator[_Match]:
    name = editor.current(name)
    if isinstance(pattern, str):
        if found.get(pattern, name) == name:
            yield found | {pattern: name}
    elif not isinstance(pattern, tuple):
        if (number := _scalar(editor, name)) is not None and math.isclose(
            number, pattern, rel_tol=1e-6
        ):
            yield found
    elif node := editor.producers.get(name) or editor.grouped.get(name):
        yield from _node_matches(editor, node, pattern, found)


def _node_matches(
    editor: RewriteEditor, node: OnnxNode, pattern: _Pattern, found: _Match
) -> Iterator[_Match]:
    """Only the first inputs are matched. `found` gains each node's output under its operator."""
    if (
        not isinstance(pattern, tuple)
        or node.kind != pattern[0]
        or len(node.inputs) < len(pattern) - 1
    ):
        return
    for inputs in (node.inputs, node.inputs[::-1])[: 1 + (node.kind in ("Add", "Mul"))]:
        matches = [{node.kind: node.outputs[0]} | found]
        for name, operand in zip(inputs, pattern[1:], strict=False):
            matches = [more for each in matches for more in _matches(editor, name, operand, each)]
        yield from matches


def _match(editor: RewriteEditor, node: OnnxNode, *patterns: _Pattern) -> _Match | None:
    """The first match, if its `x` is a float tensor that has the shape of the node's output."""
    found = next((m for each in patterns for m in _node_matches(editor, node, each, {})), None)
    is_float = found and editor.facts.dtype(found["x"]) == "float32"
    return (
        found
        if found and is_float and editor.facts.same_shape(found["x"], node.outputs[0])
        else None
    )


def _scalar(editor: RewriteEditor, name: str) -> float | None:
    constant = editor.constant(name)
    array = constant.array if constant and math.prod(constant.dims) == 1 else None
    return None if array is None else float(array.item())


def _has(editor: RewriteEditor, operator: str) -> bool:
    return editor.opset >= _FIRST_OPSETS[operator]


@rewrite("Mul", fuses=True, keeps_groups=True)
def times_reciprocal(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """x * (1 / sqrt(v)) = x / sqrt(v), as in a normalisation."""
    root = ("Sqrt", "v")
    found = _match(editor, node, ("Mul", "x", ("Reciprocal", root)), ("Mul", "x", ("Div", 1, root)))
    if found is None or not editor.is_last_use(found.get("Reciprocal") or found["Div"]):
        return None
    is_data = len(editor.facts.shape(found["x"]) or ()) >= 2  # Sizes must keep their last bit.
    return node.remade("Div", [found["x"], found["Sqrt"]]) if is_data else None


_RAMP: _Pattern = ("Clip", ("Add", "x", 3), 0, 6)


@rewrite("Mul", "Div", fuses=True)
def hard_swish(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """x * Clip(x + 3, 0, 6) / 6 = HardSwish(x), which older opsets write x * HardSigmoid(x)."""
    product: _Pattern = ("Mul", "x", _RAMP)
    forms = ("Div", product, 6), ("Mul", product, 1 / 6), ("Mul", "x", ("Div", _RAMP, 6))
    found = _match(editor, node, *forms)
    if found is None or not editor.is_last_use(found["Clip"]):
        return None
    if _has(editor, "HardSwish"):
        return node.remade("HardSwish", [found["x"]])
    gate = OnnxNode.make("HardSigmoid", [found["x"]], editor.fresh_name("gate"), alpha=1 / 6)
    return node.remade("Mul", [found["x"], *editor.emit(gate)])


_GELUS: list[_Pattern] = [
    form
    for inner in (("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5)))
    for gate in [("Add", ("Erf", inner), 1)]
    for form in (
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", ("Mul", gate, 0.5), "x"),
    )
]


@rewrite("Mul", fuses=True, keeps_groups=True, priority=1)
def gelu(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """x * (1 + Erf(x / sqrt(2))) / 2 = Gelu(x)."""
    found = _match(editor, node, *_GELUS) if _has(editor, "Gelu") else None
    return node.remade("Gelu", [found["x"]]) if found else None


_CENTRED: _Pattern = ("Sub", "x", "mean")
_NORMALISED: _Pattern = ("Div", _CENTRED, ("Sqrt", ("Add", "variance", "epsilon")))


@rewrite("Add", fuses=True, keeps_groups=True, priority=2)
def layer_normalisation(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """(x - mean) / sqrt(variance + e) * g + b = LayerNormalization(x, g, b), on the last axes."""
    if not _has(editor, "LayerNormalization"):
        return None
    facts, squares = editor.facts, (("Pow", _CENTRED, 2), ("Mul", _CENTRED, _CENTRED))
    for found in _node_matches(editor, node, ("Add", ("Mul", _NORMALISED, "gain"), "bias"), {}):
        shape, epsilon = facts.shape(found["x"]), _scalar(editor, found["epsilon"])
        gain, bias = editor.constant(found["gain"]), editor.constant(found["bias"])
        if not shape or epsilon is None or gain is None or bias is None or gain.dtype != "float32":
            continue
        count = len(gain.dims)
        if (
            0 < count <= len(shape)
            and gain.dims == bias.dims == shape[-count:]
            and all(gain.dims)
            and facts.same_shape(found["x"], node.outputs[0])
            and _is_mean(editor, found, "mean", count, "x")
            and any(_is_mean(editor, found, "variance", count, each) for each in squares)
        ):
            inputs = [found["x"], found["gain"], found["bias"]]
            return node.remade("LayerNormalization", inputs, axis=-count, epsilon=epsilon)
    return None


def _is_mean(editor: RewriteEditor, found: _Match, key: str, count: int, of: _Pattern) -> bool:
    """Whether a matched value is the mean of a pattern over its last `count` axes."""
    node = editor.producers.get(found[key]) or editor.grouped.get(found[key])
    if node is None or not any(_node_matches(editor, node, ("ReduceMean", of), found)):
        return False
    axes, rank = editor.argument(node, 1, "axes"), len(editor.facts.shape(found["x"]) or ())
    if not axes or not is_static(axes) or not node.get_int("keepdims", 1):
        return False
    return sorted(axis % rank for axis in axes) == [*range(rank - count, rank)]
