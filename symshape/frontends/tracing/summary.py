"""`TraceSummary`: a table of a trace's submodules, with their shapes, parameters and FLOPs."""

from __future__ import annotations

import html
import itertools
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from attrs import field, frozen

from symshape.algebra import Dim, Expr, Truth, all_of, negate, prod, substitute, text
from symshape.analysis.access import workspace_of
from symshape.analysis.lookups import InputRange, Overrun, find_lookups
from symshape.engine.ir import ConditionalType, Dims, TensorType
from symshape.engine.ir.legend import Legend
from symshape.engine.messages import printable
from symshape.frontends.tracing.broadcasts import odd_broadcasts
from symshape.frontends.tracing.examples import by_name, sizes_text
from symshape.frontends.tracing.recording import Recording

_Row: TypeAlias = tuple[str, str, str, str, str]

_HEADINGS = ("Module", "Input", "Output", "Parameters", "FLOPs")
_ALIGNMENTS = ("left", "left", "left", "right", "left")
_SHOWN_TENSORS = 4  # A model with a cache returns two tensors for each layer.


@frozen
class _ShownTensor:
    """A tensor's dtype and shape. One whose rank depends on the sizes is listed for each rank."""

    dtype: str
    dims: Dims
    condition: Truth = True


@frozen
class _Layer:
    """A call of a module, and the calls inside it. Two that differ only in name are equal."""

    name: str = field(eq=False)
    kind: str
    condition: Truth  # under which it is called
    inputs: tuple[_ShownTensor, ...]
    outputs: tuple[_ShownTensor, ...]
    parameters: int
    flops: Dim
    children: tuple[_Layer, ...]


