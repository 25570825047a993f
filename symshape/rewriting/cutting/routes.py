"""Finds the parts of its inputs from which a node computes a part of its result.

The region analysis says what is read. This module adds when the node still works on just that.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    ShapeError,
    Var,
    all_of,
    any_of,
    eq,
    maximum,
    minimum,
    parts_of,
    prod,
    substitute,
    variables_of,
)
from symshape.analysis.regions.accesses import Pattern
from symshape.analysis.regions.boxes import quotient
from symshape.analysis.regions.dataflow import Step
from symshape.engine.ir import TensorType, Unknown
from symshape.ops.regions.reads import RegionContext, Span
from symshape.rewriting.analysis.axes import AxisAnalysis, LinkedAxis, inputs_of, may_vary_along
from symshape.rewriting.analysis.facts import Sizes
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.cutting.parts import Part, Parts
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rules.views import lacks_axes

# With these transformations, a Resize by an integer scale does the same at each offset.
_STEADY_TRANSFORMS = ("", "half_pixel", "pytorch_half_pixel", "asymmetric")


class Route(NamedTuple):
    """`node` computes the part `made` from these parts of its inputs, and from all of the others.

    A Reshape or an Expand comes without its target, which has to be computed anew. A result that
    `may_end_early` is certain to reach only the end of the part that was asked for.
    """

    node: OnnxNode
    parts: dict[int, Part]
    made: Part
    may_end_early: bool = False


class Router:
    def __init__(self, analysis: AxisAnalysis, parts: Parts) -> None:
        self._analysis, self._facts, self._parts = analysis, analysis.facts, parts

    def route(self, node: OnnxNode, wanted: Mapping[str, Part | None]) -> Route | None:
        """`wanted` holds a part of some outputs, and None for those that are needed wholly."""
        routes, read_wholly = [], set[int]()
        for name, part in wanted.items():
            step = self._analysis.step(name)
            if step is None or step.pattern.access.is_random:
                return None
            if part is None:
                read_wholly.update(*map(inputs_of, step.pattern.operands))
            else:
                routes.append(self._for_output(node, step, part))
        first = routes[0]
        is_agreed = first is not None and all(route == first for route in routes)
        return first if first and is_agreed and read_wholly.isdisjoint(first.parts) else None

    def _for_output(self, node: OnnxNode, step: Step, part: Part) -> Route | None:
        pattern = step.pattern
        if node.kind in VIEWS:
            return self._through_view(node, part)
        reads = self._analysis.along(pattern, part.axis)
        if reads is None or not reads.links or may_vary_along(pattern, part.axis):
            return None
        if node.kind.startswith("Gather") and pattern.access.unread:
            return None  # Its indices are a range that the analysis has read as a slice.
        if node.kind == "Slice" and self._slices_along(node, pattern, part.axis):
            return self._through_slice(node, reads.links[0], part)
        if node.kind == "Resize" and node.input(3):
            return None  # It is told the sizes of all axes.
        if node.kind == "Concat" and any(link.span for link in reads.links.values()):
            return self._through_concat(node, part)
        parts = {}
        for index, link in reads.links.items():
            own = self._in_place(node.inputs[index], link, part)
            if own is None:
                is_window = reads.links.keys() == {0} and part.outer == 1
                return self._through_window(node, pattern, link, part) if is_window else None
            parts[index] = own
        if node.kind == "Expand":
            return Route(node.with_inputs(node.inputs[:1]), parts, part)
        return Route(node, parts, part) if self._accepts(node, step, parts, part) else None

    def _in_place(self, name: str, link: LinkedAxis, part: Part) -> Part | None:
        """The same positions of an input. If it may be broadcast, they are clamped to its size."""
        if link.span is None:
            return part._replace(axis=link.axis)
        size = (self._facts.shape(name) or ())[link.axis]
        is_broadcast = part.outer == 1 and link.span == Span(part.axis, edge="edge")
        if not is_broadcast or not self._facts.holds(any_of([eq(size, 1), eq(size, part.size)])):
            return None
        own = Part(link.axis, size, 0, size)
        return self._parts.clamped(own, minimum(part.start, size - 1), maximum(part.stop, 1))

    def _accepts(self, node: OnnxNode, step: Step, parts: dict[int, Part], made: Part) -> bool:
        """Whether the node accepts the parts. An attribute, such as a number of groups or of
        heads, may be tied to the size of the axis if that is a constant."""
        if not isinstance(made.size, int) or step.pattern.access.takes_sizes:
            return True
        if made.size in map(node.get_int, ("group", "groups", "num_groups")):
            return False
        inputs = []
        for index, name in enumerate(node.inputs):
            shape, elements = self._facts.shape(name), self._facts.elements(name)
            if index in parts and shape is not None:
                shape, elements = self._parts.shape(parts[index], shape), None
            inputs.append(TensorType(shape, self._facts.dtype(name), elements) if name else None)
        try:
            step.node.op.infer(RegionContext(self._facts.prover), *inputs)
        except (ShapeError, Unknown):
            return False
        return True

    def _through_view(self, node: OnnxNode, part: Part) -> Route | None:
        """In row-major order, a part is the same run of elements in each of several blocks. The
        input needs an axis along which that run is a range too."""
        source, result = self._facts.shape(node.inputs[0]), self._facts.shape(node.outputs[0])
        if source is None or result is None:
            return None

        def divided(dividend: Dim, divisor: Dim | None) -> Dim | None:
            return None if divisor is None else quotient(self._facts.prover, dividend, divisor)

        blocks, width = prod(result[: part.axis]) * part.outer, prod(result[part.axis + 1 :])
        numbers = [blocks, width, part.size, part.start, part.stop]
        blocks, width, total, *ends = self._unless_empty(source, numbers)
        for axis, length in enumerate(source):
            outer, own_width = divided(blocks, prod(source[:axis])), prod(source[axis + 1 :])
            size = divided(length, outer)
            if outer is None or size is None or size == 1:
                continue
            start, stop = (divided(end * width, own_width) for end in ends)
            if (
                start is None
                or stop is None
                or not self._facts.equal(size * own_width, total * width)
            ):
                continue
            if node.kind == "Reshape" or lacks_axes(node):
                node = node.remade("Reshape", node.inputs[:1])
            own = self._parts.clamped(Part(axis, size, 0, size, outer), start, stop)
            return Route(node, {0: own}, part)
        return None

    def _unless_empty(self, shape: Sizes, formulas: list[Dim]) -> list[Dim]:
        """The formulas for the sizes at which a tensor of this shape has elements.

        A 0 in a Reshape's target copies another size, which makes the result's sizes conditional.
        That does not matter to a part, because every part of an empty tensor is empty.
        """
        parts = parts_of([formula for formula in formulas if isinstance(formula, Int)])
        if not any(isinstance(part, Cond) for part in parts):
            return formulas
        count = prod(shape)
        dims = [variable for variable in variables_of(count) if isinstance(variable, Var)]
        has_elements = all_of(dim >= 1 for dim in dims if substitute(count, {dim: 0}) == 0)
        return [*map(self._facts.prover.given(has_elements).simplify, formulas)]

    def _slices_along(self, node: OnnxNode, pattern: Pattern, axis: int) -> bool:
        axes = self._sliced_axes(node)
        return axes is None or not {axis, axis - len(pattern.shape or ())}.isdisjoint(axes)

    def _sliced_axes(self, node: OnnxNode) -> list[Dim] | None:
        if len(node.inputs) == 1:
            return [*(node.get_ints("axes") or range(len(node.get_ints("starts") or ())))]
        if node.input(3):
            axes = self._facts.elements(node.inputs[3])
            return None if axes is None or not all(isinstance(x, int) for x in axes) else [*axes]
        count = (self._facts.shape(node.inputs[1]) or [None])[0]
        return [*range(count)] if isinstance(count, int) else None

    def _through_slice(self, node: OnnxNode, link: LinkedAxis, part: Part) -> Route | None:
        """A part of a slice along the same axis is a part of the slice's input."""
        span, source = link.span or Span(part.axis), self._facts.shape(node.inputs[0])
        is_plain = span.step == 1 and part.outer == 1 and len(self._sliced_axes(node) or ()) == 1
        if not is_plain or span.first is None or source is None:
            return None
        whole = part._replace(size=source[part.axis])
        own = self._parts.clamped(whole, part.start + span.first, part.stop + span.first)
        return Route(node.remade("Identity", node.inputs[:1]), {0: own}, part)

    def _through_concat(self, node: OnnxNode, part: Part) -> Route | None:
        """Each input supplies the positions that lie in it. One that never has any is left out."""
        if part.outer != 1:
            return None
        offset: Dim = 0
        found = []
        for name in node.inputs:
            size = (self._facts.shape(name) or ())[part.axis]
            own = self._parts.clamped(
                part._replace(size=size), part.start - offset, part.stop - offset
            )
            found += [(name, own)] if self._parts.length(own) != 0 else []
            offset += size
        parts = dict(enumerate(own for _, own in found))
        return Route(node.with_inputs([name for name, _ in found]), parts, part) if found else None

    def _through_window(
        self, node: OnnxNode, pattern: Pattern, link: LinkedAxis, part: Part
    ) -> Route | None:
        """A node that slides a window runs unchanged on a part with a margin.

        That part starts at a multiple of the stride, so its results are those of the whole input,
        shifted. Only the results at the margin are wrong, as they see padding instead of data.
        """
        span, source = link.span, self._facts.shape(node.inputs[0])
        if span is None or source is None or len([*filter(None, node.outputs)]) > 1:
            return None
        numbers = [number for number in span.formulas if isinstance(number, int)]
        size = source[link.axis]
        if len(numbers) < len(Span(0).formulas) or not self._slides(
            node, pattern, span, size, part
        ):
            return None
        first, last, step, divisor, block = numbers
        # Each period of the window takes so many inputs, and gives so many outputs.
        takes, gives = (number // math.gcd(step, divisor) for number in (step, divisor))
        if block != 1 or min(takes, gives) != 1:
            return None
        # A constant stop gives the shortest formulas, and a larger part does no harm.
        limit = self._parts.as_constant(part.stop, part.size)
        reaches_end = self._facts.equal(part.stop, part.size)
        stop = limit if limit is not None and limit > 0 and not reaches_end else part.stop
        lowest = minimum((step * part.start + first) // divisor, size - 1)
        periods = self._parts.simplify(maximum(minimum(lowest // takes, part.start // gives), 0))
        ends = [(step * (stop - 1) + last) // divisor + 1, periods * takes + 1]
        if takes == 1:  # The result must also be long enough once its pads are cropped.
            ends.append(size - (part.size - stop) // gives)
        whole = Part(link.axis, size, 0, size)
        own = self._parts.clamped(whole, periods * takes, size if reaches_end else maximum(*ends))
        made = part._replace(start=periods * gives, stop=part.size)
        return Route(node, {0: own}, made, not reaches_end)

    def _slides(self, node: OnnxNode, pattern: Pattern, span: Span, size: Dim, part: Part) -> bool:
        """Whether a node places its windows in the same way on an input of any size."""
        if node.kind == "Pad":
            before = -(span.first or 0)
            is_growing = self._facts.holds(before >= 0) and self._facts.holds(
                part.size >= size + before
            )
            return span.edge == "skip" and is_growing
        if node.kind == "Resize":
            return node.get_string("coordinate_transformation_mode") in _STEADY_TRANSFORMS
        is_dense = span.step == span.divisor == span.dilation == 1
        has_own_pads = node.get_ints("output_shape") is None and (
            is_dense or not node.get_string("auto_pad").startswith("SAME")
        )
        return span.edge == "clip" and has_own_pads and not pattern.access.takes_sizes
