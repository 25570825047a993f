"""`TraceSummary`: a table of a trace's submodules, with their shapes, parameters and FLOPs."""

from __future__ import annotations

import html
import itertools
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import field, frozen

from symshape.algebra import Dim, prod
from symshape.analysis.lookups import find_lookups
from symshape.api.builder import GraphBuilder
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import Dims, as_dim
from symshape.engine.messages import printable
from symshape.frontends.tracing.examples import by_name, sizes_text
from symshape.frontends.tracing.recording import Recording
from symshape.ops.control.sequences import as_tensor_type

_HEADINGS = ("Module", "Output", "Parameters", "FLOPs")
_ALIGNMENTS = ("left", "left", "right", "left")
_SHOWN_OUTPUTS = 4  # A model with a cache returns two tensors for each layer.


@frozen
class _Output:
    """A tensor's dtype, and its shape as the engine prints it."""

    dtype: str
    dims: Dims


@frozen
class _Layer:
    """A call of a module, and the calls inside it. Two that differ only in name are equal."""

    name: str = field(eq=False)
    kind: str
    outputs: tuple[_Output, ...]
    parameters: int
    flops: Dim
    children: tuple[_Layer, ...]


@frozen(repr=False)
class TraceSummary:
    """A table followed by titled lists. It prints as text, and a notebook shows it as HTML."""

    rows: list[tuple[str, str, str, str]]
    sections: dict[str, list[str]]

    def __repr__(self) -> str:
        table = [tuple(map(printable, row)) for row in (_HEADINGS, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            f"{name:<{widths[0]}}  {output:<{widths[1]}}  {count:>{widths[2]}}  {flops}".rstrip()
            for name, output, count, flops in table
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


def summarise(title: str, recording: Recording, depth: int) -> TraceSummary:
    if not isinstance(depth, int) or depth < 0:
        raise ValueError(f"depth is a number of levels, from 0 on, not {depth!r}")
    builder, branches = recording.builder, recording.path.branches
    shown = list(_flattened(_tree(title, recording), "", "", depth))
    shapes = [output.dims for _, layer in shown for output in layer.outputs[:_SHOWN_OUTPUTS]]
    legend = Legend(shapes, [layer.flops for _, layer in shown], builder.variables)
    rows = [row for name, layer in shown for row in _rows(name, layer, legend)]
    engine = builder.engine
    sections = {
        "Where": legend.lines(),
        "Legal sizes": [f"{c}    ({c.operation.label})" for c in engine.constraints] or ["any"],
        f"Guards, from {sizes_text(by_name(recording.path.example()))}": [
            f"{branch.condition}    ({branch.site})" for branch in branches
        ],
        "Lookups": [f"{x}    ({x.label})" for found in find_lookups(engine) for x in found],
        "Diagnostics": [f"{d.message}    ({d.operation.label})" for d in engine.diagnostics],
    }
    return TraceSummary(rows, {heading: lines for heading, lines in sections.items() if lines})


def _tree(title: str, recording: Recording) -> _Layer:
    builder = recording.builder
    # Calls are listed in the order in which they returned, so children precede their parent.
    orphans: list[tuple[int, _Layer]] = []  # each with its depth
    parameter_sizes: dict[int, int] = {}
    for call in recording.calls:
        children: list[_Layer] = []
        while orphans and orphans[-1][0] > call.depth:
            children.append(orphans.pop()[1])
        sizes = call.parameter_sizes()
        parameter_sizes.update(sizes)
        layer = _Layer(
            call.name,
            call.class_name,
            _types(builder, call.outputs),
            sum(sizes.values()),
            _flops(builder, call.nodes),
            tuple(reversed(children)),
        )
        orphans.append((call.depth, layer))
    roots = tuple(layer for _, layer in orphans)
    if len(roots) == 1 and not roots[0].name:
        return roots[0]
    outputs = _types(builder, [tensor.name for tensor in builder.engine.outputs])
    flops = _flops(builder, range(builder.step_count))
    return _Layer("", title, outputs, sum(parameter_sizes.values()), flops, roots)


def _types(builder: GraphBuilder, names: Sequence[str]) -> tuple[_Output, ...]:
    settled = (as_tensor_type(builder.settled(builder.values[name])) for name in names)
    return tuple(_Output(str(tensor.dtype), tensor.shape) for tensor in settled)


def _flops(builder: GraphBuilder, nodes: range) -> Dim:
    calls = builder.calls[nodes.start : nodes.stop]
    products = Counter(factors for call in calls for factors in call.flops)
    total: Dim = 0
    for factors, count in products.items():
        total += count * prod(as_dim(builder.settled(factor)) for factor in factors)
    return total


def _flattened(layer: _Layer, label: str, indent: str, depth: int) -> Iterator[tuple[str, _Layer]]:
    """Each layer that is shown, with its first cell. Repeated siblings are shown once."""
    yield f"{label} ({layer.kind})" if label else layer.kind, layer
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


def _rows(name: str, layer: _Layer, legend: Legend) -> Iterator[tuple[str, str, str, str]]:
    """A row for the layer, and one more for each further output."""
    outputs = [f"{t.dtype}{legend.shape(t.dims)}" for t in layer.outputs[:_SHOWN_OUTPUTS]]
    if more := len(layer.outputs) - len(outputs):
        outputs.append(f"and {more} more")
    flops = f"{layer.flops:,}" if isinstance(layer.flops, int) else legend.formula(layer.flops)
    count = f"{layer.parameters:,}" if layer.parameters else ""
    yield name, next(iter(outputs), ""), count, "" if flops == "0" else flops
    margin = re.match("[│├└ ]*", name)
    lines = margin[0].replace("├", "│").replace("└", " ") if margin else ""
    yield from ((lines, output, "", "") for output in outputs[1:])
