"""`Strides`: answers the traced code's questions about strides, and checks what needs them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from symshape.algebra import Dim, Truth, any_of, maximum, prod
from symshape.analysis.access import workspace_of
from symshape.engine.ir import Dims, Unknown, as_tensor_type
from symshape.engine.ir.types import is_empty
from symshape.frontends.tracing.torch.values.numbers import Boxed, Numbers
from symshape.ops.aten.strides.analysis import SizeCase, StrideAnalysis
from symshape.ops.aten.strides.checks import needs_of
from symshape.ops.aten.strides.layout import CONTIGUOUS, Layout, allocated, is_contiguous

_ASSUMED = (
    "this tensor's strides are not known, so it was assumed to be contiguous; "
    "trace.verify() shows whether that matters"
)


class Strides:
    """Tensors are given by their names in the graph."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers, self._path = numbers, numbers.path
        self._workspace = workspace_of(self._path.builder.engine)
        self._contiguous: set[str] = set()
        self._analysis: StrideAnalysis | None = None

    def forget(self) -> None:
        """Drop what is known by name. That is needed after nodes have been rolled back."""
        self._contiguous.intersection_update(
            [*filter(self._path.builder.values.__contains__, self._contiguous)]
        )
        self._analysis = None

    def take_as_contiguous(self, name: str) -> None:
        """For a merged tensor, whose op says nothing about strides."""
        self._contiguous.add(name)

    def summary(self, name: str) -> tuple[bool, list[Dim]]:
        """Whether a tensor is always contiguous, and its strides and offset. May raise Unknown."""
        shape = as_tensor_type(self.analysis.graph.values[name]).shape
        if self.is_always_contiguous(name, CONTIGUOUS):
            sizes = [maximum(size, 1) for size in shape]
            return True, [*(prod(sizes[axis + 1 :]) for axis in range(len(shape))), 0]

        def number(index: int, case: SizeCase) -> Dim:
            layout = case.known_layout(name)
            return case.simplify([*layout.strides, layout.offset][index])

        return False, [self.analysis.amount(partial(number, i)) for i in range(len(shape) + 1)]

    @property
    def analysis(self) -> StrideAnalysis:
        if self._analysis is None or self._analysis.graph is not self._workspace.graph:
            self.forget()
            self._analysis = StrideAnalysis(self._workspace.graph, self._contiguous)
        return self._analysis

    def check(self, index: int) -> None:
        """Require what the node at this index needs of strides, which its rule does not see."""
        analysis = self.analysis
        for condition, reason in [*needs_of(analysis, analysis.graph.nodes[index])]:
            if condition is None:
                self._path.note(reason.doubt)
            else:
                self._numbers.require(condition, reason.message, reason.name)

    def check_maker_of(self, name: str) -> None:
        if (index := self.analysis.graph.producer(name)) is not None:
            self.check(index)

    # What Python asks. The answers are exact at all sizes.

    def stride(self, name: str, axis: int) -> Boxed:
        return self._number(name, lambda layout: layout.strides[axis])

    def offset(self, name: str) -> Boxed:
        return self._number(name, lambda layout: layout.offset)

    def _number(self, name: str, read: Callable[[Layout], Dim]) -> Boxed:
        def question(case: SizeCase) -> Dim:
            return case.simplify(read(case.known_layout(name)))

        shape = self._shape(name)
        try:
            try:
                formula = self.analysis.amount(question)
            except Unknown:  # Some kernels' strides are known only if the tensor has elements.
                formula = self.analysis.amount(question, shape)
                if self._path.decide(is_empty(shape)):
                    raise
        except Unknown:
            self._path.note(_ASSUMED)
            formula = read(self.typical(name))
        return self._numbers.box(self._path.builder.facts.simplify(formula))

    def _shape(self, name: str) -> Dims:
        return as_tensor_type(self.analysis.graph.values[name]).shape

    def is_plain(self, name: str) -> bool:
        """A quick test that a tensor is contiguous at all sizes. False means that it may not be."""
        return self.analysis.is_plainly_contiguous(name)

    def fills_storage(self, name: str) -> bool:
        """Whether a tensor has as many elements as its storage. False if that is not known."""
        try:
            return prod(self._shape(self.analysis.typical.storage(name))) == prod(self._shape(name))
        except Unknown:
            return False

    def is_contiguous(self, name: str, memory_format: str) -> bool:
        try:
            return bool(self._path.decide(self._contiguity(name, memory_format)))
        except Unknown:
            self._path.note(_ASSUMED)
            return memory_format == CONTIGUOUS

    def is_always_contiguous(self, name: str, memory_format: str) -> bool:
        """False if that is not known."""
        try:
            return self._path.builder.facts.holds(self._contiguity(name, memory_format))
        except Unknown:
            return False

    def _contiguity(self, name: str, memory_format: str) -> Truth:
        if memory_format == CONTIGUOUS and self.is_plain(name):
            return True
        filled = self._shape(name) if memory_format == CONTIGUOUS else ()

        def question(case: SizeCase) -> Truth:
            return is_contiguous(case.layout(name), memory_format)

        return any_of([is_empty(filled), self.analysis.condition(question, filled)])

    def is_uncopied(self, name: str) -> bool:
        """Whether the operator that made this tensor, such as `contiguous`, made no copy."""

        def question(case: SizeCase) -> bool:
            return case.known_layout(name).is_view

        try:
            return bool(self._path.decide(self.analysis.condition(question)))
        except Unknown:
            self._path.note("the strides are not known, so this was assumed to make a copy")
            return False

    # What torch's C++ asks. That only selects among ways to the same result, so it needs no guard.

    def typical(self, name: str) -> Layout:
        """The layout at typical sizes. Strides that are not known are taken to be the default."""
        case = self.analysis.typical
        layout = case.layout(name)
        return allocated(case, layout) if layout.known_strides is None else layout

    def typically(self, name: str, test: Callable[[SizeCase, Layout], Truth]) -> bool:
        case = self.analysis.typical
        return case.holds(test(case, self.typical(name)))