@frozen(repr=False)
class TraceSummary:
    """A table followed by titled lists. It prints as text, and a notebook shows it as HTML."""

    rows: list[_Row]
    sections: dict[str, list[str]]

    def __repr__(self) -> str:
        table = [tuple(map(printable, row)) for row in (_HEADINGS, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if side == "right" else cell.ljust(width)
                for cell, width, side in zip(row, widths, _ALIGNMENTS, strict=True)
            ).rstrip()
            for row in table
        ]
        for heading, entries in self.sections.items():
            lines += ["", heading, *(f"  {printable(entry)}" for entry in entries)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            styles = (f"text-align:{side};white-space:pre" for side in _ALIGNMENTS)
            parts = zip(styles, map(html.escape, cells), strict=True)
            return "<tr>" + "".join(f'<{tag} style="{s}">{c}</{tag}>' for s, c in parts) + "</tr>"

        body = row("th", _HEADINGS) + "".join(row("td", cells) for cells in self.rows)
        parts = [f'<table style="font-family:monospace">{body}</table>']
        for heading, entries in self.sections.items():
            items = "".join(f"<li><code>{html.escape(entry)}</code></li>" for entry in entries)
            parts.append(f"<p><b>{html.escape(heading)}</b></p><ul>{items}</ul>")
        return "".join(parts)


def summarise(
    title: str, recording: Recording, first: Recording, depth: int, sizes: Mapping[str, int]
) -> TraceSummary:
    """The table has these sizes in place of their dims.

    If the recording is a merge, `first` is one of its paths, whose ops tell more about lookups.
    """
    if not isinstance(depth, int) or depth < 0:
        raise ValueError(f"depth is a number of levels, at least 0, not {depth!r}")
    builder, engine = recording.builder, recording.builder.engine
    shown = list(_flattened(_Layers(recording, sizes).tree(title), "", "", depth))
    shapes = [
        tensor.dims
        for _, layer in shown
        for tensor in (*layer.inputs[:_SHOWN_TENSORS], *layer.outputs[:_SHOWN_TENSORS])
    ]
    legend = Legend(shapes, [layer.flops for _, layer in shown], builder.variables)
    rows = [row for name, layer in shown for row in _rows(name, layer, legend)]
    engines = dict.fromkeys([first.builder.engine, engine])
    lookups: list[InputRange | Overrun] = []
    for source in map(find_lookups, engines):
        lookups += source.input_ranges
        lookups += source.overruns
    sections = {
        "Where": legend.lines(),
        "Legal sizes": [f"{c}    ({c.operation.label})" for c in engine.constraints] or ["any"],
        f"Guards, from {sizes_text(by_name(recording.path.example()))}": [
            f"{branch.condition}    ({branch.site})" for branch in recording.path.branches
        ],
        "Lookups": [*{f"{x}    ({x.label})": None for x in lookups}],
        "Broadcasts that may be mistakes": [
            f"{found}    ({found.label})" for found in odd_broadcasts(workspace_of(engine).graph)
        ],
        "Diagnostics": [f"{d.message}    ({d.operation.label})" for d in engine.diagnostics],
    }
    return TraceSummary(rows, {heading: lines for heading, lines in sections.items() if lines})


class _Layers:
    """Reads the layers of a recording, with the given sizes in place of their dims."""

    def __init__(self, recording: Recording, sizes: Mapping[str, int]) -> None:
        self._calls, self._builder = recording.calls, recording.builder
        self._graph = workspace_of(self._builder.engine).graph
        self._sizes: dict[Expr, Dim] = {recording.path.dims[n]: size for n, size in sizes.items()}
        # Weights, and what is computed from them alone, are not shown as inputs.
        self._varying = set(self._graph.inputs)
        for node in self._graph.nodes:
            if not node.inputs or not self._varying.isdisjoint(node.inputs):
                self._varying.update(node.outputs)

    def tree(self, title: str) -> _Layer:
        # Calls are listed in the order in which they returned, so children precede their parent.
        orphans: list[tuple[int, _Layer]] = []  # each with its depth
        parameter_sizes: dict[int, int] = {}
        for call in self._calls:
            children: list[_Layer] = []
            while orphans and orphans[-1][0] > call.depth:
                children.append(orphans.pop()[1])
            sizes = call.parameter_sizes()
            parameter_sizes.update(sizes)
            condition = substitute(call.condition, self._sizes)
            if condition is False:
                continue
            inputs = self._read_by(call.nodes) if call.name else self._graph.inputs
            layer = _Layer(
                call.name,
                call.class_name,
                condition,
                self._tensors(inputs if call.nodes else call.outputs, condition),
                self._tensors(call.outputs, condition),
                sum(sizes.values()),
                self._flops(call.nodes, condition),
                tuple(reversed(children)),
            )
            orphans.append((call.depth, layer))
        roots = tuple(layer for _, layer in orphans)
        if len(roots) == 1 and not roots[0].name:
            return roots[0]
        inputs, outputs = self._graph.inputs, [x.name for x in self._builder.engine.outputs]
        tensors = self._tensors(inputs, True), self._tensors(outputs, True)
        flops = self._flops(range(self._builder.step_count), True)
        return _Layer("", title, True, *tensors, sum(parameter_sizes.values()), flops, roots)

    def _read_by(self, indices: Sequence[int]) -> list[str]:
        """The tensors from outside that these nodes read."""
        nodes = [self._graph.nodes[index] for index in indices]
        made = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys(name for node in nodes for name in node.inputs)
        return [name for name in read if name in self._varying and name not in made]

    def _formula(self, formula: Dim, condition: Truth) -> Dim:
        formula = substitute(self._builder.settled(formula), self._sizes)
        return (
            formula if condition is True else self._graph.facts.under(condition).simplify(formula)
        )

    def _tensors(self, names: Iterable[str], condition: Truth) -> tuple[_ShownTensor, ...]:
        values = (self._graph.values[name] for name in names)
        tensors = (value for value in values if isinstance(value, TensorType))
        return tuple(side for tensor in tensors for side in self._sides(tensor, condition, True))

    def _sides(self, tensor: TensorType, given: Truth, condition: Truth) -> Iterator[_ShownTensor]:
        if condition is False:
            return
        if isinstance(tensor, ConditionalType) and tensor.dims is None:
            taken = substitute(tensor.condition, self._sizes)
            yield from self._sides(tensor.then, given, all_of([condition, taken]))
            yield from self._sides(tensor.otherwise, given, all_of([condition, negate(taken)]))
        else:
            dims = (self._formula(size, all_of([given, condition])) for size in tensor.shape)
            yield _ShownTensor(str(tensor.dtype), tuple(dims), condition)

    def _flops(self, indices: Sequence[int], condition: Truth) -> Dim:
        results = self._builder.calls
        products = Counter(factors for index in indices for factors in results[index].flops)
        total: Dim = 0
        for factors, count in products.items():
            total += count * prod(self._formula(factor, condition) for factor in factors)
        return total


def _flattened(layer: _Layer, label: str, indent: str, depth: int) -> Iterator[tuple[str, _Layer]]:
    """Each layer that is shown, with its first cell. Repeated siblings are shown once."""
    title = f"{label} ({layer.kind})" if label and layer.kind else label or layer.kind
    yield title + _if(layer.condition), layer
    alike = itertools.groupby(layer.children, lambda child: (re.sub(r"\d+", "", child.name), child))
    groups = [list(group) for _, group in alike] if depth else []
    for group in groups:
        is_last = group is groups[-1]
        names = [child.name.removeprefix(f"{layer.name}.") for child in group]
        branch, stem = ("└─ ", "   ") if is_last else ("├─ ", "│  ")
        yield from _flattened(group[0], indent + branch + _folded(names), indent + stem, depth - 1)


def _folded(names: list[str]) -> str:
    """One label for several equal layers, such as `32 x layers.0-31`."""
    if len(names) == 1:
        return names[0]
    first, last = names[0], names[-1]
    if first == last:
        return f"{len(names)} x {first}"
    return f"{len(names)} x {first}-{last.removeprefix(first.rstrip(string.digits))}"


def _if(condition: Truth) -> str:
    return "" if condition is True else f" if {text(condition)}"


def _cells(tensors: Sequence[_ShownTensor], legend: Legend) -> list[str]:
    cells = [f"{x.dtype}{legend.shape(x.dims)}{_if(x.condition)}" for x in tensors[:_SHOWN_TENSORS]]
    more = len(tensors) - len(cells)
    return [*cells, f"and {more} more"] if more else cells or [""]


def _rows(name: str, layer: _Layer, legend: Legend) -> Iterator[_Row]:
    """A row for the layer, and one more for each further input or output."""
    columns = _cells(layer.inputs, legend), _cells(layer.outputs, legend)
    first, *others = itertools.zip_longest(*columns, fillvalue="")
    flops = f"{layer.flops:,}" if isinstance(layer.flops, int) else legend.formula(layer.flops)
    count = f"{layer.parameters:,}" if layer.parameters else ""
    yield name, *first, count, "" if flops == "0" else flops
    margin = re.match("[│├└ ]*", name)
    lines = margin[0].replace("├", "│").replace("└", " ") if margin else ""
    yield from ((lines, *cells, "", "") for cells in others)
